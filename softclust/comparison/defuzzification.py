"""Defuzzification of a pair of partitions of any kind, which gives the classical value of an index."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..data.chunks import is_lazy
from ..data.table import to_label_array
from ..partitions.focal_sets import parse_subset_matrix
from ..partitions.labels import derive_labels, get_outlier_label, has_fuzzy_outliers
from ..partitions.validation import CLUSTER_NAMES_ATTR, UPPER_BOUND_INDEX, unwrap_partition
from .batches import ComparisonGrid
from .operands import Operand, OperandPair, cache_per_pair

HARDENED_SUFFIX = "_hardened"  # Suffix of the name of a hardened index.


def _compute_argmax_codes(degrees: np.ndarray) -> np.ndarray:
    """Return the column index of each object's largest degree, or NaN for a masked object."""
    return np.where(np.isnan(degrees[:, 0]), np.nan, degrees.argmax(axis=1))


def _compute_credal_codes(subset_matrix: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Return the cluster of largest pignistic probability, or the cluster count if ∅ has the strictly largest mass."""
    cardinalities = subset_matrix.sum(axis=1)
    codes = _compute_argmax_codes(np.einsum("is,sj->ij", masses, subset_matrix / np.maximum(cardinalities, 1)[:, None]))
    is_empty = cardinalities == 0
    is_outlier = masses[:, is_empty].sum(axis=1) > masses[:, ~is_empty].max(axis=1)
    return np.where(is_outlier, subset_matrix.shape[1], codes)


def _harden_operand(operand: Operand) -> Operand:
    operand = operand.tie_broken_operand or operand
    if operand.kind == "hard":
        return operand
    names = operand.names
    compute_codes: Callable[[np.ndarray], np.ndarray] = _compute_argmax_codes
    if operand.kind == "credal":
        clusters = parse_subset_matrix(names.tolist())[1]
        names = to_label_array([*clusters, get_outlier_label(clusters)])
        compute_codes = partial(_compute_credal_codes, operand.subset_matrix)
    values: Any = operand.values
    codes = (
        values.map_blocks(compute_codes, drop_axis=1, meta=np.empty(0)) if is_lazy(values) else compute_codes(values)
    )
    return Operand(codes, xr.DataArray(codes, dims="object", attrs={CLUSTER_NAMES_ATTR: names}))


@cache_per_pair
def _harden_pair(pair: OperandPair) -> OperandPair:
    return OperandPair(_harden_operand(pair.u), _harden_operand(pair.v), pair.progress)


def compute_hardened_index(index: Callable[..., Any], pair: OperandPair, **options: Any) -> Any:
    """Return the value of `index` on the hardened pair."""
    return index(pair if pair.is_hard else _harden_pair(pair), **options)


def _apply_stored_labels(partition: Any) -> Any:
    """For a rough fit, return the upper bound with degree 1 in each object's labelled cluster and 0.5 in its others.

    For a fuzzy fit with outliers, return its labels.
    """
    if has_fuzzy_outliers(partition):
        return derive_labels(partition["partition"], partition["labels"])
    if not (isinstance(partition, xr.Dataset) and "labels" in partition):
        return partition
    array = unwrap_partition(partition)
    if "bound" not in array.dims:
        return partition
    upper = array.isel(bound=UPPER_BOUND_INDEX, drop=True)
    is_label = partition["labels"].variable == upper["cluster"].variable
    return upper.copy(data=(upper.variable * (1 + is_label) / 2).transpose(*upper.dims).data)


def attach_tie_breaks(grid: ComparisonGrid, u: Any, v: Any, dim: str | Sequence[Hashable] | None) -> None:
    """Set `tie_broken_operand` on the operands of `grid`, so that boundary objects and outliers keep their labels."""
    if "rough" in grid.kinds or has_fuzzy_outliers(u) or has_fuzzy_outliers(v):
        resolved = ComparisonGrid(_apply_stored_labels(u), _apply_stored_labels(v), dim)
        for operand, tie_broken in zip(
            itertools.chain(*grid.operands), itertools.chain(*resolved.operands), strict=True
        ):
            operand.tie_broken_operand = tie_broken
