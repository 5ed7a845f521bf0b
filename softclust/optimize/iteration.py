"""Run results and the iteration loops, in NumPy and with compiled kernels (SQUAREM, L-BFGS)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from ..backends.base import DataBackend
from ..backends.block import Block, MissingValueBlock
from ..backends.kernel import Kernel, PassFunction, get_pass_plan
from ..backends.kernels import iteration
from ..backends.kernels.iteration import CYCLE_TOLERANCE, MAX_CYCLE_LENGTH
from ..backends.scaling import FeatureScaling
from ..data.table import ResultFields
from ..utils.progress import Progress
from ..utils.validation import OVERFLOW_MESSAGE
from .extrapolation import LBFGSHistory, should_use_lbfgs
from .problem import StoppingCriteria
from .rule import AssignmentRule, MembershipRule
from .state import State, SufficientStatistics, get_declared_shape, get_unit_axes

IterationCallback = Callable[[State], None]  # Called with the state after each pass.


@dataclass
class RunResult:
    """The result of one run. Its state is scaled like the backend's objects."""

    method: AssignmentRule
    state: State
    objective: float
    pass_count: int
    converged: bool
    initial_state: State | None = None  # Allows the run to be repeated.
    empty_clusters: Sequence[int] = ()  # The clusters with zero weight in the last pass.
    restart_objectives: Sequence[float] = ()  # Of all the runs among which this one was selected.
    extra_variables: ResultFields = field(default_factory=dict)  # Stored in the fit.

    @property
    def membership_rule(self) -> MembershipRule:
        """`method`, for continuing or repeating a run that iterated in passes."""
        assert isinstance(self.method, MembershipRule)
        return self.method

    @property
    def centers(self) -> np.ndarray:
        return self.state["centers"]


def find_best_index(objectives: Sequence[float], stopping: StoppingCriteria) -> int:
    """Return the index of the first objective within `objective_rtol` of the minimum.

    Restarts often reach the same optimum with permuted clusters, and rounding error must not decide between them.
    """
    min_objective = min(objectives)
    threshold = min_objective + stopping.objective_rtol * abs(min_objective)
    return next((index for index, value in enumerate(objectives) if value <= threshold), 0)


def select_best_run(runs: Sequence[RunResult], stopping: StoppingCriteria) -> RunResult:
    if len(runs) == 1 and runs[0].restart_objectives:
        return runs[0]
    objectives = [run.objective for run in runs]
    return replace(runs[find_best_index(objectives, stopping)], restart_objectives=objectives)


def add_sums(left: SufficientStatistics, right: SufficientStatistics) -> SufficientStatistics:
    if not (left and right):  # A fully masked chunk has no sums.
        return left or right
    return {name: left[name] + right[name] for name in left}


class _MissingValueGuard:
    """A proxy for a block with missing values that raises on access to `values`, which contains placeholders."""

    def __init__(self, block: Block, method_name: str) -> None:
        self._block, self._method_name = block, method_name

    def __getattr__(self, name: str) -> Any:
        if name == "values":
            raise ValueError(
                f"the data has missing values, which {self._method_name} would read from block.values as numbers; "
                "fit with missing='drop', or apply the mask block.gaps and set handles_gaps = True"
            )
        return getattr(self._block, name)


def iter_method_blocks(method: AssignmentRule, chunk: DataBackend, width: int) -> Iterator[tuple[np.ndarray, Block]]:
    """Yield the indices and blocks of a chunk, guarded if the method does not handle their missing values."""
    for indices, block in chunk.blocks(width):
        is_guarded = isinstance(block, MissingValueBlock) and not method.handles_gaps
        yield indices, cast(Block, _MissingValueGuard(block, method.name)) if is_guarded else block


def _compute_chunk_sums(method: AssignmentRule, state: State, chunk: DataBackend) -> SufficientStatistics:
    blocks = iter_method_blocks(method, chunk, width=len(state["centers"]))
    return reduce(add_sums, (method.sums(block, state) for _, block in blocks), {})


