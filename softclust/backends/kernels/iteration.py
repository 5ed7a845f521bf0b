"""The steps between two passes: the model update, the convergence test and SQUAREM extrapolation.

SQUAREM (Varadhan and Roland, 2008) takes two fixed-point steps and extrapolates along the quadratic curve that they
define. An extrapolation that increases the objective is rejected, and a run always ends on a fixed-point step.
"""

import math

from ...simd.jit import routine
from ...simd.lanes import maximum, minimum
from ...simd.memory import DoubleArray, DoubleMatrix, Doubles, as_rows, get_pointer
from ...simd.threads import task
from ...simd.views import SourceArray
from .hooks import call_prepare_hook, call_update_hook
from .passes import RunArray, RunRecord, accumulate_range_sums, convert_partial_moments

# The values of `RunRecord.status`.
STATUS_NEW, STATUS_RUNNING, STATUS_CONVERGED, STATUS_MAX_ITER = 0, 1, 2, 3
# The values of `RunRecord.phase`: the next pass takes the first step, takes the second, or evaluates an extrapolation.
PHASE_FIRST_STEP, PHASE_SECOND_STEP, PHASE_EXTRAPOLATED = 0, 1, 2
CYCLE_TOLERANCE = 1e-12  # Distance relative to the data's spread, below which cycle detection treats states as equal.
MAX_CYCLE_LENGTH = 64  # The longest cycle that is detected, in passes.
HISTORY_LENGTH = 3  # States stored per run: before each of the two steps, and after the second.


@routine
def copy_doubles(source: Doubles, target: Doubles, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@routine
def normalize_centers_inplace(centers: Doubles, k: int, p: int) -> None:
    for j in range(k):
        center, squared_norm = get_pointer(centers, j * p), 0.0
        for f in range(p):
            squared_norm += center[f] * center[f]
        if squared_norm > 0.0:
            for f in range(p):
                center[f] /= math.sqrt(squared_norm)


@routine
def extrapolate_squarem(v0: Doubles, v1: Doubles, v2: Doubles, size: int, max_step_length: float) -> float:
    """Overwrite `v2` with the SQUAREM extrapolation of three successive iterates, and return the step length."""
    r_squared = v_squared = 0.0
    for i in range(size):
        r, v = v1[i] - v0[i], v2[i] - 2.0 * v1[i] + v0[i]
        r_squared += r * r
        v_squared += v * v
    step_length = maximum(minimum(math.sqrt(r_squared / v_squared), max_step_length), 1.0)
    if step_length > 1.0:
        for i in range(size):
            v2[i] = v0[i] + step_length * (2.0 * (v1[i] - v0[i]) + step_length * (v2[i] - 2.0 * v1[i] + v0[i]))
    return step_length


@routine
def compute_max_squared_shift(previous: Doubles, current: Doubles, size: int, p: int) -> float:
    """Return the maximum squared distance between corresponding rows of `p` values in two states."""
    max_shift = 0.0
    for row in range(0, size, p):
        shift = 0.0
        for i in range(row, row + p):
            shift += (current[i] - previous[i]) * (current[i] - previous[i])
        max_shift = maximum(max_shift, shift)
    return max_shift


@routine
def advance_run(
    run: RunRecord, p: int, cosine: bool, params: Doubles, model: Doubles, history: Doubles, sums: Doubles
) -> None:
    """Update `model` for the next pass from the `sums` of the last. `history` has space for HISTORY_LENGTH states.

    A run with STATUS_NEW has no sums yet, so only its prepare hook is called.
    """
    state_size = run.state_size
    v0, v1, saved_state = history, get_pointer(history, state_size), get_pointer(history, 2 * state_size)
    if run.status == STATUS_NEW:
        run.status = STATUS_RUNNING
    else:
        run.pass_count += 1
        objective = sums[run.weight_row_count - 1]
        if run.phase == PHASE_EXTRAPOLATED and not objective <= run.objective + run.objective_rtol * abs(run.objective):
            copy_doubles(saved_state, model, state_size)
            run.phase, run.max_step_length = PHASE_FIRST_STEP, maximum(run.max_step_length / 4.0, 2.0)
        else:
            previous = v0 if run.phase == PHASE_FIRST_STEP else v1
            copy_doubles(model, previous, state_size)
            call_update_hook(run.update_hook, model, sums, get_pointer(sums, run.weight_row_count), run.k, p, params)
            if cosine:
                normalize_centers_inplace(model, run.k, p)
            run.objective = objective
            if not compute_max_squared_shift(previous, model, state_size, p) > run.tolerance:
                run.status = STATUS_CONVERGED
            elif (
                run.detect_cycles
            ):  # Cycle detection. Such a run never extrapolates, so `saved_state` is unused otherwise.
                if run.pass_count > 1 and compute_max_squared_shift(saved_state, model, state_size, p) <= maximum(
                    run.tolerance, CYCLE_TOLERANCE**2
                ):
                    run.status = STATUS_CONVERGED
                elif run.pass_count & (run.pass_count - 1) == 0 or run.pass_count % MAX_CYCLE_LENGTH == 0:
                    copy_doubles(model, saved_state, state_size)
            elif run.phase == PHASE_SECOND_STEP and run.pass_count < run.max_iter:
                copy_doubles(model, saved_state, state_size)
                step_length = extrapolate_squarem(v0, v1, model, state_size, run.max_step_length)
                run.phase = PHASE_EXTRAPOLATED if step_length > 1.0 else PHASE_FIRST_STEP
                if step_length == run.max_step_length:
                    run.max_step_length *= 4.0
                if cosine:
                    normalize_centers_inplace(model, run.k, p)
            else:
                run.phase = PHASE_SECOND_STEP if run.accelerate and run.phase == PHASE_FIRST_STEP else PHASE_FIRST_STEP
        if run.status == STATUS_RUNNING and run.pass_count >= run.max_iter:
            run.status = STATUS_MAX_ITER
    if run.prepare_hook:
        call_prepare_hook(run.prepare_hook, model, run.k, p, params)


@task
def advance_single_run(
    item: int,
    worker: int,
    runs: RunArray,
    p: int,
    cosine: bool,
    params: DoubleArray,
    model: DoubleArray,
    history: DoubleArray,
    sums: DoubleArray,
) -> None:
    advance_run(
        runs[0], p, cosine, get_pointer(params, 0), get_pointer(model, 0), get_pointer(history, 0), get_pointer(sums, 0)
    )


@task
def iterate_dense_runs(
    item: int,
    worker: int,
    sources: SourceArray,
    runs: RunArray,
    params: DoubleArray,
    models: DoubleMatrix,
    histories: DoubleMatrix,
    max_passes: int,
    scratch: DoubleMatrix,
    sums: DoubleMatrix,
) -> None:
    """Iterate the run at index `item` on one thread, until it ends or has made `max_passes` passes in total."""
    source, run = sources[0], runs[item]
    params_pointer, model, x = get_pointer(params, 0), get_pointer(models, item), as_rows(get_pointer(scratch, worker))
    while run.status <= STATUS_RUNNING and run.pass_count < max_passes:
        if run.status == STATUS_RUNNING:
            accumulate_range_sums(source, run, params_pointer, model, model, 0, source.n, x, get_pointer(sums, item))
            if source.variance_fractions and not run.supports_missing:
                convert_partial_moments(
                    get_pointer(sums, item), run.weight_row_count, run.moment_count, model, run.k, source.p
                )
        advance_run(
            run,
            source.p,
            source.cosine != 0,
            params_pointer,
            model,
            get_pointer(histories, item),
            get_pointer(sums, item),
        )
