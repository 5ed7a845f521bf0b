"""Stacking of a sweep's fits into one Dataset, padded with NaN where a fit lacks a cluster, subset or variable."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .. import BUILT_IN
from ..data.chunks import is_lazy
from ..data.table import (
    Dims,
    ResultFields,
    Table,
    create_coordinate_from_list,
    create_unindexed_coordinates,
    to_label_array,
)
from ..fitting.model import DTYPE_ATTRIBUTE
from ..fitting.result import build_result_dataset, is_call_variable
from ..optimize.state import qualify_name
from ..partitions import mixed
from ..partitions.focal_sets import format_subset_label
from ..partitions.validation import SWEEP_ATTRS
from ..utils.validation import require_memory

IndicesByDim = dict[str, list[int]]  # Per labelled dimension, the indices of one fit's entries in the result.


def stack_fits(fits: list[ResultFields], axes: Mapping[str, list[Any]], table: Table) -> xr.Dataset:
    """Stack `fits`, which follow the order of the product of `axes`. They are emptied, to limit peak memory."""
    if conflicting_dims := axes.keys() & {*table.objects.dims, *table.features.dims}:
        raise ValueError(f"the data has a dimension named {conflicting_dims.pop()!r}, which the sweep needs; rename it")
    _rename_conflicting_variables(fits)
    value_kinds = [mixed.infer_content_type(fit["partition"][0]) for fit in fits]
    if len(set(value_kinds)) > 1:
        for fit in fits:
            _convert_to_subset_form(fit)
    labels, indices_by_fit = _merge_coordinate_labels(fits, value_kinds)
    sizes, grid_shape = (
        _compute_max_dim_sizes(fits) | {dim: len(dim_labels) for dim, dim_labels in labels.items()},
        tuple(map(len, axes.values())),
    )
    variables: ResultFields = {}
    for name in list(dict.fromkeys(itertools.chain(*fits))):
        entries = [fit.pop(name, None) for fit in fits]
        dims, _, *attrs = next(entry for entry in entries if entry)
        if any(entry and entry[0] != dims for entry in entries):
            raise ValueError(f"the algorithms both have {name!r}, with different dimensions; sweep them one at a time")
        fit_values = [entry[1] if entry else None for entry in entries]
        del entries
        if name in axes and _is_equal_to_axis(fit_values, name, axes):
            continue
        if is_call_variable(name) and name not in axes and _is_constant_across_fits(fit_values):
            variables[name] = dims, fit_values[0], *attrs
            continue
        values, dtype_attrs = (
            (_stack_padded_arrays(fit_values, dims, indices_by_fit, sizes), {}) if dims else _stack_scalars(fit_values)
        )
        stored = (*axes, *dims), values.reshape((*grid_shape, *values.shape[1:])), dict(*attrs) | dtype_attrs
        variables[f"resolved_{name}" if name in axes else name] = stored
    variables |= {dim: ((dim,), to_label_array(dim_labels)) for dim, dim_labels in labels.items()}
    coords = [create_coordinate_from_list(name, values, SWEEP_ATTRS) for name, values in axes.items()]
    if len(set(value_kinds)) > 1:
        coords.append(_build_kind_coordinate(value_kinds, axes, sizes["subset"]))
    has_features = any(set(dims) & set(table.features.dims) for dims, *_ in variables.values())
    return build_result_dataset(variables, table, table.features.coords if has_features else None, *coords)


def _rename_conflicting_variables(fits: list[ResultFields]) -> None:
    """Prefix a variable with its algorithm's name where its dimensions differ from another fit's.

    The first built-in algorithm that has the variable keeps the unprefixed name, or else the first algorithm.
    """
    unprefixed_dims: dict[str, Dims] = {}
    for fit in sorted(fits, key=lambda fit: fit["algorithm"][1] not in BUILT_IN):
        for name in [name for name in fit if name != "partition"]:
            if unprefixed_dims.setdefault(name, fit[name][0]) != fit[name][0]:
                fit[qualify_name(fit["algorithm"][1], name)] = fit.pop(name)


def _convert_to_subset_form(fit: ResultFields) -> None:
    """Convert a fit's partition in place to the `subset` dimension that partitions of mixed kinds share."""
    dims, values, attrs = fit["partition"]
    if "bound" in dims:
        dims, values = dims[:-1], values[..., 1]
    if "cluster" in dims:
        clusters = fit["cluster"][1] if "cluster" in fit else range(values.shape[-1])
        fit["partition"] = (*dims[:-1], "subset"), values, attrs
        fit["subset"] = ("subset",), [format_subset_label([name]) for name in clusters]