def compute_numpy_sums(method: AssignmentRule, backend: DataBackend, state: State) -> SufficientStatistics:
    """Return the sums of one pass of the method's NumPy implementation over all objects."""
    return reduce(add_sums, backend.map_chunks(partial(_compute_chunk_sums, method, state)))


def _update_state(method: MembershipRule, sums: SufficientStatistics, state: State) -> State:
    """Call `method.update` on a copy. An in-place update would otherwise appear as zero change and stop the run."""
    updated_state = method.update(sums, {name: np.array(values) for name, values in state.items()})
    if updated_state.keys() != method.state_dims.keys():
        raise ValueError(
            f"{method.name}'s update returns {list(updated_state)}, but its state_dims declares {list(method.state_dims)}"
        )
    return updated_state


def _compute_max_change(method: MembershipRule, previous_state: State, next_state: State, spread: float) -> float:
    """Return the largest relative Euclidean change of any row of any state array.

    An array in the data's unit is divided by `spread` once per feature dimension. Any other array is divided by its
    largest absolute value.
    """
    max_change = 0.0
    for name, dims in method.state_dims.items():
        power = len(get_unit_axes(dims))
        unit = spread**power if power else np.abs(next_state[name]).max() or 1.0
        change = np.atleast_1d(next_state[name] - previous_state[name]) / unit
        max_change = max(max_change, float(np.linalg.norm(change, axis=-1).max()))
    return max_change


def run_numpy_iterations(
    method: MembershipRule,
    backend: DataBackend,
    initial_state: State,
    stopping: StoppingCriteria,
    progress: Progress,
    callback: IterationCallback | None = None,
    compute_extra_sums: Callable[[State], SufficientStatistics] | None = None,
) -> RunResult:
    """Alternate membership and state updates until the run stops. `run_compiled` is the equivalent for kernels.

    The result of `compute_extra_sums` is added to the sums of each pass.
    """
    state, reference_state, pass_count, has_converged = initial_state, initial_state, 0, False
    spread = backend.scaling.spread
    while not has_converged and pass_count < stopping.max_iter:
        sums = add_sums(
            compute_numpy_sums(method, backend, state), compute_extra_sums(state) if compute_extra_sums else {}
        )
        previous_state, state = state, _update_state(method, sums, state)
        state["centers"] = backend.scaling.normalize_points(state["centers"])
        if not all(np.isfinite(values).all() for values in state.values()):
            raise ValueError(
                f"{method.name} gave NaN or infinity in pass {pass_count + 1}; "
                "check for division by a cost of 0 and for underflow in exp"
            )
        pass_count += 1
        has_converged = _compute_max_change(method, previous_state, state, spread) <= stopping.tol
        if not method.descends:
            # Cycle detection (Brent, 1980): stop on returning to a reference state. The reference is replaced at
            # growing intervals, so that it eventually lies on the cycle.
            has_converged |= pass_count > 1 and _compute_max_change(method, reference_state, state, spread) <= max(
                stopping.tol, CYCLE_TOLERANCE
            )
            is_power_of_two = pass_count.bit_count() == 1
            if is_power_of_two or pass_count % MAX_CYCLE_LENGTH == 0:
                reference_state = state
        progress.add_steps()
        if callback:
            callback(state)
    empty_clusters = (
        np.flatnonzero(~sums["totals"].any(axis=-1)).tolist() if method.refills and "totals" in sums else []
    )
    return RunResult(
        method,
        state,
        method.objective(sums),
        pass_count,
        has_converged,
        initial_state=initial_state,
        empty_clusters=empty_clusters,
    )


# Runs with a compiled kernel: the loop of `run_numpy_iterations` on packed states, with SQUAREM or L-BFGS.


