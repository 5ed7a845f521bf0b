"""Format version 2: reversible encoding of any result as a NetCDF- and Zarr-compatible Dataset.

Each change is recorded in the `softclust_notes` attribute of the file or of the variable.
"""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from .encoding import (
    EncodingNotes,
    create_time_decoder,
    decode_attributes,
    decode_values,
    encode_attributes,
    encode_values,
    from_tagged_json,
    to_tagged_json,
)
from .georeferencing import RasterGrid, is_spatial_axis

FORMAT_VERSION = 2
VERSION_ATTRIBUTE, _NOTES_ATTRIBUTE = "softclust_format", "softclust_notes"
_ADDED_CRS_VARIABLE = "softclust_crs"  # Grid mapping that is added for GDAL to a latitude-longitude grid without a CRS.


class _DecodedVariable(NamedTuple):
    dims: tuple[Hashable, ...]
    data: Any
    attrs: dict[Any, Any]


def wrap_in_dataset(result: xr.Dataset | xr.DataArray) -> tuple[xr.Dataset, EncodingNotes]:
    """Convert `result` to a Dataset. Also return the notes with which `unwrap_dataset` restores a DataArray."""
    if isinstance(result, xr.Dataset):
        return result, {}
    key = "values" if result.name is None else result.name
    while key in result.coords or key in result.dims:
        key = f"{key}_"
    return result.to_dataset(name=key), {"array": (key, result.name)}


def unwrap_dataset(dataset: xr.Dataset, notes: EncodingNotes) -> xr.Dataset | xr.DataArray:
    if "array" not in notes or list(dataset.data_vars) != [notes["array"][0]]:
        return dataset
    array = dataset[notes["array"][0]]
    array.name = notes["array"][1]
    return array


def _create_storable_names(names: Iterable[Hashable]) -> dict[Hashable, str]:
    """Map names to ones valid in NetCDF, which splits coordinate lists at spaces, and as Zarr directory names."""
    cleaned = {
        name: re.sub(r"^\W|[^\w.+\-]", "_", unicodedata.normalize("NFC", str(name)))[:60].strip("_") or "unnamed"
        for name in names
    }
    stored_names: dict[Hashable, str] = {}
    used_names: set[str] = set()
    for name in sorted(cleaned, key=lambda name: cleaned[name] != name):  # Valid names have priority in collisions.
        stored_name, suffix = cleaned[name], 1
        while stored_name.casefold() in used_names:
            suffix += 1
            stored_name = f"{cleaned[name]}_{suffix}"
        stored_names[name] = stored_name
        used_names.add(stored_name.casefold())
    return stored_names


def _get_variable_data(dataset: xr.Dataset, name: Hashable) -> Any:
    """Return a variable's values, from its index if only that keeps the time zone or the categories."""
    variable, index = dataset.variables[name], dataset.xindexes.get(name)
    if isinstance(index, xr.indexes.PandasIndex):
        labels = index.to_pandas_index()
        labels = labels.get_level_values(name) if isinstance(labels, pd.MultiIndex) else labels
        # pandas 3 has an extension dtype for strings.
        has_numpy_dtype = isinstance(labels.dtype, np.dtype) or variable.dtype.kind == "U"
        return variable.values if has_numpy_dtype else labels.array
    return variable.data


