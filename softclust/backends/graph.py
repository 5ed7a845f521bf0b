"""The backend for graphs, whose objects are the rows of a weighted adjacency matrix.

Shared code treats a row as the object's features, so a centre is its cluster's mean edge weight to each node.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ..data.interchange import to_pandas
from ..data.sparse import convert_sparse_to_table, is_sparse
from ..data.table import Axis, Table
from ..metrics.precomputed import to_square_matrix
from ..utils.thresholds import PAIRWISE_BLOCK_VALUES
from ..utils.validation import require_memory
from .base import Network
from .block import Block
from .landmarks import LANDMARK
from .relational_factory import create_column_axis, validate_table_weights
from .scaling import FeatureScaling
from .sparse import SparseBackend
from .sparse_passes import SparseBlock

_AFFINITY_SYMMETRY_RTOL = 1e-6  # Relative tolerance between the entries (i, j) and (j, i).


class GraphBlock(SparseBlock):
    def get_adjacency(self) -> sparse.csr_array:
        return self._view.values[self._indices]


class GraphBackend(SparseBackend):
    """`values` holds the edge weights from these objects to the fitted objects."""

    def get_network(self) -> Network:
        return Network(self.values, self.sample_weight)

    def blocks(self, width: int) -> Iterator[tuple[np.ndarray, Block]]:
        step = PAIRWISE_BLOCK_VALUES // max(width, 1) + 1
        for start in range(0, self.n, step):
            indices = np.arange(start, min(start + step, self.n))
            yield (
                indices,
                GraphBlock(
                    self.sparse_view,
                    indices,
                    sample_weight=self.sample_weight[indices],
                    rows=self._get_row_indices(indices),
                ),
            )


def _describe_affinity(table: Table, row: int, column: int) -> str:
    pair = f"{table.objects.get_label(row)!r} to {table.features.get_label(column)!r}"
    return f"the affinity of {pair} is {table.values[row, column]:.8g}"


def to_adjacency_table(table: Table) -> Table:
    """Convert a table of affinities to a sparse matrix. Raises ValueError for a value outside [0, 1e100)."""
    values = table.values
    if not is_sparse(values):
        require_memory(32.0 * values.size, "a graph of all pairs", "pass a sparse matrix of the largest affinities")
        values = sparse.csr_array(np.asarray(values))
    table = replace(table, values=values)
    if len(invalid_indices := np.flatnonzero(~((values.data >= 0) & (values.data < np.float64(1e100))))):
        entry = _describe_affinity(
            table, values.indptr.searchsorted(invalid_indices[0], side="right") - 1, values.indices[invalid_indices[0]]
        )
        raise ValueError(f"{entry}, but must be from 0 to 1e100; use 0 for two objects without an edge")
    return table


def create_graph_table(data: Any) -> Table:
    """Return the table of an affinity matrix, after checking that it is square and symmetric."""
    if is_sparse(data := to_pandas(data)):
        input_table = convert_sparse_to_table(data, None)
        matrix, object_axis = input_table.values, input_table.objects
    else:
        matrix, object_axis = to_square_matrix(data, "affinities", allow_sparse=True)
    if matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(f"affinities must be a square matrix, got shape {matrix.shape}")
    feature_axis = Axis((LANDMARK,), object_axis.shape) if is_sparse(data) else create_column_axis(data, object_axis)
    table = to_adjacency_table(Table(matrix, object_axis, feature_axis))
    rows, columns = (table.values * (1 - _AFFINITY_SYMMETRY_RTOL) > table.values.T).nonzero()
    if len(rows):
        raise ValueError(
            f"{_describe_affinity(table, rows[0], columns[0])}, and {_describe_affinity(table, columns[0], rows[0])}, but the matrix must be "
            "symmetric; to make the edges undirected, pass data + data.T"
        )
    return table


def create_graph_backend(table: Table, weights: Any = None) -> GraphBackend:
    n, values = table.objects.size, table.values
    spread = max(float(np.linalg.norm(values.data.astype(float)) / np.sqrt(n)), 1e-100) if values.data.any() else 1.0
    return GraphBackend(values, validate_table_weights(table, weights), FeatureScaling(np.zeros(n), np.ones(n), spread))
