"""Block coordinate descent under pairwise constraints: each object's masses are optimised with all others fixed."""

from ...simd.jit import routine
from ...simd.lanes import maximum, minimum
from ...simd.memory import DoubleArray, DoubleMatrix, Doubles, IntegerArray, get_pointer, prefetch_line
from ...simd.threads import task

# Connected components per work item, and sweeps per component in one call.
COMPONENTS_PER_ITEM, MAX_SWEEPS_PER_CALL = 256, 8
CONSTRAINT_SCRATCH_ROWS = 4
REPORT_MAX_CHANGE, REPORT_PENALTY_CHANGE = 0, 1  # Columns of `reports`.
_CONSTRAINT_PREFETCH_DISTANCE = 6  # In objects; the rows of a component are not contiguous in memory.
_MIN_PENALIZED_COST, _MASS_SUM_TOLERANCE, _MAX_MULTIPLIER_STEPS = 1e-100, 1e-14, 100


@routine
def solve_penalized_masses(rates: Doubles, penalties: Doubles, column_count: int, m: float, x: Doubles) -> None:
    """Set `x` to the masses x ≥ 0 with Σx = 1 that minimise Σ (cost·xᵐ + penalty·x), given `rates` = 1/(m·cost).

    The solution is (max(multiplier − penalty, 0)·rate)^(1/(m−1)). Newton's method, safeguarded by bisection, finds the
    Lagrange multiplier. For m = 2 it is exact after at most one step per column.
    """
    # The reference column is the first whose mass reaches 1 as the multiplier increases.
    reference_column, min_penalty, high = 0, penalties[0], 1.0 / rates[0]
    for a in range(1, column_count):
        min_penalty = minimum(penalties[a], min_penalty)
        if (high - (penalties[a] - penalties[reference_column])) * rates[a] > 1.0:
            reference_column, high = a, 1.0 / rates[a]
    # The multiplier is relative to this, so a large penalty cannot round away a tiny cost.
    reference_penalty = penalties[reference_column]
    low, exponent = min_penalty - reference_penalty, 1.0 / (m - 1.0)
    multiplier, total = high, 1.0
    for _ in range(_MAX_MULTIPLIER_STEPS):
        total = derivative = 0.0
        for a in range(column_count):
            multiplier_excess = maximum(multiplier - (penalties[a] - reference_penalty), 0.0)
            rate = rates[a] * (multiplier_excess > 0.0)
            if m != 2.0 and multiplier_excess > 0.0:
                rate = (multiplier_excess * rate) ** exponent / multiplier_excess
            x[a] = multiplier_excess * rate
            total += x[a]
            derivative += exponent * rate
        if abs(total - 1.0) <= _MASS_SUM_TOLERANCE * exponent:
            break
        low, high = (low, multiplier) if total > 1.0 else (multiplier, high)
        newton_estimate = multiplier - (total - 1.0) / derivative
        next_multiplier = newton_estimate if low < newton_estimate < high else (low + high) / 2.0
        if next_multiplier == multiplier:
            break
        multiplier = next_multiplier
    if not total > 0.0:
        x[reference_column] = total = 1.0
    if total != 1.0:
        for a in range(column_count):
            x[a] /= total


@task
def update_constrained_masses(
    item: int,
    worker: int,
    costs: DoubleMatrix,
    weights: DoubleArray,
    m: float,
    tol: float,
    order: IntegerArray,
    component_offsets: IntegerArray,
    fixed_penalties: DoubleMatrix,
    partner_offsets: IntegerArray,
    partners: IntegerArray,
    pair_weights: DoubleArray,
    unlabeled_fractions: DoubleArray,
    is_singleton: DoubleArray,
    intersects: DoubleMatrix,
    masses: DoubleMatrix,
    scratch: DoubleMatrix,
    reports: DoubleMatrix,
) -> None:
    """Sweep each connected component of a work item until no mass changes by over `tol`, or MAX_SWEEPS_PER_CALL times.

    Component j consists of `order[component_offsets[j]:component_offsets[j + 1]]`. The object at position t of `order`
    has `fixed_penalties[t]` and `partners[partner_offsets[t]:partner_offsets[t + 1]]`. A negative pair weight
    (must-link) rewards mass on the same singleton, and a positive one (cannot-link) penalises mass on intersecting
    focal sets. `unlabeled_fractions` is the fraction of each object's mass that is not fixed by a known label.
    """
    column_count, rates = masses.shape[1], get_pointer(scratch, worker)
    penalties, cannot_link_masses, new_masses = (
        get_pointer(rates, column_count),
        get_pointer(rates, 2 * column_count),
        get_pointer(rates, 3 * column_count),
    )
    max_unconverged_change = penalty_change = 0.0
    for component in range(
        item * COMPONENTS_PER_ITEM, min((item + 1) * COMPONENTS_PER_ITEM, component_offsets.shape[0] - 1)
    ):
        max_change = 0.0
        for _ in range(MAX_SWEEPS_PER_CALL):
            max_change = 0.0
            for position in range(component_offsets[component], component_offsets[component + 1]):
                i, prefetch_index = (
                    order[position],
                    order[min(position + _CONSTRAINT_PREFETCH_DISTANCE, order.shape[0] - 1)],
                )
                for a in (0, column_count - 1):
                    prefetch_line(get_pointer(get_pointer(costs, prefetch_index), a))
                    prefetch_line(get_pointer(get_pointer(masses, prefetch_index), a))
                for a in range(column_count):
                    rates[a] = 1.0 / maximum(m * weights[i] * costs[i, a], _MIN_PENALIZED_COST)
                    penalties[a], cannot_link_masses[a] = fixed_penalties[position, a], 0.0
                for edge in range(partner_offsets[position], partner_offsets[position + 1]):
                    partner_masses, pair_weight = (
                        get_pointer(masses, partners[edge]),
                        pair_weights[edge] * unlabeled_fractions[partners[edge]],
                    )
                    if pair_weight < 0.0:
                        for a in range(column_count):
                            penalties[a] += pair_weight * partner_masses[a] * is_singleton[a]
                    else:
                        for a in range(column_count):
                            cannot_link_masses[a] += pair_weight * partner_masses[a]
                for b in range(column_count):
                    if cannot_link_masses[b] > 0.0:
                        for a in range(column_count):
                            penalties[a] += cannot_link_masses[b] * intersects[b, a]
                solve_penalized_masses(rates, penalties, column_count, m, new_masses)
                for a in range(column_count):
                    change, masses[i, a] = new_masses[a] - masses[i, a], new_masses[a]
                    max_change = maximum(abs(change), max_change)
                    penalty_change += unlabeled_fractions[i] * penalties[a] * change
            if max_change <= tol or component_offsets[component + 1] - component_offsets[component] == 1:
                max_change = 0.0
                break
        max_unconverged_change = maximum(max_change, max_unconverged_change)
    reports[item, REPORT_MAX_CHANGE], reports[item, REPORT_PENALTY_CHANGE] = max_unconverged_change, penalty_change
