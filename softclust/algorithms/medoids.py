"""Fuzzy k-medoids, and PAM."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from ..backends.block import Block
from ..backends.sampling import draw_stratified_offsets, invert_cumulative_weight
from ..backends.seeding import select_relational_seeds
from ..fitting import driver
from ..fitting.method import Method
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.state import State, SufficientStatistics, require_resolved
from ..simd.linalg import compute_dot
from ..utils.progress import NO_PROGRESS, Progress
from ..utils.thresholds import SUM_RTOL, get_min_sample_size
from ..utils.validation import is_auto, require_memory, validate_float
from .fuzzifier import compute_memberships_from_costs
from .kernels.medoids import compute_swap_objectives
from .pairwise import PairwiseData, build_pairwise_data

# PAM swap search (Kaufman and Rousseeuw, 1990): replace a medoid with another object while the objective decreases.

_CANDIDATES_PER_MEDOID = 12  # Candidates per medoid that are searched between two passes over the full matrix.
_MAX_FULL_SCAN_OBJECTS = 600  # Object count up to which a pass over the full matrix is as fast as the candidate lists.
_MIN_MEDOID_SAMPLE_SIZE = 800  # Minimum number of objects in the sample for the restarts.
_MEDOID_RESTART_BUDGET = 1e8  # Budget of object × swap evaluations for one pass of all restarts.
_REFINED_OPTIMUM_COUNT = 4  # Optima of the sample that are refined on all objects.
_MEDOID_NEIGHBOR_COUNT = 24  # Nearest objects of each medoid that are candidates in that refinement.
_SWAP_WORKING_ARRAY_COUNT = (
    6  # Peak count of float64 arrays of k × objects in a fuzzy pass: costs, terms and swap objectives.
)
_OBJECTIVE_KEY = attrgetter("objective")


def compute_medoid_losses(costs: np.ndarray, m: float) -> np.ndarray:
    """Return each object's Σ uᵐ·cost at its optimal memberships. `costs` is medoids × objects."""
    min_costs = costs.min(axis=0)
    if m == 1:
        return min_costs
    ratios = np.divide(min_costs, costs, out=np.ones_like(costs), where=costs > min_costs)
    return min_costs * (ratios ** (1 / (m - 1))).sum(axis=0) ** (1 - m)


def _get_medoid_sample_size(k: int) -> int:
    return get_min_sample_size(k, _MIN_MEDOID_SAMPLE_SIZE)


class MedoidSolution(NamedTuple):
    """A set of medoids and its objective."""

    indices: np.ndarray
    objective: float
    pass_count: int = 0  # Passes over the full matrix.
    has_converged: bool = False  # Whether no single swap lowers the objective.


def select_best_medoids(solutions: list[MedoidSolution]) -> MedoidSolution:
    return min(solutions, key=_OBJECTIVE_KEY)


