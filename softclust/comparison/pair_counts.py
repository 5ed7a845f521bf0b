"""Pair-counting indices (Rand, Jaccard and adjusted Rand) in five soft variants.

The count a is of object pairs that are together in both partitions, d of those that are apart in both, and b and c of
the two kinds of disagreement.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..simd.jit import Routine
from ..simd.lanes import FIXED_POINT_ONE
from ..simd.linalg import compute_dot
from ..utils.validation import validate_choice
from .batches import IndexEstimate, evaluate_single_index
from .contingency import compute_sparse_contingency, get_pair_contingency_sums
from .kernels.pairs import (
    BIN_SUBDIVISIONS,
    RELATION_BIN_COUNT,
    accumulate_concordance,
    accumulate_concordance_histograms,
    accumulate_discordance,
    accumulate_pair_counts,
    compute_campello_relation,
    compute_coincidence_relation,
    compute_fixed_point_overlap_relation,
    compute_hard_relation,
    compute_overlap_relation,
)
from .operands import MEMBERSHIP_KINDS, UNIT_SUM_KINDS, Operand, OperandPair, cache_per_pair
from .operators import PRODUCT_TNORM, Operator, TNorm, get_operator_name
from .pair_sums import PAIR_COUNT_INDEX, PairSums, PairSumSpec

# Hüllermeier's concordance indices, based on the fuzzy equivalence relation x = 1 − ½‖u_k − u_l‖₁.
#
# The same relation in the other partition is y, and |x − y| is the discordance of the pair of objects.

# From this object count, memberships use fixed-point arithmetic with resolution 2⁻³⁰, which is faster.
# The rounding error of the mean is about 1e-11.
_MIN_FIXED_POINT_OBJECTS = 8192
_CONCORDANCE_INDEX, _DISCORDANCE_INDEX = 0, 1  # Indices into the sums of `accumulate_concordance`.


def _prepare_overlap_relation(
    use_fixed_point: bool, operand: Operand, values: np.ndarray
) -> tuple[Routine, np.ndarray]:
    if operand.kind == "hard":
        return compute_hard_relation, values[:, None].astype(float)
    if use_fixed_point:
        return compute_fixed_point_overlap_relation, (values * FIXED_POINT_ONE + 0.5).astype(np.int32)
    return compute_overlap_relation, values


def _compute_min_memberships(u: np.ndarray, v: np.ndarray) -> list[np.ndarray]:
    """Return each cluster's minimum membership in `u` and in `v`. Their sums are lower bounds of x and of y."""
    return [values.min(axis=0) if values.ndim == 2 else np.zeros(1) for values in (u, v)]


@cache_per_pair
def _compute_concordance_sums(pair: OperandPair, pairs: str, name: str) -> PairSums:
    relation = partial(
        _prepare_overlap_relation, name != "adjusted_rand" and pairs == "auto" and pair.n >= _MIN_FIXED_POINT_OBJECTS
    )
    if name != "adjusted_rand":
        return PairSums(
            pair,
            PairSumSpec(relation, accumulate_discordance if name == "rand" else accumulate_concordance),
            pairs,
        )
    # With nearly uniform memberships, every x and y is close to 1. Histograms from 0 would put them all in one bin.
    lower_bound = min(
        np.minimum.reduce(minima).sum() for minima in zip(*pair.map_chunks(_compute_min_memberships), strict=True)
    )
    return PairSums(
        pair,
        PairSumSpec(relation, accumulate_concordance_histograms, histogram_min=min(lower_bound, 1 - 1e-9)),
        pairs,
    )


def _compute_expected_discordance(sums: np.ndarray, lower_bound: float) -> float:
    """Return the expectation of |x − y| for independent x and y, from their histograms.

    Each bin is represented by its mean. With F and G the distribution functions of x and y, the result is the
    integral over t of F + G − 2FG, the probability that t lies between x and y.
    """
    histograms = sums[PAIR_COUNT_INDEX + 1 :].reshape(2, RELATION_BIN_COUNT + 1, 2)
    counts, fractions = histograms[..., 0], histograms[..., 1]
    operand_ids, bins = np.nonzero(counts > 0)
    counts, fractions = counts[operand_ids, bins], fractions[operand_ids, bins]
    means = bins + fractions / counts / BIN_SUBDIVISIONS
    order = means.argsort(kind="stable")
    f, g = (
        np.where(operand_ids == operand_id, counts, 0.0)[order].cumsum()[:-1] / sums[PAIR_COUNT_INDEX]
        for operand_id in (0, 1)
    )
    return float(compute_dot(f + g - 2 * f * g, np.diff(means[order]))) * (1 - lower_bound) / RELATION_BIN_COUNT


