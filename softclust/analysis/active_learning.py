"""Active learning: selection of objects or pairs to label, by uncertainty sampling and greedy facility location."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..backends.base import DataBackend
from ..data.table import Axis
from ..fitting.model import is_fit
from ..fitting.settings import Metric
from ..partitions.conversions import margin
from ..partitions.validation import align_to_objects, iter_batch_members
from ..utils.validation import format_truncated_list, validate_choice, validate_integer
from .members import read_cluster_members

_MAX_AMBIGUOUS_MARGIN = 0.6  # An object with a larger membership margin is not ambiguous.
_MAX_QUERY_CANDIDATES, _MAX_COVERAGE_SAMPLE_SIZE = 1024, 2048  # Objects. They bound the size of the distance matrix.
# Multiple of a cluster's median distance to its mean, beyond which a member may be an outlier.
_QUERY_OUTLIER_FACTOR = 3.0


class _UncertaintyStatistics(NamedTuple):
    """Statistics of each object in a sample."""

    codes: np.ndarray  # The cluster index, or -1 for an outlier.
    costs: np.ndarray  # The squared distance to that cluster's mean.
    margins: np.ndarray  # From 0, where two clusters are equally likely, to 1.


def _take_object_values(values: xr.DataArray, objects: Axis, rows: np.ndarray) -> np.ndarray:
    """Return a per-object variable of a fit at `rows` of the data."""
    return np.asarray(next(iter_batch_members(align_to_objects(values, objects), objects.dims))[rows]).ravel()


def _compute_sample_costs(sample: DataBackend, centers: np.ndarray) -> np.ndarray:
    return np.vstack([block.costs(centers) for _, block in sample.blocks(len(centers))])


def _compute_uncertainty_statistics(
    sample: DataBackend, codes: np.ndarray, margins: np.ndarray | None
) -> _UncertaintyStatistics:
    """Return each object's cluster, cost and margin. If `margins` is None, they are derived from the costs.

    An outlier also has a small margin, being about equally far from all clusters. It differs from an ambiguous object
    in not lying between two clusters.
    """
    nonempty_clusters = np.unique(codes[codes >= 0])
    if len(nonempty_clusters) < 2:
        raise ValueError("what_to_ask needs a fit with at least 2 clusters that have objects")
    means = sample.compute_means(codes[:, None] == nonempty_clusters)
    costs, mean_indices = _compute_sample_costs(sample, means), nonempty_clusters.searchsorted(codes)
    assigned_costs = costs[np.arange(sample.n), mean_indices]
    costs[np.arange(sample.n), mean_indices] = np.inf
    medians = np.array([np.median(assigned_costs[codes == cluster]) for cluster in nonempty_clusters])
    is_between = assigned_costs <= sample.compute_separations(means)[mean_indices, costs.argmin(axis=1)] / 2
    is_outlier = (assigned_costs > _QUERY_OUTLIER_FACTOR**2 * medians[mean_indices]) & ~is_between
    if margins is None:
        margins = 1 - assigned_costs / np.maximum(costs.min(axis=1), np.maximum(assigned_costs, np.finfo(float).tiny))
    return _UncertaintyStatistics(np.where(is_outlier, -1, codes), assigned_costs, margins)


def _subsample_by_stride(indices: np.ndarray, max_count: int) -> np.ndarray:
    return indices[:: len(indices) // max_count + 1]


def _select_query_objects(
    sample: DataBackend, statistics: _UncertaintyStatistics, is_known: np.ndarray, count: int
) -> list[int]:
    """Greedily select up to `count` ambiguous objects.

    Each one maximizes the decrease in the uncertainty-weighted distance to the nearest labelled or selected object.
    """
    inliers = np.flatnonzero(statistics.codes >= 0)
    unlabelled_indices = inliers[~is_known[inliers]]
    margin_order = unlabelled_indices[statistics.margins[unlabelled_indices].argsort(kind="stable")]
    ambiguous_count = min(
        int(np.sum(statistics.margins[margin_order] <= _MAX_AMBIGUOUS_MARGIN)), len(margin_order) // 2
    )
    uncertain_indices = margin_order[: max(ambiguous_count, 2 * count)]
    candidates = _subsample_by_stride(uncertain_indices, max(_MAX_QUERY_CANDIDATES, 2 * count))
    if not len(candidates):
        return []
    coverage_sample = sample.take_objects(_subsample_by_stride(inliers, _MAX_COVERAGE_SAMPLE_SIZE))
    uncertainties = (
        1 - statistics.margins[_subsample_by_stride(inliers, _MAX_COVERAGE_SAMPLE_SIZE)]
    ) * coverage_sample.sample_weight
    distances = np.sqrt(_compute_sample_costs(coverage_sample, sample.to_centers(candidates)))
    min_distances = distances.max(axis=1)
    if len(known_indices := _subsample_by_stride(np.flatnonzero(is_known), _MAX_QUERY_CANDIDATES)):
        min_distances = np.minimum(
            min_distances, np.sqrt(_compute_sample_costs(coverage_sample, sample.to_centers(known_indices)).min(axis=1))
        )
    selected: list[int] = []
    for _ in range(min(count, len(candidates))):
        gains = np.einsum("i,ij", uncertainties, (min_distances[:, None] - distances).clip(0))
        gains[selected] = -1
        selected.append(int(gains.argmax()))
        min_distances = np.minimum(min_distances, distances[:, selected[-1]])
    return candidates[selected].tolist()


def _find_most_typical_member(statistics: _UncertaintyStatistics, cluster: int, query_indices: list[int]) -> int:
    """Return the member nearest to the mean of `cluster`, preferring one that is not in `query_indices`."""
    members = np.flatnonzero(statistics.codes == cluster)
    return int(members[np.lexsort((statistics.costs[members], np.isin(members, query_indices)))[0]])


def _require_unique_names(objects: Axis) -> None:
    for index in map(objects.get_index, objects.dims):
        if index is not None and not index.is_unique:
            duplicate_names = index[index.duplicated()].unique()
            raise ValueError(
                f"what_to_ask needs unique object names, but several objects are named {format_truncated_list(duplicate_names)}; "
                "make them unique, as reset_index(drop=True) does, and fit again"
            )


def what_to_ask(
    fit: xr.Dataset, data: Any, n: int = 10, *, pairs: bool = False, feature_dim: Any = None, metric: Metric = None
) -> list[Any]:
    """Select the objects, or pairs, whose labels would improve a fit most.

    They are ambiguous, are not outliers, and are far from each other and from the objects that are already constrained.
    Label a few at a time, and fit again with all the answers as `known=`, or as `must_link=` and `cannot_link=`.

    Parameters
    ----------
    fit : xarray.Dataset
        A fit of any algorithm, with or without labels and pairs.
    data
        The data that was fitted. Above about 16,000 objects, a sample is used.
    n : int
        The number of queries. Fewer are returned if too few objects remain.
    pairs : bool
        Query whether two objects belong together, instead of the class of one. Each ambiguous object is paired with
        the most typical member of its cluster.
    feature_dim : optional
        As for the algorithms, if it is not the fit's.
    metric : function, optional
        The function that was the fit's metric, since a fit stores no code.

    Returns
    -------
    list
        The objects, or tuples of two, most informative first. They are named as `known=` and `must_link=` take
        them: by coordinate if the data has one, otherwise by position, and on a raster by a tuple.

    Notes
    -----
    An object's uncertainty is its squared distance to its cluster's mean divided by that to the nearest other mean.
    For non-spherical clusters it is 1 − `margin`. The candidates have an uncertainty of at least 0.4 and are in the
    more uncertain half, or else are the 2n most uncertain. Each step selects the candidate that most reduces
    Σ uncertainty × (distance to the nearest known or selected object). An outlier is more than 3 times its cluster's
    median distance from the mean, and does not lie between two clusters.

    Examples
    --------
    >>> import softclust as sc
    >>> iris = sc.datasets.iris()
    >>> asked = sc.what_to_ask(sc.fcm(iris.features, k=3), iris.features, n=12)
    >>> fit = sc.fcm(iris.features, k=3, known={row: iris.labels.values[row] for row in asked})
    >>> int(fit.known.sum())
    12
    """
    n, pairs = validate_integer("n", n, 1), validate_choice("pairs", pairs, (False, True))
    if not is_fit(fit):
        suggestion = "; swap it with the data" if is_fit(data) else ""
        raise ValueError(f"what_to_ask needs a fit, as an algorithm returns it, got {type(fit).__name__}{suggestion}")
    members = read_cluster_members(data, fit, "what_to_ask", feature_dim=feature_dim, metric=metric)
    objects, sample, method = (
        members.table.objects,
        members.backend.get_sample(),
        members.model and members.model.method,
    )
    _require_unique_names(objects)
    sample = sample.take_objects(np.unique(sample.row_indices, return_index=True)[1])
    rows = sample.row_indices
    # With a small fuzzifier most memberships saturate at 0 or 1, whereas distances still rank the uncertainty.
    margins = None if method and method.round_clusters else _take_object_values(margin(fit), objects, rows)
    statistics = _compute_uncertainty_statistics(sample, np.asarray(members.codes[rows]), margins)
    is_known = np.zeros(sample.n, bool)
    for name in fit.keys() & ({"known", "linked"} if pairs else {"known"}):
        is_known |= _take_object_values(fit[name], objects, rows) == 1
    query_indices = _select_query_objects(sample, statistics, is_known, n)
    if not pairs:
        return [objects.get_label(rows[index]) for index in query_indices]
    typical_by_cluster = {
        cluster: _find_most_typical_member(statistics, cluster, query_indices)
        for cluster in set(statistics.codes[query_indices])
    }
    index_pairs = ((index, typical_by_cluster[statistics.codes[index]]) for index in query_indices)
    return [
        (objects.get_label(rows[index]), objects.get_label(rows[typical_index]))
        for index, typical_index in index_pairs
        if index != typical_index
    ]
