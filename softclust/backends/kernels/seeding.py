"""Greedy k-means++ seeding: each centre is the best of several candidates sampled by squared distance."""

import numpy as np

from ...simd.jit import hook, inline, routine
from ...simd.lanes import LANES, cast_like, maximum, minimum, reduce_sum
from ...simd.memory import (
    DoubleArray,
    DoubleMatrix,
    Integers,
    RealMatrix,
    Rows,
    as_integers,
    as_reals,
    as_rows,
    as_singles,
    get_pointer,
)
from ...simd.products import SingleMatrix
from ...simd.threads import task
from ...simd.tiles import compute_strip_distances
from ...simd.views import SPARE_ROWS, SourceArray, gather_strip, read_strip
from .quantization import estimate_quantized_distances

MAX_LOCAL_TRIALS = 8  # Candidates per centre, equal to the group size of `estimate_quantized_distances`.
# The estimator is called by address, so that it is compiled only for quantized data.
_call_distance_estimator = hook(estimate_quantized_distances.function)


def count_seeding_scratch_rows(n: int, p: int) -> int:
    return 2 * p + SPARE_ROWS + 2 * MAX_LOCAL_TRIALS + 2 + (MAX_LOCAL_TRIALS + 2) * -(-n // LANES)


@routine
def hash_to_uniform(key: int) -> float:
    """Map `key` to a pseudorandom number in [0, 1) with the output function of SplitMix64."""
    z = key * -7046029254386353131
    z = (z ^ ((z >> 30) & 0x3FFFFFFFF)) * -4658895280553007687
    z = (z ^ ((z >> 27) & 0x1FFFFFFFFF)) * -7723592293110705685
    return (((z ^ ((z >> 31) & 0x1FFFFFFFF)) >> 11) & 0x1FFFFFFFFFFFFF) / 9007199254740992.0


@routine
def sample_weighted_index(weights: Rows, strip_count: int, target: float) -> int:
    """Return the index at which the cumulative sum of `weights` exceeds `target`, or the last with positive weight."""
    strip = 0
    for s in range(strip_count):
        strip_sum = reduce_sum(weights[s])
        if strip_sum > 0.0:
            strip = s
            if target < strip_sum:
                break
            target -= strip_sum
    index = strip * LANES
    for i in range(strip * LANES, (strip + 1) * LANES):
        if as_reals(weights)[i] > 0.0:
            index = i
            target -= as_reals(weights)[i]
            if target < 0.0:
                break
    return index


@inline
def _gather_quantized_candidates(quantized: SingleMatrix, indices: Integers, count: int, x: Rows) -> None:
    width = quantized.shape[1] // LANES
    for c in range(count):
        for field in range(width):
            as_reals(as_singles(x))[field * MAX_LOCAL_TRIALS + c] = quantized[
                indices[c] // LANES, field * LANES + indices[c] % LANES
            ]


@inline
def _estimate_candidate_distances(address: int, quantized: SingleMatrix, strip: int, x: Rows, d: Rows) -> None:
    """Set `d` to estimated squared distances to the candidates that `_gather_quantized_candidates` stored in `x`."""
    width = quantized.shape[1] // LANES
    estimates = get_pointer(as_singles(x), width)
    _call_distance_estimator(
        address, get_pointer(quantized, strip), as_reals(as_singles(x)), MAX_LOCAL_TRIALS, width, as_reals(estimates)
    )
    for c in range(MAX_LOCAL_TRIALS):
        d[c] = cast_like(d, maximum(estimates[c], 0.0))


@task
def run_greedy_kmeans_plusplus(
    item: int,
    worker: int,
    sources: SourceArray,
    quantized: SingleMatrix,
    estimator_address: int,
    random_seed: int,
    first_restart: int,
    k: int,
    center_start: int,
    center_stop: int,
    center_sets: DoubleMatrix,
    running_costs: DoubleArray,
    scratch: RealMatrix,
) -> None:
    """Choose centres `center_start` to `center_stop` of the k in one row of `center_sets`.

    A restart that spans several calls resumes from its entry in `running_costs` and from the item's scratch. If
    `estimator_address` is nonzero, distances are estimated from the strips of quantized vectors in `quantized`.
    """
    source, restart = sources[0], first_restart + item
    n, p, centers = source.n, source.p, get_pointer(center_sets, restart)
    key = int(hash_to_uniform(random_seed) * 2.0**53) + (restart << 32)
    strip_count = (n + LANES - 1) // LANES
    x = as_rows(get_pointer(scratch, worker if center_stop - center_start == k else item))
    candidates, indices = as_reals(get_pointer(x, p + SPARE_ROWS)), as_integers(get_pointer(x, 2 * p + SPARE_ROWS))
    d = get_pointer(x, 2 * p + SPARE_ROWS + 2)
    trial_costs, weights = get_pointer(d, MAX_LOCAL_TRIALS), get_pointer(d, 2 * MAX_LOCAL_TRIALS)
    min_costs = get_pointer(
        weights, strip_count
    )  # Sample weight times the squared distance to the nearest chosen centre.
    trial_min_costs = get_pointer(min_costs, strip_count)
    cost = running_costs[restart] if center_start else 0.0
    for s in range(0 if center_start else strip_count):
        weights[s] = maximum(read_strip(source, s * LANES, n, x), 0.0)
        min_costs[s] = np.inf
        cost += reduce_sum(weights[s])
    for j in range(center_start, center_stop):
        trial_count = 1 if j == 0 else MAX_LOCAL_TRIALS if k > 7 else MAX_LOCAL_TRIALS // 2
        for c in range(trial_count):
            indices[c] = sample_weighted_index(
                min_costs if j else weights, strip_count, hash_to_uniform(key + j * MAX_LOCAL_TRIALS + c) * cost
            )
            trial_costs[c] = 0.0
        gather_strip(source, 0, trial_count, indices, True, x)
        for c in range(trial_count):
            for f in range(p):
                candidates[c * p + f] = as_reals(x)[f * LANES + c]
        if estimator_address:
            _gather_quantized_candidates(quantized, indices, trial_count, x)
        for s in range(strip_count):
            if estimator_address:
                _estimate_candidate_distances(estimator_address, quantized, s, x, d)
            else:
                read_strip(source, s * LANES, n, x)
                compute_strip_distances(x, candidates, trial_count, p, d, source, (s + 1) * LANES)
            for c in range(trial_count):
                min_cost = minimum(d[c] * weights[s], min_costs[s])
                trial_min_costs[c * strip_count + s] = min_cost
                trial_costs[c] += min_cost
        best_trial, cost = 0, np.inf
        for c in range(trial_count):
            if reduce_sum(trial_costs[c]) < cost * (1.0 - 1e-12):  # Ties go to the first candidate.
                best_trial, cost = c, reduce_sum(trial_costs[c])
        for s in range(strip_count):
            min_costs[s] = trial_min_costs[best_trial * strip_count + s]
        for f in range(p):
            centers[j * p + f] = candidates[best_trial * p + f]
    running_costs[restart] = cost
