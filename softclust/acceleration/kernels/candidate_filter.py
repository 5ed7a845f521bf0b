"""Lloyd's pass for many centres, with three filtering stages that avoid most distance computations.

1. Hamerly's (2010) bound skips an object while the accumulated centre drift is below its margin, which is the distance
   to its second-nearest centre minus the distance to its nearest.
2. Quantized vectors give a lower bound on the distance to every centre, and an upper bound for the estimated nearest.
3. Where those bounds overlap, exact distances to the candidate centres determine the label.

With `error_scale` = 1 the bounds are rigorous and the labels are exact. A stored margin includes the drift at the time
of assignment, so a pass does not have to rewrite the margins that are still valid.
"""

import math
from typing import Any

import numpy as np

from ...backends.kernels.passes import MASKED_LABEL
from ...backends.kernels.quantization import (
    ERROR_BOUND,
    RESIDUAL_NORM,
    SQUARED_NORM,
    estimate_quantized_distances,
    gather_quantized,
    get_center_field,
)
from ...backends.kernels.row_distances import (
    compute_object_distance,
    get_cost_offset,
    get_object_weight,
    prefetch_object,
    read_object,
)
from ...simd.jit import define_record, inline, routine
from ...simd.lanes import LANES, find_lowest_bit, maximum, minimum, to_bitmask
from ...simd.memory import (
    DoubleArray,
    IntegerArray,
    IntegerMatrix,
    Integers,
    RealMatrix,
    as_reals,
    as_rows,
    get_pointer,
    prefetch_line,
)
from ...simd.products import CODE_GROUP_SIZE, SingleMatrix, Singles
from ...simd.threads import task
from ...simd.tiles import find_two_smallest, pad_size
from ...simd.views import SourceArray, count_active_lanes, get_block_range

FILTER_QUEUE_SIZE = 1024  # Maximum number of objects queued for reassignment.
_INTEGERS_PER_PAGE = 512  # Number of int64 values in a 4 KiB page.
# Scaled error bound / distance; above this, scaling the bound would mislabel many objects.
_MAX_SCALED_ERROR_RATIO = 0.01
_DRIFT_SAFETY_FACTOR = 1 - 2.0**-40  # Prevents the rounding error of a large drift from increasing a margin.

# Parameters of the k quantized centres. `width` is the length of a quantized vector, and `error_scale` multiplies the
# error bounds. `max_error` is the centres' largest quantization error, and `max_relative_error` the largest ratio of
# error to norm. `rounding_error` is the relative error of a directly computed distance.
FILTER_PARAMS_DTYPE, _filter_params, _filter_params_array = define_record(
    k=np.int64,
    width=np.int64,
    error_scale=np.float64,
    max_error=np.float64,
    max_relative_error=np.float64,
    rounding_error=np.float64,
)
FilterParams: Any = _filter_params
FilterParamsArray: Any = _filter_params_array

# Rows of a worker's float32 scratch. The strip of quantized objects is followed by the estimated squared distances.
ROW_MIN_ESTIMATE, ROW_SECOND_ESTIMATE, ROW_ESTIMATED_LABEL, ROW_SQUARED_RADIUS, ROW_QUANTIZED_STRIP = 0, 1, 2, 3, 4


def count_filter_strip_rows(k: int, width: int) -> int:
    return ROW_QUANTIZED_STRIP + width + k + CODE_GROUP_SIZE


def get_index_scratch_size(k: int) -> int:
    """Return the number of integers in a worker's index scratch, including a page of padding against false sharing."""
    return FILTER_QUEUE_SIZE + LANES * (k + 3) + _INTEGERS_PER_PAGE


