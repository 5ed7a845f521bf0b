"""Spatial smoothing: the neighbourhood from `spatial`, `window` and `neighbors`, or from a stored fit."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..backends.base import DataBackend
from ..backends.matrix import MatrixBackend
from ..data.sparse import is_sparse
from ..data.table import Axis, Table
from ..spatial.neighborhoods import GraphNeighborhood, Neighborhood, WindowNeighborhood, build_adjacency_matrix
from ..spatial.smoothing import (
    SPATIAL_DIM_SEPARATOR,
    SPATIAL_OVER_GRAPH,
    SpatialSmoothing,
    apply_spatial_smoothing,
    estimate_spatial_weight,
    prepare_for_smoothing,
)
from ..utils.validation import is_auto, validate_float, validate_integer
from .settings import Settings

_DISABLE_SPATIAL_SUGGESTION = "to assign objects without smoothing, pass fit.assign(spatial=0)"
_MIN_IMAGE_WIDTH = 8  # A matrix with fewer columns is a sequence of feature vectors.
_MAX_IMAGE_ASPECT_RATIO = 10  # Rows / columns; a taller matrix is a sequence too.


def reject_ambiguous_image(table: Table, settings: Settings) -> None:
    """Raise a ValueError if `spatial` would blend the rows of an unlabelled matrix that has the shape of an image."""
    if not settings.spatial or settings.feature_dim is not None or settings.neighbors is not None:
        return
    is_unlabelled = table.objects.dims == ("object",) and table.objects.coords is table.features.coords is None
    if settings.is_relational or not is_unlabelled or is_sparse(table.values):
        return
    row_count, column_count = table.values.shape
    if column_count >= _MIN_IMAGE_WIDTH and row_count <= _MAX_IMAGE_ASPECT_RATIO * column_count:
        raise ValueError(
            f"with spatial=, an array of shape {(row_count, column_count)} may be a grey image or a sequence of rows; "
            "pass feature_dim=() to cluster its pixels, or feature_dim=-1 to cluster its rows"
        )


def create_neighborhood(objects: Axis, settings: Settings) -> Neighborhood | None:
    """Return the neighbourhood, or None if spatial=0. Raise a ValueError for keywords that would have no effect."""
    has_window, has_graph = settings.window != Settings.window, settings.neighbors is not None
    if not settings.spatial:
        if has_window or has_graph:
            argument = "neighbors=" if has_graph else f"window={settings.window}"
            raise ValueError(
                f"{argument} has no effect while spatial=0; also pass spatial='auto' or a weight such as 1"
            )
        return None
    if settings.is_relational:
        raise ValueError(
            f"spatial= averages neighbours' features, so it is incompatible with metric={settings.metric_name!r}; "
            "use metric='euclidean' or 'cosine', and categorical=True for categories"
        )
    if not has_graph:
        window_dims = _get_nonsingleton_dims(objects)
        if not window_dims:
            raise ValueError("spatial= needs neighbours, but the data has one object")
        return _create_window(objects, window_dims, _validate_window_width(settings.window))
    if has_window:
        raise ValueError(f"neighbors= replaces the window, so omit window={settings.window}")
    adjacency_matrix = build_adjacency_matrix(settings.neighbors, objects)
    if not adjacency_matrix.nnz:
        raise ValueError("neighbors= links no object to another, so spatial= would have no effect")
    return GraphNeighborhood(adjacency_matrix)


def _create_window(objects: Axis, window_dims: tuple[Hashable, ...], width: int) -> WindowNeighborhood:
    """Return the window. A stacked image or panel is rejected, since its rows would be treated as one sequence."""
    for dim in window_dims:
        if isinstance(index := objects.get_index(dim), pd.MultiIndex):
            raise ValueError(
                f"spatial= cannot determine the neighbours, since {dim!r} is stacked from {list(index.names)}; "
                "for a grid use unstack() or a table's to_xarray(), and for one sequence drop that index"
            )
    return WindowNeighborhood(objects.dims, objects.shape, window_dims, width)


def _get_nonsingleton_dims(objects: Axis) -> tuple[Hashable, ...]:
    return tuple(dim for dim, size in zip(objects.dims, objects.shape, strict=True) if size > 1)


def _validate_window_width(window: object) -> int:
    width = validate_integer("window", window, 1)
    if width == 1:
        raise ValueError("window=1 contains no neighbours; use window=3 or more, or spatial=0 for no smoothing")
    if width % 2 == 0:
        raise ValueError(f"window must be odd, so that it is centred on an object, got window={width}; use {width + 1}")
    return width


def smooth_with_neighbors(
    backend: DataBackend, neighborhood: Neighborhood, weight: Any, weights: np.ndarray | None
) -> DataBackend:
    """Return the smoothed backend. Objects with 0 in the flat `weights` are excluded from all neighbour averages."""
    assert isinstance(backend, MatrixBackend)
    extended_backend, is_excluded = (
        prepare_for_smoothing(backend, neighborhood),
        None if weights is None else weights <= 0,
    )
    if is_auto(weight):
        weight = estimate_spatial_weight(extended_backend, neighborhood, is_excluded)
    return apply_spatial_smoothing(extended_backend, SpatialSmoothing(neighborhood, weight), is_excluded)


def restore_neighborhood(fit: xr.Dataset, objects: Axis, neighbors: Any) -> tuple[Neighborhood, float] | None:
    """Return the neighbourhood of new objects and the fit's `spatial` weight, or None if it used no smoothing."""
    weight, window_dims = _get_stored_scalar(fit, "spatial"), _get_stored_scalar(fit, "spatial_over")
    if weight == 0:  # `neighbors` is ignored without an error, since other fits of a sweep may need it.
        return None
    if window_dims is None and weight is not None and "spatial" in fit.data_vars:
        raise ValueError("the fit cannot be used: it lacks 'spatial_over'; keep all variables")
    if neighbors is not None and window_dims != SPATIAL_OVER_GRAPH:
        raise ValueError("neighbors= requires a fit that was made with neighbors=, and this one was not; omit it")
    if window_dims is None:
        return None
    try:
        weight = validate_float("spatial", weight, 0)
        width = None if window_dims == SPATIAL_OVER_GRAPH else _validate_window_width(_get_stored_scalar(fit, "window"))
    except ValueError as error:
        raise ValueError(f"the fit cannot be used: {error}; select from a sweep without drop=True") from None
    if width:
        return _create_window(
            objects, _match_window_dims(str(window_dims).split(SPATIAL_DIM_SEPARATOR), objects), width
        ), weight
    if neighbors is None:
        raise ValueError(
            f"the fit was made with neighbors=, so predict needs neighbors= for these objects; {_DISABLE_SPATIAL_SUGGESTION}"
        )
    return GraphNeighborhood(build_adjacency_matrix(neighbors, objects)), weight