def _find_smallest_indices(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the column indices of the `count` smallest values in each row."""
    return np.argpartition(rows, count, axis=1)[:, :count]


@dataclass(kw_only=True)
class MedoidSwapSearch:
    """Swap search for medoids. Every object is a candidate, and must have a positive weight."""

    matrix: np.ndarray
    weights: np.ndarray
    m: float
    is_quick: bool = False  # Use one start and no candidate lists.
    progress: Progress = NO_PROGRESS

    def evaluate_medoids(self, indices: np.ndarray) -> MedoidSolution:
        return MedoidSolution(
            indices, float(compute_dot(self.weights, compute_medoid_losses(self.matrix[indices], self.m)))
        )

    def _require_search_memory(self, k: int) -> None:
        """Raise TooLargeError unless a pass's arrays and the matrix columns of the shortlisted candidates fit."""
        object_count = len(self.weights)
        column_count = _SWAP_WORKING_ARRAY_COUNT * k + (
            0 if self.is_quick else min((_CANDIDATES_PER_MEDOID + 1) * k, object_count)
        )
        description = f"the search for k={k} medoids among {object_count:,} objects"
        require_memory(8.0 * object_count * column_count, description, "lower k, or use kmeans")

    def seed_medoids(self, k: int, rng: np.random.Generator, seeding: str = "k-means++") -> np.ndarray:
        self._require_search_memory(k)
        if seeding == "random":
            return self.select_distinct_medoids(np.tile(rng.exponential(1 / self.weights), (k, 1)))
        return select_relational_seeds(self.matrix, self.weights, k, rng)

    def select_distinct_medoids(self, ranks: np.ndarray) -> np.ndarray:
        """Select for each row of `ranks` the object of lowest rank that does not duplicate an earlier selection."""
        indices, is_selected = np.zeros(len(ranks), np.int64), np.zeros(len(self.weights), bool)
        for j, row in enumerate(ranks):
            indices[j] = np.where(is_selected, np.inf, row).argmin()
            is_selected |= self.matrix[indices[j]] == 0
        return indices

    def run_restarts(self, k: int, rng: np.random.Generator, seeding: str = "k-means++") -> np.ndarray:
        """Return the best medoids of several restarts, which run on a sample if the matrix is large."""
        n, sample_size = len(self.weights), _get_medoid_sample_size(k)
        indices, sample = np.arange(n), self
        if n > 1.5 * sample_size:
            draws = invert_cumulative_weight(
                self.weights, draw_stratified_offsets(self.weights.sum(), sample_size, rng)
            )
            # The seeds add small distant clusters, and guarantee k distinct objects.
            indices, counts = np.unique(np.append(draws, self.seed_medoids(k, rng)), return_counts=True)
            sample = replace(self, matrix=self.matrix[np.ix_(indices, indices)], weights=counts.astype(float))
        restart_count = 1 if self.is_quick else int(np.clip(sample.compute_restart_budget(k), 2, 12))
        optima = (
            sample.run_swap_descent(sample.seed_medoids(k, rng, seeding), max_iter=100) for _ in range(restart_count)
        )
        distinct_optima = np.unique([np.sort(indices[optimum.indices]) for optimum in optima], axis=0)
        solutions = sorted(map(self.evaluate_medoids, distinct_optima), key=_OBJECTIVE_KEY)
        if sample is self:
            return solutions[0].indices
        # The sample cannot rank optima with similar objectives, so refine the best ones on all objects.
        return self._perturb_medoids(
            select_best_medoids(
                [self._refine_with_neighbors(solution) for solution in solutions[:_REFINED_OPTIMUM_COUNT]]
            ),
            restart_count,
            rng,
        ).indices

    def compute_restart_budget(self, k: int) -> float:
        n = min(len(self.weights), 1.5 * _get_medoid_sample_size(k))
        return _MEDOID_RESTART_BUDGET / (n**2 * k * (1 if self.m == 1 else 4))

    def run_swap_descent(self, start: np.ndarray, *, max_iter: int) -> MedoidSolution:
        """Apply swaps until none lowers the objective, for at most `max_iter` passes."""
        self._require_search_memory(len(start))
        n = len(self.weights)
        solution, pass_count, has_converged = self.evaluate_medoids(start), 0, False
        while not has_converged and pass_count < max_iter:
            swap_objectives = self._evaluate_swaps(self.matrix, solution)
            improved = self._apply_best_swaps(solution, swap_objectives, np.arange(n))
            if improved and n > _MAX_FULL_SCAN_OBJECTS and not self.is_quick:
                improved = self._search_candidates(
                    _find_smallest_indices(swap_objectives, _CANDIDATES_PER_MEDOID), [improved]
                )
            solution, pass_count, has_converged = improved or solution, pass_count + 1, improved is None
            self.progress.add_steps()
        return solution._replace(pass_count=pass_count, has_converged=has_converged)

    def _evaluate_swaps(self, candidate_costs: np.ndarray, solution: MedoidSolution) -> np.ndarray:
        return compute_swap_objectives(candidate_costs, self.weights, self.matrix[solution.indices], self.m)

    def _refine_with_neighbors(self, solution: MedoidSolution) -> MedoidSolution:
        return self._search_candidates(
            _find_smallest_indices(self.matrix[solution.indices], _MEDOID_NEIGHBOR_COUNT), [solution]
        )

    def _perturb_medoids(
        self, solution: MedoidSolution, restart_count: int, rng: np.random.Generator
    ) -> MedoidSolution:
        """Restart with every medoid replaced by a top candidate, to find improvements that need simultaneous swaps."""
        candidates = _find_smallest_indices(self._evaluate_swaps(self.matrix, solution), _CANDIDATES_PER_MEDOID)
        starts = [rng.permuted(candidates, axis=1)[:, 0] for _ in range(restart_count)]
        return self._search_candidates(
            candidates, [solution, *map(self.evaluate_medoids, filter(self._is_duplicate_free, starts))]
        )

    def _search_candidates(self, candidates: np.ndarray, starts: list[MedoidSolution]) -> MedoidSolution:
        """Return the best local optimum reached from `starts` by swaps with `candidates` only."""
        candidates = np.union1d(candidates, starts[0].indices)
        candidate_costs, optima = self.matrix.take(candidates, axis=1), []
        for solution in starts:
            while improved := self._apply_best_swaps(
                solution, self._evaluate_swaps(candidate_costs, solution), candidates
            ):
                solution = improved
            optima.append(solution)
        return select_best_medoids(optima)

    def _is_duplicate_free(self, indices: np.ndarray) -> bool:
        return np.count_nonzero(self.matrix[np.ix_(indices, indices)] == 0) == len(indices)

    def _apply_best_swaps(
        self, solution: MedoidSolution, swap_objectives: np.ndarray, candidates: np.ndarray
    ) -> MedoidSolution | None:
        """Apply the best swap, or several simultaneous swaps if they are better. Return None if no swap improves."""
        # With a high m, a second medoid on a duplicated object can lower the objective without adding a cluster.
        swap_objectives = np.where(
            (self.matrix[np.ix_(solution.indices, candidates)] == 0).any(axis=0), np.inf, swap_objectives
        )
        best_candidates, objectives = candidates[swap_objectives.argmin(axis=1)], swap_objectives.min(axis=1)
        max_objective = solution.objective * (1 - SUM_RTOL)  # A smaller decrease is rounding error.
        order = np.argsort(objectives, kind="stable")[: np.count_nonzero(objectives < max_objective)]
        while len(order):
            indices = solution.indices.copy()
            indices[order] = best_candidates[order]
            trial, threshold = (
                self.evaluate_medoids(indices),
                max_objective if len(order) == 1 else objectives[order[0]],
            )
            if trial.objective < threshold and self._is_duplicate_free(best_candidates[order]):
                return trial
            order = order[: len(order) // 2]
        return None


# The algorithm.


_MIN_MEDOID_CRISPNESS = 2 / 3  # Required mean of the largest memberships, on a scale from 0 (uniform) to 1 (hard).
_MIN_RESTART_BUDGET = 0.25  # If the budget allows fewer restarts, a fuzzy search only refines the hard medoids.
_QUICK_SWAP_PASSES = 4  # Passes of that refinement with effort="quick".
_MEDOID_FUZZIFIER_CANDIDATES = (2.0, 1.8, 1.6, 1.5, 1.4, 1.3, 1.25, 1.2, 1.15, 1.1, 1.07, 1.05, 1.03, 1.02, 1.01)


def search_medoids(problem: Problem, pairwise: PairwiseData, m: float, *warm_starts: np.ndarray) -> MedoidSolution:
    """Return the best medoids found, as indices into the matrix. `warm_starts` are additional initial medoids."""
    k, rng = problem.k, np.random.default_rng(problem.seed)
    swap_search = MedoidSwapSearch(
        matrix=pairwise.matrix, weights=pairwise.weights, m=m, is_quick=problem.is_quick, progress=problem.progress
    )
    if problem.init is not None:
        starts = [swap_search.select_distinct_medoids(pairwise.compute_dissimilarities(problem.init).T)]
    elif problem.n_init:
        starts = [swap_search.seed_medoids(k, rng, problem.seeding) for _ in range(problem.n_init)]
    elif warm_starts and (problem.is_quick or swap_search.compute_restart_budget(k) < _MIN_RESTART_BUDGET):
        starts = list(warm_starts)
    else:
        starts = [
            select_best_medoids(
                [
                    swap_search.evaluate_medoids(start)
                    for start in (swap_search.run_restarts(k, rng, problem.seeding), *warm_starts)
                ]
            ).indices
        ]
    max_passes = (
        min(problem.stopping.max_iter, _QUICK_SWAP_PASSES)
        if problem.is_quick and warm_starts
        else problem.stopping.max_iter
    )
    solution = select_best_medoids([swap_search.run_swap_descent(start, max_iter=max_passes) for start in starts])
    return solution._replace(indices=np.sort(solution.indices)) if problem.init is None else solution


def _select_medoid_fuzzifier(costs: np.ndarray, weights: np.ndarray) -> float:
    """Return the highest candidate m at which the mean largest membership is well above 1/k."""
    uniform_membership = 1 / costs.shape[1]
    threshold = (uniform_membership + _MIN_MEDOID_CRISPNESS * (1 - uniform_membership)) * weights.sum()
    return next(
        (
            m
            for m in _MEDOID_FUZZIFIER_CANDIDATES
            if compute_dot(weights, compute_memberships_from_costs(costs, m).max(axis=1)) >= threshold
        ),
        _MEDOID_FUZZIFIER_CANDIDATES[-1],
    )


@dataclass(kw_only=True)
class KMedoids(Method):
    """k-medoids. Its centres are objects, and its costs are unsquared dissimilarities."""

    name = "medoids"
    takes_float32 = False

    m: Any = "auto"

    def __post_init__(self) -> None:
        self.m = "auto" if is_auto(self.m) else validate_float("m", self.m, 1)

    @property
    def fuzzifier(self) -> float:
        return self.m if self.m > 1 else 2.0

    def check(self, state: State) -> None:
        require_resolved(self, "m")

    def costs(self, block: Block, state: State) -> np.ndarray:
        return block.compute_distances(state["centers"])

    def memberships(self, costs: np.ndarray, block: Block) -> np.ndarray:
        return (
            compute_memberships_from_costs(costs, self.m)
            if self.m > 1
            else np.eye(costs.shape[1])[costs.argmin(axis=1)]
        )

    def sums(self, block: Block, state: State) -> SufficientStatistics:
        return self.assign(block, state)["sums"]

    def assign(self, block: Block, state: State) -> dict[str, Any]:
        costs = self.costs(block, state)
        memberships = self.memberships(costs, block)
        sums = {"objective": compute_dot(block.weights, compute_medoid_losses(costs.T, self.m))}
        return {"partition": memberships, "labels": self.labels(memberships, costs), "sums": sums}

    def solve(self, problem: Problem) -> RunResult:
        pairwise, method, starts = build_pairwise_data(problem).merge_duplicates(), self, []
        if is_auto(self.m):
            hard_medoids = search_medoids(problem.create_subproblem(problem.backend), pairwise, 1).indices
            method, starts = (
                self.replace(m=_select_medoid_fuzzifier(pairwise.matrix[hard_medoids].T, pairwise.weights)),
                [hard_medoids],
            )
        solution = search_medoids(problem, pairwise, method.m, *starts)
        return RunResult(
            method,
            {"centers": pairwise.backend.to_centers(solution.indices)},
            solution.objective,
            solution.pass_count,
            solution.has_converged,
            extra_variables={"medoids": (("cluster",), pairwise.backend.row_indices[solution.indices])},
        )


@add_shared_docstring
def medoids(
    data: Any,
    k: int | Auto = "auto",
    *,
    m: float | Auto = "auto",
    metric: Metric = None,
    init: Any = "k-means++",
    n_init: int | Auto = "auto",
    effort: Literal["full", "quick"] = "full",
    seed: int | None = 0,
    max_iter: int = 500,
    weights: Any = None,
    feature_weights: Any = None,
    standardize: bool | Auto = "auto",
    missing: Literal["keep", "drop"] = "keep",
    categorical: bool | Sequence[Hashable] = False,
    feature_dim: Any = None,
    features: Any = None,
    progress: bool | Auto = "auto",
) -> xr.Dataset:
    """Fuzzy k-medoids: each cluster's centre is one of the objects.

    Use it when each cluster needs an actual object as its representative. The fit's `medoids` has their row indices.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features, or with `metric="precomputed"` their dissimilarities.
    k : int or "auto"
        The number of clusters. "auto" searches for it, and stores the scores of each k in the fit.
    m : float or "auto"
        The fuzzifier. 1 gives PAM (Kaufman and Rousseeuw, 1990) and a hard partition. "auto" is 2, or lower until the
        largest memberships are on average two thirds of the way from 1/k to 1.

    Notes
    -----
    The objective is Σ uᵐ D, where D is the dissimilarity to a medoid and is not squared, and u ∝ D^(−1/(m−1)). Medoids
    are swapped for other objects until no swap lowers it.

    References
    ----------
    - Krishnapuram, Joshi, Nasraoui and Yi (2001), Low-complexity fuzzy relational clustering algorithms for web mining.
    - Kaufman and Rousseeuw (1990), Finding Groups in Data.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.medoids(sc.datasets.iris().features, k=3, m=1).medoids.values.tolist()
    [7, 78, 112]
    """
    return driver.fit(KMedoids(m=m), data, k, Settings.from_arguments(locals()))
