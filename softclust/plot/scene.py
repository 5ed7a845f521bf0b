"""Preparation of a fit and its data for plotting: subsampling, scaling, and projection by PCA or classical MDS."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..analysis.sweep_points import remove_padding, unpack_sweep_point
from ..analysis.validity import get_batch_dims
from ..backends.auto_scaling import choose_scaling
from ..backends.factory import create_backend_with_scaling
from ..backends.matrix import MatrixBackend
from ..backends.relational import compute_principal_coordinates
from ..backends.relational_factory import create_relational_backend
from ..backends.scaling import FeatureScaling
from ..data.chunks import ChunkedArrays, is_lazy
from ..data.table import Axis, Table
from ..fitting.model import FittedModel
from ..fitting.preparation import read_fit_input
from ..fitting.settings import AFFINITY, Metric, Settings, is_relational
from ..partitions.validation import (
    align_to_objects,
    expand_and_align,
    expand_single_partition,
    get_object_dims,
    get_partition_dims,
    infer_batch_kinds,
    iter_batch_members,
)
from .style import format_plot_text, sample_plot_indices

_MAX_PLOTTED_VALUES = 2**27  # Objects × features in the plotted sample.
MAX_DENSIFIED_VALUES = 2**21  # Objects × features that are densified at a time, which bounds the memory use.
_MDS_CANDIDATE_AXES = 32  # Classical MDS computes this many axes, and the two of largest variance are plotted.


def _gather_unsorted_rows(array: Any, rows: np.ndarray) -> Any:
    return (
        ChunkedArrays(array).gather_rows(np.sort(rows))[0][rows.argsort().argsort()] if is_lazy(array) else array[rows]
    )


def _choose_plot_scaling(table: Table, backend: MatrixBackend) -> FeatureScaling:
    """Standardise columns with mixed units, since the column with the largest range would dominate the plot."""
    offset, scale, is_standardized, _ = choose_scaling(
        table, backend, standardize="auto", feature_weights=None, cosine=False
    )
    return FeatureScaling(np.nan_to_num(offset), scale) if is_standardized else backend.scaling


def _is_fit_or_partition(x: object) -> bool:
    if isinstance(x, xr.Dataset):
        return "partition" in x and bool(get_partition_dims(x["partition"]))
    return isinstance(x, xr.DataArray) and bool(get_partition_dims(x)) and x.name == "partition"


def _has_dissimilarity_structure(x: object) -> bool:
    """Test the top-left 64 × 64 submatrix, which suffices to distinguish dissimilarities from memberships."""
    if not isinstance(x, np.ndarray | pd.DataFrame | xr.DataArray) or x.ndim != 2 or not 2 < len(x) == x.shape[1]:
        return False
    if isinstance(x, xr.DataArray) and get_partition_dims(x):
        return False
    submatrix = np.asarray(x.iloc[:64, :64] if isinstance(x, pd.DataFrame) else x[:64, :64])
    if submatrix.dtype.kind not in "iuf" or submatrix.diagonal().any():
        return False
    return bool(np.allclose(submatrix, submatrix.T) and not np.allclose(submatrix.sum(axis=1), 1))


def reject_swapped_arguments(fit: object, data: object) -> None:
    """Raise a ValueError if `fit` and `data` are swapped, as is likely: `validity` and `silhouette` take data first."""
    expected_order = "this plot takes the fit or partition first, and then the data"
    if _is_fit_or_partition(data) and not _is_fit_or_partition(fit):
        raise ValueError(f"{expected_order}, but got a fit or partition as data=; swap the two")
    if _has_dissimilarity_structure(fit):
        suggestion = "pass a fit before it" if data is None else "swap the two"
        raise ValueError(f"{expected_order}, but got a matrix of dissimilarities as fit=; {suggestion}")


def extract_plot_partition(fit: Any) -> xr.DataArray:
    """Return the single partition of `fit`, without padding and without object dimensions of length 1."""
    reject_swapped_arguments(fit, None)
    p = expand_single_partition(fit if get_batch_dims(fit) else remove_padding(fit), "a plot")
    dims = get_object_dims(p)
    retained_dims = [dim for dim in dims if p.sizes[dim] > 1] or dims[:1]
    return p.isel({dim: 0 for dim in dims if dim not in retained_dims}, drop=True)


class PlotData:
    """A sample of at most `max_objects` unmasked objects, with their feature values and their partition."""

    def __init__(self, fit: Any, data: Any, feature_dim: Any, max_objects: int, metric: Metric = None) -> None:
        reject_swapped_arguments(fit, data)
        self.model: FittedModel | None = None
        if isinstance(fit, xr.Dataset) and not get_batch_dims(fit):
            fit, self.model = unpack_sweep_point(fit)
        if self.model:
            self.table = self.model.read_table(data, feature_dim, metric)
        else:
            self.table = read_fit_input(data, Settings(feature_dim=feature_dim, metric=metric))
        p = expand_and_align(fit, self.table.objects, "a plot")
        partition_dims = get_partition_dims(p)
        object_arrays = [next(iter_batch_members(p, self.table.objects.dims))]
        if isinstance(fit, xr.Dataset) and "typicality" in fit:
            object_arrays.append(
                next(
                    iter_batch_members(align_to_objects(fit["typicality"], self.table.objects), self.table.objects.dims)
                )
            )
        self.is_relational = (
            self.model.scaling.is_relational if self.model else is_relational(metric) and metric != AFFINITY
        )
        if self.is_relational:
            rows = self._apply_classical_mds(fit)
            object_arrays = [_gather_unsorted_rows(object_array, rows) for object_array in object_arrays]
        self.feature_count = feature_count = self.table.values.shape[1]
        rows = sample_plot_indices(len(object_arrays[0]), min(max_objects, _MAX_PLOTTED_VALUES // feature_count + 2))
        values, memberships, *typicality = (
            _gather_unsorted_rows(array, rows) for array in (self.table.values, *object_arrays)
        )
        scaling = (
            self.model.scaling
            if self.model
            else FeatureScaling(np.zeros(feature_count), np.ones(feature_count), allows_missing=True)
        )
        # Disable the cosine normalization, which would discard the norms of the objects.
        backend = create_backend_with_scaling(
            replace(self.table, values=values), None, replace(scaling, is_cosine=False), float32=False
        )
        is_unmasked = (backend.find_nearest_centers(np.zeros((1, feature_count))).labels >= 0) & ~np.isnan(
            memberships.reshape(len(rows), -1)
        ).all(axis=1)
        if not is_unmasked.any():
            raise ValueError("there is nothing to draw: every object is masked")
        self.scaling = scaling if self.model else _choose_plot_scaling(self.table, backend)
        if not self.model:  # Missing values are imputed under the scaling that is drawn.
            backend = backend.replace_scaling(
                replace(backend.scaling, offset=self.scaling.offset, scale=self.scaling.scale)
            )
        self._backend, self._unmasked_rows = backend, np.flatnonzero(is_unmasked)
        self.n = len(self._unmasked_rows)
        self.partition = xr.DataArray(
            memberships[is_unmasked], {dim: p[dim].values for dim in partition_dims}, ("object", *partition_dims)
        ).dropna(partition_dims[0], how="all")
        infer_batch_kinds(self.partition)  # Validates the values.
        self.typicality = np.fmax.reduce(typicality[0][is_unmasked], axis=1) if typicality else None

    def get_dense_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return `rows` as a dense array in the data's units, with missing values imputed."""
        return self._backend.scaling.unscale_points(self._backend.to_centers(self._unmasked_rows[rows]))

    def iter_batches(self) -> Iterator[np.ndarray]:
        """Yield all objects in dense batches, which bounds the memory use for a wide sparse matrix."""
        batch_size = MAX_DENSIFIED_VALUES // self.feature_count + 1
        for start in range(0, self.n, batch_size):
            yield self.get_dense_rows(np.arange(start, min(start + batch_size, self.n)))

    def _apply_classical_mds(self, fit: Any) -> np.ndarray:
        """Replace the table by two classical MDS coordinates of the landmarks, and return the landmarks' rows."""
        if self.model:
            weights = align_to_objects(fit["weights"], self.table.objects) if "weights" in fit else None
            landmarks = self.model.create_backend(self.table, weights)
        else:
            landmarks = create_relational_backend(self.table)[1]
        points = np.pad(
            compute_principal_coordinates(
                landmarks.compute_pairwise_distances(), landmarks.sample_weight, _MDS_CANDIDATE_AXES
            ),
            ((0, 0), (0, 1)),
        )[:, :2]
        features = Axis.from_index("feature", pd.Index(["classical scaling, axis 1", "classical scaling, axis 2"]))
        self.table = Table(points, Axis(("object",), (len(points),)), features)
        if self.model:
            state = self.model.state | {"centers": self.model.centers @ points}
            self.model = replace(self.model, state=state, scaling=FeatureScaling(np.zeros(2), np.ones(2)))
        return landmarks.row_indices

    def scale_points(self, points: np.ndarray) -> np.ndarray:
        """Apply the feature scaling of the fit, or the default scaling if there is no fit."""
        return self.scaling.scale_points(points)


