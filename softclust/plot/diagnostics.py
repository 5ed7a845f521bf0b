"""Diagnostic plots: the selection of k, silhouettes (Rousseeuw, 1987) and the convergence of the objective."""

from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..analysis.members import read_cluster_members
from ..analysis.silhouette import silhouette as compute_silhouettes
from ..analysis.sweep_points import remove_padding
from ..analysis.validity import get_batch_dims
from ..fitting.settings import Metric
from ..selection.choose_k import ValidityCriterion, select_sweep_point
from .cells import get_axis_positions
from .series import ScoreSeries, draw_curves, split_into_series
from .style import add_side_legend, ensure_axes, estimate_width_in_chars, format_plot_text, get_cluster_colors

# Legend label and axis label of each criterion for k. If a fit has several, the first one is plotted.
_K_CRITERION_LABELS: dict[Hashable, tuple[str, str]] = {
    "evidence_bic": ("BIC", "BIC: the lower, the better the mixture fits"),
    "evidence_eigengap": ("eigengap", "eigengap: how clearly the graph divides"),
    "evidence_modularity": ("modularity", "modularity: how well links stay in clusters"),
    "evidence_silhouette": ("silhouette", "silhouette: how well objects fit their cluster"),
}
_MAX_SILHOUETTE_STEPS = 400  # Vertices in the outline of one cluster's silhouettes.


def _draw_k_criterion(ax: Axes, scores: xr.Dataset, name: Hashable, x: Hashable) -> list[Line2D]:
    legend_label, axis_label = _K_CRITERION_LABELS[name]
    values = scores[name].assign_attrs(long_name=legend_label)
    lines = draw_curves(ax, split_into_series(values.to_dataset(), x, include_name=False), x)
    for line in lines:
        line.set(markerfacecolor="white", markersize=6, markevery=1)
    if "evidence_apart" in scores and (is_separated := scores["evidence_apart"].values == 1).any():
        positions = (
            xr.DataArray(get_axis_positions(values, x), dims=[x]).broadcast_like(values).transpose(*values.dims).values
        )
        lines += ax.plot(
            positions[is_separated],
            values.values[is_separated],
            "o",
            color="black",
            label="a valley between all clusters",
        )
    ax.set_ylabel(axis_label)
    return lines


def validity(
    data: Any,
    runs: xr.Dataset,
    *,
    index: ValidityCriterion = "auto",
    ax: Axes | None = None,
    metric: Metric = None,
    feature_dim: Any = None,
) -> Axes:
    """Plot the scores by which `choose_k` selects from a sweep, or `k="auto"` selected k. The selection is circled.

    Parameters
    ----------
    data
        The objects that were clustered.
    runs : xarray.Dataset
        A sweep, or a fit with `k="auto"`.
    index : str or function
        As for `choose_k`.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.
    metric, feature_dim : optional
        As for `choose_k`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import softclust as sc
    >>> points = sc.datasets.gaussians([(0, 0), (6, 0), (0, 6)]).features
    >>> sc.plot.validity(points, sc.kmeans(points)).lines[-1].get_label()
    'chosen: k = 3'
    """
    if not isinstance(runs, xr.Dataset):
        raise ValueError(
            f"plot.validity takes the data first, and then a sweep or a fit, but got {type(runs).__name__}"
        )
    indexers: dict[Any, int]
    if "k_tried" in runs.dims and not get_batch_dims(runs) and index == "auto":
        names = [
            name for name in (*_K_CRITERION_LABELS, "evidence_apart") if name in runs and runs[name].notnull().any()
        ]
        scores = runs[names].reset_coords(drop=True).dropna("k_tried", how="all").rename(k_tried="k")
        k = len(remove_padding(runs)["cluster"])
        scores = scores.reindex(k=np.union1d(scores["k"], [k]))  # Constraints may require a k that was not evaluated.
        indexers, reason = {"k": scores.get_index("k").get_loc(k)}, runs["k_reason"].item()
    else:
        scores, indexers, reason = select_sweep_point(data, runs, index, feature_dim, metric)
    if not scores.dims:
        raise ValueError("runs must be a sweep, such as sweep(fcm, data, k=range(2, 11)), or a fit with k='auto'")
    x, name, ax = "k" if "k" in scores.dims else list(scores.dims)[-1], next(iter(scores)), ensure_axes(ax)
    if name in _K_CRITERION_LABELS:
        if name == "evidence_silhouette":  # The silhouette is undefined for k = 1.
            scores[name] = scores[name].fillna(0).where(scores["evidence_apart"].notnull())
        lines = _draw_k_criterion(ax, scores.dropna(x, how="all"), name, x)
    else:
        lines = draw_curves(ax, split_into_series(scores, x, include_name=len(scores) > 1), x)
        ax.set_ylabel(format_plot_text(name))
    best_score, best_position = scores[name].isel(indexers), get_axis_positions(scores[name], x)[indexers[x]]
    label = format_plot_text(f"chosen: {x} = {best_score[x].item()}")
    if best_score.isnull():
        lines.append(ax.axvline(best_position, color="black", linestyle=":", label=label))
    else:
        lines += ax.plot(best_position, best_score, "o", markersize=14, fillstyle="none", color="black", label=label)
    ax.set_title(format_plot_text(reason, estimate_width_in_chars(ax), max_lines=8), fontsize="medium")
    ax.legend(handles=lines, fontsize="small", frameon=False)
    return ax


