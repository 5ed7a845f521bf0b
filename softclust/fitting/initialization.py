"""Conversion of the `init` argument to initial centres."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..backends.base import DataBackend
from ..data.conversion import to_table
from ..data.interchange import to_pandas
from ..data.table import Table
from ..partitions.conversions import to_fuzzy
from ..partitions.validation import expand_and_align, get_partition_dims, iter_batch_members
from ..simd.linalg import compute_weighted_quantile
from .model import is_fit, read_model


def get_initial_centers(init: Any, k: int | None, table: Table, backend: DataBackend) -> np.ndarray:
    """Return scaled centres from centres, a fit or a partition. If `k` is None, any number of clusters is valid."""
    # Rows of sparse data are a valid init.
    init = init.toarray() if hasattr(type(init), "toarray") else to_pandas(init)
    if is_fit(init) and (backend.scaling.is_relational or read_model(init).relational_model):
        init = init["partition"]  # Relational centres are meaningful only for their own landmarks.
    if is_fit(init):
        model = read_model(init)
        center_values = Table(model.centers, table.objects, model.features, model.feature_mask).unstack_features(
            model.centers
        )
        init = xr.DataArray(center_values, model.features.coords, ("cluster", *model.features.dims))
        if not set(table.features.dims) <= set(init.dims) and len(table.features.dims) == init.ndim - 1 == 1:
            init = init.rename({init.dims[1]: table.features.dims[0]})
    if _is_partition_init(init, k, table):
        centers = _compute_partition_centers(init, table, backend)
    elif backend.scaling.is_relational and not _is_landmark_weights(init, table):
        raise ValueError(
            f"for dissimilarities, init must be a partition of the {table.objects.size:,} objects, or centres that are "
            f"weights with a sum of 1 over the {table.features.size:,} landmarks, got shape {np.shape(init)}"
        )
    else:
        centers = backend.scaling.scale_points(_validate_initial_centers(init, k, table))
    if k not in (None, len(centers)):
        raise ValueError(f"init must hold k={k} clusters, got {len(centers)}")
    return separate_duplicate_centers(centers, backend)


def get_initial_partition(init: Any, k: int | None, table: Table) -> xr.DataArray | None:
    """Return `init` aligned with the objects if it is a partition, and otherwise None."""
    init = to_pandas(init)
    if is_fit(init) or not _is_partition_init(init, k, table):
        return None
    return expand_and_align(init, table.objects, "init").transpose(*table.objects.dims, ...)


def get_initial_cluster_names(init: Any) -> list[Any]:
    """Return the cluster names of a fit or a partition, or an empty list if they are 0 to k − 1."""
    names = init["cluster"].values.ravel().tolist() if "cluster" in getattr(init, "coords", ()) else []
    return [] if names == list(range(len(names))) else names


def _is_landmark_weights(init: Any, table: Table) -> bool:
    values = np.asarray(init, float)
    return values.shape[1:] == (table.features.size,) and np.allclose(values.sum(axis=1), 1, rtol=0, atol=1e-6)


def separate_duplicate_centers(centers: np.ndarray, backend: DataBackend) -> np.ndarray:
    """Relocate duplicate centres, which iteration never separates, to distant objects that are not outliers."""
    # Adding 0.0 normalises -0.0.
    first_indices = np.unique([(center + 0.0).tobytes() for center in centers], return_index=True)[1]
    is_distinct = np.isin(np.arange(len(centers)), first_indices)
    for duplicate_index in np.flatnonzero(~is_distinct):
        sample = backend.get_sample(2 * len(centers), min_distinct=len(centers))
        costs = sample.find_nearest_centers(centers[is_distinct]).costs
        target_cost = compute_weighted_quantile(costs, sample.sample_weight * (costs > 0), 0.75)
        centers[duplicate_index], is_distinct[duplicate_index] = (
            sample.to_centers([np.abs(costs - target_cost).argmin()])[0],
            True,
        )
    return centers


def _is_partition_init(init: Any, k: int | None, table: Table) -> bool:
    """Return whether `init` has a row per object. If k equals the number of objects, it is read as centres."""
    if isinstance(init, xr.Dataset):
        return True
    if isinstance(init, xr.DataArray) and set(table.objects.dims) <= set(init.dims):
        return init.size != (k or 0) * table.features.size or bool(get_partition_dims(init))
    shape = np.shape(init)
    return k != table.objects.size and (shape == table.objects.shape or shape[:1] == (table.objects.size,))


def _compute_partition_centers(partition: Any, table: Table, backend: DataBackend) -> np.ndarray:
    """Return the means weighted by squared memberships, as in the centre update of fuzzy c-means."""
    fuzzy_partition = to_fuzzy(expand_and_align(partition, table.objects, "init"))
    memberships = next(iter_batch_members(fuzzy_partition.dropna("cluster", how="all"), table.objects.dims))
    centers = backend.compute_means(memberships**2)
    if np.isnan(centers).any():
        raise ValueError("init is a partition with an empty cluster")
    return centers


def _validate_initial_centers(init: Any, k: int | None, table: Table) -> np.ndarray:
    features = table.features
    if isinstance(init, pd.DataFrame) and features.coords is not None:
        init = to_table(init, fitted_features=features).values
    elif isinstance(init, xr.DataArray) and set(features.dims) < set(init.dims):
        init = features.align_array(init, "the features of init").transpose(..., *features.dims)
    centers = np.asarray(init, float)
    has_center_shape = centers.shape[1:] in ((features.size,), features.shape) or (features.size == 1 == centers.ndim)
    if not (centers.ndim and has_center_shape and k in (None, len(centers))):
        raise ValueError(
            f"init must hold k={k or 'any number of'} centres of {features.size} features, or be a partition of the "
            f"{table.objects.size:,} objects, got shape {centers.shape}"
        )
    centers = table.apply_feature_mask(centers.reshape(len(centers), features.size))
    if not np.isfinite(centers).all():
        raise ValueError(f"init must be finite, got {centers[~np.isfinite(centers)][0]}")
    return centers