class PlotProjection:
    """Projection to two dimensions: the identity for up to two features, and otherwise PCA."""

    def __init__(self, plot_data: PlotData) -> None:
        self._plot_data, p = plot_data, plot_data.feature_count
        self.is_identity = p <= 2
        if self.is_identity:
            self._mean, self._basis = np.zeros(p), np.eye(p, 2)
            self.axis_labels = [
                format_plot_text(plot_data.table.get_column_name(f), 50)
                if plot_data.table.features.coords
                else f"feature {f}"
                for f in range(p)
            ]
            return
        self._mean = (
            np.sum([plot_data.scale_points(batch).sum(axis=0) for batch in plot_data.iter_batches()], axis=0)
            / plot_data.n
        )
        sample = (
            plot_data.scale_points(
                plot_data.get_dense_rows(sample_plot_indices(plot_data.n, max(2, min(2000, MAX_DENSIFIED_VALUES // p))))
            )
            - self._mean
        )
        _, singular_values, components = np.linalg.svd(np.vstack([sample, np.zeros((1, p))]), full_matrices=False)
        self._basis = components[:2].T * np.sign(components[:2].sum(axis=1) + 1e-12)
        variance_ratios = singular_values**2 / max((singular_values**2).sum(), 1e-300)
        self.axis_labels = [f"principal component {i + 1} ({variance_ratios[i]:.0%})" for i in range(2)]

    def project_points(self, points: np.ndarray) -> np.ndarray:
        return ((points if self.is_identity else self._plot_data.scale_points(points)) - self._mean) @ self._basis

    def project_covariance(self, covariance: np.ndarray) -> np.ndarray:
        assert self._plot_data.model is not None
        basis = self._basis if self.is_identity else self._basis * self._plot_data.model.scaling.scale[:, None]
        return basis.T @ covariance @ basis
