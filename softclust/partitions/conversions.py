"""Conversions between kinds of partition. Every function preserves masks, padding, coordinates and laziness."""

import functools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.chunks import ChunkedArrays, is_lazy, run_single_threaded
from ..data.table import create_coordinate_from_list, create_dataarray, get_dim_labels, select_coordinates
from ..simd.jit import Routine
from ..utils.validation import TooLargeError, require_memory, validate_choice, validate_float
from .focal_sets import format_subset_labels, parse_subset_matrix
from .kernels import conversions as kernel
from .kernels.conversions import compute_consonant_levels, run_conversion_kernel
from .mixed import map_over_mixed_batch
from .validation import (
    BOUND_NAMES,
    compute_membership_statistics,
    expand_partition,
    get_object_dims,
    get_partition_dims,
    infer_batch_kinds,
    iter_batch_members,
    partition,
)

# Consonant mass functions: a possibility distribution as nested subsets, with its successive differences as masses.


def compute_nested_masses(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each object's clusters by descending possibility in `t`, and the mass of each prefix of that order."""
    cluster_count = t.shape[1]
    order_and_masses = run_conversion_kernel(
        compute_consonant_levels, (0,), 2 * cluster_count, t.astype(float, copy=False)
    )
    return order_and_masses[:, :cluster_count].astype(np.int64), order_and_masses[:, cluster_count:]


def get_cluster_bits(cluster_count: int) -> np.ndarray:
    """Return each cluster's bit in the bitmask key of a subset, as Python integers if int64 is too narrow."""
    return np.array([1 << j for j in range(cluster_count)], np.int64 if cluster_count < 63 else object)


def _compute_nested_keys(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order, masses = compute_nested_masses(t)
    keys = get_cluster_bits(t.shape[1]).take(order)
    for j in range(1, t.shape[1]):  # `cumsum` is slow along a short axis.
        keys[:, j] += keys[:, j - 1]
    return keys, masses


def find_focal_keys(t: np.ndarray) -> set[int]:
    """Return the keys of the subsets with positive mass for any object. The key of ∅ may be included without mass."""
    keys, masses = _compute_nested_keys(t)
    return set(pd.unique((keys * (masses > 0)).ravel()).tolist())


def decode_subset_keys(keys: np.ndarray, cluster_count: int) -> np.ndarray:
    return (keys[:, None] & get_cluster_bits(cluster_count)) != 0


def compute_consonant_masses(t: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the masses of the possibilities `t` (objects × clusters) on the subsets `keys`, which start with ∅."""
    nested_keys, nested_masses = _compute_nested_keys(t)
    # A subset that is not in `keys` has zero mass. It maps to column 0, which the mass of ∅ then overwrites.
    indices = pd.Index(keys).get_indexer(nested_keys.ravel()).clip(0).reshape(nested_keys.shape)
    result = np.zeros((len(t), len(keys)), t.dtype)
    np.put_along_axis(result, indices, nested_masses.clip(0), 1)
    result[:, 0] = 1 - functools.reduce(np.fmax, t.T)
    return result


# Conversions between kinds.

MAX_CREDAL_SUBSETS = 2**20  # The most subsets that `to_credal` creates.


def _require_clusters(p: xr.DataArray) -> None:
    if p.sizes.get("cluster") == 0:
        raise ValueError("the partition has no clusters, as happens when every label is missing")


def _apply_to_block(
    function: Callable[..., np.ndarray], trailing_shape: tuple[int, ...], values: np.ndarray, *flags: np.ndarray
) -> np.ndarray:
    """Apply `function` to `values` flattened to objects × columns, with `flags` broadcast to one per object."""
    flags = tuple(np.broadcast_to(flag, values.shape[:-1]).ravel() for flag in flags)
    return function(values.reshape(-1, values.shape[-1]), *flags).reshape(values.shape[:-1] + trailing_shape)


def _validate_and_apply_to_block(
    function: Callable[..., np.ndarray], trailing_shape: tuple[int, ...], values: np.ndarray, *flags: np.ndarray
) -> np.ndarray:
    compute_membership_statistics(values.reshape(-1, values.shape[-1]))
    return _apply_to_block(function, trailing_shape, values, *flags)


def _apply_conversion(
    function: Callable[..., np.ndarray], p: xr.DataArray, output_coords: list[xr.Coordinates], *flags: xr.Variable
) -> xr.DataArray:
    """Apply `function` along the last dimension of `p`, which is replaced by the dimensions of `output_coords`."""
    _require_clusters(p)
    outer_dims, dim = p.dims[:-1], p.dims[-1]
    sizes = {name: size for coords in output_coords for name, size in coords.sizes.items()}
    trailing_shape = tuple(sizes.values())
    if is_lazy(p):
        values = xr.apply_ufunc(
            partial(run_single_threaded, _validate_and_apply_to_block, function, trailing_shape),
            p.variable.chunk({dim: -1}),
            *flags,
            input_core_dims=[[dim]] + [[]] * len(flags),
            output_core_dims=[list(sizes)],
            exclude_dims={dim},
            dask="parallelized",
            output_dtypes=[p.dtype],
            dask_gufunc_kwargs={"output_sizes": sizes},
        ).data
    else:
        broadcast_flags = (flag.values.reshape([flag.sizes.get(name, 1) for name in outer_dims]) for flag in flags)
        values = _apply_to_block(function, trailing_shape, p.values, *broadcast_flags)
    attrs = {name: value for name, value in p.attrs.items() if name == "grid_mapping"}
    return create_dataarray(
        (*outer_dims, *sizes),
        values,
        select_coordinates(p, outer_dims),
        *output_coords,
        name=p.name,
        attrs=attrs,
    )


@lru_cache(16)
def _index_subsets_by_cluster(subset_labels: tuple[str, ...]) -> tuple[np.ndarray, list[Any]]:
    subset_matrix, names = parse_subset_matrix(subset_labels)
    return kernel.pack_focal_set_params(subset_matrix), names


def _convert_with_kernel(
    function: Routine,
    p: xr.DataArray,
    params: Sequence[float] | np.ndarray = (0,),
    *flags: xr.Variable,
    has_bounds: bool = False,
) -> xr.DataArray:
    """Apply a conversion kernel that returns one value per cluster, or two (lower and upper) with `has_bounds`."""
    if "subset" in p.dims:
        params, names = _index_subsets_by_cluster(tuple(p.coords.variables["subset"].values.tolist()))
        clusters = create_coordinate_from_list("cluster", names)
    else:
        clusters = select_coordinates(p, ["cluster"], include_scalars=False)
    output_coords = [clusters, create_coordinate_from_list("bound", BOUND_NAMES)] if has_bounds else [clusters]
    column_count = math.prod(size for coords in output_coords for size in coords.sizes.values())
    return _apply_conversion(
        partial(kernel.run_conversion_kernel, function, params, column_count), p, output_coords, *flags
    )


def _get_upper_degrees(p: xr.DataArray) -> xr.DataArray:
    """Return the upper bound of a rough partition, as a possibility distribution. Return other kinds unchanged."""
    return p.isel(bound=1, drop=True) if "bound" in p.dims else p


def _compute_additive_flags(p: xr.DataArray) -> xr.Variable:
    """Validate `p`, and return for each batch member whether its degrees are probabilities, not possibilities."""
    batch_dims = [dim for dim in p.dims if dim not in get_object_dims(p) and dim not in get_partition_dims(p)]
    member_kinds = infer_batch_kinds(p)
    return xr.Variable(batch_dims, np.asarray((member_kinds == "hard") | (member_kinds == "fuzzy")))


@map_over_mixed_batch
def to_degrees(p: Any) -> xr.DataArray:
    """Return the degrees that determine labels: memberships, upper bounds or pignistic probabilities."""
    p = partition(p)
    return _convert_with_kernel(kernel.convert_masses_to_pignistic, p) if "subset" in p.dims else _get_upper_degrees(p)


@map_over_mixed_batch
def belief(p: Any) -> xr.DataArray:
    """The belief that each object is in each cluster: the mass of that cluster's singleton.

    Parameters
    ----------
    p : labels, partition or fit
        Of any kind, read as its credal form.

    Returns
    -------
    xarray.DataArray
        A value for each object and cluster. The mass of ∅ is excluded.

    Examples
    --------
    >>> import softclust as sc
    >>> masses = sc.partition([[0.5, 0.1, 0.4]], subsets=[[1, 0], [0, 1], [1, 1]])
    >>> sc.belief(masses).values.tolist()
    [[0.5, 0.1]]
    """
    p = expand_partition(p)
    if "subset" in p.dims:
        return _convert_with_kernel(kernel.convert_masses_to_belief, partition(p))
    return _convert_with_kernel(
        kernel.convert_degrees_to_belief, _get_upper_degrees(p), (0,), _compute_additive_flags(p)
    )


@map_over_mixed_batch
def plausibility(p: Any) -> xr.DataArray:
    """The plausibility that each object is in each cluster: the total mass of the subsets that contain the cluster.

    Parameters
    ----------
    p : labels, partition or fit
        Of any kind, read as its credal form.

    Returns
    -------
    xarray.DataArray
        A value for each object and cluster, which is at least its `belief`.

    Examples
    --------
    >>> import softclust as sc
    >>> masses = sc.partition([[0.5, 0.1, 0.4]], subsets=[[1, 0], [0, 1], [1, 1]])
    >>> sc.plausibility(masses).values.tolist()
    [[0.9, 0.5]]
    """
    p = partition(p)
    return (
        _convert_with_kernel(kernel.convert_masses_to_plausibility, p) if "subset" in p.dims else _get_upper_degrees(p)
    )


@map_over_mixed_batch
def pignistic(p: Any) -> xr.DataArray:
    """The pignistic probabilities: each subset's mass, divided equally among its clusters.

    Parameters
    ----------
    p : labels, partition or fit
        Of any kind, read as its credal form.

    Returns
    -------
    xarray.DataArray
        A fuzzy partition.

    Notes
    -----
    A cluster's probability is Σ mass(A) / size(A) over the subsets A that contain it, divided by 1 − mass(∅). Where
    the mass of ∅ is 1, the probabilities are uniform.

    References
    ----------
    - Smets and Kennes (1994), The transferable belief model.

    Examples
    --------
    >>> import softclust as sc
    >>> masses = sc.partition([[0.5, 0.1, 0.4]], subsets=[[1, 0], [0, 1], [1, 1]])
    >>> sc.pignistic(masses).values.round(2).tolist()
    [[0.7, 0.3]]
    """
    p = expand_partition(p)
    return (
        to_degrees(p)
        if "subset" in p.dims
        else _convert_with_kernel(
            kernel.convert_degrees_to_pignistic, _get_upper_degrees(p), (0,), _compute_additive_flags(p)
        )
    )


def to_possibilistic(p: Any) -> xr.DataArray:
    """Convert to a possibilistic partition, whose degrees need not sum to 1.

    Parameters
    ----------
    p : labels, partition or fit
        Of any kind.

    Returns
    -------
    xarray.DataArray
        The `plausibility` of a credal partition, the upper bound of a rough one, and any other unchanged.

    Examples
    --------
    >>> import softclust as sc
    >>> masses = sc.partition([[0.5, 0.1, 0.4]], subsets=[[1, 0], [0, 1], [1, 1]])
    >>> sc.to_possibilistic(masses).values.tolist()
    [[0.9, 0.5]]
    """
    return plausibility(p)


@map_over_mixed_batch
def to_fuzzy(p: Any) -> xr.DataArray:
    """Convert to a fuzzy partition, whose degrees sum to 1.

    Parameters
    ----------
    p : labels, partition or fit
        Of any kind.

    Returns
    -------
    xarray.DataArray
        The `pignistic` partition of a credal one, and any other normalised to sum 1. An object whose degrees are all
        0 cannot be normalised, and becomes NaN.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.to_fuzzy([[0.1, 0.3], [1.0, 1.0]]).values.round(2).tolist()
    [[0.25, 0.75], [0.5, 0.5]]
    """
    p = partition(p)
    return _convert_with_kernel(
        kernel.convert_masses_to_pignistic if "subset" in p.dims else kernel.normalize_degrees, _get_upper_degrees(p)
    )


@map_over_mixed_batch
def to_hard(p: Any, ties: str = "undecided") -> xr.DataArray:
    """Convert to a hard partition, with each object in the cluster of its largest degree.

    Parameters
    ----------
    p : labels, partition or fit
        Of any kind. A credal one is converted to its pignistic probabilities first.
    ties : {"undecided", "first"}
        An exact tie, such as a rough boundary, becomes NaN, or goes to the first of the tied clusters.

    Returns
    -------
    xarray.DataArray
        0 or 1 for each object and cluster. For one label per object, take a fit's `labels`, or `to_frame`.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.to_hard([[0.2, 0.8], [0.5, 0.5]]).values.tolist()
    [[0.0, 1.0], [nan, nan]]
    """
    validate_choice("ties", ties, ("undecided", "first"))
    return _convert_with_kernel(kernel.mark_largest_degree, to_degrees(p), [ties == "undecided"])


@map_over_mixed_batch
def margin(p: Any) -> xr.DataArray:
    """The margin of each object: its largest degree minus its second largest.

    Parameters
    ----------
    p : labels, partition or fit
        Of any kind. The degrees of a credal one are its pignistic probabilities, and of a rough one its upper bound.

    Returns
    -------
    xarray.DataArray
        One value per object, from 0 on a boundary to 1.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.margin([[1.0, 0.0], [0.5, 0.5]]).values.tolist()
    [1.0, 0.0]
    """
    result = _apply_conversion(
        partial(kernel.run_conversion_kernel, kernel.compute_top_two_margin, (0,), 1), to_degrees(p), []
    )
    result.name = "margin"
    return result


@map_over_mixed_batch
def to_rough(p: Any, level: float = 0.5, rule: str = "largest_mass") -> xr.DataArray:
    """Convert to a rough partition, which has each cluster's certain members and its possible members.

    Parameters
    ----------
    p : labels, partition or fit
        Of any kind.
    level : float
        For degrees: an object is a possible member of the clusters in which its degree is at least `level`.
    rule : {"largest_mass", "interval_dominance"}
        For a credal partition: an object is a possible member of the subset of largest mass, or of the clusters
        whose plausibility is at least the largest belief.

    Returns
    -------
    xarray.DataArray
        0 or 1 for each object, cluster and `bound`. "upper" has the possible members. "lower" has the certain ones,
        which are in exactly one upper bound.

    Examples
    --------
    >>> import softclust as sc
    >>> rough = sc.to_rough([[0.9, 0.1], [0.55, 0.45]], level=0.4)
    >>> rough.sel(bound="upper").values.tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    >>> rough.sel(bound="lower").values.tolist()
    [[1.0, 0.0], [0.0, 0.0]]
    """
    level = validate_float("level", level, 0, 1, exclusive_minimum=True)
    validate_choice("rule", rule, ("largest_mass", "interval_dominance"))
    p = partition(p)
    if "subset" in p.dims:
        return _convert_with_kernel(
            kernel.apply_interval_dominance if rule == "interval_dominance" else kernel.select_max_mass_focal_set,
            p,
            has_bounds=True,
        )
    return (
        p
        if "bound" in p.dims
        else _convert_with_kernel(kernel.apply_alpha_cut, p, [p.dtype.type(level)], has_bounds=True)
    )


def _convert_degrees_to_masses(keys: np.ndarray, values: np.ndarray, is_additive: np.ndarray) -> np.ndarray:
    is_missing, cluster_count = np.isnan(values), values.shape[1]
    if is_additive.any():
        result = np.zeros((len(values), len(keys)), values.dtype)
        result[:, 1 : cluster_count + 1] = values
        result[~is_additive] = compute_consonant_masses(values[~is_additive], keys)
    else:
        result = compute_consonant_masses(values, keys)
    if is_missing.any():
        result[is_missing.astype(np.float32) @ decode_subset_keys(keys, cluster_count).T.astype(np.float32) > 0] = (
            np.nan
        )
        result[is_missing.all(axis=1)] = np.nan
    return result


def _require_credal_memory(subset_count: int, object_count: int) -> None:
    description, suggestion = (
        f"a credal partition with {subset_count:,} subsets or more",
        "pass the partition directly to credal_rand",
    )
    if subset_count > MAX_CREDAL_SUBSETS:
        raise TooLargeError(f"{description} exceeds the limit of {MAX_CREDAL_SUBSETS:,}; {suggestion}")
    require_memory(16.0 * object_count * subset_count, description, suggestion)


def _collect_focal_keys(values: np.ndarray) -> set[int]:
    """Return the keys of the focal sets. Any object can add some, so the size limit is checked after each block."""
    keys: set[int] = set()
    step = 2**17 // values.shape[1] + 1
    for start in range(0, len(values), step):
        keys |= find_focal_keys(values[start : start + step])
        _require_credal_memory(len(keys), len(values))
    return keys


@map_over_mixed_batch
def to_credal(p: Any) -> xr.DataArray:
    """Convert to the equivalent credal partition.

    A hard or fuzzy partition is mass on singletons, a rough one is all mass on the upper set, and a possibilistic one
    is the consonant mass with m(∅) = 1 − max t.

    Parameters
    ----------
    p : labels, partition or fit
        Of any kind.

    Returns
    -------
    xarray.DataArray
        Masses over `subset`. The subsets are ∅, the singletons, Ω and those that have mass, at most 2²⁰ in all.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.to_credal([[0.75, 0.5]]).to_pandas().iloc[0].to_dict()
    {'{}': 0.25, '{0}': 0.25, '{1}': 0.0, '{0,1}': 0.5}
    """
    p = expand_partition(p)
    if "subset" in p.dims:
        return partition(p)
    _require_clusters(p)
    is_additive, degrees, cluster_count = _compute_additive_flags(p), _get_upper_degrees(p), p.sizes["cluster"]
    focal_set_keys = {0, (1 << cluster_count) - 1, *get_cluster_bits(cluster_count).tolist()}
    for values, flag in zip(iter_batch_members(degrees, get_object_dims(p)), is_additive.values.flat, strict=True):
        if not flag:
            focal_set_keys = focal_set_keys.union(*ChunkedArrays(values).map_chunks(_collect_focal_keys))
    keys = np.array(
        sorted(focal_set_keys, key=lambda key: (key.bit_count(), key)), get_cluster_bits(cluster_count).dtype
    )
    _require_credal_memory(len(keys), 0 if is_lazy(p) else degrees.size // cluster_count)
    labels = format_subset_labels(decode_subset_keys(keys, cluster_count), get_dim_labels(p, "cluster"))
    return _apply_conversion(
        partial(_convert_degrees_to_masses, keys),
        degrees,
        [create_coordinate_from_list("subset", labels)],
        is_additive,
    )
