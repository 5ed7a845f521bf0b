"""The swap step of k-medoids: the objective after replacing each medoid by each candidate.

Each lane is a candidate, so the objects × candidates matrix is read in memory order and needs no horizontal sums.
"""

import numpy as np

from ...simd.jit import inline, routine
from ...simd.lanes import LANES, broadcast_like, exp2, log2, minimum, reciprocal
from ...simd.memory import (
    DoubleArray,
    DoubleMatrix,
    Doubles,
    Lanes,
    Rows,
    allocate_scratch,
    as_doubles,
    as_reals,
    as_rows,
    get_pointer,
    load_lanes,
    prefetch_line,
)
from ...simd.threads import WORK_PER_CALL, choose_worker_count, task

_CANDIDATE_STRIPS_PER_ITEM = 512 // LANES  # Small enough that the sums of one work item stay in the CPU cache.
_MULTIPLY_ADDS_PER_POWER = 20  # The cost of one power function, for work estimates.
_SWAP_PREFETCH_DISTANCE = 2  # In objects.
# Columns of `cache`, which has a row per object: its two smallest costs and its nearest medoid. If m > 1, k more
# columns hold, for each medoid, the sum of the other medoids' terms.
_CACHE_MIN_COST, _CACHE_SECOND_COST, _CACHE_LABEL, _CACHE_TERM_SUMS = range(4)


@task
def find_two_nearest_medoids(item: int, worker: int, costs: DoubleMatrix, cache: DoubleMatrix) -> None:
    """Write each object's two smallest costs and its nearest medoid to `cache`."""
    k, n = costs.shape
    for i in range(n):
        min_cost, second_cost, label = np.inf, np.inf, 0
        for j in range(k):
            cost = costs[j, i]
            label = j if cost < min_cost else label
            second_cost = minimum(second_cost, min_cost if cost < min_cost else cost)
            min_cost = minimum(cost, min_cost)
        cache[i, _CACHE_MIN_COST], cache[i, _CACHE_SECOND_COST], cache[i, _CACHE_LABEL] = min_cost, second_cost, label


@inline
def compute_lane_power(x: Lanes, exponent: float) -> Lanes:
    return reciprocal(x) if exponent == -1.0 else exp2(log2(x) * exponent)


@routine
def add_fuzzy_swap_loss(sums: Rows, cost: Lanes, cache: Doubles, weight: float, k: int, m: float) -> None:
    """Add to each `sums[j]` one object's loss when the candidates replace medoid j.

    The loss is (Σ cost^(−1/(m−1)))^(1−m), computed relative to the smallest cost of the remaining medoids. It cannot
    exceed the candidate's cost, which is therefore used where the candidate's term overflows.
    """
    min_cost, second_cost, exponent = cache[_CACHE_MIN_COST], cache[_CACHE_SECOND_COST], -1.0 / (m - 1.0)
    min_term, second_term = (
        compute_lane_power(cost * (1.0 / min_cost), exponent),
        compute_lane_power(cost * (1.0 / second_cost), exponent),
    )
    for j in range(k):
        term, reference_cost = (second_term, second_cost) if j == cache[_CACHE_LABEL] else (min_term, min_cost)
        sums[j] += (
            minimum(
                compute_lane_power(term + cache[_CACHE_TERM_SUMS + j], 1.0 - m) * reference_cost,
                minimum(cost, reference_cost),
            )
            * weight
        )


