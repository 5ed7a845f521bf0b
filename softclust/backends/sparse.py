"""The backend for a sparse matrix, with the same distances as its dense equivalent.

The scaling is never applied to the matrix, since the offset would make it dense. The kernels apply it to the centres
and the sums instead. Only a kernel with `reads_features` receives dense rows, one chunk at a time.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..simd.jit import FLOAT64
from ..simd.linalg import compute_dot
from ..utils.subspace import run_subspace_iteration
from ..utils.thresholds import (
    CONSTANT_FEATURE_RTOL,
    FEATURE_BLOCK_VALUES,
    MAX_SAMPLE_OBJECTS,
    MAX_SAMPLE_VALUES,
    SUM_RTOL,
)
from ..utils.validation import require_memory
from .block import Block
from .dense import ArrayBackend, DenseBackend
from .distance_tiles import PointsWithNorms
from .kernel import Kernel, PassResults
from .kernels.passes import MASKED_LABEL
from .kernels.screening import MIN_FILL_MAGNITUDE
from .kernels.seeding import MAX_LOCAL_TRIALS
from .kernels.sparse import generate_seeding_uniforms
from .masks import InfiniteValueError
from .matrix import MatrixBackend
from .missing import MissingValueBackend, fill_unobserved_means
from .neighbors import FeaturePoints, compute_sparse_shift
from .scaling import FeatureScaling
from .seeding import select_greedy_seeds
from .sparse_passes import MissingValueSparseBlock, SparseBlock, SparsePass, SparseView, scale_sparse_rows
from .summaries import compute_observed_median, compute_std_norm
from .trimming import Inliers, compute_trimmed_statistic, get_inlier_weights

# Statistics of a sparse matrix: moments, trimmed spread, k-means++ seeds and a low-dimensional dense embedding.

_SPARSE_MOMENT_CHUNK_VALUES = 2**18  # Stored values per chunk.
_EMBEDDING_COMPONENT_COUNT, _COUNT_SKETCH_WIDTH = (
    16,
    112,
)  # Columns of the embedding: principal components, and a CountSketch of the residual.
_EMBEDDING_POWER_ITERATIONS = 3  # They start from random combinations of the objects.
_AXES_COPIES = 6  # Peak count of arrays of features × components in a power step, with LAPACK's copies.
_COPIES_PER_RUN = 4  # Arrays of k × features that one run holds, such as the model and the sums.
_WORK_VECTORS = 12  # Further arrays of length `features`, such as the padding of a pass's tables.


def compute_sparse_mean_and_std(
    values: sparse.csr_array, sample_weight: np.ndarray, offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's weighted mean and standard deviation over its observed values."""
    n, p = values.shape
    # Scale the values to about 1 by a power of two, so that their squares neither overflow nor underflow.
    max_abs = np.abs(offset)
    with np.errstate(invalid="ignore"):
        np.fmax.at(
            max_abs,
            values.indices[:_SPARSE_MOMENT_CHUNK_VALUES],
            np.abs(values.data[:_SPARSE_MOMENT_CHUNK_VALUES], dtype=float),
        )
    unit = 2.0 ** np.frexp(np.where(max_abs > 0, max_abs, max_abs.max()))[1]
    counts, stored_weight, observed_weight, first_moment, second_moment = np.zeros((5, p))
    step = max(_SPARSE_MOMENT_CHUNK_VALUES, p) * n // max(values.nnz, 1) + 1
    for start in range(0, n, step):
        rows = start + np.flatnonzero(sample_weight[start : start + step])
        chunk = values[rows]
        columns, weights = chunk.indices.astype(np.intp), np.repeat(sample_weight[rows], np.diff(chunk.indptr))
        counts += np.bincount(columns, minlength=p)
        stored_weight += np.bincount(columns, weights, p)
        shifted = (chunk.data - offset[columns]) / unit[columns]
        is_missing = np.isnan(shifted)
        weights[is_missing] = shifted[is_missing] = 0
        for accumulator in (observed_weight, first_moment, second_moment):
            accumulator += np.bincount(columns, weights, p)
            weights *= shifted
    zero_weight = np.where(
        counts < np.count_nonzero(sample_weight), np.maximum(sample_weight.sum() - stored_weight, 0), 0
    )
    total = np.where(observed_weight + zero_weight > 0, observed_weight + zero_weight, np.inf)
    mean, mean_square = (
        (first_moment - zero_weight * offset / unit) / total,
        (second_moment + zero_weight * (offset / unit) ** 2) / total,
    )
    deviation = np.sqrt(np.maximum(mean_square - mean**2, 0)) * unit
    return offset + mean * unit, np.where(deviation > CONSTANT_FEATURE_RTOL * np.abs(offset), deviation, 0.0)


