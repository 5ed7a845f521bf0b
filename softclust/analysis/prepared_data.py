"""The scaled matrix that a sweep passes to estimators and functions, and the variables that record its scaling."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ..backends.base import DataBackend
from ..backends.factory import create_backend_with_scaling
from ..backends.scaling import FeatureScaling
from ..data.conversion import to_table
from ..data.sparse import is_sparse
from ..data.table import Axis, ResultFields, Table
from ..fitting.preparation import apply_resample, preprocess_table
from ..fitting.settings import Settings
from ..partitions.validation import align_to_objects

SCALING_PARAMETERS = ("standardize", "feature_weights")


@dataclass(frozen=True)
class PreparedData:
    """A table with the scaling that the built-in algorithms choose for it."""

    table: Table
    scaling: FeatureScaling
    weights: np.ndarray | None  # Per object. Preparation sets those of gross outliers to 0.

    @classmethod
    def from_parameters(
        cls, table: Table, parameters: Mapping[str, Any], resample_counts: np.ndarray | None
    ) -> "PreparedData":
        """Fit the scaling that `parameters` request. `resample_counts` is each object's multiplicity in a resample."""
        settings = Settings(
            metric="cosine" if parameters.get("metric") == "cosine" else "euclidean",
            **{name: parameters[name] for name in (*SCALING_PARAMETERS, "weights", "missing") if name in parameters},
        )
        table, backend = preprocess_table(table, apply_resample(settings, table, resample_counts))
        return cls(table, backend.scaling, None if backend.weights is None else np.asarray(backend.weights))

    @property
    def is_scaled(self) -> bool:
        return self.scaling.is_standardized or bool((self.scaling.scale != 1).any())

    def compute_matrix(self) -> Any:
        """Return the scaled objects × features matrix. A sparse matrix stays sparse and uncentred."""
        values, scaling = self.table.values, self.scaling
        if is_sparse(values):
            values = values.copy()
            values.data *= scaling.scale[values.indices]
            if scaling.is_cosine:
                norms = np.sqrt(values.power(2).sum(axis=1))
                values.data /= np.where(norms > 0, norms, 1).repeat(np.diff(values.indptr))
            return values
        values = np.asarray(values)
        if not (self.is_scaled or scaling.is_cosine):
            return values
        # The offset of unstandardized data only limits rounding errors in the kernels.
        scaled = (values - scaling.offset if scaling.is_standardized else values) * scaling.scale
        return scaling.normalize_points(scaled).astype(values.dtype, copy=False)

    def get_scaling_variables(self) -> ResultFields:
        """Return the variables that record the scaling and weights, if any, under the same names as in a fit."""
        if not self.is_scaled and self.weights is None:
            return {}
        objects, dims, scaling = self.table.objects, self.table.features.dims, self.scaling
        return {
            **({} if self.weights is None else {"weights": (objects.dims, self.weights.reshape(objects.shape))}),
            "standardize": ((), scaling.is_standardized),
            "spread": ((), scaling.spread),
            "feature_offset": (dims, self.table.unstack_features(scaling.offset)),
            "feature_scale": (dims, self.table.unstack_features(scaling.scale)),
        }


def restore_recorded_scaling(point: Any, data: Any, settings: Settings) -> tuple[Table, DataBackend] | None:
    """Return the data under the scaling and weights that a sweep stored for a partition without centres, or None."""
    is_recorded = isinstance(point, xr.Dataset) and {"feature_scale", "feature_offset", "spread"} <= point.keys()
    if not is_recorded or settings.is_relational or point["spread"].isnull():
        return None
    features = Axis.from_xarray(point, point["feature_scale"].dims)
    offset, scale = (features.flatten_values(point[name], name) for name in ("feature_offset", "feature_scale"))
    feature_mask = ~np.isnan(scale)
    table = to_table(data, settings.feature_dim, fitted_features=features).select_columns(feature_mask)
    scaling = FeatureScaling(
        offset[feature_mask],
        scale[feature_mask],
        float(point["spread"]),
        settings.metric == "cosine",
        allows_missing=True,
    )
    weights = None
    if "weights" in point:
        weights = table.objects.flatten_values(align_to_objects(point["weights"], table.objects), "weights")
    return table, create_backend_with_scaling(table, weights, scaling, float32=True)
