"""Conversion of every supported input type to a `Table`."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..utils.validation import format_truncated_list, require_memory, to_python_scalar, warn_excluded
from . import cf, columns
from .chunks import is_lazy
from .dataframes import convert_frame_for_fit, convert_frame_to_table, get_source_column_names, parse_categorical_names
from .fill_values import ValueInterval, decode_unsigned, find_missing_intervals, is_in_intervals
from .interchange import has_var_names, to_pandas
from .sparse import convert_sparse_to_table, is_sparse
from .table import (
    Axis,
    Dims,
    Table,
    create_coordinate,
    create_dataarray,
    flatten_object_dims,
    locate_labels,
    select_coordinates,
    select_float_dtype,
    to_dims,
)
from .units import UNITS as UNITS
from .units import assign_units, get_units_attribute, validate_units

BAND_NUMBER_COORD = "band_number"  # The coordinate with the 1-based numbers of bands that are labelled by name.
_SPATIAL_DIM_NAMES = {"x", "y", "lat", "lon", "latitude", "longitude", "rlat", "rlon", "easting", "northing"}


def to_table(
    data: Any,
    feature_dim: object = None,
    features: object = None,
    fitted_features: Axis | None = None,
    *,
    categorical: object = False,
) -> Table:
    """Convert `data` to a `Table`. If `fitted_features` is given, match the features of `data` to them."""
    is_anndata = has_var_names(data)
    data = to_pandas(data)
    names = None if features is None else pd.Index(to_dims(features))
    if fitted_features is not None and len(fitted_features.dims) == 1:
        names = fitted_features.get_index(fitted_features.dims[0])
    if isinstance(data, pd.Series):
        required_columns = None if fitted_features is None else get_source_column_names(fitted_features)
        is_single_object = (
            required_columns is not None and len(required_columns) > 1 and required_columns.isin(data.index).all()
        )
        data = data.to_frame().T if is_single_object else data.to_frame()
    if isinstance(data, pd.DataFrame):
        if feature_dim is not None and to_dims(feature_dim) not in (("feature",), (1,), (-1,)):
            raise ValueError(f"a table's features are its columns, so feature_dim={feature_dim!r} does not apply")
        table = (
            convert_frame_to_table(data, names, categorical)
            if fitted_features is None
            else convert_frame_for_fit(data, fitted_features)
        )
        table = replace(table, has_column_units=False, has_shared_unit=True) if is_anndata else table
    elif parse_categorical_names(categorical) or to_python_scalar(categorical) is True:
        raise ValueError(
            f"categorical= takes the columns of a table, got {type(data).__name__}; pass a DataFrame, such as "
            "pd.DataFrame(data) or data.to_dataframe(), and name the columns of numeric codes with categorical=[...]"
        )
    elif isinstance(data, xr.Dataset):
        table = _convert_dataset(data, feature_dim, names, fitted_features)
    elif isinstance(data, xr.DataArray):
        table = _convert_dataarray(data, feature_dim, names, fitted_features)
    elif is_sparse(data) and (is_anndata or features is None):
        table = replace(convert_sparse_to_table(data, feature_dim, names), has_shared_unit=True)
    elif features is not None:
        raise ValueError(
            "features= selects columns by name, so the data must be a DataFrame, Dataset or DataArray, "
            f"got {type(data).__name__}"
        )
    else:
        table = _convert_unlabelled_array(data, feature_dim, fitted_features)
    n, p = table.values.shape
    if n == 0 or p == 0:
        raise ValueError(f"data has no {'features' if n else 'rows'}: its shape is {(n, p)}")
    if fitted_features is not None and p != fitted_features.size:
        raise ValueError(f"the fit has {fitted_features.size} features, but the data has {p}")
    if fitted_features is None:
        return table
    validate_units(table.features, fitted_features)
    return replace(table, features=fitted_features)


def _to_masked_floats(values: Any, missing_intervals: Sequence[ValueInterval] = ()) -> Any:
    """Convert to floats, with NaN for masked values and those in `missing_intervals`. Copy only if necessary."""
    if values.dtype.kind not in "biufO":
        raise ValueError(f"data must hold real numbers, got dtype {values.dtype}")
    dtype = select_float_dtype([values.dtype])
    if is_lazy(values):
        from dask.array.utils import meta_from_array

        needs_conversion = (
            missing_intervals or values.dtype != dtype or isinstance(meta_from_array(values), np.ma.MaskedArray)
        )
        return (
            values.map_blocks(_to_masked_floats, missing_intervals, meta=np.empty((0,) * values.ndim, dtype))
            if needs_conversion
            else values
        )
    is_missing, values = np.ma.getmask(values), np.asarray(values)
    if missing_intervals:
        is_missing = is_missing | is_in_intervals(values, missing_intervals)
    has_missing = bool(is_missing.any())
    if has_missing or values.dtype != dtype:
        require_memory(values.size * 8.0, "the data as floats", "pass it in Dask chunks, with softclust[dask]")
    try:
        result = values.astype(dtype, copy=has_missing)
    except (TypeError, ValueError) as error:
        raise ValueError(f"data must hold real numbers: {error}") from None
    if has_missing:
        np.copyto(result, np.nan, where=is_missing)
    return result


def _reject_unequal_lengths(data: object) -> None:
    """Raise a ValueError for a list or an object array of sequences that differ in length."""
    is_object_array = isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 1
    if not isinstance(data, list | tuple | np.ndarray) or (isinstance(data, np.ndarray) and not is_object_array):
        return
    lengths = {len(row) for row in data if isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0}
    if len(lengths) > 1:
        raise ValueError(
            f"the rows of data have unequal lengths, from {min(lengths)} to {max(lengths)}; "
            "pass metric='dtw' if they are series, or pad them with NaN"
        ) from None


def _convert_unlabelled_array(data: Any, feature_dim: object, fitted_features: Axis | None) -> Table:
    try:
        values = _to_masked_floats(data if is_lazy(data) or isinstance(data, np.ma.MaskedArray) else np.asarray(data))
    except ValueError:
        _reject_unequal_lengths(data)
        raise
    if is_lazy(values) and np.isnan(values.shape).any():  # Boolean indexing leaves the chunk sizes unknown.
        values = values.copy().compute_chunk_sizes()
    if feature_dim is None and fitted_features is not None:
        feature_dim = _infer_feature_axes(values.shape, fitted_features)
    if feature_dim is not None:
        return _convert_dataarray(*_assign_dim_names(values, feature_dim), names=None, fitted_features=None)
    if values.ndim not in (1, 2):
        raise ValueError(
            f"data must be objects × features, got shape {values.shape}; name the axis of the features with "
            "feature_dim=, such as -1 for an RGB image, or pass feature_dim=() for a single value per object"
        )
    values = values[:, None] if values.ndim == 1 else values
    return Table(values, Axis(("object",), values.shape[:1]), Axis(("feature",), values.shape[1:]))


def _infer_feature_axes(shape: tuple[int, ...], fitted_features: Axis) -> tuple[int, ...] | None:
    """Return the axes of `shape` that match the shape of `fitted_features`, or None for a matrix or if ambiguous."""
    if not fitted_features.dims:
        return () if len(shape) > 1 and shape[1:] != (1,) else None
    feature_ndim = len(fitted_features.shape)
    starts = [start for start in range(len(shape)) if shape[start : start + feature_ndim] == fitted_features.shape]
    return tuple(range(starts[0], starts[0] + feature_ndim)) if len(shape) > 2 and len(starts) == 1 else None


def _assign_dim_names(values: Any, feature_dim: object) -> tuple[xr.DataArray, Dims]:
    """Wrap `values` in a DataArray. Return it and the dimension names of the axis numbers in `feature_dim`."""
    axes: list[Any] = [-1 if axis == "feature" else axis for axis in to_dims(feature_dim)]
    if not all(isinstance(axis, Integral) and -values.ndim <= int(axis) < values.ndim for axis in axes):
        raise ValueError(f"feature_dim={feature_dim!r} is not among the axis numbers of an array of {values.shape}")
    feature_axes = sorted({axis % values.ndim for axis in axes})
    object_axes = [axis for axis in range(values.ndim) if axis not in feature_axes]
    if not object_axes:
        raise ValueError(f"feature_dim={feature_dim!r} leaves no axis for the objects in an array of {values.shape}")
    names = {
        axis: "object" if len(object_axes) == 1 else f"dim_{position}" for position, axis in enumerate(object_axes)
    }
    names |= {
        axis: "feature" if len(feature_axes) == 1 else f"feature_{position}"
        for position, axis in enumerate(feature_axes)
    }
    dims = tuple(names[axis] for axis in range(values.ndim))
    return create_dataarray(dims, values), tuple(names[axis] for axis in feature_axes)


def _convert_dataset(
    data: xr.Dataset, feature_dim: object, names: pd.Index | None, fitted_features: Axis | None
) -> Table:
    # Indexing a Dataset takes time linear in its number of variables, so this function works on Variables.
    variables = data.variables
    data = data.set_coords(cf.find_coordinate_metadata(variables))
    numeric = {name: v for name in data.data_vars if (v := variables[name]).dtype.kind in "biuf" and v.ndim}
    if not numeric:
        raise ValueError(f"the Dataset has no numeric variable; it has {format_truncated_list(data.data_vars)}")
    if fitted_features is not None and "feature" in fitted_features.dims:
        names = fitted_features.get_index("feature")
    # `names` are either variable names or labels along the feature dimension of the only variable.
    selects_variables = names is not None and all(name in numeric for name in names)
    ancillary = cf.find_ancillary_variables(variables) - set(names if names is not None and selects_variables else ())
    candidates = {name: v for name, v in numeric.items() if name not in ancillary} or numeric
    largest_variable = max(candidates.values(), key=lambda v: (v.ndim, v.size))
    matching_names = [name for name, v in candidates.items() if set(v.dims) == set(largest_variable.dims)]
    if names is None and (skipped := [name for name in numeric if name not in candidates]):
        warn_excluded(
            f"not used as features: {format_truncated_list(skipped)}, being CF flags, ancillary variables or cell measures"
        )
    feature_dims = (
        to_dims(feature_dim)
        if feature_dim is not None
        else fitted_features.dims
        if fitted_features
        else ("feature", "band")
    )
    if len(matching_names) == 1 and set(feature_dims) & set(largest_variable.dims):
        if not selects_variables:
            return _convert_dataarray(data[matching_names[0]], feature_dim, names, fitted_features)
        if fitted_features is None and names is not None and list(names) == matching_names:
            return _convert_dataarray(data[matching_names[0]], feature_dim, None, None)
    if fitted_features is not None and "feature" in fitted_features.dims:
        feature_dim = [dim for dim in fitted_features.dims if dim != "feature"]
    if names is None:
        matching_names = [
            name for name in matching_names if not columns.is_identifier_or_class(name, numeric[name])
        ] or matching_names
        reported = {*matching_names, *skipped}
        if excluded_names := format_truncated_list(name for name in data.data_vars if name not in reported):
            warn_excluded(
                f"not used as features: {excluded_names}, being text, identifiers, classes "
                f"or of other dimensions than {largest_variable.dims}"
            )
        names = pd.Index(matching_names)
    available = pd.Index(list(numeric))
    order = locate_labels(names, available, "the features", allow_extra=True)
    selected_names = available if order is None else available[order]
    bands = [numeric[name] for name in selected_names]
    if len({frozenset(band.dims) for band in bands}) > 1:
        raise ValueError(f"the features must have the same dimensions, got {[band.dims for band in bands]}")
    first_band, dtype = data[selected_names[0]], select_float_dtype(band.dtype for band in bands)
    if (
        len(bands) == 1
        and feature_dim is None
        and fitted_features is None
        and first_band.ndim > 1
        and not _has_only_spatial_dims(first_band.dims)
    ):
        return _convert_dataarray(
            first_band, None, None, None
        )  # One variable may hold series, so require `feature_dim`.
    if any(is_lazy(band) for band in bands):
        stack = np.stack(
            [
                _to_masked_floats(decode_unsigned(band.transpose(*first_band.dims)), find_missing_intervals(band))
                for band in bands
            ]
        )
    else:
        require_memory(
            8.0 * len(bands) * first_band.size, "the data as floats", "pass it in Dask chunks, with softclust[dask]"
        )
        stack = np.empty((len(bands), *first_band.shape), dtype)
        for layer, band in zip(stack, bands, strict=True):
            transposed = band if band.dims == first_band.dims else band.transpose(*first_band.dims)
            layer[...] = _to_masked_floats(decode_unsigned(transposed), find_missing_intervals(band))
    features = Axis(("feature",), (len(bands),), create_coordinate("feature", names))
    features = assign_units(features, list(map(get_units_attribute, bands)))
    coords = select_coordinates(first_band, first_band.dims), features.coords
    array = create_dataarray(
        ("feature", *first_band.dims), stack, *coords, attrs=Axis.from_xarray(first_band, (), True).attrs
    )
    dims = ("feature", *(() if feature_dim is None else to_dims(feature_dim)))
    table = _convert_dataarray(
        array, dims, None, fitted_features if fitted_features and set(fitted_features.dims) == set(dims) else None
    )
    return replace(table, has_column_units=len(bands) > 1)


def _has_only_spatial_dims(dims: Dims) -> bool:
    return {str(dim).lower() for dim in dims} <= _SPATIAL_DIM_NAMES


def _resolve_feature_dims(array: xr.DataArray, feature_dim: object, fitted_features: Axis | None) -> Dims:
    if feature_dim is not None:
        dims_by_number = dict(enumerate(array.dims)) | dict(enumerate(array.dims, -array.ndim))
        dims = tuple(dims_by_number.get(dim, dim) if isinstance(dim, int) else dim for dim in to_dims(feature_dim))
        if not set(dims) <= set(array.dims):
            raise ValueError(f"feature_dim={feature_dim!r} is not among the data's dimensions {array.dims}")
        return dims
    if fitted_features is not None and set(fitted_features.dims) <= set(array.dims):
        return fitted_features.dims
    for name in ("feature", "band"):
        if name in array.dims:
            return (name,)
    if "object" in array.dims:
        return tuple(dim for dim in array.dims if dim != "object")
    if array.ndim == 1:
        return ()
    raise ValueError(
        f"cannot infer the feature dimensions among {array.dims}; name them with feature_dim= (--feature-dim), "
        "or pass feature_dim=() (--feature-dim none) for a single value per object"
    )


def _select_features(array: xr.DataArray, expected: Axis) -> xr.DataArray:
    """Select and order the features of `array` as `expected` has them. Bands match by name, or else by number."""
    if len(expected.dims) == 1 and (labels := expected.get_index(dim := expected.dims[0])) is not None:
        has_common_label = dim not in array.xindexes or labels.isin(array.get_index(dim)).any()
        if not has_common_label and BAND_NUMBER_COORD in array.coords and array[BAND_NUMBER_COORD].dims == (dim,):
            order = locate_labels(labels, pd.Index(array[BAND_NUMBER_COORD].values), "the features", allow_extra=True)
            return array if order is None else array.isel({dim: order})
        if not has_common_label and expected.coords is not None and BAND_NUMBER_COORD in expected.coords:
            expected = Axis.from_index(str(dim), pd.Index(expected.coords[BAND_NUMBER_COORD].values))
    return expected.align_array(array, "the features", allow_extra=True)


def _convert_dataarray(
    array: xr.DataArray, feature_dim: object, names: pd.Index | None, fitted_features: Axis | None
) -> Table:
    feature_dims = _resolve_feature_dims(array, feature_dim, fitted_features)
    if fitted_features is not None and set(fitted_features.dims) == set(feature_dims):
        array, feature_dims = _select_features(array, fitted_features), fitted_features.dims
    elif names is not None and len(feature_dims) == 1:
        array = _select_features(array, Axis.from_index(str(feature_dims[0]), names))
    object_dims = tuple(dim for dim in array.dims if dim not in feature_dims)
    objects = Axis.from_xarray(array, object_dims, include_scalars=True)
    features = assign_units(Axis.from_xarray(array, feature_dims), [get_units_attribute(array.variable)])
    values = _to_masked_floats(
        decode_unsigned(array.variable.transpose(*object_dims, *feature_dims)), find_missing_intervals(array)
    )
    return Table(flatten_object_dims(values, objects, (features.size,)), objects, features)
