"""Conversion and validation of every input that represents a partition, and its membership statistics."""

import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.chunks import ChunkedArrays, is_lazy, run_single_threaded
from ..data.fill_values import mask_fill_values
from ..data.interchange import to_pandas
from ..data.table import (
    Axis,
    Dims,
    create_cluster_coordinate,
    create_coordinate,
    create_coordinate_from_list,
    create_dataarray,
    flatten_object_dims,
    select_coordinates,
    to_dims,
)
from ..simd.contingency import scan_partition
from ..simd.views import split_into_slices
from ..utils.validation import format_truncated_list, require_memory
from . import focal_sets as naming
from . import mixed
from .columns import from_partition_columns
from .kernels.conversions import encode_one_hot_strip, run_conversion_kernel

# Single-pass statistics of a matrix of memberships or masses: its value range, its kind and its missing values.

MEMBERSHIP_RANGE_TOLERANCE = 1e-6  # The largest rounding error accepted outside [0, 1].
_ROW_SUM_TOLERANCE = 1.5e-3  # The row sum error of values that were printed with three significant digits.


@dataclass(frozen=True)
class MembershipStatistics:
    extremes: np.ndarray  # The maxima of −u, u, |Σu − 1| and u − u².
    unmasked_count: int
    column_sums: np.ndarray
    column_mask: np.ndarray  # False for all-NaN padding columns.
    has_partial_nan: bool  # Whether a NaN is in neither a masked row nor a padding column.
    sums_to_one: bool

    def __add__(self, other: "MembershipStatistics") -> "MembershipStatistics":
        has_different_padding = bool(
            self.unmasked_count and other.unmasked_count and (self.column_mask != other.column_mask).any()
        )
        return MembershipStatistics(
            np.maximum(self.extremes, other.extremes),
            self.unmasked_count + other.unmasked_count,
            self.column_sums + other.column_sums,
            self.column_mask | other.column_mask,
            self.has_partial_nan or other.has_partial_nan or has_different_padding,
            self.sums_to_one and other.sums_to_one,
        )

    @property
    def row_sum_error(self) -> float:
        """The largest deviation of a row sum from 1."""
        return float(self.extremes[2])

    @property
    def is_binary(self) -> bool:
        return bool(self.extremes[3] == 0)

    @property
    def kind(self) -> str:
        """The kind of partition, if the columns are clusters."""
        return "possibilistic" if not self.sums_to_one else "hard" if self.is_binary else "fuzzy"


def _is_row_sum_rounding_error(values: np.ndarray, row_sum_error: float) -> bool:
    """Return whether rounding `values` to a few decimals explains `row_sum_error`."""
    if row_sum_error <= _ROW_SUM_TOLERANCE:
        return True
    return any(
        row_sum_error <= min(values.shape[1] * 0.5 * 10.0**-digits, 0.25) + MEMBERSHIP_RANGE_TOLERANCE
        and not (np.abs(values - values.round(digits)) > 1e-7).any()
        for digits in (2, 3, 4)
    )


def select_masked_columns(values: Any, column_mask: np.ndarray) -> Any:
    """Return the columns in `column_mask`, as a view if they are the leading columns."""
    column_count = int(column_mask.sum())
    return values[:, :column_count] if column_mask[:column_count].all() else values[:, np.flatnonzero(column_mask)]


def _compute_chunk_statistics(values: np.ndarray) -> MembershipStatistics:
    if values.dtype != float:
        block_statistics = [
            _compute_chunk_statistics(values[rows].astype(float)) for rows in split_into_slices(*values.shape)
        ]
        return functools.reduce(MembershipStatistics.__add__, block_statistics)
    (n, c), has_partial_nan = values.shape, False
    column_mask = np.ones(c, bool)
    extremes, present_count, column_sums = scan_partition(values)
    if present_count < n:
        is_missing = np.isnan(values)
        is_masked, column_mask = is_missing.all(axis=1), ~is_missing.all(axis=0)
        unmasked_count = n - int(is_masked.sum())
        has_partial_nan = is_missing.size - np.count_nonzero(is_missing) != unmasked_count * int(column_mask.sum())
        if present_count < unmasked_count:
            extremes, present_count, column_sums = scan_partition(
                np.where(is_missing & ~is_masked[:, None], 0.0, values)
            )
    if extremes[0] > MEMBERSHIP_RANGE_TOLERANCE or extremes[1] > 1 + MEMBERSHIP_RANGE_TOLERANCE:
        invalid_value = extremes[1] if extremes[1] > 1 + MEMBERSHIP_RANGE_TOLERANCE else -extremes[0]
        raise ValueError(
            f"memberships must be in [0, 1], got {invalid_value:g}; labels must be a vector or a DataArray"
        )
    return MembershipStatistics(
        extremes,
        present_count,
        column_sums,
        column_mask,
        bool(has_partial_nan),
        _is_row_sum_rounding_error(values, extremes[2]),
    )


