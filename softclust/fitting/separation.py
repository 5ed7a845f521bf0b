"""Separation scores of a hard partition (silhouettes and density dips), and the choice among partitions.

Two clusters are separated if there is a density dip between them: along the line through their centres, the density
is lower near the middle than at either centre. The silhouette alone prefers a few coarse clusters, and dips alone
miss overlapping clusters, so the choice uses both.
"""

from collections.abc import Sequence
from math import nan
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from ..backends.base import DataBackend
from ..simd.linalg import multiply_matrices

# The mean silhouette (Rousseeuw, 1987) of points in memory, at a cost that does not grow with their count.

# Points up to which the result is exact. Above it, the standard error is about 0.01.
_SILHOUETTE_SAMPLE_SIZE = 512
_MIN_STRATUM_SIZE = 16
_MAX_CDIST_FEATURES = 16  # With more features, a matrix product is faster than cdist.


def _sample_by_cluster(weights: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of a stratified sample, sorted by cluster, and weights that preserve each cluster's total."""
    rng, indices, sample_weights = np.random.default_rng(0), [], []
    for members in np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1]):
        stratum_size = max(len(members) * _SILHOUETTE_SAMPLE_SIZE // len(labels), _MIN_STRATUM_SIZE)
        if stratum_size >= len(members):
            sampled_indices, sampled_weights = members, weights[members]
        else:  # Priority sampling (Duffield, Lund and Thorup, 2007) keeps every heavy point.
            priorities = weights[members] / (1 - rng.random(len(members)))
            order = np.argsort(-priorities)
            sampled_indices = members[order[:stratum_size]]
            sampled_weights = np.maximum(weights[sampled_indices], priorities[order[stratum_size]])
        indices.append(sampled_indices)
        sample_weights.append(sampled_weights * (weights[members].sum() / sampled_weights.sum()))
    return np.concatenate(indices), np.concatenate(sample_weights)


def _compute_query_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.shape[1] <= _MAX_CDIST_FEATURES:
        return cdist(left, right, "sqeuclidean")
    center = np.median(left, axis=0)
    left, right = left - center, right - center
    return ((left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - 2 * multiply_matrices(left, right.T)).clip(0)


def estimate_mean_silhouette(points: np.ndarray, weights: np.ndarray, labels: np.ndarray, *, squared: bool) -> float:
    """Return the weighted mean silhouette of the points. A singleton cluster scores 0.

    `labels` uses each of 0 to k − 1, with k ≥ 2, and `weights` are positive. With `squared`, the dissimilarity of two
    points is their squared distance, as for the coordinates of a cosine or relational metric.
    """
    indices, weights = _sample_by_cluster(weights, labels)
    points, labels = points[indices], labels[indices]
    queries, query_weights = np.arange(len(indices)), weights
    if len(indices) > 2 * _SILHOUETTE_SAMPLE_SIZE:  # Many clusters: score a systematic sample, drawn by weight.
        positions = (np.arange(_SILHOUETTE_SAMPLE_SIZE) + 0.5) * (weights.sum() / _SILHOUETTE_SAMPLE_SIZE)
        queries, query_weights = weights.cumsum().searchsorted(positions), np.ones(_SILHOUETTE_SAMPLE_SIZE)

    distances = _compute_query_distances(points, points[queries])
    if not squared:
        np.sqrt(distances, out=distances)
    sums = csr_array((weights, (labels, np.arange(len(labels))))) @ distances  # Clusters × queries.
    totals, own_cluster_index = np.bincount(labels, weights), (labels[queries], np.arange(len(queries)))
    other_weights = totals[labels[queries]] - weights[queries]
    means = sums / totals[:, None]
    means[own_cluster_index] = np.inf
    with np.errstate(divide="ignore", invalid="ignore"):
        within, between = sums[own_cluster_index] / other_weights, means.min(axis=0)
        scores = np.nan_to_num((between - within) / np.maximum(within, between))
    return float(np.average(scores * (other_weights > 0), weights=query_weights))


# Density dips and the choice among partitions.


MIN_DIP_Z_SCORE = 1.5  # Standard errors from which a dip is significant.
STRONG_DIP_Z_SCORE = 2.0  # Standard errors from which a single dip shows clear clusters.
MAX_K_WITHOUT_DIP = 8  # A larger k requires density dips between the clusters.
_MIN_DIP_CLUSTER_SIZE = 5  # Objects. A smaller cluster cannot have a strong dip, even next to an empty region.
_DIP_NEIGHBOR_COUNT = 6  # Nearest clusters against which each cluster is tested for a dip.
_DIP_BIN_COUNT = 16  # Histogram bins between two centres.


class SeparationScores(NamedTuple):
    """The scores of one partition. Undefined scores, as for a single cluster, are NaN.

    Attributes
    ----------
    cluster_count
        The number of non-empty clusters.
    outlier_cluster_count
        The clusters with under five objects, which the dip tests exclude. They hold at most a tenth of the data.
    group_count
        The number of remaining clusters after merging those with no dip between them.
    separation
        The mean per-cluster silhouette on root mean square distances, by which partitions are ranked. Clusters are
        weighted equally, so merging two small clusters lowers it.
    dip_z_score
        The weakest dip between neighbouring clusters, in standard errors. Below 0, a boundary crosses a dense region.
    dip_depth
        The shallowest dip, as a fraction of the lower of its two peaks. At 1, the density reaches 0 in every dip.
    silhouette
        The mean silhouette of the objects that are not outliers, which a fit reports.
    """

    cluster_count: float
    outlier_cluster_count: float
    group_count: float
    separation: float
    dip_z_score: float
    dip_depth: float
    silhouette: float


class PartitionChoice(NamedTuple):
    """The index of the chosen candidate, whether the data has clear clusters, and a sentence with the reason."""

    candidate_index: int
    is_clear: bool
    reason: str


def get_normalized_coordinates(sample: DataBackend) -> np.ndarray:
    """Return the coordinates divided by the spread, so that their powers do not overflow in separation scores."""
    return sample.coordinates / sample.scaling.spread


def compute_separation_scores(
    values: np.ndarray, weights: np.ndarray | None, labels: np.ndarray, *, sample: DataBackend | None = None
) -> SeparationScores:
    """Return the scores of a partition, in time and memory proportional to objects × clusters.

    Only the ratios of the weights matter: a heavy object is still one observation. Outliers, labelled -1, have a
    separation of 0, so that a partition gains nothing by rejecting objects. If `values` are the coordinates of
    `sample`, the silhouette uses its metric, and counts a row that was sampled several times as one object.
    """
    weights = np.ones(len(values)) if weights is None else weights / weights.max()
    is_inlier = (labels >= 0) & (weights > 0)
    inlier_fraction = weights[is_inlier].sum() / weights.sum()
    values, weights = np.asarray(values[is_inlier], dtype=float), weights[is_inlier]
    _, labels, sizes = np.unique(labels[is_inlier], return_inverse=True, return_counts=True)
    k = len(sizes)
    if k < 2:
        return SeparationScores(k, 0, k, nan, nan, nan, nan)

    rows = np.arange(len(values)) if sample is None else sample.row_indices[is_inlier]
    _, first_indices, inverse = np.unique(rows, return_index=True, return_inverse=True)
    squared = sample is not None and (sample.scaling.is_cosine or sample.scaling.is_relational)
    silhouette = estimate_mean_silhouette(
        values[first_indices], np.bincount(inverse, weights), labels[first_indices], squared=squared
    )
    cluster_weights = np.bincount(labels, weights)
    averaging = csr_array((weights / cluster_weights[labels], (labels, np.arange(len(labels)))))
    level_counts, step_sizes = _count_feature_levels(values)
    values = _add_rounding_jitter(values, level_counts, step_sizes)
    squared_distances = cdist(values, centers := averaging @ values, "sqeuclidean")
    separation = float(inlier_fraction * _compute_rms_silhouettes(squared_distances, weights, labels).mean())

    is_large_enough = sizes >= _MIN_DIP_CLUSTER_SIZE
    if (
        cluster_weights[~is_large_enough].sum() > cluster_weights.sum() / 10
    ):  # The partition is too fine for the dip test.
        return SeparationScores(k, 0, 1, separation, nan, nan, silhouette)
    outlier_cluster_count = k - int(is_large_enough.sum())
    if k - outlier_cluster_count < 2:
        return SeparationScores(k, outlier_cluster_count, 1, separation, nan, nan, silhouette)

    if _has_binary_feature(level_counts):
        values = _add_binary_jitter(values, step_sizes * (level_counts == 2))
        squared_distances = cdist(values, centers := averaging @ values, "sqeuclidean")
    separations = cdist(centers, centers, "sqeuclidean")
    is_neighbor = _find_neighboring_clusters(separations, is_large_enough)
    dip_z_scores, dip_depths = _compute_density_dips(
        _compute_pair_histograms(squared_distances, separations, weights, labels, is_neighbor)
    )
    is_merged = np.zeros_like(is_neighbor)
    is_merged[np.triu(is_neighbor)] = ~_is_significant_dip(dip_z_scores, dip_depths, separation)
    group_count = int(connected_components(csr_array(is_merged), directed=False)[0]) - outlier_cluster_count
    return SeparationScores(
        k,
        outlier_cluster_count,
        group_count,
        separation,
        float(dip_z_scores.min()),
        float(dip_depths.min()),
        silhouette,
    )


def dequantize_features(values: np.ndarray) -> np.ndarray:
    """Return the values with jitter that hides rounding and single binary features, for a neighbour search.

    A binary feature's jitter scales with its standard deviation. Its step size would let a rare one dominate.
    """
    level_counts, step_sizes = _count_feature_levels(values)
    values = _add_rounding_jitter(values, level_counts, step_sizes)
    return (
        _add_binary_jitter(values, 2 * values.std(axis=0) * (level_counts == 2))
        if _has_binary_feature(level_counts)
        else values
    )


def _has_binary_feature(level_counts: np.ndarray) -> bool:
    """Return whether there are at least three features, and one of them is binary."""
    return len(level_counts) > 2 and bool((level_counts == 2).any())


def _count_feature_levels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's number of distinct values, and the smallest difference between two of them."""
    differences = np.diff(np.sort(values.T), axis=1)
    level_counts = 1 + np.count_nonzero(differences, axis=1)
    return level_counts, np.where(level_counts > 1, differences.min(axis=1, where=differences > 0, initial=np.inf), 0)


def _add_rounding_jitter(values: np.ndarray, level_counts: np.ndarray, step_sizes: np.ndarray) -> np.ndarray:
    """Add uniform jitter to rounded features, such as ages, which would otherwise have a dip after every value.

    A feature with at most three values is treated as categorical, and keeps its dips.
    """
    is_rounded = (level_counts > 3) & (level_counts <= len(values) / 2)
    return (
        values + step_sizes * is_rounded * np.random.default_rng(0).uniform(-0.5, 0.5, values.shape)
        if is_rounded.any()
        else values
    )


def _add_binary_jitter(values: np.ndarray, step_sizes: np.ndarray) -> np.ndarray:
    """Add Gaussian jitter to binary features, since every combination of categories would otherwise be a cluster.

    Two Gaussians have no dip once their standard deviation is about half their distance. A dip remains where several
    features change together.
    """
    return values + 0.45 * step_sizes * np.random.default_rng(1).standard_normal(values.shape)


def _compute_rms_silhouettes(squared_distances: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return per-cluster silhouettes. The mean squared distance to a cluster is that to its centre + its variance."""
    own_cluster_index = np.arange(len(labels)), labels
    cluster_weights = np.bincount(labels, weights)
    mean_squared_distances = (
        squared_distances + np.bincount(labels, weights * squared_distances[own_cluster_index]) / cluster_weights
    )
    other_weight_fractions = 1 - weights / cluster_weights[labels]
    with np.errstate(divide="ignore", invalid="ignore"):
        within_distances = np.sqrt(mean_squared_distances[own_cluster_index] / other_weight_fractions)
        mean_squared_distances[own_cluster_index] = np.inf
        between_distances = np.sqrt(mean_squared_distances.min(axis=1))
        silhouettes = (between_distances - within_distances) / np.maximum(within_distances, between_distances)
    return np.bincount(labels, weights * np.nan_to_num(silhouettes)) / cluster_weights  # A singleton scores 0.


def _find_neighboring_clusters(separations: np.ndarray, is_large_enough: np.ndarray) -> np.ndarray:
    """Return a k × k mask of the pairs of large enough clusters in which one is among the other's nearest."""
    is_eligible = np.outer(is_large_enough, is_large_enough)
    np.fill_diagonal(is_eligible, False)
    ranks = np.where(is_eligible, separations, np.inf).argsort(axis=1).argsort(axis=1)
    return is_eligible & (np.minimum(ranks, ranks.T) < _DIP_NEIGHBOR_COUNT)


def _project_leave_one_out(
    own_distances: np.ndarray, other_distances: np.ndarray, center_distances: np.ndarray, weight_fraction: np.ndarray
) -> np.ndarray:
    """Return positions on the line from an object's centre (0) to another centre (1), from three squared distances.

    Each object is left out of its centre, of which it has `weight_fraction`. In high dimensions it would otherwise
    tilt the line towards itself, and any split of noise would show a dip.
    """
    projections = (own_distances + center_distances - other_distances) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        # Removing the object shifts the centre away by this fraction of their distance.
        shift = weight_fraction / (1 - weight_fraction)
        shifted_projections = projections + shift * own_distances
        return (1 + shift) * shifted_projections / (center_distances + shift * (projections + shifted_projections))


def _compute_pair_histograms(
    squared_distances: np.ndarray,
    separations: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    is_neighbor: np.ndarray,
) -> np.ndarray:
    """Return histograms of the weights and the squared weights along the line between each two neighbouring centres.

    The bins extend a quarter of the line past each centre. Pairs are ordered as the upper triangle of `is_neighbor`.
    """
    object_indices, other_clusters = np.nonzero(is_neighbor[labels])
    own_clusters, object_weights = labels[object_indices], weights[object_indices]
    weight_fractions = object_weights / np.bincount(labels, weights)[own_clusters]
    positions = _project_leave_one_out(
        squared_distances[object_indices, own_clusters],
        squared_distances[object_indices, other_clusters],
        separations[own_clusters, other_clusters],
        weight_fractions,
    )
    positions = np.where(own_clusters < other_clusters, positions, 1 - positions)
    is_in_range = abs(positions - 0.5) < 0.75

    pair_count, bin_count = is_neighbor.sum() // 2, _DIP_BIN_COUNT * 3 // 2
    pair_indices = np.zeros(is_neighbor.shape, int)
    pair_indices[np.triu(is_neighbor)] = np.arange(pair_count)
    bins = np.minimum((positions[is_in_range] + 0.25) * _DIP_BIN_COUNT, bin_count - 1).astype(int)
    bins += bin_count * (pair_indices + pair_indices.T)[own_clusters, other_clusters][is_in_range]
    sums = [np.bincount(bins, object_weights[is_in_range] ** power, pair_count * bin_count) for power in (1, 2)]
    return np.reshape(sums, (2, pair_count, bin_count))


def _compute_density_dips(histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the z-score and the relative depth of the dip between each two neighbouring clusters.

    A window of half the line's length slides from one centre to the other. The trough is its minimum count in the
    middle half of the line, and the peak is the lower of its counts at the two centres.
    """
    counts, variances = sliding_window_view(histograms, _DIP_BIN_COUNT // 2, axis=-1).sum(axis=-1)
    pair_indices, quarter = np.arange(len(counts)), _DIP_BIN_COUNT // 4
    peak = pair_indices, np.where(counts[:, 0] <= counts[:, -1], 0, -1)
    trough = pair_indices, quarter + counts[:, quarter:-quarter].argmin(axis=1)
    count_difference, standard_error = counts[peak] - counts[trough], np.sqrt(variances[peak] + variances[trough])
    tiny = np.finfo(float).tiny
    return count_difference / (standard_error + tiny), count_difference / (
        np.maximum(counts[peak], counts[trough]) + tiny
    )


def _is_significant_dip(z_score: Any, depth: Any, separation: float) -> Any:
    """Return whether a dip is statistically significant, and has a relative depth of at least 0.2.

    In high dimensions, the boundaries of any partition are sparser than its centres, even in noise. Noise then has a
    separation near 0, so a lower `separation` requires a greater `depth`.
    """
    return (z_score >= MIN_DIP_Z_SCORE) & (depth >= max(0.2, 0.5 - separation))


def is_fully_separated(scores: SeparationScores) -> bool:
    """Return whether there is a significant dip between every two neighbouring clusters."""
    return _is_significant_dip(scores.dip_z_score, scores.dip_depth, scores.separation)


def is_mostly_separated(scores: SeparationScores) -> bool:
    """Return whether there are over half as many groups as clusters, excluding outlier clusters."""
    return scores.group_count > max(1, (scores.cluster_count - scores.outlier_cluster_count) / 2)


def _has_clear_clusters(scores: SeparationScores) -> bool:
    """Require a strong dip or several dips, since a single weak dip often occurs by chance."""
    if is_fully_separated(scores):
        return scores.dip_z_score >= STRONG_DIP_Z_SCORE or scores.group_count > 2
    return scores.group_count >= max(5, 0.75 * scores.cluster_count)


def compute_weighted_separation(scores: SeparationScores) -> float:
    """Return the separation weighted by the group count, since even a correct split of close clusters lowers it.

    An exponent of 1 would over-split: it accepts any split whose halves keep half of the cluster's silhouette.
    """
    return scores.separation * scores.group_count**0.75


def _select_best_separated(separated: list[SeparationScores]) -> SeparationScores:
    """Return the best candidate by weighted separation, among those that keep all clusters with deep, strong dips."""
    min_group_count = max(
        (
            candidate.group_count
            for candidate in separated
            if candidate.dip_z_score >= STRONG_DIP_Z_SCORE and candidate.dip_depth >= 2 / 3
        ),
        default=0,
    )
    return max(
        (candidate for candidate in separated if candidate.group_count >= min_group_count),
        key=compute_weighted_separation,
    )


def _compute_penalized_separation(scores: SeparationScores) -> float:
    """Return the separation, reduced by 25% if a boundary crosses a dense region, as when one cluster is split."""
    return scores.separation * (0.75 if scores.dip_z_score <= -STRONG_DIP_Z_SCORE else 1)


def choose_partition(candidates: Sequence[SeparationScores]) -> PartitionChoice:
    """Choose the best of several partitions of the same objects, in any order. Ties go to the first."""
    multi_cluster = [candidate for candidate in candidates if candidate.cluster_count > 1]
    separated = [candidate for candidate in multi_cluster if is_fully_separated(candidate)]
    is_clear = any(map(_has_clear_clusters, multi_cluster))
    if not is_clear and (single_cluster := [candidate for candidate in candidates if candidate.cluster_count == 1]):
        best_candidate, reason = single_cluster[0], "The data shows no clear clusters, so it is best seen as one group."
    elif not multi_cluster:
        raise ValueError("there is no partition with a cluster to choose from")
    elif separated:
        # Adjacent classes may have no dip. The silhouette then identifies the finer partition.
        best_separated = _select_best_separated(separated)
        finer_candidates = [
            candidate
            for candidate in multi_cluster
            if candidate.group_count > best_separated.group_count and is_mostly_separated(candidate)
        ]
        best_candidate = max([best_separated, *finer_candidates], key=_compute_penalized_separation)
        reason = _format_choice_reason(best_candidate, is_clear)
    else:
        supported = [
            candidate
            for candidate in multi_cluster
            if candidate.cluster_count <= MAX_K_WITHOUT_DIP or is_mostly_separated(candidate)
        ]
        best_candidate = max(supported or multi_cluster, key=_compute_penalized_separation)
        reason = _format_choice_reason(best_candidate, is_clear)
    return PartitionChoice(
        next(index for index, candidate in enumerate(candidates) if candidate is best_candidate), is_clear, reason
    )


def _format_choice_reason(best_candidate: SeparationScores, is_clear: bool) -> str:
    k = f"{best_candidate.cluster_count:.0f}"
    if not is_clear:
        return f"The data shows no clear clusters; {k} divide it best, but their borders are a matter of convenience."
    if not is_fully_separated(best_candidate):
        return (
            f"With {k} clusters, objects fit their own cluster best, although some of the clusters run into each other."
        )
    if best_candidate.outlier_cluster_count:
        return f"Of the {k} clusters, {best_candidate.group_count:.0f} have few objects between them, and the rest hold a few strays."
    return (
        f"There are few objects between any two of the {k} clusters, and no finer division that was tried is as clear."
    )
