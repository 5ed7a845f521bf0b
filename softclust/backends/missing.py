"""The backend for a dense matrix with missing values, by the partial distance strategy (Hathaway and Bezdek, 2001).

Each feature has a fraction of the scaled variance. An object's observed fraction is their sum over its observed
features. Its cost is the squared distance over those features divided by the observed fraction, so it is comparable
with a complete object's cost and with δ or γ. The objective multiplies the object's term by the observed fraction
again, so the optimal coordinate of a centre is the weighted mean of the objects that have that feature.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..data.chunks import ChunkedArrays, take_rows
from ..simd.linalg import find_distinct_rows
from . import summaries
from .base import DataBackend
from .block import Block, MissingValueBlock
from .dense import ArrayBackend, DenseBackend
from .kernel import DensePass, Kernel
from .kernels.passes import convert_partial_moments_task
from .scaling import FeatureScaling

# Nearest-neighbour imputation, for steps that need complete points: seeding, the choice of k, and plots.

_DONOR_COUNT = 256  # Rows that values are imputed from, before those that are added for rarely observed features.
_MIN_DONORS_PER_FEATURE = 64
_MAX_DONOR_COUNT = 1024  # Completing the donors takes memory quadratic in their count.
_IMPUTATION_NEIGHBOR_COUNT = 7
_MAX_DISTANCE_RATIO = 4.0  # Squared distance / that of the second neighbour; a farther donor may be in another cluster.
_IMPUTATION_CHUNK_ROWS = 1024


def select_donors(values: np.ndarray) -> np.ndarray:
    """Return all row indices of small data, or else evenly spaced ones plus rows with rarely observed features."""
    if len(values) <= _MAX_DONOR_COUNT:
        return np.arange(len(values))
    is_observed = ~np.isnan(values)
    is_donor = np.zeros(len(values), bool)
    is_donor[:: len(values) // _DONOR_COUNT + 1] = True
    for feature in np.flatnonzero(is_observed[is_donor].sum(axis=0) < _MIN_DONORS_PER_FEATURE):
        if np.count_nonzero(is_donor) >= _MAX_DONOR_COUNT:
            break
        rows = np.flatnonzero(is_observed[:, feature])
        if np.count_nonzero(is_donor[rows]) < _MIN_DONORS_PER_FEATURE:
            is_donor[rows[:: max(len(rows) // _MIN_DONORS_PER_FEATURE, 1)]] = True
    return np.flatnonzero(is_donor)


def _compute_partial_distances(points: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """Return squared distances to the complete `donors` over each point's observed features, as points × donors."""
    means, is_observed = donors.mean(axis=0), ~np.isnan(points)
    points, donors = np.where(is_observed, points - means, 0.0), donors - means
    # Ties go to the first donor. Rounding error would make the choice depend on the order of the features.
    tie_breaks = np.arange(1, len(donors) + 1) * 1e-12 * (donors**2).sum(axis=1).mean()
    # All terms are in one matrix product, which avoids temporaries of the result's size.
    point_terms = np.column_stack([is_observed, points, (points**2).sum(axis=1), np.ones(len(points))])
    return point_terms @ np.column_stack([donors**2, -2 * donors, np.ones(len(donors)), tie_breaks]).T


def complete_donors(donors: np.ndarray) -> np.ndarray:
    """Return a copy with each NaN imputed from the nearest donor that has that feature, or 0 if none has it."""
    is_observed = ~np.isnan(donors)
    completed = np.where(is_observed, donors, np.nansum(donors, axis=0) / np.maximum(is_observed.sum(axis=0), 1))
    distances = _compute_partial_distances(donors, completed)
    for feature in np.flatnonzero(is_observed.any(axis=0) & ~is_observed.all(axis=0)):
        is_missing = ~is_observed[:, feature]
        candidates = distances[is_missing]
        candidates += np.where(is_missing, np.inf, 0.0)
        completed[is_missing, feature] = donors[candidates.argmin(axis=1), feature]
    return completed


