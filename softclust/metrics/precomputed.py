"""Precomputed dissimilarity matrices: extraction from the input, and validation."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data import columns
from ..data.chunks import is_lazy
from ..data.dataframes import assign_identifier_coords, build_object_axis, to_numeric_matrix
from ..data.interchange import to_pandas
from ..data.sparse import is_sparse
from ..data.table import Axis, Table, select_float_dtype
from ..utils.validation import require_memory, warn_excluded

_SYMMETRY_CHECK_TILE = 256  # A tile of this side length and its transposed counterpart fit in the cache.
_MATRIX_PROBE_SIZE = 64  # Rows and columns that are sampled to estimate a typical value.
_MAX_CODE_COLUMNS = 10  # Extra columns allowed beside a matrix. A wider table is not a dissimilarity matrix.
_SQUARE_MATRIX_HINT = "pass only the n columns of the n objects, as with data.drop(columns=[...])"


def _find_invalid_entry(matrix: np.ndarray) -> tuple[int, int, str] | None:
    """Return (row, column, violated rule) for the first invalid entry, or None if `matrix` is valid."""
    n = len(matrix)
    rtol = 1e-5 if matrix.dtype == np.float32 else 1e-6
    probe = matrix[:: n // _MATRIX_PROBE_SIZE + 1, :: n // _MATRIX_PROBE_SIZE + 1]
    positive = probe[(probe > 0) & (probe < np.inf)]
    atol = rtol * float(np.median(positive)) if positive.size else 0.0
    if (is_invalid := ~(abs(matrix.diagonal()) <= atol)).any():
        row = int(is_invalid.argmax())
        if np.isnan(matrix[row, row]):
            return row, row, "none may be missing, and the diagonal must be 0"
        return row, row, "the diagonal must be 0; if these are similarities, convert them, as with 1 - data"
    for top in range(0, n, _SYMMETRY_CHECK_TILE):
        for left in range(top, n, _SYMMETRY_CHECK_TILE):
            row_slice, column_slice = slice(top, top + _SYMMETRY_CHECK_TILE), slice(left, left + _SYMMETRY_CHECK_TILE)
            upper, lower = matrix[row_slice, column_slice], matrix[column_slice, row_slice].T
            if (upper == lower).all() and upper.min() >= -atol and upper.max() < np.inf:
                continue
            with np.errstate(invalid="ignore"):
                rules = {
                    "none may be missing": np.isnan(upper) | np.isnan(lower),
                    "all must be finite": np.isinf(upper) | np.isinf(lower),
                    "none may be negative": np.minimum(upper, lower) < -atol,
                    "the matrix must be symmetric; if that is meant, average it with its transpose": (
                        abs(upper - lower) > atol + rtol * abs(upper)
                    ),
                }
            for rule, is_violated in rules.items():
                if is_violated.any():
                    row, column = np.argwhere(is_violated)[0].tolist()
                    return top + row, left + column, rule
    return None


def _is_lower_triangular(matrix: np.ndarray) -> bool:
    """Return whether all cells above the diagonal are NaN."""
    return all(np.isnan(row[index + 1 :]).all() for index, row in enumerate(matrix))


def _fill_omitted_cells(matrix: np.ndarray) -> np.ndarray:
    """Mirror an all-NaN triangle from the other and set an all-NaN diagonal to 0. Copies only if that is needed."""
    lower = next((view for view in (matrix, matrix.T) if len(matrix) > 1 and _is_lower_triangular(view)), None)
    has_blank_diagonal = np.isnan(matrix.diagonal()).all()
    if lower is None and not has_blank_diagonal:
        return matrix
    require_memory(matrix.nbytes, "the symmetric matrix", "take a sample")
    filled = np.array(matrix if lower is None else lower, order="C")
    if lower is not None:
        for index, row in enumerate(filled):
            row[index + 1 :] = lower[index + 1 :, index]
    if has_blank_diagonal:
        np.fill_diagonal(filled, 0)
    return filled


def is_dissimilarity_matrix(values: object) -> bool:
    """Return whether `values` is an array that passes `validate_dissimilarity_matrix` and is not all 0."""
    if not isinstance(values, np.ndarray) or values.ndim != 2 or values.dtype.kind not in "iuf":
        return False
    if not len(values) == values.shape[1] > 1:
        return False
    values = _fill_omitted_cells(values)
    return _find_invalid_entry(values) is None and bool(values.any())


def _is_strict_triangle(values: np.ndarray) -> bool:
    """Return whether n × (n − 1) `values` are a triangle without its diagonal, whose empty column was skipped."""
    lower = next((view for view in (values, values[::-1, ::-1]) if np.isnan(view[0]).all()), None)
    return lower is not None and is_dissimilarity_matrix(np.pad(lower, ((0, 0), (0, 1)), constant_values=np.nan))


def _order_by_label(row_labels: pd.Index, column_labels: pd.Index) -> np.ndarray | None:
    """Return each row label's index in `column_labels`, or None. Labels are compared as text, as in file headers."""
    row_labels, column_labels = (index.to_flat_index().map(str) for index in (row_labels, column_labels))
    if not (row_labels.is_unique and column_labels.is_unique):
        return None
    order = column_labels.get_indexer(row_labels)
    return order if (order >= 0).all() else None


