"""Feature scaling: the choice of each feature's offset and scale, including every automatic decision.

`standardize=True` divides each column by its standard deviation. `standardize="auto"` does so where the columns may
have separate units and their scales are far apart. Its deviations are robust: gross outliers are excluded, and the
distance between well separated groups of a column does not count as spread.
"""

import math
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from ..data.categories import EncodedFeature, get_encoded_features, group_features_by_column
from ..data.conversion import UNITS
from ..data.extreme_cells import NO_CELLS, MatrixCells
from ..data.interchange import to_pandas
from ..data.sparse import is_sparse
from ..data.table import Table
from ..utils.validation import is_auto
from .column_groups import find_column_groups
from .extreme_values import exclude_rows, find_outlier_cells
from .matrix import MatrixBackend

_ZERO_WEIGHT_FEATURE_SCALE = (
    2.0**-40
)  # Relative scale of a feature of weight 0. It is positive so that the centres still cover it.
_MAX_SCALE_RATIO = 10  # A feature whose deviation is this much smaller contributes 1% of a squared distance.
_PCA_SCORE_TOLERANCE = 0.1  # In deviations, or as a correlation: what counts as 0 after rounding or dropped rows.
_MAX_PCA_TEST_COLUMNS = 20  # Leading columns whose correlations are tested.
_MAX_QUANTILE_COUNT, _MIN_QUANTILE_COUNT, _MAX_QUANTILE_CELLS = 256, 32, 2**15  # Per column; per column; in total.
# Scaling puts a column's groups this many deviations farther apart than the radius √p of p standardised columns.
# That keeps them above the other columns' noise, and more would only amplify the noise within the groups.
_GROUP_MARGIN = 4
_MIN_GROUP_DISTANCE = 3  # In deviations of the widest column without groups, which masks groups that are closer.
_SHARED_UNIT_DIMS = {"band", "bands", "channel", "wavelength", "time", "date", "month", "season"}

# For arrays, which do not say whether their columns share a unit.
_MAX_ARRAY_FEATURES = 100  # More are pixels, wavelengths, genes or embeddings, which share a unit.
_MIN_TEST_SIZE, _MAX_TEST_SIZE = 16, 2500  # Objects.
_SAMPLING_ERRORS = 4  # Over √n: what sampling may add to the correlation of noise, or subtract from its kurtosis.
_MIN_CORRELATION = 0.1
_UNIFORM_KURTOSIS = 1.8  # Kurtosis minus squared skewness is 3 for a Gaussian, and 1 for two point masses.
_MIN_RESIDUAL_DEVIATION = 1e-5  # Relative to the column's deviation; smaller residuals are rounding error.

ClusterTest = Callable[[np.ndarray], bool]  # Whether the rows of a matrix form clear clusters.


class ScalingChoice(NamedTuple):
    offset: np.ndarray
    scale: np.ndarray
    is_standardized: bool
    excluded_cells: MatrixCells  # Isolated gross outliers, whose rows must not move the centres.


class _ColumnStatistics(NamedTuple):
    means: np.ndarray
    deviations: np.ndarray
    group_distances: np.ndarray  # Minimum distance between a column's well separated groups, or NaN.


def validate_nonnegative(name: str, values: Any) -> Any:
    """Validate weights, and clip negative rounding errors to 0, such as the cosine of a pole's latitude."""
    minimum, maximum = np.asarray(np.stack([values.min(), values.max()]))  # One pass over lazy values.
    if not (minimum >= -1e-7 * maximum and maximum < np.inf):
        raise ValueError(f"{name} must be finite and not negative, got {maximum if minimum >= 0 else minimum:g}")
    return values if minimum >= 0 else values.clip(0)


def _compute_feature_weight_scale(table: Table, feature_weights: Any) -> np.ndarray:
    weights = table.apply_feature_mask(
        np.asarray(table.features.flatten_values(to_pandas(feature_weights), "feature_weights"))
    )
    weights = validate_nonnegative("feature_weights", weights)
    if not weights.any():
        raise ValueError("feature_weights are all 0")
    return np.sqrt(np.maximum(weights, weights.max() * _ZERO_WEIGHT_FEATURE_SCALE**2))


