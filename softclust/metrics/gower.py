"""Gower's dissimilarity (1971) for numeric, ordinal, nominal and asymmetric binary columns with missing values."""

import json
import math
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..data import categories, columns
from ..data.dataframes import (
    NO_CATEGORIES_MESSAGE,
    assign_identifier_coords,
    build_object_axis,
    get_source_column_names,
    locate_columns,
    parse_categorical_names,
)
from ..data.extreme_cells import find_fill_values_in_matrix, reject_fill_values
from ..data.interchange import to_pandas
from ..data.table import Axis, ResultFields, Table, locate_labels, to_dims
from ..simd.lanes import LANES
from ..simd.memory import allocate_scratch
from ..simd.threads import WORK_PER_CALL, choose_worker_count
from ..utils.validation import format_truncated_list, to_python_scalar, warn_excluded
from .base import (
    FittedMetric,
    create_invalid_variable_error,
    encode_feature_axis,
    iter_work_slices,
    parse_json_list,
    read_feature_axis,
    read_landmark_axis,
    read_metric_variable,
    read_numeric_variable,
)
from .kernels.gower import GOWER_ROWS_PER_ITEM, compute_gower_rows
from .vectors import load_dense_table, reject_invalid_cells

_GOWER_COLUMN_KINDS = ("numeric", "ordinal", "nominal", "asymmetric")


class GowerColumn(NamedTuple):
    """The fitted parameters of one column. Ordinal and nominal values are encoded as indices into `levels`."""

    kind: str
    levels: list[str]
    weight: float = 1.0
    low: float = 0.0
    range: float = 1.0


def _is_boolean_column(column: pd.Series) -> bool:
    return column.dtype.kind in "bO" and pd.api.types.infer_dtype(column) == "boolean"


def _select_gower_columns(frame: pd.DataFrame, features: Any, named_indices: list[int]) -> tuple[list[int], Axis]:
    """Return the indices of the columns to use, and the object axis with the skipped identifier columns attached."""
    objects = build_object_axis(frame)
    if features is not None:
        indices = locate_columns(frame, pd.Index(to_dims(features)), "the features")
        return list(dict.fromkeys(indices + named_indices)), objects
    skipped = columns.find_unused_columns(frame, use_categories=True, explicit_indices=named_indices)
    skipped = {
        column_index: reason
        for column_index, reason in skipped.items()
        if reason != "text" or not _is_boolean_column(frame.iloc[:, column_index])
    }
    columns.require_feature_columns(frame, skipped)
    if skipped:
        warn_excluded(
            f"not used as features: {columns.format_skipped_columns(frame, skipped)}; choose the columns with features=[...]"
        )
    used_indices = [column_index for column_index in range(frame.shape[1]) if column_index not in skipped]
    return used_indices, assign_identifier_coords(objects, frame, skipped)


def _infer_gower_column(column: pd.Series, *, nominal: bool, asymmetric: bool) -> GowerColumn:
    if asymmetric:
        return GowerColumn("asymmetric", [])
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return GowerColumn("ordinal", [categories.format_level(level) for level in column.dtype.categories.tolist()])
    return GowerColumn(
        "nominal" if nominal or columns.is_categorical_column(column, is_requested=True) else "numeric", []
    )


def _find_new_levels(known_levels: list[str], cells: pd.Series) -> list[str]:
    canonical_levels = {categories.normalize_level(level) for level in known_levels}
    level_texts = set(known_levels)
    observed_levels = categories.factorize_column(cells)[1]
    return [
        level
        for level in observed_levels
        if level not in level_texts and categories.normalize_level(level) not in canonical_levels
    ]


def _encode_gower_frame(frame: pd.DataFrame, specs: list[GowerColumn]) -> tuple[np.ndarray, list[GowerColumn]]:
    """Return `frame` encoded as floats, and `specs` with unseen nominal categories appended as new levels."""
    values, extended = np.empty(frame.shape), []
    for column_index, ((_, cells), column) in enumerate(zip(frame.items(), specs, strict=True)):
        if column.kind == "nominal":
            column = column._replace(levels=column.levels + _find_new_levels(column.levels, cells))
        if column.kind in ("nominal", "ordinal"):
            codes = categories.lookup_level_codes(column.levels, cells)
            values[:, column_index] = np.where(codes >= 0, codes, np.nan)
        else:
            values[:, column_index] = columns.to_numeric_array(cells)
        extended.append(column)
    return values, extended


