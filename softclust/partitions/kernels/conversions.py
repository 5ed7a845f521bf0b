"""Row-wise conversions of memberships and masses, and the task that applies one to a matrix.

NaN marks an absent cluster or focal set. It is treated as 0, and is NaN in the result.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...simd.jit import Routine, hook, inline, routine
from ...simd.lanes import LANES, broadcast_like, minimum, to_bitmask, where
from ...simd.memory import (
    DoubleArray,
    DoubleMatrix,
    Doubles,
    Lanes,
    Rows,
    allocate_scratch,
    as_reals,
    as_rows,
    get_pointer,
)
from ...simd.threads import choose_worker_count, task
from ...simd.tiles import find_two_largest
from ...simd.views import (
    SPARE_ROWS,
    TILE_SIZE,
    MatrixView,
    SourceArray,
    count_active_lanes,
    get_block_range,
    read_strip,
    split_into_blocks,
    split_into_slices,
    write_strip,
)

ENTRY_BELIEF, ENTRY_PLAUSIBILITY, ENTRY_PIGNISTIC = 1, 2, 3  # Field indices in an entry of `pack_focal_set_params`.


@hook
def convert_strip(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    """Compute the output rows `u` from the `c` input rows `x`, which may be overwritten. `u` has 2c spare rows.

    `is_additive` is 1 in the lanes whose degrees are probabilities, and 0 in those whose degrees are possibilities.
    """


@inline
def replace_nan_with_zero(value: Lanes) -> Lanes:
    return where(value == value, value, 0.0)


@inline
def propagate_nan(value: Lanes, result: Lanes) -> Lanes:
    """Return `result`, with NaN in the lanes where `value` is NaN."""
    return where(value == value, result, value)


@inline
def to_indicator_lanes(mask: Any, rows: Rows) -> Lanes:
    return where(mask, broadcast_like(rows, 1.0), 0.0)


@routine
def encode_one_hot_strip(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    """One-hot encode the labels in `x[0]` over `params[0]` clusters. The label -1 gives NaN."""
    for j in range(int(params[0])):
        u[j] = where(x[0] < 0.0, np.nan, to_indicator_lanes(x[0] == j, x))


@inline
def sum_ignoring_nan(x: Rows, c: int) -> Lanes:
    total = broadcast_like(x, 0.0)
    for j in range(c):
        total += replace_nan_with_zero(x[j])
    return total


@routine
def normalize_degrees(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    total = sum_ignoring_nan(x, c)
    for j in range(c):
        u[j] = x[j] / total


@routine
def normalize_with_uniform_fallback(u: Rows, c: int, params: Doubles) -> None:
    """Normalise `u` in place to sum to 1. An object whose values are all 0 gets a uniform distribution."""
    total = sum_ignoring_nan(u, c)
    for j in range(c):
        u[j] = where(total > 0.0, u[j], u[j] + 1.0)
    normalize_degrees(u, c, total, params, u)


@routine
def mark_largest_degree(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    """Write 1 for the largest degree and 0 for the others. If `params[0]` is 1, an object with a tie gets NaN."""
    max_degree, second_degree, index = find_two_largest(x, c)
    is_tied = (max_degree == second_degree) & (broadcast_like(x, params[0]) > 0.0)
    for j in range(c):
        u[j] = where(is_tied, np.nan, propagate_nan(x[j], to_indicator_lanes(index == j, x)))


@routine
def compute_top_two_margin(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    """Write the difference between the two largest degrees to `u[0]`, and the index of the largest to `u[1]`."""
    max_degree, second_degree, index = find_two_largest(x, c)
    u[0] = where(index < 0.0, np.nan, max_degree - where(second_degree == -1.0, 0.0, second_degree))
    u[1] = where(index < 0.0, np.nan, index)


@routine
def write_rough_approximations(upper: Rows, c: int, u: Rows) -> None:
    """Write each cluster's lower and upper approximation, interleaved, to `u`. `upper` may be the second half of `u`.

    An object is in a lower approximation only if it is in exactly one upper approximation.
    """
    is_unambiguous = to_indicator_lanes(sum_ignoring_nan(upper, c) == 1.0, u)
    for j in range(c):
        u[2 * j], u[2 * j + 1] = upper[j] * is_unambiguous, upper[j]


@routine
def apply_alpha_cut(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    """Write the rough partition whose upper approximations contain the degrees of at least `params[0]`."""
    for j in range(c):
        x[j] = propagate_nan(x[j], to_indicator_lanes(x[j] >= params[0], x))
    write_rough_approximations(x, c, u)


@routine
def compute_consonant_levels(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    """Write `c` rows of clusters in descending order of possibility, then `c` rows of each possibility minus the next.

    The sort is Batcher's odd-even merge network, because all lanes must perform the same comparisons.
    """
    t, run_length = get_pointer(u, c), 1
    for j in range(c):
        u[j], t[j] = j, replace_nan_with_zero(x[j])
    while run_length < c:
        stride = run_length
        while stride:
            for a in range(stride % run_length, c - stride):
                b = a + stride
                if not (a - stride % run_length) & stride and a ^ b < 2 * run_length:
                    should_swap = (t[b] > t[a]) | ((t[b] == t[a]) & (u[b] < u[a]))
                    t[a], t[b] = where(should_swap, t[b], t[a]), where(should_swap, t[a], t[b])
                    u[a], u[b] = where(should_swap, u[b], u[a]), where(should_swap, u[a], u[b])
            stride //= 2
        run_length *= 2
    for j in range(c - 1):
        t[j] -= t[j + 1]


@routine
def convert_degrees_to_belief(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    """Write the beliefs. Probabilities are unchanged; possibilities give the top-two margin to the top cluster only."""
    compute_top_two_margin(x, c, is_additive, params, u)
    margin, index = u[0], u[1]
    for j in range(c):
        u[j] = where(is_additive > 0.0, x[j], propagate_nan(x[j], where(index == j, margin, 0.0)))


@routine
def convert_degrees_to_pignistic(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    """Write the pignistic probabilities. Probabilities are unchanged; possibilities define a consonant mass function.

    `compute_consonant_levels` gives the masses of its nested focal sets. Each is divided equally among its clusters.
    """
    if to_bitmask(is_additive == 0.0):
        order, probability = get_pointer(u, c), broadcast_like(x, 0.0)
        compute_consonant_levels(x, c, is_additive, params, order)
        for j in range(c - 1, -1, -1):
            order[c + j] = probability = probability + order[c + j] / (j + 1.0)
            for t in range(LANES):
                cluster = int(as_reals(order)[j * LANES + t])
                as_reals(u)[cluster * LANES + t] = as_reals(order)[(c + j) * LANES + t]
    for j in range(c):
        u[j] = where(is_additive > 0.0, x[j], propagate_nan(x[j], u[j]))
    normalize_with_uniform_fallback(u, c, params)


def pack_focal_set_params(incidence: np.ndarray) -> np.ndarray:
    """Return the `params` of a conversion of masses, from the focal sets × clusters matrix `incidence`.

    They consist of the cluster count k, k + 1 offsets into the entries, and the entries. A cluster has one entry per
    focal set that contains it: the focal set's column, and the fractions of its mass that count towards the cluster's
    belief, plausibility and pignistic probability.
    """
    focal_set_indices = incidence.T.nonzero()[1]
    cardinalities = incidence.sum(axis=1)[focal_set_indices]
    entries = np.column_stack([focal_set_indices, cardinalities == 1, np.ones(len(cardinalities)), 1 / cardinalities])
    return np.concatenate([[incidence.shape[1], 0], incidence.sum(axis=0).cumsum(), entries.ravel()])


@routine
def sum_masses_by_cluster(x: Rows, params: Doubles, field: int, u: Rows) -> int:
    """Write each cluster's sum of masses weighted by `field`, or NaN if all its focal sets are absent. Return k."""
    k = int(params[0])
    for j in range(k):
        total, last_valid_mass = broadcast_like(x, 0.0), broadcast_like(x, np.nan)
        for i in range(int(params[1 + j]), int(params[2 + j])):
            entry = get_pointer(params, 2 + k + 4 * i)
            mass = x[int(entry[0])]
            total += replace_nan_with_zero(mass) * entry[field]
            last_valid_mass = where(mass == mass, mass, last_valid_mass)
        u[j] = propagate_nan(last_valid_mass, total)
    return k


