"""Plots of a partition as a scatter plot, a map or a timeline."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse, Polygon
from matplotlib.patheffects import withStroke
from scipy.spatial import ConvexHull, QhullError

from ..fitting.settings import Metric
from ..optimize.state import FEATURE_MATRIX_DIMS
from ..partitions import validation
from ..partitions.conversions import to_rough
from ..partitions.focal_sets import format_subset_labels
from ..partitions.validation import get_object_dims
from ..utils.validation import validate_choice
from .cells import compute_cell_edges, get_axis_positions, label_axis, sort_along_dim
from .maps import draw_map, draw_membership_maps
from .scene import PlotData, PlotProjection, extract_plot_partition
from .shading import COLOR_MODES, ColorMode, PartitionColoring, add_colorbar, create_cluster_handles, get_cluster_index
from .style import (
    LIGHT_GREY,
    MAX_LEGEND_CLUSTERS,
    add_side_legend,
    blend_cluster_colors,
    create_legend_handle,
    ensure_axes,
    format_cluster_name,
    format_plot_text,
    get_cluster_colors,
    get_cluster_marker,
    set_tick_labels,
)

# Timelines: a partition along one dimension, such as regimes over time, plotted as one band per cluster.

_MAX_TIMELINE_BINS = 4000
_MIN_BREAK_STEPS = 10  # In median time steps. A longer interval without objects, as between two winters, is left blank.


def _insert_time_breaks(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Insert a NaN row at both ends of each break in `times`, so that the adjacent cells do not extend across it."""
    steps = np.diff(times)
    if times.dtype.kind != "M" or not len(steps):
        return times, values
    median_step = np.median(steps)
    break_indices = np.flatnonzero(steps > _MIN_BREAK_STEPS * median_step)
    break_times = np.column_stack([times[break_indices] + median_step, times[break_indices + 1] - median_step]).ravel()
    insert_indices = (break_indices + 1).repeat(2)
    return np.insert(times, insert_indices, break_times), np.insert(values, insert_indices, np.nan, axis=0)


def _average_segments(values: np.ndarray, segment_starts: np.ndarray) -> np.ndarray:
    """Average the consecutive row segments that begin at `segment_starts`, ignoring NaN."""
    counts = np.add.reduceat(~np.isnan(values), segment_starts, dtype=float)
    return np.add.reduceat(np.nan_to_num(values), segment_starts) / np.where(counts > 0, counts, np.nan)


