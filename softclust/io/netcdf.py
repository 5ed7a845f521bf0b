"""NetCDF: saving and loading results, reading input data, and the lock around its library."""

import errno
import functools
import mmap
import os
import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import xarray as xr

from . import layout
from .checksums import append_checksum, verify_checksum
from .files import write_atomically
from .grids import decode_cf_times, decode_root_group, load_or_chunk_dataset
from .migrations import decode_stored_result
from .options import ReadOptions
from .streaming import get_write_slices, has_chunks, load_into_memory, spill_to_disk

if TYPE_CHECKING:
    import dask.array

# The global lock for calls into the NetCDF and HDF5 libraries, which are not thread-safe.


@functools.cache
def _get_xarray_lock() -> Any:
    import netCDF4

    with netCDF4.Dataset("softclust-lock", "w", diskless=True) as file:
        return xr.backends.NetCDF4DataStore(file).lock


class _ReentrantNetCDFLock:
    """A reentrant wrapper of the lock that xarray acquires for lazy NetCDF data.

    xarray holds it only while reading values. This package also holds it to open and close files, which nests the two.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._reentrant_lock, self._depth = threading.RLock(), 0

    def acquire(self, blocking: bool = True) -> bool:
        if not self._reentrant_lock.acquire(blocking):
            return False
        try:
            if not self._depth:
                _get_xarray_lock().__enter__()
        except BaseException:
            self._reentrant_lock.release()
            raise
        self._depth += 1
        return True

    def release(self) -> None:
        self._depth -= 1
        if not self._depth:
            _get_xarray_lock().__exit__(None, None, None)
        self._reentrant_lock.release()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exc_info: object) -> None:
        self.release()

    def __reduce__(self) -> str:
        return "NETCDF_LOCK"  # Pickled by name, so that each process uses its own instance.


NETCDF_LOCK = _ReentrantNetCDFLock()
if hasattr(os, "register_at_fork"):  # A fork waits for the lock, since its owner thread would not exist in the child.
    os.register_at_fork(
        before=lambda: NETCDF_LOCK._reentrant_lock.acquire(),
        after_in_parent=lambda: NETCDF_LOCK._reentrant_lock.release(),
        after_in_child=NETCDF_LOCK.reset,
    )


# Saving and loading.

_HDF5_SIGNATURE = b"\x89HDF"
_HDF5_BYTES_PER_VARIABLE, _HDF5_BYTES_PER_STRING = 2048, 56  # HDF5's overhead in bytes, per variable and per string.
_COMPRESSION_ENCODING: dict[str, Any] = {"zlib": True, "complevel": 1, "shuffle": True}


def is_netcdf4(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE


def save_result(result: xr.Dataset | xr.DataArray, path: Path, compress: bool) -> None:
    with (
        write_atomically(path, is_lazy=has_chunks(result)) as temporary_path,
        spill_to_disk(result, temporary_path) as computed_result,
    ):
        dataset = layout.encode_result(computed_result)
        try:
            _preallocate_file(temporary_path, _estimate_file_size(dataset, compress))
            _write_netcdf(dataset, temporary_path, compress)
        except RuntimeError as error:
            if "NetCDF" not in str(error):
                raise
            raise OSError(f"cannot write {path} ({error}); is the disk full?") from error
        append_checksum(temporary_path)


def _estimate_file_size(dataset: xr.Dataset, compress: bool) -> int:
    """Overestimate the file size in bytes. If `compress` is set, numeric data is not counted."""
    size = _HDF5_BYTES_PER_VARIABLE * (len(dataset.variables) + 4)
    for variable in dataset.variables.values():
        if variable.dtype == object and variable.size and isinstance(variable.values.flat[0], str):
            size += _HDF5_BYTES_PER_STRING * variable.size + sum(map(len, variable.values.flat))
        elif not compress:
            size += variable.nbytes
    return size


def _preallocate_file(path: Path, size: int) -> None:
    """Preallocate `size` bytes to detect a full disk. HDF5 hides that cause, and may then fail to close the file."""
    if hasattr(os, "posix_fallocate"):
        with path.open("rb+") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, size)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise


def _write_netcdf(dataset: xr.Dataset, path: Path, compress: bool) -> None:
    import netCDF4

    numeric_variables = {name: variable for name, variable in dataset.variables.items() if variable.dtype.kind in "iuf"}
    options = {
        name: _COMPRESSION_ENCODING if compress and variable.size > 256 else {}
        for name, variable in numeric_variables.items()
    }
    lazy_names = [name for name, variable in numeric_variables.items() if variable.chunks]
    with NETCDF_LOCK:
        file = netCDF4.Dataset(path, "w", format="NETCDF4")
        try:
            encoding = {name: option for name, option in options.items() if name not in lazy_names}
            dataset.drop_vars(lazy_names).dump_to_store(
                xr.backends.NetCDF4DataStore(file, lock=False), encoding=encoding
            )
            for name in lazy_names:
                _stream_variable(dataset, name, file, options[name])
            file.close()
        except BaseException:
            # Truncating frees disk space, which closing may need. Closing writes again, so truncate twice.
            os.truncate(path, 0)
            with suppress(RuntimeError):
                file.close()
            os.truncate(path, 0)
            raise


def _stream_variable(dataset: xr.Dataset, name: Hashable, file: Any, options: dict[str, Any]) -> None:
    variable = dataset.variables[name]
    for dim, size in variable.sizes.items():
        if dim not in file.dimensions:
            file.createDimension(dim, size)
    fill_value = np.nan if variable.dtype.kind == "f" else None
    target = file.createVariable(name, variable.dtype, variable.dims, fill_value=fill_value, **options)
    coords = [str(coord) for coord in dataset[name].coords if coord not in (*dataset.dims, name)]
    target.setncatts(variable.attrs | ({"coordinates": " ".join(coords)} if coords else {}))
    longest_axis = int(np.argmax(variable.shape))
    for rows in get_write_slices(variable.shape[longest_axis], variable.size):
        region = (*[slice(None)] * longest_axis, rows)
        target[region] = load_into_memory(variable[region]).values


def _create_unreadable_error(path: str | os.PathLike[str], error: Exception) -> ValueError:
    return ValueError(f"{path} is not a readable NetCDF file ({getattr(error, 'strerror', None) or error})")


def open_netcdf(path: str | os.PathLike[str], chunks: Any = None, **options: Any) -> xr.Dataset:
    """Call `xarray.open_dataset` thread-safely. Later lazy reads also acquire `NETCDF_LOCK`."""
    try:
        with NETCDF_LOCK:
            return xr.open_dataset(path, engine="netcdf4", chunks=chunks, lock=NETCDF_LOCK, **options)
    except OSError as error:
        raise _create_unreadable_error(path, error) from None


def _get_file_identity(handle: BinaryIO) -> tuple[int, int, int]:
    status = os.fstat(handle.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


class _NetCDFFile:
    """A file that is reopened for each read, so that `save` can replace it on Windows. Reads after that raise.

    xarray and HDF5 share handles among all users of a path, so this class reads through a private memory map.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        with path.open("rb") as handle:
            self.identity = _get_file_identity(handle)
            verify_checksum(handle)

    @contextmanager
    def open_dataset(self) -> Iterator[xr.Dataset]:
        """Yield the undecoded dataset, which is readable only inside the `with` block."""
        import netCDF4

        with self.path.open("rb") as handle:
            if _get_file_identity(handle) != self.identity:
                raise ValueError(f"{self.path} was replaced after it was loaded; load it again")
            # Only HDF5 is read reliably from memory. The classic formats are opened by their path.
            is_hdf5 = handle.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE
            memory_map = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ) if is_hdf5 else None
        try:
            with NETCDF_LOCK, netCDF4.Dataset(self.path, memory=memory_map) as file:
                store = xr.backends.NetCDF4DataStore(file, lock=False)
                yield xr.open_dataset(store, decode_cf=False)
        except (OSError, RuntimeError) as error:
            raise _create_unreadable_error(self.path, error) from None
        finally:
            if memory_map is not None:
                with suppress(BufferError):  # netCDF4 keeps its view if it failed to open the file.
                    memory_map.close()


