"""Sums over all pairs of objects in O(n) memory, computed in tiles of LANES × LANES pairs.

A strip is LANES consecutive objects. Strip s is paired with strip (s + offset) mod strip_count. The offsets up to
strip_count / 2 cover every pair once, with equal work per thread. A few offsets over shuffled objects give a sample of
pairs in which every object occurs equally often.

Two hooks do the arithmetic. A relation maps a pair of objects in one partition to at most three values, such as the
degrees of "together" and "apart". An accumulator compares the two partitions' relations for each pair, and adds to at
most PAIR_SUM_COUNT sums.
"""

import math

import numpy as np

from ...simd.jit import hook, inline, routine
from ...simd.lanes import (
    LANES,
    broadcast_like,
    from_fixed_point,
    get_lane_indices,
    maximum,
    minimum,
    reduce_sum,
    sqrt,
    where,
)
from ...simd.memory import (
    DoubleArray,
    DoubleMatrix,
    Doubles,
    IntegerMatrix,
    Integers,
    Lanes,
    Reals,
    Rows,
    allocate_scratch,
    as_fixed_point,
    as_reals,
    as_rows,
    get_pointer,
)
from ...simd.threads import task
from ...simd.tnorms import apply_tnorm

PAIR_SUM_COUNT = 4


@hook
def compute_pair_relation(out: Rows, a: Reals, b: Rows, q: int, tnorm_params: Doubles) -> None:
    """Compute the relation of each object i of strip `a` to all objects of strip `b`.

    Value v of the relation is written to `out[v * LANES + i]`. Both strips have `q` rows, one per value of an object.
    """


@hook
def accumulate_pair_sums(x: Rows, y: Rows, pair_mask: Rows, params: Doubles, sums: Rows, histogram: Integers) -> None:
    """Compare the relations `x` and `y` of the two partitions, and add to `sums` where `pair_mask` is 1."""


# Two relations of three values each, two masks, the sums and the pair count.
PAIR_SCRATCH_ROWS = 8 * LANES + PAIR_SUM_COUNT + 1


def pack_into_strips(values: np.ndarray) -> np.ndarray:
    """Return the n × q `values` as one row per strip, each holding q rows of lanes.

    The result is viewed as float64 whatever its dtype, so one compiled `accumulate_pair_blocks` serves every relation.
    """
    (n, q), full_strip_count = values.shape, len(values) // LANES
    strips = allocate_scratch(1, math.ceil(n / LANES) * q, values.dtype).reshape(-1, q * LANES)
    view = strips.reshape(-1, q, LANES).transpose(0, 2, 1)
    view[:full_strip_count] = values[: full_strip_count * LANES].reshape(full_strip_count, LANES, q)
    view[full_strip_count:, : n % LANES] = values[full_strip_count * LANES :]
    return strips.view(np.float64)


