"""Exact k-nearest-neighbour search, by k-d tree or by matrix products, and the point sets that it applies to."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

from ..data.sparse import is_sparse
from ..simd.threads import choose_worker_count
from ..utils.thresholds import MAX_KD_TREE_FEATURES
from .scaling import FeatureScaling

if TYPE_CHECKING:
    from scipy import sparse

_NEIGHBOR_CHUNK_VALUES = 2**20  # Values per chunk of a distance matrix, to bound memory.
_SELECTION_GROUP_SIZE = 16  # Columns per group in `_select_smallest_columns`.

PointMatrix: TypeAlias = "np.ndarray | sparse.csr_array"


class NearestNeighbors(NamedTuple):
    """The distances to each object's nearest points and their indices, in ascending order of distance."""

    distances: np.ndarray
    indices: np.ndarray

    def take_nearest(self, count: int) -> "NearestNeighbors":
        return NearestNeighbors(self.distances[:, :count], self.indices[:, :count])

    def exclude_self(self) -> "NearestNeighbors":
        """Remove each point from its own neighbours. If rounding excluded it, remove its last neighbour instead."""
        n, count = self.indices.shape
        is_other = self.indices != np.arange(n)[:, None]
        is_other[is_other.all(axis=1), -1] = False
        return NearestNeighbors(*(values[is_other].reshape(n, count - 1) for values in self))


def _select_smallest_columns(costs: np.ndarray, count: int) -> np.ndarray:
    """Return the column indices of each row's `count` smallest costs, in any order.

    They all lie in the column groups with the smallest minima, and a minimum is much faster than a partial sort.
    """
    n, column_count = costs.shape
    group_count = column_count // _SELECTION_GROUP_SIZE
    if group_count < 4 * count:
        return costs.argpartition(count - 1, axis=1)[:, :count]
    minima = costs[:, : group_count * _SELECTION_GROUP_SIZE].reshape(n, _SELECTION_GROUP_SIZE, group_count).min(axis=1)
    best_groups = minima.argpartition(count - 1, axis=1)[:, :count]
    group_columns = (best_groups[:, :, None] + group_count * np.arange(_SELECTION_GROUP_SIZE)).reshape(n, -1)
    remainder_columns = np.broadcast_to(
        np.arange(group_count * _SELECTION_GROUP_SIZE, column_count), (n, column_count % _SELECTION_GROUP_SIZE)
    )
    columns = np.hstack([group_columns, remainder_columns])
    selected = np.take_along_axis(costs, columns, axis=1).argpartition(count - 1, axis=1)[:, :count]
    return np.take_along_axis(columns, selected, axis=1)


def _sort_neighbors(distances: np.ndarray, indices: np.ndarray) -> NearestNeighbors:
    order = distances.argsort(axis=1)
    return NearestNeighbors(np.take_along_axis(distances, order, axis=1), np.take_along_axis(indices, order, axis=1))


def _concatenate_neighbors(chunks: list[NearestNeighbors]) -> NearestNeighbors:
    return NearestNeighbors(*map(np.vstack, zip(*chunks, strict=True)))


def split_query_rows(n: int, column_count: int) -> list[slice]:
    """Return slices of `n` rows, each with about `_NEIGHBOR_CHUNK_VALUES` values."""
    step = _NEIGHBOR_CHUNK_VALUES // column_count + 1
    return [slice(start, start + step) for start in range(0, n, step)]


def find_neighbors_in_matrix(distances: np.ndarray, count: int) -> NearestNeighbors:
    """Return the `count` nearest points, given `distances` as objects × points."""
    chunks = []
    for rows in split_query_rows(*distances.shape):
        indices = _select_smallest_columns(distances[rows], count)
        chunks.append(_sort_neighbors(np.take_along_axis(distances[rows], indices, axis=1), indices))
    return _concatenate_neighbors(chunks)


def require_finite_distances(*matrices: PointMatrix) -> None:
    """Raise a ValueError if squared distances could overflow, because the search would then find no neighbour."""
    if any(max(values.max(), -values.min()) > 1e150 for values in matrices):
        raise ValueError("the distances overflow: some values exceed 1e150 in magnitude; check for fill values")


def find_nearest_neighbors(queries: PointMatrix, points: PointMatrix, count: int) -> NearestNeighbors:
    """Return the `count` nearest `points` to each query. Both matrices are dense, or both are sparse."""
    if is_sparse(points):
        return _search_by_sparse_products(queries, points, count)
    if points.shape[1] > MAX_KD_TREE_FEATURES:
        return _search_by_dense_products(queries, points, count)
    from scipy.spatial import KDTree  # Slow to import, and most algorithms do not need it.

    worker_count = choose_worker_count(len(queries), 100 * count * len(queries))
    neighbors = KDTree(points, leafsize=24).query(queries, count, workers=worker_count)
    return NearestNeighbors(*(values.reshape(-1, count) for values in neighbors))


