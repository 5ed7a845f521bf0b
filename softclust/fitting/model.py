"""Validation of fits. Users can modify a fit arbitrarily, so it is validated here before any kernel reads it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..backends.base import DataBackend
from ..backends.factory import create_backend_with_scaling
from ..backends.landmarks import CENTER_PRODUCTS_VARIABLE, LANDMARK, StoredLandmarkProducts
from ..backends.relational_factory import validate_table_weights
from ..backends.scaling import FeatureScaling
from ..data.conversion import to_table
from ..data.table import Axis, Dims, Table, get_dim_labels
from ..optimize.state import (
    FEATURE_MATRIX_DIMS,
    State,
    get_fit_only_parameters,
    restore_qualified_names,
    validate_declared_array,
)
from ..partitions.focal_sets import format_subset_label, parse_subset_label, parse_subset_matrix
from ..utils.validation import format_truncated_list, validate_choice, validate_float
from .base import BaseMethod, find_method_class, rebuild_method
from .relations import (
    InSampleRelationalModel,
    RelationalModel,
    import_graph_backend,
    read_affinity_table,
    require_fitted_metric,
)
from .settings import AFFINITY, CALLABLE_METRIC_NAME, FEATURE_METRICS, validate_metric_argument

# The attribute with the original dtype of a variable that a sweep's padding has converted to float.
DTYPE_ATTRIBUTE = "softclust_dtype"
_NON_RELATIONAL_METRICS = (*FEATURE_METRICS, AFFINITY)  # Their centres are means of the data's rows.


@dataclass(frozen=True, kw_only=True)
class FittedModel:
    """The validated contents of a fit, without a sweep's padding."""

    name: str
    method: BaseMethod | None  # None if its class is not defined in this process.
    state: State  # In the data's units.
    scaling: FeatureScaling
    features: Axis
    feature_mask: np.ndarray  # Which cells of the feature axis are columns of the matrix.
    cluster_names: list[Any]
    subsets: list[str] | None  # The labels of a credal partition, in the fit's order.
    metric: str
    relational_model: RelationalModel | None = None  # Only for a fit of dissimilarities.

    @property
    def centers(self) -> np.ndarray:
        return self.state["centers"]

    def to_in_sample(self) -> "FittedModel":
        """Return the model for evaluating or plotting the fit on its training data."""
        return (
            replace(self, relational_model=InSampleRelationalModel(**vars(self.relational_model)))
            if self.relational_model
            else self
        )

    def read_table(self, data: Any, feature_dim: Any = None, metric: Any = None) -> Table:
        """Return the data with its features matched by name to the fit's. `metric` is the fit's callable, if any."""
        if self.relational_model:
            return self.relational_model.read_table(data, feature_dim, metric)
        require_fitted_metric(metric, self.metric)
        if self.metric == AFFINITY:
            return read_affinity_table(data, feature_dim, self.features)
        return to_table(data, feature_dim, fitted_features=self.features).select_columns(self.feature_mask)

    def create_backend(self, table: Table, weights: Any = None) -> DataBackend:
        """Return the backend of a table under the fit's scaling."""
        if self.relational_model:
            return self.relational_model.create_backend(table, weights, self.scaling)
        if self.metric == AFFINITY:
            return import_graph_backend().GraphBackend(
                table.values, validate_table_weights(table, weights), self.scaling
            )
        return create_backend_with_scaling(
            table, weights, self.scaling, float32=self.method is None or self.method.takes_float32
        )


def is_fit(value: object) -> bool:
    """Return whether this is a fit or a sweep: a Dataset with centres and a scaling, not only a partition."""
    return isinstance(value, xr.Dataset) and {"centers", "feature_scale"} <= value.variables.keys()


