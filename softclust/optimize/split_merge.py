"""Split-merge search for k-means with hundreds of centres, where a trial run per swap would be too slow.

A poor local optimum has two centres in one cluster, and one centre for two clusters. The cost of a merge and the gain
of a split follow from cluster sums, so all swaps with a guaranteed gain are applied at once, without trial runs.
"""

from typing import NamedTuple

import numpy as np

from ..backends.dense import DenseBackend
from ..backends.kernel import compute_squared_distances
from ..backends.kernels.row_distances import allocate_padded_centers, count_object_rows_py
from ..simd.memory import allocate_scratch
from ..simd.threads import choose_worker_count
from .kernels.splits import SPLIT_COST, SPLIT_MOMENTS, SPLIT_WEIGHTS, compute_split_statistics
from .local_search import compute_ward_costs
from .momentum import MomentumLloyd

_MAX_SPLIT_MERGE_ROUNDS = 12
_MAX_PASSES_PER_ROUND = 10


class SplitMergeTolerances(NamedTuple):
    """The minimum objective decreases for which the split-merge search continues."""

    min_pass_gain: float  # Fraction of the total variance.
    min_round_gain: float  # Fraction of the mean cost of a cluster.
    min_round_total_gain: float = 0.0  # Fraction of the objective.


STRICT_TOLERANCES, DEFAULT_TOLERANCES, LOOSE_TOLERANCES = (
    SplitMergeTolerances(1e-6, 0.02),
    SplitMergeTolerances(1e-3, 0.25),
    SplitMergeTolerances(5e-3, 0.25, 0.01),
)


class ClusterSplits(NamedTuple):
    """A two-way split of each cluster, in the kernels' unit."""

    sizes: np.ndarray
    costs: np.ndarray
    gains: np.ndarray  # The objective decrease of the split.
    child_offsets: np.ndarray  # The means of the two child clusters, relative to the centre.


def compute_cluster_splits(backend: DenseBackend, labels: np.ndarray, centers: np.ndarray) -> ClusterSplits:
    view, (k, p) = backend.view, centers.shape
    members = np.flatnonzero((labels >= 0) & (backend.sample_weight > 0))
    members = members[labels[members].astype(np.min_scalar_type(k)).argsort(kind="stable")]
    cluster_offsets = labels[members].searchsorted(np.arange(k + 1))
    points, split_sums = allocate_padded_centers(k, p, view.dtype), np.zeros((k, SPLIT_MOMENTS + 2 * p))
    points[:, :p] = centers
    worker_count = choose_worker_count(k, 16 * len(members) * p)
    scratch = allocate_scratch(worker_count, 3 * count_object_rows_py(p), view.dtype)
    compute_split_statistics(
        k, worker_count, view.source, points, members, cluster_offsets, scratch, split_sums, dtype=view.dtype
    )
    min_weight = 1e-9 * backend.sample_weight[members].min()
    weights, child_offsets = (
        split_sums[:, SPLIT_WEIGHTS:SPLIT_MOMENTS].clip(min_weight),
        split_sums[:, SPLIT_MOMENTS:].reshape(k, 2, p),
    )
    child_offsets /= weights[:, :, None]
    child_differences = child_offsets[:, 0] - child_offsets[:, 1]
    gains = np.einsum("jf,jf->j", child_differences, child_differences) / (1 / weights).sum(axis=1)
    gains[weights.min(axis=1) == min_weight] = 0  # One child is empty, as when all members are equal.
    return ClusterSplits(weights.sum(axis=1), split_sums[:, SPLIT_COST], gains, child_offsets)


def _apply_split_merge_swaps(
    backend: DenseBackend, labels: np.ndarray, centers: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the centres after all improving split-merge swaps, and the total gain / the mean cost of a cluster."""
    centers = centers * backend.scaling.kernel_scale
    sizes, costs, gains, child_offsets = compute_cluster_splits(backend, labels, centers)
    merge_costs = compute_ward_costs(compute_squared_distances(centers.astype(backend.view.dtype), centers), sizes)
    np.fill_diagonal(merge_costs, np.inf)
    merge_targets, min_merge_costs = merge_costs.argmin(axis=1).tolist(), merge_costs.min(axis=1)
    merge_candidates, used_clusters, total_gain = iter(min_merge_costs.argsort(kind="stable").tolist()), set[int](), 0.0
    for split_cluster in np.argsort(-gains, kind="stable").tolist():
        if split_cluster in used_clusters:
            continue
        used_clusters.add(split_cluster)
        merge_source = next(
            (
                candidate
                for candidate in merge_candidates
                if candidate not in used_clusters and merge_targets[candidate] not in used_clusters
            ),
            None,
        )
        if merge_source is None or not gains[split_cluster] > min_merge_costs[merge_source]:
            break
        merge_target = merge_targets[merge_source]
        centers[merge_target] += (centers[merge_source] - centers[merge_target]) * (
            sizes[merge_source] / (sizes[merge_source] + sizes[merge_target])
        )
        centers[[merge_source, split_cluster]] = centers[split_cluster] + child_offsets[split_cluster]
        used_clusters |= {merge_source, merge_target}
        total_gain += gains[split_cluster] - min_merge_costs[merge_source]
    return backend.scaling.normalize_points(
        centers / backend.scaling.kernel_scale
    ), total_gain and total_gain / costs.mean()


def refine_by_split_merge(lloyd: MomentumLloyd, centers: np.ndarray, tolerances: SplitMergeTolerances) -> np.ndarray:
    """Alternate momentum passes and split-merge swaps until the swaps gain less than `tolerances` require."""
    min_gain = max(tolerances.min_round_gain, tolerances.min_round_total_gain * len(centers))
    for _ in range(_MAX_SPLIT_MERGE_ROUNDS):
        centers = lloyd.run_momentum_passes(
            centers, min_decrease=tolerances.min_pass_gain, max_iter=_MAX_PASSES_PER_ROUND
        )
        centers, gain = _apply_split_merge_swaps(lloyd.backend, lloyd.approximate_pass.labels, centers)
        if not gain > min_gain:
            break
    return centers
