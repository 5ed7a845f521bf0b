"""The SIMD vector type `Lanes`, which holds one number for each of `LANES` objects in vector registers.

Kernels are written as scalar code, with arithmetic, comparisons and `where`, and process a strip of `LANES` objects at
once. LLVM lowers the vectors to AVX-512, AVX2 or NEON, so performance does not depend on the auto-vectoriser and no
sum is reordered.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from .internals import (
    AbstractTemplate,
    BaseContext,
    Conversion,
    Signature,
    TypingContext,
    cgutils,
    get_host_cpu_features,
    infer_global,
)

CPU_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
REGISTER_BYTES = 64 if "+avx512f" in CPU_FEATURES else 32 if "+avx" in CPU_FEATURES else 16
LANES = 32 if REGISTER_BYTES == 64 else 8

I32, I64 = ir.IntType(32), ir.IntType(64)
FIXED_POINT_ONE = 2**30  # The int32 fixed-point representation of a membership degree of 1.
FMA_FLAGS = ("contract",)  # Allows fused multiply-add, but no other fast-math optimisation.


class LanesType(types.Type):
    """The Numba type of a SIMD vector. A scalar converts to it implicitly by broadcasting to every lane."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")

    def can_convert_from(self, context: TypingContext, source_type: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(source_type, types.Integer | types.Float) else None


LANE_MASK_TYPE = LanesType(types.boolean)


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: LanesType) -> None:
        super().__init__(manager, lanes_type, ir.VectorType(manager.lookup(lanes_type.dtype).get_value_type(), LANES))


def emit_shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, indices: Iterable[int]) -> ir.Value:
    indices = list(indices)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(indices)), indices))


def emit_splat(builder: ir.IRBuilder, value: ir.Value, count: int = LANES) -> ir.Value:
    """Emit a vector of `count` copies of `value`."""
    vector = builder.insert_element(ir.Constant(ir.VectorType(value.type, count), None), value, I32(0))
    return emit_shuffle(builder, vector, vector, [0] * count)


