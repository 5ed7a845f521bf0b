"""Gustafson-Kessel, Gaussian mixture and Gath-Geva kernels for missing values with non-diagonal covariances.

For each cluster, missing values are imputed by the conditional mean of its Gaussian, given the observed values. The
Mahalanobis distance of the imputed point equals the marginal distance over the observed features. As in EM, the
conditional covariance of the missing values is added to the scatter; otherwise covariances would shrink in every pass.

`model` has the layout of `prepare_whiteners`, followed by k precision matrices and p zeros. For each cluster, the rows
of `w` are the pull, pull·r for each feature, and the lower triangle of pull·r·rᵀ, where r = x − v. None is a moment.
"""

import math

from ...simd.jit import inline, routine
from ...simd.lanes import LANES, broadcast_like, find_lowest_bit, maximum, to_bitmask
from ...simd.memory import Doubles, Integers, Rows, as_integers, as_reals, get_pointer
from .elliptic import (
    PARAM_LOG_NORMALIZER,
    PARAM_TEMPERATURE,
    apply_elliptic_rule,
    compute_whitened_distance,
    finalize_elliptic_update,
    get_covariance_pointer,
    get_whitener_pointer,
    prepare_whiteners,
)


def _count_cluster_rows(p: int) -> int:
    return 1 + p + p * (p + 1) // 2


count_cluster_rows_inline, count_cluster_rows = (
    inline(_count_cluster_rows),
    _count_cluster_rows,
)  # For kernels and for Python, respectively.


def count_partial_elliptic_scratch_rows(*, k: int, p: int) -> int:
    """Return the scratch rows for the pulls, gradients and missing indices, and for `impute_conditional_mean`."""
    return k + 2 * p + 1 + (p * p + p) // LANES + 1


@inline
def get_precision_pointer(model: Doubles, k: int, p: int, j: int) -> Doubles:
    return get_pointer(get_whitener_pointer(model, k, p, k + 1), j * p * p)


@routine
def prepare_precisions(model: Doubles, k: int, p: int, params: Doubles) -> None:
    """Compute the whiteners W and the precision matrices Wᵀ·W."""
    prepare_whiteners(model, k, p, params)
    for j in range(k):
        whitener, precision = get_whitener_pointer(model, k, p, j), get_precision_pointer(model, k, p, j)
        for f in range(p):
            for g in range(f + 1):
                value = 0.0
                for row in range(f, p):
                    value += whitener[row * p + f] * whitener[row * p + g]
                precision[f * p + g] = precision[g * p + f] = value


@inline
def list_missing_features(x: Rows, p: int, missing_counts: Integers, missing_indices: Integers) -> None:
    """Write each lane's number of missing features to `missing_counts`, and list them in p `missing_indices`."""
    for t in range(LANES):
        missing_counts[t] = 0
    for f in range(p):
        missing_lanes = to_bitmask(x[p + f] == 0.0)
        while missing_lanes:
            t = find_lowest_bit(missing_lanes)
            missing_lanes &= missing_lanes - 1
            missing_indices[t * p + missing_counts[t]] = f
            missing_counts[t] += 1


