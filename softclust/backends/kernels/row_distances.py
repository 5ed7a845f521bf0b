"""Loads and distances for one object at a time, vectorised over its features."""

import math

import numpy as np

from ...simd.jit import inline, routine
from ...simd.lanes import LANES, add_square, broadcast_like, maximum, reduce_max, reduce_sum
from ...simd.memory import (
    Reals,
    Rows,
    allocate_scratch,
    as_reals,
    get_pointer,
    load_lanes,
    prefetch_line,
    to_real_pointer,
)
from ...simd.views import SourceRecord


def _count_object_rows(p: int) -> int:
    """Return the number of rows of lanes for `p` features, rounded up to an even number."""
    return (p + 2 * LANES - 1) // (2 * LANES) * 2


count_object_rows, count_object_rows_py = (
    inline(_count_object_rows),
    _count_object_rows,
)  # The compiled version for kernels, and the Python version.


def allocate_padded_centers(k: int, p: int, dtype: np.dtype) -> np.ndarray:
    """Return `k` rows of zeros, padded like an object and aligned so that no load crosses a cache line."""
    padded_width = count_object_rows_py(p) * LANES
    return allocate_scratch(1, k * count_object_rows_py(p), dtype)[0, : k * padded_width].reshape(k, padded_width)


@inline
def compute_object_squared_norm(x: Rows, p: int) -> float:
    even_sum = odd_sum = broadcast_like(x, 0.0)
    for r in range(0, count_object_rows(p), 2):
        even_sum, odd_sum = add_square(even_sum, x[r]), add_square(odd_sum, x[r + 1])
    return reduce_sum(even_sum + odd_sum)


@inline
def compute_object_distance(x: Rows, center: Reals, p: int) -> float:
    """Return the squared distance from the object in `x` to `center`, which has the same padding."""
    even_sum = odd_sum = broadcast_like(x, 0.0)
    for r in range(0, count_object_rows(p), 2):
        even_sum = add_square(even_sum, x[r] - load_lanes(get_pointer(center, r * LANES)))
        odd_sum = add_square(odd_sum, x[r + 1] - load_lanes(get_pointer(center, (r + 1) * LANES)))
    return reduce_sum(even_sum + odd_sum)


@inline
def prefetch_object(source: SourceRecord, i: int, x: Rows) -> None:
    values = get_pointer(to_real_pointer(source.values, x), i * source.object_stride)
    for f in range(0, source.p if source.feature_stride == 1 else 0, 64 // source.itemsize):
        prefetch_line(get_pointer(values, f))


@routine
def read_object(source: SourceRecord, i: int, x: Rows) -> None:
    """Write the scaled features of object `i` to `x`, whose padding must be 0. NaN is kept, and masks the object."""
    p, scalars, values = source.p, as_reals(x), get_pointer(to_real_pointer(source.values, x), i * source.object_stride)
    offset, scale = to_real_pointer(source.offset, x), to_real_pointer(source.scale, x)
    full_row_count = p // LANES if source.feature_stride == 1 else 0
    for r in range(full_row_count):
        x[r] = (load_lanes(get_pointer(values, r * LANES)) - load_lanes(get_pointer(offset, r * LANES))) * load_lanes(
            get_pointer(scale, r * LANES)
        )
    for f in range(full_row_count * LANES, p):
        scalars[f] = (values[f * source.feature_stride] - offset[f]) * scale[f]
    if source.cosine:
        max_abs = broadcast_like(x, 0.0)
        for r in range(count_object_rows(p)):
            max_abs = maximum(abs(x[r]), max_abs)
        factor = 1.0 / reduce_max(max_abs)  # Prevents overflow of the squares.
        for r in range(count_object_rows(p)):
            x[r] *= factor
        factor = 1.0 / math.sqrt(compute_object_squared_norm(x, p))
        for r in range(count_object_rows(p)):
            x[r] *= factor
        for f in range(p, count_object_rows(p) * LANES):  # Reset the padding, which is NaN for a masked object.
            scalars[f] = 0.0


@inline
def get_object_weight(source: SourceRecord, i: int, x: Rows) -> float:
    return to_real_pointer(source.weights, x)[i] if source.weights else 1.0


@inline
def get_cost_offset(source: SourceRecord, i: int, x: Rows) -> float:
    return to_real_pointer(source.cost_offsets, x)[i] if source.cost_offsets else 0.0
