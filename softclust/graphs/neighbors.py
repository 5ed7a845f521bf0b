"""Locally scaled affinities of a k-nearest-neighbour graph, and out-of-sample interpolation of memberships."""

import numpy as np
from scipy import sparse

from ..backends.neighbors import NearestNeighbors, split_query_rows

LOCAL_SCALE_RANK = 7  # An object's local scale is its distance to this neighbour (Zelnik-Manor and Perona, 2004).
_MAX_AFFINITY_EXPONENT = (
    8.0  # Cap on the Gaussian exponent; without it, any two outliers would almost form a component.
)
_OUTLIER_SCALE_RATIO = 2.0  # Local scale / neighbours' local scale, above which memberships tend to uniform.
_MIN_NEIGHBOR_TAPER = 1e-9  # Taper of the last neighbour, which matters only if all neighbours are equidistant.


def compute_local_scales(neighbors: NearestNeighbors) -> np.ndarray:
    """Return each object's local scale, which is positive."""
    distances = neighbors.take_nearest(LOCAL_SCALE_RANK).distances[:, -1]
    return np.maximum(distances, 1e-12 * neighbors.distances[:, -1]).clip(1e-300)


def _compute_affinity_exponents(
    neighbors: NearestNeighbors, query_scales: np.ndarray, node_scales: np.ndarray
) -> np.ndarray:
    """Return (distance / smaller local scale of the pair)², which separates a dense cluster from a sparse one."""
    pair_scales = np.minimum(query_scales[:, None], node_scales[neighbors.indices])
    return (np.minimum(neighbors.distances, 1e6 * pair_scales) / pair_scales) ** 2


def _build_neighbor_matrix(values: np.ndarray, indices: np.ndarray, column_count: int) -> sparse.csr_array:
    n, neighbor_count = indices.shape
    return sparse.csr_array((values.flatten(), indices.flatten(), np.arange(n + 1) * neighbor_count), (n, column_count))


def build_neighbor_graph(edge_weights: np.ndarray, indices: np.ndarray) -> sparse.csr_array:
    """Return the undirected graph that joins each node to its neighbours at `indices`. Mutual edges are summed."""
    directed_graph = _build_neighbor_matrix(edge_weights, indices, len(indices))
    return (directed_graph + directed_graph.T).tocsr()


def _compute_neighborhood_jaccard(indices: np.ndarray) -> np.ndarray:
    """Return the Jaccard index of the neighbourhoods of each node and neighbour. A neighbourhood includes its node."""
    n, neighborhood_size = len(indices), indices.shape[1] + 1
    neighborhoods, intersection_sizes = np.column_stack([np.arange(n), indices]), np.empty(indices.shape)
    for rows in split_query_rows(n, max(n, neighborhood_size * neighborhood_size)):
        row_indices = np.arange(len(indices[rows]))[:, None]
        is_member = np.zeros((len(row_indices), n), bool)
        is_member[row_indices, neighborhoods[rows]] = True
        intersection_sizes[rows] = is_member[row_indices[:, :, None], neighborhoods[indices[rows]]].sum(axis=2)
    return intersection_sizes / (2 * neighborhood_size - intersection_sizes)


def build_affinity_matrix(neighbors: NearestNeighbors) -> sparse.csr_array:
    """Return the symmetric sparse affinity matrix of the nearest-neighbour graph.

    An edge weight decreases with distance, counts twice for mutual neighbours, and is multiplied by the Jaccard index
    of the two neighbourhoods (Jarvis and Patrick, 1973), which weakens the few edges between clusters.
    """
    node_scales = compute_local_scales(neighbors)
    affinities = np.exp(
        -_compute_affinity_exponents(neighbors, node_scales, node_scales).clip(max=_MAX_AFFINITY_EXPONENT)
    )
    return build_neighbor_graph(affinities * _compute_neighborhood_jaccard(neighbors.indices), neighbors.indices)


def interpolate_memberships(
    neighbors: NearestNeighbors, node_scales: np.ndarray, memberships: np.ndarray
) -> np.ndarray:
    """Return the affinity-weighted mean of the `memberships` of each object's nearest nodes.

    The weights taper to 0 at the last neighbour, so the result does not depend on how distance ties were broken.
    The memberships of an outlier, whose local scale far exceeds its neighbours' `node_scales`, tend to uniform.
    """
    query_scales, distances = compute_local_scales(neighbors), neighbors.distances
    exponents = _compute_affinity_exponents(neighbors, query_scales, node_scales)
    tapers = 1 + _MIN_NEIGHBOR_TAPER - (distances / distances[:, -1:].clip(1e-300)) ** 2
    weights = np.exp(exponents.min(axis=1, keepdims=True) - exponents) * tapers
    means = normalize_membership_rows(
        _build_neighbor_matrix(weights, neighbors.indices, len(node_scales)) @ memberships
    )
    # The neighbour of largest local scale may be the object itself, so use the second largest.
    neighbor_scales = np.sort(node_scales[neighbors.indices], axis=1)[:, -2:][:, 0]
    confidence = (np.minimum(_OUTLIER_SCALE_RATIO * neighbor_scales, query_scales) / query_scales).clip(1e-6)[
        :, None
    ] ** 2
    return confidence * means + (1 - confidence) / memberships.shape[1]


def normalize_membership_rows(scores: np.ndarray) -> np.ndarray:
    """Return `scores` with each row scaled to sum to 1. A row of zeros becomes uniform."""
    totals = scores.sum(axis=1, keepdims=True)
    return np.divide(scores, totals, out=np.full(scores.shape, 1 / scores.shape[1]), where=totals > 0)
