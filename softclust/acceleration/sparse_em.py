"""Sparse EM (Neal and Hinton, 1998) for fuzzy c-means: passes that update only each object's large memberships.

The small memberships are frozen at their values from an exact pass. Each step still decreases the true objective, at a
fraction of the cost.
"""

import numpy as np

from ..backends.kernel import Accelerator, Kernel
from ..backends.kernels.memberships import PARAM_FUZZIFIER
from ..backends.kernels.row_distances import allocate_padded_centers, count_object_rows_py
from ..simd.memory import allocate_scratch
from ..simd.threads import choose_worker_count
from ..simd.tiles import pad_size_py
from ..simd.views import MatrixView
from ..utils.thresholds import CANDIDATE_PASS_BLOCK_COUNT
from .kernels.truncated_memberships import accumulate_sparse_em_blocks, count_truncated_scratch_rows
from .truncated_memberships import TruncatedMembershipPass

_MAX_FROZEN_MEMBERSHIP = 1e-4  # Memberships up to this value are not updated.
# Fraction of all memberships; updating one costs several times as much as in the standard pass.
_MAX_ACTIVE_FRACTION = 0.05


class SparseEMPass:
    """Computes the sums of a pass: exactly at the model that it was created from, and approximately near it."""

    def __init__(
        self,
        view: MatrixView,
        kernel: Kernel,
        sample_weight: np.ndarray,
        model: np.ndarray,
        partition: np.ndarray,
        labels: np.ndarray,
        active_entries: np.ndarray,
    ) -> None:
        k, m = kernel.k, float(kernel.params[PARAM_FUZZIFIER])
        self.view, self.m, self.reference_centers = view, m, model.reshape(k, -1)
        self.exact_sums = TruncatedMembershipPass(view, kernel)(model)

        rows, candidates = np.divmod(active_entries, k)
        memberships, list_lengths = partition[rows, candidates].astype(float), np.bincount(rows, minlength=view.n)
        # An object with one active membership cannot change. Sorting by label groups objects with similar candidates.
        active_objects = np.flatnonzero((list_lengths > 1) & (sample_weight > 0))
        self.object_indices = object_indices = active_objects[labels[active_objects].argsort(kind="stable")]
        reference_pulls = (sample_weight[rows] * memberships**m).astype(view.dtype)
        pull_scales = (sample_weight * np.bincount(rows, memberships, view.n) ** m).astype(view.dtype)
        list_offsets = list_lengths.cumsum() - list_lengths
        # In the parameter order of `accumulate_sparse_em_blocks`.
        self.candidate_arrays = (
            list_offsets[object_indices],
            list_lengths[object_indices],
            candidates,
            reference_pulls,
            pull_scales[object_indices],
        )

        self.worker_count = choose_worker_count(CANDIDATE_PASS_BLOCK_COUNT, 4 * len(active_entries) * view.p)
        self.scratch = allocate_scratch(self.worker_count, count_truncated_scratch_rows(k, view.p), view.dtype)
        self.padded_centers = allocate_padded_centers(k, view.p, view.dtype)
        self.block_moments = allocate_scratch(
            CANDIDATE_PASS_BLOCK_COUNT, k * count_object_rows_py(view.p), view.dtype, zero_fill=False
        )

    def __call__(self, model: np.ndarray) -> np.ndarray:
        view, (k, p), centers = self.view, self.reference_centers.shape, model.reshape(self.reference_centers.shape)
        sums = self.exact_sums.copy()
        moments = sums[k + 1 :].reshape(-1, pad_size_py(p))[:k, :p]
        # Add the change in the objective due to the centre shifts, with all memberships fixed.
        center_shifts = centers - self.reference_centers
        sums[k] += np.einsum("jf,jf,j", center_shifts, centers + self.reference_centers, sums[:k]) - 2 * np.einsum(
            "jf,jf", center_shifts, moments
        )

        self.padded_centers[:, :p], totals = centers, np.zeros((CANDIDATE_PASS_BLOCK_COUNT, k + 1))
        args = (
            len(self.object_indices) // CANDIDATE_PASS_BLOCK_COUNT + 1,
            view.source,
            self.object_indices,
            *self.candidate_arrays,
            self.padded_centers,
            self.m,
            self.scratch,
        )
        accumulate_sparse_em_blocks(
            CANDIDATE_PASS_BLOCK_COUNT, self.worker_count, *args, totals, self.block_moments, dtype=view.dtype
        )
        sums[: k + 1] += np.add.reduce(totals)
        moments += np.add.reduce(self.block_moments[:, : self.padded_centers.size]).reshape(k, -1)[:, :p]
        return sums


class SparseMembershipAccelerator(Accelerator):
    """The passes of fuzzy c-means for m near 1, where most of an object's memberships can be negligible."""

    def create_incremental_pass(self, view: MatrixView, kernel: Kernel) -> TruncatedMembershipPass:
        return TruncatedMembershipPass(view, kernel)

    def create_final_pass(self, view: MatrixView, kernel: Kernel) -> TruncatedMembershipPass:
        return TruncatedMembershipPass(view, kernel)

    def create_sparse_em_pass(
        self, view: MatrixView, kernel: Kernel, sample_weight: np.ndarray, model: np.ndarray
    ) -> SparseEMPass | None:
        partition, labels, _ = self.create_final_pass(view, kernel).compute_results(model)
        is_active = partition > _MAX_FROZEN_MEMBERSHIP
        if np.count_nonzero(is_active) > view.n + _MAX_ACTIVE_FRACTION * is_active.size:
            return None
        return SparseEMPass(view, kernel, sample_weight, model, partition, labels, np.flatnonzero(is_active))
