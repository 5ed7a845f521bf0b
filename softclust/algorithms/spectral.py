"""Fuzzy spectral clustering (Ng, Jordan and Weiss, 2001)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr

from ..backends.base import DataBackend, Network
from ..backends.block import Block
from ..data.table import ResultFields
from ..fitting import driver
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from ..graphs.neighbors import compute_local_scales
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.state import State, SufficientStatistics, require_resolved
from ..utils.validation import is_auto, validate_choice, validate_float, validate_integer
from .pairwise import PairwiseMethod
from .spectral_nodes import build_graph_nodes
from .spectral_partitioning import (
    GraphPartition,
    find_best_graph_cut,
    find_communities,
    get_default_neighbor_count,
    partition_by_spanning_tree,
)
from .spectral_prediction import (
    NODE_STATE_DIMS,
    assign_by_adjacency,
    build_network_state,
    build_node_state,
    predict_node_memberships,
    validate_node_state,
)
from .spectral_selection import select_community_count, select_k_by_eigengap

_MAX_SPECTRAL_NEIGHBORS = 256  # The Jaccard indices of the neighbourhoods are quadratic in n_neighbors.


@dataclass(kw_only=True)
class Spectral(PairwiseMethod):
    """Spectral clustering. The model is the nodes' memberships."""

    name = "spectral"
    takes_affinities = True
    handles_gaps = True
    state_dims = {"centers": ("cluster", "feature"), "normalized_cut": (), **NODE_STATE_DIMS}
    optional_state = frozenset(NODE_STATE_DIMS)
    parameter_dims = {"feature_position": ("feature",)}

    n_neighbors: Any = "auto"  # 0 in a fit of affinities.
    graph: str = "neighbors"
    m: Any = "auto"
    feature_position: Any = ()  # Each feature's column index in the sparse points, because a fit may be reordered.

    def __post_init__(self) -> None:
        min_neighbors = 0 if len(self.feature_position) else 1
        self.n_neighbors = (
            "auto" if is_auto(self.n_neighbors) else validate_integer("n_neighbors", self.n_neighbors, min_neighbors)
        )
        if not is_auto(self.n_neighbors) and self.n_neighbors > _MAX_SPECTRAL_NEIGHBORS:
            raise ValueError(
                f"n_neighbors must be at most {_MAX_SPECTRAL_NEIGHBORS}, got n_neighbors={self.n_neighbors}"
            )
        self.graph = validate_choice("graph", self.graph, ("neighbors", "tree"))
        self.m = "auto" if is_auto(self.m) else validate_float("m", self.m, 1, exclusive_minimum=True)

    @property
    def fuzzifier(self) -> float:
        return self.m

    @property
    def _explicit_neighbor_count(self) -> int | None:
        return None if is_auto(self.n_neighbors) else self.n_neighbors

    def check(self, state: State) -> None:
        require_resolved(self, "n_neighbors", "m")
        validate_node_state(state, self.feature_position)

    # Out-of-sample prediction.

    def assign(self, block: Block, state: State) -> dict[str, np.ndarray]:
        if (adjacency := block.get_adjacency()) is not None:
            return assign_by_adjacency(adjacency, state)
        memberships = predict_node_memberships(block, state, self.n_neighbors, self.feature_position)
        return {"partition": memberships, "labels": memberships.argmax(axis=1)}

    def sums(self, block: Block, state: State) -> SufficientStatistics:
        """Return the stored normalized cut, because the objective is not a sum over objects."""
        return {"objective": float(state["normalized_cut"]), "blocks": 1}

    def objective(self, sums: SufficientStatistics) -> float:
        return sums["objective"] / sums["blocks"]

    # Fitting.

    def select_k(self, problem: Problem) -> Problem:
        """Select k by the eigengap. Overlapping clusters have no clear eigengap, and use the default selection."""
        if network := problem.backend.get_network():
            return select_community_count(problem, network)
        return select_k_by_eigengap(problem, self._explicit_neighbor_count) or super().select_k(problem)

    def solve(self, problem: Problem) -> RunResult:
        if problem.init is not None:
            raise ValueError("spectral does not accept init, because it clusters the graph's eigenvectors")
        if network := problem.backend.get_network():
            return self._solve_network(problem, network)
        if self.graph == "tree" and (problem.n_init or not is_auto(self.m)):
            argument = "n_init=" if problem.n_init else "m="
            raise ValueError(f"{argument} is incompatible with graph='tree', which does not run fcm")
        k, nodes = problem.k, build_graph_nodes(problem.backend, problem.k, is_quick=problem.is_quick)
        if (n := len(nodes.weights)) < k:
            raise ValueError(f"k={k} is more than the number of distinct objects, which is {n}")
        if n == 1:  # A single node has no neighbours, so there is no graph.
            state = build_node_state(nodes, local_scales=np.ones(1), memberships=np.ones((1, 1)))
            state |= {"centers": nodes.backend.to_centers([0]), "normalized_cut": np.array(0.0)}
            return RunResult(
                self._replace_auto_parameters(state, n_neighbors=1, m=2.0), state, 0.0, pass_count=0, converged=True
            )
        if self.graph == "tree":
            neighbors = nodes.find_neighbors(self._explicit_neighbor_count or get_default_neighbor_count(n, k))
            partition, eigengap = partition_by_spanning_tree(nodes, neighbors, k), np.nan
        else:
            nodes, neighbors, partition, eigengap = find_best_graph_cut(
                nodes, problem, self._explicit_neighbor_count, self.m
            )
        state = build_node_state(nodes, compute_local_scales(neighbors), partition.memberships)
        state["centers"] = _compute_node_centers(nodes.backend, partition.memberships, nodes.weights)
        return self._build_run_result(partition, state, n_neighbors=neighbors.indices.shape[1], eigengap=eigengap)

    def _solve_network(self, problem: Problem, network: Network) -> RunResult:
        if not is_auto(self.n_neighbors) or self.graph == "tree":
            argument = "graph='tree'" if self.graph == "tree" else "n_neighbors="
            raise ValueError(f"{argument} is incompatible with metric='affinity', whose matrix is the graph")
        partition, rows, eigengap = find_communities(network, problem, self.m)
        memberships = np.zeros((problem.backend.n, problem.k))
        memberships[rows] = partition.memberships
        state = build_network_state(memberships) | {
            "centers": _compute_node_centers(problem.backend, memberships, network.sample_weight)
        }
        return self._build_run_result(partition, state, n_neighbors=0, eigengap=eigengap)

    def _replace_auto_parameters(self, state: State, *, n_neighbors: int, m: float) -> "Spectral":
        """Return a copy in which the "auto" parameters have the given values."""
        return self.replace(
            n_neighbors=self._explicit_neighbor_count or n_neighbors,
            m=m if is_auto(self.m) else self.m,
            feature_position=np.arange(state["centers"].shape[1]),
        )

    def _build_run_result(
        self, partition: GraphPartition, state: State, *, n_neighbors: int, eigengap: float
    ) -> RunResult:
        method = self._replace_auto_parameters(state, n_neighbors=n_neighbors, m=partition.m)
        normalized_cut, modularity = (
            partition.graph.compute_normalized_cut(partition.labels),
            partition.graph.compute_modularity(partition.labels),
        )
        extra_variables: ResultFields = {"modularity": ((), modularity)} | (
            {} if np.isnan(eigengap) else {"eigengap": ((), eigengap)}
        )
        state = state | {"normalized_cut": np.array(normalized_cut)}
        return RunResult(
            method,
            state,
            normalized_cut,
            partition.pass_count,
            partition.has_converged,
            extra_variables=extra_variables,
        )


