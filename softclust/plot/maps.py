"""Maps of a partition whose objects span two dimensions."""

from collections.abc import Hashable

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ..partitions.validation import get_object_dims
from .cells import MapCanvas
from .shading import ColorMode, PartitionColoring, add_colorbar, create_cluster_handles
from .style import (
    add_side_legend,
    choose_column_count,
    create_panel_grid,
    ensure_axes,
    format_cluster_title,
    remove_inner_labels,
)

MAX_MAP_PANELS = 48


def draw_map(p: xr.DataArray, ax: Axes | None, *, show: ColorMode, cluster: Hashable, legend: bool) -> Axes:
    canvas = MapCanvas(p, get_object_dims(p))
    coloring = PartitionColoring(canvas.array)
    width, height = canvas.compute_figure_size(5.5)
    if cluster is not None or show == "uncertainty":
        values, color_scale, title = coloring.get_layer(cluster)
        mappable = canvas.draw_values(ax := ensure_axes(ax, width + 2.2, height + 0.8), values, **color_scale)
        if legend:
            add_colorbar(ax, mappable, title)
        return ax
    canvas.draw_values(
        ax := ensure_axes(ax, width + 2.8, height + 0.8),
        np.dstack([coloring.compute_colors(show), coloring.is_unmasked]),
    )
    handles = create_cluster_handles(
        coloring.cluster_names, "s" * len(coloring.cluster_names)
    ) + coloring.create_legend_handles(show, "s")
    if legend and handles:
        add_side_legend(ax, handles, "cluster")
    return ax


def create_map_panels(canvas: MapCanvas, panel_count: int) -> list[Axes]:
    """Create a figure with `panel_count` panels that have the aspect ratio of `canvas`."""
    if panel_count > MAX_MAP_PANELS:
        raise ValueError(
            f"{panel_count} maps exceed the limit of {MAX_MAP_PANELS} per figure; select one with cluster="
        )
    width, height = canvas.compute_figure_size(3 if panel_count <= 12 else 2)
    return create_panel_grid(
        panel_count, choose_column_count(panel_count), width + 0.1, height + 0.4, margins=(1.8, 0.6)
    )


def draw_membership_maps(p: xr.DataArray) -> Axes:
    canvas = MapCanvas(p, get_object_dims(p))
    coloring = PartitionColoring(canvas.array)
    panels = create_map_panels(canvas, len(coloring.cluster_names) + 1)
    for ax, name in zip(panels, coloring.cluster_names, strict=False):
        memberships, color_scale, _ = coloring.get_layer(name)
        membership_mappable = canvas.draw_values(ax, memberships, **color_scale)
        ax.set_title(format_cluster_title(name), fontsize="medium")
    uncertainty, color_scale, title = coloring.get_layer(None)
    uncertainty_mappable = canvas.draw_values(panels[-1], uncertainty, **color_scale)
    panels[-1].set_title("uncertainty", fontsize="medium")
    remove_inner_labels(panels, choose_column_count(len(panels)))
    shrink = 0.85 if len(panels) == choose_column_count(len(panels)) else 0.6
    for mappable, label in ((uncertainty_mappable, title), (membership_mappable, coloring.membership_label)):
        panels[0].figure.colorbar(mappable, ax=panels, label=label, shrink=shrink, aspect=30, pad=0.015, fraction=0.03)
    return panels[0]
