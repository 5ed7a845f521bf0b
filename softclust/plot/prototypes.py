"""Plots of the cluster centres as a heatmap, as lines or as maps."""

import json
import math
from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ..analysis.describe import describe
from ..analysis.sweep_points import unpack_sweep_point
from ..analysis.validity import get_batch_dims
from ..data.categories import EncodedFeature, get_encoded_features
from ..data.table import Axis, get_dim_labels
from ..fitting.model import is_fit
from ..fitting.settings import AFFINITY, Metric
from ..utils.validation import validate_choice, validate_integer
from .cells import MapCanvas, get_axis_positions, is_quantitative_dim, label_axis, sort_along_dim
from .maps import create_map_panels
from .scene import reject_swapped_arguments
from .shading import add_colorbar, get_cluster_index
from .style import (
    MAX_LEGEND_CLUSTERS,
    add_side_legend,
    choose_column_count,
    ensure_axes,
    format_cluster_title,
    format_plot_text,
    get_cluster_colors,
    remove_inner_labels,
)
from .tables import draw_heatmap

_MAX_ANNOTATED_CLUSTERS = 14  # With more clusters, the values do not fit in the heatmap cells.


class _CenterPlotData(NamedTuple):
    values: xr.DataArray  # Shape (cluster, *feature dimensions), in the data's units.
    contrasts: np.ndarray  # Shape (clusters, features): differences from the average, on a common scale.
    contrast_name: str
    name: str
    has_mixed_units: bool
    is_directional: bool  # Features are ranked by signed contrast, like the top words of a topic.


def _get_fitted_centers(fit: xr.Dataset) -> _CenterPlotData:
    scale = fit["feature_scale"]
    values = fit["centers"].transpose("cluster", *scale.dims).compute()
    flat = values.values.reshape(len(values), -1)
    is_standardized = bool(fit["standardize"])
    # For standardised data, the offset is the mean. Other fits do not store the mean.
    average = fit["feature_offset"].transpose(*scale.dims).values.ravel() if is_standardized else flat.mean(axis=0)
    has_mixed_units = bool(scale.max() > scale.min())
    name = (
        f"{'scaled ' if has_mixed_units else ''}difference from the {'mean' if is_standardized else 'average centre'}"
    )
    contrasts = (flat - average) * (scale.values.ravel() if has_mixed_units else 1)
    return _CenterPlotData(
        values, contrasts, name, "centre", has_mixed_units, is_directional=fit["metric"].item() == "cosine"
    )


def _build_center_plot_data(fit: Any, data: Any, metric: Metric, feature_dim: object) -> _CenterPlotData:
    """Return the fitted centres, or the cluster means of `data` if `fit` has no centres in feature space."""
    reject_swapped_arguments(fit, data)
    if sweep_dims := get_batch_dims(fit):
        raise ValueError(f"a plot takes one partition, but this is a batch over {sweep_dims}; pick one with .sel(...)")
    if is_fit(fit):
        single_fit, model = unpack_sweep_point(fit)
        if model is not None and model.metric == AFFINITY:
            raise ValueError("a fit of affinities has no features; pass fit.partition and the objects' features")
        if model is not None and not model.scaling.is_relational:
            return _get_fitted_centers(single_fit)
    if data is None:
        raise ValueError("a partition or a fit of dissimilarities has no centres among the features; pass the data too")
    description = describe(fit, data, top=1, metric=metric, feature_dim=feature_dim)
    if "means" not in description:
        raise ValueError("a matrix of dissimilarities or series have no features; pass fit.partition and the features")
    effects = description["effect"].values.reshape(description.sizes["cluster"], -1)
    name = "difference from the mean, in standard deviations"
    return _CenterPlotData(description["means"], effects, name, "mean", has_mixed_units=False, is_directional=False)


def _choose_decimal_count(values: np.ndarray) -> int:
    """Return the number of decimals that distinguishes `values`. It is negative for a large spread."""
    finite = values[np.isfinite(values)]
    largest = np.abs(finite).max(initial=0) or 1
    spread = max(np.ptp(finite), 1e-3 * largest) if len(set(finite)) > 1 else largest
    return 1 - math.floor(math.log10(spread))


def _format_center_values(values: np.ndarray, feature: EncodedFeature | None, decimals: int) -> list[str]:
    """Format the value of one feature in each cluster."""
    if feature is not None and feature.is_indicator:
        return [f"{value:z.0%}" for value in values]
    if feature is not None and feature.kind == "ordered":
        levels = json.loads(feature.level)
        return [
            format_plot_text(levels[round(np.clip(np.nan_to_num(value), 0, len(levels) - 1))], 10, 1)
            for value in values
        ]
    return [f"{value:z,.{max(decimals, 0)}f}" if -6 < decimals < 5 else f"{value:.3g}" for value in values]


