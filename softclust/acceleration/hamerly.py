"""Lloyd's pass with Hamerly's (2010) bounds, which updates the sums from only the objects that changed cluster."""

import numpy as np

from ..backends.kernel import Kernel
from ..backends.kernels.passes import MASKED_LABEL
from ..simd.jit import FLOAT64
from ..simd.memory import allocate_scratch
from ..simd.threads import choose_worker_count
from ..simd.views import TILE_SIZE, MatrixView, split_into_blocks
from .kernels.hamerly import (
    EXACT_STAGE_ONLY,
    SAFETY_FACTOR_FLOAT32,
    SAFETY_FACTOR_FLOAT64,
    build_mixed_precision_stages,
    count_hamerly_scratch_rows,
    reassign_hamerly_blocks,
    update_center_drift,
)


class HamerlyPass:
    """The incremental pass of k-means, which skips most distance computations by Hamerly's bounds."""

    def __init__(self, view: MatrixView, kernel: Kernel) -> None:
        self.view, self.k = view, kernel.k
        self.block_size, self.block_count = split_into_blocks(
            view.n, max(min(8 * TILE_SIZE, 2**16 // view.p), 4 * kernel.k), view.p
        )
        self.worker_count = choose_worker_count(self.block_count, kernel.estimate_work(view.n, view.p))
        self.scratch = allocate_scratch(
            self.worker_count, count_hamerly_scratch_rows(kernel.k, view.p), view.dtype, zero_fill=False
        )
        self.raw_labels, self.margins = np.full(view.n, kernel.k), np.zeros(view.n)
        self.drift = np.zeros(kernel.k + 1)
        # The running sums, followed by the k member counts. The objective entry stays 0.
        self.totals = np.zeros(kernel.get_sums_size(view.p) + kernel.k)
        self.block_deltas = np.empty((self.block_count, len(self.totals)))
        self.previous_centers: np.ndarray | None = None

    @property
    def labels(self) -> np.ndarray:
        return np.where(self.raw_labels < self.k, self.raw_labels, MASKED_LABEL)

    def run_exact_pass(self, model: np.ndarray) -> None:
        self(model)

    def __call__(self, model: np.ndarray) -> np.ndarray:
        view, k = self.view, self.k
        centers = model.astype(view.dtype, copy=False)
        safety_factor = SAFETY_FACTOR_FLOAT64 if view.dtype == FLOAT64 else SAFETY_FACTOR_FLOAT32
        if self.previous_centers is None:
            self.previous_centers = centers.astype(float)
        update_center_drift(1, 1, centers.astype(float, copy=False), self.previous_centers, safety_factor, self.drift)
        stages = EXACT_STAGE_ONLY
        # Below these sizes, the float32 conversion saves no time.
        if view.dtype == FLOAT64 and k >= 24 and view.p >= 8:
            with np.errstate(over="ignore"):
                float32_centers = centers.reshape(k, -1).astype(np.float32)
            stages = build_mixed_precision_stages(float32_centers)
        args = centers, stages, self.drift, safety_factor, self.raw_labels, self.margins, self.block_size, self.scratch
        reassign_hamerly_blocks(
            self.block_count, self.worker_count, view.source, *args, self.block_deltas, dtype=view.dtype
        )
        self.totals += np.add.reduce(self.block_deltas)
        sums, counts = np.split(self.totals, [-k])
        sums[:k] *= counts > 0  # Rounding error would otherwise leave an empty cluster a nonzero weight.
        return sums
