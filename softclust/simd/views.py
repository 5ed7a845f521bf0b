"""Transfer between a matrix with arbitrary strides and the strips of lanes that kernels process."""

import math
from typing import Any

import numpy as np

from .jit import define_record, inline, routine
from .lanes import LANES, broadcast_like, get_lane_indices, maximum, sqrt, to_bitmask, where
from .memory import (
    Doubles,
    Integers,
    Lanes,
    Reals,
    Rows,
    as_doubles,
    as_integers,
    as_reals,
    deinterleave_rows,
    get_pointer,
    load_lanes,
    prefetch_line,
    to_real_pointer,
    transpose_from_lanes,
    transpose_to_lanes,
)

TILE_SIZE = 256  # Objects whose products are accumulated in registers before they are added to memory.
MIN_WIDE_FEATURES = 1024  # From this many features, `gather_strip` prefetches within objects, not later objects.
SPARE_ROWS = 12  # Rows after the features that `gather_strip` may overwrite.
_LANE_INDICES = np.arange(LANES, dtype=np.int64)

# The struct through which kernels read a `MatrixView`. `values`, `weights`, `offset`, `scale`, `variance_fractions` and
# `cost_offsets` are addresses, or 0 if the array is absent. The strides are those of `values`, in elements.
SOURCE_DTYPE, _source_annotation, _source_array_annotation = define_record(
    values=np.int64,
    n=np.int64,
    p=np.int64,
    object_stride=np.int64,
    feature_stride=np.int64,
    weights=np.int64,
    offset=np.int64,
    scale=np.int64,
    variance_fractions=np.int64,
    cost_offsets=np.int64,
    lane_offsets=np.int64,  # The address of LANES multiples of `object_stride`.
    cosine=np.int64,
    mask_nan=np.int64,
    itemsize=np.int64,
)
SourceRecord: Any = _source_annotation
SourceArray: Any = _source_array_annotation