class _NetCDFArray:
    """An array-like view of one NetCDF variable, for `dask.array.from_array`."""

    def __init__(self, file: _NetCDFFile, name: Hashable, variable: xr.Variable) -> None:
        self.file, self.name = file, name
        self.shape, self.ndim, self.dtype = variable.shape, variable.ndim, variable.dtype

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        with self.file.open_dataset() as raw:
            return raw.variables[self.name][region].values


def _create_dask_array(file: _NetCDFFile, name: Hashable, variable: xr.Variable, chunks: Any) -> "dask.array.Array":
    import dask.array as da

    chunks_by_dim = chunks if isinstance(chunks, Mapping) else dict.fromkeys(variable.dims, chunks)
    stored_chunks = variable.encoding.get("preferred_chunks", {})
    sizes = tuple(chunks_by_dim.get(dim) or stored_chunks.get(dim, -1) for dim in variable.dims)
    meta = np.empty((0,) * variable.ndim, variable.dtype)
    return da.from_array(_NetCDFArray(file, name, variable), sizes, name=False, meta=meta, fancy=False)


def load_result(path: Path, chunks: Any) -> xr.Dataset | xr.DataArray:
    file = _NetCDFFile(path)
    variables = {}
    with file.open_dataset() as raw:
        for name, variable in raw.variables.items():
            is_lazy = chunks is not None and variable.dtype.kind in "iuf" and variable.ndim and name not in raw.dims
            data = _create_dask_array(file, name, variable, chunks) if is_lazy else variable.values
            variables[name] = xr.Variable(variable.dims, data, variable.attrs, variable.encoding)
    return decode_stored_result(xr.Dataset(variables, attrs=raw.attrs), path)


# Reader of NetCDF classic and NetCDF-4 (HDF5) files.


def read_data(path: Path, options: ReadOptions) -> xr.Dataset:
    import netCDF4

    with NETCDF_LOCK:  # Closing the file also requires the lock.
        raw = open_netcdf(path, decode_cf=False, cache=False)
        with netCDF4.Dataset(path) as file:
            subgroups = list(file.groups)
        dataset = load_or_chunk_dataset(decode_root_group(raw, path, subgroups), path, options.feature_dim)
    return decode_cf_times(dataset)