def choose_scaling(
    table: Table,
    backend: MatrixBackend,
    *,
    standardize: bool | Literal["auto"],
    feature_weights: Any,
    cosine: bool,
    has_clusters: ClusterTest | None = None,
) -> ScalingChoice:
    """Return the offset and scale for `backend`, which is still unscaled. Categorical features are always scaled.

    An array's columns are assumed to share a unit, unless `has_clusters` is given and the values indicate otherwise.
    """
    p, features = backend.scaling.p, get_encoded_features(table.features)
    weight_scale = np.ones(p) if feature_weights is None else _compute_feature_weight_scale(table, feature_weights)
    is_category = np.array([feature.kind != "number" for feature in features]) if features else np.zeros(p, bool)
    is_table = table.has_column_units or _has_named_variables(table)
    should_test_array = has_clusters is not None and feature_weights is None and _is_measurement_matrix(table)
    standardized, excluded_cells = standardize is True, NO_CELLS

    if is_auto(standardize) and not cosine and (is_table or should_test_array):
        columns = np.flatnonzero(~is_category)
        sample = _summarize_sample(backend, columns)
        outliers, is_isolated = find_outlier_cells(backend, *sample)
        is_isolated &= (
            weight_scale[outliers.columns] > _ZERO_WEIGHT_FEATURE_SCALE * weight_scale.max()
        )  # A feature of weight 0 excludes no row.
        if is_isolated.any():
            excluded_cells = outliers.select_cells(is_isolated)
            backend = exclude_rows(backend, excluded_cells.rows)
            sample = _summarize_sample(backend, columns)
        column_count = len(group_features_by_column(features)) or p
        moments = backend.compute_mean_and_std()
        statistics = _compute_column_statistics(
            backend, moments, sample, outliers.select_cells(~is_isolated), column_count
        )
        means, deviations = statistics.means, statistics.deviations
        standardized = bool(features) or (
            _has_mixed_scales(statistics, weight_scale) and not _is_pca_scores(backend, *moments)
        )
        if standardized and has_clusters and not is_table:
            standardized = _has_masked_structure(backend, deviations, has_clusters)
    elif standardized or features:
        means, deviations = backend.compute_mean_and_std()
    else:
        return ScalingChoice(np.zeros(p) if cosine else backend.compute_offset(), weight_scale, False, NO_CELLS)

    deviations = _pool_indicator_deviations(deviations, features)
    scale = weight_scale / np.where((standardized | is_category) & (deviations > 0), deviations, 1.0)
    offset = means if standardized else np.zeros(p) if cosine else backend.compute_offset()
    return ScalingChoice(offset, scale, standardized, excluded_cells)


def _has_named_variables(table: Table) -> bool:
    """Return whether a DataArray's features are named like table columns, and are not bands, times or components."""
    features = table.features
    if len(features.dims) != 1 or str(features.dims[0]).lower() in _SHARED_UNIT_DIMS or table.has_shared_unit:
        return False
    if features.coords is not None and UNITS in features.coords:
        return len(set(features.coords[UNITS].values.ravel())) > 1
    names = features.get_index(features.dims[0])
    if names is None or names.inferred_type != "string":
        return False
    return len({re.sub(r"\d+", "", name) for name in names}) > 1  # "dim_0", "dim_1", ... are only numbered.


def _is_measurement_matrix(table: Table) -> bool:
    is_matrix = len(table.objects.dims) == len(table.features.dims) == 1 and not is_sparse(table.values)
    return is_matrix and not table.has_shared_unit and table.values.shape[1] <= _MAX_ARRAY_FEATURES


class _SampleSummary(NamedTuple):
    """`values` and `quantiles` have a row for each of `columns`."""

    columns: np.ndarray
    values: np.ndarray
    quantiles: np.ndarray


