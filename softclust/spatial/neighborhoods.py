"""Spatial neighbourhoods: a sliding window over a grid of objects, or the edges of a graph.

Both split the objects into patches that fit in the CPU cache. A patch has an interior, whose results are computed, and
an extended region, which adds the interior's neighbours (the halo). An object belongs to its own neighbourhood.
"""

import itertools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.sparse import is_sparse
from ..data.table import Axis, locate_labels

if TYPE_CHECKING:
    from scipy import sparse

# Conversion of the `neighbors` argument to a sparse adjacency matrix that is aligned with the objects.

_ADJACENCY_FORMATS = (
    "an adjacency matrix of numbers: sparse, an array, or a DataFrame or DataArray with the objects' labels"
)


def build_adjacency_matrix(neighbors: Any, objects: Axis) -> Any:
    """Return a new CSR array whose row i has the edge weights of object i, without self-loops."""
    from scipy import sparse  # Slow to import.

    rows, columns = _get_adjacency_labels(neighbors)
    try:
        values = neighbors if is_sparse(neighbors) else np.asarray(neighbors)
        values = values if values.dtype.kind in "biuf" else values.astype(str).astype(float)
    except (TypeError, ValueError):
        raise ValueError(f"neighbors must be {_ADJACENCY_FORMATS}, got this {type(neighbors).__name__}") from None
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        raise ValueError(f"neighbors must be square, as {_ADJACENCY_FORMATS}; got the shape {values.shape}")
    matrix = sparse.csr_array(values, dtype=float, copy=True)
    if rows is not None and columns is not None:
        matrix = _align_adjacency(matrix, rows, columns, objects)
    if matrix.shape[0] != objects.size:
        raise ValueError(
            f"neighbors must have a row and a column for each of {objects.size:,} objects, got {matrix.shape}"
        )
    matrix = matrix.tocoo()
    is_edge = (matrix.row != matrix.col) & (matrix.data != 0)
    sources, targets, edge_weights = matrix.row[is_edge], matrix.col[is_edge], matrix.data[is_edge]
    if (is_invalid := ~(np.isfinite(edge_weights) & (edge_weights > 0))).any():
        first_invalid = is_invalid.argmax()
        raise ValueError(
            f"neighbors must be finite and not negative, with 0 for no link, got {edge_weights[first_invalid]:g} "
            f"from {objects.get_label(sources[first_invalid])!r} to {objects.get_label(targets[first_invalid])!r}"
        )
    return sparse.csr_array((edge_weights, (sources, targets)), shape=matrix.shape)


def _get_adjacency_labels(neighbors: object) -> tuple[pd.Index | None, pd.Index | None]:
    """Return the row labels and the column labels. An unlabelled axis takes the labels of the other axis."""
    if isinstance(neighbors, pd.DataFrame):
        axis_labels = [None if _is_default_range_index(index) else index for index in neighbors.axes]
        if not any(index is not None for index in axis_labels):
            return neighbors.index, neighbors.columns
    elif isinstance(neighbors, xr.DataArray) and neighbors.ndim == 2:
        axis_labels = [neighbors.indexes.get(dim) for dim in neighbors.dims]
    else:
        return None, None
    rows, columns = axis_labels
    return columns if rows is None else rows, rows if columns is None else columns


