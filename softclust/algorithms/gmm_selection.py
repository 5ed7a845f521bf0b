"""Selection of k for a Gaussian mixture: the lowest BIC, unless density dips separate more clusters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..backends.base import DataBackend
from ..fitting.auto_k import (
    MAX_AUTO_K,
    build_k_selection_variables,
    search_k_on_sample,
    select_k_by_separation,
    warn_no_clusters,
)
from ..fitting.base import BaseMethod
from ..fitting.separation import (
    SeparationScores,
    compute_separation_scores,
    get_normalized_coordinates,
    is_fully_separated,
    is_mostly_separated,
)
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from .kmeans import KMeans
from .trials import predict_run_labels

_BIC_SEARCH_RADIUS = 2  # The selected k has a lower BIC than all k within this distance.
_MAX_CATEGORICAL_LEVELS = 3  # A feature with at most this many distinct values is treated as categorical.
_MAX_OVERLAPPING_GAUSSIANS = (
    3  # Up to this k, Gaussians without density dips more likely overlap than tile a non-Gaussian cluster.
)


def select_k_by_bic(
    method: BaseMethod, problem: Problem, compute_run_bic: Callable[[RunResult, DataBackend], float]
) -> Problem:
    """Return `problem` with the selected k, and with the BIC and separation scores of each k that was evaluated."""
    sample = problem.backend.get_sample()
    coordinates = get_normalized_coordinates(sample)
    level_counts = 1 + np.count_nonzero(np.diff(np.sort(coordinates, axis=0), axis=0), axis=0)
    if level_counts.max() == 1 or ((level_counts > 1) & (level_counts <= _MAX_CATEGORICAL_LEVELS)).any():
        # Categorical features have no density, and BIC would select one cluster per combination of levels.
        return select_k_by_separation(KMeans(), problem)
    max_k = min(sample.n // 2, MAX_AUTO_K)
    max_k = min(max_k, sample.count_distinct(max_k))
    subproblem = replace(problem, backend=sample, stopping=problem.stopping._replace(tol=1e-4, max_iter=100))
    bics: dict[int, float] = {}
    scores: dict[int, SeparationScores] = {}

    def compute_bic(k: int) -> float:
        if k not in bics:
            run = method.solve(replace(subproblem, k=k))
            bics[k] = compute_run_bic(run, sample)
            scores[k] = compute_separation_scores(coordinates, sample.weights, predict_run_labels(run, sample))
        return bics[k]

    # k-means is cheap, so its k is a start for the descent when there are many clusters.
    ks, _, choice = search_k_on_sample(KMeans(), problem)
    kmeans_k = ks[choice.candidate_index]
    k = _find_local_minimum_k(compute_bic, min([1, 2, kmeans_k], key=compute_bic), max_k)
    reason = f"Of the mixtures that were tried, that of {k} clusters has the lowest BIC."
    if k < kmeans_k and choice.is_clear and is_fully_separated(scores[kmeans_k]):
        k, reason = kmeans_k, f"There are few objects between any two of the {kmeans_k} clusters; BIC prefers {k}."
    elif k == 1:
        k = min(bics.keys() - {1}, key=compute_bic)
        reason = f"One Gaussian has the lowest BIC, so the data shows no clear clusters; {k} are the next best."
        warn_no_clusters(reason)
    elif k > _MAX_OVERLAPPING_GAUSSIANS and not is_mostly_separated(scores[k]):
        reason += " They run into each other, and may be pieces of curved or skewed clusters, which cluster() counts."
    bic_variables = {"evidence_bic": (("k_tried",), np.array([bics[candidate_k] for candidate_k in sorted(bics)]))}
    return replace(problem, k=k, extra_variables=build_k_selection_variables(scores, reason) | bic_variables)


def _find_local_minimum_k(score: Callable[[int], float], k: int, max_k: int) -> int:
    """Return a local minimum of `score` in [1, max_k], starting at `k`. The step doubles after each improvement."""
    step = 1
    while True:
        neighboring_ks = [
            k + sign * distance for distance in sorted({1, _BIC_SEARCH_RADIUS, step}, reverse=True) for sign in (1, -1)
        ]
        better_k = next(
            (
                candidate_k
                for candidate_k in neighboring_ks
                if 1 <= candidate_k <= max_k and score(candidate_k) < score(k)
            ),
            None,
        )
        if better_k is None:
            return k
        k, step = better_k, 2 * abs(better_k - k)
