"""A batch of objects, as passed to the NumPy implementation of an algorithm."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..data.sparse import is_sparse
from .distance_tiles import PointsWithNorms, compute_tile_costs
from .kernel import compute_squared_distances
from .neighbors import (
    NearestNeighbors,
    PointMatrix,
    find_nearest_neighbors,
    find_neighbors_in_matrix,
    require_finite_distances,
    split_query_rows,
)

if TYPE_CHECKING:
    from scipy import sparse

_MIN_FEATURES_FOR_KERNEL = 32  # From this feature count, the kernel is several times faster than SciPy's cdist.


@dataclass(frozen=True)
class Block:
    """A batch of a few thousand unmasked objects.

    An algorithm that uses only `costs` and `weighted_sums` works on every kind of data.

    Attributes
    ----------
    values : objects × features, in the same scaling as the centres.
        Missing values are stored as 0, and only a method that sets `handles_gaps` may read such values. The block then
        also has the Boolean mask `gaps`. The block's methods account for missing values themselves.
    weights : one per object, the weight of its term in the objective.
    rows : each object's row index in the data, for looking up other per-object information.
    surcharges : one per object, or None.
        With `spatial=`, `values` are spatially smoothed, and `costs` adds these constants, which measure the distance
        between each object and its neighbourhood mean.
    """

    values: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    surcharges: np.ndarray | None = field(default=None, kw_only=True)

    def costs(self, centers: np.ndarray) -> np.ndarray:
        """Return the squared distances, as objects × centres."""
        if self.values.shape[1] >= _MIN_FEATURES_FOR_KERNEL:
            return self._add_surcharges(compute_squared_distances(self.values, np.asarray(centers, float)))
        from scipy.spatial.distance import cdist  # Slow to import, and the built-in algorithms do not need it.

        return self._add_surcharges(cdist(self.values, centers, "sqeuclidean"))

    def _add_surcharges(self, costs: np.ndarray) -> np.ndarray:
        return costs if self.surcharges is None else costs + self.surcharges[:, None]

    def weighted_sums(self, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the total weight and the weighted sum of the objects for each column of `pulls`.

        The sums divided by the totals are the weighted means, as columns × features.
        """
        weighted = pulls * self.weights[:, None]
        return weighted.sum(axis=0)[:, None], weighted.T @ self.values

    def mahalanobis(self, center: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Return the squared Mahalanobis distances to `center`. The surcharges are Euclidean and are not added."""
        return compute_squared_mahalanobis(self.values - center, covariance)

    def scatter(self, center: np.ndarray, covariance: np.ndarray, pulls: np.ndarray) -> "ScatterSums":
        """Return one cluster's sufficient statistics. Missing values are imputed from `center` and `covariance`."""
        return compute_scatter_sums(self.values - center, self.weights * pulls)

    # Methods for the built-in Gaussian mixtures.

    def get_observed_fractions(self) -> np.ndarray:
        """Return each object's observed fraction, which divides its distances and multiplies its weight."""
        return np.ones(len(self.weights))

    def compute_log_determinants(self, matrices: np.ndarray) -> np.ndarray:
        """Return each matrix's log-determinant; with missing values, that of each object's observed submatrix."""
        return np.linalg.slogdet(matrices).logabsdet

    def sum_missing_weights(self, weights: np.ndarray, feature_weights: np.ndarray) -> float:
        """Return the sum over the missing values of the object's `weights` times the feature's `feature_weights`."""
        return 0.0

    # Methods for the built-in pairwise algorithms and the silhouette.

    def compute_distances(self, centers: np.ndarray) -> np.ndarray:
        """Return the unsquared distances or the dissimilarities, as objects × centres."""
        costs = self.costs(centers)
        return np.sqrt(np.maximum(costs, 0, out=costs), out=costs)

    def compute_tile_costs(self, points: PointsWithNorms) -> np.ndarray:
        """Return the costs to dense `points`, by a matrix product where possible, which is faster for many points."""
        return compute_tile_costs(PointsWithNorms.from_matrix(self.values), points)

    def find_neighbors(self, points: PointMatrix, shift: np.ndarray, count: int) -> NearestNeighbors:
        """Return each object's `count` nearest `points`, on its observed features. Sparse `points` include `shift`."""
        return find_nearest_neighbors(self._create_queries(points, shift), points, count)

    def _create_queries(self, points: PointMatrix, shift: np.ndarray) -> PointMatrix:
        """Return the objects in the format of `points`."""
        queries = self._to_sparse_rows(shift) if is_sparse(points) else self.values
        require_finite_distances(queries, points)
        return queries

    def _to_sparse_rows(self, shift: np.ndarray) -> "sparse.csr_array":
        """Return `values` plus `shift` as a sparse matrix. Missing values remain 0."""
        from scipy import sparse  # Slow to import, and dense data does not need it.

        return sparse.csr_array(self.values + self._mask_missing(shift))

    def _mask_missing(self, row: np.ndarray) -> np.ndarray:
        """Return `row`, broadcastable to objects × features, with 0 where an object's value is missing."""
        return row

    def get_landmark_dissimilarities(self) -> "LandmarkDissimilarities | None":
        """Return the dissimilarities to the landmarks, or None if the objects have features instead."""
        return None

    def get_adjacency(self) -> "sparse.csr_array | None":
        """Return the edge weights as objects × fitted objects, or None unless the objects are a network's nodes."""
        return None


class LandmarkDissimilarities(NamedTuple):
    matrix: np.ndarray  # Objects × landmarks.
    scale: float  # The factor that the scaling applies to any array over the landmarks.


class ScatterSums(NamedTuple):
    """Weighted sums of 1, r and r·rᵀ, for r = x − centre. Uncentred products would suffer from cancellation."""

    total: float
    shift: np.ndarray
    products: np.ndarray


def compute_squared_mahalanobis(residuals: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return (np.linalg.solve(np.linalg.cholesky(covariance), residuals.T) ** 2).sum(axis=0)


def compute_scatter_sums(residuals: np.ndarray, weights: np.ndarray) -> ScatterSums:
    return ScatterSums(weights.sum(), weights @ residuals, residuals.T @ (residuals * weights[:, None]))


# A block of objects with missing values: partial distances, and conditional expectations as in EM.


_MAX_INVERSION_BATCH_VALUES = 2**20  # Total entries of the small matrices that are inverted in one batch.


@dataclass(frozen=True)
class MissingValueBlock(Block):
    """A missing value is 0 in `values`, the feature's offset. `weights` include the factor `observed_fractions`."""

    observed_fractions: np.ndarray
    gaps: np.ndarray

    def costs(self, centers: np.ndarray) -> np.ndarray:
        costs, is_observed = np.empty((len(self.values), len(centers))), 1.0 - self.gaps
        for j, center in enumerate(centers):
            differences = self.values - is_observed * center
            costs[:, j] = np.einsum("if,if->i", differences, differences)
        return self._add_surcharges(costs / self.observed_fractions[:, None])

    def weighted_sums(self, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the totals and the weighted sums. The totals are per feature, over the objects that have it."""
        weighted = pulls * (self.weights / self.observed_fractions)[:, None]
        return weighted.T @ ~self.gaps, weighted.T @ self.values

    def mahalanobis(self, center: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Return the marginal distances over the observed features, computed from the conditional-mean imputation."""
        residuals, _ = self._impute_residuals(center, covariance, self.weights)
        return compute_squared_mahalanobis(residuals, covariance) / self.observed_fractions

    def scatter(self, center: np.ndarray, covariance: np.ndarray, pulls: np.ndarray) -> ScatterSums:
        """Return the expected complete-data sufficient statistics under a Gaussian, as in the E step of EM."""
        weights = pulls * self.weights / self.observed_fractions
        residuals, conditional_covariance_sum = self._impute_residuals(center, covariance, weights)
        total, shift, products = compute_scatter_sums(residuals, weights)
        return ScatterSums(total, shift, products + conditional_covariance_sum)

    def get_observed_fractions(self) -> np.ndarray:
        return self.observed_fractions

    def compute_log_determinants(self, matrices: np.ndarray) -> np.ndarray:
        patterns, pattern_indices = np.unique(~self.gaps, axis=0, return_inverse=True)
        submatrices = (matrices[:, is_observed][:, :, is_observed] for is_observed in patterns)
        return np.array([np.linalg.slogdet(submatrix).logabsdet for submatrix in submatrices])[pattern_indices.ravel()]

    def sum_missing_weights(self, weights: np.ndarray, feature_weights: np.ndarray) -> float:
        return (weights @ self.gaps) @ feature_weights

    def compute_tile_costs(self, points: PointsWithNorms) -> np.ndarray:
        # Missing values are stored as 0, so the squares of `points` are subtracted there.
        costs = compute_tile_costs(PointsWithNorms.from_matrix(self.values), points) - self.gaps @ (points.matrix**2).T
        return costs / self.observed_fractions[:, None]

    def find_neighbors(self, points: PointMatrix, shift: np.ndarray, count: int) -> NearestNeighbors:
        queries: Any = self._create_queries(points, shift)
        shape = len(self.rows), count
        neighbors, is_incomplete = NearestNeighbors(np.empty(shape), np.empty(shape, np.intp)), self.gaps.any(axis=1)
        if len(rows := np.flatnonzero(~is_incomplete)):
            neighbors.distances[rows], neighbors.indices[rows] = find_nearest_neighbors(queries[rows], points, count)
        incomplete_rows, squares = np.flatnonzero(is_incomplete), points * points
        for chunk in split_query_rows(len(incomplete_rows), max(points.shape)):
            rows = incomplete_rows[chunk]
            values = queries[rows].toarray() if is_sparse(queries) else queries[rows]
            partial_distances = (1.0 - self.gaps[rows]) @ squares.T - (2 * values) @ points.T
            squared_distances, neighbors.indices[rows] = find_neighbors_in_matrix(partial_distances, count)
            squared_distances += np.einsum("if,if->i", values, values)[:, None]
            neighbors.distances[rows] = np.sqrt(squared_distances.clip(0) / self.observed_fractions[rows, None])
        return neighbors

    def _mask_missing(self, row: np.ndarray) -> np.ndarray:
        return row * ~self.gaps

    def _impute_residuals(
        self, center: np.ndarray, covariance: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return x − `center` with conditional means imputed, and the weighted sum of the conditional covariances."""
        residuals, precision = np.where(self.gaps, 0, self.values - center), np.linalg.inv(covariance)
        gradients, conditional_covariance_sum = residuals @ precision, np.zeros_like(covariance)
        for rows, features in self._iter_by_missing_count():
            submatrix_indices = features[:, :, None], features[:, None, :]
            conditional_covariances = np.linalg.inv(precision[submatrix_indices])
            residuals[rows[:, None], features] = -np.einsum(
                "iab,ib->ia", conditional_covariances, gradients[rows[:, None], features]
            )
            np.add.at(
                conditional_covariance_sum, submatrix_indices, conditional_covariances * weights[rows, None, None]
            )
        return residuals, conditional_covariance_sum

    def _iter_by_missing_count(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield batches of rows with equally many missing values, and the missing feature indices of each row."""
        missing_counts = self.gaps.sum(axis=1)
        for missing_count in np.unique(missing_counts[missing_counts > 0]):
            indices = np.flatnonzero(missing_counts == missing_count)
            for rows in np.array_split(indices, len(indices) * missing_count**2 // _MAX_INVERSION_BATCH_VALUES + 1):
                yield rows, np.nonzero(self.gaps[rows])[1].reshape(-1, missing_count)
