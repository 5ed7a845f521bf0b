"""Matrix-product microkernels for float32 panels and for quantized integer vectors.

They take a quarter of the time of floating-point products. A code is stored in 32-bit words, with CODE_OFFSET added to
each byte. Products are accumulated in the two 16-bit halves of a word. Intermediate sums may wrap around, but the final
sum must fit, so the elements assigned to one half must have a norm of at most MAX_HALF_CODE_NORM. The first word of a
code is a correction term that cancels the offsets in the sums.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .internals import BaseContext, Signature, TypingContext, cgutils
from .lanes import CPU_FEATURES, I32, I64, LANES, call_llvm, concatenate_vectors, emit_barrier, emit_shuffle, emit_splat

# A matrix-product microkernel: a few rows times a *panel* of PANEL_WIDTH float32 vectors in feature-major order.
#
# Strip kernels vectorise over objects and process one vector at a time. This kernel vectorises over the panel's vectors
# instead, so objects are read in place, without a transpose.

PANEL_WIDTH = max(LANES, 16)  # Vectors per panel: two registers of 256 or 512 bits.
PANEL_BATCH_ROWS = 6  # Rows per call, so that their twelve accumulators stay in registers.

Singles = Annotated[Any, lambda real: types.CPointer(types.float32)]
SingleArray = Annotated[Any, lambda real: types.float32[::1]]
SingleMatrix = Annotated[Any, lambda real: types.float32[:, ::1]]
_PANEL_VECTOR = ir.VectorType(ir.FloatType(), PANEL_WIDTH)


def pack_panels(vectors: np.ndarray) -> np.ndarray:
    """Pack every PANEL_WIDTH rows of `vectors` into a panel, stored as one row. The last panel is zero-padded."""
    count, length = vectors.shape
    padded_vectors = np.zeros((-(-count // PANEL_WIDTH) * PANEL_WIDTH, length), np.float32)
    padded_vectors[:count] = vectors
    return np.ascontiguousarray(padded_vectors.reshape(-1, PANEL_WIDTH, length).transpose(0, 2, 1)).reshape(
        -1, length * PANEL_WIDTH
    )


def _get_panel_vector_pointer(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(pointer, [offset]), _PANEL_VECTOR.as_pointer())


@intrinsic
def multiply_panel(
    typing_context: TypingContext,
    rows: types.Type,
    row_offsets: types.Type,
    panel: types.Type,
    length: types.Type,
    out: types.Type,
    out_offsets: types.Type,
) -> tuple:
    """Multiply `panel` by each of the PANEL_BATCH_ROWS rows at `rows + row_offsets[t]`, into `out + out_offsets[t]`."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> None:
        base, offsets, panel_pointer, count, target, target_offsets = args

        def load_element(pointer: ir.Value, index: ir.Value) -> ir.Value:
            return builder.load(builder.gep(pointer, [index]))

        row_pointers = [builder.gep(base, [load_element(offsets, I64(t))]) for t in range(PANEL_BATCH_ROWS)]
        sums = [cgutils.alloca_once_value(builder, _PANEL_VECTOR(None)) for _ in row_pointers]
        with cgutils.for_range(builder, count) as loop:
            panel_vector = builder.load(
                _get_panel_vector_pointer(builder, panel_pointer, builder.mul(loop.index, I64(PANEL_WIDTH))), align=4
            )
            for row_pointer, accumulator in zip(row_pointers, sums, strict=True):
                value = emit_splat(builder, load_element(row_pointer, loop.index), PANEL_WIDTH)
                builder.store(
                    call_llvm(builder, "fmuladd.{}", _PANEL_VECTOR, value, panel_vector, builder.load(accumulator)),
                    accumulator,
                )
        for t, accumulator in enumerate(sums):
            builder.store(
                builder.load(accumulator),
                _get_panel_vector_pointer(builder, target, load_element(target_offsets, I64(t))),
                align=4,
            )

    return types.void(rows, row_offsets, panel, types.int64, out, out_offsets), emit_ir


# Integer dot products of *codes*: vectors of integers in [-63, 63], with one byte per element.

MAX_CODE_VALUE, CODE_OFFSET, MAX_HALF_CODE_NORM = 63, 64, 181  # 181² < 2¹⁵, the int16 limit.
LOW_HALF_MASK = 0x3333_3333  # One bit for each byte whose products accumulate in the low half of its word.
CODE_GROUP_SIZE = 8  # Codes multiplied with a strip at a time, so that their accumulators stay in registers.
# Adding this to a float32 leaves the nearest integer plus CODE_OFFSET in its least significant byte.
CODE_ROUNDING_BIAS = 1.5 * 2**23 + CODE_OFFSET

_I8, _I16 = ir.IntType(8), ir.IntType(16)
_I32_VECTOR, _I16_VECTOR, _I8_VECTOR = (
    ir.VectorType(I32, LANES),
    ir.VectorType(_I16, 2 * LANES),
    ir.VectorType(_I8, 4 * LANES),
)
# For each CPU feature, widest first: the operand size in bytes, and the intrinsics for int8 and for int16 operands.
_PMADD_BY_CPU_FEATURE = {
    "+avx512bw": (64, {_I8: "x86.avx512.pmaddubs.w.512", _I16: "x86.avx512.pmaddw.d.512"}),
    "+avx2": (32, {_I8: "x86.avx2.pmadd.ub.sw", _I16: "x86.avx2.pmadd.wd"}),
    "+ssse3": (16, {_I8: "x86.ssse3.pmadd.ub.sw.128", _I16: "x86.sse2.pmadd.wd"}),
}
_PMADD_INSTRUCTION = next(
    (instruction for feature, instruction in _PMADD_BY_CPU_FEATURE.items() if feature in CPU_FEATURES), None
)


