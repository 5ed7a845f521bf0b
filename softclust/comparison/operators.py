"""Parsing and validation of fuzzy operators, given by name or as user-defined functions."""

import ctypes
import functools
import math
import re
from collections.abc import Callable, Collection
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike

from ..simd import tnorms
from ..simd.lanes import LANES
from ..simd.memory import allocate_scratch
from ..simd.threads import WORK_PER_CALL, run_interruptibly
from ..utils.validation import to_python_scalar

Operator = str | Callable[..., Any]  # The name of a built-in operator, or a user-defined function.

_HAMACHER_PATTERN = re.compile(r"hamacher\(\s*(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*\)")
_TNORM_CODES = {
    "product": tnorms.TNORM_PRODUCT,
    "minimum": tnorms.TNORM_MINIMUM,
    "lukasiewicz": tnorms.TNORM_LUKASIEWICZ,
}
_TNORM_TEST_POINTS = [
    (0.0, 0.3),
    (0.25, 0.5),
    (0.7, 0.9),
    (0.6, 0.6),
    (1.0, 0.4),
]  # Arguments for testing a custom t-norm.


def get_operator_name(operator: object) -> Any:
    """Return the coordinate label of an operator: a function's name, or the value itself."""
    return getattr(operator, "__name__", type(operator).__name__) if callable(operator) else to_python_scalar(operator)


def parse_operator(
    parameter_name: str, operator: object, names: Collection[str], allow_hamacher: bool = False
) -> tuple[str, float]:
    """Return the operator's name and γ. Accept `names` (γ = 0) and, with `allow_hamacher`, "hamacher(γ)"."""
    operator = to_python_scalar(operator)
    if isinstance(operator, str):
        if operator in names:
            return operator, 0.0
        if allow_hamacher and (match := _HAMACHER_PATTERN.fullmatch(operator)):
            return "hamacher", float("".join(match.groups("")))
    choices = ", ".join(map(repr, [*names, *(["hamacher(γ)"] if allow_hamacher else [])]))
    raise ValueError(f"{parameter_name} must be a function or one of {choices}, got {parameter_name}={operator!r}")


def validate_unit_interval(parameter_name: str, function: Operator, values: ArrayLike) -> np.ndarray:
    """Clip the results of a user-defined `function` to [0, 1]. Raise ValueError beyond rounding error."""
    values = np.asarray(values, float)
    if not (is_in_range := (values >= -1e-9) & (values <= 1 + 1e-9)).all():
        raise ValueError(
            f"the {parameter_name} {get_operator_name(function)!r} must give values in [0, 1], got {values[~is_in_range][0]}"
        )
    return values.clip(0, 1)


class TNorm:
    """A t-norm and its `code` for kernels. Kernels that use it must be called through `run_kernel`.

    A user-defined function is compiled if Numba supports it. Otherwise kernels call back into Python for every value.
    """

    def __init__(self, operator: Any) -> None:
        self.operator, self.gamma = operator, 0.0
        self._is_python_callback = False
        self._error: BaseException | None = None
        if callable(operator):
            self.name, self.code = "custom", np.array([tnorms.TNORM_CUSTOM, self._compile_function(operator)], float)
        else:
            self.name, self.gamma = parse_operator("tnorm", operator, _TNORM_CODES, allow_hamacher=True)
            self.code = np.array([_TNORM_CODES.get(self.name, tnorms.TNORM_HAMACHER), self.gamma], float)

    def __reduce__(self) -> tuple[Any, ...]:
        return TNorm, (self.operator,)

    def _compile_function(self, function: Callable[[float, float], float]) -> int:
        """Check the t-norm axioms at sample points, and return the address of a C callback for `function`."""
        for a, b in _TNORM_TEST_POINTS:
            forward, backward, with_one, with_zero = (
                function(np.float64(x), np.float64(y)) for x, y in ((a, b), (b, a), (1, b), (0, b))
            )
            if not np.allclose([forward, with_one, with_zero], [backward, b, 0], atol=1e-9):
                raise ValueError(
                    f"tnorm {get_operator_name(function)!r} is not a t-norm: "
                    "it must be symmetric, with T(1, b) = b and T(0, b) = 0"
                )
        try:
            self._compiled = numba.cfunc("float64(float64, float64)", error_model="numpy")(
                getattr(function, "py_func", function)
            )
            return self._compiled.address
        except Exception:  # Numba raises many exception types for unsupported code.
            self._is_python_callback = True
            self._compiled = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(self._invoke_callback)
            return ctypes.cast(self._compiled, ctypes.c_void_p).value or 0

    def _invoke_callback(self, a: float, b: float) -> float:
        try:
            return float(self.operator(np.float64(a), np.float64(b))) if a > 0 and b > 0 else 0.0
        except BaseException as error:  # Exceptions cannot propagate through a kernel.
            self._record_error(error)
            return 0.0

    def _record_error(self, error: BaseException) -> None:
        """Store `error` for `run_kernel` to raise. Running kernels switch to the product, so they finish quickly."""
        self._error = self._error or error
        self.code[0] = tnorms.TNORM_PRODUCT

    def run_kernel(self, kernel: Callable[..., None], item_count: int, worker_count: int, *args: Any) -> None:
        """Call a kernel that has `code` among its arguments, and re-raise any exception of the custom t-norm."""
        if not self._is_python_callback:
            return kernel(item_count, worker_count, *args)
        # On the main thread, KeyboardInterrupt could be raised on entry to the callback, where ctypes discards it.
        run_interruptibly(kernel, item_count, 1, *args, on_interrupt=self._record_error)
        if self._error:
            raise self._error

    def compute_diagonal(self, values: np.ndarray) -> np.ndarray:
        """Return T(a, a) for each element a of `values`."""
        strips = allocate_scratch(1, math.ceil(values.size / LANES))
        result = strips.ravel()[: values.size]
        result[:] = values.ravel()
        step = int(WORK_PER_CALL / tnorms.estimate_tnorm_work(self.code[0])) // LANES * LANES
        for start in range(0, values.size, step):
            self.run_kernel(tnorms.apply_tnorm_diagonal, 1, 1, self.code, strips[:, start : start + step])
        return self.require_finite(result.reshape(values.shape))

    def require_finite(self, sums: np.ndarray) -> np.ndarray:
        """Return `sums`, which a kernel computed with this t-norm. Raise ValueError unless all are finite."""
        if not np.isfinite(sums).all():
            raise ValueError(
                f"tnorm {get_operator_name(self.operator)!r} gave NaN or infinity; it must be defined on all of [0, 1]²"
            )
        return sums


_get_named_tnorm = functools.cache(TNorm)
PRODUCT_TNORM, MINIMUM_TNORM = _get_named_tnorm("product"), _get_named_tnorm("minimum")


def resolve_tnorm(operator: object) -> TNorm:
    return (
        _get_named_tnorm(to_python_scalar(operator)) if isinstance(to_python_scalar(operator), str) else TNorm(operator)
    )
