"""Quéré and Frélicot's index QF: two partitions agree if their contingency matrix is sparse."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ..utils.validation import validate_choice
from .batches import evaluate_single_index
from .contingency import (
    SparseTable,
    compute_operand_sizes,
    compute_sparse_contingency,
    get_pair_contingency_sums,
    is_same_partition,
)
from .operands import MEMBERSHIP_KINDS, OperandPair, cache_per_pair
from .operators import PRODUCT_TNORM, Operator, TNorm, parse_operator, validate_unit_interval

_SPARSITY_TOLERANCE = 1e-12  # Smaller differences between sparsities are rounding error.


def _compute_hoyer_sparsity(fractions: np.ndarray, table: SparseTable, length: int) -> np.ndarray:
    return (np.sqrt(length) - table.sum_rows(fractions**2) ** -0.5) / (np.sqrt(length) - 1)


def _compute_kurtosis_sparsity(fractions: np.ndarray, table: SparseTable, length: int) -> np.ndarray:
    return table.sum_rows(fractions**4) / table.sum_rows(fractions**2) ** 2


def _compute_gini_sparsity(fractions: np.ndarray, table: SparseTable, length: int) -> np.ndarray:
    order = np.lexsort((-fractions, table.rows))
    rows = table.rows[order]
    ranks = np.arange(len(rows)) - rows.searchsorted(rows)
    return 1 - 2 * np.bincount(rows, fractions[order] * ranks) / (length - 1)


# Each returns the sparsity of every row of a table, from its positive cells as fractions of their row's sum.
SPARSITY_MEASURES = {
    "hoyer": _compute_hoyer_sparsity,
    "kurtosis": _compute_kurtosis_sparsity,
    "gini": _compute_gini_sparsity,
}
AGGREGATIONS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "mean": lambda values, sizes: values.sum() / len(values),
    "median": lambda values, sizes: np.median(values),
    "minimum": lambda values, sizes: values.min(),
    "maximum": lambda values, sizes: values.max(),
    "geometric": lambda values, sizes: np.exp(np.log(values).mean()) if values.all() else 0.0,
    "harmonic": lambda values, sizes: 1 / (1 / values).mean() if values.all() else 0.0,
    "weighted": lambda values, sizes: values @ sizes / sizes.sum(),
}
# Each returns the residual implication I(a, b) for b < a, as a numerator and a denominator. For b ≥ a it is 1.
IMPLICATIONS: dict[str, Callable[[float, float, float], tuple[float, float]]] = {
    "godel": lambda a, b, gamma: (b, 1.0),
    "goguen": lambda a, b, gamma: (b, a),
    "lukasiewicz": lambda a, b, gamma: (1 - a + b, 1.0),
    "hamacher": lambda a, b, gamma: (b * (gamma + a - gamma * a), b * (gamma + a - gamma * a) + a - b),
}


def compute_row_sparsities(table: SparseTable, sparsity: Any, length: int | None = None) -> np.ndarray:
    """Return the sparsity of each row, zero-padded to `length` entries. A row of one entry has sparsity 1."""
    length = length or table.shape[1]
    measure = (
        None if callable(sparsity) else SPARSITY_MEASURES[parse_operator("sparsity", sparsity, SPARSITY_MEASURES)[0]]
    )
    if length <= 1:
        return np.ones(table.shape[0])
    if measure:
        values = measure(table.values / table.sum_rows()[table.rows], table, length)
    else:
        cells_by_row = np.split(np.argsort(table.rows, kind="stable"), np.bincount(table.rows).cumsum()[:-1])
        rows = (
            np.bincount(table.columns[cell_indices], table.values[cell_indices], length)
            for cell_indices in cells_by_row
        )
        values = validate_unit_interval("sparsity", sparsity, [sparsity(row) for row in rows])
    return np.where(values < _SPARSITY_TOLERANCE, 0.0, np.where(values > 1 - _SPARSITY_TOLERANCE, 1.0, values))


def _aggregate_sparsities(values: np.ndarray, weights: np.ndarray, aggregation: Any) -> float:
    function = (
        None if callable(aggregation) else AGGREGATIONS[parse_operator("aggregation", aggregation, AGGREGATIONS)[0]]
    )
    if not len(values):  # The t-norm is 0 for every object.
        return 0.0
    value = (
        function(values, weights)
        if function
        else validate_unit_interval("aggregation", aggregation, aggregation(values))
    )
    return min(1.0, float(value))


def _apply_implication(a: float, b: float, implication: Operator) -> float:
    """Return the implication I(a, b) for b ≤ a, with 0 / 0 = 0. At b = a, return the limit from b < a instead of 1."""
    if callable(implication):  # Approximate that limit by evaluating slightly below a.
        a, b = (max(a, 1e-150), max(a - 1e-15, 0.0)) if a - b < 1e-15 else (a, b)
        return float(validate_unit_interval("implication", implication, implication(np.float64(a), np.float64(b))))
    name, gamma = parse_operator("implication", implication, ("godel", "goguen", "lukasiewicz"), allow_hamacher=True)
    numerator, denominator = IMPLICATIONS[name](a, b, gamma)
    return numerator / denominator if denominator else 0.0


@cache_per_pair
def _compute_table_sparsities(
    pair: OperandPair, sparsity: Operator, tnorm: TNorm
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (sparsities, cluster sizes) for the rows and for the columns of the contingency matrix."""
    table, (sizes_u, sizes_v) = compute_sparse_contingency(pair, tnorm), compute_operand_sizes(pair, tnorm)
    row_sparsity = compute_row_sparsities(table, sparsity, length=int(np.count_nonzero(sizes_v)))
    column_sparsity = compute_row_sparsities(table.T, sparsity, length=int(np.count_nonzero(sizes_u)))
    return [(row_sparsity, sizes_u[table.row_ids]), (column_sparsity, sizes_v[table.column_ids])]