def read_model(fit: Any) -> FittedModel:
    """Return the validated model of one fit, or raise a ValueError that describes the defect."""
    if not is_fit(fit):
        message = (
            f"expected a fit, as a clustering function or load returns it, got {type(fit).__name__} without centres"
        )
        if isinstance(fit, xr.Dataset) and "partition" in fit:
            message += "; a CSV file or a workbook keeps only the memberships, so save the fit as .nc"
        raise ValueError(message)
    if "objective" in fit.variables and (sweep_dims := fit.variables["objective"].dims):
        raise ValueError(f"this is a sweep over {sweep_dims}; pick one fit with .sel(...) or choose_k")
    try:
        return _FitReader(restore_qualified_names(fit)).build_model()
    except ValueError as error:
        raise ValueError(f"the fit cannot be used: {error}") from None


class _FitReader:
    """Reads arrays from a Dataset by dimension name, independently of the dimension order."""

    def __init__(self, fit: xr.Dataset) -> None:
        self.fit = fit
        self.features = Axis.from_xarray(fit, fit.variables["feature_scale"].dims)
        if units := fit.variables["feature_scale"].attrs.get("units"):  # A single feature has no coordinate for it.
            self.features = replace(self.features, attrs={"units": str(units)})
        self.indices_by_dim: dict[Hashable, np.ndarray] = {}  # The indices to select along each dimension, in order.

    def get_variable(self, name: str) -> xr.Variable:
        # In a sweep over "auto" and numbers, the coordinate has the requested value, and `resolved_*` the selected one.
        variable = self.fit.variables.get(f"resolved_{name}", self.fit.variables.get(name))
        if variable is None:
            raise ValueError(f"it lacks {name!r}; keep all variables, and select from a sweep without drop=True")
        return variable

    def read_array(self, name: str, dims: tuple[str, ...]) -> np.ndarray:
        """Return a variable's values without padding, transposed to `dims`. A trailing "feature" is flattened."""
        variable, has_feature_dim = self.get_variable(name), dims[-1:] == ("feature",)
        stored_dims: Dims = (*dims[:-1], *self.features.dims) if has_feature_dim else dims
        if variable.dims != stored_dims:
            if set(variable.dims) != set(stored_dims):
                raise ValueError(f"{name} must have the dimensions {stored_dims}, got {variable.dims}")
            variable = variable.transpose(*stored_dims)
        values = variable.values
        if has_feature_dim:
            values = values.reshape(*values.shape[: len(dims) - 1], self.features.size)
        for axis, dim in enumerate(dims):
            if dim in self.indices_by_dim:
                values = values.take(self.indices_by_dim[dim], axis)
        return values.astype(variable.attrs[DTYPE_ATTRIBUTE]) if _can_restore_dtype(variable.attrs, values) else values

    def read_floats(self, name: str, dims: tuple[str, ...]) -> np.ndarray:
        values = self.read_array(name, dims)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"{name} must hold numbers, got dtype {values.dtype}")
        return values.astype(float)

    def build_model(self) -> FittedModel:
        name = str(self.read_array("algorithm", ()).item())
        origin = str(self.read_array("algorithm_origin", ()).item()) if "algorithm_origin" in self.fit.variables else ""
        cls = find_method_class(name, origin)
        feature_mask = ~np.isnan(self.read_floats("feature_scale", ("feature",)))
        self.indices_by_dim["feature"] = np.flatnonzero(feature_mask)
        scaling, cluster_names = self.read_scaling(), self.read_cluster_names()
        if self.read_metric() == AFFINITY:
            self.require_landmarks(scaling)
        model = FittedModel(
            name=name,
            method=None,
            state={},
            scaling=scaling,
            features=self.features,
            feature_mask=feature_mask,
            cluster_names=cluster_names,
            subsets=None,
            metric=self.read_metric(),
            relational_model=self.read_relational_model(scaling, len(cluster_names)) if scaling.is_relational else None,
        )
        if cls is None:
            dims = BaseMethod.state_dims["centers"]
            centers = validate_declared_array(
                "centers", self.read_array("centers", dims), dims, k=len(cluster_names), p=scaling.p
            )
            return replace(model, state={"centers": centers})
        declared_dims = {**cls.state_dims, **cls.parameter_dims}
        if any(FEATURE_MATRIX_DIMS[0] in dims for dims in declared_dims.values()):
            self.order_feature_pairs(scaling.p)
        if model.metric == AFFINITY and not cls.takes_affinities:
            raise ValueError(f"{name} was not fitted with metric='affinity'")
        self.drop_padding(cls)
        labels = self.read_subset_labels(cls) if cls.kind == "credal" else None
        stored_values: dict[str, Any] = {}
        for key in (*cls.state_dims, *cls.parameter_names()):
            if key in {*get_fit_only_parameters(cls), *cls.optional_state} and key not in self.fit.variables:
                continue
            values = self.read_array(key, declared_dims.get(key, ()))
            if key in cls.optional_state and values.size and values.dtype.kind == "f" and np.isnan(values).all():
                continue  # Padding: only other fits of the sweep have this state.
            stored_values[key] = values if key in declared_dims else values.item()
        if labels is not None:
            stored_values["subset"] = _relabel_subsets_by_index(stored_values["subset"].tolist(), cluster_names)
        method, state = rebuild_method(cls, stored_values, k=len(cluster_names), scaling=scaling)
        return replace(model, method=method, state=state, subsets=labels)

    def read_scaling(self) -> FeatureScaling:
        scale = self.read_floats("feature_scale", ("feature",))
        if not len(scale) or not ((scale > 0) & (scale < np.inf)).all():
            raise ValueError("feature_scale must be positive and finite, for at least one feature")
        offset = self.read_array("feature_offset", ("feature",))
        allows_missing = self.should_keep_missing()
        return FeatureScaling(
            offset=validate_declared_array("feature_offset", offset, ("feature",), k=0, p=len(scale)),
            scale=scale,
            spread=validate_float("spread", self.read_array("spread", ()), 1e-150, 1e150),
            allows_missing=allows_missing,
            variance_fractions=self.read_feature_fractions()
            if allows_missing and "feature_share" in self.fit.variables
            else None,
            is_cosine=self.read_metric() == "cosine",
            is_relational=self.read_metric() not in _NON_RELATIONAL_METRICS,
        )

    def read_metric(self) -> str:
        name = self.read_array("metric", ()).item()
        if not isinstance(name, str):
            raise ValueError(f"metric must be a name, got metric={name!r}")
        if name != CALLABLE_METRIC_NAME:
            validate_metric_argument(name)
        if (name in _NON_RELATIONAL_METRICS) == (CENTER_PRODUCTS_VARIABLE in self.fit.variables):
            raise ValueError(f"it was not fitted with metric={name!r}, or lacks {CENTER_PRODUCTS_VARIABLE!r}")
        return name

    def require_landmarks(self, scaling: FeatureScaling) -> None:
        if (
            self.features.dims != (LANDMARK,)
            or scaling.p < self.features.size
            or np.ptp(scaling.scale)
            or scaling.offset.any()
        ):
            raise ValueError(f"feature_scale must be constant along {LANDMARK!r}, and feature_offset must be 0")

    def read_relational_model(self, scaling: FeatureScaling, k: int) -> RelationalModel:
        self.require_landmarks(scaling)
        dims = BaseMethod.state_dims["centers"]
        arrays = (
            validate_declared_array(name, self.read_array(name, dims), dims, k=k, p=scaling.p)
            for name in ("centers", CENTER_PRODUCTS_VARIABLE)
        )
        return RelationalModel(self.read_metric(), self.fit, self.features, StoredLandmarkProducts(*arrays))

    def should_keep_missing(self) -> bool:
        if self.fit.variables.keys().isdisjoint({"missing", "feature_share", "n_observed"}):
            return False  # Format 1 has none of these variables, and dropped incomplete objects.
        return validate_choice("missing", self.read_array("missing", ()), ("keep", "drop")) == "keep"

    def read_feature_fractions(self) -> np.ndarray:
        """Return each feature's fraction of an object, by which the costs of incomplete objects are scaled up."""
        fractions = self.read_floats("feature_share", ("feature",))
        if not ((fractions > 0) & (fractions <= 1 + 1e-6)).all():
            raise ValueError("feature_share must be above 0 and at most 1")
        return fractions

    def read_cluster_names(self) -> list[Any]:
        """Return the cluster names. An all-NaN centre is a sweep's padding if `k` counts only the other centres."""
        is_present = ~np.isnan(self.read_floats("centers", ("cluster", "feature"))).all(axis=1)
        k = self.fit.variables.get("resolved_k", self.fit.variables.get("k"))
        if not is_present.any() or (
            not is_present.all() and k is not None and (k.ndim or k.values != is_present.sum())
        ):
            raise ValueError("centers must be finite, got a centre that is all NaN")
        if k is not None and not k.ndim and k.dtype.kind in "iuf" and k.values < is_present.sum():
            raise ValueError(
                f"it has {is_present.sum()} centres, but k={k.values}; a sweep's padding must stay NaN, "
                "and k must be increased if centres are added"
            )
        self.indices_by_dim["cluster"] = np.flatnonzero(is_present)
        names = [
            name for name, has_center in zip(get_dim_labels(self.fit, "cluster"), is_present, strict=True) if has_center
        ]
        if len(set(names)) < len(names):
            raise ValueError(f"clusters must have different names, got {format_truncated_list(names)}")
        return names

    def drop_padding(self, cls: type[BaseMethod]) -> None:
        """Exclude the trailing NaN with which a sweep pads a method-specific dimension, such as its nodes."""
        for name, dims in cls.state_dims.items():
            is_method_specific = len(dims) == 1 and dims[0] not in (
                "cluster",
                "subset",
                "feature",
                *FEATURE_MATRIX_DIMS,
            )
            if is_method_specific and dims[0] not in self.indices_by_dim and name in self.fit.variables:
                valid_indices = np.flatnonzero(~np.isnan(self.read_floats(name, dims)))
                self.indices_by_dim[dims[0]] = np.arange(valid_indices[-1] + 1 if len(valid_indices) else 0)

    def order_feature_pairs(self, p: int) -> None:
        """Align the rows and columns of matrices such as covariances with the current order of the features."""
        has_positions = "feature_position" in self.fit.variables
        positions = self.read_floats("feature_position", ("feature",)) if has_positions else np.arange(p)
        for dim in FEATURE_MATRIX_DIMS:
            if dim not in self.fit.dims:
                raise ValueError(f"it lacks the dimension {dim!r}")
            index = pd.Index(get_dim_labels(self.fit, dim))
            self.indices_by_dim[dim] = index.get_indexer(positions) if index.is_unique else np.zeros(0, int)
            if len(index) != p or sorted(self.indices_by_dim[dim]) != list(range(p)):
                raise ValueError(f"{dim} does not match its features; such a fit cannot be cut to fewer features")

    def read_subset_labels(self, cls: type[BaseMethod]) -> list[str]:
        """Return the subset labels without padding, in the fit's order. Arrays are then read with ∅ first."""
        labels = self.read_array("subset", ("subset",)).tolist()
        # Any other parameter over the subsets is NaN where a sweep has padded them.
        subset_parameters = [
            name for name, dims in cls.parameter_dims.items() if dims == ("subset",) and name != "subset"
        ]
        indices = (
            np.flatnonzero(~np.isnan(self.read_floats(subset_parameters[0], ("subset",))))
            if subset_parameters
            else range(len(labels))
        )
        self.indices_by_dim["subset"] = np.array(sorted(indices, key=lambda index: labels[index] != "{}"), int)
        return [labels[index] for index in indices]


def _can_restore_dtype(attrs: Mapping[Hashable, object], values: np.ndarray) -> bool:
    return (
        attrs.get(DTYPE_ATTRIBUTE) in ("bool", "int64") and values.dtype.kind == "f" and bool((values % 1 == 0).all())
    )


def _relabel_subsets_by_index(labels: list[str], cluster_names: list[Any]) -> tuple[str, ...]:
    """Return the subset labels with each cluster name replaced by its index."""
    positions = {format_subset_label([name]): position for position, name in enumerate(cluster_names)}
    if (
        "{}" not in labels
        or {format_subset_label([name]) for name in parse_subset_matrix(labels)[1]} != positions.keys()
    ):
        raise ValueError("its subsets must hold ∅ and all its clusters, and no others")
    return tuple(
        format_subset_label(positions[format_subset_label([name])] for name in parse_subset_label(text))
        for text in labels
    )
