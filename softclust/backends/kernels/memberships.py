"""Membership rules of k-means and fuzzy c-means, and the weighted-mean centre update."""

import numpy as np

from ...simd.jit import routine
from ...simd.lanes import broadcast_like, minimum, reciprocal, where
from ...simd.memory import Doubles, Lanes, Rows, get_pointer
from ...simd.tiles import find_nearest_lanes, pad_size, raise_to_power

# The assignment rule of k-means, and the weighted-mean centre update that most algorithms use.


@routine
def compute_hard_memberships(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    min_cost, label = find_nearest_lanes(d, k)
    output_rows = u if is_final else w
    for j in range(k):
        output_rows[j] = where(label == j, broadcast_like(d, 1.0), 0.0)
    w[k], u[k] = min_cost, label


@routine
def update_weighted_means(model: Doubles, totals: Doubles, moments: Doubles, k: int, p: int, params: Doubles) -> None:
    """Set each centre to its weighted mean. A centre with zero total weight is unchanged."""
    for j in range(k):
        if totals[j] > 0.0:
            for f in range(p):
                model[j * p + f] = moments[j * pad_size(p) + f] / totals[j]


# Fuzzy memberships.

PARAM_FUZZIFIER = 0  # Index into `params`.


def pack_fuzzy_params(*, m: float) -> np.ndarray:
    return np.array([m])


@routine
def apply_fuzzy_rule(costs: Rows, u: Rows, w: Rows, row_count: int, m: float, is_final: bool) -> Lanes:
    """Set w = uᵐ for the memberships u ∝ costs^(−1/(m−1)), and return Σ w·costs.

    `u` is valid only if `is_final`, and needs one spare row. `costs` may alias `w`.

    The formula uses the ratios min_cost / cost, so nothing overflows and zero costs get equal memberships. It needs
    only one power per membership, because u^(m−1) = (min_cost / cost) · total^(1−m).
    """
    total = broadcast_like(costs, 0.0)
    if m == 2.0 and not is_final:  # Fast path. It gives tiny memberships where the exact value is 0.
        for j in range(row_count):
            value = reciprocal(costs[j])
            w[j] = value
            total += value
        inverse_total = reciprocal(total)
        for j in range(row_count):
            value = w[j] * inverse_total
            w[j] = value * value
        return inverse_total
    min_cost = costs[0]
    for j in range(1, row_count):
        min_cost = minimum(costs[j], min_cost)
    for j in range(row_count):
        w[j] = where(costs[j] > min_cost, min_cost * reciprocal(costs[j]), 1.0)
    raise_to_power(w, u, row_count, 1.0 / (m - 1.0))
    for j in range(row_count):
        total += u[j]
    u[row_count] = inverse_total = 1.0 / total
    raise_to_power(get_pointer(u, row_count), get_pointer(u, row_count), 1, m - 1.0)
    normalization = u[row_count]
    for j in range(row_count):
        u[j] *= inverse_total
        w[j] *= u[j] * normalization
    return min_cost * normalization


@routine
def compute_fuzzy_memberships(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    w[k] = apply_fuzzy_rule(d, u, w, k, params[PARAM_FUZZIFIER], is_final)
    if is_final:
        u[k] = find_nearest_lanes(d, k)[1]


@routine
def compute_fuzzy_scatter_terms(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    """Set the rows of `w` whose sums are each cluster's Σ uᵐ and Σ uᵐ·d², followed by the objective."""
    w[2 * k] = apply_fuzzy_rule(d, u, w, k, params[PARAM_FUZZIFIER], False)
    for j in range(k):
        w[k + j] = w[j] * d[j]
