"""Conversion of polars, Arrow and AnnData tables to pandas, the only table type that the package uses internally."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..utils.validation import require_memory
from .columns import is_identifier_name, is_key_name

if TYPE_CHECKING:
    import pyarrow

_MAX_EXACT_INTEGER = 2**53  # in float64


def to_pandas(data: Any) -> Any:
    """Convert a polars, PyArrow or AnnData table to a DataFrame, and a column to a Series.

    Any other input, including an AnnData with a sparse X, is returned unchanged.
    """
    if _is_library_instance(data, "polars", "LazyFrame"):
        data = data.collect()
    if _is_library_instance(data, "pyarrow", "RecordBatchReader"):
        data = data.read_all()
    if _is_library_instance(data, "polars", "DataFrame"):
        return _convert_polars_frame(data)
    if _is_library_instance(data, "polars", "Series"):
        return _convert_polars_frame(data.to_frame()).iloc[:, 0]
    if _is_library_instance(data, "pyarrow", "Table", "RecordBatch"):
        columns = zip(data.column_names, data.columns, strict=True)
        nullable = {name: column for name, column in columns if column.null_count}
        return _restore_long_integers(data.to_pandas(date_as_object=False), nullable)
    if _is_library_instance(data, "pyarrow", "Array", "ChunkedArray"):
        return data.to_pandas(date_as_object=False)
    if isinstance(data, pd.DataFrame | pd.Series):
        return _convert_dictionaries(data)
    if _is_library_instance(data, "anndata", "AnnData") and not is_sparse_anndata(data):
        return _convert_anndata(data)
    if _is_library_instance(data, "dask.dataframe", "DataFrame", "Series"):
        raise ValueError(
            "a Dask DataFrame or Series is not supported; pass its .compute(), "
            "or stream its columns of numbers with .to_dask_array(lengths=True)"
        )
    is_table = hasattr(type(data), "columns")  # A DataArray also implements the Arrow stream interface.
    if is_table and hasattr(type(data), "__arrow_c_stream__"):
        import pyarrow  # Any other table with the Arrow stream interface, such as DuckDB's.

        return to_pandas(pyarrow.table(data))
    return data


def _convert_polars_frame(frame: Any) -> pd.DataFrame:
    """Convert to pandas. Arrow lacks 128-bit integers: they become int64, or on overflow floats (strings for IDs)."""
    for name, dtype in frame.schema.items():
        if str(dtype) in ("Int128", "UInt128"):
            column = frame[name].cast(int, strict=False)
            if column.null_count() > frame[name].null_count():
                column = frame[name].cast(str if is_identifier_name(name) or is_key_name(name) else float)
            frame = frame.with_columns(column)
    nullable = {column.name: column.to_arrow() for column in frame if column.dtype.is_integer() and column.has_nulls()}
    return _restore_long_integers(frame.to_pandas(), nullable)


def _restore_long_integers(frame: pd.DataFrame, nullable: Mapping[str, "pyarrow.ChunkedArray"]) -> pd.DataFrame:
    """Give a nullable integer dtype to the columns that the conversion to float64 has rounded."""
    import pyarrow

    dtypes = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}
    for name, column in nullable.items():
        if column.type in dtypes and name in frame and (frame[name].abs() >= _MAX_EXACT_INTEGER).any(axis=None):
            frame[name] = column.to_pandas(types_mapper=dtypes.get).array
    return frame


def _convert_dictionaries(data: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    """Convert Arrow dictionary columns to Categorical."""
    dtypes = [data.dtype] if isinstance(data, pd.Series) else data.dtypes.tolist()
    indices = [
        index
        for index, dtype in enumerate(dtypes)
        if isinstance(dtype, pd.ArrowDtype) and _is_library_instance(dtype.pyarrow_dtype, "pyarrow", "DictionaryType")
    ]
    if not indices:
        return data
    import pyarrow

    if isinstance(data, pd.Series):
        return pd.Series(pyarrow.array(data).to_pandas().array, data.index, name=data.name)
    frame = data.copy(deep=False)
    for index in indices:
        frame.isetitem(index, _convert_dictionaries(data.iloc[:, index]))
    return frame


def _is_library_instance(data: object, library: str, *classes: str) -> bool:
    """Test `isinstance` without importing `library`. If it is not imported yet, `data` cannot be one of its types."""
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple(getattr(module, name, ()) for name in classes))


def has_var_names(data: object) -> bool:
    """Whether `data` is AnnData-like: a matrix with named columns that share one unit."""
    return hasattr(type(data), "var_names")


def is_sparse_anndata(data: Any) -> bool:
    """Whether `data` is an AnnData with a sparse X, in memory or on disk."""
    return _is_library_instance(data, "anndata", "AnnData") and any(
        hasattr(data.X, name) for name in ("tocsr", "to_memory")
    )


def _convert_anndata(data: Any) -> pd.DataFrame:
    if data.X is None:
        raise ValueError("the AnnData has no X; pass one of its layers, as data.to_df(layer)")
    if not isinstance(data.X, np.ndarray):  # X is on disk or is a Dask array.
        require_memory(8.0 * data.n_obs * data.n_vars, "the AnnData's X", "pass it as a Dask array")
    return pd.DataFrame(np.asarray(data.X), index=data.obs_names, columns=data.var_names, copy=False)
