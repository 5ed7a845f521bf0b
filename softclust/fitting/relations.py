"""Input handling for fits of dissimilarities or affinities, both for fitting and for prediction."""

from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .. import metrics
from ..backends.auto_scaling import validate_nonnegative
from ..backends.base import DataBackend
from ..backends.landmarks import CENTER_PRODUCTS_VARIABLE, LANDMARK, LazyDistanceMatrix, StoredLandmarkProducts
from ..backends.relational import RelationalBackend
from ..backends.relational_factory import (
    create_metric_table,
    create_precomputed_table,
    create_relational_backend,
    validate_table_weights,
)
from ..backends.scaling import FeatureScaling
from ..data.conversion import to_table
from ..data.interchange import to_pandas
from ..data.sparse import is_sparse
from ..data.table import Axis, Table, create_dataarray, locate_labels, to_dims
from ..metrics.base import read_feature_axis
from ..utils.validation import require_memory
from .settings import AFFINITY, CALLABLE_METRIC_NAME, PRECOMPUTED, Settings

_STORED_VALUE_TOLERANCE = 1e-5  # Stored values may have been rounded to float32.


def read_relational_input(data: Any, settings: Settings) -> Table:
    options = {name: getattr(settings, name) for name in ("feature_dim", "features", "feature_weights", "categorical")}
    if settings.metric not in (PRECOMPUTED, AFFINITY):
        objects = metrics.fit_metric(data, settings.metric, **options)
        return create_metric_table(
            objects.prepare_for_fit(validate_table_weights(create_metric_table(objects), settings.weights))
        )
    for name, value in options.items():
        if value is not None and value is not False:
            suggestion = "; pass it to dissimilarity()" if settings.metric == PRECOMPUTED else ""
            raise ValueError(
                f"{name}= is incompatible with metric={settings.metric!r}, which has no features{suggestion}"
            )
    if settings.metric == AFFINITY:
        return import_graph_backend().create_graph_table(data)
    return create_precomputed_table(data)


def preprocess_relational_table(table: Table, settings: Settings) -> tuple[Table, DataBackend]:
    metric = f"metric={settings.metric_name!r}"
    if settings.standardize is True:
        raise ValueError(f"standardize=True is incompatible with {metric}; scale the features first")
    if settings.missing == "drop":
        raise ValueError(f"missing='drop' is incompatible with {metric}; drop those objects first, as by data.dropna()")
    if settings.metric == AFFINITY:
        return table, import_graph_backend().create_graph_backend(table, settings.weights)
    return create_relational_backend(table, settings.weights)


def import_graph_backend() -> ModuleType:
    """Return the graph backend's module. The import is deferred, because SciPy is slow to import."""
    from ..backends import graph

    return graph


def read_affinity_table(data: Any, feature_dim: Any, axis: Axis) -> Table:
    """Return the affinities from new objects to the fitted objects, which `axis` describes."""
    return import_graph_backend().to_adjacency_table(
        _read_landmark_table(to_pandas(data), feature_dim, axis, "affinities")
    )


def _read_landmark_table(data: Any, feature_dim: Any, axis: Axis, description: str) -> Table:
    """Return a table with a row per object and a column per landmark. One-dimensional data is a single object."""
    if isinstance(data, xr.DataArray) and data.ndim:
        dim = data.dims[-1] if LANDMARK not in data.dims else LANDMARK
        dim = dim if feature_dim is None else next(iter(to_dims(feature_dim)), dim)
        data, feature_dim = data.rename({dim: LANDMARK}), LANDMARK
        data = data.expand_dims("object") if data.ndim == 1 else data
    elif not isinstance(data, pd.DataFrame | pd.Series | xr.Dataset) and np.ndim(data) == 1:
        data = data.reshape(1, -1) if is_sparse(data) else np.asarray(data)[None]
    if not isinstance(data, pd.DataFrame | xr.Dataset | xr.DataArray) and np.shape(data)[-1:] != (axis.size,):
        raise ValueError(
            f"the fit is of {description}, so data must have the {description} from each object to the {axis.size:,} fitted objects, "
            f"got shape {np.shape(data)}"
        )
    return to_table(data, feature_dim, fitted_features=axis)


