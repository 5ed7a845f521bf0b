"""Local search by centre swaps, and refinement of hard partitions by Hartigan's transfers.

A poor local optimum has two centres in one cluster, and one centre for two clusters. With many clusters, nearly every
restart has such a misplaced centre, so restarts alone do not help. A swap relocates the centre with the lowest removal
cost to the cluster with the highest cost. A move is one or more swaps, and is kept if the objective decreases.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..backends.base import DataBackend
from ..utils.thresholds import COST_OVERHEAD_WORK
from .iteration import RunResult
from .state import State

_MIN_SWAP_GAIN = 1e-4  # Relative objective decrease that a move needs, so that rounding error decides nothing.
_MIN_SIGNIFICANT_SWAP_GAIN = 1e-3  # A smaller relative decrease is kept, but does not reset the no-improvement count.
_MAX_BOUNDARY_FRACTION = 0.1  # Fraction of objects near a cluster boundary; uniform data has 0.17 or more.
_MAX_HARTIGAN_ROUNDS = 8
_MAX_HARTIGAN_CANDIDATES = 128  # Objects examined per round.
_SWAP_ACCEPTANCE_THRESHOLD = (
    0.02  # Relative excess over the best objective up to which the search continues from a solution.
)


class SearchBudget(NamedTuple):
    restart_count: int
    moves_per_round: int  # Evaluated in parallel.
    max_no_improvement: int  # Consecutive rounds of single swaps without improvement.


def select_search_budget(backend: DataBackend, k: int, *, is_compiled: bool) -> SearchBudget:
    """Return a larger budget where runs are cheap. It depends only on the problem's size, never on the machine."""
    work = backend.n * k * (backend.scaling.p + COST_OVERHEAD_WORK)
    if work < 5e4 and is_compiled:
        return SearchBudget(restart_count=16, moves_per_round=8, max_no_improvement=6)
    return (
        SearchBudget(restart_count=4, moves_per_round=4, max_no_improvement=5)
        if work < 2e6
        else SearchBudget(restart_count=2, moves_per_round=2, max_no_improvement=4)
    )


