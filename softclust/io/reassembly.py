"""Reconstruction of a result from the columns of a saved table or the bands of a saved raster."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.table import Axis, get_dim_labels
from ..partitions import mixed
from ..partitions.columns import (
    extract_degrees,
    extract_partition,
    parse_numeric_cluster_names,
    split_identifier_columns,
)
from ..partitions.validation import PARTITION_DIMS, unstack_objects
from .encoding import decode_values, encode_values
from .layout import unwrap_dataset, wrap_in_dataset
from .streaming import load_into_memory


def restore_partition_variables(columns: pd.DataFrame, object_sizes: Mapping[Hashable, int]) -> xr.Dataset:
    """Rebuild the partition, labels and typicality from `columns`, over `object_sizes`. Cluster names are strings."""
    partition = extract_partition(columns)
    if partition is None:
        return xr.Dataset()
    flat_variables = {"partition": partition}
    if "label" in columns:
        flat_variables["labels"] = xr.DataArray(
            columns["label"].where(columns["label"].notna(), np.nan).to_numpy(), dims="object"
        )
    if (typicality := extract_degrees(columns, "typicality")) is not None:
        flat_variables["typicality"] = typicality
    axis = Axis(tuple(object_sizes), tuple(object_sizes.values()))
    return xr.Dataset({name: unstack_objects(array, axis) for name, array in flat_variables.items()})


def _infer_grid_axes(keys: pd.DataFrame) -> dict[Hashable, pd.Index] | None:
    """Return the grid axes if the rows of `keys` are their Cartesian product in row-major order, else None."""
    if (
        keys.shape[1] < 2
        or keys.columns[0] == "object"
        or any(dtype.kind not in "iuf" for dtype in keys.dtypes.iloc[-2:])
    ):
        return None
    axes = {name: pd.Index(column.unique(), name=name) for name, column in keys.items()}
    if math.prod(map(len, axes.values())) != len(keys):
        return None
    return axes if pd.MultiIndex.from_product(axes.values()).equals(pd.MultiIndex.from_frame(keys)) else None


def assign_object_coords(dataset: xr.Dataset, dim: Hashable, keys: pd.DataFrame, level_count: int) -> xr.Dataset:
    """Assign the first `level_count` columns of `keys` as the index of `dim`, and the rest as its coordinates."""
    if level_count > 1:
        index = pd.MultiIndex.from_frame(keys.iloc[:, :level_count])
        dataset = dataset.assign_coords(xr.Coordinates.from_pandas_multiindex(index, dim))
    elif level_count:
        attrs = {} if keys.columns[0] == dim else {"long_name": keys.columns[0]}
        dataset = dataset.assign_coords({dim: (dim, pd.Index(keys.iloc[:, 0]), attrs)})
    return dataset.assign_coords(
        {name: (dim, column.to_numpy()) for name, column in keys.iloc[:, level_count:].items()}
    )


def restore_from_table(frame: pd.DataFrame) -> xr.Dataset | pd.DataFrame:
    """Rebuild a partition from a table without metadata. Return `frame` unchanged if it contains no partition."""
    keys, columns = split_identifier_columns(frame)
    axes = _infer_grid_axes(keys) if columns.shape[1] else None
    dataset = restore_partition_variables(
        columns, {dim: len(axis) for dim, axis in axes.items()} if axes else {"object": len(frame)}
    )
    if not dataset:
        return frame
    if dataset["labels"].dtype != object:
        dataset = parse_numeric_cluster_names(dataset)
    if axes:
        return dataset.assign_coords(axes)
    is_first_key_unique = keys.shape[1] and (keys.columns[0] == "object" or keys.iloc[:, 0].is_unique)
    return assign_object_coords(dataset, "object", keys, 1 if is_first_key_unique else keys.shape[1])


# Fit metadata for Parquet and GeoTIFF: the variables and attributes that the columns or bands do not store.

_MAX_METADATA_VALUES = 2**20  # Larger variables are omitted from the file's metadata.
_COLUMN_VARIABLES = ("partition", "labels", "typicality")


def _convert_to_native_kind(result: xr.Dataset | xr.DataArray) -> xr.Dataset | xr.DataArray:
    """Convert a fit selected from a multi-algorithm sweep to its native partition kind, as in its columns or bands."""
    if isinstance(result, xr.Dataset):
        return mixed.restore_fit_kind(result)
    return mixed.restore_partition_kind(result) if mixed.CONTENT_COORDINATE in result.coords else result


def build_fit_metadata(result: xr.Dataset | xr.DataArray, object_dims: Sequence[Hashable]) -> dict[str, Any]:
    """Collect what the columns or bands omit: the centres and settings of a fit, and the exact names and order."""
    dataset, metadata = wrap_in_dataset(_convert_to_native_kind(result))
    variables = {}
    for name, variable in dataset.variables.items():
        entry = {"dims": variable.dims, "attrs": variable.attrs, "coordinate": name in dataset.coords}
        spanned_dims = set(variable.dims) & set(object_dims)
        is_axis = len(object_dims) > 1 and len(spanned_dims) == variable.ndim == 1
        has_no_column = isinstance(result, xr.Dataset) and name in dataset.data_vars and name not in _COLUMN_VARIABLES
        if (not spanned_dims or is_axis or has_no_column) and variable.size <= _MAX_METADATA_VALUES:
            entry["values"] = encode_values(load_into_memory(variable).data if variable.chunks else variable.data)
        variables[name] = entry
    index = dataset.indexes.get(object_dims[0])
    return metadata | {
        "variables": variables,
        "attrs": dataset.attrs,
        "objects": {dim: dataset.sizes[dim] for dim in object_dims},
        "levels": list(index.names) if isinstance(index, pd.MultiIndex) else [],
    }


def restore_from_table_with_metadata(frame: pd.DataFrame, metadata: dict[str, Any]) -> xr.Dataset | xr.DataArray:
    """Rebuild a result from a table and the output of `build_fit_metadata`."""
    keys, columns = split_identifier_columns(frame)
    object_sizes, entries, levels = metadata["objects"], metadata["variables"], metadata["levels"]
    dataset = restore_partition_variables(columns, object_sizes)
    if len(object_sizes) == 1:
        (dim,) = object_sizes
        coord_names = [name for name, entry in entries.items() if entry["coordinate"] and entry["dims"] == (dim,)]
        names = [*(levels or [dim]), *(name for name in coord_names if name not in (dim, *levels))]
        if len(names) == keys.shape[1]:  # The header has the names as strings, possibly deduplicated.
            keys = keys.set_axis(pd.Index(names, tupleize_cols=False), axis=1)
        dataset = assign_object_coords(dataset, dim, keys, len(levels) or 1)
    return apply_fit_metadata(dataset, metadata)


def apply_fit_metadata(restored: xr.Dataset, metadata: dict[str, Any]) -> xr.Dataset | xr.DataArray:
    """Combine the variables in `restored` with the output of `build_fit_metadata`. Omit those that neither has."""
    entries = metadata["variables"]
    result = xr.Dataset(attrs=metadata["attrs"])
    for name, entry in entries.items():
        if "values" in entry:
            variable = xr.Variable(entry["dims"], decode_values(*entry["values"]), entry["attrs"])
            result = (result.assign_coords if entry["coordinate"] else result.assign)({name: variable})
    for dim in PARTITION_DIMS:
        if dim in restored.dims and dim in result.coords:  # Reindexing also restores any padding.
            texts = [str(name) for name in get_dim_labels(result[dim], dim)]
            restored = restored.reindex({dim: texts})
    restored = restored.drop_vars([name for name in restored.coords if name in PARTITION_DIMS or name not in entries])
    result = result.assign_coords(restored.coords)
    for name, entry in entries.items():
        source = name
        if "array" in metadata and not entry["coordinate"]:
            source = "partition" if set(entry["dims"]) & set(PARTITION_DIMS) else "labels"
        if "values" not in entry and source in restored.data_vars:
            result[name] = restored.variables[source].transpose(*entry["dims"])
        if name in result.variables:
            result.variables[name].attrs = entry["attrs"]
    return unwrap_dataset(result, metadata)
