"""The candidate algorithms of `cluster`, fitted on a sample and scored by normalized cut, BIC and misfit."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import nan
from typing import NamedTuple

import numpy as np

from ..algorithms.fcm import FuzzyCMeans
from ..algorithms.gmm import GaussianMixture
from ..algorithms.spectral import Spectral
from ..backends.base import DataBackend
from ..fitting.base import BaseMethod
from ..fitting.dense_regions import MIN_REGION_AGREEMENT, NeighborStatistics, merge_duplicate_objects
from ..optimize.assignment import Assigner
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..partitions.labels import compute_mean_jaccard

_MAX_MIXTURE_FEATURES = 100  # The cost of a mixture is quadratic in the feature count.
_MAX_SPECTRAL_CANDIDATE_K = 100
# Mixtures are fitted on 2,500 objects for every 40 clusters.
_MIXTURE_SAMPLE_SIZE, _CLUSTERS_PER_MIXTURE_SAMPLE = 2500, 40
_MAX_MIXTURE_MISFIT = 0.04  # Log ratio of neighbour distances up to which a mixture fits the data.
TREE_CANDIDATE_NAME = "spectral(graph='tree')"


@dataclass(frozen=True, kw_only=True)
class AlgorithmCandidate:
    """An algorithm's labels for the sample, and its scores. Scores that do not apply are NaN."""

    name: str
    method: BaseMethod
    final_run: RunResult | None  # The run, if it is valid for all objects without a refit.
    labels: np.ndarray
    cut: float = nan
    bic: float = nan  # Per object.
    misfit: float = nan

    @property
    def cluster_count(self) -> int:
        return len(np.unique(self.labels))

    @property
    def is_spectral(self) -> bool:
        return isinstance(self.method, Spectral)

    @property
    def is_good_fit(self) -> bool:
        return self.misfit <= _MAX_MIXTURE_MISFIT