def _is_default_range_index(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1


def _align_adjacency(matrix: Any, rows: pd.Index, columns: pd.Index, objects: Axis) -> Any:
    """Select and order rows and columns by the object labels. If the objects have none, keep the row order."""
    object_labels = objects.get_index(objects.dims[0]) if len(objects.dims) == 1 else None
    row_order, column_order = (
        locate_labels(
            rows if object_labels is None else object_labels,
            labels,
            "the labels of the objects and of neighbors",
            allow_extra=True,
        )
        for labels in (rows, columns)
    )
    matrix = matrix if row_order is None else matrix[row_order]
    return matrix if column_order is None else matrix[:, column_order]


# Windows and graphs.

_PATCH_VALUES, _MIN_PATCH_OBJECTS = 2**17, 2**11  # Target size of a patch, in values and in objects.
_PATCH_ASPECT_RATIO = 8  # A grid patch is this many times longer along the last axis, where NumPy is fastest.


@dataclass(frozen=True)
class GridPatch:
    """A box of grid cells. `get_interior` and `get_extended` map layers × objects to layers × box dimensions."""

    window: "WindowNeighborhood"
    inner: tuple[slice, ...]

    @cached_property
    def _outer(self) -> list[slice]:
        axes = zip(self.inner, self.window.radii, strict=True)
        return [slice(max(inner.start - radius, 0), inner.stop + radius) for inner, radius in axes]

    @cached_property
    def _relative_inner(self) -> list[slice]:
        """`inner`, relative to the start of the extended region."""
        axes = zip(self.inner, self._outer, strict=True)
        return [slice(inner.start - outer.start, inner.stop - outer.start) for inner, outer in axes]

    def get_interior(self, layers: np.ndarray) -> np.ndarray:
        """Return a view of the patch's interior objects."""
        return layers.reshape(len(layers), *self.window.shape)[:, *self.inner]

    def get_extended(self, layers: np.ndarray) -> np.ndarray:
        return layers.reshape(len(layers), *self.window.shape)[:, *self._outer]

    def crop_to_interior(self, extended: np.ndarray) -> np.ndarray:
        return extended[:, *self._relative_inner]

    def sum_neighborhoods(self, extended: np.ndarray) -> np.ndarray:
        """Return the window sums, one axis at a time. The summation order and rounding do not depend on the patch."""
        for axis, (inner, radius) in enumerate(zip(self._relative_inner, self.window.radii, strict=True), 1):
            swapped = extended.swapaxes(0, axis)
            sums = swapped[inner].copy(order="K")
            for shift in itertools.chain(range(-radius, 0), range(1, radius + 1)):
                start, stop = max(inner.start + shift, 0), min(inner.stop + shift, len(swapped))
                if start < stop:
                    sums[start - shift - inner.start : stop - shift - inner.start] += swapped[start:stop]
            extended = sums.swapaxes(0, axis)
        return extended


@dataclass(frozen=True)
class WindowNeighborhood:
    """A box of `width` objects along each of `window_dims`, clipped at the boundary of the grid."""

    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    window_dims: tuple[Hashable, ...]
    width: int

    @cached_property
    def radii(self) -> tuple[int, ...]:
        axes = zip(self.dims, self.shape, strict=True)
        return tuple(min(self.width // 2, size - 1) if dim in self.window_dims else 0 for dim, size in axes)

    def iter_patches(self, p: int) -> Iterator[GridPatch]:
        patch_shape, max_objects = np.array(self.shape), max(_PATCH_VALUES // p, _MIN_PATCH_OBJECTS)
        # A side much shorter than the window would spend most of the work on the halo.
        target_aspect = np.array(self.radii) + 0.5
        target_aspect[-1] *= _PATCH_ASPECT_RATIO
        while math.prod(patch_shape) > max_objects and (can_halve := patch_shape > 4 * np.array(self.radii) + 1).any():
            longest_axis = (can_halve * patch_shape / target_aspect).argmax()
            patch_shape[longest_axis] = (patch_shape[longest_axis] + 1) // 2
        axis_slices = [
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(self.shape, patch_shape.tolist(), strict=True)
        ]
        return (GridPatch(self, inner) for inner in itertools.product(*axis_slices))

    def sample_neighbors(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return an adjacent object, along a random window dimension, for each of `rows`."""
        grid_indices = np.array(np.unravel_index(rows, self.shape))
        axes, row_range = rng.choice(np.flatnonzero(self.radii), len(rows)), np.arange(len(rows))
        grid_indices[axes, row_range] += np.where(grid_indices[axes, row_range] + 1 < np.array(self.shape)[axes], 1, -1)
        return np.ravel_multi_index(tuple(grid_indices), self.shape)


@dataclass(frozen=True)
class GraphPatch:
    """The graph counterpart of `GridPatch`. The extended region has one entry per edge, with self-loops first."""

    rows: slice
    neighbor_indices: np.ndarray
    edge_weights: np.ndarray
    edge_starts: np.ndarray  # Index of each object's first edge.

    def get_interior(self, layers: np.ndarray) -> np.ndarray:
        return layers[:, self.rows]

    def get_extended(self, layers: np.ndarray) -> np.ndarray:
        return layers[:, self.neighbor_indices]

    def crop_to_interior(self, extended: np.ndarray) -> np.ndarray:
        return extended[:, self.edge_starts]

    def sum_neighborhoods(self, extended: np.ndarray) -> np.ndarray:
        return np.add.reduceat(extended * self.edge_weights, self.edge_starts, axis=1)


@dataclass(frozen=True)
class GraphNeighborhood:
    """Neighbourhoods defined by a weighted adjacency matrix in CSR format.

    An object's self-loop has the weight of its heaviest edge. Scaling a row therefore has no effect, and the graph of a
    grid gives the same result as the window.
    """

    adjacency: "sparse.csr_array"

    def iter_patches(self, p: int) -> Iterator[GraphPatch]:
        n = self.adjacency.shape[0]
        edge_offsets = self.adjacency.indptr + np.arange(n + 1)  # Edges before each object, including self-loops.
        boundaries = np.unique(
            [*edge_offsets.searchsorted(np.arange(0, edge_offsets[-1], 2 * _PATCH_VALUES // p + 1)), n]
        )
        for start, stop in itertools.pairwise(boundaries):
            submatrix = self.adjacency[start:stop]
            starts, counts = submatrix.indptr[:-1], np.diff(submatrix.indptr)
            edge_weights = submatrix.data / submatrix.max(axis=1).toarray().ravel().repeat(counts)
            yield GraphPatch(
                rows=slice(start, stop),
                neighbor_indices=np.insert(submatrix.indices, starts, np.arange(start, stop)),
                edge_weights=np.insert(edge_weights, starts, 1.0),
                edge_starts=starts + np.arange(stop - start),
            )

    def sample_neighbors(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a neighbour, sampled by edge weight, for each of `rows`. An isolated object is its own neighbour."""
        submatrix = self.adjacency[rows]
        cumulative = np.append(0, np.cumsum(submatrix.data / self.adjacency.data.max()))
        low, high = cumulative[submatrix.indptr[:-1]], cumulative[submatrix.indptr[1:]]
        edge_indices = cumulative.searchsorted(low + (high - low) * rng.random(len(rows)), side="right") - 1
        return np.where(high > low, np.append(submatrix.indices, 0)[edge_indices], rows)


Neighborhood = WindowNeighborhood | GraphNeighborhood
Patch = GridPatch | GraphPatch
