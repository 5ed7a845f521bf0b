"""Internal cluster validity indices, which evaluate a partition without reference labels."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..backends.base import DataBackend
from ..backends.block import Block
from ..backends.dense import DenseBackend
from ..backends.factory import count_masked
from ..data.chunks import ChunkedArrays
from ..data.table import Axis, Dims, Table, create_dataset, get_dim_labels
from ..fitting.model import FittedModel
from ..fitting.preparation import preprocess_table, read_fit_input
from ..fitting.settings import Metric, Settings
from ..partitions.conversions import compute_nested_masses, to_fuzzy
from ..partitions.focal_sets import format_subset_label, parse_subset_matrix
from ..partitions.validation import (
    PARTITION_DIMS,
    align_to_objects,
    expand_and_align,
    get_object_dims,
    get_partition_dims,
    iter_batch_members,
    validate_memberships,
)
from ..simd.jit import FLOAT64
from ..simd.linalg import compute_dot
from ..simd.memory import allocate_scratch
from ..simd.threads import choose_worker_count
from ..simd.tiles import pad_size_py
from ..simd.views import TILE_SIZE, MatrixView, split_into_blocks, split_into_slices
from .kernels import validity as kernel
from .prepared_data import restore_recorded_scaling
from .sweep_points import unpack_sweep_point

# Sufficient statistics of the internal validity indices, computed in two passes over the objects.


class ValiditySums(NamedTuple):
    """Weighted sums over the objects. A cluster's members are the objects whose highest membership is in it."""

    squared_memberships: float  # Σ u²
    entropy: float  # Σ u log₂ u
    cost: float  # Σ uᵐ d²
    pulls: np.ndarray  # Σ uᵐ per cluster.
    sizes: np.ndarray  # The total weight of each cluster's members.
    squared_norms: np.ndarray  # Σ ‖x‖² over each cluster's members.
    moments: np.ndarray  # Σ x over each cluster's members.


def _run_validity_kernel(
    task: Callable[..., object],
    sum_count: int,
    args: tuple[np.ndarray | float, ...],
    chunk: DenseBackend,
    memberships: np.ndarray,
) -> np.ndarray:
    """Run `task` on `chunk` and return its sums. The kernels read float64, so other dtypes are cast slice by slice."""
    scaling, sums = replace(chunk.scaling, dtype=FLOAT64), np.zeros(sum_count)
    needs_cast = chunk.values.dtype != float or memberships.dtype != float
    for row_slice in split_into_slices(chunk.n, scaling.p + memberships.shape[1]) if needs_cast else [slice(None)]:
        x = scaling.create_view(chunk.values[row_slice], None if chunk.weights is None else chunk.weights[row_slice])
        u = MatrixView(memberships[row_slice].astype(float, copy=False))
        block_size, block_count = split_into_blocks(x.n, max(TILE_SIZE, 4 * u.p), x.p)
        worker_count, block_sums = (
            choose_worker_count(block_count, x.n * u.p * (x.p + 20)),
            np.zeros((block_count, sum_count)),
        )
        scratch = allocate_scratch(worker_count, kernel.count_validity_scratch_rows(u.p, x.p))
        writable_args = (np.array(arg) if np.ndim(arg) else arg for arg in args)  # Arrays from Dask are read-only.
        task(block_count, worker_count, x.source, u.source, *writable_args, block_size, scratch, block_sums)
        sums += np.add.reduce(block_sums)
    return sums


def _run_validity_sums_kernel(*args: Any) -> np.ndarray:
    return _run_validity_kernel(kernel.accumulate_validity_sums, *args)


def _run_silhouette_kernel(*args: Any) -> np.ndarray:
    return _run_validity_kernel(kernel.accumulate_silhouette_sums, 2, *args)


def _supports_validity_kernels(backend: DataBackend) -> bool:
    """Return whether the kernels apply. They need complete, dense rows; other backends use the NumPy implementation."""
    return backend.is_complete_dense


def compute_validity_sums(
    backend: DataBackend, memberships: Any, centers: np.ndarray, fuzzifier: float
) -> ValiditySums:
    if not _supports_validity_kernels(backend := backend.to_fastest_backend()):
        return _compute_numpy_validity_sums(backend, memberships, centers, fuzzifier)
    (k, p), unit = centers.shape, backend.scaling.kernel_scale
    args = centers.ravel() * unit, fuzzifier
    sums = np.sum(
        backend.map_chunks(
            partial(_run_validity_sums_kernel, kernel.SCALAR_SUM_COUNT + 3 * k + k * pad_size_py(p), args), memberships
        ),
        axis=0,
    )
    (squared_memberships, entropy, cost), pulls, sizes, squared_norms, moments = np.split(
        sums, kernel.SCALAR_SUM_COUNT + k * np.arange(4)
    )
    return ValiditySums(
        squared_memberships=squared_memberships,
        entropy=entropy,
        cost=cost / unit**2,
        pulls=pulls,
        sizes=sizes,
        squared_norms=squared_norms / unit**2,
        moments=moments.reshape(k, -1)[:, :p] / unit,
    )


