"""Profile plots (parallel coordinates): one line per object across the features."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ..partitions.conversions import to_degrees
from ..utils.validation import validate_float
from .scene import MAX_DENSIFIED_VALUES, PlotData
from .shading import create_cluster_handles, get_cluster_index
from .style import (
    MAX_LEGEND_CLUSTERS,
    add_side_legend,
    choose_column_count,
    create_panel_grid,
    ensure_axes,
    format_cluster_title,
    format_plot_text,
    get_cluster_colors,
    remove_inner_labels,
    sample_plot_indices,
    set_tick_labels,
)

_MAX_PROFILE_LINES = 3000
_MAX_PROFILE_PANELS = 20


def profiles(
    fit: Any,
    data: Any,
    *,
    cluster: Any = None,
    level: float = 0.0,
    ax: Axes | None = None,
    legend: bool = True,
    feature_dim: Any = None,
) -> Axes:
    """Plot each object as a line across the features, to show how closely the members follow their centre.

    A line has the colour of the object's cluster of largest membership, and its opacity increases with that membership.
    Thick lines are centres. A fit with feature scaling or the cosine metric is plotted in its scaled units. For a
    partition without a fit, a table with mixed units is standardised.

    Parameters
    ----------
    fit : fit, partition or labels
        A single result, not a batch.
    data
        The objects that were clustered, of which at most 3,000 are drawn.
    cluster : optional
        The name of the only cluster to plot.
    level : float
        Objects whose largest membership is below this threshold are hidden.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw all clusters on. By default, a new figure has one panel per cluster, for up to 20 clusters.
    legend : bool
        Whether to add the legend. Panels have titles instead.
    feature_dim : optional
        As for the algorithms.

    Returns
    -------
    matplotlib.axes.Axes
        The first panel, if there are several.

    Examples
    --------
    >>> import softclust as sc
    >>> iris = sc.datasets.iris()
    >>> ax = sc.plot.profiles(iris.labels, iris.features, cluster="setosa")
    >>> len(ax.collections[0].get_segments())
    50
    """
    plot_data, level = PlotData(fit, data, feature_dim, _MAX_PROFILE_LINES), validate_float("level", level, 0, 1)
    if plot_data.is_relational:
        raise ValueError("a fit of dissimilarities has no profiles; pass fit.partition and the features")
    p = to_degrees(plot_data.partition)
    names, best_cluster, max_membership = p["cluster"].values.tolist(), p.values.argmax(axis=1), p.values.max(axis=1)
    selected = list(range(len(names))) if cluster is None else [get_cluster_index(cluster, names)]
    is_rescaled = plot_data.scaling.is_cosine or bool(np.ptp(plot_data.scaling.scale))
    transform = plot_data.scale_points if is_rescaled else np.asarray
    labels = [
        plot_data.table.features.get_label(cell)
        for cell in plot_data.table.apply_feature_mask(np.arange(plot_data.table.features.size))
    ]
    has_numeric_labels = all(isinstance(label, int | float) for label in labels)
    positions = np.array(labels) if has_numeric_labels else np.arange(len(labels))

    rows = np.flatnonzero((max_membership >= level) & np.isin(best_cluster, selected))
    rows = rows[sample_plot_indices(len(rows), MAX_DENSIFIED_VALUES // plot_data.feature_count + 1)]
    rows, palette = rows[max_membership[rows].argsort()], get_cluster_colors(len(names))
    lines = np.stack(np.broadcast_arrays(positions, transform(plot_data.get_dense_rows(rows))), axis=-1)
    line_colors = np.column_stack([palette[best_cluster[rows]], 0.04 + 0.5 * max_membership[rows] ** 3])
    centers = transform(plot_data.model.centers) if plot_data.model else None

    def draw_clusters(ax: Axes, indices: list[int]) -> None:
        is_member = np.isin(best_cluster[rows], indices)
        ax.add_collection(LineCollection(list(lines[is_member]), colors=line_colors[is_member], linewidths=0.7))
        if centers is not None:
            for index in indices:
                ax.plot(positions, centers[index], color="black", linewidth=3.4)
                # In a single-cluster panel, the centre is white to contrast with its members.
                ax.plot(positions, centers[index], color="white" if len(indices) == 1 else palette[index], linewidth=2)
        if has_numeric_labels:
            ax.set_xlabel(format_plot_text(", ".join(map(str, plot_data.table.features.dims))))
        else:
            set_tick_labels(ax.xaxis, labels, max_labels=60)
        ax.autoscale_view()
        ax.set_ylabel("scaled value" if is_rescaled else "value")

    if ax is None and 1 < len(selected) <= _MAX_PROFILE_PANELS:
        column_count = choose_column_count(len(selected))
        panels = create_panel_grid(len(selected), column_count, width=3.6, height=2.5, margins=(0.7, 0.9))
        for panel in panels[1:]:
            panel.sharey(panels[0])
        for panel, index in zip(panels, selected, strict=True):
            draw_clusters(panel, [index])
            panel.set_title(format_cluster_title(names[index]), fontsize="medium")
        remove_inner_labels(panels, column_count)
        return panels[0]

    ax = ensure_axes(ax)
    draw_clusters(ax, selected)
    if legend and len(names) <= MAX_LEGEND_CLUSTERS:
        handles = create_cluster_handles(names, "s" * len(names))
        add_side_legend(ax, [handles[index] for index in selected], "cluster")
    return ax