def _build_kind_coordinate(value_kinds: list[str], axes: Mapping[str, list[Any]], subset_count: int) -> xr.Coordinates:
    kinds = xr.Variable(list(axes), np.reshape(value_kinds, [len(values) for values in axes.values()]))
    for dim in axes:  # Usually the kind varies only along `algorithm`.
        if (kinds == kinds.isel({dim: 0})).all():
            kinds = kinds.isel({dim: 0})
    return create_unindexed_coordinates(
        {mixed.CONTENT_COORDINATE: ((*kinds.dims, "subset"), kinds.values[..., None].repeat(subset_count, -1))}
    )


def _merge_coordinate_labels(
    fits: list[ResultFields], value_kinds: list[str]
) -> tuple[dict[str, list[Any]], list[IndicesByDim]]:
    """Remove each fit's coordinate labels, and return their union per dimension and each fit's indices in it."""
    labelled_dims = {name for fit in fits for name, entry in fit.items() if entry[0] == (name,)}
    merged_labels: dict[str, list[Any]] = {}
    indices_by_fit: list[IndicesByDim] = [{} for _ in fits]
    for dim in sorted(labelled_dims):
        labels_by_fit = [_extract_fit_labels(fit, dim) for fit in fits]
        # Credal partitions come first, so that their subsets keep their order.
        order = sorted(range(len(fits)), key=lambda i: value_kinds[i] != mixed.CONTENT_MASSES)
        merged_labels[dim] = list(dict.fromkeys(label for i in order for label in labels_by_fit[i]))
        if all(isinstance(label, int) for label in merged_labels[dim]):
            merged_labels[dim].sort()
        index_by_label = {label: index for index, label in enumerate(merged_labels[dim])}
        for fit_indices, labels in zip(indices_by_fit, labels_by_fit, strict=True):
            fit_indices[dim] = [index_by_label[label] for label in labels]
    return merged_labels, indices_by_fit


def _extract_fit_labels(fit: ResultFields, dim: str) -> list[Any]:
    if dim in fit:
        labels = fit.pop(dim)[1]
        return labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    return list(range(_compute_max_dim_sizes([fit]).get(dim, 0)))


def _compute_max_dim_sizes(fits: Sequence[ResultFields]) -> dict[str, int]:
    shapes = {(entry[0], np.shape(entry[1])) for fit in fits for entry in fit.values() if entry[0]}
    sizes: dict[str, int] = {}
    for dims, shape in shapes:
        for dim, size in zip(dims, shape, strict=True):
            sizes[dim] = max(sizes.get(dim, 0), size)
    return sizes


def _is_equal_to_axis(fit_values: Sequence[object], name: str, axes: Mapping[str, list[Any]]) -> bool:
    """Return whether each fit's value of `name` equals the swept value, so that the variable is redundant."""
    axis_index = list(axes).index(name)
    swept_values = (point[axis_index] for point in itertools.product(*axes.values()))
    return all(
        fit_value is None or (not isinstance(fit_value, np.ndarray) and fit_value == value)
        for fit_value, value in zip(fit_values, swept_values, strict=True)
    )


