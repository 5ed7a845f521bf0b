"""One-hot and ordinal encoding of categorical columns.

A nominal column becomes one indicator per level, and an ordered column becomes its rank. Coordinates along `feature`
record the encoding, so a fit can encode new data after it was saved, sorted or stacked.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..utils.validation import format_truncated_list, require_memory, warn_excluded
from . import columns
from .table import Axis, create_coordinate, locate_labels

FEATURE_SOURCE_COORD, FEATURE_KIND_COORD, FEATURE_LEVEL_COORD = "feature_source", "feature_kind", "feature_level"
# A missing value is NaN in the indicators of this many most frequent levels of a column. In the other indicators it is
# 0, which a sparse matrix does not store.
MAX_COMMON_LEVELS = 100


class EncodedFeature(NamedTuple):
    column: str  # Name of the source column.
    kind: str  # "number", "ordered", "level" or "rare level".
    level: str = ""  # The level of an indicator, or all levels of an ordered column as a JSON list.

    @property
    def is_indicator(self) -> bool:
        return self.kind in ("level", "rare level")

    @property
    def label(self) -> str:
        return f"{self.column}={self.level}" if self.is_indicator else self.column


class EncodedAxis(Axis):
    """A feature axis whose per-feature values, such as weights, may also be given per source column."""

    def flatten_values(self, values: Any, description: str) -> Any:
        features = get_encoded_features(self)
        names = pd.Index([feature.column for feature in features]).unique()
        if isinstance(values, xr.DataArray) and values.dims == self.dims and "feature" in values.xindexes:
            values = values.to_series()
        elif not isinstance(values, Mapping | pd.Series) and np.shape(values) == names.shape:
            values = dict(zip(names, np.asarray(values), strict=True))
        if isinstance(values, Mapping | pd.Series):
            values_by_name = {str(name): value for name, value in values.items()}
            keys = [feature.label if feature.label in values_by_name else feature.column for feature in features]
            if missing_keys := [key for key in dict.fromkeys(keys) if key not in values_by_name]:
                raise ValueError(f"{description} has no value for {format_truncated_list(missing_keys)}")
            values = [values_by_name[key] for key in keys]
        return super().flatten_values(values, description)


def get_encoded_features(axis: Axis) -> list[EncodedFeature]:
    """Return the encoding of each feature, or an empty list if the data has no categorical columns."""
    if axis.coords is None or len(axis.dims) != 1 or FEATURE_KIND_COORD not in axis.coords:
        return []
    if missing_coords := [name for name in (FEATURE_SOURCE_COORD, FEATURE_LEVEL_COORD) if name not in axis.coords]:
        raise ValueError(
            f"the coordinate {missing_coords[0]!r} is missing; it is required to decode the categorical features"
        )
    coord_values = (
        axis.coords.variables[name].values.tolist()
        for name in (FEATURE_SOURCE_COORD, FEATURE_KIND_COORD, FEATURE_LEVEL_COORD)
    )
    return [EncodedFeature(*feature) for feature in zip(*coord_values, strict=True)]


def group_features_by_column(features: Sequence[EncodedFeature]) -> dict[str, list[int]]:
    indices: dict[str, list[int]] = {}
    for index, feature in enumerate(features):
        indices.setdefault(feature.column, []).append(index)
    return indices


def format_level(level: object) -> str:
    """Convert a level to a string. 3.0 becomes "3", because a missing value turns integer codes into floats."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def normalize_level(text: str) -> float | str:
    """Return a key that is equal for different spellings of a level, such as 3 and 3.0, or True and TRUE."""
    try:
        return float(text)
    except ValueError:
        return text.lower() if text.lower() in ("true", "false") else text


