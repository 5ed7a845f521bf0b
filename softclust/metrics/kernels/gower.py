"""Gower's dissimilarity between single objects and strips of objects.

All column types use one formula. Two values are comparable if their sum exceeds the column's entry in `sum_thresholds`,
which is false for NaN. Their difference is then |a − b|, clamped to the column's entry in `max_differences`.
"""

from ...simd.lanes import LANES, broadcast_like, minimum, where
from ...simd.memory import DoubleArray, DoubleMatrix, as_reals, as_rows, get_pointer, load_lanes
from ...simd.threads import task

GOWER_ROWS_PER_ITEM = 16  # Rows per work item, which reuse each strip while it is in the cache.


@task
def compute_gower_rows(
    item: int,
    worker: int,
    objects: DoubleMatrix,
    strips: DoubleMatrix,
    weights: DoubleArray,
    sum_thresholds: DoubleArray,
    max_differences: DoubleArray,
    scratch: DoubleMatrix,
    out: DoubleMatrix,
) -> None:
    """Fill GOWER_ROWS_PER_ITEM rows of `out`, with NaN for a pair that has no comparable column.

    Each row of `strips` contains LANES objects in column-major order.
    """
    result = as_rows(get_pointer(scratch, worker))
    for strip in range(len(strips)):
        strip_values, strip_start = get_pointer(strips, strip), strip * LANES
        for row in range(item * GOWER_ROWS_PER_ITEM, min((item + 1) * GOWER_ROWS_PER_ITEM, len(objects))):
            row_values, difference_sum, weight_sum = (
                get_pointer(objects, row),
                broadcast_like(result, 0.0),
                broadcast_like(result, 0.0),
            )
            for column in range(len(weights)):
                column_values = load_lanes(get_pointer(strip_values, column * LANES))
                is_comparable = column_values + row_values[column] > sum_thresholds[column]
                difference = minimum(abs(column_values - row_values[column]), max_differences[column])
                difference_sum = where(is_comparable, difference_sum + weights[column] * difference, difference_sum)
                weight_sum = where(is_comparable, weight_sum + weights[column], weight_sum)
            result[0] = difference_sum / weight_sum
            target = get_pointer(get_pointer(out, row), strip_start)
            for lane in range(min(LANES, out.shape[1] - strip_start)):
                target[lane] = as_reals(result)[lane]
