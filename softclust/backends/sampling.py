"""Sampling from one chunk: stratified by weight, by sensitivity (for coresets) and by farthest distance.

Each sampler returns indices into the chunk and their weights.
"""

import math
from typing import NamedTuple

import numpy as np

WeightedIndices = tuple[np.ndarray, np.ndarray]
_MIN_CLUSTER_WEIGHT_FRACTION = 0.02  # Fraction of the total weight; a smaller cluster is oversampled up to it.
_MAX_SAMPLING_COST = 1e150  # Replaces a cost that has overflowed.


class NearestCenters(NamedTuple):
    """Each object's nearest centre, and its costs to the nearest and the second-nearest centre."""

    labels: np.ndarray
    costs: np.ndarray
    second_costs: np.ndarray


def draw_stratified_offsets(total_weight: float, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return one uniform random offset in each of `size` equal strata of the cumulative weight."""
    return (np.arange(size) + rng.random(size)) * (total_weight / size)


def invert_cumulative_weight(sample_weight: np.ndarray, weight_offsets: np.ndarray) -> np.ndarray:
    """Return the indices of the objects at `weight_offsets` in the cumulative sum of `sample_weight`."""
    if sample_weight.dtype == bool:
        return np.flatnonzero(sample_weight)[weight_offsets.astype(np.int64)]
    cumulative = sample_weight.cumsum()
    return cumulative.searchsorted(np.minimum(weight_offsets, math.nextafter(cumulative[-1], 0)), side="right")


def sample_by_weight(n: int, sample_weight: np.ndarray | None, weight_offsets: np.ndarray | None) -> WeightedIndices:
    """Select the objects at `weight_offsets` in the cumulative weight, or all with a positive weight if it is None."""
    if weight_offsets is not None:
        indices = (
            weight_offsets.astype(np.int64)
            if sample_weight is None
            else invert_cumulative_weight(sample_weight, weight_offsets)
        )
        return indices, np.ones(len(indices))
    if sample_weight is None:
        return np.arange(n), np.ones(n)
    indices = np.flatnonzero(sample_weight > 0)
    return indices, sample_weight[indices].astype(float)


def merge_repeated_draws(indices: np.ndarray, weights: np.ndarray) -> WeightedIndices:
    """Return the unique `indices`, each with the sum of its `weights`."""
    indices, inverse = np.unique(indices, return_inverse=True)
    return indices, np.bincount(inverse, weights)


def sample_stratified(sample_weight: np.ndarray, size: int) -> WeightedIndices:
    """Draw about `size` objects, stratified by cumulative weight, or all with a positive weight if they are fewer."""
    if size >= np.count_nonzero(sample_weight):
        return sample_by_weight(len(sample_weight), sample_weight, None)
    weight_offsets = draw_stratified_offsets(sample_weight.sum(), size, np.random.default_rng(0))
    return merge_repeated_draws(*sample_by_weight(len(sample_weight), sample_weight, weight_offsets))


def sample_by_sensitivity(
    nearest: NearestCenters, weights: np.ndarray | None, fraction: float, seed: tuple[int, int]
) -> WeightedIndices:
    """Sample `fraction` of the objects, half by weight and half by weight × cost, with inverse-probability weights."""
    sample_weight = (nearest.labels >= 0) * (1.0 if weights is None else weights)
    if not sample_weight.any():
        return np.zeros(0, np.int64), np.zeros(0)
    sensitivity = np.fmax(nearest.costs, 0).clip(max=_MAX_SAMPLING_COST) * sample_weight
    total = sensitivity.sum()
    # A distant object that is itself a centre has zero cost, so small clusters are oversampled.
    labels = nearest.labels.clip(0)
    cluster_factors = np.fmax(
        _MIN_CLUSTER_WEIGHT_FRACTION * sample_weight.sum() / np.bincount(labels, sample_weight).clip(1e-100), 1
    )
    sensitivity += sample_weight * cluster_factors[labels] * (total / sample_weight.sum() if total > 0 else 1.0)
    size = int(fraction * len(labels)) + 1
    step = sensitivity.sum() / size
    indices = invert_cumulative_weight(
        sensitivity, draw_stratified_offsets(sensitivity.sum(), size, np.random.default_rng(seed))
    )
    return indices, sample_weight[indices] * step / sensitivity[indices]


def select_farthest_objects(nearest: NearestCenters, weights: np.ndarray | None, max_count: int) -> WeightedIndices:
    """Select up to `max_count` objects with the largest positive costs. The costs are returned as the weights."""
    costs = np.fmax(nearest.costs, 0) * (1 if weights is None else weights > 0)
    indices = np.argpartition(-costs, min(max_count, len(costs)) - 1)[:max_count]
    indices = indices[costs[indices] > 0]
    return indices, costs[indices]
