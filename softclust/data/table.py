"""Matrices with labelled axes (`Table`, `Axis`), and the construction of xarray results from arrays."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from ..utils.validation import format_truncated_list
from .cf import parse_grid_mappings
from .chunks import is_lazy

Dims = tuple[Hashable, ...]
LabelledArrayT = TypeVar("LabelledArrayT", xr.DataArray, xr.Dataset)
ResultFields = dict[str, tuple[Any, ...]]  # Result variables, as (dims, values) or (dims, values, attrs).


def to_dims(names: object) -> Dims:
    return (names,) if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)


def _to_string_index(labels: pd.Index) -> pd.Index:
    if isinstance(labels, pd.MultiIndex):
        return pd.MultiIndex.from_arrays([labels.get_level_values(level).map(str) for level in range(labels.nlevels)])
    return labels.map(str)


def locate_labels(
    expected: pd.Index, available: pd.Index, description: str, allow_extra: bool = False
) -> np.ndarray | None:
    """Return the indices of `expected` in `available`, or None if the two are equal.

    Missing labels raise a ValueError, as do additional labels in `available` unless `allow_extra` is true.
    """
    if expected.equals(available):
        return None
    if not (expected.is_unique and available.is_unique):
        duplicates = expected[expected.duplicated()] if available.is_unique else available[available.duplicated()]
        raise ValueError(
            f"{description} cannot be matched by name, because of duplicate labels: {format_truncated_list(duplicates.unique())}"
        )
    indices = available.get_indexer(expected)
    if (indices < 0).all():  # Files store integer labels such as 0, 1, 2 as strings.
        indices = _to_string_index(available).get_indexer(_to_string_index(expected))
    problems = [f"missing {format_truncated_list(expected[indices < 0])}"] if (indices < 0).any() else []
    if not allow_extra and len(available) > (indices >= 0).sum():
        problems.append(f"unexpected {format_truncated_list(available.delete(indices[indices >= 0]))}")
    if problems:
        raise ValueError(f"{description} differ: {'; '.join(problems)}")
    return indices


def create_coordinate(dim: str, labels: Any, attrs: Mapping[str, Any] | None = None) -> xr.Coordinates:
    """Create an indexed coordinate. Tuple labels are not converted to a MultiIndex."""
    dtype = labels.dtype if isinstance(labels, np.ndarray) else None
    index = xr.indexes.PandasIndex(pd.Index(labels, name=dim, tupleize_cols=False), dim, dtype)
    coords = xr.Coordinates.from_xindex(index)
    coords.variables[dim].attrs.update(attrs or {})
    return coords


def to_label_array(labels: Sequence[object]) -> np.ndarray:
    """Convert Python values to an array without coercing mixed types, so that `.sel` finds them."""
    is_homogeneous = all(isinstance(label, str) for label in labels) or all(isinstance(label, Real) for label in labels)
    return np.array(labels) if is_homogeneous else np.fromiter(labels, object)


def create_coordinate_from_list(
    dim: str, labels: Sequence[object], attrs: Mapping[str, object] | None = None
) -> xr.Coordinates:
    return create_coordinate(dim, to_label_array(labels), attrs)


def create_cluster_coordinate(count: int) -> xr.Coordinates:
    return create_coordinate("cluster", np.arange(count, dtype=np.int64))


def get_dim_labels(array: xr.DataArray | xr.Dataset, dim: Hashable) -> list[Any]:
    """Return the labels of `dim` as Python values, or its positions if it has none. An index keeps its time zone."""
    has_values_only = dim in array.coords and dim not in array.xindexes
    return (array.coords.variables[dim].values if has_values_only else array.get_index(dim)).tolist()


def select_coordinates(
    array: xr.DataArray | xr.Dataset, dims: Iterable[Hashable], include_scalars: bool = True
) -> xr.Coordinates:
    """Return the coordinates that span only `dims`. An index is dropped if any of its coordinates is dropped."""
    dims, indexes = set(dims), dict(array.xindexes)
    selected = {
        name: v for name, v in array.coords.variables.items() if dims.issuperset(v.dims) and (v.dims or include_scalars)
    }
    dropped_index_ids = {id(index) for name, index in indexes.items() if name not in selected}
    return xr.Coordinates(
        selected, {name: index for name, index in indexes.items() if id(index) not in dropped_index_ids}
    )


@dataclass(frozen=True)
class Axis:
    """The labelled dimensions that are flattened into one axis of a matrix."""

    dims: Dims
    shape: tuple[int, ...]
    coords: xr.Coordinates | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_xarray(cls, array: xr.DataArray | xr.Dataset, dims: Dims, include_scalars: bool = False) -> "Axis":
        coords = select_coordinates(array, dims, include_scalars)
        mappings = [name for name in parse_grid_mappings(array) if name in coords.variables] if include_scalars else []
        attrs = {"grid_mapping": mappings[0]} if mappings else {}
        return cls(dims, tuple(array.sizes[dim] for dim in dims), coords if coords.variables else None, attrs)

    @classmethod
    def from_index(cls, dim: str, index: pd.Index) -> "Axis":
        if isinstance(index, pd.MultiIndex):
            return cls((dim,), (len(index),), xr.Coordinates.from_pandas_multiindex(index, dim))
        attrs = {"long_name": index.name} if isinstance(index.name, str) and index.name not in ("", dim) else {}
        return cls((dim,), (len(index),), create_coordinate(dim, index, attrs))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def get_index(self, dim: Hashable) -> pd.Index | None:
        index = None if self.coords is None else self.coords.xindexes.get(dim)
        return None if index is None else index.to_pandas_index()

    def get_label(self, position: int | np.integer) -> Any:
        """Return the label of the row or column at the flat `position`."""
        dim_positions = zip(map(self.get_index, self.dims), np.unravel_index(position, self.shape), strict=True)
        labels = [
            int(offset) if index is None else index[offset : offset + 1].tolist()[0] for index, offset in dim_positions
        ]
        return labels[0] if len(labels) == 1 else tuple(labels)

    def align_array(self, array: LabelledArrayT, description: str, allow_extra: bool = False) -> LabelledArrayT:
        """Reorder `array` to the labels of this axis. Along unlabelled dimensions, only check the size."""
        for dim, size in zip(self.dims, self.shape, strict=True):
            index = self.get_index(dim)
            if index is not None and dim in array.xindexes:
                order = locate_labels(index, array.get_index(dim), description, allow_extra)
                array = array if order is None else array.isel({dim: order})
            elif array.sizes.get(dim, size) != size:
                raise ValueError(
                    f"{description} differ in number along {dim!r}: got {array.sizes[dim]}, expected {size}"
                )
        return array

    def flatten_values(self, values: Any, description: str) -> Any:
        """Return one float per row or column, from `values` that are labelled, broadcastable or already flat."""
        if isinstance(values, str):
            raise ValueError(
                f"{description} must be numbers, got the string {values!r}; for a column, pass data[{values!r}]"
            )
        if isinstance(values, Mapping):
            values = pd.Series(values)
        if isinstance(values, pd.Series) and len(self.dims) == 1:
            values = xr.DataArray(
                values.to_numpy(float), Axis.from_index(str(self.dims[0]), values.index).coords, self.dims
            )
        if isinstance(values, xr.DataArray):
            if not set(values.dims) <= set(self.dims):
                raise ValueError(f"{description} must have dimensions among {self.dims}, got {values.dims}")
            sizes = dict(zip(self.dims, self.shape, strict=True))
            values = (
                self.align_array(values, f"the labels of {description} and of the data", True)
                .variable.set_dims(sizes)
                .data
            )
        values = values.astype(float) if is_lazy(values) else np.asarray(values, float)
        if values.shape not in (self.shape, (self.size,)):
            raise ValueError(f"{description} must have shape {self.shape or (1,)}, got {values.shape}")
        return values.reshape(self.size)


@dataclass(frozen=True)
class Table:
    """A float matrix of objects × features with labelled axes, in any memory order, with NaN for missing values.

    `feature_mask` marks the cells of `features` that are matrix columns. It excludes cells that are always missing.
    `has_column_units` is true if the columns may have different units, as in a DataFrame or a Dataset.
    `has_shared_unit` is true if all columns are known to have the same unit, as in an AnnData.
    """

    values: Any
    objects: Axis
    features: Axis
    feature_mask: np.ndarray | None = None
    has_column_units: bool = False
    has_shared_unit: bool = False

    def select_columns(self, feature_mask: np.ndarray) -> "Table":
        return (
            self
            if feature_mask.all()
            else replace(self, values=self.values[:, feature_mask], feature_mask=feature_mask)
        )

    def apply_feature_mask(self, values: np.ndarray) -> np.ndarray:
        """Reduce the last axis of `values` from all flattened features to the matrix columns."""
        return values if self.feature_mask is None else values[..., self.feature_mask]

    def unstack_features(self, values: np.ndarray) -> np.ndarray:
        """Expand the last axis of `values` from the matrix columns to the feature dimensions, with NaN where masked."""
        if self.feature_mask is not None:
            values, column_values = np.full((*values.shape[:-1], self.features.size), np.nan), values
            values[..., self.feature_mask] = column_values
        return values if len(self.features.dims) == 1 else values.reshape(values.shape[:-1] + self.features.shape)

    def get_column_name(self, column: int | np.integer) -> Any:
        return self.features.get_label(int(self.apply_feature_mask(np.arange(self.features.size))[column]))


def select_float_dtype(dtypes: Iterable[object]) -> type:
    return np.float32 if all(dtype == np.float32 for dtype in dtypes) else np.float64


def flatten_object_dims(values: Any, objects: Axis, trailing_shape: tuple[int, ...]) -> Any:
    """Flatten the leading object dimensions. Dask arrays are rechunked along only the first, with a bounded size."""
    if is_lazy(values) and values.chunksize[1:] != values.shape[1:]:
        chunk_length = max(1, max(math.prod(values.chunksize), 2**22) // math.prod(values.shape[1:]))
        values = values.rechunk((min(chunk_length, values.chunksize[0]), *values.shape[1:]))
    return values.reshape((objects.size, *trailing_shape))


def _merge_coordinates(
    groups: Iterable[xr.Coordinates | None], extra_variables: Mapping[Hashable, xr.Variable]
) -> xr.Coordinates:
    """Merge coordinates that are known not to conflict, without xarray's comparison and alignment."""
    variables = dict(extra_variables)
    indexes: dict[Hashable, xr.Index] = {}
    for group in groups:
        if group is not None:
            variables.update(group.variables)
            indexes.update(group.xindexes)
    return xr.Coordinates(variables, indexes)