def compute_ward_costs(separations: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return Ward's cost of merging each pair of clusters, from their centres' squared distances and their sizes."""
    return separations / (1 / sizes + 1 / sizes[:, None])


class _SwapStatistics(NamedTuple):
    """Per-cluster statistics from which swaps are proposed."""

    removal_order: np.ndarray  # Centres by ascending removal cost.
    split_order: np.ndarray  # Clusters by descending cost.
    nearest_centers: np.ndarray  # The nearest other centre of each centre.
    members: np.ndarray  # Object indices, sorted by cluster.
    cumulative_costs: np.ndarray  # Of `members`, with a leading 0.
    cluster_offsets: np.ndarray  # The k + 1 cluster boundaries in `members`.
    is_swap_optimal: bool  # Whether no swap can lower the objective.


def _compute_swap_statistics(backend: DataBackend, centers: np.ndarray) -> _SwapStatistics:
    k, (labels, costs, second_costs) = len(centers), backend.find_nearest_centers(centers)
    members = np.flatnonzero((labels >= 0) & (backend.sample_weight > 0))
    members = members[labels[members].astype(np.min_scalar_type(k)).argsort(kind="stable")]
    labels, sample_weight, costs, second_costs = (
        values[members] for values in (labels, backend.sample_weight, costs, second_costs)
    )
    removal_costs = np.bincount(labels, sample_weight * (second_costs - costs), k)
    cumulative_costs = np.append(0, np.cumsum(sample_weight * costs))
    cluster_offsets = labels.searchsorted(np.arange(k + 1))
    cluster_costs, separations = np.diff(cumulative_costs[cluster_offsets]), backend.compute_separations(centers)
    # A split gains at most its cluster's cost. No swap can help if every merge costs more than that, and so few
    # objects are near a boundary that the other centres will not shift.
    sizes = np.bincount(labels, sample_weight, k)
    with np.errstate(divide="ignore", invalid="ignore"):
        min_merge_cost = compute_ward_costs(separations, sizes).min()
    # The second term allows for sampling error.
    boundary_fraction = sample_weight[second_costs < 2 * costs].sum() / sample_weight.sum() + 1 / np.sqrt(
        len(sample_weight)
    )
    return _SwapStatistics(
        removal_order=removal_costs.argsort(kind="stable"),
        split_order=np.argsort(-cluster_costs, kind="stable"),
        nearest_centers=separations.argmin(axis=1),
        members=members,
        cumulative_costs=cumulative_costs,
        cluster_offsets=cluster_offsets,
        is_swap_optimal=min_merge_cost > cluster_costs.max() and boundary_fraction < _MAX_BOUNDARY_FRACTION,
    )


def _select_swaps(
    statistics: _SwapStatistics, swap_count: int, rng: np.random.Generator, noise_scale: float
) -> list[tuple[int, int]]:
    """Return up to `swap_count` pairs (centre to remove, cluster to split), by rank perturbed with Gumbel noise."""
    k = len(statistics.removal_order)
    ranks = np.arange(k) + noise_scale * rng.gumbel(size=(2, k))
    removed_centers, split_clusters = (
        iter(statistics.removal_order[ranks[0].argsort()].tolist()),
        iter(statistics.split_order[ranks[1].argsort()].tolist()),
    )
    swaps, used_clusters = [], set()
    for split_cluster in split_clusters:
        if split_cluster in used_clusters:
            continue
        removed_center = next(
            (
                candidate
                for candidate in removed_centers
                if candidate not in used_clusters and candidate != split_cluster
            ),
            None,
        )
        if removed_center is None:
            break
        swaps.append((removed_center, split_cluster))
        # Of two centres in the same cluster, one must stay.
        used_clusters |= {removed_center, split_cluster, int(statistics.nearest_centers[removed_center])}
        if len(swaps) == swap_count:
            break
    return swaps


def _build_swap_starts(
    backend: DataBackend,
    centers: np.ndarray,
    statistics: _SwapStatistics,
    moves: list[list[tuple[int, int]]],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a set of centres per move. A cluster is split in the direction of a member that is sampled by cost."""
    move_indices, removed_centers, split_clusters = np.array(
        [(i, *swap) for i, swaps in enumerate(moves) for swap in swaps]
    ).T
    low, high = (
        statistics.cumulative_costs[statistics.cluster_offsets[split_clusters]],
        statistics.cumulative_costs[statistics.cluster_offsets[split_clusters + 1]],
    )
    sampled_indices = statistics.cumulative_costs.searchsorted(low + (high - low) * rng.random(len(split_clusters))) - 1
    # The two new centres start about one per-feature standard deviation from the old one. An object is √p times as
    # far away, and a centre much closer to it would be assigned only that object.
    step = (
        0.7
        / np.sqrt(backend.scaling.p)
        * (backend.to_centers(statistics.members[sampled_indices.clip(0)]) - centers[split_clusters])
    )
    starts = np.repeat(centers[None], len(moves), axis=0)
    starts[move_indices, removed_centers] = backend.scaling.normalize_points(centers[split_clusters] + step)
    starts[move_indices, split_clusters] = backend.scaling.normalize_points(centers[split_clusters] - step)
    return starts


def run_swap_search(
    best_run: RunResult,
    backend: DataBackend,
    run_from: Callable[[np.ndarray, State], RunResult],
    *,
    seed: int,
    budget: SearchBudget,
) -> RunResult:
    """Swap centres until several consecutive rounds gain nothing. `run_from` returns the best run from some starts."""
    k, rng = len(best_run.centers), np.random.default_rng(seed)
    best_run.initial_state = None  # It references all starts, which are large for wide data.
    current_run, statistics, no_improvement_count = best_run, _compute_swap_statistics(backend, best_run.centers), 0.0
    swaps_per_move = max(1, k // 12)  # A large k has many misplaced centres, so a move swaps several.
    while no_improvement_count < budget.max_no_improvement and not statistics.is_swap_optimal:
        # The noise grows with the failed rounds. The first move of a round has none.
        noise_scales = np.arange(budget.moves_per_round) * (1 + no_improvement_count)
        moves = [
            _select_swaps(statistics, max(1, swaps_per_move >> (i % 2)), rng, float(noise_scale))
            for i, noise_scale in enumerate(noise_scales)
        ]
        trial_run = run_from(
            _build_swap_starts(backend, current_run.centers, statistics, moves, rng), current_run.state
        )
        trial_run.initial_state = None
        gain = (best_run.objective - trial_run.objective) / (abs(best_run.objective) or 1.0)
        if gain > _MIN_SWAP_GAIN:
            best_run, no_improvement_count = (
                trial_run,
                0 if gain > _MIN_SIGNIFICANT_SWAP_GAIN else no_improvement_count + 0.5,
            )
        elif swaps_per_move > 1:
            swaps_per_move //= 2
            continue
        else:  # A failure counts up to three times if the runs return to the best optimum, since others are then rare.
            is_same_optimum = np.isclose(
                trial_run.restart_objectives, best_run.objective, rtol=_MIN_SIGNIFICANT_SWAP_GAIN, atol=0
            )
            no_improvement_count += 1 + 2 * is_same_optimum.mean()
        if gain > -_SWAP_ACCEPTANCE_THRESHOLD:
            current_run, statistics = trial_run, _compute_swap_statistics(backend, trial_run.centers)
    return best_run


def _apply_hartigan_transfers(backend: DataBackend, centers: np.ndarray) -> np.ndarray | None:
    """Return the means after transferring single objects between clusters, or None if no transfer gains."""
    labels, costs, second_costs = backend.find_nearest_centers(centers)
    sample_weight = backend.sample_weight * (labels >= 0)
    sizes = np.bincount(labels.clip(0), sample_weight, len(centers))
    # Removing an object saves more than its cost, because the centre then shifts away, and adding it costs less.
    with np.errstate(divide="ignore", invalid="ignore"):
        estimated_gains = sample_weight * (
            costs / (1 - sample_weight / sizes[labels.clip(0)]) - second_costs / (1 + sample_weight / np.median(sizes))
        )
    indices = np.flatnonzero((estimated_gains > 0) & (estimated_gains < np.inf))
    indices = indices[
        np.argsort(-estimated_gains[indices], kind="stable")[: min(_MAX_HARTIGAN_CANDIDATES, 2**24 // centers.size + 1)]
    ]
    means = centers.copy()
    for point, weight, source in zip(backend.to_centers(indices), sample_weight[indices], labels[indices], strict=True):
        if sizes[source] <= weight * (1 + 1e-9):
            continue
        # Only approximate if centres are weights on landmarks; `refine_by_hartigan` verifies the objective.
        differences = point - means
        sizes_after = sizes + weight
        sizes_after[source] = sizes[source] - weight
        target = (np.einsum("jf,jf->j", differences, differences) * sizes / sizes_after).argmin()
        if target != source:
            means[source] -= differences[source] * (weight / sizes_after[source])
            means[target] += differences[target] * (weight / sizes_after[target])
            sizes[source], sizes[target] = sizes_after[source], sizes_after[target]
    return None if np.array_equal(means, centers) else backend.scaling.normalize_points(means)


def refine_by_hartigan(
    best_run: RunResult, backend: DataBackend, run_from: Callable[[np.ndarray, State], RunResult]
) -> RunResult:
    """Transfer objects that are nearest to their centre only because they contribute to it (Hartigan, 1975).

    Such objects are common if clusters are small or features are many.
    """
    for _ in range(_MAX_HARTIGAN_ROUNDS):
        if (centers := _apply_hartigan_transfers(backend, best_run.centers)) is None:
            break
        trial_run = run_from(centers[None], best_run.state)
        if not trial_run.objective < best_run.objective - 1e-9 * abs(best_run.objective):
            break
        best_run = trial_run
    return best_run
