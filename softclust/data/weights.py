"""Separation of object weights from the features, when the weights are a column or variable of the data."""

from collections.abc import Collection, Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..utils.validation import format_truncated_list, warn_excluded
from .chunks import is_lazy
from .interchange import has_var_names, to_pandas
from .table import Axis

_PROPORTIONALITY_RTOL = 1e-6  # Covers weights that were normalized in float32.
_WEIGHT_SCREENING_ROWS = 64  # Rows that are compared before a whole column is read.


def split_weight_column(data: Any, weights: Any, feature_names: Collection[Hashable] = ()) -> tuple[Any, Any]:
    """Return the data without the column that holds the weights, and the weight values.

    A column holds the weights if `weights` is its name or a multiple of its values. It stays in the data if it is in
    `feature_names` or is the only column.
    """
    if weights is None:
        return data, weights
    if has_var_names(data):  # The columns of an AnnData's obs are never features.
        return data, get_weight_column(data, weights) if isinstance(weights, str) else weights
    table, is_explicit = to_pandas(data), True
    if isinstance(weights, str):
        name: Hashable = weights
        weights = get_weight_column(table, name)
    else:
        weights = to_pandas(weights)
        name = next(_find_proportional_columns(table, weights), None)
        is_explicit = name == getattr(weights, "name", None) or isinstance(table, xr.DataArray)
    names = _get_column_names(table)
    if name is None or name not in names or name in feature_names or len(names) == 1:
        return data if hasattr(type(data), "shape") else table, weights  # A stream or a query is read only once.
    if not is_explicit:
        warn_excluded(
            f"not used as features: {name!r} (weights); to use it as a feature too, list it in features=[...]"
        )
    if isinstance(table, pd.DataFrame):
        return table.drop(columns=[name]), weights
    return table.drop_vars([name]) if isinstance(table, xr.Dataset) else table.drop_sel(feature=[name]), weights


def _get_column_names(table: Any) -> pd.Index:
    """Return the names of a DataFrame's columns, a Dataset's variables or a DataArray's features."""
    if isinstance(table, pd.DataFrame):
        return table.columns
    if isinstance(table, xr.Dataset):
        return pd.Index(list(table.data_vars), tupleize_cols=False)
    has_names = isinstance(table, xr.DataArray) and "feature" in table.dims and "feature" in table.xindexes
    return table.get_index("feature") if has_names else pd.Index([])


def get_weight_column(data: Any, name: Hashable) -> pd.Series | xr.DataArray:
    """Return the numeric column, variable, feature or coordinate of `data` that is called `name`."""
    table = data.obs if has_var_names(data) else to_pandas(data)
    names = [*_get_column_names(table), *getattr(table, "coords", ())]
    if names.count(name) != 1:
        suggestion = (
            f"it has {format_truncated_list(names, 12)}"
            if names
            else "it has no names, so pass the weights as an array"
        )
        raise ValueError(f"weights={name!r} must name exactly one column of the data; {suggestion}")
    is_feature = isinstance(table, xr.DataArray) and name not in table.coords
    column = table.sel(feature=name, drop=True) if is_feature else table[name]
    if column.dtype.kind not in "biuf":
        raise ValueError(f"weights={name!r} must name a column of numbers, got dtype {column.dtype}")
    return column


def _is_proportional(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column of `values`, whether it is a positive multiple of `weights`."""
    reference = np.argmax(weights)
    with np.errstate(all="ignore"):
        matches = np.isclose(
            values / values[reference], (weights / weights[reference])[:, None], _PROPORTIONALITY_RTOL, 0
        )
    return matches.all(axis=0) & (values[reference] > 0)


def _find_proportional_columns(table: Any, weights: Any) -> Iterator[Hashable]:
    """Yield the names of the columns that are a multiple of `weights`, starting with the one named like `weights`."""
    weights_name, names = getattr(weights, "name", None), _get_column_names(table)
    if names.empty or not names.is_unique:
        return
    candidates = (
        _find_frame_weight_candidates(table, weights)
        if isinstance(table, pd.DataFrame)
        else _find_grid_weight_candidates(table, weights)
    )
    for name in sorted(candidates, key=lambda name: name != weights_name):
        column = get_weight_column(table, name)
        if isinstance(column, pd.Series):
            objects, values = Axis.from_index("object", column.index), column.to_numpy(float, na_value=np.nan)
        else:
            objects, values = Axis.from_xarray(column, column.dims), column.values.ravel()
        flat_weights = np.asarray(objects.flatten_values(weights, "weights"))
        # Uniform weights are a multiple of every constant column, so they identify one only by name.
        if (name == weights_name or np.ptp(flat_weights) > 0) and _is_proportional(
            values[:, None], flat_weights
        ).item():
            yield name


def _find_frame_weight_candidates(frame: pd.DataFrame, weights: Any) -> list[Hashable]:
    """Return the numeric columns that are a multiple of `weights` on a sample of rows."""
    if frame.empty or (isinstance(weights, xr.DataArray) and weights.dims != ("object",)):
        return []
    flat_weights = np.asarray(Axis.from_index("object", frame.index).flatten_values(weights, "weights"))
    rows = [*range(0, len(frame), len(frame) // _WEIGHT_SCREENING_ROWS + 1), np.argmax(flat_weights)]
    sample = frame.iloc[rows, [dtype.kind in "biuf" for dtype in frame.dtypes]]
    return sample.columns[_is_proportional(sample.to_numpy(float, na_value=np.nan), flat_weights[rows])].tolist()


def _find_grid_weight_candidates(grid: xr.Dataset | xr.DataArray, weights: Any) -> list[Hashable]:
    """Return the numeric variables or features with the dimensions of `weights`. Lazy ones must also match its name."""
    is_labelled = isinstance(weights, xr.DataArray)
    if isinstance(grid, xr.DataArray):  # It may have thousands of features, and `sel` records which one it selected.
        selected = weights.coords.get("feature") if is_labelled else None
        is_feature = selected is not None and not selected.ndim and selected.item() in grid.get_index("feature")
        return [selected.item()] if selected is not None and is_feature else []
    return [
        name
        for name, variable in grid.data_vars.variables.items()
        if variable.dtype.kind in "biuf"
        and variable.ndim
        and (set(variable.dims) == set(weights.dims) if is_labelled else variable.shape == np.shape(weights))
        and (name == getattr(weights, "name", None) or not (is_lazy(variable) or is_lazy(weights)))
    ]
