"""Nearest-centre assignment for many centres, with candidates filtered by Hamerly's bounds and scalar quantization."""

import threading
from typing import NamedTuple

import numpy as np

from ..backends.kernel import Accelerator, DensePass, FinalPass, Kernel, PassResults, compute_squared_distances
from ..backends.kernels.passes import MASKED_LABEL
from ..backends.kernels.quantization import ERROR_BOUND, RESIDUAL_NORM, SQUARED_NORM
from ..backends.kernels.row_distances import allocate_padded_centers, count_object_rows_py
from ..backends.quantization import get_quantized_vectors, get_quantizer, interleave_quantized_vectors, should_quantize
from ..simd.memory import allocate_scratch
from ..simd.products import CODE_GROUP_SIZE
from ..simd.threads import WORK_PER_CALL, choose_worker_count
from ..simd.views import MatrixView, split_into_blocks
from .hamerly import HamerlyPass
from .kernels.candidate_filter import (
    FILTER_PARAMS_DTYPE,
    apply_label_changes,
    assign_filtered_blocks,
    count_filter_strip_rows,
    get_index_scratch_size,
    sum_assigned_costs,
)

# Approximate bounds: the factors by which a `CandidateFilter` scales down its worst-case bounds.
#
# A worst-case bound assumes that quantization errors and centre shifts point directly at an object. In d dimensions most
# are nearly orthogonal to that direction, and change the distance by about 1 / √d of their norm.

_BOUND_SCALE_SAMPLE_SIZE = 64  # Number of objects from which the factors are estimated.
# These values gave the fastest convergence on real and generated embeddings.
_ERROR_SCALE_COEFFICIENT, _MIN_DRIFT_SCALE, _MIN_RESIDUAL_SCALE = 0.6, 0.25, 0.05


class BoundScaleFactors(NamedTuple):
    error_scale: float
    drift_scale: float
    mean_residual_norm: float  # Of the objects' quantized vectors.

    def estimate_drifts(self, center_shifts: np.ndarray) -> np.ndarray:
        """Return each cluster's drift: its centre's shift plus the RMS shift, or ¼ of the largest shift if greater."""
        typical_shift = max(np.sqrt(np.square(center_shifts, dtype=float).mean()), center_shifts.max() / 4)
        return self.drift_scale * (center_shifts + typical_shift)

    def scale_residual_norms(self, residual_norms: np.ndarray) -> np.ndarray:
        """Scale the centres' `residual_norms` by their expected alignment with the members' residuals.

        A centre's residual is the mean of its members' residuals, so its norm measures that alignment.
        """
        return residual_norms * np.fmin(_MIN_RESIDUAL_SCALE + residual_norms / self.mean_residual_norm, 1)