def silhouette(
    data: Any,
    partition: Any,
    *,
    sample: int | Literal["auto"] = "auto",
    ax: Axes | None = None,
    metric: Metric = None,
    feature_dim: Any = None,
) -> Axes:
    """Plot the silhouette of each object, grouped by cluster, to assess the clusters (Rousseeuw, 1987).

    Each cluster has one row per member, sorted by descending silhouette. A member with a negative silhouette is nearer
    to another cluster than to its own. The dashed line is the mean over all objects.

    Parameters
    ----------
    data
        The objects that were clustered.
    partition : fit, partition or labels
        Outliers and masked objects are excluded.
    sample : int or "auto"
        As for `softclust.silhouette`.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.
    metric, feature_dim : optional
        As for `softclust.silhouette`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import softclust as sc
    >>> iris = sc.datasets.iris()
    >>> sc.plot.silhouette(iris.features, iris.labels).lines[-1].get_label()
    'mean of all: 0.50'
    """
    members = read_cluster_members(data, partition, "plot.silhouette", feature_dim=feature_dim, metric=metric)
    widths = compute_silhouettes(data, partition, sample=sample, metric=metric, feature_dim=feature_dim)
    values, k = widths.values.ravel(), len(members.cluster_names)
    codes = np.where(np.isnan(values), -1, np.asarray(members.codes))
    sizes = np.bincount(codes + 1, minlength=k + 1)
    groups = np.split(values[codes.argsort(kind="stable")], sizes.cumsum()[:-1])[1:]

    # Clusters are spaced by one line of text, so that the labels of small clusters do not overlap.
    height = float(np.clip(2.5 + 0.25 * k, 4, 22))
    ax, spacing, offset = ensure_axes(ax, 7, height), sizes[1:].sum() * 0.17 / max(height - 0.9 - 0.17 * k, 1), 0.0
    tick_positions, mean_labels = [], []
    for group, color in zip(groups, get_cluster_colors(k), strict=True):
        if len(group):
            ranks = np.unique(np.linspace(0, len(group) - 1, _MAX_SILHOUETTE_STEPS).round().astype(int))
            sorted_values = np.sort(group)[::-1][ranks]
            rows = offset + np.append(ranks, len(group))
            ax.fill_betweenx(rows, np.append(sorted_values, sorted_values[-1]), step="post", color=color, linewidth=0)
        tick_positions.append(offset + len(group) / 2)
        mean_labels.append(f"{group.mean():z.2f} (n = {len(group):,})" if len(group) else "empty")
        offset += len(group) + spacing
    font_size = "medium" if k <= 12 else "small"
    ax.set_yticks(
        tick_positions,
        [format_plot_text(name, 30, max_lines=2 if k <= 6 else 1) for name in members.cluster_names],
        fontsize=font_size,
    )
    secondary_axis = ax.secondary_yaxis("right")
    secondary_axis.set_yticks(tick_positions, mean_labels, fontsize=font_size)
    secondary_axis.set_ylabel("mean silhouette and size")
    ax.axvline(0, color="black", linewidth=0.8)
    mean = values[codes >= 0].mean()
    line = ax.axvline(mean, color="black", linestyle="--", linewidth=1, label=f"mean of all: {mean:z.2f}")
    ax.set(xlabel="silhouette", ylabel="cluster", ylim=(offset, -spacing))
    ax.legend(handles=[line], fontsize="small", frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)
    return ax