class MatrixView:
    """A float matrix that kernels read as `(values - offset) * scale`, with rows normalised to unit length if `cosine`.

    If `mask_nan` is true, an object with any NaN is masked. Otherwise NaN is passed through.
    `variance_fractions`, one per feature, make a pass use partial distances over the observed features of an object.
    `cost_offsets`, one per object, are added to each of the object's costs.
    """

    def __init__(
        self,
        values: np.ndarray,
        weights: np.ndarray | None = None,
        offset: np.ndarray | float = 0.0,
        scale: np.ndarray | float = 1.0,
        cosine: bool = False,
        mask_nan: bool = True,
        variance_fractions: np.ndarray | None = None,
        cost_offsets: np.ndarray | None = None,
    ) -> None:
        # Strides must be multiples of the item size. The base address may be unaligned, as in a deserialised chunk.
        self.values = values.copy() if any(stride % values.itemsize for stride in values.strides) else values
        self.n, self.p = values.shape
        self.dtype = values.dtype
        offsets, scales = np.zeros((2, self.p + 8), self.dtype)  # `transpose_to_lanes` loads eight at a time.
        offsets[: self.p], scales[: self.p] = offset, scale
        object_stride, feature_stride = (stride // values.itemsize for stride in self.values.strides)
        weights = None if weights is None else np.ascontiguousarray(weights, self.dtype)
        variance_fractions = (
            None if variance_fractions is None else np.ascontiguousarray(variance_fractions, self.dtype)
        )
        self.width = self.p if variance_fractions is None else 2 * self.p  # Equal to `get_strip_width`.
        cost_offsets = None if cost_offsets is None else np.ascontiguousarray(cost_offsets, self.dtype)
        auxiliary_arrays = weights, offsets, scales, variance_fractions, cost_offsets, _LANE_INDICES * object_stride
        self.buffers = self.values, auxiliary_arrays  # Keeps alive every array that `source` points to.
        addresses = (0 if array is None else array.ctypes.data for array in auxiliary_arrays)
        layout = self.values.ctypes.data, self.n, self.p, object_stride, feature_stride
        self.source = np.array([(*layout, *addresses, cosine, mask_nan, values.itemsize)], SOURCE_DTYPE)
        self._scaling = offsets[: self.p], scales[: self.p], cosine
        self.cache: dict[object, Any] = {}  # Data that passes derive from these objects, for reuse by later passes.

    def sample_points(self, step: int) -> np.ndarray:
        """Return every `step`-th object, scaled as the kernels read it. A masked object contains NaN."""
        offset, scale, cosine = self._scaling
        points = self.values[::step] - offset
        points *= scale
        return points / np.sqrt(np.einsum("ij,ij->i", points, points))[:, None] if cosine else points


def split_into_blocks(n: int, min_size: int = TILE_SIZE, width: int = 0) -> tuple[int, int]:
    """Return the size and the number of the blocks for parallel execution. They do not depend on the thread count.

    If `width` is at least 256, blocks may be smaller than `min_size`, because few wide rows still benefit from threads.
    """
    # About 64 blocks, for load balancing. More if they would exceed 16,384 objects, but at most about 1,024 blocks.
    target_size = max(min_size, min(n // 64, 16384), n // 1024)
    block_size = math.ceil(target_size / TILE_SIZE) * TILE_SIZE
    if width >= 256:
        block_size = min(block_size, math.ceil(n / 8 / 32) * 32)  # Eight blocks, each a multiple of LANES on any CPU.
    return block_size, math.ceil(n / block_size) if n else 0


@inline
def get_block_range(block: int, block_size: int, n: int) -> tuple[int, int]:
    """Return the start and stop indices of a block from `split_into_blocks`."""
    start = block * block_size
    return start, start + block_size if start + block_size < n else n


@inline
def get_strip_width(source: SourceRecord) -> int:
    """Return the rows per strip whose moments are summed: p features, plus p indicators if values are missing."""
    return 2 * source.p if source.variance_fractions else source.p


@inline
def count_active_lanes(remaining_count: int) -> int:
    """Return the number of lanes that the next strip uses when `remaining_count` objects remain."""
    return LANES if remaining_count > LANES else remaining_count


def split_into_slices(n: int, width: int) -> list[slice]:
    """Return slices of objects with about 2²⁰ values each, which are small enough to cast to float64 one at a time."""
    slice_size = 2**20 // max(width, 1) + 1
    return [slice(start, start + slice_size) for start in range(0, max(n, 1), slice_size)]


@routine
def gather_strip(source: SourceRecord, start: int, count: int, indices: Integers, use_indices: bool, x: Rows) -> Lanes:
    """Read `count` objects into `x`, one row per feature: those from index `start`, or `indices[start:]`.

    Returns their sample weights. Lanes that are masked or beyond `count` have weight -1 and features 0. Objects after
    the first LANES are only prefetched.
    """
    p, feature_stride = source.p, source.feature_stride
    values, scalars = to_real_pointer(source.values, x), as_reals(x)
    offsets = as_integers(get_pointer(x, p + SPARE_ROWS - 4))
    last_index, count = start + count - 1, count_active_lanes(count)
    is_consecutive = count == LANES and not use_indices
    weight = broadcast_like(x, 1.0)
    if is_consecutive and source.weights:
        weight = load_lanes(get_pointer(to_real_pointer(source.weights, x), start))
    elif source.weights:
        for t in range(count):
            scalars[t] = to_real_pointer(source.weights, x)[indices[start + t] if use_indices else start + t]
        weight = x[0]
    offset, scale, is_masked = (
        to_real_pointer(source.offset, x),
        to_real_pointer(source.scale, x),
        get_lane_indices(x) >= count,
    )
    needs_nan_check = 1  # Nonzero if `x` must still be scanned for NaN.
    if is_consecutive and source.object_stride == 1:  # Column-major data needs no transpose.
        needs_nan_check = 0
        for f in range(p):
            pointer = get_pointer(values, f * feature_stride + start)
            value = load_lanes(pointer)
            is_masked = is_masked | (value != value)
            x[f] = (value - offset[f]) * scale[f]
            for t in range(0, LANES, 8):
                prefetch_line(get_pointer(pointer, 2 * LANES + t))
    elif is_consecutive and feature_stride == 1 and source.object_stride == p and p <= 4:
        # There are too few features for an 8 × 8 transpose.
        needs_nan_check, pointer = 0, get_pointer(values, start * p)
        if p == 2:
            deinterleave_rows(2, pointer, x)
        elif p == 3:
            deinterleave_rows(3, pointer, x)
        else:
            deinterleave_rows(4, pointer, x)
        for f in range(p):
            is_masked = is_masked | (x[f] != x[f])
            x[f] = (x[f] - offset[f]) * scale[f]
    else:
        # The prefetch distance in objects. Narrower objects need a larger one to hide the memory latency.
        lookahead = (
            0 if p >= MIN_WIDE_FEATURES else 8 if p >= 96 else 16 if p >= 48 else 32 if p > 16 or use_indices else 128
        )
        if is_consecutive:
            values, offsets = get_pointer(values, start * source.object_stride), as_integers(source.lane_offsets)
            prefetch_base, prefetch_offsets = get_pointer(values, lookahead * source.object_stride), offsets
        else:
            lookahead = 0 if not use_indices else lookahead if lookahead < LANES else LANES
            prefetch_base, prefetch_offsets = values, get_pointer(offsets, lookahead)
            for t in range(LANES + lookahead):
                i = start + t if start + t < last_index else last_index
                offsets[t] = (indices[i] if use_indices else i) * source.object_stride
        if feature_stride == 1:
            needs_nan_check, prefetch_base = 0, get_pointer(prefetch_base, 192 if p >= MIN_WIDE_FEATURES else 0)
            for t in range(0, LANES, 8):
                for f in range(0, p, 8):
                    needs_nan_check |= transpose_to_lanes(
                        get_pointer(values, f),
                        get_pointer(offsets, t),
                        p - f,
                        get_pointer(offset, f),
                        get_pointer(scale, f),
                        get_pointer(scalars, f * LANES + t),
                    )
                    for i in range(8):
                        prefetch_line(get_pointer(prefetch_base, prefetch_offsets[t + i] + f))
        else:
            for f in range(p):
                for t in range(LANES):
                    scalars[f * LANES + t] = (values[offsets[t] + f * feature_stride] - offset[f]) * scale[f]
    if not source.mask_nan:
        return weight
    if needs_nan_check:
        for f in range(p):
            is_masked = is_masked | (x[f] != x[f])
    if source.cosine:
        max_abs = squared_norm = broadcast_like(x, 0.0)
        for f in range(p):
            max_abs = maximum(abs(x[f]), max_abs)
        is_masked = is_masked | (max_abs == 0.0)
        factor = 1.0 / max_abs  # Prevents overflow of the squares.
        for f in range(p):
            value = x[f] * factor
            squared_norm += value * value
        factor /= sqrt(squared_norm)
        for f in range(p):
            x[f] *= factor
    if to_bitmask(is_masked):
        for f in range(p):
            x[f] = where(is_masked, 0.0, x[f])
    return where(is_masked, -1.0, weight)


@inline
def read_strip(source: SourceRecord, start: int, stop: int, x: Rows) -> Lanes:
    """Read the strip of consecutive objects at `start` into `x` and return their weights, as `gather_strip` does."""
    return gather_strip(source, start, stop - start, as_integers(x), False, x)


@routine
def write_strip(rows: Rows, column_count: int, count: int, target: Reals) -> None:
    """Copy the first `count` lanes of `rows` to `target`, as objects × columns. Reads up to 7 rows past the end."""
    scalars, vector_stop = as_reals(rows), count - count % 8 if column_count > 1 else 0
    for t in range(0, vector_stop, 8):
        for j in range(0, column_count, 8):
            transpose_from_lanes(
                get_pointer(scalars, j * LANES + t),
                column_count - j,
                get_pointer(target, t * column_count + j),
                column_count,
            )
        for j in range(column_count):
            prefetch_line(get_pointer(target, (2 * LANES + t) * column_count + 8 * j))
    for j in range(column_count):
        for t in range(vector_stop, count):
            target[t * column_count + j] = scalars[j * LANES + t]


@inline
def get_prefetch_plan(source: SourceRecord, next_start: int, x: Rows) -> tuple[Doubles, int, int]:
    """Return what `compute_lane_distances` should prefetch for the strip that starts at object `next_start`.

    The results are the base pointer, the stride per feature and the stride per group of centres, in doubles.
    """
    base = get_pointer(
        to_real_pointer(source.values, x),
        (next_start + LANES if source.p <= 256 else next_start) * source.object_stride,
    )
    if source.object_stride == 1:
        return as_doubles(base), source.feature_stride * source.itemsize // 8, source.itemsize
    return as_doubles(base), source.itemsize, source.itemsize * source.p