def compute_membership_statistics(values: Any) -> MembershipStatistics:
    """Return the statistics of an in-memory or lazy objects × columns matrix. Raise ValueError outside [0, 1]."""
    return functools.reduce(MembershipStatistics.__add__, ChunkedArrays(values).map_chunks(_compute_chunk_statistics))


# Conversion and validation.


BOUND_NAMES = ("lower", "upper")
LOWER_BOUND_INDEX, UPPER_BOUND_INDEX = range(2)  # Indices along `bound`, after `unwrap_partition`.
_PARTITION_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))  # The dtypes that the kernels accept.
PARTITION_DIMS = ("cluster", "bound", "subset")
SWEEP_ATTRS = {"softclust_role": "batch"}  # Attributes that mark a coordinate as a sweep's parameter.
CLUSTER_NAMES_ATTR = "softclust_clusters"  # The attribute with the names of labels that were encoded as codes.


def get_partition_dims(array: xr.DataArray) -> Dims:
    """Return the dimensions of `array` among `PARTITION_DIMS`. An array of labels has none."""
    return tuple(dim for dim in PARTITION_DIMS if dim in array.dims)


def get_unswept_dims(array: xr.DataArray) -> Dims:
    """Return the dimensions that may index objects: all except partition dimensions and a sweep's parameters."""
    swept_dims = {name for name, coord in array.coords.variables.items() if SWEEP_ATTRS.items() <= coord.attrs.items()}
    return tuple(dim for dim in array.dims if dim not in PARTITION_DIMS and dim not in swept_dims)


def get_object_dims(array: xr.DataArray, dim: str | Sequence[Hashable] | None = None) -> Dims:
    if dim is None:
        return ("object",) if "object" in array.dims else get_unswept_dims(array)
    if not set(to_dims(dim)) <= set(array.dims) - set(PARTITION_DIMS):
        raise ValueError(f"dim={dim!r} is not among the partition's dimensions {array.dims}")
    return to_dims(dim)


