"""Raw pointers, which inner kernels use instead of arrays, and SIMD code for transposes and matrix products."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from .internals import BaseContext, Signature, TypingContext, cgutils
from .lanes import I32, I64, LANES, REGISTER_BYTES, LanesType, call_llvm, emit_shuffle, emit_splat, reduce_vector

# Annotations of compiled functions. The metadata of each maps a precision to a Numba type.
# `Reals` points to floats in that precision. `Rows` points to consecutive `Lanes`, such as the features of a strip.
Lanes = Annotated[Any, LanesType]
Rows = Annotated[Any, lambda real_type: types.CPointer(LanesType(real_type))]
Reals = Annotated[Any, types.CPointer]
Doubles = Annotated[Any, lambda real_type: types.CPointer(types.float64)]
Integers = Annotated[Any, lambda real_type: types.CPointer(types.int64)]
RealArray = Annotated[Any, lambda real_type: real_type[::1]]
RealMatrix = Annotated[Any, lambda real_type: real_type[:, ::1]]
DoubleArray = Annotated[Any, lambda real_type: types.float64[::1]]
DoubleMatrix = Annotated[Any, lambda real_type: types.float64[:, ::1]]
IntegerArray = Annotated[Any, lambda real_type: types.int64[::1]]
IntegerMatrix = Annotated[Any, lambda real_type: types.int64[:, ::1]]
ReadOnlyIntegerArray = Annotated[Any, lambda real_type: types.Array(types.int64, 1, "C", readonly=True)]

MICROKERNEL_SIZE = 4  # Maximum rows of each operand in one call of `add_product_block`.
HAS_FULL_MICROKERNEL = REGISTER_BYTES != 32  # Whether the registers hold all its accumulators; false for AVX2.
# Unused bytes around each worker's scratch. The hardware prefetcher reads many strides past the end of a worker's
# buffer and takes the cache lines that the next worker is writing, which can halve that worker's speed.
_SCRATCH_PADDING_BYTES = 2**19


def allocate_scratch(
    worker_count: int, row_count: int, dtype: DTypeLike = np.float64, zero_fill: bool = True
) -> np.ndarray:
    """Return an aligned scratch buffer of `row_count` rows of lanes for each worker.

    `zero_fill` is required if `add_products` reads the buffer, because it also multiplies uninitialised padding rows.
    """
    padding = _SCRATCH_PADDING_BYTES // np.dtype(dtype).itemsize if worker_count > 1 else 0
    size = worker_count * (row_count * LANES + padding)
    buffer = np.empty(padding + size + LANES, dtype)
    start = buffer.ctypes.data // buffer.itemsize
    offset = padding + -start % LANES  # Rows of lanes must be aligned to their size.
    scratch = buffer[offset : offset + size].reshape(worker_count, -1)
    if zero_fill:
        scratch[:, : row_count * LANES].fill(0)
    return scratch


@intrinsic
def get_pointer(typing_context: TypingContext, base: types.Type, index: types.Type) -> tuple:
    """Return a pointer to `base[index]`, where `base` is a pointer or a C-contiguous array."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        pointer, offset = args
        if isinstance(base, types.Array):
            array = context.make_array(base)(context, builder, pointer)
            pointer = array.data
            for extent in cgutils.unpack_tuple(builder, array.shape)[1:]:
                offset = builder.mul(offset, extent)
        return builder.gep(pointer, [offset])

    return types.CPointer(base.dtype)(base, types.int64), emit_ir


def _define_pointer_cast(element_type: types.Type, *args: types.Type) -> tuple:
    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, values: Sequence[ir.Value]) -> ir.Value:
        convert = builder.inttoptr if isinstance(values[0].type, ir.IntType) else builder.bitcast
        return convert(values[0], context.get_value_type(sig.return_type))

    return types.CPointer(element_type)(*args), emit_ir


