"""Rousseeuw's silhouette of each object, from its distances to all others or to a sample of each cluster."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr

from ..backends.base import DataBackend, References
from ..backends.factory import create_backend_with_scaling
from ..data.chunks import ChunkedArrays, is_lazy
from ..data.table import create_dataarray
from ..fitting.settings import Metric
from ..utils.validation import is_auto, validate_integer
from .members import ClusterMembers, read_cluster_members

_MAX_SILHOUETTE_PAIRS = 20_000**2  # The number of distances that sample="auto" may compute.
_MIN_REFERENCE_COUNT, _MIN_REFERENCES_PER_CLUSTER = 2048, 32  # Reference objects in total, and per cluster.
_GOLDEN_SEQUENCE_STEP = (5**0.5 - 1) / 2


def _sample_chunk_references(
    rates: np.ndarray, chunk: DataBackend, codes: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Sample the fraction `rates` of each cluster's members, and return their rows, codes and weights per block."""
    block_samples = []
    for indices, block in chunk.blocks(1):
        block_codes, weights = codes[indices], chunk.sample_weight[indices]
        # The golden-ratio sequence has low discrepancy, and selects the same objects for any chunking.
        is_selected = (block_codes >= 0) & (weights > 0) & (block.rows * _GOLDEN_SEQUENCE_STEP % 1 < rates[block_codes])
        block_samples.append((block.rows[is_selected], block_codes[is_selected], weights[is_selected]))
    return block_samples


def _select_references(members: ClusterMembers, sample_size: int | None) -> References[DataBackend]:
    sizes, values = members.count_members()[0], members.table.values
    sample_size = sample_size or max(_MAX_SILHOUETTE_PAIRS // max(sizes.sum(), 1), _MIN_REFERENCE_COUNT)
    size_per_cluster = (
        np.inf
        if sample_size >= sizes.sum()
        else max(sample_size / np.count_nonzero(sizes), _MIN_REFERENCES_PER_CLUSTER)
    )
    chunk_samples = members.backend.full_backend.map_chunks(
        partial(_sample_chunk_references, size_per_cluster / np.maximum(sizes, 1)), members.codes
    )
    block_samples = [block_sample for chunk_sample in chunk_samples for block_sample in chunk_sample]
    if len({code for _, codes, _ in block_samples for code in np.unique(codes)}) < 2:
        raise ValueError("a silhouette needs at least two clusters that have objects")
    rows, codes, weights = map(np.concatenate, zip(*block_samples, strict=True))
    order = np.argsort(rows)
    if members.backend.scaling.is_relational:
        return References(members.backend.full_backend.take_objects(rows[order]), rows[order], codes[order], len(sizes))
    sampled_values = ChunkedArrays(values).gather_rows(rows[order])[0] if is_lazy(values) else values[rows[order]]
    table = replace(members.table, values=sampled_values)
    backend = create_backend_with_scaling(table, weights[order], members.backend.scaling, float32=False)
    return References(backend, rows[order], codes[order], len(sizes))


@np.errstate(invalid="ignore", divide="ignore")
def _compute_chunk_silhouettes(
    references: References[DataBackend], chunk: DataBackend, codes: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    has_all_references = np.array_equal(rows[codes >= 0], references.rows) and rows[0] == 0
    sums = chunk.sum_distances(references, only_references=has_all_references)
    own_cluster_index = np.arange(chunk.n), codes
    totals = np.bincount(references.codes, references.backend.sample_weight, minlength=references.k)
    # Exclude the object itself.
    weights_without_self = totals[codes] - np.where(np.isin(rows, references.rows), chunk.sample_weight, 0)
    intra_distances = sums[own_cluster_index] / weights_without_self
    means = np.divide(sums, totals, out=np.full_like(sums, np.inf), where=totals > 0)
    means[own_cluster_index] = np.inf
    inter_distances = means.min(axis=1)
    scores = np.where(
        weights_without_self > 0,
        np.nan_to_num((inter_distances - intra_distances) / np.maximum(intra_distances, inter_distances)),
        0,
    )
    return np.where((codes < 0) | np.isnan(sums[own_cluster_index]), np.nan, scores)


def silhouette(
    data: Any,
    partition: Any,
    *,
    sample: int | Literal["auto"] = "auto",
    metric: Metric = None,
    feature_dim: Any = None,
) -> xr.DataArray:
    """Compute each object's silhouette coefficient, from −1 to 1.

    Near 1 the object is well inside its cluster, and below 0 it is nearer to another cluster.

    Parameters
    ----------
    data
        The objects that were clustered.
    partition
        A fit, whose features, scaling and metric are used, or a partition in any form, for which the data is unscaled.
    sample : int or "auto"
        The approximate number of reference objects, divided equally among the clusters. "auto" uses all of up to
        20,000 objects, which is exact, and above that fewer, down to 2,048. A cluster keeps at least about 32.
    metric : str or function, optional
        As for the algorithms, for a partition without a fit. A fit uses its stored metric, but a function must be
        passed again. The cosine distance is 1 − cos, and dissimilarities are used unchanged.
    feature_dim : optional
        As for the algorithms.

    Returns
    -------
    xarray.DataArray
        One value per object, in memory. It is 0 for a cluster's only member, and NaN for an outlier or a masked object.

    Notes
    -----
    It is (b − a) / max(a, b), where a is the object's mean distance to the other members of its cluster, and b the
    smallest mean distance to another cluster's. The members are the objects with that label. A fit's weights apply.

    References
    ----------
    - Rousseeuw (1987), Silhouettes: a graphical aid to the interpretation and validation of cluster analysis.

    Examples
    --------
    >>> import softclust as sc
    >>> iris = sc.datasets.iris()
    >>> round(float(sc.silhouette(iris.features, iris.labels).mean()), 3)
    0.503
    """
    sample_size = None if is_auto(sample) else validate_integer("sample", sample, 1)
    members = read_cluster_members(data, partition, "silhouette", feature_dim=feature_dim, metric=metric)
    objects, rows = members.table.objects, np.arange(members.backend.full_backend.n)
    compute_chunk = partial(_compute_chunk_silhouettes, _select_references(members, sample_size))
    scores = np.concatenate(members.backend.full_backend.map_chunks(compute_chunk, members.codes, rows)).reshape(
        objects.shape
    )
    return create_dataarray(objects.dims, scores, objects.coords, name="silhouette", attrs=objects.attrs)
