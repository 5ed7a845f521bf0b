"""Plot docs/which.png, a grid of algorithms by cluster shapes: python benchmarks/gallery.py"""

from functools import partial
from pathlib import Path

import families
import numpy as np
import xarray as xr
from families import LabeledData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

import softclust as sc

OUTPUT_PATH = Path(__file__).parent.parent / "docs" / "which.png"
COLORS = to_rgba_array(["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933"])
FAMILY_BY_SHAPE = {
    "round": "heavy_tails",
    "long and tilted": "tilted_ellipses",
    "bent": "moons",
    "nested": "fenced_blobs",
    "bands in noise": "waves_in_noise",
}
ALGORITHM_CALLS = {
    "fcm": sc.fcm,
    "gk": sc.gk,
    "gmm": sc.gmm,
    "spectral": sc.spectral,
    'spectral(graph="tree")': partial(sc.spectral, graph="tree"),
}


def plot_fit(ax: Axes, data: LabeledData, fit: xr.Dataset, label_prefix: str = "") -> None:
    """Plot the objects coloured by label, with the squared maximum membership as opacity."""
    colors = COLORS[fit["labels"].values % len(COLORS)]
    colors[:, 3] = fit["partition"].max("cluster").values ** 2
    ax.scatter(*data.values.T, c=colors, s=5, linewidths=0)
    is_scored = data.labels > 0
    score = float(sc.adjusted_rand(data.labels[is_scored], fit["labels"].values[is_scored]))
    ax.set(xticks=[], yticks=[], xlabel=f"{label_prefix}{np.round(score, 2) + 0:.2f}")
    ax.set_aspect("equal", adjustable="datalim")


def main() -> None:
    figure = Figure((12, 10.5), layout="constrained")
    grid = figure.subplots(len(FAMILY_BY_SHAPE), len(ALGORITHM_CALLS) + 1)
    for row, (shape, family_name) in zip(grid, FAMILY_BY_SHAPE.items(), strict=True):
        data = next(data for data in families.generate_datasets(family_name, 50) if data.values.shape[1] == 2)
        for ax, call in zip(row[:-1], ALGORITHM_CALLS.values(), strict=True):
            plot_fit(ax, data, call(data.values, data.k))
        fit = sc.cluster(data.values)
        plot_fit(row[-1], data, fit, label_prefix=f"{fit['algorithm'].item()}, k={fit['k'].item()}: ")
        row[0].set_ylabel(shape, fontsize="large")
    for ax, title in zip(grid[0], [*ALGORITHM_CALLS, "cluster, with no k"], strict=True):
        ax.set_title(title)
    figure.savefig(OUTPUT_PATH, dpi=85)


if __name__ == "__main__":
    main()
