"""Cholesky factorisation inside kernels, for the small symmetric systems of ECM and for covariance matrices."""

import math

from .jit import routine
from .lanes import maximum
from .memory import Doubles, get_pointer


@routine
def factorize_cholesky(a: Doubles, n: int) -> None:
    """Overwrite the lower triangle of `a` with L, where a = L·Lᵀ. The diagonal of `a` must be positive.

    Each pivot is clamped to at least 1e-14 times its diagonal entry, so L is invertible despite rounding error.
    """
    for i in range(n):
        for j in range(i + 1):
            value = a[i * n + j]
            for f in range(j):
                value -= a[i * n + f] * a[j * n + f]
            a[i * n + j] = value / a[j * n + j] if j < i else math.sqrt(maximum(value, 1e-14 * a[i * n + i]))


@routine
def solve_cholesky(factor: Doubles, n: int, b: Doubles, p: int) -> None:
    """Overwrite the n × p matrix `b` with (L·Lᵀ)⁻¹ b."""
    for i in range(n):
        for j in range(i):
            for f in range(p):
                b[i * p + f] -= factor[i * n + j] * b[j * p + f]
        for f in range(p):
            b[i * p + f] /= factor[i * n + i]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            for f in range(p):
                b[i * p + f] -= factor[j * n + i] * b[j * p + f]
        for f in range(p):
            b[i * p + f] /= factor[i * n + i]


@routine
def invert_cholesky_factor(factor: Doubles, n: int, inverse: Doubles) -> None:
    """Set the lower triangle of `inverse` to L⁻¹."""
    for i in range(n):
        row = get_pointer(inverse, i * n)
        for f in range(i):
            row[f] = 0.0
        row[i] = 1.0
        for j in range(i):
            previous_row, weight = get_pointer(inverse, j * n), factor[i * n + j]
            for f in range(j + 1):
                row[f] -= weight * previous_row[f]
        for f in range(i + 1):
            row[f] /= factor[i * n + i]
