"""Fuzzy c-means passes over truncated memberships, which are negligible beyond the nearest centres when m is near 1.

Distances are computed only to each object's candidate centres. `accumulate_truncated_blocks` uses quantized vectors to
find all centres whose cost is within `max_cost_ratio` of the minimum; the other memberships are below rounding error.
`accumulate_sparse_em_blocks` takes much shorter candidate lists from its caller.
"""

import math

import numpy as np

from ...backends.kernels.memberships import apply_fuzzy_rule
from ...backends.kernels.passes import MASKED_LABEL
from ...backends.kernels.quantization import ERROR_BOUND
from ...backends.kernels.row_distances import (
    compute_object_distance,
    count_object_rows,
    count_object_rows_py,
    get_cost_offset,
    get_object_weight,
    prefetch_object,
    read_object,
)
from ...simd.jit import routine
from ...simd.lanes import LANES, broadcast_like
from ...simd.memory import (
    DoubleMatrix,
    IntegerArray,
    IntegerMatrix,
    Integers,
    RealArray,
    RealMatrix,
    Reals,
    Rows,
    as_reals,
    as_rows,
    get_pointer,
)
from ...simd.products import SingleMatrix
from ...simd.threads import task
from ...simd.tiles import find_nearest_lanes, pad_size
from ...simd.views import SourceArray, SourceRecord, count_active_lanes, get_block_range
from .candidate_filter import (
    FilterParamsArray,
    collect_candidate_centers,
    compute_nearest_upper_bound,
    estimate_strip_distances,
    set_candidate_radius,
)

# A worker's scratch holds LANES objects, a row of losses, a row with the nearest centre's slot in each candidate list,
# and k rows each of costs, uᵐ and u.
_ROW_LOSS, _ROW_NEAREST_SLOT, _ROW_CANDIDATE_COSTS = 0, 1, 2
_PADDING_COST_RATIO = 1e12  # A cost this many times another gives a negligible membership.


def count_truncated_scratch_rows(k: int, p: int) -> int:
    return LANES * count_object_rows_py(p) + _ROW_CANDIDATE_COSTS + 3 * k + 1  # `apply_fuzzy_rule` needs one spare row.


@routine
def _compute_candidate_memberships(
    source: SourceRecord,
    object_indices: Integers,
    lane_count: int,
    list_offsets: Integers,
    list_lengths: Integers,
    candidates: Integers,
    padded_centers: Reals,
    k: int,
    m: float,
    object_buffer: Rows,
) -> None:
    """Read `lane_count` objects into `object_buffer`, and set each lane's costs, uᵐ and u for its candidates."""
    rows_per_object, max_length = count_object_rows(source.p), 1
    result_rows = get_pointer(object_buffer, LANES * rows_per_object)
    costs = get_pointer(result_rows, _ROW_CANDIDATE_COSTS)
    for t in range(lane_count):
        max_length = list_lengths[t] if list_lengths[t] > max_length else max_length
    for t in range(lane_count):
        x, cost_offset, cost = (
            get_pointer(object_buffer, t * rows_per_object),
            get_cost_offset(source, object_indices[t], object_buffer),
            0.0,
        )
        read_object(source, object_indices[t], x)
        prefetch_object(source, object_indices[t + 2 if t + 2 < lane_count else t], x)
        for slot in range(list_lengths[t]):
            cost = (
                compute_object_distance(
                    x,
                    get_pointer(padded_centers, candidates[list_offsets[t] + slot] * rows_per_object * LANES),
                    source.p,
                )
                + cost_offset
            )
            as_reals(costs)[slot * LANES + t] = cost
        # Pad shorter lists with costs that give a negligible membership.
        for slot in range(list_lengths[t], max_length):
            as_reals(costs)[slot * LANES + t] = cost * _PADDING_COST_RATIO + 1 / _PADDING_COST_RATIO
    result_rows[_ROW_LOSS] = apply_fuzzy_rule(
        costs, get_pointer(costs, 2 * k), get_pointer(costs, k), max_length, m, True
    )
    result_rows[_ROW_NEAREST_SLOT] = find_nearest_lanes(costs, max_length)[1]


