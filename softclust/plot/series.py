"""Plots of scores along one dimension: curves for a numeric dimension, and dot plots for a categorical one."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from .cells import get_axis_positions, is_quantitative_dim
from .style import format_axis_label, format_label_value, format_plot_text, get_cluster_colors, set_tick_labels

REPLICATE_DIMS = ("seed", "resample")
_CURVE_LINE_STYLES, _CURVE_MARKERS = ("-", "--", "-."), "os^Dv"
_MAX_MARKED_POINTS = 30  # A longer curve has only about ten markers.
_DOT_SPREAD_FRACTION = 0.72  # Fraction of the row height over which the series of a dot plot are offset.


class ScoreSeries(NamedTuple):
    label: str
    values: xr.DataArray  # Spans the x dimension and any replicate dimensions.


def format_dim_value(dim: Hashable, value: object) -> str:
    """Return "dim = value", or only `value` if it is a string other than "auto"."""
    return value if isinstance(value, str) and value != "auto" else f"{dim} = {format_label_value(value)}"


def split_into_series(
    results: xr.Dataset, x: Hashable, *, include_name: bool, replicate_dims: Sequence[str] = REPLICATE_DIMS
) -> list[ScoreSeries]:
    """Return a series per variable and combination of its other dimensions. `include_name` adds its name to labels."""
    series = []
    for values in results.data_vars.values():
        series_dims = [dim for dim in values.dims if dim != x and dim not in replicate_dims]
        for indices in np.ndindex(*(values.sizes[dim] for dim in series_dims)):
            label_parts = [str(values.attrs.get("long_name", values.name))] if include_name or not series_dims else []
            label_parts += [
                format_dim_value(dim, values[dim].values.tolist()[index])
                for dim, index in zip(series_dims, indices, strict=True)
            ]
            series.append(
                ScoreSeries(", ".join(label_parts), values.isel(dict(zip(series_dims, indices, strict=True))))
            )
    return series


def _summarize_replicates(values: xr.DataArray, x: Hashable) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the median over the replicates, and their 10th and 90th percentiles or None if there are no replicates."""
    if values.ndim == 1:
        return values.values, None
    replicates = values.transpose(x, ...).values.reshape(values.sizes[x], -1).astype(float)
    quantiles, has_values = np.full((3, len(replicates)), np.nan), ~np.isnan(replicates).all(axis=1)
    if has_values.any():
        quantiles[:, has_values] = np.nanquantile(replicates[has_values], [0.5, 0.1, 0.9], axis=1)
    return quantiles[0], quantiles[1:]


def _assign_series_styles(series: Sequence[ScoreSeries], label_order: Sequence[str] | None) -> list[dict[str, Any]]:
    """Select styles by the index of each label in `label_order`, so that a label has the same style in all panels."""
    style_indices = range(len(series)) if label_order is None else [label_order.index(item.label) for item in series]
    palette = get_cluster_colors(max(style_indices) + 1)
    return [
        {
            "color": palette[i],
            "marker": _CURVE_MARKERS[i % len(_CURVE_MARKERS)],
            "linestyle": _CURVE_LINE_STYLES[i % len(_CURVE_LINE_STYLES)],
        }
        for i in style_indices
    ]


def draw_curves(
    ax: Axes, series: Sequence[ScoreSeries], x: Hashable, label_order: Sequence[str] | None = None
) -> list[Line2D]:
    """Draw each series along x, with a percentile band for replicates. Points of a categorical x are not connected."""
    first_values, lines = series[0].values, []
    positions, is_quantitative = get_axis_positions(first_values, x), is_quantitative_dim(first_values, x)
    ascending = positions.argsort()
    for (label, values), style in zip(series, _assign_series_styles(series, label_order), strict=True):
        median, band = _summarize_replicates(values, x)
        if band is not None and is_quantitative:
            ax.fill_between(positions[ascending], *band[:, ascending], color=style["color"], alpha=0.18, linewidth=0)
        elif band is not None:
            ax.vlines(positions, *band, color=style["color"])
        style |= {"markersize": 3.5} if is_quantitative else {"linestyle": ""}
        marker_stride = 1 if len(positions) <= _MAX_MARKED_POINTS or not is_quantitative else len(positions) // 10
        lines += ax.plot(
            positions[ascending], median[ascending], markevery=marker_stride, label=format_plot_text(label, 36), **style
        )
    if not is_quantitative:
        set_tick_labels(ax.xaxis, first_values[x].values.tolist())
    elif positions.dtype.kind in "iu":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.set_xlabel(format_axis_label(first_values[x]))
    ax.grid(alpha=0.25)
    return lines


def draw_dot_plot(ax: Axes, series: Sequence[ScoreSeries], x: Hashable, label_order: Sequence[str]) -> list[Line2D]:
    """Draw one row per category, which fits long labels. Series are offset vertically, and replicates become a bar."""
    names, lines = [format_dim_value(x, value) for value in series[0].values[x].values.tolist()], []
    rows = np.arange(len(names))
    for (label, values), style in zip(series, _assign_series_styles(series, label_order), strict=True):
        y_positions = rows + _DOT_SPREAD_FRACTION * ((label_order.index(label) + 0.5) / len(label_order) - 0.5)
        median, band = _summarize_replicates(values, x)
        if band is not None:
            ax.hlines(y_positions, *band, color=style["color"], linewidth=1.3)
        lines += ax.plot(
            median, y_positions, style["marker"], color=style["color"], markersize=5, label=format_plot_text(label, 36)
        )
    for row in rows[1::2]:
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", linewidth=0, zorder=0)
    set_tick_labels(ax.yaxis, names)
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(axis="x", alpha=0.25)
    return lines