@intrinsic
def as_rows(typing_context: TypingContext, pointer: types.Type) -> tuple:
    """Cast a pointer into a buffer from `allocate_scratch` to rows of lanes."""
    return _define_pointer_cast(LanesType(pointer.dtype), pointer)


@intrinsic
def as_reals(typing_context: TypingContext, rows: types.Type) -> tuple:
    """Cast rows to a pointer to scalars. Lane t of row f is at index `f * LANES + t`."""
    return _define_pointer_cast(rows.dtype.dtype, rows)


@intrinsic
def as_fixed_point(typing_context: TypingContext, rows: types.Type) -> tuple:
    """Cast a pointer to rows of int32 lanes, for `from_fixed_point`."""
    return _define_pointer_cast(LanesType(types.int32), rows)


@intrinsic
def as_singles(typing_context: TypingContext, rows: types.Type) -> tuple:
    """Cast a pointer to rows of float32 lanes."""
    return _define_pointer_cast(LanesType(types.float32), rows)


@intrinsic
def as_doubles(typing_context: TypingContext, pointer: types.Type) -> tuple:
    return _define_pointer_cast(types.float64, pointer)


@intrinsic
def as_integers(typing_context: TypingContext, pointer: types.Type) -> tuple:
    """Cast a pointer or an address to an int64 pointer."""
    return _define_pointer_cast(types.int64, pointer)


@intrinsic
def to_real_pointer(typing_context: TypingContext, address: types.Type, rows: types.Type) -> tuple:
    """Cast an address to a pointer to scalars in the precision of `rows`."""
    return _define_pointer_cast(rows.dtype.dtype, address, rows)


@intrinsic
def load_lanes(typing_context: TypingContext, pointer: types.Type) -> tuple:
    """Load LANES consecutive scalars. `pointer` may be unaligned."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        vector_type = context.get_value_type(sig.return_type)
        return builder.load(builder.bitcast(args[0], vector_type.as_pointer()), align=1)

    return LanesType(pointer.dtype)(pointer), emit_ir


@intrinsic
def prefetch_line(typing_context: TypingContext, pointer: types.Type) -> tuple:
    """Prefetch the cache line at `pointer`. An invalid address does not fault."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> None:
        byte = builder.bitcast(args[0], cgutils.voidptr_t)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), byte, I32(0), I32(2), I32(1))

    return types.void(pointer), emit_ir


