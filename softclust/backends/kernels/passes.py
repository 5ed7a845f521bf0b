"""One pass over dense data for any membership rule, with distances, memberships and sums fused per tile."""

from typing import Any

import numpy as np

from ...simd.jit import define_record, inline, routine
from ...simd.lanes import LANES, add_square, broadcast_like, get_lane_indices, maximum, sqrt, to_bitmask, where
from ...simd.memory import (
    DoubleArray,
    DoubleMatrix,
    Doubles,
    IntegerArray,
    Lanes,
    RealArray,
    RealMatrix,
    Reals,
    Rows,
    add_to_accumulator,
    as_reals,
    as_rows,
    flush_accumulator,
    get_pointer,
    load_lanes,
    prefetch_line,
    to_real_pointer,
)
from ...simd.threads import task
from ...simd.tiles import add_products, add_sparse_products, compute_strip_distances, pad_size
from ...simd.views import (
    SPARE_ROWS,
    SourceArray,
    SourceRecord,
    count_active_lanes,
    get_block_range,
    get_prefetch_plan,
    get_strip_width,
    read_strip,
    write_strip,
)
from .hooks import call_membership_hook, call_statistics_hook

# The steps of a pass that are specific to missing values, under the partial distance strategy.
#
# A strip `x` has 2p + 2 rows: p features with 0 for missing values, p indicators of observed values, the observed
# fraction, and the cost offset. An object's observed fraction is the sum of the variance fractions of its observed
# features. Moments are summed over the first 2p rows.


@routine
def mark_missing_values(source: SourceRecord, weight: Lanes, count: int, x: Rows) -> Lanes:
    """Convert a strip of `count` objects with NaN to the 2p + 2 layout. Return the weights, -1 for masked lanes."""
    p, variance_fractions, ones = source.p, to_real_pointer(source.variance_fractions, x), broadcast_like(x, 1.0)
    observed_fraction = broadcast_like(x, 0.0)
    for f in range(p):
        value = x[f]
        is_observed = where(value == value, ones, 0.0)
        x[f], x[p + f] = where(value == value, value, 0.0), is_observed
        observed_fraction += is_observed * variance_fractions[f]
    is_masked = (get_lane_indices(x) >= count) | (observed_fraction == 0.0)
    if source.cosine:  # Scale the observed values so that their squared norm equals the observed fraction.
        max_abs = squared_norm = broadcast_like(x, 0.0)
        for f in range(p):
            max_abs = maximum(abs(x[f]), max_abs)
        is_masked = is_masked | (max_abs == 0.0)
        factor = where(is_masked, 0.0, 1.0 / max_abs)  # Prevents overflow of the squares.
        for f in range(p):
            value = x[f] * factor
            squared_norm += value * value
        factor = where(is_masked, 0.0, factor * sqrt(observed_fraction / squared_norm))
        for f in range(p):
            x[f] *= factor
    x[2 * p] = where(is_masked, ones, observed_fraction)
    return where(is_masked, -1.0, weight)