@task
def accumulate_swap_losses(
    item: int,
    worker: int,
    address: int,
    weights: DoubleArray,
    cache: DoubleMatrix,
    m: float,
    scratch: DoubleMatrix,
    objectives: DoubleMatrix,
) -> None:
    """Add to `objectives`, for one work item's candidates, the losses of the objects whose rows start at `address`."""
    k, candidate_count = objectives.shape
    first_candidate = item * _CANDIDATE_STRIPS_PER_ITEM * LANES
    item_width = min(_CANDIDATE_STRIPS_PER_ITEM * LANES, candidate_count - first_candidate)
    # A strip's last row holds the loss common to all k swaps.
    strip_count, rows_per_strip = (item_width + LANES - 1) // LANES, k + 1
    tail_buffer = as_rows(get_pointer(scratch, worker))
    sums = get_pointer(tail_buffer, 1)
    for row in range(strip_count * rows_per_strip):
        sums[row] = 0.0
    tail_buffer[0] = broadcast_like(tail_buffer, 1.0)
    for i in range(len(weights)):
        cost_row, weight = get_pointer(as_doubles(address), i * candidate_count + first_candidate), weights[i]
        min_cost, second_cost, label = (
            cache[i, _CACHE_MIN_COST],
            cache[i, _CACHE_SECOND_COST],
            int(cache[i, _CACHE_LABEL]),
        )
        for s in range(strip_count):
            values, strip_sums = get_pointer(cost_row, s * LANES), get_pointer(sums, s * rows_per_strip)
            for t in range(0, LANES, 8):
                prefetch_line(get_pointer(values, _SWAP_PREFETCH_DISTANCE * candidate_count + t))
            if (s + 1) * LANES > item_width:  # Loading a full strip would read past the end of the row.
                for t in range(item_width - s * LANES):
                    as_reals(tail_buffer)[t] = values[t]
                values = as_reals(tail_buffer)
            cost = load_lanes(values)
            if m == 1.0:  # The loss is equal for all swaps except that of the object's nearest medoid.
                shared_loss = minimum(cost, min_cost)
                strip_sums[k] += shared_loss * weight
                strip_sums[label] += (minimum(cost, second_cost) - shared_loss) * weight
            else:
                add_fuzzy_swap_loss(strip_sums, cost, get_pointer(cache, i), weight, k, m)
    for c in range(item_width):
        lane_sums = get_pointer(as_reals(get_pointer(sums, c // LANES * rows_per_strip)), c % LANES)
        for j in range(k):
            objectives[j, first_candidate + c] += lane_sums[j * LANES] + lane_sums[k * LANES]


def _compute_medoid_terms(costs: np.ndarray, reference_costs: np.ndarray, m: float) -> np.ndarray:
    return np.divide(reference_costs, costs, out=np.ones_like(costs), where=costs > reference_costs) ** (1 / (m - 1))


def _build_swap_cache(costs: np.ndarray, m: float) -> np.ndarray:
    k, n = costs.shape
    cache = np.zeros((n, _CACHE_TERM_SUMS + (k if m > 1 else 0)))
    find_two_nearest_medoids(1, 1, costs, cache)
    if m > 1:
        nearest_entries = cache[:, _CACHE_LABEL].astype(np.int64), np.arange(n)
        term_sums = _compute_medoid_terms(costs, cache[:, _CACHE_MIN_COST], m)
        term_sums = term_sums.sum(axis=0) - term_sums
        terms_without_nearest = _compute_medoid_terms(costs, cache[:, _CACHE_SECOND_COST], m)
        terms_without_nearest[nearest_entries] = 0
        term_sums[nearest_entries] = terms_without_nearest.sum(axis=0)
        cache[:, _CACHE_TERM_SUMS:] = term_sums.T
    return cache


def compute_swap_objectives(
    candidate_costs: np.ndarray, weights: np.ndarray, medoid_costs: np.ndarray, m: float
) -> np.ndarray:
    """Return the medoids × candidates matrix of the objective after each swap.

    `candidate_costs` is objects × candidates, and `medoid_costs` is medoids × objects.
    """
    candidate_costs, weights, medoid_costs = (
        np.ascontiguousarray(candidate_costs, float),
        np.array(weights, float),
        np.array(medoid_costs, float),
    )
    (n, candidate_count), k = candidate_costs.shape, len(medoid_costs)
    m = float(m) if k > 1 else 1.0  # With one medoid, every membership is 1 for any m.
    cache, objectives = _build_swap_cache(np.ascontiguousarray(medoid_costs), m), np.zeros((k, candidate_count))
    item_count, work_per_object = (
        -(-candidate_count // (_CANDIDATE_STRIPS_PER_ITEM * LANES)),
        candidate_count * (4 if m == 1 else _MULTIPLY_ADDS_PER_POWER * k),
    )
    worker_count = choose_worker_count(item_count, n * work_per_object)
    scratch = allocate_scratch(worker_count, 1 + _CANDIDATE_STRIPS_PER_ITEM * (k + 1), zero_fill=False)
    objects_per_call = int(WORK_PER_CALL // work_per_object) + 1
    for start in range(0, n, objects_per_call):
        chunk = slice(start, start + objects_per_call)
        accumulate_swap_losses(
            item_count,
            worker_count,
            candidate_costs[chunk].ctypes.data,
            weights[chunk],
            cache[chunk],
            m,
            scratch,
            objectives,
        )
    return objectives
