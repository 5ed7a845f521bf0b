"""Maximum-weight bipartite matching on a sparse matrix, by the Hungarian method with shortest augmenting paths.

SciPy's sparse solver takes time quadratic in the number of rows. Here a search costs only the edges that it visits.

Each row and each column has a dual variable, and the two duals of an edge sum to at least its weight. The excess is the
edge's slack, and only edges with zero slack are matched. A row or column is free while it is unmatched.
"""

import itertools

import numpy as np

from ...simd.jit import routine
from ...simd.memory import DoubleArray, DoubleMatrix, Doubles, IntegerArray, IntegerMatrix, Integers, get_pointer
from ...simd.threads import WORK_PER_CALL, task


@routine
def push_queue_entry(keys: Doubles, items: Integers, size: int, key: float, item: int) -> None:
    """Insert `item` with priority `key` into a binary min-heap of `size` entries."""
    while size and keys[(size - 1) // 2] > key:
        keys[size], items[size] = keys[(size - 1) // 2], items[(size - 1) // 2]
        size = (size - 1) // 2
    keys[size], items[size] = key, item


@routine
def pop_queue_minimum(keys: Doubles, items: Integers, size: int) -> None:
    """Remove the root of a binary min-heap. `size` is the number of entries after the removal."""
    parent = 0
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        child += child + 1 < size and keys[child + 1] < keys[child]
        if keys[child] >= keys[size]:
            break
        keys[parent], items[parent] = keys[child], items[child]
        parent = child
    keys[parent], items[parent] = keys[size], items[size]


@task
def augment_matching(
    item: int,
    worker: int,
    free_rows: IntegerArray,
    phase: int,
    row_offsets: IntegerArray,
    columns: IntegerArray,
    weights: DoubleArray,
    duals: DoubleMatrix,
    search_state: IntegerMatrix,
    keys: DoubleArray,
    items: IntegerArray,
) -> None:
    """Augment the matching from row `free_rows[item]`. The path ends at a free column, or by unmatching a row.

    `phase` 0 is the full search, by Dijkstra's algorithm. Phases from 1 are a fast initialisation, as in Pothen and
    Fan's algorithm: they follow only zero-slack edges to columns not yet visited in that phase, and may find no path.
    All searches of one such phase take linear time in total.
    """
    row_duals, column_duals, distances = get_pointer(duals, 0), get_pointer(duals, 1), get_pointer(duals, 2)
    matched_column, matched_row, predecessor, visited_by, scanned_columns = (
        get_pointer(search_state, 0),
        get_pointer(search_state, 1),
        get_pointer(search_state, 2),
        get_pointer(search_state, 3),
        get_pointer(search_state, 4),
    )
    row = source_row = free_rows[item]
    search_id = -1 - phase if phase else source_row  # The value that this search writes to `visited_by`.
    row_distance = 0.0  # Total slack of the path to `row`.
    best_distance = 1e-300 if phase else np.inf  # Total slack of the shortest path so far; phases from 1 require 0.
    end_row = end_column = -1
    queue_size = scanned_count = 0
    while True:
        if row_distance + row_duals[row] < best_distance:
            best_distance, end_row, end_column = row_distance + row_duals[row], row, -1
        for step in range(row_offsets[row + 1] - row_offsets[row]):
            # Odd phases scan the edges in reverse order, which reduces the number of phases.
            edge = row_offsets[row + 1] - 1 - step if phase & 1 else row_offsets[row] + step
            column, slack = columns[edge], row_duals[row] + column_duals[columns[edge]] - weights[edge]
            path_length = row_distance + slack if slack > 0.0 else row_distance
            if path_length < best_distance and (visited_by[column] != search_id or path_length < distances[column]):
                visited_by[column], distances[column], predecessor[column] = search_id, path_length, row
                if matched_row[column] < 0:
                    best_distance, end_column = path_length, column
                else:
                    push_queue_entry(get_pointer(keys, 0), get_pointer(items, 0), queue_size, path_length, column)
                    queue_size += 1
        while queue_size and keys[0] > distances[items[0]]:  # Discard entries superseded by a shorter path.
            queue_size -= 1
            pop_queue_minimum(get_pointer(keys, 0), get_pointer(items, 0), queue_size)
        if queue_size == 0 or keys[0] >= best_distance:
            break
        row_distance, row, scanned_columns[scanned_count] = keys[0], matched_row[items[0]], items[0]
        queue_size, scanned_count = queue_size - 1, scanned_count + 1
        pop_queue_minimum(get_pointer(keys, 0), get_pointer(items, 0), queue_size)
    if phase and end_column < 0:
        return
    row_duals[source_row] -= best_distance
    for i in range(scanned_count):
        column_duals[scanned_columns[i]] += best_distance - distances[scanned_columns[i]]
        row_duals[matched_row[scanned_columns[i]]] -= best_distance - distances[scanned_columns[i]]
    column = end_column
    if column < 0:
        column, matched_column[end_row] = matched_column[end_row], -1
    while column >= 0:
        row = predecessor[column]
        matched_row[column] = row
        matched_column[row], column = column, matched_column[row]


def find_max_weight_matching(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return the column matched to each row, or -1. `weights` must be positive, and every row must have an edge."""
    order = rows.argsort(kind="stable")
    row_offsets = np.append(0, np.bincount(rows).cumsum())
    columns, weights = columns[order], weights[order]
    duals = np.zeros((3, max(shape)))  # `augment_matching` names the rows of `duals` and `search_state`.
    search_state = np.full((5, max(shape)), -1)
    row_duals, matched_columns = duals[0, : shape[0]], search_state[0, : shape[0]]
    row_duals[:] = np.maximum.reduceat(weights, row_offsets[:-1])
    priority_queue = np.empty(len(rows) + 1), np.empty(len(rows) + 1, np.int64)
    free_rows, graph = np.arange(shape[0]), (row_offsets, columns, weights, duals, search_state, *priority_queue)
    for phase in itertools.count(1):
        augment_matching(len(free_rows), 1, free_rows, phase, *graph)
        free_rows, previous_count = free_rows[matched_columns[free_rows] < 0], len(free_rows)
        if len(free_rows) == previous_count:
            break
    searches_per_call = int(WORK_PER_CALL / (20 * len(weights))) + 1  # One search may visit every edge.
    for batch_start in range(0, len(free_rows), searches_per_call):
        batch = free_rows[batch_start : batch_start + searches_per_call]
        augment_matching(len(batch), 1, batch, 0, *graph)
    return matched_columns
