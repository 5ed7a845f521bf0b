"""Conversion of the input data to a table and its backend, which does not depend on k or `init`."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import ALGORITHMS, BUILT_IN
from ..backends.auto_scaling import ClusterTest
from ..backends.base import DataBackend
from ..backends.factory import create_backend
from ..data.conversion import to_table
from ..data.dataframes import parse_categorical_names
from ..data.interchange import to_pandas
from ..data.table import Table, to_dims
from ..data.weights import split_weight_column
from ..metrics import is_dissimilarity_table
from ..optimize.rule import AssignmentRule
from . import relations, spatial
from .constraints.parsing import split_label_column
from .settings import AFFINITY, PRECOMPUTED, Settings


def split_role_columns(data: Any, settings: Settings) -> tuple[Any, Settings]:
    """Return the data without its label and weight columns, and the settings with the values of those columns."""
    data, known = split_label_column(data, settings.known, settings.features)
    weights = settings.weights
    # The columns of a pairwise matrix are objects, even if one of them is proportional to the weights.
    if isinstance(weights, str) or settings.metric not in (PRECOMPUTED, AFFINITY):
        features = () if settings.features is None else to_dims(settings.features)
        data, weights = split_weight_column(data, weights, [*features, *parse_categorical_names(settings.categorical)])
    is_unchanged = known is settings.known and weights is settings.weights
    return data, settings if is_unchanged else replace(settings, known=known, weights=weights)


def read_fit_input(data: Any, settings: Settings) -> Table:
    if settings.is_relational:
        return relations.read_relational_input(data, settings)
    return to_table(data, settings.feature_dim, settings.features, categorical=settings.categorical)


def _find_incompatibility(method: AssignmentRule, settings: Settings) -> str | None:
    if settings.metric == AFFINITY and not method.takes_affinities:
        return f"metric='affinity' is not supported by {method.name}, which needs distances; use spectral"
    if settings.metric == "cosine" and not method.takes_cosine:
        return f"metric='cosine' is not supported by {method.name}, whose clusters are not directions; use fcm"
    if settings.is_relational and not method.takes_dissimilarities:
        return f"metric={settings.metric_name!r} is not supported by {method.name}, which needs features; use fcm"
    if settings.spatial and method.name in BUILT_IN.keys() - ALGORITHMS.keys():
        return f"spatial= is not supported by {method.name}, which compares pairs of objects and has no means; use fcm"
    return None


def apply_resample(settings: Settings, table: Table, resample_counts: np.ndarray | None) -> Settings:
    """Return the settings with each object's weight multiplied by its entry in `resample_counts`, if given."""
    if resample_counts is None:
        return settings
    weights = 1 if settings.weights is None else table.objects.flatten_values(to_pandas(settings.weights), "weights")
    return replace(settings, weights=resample_counts * weights)


def prepare_data(
    method: AssignmentRule, table: Table, settings: Settings, resample_counts: np.ndarray | None = None
) -> tuple[Table, DataBackend]:
    """Validate the data, select its scaling or its landmarks, and apply spatial smoothing.

    `resample_counts` are the objects' multiplicities in a resample. They change the weights, not the neighbourhoods.
    """
    if error_message := _find_incompatibility(method, settings):
        raise ValueError(error_message)
    spatial.reject_ambiguous_image(table, settings)
    neighborhood = spatial.create_neighborhood(table.objects, settings)
    table, backend = preprocess_table(
        table, apply_resample(settings, table, resample_counts), float32=method.takes_float32
    )
    if neighborhood:
        # Exclude the resample's counts. These weights are 0 for gross outliers, which smoothing must ignore.
        weights = (backend if resample_counts is None else preprocess_table(table, settings)[1]).weights
        backend = spatial.smooth_with_neighbors(backend, neighborhood, settings.spatial, weights)
    return table, backend


def preprocess_table(
    table: Table, settings: Settings, *, float32: bool = True, has_clusters: ClusterTest | None = None
) -> tuple[Table, DataBackend]:
    """Return the table and its scaled backend, without method-specific checks or spatial smoothing."""
    if settings.is_relational:
        return relations.preprocess_relational_table(table, settings)
    if settings.metric is None and is_dissimilarity_table(table):
        raise ValueError(
            "the data is square and symmetric with zeros on its diagonal, as dissimilarities are; pass "
            "metric='precomputed' (--metric precomputed) if it is, metric='affinity' to spectral if it holds links, "
            "or metric='euclidean' if its columns are features"
        )
    return create_backend(
        table,
        weights=settings.weights,
        feature_weights=settings.feature_weights,
        standardize=settings.standardize,
        allow_missing=settings.missing == "keep",
        cosine=settings.metric == "cosine",
        float32=float32,
        has_clusters=has_clusters,
    )


def get_preparation_key(method: AssignmentRule, table: Table, settings: Settings) -> tuple[Any, ...]:
    """Return the inputs of `prepare_data` that can differ between the fits of a sweep, as a cache key."""
    keeps_dtype = method.takes_float32 or table.values.dtype == float
    spatial_settings = settings.spatial, settings.window
    return (
        settings.standardize,
        settings.missing,
        settings.metric,
        spatial_settings,
        _find_incompatibility(method, settings),
        keeps_dtype,
    )