@routine
def estimate_strip_distances(
    quantized_objects: Singles,
    object_indices: Integers,
    lane_count: int,
    center_groups: Singles,
    filter_params: FilterParams,
    strip_buffer: Singles,
) -> None:
    """Estimate a strip's squared distances to all centres, find the two smallest, and reset the candidate radii."""
    strip, buffer_rows = get_pointer(strip_buffer, ROW_QUANTIZED_STRIP * LANES), as_rows(strip_buffer)
    estimates = get_pointer(strip, filter_params.width * LANES)
    gather_quantized(quantized_objects, filter_params.width, object_indices, lane_count, LANES, strip)
    estimate_quantized_distances(strip, center_groups, filter_params.k, filter_params.width, estimates)
    buffer_rows[ROW_MIN_ESTIMATE], buffer_rows[ROW_SECOND_ESTIMATE], buffer_rows[ROW_ESTIMATED_LABEL] = (
        find_two_smallest(as_rows(estimates), filter_params.k)
    )
    buffer_rows[ROW_SQUARED_RADIUS] = -np.inf


@inline
def _scale_error_bound(error: float, distance: float, filter_params: FilterParams) -> float:
    """Return `error` times `error_scale`, or the unscaled `error` if the quantization is too coarse for `distance`."""
    return (
        filter_params.error_scale * error
        if filter_params.error_scale * error < _MAX_SCALED_ERROR_RATIO * distance
        else error
    )


@inline
def compute_error_bound(quantized: Singles, radius: float, filter_params: FilterParams) -> float:
    """Return a bound on the overestimate of the distance to any centre within `radius` of the object."""
    norm_bound = math.sqrt(quantized[SQUARED_NORM]) + quantized[ERROR_BOUND]
    error = quantized[ERROR_BOUND] + minimum(
        filter_params.max_relative_error * (norm_bound + radius), filter_params.max_error
    )
    return _scale_error_bound(error, radius, filter_params)


@inline
def compute_nearest_upper_bound(
    quantized: Singles, center_groups: Singles, filter_params: FilterParams, strip_buffer: Singles, t: int
) -> float:
    """Return an upper bound on the distance from the object in lane `t` to its estimated nearest centre."""
    j = int(strip_buffer[ROW_ESTIMATED_LABEL * LANES + t])
    residual_norm, error = (
        get_center_field(center_groups, filter_params.width, j, RESIDUAL_NORM),
        get_center_field(center_groups, filter_params.width, j, ERROR_BOUND),
    )
    cost = (
        maximum(strip_buffer[ROW_MIN_ESTIMATE * LANES + t], np.float32(0))
        + 4.0 * quantized[RESIDUAL_NORM] * residual_norm
    )
    return math.sqrt(cost) + _scale_error_bound(quantized[ERROR_BOUND] + error, math.sqrt(cost), filter_params)


@inline
def set_candidate_radius(
    quantized: Singles, radius: float, filter_params: FilterParams, strip_buffer: Singles, t: int
) -> None:
    """Make `collect_candidate_centers` return every centre that may be within `radius` of the object in lane `t`."""
    strip_buffer[ROW_SQUARED_RADIUS * LANES + t] = (radius + compute_error_bound(quantized, radius, filter_params)) ** 2


@routine
def collect_candidate_centers(
    filter_params: FilterParams, strip_buffer: Singles, candidate_counts: Integers, candidates: Integers
) -> None:
    """For each lane, list the centres whose estimate is within its radius, in index order, in k `candidates` slots."""
    estimates, squared_radii = (
        get_pointer(as_rows(strip_buffer), ROW_QUANTIZED_STRIP + filter_params.width),
        as_rows(strip_buffer)[ROW_SQUARED_RADIUS],
    )
    for t in range(LANES):
        candidate_counts[t] = 0
    for j in range(filter_params.k):
        lane_mask = to_bitmask(estimates[j] <= squared_radii)
        while lane_mask:
            t = find_lowest_bit(lane_mask)
            lane_mask &= lane_mask - 1
            candidates[t * filter_params.k + candidate_counts[t]] = j
            candidate_counts[t] += 1