def _adjust_for_chance(discordance: float, expected: float) -> float:
    return 1 - discordance / expected if expected > 1e-14 else 1.0


def _sum_absolute_differences(sorted_values: np.ndarray, ranks: np.ndarray, sizes: np.ndarray | int) -> float:
    """Return Σ|a − b| over the pairs within each group, from values that are sorted within their groups."""
    return float(compute_dot(sorted_values, 2.0 * ranks - sizes + 1))


@cache_per_pair
def _compute_discordance_with_labels(pair: OperandPair) -> tuple[float, float]:
    """Return the mean of |x − y| and its expectation by chance in O(n log n), for a pair with one hard operand."""
    values_u, values_v = pair.chunks.arrays
    codes, u = (values_u, values_v) if pair.u.kind == "hard" else (values_v, values_u)
    n, sizes = pair.n, np.bincount(codes)
    positions, sorted_codes = np.arange(n), np.repeat(np.arange(len(sizes)), sizes)
    ranks = positions - (sizes.cumsum() - sizes)[sorted_codes]
    total_distance = within_distance = 0.0  # Σ(1 − y) over all pairs, and over the pairs with equal labels.
    for column in u.T:
        total_distance += _sum_absolute_differences(np.sort(column), positions, n) / 2
        by_label = np.sort(column + 2.0 * codes) - 2.0 * sorted_codes  # Sorted by label, then by membership.
        within_distance += _sum_absolute_differences(by_label, ranks, sizes[sorted_codes]) / 2
    pair_count = n * (n - 1) / 2
    same_label_fraction, mean_distance = float(sizes @ (sizes - 1.0)) / 2 / pair_count, total_distance / pair_count
    discordance = max(2 * within_distance / pair_count + 1 - same_label_fraction - mean_distance, 0.0)
    return discordance, same_label_fraction * mean_distance + (1 - same_label_fraction) * (1 - mean_distance)


def _compute_hullermeier_jaccard(sums: np.ndarray) -> float:
    denominator = sums[_CONCORDANCE_INDEX] + sums[_DISCORDANCE_INDEX]
    return sums[_CONCORDANCE_INDEX] / denominator if denominator else 1.0


def compute_hullermeier_index(name: str, pair: OperandPair, pairs: str) -> float | IndexEstimate:
    """Return Hüllermeier's variant of the index `name`: "rand", "jaccard" or "adjusted_rand"."""
    if name != "jaccard" and "hard" in (pair.u.kind, pair.v.kind) and not pair.is_lazy:
        discordance, expected = _compute_discordance_with_labels(pair)
        return 1 - discordance if name == "rand" else _adjust_for_chance(discordance, expected)
    # Cached sums that include histograms are valid for all three indices.
    pair_sums = _compute_concordance_sums(pair, pairs, "adjusted_rand" if pair.cache.get("histograms") else name)
    if name == "rand":
        return pair_sums.evaluate_formula(lambda sums: 1 - sums[_DISCORDANCE_INDEX] / sums[PAIR_COUNT_INDEX])
    if name == "jaccard":
        return pair_sums.evaluate_formula(_compute_hullermeier_jaccard)
    pair.cache["histograms"] = True
    lower_bound = pair_sums.spec.histogram_min or 0.0
    return pair_sums.evaluate_formula(
        lambda sums: _adjust_for_chance(
            sums[_DISCORDANCE_INDEX] / sums[PAIR_COUNT_INDEX], _compute_expected_discordance(sums, lower_bound)
        )
    )


# The pair-counting indices.

PAIR_COUNT_VARIANTS = ("hullermeier", "anderson", "quere", "frigui", "campello")


def _divide_or_one(numerator: float, denominator: float) -> float:
    """Return the quotient, or 1 for 0 / 0: without pairs to disagree on, partitions agree, as in scikit-learn."""
    return float(numerator / denominator) if denominator else 1.0


PAIR_COUNT_FORMULAS: dict[str, Callable[..., float]] = {
    "rand": lambda a, b, c, d: _divide_or_one(a + d, a + b + c + d),
    "jaccard": lambda a, b, c, d: _divide_or_one(a, a + b + c),
    "adjusted_rand": lambda a, b, c, d: _divide_or_one(2 * (a * d - b * c), (a + b) * (b + d) + (a + c) * (c + d)),
}


