"""Mixed batches: partitions of several kinds in one array, as produced by a sweep over algorithms.

Such an array has the dimension `subset`. A credal partition is stored unchanged. Any other stores each cluster's
degree or upper bound under the cluster's singleton subset. A coordinate records the content type of each member.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import xarray as xr

from ..data.table import create_coordinate_from_list, create_dataarray, get_dim_labels, select_coordinates
from .focal_sets import parse_subset_matrix

CONTENT_COORDINATE = "partition_holds"  # It also spans `subset`, so that selecting a batch member does not drop it.
CONTENT_MASSES, CONTENT_DEGREES, CONTENT_UPPER_BOUNDS = "masses", "degrees", "upper bounds"

PartitionParams = ParamSpec("PartitionParams")
PartitionResultT = TypeVar("PartitionResultT")


def infer_content_type(dims: tuple[Hashable, ...]) -> str:
    return CONTENT_MASSES if "subset" in dims else CONTENT_UPPER_BOUNDS if "bound" in dims else CONTENT_DEGREES


def get_mixed_dims(x: object) -> tuple[Hashable, ...]:
    """Return the dimensions along which the kind of a batch may vary, or () if `x` is not a mixed batch."""
    if not isinstance(x, xr.Dataset | xr.DataArray) or CONTENT_COORDINATE not in x.coords:
        return ()
    return tuple(dim for dim in x.coords.variables[CONTENT_COORDINATE].dims if dim != "subset")


def restore_partition_kind(p: xr.DataArray) -> xr.DataArray:
    """Convert a selection from a mixed batch, whose members all have one kind, to the standard layout of that kind."""
    content_types = {
        text for text in p.coords.variables[CONTENT_COORDINATE].values.flat if isinstance(text, str) and text
    }
    if len(content_types) > 1:
        raise ValueError(
            f"these partitions are of several kinds along {get_mixed_dims(p)}; "
            "pick one with .sel(...), or convert them all, as to_credal does"
        )
    p = p.drop_vars(CONTENT_COORDINATE)
    if content_types <= {CONTENT_MASSES} or "subset" not in p.dims:
        return p
    p = p.transpose(..., "subset")
    subset_matrix, names = parse_subset_matrix(p["subset"].values.tolist())
    is_singleton = subset_matrix & (subset_matrix.sum(axis=1, keepdims=True) == 1)
    if not is_singleton.any(axis=0).all():
        raise ValueError("a singleton subset that stores a cluster's degrees has been removed from this partition")
    # Format 1 distributes a cluster's degree over all subsets that contain it, so those are summed.
    degrees = np.minimum(np.nan_to_num(p.data) @ subset_matrix.astype(p.dtype), 1)
    degrees = np.where(np.isnan(p.data[..., is_singleton.argmax(axis=0)]), np.nan, degrees)
    outer_dims = p.dims[:-1]
    dims, coords = (
        (*outer_dims, "cluster"),
        [select_coordinates(p, outer_dims), create_coordinate_from_list("cluster", names)],
    )
    if content_types == {CONTENT_UPPER_BOUNDS}:
        lower = degrees * (np.nansum(degrees, axis=-1, keepdims=True) == 1)
        degrees, dims = np.stack([lower, degrees], axis=-1), (*dims, "bound")
        coords.append(create_coordinate_from_list("bound", ("lower", "upper")))
    return create_dataarray(dims, degrees, *coords, name=p.name, attrs=p.attrs)


def restore_fit_kind(fit: xr.Dataset) -> xr.Dataset:
    """Apply `restore_partition_kind` to one point of a sweep. Return any other Dataset unchanged."""
    if CONTENT_COORDINATE not in fit.coords or "partition" not in fit:
        return fit
    p = restore_partition_kind(fit["partition"])
    return fit.drop_vars(CONTENT_COORDINATE) if "subset" in p.dims else fit.drop_dims("subset").assign(partition=p)


def _select_batch_member(x: object, dim: Hashable, index: int, label: object) -> object:
    if not isinstance(x, xr.Dataset | xr.DataArray) or dim not in x.dims:
        return x
    if label is None or dim not in x.xindexes:
        return x.isel({dim: index})
    if label not in x.get_index(dim):
        raise ValueError(f"the two batches' values of {dim!r} differ: missing {label!r}")
    return x.sel({dim: label})


def map_over_mixed_batch(
    function: Callable[PartitionParams, PartitionResultT],
) -> Callable[PartitionParams, PartitionResultT]:
    """Decorate a function of partitions to process a mixed batch member by member and concatenate the results."""

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        batch = next((x for x in (*args, *keywords.values()) if get_mixed_dims(x)), None)
        if batch is None:
            return function(*args, **keywords)
        dim, results = get_mixed_dims(batch)[0], []
        for index, label in enumerate(get_dim_labels(batch, dim)):
            select_member = functools.partial(
                _select_batch_member, dim=dim, index=index, label=label if dim in batch.xindexes else None
            )
            results.append(
                wrapper(*map(select_member, args), **{name: select_member(value) for name, value in keywords.items()})
            )
        return _concatenate_member_results(results, dim).assign_coords(
            select_coordinates(batch, [dim], include_scalars=False)
        )

    return wrapper


def _concatenate_member_results(results: list[Any], dim: Hashable) -> Any:
    """Concatenate `results` along `dim`, with NaN for missing clusters, subsets, indices and standard errors."""
    results = [result.drop_vars(dim, errors="ignore") for result in results]
    for label_dim in ("cluster", "subset", "cluster_u", "cluster_v"):
        if all(label_dim in result.xindexes for result in results):  # Preserve the order, which xarray would sort.
            labels = list(dict.fromkeys(label for result in results for label in result.get_index(label_dim)))
            results = [result.reindex({label_dim: labels}) for result in results]
    # `xr.concat` broadcasts a dimension that only some members have, such as `variant`.
    templates = {
        name: coord
        for result in results
        for name, coord in result.coords.variables.items()
        if name not in result.xindexes
    }
    padded = [
        result.assign_coords({name: coord * np.nan for name, coord in templates.items() if name not in result.coords})
        for result in results
    ]
    per_member_coords = [name for name in templates if name == "n_objects" or str(name).endswith("standard_error")]
    options: dict[str, Any] = {"data_vars": "all"} if isinstance(results[0], xr.Dataset) else {}
    return xr.concat(padded, dim, join="outer", coords=per_member_coords or "minimal", compat="override", **options)
