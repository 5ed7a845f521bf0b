"""Conversion of sparse matrices to a `Table` whose values are a CSR array of floats.

The indices are validated, sorted and free of duplicates. The input's arrays are shared if possible and never modified.
"""

from typing import Any

import numpy as np
import pandas as pd

from ..utils.validation import require_memory
from .columns import to_numeric_array
from .interchange import is_sparse_anndata
from .table import Axis, Table, locate_labels, to_dims

_COLUMN_AXIS_NAMES, _ROW_AXIS_NAMES = (("feature",), (1,), (-1,)), ((0,), (-2,))
# Peak size of the dense arrays that a fit allocates at any k, such as the scaling, the moments and the labels.
_BYTES_PER_FEATURE, _BYTES_PER_OBJECT = 8 * 32, 8 * 12


def is_sparse(data: object) -> bool:
    """Whether `data` is a SciPy sparse matrix or an AnnData that contains one."""
    return hasattr(type(data), "tocsr") or is_sparse_anndata(data)


def is_zero_filled_sparse_dtype(dtype: Any) -> bool:
    """Whether `dtype` is a numeric pandas SparseDtype with the fill value 0."""
    is_numeric = isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf"
    return is_numeric and bool(pd.notna(dtype.fill_value) and dtype.fill_value == 0)


def convert_sparse_to_table(data: Any, feature_dim: object, names: pd.Index | None = None) -> Table:
    """Convert a sparse matrix or AnnData to a `Table`. `names` selects and orders the features of an AnnData."""
    if hasattr(type(data), "tocsr"):
        return _convert_scipy_matrix(data, feature_dim)
    if feature_dim is not None and to_dims(feature_dim) not in _COLUMN_AXIS_NAMES:
        raise ValueError(f"a table's features are its columns, so feature_dim={feature_dim!r} does not apply")
    _require_memory_for_shape(*data.shape)
    in_memory = data.X.to_memory() if hasattr(data.X, "to_memory") else data.X
    values, rows, columns = to_canonical_csr(in_memory), data.obs_names, data.var_names
    if names is not None and (order := locate_labels(names, columns, "the features", allow_extra=True)) is not None:
        values, columns = values[:, order], columns[order]
        values.sort_indices()
    return Table(values, Axis.from_index("object", rows), Axis.from_index("feature", columns))


def _require_memory_for_shape(object_count: int, feature_count: int) -> None:
    """Raise TooLargeError if the shape alone is too large, however few values the matrix stores."""
    require_memory(
        float(_BYTES_PER_OBJECT) * object_count + float(_BYTES_PER_FEATURE) * feature_count,
        f"a sparse matrix of {object_count:,} objects and {feature_count:,} features",
        "drop its empty rows and columns, or hash the features into fewer columns",
    )


def _convert_scipy_matrix(matrix: Any, feature_dim: object) -> Table:
    if matrix.ndim == 1 and feature_dim is None:
        matrix = matrix.reshape(-1, 1)
    if matrix.ndim != 2:
        raise ValueError(f"sparse data must be objects × features, got shape {matrix.shape}")
    is_transposed = feature_dim is not None and to_dims(feature_dim) in _ROW_AXIS_NAMES
    if feature_dim is not None and not is_transposed and to_dims(feature_dim) not in _COLUMN_AXIS_NAMES:
        raise ValueError(f"a sparse matrix has its features along axis 0 or 1, got feature_dim={feature_dim!r}")
    _require_memory_for_shape(*(matrix.shape[::-1] if is_transposed else matrix.shape))
    values = to_canonical_csr(matrix).T.tocsr() if is_transposed else to_canonical_csr(matrix)
    return Table(values, Axis(("object",), values.shape[:1]), Axis(("feature",), values.shape[1:]))


def to_canonical_csr(matrix: Any) -> Any:
    """Return `matrix` as a float CSR array with validated, sorted and unique indices."""
    from scipy import sparse  # Slow to import, but already loaded if the input is sparse.

    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"data must hold real numbers, got dtype {matrix.dtype}")
    _validate_sparse_indices(matrix)  # SciPy's conversions do not check bounds.
    converted = matrix.tocsr()
    if matrix.format not in ("csr", "csc", "bsr", "coo"):
        _validate_sparse_indices(converted)
    # Create a new array, because SciPy's cached `has_canonical_format` is stale if the indices were modified.
    values = sparse.csr_array((converted.data, converted.indices, converted.indptr), shape=converted.shape)
    if not values.has_canonical_format:
        values = values.copy() if converted is matrix else values
        values.sum_duplicates()
    values.data = np.ascontiguousarray(values.data, np.float32 if values.dtype == np.float32 else float)
    return values


def _validate_sparse_indices(matrix: Any) -> None:
    if matrix.format == "coo":
        axes = zip(matrix.coords, matrix.shape, strict=True)
        is_valid = all(
            len(indices) == len(matrix.data) and _has_indices_in_range(indices, size) for indices, size in axes
        )
    elif matrix.format in ("csr", "csc", "bsr"):
        shape = np.floor_divide(matrix.shape, getattr(matrix, "blocksize", 1))
        major_size, minor_size = shape[::-1] if matrix.format == "csc" else shape
        indptr = matrix.indptr
        is_valid = (
            indptr.shape == (major_size + 1,)
            and indptr[0] == 0
            and _has_indices_in_range(indptr, min(len(matrix.indices), len(matrix.data)) + 1)
            and (indptr[1:] >= indptr[:-1]).all()
            and _has_indices_in_range(matrix.indices[: indptr[-1]], minor_size)
        )
    else:
        return
    if not is_valid:
        raise ValueError(
            f"the sparse matrix is damaged: its indices are inconsistent with its data and shape {matrix.shape}"
        )


def _has_indices_in_range(indices: np.ndarray, size: int) -> bool:
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        return False
    return not len(indices) or bool(indices.min() >= 0 and indices.max() < size)


def convert_frame_to_csr(frame: pd.DataFrame) -> Any:
    """Convert a numeric DataFrame with sparse and possibly dense columns to a CSR array."""
    from scipy import sparse

    rows, entries = [], []
    for _, column in frame.items():
        if is_zero_filled_sparse_dtype(column.dtype):
            sparse_array: Any = column.array
            rows.append(sparse_array.sp_index.indices)
            entries.append(sparse_array.sp_values)
        else:
            numbers = to_numeric_array(column)
            rows.append(np.flatnonzero(numbers))
            entries.append(numbers[rows[-1]])
    indptr = np.cumsum([0, *map(len, rows)])
    return to_canonical_csr(
        sparse.csc_array((np.concatenate(entries), np.concatenate(rows), indptr), shape=frame.shape)
    )
