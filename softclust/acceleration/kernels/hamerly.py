"""Lloyd's pass with Hamerly's (2010) bounds, which skip the objects whose nearest centre cannot have changed.

An object's margin is the distance to its second-nearest centre minus the distance to its nearest. `drift[j]` bounds the
decrease of the margin of any object in cluster j, accumulated over all passes. `margins[i]` stores the margin plus the
drift at the time of assignment, and object i is reassigned once the drift reaches it. The label k means unassigned.
One margin replaces Hamerly's upper and lower bounds, since only their difference is tested.

If distances are expensive, a first stage computes them in float32. It assigns only the objects whose margin exceeds
its rounding error, and leaves the others to the exact stage.
"""

import math
from typing import Any

import numpy as np

from ...backends.kernels.iteration import copy_doubles
from ...simd.jit import define_record, hook, inline, routine
from ...simd.lanes import LANES, cast_like, minimum, sqrt
from ...simd.memory import (
    DoubleArray,
    DoubleMatrix,
    Doubles,
    IntegerArray,
    Integers,
    Lanes,
    RealArray,
    RealMatrix,
    Reals,
    Rows,
    as_integers,
    as_reals,
    as_rows,
    as_singles,
    get_pointer,
    to_real_pointer,
)
from ...simd.threads import task
from ...simd.tiles import (
    add_source_features,
    compute_lane_distances,
    compute_strip_distances,
    find_two_smallest,
    pad_size,
)
from ...simd.views import (
    SPARE_ROWS,
    SourceArray,
    SourceRecord,
    count_active_lanes,
    gather_strip,
    get_block_range,
    get_prefetch_plan,
)

