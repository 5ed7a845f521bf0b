"""Out-of-sample extension of spectral clustering: the stored nodes, and the memberships predicted from them."""

import numpy as np
from scipy import sparse

from ..backends.block import Block
from ..backends.neighbors import PointMatrix, compute_sparse_shift, find_neighbors_in_matrix
from ..graphs.neighbors import interpolate_memberships, normalize_membership_rows
from ..optimize.state import State
from .spectral_nodes import GraphNodes
from .spectral_partitioning import get_community_labels

NODE_STATE_DIMS: dict[str, tuple[str, ...]] = {
    # In a fit of dissimilarities or affinities, the features are landmarks. Non-nodes have memberships of 0.
    "landmark_memberships": ("cluster", "feature"),
    "landmark_radii": ("feature",),
    # A fit of features stores the nodes' values minus the data's offset, or the entries of their sparse matrix.
    "node_memberships": ("cluster", "node"),
    "node_radii": ("node",),
    "node_values": ("node", "feature"),
    "node_position": ("node",),  # Each node's index in `node_entry_rows`, because a fit may be reordered.
    "node_entries": ("node_entry",),
    "node_entry_rows": ("node_entry",),
    "node_entry_columns": ("node_entry",),
    "node_shift": ("feature",),  # The part of the offset that was not subtracted from the entries, if any.
}


def build_network_state(memberships: np.ndarray) -> State:
    return {"landmark_memberships": memberships.T}


def build_node_state(nodes: GraphNodes, local_scales: np.ndarray, memberships: np.ndarray) -> State:
    points, scaling = nodes.points.values, nodes.backend.scaling
    if (columns := nodes.backend.landmark_indices) is not None:
        landmark_memberships, landmark_scales = np.zeros((memberships.shape[1], scaling.p)), np.zeros(scaling.p)
        landmark_memberships[:, columns], landmark_scales[columns] = memberships.T, local_scales
        return {
            "landmark_memberships": landmark_memberships * scaling.scale,
            "landmark_radii": landmark_scales * scaling.scale,
        }
    state = {"node_memberships": memberships.T, "node_radii": local_scales}
    if not sparse.issparse(points):
        return state | {"node_values": points}
    entries = points.tocoo()
    state["node_position"] = np.arange(len(local_scales))
    if (shift := compute_sparse_shift(scaling)).any():
        state["node_shift"] = shift
    return state | {"node_entries": entries.data, "node_entry_rows": entries.row, "node_entry_columns": entries.col}


def _get_node_variable(state: State, name: str) -> np.ndarray:
    if name not in state:
        raise ValueError(f"the fit lacks {name!r}; keep all its variables")
    return state[name]


def _restore_node_points(state: State, feature_position: np.ndarray) -> PointMatrix:
    if "node_entries" not in state:
        return _get_node_variable(state, "node_values")
    entries, node_position = state["node_entries"], _get_node_variable(state, "node_position")
    rows = _remap_stored_indices(_get_node_variable(state, "node_entry_rows"), node_position, "nodes")
    columns = _remap_stored_indices(_get_node_variable(state, "node_entry_columns"), feature_position, "features")
    return sparse.csr_array((entries, (rows, columns)), (len(node_position), len(feature_position)))


def _remap_stored_indices(stored_indices: np.ndarray, positions: np.ndarray, axis_name: str) -> np.ndarray:
    """Map `stored_indices` of nodes or features to their current indices, given each one's original position."""
    if not np.array_equal(np.sort(positions), np.arange(len(positions))) or stored_indices.max(initial=0) >= len(
        positions
    ):
        raise ValueError(
            f"node_entries does not match the {len(positions)} {axis_name}; a sparse fit cannot have fewer {axis_name}"
        )
    if ((stored_indices < 0) | (stored_indices % 1 != 0)).any():
        raise ValueError(f"node_entries must index the {axis_name} by non-negative integers")
    return np.argsort(positions)[stored_indices.astype(np.intp)]


def validate_node_state(state: State, feature_position: np.ndarray) -> None:
    """Raise a ValueError unless the node arrays of a loaded fit are consistent."""
    if "landmark_memberships" in state:
        memberships = state["landmark_memberships"]
        local_scales = state.get("landmark_radii", np.ones(memberships.shape[1]))[memberships.any(axis=0)]
    else:
        memberships, local_scales = (
            _get_node_variable(state, "node_memberships"),
            _get_node_variable(state, "node_radii"),
        )
        points = _restore_node_points(state, feature_position)
        if not memberships.shape[1] == len(local_scales) == points.shape[0]:
            raise ValueError(
                "node_memberships, node_radii and node_values must have equal length along 'node', "
                f"got {memberships.shape[1]}, {len(local_scales)} and {points.shape[0]}"
            )
    if not memberships.any() or memberships.min() < 0 or memberships.max() > 1 + 1e-6:
        raise ValueError("the nodes' memberships must be from 0 to 1, and not all 0")
    if (local_scales <= 0).any():
        raise ValueError(f"the nodes' radii must be above 0, got {local_scales.min():g}")


def assign_by_adjacency(adjacency: sparse.csr_array, state: State) -> dict[str, np.ndarray]:
    """Average the nodes' memberships by edge weight. An object with no edge to a node is an outlier, with 1/k each."""
    sums = adjacency @ _get_node_variable(state, "landmark_memberships").T
    return {"partition": normalize_membership_rows(sums), "labels": get_community_labels(sums)}


def predict_node_memberships(block: Block, state: State, n_neighbors: int, feature_position: np.ndarray) -> np.ndarray:
    """Interpolate memberships from `n_neighbors` + 1 nodes, because a fitted object is its own nearest node."""
    if dissimilarities := block.get_landmark_dissimilarities():
        is_node = _get_node_variable(state, "landmark_memberships").any(axis=0)
        memberships, local_scales = (
            state["landmark_memberships"][:, is_node],
            _get_node_variable(state, "landmark_radii")[is_node],
        )
        matrix, scale = dissimilarities
        distances = matrix if is_node.all() else matrix[:, is_node]
        neighbors = find_neighbors_in_matrix(distances, min(n_neighbors + 1, len(local_scales)))
        return interpolate_memberships(neighbors, local_scales / scale, memberships.T)
    local_scales = _get_node_variable(state, "node_radii")
    shift = state.get("node_shift", np.zeros(len(feature_position)))
    neighbors = block.find_neighbors(
        _restore_node_points(state, feature_position), shift, min(n_neighbors + 1, len(local_scales))
    )
    return interpolate_memberships(neighbors, local_scales, state["node_memberships"].T)