def compute_silhouette_sums(
    backend: DataBackend,
    memberships: Any,
    centers: np.ndarray,
    *,
    means: np.ndarray,
    variances: np.ndarray,
    corrections: np.ndarray,
) -> np.ndarray:
    """Return Σ margin · silhouette and Σ margin. `corrections` is n / (n − 1) per cluster, or 0 for a singleton."""
    if not _supports_validity_kernels(backend := backend.to_fastest_backend()):
        compute_chunk_sums = partial(_compute_numpy_silhouette_sums, centers, means, variances, corrections)
        return np.sum(backend.map_chunks(compute_chunk_sums, memberships), axis=0)
    unit = backend.scaling.kernel_scale
    args = centers.ravel() * unit, means.ravel() * unit, np.stack([variances * unit**2, corrections])
    return np.sum(backend.map_chunks(partial(_run_silhouette_kernel, args), memberships), axis=0)


# NumPy implementation of the same sums, for any backend.


class _MembershipBlock(NamedTuple):
    """A block with its memberships. An object with NaN memberships has weight 0 and belongs to no cluster."""

    block: Block
    weights: np.ndarray
    memberships: np.ndarray
    costs: np.ndarray
    is_member: np.ndarray  # One-hot objects × clusters, by highest membership. The nearest centre breaks ties.


def _iter_membership_blocks(
    chunk: DataBackend, memberships: np.ndarray, centers: np.ndarray
) -> Iterator[_MembershipBlock]:
    for indices, block in chunk.blocks(len(centers)):
        has_memberships = ~np.isnan(memberships[indices]).any(axis=1)
        u, costs = np.where(has_memberships[:, None], memberships[indices], 0).astype(float), block.costs(centers)
        labels = np.where(u == u.max(axis=1, keepdims=True), costs, np.inf).argmin(axis=1)
        is_member = (labels[:, None] == np.arange(len(centers))) & has_memberships[:, None]
        yield _MembershipBlock(block, chunk.sample_weight[indices] * has_memberships, u, costs, is_member)


def _accumulate_numpy_validity_sums(
    centers: np.ndarray, fuzzifier: float, chunk: DataBackend, memberships: np.ndarray
) -> Counter[str]:
    sums: Any = Counter()
    for block, weights, u, costs, is_member in _iter_membership_blocks(chunk, memberships, centers):
        pulls = u**fuzzifier
        totals, moments = block.weighted_sums(is_member.astype(float))
        block_sums = {
            "squared_memberships": weights @ (u * u).sum(axis=1),
            "entropy": weights @ (u * np.log2(np.where(u > 0, u, 1))).sum(axis=1),
            "cost": weights @ (pulls * costs).sum(axis=1),
            "pulls": weights @ pulls,
            "sizes": weights @ is_member,
            "totals": totals,
            "moments": moments,
            "within": block.weights @ (is_member * costs),
            "within_weights": block.weights @ is_member,
        }
        sums.update(block_sums)
    return sums


def _compute_numpy_validity_sums(
    backend: DataBackend, memberships: Any, centers: np.ndarray, fuzzifier: float
) -> ValiditySums:
    chunk_sums = [
        partial_sums
        for partial_sums in backend.map_chunks(
            partial(_accumulate_numpy_validity_sums, centers, fuzzifier), memberships
        )
        if partial_sums
    ]
    if not chunk_sums:
        raise ValueError("every object is masked")
    sums: dict[str, Any] = {name: sum(partial_sums[name] for partial_sums in chunk_sums) for name in chunk_sums[0]}
    sizes, totals = sums["sizes"], sums["totals"]
    means = np.divide(sums["moments"], totals, out=centers.copy(), where=totals > 0)
    # Parallel axis theorem: the scatter about the mean is that about the centre minus weight × squared offset.
    within_scatter = sums["within"] - backend.compute_squared_norms(np.sqrt(totals) * (means - centers))
    variances = within_scatter / np.where(sizes > 0, sums["within_weights"], 1)
    return ValiditySums(
        squared_memberships=sums["squared_memberships"],
        entropy=sums["entropy"],
        cost=sums["cost"],
        pulls=sums["pulls"],
        sizes=sizes,
        squared_norms=sizes * (variances + (means**2).sum(axis=1)),
        moments=sizes[:, None] * means,
    )


