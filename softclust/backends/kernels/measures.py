"""Kernel callbacks that output distances or feature moments instead of memberships."""

from ...simd.jit import routine
from ...simd.memory import Doubles, Rows
from ...simd.tiles import find_two_smallest


@routine
def write_two_smallest_costs(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    """Output the squared distances to the two nearest centres, with the nearest centre's index as the label."""
    u[0], u[1], u[2] = find_two_smallest(d, k)
    w[0] = u[0]


@routine
def write_all_costs(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    """Output the squared distances to all centres."""
    for j in range(k):
        u[j] = d[j]
    u[k] = w[0] = 0.0


@routine
def sum_feature_moments(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    """Accumulate the sum and the sum of squares of each feature, and the total weight."""
    for f in range(p):
        w[f], w[p + f] = x[f], x[f] * x[f]
    w[2 * p] = 1.0


@routine
def sum_observed_feature_moments(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    """Compute `sum_feature_moments` for objects with missing values, with a separate total weight per feature."""
    factor = 1.0 / x[2 * p]  # Cancels the observed fraction, by which the pass multiplies these sums.
    for f in range(p):
        w[f], w[p + f], w[2 * p + f] = x[f] * factor, x[f] * x[f] * factor, x[p + f] * factor