def trim_sparse_outliers(sample: "SparseBackend", scaling: FeatureScaling) -> tuple[float, np.ndarray]:
    """Return the root mean square distance from the mean without gross outliers, and the weights with 0 for those."""
    # The kernels need an initial estimate of the spread to compute the exact one.
    initial_spread = (
        1.0 if scaling.is_cosine else compute_std_norm(sample.compute_mean_and_std()[1] * scaling.scale) or 1.0
    )
    sample_weight = sample.sample_weight
    if not 1e-150 < initial_spread < 1e150:
        return initial_spread, sample_weight
    sample = sample.replace_scaling(
        replace(scaling, spread=initial_spread, allows_missing=sample.scaling.allows_missing)
    )

    def measure_spread(inliers: Inliers) -> tuple[tuple[float, np.ndarray], np.ndarray, np.ndarray]:
        weights = get_inlier_weights(sample_weight, inliers)
        costs = np.nan_to_num(sample.find_nearest_centers(sample.compute_means((weights > 0)[:, None] * 1.0)).costs)
        return (math.sqrt(compute_dot(weights, costs) / weights.sum()), weights), costs[inliers], weights[inliers]

    return compute_trimmed_statistic(
        measure_spread, lambda inliers: sample.take_objects(inliers).count_distinct(2) >= 2, sample_weight
    )


class CenteredSparseMatrix:
    """A sample's scaled and centred objects, represented as a sparse matrix minus the low-rank product `left @ right`.

    A missing value is replaced by the feature's offset.
    """

    def __init__(self, sample: "SparseBackend") -> None:
        view, scale = sample.sparse_view, sample.scaling.scale
        self.weight_fractions = sample.sample_weight / sample.sample_weight.sum()
        self.values = values = view.values.astype(float, copy=True)
        columns, factors = values.indices, np.repeat(view.row_factors, np.diff(values.indptr))
        shifted = np.where(np.isnan(values.data), view.origin[columns], values.data - view.shift[columns])
        values.data = shifted * scale[columns] * factors
        # Each object also has the term −factor · origin. Centring leaves only that term's deviation from its mean.
        self.left, self.right = np.ones((sample.n, 1)), (self.weight_fractions @ values)[None]
        if sample.scaling.is_cosine and view.origin.any():
            self.left = np.column_stack(
                [self.left, view.row_factors - compute_dot(self.weight_fractions, view.row_factors)]
            )
            self.right = np.vstack([self.right, view.origin * scale])

    def multiply_matrix(self, matrix: np.ndarray | sparse.csr_array) -> np.ndarray:
        product = self.values @ matrix
        dense = product.toarray() if sparse.issparse(product) else product
        return dense - np.einsum("ia,aj", self.left, self.right @ matrix)

    def multiply_transposed(self, matrix: np.ndarray) -> np.ndarray:
        return self.values.T @ matrix - np.einsum("af,aj", self.right, np.einsum("ia,ij", self.left, matrix))

    def compute_squared_norms(self) -> np.ndarray:
        """Return each object's squared norm."""
        cross_terms = 2 * (self.values @ self.right.T) - self.left @ np.einsum("af,bf", self.right, self.right)
        uncentered_squares = self.values.power(2).sum(axis=1)
        squares = uncentered_squares - (cross_terms * self.left).sum(axis=1)
        return np.where(squares > SUM_RTOL * uncentered_squares, squares, 0)


