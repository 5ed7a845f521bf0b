"""Parquet: saving and loading results with the fit as metadata, and reading input tables."""

import itertools
import os
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyarrow.parquet as pq
import xarray as xr

from ..data.interchange import to_pandas
from ..utils.validation import require_memory
from .checksums import append_checksum, verify_checksum
from .encoding import from_tagged_json, to_tagged_json
from .export import get_table_dims, is_partition, iter_table_chunks
from .files import write_atomically
from .options import ReadOptions, index_by_identifier, require_columns
from .reassembly import build_fit_metadata, restore_from_table, restore_from_table_with_metadata
from .streaming import spill_to_disk

_PARQUET_METADATA_KEY = b"softclust"


def _read_footer_size(file: BinaryIO) -> int:
    """Return the size in bytes of the footer, which ends with its own length and the magic number PAR1."""
    file.seek(max(file.seek(0, os.SEEK_END) - 8, 0))
    return int.from_bytes(file.read(4), "little") + 8


def save_result(result: xr.Dataset | xr.DataArray, path: Path, compress: bool) -> None:
    with write_atomically(path) as temporary_path, spill_to_disk(result, temporary_path) as computed_result:
        arrow_tables = (pa.table(columns) for columns in iter_table_chunks(computed_result))
        first_table = next(arrow_tables)
        with pq.ParquetWriter(
            temporary_path, first_table.schema, compression="zstd" if compress else "snappy"
        ) as writer:
            for table in itertools.chain([first_table], arrow_tables):
                writer.write_table(table.cast(first_table.schema))
            if is_partition(computed_result):
                writer.add_key_value_metadata(
                    {
                        _PARQUET_METADATA_KEY: to_tagged_json(
                            build_fit_metadata(computed_result, list(get_table_dims(computed_result)))
                        )
                    }
                )
        with temporary_path.open("rb") as file:
            footer_size = _read_footer_size(file)
        append_checksum(temporary_path, footer_size)


def load_result(path: Path, chunks: Any) -> xr.Dataset | xr.DataArray | pd.DataFrame:
    with path.open("rb") as file:
        has_checksum = verify_checksum(file, _read_footer_size(file))
        try:
            parquet_file = pq.ParquetFile(file, pre_buffer=False)
            frame = parquet_file.read(use_threads=False).to_pandas(ignore_metadata=True)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is not a readable Parquet file ({error})") from None
    # A program that filtered the rows may have kept the metadata, but not the checksum.
    metadata_json = (parquet_file.metadata.metadata or {}).get(_PARQUET_METADATA_KEY) if has_checksum else None
    return (
        restore_from_table_with_metadata(frame, from_tagged_json(metadata_json))
        if metadata_json
        else restore_from_table(frame)
    )


# Reader of Parquet files and datasets.


def read_data(path: Path, options: ReadOptions) -> pd.DataFrame:
    try:
        dataset = pyarrow.parquet.ParquetDataset(path)
        size_bytes = 8.0 * sum(
            fragment.metadata.num_rows * fragment.metadata.num_columns for fragment in dataset.fragments
        )
        require_memory(
            2 * size_bytes, f"reading {path}", "read some of its columns with pandas, or stream it with Dask"
        )
        frame = to_pandas(dataset.read())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"it is not a readable Parquet file ({error})") from None
    if not len(frame):
        raise ValueError("it has no rows of data")
    # pandas also stores its index. An unnamed integer index is replaced by an ID column.
    has_index = frame.index.names != [None] or frame.index.dtype.kind != "i"
    if has_index and options.id is not None and options.id in frame.index.names:
        frame = frame.reset_index(allow_duplicates=True)
    require_columns(frame.columns, options)
    for name in options.labels:
        frame[name] = frame[name].astype("category")
    if has_index and options.id is None:
        return frame
    return index_by_identifier(frame, options)