def impute_from_neighbors(points: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """Return a copy of `points` with each NaN replaced by that feature's median over the nearest complete `donors`.

    Mean imputation would put the incomplete points on hyperplanes through the data's centre, which look like clusters.
    The median is robust to a donor that was itself imputed from another cluster.
    """
    result, incomplete = points.copy(), np.flatnonzero(np.isnan(points).any(axis=1))
    neighbor_count = min(_IMPUTATION_NEIGHBOR_COUNT, len(donors))
    for start in range(0, len(incomplete), _IMPUTATION_CHUNK_ROWS):
        rows = incomplete[start : start + _IMPUTATION_CHUNK_ROWS]
        distances, row_range = _compute_partial_distances(points[rows], donors), np.arange(len(rows))
        neighbors = np.empty((len(rows), neighbor_count), np.intp)
        neighbor_distances = np.empty(neighbors.shape)
        for rank in range(neighbor_count):  # Faster than argpartition for so few neighbours.
            neighbors[:, rank] = nearest = distances.argmin(axis=1)
            neighbor_distances[:, rank], distances[row_range, nearest] = distances[row_range, nearest], np.inf
        # The first neighbour may be the point itself, so the second sets the scale.
        is_near = neighbor_distances <= _MAX_DISTANCE_RATIO * neighbor_distances[:, :2][:, -1:]
        neighbors = np.where(is_near, neighbors, neighbors[:, :1])
        cell_rows, features = np.nonzero(np.isnan(points[rows]))
        values = np.sort(donors[neighbors[cell_rows], features[:, None]], axis=1)
        result[rows[cell_rows], features] = values[:, neighbor_count // 2]
    return result


# The backend.


class MissingValueBackend(ArrayBackend):
    """An object is masked only if all its values are missing or, with cosine distances, if its norm is 0."""

    def __init__(
        self, values: Any, weights: Any, scaling: FeatureScaling, rows: int | np.ndarray = 0, surcharges: Any = None
    ) -> None:
        super().__init__(
            values, weights, scaling if scaling.has_missing else replace(scaling, has_missing=True), rows, surcharges
        )

    def to_fastest_backend(self) -> DataBackend:
        if self.chunk_counts.incomplete.any():
            return self
        dense_backend = DenseBackend(
            self.values, self.weights, replace(self.scaling, has_missing=False), self.rows, self.surcharges
        )
        dense_backend.chunk_counts = self.chunk_counts
        return dense_backend

    def get_object_variables(self) -> dict[str, Any]:
        values = self.chunks.arrays[0]
        return {"n_observed": self.scaling.p - np.isnan(values).sum(axis=1, dtype=np.int32)}

    # Summaries.

    def compute_offset(self) -> np.ndarray:
        offset = summaries.compute_observed_median(self.get_sample().values)
        if np.isnan(offset).any():  # Some feature is missing in the whole sample.
            offset = np.where(
                np.isnan(offset), np.fmax.reduce(ChunkedArrays(self.values).map_chunks(np.fmax.reduce)), offset
            )
        return offset

    def compute_spread(self, scaling: FeatureScaling) -> float:
        return summaries.compute_std_norm(
            summaries.compute_trimmed_std(self.get_sample().values, self.get_sample().sample_weight, scaling)
        )

    def compute_means(self, pulls: Any) -> np.ndarray:
        return fill_unobserved_means(super().compute_means(pulls), self.scaling)

    # Passes.

    def create_pass(self, kernel: Kernel, *, incremental: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        dense_pass = None if self.is_lazy else DensePass(self.view, kernel)

        def run_pass(model: np.ndarray) -> np.ndarray:
            model = np.array(model)  # Copied, because the run modifies it in place later.
            sums = (
                dense_pass.compute_sums(model)
                if dense_pass
                else np.sum(self.map_chunks(partial(_compute_partial_chunk_sums, kernel, model)), axis=0)
            )
            if not kernel.supports_missing:
                convert_partial_moments_task(
                    1, 1, sums, kernel.weight_row_count, kernel.moment_count, model, kernel.k, self.scaling.p
                )
            return sums[: kernel.get_sums_size(self.scaling.p)]

        return run_pass

    def _create_block(self, indices: np.ndarray) -> Block:
        values = self._scale_observed(take_rows(self.values, indices))
        is_missing = np.isnan(values)
        observed_fractions = ~is_missing @ self.scaling.feature_fractions
        values[is_missing] = 0
        weights, rows = self.sample_weight[indices] * observed_fractions, self._get_row_indices(indices)
        return MissingValueBlock(
            values=values,
            weights=weights,
            rows=rows,
            observed_fractions=observed_fractions,
            gaps=is_missing,
            surcharges=self._get_block_surcharges(indices),
        )

    def _scale_observed(self, values: np.ndarray) -> np.ndarray:
        """Scale `values`, keeping NaN. With cosine distances, an object's squared norm is its observed fraction."""
        if not self.scaling.is_cosine:
            return self.scaling.scale_points(values)
        is_missing = np.isnan(values)
        directions = self.scaling.scale_points(np.where(is_missing, self.scaling.offset, values))
        return np.where(is_missing, np.nan, directions * np.sqrt(~is_missing @ self.scaling.feature_fractions)[:, None])

    # Where complete points are needed, missing values are imputed from nearest neighbours.

    @cached_property
    def _donors(self) -> np.ndarray:
        """Distinct rows, ordered by distance from the midrange so that row order and repetition have no effect."""
        values = self.get_sample().values
        values = values[find_distinct_rows(values)[0]]
        lows, highs = np.fmin.reduce(values), np.fmax.reduce(values)
        normalized = (values - (lows + highs) / 2) / np.where(highs > lows, highs - lows, 1.0)
        values = values[np.nansum(normalized**2, axis=1).round(9).argsort(kind="stable")]  # Ties ignore rounding error.
        return complete_donors(self._scale_observed(values[select_donors(values)]))

    def _to_points(self, values: np.ndarray) -> np.ndarray:
        return self.scaling.normalize_points(impute_from_neighbors(self._scale_observed(values), self._donors))

    def find_farthest_points(self, centers: np.ndarray, max_count: int) -> np.ndarray:
        return self._to_points(self._sample_farthest(centers, max_count).values)

    def seed_centers(self, k: int, *, seed: int, set_count: int = 1) -> np.ndarray:
        p, weights = (
            self.scaling.p,
            self.sample_weight if self._is_unmasked is None else self.sample_weight * self._is_unmasked,
        )
        identity_scaling = FeatureScaling(np.zeros(p), np.ones(p), self.scaling.spread)
        return DenseBackend(self.coordinates, weights, identity_scaling).seed_centers(k, seed=seed, set_count=set_count)

    def _project_onto(self, direction: np.ndarray) -> np.ndarray:
        """Project without imputation, since the choice of donors can depend on the row order."""
        return np.einsum("ij,j", np.nan_to_num(self._scale_observed(self.values)), direction)


def fill_unobserved_means(means: np.ndarray, scaling: FeatureScaling) -> np.ndarray:
    """Set NaN coordinates of non-empty clusters to 0, the offset. They occur where no member has the feature."""
    has_objects = ~np.isnan(means).all(axis=1)
    means[has_objects] = scaling.normalize_points(np.nan_to_num(means[has_objects]))
    return means


def _compute_partial_chunk_sums(kernel: Kernel, model: np.ndarray, chunk: MissingValueBackend) -> np.ndarray:
    """Return the chunk's raw sums, whose per-feature totals must be added over all chunks before dividing."""
    return DensePass(chunk.view, kernel).compute_sums(model)