def _select_top_features(centers: _CenterPlotData, cluster_indices: list[int], top: int) -> np.ndarray:
    """Return the indices of at most `top` features, taken round-robin from each cluster's largest contrasts."""
    contrasts = np.nan_to_num(centers.contrasts[cluster_indices])
    if contrasts.shape[1] <= top:
        return np.arange(contrasts.shape[1])
    ranked = np.argsort(-(contrasts if centers.is_directional else np.abs(contrasts)), axis=1, kind="stable")[:, :top]
    feature_indices = np.array(list(dict.fromkeys(ranked.T.ravel()))[:top])
    return (
        feature_indices[contrasts[:, feature_indices].argmax(axis=0).argsort(kind="stable")]
        if centers.is_directional
        else np.sort(feature_indices)
    )


def _draw_center_table(
    centers: _CenterPlotData, cluster_indices: list[int], top: int, ax: Axes | None, legend: bool
) -> Axes:
    features = Axis.from_xarray(centers.values, centers.values.dims[1:])
    encoded_features, feature_indices = (
        get_encoded_features(features),
        _select_top_features(centers, cluster_indices, top),
    )
    values = centers.values.values.reshape(len(centers.values), -1)[:, feature_indices].T
    clusters = [get_dim_labels(centers.values, "cluster")[index] for index in cluster_indices]
    names = [features.get_label(index) if features.dims else "value" for index in feature_indices]
    annotations = None
    if len(cluster_indices) <= _MAX_ANNOTATED_CLUSTERS:
        decimals = [_choose_decimal_count(row) for row in values]
        if not centers.has_mixed_units and np.ptp(decimals) <= 1:  # Use one precision for values in the same unit.
            decimals = [max(decimals, key=decimals.count)] * len(decimals)
        row_features = [encoded_features[index] if encoded_features else None for index in feature_indices]
        annotations = [
            _format_center_values(*row) for row in zip(values[:, cluster_indices], row_features, decimals, strict=True)
        ]
    color_values = centers.contrasts[cluster_indices][:, feature_indices].T
    # Clip the colour scale, or one outlying cluster would make all other cells white.
    magnitudes = np.abs(np.nan_to_num(color_values))
    color_limit = min(magnitudes.max(), 2 * np.quantile(magnitudes, 0.95)) or magnitudes.max() or 1
    label_lengths = [min(max(len(str(name)) for name in axis_labels), 42) for axis_labels in (names, clusters)]
    width = min(2.2 + (0.75 if label_lengths[1] < 9 else 1.15) * len(cluster_indices), 11) + 0.075 * label_lengths[0]
    ax = ensure_axes(ax, width, max(1 + 0.25 * min(len(feature_indices), 60), 3) + 0.025 * label_lengths[1])
    image = draw_heatmap(
        ax, color_values, names, clusters, annotations, cmap="RdBu_r", vmin=-color_limit, vmax=color_limit
    )
    has_string_names = all(isinstance(name, str) for name in names)
    ax.set(xlabel="cluster", ylabel="" if has_string_names else format_plot_text(", ".join(map(str, features.dims))))
    title_suffix = (
        f", in {len(feature_indices)} of {features.size:,} features" if len(feature_indices) < features.size else ""
    )
    ax.set_title(f"each cluster's {centers.name}{title_suffix}", fontsize="medium")
    if legend:
        extend = "both" if color_limit < magnitudes.max() else "neither"
        ax.figure.colorbar(image, ax=ax, label=format_plot_text(centers.contrast_name, 36), aspect=30, extend=extend)
    return ax


def _draw_center_lines(centers: _CenterPlotData, cluster_indices: list[int], ax: Axes | None, legend: bool) -> Axes:
    _, dim = centers.values.dims
    values = sort_along_dim(
        centers.values.copy(data=centers.contrasts) if centers.has_mixed_units else centers.values, dim
    )
    names, palette, ax = get_dim_labels(values, "cluster"), get_cluster_colors(len(values)), ensure_axes(ax)
    marker = "o" if values.sizes[dim] <= 30 else ""
    lines = []
    for j in cluster_indices:
        label = format_plot_text(names[j], 28)
        lines += ax.plot(
            get_axis_positions(values, dim), values[j], color=palette[j], marker=marker, markersize=4, label=label
        )
    label_axis(ax.xaxis, values, dim, max_labels=24)
    ax.set_ylabel(format_plot_text(centers.contrast_name, 40) if centers.has_mixed_units else centers.name)
    ax.grid(alpha=0.25)
    if legend and len(lines) <= MAX_LEGEND_CLUSTERS:
        add_side_legend(ax, lines, "cluster")
    return ax


