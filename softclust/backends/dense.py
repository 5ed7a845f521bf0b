"""The backend for a dense matrix, in memory or in Dask chunks, with Euclidean or cosine distances."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Self, TypeGuard

import numpy as np

from ..data.chunks import ChunkedArrays, take_rows
from ..simd.jit import FLOAT64
from ..simd.views import MatrixView
from ..utils.progress import Progress
from ..utils.thresholds import CONSTANT_FEATURE_RTOL, FEATURE_BLOCK_VALUES, MAX_SAMPLE_VALUES
from . import summaries
from .base import DataBackend
from .block import Block
from .kernel import DensePass, Kernel, PassResults
from .kernels import measures
from .masks import compute_row_mask
from .matrix import MatrixBackend
from .restarts import run_dense_restarts, seed_dense_centers, should_parallelize_restarts
from .scaling import FeatureScaling

_MAX_FLOAT64_SAMPLE_VALUES = 2**20  # A sample with more values keeps the data's dtype.


class ArrayBackend(MatrixBackend):
    """The base of the backends whose `values` are a NumPy or Dask array, which the kernels read through a view."""

    # Statistics for choosing the scaling.

    def count_observed(self) -> np.ndarray:
        return ChunkedArrays(self.values).sum_chunks(summaries.count_observed_values)

    def compute_offset(self) -> np.ndarray:
        return summaries.estimate_median(self.get_sample().values)

    def compute_mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        offset = self.compute_offset()
        p, max_abs = self.scaling.p, np.fmax.reduce(np.abs(self.get_sample().values - offset), initial=0)
        # Scale the values below 1 by a power of two. A spread of 0.5 makes `kernel_scale` 1.
        scaling = FeatureScaling(offset, 2.0 ** -np.frexp(max_abs)[1], spread=0.5, dtype=self.scaling.dtype)
        kernel = Kernel(compute_memberships=measures.sum_feature_moments, k=0, weight_row_count=2 * p + 1)
        if self.scaling.has_missing:
            kernel = Kernel(
                compute_memberships=measures.sum_observed_feature_moments,
                k=0,
                weight_row_count=3 * p,
                supports_missing=True,
            )
        sums = type(self)(self.values, self.weights, scaling).create_pass(kernel)(np.zeros(1))
        weights = sums[2 * p : kernel.weight_row_count]
        mean, mean_square = sums[: 2 * p].reshape(2, p) / np.where(weights > 0, weights, 1.0)
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0)) / scaling.scale
        # A standard deviation of a few ulps is rounding error, which standardization must not amplify.
        return scaling.unscale_points(mean), np.where(
            deviation > CONSTANT_FEATURE_RTOL * np.abs(offset), deviation, 0.0
        )

    def compute_spread(self, scaling: FeatureScaling) -> float:
        return summaries.compute_trimmed_spread(self.get_sample().values, self.get_sample().sample_weight, scaling)

    def compute_scaled_std(self, scaling: FeatureScaling) -> np.ndarray:
        return summaries.compute_trimmed_std(self.get_sample().values, self.get_sample().sample_weight, scaling)

    # Passes.

    def create_pass(self, kernel: Kernel, *, incremental: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        if self.is_lazy:
            return lambda model: sum(
                self.map_chunks(partial(_compute_dense_chunk_sums, kernel, model.copy())), np.zeros(1)
            )
        if incremental and kernel.accelerator:
            return kernel.accelerator.create_incremental_pass(self.view, kernel)
        return DensePass(self.view, kernel).compute_sums

    def run_final_pass(self, kernel: Kernel, model: np.ndarray, *, only_labels: bool = False) -> PassResults:
        create_pass = kernel.accelerator.create_final_pass if kernel.accelerator else DensePass
        return create_pass(self.view, kernel).compute_results(model, only_labels)

    def run_parallel_restarts(
        self, kernel: Kernel, models: np.ndarray, runs: np.ndarray, progress: Progress
    ) -> np.ndarray | None:
        if (
            self.is_lazy
            or self.scaling.dtype != FLOAT64
            or not should_parallelize_restarts(kernel, self.n, self.scaling.p, len(runs))
        ):
            return None
        return run_dense_restarts(self._column_major_view, kernel, models, runs, progress)

    def blocks(self, width: int) -> Iterator[tuple[np.ndarray, Block]]:
        step = FEATURE_BLOCK_VALUES // (width + self.scaling.p) + 1
        for start in range(0, self.n, step):
            indices = np.arange(start, min(start + step, self.n))
            indices = indices if self._is_unmasked is None else indices[self._is_unmasked[indices]]
            if len(indices):
                yield indices, self._create_block(indices)

    def _create_block(self, indices: np.ndarray) -> Block:
        values = self.scaling.scale_points(take_rows(self.values, indices))
        rows, surcharges = self._get_row_indices(indices), self._get_block_surcharges(indices)
        return Block(values=values, weights=self.sample_weight[indices], rows=rows, surcharges=surcharges)

    def _get_block_surcharges(self, indices: np.ndarray) -> np.ndarray | None:
        return (
            None if self.surcharges is None else self.surcharges[indices].astype(float) / self.scaling.kernel_scale**2
        )

    def seed_centers(self, k: int, *, seed: int, set_count: int = 1) -> np.ndarray:
        return seed_dense_centers(self._column_major_view, k, seed, set_count) / self.scaling.kernel_scale

    @cached_property
    def view(self) -> MatrixView:
        return self.scaling.create_view(self.values, self.weights, self.surcharges)

    @cached_property
    def _column_major_view(self) -> MatrixView:
        """A view that passes read without transposition, if the data is small enough to copy. Otherwise `view`."""
        if self.scaling.p <= 4 or self.values.size > MAX_SAMPLE_VALUES // 4:
            return self.view
        return self.scaling.create_view(np.asarray(self.values, order="F"), self.weights, self.surcharges)

    @cached_property
    def _is_unmasked(self) -> np.ndarray | None:
        is_unmasked, self._incomplete_count, self._huge_count = compute_row_mask(self.values, self.scaling)
        return is_unmasked

    # Samples.

    def _create_sample(
        self, values: np.ndarray, weights: np.ndarray, rows: int | np.ndarray, surcharges: np.ndarray | None = None
    ) -> Self:
        """Return a backend of sampled objects. It is in float64 unless the sample is large and the data is float32."""
        dtype = self.scaling.dtype if values.size > _MAX_FLOAT64_SAMPLE_VALUES else FLOAT64
        scaling = self.scaling if self.scaling.dtype == dtype else replace(self.scaling, dtype=dtype)
        optional_weights = None if (weights == 1).all() else weights
        return type(self)(values.astype(dtype, copy=False), optional_weights, scaling, rows, surcharges)

    def _to_points(self, values: np.ndarray) -> np.ndarray:
        return self.scaling.scale_points(values)

    def to_centers(self, indices: np.ndarray | list[int] | slice) -> np.ndarray:
        return self._to_points(self.values[indices])

    @cached_property
    def coordinates(self) -> np.ndarray:
        return self._to_points(self.values)

    def find_farthest_points(self, centers: np.ndarray, max_count: int) -> np.ndarray:
        return self._sample_farthest(centers, max_count).coordinates

    def _append_farthest(self, sample: Self, max_count: int) -> Self:
        farthest = self._sample_farthest(np.unique(sample.coordinates, axis=0), max_count)
        return self._create_sample(
            np.vstack([sample.values, farthest.values]),
            np.append(sample.sample_weight, np.full(farthest.n, sample.n / self.n)),
            np.append(sample.rows, farthest.rows),
            None if self.surcharges is None else np.append(sample.surcharges, farthest.surcharges),
        )

    def count_distinct(self, k: int) -> int:
        unique_rows: set[bytes] = set()
        start, stop = 0, k + 4
        while self._distinct_count < k and start < self.n:
            rows = self.to_centers(slice(start, stop))
            rows = np.add(
                rows.round(14) if self.scaling.is_cosine else rows, 0.0, order="C"
            )  # Adding 0.0 maps -0.0 to 0.0.
            unique_rows.update(map(bytes, rows))
            self._distinct_count, start, stop = max(len(unique_rows), self._distinct_count), stop, 4 * stop
        return self._distinct_count

    @cached_property
    def _sorted_sample(self) -> Self:
        """This sample sorted along a fixed direction, so that seeding is independent of the row order."""
        if self.values.size > MAX_SAMPLE_VALUES:
            return self
        direction = np.sqrt(np.arange(self.scaling.p) + np.pi)
        return self.take_objects(self._project_onto(direction).argsort(kind="stable"))

    def _project_onto(self, direction: np.ndarray) -> np.ndarray:
        return np.einsum("ij,j", self.coordinates, direction)

    def _supports_symmetric_tiles(self) -> bool:
        return not np.isnan(self.values).any()


class DenseBackend(ArrayBackend):
    """A dense matrix whose unmasked objects are complete: an object with a missing value is masked."""

    is_complete_dense = True


def is_dense_in_memory(backend: DataBackend) -> TypeGuard[DenseBackend]:
    """Return whether `backend` is a complete dense matrix in memory, whose `view` an accelerator can read."""
    return backend.is_complete_dense and not backend.is_lazy


def _compute_dense_chunk_sums(kernel: Kernel, model: np.ndarray, chunk: ArrayBackend) -> np.ndarray:
    """Return the sums of one pass over `chunk`. It is at module level because Dask serializes it."""
    return chunk.create_pass(kernel)(model)
