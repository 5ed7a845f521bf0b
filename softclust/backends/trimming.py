"""Iterative trimming of gross outliers, which would otherwise dominate an estimate of the spread."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np

from ..simd.linalg import compute_weighted_quantile

GROSS_OUTLIER_COST_RATIO = 100  # Cost / median cost above which an object is a gross outlier: 10 times the distance.

Inliers: TypeAlias = np.ndarray | slice  # Object indices, or a slice of all objects, which needs no copy.
Statistic = TypeVar("Statistic")


def compute_trimmed_statistic(
    measure: Callable[[Inliers], tuple[Statistic, np.ndarray, np.ndarray]],
    has_variation: Callable[[np.ndarray], bool],
    sample_weight: np.ndarray,
) -> Statistic:
    """Return a statistic of the objects that remain after gross outliers are removed repeatedly.

    `measure(inliers)` returns the statistic, the inliers' costs to their mean, and their weights in the median cost.
    Trimming stops before it would leave only equal objects, which `has_variation(indices)` tests.
    """
    inliers: Inliers = slice(None)
    while True:
        statistic, costs, median_weights = measure(inliers)
        is_outlier = costs > GROSS_OUTLIER_COST_RATIO * compute_weighted_quantile(costs, median_weights, 0.5)
        if not np.count_nonzero(is_outlier):
            return statistic
        inliers = np.arange(len(sample_weight))[inliers][~is_outlier & (sample_weight[inliers] > 0)]
        if not has_variation(inliers):
            return statistic


def get_inlier_weights(sample_weight: np.ndarray, inliers: Inliers) -> np.ndarray:
    """Return `sample_weight` with 0 for every object that is not in `inliers`."""
    weights = np.zeros(len(sample_weight))
    weights[inliers] = sample_weight[inliers]
    return weights
