"""EVCLUS: block coordinate descent on the stress, with one quadratic program on the simplex per object.

`conflicts[a, i]` is the degree of conflict between object i and focal set a. An object's partners are the objects that
it is compared with. With their conflicts as the rows of Z, its masses are the x ≥ 0 with Σx = 1 that minimise
‖Zx − targets‖². That depends only on `gram` = ZᵀZ and `linear_term` = Zᵀ·targets.
"""

import numpy as np

from ...simd.cholesky import factorize_cholesky, solve_cholesky
from ...simd.jit import inline, routine
from ...simd.lanes import LANES, broadcast_like, reduce_sum
from ...simd.memory import (
    DoubleArray,
    DoubleMatrix,
    Doubles,
    IntegerMatrix,
    as_integers,
    as_rows,
    get_pointer,
    load_lanes,
    prefetch_line,
)
from ...simd.threads import task

_GRAM_RIDGE = 1e-11  # Relative to the mean diagonal of the Gram matrix, which is singular with few or similar partners.
_ACTIVE_SET_TOLERANCE = 1e-13  # Relative to the same diagonal; a smaller violation of optimality is rounding error.


def get_evclus_scratch_size(focal_set_count: int) -> int:
    """Return the number of doubles for a Gram matrix, a linear term and the workspace of `solve_simplex_qp`."""
    return 2 * focal_set_count**2 + 4 * focal_set_count


