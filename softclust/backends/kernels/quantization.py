"""Scalar quantization of objects to one byte per coordinate, and distance estimates from the quantized vectors."""

import math

import numpy as np

from ...simd.jit import inline, routine
from ...simd.lanes import LANES, broadcast_like, cast_like, from_bitmask, maximum, reduce_max, reduce_sum, where
from ...simd.memory import Integers, RealMatrix, as_integers, as_reals, as_rows, as_singles, get_pointer, load_lanes
from ...simd.products import (
    CODE_GROUP_SIZE,
    CODE_ROUNDING_BIAS,
    LOW_HALF_MASK,
    MAX_CODE_VALUE,
    MAX_HALF_CODE_NORM,
    PANEL_BATCH_ROWS,
    PANEL_WIDTH,
    SingleArray,
    SingleMatrix,
    Singles,
    multiply_codes,
    multiply_panel,
    store_code_bytes,
    store_offset_correction,
)
from ...simd.threads import task
from ...simd.views import SourceArray, get_block_range
from .row_distances import (
    compute_object_squared_norm,
    count_object_rows,
    count_object_rows_py,
    prefetch_object,
    read_object,
)

# The field indices of a quantized vector: the quantization step, the squared norm, the norm of the projection residual,
# an upper bound on the distance to the object, and the first word of the code. The bound is NaN for a masked object.
QUANTIZATION_STEP, SQUARED_NORM, RESIDUAL_NORM, ERROR_BOUND, CODE_START = 0, 1, 2, 3, 4
# The range of squared norms whose products neither underflow nor overflow in float32.
_MIN_FLOAT32_SQUARED_NORM, _MAX_FLOAT32_SQUARED_NORM = 1e-30, 1e30
_FLOAT32_CANCELLATION_ERROR = 1e-3  # Error of a distance computed from dot products, relative to the norm.