@routine
def convert_masses_to_belief(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    sum_masses_by_cluster(x, params, ENTRY_BELIEF, u)


@routine
def convert_masses_to_plausibility(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    for j in range(sum_masses_by_cluster(x, params, ENTRY_PLAUSIBILITY, u)):
        u[j] = minimum(1.0, u[j])


@routine
def convert_masses_to_pignistic(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    normalize_with_uniform_fallback(u, sum_masses_by_cluster(x, params, ENTRY_PIGNISTIC, u), params)


@routine
def apply_interval_dominance(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    """Write the rough partition whose upper approximations contain the clusters with plausibility ≥ largest belief."""
    k = sum_masses_by_cluster(x, params, ENTRY_BELIEF, u)
    max_belief, _, _ = find_two_largest(u, k)
    upper = get_pointer(u, k)
    sum_masses_by_cluster(x, params, ENTRY_PLAUSIBILITY, upper)
    for j in range(k):
        upper[j] = propagate_nan(upper[j], to_indicator_lanes(upper[j] >= max_belief, x))
    write_rough_approximations(upper, k, u)


@routine
def select_max_mass_focal_set(x: Rows, c: int, is_additive: Lanes, params: Doubles, u: Rows) -> None:
    """Write the rough partition that assigns each object to the clusters of its focal set of largest mass."""
    _, _, index = find_two_largest(x, c)
    upper = get_pointer(u, int(params[0]))
    for i in range(c):
        x[i] = propagate_nan(x[i], to_indicator_lanes(index == i, x))
    write_rough_approximations(upper, sum_masses_by_cluster(x, params, ENTRY_PLAUSIBILITY, upper), u)


@task
def run_conversion_blocks(
    block: int,
    worker: int,
    sources: SourceArray,
    address: int,
    params: DoubleArray,
    block_size: int,
    scratch: DoubleMatrix,
    result: DoubleMatrix,
) -> None:
    source = sources[0]
    start, stop = get_block_range(block, block_size, source.n)
    x = as_rows(get_pointer(scratch, worker))
    u = get_pointer(x, source.p + SPARE_ROWS)
    for strip_start in range(start, stop, LANES):
        convert_strip(address, x, source.p, read_strip(source, strip_start, stop, x), get_pointer(params, 0), u)
        write_strip(u, result.shape[1], count_active_lanes(stop - strip_start), get_pointer(result, strip_start))


def run_conversion_kernel(
    conversion: Routine,
    params: Sequence[float] | np.ndarray,
    column_count: int,
    values: np.ndarray,
    is_additive: np.ndarray | None = None,
) -> np.ndarray:
    """Apply `conversion` to each row of `values` in float64. The result has the float dtype of `values`, or float64."""
    n, c = values.shape
    result = np.empty((n, column_count), values.dtype if values.dtype.kind == "f" else float)
    if values.dtype != float:
        for chunk in split_into_slices(n, max(c, column_count)):
            chunk_is_additive = None if is_additive is None else is_additive[chunk]
            result[chunk] = run_conversion_kernel(
                conversion, params, column_count, values[chunk].astype(float), chunk_is_additive
            )
        return result
    view, (block_size, block_count) = (
        MatrixView(values, is_additive, mask_nan=False),
        split_into_blocks(n, 4 * TILE_SIZE),
    )
    worker_count = choose_worker_count(block_count, 8 * n * (c + column_count))
    scratch = allocate_scratch(worker_count, 3 * c + column_count + 2 * SPARE_ROWS)
    run_conversion_blocks(
        block_count,
        worker_count,
        view.source,
        conversion.get_address(),
        np.array(params, float),
        block_size,
        scratch,
        result,
    )
    return result