def convergence(fit: xr.Dataset, *, log: bool = False, ax: Axes | None = None, legend: bool = True) -> Axes:
    """Plot the objective after each pass, to show whether and how fast a fit converged.

    A fit records its final run, which by default starts near the optimum that a search has found. With `n_init=1`
    that run starts from the initial centres, without a search. A cross marks a run that was stopped by `max_iter`.

    Parameters
    ----------
    fit : xarray.Dataset
        A fit or a sweep computed with `history=True`. Each fit of a sweep is one line.
    log : bool
        Whether to plot the relative difference from the final objective on a logarithmic scale. This resolves the
        late passes, and makes fits with different objectives comparable.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.
    legend : bool
        Whether to add the legend.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import softclust as sc
    >>> fit = sc.fcm(sc.datasets.iris().features, 3, n_init=1, history=True)
    >>> round(float(sc.plot.convergence(fit).lines[0].get_ydata()[-1]), 1)
    60.5
    """
    if not isinstance(fit, xr.Dataset) or "history" not in fit:
        raise ValueError("plot.convergence needs a fit that has recorded its objective; fit again with history=True")
    history = fit["history"].assign_attrs(long_name="objective")
    converged = fit["converged"].broadcast_like(history).transpose(*history.dims).isel(iteration=0).values.ravel()
    # Runs differ in their number of passes, so each seed is a separate line instead of a percentile band.
    runs = split_into_series(history.to_dataset(), "iteration", include_name=False, replicate_dims=())
    series, unconverged_points = [], []
    for (label, values), is_converged in zip(runs, converged, strict=True):
        if not len(recorded := values.dropna("iteration")):
            continue
        if log:
            relative_change = abs(values - recorded[-1].item()) / (abs(recorded[-1].item()) or 1)
            values = relative_change.where(relative_change > 0)
        series.append(ScoreSeries(label, values))
        if not is_converged and len(plotted_values := values.dropna("iteration")):
            unconverged_points.append((plotted_values["iteration"][-1].item(), plotted_values[-1].item()))
    if not any(values.notnull().any() for _, values in series):
        raise ValueError("the objective never changed in the recorded run; fit again with n_init=1, or pass log=False")
    lines = draw_curves(ax := ensure_axes(ax, 7, 4.2), series, "iteration")
    lines = lines if len(lines) > 1 else []
    if unconverged_points:
        lines += ax.plot(
            *zip(*unconverged_points, strict=True), "x", color="black", markersize=9, label="not converged"
        )
    ax.set(xlabel="pass", ylabel="objective")
    ax.ticklabel_format(axis="y", useOffset=False)
    if log:
        ax.set(yscale="log", ylabel="relative distance from the last objective")
    if legend and lines:
        add_side_legend(ax, lines)
    return ax
