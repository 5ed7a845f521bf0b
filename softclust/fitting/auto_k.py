"""`k="auto"`: selection of k on a sample of the objects, and the variables that record it in the fit."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..backends.base import DataBackend
from ..data.table import ResultFields
from ..optimize.assignment import Assigner
from ..optimize.kmeans import KMeansRule
from ..optimize.problem import Problem
from ..optimize.strategy import optimize
from ..utils.validation import NoClustersWarning, emit_warning
from .base import BaseMethod
from .separation import (
    MAX_K_WITHOUT_DIP,
    PartitionChoice,
    SeparationScores,
    choose_partition,
    compute_separation_scores,
    compute_weighted_separation,
    get_normalized_coordinates,
    is_fully_separated,
    is_mostly_separated,
)

# The search for the number of clusters, by doubling and bisection over k.

_MIN_SUBSTANTIAL_SILHOUETTE = 0.25  # Below it, Kaufman and Rousseeuw report no substantial structure.


class KSearchResult(NamedTuple):
    """The evaluated values of k in ascending order, their scores, and the choice among them."""

    ks: list[int]
    scores: list[SeparationScores]
    choice: PartitionChoice


def search_k(
    values: np.ndarray,
    weights: np.ndarray | None,
    fit_labels: Callable[[int], np.ndarray],
    max_k: int,
    *,
    sample: DataBackend | None = None,
) -> KSearchResult:
    """Choose k from 2 to `max_k`, where `fit_labels(k)` returns the labels of `values`.

    Every small k is evaluated. Then k is doubled while more clusters are plausible, and the intervals around the best
    k are bisected. `sample` is passed to `compute_separation_scores`.
    """
    if max_k < 2:
        raise ValueError("choosing k needs at least 2 distinct objects")
    scores_by_k: dict[int, SeparationScores] = {}
    for k in _iter_candidate_ks(scores_by_k, len(values), max_k):
        if k not in scores_by_k:
            scores_by_k[k] = compute_separation_scores(values, weights, fit_labels(k), sample=sample)
    ks = sorted(scores_by_k)
    scores = [scores_by_k[k] for k in ks]
    return KSearchResult(ks, scores, choose_partition(scores))


def _iter_candidate_ks(scores_by_k: dict[int, SeparationScores], n: int, max_k: int) -> Iterator[int]:
    """Yield values of k. The caller must add each one's scores to `scores_by_k` before requesting the next."""
    yield from range(2, min(MAX_K_WITHOUT_DIP, max_k) + 1)
    while True:
        promising_ks, largest_k = _find_promising_ks(scores_by_k), max(scores_by_k)
        best_k = min(promising_ks)
        if largest_k < max_k and (largest_k in promising_ks or _should_extend_k_range(scores_by_k, best_k, n)):
            largest_k = min(2 * largest_k, max_k)
            yield largest_k
            # The fragments of an over-split cluster form one group, so the group count is often the true k.
            if scores_by_k[largest_k].group_count > scores_by_k[best_k].group_count:
                yield _estimate_required_k(scores_by_k[largest_k])
        elif k := next(_iter_neighboring_ks(scores_by_k, promising_ks), None):
            yield k
        else:
            return


def _estimate_required_k(scores: SeparationScores) -> int:
    """Return the k that gives one centre to each group and to each outlier cluster."""
    return int(scores.group_count + scores.outlier_cluster_count)


def _find_promising_ks(scores_by_k: dict[int, SeparationScores]) -> list[int]:
    """Return the values of k to search around. A slightly wrong k is not chosen, but has a high group count."""
    ks = sorted(scores_by_k)
    best_k = ks[choose_partition([scores_by_k[k] for k in ks]).candidate_index]
    finer_ks = [k for k in ks if k > best_k and is_mostly_separated(scores_by_k[k])]
    return [max([best_k, *finer_ks], key=lambda k: compute_weighted_separation(scores_by_k[k])), best_k]


def _should_extend_k_range(scores_by_k: dict[int, SeparationScores], best_k: int, n: int) -> bool:
    """Return whether the true k may be far above the largest k evaluated, although that one is not the best.

    In high dimensions, the silhouette increases up to the true k. In low dimensions, adjacent clusters resemble
    uniform noise until k approaches their number, so the search continues up to the usual bound of √n.
    """
    largest_k = max(scores_by_k)
    if MAX_K_WITHOUT_DIP < best_k <= 0.8 * largest_k and is_fully_separated(
        scores_by_k[best_k]
    ):  # A much larger k gave no improvement.
        return False
    separation = scores_by_k[largest_k].separation
    is_dominated_by_outliers = largest_k - scores_by_k[largest_k].outlier_cluster_count < MAX_K_WITHOUT_DIP
    if largest_k < math.sqrt(n) and (separation >= _MIN_SUBSTANTIAL_SILHOUETTE or is_dominated_by_outliers):
        return True
    return separation > 1.1 * scores_by_k[largest_k // 2].separation and not math.isnan(
        scores_by_k[largest_k].dip_z_score
    )


