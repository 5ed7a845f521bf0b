"""Detection of cells that would dominate a fit: undeclared fill values, and gross outliers such as a code of 9999."""

import math
from functools import partial

import numpy as np

from ..data.extreme_cells import (
    NO_CELLS,
    MatrixCells,
    compute_fill_value_bounds,
    compute_max_magnitudes_below,
    find_cells_outside_bounds,
)
from .matrix import MatrixBackend

_OUTLIER_RATIO = 10  # An outlier is this many times farther from the median than the next value (Dixon's gap ratio).
_MAX_OUTLIER_FRACTION = 0.05  # Of a column's weight.
# This many distinct outliers of a column, whose distances from its median are within this ratio, are a distant cluster.
_MIN_CLUSTER_SIZE, _MAX_CLUSTER_RATIO = 3, 1.5
_MAX_CODE_COUNT = 4  # Up to this many distinct integers are missing-value codes, such as 97, 98 and 99, and no cluster.


def find_fill_values(backend: MatrixBackend) -> MatrixCells:
    """Find values such as 1e20 in a column of ordinary ones, which would reduce other distances to rounding error."""

    def compute_max_magnitudes(upper_bounds: np.ndarray) -> np.ndarray:
        return np.max(backend.map_chunks(partial(_compute_chunk_max_magnitudes, upper_bounds)), axis=0)

    bounds = compute_fill_value_bounds(compute_max_magnitudes, backend.scaling.p)
    return NO_CELLS if bounds is None else _find_cells_outside(backend, -bounds, bounds)


def find_outlier_cells(
    backend: MatrixBackend, columns: np.ndarray, sample_values: np.ndarray, quantiles: np.ndarray
) -> tuple[MatrixCells, np.ndarray]:
    """Return the gross outliers of `columns`, and whether each is isolated rather than part of a distant cluster.

    `sample_values` and `quantiles` have a row for each of `columns`. The quantiles are at evenly spaced probabilities.
    """
    width = quantiles.shape[1]
    medians = quantiles[:, width // 2]
    sorted_distances = np.sort(np.abs(quantiles - medians[:, None]), axis=1)
    radii = sorted_distances[:, -1 - math.ceil(_MAX_OUTLIER_FRACTION * width)]
    # An outlier must also dominate all other columns combined. A radius is about 2 standard deviations.
    fences = _OUTLIER_RATIO * max(1, math.sqrt(len(columns)) / 2) * radii
    fences[sorted_distances[:, width // 2] == 0] = np.inf  # The rare values of a mostly constant column are its signal.
    lower, upper = np.full(backend.scaling.p, -np.inf), np.full(backend.scaling.p, np.inf)
    lower[columns], upper[columns] = medians - fences, medians + fences
    cells = _find_cells_outside(backend, lower, upper)

    is_outlier, is_isolated = np.zeros((2, len(cells.rows)), bool)
    for index in np.flatnonzero(np.isin(columns, cells.columns)):
        candidates = np.flatnonzero(cells.columns == columns[index])
        distances = np.abs(cells.values[candidates] - medians[index])
        sample_distances = np.abs(sample_values[index] - medians[index])
        distance_levels = np.append(sample_distances[sample_distances <= fences[index]].max(), np.unique(distances))
        jump_indices = np.flatnonzero(distance_levels[1:] > _OUTLIER_RATIO * distance_levels[:-1])
        if len(jump_indices):  # Without a gap, the values are the tail of a skewed distribution.
            outlier_distances, outliers = (
                distance_levels[jump_indices[0] + 1 :],
                candidates[distances > distance_levels[jump_indices[0]]],
            )
            is_integer_valued = not (cells.values[outliers] % 1).any()
            window_ends = outlier_distances[_MAX_CODE_COUNT if is_integer_valued else _MIN_CLUSTER_SIZE - 1 :]
            is_outlier[outliers] = True
            is_isolated[outliers] = not (window_ends < _MAX_CLUSTER_RATIO * outlier_distances[: len(window_ends)]).any()
    if len(np.unique(cells.rows[is_outlier])) > backend.active_count / 2:  # Outliers are a minority by definition.
        is_outlier[:] = False
    return cells.select_cells(is_outlier), is_isolated[is_outlier]


def exclude_rows(backend: MatrixBackend, rows: np.ndarray) -> MatrixBackend:
    """Return a backend in which the objects at `rows` have weight 0."""
    if not len(rows):
        return backend
    if backend.is_lazy:
        import dask.array

        indices = dask.array.arange(backend.n, chunks=(backend.chunks.sizes,))
    else:
        indices = np.arange(backend.n)
    return backend.replace_weights(~np.isin(indices, rows) * (1.0 if backend.weights is None else backend.weights))


def _find_cells_outside(backend: MatrixBackend, lower: np.ndarray, upper: np.ndarray) -> MatrixCells:
    """Return the cells outside their column's bounds, in objects with a positive weight."""
    return MatrixCells(
        *map(np.concatenate, zip(*backend.map_chunks(partial(_find_in_chunk, lower, upper)), strict=True))
    )


def _find_in_chunk(lower: np.ndarray, upper: np.ndarray, chunk: MatrixBackend) -> MatrixCells:
    cells = find_cells_outside_bounds(chunk.values, chunk.sample_weight, lower, upper)
    return cells._replace(rows=chunk.row_indices[cells.rows]) if len(cells.rows) else cells


def _compute_chunk_max_magnitudes(upper_bounds: np.ndarray, chunk: MatrixBackend) -> np.ndarray:
    return compute_max_magnitudes_below(chunk.values, chunk.sample_weight, upper_bounds)
