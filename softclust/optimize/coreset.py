"""The global search on a coreset (a weighted sample): restarts, then swap and Hartigan refinement."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..backends.base import DataBackend
from ..utils.thresholds import CORESET_OBJECTS_PER_CLUSTER, COST_OVERHEAD_WORK, get_min_sample_size
from ..utils.validation import require_memory
from .iteration import RunResult, select_best_run
from .local_search import SearchBudget, refine_by_hartigan, run_swap_search, select_search_budget
from .problem import Problem, StoppingCriteria
from .rule import MembershipRule
from .runs import run_from_starts
from .state import State

_QUICK_SEARCH_BUDGET = SearchBudget(restart_count=1, moves_per_round=1, max_no_improvement=1)

# Maps a coreset and the centres of its best restart to better centres, or to None if it does not apply.
CenterRefiner = Callable[[Problem, MembershipRule, DataBackend, np.ndarray], np.ndarray | None]


def build_search_coreset(problem: Problem) -> DataBackend:
    return problem.working_set.build_coreset(problem.k, compute_coreset_size(problem), problem.seed)


def compute_coreset_size(problem: Problem) -> int:
    """Return a size that covers every cluster, larger where passes are cheap, to distinguish close optima."""
    p = problem.n_features
    min_size = max(get_min_sample_size(problem.k), min(2048, 2**22 // p))
    work_per_object = problem.k * (p + COST_OVERHEAD_WORK)
    return max(
        min_size,
        min(8192, 500_000 // work_per_object),
        min(CORESET_OBJECTS_PER_CLUSTER * problem.k, 4_000_000 // work_per_object),
    )


def search_coreset(problem: Problem, method: MembershipRule, *, refine_centers: CenterRefiner) -> State:
    """Return a state near the best optimum, found by trial runs on a coreset."""
    states, coreset, stopping = method.initial_states(problem), build_search_coreset(problem), problem.search_stopping
    budget = _select_problem_budget(problem, method, coreset)
    run_from = partial(run_from_starts, problem, method, backend=coreset, stopping=stopping)
    best_run = run_restarts(
        problem, method, states, coreset, stopping, start_count=problem.n_init or budget.restart_count
    )
    if problem.n_init:
        return best_run.state
    if problem.k > 1:
        is_hard = method.kind == "hard"
        if (refined_centers := refine_centers(problem, method, coreset, best_run.centers)) is not None:
            best_run = select_best_run([best_run, run_from(refined_centers[None], best_run.state)], stopping)
        # A quick fit's single start has a few misplaced centres. Soft methods start from k-means, and need no swaps.
        if not problem.is_quick or (is_hard and refined_centers is None):
            best_run = run_swap_search(best_run, coreset, run_from, seed=problem.seed, budget=budget)
        if is_hard and not problem.is_quick:
            best_run = refine_by_hartigan(best_run, coreset, run_from)
    if problem.warm_start_centers is not None and coreset.active_count < problem.backend.active_count:
        # The search may have left the warm start for an optimum that is better only on the coreset.
        warm_run = run_from(problem.warm_start_centers[None], states[0])
        if best_run.objective < warm_run.objective - stopping.objective_rtol * abs(warm_run.objective):
            full_runs = [
                run_from_starts(problem, method, run.centers[None], run.state, stopping=stopping)
                for run in (warm_run, best_run)
            ]
            best_run = select_best_run(full_runs, stopping)
    return best_run.state


def _select_problem_budget(problem: Problem, method: MembershipRule, coreset: DataBackend) -> SearchBudget:
    if problem.is_quick:
        return _QUICK_SEARCH_BUDGET
    budget = select_search_budget(coreset, problem.k, is_compiled=method.kernel(problem.k, coreset.scaling) is not None)
    if problem.warm_start_centers is None:
        return budget
    # The warm start is the result of an earlier search.
    return budget._replace(
        restart_count=max(budget.restart_count // 2, 1), max_no_improvement=budget.max_no_improvement // 2
    )


def run_restarts(
    problem: Problem,
    method: MembershipRule,
    states: list[State],
    coreset: DataBackend,
    stopping: StoppingCriteria,
    *,
    start_count: int,
) -> RunResult:
    """Return the best run on the coreset, from `start_count` sets of centres with each of the initial `states`."""
    model_size = problem.k * coreset.scaling.p + sum(values.size for values in states[0].values())
    require_memory(
        32.0 * start_count * model_size,
        f"the model, for {start_count} runs,",
        "use fewer clusters, features or restarts",
    )
    starts = _generate_starts(problem, coreset, start_count)
    runs = [run_from_starts(problem, method, starts, state, backend=coreset, stopping=stopping) for state in states]
    return select_best_run(runs, stopping)


def _generate_starts(problem: Problem, coreset: DataBackend, start_count: int) -> np.ndarray:
    """Return `start_count` sets of centres. The first is the warm start, if there is one."""
    warm_start_centers = None if problem.n_init else problem.warm_start_centers
    if warm_start_centers is not None and start_count == 1:
        return warm_start_centers[None]
    is_random = problem.seeding == "random"
    starts = (
        sample_random_starts(problem, coreset, start_count)
        if is_random
        else coreset.seed_centers(problem.k, seed=problem.seed, set_count=start_count)
    )
    if warm_start_centers is not None:
        starts[0] = warm_start_centers
    return starts


def sample_random_starts(problem: Problem, coreset: DataBackend, start_count: int) -> np.ndarray:
    """Return `start_count` sets of k distinct objects, sampled by weight."""
    sample = coreset.get_sample(2 * problem.k, min_distinct=problem.k)
    _, first_indices, inverse_indices = np.unique(sample.coordinates, axis=0, return_index=True, return_inverse=True)
    probabilities = np.bincount(inverse_indices.ravel(), sample.sample_weight) / sample.sample_weight.sum()
    rng = np.random.default_rng(problem.seed)
    return np.stack(
        [
            sample.to_centers(rng.choice(first_indices, problem.k, replace=False, p=probabilities))
            for _ in range(start_count)
        ]
    )
