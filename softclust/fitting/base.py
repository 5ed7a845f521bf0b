"""The algorithm as the driver uses it, and the registry that rebuilds it from the name in a stored fit."""

import functools
import inspect
from abc import abstractmethod
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from .. import BUILT_IN
from ..backends.scaling import FeatureScaling
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.rule import AssignmentRule
from ..optimize.state import State, get_class_path, get_fit_only_parameters, validate_declared_array
from .settings import SETTING_NAMES

_method_registry: dict[str, dict[str, type["BaseMethod"]]] = {}  # Keyed by name, then by class path.


class BaseMethod(AssignmentRule):
    """An assignment rule that can solve a whole problem. Algorithms subclass `Method` or `PairwiseMethod`."""

    @abstractmethod
    def solve(self, problem: Problem) -> RunResult:
        """Return the best run."""

    @abstractmethod
    def select_k(self, problem: Problem) -> Problem:
        """Return the problem with k selected from the data."""

    @classmethod
    @functools.cache
    def parameter_names(cls) -> tuple[str, ...]:
        names = super().parameter_names()
        if reserved_names := (SETTING_NAMES | {"k", "algorithm"} | cls.state_dims.keys()).intersection(names):
            raise TypeError(f"{cls.name} cannot have a parameter named {min(reserved_names)!r}; the name is reserved")
        return names

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.name in BUILT_IN and not cls.__module__.startswith("softclust."):
            raise TypeError(f"{cls.name!r} is the name of a built-in algorithm; choose another")
        if not inspect.isabstract(cls):
            _method_registry.setdefault(cls.name, {})[get_class_path(cls)] = cls


def find_method_class(name: str, origin: str = "") -> type[BaseMethod] | None:
    """Return the built-in or registered class with this name, or None.

    `name` may come from a file, so only built-in modules are imported. `origin` only disambiguates classes of the
    same name, so that a class can move from a notebook to a module.
    """
    if name in BUILT_IN and name not in _method_registry:
        import_module(f"softclust.algorithms.{name}")
    classes = _method_registry.get(name, {})
    if origin in classes or len(classes) < 2:
        return classes.get(origin) or next(iter(classes.values()), None)
    raise ValueError(f"its algorithm {name!r} could be any of {', '.join(classes)}; give each class its own name")


def rebuild_method(
    cls: type[BaseMethod], stored_values: Mapping[str, Any], *, k: int, scaling: FeatureScaling
) -> tuple[BaseMethod, State]:
    """Return a method and its state, in the data's units, from stored values that may have been modified.

    Kernels have no bounds checks, so every value from a fit or a checkpoint is validated here.
    """
    values, stored_values = {}, {**get_fit_only_parameters(cls), **stored_values}
    state_names = [name for name in cls.state_dims if name in stored_values or name not in cls.optional_state]
    for name in (*state_names, *cls.parameter_names()):
        if name not in stored_values:
            raise ValueError(f"{name!r} is missing")
        value, dims = stored_values[name], cls.state_dims.get(name, cls.parameter_dims.get(name))
        if dims is not None and dims != (name,):  # Dimension labels are not numeric.
            value = validate_declared_array(name, value, dims, k=k, p=scaling.p)
        elif dims is None and (not isinstance(value, int | float | str) or value != value):
            raise ValueError(f"{name} must be a single value, got {name}={value!r}")
        values[name] = value
    state = {name: values.pop(name) for name in state_names}
    with np.errstate(over="ignore"):  # The check below also rejects infinity.
        max_magnitude = np.abs(scaling.scale_points(state["centers"])).max() * scaling.kernel_scale
    if max_magnitude > 1e150:
        raise ValueError("centers are so far from the data that their distances overflow")
    method = cls(**values)
    method.check(state)
    return method, state
