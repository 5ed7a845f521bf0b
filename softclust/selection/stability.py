"""Bootstrap stability of a clustering, by the adjusted Rand index and the clusterwise Jaccard index (Hennig, 2007)."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..comparison.batches import ComparisonGrid
from ..comparison.contingency import compute_sparse_contingency
from ..comparison.operands import OperandPair
from ..comparison.operators import PRODUCT_TNORM
from ..comparison.pair_counts import compute_pair_count_index
from ..data.table import create_coordinate, create_dataset, get_dim_labels, select_coordinates
from ..partitions.labels import get_outlier_label
from ..partitions.validation import SWEEP_ATTRS
from ..utils.progress import Progress
from ..utils.validation import validate_integer
from .sweep import read_sweep_inputs, run_sweep


def _compute_resample_agreement(clusters: pd.Index, pair: OperandPair) -> tuple[Any, np.ndarray]:
    """Return the adjusted Rand index, and each cluster's best Jaccard index, which is NaN for an empty cluster."""
    # The last entry is for outliers.
    table, best_jaccard = compute_sparse_contingency(pair, PRODUCT_TNORM), np.full(len(clusters) + 1, np.nan)
    unions = table.sum_rows()[table.rows] + table.T.sum_rows()[table.columns] - table.values
    is_cluster_match = pair.v.names[table.column_ids[table.columns]] != get_outlier_label(clusters)
    np.fmax.at(
        best_jaccard,
        clusters.get_indexer(pair.u.names)[table.row_ids[table.rows]],
        is_cluster_match * table.values / unions,
    )
    return compute_pair_count_index("adjusted_rand", pair, "hullermeier", PRODUCT_TNORM, "auto"), best_jaccard[:-1]


def _average_over_resamples(values: np.ndarray) -> np.ndarray:
    """Return the mean over the resamples, ignoring NaN. It is NaN for a cluster that is padding."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / np.count_nonzero(~np.isnan(values), axis=0)


def stability(
    algorithm: Any, data: Any, *, k: Any = None, resamples: int = 20, seed: int = 0, **parameters: Any
) -> xr.Dataset:
    """Measure how well the clusters are reproduced when the data is resampled.

    It refits on bootstrap samples, labels all objects by each refit, and compares with the fit of all the data. A
    third-party function or estimator cannot predict unseen objects, so it is fitted on the distinct sampled objects and
    compared on those.

    Parameters
    ----------
    algorithm, data
        As for `sweep`.
    k : int or list, optional
        The numbers of clusters to try.
    resamples : int
        The number of bootstrap samples.
    seed : int
        The random seed of the samples and the fits.
    **parameters
        Other parameters of the algorithm. A list becomes a dimension.

    Returns
    -------
    xarray.Dataset
        `adjusted_rand` per resample, and its mean `agreement` per k. `jaccard`, each cluster's overlap with the most
        similar refitted cluster (Hennig, 2007), per resample, and its mean `cluster_agreement` per k and cluster.
        Both are 1 for a clustering that never changes. The clusters are those of `sweep` with the same arguments.

    Examples
    --------
    >>> import softclust as sc
    >>> data = sc.datasets.gaussians([(0, 0), (9, 0)]).features
    >>> float(sc.stability(sc.kmeans, data, k=2, resamples=5).agreement)
    1.0
    """
    resamples, rng = (
        validate_integer("resamples", resamples, 1),
        np.random.default_rng(validate_integer("seed", seed, 0)),
    )
    show_progress = parameters.pop("progress", "auto")
    client = parameters.pop("client", None)
    parameters = {**({} if k is None else {"k": k}), **parameters, "progress": False}
    data, table, parameters = read_sweep_inputs(data, parameters)
    objects, run = table.objects, partial(run_sweep, algorithm, data, table, parameters, client=client)
    reference = run(seed=seed)
    labels, resample_scores = reference["labels"], []
    clusters = pd.Index(get_dim_labels(reference, "cluster"), tupleize_cols=False)
    with Progress(show_progress, "stability", "resamples", resamples) as progress:
        for _ in progress.track_steps(range(resamples)):
            resample_counts = np.bincount(rng.integers(objects.size, size=objects.size), minlength=objects.size)
            refit = run(seed=int(rng.integers(2**32)), resample_counts=resample_counts)
            grid = ComparisonGrid(labels, refit["labels"], objects.dims)
            resample_scores.append(grid.map_pairs(partial(_compute_resample_agreement, clusters), progress=False))
    sweep_dims, shape = tuple(grid.sizes), (resamples, *grid.sizes.values())
    rand_indices, jaccard_indices = (
        np.array([[pair[score_index] for pair in point_scores] for point_scores in resample_scores])
        for score_index in (0, 1)
    )
    rand_indices, jaccard_indices = rand_indices.reshape(shape), jaccard_indices.reshape(*shape, len(clusters))
    variables = {
        "adjusted_rand": (("resample", *sweep_dims), rand_indices),
        "jaccard": (("resample", *sweep_dims, "cluster"), jaccard_indices),
        "agreement": (sweep_dims, _average_over_resamples(rand_indices)),
        "cluster_agreement": ((*sweep_dims, "cluster"), _average_over_resamples(jaccard_indices)),
    }
    result_coordinates = (
        select_coordinates(reference, ["cluster"], include_scalars=False),
        create_coordinate("resample", np.arange(resamples), SWEEP_ATTRS),
    )
    return create_dataset(variables, *grid.coords, *result_coordinates)
