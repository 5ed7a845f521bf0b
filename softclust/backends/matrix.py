"""The abstract backend for a matrix of objects × features: chunks, masks, samples, coresets and pairwise distances."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from ..data.chunks import ChunkedArrays, run_single_threaded, split_indices_by_chunk, take_rows
from ..simd.jit import FLOAT64
from ..simd.views import split_into_slices
from ..utils.thresholds import (
    MAX_KD_TREE_FEATURES,
    MAX_SAMPLE_OBJECTS,
    MAX_SAMPLE_VALUES,
    MIN_SAMPLE_OBJECTS,
    get_min_sample_size,
)
from ..utils.validation import require_memory
from .base import DataBackend, References
from .distance_tiles import (
    PointsWithNorms,
    ReferenceTile,
    compute_tile_costs,
    convert_costs_to_distances,
    sum_distances_among_tiles,
)
from .neighbors import FeaturePoints
from .sampling import (
    WeightedIndices,
    draw_stratified_offsets,
    sample_by_sensitivity,
    sample_by_weight,
    select_farthest_objects,
)
from .scaling import FeatureScaling

_DISTANCE_TILE_SIZE = 384  # Objects per side of a tile, so that its distances fit in the CPU cache.
_MAX_DENSIFIED_TILE_VALUES = 2**22  # Maximum number of values of sparse data that are densified at a time.


class ChunkCounts(NamedTuple):
    """Counts of objects, with one entry per chunk."""

    unmasked: np.ndarray
    active: np.ndarray  # Unmasked objects with a positive weight.
    total_weight: np.ndarray  # Sum of the weights of those objects.
    incomplete: np.ndarray  # Objects with both observed and missing values.
    huge: np.ndarray  # Objects with a value that is large enough to be a fill value.


class MatrixBackend(DataBackend):
    """Objects that are the rows of `values`, which are unscaled.

    `rows` is either the first object's row index in the input data, or an array with each object's row index.
    `surcharges`, if given, has one constant per object that is added to all its costs, in the kernels' scale.
    """

    def __init__(
        self, values: Any, weights: Any, scaling: FeatureScaling, rows: int | np.ndarray = 0, surcharges: Any = None
    ) -> None:
        self.values, self.weights, self.scaling, self.rows, self.surcharges = values, weights, scaling, rows, surcharges
        self.n = values.shape[0]
        self.chunks = ChunkedArrays(values, weights, surcharges)
        self.is_lazy, self.max_chunk_size = self.chunks.is_lazy, max(self.chunks.sizes)
        self._samples: dict[int, Self] = {}
        self._distinct_count = 0  # Lower bound on the number of distinct objects.
        self._incomplete_count = 0  # Objects with both observed and missing values. Set by `_is_unmasked`.
        self._huge_count = 0  # Also set by `_is_unmasked`.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.weights, self.scaling, self.rows, self.surcharges)

    def replace_scaling(self, scaling: FeatureScaling) -> Self:
        """Return a backend with another `scaling` that reuses the cached counts and samples. Requires no surcharges."""
        rescaled = type(self)(self.values, self.weights, scaling, self.rows)
        if scaling.is_cosine == self.scaling.is_cosine:
            rescaled.chunk_counts = self.chunk_counts
            for size, sample in self._samples.items():
                rescaled._samples[size] = (
                    rescaled
                    if sample is self
                    else rescaled._create_sample(sample.values, sample.sample_weight, sample.rows)
                )
        return rescaled

    def replace_weights(self, weights: np.ndarray) -> Self:
        reweighted = type(self)(self.values, weights, self.scaling, self.rows, self.surcharges)
        reweighted.smoothing = self.smoothing
        return reweighted

    # Statistics for choosing the scaling, computed from the unscaled data.

    @property
    def total_weight(self) -> float:
        return self.chunk_counts.total_weight.sum()

    @abstractmethod
    def count_observed(self) -> np.ndarray:
        """Return the number of non-missing values of each feature."""

    @abstractmethod
    def compute_offset(self) -> np.ndarray:
        """Return a per-feature offset that approximately centres the objects without loss of precision."""

    @abstractmethod
    def compute_mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each feature's weighted mean and standard deviation. The latter is 0 for a constant feature."""

    @abstractmethod
    def compute_spread(self, scaling: FeatureScaling) -> float:
        """Return the root mean square distance from the mean under `scaling`, excluding gross outliers."""

    @abstractmethod
    def compute_scaled_std(self, scaling: FeatureScaling) -> np.ndarray:
        """Return each feature's standard deviation under `scaling`, excluding gross outliers."""

    # Chunks.

    def map_chunks(self, function: Callable[..., Any], *arrays: Any, chunk_args: Any = None) -> list[Any]:
        """Return `function(chunk, *arrays)` for each chunk. Each call also gets its item of `chunk_args`, if given."""
        chunks = ChunkedArrays(self.values, self.weights, self.surcharges, *arrays) if arrays else self.chunks
        extra_args = [()] * len(chunks.sizes) if chunk_args is None else [(item,) for item in chunk_args]
        if not chunks.is_lazy:
            return [function(self, *arrays, *extra_args[0])]
        chunk_starts = np.cumsum([0, *chunks.sizes[:-1]]).tolist()
        return chunks.map_chunks(
            partial(_apply_to_chunk, function, type(self), self.scaling),
            list(zip(chunk_starts, extra_args, strict=True)),
        )

    def map_chunks_lazily(self, function: Callable[[Self], np.ndarray], width: int) -> Any:
        values, _, surcharges = self.chunks.arrays
        block_function = partial(_apply_to_dask_block, function, type(self), self.scaling)
        surcharge_column = None if surcharges is None else surcharges[:, None]
        return values.map_blocks(
            block_function, surcharge_column, chunks=(values.chunks[0], width), meta=np.empty((0, 0), values.dtype)
        )

    # Masks.

    @property
    @abstractmethod
    def _is_unmasked(self) -> np.ndarray | None:
        """Whether each object of one chunk is unmasked, or None if all are."""

    @cached_property
    def chunk_counts(self) -> ChunkCounts:
        return ChunkCounts(*np.array(self.map_chunks(_count_chunk_objects), float).T)

    @cached_property
    def active_count(self) -> int:
        return int(self.chunk_counts.active.sum())

    @property
    def masked_count(self) -> int:
        return self.n - int(self.chunk_counts.unmasked.sum())

    # Samples.

    @property
    def row_indices(self) -> np.ndarray:
        return self._get_row_indices(np.arange(self.n))

    def _get_row_indices(self, indices: np.ndarray) -> np.ndarray:
        return self.rows + indices if isinstance(self.rows, int) else self.rows[indices]

    def _gather_sample_arrays(self, indices: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the arguments of `_create_sample` for the objects at `indices`."""
        arrays = take_rows(self.values, indices), weights, self._get_row_indices(indices)
        return arrays if self.surcharges is None else (*arrays, self.surcharges[indices])

    @abstractmethod
    def _create_sample(
        self, values: Any, weights: np.ndarray, rows: int | np.ndarray, surcharges: np.ndarray | None = None
    ) -> Self:
        """Return an in-memory backend of sampled objects, whose unscaled rows are `values`."""

    def _draw_sample(self, sampler: Callable[..., WeightedIndices], chunk_args: Any = None) -> Self:
        chunk_samples = self.map_chunks(partial(_sample_chunk, sampler), chunk_args=chunk_args)
        return self._create_sample(
            *(chunk_samples[0] if len(chunk_samples) == 1 else map(np.concatenate, zip(*chunk_samples, strict=True)))
        )

    def take_objects(self, indices: np.ndarray | list[int] | slice) -> Self:
        indices = np.arange(self.n)[indices]
        return self._create_sample(*self._gather_sample_arrays(indices, self.sample_weight[indices]))

    def subsample_by_stride(self, size: int, *, min_distinct: int) -> Self:
        """Return a sample of `size` to 2 × `size` objects, or `self` if fewer than `min_distinct` are distinct."""
        is_active = (
            self.sample_weight > 0 if self._is_unmasked is None else (self.sample_weight > 0) & self._is_unmasked
        )
        subsample = self.take_objects(np.flatnonzero(is_active)[:: max(self.active_count // size, 1)])
        return subsample if subsample.count_distinct(min_distinct) >= min_distinct else self

    @abstractmethod
    def _to_points(self, values: Any) -> np.ndarray:
        """Return the unscaled rows `values` as dense scaled points without missing values."""

    def get_sample(self, min_size: int = 0, *, min_distinct: int = 1) -> Self:
        size = min(max(min(MAX_SAMPLE_VALUES // self.scaling.p, MAX_SAMPLE_OBJECTS), 64, min_size), self.active_count)
        if size not in self._samples:
            self._samples[size] = self._draw_stratified_sample(size)
        sample = self._samples[size]
        while min_distinct > 1 and (distinct_count := sample.count_distinct(min_distinct)) < min_distinct:
            if size < self.active_count:  # The other distinct objects may be rare, so search the full data.
                sample = self._append_farthest(sample, min_distinct)
            if sample.count_distinct(min_distinct) == distinct_count:
                raise ValueError(
                    f"k={min_distinct} is more than the number of distinct objects, which is {distinct_count}"
                )
        return sample

    def _draw_stratified_sample(self, size: int) -> Self:
        """Draw one object per stratum of the cumulative weight, so that the sample is independent of the chunking."""
        if size == self.n and not self.is_lazy and self.values.dtype == FLOAT64:
            return self
        chunk_weights = self.chunk_counts.total_weight
        chunk_offsets: Sequence[np.ndarray | None] = [None] * len(chunk_weights)
        if size < self.active_count:
            weight_offsets = draw_stratified_offsets(chunk_weights.sum(), size, np.random.default_rng(0))
            chunk_offsets = split_indices_by_chunk(weight_offsets, chunk_weights)
        has_masked = self.chunk_counts.unmasked < self.chunks.sizes
        return self._draw_sample(_sample_chunk_by_weight, chunk_args=list(zip(has_masked, chunk_offsets, strict=True)))

    def _sample_farthest(self, centers: np.ndarray, max_count: int) -> Self:
        candidates = self._draw_sample(partial(_find_farthest_in_chunk, centers, max_count))
        return candidates.take_objects(np.argsort(-candidates.sample_weight, kind="stable")[:max_count])

    @abstractmethod
    def _append_farthest(self, sample: Self, max_count: int) -> Self:
        """Return `sample` extended by up to `max_count` objects that are farthest from it."""

    def build_coreset(self, k: int, size: int, seed: int) -> Self:
        if self.active_count <= 2 * size:
            is_too_large_to_copy = self.active_count * self.scaling.p > MAX_SAMPLE_VALUES and not self.is_lazy
            return self if is_too_large_to_copy else self.get_sample(2 * size, min_distinct=k)._sorted_sample
        # Sensitivity sampling with respect to a few k-means++ seeds includes rare, distant clusters.
        sample = self.get_sample(MIN_SAMPLE_OBJECTS, min_distinct=min(k, 8))
        initial_centers = sample.take_objects(slice(None, None, sample.n // 1024 + 1)).seed_centers(
            min(k, 8), seed=seed
        )[0]
        seeds = [(seed, chunk) for chunk in range(len(self.chunks.sizes))]
        coreset = self._draw_sample(
            partial(_sample_chunk_by_sensitivity, initial_centers, size / self.n), chunk_args=seeds
        )
        return coreset if coreset.count_distinct(k) >= k else self.get_sample(get_min_sample_size(k), min_distinct=k)

    @property
    def _sorted_sample(self) -> Self:
        """This sample in the order in which seeding reads it."""
        return self

    # Pairwise distances.

    def compute_pairwise_distances(self) -> np.ndarray:
        """Return the distances. With missing values, they average both directions, imputing one object in each."""
        n = self.n
        require_memory(8.0 * n * n, f"the distances among {n:,} objects", "take a sample")
        matrix, blocks = np.empty((n, n)), list(self.blocks(width=1))
        for chunk in split_into_slices(n, max(n, self.scaling.p)):
            if chunk.start < n:
                centers = self.to_centers(np.arange(n)[chunk])
                for indices, block in blocks:
                    matrix[chunk, indices[0] : indices[-1] + 1] = block.compute_distances(centers).T
        if self.scaling.has_missing:
            for chunk in split_into_slices(n, n):
                mean = (matrix[chunk, chunk.start :] + matrix[chunk.start :, chunk].T) / 2
                matrix[chunk, chunk.start :], matrix[chunk.start :, chunk] = mean, mean.T
        np.fill_diagonal(matrix, 0)
        return matrix

    def estimate_neighbor_search_work(self) -> int | None:
        return None if self.scaling.p <= MAX_KD_TREE_FEATURES and not self.scaling.has_missing else self.scaling.p

    def to_point_set(self) -> FeaturePoints:
        description = f"a graph of {self.n:,} objects with {self.scaling.p:,} features"
        require_memory(32.0 * self.n * self.scaling.p, description, "use fewer features, or effort='quick'")
        return FeaturePoints(np.ascontiguousarray(self.to_centers(np.arange(self.n))), self.scaling.is_cosine)

    def sum_distances(self, references: References["MatrixBackend"], *, only_references: bool) -> np.ndarray:
        backend, is_cosine = references.backend, self.scaling.is_cosine
        if only_references and backend._supports_symmetric_tiles():
            tiles = list(_iter_reference_tiles(references, backend._get_sparse_tile_factory()))
            return sum_distances_among_tiles(tiles, self.n, references.k, is_cosine=is_cosine)
        create_points, create_reference_points = self._get_sparse_tile_factory(), backend._get_sparse_tile_factory()
        if not (create_points and create_reference_points):  # Sparse points are uncentred, so both sides must be.
            create_points = create_reference_points = None
        sums, is_masked = np.zeros((references.k, self.n)), np.ones(self.n, bool)
        for tile in _iter_reference_tiles(references, create_reference_points):
            for indices, block in self.blocks(len(tile.rows)):
                costs = (
                    compute_tile_costs(create_points(indices), tile.points)
                    if create_points
                    else block.compute_tile_costs(tile.points)
                )
                sums[tile.clusters[:, None], indices] += tile.weights.T @ convert_costs_to_distances(costs, is_cosine).T
                is_masked[indices] = False
        sums[:, is_masked] = np.nan
        return sums.T

    @abstractmethod
    def _supports_symmetric_tiles(self) -> bool:
        """Return whether all distances among these objects can be computed from products of their rows."""

    def _get_sparse_tile_factory(self) -> Callable[[np.ndarray], PointsWithNorms] | None:
        """Return a function from object indices to scaled sparse rows, or None if tiles must be dense."""
        return None


def _iter_reference_tiles(
    references: References[MatrixBackend], create_sparse_points: Callable[[np.ndarray], PointsWithNorms] | None
) -> Iterator[ReferenceTile]:
    """Yield the references in tiles, sorted by cluster. Missing values are imputed as for a centre on that object."""
    backend, order = references.backend, np.argsort(references.codes, kind="stable")
    dense_tile_size = min(_DISTANCE_TILE_SIZE, _MAX_DENSIFIED_TILE_VALUES // backend.scaling.p + 1)
    tile_size = 4 * _DISTANCE_TILE_SIZE if create_sparse_points else dense_tile_size
    for start in range(0, len(order), tile_size):
        indices = order[start : start + tile_size]
        points = (
            create_sparse_points(indices)
            if create_sparse_points
            else PointsWithNorms.from_matrix(backend.to_centers(indices))
        )
        clusters = np.unique(references.codes[indices])
        weights = (references.codes[indices, None] == clusters) * backend.sample_weight[indices, None]
        yield ReferenceTile(references.rows[indices], points, clusters, weights)


# Per-chunk functions. They are at module level because Dask serializes them for its workers.


def _apply_to_chunk(
    function: Callable[..., Any], backend_class: type[MatrixBackend], scaling: FeatureScaling, *args: Any
) -> Any:
    values, weights, surcharges, *arrays, (start, extra_args) = args
    return function(backend_class(values, weights, scaling, start, surcharges), *arrays, *extra_args)


def _apply_to_dask_block(
    function: Callable[..., np.ndarray],
    backend_class: type[MatrixBackend],
    scaling: FeatureScaling,
    values: np.ndarray,
    surcharge_column: np.ndarray | None,
    block_info: Any = None,
) -> np.ndarray:
    start = int(block_info[0]["array-location"][0][0])
    chunk = backend_class(values, None, scaling, start, None if surcharge_column is None else surcharge_column[:, 0])
    _count_chunk_objects(chunk)  # Raises InfiniteValueError if the chunk contains infinity.
    return run_single_threaded(function, chunk).astype(values.dtype, copy=False)


def _count_chunk_objects(chunk: MatrixBackend) -> tuple[float | np.integer, ...]:
    weights, is_unmasked = chunk.weights, chunk._is_unmasked
    unmasked_count = chunk.n if is_unmasked is None else np.count_nonzero(is_unmasked)
    if weights is None:
        return unmasked_count, unmasked_count, unmasked_count, chunk._incomplete_count, chunk._huge_count
    sample_weight = weights if is_unmasked is None else weights * is_unmasked
    return (
        unmasked_count,
        np.count_nonzero(sample_weight),
        sample_weight.sum(),
        chunk._incomplete_count,
        chunk._huge_count,
    )


def _sample_chunk(sampler: Callable[..., WeightedIndices], chunk: MatrixBackend, *args: Any) -> tuple[np.ndarray, ...]:
    return chunk._gather_sample_arrays(*sampler(chunk, *args))


def _sample_chunk_by_weight(chunk: MatrixBackend, sampling_args: tuple[bool, np.ndarray | None]) -> WeightedIndices:
    has_masked, weight_offsets = sampling_args
    sample_weight = chunk.weights
    if has_masked:
        sample_weight = chunk._is_unmasked if sample_weight is None else sample_weight * chunk._is_unmasked
    return sample_by_weight(chunk.n, sample_weight, weight_offsets)


def _find_farthest_in_chunk(centers: np.ndarray, max_count: int, chunk: MatrixBackend) -> WeightedIndices:
    """Select the farthest objects, ignoring surcharges: they give a positive cost even to an object on a centre."""
    if chunk.surcharges is not None:
        chunk = type(chunk)(chunk.values, chunk.weights, chunk.scaling)
    return select_farthest_objects(chunk.find_nearest_centers(centers), chunk.weights, max_count)


def _sample_chunk_by_sensitivity(
    centers: np.ndarray, fraction: float, chunk: MatrixBackend, seed: tuple[int, int]
) -> WeightedIndices:
    return sample_by_sensitivity(chunk.find_nearest_centers(centers), chunk.weights, fraction, seed)
