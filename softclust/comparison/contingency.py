"""The contingency matrix and other one-pass statistics of two partitions, and linear assignment."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.table import create_coordinate, create_dataarray, create_unindexed_coordinates
from ..partitions.mixed import map_over_mixed_batch
from ..simd.contingency import MAX_ABS_DIFFERENCE, ContingencySums, accumulate_contingency_sums, count_contingency
from ..simd.threads import run_interruptibly
from ..utils.validation import require_memory, validate_choice
from .batches import ComparisonGrid
from .defuzzification import attach_tie_breaks, compute_hardened_index
from .operands import MEMBERSHIP_KINDS, Operand, OperandPair, cache_per_pair
from .operators import PRODUCT_TNORM, Operator, TNorm, get_operator_name, resolve_tnorm

# The linear assignment problem on a dense matrix. `find_max_weight_matching` solves it on a sparse one.

_MAX_UNINTERRUPTIBLE_CELLS = 250_000  # Matrix entries. SciPy solves this size in a fraction of a second.


def solve_max_assignment(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices of the one-to-one assignment with the maximum sum."""
    from scipy.optimize import linear_sum_assignment

    solve = partial(linear_sum_assignment, matrix, maximize=True)
    return solve() if matrix.size <= _MAX_UNINTERRUPTIBLE_CELLS else run_interruptibly(solve)


# Contingency statistics.

MEMBERSHIP_TOLERANCE = 1e-9  # Memberships that differ by at most this are treated as equal.


def compute_chunk_contingency(
    c: int, r: int, tnorm: TNorm, normalize_rows: bool, include_grams: bool, u: np.ndarray, v: np.ndarray
) -> ContingencySums:
    """Return the contingency sums of one chunk of objects. At most one of `u` and `v` may be a vector of codes."""
    if v.ndim == 1:  # The kernel accepts codes only as its first partition.
        return compute_chunk_contingency(r, c, tnorm, normalize_rows, include_grams, v, u).swap_partitions()
    sums = accumulate_contingency_sums(u, c, v, tnorm.code, normalize_rows, include_grams, launch=tnorm.run_kernel)
    tnorm.require_finite(sums.table)
    return sums


@cache_per_pair
def _reduce_chunk_contingencies(
    pair: OperandPair, tnorm: TNorm, normalize_rows: bool, include_grams: bool
) -> ContingencySums:
    chunk_sums = pair.map_chunks(
        partial(
            compute_chunk_contingency, pair.u.column_count, pair.v.column_count, tnorm, normalize_rows, include_grams
        )
    )
    return ContingencySums(*(reduce(np.add, field) for field in zip(*chunk_sums, strict=True)))


def get_pair_contingency_sums(
    pair: OperandPair, tnorm: TNorm = PRODUCT_TNORM, normalize_rows: bool = False, include_grams: bool = False
) -> ContingencySums:
    """Return the contingency sums over all objects, for a pair with at least one soft operand."""
    # If one argument is 0 or 1, every t-norm equals the product.
    return _reduce_chunk_contingencies(
        pair, PRODUCT_TNORM if "hard" in (pair.u.kind, pair.v.kind) else tnorm, normalize_rows, include_grams
    )


