"""Linear algebra without multithreaded BLAS, weighted quantiles and distinct rows.

BLAS threads busy-wait for about 0.1 s after a call, which halves the speed of the kernels that follow.
"""

import math
from collections.abc import Callable

import numpy as np

from .contingency import accumulate_contingency_sums
from .threads import WORK_PER_CALL
from .tnorms import TNORM_PRODUCT

_MAX_SERIAL_BLAS_OPERATIONS = 2**14  # Multiply-adds up to which BLAS uses one thread.
_KRYLOV_DIMENSION = 24  # The dimension of the Krylov subspace in which the top eigenvalue is estimated.
_QUANTILE_ROUNDING_FACTOR = 1 - 1e-12  # Prevents a product such as 0.1 · 30 from being rounded to above an integer.


def compute_dot(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `weights @ values`, for a vector of weights."""
    return weights @ values if values.size < _MAX_SERIAL_BLAS_OPERATIONS // 4 else np.einsum("i,i...", weights, values)


def multiply_matrices(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return `values @ matrix`. BLAS is used only for a large `matrix`, in row blocks so that Ctrl-C is handled."""
    if matrix.size <= 1024:
        return np.einsum("if,fj", values, matrix)
    result = np.empty((len(values), matrix.shape[1]), np.result_type(values, matrix))
    step = int(10 * WORK_PER_CALL / matrix.size) + 1  # BLAS is faster than a kernel.
    for start in range(0, len(values), step):
        np.matmul(values[start : start + step], matrix, out=result[start : start + step])
    return result


def compute_gram(z: np.ndarray) -> np.ndarray:
    """Return the Gram matrix zᵀz."""
    column_count = z.shape[1]
    if z.size * column_count < 8 * _MAX_SERIAL_BLAS_OPERATIONS:
        return z.T @ z
    return accumulate_contingency_sums(z, column_count, z, np.array([TNORM_PRODUCT, 0.0])).table


def compute_top_eigenvalue(matrix: np.ndarray) -> float:
    """Return the largest eigenvalue of a positive semi-definite matrix."""
    if len(matrix) <= _KRYLOV_DIMENSION:
        return float(np.linalg.eigvalsh(matrix)[-1])
    return _estimate_top_eigenvalue(lambda vector: compute_dot(vector, matrix), size=len(matrix))


def compute_top_gram_eigenvalue(z: np.ndarray) -> float:
    """Return the largest eigenvalue of zᵀz. The Gram matrix is formed only if it is small."""
    z = z if z.shape[0] > z.shape[1] else z.T
    if z.shape[1] < 6 * _KRYLOV_DIMENSION:
        return compute_top_eigenvalue(compute_gram(z))
    return _estimate_top_eigenvalue(lambda vector: compute_dot(compute_dot(vector, z.T), z), size=z.shape[1])


def _estimate_top_eigenvalue(matvec: Callable[[np.ndarray], np.ndarray], size: int) -> float:
    """Return the largest Ritz value of a matrix A in the Krylov subspace of v, Av, A²v, ... (Lanczos' method)."""
    basis, images = np.zeros((2, _KRYLOV_DIMENSION, size))
    vector = np.sqrt(np.arange(size) + np.pi) % 1  # A deterministic, aperiodic start vector.
    for step in range(_KRYLOV_DIMENSION):
        initial_squared_norm = compute_dot(vector, vector)
        for _ in range(2):  # Gram-Schmidt, repeated to remove the rounding error of the first pass.
            vector = vector - compute_dot(compute_dot(vector, basis.T), basis)
        if (squared_norm := compute_dot(vector, vector)) <= 1e-20 * initial_squared_norm:
            break
        basis[step] = vector / np.sqrt(squared_norm)
        vector = images[step] = matvec(basis[step])
    return float(np.linalg.eigvalsh(np.einsum("if,jf", basis, images))[-1])


def compute_squared_separations(centers: np.ndarray) -> np.ndarray:
    """Return the pairwise squared distances between `centers`, with infinity on the diagonal."""
    products = compute_gram(centers.T)
    half_distances = products.diagonal() - products
    np.fill_diagonal(half_distances, np.inf)
    return half_distances + half_distances.T


def compute_weighted_quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    """Return the smallest value whose cumulative weight fraction is at least `level`. Weights act as frequencies."""
    if len(values) > 512 and (weights == weights[0]).all():
        index = max(math.ceil(level * len(values) * _QUANTILE_ROUNDING_FACTOR) - 1, 0)
        return float(np.partition(values, index)[index])
    order = values.argsort()
    cumulative_weights = weights[order].cumsum()
    index = cumulative_weights.searchsorted(level * cumulative_weights[-1] * _QUANTILE_ROUNDING_FACTOR)
    return float(values[order[index]])


def find_distinct_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each distinct row's first occurrence, ascending, and each row's index into that array.

    NaN equals NaN. Rows are compared as bytes, which is several times faster than `np.unique(axis=0)`.
    """
    canonical = np.ascontiguousarray(np.where(np.isnan(values), np.nan, values + 0.0))  # One NaN payload; no -0.0.
    keys = canonical.view(f"V{canonical.itemsize * canonical.shape[1]}").ravel()
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.unique(first_indices[inverse], return_inverse=True)
