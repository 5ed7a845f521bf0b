"""The operands of a comparison: two partitions, aligned by object and converted to unlabelled arrays."""

import functools
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from ..data.chunks import ChunkedArrays, is_lazy
from ..data.table import Axis, Dims
from ..partitions.conversions import to_rough
from ..partitions.focal_sets import parse_subset_matrix
from ..partitions.validation import (
    PARTITION_DIMS,
    UPPER_BOUND_INDEX,
    decode_cluster_names,
    expand_partition,
    factorize_labels,
    get_object_dims,
    get_partition_dims,
    select_masked_columns,
    unstack_objects,
    unwrap_partition,
    validate_memberships,
)
from ..simd.linalg import compute_dot
from ..utils.progress import NO_PROGRESS, Progress
from ..utils.thresholds import UNIT_ROW_SUM_ATOL

_CONVERSION_SUGGESTIONS = {
    "possibilistic": "convert it with to_fuzzy, or use qf, credal_rand or variant='quere'",
    "rough": "use credal_rand, or convert it with to_fuzzy or to_possibilistic",
    "credal": "use credal_rand, or convert it with pignistic or plausibility",
}
UNIT_SUM_KINDS, MEMBERSHIP_KINDS = ("hard", "fuzzy"), ("hard", "fuzzy", "possibilistic")
ALL_KINDS = (*MEMBERSHIP_KINDS, "rough", "credal")
_PRECISION_SAMPLE_SIZE = 256  # Rows tested for being exactly representable in float32.
_MAX_ROW_SUM_ERROR = 1e-3  # That of float16 or three decimals. Coarser rounding changes the partition.


def _prepare_operand_values(column_mask: np.ndarray, kind: str, normalize: bool, values: np.ndarray) -> np.ndarray:
    values = select_masked_columns(values, column_mask).astype(float, copy=False)
    if kind == "hard":
        return np.nan_to_num(compute_dot(np.arange(values.shape[1], dtype=float), values.T), nan=-1).astype(np.int64)
    return values / values.sum(axis=1, keepdims=True) if normalize else values