def _encode_partition_labels(labels: Any, dims: Dims, coords: xr.Coordinates | None) -> xr.DataArray:
    """Encode `labels` as numbers, with NaN for missing labels."""
    shape = labels.shape
    if isinstance(labels.dtype, np.dtype) and not labels.dtype.isnative:  # pandas rejects non-native byte order.
        labels = labels.astype(labels.dtype.newbyteorder())
    if is_lazy(labels) or (isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iuf"):
        return create_dataarray(dims, labels, coords)
    codes, names = pd.factorize(labels.ravel() if len(shape) != 1 else labels)
    order = _sort_cluster_names(pd.Index(names))
    ranks: np.ndarray = np.argsort(order)
    if codes.min(initial=0) < 0:  # A missing label has the code -1, which indexes the last entry.
        ranks = np.append(ranks, np.nan)
    codes = ranks[codes]
    return create_dataarray(dims, codes.reshape(shape), coords, attrs={CLUSTER_NAMES_ATTR: np.asarray(names)[order]})


def _sort_cluster_names(names: pd.Index) -> np.ndarray:
    try:
        return names.argsort()
    except TypeError:  # The names have mixed types.
        return names.map(str).argsort()


def _convert_partition_frame(frame: pd.DataFrame) -> xr.DataArray:
    if (parsed := from_partition_columns(frame)) is not None:
        return parsed
    coords = Axis.from_index("object", frame.index).coords
    single_column = frame.iloc[:, 0] if frame.shape[1] == 1 else None
    if single_column is not None:
        is_degrees = (
            single_column.dtype.kind == "f"
            and single_column.dropna().between(0, 1).all()
            and (single_column % 1 > 0).any()
        )
        if not is_degrees:  # A single column of labels.
            return unwrap_partition(single_column)
    if non_numeric := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
        raise ValueError(f"a table of memberships must hold only numbers, but column {non_numeric[0]!r} does not")
    is_credal = all(isinstance(name, str) and name.startswith("{") for name in frame.columns)
    dim = "subset" if is_credal else "cluster"
    columns = create_coordinate_from_list(dim, frame.columns.tolist())
    return create_dataarray(("object", dim), frame.to_numpy(float, na_value=np.nan), coords, columns)


def _convert_partition_dataarray(array: xr.DataArray) -> xr.DataArray:
    array = mask_fill_values(mixed.restore_partition_kind(array) if mixed.CONTENT_COORDINATE in array.coords else array)
    partition_dims = get_partition_dims(array)
    if not partition_dims:
        if array.ndim > 1 and array.dtype.kind == "f" and not is_lazy(array):
            values = array.values
            if ((values > 0) & (values < 1)).any() and not ((values < 0) | (values > 1)).any():
                raise ValueError(
                    f"memberships need a dimension named 'cluster', got {array.dims}; rename the cluster dimension"
                )
        encoded = _encode_partition_labels(array.data, array.dims, select_coordinates(array, array.dims))
        encoded.attrs.update(Axis.from_xarray(array, (), True).attrs if "grid_mapping" in array.attrs else {})
        encoded.attrs.update(
            {CLUSTER_NAMES_ATTR: array.attrs[CLUSTER_NAMES_ATTR]} if CLUSTER_NAMES_ATTR in array.attrs else {}
        )
        return encoded
    if partition_dims not in (("cluster",), ("cluster", "bound"), ("subset",)):
        raise ValueError(f"a partition has the dimension cluster, or cluster and bound, or subset; got {array.dims}")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"memberships must be numbers, got dtype {array.dtype}")
    if "subset" in partition_dims and "subset" not in array.coords:
        raise ValueError("a credal partition needs a subset coordinate, with names such as '{}' and '{0,2}'")
    if "bound" in partition_dims:
        bound_names = (
            array.coords["bound"].values.tolist()
            if "bound" in array.coords
            else list(BOUND_NAMES[: array.sizes["bound"]])
        )
        if sorted(map(str, bound_names)) != list(BOUND_NAMES) or array.sizes["bound"] != 2:
            raise ValueError(f"bound must be 'lower' and 'upper', got {bound_names}")
        array = array if "bound" in array.xindexes else array.assign_coords(bound=bound_names)
        array = array if bound_names[0] == "lower" else array.isel(bound=[1, 0])
    if any(array.sizes[dim] == 0 for dim in partition_dims):
        raise ValueError(f"the partition has no {partition_dims[0]}")
    if "cluster" in partition_dims and "cluster" not in array.coords:
        coords = (
            select_coordinates(array, array.dims),
            create_cluster_coordinate(array.sizes["cluster"]),
        )
        array = create_dataarray(array.dims, array.data, *coords, name=array.name, attrs=array.attrs)
    return array if array.dtype in _PARTITION_DTYPES else array.astype(float)


def _fill_mask_with_nan(values: np.ndarray) -> np.ndarray:
    """Convert a masked array to an ndarray with NaN for its masked elements."""
    data = np.ma.getdata(values)
    return np.where(np.ma.getmaskarray(values), np.nan, data if data.dtype.kind in "biuf" else data.astype(object))