@task
def accumulate_pair_blocks(
    item: int,
    worker: int,
    first_shard: int,
    n: int,
    u: DoubleMatrix,
    v: DoubleMatrix,
    q: int,
    r: int,
    relation_u: int,
    relation_v: int,
    accumulator: int,
    params: DoubleArray,
    first_offset: int,
    last_offset: int,
    scratch: DoubleMatrix,
    histograms: IntegerMatrix,
    shard_sums: DoubleMatrix,
) -> None:
    """Add the accumulator's sums and the pair count for one shard of the packed strips to its row of `shard_sums`."""
    shard = first_shard + item
    strip_count, params_pointer, x = len(u), get_pointer(params, 0), as_rows(get_pointer(scratch, worker))
    y, full_mask, partial_mask, sums = (
        get_pointer(x, 3 * LANES),
        get_pointer(x, 6 * LANES),
        get_pointer(x, 7 * LANES),
        get_pointer(x, 8 * LANES),
    )
    for i in range(LANES):
        full_mask[i] = 1.0
    for a in range(shard * strip_count // len(shard_sums), (shard + 1) * strip_count // len(shard_sums)):
        for i in range(PAIR_SUM_COUNT + 1):
            sums[i] = 0.0
        for offset in range(first_offset, last_offset):
            b = a + offset if a + offset < strip_count else a + offset - strip_count
            if 2 * offset == strip_count and b < a:  # At this offset, each pair of strips would be visited twice.
                continue
            pair_mask = full_mask
            if a == b or a == strip_count - 1 or b == strip_count - 1:
                # Mask the lanes past the last object, and count each pair within one strip once.
                pair_mask = partial_mask
                for i in range(LANES):
                    is_valid_pair = (get_lane_indices(x) < n - b * LANES) & (
                        get_lane_indices(x) > (i if a == b else -1)
                    )
                    pair_mask[i] = where(is_valid_pair, broadcast_like(x, 1.0 if a * LANES + i < n else 0.0), 0.0)
                    sums[PAIR_SUM_COUNT] += pair_mask[i]
            else:
                sums[PAIR_SUM_COUNT] += LANES
            compute_pair_relation(relation_u, x, get_pointer(u, a), as_rows(get_pointer(u, b)), q, params_pointer)
            compute_pair_relation(relation_v, y, get_pointer(v, a), as_rows(get_pointer(v, b)), r, params_pointer)
            accumulate_pair_sums(accumulator, x, y, pair_mask, params_pointer, sums, get_pointer(histograms, worker))
        for i in range(PAIR_SUM_COUNT + 1):
            get_pointer(shard_sums, shard)[i] += reduce_sum(sums[i])


# Pairwise relations of a partition: implementations of the hook `compute_pair_relation`, which defines the arguments.
#
# A credal relation consists of the masses (e, s, t) of "either object is an outlier", "together" and "apart".


@routine
def compute_strip_inner_products(out: Rows, a: Reals, b: Rows, row_count: int) -> None:
    """Write the inner products of each object of `a` with all objects of `b`, over `row_count` rows."""
    for i in range(0, LANES, 4):
        d0 = d1 = d2 = d3 = broadcast_like(b, 0.0)
        for j in range(row_count):
            b_value, a_values = b[j], get_pointer(a, j * LANES + i)
            d0, d1, d2, d3 = (
                d0 + b_value * a_values[0],
                d1 + b_value * a_values[1],
                d2 + b_value * a_values[2],
                d3 + b_value * a_values[3],
            )
        out[i], out[i + 1], out[i + 2], out[i + 3] = d0, d1, d2, d3


@routine
def compute_hard_relation(out: Rows, a: Reals, b: Rows, q: int, tnorm_params: Doubles) -> None:
    """Write (together, apart) as 0 or 1 for a hard partition, whose single row holds the labels."""
    for i in range(LANES):
        out[i] = where(b[0] == a[i], broadcast_like(b, 1.0), 0.0)
        out[LANES + i] = 1.0 - out[i]


@routine
def compute_overlap_relation(out: Rows, a: Reals, b: Rows, q: int, tnorm_params: Doubles) -> None:
    """Write Hüllermeier's relation 1 − ½‖u − u′‖₁, which equals Σ min(u, u′) for memberships that sum to 1."""
    for i in range(0, LANES, 2):
        even_sum = odd_sum = broadcast_like(b, 0.0)
        for j in range(q):
            even_sum += minimum(b[j], a[j * LANES + i])
            odd_sum += minimum(b[j], a[j * LANES + i + 1])
        out[i], out[i + 1] = even_sum, odd_sum


@routine
def compute_fixed_point_overlap_relation(out: Rows, a: Reals, b: Rows, q: int, tnorm_params: Doubles) -> None:
    """Compute the overlap relation in 32-bit fixed point, which doubles the number of values per register."""
    a_fixed, b_fixed = as_reals(as_fixed_point(a)), as_fixed_point(b)
    for i in range(0, LANES, 4):
        d0 = d1 = d2 = d3 = broadcast_like(b_fixed, 0)
        for j in range(q):
            b_value, a_values = b_fixed[j], get_pointer(a_fixed, j * LANES + i)
            d0, d1 = d0 + minimum(b_value, a_values[0]), d1 + minimum(b_value, a_values[1])
            d2, d3 = d2 + minimum(b_value, a_values[2]), d3 + minimum(b_value, a_values[3])
        out[i], out[i + 1], out[i + 2], out[i + 3] = (
            from_fixed_point(d0),
            from_fixed_point(d1),
            from_fixed_point(d2),
            from_fixed_point(d3),
        )


@routine
def compute_coincidence_relation(out: Rows, a: Reals, b: Rows, q: int, tnorm_params: Doubles) -> None:
    """Write Quéré's (together, apart), where together is ΣT(u, u′), normalised to 1 for an object with itself.

    The rows are the memberships, followed by the object's scale s, for which T(s, s) = ΣT(u, u).
    """
    for i in range(LANES):
        tnorm_sum = broadcast_like(b, 0.0)
        for j in range(q - 1):
            tnorm_sum += apply_tnorm(tnorm_params, b[j], broadcast_like(b, a[j * LANES + i]))
        scale = apply_tnorm(tnorm_params, b[q - 1], broadcast_like(b, a[(q - 1) * LANES + i]))
        out[i] = where(scale > 0.0, minimum(tnorm_sum / scale, 1.0), 0.0)
        out[LANES + i] = 1.0 - out[i]


@routine
def compute_campello_relation(out: Rows, a: Reals, b: Rows, q: int, tnorm_params: Doubles) -> None:
    """Write Campello's (together, apart): the largest t-norm of memberships in the same and in different clusters.

    The rows are the memberships, the two largest memberships, and the index of the largest.
    A t-norm is monotone, so the maximum over different clusters involves only each object's two largest memberships.
    """
    c = q - 3
    for i in range(LANES):
        together = broadcast_like(b, 0.0)
        for j in range(c):
            together = maximum(apply_tnorm(tnorm_params, b[j], broadcast_like(b, a[j * LANES + i])), together)
        max_membership, second_membership = (
            broadcast_like(b, a[c * LANES + i]),
            broadcast_like(b, a[(c + 1) * LANES + i]),
        )
        has_same_argmax = b[c + 2] == a[(c + 2) * LANES + i]
        out[i] = together
        out[LANES + i] = maximum(
            apply_tnorm(tnorm_params, max_membership, where(has_same_argmax, b[c + 1], b[c])),
            apply_tnorm(tnorm_params, second_membership, b[c]),
        )


@routine
def compute_hard_credal_relation(out: Rows, a: Reals, b: Rows, q: int, tnorm_params: Doubles) -> None:
    for i in range(LANES):
        together = where(b[0] == a[i], broadcast_like(b, 1.0), 0.0)
        out[i], out[LANES + i], out[2 * LANES + i] = broadcast_like(b, 0.0), together, 1.0 - together


@routine
def compute_fuzzy_credal_relation(out: Rows, a: Reals, b: Rows, q: int, tnorm_params: Doubles) -> None:
    compute_strip_inner_products(get_pointer(out, LANES), a, b, q)
    for i in range(LANES):
        out[i], out[2 * LANES + i] = broadcast_like(b, 0.0), 1.0 - out[LANES + i]


@routine
def compute_consonant_credal_relation(out: Rows, a: Reals, b: Rows, q: int, tnorm_params: Doubles) -> None:
    """Write the credal relation of a possibilistic partition's consonant mass functions, in O(c) time per pair.

    The rows are the c possibilities, their descending argsort, and the difference between the two largest.
    An object's focal set at level α contains the clusters with possibility t ≥ α. The focal sets of two objects, at
    levels α and α′, intersect if (α, α′) lies in any rectangle [0, t_j] × [0, t′_j]. The area of the union of those
    rectangles is therefore the mass of intersecting focal sets.
    """
    c = q // 2
    for i in range(LANES):
        area = height = broadcast_like(b, 0.0)
        for rank in range(c):
            j = int(a[(c + rank) * LANES + i])
            new_height = maximum(b[j], height)
            area += (new_height - height) * a[j * LANES + i]
            height = new_height
        top_cluster = a[c * LANES + i]
        nonempty_mass = height * a[int(top_cluster) * LANES + i]
        together = where(b[c] == top_cluster, b[2 * c] * a[2 * c * LANES + i], 0.0)
        out[i], out[LANES + i], out[2 * LANES + i] = 1.0 - nonempty_mass, together, nonempty_mass - area


@routine
def compute_general_credal_relation(out: Rows, a: Reals, b: Rows, q: int, tnorm_params: Doubles) -> None:
    """Write the credal relation of a credal partition with arbitrary focal sets.

    Row 0 is the mass of ∅, and row 1 the number of singletons. The next `focal_set_count` rows are the masses, with the
    singletons first. The last `focal_set_count` rows are the total masses of the focal sets disjoint from each one.
    """
    focal_set_count = (q - 2) // 2
    for i in range(LANES):
        out[i] = b[0] + a[i] - b[0] * a[i]
    compute_strip_inner_products(get_pointer(out, LANES), get_pointer(a, 2 * LANES), get_pointer(b, 2), int(a[LANES]))
    compute_strip_inner_products(
        get_pointer(out, 2 * LANES), get_pointer(a, (2 + focal_set_count) * LANES), get_pointer(b, 2), focal_set_count
    )


# Accumulators over pairwise relations: implementations of `accumulate_pair_sums`, which defines the arguments.

# For each of RELATION_BIN_COUNT + 1 bins, a histogram holds the number of values and the sum of their offsets from the
# bin's lower edge, in units of 1 / BIN_SUBDIVISIONS of a bin.
RELATION_BIN_COUNT, BIN_FRACTION_BITS = 2**13, 20
BIN_SUBDIVISIONS = 2**BIN_FRACTION_BITS


@routine
def accumulate_pair_counts(x: Rows, y: Rows, pair_mask: Rows, params: Doubles, sums: Rows, histogram: Integers) -> None:
    """Add the pair counts (a, b, c, d): the t-norms of (together, apart) in `x` with those in `y`."""
    for cell in range(4):
        left, right, pair_count = (
            get_pointer(x, cell // 2 * LANES),
            get_pointer(y, cell % 2 * LANES),
            broadcast_like(x, 0.0),
        )
        for i in range(LANES):
            pair_count += pair_mask[i] * apply_tnorm(params, left[i], right[i])
        sums[cell] += pair_count


@routine
def accumulate_discordance(x: Rows, y: Rows, pair_mask: Rows, params: Doubles, sums: Rows, histogram: Integers) -> None:
    """Add only the second sum of `accumulate_concordance`, which is sufficient for the Rand index."""
    disagreement = broadcast_like(x, 0.0)
    for i in range(LANES):
        disagreement += abs(x[i] - y[i]) * pair_mask[i]
    sums[1] += disagreement


@routine
def accumulate_concordance(x: Rows, y: Rows, pair_mask: Rows, params: Doubles, sums: Rows, histogram: Integers) -> None:
    """Add Hüllermeier's two sums: the agreement that pairs are together (a), and the disagreement (b + c)."""
    agreement = disagreement = broadcast_like(x, 0.0)
    for i in range(LANES):
        difference, product = abs(x[i] - y[i]) * pair_mask[i], x[i] * y[i]
        agreement += (pair_mask[i] - difference) * product
        disagreement += difference
    sums[0] += agreement
    sums[1] += disagreement


@inline
def add_to_relation_histogram(x: Rows, pair_mask: Rows, lower_edge: float, histogram: Integers) -> None:
    for i in range(LANES):
        x[i] = (
            minimum(maximum((x[i] - lower_edge) * (1.0 / (1.0 - lower_edge)), 0.0), 1.0)
            * (RELATION_BIN_COUNT * BIN_SUBDIVISIONS)
            + 0.5
        )
    for i in range(LANES * LANES):
        if as_reals(pair_mask)[i]:
            value = int(as_reals(x)[i])
            bin_offset = (value >> BIN_FRACTION_BITS) * 2
            histogram[bin_offset] += 1
            histogram[bin_offset + 1] += value & (BIN_SUBDIVISIONS - 1)


@routine
def accumulate_concordance_histograms(
    x: Rows, y: Rows, pair_mask: Rows, params: Doubles, sums: Rows, histogram: Integers
) -> None:
    """Add the sums of `accumulate_concordance`, and histograms of `x` and `y` over the range from `params[2]` to 1.

    The histograms hold integers, so their totals do not depend on the assignment of pairs to threads.
    """
    accumulate_concordance(x, y, pair_mask, params, sums, histogram)
    add_to_relation_histogram(x, pair_mask, params[2], histogram)
    add_to_relation_histogram(y, pair_mask, params[2], get_pointer(histogram, 2 * (RELATION_BIN_COUNT + 1)))


@inline
def compute_mass_differences(x: Rows, y: Rows, i: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return the differences in the masses e, s and t. `credal_rand` documents the three formulas below."""
    return x[i] - y[i], x[LANES + i] - y[LANES + i], x[2 * LANES + i] - y[2 * LANES + i]


@routine
def accumulate_jousselme_distance(
    x: Rows, y: Rows, pair_mask: Rows, params: Doubles, sums: Rows, histogram: Integers
) -> None:
    distance = broadcast_like(x, 0.0)
    for i in range(LANES):
        e, s, t = compute_mass_differences(x, y, i)
        distance += pair_mask[i] * sqrt(maximum(0.5 * (e * e + s * s + t * t + (e + s + t) * e), 0.0))
    sums[0] += distance


@routine
def accumulate_belief_distance(
    x: Rows, y: Rows, pair_mask: Rows, params: Doubles, sums: Rows, histogram: Integers
) -> None:
    distance = broadcast_like(x, 0.0)
    for i in range(LANES):
        e, s, t = compute_mass_differences(x, y, i)
        distance += pair_mask[i] * (abs(e) + abs(s) + abs(t))
    sums[0] += 0.5 * distance


@routine
def accumulate_pair_conflict(
    x: Rows, y: Rows, pair_mask: Rows, params: Doubles, sums: Rows, histogram: Integers
) -> None:
    total = broadcast_like(x, 0.0)
    for i in range(LANES):
        contradiction = x[LANES + i] * y[2 * LANES + i] + x[2 * LANES + i] * y[LANES + i]
        total += pair_mask[i] * (x[i] + y[i] - x[i] * y[i] + contradiction)
    sums[0] += total