def pack_models(
    method: AssignmentRule, kernel: Kernel, scaling: FeatureScaling, centers: np.ndarray, state: State
) -> np.ndarray:
    """Return one model row per set of centres. All rows share the other arrays of `state`."""
    end = kernel.k * scaling.p
    models = np.zeros((len(centers), end + kernel.extra_state_size + kernel.derived_size))
    np.multiply(centers.reshape(len(centers), end), scaling.kernel_scale, out=models[:, :end])
    for name, dims in method.state_dims.items():
        if name != "centers":
            start, end = end, end + state[name].size
            models[:, start:end] = state[name].ravel() * scaling.kernel_scale ** len(get_unit_axes(dims))
    return models


def unpack_model(method: MembershipRule, kernel: Kernel, scaling: FeatureScaling, model: np.ndarray) -> State:
    state, end = {}, 0
    for name, dims in method.state_dims.items():
        state[name] = values = np.empty(get_declared_shape(dims, k=kernel.k, p=scaling.p))
        start, end = end, end + values.size
        np.divide(model[start:end], scaling.kernel_scale ** len(get_unit_axes(dims)), out=values.reshape(-1))
    return state


class _IterationStepper:
    """Updates one run's model in place from each pass's sums. The constructor prepares it for the first pass."""

    def __init__(self, kernel: Kernel, scaling: FeatureScaling, run_record: np.ndarray, model: np.ndarray) -> None:
        needs_history = run_record["accelerate"][0] or run_record["detect_cycles"][0]
        self.previous_models = np.empty((iteration.HISTORY_LENGTH if needs_history else 1) * len(model))
        self._arguments = run_record, scaling.p, scaling.is_cosine, np.array(kernel.params), model, self.previous_models
        self.advance_model(self.previous_models)  # A new run ignores the sums.

    def advance_model(self, sums: np.ndarray) -> None:
        iteration.advance_single_run(1, 1, *self._arguments, sums)


class _LBFGSStepper(_IterationStepper):
    """Extrapolates each fixed-point step by L-BFGS. As with SQUAREM, the next pass accepts or rejects the result."""

    def __init__(self, kernel: Kernel, scaling: FeatureScaling, run_record: np.ndarray, model: np.ndarray) -> None:
        self.run_record, self.scaling, self.row_count = run_record, scaling, kernel.weight_row_count
        self.centers, self.lbfgs = model.reshape(kernel.k, -1), LBFGSHistory()
        super().__init__(kernel, scaling, run_record, model)
        run_record["accelerate"] = False

    def advance_model(self, sums: np.ndarray) -> None:
        run_record, previous_centers = self.run_record[0], self.centers.copy()
        super().advance_model(sums)
        is_accepted = run_record["pass_count"] > 0 and run_record["objective"] == sums[self.row_count - 1]
        if not (is_accepted and run_record["status"] == iteration.STATUS_RUNNING):
            return
        fixed_point_step = self.centers - previous_centers
        step = self.lbfgs.compute_step(previous_centers, fixed_point_step, totals=sums[: len(previous_centers)])
        if step is fixed_point_step:
            return
        step_ratio = np.sqrt(np.einsum("jf,jf", step, step) / np.einsum("jf,jf", fixed_point_step, fixed_point_step))
        if step_ratio > run_record["max_step_length"]:
            step *= run_record["max_step_length"] / step_ratio
            run_record["max_step_length"] *= 4
        self.previous_models[2 * previous_centers.size :], run_record["phase"] = (
            self.centers.ravel(),
            iteration.PHASE_EXTRAPOLATED,
        )
        self.centers[:] = self.scaling.normalize_points(previous_centers + step)


def prepare_model(method: AssignmentRule, kernel: Kernel, scaling: FeatureScaling, state: State) -> np.ndarray:
    """Return the packed model of a state, including the derived values that a pass needs."""
    (model,) = pack_models(method, kernel, scaling, state["centers"][None], state)
    if kernel.prepare_model:
        _IterationStepper(
            kernel, scaling, get_pass_plan(kernel, 0, scaling.p, scaling.dtype).run_template.copy(), model
        )
    return model


