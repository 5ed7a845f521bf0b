"""Selection of one fit from a sweep, by density dips and silhouettes, by the eigengap, or by a validity index."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..analysis.sweep_points import remove_padding
from ..analysis.validity import (
    VALIDITY_DIRECTIONS,
    ValidityInputs,
    build_batch_scores,
    compute_validity_indices,
    iter_validity_inputs,
)
from ..data.chunks import ChunkedArrays
from ..fitting.auto_k import build_evidence_variables
from ..fitting.separation import (
    SeparationScores,
    choose_partition,
    compute_separation_scores,
    get_normalized_coordinates,
)
from ..fitting.settings import AFFINITY, Metric
from ..fitting.spatial import apply_fitted_smoothing
from ..utils.thresholds import MIN_SAMPLE_OBJECTS_PER_CLUSTER
from ..utils.validation import validate_choice

ValidityCriterion = str | Callable[[Any, Any], float]


class SweepSelection(NamedTuple):
    scores: xr.Dataset  # Over the sweep's dimensions. The first variable is the one to plot.
    best_indexers: dict[Hashable, int]  # The selected fit's index along each dimension of the sweep.
    reason: str


def _score_fit_separation(inputs: ValidityInputs) -> SeparationScores:
    """Return the separation scores of one fit's defuzzified partition, on a sample."""
    sample = apply_fitted_smoothing(inputs.point, inputs.table.objects, inputs.backend).get_sample(
        MIN_SAMPLE_OBJECTS_PER_CLUSTER * len(inputs.centers)
    )
    order = sample.row_indices.argsort(kind="stable")
    memberships = np.empty((sample.n, len(inputs.centers)))
    memberships[order] = ChunkedArrays(inputs.memberships).gather_rows(sample.row_indices[order])[0]
    is_maximum = memberships == memberships.max(axis=1, keepdims=True)
    labels = np.where(is_maximum.any(axis=1), is_maximum.argmax(axis=1), -1)
    if (is_maximum.sum(axis=1) > 1).any():  # Break ties, as in a rough boundary region, by the nearest centre.
        for indices, block in sample.blocks(len(inputs.centers)):
            nearest = np.where(is_maximum[indices], block.costs(inputs.centers), np.inf).argmin(axis=1)
            labels[indices] = np.where(labels[indices] < 0, -1, nearest)
    return compute_separation_scores(get_normalized_coordinates(sample), sample.weights, labels, sample=sample)


def _select_by_separation(data: Any, runs: Any, feature_dim: Any, metric: Metric) -> tuple[xr.Dataset, int, str]:
    candidates = [
        (len(inputs.centers), _score_fit_separation(inputs))
        for inputs in iter_validity_inputs(data, runs, feature_dim, metric)
    ]
    separation_scores = [fit_scores for _, fit_scores in candidates]
    variables = build_evidence_variables((), separation_scores)
    scores = build_batch_scores(
        runs, [{name: values[i] for name, (_, values) in variables.items()} for i in range(len(separation_scores))]
    )
    order_by_k = sorted(range(len(candidates)), key=lambda i: candidates[i][0])  # Stable: the first wins a tie.
    choice = choose_partition([separation_scores[i] for i in order_by_k])
    return scores, order_by_k[choice.candidate_index], choice.reason


def _select_by_validity_index(
    data: Any, runs: Any, index: ValidityCriterion, feature_dim: Any, metric: Metric
) -> tuple[xr.Dataset, int, str]:
    points = iter_validity_inputs(data, runs, feature_dim, metric)
    if callable(index):
        name, direction = getattr(index, "__name__", "index"), 1
        values = [float(index(data, inputs.point)) for inputs in points]
    else:
        name, direction = index, VALIDITY_DIRECTIONS[index]
        values = [compute_validity_indices(inputs)[index] for inputs in points]
    scores = build_batch_scores(runs, [{name: value} for value in values])
    if np.isnan(values).all():
        raise ValueError(f"{name} is not defined for any fit of the sweep, which needs a k of at least 2")
    reason = f"It has the {'highest' if direction > 0 else 'lowest'} {name} of the {len(values)} fits."
    return scores, int(np.nanargmax(direction * np.array(values))), reason


def _select_by_graph_scores(runs: object) -> tuple[xr.Dataset, int, str] | None:
    """Select among fits of `spectral` by eigengap or modularity, or return None if neither is decisive.

    Silhouettes would favour partitions that split rings and curves.
    """
    if not isinstance(runs, xr.Dataset) or "eigengap" not in runs or runs["eigengap"].isnull().any():
        return None
    from ..graphs.laplacian import MIN_SIGNIFICANT_EIGENGAP  # It imports slow SciPy modules.

    is_clear = runs["eigengap"].max() >= MIN_SIGNIFICANT_EIGENGAP
    if not is_clear and not (runs["metric"] == AFFINITY).all():
        return None
    name = "eigengap" if is_clear else "modularity"
    values = runs[name].transpose(*runs["objective"].dims).values.ravel()
    scores = build_batch_scores(runs, [{name: value} for value in values])
    return scores, int(values.argmax()), f"It has the highest {name} of the {len(values)} fits."


def select_sweep_point(
    data: Any, runs: Any, index: ValidityCriterion, feature_dim: Any, metric: Metric
) -> SweepSelection:
    """Score each fit of `runs` by `index`, and return the scores, the best fit's position and an explanation."""
    if not callable(index) and validate_choice("index", index, ("auto", *VALIDITY_DIRECTIONS)) == "auto":
        scores, best_index, reason = _select_by_graph_scores(runs) or _select_by_separation(
            data, runs, feature_dim, metric
        )
    else:
        scores, best_index, reason = _select_by_validity_index(data, runs, index, feature_dim, metric)
    first_score = scores[next(iter(scores))]
    return SweepSelection(
        scores,
        dict(zip(first_score.dims, map(int, np.unravel_index(best_index, first_score.shape)), strict=True)),
        reason,
    )


def choose_k(
    data: Any, runs: xr.Dataset, *, index: ValidityCriterion = "auto", metric: Metric = None, feature_dim: Any = None
) -> xr.Dataset:
    """Select the fit of a sweep that suits the data best.

    Parameters
    ----------
    data
        The data that was clustered.
    runs : xarray.Dataset
        A sweep, of any algorithms and over any parameters.
    index : "auto", the name of an index of `validity`, or a function
        "auto" uses the density dips between the clusters and their silhouettes, as `k="auto"` does. For data without
        clear clusters it selects k = 1, if the sweep has it. A function `f(data, fit)` is maximized.
    metric : str or function, optional
        As for the algorithms, for a partition without a fit. A fit uses its stored metric, but a function must be
        passed again.
    feature_dim : optional
        As for the algorithms.

    Returns
    -------
    xarray.Dataset
        The selected fit without its padding, and with an explanation as `k_reason`. `plot.validity` plots the scores.

    Examples
    --------
    >>> import softclust as sc
    >>> data = sc.datasets.gaussians([(0, 0), (4, 0), (0, 4)]).features
    >>> int(sc.choose_k(data, sc.sweep(sc.fcm, data, k=range(1, 8))).k)
    3
    """
    _, best_indexers, reason = select_sweep_point(data, runs, index, feature_dim, metric)
    selected_fit = remove_padding(runs.isel(best_indexers))
    return selected_fit.assign(k_reason=reason) if isinstance(selected_fit, xr.Dataset) else selected_fit
