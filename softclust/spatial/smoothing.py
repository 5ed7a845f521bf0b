"""Spatial smoothing, which makes any algorithm favour spatially contiguous clusters (Chen and Zhang, 2004).

With x̄ the mean of an object's neighbourhood and s = α / (1 + α), the cost to a centre v is

    (1 − s)·d²(x, v) + s·d²(x̄, v) = d²(z, v) + s·(1 − s)·d²(x, x̄),   where z = x + s·(x̄ − x).

The data is therefore filtered once. The passes read z and add the last term, the surcharge, to every cost.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..backends.dense import DenseBackend
from ..backends.masks import compute_row_mask
from ..backends.matrix import MatrixBackend
from ..backends.missing import MissingValueBackend
from ..backends.scaling import FeatureScaling
from ..data.chunks import ChunkedArrays, run_single_threaded
from ..data.sparse import is_sparse
from ..data.table import ResultFields
from ..simd.threads import choose_worker_count
from ..utils.subspace import run_subspace_iteration
from ..utils.validation import require_memory
from .neighborhoods import GraphNeighborhood, Neighborhood, Patch, WindowNeighborhood

# A fit's `spatial_over` variable is either `SPATIAL_OVER_GRAPH` or the window's dimensions joined by the separator.
SPATIAL_OVER_GRAPH, SPATIAL_DIM_SEPARATOR = "neighbors", " × "


@dataclass(frozen=True)
class SpatialSmoothing:
    """A neighbourhood and its `weight` α, the weight of the neighbourhood mean relative to that of the object."""

    neighborhood: Neighborhood
    weight: float

    def to_fields(self) -> ResultFields:
        """Return the variables that a fit stores. A neighbour graph counts as input data and is not stored."""
        if isinstance(window := self.neighborhood, WindowNeighborhood):
            spatial_over = SPATIAL_DIM_SEPARATOR.join(map(str, window.window_dims))
            return {"spatial": ((), self.weight), "spatial_over": ((), spatial_over), "window": ((), window.width)}
        return {"spatial": ((), self.weight), "spatial_over": ((), SPATIAL_OVER_GRAPH)}


def prepare_for_smoothing(backend: MatrixBackend, neighborhood: Neighborhood) -> MatrixBackend:
    """Return a dense in-memory backend if the data is sparse, or if it is lazy and `neighborhood` is a graph.

    Neighbourhood means of sparse rows are dense, and a graph edge may connect any two chunks.
    """
    values, weights = backend.values, backend.weights
    if not (is_sparse(values) or (backend.is_lazy and isinstance(neighborhood, GraphNeighborhood))):
        return backend
    required_bytes = 2.0 * math.prod(values.shape) * values.dtype.itemsize
    require_memory(required_bytes, "the data for spatial=, dense and in memory,", "use fewer features, as from an SVD")
    values = values.toarray() if is_sparse(values) else np.asarray(values)
    backend_class = MissingValueBackend if backend.scaling.has_missing else DenseBackend
    return backend_class(values, None if weights is None else np.asarray(weights), backend.scaling)


def apply_spatial_smoothing(
    backend: MatrixBackend, smoothing: SpatialSmoothing, is_excluded: Any = None
) -> MatrixBackend:
    """Return the smoothed backend. Objects marked `is_excluded` are smoothed but enter no neighbourhood mean."""
    if smoothing.weight > 0:
        if backend.is_lazy:
            values, surcharges = _smooth_lazily(backend, smoothing, is_excluded)
        else:
            required_bytes = (backend.values.size + backend.n) * backend.values.dtype.itemsize
            require_memory(required_bytes, "the copy of the data for spatial=", "pass it in Dask chunks")
            stacked = _smooth_in_memory(
                backend.values, None if is_excluded is None else np.asarray(is_excluded), backend.scaling, smoothing
            )
            values, surcharges = stacked[:, :-1], stacked[:, -1]
        backend = type(backend)(values, backend.weights, backend.scaling, surcharges=surcharges)
    backend.smoothing = smoothing
    return backend


def _smooth_in_memory(
    values: np.ndarray, is_excluded: np.ndarray | None, scaling: FeatureScaling, smoothing: SpatialSmoothing
) -> np.ndarray:
    """Return the smoothed values, with the surcharges as the last column."""
    (n, p), (is_unmasked, incomplete_count, _) = values.shape, compute_row_mask(values, scaling)
    smoother = _PatchSmoother(
        layers=values.T,
        is_masked=None if is_unmasked is None else ~is_unmasked[None],
        is_excluded=None if is_excluded is None else is_excluded[None],
        has_missing=scaling.has_missing and incomplete_count > 0,
        scaling=scaling,
        neighbor_fraction=smoothing.weight / (1 + smoothing.weight),
        result=np.empty((p + 1, n), values.dtype),
    )
    patches = list(smoothing.neighborhood.iter_patches(p))
    # NumPy releases the GIL while it processes a patch.
    with ThreadPoolExecutor(choose_worker_count(len(patches), 16 * values.size)) as pool:
        list(pool.map(smoother.smooth_patch, patches))
    return smoother.result.T


@dataclass(frozen=True, kw_only=True)
class _PatchSmoother:
    """Smooths one patch at a time. The arrays are layers × objects, since NumPy is slow along a short last axis."""

    layers: np.ndarray
    is_masked: np.ndarray | None
    is_excluded: np.ndarray | None
    has_missing: bool
    scaling: FeatureScaling
    neighbor_fraction: float  # s = α / (1 + α).
    result: np.ndarray

    @np.errstate(invalid="ignore", divide="ignore", over="ignore")
    def smooth_patch(self, patch: Patch) -> None:
        """Write the smoothed values and the surcharges of `patch` to `result`."""
        extended, result = patch.get_extended(self.layers), patch.get_interior(self.result)
        offset, scale, feature_fractions = (
            values.astype(self.scaling.dtype).reshape(-1, *[1] * (extended.ndim - 1))
            for values in (
                self.scaling.offset,
                self.scaling.scale * self.scaling.kernel_scale,
                self.scaling.feature_fractions,
            )
        )
        # Subtracting the offset avoids loss of precision in the sums, and keeps a constant feature exactly constant.
        extended = np.subtract(extended, offset, order="C")
        if self.is_masked is not None:
            np.copyto(extended, np.nan, where=patch.get_extended(self.is_masked))
        if self.scaling.is_cosine:
            extended = _normalize_layers(extended * scale, feature_fractions) / scale
        interior, differences = patch.crop_to_interior(extended), self._compute_neighborhood_means(patch, extended)
        differences -= interior  # x̄ − x
        if self.scaling.is_cosine:
            smoothed = interior + self.neighbor_fraction * differences
            has_direction = (np.abs(smoothed) > 0).any(axis=0)  # The neighbourhood mean may cancel the object.
            result[:-1] = np.where(has_direction, smoothed, interior) + offset
        else:
            np.multiply(differences, self.neighbor_fraction, out=result[:-1])
            result[:-1] += patch.get_interior(self.layers)
        differences *= scale
        result[-1] = (
            self.neighbor_fraction
            * (1 - self.neighbor_fraction)
            * self._compute_squared_norms(differences, feature_fractions)
        )

    def _compute_squared_norms(self, differences: np.ndarray, feature_fractions: np.ndarray) -> np.ndarray:
        """Return the squared norms, rescaled for missing features like partial distances. 0 for a masked object."""
        squares = np.square(differences, out=differences)
        if self.has_missing:
            is_missing = np.isnan(squares)
            squares[is_missing] = 0
            squares /= np.where(is_missing.any(axis=0), (~is_missing * feature_fractions).sum(axis=0), 1)
        return np.fmax(squares.sum(axis=0), 0)  # fmax maps NaN to 0.

    def _compute_neighborhood_means(self, patch: Patch, extended: np.ndarray) -> np.ndarray:
        """Return each feature's mean over the neighbours that have it, or the object's own value if none has it."""
        is_ignored = np.isnan(extended if self.has_missing else extended[:1])
        if self.is_excluded is not None:
            is_ignored |= patch.get_extended(self.is_excluded)
        counts = patch.sum_neighborhoods((~is_ignored).astype(extended.dtype))
        if not is_ignored.any():
            means = patch.sum_neighborhoods(extended)
            means /= counts
            return means
        return np.where(
            counts > 0,
            patch.sum_neighborhoods(np.where(is_ignored, 0, extended)) / counts,
            patch.crop_to_interior(extended),
        )


def _normalize_layers(layers: np.ndarray, feature_fractions: np.ndarray) -> np.ndarray:
    """Normalize each object to a squared norm equal to its observed fraction, as `MissingValueBackend` does."""
    layers = layers / np.fmax.reduce(np.abs(layers))  # Prevents overflow of the squares.
    return layers * np.sqrt((~np.isnan(layers) * feature_fractions).sum(axis=0) / np.nansum(layers**2, axis=0))


def _smooth_lazily(backend: MatrixBackend, smoothing: SpatialSmoothing, is_excluded: Any) -> tuple[Any, Any]:
    """Return lazy smoothed values and surcharges. Chunks split the grid's first dimension, with a halo on each side."""
    import dask.array as da

    window, values = smoothing.neighborhood, backend.chunks.arrays[0]
    assert isinstance(window, WindowNeighborhood)
    length, p = window.shape[0], backend.scaling.p
    # The last column holds the exclusion flags on input and the surcharges on output.
    exclusion_flags = (
        da.zeros(backend.n, dtype=bool, chunks=values.chunks[:1]) if is_excluded is None else da.asarray(is_excluded)
    )
    stacked = da.concatenate([values, exclusion_flags.rechunk(values.chunks[:1])[:, None].astype(values.dtype)], axis=1)
    objects_per_slice = backend.n // length
    boundaries = np.unique(np.cumsum([0, *values.chunks[0]]) // objects_per_slice)
    grid_chunks = stacked.rechunk((tuple(np.diff(boundaries * objects_per_slice).tolist()), p + 1)).reshape(
        length, objects_per_slice, p + 1
    )
    chunk_function = partial(run_single_threaded, _smooth_chunk, backend.scaling, smoothing)
    meta = np.empty((0, 0, 0), values.dtype)
    stacked = grid_chunks.map_overlap(chunk_function, depth={0: window.radii[0]}, boundary="none", meta=meta).reshape(
        backend.n, p + 1
    )
    values, surcharges = stacked[:, :-1], stacked[:, -1]
    if backend.chunks.is_persisted:  # Otherwise every pass would repeat the smoothing.
        import dask

        return dask.persist(values, surcharges, optimize_graph=False)
    return values, surcharges


def _smooth_chunk(scaling: FeatureScaling, smoothing: SpatialSmoothing, chunk: np.ndarray) -> np.ndarray:
    assert isinstance(window := smoothing.neighborhood, WindowNeighborhood)
    chunk_smoothing = replace(smoothing, neighborhood=replace(window, shape=(len(chunk), *window.shape[1:])))
    flat = chunk.reshape(-1, chunk.shape[-1])
    return _smooth_in_memory(flat[:, :-1], flat[:, -1] > 0, scaling, chunk_smoothing).reshape(chunk.shape)


# `spatial="auto"`: the smoothing weight, estimated from the semivariance between neighbours.
#
# Most pairs of neighbours belong to one cluster, so their median squared difference estimates the noise variance. The
# remainder of the mean squared difference is attributed to edges. Smoothing reduces noise and blurs edges, so the weight
# increases with the noise-to-edge ratio. The constants were tuned on synthetic images, volumes and series.

_CHI_SQUARE_MEDIAN = 0.4549  # Median of the square of a standard normal variable.
_NOISE_TO_EDGE_FACTOR = 0.6  # Weight per unit of noise variance / edge variance.
_MAX_SPATIAL_WEIGHT = 7.5  # Limit of the weight as the edge variance tends to 0.
_NOISE_FRACTION_FACTOR = (
    20  # The weight is at most this × noise variance / total variance, since weak noise needs no smoothing.
)
_CORRELATION_FACTOR = (
    12  # The weight is at most this × the neighbour correlation, since uncorrelated ones are uninformative.
)
_CORRELATION_STANDARD_ERRORS = 3  # Standard errors subtracted from that correlation.
_PAIR_DIFFERENCE_QUANTILE, _PAIR_OUTLIER_FACTOR = (
    0.99,
    3,
)  # A pair is an outlier if its difference exceeds the factor × this quantile of the differences.
_CORRELATION_POWER_ITERATIONS = 8  # Power iterations for the first principal component.


def estimate_spatial_weight(backend: MatrixBackend, neighborhood: Neighborhood, is_excluded: Any) -> float:
    """Return the smoothing weight α, rounded to one decimal. It is 0 if no noise is detected."""
    points, neighbors = _sample_neighbor_pairs(backend, neighborhood, is_excluded)
    is_observed = ~np.isnan(points - neighbors).all(axis=0)
    if not is_observed.any():
        return 0.0
    points, neighbors = points[:, is_observed], neighbors[:, is_observed]
    # A few hot pixels or spikes would dominate the edge variance and the total variance.
    max_differences = np.nan_to_num(np.abs(points - neighbors)).max(axis=1)
    is_inlier = max_differences <= _PAIR_OUTLIER_FACTOR * np.quantile(max_differences, _PAIR_DIFFERENCE_QUANTILE)
    points, neighbors = points[is_inlier], neighbors[is_inlier]
    semivariances = (points - neighbors) ** 2 / 2  # Without edges, their mean is the noise variance.
    noise_variance = np.nanmedian(semivariances, axis=0).sum() / _CHI_SQUARE_MEDIAN
    edge_variance = max(np.nanmean(semivariances, axis=0).sum() - noise_variance, 0)
    variance = np.nanvar(np.vstack([points, neighbors]), axis=0).sum()
    if noise_variance <= 1e-20 * variance:
        return 0.0
    weight = min(
        noise_variance / (edge_variance / _NOISE_TO_EDGE_FACTOR + noise_variance / _MAX_SPATIAL_WEIGHT),
        _NOISE_FRACTION_FACTOR * noise_variance / variance,
        _CORRELATION_FACTOR * _estimate_neighbor_correlation(points, neighbors),
    )
    return round(float(weight), 1)


def _sample_neighbor_pairs(
    backend: MatrixBackend, neighborhood: Neighborhood, is_excluded: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return sampled objects and one neighbour of each, in the kernels' scale, with NaN for missing values."""
    sample, scaling = backend.get_sample(), backend.scaling
    neighbor_rows = neighborhood.sample_neighbors(sample.row_indices, np.random.default_rng(0))
    rows, inverse = np.unique(neighbor_rows, return_inverse=True)
    values, *exclusion_flags = ChunkedArrays(
        backend.values, *([] if is_excluded is None else [is_excluded])
    ).gather_rows(rows)
    is_measurable = compute_row_mask(values, scaling)[0]
    is_valid_pair = neighbor_rows != sample.row_indices
    if is_measurable is not None:
        is_valid_pair &= is_measurable[inverse]
    if exclusion_flags:
        is_valid_pair &= ~exclusion_flags[0][inverse]
    return scaling.scale_points(sample.values[is_valid_pair]) * scaling.kernel_scale, scaling.scale_points(
        values[inverse[is_valid_pair]]
    ) * scaling.kernel_scale


def _estimate_neighbor_correlation(points: np.ndarray, neighbors: np.ndarray) -> float:
    """Return the neighbour correlation in excess of chance, over all features or along the first principal component.

    The larger of the two is used, because with many noisy bands the clusters differ in only a few directions.
    """
    points, neighbors = (np.nan_to_num(values - np.nanmean(values, axis=0)) for values in (points, neighbors))
    direction = run_subspace_iteration(
        lambda axes: np.einsum("if,ia->fa", points, np.einsum("if,fa->ia", points, axes)),
        np.random.default_rng(0).normal(size=(points.shape[1], 1)),
        _CORRELATION_POWER_ITERATIONS,
    )[:, 0]
    projections = [np.einsum("if,f", values, direction) for values in (points, neighbors)]
    return max(
        max(_compute_uncentered_correlation(points, neighbors), _compute_uncentered_correlation(*projections))
        - _CORRELATION_STANDARD_ERRORS / np.sqrt(len(points)),
        0.0,
    )


def _compute_uncentered_correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float((a * b).sum() / (np.sqrt((a * a).sum() * (b * b).sum()) or 1.0))
