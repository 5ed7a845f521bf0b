"""The backend for dissimilarities, by the relational dual of c-means (Hathaway, Davenport and Bezdek, 1989).

A centre is a weight vector w that sums to 1 over a subset of the objects, the landmarks. The cost of object i to it is
(Dw)ᵢ − ½ wᵀDw. If D holds squared distances, that is the squared distance to the weighted mean, so D is used as d² and
is not squared again. A negative cost, which only a non-metric matrix can produce, is clipped to 0.

Shared code treats the landmarks as features. The scaling multiplies all weights by √landmarks × spread, so that a step
in the scaled weights is an upper bound on the centre's actual displacement, and tolerances keep their meaning.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..data.table import ResultFields
from ..simd.linalg import compute_dot, compute_top_eigenvalue
from ..utils.progress import Progress
from ..utils.subspace import run_subspace_iteration
from ..utils.thresholds import PAIRWISE_BLOCK_VALUES, SUM_RTOL
from .base import DataBackend, References
from .block import Block, LandmarkDissimilarities
from .distance_tiles import PointsWithNorms
from .kernel import Kernel, PassResults
from .landmarks import (
    CENTER_PRODUCTS_VARIABLE,
    LANDMARK,
    DissimilaritySource,
    LandmarkMatrix,
    Landmarks,
    LazyDistanceMatrix,
    RelationalPass,
    get_submatrix,
    multiply_in_chunks,
    multiply_symmetric,
)
from .neighbors import NearestNeighbors, PointSet, find_neighbors_in_matrix
from .sampling import merge_repeated_draws, sample_by_sensitivity, sample_stratified, select_farthest_objects
from .scaling import FeatureScaling
from .seeding import select_relational_seeds
from .trimming import Inliers, compute_trimmed_statistic, get_inlier_weights

# Statistics and classical MDS for a dissimilarity matrix that is treated as squared distances.

_MAX_PRINCIPAL_COORDINATES, _MDS_POWER_ITERATIONS = 256, 3  # Size of the random subspace, and its power iterations.


def compute_costs_to_mean(matrix: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
    weight_fractions = sample_weight / sample_weight.sum()
    means = compute_dot(weight_fractions, matrix)
    return means - compute_dot(weight_fractions, means) / 2


def compute_relational_spread(matrix: np.ndarray, sample_weight: np.ndarray) -> float:
    """Return the root of the mean cost to the mean, excluding gross outliers."""

    def measure_spread(inliers: Inliers) -> tuple[float, np.ndarray, np.ndarray]:
        weights = get_inlier_weights(sample_weight, inliers)
        costs = compute_costs_to_mean(matrix, weights).clip(0)
        return math.sqrt(compute_dot(weights, costs) / weights.sum()), costs[inliers], weights[inliers]

    return compute_trimmed_statistic(measure_spread, lambda inliers: matrix[inliers[0], inliers].any(), sample_weight)


def compute_centered_gram(matrix: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of the objects about their weighted mean, by double centring."""
    costs = compute_costs_to_mean(matrix, sample_weight)
    products = np.subtract(costs, matrix)
    products += costs[:, None]
    products /= 2
    return products


def compute_relational_concentration(matrix: np.ndarray, sample_weight: np.ndarray) -> float:
    """Return `DataBackend.concentration` for a dissimilarity matrix."""
    products = compute_centered_gram(matrix, sample_weight)
    squared_norms = products.diagonal()
    factors = np.sqrt(
        sample_weight
        / sample_weight.sum()
        / np.where(squared_norms > SUM_RTOL * squared_norms.max(), squared_norms, np.inf)
    )
    products *= factors
    products *= factors[:, None]
    return compute_top_eigenvalue(products)


