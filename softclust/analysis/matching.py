"""Cluster matching by linear assignment: on overlaps, or on centre distances for two fits of different data."""

import itertools
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..backends.scaling import FeatureScaling
from ..comparison.batches import ComparisonGrid
from ..comparison.contingency import compute_sparse_contingency, solve_max_assignment
from ..comparison.defuzzification import compute_hardened_index
from ..comparison.matching import apply_renamings, create_graded_grid, find_renaming, generate_unused_names
from ..comparison.operands import OperandPair
from ..comparison.operators import PRODUCT_TNORM
from ..data.table import Axis
from ..fitting.model import FittedModel, is_fit, read_model
from ..fitting.prediction import predict
from ..fitting.settings import FEATURE_METRICS
from ..partitions.mixed import get_mixed_dims
from ..partitions.validation import expand_partition, get_partition_dims, unwrap_partition
from .validity import get_batch_dims

_MIN_ASSOCIATION = 0.1  # Cramér's V² of two labellings, below which their overlap does not identify the clusters.


def match(u: Any, v: Any, *, data: Any = None, dim: Any = None) -> Any:
    """Rename and reorder one partition's clusters to agree with another's.

    Clusters are paired to maximize the total overlap. Two fits of the same features on different objects are paired to
    minimize the total squared distance between their centres, in `v`'s scaling. Clusters without a match in `v` get
    new names.

    Parameters
    ----------
    u : labels, partition or fit
        The partition to rename. Batches broadcast.
    v : labels, partition or fit
        The reference that provides the names.
    data : optional
        Pair two fits by the overlap of what they predict for this data. Fits of different objects need it if they are
        of `spectral` or of dissimilarities, whose centres cannot be compared.
    dim : str or list of str, optional
        The dimensions of the objects. Any others are a batch.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        Labels for labels, a partition of the same kind for a partition, and for a fit a fit whose centres and labels
        are renamed and reordered consistently.

    Notes
    -----
    Two fits count as being of different objects if their objects cannot be aligned, or if their labels are nearly
    independent: a bias-corrected Cramér's V² below 0.1. Fits with named features and equal k are also paired by their
    centres if each centre is within half the distance from its partner to that partner's nearest neighbour.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.match([1, 1, 0, 0], ["cat", "cat", "cat", "dog"]).values.tolist()
    ['cat', 'cat', 'dog', 'dog']
    """
    if is_fit(u) and is_fit(v) and (dim is None or data is not None):
        return _match_fits(u, v, data)
    if data is not None:
        raise ValueError("data= requires that u and v are both fits, which can predict it")
    if not isinstance(u, xr.Dataset) and not get_mixed_dims(u):
        u = unwrap_partition(u)
        u = expand_partition(u) if get_partition_dims(u) else u
    grid = create_graded_grid(u, v, dim)
    return apply_renamings(u, grid.map_pairs(find_renaming), grid.sizes, grid.coords)


def _match_fits(u: xr.Dataset, v: xr.Dataset, data: Any) -> xr.Dataset:
    """Match two fits or sweeps, selecting the matching criterion separately for each pair of points."""
    u_batch = Axis.from_xarray(u, get_batch_dims(u))
    v = u_batch.align_array(v, "the two batches' values")
    v_batch = Axis.from_xarray(v, get_batch_dims(v))
    sizes = dict(zip(u_batch.dims + v_batch.dims, u_batch.shape + v_batch.shape, strict=True))
    renamings = []
    for indices in itertools.product(*map(range, sizes.values())):
        points = [fit.isel(dict(zip(sizes, indices, strict=True)), missing_dims="ignore") for fit in (u, v)]
        if data is None:
            renamings.append(_find_fit_renaming(*points))
        else:
            renamings += create_graded_grid(*(predict(point, data) for point in points)).map_pairs(find_renaming)
    return apply_renamings(u, renamings, sizes, [v_batch.coords, u_batch.coords])


