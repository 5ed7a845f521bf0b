"""Lookup, fitting and restoration of metrics by name, and the public function `dissimilarity`.

Gower and DTW are imported on first use, since they import Numba.
"""

import re
from collections.abc import Callable
from typing import Any

import xarray as xr

from ..data.table import Axis, create_coordinate, create_dataarray
from ..utils.validation import to_python_scalar, validate_float
from .base import FittedMetric, get_flat_labels
from .functions import CallableMetric
from .vectors import SCIPY_METRIC_NAMES, ScipyMetric

_METRIC_PATTERN = re.compile(r"(?P<name>\w+)(\((?P<argument>.*)\))?")
_METRIC_NAMES = ("gower", "dtw", *sorted(SCIPY_METRIC_NAMES))


def is_metric(metric: object) -> bool:
    """Return whether `fit_metric` accepts `metric`: True for "euclidean", "cosine" or a function, not "precomputed"."""
    metric = to_python_scalar(metric)
    parsed = _METRIC_PATTERN.fullmatch(metric) if isinstance(metric, str) else None
    return callable(metric) or (parsed is not None and parsed["name"] in _METRIC_NAMES)


def _parse_metric(metric: object) -> tuple[str, Any]:
    """Return the metric's name, and its numeric argument in parentheses or None."""
    metric = to_python_scalar(metric)
    parsed = _METRIC_PATTERN.fullmatch(metric) if isinstance(metric, str) else None
    if parsed is None or parsed["name"] not in _METRIC_NAMES:
        names = ", ".join(map(repr, _METRIC_NAMES))
        raise ValueError(f"metric must be a function of two objects or one of {names}, got metric={metric!r}")
    name, argument = parsed["name"], parsed["argument"]
    if argument is None:
        return name, None
    if name == "dtw" and argument.strip().isdecimal():
        return name, int(argument)
    if name == "minkowski" and re.fullmatch(r"\d+\.?\d*|\.\d+", argument.strip()):
        return name, validate_float("minkowski's p", float(argument), 0, exclusive_minimum=True)
    raise ValueError(
        f"only 'dtw(band)' and 'minkowski(p)' take a number, and band must be an integer, got metric={metric!r}"
    )


def fit_metric(
    data: Any,
    metric: object,
    *,
    feature_dim: Any = None,
    features: Any = None,
    stored: xr.Dataset | None = None,
    feature_weights: Any = None,
    categorical: Any = False,
    asymmetric: Any = False,
) -> FittedMetric:
    """Fit `metric` to `data`. With `stored`, reuse the fitted parameters that this Dataset holds.

        The last three keywords are for Gower's metric and are described in `dissimilarity`.

    Gower and DTW are imported on first use, since they import Numba.
     `stored` includes their effect.
    """
    reference: Any = None if stored is None else restore_metric(stored, metric)
    name, argument = ("", None) if callable(metric) else _parse_metric(metric)
    if name == "gower":
        from .gower import GowerMetric

        if reference is not None:
            return reference.apply_to_data(data, feature_dim)
        return GowerMetric.from_data(data, feature_dim, features, feature_weights, categorical, asymmetric)
    if feature_weights is not None or categorical is not False or asymmetric is not False:
        raise ValueError(f"feature_weights=, categorical= and asymmetric= go with metric='gower' only, got {metric!r}")
    if name == "dtw":
        from .dtw import DTWMetric

        return DTWMetric.from_data(data, argument, feature_dim, features, reference)
    if callable(metric):
        return CallableMetric.from_data(data, metric, feature_dim, features, reference)
    return ScipyMetric.from_data(data, name, argument, feature_dim, features, reference)


def restore_metric(dataset: xr.Dataset, metric: object) -> FittedMetric:
    """Restore what `FittedMetric.to_dataset` wrote. `dataset` may contain other variables too."""
    if callable(metric):
        return CallableMetric.from_dataset(dataset, metric)
    name, argument = _parse_metric(metric)
    if name == "gower":
        from .gower import GowerMetric

        return GowerMetric.from_dataset(dataset)
    if name == "dtw":
        from .dtw import DTWMetric

        return DTWMetric.from_dataset(dataset, argument)
    return ScipyMetric.from_dataset(dataset, name, argument)


# The public function that returns a labelled matrix of pairwise dissimilarities.


def dissimilarity(
    data: Any,
    metric: str | Callable[[Any, Any], float] = "euclidean",
    *,
    feature_dim: Any = None,
    features: Any = None,
    feature_weights: Any = None,
    categorical: Any = False,
    asymmetric: Any = False,
) -> xr.DataArray:
    """Compute the pairwise dissimilarities between all objects.

    Parameters
    ----------
    data
        A table or an array, as for the algorithms. "dtw" also accepts a list of series, and a function any list.
    metric : str or function
        "gower" for mixed columns with missing values, "dtw" or "dtw(band)" for series, a name from SciPy's `pdist`,
        "minkowski(p)", or a symmetric function of two objects.
    feature_dim, features : optional
        As for the algorithms. For "dtw", `feature_dim` is the dimension of the time steps, or (steps, channels).
    feature_weights : optional
        For "gower", the weight of each column that is used, in order or by name.
    categorical : optional
        For "gower", the numeric columns that hold category codes. Text, Boolean and categorical dtypes are detected.
    asymmetric : optional
        For "gower", the asymmetric binary columns, which are ignored where both values are 0. True selects all
        Boolean columns.

    Returns
    -------
    xarray.DataArray
        The n × n matrix, over the objects' dimension and `other`. For "gower", it is NaN for a pair with no comparable
        column. Raises `TooLargeError` if the matrix would not fit in memory.

    Examples
    --------
    >>> import softclust as sc
    >>> series = {"early": [0, 3, 0, 0], "late": [0, 0, 0, 3, 0], "flat": [0, 0, 0]}
    >>> sc.dissimilarity(series, "dtw").sel(object="early").values.tolist()
    [0.0, 0.0, 3.0]
    """
    fitted_metric = fit_metric(
        data,
        metric,
        feature_dim=feature_dim,
        features=features,
        feature_weights=feature_weights,
        categorical=categorical,
        asymmetric=asymmetric,
    )
    matrix, objects = fitted_metric.compute_matrix(allow_missing=metric == "gower"), fitted_metric.objects
    labels = get_flat_labels(objects)
    if len(objects.dims) > 1:
        objects = Axis.from_index("object", labels)
    other_dim = "another" if "other" in objects.dims else "other"
    other_coords = (
        create_coordinate(other_dim, labels.to_flat_index()) if objects.get_index(*objects.dims) is not None else None
    )
    return create_dataarray((*objects.dims, other_dim), matrix, objects.coords, other_coords, name="dissimilarity")