def _bin_timeline(positions: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return bin edges and bin means. Objects at equal positions share a bin, and the number of bins is bounded."""
    if positions[0] > positions[-1]:
        positions, values = positions[::-1], values[::-1]
    positions, segment_starts = np.unique(positions, return_index=True)
    positions, values = _insert_time_breaks(positions, _average_segments(values, segment_starts))
    bin_edges = compute_cell_edges(positions)
    if len(positions) <= _MAX_TIMELINE_BINS:
        return bin_edges, values
    uniform_edges = bin_edges[0] + (bin_edges[-1] - bin_edges[0]) * np.linspace(0, 1, _MAX_TIMELINE_BINS + 1)
    segment_starts = np.unique(np.searchsorted(bin_edges, uniform_edges[:-1], side="right") - 1)
    return np.append(bin_edges[segment_starts], bin_edges[-1]), _average_segments(values, segment_starts)


def _draw_bands(ax: Axes, bin_edges: np.ndarray, bands: np.ndarray) -> None:
    """Draw `bands`, an array of shape (bands, bins, RGB) with NaN for empty bins."""
    image = np.dstack([np.nan_to_num(bands).clip(0, 1), ~np.isnan(bands[..., 0])])
    ax.pcolormesh(bin_edges, np.arange(len(bands) + 1) - 0.5, image, rasterized=True)
    ax.hlines(
        np.arange(1, len(bands)) - 0.5, bin_edges[0], bin_edges[-1], color="white", linewidth=min(3, 30 / len(bands))
    )
    ax.set_ylim(len(bands) - 0.5, -0.5)


def draw_timeline(
    p: xr.DataArray,
    ax: Axes | None,
    *,
    show: ColorMode,
    cluster: Hashable,
    legend: bool,
    with_uncertainty: bool = False,
) -> Axes:
    (dim,) = get_object_dims(p)
    p = sort_along_dim(p, dim).compute()
    coloring, positions = PartitionColoring(p), get_axis_positions(p, dim)
    if cluster is not None or show == "uncertainty":
        values, _, title = coloring.get_layer(cluster)
        color = (
            "0.3"
            if cluster is None
            else get_cluster_colors(len(coloring.cluster_names))[get_cluster_index(cluster, coloring.cluster_names)]
        )
        bin_edges, values = _bin_timeline(positions, values)
        ax = ensure_axes(ax, 9, 2.8)
        ax.fill_between(bin_edges, np.append(values, values[-1]), step="post", color=color, linewidth=0)
        ax.set(ylim=(0, 1), ylabel=title)
    elif show == "clusters":
        names, memberships, palette = (
            coloring.cluster_names,
            coloring.memberships,
            get_cluster_colors(len(coloring.cluster_names)),
        )
        if with_uncertainty:
            names, memberships = (
                [*map(format_cluster_name, names), "uncertainty"],
                np.column_stack([memberships, coloring.uncertainty]),
            )
            palette = np.vstack([palette, np.zeros(3)])
        bin_edges, memberships = _bin_timeline(positions, memberships)
        fractions = memberships.T[..., None]
        ax = ensure_axes(ax, 9, min(1.2 + 0.4 * len(names), 8))
        _draw_bands(ax, bin_edges, fractions * palette[:, None] + (1 - fractions) * LIGHT_GREY)
        set_tick_labels(ax.yaxis, names)
        ax.set_ylabel("" if with_uncertainty else "cluster")
        if legend:
            mappable = ScalarMappable(
                Normalize(0, 1), LinearSegmentedColormap.from_list("degree", [LIGHT_GREY, (0, 0, 0)])
            )
            add_colorbar(ax, mappable, coloring.membership_label, width=0.015)
    else:
        bin_edges, color = _bin_timeline(
            positions, np.where(coloring.is_unmasked[:, None], coloring.compute_colors(show), np.nan)
        )
        _draw_bands(ax := ensure_axes(ax, 9, 2), bin_edges, color[None])
        ax.set_yticks([])
        handles = create_cluster_handles(
            coloring.cluster_names, "s" * len(coloring.cluster_names)
        ) + coloring.create_legend_handles(show, "s")
        if legend and handles:
            add_side_legend(ax, handles, "cluster")
    ax.set_xlim(bin_edges[0], bin_edges[-1])
    label_axis(ax.xaxis, p, dim)
    return ax


# Scatter plots of a partition: colours for memberships, and convex hulls for rough and credal partitions.

MAX_SCATTER_POINTS = 20_000


def _draw_points(ax: Axes, xy: np.ndarray, **style: Any) -> None:
    ax.scatter(xy[:, 0], xy[:, 1], **style)


def _draw_convex_hull(ax: Axes, points: np.ndarray, **style: Any) -> None:
    try:
        if len(points) > 2:
            ax.add_patch(Polygon(points[ConvexHull(points).vertices], zorder=0, **style))
    except QhullError:  # Collinear points have no two-dimensional hull.
        pass


def _draw_membership_points(
    ax: Axes, xy: np.ndarray, coloring: PartitionColoring, show: ColorMode, marker_size: float
) -> list[Line2D]:
    color = coloring.compute_colors(show)
    markers = np.array([get_cluster_marker(j) for j in range(len(coloring.cluster_names))])[
        coloring.memberships.argmax(axis=1)
    ]
    for symbol in np.unique(markers):
        _draw_points(ax, xy[markers == symbol], s=marker_size, c=color[markers == symbol], marker=symbol, linewidths=0)
    return coloring.create_legend_handles(show, "o")


def _draw_set_assignments(
    ax: Axes, xy: np.ndarray, upper: np.ndarray, names: list[Any], is_credal: bool, marker_size: float
) -> list[Line2D]:
    """Draw each object by its set of candidate clusters, and the hulls of the lower and upper approximations."""
    set_sizes, handles = upper.sum(axis=1), []
    for j, color in enumerate(get_cluster_colors(upper.shape[1])):
        is_in_lower = (upper[:, j] > 0) & (set_sizes == 1)
        _draw_convex_hull(
            ax, xy[upper[:, j] > 0], facecolor=(*color, 0.08), edgecolor=color, linestyle="--", linewidth=0.9
        )
        _draw_convex_hull(ax, xy[is_in_lower], facecolor=(*color, 0.2), edgecolor=color, linewidth=0.9)
        _draw_points(ax, xy[is_in_lower], s=marker_size, color=color, marker=get_cluster_marker(j), linewidths=0)
    if (is_boundary := set_sizes > 1).any():
        _draw_points(
            ax,
            xy[is_boundary],
            s=marker_size,
            c=blend_cluster_colors(upper[is_boundary]),
            marker="D",
            edgecolors="0.15",
            linewidths=0.5,
        )
        sets = np.unique(upper[is_boundary], axis=0)[::-1]
        if is_credal and len(sets) <= 6:
            handles += [
                create_legend_handle(format_plot_text(label, 28), color, "D", markeredgecolor="0.15")
                for label, color in zip(format_subset_labels(sets, names), blend_cluster_colors(sets), strict=True)
            ]
        else:
            handles.append(
                create_legend_handle(
                    "several clusters" if is_credal else "boundary", "white", "D", markeredgecolor="0.15"
                )
            )
    if (set_sizes == 0).any():
        _draw_points(ax, xy[set_sizes == 0], s=1.6 * marker_size, color="black", marker="x", linewidths=1)
        handles.append(create_legend_handle("outlier", "black", "x"))
    return handles


def _draw_centers_and_ellipses(ax: Axes, plot_data: PlotData, projection: PlotProjection) -> None:
    assert plot_data.model is not None
    model = plot_data.model
    centers = projection.project_points(model.centers)
    marker_size = 170 if len(centers) <= 20 else 80
    center_style = {"marker": "*", "edgecolors": "black", "linewidths": 0.8, "zorder": 4}
    outline = [withStroke(linewidth=3, foreground="white")]  # Separates a centre from its members, of the same colour.
    _draw_points(ax, centers, s=marker_size, c=get_cluster_colors(len(centers)), path_effects=outline, **center_style)
    if len(centers) > MAX_LEGEND_CLUSTERS:  # There is no legend, so annotate the centres.
        for name, center in zip(model.cluster_names, centers, strict=True):
            ax.annotate(
                format_plot_text(name, 16, 1), center, (5, 5), textcoords="offset points", fontsize="x-small", zorder=5
            )
    state_dims = model.method.state_dims if model.method else {}
    covariances = next(
        (model.state[name] for name, dims in state_dims.items() if dims == ("cluster", *FEATURE_MATRIX_DIMS)), ()
    )
    for center, covariance, color in zip(centers, covariances, get_cluster_colors(len(centers)), strict=False):
        variances, eigenvectors = np.linalg.eigh(projection.project_covariance(covariance))
        width, height = 4 * np.sqrt(variances.clip(0))  # Each semi-axis is two standard deviations.
        angle = np.degrees(np.arctan2(eigenvectors[1, 0], eigenvectors[0, 0]))
        ax.add_patch(Ellipse(center, width, height, angle=angle, fill=False, edgecolor=color, linewidth=1.5, zorder=3))


def draw_scatter(plot_data: PlotData, ax: Axes | None, *, show: ColorMode, cluster: Hashable, legend: bool) -> Axes:
    projection, p = PlotProjection(plot_data), plot_data.partition
    coloring = PartitionColoring(p, plot_data.typicality)
    layer = coloring.get_layer(cluster) if cluster is not None or show == "uncertainty" else None
    xy = np.vstack([projection.project_points(batch) for batch in plot_data.iter_batches()])
    ax, marker_size, kind = ensure_axes(ax), float(np.clip(12_000 / len(p), 3, 24)), validation.kind(p)
    if len(projection.axis_labels) == 1:
        xy[:, 1] = np.random.default_rng(0).uniform(-1, 1, len(xy))
        ax.set_yticks([])
    if layer:
        values, color_scale, title = layer
        mappable = ax.scatter(
            xy[:, 0], xy[:, 1], s=marker_size, c=values, edgecolors="0.5", linewidths=0.01 * marker_size, **color_scale
        )
        if legend:
            add_colorbar(ax, mappable, title)
    else:
        if kind in ("rough", "credal") and show == "clusters":
            upper = to_rough(p).sel(bound="upper").values
            handles = _draw_set_assignments(ax, xy, upper, coloring.cluster_names, kind == "credal", marker_size)
        else:
            handles = _draw_membership_points(ax, xy, coloring, show, marker_size)
        handles[:0] = create_cluster_handles(
            coloring.cluster_names, [get_cluster_marker(j) for j in range(len(coloring.cluster_names))]
        )
        if plot_data.model:
            handles.append(create_legend_handle("centre", "white", "*", markeredgecolor="black", markersize=10))
        if legend and handles:
            add_side_legend(ax, handles, "cluster" if len(coloring.cluster_names) <= MAX_LEGEND_CLUSTERS else None)
    if plot_data.model:
        _draw_centers_and_ellipses(ax, plot_data, projection)
    ax.set(**dict(zip(("xlabel", "ylabel"), projection.axis_labels, strict=False)))
    return ax


# The public function.


def _is_two_dimensional(p: xr.DataArray) -> bool:
    """Whether the objects span two dimensions. Raise a ValueError unless they span one or two."""
    dims = get_object_dims(p)
    if len(dims) not in (1, 2):
        raise ValueError(
            f"without data, a partition is drawn over one dimension or as a map over two, but this one has {dims}; "
            "pick a slice with .sel(...), or pass the data to plot.partition"
        )
    return len(dims) == 2


def partition(
    fit: Any,
    data: Any = None,
    *,
    show: ColorMode = "clusters",
    cluster: Any = None,
    ax: Axes | None = None,
    legend: bool = True,
    metric: Metric = None,
    feature_dim: Any = None,
) -> Axes:
    """Plot the clusters as a scatter plot of the data, as a map, or over time.

    With `data`, each object is a point and each centre a star. A rough partition has a solid lower and a dashed upper
    hull for each cluster. A credal partition is plotted by each object's subset of largest mass, with the same hulls
    and with outliers as crosses. Covariances are drawn as ellipses at two standard deviations.

    Without `data`, objects that span two dimensions are plotted as a map. Objects along one, such as time, are plotted
    as one band per cluster, darker for a higher membership. Dimensions of length 1 are ignored.

    Parameters
    ----------
    fit : fit, partition or labels
        A single result, not a batch.
    data : optional
        The objects that were clustered. More than two features are projected on their principal components, and
        dissimilarities by classical scaling of the landmarks. At most 20,000 objects are drawn.
    show : {"clusters", "labels", "blend", "uncertainty"}
        "labels" colours each object by its cluster of largest membership, and "clusters" also lightens that colour with
        the uncertainty. "blend" mixes the colours by membership, which suits two or three clusters. "uncertainty" is
        1 − `margin`: 0 for an object with full membership in one cluster, and 1 on a boundary.
    cluster : optional
        The name of a cluster whose membership is plotted for each object.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.
    legend : bool
        Whether to add the legend or the colour bar.
    metric : str or function, optional
        As for the algorithms, if `fit` is a partition. A fit stores its metric, but a function must be passed again.
    feature_dim : optional
        As for the algorithms.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import softclust as sc
    >>> flowers = sc.datasets.iris().features
    >>> sc.plot.partition(sc.fcm(flowers, 3), flowers).get_xlabel()
    'principal component 1 (92%)'
    """
    validate_choice("show", show, COLOR_MODES)
    if cluster is not None and show != "clusters":
        raise ValueError(f"cluster= plots one cluster's memberships and cannot be combined with show={show!r}")
    if data is not None:
        plot_data = PlotData(fit, data, feature_dim, MAX_SCATTER_POINTS, metric)
        return draw_scatter(plot_data, ax, show=show, cluster=cluster, legend=legend)
    p = extract_plot_partition(fit)
    draw = draw_map if _is_two_dimensional(p) else draw_timeline
    return draw(p, ax, show=show, cluster=cluster, legend=legend)


def memberships(fit: Any) -> Axes:
    """Plot each cluster's membership and the uncertainty separately, as maps or as bands over time.

    The uncertainty is 1 − `margin`. A credal partition is plotted by its pignistic probabilities, and a rough one by
    its upper bounds. To draw one of these on existing Axes, use `partition` with `cluster=` or `show=`.

    Parameters
    ----------
    fit : fit, partition or labels
        The objects must span one or two dimensions, ignoring those of length 1.

    Returns
    -------
    matplotlib.axes.Axes
        The first panel of a new figure. Its `figure` attribute contains all panels.

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> import softclust as sc
    >>> scene = xr.DataArray(np.arange(600.0).reshape(1, 20, 30), dims=("band", "y", "x"))
    >>> [ax.get_title() for ax in sc.plot.memberships(sc.fcm(scene, 2)).figure.axes[:3]]
    ['cluster 0', 'cluster 1', 'uncertainty']
    """
    p = extract_plot_partition(fit)
    if _is_two_dimensional(p):
        return draw_membership_maps(p)
    return draw_timeline(p, None, show="clusters", cluster=None, legend=True, with_uncertainty=True)
