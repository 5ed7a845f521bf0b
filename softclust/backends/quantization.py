"""Scalar quantization of high-dimensional objects to one byte per coordinate, with two-sided distance bounds.

The coordinates are the features, or the principal component scores if a few components explain most of the variance. A
quantized vector stores the rounded coordinates, the norm of the projection residual and a bound on the error. Most
centres can then be excluded without reading the features. Results stay exact: loose bounds only cost time.
"""

import functools
import threading
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..simd.lanes import LANES
from ..simd.memory import allocate_scratch
from ..simd.products import pack_panels
from ..simd.threads import choose_worker_count
from ..simd.views import MatrixView, split_into_blocks
from ..utils.thresholds import MEMORY_CHECK_THRESHOLD
from .kernels.quantization import count_quantizer_scratch_rows, get_quantized_width, quantize_blocks
from .kernels.row_distances import count_object_rows_py

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_MIN_QUANTIZED_CENTERS, _MIN_QUANTIZED_FEATURES = 24, 8
_MIN_QUANTIZED_OBJECT_WORK, _MIN_QUANTIZED_PASS_WORK = 2048, 10**7  # Multiply-adds per object and per pass.
_MAX_QUANTIZED_FEATURES = 8192  # With more features, the integer codes are too coarse.
# Up to this p or this n·p, a projection costs more time than it saves.
_MAX_UNPROJECTED_FEATURES, _MAX_UNPROJECTED_VALUES = 48, 2**21
# Objects used to estimate the components, and the maximum added to refine them.
_PCA_SAMPLE_SIZE, _MAX_PCA_REFINEMENT_SIZE = 256, 4096
_MAX_QUANTIZER_COMPONENTS = 64
_MIN_QUANTIZER_EXPLAINED_VARIANCE = 0.75  # Fraction of the total variance; with less, the bounds are too loose.
# A BLAS thread limit is process-wide. If two overlapped, the second would restore the first's limit, not the user's.
_blas_limit_lock = threading.Lock()


@functools.cache
def _get_threadpool_controller() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _orthonormalize_rows(rows: np.ndarray) -> np.ndarray:
    """Return orthonormal rows that span the row space of `rows`."""
    rows = rows.astype(float)
    eigenvalues, eigenvectors = np.linalg.eigh(rows @ rows.T)
    is_significant = eigenvalues > 1e-7 * eigenvalues[-1]
    return (eigenvectors[:, is_significant] / np.sqrt(eigenvalues[is_significant])).T @ rows


