"""The membership rules of possibilistic c-means (PCM) and possibilistic fuzzy c-means (PFCM)."""

import numpy as np

from ...backends.kernels.memberships import apply_fuzzy_rule
from ...simd.jit import routine
from ...simd.lanes import broadcast_like, minimum, reciprocal, where
from ...simd.memory import Doubles, Lanes, Rows, get_pointer
from ...simd.tiles import find_nearest_lanes, raise_to_power

MAX_TYPICALITY_DENOMINATOR = 1e30  # Keeps the argument of `reciprocal` finite.
MIN_REPORTED_TYPICALITY = 1e-18  # A smaller typicality is reported as 0.
# Indices into `params`.
(
    PARAM_ETA,
    PARAM_IS_EXCLUSIVE,
    PARAM_PFCM_FUZZIFIER,
    PARAM_MEMBERSHIP_WEIGHT,
    PARAM_TYPICALITY_WEIGHT,
    PARAM_SQUARED_CUTOFF,
    PARAM_UNIT_RATE,
    PARAM_RATES,
) = range(8)


def pack_possibilistic_params(
    *,
    eta: float,
    is_exclusive: bool,
    gamma: np.ndarray,
    m: float = 2,
    a: float = 0,
    b: float = 1,
    cutoff: float = np.inf,
) -> np.ndarray:
    """Return the `params` vector. `eta` is the typicality exponent; `m`, `a`, `b` and `cutoff` apply only to PFCM."""
    params = np.empty(PARAM_RATES + len(gamma))
    (
        params[PARAM_ETA],
        params[PARAM_IS_EXCLUSIVE],
        params[PARAM_PFCM_FUZZIFIER],
        params[PARAM_MEMBERSHIP_WEIGHT],
        params[PARAM_TYPICALITY_WEIGHT],
    ) = eta, is_exclusive, m, a, b
    params[PARAM_SQUARED_CUTOFF], params[PARAM_UNIT_RATE], params[PARAM_RATES:] = cutoff**2, 1, b / gamma
    return params


@routine
def apply_typicality_rule(d: Rows, t: Rows, w: Rows, k: int, rates: Doubles, m: float, is_final: bool) -> Lanes:
    """Set t = 1 / (1 + (rate · d)^(1/(m−1))) and w = tᵐ. Return Σ d·t^(m−1), the objective minimised over t."""
    objective = broadcast_like(d, 0.0)
    if m == 2.0:
        for j in range(k):
            typicality = (
                1.0 / (1.0 + d[j] * rates[j])
                if is_final
                else reciprocal(minimum(1.0 + d[j] * rates[j], MAX_TYPICALITY_DENOMINATOR))
            )
            t[j], w[j] = typicality, typicality * typicality
            # The limit as d → ∞ is γ.
            objective += where(typicality < MIN_REPORTED_TYPICALITY, 1.0 / rates[j], d[j] * typicality)
    else:
        for j in range(k):
            t[j] = d[j] * rates[j]
        raise_to_power(t, t, k, 1.0 / (m - 1.0))
        for j in range(k):
            t[j] = 1.0 / (1.0 + t[j])
        raise_to_power(t, w, k, m - 1.0)
        for j in range(k):
            # Where the power saturates, the term equals its limit γ.
            objective += where(t[j] < MIN_REPORTED_TYPICALITY, 1.0 / rates[j], d[j] * w[j])
            w[j] = where(t[j] < MIN_REPORTED_TYPICALITY, 0.0, w[j] * t[j])
    if is_final:
        for j in range(k):
            t[j] = where(t[j] < MIN_REPORTED_TYPICALITY, 0.0, t[j])
    return objective


@routine
def apply_nearest_typicality_rule(d: Rows, t: Rows, w: Rows, k: int, params: Doubles) -> Lanes:
    """Apply the typicality rule to the nearest centre only, and set `w` to 0 for the other centres.

    Return the nearest cluster's objective term minus its γ.
    """
    min_cost, label = find_nearest_lanes(d, k)
    rates, rate = get_pointer(params, PARAM_RATES), broadcast_like(d, 0.0)
    for j in range(k):
        rate = where(label == j, rates[j], rate)
    t[1] = min_cost * rate
    loss = apply_typicality_rule(
        get_pointer(t, 1), t, w, 1, get_pointer(params, PARAM_UNIT_RATE), params[PARAM_ETA], False
    )
    weight = w[0]
    for j in range(k):
        w[j] = where(label == j, weight, 0.0)
    return (loss - 1.0) / rate


@routine
def compute_pcm_typicalities(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    rates = get_pointer(params, PARAM_RATES)
    if params[PARAM_IS_EXCLUSIVE] and not is_final:
        w[k] = apply_nearest_typicality_rule(d, u, w, k, params)
        return
    w[k] = apply_typicality_rule(d, u, w, k, rates, params[PARAM_ETA], is_final)
    if is_final:
        for j in range(k):
            d[j] *= rates[j]
        u[k] = find_nearest_lanes(d, k)[1]


@routine
def compute_pfcm_memberships(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    """Apply the PFCM rule. If `is_final`, `u` holds the k memberships, the k typicalities and the label."""
    eta, a, b, rates, typicality_powers = (
        params[PARAM_ETA],
        params[PARAM_MEMBERSHIP_WEIGHT],
        params[PARAM_TYPICALITY_WEIGHT],
        get_pointer(params, PARAM_RATES),
        get_pointer(u, 2 * k + 1),
    )
    objective = a * apply_fuzzy_rule(d, u, w, k, params[PARAM_PFCM_FUZZIFIER], is_final)
    if params[PARAM_IS_EXCLUSIVE] and not is_final:
        objective += b * apply_nearest_typicality_rule(d, u, typicality_powers, k, params)
    else:
        objective += b * apply_typicality_rule(d, get_pointer(u, k), typicality_powers, k, rates, eta, is_final)
    min_cost = d[0]
    for j in range(1, k):
        min_cost = minimum(d[j], min_cost)
    is_inlier = min_cost <= params[PARAM_SQUARED_CUTOFF]
    for j in range(k):
        w[j] = where(is_inlier, a * w[j] + b * typicality_powers[j], 0.0)
    w[k] = objective if is_final else where(is_inlier, objective, a * params[PARAM_SQUARED_CUTOFF])
    if is_final:
        u[2 * k] = find_nearest_lanes(d, k)[1]
