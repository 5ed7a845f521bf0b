"""Reductions over the objects of one or two partitions, such as column sums and the contingency matrix.

A soft partition is a matrix of objects × clusters. A hard partition may be given as `codes`, the zero-based cluster
index of each object. The partitions u and v have c and r clusters.
"""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .jit import inline, routine
from .lanes import LANES, broadcast_like, get_lane_indices, maximum, minimum, reduce_max, reduce_sum, where
from .memory import (
    DoubleArray,
    DoubleMatrix,
    Doubles,
    IntegerArray,
    IntegerMatrix,
    Lanes,
    ReadOnlyIntegerArray,
    Rows,
    allocate_scratch,
    as_rows,
    get_pointer,
    to_real_pointer,
)
from .threads import WORK_PER_CALL, choose_worker_count, task
from .tiles import add_lane_features, add_products, add_row_sums, pad_size, pad_size_py
from .tnorms import TNORM_MINIMUM, TNORM_PRODUCT, apply_tnorm, estimate_tnorm_work
from .views import (
    SPARE_ROWS,
    TILE_SIZE,
    MatrixView,
    SourceArray,
    count_active_lanes,
    get_block_range,
    read_strip,
    split_into_blocks,
)

STRIPS_PER_TILE = TILE_SIZE // LANES
MAX_ABS_DIFFERENCE = -1  # An alternative to a t-norm code: the maximum |u − v| for each pair of columns.
_EXTREMA_COUNT = 4  # Extrema that `scan_partition` returns.
_NORM_SUM_COUNT = 3  # Length of `ContingencySums.norm_sums`.


@task
def scan_partition_blocks(
    block: int, worker: int, sources: SourceArray, block_size: int, scratch: DoubleMatrix, out: DoubleMatrix
) -> None:
    """Write the statistics of `scan_partition` for one block to row `block` of `out`."""
    source = sources[0]
    start, stop = get_block_range(block, block_size, source.n)
    c, x = source.p, as_rows(get_pointer(scratch, worker))
    sums, result = get_pointer(x, c + SPARE_ROWS), get_pointer(out, block)
    min_value = max_value = max_sum_error = max_fuzziness = valid_count = broadcast_like(x, 0.0)
    for j in range(c):
        sums[j] = 0.0
    for strip_start in range(start, stop, LANES):
        is_valid = read_strip(source, strip_start, stop, x) > 0.0
        row_sum = broadcast_like(x, 0.0)
        for j in range(c):
            value = x[j]
            row_sum += value
            sums[j] += value
            min_value, max_value = minimum(value, min_value), maximum(value, max_value)
            max_fuzziness = maximum(value - value * value, max_fuzziness)
        max_sum_error = maximum(where(is_valid, abs(row_sum - 1.0), 0.0), max_sum_error)
        valid_count = where(is_valid, valid_count + 1.0, valid_count)
    result[0], result[1], result[2] = reduce_max(0.0 - min_value), reduce_max(max_value), reduce_max(max_sum_error)
    result[3], result[_EXTREMA_COUNT] = reduce_max(max_fuzziness), reduce_sum(valid_count)
    add_row_sums(sums, 0, c, 1, get_pointer(result, _EXTREMA_COUNT + 1))


def scan_partition(values: np.ndarray) -> tuple[np.ndarray, int, np.ndarray]:
    """Return the extrema, the count and the column sums of the rows without NaN.

    The extrema are the maxima of −u, u, |Σu − 1| and u − u². They determine whether the values are in [0, 1], whether
    the rows sum to 1, and whether any value is neither 0 nor 1.
    """
    view = MatrixView(values)
    block_size, block_count = split_into_blocks(view.n, 8 * TILE_SIZE)
    worker_count = choose_worker_count(block_count, 4 * values.size)
    out = np.zeros((block_count, _EXTREMA_COUNT + 1 + view.p))
    scan_partition_blocks(
        block_count, worker_count, view.source, block_size, allocate_scratch(worker_count, 2 * view.p + SPARE_ROWS), out
    )
    extrema, counts, sums = np.split(out, [_EXTREMA_COUNT, _EXTREMA_COUNT + 1], axis=1)
    return extrema.max(axis=0, initial=0), int(counts.sum()), sums.sum(axis=0)