@inline
def impute_conditional_mean(
    r: Doubles,
    gradients: Doubles,
    products: Doubles,
    missing_indices: Integers,
    missing_count: int,
    precision: Doubles,
    p: int,
    workspace: Doubles,
) -> float:
    """Impute one lane's missing residuals in `r`, and write their conditional covariance to `products`.

    That covariance is the inverse of the submatrix of `precision` at `missing_indices`. `gradients` is `precision`
    times the residuals with zeros at the missing indices. `r`, `gradients` and `products` have a stride of LANES.

    Return the log-determinant of that submatrix, which is that of the marginal covariance minus that of the full one.
    """
    column, log_det, pivot_product = get_pointer(workspace, missing_count * missing_count), 0.0, 1.0
    for a in range(missing_count):
        for b in range(a + 1):
            workspace[a * missing_count + b] = precision[missing_indices[a] * p + missing_indices[b]]
    # The sweep operator on all pivots leaves the negated inverse in the lower triangle (Goodnight, 1979).
    for c in range(missing_count):
        inverse_pivot = 1.0 / maximum(workspace[c * missing_count + c], 1e-14 * precision[missing_indices[c] * (p + 1)])
        pivot_product *= inverse_pivot
        if not 1e-100 < pivot_product < 1e100:  # Take a logarithm only near overflow or underflow, because it is slow.
            log_det, pivot_product = log_det - math.log(pivot_product), 1.0
        for a in range(missing_count):
            column[a] = workspace[c * missing_count + a] if a < c else workspace[a * missing_count + c]
        for a in range(missing_count):
            row, factor = get_pointer(workspace, a * missing_count), column[a] * inverse_pivot
            for b in range(a + 1):
                row[b] -= factor * column[b]
        for a in range(missing_count):
            workspace[c * missing_count + a if a < c else a * missing_count + c] = column[a] * inverse_pivot
        workspace[c * missing_count + c] = -inverse_pivot
    for a in range(missing_count):
        value = 0.0
        for b in range(missing_count):
            value += (
                workspace[a * missing_count + b if b < a else b * missing_count + a]
                * gradients[missing_indices[b] * LANES]
            )
        r[missing_indices[a] * LANES] = value
        for b in range(a + 1):
            products[(missing_indices[a] * (missing_indices[a] + 1) // 2 + missing_indices[b]) * LANES] = -workspace[
                a * missing_count + b
            ]
    return log_det - math.log(pivot_product)


@routine
def compute_partial_elliptic_memberships(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    rows_per_cluster, inverse_observed_fraction, is_gaussian = (
        count_cluster_rows_inline(p),
        1.0 / x[2 * p],
        params[PARAM_TEMPERATURE] != 0.0,
    )
    pulls, gradients = get_pointer(u, k + 1), get_pointer(u, 2 * k + 1)
    missing_counts, missing_indices, workspace = (
        as_integers(get_pointer(gradients, p)),
        as_integers(get_pointer(gradients, p + 1)),
        as_reals(get_pointer(gradients, 2 * p + 1)),
    )
    zero_center = get_precision_pointer(model, k, p, k)
    list_missing_features(x, p, missing_counts, missing_indices)
    for j in range(k):
        r, products, precision = (
            get_pointer(w, j * rows_per_cluster + 1),
            get_pointer(w, j * rows_per_cluster + 1 + p),
            get_precision_pointer(model, k, p, j),
        )
        for f in range(p):
            r[f] = x[f] - x[p + f] * model[j * p + f]
        for i in range(rows_per_cluster - 1 - p):
            products[i] = 0.0
        for f in range(p):
            gradient = broadcast_like(d, 0.0)
            for g in range(p):
                gradient += r[g] * precision[f * p + g]
            gradients[f] = gradient
        d[j] = 0.0  # Holds the correction from the full Gaussian's cluster term to the marginal's.
        for t in range(LANES):
            if 0 < missing_counts[t] < p:
                lane_residuals, lane_gradients, lane_products = (
                    get_pointer(as_reals(r), t),
                    get_pointer(as_reals(gradients), t),
                    get_pointer(as_reals(products), t),
                )
                log_det = impute_conditional_mean(
                    lane_residuals,
                    lane_gradients,
                    lane_products,
                    get_pointer(missing_indices, t * p),
                    missing_counts[t],
                    precision,
                    p,
                    workspace,
                )
                as_reals(d)[j * LANES + t] = log_det - missing_counts[t] * params[PARAM_LOG_NORMALIZER]
        squared_distance = compute_whitened_distance(r, zero_center, get_whitener_pointer(model, k, p, j), p, gradients)
        d[j] = squared_distance + d[j] if is_gaussian else squared_distance * inverse_observed_fraction
    loss = apply_elliptic_rule(d, pulls, u, k, p, params, model, is_final)
    # A marginal density already omits the missing features.
    w[k * rows_per_cluster] = loss * inverse_observed_fraction if is_gaussian else loss
    if is_final:
        return
    for j in range(k):
        r, products = get_pointer(w, j * rows_per_cluster + 1), get_pointer(w, j * rows_per_cluster + 1 + p)
        # The pass multiplies these rows by the observed fraction.
        w[j * rows_per_cluster] = pull = pulls[j] * inverse_observed_fraction
        for f in range(p - 1, -1, -1):
            row, residual = get_pointer(products, f * (f + 1) // 2), r[f]
            for g in range(f + 1):
                row[g] = pull * (row[g] + residual * r[g])
            r[f] = pull * residual


@routine
def update_partial_elliptic_model(
    model: Doubles, totals: Doubles, moments: Doubles, k: int, p: int, params: Doubles
) -> None:
    for j in range(k):
        total, shifts = (
            totals[j * count_cluster_rows_inline(p)],
            get_pointer(totals, j * count_cluster_rows_inline(p) + 1),
        )
        if total > 0.0:
            covariance = get_covariance_pointer(model, k, p, j)
            for f in range(p):
                model[j * p + f] += shifts[f] / total
                for g in range(f + 1):
                    value = (shifts[p + f * (f + 1) // 2 + g] - shifts[f] * (shifts[g] / total)) / total
                    covariance[f * p + g] = covariance[g * p + f] = value
    finalize_elliptic_update(model, totals, count_cluster_rows_inline(p), k, p, params)