def _run_single_start(
    method: MembershipRule,
    kernel: Kernel,
    backend: DataBackend,
    run_record: np.ndarray,
    model: np.ndarray,
    progress: Progress,
    callback: IterationCallback | None,
    run_pass: PassFunction | None,
) -> np.ndarray:
    """Iterate one run until it stops, with each pass on all threads. Return the totals of the last pass."""
    uses_lbfgs = run_record["accelerate"][0] and should_use_lbfgs(kernel, backend)
    stepper = (_LBFGSStepper if uses_lbfgs else _IterationStepper)(kernel, backend.scaling, run_record, model)
    run_pass = run_pass or backend.create_pass(kernel, incremental=True)
    status = run_record["status"]
    while status[0] == iteration.STATUS_RUNNING:
        sums = run_pass(model)
        stepper.advance_model(sums)
        totals = sums[: kernel.weight_row_count].copy()
        del sums  # For wide data, they are as large as the centres.
        progress.add_steps()
        if callback:  # An extrapolated state is reported only after the next pass accepts it.
            accepted_model = (
                stepper.previous_models[2 * run_record["state_size"][0] :]
                if run_record["phase"][0] == iteration.PHASE_EXTRAPOLATED
                else model
            )
            callback(unpack_model(method, kernel, backend.scaling, accepted_model))
    return totals


def run_compiled(
    method: MembershipRule,
    kernel: Kernel,
    backend: DataBackend,
    starts: np.ndarray,
    state: State,
    stopping: StoppingCriteria,
    progress: Progress,
    callback: IterationCallback | None = None,
    run_pass: PassFunction | None = None,
) -> RunResult:
    """Return the best of the runs from `starts`. For a single run, `run_pass` can replace the backend's pass."""
    scaling = backend.scaling
    models = pack_models(method, kernel, scaling, starts, state)
    run_records = get_pass_plan(kernel, backend.n, scaling.p, scaling.dtype).run_template.repeat(len(starts))
    run_records["max_iter"], run_records["accelerate"] = stopping.max_iter, stopping.accelerate and kernel.is_monotone
    run_records["detect_cycles"] = not method.descends
    run_records["tolerance"] = (stopping.tol * scaling.spread * scaling.kernel_scale) ** 2
    sums = None if callback or run_pass else backend.run_parallel_restarts(kernel, models, run_records, progress)
    if sums is None:
        sums = np.empty((len(run_records), kernel.weight_row_count))
        for i, model in enumerate(models):
            sums[i] = _run_single_start(
                method, kernel, backend, run_records[i : i + 1], model, progress, callback, run_pass
            )
            if kernel.accelerator and len(run_records) > 1:  # Incremental passes omit the objective.
                run_records["objective"][i] = backend.create_pass(kernel)(model)[kernel.weight_row_count - 1]
    objectives = run_records["objective"].tolist()
    best_index = find_best_index(objectives, stopping)
    if not np.isfinite(models[best_index, : kernel.k * scaling.p + kernel.extra_state_size]).all():
        raise ValueError(OVERFLOW_MESSAGE)
    totals, empty_clusters = sums[best_index, : kernel.moment_count], []
    if method.refills and np.count_nonzero(totals) < len(totals):
        empty_clusters = np.flatnonzero(~totals.reshape(-1, kernel.k).any(axis=0)).tolist()
    return RunResult(
        method=method,
        state=unpack_model(method, kernel, scaling, models[best_index]),
        objective=objectives[best_index] / scaling.kernel_scale**2,
        pass_count=int(run_records["pass_count"][best_index]),
        converged=bool(run_records["status"][best_index] == iteration.STATUS_CONVERGED),
        initial_state=state | {"centers": starts[best_index]},
        empty_clusters=empty_clusters,
        restart_objectives=[value / scaling.kernel_scale**2 for value in objectives],
    )
