"""Matching of clusters between partitions (label alignment), and consensus clustering by voting."""

import itertools
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.table import Axis, create_cluster_coordinate, create_dataarray
from ..partitions.conversions import to_degrees
from ..partitions.kernels.conversions import normalize_degrees, run_conversion_kernel
from ..partitions.labels import apply_cluster_names
from ..partitions.mixed import get_mixed_dims
from ..partitions.validation import (
    PARTITION_DIMS,
    compute_membership_statistics,
    get_object_dims,
    iter_batch_members,
    select_masked_columns,
    unwrap_partition,
)
from ..simd.contingency import accumulate_contingency_sums, scatter_add_columns
from ..utils.thresholds import UNIT_ROW_SUM_ATOL
from .batches import ComparisonGrid
from .contingency import compute_operand_sizes, compute_sparse_contingency, solve_max_assignment
from .operands import OperandPair
from .operators import MINIMUM_TNORM, PRODUCT_TNORM
from .transfer import find_best_matching

_MAX_CONSENSUS_ITERATIONS = 50


def _to_degrees_or_labels(x: Any) -> xr.DataArray:
    """Convert `x` as `to_degrees` does, but do not expand labels to a matrix."""
    p = to_degrees(x) if get_mixed_dims(x) else unwrap_partition(x)
    return to_degrees(p) if "subset" in p.dims or "bound" in p.dims else p


def create_graded_grid(u: Any, v: Any, dim: Any = None) -> ComparisonGrid:
    """Return the `ComparisonGrid` of two partitions of any kind, converted to degrees or labels."""
    return ComparisonGrid(_to_degrees_or_labels(u), _to_degrees_or_labels(v), dim)


def find_renaming(pair: OperandPair) -> dict[Any, Any]:
    """Map each cluster of u to its new name, in the order of v's clusters followed by the unmatched ones."""
    names_u, names_v = pair.u.names.tolist(), pair.v.names.tolist()
    table = compute_sparse_contingency(pair, MINIMUM_TNORM)
    rows, columns, _ = find_best_matching(table)
    matched_u_codes = dict(zip(table.column_ids[columns].tolist(), table.row_ids[rows].tolist(), strict=True))

    # Every column of a matrix is a cluster. Labels have no `column_sums`, and only their used codes are clusters.
    v_codes = (
        range(len(names_v))
        if pair.v.column_sums is not None
        else np.flatnonzero(compute_operand_sizes(pair, MINIMUM_TNORM)[1]).tolist()
    )
    matched = set(matched_u_codes.values())
    remaining_codes = (code for code in range(len(names_u)) if code not in matched)
    unmatched = deque(code for code in remaining_codes if pair.u.column_sums is not None or _is_label_used(pair, code))

    renaming = {}
    for code in v_codes:
        if code in matched_u_codes:
            renaming[names_u[matched_u_codes[code]]] = names_v[code]
        elif unmatched:  # The clusters do not overlap, but an existing name of v is preferable to a generated one.
            renaming[names_u[unmatched.popleft()]] = names_v[code]
    unused_names = generate_unused_names(used_names={names_v[code] for code in v_codes})
    return renaming | {names_u[code]: next(unused_names) for code in unmatched}


def generate_unused_names(used_names: set[Any]) -> Iterator[Any]:
    """Generate the next integers if all `used_names` are numbers, and otherwise "extra 1", "extra 2" and so on."""
    if all(isinstance(name, int | float) for name in used_names):
        return itertools.count(int(max(used_names)) + 1)
    return (name for number in itertools.count(1) if (name := f"extra {number}") not in used_names)


def _is_label_used(pair: OperandPair, code: int) -> bool:
    """Return whether `code` occurs in u's labels, including at objects that v masks."""
    if "used" not in pair.cache:
        pair.cache["used"] = set(pd.unique(np.asarray(pair.u.values)).tolist())
    return code in pair.cache["used"]


