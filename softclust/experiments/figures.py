"""The paper's Figures 1 to 4. Lines are medians over seeds, and bands span the 10th to the 90th percentile."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import softclust as sc

from .. import plot
from ..plot.style import add_side_legend, get_cluster_colors
from . import paper

# Each index has the same line style in every figure. Variants of one index have the same colour.
_BLUE, _ORANGE, _GREEN, _PINK, _DARK_RED, _, _PURPLE = get_cluster_colors(7)
_INDEX_LINE_STYLES: dict[str, dict[str, Any]] = {
    "QF(κ4)": {"color": _BLUE, "linestyle": "-", "marker": "o", "linewidth": 2.2, "zorder": 3},
    "QF(H)": {"color": _ORANGE, "linestyle": "-", "marker": "s", "linewidth": 2.2, "zorder": 3},
    "QF(κ4, H5)": {"color": _BLUE, "linestyle": "--", "marker": ""},
    "QF(H, H5)": {"color": _ORANGE, "linestyle": "--", "marker": ""},
    "QFc(κ4)": {"color": _BLUE, "linestyle": ":", "marker": "", "linewidth": 2},
    "QFc(H)": {"color": _ORANGE, "linestyle": ":", "marker": "", "linewidth": 2},
    "RI": {"color": _PURPLE, "linestyle": "-", "marker": "v"},
    "HR": {"color": _PURPLE, "linestyle": "--", "marker": "v"},
    "JI": {"color": _GREEN, "linestyle": "-", "marker": "^"},
    "JI_A": {"color": _GREEN, "linestyle": "--", "marker": "x"},
    "JI_QF": {"color": _PINK, "linestyle": "--", "marker": "+"},
    "TD": {"color": _DARK_RED, "linestyle": "-", "marker": "D"},
    "FTD": {"color": _DARK_RED, "linestyle": "-", "marker": "D"},
    "FTD unpadded": {"color": _DARK_RED, "linestyle": "--", "marker": ""},
}


def _draw_indices(ax: Axes, curves: xr.Dataset, title: str, *, legend: bool = True) -> None:
    plot.scores(curves, ax=ax, legend=False)
    for line, band in zip(ax.lines, ax.collections, strict=True):
        style = _INDEX_LINE_STYLES[str(line.get_label())]
        line.set(**{"linewidth": 1.1} | style)
        band.set_facecolor(style["color"])
    ax.set(title=title, ylabel="agreement", ylim=(0, 1.03))
    if legend:
        add_side_legend(ax, ax.lines)


def plot_sparsity_curves(result: xr.Dataset) -> Figure:
    figure = Figure((6.5, 4), layout="constrained")
    curves = result[["kurtosis", "hoyer"]].rename(kurtosis="kurtosis, κ4", hoyer="Hoyer, H")
    ax = plot.scores(curves, x="q", ax=figure.subplots())
    ax.set(xlabel="q, the probability of a 0", ylabel="sparsity", title="500 Bernoulli values")
    return figure


def plot_kmeans_partitions() -> Figure:
    data, runs = paper.run_kmeans_sweep(0)
    figure = Figure((12, 8), layout="constrained")
    truth_ax, *fit_axes = figure.subplots(3, 4, sharex=True, sharey=True).flat
    plot.partition(data.labels, data.features, ax=truth_ax, legend=False).set_title("ground truth")
    for ax, k in zip(fit_axes, runs["k"].values, strict=True):
        plot.partition(runs.sel(k=k), data.features, ax=ax, legend=False).set_title(f"k-means, k = {k}")
    for ax in figure.axes:
        ax.label_outer()
    return figure


def plot_synthetic_results(strict: xr.Dataset, overlap: xr.Dataset) -> Figure:
    figure = Figure((13, 4.5), layout="constrained")
    left_ax, right_ax = figure.subplots(1, 2)
    implications = "godel", "hamacher(5)"
    _draw_indices(
        left_ax, paper.select_curves(strict, paper.HARD_BASELINES, implications), "k-means against 5 true clusters"
    )
    _draw_indices(right_ax, paper.select_curves(overlap, paper.SOFT_BASELINES), "FCM against 3 true clusters")
    right_ax.set_xlabel("σ, the clusters' standard deviation")
    return figure


def plot_real_data_results(same_fit: xr.Dataset, refit: xr.Dataset) -> Figure:
    figure = Figure((13, 8), layout="constrained")
    rows = figure.subplots(2, 3, sharex=True, sharey=True)
    for row, result, reference in zip(rows, (same_fit, refit), ("the same fit", "a refit"), strict=True):
        for ax, (name, k) in zip(row, paper.TRUE_K.items(), strict=True):
            curves = paper.select_curves(result.sel(dataset=name), paper.SOFT_BASELINES, continuous=True)
            _draw_indices(ax, curves, f"{name}: against {reference} at k = {k}", legend=ax is row[-1])
            ax.label_outer()
    return figure


# The two illustrations of Antoine's slides.

_SLIDE_TITLES = {
    "kmeans": "k-means: hard",
    "fcm": "fuzzy c-means: blended",
    "rkm": "rough k-means: lower and upper",
    "pcm": "possibilistic: typicality",
    "ecm": "evidential: subsets, outliers",
}


def plot_five_algorithms() -> Figure:
    """Plot each algorithm's default partition of two overlapping clusters with four outliers."""
    inliers = sc.datasets.gaussians([(0, 0), (3.6, 0)], sigma=1.0).features.values
    data = np.vstack([inliers, [(1.8, 6.5), (-4.2, -4.5), (7.8, 5), (2.2, -6)]])
    figure = Figure((15, 4.4), layout="constrained")
    for ax, (name, title) in zip(figure.subplots(1, 5, sharex=True, sharey=True), _SLIDE_TITLES.items(), strict=True):
        fit = sc.match(getattr(sc, name)(data, 2), (data[:, 0] > 1.8).astype(int))
        sc.plot.partition(fit, data, show="blend" if name == "fcm" else "clusters", ax=ax)
        ax.set(title=title, xlabel="", ylabel="")
        handles = ax.get_legend().legend_handles
        ax.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=2, frameon=False)
    return figure


def plot_k_selection() -> Figure:
    """Plot four Gaussian clusters, the elbow curve of the k-means objective, and the validity index of `choose_k`."""
    data = sc.datasets.gaussians([(0, 0), (6, 1), (1, 6), (7, 7)], sigma=1.0).features
    runs = sc.sweep(sc.kmeans, data, k=range(1, 11))
    figure = Figure((13, 4.8), layout="constrained")
    partition_ax, elbow_ax, validity_ax = figure.subplots(1, 3)
    sc.plot.partition(sc.choose_k(data, runs), data, ax=partition_ax, legend=False).set_title("the chosen k-means fit")
    sc.plot.scores(runs.objective, ax=elbow_ax, legend=False).set(ylabel="objective", title="the elbow")
    sc.plot.validity(data, runs, ax=validity_ax)
    return figure