def _derive_pair_counts(sum_xy: float, sum_x: float, sum_y: float, n: int) -> tuple[float, ...]:
    """Return twice (a, b, c, d), from Σxy, Σx and Σy over ordered pairs of different objects.

    Here x and y are the degrees to which a pair is together in the first and in the second partition.
    """
    return sum_xy, sum_x - sum_xy, sum_y - sum_xy, n * (n - 1) - sum_x - sum_y + sum_xy


def _sum_squares_exactly(counts: np.ndarray) -> int:
    """Return the sum of squares, using Python integers where int64 could overflow."""
    integers = counts.astype(np.int64)
    return int(integers @ integers) if counts.sum() < 3e9 else sum(count * count for count in integers.tolist())


@cache_per_pair
def _compute_anderson_counts(pair: OperandPair, tnorm: TNorm) -> tuple[float, ...]:
    """Return Anderson's pair counts. For hard partitions they are the classical counts, as exact integers."""
    table, n = compute_sparse_contingency(pair, tnorm), pair.n
    sums = table.values, table.sum_rows(), table.T.sum_rows()
    if not len(table.values):
        raise ValueError(
            f"variant='anderson' is not defined here: tnorm {get_operator_name(tnorm.operator)!r} is 0 for every object"
        )
    sum_xy, sum_x, sum_y = (
        _sum_squares_exactly(s) if pair.is_hard else float(s @ s) * (n / table.values.sum()) ** 2 for s in sums
    )
    return _derive_pair_counts(sum_xy - n, sum_x - n, sum_y - n, n)


def _compute_max_squared_norm(u: np.ndarray, v: np.ndarray) -> float:
    return max(float(np.einsum("ij,ij->i", values, values).max()) for values in (u, v) if values.ndim == 2)


@cache_per_pair
def _compute_bilinear_counts(pair: OperandPair, normalize_rows: bool) -> tuple[float, ...]:
    """Return Frigui's pair counts, or with `normalize_rows` Quéré's for the product t-norm, in one pass.

    In both, x is the dot product of two objects' rows, so its sums over pairs follow from sums over objects.
    """
    if (
        not normalize_rows
        and "possibilistic" in (pair.u.kind, pair.v.kind)
        and max(pair.map_chunks(_compute_max_squared_norm)) > 1 + 1e-9
    ):
        raise ValueError(
            "variant='frigui' is not defined for this possibilistic partition, where u·u exceeds 1; use variant='quere'"
        )
    sums = get_pair_contingency_sums(pair, normalize_rows=normalize_rows)
    diagonal_x, diagonal_y, diagonal_xy = sums.norm_sums  # The terms of each object with itself, which are excluded.
    sum_x, sum_y = sums.sizes_u @ sums.sizes_u - diagonal_x, sums.sizes_v @ sums.sizes_v - diagonal_y
    sum_xy = (sums.table**2).sum() - diagonal_xy
    counts = _derive_pair_counts(sum_xy, sum_x, sum_y, pair.n)
    return tuple(count if count > 1e-14 * pair.n**2 else 0.0 for count in counts)


def _compute_self_coincidence(tnorm: TNorm, u: np.ndarray) -> np.ndarray:
    """Return each object's normalizer in Quéré's variant: the s for which T(s, s) = Σ_i T(u_i, u_i).

    It generalizes the square root to the t-norm T, and is K(ψ_kk) in Quéré and Frélicot's paper.
    """
    if tnorm.name == "minimum":
        return u.sum(axis=1)
    if tnorm.name == "lukasiewicz":
        return (1 + np.maximum(2 * u - 1, 0).sum(axis=1)) / 2
    t = tnorm.compute_diagonal(u).sum(axis=1)
    if t.max() > 1 + 1e-9:
        name = get_operator_name(tnorm.operator)
        raise ValueError(
            f"variant='quere' with tnorm {name!r} is not defined for this possibilistic partition; use 'product'"
        )
    root = np.zeros(len(t))
    for bit in range(1, 53):  # Bisection, one mantissa bit per step.
        root += 2.0**-bit * (tnorm.compute_diagonal(root + 2.0**-bit) <= t)
    return root


def _prepare_tnorm_relation(
    variant: str, tnorm: TNorm, operand: Operand, values: np.ndarray
) -> tuple[Routine, np.ndarray]:
    if operand.kind == "hard":
        return compute_hard_relation, values[:, None].astype(float)
    if variant == "quere":
        return compute_coincidence_relation, np.column_stack([values, _compute_self_coincidence(tnorm, values)])
    # The zero column supplies the second-largest membership if there is only one cluster.
    ascending = np.sort(np.column_stack([np.zeros(len(values)), values]), axis=1)
    largest, second_largest = ascending[:, -1], ascending[:, -2]
    return compute_campello_relation, np.column_stack([values, largest, second_largest, values.argmax(axis=1)])


