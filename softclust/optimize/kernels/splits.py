"""Bisection of each cluster along its principal axis, found by power iteration starting from its farthest object."""

from ...backends.kernels.row_distances import (
    compute_object_squared_norm,
    count_object_rows,
    get_object_weight,
    prefetch_object,
    read_object,
)
from ...simd.jit import inline
from ...simd.lanes import LANES, broadcast_like, maximum, reduce_max, reduce_sum
from ...simd.memory import (
    DoubleMatrix,
    IntegerArray,
    RealMatrix,
    Reals,
    Rows,
    as_reals,
    as_rows,
    get_pointer,
    load_lanes,
)
from ...simd.threads import task
from ...simd.views import SourceArray, SourceRecord

# Power iterations, and the maximum number of objects per cluster that they use.
_SPLIT_POWER_ITERATIONS, _MAX_SPLIT_AXIS_SAMPLE_SIZE = 3, 256
# Offsets in a cluster's row: its cost, then a weight and p moments for each half.
SPLIT_COST, SPLIT_WEIGHTS, SPLIT_MOMENTS = 0, 1, 3


@inline
def _read_residual(source: SourceRecord, i: int, center: Reals, x: Rows) -> None:
    read_object(source, i, x)
    for r in range(count_object_rows(source.p)):
        x[r] -= load_lanes(get_pointer(center, r * LANES))


@inline
def _project_onto_axis(x: Rows, axis: Rows, row_count: int) -> float:
    even_sum = odd_sum = broadcast_like(x, 0.0)
    for r in range(0, row_count, 2):
        even_sum, odd_sum = even_sum + x[r] * axis[r], odd_sum + x[r + 1] * axis[r + 1]
    return reduce_sum(even_sum + odd_sum)


@inline
def _update_split_axis(next_axis: Rows, row_count: int, axis: Rows) -> None:
    """Copy `next_axis` to `axis`, scaled so that its products cannot overflow, and zero `next_axis`."""
    max_magnitude = broadcast_like(next_axis, 1e-30)
    for r in range(row_count):
        max_magnitude = maximum(abs(next_axis[r]), max_magnitude)
    scale = 1.0 / reduce_max(max_magnitude)
    for r in range(row_count):
        axis[r], next_axis[r] = next_axis[r] * scale, 0.0


@task
def compute_split_statistics(
    cluster: int,
    worker: int,
    sources: SourceArray,
    centers: RealMatrix,
    members: IntegerArray,
    member_offsets: IntegerArray,
    scratch: RealMatrix,
    statistics: DoubleMatrix,
) -> None:
    """Add a cluster's cost, and the weight and moments about its centre of each half, to its row of `statistics`.

    `members` is sorted by cluster, and `centers` have the padding of an object.
    """
    source, center, row = sources[0], get_pointer(centers, cluster), get_pointer(statistics, cluster)
    row_count, start, stop, x = (
        count_object_rows(source.p),
        member_offsets[cluster],
        member_offsets[cluster + 1],
        as_rows(get_pointer(scratch, worker)),
    )
    axis, next_axis, max_squared_norm = get_pointer(x, row_count), get_pointer(x, 2 * row_count), -1.0
    stride = (stop - start) // _MAX_SPLIT_AXIS_SAMPLE_SIZE + 1
    for t in range(start, stop, stride):
        prefetch_object(source, members[t + stride if t + stride < stop else t], x)
        _read_residual(source, members[t], center, x)
        squared_norm = compute_object_squared_norm(x, source.p)
        if squared_norm > max_squared_norm:
            max_squared_norm = squared_norm
            for r in range(row_count):
                next_axis[r] = x[r]
    _update_split_axis(next_axis, row_count, axis)
    for _ in range(_SPLIT_POWER_ITERATIONS):
        for t in range(start, stop, stride):
            _read_residual(source, members[t], center, x)
            weighted_projection = get_object_weight(source, members[t], x) * _project_onto_axis(x, axis, row_count)
            for r in range(row_count):
                next_axis[r] += x[r] * weighted_projection
        _update_split_axis(next_axis, row_count, axis)
    for t in range(start, stop):
        prefetch_object(source, members[t + 2 if t + 2 < stop else t], x)
        _read_residual(source, members[t], center, x)
        weight, half = get_object_weight(source, members[t], x), int(_project_onto_axis(x, axis, row_count) > 0.0)
        row[SPLIT_COST] += weight * compute_object_squared_norm(x, source.p)
        row[SPLIT_WEIGHTS + half] += weight
        moments = get_pointer(row, SPLIT_MOMENTS + half * source.p)
        for f in range(source.p):
            moments[f] += weight * as_reals(x)[f]
