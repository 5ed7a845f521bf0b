"""Gridded plots: cell edges, axis ticks and aspect ratios, derived from xarray coordinates."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from ..io.georeferencing import compute_cell_size, is_spatial_axis
from .style import format_axis_label, set_tick_labels

_MAX_MAP_PIXELS = 1500  # Cells per map axis; larger grids are subsampled.
_MAX_MAP_ASPECT_RATIO = 8  # Ratio of the sides. Beyond it, square cells would make the image a thin line.


def _shift_wrapped_longitudes(longitudes: np.ndarray) -> np.ndarray:
    """Make longitudes that wrap around contiguous: 0 … 40 and 280 … 357.5 become −80 … 40."""
    sorted_longitudes = np.sort(longitudes)
    steps, wraparound_step = np.diff(sorted_longitudes), 360 - np.ptp(sorted_longitudes)
    if not len(steps) or wraparound_step <= 0 or steps.max() < 2 * wraparound_step:
        return longitudes
    is_after_break = longitudes > sorted_longitudes[steps.argmax()]
    return longitudes - 360 * is_after_break if sorted_longitudes[0] >= 0 else longitudes + 360 * ~is_after_break


def is_quantitative_dim(array: xr.DataArray, dim: Hashable) -> bool:
    """Whether the coordinate of `dim` is numeric or datetime, as opposed to categorical."""
    return array[dim].values.dtype.kind in "iufM"


def sort_along_dim(array: xr.DataArray, dim: Hashable) -> xr.DataArray:
    """Sort `array` along a numeric or datetime `dim`, unless it is descending. Wrapped longitudes become contiguous."""
    if dim not in array.coords:
        return array.assign_coords({dim: np.arange(array.sizes[dim])})
    index = array.get_index(dim)
    if isinstance(index, pd.PeriodIndex):
        array = array.assign_coords({dim: index.to_timestamp()})
    elif isinstance(index, pd.DatetimeIndex) and index.tz is not None:  # Plot in local time.
        array = array.assign_coords({dim: index.tz_localize(None)})
    if not is_quantitative_dim(array, dim):
        return array
    if (is_missing := array[dim].isnull().values).any():
        raise ValueError(
            f"{is_missing.sum():,} values of {dim!r} are missing and cannot be plotted; drop those objects"
        )
    if array[dim].dtype.kind != "M" and is_spatial_axis(array, dim, "longitude", "x"):
        unwrapped = _shift_wrapped_longitudes(array[dim].values.astype(float))
        if is_spatial_axis(array, dim, "longitude") or compute_cell_size(
            np.sort(unwrapped)
        ):  # Unwrap a generic x only if it becomes uniform.
            array = array.assign_coords({dim: (dim, unwrapped, array[dim].attrs)})
    return array if array.get_index(dim).is_monotonic_decreasing else array.sortby([dim])


def get_axis_positions(array: xr.DataArray, dim: Hashable) -> np.ndarray:
    """Return the plot coordinates along `dim`: its values, or 0, 1, 2, ... if it is categorical."""
    return array[dim].values if is_quantitative_dim(array, dim) else np.arange(array.sizes[dim])


def compute_cell_edges(centers: np.ndarray) -> np.ndarray:
    """Return the midpoints between adjacent `centers`, extrapolated by half a step at both ends."""
    if centers.dtype.kind == "M":
        if len(centers) == 1:
            return centers + np.array([-12, 12], "m8[h]")
        return compute_cell_edges(centers.astype("M8[us]").astype(float)).astype(np.int64).astype("M8[us]")
    centers = centers.astype(float)
    if len(centers) == 1:
        return centers + [-0.5, 0.5]
    midpoints = (centers[:-1] + centers[1:]) / 2
    return np.r_[2 * centers[0] - midpoints[0], midpoints, 2 * centers[-1] - midpoints[-1]]


def label_axis(axis: Any, array: xr.DataArray, dim: Hashable, max_labels: int = 12) -> None:
    axis.set_label_text(format_axis_label(array[dim]))
    values = array[dim].values
    if not is_quantitative_dim(array, dim):  # For example strings or cftime dates.
        set_tick_labels(axis, [str(value).removesuffix(" 00:00:00") for value in values], max_labels)
    elif values.dtype.kind == "M":
        axis.set_major_locator(locator := AutoDateLocator())
        axis.set_major_formatter(ConciseDateFormatter(locator))
    else:  # Map coordinates are written without an offset, so long values get fewer ticks.
        is_long = np.abs(values).max() >= 1e5
        axis.set_major_locator(
            MaxNLocator(3 if is_long else "auto", steps=[1, 2, 5, 10], integer=values.dtype.kind in "iu")
        )
        axis.get_major_formatter().set_useOffset(False)
        axis.get_major_formatter().set_powerlimits((-5, 9))


class MapCanvas:
    """The orientation, cell edges and aspect ratio of a map. `array` is sorted, subsampled and loaded into memory."""

    def __init__(self, array: xr.DataArray, dims: tuple[Hashable, ...]) -> None:
        y, x = dims
        if is_spatial_axis(array, y, "x", "longitude") and is_spatial_axis(array, x, "y", "latitude"):
            y, x = x, y
        self.y, self.x = y, x
        self._is_image = y not in array.coords and x not in array.coords
        self._is_y_inverted = (
            y not in array.coords or array[y].attrs.get("positive") == "down" or not is_quantitative_dim(array, y)
        )
        array = sort_along_dim(sort_along_dim(array, y), x).transpose(y, x, ...)
        self.array = array.thin({dim: array.sizes[dim] // _MAX_MAP_PIXELS + 1 for dim in dims}).compute()
        self._y_edges, self._x_edges = (
            compute_cell_edges(get_axis_positions(self.array, y)),
            compute_cell_edges(get_axis_positions(self.array, x)),
        )
        self._aspect = self._compute_aspect()

    def _compute_aspect(self) -> float | None:
        """Return the ratio of the y unit to the x unit if both are distances, or else None."""
        array, y, x = self.array, self.y, self.x
        if not all(array[dim].dtype.kind in "iuf" for dim in (y, x)):
            return None
        is_geographic = is_spatial_axis(array, y, "latitude") and is_spatial_axis(array, x, "longitude")
        if is_geographic and np.abs(array[y].values).max() <= 90:  # A degree of longitude shrinks with cos(latitude).
            return 1 / max(np.cos(np.radians((self._y_edges.min() + self._y_edges.max()) / 2)), 0.1)
        if self._is_image or (
            is_spatial_axis(array, y, "y", "latitude") and is_spatial_axis(array, x, "x", "longitude")
        ):
            height_ratio = np.ptp(self._y_edges) / np.ptp(self._x_edges)
            return 1.0 if 1 / _MAX_MAP_ASPECT_RATIO <= height_ratio <= _MAX_MAP_ASPECT_RATIO else None
        return None

    def compute_figure_size(self, max_inches: float) -> tuple[float, float]:
        """Return the width and height of the map in inches. The longer side is `max_inches`."""
        if self._aspect is None:
            return max_inches, 0.65 * max_inches
        height_ratio = float(np.clip(self._aspect * np.ptp(self._y_edges) / np.ptp(self._x_edges), 0.25, 2))
        return (max_inches, max_inches * height_ratio) if height_ratio < 1 else (max_inches / height_ratio, max_inches)

    def draw_values(self, ax: Axes, values: np.ndarray, **style: Any) -> ScalarMappable:
        """Draw `values`, which are aligned with `array`: scalars, or colours along an additional last axis."""
        y_edges, x_edges = self._y_edges, self._x_edges
        mappable: ScalarMappable
        if all(axis_edges.dtype.kind == "f" and compute_cell_size(axis_edges) for axis_edges in (y_edges, x_edges)):
            extent = x_edges[0], x_edges[-1], y_edges[-1], y_edges[0]
            mappable = ax.imshow(values, extent=extent, origin="upper", interpolation="nearest", **style)
        else:  # `imshow` requires uniform spacing.
            mappable = ax.pcolormesh(x_edges, y_edges, values, rasterized=True, **style)
        ax.set_aspect(self._aspect or "auto")
        ax.set_xlim(x_edges.min(), x_edges.max())
        ax.set_ylim((y_edges.max(), y_edges.min()) if self._is_y_inverted else (y_edges.min(), y_edges.max()))
        label_axis(ax.yaxis, self.array, self.y)
        label_axis(ax.xaxis, self.array, self.x)
        return mappable
