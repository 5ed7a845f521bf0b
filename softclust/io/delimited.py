"""Saving and loading results as CSV and TSV files, in which strings are quoted and numbers are not."""

import codecs
import csv
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import xarray as xr

from .export import (
    TableColumns,
    escape_formulas,
    iter_table_chunks,
    to_string_column,
    unescape_column_names,
    unescape_formulas,
)
from .files import write_atomically
from .reassembly import restore_from_table
from .streaming import list_variables, spill_to_disk

_CELLS_PER_BATCH = 2**17  # Formatted by one thread at a time.


def _get_separator(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def _to_csv_array(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column)
    texts = pa.array(column if column.dtype == object else to_string_column(column), pa.string())
    return escape_formulas(texts)


def _format_csv_header(columns: TableColumns, separator: str) -> str:
    has_text = any(column.dtype.kind not in "iuf" for column in columns.values())
    line = io.StringIO()
    writer = csv.writer(line, delimiter=separator, quoting=csv.QUOTE_ALL if has_text else csv.QUOTE_MINIMAL)
    writer.writerow(escape_formulas(pa.array(list(columns))).to_pylist())
    return line.getvalue().removesuffix("\r\n") + "\n"


def _is_ascii(result: xr.Dataset | xr.DataArray) -> bool:
    texts = (np.ravel(variable.values) for variable in list_variables(result) if variable.dtype.kind in "OU")
    return all("".join(map(str, values.tolist())).isascii() for values in texts)


def _cast_integral_floats(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast integral floats to decimals. Arrow writes 1.0 as 1, so the column would be read back as integers."""
    if not pa.types.is_floating(column.type):
        return column
    values = column.drop_null().to_numpy()
    is_integral = (values == np.floor(values)).all() and np.abs(values).max(initial=0) < 2**63
    return column.cast(pa.int64()).cast(pa.decimal128(20, 1)) if is_integral else column


def _write_csv_rows(table: pa.Table, file: BinaryIO, separator: str) -> None:
    """Write the rows, formatting batches in parallel. Strings are quoted, so that 007 and NA are read back as text."""
    table = pa.table([_cast_integral_floats(column) for column in table.columns], table.column_names)
    batch_size = _CELLS_PER_BATCH // table.num_columns + 1
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, batch_size=batch_size)

    def format_batch(batch: pa.RecordBatch) -> pa.Buffer:
        stream = pa.BufferOutputStream()
        pyarrow.csv.write_csv(batch, stream, options)
        return stream.getvalue()

    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        file.writelines(executor.map(format_batch, table.to_batches(batch_size)))


def save_result(result: xr.Dataset | xr.DataArray, path: Path, compress: bool) -> None:
    separator = _get_separator(path)
    with (
        write_atomically(path) as temporary_path,
        spill_to_disk(result, temporary_path) as computed_result,
        temporary_path.open("wb") as file,
    ):
        for chunk_index, columns in enumerate(iter_table_chunks(computed_result)):
            if not chunk_index:
                header = _format_csv_header(columns, separator)
                if not (header.isascii() and _is_ascii(computed_result)):
                    file.write(codecs.BOM_UTF8)  # Without a BOM, Excel assumes a legacy encoding.
                file.write(header.encode())
            _write_csv_rows(
                pa.table({name: _to_csv_array(column) for name, column in columns.items()}), file, separator
            )


def _read_csv_schema(path: Path, separator: str) -> tuple[list[str], set[int]]:
    """Return the column names, and the indices of the columns whose first non-empty value is quoted."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        names = next(csv.reader(file, delimiter=separator), [])
        unresolved_indices, quoted_indices = set(range(len(names))), set()
        for row in csv.reader(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC):
            nonempty_indices = {index for index in unresolved_indices if index < len(row) and row[index] != ""}
            quoted_indices |= {index for index in nonempty_indices if isinstance(row[index], str)}
            if not (unresolved_indices := unresolved_indices - nonempty_indices):
                break
    return unescape_column_names(names), quoted_indices


def _cast_to_numeric(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    for integer_type in (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid):
            return texts.cast(integer_type)
    return texts.cast(pa.float64())


def load_result(path: Path, chunks: Any) -> xr.Dataset | pd.DataFrame:
    separator = _get_separator(path)
    try:
        names, quoted_indices = _read_csv_schema(path, separator)
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows_after_names=1),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        columns = [
            unescape_formulas(texts) if index in quoted_indices else _cast_to_numeric(texts)
            for index, texts in enumerate(table.columns)
        ]
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} is not a table as `save` writes one ({error}); `read` opens other tables") from None
    return restore_from_table(pa.table(columns, names).to_pandas())
