"""Subspace iteration, the block form of power iteration, for the leading eigenvectors of an implicit matrix."""

from collections.abc import Callable

import numpy as np


def run_subspace_iteration(
    multiply: Callable[[np.ndarray], np.ndarray], basis: np.ndarray, iteration_count: int
) -> np.ndarray:
    """Return orthonormal columns that approximately span the leading eigenvectors of a symmetric matrix.

    `multiply` applies the matrix to columns, and `basis` holds the initial ones. One column gives power iteration.
    """
    for _ in range(iteration_count):
        basis = np.linalg.qr(multiply(basis)).Q
    return basis
