"""Nonparametric statistics of the k-nearest-neighbour graph: normalized cut, intrinsic dimension and dense regions."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ..backends.base import DataBackend
from ..backends.dense import DenseBackend
from ..backends.neighbors import find_nearest_neighbors
from ..backends.scaling import FeatureScaling
from ..graphs.cuts import compute_cut_fractions
from ..graphs.neighbors import LOCAL_SCALE_RANK, build_neighbor_graph
from ..graphs.spanning_tree import (
    ReachabilityTree,
    build_reachability_trees,
    find_significant_branches,
    select_best_branches,
)
from ..optimize.state import State
from ..partitions.labels import compute_mean_jaccard
from .separation import compute_separation_scores, dequantize_features, get_normalized_coordinates, is_fully_separated

GRAPH_NEIGHBOR_COUNT = 15
_MISFIT_QUERY_COUNT = 1000  # Simulated objects whose neighbour distances are measured.
_MAX_DISTINCT_FRACTION = 0.8  # Distinct objects / all objects. Above it, duplicates are kept.
_COARSE_SAMPLE_SIZE = 500  # Objects in the subsample that estimates the intrinsic dimension at a coarse scale.
_MAX_INTRINSIC_DIMENSION = 3.5  # Above it, neighbour distances concentrate and a spanning tree is uninformative.
# Lower than the threshold for a single tree, since averaging over trees reduces noise.
_MIN_MEAN_PROMINENCE_DROP = 0.3


def merge_duplicate_objects(sample: DataBackend) -> DataBackend:
    """Merge duplicate objects into weighted ones if there are many, since they would appear as dense regions.

    Duplicates are kept on a grid so coarse that most objects have a neighbour in an adjacent cell, because there they
    carry the density.
    """
    points, first_indices, inverse_indices = np.unique(
        sample.coordinates, axis=0, return_index=True, return_inverse=True
    )
    if not 1 < len(points) <= _MAX_DISTINCT_FRACTION * sample.n:
        return sample
    differences = np.diff(np.sort(points, axis=0), axis=0)
    grid_steps = differences.min(axis=0, where=differences > 0, initial=np.inf)
    if (
        np.median(find_nearest_neighbors(points, points, 2).distances[:, 1])
        <= 1.01 * grid_steps[grid_steps < np.inf].max()
    ):
        return sample
    return sample.take_objects(first_indices).replace_weights(
        np.bincount(inverse_indices.ravel(), sample.sample_weight)
    )


class NeighborStatistics:
    """The nearest neighbours within a sample. Sample weights are ignored, since each object is one observation."""

    def __init__(self, sample: DataBackend) -> None:
        self.spread, coordinates = sample.scaling.spread, get_normalized_coordinates(sample)
        self.points = dequantize_features(coordinates)
        self.jitter = self.points - coordinates
        self.distances, self.neighbor_indices = find_nearest_neighbors(
            self.points, self.points, GRAPH_NEIGHBOR_COUNT + 1
        ).exclude_self()
        self.min_distance = self.distances.min(where=self.distances > 0, initial=1.0)  # Replaces a distance of 0.

    @cached_property
    def graph(self) -> csr_array:
        """The symmetric Gaussian affinity graph with local scaling (Zelnik-Manor and Perona, 2004)."""
        radii = self.distances[:, LOCAL_SCALE_RANK - 1].clip(self.min_distance)
        affinities = np.exp(-(self.distances / radii[:, None]) * (self.distances / radii[self.neighbor_indices]))
        return build_neighbor_graph(affinities, self.neighbor_indices)

    def compute_normalized_cut(self, labels: np.ndarray) -> float:
        """Return the normalized cut divided by the number of clusters."""
        return float(compute_cut_fractions(self.graph, labels).mean())

    def compute_misfit(self, mixture: State, seed: int) -> float:
        """Return the mean log ratio of neighbour distances in a sample from `mixture` to those in the data.

        It is near 0 if the data comes from the mixture. A Gaussian fitted to a ring or a box also covers empty regions,
        so its sample has a lower density and the result is positive.
        """
        rng = np.random.default_rng(seed)
        sizes = rng.multinomial(len(self.points), mixture["priors"] / mixture["priors"].sum())
        components = zip(mixture["centers"] / self.spread, mixture["covariances"] / self.spread**2, sizes, strict=True)
        component_samples = [
            rng.multivariate_normal(*component, method="eigh", check_valid="ignore") for component in components
        ]
        points = rng.permutation(np.vstack(component_samples)) + self.jitter
        simulated_distances = find_nearest_neighbors(
            points[:_MISFIT_QUERY_COUNT], points, LOCAL_SCALE_RANK + 1
        ).distances[:, -1]
        observed_distances = self.distances[:, LOCAL_SCALE_RANK - 1]
        return float(
            np.log(simulated_distances.clip(self.min_distance)).mean()
            - np.log(observed_distances.clip(self.min_distance)).mean()
        )

    @cached_property
    def is_low_dimensional(self) -> bool:
        """Whether the intrinsic dimension is at most about 3, regardless of the feature count.

        At a fine scale a noisy curve has the dimension of its noise, so a coarse subsample is also tested.
        """
        if _has_low_intrinsic_dimension(self.distances):
            return True
        subsample = np.random.default_rng(0).permutation(self.points)[:_COARSE_SAMPLE_SIZE]
        return _has_low_intrinsic_dimension(
            find_nearest_neighbors(subsample, subsample, GRAPH_NEIGHBOR_COUNT + 1).exclude_self().distances
        )

    @cached_property
    def trees(self) -> list[ReachabilityTree]:
        return build_reachability_trees(self.points, self.distances, self.neighbor_indices)

    def find_regions(self, k: int) -> np.ndarray | None:
        """Return the labels of the dense regions if there clearly are k of them, or else None."""
        return find_significant_branches(self.trees, k)

    def count_regions(self) -> int | None:
        """Return the number of dense regions by consensus of the spanning trees, or None if it is ambiguous.

        The sorted prominences drop sharply after the last true region. They also drop between groups of regions and
        the regions within them, so the last sharp drop is used.
        """
        if not self.is_low_dimensional:
            return None
        drops = np.mean([tree.log_prominence_ratios for tree in self.trees], axis=0)
        sharp_drop_indices = np.flatnonzero(drops >= max(_MIN_MEAN_PROMINENCE_DROP, drops.max() / 2))
        return int(sharp_drop_indices[-1]) if len(sharp_drop_indices) else None


def _has_low_intrinsic_dimension(distances: np.ndarray) -> bool:
    """Return whether the maximum likelihood estimate of the intrinsic dimension is low (Levina and Bickel, 2004).

    In d dimensions, the distance to the j-th neighbour grows as the d-th root of j.
    """
    distances = distances[distances[:, 0] > 0]
    log_ratios = np.log(distances[:, -1:] / distances[:, :-1])
    return bool(log_ratios.size and log_ratios.mean() > 1 / _MAX_INTRINSIC_DIMENSION)


# Detection of clusters of arbitrary shape, as the dense regions of a minimum spanning tree.


MIN_REGION_AGREEMENT = 0.9  # Mean Jaccard index with dense regions. It is lower, as their borders are ambiguous.
MIN_NEIGHBOR_GRAPH_SIZE = 2 * GRAPH_NEIGHBOR_COUNT  # With fewer, most objects are each other's neighbours.


def format_regions_reason(region_count: int) -> str:
    return f"The objects form {region_count} dense regions with sparse ground between."


def find_dense_regions(sample: DataBackend) -> np.ndarray | None:
    """Return each object's region, or None unless the number of regions is clear. `sample` must be deduplicated."""
    if sample.n < MIN_NEIGHBOR_GRAPH_SIZE:
        return None
    neighborhood = NeighborStatistics(sample)
    region_count = neighborhood.count_regions()
    return select_best_branches(neighborhood.trees, neighborhood.graph, region_count) if region_count else None


def is_matching_regions(labels: np.ndarray, regions: np.ndarray) -> bool:
    return compute_mean_jaccard(labels, regions) >= MIN_REGION_AGREEMENT


def has_dense_regions(points: np.ndarray) -> bool:
    """Return whether a single spanning tree of `points` shows well-separated dense regions."""
    p = points.shape[1]
    neighborhood = NeighborStatistics(
        DenseBackend(np.ascontiguousarray(points), None, FeatureScaling(np.zeros(p), np.ones(p)))
    )
    region_count = neighborhood.count_regions()
    if region_count is None or (labels := neighborhood.find_regions(region_count)) is None:
        return False
    # In one dimension any chance gap splits the spanning tree, so a density dip is required too.
    return p > 1 or is_fully_separated(compute_separation_scores(neighborhood.points, None, labels))
