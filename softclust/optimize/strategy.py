"""The optimiser: selection of a strategy for a problem, and its execution.

A strategy is a search, which finds a state near the best optimum, and a final run from that state on all objects.
The logger `softclust.optimize.strategy` reports each choice at the level DEBUG.

| Search | Chosen if |
|---|---|
| init | the problem has initial centres |
| relaxation | the problem has a relaxation, whose optimum is the start |
| restarts | `n_init` is given and the data is no larger than a coreset; these runs are also the final ones |
| warm_start | there is a warm start, and too many centres for trial runs |
| projection | trial runs would be slow, and a principal subspace represents the data |
| split_merge | k-means has too many centres for trial runs |
| coreset | otherwise |

| Final run | Chosen if |
|---|---|
| momentum | k-means has slow passes |
| sparse_em | a soft method has many centres, and most memberships are negligible |
| standard | otherwise |
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..acceleration.projection import PrincipalSubspace, project_to_principal_subspace
from ..backends.base import DataBackend
from ..utils.thresholds import MIN_SLOW_PASS_WORK
from .coreset import build_search_coreset, compute_coreset_size, run_restarts, search_coreset
from .iteration import RunResult
from .kmeans_search import has_many_centers, refine_coreset_centers, run_momentum_lloyd, search_by_split_merge
from .momentum import get_momentum_kernel
from .problem import Problem
from .rule import MembershipRule
from .runs import is_slow_pass, relocate_empty_clusters, run_from_starts
from .sparse_em import get_sparse_em_kernel, run_sparse_em
from .state import State

logger = logging.getLogger(__name__)

Search = Callable[[Problem, MembershipRule], State]
FinalRun = Callable[[Problem, MembershipRule, State], RunResult]


class Strategy(NamedTuple):
    search_name: str
    search: Search | None  # None if the final run generates its own starts.
    final_run_name: str
    final_run: FinalRun


def optimize(problem: Problem, method: MembershipRule) -> RunResult:
    """Return the best run of a method whose parameters are all resolved."""
    strategy = select_strategy(problem, method)
    start = strategy.search(problem, method) if strategy.search else {}
    return relocate_empty_clusters(problem, strategy.final_run(problem, method, start))


def select_strategy(problem: Problem, method: MembershipRule) -> Strategy:
    """Return the strategy for a problem. It depends only on the problem and the method, never on the machine."""
    if (centers := problem.initial_centers) is not None:
        strategy = Strategy("init", partial(_build_initial_state, centers=centers), "standard", _run_standard)
    elif relaxation := problem.relaxation:
        strategy = Strategy("relaxation", partial(_search_relaxation, relaxation=relaxation), "standard", _run_standard)
    elif problem.n_init and (coreset := build_search_coreset(problem)).active_count == problem.backend.active_count:
        run_all = partial(_run_restarts_to_convergence, backend=coreset, start_count=problem.n_init)
        strategy = Strategy("restarts", None, "standard", run_all)
    else:
        strategy = Strategy(*_select_search(problem, method), *_select_final_run(problem, method))
    logger.debug(
        "%s with k=%d on %d objects and %d features: search=%s, final_run=%s",
        method.name,
        problem.k,
        problem.backend.n,
        problem.n_features,
        strategy.search_name,
        strategy.final_run_name,
    )
    return strategy


def _select_search(problem: Problem, method: MembershipRule) -> tuple[str, Search]:
    if not problem.n_init:
        if problem.warm_start_centers is not None and has_many_centers(problem):
            return "warm_start", partial(_build_warm_state, centers=problem.warm_start_centers)
        if projection := _find_search_projection(problem, method):
            return "projection", partial(_search_projection, projection=projection)
        if has_many_centers(problem) and (kernel := get_momentum_kernel(method, problem.backend, problem.k)):
            return "split_merge", partial(search_by_split_merge, kernel=kernel)
    return "coreset", partial(search_coreset, refine_centers=refine_coreset_centers)


def _select_final_run(problem: Problem, method: MembershipRule) -> tuple[str, FinalRun]:
    if problem.stopping.accelerate and not problem.n_init:
        backend = problem.fit_backend
        if is_slow_pass(backend, problem.k) and (kernel := get_momentum_kernel(method, backend, problem.k)):
            return "momentum", partial(run_momentum_lloyd, kernel=kernel)
        if not problem.is_quick and (kernel := get_sparse_em_kernel(problem, method)):
            return "sparse_em", partial(run_sparse_em, kernel=kernel)
    return "standard", _run_standard


def _find_search_projection(problem: Problem, method: MembershipRule) -> PrincipalSubspace | None:
    """Return a projection of the data if the search would be slow and the method uses only the costs."""
    coreset_size = min(problem.backend.active_count, compute_coreset_size(problem))
    if coreset_size * problem.k * problem.n_features < MIN_SLOW_PASS_WORK:
        return None
    kernel = method.kernel(problem.k, problem.backend.scaling)
    has_only_centers = kernel and not kernel.extra_state_size and not kernel.reads_features
    return project_to_principal_subspace(problem.backend) if has_only_centers else None


def _build_initial_state(problem: Problem, method: MembershipRule, *, centers: np.ndarray) -> State:
    """Return the state for `centers`, which `initial_states` receives as the problem's `init`."""
    return method.initial_states(problem.set_default_init(centers))[0] | {"centers": centers}


def _build_warm_state(problem: Problem, method: MembershipRule, *, centers: np.ndarray) -> State:
    return method.initial_states(problem)[0] | {"centers": centers}


def _search_relaxation(problem: Problem, method: MembershipRule, *, relaxation: Problem) -> State:
    return _build_initial_state(problem, method, centers=optimize(relaxation, method).centers)


def _search_projection(problem: Problem, method: MembershipRule, *, projection: PrincipalSubspace) -> State:
    """Search in the principal subspace, and map the centres back to the features."""
    warm_start = None if problem.warm_start_centers is None else projection.project_centers(problem.warm_start_centers)
    projected_problem = replace(problem, backend=projection.backend, warm_start_centers=warm_start)
    _, search = _select_search(projected_problem, method)
    centers = projection.reconstruct_centers(search(projected_problem, method)["centers"])
    return {"centers": problem.backend.scaling.normalize_points(centers)}


def _run_standard(problem: Problem, method: MembershipRule, start: State) -> RunResult:
    return run_from_starts(problem, method, start["centers"][None], start)


def _run_restarts_to_convergence(
    problem: Problem, method: MembershipRule, start: State, *, backend: DataBackend, start_count: int
) -> RunResult:
    states = method.initial_states(problem)
    return run_restarts(problem, method, states, backend, problem.stopping, start_count=start_count)
