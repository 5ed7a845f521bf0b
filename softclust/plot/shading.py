"""Mapping of memberships to colours, shared by maps, timelines and scatter plots."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D

from ..partitions.conversions import margin, to_degrees
from ..partitions.validation import get_partition_dims
from ..utils.validation import format_truncated_list
from .style import (
    GREY,
    LIGHT_GREY,
    MAX_LEGEND_CLUSTERS,
    blend_cluster_colors,
    blend_with_grey,
    create_legend_handle,
    format_cluster_title,
    format_plot_text,
    get_cluster_colors,
)

ColorMode = Literal["clusters", "labels", "blend", "uncertainty"]
COLOR_MODES = get_args(ColorMode)
_OUTLIER_COLOR = (0.0, 0.0, 0.0)


def get_cluster_index(cluster: object, names: Sequence[object]) -> int:
    if cluster not in names:
        raise ValueError(f"cluster must be one of {format_truncated_list(names)}, got cluster={cluster!r}")
    return names.index(cluster)


class PartitionColoring:
    """The memberships and uncertainty of one partition, as arrays over the object dimensions with NaN where masked."""

    def __init__(self, p: xr.DataArray, typicality: np.ndarray | None = None) -> None:
        partition_dims = get_partition_dims(p)
        p = p.dropna(partition_dims[0], how="all")
        if not p.size:
            raise ValueError("there is nothing to draw: every object is masked")
        memberships = to_degrees(p)
        self.cluster_names: list[Any] = memberships["cluster"].values.tolist()
        self.memberships: np.ndarray = memberships.values
        self.uncertainty: np.ndarray = 1 - margin(memberships).values
        self.is_unmasked = ~np.isnan(self.memberships).all(axis=-1)
        self._typicality = 1.0 if typicality is None else typicality
        self._is_credal = "subset" in partition_dims
        self._is_outlier = self.is_unmasked & ~np.nan_to_num(self.memberships).any(axis=-1)
        if self._is_credal and "{}" in p["subset"].values:
            self._is_outlier = self.is_unmasked & (p.sel(subset="{}") == p.max("subset")).values

    def compute_colors(self, show: ColorMode) -> np.ndarray:
        """Return the RGB colour of each object."""
        memberships = np.nan_to_num(self.memberships)
        if show == "blend":
            color = blend_with_grey(blend_cluster_colors(memberships), memberships.sum(axis=-1) * self._typicality)
        else:
            color = get_cluster_colors(len(self.cluster_names))[memberships.argmax(axis=-1)]
            if show == "clusters":
                color = blend_with_grey(color, np.nan_to_num((1 - self.uncertainty) * self._typicality))
            color[self.uncertainty == 1] = GREY  # Ties, such as rough boundary objects, have no single cluster.
        color[self._is_outlier] = _OUTLIER_COLOR
        return color

    def create_legend_handles(self, show: ColorMode, marker: str) -> list[Line2D]:
        """Return the legend handles of the colours that denote uncertainty, ties and outliers."""
        handles = []
        if show == "clusters" and ((self.uncertainty > 0) & (self.uncertainty < 1)).any():
            handles.append(create_legend_handle("paler: less sure", LIGHT_GREY, marker, markeredgecolor="0.7"))
        if show != "blend" and ((self.uncertainty == 1) & ~self._is_outlier).any():
            handles.append(create_legend_handle("several clusters", GREY, marker))
        return (
            [*handles, create_legend_handle("outlier", _OUTLIER_COLOR, marker)] if self._is_outlier.any() else handles
        )

    def get_layer(self, cluster: object) -> tuple[np.ndarray, dict[str, Any], str]:
        """Return the memberships of `cluster`, or the uncertainty if it is None, with a colour scale and a title."""
        color_scale = {"vmin": 0, "vmax": 1}
        if cluster is None:
            return self.uncertainty, color_scale | {"cmap": "magma"}, "uncertainty (1 − margin)"
        index = get_cluster_index(cluster, self.cluster_names)
        title = f"{self.membership_label} of {format_cluster_title(cluster)}"
        return self.memberships[..., index], color_scale | {"cmap": "viridis"}, title

    @property
    def membership_label(self) -> str:
        return "pignistic probability" if self._is_credal else "membership"


def create_cluster_handles(names: Sequence[object], markers: Sequence[str]) -> list[Line2D]:
    """Return one legend handle per cluster, or an empty list for more than `MAX_LEGEND_CLUSTERS` clusters."""
    if len(names) > MAX_LEGEND_CLUSTERS:
        return []
    entries = zip(names, get_cluster_colors(len(names)), markers, strict=True)
    return [create_legend_handle(format_plot_text(name, 28), color, marker) for name, color, marker in entries]


def add_colorbar(ax: Axes, mappable: ScalarMappable, label: str, width: float = 0.035) -> None:
    """Add a colour bar that matches the height of `ax`, even if a fixed aspect ratio shrinks `ax`."""
    ax.figure.colorbar(mappable, cax=ax.inset_axes((1 + width, 0, width, 1)), label=label)