def apply_fitted_smoothing(fit: Any, objects: Axis, backend: DataBackend) -> DataBackend:
    """Return the backend smoothed with the fit's window, or unchanged for a partition or a fit without a window."""
    has_window = isinstance(fit, xr.Dataset) and _get_stored_scalar(fit, "spatial_over") not in (
        None,
        SPATIAL_OVER_GRAPH,
    )
    smoothing = restore_neighborhood(fit, objects, None) if has_window else None
    return smooth_with_neighbors(backend, *smoothing, backend.weights) if smoothing else backend


def _get_stored_scalar(fit: xr.Dataset, name: str) -> Any:
    """Return a scalar of the fit, or None. A sweep pads with NaN or "", which converts integers to floats."""
    for key in (f"resolved_{name}", name):
        if key in fit.variables and not fit.variables[key].ndim:
            value = fit.variables[key].values.item()
            if value == value and value != "":
                return int(value) if name == "window" and isinstance(value, float) and value.is_integer() else value
    return None


def _match_window_dims(fitted_dims: list[str], objects: Axis) -> tuple[Hashable, ...]:
    """Return the object dimensions that match the fit's window. For a stack of scenes, they are those of one scene."""
    matching_dims = tuple(dim for dim in objects.dims if str(dim) in fitted_dims)
    if len(matching_dims) == len(fitted_dims) and not any(re.fullmatch(r"dim_\d+", name) for name in fitted_dims):
        return matching_dims
    if len(fitted_dims) in (len(objects.dims), len(_get_nonsingleton_dims(objects))):
        return objects.dims
    raise ValueError(
        f"the fit's window is over {SPATIAL_DIM_SEPARATOR.join(fitted_dims)}, but these objects have the dimensions {objects.dims}; {_DISABLE_SPATIAL_SUGGESTION}"
    )
