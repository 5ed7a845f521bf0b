"""Hard cluster assignments of one partition, aligned with its data."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..backends.base import DataBackend
from ..backends.factory import count_masked
from ..data.chunks import ChunkedArrays, align_object_chunks, is_lazy, run_single_threaded
from ..data.dataframes import has_categories
from ..data.interchange import to_pandas
from ..data.table import Table, get_dim_labels
from ..data.weights import get_weight_column
from ..fitting.model import FittedModel, is_fit
from ..fitting.preparation import preprocess_table, read_fit_input, split_role_columns
from ..fitting.settings import Auto, Metric, Settings, is_relational
from ..partitions.focal_sets import parse_subset_matrix
from ..partitions.labels import find_best_clusters, has_fuzzy_outliers
from ..partitions.validation import align_to_objects, expand_and_align, get_partition_dims, iter_batch_members
from .prepared_data import restore_recorded_scaling
from .sweep_points import unpack_sweep_point
from .validity import get_batch_dims


@dataclass(frozen=True)
class ClusterMembers:
    """A table with each object's cluster index."""

    table: Table
    backend: DataBackend  # Under the fit's scaling, if there is a fit.
    cluster_names: list[Any]
    codes: Any  # Each object's index in `clusters`, or -1 if it is masked or an outlier. Lazy if the data is lazy.
    model: FittedModel | None

    def to_one_hot(self) -> Any:
        """Return the one-hot encoding of `codes`, as a boolean objects × clusters matrix."""
        return self.codes[:, None] == np.arange(len(self.cluster_names))

    def count_members(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each cluster's member count and total weight."""
        counts, weights = ChunkedArrays(self.codes, self.backend.full_backend.weights).sum_chunks(
            partial(_count_chunk_members, len(self.cluster_names))
        )
        return counts.astype(np.int64), weights


def _count_chunk_members(k: int, codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.stack([np.bincount(codes + 1, bin_weights, minlength=k + 1)[1:] for bin_weights in (None, weights)])


def read_cluster_members(
    data: Any,
    partition: Any,
    purpose: str,
    *,
    feature_dim: Any = None,
    categorical: bool | Sequence[Hashable] = False,
    standardize: bool | Auto = False,
    metric: Metric = None,
    weights: Any = None,
) -> ClusterMembers:
    """Align `partition` with `data`. `purpose` is the calling function's name, for error messages.

    A fit provides its features, scaling and default weights. For a partition without a fit, the keywords provide them.
    """
    if is_fit(data):
        raise ValueError(f"{purpose} got a fit as data; swap the two arguments")
    if sweep_dims := get_batch_dims(partition):
        raise ValueError(
            f"{purpose} takes one partition, but this is a batch over {sweep_dims}; pick one with .sel(...)"
        )
    partition, model = unpack_sweep_point(partition) if isinstance(partition, xr.Dataset) else (partition, None)
    if model is None:
        categorical = categorical and not is_relational(metric) and has_categories(data)
        settings = Settings(feature_dim=feature_dim, categorical=categorical, standardize=standardize, metric=metric)
        data, settings = split_role_columns(data, replace(settings, weights=weights))
        recorded = restore_recorded_scaling(partition, data, settings) if standardize is False else None
        table, backend = recorded or preprocess_table(read_fit_input(data, settings), settings)
    else:
        table = model.read_table(data, feature_dim, metric)
        if weights is not None:
            weights = get_weight_column(data, weights) if isinstance(weights, str) else to_pandas(weights)
            weights = table.objects.flatten_values(weights, "weights")
        elif "weights" in partition:
            weights = table.objects.flatten_values(align_to_objects(partition["weights"], table.objects), "weights")
        backend = model.create_backend(table, weights)
        count_masked(backend, table)

    p = expand_and_align(partition, table.objects, purpose)
    labels_by_dim = {dim: get_dim_labels(p, dim) for dim in get_partition_dims(p)}
    partition_names = (
        labels_by_dim["cluster"] if "cluster" in labels_by_dim else parse_subset_matrix(labels_by_dim["subset"])[1]
    )
    cluster_names = (
        model.cluster_names if model and set(model.cluster_names) == set(partition_names) else partition_names
    )
    arrays = [next(iter_batch_members(p, table.objects.dims))]
    is_rough_fit = "bound" in labels_by_dim and isinstance(partition, xr.Dataset) and "labels" in partition
    if is_rough_fit or has_fuzzy_outliers(partition):  # The labels resolve boundary objects and outliers.
        labels = align_to_objects(partition["labels"], table.objects)
        arrays.append(next(iter_batch_members(labels, table.objects.dims)))
    codes = _map_row_blocks(partial(_compute_cluster_codes, labels_by_dim, cluster_names), arrays)
    return ClusterMembers(table, backend, cluster_names, codes if backend.is_lazy else np.asarray(codes), model)


def _compute_cluster_codes(
    labels_by_dim: dict[Hashable, list[Any]],
    cluster_names: list[Any],
    memberships: np.ndarray,
    labels: np.ndarray | None = None,
) -> np.ndarray:
    if np.isnan(memberships).all():  # A chunk may be entirely masked.
        return np.full(len(memberships), -1)
    p = xr.DataArray(memberships, dims=("object", *labels_by_dim)).assign_coords(
        {dim: np.array(names, object) for dim, names in labels_by_dim.items()}
    )
    names, indices, _ = find_best_clusters(p, None if labels is None else xr.DataArray(labels, dims="object"))
    code_by_name = {name: code for code, name in enumerate(cluster_names)}
    return np.array([*(code_by_name.get(name, -1) for name in names), -1])[indices]


def _map_row_blocks(function: Callable[..., np.ndarray], arrays: list[Any]) -> Any:
    """Apply `function`, which returns an integer per row, to `arrays`. The result is lazy if any of them is lazy."""
    if not any(map(is_lazy, arrays)):
        return function(*arrays)
    import dask.array as da

    blockwise_arguments = [
        argument for array in align_object_chunks(arrays) for argument in (array, "ijk"[: array.ndim])
    ]
    return da.blockwise(
        partial(run_single_threaded, function), "i", *blockwise_arguments, concatenate=True, meta=np.empty(0, int)
    )
