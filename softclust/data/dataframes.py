"""Conversion of a DataFrame to a `Table`: selection of the feature columns and detection of the categorical ones."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..utils.validation import to_python_scalar, warn_excluded
from . import categories, columns
from .columns import expand_named_vectors, expand_vectors, find_vector_columns
from .interchange import to_pandas
from .sparse import convert_frame_to_csr, is_zero_filled_sparse_dtype
from .table import Axis, Table, locate_labels, select_float_dtype, to_dims

NO_CATEGORIES_MESSAGE = (
    "categorical=True found no column of strings, booleans or Categorical dtype among the features; "
    "name the columns of numeric codes with categorical=[...] (--categorical A,B), or omit it"
)


def parse_categorical_names(categorical: object) -> list[Hashable]:
    """Return the unique column names in `categorical`, or an empty list if it is a boolean or None."""
    return [] if isinstance(to_python_scalar(categorical), bool | None) else list(dict.fromkeys(to_dims(categorical)))


def has_categories(data: object) -> bool:
    """Whether `data` is a table in which `categorical=True` selects at least one column as categories."""
    if not isinstance(table := to_pandas(data), pd.DataFrame | pd.Series):
        return False
    frame = pd.DataFrame(table)
    unused = columns.find_unused_columns(frame, use_categories=True)
    candidates = (index for index, dtype in enumerate(frame.dtypes) if dtype.kind not in "iuf" and index not in unused)
    return any(columns.is_categorical_column(frame.iloc[:, index], is_requested=True) for index in candidates)


def convert_frame_to_table(frame: pd.DataFrame, names: pd.Index | None, categorical: object) -> Table:
    """Convert the columns in `names` to a `Table`. If `names` is None, select the feature columns automatically."""
    objects = build_object_axis(frame)
    if names is not None:
        frame = expand_named_vectors(frame, names)
    explicit_indices = locate_columns(
        frame, pd.Index(parse_categorical_names(categorical)), "the columns and the names in categorical="
    )
    use_all_categories = to_python_scalar(categorical) is True
    if names is None:
        skipped = columns.find_unused_columns(
            frame, use_categories=use_all_categories, use_vectors=True, explicit_indices=explicit_indices
        )
        columns.require_feature_columns(frame, skipped)
        if skipped:
            suggestion = ", or add the categories with categorical=True" if "categories" in skipped.values() else ""
            warn_excluded(
                f"not used as features: {columns.format_skipped_columns(frame, skipped)}; choose the columns with features=[...]{suggestion}"
            )
            objects = assign_identifier_coords(objects, frame, skipped)
        used_indices = [index for index in range(frame.shape[1]) if index not in skipped]
    else:
        used_indices = list(dict.fromkeys(locate_columns(frame, names, "the features") + explicit_indices))
    if used_indices != list(range(frame.shape[1])):
        frame = frame.iloc[:, used_indices]
    explicit_names = (
        frame.columns[[used_indices.index(index) for index in explicit_indices]] if explicit_indices else ()
    )
    vector_indices = find_vector_columns(frame)
    has_column_units = len(used_indices) > 1 or not vector_indices  # The elements of one vector share a unit.
    frame = expand_vectors(frame, vector_indices)
    is_categorical = [
        name in explicit_names
        or (
            dtype.kind not in "iuf"
            and columns.is_categorical_column(frame.iloc[:, index], is_requested=use_all_categories)
        )
        for index, (name, dtype) in enumerate(zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True))
    ]
    if not any(is_categorical):
        if use_all_categories:
            raise ValueError(NO_CATEGORIES_MESSAGE)
        return Table(
            to_numeric_matrix(frame),
            objects,
            Axis.from_index("feature", frame.columns),
            has_column_units=has_column_units,
        )
    features = categories.build_encoded_axis(frame, is_categorical)
    return Table(
        categories.encode_frame(frame, categories.get_encoded_features(features)),
        objects,
        features,
        has_column_units=True,
    )


def convert_frame_for_fit(frame: pd.DataFrame, fitted_features: Axis) -> Table:
    """Convert `frame` to a `Table` with the features of a fit, matched by name if `fitted_features` has names."""
    names = fitted_features.get_index(fitted_features.dims[0]) if len(fitted_features.dims) == 1 else None
    if names is None:
        return convert_frame_to_table(frame, None, categorical=False)
    frame, features = expand_named_vectors(frame, names), categories.get_encoded_features(fitted_features)
    has_indicators = any(feature.is_indicator for feature in features)
    is_encoded = has_indicators and names.isin(frame.columns).all()  # For example a table of centres.
    if features and not is_encoded:
        return Table(
            categories.encode_frame(frame, features), build_object_axis(frame), fitted_features, has_column_units=True
        )
    order = locate_labels(names, frame.columns, "the features", allow_extra=True)
    return Table(
        to_numeric_matrix(frame if order is None else frame.iloc[:, order]),
        build_object_axis(frame),
        fitted_features,
        has_column_units=True,
    )


def get_source_column_names(features: Axis) -> pd.Index | None:
    """Return the names of the columns that `features` are derived from, or None if they are unnamed."""
    if encoded_features := categories.get_encoded_features(features):
        return pd.Index(list(categories.group_features_by_column(encoded_features)))
    return features.get_index(features.dims[0]) if len(features.dims) == 1 else None


def locate_columns(frame: pd.DataFrame, names: pd.Index, description: str) -> list[int]:
    if names.empty:
        return []
    order = locate_labels(names, frame.columns, description, allow_extra=True)
    return list(range(len(names))) if order is None else order.tolist()


def build_object_axis(frame: pd.DataFrame) -> Axis:
    index, index_column = frame.index, columns.find_index_column(frame)
    if index_column is not None and index.name is None:
        name = frame.columns[index_column]
        index = index.rename("id" if columns.is_unnamed(name) else name)
    return Axis.from_index("object", index)


def _to_exact_array(column: pd.Series) -> np.ndarray:
    """Convert IDs to NumPy. Integers with missing values become strings, since floats would round long ones."""
    if column.dtype.kind in "iu" and column.hasnans:
        return column.astype("string").to_numpy(object, na_value="")
    return column.to_numpy()


def assign_identifier_coords(objects: Axis, frame: pd.DataFrame, skipped: dict[int, str]) -> Axis:
    """Add the skipped identifier columns to `objects` as coordinates."""
    assert objects.coords is not None
    index_column = columns.find_index_column(frame)
    indices = [index for index, reason in skipped.items() if reason == "identifier" and index != index_column]
    identifier_coords = {
        name: ("object", _to_exact_array(column)) for name, column in frame.iloc[:, indices].items() if name
    }
    return replace(objects, coords=objects.coords.assign(identifier_coords)) if identifier_coords else objects


def to_numeric_matrix(frame: pd.DataFrame) -> Any:
    dtypes = frame.dtypes.tolist()
    if any(map(is_zero_filled_sparse_dtype, dtypes)):
        return convert_frame_to_csr(frame)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy(select_float_dtype(dtypes))
    return np.stack([columns.to_numeric_array(column) for _, column in frame.items()]).T
