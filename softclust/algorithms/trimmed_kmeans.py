"""Trimmed k-means: initial centres and a cluster radius that are robust to distant outliers."""

from dataclasses import dataclass

import numpy as np

from ..backends.base import DataBackend
from ..optimize.problem import Problem
from ..optimize.strategy import optimize
from ..simd.linalg import compute_dot, compute_weighted_quantile
from .kmeans import KMeans

OUTLIER_RADIUS_FACTOR = (
    5.0  # Distance to the nearest centre / cluster radius, above which an object is a gross outlier.
)
_MIN_REGULAR_CLUSTER_WEIGHT = (
    0.25  # Cluster weight / mean cluster weight, below which a cluster may consist of outliers.
)
_MIN_COMPACT_CLUSTER_WEIGHT = (
    0.02  # A compact cluster is still kept if it has this relative weight and `_MIN_COMPACT_CLUSTER_SIZE` objects.
)
_MIN_COMPACT_CLUSTER_SIZE = 10  # Distinct objects.
_MAX_DIP_WEIGHT_RATIO = (
    0.7  # Weight between two centres / weight around either, below which a density dip separates them.
)
_MAX_TRIMMED_KMEANS_ROUNDS = 7  # Maximum number of trimming rounds.
_WIDE_CUTOFF_ROUNDS = 2  # Initial rounds that use a wider cutoff.


@dataclass(frozen=True)
class TrimmedSolution:
    """A k-means solution on the inliers of a sample."""

    centers: np.ndarray
    radius: float  # Largest of the clusters' median distances to their centre.
    distances: np.ndarray  # From each object of the sample to its nearest centre.
    sample: DataBackend
    has_small_cluster: bool  # Whether a small cluster was kept because it is compact.

    @property
    def inliers(self) -> DataBackend:
        return (
            _take_inliers(self.sample, self.distances <= OUTLIER_RADIUS_FACTOR * self.radius, len(self.centers))
            or self.sample
        )


def _take_inliers(sample: DataBackend, is_inlier: np.ndarray, k: int) -> DataBackend | None:
    """Return the objects where `is_inlier` is true, or None if fewer than k of them are distinct."""
    if is_inlier.all():
        return sample
    inliers = sample.take_objects(is_inlier)
    return inliers if is_inlier.any() and inliers.count_distinct(k) >= k else None


def fit_trimmed_kmeans(problem: Problem) -> TrimmedSolution:
    """Return the best k-means solution on the inliers.

    A small, compact group of many objects is a cluster, unless its centre is needed to separate two larger clusters.
    """
    solutions = _run_trimming_rounds(problem, keep_compact=True)
    lenient_solution = _select_trimmed_solution(solutions)
    if not lenient_solution.has_small_cluster:
        return lenient_solution
    strict_solution = _select_trimmed_solution([*solutions, *_run_trimming_rounds(problem, keep_compact=False)])
    return strict_solution if _has_dip_within_cluster(strict_solution, reference=lenient_solution) else lenient_solution


