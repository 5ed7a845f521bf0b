"""Hard labels of a partition, renaming of clusters, and the mean Jaccard index."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.chunks import is_lazy
from ..data.table import get_dim_labels, to_dims
from ..utils.validation import format_truncated_list, to_python_scalar
from .conversions import to_degrees
from .focal_sets import format_subset_label, parse_subset_label, parse_subset_matrix
from .kernels.conversions import compute_top_two_margin, run_conversion_kernel
from .validation import (
    CLUSTER_NAMES_ATTR,
    expand_partition,
    factorize_labels,
    get_partition_dims,
    lookup_label_codes,
    unwrap_partition,
)

OUTLIER_LABEL = -1  # The label of an object that belongs to no cluster.

_DEGREE_TIE_TOLERANCE = 1e-6  # Smaller differences between degrees are rounding error.


def get_outlier_label(clusters: Collection[Any]) -> Any:
    """Return the label for outliers: -1 for numeric `clusters` and "outlier" otherwise, unless that name is in use."""
    if all(isinstance(name, Real) for name in clusters):
        return -1 if -1 not in clusters else min(clusters) - 1
    return "outlier" if "outlier" not in clusters else "in no cluster"


def has_fuzzy_outliers(fit: object) -> bool:
    """Return whether `fit` labels an object as an outlier although its partition has no ∅, as a graph fit can."""
    if not (isinstance(fit, xr.Dataset) and {"labels", "partition"} <= fit.keys()) or is_lazy(fit["labels"].data):
        return False
    partition = fit["partition"]
    if "cluster" not in partition.dims:
        return False
    return bool((fit["labels"].values == get_outlier_label(get_dim_labels(partition, "cluster"))).any())


def _map_labels(keys: pd.Index, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Map each of `labels` from `keys` to `values`. A label that is not in `keys` becomes NaN."""
    codes = lookup_label_codes(keys, labels)
    if codes.min(initial=0) >= 0 and (labels.dtype.kind in "iu" or values.dtype.kind not in "iuf"):
        return values[codes]
    return np.append(values.astype(float if values.dtype.kind in "iuf" else object), np.nan)[codes]


def rename_labels(labels: xr.DataArray, names: Mapping[Any, Any]) -> xr.DataArray:
    """Return `labels` mapped through `names`. NaN is preserved, and the outlier label maps to the new outlier label."""
    if CLUSTER_NAMES_ATTR in labels.attrs:
        attrs = dict(labels.attrs)
        names = {code: names[name] for code, name in enumerate(attrs.pop(CLUSTER_NAMES_ATTR).tolist()) if name in names}
        labels = labels.drop_attrs(deep=False).assign_attrs(attrs)
    else:
        names = {**names, get_outlier_label(names.keys()): get_outlier_label(names.values())}
    old_names, new_names = (
        pd.Index(list(name_list), tupleize_cols=False) for name_list in (names.keys(), names.values())
    )
    lookup, data = partial(_map_labels, old_names, new_names.to_numpy()), labels.data
    if is_lazy(data):
        return labels.copy(data=data.map_blocks(lookup, meta=lookup(np.zeros(0, data.dtype))))
    return labels.copy(data=lookup(np.asarray(data)))


def find_best_clusters(
    p: xr.DataArray, stored_labels: xr.DataArray | None = None
) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """Return the possible labels of `p`, each object's index into them (-1 if masked), and each object's margin.

    A fit's `stored_labels` only break ties, which the fit resolved by distance. They may be stale, because renaming or
    editing the clusters with xarray does not update them.
    """
    degrees = to_degrees(p)
    clusters = get_dim_labels(degrees, "cluster")
    names = pd.Index([*clusters, get_outlier_label(clusters)], tupleize_cols=False)
    degree_matrix = degrees.values.reshape(-1, len(clusters))
    margins, label_indices = run_conversion_kernel(compute_top_two_margin, (0,), 2, degree_matrix).T
    label_indices = np.fmax(label_indices, -1).astype(np.int64)
    dims = degrees.dims[:-1]
    if (
        stored_labels is not None
        and set(stored_labels.dims) == set(dims)
        and len(tied_rows := np.flatnonzero(margins <= _DEGREE_TIE_TOLERANCE))
    ):
        stored_codes = lookup_label_codes(names, stored_labels.variable.transpose(*dims).values.ravel()[tied_rows])
        # The outlier label is compared by the smallest degree, so it is kept only if all degrees are equal.
        stored_degrees = np.column_stack([degree_matrix[tied_rows], degree_matrix[tied_rows].min(axis=1)])[
            np.arange(len(tied_rows)), stored_codes
        ]
        is_consistent = (stored_codes >= 0) & (
            stored_degrees >= degree_matrix[tied_rows, label_indices[tied_rows]] - _DEGREE_TIE_TOLERANCE
        )
        label_indices[tied_rows[is_consistent]] = stored_codes[is_consistent]
    if "subset" in p.dims and "{}" in (subsets := get_dim_labels(p, "subset")):
        masses = p.values.reshape(len(degree_matrix), -1)
        empty_mass = masses[:, subsets.index("{}")]
        candidates = np.flatnonzero(empty_mass > 1 / len(subsets))  # A smaller mass cannot be the largest.
        at_least_as_large_counts = np.count_nonzero(masses[candidates] >= empty_mass[candidates, None], axis=1)
        label_indices[candidates[at_least_as_large_counts == 1]] = len(clusters)
    return names, label_indices, margins


