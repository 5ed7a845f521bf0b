"""SciPy's distance metrics, applied to the rows of a numeric matrix."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr

from ..data.categories import get_encoded_features
from ..data.chunks import is_lazy
from ..data.conversion import to_table
from ..data.extreme_cells import find_fill_values_in_matrix, reject_fill_values
from ..data.sparse import is_sparse
from ..data.table import Axis, ResultFields, Table
from ..utils.validation import require_memory
from .base import (
    ZERO_IF_EQUAL_VARIABLE,
    FittedMetric,
    create_invalid_variable_error,
    encode_feature_axis,
    iter_work_slices,
    read_feature_axis,
    read_landmark_axis,
    read_numeric_variable,
)

_BOOLEAN_METRICS = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
_NUMERIC_METRICS = ("braycurtis", "canberra", "chebyshev", "cityblock", "correlation", "cosine", "euclidean", "hamming")
SCIPY_METRIC_NAMES = (
    *_NUMERIC_METRICS,
    "jensenshannon",
    "mahalanobis",
    "minkowski",
    "seuclidean",
    "sqeuclidean",
    *_BOOLEAN_METRICS,
)
# SciPy returns NaN where these are 0: as 0/0 for two all-zero rows, or as the root of a negative rounding error.
_NAN_MEANS_ZERO = ("braycurtis", "dice", "jensenshannon", "sokalsneath")
_NONZERO_IF_EQUAL = ("correlation", "russellrao")  # d(x, x) is a rounding error, or the fraction of zeros in x.
_CORRELATION_TOLERANCE = 1e-14  # Upper bound of the rounding error in 1 - r for equal rows.
_CDIST_WORK_PER_CALL = 1e7  # Values compared per call. A logarithm or a power takes tens of nanoseconds each.


def load_dense_table(data: Any, feature_dim: Any, features: Any, reference: Axis | None = None) -> Table:
    """Return `data` as a table of a dense, C-contiguous float64 matrix."""
    table = to_table(data, feature_dim, features, reference)
    if categorical_columns := [
        feature.column for feature in get_encoded_features(table.features) if feature.kind != "number"
    ]:
        raise ValueError(f"column {categorical_columns[0]!r} holds categories, which only metric='gower' measures")
    values = table.values
    if is_sparse(values) or is_lazy(values):
        require_memory(8.0 * values.shape[0] * values.shape[1], "the data as a dense matrix", "take a sample")
        values = values.toarray() if is_sparse(values) else values.compute()
    return replace(table, values=np.ascontiguousarray(values, float))


def reject_invalid_cells(table: Table, is_invalid: np.ndarray, reason: str) -> None:
    if is_invalid.any():
        row, column = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        location = f"object {table.objects.get_label(row)!r} has {table.values[row, column]:g}"
        raise ValueError(f"{location} for feature {table.features.get_label(column)!r}, but {reason}")


def _estimate_scales(name: str, table: Table, weights: np.ndarray | None = None) -> np.ndarray | None:
    """Return the variances for seuclidean or the precision matrix for mahalanobis. SciPy would refit them per call."""
    if name not in ("seuclidean", "mahalanobis"):
        return None
    values, weights = (table.values, None) if weights is None else (table.values[weights > 0], weights[weights > 0])
    is_constant = np.ptp(values, axis=0) == 0
    if is_constant.any():
        raise ValueError(
            f"feature {table.features.get_label(is_constant.argmax())!r} is constant, so {name} cannot scale it"
        )
    row_count, feature_count = values.shape
    if weights is None:
        variances = values.var(axis=0, ddof=1)
    else:
        # Frequency weights count as observations. Normalized weights must not make Bessel's correction negative.
        bessel_factor = 1 / (1 - 1 / max(weights.sum(), row_count))
        values = values - np.average(values, axis=0, weights=weights)
        variances = np.average(values**2, axis=0, weights=weights) * bessel_factor
    if name == "seuclidean":
        return variances
    if row_count > feature_count:
        correlations = np.atleast_2d(
            np.corrcoef(values.T)
            if weights is None
            else np.cov((values / np.sqrt(variances)).T, aweights=weights, ddof=0) * bessel_factor
        )
        if np.linalg.matrix_rank(correlations, hermitian=True) == feature_count:
            return np.linalg.inv(correlations) / np.sqrt(np.outer(variances, variances))
    raise ValueError("mahalanobis needs more objects than features, and no feature that is collinear with the others")


class ScipyMetric(FittedMetric):
    def __init__(
        self, table: Table, name: str, power: float | None, scales: np.ndarray | None, *, zero_if_equal: bool = False
    ) -> None:
        super().__init__(table.values, table.objects)
        self.zero_if_equal = zero_if_equal
        self.features, self.name, self.power, self.scales = table.features, name, power, scales
        self.undefined_reason = f"{name} is not defined for them, as for a row that is constant or all zeros"

    @classmethod
    def from_data(
        cls, data: Any, name: str, power: float | None, feature_dim: Any, features: Any, reference: Self | None
    ) -> Self:
        table = load_dense_table(data, feature_dim, features, reference.features if reference else None)
        reject_invalid_cells(
            table, ~np.isfinite(table.values), f"{name} needs finite numbers; metric='gower' allows missing values"
        )
        if name in _BOOLEAN_METRICS:
            reject_invalid_cells(table, (table.values != 0) & (table.values != 1), f"{name} needs 0 or 1")
        if name == "jensenshannon":
            reject_invalid_cells(table, table.values < 0, f"{name} needs values of at least 0")
            for row in np.flatnonzero(~table.values.any(axis=1))[:1]:
                raise ValueError(
                    f"object {table.objects.get_label(row)!r} is all zeros, but {name} needs a positive sum"
                )
        if reference:
            return cls(table, name, power, reference.scales, zero_if_equal=reference.zero_if_equal)
        return cls(table, name, power, _estimate_scales(name, table))

    def prepare_for_fit(self, weights: np.ndarray | None) -> Self:
        table = Table(self.values, self.objects, self.features)
        reject_fill_values(table, find_fill_values_in_matrix(self.values, weights))
        scales = self.scales if weights is None else _estimate_scales(self.name, table, weights)
        prepared = type(self)(table, self.name, self.power, scales, zero_if_equal=self.name in _NONZERO_IF_EQUAL)
        prepared._unprepared = self if prepared.zero_if_equal or scales is not self.scales else None
        return prepared

    @classmethod
    def from_dataset(cls, stored: xr.Dataset, name: str, power: float | None) -> Self:
        values = read_numeric_variable(stored, "landmark_values", "landmark", "metric_column")
        scales = None
        if name == "seuclidean":
            scales = read_numeric_variable(
                stored, "metric_variances", "metric_column", minimum=np.finfo(float).tiny.item()
            )
        if name == "mahalanobis":
            scales = read_numeric_variable(stored, "metric_precision", "metric_column", "metric_other_column")
            if scales.shape[0] != scales.shape[1]:
                raise create_invalid_variable_error("metric_precision", "is not square")
        table = Table(values, read_landmark_axis(stored), read_feature_axis(stored, values.shape[1]))
        return cls(table, name, power, scales, zero_if_equal=ZERO_IF_EQUAL_VARIABLE in stored.variables)

    def _to_fields(self) -> ResultFields:
        fields = encode_feature_axis(self.features)
        fields["landmark_values"] = ("landmark", "metric_column"), self.values
        if self.name == "seuclidean":
            fields["metric_variances"] = ("metric_column",), self.scales
        if self.name == "mahalanobis":
            fields["metric_precision"] = ("metric_column", "metric_other_column"), self.scales
        if self.zero_if_equal:
            fields[ZERO_IF_EQUAL_VARIABLE] = (), 1
        return fields

    def _run_cdist(self, first: np.ndarray, second: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        from scipy.spatial.distance import cdist

        keyword = {"seuclidean": "V", "mahalanobis": "VI", "minkowski": "p"}.get(self.name)
        argument = self.power if self.scales is None else self.scales
        options = {keyword: argument} if keyword and argument is not None else {}
        distances = cdist(first, second, self.name, out=out, **options)
        if self.name in _NAN_MEANS_ZERO:
            distances[np.isnan(distances)] = 0
        if self.zero_if_equal and self.name == "correlation":
            distances[distances < _CORRELATION_TOLERANCE] = 0
        elif self.zero_if_equal:
            distances[cdist(first, second, "cityblock") == 0] = 0
        return distances

    def _iter_row_slices(self, column_count: int) -> Iterator[slice]:
        per_pair = self.values.shape[1] ** (2 if self.name == "mahalanobis" else 1)
        return iter_work_slices(self.n, column_count * per_pair, _CDIST_WORK_PER_CALL)

    def _fill_cross_matrix(self, other: Self, out: np.ndarray) -> None:
        for rows in self._iter_row_slices(other.n):
            self._run_cdist(self.values[rows], other.values, out[rows])

    def _fill_square_matrix(self, out: np.ndarray) -> None:
        for rows in self._iter_row_slices(self.n):
            distances = self._run_cdist(self.values[rows], self.values[: rows.stop])
            lower_triangle = np.tril(distances[:, rows])  # Mirrored, so that the matrix is exactly symmetric.
            distances[:, rows] = lower_triangle + lower_triangle.T
            out[rows, : rows.stop], out[: rows.stop, rows] = distances, distances.T