def _create_variable(dims: Any, values: Any, attrs: Mapping[Any, Any] | None = None) -> xr.Variable:
    return xr.Variable(dims, values if is_lazy(values) else np.asarray(values), dict(attrs or {}))


def create_unindexed_coordinates(fields: ResultFields) -> xr.Coordinates:
    """Create coordinates without an index."""
    return xr.Coordinates({name: _create_variable(*field_spec) for name, field_spec in fields.items()}, indexes={})


def create_dataset(fields: ResultFields, *coords: xr.Coordinates | None, as_coords: Iterable[str] = ()) -> xr.Dataset:
    """Create a Dataset from `fields`. Those named in `as_coords` become coordinates."""
    variables = {name: _create_variable(*field_spec) for name, field_spec in fields.items()}
    for group in coords:
        if group is not None and (conflicts := variables.keys() & group.variables.keys()):
            raise ValueError(f"the data has a coordinate named {conflicts.pop()!r}, which the result needs; rename it")
    merged = _merge_coordinates(coords, {name: variables.pop(name) for name in as_coords})
    return xr.Dataset(variables, merged)


def create_dataarray(
    dims: Dims,
    values: Any,
    *coords: xr.Coordinates | None,
    name: Hashable = None,
    attrs: Mapping[Any, Any] | None = None,
) -> xr.DataArray:
    values = values if is_lazy(values) else np.asarray(values)
    result = xr.DataArray(values, _merge_coordinates(coords, {}), dims, attrs=dict(attrs or {}))
    result.name = name  # Otherwise xarray uses the name of a Dask array.
    return result
