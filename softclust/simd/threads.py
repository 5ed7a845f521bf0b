"""Serial and parallel execution of kernels, and handling of KeyboardInterrupt during it.

A single `prange` loop calls every task by address. Serial and parallel runs therefore execute the same machine code,
and a task that writes one result per item gives bit-identical results in both.
"""

import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .internals import BaseContext, Dispatcher, Signature, TypingContext, cgutils, get_entry_point, global_compiler_lock
from .jit import FLOAT64, Routine, compile_dispatcher, copy_with_name, emit_call, hook, resolve_signature
from .lanes import I64

# KeyboardInterrupt handling for long computations. Python raises it between bytecodes, never inside compiled code.
#
# Each kernel call therefore does a bounded amount of work. A computation that cannot be split runs on a worker thread.

WORK_PER_CALL = 1e9  # Multiply-adds per thread and kernel call, which take a fraction of a second.

CallResult = TypeVar("CallResult")


def run_interruptibly(
    function: Callable[..., CallResult], *args: object, on_interrupt: Callable[[BaseException], None] | None = None
) -> CallResult:
    """Call `function(*args)` on a worker thread and return its result. After Ctrl-C the thread continues, detached.

    A function that accesses memory by raw address must not outlive its caller. For such a function, pass an
    `on_interrupt` callback that makes it return early. The thread is then joined before the exception propagates.
    """
    future: Future[CallResult] = Future()

    def run_function() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run_function, daemon=True)  # An executor's thread would block interpreter exit.
    try:
        thread.start()
        while not future.done():
            wait([future], timeout=0.1)  # On Windows and in notebooks, Ctrl-C does not interrupt a wait.
    except BaseException as error:
        if on_interrupt:
            on_interrupt(error)
            if thread.is_alive():
                thread.join()
        raise
    return future.result()


# Task execution.

MIN_PARALLEL_WORK = 400_000  # Multiply-adds. Below this, waking the threads takes more time than it saves.

_thread_pool_lock = threading.Lock()  # Numba's workqueue layer aborts if two threads enter it concurrently.
_thread_state = threading.local()
_ITEM_FUNCTION_TYPE = ir.FunctionType(ir.VoidType(), [I64, I64, I64])


def _disable_threads_after_fork() -> None:
    """Keep a forked child single-threaded if the parent had started threads, because OpenMP is not fork-safe."""
    with suppress(ValueError):
        numba.threading_layer()  # Raises ValueError if no threads were started.
        _thread_pool_lock.acquire(blocking=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_threads_after_fork)


@contextmanager
def disable_parallelism() -> Iterator[None]:
    """Run the calling thread's kernels serially, for callers that already parallelise across the cores."""
    was_serial, _thread_state.is_serial = getattr(_thread_state, "is_serial", False), True
    try:
        yield
    finally:
        _thread_state.is_serial = was_serial


def choose_worker_count(item_count: int, work: float) -> int:
    """Return the number of threads to use for `item_count` items with a total of `work` multiply-adds."""
    if (
        item_count < 2
        or work < MIN_PARALLEL_WORK
        or getattr(_thread_state, "is_serial", False)
        or _thread_pool_lock.locked()
    ):
        return 1
    return min(item_count, numba.get_num_threads())


@intrinsic
def _create_closure(typing_context: TypingContext, address: types.Type, args: types.Type) -> tuple:
    """Wrap a task and its arguments, so that one compiled loop can run tasks of any signature.

    Returns the addresses of a C function of (item, worker, frame) and of the frame. The frame contains an atomic
    counter of the items claimed so far, the task's address and its arguments.
    """

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, values: Sequence[ir.Value]) -> ir.Value:
        frame = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [I64(0), *values]))
        function = ir.Function(builder.module, _ITEM_FUNCTION_TYPE, builder.module.get_unique_name("item"))
        function.linkage = "internal"
        inner_builder = ir.IRBuilder(function.append_basic_block())
        frame_value = inner_builder.load(inner_builder.inttoptr(function.args[2], frame.type))
        task_args = cgutils.unpack_tuple(inner_builder, inner_builder.extract_value(frame_value, 2), len(args))
        task_signature = types.none(types.int64, types.int64, *args)
        emit_call(
            context,
            inner_builder,
            inner_builder.extract_value(frame_value, 1),
            task_signature,
            [*function.args[:2], *task_args],
        )
        inner_builder.ret_void()
        return context.make_tuple(builder, sig.return_type, [builder.ptrtoint(v, I64) for v in (function, frame)])

    return types.UniTuple(types.int64, 2)(address, args), emit_ir