def _is_constant_across_fits(fit_values: list[Any]) -> bool:
    first = fit_values[0]
    if any(fit_value is None for fit_value in fit_values):
        return False
    if is_lazy(first):
        return all(is_lazy(fit_value) and fit_value.name == first.name for fit_value in fit_values)
    if isinstance(first, np.ndarray):
        content = first.tobytes()
        return all(fit_value.tobytes() == content for fit_value in fit_values)
    return len(set(fit_values)) == 1


def _stack_scalars(fit_values: Sequence[object]) -> tuple[np.ndarray, dict[str, str]]:
    """Return one value per fit, and attributes that record a boolean or integer dtype that padding made a float."""
    present_values = [fit_value for fit_value in fit_values if fit_value is not None]
    # NumPy would convert the numbers to strings.
    if len({isinstance(fit_value, str) for fit_value in present_values}) > 1:
        return np.array([np.nan if fit_value is None else fit_value for fit_value in fit_values], object), {}
    if len(present_values) == len(fit_values):
        return np.array(fit_values), {}
    dtype = np.array(present_values).dtype
    values = np.array(
        [("" if dtype.kind == "U" else np.nan) if fit_value is None else fit_value for fit_value in fit_values]
    )
    return values, {DTYPE_ATTRIBUTE: dtype.name} if dtype.kind in "bi" else {}


def _stack_padded_arrays(
    fit_values: list[Any], dims: tuple[str, ...], indices_by_fit: list[IndicesByDim], sizes: Mapping[str, int]
) -> Any:
    shape = tuple(sizes[dim] for dim in dims)
    is_complete = all(fit_value is not None and fit_value.shape == shape for fit_value in fit_values)
    dtype = np.result_type(
        *{fit_value.dtype for fit_value in fit_values if fit_value is not None}, *([] if is_complete else [np.float32])
    )
    if any(is_lazy(fit_value) for fit_value in fit_values):
        return _stack_lazy_arrays(fit_values, dims, indices_by_fit, shape, dtype)
    require_memory(len(fit_values) * math.prod(shape) * dtype.itemsize / 2, "the padded sweep", "sweep fewer values")
    result = np.empty((len(fit_values), *shape), dtype)
    for index, fit_indices in enumerate(indices_by_fit):
        fit_value, fit_values[index], target = fit_values[index], None, result[index]
        if not is_complete:
            target.fill(np.nan)
        if fit_value is None:
            continue
        indexers: list[Any] = [
            fit_indices.get(dim, slice(size)) for dim, size in zip(dims, fit_value.shape, strict=True)
        ]
        if len(fit_indices.keys() & dims) > 1:
            indexers = list(np.ix_(*(np.arange(size)[indexer] for indexer, size in zip(indexers, shape, strict=True))))
        target[tuple(indexers)] = fit_value
    return result


def _stack_lazy_arrays(
    fit_values: list[Any],
    dims: tuple[str, ...],
    indices_by_fit: list[IndicesByDim],
    shape: tuple[int, ...],
    dtype: np.dtype,
) -> Any:
    import dask.array as da

    template = next(fit_value for fit_value in fit_values if is_lazy(fit_value))
    padded = []
    for fit_value, fit_indices in zip(fit_values, indices_by_fit, strict=True):
        values = da.full_like(template, np.nan, dtype=dtype) if fit_value is None else da.asarray(fit_value)
        for axis, (dim, size) in enumerate(zip(dims, shape, strict=True)):
            length = values.shape[axis]
            if length < size or (dim in fit_indices and fit_value is not None):
                # Append one NaN entry, and index it wherever the fit has no entry.
                order = np.full(size, length)
                order[fit_indices[dim] if dim in fit_indices and fit_value is not None else slice(length)] = np.arange(
                    length
                )
                padding = da.full_like(da.take(values, [0], axis), np.nan, dtype=dtype)
                values = da.take(da.concatenate([values, padding], axis).rechunk({axis: -1}), order, axis)
        padded.append(values)
    return da.stack(padded)
