"""Triangular norms (t-norms) on lanes: fuzzy conjunctions of two degrees in [0, 1].

Kernels take a t-norm as `tnorm`, a pointer to two numbers: one of the TNORM_* codes, and its parameter.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .internals import BaseContext, Signature, TypingContext
from .jit import inline, routine
from .lanes import I32, LANES, maximum, minimum, where
from .memory import DoubleArray, DoubleMatrix, Doubles, Lanes, as_rows, get_pointer
from .threads import task

# The parameter of TNORM_HAMACHER is γ. That of TNORM_CUSTOM is the address of a C function of two doubles.
TNORM_PRODUCT, TNORM_MINIMUM, TNORM_LUKASIEWICZ, TNORM_HAMACHER, TNORM_CUSTOM = range(5)


def estimate_tnorm_work(code: float) -> int:
    """Return the approximate cost of one evaluation of the t-norm `code`, in multiply-adds."""
    return {TNORM_PRODUCT: 1, TNORM_HAMACHER: 8, TNORM_CUSTOM: 100}.get(int(code), 3)


@intrinsic
def _call_per_lane(typing_context: TypingContext, address: types.Type, a: types.Type, b: types.Type) -> tuple:
    """Apply the C function of two doubles at `address` to each lane of `a` and `b`."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        double_type = ir.DoubleType()
        pointer, left, right = args
        function = builder.inttoptr(pointer, ir.FunctionType(double_type, [double_type, double_type]).as_pointer())
        result = left
        for t in map(I32, range(LANES)):
            value = builder.call(function, [builder.extract_element(operand, t) for operand in (left, right)])
            result = builder.insert_element(result, value, t)
        return result

    return a(types.int64, a, a), emit_ir


@routine
def apply_custom_tnorm(address: int, a: Lanes, b: Lanes) -> Lanes:
    return _call_per_lane(address, a, b)


@inline
def apply_tnorm(tnorm: Doubles, a: Lanes, b: Lanes) -> Lanes:
    code = int(tnorm[0])
    if code == TNORM_PRODUCT:
        return a * b
    if code == TNORM_MINIMUM:
        return minimum(a, b)
    if code == TNORM_LUKASIEWICZ:
        return maximum(a + b - 1.0, 0.0)
    if code == TNORM_HAMACHER:
        product = a * b
        return where(product > 0.0, product / (tnorm[1] + (1.0 - tnorm[1]) * (a + b - product)), 0.0)
    return apply_custom_tnorm(int(tnorm[1]), a, b)


@task
def apply_tnorm_diagonal(item: int, worker: int, tnorm: DoubleArray, values: DoubleMatrix) -> None:
    """Replace each value a by T(a, a)."""
    rows = as_rows(get_pointer(values, item))
    for i in range(values.shape[1] // LANES):
        rows[i] = apply_tnorm(get_pointer(tnorm, 0), rows[i], rows[i])