def apply_renamings(
    u: Any,
    renamings: Sequence[Mapping[Any, Any]],
    sizes: Mapping[Hashable, int],
    coords: Sequence[xr.Coordinates | None],
) -> Any:
    """Broadcast `u` to a batch with these `sizes` and `coords`, and apply one renaming per member in C order."""
    indices = itertools.product(*map(range, sizes.values()))
    results = [
        apply_cluster_names(
            u.isel(dict(zip(sizes, index, strict=True)), missing_dims="ignore") if index else u, renaming
        )
        for index, renaming in zip(indices, renamings, strict=True)
    ]
    for name, size in reversed(list(sizes.items())):
        groups = (results[start : start + size] for start in range(0, len(results), size))
        options: dict[str, Any] = {}
        if isinstance(u, xr.Dataset):
            options["data_vars"] = [
                key for key in u.data_vars if key == "labels" or {name, *PARTITION_DIMS} & set(u[key].dims)
            ]
        results = [
            xr.concat(group, name, join="outer", coords="different", compat="equals", **options) for group in groups
        ]
    for batch_coords in coords:
        results[0] = results[0].assign_coords(batch_coords or {})
    return results[0]


def _normalize_memberships(values: np.ndarray) -> np.ndarray:
    return run_conversion_kernel(normalize_degrees, (0,), values.shape[1], values)


def _collect_ensemble_matrices(partitions: Any, dim: str | Sequence[Hashable] | None) -> tuple[list[np.ndarray], Axis]:
    """Return each partition as a fuzzy matrix without padding, aligned to the first one's objects, and their axis."""
    partition_list = partitions if isinstance(partitions, Sequence) else [partitions]
    arrays = [to_degrees(p) for p in partition_list]
    if not arrays:
        raise ValueError("consensus needs at least one partition")
    objects = Axis.from_xarray(arrays[0], get_object_dims(arrays[0], dim), include_scalars=True)
    matrices = []
    for array in arrays:
        if not set(objects.dims) <= set(array.dims):
            raise ValueError(f"the partitions must share the object dimensions {objects.dims}, got {array.dims}")
        for values in map(
            np.asarray, iter_batch_members(objects.align_array(array, "the partitions' objects"), objects.dims)
        ):
            values = values.astype(float, copy=False)
            statistics = compute_membership_statistics(values)
            values = select_masked_columns(values, statistics.column_sums > 0)
            matrices.append(_normalize_memberships(values) if statistics.extremes[2] > UNIT_ROW_SUM_ATOL else values)
    return matrices, objects


def consensus(partitions: Any, *, dim: str | Sequence[Hashable] | None = None) -> xr.DataArray:
    """Merge several partitions into one fuzzy partition: their mean, after matching their clusters.

    Parameters
    ----------
    partitions : list, or a batch such as a sweep
        Of the same objects. Kinds other than fuzzy are converted with `to_fuzzy`.
    dim : str or list of str, optional
        The dimensions of the objects. Any others are a batch.

    Returns
    -------
    xarray.DataArray
        A fuzzy partition with as many clusters as the largest member. An object's mean is over the members that do
        not mask it.

    Notes
    -----
    Matching and averaging alternate until convergence, which lowers the summed squared distance to the members.

    References
    ----------
    - Dimitriadou, Weingessel and Hornik (2002), A combination scheme for fuzzy clustering.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.consensus([[0, 0, 1, 1, 1], [1, 1, 1, 0, 0]]).values[:, 0].tolist()
    [1.0, 1.0, 0.5, 0.0, 0.0]
    """
    matrices, objects = _collect_ensemble_matrices(partitions, dim)
    mean, previous_assignments = max(matrices, key=lambda values: values.shape[1]), None
    n, cluster_count = mean.shape
    for _ in range(_MAX_CONSENSUS_ITERATIONS):
        overlaps = (
            accumulate_contingency_sums(values, values.shape[1], mean, PRODUCT_TNORM.code).table for values in matrices
        )
        assignments = [solve_max_assignment(overlap)[1].tolist() for overlap in overlaps]
        if assignments == previous_assignments:
            break
        sums, previous_assignments = np.zeros((n, cluster_count)), assignments
        for values, columns in zip(matrices, assignments, strict=True):
            scatter_add_columns(values, columns, sums)
        mean = _normalize_memberships(sums)
    coords = objects.coords, create_cluster_coordinate(cluster_count)
    dims, values = (*objects.dims, "cluster"), mean.reshape(*objects.shape, cluster_count)
    return create_dataarray(dims, values, *coords, name="partition", attrs=objects.attrs)
