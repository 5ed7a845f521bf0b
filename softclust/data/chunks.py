"""Map and reduce operations over the object axis of in-memory and Dask arrays."""

import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from ..simd.threads import disable_parallelism


def is_lazy(array: Any) -> bool:
    return hasattr(array, "__dask_graph__") and getattr(array, "variable", array).__dask_graph__() is not None


def run_single_threaded(function: Callable[..., Any], *args: Any) -> Any:
    """Run a Dask task with single-threaded kernels, because the scheduler already uses all cores."""
    with disable_parallelism():
        return function(*args)


def align_object_chunks(arrays: Sequence[Any]) -> list[Any]:
    """Return Dask arrays with the row chunks of the first lazy array and one chunk on other axes. None is preserved."""
    import dask.array as da

    row_chunks = next(array.chunks[0] for array in arrays if is_lazy(array))
    row_chunks = tuple(size for size in row_chunks if size) or (0,)

    def to_dask_array(array: Any) -> Any:
        chunks = (row_chunks, *array.shape[1:])
        return array.rechunk(chunks) if is_lazy(array) else da.from_array(array, chunks, name=False)

    return [None if array is None else to_dask_array(array) for array in arrays]


def _to_delayed_chunks(array: Any) -> Any:
    """Return unfused Delayed chunks, since a cluster may hold the same keys from a differently fused graph."""
    return array.to_delayed(optimize_graph=False).ravel()


def _get_persisted_futures(array: Any) -> list[Any]:
    """Return the future of each chunk if all are persisted on a Dask cluster, or else an empty list."""
    if "distributed" not in sys.modules:
        return []
    futures_by_key = {future.key: future for future in sys.modules["distributed"].futures_of(array)}
    keys = [(array.name, chunk, *[0] * (array.ndim - 1)) for chunk in range(array.numblocks[0])]
    return [futures_by_key[key] for key in keys] if futures_by_key.keys() >= set(keys) else []


def _map_chunk_group(function: Callable[..., Any], extra_args: Sequence[Any], chunks: Sequence[Any]) -> list[Any]:
    return [
        run_single_threaded(function, *chunk, *chunk_args) for chunk, chunk_args in zip(chunks, extra_args, strict=True)
    ]


class ChunkedArrays:
    """Arrays that share their first axis, the objects, and its chunks. In-memory arrays form a single chunk."""

    def __init__(self, *arrays: Any) -> None:
        self.is_lazy = any(is_lazy(array) for array in arrays)
        self.arrays = align_object_chunks(arrays) if self.is_lazy else list(arrays)
        self.sizes = self.arrays[0].chunks[0] if self.is_lazy else arrays[0].shape[:1]
        self._chunks = [arrays]
        self._futures: list[tuple[Any, ...]] = []
        if self.is_lazy:
            delayed_chunks = [[None] * len(self.sizes) if a is None else _to_delayed_chunks(a) for a in self.arrays]
            self._chunks = list(zip(*delayed_chunks, strict=True))
            futures = [[None] * len(self.sizes) if a is None else _get_persisted_futures(a) for a in self.arrays]
            self._futures = list(zip(*futures, strict=True)) if all(futures) else []

    @property
    def is_persisted(self) -> bool:
        """Whether all chunks are persisted on a Dask cluster."""
        return bool(self._futures)

    def map_chunks(self, function: Callable[..., Any], chunk_arguments: Sequence[Any] | None = None) -> list[Any]:
        """Return `function(*arrays)` for each chunk, in order. The chunk's item of `chunk_arguments` is passed last."""
        extra_args = [()] * len(self._chunks) if chunk_arguments is None else [(item,) for item in chunk_arguments]
        if not self.is_lazy:
            return [function(*self._chunks[0], *extra_args[0])]
        import dask

        if self._futures:
            return self._map_persisted(function, extra_args)
        delayed_call = dask.delayed(run_single_threaded, pure=False)
        tasks = [
            delayed_call(function, *chunk, *chunk_args)
            for chunk, chunk_args in zip(self._chunks, extra_args, strict=True)
        ]
        return list(dask.compute(*tasks, optimize_graph=False))

    @cached_property
    def _thread_groups(self) -> list[list[int]]:
        """The chunk indices for each worker thread. They affect only data locality, so workers may join or leave."""
        futures = [chunk_futures[0] for chunk_futures in self._futures]
        sys.modules["distributed"].wait(futures)
        workers_by_key, thread_counts = futures[0].client.who_has(futures), futures[0].client.nthreads()
        chunks_by_worker: dict[str, list[int]] = {}
        for chunk, future in enumerate(futures):
            worker = min(workers_by_key.get(future.key) or [""], key=lambda name: len(chunks_by_worker.get(name, ())))
            chunks_by_worker.setdefault(worker, []).append(chunk)
        group_counts = {
            worker: min(thread_counts.get(worker, 1), len(chunks)) for worker, chunks in chunks_by_worker.items()
        }
        return [
            chunks_by_worker[worker][offset::count] for worker, count in group_counts.items() for offset in range(count)
        ]

    def _map_persisted(self, function: Callable[..., Any], extra_args: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Submit one task per worker thread, since scheduling a task costs about as much as a pass over a chunk."""
        client = self._futures[0][0].client
        tasks = [
            client.submit(
                partial(_map_chunk_group, function, [extra_args[chunk] for chunk in group]),
                [self._futures[chunk] for chunk in group],
                pure=False,
            )
            for group in self._thread_groups
        ]
        results = dict(zip(chain(*self._thread_groups), chain(*client.gather(tasks)), strict=True))
        return [results[chunk] for chunk in range(len(extra_args))]

    def sum_chunks(self, function: Callable[..., Any]) -> Any:
        """Return the sum of `function` over all chunks, added in a fixed order."""
        first, *rest = self.map_chunks(function)
        return sum(rest, first)

    def gather_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the given `rows` of every array. `rows` must be sorted."""
        chunk_rows = self.map_chunks(_take_chunk_rows, split_indices_by_chunk(rows, self.sizes))
        return [np.concatenate(arrays) for arrays in zip(*chunk_rows, strict=True)]


def split_indices_by_chunk(indices: np.ndarray, chunk_sizes: Sequence[int] | np.ndarray) -> list[np.ndarray]:
    """Split sorted global `indices` into one array per chunk, relative to the start of that chunk."""
    starts = np.cumsum([0, *chunk_sizes[:-1]])
    groups = np.split(indices, indices.searchsorted(starts[1:]))
    return [group - start for group, start in zip(groups, starts, strict=True)]


def take_rows(array: Any, rows: np.ndarray) -> Any:
    """Return `array[rows]`. `take` is several times faster, but would first copy a non-contiguous array."""
    is_contiguous = isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.aligned
    return array.take(rows, axis=0) if is_contiguous else array[rows]


def _take_chunk_rows(*args: np.ndarray) -> list[np.ndarray]:
    return [take_rows(array, args[-1]) for array in args[:-1]]