def concatenate_vectors(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """Emit the concatenation of equally long vectors. Their number must be a power of two."""
    while len(vectors) > 1:
        vectors = [
            emit_shuffle(builder, u, v, range(2 * u.type.count))
            for u, v in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def reduce_vector(builder: ir.IRBuilder, vector: ir.Value, combine: Callable[..., ir.Value], size: int = 1) -> ir.Value:
    """Emit a tree reduction of `vector` to `size` elements, in a fixed order."""
    while (half_size := vector.type.count // 2) >= size:
        low, high = (emit_shuffle(builder, vector, vector, range(s, s + half_size)) for s in (0, half_size))
        vector = combine(low, high)
    return vector


def call_llvm(builder: ir.IRBuilder, name: str, result_type: ir.Type, *args: ir.Value) -> ir.Value:
    """Emit a call of an LLVM intrinsic. A `{}` in `name` is replaced by the vector type suffix of `result_type`."""
    if "{}" in name:
        name = name.format(f"v{result_type.count}{result_type.element.intrinsic_name}")
    function_type = ir.FunctionType(result_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}"), args)


@lower_cast(types.Integer, LanesType)
@lower_cast(types.Float, LanesType)
def _cast_scalar_to_lanes(
    context: BaseContext, builder: ir.IRBuilder, source: types.Type, target: LanesType, value: ir.Value
) -> ir.Value:
    return emit_splat(builder, context.cast(builder, value, source, target.dtype))


def _find_lanes_type(args: Iterable[types.Type]) -> Any:
    return next((arg for arg in args if isinstance(arg, LanesType)), None)


def _define_operator(
    function: Callable[..., Any], arity: int, emit_ir: Callable[..., ir.Value], result_type: LanesType | None = None
) -> None:
    """Register the typing and the lowering of a built-in Python operator for lanes."""

    @infer_global(function)
    class OperatorTemplate(AbstractTemplate):
        def generic(self, args: Sequence[types.Type], keywords: dict[str, types.Type]) -> Signature | None:
            lanes_type = _find_lanes_type(args)
            return (result_type or lanes_type)(*[lanes_type] * arity) if lanes_type and len(args) == arity else None

    lower_builtin(function, *[LanesType] * arity)(lambda context, builder, sig, args: emit_ir(builder, *args))


def _is_fixed_point(value: ir.Value) -> bool:
    return getattr(value.type, "element", None) == I32


def _create_arithmetic_emitter(name: str) -> Callable[..., ir.Value]:
    return lambda builder, a, b: (
        getattr(builder, name)(a, b) if _is_fixed_point(a) else getattr(builder, "f" + name)(a, b, flags=FMA_FLAGS)
    )


for _operator_name in ("add", "sub", "mul", "truediv"):
    for _inplace_prefix in ("", "i"):
        _define_operator(
            getattr(operator, _inplace_prefix + _operator_name), 2, _create_arithmetic_emitter(_operator_name[-3:])
        )
for _operator_name, _comparison_symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_operator(
        getattr(operator, _operator_name),
        2,
        lambda builder, a, b, s=_comparison_symbol: builder.fcmp_ordered(s, a, b),
        LANE_MASK_TYPE,
    )
_define_operator(operator.ne, 2, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), LANE_MASK_TYPE)
_define_operator(operator.and_, 2, lambda builder, a, b: builder.and_(a, b))
_define_operator(operator.or_, 2, lambda builder, a, b: builder.or_(a, b))
_define_operator(abs, 1, lambda builder, a: call_llvm(builder, "fabs.{}", a.type, a))


def _emit_minimum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select((builder.icmp_signed if _is_fixed_point(a) else builder.fcmp_ordered)("<", a, b), a, b)


def _emit_maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _define_binary_intrinsic(emit_ir: Callable[..., ir.Value]) -> Callable[..., Any]:
    def infer_signature(typing_context: TypingContext, a: types.Type, b: types.Type) -> tuple:
        common_type = _find_lanes_type((a, b)) or typing_context.unify_types(a, b)
        return common_type(common_type, common_type), lambda context, builder, sig, args: emit_ir(builder, *args)

    return intrinsic(infer_signature)


# Element-wise, for lanes or scalar floats. If either argument is NaN, the second is returned.
minimum, maximum = _define_binary_intrinsic(_emit_minimum), _define_binary_intrinsic(_emit_maximum)


@intrinsic
def where(typing_context: TypingContext, mask: types.Type, a: types.Type, b: types.Type) -> tuple:
    """Return `a` where `mask` is true and `b` elsewhere. At least one of `a` and `b` must be lanes."""
    lanes_type = _find_lanes_type((a, b))
    return lanes_type(LANE_MASK_TYPE, lanes_type, lanes_type), lambda context, builder, sig, args: builder.select(*args)


@intrinsic
def broadcast_like(typing_context: TypingContext, rows: types.Type, value: types.Type) -> tuple:
    """Broadcast the scalar `value` to lanes in the precision of `rows`."""
    return rows.dtype(rows, rows.dtype), lambda context, builder, sig, args: args[1]


@intrinsic
def is_single_register(typing_context: TypingContext, rows: types.Type) -> tuple:
    """Return whether one row of `rows` fits one register. It is a compile-time constant, so dead branches vanish."""
    is_single = LANES * rows.dtype.dtype.bitwidth <= 8 * REGISTER_BYTES
    return types.boolean(rows), lambda context, builder, sig, args: context.get_constant(types.boolean, is_single)


@intrinsic
def cast_like(typing_context: TypingContext, rows: types.Type, a: types.Type) -> tuple:
    """Cast the lanes `a` to the precision of `rows`."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        convert = builder.fpext if a.dtype == types.float32 else builder.fptrunc
        return args[1] if a == rows.dtype else convert(args[1], context.get_value_type(rows.dtype))

    return rows.dtype(rows, a), emit_ir


@intrinsic
def sqrt(typing_context: TypingContext, a: types.Type) -> tuple:
    return a(a), lambda context, builder, sig, args: call_llvm(builder, "sqrt.{}", args[0].type, args[0])


def _clamp_denominator(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Emit max(x, ε), where ε is large enough that 1 / ε² does not overflow."""
    return _emit_maximum(builder, x, x.type([1e-100 if isinstance(x.type.element, ir.DoubleType) else 1e-17] * LANES))


def _emit_reciprocal_division(
    context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    return builder.fdiv(args[0].type([1.0] * LANES), _clamp_denominator(builder, args[0]))


@intrinsic
def invert_by_division(typing_context: TypingContext, a: types.Type) -> tuple:
    """Return the same as `reciprocal`, computed with a division instruction.

    With AVX-512 the two use different execution units, so a loop that alternates them is faster than either alone.
    """
    return a(a), _emit_reciprocal_division


@intrinsic
def reciprocal(typing_context: TypingContext, a: types.Type) -> tuple:
    """Return 1 / a to within about 2 ulp, for finite a ≥ 0. At a = 0 the result and its square are finite."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        vector_type = args[0].type
        x, ones = _clamp_denominator(builder, args[0]), vector_type([1.0] * LANES)
        # AVX-512's 14-bit estimate and two Newton iterations are several times faster than a division.
        registers = [emit_shuffle(builder, x, x, range(t, t + 8)) for t in range(0, LANES, 8)]
        registers = [call_llvm(builder, "x86.avx512.rcp14.pd.512", v.type, v, v, ir.IntType(8)(-1)) for v in registers]
        value = concatenate_vectors(builder, registers)
        error = call_llvm(builder, "fma.{}", vector_type, builder.fneg(x), value, ones)
        for term in (error, builder.fmul(error, error)):
            value = call_llvm(builder, "fma.{}", vector_type, value, term, value)
        return value

    return a(a), emit_ir if REGISTER_BYTES >= 64 and a.dtype == types.float64 else _emit_reciprocal_division


def emit_barrier(builder: ir.IRBuilder) -> None:
    """Emit a compiler barrier. Without it, LLVM schedules all terms of a loop at once and spills registers."""
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


@intrinsic
def add_square(typing_context: TypingContext, accumulator: types.Type, a: types.Type) -> tuple:
    """Return `accumulator` + a², followed by a compiler barrier."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        value = call_llvm(builder, "fmuladd.{}", args[0].type, args[1], args[1], args[0])
        emit_barrier(builder)
        return value

    return a(a, a), emit_ir


@intrinsic
def from_fixed_point(typing_context: TypingContext, a: types.Type) -> tuple:
    """Convert int32 fixed-point lanes to float64. Fixed-point lanes support only addition and `minimum`."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        vector_type = context.get_value_type(sig.return_type)
        return builder.fmul(builder.sitofp(args[0], vector_type), vector_type([1 / FIXED_POINT_ONE] * LANES))

    return LanesType(types.float64)(a), emit_ir


def _define_reduction(combine: Callable[..., ir.Value]) -> Callable[..., Any]:
    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        value = builder.extract_element(reduce_vector(builder, args[0], lambda a, b: combine(builder, a, b)), I32(0))
        return context.cast(builder, value, sig.args[0].dtype, types.float64)

    return intrinsic(lambda typing_context, a: (types.float64(a), emit_ir))


# Horizontal reductions: the sum and the maximum of all lanes, as a float64.
reduce_sum, reduce_max = _define_reduction(lambda builder, a, b: builder.fadd(a, b)), _define_reduction(_emit_maximum)


@intrinsic
def to_bitmask(typing_context: TypingContext, mask: types.Type) -> tuple:
    """Pack a lane mask into an integer, with lane 0 in the least significant bit."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), I64)

    return types.int64(LANE_MASK_TYPE), emit_ir


@intrinsic
def from_bitmask(typing_context: TypingContext, word: types.Type) -> tuple:
    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))

    return LANE_MASK_TYPE(types.int64), emit_ir


@intrinsic
def find_lowest_bit(typing_context: TypingContext, word: types.Type) -> tuple:
    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit_ir


@intrinsic
def get_lane_indices(typing_context: TypingContext, rows: types.Type) -> tuple:
    """Return the lanes 0, 1, ..., LANES - 1 in the precision of `rows`."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        return ir.Constant(context.get_value_type(rows.dtype), [float(t) for t in range(LANES)])

    return rows.dtype(rows), emit_ir


def _truncate_chebyshev_series(series: list[float], low: float, high: float, term_count: int) -> list[float]:
    """Return a power series reduced to `term_count` terms by Chebyshev economisation on [low, high]."""
    chebyshev = np.polynomial.Polynomial(series).convert([low, high], np.polynomial.Chebyshev)
    return chebyshev.truncate(term_count).convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()


class _ElementaryFunctionEmitter:
    """Emits polynomial approximations of log2 and exp2, accurate to about 1e-13 in float64 and 1e-7 in float32."""

    def __init__(self, builder: ir.IRBuilder, float_type: ir.VectorType) -> None:
        self.builder, self.float_type = builder, float_type
        self.is_double = isinstance(float_type.element, ir.DoubleType)
        self.mantissa_bits, self.exponent_bias = (52, 1023) if self.is_double else (23, 127)
        self.integer_type = ir.VectorType(I64 if self.is_double else I32, LANES)

    def emit_float(self, value: float) -> ir.Value:
        return ir.Constant(self.float_type, [float(value)] * LANES)

    def emit_integer(self, value: int) -> ir.Value:
        return ir.Constant(self.integer_type, [value] * LANES)

    def emit_polynomial(self, x: ir.Value, coefficients: list[float]) -> ir.Value:
        """Emit Horner's scheme separately for the even and the odd powers, which halves the dependency chain."""
        square, partial_sums = self.builder.fmul(x, x), []
        for parity_coefficients in (coefficients[1::2], coefficients[::2]):
            value = self.emit_float(parity_coefficients[-1])
            for coefficient in parity_coefficients[-2::-1]:
                value = call_llvm(
                    self.builder, "fmuladd.{}", self.float_type, value, square, self.emit_float(coefficient)
                )
            partial_sums.append(value)
        return call_llvm(self.builder, "fmuladd.{}", self.float_type, partial_sums[0], x, partial_sums[1])

    def emit_log2(self, x: ir.Value) -> ir.Value:
        b, shift = self.builder, self.emit_integer(self.mantissa_bits)
        # x = 2^e · f with f between √½ and √2. The integer e is converted to a float by writing it into the low bits of
        # 2^mantissa_bits and subtracting that power. Then log f = 2(s + s³/3 + s⁵/5 + …), with s = (f − 1) / (f + 1).
        word = b.bitcast(x, self.integer_type)
        exponent = b.lshr(b.add(word, self.emit_integer(int((2 - math.sqrt(2)) * 2**self.mantissa_bits))), shift)
        f = b.bitcast(
            b.sub(word, b.shl(b.sub(exponent, self.emit_integer(self.exponent_bias)), shift)), self.float_type
        )
        biased_float = b.bitcast(
            b.or_(exponent, self.emit_integer((self.exponent_bias + self.mantissa_bits) << self.mantissa_bits)),
            self.float_type,
        )
        e = b.fsub(biased_float, self.emit_float(2**self.mantissa_bits + self.exponent_bias))
        s = b.fdiv(b.fsub(f, self.emit_float(1)), b.fadd(f, self.emit_float(1)))
        series = _truncate_chebyshev_series(
            [2 / math.log(2) / (2 * i + 1) for i in range(12)], 0, 0.0295, 6 if self.is_double else 3
        )
        return call_llvm(b, "fmuladd.{}", self.float_type, s, self.emit_polynomial(b.fmul(s, s), series), e)

    def emit_exp2(self, y: ir.Value) -> ir.Value:
        b, max_exponent = self.builder, self.exponent_bias // 2
        # Adding this constant leaves the nearest integer in the low mantissa bits.
        rounding_bias = self.emit_float(1.5 * 2**self.mantissa_bits)
        y = _emit_minimum(b, self.emit_float(max_exponent), y)
        rounded = b.fadd(y, rounding_bias)
        series = [math.log(2) ** i / math.factorial(i) for i in range(1, 16)]
        # The constant term is excluded from the approximation, so that 2⁰ is exactly 1.
        series = [1.0, *_truncate_chebyshev_series(series, -0.5, 0.5, 9 if self.is_double else 6)]
        value = b.bitcast(self.emit_polynomial(b.fsub(y, b.fsub(rounded, rounding_bias)), series), self.integer_type)
        value = b.add(value, b.shl(b.bitcast(rounded, self.integer_type), self.emit_integer(self.mantissa_bits)))
        return b.select(
            b.fcmp_ordered(">", y, self.emit_float(-max_exponent)),
            b.bitcast(value, self.float_type),
            self.emit_float(0),
        )


@intrinsic
def log2(typing_context: TypingContext, a: types.Type) -> tuple:
    """Return the base-2 logarithm of positive lanes. The result at 0 is finite."""
    return a(a), lambda context, builder, sig, args: _ElementaryFunctionEmitter(builder, args[0].type).emit_log2(
        args[0]
    )


@intrinsic
def exp2(typing_context: TypingContext, a: types.Type) -> tuple:
    """Return 2^a within half the exponent range. The result is 0 below that range, and saturates above it.

    The product of two results is therefore never subnormal. Arithmetic on subnormal numbers is very slow.
    """
    return a(a), lambda context, builder, sig, args: _ElementaryFunctionEmitter(builder, args[0].type).emit_exp2(
        args[0]
    )
