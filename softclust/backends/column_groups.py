"""Well separated groups within single columns, which inflate a column's standard deviation.

Each column is split recursively by Otsu's (1979) threshold. A split is kept if the groups on its two sides have a
significant separation index (Qiu and Joe, 2006, in its quantile form). The null hypothesis is the uniform
distribution, which of all unimodal ones is the hardest to tell from two groups (Hartigan and Hartigan, 1985).
"""

from typing import NamedTuple

import numpy as np

_SPLIT_DEPTH = 4  # At most 2**4 groups per column.
_TAIL = 0.1  # A group's interval runs from this quantile to 1 - _TAIL.
_GAUSSIAN_INTERVAL_WIDTH = 2.563  # The width of that interval in standard deviations.
_MIN_DISTINCT_VALUES = 3  # Per group. Flags, codes and point masses at 0 have no spread to measure.
# The separation index must exceed _MIN_SEPARATION + _SAMPLING_ALLOWANCE / sqrt(distinct values of the smaller group).
# Uniform data has an index of 0.11, and Gaussians that are 5 and 20 standard deviations apart have 0.32 and 0.77.
_MIN_SEPARATION = 0.25
_SAMPLING_ALLOWANCE = 0.7


class ColumnGroups(NamedTuple):
    """One value per column, which is NaN for a column without well separated groups."""

    within_deviation: np.ndarray  # The pooled standard deviation within the groups.
    min_distance: np.ndarray  # The minimum distance between the midpoints of two groups.


class _Segments(NamedTuple):
    """Contiguous ranges of sorted values. The segments of all columns are concatenated in one flat array."""

    sizes: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def find_column_groups(quantiles: np.ndarray) -> ColumnGroups:
    """Return the groups of each column. `quantiles` has one row per column, at evenly spaced probabilities."""
    width = quantiles.shape[1]
    ranges = quantiles[:, -1] - quantiles[:, 0]
    values = ((quantiles - quantiles[:, :1]) / np.where(ranges > 0, ranges, 1)[:, None]).ravel()
    starts, depths = _split_recursively(values, width)
    value_ranks = np.cumsum(np.diff(values, prepend=0) != 0)
    for depth in range(_SPLIT_DEPTH, 0, -1):  # Test the finest splits first, so that coarse ones compare merged groups.
        while (is_rejected := (depths >= depth) & ~_test_splits(values, value_ranks, starts)).any():
            starts, depths = starts[~is_rejected], depths[~is_rejected]

    sizes, lower, upper = _measure_segments(values, starts)
    first_segments = np.flatnonzero(depths == 0)
    variances = np.add.reduceat(sizes * ((upper - lower) / _GAUSSIAN_INTERVAL_WIDTH) ** 2, first_segments) / width
    distances = np.where(depths > 0, np.diff((lower + upper) / 2, prepend=0), np.nan)
    min_distance = np.fmin.reduceat(distances, first_segments)
    return ColumnGroups(np.where(np.isnan(min_distance), np.nan, np.sqrt(variances) * ranges), min_distance * ranges)


def _split_recursively(values: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each segment's start index and the depth of the split that created it, which is 0 at a column's start."""
    indices = np.arange(len(values))
    depths = np.where(indices % width == 0, 0, -1)
    is_tied_with_next = np.diff(values, append=values[-1]) == 0
    for depth in range(1, _SPLIT_DEPTH + 1):
        starts = np.flatnonzero(depths >= 0)
        sizes = np.diff(starts, append=len(values))
        left_sums = np.cumsum(values - np.repeat(np.add.reduceat(values, starts) / sizes, sizes))
        left_counts = indices + 1 - np.repeat(starts, sizes)
        right_counts = np.repeat(sizes, sizes) - left_counts
        between_variances = left_sums**2 / (left_counts * np.maximum(right_counts, 1))
        between_variances[is_tied_with_next | (right_counts == 0)] = 0
        is_best = between_variances == np.repeat(np.maximum.reduceat(between_variances, starts), sizes)
        depths[np.flatnonzero(is_best & (between_variances > 0)) + 1] = depth
    starts = np.flatnonzero(depths >= 0)
    return starts, depths[starts]


def _measure_segments(values: np.ndarray, starts: np.ndarray) -> _Segments:
    sizes = np.diff(starts, append=len(values))
    tail_counts = (_TAIL * sizes).astype(int)
    return _Segments(sizes, values[starts + tail_counts], values[starts + sizes - 1 - tail_counts])


def _test_splits(values: np.ndarray, value_ranks: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return whether each segment is well separated from the previous one."""
    sizes, lower, upper = _measure_segments(values, starts)
    distinct_counts = (value_ranks[starts + sizes - 1] - value_ranks[starts] + 1) * (upper > lower)
    smaller_counts = np.minimum(distinct_counts[:-1], distinct_counts[1:])
    threshold = _MIN_SEPARATION + _SAMPLING_ALLOWANCE / np.sqrt(np.maximum(smaller_counts, 1))
    is_separated = lower[1:] - upper[:-1] > threshold * (upper[1:] - lower[:-1])
    return np.append(False, is_separated & (smaller_counts >= _MIN_DISTINCT_VALUES))
