"""Statistics of a dense matrix from which the feature scaling is chosen: medians, moments and trimmed spreads."""

import math

import numpy as np

from ..data.chunks import take_rows
from ..simd.linalg import compute_dot
from .scaling import FeatureScaling
from .trimming import Inliers, compute_trimmed_statistic

_SPREAD_SAMPLE_VALUES = 2**15  # Values that suffice to estimate the spread.
_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MIN_VARIANCE_FRACTION = 1e-9  # Positive even for a constant feature, which may be an object's only observed one.


def count_observed_values(values: np.ndarray) -> np.ndarray:
    return np.count_nonzero(~np.isnan(values), axis=0)


def _subsample_for_spread(values: np.ndarray, sample_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and weights of a subsample that is large enough to estimate the spread."""
    if len(values) > 2 * (sample_size := max(_SPREAD_SAMPLE_VALUES // values.shape[1], 16)):
        # The golden-ratio sequence has low discrepancy and no period that could alias with the row order.
        rows = np.arange(sample_size) * int(_INVERSE_GOLDEN_RATIO * 2**32) % 2**32 * len(values) >> 32
        subsample = take_rows(values, rows)
        # If most objects are equal, the subsample may miss the few that vary, so all objects are used.
        if (subsample[1:16] != subsample[:15]).any(axis=1).sum() > 7:
            return subsample, sample_weight[rows]
    return values, sample_weight


def compute_trimmed_spread(values: np.ndarray, sample_weight: np.ndarray, scaling: FeatureScaling) -> float:
    """Return the root mean square distance from the mean, excluding gross outliers."""
    values, sample_weight = _subsample_for_spread(values, sample_weight)
    points = scaling.scale_points(values)

    def measure_spread(inliers: Inliers) -> tuple[float, np.ndarray, np.ndarray]:
        # Each call starts from `points`, because centring on a mean that includes a fill value loses precision.
        z, weights, max_abs = points[inliers], sample_weight[inliers], 1.0
        if not 1e-100 < np.einsum("ij,ij", z, z) < 1e100:  # Rescale if the squares could overflow or underflow.
            max_abs = float(max(z.max(), -z.min())) or 1.0
            z = z / max_abs
        z = z - compute_dot(weights, z) / weights.sum()
        squares = np.einsum("ij,ij->i", z, z)
        return max_abs * math.sqrt(compute_dot(weights, squares) / weights.sum()), squares, weights

    return compute_trimmed_statistic(measure_spread, lambda inliers: _has_variation(points[inliers]), sample_weight)


def compute_trimmed_std(values: np.ndarray, sample_weight: np.ndarray, scaling: FeatureScaling) -> np.ndarray:
    """Return each scaled feature's standard deviation over its observed values, excluding gross outliers.

    With cosine distances the deviations are about 0, since they give each feature's contribution to the squared norm.
    """
    values, sample_weight = _subsample_for_spread(values, sample_weight)
    is_observed = ~np.isnan(values)
    points = scaling.scale_points(np.where(is_observed, values, scaling.offset))
    if scaling.is_cosine:
        points *= np.sqrt(is_observed.mean(axis=1))[:, None]

    def measure_std(inliers: Inliers) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        z, has_value, weights = points[inliers], is_observed[inliers], sample_weight[inliers]
        max_abs = np.abs(z).max() or 1.0
        z = z / max_abs
        observed_weights = np.maximum(compute_dot(weights, has_value), 1e-300)
        if not scaling.is_cosine:
            z -= has_value * (compute_dot(weights, z) / observed_weights)
        squares = z * z
        variances = compute_dot(weights, squares) / observed_weights
        # The outlier threshold uses the median over the objects that have the feature with the largest variance.
        return max_abs * np.sqrt(variances), squares.sum(axis=1), weights * has_value[:, variances.argmax()]

    return compute_trimmed_statistic(
        measure_std, lambda inliers: _has_variation(np.where(is_observed, points, np.nan)[inliers]), sample_weight
    )


def _has_variation(values: np.ndarray) -> bool:
    return bool((np.fmax.reduce(values) > np.fmin.reduce(values)).any())


def compute_std_norm(deviations: np.ndarray) -> float:
    return math.hypot(*deviations.tolist())


def compute_variance_fractions(deviations: np.ndarray) -> np.ndarray:
    """Return each feature's fraction of the total variance, at least `_MIN_VARIANCE_FRACTION`."""
    return np.maximum((deviations / (compute_std_norm(deviations) or 1.0)) ** 2, _MIN_VARIANCE_FRACTION)


def compute_observed_median(values: np.ndarray) -> np.ndarray:
    """Return each feature's upper median over its observed values, or NaN if it has none."""
    sorted_values = np.sort(values, axis=0)  # NaN sorts last.
    return sorted_values[count_observed_values(values) // 2, np.arange(values.shape[1])]


def estimate_median(values: np.ndarray) -> np.ndarray:
    """Return approximate medians. Each is a data value, so subtracting it is exact for integers and constants."""
    if values.shape[1] <= 256:
        subsample = np.sort(values[:: len(values) // 32 + 1], axis=0)
        return subsample[len(subsample) // 2]
    subsample = values[np.arange(9) * len(values) // 9]
    while len(subsample) > 1:  # Tukey's ninther, the median of three medians of three, needs no sort.
        a, b, c = subsample[::3], subsample[1::3], subsample[2::3]
        subsample = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    return subsample[0]
