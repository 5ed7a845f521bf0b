"""Density-based clustering by the minimum spanning tree of mutual reachability distances (Campello et al., 2013).

An object's *core distance* is the distance to its neighbour of a given rank, so it is small in dense regions. An edge's
length is the maximum of the distance between its endpoints and their core distances. The minimum spanning tree then
joins two dense regions at the density saddle between them, and is cut at the edges of highest prominence.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist

from .cuts import compute_cut_fractions

# Neighbour ranks that define the core distances. Rank 2 resolves thin curves, and rank 10 is robust to noise.
CORE_DISTANCE_RANKS = (2, 5, 10)
_MIN_LOG_PROMINENCE_RATIO = 0.4  # Log ratio of consecutive prominences; a decrease by a third is rare in random data.
_NOISE_PROMINENCE = 2.0  # Approximate prominence of a random density fluctuation within a cluster.
_BRIDGE_SAMPLE_SIZE = 1500  # Approximate number of objects used to measure distances between connected components.


class EdgeList(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray
    lengths: np.ndarray


class ReachabilityTree:
    """The minimum spanning tree of a connected edge list, and the prominence of each tree edge."""

    def __init__(self, edges: EdgeList, core_distances: np.ndarray) -> None:
        self.n = len(core_distances)
        # Duplicates have a core distance of 0. Replace it with the smallest positive one.
        core_distances = np.maximum(
            core_distances, core_distances.min(where=core_distances > 0, initial=edges.lengths.max() or 1.0)
        )
        lengths = np.maximum(edges.lengths, np.maximum(core_distances[edges.sources], core_distances[edges.targets]))
        lengths += 1e-6 * edges.lengths  # Break ties between edges of equal core distance by the actual distance.
        tree = minimum_spanning_tree(csr_array((lengths, (edges.sources, edges.targets)), (self.n, self.n))).tocoo()
        order = np.argsort(tree.data, kind="stable")
        self.edges = EdgeList(tree.row[order], tree.col[order], tree.data[order])
        self.prominences = _compute_prominences(self.edges, core_distances)

    @cached_property
    def log_prominence_ratios(self) -> np.ndarray:
        """For each k from 0 to n, the log ratio of the prominence of the k-th region to that of the next."""
        log_prominences = np.log(np.sort(self.prominences)[::-1].clip(0) + _NOISE_PROMINENCE)
        return np.concatenate([[0, 0], -np.diff(log_prominences), [0]])

    def cut_branches(self, k: int) -> np.ndarray:
        """Return the labels of the k components that remain after removing the k − 1 most prominent edges."""
        retained_edges = np.argsort(-self.prominences, kind="stable")[k - 1 :]
        return _label_edge_components(self.edges.sources[retained_edges], self.edges.targets[retained_edges], self.n)


def build_reachability_trees(
    points: np.ndarray, distances: np.ndarray, neighbors: np.ndarray
) -> list[ReachabilityTree]:
    """Return one tree per rank in `CORE_DISTANCE_RANKS`. `neighbors` is sorted by distance and excludes the point."""
    n, neighbor_count = neighbors.shape
    neighbor_edges = EdgeList(np.repeat(np.arange(n), neighbor_count), neighbors.ravel(), distances.ravel())
    bridges = _find_bridge_edges(points, _label_edge_components(neighbor_edges.sources, neighbor_edges.targets, n))
    edges = EdgeList(*map(np.concatenate, zip(neighbor_edges, bridges, strict=True)))
    return [
        ReachabilityTree(edges, core_distances=distances[:, min(rank, neighbor_count) - 1])
        for rank in CORE_DISTANCE_RANKS
    ]


def find_significant_branches(trees: list[ReachabilityTree], k: int) -> np.ndarray | None:
    """Return the labels of k branches if a tree has a significant prominence ratio at k, else None."""
    best_tree = max(trees, key=lambda tree: tree.log_prominence_ratios[k])
    return best_tree.cut_branches(k) if best_tree.log_prominence_ratios[k] >= _MIN_LOG_PROMINENCE_RATIO else None


def select_best_branches(trees: list[ReachabilityTree], graph: csr_array, k: int) -> np.ndarray:
    """Return the labels of k significant branches, or else those of lowest normalized cut in `graph`."""
    if (significant_labels := find_significant_branches(trees, k)) is not None:
        return significant_labels
    return min((tree.cut_branches(k) for tree in trees), key=lambda labels: compute_cut_fractions(graph, labels).mean())


def _label_edge_components(sources: np.ndarray, targets: np.ndarray, n: int) -> np.ndarray:
    return connected_components(coo_array((np.ones(len(sources)), (sources, targets)), (n, n)), directed=False)[1]


def _find_bridge_edges(points: np.ndarray, components: np.ndarray) -> EdgeList:
    """Return short edges that connect all components, between evenly spaced representatives of each."""
    sizes = np.bincount(components)
    if len(sizes) == 1:
        return EdgeList(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
    step = math.ceil(len(points) / _BRIDGE_SAMPLE_SIZE)
    component_samples = [
        component[::step] for component in np.split(np.argsort(components, kind="stable"), np.cumsum(sizes)[:-1])
    ]
    representatives = np.concatenate(component_samples)

    # Prim's algorithm on the components.
    min_distances, nearest_indices = np.full(len(representatives), np.inf), np.zeros(len(representatives), int)
    is_unconnected, last_component, bridges = np.ones(len(representatives), bool), 0, []
    for _ in range(len(sizes) - 1):
        is_unconnected &= components[representatives] != last_component
        distances = cdist(points[representatives], points[component_samples[last_component]])
        is_nearer = distances.min(axis=1) < min_distances
        min_distances[is_nearer] = distances[is_nearer].min(axis=1)
        nearest_indices[is_nearer] = component_samples[last_component][distances[is_nearer].argmin(axis=1)]
        index = np.where(is_unconnected, min_distances, np.inf).argmin()
        bridges.append((representatives[index], nearest_indices[index], min_distances[index]))
        last_component = components[representatives[index]]
    return EdgeList(*map(np.array, zip(*bridges, strict=True)))


def _compute_prominences(edges: EdgeList, core_distances: np.ndarray) -> np.ndarray:
    """Return, for each tree edge in order of length, the smaller prominence of the two regions that it joins.

    A region's prominence is log(edge length / mean core distance) × √size, because random fluctuations produce deep
    density dips only around small regions.
    """
    parents, sizes, core_distance_sums = (
        list(range(len(core_distances))),
        [1] * len(core_distances),
        core_distances.tolist(),
    )

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]  # Union-find path halving.
            node = parents[node]
        return node

    def compute_prominence(region: int, length: float) -> float:
        return math.sqrt(sizes[region]) * math.log(length * sizes[region] / core_distance_sums[region])

    prominences = []
    for source, target, length in zip(*(column.tolist() for column in edges), strict=True):
        source_root, target_root = find_root(source), find_root(target)
        prominences.append(min(compute_prominence(source_root, length), compute_prominence(target_root, length)))
        parents[source_root] = target_root
        sizes[target_root] += sizes[source_root]
        core_distance_sums[target_root] += core_distance_sums[source_root]
    return np.array(prominences)