@cache_per_pair
def _compute_conjunction_sums(pair: OperandPair, variant: str, tnorm: TNorm, pairs: str) -> PairSums:
    return PairSums(
        pair,
        PairSumSpec(partial(_prepare_tnorm_relation, variant, tnorm), accumulate_pair_counts, tnorm),
        pairs,
    )


def compute_pair_count_index(
    name: str, pair: OperandPair, variant: str, tnorm: TNorm, pairs: str
) -> float | IndexEstimate:
    variant, formula = validate_choice("variant", variant, PAIR_COUNT_VARIANTS), PAIR_COUNT_FORMULAS[name]
    validate_choice("pairs", pairs, ("auto", "all"))
    pair.require_kinds(
        f"{name} with variant={variant!r}", UNIT_SUM_KINDS if variant == "hullermeier" else MEMBERSHIP_KINDS
    )
    if pair.n < 2:
        return 1.0
    if pair.is_hard or variant == "anderson":
        return formula(*_compute_anderson_counts(pair, tnorm))
    if variant in ("hullermeier", "frigui") and tnorm is not PRODUCT_TNORM:
        raise ValueError(
            f"variant={variant!r} has no t-norm to choose; with tnorm= use 'anderson', 'quere' or 'campello'"
        )
    if variant == "hullermeier":
        return compute_hullermeier_index(name, pair, pairs)
    if variant != "campello" and tnorm is PRODUCT_TNORM:
        return formula(*_compute_bilinear_counts(pair, variant == "quere"))
    return _compute_conjunction_sums(pair, variant, tnorm, pairs).evaluate_formula(
        lambda sums: formula(*sums[:PAIR_COUNT_INDEX])
    )


def rand(
    u: Any,
    v: Any,
    *,
    variant: str | Sequence[str] = "hullermeier",
    tnorm: Operator | Sequence[Operator] = "product",
    pairs: str = "auto",
    dim: str | Sequence[Hashable] | None = None,
    progress: bool | str = "auto",
) -> xr.DataArray:
    """The Rand index: the fraction of object pairs on which two partitions agree, from 0 to the best value 1.

    Parameters
    ----------
    u, v : labels, partition or fit
        The two partitions, of the same objects. Either may be a sweep.
    variant : {"hullermeier", "anderson", "quere", "frigui", "campello"}, or a list
        The extension to soft partitions. Only "hullermeier" scores a fuzzy partition 1 against itself. On hard
        partitions all are the classical index.
    tnorm : str, function or list
        The t-norm (fuzzy conjunction) of "anderson", "quere" and "campello", as for `qf`.
    pairs : {"auto", "all"}
        "auto" is exact where a subquadratic algorithm exists or there are at most 2·10⁹ pairs. Otherwise it samples
        pairs, and the result has the coordinate `standard_error`. "all" is always exact.
    dim : str or list of str, optional
        The dimensions of the objects. Any others are a batch.
    progress : bool or "auto"
        "auto" shows a bar in a terminal or notebook after two seconds.

    Returns
    -------
    xarray.DataArray
        The index, with a dimension for each batch and each list of options.

    Notes
    -----
    The index is (a + d) / (a + b + c + d). Here a counts the pairs that are together in both partitions, d those
    that are apart in both, and b and c the two disagreements.

    For soft partitions, let x and y be the degrees to which objects k and l are together in u and in v, and let T be
    the t-norm.

    - "hullermeier": x = 1 − ½‖uₖ − uₗ‖₁. With w = 1 − abs(x − y), a = Σ wxy, d = Σ w(1 − xy), b = Σ max(x − y, 0)
      and c = Σ max(y − x, 0).
    - "frigui": x = uₖ·uₗ, with a = Σ xy, b = Σ x(1 − y), c = Σ (1 − x)y and d = Σ (1 − x)(1 − y).
    - "quere": the same with T for the product, and x = Σᵢ T(uₖᵢ, uₗᵢ), scaled so that an object has 1 with itself.
      With the product, x is the cosine of the two rows.
    - "campello": a pair is together by the largest T(uₖᵢ, uₗᵢ), and apart by the largest T(uₖᵢ, uₗⱼ) with i ≠ j.
      Each count is the sum of T over the two partitions' degrees.
    - "anderson": the classical counts, from the `contingency` matrix scaled to total n.

    "quere" and the scaling of "anderson" are reconstructions, made without their papers.

    References
    ----------
    - Rand (1971), Objective criteria for the evaluation of clustering methods.
    - Hüllermeier and Rifqi (2009), A fuzzy variant of the Rand index for comparing clustering structures.
    - Frigui, Hwang and Rhee (2007), Clustering and aggregation of relational data.
    - Quéré et al. (2010), On normalizing fuzzy coincidence matrices.
    - Campello (2007), A fuzzy extension of the Rand index and other related indexes.
    - Anderson et al. (2010), Comparing fuzzy, probabilistic, and possibilistic partitions.

    Examples
    --------
    >>> import softclust as sc
    >>> float(sc.rand([0, 0, 1, 1], ["b", "b", "a", "a"]))
    1.0
    >>> float(sc.rand([0, 0, 1, 1], [0, 0, 0, 1]))
    0.5
    """
    return evaluate_single_index(
        "rand",
        partial(compute_pair_count_index, "rand"),
        u,
        v,
        dim,
        progress,
        variant=variant,
        tnorm=tnorm,
        pairs=pairs,
    )


