"""Out-of-core computation of a lazy result, in one pass and on any Dask scheduler.

Each task spills its chunk to a separate temporary file, so processes share no lock or file handle. The calling
thread then copies the chunks into the output file.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
import xarray as xr

from .files import create_temporary_directory

XarrayResult = xr.Dataset | xr.DataArray
ComputableT = TypeVar("ComputableT", bound=xr.Dataset | xr.DataArray | xr.Variable)
_VALUES_PER_WRITE = 2**21  # Number of values that are converted and written at a time.


def _get_chunk_path(stem: Path, block_id: tuple[int, ...]) -> str:
    return f"{stem}-{'-'.join(map(str, block_id))}.npy"


def _read_spilled_chunk(stem: Path, block_id: tuple[int, ...] = ()) -> np.ndarray:
    return np.asarray(np.load(_get_chunk_path(stem, block_id), mmap_mode="r"))


def list_variables(result: xr.Dataset | xr.DataArray) -> list[xr.Variable]:
    if isinstance(result, xr.Dataset):
        return list(result.variables.values())
    return [result.variable, *result.coords.variables.values()]


def has_chunks(result: XarrayResult) -> bool:
    return any(variable.chunks is not None for variable in list_variables(result))


@contextmanager
def spill_to_disk(result: XarrayResult, sibling_path: Path) -> Iterator[XarrayResult]:
    """Yield `result` with its lazy numeric variables backed by temporary files, and all others in memory."""
    if not has_chunks(result):
        yield result
        return
    import dask
    import dask.array as da

    result = result.copy(deep=False)
    lazy_variables = [variable for variable in list_variables(result) if variable.chunks is not None]
    spilled_variables = [
        variable for variable in lazy_variables if variable.dtype.kind in "iuf" and variable.ndim and variable.size
    ]
    in_memory_variables = [
        variable
        for variable in lazy_variables
        if not any(variable is spilled_variable for spilled_variable in spilled_variables)
    ]
    with create_temporary_directory(sibling_path) as directory:
        stems = [Path(directory, str(index)) for index in range(len(spilled_variables))]
        write_tasks = [
            dask.delayed(np.save, pure=False)(_get_chunk_path(stem, block_id), chunk)
            for stem, variable in zip(stems, spilled_variables, strict=True)
            for block_id, chunk in np.ndenumerate(variable.data.to_delayed(optimize_graph=False))
        ]
        _, values = dask.compute(write_tasks, [variable.data for variable in in_memory_variables], optimize_graph=False)
        for variable, value in zip(in_memory_variables, values, strict=True):
            variable.data = np.asarray(value)
        for stem, variable in zip(stems, spilled_variables, strict=True):
            meta = np.empty((0,) * variable.ndim, variable.dtype)
            variable.data = da.map_blocks(partial(_read_spilled_chunk, stem), chunks=variable.chunks, meta=meta)
        yield result


def load_into_memory(selection: ComputableT) -> ComputableT:
    """Load a selection from the output of `spill_to_disk`. Reading the temporary files needs no Dask workers."""
    return cast(ComputableT, selection.compute(scheduler="synchronous"))


def get_write_slices(length: int, size: int) -> list[slice]:
    """Split a dimension of `length` into slices that each cover about `_VALUES_PER_WRITE` of the `size` values."""
    step = max(1, _VALUES_PER_WRITE * length // max(size, 1))
    return [slice(start, min(start + step, length)) for start in range(0, max(length, 1), step)]