def is_dissimilarity_table(table: Table) -> bool:
    """Return whether `table` is a dissimilarity matrix, possibly with permuted columns or extra code columns."""
    values, (n, width) = table.values, table.values.shape
    if not isinstance(values, np.ndarray) or not n - 1 <= width <= n + _MAX_CODE_COLUMNS:
        return False
    if width < n:
        return width > 1 and _is_strict_triangle(values)
    # A small table with extra columns may be symmetric by chance, as counts with many zeros are.
    if (width == n or n > _MAX_CODE_COLUMNS) and any(map(is_dissimilarity_matrix, (values[:, :n], values[:, -n:]))):
        return True
    row_labels, column_labels = (
        axis.get_index(axis.dims[0]) if len(axis.dims) == 1 else None for axis in (table.objects, table.features)
    )
    if (
        row_labels is None
        or column_labels is None
        or len(column_labels) != width
        or (order := _order_by_label(row_labels, column_labels)) is None
    ):
        return False
    return not np.nan_to_num(values[np.arange(n), order]).any() and is_dissimilarity_matrix(values[:, order])


def _is_integer_valued(frame: pd.DataFrame) -> bool:
    return all((columns.to_numeric_array(column) % 1 == 0).all() for _, column in frame.items())


def _is_row_label_name(name: Any) -> bool:
    return columns.is_identifier_name(name) or columns.is_class_name(name)


def _has_leading_zero_diagonal(frame: pd.DataFrame) -> bool:
    leading_submatrix = np.nan_to_num(
        _to_float_matrix(to_numeric_matrix(frame.iloc[:_MATRIX_PROBE_SIZE, :_MATRIX_PROBE_SIZE]))
    )
    return np.allclose(leading_submatrix.diagonal(), 0, atol=1e-6 * abs(leading_submatrix).max())


def _drop_frame_columns(frame: pd.DataFrame, excluded: dict[int, str]) -> pd.DataFrame:
    # In pandas 2, `drop` and `iloc` copy the remaining columns, and `del` does not.
    remaining = frame.copy(deep=False)
    remaining.columns = pd.RangeIndex(frame.shape[1])
    for column_index in excluded:
        del remaining[column_index]
    remaining.columns = frame.columns.delete(list(excluded))
    return remaining


def find_non_matrix_columns(frame: pd.DataFrame) -> dict[int, str]:
    """Return the indices of the columns that are not part of the matrix, each mapped to the reason."""
    n, width = frame.shape
    if width <= n:
        return {}
    skipped = columns.find_non_feature_columns(frame)
    # A matrix column may resemble a counter, or belong to an object with a name such as "group".
    non_numeric = {
        column_index: reason
        for column_index, reason in skipped.items()
        if frame.dtypes.iloc[column_index].kind not in "iuf"
    }
    # A triangular matrix has an empty column.
    nonempty_non_numeric = {column_index: reason for column_index, reason in non_numeric.items() if reason != "empty"}
    label_columns = {
        column_index: reason
        for column_index, reason in skipped.items()
        if _is_row_label_name(frame.columns[column_index])
    }
    for excluded in (
        non_numeric,
        nonempty_non_numeric,
        nonempty_non_numeric | label_columns,
        non_numeric | label_columns,
    ):
        if width - len(excluded) == n:
            return excluded
    if width - len(skipped) == n and _has_leading_zero_diagonal(_drop_frame_columns(frame, skipped)):
        return skipped
    # Integer columns before or after a non-integer matrix are codes. Otherwise the matrix may be missing a row.
    remaining = [column_index for column_index in range(width) if column_index not in excluded]
    for codes in (remaining[:-n], remaining[n:]) if n < len(remaining) <= n + _MAX_CODE_COLUMNS else ():
        with_codes = excluded | dict.fromkeys(codes, "codes")
        matrix_frame = _drop_frame_columns(frame, with_codes)
        if (
            _has_leading_zero_diagonal(matrix_frame)
            and _is_integer_valued(frame.iloc[:, codes])
            and not _is_integer_valued(matrix_frame)
        ):
            return with_codes
    return excluded


def _extract_frame_matrix(frame: pd.DataFrame, description: str, *, allow_sparse: bool) -> tuple[Any, Axis]:
    objects, excluded = build_object_axis(frame), find_non_matrix_columns(frame)
    matrix_frame = _drop_frame_columns(frame, excluded)
    if matrix_frame.shape[0] != matrix_frame.shape[1]:
        raise ValueError(
            f"{description} must be square, got {len(matrix_frame)} rows and {matrix_frame.shape[1]} columns; {_SQUARE_MATRIX_HINT}"
        )
    order = None
    for column_index in excluded:  # The row labels may be a column, as when a file is read without an index.
        labels = pd.Index(frame.iloc[:, column_index])
        if (order := _order_by_label(labels, matrix_frame.columns)) is not None:
            objects = Axis.from_index("object", labels.rename(None) if columns.is_unnamed(labels.name) else labels)
            del excluded[column_index]
            break
    if order is None:
        order = _order_by_label(frame.index, matrix_frame.columns)
    excluded.pop(columns.find_index_column(frame), None)  # type: ignore[arg-type]
    if excluded:
        warn_excluded(f"not part of the {description}: {columns.format_skipped_columns(frame, excluded)}")
    matrix, objects = to_numeric_matrix(matrix_frame), assign_identifier_coords(objects, frame, excluded)
    if allow_sparse and is_sparse(matrix):
        return matrix if order is None else matrix[:, order].sorted_indices(), objects
    return _reorder_matrix_columns(_to_float_matrix(matrix, description), order), objects


