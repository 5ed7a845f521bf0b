"""The strategies that only k-means has: split-merge search, and Lloyd's algorithm with momentum.

Both need the kernel's approximate pass, and thus a complete dense matrix in memory.
"""

from functools import partial

import numpy as np

from ..backends.base import DataBackend
from ..backends.dense import is_dense_in_memory
from ..backends.kernel import Kernel
from ..backends.restarts import seed_dense_centers
from ..utils.thresholds import (
    CORESET_OBJECTS_PER_CLUSTER,
    COST_OVERHEAD_WORK,
    MAX_QUICK_PASSES,
    MIN_SAMPLE_OBJECTS_PER_CLUSTER,
    MIN_SLOW_PASS_WORK,
)
from .coreset import sample_random_starts
from .iteration import RunResult, run_compiled
from .local_search import refine_by_hartigan
from .momentum import MomentumLloyd, get_momentum_kernel
from .problem import Problem
from .rule import MembershipRule
from .runs import run_from_starts
from .split_merge import DEFAULT_TOLERANCES, LOOSE_TOLERANCES, STRICT_TOLERANCES, refine_by_split_merge
from .state import State

_MIN_SPLIT_MERGE_K = 16  # From this k, the best restart on a coreset is refined by split-merge search.
_MIN_MANY_CENTERS_K = 48
_SEEDING_SIZE_PER_CENTER = 8  # Objects; a quick fit uses half as many.
# Objects. In larger clusters, one object shifts its centre too little for Hartigan's transfers to be worth their time.
_MAX_HARTIGAN_CLUSTER_SIZE = 24


def has_many_centers(problem: Problem) -> bool:
    k, backend = problem.k, problem.backend
    work = min(backend.active_count, CORESET_OBJECTS_PER_CLUSTER * k) * k * (backend.scaling.p + COST_OVERHEAD_WORK)
    return k >= _MIN_MANY_CENTERS_K and work >= MIN_SLOW_PASS_WORK and is_dense_in_memory(backend)


def _needs_coreset(problem: Problem) -> bool:
    """Return whether the search uses a proper subset of the objects, even with effort="full"."""
    return problem.backend.active_count > 2 * CORESET_OBJECTS_PER_CLUSTER * problem.k


def search_by_split_merge(problem: Problem, method: MembershipRule, *, kernel: Kernel) -> State:
    """Return the centres of a single start refined by split-merge search, for a k too large for trial runs."""
    k, object_count = problem.k, problem.backend.active_count
    coreset_size, seeding_size = CORESET_OBJECTS_PER_CLUSTER * k, _SEEDING_SIZE_PER_CENTER * k
    if problem.is_quick:
        coreset_size, seeding_size = (
            min(coreset_size, max(object_count // 4, MIN_SAMPLE_OBJECTS_PER_CLUSTER * k)),
            seeding_size // 2,
        )
    coreset = problem.working_set.build_coreset(k, coreset_size, problem.seed)
    assert is_dense_in_memory(coreset)
    seeding_sample = coreset.subsample_by_stride(seeding_size, min_distinct=k)
    if problem.seeding == "random":
        (centers,) = sample_random_starts(problem, seeding_sample, start_count=1)
    else:
        (centers,) = (
            seed_dense_centers(seeding_sample.view, k, problem.seed, set_count=1, approximate=True)
            / seeding_sample.scaling.kernel_scale
        )
    centers = refine_by_split_merge(
        MomentumLloyd(coreset, kernel, problem.progress),
        centers,
        LOOSE_TOLERANCES if problem.is_quick else DEFAULT_TOLERANCES,
    )
    if problem.is_quick or object_count > _MAX_HARTIGAN_CLUSTER_SIZE * k:
        return {"centers": centers}
    run_from = partial(run_from_starts, problem, method, backend=coreset, stopping=problem.search_stopping)
    return {"centers": refine_by_hartigan(run_from(centers[None], {}), coreset, run_from).centers}


def refine_coreset_centers(
    problem: Problem, method: MembershipRule, coreset: DataBackend, centers: np.ndarray
) -> np.ndarray | None:
    """Return `centers` after a split-merge search on the coreset, or None if that search does not apply."""
    if problem.k < _MIN_SPLIT_MERGE_K and not problem.is_quick:
        return None
    if not (kernel := get_momentum_kernel(method, coreset, problem.k)):
        return None
    tolerances = DEFAULT_TOLERANCES if problem.is_quick else STRICT_TOLERANCES
    return refine_by_split_merge(MomentumLloyd(coreset, kernel, problem.progress), centers, tolerances)


def run_momentum_lloyd(problem: Problem, method: MembershipRule, start: State, *, kernel: Kernel) -> RunResult:
    """Run k-means with momentum and approximate passes. Exact passes, which are slow, only verify the result."""
    centers, backend, stopping = start["centers"], problem.fit_backend, problem.stopping
    lloyd = MomentumLloyd(backend, kernel, problem.progress)
    if problem.is_quick:
        stopping = stopping._replace(max_iter=min(stopping.max_iter, MAX_QUICK_PASSES))
        run = run_compiled(
            method, kernel, backend, centers[None], {}, stopping, problem.progress, run_pass=lloyd.approximate_pass
        )
        # Only exact passes can confirm convergence.
        return run_from_starts(problem, method, run.centers[None], {}) if run.converged else run
    if has_many_centers(problem) and _needs_coreset(problem):
        # Some misplaced centres are detectable only on more objects than the coreset has.
        centers = refine_by_split_merge(lloyd, centers, DEFAULT_TOLERANCES)
    centers = lloyd.run_until_convergence(centers, max_iter=stopping.max_iter)
    # Recompute the sums: adding and removing a huge value leaves the incremental ones with few significant digits.
    return run_from_starts(problem, method, centers[None], {})