class CandidateEvaluator:
    """Fits and scores algorithms on a sample of a problem's objects, with a cache by algorithm and k."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.sample = problem, merge_duplicate_objects(problem.sample)
        self._cache: dict[tuple[str, int], AlgorithmCandidate] = {}

    @cached_property
    def neighborhood(self) -> NeighborStatistics:
        return NeighborStatistics(self.sample)

    def evaluate_fcm(self, k: int) -> AlgorithmCandidate:
        return self._evaluate_cached("fcm", FuzzyCMeans(), k)

    def evaluate_mixtures(self, k: int) -> list[AlgorithmCandidate]:
        """Return the tied and the full mixture, or none unless there are few Euclidean features and enough objects."""
        scaling, n = self.sample.scaling, self.sample.n
        has_features = not (scaling.is_cosine or scaling.is_relational) and scaling.p <= min(
            _MAX_MIXTURE_FEATURES, n / 2
        )
        if not has_features or self._sample_for_mixtures(k).count_distinct(k + 1) <= k:
            return []
        covariance_types = ("tied", "full")
        return [
            self._evaluate_cached(
                f"gmm(covariance={covariance_type!r})", GaussianMixture(covariance=covariance_type), k
            )
            for covariance_type in covariance_types
        ]

    def evaluate_all(self, k: int) -> list[AlgorithmCandidate]:
        """Return the candidates that apply to the data, ordered from the simplest to the most flexible."""
        candidates = [self.evaluate_fcm(k), *self.evaluate_mixtures(k)]
        if k <= _MAX_SPECTRAL_CANDIDATE_K:
            candidates.append(self._evaluate_cached("spectral", Spectral(), k))
        if self.neighborhood.is_low_dimensional:
            candidates.append(self._evaluate_cached(TREE_CANDIDATE_NAME, Spectral(graph="tree"), k))
        return candidates

    def _sample_for_mixtures(self, k: int) -> DataBackend:
        """Return the subsample on which mixtures are fitted, since they need many expensive passes."""
        sample_size = _MIXTURE_SAMPLE_SIZE * (1 + k // _CLUSTERS_PER_MIXTURE_SAMPLE)
        if self.sample.n <= sample_size:
            return self.sample
        return self.sample.take_objects(
            np.sort(np.random.default_rng(0).choice(self.sample.n, sample_size, replace=False))
        )

    def _evaluate_cached(self, name: str, method: BaseMethod, k: int) -> AlgorithmCandidate:
        if (name, k) not in self._cache:
            self._cache[name, k] = self._fit_and_score(name, method, k)
        return self._cache[name, k]

    def _fit_and_score(self, name: str, method: BaseMethod, k: int) -> AlgorithmCandidate:
        problem = replace(self.problem, k=k)
        backend = self._sample_for_mixtures(k) if isinstance(method, GaussianMixture) else self.sample
        # Spectral selects its own landmarks. A refit with other landmarks could differ from the scored result.
        is_final = isinstance(method, Spectral) or backend is problem.backend
        if not is_final:
            problem = replace(problem, backend=backend, stopping=problem.stopping._replace(tol=1e-3, max_iter=100))
        run = method.solve(problem)
        labels = Assigner(run.method, run.state, self.sample).compute_labels(self.sample)
        self.problem.progress.add_steps()
        candidate = AlgorithmCandidate(
            name=name,
            method=method,
            final_run=run if is_final else None,
            labels=labels,
            cut=self.neighborhood.compute_normalized_cut(labels),
        )
        if isinstance(method, GaussianMixture):
            bic = method.compute_unweighted_bic(run, problem.backend) / problem.backend.n
            return replace(candidate, bic=bic, misfit=self.neighborhood.compute_misfit(run.state, seed=0))
        return candidate


def select_best_mixture(candidates: list[AlgorithmCandidate]) -> AlgorithmCandidate | None:
    return min(
        (candidate for candidate in candidates if not np.isnan(candidate.bic)),
        key=lambda candidate: candidate.bic,
        default=None,
    )


# The rules by which `cluster` selects a candidate, from normalized cuts, BIC and dense regions. See docs/which.md.

_MIN_EQUIVALENT_AGREEMENT = 0.97  # Mean Jaccard index of equivalent partitions: 1 to 2% of the objects differ.
_TINY_CLUSTER_FRACTION = 0.1  # Size / mean cluster size below which a cluster counts as tiny.

# Thresholds on the ratio of two normalized cuts.
_MAX_TIED_CUT_RATIO = 1.25  # Spectral clustering minimizes the cut, so it gains this factor on any data.
_SIGNIFICANT_CUT_RATIO = 2.0  # A larger ratio is a significant difference.
# Overlapping Gaussians have a high cut, because their decision boundary crosses a dense region.
_MAX_MIXTURE_CUT_RATIO = 5.0
_CUT_EPSILON = 1e-3  # Added to both cuts, so that the ratio of two near-zero cuts is 1.


class CandidateSelection(NamedTuple):
    candidate: AlgorithmCandidate
    reason: str


def select_candidate(candidates: list[AlgorithmCandidate], neighborhood: NeighborStatistics) -> CandidateSelection:
    """Select one of `candidates`, which must be ordered from the simplest to the most flexible."""
    k = max(candidate.cluster_count for candidate in candidates)
    # An empty cluster would lower the cut.
    candidates_with_k = [candidate for candidate in candidates if candidate.cluster_count == k]
    mixture = select_best_mixture(candidates_with_k)
    eligible_candidates = [
        candidate for candidate in candidates_with_k if candidate is mixture or np.isnan(candidate.bic)
    ]

    if (
        mixture
        and mixture.is_good_fit
        and _compute_cut_ratio(mixture, _find_min_cut_candidate(eligible_candidates)) <= _MAX_MIXTURE_CUT_RATIO
    ):
        best, reason = mixture, "the objects lie as if they were drawn from its Gaussians"
    elif neighborhood.is_low_dimensional:
        best, reason = _select_by_dense_regions(eligible_candidates, neighborhood.find_regions(k)) or _select_by_cut(
            eligible_candidates, mixture
        )
    else:
        best, reason = _select_for_high_dimension(eligible_candidates, mixture)

    simplest = next(
        candidate
        for candidate in eligible_candidates
        if compute_mean_jaccard(candidate.labels, best.labels) >= _MIN_EQUIVALENT_AGREEMENT
    )
    if simplest is not best:
        reason = f"it is simpler than {best.name}, which did best, and finds the same clusters"
    return CandidateSelection(simplest, f"{simplest.name} was chosen, since {reason}.")


def _find_min_cut_candidate(candidates: list[AlgorithmCandidate]) -> AlgorithmCandidate:
    return min(candidates, key=lambda candidate: candidate.cut)


def _compute_cut_ratio(candidate: AlgorithmCandidate, baseline: AlgorithmCandidate) -> float:
    return (candidate.cut + _CUT_EPSILON) / (baseline.cut + _CUT_EPSILON)


def _select_by_dense_regions(
    candidates: list[AlgorithmCandidate], regions: np.ndarray | None
) -> CandidateSelection | None:
    """Return the simplest eligible candidate that matches the dense `regions`, or None.

    The spanning-tree candidate's cut is ignored, since neighbour edges cross between adjacent thin curves.
    """
    if regions is None:
        return None
    for candidate in candidates:
        is_eligible = (
            candidate.name == TREE_CANDIDATE_NAME
            if candidate.is_spectral
            else _compute_cut_ratio(candidate, _find_min_cut_candidate(candidates)) <= _SIGNIFICANT_CUT_RATIO
        )
        if is_eligible and compute_mean_jaccard(candidate.labels, regions) >= MIN_REGION_AGREEMENT:
            return CandidateSelection(candidate, "its clusters are dense regions with sparse ground between them")
    return None


def _select_by_cut(candidates: list[AlgorithmCandidate], mixture: AlgorithmCandidate | None) -> CandidateSelection:
    """Select the lowest cut, but prefer `mixture` and then the simplest candidate if their cut is nearly as low."""
    min_cut_candidate = _find_min_cut_candidate(candidates)
    for preferred in (mixture, candidates[0]):
        if preferred and _compute_cut_ratio(preferred, min_cut_candidate) <= _MAX_TIED_CUT_RATIO:
            return CandidateSelection(preferred, "no other candidate parts clearly fewer neighbours")
    return CandidateSelection(
        min_cut_candidate, f"its clusters part the fewest neighbours: {min_cut_candidate.cut:.1%} of their links"
    )


def _select_for_high_dimension(
    candidates: list[AlgorithmCandidate], mixture: AlgorithmCandidate | None
) -> CandidateSelection:
    """Select a candidate for data of high intrinsic dimension, where only a significant difference in cuts counts.

    There, neighbour edges cross every boundary and ignore which features are informative. The graph also disconnects
    at any small group of outliers, to which spectral clustering would assign a cluster.
    """
    candidates = [
        candidate for candidate in candidates if not (candidate.is_spectral and _has_tiny_cluster(candidate))
    ] or candidates
    simplest = candidates[0]
    if (
        mixture
        and _compute_cut_ratio(simplest, _find_min_cut_candidate(candidates)) <= _SIGNIFICANT_CUT_RATIO
        and _compute_cut_ratio(mixture, simplest) <= _SIGNIFICANT_CUT_RATIO
    ):
        return CandidateSelection(
            mixture, "it allows for each feature's spread, and the neighbours speak for no other shape"
        )
    return _select_by_cut(candidates, mixture)


def _has_tiny_cluster(candidate: AlgorithmCandidate) -> bool:
    sizes = np.unique(candidate.labels, return_counts=True)[1]
    return bool(sizes.min() < _TINY_CLUSTER_FRACTION * sizes.mean())
