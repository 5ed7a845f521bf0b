"""Visual assessment of cluster tendency (VAT; Bezdek and Hathaway, 2002): a reordered dissimilarity matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..metrics import fit_metric, validate_dissimilarity_matrix
from ..utils.validation import validate_integer
from .style import ensure_axes, format_plot_text, sample_plot_indices

_MAX_VAT_TICK_LABELS = 40  # With more objects, their labels do not fit along an axis.


def _compute_vat_order(matrix: np.ndarray) -> np.ndarray:
    """Return the order in which Prim's algorithm adds the objects, starting from one of the most dissimilar pair."""
    order = np.empty(len(matrix), int)
    distance_to_tree, is_in_tree = np.full(len(matrix), np.inf), np.zeros(len(matrix), bool)
    nearest = matrix.max(axis=1).argmax()
    for index in range(len(matrix)):
        order[index], is_in_tree[nearest] = nearest, True
        distance_to_tree = np.where(is_in_tree, np.inf, np.minimum(distance_to_tree, matrix[nearest]))
        nearest = distance_to_tree.argmin()
    return order


def vat(
    data: Any,
    *,
    metric: str | Callable[[Any, Any], float] = "precomputed",
    sample: int = 1000,
    feature_dim: Any = None,
    features: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the dissimilarities so that clusters appear as dark blocks on the diagonal (Bezdek and Hathaway, 2002).

    Parameters
    ----------
    data
        A square or condensed matrix of dissimilarities, or with `metric` the objects themselves.
    metric : str or function
        "precomputed", or any metric of `dissimilarity`.
    sample : int
        The maximum number of objects to plot. Larger data is sampled at random, with a fixed seed.
    feature_dim, features : optional
        As for `dissimilarity`.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import softclust as sc
    >>> sc.plot.vat(sc.datasets.iris().features, metric="euclidean").get_xlabel()
    '150 objects, reordered'
    """
    sample = validate_integer("sample", sample, 2)
    if metric == "precomputed":
        try:
            matrix, objects = validate_dissimilarity_matrix(data)
        except ValueError as error:
            error.add_note("If these are the objects themselves, name a metric, such as metric='euclidean' or 'gower'.")
            raise
        rows = np.sort(sample_plot_indices(objects.size, sample))
        matrix = matrix[np.ix_(rows, rows)]
    else:
        metric_objects = fit_metric(data, metric, feature_dim=feature_dim, features=features)
        objects, rows = metric_objects.objects, np.sort(sample_plot_indices(metric_objects.n, sample))
        matrix = metric_objects.take_objects(rows).compute_matrix()
    order = _compute_vat_order(matrix)

    ax = ensure_axes(ax, 6.4, 5.2)
    # The grey scale spans the central 99% of the values. The full range would often give too little contrast.
    positive_values = matrix[matrix > 0]
    vmin, vmax = (
        np.quantile(positive_values, [0.005, 0.995])
        if len(rows) > _MAX_VAT_TICK_LABELS and positive_values.size
        else (0, 0)
    )
    if vmin == vmax:
        vmin, vmax = 0, matrix.max() or 1
    image = ax.imshow(matrix[np.ix_(order, order)], cmap="gray", vmin=vmin, vmax=vmax)
    ax.figure.colorbar(image, ax=ax, label="dissimilarity", extend="both" if vmin else "neither")
    if len(rows) <= _MAX_VAT_TICK_LABELS:
        names = [format_plot_text(objects.get_label(row), 24, 1) for row in rows[order]]
        ax.set_xticks(range(len(names)), names, rotation=90, fontsize="x-small")
        ax.set_yticks(range(len(names)), names, fontsize="x-small")
    total_suffix = f" of {objects.size:,}" if len(rows) < objects.size else ""
    ax.set_xlabel(f"{len(rows):,}{total_suffix} objects, reordered")
    return ax
