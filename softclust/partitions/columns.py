"""Conversion between a partition and DataFrame columns with names such as `membership_0`."""

import re
from collections.abc import Container, Hashable
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from ..data.table import Axis, create_coordinate_from_list, create_dataarray, get_dim_labels

XarrayT = TypeVar("XarrayT", xr.Dataset, xr.DataArray)


def to_partition_columns(prefix: str, p: xr.DataArray) -> dict[str, np.ndarray]:
    """Return one column per cluster or subset, which must be the last dimension of `p`."""
    names = get_dim_labels(p, p.dims[-1])
    return dict(zip((f"{prefix}_{name}" for name in names), p.values.reshape(-1, len(names)).T, strict=True))


def make_unique_column_name(name: Any, used_names: Container[Hashable]) -> Any:
    """Append "_in_data" to an identifier column's `name` until it is not in `used_names`."""
    while name in used_names:
        name = f"{name}_in_data"
    return name


def _list_column_suffixes(frame: pd.DataFrame, prefix: str) -> list[str]:
    """Return the names of the columns that start with `prefix`, without the prefix."""
    return [name.removeprefix(prefix) for name in frame.columns if isinstance(name, str) and name.startswith(prefix)]


def _read_numeric_columns(frame: pd.DataFrame, prefix: str, names: list[str]) -> np.ndarray:
    columns = frame[[prefix + name for name in names]]
    if non_numeric := [name for name, dtype in columns.dtypes.items() if dtype.kind not in "biuf"]:
        raise ValueError(f"a table of memberships must hold only numbers, but column {non_numeric[0]!r} does not")
    return columns.to_numpy(float, na_value=np.nan)


def extract_degrees(frame: pd.DataFrame, prefix: str) -> xr.DataArray | None:
    """Return the per-cluster columns with `prefix` as one array with string cluster names, or None if absent."""
    names = _list_column_suffixes(frame, f"{prefix}_")
    if not names or frame[f"{prefix}_{names[0]}"].dtype.kind not in "biuf":
        return None
    return _build_partition_array(_read_numeric_columns(frame, f"{prefix}_", names), cluster=names)


def extract_partition(frame: pd.DataFrame) -> xr.DataArray | None:
    """Return the partition in `frame` with string cluster names and no object coordinate, or None if absent."""
    if subset_names := [name for name in _list_column_suffixes(frame, "mass_") if name.startswith("{")]:
        return _build_partition_array(_read_numeric_columns(frame, "mass_", subset_names), subset=subset_names)
    cluster_names = _list_column_suffixes(frame, "lower_")
    if cluster_names and set(cluster_names) == set(_list_column_suffixes(frame, "upper_")):
        bounds = np.stack(
            [
                _read_numeric_columns(frame, "lower_", cluster_names),
                _read_numeric_columns(frame, "upper_", cluster_names),
            ],
            axis=-1,
        )
        return _build_partition_array(bounds, cluster=cluster_names, bound=["lower", "upper"])
    return extract_degrees(frame, "membership")


def _build_partition_array(values: np.ndarray, **names_by_dim: list[str]) -> xr.DataArray:
    coords = [create_coordinate_from_list(dim, names) for dim, names in names_by_dim.items()]
    return create_dataarray(("object", *names_by_dim), values, *coords)


def parse_numeric_cluster_names(result: XarrayT) -> XarrayT:
    """Convert cluster names that were read as strings, such as "0" and "1", to numbers if all are numeric."""
    if "cluster" not in result.coords:
        return result
    names = result["cluster"].values.tolist()
    for pattern, number_type in ((r"0|-?[1-9]\d{0,17}", int), (r"-?(0|[1-9]\d*)\.(0|\d*[1-9])", float)):
        if all(re.fullmatch(pattern, name) for name in names):
            return result.assign_coords(cluster=[number_type(name) for name in names])
    return result


def split_identifier_columns(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split `frame` into the identifier columns, which precede `label`, and the result columns."""
    names = frame.columns.tolist()
    start = names.index("label") if "label" in names else len(names)
    return frame.iloc[:, :start], frame.iloc[:, start:]


def from_partition_columns(frame: pd.DataFrame) -> xr.DataArray | None:
    """Return the partition in a DataFrame written by `to_frame`, or None for any other DataFrame."""
    # An identifier may have a name such as membership_no, so the columns after `label` are tried first.
    for columns in (split_identifier_columns(frame)[1], frame):
        if (p := extract_partition(columns)) is not None:
            objects = Axis.from_index("object", frame.index).coords
            return create_dataarray(p.dims, p.data, objects, parse_numeric_cluster_names(p).coords)
    return None
