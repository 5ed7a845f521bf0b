"""Selection of k from a graph, by the eigengap heuristic or by maximum modularity."""

from dataclasses import replace

import numpy as np

from ..backends.base import Network
from ..fitting.auto_k import MAX_AUTO_K
from ..fitting.separation import is_fully_separated
from ..graphs.laplacian import MIN_SIGNIFICANT_EIGENGAP, Spectrum, WeightedGraph
from ..optimize.problem import Problem
from ..utils.validation import NoClustersWarning, emit_warning
from .spectral_nodes import build_graph_nodes
from .spectral_partitioning import (
    build_subnetwork,
    compute_spectra,
    drop_tiny_components,
    get_default_neighbor_count,
    partition_by_modularity,
    partition_embedding,
)

_MAX_K_BEYOND_COMPONENTS = 32  # Values of k that are evaluated beyond the number of components.
_MAX_NO_MODULARITY_IMPROVEMENT = 5  # Consecutive values of k without a higher modularity, after which the search stops.
_MIN_COMPACT_SILHOUETTE = 0.5  # Kaufman and Rousseeuw's silhouette threshold for a reasonable structure.
_MIN_COMMUNITY_MODULARITY = 0.3  # Conventional modularity threshold for community structure.


def _record_graph_k(problem: Problem, k: int, reason: str, variable_name: str, scores: list[float]) -> Problem:
    """Return `problem` with `k`, and with `scores` for k = 2, 3, ... stored as `variable_name`."""
    k_values = np.arange(len(scores)) + 2
    variables = {
        "k_reason": ((), reason),
        "k_tried": (("k_tried",), k_values),
        variable_name: (("k_tried",), np.array(scores)),
    }
    return replace(problem, k=k, extra_variables=problem.extra_variables | variables)


def _get_max_graph_k(graph: WeightedGraph) -> int:
    """Return the largest k to evaluate. Higher eigenvectors are localized on single nodes."""
    return max(min(graph.n_components + _MAX_K_BEYOND_COMPONENTS, len(graph.degrees) // 4), graph.n_components, 2)


def _compute_eigengaps(spectrum: Spectrum) -> dict[int, float]:
    return {k: spectrum.compute_eigengap(k) for k in range(2, len(spectrum.eigenvalues))}


def _find_significant_eigengaps(eigengaps: dict[int, float]) -> list[int]:
    """Return the values of k with a significant eigengap, in descending order of eigengap."""
    return sorted((k for k in eigengaps if eigengaps[k] >= MIN_SIGNIFICANT_EIGENGAP), key=lambda k: -eigengaps[k])


def _record_eigengap_k(problem: Problem, k: int, eigengaps: dict[int, float]) -> Problem:
    reason = f"The graph is far easier to cut into {k} parts than into {k + 1}: its eigengap is {eigengaps[k]:.3g}."
    return _record_graph_k(problem, k, reason, "evidence_eigengap", list(eigengaps.values()))


def select_k_by_eigengap(problem: Problem, n_neighbors: int | None) -> Problem | None:
    """Return `problem` with the k of a significant eigengap in the neighbour graph, or None if there is none.

    Nested clusters give a second eigengap, but so do the segments of several equal chains or rings. A finer partition
    is therefore selected only if its clusters are compact and separated by density dips.
    """
    nodes = build_graph_nodes(problem.backend, 1, is_quick=problem.is_quick)
    if len(nodes.weights) < 3:
        return None
    graph = nodes.build_graph(nodes.find_neighbors(n_neighbors or get_default_neighbor_count(len(nodes.weights), k=2)))
    spectrum = graph.compute_spectrum(_get_max_graph_k(graph) + 1)
    if not (significant_ks := _find_significant_eigengaps(eigengaps := _compute_eigengaps(spectrum))):
        return None
    for k in sorted((k for k in significant_ks if k > significant_ks[0]), reverse=True):
        scores = nodes.score_separation(partition_embedding(spectrum, nodes.weights, replace(problem, k=k)).labels)
        if is_fully_separated(scores) and scores.separation >= _MIN_COMPACT_SILHOUETTE:
            return _record_eigengap_k(problem, k, eigengaps)
    return _record_eigengap_k(problem, significant_ks[0], eigengaps)


def select_community_count(problem: Problem, network: Network) -> Problem:
    """Return `problem` with the k of a significant eigengap in `network`, or else with that of highest modularity."""
    subnetwork = drop_tiny_components(build_subnetwork(network, k=2))
    graph, rows, _ = subnetwork
    if graph.n_components > MAX_AUTO_K:
        raise ValueError(
            f"the network has {graph.n_components:,} connected components of comparable size, and k='auto' is limited "
            f"to {MAX_AUTO_K:,} clusters; pass k, or label them with scipy.sparse.csgraph.connected_components"
        )
    max_k = _get_max_graph_k(graph)
    spectra = compute_spectra(graph, max_k)
    eigengaps = _compute_eigengaps(spectra[0])
    if subnetwork.has_giant_component:  # The gap at the component count would hide the communities of the giant.
        giant_component = subnetwork.select_largest(1).graph
        if giant_component_ks := _find_significant_eigengaps(
            _compute_eigengaps(giant_component.compute_spectrum(_get_max_graph_k(giant_component) + 1))
        ):
            reason = (
                f"The network has {graph.n_components} connected components, and the largest has a clear eigengap at "
                f"{giant_component_ks[0]} communities."
            )
            k = giant_component_ks[0] + graph.n_components - 1
            return _record_graph_k(problem, k, reason, "evidence_eigengap", list(eigengaps.values()))
    if significant_ks := _find_significant_eigengaps(eigengaps):
        return _record_eigengap_k(problem, significant_ks[0], eigengaps)
    scores: list[float] = []
    for k in range(2, max_k + 1):
        partition = partition_by_modularity(spectra, network, rows, replace(problem, k=k, n_init=2), "auto")
        scores.append(graph.compute_modularity(partition.labels))
        if len(scores) - np.argmax(scores) > _MAX_NO_MODULARITY_IMPROVEMENT:
            break
    k = int(np.argmax(scores)) + 2
    reason = f"Its division into {k} communities has the highest modularity, {max(scores):.2f}."
    if max(scores) < _MIN_COMMUNITY_MODULARITY:
        reason = f"The network has no clear communities. {reason}"
        emit_warning(f"{reason} Choose k yourself.", NoClustersWarning)
    return _record_graph_k(problem, k, reason, "evidence_modularity", scores)
