"""Adapters that give `sweep` one interface to subclasses of `Method`, functions and scikit-learn estimators."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

import softclust

from ..analysis.prepared_data import SCALING_PARAMETERS, PreparedData
from ..backends.landmarks import LazyDistanceMatrix
from ..data.conversion import to_table
from ..data.interchange import is_sparse_anndata
from ..data.sparse import is_sparse
from ..data.table import Axis, ResultFields, Table, get_dim_labels
from ..fitting.base import BaseMethod, find_method_class
from ..fitting.constraints.parsing import read_known_labels
from ..fitting.model import is_fit, read_model
from ..fitting.prediction import evaluate_fit_objective, predict
from ..fitting.settings import CONSTRAINT_SETTING_NAMES, PRECOMPUTED, SETTING_NAMES, is_relational
from ..partitions import validation
from ..partitions.labels import derive_labels
from ..utils.validation import LeftOutWarning, validate_choice

# The sweep consumes these for any algorithm.
_SWEEP_INPUT_PARAMETERS = ("feature_dim", "features", "categorical", "progress")
_REPRODUCTION_TOLERANCE = 1e-4  # Absolute for memberships, relative for objectives. It allows for float32 data.


@dataclass(frozen=True)
class MethodAdapter:
    """An adapter for a subclass of `Method`, with any parameters that the user has already set."""

    method_class: type[BaseMethod]
    preset_parameters: Mapping[str, Any]
    parameter_names: frozenset[str]  # The method's parameters that the user may pass.
    constraint_names: frozenset[str] = frozenset()  # The supported settings for known labels and pairs.
    supports_seed = True

    @property
    def name(self) -> str:
        return self.method_class.name

    def supports_parameter(self, name: str) -> bool:
        return (
            name == "k"
            or name in SETTING_NAMES - CONSTRAINT_SETTING_NAMES
            or name in self.constraint_names
            or name in self.parameter_names
        )

    def get_method_parameters(self, point: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.preset_parameters, **{name: point[name] for name in self.parameter_names.intersection(point)}}


@dataclass(frozen=True)
class FunctionAdapter:
    """An adapter for any `f(data, k, **parameters)` that returns labels, memberships or a fit."""

    function: Callable[..., Any]

    @property
    def name(self) -> str:
        unwrapped = getattr(self.function, "func", self.function)  # Unwrap a functools.partial.
        return getattr(unwrapped, "__name__", type(unwrapped).__name__)

    @property
    def supports_seed(self) -> bool:
        """Whether `seed` is declared by name. `**kwargs` may be forwarded to a function that rejects it."""
        return self._has_named_parameter("seed")

    def _has_named_parameter(self, name: str) -> bool:
        return name in inspect.signature(self.function).parameters

    def _supports_keyword(self, name: str) -> bool:
        parameters = inspect.signature(self.function).parameters
        return name in parameters or any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())

    def supports_parameter(self, name: str) -> bool:
        return name in ("k", "standardize", *_SWEEP_INPUT_PARAMETERS) or self._supports_keyword(name)

    def get_scaling_parameters(self, point: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """Return the parameters for `PreparedData`, or None if the function gets the data unscaled."""
        if "standardize" not in point or self._has_named_parameter("standardize"):
            return None
        if is_relational(point.get("metric")):
            _reject_scaling(self.name, point)
            return None
        return point

    def run_point(
        self, data: Any, table: Table, point: Mapping[str, Any], rows: np.ndarray | None, prepared: PreparedData | None
    ) -> Any:
        consumed_names = {"k", "progress", *((*SCALING_PARAMETERS, *_SWEEP_INPUT_PARAMETERS) if prepared else ())}
        keywords = {name: point[name] for name in point.keys() - consumed_names if self._supports_keyword(name)}
        if prepared:
            data = prepared.compute_matrix() if rows is None else prepared.compute_matrix()[rows]
        else:
            if point.get("features") is not None and "features" not in keywords:
                data = table.values  # The function has no `features` parameter, so pass only the selected columns.
            if rows is not None:
                data = _select_data_rows(data, table, rows, point.get("metric") == PRECOMPUTED)
        if prepared or rows is not None:
            rows = np.arange(table.objects.size) if rows is None else rows
            if keywords.get("spatial"):
                raise ValueError(
                    f"{self.name} would get a scaled or resampled matrix, which has no spatial neighbourhood; "
                    "with spatial=, pass a built-in algorithm or a subclass of Method"
                )
            if keywords.get("weights") is not None:
                keywords["weights"] = table.objects.flatten_values(keywords["weights"], "weights")[rows]
            if labels := read_known_labels(keywords.get("known"), table.objects):
                keywords["known"] = np.array([*labels.names, None], object)[labels.get_classes(rows)]
            if any(keywords.get(name) is not None for name in ("must_link", "cannot_link")):
                raise ValueError(
                    f"{self.name} would get a scaled or resampled matrix, whose rows do not match must_link and "
                    "cannot_link; pass fcm or ecm itself"
                )
        return self.function(data, *([point["k"]] if "k" in point else []), **keywords)


@dataclass(frozen=True)
class EstimatorAdapter:
    """An adapter for a scikit-learn clusterer or mixture, or for a pipeline that ends in one."""

    estimator: Any

    @property
    def _final_step(self) -> tuple[str, Any]:
        """The prefix of the final step's parameter names, and that step. Without a pipeline, the prefix is empty."""
        steps = getattr(self.estimator, "steps", None)
        return (f"{steps[-1][0]}__", steps[-1][1]) if steps else ("", self.estimator)

    @property
    def name(self) -> str:
        return type(self._final_step[1]).__name__

    @property
    def supports_seed(self) -> bool:
        return self.supports_parameter("seed")

    def _translate_parameter(self, name: str) -> str | None:
        """Return the estimator's name for the sweep parameter `name`, or None if it has no such parameter."""
        estimator_parameters = self.estimator.get_params()
        synonyms = {"k": ("n_clusters", "n_components"), "seed": ("random_state",)}.get(name, (name,))
        candidates = [name, *(self._final_step[0] + synonym for synonym in synonyms)]
        return next((candidate for candidate in candidates if candidate in estimator_parameters), None)

    def supports_parameter(self, name: str) -> bool:
        if name == "weights":
            return "sample_weight" in inspect.signature(self._final_step[1].fit).parameters
        return name in (*SCALING_PARAMETERS, *_SWEEP_INPUT_PARAMETERS) or self._translate_parameter(name) is not None

    def _needs_pairwise_matrix(self, point: Mapping[str, Any]) -> bool:
        values = point.get("metric"), point.get("affinity"), *self.estimator.get_params().values()
        return any(isinstance(value, str) and value.startswith(PRECOMPUTED) for value in values)

    def get_scaling_parameters(self, point: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """Return the parameters for `PreparedData`, or None if the estimator gets the data unscaled."""
        if is_relational(point.get("metric")) or self._needs_pairwise_matrix(point):
            _reject_scaling(self.name, point)
            return None
        estimator_standardize = self.estimator.get_params().get("standardize")
        return point if estimator_standardize is None else {"standardize": estimator_standardize, **point}

    def run_point(
        self, data: Any, table: Table, point: Mapping[str, Any], rows: np.ndarray | None, prepared: PreparedData | None
    ) -> Any:
        from sklearn.base import clone

        # An estimator computes its own dissimilarities from the features.
        if isinstance(table.values, LazyDistanceMatrix):
            table = to_table(data, point.get("feature_dim"), point.get("features"))
        estimator, values = clone(self.estimator), prepared.compute_matrix() if prepared else table.values
        values = values if is_sparse(values) else np.asarray(values)
        if (seed_parameter := self._translate_parameter("seed")) and estimator.get_params()[seed_parameter] is None:
            point = {"seed": 0, **point}  # Deterministic by default, like the built-in algorithms.
        consumed_names = {"weights", *SCALING_PARAMETERS, *_SWEEP_INPUT_PARAMETERS}
        estimator_names = {name: self._translate_parameter(name) for name in point.keys() - consumed_names}
        estimator.set_params(
            **{estimator_name: point[name] for name, estimator_name in estimator_names.items() if estimator_name}
        )
        if prepared and "standardize" in estimator.get_params():
            estimator.set_params(standardize=False)  # The matrix is already scaled.
        used_rows = np.arange(values.shape[0]) if rows is None else rows
        is_complete = ~_find_incomplete_rows(values)[used_rows]
        values, fit_keywords = values[used_rows[is_complete]], {}
        if self._needs_pairwise_matrix(point):
            values = values[:, used_rows]
        weights = None if point.get("weights") is None else table.objects.flatten_values(point["weights"], "weights")
        if prepared and prepared.weights is not None and not prepared.weights[used_rows].all():
            weights = np.where(prepared.weights == 0, 0.0, 1.0 if weights is None else weights)
        if weights is not None and self.supports_parameter("weights"):
            fit_keywords[f"{self._final_step[0]}sample_weight"] = weights[used_rows[is_complete]]
        if hasattr(estimator, "predict_proba"):
            predictions = estimator.fit(values, **fit_keywords).predict_proba(values)
        else:
            predictions = estimator.fit_predict(values, **fit_keywords)
        result = np.full((len(used_rows), *predictions.shape[1:]), np.nan)
        result[is_complete] = predictions
        return result


AlgorithmAdapter = MethodAdapter | FunctionAdapter | EstimatorAdapter


def _reject_scaling(name: str, point: Mapping[str, Any]) -> None:
    """Raise ValueError if `point` requests feature scaling for an algorithm on dissimilarities or affinities."""
    if point.get("standardize") is True or point.get("feature_weights") is not None:
        raise ValueError(
            f"standardize=True and feature_weights do not apply to {name}, which clusters dissimilarities or "
            "affinities; scale the features before they are measured"
        )


def _find_incomplete_rows(values: Any) -> np.ndarray:
    if not is_sparse(values):
        return np.isnan(values).any(axis=1)
    has_missing = np.zeros(values.shape[0], bool)
    has_missing[values.indptr.searchsorted(np.flatnonzero(np.isnan(values.data)), side="right") - 1] = True
    return has_missing


def _select_data_rows(data: Any, table: Table, rows: np.ndarray, is_pairwise: bool) -> Any:
    """Return `rows` of the data, in its original container type if that supports it, and otherwise as a matrix."""
    if is_pairwise:
        return table.values[np.ix_(rows, rows)]
    if isinstance(data, list | tuple) and isinstance(table.values, LazyDistanceMatrix):
        return [data[row] for row in rows]
    if isinstance(data, xr.DataArray | xr.Dataset) and len(table.objects.dims) == 1:
        return data.isel({table.objects.dims[0]: rows})
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    if hasattr(data, "filter"):  # A polars or PyArrow table.
        return data.filter(np.isin(np.arange(table.objects.size), rows))
    if is_sparse_anndata(data):
        return data[rows]
    if is_sparse(data) and data.shape == table.values.shape and data.format in ("csr", "csc"):
        return data[rows]
    return data[rows] if isinstance(data, np.ndarray) and len(table.objects.dims) == 1 else table.values[rows]


def create_adapter(algorithm: Any) -> AlgorithmAdapter:
    if isinstance(algorithm, str):
        algorithm = getattr(softclust, validate_choice("algorithm", algorithm, softclust.BUILT_IN))
    name = getattr(algorithm, "__name__", None)
    if name in softclust.BUILT_IN and algorithm is getattr(softclust, name) and (cls := find_method_class(name)):
        keywords = frozenset(inspect.signature(algorithm).parameters)
        return MethodAdapter(cls, {}, keywords.intersection(cls.parameter_names()), keywords & CONSTRAINT_SETTING_NAMES)
    if isinstance(algorithm, BaseMethod):
        return MethodAdapter(type(algorithm), algorithm.parameters, frozenset(algorithm.parameter_names()))
    if isinstance(algorithm, type) and issubclass(algorithm, BaseMethod):
        return MethodAdapter(algorithm, {}, frozenset(algorithm.parameter_names()))
    if hasattr(algorithm, "get_params") and hasattr(algorithm, "fit"):
        return EstimatorAdapter(algorithm() if isinstance(algorithm, type) else algorithm)
    if callable(algorithm):
        return FunctionAdapter(algorithm)
    raise TypeError(
        "algorithm must be a function, the name of a built-in one, a softclust.Method or a scikit-learn estimator, "
        f"got {algorithm!r}"
    )


def convert_external_result(
    result: Any, name: str, table: Table, rows: np.ndarray | None, *, should_keep_model: bool
) -> ResultFields:
    """Convert the result of a function or estimator to sweep variables. Objects outside `rows` are masked.

    With `keeps_model`, `result` is a fit of the data and all its variables are kept.
    """
    objects = table.objects
    partition = validation.expand_and_align(
        result, objects if rows is None else Axis(("object",), rows.shape), f"the result of {name}"
    )
    partition = validation.partition(
        partition.transpose(*(objects.dims if rows is None else ("object",)), ...).compute()
    )
    cluster_dims = validation.get_partition_dims(partition)
    if rows is not None:
        full_values = np.full((objects.size, *partition.shape[1:]), np.nan)
        full_values[rows] = partition.values
        partition = xr.DataArray(
            full_values.reshape(objects.shape + partition.shape[1:]),
            {dim: partition[dim].values for dim in cluster_dims},
            objects.dims + cluster_dims,
        )
    variables: ResultFields = {"algorithm": ((), name)}
    stored_labels = None
    if rows is None and is_fit(result) and "labels" in result:
        stored_labels = validation.align_to_objects(result["labels"], objects)
    if should_keep_model:
        fit = objects.align_array(result, "the objects of the data and of the fit")
        variables = {
            key: (variable.dims, variable.values if variable.ndim else variable.item())
            for key, variable in fit.data_vars.variables.items()
        }
        variables |= {
            dim: ((dim,), get_dim_labels(fit, dim))
            for dim in fit.xindexes
            if dim in ("cluster", "iteration", "k_tried")
        }
    variables["partition"] = partition.dims, partition.values, objects.attrs
    variables["labels"] = objects.dims, derive_labels(partition, stored_labels).values, objects.attrs
    return variables | {str(cluster_dims[0]): ((cluster_dims[0],), get_dim_labels(partition, cluster_dims[0]))}


def is_fit_of_data(result: Any, data: Any, table: Table, point: Mapping[str, Any]) -> bool:
    """Return whether `result` is a fit that reproduces its partition on `data`, and so is not of transformed data."""
    if not (is_fit(result) and _has_matching_features(result, table)):
        return False
    fit = table.objects.align_array(result, "the objects of the data and of the fit")
    metric = point.get("metric") if callable(point.get("metric")) else None
    weights = fit.get("weights")
    try:
        with warnings.catch_warnings(action="ignore", category=LeftOutWarning):  # The original fit already warned.
            actual = predict(fit, data, metric=metric, neighbors=point.get("neighbors"), weights=weights)
            # Constraints override the memberships of their objects, and change the objective.
            constraint_masks = [fit[name].variable for name in ("known", "linked") if name in fit]
            error = abs(actual.variable.fillna(-1) - fit["partition"].variable.fillna(-1))
            if not (error * (sum(constraint_masks) == 0) <= _REPRODUCTION_TOLERANCE).all():
                return False
            model = read_model(fit)
            is_binary = len(model.cluster_names) == 1 or (
                model.method is not None and model.method.kind in ("hard", "rough")
            )
            if not is_binary or constraint_masks or point.get("neighbors") is not None:
                return True
            # Binary memberships may be invariant under a transformation of the data, but the objective is not.
            objective = evaluate_fit_objective(fit, data, weights, metric)
    except ValueError:  # `predict` does not accept this data for this fit.
        return False
    return math.isclose(objective, float(fit["objective"]), rel_tol=_REPRODUCTION_TOLERANCE)


def _has_matching_features(fit: xr.Dataset, table: Table) -> bool:
    """Return whether `fit` has the dimensions and features of `table`. If not, only its partition is usable."""
    fit_features, features = Axis.from_xarray(fit, fit["feature_scale"].dims), table.features
    if (fit_features.dims, fit_features.shape) != (features.dims, features.shape) or set(fit["labels"].dims) != set(
        table.objects.dims
    ):
        return False
    indexes = [(fit_features.get_index(dim), features.get_index(dim)) for dim in fit_features.dims]
    return all(
        fit_index is None or data_index is None or fit_index.equals(data_index) for fit_index, data_index in indexes
    )
