"""The base class `FittedMetric`, and the validation of its stored parameters."""

import copy
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..data.table import Axis, ResultFields, create_coordinate, create_dataset
from ..data.units import assign_units, get_units
from ..utils.validation import require_memory

# Serialization of fitted metrics. Every read is validated, since users can edit fits and kernels check no bounds.

# Present if the fit had `FittedMetric.zero_if_equal`. A fit without it predicts with the metric's own d(x, x).
ZERO_IF_EQUAL_VARIABLE = "metric_zero_if_equal"


def create_invalid_variable_error(name: str, reason: str) -> ValueError:
    return ValueError(f"the fit's variable {name!r} {reason}; fit the data again")


def read_metric_variable(stored: xr.Dataset, name: str, *dims: str) -> np.ndarray:
    if name not in stored.variables:
        raise create_invalid_variable_error(name, "is missing")
    variable = stored.variables[name]
    if set(variable.dims) != set(dims):
        raise create_invalid_variable_error(name, f"has the dimensions {variable.dims}, and not {dims}")
    if not variable.size:
        raise create_invalid_variable_error(name, "is empty")
    return variable.transpose(*dims).values


def read_numeric_variable(
    stored: xr.Dataset, name: str, *dims: str, allow_missing: bool = False, minimum: float = -np.inf
) -> np.ndarray:
    values = read_metric_variable(stored, name, *dims)
    if values.dtype.kind not in "biuf":
        raise create_invalid_variable_error(name, "does not hold numbers")
    if (np.isinf(values) if allow_missing else ~np.isfinite(values)).any():
        raise create_invalid_variable_error(name, "has values that are not finite")
    if (values < minimum).any():
        raise create_invalid_variable_error(name, f"has values below {minimum:g}")
    return np.array(values, float, order="C")


def read_landmark_axis(stored: xr.Dataset) -> Axis:
    return Axis.from_xarray(stored, ("landmark",))


def parse_json_list(name: str, text: Any) -> list[Any]:
    """Parse `text` as a JSON list. `name` is the variable that an error message names."""
    try:
        items = json.loads(text)
    except (TypeError, ValueError):
        items = None
    if not isinstance(items, list):
        raise create_invalid_variable_error(name, "does not hold a list")
    return items


def encode_list_field(items: Iterable[object]) -> tuple[Any, ...]:
    """Return a scalar variable that holds `items` as JSON, and so needs no dimension."""
    return (), np.array(json.dumps(list(items), ensure_ascii=False), object)


def read_list_variable(stored: xr.Dataset, name: str) -> list[Any]:
    return parse_json_list(name, read_metric_variable(stored, name).item())


def encode_feature_axis(features: Axis) -> ResultFields:
    """Return variables with each feature dimension's labels, or else its size, for matching new data."""
    dimension_specs = [
        (str(dim), size if (index := features.get_index(dim)) is None else [str(label) for label in index])
        for dim, size in zip(features.dims, features.shape, strict=True)
    ]
    fields = {"metric_features": encode_list_field(dimension_specs)}
    if units := get_units(features):  # One for each index of the first dimension.
        fields["metric_units"] = encode_list_field(units[:: math.prod(features.shape[1:])])
    return fields


def read_feature_axis(stored: xr.Dataset, size: int) -> Axis:
    dimension_specs = read_list_variable(stored, "metric_features")
    try:
        sizes = {dim: labels if isinstance(labels, int) else len(labels) for dim, labels in dimension_specs}
        coords = xr.Coordinates()
        for dim, labels in dimension_specs:
            if not isinstance(labels, int):
                coords = coords.assign(create_coordinate(dim, pd.Index(labels)))
    except (TypeError, ValueError):
        raise create_invalid_variable_error("metric_features", "does not describe features") from None
    features = Axis(tuple(sizes), tuple(sizes.values()), coords or None)
    if features.size != size:
        raise create_invalid_variable_error(
            "metric_features", f"has {features.size} features, but the landmarks have {size}"
        )
    return assign_units(
        features, read_list_variable(stored, "metric_units") if "metric_units" in stored.variables else []
    )


# The base class.

_NEGATIVE_TOLERANCE = 1e-6  # Relative to the largest dissimilarity; covers 1 - x·y for float32 unit vectors.


