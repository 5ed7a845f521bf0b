"""Graph partitioning, by fuzzy c-means on the spectral embedding or by cutting a spanning tree."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from ..backends.base import Network
from ..backends.dense import DenseBackend
from ..backends.neighbors import NearestNeighbors
from ..backends.scaling import FeatureScaling
from ..fitting.separation import is_fully_separated
from ..graphs.laplacian import (
    MIN_SIGNIFICANT_EIGENGAP,
    Spectrum,
    WeightedGraph,
    apply_node_weights,
    has_small_bandwidth,
)
from ..graphs.spanning_tree import build_reachability_trees, select_best_branches
from ..optimize.problem import Problem, StoppingCriteria
from ..partitions.labels import OUTLIER_LABEL
from ..utils.thresholds import MAX_DENSE_SOLVER_NODES, QUICK_NODE_COUNT
from .fcm import FuzzyCMeans
from .fuzzifier import compute_memberships_from_costs
from .spectral_nodes import GraphNodes

DEFAULT_NEIGHBOR_COUNT = 15  # Neighbours per node with n_neighbors="auto".
REDUCED_NEIGHBOR_COUNT = 8  # The alternative for small graphs, which resolves thin curves.
_MIN_SPECTRAL_CLUSTER_WEIGHT = (
    0.1  # Cluster weight / mean cluster weight, below which a cluster may consist of outliers.
)
_MAX_NODE_REMOVAL_ROUNDS = 3  # Maximum number of rounds of outlier removal.


class GraphPartition(NamedTuple):
    """The memberships of a graph's nodes, and the convergence status of the fuzzy c-means run that produced them."""

    graph: WeightedGraph
    memberships: np.ndarray
    labels: np.ndarray
    m: float
    pass_count: int = 0
    has_converged: bool = True


def partition_embedding(
    spectrum: Spectrum, weights: np.ndarray, problem: Problem, m: float | Literal["auto"] = "auto"
) -> GraphPartition:
    """Run fuzzy c-means on the spectral embedding, with the k, seed and stopping criteria of `problem`.

    A node at the origin of the embedding, which only a network can have, gets memberships of 0.
    """
    k, points = problem.k, spectrum.compute_embedding(problem.k)
    if k <= max(spectrum.n_components, 1):
        memberships = np.abs(points)  # Each row is one-hot, or zero.
        return GraphPartition(spectrum.graph, memberships, memberships.argmax(axis=1), 2.0 if m == "auto" else m)
    is_embedded = points.any(axis=1)
    sample_weight = weights[is_embedded] / weights[is_embedded].mean()
    backend = DenseBackend(
        points[is_embedded],
        None if np.ptp(sample_weight) == 0 else sample_weight,
        FeatureScaling(np.zeros(k), np.ones(k)),
    )
    stopping = StoppingCriteria(problem.stopping.tol, problem.stopping.max_iter, accelerate=True)
    n_init = problem.n_init or (1 if problem.is_quick else None)
    subproblem = Problem(
        backend=backend, k=k, n_init=n_init, seed=problem.seed, stopping=stopping, progress=problem.progress
    )
    run = FuzzyCMeans(m=m).solve(subproblem)
    costs = np.concatenate([block.costs(run.centers) for _, block in backend.blocks(k)])
    memberships = np.zeros((len(points), k))
    memberships[is_embedded] = compute_memberships_from_costs(costs, run.method.fuzzifier)
    labels = memberships.argmax(axis=1)
    return GraphPartition(spectrum.graph, memberships, labels, run.method.fuzzifier, run.pass_count, run.converged)


