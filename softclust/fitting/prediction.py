"""Prediction of the partition of new data from a fit."""

from collections.abc import Callable
from typing import Any

import xarray as xr

from ..backends.base import DataBackend
from ..backends.factory import count_masked, warn_masked_objects
from ..data.interchange import to_pandas
from ..data.table import Table
from ..optimize.assignment import Assigner
from ..optimize.state import scale_state
from ..partitions.labels import rename_labels
from . import spatial
from .model import FittedModel, read_model
from .result import build_result_dataset


def _prepare_prediction(
    fit: xr.Dataset, data: Any, feature_dim: Any, weights: Any = None, metric: Any = None, neighbors: Any = None
) -> tuple[FittedModel, Table, DataBackend, Assigner]:
    model = read_model(fit)
    if model.method is None:
        raise ValueError(
            f"the fit is of the algorithm {model.name!r}, which is not built in; "
            "define or import its subclass of softclust.Method first"
        )
    table = model.read_table(data, feature_dim, metric)
    weights = None if weights is None else table.objects.flatten_values(to_pandas(weights), "weights")
    backend = model.create_backend(table, weights)
    if smoothing := spatial.restore_neighborhood(fit, table.objects, neighbors):
        if not backend.is_lazy:
            count_masked(backend, table)  # Raises an error that names any feature with an infinite value.
        backend = spatial.smooth_with_neighbors(backend, *smoothing, weights)
    state = scale_state(model.method.state_dims, model.state, model.scaling)
    return model, table, backend, Assigner(model.method, state, backend)


def evaluate_fit_objective(fit: xr.Dataset, data: Any, weights: Any = None, metric: Any = None) -> float:
    """Return the fit's objective evaluated on `data`."""
    _, table, backend, assigner = _prepare_prediction(fit, data, None, weights, metric)
    count_masked(backend, table)
    return assigner.compute_objective(backend)


def predict_outputs(
    fit: xr.Dataset,
    data: Any,
    feature_dim: Any = None,
    *,
    only_labels: bool = False,
    metric: Any = None,
    neighbors: Any = None,
    weights: Any = None,
) -> xr.Dataset:
    """Return the partition, the labels and the method's other outputs for new objects."""
    model, table, backend, assigner = _prepare_prediction(fit, data, feature_dim, weights, metric, neighbors)
    if not backend.is_lazy:
        warn_masked_objects(backend, table)
    variables, _ = assigner.compute_variables(backend, table, may_be_masked=True, only_labels=only_labels)

    # The method numbers clusters from 0 and puts ∅ first. The result uses the fit's names and order.
    has_subsets = model.subsets is not None and not only_labels
    if has_subsets:
        variables["subset"] = ("subset",), sorted(model.subsets or (), key=lambda label: label != "{}")
    result = build_result_dataset(variables, table)
    if has_subsets and model.subsets != variables["subset"][1]:
        result = result.sel(subset=model.subsets)
    if model.cluster_names == list(range(len(model.cluster_names))):
        return result
    result["labels"] = rename_labels(result["labels"], dict(enumerate(model.cluster_names)))
    return result.assign_coords(cluster=model.cluster_names) if "cluster" in result.dims else result


def predict(
    fit: xr.Dataset,
    data: Any,
    *,
    feature_dim: Any = None,
    metric: Callable[[Any, Any], float] | None = None,
    neighbors: Any = None,
    weights: Any = None,
) -> xr.DataArray:
    """The partition of new data under a fit, with the fit's scaling, metric and neighbourhoods.

    Parameters
    ----------
    fit : xarray.Dataset
        As an algorithm, `choose_k` or `load` returns it, or one point of a sweep.
    data : array, DataFrame, DataArray or Dataset
        Features are matched by name where both sides have names, and other columns are ignored. For a fit with
        `metric="precomputed"`, the dissimilarities from the new objects to the fitted ones, which are its features.
    feature_dim : name or names, optional
        As for the algorithms, if it differs from the fit's.
    metric : function, optional
        The function that was the fit's metric. It must be passed again, since a fit stores no code.
    neighbors : adjacency matrix, optional
        The graph of these objects, for a fit that was made with `neighbors`.
    weights : array, optional
        Used only by a fit with `spatial`, where an object of weight 0 is excluded from all neighbourhoods.

    Returns
    -------
    xarray.DataArray
        A partition of the fit's kind. On the data that was fitted, with its `neighbors` and `weights`, it equals
        `fit.partition`.

    Examples
    --------
    >>> import softclust as sc
    >>> flowers = sc.datasets.iris().features
    >>> sc.predict(sc.fcm(flowers, k=3), flowers[:5]).shape
    (5, 3)
    """
    return predict_outputs(fit, data, feature_dim, metric=metric, neighbors=neighbors, weights=weights)["partition"]
