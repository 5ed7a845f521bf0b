"""Formatting of the summaries that the commands print."""

import textwrap
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ..backends.landmarks import LANDMARK
from ..comparison.compare import Scores
from ..data.categories import get_encoded_features, group_features_by_column
from ..data.chunks import ChunkedArrays
from ..data.conversion import UNITS
from ..fitting.model import FittedModel, read_model
from ..fitting.settings import AFFINITY

_MAX_SUMMARY_ITEMS = 100  # Names in a list, or rows in the table of centres, without --verbose.
_SUMMARY_LINE_WIDTH = 120


def _format_titled_list(title: str, items: Iterable[str], verbose: bool = False) -> str:
    displayed_items = list(items)
    if len(displayed_items) > _MAX_SUMMARY_ITEMS and not verbose:
        displayed_items[_MAX_SUMMARY_ITEMS:] = [f"and {len(displayed_items) - _MAX_SUMMARY_ITEMS:,} more"]
    return f"{title}: {', '.join(displayed_items) or 'none'}"


def _count_chunk_labels(labels: np.ndarray) -> pd.Series:
    return pd.Series(labels).value_counts()


def _count_cluster_sizes(result: xr.Dataset) -> pd.Series:
    return (
        pd.concat(ChunkedArrays(result["labels"].data.ravel()).map_chunks(_count_chunk_labels)).groupby(level=0).sum()
    )


def _format_indented_table(table: pd.DataFrame) -> str:
    return textwrap.indent(table.to_string(float_format="{:z.5g}".format, line_width=_SUMMARY_LINE_WIDTH), "  ")


def format_scores_summary(title: str, scores: xr.Dataset) -> str:
    if "n_objects" in scores.coords and not scores.dims:
        title += f", on {scores['n_objects'].item():,} objects"
    if scores.dims:
        return f"{title}:\n{_format_indented_table(scores.reset_coords(drop=True).to_dataframe())}"
    return f"{title}:\n{textwrap.indent(Scores(scores.data_vars, scores.coords).format_table(), '  ')}"


def format_prediction_summary(result: xr.Dataset, exclusions: Sequence[str]) -> str:
    sizes = (
        f"{name:g}: {size:,}" if isinstance(name, float) else f"{name}: {size:,}"
        for name, size in _count_cluster_sizes(result).items()
    )
    return "\n".join(
        [
            f"Objects: {result['labels'].size:,}",
            *(f"Left out: {exclusion}" for exclusion in exclusions),
            _format_titled_list("Sizes", sizes),
        ]
    )


def _get_model_feature_names(model: FittedModel) -> list[str]:
    if model.relational_model and (metric_features := model.relational_model.get_metric_features()):
        return [str(metric_features.get_label(index)) for index in range(metric_features.size)]
    return [
        str(model.features.get_label(index)) if model.features.dims else "value"
        for index in np.flatnonzero(model.feature_mask)
    ]


def _format_scaling_summary(fit: xr.Dataset, has_categories: bool, is_automatic: bool) -> str:
    if not fit["standardize"]:
        description = "the numbers are used as they are" + (
            " (--standardize scales each to variance 1)" if is_automatic else ""
        )
    elif is_automatic:
        reason = "to stand beside the categories" if has_categories else "since the columns' scales are far apart"
        description = f"standardized, {reason} (--no-standardize keeps the units)"
    else:
        description = "standardized"
    return f"Scaling: {description}"


def _format_metric_summary(fit: xr.Dataset) -> str:
    is_sampled = fit.sizes[LANDMARK] < fit["labels"].size
    landmarks = f", to {fit.sizes[LANDMARK]:,} landmarks" if is_sampled else ""
    return f"Dissimilarities: {fit['metric'].item()}{landmarks}"


def format_data_summary(
    fit: xr.Dataset,
    skip_reasons: dict[str, str],
    exclusions: Sequence[str],
    *,
    is_scaling_automatic: bool,
    verbose: bool,
) -> str:
    """Format the columns that were used and skipped, the scaling, and the objects that were excluded."""
    model = read_model(fit)
    features = get_encoded_features(model.features)
    used_columns = [
        f"{name} ({len(indices):,} levels)" if features[indices[0]].is_indicator else name
        for name, indices in group_features_by_column(features).items()
    ]
    lines = [
        _format_titled_list("Columns used", used_columns or _get_model_feature_names(model), verbose),
        _format_titled_list(
            "Columns skipped", (f"{name} ({reason})" for name, reason in skip_reasons.items()), verbose
        ),
    ]
    if model.relational_model and not model.relational_model.get_metric_features():
        del lines[0]
    if "categories" in skip_reasons.values():
        lines.append("Add --categorical to use the categories too.")
    if model.metric != AFFINITY:
        lines.append(
            _format_metric_summary(fit)
            if model.relational_model
            else _format_scaling_summary(fit, bool(features), is_scaling_automatic)
        )
    lines.append(f"Objects: {fit['labels'].size:,}")
    return "\n".join([*lines, *(f"Left out: {exclusion}" for exclusion in exclusions or ["none"])])


def format_fit_summary(fit: xr.Dataset, swept_ks: Sequence[int]) -> str:
    """Format the selection of k, the parameters and the convergence. `swept_ks` are the values that the user passed."""
    model, lines = read_model(fit), []
    if tried_ks := list(swept_ks or (fit["k_tried"].values if "k_tried" in fit.coords else ())):
        reason = f" {fit['k_reason'].item()}" if "k_reason" in fit.variables else ""
        lines.append(
            f"Chose k={len(model.cluster_names)}, having tried {', '.join(map(str, sorted(tried_ks)))}.{reason}"
        )
    if "algorithm_reason" in fit.variables:
        lines.append(fit["algorithm_reason"].item())
    resolved_parameters = [
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in (model.method.parameters if model.method else {}).items()
        if not np.ndim(value) and not (name == "n_neighbors" and model.metric == AFFINITY)
    ]
    convergence_status = "converged" if fit["converged"] else "did not converge"
    parameters = ", ".join([f"k={len(model.cluster_names)}", *resolved_parameters])
    return "\n".join([*lines, f"{model.name}: {parameters}; {convergence_status} in {fit['n_iter'].item()} passes"])


def format_centers_summary(fit: xr.Dataset, *, verbose: bool) -> str:
    """Format the centres with one row per feature, so that a wide table is not truncated."""
    model = read_model(fit)
    if model.relational_model:
        return "Centres: they are weights over the objects, and -o FIT.nc saves them."
    names, centers = _get_model_feature_names(model), model.centers
    if features := get_encoded_features(model.features):  # Round away errors such as a level fraction of 1e-17.
        centers = np.where([feature.is_indicator for feature in features], centers.round(4), centers)
    if UNITS in fit.coords and len(model.features.dims) == 1:
        units = fit[UNITS].values[model.feature_mask]
        names = [f"{name} ({unit})" if unit else name for name, unit in zip(names, units, strict=True)]
    table = pd.DataFrame(centers.T, names, pd.Index(model.cluster_names, name="cluster"))
    if verbose or len(table) <= _MAX_SUMMARY_ITEMS:
        return f"Centres:\n{_format_indented_table(table)}"
    return f"Centres: --verbose prints those of all {len(table):,} features, and -o FIT.nc saves them."