def _search_by_dense_products(queries: np.ndarray, points: np.ndarray, count: int) -> NearestNeighbors:
    """Rank the points y by |y|² − 2x·y in one product. That suffers cancellation, so the distances are recomputed."""
    factors = np.vstack([-2 * points.T, np.einsum("if,if->i", points, points)])
    chunks = []
    for rows in split_query_rows(len(queries), max(len(points), count * points.shape[1])):
        query_chunk = queries[rows]
        indices = _select_smallest_columns(np.column_stack([query_chunk, np.ones(len(query_chunk))]) @ factors, count)
        differences = points[indices]
        differences -= query_chunk[:, None]
        chunks.append(_sort_neighbors(np.sqrt(np.einsum("ijf,ijf->ij", differences, differences)), indices))
    return _concatenate_neighbors(chunks)


def _search_by_sparse_products(queries: "sparse.csr_array", points: "sparse.csr_array", count: int) -> NearestNeighbors:
    factors, squared_norms = (-2 * points.T).tocsr(), (points * points).sum(axis=1)
    chunks = []
    for rows in split_query_rows(queries.shape[0], points.shape[0]):
        query_chunk = queries[rows]
        partial_distances = (query_chunk @ factors).toarray()
        partial_distances += squared_norms
        neighbors = find_neighbors_in_matrix(partial_distances, count)
        distances = np.sqrt((neighbors.distances + (query_chunk * query_chunk).sum(axis=1)[:, None]).clip(0))
        chunks.append(NearestNeighbors(distances, neighbors.indices))
    return _concatenate_neighbors(chunks)


def compute_sparse_shift(scaling: FeatureScaling) -> np.ndarray:
    """Return the translation from scaled data to sparse points. It cancels the means that would fill the zeros.

    Euclidean distances are translation invariant, and a shift within the spread costs no precision.
    """
    shift = scaling.offset * scaling.scale
    return np.where(scaling.is_standardized and not scaling.is_cosine and np.abs(shift) <= scaling.spread, shift, 0.0)


@dataclass(frozen=True)
class PointSet(ABC):
    """In-memory objects in the representation that is fastest for neighbour search among them."""

    values: Any  # One row per point.

    @abstractmethod
    def take_points(self, indices: np.ndarray) -> Self:
        """Return the points at `indices`."""

    @abstractmethod
    def find_neighbors(self, count: int) -> NearestNeighbors:
        """Return each point's `count` nearest points, including itself."""

    @abstractmethod
    def compute_pairwise_distances(self, indices: np.ndarray) -> np.ndarray:
        """Return the distance matrix of the points at `indices`."""

    @abstractmethod
    def compute_coordinates(self, weights: np.ndarray) -> np.ndarray | None:
        """Return dense coordinates with about the same distances, or None if the points are too wide to densify."""

    @abstractmethod
    def compute_duplicate_keys(self) -> np.ndarray:
        """Return a key per point that only duplicates share."""


@dataclass(frozen=True)
class FeaturePoints(PointSet):
    """`values` are scaled rows without missing values. Sparse rows include the shift of `compute_sparse_shift`."""

    is_cosine: bool

    def __post_init__(self) -> None:
        require_finite_distances(self.values)

    def take_points(self, indices: np.ndarray) -> Self:
        return replace(self, values=self.values[indices])

    def find_neighbors(self, count: int) -> NearestNeighbors:
        return find_nearest_neighbors(self.values, self.values, count)

    def compute_pairwise_distances(self, indices: np.ndarray) -> np.ndarray:
        products = self.values[indices] @ self.values[indices].T
        products = products.toarray() if is_sparse(products) else products
        return np.sqrt((products.diagonal() + products.diagonal()[:, None] - 2 * products).clip(0))

    def compute_coordinates(self, weights: np.ndarray) -> np.ndarray | None:
        return None if is_sparse(self.values) else self.values

    def compute_duplicate_keys(self) -> np.ndarray:
        """Return the bytes of each row. Unit vectors are rounded, so that equal directions match."""
        points = self.values
        values = points.data if is_sparse(points) else points
        values = np.add(values.round(12) if self.is_cosine else values, 0.0, order="C")  # Adding 0.0 maps -0.0 to 0.0.
        if not is_sparse(points):
            return values.view(f"V{values[0].nbytes}").ravel()
        row_boundaries = points.indptr[1:-1]
        rows = zip(np.split(points.indices, row_boundaries), np.split(values, row_boundaries), strict=True)
        return np.array([columns.tobytes() + entries.tobytes() for columns, entries in rows], object)
