"""Annotated heatmaps, including the plot of a contingency matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from ..comparison.contingency import contingency as compute_contingency
from ..data.interchange import to_pandas
from .style import ensure_axes, format_plot_text, set_tick_labels

_MAX_ANNOTATED_SIZE = 15  # Maximum number of rows or columns for which the cell values are printed.
_GENERIC_PARTITION_NAMES = (None, "", "labels", "partition")


def draw_heatmap(
    ax: Axes,
    values: np.ndarray,
    rows: Sequence[object],
    columns: Sequence[object],
    annotations: Sequence[Sequence[str]] | None,
    **color_scale: Any,
) -> AxesImage:
    """Draw `values` as a heatmap with labelled `rows` and `columns`. `annotations` has the text of each cell."""
    image = ax.imshow(values, aspect="auto", origin="upper", interpolation="nearest", **color_scale)
    set_tick_labels(ax.yaxis, rows)
    set_tick_labels(ax.xaxis, columns)
    ax.tick_params(length=0)
    if annotations is not None:
        is_dark = np.asarray(image.to_rgba(values))[..., :3] @ [0.3, 0.59, 0.11] < 0.5
        font_size = "medium" if max(values.shape) <= 8 else "small"
        for i, j in np.argwhere(~np.isnan(values)):
            text_color = "white" if is_dark[i, j] else "black"
            ax.text(
                j, i, annotations[i][j], ha="center", va="center", color=text_color, fontsize=font_size, in_layout=False
            )
    return image


def _infer_partition_name(partition: object) -> str | None:
    """Return the algorithm of a fit or the name of a column or array, or None if the name is generic."""
    partition = to_pandas(partition)
    if isinstance(partition, xr.Dataset | xr.DataArray):
        variables = partition.variables if isinstance(partition, xr.Dataset) else partition.coords
        if "algorithm" in variables and not variables["algorithm"].ndim:
            k_suffix = f", k = {variables['k'].values}" if "k" in variables and not variables["k"].ndim else ""
            return f"{variables['algorithm'].values}{k_suffix}"
    if isinstance(partition, xr.DataArray):
        name = partition.attrs.get("long_name", partition.name)
    elif isinstance(partition, pd.DataFrame):
        name = partition.columns[0] if partition.shape[1] == 1 else partition.columns.name
    else:
        name = partition.name if isinstance(partition, pd.Series) else None
    return name if isinstance(name, str) and name not in _GENERIC_PARTITION_NAMES else None


def _resolve_axis_names(u: object, v: object, names: Sequence[str] | None) -> Sequence[str]:
    if names is not None:
        if isinstance(names, str) or len(names) != 2:
            raise ValueError(f"names must be two strings, for the rows and for the columns, got names={names!r}")
        return names
    inferred = (None, None) if v is None else (_infer_partition_name(u), _infer_partition_name(v))
    if inferred[0] is not None and inferred[0] == inferred[1]:
        return f"{inferred[0]} (first)", f"{inferred[1]} (second)"
    return inferred[0] or "first partition", inferred[1] or "second partition"


def contingency(
    u: Any,
    v: Any = None,
    *,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
    tnorm: Any = "product",
    hardened: bool = False,
    dim: Any = None,
) -> Axes:
    """Plot the contingency matrix: the number of objects shared by each pair of clusters of two partitions.

    Parameters
    ----------
    u, v : labels, partition or fit
        The rows and the columns. For a soft partition, objects are weighted by membership, as the title then states.
        If `v` is omitted, `u` is a matrix from `softclust.contingency`.
    names : two str, optional
        The axis labels for `u` and `v`. The default is the name of a column or DataArray, or the algorithm of a fit.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.
    hardened : bool
        Whether to count hard labels instead of memberships, which shows how many objects changed cluster.
    tnorm, dim : optional
        As for `softclust.contingency`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import softclust as sc
    >>> iris = sc.datasets.iris()
    >>> ax = sc.plot.contingency(iris.labels.rename("species"), sc.kmeans(iris.features, 3))
    >>> ax.get_ylabel(), ax.get_xlabel()
    ('species', 'kmeans, k = 3')
    """
    if v is None and hardened:
        raise ValueError("hardened=True requires both partitions, u and v; a contingency matrix cannot be hardened")
    table = u if v is None else compute_contingency(u, v, tnorm=tnorm, hardened=hardened, dim=dim)
    if getattr(table, "dims", None) != ("cluster_u", "cluster_v"):
        raise ValueError(
            "a plot shows the contingency matrix of two single partitions; pick from a batch with .sel(...)"
        )
    row_name, column_name = _resolve_axis_names(u, v, names)
    table = table.dropna("cluster_u", how="all").dropna("cluster_v", how="all")
    values, (rows, columns) = table.values, (table[dim].values.tolist() for dim in table.dims)
    annotations = None
    if max(values.shape) <= _MAX_ANNOTATED_SIZE:
        digits = 0 if (values % 1 == 0).all() or values.max() >= 1000 else 1
        annotations = [[f"{value:,.{digits}f}" for value in row] for row in values]
    label_lengths = [min(max(len(str(name)) for name in axis_labels), 30) for axis_labels in (rows, columns)]
    width = min(2.4 + 0.6 * len(columns), 10) + 0.07 * label_lengths[0]
    ax = ensure_axes(ax, width, min(1.6 + 0.45 * len(rows), 9.5) + 0.04 * label_lengths[1])
    image = draw_heatmap(ax, values, rows, columns, annotations, cmap="Blues", vmin=0)
    is_soft = table.attrs.get("variant") == "soft"
    if is_soft:
        ax.set_title("Soft overlap: sums of degrees,\nnot counts of objects", fontsize="medium")
    if annotations is None:
        ax.figure.colorbar(image, ax=ax, label="soft overlap" if is_soft else "objects", aspect=40)
    ax.set(ylabel=format_plot_text(row_name, 40), xlabel=format_plot_text(column_name, 40))
    return ax