def _compress_indices(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Renumber the distinct `indices` consecutively from 0. Return the new indices and each one's original value."""
    is_used = np.bincount(indices) > 0
    return indices if is_used.all() else (is_used.cumsum() - 1)[indices], np.flatnonzero(is_used)


@dataclass(frozen=True)
class SparseTable:
    """The positive cells of a matrix in COO format. Empty rows and columns are removed, and the rest renumbered."""

    rows: np.ndarray  # The row index of each cell.
    columns: np.ndarray
    values: np.ndarray
    row_ids: np.ndarray  # The index of each row in the original matrix.
    column_ids: np.ndarray

    @classmethod
    def from_coordinates(cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> "SparseTable":
        """Build a table from each cell's row and column index in the original matrix."""
        rows, row_ids = _compress_indices(rows)
        columns, column_ids = _compress_indices(columns)
        return cls(rows, columns, values.astype(float), row_ids, column_ids)

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> "SparseTable":
        rows, columns = np.nonzero(matrix > 0)
        return cls.from_coordinates(rows, columns, matrix[rows, columns])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_ids), len(self.column_ids)

    @property
    def T(self) -> "SparseTable":
        return SparseTable(self.columns, self.rows, self.values, self.column_ids, self.row_ids)

    def sum_rows(self, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.rows, self.values if values is None else values, len(self.row_ids))

    def to_dense(self) -> np.ndarray:
        result = np.zeros(self.shape)
        result[self.rows, self.columns] = self.values
        return result


def _count_label_pairs(c: int, r: int, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs of codes in `u` and `v`, encoded as row · r + column, and their counts."""
    if c * r > max(2 * len(u), 4096):
        return np.unique(u * r + v, return_counts=True)
    table = count_contingency(np.ascontiguousarray(u), c, np.ascontiguousarray(v), r).ravel()
    keys = table.nonzero()[0]
    return keys, table[keys]


@cache_per_pair
def _compute_hard_contingency(pair: OperandPair) -> SparseTable:
    chunk_keys, chunk_counts = zip(
        *pair.map_chunks(partial(_count_label_pairs, pair.u.column_count, pair.v.column_count)), strict=True
    )
    keys, counts = np.concatenate(chunk_keys), np.concatenate(chunk_counts)
    if len(chunk_keys) > 1:  # A cell may occur in several chunks.
        keys, inverse = np.unique(keys, return_inverse=True)
        counts = np.bincount(inverse, counts)
    return SparseTable.from_coordinates(keys // pair.v.column_count, keys % pair.v.column_count, counts)


@cache_per_pair
def compute_sparse_contingency(pair: OperandPair, tnorm: TNorm) -> SparseTable:
    """Return the contingency matrix without its empty clusters."""
    return (
        _compute_hard_contingency(pair)
        if pair.is_hard
        else SparseTable.from_dense(get_pair_contingency_sums(pair, tnorm).table)
    )


@cache_per_pair
def compute_operand_sizes(pair: OperandPair, tnorm: TNorm) -> tuple[np.ndarray, np.ndarray]:
    """Return the total membership of each code or column, for both operands."""
    if not pair.is_hard:
        sums = get_pair_contingency_sums(pair, tnorm)
        return sums.sizes_u, sums.sizes_v
    sparse_table = _compute_hard_contingency(pair)
    rows, columns = sparse_table.row_ids[sparse_table.rows], sparse_table.column_ids[sparse_table.columns]
    return np.bincount(rows, sparse_table.values, pair.u.column_count), np.bincount(
        columns, sparse_table.values, pair.v.column_count
    )


def _compute_max_differences(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Return the Chebyshev distance between each column of `u` and each column of `v`."""
    return accumulate_contingency_sums(u, u.shape[1], v, np.array([MAX_ABS_DIFFERENCE, 0.0])).table


def _compute_max_label_difference(matched_columns: np.ndarray, u: np.ndarray, v: np.ndarray) -> float:
    """Return the largest membership difference between codes and a matrix. Code i maps to `matched_columns[i]`."""
    codes, matrix = (u, v) if u.ndim == 1 else (v, u)
    one_hot = matched_columns[codes][:, None] == np.arange(matrix.shape[1])
    return float(np.abs(matrix - one_hot).max())


@cache_per_pair
def is_same_partition(pair: OperandPair, tnorm: TNorm, rounding_error: float = 0.0) -> bool:
    """Return whether the partitions are equal up to relabelling, within `MEMBERSHIP_TOLERANCE + rounding_error`.

    The result does not depend on `tnorm`. Pass the one already in use, so that its cached sums are reused.
    """
    if pair.is_hard:
        hard_table = _compute_hard_contingency(pair)
        return len(hard_table.values) == hard_table.shape[0] == hard_table.shape[1]
    sizes_u, sizes_v = compute_operand_sizes(pair, tnorm)
    tolerance = MEMBERSHIP_TOLERANCE + rounding_error
    a, b = np.sort(sizes_u[sizes_u > 0]), np.sort(sizes_v[sizes_v > 0])
    if len(a) != len(b) or (np.abs(a - b) > 2 * tolerance * pair.n).any():
        return False
    if "hard" in (pair.u.kind, pair.v.kind):
        table = get_pair_contingency_sums(pair).table
        matched_columns = (table if pair.u.kind == "hard" else table.T).argmax(axis=1)
        return max(pair.map_chunks(partial(_compute_max_label_difference, matched_columns))) <= tolerance
    is_equal = (
        np.maximum.reduce(pair.map_chunks(_compute_max_differences))[np.ix_(sizes_u > 0, sizes_v > 0)] <= tolerance
    )
    return bool(is_equal[solve_max_assignment(is_equal)].all())


def _list_contingency_clusters(operand: Operand, cluster_sizes: np.ndarray) -> np.ndarray:
    """Return the clusters to include in a contingency matrix: all columns of a matrix, or the labels that occur."""
    is_label_input = operand.column_sums is None
    return np.flatnonzero(cluster_sizes) if is_label_input else np.arange(operand.column_count)


def _build_labelled_contingency(pair: OperandPair, tnorm: TNorm) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Return the object count, the row names, the column names and the dense contingency matrix."""
    pair.require_kinds("contingency", MEMBERSHIP_KINDS)
    sparse_table = compute_sparse_contingency(pair, tnorm)
    sizes_u, sizes_v = compute_operand_sizes(pair, tnorm)
    clusters_u, clusters_v = _list_contingency_clusters(pair.u, sizes_u), _list_contingency_clusters(pair.v, sizes_v)
    c, r = len(clusters_u), len(clusters_v)
    suggestion = "pass the labels directly to an index, which does not build this matrix"
    require_memory(16.0 * c * r, f"a contingency matrix of {c:,} × {r:,}", suggestion)
    rows, columns = clusters_u.searchsorted(sparse_table.row_ids), clusters_v.searchsorted(sparse_table.column_ids)
    table = np.zeros((c, r))
    table[rows[sparse_table.rows], columns[sparse_table.columns]] = sparse_table.values
    return pair.n, pair.u.names[clusters_u], pair.v.names[clusters_v], table


@map_over_mixed_batch
def contingency(
    u: Any,
    v: Any,
    *,
    tnorm: Operator | Sequence[Operator] = "product",
    hardened: bool = False,
    dim: str | Sequence[Hashable] | None = None,
) -> xr.DataArray:
    """The contingency matrix: the overlap of each cluster of one partition with each cluster of the other.

    Parameters
    ----------
    u, v : labels, partition or fit
        The two partitions, of the same objects. Either may be a sweep.
    tnorm : str, function or list
        The t-norm (fuzzy conjunction), as for `qf`.
    hardened : bool
        Whether to count each object wholly in the cluster of its label, as `compare` does. Any kind is then accepted.
    dim : str or list of str, optional
        The dimensions of the objects. Any others are a batch.

    Returns
    -------
    xarray.DataArray
        Over `cluster_u` and `cluster_v`. In a batch, clusters that a member lacks are NaN. The attribute `variant` is
        "soft" if the entries are sums of degrees, and absent if they are counts of objects.

    Notes
    -----
    An entry is nᵢⱼ = Σₖ T(uₖᵢ, vₖⱼ), over the objects k. For hard partitions it counts the objects in both clusters.

    References
    ----------
    - Quéré and Frélicot (2012), A new index based on sparsity measures for comparing fuzzy partitions, equation 2.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.contingency(["a", "a", "b"], [0, 1, 1]).values.tolist()
    [[1.0, 1.0], [0.0, 1.0]]
    """
    if isinstance(tnorm, list | tuple):
        results = [contingency(u, v, tnorm=operator, hardened=hardened, dim=dim) for operator in tnorm]
        return xr.concat(
            results,
            pd.Index([get_operator_name(operator) for operator in tnorm], name="tnorm"),
            coords="minimal",
            compat="override",
        )
    grid = ComparisonGrid(u, v, dim)
    compute_table = partial(_build_labelled_contingency, tnorm=resolve_tnorm(tnorm))
    if validate_choice("hardened", hardened, (False, True)):
        attach_tie_breaks(grid, u, v, dim)
        compute_table = partial(compute_hardened_index, compute_table)
    object_counts, names_u, names_v, tables = zip(*grid.map_pairs(compute_table), strict=True)
    if grid.sizes:  # The members of a batch may have different clusters.
        all_u, all_v = (pd.Index(np.concatenate(names)).unique() for names in (names_u, names_v))
        values = np.full((len(tables), len(all_u), len(all_v)), np.nan)
        for member_index, table in enumerate(tables):
            values[member_index][
                np.ix_(all_u.get_indexer(names_u[member_index]), all_v.get_indexer(names_v[member_index]))
            ] = table
        clusters_u, clusters_v = all_u.to_numpy(), all_v.to_numpy()
    else:
        values, clusters_u, clusters_v = tables[0], names_u[0], names_v[0]
    batch_dims, shape = tuple(grid.sizes), tuple(grid.sizes.values())
    return create_dataarray(
        (*batch_dims, "cluster_u", "cluster_v"),
        values.reshape(*shape, len(clusters_u), len(clusters_v)),
        *grid.coords,
        create_coordinate("cluster_u", clusters_u),
        create_coordinate("cluster_v", clusters_v),
        create_unindexed_coordinates({"n_objects": (batch_dims, np.reshape(object_counts, shape))}),
        name="contingency",
        attrs={} if hardened or grid.kinds == {"hard"} else {"variant": "soft"},
    )