def compute_principal_coordinates(
    matrix: np.ndarray, sample_weight: np.ndarray, max_dimensions: int = _MAX_PRINCIPAL_COORDINATES
) -> np.ndarray:
    """Return points whose squared distances approximate `matrix`, by classical MDS (Torgerson, 1952).

    The axes are in order of decreasing variance, and are computed by randomized subspace iteration.
    """
    costs = compute_costs_to_mean(matrix, sample_weight)
    unit = abs(costs).max() or 1.0

    def multiply_gram(axes: np.ndarray) -> np.ndarray:
        """Return the centred Gram matrix times `axes`, divided by `unit`, without forming the Gram matrix."""
        return (np.outer(costs, axes.sum(axis=0)) + costs @ axes - matrix @ axes) / (2 * unit)

    basis = np.random.default_rng(0).normal(size=(len(matrix), min(max_dimensions, len(matrix))))
    basis = run_subspace_iteration(multiply_gram, basis, _MDS_POWER_ITERATIONS)
    gram_basis = multiply_gram(basis)
    variances, axes = np.linalg.eigh(basis.T @ gram_basis)
    positive_axes = np.flatnonzero(variances > SUM_RTOL * abs(variances).max())[::-1]
    if not len(positive_axes):
        return np.zeros((len(matrix), 1))
    points = gram_basis @ (axes[:, positive_axes] * np.sqrt(unit / variances[positive_axes]))
    first_duplicates = (matrix == 0).argmax(
        axis=1
    )  # Duplicate objects must get identical coordinates despite rounding error.
    return points[first_duplicates]


def find_distinct_objects(matrix: np.ndarray, max_count: int) -> list[int]:
    """Return the indices of up to `max_count` objects whose pairwise dissimilarities are all positive."""
    indices: list[int] = []
    is_remaining = np.ones(len(matrix), bool)
    while len(indices) < max_count and is_remaining.any():
        indices.append(int(is_remaining.argmax()))
        is_remaining &= matrix[indices[-1]] > 0
    return indices


class DissimilarityPoints(PointSet):
    """`values` is the matrix of the dissimilarities among the points, which are treated as unsquared distances."""

    def take_points(self, indices: np.ndarray) -> Self:
        return type(self)(self.compute_pairwise_distances(indices))

    def find_neighbors(self, count: int) -> NearestNeighbors:
        return find_neighbors_in_matrix(self.values, count)

    def compute_pairwise_distances(self, indices: np.ndarray) -> np.ndarray:
        return self.values[np.ix_(indices, indices)]

    def compute_coordinates(self, weights: np.ndarray) -> np.ndarray:
        unit = self.values.max()
        return compute_principal_coordinates((self.values / unit) ** 2, weights) * unit

    def compute_duplicate_keys(self) -> np.ndarray:
        """Return the index of the first point at dissimilarity 0 from each point."""
        indices = np.arange(len(self.values))
        first_indices = np.minimum((self.values <= 0).argmax(axis=1), indices)
        return np.where(self.values[indices, first_indices] <= 0, first_indices, indices)


# A block of objects that are described by their dissimilarities to the landmarks.