def get_default_neighbor_count(n: int, k: int) -> int:
    """Return the default number of neighbours for `n` nodes, limited by the mean cluster size."""
    return min(DEFAULT_NEIGHBOR_COUNT, max(n // k - 1, 2))


def select_spectrum_by_eigengap(
    nodes: GraphNodes, neighbors: NearestNeighbors, k: int, *, can_reduce: bool
) -> tuple[Spectrum, NearestNeighbors]:
    """Return the spectrum and neighbours of larger eigengap at k, among all `neighbors` and a reduced number.

    In a small data set, a curve may be sampled so sparsely that the default neighbours connect it to the next curve.
    """
    candidates = [neighbors]
    if can_reduce and neighbors.indices.shape[1] > REDUCED_NEIGHBOR_COUNT and len(nodes.weights) <= QUICK_NODE_COUNT:
        candidates.append(neighbors.take_nearest(REDUCED_NEIGHBOR_COUNT))
    return max(
        ((nodes.build_graph(candidate).compute_spectrum(k + 1), candidate) for candidate in candidates),
        key=lambda pair: pair[0].compute_eigengap(k),
    )


class NeighborGraphCut(NamedTuple):
    """A partition of a neighbour graph, with its nodes, neighbours and eigengap."""

    nodes: GraphNodes
    neighbors: NearestNeighbors
    partition: GraphPartition
    eigengap: float

    def find_outliers(self) -> np.ndarray:
        """Return a mask of the nodes in tiny clusters."""
        labels, k = self.partition.labels, self.partition.memberships.shape[1]
        cluster_weights = np.bincount(labels, self.nodes.weights, k)
        return cluster_weights[labels] < _MIN_SPECTRAL_CLUSTER_WEIGHT * cluster_weights.mean()


def _cut_neighbor_graph(
    nodes: GraphNodes, problem: Problem, n_neighbors: int | None, m: float | Literal["auto"]
) -> NeighborGraphCut:
    k = problem.k
    neighbors = nodes.find_neighbors(n_neighbors or get_default_neighbor_count(len(nodes.weights), k))
    spectrum, neighbors = select_spectrum_by_eigengap(nodes, neighbors, k, can_reduce=n_neighbors is None)
    return NeighborGraphCut(
        nodes, neighbors, partition_embedding(spectrum, nodes.weights, problem, m), spectrum.compute_eigengap(k)
    )


def find_best_graph_cut(
    nodes: GraphNodes, problem: Problem, n_neighbors: int | None, m: float | Literal["auto"]
) -> NeighborGraphCut:
    """Partition the neighbour graph, and exclude outliers if k clusters are well separated without them.

    A few outliers have a lower normalized cut than any real cluster.
    """
    initial_cut = cut = _cut_neighbor_graph(nodes, problem, n_neighbors, m)
    for _ in range(_MAX_NODE_REMOVAL_ROUNDS):
        is_outlier = cut.find_outliers()
        if not is_outlier.any() or np.count_nonzero(~is_outlier) < REDUCED_NEIGHBOR_COUNT * problem.k:
            break
        cut = _cut_neighbor_graph(cut.nodes.take_nodes(np.flatnonzero(~is_outlier)), problem, n_neighbors, m)
    if cut is initial_cut or cut.find_outliers().any():
        return initial_cut
    return (
        cut
        if cut.eigengap >= MIN_SIGNIFICANT_EIGENGAP
        or is_fully_separated(cut.nodes.score_separation(cut.partition.labels))
        else initial_cut
    )


def partition_by_spanning_tree(nodes: GraphNodes, neighbors: NearestNeighbors, k: int) -> GraphPartition:
    """Return a hard partition into the best k branches of a minimum spanning tree."""
    graph = nodes.build_graph(neighbors)
    labels = select_best_branches(build_reachability_trees(nodes.compute_coordinates(), *neighbors), graph.adjacency, k)
    return GraphPartition(graph, np.eye(k)[labels], labels, m=2.0)


# Community detection: selection of a network's connected components, and their partition of highest modularity.
#
# The nodes of all other components are outliers. Modularity is that of Newman (2006).

_MIN_COMPONENT_SIZE_FRACTION = (
    0.05  # Component size / mean size of the k largest components; smaller ones are outliers.
)
_MIN_AUTO_COMPONENT_SIZE = (
    5  # With k="auto", a component of fewer nodes is an outlier unless all components are that small.
)
_COMPONENT_SIZE_RATIO = (
    2  # Components within this size ratio of the next larger one are included or excluded together with it.
)


class Subnetwork(NamedTuple):
    """Some connected components of a network.

    `rows` has the network row of each node of `graph`, and `component_ranks` is 0 for nodes of the largest component,
    1 for those of the second largest, and so on.
    """

    graph: WeightedGraph
    rows: np.ndarray
    component_ranks: np.ndarray

    @property
    def component_sizes(self) -> np.ndarray:
        """Node counts in descending order."""
        return np.bincount(self.component_ranks)

    @property
    def has_giant_component(self) -> bool:
        """Whether there are several components, and the largest is much larger than the second."""
        sizes = self.component_sizes
        return len(sizes) > 1 and bool(sizes[0] >= _COMPONENT_SIZE_RATIO * sizes[1])

    def select_largest(self, component_count: int) -> "Subnetwork":
        is_kept = self.component_ranks < component_count
        if is_kept.all():
            return self
        graph = WeightedGraph(self.graph.adjacency[is_kept][:, is_kept], _assign_largest_components)
        return Subnetwork(graph, self.rows[is_kept], self.component_ranks[is_kept])


class Communities(NamedTuple):
    """A partition of the nodes at `rows` of a network, and the eigengap of their graph."""

    partition: GraphPartition
    rows: np.ndarray
    eigengap: float


def _assign_largest_components(components: np.ndarray, k: int) -> np.ndarray:
    """Return each component's cluster. Components have no distances, so all but the k largest are outliers."""
    clusters = np.full(components.max() + 1, OUTLIER_LABEL)
    clusters[np.argsort(-np.bincount(components), kind="stable")[:k]] = np.arange(k)
    return clusters


def build_subnetwork(network: Network, k: int) -> Subnetwork:
    """Return the graph of the objects that have a positive weight and an edge to another such object."""
    rows = np.flatnonzero(network.sample_weight)
    adjacency = network.adjacency[rows][:, rows].astype(float)
    adjacency = adjacency - sparse.diags_array(adjacency.diagonal())
    adjacency = apply_node_weights((adjacency + adjacency.T) / (adjacency.max() or 1.0), network.sample_weight[rows])
    adjacency.eliminate_zeros()
    graph = WeightedGraph(adjacency, _assign_largest_components)
    sizes = np.bincount(graph.components)
    if (linked_count := sizes[sizes > 1].sum()) < max(k, 2):
        raise ValueError(f"only {linked_count} objects are linked to another, which is too few for k={k}")
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))[graph.components]
    return Subnetwork(graph, rows, ranks).select_largest(int(np.count_nonzero(sizes > 1)))


