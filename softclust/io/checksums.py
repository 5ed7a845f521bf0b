"""CRC-32 checksums of entire files, which are verified before any library parses the content.

The formats' own checksums omit strings, scalars or headers, and HDF5 may crash if those are corrupt. The checksum is
therefore stored in bytes that other readers ignore. A program that rewrites the file drops it, and the file is then
loaded without verification.
"""

import json
import os
import zlib
from pathlib import Path
from typing import Any, BinaryIO

_CHECKSUM_MARKER = b"softclust crc32 "
_CHECKSUM_RECORD_SIZE = len(_CHECKSUM_MARKER) + 8
_CRC_BLOCK_BYTES = 2**20
_CONSOLIDATED_METADATA, _CHECKSUMS_KEY = ".zmetadata", "softclust_checksums"


def _compute_crc(file: BinaryIO, size: int, footer: bytes = b"") -> bytes:
    """Return the hexadecimal CRC-32 of the first `size` bytes of `file` followed by `footer`."""
    file.seek(0)
    crc = 0
    for start in range(0, size, _CRC_BLOCK_BYTES):
        crc = zlib.crc32(file.read(min(_CRC_BLOCK_BYTES, size - start)), crc)
    return b"%08x" % zlib.crc32(footer, crc)


def append_checksum(path: Path, footer_size: int = 0) -> None:
    """Write a checksum at the end of a file, or before a footer of `footer_size` bytes that must remain last."""
    with path.open("rb+") as file:
        offset = file.seek(-footer_size, os.SEEK_END)
        footer = file.read()
        crc = _compute_crc(file, offset, footer)
        file.seek(offset)
        file.write(_CHECKSUM_MARKER + crc + footer)


def verify_checksum(file: BinaryIO, footer_size: int = 0) -> bool:
    """Return whether `file` has a checksum. Raise a ValueError if it has one that does not match."""
    offset = file.seek(0, os.SEEK_END) - footer_size - _CHECKSUM_RECORD_SIZE
    if offset < 0:
        return False
    file.seek(offset)
    marker, crc, footer = file.read(len(_CHECKSUM_MARKER)), file.read(8), file.read()
    if (
        sum(expected != actual for expected, actual in zip(_CHECKSUM_MARKER, marker, strict=True)) > 2
    ):  # Up to 2 is a corrupt marker.
        return False
    if marker != _CHECKSUM_MARKER or crc != _compute_crc(file, offset, footer):
        raise ValueError(f"{file.name} is damaged: its checksum does not match what was saved")
    return True


def _compute_file_crc(path: Path) -> str:
    with path.open("rb") as file:
        return _compute_crc(file, path.stat().st_size).decode()


def _compute_metadata_crc(metadata: dict[str, Any]) -> str:
    content = {key: value for key, value in metadata.items() if key != _CHECKSUMS_KEY}
    return f"{zlib.crc32(json.dumps(content).encode()):08x}"


def _list_store_files(store: Path) -> dict[str, Path]:
    return {file.relative_to(store).as_posix(): file for file in sorted(store.rglob("*")) if file.is_file()}


def write_store_checksums(store: Path) -> None:
    """Record the checksum of each file of a Zarr store in its consolidated metadata, which other writers replace."""
    metadata = json.loads((store / _CONSOLIDATED_METADATA).read_bytes())
    checksums = {name: _compute_file_crc(file) for name, file in _list_store_files(store).items()} | {
        _CONSOLIDATED_METADATA: _compute_metadata_crc(metadata)
    }
    (store / _CONSOLIDATED_METADATA).write_text(json.dumps(metadata | {_CHECKSUMS_KEY: checksums}))


def verify_store_checksums(store: Path) -> None:
    """Raise a ValueError if a recorded file is modified or missing. Zarr would read a lost chunk as fill values."""
    files = _list_store_files(store)
    try:
        metadata = json.loads(files[_CONSOLIDATED_METADATA].read_bytes()) if _CONSOLIDATED_METADATA in files else {}
    except ValueError:
        raise ValueError(f"{store} is damaged: its {_CONSOLIDATED_METADATA} cannot be read") from None
    for name, crc in metadata.get(_CHECKSUMS_KEY, {}).items():
        if name not in files or crc != (
            _compute_metadata_crc(metadata) if name == _CONSOLIDATED_METADATA else _compute_file_crc(files[name])
        ):
            raise ValueError(
                f"{store} is damaged: {name} is missing or fails its checksum; "
                "if you changed it, run zarr.consolidate_metadata"
            )
