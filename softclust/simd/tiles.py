"""The primitives of a pass over one strip of objects: squared distances, powers and weighted sums.

Throughout, `x` has one row for each of `p` features, and `d` has one row for each of `k` centres.
"""

import numpy as np

from .jit import inline, routine
from .lanes import (
    LANES,
    add_square,
    broadcast_like,
    exp2,
    find_lowest_bit,
    is_single_register,
    log2,
    maximum,
    minimum,
    reduce_sum,
    sqrt,
    to_bitmask,
    where,
)
from .memory import (
    HAS_FULL_MICROKERNEL,
    MICROKERNEL_SIZE,
    Doubles,
    Lanes,
    Reals,
    Rows,
    add_product_block,
    as_reals,
    get_pointer,
    prefetch_line,
    to_real_pointer,
)
from .views import SourceRecord, get_prefetch_plan, get_strip_width


def _pad_size(count: int) -> int:
    """Round `count` up to a multiple of MICROKERNEL_SIZE, because `add_products` reads and writes full blocks."""
    return (count + MICROKERNEL_SIZE - 1) // MICROKERNEL_SIZE * MICROKERNEL_SIZE


pad_size, pad_size_py = inline(_pad_size), _pad_size  # The compiled version for kernels, and the Python version.


@routine
def compute_lane_distances(
    x: Rows, centers: Reals, k: int, p: int, d: Rows, prefetch_base: Doubles, feature_stride: int, group_stride: int
) -> None:
    """Set `d` to squared distances from direct differences, which avoid the cancellation of ‖x‖² − 2x·v + ‖v‖².

    The loops also prefetch the next strip, to hide the memory latency of `gather_strip`. `prefetch_base`,
    `feature_stride` and `group_stride` locate that strip, and come from `get_prefetch_plan`.
    """
    unroll4_stop, unroll8_stop = k - k % 4, k - k % 8 if is_single_register(x) else 0
    for j in range(0, unroll8_stop, 8):  # With single-register lanes, four accumulators cannot fill the pipeline.
        center, prefetch_start = get_pointer(centers, j * p), get_pointer(prefetch_base, group_stride * (j // 4))
        d0 = d1 = d2 = d3 = d4 = d5 = d6 = d7 = broadcast_like(x, 0.0)
        for f in range(p):
            if j < LANES // 2:
                prefetch_line(get_pointer(prefetch_start, f * feature_stride))
            value = x[f]
            d0, d1 = add_square(d0, value - center[f]), add_square(d1, value - center[p + f])
            d2, d3 = add_square(d2, value - center[2 * p + f]), add_square(d3, value - center[3 * p + f])
            d4, d5 = add_square(d4, value - center[4 * p + f]), add_square(d5, value - center[5 * p + f])
            d6, d7 = add_square(d6, value - center[6 * p + f]), add_square(d7, value - center[7 * p + f])
        d[j], d[j + 1], d[j + 2], d[j + 3], d[j + 4], d[j + 5], d[j + 6], d[j + 7] = d0, d1, d2, d3, d4, d5, d6, d7
    for j in range(unroll8_stop, unroll4_stop, 4):
        center, prefetch_start = get_pointer(centers, j * p), get_pointer(prefetch_base, group_stride * (j // 4))
        d0 = d1 = d2 = d3 = broadcast_like(x, 0.0)
        for f in range(p):
            if j < LANES // 2:
                prefetch_line(get_pointer(prefetch_start, f * feature_stride))
            value = x[f]
            d0 = add_square(d0, value - center[f])
            d1 = add_square(d1, value - center[p + f])
            d2 = add_square(d2, value - center[2 * p + f])
            d3 = add_square(d3, value - center[3 * p + f])
        d[j], d[j + 1], d[j + 2], d[j + 3] = d0, d1, d2, d3
    for j in range(unroll4_stop, k, 2):
        j_next = j + 1 if j + 1 < k else j
        d0 = d1 = broadcast_like(x, 0.0)
        prefetch_start = get_pointer(prefetch_base, group_stride * (unroll4_stop // 4))
        for f in range(p):
            if j < LANES // 2:
                prefetch_line(get_pointer(prefetch_start, f * feature_stride))
                prefetch_line(get_pointer(prefetch_start, f * feature_stride + group_stride))
            d0 = add_square(d0, x[f] - centers[j * p + f])
            d1 = add_square(d1, x[f] - centers[j_next * p + f])
        d[j], d[j_next] = d0, d1


@inline
def compute_strip_distances(
    x: Rows, centers: Reals, k: int, p: int, d: Rows, source: SourceRecord, next_start: int
) -> None:
    """Set `d` to the squared distances to the centres. `next_start` is the first object of the strip to prefetch."""
    prefetch_base, feature_stride, group_stride = get_prefetch_plan(source, next_start, x)
    compute_lane_distances(x, centers, k, p, d, prefetch_base, feature_stride, group_stride)


@routine
def raise_to_power(source: Rows, target: Rows, row_count: int, exponent: float) -> None:
    """Set `target = source ** exponent` for `row_count` rows of nonnegative values."""
    if exponent == 1.0 or exponent == 2.0 or exponent == 0.5:
        for j in range(row_count):
            value = source[j]
            target[j] = value * value if exponent == 2.0 else sqrt(value) if exponent == 0.5 else value
        return
    # Separate loops for log2 and exp2 allow more instruction-level parallelism across rows.
    for j in range(row_count):
        target[j] = where(source[j] > 0.0, log2(source[j]) * exponent, -1e4)
    for j in range(row_count):
        target[j] = exp2(target[j])


@inline
def find_nearest_lanes(d: Rows, k: int) -> tuple[Lanes, Lanes]:
    """Return the lane-wise minimum of `k` rows, and the index of the first row that attains it."""
    min_value, index = d[0], broadcast_like(d, 0.0)
    for j in range(1, k):
        is_smaller = d[j] < min_value
        min_value, index = where(is_smaller, d[j], min_value), where(is_smaller, j, index)
    return min_value, index


@inline
def _select_extremum(a: Lanes, b: Lanes, is_max: bool) -> Lanes:
    return maximum(a, b) if is_max else minimum(a, b)


@inline
def _find_top_two(rows: Rows, row_count: int, fill_value: float, is_max: bool) -> tuple[Lanes, Lanes, Lanes]:
    """Return the lane-wise best and second-best values, and the first row index of the best, or 0 if there is none.

    NaN is skipped, and `fill_value` is returned where too few values remain. `is_max` is a constant in each caller, so
    the compiler eliminates the branches on it.
    """
    second_best, index = broadcast_like(rows, fill_value), broadcast_like(rows, 0.0)
    best = _select_extremum(rows[0], second_best, is_max)
    for j in range(1, row_count):
        value = rows[j]
        worse_value = _select_extremum(best, value, not is_max)
        second_best = _select_extremum(worse_value, second_best, is_max)
        index = where(value > best if is_max else value < best, j, index)
        best = _select_extremum(value, best, is_max)
    return best, second_best, index


@inline
def find_two_smallest(d: Rows, k: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return the lane-wise smallest and second-smallest of `k` rows, and the first row index of the smallest."""
    return _find_top_two(d, k, np.inf, False)


@inline
def find_two_largest(u: Rows, k: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return the lane-wise largest and second-largest of `k` rows of degrees, and the first row index of the largest.

    NaN is skipped. Where too few values remain, the undefined results are -1.
    """
    max_value, second_max, index = _find_top_two(u, k, -1.0, True)
    return max_value, second_max, where(max_value > -1.0, index, -1.0)


@routine
def add_products(
    a: Rows, a_stride: int, m: int, b: Rows, b_stride: int, p: int, strip_count: int, out: Doubles
) -> None:
    """Add the dot products of `m` rows of `a` with `p` rows of `b` to `out`, which is padded in both dimensions."""
    width = pad_size(p)
    for f in range(0, p, MICROKERNEL_SIZE):
        full_block_stop = (m + 1) // MICROKERNEL_SIZE * MICROKERNEL_SIZE if HAS_FULL_MICROKERNEL else 0
        for j in range(0, full_block_stop, MICROKERNEL_SIZE):
            add_product_block(
                MICROKERNEL_SIZE,
                get_pointer(a, j),
                a_stride,
                get_pointer(b, f),
                b_stride,
                strip_count,
                get_pointer(out, j * width + f),
                width,
            )
        for j in range(full_block_stop, m, 2):
            add_product_block(
                2,
                get_pointer(a, j),
                a_stride,
                get_pointer(b, f),
                b_stride,
                strip_count,
                get_pointer(out, j * width + f),
                width,
            )


@inline
def add_lane_features(x: Rows, t: int, weight: float, p: int, out: Doubles) -> None:
    """Add the weighted features of the object in lane t of `x` to `out`."""
    scalars = as_reals(x)
    for f in range(p):
        out[f] += weight * scalars[f * LANES + t]


@inline
def add_source_features(source: SourceRecord, i: int, x: Rows, t: int, weight: float, out: Doubles) -> None:
    """Add the weighted features of object `i` of `source`, which is also in lane `t` of `x`, to `out`.

    With 16 or more features it is faster to reread the object from `source`, where its values are contiguous.
    """
    if source.p < 16 or source.feature_stride != 1 or source.cosine or source.variance_fractions:
        add_lane_features(x, t, weight, get_strip_width(source), out)
        return
    values = get_pointer(to_real_pointer(source.values, x), i * source.object_stride)
    offset, scale = to_real_pointer(source.offset, x), to_real_pointer(source.scale, x)
    for f in range(source.p):
        out[f] += weight * ((values[f] - offset[f]) * scale[f])


@routine
def add_sparse_products(w: Rows, m: int, source: SourceRecord, strip_start: int, x: Rows, out: Doubles) -> None:
    """Compute `add_products` for the strip at object `strip_start`, but faster if most weights `w` are 0."""
    nonzero_count = broadcast_like(w, 0.0)
    for j in range(m):
        nonzero_count = where(w[j] != 0.0, nonzero_count + 1.0, nonzero_count)
    if reduce_sum(nonzero_count) > LANES + m * (LANES // 8):
        add_products(w, 0, m, x, 0, get_strip_width(source), 1, out)
        return
    for j in range(m):
        nonzero_mask = to_bitmask(w[j] != 0.0)
        while nonzero_mask:
            t = find_lowest_bit(nonzero_mask)
            nonzero_mask &= nonzero_mask - 1
            add_source_features(
                source,
                strip_start + t,
                x,
                t,
                as_reals(w)[j * LANES + t],
                get_pointer(out, j * pad_size(get_strip_width(source))),
            )


@inline
def add_row_sums(w: Rows, stride: int, m: int, strip_count: int, out: Doubles) -> None:
    """Add to `out` the sums of `m` rows over all lanes of `strip_count` strips, which are `stride` rows apart."""
    for j in range(m):
        row_sum = w[j]
        for s in range(1, strip_count):
            row_sum += w[s * stride + j]
        out[j] += reduce_sum(row_sum)