def _to_gower_frame(
    data: Any, feature_dim: Any, features: Any, reference_axis: Axis | None
) -> tuple[pd.DataFrame, Table | None]:
    """Return a DataFrame and, if `data` is not one, also its numeric Table, whose labels a DataFrame cannot hold."""
    data = to_pandas(data)
    if isinstance(data, pd.Series):
        names = None if reference_axis is None else get_source_column_names(reference_axis)
        is_row = names is not None and len(names) > 1 and names.isin(data.index).all()
        data = data.to_frame().T.infer_objects() if is_row else data.to_frame()
    if isinstance(data, pd.DataFrame) and feature_dim is None:
        if not data.size:
            raise ValueError(f"data has no {'features' if len(data) else 'rows'}: its shape is {data.shape}")
        return data, None
    table = load_dense_table(data, feature_dim, features, reference_axis)
    return pd.DataFrame(table.values, columns=get_source_column_names(table.features), copy=False), table


def _fit_weights_and_ranges(specs: list[GowerColumn], table: Table, feature_weights: Any) -> list[GowerColumn]:
    weights = np.ones(len(specs))
    if feature_weights is not None:
        weights = table.features.flatten_values(feature_weights, "feature_weights")
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(
                f"feature_weights must be finite, at least 0 and not all 0, got {format_truncated_list(weights)}"
            )
    weighted = [column._replace(weight=weight) for column, weight in zip(specs, weights, strict=True)]
    return _fit_ranges(weighted, table.values)


def _fit_ranges(specs: list[GowerColumn], values: np.ndarray) -> list[GowerColumn]:
    """Return the columns with the minimum and range of `values` set on the numeric and ordinal ones."""
    lows, highs = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])
    return [
        column._replace(low=low, range=high - low) if column.kind in ("numeric", "ordinal") else column
        for column, low, high in zip(specs, lows, highs, strict=True)
    ]


def _validate_gower_values(table: Table, specs: list[GowerColumn]) -> None:
    reject_invalid_cells(table, np.isinf(table.values), "gower needs finite numbers")
    is_asymmetric = np.array([column.kind == "asymmetric" for column in specs])
    if is_asymmetric.any():
        is_invalid = is_asymmetric & (table.values != 0) & (table.values != 1) & ~np.isnan(table.values)
        reject_invalid_cells(table, is_invalid, "an asymmetric column must hold 0 and 1, or False and True")