def _compute_min_component_size(sizes: np.ndarray, k: int) -> float:
    """Return the size threshold. It depends only on the k largest of the descending `sizes`, not on tiny components."""
    return _MIN_COMPONENT_SIZE_FRACTION * sizes[:k].sum() / k


def drop_tiny_components(subnetwork: Subnetwork) -> Subnetwork:
    """Return the components that count as clusters when k is unknown."""
    sizes = subnetwork.component_sizes
    min_size = max(
        _compute_min_component_size(sizes, k=2), _MIN_AUTO_COMPONENT_SIZE if sizes[0] >= _MIN_AUTO_COMPONENT_SIZE else 0
    )
    return subnetwork.select_largest(int(np.count_nonzero(sizes >= min_size)))


def compute_spectra(graph: WeightedGraph, k: int) -> list[Spectrum]:
    """Return the standard spectrum, and unless the graph is a mesh also the regularized one, for uneven degrees."""
    is_mesh = len(graph.degrees) > MAX_DENSE_SOLVER_NODES and has_small_bandwidth(graph.adjacency)
    standard_spectrum = graph.compute_spectrum(k + 1)  # The eigengap needs eigenvalue k + 1.
    return [standard_spectrum] if is_mesh else [standard_spectrum, graph.compute_regularized_spectrum(k)]


def get_community_labels(memberships: np.ndarray) -> np.ndarray:
    """Return the cluster of largest membership, or the outlier label for a row of zeros."""
    return np.where(memberships.any(axis=1), memberships.argmax(axis=1), OUTLIER_LABEL)


def _drop_merged_components(partition: GraphPartition) -> np.ndarray:
    """Zero the memberships in each component that dominates no cluster, because no edge connects it to one."""
    components, memberships = partition.graph.components, partition.memberships
    dominant_components = [np.bincount(components, column).argmax() for column in memberships.T]
    return memberships * np.isin(components, dominant_components)[:, None]


def partition_by_modularity(
    spectra: Iterable[Spectrum], network: Network, rows: np.ndarray, problem: Problem, m: float | Literal["auto"]
) -> GraphPartition:
    """Return the spectral partition of highest modularity. As in the fit, labels come from neighbours' memberships."""
    adjacency = network.adjacency[rows][:, rows]
    partitions = []
    for spectrum in spectra:
        partition = partition_embedding(spectrum, network.sample_weight[rows], problem, m)
        memberships = _drop_merged_components(partition)
        partitions.append(
            partition._replace(memberships=memberships, labels=get_community_labels(adjacency @ memberships))
        )
    return max(partitions, key=lambda partition: round(partition.graph.compute_modularity(partition.labels), 9))


def find_communities(network: Network, problem: Problem, m: float | Literal["auto"]) -> Communities:
    """Return `problem.k` communities in the largest components.

    Each included component takes at least one cluster, which a larger component may need for its communities. So the
    component list is truncated at each drop in size, and the truncation of highest modularity is returned.
    Modularity also rises when a uniform mesh is split, so excluding a component above the minimum size also
    requires a significant eigengap.
    """
    k, subnetwork = problem.k, build_subnetwork(network, problem.k)
    sizes = subnetwork.component_sizes[:k]
    sizes = sizes[sizes >= _compute_min_component_size(sizes, k)]
    min_count = int(np.cumsum(subnetwork.component_sizes).searchsorted(k)) + 1  # k clusters need k nodes.
    max_count = max(len(sizes), min_count)
    size_drop_indices = np.flatnonzero(sizes[:-1] >= _COMPONENT_SIZE_RATIO * sizes[1:]) + 1
    eligible = subnetwork.select_largest(max_count)
    non_tiny_count = drop_tiny_components(eligible).graph.n_components

    candidates = []
    for component_count in (max_count, *size_drop_indices[size_drop_indices >= min_count]):
        graph, rows, _ = eligible.select_largest(component_count)
        spectra = compute_spectra(graph, k)
        if component_count < non_tiny_count and spectra[0].compute_eigengap(k) < MIN_SIGNIFICANT_EIGENGAP:
            continue
        partition = partition_by_modularity(spectra, network, rows, problem, m)
        labels = np.full(len(network.sample_weight), OUTLIER_LABEL)
        labels[rows] = partition.labels
        modularity = round(eligible.graph.compute_modularity(labels[eligible.rows]), 9)
        candidates.append((modularity, Communities(partition, rows, spectra[0].compute_eigengap(k))))
    return max(candidates, key=lambda candidate: candidate[0])[1]
