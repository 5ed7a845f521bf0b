"""The assignment rule and centre update of rough k-means.

The rows of `w` indicate the k lower approximations and the k boundary regions. The final pass accumulates no moments,
so it appends the terms of the objective: a copy of those 2k rows, and the same rows times d².
"""

import numpy as np

from ...simd.jit import routine
from ...simd.lanes import broadcast_like, where
from ...simd.memory import Doubles, Rows
from ...simd.tiles import find_two_smallest, pad_size

PARAM_SQUARED_THRESHOLD, PARAM_LOWER_WEIGHT = range(2)  # Indices into `params`.


def pack_rough_params(*, threshold: float, lower_weight: float) -> np.ndarray:
    return np.array([threshold**2, lower_weight])


def unpack_rough_final_sums(totals: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """Return the `totals` of the final pass under the keys that the NumPy implementation uses."""
    return {"sizes": totals[2 * k : 4 * k], "squares": totals[4 * k : 6 * k]}


@routine
def compute_rough_memberships(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    min_cost, second_cost, label = find_two_smallest(d, k)
    cost_limit, ones = min_cost * params[PARAM_SQUARED_THRESHOLD], broadcast_like(d, 1.0)
    for j in range(k):
        is_upper = d[j] <= cost_limit
        is_lower, is_boundary = is_upper & (second_cost > cost_limit), is_upper & (second_cost <= cost_limit)
        w[j], w[k + j] = where(is_lower, ones, 0.0), where(is_boundary, ones, 0.0)
    w[2 * k] = min_cost
    if is_final:
        for j in range(k):
            u[2 * j], u[2 * j + 1] = w[j], w[j] + w[k + j]
            w[2 * k + j], w[3 * k + j] = w[j], w[k + j]
            w[4 * k + j], w[5 * k + j] = w[j] * d[j], w[k + j] * d[j]
        u[2 * k] = label
        w[6 * k] = min_cost


@routine
def update_rough_centers(model: Doubles, totals: Doubles, moments: Doubles, k: int, p: int, params: Doubles) -> None:
    for j in range(k):
        lower_total, boundary_total = totals[j], totals[k + j]
        if lower_total + boundary_total > 0.0:
            lower_weight = 1.0 if boundary_total == 0.0 else 0.0 if lower_total == 0.0 else params[PARAM_LOWER_WEIGHT]
            lower_scale = lower_weight / lower_total if lower_total > 0.0 else 0.0
            boundary_scale = (1.0 - lower_weight) / boundary_total if boundary_total > 0.0 else 0.0
            for f in range(p):
                model[j * p + f] = (
                    lower_scale * moments[j * pad_size(p) + f] + boundary_scale * moments[(k + j) * pad_size(p) + f]
                )
