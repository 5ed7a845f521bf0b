"""The transfer distance: how much membership must move to turn one partition into the other."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .batches import evaluate_single_index
from .contingency import (
    SparseTable,
    compute_operand_sizes,
    compute_sparse_contingency,
    is_same_partition,
    solve_max_assignment,
)
from .kernels.assignment import find_max_weight_matching
from .operands import MEMBERSHIP_KINDS, UNIT_SUM_KINDS, OperandPair, cache_per_pair
from .operators import MINIMUM_TNORM

_MAX_DENSE_ASSIGNMENT_CELLS = 4_000_000  # Matrix entries. Larger tables use the sparse solver.


def find_best_matching(table: SparseTable) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the row indices, column indices and total weight of the maximum-weight matching."""
    c, r = table.shape
    if c * r <= _MAX_DENSE_ASSIGNMENT_CELLS:
        matrix = table.to_dense()
        rows, columns = solve_max_assignment(matrix)
        return rows, columns, float(matrix[rows, columns].sum())
    matched_columns = find_max_weight_matching(table.rows, table.columns, table.values, table.shape)
    rows = np.flatnonzero(matched_columns >= 0)
    return rows, matched_columns[rows], float(table.values[matched_columns[table.rows] == table.columns].sum())


@cache_per_pair
def _compute_min_transfer(pair: OperandPair) -> float:
    """Return the transfer distance. Σ|u − v| = Σu + Σv − 2 Σ min(u, v), so the best matching maximizes the overlap."""
    if is_same_partition(pair, MINIMUM_TNORM):
        return 0.0
    sizes_u, sizes_v = compute_operand_sizes(pair, MINIMUM_TNORM)
    _, _, overlap = find_best_matching(compute_sparse_contingency(pair, MINIMUM_TNORM))
    return max((sizes_u.sum() + sizes_v.sum()) / 2 - overlap, 0.0)


def compute_transfer_distance(pair: OperandPair) -> float:
    pair.require_kinds("transfer_distance", MEMBERSHIP_KINDS)
    return _compute_min_transfer(pair)


def compute_transfer_similarity(pair: OperandPair) -> float:
    pair.require_kinds("transfer_similarity", UNIT_SUM_KINDS)
    return 1 - _compute_min_transfer(pair) / pair.n


def transfer_distance(u: Any, v: Any, *, dim: str | Sequence[Hashable] | None = None) -> xr.DataArray:
    """The minimum number of objects to reassign to turn one partition into the other, from the best value 0.

    Parameters
    ----------
    u, v : labels, partition or fit
        Hard, fuzzy or possibilistic. Either may be a batch, such as a sweep.
    dim : str or tuple, optional
        The dimensions of the objects. Any others are a batch.

    Returns
    -------
    xarray.DataArray
        One value for each pair of partitions, with the coordinate `n_objects`.

    Notes
    -----
    The partition with fewer clusters is padded with empty ones. The distance is the minimum of
    ``½ Σ_i Σ_k |u_ki − v_kπ(i)|`` over the one-to-one matchings π of the clusters, where k runs over the objects.
    For hard partitions that is Charon's TD. For soft ones it is a reconstruction of Campello's FTD, made without
    that paper. Another interpretation of FTD does not pad, so that unmatched clusters have zero cost.

    References
    ----------
    - Charon, Denœud, Guénoche and Hudry (2006), Maximum transfer distance between partitions.
    - Campello (2010), Generalized external indexes for comparing data partitions with overlapping categories.

    Examples
    --------
    >>> import softclust as sc
    >>> float(sc.transfer_distance([0, 0, 1, 1], ["a", "b", "b", "b"]))
    1.0
    """
    return evaluate_single_index("transfer_distance", compute_transfer_distance, u, v, dim)


def transfer_similarity(u: Any, v: Any, *, dim: str | Sequence[Hashable] | None = None) -> xr.DataArray:
    """The fraction of objects that keep their cluster under the best matching, from 0 to the best value 1.

    Parameters
    ----------
    u, v : labels, partition or fit
        Hard or fuzzy. Either may be a batch, such as a sweep.
    dim : str or tuple, optional
        The dimensions of the objects. Any others are a batch.

    Returns
    -------
    xarray.DataArray
        One value for each pair of partitions, with the coordinate `n_objects`.

    Notes
    -----
    It is 1 − `transfer_distance` / n, for n objects. For two labellings, that is the accuracy under the best
    one-to-one matching of the clusters.

    References
    ----------
    - Charon, Denœud, Guénoche and Hudry (2006), Maximum transfer distance between partitions.
    - Campello (2010), Generalized external indexes for comparing data partitions with overlapping categories.

    Examples
    --------
    >>> import softclust as sc
    >>> float(sc.transfer_similarity([0, 0, 1, 1], ["a", "b", "b", "b"]))
    0.75
    """
    return evaluate_single_index("transfer_similarity", compute_transfer_similarity, u, v, dim)
