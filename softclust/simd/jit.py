"""The JIT compilation policy: compiler options, the disk cache, and calls between compiled functions.

By default Numba copies a callee into every caller and optimises it again. A `routine` is instead compiled once per
precision, from its annotations, and linked by symbol name. Only small helpers are `inline`.
"""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, is_jitted, typeof_impl

from .internals import (
    NO_NRT_OPTIONS,
    BaseContext,
    Dispatcher,
    Signature,
    TypingContext,
    cgutils,
    cpu_target,
    enable_disk_cache,
    event,
    get_entry_point,
    global_compiler_lock,
)
from .lanes import LanesType

JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True, **NO_NRT_OPTIONS}
FLOAT64 = np.dtype(np.float64)


@functools.cache
def _hash_kernel_sources() -> str:
    """Return a hash of all kernel source files, because a compiled kernel includes helper code from other files."""
    package_directory = Path(__file__).parent.parent
    paths = sorted([*package_directory.glob("simd/*.py"), *package_directory.glob("*/kernels/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@functools.cache
def _print_compile_notice() -> None:
    print("softclust: compiling kernels for this machine, which later runs will reuse", file=sys.stderr)


def compile_dispatcher(function: Callable[..., Any], signature: Signature, **options: bool) -> Dispatcher:
    """Return a dispatcher for `signature` only, loaded from the disk cache if possible and compiled otherwise."""
    if numba.config.DISABLE_JIT:
        raise ValueError(
            "softclust's kernels cannot run as plain Python, but NUMBA_DISABLE_JIT is set; unset it or set it to 0"
        )
    dispatcher = numba.njit(**JIT_OPTIONS | options)(function)
    enable_disk_cache(dispatcher, _hash_kernel_sources())
    with event.install_listener("numba:compile", _CompileListener()):
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


class _CompileListener(event.Listener):
    """Prints a notice when Numba starts to compile, which explains why the first run is slow."""

    def on_start(self, event: event.Event) -> None:
        _print_compile_notice()

    def on_end(self, event: event.Event) -> None:
        pass


def copy_with_name(function: Any, name: str) -> Callable[..., Any]:
    """Return a copy of `function` with the qualified name `name`. The disk cache stores one signature per name."""
    copy = type(function)(function.__code__, function.__globals__, function.__name__)
    copy.__qualname__ = name
    return copy


def inline(function: Callable[..., Any]) -> Any:
    """Decorate a small helper, whose types are inferred from its arguments and which is inlined into its callers."""
    return numba.njit(**JIT_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function)


def resolve_signature(function: Callable[..., Any], real_type: types.Float) -> Signature:
    """Return the Numba signature from the annotations of `function`, where `real_type` is float32 or float64."""

    def resolve_annotation(annotation: Any) -> types.Type:
        scalar_types = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}
        return (
            annotation.__metadata__[0](real_type) if hasattr(annotation, "__metadata__") else scalar_types[annotation]
        )

    annotations = inspect.get_annotations(function)
    return resolve_annotation(annotations["return"])(
        *(resolve_annotation(annotation) for name, annotation in annotations.items() if name != "return")
    )


def _infer_precision(args: Sequence[types.Type]) -> types.Float:
    """Return the element type of the first argument that is lanes or a pointer to lanes, or float64 if none is."""
    for arg in args:
        element_type = arg.dtype if isinstance(arg, types.CPointer) else arg
        if isinstance(element_type, LanesType):
            return element_type.dtype
    return types.float64


def emit_call(
    context: BaseContext, builder: ir.IRBuilder, target: str | ir.Value, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    """Emit a call with Numba's calling convention. `target` is a symbol name or an address."""
    function_type = context.call_conv.get_function_type(signature.return_type, signature.args)
    if isinstance(target, str):
        function = cgutils.get_or_insert_function(builder.module, function_type, target)
    else:
        function = builder.inttoptr(target, function_type.as_pointer())
    return context.call_conv.call_function(builder, function, signature.return_type, signature.args, args)[1]


def _create_call_intrinsic(
    prototype: Callable[..., Any], get_symbol: Callable[[types.Float], str] | None
) -> Callable[..., Any]:
    """Return an intrinsic that calls separately compiled code with the signature of `prototype`.

    `get_symbol` maps a precision to the symbol name. If it is None, kernels pass the address as the first argument.
    """

    def infer_signature(typing_context: TypingContext, *args: types.Type) -> tuple:
        real_type = _infer_precision(args)
        callee_signature = resolve_signature(prototype, real_type)
        packed_type = types.StarArgTuple.from_types(args)

        def emit_ir(
            context: BaseContext, builder: ir.IRBuilder, sig: Signature, values: Sequence[ir.Value]
        ) -> ir.Value:
            typed_args = list(zip(cgutils.unpack_tuple(builder, values[0]), args, strict=True))
            target = get_symbol(real_type) if get_symbol else typed_args.pop(0)[0]
            cast_args = [
                context.cast(builder, *arg, to_type)
                for arg, to_type in zip(typed_args, callee_signature.args, strict=True)
            ]
            return emit_call(context, builder, target, callee_signature, cast_args)

        return callee_signature.return_type(packed_type), emit_ir

    return intrinsic(infer_signature)


def hook(prototype: Callable[..., Any]) -> Any:
    """Declare the signature of a function pointer, which kernels call as `name(address, *args)`."""
    return _create_call_intrinsic(prototype, None)


class Routine:
    """A separately compiled function that other kernels call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.__module__ = function, function.__module__  # Pickle looks up `__module__`.
        self.call_intrinsic = _create_call_intrinsic(function, self._get_symbol)
        self._compiled: dict[np.dtype, tuple[int, Dispatcher]] = {}

    def _get_symbol(self, real_type: types.Float) -> str:
        return f"{self.function.__module__}.{self.function.__name__}.{real_type}"

    def get_address(self, dtype: np.dtype = FLOAT64) -> int:
        """Return the address of the code for `dtype`, after compiling or loading the routine and its callees."""
        if dtype not in self._compiled:
            with global_compiler_lock:
                if dtype not in self._compiled:
                    self._compile_for_dtype(dtype)
        return self._compiled[dtype][0]

    def _compile_for_dtype(self, dtype: np.dtype) -> None:
        real_type = numba.from_dtype(dtype)
        for callee in _iter_callees(self.function):
            callee.get_address(dtype if callee.is_generic else FLOAT64)
        function = copy_with_name(self.function, f"{self.function.__name__}_{real_type}")
        dispatcher = compile_dispatcher(function, resolve_signature(self.function, real_type), no_cpython_wrapper=True)
        binding.add_symbol(self._get_symbol(real_type), get_entry_point(dispatcher))
        self._compiled[dtype] = get_entry_point(dispatcher), dispatcher

    @property
    def is_generic(self) -> bool:
        """Whether float32 and float64 have different signatures, and so are compiled separately."""
        return resolve_signature(self.function, types.float32) != resolve_signature(self.function, types.float64)

    def __reduce__(self) -> str:
        return self.function.__name__


def _iter_callees(function: Any) -> Iterator[Routine]:
    """Yield the routines that `function` calls, directly or through inline helpers."""
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, Routine):
            yield value
        elif is_jitted(value):
            yield from _iter_callees(value.py_func)


@typeof_impl.register(Routine)
def _get_routine_type(value: Routine, context: object) -> types.Type:
    typing_context = cpu_target.typing_context
    typing_context.refresh()
    return typing_context.resolve_value_type(value.call_intrinsic)


def routine(function: Callable[..., Any]) -> Any:
    """Decorate a kernel that other kernels call. It is compiled on first use, from its annotations."""
    return Routine(function)


def define_record(**fields: type) -> tuple[np.dtype, Any, Any]:
    """Define a struct shared with Python. Return its dtype and the annotations for one record and for an array."""
    dtype = np.dtype(list(fields.items()), align=True)
    record_type = numba.from_dtype(dtype)
    return dtype, Annotated[Any, lambda real_type: record_type], Annotated[Any, lambda real_type: record_type[::1]]