@routine
def add_tnorm_sums(u: Rows, c: int, v: Rows, r: int, strip_count: int, tnorm: Doubles, table: Doubles) -> None:
    """Compute `add_products` with the t-norm `tnorm`, or with MAX_ABS_DIFFERENCE, instead of the product."""
    for i in range(c):
        for j in range(r):
            value, cell = broadcast_like(u, 0.0), get_pointer(table, i * pad_size(r) + j)
            if tnorm[0] == MAX_ABS_DIFFERENCE:
                for s in range(strip_count):
                    value = maximum(abs(u[s * pad_size(c) + i] - v[s * pad_size(r) + j]), value)
                cell[0] = maximum(reduce_max(value), cell[0])
                continue
            if tnorm[0] == TNORM_MINIMUM:
                for s in range(strip_count):
                    value += minimum(u[s * pad_size(c) + i], v[s * pad_size(r) + j])
            else:
                for s in range(strip_count):
                    value += apply_tnorm(tnorm, u[s * pad_size(c) + i], v[s * pad_size(r) + j])
            cell[0] += reduce_sum(value)


@inline
def compute_lane_squared_norms(x: Rows, c: int) -> Lanes:
    squared_norm = broadcast_like(x, 0.0)
    for j in range(c):
        squared_norm += x[j] * x[j]
    return squared_norm


@task
def sum_contingency_blocks(
    item: int,
    worker: int,
    first_block: int,
    processed_count: int,
    batch_size: int,
    u_sources: SourceArray,
    codes: ReadOnlyIntegerArray,
    c: int,
    v_sources: SourceArray,
    tnorm: DoubleArray,
    with_grams: bool,
    block_size: int,
    scratch: DoubleMatrix,
    out: DoubleMatrix,
) -> None:
    """Add to a block's row of `out` the sums of its next `batch_size` objects after the first `processed_count`.

    The first partition is `codes`, or `u_sources` if `codes` is empty. A row of `out` contains the fields of
    `ContingencySums`, in order.
    """
    r, is_hard = v_sources[0].p, len(codes) > 0
    block = first_block + item
    start, stop = get_block_range(block, block_size, v_sources[0].n)
    start += processed_count
    stop = start + batch_size if start + batch_size < stop else stop
    v = as_rows(get_pointer(scratch, worker))
    u = get_pointer(v, STRIPS_PER_TILE * pad_size(r) + SPARE_ROWS)
    result = get_pointer(out, block)
    sizes, table = get_pointer(result, _NORM_SUM_COUNT), get_pointer(result, _NORM_SUM_COUNT + c + r)
    gram_v = get_pointer(table, pad_size(c) * pad_size(r))
    norm_sum_u = norm_sum_v = norm_sum_uv = broadcast_like(v, 0.0)
    strip_count = 0
    for strip_start in range(start, stop, LANES):
        u_strip, v_strip = get_pointer(u, strip_count * pad_size(c)), get_pointer(v, strip_count * pad_size(r))
        read_strip(v_sources[0], strip_start, stop, v_strip)
        squared_norm_v = squared_norm_u = compute_lane_squared_norms(v_strip, r)
        if is_hard:
            norm_sum_u += where(get_lane_indices(v) < stop - strip_start, broadcast_like(v, 1.0), 0.0)
            norm_sum_uv += squared_norm_v
            for t in range(count_active_lanes(stop - strip_start)):
                label = get_pointer(codes, strip_start)[t]
                sizes[label] += 1.0
                add_lane_features(v_strip, t, 1.0, r, get_pointer(table, label * pad_size(r)))
        else:
            read_strip(u_sources[0], strip_start, stop, u_strip)
            squared_norm_u = compute_lane_squared_norms(u_strip, c)
            norm_sum_u, norm_sum_uv = norm_sum_u + squared_norm_u, norm_sum_uv + squared_norm_u * squared_norm_v
        norm_sum_v += squared_norm_v
        strip_count += 1
        if strip_count == STRIPS_PER_TILE or strip_start + LANES >= stop:
            add_row_sums(v, pad_size(r), r, strip_count, get_pointer(sizes, c))
            if with_grams:
                add_products(v, pad_size(r), r, v, pad_size(r), r, strip_count, gram_v)
            if not is_hard:
                add_row_sums(u, pad_size(c), c, strip_count, sizes)
                if tnorm[0] == TNORM_PRODUCT:
                    add_products(u, pad_size(c), c, v, pad_size(r), r, strip_count, table)
                else:
                    add_tnorm_sums(u, c, v, r, strip_count, get_pointer(tnorm, 0), table)
                if with_grams:
                    add_products(
                        u,
                        pad_size(c),
                        c,
                        u,
                        pad_size(c),
                        c,
                        strip_count,
                        get_pointer(gram_v, pad_size(r) * pad_size(r)),
                    )
            strip_count = 0
    result[0] += reduce_sum(norm_sum_u)
    result[1] += reduce_sum(norm_sum_v)
    result[2] += reduce_sum(norm_sum_uv)


