"""The compiled implementation of an algorithm, and the passes that apply it to a dense in-memory matrix."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ..simd.jit import FLOAT64, Routine
from ..simd.lanes import LANES
from ..simd.memory import allocate_scratch
from ..simd.threads import Task, choose_worker_count
from ..simd.tiles import pad_size_py
from ..simd.views import MIN_WIDE_FEATURES, SPARE_ROWS, TILE_SIZE, MatrixView, split_into_blocks
from ..utils.thresholds import MEMORY_CHECK_THRESHOLD
from ..utils.validation import require_memory
from .kernels import measures, passes

# 160 KiB in rows of float64 lanes, so that a tile fits in the L2 cache.
_MAX_TILE_CACHE_ROWS = 160 * 1024 // (8 * LANES)

PassFunction = Callable[[np.ndarray], np.ndarray]  # Maps a model to the sums over all objects.


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """An algorithm's compiled routines, with their constants and array sizes. Each routine implements a hook.

    The routines operate on a `model`: a vector of the centres and any other state, multiplied by `kernel_scale`.
    """

    compute_memberships: Routine
    accumulate_statistics: Routine | None = None
    update_model: Routine | None = None
    prepare_model: Routine | None = None
    apply_separations: Routine | None = None
    params: np.ndarray = field(default_factory=lambda: np.zeros(1), compare=False)
    k: int
    weight_row_count: int  # Rows of the weights `w`, each summed over the objects. The last row is the objective.
    moment_count: int = 0  # Leading rows of `w` whose products with the features are also summed.
    statistic_count: int = 0  # Sums that `accumulate_statistics`, if set, computes instead of those products.
    column_count: int = 0  # Result columns per object.
    scratch_row_count: int = 0  # Rows of `u` after the result columns and the label.
    extra_state_size: int = 0  # Fitted values in the model after the centres. A multiple of the feature count.
    derived_size: int = 0  # Values in the model after the fitted ones, which `prepare_model` sets.
    is_monotone: bool = False  # Whether every iteration lowers the objective, so that extrapolation can be checked.
    has_sparse_weights: bool = False  # Whether each object has a nonzero weight in only a few of the moments.
    reads_features: bool = False  # Whether `compute_memberships` reads `x` as well as the costs.
    # Whether the routines handle missing values themselves. `update_model` then receives per-feature totals too.
    supports_missing: bool = False
    # For an objective that is not a sum over objects: the rows of `w` in the final pass, and a function of their sums.
    final_row_count: int | None = None
    compute_objective: Callable[[np.ndarray], float] | None = field(default=None, compare=False)
    accelerator: "Accelerator | None" = field(default=None, compare=False)

    def estimate_work(self, n: int, p: int) -> int:
        """Return the approximate number of multiply-adds in one pass over n objects with p features."""
        return n * ((self.k + self.moment_count + 4) * p + 8 * self.weight_row_count + 2 * self.statistic_count)

    def get_sums_size(self, p: int) -> int:
        return self.weight_row_count + (
            self.statistic_count or pad_size_py(self.moment_count) * pad_size_py(2 * p if self.supports_missing else p)
        )


class PassPlan(NamedTuple):
    """The block, tile and buffer sizes of a pass, for one kernel and data shape."""

    block_size: int
    block_count: int
    strips_per_tile: int  # Strips whose products are accumulated together.
    work: int
    scratch_rows: int
    sums_size: int
    run_template: np.ndarray  # An initial run record. It is shared, so copy it before modifying it.


@functools.lru_cache(256)  # Kernel equality ignores `params`, so the fits of a sweep share a few plans.
def get_pass_plan(kernel: Kernel, n: int, p: int, dtype: np.dtype, width: int | None = None) -> PassPlan:
    """Return the plan of a pass over n objects with p features. `width` is the view's width, if it differs from p."""
    width = width or p
    strips_per_tile = max(min(TILE_SIZE // LANES, _MAX_TILE_CACHE_ROWS // (width + kernel.moment_count)), 64 // LANES)
    run = np.zeros(1, passes.RUN_DTYPE)
    run["membership_hook"] = kernel.compute_memberships.get_address(dtype)
    run["statistics_hook"] = kernel.accumulate_statistics.get_address(dtype) if kernel.accumulate_statistics else 0
    run["update_hook"] = kernel.update_model.get_address() if kernel.update_model else 0
    run["prepare_hook"] = kernel.prepare_model.get_address() if kernel.prepare_model else 0
    for name in ("k", "moment_count", "statistic_count", "weight_row_count", "column_count", "supports_missing"):
        run[name] = getattr(kernel, name)
    run["state_size"] = kernel.k * p + kernel.extra_state_size
    run["strips_per_tile"] = strips_per_tile
    run["has_sparse_weights"] = (
        kernel.has_sparse_weights and kernel.moment_count >= 32 and kernel.moment_count * p >= 1024
    )
    run["objective_rtol"] = 1e-13 if dtype == FLOAT64 else 1e-7
    run["max_step_length"] = 2
    block_size, block_count = split_into_blocks(
        n, max(TILE_SIZE, 4 * kernel.moment_count, 4 * kernel.statistic_count // p), p
    )
    tile_rows = strips_per_tile * (
        pad_size_py(width)
        + pad_size_py(kernel.moment_count)
        + (pad_size_py(width) + 1 if kernel.accumulate_statistics else 0)
    )
    return PassPlan(
        block_size=block_size,
        block_count=block_count,
        strips_per_tile=strips_per_tile,
        work=kernel.estimate_work(n, width),
        scratch_rows=tile_rows
        + 2 * (kernel.weight_row_count + SPARE_ROWS)
        + kernel.k
        + kernel.column_count
        + 1
        + kernel.scratch_row_count,
        sums_size=kernel.weight_row_count
        + (kernel.statistic_count or pad_size_py(kernel.moment_count) * pad_size_py(width)),
        run_template=run,
    )


class PassResults(NamedTuple):
    """The output of a final pass. A masked object has NaN in `columns` and the label `MASKED_LABEL`."""

    columns: np.ndarray
    labels: np.ndarray
    totals: Any  # Sums of the non-moment rows. From the NumPy implementation, the sums that `Method.assign` returned.


class FinalPass(Protocol):
    def compute_results(self, model: np.ndarray, only_labels: bool = False) -> PassResults: ...


class ApproximatePass(Protocol):
    """An incremental pass of a hard rule that may misassign a few objects."""

    @property
    def labels(self) -> np.ndarray:
        """Each object's cluster in the last pass."""

    def __call__(self, model: np.ndarray) -> np.ndarray:
        """Reassign the objects, and return the sums."""

    def run_exact_pass(self, model: np.ndarray) -> None:
        """Reassign the objects without approximation."""


class Accelerator(Protocol):
    """An algorithm's faster replacements for `DensePass`, for a complete dense matrix in memory.

    The backend uses the two exact passes. The optimiser uses the inexact ones to approach an optimum, and then
    continues with exact passes.
    """

    has_approximate_pass: ClassVar[bool] = False

    def create_incremental_pass(self, view: MatrixView, kernel: Kernel) -> PassFunction:
        """Return the pass for the successive iterations of one run. Its sums may omit the objective."""

    def create_final_pass(self, view: MatrixView, kernel: Kernel) -> FinalPass:
        """Return the pass that computes each object's result columns and label."""

    def create_approximate_pass(self, view: MatrixView, kernel: Kernel) -> ApproximatePass | None:
        """Return the pass for Lloyd's algorithm with momentum, or None unless `has_approximate_pass`."""
        return None

    def create_sparse_em_pass(
        self, view: MatrixView, kernel: Kernel, sample_weight: np.ndarray, model: np.ndarray
    ) -> PassFunction | None:
        """Return a pass that is exact at `model` and approximate near it, or None if it would save no time."""
        return None


class DensePass:
    """A kernel with the buffers for repeated passes over one dense matrix."""

    def __init__(self, view: MatrixView, kernel: Kernel) -> None:
        self.view, self.kernel = view, kernel
        self.params = np.array(kernel.params)  # Copied, because arrays deserialized by Dask are read-only.
        self.plan = plan = get_pass_plan(kernel, view.n, view.p, view.dtype, view.width)
        self.worker_count = choose_worker_count(plan.block_count, plan.work)
        if (
            required_bytes := 8.0 * (self.worker_count * plan.scratch_rows * LANES + plan.block_count * plan.sums_size)
        ) > MEMORY_CHECK_THRESHOLD:
            require_memory(
                required_bytes, f"a pass with k={kernel.k} over {view.p} features", "use fewer clusters or features"
            )
        self.scratch = allocate_scratch(
            self.worker_count, plan.scratch_rows, view.dtype, zero_fill=view.p < MIN_WIDE_FEATURES
        )
        if view.p >= MIN_WIDE_FEATURES:
            # The feature rows need no initialization, and zeroing them would take longer than a pass. The other rows
            # follow one strip of features in the final pass, and all strips in the other passes.
            non_feature_size, end = (
                (plan.scratch_rows - plan.strips_per_tile * pad_size_py(view.width)) * LANES,
                plan.scratch_rows * LANES,
            )
            self.scratch[:, view.width * LANES : view.width * LANES + non_feature_size] = 0
            self.scratch[:, end - non_feature_size : end] = 0

    def _launch_blocks(self, task: Task, model: np.ndarray, *out: np.ndarray) -> None:
        view, plan, model = self.view, self.plan, np.array(model)
        centers = model[: self.kernel.k * view.p].astype(view.dtype, copy=False)
        args = view.source, plan.run_template, self.params, model, centers, plan.block_size, self.scratch
        task(plan.block_count, self.worker_count, *args, *out, dtype=view.dtype)

    def compute_sums(self, model: np.ndarray) -> np.ndarray:
        sums = np.empty((self.plan.block_count, self.plan.sums_size))
        self._launch_blocks(passes.sum_blocks, model, sums)
        return np.add.reduce(sums)

    def compute_results(self, model: np.ndarray, only_labels: bool = False) -> PassResults:
        columns = np.empty((self.view.n, 0 if only_labels else self.kernel.column_count), self.view.dtype)
        labels = np.empty(self.view.n, np.int64)
        totals = np.zeros((self.plan.block_count, self.kernel.weight_row_count))
        self._launch_blocks(passes.assign_blocks, model, totals, columns, labels)
        return PassResults(columns, labels, totals[0] if len(totals) == 1 else np.add.reduce(totals))


def compute_squared_distances(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distances as points × centres, in the dtype of `points`."""
    if centers.shape[1:] != points.shape[1:]:
        raise ValueError(f"centers must have shape (k, {points.shape[1]}), one column per feature, got {centers.shape}")
    kernel = Kernel(
        compute_memberships=measures.write_all_costs, k=len(centers), weight_row_count=1, column_count=len(centers)
    )
    return DensePass(MatrixView(points), kernel).compute_results(centers.ravel()).columns