def compute_sparse_concentration(sample: "SparseBackend") -> float:
    """Return `DataBackend.concentration`, computed by Lanczos iteration on products with the sparse matrix."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    z, n = CenteredSparseMatrix(sample), sample.n
    squares = z.compute_squared_norms()
    row_factors = np.sqrt(z.weight_fractions / np.where(squares > 0, squares, np.inf))[:, None]
    if n < 2 or not row_factors.any():
        return 0.0
    gram = LinearOperator(
        (n, n),
        lambda v: row_factors * z.multiply_matrix(z.multiply_transposed(row_factors * v.reshape(n, 1))),
        dtype=float,
    )
    initial_vector = np.random.default_rng(0).standard_normal(n)
    return float(eigsh(gram, 1, v0=initial_vector, tol=1e-6, return_eigenvectors=False)[0])


def compute_sparse_embedding(sample: "SparseBackend") -> np.ndarray:
    """Return a distance-preserving embedding: the leading principal components and a CountSketch of the residual.

    CountSketch adds each feature, with a random sign, to one output column (Charikar, Chen and Farach-Colton, 2002).
    """
    z, p, rng = CenteredSparseMatrix(sample), sample.scaling.p, np.random.default_rng(0)
    description = f"the principal component analysis of {p:,} features"
    require_memory(8.0 * p * _EMBEDDING_COMPONENT_COUNT * _AXES_COPIES, description, "drop the rarest features")

    def sum_objects(scores: np.ndarray) -> np.ndarray:
        return z.multiply_transposed(z.weight_fractions[:, None] * scores)

    axes = run_subspace_iteration(
        lambda axes: sum_objects(z.multiply_matrix(axes)),
        np.linalg.qr(sum_objects(rng.standard_normal((sample.n, _EMBEDDING_COMPONENT_COUNT)))).Q,
        _EMBEDDING_POWER_ITERATIONS,
    )
    scores = z.multiply_matrix(axes)
    sketch = sparse.csr_array(
        (rng.choice([-1.0, 1.0], p), rng.permutation(p) % _COUNT_SKETCH_WIDTH, np.arange(p + 1)),
        (p, _COUNT_SKETCH_WIDTH),
    )
    residuals = z.multiply_matrix(sketch) - np.einsum("ia,ja", scores, sketch.T @ axes)
    # The sketch preserves norms only in expectation, so rescale it to the known residual norms.
    expected_squares, actual_squares = (
        np.maximum(z.compute_squared_norms() - (scores**2).sum(axis=1), 0),
        (residuals**2).sum(axis=1),
    )
    residuals *= np.sqrt(expected_squares / np.where(actual_squares > 0, actual_squares, np.inf))[:, None]
    rotation = np.linalg.eigh(np.einsum("i,ia,ib", z.weight_fractions, scores, scores)).eigenvectors[:, ::-1]
    return np.hstack([np.einsum("ia,ab->ib", scores, rotation), residuals])


def seed_sparse_centers(backend: "SparseBackend", k: int, seed: int, set_count: int) -> np.ndarray:
    """Return `set_count` sets of k centres by greedy k-means++, with the same random numbers as the dense kernel.

    The subsequent search holds several dense copies of the centres, so its memory requirement is checked here first.
    """
    feature_count = backend.scaling.p
    vector_count = (
        k * (set_count + _COPIES_PER_RUN * min(set_count, 2)) + _WORK_VECTORS
    )  # The best run and the current one.
    description = f"the search for k={k} centres with {feature_count:,} features"
    require_memory(8.0 * feature_count * vector_count, description, "drop the rarest features, or lower k")
    random_numbers, center_sets = (
        np.empty((set_count, k * MAX_LOCAL_TRIALS)),
        np.empty((set_count, k, backend.scaling.p)),
    )
    generate_seeding_uniforms(set_count, 1, seed, random_numbers)
    sample_weight, blocks = backend.effective_weight, list(backend.blocks(MAX_LOCAL_TRIALS))

    def compute_costs(candidates: np.ndarray) -> np.ndarray:
        centers, costs = backend.to_centers(candidates), np.zeros((backend.n, len(candidates)))
        for indices, block in blocks:
            costs[indices] = block.costs(centers)
        return costs

    trial_count = MAX_LOCAL_TRIALS if k > 7 else MAX_LOCAL_TRIALS // 2
    for centers, draws in zip(center_sets, random_numbers.reshape(set_count, k, MAX_LOCAL_TRIALS), strict=True):
        uniforms = [draws[0, :1], *draws[1:, :trial_count]]
        centers[:] = backend.to_centers(select_greedy_seeds(compute_costs, sample_weight, uniforms))
    return center_sets


# The backend.

MAX_DENSIFIED_CELLS = MAX_SAMPLE_VALUES  # Rows × columns. A smaller matrix is densified, which is as fast and gives the dense fit exactly.
MAX_NARROW_FEATURES = (
    1024  # Up to this feature count, samples have the same size as for dense data, and exact coordinates.
)
_DENSIFIED_CHUNK_VALUES = 2**20  # Values per densified chunk.
_MAX_UNCENTERED_OFFSET = 1000  # Offset / spread. Above it, products of uncentred rows lose too many digits.


def create_sparse_backend(
    values: sparse.csr_array, weights: Any, scaling: FeatureScaling, rows: int | np.ndarray = 0
) -> MatrixBackend:
    if values.shape[0] * values.shape[1] <= MAX_DENSIFIED_CELLS:
        return _densify_backend(values, weights, scaling, rows)
    return SparseBackend(values, None if weights is None else np.asarray(weights), scaling, rows)


def _densify_backend(
    values: sparse.csr_array, weights: Any, scaling: FeatureScaling, rows: int | np.ndarray
) -> ArrayBackend:
    return (MissingValueBackend if scaling.has_missing else DenseBackend)(values.toarray(), weights, scaling, rows)


def _find_nonfinite_entries(values: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """Return a sparse mask of the NaN entries, and the indices of the infinite entries in `values.data`."""
    indices = np.flatnonzero(~np.isfinite(values.data))
    is_missing = np.isnan(values.data[indices])
    missing_indices = indices[is_missing]
    mask_arrays = (
        np.ones(len(missing_indices), bool),
        values.indices[missing_indices],
        missing_indices.searchsorted(values.indptr),
    )
    return sparse.csr_array(mask_arrays, values.shape), indices[~is_missing]


class SparseBackend(MatrixBackend):
    """`values` is a floating-point CSR array in canonical format: sorted indices without duplicates.

    A stored NaN is a missing value, handled as in `MissingValueBackend` if `scaling.allows_missing`. There are no
    surcharges, since spatial smoothing densifies the data.
    """

    def __init__(
        self,
        values: sparse.csr_array,
        weights: np.ndarray | None,
        scaling: FeatureScaling,
        rows: int | np.ndarray = 0,
        surcharges: None = None,
    ) -> None:
        self._missing_mask, self._infinite_indices = _find_nonfinite_entries(values)
        self._observed_counts = values.shape[1] - np.diff(self._missing_mask.indptr).astype(np.int32)
        incomplete_count = np.count_nonzero((self._observed_counts > 0) & (self._observed_counts < scaling.p))
        super().__init__(
            values,
            weights,
            replace(scaling, has_missing=True) if scaling.allows_missing and incomplete_count else scaling,
            rows,
        )
        self._incomplete_count = int(incomplete_count)
        self._huge_count = int(np.count_nonzero(np.abs(values.data) >= MIN_FILL_MAGNITUDE))

    @cached_property
    def sparse_view(self) -> SparseView:
        return SparseView(self.values, self._missing_mask, self.sample_weight, self.scaling)

    @cached_property
    def _is_unmasked(self) -> np.ndarray | None:
        rows = self.values.indptr.searchsorted(self._infinite_indices, side="right") - 1
        if len(
            infinite_indices := self._infinite_indices[
                self.scaling.allows_missing | (self._observed_counts[rows] == self.scaling.p)
            ]
        ):
            raise InfiniteValueError(
                int(self.values.indices[infinite_indices[0]]), float(self.values.data[infinite_indices[0]])
            )
        return None if self.sparse_view.is_measurable.all() else self.sparse_view.is_measurable

    @cached_property
    def _unmasked_indices(self) -> np.ndarray:
        """The indices of the unmasked objects."""
        return np.flatnonzero(self.sparse_view.is_measurable)

    @property
    def effective_weight(self) -> np.ndarray:
        """Each object's weight, or 0 if it is masked."""
        return self.sample_weight * self.sparse_view.is_measurable

    def get_object_variables(self) -> dict[str, Any]:
        return {"n_observed": self._observed_counts} if self.scaling.has_missing else {}

    # Summaries.

    def count_observed(self) -> np.ndarray:
        return self.n - np.bincount(self._missing_mask.indices, minlength=self.scaling.p)

    def compute_offset(self) -> np.ndarray:
        """Return the median of a subsample. It is 0 except for features that are stored in most rows."""
        indices = np.flatnonzero(self.effective_weight)
        subsample = self.values[indices[:: len(indices) // 32 + 1]]
        dense_features, offset = (
            np.flatnonzero(2 * np.bincount(subsample.indices) >= subsample.shape[0]),
            np.zeros(self.scaling.p),
        )
        offset[dense_features] = compute_observed_median(subsample[:, dense_features].toarray())
        if np.isnan(offset).any():  # Some feature is missing in the whole subsample.
            missing_features = np.flatnonzero(np.isnan(offset))
            offset[missing_features] = self.values[:, missing_features].nanmax(axis=0).toarray().ravel()
        return offset

    def compute_mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        return compute_sparse_mean_and_std(self.values, self.effective_weight, self.compute_offset())

    @property
    def _dense_sample(self) -> MatrixBackend | None:
        """The sample if it is small enough to be densified, else None. Its statistics equal those of the dense data."""
        sample = super().get_sample()
        return None if isinstance(sample, SparseBackend) else sample

    def compute_spread(self, scaling: FeatureScaling) -> float:
        if dense := self._dense_sample:
            return dense.compute_spread(scaling)
        return trim_sparse_outliers(self.get_sample(), scaling)[0]

    def compute_scaled_std(self, scaling: FeatureScaling) -> np.ndarray:
        if dense := self._dense_sample:
            return dense.compute_scaled_std(scaling)
        sample = self.get_sample()
        sample_weight = trim_sparse_outliers(sample, scaling)[1]
        means, deviations = compute_sparse_mean_and_std(sample.values, sample_weight, sample.compute_offset())
        return scaling.scale * (np.hypot(deviations, means - scaling.offset) if scaling.is_cosine else deviations)

    def compute_means(self, pulls: Any) -> np.ndarray:
        means = super().compute_means(pulls)
        return fill_unobserved_means(means, self.scaling) if self.scaling.has_missing else means

    # Passes.

    def _iter_dense_chunks(self) -> Iterator[tuple[slice, ArrayBackend]]:
        step, scaling = _DENSIFIED_CHUNK_VALUES // self.scaling.p + 1, replace(self.scaling, dtype=FLOAT64)
        for start in range(0, self.n, step):
            row_slice = slice(start, start + step)
            rows = self._get_row_indices(np.arange(start, min(start + step, self.n)))
            yield row_slice, _densify_backend(self.values[row_slice], self.sample_weight[row_slice], scaling, rows)

    def create_pass(self, kernel: Kernel, *, incremental: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        if kernel.reads_features:
            return lambda model: sum(
                (chunk.create_pass(kernel)(model) for _, chunk in self._iter_dense_chunks()), np.zeros(1)
            )
        return SparsePass(self.sparse_view, kernel, self._unmasked_indices).compute_sums

    def run_final_pass(self, kernel: Kernel, model: np.ndarray, *, only_labels: bool = False) -> PassResults:
        columns = np.full((self.n, 0 if only_labels else kernel.column_count), np.nan, self.scaling.dtype)
        labels, totals = np.full(self.n, MASKED_LABEL, np.int64), np.zeros(kernel.weight_row_count)
        if kernel.reads_features:
            for rows, chunk in self._iter_dense_chunks():
                columns[rows], labels[rows], chunk_totals = chunk.run_final_pass(kernel, model, only_labels=only_labels)
                totals += chunk_totals
        else:
            for indices, output in SparsePass(self.sparse_view, kernel, self._unmasked_indices).iter_chunk_outputs(
                model, totals, final=True
            ):
                columns[indices], labels[indices] = output[:, : columns.shape[1]], output[:, -1]
        return PassResults(columns, labels, totals)

    def blocks(self, width: int) -> Iterator[tuple[np.ndarray, Block]]:
        # A block has a fixed cost per centre and feature, so it should contain several stored values per feature.
        p, width = self.scaling.p, max(width, 1)
        default_size = min(FEATURE_BLOCK_VALUES // width, 4 * _DENSIFIED_CHUNK_VALUES // p)
        step = max(default_size, min(8 * p // self.sparse_view.nnz_per_row, self.sparse_view.get_chunk_size(width))) + 1
        block_class = MissingValueSparseBlock if self.scaling.has_missing else SparseBlock
        for start in range(0, len(self._unmasked_indices), step):
            indices = self._unmasked_indices[start : start + step]
            yield (
                indices,
                block_class(
                    self.sparse_view,
                    indices,
                    sample_weight=self.sample_weight[indices],
                    rows=self._get_row_indices(indices),
                ),
            )

    def seed_centers(self, k: int, *, seed: int, set_count: int = 1) -> np.ndarray:
        return seed_sparse_centers(self, k, seed, set_count)

    # Samples. Their cost depends on the stored values, so for wide data they have more objects than dense samples.

    def _create_sample(
        self,
        values: sparse.csr_array,
        weights: np.ndarray,
        rows: int | np.ndarray,
        surcharges: np.ndarray | None = None,
    ) -> Any:
        values = sparse.csr_array(values, dtype=float)
        return create_sparse_backend(
            values, None if (weights == 1).all() else weights, replace(self.scaling, dtype=FLOAT64), rows
        )

    def _estimate_sample_size(self, nnz: int) -> int:
        """Return the object count for `nnz` stored values, at most `MAX_SAMPLE_OBJECTS`, or 0 for narrow data."""
        return (
            0 if self.scaling.p <= MAX_NARROW_FEATURES else min(nnz // self.sparse_view.nnz_per_row, MAX_SAMPLE_OBJECTS)
        )

    def get_sample(self, min_size: int = 0, *, min_distinct: int = 1) -> Any:
        return super().get_sample(
            max(min_size, self._estimate_sample_size(MAX_SAMPLE_VALUES)), min_distinct=min_distinct
        )

    def build_coreset(self, k: int, size: int, seed: int) -> Any:
        return super().build_coreset(k, max(size, self._estimate_sample_size(MAX_SAMPLE_VALUES)), seed)

    def _to_points(self, values: Any) -> np.ndarray:
        """Return dense scaled points. NaN is imputed from neighbours, or by the offset if the sample is sparse."""
        values = values.toarray() if sparse.issparse(values) else values
        if not self.scaling.has_missing:
            return self.scaling.scale_points(values)
        if dense := self._dense_sample:
            return dense._to_points(values)
        return self.scaling.scale_points(np.where(np.isnan(values), self.scaling.offset, values))

    def to_centers(self, indices: np.ndarray | list[int] | slice) -> np.ndarray:
        return self._to_points(self.values[np.arange(self.n)[indices]])

    def find_farthest_points(self, centers: np.ndarray, max_count: int) -> np.ndarray:
        return self._to_points(self._sample_farthest(centers, max_count).values)

    def _append_farthest(self, sample: MatrixBackend, max_count: int) -> Self:
        distinct_indices = SparseBackend(sparse.csr_array(sample.values), None, sample.scaling)._find_distinct_indices(
            max_count
        )
        farthest = self._sample_farthest(sample.to_centers(distinct_indices), max_count)
        return self._create_sample(
            sparse.vstack([sparse.csr_array(backend.values) for backend in (sample, farthest)], format="csr"),
            np.append(sample.sample_weight, np.full(farthest.n, sample.n / self.n)),
            np.append(sample._get_row_indices(np.arange(sample.n)), farthest.rows),
        )

    def _find_distinct_indices(self, max_count: int) -> list[int]:
        """Return the indices of up to `max_count` distinct objects."""
        values, index_by_key = self.values, dict[bytes, int]()
        is_scale_invariant = self.scaling.is_cosine and not self.scaling.offset.any()
        for i in range(self.n):
            entry_slice = slice(values.indptr[i], values.indptr[i + 1])
            entries = values.data[entry_slice]
            if is_scale_invariant and len(entries):
                entries = (entries / np.nanmax(np.abs(entries))).round(14)
            index_by_key.setdefault(
                values.indices[entry_slice][entries != 0].tobytes() + entries[entries != 0].tobytes(), i
            )
            if len(index_by_key) >= max_count:
                break
        return list(index_by_key.values())

    def count_distinct(self, k: int) -> int:
        if self._distinct_count < k:
            self._distinct_count = len(self._find_distinct_indices(k))
        return self._distinct_count

    @cached_property
    def coordinates(self) -> np.ndarray:
        return self._to_points(self.values) if self.scaling.p <= MAX_NARROW_FEATURES else compute_sparse_embedding(self)

    @cached_property
    def concentration(self) -> float:
        return compute_sparse_concentration(self)

    # Pairwise distances.

    def _should_keep_points_sparse(self) -> bool:
        """Return whether the data is wide, and few features have an offset to subtract."""
        offset_count = np.count_nonzero(self.scaling.offset[compute_sparse_shift(self.scaling) == 0])
        return self.scaling.p > max(MAX_NARROW_FEATURES, 10 * int(offset_count))

    def estimate_neighbor_search_work(self) -> int | None:
        dense_work = super().estimate_neighbor_search_work()
        return self.sparse_view.nnz_per_row if dense_work and self._should_keep_points_sparse() else dense_work

    def to_point_set(self) -> FeaturePoints:
        if not self._should_keep_points_sparse():
            return super().to_point_set()
        rows = scale_sparse_rows(self.sparse_view, np.arange(self.n), compute_sparse_shift(self.scaling), impute=True)
        return FeaturePoints(rows, self.scaling.is_cosine)

    def _supports_symmetric_tiles(self) -> bool:
        """Return whether the rows are complete and can be used without centring, which would densify them."""
        scaling = self.scaling
        max_offset = 0 if scaling.is_cosine else _MAX_UNCENTERED_OFFSET * scaling.spread
        return not self._missing_mask.nnz and bool(np.linalg.norm(scaling.offset * scaling.scale) <= max_offset)

    def _get_sparse_tile_factory(self) -> Callable[[np.ndarray], PointsWithNorms] | None:
        return self._create_sparse_tile if self._supports_symmetric_tiles() else None

    def _create_sparse_tile(self, indices: np.ndarray) -> PointsWithNorms:
        points = PointsWithNorms.from_matrix((self.values[indices] * self.scaling.scale).tocsr())
        if not self.scaling.is_cosine:
            return points
        unit_rows = (points.matrix * points.squared_norms[:, None] ** -0.5).tocsr()
        return PointsWithNorms(unit_rows, np.ones(len(indices)))
