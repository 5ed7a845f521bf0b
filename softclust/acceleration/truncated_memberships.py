"""Fuzzy c-means with truncated memberships, for many centres and m near 1, where most memberships are negligible."""

import numpy as np

from ..backends.kernel import DensePass, Kernel, PassResults, compute_squared_distances
from ..backends.kernels.memberships import PARAM_FUZZIFIER
from ..backends.kernels.passes import MASKED_LABEL
from ..backends.quantization import should_quantize
from ..simd.memory import allocate_scratch
from ..simd.views import MatrixView
from ..utils.thresholds import CANDIDATE_PASS_BLOCK_COUNT
from .candidate_filter import CandidateFilter
from .kernels.truncated_memberships import accumulate_truncated_blocks, count_truncated_scratch_rows

MAX_TRUNCATED_FUZZIFIER = 1.2  # With a larger m, almost no membership is below rounding error.
# Maximum candidates per object / k. One distance costs much more in the truncated pass than in the standard pass.
_MAX_CANDIDATE_FRACTION = 0.1


class TruncatedMembershipPass:
    """A replacement for `DensePass`, to which it falls back unless the centres of its first call are well separated."""

    def __init__(self, view: MatrixView, kernel: Kernel) -> None:
        self.view, self.kernel, self.m = view, kernel, float(kernel.params[PARAM_FUZZIFIER])
        # A centre whose cost exceeds the minimum by this ratio has a membership below rounding error.
        self.max_cost_ratio = float(8 / np.finfo(view.dtype).eps) ** (self.m - 1)
        self.strategy: CandidateFilter | DensePass | None = None

    def __call__(self, model: np.ndarray) -> np.ndarray:
        if isinstance(strategy := self._select_strategy(model), DensePass):
            return strategy.compute_sums(model)
        empty_partition, empty_labels = np.zeros((0, 0), self.view.dtype), np.zeros(0, np.int64)
        return self._compute_sums(
            strategy, model, self.kernel.get_sums_size(self.view.p), empty_partition, empty_labels
        )

    def compute_results(self, model: np.ndarray, only_labels: bool = False) -> PassResults:
        if isinstance(strategy := self._select_strategy(model), DensePass):
            return strategy.compute_results(model, only_labels)
        n, k = self.view.n, self.kernel.k
        partition, labels = np.zeros((n, 0 if only_labels else k), self.view.dtype), np.empty(n, np.int64)
        totals = self._compute_sums(strategy, model, k + 1, partition, labels)
        partition[labels == MASKED_LABEL] = np.nan
        return PassResults(partition, labels, totals)

    def _select_strategy(self, model: np.ndarray) -> CandidateFilter | DensePass:
        if self.strategy is None:
            view, centers = self.view, model.reshape(self.kernel.k, -1)
            use_filter = (
                should_quantize(view, self.kernel.k)
                and self._estimate_candidate_fraction(centers) < _MAX_CANDIDATE_FRACTION
            )
            self.strategy = CandidateFilter(view, self.kernel.k) if use_filter else DensePass(view, self.kernel)
        return self.strategy

    def _estimate_candidate_fraction(self, centers: np.ndarray) -> float:
        """Estimate the fraction of the centres whose cost is within `max_cost_ratio` of an object's minimum."""
        with np.errstate(all="ignore"):
            costs = compute_squared_distances(self.view.sample_points(step=self.view.n // 64 + 1), centers)
        return float(np.mean(~(costs / self.max_cost_ratio > costs.min(axis=1, keepdims=True))))

    def _compute_sums(
        self, candidate_filter: CandidateFilter, model: np.ndarray, sums_size: int, *outputs: np.ndarray
    ) -> np.ndarray:
        view, k = self.view, self.kernel.k
        block_size = -(-view.n // CANDIDATE_PASS_BLOCK_COUNT)
        sums = np.zeros((-(-view.n // block_size), sums_size))
        scratch = allocate_scratch(candidate_filter.worker_count, count_truncated_scratch_rows(k, view.p), view.dtype)
        args = (
            block_size,
            *candidate_filter.prepare_kernel_arguments(model.reshape(k, -1)),
            scratch,
            self.m,
            self.max_cost_ratio,
            sums,
            *outputs,
        )
        accumulate_truncated_blocks(len(sums), min(candidate_filter.worker_count, len(sums)), *args, dtype=view.dtype)
        return np.add.reduce(sums)