def unwrap_partition(x: Any) -> xr.DataArray:
    """Convert any partition to a DataArray without validating its values. Labels are encoded unless they are lazy."""
    if hasattr(type(x), "to_dask_array"):
        x = x.to_dask_array(lengths=True)
    x = to_pandas(x)
    if isinstance(x, xr.Dataset):
        if not (variable_names := [name for name in ("partition", "labels") if name in x]):
            raise ValueError(f"a Dataset must hold 'partition' or 'labels' to be used as a partition; it has {list(x)}")
        x = x[variable_names[0]]
    if isinstance(x, xr.DataArray):
        return _convert_partition_dataarray(x)
    if isinstance(x, pd.DataFrame):
        return _convert_partition_frame(x)
    if isinstance(x, pd.Series):
        return _encode_partition_labels(x, ("object",), Axis.from_index("object", x.index).coords)
    if is_lazy(x):
        x = x.copy().compute_chunk_sizes() if np.isnan(x.shape).any() else x
        is_masked = isinstance(x[(slice(0),) * x.ndim].compute(), np.ma.MaskedArray)
        x = (
            x.map_blocks(_fill_mask_with_nan, meta=_fill_mask_with_nan(np.ma.empty((0,) * x.ndim, x.dtype)))
            if is_masked
            else x
        )
    elif isinstance(x, np.ma.MaskedArray):
        x = _fill_mask_with_nan(x)
    elif not isinstance(x, pd.Categorical | np.ndarray):
        sequence, x = x, np.asarray(x)
        x = np.asarray(sequence, object) if x.dtype.kind == "U" else x  # Otherwise a NaN among strings becomes "nan".
    if x.shape[1:] == (1,) and not is_lazy(x) and not (x.dtype.kind == "f" and (x % 1 > 0).any()):
        x = x[:, 0]  # A column of labels.
    if x.ndim == 1:
        return _encode_partition_labels(x, ("object",), None)
    if x.ndim != 2 or x.dtype.kind not in "biuf":
        raise ValueError(f"a partition is a vector of labels or a matrix of numbers, got shape {x.shape} of {x.dtype}")
    return create_dataarray(
        ("object", "cluster"),
        x if x.dtype in _PARTITION_DTYPES else x.astype(float),
        create_cluster_coordinate(x.shape[1]),
    )


def lookup_label_codes(names: pd.Index, labels: np.ndarray) -> np.ndarray:
    """Return each label's index in `names`, or -1 if it is not there."""
    # An Index builds its hash table on first use, which is not thread-safe, so each Dask task uses its own copy.
    local_index = pd.Index(names.to_numpy(), dtype=names.dtype, tupleize_cols=False)
    if not local_index.is_unique:
        raise ValueError(f"clusters must have different names, got {format_truncated_list(local_index.tolist())}")
    return local_index.get_indexer(labels.ravel()).reshape(labels.shape).astype(np.int64, copy=False)


def factorize_labels(labels: Any, array: xr.DataArray) -> tuple[Any, np.ndarray]:
    """Return integer codes for the flattened `labels` of `array`, with -1 for missing, and the name of each code."""
    if is_lazy(labels):
        names = pd.Index(np.concatenate(ChunkedArrays(labels).map_chunks(pd.unique))).dropna().unique()
        names = names[_sort_cluster_names(names)]
        codes = labels.map_blocks(partial(lookup_label_codes, names), meta=np.empty(0, np.int64))
    else:
        codes, names = pd.factorize(labels, sort=True)
    names = np.asarray(names)
    if names.dtype.kind == "f" and (np.abs(names) < 2**53).all() and (names % 1 == 0).all():
        names = names.astype(np.int64)
    return codes.astype(np.int64, copy=False), decode_cluster_names(names, array)


def decode_cluster_names(codes: np.ndarray, array: xr.DataArray) -> np.ndarray:
    """Return the cluster names of `codes`, which are the codes themselves unless `array` stores names."""
    return array.attrs[CLUSTER_NAMES_ATTR][codes] if CLUSTER_NAMES_ATTR in array.attrs else codes


def _encode_one_hot_codes(cluster_count: int, codes: np.ndarray) -> np.ndarray:
    return run_conversion_kernel(encode_one_hot_strip, [cluster_count], cluster_count, codes[:, None].astype(float))


def expand_partition(x: Any) -> xr.DataArray:
    """Apply `unwrap_partition`, one-hot encode labels, and move the partition dimensions to the end."""
    array = unwrap_partition(x)
    if partition_dims := get_partition_dims(array):
        return array if array.dims[-len(partition_dims) :] == partition_dims else array.transpose(..., *partition_dims)
    codes, names = factorize_labels(flatten_object_dims(array.data, Axis(array.dims, array.shape), ()), array)
    if is_lazy(codes):
        values = codes.map_blocks(
            partial(run_single_threaded, _encode_one_hot_codes, len(names)),
            new_axis=1,
            chunks=(codes.chunks[0], len(names)),
            dtype=float,
        )
    else:
        description = f"a matrix of {array.size:,} objects and {len(names):,} clusters"
        require_memory(
            9.0 * array.size * len(names), description, "pass the labels themselves, which every index accepts"
        )
        values = _encode_one_hot_codes(len(names), codes)
    attrs = {name: value for name, value in array.attrs.items() if name != CLUSTER_NAMES_ATTR}
    coords = select_coordinates(array, array.dims), create_coordinate("cluster", names)
    return create_dataarray((*array.dims, "cluster"), values.reshape((*array.shape, len(names))), *coords, attrs=attrs)