def jaccard(
    u: Any,
    v: Any,
    *,
    variant: str | Sequence[str] = "hullermeier",
    tnorm: Operator | Sequence[Operator] = "product",
    pairs: str = "auto",
    dim: str | Sequence[Hashable] | None = None,
    progress: bool | str = "auto",
) -> xr.DataArray:
    """The Jaccard index: pairs together in both partitions over pairs together in either, from 0 to the best value 1.

    Parameters
    ----------
    u, v : labels, partition or fit
        The two partitions, of the same objects. Either may be a sweep.
    variant, tnorm, pairs, dim, progress : optional
        As for `rand`.

    Returns
    -------
    xarray.DataArray
        The index, with a dimension for each batch and each list of options.

    Notes
    -----
    The index is a / (a + b + c), with the counts of `rand`. It ignores pairs that are apart in both partitions, so it
    does not increase with the number of clusters as Rand's does. Its "hullermeier" variant is a reconstruction.

    References
    ----------
    - Jaccard (1901), Étude comparative de la distribution florale dans une portion des Alpes et du Jura.

    Examples
    --------
    >>> import softclust as sc
    >>> float(sc.jaccard([0, 0, 1, 1], [0, 0, 0, 1]))
    0.25
    """
    return evaluate_single_index(
        "jaccard",
        partial(compute_pair_count_index, "jaccard"),
        u,
        v,
        dim,
        progress,
        variant=variant,
        tnorm=tnorm,
        pairs=pairs,
    )


def adjusted_rand(
    u: Any,
    v: Any,
    *,
    variant: str | Sequence[str] = "hullermeier",
    tnorm: Operator | Sequence[Operator] = "product",
    pairs: str = "auto",
    dim: str | Sequence[Hashable] | None = None,
    progress: bool | str = "auto",
) -> xr.DataArray:
    """The Rand index corrected for chance: near 0 for unrelated partitions, and at best 1.

    A soft partition gets a fuzzy variant of the index, which is often lower than that of its labels. Pass `fit.labels`
    for the value of scikit-learn's `adjusted_rand_score`.

    Parameters
    ----------
    u, v : labels, partition or fit
        The two partitions, of the same objects. Either may be a sweep.
    variant, tnorm, pairs, dim, progress : optional
        As for `rand`.

    Returns
    -------
    xarray.DataArray
        The index, with a dimension for each batch and each list of options.

    Notes
    -----
    The index is 2(ad − bc) / ((a + b)(b + d) + (a + c)(c + d)), with the counts of `rand`. For "hullermeier" it is
    (Rand − e) / (1 − e), where e is the expected Rand index under random permutation of the objects.

    References
    ----------
    - Hubert and Arabie (1985), Comparing partitions.

    Examples
    --------
    >>> import softclust as sc
    >>> iris = sc.datasets.iris()
    >>> fit = sc.fcm(iris.features, k=3)
    >>> round(float(sc.adjusted_rand(iris.labels, fit.labels)), 2)
    0.73
    """
    return evaluate_single_index(
        "adjusted_rand",
        partial(compute_pair_count_index, "adjusted_rand"),
        u,
        v,
        dim,
        progress,
        variant=variant,
        tnorm=tnorm,
        pairs=pairs,
    )
