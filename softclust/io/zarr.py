"""Zarr: saving and loading results in the widely readable version 2, and reading input data."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from . import layout
from .checksums import verify_store_checksums, write_store_checksums
from .extras import import_optional
from .files import check_output_path, write_directory_atomically
from .grids import decode_cf_times, decode_root_group, load_or_chunk_dataset
from .migrations import decode_stored_result
from .options import ReadOptions
from .streaming import spill_to_disk

# Allowlist of codecs. A store names its own codecs, and numcodecs' pickle codec executes arbitrary code.
_SAFE_ZARR_CODECS = (
    {"blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma", "pcodec", "zfpy"}  # Compressors.
    | {"shuffle", "delta", "bitround", "quantize", "fixedscaleoffset", "astype", "packbits"}  # Numeric filters.
    | {"fletcher32", "adler32", "crc32", "crc32c", "jenkins_lookup3"}  # Checksums.
    | {"vlen-utf8", "vlen-bytes"}
)


def is_zarr_store(directory: Path) -> bool:
    return any((directory / name).is_file() for name in (".zgroup", ".zarray", "zarr.json"))


def check_store_path(path: str | os.PathLike[str]) -> None:
    """Raise an OSError if `path` is not writable, or is a non-empty directory other than a Zarr store."""
    target = check_output_path(path, is_directory=True)
    if target.exists() and any(target.iterdir()) and not is_zarr_store(target):
        raise FileExistsError(f"cannot write {path}: it is a directory that is not a Zarr store")


def save_result(result: xr.Dataset | xr.DataArray, path: Path, compress: bool) -> None:
    with write_directory_atomically(path) as temporary_path, spill_to_disk(result, temporary_path) as computed_result:
        dataset = layout.encode_result(computed_result)
        for variable in dataset.variables.values():
            if variable.chunks:  # Zarr requires a uniform chunk size.
                variable.data = variable.data.rechunk(variable.data.chunksize)
        is_lazy = any(variable.chunks for variable in dataset.variables.values())
        delayed_write: Any = dataset.to_zarr(
            temporary_path, mode="a", zarr_format=2, consolidated=True, compute=not is_lazy
        )  # type: ignore[call-overload]
        if is_lazy:
            delayed_write.compute(scheduler="synchronous")
        write_store_checksums(temporary_path)


def _validate_codec_entry(entry: dict[str, Any]) -> dict[str, Any]:
    if "zarr_format" in entry:
        filters = entry.get("filters") or []
        for codec in filter(None, [entry.get("compressor"), *filters]):
            if not isinstance(codec, dict) or codec.get("id") not in _SAFE_ZARR_CODECS:
                raise ValueError(f"it uses the codec {codec}, which is not in the list of safe codecs")
    return entry


def check_codecs(store: Path) -> None:
    """Raise a ValueError if `store` uses a codec outside `_SAFE_ZARR_CODECS`, which could execute code."""
    for name in (".zmetadata", ".zarray", "zarr.json"):
        for file in store.rglob(name):
            json.loads(file.read_bytes(), object_hook=_validate_codec_entry)


def _get_directory_identity(directory: Path) -> tuple[int, int]:
    status = directory.stat()
    return status.st_ino, status.st_mtime_ns


def _require_same_store(directory: Path, identity: tuple[int, int], data: Any) -> Any:
    if _get_directory_identity(directory) != identity:
        raise ValueError(f"{directory} was replaced after it was loaded; load it again")
    return data


def load_result(path: Path, chunks: Any) -> xr.Dataset | xr.DataArray:
    if not is_zarr_store(path):
        raise ValueError(f"{path} is not a Zarr store")
    import_optional("zarr", "zarr", "reading .zarr")
    path = path.resolve()
    require_same_store = partial(_require_same_store, path, _get_directory_identity(path))
    verify_store_checksums(path)
    try:
        check_codecs(path)
        raw = xr.open_dataset(path, engine="zarr", decode_cf=False, chunks=chunks)
    except ValueError as error:
        raise ValueError(f"{path} is not a readable Zarr store: {error}") from None
    for variable in raw.variables.values():
        if variable.chunks and variable.dtype.kind in "iuf":
            variable.data = variable.data.map_blocks(require_same_store, dtype=variable.dtype)
        else:
            variable.load()
    return decode_stored_result(require_same_store(raw), path)


# Reader of Zarr stores that follow xarray's conventions.


def read_data(path: Path, options: ReadOptions) -> xr.Dataset:
    zarr = import_optional("zarr", "zarr", "reading a Zarr store")
    check_codecs(path)
    try:
        raw = xr.open_dataset(path, engine="zarr", consolidated=False, decode_cf=False, cache=False)
        subgroups = sorted(zarr.open_group(path, mode="r", use_consolidated=False).group_keys())
    except (KeyError, ValueError, OSError) as error:
        raise ValueError(f"it is not a Zarr group with named dimensions, as xarray writes one ({error})") from None
    return decode_cf_times(load_or_chunk_dataset(decode_root_group(raw, path, subgroups), path, options.feature_dim))