def _build_gdal_attributes(
    dataset: xr.Dataset, grid: RasterGrid, mapping_name: Hashable, stored_mapping_name: str
) -> dict[Hashable, Any]:
    """Return the attributes that GDAL needs to georeference the grid, by variable name."""
    attrs_by_variable: dict[Hashable, Any] = {}
    raster_names = [name for name, variable in dataset.data_vars.items() if {grid.y, grid.x} <= set(variable.dims)]
    if grid.has_control_points:  # NetCDF has no GCPs, so GDAL would apply their CRS to the pixel positions.
        return {name: {"grid_mapping": ""} for name in raster_names}
    if grid.is_rectilinear and (
        grid.crs or is_spatial_axis(dataset, grid.x, "x")
    ):  # Excludes grids like depth by station.
        for dim, attrs in grid.get_axis_attributes().items():
            attrs_by_variable[dim] = {name: value for name, value in attrs.items() if name not in dataset[dim].attrs}
    if grid.crs:
        attrs_by_variable |= {name: {"grid_mapping": stored_mapping_name} for name in raster_names}
        if transform := grid.compute_geotransform():
            if grid.x in grid.get_flips():  # GDAL flips the rows of a NetCDF raster, but not its columns.
                west, width, *other_terms = transform
                transform = (west + width * dataset.sizes[grid.x], -width, *other_terms)
            attrs_by_variable[mapping_name] = {"GeoTransform": " ".join(map(repr, transform))}
    return attrs_by_variable


def _attach_notes(attrs: dict[str, Any], notes: EncodingNotes) -> dict[str, Any]:
    return attrs | {_NOTES_ATTRIBUTE: to_tagged_json(notes)} if notes else attrs