def _read_comparable_models(u: xr.Dataset, v: xr.Dataset) -> tuple[FittedModel, FittedModel] | None:
    """Return both models with the features in `v`'s order, or None unless they are valid and comparable."""
    try:
        v_model = read_model(v)
        if v_model.metric in FEATURE_METRICS:
            u = v_model.features.align_array(u, "the features")
        u_model = read_model(u)
    except ValueError:  # An estimator's result, an edited fit, or different features.
        return None
    has_same_features = u_model.features.dims == v_model.features.dims and np.array_equal(
        u_model.feature_mask, v_model.feature_mask
    )
    is_comparable = u_model.metric == v_model.metric and (has_same_features or v_model.metric not in FEATURE_METRICS)
    return (u_model, v_model) if is_comparable else None


def _compute_association(pair: OperandPair) -> float:
    """Return the bias-corrected Cramér's V² of two hard partitions, or 1 if either has a single cluster."""
    table = compute_sparse_contingency(pair, PRODUCT_TNORM)
    row_count, column_count = table.shape
    if min(table.shape) == 1 or pair.n <= min(table.shape):
        return 1.0
    phi_squared = (table.values**2 / table.sum_rows()[table.rows] / table.T.sum_rows()[table.columns]).sum() - 1
    bias = (row_count - 1) * (column_count - 1) / (pair.n - 1)
    return float((phi_squared - bias) / min(count - 1 - (count - 1) ** 2 / (pair.n - 1) or 1 for count in table.shape))


def _has_independent_labels(grid: ComparisonGrid) -> bool:
    return bool(grid.map_pairs(partial(compute_hardened_index, _compute_association))[0] < _MIN_ASSOCIATION)


def _is_same_scaling(a: FeatureScaling, b: FeatureScaling) -> bool:
    """Return whether two scalings are equal, as those of the same objects under the same settings are."""
    a_values, b_values = (np.hstack([scaling.spread, scaling.offset, scaling.scale]) for scaling in (a, b))
    return a.p == b.p and np.allclose(a_values, b_values, rtol=1e-6, atol=0)


def _find_fit_renaming(u: xr.Dataset, v: xr.Dataset) -> dict[Hashable, Hashable]:
    """Return a mapping from each cluster of the single fit `u` to its new name."""
    from scipy.spatial.distance import cdist  # SciPy is slow to import.

    if (models := _read_comparable_models(u, v)) is None:
        return create_graded_grid(u, v).map_pairs(find_renaming)[0]
    u_model, v_model = models
    try:
        grid = create_graded_grid(u, v)
    except ValueError:  # The objects differ in number or in their labels.
        grid = None

    if v_model.metric not in FEATURE_METRICS or "spectral" in (u_model.name, v_model.name):
        if grid is None or (not _is_same_scaling(u_model.scaling, v_model.scaling) and _has_independent_labels(grid)):
            raise ValueError(
                f"the two fits are of different objects, and the centres of {u_model.name} and {v_model.name} with "
                f"metric={v_model.metric!r} cannot be compared; pass data= to match them by what they predict for it"
            )
        return grid.map_pairs(find_renaming)[0]

    u_centers, v_centers = v_model.scaling.scale_points(u_model.centers), v_model.scaling.scale_points(v_model.centers)
    costs = cdist(v_centers, u_centers, "sqeuclidean")
    v_indices, u_indices = solve_max_assignment(-costs)
    separations = cdist(v_centers, v_centers, "sqeuclidean")
    np.fill_diagonal(separations, np.inf)
    # Tables that are sorted alike have dependent labels even if their objects differ. Unnamed features may be
    # different ones, such as two embeddings of the same objects, whose centres are close only by chance.
    is_unambiguous = (
        len(u_centers) == len(v_centers)
        and all(model.features.coords is not None for model in models)
        and (4 * costs[v_indices, u_indices] < separations.min(axis=1)).all()
    )
    if grid is not None and not is_unambiguous and not _has_independent_labels(grid):
        return grid.map_pairs(find_renaming)[0]
    renaming = {u_model.cluster_names[i]: v_model.cluster_names[j] for i, j in zip(u_indices, v_indices, strict=True)}
    unused_names = generate_unused_names(set(v_model.cluster_names))
    return renaming | {name: next(unused_names) for name in u_model.cluster_names if name not in renaming}