def _compute_numpy_silhouette_sums(
    centers: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    corrections: np.ndarray,
    chunk: DataBackend,
    memberships: np.ndarray,
) -> np.ndarray:
    sums = np.zeros(2)
    for block, weights, u, _, is_member in _iter_membership_blocks(chunk, memberships, centers):
        mean_costs = block.costs(means) + variances  # The mean cost to each cluster's members.
        correction = is_member @ corrections
        intra_distances = np.where(is_member, mean_costs, 0).sum(axis=1) * correction
        inter_distances = np.where(is_member, np.inf, mean_costs).min(axis=1)
        is_defined = (correction > 0) & (np.maximum(intra_distances, inter_distances) > 0) & (inter_distances < np.inf)
        silhouettes = np.divide(
            inter_distances - intra_distances,
            np.maximum(intra_distances, inter_distances),
            out=np.zeros(len(u)),
            where=is_defined,
        )
        # Padding handles k = 1.
        second_membership, max_membership = np.sort(np.pad(u, ((0, 0), (1, 0))), axis=1)[:, -2:].T
        margins = weights * (max_membership - second_membership)
        sums += margins @ silhouettes, margins.sum()
    return sums


# The indices.


# 1 where higher is better, and -1 where lower is.
VALIDITY_DIRECTIONS = {
    "calinski_harabasz": 1,
    "fuzzy_silhouette": 1,
    "partition_coefficient": 1,
    "modified_partition_coefficient": 1,
    "partition_entropy": -1,
    "xie_beni": -1,
    "fukuyama_sugeno": -1,
    "min_center_distance": 1,
    "nonspecificity": -1,
    "marriott": -1,
}


@dataclass(frozen=True)
class ValidityInputs:
    """One partition of a batch, aligned with the data. All indices are computed from it."""

    point: xr.Dataset | xr.DataArray  # The fit or partition, without padding.
    table: Table
    backend: DataBackend
    partition: xr.DataArray
    kind: str
    memberships: Any  # Fuzzy, as objects × clusters. A NumPy or Dask array.
    centers: np.ndarray  # In scaled coordinates.
    fuzzifier: float


def get_batch_dims(fit: object) -> Dims:
    """Return the dimensions along which `fit` holds several fits or partitions."""
    if isinstance(fit, xr.Dataset) and "objective" in fit:
        return fit["objective"].dims
    if not isinstance(fit, xr.Dataset | xr.DataArray):
        return ()
    partition = (
        fit
        if isinstance(fit, xr.DataArray)
        else next((fit[name] for name in ("partition", "labels") if name in fit), None)
    )
    return (
        ()
        if partition is None
        else tuple(dim for dim in partition.dims if dim not in (*get_object_dims(partition), *PARTITION_DIMS))
    )


def _is_equivalent_backend(a: DataBackend, b: DataBackend) -> bool:
    """Return whether two backends of one table are unweighted and have equal scalings."""
    if a.weights is not None or b.weights is not None:
        return False
    return all(
        np.array_equal(getattr(a.scaling, field.name), getattr(b.scaling, field.name)) for field in fields(a.scaling)
    )


class _BatchDataReader:
    """Reads the data for each partition of a batch, with separate caches for fits and for bare partitions."""

    def __init__(self, data: Any, feature_dim: Any, metric: Metric) -> None:
        self.data, self.feature_dim, self.metric = data, feature_dim, metric
        self._fit_metric = ""
        self._fit_table: Table
        self._feature_mask = np.zeros(0, bool)
        self._unscaled_data: tuple[Table, DataBackend] | None = None

    def read_for_fit(self, point: xr.Dataset, model: FittedModel) -> tuple[Table, DataBackend]:
        needs_read = not np.array_equal(model.feature_mask, self._feature_mask) or model.metric != self._fit_metric
        if needs_read:
            self._fit_table = model.read_table(self.data, self.feature_dim, self.metric)
            self._feature_mask, self._fit_metric = model.feature_mask, model.metric
        table, weights = self._fit_table, None
        if "weights" in point:
            weights = table.objects.flatten_values(align_to_objects(point["weights"], table.objects), "weights")
        backend = model.create_backend(table, weights)
        if needs_read:
            count_masked(backend, table)
        # Reuse the previous backend, which may have cached its sample.
        elif _is_equivalent_backend(backend, self._backend):
            backend = self._backend
        self._backend: DataBackend = backend
        return table, backend

    def read_for_partition(self, point: object) -> tuple[Table, DataBackend]:
        settings = Settings(feature_dim=self.feature_dim, metric=self.metric, standardize=False)
        if recorded := restore_recorded_scaling(point, self.data, settings):
            return recorded
        if self._unscaled_data is None:
            self._unscaled_data = preprocess_table(read_fit_input(self.data, settings), settings)
        return self._unscaled_data