def _run_trimming_rounds(problem: Problem, *, keep_compact: bool) -> list[TrimmedSolution]:
    """Alternate k-means with trimming of distant objects and small clusters, and return each round's solution."""
    sample, k = problem.sample, problem.k
    is_inlier = np.ones(sample.n, bool)
    solutions: list[TrimmedSolution] = []
    while len(solutions) < _MAX_TRIMMED_KMEANS_ROUNDS and (inliers := _take_inliers(sample, is_inlier, k)):
        centers = optimize(problem.create_subproblem(inliers), KMeans()).centers
        labels, squared_distances, _ = sample.find_nearest_centers(centers)
        distances, sample_weight = np.sqrt(squared_distances), sample.sample_weight * is_inlier
        relative_weights = np.bincount(labels, sample_weight, k) / (sample_weight.sum() / k)
        radii = np.zeros(k)
        for j in np.flatnonzero(relative_weights >= _MIN_COMPACT_CLUSTER_WEIGHT):
            radii[j] = compute_weighted_quantile(distances[labels == j], sample_weight[labels == j], 0.5)
        is_large = relative_weights >= _MIN_REGULAR_CLUSTER_WEIGHT
        is_valid = is_large.copy()
        if keep_compact:
            for j in np.flatnonzero(
                ~is_large
                & (relative_weights >= _MIN_COMPACT_CLUSTER_WEIGHT)
                & (radii <= OUTLIER_RADIUS_FACTOR * radii[is_large].max())
            ):
                is_valid[j] = (
                    sample.take_objects(is_inlier & (labels == j)).count_distinct(_MIN_COMPACT_CLUSTER_SIZE)
                    >= _MIN_COMPACT_CLUSTER_SIZE
                )
        radius = float(radii[is_valid].max())
        if radius <= 1e-9 * problem.spread:  # Most objects coincide with a centre.
            radius = float(np.sqrt(sample.compute_separations(centers).min()) / 4) if k > 1 else problem.spread
        solutions.append(
            TrimmedSolution(centers, radius, distances, sample, has_small_cluster=bool((is_valid & ~is_large).any()))
        )
        cutoff = OUTLIER_RADIUS_FACTOR * radius
        if len(solutions) <= _WIDE_CUTOFF_ROUNDS and not is_valid.all():
            # If a centre is on outliers, a real cluster lacks one and also appears distant. To retain it, the first
            # rounds keep objects within half the distance from a valid centre to the nearest invalid one.
            cutoff = max(cutoff, np.sqrt(sample.compute_separations(centers)[~is_valid][:, is_valid].min()) / 2)
        is_trimmed = is_inlier & ~(is_valid[labels] & (distances <= cutoff))
        if not is_trimmed.any() or (problem.is_quick and not _has_gross_outliers(solutions[-1], is_valid)):
            break
        is_inlier = is_inlier & ~is_trimmed
    return solutions


def _has_gross_outliers(solution: TrimmedSolution, is_valid: np.ndarray) -> bool:
    """Return whether any object may be beyond the outlier cutoff of all valid centres."""
    distances_to_valid = np.sqrt(
        solution.sample.compute_separations(solution.centers)[~is_valid][:, is_valid].min(axis=1)
    )
    return bool(solution.distances.max() + distances_to_valid.max(initial=0) > OUTLIER_RADIUS_FACTOR * solution.radius)


def _select_trimmed_solution(solutions: list[TrimmedSolution]) -> TrimmedSolution:
    """Return the solution of lowest capped cost on all objects, because trimmed objects may be inliers."""
    distance_cap = OUTLIER_RADIUS_FACTOR * min(solution.radius for solution in solutions)
    return min(
        solutions,
        key=lambda solution: float(
            compute_dot(solution.sample.sample_weight, np.minimum(solution.distances, distance_cap) ** 2)
        ),
    )


def _has_dip_within_cluster(solution: TrimmedSolution, *, reference: TrimmedSolution) -> bool:
    """Return whether a density dip separates the closest two centres of `solution` in one cluster of `reference`."""
    sample, k = solution.sample, len(solution.centers)
    reference_labels = sample.compute_separations(np.vstack([solution.centers, reference.centers]))[:k, k:].argmin(
        axis=1
    )
    separations = np.where(
        reference_labels[:, None] == reference_labels, sample.compute_separations(solution.centers), np.inf
    )
    if np.isinf(separations.min()):
        return False
    pair = np.array(np.unravel_index(separations.argmin(), (k, k)))
    pair_labels, costs, second_costs = sample.find_nearest_centers(solution.centers[pair])
    sample_weight = sample.sample_weight * np.isin(sample.find_nearest_centers(solution.centers).labels, pair)
    projections = (second_costs - costs) / separations.min()  # 0 at the midpoint, and 1 at either centre.
    center_weights = np.bincount(pair_labels, sample_weight * (np.abs(projections - 1) < 0.5), 2)
    return bool(sample_weight[projections < 0.5].sum() < _MAX_DIP_WEIGHT_RATIO * center_weights.min())
