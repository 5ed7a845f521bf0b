"""Dynamic time warping (DTW) with a Sakoe-Chiba band, vectorised with one pair of series per lane.

The series of each operand are concatenated in one matrix of time steps × channels, and `spans` contains the first step
and the length of each. In scratch, a strip of series is one row of lengths, followed by one row per step and channel.

One pair of long series can take minutes, so these kernels return early once `cancel_flag[0]` is set.
"""

import math

from ...simd.jit import inline, routine
from ...simd.lanes import LANES, broadcast_like, maximum, minimum, reduce_max, sqrt, where
from ...simd.memory import (
    DoubleArray,
    DoubleMatrix,
    IntegerArray,
    IntegerMatrix,
    Integers,
    Rows,
    as_reals,
    as_rows,
    get_pointer,
)
from ...simd.threads import task

DTW_ROWS_PER_ITEM = 32  # Series that one work item compares with its strip. It must be a multiple of LANES.


@routine
def _compute_dtw_strip(
    a: Rows, b: Rows, channel_count: int, band_radius: int, cost_row: Rows, cancel_flag: Integers
) -> None:
    """Write the DTW distances between the strips `a` and `b` to `cost_row[0]`.

    During the recursion, `cost_row[j + 1]` is the minimum cost of a warping path to step j of `b`.
    """
    a_max_length, b_max_length = int(reduce_max(a[0])), int(reduce_max(b[0]))
    # The band is widened by the difference in length, so that a path always exists.
    lower_radius, upper_radius = maximum(a[0] - b[0], 0.0) + band_radius, maximum(b[0] - a[0], 0.0) + band_radius
    max_lower_radius, max_upper_radius = int(reduce_max(lower_radius)), int(reduce_max(upper_radius))
    has_unequal_bands = (
        band_radius < max(a_max_length, b_max_length)
        and reduce_max((max_lower_radius - lower_radius) + (max_upper_radius - upper_radius)) > 0
    )
    min_last_step = int(-reduce_max(0.0 - a[0])) - 1
    final_costs = get_pointer(cost_row, b_max_length + 1)
    cost_row[0] = 0.0
    for j in range(b_max_length):
        cost_row[j + 1] = math.inf
    for i in range(a_max_length):
        if cancel_flag[0]:
            return
        j_start, a_step = max(0, i - max_lower_radius), get_pointer(a, 1 + i * channel_count)
        value, left, diagonal = a_step[0], broadcast_like(cost_row, math.inf), cost_row[j_start]
        cost_row[j_start] = left
        for j in range(j_start, min(b_max_length, i + max_upper_radius + 1)):
            b_step, above = get_pointer(b, 1 + j * channel_count), cost_row[j + 1]
            difference = value - b_step[0]
            left = minimum(minimum(diagonal, above), left) + difference * difference
            for channel in range(1, channel_count):
                difference = a_step[channel] - b_step[channel]
                left += difference * difference
            if has_unequal_bands:
                left = where((lower_radius >= i - j) & (upper_radius >= j - i), left, math.inf)
            cost_row[j + 1], diagonal = left, above
        if i >= min_last_step:
            for lane in range(LANES):
                if as_reals(a)[lane] == i + 1:
                    as_reals(final_costs)[lane] = as_reals(get_pointer(cost_row, int(as_reals(b)[lane])))[lane]
    cost_row[0] = sqrt(final_costs[0])


@inline
def _pack_series_strip(values: DoubleMatrix, spans: IntegerMatrix, strip_start: int, strip: Rows) -> None:
    """Fill `strip` with the series from index `strip_start`. The last series is repeated in any remaining lanes."""
    scalars = as_reals(strip)
    for lane in range(LANES):
        span = get_pointer(spans, min(strip_start + lane, len(spans) - 1))
        source = get_pointer(values, span[0])
        scalars[lane] = span[1]
        for index in range(span[1] * values.shape[1]):
            scalars[(1 + index) * LANES + lane] = source[index]


@task
def compute_dtw_matrix(
    item: int,
    worker: int,
    a_values: DoubleMatrix,
    a_spans: IntegerMatrix,
    b_values: DoubleMatrix,
    b_spans: IntegerMatrix,
    band_radius: int,
    strip_rows: int,
    scratch: DoubleMatrix,
    cancel_flag: IntegerArray,
    a_offsets: IntegerArray,
    b_offsets: IntegerArray,
    is_symmetric: bool,
    out: DoubleArray,
) -> None:
    """Compare DTW_ROWS_PER_ITEM series of a with a strip of b, into `out[a_offsets[i] + b_offsets[j]]`.

    If `is_symmetric`, a and b are identical. Only the upper triangle is computed, and it is mirrored in `out`.
    """
    strips, channel_count = (len(b_spans) + LANES - 1) // LANES, a_values.shape[1]
    first_row, strip_start = item // strips * DTW_ROWS_PER_ITEM, item % strips * LANES
    row_stop = min(first_row + DTW_ROWS_PER_ITEM, len(a_spans), strip_start + LANES if is_symmetric else len(a_spans))
    if first_row >= row_stop or cancel_flag[0]:
        return
    a = as_rows(get_pointer(scratch, worker))
    b, cost_row = get_pointer(a, strip_rows), get_pointer(a, 2 * strip_rows)
    _pack_series_strip(b_values, b_spans, strip_start, b)
    for i in range(first_row, row_stop):
        source = get_pointer(a_values, a_spans[i, 0])
        a[0] = a_spans[i, 1]
        for index in range(a_spans[i, 1] * channel_count):
            a[1 + index] = source[index]
        _compute_dtw_strip(a, b, channel_count, band_radius, cost_row, get_pointer(cancel_flag, 0))
        for j in range(max(strip_start, i) if is_symmetric else strip_start, min(strip_start + LANES, len(b_spans))):
            out[a_offsets[i] + b_offsets[j]] = as_reals(cost_row)[j - strip_start]
            if is_symmetric:
                out[a_offsets[j] + b_offsets[i]] = as_reals(cost_row)[j - strip_start]
