"""Construction of the table and the relational backend from a dissimilarity matrix, or from data and a metric."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .. import metrics
from ..data.interchange import to_pandas
from ..data.table import Axis, Table
from ..metrics.base import get_flat_labels
from ..metrics.precomputed import find_non_matrix_columns
from ..utils.thresholds import MAX_EXACT_LANDMARKS, SAMPLED_LANDMARK_COUNT
from ..utils.validation import require_memory
from .auto_scaling import validate_nonnegative
from .landmarks import LANDMARK, LandmarkMatrix, LazyDistanceMatrix
from .relational import RelationalBackend, compute_relational_spread
from .sampling import sample_stratified
from .scaling import FeatureScaling


def _create_landmark_axis(object_axis: Axis, rows: np.ndarray | slice = slice(None)) -> Axis:
    """Return an axis with the labels of the objects at `rows`. Tuple labels cannot be saved, and become row indices."""
    labels = get_flat_labels(object_axis)
    labels = pd.RangeIndex(object_axis.size) if isinstance(labels, pd.MultiIndex) else labels
    return Axis.from_index(LANDMARK, labels[rows].rename(None))


def create_column_axis(data: object, object_axis: Axis) -> Axis:
    """Return the landmark axis, whose labels are used to match the columns of new dissimilarities."""
    if isinstance(data, pd.DataFrame):
        names = data.columns.delete(list(find_non_matrix_columns(data)))
    elif isinstance(data, xr.DataArray) and data.ndim == 2 and data.dims[1] in data.xindexes:
        names = data.get_index(data.dims[1])
    else:
        return (
            _create_landmark_axis(object_axis)
            if object_axis.get_index(object_axis.dims[0]) is not None
            else Axis((LANDMARK,), object_axis.shape)
        )
    names = names.to_flat_index()
    if set(names.map(str)) == set(
        get_flat_labels(object_axis).to_flat_index().map(str)
    ):  # Columns are in row order by now.
        names = get_flat_labels(object_axis).to_flat_index()
    return Axis.from_index(LANDMARK, names.rename(None))


def create_precomputed_table(data: Any) -> Table:
    """Return the table of a precomputed dissimilarity matrix. It is copied unless it is C-contiguous float64."""
    data = to_pandas(data)
    matrix, object_axis = metrics.validate_dissimilarity_matrix(data)
    if matrix.dtype != float or not matrix.flags.c_contiguous:
        require_memory(8.0 * matrix.size, "the dissimilarities as float64", "take a sample")
        matrix = np.ascontiguousarray(matrix, float)
    return Table(matrix, object_axis, create_column_axis(data, object_axis))


def create_metric_table(metric: metrics.FittedMetric) -> Table:
    """Return a table of lazy dissimilarities. All objects are landmarks until the backend is created."""
    return Table(LazyDistanceMatrix(metric, metric), metric.objects, Axis((LANDMARK,), (metric.n,)))


def _create_relational_scaling(matrix: np.ndarray, sample_weight: np.ndarray) -> FeatureScaling:
    spread = compute_relational_spread(matrix, sample_weight) or 1.0
    if not 1e-140 < spread < 1e140:
        raise ValueError(f"the dissimilarities are about {spread**2:.3g}, outside (1e-280, 1e280); rescale them")
    p = len(matrix)
    return FeatureScaling(np.zeros(p), np.full(p, math.sqrt(p) * spread), spread, is_relational=True)


def _select_landmarks(source: LazyDistanceMatrix, sample_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row indices of the landmarks, and the total weight that each represents."""
    if len(sample_weight) <= MAX_EXACT_LANDMARKS:
        return np.arange(len(sample_weight)), sample_weight
    rows, weights = sample_stratified(sample_weight, SAMPLED_LANDMARK_COUNT)
    return rows, weights * (sample_weight.sum() / weights.sum())


def validate_table_weights(table: Table, weights: Any) -> np.ndarray | None:
    if weights is None:
        return None
    weights = validate_nonnegative("weights", np.asarray(table.objects.flatten_values(to_pandas(weights), "weights")))
    if not weights.any():
        raise ValueError("weights are 0 for every object that has data")
    return weights


def create_relational_backend(
    table: Table, weights: Any = None, scaling: FeatureScaling | None = None
) -> tuple[Table, RelationalBackend]:
    """Return the table with the landmarks as features, and their backend, whose `full_backend` has all objects."""
    source, n = table.values, table.objects.size
    weights = validate_table_weights(table, weights)
    rows, sample_weight, matrix = np.arange(n), np.ones(n) if weights is None else weights, source
    if isinstance(source, LazyDistanceMatrix):
        rows, sample_weight = _select_landmarks(source, sample_weight)
        if len(rows) < n:
            source = LazyDistanceMatrix(source.objects, source.objects.take_objects(rows))
        table = replace(table, values=source, features=_create_landmark_axis(table.objects, rows))
        matrix = source.landmark_matrix
    landmarks, columns = LandmarkMatrix(matrix), np.arange(len(rows))
    scaling = scaling or _create_relational_scaling(matrix, sample_weight)
    if len(rows) == n:
        return table, RelationalBackend(source, landmarks, scaling, weights=weights, columns=columns)
    full_backend = RelationalBackend(source, landmarks, scaling, weights=weights)
    return table, RelationalBackend(
        source, landmarks, scaling, weights=sample_weight, rows=rows, columns=columns, full_backend=full_backend
    )
