"""KeyboardInterrupt during long computations, which are split into kernel calls of bounded work."""

import threading
from fractions import Fraction

import naive
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import softclust as sc
from softclust.comparison import contingency, operators, pair_sums
from softclust.comparison.kernels import assignment
from softclust.simd import contingency as contingency_kernels
from softclust.simd import linalg
from softclust.simd.threads import run_interruptibly

# The interrupt is triggered by a kernel launch, not by a timer. On the main thread it comes at the second launch, which
# is reached only if the first does a bounded amount of work. On a worker thread it comes at the first launch.
INTERRUPT_HOOK = """
import _thread, signal, threading, numpy as np, softclust as sc
from softclust.simd.threads import Task

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
launch = Task.__call__

def assert_interrupted(kernel_name, call):
    launch_count = 0

    def launch_and_interrupt(task, *args, **keywords):
        nonlocal launch_count
        if task._routine.function.__name__ == kernel_name:
            launch_count += 1
            if launch_count == (2 if threading.current_thread() is threading.main_thread() else 1):
                _thread.interrupt_main()
        launch(task, *args, **keywords)

    Task.__call__ = launch_and_interrupt
    try:
        call()
    except KeyboardInterrupt:
        print("stopped")
    finally:
        Task.__call__ = launch
"""

LONG_CALLS_SCRIPT = """
u = np.random.default_rng(0).dirichlet(np.ones(5), 3_000_000)
nonterminating = {"m": 1.1, "tol": 0, "max_iter": 10**9}
assert_interrupted("accumulate_pair_blocks", lambda: sc.rand(u, u[::-1], pairs="all"))
assert_interrupted("iterate_dense_runs", lambda: sc.fcm(u[:300], 3, n_init=1, **nonterminating))
assert_interrupted("sum_blocks", lambda: sc.fcm(u[:100_000], 20, init=u[:20], **nonterminating))
"""

WIDE_COMPARISONS_SCRIPT = """
from fractions import Fraction

def multiply_in_python(a, b):
    return float(Fraction(a) * Fraction(b))

wide = np.broadcast_to(np.random.default_rng(0).dirichlet(np.ones(1500)), (100_000, 1500))
for kernel_name, call in [
    ("sum_contingency_blocks", lambda u: sc.contingency(u, u, tnorm="hamacher(2)")),
    ("sum_contingency_blocks", lambda u: sc.contingency(u, u, tnorm=lambda a, b: a * b)),
    ("sum_contingency_blocks", lambda u: sc.contingency(u, u, tnorm=multiply_in_python)),
    ("accumulate_pair_blocks", lambda u: sc.rand(u[:5000], u[:5000], variant="campello", tnorm="hamacher(2)")),
    ("accumulate_pair_blocks", lambda u: sc.rand(u[:5000], u[:5000], variant="campello", tnorm=multiply_in_python)),
]:
    call(np.array([[0.2, 0.8], [0.6, 0.4]]))  # Compiles the kernels.
    assert_interrupted(kernel_name, lambda: call(wide))
    assert threading.active_count() == 1  # A surviving kernel would use a freed callback.
"""

LONG_DTW_SCRIPT = """
sc.dissimilarity(np.zeros((2, 3)), "dtw")  # Compiles the kernel.
assert_interrupted("compute_dtw_matrix", lambda: sc.dissimilarity(np.zeros((2, 400_000)), "dtw"))
for thread in threading.enumerate()[1:]:
    thread.join()
"""


@pytest.mark.parametrize(
    ("code", "call_count"),
    [(LONG_CALLS_SCRIPT, 3), (WIDE_COMPARISONS_SCRIPT, 5), (LONG_DTW_SCRIPT, 1)],
    ids=["fits", "wide", "dtw"],
)
def test_keyboard_interrupt_stops_long_computation(python, code, call_count):
    process = python(INTERRUPT_HOOK + code)
    assert process.stdout == "stopped\n" * call_count
    assert "Exception ignored" not in process.stderr


def test_linear_assignment_solves_large_matrix_on_worker_thread(monkeypatch):
    monkeypatch.setattr("scipy.optimize.linear_sum_assignment", lambda matrix, maximize: threading.current_thread())
    assert contingency.solve_max_assignment(np.zeros((600, 600))) is not threading.current_thread()


@pytest.mark.parametrize("kinds", [("hard", "fuzzy"), ("fuzzy", "fuzzy")])
def test_results_are_independent_of_work_per_call(kinds, rng, monkeypatch):
    u, v = naive.make_random_partition(kinds[0], 1101, 3, rng), naive.make_random_partition(kinds[1], 1101, 5, rng)
    matrix = rng.random((5, 300))

    def compute_scores():
        soft_scores = sc.compare(u, v, variant=["anderson", "quere", "campello"], tnorm=["product", "hamacher(2)"])
        return soft_scores.assign(hullermeier=sc.adjusted_rand(u, v))

    expected = compute_scores()
    for module in (contingency_kernels, pair_sums, operators, assignment, linalg):
        monkeypatch.setattr(module, "WORK_PER_CALL", 4000)
    monkeypatch.setattr(contingency, "_MAX_UNINTERRUPTIBLE_CELLS", 0)
    xr.testing.assert_allclose(compute_scores(), expected, rtol=1e-10)
    assert_allclose(linalg.multiply_matrices(v.values, matrix), v.values @ matrix)


def test_contingency_stops_calling_tnorm_after_exception():
    failures = []

    def multiply_or_raise(a, b):
        if a == 1 / 8:
            failures.append(Fraction(a))
            raise LookupError("not here")
        return a * b

    u = np.full((1000, 8), 1 / 8)
    with pytest.raises(LookupError, match="not here"):
        sc.contingency(u, u, tnorm=multiply_or_raise)
    assert len(failures) <= 256


def test_interruptible_call_propagates_result_and_exception():
    assert run_interruptibly(divmod, 7, 2) == (3, 1)
    with pytest.raises(ZeroDivisionError):
        run_interruptibly(divmod, 7, 0)
