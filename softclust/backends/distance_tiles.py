"""Euclidean distances between tiles of points by matrix products, as |x|² − 2x·y + |y|²."""

from typing import Any, NamedTuple

import numpy as np

from ..data.sparse import is_sparse


class PointsWithNorms(NamedTuple):
    matrix: Any  # Scaled rows, dense or sparse.
    squared_norms: np.ndarray  # Their squared Euclidean norms.

    @classmethod
    def from_matrix(cls, matrix: Any) -> "PointsWithNorms":
        return cls(matrix, (matrix * matrix).sum(axis=1))


class ReferenceTile(NamedTuple):
    """A tile of references that are sorted by cluster, so that it spans few clusters."""

    rows: np.ndarray
    points: PointsWithNorms
    clusters: np.ndarray
    weights: np.ndarray  # References × `clusters`.


def compute_tile_costs(left: PointsWithNorms, right: PointsWithNorms) -> np.ndarray:
    """Return the squared distances, as `left` × `right`."""
    products = left.matrix @ right.matrix.T
    costs = products.toarray() if is_sparse(products) else products
    costs *= -2
    costs += left.squared_norms[:, None]
    costs += right.squared_norms
    return costs


def convert_costs_to_distances(costs: np.ndarray, is_cosine: bool) -> np.ndarray:
    """Convert squared distances to distances in place. Under the cosine metric they remain 2 (1 − cos)."""
    np.abs(costs, out=costs)  # Rounding error can make a zero cost negative.
    return costs if is_cosine else np.sqrt(costs, out=costs)


def sum_distances_among_tiles(tiles: list[ReferenceTile], n: int, k: int, *, is_cosine: bool) -> np.ndarray:
    """Return the weighted distance sums as n × k, with NaN for a row in no tile. Each distance is computed once."""
    sums = np.full((k, n), np.nan)
    for tile in tiles:
        sums[:, tile.rows] = 0
    for index, left in enumerate(tiles):
        for right in tiles[index:]:
            distances = convert_costs_to_distances(compute_tile_costs(left.points, right.points), is_cosine)
            sums[right.clusters[:, None], left.rows] += right.weights.T @ distances.T
            if right is not left:
                sums[left.clusters[:, None], right.rows] += left.weights.T @ distances
    return sums.T
