"""CF decoding, fill-value masking and Dask chunking, shared by the NetCDF, Zarr and GeoTIFF readers."""

import importlib.util
import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

import xarray as xr

from ..data.cf import find_coordinate_metadata
from ..data.fill_values import mask_fill_values
from ..utils.validation import format_truncated_list, require_memory, warn_excluded

MIN_STREAMED_BYTES = 2**28  # Size in bytes, as float64, from which a grid is read as Dask arrays.
_VALUES_PER_GRID_CHUNK = 2**22  # Target number of values per Dask chunk.


def is_streamed(size_bytes: float) -> bool:
    return size_bytes >= MIN_STREAMED_BYTES and importlib.util.find_spec("dask") is not None


def decode_root_group(raw: xr.Dataset, path: Path, subgroups: Sequence[str]) -> xr.Dataset:
    """Decode a root group by the CF conventions, except for its times, and report the `subgroups` that are not read."""
    hint = "open one with xarray.open_dataset(path, group=...)"
    if not raw.data_vars:
        raw.close()
        groups = f", but has the groups {format_truncated_list(subgroups, 10)}; {hint}" if subgroups else ""
        raise ValueError(f"it has no variables at its top level{groups}")
    if subgroups:
        warn_excluded(f"not read from {path.name}: the groups {format_truncated_list(subgroups, 10)}; {hint}")
    for variable in raw.variables.values():
        if "_Unsigned" in variable.attrs:  # netCDF4 also accepts "True", which xarray ignores.
            variable.attrs["_Unsigned"] = str(variable.attrs["_Unsigned"]).lower()
    return xr.decode_cf(raw, decode_times=False, decode_timedelta=False)


def load_or_chunk_dataset(dataset: xr.Dataset, path: Path, feature_dims: Sequence[str]) -> xr.Dataset:
    """Load an open dataset into memory, or chunk it with Dask if it is large, and replace fill values by NaN."""
    if not dataset.data_vars:
        dataset.close()
        raise ValueError("it has only coordinates")
    size_bytes = 8.0 * sum(variable.size for variable in dataset.data_vars.values())
    if is_streamed(size_bytes) and size_bytes:
        dataset = dataset.chunk(_choose_grid_chunks(dataset, feature_dims))
    else:
        with dataset:
            require_memory(2.5 * size_bytes, f"{path}, with its result,", "install softclust[dask] to stream it")
            dataset.load()
    dataset = dataset.set_coords(find_coordinate_metadata(dataset.variables))
    return dataset.assign({name: mask_fill_values(array) for name, array in dataset.data_vars.items()})


def decode_cf_times(dataset: xr.Dataset) -> xr.Dataset:
    """Decode CF times. Those in a unit of variable length, such as "months since", remain numeric."""
    for name, variable in list(dataset.variables.items()):
        if " since " in str(variable.attrs.get("units", "")):
            with suppress(ValueError, OverflowError):
                dates = xr.coders.CFDatetimeCoder().decode(variable.to_base_variable(), name)
                dataset = (
                    dataset.assign_coords({name: dates}) if name in dataset.coords else dataset.assign({name: dates})
                )
    return dataset


def _choose_grid_chunks(dataset: xr.Dataset, feature_dims: Sequence[str]) -> dict[Hashable, int]:
    """Return chunk sizes that do not split the features of an object."""
    largest_variable = max(dataset.data_vars.values(), key=lambda variable: variable.size)
    unchunked_dims = ("feature", "band", "cluster", "subset", *feature_dims)
    leading_dim, *trailing_dims = [
        dim for dim in largest_variable.dims if dim not in unchunked_dims
    ] or largest_variable.dims[:1]
    values_per_index = sum(variable.size for variable in dataset.data_vars.values()) / dataset.sizes[leading_dim]
    chunks = dict.fromkeys(dataset.dims, -1) | {leading_dim: math.ceil(_VALUES_PER_GRID_CHUNK / values_per_index)}
    if (
        values_per_index > 2 * _VALUES_PER_GRID_CHUNK and trailing_dims
    ):  # For example, a few time steps of large rasters.
        chunks[trailing_dims[0]] = math.ceil(
            dataset.sizes[trailing_dims[0]] * _VALUES_PER_GRID_CHUNK / values_per_index
        )
    return chunks