@task
def accumulate_truncated_blocks(
    block: int,
    worker: int,
    block_size: int,
    sources: SourceArray,
    quantized_objects: SingleMatrix,
    padded_centers: RealMatrix,
    quantized_centers: SingleMatrix,
    filter_params_array: FilterParamsArray,
    strip_scratch: SingleMatrix,
    index_scratch: IntegerMatrix,
    scratch: RealMatrix,
    m: float,
    max_cost_ratio: float,
    block_sums: DoubleMatrix,
    partition: RealMatrix,
    labels: IntegerArray,
) -> None:
    """Add a block's statistics to its row of `block_sums`, in the layout of the standard pass.

    A non-empty `labels` selects the final pass, which writes `labels` and `partition` and accumulates no moments.
    """
    source, filter_params, center_groups, k = (
        sources[0],
        filter_params_array[0],
        get_pointer(quantized_centers, 0),
        len(padded_centers),
    )
    start, stop = get_block_range(block, block_size, source.n)
    object_buffer, strip_buffer, sums = (
        as_rows(get_pointer(scratch, worker)),
        get_pointer(strip_scratch, worker),
        get_pointer(block_sums, block),
    )
    lane_results = as_reals(get_pointer(object_buffer, LANES * count_object_rows(source.p)))
    pulls, memberships = (
        get_pointer(lane_results, (_ROW_CANDIDATE_COSTS + k) * LANES),
        get_pointer(lane_results, (_ROW_CANDIDATE_COSTS + 2 * k) * LANES),
    )
    candidate_counts = get_pointer(index_scratch, worker)
    object_indices, list_offsets, candidates = (
        get_pointer(candidate_counts, LANES),
        get_pointer(candidate_counts, 2 * LANES),
        get_pointer(candidate_counts, 3 * LANES),
    )
    for strip_start in range(start, stop, LANES):
        lane_count = count_active_lanes(stop - strip_start)
        for t in range(lane_count):
            object_indices[t], list_offsets[t] = strip_start + t, t * k
        estimate_strip_distances(
            get_pointer(quantized_objects, 0), object_indices, lane_count, center_groups, filter_params, strip_buffer
        )
        for t in range(lane_count):
            quantized = get_pointer(quantized_objects, strip_start + t)
            cost_bound = compute_nearest_upper_bound(
                quantized, center_groups, filter_params, strip_buffer, t
            ) ** 2 + get_cost_offset(source, strip_start + t, object_buffer)
            set_candidate_radius(quantized, math.sqrt(cost_bound * max_cost_ratio), filter_params, strip_buffer, t)
        collect_candidate_centers(filter_params, strip_buffer, candidate_counts, candidates)
        _compute_candidate_memberships(
            source,
            object_indices,
            lane_count,
            list_offsets,
            candidate_counts,
            candidates,
            get_pointer(padded_centers, 0),
            k,
            m,
            object_buffer,
        )

        for t in range(lane_count):
            i, lane_candidates, weight = (
                strip_start + t,
                get_pointer(candidates, t * k),
                get_object_weight(source, strip_start + t, object_buffer),
            )
            if math.isnan(get_pointer(quantized_objects, i)[ERROR_BOUND]):
                if len(labels):
                    labels[i] = MASKED_LABEL
                continue
            if weight > 0.0:
                sums[k] += weight * lane_results[_ROW_LOSS * LANES + t]
            if len(labels):
                labels[i] = lane_candidates[int(lane_results[_ROW_NEAREST_SLOT * LANES + t])]
                for slot in range(candidate_counts[t] if partition.shape[1] else 0):
                    get_pointer(partition, i)[lane_candidates[slot]] = memberships[slot * LANES + t]
                continue
            x = as_reals(get_pointer(object_buffer, t * count_object_rows(source.p)))
            for slot in range(candidate_counts[t]):
                pull = weight * np.float64(pulls[slot * LANES + t])
                if pull > 0.0:
                    moments = get_pointer(sums, k + 1 + lane_candidates[slot] * pad_size(source.p))
                    sums[lane_candidates[slot]] += pull
                    for f in range(source.p):
                        moments[f] += pull * x[f]


@task
def accumulate_sparse_em_blocks(
    block: int,
    worker: int,
    block_size: int,
    sources: SourceArray,
    object_indices: IntegerArray,
    list_offsets: IntegerArray,
    list_lengths: IntegerArray,
    candidates: IntegerArray,
    reference_pulls: RealArray,
    pull_scales: RealArray,
    padded_centers: RealMatrix,
    m: float,
    scratch: RealMatrix,
    block_totals: DoubleMatrix,
    block_moments: RealMatrix,
) -> None:
    """Accumulate the differences of a block's pulls from `reference_pulls`, and their effect on the objective.

    An object's pulls are its entry of `pull_scales` times uᵐ. The differences are small, so float32 sums suffice.
    """
    source, k, rows_per_object = sources[0], len(padded_centers), count_object_rows(sources[0].p)
    start, stop = get_block_range(block, block_size, len(object_indices))
    object_buffer, totals, moments = (
        as_rows(get_pointer(scratch, worker)),
        get_pointer(block_totals, block),
        as_rows(get_pointer(block_moments, block)),
    )
    costs = as_reals(get_pointer(object_buffer, LANES * rows_per_object + _ROW_CANDIDATE_COSTS))
    pulls = get_pointer(costs, k * LANES)
    for r in range(k * rows_per_object):
        moments[r] = 0.0
    for strip_start in range(start, stop, LANES):
        lane_count = count_active_lanes(stop - strip_start)
        strip_indices, strip_offsets, strip_lengths = (
            get_pointer(object_indices, strip_start),
            get_pointer(list_offsets, strip_start),
            get_pointer(list_lengths, strip_start),
        )
        _compute_candidate_memberships(
            source,
            strip_indices,
            lane_count,
            strip_offsets,
            strip_lengths,
            get_pointer(candidates, 0),
            get_pointer(padded_centers, 0),
            k,
            m,
            object_buffer,
        )
        for t in range(lane_count):
            x = get_pointer(object_buffer, t * rows_per_object)
            for slot in range(strip_lengths[t]):
                entry = strip_offsets[t] + slot
                pull_delta = pull_scales[strip_start + t] * pulls[slot * LANES + t] - reference_pulls[entry]
                totals[candidates[entry]] += pull_delta
                totals[k] += np.float64(pull_delta) * costs[slot * LANES + t]
                moment, factor = (
                    get_pointer(moments, candidates[entry] * rows_per_object),
                    broadcast_like(x, pull_delta),
                )
                for r in range(rows_per_object):
                    moment[r] += factor * x[r]