def _draw_center_maps(centers: _CenterPlotData, cluster_indices: list[int], ax: Axes | None, legend: bool) -> Axes:
    if ax is not None and len(cluster_indices) > 1:
        raise ValueError(
            f"ax= holds one map, but there are {len(cluster_indices)} centres; select one with cluster=, or omit ax="
        )
    canvas = MapCanvas(centers.values, centers.values.dims[1:])
    maps, names = canvas.array.values, get_dim_labels(centers.values, "cluster")
    low, high = np.nanmin(maps), np.nanmax(maps)
    color_scale: dict[str, Any] = {"cmap": "viridis", "vmin": low, "vmax": high}
    if low < 0 < high:  # Signed values, such as anomalies, get a diverging colour map centred on 0.
        color_scale = {"cmap": "RdBu_r", "vmin": -max(-low, high), "vmax": max(-low, high)}
    panels = create_map_panels(canvas, len(cluster_indices)) if ax is None else [ax]
    for panel, index in zip(panels, cluster_indices, strict=True):
        mappable = canvas.draw_values(panel, maps[..., index], **color_scale)
        panel.set_title(format_cluster_title(names[index]), fontsize="medium")
    remove_inner_labels(panels, choose_column_count(len(panels)))
    if legend and len(panels) == 1:
        add_colorbar(panels[0], mappable, centers.name)
    elif legend:
        panels[0].figure.colorbar(mappable, ax=panels, label=centers.name, shrink=0.8, aspect=30)
    return panels[0]


def _assign_feature_names(values: xr.DataArray, names: Sequence[object]) -> xr.DataArray:
    if values.shape[1:] != (len(names),):
        raise ValueError(f"feature_names must name each of the {values[0].size} features, got {len(names)}")
    return values.assign_coords({values.dims[1]: np.asarray(names)})


def _choose_center_style(centers: _CenterPlotData, dims: Sequence[Hashable], top: int) -> str:
    values = centers.values
    if len(dims) == 2 and all(is_quantitative_dim(values, dim) for dim in dims):
        return "maps"
    if len(dims) != 1 or centers.is_directional or not is_quantitative_dim(values, dims[0]):
        return "table"
    has_default_index = dims[0] == "feature" and np.array_equal(values[dims[0]], np.arange(values.sizes[dims[0]]))
    return "table" if has_default_index and values.sizes[dims[0]] <= top else "lines"


def centers(
    fit: Any,
    data: Any = None,
    *,
    style: Literal["auto", "table", "lines", "maps"] = "auto",
    cluster: Any = None,
    top: int = 30,
    feature_names: Sequence[Any] | None = None,
    ax: Axes | None = None,
    legend: bool = True,
    metric: Metric = None,
    feature_dim: Any = None,
) -> Axes:
    """Plot the cluster centres, to show which features distinguish each cluster.

    Parameters
    ----------
    fit : fit, partition or labels
        A single result, not a batch.
    data : optional
        The objects. They are required for a partition without a fit and for a fit of dissimilarities, which have no
        centres in feature space. The cluster means from `describe` are plotted instead.
    style : {"auto", "table", "lines", "maps"}
        "table" shows the values in the data's units, and categories as percentages, in red above the average and in
        blue below it. "lines" has one line per cluster, and "maps" one panel. "auto" selects lines if the features
        span one numeric or datetime dimension, such as time or wavelength, and maps if they span two.
    cluster : optional
        The name of the only cluster to plot.
    top : int
        The maximum number of features in a table. Those that distinguish the clusters most are selected.
    feature_names : list, optional
        Names for the features of an unlabelled matrix, such as the vocabulary of a vectoriser.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.
    legend : bool
        Whether to add the legend or the colour bar.
    metric, feature_dim : optional
        As for `describe`, with `data`.

    Returns
    -------
    matplotlib.axes.Axes
        The first panel, if there are several maps. Its `figure` attribute contains all panels.

    Examples
    --------
    >>> import softclust as sc
    >>> iris = sc.datasets.iris()
    >>> ax = sc.plot.centers(sc.match(sc.fcm(iris.features, 3), iris.labels))
    >>> sorted(name.get_text() for name in ax.get_xticklabels())
    ['setosa', 'versicolor', 'virginica']
    """
    resolved_style, top = (
        validate_choice("style", style, ("auto", "table", "lines", "maps")),
        validate_integer("top", top, 1),
    )
    center_data = _build_center_plot_data(fit, data, metric, feature_dim)
    values = center_data.values if feature_names is None else _assign_feature_names(center_data.values, feature_names)
    if values.ndim > 2:
        retained_dims = [dim for dim in values.dims[1:] if values.sizes[dim] > 1] or values.dims[1:2]
        values = values.isel({dim: 0 for dim in values.dims[1:] if dim not in retained_dims}, drop=True)
    center_data, dims, names = center_data._replace(values=values), values.dims[1:], get_dim_labels(values, "cluster")
    cluster_indices = list(range(len(names))) if cluster is None else [get_cluster_index(cluster, names)]
    resolved_style = _choose_center_style(center_data, dims, top) if resolved_style == "auto" else resolved_style
    if resolved_style == "table":
        return _draw_center_table(center_data, cluster_indices, top, ax, legend)
    if len(dims) != (required_ndim := 1 if resolved_style == "lines" else 2):
        raise ValueError(f"style={style!r} needs features over {required_ndim} dimension(s), but these span {dims}")
    return (_draw_center_lines if resolved_style == "lines" else _draw_center_maps)(
        center_data, cluster_indices, ax, legend
    )
