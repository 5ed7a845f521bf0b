"""Iteration from given initial centres, and relocation of the centres of empty clusters."""

from dataclasses import replace
from functools import singledispatch

import numpy as np

from ..backends.base import DataBackend
from ..backends.kernel import Kernel
from ..utils.thresholds import COST_OVERHEAD_WORK, MAX_QUICK_PASSES, MIN_SLOW_PASS_WORK
from .assignment import Assigner
from .iteration import IterationCallback, RunResult, run_compiled, run_numpy_iterations, select_best_run
from .problem import Problem, StoppingCriteria
from .rule import MembershipRule
from .state import State

_MAX_QUICK_RELOCATIONS = 2  # Rounds of empty-cluster relocation in a quick fit.
_MAX_QUICK_WORK = 2 * 10**9  # Multiply-adds of a quick fit's final run.


def is_slow_pass(backend: DataBackend, k: int) -> bool:
    return backend.n * k * (backend.scaling.p + COST_OVERHEAD_WORK) >= MIN_SLOW_PASS_WORK


@singledispatch
def run_from_starts(
    problem: Problem,
    method: MembershipRule,
    starts: np.ndarray,
    state: State,
    *,
    backend: DataBackend | None = None,
    stopping: StoppingCriteria | None = None,
    callback: IterationCallback | None = None,
) -> RunResult:
    """Return the best of the runs from `starts` (runs × k × features). `state` holds the other initial arrays.

    A `backend` marks trial runs on those objects. A subclass of `Problem` whose constraints change the passes
    registers its own implementation.
    """
    is_trial = backend is not None
    backend, stopping = backend or problem.fit_backend, stopping or problem.stopping
    kernel = method.kernel(problem.k, backend.scaling)
    if problem.is_quick and not is_trial:
        stopping = stopping._replace(max_iter=_limit_quick_passes(problem, kernel, backend, max_iter=stopping.max_iter))
    if kernel:
        run = run_compiled(method, kernel, backend, starts, state, stopping, problem.progress, callback)
        if is_trial and kernel.accelerator and not run.objective:  # Incremental passes omit the objective.
            run.objective = Assigner(method, run.state, backend).compute_objective(backend)
        return run
    states = [state | {"centers": centers} for centers in starts]
    return select_best_run(
        [run_numpy_iterations(method, backend, start, stopping, problem.progress, callback) for start in states],
        stopping,
    )


def _limit_quick_passes(problem: Problem, kernel: Kernel | None, backend: DataBackend, *, max_iter: int) -> int:
    """Return `max_iter` for a quick fit: low if passes are slow, since the first ones gain the most."""
    if is_slow_pass(backend, problem.k):
        max_iter = min(max_iter, MAX_QUICK_PASSES)
    # A warm start has already positioned the centres, and cluster shapes are fitted after the positions.
    if kernel and (problem.warm_start_centers is not None or kernel.extra_state_size):
        max_iter = min(max_iter, _MAX_QUICK_WORK // kernel.estimate_work(backend.n, problem.n_features) + 1)
    return max_iter


def relocate_empty_clusters(problem: Problem, run: RunResult) -> RunResult:
    """Relocate the centres of empty clusters to the farthest objects, and continue the run."""
    for _ in range(_MAX_QUICK_RELOCATIONS if problem.is_quick else problem.stopping.max_iter):
        if not run.empty_clusters or run.pass_count >= problem.stopping.max_iter:
            break
        farthest_points = problem.fit_backend.find_farthest_points(
            np.delete(run.centers, run.empty_clusters, axis=0), len(run.empty_clusters)
        )
        if not len(farthest_points):
            break
        centers = run.centers.copy()
        centers[run.empty_clusters[: len(farthest_points)]] = farthest_points
        remaining_stopping = problem.stopping._replace(max_iter=problem.stopping.max_iter - run.pass_count)
        continuation = run_from_starts(
            problem, run.membership_rule, centers[None], run.state, stopping=remaining_stopping
        )
        run = replace(continuation, pass_count=run.pass_count + continuation.pass_count)
    return run