@dataclass(frozen=True)
class RelationalModel:
    """The landmarks and the metric of a fit of dissimilarities."""

    metric: str
    fit: xr.Dataset  # Includes the landmarks' feature values, unless the metric is precomputed.
    axis: Axis
    landmarks: StoredLandmarkProducts

    def __post_init__(self) -> None:
        centers, products = self.landmarks.centers, self.landmarks.center_products
        if not np.allclose(centers.sum(axis=1), 1, rtol=0, atol=_STORED_VALUE_TOLERANCE):
            raise ValueError("each row of centers must be weights that sum to 1; it cannot be cut to fewer landmarks")
        center_products = np.einsum("ji,li", centers, products)
        if np.abs(center_products - center_products.T).max() > _STORED_VALUE_TOLERANCE * np.abs(products).max():
            raise ValueError(
                f"its centers no longer agree with {CENTER_PRODUCTS_VARIABLE}; to move them, fit again with init="
            )

    def read_table(self, data: Any, feature_dim: Any, metric_function: Any) -> Table:
        """Return the dissimilarities from new objects to the landmarks."""
        metric = self._resolve_metric(metric_function)
        if metric == PRECOMPUTED:
            return self._read_precomputed(to_pandas(data), feature_dim)
        objects = metrics.fit_metric(data, metric, feature_dim=feature_dim, stored=self.fit)
        return Table(LazyDistanceMatrix(objects, metrics.restore_metric(self.fit, metric)), objects.objects, self.axis)

    def create_backend(self, table: Table, weights: Any, scaling: FeatureScaling) -> RelationalBackend:
        weights = None if weights is None else validate_nonnegative("weights", np.asarray(weights))
        return RelationalBackend(table.values, self.landmarks, scaling, weights=weights)

    def get_metric_features(self) -> Axis | None:
        """Return the metric's input features if the objects were rows of a table, and otherwise None."""
        if "landmark_values" not in self.fit.variables:
            return None
        return read_feature_axis(self.fit, self.fit.sizes.get("metric_column", 0))

    def _resolve_metric(self, passed_metric: Any) -> Any:
        """Return the metric to use. A callable must be passed again, since a fit never stores or names code."""
        if self.metric != CALLABLE_METRIC_NAME:
            require_fitted_metric(passed_metric, self.metric)
            return self.metric
        if not callable(passed_metric):
            raise ValueError("the fit's metric is a function, which a fit cannot store; pass it again as metric=")
        return passed_metric

    def _read_precomputed(self, data: Any, feature_dim: Any) -> Table:
        p = self.axis.size
        if is_sparse(data):
            raise ValueError("a sparse matrix omits pairs; if their dissimilarity is 0, pass data.toarray()")
        is_labelled = isinstance(data, pd.DataFrame | pd.Series | xr.DataArray | xr.Dataset)
        if not is_labelled and np.shape(data) == (p * (p - 1) // 2,) != (p,):  # The fitted matrix, condensed.
            return replace(create_precomputed_table(data), features=self.axis)
        table = _read_landmark_table(data, feature_dim, self.axis, "dissimilarities")
        require_memory(0 if isinstance(table.values, np.ndarray) else table.values.nbytes, "the matrix", "pass a part")
        values = np.asarray(table.values)
        if not (values.min() >= 0 and values.max() < np.inf):
            tolerance = _STORED_VALUE_TOLERANCE * np.abs(self.landmarks.center_products).max()
            for row, column in np.argwhere(~((values >= -tolerance) & (values < np.inf)))[:1]:
                pair = f"{table.objects.get_label(row)!r} to {self.axis.get_label(column)!r}"
                raise ValueError(
                    f"the dissimilarity of {pair} is {values[row, column]:g}, but must be finite and not negative"
                )
        return replace(table, values=values)


class InSampleRelationalModel(RelationalModel):
    """A relational model for the fitted data, which also provides the dissimilarities among its objects."""

    def read_table(self, data: Any, feature_dim: Any, metric_function: Any) -> Table:
        metric = self._resolve_metric(metric_function)
        if metric != PRECOMPUTED:
            return create_metric_table(metrics.fit_metric(data, metric, feature_dim=feature_dim, stored=self.fit))
        table = create_precomputed_table(data)
        fit_index, data_index = self.axis.get_index(LANDMARK), table.features.get_index(LANDMARK)
        if (
            fit_index is None
            or data_index is None
            or (order := locate_labels(fit_index, data_index, "the objects")) is None
        ):
            return table
        require_memory(table.values.nbytes, "the matrix in the fit's order", "sort it as the fit is")
        (dim,) = table.objects.dims
        objects = create_dataarray((dim,), order, table.objects.coords).isel({dim: order})
        return Table(
            table.values[np.ix_(order, order)], Axis.from_xarray(objects, (dim,), include_scalars=True), self.axis
        )

    def create_backend(self, table: Table, weights: Any, scaling: FeatureScaling) -> RelationalBackend:
        """Return the backend of the landmarks, which are selected again as in the fit."""
        backend, stored_products = create_relational_backend(table, weights, scaling)[1], self.landmarks.center_products
        if len(backend.matrix) != scaling.p or not np.allclose(
            backend.landmarks.compute_products(self.landmarks.centers),
            stored_products,
            rtol=0,
            atol=_STORED_VALUE_TOLERANCE * np.abs(stored_products).max(),
        ):
            raise ValueError(
                "these are not the dissimilarities that were fitted; pass the same objects in the same order, "
                "or fit.partition with metric="
            )
        return backend


def require_fitted_metric(passed_metric: object, fitted_metric: str) -> None:
    if passed_metric is not None and passed_metric != fitted_metric:
        raise ValueError(
            f"a fit has its own metric, {fitted_metric!r}, got metric={passed_metric!r}; pass fit.partition to use another"
        )