def factorize_column(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return the code of each cell, -1 if it is missing or blank, and the sorted levels that the codes index."""
    codes, unique_values = pd.factorize(column, sort=True)
    texts = [format_level(level) for level in unique_values.tolist()]
    merged_codes, levels = pd.factorize(np.array([text if text.strip() else None for text in texts], object))
    return np.append(merged_codes, -1)[codes], levels.tolist()


def lookup_level_codes(levels: Sequence[str], column: pd.Series) -> np.ndarray:
    """Return the index of each cell in the fitted `levels`, or -1 if it is missing or unseen."""
    codes, observed_levels = factorize_column(column)
    exact_codes = {level: index for index, level in enumerate(levels)}
    normalized_codes = {normalize_level(level): index for index, level in enumerate(levels)}
    indices = [exact_codes.get(level, normalized_codes.get(normalize_level(level), -1)) for level in observed_levels]
    if unseen_levels := [level for level, index in zip(observed_levels, indices, strict=True) if index < 0]:
        warn_excluded(
            f"column {column.name!r} has levels that the fit has not seen, which count as missing: {format_truncated_list(unseen_levels)}"
        )
    return np.array([*indices, -1])[codes]


def _create_categorical_features(column: pd.Series) -> list[EncodedFeature]:
    name = str(column.name)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        ordered_levels = [format_level(level) for level in column.dtype.categories.tolist()]
        return [EncodedFeature(name, "ordered", json.dumps(ordered_levels, ensure_ascii=False))]
    codes, levels = factorize_column(column)
    if not levels:
        raise ValueError(f"categorical column {column.name!r} is empty: all its values are missing or blank")
    common_levels = set(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:MAX_COMMON_LEVELS].tolist())
    return [
        EncodedFeature(name, "level" if index in common_levels else "rare level", level)
        for index, level in enumerate(levels)
    ]


def build_encoded_axis(frame: pd.DataFrame, is_categorical: Sequence[bool]) -> Axis:
    """Build the feature axis of `frame`. `is_categorical` has one flag per column."""
    features: list[EncodedFeature] = []
    for (name, column), is_category in zip(frame.items(), is_categorical, strict=True):
        features += _create_categorical_features(column) if is_category else [EncodedFeature(str(name), "number")]
    labels = pd.Index([feature.label for feature in features])
    for names in (frame.columns.map(str), labels):
        if not names.is_unique:
            raise ValueError(f"more than one feature is named {names[names.duplicated()][0]!r}; rename the column")
    coord_values = zip(
        (FEATURE_SOURCE_COORD, FEATURE_KIND_COORD, FEATURE_LEVEL_COORD), zip(*features, strict=True), strict=True
    )
    coords = create_coordinate("feature", labels).assign(
        {name: ("feature", np.array(coord_value, object)) for name, coord_value in coord_values}
    )
    return EncodedAxis(("feature",), labels.shape, coords)


def _encode_ordinal_or_numeric(column: pd.Series, feature: EncodedFeature) -> np.ndarray:
    if feature.kind == "number":
        return columns.to_numeric_array(column)
    ranks = lookup_level_codes(json.loads(feature.level), column)
    return np.where(ranks >= 0, ranks, np.nan)


def _encode_column_as_coo(
    column: pd.Series, features: Sequence[EncodedFeature]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row indices, the indices into `features` and the values of the nonzeros in a column's encoding."""
    if not features[0].is_indicator:
        numbers = _encode_ordinal_or_numeric(column, features[0])
        rows = np.flatnonzero(numbers)
        return rows, np.zeros(len(rows), int), numbers[rows]
    codes = lookup_level_codes([feature.level for feature in features], column)
    observed_rows, missing_rows = np.flatnonzero(codes >= 0), np.flatnonzero(codes < 0)
    common_levels = np.flatnonzero([feature.kind == "level" for feature in features])
    rows = np.concatenate([observed_rows, np.repeat(missing_rows, len(common_levels))])
    indices = np.concatenate([codes[observed_rows], np.tile(common_levels, len(missing_rows))])
    return rows, indices, np.where(np.arange(len(rows)) < len(observed_rows), 1.0, np.nan)


def encode_frame(frame: pd.DataFrame, features: Sequence[EncodedFeature]) -> Any:
    """Encode `frame` as a matrix with one column per item of `features`. It is sparse if there are rare levels."""
    indices_by_column = group_features_by_column(features)
    order = locate_labels(pd.Index(list(indices_by_column)), frame.columns.map(str), "the features", allow_extra=True)
    frame = frame if order is None else frame.iloc[:, order]
    entries = []
    for (_, column), indices in zip(frame.items(), indices_by_column.values(), strict=True):
        rows, column_indices, values = _encode_column_as_coo(column, [features[index] for index in indices])
        entries.append((rows, np.array(indices)[column_indices], values))
    shape = len(frame), len(features)
    if any(feature.kind == "rare level" for feature in features):
        from scipy.sparse import csr_array

        rows, column_indices, values = map(np.concatenate, zip(*entries, strict=True))
        return csr_array((values, (rows, column_indices)), shape)
    require_memory(8.0 * shape[0] * shape[1], "the table with an indicator for each level", "use fewer categories")
    matrix = np.zeros(shape, order="F")
    for rows, column_indices, values in entries:
        matrix[rows, column_indices] = values
    return matrix
