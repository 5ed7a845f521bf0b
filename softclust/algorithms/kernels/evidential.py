"""Evidential c-means (ECM) in O(k·p + number of focal sets) time per object.

The squared distance to a focal set's barycentre is the mean of the squared distances to its centres, minus an offset
that depends only on the focal set. Only the k distances to the centres are therefore computed.

The focal sets form a prefix tree in which each node adds one cluster to its parent: {0,1,3} is a child of {0,1}. A sum
over a focal set's clusters, or over the focal sets that contain a cluster, then takes one addition per node. Node 0 is
∅, the focal sets come next, and the prefixes that are not focal sets come last.

After the centres, `model` has space for three values per node, a k × k matrix and a k × p matrix. The rows of `w` are
the k centre weights, followed by each focal set's massᵐ.
"""

import numpy as np

from ...backends.kernels.memberships import apply_fuzzy_rule
from ...simd.cholesky import factorize_cholesky, solve_cholesky
from ...simd.jit import inline, routine
from ...simd.lanes import add_square, broadcast_like, invert_by_division, maximum, reciprocal, where
from ...simd.memory import MICROKERNEL_SIZE, Doubles, Lanes, Rows, as_integers, get_pointer
from ...simd.tiles import find_nearest_lanes, pad_size

# Indices into `params`.
PARAM_ECM_FUZZIFIER, PARAM_SQUARED_DELTA, PARAM_FOCAL_SET_COUNT, PARAM_NODE_COUNT, PARAM_TREE_EDGES = range(5)

# Fields of the edge from a node to its parent: six int64 values, followed by two float64 values.
(
    EDGE_NODE,
    EDGE_PARENT,
    EDGE_CLUSTER,
    EDGE_HAS_CHILDREN,
    EDGE_IS_LAST_CHILD,
    EDGE_IS_FIRST_OF_CLUSTER,
    EDGE_INVERSE_SIZE,
    EDGE_COST_FACTOR,
    EDGE_FIELD_COUNT,
) = range(9)


def build_focal_set_tree(focal_sets: list[tuple[int, ...]], alpha: float) -> np.ndarray:
    """Return the edge of each node except ∅, sorted by the cluster that it adds, so that parents precede children."""
    node_indices = {focal_set: node for node, focal_set in enumerate(focal_sets)}
    for focal_set in focal_sets:
        for prefix_length in range(len(focal_set)):
            node_indices.setdefault(focal_set[:prefix_length], len(node_indices))
    order = sorted((focal_set for focal_set in node_indices if focal_set), key=lambda focal_set: focal_set[::-1])
    last_child = {focal_set[:-1]: focal_set for focal_set in order}
    first_of_cluster = {focal_set[-1]: focal_set for focal_set in reversed(order)}
    edges = np.empty((len(order), EDGE_FIELD_COUNT))
    for float_fields, focal_set in zip(edges, order, strict=True):
        integer_fields, parent, cluster = float_fields.view(np.int64), focal_set[:-1], focal_set[-1]
        integer_fields[EDGE_NODE], integer_fields[EDGE_PARENT], integer_fields[EDGE_CLUSTER] = (
            node_indices[focal_set],
            node_indices[parent],
            cluster,
        )
        integer_fields[EDGE_HAS_CHILDREN], integer_fields[EDGE_IS_LAST_CHILD] = (
            focal_set in last_child,
            last_child[parent] == focal_set,
        )
        integer_fields[EDGE_IS_FIRST_OF_CLUSTER] = first_of_cluster[cluster] == focal_set
        float_fields[EDGE_INVERSE_SIZE], float_fields[EDGE_COST_FACTOR] = (
            1 / len(focal_set),
            len(focal_set) ** (alpha - 1),
        )
    return edges


def pack_evidential_params(*, m: float, delta: float, focal_set_count: int, edges: np.ndarray) -> np.ndarray:
    params = np.empty(PARAM_TREE_EDGES + edges.size)
    (
        params[PARAM_ECM_FUZZIFIER],
        params[PARAM_SQUARED_DELTA],
        params[PARAM_FOCAL_SET_COUNT],
        params[PARAM_NODE_COUNT],
    ) = m, delta**2, focal_set_count, len(edges) + 1
    params[PARAM_TREE_EDGES:] = edges.ravel()
    return params


@inline
def get_tree_edge(params: Doubles, i: int) -> Doubles:
    return get_pointer(params, PARAM_TREE_EDGES + EDGE_FIELD_COUNT * (i - 1))


