"""Conversion of a partition to pandas objects that are indexed like the data."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.chunks import is_lazy
from ..data.table import get_dim_labels
from ..utils.validation import validate_float
from .columns import make_unique_column_name, to_partition_columns
from .conversions import to_degrees
from .labels import find_best_clusters
from .validation import expand_single_partition, get_object_dims, get_partition_dims


def _load_single_partition(result: Any) -> xr.DataArray:
    p = expand_single_partition(result, "a table")
    if p.size == 0:
        raise ValueError("the partition has no objects")
    p = p.compute() if is_lazy(p) else p
    # A padding column is NaN for every object, so checking the first object is sufficient.
    first_object = p.values[(slice(1),) * len(get_object_dims(p))]
    if not np.isnan(first_object).any():
        return p
    unpadded = p.dropna(get_partition_dims(p)[0], how="all")
    return unpadded if unpadded.size else p  # If every object is masked, padding cannot be detected.


def _build_object_index(p: xr.DataArray) -> pd.Index:
    dims = get_object_dims(p)
    index = (
        p.get_index(dims[0])
        if len(dims) == 1
        else pd.MultiIndex.from_product([p.get_index(d) for d in dims], names=dims)
    )
    if dims == ("object",) and "object" in p.coords and "long_name" in (attrs := p.coords.variables["object"].attrs):
        index = index.rename(attrs["long_name"])
    return index


def to_frame(result: Any) -> pd.DataFrame:
    """A fit or a partition as a table with a row per object. `partition` reads such a table back.

    Parameters
    ----------
    result : labels, partition or fit
        A single one. From a sweep, select a fit first.

    Returns
    -------
    pandas.DataFrame
        Indexed like the data. The columns are any identifiers, `label`, one for each cluster or subset
        (`membership_0`; `lower_0` and `upper_0`; `mass_{0,1}`; `typicality_0`), and `margin`, which is near 0 for a
        boundary case. An identifier with one of those names gets the suffix `_in_data`.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.to_frame([[0.9, 0.1], [0.4, 0.6]]).columns.tolist()
    ['label', 'membership_0', 'membership_1', 'margin']
    """
    p = _load_single_partition(result)
    dims, index = get_object_dims(p), _build_object_index(p)
    identifiers = {
        name: c.values
        for name, c in p.coords.variables.items()
        if len(dims) == 1 and c.dims == dims and name not in p.xindexes
    }
    fit = result if isinstance(result, xr.Dataset) else xr.Dataset()
    names, label_indices, margins = find_best_clusters(p, fit.get("labels"))
    is_masked = label_indices.min(initial=0) < 0
    # With missing values, integer labels need a nullable dtype to remain integers.
    label_values = pd.Series(names).convert_dtypes().array if is_masked and names.dtype.kind in "iuf" else names.array
    columns: dict[Any, Any] = {"label": label_values.take(label_indices, allow_fill=is_masked)}
    if "bound" in p.dims:
        columns |= to_partition_columns("lower", p.sel(bound="lower")) | to_partition_columns(
            "upper", p.sel(bound="upper")
        )
    else:
        columns |= to_partition_columns("mass" if "subset" in p.dims else "membership", p)
    for name, variable in fit.data_vars.items():  # For example, the typicalities of pfcm.
        if name != "partition" and set(variable.dims) == {*dims, "cluster"}:
            variable = variable.compute().dropna("cluster", how="all")
            columns |= to_partition_columns(str(name), variable.transpose(*dims, "cluster")) if variable.size else {}
    columns["margin"] = margins
    identifier_columns = {
        make_unique_column_name(name, columns.keys() | identifiers.keys() - {name}): values
        for name, values in identifiers.items()
    }
    return pd.DataFrame(identifier_columns | columns, index, copy=False)


def cores(result: Any, level: float = 0.7) -> dict[Any, pd.Series]:
    """The core of each cluster: the objects whose degree is at least `level`.

    Parameters
    ----------
    result : labels, partition or fit
        A single one. The degrees of a credal one are its pignistic probabilities, and of a rough one its lower bound.
    level : float
        The minimum degree.

    Returns
    -------
    dict of pandas.Series
        For each cluster, the degrees of at least `level`, highest first and indexed like the data.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.cores([[0.8, 0.2], [0.5, 0.5], [0.9, 0.1]])[0].to_dict()
    {2: 0.9, 0: 0.8}
    """
    level, p = validate_float("level", level, 0, 1), _load_single_partition(result)
    p = p.sel(bound="lower") if "bound" in p.dims else to_degrees(p)
    values, index = p.values.reshape(-1, p.sizes["cluster"]), _build_object_index(p)
    rows, columns = np.divmod(np.flatnonzero(values >= level), values.shape[1])
    degrees = values[rows, columns]
    order = np.lexsort((-degrees, columns))
    indices_by_cluster = np.split(order, np.bincount(columns, minlength=values.shape[1]).cumsum()[:-1])
    return {
        name: pd.Series(degrees[indices], index.take(rows[indices]), name=name)
        for name, indices in zip(get_dim_labels(p, "cluster"), indices_by_cluster, strict=True)
    }