def expand_single_partition(x: Any, caller_name: str) -> xr.DataArray:
    """Apply `expand_partition`, and raise ValueError for a batch. `caller_name` appears in the message."""
    p = expand_partition(x)
    if batch_dims := tuple(dim for dim in p.dims if dim not in (*get_object_dims(p), *PARTITION_DIMS)):
        raise ValueError(
            f"{caller_name} takes one partition, but this is a batch over {batch_dims}; pick one with .sel(...)"
        )
    return p


def unstack_objects(p: xr.DataArray, objects: Axis) -> xr.DataArray:
    """Reshape the `object` dimension of `p` into the dimensions of `objects`."""
    p = p.transpose("object", ...)
    other_dims = p.dims[1:]
    values = p.data.reshape(objects.shape + p.shape[1:])
    return create_dataarray(objects.dims + other_dims, values, select_coordinates(p, other_dims), attrs=p.attrs)


def align_to_objects(p: xr.DataArray, objects: Axis) -> xr.DataArray:
    """Align a single partition, or another variable of a fit, to the dimensions and order of `objects`."""
    partition_dims = get_unswept_dims(p)
    if (
        partition_dims == ("object",) and len(objects.dims) > 1 and p.sizes["object"] == objects.size
    ):  # A flattened raster.
        return unstack_objects(p, objects)
    if len(objects.dims) == len(partition_dims) == 1 and partition_dims != objects.dims:
        p, partition_dims = p.rename({partition_dims[0]: objects.dims[0]}), objects.dims
    if set(partition_dims) != set(objects.dims):
        raise ValueError(f"the data's objects span {objects.dims}, but the partition's span {partition_dims}")
    return objects.align_array(p, "the objects of the data and of the partition")


def expand_and_align(x: Any, objects: Axis, caller_name: str) -> xr.DataArray:
    """Expand a single partition and align it to `objects`. Labels may be an ndarray with the shape of `objects`."""
    if isinstance(x, np.ndarray) and x.ndim > 1 and x.shape == objects.shape:
        x = xr.DataArray(x, dims=objects.dims)
    return align_to_objects(expand_single_partition(x, caller_name), objects)


def iter_batch_members(array: xr.DataArray, dims: Dims) -> Iterator[Any]:
    """Yield each member of a batch in C order, as an array of objects × partition dimensions."""
    partition_dims = get_partition_dims(array)
    batch_dims = [dim for dim in array.dims if dim not in dims and dim not in partition_dims]
    data = array.variable.transpose(*batch_dims, *dims, *partition_dims).data
    axis, trailing_shape = (
        Axis(dims, data.shape[len(batch_dims) : len(batch_dims) + len(dims)]),
        data.shape[len(batch_dims) + len(dims) :],
    )
    for index in itertools.product(*map(range, data.shape[: len(batch_dims)])):
        yield flatten_object_dims(data[index], axis, trailing_shape)


def _has_inverted_bounds(values: np.ndarray) -> bool:
    return bool((values[..., LOWER_BOUND_INDEX] > values[..., UPPER_BOUND_INDEX]).any())


def validate_memberships(values: Any, partition_dims: Dims, strict: bool = True) -> tuple[str, MembershipStatistics]:
    """Validate one batch member, and return its kind and statistics (of the upper bound, if it is rough)."""
    statistics = compute_membership_statistics(values[..., UPPER_BOUND_INDEX] if "bound" in partition_dims else values)
    if statistics.has_partial_nan and strict:
        raise ValueError(
            "an object has NaN for some clusters and not for others; NaN must fill a whole object or cluster"
        )
    if "bound" in partition_dims:
        if not (
            statistics.is_binary and compute_membership_statistics(values[..., LOWER_BOUND_INDEX]).is_binary
        ) or any(ChunkedArrays(values).map_chunks(_has_inverted_bounds)):
            raise ValueError("a rough partition holds only 0 and 1, and its lower bound lies inside its upper one")
        return "rough", statistics
    if "subset" in partition_dims:
        if not statistics.sums_to_one:
            raise ValueError(f"an object's masses must sum to 1, but one sum is off by {statistics.row_sum_error:.3g}")
        return "credal", statistics
    if (
        not statistics.sums_to_one
        and 1 < statistics.unmasked_count < len(statistics.column_sums)
        and np.allclose(statistics.column_sums, 1, atol=0.02)
    ):
        raise ValueError(
            f"the matrix of shape {values.shape} looks transposed: its columns sum to 1, but objects must be rows"
        )
    return statistics.kind, statistics


