"""Kernels for clusters with a covariance matrix each: Gustafson-Kessel, Gaussian mixtures and Gath-Geva.

They share the Mahalanobis distances and the sufficient statistics, and differ in the rule that converts distances to
pulls (centre-update weights).

`model` holds k centres, k covariances and k priors. `prepare_whiteners` appends an infeasibility penalty, a term per
cluster, k whiteners and one scratch matrix. A whitener W is the inverse of a covariance's Cholesky factor, so the
squared distance is |W·(x − v)|². The rows of `w` are the k pulls and the objective.
"""

import math

import numpy as np

from ...backends.kernels.memberships import apply_fuzzy_rule
from ...simd.cholesky import factorize_cholesky, invert_cholesky_factor
from ...simd.jit import inline, routine
from ...simd.lanes import broadcast_like, exp2, log2, maximum, minimum, reduce_sum, sqrt
from ...simd.memory import MICROKERNEL_SIZE, Doubles, Lanes, Rows, get_pointer
from ...simd.tiles import add_products, find_nearest_lanes, pad_size, pad_size_py, raise_to_power

_MIN_RELATIVE_PIVOT = 1e-13  # Squared Cholesky pivot / variance; a smaller value means that the pivot was not positive.
# Added to the objective of an infeasible model, so that the extrapolation step is rejected.
_INFEASIBLE_MODEL_PENALTY = 1e100
_MIN_POSITIVE_DOUBLE, _NATURAL_LOG_2 = float(np.finfo(float).tiny), math.log(2)

# Indices into `params`. The p variance floors are followed by the p typical variances.
(
    PARAM_POWER,
    PARAM_TEMPERATURE,
    PARAM_SHRINKAGE,
    PARAM_RIDGE,
    PARAM_IS_DIAGONAL,
    PARAM_IS_TIED,
    PARAM_HAS_MISSING,
    PARAM_OBJECT_FRACTION,
    PARAM_LOG_NORMALIZER,
    PARAM_OBJECTIVE_UNIT,
    PARAM_VARIANCE_FLOORS,
) = range(11)


def pack_elliptic_params(
    *,
    power: float,
    shrinkage: float,
    ridge: float,
    variance_floors: np.ndarray,
    unit: float,
    has_missing: bool,
    temperature: float = 0.0,
    covariance_type: str = "full",
    typical_variances: np.ndarray | float = 0.0,
    object_fraction: float = 1.0,
    length_scale: float = 1.0,
) -> np.ndarray:
    """Return the `params` vector. A `temperature` above 0 selects Gaussian clusters, and 0 selects Gustafson-Kessel.

    `variance_floors`, `typical_variances` and `object_fraction` are those of `CovarianceRegularizer`. Densities are
    per `length_scale` of each feature.
    """
    # Per-feature constant of −2·log(density).
    log_normalizer = math.log(2 * math.pi) - 2 * math.log(unit * length_scale)
    flags = covariance_type in ("diagonal", "spherical"), covariance_type == "tied", has_missing
    scalars = power, temperature, shrinkage, ridge, *flags, object_fraction, log_normalizer, unit**2
    return np.concatenate(
        [scalars, variance_floors * unit**2, np.broadcast_to(typical_variances, variance_floors.shape) * unit**2]
    )


# Memory layout of the model and of the sufficient statistics.


def get_elliptic_state_size(k: int, p: int) -> int:
    """Return the length of the model's state after the centres. The priors are zero-padded to a multiple of p."""
    return k * p * p + (k + p - 1) // p * p


def get_elliptic_derived_size(k: int, p: int) -> int:
    return 1 + k + (k + 1) * (p + 1) * p