def _iter_neighboring_ks(scores_by_k: dict[int, SeparationScores], promising_ks: list[int]) -> Iterator[int]:
    """Yield unevaluated values of k near `promising_ks`, the most likely first."""
    for promising_k in promising_ks:
        if (
            required_k := _estimate_required_k(scores_by_k[promising_k])
        ) > MAX_K_WITHOUT_DIP and required_k not in scores_by_k:
            yield required_k
        next_k = min((k for k in scores_by_k if k > promising_k), default=promising_k)
        if next_k > promising_k + 1:
            yield (promising_k + next_k) // 2
        previous_k = max((k for k in scores_by_k if k < promising_k), default=promising_k)
        if previous_k < promising_k - 1 and not (
            is_fully_separated(scores_by_k[promising_k]) and scores_by_k[promising_k].group_count == promising_k
        ):
            yield (previous_k + promising_k + 1) // 2


# The result for a fit.

MAX_AUTO_K = 1000


def build_evidence_variables(dims: tuple[str, ...], scores: Sequence[SeparationScores]) -> ResultFields:
    return {
        "evidence_silhouette": (dims, np.array([partition_scores.silhouette for partition_scores in scores])),
        "evidence_valley": (dims, np.array([partition_scores.dip_z_score for partition_scores in scores])),
        "evidence_apart": (
            dims,
            np.array([is_fully_separated(partition_scores) for partition_scores in scores], float),
        ),
    }


def _fit_trial_labels(method: BaseMethod, problem: Problem, sample: DataBackend, k: int) -> np.ndarray:
    """Return the sample's labels from a coarse fit. k-means substitutes for any method with spherical clusters."""
    stopping = problem.stopping._replace(tol=1e-3, max_iter=100)
    trial_problem = replace(problem, backend=sample, k=k, stopping=stopping)
    run = optimize(trial_problem, KMeansRule()) if method.round_clusters else method.solve(trial_problem)
    return Assigner(run.method, run.state, sample).compute_labels(sample)


def search_k_on_sample(method: BaseMethod, problem: Problem, embedded_from: DataBackend | None = None) -> KSearchResult:
    """Evaluate candidate values of k on a sample, and choose among them.

    If the problem's objects are the coordinates of `embedded_from`, the reported silhouette uses the latter's metric.
    """
    sample = problem.backend.get_sample()
    max_k = min(max(sample.n // 2, 2), MAX_AUTO_K)
    if (
        distinct_count := sample.count_distinct(max_k)
    ) < 2:  # The other distinct objects may be too rare to be sampled.
        try:
            sample = problem.backend.get_sample(min_distinct=2)
        except ValueError:
            raise ValueError("k='auto' needs at least 2 distinct objects; pass k=1") from None
    fit_labels = partial(_fit_trial_labels, method, problem, sample)
    source = sample if embedded_from is None else embedded_from.take_objects(sample.row_indices)
    return search_k(
        get_normalized_coordinates(sample),
        sample.weights,
        fit_labels,
        min(max_k, max(distinct_count, 2)),
        sample=source,
    )


def build_k_selection_variables(scores_by_k: Mapping[int, SeparationScores], reason: str) -> ResultFields:
    """Return the fit variables that record the selection of k."""
    ks = sorted(scores_by_k)
    variables: ResultFields = {"k_reason": ((), reason), "k_tried": (("k_tried",), np.array(ks))}
    return variables | build_evidence_variables(("k_tried",), [scores_by_k[k] for k in ks])


def warn_no_clusters(reason: str) -> None:
    emit_warning(f"{reason} See plot.validity(data, fit), or choose k yourself.", NoClustersWarning)


def select_k_by_separation(method: BaseMethod, problem: Problem) -> Problem:
    """Return the problem with k selected by separation scores, which are stored in its `extra_variables`."""
    ks, scores, choice = search_k_on_sample(method, problem)
    k, reason = ks[choice.candidate_index], choice.reason
    if (
        method.robust
        and (outlier_cluster_count := int(scores[choice.candidate_index].outlier_cluster_count))
        and k - outlier_cluster_count >= 2
    ):
        k, reason = (
            k - outlier_cluster_count,
            f"{reason} {method.name} leaves strays aside, so it gets {k - outlier_cluster_count} clusters.",
        )
    scores_by_k, is_clear = dict(zip(ks, scores, strict=True)), choice.is_clear
    if not is_clear:  # `cluster` also accepts dense regions as evidence, and both must reach the same decision.
        from . import dense_regions  # Deferred, because its SciPy imports are slow.

        sample = dense_regions.merge_duplicate_objects(problem.backend.get_sample())
        if (regions := dense_regions.find_dense_regions(sample)) is not None:
            region_count = int(regions.max()) + 1
            labels = _fit_trial_labels(method, problem, sample, region_count)
            reason = dense_regions.format_regions_reason(region_count)
            if is_clear := dense_regions.is_matching_regions(labels, regions):
                k = region_count
                if k not in scores_by_k:
                    scores_by_k[k] = compute_separation_scores(
                        get_normalized_coordinates(sample), sample.weights, labels, sample=sample
                    )
            else:
                reason += f" Use cluster() to find them: the {k} clusters of {method.name} are no clear clusters."
    if not is_clear:
        warn_no_clusters(reason)
    return replace(problem, k=k, extra_variables=build_k_selection_variables(scores_by_k, reason))