def infer_batch_kinds(array: xr.DataArray) -> np.ndarray:
    """Validate each member of a batch of memberships or masses, and return an array of their kinds."""
    dims, partition_dims = get_object_dims(array), get_partition_dims(array)
    if "subset" in partition_dims:
        naming.parse_subset_matrix(array.coords.variables["subset"].values.tolist())
    member_kinds = [
        validate_memberships(values, partition_dims, strict=len(dims) == 1)[0]
        for values in iter_batch_members(array, dims)
    ]
    return np.reshape(
        member_kinds, [size for dim, size in array.sizes.items() if dim not in dims and dim not in partition_dims]
    )


def _build_credal_partition(masses: Any, subset_matrix: Any) -> xr.DataArray:
    subset_matrix = to_pandas(subset_matrix)
    matrix = np.asarray(subset_matrix)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or not np.isin(matrix, (0, 1)).all():
        raise ValueError("subsets must be a matrix of 0 and 1, with a row per subset and a column per cluster")
    array = unwrap_partition(masses)
    partition_dims = get_partition_dims(array)
    if len(partition_dims) != 1 or array.sizes[partition_dims[0]] != len(matrix):
        raise ValueError(f"the masses must have a column for each of the {len(matrix)} subsets, got {array.shape}")
    clusters = subset_matrix.columns.tolist() if isinstance(subset_matrix, pd.DataFrame) else range(matrix.shape[1])
    return (
        array.drop_vars(partition_dims)
        .rename({partition_dims[0]: "subset"})
        .assign_coords(subset=naming.format_subset_labels(matrix, clusters))
    )


def partition(x: Any, *, subsets: Any = None) -> xr.DataArray:
    """A validated partition from labels of any type, a matrix, a table, a DataArray or a fit.

    Parameters
    ----------
    x
        Labels become a hard partition whose clusters are the sorted labels. A missing label masks its object, and
        -1 is an ordinary label. A table from `to_frame` gives the partition that it was made from. Lazy input
        stays lazy, and its values are checked when they are used.
    subsets : matrix of 0 and 1, optional
        Treats `x` as a matrix of masses, as R's evclust stores them: row i marks the clusters in the subset of
        column i. A DataFrame's columns name the clusters.

    Returns
    -------
    xarray.DataArray
        Over the objects and `cluster`, with `bound` too if it is rough. A credal one is over the objects and `subset`.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.partition([[0.1, 0.6, 0.3]], subsets=[[0, 0], [1, 0], [1, 1]]).subset.values.tolist()
    ['{}', '{0}', '{0,1}']
    """
    array = expand_partition(x if subsets is None else _build_credal_partition(x, subsets))
    if not is_lazy(array):
        infer_batch_kinds(array)
    return array


def kind(p: Any) -> str:
    """The kind of a partition.

    Rough and credal partitions are identified by their dimensions. Any other has the narrowest kind that its
    values allow.

    Parameters
    ----------
    p : labels, partition or fit
        A batch has the narrowest kind that includes every member.

    Returns
    -------
    str
        "hard", "fuzzy", "possibilistic", "rough" or "credal".

    Examples
    --------
    >>> import softclust as sc
    >>> sc.kind(["a", "b"]), sc.kind([[0.3, 0.7]]), sc.kind([[0.9, 0.7]])
    ('hard', 'fuzzy', 'possibilistic')
    """
    if mixed.get_mixed_dims(p):
        dim = mixed.get_mixed_dims(p)[0]
        member_kinds = {kind(p.isel({dim: index})) for index in range(p.sizes[dim])}
        return (
            _get_most_general_kind(member_kinds)
            if member_kinds.isdisjoint({"rough", "credal"}) or len(member_kinds) == 1
            else "credal"
        )
    array = unwrap_partition(p)
    return _get_most_general_kind(set(infer_batch_kinds(array).ravel()) if get_partition_dims(array) else set())


def _get_most_general_kind(kinds: set[str]) -> str:
    return next((name for name in ("credal", "rough", "possibilistic", "fuzzy") if name in kinds), "hard")