def get_elliptic_statistics_size(k: int, p: int, *, is_diagonal: bool) -> int:
    return k * pad_size_py(p) * (2 if is_diagonal else 1 + (pad_size_py(p) + MICROKERNEL_SIZE) // 2)


def pack_elliptic_statistics(shifts: np.ndarray, products: np.ndarray, *, is_diagonal: bool) -> np.ndarray:
    """Pack each cluster's weighted sums of r and of r·rᵀ in the layout of `accumulate_elliptic_statistics`."""
    k, p = shifts.shape
    shifts, products = (
        np.pad(shifts, [(0, 0), (0, pad_size_py(p) - p)]),
        np.pad(products, [(0, 0), *[(0, pad_size_py(p) - p)] * 2]),
    )
    if is_diagonal:
        return np.hstack([shifts, products.diagonal(axis1=1, axis2=2)]).ravel()
    panels = [products[:, f:, f : f + MICROKERNEL_SIZE].reshape(k, -1) for f in range(0, p, MICROKERNEL_SIZE)]
    return np.hstack([shifts, *panels]).ravel()


_get_elliptic_state_size_inline = inline(get_elliptic_state_size)


@inline
def get_covariance_pointer(model: Doubles, k: int, p: int, j: int) -> Doubles:
    return get_pointer(model, k * p + j * p * p)


@inline
def get_priors_pointer(model: Doubles, k: int, p: int) -> Doubles:
    return get_covariance_pointer(model, k, p, k)


@inline
def get_penalty_pointer(model: Doubles, k: int, p: int) -> Doubles:
    return get_pointer(model, k * p + _get_elliptic_state_size_inline(k, p))


@inline
def get_cluster_terms_pointer(model: Doubles, k: int, p: int) -> Doubles:
    """Return the k terms: det^(1/p) for Gustafson-Kessel, and −2·log(prior × density at the centre) for Gaussians."""
    return get_pointer(get_penalty_pointer(model, k, p), 1)


@inline
def get_whitener_pointer(model: Doubles, k: int, p: int, j: int) -> Doubles:
    """Return whitener j: a lower triangle or, for a diagonal covariance, its diagonal and then a term per feature."""
    return get_pointer(get_cluster_terms_pointer(model, k, p), k + j * (p + 1) * p)


@inline
def get_statistics_pointer(moments: Doubles, p: int, params: Doubles, j: int) -> Doubles:
    """Return cluster j's weighted sums of r = x − v, which are followed by those of r² or by panels of r·rᵀ."""
    return get_pointer(
        moments, j * pad_size(p) * (2 if params[PARAM_IS_DIAGONAL] else 1 + (pad_size(p) + MICROKERNEL_SIZE) // 2)
    )


@inline
def get_panel_pointer(sums: Doubles, p: int, first_column: int) -> Doubles:
    """Return the panel of r·rᵀ with BLOCK columns from `first_column`. It omits the rows above `first_column`."""
    return get_pointer(sums, pad_size(p) * (1 + first_column) - first_column * (first_column - MICROKERNEL_SIZE) // 2)


# Distances, memberships and sufficient statistics.


@inline
def compute_whitened_distance(x: Rows, center: Doubles, whitener: Doubles, p: int, r: Rows) -> Lanes:
    """Return |W·r|² for r = x − center. Four rows of W are unrolled, so each load of r serves four products."""
    squared_distance = broadcast_like(r, 0.0)
    for f in range(0, p - 3, 4):
        w0 = get_pointer(whitener, f * p)
        w1, w2, w3 = get_pointer(w0, p), get_pointer(w0, 2 * p), get_pointer(w0, 3 * p)
        r0, r1 = x[f] - center[f], x[f + 1] - center[f + 1]  # The 4 × 4 triangle on the diagonal comes first.
        y0, y1 = r0 * w0[f], r0 * w1[f] + r1 * w1[f + 1]
        y2, y3 = r0 * w2[f] + r1 * w2[f + 1], r0 * w3[f] + r1 * w3[f + 1]
        r[f], r[f + 1] = r0, r1
        r2, r3 = x[f + 2] - center[f + 2], x[f + 3] - center[f + 3]
        y2, y3 = y2 + r2 * w2[f + 2], y3 + r2 * w3[f + 2] + r3 * w3[f + 3]
        r[f + 2], r[f + 3] = r2, r3
        for g in range(f):
            residual = r[g]
            y0 += residual * w0[g]
            y1 += residual * w1[g]
            y2 += residual * w2[g]
            y3 += residual * w3[g]
        squared_distance += (y0 * y0 + y1 * y1) + (y2 * y2 + y3 * y3)
    for f in range(p - p % 4, p):
        r[f], y = x[f] - center[f], broadcast_like(r, 0.0)
        for g in range(f + 1):
            y += r[g] * whitener[f * p + g]
        squared_distance += y * y
    return squared_distance


@inline
def compute_diagonal_distances(x: Rows, centers: Doubles, whiteners: Doubles, k: int, p: int, d: Rows) -> None:
    """Set `d` for diagonal covariances. Two clusters are interleaved to hide the latency of the additions."""
    for j in range(0, k, 2):
        next_j = j + 1 if j + 1 < k else j
        scales, next_scales = get_pointer(whiteners, j * (p + 1) * p), get_pointer(whiteners, next_j * (p + 1) * p)
        square = next_square = broadcast_like(x, 0.0)
        for f in range(p):
            y, next_y = (x[f] - centers[j * p + f]) * scales[f], (x[f] - centers[next_j * p + f]) * next_scales[f]
            square, next_square = square + y * y, next_square + next_y * next_y
        d[j], d[next_j] = square, next_square


@inline
def compute_partial_diagonal_distance(x: Rows, center: Doubles, whitener: Doubles, p: int) -> Lanes:
    """Return the squared distance over the observed features, minus the missing features' part of the cluster term."""
    squared_distance = broadcast_like(x, 0.0)
    for f in range(p):
        y = (x[f] - x[p + f] * center[f]) * whitener[f]
        squared_distance += y * y + (x[p + f] - 1.0) * whitener[p + f]
    return squared_distance


@routine
def apply_elliptic_rule(
    d: Rows, pulls: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> Lanes:
    """Set `pulls` from the squared distances `d`, and `u` if `is_final`. Return each object's objective term."""
    cluster_terms, temperature = get_cluster_terms_pointer(model, k, p), params[PARAM_TEMPERATURE]
    penalty = 0.0 if is_final else get_penalty_pointer(model, k, p)[0]
    if temperature == 0.0:
        for j in range(k):
            d[j] *= cluster_terms[j]
        loss = apply_fuzzy_rule(d, u, pulls, k, params[PARAM_POWER], is_final)
        if is_final:
            u[k] = find_nearest_lanes(d, k)[1]
        return loss + penalty
    min_cost = broadcast_like(d, np.inf)
    for j in range(k):
        d[j] = value = d[j] + cluster_terms[j]
        min_cost = minimum(value, min_cost)
    if is_final:
        u[k] = find_nearest_lanes(d, k)[1]
    normalizer, exponent_scale = broadcast_like(d, 0.0), 0.5 / (temperature * _NATURAL_LOG_2)
    for j in range(k):
        u[j] = value = exp2((min_cost - d[j]) * exponent_scale)
        normalizer += value
    inverse_normalizer, loss = 1.0 / normalizer, 0.5 * min_cost - log2(normalizer) * (temperature * _NATURAL_LOG_2)
    for j in range(k):
        u[j] = pulls[j] = u[j] * inverse_normalizer
    if params[PARAM_POWER] != 1.0:
        raise_to_power(u, pulls, k, params[PARAM_POWER])
    # The driver treats the objective as a squared distance, and divides it by the square of the kernels' unit.
    return (loss + penalty) * params[PARAM_OBJECTIVE_UNIT]


@routine
def compute_elliptic_memberships(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    """Compute the distances and apply the membership rule. Missing values require diagonal covariances."""
    r, whiteners, has_missing = (
        get_pointer(u, k + 1),
        get_whitener_pointer(model, k, p, 0),
        params[PARAM_HAS_MISSING] != 0.0,
    )
    if has_missing:
        for j in range(k):
            d[j] = compute_partial_diagonal_distance(
                x, get_pointer(model, j * p), get_pointer(whiteners, j * (p + 1) * p), p
            )
    elif params[PARAM_IS_DIAGONAL]:
        compute_diagonal_distances(x, model, whiteners, k, p, d)
    else:
        for j in range(k):
            d[j] = compute_whitened_distance(
                x, get_pointer(model, j * p), get_pointer(whiteners, j * (p + 1) * p), p, r
            )
    loss = apply_elliptic_rule(d, w, u, k, p, params, model, is_final)
    w[k] = loss / x[2 * p] if has_missing else loss  # The pass multiplies this row by the observed fraction.


@inline
def accumulate_diagonal_scatter(
    pulls: Rows, w_stride: int, x: Rows, x_stride: int, strip_count: int, center: Doubles, p: int, sums: Doubles
) -> None:
    """Add the weighted sums of r and r². Two features are interleaved to hide latency; an odd p uses the padding."""
    for f in range(0, p, 2):
        shift = square = next_shift = next_square = broadcast_like(x, 0.0)
        for s in range(strip_count):
            pull = pulls[s * w_stride]
            r, next_r = x[s * x_stride + f] - center[f], x[s * x_stride + f + 1] - center[f + 1]
            weighted_r, next_weighted_r = pull * r, pull * next_r
            shift, next_shift = shift + weighted_r, next_shift + next_weighted_r
            square, next_square = square + weighted_r * r, next_square + next_weighted_r * next_r
        sums[f] += reduce_sum(shift)
        sums[f + 1] += reduce_sum(next_shift)
        sums[pad_size(p) + f] += reduce_sum(square)
        sums[pad_size(p) + f + 1] += reduce_sum(next_square)


@inline
def accumulate_partial_diagonal_scatter(
    pulls: Rows,
    w_stride: int,
    x: Rows,
    x_stride: int,
    strip_count: int,
    center: Doubles,
    covariance: Doubles,
    p: int,
    sums: Doubles,
) -> None:
    """Add the weighted sums of r and r². As in EM, a missing value has mean `center` and its `covariance` variance."""
    for f in range(p):
        shift = square = broadcast_like(x, 0.0)
        for s in range(strip_count):
            pull, is_observed = pulls[s * w_stride], x[s * x_stride + p + f]
            r = x[s * x_stride + f] - is_observed * center[f]
            shift += pull * r
            square += pull * (r * r + (1.0 - is_observed) * covariance[f * p + f])
        sums[f] += reduce_sum(shift)
        sums[pad_size(p) + f] += reduce_sum(square)


@inline
def accumulate_full_scatter(
    pulls: Rows,
    w_stride: int,
    x: Rows,
    x_stride: int,
    strip_count: int,
    center: Doubles,
    p: int,
    z: Rows,
    sums: Doubles,
) -> None:
    """Add the weighted sums of r and one triangle of z·zᵀ, where z = √pull·r. `z` has an extra row for √pull."""
    sqrt_row = pad_size(p)
    z_stride = sqrt_row + 1
    for f in range(0, p, 4):
        shift0 = shift1 = shift2 = shift3 = broadcast_like(x, 0.0)
        for s in range(strip_count):
            values, z_rows = get_pointer(x, s * x_stride + f), get_pointer(z, s * z_stride + f)
            if f == 0:  # Inside this loop, the latency of the square root overlaps with other work.
                z[s * z_stride + sqrt_row] = sqrt(pulls[s * w_stride])
            sqrt_pull = z[s * z_stride + sqrt_row]
            z_rows[0] = z0 = sqrt_pull * (values[0] - center[f])
            z_rows[1] = z1 = sqrt_pull * (values[1] - center[f + 1])
            shift0, shift1 = shift0 + sqrt_pull * z0, shift1 + sqrt_pull * z1
            z_rows[2] = z2 = sqrt_pull * (values[2] - center[f + 2])
            z_rows[3] = z3 = sqrt_pull * (values[3] - center[f + 3])
            shift2, shift3 = shift2 + sqrt_pull * z2, shift3 + sqrt_pull * z3
        for i, shift in enumerate((reduce_sum(shift0), reduce_sum(shift1), reduce_sum(shift2), reduce_sum(shift3))):
            sums[f + i] += shift
    for f in range(0, p, MICROKERNEL_SIZE):
        add_products(
            get_pointer(z, f),
            z_stride,
            p - f,
            get_pointer(z, f),
            z_stride,
            MICROKERNEL_SIZE,
            strip_count,
            get_panel_pointer(sums, p, f),
        )


@routine
def accumulate_elliptic_statistics(
    w: Rows, x: Rows, strip_count: int, k: int, p: int, params: Doubles, model: Doubles, scratch: Rows, moments: Doubles
) -> None:
    """Accumulate the statistics about each cluster's own centre, which avoids the cancellation of raw moments."""
    for j in range(k):
        pulls, center, sums = (
            get_pointer(w, j),
            get_pointer(model, j * p),
            get_statistics_pointer(moments, p, params, j),
        )
        if params[PARAM_HAS_MISSING]:
            covariance = get_covariance_pointer(model, k, p, j)
            accumulate_partial_diagonal_scatter(
                pulls, pad_size(k), x, pad_size(2 * p), strip_count, center, covariance, p, sums
            )
        elif params[PARAM_IS_DIAGONAL]:
            accumulate_diagonal_scatter(pulls, pad_size(k), x, pad_size(p), strip_count, center, p, sums)
        else:
            accumulate_full_scatter(pulls, pad_size(k), x, pad_size(p), strip_count, center, p, scratch, sums)


# Model update.


@routine
def regularize_cluster_covariance(covariance: Doubles, p: int, params: Doubles, cluster_fraction: float) -> None:
    """Regularise `covariance` in place, as the NumPy implementation does, for `cluster_fraction` of the data."""
    trace, prior_weight = 0.0, params[PARAM_OBJECT_FRACTION] / (cluster_fraction + params[PARAM_OBJECT_FRACTION])
    for f in range(p):
        added_variance = params[PARAM_VARIANCE_FLOORS + f] + prior_weight * params[PARAM_VARIANCE_FLOORS + p + f]
        covariance[f * p + f] = abs(covariance[f * p + f]) * (1.0 + params[PARAM_RIDGE]) + added_variance
        trace += covariance[f * p + f]
    if params[PARAM_SHRINKAGE]:
        for i in range(p * p):
            covariance[i] *= 1.0 - params[PARAM_SHRINKAGE]
        for f in range(p):
            covariance[f * p + f] += params[PARAM_SHRINKAGE] * trace / p


@routine
def finalize_elliptic_update(model: Doubles, totals: Doubles, stride: int, k: int, p: int, params: Doubles) -> None:
    """Set the priors, and tie or regularise the covariances. The k `totals` are `stride` elements apart."""
    priors, total_weight = get_priors_pointer(model, k, p), 0.0
    if params[PARAM_TEMPERATURE]:
        for j in range(k):
            total_weight += totals[j * stride]
        for j in range(k):
            priors[j] = totals[j * stride] / total_weight
    if not params[PARAM_IS_TIED]:
        for j in range(k):
            if totals[j * stride] > 0.0:
                regularize_cluster_covariance(get_covariance_pointer(model, k, p, j), p, params, priors[j])
        return
    tied_covariance = get_covariance_pointer(model, k, p, 0)
    for i in range(p * p):
        pooled = 0.0
        for j in range(k):
            pooled += priors[j] * tied_covariance[j * p * p + i]
        tied_covariance[i] = pooled
    regularize_cluster_covariance(tied_covariance, p, params, 1.0)
    for i in range(p * p, k * p * p):
        tied_covariance[i] = tied_covariance[i - p * p]


@routine
def update_elliptic_model(model: Doubles, totals: Doubles, moments: Doubles, k: int, p: int, params: Doubles) -> None:
    for j in range(k):
        if totals[j] > 0.0:
            covariance, sums = get_covariance_pointer(model, k, p, j), get_statistics_pointer(moments, p, params, j)
            for f in range(p):
                shift = sums[f] / totals[j]
                model[j * p + f] += shift
                if params[PARAM_IS_DIAGONAL]:
                    covariance[f * p + f] = (sums[pad_size(p) + f] - shift * sums[f]) / totals[j]
                    continue
                for g in range(f + 1):
                    first_column = g - g % MICROKERNEL_SIZE
                    product = get_panel_pointer(sums, p, first_column)[
                        (f - first_column) * MICROKERNEL_SIZE + g - first_column
                    ]
                    covariance[f * p + g] = covariance[g * p + f] = (product - shift * sums[g]) / totals[j]
    finalize_elliptic_update(model, totals, 1, k, p, params)


@routine
def prepare_whiteners(model: Doubles, k: int, p: int, params: Doubles) -> None:
    """Compute the whiteners, the cluster terms and the infeasibility penalty.

    Extrapolation can produce a negative prior, or a covariance that is not positive definite. The penalty then causes
    the extrapolation step to be rejected.
    """
    priors, cluster_terms, cholesky_factor = (
        get_priors_pointer(model, k, p),
        get_cluster_terms_pointer(model, k, p),
        get_whitener_pointer(model, k, p, k),
    )
    is_feasible = True
    for j in range(k):
        covariance, whitener, log_det = (
            get_covariance_pointer(model, k, p, j),
            get_whitener_pointer(model, k, p, j),
            0.0,
        )
        if params[PARAM_IS_DIAGONAL]:
            for f in range(p):
                variance = maximum(covariance[f * p + f], _MIN_POSITIVE_DOUBLE)
                is_feasible &= variance > _MIN_POSITIVE_DOUBLE
                log_det += math.log(variance)
                whitener[f], whitener[p + f] = (
                    1.0 / math.sqrt(variance),
                    math.log(variance) + params[PARAM_LOG_NORMALIZER],
                )
        else:
            for i in range(p * p):
                cholesky_factor[i] = covariance[i]
            factorize_cholesky(cholesky_factor, p)
            invert_cholesky_factor(cholesky_factor, p, whitener)
            for f in range(p):
                is_feasible &= cholesky_factor[f * p + f] ** 2 > _MIN_RELATIVE_PIVOT * abs(covariance[f * p + f])
                log_det += 2.0 * math.log(cholesky_factor[f * p + f])
        if params[PARAM_TEMPERATURE]:
            is_feasible &= priors[j] >= 0.0
            cluster_terms[j] = (
                log_det + p * params[PARAM_LOG_NORMALIZER] - 2.0 * math.log(maximum(priors[j], _MIN_POSITIVE_DOUBLE))
            )
        else:
            cluster_terms[j] = math.exp(log_det / p)
    get_penalty_pointer(model, k, p)[0] = 0.0 if is_feasible else _INFEASIBLE_MODEL_PENALTY