@inline
def _get_estimated_distance(filter_params: FilterParams, strip_buffer: Singles, j: int, t: int) -> float:
    """Return the estimated distance between centre `j` and the object in lane `t`."""
    return math.sqrt(maximum(strip_buffer[(ROW_QUANTIZED_STRIP + filter_params.width + j) * LANES + t], np.float32(0)))


@task
def assign_filtered_blocks(
    block: int,
    worker: int,
    first_block: int,
    block_size: int,
    sources: SourceArray,
    quantized_objects: SingleMatrix,
    padded_centers: RealMatrix,
    quantized_centers: SingleMatrix,
    filter_params_array: FilterParamsArray,
    strip_scratch: SingleMatrix,
    index_scratch: IntegerMatrix,
    scratch: RealMatrix,
    drifts: DoubleArray,
    labels: IntegerArray,
    margins: DoubleArray,
) -> None:
    """Update the `labels` and `margins` of a block's objects. `padded_centers` have the padding of an object."""
    source, filter_params, center_groups = sources[0], filter_params_array[0], get_pointer(quantized_centers, 0)
    start, stop = get_block_range(first_block + block, block_size, source.n)
    x, strip_buffer, candidate_counts = (
        as_rows(get_pointer(scratch, worker)),
        get_pointer(strip_scratch, worker),
        get_pointer(index_scratch, worker),
    )
    queue = get_pointer(candidate_counts, LANES)
    candidates = get_pointer(queue, FILTER_QUEUE_SIZE + LANES)
    while start < stop:
        queue_length = 0
        while start < stop and queue_length < FILTER_QUEUE_SIZE:
            queue[queue_length] = start
            queue_length += not margins[start] > drifts[labels[start]]
            start += 1
        for queue_head in range(0, queue_length, LANES):
            object_indices, lane_count, ambiguous_lanes = (
                get_pointer(queue, queue_head),
                count_active_lanes(queue_length - queue_head),
                0,
            )
            for t in range(LANES, LANES + count_active_lanes(queue_length - queue_head - LANES)):
                for offset in range(0, filter_params.width + 15, 16):
                    prefetch_line(get_pointer(get_pointer(quantized_objects, object_indices[t]), offset))
            estimate_strip_distances(
                get_pointer(quantized_objects, 0),
                object_indices,
                lane_count,
                center_groups,
                filter_params,
                strip_buffer,
            )

            for t in range(lane_count):
                i, quantized = object_indices[t], get_pointer(quantized_objects, object_indices[t])
                max_distance = compute_nearest_upper_bound(quantized, center_groups, filter_params, strip_buffer, t)
                min_second_distance = math.sqrt(maximum(strip_buffer[ROW_SECOND_ESTIMATE * LANES + t], np.float32(0)))
                min_second_distance -= compute_error_bound(quantized, min_second_distance, filter_params)
                labels[i] = int(strip_buffer[ROW_ESTIMATED_LABEL * LANES + t])
                if max_distance < min_second_distance:
                    margins[i] = min_second_distance - max_distance + drifts[labels[i]] * _DRIFT_SAFETY_FACTOR
                else:
                    margins[i] = max_distance  # Temporary storage of the upper bound, for the exact stage below.
                    set_candidate_radius(quantized, max_distance, filter_params, strip_buffer, t)
                    prefetch_object(source, i, x)
                    ambiguous_lanes |= 1 << t
            if ambiguous_lanes:
                collect_candidate_centers(filter_params, strip_buffer, candidate_counts, candidates)

            while ambiguous_lanes:
                t = find_lowest_bit(ambiguous_lanes)
                ambiguous_lanes &= ambiguous_lanes - 1
                i, lane_candidates, estimated_label = (
                    object_indices[t],
                    get_pointer(candidates, t * filter_params.k),
                    labels[object_indices[t]],
                )
                read_object(source, i, x)
                min_cost = compute_object_distance(x, get_pointer(padded_centers, estimated_label), source.p)
                max_distance, error_bound = (
                    margins[i],
                    compute_error_bound(get_pointer(quantized_objects, i), margins[i], filter_params),
                )
                # Centres that are not candidates are farther than the upper bound.
                second_cost = max_distance * max_distance
                for offset in range(candidate_counts[t]):
                    j = lane_candidates[offset]
                    if j != estimated_label:
                        cost = (
                            maximum(_get_estimated_distance(filter_params, strip_buffer, j, t) - error_bound, 0.0) ** 2
                        )
                        if not cost > min_cost:
                            cost = compute_object_distance(x, get_pointer(padded_centers, j), source.p)
                        second_cost = minimum(maximum(cost, min_cost), second_cost)
                        if cost < min_cost or (cost == min_cost and j < labels[i]):
                            min_cost, labels[i] = cost, j
                margin = math.sqrt(minimum(second_cost, 1e36)) * (1.0 - filter_params.rounding_error) - math.sqrt(
                    min_cost
                )
                margins[i] = margin + drifts[labels[i]] * _DRIFT_SAFETY_FACTOR