def iter_work_slices(row_count: int, work_per_row: float, max_work: float) -> Iterator[slice]:
    """Yield row slices of at most about `max_work` each, so that Ctrl-C is handled between them."""
    step = max(1, int(max_work // max(work_per_row, 1)))
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


def get_flat_labels(objects: Axis) -> pd.Index:
    """Return one label per object. Objects with several dimensions get a MultiIndex."""
    indexes = [
        pd.RangeIndex(size) if (index := objects.get_index(dim)) is None else index
        for dim, size in zip(objects.dims, objects.shape, strict=True)
    ]
    if len(indexes) == 1:
        return indexes[0]
    return pd.MultiIndex.from_product([index.to_flat_index() for index in indexes], names=objects.dims)


class FittedMetric(ABC):
    """Objects, and the parameters that their metric has fitted to the data.

    `values` has one row per object. Results are float64, finite and non-negative; otherwise an error names the pair.
    """

    undefined_reason = "the metric gives NaN"
    zero_if_equal = False  # Whether equal objects get dissimilarity 0 where the metric has d(x, x) != 0.

    def __init__(self, values: np.ndarray, objects: Axis) -> None:
        self.values = values
        self._original_axis = objects
        self._rows: np.ndarray | None = None  # Indices into the original objects, set by `take_objects`.
        self._unprepared: Self | None = None  # The input of `prepare_for_fit`, if that changed a named metric.

    @property
    def n(self) -> int:
        return len(self.values)

    @cached_property
    def objects(self) -> Axis:
        if self._rows is None:
            return self._original_axis
        return Axis.from_index("object", get_flat_labels(self._original_axis)[self._rows])

    def prepare_for_fit(self, weights: np.ndarray | None) -> Self:
        """Return the objects with a metric under which an object of weight w is equivalent to w copies.

        That requires scales estimated with `weights`, and dissimilarity 0 between equal objects. The latter also makes
        `compute_cross_matrix` agree with the zero diagonal of `compute_matrix`, so that `predict` reproduces the fit.
        """
        return self

    def get_unprepared(self) -> Self:
        """Return the same objects under the named metric as it was before `prepare_for_fit`."""
        if self._unprepared is None:
            return self
        return self._unprepared if self._rows is None else self._unprepared.take_objects(self._rows)

    def take_objects(self, rows: np.ndarray | list[int] | slice) -> Self:
        """Return the objects selected by indices, a mask or a slice, with the same fitted parameters."""
        indices = np.arange(*rows.indices(self.n)) if isinstance(rows, slice) else np.asarray(rows)
        subset = copy.copy(self)
        subset.__dict__.pop("objects", None)
        subset.values = self.values[indices]
        indices = np.flatnonzero(indices) if indices.dtype == bool else indices % max(self.n, 1)
        subset._rows = indices if self._rows is None else self._rows[indices]
        return subset

    def compute_matrix(self, *, allow_missing: bool = False) -> np.ndarray:
        """Return the n × n dissimilarities. With `allow_missing`, an undefined one is NaN instead of an error."""
        out = self._allocate_matrix(self)
        if self.n:
            self._fill_square_matrix(out)
        np.fill_diagonal(out, 0)
        self._validate_dissimilarities(
            out, lambda flat_index: self._describe_pair(flat_index // self.n, self, flat_index % self.n), allow_missing
        )
        return out

    def compute_cross_matrix(self, other: Self) -> np.ndarray:
        """Return the n × other.n dissimilarities to `other`, which must have the same metric and features."""
        if type(other) is not type(self) or other._feature_shape != self._feature_shape:
            raise ValueError("the two sets of objects have different metrics or feature shapes")
        out = self._allocate_matrix(other)
        if out.size:
            self._fill_cross_matrix(other, out)
        self._validate_dissimilarities(
            out, lambda flat_index: self._describe_pair(flat_index // other.n, other, flat_index % other.n)
        )
        return out

    def to_dataset(self) -> xr.Dataset:
        """Return the objects and the fitted parameters as a Dataset that `restore_metric` reads."""
        return create_dataset(self._to_fields())

    @property
    def _feature_shape(self) -> tuple[int, ...]:
        """The shape that two sets of objects must share for a kernel to read both."""
        return self.values.shape[1:]

    @abstractmethod
    def _fill_cross_matrix(self, other: Self, out: np.ndarray) -> None:
        """Write the dissimilarities to `other` into `out`. Neither set of objects is empty."""

    def _fill_square_matrix(self, out: np.ndarray) -> None:
        self._fill_cross_matrix(self, out)

    @abstractmethod
    def _to_fields(self) -> ResultFields: ...

    def _allocate_matrix(self, other: Self) -> np.ndarray:
        require_memory(
            8.0 * self.n * other.n,
            f"a matrix of {self.n:,} × {other.n:,} dissimilarities",
            "take a sample, or pass the data and metric= to an algorithm, which needs no such matrix",
        )
        return np.empty((self.n, other.n))

    def _get_object_name(self, row: int) -> object:
        return self._original_axis.get_label(row if self._rows is None else self._rows[row])

    def _describe_pair(self, row: int, other: Self, column: int) -> str:
        return f"objects {self._get_object_name(row)!r} and {other._get_object_name(column)!r}"

    def _validate_dissimilarities(
        self, out: np.ndarray, describe_pair: Callable[[int], str], allow_missing: bool = False
    ) -> None:
        """Set negative rounding errors in `out` to 0, and raise for any other negative or non-finite value."""
        flat, tolerance = out.reshape(-1), None
        for block in iter_work_slices(len(flat), 1, max_work=2**16):
            chunk = flat[block]
            if chunk.min() >= 0 and chunk.max() < np.inf:
                continue
            if tolerance is None:
                tolerance = _NEGATIVE_TOLERANCE * np.fmax.reduce(flat, initial=0)
            chunk[(chunk < 0) & (chunk > -tolerance)] = 0
            is_invalid = (chunk < 0) | (np.isinf(chunk) if allow_missing else ~np.isfinite(chunk))
            if is_invalid.any():
                flat_index = block.start + int(is_invalid.argmax())
                if np.isnan(flat[flat_index]):
                    raise ValueError(
                        f"{describe_pair(flat_index)} have no dissimilarity, because {self.undefined_reason}"
                    )
                raise ValueError(
                    f"the metric gives {flat[flat_index]:g} for {describe_pair(flat_index)}; it must be finite and not negative"
                )
