"""Cluster profiling: sizes, the features with the largest standardized effects, and the most typical objects."""

import html
import json
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..backends.base import DataBackend
from ..backends.factory import create_backend, create_backend_with_scaling
from ..backends.matrix import MatrixBackend
from ..data.categories import EncodedFeature, get_encoded_features
from ..data.chunks import ChunkedArrays
from ..data.conversion import UNITS, to_table
from ..data.interchange import to_pandas
from ..data.sparse import is_sparse
from ..data.table import (
    Axis,
    ResultFields,
    Table,
    create_coordinate,
    create_coordinate_from_list,
    create_dataset,
    get_dim_labels,
)
from ..fitting.settings import Metric
from ..utils.validation import validate_integer
from .members import ClusterMembers, read_cluster_members

# Text and HTML formatting of cluster descriptions.

_MIN_TRAIT_EFFECT = 0.1  # Standard deviations. A feature with a smaller effect is not listed.
_MAX_DISPLAYED_CLUSTERS = 100


class ClusterProfile(NamedTuple):
    """Per feature: the cluster means, the overall mean and standard deviation, and the standardized effects."""

    means: np.ndarray
    overall_means: np.ndarray
    deviations: np.ndarray
    effects: np.ndarray


def _format_feature_value(value: float, deviation: float) -> str:
    """Format `value` with enough decimals to resolve a tenth of `deviation`."""
    decimals = 1 - math.floor(math.log10(deviation))
    return f"{value:z,.{max(decimals, 0)}f}" if -10 < decimals < 7 else f"{value:.4g}"


def _format_mean_comparison(
    mean: float, overall_mean: float, deviation: float, feature: EncodedFeature | None, unit: str
) -> str:
    if feature is not None and feature.is_indicator:
        decimals = max(0, -2 - math.floor(math.log10(overall_mean)))  # A rare level must not print as 0%.
        return f"{mean:.{decimals}%} against {overall_mean:.{decimals}%}"
    if feature is not None and feature.kind == "ordered":
        levels = json.loads(feature.level)
        return f"around {levels[round(mean)]}, {'above' if mean > overall_mean else 'below'} the average"
    return f"{_format_feature_value(mean, deviation)}{' ' if unit else ''}{unit} against {_format_feature_value(overall_mean, deviation)}"


def _get_column_units(table: Table) -> np.ndarray:
    features = table.features
    if features.coords is None or UNITS not in features.coords:
        return np.full(table.values.shape[1], "")
    units = features.coords.variables[UNITS].set_dims(dict(zip(features.dims, features.shape, strict=True)))
    return table.apply_feature_mask(units.values.ravel())