def estimate_bound_scale_factors(view: MatrixView, centers: np.ndarray) -> BoundScaleFactors:
    """Estimate the scale factors from the dimension of the quantized vectors and the local intrinsic dimension.

    Quantization errors are isotropic. Centre shifts stay within the data, whose intrinsic dimension d may be lower.
    The mean of log(second-nearest distance / nearest distance) is 1 / d (Facco and others, 2017).
    """
    with np.errstate(all="ignore"):
        costs = np.sort(
            compute_squared_distances(view.sample_points(step=view.n // _BOUND_SCALE_SAMPLE_SIZE + 1), centers), axis=1
        )
        log_ratios = np.fmin(np.log(costs[:, 1] / costs[:, 0]) / 2, 1)
    return BoundScaleFactors(
        error_scale=_ERROR_SCALE_COEFFICIENT / np.sqrt(get_quantizer(view).coordinate_count),
        drift_scale=max(np.sqrt(np.median(log_ratios) / np.log(2)), _MIN_DRIFT_SCALE),
        mean_residual_norm=float(
            get_quantized_vectors(view).rows[:: view.n // _BOUND_SCALE_SAMPLE_SIZE + 1, RESIDUAL_NORM].mean()
        )
        + 1e-15,
    )


# The candidate filter.


class CandidateFilter:
    """Tracks the labels of one view's objects. With `bound_scales` it is much faster, but a few labels may be wrong."""

    def __init__(self, view: MatrixView, k: int, bound_scales: BoundScaleFactors | None = None) -> None:
        self.source, self.dtype, self.p = view.source, view.dtype, view.p
        self._buffers = (
            view.buffers
        )  # Keeps the data alive. The view caches this filter, so storing it would be a cycle.
        self.quantizer, self.quantized_objects, self.bound_scales = (
            get_quantizer(view),
            get_quantized_vectors(view).rows,
            bound_scales,
        )
        # A product of two code words costs as much as one of two floats.
        self.work_per_object = k * self.quantizer.width
        self.block_size, self.block_count = split_into_blocks(view.n, width=view.p)
        self.worker_count = choose_worker_count(self.block_count, view.n * self.work_per_object)
        self.scratch = allocate_scratch(self.worker_count, count_object_rows_py(view.p), view.dtype)
        self.strip_scratch = allocate_scratch(
            self.worker_count, count_filter_strip_rows(k, self.quantizer.width), np.float32
        )
        self.index_scratch = np.empty((self.worker_count, get_index_scratch_size(k)), np.int64)

        self.padded_centers = allocate_padded_centers(k, view.p, view.dtype)
        self.rounding_error = (view.p + 16) * 2.0**-22  # Bound on the relative error of a distance.
        self.drifts = np.zeros(k + 2)  # The two extra entries make the label MASKED a valid index.
        self.current_labels = np.where(np.isnan(self.quantized_objects[:, ERROR_BOUND]), MASKED_LABEL, 0)
        self.margins = np.where(self.current_labels == MASKED_LABEL, np.inf, -np.inf)

    @classmethod
    def get_cached(cls, view: MatrixView, k: int) -> "CandidateFilter":
        """Return the exact filter that `view` caches for this thread, whose margins may still be valid."""
        key = cls, threading.get_ident()
        if key not in view.cache or len(view.cache[key].padded_centers) != k:
            view.cache[key] = cls(view, k)
        return view.cache[key]

    def prepare_kernel_arguments(self, centers: np.ndarray) -> tuple[np.ndarray, ...]:
        """Store and quantize `centers`, add their drift, and return the arguments common to the filtering kernels."""
        center_shifts = self._update_centers(centers)
        # A margin decreases by at most the shift of the object's own centre plus the largest shift.
        self.drifts[:-2] += (
            self.bound_scales.estimate_drifts(center_shifts)
            if self.bound_scales
            else center_shifts + center_shifts.max()
        )
        k, quantized_centers = len(centers), self.quantizer(MatrixView(self.padded_centers[:, : self.p])).rows
        errors, norms = quantized_centers[:, ERROR_BOUND], np.sqrt(quantized_centers[:, SQUARED_NORM])
        with np.errstate(divide="ignore", invalid="ignore"):
            max_relative_error = (errors / (norms - errors).clip(0)).max()
        error_scale = self.bound_scales.error_scale if self.bound_scales else 1.0
        if self.bound_scales:
            quantized_centers[:, RESIDUAL_NORM] = self.bound_scales.scale_residual_norms(
                quantized_centers[:, RESIDUAL_NORM]
            )
        filter_params = np.array(
            [(k, self.quantizer.width, error_scale, errors.max(), max_relative_error, self.rounding_error)],
            FILTER_PARAMS_DTYPE,
        )
        center_groups = interleave_quantized_vectors(quantized_centers, CODE_GROUP_SIZE)
        return (
            self.source,
            self.quantized_objects,
            self.padded_centers,
            center_groups,
            filter_params,
            self.strip_scratch,
            self.index_scratch,
        )

    def assign_labels(self, centers: np.ndarray) -> np.ndarray:
        """Return each object's nearest centre, or MASKED. Ties go to the lowest index."""
        args = *self.prepare_kernel_arguments(centers), self.scratch, self.drifts, self.current_labels, self.margins
        blocks_per_call = self.worker_count * (
            int(4 * WORK_PER_CALL / (self.block_size * self.work_per_object)) + 1
        )  # Short calls keep Ctrl-C responsive.
        for first_block in range(0, self.block_count, blocks_per_call):
            block_count = min(blocks_per_call, self.block_count - first_block)
            assign_filtered_blocks(
                block_count, self.worker_count, first_block, self.block_size, *args, dtype=self.dtype
            )
        return self.current_labels.copy()

    def freeze_labels(self, object_indices: np.ndarray, labels: np.ndarray) -> None:
        """Set the labels of `object_indices`, and exclude those objects from later reassignment."""
        self.current_labels[object_indices], self.margins[object_indices] = labels, np.inf

    def _update_centers(self, centers: np.ndarray) -> np.ndarray:
        """Store `centers`, and return an upper bound on each centre's shift."""
        stored_centers = self.padded_centers[:, : self.p]
        with np.errstate(over="ignore", invalid="ignore"):  # Initial centres may overflow, which the kernel handles.
            centers = centers.astype(self.dtype, copy=False)
            stored_centers -= centers
            center_shifts = np.sqrt(np.einsum("ij,ij->i", stored_centers, stored_centers))
        stored_centers[:] = centers
        return np.fmin(center_shifts * (1 + self.rounding_error), 1e30)


# Lloyd's passes for many centres, in which a `CandidateFilter` finds each object's nearest centre.


_MIN_FILTERED_CENTER_VALUES = 2**14  # Minimum k·p for exact filtering without a projection.


def _should_use_exact_filter(view: MatrixView, k: int) -> bool:
    """Return whether exact filtering is faster. It leaves many candidates, which is too slow for a small k·p."""
    return should_quantize(view, k) and (k * view.p >= _MIN_FILTERED_CENTER_VALUES or get_quantizer(view).is_projected)


class FilteredLloydPass:
    """An incremental k-means pass, which updates the sums from only the objects that changed cluster."""

    def __init__(self, view: MatrixView, kernel: Kernel, *, is_approximate: bool = False) -> None:
        self.view, self.k, self.is_approximate = view, kernel.k, is_approximate
        self.approximate_filter: CandidateFilter | None = None
        self.labels = np.full(view.n, MASKED_LABEL)
        self.sums, self.counts = np.zeros(kernel.get_sums_size(view.p)), np.zeros(kernel.k)

    def __call__(self, model: np.ndarray) -> np.ndarray:
        if self.is_approximate and not self.approximate_filter:
            self.approximate_filter = CandidateFilter(
                self.view, self.k, estimate_bound_scale_factors(self.view, model.reshape(self.k, -1))
            )
        self._update_assignments(self.approximate_filter or CandidateFilter.get_cached(self.view, self.k), model)
        return self.sums

    def run_exact_pass(self, model: np.ndarray) -> None:
        """Run an exact pass, and freeze the labels that it corrects so that approximate passes cannot revert them."""
        changed_indices = self._update_assignments(CandidateFilter.get_cached(self.view, self.k), model)
        if self.approximate_filter:
            self.approximate_filter.freeze_labels(changed_indices, self.labels[changed_indices])

    def _update_assignments(self, candidate_filter: CandidateFilter, model: np.ndarray) -> np.ndarray:
        """Update the labels and the sums, and return the indices of the objects that changed cluster."""
        view, k = self.view, self.k
        old_labels, self.labels = self.labels, candidate_filter.assign_labels(model.reshape(k, -1))
        changed_indices = np.flatnonzero(self.labels != old_labels)
        shard_count = min(candidate_filter.worker_count, choose_worker_count(k, 8 * len(changed_indices) * view.p))
        args = (
            view.source,
            changed_indices,
            old_labels[changed_indices],
            self.labels[changed_indices],
            shard_count,
            candidate_filter.scratch,
        )
        apply_label_changes(
            shard_count, shard_count, *args, self.sums, self.counts, self.sums[k + 1 :], dtype=view.dtype
        )
        self.sums[:k] *= self.counts > 0  # Rounding error would otherwise leave an empty cluster a nonzero weight.
        return changed_indices


class FilteredFinalPass:
    """A replacement for `DensePass` that computes the final labels and objective by exact filtering."""

    def __init__(self, view: MatrixView, kernel: Kernel) -> None:
        self.view, self.kernel = view, kernel

    def compute_results(self, model: np.ndarray, only_labels: bool = False) -> PassResults:
        view, k, centers = self.view, self.kernel.k, model.reshape(self.kernel.k, -1)
        candidate_filter = CandidateFilter.get_cached(view, k)
        labels, block_costs = candidate_filter.assign_labels(centers), np.empty(candidate_filter.block_count)
        partition = np.zeros((view.n, 0 if only_labels else k), view.dtype)
        args = (
            view.source,
            candidate_filter.padded_centers,
            labels,
            candidate_filter.block_size,
            candidate_filter.scratch,
            block_costs,
            partition,
        )
        sum_assigned_costs(candidate_filter.block_count, candidate_filter.worker_count, *args, dtype=view.dtype)
        partition[labels == MASKED_LABEL] = np.nan
        return PassResults(partition, labels, np.append(np.zeros(k), block_costs.sum()))


class KMeansAccelerator(Accelerator):
    """Selects the candidate filter for many centres and features, and otherwise Hamerly's bounds alone."""

    has_approximate_pass = True

    def create_incremental_pass(self, view: MatrixView, kernel: Kernel) -> FilteredLloydPass | HamerlyPass:
        return (FilteredLloydPass if _should_use_exact_filter(view, kernel.k) else HamerlyPass)(view, kernel)

    def create_final_pass(self, view: MatrixView, kernel: Kernel) -> FinalPass:
        return (FilteredFinalPass if _should_use_exact_filter(view, kernel.k) else DensePass)(view, kernel)

    def create_approximate_pass(self, view: MatrixView, kernel: Kernel) -> FilteredLloydPass | HamerlyPass:
        if should_quantize(view, kernel.k):
            return FilteredLloydPass(view, kernel, is_approximate=True)
        return HamerlyPass(view, kernel)
