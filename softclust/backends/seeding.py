"""Greedy k-means++ (Arthur and Vassilvitskii, 2007): the NumPy implementation of `run_greedy_kmeans_plusplus`."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..simd.linalg import compute_dot
from ..utils.thresholds import SUM_RTOL
from .sampling import invert_cumulative_weight


def select_greedy_seeds(
    compute_costs: Callable[[np.ndarray], np.ndarray], sample_weight: np.ndarray, uniforms: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the indices of the seeds. Each is the best of a few candidates sampled by weight × cost.

    `uniforms` has an array for each seed, with one random number in [0, 1) per candidate. `compute_costs` returns the
    costs to the candidates at the given indices, as objects × candidates.
    """
    indices, min_costs = np.empty(len(uniforms), np.int64), np.full(len(sample_weight), np.inf)
    sampling_weights, total = sample_weight, sample_weight.sum()
    for j, draws in enumerate(uniforms):
        candidates = invert_cumulative_weight(sampling_weights, draws * total)
        costs = np.minimum(compute_costs(candidates), min_costs[:, None])
        totals = compute_dot(sample_weight, costs).tolist()
        threshold = min(totals) * (1 + SUM_RTOL)  # Ties go to the first candidate.
        best = next(trial for trial, trial_total in enumerate(totals) if not trial_total > threshold)
        indices[j], min_costs = candidates[best], costs[:, best]
        if totals[best] > 0:
            sampling_weights, total = sample_weight * min_costs, totals[best]
        else:  # Every object coincides with a seed.
            sampling_weights, total = sample_weight, sample_weight.sum()
    return indices


def select_relational_seeds(
    matrix: np.ndarray, sample_weight: np.ndarray, k: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the indices of k seeds, with the dissimilarities in `matrix` as the costs."""
    uniforms = [rng.random(1), *rng.random((k - 1, 2 + int(math.log(k))))]
    return select_greedy_seeds(lambda candidates: matrix[candidates].T, sample_weight, uniforms)
