"""Lookup of objects by name, and their extraction from a backend."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...backends.base import DataBackend
from ...backends.block import Block
from ...backends.matrix import MatrixBackend
from ...backends.scaling import FeatureScaling
from ...data.table import Axis
from ...utils.validation import format_truncated_list

# In-memory objects in row order, with one backend per data chunk that contains any of them.
ObjectChunks = list[DataBackend]


def _find_axis_indices(objects: Axis, axis: int, names: Any, parameter_name: str) -> np.ndarray:
    """Return indices by coordinate if the dimension has one, and otherwise by position. Unknown names get -1."""
    index = objects.get_index(objects.dims[axis])
    index = pd.RangeIndex(objects.shape[axis]) if index is None else index
    if isinstance(names, list):
        names = [tuple(name) if isinstance(name, list) else name for name in names]  # JSON has no tuples.
    names = pd.Index(names, tupleize_cols=isinstance(index, pd.MultiIndex))
    if index.is_unique:
        return index.get_indexer(names)
    is_unique = ~index.duplicated(keep=False)
    if len(duplicate_names := names[names.isin(index[~is_unique])]):
        raise ValueError(
            f"{parameter_name} names {format_truncated_list(duplicate_names.unique())}, but several objects have that name"
        )
    return np.append(np.flatnonzero(is_unique), -1)[index[is_unique].get_indexer(names)]


def find_object_rows(objects: Axis, names: Any, parameter_name: str) -> np.ndarray:
    """Return the rows of the named objects. A raster object's name is a tuple with one entry per dimension."""
    if not len(names):
        return np.zeros(0, np.int64)
    columns = [names]
    if len(objects.dims) > 1:
        if invalid_names := [name for name in names if np.shape(np.array(name, object)) != (len(objects.dims),)]:
            raise ValueError(
                f"{parameter_name} must name each object by its {objects.dims}, got {format_truncated_list(invalid_names)}"
            )
        columns = [list(column) for column in zip(*names, strict=True)]
    indices = np.array(
        [_find_axis_indices(objects, axis, column, parameter_name) for axis, column in enumerate(columns)]
    )
    if len(unknown_indices := np.flatnonzero((indices < 0).any(axis=0))):
        lookup_kind = "position" if all(objects.get_index(dim) is None for dim in objects.dims) else "coordinate"
        raise ValueError(
            f"{parameter_name} names objects that the data does not have: {format_truncated_list(names[index] for index in unknown_indices)}; "
            f"objects are indexed by {lookup_kind}, from {objects.get_label(0)!r} to {objects.get_label(objects.size - 1)!r}"
        )
    return np.ravel_multi_index(tuple(indices), objects.shape).astype(np.int64)


def locate_rows_in_chunk(rows: np.ndarray, chunk: DataBackend) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in `rows`, and in the chunk, of the sorted `rows` that the chunk contains."""
    positions = chunk.row_indices
    indices = positions.searchsorted(rows).clip(max=max(chunk.n - 1, 0))
    row_indices = np.flatnonzero(positions[indices] == rows) if chunk.n else np.zeros(0, np.int64)
    return row_indices, indices[row_indices]


def _take_unmasked_rows(rows: np.ndarray, chunk: DataBackend) -> DataBackend | None:
    indices = locate_rows_in_chunk(rows, chunk)[1]
    subset = chunk.take_objects(indices) if len(indices) else None
    if subset is None or not subset.masked_count:
        return subset
    unmasked_indices = [indices for indices, _ in subset.blocks(1)]
    return subset.take_objects(np.concatenate(unmasked_indices)) if unmasked_indices else None


def gather_objects(backends: Sequence[DataBackend], rows: np.ndarray) -> ObjectChunks:
    """Return the unmasked objects at these sorted rows."""
    chunks = (chunk for backend in backends for chunk in backend.map_chunks(partial(_take_unmasked_rows, rows)))
    return [chunk for chunk in chunks if chunk is not None]


def rescale_chunks(chunks: ObjectChunks, scaling: FeatureScaling) -> ObjectChunks:
    """Return the same objects under another scaling. Only dense backends can be rescaled."""
    return [
        chunk.replace_scaling(replace(scaling, has_missing=chunk.scaling.has_missing))
        if isinstance(chunk, MatrixBackend) and not np.array_equal(chunk.scaling.scale, scaling.scale)
        else chunk
        for chunk in chunks
    ]


def concatenate_chunk_rows(chunks: ObjectChunks) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *(chunk.row_indices for chunk in chunks)])


def get_total_weight(backend: DataBackend) -> float:
    """Return the total weight of the unmasked objects."""
    return float(backend.total_weight if isinstance(backend, MatrixBackend) else backend.sample_weight.sum())


def concatenate_chunk_weights(chunks: ObjectChunks) -> np.ndarray:
    return np.concatenate([chunk.sample_weight for chunk in chunks])


def replace_chunk_weights(chunks: ObjectChunks, weights: np.ndarray) -> ObjectChunks:
    weights_by_chunk = np.split(weights, np.cumsum([chunk.n for chunk in chunks[:-1]], dtype=int))
    return [chunk.replace_weights(chunk_weights) for chunk, chunk_weights in zip(chunks, weights_by_chunk, strict=True)]


def iter_chunk_blocks(chunks: ObjectChunks, width: int) -> Iterator[tuple[slice, Block]]:
    """Yield each block with its slice of the concatenated chunks."""
    offset = 0
    for chunk in chunks:
        for indices, block in chunk.blocks(width):
            yield slice(offset, offset + len(indices)), block
            offset += len(indices)


def find_nearest_labels(chunks: ObjectChunks, centers: np.ndarray) -> np.ndarray:
    return np.concatenate([chunk.find_nearest_centers(centers).labels for chunk in chunks])


class GroupStatistics(NamedTuple):
    """Each group's total weight and weighted sum, and the total cost of the objects to their group means."""

    totals: np.ndarray
    moments: np.ndarray
    within_cost: np.ndarray


def compute_group_statistics(chunks: ObjectChunks, groups: np.ndarray, group_count: int) -> GroupStatistics:
    # The masks are contiguous per group, since NumPy is slow along a short axis.
    block_members = [
        (block, (groups[row_slice] == np.arange(group_count)[:, None]).T)
        for row_slice, block in iter_chunk_blocks(chunks, group_count)
    ]
    sums = [block.weighted_sums(is_member) for block, is_member in block_members]
    totals, moments = (np.sum(terms, axis=0) for terms in zip(*sums, strict=True))
    means = compute_group_means(totals, moments)
    costs = [np.einsum("i,i", block.weights, block.costs(means)[is_member]) for block, is_member in block_members]
    return GroupStatistics(totals, moments, np.sum(costs))


def compute_group_means(totals: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return the weighted means. A feature that is missing in a whole group gets 0, which is its scaled centre."""
    return np.divide(moments, totals, out=np.zeros_like(moments), where=totals > 0)


def clip_zero_weights(weights: np.ndarray) -> np.ndarray:
    """Raise zero weights to a tiny value, so that constraints also apply to objects that do not affect the centres."""
    return np.maximum(weights, 1e-9 * (weights.max() or 1.0))
