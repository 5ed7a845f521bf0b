"""Atomic writes of files and directories: a failed write leaves the existing target intact."""

import ctypes
import glob
import os
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock


def check_output_path(path: str | os.PathLike[str], *, is_directory: bool = False) -> Path:
    """Return the resolved output path of a file or a directory. Raise an OSError if it is not writable."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the directory {target.parent} does not exist")
    if target.exists() and is_directory and not target.is_dir():
        raise NotADirectoryError(f"cannot write {path}: it is a file, not a directory")
    if target.exists() and not is_directory and not target.is_file():
        raise IsADirectoryError(f"cannot write {path}: it is a directory or a device, not a file")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(f"cannot write {path}: it or its parent directory is read-only")
    return target


def _get_temporary_prefix(target: Path) -> str:
    # 50 characters of up to 4 bytes each leave room within the usual limit of 255 bytes.
    return f".{target.name[:50]}."


def _create_temporary_name(target: Path) -> Path:
    return target.with_name(f"{_get_temporary_prefix(target)}{secrets.token_hex(4)}.part")


def _create_staging_lock(staging_directory: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(staging_directory / "lock", blocking=False)


def _remove_stale_staging_directories(target: Path) -> None:
    """Remove the staging directories of killed writers of `target`. The OS releases a process's locks at its exit."""
    for directory in target.parent.glob(f"{glob.escape(_get_temporary_prefix(target))}{'[0-9a-f]' * 8}.part"):
        with suppress(OSError):  # Including filelock.Timeout: its writer is still running.
            if not directory.is_symlink() and (directory / "content").is_dir():
                with _create_staging_lock(directory):
                    shutil.rmtree(directory / "content")
                shutil.rmtree(directory)


@contextmanager
def _stage_output(target: Path) -> Iterator[Path]:
    """Yield a temporary path on the file system of `target`, in a directory that is locked until it is removed."""
    _remove_stale_staging_directories(target)
    directory = _create_temporary_name(target)
    lock = _create_staging_lock(directory)
    try:
        directory.mkdir()
        with suppress(OSError):  # On a file system without locks, no other writer can acquire it either.
            lock.acquire()
        (directory / "content").mkdir()  # Only after locking, because it marks the directory as removable.
        yield directory / "content" / "output.part"
    finally:
        shutil.rmtree(directory / "content", ignore_errors=True)
        lock.release()
        shutil.rmtree(directory, ignore_errors=True)


def create_temporary_directory(sibling_path: Path) -> tempfile.TemporaryDirectory[str]:
    """Create a temporary directory next to `sibling_path`. The system's default may be small, or backed by memory."""
    return tempfile.TemporaryDirectory(prefix=".softclust-", suffix=".part", dir=sibling_path.parent)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the owner, group and mode of `source` to `destination`, if `source` exists."""
    if not source.exists():
        return
    source_stat = source.stat()
    mode = stat.S_IMODE(source_stat.st_mode)
    if hasattr(os, "chown"):
        for owner, group in ((-1, source_stat.st_gid), (source_stat.st_uid, -1)):
            with suppress(OSError):  # Setting the group requires membership, and setting the owner requires root.
                os.chown(destination, owner, group)
        if destination.stat().st_gid != source_stat.st_gid:  # Restrict a different group to the permissions of "other".
            mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    destination.chmod(mode)


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _close_cached_handles(target: Path) -> None:
    """Close the netCDF4 and rasterio handles that xarray keeps on `target` for lazy arrays."""
    from xarray.backends.file_manager import FILE_CACHE

    for key, handle in list(FILE_CACHE.items()):
        with suppress(OSError, ValueError):  # A handle may be closed already, or be of a URL.
            if target.samefile(handle.filepath() if hasattr(handle, "filepath") else getattr(handle, "name", "")):
                FILE_CACHE.pop(key).close()


@contextmanager
def write_atomically(path: str | os.PathLike[str], *, is_lazy: bool = False) -> Iterator[Path]:
    """Yield a temporary path, then sync that file to disk and atomically rename it to `path`.

    `is_lazy` indicates that the content is computed from Dask arrays, which may have opened the target itself.
    """
    target = check_output_path(path)
    with _stage_output(target) as temporary_path:
        temporary_path.touch()
        _copy_permissions(target, temporary_path)  # Before writing, so that the data never has wider permissions.
        yield temporary_path
        _sync_file(temporary_path)
        try:
            os.replace(temporary_path, target)
        except PermissionError:  # Windows cannot replace an open file. On POSIX, open handles keep the old inode.
            if not is_lazy:
                raise
            _close_cached_handles(target)
            os.replace(temporary_path, target)


def _swap_directories(source: Path, target: Path) -> None:
    """Exchange two directories: atomically with Linux's renameat2, and otherwise by three renames."""
    at_fdcwd, rename_exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if renameat2 and renameat2(at_fdcwd, bytes(source), at_fdcwd, bytes(target), rename_exchange) == 0:
        return
    backup = _create_temporary_name(target)  # Outside the staging directory: it may be the only copy.
    target.rename(backup)
    try:
        source.rename(target)
    except BaseException:
        backup.rename(target)
        raise
    backup.rename(source)


@contextmanager
def write_directory_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Like `write_atomically`, for a directory. The existing contents are deleted, so the caller must check them."""
    target = check_output_path(path, is_directory=True)
    with _stage_output(target) as temporary_path:
        temporary_path.mkdir()
        _copy_permissions(target, temporary_path)
        yield temporary_path
        for file in filter(Path.is_file, temporary_path.rglob("*")):
            _sync_file(file)
        if target.exists():
            _swap_directories(temporary_path, target)
        else:
            temporary_path.rename(target)
