"""The nodes of a neighbour graph: all distinct objects, or landmarks that represent them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform

from ..backends.base import DataBackend
from ..backends.neighbors import NearestNeighbors, PointSet
from ..fitting.separation import SeparationScores, compute_separation_scores
from ..graphs.laplacian import WeightedGraph, apply_node_weights
from ..graphs.neighbors import build_affinity_matrix
from ..utils.thresholds import QUICK_NODE_COUNT

MAX_GRAPH_NODES = 10_000  # Landmarks if a k-d tree finds the neighbours.
MAX_BRUTE_FORCE_NODES = 5000  # Maximum number of landmarks with brute-force search.
_MIN_NODES_PER_CLUSTER = 20  # Minimum number of landmarks per cluster.
_MAX_NODE_SEARCH_WORK = 2e11  # Budget of multiply-adds for the distances from all objects to the landmarks.
_SELECTION_WORK_PER_PAIR = 24  # Cost per pair of selecting the nearest landmarks, in multiply-adds.
_COMPONENT_SAMPLE_SIZE = 2048  # Approximate number of nodes used to measure distances between components.
_MIN_MERGE_HEIGHT_RATIO = 1.25  # Ratio of consecutive merge heights from which single linkage is unambiguous.


@dataclass(frozen=True)
class GraphNodes:
    """Distinct objects, each with the total weight of the objects that it represents."""

    backend: DataBackend
    weights: np.ndarray
    points: PointSet

    def take_nodes(self, indices: np.ndarray) -> "GraphNodes":
        return GraphNodes(self.backend.take_objects(indices), self.weights[indices], self.points.take_points(indices))

    def find_neighbors(self, count: int) -> NearestNeighbors:
        """Return each node's `count` nearest other nodes, or all other nodes if there are fewer."""
        return self.points.find_neighbors(min(count + 1, len(self.weights))).exclude_self()

    def build_graph(self, neighbors: NearestNeighbors) -> WeightedGraph:
        return WeightedGraph(apply_node_weights(build_affinity_matrix(neighbors), self.weights), self._merge_components)

    def compute_coordinates(self) -> np.ndarray:
        """Return dense coordinates whose distances equal or approximate those of the nodes."""
        coordinates = self.points.compute_coordinates(self.weights)
        return self.backend.coordinates if coordinates is None else coordinates

    def score_separation(self, labels: np.ndarray) -> SeparationScores:
        """Return the silhouette of the clusters in `labels`, and the density dips between them."""
        points = self.compute_coordinates()
        return compute_separation_scores(points / np.abs(points).max(), self.weights, labels)

    def _merge_components(self, components: np.ndarray, k: int) -> np.ndarray:
        """Merge the components into k clusters by single linkage on a subsample of each component.

        Categorical features make many distances nearly equal. Average linkage is used in that case.
        """
        sizes = np.bincount(components)
        members = np.split(components.argsort(kind="stable"), sizes.cumsum()[:-1])
        representatives = [indices[:: len(indices) * len(sizes) // _COMPONENT_SAMPLE_SIZE + 1] for indices in members]
        distances, counts = (
            self.points.compute_pairwise_distances(np.concatenate(representatives)),
            np.array([len(indices) for indices in representatives]),
        )
        offsets = counts.cumsum() - counts
        min_distances = np.minimum.reduceat(np.minimum.reduceat(distances, offsets, axis=0), offsets, axis=1)
        linkage_matrix = linkage(squareform(min_distances, checks=False), "single")
        merge_heights = linkage_matrix[::-1, 2]  # A cut into k clusters omits the first k − 1 of these merges.
        if k > 1 and merge_heights[k - 2] < _MIN_MERGE_HEIGHT_RATIO * merge_heights[k - 1]:
            sums = np.add.reduceat(np.add.reduceat(distances, offsets, axis=0), offsets, axis=1)
            linkage_matrix = linkage(squareform(sums / np.outer(counts, counts), checks=False), "average")
        return cut_tree(linkage_matrix, k)[:, 0]


def _compute_node_budget(backend: DataBackend) -> int:
    """Return the number of landmarks to which all objects' distances can be computed within seconds."""
    if backend.has_precomputed_distances:
        return backend.active_count
    if (work_per_pair := backend.estimate_neighbor_search_work()) is None:
        return MAX_GRAPH_NODES
    node_count = _MAX_NODE_SEARCH_WORK / (backend.n * (work_per_pair + _SELECTION_WORK_PER_PAIR))
    return int(np.clip(node_count, QUICK_NODE_COUNT, MAX_BRUTE_FORCE_NODES))


def build_graph_nodes(backend: DataBackend, k: int = 2, *, is_quick: bool = False) -> GraphNodes:
    """Return enough nodes for k clusters. Duplicates are merged, or they would be each other's only neighbours."""
    node_count = max(QUICK_NODE_COUNT if is_quick else _compute_node_budget(backend), _MIN_NODES_PER_CLUSTER * k)
    landmarks, weights = backend.get_landmarks(node_count, min_distinct=k)
    points = landmarks.to_point_set()
    duplicate_keys = points.compute_duplicate_keys()
    _, first_indices, inverse_indices = np.unique(duplicate_keys, return_index=True, return_inverse=True)
    if len(first_indices) == landmarks.n:
        return GraphNodes(landmarks, weights, points)
    order = first_indices.argsort()
    return replace(
        GraphNodes(landmarks, weights, points).take_nodes(first_indices[order]),
        weights=np.bincount(inverse_indices, weights)[order],
    )