def _estimate_rounding_error(values: Any, row_sum_error: float) -> float:
    """Return the rounding error of degrees, from their floating-point precision and `row_sum_error`."""
    is_float32 = values.dtype == np.float32
    if not is_float32 and not is_lazy(values):  # float32 values may have been converted back to float64.
        sample = values[:: len(values) // _PRECISION_SAMPLE_SIZE + 1]
        is_float32 = np.array_equal(sample, sample.astype(np.float32), equal_nan=True)
    # Normalizing a row adds up to `row_sum_error` to the error of each of its degrees.
    return max(float(np.finfo(np.float32).eps) if is_float32 else 0.0, 2 * min(row_sum_error, _MAX_ROW_SUM_ERROR))


class Operand:
    """One member of a batch of partitions, in the form that the kernels accept.

    Attributes
    ----------
    values : for a hard partition, each object's cluster code from 0, with -1 for a masked object. Otherwise a matrix
        without padding, with NaN for a masked object. For a rough partition it is the upper bound.
    column_count, names : the number of clusters or subsets, some of which may be empty, and their names.
    column_sums : the sum of each column, or None if the partition was given as labels.
    rounding_error : the largest error in a degree that the input's precision explains.
    tie_broken_operand : the operand to harden instead of this one, if a fit's labels break its ties.
    """

    def __init__(self, values: Any, array: xr.DataArray) -> None:
        partition_dims = get_partition_dims(array)
        self.kind, self.has_masked_objects = "hard", False
        self.subset_matrix = np.zeros((0, 0), bool)  # Subsets × clusters.
        self.column_sums: np.ndarray | None = None
        self.rounding_error = 0.0
        self.tie_broken_operand: Operand | None = None
        if not partition_dims:
            self._initialize_from_labels(values, array)
            return
        self.kind, statistics = validate_memberships(values, partition_dims)
        self.has_masked_objects, self.column_count, self.column_sums = (
            statistics.unmasked_count < len(values),
            int(statistics.column_mask.sum()),
            statistics.column_sums[statistics.column_mask],
        )
        self.names = array.coords.variables[partition_dims[0]].values[statistics.column_mask]
        if self.kind == "credal":
            self.subset_matrix = parse_subset_matrix(self.names.tolist())[0]
        normalize = self.kind in ("fuzzy", "credal") and statistics.row_sum_error > UNIT_ROW_SUM_ATOL
        if self.kind in ("fuzzy", "possibilistic"):
            self.rounding_error = _estimate_rounding_error(values, statistics.row_sum_error if normalize else 0.0)
        prepare_values = partial(_prepare_operand_values, statistics.column_mask, self.kind, normalize)
        values = values[..., UPPER_BOUND_INDEX] if self.kind == "rough" else values
        if not is_lazy(values):
            self.values = prepare_values(values)
        elif self.kind == "hard":
            self.values = values.map_blocks(prepare_values, drop_axis=1, meta=np.empty(0, np.int64))
        else:
            self.values = values.map_blocks(
                prepare_values, chunks=(values.chunks[0], self.column_count), meta=np.empty((0, 0))
            )

    def to_partition(self, values: np.ndarray) -> xr.DataArray:
        """Convert unmasked rows of `self.values` to the public DataArray form of their kind."""
        if self.kind == "hard":
            p = expand_partition(values)
            return p.assign_coords(cluster=self.names[p["cluster"].values])
        dim = "subset" if self.kind == "credal" else "cluster"
        p = xr.DataArray(values.copy(), {dim: self.names}, ("object", dim))
        return to_rough(p, level=1) if self.kind == "rough" else p

    def _initialize_from_labels(self, labels: Any, array: xr.DataArray) -> None:
        if not is_lazy(labels) and labels.dtype.kind in "iu" and labels.dtype != np.uint64:
            low, high = int(labels.min()), int(labels.max())
            if high - low < max(len(labels), 64):  # The labels are already codes, up to an offset.
                low = 0 if low in (0, 1) and not array.attrs else low
                self.values = (
                    np.subtract(labels, low, dtype=np.int64) if low else np.ascontiguousarray(labels, np.int64)
                )
                self.column_count, self.names = (
                    high - low + 1,
                    decode_cluster_names(np.arange(low, high + 1), array),
                )
                return
        self.values, self.names = factorize_labels(labels, array)
        self.column_count, self.has_masked_objects = len(self.names), is_lazy(labels) or self.values.min() < 0


def _find_masked_objects(values: np.ndarray) -> np.ndarray:
    return values < 0 if values.ndim == 1 else np.isnan(values[:, :1]).all(axis=1)


def drop_masked_objects(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `u` and `v` without the objects that are masked in either."""
    is_present = ~(_find_masked_objects(u) | _find_masked_objects(v))
    return (u, v) if is_present.all() else (u[is_present], v[is_present])


def _apply_to_unmasked(function: Callable[..., Any], u: np.ndarray, v: np.ndarray) -> Any:
    u, v = drop_masked_objects(u, v)
    return function(u, v) if len(u) else None


def _count_paired_objects(u: np.ndarray, v: np.ndarray) -> int:
    return len(u)


class OperandPair:
    """Two operands, and a cache of the statistics computed from them."""

    def __init__(self, u: Operand, v: Operand, progress: Progress = NO_PROGRESS) -> None:
        self.u, self.v, self.progress = u, v, progress
        self.has_masked_objects, self.is_hard = u.has_masked_objects or v.has_masked_objects, u.kind == v.kind == "hard"
        self.is_lazy = is_lazy(u.values) or is_lazy(v.values)
        self.chunks = ChunkedArrays(
            *(
                drop_masked_objects(u.values, v.values)
                if self.has_masked_objects and not self.is_lazy
                else (u.values, v.values)
            )
        )
        self.n = (
            sum(self.map_chunks(_count_paired_objects))
            if self.is_lazy and self.has_masked_objects
            else sum(self.chunks.sizes)
        )
        self.cache: dict[Hashable, Any] = {}

    def map_chunks(self, function: Callable[[np.ndarray, np.ndarray], Any]) -> list[Any]:
        """Apply `function` to both operands' values, for each chunk that has unmasked objects."""
        if not self.is_lazy:
            return self.chunks.map_chunks(function)
        return [
            result for result in self.chunks.map_chunks(partial(_apply_to_unmasked, function)) if result is not None
        ]

    def require_kinds(self, index_name: str, kinds: tuple[str, ...]) -> None:
        for operand in (self.u, self.v):
            if operand.kind not in kinds:
                raise ValueError(
                    f"{index_name} is not defined for a {operand.kind} partition; {_CONVERSION_SUGGESTIONS[operand.kind]}"
                )


StatisticT = TypeVar("StatisticT", bound=Callable[..., Any])


def cache_per_pair(statistic: StatisticT) -> StatisticT:
    """Decorate a function of an `OperandPair` to cache its results on the pair, so that indices can reuse them."""

    @functools.wraps(statistic)
    def wrapper(pair: OperandPair, *args: Hashable) -> Any:
        key = statistic, args
        if key not in pair.cache:
            pair.cache[key] = statistic(pair, *args)
        return pair.cache[key]

    return wrapper  # type: ignore[return-value]


def _match_object_dims(flat: xr.DataArray, template: xr.DataArray, dims: Dims) -> xr.DataArray:
    """Replace the `object` dimension of `flat` with the object dimensions `dims` of `template`."""
    if len(dims) == 1:
        return flat.rename(object=dims[0])
    objects, size = Axis.from_xarray(template, dims), flat.sizes["object"]
    if not dims or objects.size != size:
        sizes = dict(zip(dims, objects.shape, strict=True))
        raise ValueError(f"the partitions have different numbers of objects: {size} against {sizes}")
    return unstack_objects(flat, objects)


def align_partitions(
    u: Any, v: Any, dim: str | Sequence[Hashable] | None = None
) -> tuple[xr.DataArray, xr.DataArray, Dims]:
    """Return both partitions with their objects in the order of `u`, and the object dimensions."""
    u, v = unwrap_partition(u), unwrap_partition(v)
    if "object" in u.dims and "object" not in v.dims:
        u = _match_object_dims(u, v, get_object_dims(v, dim))
    elif "object" in v.dims and "object" not in u.dims:
        v = _match_object_dims(v, u, get_object_dims(u, dim))
    shared_dims = tuple(name for name in get_object_dims(u, dim) if name in get_object_dims(v, dim))
    if not shared_dims:
        raise ValueError(
            f"the partitions share no dimension of objects: {u.dims} against {v.dims}; rename one, or pass dim="
        )
    for name in (name for name in u.dims if name in v.dims and name not in PARTITION_DIMS):
        if name in u.xindexes and name in v.xindexes:
            description = (
                "the two partitions' objects" if name in shared_dims else f"the two batches' values of {name!r}"
            )
            v = Axis.from_xarray(u, (name,)).align_array(v, description)
        elif u.sizes[name] != v.sizes[name]:
            may_be_transposed = any(p.sizes.get("cluster") == q.sizes[name] for p, q in ((u, v), (v, u)))
            suggestion = "; is a matrix transposed? Objects must be rows" if may_be_transposed else ""
            raise ValueError(
                f"the partitions have different lengths along {name!r}: {u.sizes[name]} and {v.sizes[name]}{suggestion}"
            )
    if any(u.sizes[name] == 0 for name in shared_dims):
        raise ValueError("the partitions have no objects")
    return u, v, shared_dims
