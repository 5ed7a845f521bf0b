"""The fitting pipeline: prepare the data, build the problem, solve it, and assign every object."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ..backends.base import DataBackend
from ..data.table import ResultFields, Table
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem, StoppingCriteria
from ..optimize.runs import run_from_starts
from ..optimize.state import unscale_state
from ..utils.progress import Progress
from ..utils.thresholds import MEMORY_CHECK_THRESHOLD
from ..utils.validation import (
    ConvergenceWarning,
    emit_warning,
    is_auto,
    require_memory,
    to_python_scalar,
    validate_integer,
)
from .base import BaseMethod
from .constraints.assignment import create_assigner
from .constraints.containers import read_constraints
from .constraints.initialization import build_constrained_problem, select_k_with_labels
from .initialization import get_initial_centers, get_initial_cluster_names, get_initial_partition
from .preparation import prepare_data, read_fit_input, split_role_columns
from .result import Solution, build_fit_variables, build_result_dataset
from .settings import Auto, Settings


def fit(method: BaseMethod, data: Any, k: int | Auto, settings: Settings) -> xr.Dataset:
    data, settings = split_role_columns(data, settings)
    table, backend = prepare_data(method, read_fit_input(data, settings), settings)
    with Progress(settings.progress, method.name, "passes") as progress:
        problem = build_problem(method, table, backend, k, settings, progress)
        solution = solve_problem(method, problem, history=settings.history)
    warn_if_not_converged([solution], [problem])
    return build_result_dataset(build_fit_variables(solution, problem, table, settings), table, table.features.coords)


def build_problem(
    method: BaseMethod, table: Table, backend: DataBackend, k: Any, settings: Settings, progress: Progress
) -> Problem:
    """Validate `init` and the constraints against the data, validate or select k, and return the problem."""
    constraints = read_constraints(settings, table.objects, backend)
    k = None if is_auto(to_python_scalar(k)) else _validate_k(k, table, backend)
    init = None if isinstance(settings.init, str) else get_initial_centers(settings.init, k, table, backend)
    if k is None and init is not None:
        k = _validate_k(len(init), table, backend)
    problem = Problem(
        backend=backend,
        k=k or 2,  # A placeholder until k is selected below.
        init=init,
        init_partition=None if init is None else get_initial_partition(settings.init, k, table),
        init_names=get_initial_cluster_names(settings.init),
        seeding=settings.init if init is None else "k-means++",
        n_init=None if is_auto(settings.n_init) else int(settings.n_init),
        is_quick=settings.effort == "quick",
        seed=settings.seed,
        stopping=StoppingCriteria(
            method.tol if settings.tol is None else settings.tol, settings.max_iter, settings.accelerate
        ),
        progress=progress,
    )
    if k is None:
        label_constraints = constraints and constraints.label_constraints
        problem = (
            select_k_with_labels(method, problem, label_constraints) if label_constraints else method.select_k(problem)
        )
        _validate_k(problem.k, table, backend)
    return build_constrained_problem(method, problem, constraints) if constraints else problem


def _validate_k(k: object, table: Table, backend: DataBackend) -> int:
    k = validate_integer("k", k, 1)
    if (
        byte_count := backend.n * (k * table.values.dtype.itemsize + 8.0)
    ) > MEMORY_CHECK_THRESHOLD and not backend.is_lazy:
        description = f"a partition of {backend.n:,} objects with k={k}"
        require_memory(byte_count, description, "pass the data in Dask chunks, or lower k")
    if k > backend.active_count:
        raise ValueError(f"k={k} is more than the number of distinct objects, which is at most {backend.active_count}")
    backend.get_sample(2 * k, min_distinct=k)  # Raises if there are fewer than k distinct objects.
    return k


def solve_problem(method: BaseMethod, problem: Problem, *, history: bool) -> Solution:
    run = method.solve(problem)
    extra_variables = run.extra_variables | _record_history(run, problem) if history else run.extra_variables
    state = unscale_state(run.method.state_dims, run.state, problem.backend.scaling)
    return Solution(run.method, state, run.pass_count, run.converged, extra_variables)


def warn_if_not_converged(solutions: Sequence[Solution], problems: Sequence[Problem]) -> None:
    """Warn about runs that reached max_iter, unless tol=0 or effort="quick" requested a limited number of passes."""
    unconverged = [
        (solution.method.name, problem.stopping.max_iter)
        for solution, problem in zip(solutions, problems, strict=True)
        if not solution.converged and problem.stopping.tol > 0 and not problem.is_quick
    ]
    if unconverged:
        name, max_iter = unconverged[0]
        subject = name if len(solutions) == 1 else f"{len(unconverged)} of {len(solutions)} fits"
        emit_warning(
            f"{subject} did not converge within max_iter={max_iter}; increase max_iter or tol", ConvergenceWarning
        )


def _record_history(run: RunResult, problem: Problem) -> ResultFields:
    """Return the objective after each pass. The run is repeated, so that recording cannot affect the fit."""
    objectives = [] if run.initial_state else [run.objective]

    def record_objective(state: dict[str, np.ndarray]) -> None:
        objectives.append(
            create_assigner(problem, run.method, state, problem.backend).compute_objective(problem.backend)
        )

    if run.initial_state:
        stopping = problem.stopping._replace(max_iter=run.pass_count)
        run_from_starts(
            problem,
            run.membership_rule,
            run.initial_state["centers"][None],
            run.initial_state,
            stopping=stopping,
            callback=record_objective,
        )
    return {
        "history": (("iteration",), np.array(objectives)),
        "iteration": (("iteration",), np.arange(1, len(objectives) + 1)),
    }