@task
def apply_label_changes(
    shard: int,
    worker: int,
    sources: SourceArray,
    changed_indices: IntegerArray,
    old_labels: IntegerArray,
    new_labels: IntegerArray,
    shard_count: int,
    scratch: RealMatrix,
    totals: DoubleArray,
    counts: DoubleArray,
    moments: DoubleArray,
) -> None:
    """Move the objects at `changed_indices` from the sums of `old_labels` (unless MASKED) to those of `new_labels`.

    Each shard owns a range of clusters and visits the objects in order, so results do not depend on the thread count.
    """
    source, x = sources[0], as_rows(get_pointer(scratch, worker))
    first_cluster, stop_cluster = shard * len(counts) // shard_count, (shard + 1) * len(counts) // shard_count
    for t in range(len(changed_indices)):
        if t + 4 < len(changed_indices) and (
            first_cluster <= new_labels[t + 4] < stop_cluster or first_cluster <= old_labels[t + 4] < stop_cluster
        ):
            prefetch_object(source, changed_indices[t + 4], x)
        is_read = False
        for is_addition in range(2):
            cluster, sign = (new_labels[t], 1.0) if is_addition else (old_labels[t], -1.0)
            if first_cluster <= cluster < stop_cluster and get_object_weight(source, changed_indices[t], x) > 0.0:
                weight, sums = (
                    sign * get_object_weight(source, changed_indices[t], x),
                    get_pointer(moments, cluster * pad_size(source.p)),
                )
                totals[cluster] += weight
                counts[cluster] += sign
                if not is_read:
                    read_object(source, changed_indices[t], x)
                    is_read = True
                for f in range(source.p):
                    sums[f] += weight * as_reals(x)[f]


@task
def sum_assigned_costs(
    block: int,
    worker: int,
    sources: SourceArray,
    padded_centers: RealMatrix,
    labels: IntegerArray,
    block_size: int,
    scratch: RealMatrix,
    block_costs: DoubleArray,
    partition: RealMatrix,
) -> None:
    """Sum a block's weighted costs to the assigned centres, and one-hot encode `labels` in the zeroed `partition`."""
    source, x = sources[0], as_rows(get_pointer(scratch, worker))
    start, stop = get_block_range(block, block_size, source.n)
    total_cost = 0.0
    for i in range(start, stop):
        if labels[i] != MASKED_LABEL and partition.shape[1]:
            partition[i, labels[i]] = 1.0
        if labels[i] != MASKED_LABEL and get_object_weight(source, i, x) > 0.0:
            read_object(source, i, x)
            prefetch_object(source, i + 2, x)
            cost = compute_object_distance(x, get_pointer(padded_centers, labels[i]), source.p)
            total_cost += get_object_weight(source, i, x) * (cost + get_cost_offset(source, i, x))
    block_costs[block] = total_cost