def _run_subspace_iteration(components: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return `components` after one step of subspace iteration towards the principal components of `sample`."""
    return _orthonormalize_rows((sample @ components.T.astype(np.float32)).T @ sample)


class QuantizedVectors(NamedTuple):
    rows: np.ndarray  # One quantized vector per object.
    coordinates: np.ndarray  # Principal component scores before rounding; no columns without a projection.


class ScalarQuantizer:
    """Quantizes vectors relative to a robust mean of `view`, after projection if a few components dominate."""

    def __init__(self, view: MatrixView) -> None:
        self.p = view.p
        self.origin = np.zeros(count_object_rows_py(view.p) * LANES, np.float32)
        self._set_components(np.zeros((0, view.p)))
        sample = self._sample_centered_points(view, _PCA_SAMPLE_SIZE)
        squared_norms = np.einsum("ij,ij->i", sample, sample, dtype=float)
        if len(sample):  # Exclude outliers, which could move the mean arbitrarily far.
            self.origin[: view.p] = sample[squared_norms <= 4 * np.median(squared_norms)].mean(axis=0)
        if view.p > _MAX_UNPROJECTED_FEATURES and view.n * view.p > _MAX_UNPROJECTED_VALUES:
            with (
                _blas_limit_lock,
                _get_threadpool_controller().limit(limits=1, user_api="blas"),
            ):  # Idle BLAS threads would spin and slow the kernels.
                self._set_components(self._compute_principal_components(view))

    def _set_components(self, components: np.ndarray) -> None:
        self.components, self.basis, self.coordinate_count = (
            components,
            pack_panels(components),
            len(components) or self.p,
        )
        self.is_projected, self.width = len(components) > 0, get_quantized_width(self.coordinate_count)

    def _sample_centered_points(self, view: MatrixView, sample_size: int) -> np.ndarray:
        """Return about `sample_size` unmasked objects, with `origin` subtracted."""
        with np.errstate(all="ignore"):
            points = (
                view.sample_points(step=view.n // sample_size + 1).astype(np.float32, copy=False)
                - self.origin[: self.p]
            )
            return points[np.einsum("ij,ij->i", points, points) < 1e30]

    def _sample_unit_vectors(self, view: MatrixView, sample_size: int) -> np.ndarray:
        """Return a centred sample scaled to unit norm, so that no outlier dominates."""
        points = self._sample_centered_points(view, sample_size)
        points /= np.sqrt(np.einsum("ij,ij->i", points, points).clip(1e-30))[:, None]
        return points

    def _compute_principal_components(self, view: MatrixView) -> np.ndarray:
        """Return the components with above-average variance as rows, or no rows if they explain too little of it."""
        training, holdout = (self._sample_unit_vectors(view, 2 * _PCA_SAMPLE_SIZE)[parity::2] for parity in (0, 1))
        total_variance = np.einsum("ij,ij", holdout, holdout, dtype=float)
        if not (total_variance > 0 and training.any()):
            return self.components
        max_components = min(self.p // 2, _MAX_QUANTIZER_COMPONENTS)
        subspace = _run_subspace_iteration(training[np.flatnonzero(training.any(axis=1))[:max_components]], training)
        # Evaluate on held-out objects, because the explained variance of the training sample is inflated.
        projected = (holdout @ subspace.T.astype(np.float32)).astype(float)
        variances, eigenvectors = np.linalg.eigh(projected.T @ projected)
        is_principal = variances > total_variance / self.p
        # If most components in the subspace are above average, there may be more outside it.
        if (
            2 * is_principal.sum() > max_components
            or variances[is_principal].sum() < _MIN_QUANTIZER_EXPLAINED_VARIANCE * total_variance
        ):
            return self.components
        return _run_subspace_iteration(
            eigenvectors[:, is_principal].T @ subspace,
            self._sample_unit_vectors(view, min(view.n // 16, _MAX_PCA_REFINEMENT_SIZE) + 2 * _PCA_SAMPLE_SIZE),
        )

    def __call__(self, view: MatrixView) -> QuantizedVectors:
        block_size, block_count = split_into_blocks(view.n, width=view.p)
        worker_count = choose_worker_count(
            block_count, view.n * view.p * (self.coordinate_count if self.is_projected else 8)
        )
        scratch = allocate_scratch(worker_count, count_quantizer_scratch_rows(view.p), view.dtype)
        quantized = QuantizedVectors(
            rows=np.empty((view.n, self.width), np.float32),
            coordinates=np.empty((view.n, len(self.components)), np.float32),
        )
        args = view.source, self.origin, self.basis, self.coordinate_count, block_size, scratch, *quantized
        quantize_blocks(block_count, worker_count, *args, dtype=view.dtype)
        return quantized


def get_quantizer(view: MatrixView) -> ScalarQuantizer:
    if ScalarQuantizer not in view.cache:
        view.cache[ScalarQuantizer] = ScalarQuantizer(view)
    return view.cache[ScalarQuantizer]


def get_quantized_vectors(view: MatrixView) -> QuantizedVectors:
    """Return the quantized vectors of all objects, cached on `view`."""
    if QuantizedVectors not in view.cache:
        view.cache[QuantizedVectors] = get_quantizer(view)(view)
    return view.cache[QuantizedVectors]


def interleave_quantized_vectors(quantized: np.ndarray, group_size: int) -> np.ndarray:
    """Return rows of `group_size` vectors, interleaved field by field for the distance kernel and zero-padded."""
    (n, width), group_count = quantized.shape, -(-len(quantized) // group_size)
    interleaved = allocate_scratch(1, -(-group_count * width * group_size // LANES), np.float32)[
        0, : group_count * width * group_size
    ]
    interleaved, full_group_count = interleaved.reshape(group_count, width, group_size), n // group_size
    interleaved[:full_group_count] = (
        quantized[: full_group_count * group_size].reshape(full_group_count, group_size, width).transpose(0, 2, 1)
    )
    interleaved[full_group_count:, :, : n % group_size] = quantized[full_group_count * group_size :].T
    return interleaved.reshape(group_count, -1)


def has_memory_for_quantization(view: MatrixView, *, extra_bytes_per_object: float) -> bool:
    """Return whether the quantized vectors and `extra_bytes_per_object` fit in memory; `view` may be memory-mapped."""
    if QuantizedVectors in view.cache or view.n * (2 * view.p + 32 + extra_bytes_per_object) <= MEMORY_CHECK_THRESHOLD:
        return True
    from ..utils.memory import get_available_memory  # Deferred, because psutil is slow to import.

    quantizer = get_quantizer(view)
    return (
        view.n * (4 * (quantizer.width + len(quantizer.components)) + extra_bytes_per_object)
        <= get_available_memory()[0]
    )


def should_quantize(view: MatrixView, k: int) -> bool:
    """Return whether quantization can speed up a pass with k centres, and fits in memory along with the partition."""
    has_missing = view.width > view.p
    is_supported_shape = k >= _MIN_QUANTIZED_CENTERS and _MIN_QUANTIZED_FEATURES <= view.p <= _MAX_QUANTIZED_FEATURES
    is_large = k * view.p >= _MIN_QUANTIZED_OBJECT_WORK and view.n * k * view.p >= _MIN_QUANTIZED_PASS_WORK
    return (
        is_supported_shape
        and is_large
        and not has_missing
        and has_memory_for_quantization(view, extra_bytes_per_object=k * view.dtype.itemsize + 48)
    )