class ContingencySums(NamedTuple):
    """The sums from one pass over two partitions."""

    norm_sums: np.ndarray  # The sums over objects of |u|², |v|² and |u|²|v|², where |u| is a row's Euclidean norm.
    sizes_u: np.ndarray  # Column sums.
    sizes_v: np.ndarray
    table: np.ndarray  # The c × r contingency matrix.
    gram_v: np.ndarray  # VᵀV and UᵀU, if `with_grams`. For codes the matrix is diagonal, and only that is stored.
    gram_u: np.ndarray

    def swap_partitions(self) -> "ContingencySums":
        """Return the sums with u and v exchanged."""
        norm_sum_u, norm_sum_v, norm_sum_uv = self.norm_sums
        norm_sums = np.array([norm_sum_v, norm_sum_u, norm_sum_uv])
        return ContingencySums(
            norm_sums, self.sizes_v, self.sizes_u, self.table.T, gram_v=self.gram_u, gram_u=self.gram_v
        )


def accumulate_contingency_sums(
    u: np.ndarray,
    c: int,
    v: np.ndarray,
    tnorm: np.ndarray,
    normalize: bool = False,
    with_grams: bool = False,
    *,
    launch: Callable[..., None] = operator.call,
) -> ContingencySums:
    """Return the contingency sums of `u`, which is a matrix or codes, and the matrix `v`.

    If `normalize` is true, rows are first scaled to unit length. `launch` wraps each kernel call, so that a custom
    t-norm can handle errors and interrupts.
    """
    (n, r), is_hard = v.shape, u.ndim == 1
    gram_size_v, gram_size_u = r if with_grams else 0, c if with_grams and not is_hard else 0
    shapes = [(c, r), (gram_size_v, gram_size_v), (gram_size_u, gram_size_u)]  # The table and the two Gram matrices.
    *split_indices, width = np.cumsum(
        [_NORM_SUM_COUNT, c, r, *(pad_size_py(rows) * pad_size_py(columns) for rows, columns in shapes)]
    ).tolist()
    block_size, block_count = split_into_blocks(n, max(4 * TILE_SIZE, 16 * c))
    out = np.zeros((block_count, width))

    work_per_object = (
        8 * r + (0 if is_hard else c * r * estimate_tnorm_work(tnorm[0])) + gram_size_u**2 + gram_size_v**2
    )
    worker_count = choose_worker_count(block_count, n * work_per_object)
    scratch = allocate_scratch(
        worker_count, STRIPS_PER_TILE * (pad_size_py(r) + (0 if is_hard else pad_size_py(c))) + 2 * SPARE_ROWS
    )
    v_view = MatrixView(v, cosine=normalize)
    u_view, codes = (v_view, u) if is_hard else (MatrixView(u, cosine=normalize), np.zeros(0, np.int64))
    arguments = u_view.source, codes, c, v_view.source, tnorm, with_grams, block_size, scratch, out

    # To stay interruptible, a call processes `batch_size` objects per worker: several blocks, or part of one.
    batch_size = int(WORK_PER_CALL / max(work_per_object, 1)) // LANES * LANES or LANES
    blocks_per_call = worker_count * max(batch_size // block_size, 1)
    for first_block in range(0, block_count, blocks_per_call):
        for processed_count in range(0, min(block_size, n), batch_size):
            item_count = min(blocks_per_call, block_count - first_block)
            launch(
                sum_contingency_blocks, item_count, worker_count, first_block, processed_count, batch_size, *arguments
            )

    sums = out.max(axis=0, initial=0) if tnorm[0] == MAX_ABS_DIFFERENCE else out.sum(axis=0)
    norm_sums, sizes_u, sizes_v, *padded_matrices = np.split(sums, split_indices)
    table, gram_v, gram_u = (
        matrix.reshape(pad_size_py(rows), pad_size_py(columns))[:rows, :columns]
        for matrix, (rows, columns) in zip(padded_matrices, shapes, strict=True)
    )
    return ContingencySums(norm_sums, sizes_u, sizes_v, table, gram_v, gram_u=sizes_u if is_hard else gram_u)


@task
def count_contingency_blocks(
    block: int,
    worker: int,
    u: ReadOnlyIntegerArray,
    v: ReadOnlyIntegerArray,
    r: int,
    block_size: int,
    tables: IntegerMatrix,
) -> None:
    table, a, b = get_pointer(tables, worker), get_pointer(u, 0), get_pointer(v, 0)
    start, stop = get_block_range(block, block_size, len(u))
    for i in range(start, stop):
        table[a[i] * r + b[i]] += 1


def count_contingency(u: np.ndarray, c: int, v: np.ndarray, r: int) -> np.ndarray:
    """Return the contingency matrix of two vectors of codes."""
    block_size, block_count = split_into_blocks(len(u), 2**16)
    worker_count = choose_worker_count(block_count, 8 * len(u)) if c * r <= len(u) // 8 else 1
    tables = np.zeros((worker_count, c * r + 16), np.int64)  # The padding prevents false sharing.
    count_contingency_blocks(block_count, worker_count, u, v, r, block_size, tables)
    return np.add.reduce(tables)[: c * r].reshape(c, r)


@task
def scatter_add_blocks(
    block: int, worker: int, sources: SourceArray, target_indices: IntegerArray, block_size: int, sums: DoubleMatrix
) -> None:
    source = sources[0]
    values = to_real_pointer(source.values, as_rows(get_pointer(sums, 0)))
    start, stop = get_block_range(block, block_size, source.n)
    for i in range(start, stop):
        for j in range(source.p):
            value = values[i * source.object_stride + j * source.feature_stride]
            get_pointer(sums, i)[target_indices[j]] += value if value == value else 0.0


def scatter_add_columns(values: np.ndarray, target_indices: Sequence[int], sums: np.ndarray) -> None:
    """Add column j of `values` to column `target_indices[j]` of `sums`, treating NaN as 0."""
    view, (block_size, block_count) = MatrixView(values), split_into_blocks(len(values), 8 * TILE_SIZE)
    scatter_add_blocks(
        block_count,
        choose_worker_count(block_count, 8 * values.size),
        view.source,
        np.array(target_indices, np.int64),
        block_size,
        sums,
    )