def _summarize_sample(backend: MatrixBackend, columns: np.ndarray) -> _SampleSummary:
    """Return weighted sample quantiles at evenly spaced probabilities. Omit mostly unstored or all-NaN columns."""
    sample = backend.get_sample()
    if is_sparse(sample.values):
        columns = columns[2 * np.bincount(sample.values.indices, minlength=sample.scaling.p)[columns] >= sample.n]
        values = sample.values[:, columns].T.toarray()
    else:
        values = sample.values.T[columns]
    observed_counts = np.count_nonzero(~np.isnan(values), axis=1)
    if not observed_counts.all():
        columns, values, observed_counts = (array[observed_counts > 0] for array in (columns, values, observed_counts))
    quantile_count = min(max(_MAX_QUANTILE_CELLS // max(len(columns), 1), _MIN_QUANTILE_COUNT), _MAX_QUANTILE_COUNT)
    probabilities = (np.arange(quantile_count) + 0.5) / quantile_count
    if sample.weights is None:
        sorted_values, ranks = (
            np.sort(values),
            (observed_counts[:, None] * probabilities).astype(int),
        )  # NaN sorts last.
    else:
        order = np.argsort(values)
        sorted_values = np.take_along_axis(values, order, axis=1)
        totals = np.cumsum(sample.weights[order] * ~np.isnan(sorted_values), axis=1)
        column_ranks = [total.searchsorted(total[-1] * probabilities, side="right") for total in totals]
        ranks = np.array(column_ranks, int).reshape(-1, quantile_count).clip(max=observed_counts[:, None] - 1)
    return _SampleSummary(columns, values, np.take_along_axis(sorted_values, ranks, axis=1).astype(float))


def _compute_column_statistics(
    backend: MatrixBackend,
    moments: tuple[np.ndarray, np.ndarray],
    sample: _SampleSummary,
    outliers: MatrixCells,
    column_count: int,
) -> _ColumnStatistics:
    """Return robust moments. With groups, a column's deviation lies between its within-group and its total deviation.

    `outliers` that do not form such a group are omitted from their column's moments.
    """
    means, deviations = (moment.copy() for moment in moments)
    group_distances = np.full(len(means), np.nan)
    if len(sample.columns):
        groups = find_column_groups(sample.quantiles)
        # Several columns often encode the same groups, so the squared distance between groups is split among them.
        grouped_count = int(np.count_nonzero(groups.min_distance > 0)) or 1
        scaled_distance = (_GROUP_MARGIN + math.sqrt(column_count)) / math.sqrt(grouped_count)
        target_deviations = np.maximum(groups.within_deviation, groups.min_distance / scaled_distance)
        deviations[sample.columns] = np.fmin(deviations[sample.columns], target_deviations)
        group_distances[sample.columns] = groups.min_distance
    outliers = outliers.select_cells(np.isnan(group_distances[outliers.columns]))
    if len(outliers.rows):
        trimmed = exclude_rows(backend, outliers.rows).compute_mean_and_std()
        means[outliers.columns], deviations[outliers.columns] = (moment[outliers.columns] for moment in trimmed)
    return _ColumnStatistics(means, deviations, group_distances)


def _has_mixed_scales(statistics: _ColumnStatistics, weight_scale: np.ndarray) -> bool:
    """Return whether wide columns dominate both with and without the feature weights, which may equalize them."""
    is_used = (weight_scale > _ZERO_WEIGHT_FEATURE_SCALE * weight_scale.max()) & (statistics.deviations > 0)
    deviations, group_distances = statistics.deviations[is_used], statistics.group_distances[is_used]
    return _has_dominant_columns(deviations, group_distances) and _has_dominant_columns(
        deviations * weight_scale[is_used], group_distances * weight_scale[is_used]
    )


def _has_dominant_columns(deviations: np.ndarray, group_distances: np.ndarray) -> bool:
    """Return whether the widest column dominates a quarter of the columns, or masks another column's groups.

    A few nearly constant columns, as in images, do not count.
    """
    if len(deviations) < 2:
        return False
    lower_quartile = np.sort(deviations)[(len(deviations) - 1) // 4]
    masks_groups = group_distances < _MIN_GROUP_DISTANCE * deviations.max(where=np.isnan(group_distances), initial=0)
    return bool(deviations.max() > _MAX_SCALE_RATIO * lower_quartile or masks_groups.any())


def _is_pca_scores(backend: MatrixBackend, means: np.ndarray, deviations: np.ndarray) -> bool:
    """Return whether the columns are centred, uncorrelated and decreasing in variance, as PCA scores are.

    The scales of such columns are meaningful and must be kept.
    """
    varying = np.flatnonzero(deviations > 1e-6 * deviations.max())  # The last components may be rounding error.
    means, deviations = means[varying], deviations[varying]
    if (np.abs(means) > _PCA_SCORE_TOLERANCE * deviations).any() or (
        deviations[1:] > (1 + _PCA_SCORE_TOLERANCE) * deviations[:-1]
    ).any():
        return False
    sample, leading = backend.get_sample(), slice(_MAX_PCA_TEST_COLUMNS)
    z = np.nan_to_num((sample.coordinates[:, varying[leading]] - means[leading]) / deviations[leading])
    correlations = (z.T * sample.sample_weight) @ z / sample.sample_weight.sum()
    sampling_error = 4 / np.sqrt(sample.n) if sample.n < backend.active_count else 0
    return bool(len(varying) > 1 and np.abs(np.triu(correlations, 1)).max() < _PCA_SCORE_TOLERANCE + sampling_error)


def _has_masked_structure(backend: MatrixBackend, deviations: np.ndarray, has_clusters: ClusterTest) -> bool:
    """Return whether the wide columns of an array have no clusters while the narrow ones have structure.

    Deviations alone cannot distinguish a different unit from low-amplitude noise, which standardising would amplify.
    """
    is_varying = deviations > 0
    is_narrow = _MAX_SCALE_RATIO * deviations[is_varying] < deviations.max()
    if is_narrow.mean() < 0.5:  # An image has some nearly constant pixels too.
        return False
    points = np.unique(backend.get_sample().coordinates[:, is_varying], axis=0)  # Duplicates would mimic dense regions.
    if len(points) < _MIN_TEST_SIZE:
        return False
    points = np.random.default_rng(0).permutation(points)[:_MAX_TEST_SIZE]
    scores = (points - points.mean(axis=0)) / deviations[is_varying]

    # Regression removes the part of the narrow columns that depends linearly on the wide ones, as on a tilted plane.
    wide, narrow = scores[:, ~is_narrow], scores[:, is_narrow]
    residuals = narrow - wide @ np.linalg.lstsq(wide, narrow)[0]
    residuals = residuals[:, residuals.std(axis=0) > _MIN_RESIDUAL_DEVIATION]
    residuals /= residuals.std(axis=0)
    tolerance = _SAMPLING_ERRORS / math.sqrt(len(points))
    is_correlated = np.abs(np.triu(residuals.T @ residuals / len(points), 1)) > _MIN_CORRELATION + tolerance
    is_bimodal = (residuals**4).mean(axis=0) - (residuals**3).mean(axis=0) ** 2 < _UNIFORM_KURTOSIS - tolerance
    return bool(is_correlated.any() or is_bimodal.any()) and not has_clusters(points[:, ~is_narrow] / deviations.max())


def _pool_indicator_deviations(deviations: np.ndarray, features: list[EncodedFeature]) -> np.ndarray:
    """Give all indicators of a categorical column their pooled deviation, so that it counts as one numeric feature."""
    pooled = deviations.copy()
    for indices in group_features_by_column(features).values():
        if len(indices) > 1:
            pooled[indices] = np.linalg.norm(deviations[indices])
    return pooled
