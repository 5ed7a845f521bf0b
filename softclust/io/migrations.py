"""Format version dispatch for NetCDF files and Zarr stores, and migration from version 1."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ..partitions import mixed
from . import layout


def decode_stored_result(raw: xr.Dataset, path: Path) -> xr.Dataset | xr.DataArray:
    """Decode the saved result from a file's raw variables. A file from another program is treated as version 1."""
    version = raw.attrs.get(layout.VERSION_ATTRIBUTE, 1)
    if version == layout.FORMAT_VERSION:
        return layout.decode_result(raw)
    if version == 1:
        result = _decode_v1_result(raw)
        return _migrate_v1_fit(result) if isinstance(result, xr.Dataset) and "centers" in result else result
    raise ValueError(
        f"{path} has format {version}, and this softclust reads up to {layout.FORMAT_VERSION}; upgrade softclust"
    )


def _migrate_v1_fit(fit: xr.Dataset) -> xr.Dataset:
    """Add the variables and coordinates that version 1 left implicit. Existing values are unchanged."""
    if "covariances" in fit and "feature_scale" in fit and "feature_row" in fit.dims:
        feature_dims = [dim for dim in fit["centers"].dims if dim not in (*fit["covariances"].dims, "cluster")]
        is_used = (
            fit["feature_scale"].notnull().any([dim for dim in fit["feature_scale"].dims if dim not in feature_dims])
        )
        positions = np.where(is_used, np.cumsum(is_used.values).reshape(is_used.shape) - 1, np.nan)
        index_coords = {dim: np.arange(fit.sizes[dim]) for dim in ("feature_row", "feature_column")}
        fit = fit.assign(feature_position=(is_used.dims, positions)).assign_coords(index_coords)
    if "algorithm" in fit.coords and "subset" in fit.dims:  # Version 1 stored multi-algorithm sweeps as credal.
        algorithms = fit["algorithm"].variable
        value_kinds = xr.where(
            algorithms == "ecm",
            mixed.CONTENT_MASSES,
            xr.where(algorithms == "rkm", mixed.CONTENT_UPPER_BOUNDS, mixed.CONTENT_DEGREES),
        )
        if (value_kinds != mixed.CONTENT_MASSES).any():
            fit = fit.assign_coords(
                {
                    mixed.CONTENT_COORDINATE: value_kinds.set_dims(
                        {**value_kinds.sizes, "subset": fit.sizes["subset"]}
                    ).copy()
                }
            )
    return fit


def _decode_v1_result(raw: xr.Dataset) -> xr.Dataset | xr.DataArray:
    dataset = xr.decode_cf(raw).drop_encoding()
    dataset.attrs.pop(layout.VERSION_ATTRIBUTE, None)
    for name, variable in list(dataset.variables.items()):
        if variable.chunks is None:
            variable.load()
        if variable.attrs.keys() & {"softclust_json", "softclust_time_zone"}:
            assign = dataset.assign_coords if name in dataset.coords else dataset.assign
            dataset = assign({name: _decode_v1_labels(variable)})
    for variable in list(dataset.variables.values()):
        if "softclust_levels" in variable.attrs:
            levels = json.loads(variable.attrs.pop("softclust_levels"))
            dataset = dataset.set_index({variable.dims[0]: levels})
    if "softclust_array" not in dataset.attrs:
        return dataset
    name = dataset.attrs["softclust_array"]
    array = dataset[name or "values"]
    array.name = name or None
    return array


def _decode_v1_labels(variable: xr.Variable) -> xr.Variable:
    """Decode version 1's time-zone-aware timestamps and JSON-encoded labels."""
    attrs = dict(variable.attrs)
    if zone := attrs.pop("softclust_time_zone", None):
        return xr.Variable(variable.dims, pd.DatetimeIndex(variable.values, tz="UTC").tz_convert(zone), attrs)
    del attrs["softclust_json"]
    labels = (tuple(label) if isinstance(label, list) else label for label in map(json.loads, variable.values.flat))
    return xr.Variable(variable.dims, np.fromiter(labels, object).reshape(variable.shape), attrs)