def _reorder_matrix_columns(matrix: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    if order is None or (np.diff(order) == 1).all():
        return matrix
    require_memory(matrix.nbytes, "the matrix with its columns in row order", "sort the rows and columns identically")
    return matrix[:, order]


def _to_float_matrix(values: Any, description: str = "dissimilarities") -> np.ndarray:
    if is_sparse(values):
        raise ValueError("a sparse matrix leaves pairs out; if those are at dissimilarity 0, pass data.toarray()")
    values = values if is_lazy(values) else np.asanyarray(values)
    if values.dtype.kind not in "biufO":
        raise ValueError(f"{description} must be real numbers, got dtype {values.dtype}")
    dtype = select_float_dtype([values.dtype])
    if is_lazy(values) or values.dtype != dtype:
        require_memory(8.0 * values.size, f"the {description} as floats", "take a sample")
    try:
        floats = values.astype(dtype, copy=False) if not is_lazy(values) else values.astype(dtype).compute()
    except (TypeError, ValueError) as error:
        raise ValueError(f"{description} must be real numbers: {error}") from None
    return np.asarray(np.ma.filled(floats, np.nan))


def _to_square_form(values: np.ndarray, description: str) -> np.ndarray:
    if values.ndim == 2 and values.shape[0] == values.shape[1] and values.size:
        return values
    n = (1 + math.isqrt(1 + 8 * values.size)) // 2
    if values.ndim != 1 or not values.size or n * (n - 1) // 2 != values.size:
        raise ValueError(
            f"{description} must be a square matrix, or its n(n − 1)/2 pairs as pdist gives them, got shape {values.shape}"
        )
    require_memory(float(values.itemsize) * n * n, f"the square matrix of {n:,} objects", "take a sample")
    matrix, start = np.zeros((n, n), values.dtype), 0
    for row in range(n - 1):  # SciPy's squareform cannot be interrupted by Ctrl-C.
        stop = start + n - 1 - row
        matrix[row, row + 1 :] = matrix[row + 1 :, row] = values[start:stop]
        start = stop
    return matrix


def to_square_matrix(data: Any, description: str, *, allow_sparse: bool = False) -> tuple[Any, Axis]:
    """Return a square matrix of pairwise values, with its columns in row order, and the axis of its objects.

    With `allow_sparse`, a table of sparse columns gives a sparse matrix.
    """
    data = to_pandas(data)
    if isinstance(data, xr.Dataset):
        raise ValueError(f"{description} must be one matrix; pass one variable of the Dataset")
    if isinstance(data, pd.DataFrame) and data.size:
        matrix, objects = _extract_frame_matrix(data, description, allow_sparse=allow_sparse)
    elif isinstance(data, xr.DataArray) and data.ndim == 2:
        matrix, objects = (
            _to_square_form(_to_float_matrix(data.data, description), description),
            Axis.from_xarray(data, data.dims[:1], include_scalars=True),
        )
        if all(dim in data.xindexes for dim in data.dims):
            matrix = _reorder_matrix_columns(matrix, _order_by_label(*map(data.get_index, data.dims)))
    else:
        matrix = _to_square_form(_to_float_matrix(data, description), description)
        objects = Axis(("object",), matrix.shape[:1])
    return matrix, objects


def validate_dissimilarity_matrix(data: Any) -> tuple[np.ndarray, Axis]:
    """Validate a square or condensed dissimilarity matrix. Return it as a square float matrix, with its object axis.

    One triangle, the diagonal, or both may be all NaN.

    The result may be the caller's array, read-only or strided, so rounding errors are not corrected: the two triangles
    may differ by a relative 1e-6, and a 0 may be off by ±1e-6 times a typical value.
    """
    matrix, objects = to_square_matrix(data, "dissimilarities")
    matrix = _fill_omitted_cells(matrix)
    if violation := _find_invalid_entry(matrix):
        row, column, rule = violation
        row_name, column_name = objects.get_label(row), objects.get_label(column)
        description = f"the dissimilarity of {row_name!r} to {column_name!r} is {matrix[row, column]:.8g}"
        if row != column:
            description += f", and that of {column_name!r} to {row_name!r} is {matrix[column, row]:.8g}"
        raise ValueError(f"{description}, but {rule}")
    return matrix.T if matrix.strides[0] < matrix.strides[1] else matrix, objects
