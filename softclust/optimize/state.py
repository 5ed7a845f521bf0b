"""The shapes, units and validation of a method's arrays, derived from their declared dimensions."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..backends.scaling import FeatureScaling
from ..utils.validation import is_auto

State = dict[str, np.ndarray]  # The arrays that passes update: the centres and the rest of `state_dims`.
SufficientStatistics = dict[str, Any]
# Maps NumPy sums and their state to a kernel's totals and moments.
SumsConverter = Callable[[SufficientStatistics, State], tuple[np.ndarray, np.ndarray]]
FEATURE_MATRIX_DIMS = ("feature_row", "feature_column")  # For example, those of a covariance matrix.


class Unitless(tuple[str, ...]):
    """The dimensions of a state array that runs over the features but has no unit, for `Method.state_dims`.

    A fit reports such an array as the method computed it. Any other array over the features is converted to the
    data's units.

    Examples
    --------
    >>> import softclust as sc
    >>> state_dims = {"centers": ("cluster", "feature"), "relevance": sc.Unitless(["cluster", "feature"])}
    >>> state_dims["relevance"]
    ('cluster', 'feature')
    """

    __slots__ = ()


@functools.lru_cache(maxsize=None, typed=True)
def get_unit_axes(dims: tuple[str, ...]) -> tuple[int, ...]:
    """Return the axes of a state array that each contribute one power of the data's unit."""
    if isinstance(dims, Unitless):
        return ()
    return tuple(axis for axis, dim in enumerate(dims) if dim in ("feature", *FEATURE_MATRIX_DIMS))


def get_declared_shape(dims: tuple[str, ...], *, k: int, p: int) -> tuple[Any, ...]:
    """Return an array's shape, with None for a method-specific dimension, which can have any length."""
    return tuple(k if dim == "cluster" else p if dim in ("feature", *FEATURE_MATRIX_DIMS) else None for dim in dims)


def _scale_feature_axes(values: np.ndarray, dims: tuple[str, ...], factor: np.ndarray) -> np.ndarray:
    """Multiply by a factor per feature, along each axis that has the data's unit."""
    for axis in get_unit_axes(dims):
        values = values * factor.reshape(-1, *[1] * (len(dims) - axis - 1))
    return values


def scale_state(dims: Mapping[str, tuple[str, ...]], state: State, scaling: FeatureScaling) -> State:
    """Convert a state from the data's units to scaled coordinates."""
    other_arrays = {
        name: _scale_feature_axes(values, dims[name], scaling.scale)
        for name, values in state.items()
        if name != "centers"
    }
    return {"centers": scaling.scale_points(state["centers"]), **other_arrays}


def unscale_state(dims: Mapping[str, tuple[str, ...]], state: State, scaling: FeatureScaling) -> State:
    other_arrays = {
        name: _scale_feature_axes(values, dims[name], 1 / scaling.scale)
        for name, values in state.items()
        if name != "centers"
    }
    return {"centers": scaling.unscale_points(state["centers"]), **other_arrays}


def validate_declared_array(name: str, values: Any, dims: tuple[str, ...], *, k: int, p: int) -> np.ndarray:
    """Return `values` as a finite float array of the declared shape, or raise a ValueError."""
    try:
        values = np.ascontiguousarray(values, float).reshape(np.shape(values))
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold numbers") from None
    shape = get_declared_shape(dims, k=k, p=p)
    if values.ndim != len(dims) or any(
        expected_size not in (None, actual_size) for expected_size, actual_size in zip(shape, values.shape, strict=True)
    ):
        raise ValueError(f"{name} must have the shape {shape} for {k} clusters and {p} features, got {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, got {values[~np.isfinite(values)][0]}")
    return values


def get_class_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def qualify_name(algorithm: str, name: str) -> str:
    """Return the name under which a sweep stores a variable that another algorithm has with other dimensions."""
    return f"{algorithm}__{name}"


def restore_qualified_names(point: xr.Dataset) -> xr.Dataset:
    """Return one point of a sweep with its algorithm's qualified variables under their unqualified names."""
    algorithm = point.variables.get("resolved_algorithm", point.variables.get("algorithm"))
    if algorithm is None or algorithm.ndim:
        return point
    prefix = qualify_name(str(algorithm.values), "")
    renaming = {}
    for qualified_name in [str(name) for name in point.data_vars if str(name).startswith(prefix)]:
        name = qualified_name.removeprefix(prefix)
        renaming[qualified_name] = f"resolved_{name}" if name in point.coords else name
    return point.drop_vars(list(renaming.values()), errors="ignore").rename_vars(renaming) if renaming else point


def get_fit_only_parameters(cls: type) -> Mapping[str, Any]:
    """Return the parameters that prediction does not use and a stored fit may lack, with the values to assume."""
    return getattr(cls, "only_for_fitting", {})


def require_resolved(method: object, *names: str) -> None:
    """Raise a ValueError if one of the named parameters is still "auto". For use in `Method.check`."""
    for name in names:
        if is_auto(getattr(method, name)):
            raise ValueError(f"{name} must be a resolved value, got {name}='auto'")