@inline
def unpack_tree_edge(params: Doubles, i: int) -> tuple[int, int, int]:
    edge = as_integers(get_tree_edge(params, i))
    return edge[EDGE_NODE], edge[EDGE_PARENT], edge[EDGE_CLUSTER]


@inline
def compute_focal_set_costs(
    d: Rows, node_sums: Rows, costs: Rows, offsets: Doubles, params: Doubles, use_reciprocals: bool
) -> Lanes:
    """Set `costs` to each focal set's cost. If `use_reciprocals`, store the reciprocals and return their sum."""
    focal_set_count, total = (
        int(params[PARAM_FOCAL_SET_COUNT]),
        reciprocal(broadcast_like(d, params[PARAM_SQUARED_DELTA])),
    )
    costs[0], node_sums[0] = total if use_reciprocals else broadcast_like(d, params[PARAM_SQUARED_DELTA]), 0.0
    for i in range(1, int(params[PARAM_NODE_COUNT])):
        node, parent, cluster = unpack_tree_edge(params, i)
        value = node_sums[parent] + d[cluster]
        if as_integers(get_tree_edge(params, i))[EDGE_HAS_CHILDREN]:
            node_sums[node] = value
        if node < focal_set_count:
            value = (value - offsets[node]) * get_tree_edge(params, i)[EDGE_COST_FACTOR]
            if use_reciprocals:
                # Every fourth reciprocal uses the CPU's division unit, which runs in parallel with the multipliers.
                value = reciprocal(value) if i & 3 else invert_by_division(value)
            costs[node] = value if use_reciprocals else maximum(value, 0.0)
            total += value
    return total


@inline
def sum_focal_sets_by_cluster(
    values: Rows, node_sums: Rows, out: Rows, params: Doubles, field: int, use_squares: bool, scale: Lanes
) -> None:
    """Set `out[j]` to the sum of `values` times the edge's `field`, over the focal sets that contain cluster j.

    If `use_squares`, each value is first replaced in place by (value · scale)².
    """
    focal_set_count, node_count = int(params[PARAM_FOCAL_SET_COUNT]), int(params[PARAM_NODE_COUNT])
    cluster_sum = broadcast_like(out, 0.0)
    for i in range(node_count - 1, 0, -1):
        node, parent, cluster = unpack_tree_edge(params, i)
        flags = as_integers(get_tree_edge(params, i))
        value = values[node] if node < focal_set_count else broadcast_like(out, 0.0)
        if use_squares and node < focal_set_count:
            value *= scale
            values[node] = value = value * value
        value *= get_tree_edge(params, i)[field]
        if flags[EDGE_HAS_CHILDREN]:
            value += node_sums[node]
        node_sums[parent] = value if flags[EDGE_IS_LAST_CHILD] else node_sums[parent] + value
        cluster_sum += value
        if flags[EDGE_IS_FIRST_OF_CLUSTER]:
            out[cluster], cluster_sum = cluster_sum, broadcast_like(out, 0.0)


@routine
def compute_pignistic_label(u: Rows, d: Rows, k: int, params: Doubles) -> Lanes:
    """Return the cluster of largest pignistic probability, or -1 if ∅ has the largest mass in `u`. `d` is scratch."""
    focal_set_count = int(params[PARAM_FOCAL_SET_COUNT])
    sum_focal_sets_by_cluster(u, get_pointer(u, focal_set_count + 1), d, params, EDGE_INVERSE_SIZE, False, d[0])
    for j in range(k):  # Negate, so that the argmin below is the argmax.
        d[j] = 0.0 - d[j]
    max_nonempty_mass = broadcast_like(d, 0.0)
    for node in range(1, focal_set_count):
        max_nonempty_mass = maximum(u[node], max_nonempty_mass)
    return where(u[0] > max_nonempty_mass, -1.0, find_nearest_lanes(d, k)[1])