def _build_validity_inputs(point: Any, reader: _BatchDataReader) -> ValidityInputs:
    if isinstance(point, np.ndarray):  # It may hold labels in the shape of a raster.
        point = expand_and_align(point, reader.read_for_partition(point)[0].objects, "validity")
    point, model = unpack_sweep_point(point)
    table, backend = reader.read_for_fit(point, model) if model else reader.read_for_partition(point)
    objects = table.objects
    partition = expand_and_align(point, objects, "validity")
    kind, _ = validate_memberships(next(iter_batch_members(partition, objects.dims)), get_partition_dims(partition))
    fuzzy = partition if kind in ("hard", "fuzzy") else to_fuzzy(partition)
    if model and kind == "credal":  # The subsets may list the clusters in a different order.
        names = [format_subset_label([name]) for name in get_dim_labels(fuzzy, "cluster")]
        if sorted(names) != sorted(expected_names := [format_subset_label([name]) for name in model.cluster_names]):
            raise ValueError("the fit cannot be used: its subsets must hold all its clusters, and no others")
        fuzzy = fuzzy if names == expected_names else fuzzy.isel(cluster=[names.index(name) for name in expected_names])
    memberships = next(iter_batch_members(fuzzy, objects.dims))
    fuzzifier = model.method.fuzzifier if model and model.method else 2.0
    if model:
        centers = model.scaling.scale_points(model.centers)
    else:
        centers = backend.compute_means(memberships**fuzzifier)
        if (is_empty := np.isnan(centers).any(axis=1)).any():
            centers, memberships = centers[~is_empty], memberships[:, np.flatnonzero(~is_empty)]
    if memberships.shape[1] != len(centers) or not len(centers):
        raise ValueError(f"the partition has {memberships.shape[1]} clusters, but there are {len(centers)} centres")
    return ValidityInputs(point, table, backend, partition, kind, memberships, centers, fuzzifier)


def iter_validity_inputs(data: Any, fit: Any, feature_dim: Any, metric: Metric) -> Iterator[ValidityInputs]:
    """Yield the validity inputs of each point of a batch, in row-major order of its batch dimensions."""
    dims, reader = get_batch_dims(fit), _BatchDataReader(data, feature_dim, metric)
    for indices in np.ndindex(*(fit.sizes[dim] for dim in dims)):
        yield _build_validity_inputs(fit.isel(dict(zip(dims, indices, strict=True))) if dims else fit, reader)


def build_batch_scores(fit: Any, scores_by_point: list[dict[str, float]]) -> xr.Dataset:
    """Return a Dataset over the batch dimensions of `fit`, from one dictionary of scores per point."""
    dims = get_batch_dims(fit)
    shape = tuple(fit.sizes[dim] for dim in dims)
    if not scores_by_point:
        raise ValueError("the sweep has no fits")
    variables = {
        name: (dims, np.reshape([point_scores[name] for point_scores in scores_by_point], shape))
        for name in scores_by_point[0]
    }
    return create_dataset(variables, Axis.from_xarray(fit, dims).coords if dims else None)


