"""Removal of padding from one point of a sweep, to recover the result of the direct call."""

from typing import Any

import numpy as np
import xarray as xr

from ..data.chunks import is_lazy
from ..data.table import get_dim_labels
from ..fitting.model import DTYPE_ATTRIBUTE, FittedModel, is_fit, read_model
from ..optimize.state import restore_qualified_names
from ..partitions import mixed
from ..partitions.validation import expand_partition, get_partition_dims


def _is_all_padding(variable: xr.Variable) -> bool:
    if is_lazy(variable):
        return False
    values = variable.values
    if values.dtype.kind == "f" and values.size and not np.isnan(values.flat[0]):
        return False  # Fast path for the common case.
    return bool((values == "").all() if values.dtype.kind == "U" else variable.isnull().all())


def _drop_padding_variables(point: xr.Dataset) -> xr.Dataset:
    """Drop the variables that only the sweep's other algorithms have, and restore boolean and integer dtypes."""
    variables = {name: point.variables[name] for name in point.data_vars}
    padding_names = {name for name, variable in variables.items() if _is_all_padding(variable)} - {
        "partition",
        "labels",
    }
    if "objective" not in padding_names:  # The point is a fit, so keep its centres for validation.
        padding_names.discard("centers")
    restored = {
        name: xr.Variable((), variable.values.astype(variable.attrs[DTYPE_ATTRIBUTE]))
        for name, variable in variables.items()
        if variable.attrs.get(DTYPE_ATTRIBUTE) in ("bool", "int64") and name not in padding_names and not variable.ndim
    }
    point = point.drop_vars(padding_names).assign(restored)
    used_dims = {dim for name in point.data_vars for dim in point.variables[name].dims}
    return point.drop_dims([dim for dim in point.dims if dim not in used_dims])


def unpack_sweep_point(point: Any) -> tuple[Any, FittedModel | None]:
    """Return a fit or partition without padding and in its original kind, and its validated model if it is a fit."""
    if not isinstance(point, xr.Dataset):
        partition = expand_partition(point)
        return partition.dropna(get_partition_dims(partition)[0], how="all"), None
    point = restore_qualified_names(mixed.restore_fit_kind(point))
    if "algorithm" in point.coords or "resolved_k" in point:
        point = _drop_padding_variables(point)
    for dim in ("iteration", "k_tried", "node", "node_entry"):
        if variable_names := [name for name in point.data_vars if point.variables[name].dims == (dim,)]:
            point = point.dropna(dim, how="all", subset=variable_names)
    if not is_fit(point):
        declared_names = get_partition_dims(point["partition"]) if "partition" in point else ()
        return (point.dropna(declared_names[0], how="all", subset=["partition"]) if declared_names else point), None
    model = read_model(point).to_in_sample()
    for dim, valid_labels in (("cluster", model.cluster_names), ("subset", model.subsets)):
        if valid_labels is not None and len(valid_labels) < point.sizes[dim]:
            label_set = set(valid_labels)
            point = point.isel({dim: [label in label_set for label in get_dim_labels(point, dim)]})
    # The check for all-missing variables skips lazy ones.
    if model.method is not None and "algorithm" in point.coords:
        declared_names = (*model.method.outputs, *model.method.state_dims, *model.method.parameter_dims)
        lazy_names = [
            name for name in point.data_vars if is_lazy(point.variables[name]) and "cluster" in point[name].dims
        ]
        point = point.drop_vars([name for name in lazy_names if name not in declared_names])
    return point, model


def remove_padding(point: Any) -> Any:
    """Return one point of a sweep without the clusters, subsets and variables that only other points have."""
    return unpack_sweep_point(point)[0]