def _emit_pairwise_multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Emit a₀b₀ + a₁b₁, a₂b₂ + a₃b₃ and so on, in integers of twice the bit width."""
    count, narrow_type = a.type.count, a.type.element
    wide_type = ir.IntType(2 * narrow_type.width)
    if _PMADD_INSTRUCTION is None:
        products = builder.mul(*(builder.sext(operand, ir.VectorType(wide_type, count)) for operand in (a, b)))
        return builder.add(*(emit_shuffle(builder, products, products, range(parity, count, 2)) for parity in (0, 1)))
    size, name = 8 * _PMADD_INSTRUCTION[0] // narrow_type.width, _PMADD_INSTRUCTION[1][narrow_type]
    registers = ([emit_shuffle(builder, v, v, range(t, t + size)) for v in (a, b)] for t in range(0, count, size))
    return concatenate_vectors(
        builder, [call_llvm(builder, name, ir.VectorType(wide_type, size // 2), *pair) for pair in registers]
    )


@intrinsic
def multiply_codes(
    typing_context: TypingContext, strip: types.Type, group: types.Type, word_count: types.Type, out: types.Type
) -> tuple:
    """Set CODE_GROUP_SIZE rows of `out` to the dot products of the LANES codes in `strip` with the codes in `group`.

    Both inputs are in word-major order. They are typed as float32, but their bits are read as integers.
    """

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> None:
        strip_pointer, group_pointer, count, target = args

        def load_strip_word(word: ir.Value, vector_type: ir.VectorType) -> ir.Value:
            return builder.bitcast(builder.load(builder.gep(strip_pointer, [word])), vector_type)

        def load_group_word(j: int, word: ir.Value, vector_type: ir.VectorType) -> ir.Value:
            pointer = builder.gep(group_pointer, [builder.add(builder.mul(word, I64(CODE_GROUP_SIZE)), I64(j))])
            return builder.bitcast(
                emit_splat(builder, builder.load(builder.bitcast(pointer, I32.as_pointer()))), vector_type
            )

        initial_sums = (
            builder.add(load_strip_word(I64(0), _I16_VECTOR), load_group_word(j, I64(0), _I16_VECTOR))
            for j in range(CODE_GROUP_SIZE)
        )
        sums = [cgutils.alloca_once_value(builder, initial_sum) for initial_sum in initial_sums]
        with cgutils.for_range(builder, count, start=I64(1)) as loop:
            row = load_strip_word(loop.index, _I8_VECTOR)
            for j, accumulator in enumerate(sums):
                products = _emit_pairwise_multiply_add(builder, row, load_group_word(j, loop.index, _I8_VECTOR))
                builder.store(builder.add(builder.load(accumulator), products), accumulator)
                emit_barrier(builder)
        for j, accumulator in enumerate(sums):
            dot_products = _emit_pairwise_multiply_add(
                builder, builder.load(accumulator), _I16_VECTOR([1] * _I16_VECTOR.count)
            )
            builder.store(builder.sitofp(dot_products, target.type.pointee), builder.gep(target, [I64(j)]))

    return types.void(strip, group, types.int64, out), emit_ir


@intrinsic
def store_code_bytes(
    typing_context: TypingContext, rounded: types.Type, code: types.Type, byte_index: types.Type
) -> tuple:
    """Store the low bytes of `rounded`, which includes CODE_ROUNDING_BIAS, at `byte_index` after the first word."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> None:
        values = builder.trunc(builder.bitcast(args[0], _I32_VECTOR), ir.VectorType(_I8, LANES))
        target = builder.gep(builder.bitcast(args[1], _I8.as_pointer()), [builder.add(args[2], I64(4))])
        builder.store(values, builder.bitcast(target, values.type.as_pointer()), align=1)

    return types.void(rounded, code, types.int64), emit_ir


@intrinsic
def store_offset_correction(
    typing_context: TypingContext, code: types.Type, word_count: types.Type, low_sum: types.Type, high_sum: types.Type
) -> tuple:
    """Store the correction term in the first word of `code`, given the sums of the elements assigned to each half.

    (a + 64)(b + 64) = ab + 64(a + 32) + 64(b + 32), so each operand subtracts 64(a + 32) for each of its elements a.
    """

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> None:
        pointer, count, *sums = args
        offset_sum = builder.mul(builder.sub(count, I64(1)), I64(2 * CODE_OFFSET // 2))  # Two elements per half word.
        for half, half_sum in enumerate(sums):
            value = builder.trunc(builder.mul(builder.add(half_sum, offset_sum), I64(-CODE_OFFSET)), _I16)
            builder.store(value, builder.gep(builder.bitcast(pointer, _I16.as_pointer()), [I64(half)]))

    return types.void(code, types.int64, types.int64, types.int64), emit_ir