def get_quantized_width(dimension: int) -> int:
    return CODE_START + 1 + -(-dimension // 4)


def count_quantizer_scratch_rows(p: int) -> int:
    return (2 * PANEL_BATCH_ROWS + 2) * (count_object_rows_py(p) + PANEL_WIDTH // LANES) + 4 * PANEL_BATCH_ROWS + 2


@inline
def _quantize_point(
    point: Singles, dimension: int, squared_norm: float, relative_error: float, code_buffer: Singles, vector: Singles
) -> None:
    """Quantize the zero-padded `point` into `vector`. `squared_norm` is that of the object before projection."""
    row_count, y, is_low, word_count = (
        (dimension + LANES - 1) // LANES,
        as_rows(point),
        from_bitmask(LOW_HALF_MASK),
        (dimension + 7) // 4,
    )
    max_abs = squares = code_sums = squared_errors = code_squares = broadcast_like(y, 0.0)
    for r in range(row_count):
        max_abs, squares = maximum(abs(y[r]), max_abs), squares + y[r] * y[r]
    projected_square, low_square = reduce_sum(squares), reduce_sum(where(is_low, squares, 0.0))
    max_half_norm = MAX_HALF_CODE_NORM - 0.1 - math.sqrt(word_count / 2)  # Rounding adds up to ½ per element.
    step = np.float32(
        maximum(
            reduce_max(max_abs) / MAX_CODE_VALUE,
            math.sqrt(maximum(low_square, projected_square - low_square)) / max_half_norm,
        )
    )
    is_safe = projected_square >= _MIN_FLOAT32_SQUARED_NORM and squared_norm <= _MAX_FLOAT32_SQUARED_NORM
    for r in range(row_count):
        rounded = (y[r] * (1.0 / step) if is_safe else broadcast_like(y, 0.0)) + CODE_ROUNDING_BIAS
        store_code_bytes(rounded, code_buffer, r * LANES)
        code_values = rounded - CODE_ROUNDING_BIAS
        error = y[r] - code_values * step
        code_sums, code_squares, squared_errors = (
            code_sums + code_values,
            code_squares + code_values * code_values,
            squared_errors + error * error,
        )
    store_offset_correction(
        code_buffer,
        word_count,
        int(reduce_sum(where(is_low, code_sums, 0.0))),
        int(reduce_sum(where(is_low, 0.0, code_sums))),
    )
    for word in range(word_count):
        vector[CODE_START + word] = code_buffer[word]
    if squared_norm <= _MAX_FLOAT32_SQUARED_NORM:
        residual_square, square_error = (
            maximum(squared_norm - projected_square, 0.0) if relative_error else 0.0,
            relative_error * squared_norm + _MIN_FLOAT32_SQUARED_NORM,
        )
        vector[QUANTIZATION_STEP], vector[RESIDUAL_NORM] = step, math.sqrt(residual_square)
        vector[SQUARED_NORM] = reduce_sum(code_squares) * step * step + residual_square
        residual_error = 2.0 * square_error / math.sqrt(residual_square + square_error)
        vector[ERROR_BOUND] = (
            math.sqrt(reduce_sum(squared_errors))
            + residual_error
            + _FLOAT32_CANCELLATION_ERROR * math.sqrt(squared_norm)
        )
    else:  # The error bound is not finite, so every distance to this object is computed exactly.
        vector[QUANTIZATION_STEP], vector[SQUARED_NORM], vector[RESIDUAL_NORM], vector[ERROR_BOUND] = (
            0.0,
            0.0,
            0.0,
            squared_norm * np.inf,
        )


@task
def quantize_blocks(
    block: int,
    worker: int,
    sources: SourceArray,
    origin: SingleArray,
    basis: SingleMatrix,
    dimension: int,
    block_size: int,
    scratch: RealMatrix,
    quantized: SingleMatrix,
    coordinates: SingleMatrix,
) -> None:
    """Quantize one block of objects, after projection on `basis`, which contains panels of orthonormal directions.

    If `basis` is empty, the coordinates are the features. `origin` is padded like an object. `coordinates` receives the
    unquantized coordinates, unless it has no columns.
    """
    source = sources[0]
    start, stop = get_block_range(block, block_size, source.n)
    p, row_stride = source.p, count_object_rows(source.p) * LANES + PANEL_WIDTH
    relative_error = (p + 16) * 2.0**-22 if len(basis) else 0.0  # Projection error of a squared norm.
    x = as_rows(get_pointer(scratch, worker))
    row_offsets = as_integers(get_pointer(x, count_object_rows(p)))
    squared_norms = as_reals(get_pointer(x, count_object_rows(p) + 2 * PANEL_BATCH_ROWS))
    objects = as_reals(as_singles(get_pointer(x, count_object_rows(p) + 3 * PANEL_BATCH_ROWS)))
    points, code_buffer = (
        get_pointer(objects, PANEL_BATCH_ROWS * row_stride) if len(basis) else objects,
        get_pointer(objects, 2 * PANEL_BATCH_ROWS * row_stride),
    )
    for t in range(PANEL_BATCH_ROWS):
        row_offsets[t] = t * row_stride
    for batch_start in range(start, stop, PANEL_BATCH_ROWS):
        count = PANEL_BATCH_ROWS if batch_start + PANEL_BATCH_ROWS < stop else stop - batch_start
        for t in range(count):
            read_object(source, batch_start + t, x)
            prefetch_object(source, batch_start + t + 2, x)
            y = as_rows(get_pointer(objects, t * row_stride))
            for r in range(count_object_rows(p)):
                y[r] = cast_like(y, x[r] - cast_like(x, load_lanes(get_pointer(origin, r * LANES))))
            squared_norms[t] = compute_object_squared_norm(y, p)
        for panel in range(len(basis)):
            multiply_panel(
                objects,
                row_offsets,
                get_pointer(basis, panel),
                p,
                get_pointer(points, panel * PANEL_WIDTH),
                row_offsets,
            )
        for t in range(count):
            _quantize_point(
                get_pointer(points, t * row_stride),
                dimension,
                squared_norms[t],
                relative_error,
                code_buffer,
                get_pointer(quantized, batch_start + t),
            )
            for f in range(coordinates.shape[1]):
                get_pointer(coordinates, batch_start + t)[f] = points[t * row_stride + f]


@inline
def gather_quantized(
    quantized: Singles, width: int, indices: Integers, count: int, lane_count: int, strip: Singles
) -> None:
    """Transpose the `count` quantized vectors at `indices` into `strip`, with one row of `lane_count` per field."""
    for t in range(count):
        vector = get_pointer(quantized, indices[t] * width)
        for field in range(width):
            strip[field * lane_count + t] = vector[field]


@inline
def get_center_field(groups: Singles, width: int, j: int, field: int) -> float:
    return groups[(j // CODE_GROUP_SIZE * width + field) * CODE_GROUP_SIZE + j % CODE_GROUP_SIZE]


@routine
def estimate_quantized_distances(strip: Singles, groups: Singles, k: int, width: int, out: Singles) -> None:
    """Set `out` to estimated squared distances from a strip of quantized vectors to `k` centres, one row per centre.

    `groups` contains the quantized centres in groups of CODE_GROUP_SIZE. The projection residuals are assumed to be
    parallel, which minimises the distance.
    """
    x = as_rows(strip)
    step_terms, squared_norms, residual_terms = x[QUANTIZATION_STEP] * -2.0, x[SQUARED_NORM], x[RESIDUAL_NORM] * -2.0
    for group_start in range(0, k, CODE_GROUP_SIZE):
        group, distances = get_pointer(groups, group_start * width), get_pointer(as_rows(out), group_start)
        multiply_codes(
            get_pointer(x, CODE_START), get_pointer(group, CODE_START * CODE_GROUP_SIZE), width - CODE_START, distances
        )
        for j in range(CODE_GROUP_SIZE):
            norm_terms = residual_terms * group[RESIDUAL_NORM * CODE_GROUP_SIZE + j] + (
                squared_norms + group[SQUARED_NORM * CODE_GROUP_SIZE + j]
            )
            distances[j] = distances[j] * (step_terms * group[QUANTIZATION_STEP * CODE_GROUP_SIZE + j]) + norm_terms