class RelationalBlock(Block):
    """A block that provides dissimilarities to the landmarks instead of `values`."""

    _backend: "RelationalBackend"

    def __init__(self, backend: "RelationalBackend") -> None:
        vars(self).update(
            _backend=backend, weights=backend.sample_weight, rows=backend.row_indices
        )  # The dataclass is frozen.

    @cached_property
    def values(self) -> np.ndarray:
        raise ValueError(
            "block.values is not available, because objects given as dissimilarities have no values; "
            "use an algorithm that needs only block.costs and block.weighted_sums, such as fcm"
        )

    def get_landmark_dissimilarities(self) -> LandmarkDissimilarities:
        return LandmarkDissimilarities(self._backend.get_landmark_dissimilarities(), self._backend.scaling.scale[0])

    def compute_distances(self, centers: np.ndarray) -> np.ndarray:
        return self.costs(centers)

    def compute_tile_costs(self, points: PointsWithNorms) -> np.ndarray:
        return self.costs(points.matrix)

    def costs(self, centers: np.ndarray) -> np.ndarray:
        return self._backend.compute_costs(centers)

    def weighted_sums(self, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the totals and the weighted sums. Objects that are not landmarks contribute only to the totals."""
        backend, weighted = self._backend, pulls * self.weights[:, None]
        moments = np.zeros((pulls.shape[1], backend.scaling.p))
        if backend.columns is not None:
            moments[:, backend.columns] = weighted.T * backend.scaling.scale[0]
        return weighted.sum(axis=0)[:, None], moments


# The backend.

RELATIONAL_SAMPLE_SIZE = 2048
_MAX_RELATIONAL_RUN_WORK = 2**24  # Multiply-adds per pass, up to which a single run is faster on one thread.
_LANDMARK_WEIGHT_ATOL = 1e-14  # A landmark weight up to this value counts as 0.


class RelationalBackend(DataBackend):
    """The objects at `rows` of `source`, which holds the dissimilarities from all objects to the landmarks.

    Centres can be fitted only to objects that are landmarks, with the landmark indices `columns`. If `columns` is None,
    the objects can only be assigned to existing centres.
    """

    is_lazy = False
    has_precomputed_distances = True
    masked_count = 0

    def __init__(
        self,
        source: DissimilaritySource,
        landmarks: Landmarks,
        scaling: FeatureScaling,
        *,
        weights: np.ndarray | None,
        rows: np.ndarray | None = None,
        columns: np.ndarray | None = None,
        full_backend: "RelationalBackend | None" = None,
    ) -> None:
        self.source, self.landmarks, self.scaling, self.weights = source, landmarks, scaling, weights
        self.rows, self.columns, self._full_backend = (
            np.arange(source.shape[0]) if rows is None else rows,
            columns,
            full_backend,
        )
        self.n = self.max_chunk_size = len(self.rows)
        self._samples: dict[int, Self] = {}

    # The interface for algorithms that use the dissimilarities directly.

    @cached_property
    def matrix(self) -> np.ndarray:
        """The pairwise dissimilarities of these objects. It may be the caller's input array, so do not modify it."""
        if self.columns is None or not isinstance(self.landmarks, LandmarkMatrix):
            raise TypeError("matrix is defined only for objects that are landmarks")
        return (
            self.landmarks.matrix
            if self._is_all_landmarks
            else get_submatrix(self.landmarks.matrix, *[self.columns] * 2)
        )

    def compute_pairwise_distances(self) -> np.ndarray:
        return self.matrix

    def estimate_neighbor_search_work(self) -> int:
        return 0

    def to_point_set(self) -> DissimilarityPoints:
        return DissimilarityPoints(self.matrix)

    @property
    def landmark_indices(self) -> np.ndarray | None:
        return self.columns

    def get_landmark_dissimilarities(self) -> np.ndarray:
        """Return the dissimilarities, as objects × landmarks."""
        if self.columns is None or not isinstance(self.landmarks, LandmarkMatrix):
            return get_submatrix(self.source, self.rows)
        return self.matrix if self._is_all_landmarks else get_submatrix(self.landmarks.matrix, self.columns)

    def sum_distances(self, references: References[DataBackend], *, only_references: bool) -> np.ndarray:
        pulls = (references.codes[:, None] == np.arange(references.k)) * references.backend.sample_weight[:, None]
        if self.columns is None and isinstance(self.source, LazyDistanceMatrix):
            objects = self.source.objects
            submatrix = LazyDistanceMatrix(objects, objects.take_objects(self.rows[references.rows]))
            return multiply_in_chunks(submatrix, self.rows, None, pulls)
        weights = np.zeros((references.k, self.n))
        weights[:, references.rows] = pulls.T
        return multiply_symmetric(weights, self.matrix).T

    @property
    def full_backend(self) -> "RelationalBackend":
        return self._full_backend or self

    @cached_property
    def _is_all_landmarks(self) -> bool:
        return self.columns is not None and np.array_equal(self.columns, np.arange(self.scaling.p))

    # Costs.

    def _contains_support(self, weights: np.ndarray) -> bool:
        """Return whether the landmark `weights` are zero outside these objects."""
        if self.columns is None or self._is_all_landmarks:
            return self._is_all_landmarks
        return bool(np.abs(np.delete(weights, self.columns, axis=1)).max(initial=0) <= _LANDMARK_WEIGHT_ATOL)

    def _compute_center_products(self, weights: np.ndarray) -> np.ndarray:
        """Return the weighted mean dissimilarities between the centres, W·D·Wᵀ."""
        return _multiply_by_products(weights, self.landmarks.compute_products(weights))

    def _compute_products(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centres' weighted mean dissimilarities to the objects, W·D, and to each other, W·D·Wᵀ."""
        if self.columns is None:
            support = np.flatnonzero(weights.any(axis=0))
            columns = None if len(support) == self.scaling.p else support
            return multiply_in_chunks(
                self.source, self.rows, columns, weights[:, support].T
            ).T, self._compute_center_products(weights)
        if not self._is_all_landmarks and self._contains_support(weights):
            products = multiply_symmetric(weights[:, self.columns], self.matrix)
            return products, _multiply_by_products(weights[:, self.columns], products)
        products = self.landmarks.compute_products(weights)
        return products if self._is_all_landmarks else products[:, self.columns], _multiply_by_products(
            weights, products
        )

    def compute_costs(self, centers: np.ndarray) -> np.ndarray:
        """Return the costs, as objects × centres."""
        products, center_products = self._compute_products(centers / self.scaling.scale)
        return np.maximum(products.T - center_products.diagonal() / 2, 0)

    def compute_separations(self, centers: np.ndarray) -> np.ndarray:
        weights = centers / self.scaling.scale
        center_products = (
            self._compute_products(weights)[1]
            if self._contains_support(weights)
            else self._compute_center_products(weights)
        )
        differences = center_products - center_products.diagonal()
        np.fill_diagonal(differences, np.inf)
        return np.maximum((differences + differences.T) / 2, 0)

    def compute_squared_norms(self, differences: np.ndarray) -> np.ndarray:
        weights = differences / self.scaling.scale
        return np.einsum("ji,ji->j", weights, self.landmarks.compute_products(weights)) / -2

    def get_center_variables(self, centers: np.ndarray) -> ResultFields:
        fields: ResultFields = {
            CENTER_PRODUCTS_VARIABLE: (
                ("cluster", LANDMARK),
                self.landmarks.compute_products(centers / self.scaling.scale),
            )
        }
        return fields | self.source.landmark_fields if isinstance(self.source, LazyDistanceMatrix) else fields

    # Passes.

    @cached_property
    def active_count(self) -> int:
        return int(np.count_nonzero(self.sample_weight))

    def map_chunks(self, function: Callable[..., Any], *arrays: Any) -> list[Any]:
        """Call `function` on `self` as one chunk. Each of `arrays` has a row per object of `self` or `full_backend`."""
        return [function(self, *(array if len(array) == self.n else np.asarray(array)[self.rows] for array in arrays))]

    def _iter_chunks(self, width: int) -> Iterator[tuple[np.ndarray, Self]]:
        """Yield (indices, chunk). Landmarks form a single chunk, since each one's cost needs the product with all."""
        step = self.n if self.columns is not None else PAIRWISE_BLOCK_VALUES // width + 1
        for start in range(0, self.n, step):
            indices = np.arange(start, min(start + step, self.n))
            yield indices, self if step >= self.n else self.take_objects(indices)

    def _extract_landmark_weights(self, model: np.ndarray, k: int) -> np.ndarray:
        centers = model[..., : k * self.scaling.p].reshape(-1, self.scaling.p)
        return centers / (self.scaling.scale[0] * self.scaling.kernel_scale)

    def create_pass(self, kernel: Kernel, *, incremental: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        chunk_passes = [
            (chunk, RelationalPass(kernel, self.scaling, chunk.sample_weight, chunk.columns))
            for _, chunk in self._iter_chunks(kernel.k)
        ]

        def run_pass(model: np.ndarray) -> np.ndarray:
            sums, weights = (
                np.zeros(kernel.get_sums_size(self.scaling.p)),
                self._extract_landmark_weights(model, kernel.k),
            )
            for chunk, chunk_pass in chunk_passes:
                chunk_pass.apply_kernel(model, *chunk._compute_products(weights), sums, final=False)
            return sums

        return run_pass

    def run_final_pass(self, kernel: Kernel, model: np.ndarray, *, only_labels: bool = False) -> PassResults:
        columns, labels = np.empty((self.n, 0 if only_labels else kernel.column_count)), np.empty(self.n, np.int64)
        totals, weights = np.zeros(kernel.weight_row_count), self._extract_landmark_weights(model, kernel.k)
        for indices, chunk in self._iter_chunks(max(kernel.k, kernel.column_count)):
            output = RelationalPass(kernel, self.scaling, chunk.sample_weight).apply_kernel(
                model, *chunk._compute_products(weights), totals, final=True
            )
            columns[indices], labels[indices] = output[:, : columns.shape[1]], output[:, -1]
        return PassResults(columns, labels, totals)

    def run_parallel_restarts(
        self, kernel: Kernel, models: np.ndarray, runs: np.ndarray, progress: Progress
    ) -> np.ndarray | None:
        is_small = kernel.k * self.n**2 <= _MAX_RELATIONAL_RUN_WORK * (8 if len(runs) > 1 else 1)
        if not is_small or not self._contains_support(self._extract_landmark_weights(models, kernel.k)):
            return None
        return RelationalPass(kernel, self.scaling, self.sample_weight, self.columns).run_parallel_restarts(
            self.matrix, models, runs, progress
        )

    def blocks(self, width: int) -> Iterator[tuple[np.ndarray, Block]]:
        for indices, chunk in self._iter_chunks(width + self.scaling.p):
            yield indices, RelationalBlock(chunk)

    def seed_centers(self, k: int, *, seed: int, set_count: int = 1) -> np.ndarray:
        rngs = (np.random.default_rng([seed, i]) for i in range(set_count))
        return np.stack(
            [self.to_centers(select_relational_seeds(self.matrix, self.sample_weight, k, rng)) for rng in rngs]
        )

    def find_farthest_points(self, centers: np.ndarray, max_count: int) -> np.ndarray:
        indices, costs = select_farthest_objects(self.find_nearest_centers(centers), self.weights, max_count)
        return self.to_centers(indices[np.argsort(-costs, kind="stable")])

    # Samples. They share the landmarks, so their centres are valid for all objects.

    @property
    def row_indices(self) -> np.ndarray:
        return self.rows

    def _create_sample(self, indices: np.ndarray, weights: np.ndarray) -> Self:
        return type(self)(
            self.source,
            self.landmarks,
            self.scaling,
            weights=None if (weights == 1).all() else weights,
            rows=self.rows[indices],
            columns=None if self.columns is None else self.columns[indices],
        )

    def take_objects(self, indices: np.ndarray | list[int] | slice) -> Self:
        indices = np.arange(self.n)[indices]
        return self._create_sample(indices, self.sample_weight[indices])

    def replace_weights(self, weights: np.ndarray) -> Self:
        return self._create_sample(np.arange(self.n), weights)

    def get_sample(self, min_size: int = 0, *, min_distinct: int = 1) -> Self:
        size = min(max(RELATIONAL_SAMPLE_SIZE, min_size), self.active_count)
        if size not in self._samples:
            self._samples[size] = (
                self if size == self.n else self._create_sample(*sample_stratified(self.sample_weight, size))
            )
        sample = self._samples[size]
        if (
            min_distinct > 1 and sample.count_distinct(min_distinct) < min_distinct
        ):  # The other distinct objects may be rare.
            sample = self.get_sample(self.n) if size < self.active_count else sample
            if (distinct_count := sample.count_distinct(min_distinct)) < min_distinct:
                description = "objects" if self._full_backend is None else f"objects among the {self.n:,} landmarks"
                raise ValueError(
                    f"k={min_distinct} is more than the number of distinct {description}, which is {distinct_count}"
                )
        return sample

    def build_coreset(self, k: int, size: int, seed: int) -> Self:
        sample = self.get_sample(min_distinct=k)
        if self.active_count <= min(2 * size, RELATIONAL_SAMPLE_SIZE) or self.active_count <= size:
            return self.get_sample(self.active_count)
        # Sensitivity sampling with respect to a few k-means++ seeds includes rare, distant clusters.
        nearest = self.find_nearest_centers(sample.seed_centers(min(k, 8), seed=seed)[0])
        coreset = self._create_sample(
            *merge_repeated_draws(*sample_by_sensitivity(nearest, self.weights, size / self.n, (seed, 0)))
        )
        return coreset if coreset.count_distinct(k) >= k else sample

    def to_centers(self, indices: np.ndarray | list[int] | slice) -> np.ndarray:
        if self.columns is None:
            raise TypeError("only landmarks can be centres")
        return (self.columns[indices][:, None] == np.arange(self.scaling.p)) * self.scaling.scale[0]

    def count_distinct(self, k: int) -> int:
        return len(find_distinct_objects(self.matrix, k))

    @cached_property
    def coordinates(self) -> np.ndarray:
        return compute_principal_coordinates(self.matrix, self.sample_weight)

    @cached_property
    def concentration(self) -> float:
        return compute_relational_concentration(self.matrix, self.sample_weight)


def _multiply_by_products(weights: np.ndarray, products: np.ndarray) -> np.ndarray:
    return np.einsum("ji,li", weights, products)
