"""The base class of algorithms that operate on pairs of objects, and their dissimilarity matrix from any backend.

Feature data keeps its backend, with its scaling, missing values and chunks. Its dissimilarities are distances.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..backends.base import DataBackend
from ..backends.block import Block
from ..fitting.base import BaseMethod
from ..optimize.problem import Problem
from ..simd.linalg import find_distinct_rows
from ..simd.views import split_into_slices
from ..utils.thresholds import MAX_EXACT_LANDMARKS, SAMPLED_LANDMARK_COUNT

_MAX_DISTANCE_MATRIX_WORK = 2e10  # Largest objects² × features for which the matrix of all objects is computed.
_QUICK_LANDMARK_COUNT = 1024  # Landmarks with effort="quick".
_PROBE_COLUMN_COUNT = 64  # Matrix columns compared to find candidate duplicates, before whole rows are compared.


class PairwiseMethod(BaseMethod):
    """An algorithm whose model is the partition of the fitted objects, and which has no costs to centres.

    A subclass defines `solve`, and `assign` and `sums` for out-of-sample prediction from the distances to those
    objects. Its centres are weighted means and only descriptive.
    """

    takes_float32 = False

    def select_k(self, problem: Problem) -> Problem:
        from ..fitting.auto_k import select_k_by_separation  # Deferred, because its SciPy imports are slow.

        return select_k_by_separation(self, problem)


class PairwiseData(NamedTuple):
    """All objects of positive weight, or landmarks that represent them, with their dissimilarity matrix."""

    backend: DataBackend
    weights: np.ndarray
    matrix: np.ndarray

    def compute_dissimilarities(self, centers: np.ndarray) -> np.ndarray:
        """Return the dissimilarities to `centers`, as objects × centres."""
        return np.concatenate([block.compute_distances(centers) for _, block in self.backend.blocks(len(centers))])

    def merge_duplicates(self) -> "PairwiseData":
        """Return one object for each distinct row of `matrix`, with the total weight of its duplicates.

        A randomized search then takes the same path for repeated rows as for integer weights. To bound the size of
        the copied matrix, more than `SAMPLED_LANDMARK_COUNT` distinct objects are returned unchanged.
        """
        row_count = len(self.matrix)
        first_indices, inverse = find_distinct_rows(self.matrix[:, :: row_count // _PROBE_COLUMN_COUNT + 1])
        if len(first_indices) == row_count or len(first_indices) > SAMPLED_LANDMARK_COUNT:
            return self
        if not all(map(np.array_equal, self.matrix, (self.matrix[index] for index in first_indices[inverse]))):
            return self
        matrix = self.matrix[np.ix_(first_indices, first_indices)]
        return PairwiseData(self.backend.take_objects(first_indices), np.bincount(inverse, self.weights), matrix)


def iter_partner_dissimilarities(block: Block, partners: np.ndarray | None) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of the partners with the dissimilarities to them. If `partners` is None, they are the landmarks."""
    if partners is None:
        if not (dissimilarities := block.get_landmark_dissimilarities()):
            raise ValueError("the fit lacks 'partner_values', which data with features requires")
        matrix = dissimilarities.matrix
        return ((chunk, matrix[:, chunk]) for chunk in split_into_slices(matrix.shape[1], len(matrix)))
    return (
        (chunk, block.compute_distances(partners[chunk]))
        for chunk in split_into_slices(len(partners), len(block.weights))
    )


def build_pairwise_data(problem: Problem) -> PairwiseData:
    backend = problem.backend
    object_count = backend.active_count
    if problem.is_quick:
        size = _QUICK_LANDMARK_COUNT
    elif backend.has_precomputed_distances or (
        object_count <= MAX_EXACT_LANDMARKS and object_count**2 * backend.scaling.p <= _MAX_DISTANCE_MATRIX_WORK
    ):
        size = object_count
    else:
        size = SAMPLED_LANDMARK_COUNT
    landmarks, weights = backend.get_landmarks(max(size, 4 * problem.k), min_distinct=problem.k)
    return PairwiseData(landmarks, weights, landmarks.compute_pairwise_distances())