def format_top_traits(profile: ClusterProfile, table: Table, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the features with each cluster's largest effects, and those effects as text, both as clusters × `top`.

    A level or a word is listed only if it is over-represented in the cluster. Each source column is listed once.
    """
    encoded_features, units, p = get_encoded_features(table.features), _get_column_units(table), table.values.shape[1]
    is_one_sided = (
        np.array([feature.is_indicator for feature in encoded_features])
        if encoded_features
        else is_sparse(table.values)
    )
    source_columns = (
        pd.factorize(np.array([feature.column for feature in encoded_features]))[0]
        if encoded_features
        else np.arange(p)
    )
    effect_sizes = np.nan_to_num(np.where(is_one_sided, profile.effects, np.abs(profile.effects)))
    names, texts = np.full((len(effect_sizes), top), None, object), np.full((len(effect_sizes), top), "", object)
    for cluster, cluster_effects in enumerate(effect_sizes):
        trait_columns = np.flatnonzero(cluster_effects >= _MIN_TRAIT_EFFECT)
        trait_columns = trait_columns[np.argsort(-cluster_effects[trait_columns].round(9), kind="stable")]
        for rank, column in enumerate(trait_columns[~pd.Index(source_columns[trait_columns]).duplicated()][:top]):
            names[cluster, rank] = name = table.get_column_name(column) if table.features.dims else "value"
            comparison = _format_mean_comparison(
                mean=profile.means[cluster, column],
                overall_mean=profile.overall_means[column],
                deviation=profile.deviations[column],
                feature=encoded_features[column] if encoded_features else None,
                unit=units[column],
            )
            title = name if isinstance(name, str) else f"{', '.join(map(str, table.features.dims))} {name}"
            texts[cluster, rank] = f"{title}: {comparison} ({profile.effects[cluster, column]:+.1f} sd)"
    return names, texts


def _format_single_line(value: object) -> str:
    return " ".join("".join(character if character.isprintable() else " " for character in str(value)).split())


def _format_object_label(label: object) -> str:
    """Format an object's label. Floats, such as grid coordinates, are limited to 9 digits to hide rounding error."""
    if isinstance(label, tuple):
        return f"({', '.join(map(_format_object_label, label))})"
    return f"{label:.9g}" if isinstance(label, float) and not label.is_integer() else _format_single_line(label)


class _DescriptionRow(NamedTuple):
    name: str
    size: str
    traits: list[str]
    typical_objects: list[str]


class Description(xr.Dataset):
    """The result of `describe`: a Dataset that prints as a report while it has the report's variables."""

    __slots__ = ()

    def _has_features(self) -> bool:
        return "traits" in self or "effect" in self

    def _has_report_variables(self) -> bool:
        cluster_dims, rank_dims = ("cluster",), ("cluster", "place")
        expected_dims = {"size": cluster_dims, "share": cluster_dims, "typical": rank_dims}
        expected_dims |= {"traits": rank_dims} if self._has_features() else {}
        return all(name in self and self[name].dims == dims for name, dims in expected_dims.items())

    def _build_rows(self) -> list[_DescriptionRow]:
        displayed = self.isel(cluster=slice(_MAX_DISPLAYED_CLUSTERS))
        columns = [displayed[name].values for name in ("size", "share", "typical")]
        columns.append(
            displayed["traits"].values if "traits" in displayed else np.empty((displayed.sizes["cluster"], 0))
        )
        default_traits = ["nothing sets it apart"] if self._has_features() else []
        fraction_suffix = " of the weight" if "total_weight" in self else ""
        return [
            _DescriptionRow(
                name=_format_single_line(name),
                size=f"{size:,} {'object' if size == 1 else 'objects'} ({fraction:.0%}{fraction_suffix})",
                traits=[_format_single_line(text) for text in texts if text] or default_traits,
                typical_objects=[_format_object_label(label) for label in typical_labels if label is not None],
            )
            for name, size, fraction, typical_labels, texts in zip(
                get_dim_labels(displayed, "cluster"), *columns, strict=True
            )
        ]

    def _build_footnotes(self) -> list[str]:
        hidden_count, unassigned_count = self.sizes["cluster"] - _MAX_DISPLAYED_CLUSTERS, int(self.get("unassigned", 0))
        notes = [f"And {hidden_count:,} more clusters."] if hidden_count > 0 else []
        notes += (
            [f"In no cluster, as outliers or for lack of values: {unassigned_count:,}."] if unassigned_count else []
        )
        if self._has_features():
            notes.append("Each mean is set against that of all objects, in their standard deviations (sd).")
        if "total_weight" in self:
            statistic_names = "Shares, means and standard deviations" if self._has_features() else "Shares"
            notes.append(f"{statistic_names} are weighted. Counts of objects are not.")
        return notes

    def __repr__(self) -> str:
        if not self._has_report_variables():
            return super().__repr__()
        lines = []
        for row in self._build_rows():
            lines += [f"Cluster {row.name}: {row.size}", *(f"  {text}" for text in row.traits)]
            lines += [f"  most typical: {', '.join(row.typical_objects)}"] if row.typical_objects else []
        return "\n".join([*lines, *self._build_footnotes()])

    def _repr_html_(self) -> str:
        if not self._has_report_variables():
            return super()._repr_html_()

        def format_cell(tag: str, *lines: str) -> str:
            # Notebooks render text between dollar signs as LaTeX, but not across HTML elements.
            text = "<br>".join(html.escape(line).replace("$", "<span>$</span>") for line in lines)
            return f'<{tag} style="text-align: left; vertical-align: top">{text}</{tag}>'

        head = "".join(format_cell("th", title) for title in ("cluster", "size", "what sets it apart", "most typical"))
        body = "".join(
            f"<tr>{format_cell('th', row.name)}{format_cell('td', row.size)}{format_cell('td', *row.traits)}{format_cell('td', *row.typical_objects)}</tr>"
            for row in self._build_rows()
        )
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{format_cell('p', *self._build_footnotes())}"


# Statistics of the clusters.

_CLUSTER_RANK_DIMS = ("cluster", "place")


def _find_observed_features(k: int, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return whether any member of each cluster has a value for each feature, as clusters × features."""
    return np.stack([~np.isnan(values[codes == code]).all(axis=0) for code in range(k)])


def _compute_cluster_profile(members: ClusterMembers, centers: np.ndarray) -> ClusterProfile:
    """Return the means and effects in the data's units. `centers` are the cluster means in scaled coordinates."""
    backend = members.backend
    if backend.scaling.is_cosine:  # Under the cosine metric, `centers` are unit vectors.
        backend = create_backend_with_scaling(
            members.table, backend.weights, replace(backend.scaling, is_cosine=False), float32=True
        )
        centers = backend.compute_means(members.to_one_hot())
    means = backend.scaling.unscale_points(centers)
    if backend.scaling.has_missing and not is_sparse(values := members.table.values):
        means[~ChunkedArrays(values, members.codes).sum_chunks(partial(_find_observed_features, len(means)))] = np.nan
    assert isinstance(backend, MatrixBackend)
    overall_means, deviations = backend.compute_mean_and_std()
    return ClusterProfile(
        means, overall_means, deviations, (means - overall_means) / np.where(deviations > 0, deviations, np.inf)
    )


def _select_nearest_members(candidates: pd.DataFrame, top: int) -> pd.DataFrame:
    """Return the `top` nearest rows per cluster. Complete rows rank first, as incomplete ones may be near by chance."""
    return candidates.sort_values(["has_gaps", "cost", "row"]).groupby("code").head(top)


def _find_nearest_members_in_chunk(
    centers: np.ndarray, top: int, chunk: DataBackend, codes: np.ndarray, has_missing: np.ndarray
) -> list[pd.DataFrame]:
    frames = []
    # Per cluster, an upper bound on the cost of the `top`-th complete object.
    cost_bounds = np.full(len(centers), np.inf)
    for indices, block in chunk.blocks(len(centers)):
        block_codes, block_has_missing = codes[indices], has_missing[indices]
        costs = block.costs(centers)[np.arange(len(block_codes)), block_codes]
        is_candidate = (block_codes >= 0) & (block.weights > 0) & (costs < cost_bounds[block_codes])
        if is_candidate.any():
            columns = {"code": block_codes, "has_gaps": block_has_missing, "cost": costs, "row": block.rows}
            frames.append(
                _select_nearest_members(
                    pd.DataFrame({name: values[is_candidate] for name, values in columns.items()}), top
                )
            )
            last_ranked = frames[-1][~frames[-1]["has_gaps"]].groupby("code").nth(top - 1)
            cost_bounds[last_ranked["code"]] = last_ranked["cost"]
    return frames


def _find_typical_members(members: ClusterMembers, centers: np.ndarray, top: int) -> np.ndarray:
    """Return the labels of the members that are nearest to each cluster's mean, as clusters × `top`."""
    values, backend = members.table.values, members.backend.full_backend
    if backend.scaling.is_relational:
        has_missing = np.zeros(backend.n, bool)
    else:
        # Works for dense, sparse and lazy values.
        has_missing = np.isnan(values @ np.zeros(values.shape[1], values.dtype))
    chunk_results = backend.map_chunks(
        partial(_find_nearest_members_in_chunk, np.nan_to_num(centers), top), members.codes, has_missing
    )
    labels = np.full((len(centers), top), None, object)
    if candidates := [frame for chunk_frames in chunk_results for frame in chunk_frames]:
        for code, rows in _select_nearest_members(pd.concat(candidates), top).groupby("code")["row"]:
            for rank, row in enumerate(rows):
                labels[code, rank] = members.table.objects.get_label(row)
    return labels


def _rename_table_features(table: Table, names: Sequence[Hashable]) -> Table:
    if table.features.shape != (len(names),):
        raise ValueError(f"feature_names must name each of the {table.features.size} features, got {len(names)}")
    return replace(table, features=Axis.from_index(str(table.features.dims[0]), pd.Index(names)))


def _attach_metric_features(members: ClusterMembers, data: Any, feature_dim: Any) -> ClusterMembers | None:
    """Return the members of a relational fit with the features that its metric used, or None if there are none."""
    relational_model = members.model and members.model.relational_model
    if not relational_model or (features := relational_model.get_metric_features()) is None:
        return None
    if isinstance(data := to_pandas(data), pd.DataFrame):
        table = to_table(data, features=features.get_index("feature"))
    elif isinstance(data, xr.DataArray | xr.Dataset) or np.asarray(data).dtype.kind in "biuf":
        table = to_table(data, feature_dim, fitted_features=features)
    else:
        return None
    table, backend = create_backend(table, weights=members.backend.full_backend.weights, standardize="auto")
    return replace(members, table=table, backend=backend)


def _describe_cluster_features(
    members: ClusterMembers, centers: np.ndarray, top: int, names: Sequence[Hashable] | None
) -> xr.Dataset:
    table, profile = (
        members.table if names is None else _rename_table_features(members.table, names),
        _compute_cluster_profile(members, centers),
    )
    trait_features, texts = format_top_traits(profile, table, top)
    cluster_feature_dims = ("cluster", *table.features.dims)
    variables: ResultFields = {
        "means": (cluster_feature_dims, table.unstack_features(profile.means)),
        "overall": (table.features.dims, table.unstack_features(profile.overall_means)),
        "effect": (cluster_feature_dims, table.unstack_features(profile.effects)),
        "traits": (_CLUSTER_RANK_DIMS, texts),
        "trait_features": (_CLUSTER_RANK_DIMS, trait_features),
    }
    return create_dataset(variables, table.features.coords)


def describe(
    fit: Any,
    data: Any,
    *,
    weights: Any = None,
    top: int = 5,
    feature_names: Sequence[Any] | None = None,
    metric: Metric = None,
    feature_dim: Any = None,
) -> Description:
    """Describe each cluster by its size, its distinguishing features, levels or words, and its most typical objects.

    A cluster's members are the objects that have its label. An effect is their mean minus that of all objects, in
    standard deviations of all objects. Missing values are excluded from each mean. With weights, the shares, means and
    standard deviations are weighted, and the counts of objects are not.

    Parameters
    ----------
    fit
        A fit, which is described by its own features. Or a partition in any form, such as `fit.partition`, which is
        described by all the measurements and categories of `data`, whether or not they were clustered.
    data
        The objects that were clustered.
    weights : array or name, optional
        One per object, or the name of a column, which is then not described. By default a fit's own weights.
        `fit.partition` has none.
    top : int
        The maximum number of traits and of typical objects per cluster.
    feature_names : list, optional
        For a matrix without feature names, such as the output of a text vectoriser.
    metric : str or function, optional
        As for the algorithms, for a partition without a fit. A fit uses its stored metric, but a function must be
        passed again.
    feature_dim : optional
        As for the algorithms.

    Returns
    -------
    xarray.Dataset
        It prints as a short report. `size`, `share` and, with weights, `total_weight` are per cluster, and `means` and
        `effect` per cluster and feature, beside the features' `overall` means. Along `place`, `traits` has the largest
        effects as text, `trait_features` their features, and `typical` the members nearest to the cluster's mean.
        `unassigned` counts the outliers and the masked objects. A matrix of dissimilarities and series have no
        features, so their clusters have only sizes and typical members.

    Examples
    --------
    >>> import softclust as sc
    >>> iris = sc.datasets.iris()
    >>> sc.describe(iris.labels, iris.features).traits.sel(cluster="setosa", place=1).item()
    'petal_length: 1.5 against 3.8 (-1.3 sd)'
    """
    top = validate_integer("top", top, 1)
    has_columns = not isinstance(data, xr.Dataset)
    members = read_cluster_members(
        data,
        fit,
        "describe",
        feature_dim=feature_dim,
        categorical=has_columns,
        standardize="auto",
        metric=metric,
        weights=weights,
    )
    counts, total_weights = members.count_members()
    if not total_weights.any():
        raise ValueError("there is nothing to describe: no object of positive weight is in a cluster")
    centers = members.backend.compute_means(members.to_one_hot())
    if not members.backend.scaling.is_relational:
        feature_summary = _describe_cluster_features(members, centers, top, feature_names)
    elif members_with_features := _attach_metric_features(members, data, feature_dim):
        feature_summary = _describe_cluster_features(
            members_with_features, members_with_features.backend.compute_means(members.to_one_hot()), top, feature_names
        )
    else:
        feature_summary = xr.Dataset()
    variables: ResultFields = {
        "size": (("cluster",), counts),
        **({} if members.backend.full_backend.weights is None else {"total_weight": (("cluster",), total_weights)}),
        "share": (("cluster",), total_weights / total_weights.sum()),
        **{
            str(name): (variable.dims, variable.values)
            for name, variable in feature_summary.data_vars.variables.items()
        },
        "typical": (_CLUSTER_RANK_DIMS, _find_typical_members(members, centers, top)),
        "unassigned": ((), members.table.objects.size - counts.sum()),
    }
    clusters = create_coordinate_from_list("cluster", members.cluster_names)
    result = create_dataset(variables, clusters, feature_summary.coords, create_coordinate("place", np.arange(top) + 1))
    return Description(result.data_vars, result.coords)