def encode_result(result: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Encode `result` as the Dataset to write. Only its numeric variables may be lazy."""
    grid = RasterGrid.from_result(result)
    dataset, file_notes = wrap_in_dataset(result)
    levels = {dim: list(index.names) for dim, index in _get_multi_indexes(dataset).items()}
    order = [name for name in dataset.variables if name not in levels]
    mapping_name = grid.mapping_name if grid and grid.mapping_name is not None else _ADDED_CRS_VARIABLE
    if grid and grid.crs and grid.mapping_name is None:
        dataset = dataset.assign_coords({mapping_name: xr.Variable((), 0, grid.crs)})
    names = _create_storable_names([*dataset.dims, *dataset.variables])
    gdal_attrs = _build_gdal_attributes(dataset, grid, mapping_name, names.get(mapping_name, "")) if grid else {}

    variables = {}
    for name, variable in dataset.variables.items():
        if name in levels:
            continue
        data, notes = encode_values(_get_variable_data(dataset, name))
        attrs, attribute_notes = encode_attributes(variable.attrs, gdal_attrs.get(name, {}))
        encoded = xr.Variable([names[dim] for dim in variable.dims], data)
        if grid and {grid.y, grid.x} <= set(variable.dims) and variable.dims[-2:] != (grid.y, grid.x):
            notes["dims"] = encoded.dims
            encoded = encoded.transpose(..., names[grid.y], names[grid.x])  # GDAL reads the last two as y and x.
        encoded.attrs = _attach_notes(attrs, notes | attribute_notes)
        variables[names[name]] = encoded

    attrs, attribute_notes = encode_attributes(dataset.attrs, {})
    file_notes |= attribute_notes | {
        "names": {stored_name: name for name, stored_name in names.items() if stored_name != name},
        "order": order,
        "coords": list(dataset.coords),
        "indexed": [name for name, index in dataset.xindexes.items() if type(index) is xr.indexes.PandasIndex],
        "levels": levels,
    }
    coords = {names[name]: variables.pop(names[name]) for name in dataset.coords if name not in levels}
    return xr.Dataset(
        variables,
        xr.Coordinates(coords, indexes={}),
        _attach_notes(attrs, file_notes) | {VERSION_ATTRIBUTE: FORMAT_VERSION},
    )


def _get_multi_indexes(dataset: xr.Dataset) -> dict[Hashable, pd.MultiIndex]:
    indexes = {dim: dataset.xindexes.get(dim) for dim in dataset.dims}
    return {
        dim: index.to_pandas_index()
        for dim, index in indexes.items()
        if isinstance(index, xr.indexes.PandasIndex) and isinstance(index.to_pandas_index(), pd.MultiIndex)
    }


def _read_notes(attrs: dict[Any, Any]) -> EncodingNotes:
    return from_tagged_json(attrs[_NOTES_ATTRIBUTE]) if _NOTES_ATTRIBUTE in attrs else {}


def _restore_original_attributes(attrs: dict[Any, Any], notes: EncodingNotes) -> dict[Any, Any]:
    return decode_attributes(
        {name: value for name, value in attrs.items() if name not in (_NOTES_ATTRIBUTE, VERSION_ATTRIBUTE)}, notes
    )


def decode_result(raw: xr.Dataset) -> xr.Dataset | xr.DataArray:
    """Invert `encode_result`, given the file's raw variables, which another program may have subset."""
    file_notes = _read_notes(raw.attrs)
    notes = {name: _read_notes(variable.attrs) for name, variable in raw.variables.items()}
    time_decoders: Any = {name: create_time_decoder(variable_notes) for name, variable_notes in notes.items()}
    timedelta_decoders: Any = {
        name: xr.coders.CFTimedeltaCoder(time_unit=coder.time_unit) for name, coder in time_decoders.items()
    }
    decoded = xr.decode_cf(raw, decode_times=time_decoders, decode_timedelta=timedelta_decoders)
    names = file_notes.get("names", {})

    decoded_variables: dict[Hashable, _DecodedVariable] = {}
    for stored_name, variable in decoded.variables.items():
        variable_notes = notes[stored_name]
        if "dims" in variable_notes:
            variable = variable.transpose(..., *variable_notes["dims"], missing_dims="ignore")
        data = decode_values(variable.data if variable.chunks else variable.values, variable_notes)
        dims = tuple(names.get(dim, dim) for dim in variable.dims)
        decoded_variables[names.get(stored_name, stored_name)] = _DecodedVariable(
            dims, data, _restore_original_attributes(variable.attrs, variable_notes)
        )
    decoded_variables.pop(_ADDED_CRS_VARIABLE, None)
    decoded_variables = {
        name: decoded_variables[name] for name in file_notes.get("order", ()) if name in decoded_variables
    } | decoded_variables

    coord_names = {
        *file_notes.get("coords", ()),
        *(names.get(stored_name, stored_name) for stored_name in decoded.coords),
    }
    coords = _restore_coordinates(
        {name: decoded_variables.pop(name) for name in list(decoded_variables) if name in coord_names}, file_notes
    )
    variables = {name: xr.Variable(*decoded_variable) for name, decoded_variable in decoded_variables.items()}
    return unwrap_dataset(
        xr.Dataset(variables, coords, _restore_original_attributes(decoded.attrs, file_notes)), file_notes
    )


def _restore_coordinates(decoded_variables: dict[Hashable, _DecodedVariable], notes: EncodingNotes) -> xr.Coordinates:
    """Rebuild the coordinates and their original indexes, from pandas arrays so that the dtypes are preserved."""
    variables: dict[Hashable, xr.Variable] = {}
    indexes: dict[Hashable, Any] = {}
    multi_index_by_level = {level: (dim, levels) for dim, levels in notes.get("levels", {}).items() for level in levels}
    for name, (dims, data, attrs) in decoded_variables.items():
        dim, levels = multi_index_by_level.get(name, (None, ()))
        is_external_coord = dims == (name,) and name not in notes.get("coords", ())
        if dims == (dim,) and all(level in decoded_variables for level in levels):
            if dim not in indexes:
                index = pd.MultiIndex.from_arrays([decoded_variables[level].data for level in levels], names=levels)
                multi_index_coords = xr.Coordinates.from_pandas_multiindex(index, dim)
                variables, indexes = (
                    variables | dict(multi_index_coords.variables),
                    indexes | dict(multi_index_coords.xindexes),
                )
        elif len(dims) == 1 and (name in notes.get("indexed", ()) or is_external_coord):
            dtype = data.dtype if isinstance(data.dtype, np.dtype) else None
            labels = pd.Index(data if dtype is None else np.asarray(data), object if dtype == np.dtype("O") else None)
            indexes[name] = xr.indexes.PandasIndex(labels.rename(name), dims[0], dtype)
            variables |= indexes[name].create_variables()
        else:
            variables[name] = xr.Variable(dims, data)
        variables[name].attrs = attrs
    return xr.Coordinates(variables, indexes)