HAMERLY_QUEUE_SIZE = 2048  # Objects whose bounds are checked per chunk.
HAMERLY_QUEUE_ROWS = 2 * (HAMERLY_QUEUE_SIZE // LANES + 2)
SAFETY_FACTOR_FLOAT64, SAFETY_FACTOR_FLOAT32 = 1 - 1e-12, 1 - 1e-4  # Relative allowances for rounding in the distances.

# A stage of the pass. `kernel` and `centers` are the addresses of the float32 distance routine and of the float32
# centres, or 0 in the exact stage. `safety_factor` and `absolute_error` bound the rounding error of a margin.
HAMERLY_STAGE_DTYPE, _hamerly_stage, _hamerly_stages = define_record(
    kernel=np.int64, centers=np.int64, safety_factor=np.float64, absolute_error=np.float64
)
HamerlyStage: Any = _hamerly_stage
HamerlyStages: Any = _hamerly_stages
EXACT_STAGE_ONLY = np.zeros(1, HAMERLY_STAGE_DTYPE)
call_distance_kernel = hook(compute_lane_distances.function)


def count_hamerly_scratch_rows(k: int, p: int) -> int:
    return p + SPARE_ROWS + k + 3 + HAMERLY_QUEUE_ROWS + (p + k) // 2 + 1


def build_mixed_precision_stages(centers: np.ndarray) -> np.ndarray:
    """Return the float32 stage followed by the exact stage. The caller must keep the k × p float32 `centers` alive.

    Rounding an object and a centre to float32 changes their distance by at most 2⁻²⁴ times the sum of their norms.
    Summing the squares adds a relative error of at most 2⁻²⁵ per feature.
    """
    max_norm = math.sqrt(np.einsum("ij,ij->i", centers, centers, dtype=float).max())
    safety_factor, absolute_error = 1 - (centers.shape[1] + 16) * 2.0**-23, max_norm * 2.0**-21 + 1e-15
    return np.array(
        [
            (compute_lane_distances.get_address(centers.dtype), centers.ctypes.data, safety_factor, absolute_error),
            (0, 0, 0, 0),
        ],
        HAMERLY_STAGE_DTYPE,
    )


@inline
def estimate_margins_float32(
    stage: HamerlyStage, source: SourceRecord, prefetch_index: int, x: Rows, k: int, y: Rows
) -> tuple[Lanes, Lanes]:
    """Return the nearest centre by float32 distances, and a lower bound on the margin. `y` is scratch."""
    p = source.p
    for f in range(p):
        y[f] = cast_like(y, x[f])
    prefetch_pointer, stride, group_stride = get_prefetch_plan(source, prefetch_index, x)
    call_distance_kernel(
        stage.kernel,
        y,
        to_real_pointer(stage.centers, y),
        k,
        p,
        get_pointer(y, p),
        prefetch_pointer,
        stride,
        group_stride,
    )
    min_cost, second_cost, index = find_two_smallest(get_pointer(y, p), k)
    # A squared distance above 1e36 may have overflowed.
    margin = sqrt(minimum(second_cost, 1e36)) * stage.safety_factor - sqrt(min_cost) - stage.absolute_error
    return cast_like(x, index), cast_like(x, margin)


@routine
def accumulate_center_drift(
    centers: Doubles, previous_centers: Doubles, k: int, p: int, safety_factor: float, drift: Doubles
) -> None:
    """Add to `drift[j]` the shift of centre j plus the largest other shift, then update `previous_centers`."""
    max_shift, second_shift, max_shift_cluster = 0.0, 0.0, 0
    for j in range(k):
        squared_shift = 0.0
        for i in range(j * p, (j + 1) * p):
            squared_shift += (centers[i] - previous_centers[i]) * (centers[i] - previous_centers[i])
        shift = math.sqrt(squared_shift) / safety_factor
        drift[j] += shift
        if shift > max_shift:
            max_shift, second_shift, max_shift_cluster = shift, max_shift, j
        elif shift > second_shift:
            second_shift = shift
    for j in range(k):
        drift[j] += second_shift if j == max_shift_cluster else max_shift
    copy_doubles(centers, previous_centers, k * p)


@routine
def reassign_hamerly_range(
    source: SourceRecord,
    centers: Reals,
    stage: HamerlyStage,
    k: int,
    drift: Doubles,
    safety_factor: float,
    labels: Integers,
    margins: Doubles,
    start: int,
    stop: int,
    x: Rows,
    sums: Doubles,
    counts: Doubles,
) -> None:
    """Reassign the objects from `start` to `stop` whose bound has expired, and update `sums` and `counts`."""
    p = source.p
    d, moments = get_pointer(x, p + SPARE_ROWS), get_pointer(sums, k + 1)
    lane_results, queue = as_reals(get_pointer(d, k)), as_integers(get_pointer(d, k + 3))
    queue_length = 0
    for chunk_start in range(start, stop, HAMERLY_QUEUE_SIZE):
        chunk_stop = chunk_start + HAMERLY_QUEUE_SIZE if chunk_start + HAMERLY_QUEUE_SIZE < stop else stop
        for i in range(chunk_start, chunk_stop):
            queue[queue_length] = i
            queue_length += margins[i] <= drift[labels[i]]
        queue_head = 0
        while queue_length - queue_head >= LANES or (chunk_stop == stop and queue_head < queue_length):
            lane_count = count_active_lanes(queue_length - queue_head)
            is_contiguous = queue[queue_head + lane_count - 1] - queue[queue_head] == lane_count - 1
            d[k] = gather_strip(
                source,
                queue[queue_head] if is_contiguous else queue_head,
                queue_length - queue_head,
                queue,
                not is_contiguous,
                x,
            )
            prefetch_index = queue[queue_head + lane_count - 1] + 1 if is_contiguous else queue[queue_head]
            if stage.kernel:
                d[k + 1], d[k + 2] = estimate_margins_float32(
                    stage, source, prefetch_index, x, k, as_singles(get_pointer(d, k + 3 + HAMERLY_QUEUE_ROWS))
                )
            else:
                compute_strip_distances(x, centers, k, p, d, source, prefetch_index)
                min_cost, second_cost, index = find_two_smallest(d, k)
                d[k + 1], d[k + 2] = index, sqrt(second_cost) * safety_factor - sqrt(min_cost)
            for t in range(lane_count):
                i, weight, new_label = queue[queue_head + t], lane_results[t], int(lane_results[LANES + t])
                if stage.kernel and not lane_results[2 * LANES + t] > 0.0:
                    continue
                old_label = labels[i]
                margins[i] = lane_results[2 * LANES + t] + drift[new_label] if weight > 0.0 else np.inf
                if new_label != old_label and weight > 0.0:
                    labels[i] = new_label
                    sums[new_label] += weight
                    counts[new_label] += 1.0
                    add_source_features(source, i, x, t, weight, get_pointer(moments, new_label * pad_size(p)))
                    if old_label < k:
                        sums[old_label] -= weight
                        counts[old_label] -= 1.0
                        add_source_features(source, i, x, t, -weight, get_pointer(moments, old_label * pad_size(p)))
            queue_head += lane_count
        queue_length -= queue_head
        for t in range(queue_length):
            queue[t] = queue[queue_head + t]


@task
def update_center_drift(
    item: int,
    worker: int,
    centers: DoubleArray,
    previous_centers: DoubleArray,
    safety_factor: float,
    drift: DoubleArray,
) -> None:
    k = len(drift) - 1
    accumulate_center_drift(
        get_pointer(centers, 0),
        get_pointer(previous_centers, 0),
        k,
        len(centers) // k,
        safety_factor,
        get_pointer(drift, 0),
    )


@task
def reassign_hamerly_blocks(
    block: int,
    worker: int,
    sources: SourceArray,
    centers: RealArray,
    stages: HamerlyStages,
    drift: DoubleArray,
    safety_factor: float,
    labels: IntegerArray,
    margins: DoubleArray,
    block_size: int,
    scratch: RealMatrix,
    deltas: DoubleMatrix,
) -> None:
    """Write a block's change in the k-means sums to its row of `deltas`, followed by the change in the k counts."""
    source, k = sources[0], len(drift) - 1
    start, stop = get_block_range(block, block_size, source.n)
    x, sums = as_rows(get_pointer(scratch, worker)), get_pointer(deltas, block)
    for i in range(deltas.shape[1]):
        sums[i] = 0.0
    counts = get_pointer(sums, deltas.shape[1] - k)
    label_pointer, margin_pointer = get_pointer(labels, 0), get_pointer(margins, 0)
    for i in range(len(stages)):
        reassign_hamerly_range(
            source,
            get_pointer(centers, 0),
            stages[i],
            k,
            get_pointer(drift, 0),
            safety_factor,
            label_pointer,
            margin_pointer,
            start,
            stop,
            x,
            sums,
            counts,
        )