@intrinsic
def _process_items(
    typing_context: TypingContext,
    worker: types.Type,
    function: types.Type,
    frame: types.Type,
    item_count: types.Type,
    stride: types.Type,
) -> tuple:
    """Claim items with the frame's atomic counter and process them, until all `item_count` are claimed."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, values: Sequence[ir.Value]) -> ir.Value:
        worker_index, function_address, frame_address, total_items, item_stride = values
        fetch_block, body_block, exit_block = (builder.append_basic_block() for _ in range(3))
        builder.branch(fetch_block)
        builder.position_at_end(fetch_block)
        item = builder.atomic_rmw("add", builder.inttoptr(frame_address, I64.as_pointer()), I64(1), "monotonic")
        builder.cbranch(builder.icmp_signed("<", item, total_items), body_block, exit_block)
        builder.position_at_end(body_block)
        builder.call(
            builder.inttoptr(function_address, _ITEM_FUNCTION_TYPE.as_pointer()),
            [builder.urem(builder.mul(item, item_stride), total_items), worker_index, frame_address],
        )
        builder.branch(fetch_block)
        builder.position_at_end(exit_block)
        return context.get_dummy_value()

    return types.none(*[types.int64] * 5), emit_ir


def _run_parallel_loop(worker_count: int, function: int, frame: int, item_count: int, stride: int) -> None:
    for worker in numba.prange(worker_count):
        _process_items(worker, function, frame, item_count, stride)


_call_parallel_loop = hook(_run_parallel_loop)


@functools.cache
def _compile_parallel_loop() -> tuple[int, Dispatcher]:
    signature = resolve_signature(_run_parallel_loop, types.float64)
    dispatcher = compile_dispatcher(
        _run_parallel_loop, signature, parallel=True, no_rewrites=False, no_cpython_wrapper=True
    )
    return get_entry_point(dispatcher), dispatcher


def _launch_task(loop_address: int, address: int, item_count: int, stride: int, worker_count: int, args: tuple) -> None:
    function, frame = _create_closure(address, args)
    if loop_address:
        _call_parallel_loop(loop_address, worker_count, function, frame, item_count, stride)
    else:
        _process_items(0, function, frame, item_count, stride)


@functools.lru_cache(256)
def _find_coprime_stride(item_count: int) -> int:
    """Return a stride that is coprime to `item_count`, so it visits each item once, and separates successive items.

    Adjacent items write to adjacent memory, so processing them concurrently would cause false sharing.
    """
    return next(step for step in itertools.count(int(0.382 * item_count) + 1) if math.gcd(step, item_count) == 1)


class Task:
    """A kernel `f(item, worker, *args)` that Python calls as `f(item_count, worker_count, *args, dtype=...)`."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._routine = Routine(function)
        self._launchers: dict[np.dtype, tuple[int, Dispatcher]] = {}

    def _compile_launcher(self, dtype: np.dtype) -> tuple[int, Dispatcher]:
        function, real_type = self._routine.function, numba.from_dtype(dtype)
        args = types.Tuple(resolve_signature(function, real_type).args[2:])
        launcher = copy_with_name(_launch_task, f"{function.__module__}.{function.__name__}_{real_type}")
        with global_compiler_lock:
            if dtype not in self._launchers:
                address = self._routine.get_address(dtype)
                self._launchers[dtype] = address, compile_dispatcher(launcher, types.none(*[types.int64] * 5, args))
        return self._launchers[dtype]

    def __call__(self, item_count: int, worker_count: int, *args: object, dtype: np.dtype = FLOAT64) -> None:
        address, launch = self._launchers.get(dtype) or self._compile_launcher(dtype)
        if worker_count > 1 and _thread_pool_lock.acquire(blocking=False):
            try:
                launch(
                    _compile_parallel_loop()[0],
                    address,
                    item_count,
                    _find_coprime_stride(item_count),
                    worker_count,
                    args,
                )
            finally:
                _thread_pool_lock.release()
        else:
            launch(0, address, item_count, 1, 1, args)


def task(function: Callable[..., None]) -> Task:
    """Decorate a kernel that Python runs once per work item."""
    return Task(function)