class GowerMetric(FittedMetric):
    undefined_reason = (
        "no column counts for both; drop rows with so many missing values, or add a column that they have"
    )

    def __init__(self, table: Table, specs: list[GowerColumn]) -> None:
        super().__init__(table.values, table.objects)
        self.features, self.columns = table.features, specs
        kinds, _, weights, lows, ranges = zip(*specs, strict=True)
        self._weights, self._lows = np.array(weights, float), np.array(lows, float)
        self._ranges = np.where(np.array(ranges) > 0, ranges, np.inf)  # A constant column counts, with difference 0.
        self._sum_thresholds = np.where(np.array(kinds) == "asymmetric", 0.0, -np.inf)
        self._max_differences = np.where(np.array(kinds) == "nominal", 1.0, np.inf)

    @classmethod
    def from_data(
        cls, data: Any, feature_dim: Any, features: Any, feature_weights: Any, categorical: Any, asymmetric: Any
    ) -> Self:
        frame, numeric_table = _to_gower_frame(data, feature_dim, features, None)
        nominal_indices, asymmetric_indices = (
            locate_columns(frame, pd.Index(parse_categorical_names(names)), f"the columns and the names in {keyword}")
            for names, keyword in ((categorical, "categorical="), (asymmetric, "asymmetric="))
        )
        used_indices, objects = list(range(frame.shape[1])), numeric_table.objects if numeric_table else None
        if objects is None:
            used_indices, objects = _select_gower_columns(frame, features, nominal_indices + asymmetric_indices)
        if to_python_scalar(asymmetric) is True:
            asymmetric_indices = [
                column_index for column_index in used_indices if _is_boolean_column(frame.iloc[:, column_index])
            ]
        specs = [
            _infer_gower_column(
                frame.iloc[:, column_index],
                nominal=column_index in nominal_indices,
                asymmetric=column_index in asymmetric_indices,
            )
            for column_index in used_indices
        ]
        if to_python_scalar(categorical) is True and all(column.kind == "numeric" for column in specs):
            raise ValueError(NO_CATEGORIES_MESSAGE)
        values, specs = _encode_gower_frame(frame.iloc[:, used_indices], specs)
        table = Table(
            values,
            objects,
            numeric_table.features if numeric_table else Axis.from_index("feature", frame.columns[used_indices]),
        )
        _validate_gower_values(table, specs)
        return cls(table, _fit_weights_and_ranges(specs, table, feature_weights))

    def prepare_for_fit(self, weights: np.ndarray | None) -> Self:
        table = Table(self.values, self.objects, self.features)
        reject_fill_values(table, find_fill_values_in_matrix(self.values, weights))
        if weights is None or weights.all():
            return self
        prepared = type(self)(table, _fit_ranges(self.columns, self.values[weights > 0]))
        prepared._unprepared = self
        return prepared

    def apply_to_data(self, data: Any, feature_dim: Any) -> Self:
        """Return the metric for new `data`, with the column kinds, ranges and weights of this one."""
        frame, numeric_table = _to_gower_frame(data, feature_dim, None, self.features)
        names = get_source_column_names(self.features)
        if names is not None:
            order = locate_labels(names, frame.columns.map(str), "the features", allow_extra=True)
            frame = frame if order is None else frame.iloc[:, order]
        if frame.shape[1] != len(self.columns):
            raise ValueError(f"the fit has {len(self.columns)} features, but the data has {frame.shape[1]}")
        values, specs = _encode_gower_frame(frame, self.columns)
        table = Table(values, numeric_table.objects if numeric_table else build_object_axis(frame), self.features)
        _validate_gower_values(table, specs)
        return type(self)(table, specs)

    @classmethod
    def from_dataset(cls, stored: xr.Dataset) -> Self:
        values = read_numeric_variable(stored, "landmark_values", "landmark", "metric_column", allow_missing=True)
        kinds = read_metric_variable(stored, "metric_kinds", "metric_column").tolist()
        if not set(kinds) <= set(_GOWER_COLUMN_KINDS):
            raise create_invalid_variable_error(
                "metric_kinds", f"has other kinds than {format_truncated_list(_GOWER_COLUMN_KINDS)}"
            )
        levels = [
            [str(level) for level in parse_json_list("metric_levels", text)]
            for text in read_metric_variable(stored, "metric_levels", "metric_column")
        ]
        weights = read_numeric_variable(stored, "metric_weights", "metric_column", minimum=0)
        lows = read_numeric_variable(stored, "metric_lows", "metric_column")
        ranges = read_numeric_variable(stored, "metric_ranges", "metric_column", minimum=0)
        specs = [GowerColumn(*parameters) for parameters in zip(kinds, levels, weights, lows, ranges, strict=True)]
        for column, cells in zip(specs, values.T, strict=True):
            codes = np.arange(2 if column.kind == "asymmetric" else len(column.levels))
            if column.kind != "numeric" and not np.isin(cells[~np.isnan(cells)], codes).all():
                raise create_invalid_variable_error("landmark_values", "has categories that are not among the levels")
        features = read_feature_axis(stored, values.shape[1])
        return cls(Table(values, read_landmark_axis(stored), features), specs)

    def _to_fields(self) -> ResultFields:
        kinds, levels, weights, lows, ranges = zip(*self.columns, strict=True)
        by_column = {
            "metric_kinds": np.array(kinds, object),
            "metric_levels": np.array(
                [json.dumps(column_levels, ensure_ascii=False) for column_levels in levels], object
            ),
            "metric_weights": np.array(weights, float),
            "metric_lows": np.array(lows, float),
            "metric_ranges": np.array(ranges, float),
        }
        fields = encode_feature_axis(self.features) | {name: ("metric_column", v) for name, v in by_column.items()}
        return fields | {"landmark_values": (("landmark", "metric_column"), self.values)}

    def _scale_by_range(self, values: np.ndarray) -> np.ndarray:
        return (values - self._lows) / self._ranges

    def _fill_cross_matrix(self, other: Self, out: np.ndarray) -> None:
        width = len(self.columns)
        padded = np.zeros((math.ceil(other.n / LANES) * LANES, width))
        padded[: other.n] = self._scale_by_range(other.values)
        strips = np.ascontiguousarray(padded.reshape(-1, LANES, width).transpose(0, 2, 1)).reshape(-1, width * LANES)
        work_per_row = 4 * len(padded) * (width + 4)  # The first write to new memory costs as much as a few columns.
        worker_count = choose_worker_count(math.ceil(self.n / GOWER_ROWS_PER_ITEM), self.n * work_per_row)
        kernel_args = self._weights, self._sum_thresholds, self._max_differences, allocate_scratch(worker_count, 1)
        for rows in iter_work_slices(self.n, work_per_row, WORK_PER_CALL):
            scaled_rows = self._scale_by_range(self.values[rows])
            compute_gower_rows(
                math.ceil(len(scaled_rows) / GOWER_ROWS_PER_ITEM),
                worker_count,
                scaled_rows,
                strips,
                *kernel_args,
                out[rows],
            )