@routine
def compute_partial_strip_distances(
    x: Rows, centers: Reals, k: int, p: int, d: Rows, source: SourceRecord, next_start: int
) -> None:
    """Set `d` to the squared distances over the observed features, divided by the object's observed fraction."""
    prefetch_base, feature_stride, group_stride = get_prefetch_plan(source, next_start, x)
    factor = 1.0 / x[2 * p]
    for j in range(0, k, 2):
        j_next = j + 1 if j + 1 < k else j
        d0 = d1 = broadcast_like(x, 0.0)
        prefetch_start = get_pointer(prefetch_base, group_stride * (j // 2))
        for f in range(p):
            if j < LANES // 4:
                prefetch_line(get_pointer(prefetch_start, f * feature_stride))
            value, is_observed = x[f], x[p + f]
            d0 = add_square(d0, value - is_observed * centers[j * p + f])
            d1 = add_square(d1, value - is_observed * centers[j_next * p + f])
        d[j], d[j_next] = d0 * factor, d1 * factor


@routine
def convert_partial_moments(sums: Doubles, row_count: int, moment_count: int, centers: Doubles, k: int, p: int) -> None:
    """Rewrite `moment_count` rows of moments as those of complete data with the same means, for any update hook.

    For a feature that has no observed weight, the mean is the centre's current coordinate.
    """
    moments = get_pointer(sums, row_count)
    for j in range(moment_count):
        partial_row, complete_row = get_pointer(moments, j * pad_size(2 * p)), get_pointer(moments, j * pad_size(p))
        for f in range(p):
            mean = partial_row[f] / partial_row[p + f] if partial_row[p + f] > 0.0 else centers[j % k * p + f]
            complete_row[f] = sums[j] * mean


@task
def convert_partial_moments_task(
    item: int, worker: int, sums: DoubleArray, row_count: int, moment_count: int, model: DoubleArray, k: int, p: int
) -> None:
    convert_partial_moments(get_pointer(sums, 0), row_count, moment_count, get_pointer(model, 0), k, p)


# The passes.


FLUSH_INTERVAL = 1024  # Objects whose totals accumulate in the working precision before they are added in float64.

MASKED_LABEL = -2  # The label of a masked object. An outlier has the label -1.

# The configuration and the progress of one run of a kernel from one initialisation.
RUN_DTYPE, _run_annotation, _run_array_annotation = define_record(
    # The addresses of the hooks.
    membership_hook=np.int64,
    statistics_hook=np.int64,
    update_hook=np.int64,
    prepare_hook=np.int64,
    # The sizes, as in `Kernel`, except that `state_size` includes the centres.
    k=np.int64,
    moment_count=np.int64,
    statistic_count=np.int64,
    weight_row_count=np.int64,
    column_count=np.int64,
    state_size=np.int64,
    strips_per_tile=np.int64,
    has_sparse_weights=np.int64,
    supports_missing=np.int64,
    # Stopping criteria.
    max_iter=np.int64,
    tolerance=np.float64,  # Applies to the squared shift of a centre.
    detect_cycles=np.int64,  # Whether to stop on returning to an earlier state.
    # SQUAREM settings.
    accelerate=np.int64,
    objective_rtol=np.float64,  # The relative increase of the objective that is tolerated as rounding error.
    max_step_length=np.float64,  # The maximum step length, in fixed-point steps.
    # Progress.
    pass_count=np.int64,
    phase=np.int64,
    status=np.int64,
    objective=np.float64,
)
RunRecord: Any = _run_annotation
RunArray: Any = _run_array_annotation


@inline
def load_cost_offsets(source: SourceRecord, strip_start: int, stop: int, scratch: Rows) -> Lanes:
    """Return the cost offsets of the strip at object `strip_start`, or zeros if `source` has none."""
    if not source.cost_offsets:
        return broadcast_like(scratch, 0.0)
    cost_offsets = get_pointer(to_real_pointer(source.cost_offsets, scratch), strip_start)
    if stop - strip_start >= LANES:
        return load_lanes(cost_offsets)
    scratch[0] = 0.0
    for t in range(stop - strip_start):
        as_reals(scratch)[t] = cost_offsets[t]
    return scratch[0]


@inline
def compute_strip_costs(
    source: SourceRecord, centers: Reals, k: int, strip_start: int, stop: int, x: Rows, d: Rows
) -> Lanes:
    """Read the strip at object `strip_start` into `x`, write its costs to `d`, and return its sample weights."""
    weight = read_strip(source, strip_start, stop, x)
    cost_offset = load_cost_offsets(source, strip_start, stop, d)
    if source.variance_fractions:
        weight = mark_missing_values(source, weight, count_active_lanes(stop - strip_start), x)
        x[2 * source.p + 1] = cost_offset
        compute_partial_strip_distances(x, centers, k, source.p, d, source, strip_start + LANES)
    else:
        compute_strip_distances(x, centers, k, source.p, d, source, strip_start + LANES)
    if source.cost_offsets:
        for j in range(k):
            d[j] += cost_offset
    return weight


@inline
def scale_by_observed_fraction(source: SourceRecord, run: RunRecord, x: Rows, w: Rows) -> None:
    """Multiply the rows of `w` that are not moments, such as the objective, by each object's observed fraction."""
    if source.variance_fractions:
        for j in range(run.moment_count, run.weight_row_count):
            w[j] *= x[2 * source.p]


@routine
def accumulate_range_sums(
    source: SourceRecord,
    run: RunRecord,
    params: Doubles,
    model: Doubles,
    centers: Reals,
    start: int,
    stop: int,
    x: Rows,
    sums: Doubles,
) -> None:
    """Set `sums` to the totals, followed by the moments, of objects `start` to `stop`. `x` is scratch."""
    k, p, row_count, width = run.k, source.p, run.weight_row_count, get_strip_width(source)
    # The rows of `w` after the moments are summed before the next strip overwrites them.
    x_stride, w_stride = pad_size(width), pad_size(run.moment_count)
    w = get_pointer(x, run.strips_per_tile * x_stride + SPARE_ROWS)
    accumulators = get_pointer(w, run.strips_per_tile * w_stride + row_count)
    d = get_pointer(accumulators, row_count)
    moments = get_pointer(sums, row_count)
    for i in range(row_count + (run.statistic_count if run.statistics_hook else pad_size(run.moment_count) * x_stride)):
        sums[i] = 0.0
    for j in range(row_count):
        accumulators[j] = 0.0
    # Products are computed in blocks of features. If the last block has padding, it is filled with a constant feature
    # of ones, whose moments are the totals of the first `fused_total_count` rows.
    strip_count, fused_total_count = (
        0,
        run.moment_count if width < x_stride and not run.has_sparse_weights and not run.statistics_hook else 0,
    )
    for strip_start in range(start, stop, LANES):
        x_strip, w_strip = get_pointer(x, strip_count * x_stride), get_pointer(w, strip_count * w_stride)
        weight = compute_strip_costs(source, centers, 0 if run.statistics_hook else k, strip_start, stop, x_strip, d)
        call_membership_hook(run.membership_hook, x_strip, d, w_strip, get_pointer(d, k), k, p, params, model, False)
        scale_by_observed_fraction(source, run, x_strip, w_strip)
        if to_bitmask(weight != 1.0):
            for j in range(row_count):
                w_strip[j] = where(weight > 0.0, w_strip[j] * weight, 0.0)
        for f in range(width, x_stride):
            x_strip[f] = 1.0
        for j in range(fused_total_count, row_count):
            add_to_accumulator(accumulators, j, w_strip[j])
        if run.has_sparse_weights:
            add_sparse_products(w_strip, run.moment_count, source, strip_start, x_strip, moments)
        strip_count += 1
        if strip_count == run.strips_per_tile or strip_start + LANES >= stop:
            if strip_start + LANES >= stop or strip_start % FLUSH_INTERVAL < strip_count * LANES:
                for j in range(fused_total_count, row_count):
                    sums[j] += flush_accumulator(accumulators, j)
            if run.statistics_hook:
                call_statistics_hook(
                    run.statistics_hook, w, x, strip_count, k, p, params, model, get_pointer(d, k), moments
                )
            elif not run.has_sparse_weights:
                add_products(w, w_stride, run.moment_count, x, x_stride, width, strip_count, moments)
            strip_count = 0
    for j in range(fused_total_count):
        sums[j] = moments[j * x_stride + width]


@task
def sum_blocks(
    block: int,
    worker: int,
    sources: SourceArray,
    runs: RunArray,
    params: DoubleArray,
    model: DoubleArray,
    centers: RealArray,
    block_size: int,
    scratch: RealMatrix,
    sums: DoubleMatrix,
) -> None:
    source = sources[0]
    start, stop = get_block_range(block, block_size, source.n)
    x = as_rows(get_pointer(scratch, worker))
    accumulate_range_sums(
        source,
        runs[0],
        get_pointer(params, 0),
        get_pointer(model, 0),
        get_pointer(centers, 0),
        start,
        stop,
        x,
        get_pointer(sums, block),
    )


@task
def assign_blocks(
    block: int,
    worker: int,
    sources: SourceArray,
    runs: RunArray,
    params: DoubleArray,
    model: DoubleArray,
    centers: RealArray,
    block_size: int,
    scratch: RealMatrix,
    sums: DoubleMatrix,
    result: RealMatrix,
    labels: IntegerArray,
) -> None:
    """Run the final pass on one block: write each object's result and label, and sum the rows that are not moments.

    A masked object gets NaN and MASKED_LABEL. `result` may have fewer columns than the kernel produces.
    """
    source, run = sources[0], runs[0]
    start, stop = get_block_range(block, block_size, source.n)
    k, p, row_count, column_count = run.k, source.p, run.weight_row_count, run.column_count
    x = as_rows(get_pointer(scratch, worker))
    w = get_pointer(x, get_strip_width(source) + SPARE_ROWS)
    accumulators = get_pointer(w, row_count)
    d = get_pointer(accumulators, row_count)
    u = get_pointer(d, k)
    scalars, totals = as_reals(u), get_pointer(sums, block)
    for j in range(row_count):
        accumulators[j] = 0.0
    for strip_start in range(start, stop, LANES):
        weight = compute_strip_costs(
            source, get_pointer(centers, 0), 0 if run.statistics_hook else k, strip_start, stop, x, d
        )
        call_membership_hook(run.membership_hook, x, d, w, u, k, p, get_pointer(params, 0), get_pointer(model, 0), True)
        scale_by_observed_fraction(source, run, x, w)
        for j in range(run.moment_count, row_count):
            add_to_accumulator(accumulators, j, where(weight > 0.0, w[j] * weight, 0.0))
        if strip_start + LANES >= stop or (strip_start + LANES) % FLUSH_INTERVAL == 0:
            for j in range(run.moment_count, row_count):
                totals[j] += flush_accumulator(accumulators, j)
        if to_bitmask(weight < 0.0):
            for j in range(column_count):
                u[j] = where(weight < 0.0, np.nan, u[j])
            u[column_count] = where(weight < 0.0, MASKED_LABEL, u[column_count])
        count = count_active_lanes(stop - strip_start)
        write_strip(u, result.shape[1], count, get_pointer(result, strip_start))
        for t in range(count):
            get_pointer(labels, strip_start)[t] = scalars[column_count * LANES + t]
