"""A user-defined metric: a function of two objects of any type."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..data.interchange import to_pandas
from ..data.table import Axis, ResultFields
from .base import (
    ZERO_IF_EQUAL_VARIABLE,
    FittedMetric,
    encode_feature_axis,
    read_feature_axis,
    read_landmark_axis,
    read_metric_variable,
    read_numeric_variable,
)
from .vectors import load_dense_table


def extract_listed_objects(data: object) -> tuple[list[Any], Axis] | None:
    """Return the items and labels of a list, a dict or an object-dtype column. Return None for other data."""
    if isinstance(data, Mapping) and not isinstance(data, xr.Dataset):
        return list(data.values()), Axis.from_index("object", pd.Index(list(data), tupleize_cols=False))
    if isinstance(data, pd.Series) and data.dtype.kind == "O":
        return data.tolist(), Axis.from_index("object", data.index)
    if isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype.kind in "OUT"):
        return list(data), Axis(("object",), (len(data),))
    return None


def _is_numeric_rows(items: list[Any]) -> bool:
    """Return whether `items` are equally long sequences of real numbers."""
    if not all(isinstance(item, list | tuple | np.ndarray) for item in items):
        return False
    return len(set(map(len, items))) == 1 and all(isinstance(cell, Real) for item in items for cell in item)


def _is_equal_object(first: object, second: object) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.shape == second.shape and first.tobytes() == second.tobytes()  # NaN equals NaN.
    if first is second:
        return True
    with suppress(Exception):  # For objects that contain arrays, == is elementwise and may raise.
        is_equal = first == second
        return is_equal is True or is_equal is np.True_
    return False


class CallableMetric(FittedMetric):
    """`function` receives a table's rows as float arrays, and the items of any other list unchanged."""

    def __init__(
        self,
        values: np.ndarray,
        objects: Axis,
        features: Axis | None,
        function: Callable[..., Any],
        zero_if_equal: bool,
    ) -> None:
        super().__init__(values, objects)
        self.features, self.function, self.zero_if_equal = features, function, zero_if_equal

    @classmethod
    def from_data(
        cls, data: Any, function: Callable[..., Any], feature_dim: Any, features: Any, reference: Self | None
    ) -> Self:
        zero_if_equal = reference is not None and reference.zero_if_equal
        items_and_axis = extract_listed_objects(to_pandas(data)) if feature_dim is None and features is None else None
        if items_and_axis is not None:
            items, objects = items_and_axis
            is_table = (
                reference.features is not None
                if reference
                else isinstance(data, list | tuple) and _is_numeric_rows(items)
            )
            if not items:
                raise ValueError("data has no objects")
            if not is_table:
                return cls(np.fromiter(items, object), objects, None, function, zero_if_equal)
        table = load_dense_table(data, feature_dim, features, reference.features if reference else None)
        return cls(table.values, table.objects, table.features, function, zero_if_equal)

    def prepare_for_fit(self, weights: np.ndarray | None) -> Self:
        return type(self)(self.values, self.objects, self.features, self.function, zero_if_equal=True)

    @classmethod
    def from_dataset(cls, stored: xr.Dataset, function: Callable[..., Any]) -> Self:
        zero_if_equal = ZERO_IF_EQUAL_VARIABLE in stored.variables
        if "landmark_objects" in stored.variables:
            items = read_metric_variable(stored, "landmark_objects", "landmark").astype(object)
            return cls(items, read_landmark_axis(stored), None, function, zero_if_equal)
        values = read_numeric_variable(stored, "landmark_values", "landmark", "metric_column", allow_missing=True)
        features = read_feature_axis(stored, values.shape[1])
        return cls(values, read_landmark_axis(stored), features, function, zero_if_equal)

    def _to_fields(self) -> ResultFields:
        fields: ResultFields = {ZERO_IF_EQUAL_VARIABLE: ((), 1)} if self.zero_if_equal else {}
        if self.features is None:
            return fields | {"landmark_objects": (("landmark",), self.values)}
        fields["landmark_values"] = ("landmark", "metric_column"), self.values
        return encode_feature_axis(self.features) | fields

    @property
    def _feature_shape(self) -> tuple[int, ...]:
        return ()  # The user's function decides which objects are comparable.

    def _evaluate_pair(self, first: object, second: object) -> float:
        if self.zero_if_equal and _is_equal_object(first, second):
            return 0.0
        value = self.function(first, second)
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            raise ValueError(f"the metric must return one number for two objects, got {value!r}")
        return np.asarray(value).item()

    def _fill_cross_matrix(self, other: Self, out: np.ndarray) -> None:
        for row, first in enumerate(self.values):
            out[row] = [self._evaluate_pair(first, second) for second in other.values]

    def _fill_square_matrix(self, out: np.ndarray) -> None:
        for row, first in enumerate(self.values):
            out[row, row + 1 :] = out[row + 1 :, row] = [
                self._evaluate_pair(first, second) for second in self.values[row + 1 :]
            ]
