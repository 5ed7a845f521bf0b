"""Assembly of the fit: a Dataset with the partition, the state, the parameters and the scaling."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from .. import BUILT_IN
from ..data.table import ResultFields, Table, create_coordinate, create_dataset
from ..optimize.problem import Problem
from ..optimize.rule import AssignmentRule
from ..optimize.state import FEATURE_MATRIX_DIMS, State, get_class_path, scale_state
from ..partitions.validation import BOUND_NAMES
from ..utils.validation import OVERFLOW_MESSAGE
from .constraints.assignment import LINK_COORDINATES, create_assigner
from .constraints.problem import LINK_MASSES
from .settings import Settings

# The variables that record the call or describe the data. A sweep stores each once if its fits agree on it.
CALL_VARIABLE_NAMES = frozenset(
    {"algorithm", "k", "seed", "tol", "max_iter", "metric", "standardize", "missing", "weights"}
    | {"spread", "feature_offset", "feature_scale", "feature_share", "feature_position", "n_observed"}
    | {"known", "linked", *LINK_COORDINATES}
    | {"spatial", "spatial_over", "window"}
)


def is_call_variable(name: str) -> bool:
    return name in CALL_VARIABLE_NAMES or name.startswith(("landmark_", "metric_", "node_"))


class Solution(NamedTuple):
    """A finished run in the data's units. It is small, so checkpoints store it and workers return it."""

    method: AssignmentRule
    state: State
    pass_count: int
    converged: bool
    extra_variables: ResultFields


def _build_declared_variable(name: str, dims: tuple[str, ...], values: Any, table: Table) -> tuple[Any, ...]:
    """Return a method's array as a variable, with a trailing "feature" replaced by the data's feature dimensions."""
    values = np.asarray(values)
    if values.ndim != len(dims):
        raise ValueError(f"{name} is declared with the dimensions {dims}, but has the shape {values.shape}")
    if dims[-1:] == ("feature",):
        return (*dims[:-1], *table.features.dims), table.unstack_features(values)
    return dims, values


def _build_method_variables(solution: Solution, table: Table) -> ResultFields:
    method = solution.method
    state_names = [name for name in method.state_dims if name in solution.state or name not in method.optional_state]
    variables = {
        name: _build_declared_variable(name, method.state_dims[name], solution.state[name], table)
        for name in state_names
    }
    for name, dims in method.parameter_dims.items():
        variables[name] = _build_declared_variable(name, dims, getattr(method, name), table)
    for name, value in method.parameters.items():
        if name not in variables:
            if not isinstance(value, int | float | str | np.number | np.bool_):
                raise TypeError(
                    f"a fit cannot store {method.name}'s {name}={value!r}: a parameter must be a number, a bool, a "
                    "string, or an array whose dimensions are in parameter_dims"
                )
            variables[name] = (), value
    if any(FEATURE_MATRIX_DIMS[0] in dims for dims in (*method.state_dims.values(), *method.parameter_dims.values())):
        # Sorting the features does not sort such a matrix, so each feature records its row and column index.
        variables["feature_position"] = table.features.dims, table.unstack_features(np.arange(table.values.shape[1]))
    return variables


def build_fit_variables(solution: Solution, problem: Problem, table: Table, settings: Settings) -> ResultFields:
    """Return the variables of a fit. The partition is computed from the reported state, so `predict` reproduces it."""
    method, backend, scaling = solution.method, problem.backend.full_backend, problem.backend.scaling
    state, extra_variables = scale_state(method.state_dims, solution.state, scaling), dict(solution.extra_variables)
    if LINK_MASSES in extra_variables:  # They are reported as part of the partition.
        state[LINK_MASSES] = extra_variables.pop(LINK_MASSES)[1]
    assigner = create_assigner(problem, method, state, backend)
    variables, totals = assigner.compute_variables(
        backend, table, may_be_masked=backend.is_lazy and backend.masked_count > 0
    )
    if (objective := assigner.compute_objective(backend, totals)) == np.inf:
        raise ValueError(OVERFLOW_MESSAGE)
    common_variables: ResultFields = {
        "objective": ((), objective),
        "n_iter": ((), solution.pass_count),
        "converged": ((), solution.converged),
        **extra_variables,
        **problem.extra_variables,
        "algorithm": ((), method.name),
        "k": ((), problem.k),
        "seed": ((), problem.seed),
        "tol": ((), problem.stopping.tol),
        "max_iter": ((), problem.stopping.max_iter),
        "metric": ((), settings.metric_name),
        "standardize": ((), scaling.is_standardized),
        "missing": ((), settings.missing),
        "spread": ((), scaling.spread),
        "feature_offset": (table.features.dims, table.unstack_features(scaling.offset.copy())),
        "feature_scale": (table.features.dims, table.unstack_features(scaling.scale.copy()), table.features.attrs),
    }
    common_variables |= problem.backend.get_center_variables(assigner.state["centers"])
    if method.name not in BUILT_IN:
        common_variables["algorithm_origin"] = (), get_class_path(type(method))
    if scaling.variance_fractions is not None:
        common_variables["feature_share"] = (
            table.features.dims,
            table.unstack_features(scaling.variance_fractions.copy()),
        )
    for name, values in backend.get_object_variables().items():
        common_variables[name] = table.objects.dims, values.reshape(table.objects.shape), table.objects.attrs
    if backend.weights is not None:
        common_variables["weights"] = table.objects.dims, backend.weights.reshape(table.objects.shape)
    method_variables = _build_method_variables(solution, table)
    if conflicting_names := method_variables.keys() & (variables.keys() | common_variables.keys()):
        raise TypeError(f"{method.name} cannot have a parameter named {min(conflicting_names)!r}; the name is reserved")
    return assigner.finalize_variables(variables | method_variables | common_variables, table)


def extract_result_coordinates(variables: ResultFields, table: Table) -> list[xr.Coordinates]:
    """Return coordinates for the dimensions that fitting adds, and remove the index variables from `variables`."""
    sizes = {
        dim: size for dims, values, *_ in variables.values() for dim, size in zip(dims, np.shape(values), strict=True)
    }
    if conflicting_names := {*table.objects.dims, *table.features.dims} & {"cluster", "bound", "subset", *variables}:
        raise ValueError(
            f"the data has a dimension named {conflicting_names.pop()!r}, which the result needs; rename it"
        )
    labels: dict[str, Sequence[Any] | np.ndarray] = {
        dim: np.arange(sizes[dim]) for dim in ("cluster", *FEATURE_MATRIX_DIMS) if dim in sizes
    }
    if "bound" in sizes:
        labels["bound"] = BOUND_NAMES
    for name in [name for name, (dims, *_) in variables.items() if dims == (name,)]:
        labels[name] = variables.pop(name)[1]
    return [create_coordinate(dim, np.asarray(values)) for dim, values in labels.items()]


def build_result_dataset(
    variables: Mapping[str, tuple[Any, ...]], table: Table, *extra_coordinates: xr.Coordinates | None
) -> xr.Dataset:
    variables = dict(variables)
    result_coordinates = extract_result_coordinates(variables, table)
    return create_dataset(
        variables,
        table.objects.coords,
        *extra_coordinates,
        *result_coordinates,
        as_coords=variables.keys() & LINK_COORDINATES,
    )
