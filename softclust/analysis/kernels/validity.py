"""Sufficient statistics of the internal validity indices, computed in two passes over the data and memberships."""

import numpy as np

from ...simd.jit import inline
from ...simd.lanes import LANES, broadcast_like, log2, maximum, minimum, reduce_sum, where
from ...simd.memory import DoubleArray, DoubleMatrix, Lanes, Rows, as_rows, get_pointer
from ...simd.threads import task
from ...simd.tiles import add_row_sums, add_sparse_products, compute_strip_distances, find_two_largest, raise_to_power
from ...simd.views import SPARE_ROWS, SourceArray, SourceRecord, get_block_range, read_strip

SCALAR_SUM_COUNT = 3  # Sums of `accumulate_validity_sums` that are global rather than per cluster.


def count_validity_scratch_rows(k: int, p: int) -> int:
    return p + 2 * SPARE_ROWS + 5 * k + SCALAR_SUM_COUNT


@inline
def read_validity_strip(
    features: SourceRecord,
    memberships: SourceRecord,
    centers: DoubleArray,
    strip_start: int,
    stop: int,
    x: Rows,
    u: Rows,
    d: Rows,
) -> tuple[Lanes, Lanes, Lanes]:
    """Read a strip's features into `x` and memberships into `u`, and write its squared distances to `centers` to `d`.

    Return each object's weight, its label, and its margin: the difference between its two largest memberships.
    A tie in membership, as in a rough boundary region, goes to the nearest centre.
    """
    weight = maximum(read_strip(features, strip_start, stop, x), 0.0) * maximum(
        read_strip(memberships, strip_start, stop, u), 0.0
    )
    compute_strip_distances(x, get_pointer(centers, 0), memberships.p, features.p, d, features, strip_start + LANES)
    max_membership, second_membership, label = find_two_largest(u, memberships.p)
    min_cost = broadcast_like(x, np.inf)
    for j in range(memberships.p):
        is_closer = (u[j] == max_membership) & (d[j] < min_cost)
        label, min_cost = where(is_closer, j, label), where(is_closer, d[j], min_cost)
    return weight, label, max_membership - maximum(second_membership, 0.0)


@task
def accumulate_validity_sums(
    block: int,
    worker: int,
    features: SourceArray,
    memberships: SourceArray,
    centers: DoubleArray,
    m: float,
    block_size: int,
    scratch: DoubleMatrix,
    block_sums: DoubleMatrix,
) -> None:
    """Add a block's sums to its row of `block_sums`. A cluster's members are the objects with its label.

    The row holds Σu², Σu·log₂u and Σuᵐd²; then k values each of Σuᵐ, the members' weight and the members' Σ‖x‖²;
    and finally each cluster's sum of its members' feature vectors.
    """
    k, p = memberships[0].p, features[0].p
    start, stop = get_block_range(block, block_size, features[0].n)
    x = as_rows(get_pointer(scratch, worker))
    u = get_pointer(x, p + SPARE_ROWS)
    d = get_pointer(u, k + SPARE_ROWS)
    w = get_pointer(d, k)
    pulls, member_weights, weighted_norms = (
        get_pointer(w, SCALAR_SUM_COUNT),
        get_pointer(w, SCALAR_SUM_COUNT + k),
        get_pointer(w, SCALAR_SUM_COUNT + 2 * k),
    )
    for strip_start in range(start, stop, LANES):
        weight, label, _ = read_validity_strip(features[0], memberships[0], centers, strip_start, stop, x, u, d)
        raise_to_power(u, pulls, k, m)
        squared_norm = squared_memberships = entropy = scatter = broadcast_like(x, 0.0)
        for f in range(p):
            squared_norm += x[f] * x[f]
        for j in range(k):
            squared_memberships += u[j] * u[j]
            entropy += where(u[j] > 0.0, u[j] * log2(u[j]), 0.0)
            pulls[j] *= weight
            scatter += pulls[j] * d[j]
            member_weights[j] = where(label == j, weight, 0.0)
            weighted_norms[j] = member_weights[j] * squared_norm
        w[0], w[1], w[2] = squared_memberships * weight, entropy * weight, scatter
        add_row_sums(w, 0, SCALAR_SUM_COUNT + 3 * k, 1, get_pointer(block_sums, block))
        add_sparse_products(
            member_weights,
            k,
            features[0],
            strip_start,
            x,
            get_pointer(get_pointer(block_sums, block), SCALAR_SUM_COUNT + 3 * k),
        )


@task
def accumulate_silhouette_sums(
    block: int,
    worker: int,
    features: SourceArray,
    memberships: SourceArray,
    centers: DoubleArray,
    means: DoubleArray,
    cluster_statistics: DoubleMatrix,
    block_size: int,
    scratch: DoubleMatrix,
    block_sums: DoubleMatrix,
) -> None:
    """Add Σ margin · silhouette and Σ margin to a block's row of `block_sums`, with `read_validity_strip`'s margin.

    Row 0 of `cluster_statistics` holds the clusters' variances. Row 1 holds the leave-one-out correction n / (n − 1)
    for an object's own cluster, or 0 for a singleton cluster.
    The mean squared distance to a cluster's members equals the squared distance to their mean plus their variance.
    """
    k, p = memberships[0].p, features[0].p
    start, stop = get_block_range(block, block_size, features[0].n)
    x = as_rows(get_pointer(scratch, worker))
    u = get_pointer(x, p + SPARE_ROWS)
    d = get_pointer(u, k + SPARE_ROWS)
    variances, corrections = get_pointer(cluster_statistics, 0), get_pointer(cluster_statistics, 1)
    for strip_start in range(start, stop, LANES):
        weight, label, margin = read_validity_strip(features[0], memberships[0], centers, strip_start, stop, x, u, d)
        compute_strip_distances(x, get_pointer(means, 0), k, p, d, features[0], strip_start + LANES)
        intra_distance, inter_distance, correction = (
            broadcast_like(x, 0.0),
            broadcast_like(x, np.inf),
            broadcast_like(x, 0.0),
        )
        for j in range(k):
            mean_distance = d[j] + variances[j]
            intra_distance, correction = (
                where(label == j, mean_distance, intra_distance),
                where(label == j, corrections[j], correction),
            )
            inter_distance = where(label == j, inter_distance, minimum(mean_distance, inter_distance))
        intra_distance *= correction
        denominator = maximum(intra_distance, inter_distance)
        silhouette = where(
            (correction > 0.0) & (denominator > 0.0), (inter_distance - intra_distance) / denominator, 0.0
        )
        get_pointer(block_sums, block)[0] += reduce_sum(where(weight > 0.0, weight * margin * silhouette, 0.0))
        get_pointer(block_sums, block)[1] += reduce_sum(weight * margin)