def _sum_nonspecificity(
    log_cardinalities: np.ndarray | None, values: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """Return the weighted sum of mass · log|A| and the total weight.

    `values` are belief masses of focal sets A with `log_cardinalities`, or possibilities if that is None.
    """
    if log_cardinalities is None:
        k = values.shape[1]
        nonspecificities = compute_nested_masses(values)[1] @ np.log(np.arange(1, k + 1)) + (
            1 - values.max(axis=1)
        ) * math.log(k)
    else:
        nonspecificities = values @ log_cardinalities
    sample_weight = ~np.isnan(nonspecificities) * (1.0 if weights is None else weights)
    return np.array([compute_dot(sample_weight, np.nan_to_num(nonspecificities)), sample_weight.sum()])


def _compute_mean_nonspecificity(inputs: ValidityInputs) -> float:
    partition, k, log_cardinalities = inputs.partition, len(inputs.centers), None
    if inputs.kind in ("hard", "fuzzy"):
        return 0.0
    if inputs.kind == "credal":
        sizes = parse_subset_matrix(partition["subset"].values.tolist())[0].sum(axis=1)
        log_cardinalities = np.log(np.where(sizes > 0, sizes, k))
    values = next(
        iter_batch_members(
            partition.sel(bound="upper") if inputs.kind == "rough" else partition, inputs.table.objects.dims
        )
    )
    total, weight = ChunkedArrays(values, inputs.backend.full_backend.weights).sum_chunks(
        partial(_sum_nonspecificity, log_cardinalities)
    )
    return total / weight / np.log(k)


@np.errstate(all="ignore")  # An undefined index is NaN.
def compute_validity_indices(inputs: ValidityInputs) -> dict[str, float]:
    backend, centers, k = inputs.backend, inputs.centers, len(inputs.centers)
    sums = compute_validity_sums(backend, inputs.memberships, centers, inputs.fuzzifier)
    sizes, n, nonempty_count = sums.sizes, sums.sizes.sum(), np.count_nonzero(sums.sizes)
    means, mean = np.nan_to_num(sums.moments / sizes[:, None]), sums.moments.sum(axis=0) / n
    variances = np.where(sizes > 0, np.maximum(sums.squared_norms / sizes - (means**2).sum(axis=1), 0), np.inf)
    # Frequency weights count as copies. Smaller weights, such as areas, are rescaled to sum to the object count.
    object_count = backend.full_backend.n
    effective_sizes = sizes if backend.weights is None or n >= object_count / 2 else sizes * object_count / n
    corrections = np.where(effective_sizes > 1, effective_sizes / (effective_sizes - 1), 0)
    silhouettes, margins = compute_silhouette_sums(
        backend, inputs.memberships, centers, means=means, variances=variances, corrections=corrections
    )
    between_scatter, within_scatter = (
        sizes @ backend.compute_squared_norms(means - mean),
        sizes[sizes > 0] @ variances[sizes > 0],
    )
    min_separation = max(backend.compute_separations(centers).min(), 0) if k > 1 else np.nan
    return {
        "calinski_harabasz": between_scatter
        / within_scatter
        * (effective_sizes.sum() - nonempty_count)
        / (nonempty_count - 1)
        if nonempty_count > 1
        else np.nan,
        "fuzzy_silhouette": silhouettes / margins if nonempty_count > 1 else np.nan,
        "partition_coefficient": sums.squared_memberships / n,
        "modified_partition_coefficient": 1 - k * (1 - sums.squared_memberships / n) / (k - 1) if k > 1 else np.nan,
        "partition_entropy": abs(sums.entropy) * math.log(2) / n,
        "xie_beni": sums.cost / (n * min_separation),
        "fukuyama_sugeno": sums.cost - sums.pulls @ backend.compute_squared_norms(centers - mean),
        "min_center_distance": np.sqrt(min_separation),
        "nonspecificity": _compute_mean_nonspecificity(inputs),
        "marriott": k * k * within_scatter if k > 1 else np.nan,
    }


def validity(data: Any, fit: Any, *, metric: Metric = None, feature_dim: Any = None) -> xr.Dataset:
    """Compute the internal validity indices of a fit, a partition, or each member of a sweep, in linear time.

    Parameters
    ----------
    data
        The data that was clustered.
    fit
        A fit, whose centres and scaling are used, or a partition in any form, whose centres are the means of the
        data weighted by squared memberships. Partitions that are not fuzzy are converted by `to_fuzzy`.
    metric : str or function, optional
        As for the algorithms, for a partition without a fit. A fit uses its stored metric, but a function must be
        passed again.
    feature_dim : optional
        As for the algorithms.

    Returns
    -------
    xarray.Dataset
        Higher is better for `calinski_harabasz`, `fuzzy_silhouette`, `partition_coefficient`,
        `modified_partition_coefficient` and `min_center_distance`. Lower is better for `partition_entropy`,
        `xie_beni`, `fukuyama_sugeno`, `nonspecificity` and `marriott`. The formulas are in docs/choosing.md.

    Examples
    --------
    >>> import softclust as sc
    >>> iris = sc.datasets.iris()
    >>> round(float(sc.validity(iris.features, iris.labels).calinski_harabasz))
    487
    """
    return build_batch_scores(
        fit, [compute_validity_indices(inputs) for inputs in iter_validity_inputs(data, fit, feature_dim, metric)]
    )