def _get_register_type(context: BaseContext, real_type: types.Float) -> ir.VectorType:
    """Return the LLVM type of one vector register of `real_type`. One row of lanes may span several registers."""
    return ir.VectorType(context.get_value_type(real_type), REGISTER_BYTES * 8 // real_type.bitwidth)


def _emit_transpose_8x8(builder: ir.IRBuilder, vectors: list[ir.Value]) -> list[ir.Value]:
    """Emit the transpose of eight vectors of eight elements."""
    for step in (1, 2, 4):
        low_indices = [i + 8 - step if i & step else i for i in range(8)]
        for t in (t for t in range(8) if not t & step):
            a, b = vectors[t], vectors[t + step]
            vectors[t] = emit_shuffle(builder, a, b, low_indices)
            vectors[t + step] = emit_shuffle(builder, a, b, [i + step for i in low_indices])
    return vectors


def _emit_prefix_mask(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    """Emit a mask of eight elements, of which the first `count` are true."""
    return builder.icmp_signed("<", ir.VectorType(I64, 8)(list(range(8))), emit_splat(builder, count, 8))


@intrinsic
def transpose_to_lanes(
    typing_context: TypingContext,
    source: types.Type,
    offsets: types.Type,
    count: types.Type,
    shift: types.Type,
    scale: types.Type,
    target: types.Type,
) -> tuple:
    """Copy `count` ≤ 8 features of the 8 objects at `source + offsets[0:8]` into 8 lanes of 8 rows of `target`.

    Feature f becomes `(value - shift[f]) * scale[f]`. Returns a nonzero integer if any value is NaN.
    """

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        source_pointer, offsets_pointer, valid_count, shift_pointer, scale_pointer, target_pointer = args
        vector_type = ir.VectorType(context.get_value_type(source.dtype), 8)
        mask = _emit_prefix_mask(builder, valid_count)
        shift_vector, scale_vector = (
            builder.load(builder.bitcast(v, vector_type.as_pointer()), align=1) for v in (shift_pointer, scale_pointer)
        )
        vectors = []
        for t in range(8):
            vector = builder.bitcast(
                builder.gep(source_pointer, [builder.load(builder.gep(offsets_pointer, [I64(t)]))]),
                vector_type.as_pointer(),
            )
            vector = call_llvm(builder, "masked.load.{}.p0", vector_type, vector, I32(1), mask, vector_type(None))
            vectors.append(builder.fmul(builder.fsub(vector, shift_vector), scale_vector))
        nan_mask = functools.reduce(
            builder.or_, (builder.fcmp_unordered("uno", *vectors[t : t + 2]) for t in range(0, 8, 2))
        )
        for f, vector in enumerate(_emit_transpose_8x8(builder, vectors)):
            builder.store(
                vector,
                builder.bitcast(builder.gep(target_pointer, [I64(f * LANES)]), vector_type.as_pointer()),
                align=1,
            )
        return builder.zext(builder.bitcast(nan_mask, ir.IntType(8)), I64)

    return types.int64(source, offsets, types.int64, shift, scale, target), emit_ir


@intrinsic
def transpose_from_lanes(
    typing_context: TypingContext, source: types.Type, count: types.Type, target: types.Type, target_stride: types.Type
) -> tuple:
    """Transpose 8 lanes of `count` ≤ 8 rows into 8 rows of `target`. All 8 source rows must be readable."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> None:
        source_pointer, valid_count, target_pointer, stride = args
        vector_type = ir.VectorType(context.get_value_type(source.dtype), 8)
        rows = [
            builder.bitcast(builder.gep(source_pointer, [I64(f * LANES)]), vector_type.as_pointer()) for f in range(8)
        ]
        name, mask = f"masked.store.v8{vector_type.element.intrinsic_name}.p0", _emit_prefix_mask(builder, valid_count)
        for t, vector in enumerate(_emit_transpose_8x8(builder, [builder.load(row, align=1) for row in rows])):
            pointer = builder.bitcast(
                builder.gep(target_pointer, [builder.mul(I64(t), stride)]), vector_type.as_pointer()
            )
            call_llvm(builder, name, ir.VoidType(), vector, pointer, I32(1), mask)

    return types.void(source, types.int64, target, types.int64), emit_ir


@intrinsic(prefer_literal=True)
def deinterleave_rows(typing_context: TypingContext, count: types.Type, source: types.Type, rows: types.Type) -> tuple:
    """Deinterleave LANES consecutive groups of `count` values into `count` rows."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> None:
        p = count.literal_value
        vector_type = ir.VectorType(context.get_value_type(source.dtype), p * LANES)
        values = builder.load(builder.bitcast(args[1], vector_type.as_pointer()), align=1)
        for f in range(p):
            builder.store(emit_shuffle(builder, values, values, range(f, p * LANES, p)), builder.gep(args[2], [I64(f)]))

    return types.void(count, source, rows), emit_ir


@intrinsic
def add_to_accumulator(
    typing_context: TypingContext, accumulators: types.Type, index: types.Type, value: types.Type
) -> tuple:
    """Add all lanes of `value` to accumulator `index`, which `flush_accumulator` reads.

    An accumulator is one register wide, which defers the slow horizontal sum until the flush.
    """

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> None:
        vector_type = _get_register_type(context, value.dtype)
        pointer = builder.gep(builder.bitcast(args[0], vector_type.as_pointer()), [args[1]])
        builder.store(
            builder.fadd(builder.load(pointer), reduce_vector(builder, args[2], builder.fadd, vector_type.count)),
            pointer,
        )

    return types.void(accumulators, types.int64, value), emit_ir


@intrinsic
def flush_accumulator(typing_context: TypingContext, accumulators: types.Type, index: types.Type) -> tuple:
    """Return the horizontal sum of accumulator `index`, and reset the accumulator to 0."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        vector_type = _get_register_type(context, accumulators.dtype.dtype)
        pointer = builder.gep(builder.bitcast(args[0], vector_type.as_pointer()), [args[1]])
        value = builder.extract_element(reduce_vector(builder, builder.load(pointer), builder.fadd), I32(0))
        builder.store(vector_type(None), pointer)
        return context.cast(builder, value, accumulators.dtype.dtype, types.float64)

    return types.float64(accumulators, types.int64), emit_ir


def _emit_horizontal_sums(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """Emit the horizontal sums of four vectors as one vector, with fewer shuffles than four separate reductions."""
    vectors = [emit_shuffle(builder, v, v.type(None), range(max(v.type.count, 4))) for v in vectors]
    for step in (1, 2):
        size = vectors[0].type.count
        low_indices = [i + size - step if i & step else i for i in range(size)]
        halves = [
            [emit_shuffle(builder, a, b, [i + s for i in low_indices]) for s in (0, step)]
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
        vectors = [builder.fadd(*pair) for pair in halves]
    return reduce_vector(builder, vectors[0], builder.fadd, 4)


@intrinsic(prefer_literal=True)
def add_product_block(
    typing_context: TypingContext,
    height: types.Type,
    a: types.Type,
    a_stride: types.Type,
    b: types.Type,
    b_stride: types.Type,
    strip_count: types.Type,
    out: types.Type,
    width: types.Type,
) -> tuple:
    """Compute `out[i * width + j] += Σ a[i] · b[j]` over all lanes and strips, for i < height, j < MICROKERNEL_SIZE.

    This is the matrix-product microkernel, whose accumulators stay in registers. The strides are in rows per strip.
    """

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> None:
        _, left, left_stride, right, right_stride, count, target, stride = args
        vector_type, out_type = (
            _get_register_type(context, a.dtype.dtype),
            ir.VectorType(ir.DoubleType(), MICROKERNEL_SIZE),
        )
        row_count = height.literal_value
        sums = {
            (i, j): cgutils.alloca_once_value(builder, vector_type(None))
            for i in range(row_count)
            for j in range(MICROKERNEL_SIZE)
        }

        def load_register(strip: ir.Value, row: int, register_index: int) -> ir.Value:
            return builder.load(
                builder.gep(
                    builder.bitcast(builder.gep(strip, [I64(row)]), vector_type.as_pointer()), [I64(register_index)]
                )
            )

        with cgutils.for_range(builder, count) as loop:
            left_strip = builder.gep(left, [builder.mul(loop.index, left_stride)])
            right_strip = builder.gep(right, [builder.mul(loop.index, right_stride)])
            for register_index in range(LANES // vector_type.count):
                xs, ys = (
                    [load_register(left_strip, i, register_index) for i in range(row_count)],
                    [load_register(right_strip, j, register_index) for j in range(MICROKERNEL_SIZE)],
                )
                for (i, j), accumulator in sums.items():
                    builder.store(
                        call_llvm(builder, "fmuladd.{}", vector_type, xs[i], ys[j], builder.load(accumulator)),
                        accumulator,
                    )
        for i in range(row_count):
            value = _emit_horizontal_sums(builder, [builder.load(sums[i, j]) for j in range(MICROKERNEL_SIZE)])
            pointer = builder.bitcast(builder.gep(target, [builder.mul(I64(i), stride)]), out_type.as_pointer())
            value = value if value.type == out_type else builder.fpext(value, out_type)
            builder.store(builder.fadd(builder.load(pointer, align=1), value), pointer, align=1)

    return types.void(height, a, types.int64, b, types.int64, types.int64, out, types.int64), emit_ir
