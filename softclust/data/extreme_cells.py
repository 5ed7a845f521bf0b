"""Matrix cells with extreme values: their search by column bounds, and the detection of undeclared fill values."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .sparse import is_sparse
from .table import Table

MIN_FILL_VALUE_MAGNITUDE = 1e15  # The backends' screening kernel must flag every value of at least this magnitude.
_FILL_RATIO = 1e6  # A fill value is this many times larger than every other value of its column.
_LISTED_CELL_COUNT = 3


class MatrixCells(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def select_cells(self, indices: np.ndarray) -> "MatrixCells":
        return MatrixCells(*(array[indices] for array in self))


NO_CELLS = MatrixCells(np.empty(0, int), np.empty(0, int), np.empty(0))


def format_cells(cells: MatrixCells, table: Table) -> str:
    """Format the first few cells for a message, each with its value, row label and column label."""
    descriptions = [
        f"{value:g} in row {table.objects.get_label(row)!r}, column {table.get_column_name(column)!r}"
        for row, column, value in zip(*cells.select_cells(np.arange(len(cells.rows))[:_LISTED_CELL_COUNT]), strict=True)
    ]
    remaining_count = len(cells.rows) - len(descriptions)
    return "; ".join(descriptions) + (f"; and {remaining_count} more" if remaining_count else "")


def reject_fill_values(table: Table, cells: MatrixCells) -> None:
    """Raise a ValueError that names the fill values `cells` of `table`, if there are any."""
    if len(cells.rows):
        raise ValueError(
            f"data has what must be a fill value, over {_FILL_RATIO:g} times larger than the rest of its column: "
            f"{format_cells(cells, table)}; replace it with NaN"
        )


def find_fill_values_in_matrix(values: np.ndarray, weights: np.ndarray | None) -> MatrixCells:
    """Return the undeclared fill values of an in-memory matrix, which may contain NaN."""
    if not (np.abs(values) >= MIN_FILL_VALUE_MAGNITUDE).any():
        return NO_CELLS
    values, sample_weight = np.nan_to_num(values), np.ones(len(values)) if weights is None else np.asarray(weights)
    bounds = compute_fill_value_bounds(partial(compute_max_magnitudes_below, values, sample_weight), values.shape[1])
    return NO_CELLS if bounds is None else find_cells_outside_bounds(values, sample_weight, -bounds, bounds)


def compute_fill_value_bounds(
    compute_max_magnitudes: Callable[[np.ndarray], np.ndarray], column_count: int
) -> np.ndarray | None:
    """Return each column's magnitude above which a value is a fill value, or None if no column has one.

    `compute_max_magnitudes` maps upper bounds to each column's largest absolute value below its bound.
    """
    max_magnitudes = compute_max_magnitudes(np.full(column_count, np.inf))
    upper_bounds = max_magnitudes / 2  # Also covers the float32 rounding of the same fill value.
    ordinary_magnitudes = compute_max_magnitudes(upper_bounds)
    has_fill_value = (
        (max_magnitudes >= MIN_FILL_VALUE_MAGNITUDE)
        & (ordinary_magnitudes > 0)
        & (ordinary_magnitudes < max_magnitudes / _FILL_RATIO)
    )
    return np.where(has_fill_value, upper_bounds, np.inf) if has_fill_value.any() else None


def find_cells_outside_bounds(
    values: Any, sample_weight: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> MatrixCells:
    """Return the cells of a dense or sparse matrix outside their column's bounds, in rows with a positive weight."""
    if is_sparse(values):
        coo = values.tocoo()
        is_outside = (coo.data < lower[coo.col]) | (coo.data > upper[coo.col])
        cells = MatrixCells(coo.row, coo.col, coo.data).select_cells(is_outside)
    else:
        is_outside = (values < lower) | (values > upper)
        rows, columns = np.nonzero(is_outside) if is_outside.any() else np.empty((2, 0), int)
        cells = MatrixCells(rows, columns, values[rows, columns])
    return cells.select_cells(sample_weight[cells.rows] > 0)


def compute_max_magnitudes_below(values: Any, sample_weight: np.ndarray, upper_bounds: np.ndarray) -> np.ndarray:
    """Return each column's largest absolute value below its upper bound, or 0 if there is none."""
    magnitudes: Any = abs(values)
    if is_sparse(magnitudes):
        magnitudes.data[~(magnitudes.data < upper_bounds[magnitudes.indices])] = 0
        return magnitudes[sample_weight > 0].max(axis=0).toarray().ravel()
    return magnitudes.max(axis=0, where=(magnitudes < upper_bounds) & (sample_weight > 0)[:, None], initial=0)