def pad_rows_to_strips(rows: np.ndarray) -> np.ndarray:
    """Return a copy of `rows`, with each row zero-padded to a multiple of LANES."""
    padded = np.zeros((len(rows), -(-rows.shape[1] // LANES) * LANES))
    padded[:, : rows.shape[1]] = rows
    return padded


@inline
def compute_strip_dot_product(a: Doubles, b: Doubles, width: int) -> float:
    """Return the dot product of `a` and `b`, whose length `width` is a multiple of LANES."""
    partial_sums = broadcast_like(as_rows(a), 0.0)
    for offset in range(0, width, LANES):
        partial_sums += load_lanes(get_pointer(a, offset)) * load_lanes(get_pointer(b, offset))
    return reduce_sum(partial_sums)


@routine
def solve_simplex_qp(gram: Doubles, linear_term: Doubles, f: int, x: Doubles, workspace: Doubles) -> None:
    """Minimise xᵀ·gram·x − 2·linear_term·x on the simplex by an active-set method, updating the f masses `x`."""
    factor, rhs, free_indices = (
        workspace,
        get_pointer(workspace, f * f),
        as_integers(get_pointer(workspace, f * f + 2 * f)),
    )
    scale, free_count = 1e-300, 0
    for a in range(f):
        scale += gram[a * f + a] / f
        if x[a] > 0:
            free_indices[free_count] = a
            free_count += 1
    for _ in range(10 * f + 20):  # Bounded, because rounding error can make the active set cycle.
        # Solve for the free masses under Σx = 1 alone. Adding `scale` to every entry of `gram` does not change the
        # solution, and keeps the system nonsingular when a focal set conflicts with no partner.
        for s in range(free_count):
            for t in range(s + 1):
                factor[s * free_count + t] = gram[free_indices[s] * f + free_indices[t]] / scale + 1.0
            factor[s * free_count + s] += _GRAM_RIDGE
            rhs[2 * s], rhs[2 * s + 1] = linear_term[free_indices[s]] / scale, 1.0
        factorize_cholesky(factor, free_count)
        solve_cholesky(factor, free_count, rhs, 2)
        mass_deficit, mass_per_multiplier = 1.0, 0.0
        for s in range(free_count):
            mass_deficit -= rhs[2 * s]
            mass_per_multiplier += rhs[2 * s + 1]
        multiplier = mass_deficit / mass_per_multiplier

        # Ratio test: step towards that solution until a mass reaches 0, and fix that mass.
        step, blocking_index = 1.0, -1
        for s in range(free_count):
            rhs[2 * s] += multiplier * rhs[2 * s + 1]
            current, target = x[free_indices[s]], rhs[2 * s]
            if target < 0 and current <= step * (current - target):
                step, blocking_index = current / (current - target), s
        for s in range(free_count):
            x[free_indices[s]] = max(x[free_indices[s]] + step * (rhs[2 * s] - x[free_indices[s]]), 0.0)
        if blocking_index >= 0:
            free_count -= 1
            x[free_indices[blocking_index]] = 0.0
            free_indices[blocking_index] = free_indices[free_count]
            continue

        # Release the fixed mass that violates the optimality conditions most.
        min_gradient, entering_index = multiplier - 1.0 - _ACTIVE_SET_TOLERANCE, -1
        for a in range(f):
            gradient, is_fixed = -linear_term[a], True
            for s in range(free_count):
                gradient += gram[a * f + free_indices[s]] * x[free_indices[s]]
                is_fixed &= free_indices[s] != a
            if is_fixed and gradient / scale < min_gradient:
                min_gradient, entering_index = gradient / scale, a
        if entering_index < 0:
            break
        free_indices[free_count] = entering_index
        free_count += 1
    total_mass = 0.0
    for a in range(f):
        total_mass += x[a]
    for a in range(f):
        x[a] /= total_mass


@inline
def update_conflicts(masses: DoubleMatrix, disjoint: DoubleMatrix, conflicts: DoubleMatrix, i: int) -> None:
    for a in range(len(disjoint)):
        conflict = 0.0
        for b in range(len(disjoint)):
            conflict += disjoint[a, b] * masses[i, b]
        conflicts[a, i] = conflict


@inline
def add_partner_to_gram(gram: Doubles, conflicts: DoubleMatrix, j: int, weight: float) -> None:
    f = len(conflicts)
    for a in range(f):
        for b in range(f):
            gram[a * f + b] += weight * conflicts[a, j] * conflicts[b, j]


@task
def update_masses_all_pairs(
    item: int,
    worker: int,
    start: int,
    stop: int,
    weighted_targets: DoubleMatrix,
    weights: DoubleArray,
    disjoint: DoubleMatrix,
    masses: DoubleMatrix,
    conflicts: DoubleMatrix,
    gram: DoubleMatrix,
    scratch: DoubleArray,
) -> None:
    """Update the masses of objects `start` to `stop` in turn against all others, and keep the total `gram` current."""
    f, width = conflicts.shape
    linear_term, workspace = get_pointer(scratch, 0), get_pointer(scratch, f)
    for i in range(start, stop):
        target_row = get_pointer(weighted_targets, i)
        for a in range(f):
            for t in range(a * 8, width, f * 8):  # Prefetch a 1/f fraction of the next row.
                prefetch_line(get_pointer(target_row, width + t))
            linear_term[a] = compute_strip_dot_product(target_row, get_pointer(conflicts, a), width)
        add_partner_to_gram(get_pointer(gram, 0), conflicts, i, -weights[i])
        solve_simplex_qp(get_pointer(gram, 0), linear_term, f, get_pointer(masses, i), workspace)
        update_conflicts(masses, disjoint, conflicts, i)
        add_partner_to_gram(get_pointer(gram, 0), conflicts, i, weights[i])


@task
def update_masses_sampled_pairs(
    item: int,
    worker: int,
    start: int,
    stop: int,
    targets: DoubleMatrix,
    partners: IntegerMatrix,
    disjoint: DoubleMatrix,
    masses: DoubleMatrix,
    conflicts: DoubleMatrix,
    partner_conflicts: DoubleMatrix,
    scratch: DoubleArray,
) -> None:
    """Update the masses of objects `start` to `stop` in turn, each against its row of `partners`.

    `partner_conflicts` is a zero-initialised buffer with the shape of Zᵀ.
    """
    f, width = partner_conflicts.shape
    gram, linear_term, workspace = get_pointer(scratch, 0), get_pointer(scratch, f * f), get_pointer(scratch, f * f + f)
    for i in range(start, stop):
        for a in range(f):
            for t in range(partners.shape[1]):
                partner_conflicts[a, t] = conflicts[a, partners[i, t]]
        for a in range(f):
            linear_term[a] = compute_strip_dot_product(
                get_pointer(targets, i), get_pointer(partner_conflicts, a), width
            )
            for b in range(a + 1):
                gram[a * f + b] = gram[b * f + a] = compute_strip_dot_product(
                    get_pointer(partner_conflicts, a), get_pointer(partner_conflicts, b), width
                )
        solve_simplex_qp(gram, linear_term, f, get_pointer(masses, i), workspace)
        update_conflicts(masses, disjoint, conflicts, i)


@task
def predict_evclus_masses(
    item: int,
    worker: int,
    start: int,
    stop: int,
    linear_terms: DoubleMatrix,
    gram: DoubleMatrix,
    self_conflicts: DoubleMatrix,
    self_weights: DoubleArray,
    masses: DoubleMatrix,
    scratch: DoubleArray,
) -> None:
    """Solve for the masses of objects with common partners, excluding each object's own contribution to `gram`."""
    f = len(gram)
    reduced_gram, workspace = get_pointer(scratch, 0), get_pointer(scratch, f * f)
    for i in range(start, stop):
        for entry in range(f * f):
            reduced_gram[entry] = get_pointer(gram, 0)[entry]
        add_partner_to_gram(reduced_gram, self_conflicts, i, -self_weights[i])
        for a in range(f):
            masses[i, a] = 1.0 if a == 1 else 0.0  # Any feasible starting point is valid.
        solve_simplex_qp(reduced_gram, get_pointer(linear_terms, i), f, get_pointer(masses, i), workspace)
