"""Parallel restarts and k-means++ seeding on a small dense matrix, with one thread per run instead of per block."""

import itertools

import numpy as np

from ..simd.jit import FLOAT64
from ..simd.lanes import LANES
from ..simd.memory import allocate_scratch
from ..simd.threads import WORK_PER_CALL, choose_worker_count
from ..simd.views import MatrixView
from ..utils.progress import Progress
from ..utils.thresholds import COST_OVERHEAD_WORK
from .kernel import Kernel, get_pass_plan
from .kernels import iteration, seeding
from .kernels.quantization import ERROR_BOUND, estimate_quantized_distances
from .quantization import get_quantized_vectors, interleave_quantized_vectors, should_quantize

_TYPICAL_PASS_COUNT = 20
_MAX_SINGLE_RUN_WORK, MAX_PARALLEL_RESTART_WORK = (
    8e5,
    5e7,
)  # Maximum multiply-adds per pass, for a single run and for each of several.


def should_parallelize_restarts(kernel: Kernel, n: int, p: int, run_count: int) -> bool:
    """Return whether `run_count` runs are faster with one thread each than sequentially with all threads."""
    return kernel.estimate_work(n, p) <= (MAX_PARALLEL_RESTART_WORK if run_count > 1 else _MAX_SINGLE_RUN_WORK)


def run_dense_restarts(
    view: MatrixView, kernel: Kernel, models: np.ndarray, runs: np.ndarray, progress: Progress
) -> np.ndarray:
    """Iterate the runs to termination, updating `models` and `runs` in place. Return each run's last sums."""
    run_count = len(runs)
    plan = get_pass_plan(kernel, view.n, view.p, FLOAT64, view.width)
    runs["strips_per_tile"] = plan.strips_per_tile  # It depends on the view's width, and must match the scratch buffer.
    worker_count = choose_worker_count(run_count, _TYPICAL_PASS_COUNT * run_count * plan.work)
    scratch, params = allocate_scratch(worker_count, plan.scratch_rows), np.array(kernel.params)
    sums, histories = (
        np.empty((run_count, plan.sums_size)),
        np.empty((run_count, iteration.HISTORY_LENGTH * models.shape[1])),
    )
    passes_per_call = int(WORK_PER_CALL / (run_count * plan.work)) + 1
    for pass_limit in itertools.count(passes_per_call, passes_per_call):
        iteration.iterate_dense_runs(
            run_count, worker_count, view.source, runs, params, models, histories, pass_limit, scratch, sums
        )
        if iteration.STATUS_RUNNING not in runs["status"].tolist():
            break
        progress.add_steps(passes_per_call)
    return sums


def seed_dense_centers(view: MatrixView, k: int, seed: int, set_count: int, *, approximate: bool = False) -> np.ndarray:
    """Return `set_count` sets of k centres by k-means++, in the kernels' scale. `approximate` allows quantized data."""
    quantized_args = np.zeros((0, 0), np.float32), 0
    # An infinite quantization error marks a distant object, which seeding must not miss.
    if (
        approximate
        and should_quantize(view, k)
        and not np.isinf(get_quantized_vectors(view).rows[:, ERROR_BOUND]).any()
    ):
        quantized_args = (
            interleave_quantized_vectors(get_quantized_vectors(view).rows, LANES),
            estimate_quantized_distances.get_address(),
        )
    work_per_center = view.n * (view.p + COST_OVERHEAD_WORK) * seeding.MAX_LOCAL_TRIALS
    worker_count = choose_worker_count(set_count, 2 * set_count * k * work_per_center)
    scratch = allocate_scratch(
        worker_count, seeding.count_seeding_scratch_rows(view.n, view.p), view.dtype, zero_fill=False
    )
    centers, costs = np.empty((set_count, k * view.p)), np.empty(set_count)
    # To stay responsive to Ctrl-C, one call computes only some sets, or only some centres of one set per worker.
    centers_per_call = int(WORK_PER_CALL / work_per_center) + 1
    sets_per_call = max(worker_count, centers_per_call // k)
    for first_set in range(0, set_count, sets_per_call):
        batch_size = min(sets_per_call, set_count - first_set)
        for start in range(0, k, centers_per_call):
            stop = min(start + centers_per_call, k)
            args = view.source, *quantized_args, seed, first_set, k, start, stop, centers, costs, scratch
            seeding.run_greedy_kmeans_plusplus(batch_size, worker_count, *args, dtype=view.dtype)
    return centers.reshape(set_count, k, view.p)