@cache_per_pair
def _compute_aggregated_sparsities(
    pair: OperandPair, sparsity: Operator, aggregation: Operator, tnorm: TNorm
) -> list[float]:
    return sorted(
        _aggregate_sparsities(*axis_values, aggregation)
        for axis_values in _compute_table_sparsities(pair, sparsity, tnorm)
    )


def _is_equal_within_precision(pair: OperandPair, tnorm: TNorm) -> bool:
    return is_same_partition(pair, tnorm, pair.u.rounding_error + pair.v.rounding_error)


def compute_qf(
    pair: OperandPair, sparsity: Operator, aggregation: Operator, implication: Operator, tnorm: TNorm, literal: bool
) -> float:
    pair.require_kinds("qf", MEMBERSHIP_KINDS)
    low, high = _compute_aggregated_sparsities(pair, sparsity, aggregation, tnorm)
    value = _apply_implication(high, low, implication)
    is_literal = validate_choice("literal", literal, (False, True))
    is_perfect_match = high - low <= _SPARSITY_TOLERANCE if is_literal else _is_equal_within_precision(pair, tnorm)
    return 1.0 if is_perfect_match else value


def _solve_normal_equations(gram: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return |lstsq(U, V)| from `gram` = UᵀU and `table` = UᵀV."""
    if gram.ndim == 1:
        return table / gram[:, None]
    scale = gram.diagonal() ** -0.5
    inverse = np.linalg.pinv(gram * np.outer(scale, scale), rtol=1e-13, hermitian=True) * np.outer(scale, scale)
    return np.abs(inverse @ table)


def _compute_hard_coefficients(table: SparseTable) -> tuple[SparseTable, np.ndarray, int]:
    """Return the regression for hard partitions, whose coefficients are the row-normalized contingency matrix."""
    totals = table.sum_rows()
    return replace(table, values=table.values / totals[table.rows]), totals, table.shape[1]


def _compute_soft_coefficients(
    gram: np.ndarray, cluster_sizes: np.ndarray, table: np.ndarray
) -> tuple[SparseTable, np.ndarray, int]:
    """Return the regression for soft partitions. Only `gram` and `cluster_sizes` include the empty clusters."""
    is_nonempty = cluster_sizes > 0
    gram = gram[is_nonempty] if gram.ndim == 1 else gram[np.ix_(is_nonempty, is_nonempty)]
    coefficients = SparseTable.from_dense(_solve_normal_equations(gram, table) if table.size else table)
    return coefficients, cluster_sizes[is_nonempty][coefficients.row_ids], table.shape[1]


@cache_per_pair
def _compute_regressions(pair: OperandPair) -> list[tuple[SparseTable, np.ndarray, int]]:
    """Return (coefficients, cluster size per row, row length) for the regressions of V on U and of U on V."""
    if pair.is_hard:
        counts = compute_sparse_contingency(pair, PRODUCT_TNORM)
        return [_compute_hard_coefficients(counts), _compute_hard_coefficients(counts.T)]
    sums = get_pair_contingency_sums(pair, include_grams=True)
    table = sums.table[np.ix_(sums.sizes_u > 0, sums.sizes_v > 0)]
    return [
        _compute_soft_coefficients(sums.gram_u, sums.sizes_u, table),
        _compute_soft_coefficients(sums.gram_v, sums.sizes_v, table.T),
    ]


def compute_qf_continuous(pair: OperandPair, sparsity: Operator, aggregation: Operator) -> float:
    pair.require_kinds("qf_continuous", MEMBERSHIP_KINDS)
    value = min(
        _aggregate_sparsities(compute_row_sparsities(t, sparsity, length), size, aggregation)
        for t, size, length in _compute_regressions(pair)
    )
    return 1.0 if _is_equal_within_precision(pair, PRODUCT_TNORM) else value


def qf(
    u: Any,
    v: Any,
    *,
    sparsity: Operator | Sequence[Operator] = "hoyer",
    aggregation: Operator | Sequence[Operator] = "mean",
    implication: Operator | Sequence[Operator] = "godel",
    tnorm: Operator | Sequence[Operator] = "product",
    literal: bool = False,
    dim: str | Sequence[Hashable] | None = None,
) -> xr.DataArray:
    """The index QF: the sparsity of the contingency matrix of two partitions, from 0 to the best value 1.

    It takes linear time, and suits partitions with different numbers of clusters. For two soft partitions that may be
    nearly equal, use `qf_continuous`.

    Parameters
    ----------
    u, v : labels, partition or fit
        The two partitions, of the same objects. Either may be a sweep.
    sparsity : {"hoyer", "kurtosis", "gini"}, a function of a vector, or a list
        The sparsity measure for a row or column of the contingency matrix.
    aggregation : str, a function of a vector, or a list
        How the sparsities are combined: "mean", "median", "minimum", "maximum", "geometric", "harmonic", or
        "weighted" by cluster size.
    implication : {"godel", "goguen", "lukasiewicz", "hamacher(γ)"}, a function of two numbers, or a list
        The fuzzy implication that combines the aggregated sparsities of the rows and of the columns.
    tnorm : {"product", "minimum", "lukasiewicz", "hamacher(γ)"}, a function of two numbers, or a list
        The t-norm (fuzzy conjunction) of the contingency matrix.
    literal : bool
        Use the paper's equation 8 as printed, which scores 1 whenever R = C, even for independent partitions.
    dim : str or list of str, optional
        The dimensions of the objects. Any others are a batch.

    Returns
    -------
    xarray.DataArray
        The index, with a dimension for each batch and each list of options.

    Notes
    -----
    R and C are the aggregated sparsities of the rows and of the columns of the `contingency` matrix. The index is 1
    for partitions that are the same up to relabelling, within the inputs' precision, and otherwise
    I(max(R, C), min(R, C)) by the implication's branch for b < a. With Gödel's that is min(R, C).

    For a vector y of length r, Hoyer's sparsity is (√r − ‖y‖₁/‖y‖₂) / (√r − 1), and the kurtosis is Σ y⁴ / (Σ y²)².

    References
    ----------
    - Quéré and Frélicot (2012), A new index based on sparsity measures for comparing fuzzy partitions.

    Examples
    --------
    >>> import softclust as sc
    >>> round(float(sc.qf([0, 0, 1, 0], [1, 0, 2, 0])), 6)
    0.766655
    """
    options: dict[str, Any] = {
        "sparsity": sparsity,
        "aggregation": aggregation,
        "implication": implication,
        "tnorm": tnorm,
    }
    return evaluate_single_index("qf", compute_qf, u, v, dim, **options, literal=literal)


def qf_continuous(
    u: Any,
    v: Any,
    *,
    sparsity: Operator | Sequence[Operator] = "hoyer",
    aggregation: Operator | Sequence[Operator] = "mean",
    dim: str | Sequence[Hashable] | None = None,
) -> xr.DataArray:
    """A form of QF that is near 1 for nearly equal soft partitions, from 0 to the best value 1.

    Parameters
    ----------
    u, v : labels, partition or fit
        The two partitions, of the same objects. Either may be a sweep.
    sparsity, aggregation, dim : optional
        As for `qf`.

    Returns
    -------
    xarray.DataArray
        The index, with a dimension for each batch and each list of options.

    Notes
    -----
    With A = abs(lstsq(U, V)) and B = abs(lstsq(V, U)), it is the smaller of their aggregated row sparsities. On hard
    partitions it equals `qf`. It is not continuous where two clusters coincide. This form is specific to softclust.

    References
    ----------
    - Quéré and Frélicot (2012), A new index based on sparsity measures for comparing fuzzy partitions.

    Examples
    --------
    >>> import softclust as sc
    >>> u = [[0.8, 0.2], [0.6, 0.4], [0.1, 0.9]]
    >>> nearly = [[0.801, 0.199], [0.6, 0.4], [0.1, 0.9]]
    >>> round(float(sc.qf(u, nearly)), 2), round(float(sc.qf_continuous(u, nearly)), 2)
    (0.19, 1.0)
    """
    return evaluate_single_index(
        "qf_continuous", compute_qf_continuous, u, v, dim, sparsity=sparsity, aggregation=aggregation
    )
