"""Plots of the scores of a sweep or a benchmark, on one Axes or faceted into panels."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..comparison.defuzzification import HARDENED_SUFFIX
from ..data.table import to_dims
from .cells import is_quantitative_dim
from .series import REPLICATE_DIMS, ScoreSeries, draw_curves, draw_dot_plot, format_dim_value, split_into_series
from .style import (
    add_side_legend,
    choose_column_count,
    create_panel_grid,
    ensure_axes,
    format_axis_label,
    format_plot_text,
    remove_inner_labels,
)

_VARIABLE_DIM = "index"  # Pseudo-dimension of `panels` that iterates over the data variables.
_DISTANCE_INDEX_NAMES = ("transfer_distance", "variation_of_information")
_MAX_VARIABLES_PER_PANEL, _MAX_SERIES_PER_PANEL, _MAX_SCORE_PANELS = 4, 10, 40


def _choose_x_dim(results: xr.Dataset) -> Hashable | None:
    """Return the default x dimension: `k`, then a numeric dimension, then a categorical one other than `algorithm`."""

    def get_sort_key(dim: Hashable) -> tuple[bool, ...]:
        is_categorical = dim in results.coords and not is_quantitative_dim(results[dim], dim)
        return results.sizes[dim] == 1, dim != "k", dim in REPLICATE_DIMS, is_categorical, dim == "algorithm"

    return min(results.dims, key=get_sort_key, default=None)


def _select_score_variables(results: xr.Dataset, x: Hashable) -> xr.Dataset:
    names = [str(name) for name, values in results.data_vars.items() if x in values.dims]
    if not names or any(results[name].dtype.kind not in "biuf" for name in names) or "partition" in names:
        raise ValueError("results must be scores, as compare or validity gives them, or one variable of a sweep")
    names = [name for name in names if name.removesuffix(HARDENED_SUFFIX) not in _DISTANCE_INDEX_NAMES] or names
    if len(names) > _MAX_VARIABLES_PER_PANEL:
        names = [
            name
            for name in names
            if not (name.endswith(HARDENED_SUFFIX) and name.removesuffix(HARDENED_SUFFIX) in names)
        ]
    return results.rename({name: str(name) for name in results.data_vars if not isinstance(name, str)})[names]


def _choose_panel_dims(results: xr.Dataset, x: Hashable, panels: object, has_ax: bool) -> list[Hashable]:
    sizes = {_VARIABLE_DIM: len(results.data_vars)} | {
        dim: size for dim, size in results.sizes.items() if dim not in (x, *REPLICATE_DIMS)
    }
    if panels != "auto":
        dims = [] if panels is None else list(to_dims(panels))
        if not set(dims) <= sizes.keys():
            raise ValueError(f"panels must be among {tuple(sizes)}, got panels={panels!r}")
        if dims and has_ax:
            raise ValueError(f"panels={panels!r} creates a new figure and cannot be combined with ax=")
        if (panel_count := math.prod(sizes[dim] for dim in dims)) > _MAX_SCORE_PANELS:
            raise ValueError(
                f"{panel_count} panels exceed the limit of {_MAX_SCORE_PANELS} per figure; select with .sel(...)"
            )
        return dims
    # Overlay the algorithms in each panel, or the variables if the algorithm does not vary.
    varying = {dim: size for dim, size in sizes.items() if size > 1}
    overlay_dim = next((dim for dim in ("algorithm", _VARIABLE_DIM) if dim in varying), next(iter(varying), None))
    if (
        x == "algorithm"
        and list(varying) == [_VARIABLE_DIM]
        and varying[_VARIABLE_DIM] > _MAX_VARIABLES_PER_PANEL
        and not has_ax
    ):
        return [_VARIABLE_DIM]
    panel_dims = [dim for dim in varying if dim != overlay_dim]
    needs_panels = overlay_dim == "algorithm" or math.prod(varying.values()) > _MAX_SERIES_PER_PANEL
    return (
        panel_dims
        if needs_panels and not has_ax and math.prod(varying[dim] for dim in panel_dims) <= _MAX_SCORE_PANELS
        else []
    )


def _select_panel_scores(results: xr.Dataset, indexer: dict[Hashable, int]) -> tuple[xr.Dataset, str]:
    """Return the scores and the title of the panel at `indexer`."""
    dims = {dim: position for dim, position in indexer.items() if dim != _VARIABLE_DIM}
    title = ", ".join(format_dim_value(dim, results[dim].values.tolist()[position]) for dim, position in dims.items())
    results = results.isel(dims)
    return (results[[list(results)[indexer[_VARIABLE_DIM]]]] if _VARIABLE_DIM in indexer else results), title


def _format_score_label(results: xr.Dataset, width: int) -> str:
    return format_axis_label(next(iter(results.values())), width) if len(results) == 1 else "score"


def _draw_score_series(
    ax: Axes, series: list[ScoreSeries], x: Hashable, label_order: Sequence[str], value_label: str
) -> list[Line2D]:
    if is_quantitative_dim(series[0].values, x):
        ax.set_ylabel(value_label)
        return draw_curves(ax, series, x, label_order)
    ax.set_xlabel(value_label)
    return draw_dot_plot(ax, series, x, label_order)


def _compute_dot_plot_height(row_count: int, series_count: int) -> float:
    return float(np.clip(row_count * (0.2 + 0.06 * series_count), 1.4, 14))


def _configure_shared_axes(panels: Sequence[Axes], panel_scores: Sequence[xr.Dataset], is_vertical: bool) -> None:
    """Share the score axis between panels that show the same variables."""
    reference_axes: dict[tuple[Hashable, ...], Axes] = {}
    for ax, panel_data in zip(panels, panel_scores, strict=True):
        if (reference_ax := reference_axes.setdefault(tuple(panel_data), ax)) is not ax:
            (ax.sharey if is_vertical else ax.sharex)(reference_ax)


def _draw_score_panels(results: xr.Dataset, x: Hashable, dims: list[Hashable], legend: bool) -> Axes:
    sizes = [len(results) if dim == _VARIABLE_DIM else results.sizes[dim] for dim in dims]
    indexers = (dict(zip(dims, indexer, strict=True)) for indexer in itertools.product(*map(range, sizes)))
    panel_scores, titles = zip(*(_select_panel_scores(results, indexer) for indexer in indexers), strict=True)
    panel_series = [split_into_series(panel_data, x, include_name=len(panel_data) > 1) for panel_data in panel_scores]
    has_single_series = all(len(series) == 1 for series in panel_series)
    panel_series = [[series[0]._replace(label="")] for series in panel_series] if has_single_series else panel_series
    label_order = list(dict.fromkeys(item.label for series in panel_series for item in series))

    is_vertical = is_quantitative_dim(results[x], x)
    column_count = choose_column_count(sizes[0]) if len(dims) == 1 else sizes[-1]
    height = 2.5 if is_vertical else _compute_dot_plot_height(results.sizes[x], len(label_order)) + 0.5
    panels = create_panel_grid(len(panel_scores), column_count, 2.9, height, margins=(0.6 if is_vertical else 1.6, 0.8))
    _configure_shared_axes(panels, panel_scores, is_vertical)
    handles: dict[str, Line2D] = {}
    for ax, panel_data, title, series in zip(panels, panel_scores, titles, panel_series, strict=True):
        handles |= {
            str(line.get_label()): line
            for line in _draw_score_series(ax, series, x, label_order, _format_score_label(panel_data, 28))
        }
        ax.set_title(format_plot_text(title, 30), fontsize="medium")
    has_same_variable_per_row = dims[-1] != _VARIABLE_DIM
    remove_inner_labels(
        panels, column_count, x=is_vertical or _VARIABLE_DIM not in dims, y=has_same_variable_per_row or not is_vertical
    )
    if legend and not has_single_series:
        label_width = max(len(line) for label in handles for line in label.splitlines() or [""]) + 7
        legend_columns = min(len(handles), max(int(column_count * 40 / label_width), 1))
        panels[0].figure.legend(
            handles=list(handles.values()), loc="outside upper center", ncols=legend_columns, frameon=False
        )
    return panels[0]


def scores(
    results: xr.Dataset | xr.DataArray,
    *,
    x: Any = None,
    panels: Any = "auto",
    ax: Axes | None = None,
    legend: bool = True,
) -> Axes:
    """Plot the scores of a sweep, or of a benchmark of several algorithms on several data sets.

    Along a numeric dimension, such as k, scores are curves. Along a categorical one, such as the data set, they are
    dots with one row per category. Replicates over `seed` or `resample` are plotted as their median, with a band or
    bar from the 10th to the 90th percentile.

    Parameters
    ----------
    results : xarray.Dataset or xarray.DataArray
        From `compare`, `validity` or an index. Distances are omitted if there are similarities, and hardened values
        if there are more than four variables. To plot those, select them explicitly.
    x : str, optional
        The dimension to plot along. The default is `k`, then a numeric dimension, then a categorical one other than
        `algorithm`.
    panels : str, list, None or "auto"
        The dimensions with one panel per value, where "index" denotes the variables. The remaining dimensions are
        mapped to colours. "auto" creates panels if there is no `ax`, and either algorithms are compared or there
        would be more than ten colours.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.
    legend : bool
        Whether to add the legend.

    Returns
    -------
    matplotlib.axes.Axes
        The first panel, if there are several. Its `figure` attribute contains all panels.

    Examples
    --------
    >>> import softclust as sc
    >>> iris = sc.datasets.iris()
    >>> runs = sc.sweep([sc.kmeans, sc.fcm], iris.features, k=[2, 3, 4])
    >>> ax = sc.plot.scores(sc.adjusted_rand(iris.labels, runs.labels))
    >>> ax.get_xlabel(), [line.get_label() for line in ax.lines]
    ('k', ['kmeans', 'fcm'])
    """
    if not isinstance(results, xr.Dataset | xr.DataArray):
        raise TypeError(f"results must be an xarray Dataset or DataArray of scores, got {type(results).__name__}")
    results = results.to_dataset(name=results.name or "score") if isinstance(results, xr.DataArray) else results
    x = _choose_x_dim(results) if x is None else x
    if x not in results.dims:
        raise ValueError(
            f"x must be one of the scores' dimensions {tuple(results.dims)}, got x={x!r}; "
            "scores have dimensions only if they are computed for a sweep"
        )
    results = _select_score_variables(results, x)
    if dims := _choose_panel_dims(results, x, panels, has_ax=ax is not None):
        return _draw_score_panels(results, x, dims, legend)
    series = split_into_series(results, x, include_name=len(results) > 1)
    height = (
        4.8 if is_quantitative_dim(results[x], x) else _compute_dot_plot_height(results.sizes[x], len(series)) + 0.7
    )
    ax = ensure_axes(ax, 8, max(height, 0.22 * min(len(series), 24) + 0.7))
    lines = _draw_score_series(ax, series, x, [item.label for item in series], _format_score_label(results, 50))
    if legend and len(lines) > 1:
        add_side_legend(ax, lines)
    return ax