def derive_labels(p: xr.DataArray, stored_labels: xr.DataArray | None = None) -> xr.DataArray:
    """Return the labels of `find_best_clusters` as an array over the objects, with NaN for masked objects."""
    p = expand_partition(p)
    names, label_indices, _ = find_best_clusters(p, stored_labels)
    template = p.isel(dict.fromkeys(get_partition_dims(p), 0), drop=True)
    values = _map_labels(pd.RangeIndex(len(names)), names.to_numpy(), label_indices)
    return template.copy(data=values.reshape(template.shape)).rename("labels")


# Renaming of the clusters of a fit or a partition.


def apply_cluster_names(result: Any, names: Mapping[Any, Any]) -> Any:
    """Return a fit, partition or labels with only the clusters in `names`, in that order and with their new names."""
    if isinstance(result, xr.DataArray) and not get_partition_dims(result):
        return rename_labels(result, names)
    if isinstance(result, xr.Dataset) and "labels" in result:
        labels = result["labels"]
        if "partition" in result and not is_lazy(labels):  # Editing the clusters with xarray leaves stale labels.
            labels = derive_labels(result["partition"], labels)
        result = result.assign(labels=rename_labels(labels, names))
    if "cluster" in result.dims:
        clusters = result.get_index("cluster")
        if not (clusters.is_unique and names.keys() <= set(clusters)):
            raise ValueError(
                f"the cluster coordinate must list each of the partition's clusters once, got {format_truncated_list(clusters)}"
            )
        result = result.sel(cluster=list(names)).assign_coords(cluster=list(names.values()))
    if "subset" in result.dims:
        subset_members = [set(parse_subset_label(text)) for text in result["subset"].values.tolist()]
        retained_indices = [index for index, subset in enumerate(subset_members) if subset <= names.keys()]
        subset_labels = [
            format_subset_label(new_name for old_name, new_name in names.items() if old_name in subset_members[index])
            for index in retained_indices
        ]
        result = result.isel(subset=retained_indices).assign_coords(subset=subset_labels)
    return result


def _list_cluster_names(result: xr.Dataset | xr.DataArray) -> list[Any]:
    if "cluster" in result.dims:
        return get_dim_labels(result, "cluster")
    if "subset" in result.dims:
        return parse_subset_matrix(get_dim_labels(result, "subset"))[1]
    labels = unwrap_partition(result)
    return factorize_labels(labels.data.ravel(), labels)[1].tolist()


def _validate_cluster_names(clusters: list[Any], names: Any) -> list[Any]:
    if isinstance(names, Mapping | pd.Series):
        mapping = dict(names)
        if unknown := [name for name in mapping if name not in clusters]:
            raise ValueError(
                f"there is no cluster {format_truncated_list(unknown)}; the clusters are {format_truncated_list(clusters, 12)}"
            )
        names = [mapping.get(cluster, cluster) for cluster in clusters]
    new_names = [to_python_scalar(name) for name in to_dims(names)]
    if len(new_names) != len(clusters):
        raise ValueError(f"names must have one entry for each of the {len(clusters)} clusters, got {len(new_names)}")
    if invalid_names := [
        name for name in new_names if not isinstance(name, str | int | float) or pd.isna(name) or name == ""
    ]:
        raise ValueError(
            f"a cluster name must be a non-empty string or a number, got {format_truncated_list(invalid_names)}"
        )
    if any(isinstance(name, str) for name in new_names):  # A coordinate or a column of labels has a single dtype.
        new_names = [str(name) for name in new_names]
    elif any(isinstance(name, float) for name in new_names):
        new_names = [float(name) for name in new_names]
    if len(set(new_names)) < len(new_names):
        raise ValueError(f"clusters must have different names, got {format_truncated_list(new_names, 12)}")
    return new_names


def rename(fit: Any, names: Sequence[Any] | Mapping[Any, Any]) -> Any:
    """Rename the clusters in every variable of a fit.

    The new names apply to the labels, a credal partition's subsets, `predict`, `to_frame`, `save` and the plots.

    Parameters
    ----------
    fit
        A fit, a partition in any form, or the result of `describe`. It is not modified.
    names : list or dict
        A name for each cluster in order, or a dictionary from some current names to new ones. If any name is a
        string, all are converted to strings.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        A fit for a fit, labels for labels, and a partition of the same kind for a partition.

    Examples
    --------
    >>> import softclust as sc
    >>> fit = sc.ecm(sc.datasets.iris().features, k=2)
    >>> sc.rename(fit, ["small", "large"]).subset.values.tolist()
    ['{}', '{small}', '{large}', '{small,large}']
    """
    is_labelled = isinstance(fit, xr.Dataset) or (isinstance(fit, xr.DataArray) and get_partition_dims(fit))
    result = fit if is_labelled else unwrap_partition(fit)
    clusters = _list_cluster_names(result)
    return apply_cluster_names(result, dict(zip(clusters, _validate_cluster_names(clusters, names), strict=True)))


def compute_mean_jaccard(left_labels: np.ndarray, right_labels: np.ndarray) -> float:
    """Return the mean Jaccard index of each cluster with its best match, unweighted by cluster size."""
    rows, columns = (np.unique(labels, return_inverse=True)[1] for labels in (left_labels, right_labels))
    intersections = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(intersections, (rows, columns), 1)
    jaccard_indices = intersections / (
        intersections.sum(axis=0) + intersections.sum(axis=1, keepdims=True) - intersections
    )
    return float(np.append(jaccard_indices.max(axis=0), jaccard_indices.max(axis=1)).mean())
