"""A pass over a CSR matrix for any membership rule, in time proportional to the number of stored entries.

An object in the kernels' units is z = factor · (x − shift − origin) · scale, where x − shift is as sparse as x.
A cost is ‖z‖² − 2 z·v + ‖v‖², and the dot product needs only the stored entries and one constant per centre.
For a missing value z is 0, and the centre's squared coordinate is subtracted from the cost.

A pass has two phases. The weights are computed in parallel over objects, and the moments in parallel over features.
Each feature is summed in object order on any thread, so the results are bit-identical for any thread count.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ...simd.internals import BaseContext, Signature
from ...simd.jit import define_record, inline, routine
from ...simd.lanes import LANES, maximum, reduce_sum, where
from ...simd.memory import (
    DoubleArray,
    DoubleMatrix,
    Doubles,
    IntegerArray,
    Rows,
    as_reals,
    as_rows,
    get_pointer,
    load_lanes,
    prefetch_line,
)
from ...simd.threads import task
from ...simd.tiles import pad_size
from ...simd.views import count_active_lanes, get_block_range
from .hooks import call_membership_hook
from .passes import RunArray
from .seeding import hash_to_uniform

FEATURE_BLOCK_SIZE = 256  # Features that are transposed per work item.
# A cost below this fraction of ‖z‖² + ‖v‖² suffers from cancellation, and is recomputed from direct differences.
_MIN_EXPANDED_COST_RATIO = 1e-5
_CSR_PREFETCH_DISTANCE = 8  # Stored entries between a prefetch and its use.

# A CSR matrix and its scaling. All fields except the sizes and flags are addresses.
CSR_DTYPE, _csr_annotation, _csr_array_annotation = define_record(
    p=np.int64,
    indptr=np.int64,
    columns=np.int64,
    entries=np.int64,
    has_int64_indices=np.int64,  # Whether the column indices are int64 rather than int32.
    has_float64_entries=np.int64,
    is_shifted=np.int64,  # Whether any feature has a shift. Every object stores an entry for such a feature.
    allows_missing=np.int64,  # Whether NaN is treated as a missing value, with partial distances.
    # For each feature.
    shift=np.int64,
    origin=np.int64,
    scale=np.int64,
    # For each object.
    weights=np.int64,
    observed_fractions=np.int64,  # The observed fraction: the sum of the variance fractions of the observed features.
    missing_counts=np.int64,  # The number of missing values.
    factors=np.int64,
    squared_norms=np.int64,  # The squared norm ‖z‖².
)
CsrRecord: Any = _csr_annotation
CsrRecordArray: Any = _csr_array_annotation


def _define_address_cast(element_type: types.Type) -> Callable[..., Any]:
    def emit_ir(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Sequence[ir.Value]) -> ir.Value:
        return builder.inttoptr(args[0], context.get_value_type(sig.return_type))

    return intrinsic(lambda typing_context, address: (types.CPointer(element_type)(types.int64), emit_ir))


as_float64s, as_float32s, as_int64s, as_int32s = map(
    _define_address_cast, (types.float64, types.float32, types.int64, types.int32)
)


@inline
def get_entry_range(matrix: CsrRecord, i: int) -> tuple[int, int]:
    """Return the start and stop indices of the stored entries of object `i`."""
    return as_int64s(matrix.indptr)[i], as_int64s(matrix.indptr)[i + 1]


@inline
def get_entry_column(matrix: CsrRecord, e: int) -> int:
    return as_int64s(matrix.columns)[e] if matrix.has_int64_indices else as_int32s(matrix.columns)[e]


@inline
def get_raw_entry(matrix: CsrRecord, e: int) -> float:
    return as_float64s(matrix.entries)[e] if matrix.has_float64_entries else as_float32s(matrix.entries)[e]


@inline
def get_shifted_entry(matrix: CsrRecord, e: int) -> tuple[int, float]:
    """Return the feature index of entry `e`, and its value minus the shift. A missing value is read as the origin."""
    f, value = get_entry_column(matrix, e), get_raw_entry(matrix, e)
    if matrix.allows_missing and math.isnan(value):
        return f, as_float64s(matrix.origin)[f]
    return f, value - as_float64s(matrix.shift)[f] if matrix.is_shifted else value


@task
def compute_csr_norms(
    block: int, worker: int, matrices: CsrRecordArray, block_size: int, n: int, cosine: bool, origin_stats: DoubleArray
) -> None:
    """Set each object's factor and squared norm. `origin_stats` is the origin's squared norm and its nonzero count.

    With `cosine`, the observed values are scaled so that their squared norm equals the observed fraction. An object
    with zero norm gets the factor 0.
    """
    matrix = matrices[0]
    origin, scale = as_float64s(matrix.origin), as_float64s(matrix.scale)
    start, stop = get_block_range(block, block_size, n)
    for i in range(start, stop):
        entry_start, entry_stop = get_entry_range(matrix, i)
        max_abs, stored_origin_count, implicit_square = 0.0, 0, origin_stats[0]
        for e in range(entry_start, entry_stop if cosine or origin_stats[1] else entry_start):
            f, value = get_shifted_entry(matrix, e)
            max_abs = maximum(abs((value - origin[f]) * scale[f]), max_abs)
            stored_origin_count += origin[f] != 0.0
            implicit_square -= (origin[f] * scale[f]) * (origin[f] * scale[f])
        # The contribution of the implicit zeros to ‖z‖².
        implicit_square = maximum(implicit_square, 0.0) if stored_origin_count < origin_stats[1] else 0.0
        max_abs = maximum(max_abs, math.sqrt(implicit_square))
        prescale = 1.0 / max_abs if cosine and max_abs > 0.0 else 1.0  # Prevents overflow of the squares.
        squared_norm, factor = implicit_square * prescale * prescale, 1.0
        for e in range(entry_start, entry_stop):
            f, value = get_shifted_entry(matrix, e)
            value = (value - origin[f]) * scale[f] * prescale
            squared_norm += value * value
        if cosine:
            observed_fraction = as_float64s(matrix.observed_fractions)[i]
            squared_norm, factor = (
                observed_fraction,
                prescale * math.sqrt(observed_fraction / squared_norm) if squared_norm > 0.0 else 0.0,
            )
        as_float64s(matrix.factors)[i], as_float64s(matrix.squared_norms)[i] = factor, squared_norm


@task
def transpose_scaled_centers(
    block: int,
    worker: int,
    matrices: CsrRecordArray,
    model: DoubleArray,
    k: int,
    table: DoubleMatrix,
    center_terms: DoubleMatrix,
) -> None:
    """For a block of features, set `table` to centres × scale and `center_terms` to the sums of v² and origin · v."""
    matrix = matrices[0]
    origin, scale = as_float64s(matrix.origin), as_float64s(matrix.scale)
    start, stop = get_block_range(block, FEATURE_BLOCK_SIZE, matrix.p)
    for j in range(k):
        center, squared_norm, product = get_pointer(model, j * matrix.p), 0.0, 0.0
        for f in range(start, stop):
            value = center[f] * scale[f]
            get_pointer(table, f)[j] = value
            squared_norm += center[f] * center[f]
            product += origin[f] * value
        get_pointer(center_terms, block)[j], get_pointer(center_terms, block)[k + j] = squared_norm, product


@inline
def prefetch_table_row(row: Doubles, width: int) -> None:
    for j in range(0, width + 7, 8):
        prefetch_line(get_pointer(row, j))


@routine
def multiply_csr_row(matrix: CsrRecord, i: int, table: Doubles, k: int, products: Rows) -> None:
    """Set the lanes of `products` to the dot products of object `i` with all centres.

    Lanes beyond `k` read from the next row of `table`.
    """
    strip_count, width = (k + LANES - 1) // LANES, pad_size(k)
    for j in range(strip_count):
        products[j] = 0.0
    entry_start, entry_stop = get_entry_range(matrix, i)
    unroll4_stop = entry_stop - (entry_stop - entry_start) % 4
    for e in range(entry_start, unroll4_stop, 4):
        if e + _CSR_PREFETCH_DISTANCE + 4 <= entry_stop:
            for next_entry in range(e + _CSR_PREFETCH_DISTANCE, e + _CSR_PREFETCH_DISTANCE + 4):
                prefetch_table_row(get_pointer(table, get_entry_column(matrix, next_entry) * width), k)
        (f0, x0), (f1, x1) = get_shifted_entry(matrix, e), get_shifted_entry(matrix, e + 1)
        (f2, x2), (f3, x3) = get_shifted_entry(matrix, e + 2), get_shifted_entry(matrix, e + 3)
        for j in range(strip_count):
            table_strip = get_pointer(table, j * LANES)
            value = (
                products[j]
                + load_lanes(get_pointer(table_strip, f0 * width)) * x0
                + load_lanes(get_pointer(table_strip, f1 * width)) * x1
            )
            products[j] = (
                value
                + load_lanes(get_pointer(table_strip, f2 * width)) * x2
                + load_lanes(get_pointer(table_strip, f3 * width)) * x3
            )
    for e in range(unroll4_stop, entry_stop):
        f, x = get_shifted_entry(matrix, e)
        for j in range(strip_count):
            products[j] += load_lanes(get_pointer(table, f * width + j * LANES)) * x


@routine
def compute_direct_cost(matrix: CsrRecord, i: int, center: Doubles) -> float:
    """Return the squared distance from direct differences over all features, which is slow but avoids cancellation."""
    e, entry_stop = get_entry_range(matrix, i)
    cost, factor = 0.0, as_float64s(matrix.factors)[i]
    for f in range(matrix.p):
        value = 0.0
        if e < entry_stop and get_entry_column(matrix, e) == f:
            value = get_shifted_entry(matrix, e)[1]
            e += 1
            if math.isnan(get_raw_entry(matrix, e - 1)):
                continue
        difference = (value - as_float64s(matrix.origin)[f]) * as_float64s(matrix.scale)[f] * factor - center[f]
        cost += difference * difference
    return cost


@routine
def compute_csr_row_costs(
    matrix: CsrRecord,
    i: int,
    model: Doubles,
    table: Doubles,
    center_terms: Doubles,
    k: int,
    products: Rows,
    costs: Doubles,
) -> None:
    """Write the `k` costs of object `i` to `costs`, with a stride of LANES."""
    multiply_csr_row(matrix, i, table, k, products)
    squared_norm, doubled_factor = as_float64s(matrix.squared_norms)[i], 2.0 * as_float64s(matrix.factors)[i]
    for j in range(k):
        costs[j * LANES] = (
            squared_norm + center_terms[j] - doubled_factor * (as_reals(products)[j] - center_terms[k + j])
        )
    entry_start, entry_stop = get_entry_range(matrix, i)
    for e in range(entry_start, entry_stop if as_int64s(matrix.missing_counts)[i] else entry_start):
        if math.isnan(get_raw_entry(matrix, e)):
            f = get_entry_column(matrix, e)
            inverse_scale = 1.0 / as_float64s(matrix.scale)[f]
            for j in range(k):
                coordinate = table[f * pad_size(k) + j] * inverse_scale
                costs[j * LANES] -= coordinate * coordinate
    inverse_fraction = 1.0 / as_float64s(matrix.observed_fractions)[i]
    for j in range(k):
        if costs[j * LANES] < _MIN_EXPANDED_COST_RATIO * (squared_norm + center_terms[j]):
            costs[j * LANES] = compute_direct_cost(matrix, i, get_pointer(model, j * matrix.p))
        costs[j * LANES] *= inverse_fraction


def count_sparse_scratch_rows(k: int, row_count: int, result_row_count: int) -> int:
    return 2 + (k // LANES + 1) + 2 * row_count + k + result_row_count


@task
def apply_rule_to_csr_blocks(
    block: int,
    worker: int,
    matrices: CsrRecordArray,
    runs: RunArray,
    params: DoubleArray,
    model: DoubleArray,
    table: DoubleMatrix,
    center_terms: DoubleArray,
    indices: IntegerArray,
    block_size: int,
    is_final: bool,
    scratch: DoubleMatrix,
    totals: DoubleMatrix,
    out: DoubleMatrix,
) -> None:
    """Apply the membership hook to the objects at `indices`, and sum its rows. The hook receives no features.

    Each object's row of `out` receives its moment weights or, if `is_final`, its columns and its label.
    """
    matrix, run = matrices[0], runs[0]
    k, row_count = run.k, run.weight_row_count
    weights = as_rows(get_pointer(scratch, worker))
    observed_fractions, products = get_pointer(weights, 1), get_pointer(weights, 2)
    w = get_pointer(products, k // LANES + 1)
    sums = get_pointer(w, row_count)
    d = get_pointer(sums, row_count)
    u = get_pointer(d, k)
    for j in range(row_count):
        sums[j] = 0.0
    start, stop = get_block_range(block, block_size, len(indices))
    for strip_start in range(start, stop, LANES):
        count = count_active_lanes(stop - strip_start)
        weights[0] = observed_fractions[0] = 0.0
        for j in range(k if count < LANES else 0):
            d[j] = 1.0
        for t in range(count):
            i = indices[strip_start + t]
            as_reals(weights)[t], as_reals(observed_fractions)[t] = (
                as_float64s(matrix.weights)[i],
                as_float64s(matrix.observed_fractions)[i],
            )
            compute_csr_row_costs(
                matrix,
                i,
                get_pointer(model, 0),
                get_pointer(table, 0),
                get_pointer(center_terms, 0),
                k,
                products,
                get_pointer(as_reals(d), t),
            )
        call_membership_hook(
            run.membership_hook, d, d, w, u, k, matrix.p, get_pointer(params, 0), get_pointer(model, 0), is_final
        )
        for j in range(run.moment_count if is_final else 0, row_count):
            w[j] = where(weights[0] > 0.0, w[j] * weights[0], 0.0)
            sums[j] += w[j] if j < run.moment_count else w[j] * observed_fractions[0]
        output_values = as_reals(u if is_final else w)
        for t in range(count):
            for j in range(run.column_count + 1 if is_final else run.moment_count):
                get_pointer(out, strip_start + t)[j] = output_values[j * LANES + t]
    for j in range(row_count):
        get_pointer(totals, block)[j] = reduce_sum(sums[j])


@inline
def find_entry_lower_bound(matrix: CsrRecord, entry_start: int, entry_stop: int, feature: int) -> int:
    """Return the first entry in the given range whose column is at least `feature`, by binary search."""
    if feature == 0 or feature == matrix.p:
        return entry_stop if feature else entry_start
    while entry_start < entry_stop:
        middle = (entry_start + entry_stop) // 2
        entry_start, entry_stop = (
            (middle + 1, entry_stop) if get_entry_column(matrix, middle) < feature else (entry_start, middle)
        )
    return entry_start


@task
def add_csr_moments(
    item: int,
    worker: int,
    matrices: CsrRecordArray,
    feature_bounds: IntegerArray,
    indices: IntegerArray,
    update_weights: DoubleMatrix,
    m: int,
    table: DoubleMatrix,
) -> None:
    """Add entry × factor × update weight to `table`, for the features in interval `item` of `feature_bounds`."""
    matrix, width = matrices[0], pad_size(m)
    for row in range(len(indices)):
        i, row_weights = indices[row], get_pointer(update_weights, row)
        entry_start, entry_stop = get_entry_range(matrix, i)
        entry_start, entry_stop = (
            find_entry_lower_bound(matrix, entry_start, entry_stop, feature_bounds[item]),
            find_entry_lower_bound(matrix, entry_start, entry_stop, feature_bounds[item + 1]),
        )
        factor, nonzero_count = as_float64s(matrix.factors)[i], 0
        for j in range(m):
            nonzero_count += row_weights[j] != 0.0
        if 8 * nonzero_count <= m + 8:  # Few weights are nonzero, as in a hard partition.
            for j in range(m):
                if row_weights[j] != 0.0:
                    for e in range(entry_start, entry_stop):
                        prefetch_line(get_pointer(get_pointer(table, get_entry_column(matrix, e)), j))
                    for e in range(entry_start, entry_stop):
                        f, x = get_shifted_entry(matrix, e)
                        get_pointer(table, f)[j] += x * factor * row_weights[j]
            continue
        for e in range(entry_start, entry_stop):
            if e + _CSR_PREFETCH_DISTANCE < entry_stop:
                prefetch_table_row(get_pointer(table, get_entry_column(matrix, e + _CSR_PREFETCH_DISTANCE)), m)
            f, x = get_shifted_entry(matrix, e)
            x, target = x * factor, get_pointer(table, f)
            for j in range(width):
                target[j] += x * row_weights[j]


@task
def finalize_csr_moments(
    block: int,
    worker: int,
    matrices: CsrRecordArray,
    table: DoubleMatrix,
    origin_weights: DoubleArray,
    moments: DoubleMatrix,
) -> None:
    """Convert a block of rows of `table` to moments. `origin_weights` is Σ factor × update weight for each moment."""
    matrix = matrices[0]
    origin, scale = as_float64s(matrix.origin), as_float64s(matrix.scale)
    start, stop = get_block_range(block, FEATURE_BLOCK_SIZE, matrix.p)
    for j in range(len(origin_weights)):
        moment = get_pointer(moments, j)
        for f in range(start, stop):
            moment[f] = (get_pointer(table, f)[j] - origin[f] * origin_weights[j]) * scale[f]


@routine
def write_sparse_costs(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    """Output the costs to all centres."""
    for j in range(k):
        u[j] = d[j]
    u[k] = w[0] = 0.0


@task
def generate_seeding_uniforms(restart: int, worker: int, random_seed: int, uniforms: DoubleMatrix) -> None:
    """Generate the random numbers of `run_greedy_kmeans_plusplus`, so that sparse and dense data get the same seeds."""
    key = int(hash_to_uniform(random_seed) * 2.0**53) + (restart << 32)
    for i in range(uniforms.shape[1]):
        get_pointer(uniforms, restart)[i] = hash_to_uniform(key + i)