@routine
def compute_evidential_masses(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    focal_set_count = int(params[PARAM_FOCAL_SET_COUNT])
    costs, node_sums, offsets = get_pointer(w, k), get_pointer(u, focal_set_count + 1), get_pointer(model, k * p)
    # Fast path: fuse `apply_fuzzy_rule` into the two tree traversals.
    if params[PARAM_ECM_FUZZIFIER] == 2.0 and not is_final:
        w[k + focal_set_count] = inverse_total = reciprocal(
            compute_focal_set_costs(d, node_sums, costs, offsets, params, True)
        )
        sum_focal_sets_by_cluster(costs, node_sums, w, params, EDGE_COST_FACTOR, True, inverse_total)
        costs[0] = (costs[0] * inverse_total) * (costs[0] * inverse_total)
        return
    compute_focal_set_costs(d, node_sums, costs, offsets, params, False)
    w[k + focal_set_count] = apply_fuzzy_rule(costs, u, costs, focal_set_count, params[PARAM_ECM_FUZZIFIER], is_final)
    if is_final:
        u[focal_set_count] = compute_pignistic_label(u, d, k, params)
    else:
        sum_focal_sets_by_cluster(costs, node_sums, w, params, EDGE_COST_FACTOR, False, d[0])


@routine
def prepare_evidential_offsets(model: Doubles, k: int, p: int, params: Doubles) -> None:
    """Set each node's offset: the sum of the pairwise squared distances of its centres, divided by its cardinality."""
    node_count = int(params[PARAM_NODE_COUNT])
    offsets = get_pointer(model, k * p)
    edge_indices = get_pointer(offsets, node_count)  # Maps a node to the index of its edge.
    offsets[0] = 0.0
    for i in range(1, node_count):
        node, parent, cluster = unpack_tree_edge(params, i)
        edge_indices[node] = i
        distance_sum = (
            offsets[parent] / get_tree_edge(params, int(edge_indices[parent]))[EDGE_INVERSE_SIZE] if parent else 0.0
        )
        while parent:
            _, parent, ancestor_cluster = unpack_tree_edge(params, int(edge_indices[parent]))
            for f in range(p):
                difference = model[cluster * p + f] - model[ancestor_cluster * p + f]
                distance_sum += difference * difference
        offsets[node] = distance_sum * get_tree_edge(params, i)[EDGE_INVERSE_SIZE]


@routine
def prepare_relational_evidential_offsets(
    model: Doubles, center_costs: Doubles, k: int, p: int, params: Doubles
) -> None:
    """Recompute the offsets from the k × k `center_costs`. `prepare_evidential_offsets` must have run before."""
    node_count = int(params[PARAM_NODE_COUNT])
    offsets = get_pointer(model, k * p)
    edge_indices = get_pointer(offsets, node_count)
    for i in range(1, node_count):
        node, parent, cluster = unpack_tree_edge(params, i)
        distance_sum = (
            offsets[parent] / get_tree_edge(params, int(edge_indices[parent]))[EDGE_INVERSE_SIZE] if parent else 0.0
        )
        while parent:
            _, parent, ancestor_cluster = unpack_tree_edge(params, int(edge_indices[parent]))
            distance_sum += center_costs[cluster * k + ancestor_cluster]
        offsets[node] = distance_sum * get_tree_edge(params, i)[EDGE_INVERSE_SIZE]


@routine
def update_evidential_centers(
    model: Doubles, totals: Doubles, moments: Doubles, k: int, p: int, params: Doubles
) -> None:
    """Solve H·V = B for the centres V, as a step from the current ones. A small ridge allows for a singular H."""
    focal_set_count, node_count = int(params[PARAM_FOCAL_SET_COUNT]), int(params[PARAM_NODE_COUNT])
    edge_indices = get_pointer(model, k * p + node_count)
    subtree_weights = get_pointer(edge_indices, node_count)  # Total weight of each node and its descendants.
    h = get_pointer(subtree_weights, node_count)
    step = get_pointer(h, k * k)
    for i in range(node_count + k * k):
        subtree_weights[i] = 0.0
    for i in range(node_count - 1, 0, -1):
        node, parent, cluster = unpack_tree_edge(params, i)
        if node < focal_set_count:
            subtree_weights[node] += (
                totals[k + node]
                * get_tree_edge(params, i)[EDGE_COST_FACTOR]
                * get_tree_edge(params, i)[EDGE_INVERSE_SIZE]
            )
        subtree_weights[parent] += subtree_weights[node]
        h[cluster * k + cluster] += subtree_weights[node]
        while parent:
            _, parent, ancestor_cluster = unpack_tree_edge(params, int(edge_indices[parent]))
            h[cluster * k + ancestor_cluster] += subtree_weights[node]
            h[ancestor_cluster * k + cluster] += subtree_weights[node]
    for j in range(k):
        for f in range(p):
            step[j * p + f] = moments[j * pad_size(p) + f]
        for i in range(k):
            for f in range(p):
                step[j * p + f] -= h[j * k + i] * model[i * p + f]
    for j in range(k):
        h[j * k + j] = h[j * k + j] * (1.0 + 1e-12) if h[j * k + j] > 0.0 else 1.0
    factorize_cholesky(h, k)
    solve_cholesky(h, k, step, p)
    for i in range(k * p):
        model[i] += step[i]


# Evidential c-means (ECM) kernels for objects with missing values.
#
# A focal set's cost offset would depend on the object's observed features, so the distances to all barycentres are
# computed directly. Each feature has its own weights, and therefore its own linear system in the centre update.
#
# After the centres, `model` holds a barycentre per node, then workspace for `update_evidential_centers` on one feature.
# The rows of `w` are each focal set's massᵐ, and all of them are moments.


def get_partial_evidential_derived_size(*, k: int, p: int, node_count: int) -> int:
    return node_count * p + (k + node_count) + k * MICROKERNEL_SIZE + node_count + (k + 3 * node_count + k * (k + 1))


@routine
def prepare_barycenters(model: Doubles, k: int, p: int, params: Doubles) -> None:
    barycenters = get_pointer(model, k * p)
    for f in range(p):
        barycenters[f] = 0.0
    for i in range(1, int(params[PARAM_NODE_COUNT])):
        node, parent, cluster = unpack_tree_edge(params, i)
        inverse_size = get_tree_edge(params, i)[EDGE_INVERSE_SIZE]
        for f in range(p):
            barycenters[node * p + f] = (1.0 - inverse_size) * barycenters[parent * p + f] + inverse_size * model[
                cluster * p + f
            ]


@routine
def compute_partial_evidential_masses(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    focal_set_count, inverse_observed_fraction, cost_offset = (
        int(params[PARAM_FOCAL_SET_COUNT]),
        1.0 / x[2 * p],
        x[2 * p + 1],
    )
    w[0] = broadcast_like(d, params[PARAM_SQUARED_DELTA])
    for i in range(1, int(params[PARAM_NODE_COUNT])):
        node = unpack_tree_edge(params, i)[0]
        if node < focal_set_count:
            barycenter, cost = get_pointer(model, (k + node) * p), broadcast_like(d, 0.0)
            for f in range(p):
                cost = add_square(cost, x[f] - x[p + f] * barycenter[f])
            w[node] = (cost * inverse_observed_fraction + cost_offset) * (
                get_tree_edge(params, i)[EDGE_COST_FACTOR] / get_tree_edge(params, i)[EDGE_INVERSE_SIZE]
            )
    w[focal_set_count] = apply_fuzzy_rule(w, u, w, focal_set_count, params[PARAM_ECM_FUZZIFIER], is_final)
    if is_final:
        u[focal_set_count] = compute_pignistic_label(u, d, k, params)


@routine
def update_partial_evidential_centers(
    model: Doubles, totals: Doubles, moments: Doubles, k: int, p: int, params: Doubles
) -> None:
    focal_set_count, node_count, width = (
        int(params[PARAM_FOCAL_SET_COUNT]),
        int(params[PARAM_NODE_COUNT]),
        pad_size(2 * p),
    )
    # Arguments of `update_evidential_centers` for a problem with one feature.
    feature_totals = get_pointer(model, (k + node_count) * p)
    feature_moments = get_pointer(feature_totals, k + node_count)
    subtree_moments = get_pointer(
        feature_moments, k * MICROKERNEL_SIZE
    )  # Total moment of each node and its descendants.
    feature_model = get_pointer(subtree_moments, node_count)
    prepare_evidential_offsets(feature_model, k, 1, params)
    for f in range(p):
        for j in range(k):
            feature_model[j], feature_moments[j * MICROKERNEL_SIZE] = model[j * p + f], 0.0
        for node in range(node_count):
            subtree_moments[node] = 0.0
        for i in range(node_count - 1, 0, -1):
            node, parent, cluster = unpack_tree_edge(params, i)
            if node < focal_set_count:
                feature_totals[k + node] = moments[node * width + p + f]
                subtree_moments[node] += moments[node * width + f] * get_tree_edge(params, i)[EDGE_COST_FACTOR]
            subtree_moments[parent] += subtree_moments[node]
            feature_moments[cluster * MICROKERNEL_SIZE] += subtree_moments[node]
        update_evidential_centers(feature_model, feature_totals, feature_moments, k, 1, params)
        for j in range(k):
            model[j * p + f] = feature_model[j]