def _compute_node_centers(backend: DataBackend, memberships: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the means weighted by memberships² × `weights`, which replace the backend's sample weights."""
    factors = np.divide(weights, backend.sample_weight, out=np.zeros(backend.n), where=backend.sample_weight > 0)
    return backend.compute_means(memberships**2 * factors[:, None])


@add_shared_docstring
def spectral(
    data: Any,
    k: int | Auto = "auto",
    *,
    n_neighbors: int | Auto = "auto",
    graph: Literal["neighbors", "tree"] = "neighbors",
    m: float | Auto = "auto",
    metric: Metric = None,
    n_init: int | Auto = "auto",
    effort: Literal["full", "quick"] = "full",
    seed: int | None = 0,
    weights: Any = None,
    feature_weights: Any = None,
    standardize: bool | Auto = "auto",
    missing: Literal["keep", "drop"] = "keep",
    categorical: bool | Sequence[Hashable] = False,
    feature_dim: Any = None,
    features: Any = None,
    progress: bool | Auto = "auto",
) -> xr.Dataset:
    """Fuzzy spectral clustering: clusters of any shape, or the communities of a network.

    Each object is linked to its nearest neighbours, and the graph is cut where its links are weak. Memberships are
    low between clusters, and far from all of them. The fit keeps the graph's nodes, which are up to 10,000 of the
    objects, and `predict` interpolates new objects from them. It also has the partition's `modularity` and `eigengap`.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features, their dissimilarities with `metric="precomputed"`, or a symmetric adjacency
        matrix, dense or sparse, with `metric="affinity"`. Dissimilarities are treated as unsquared distances.
    k : int or "auto"
        The number of clusters. "auto" selects a clear eigengap. Without one it searches as `fcm` does, or maximises
        a network's modularity. The fit stores the scores of each k.
    n_neighbors : int or "auto"
        The number of neighbours of each object. Fewer resolve thinner shapes, and more are robust to noise. "auto" is
        15, or for up to 2,048 objects 8 if that gives a larger eigengap at k.
    graph : "neighbors" or "tree"
        "tree" cuts a spanning tree of the neighbours at its lowest densities, instead of using eigenvectors. It
        suits elongated clusters of very different sizes, and not those that overlap.
    m : float or "auto"
        The fuzzifier of `fcm`, which clusters the eigenvectors. It is incompatible with "tree".

    Notes
    -----
    Neighbours i and j have the link W = J · exp(−d² / r²), doubled if each is among the other's. J is the Jaccard
    index of their neighbourhoods, and r the smaller of their distances to their seventh neighbours. With the degrees
    D, the rows of the first k eigenvectors of I − D^(−½) W D^(−½) are scaled to length 1 and clustered by fuzzy
    c-means. An object gets the weighted mean memberships of its nearest nodes. The objective is the normalised cut,
    Σ cut(C) / volume(C) over the clusters C.

    References
    ----------
    - Ng, Jordan and Weiss (2001), On spectral clustering: analysis and an algorithm.
    - Zelnik-Manor and Perona (2004), Self-tuning spectral clustering.
    - Qin and Rohe (2013), Regularized spectral clustering under the degree-corrected stochastic blockmodel.

    Examples
    --------
    >>> import numpy as np
    >>> import softclust as sc
    >>> angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    >>> ring = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> fit = sc.spectral(np.vstack([ring, 3 * ring]), k=2)
    >>> sc.predict(fit, [[0.0, 1.1], [0.0, -2.9]]).round(2).values.tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    return driver.fit(Spectral(n_neighbors=n_neighbors, graph=graph, m=m), data, k, Settings.from_arguments(locals()))
