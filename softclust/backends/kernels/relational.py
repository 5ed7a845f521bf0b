"""A relational clustering pass over a dissimilarity matrix D, for any membership rule.

A centre is a weight vector w over the objects, and the cost of object i is (Dw)ᵢ − ½ wᵀDw. The product of D with the
centres dominates the run time. It reads only the upper triangle, and uses each value for both its row and its column.

The weights in `model` are over all p landmarks, of which the objects of a pass may be a subset.
"""

from typing import Any

import numpy as np

from ...simd.jit import define_record, inline, routine
from ...simd.lanes import LANES, broadcast_like, maximum, reduce_sum, where
from ...simd.memory import (
    DoubleArray,
    DoubleMatrix,
    Doubles,
    Rows,
    as_doubles,
    as_integers,
    as_reals,
    as_rows,
    get_pointer,
    load_lanes,
    prefetch_line,
)
from ...simd.threads import task
from ...simd.tiles import add_products, pad_size, pad_size_py
from ...simd.views import count_active_lanes
from .hooks import call_membership_hook, call_relational_hook
from .iteration import STATUS_RUNNING, advance_run
from .passes import RunArray, RunRecord

BAND_HEIGHT = min(16, LANES)  # Matrix rows per tile.
BAND_TILE_STRIPS = 192 // LANES  # Strips of columns per tile, so that a tile fits in the L1 cache.

RELATIONAL_DTYPE, _relational_annotation, _relational_array_annotation = define_record(
    n=np.int64,
    strip_count=np.int64,  # The number of strips for n values.
    p=np.int64,
    # Addresses.
    matrix=np.int64,  # Shape n × n.
    weights=np.int64,  # Zero-padded to a multiple of LANES.
    landmark_indices=np.int64,  # Each object's landmark index. The address is 0 if the objects are not landmarks.
    relational_hook=np.int64,  # The relational hook, or 0.
    # The factors that convert a weight and a cost to the kernels' units.
    weight_unit=np.float64,
    cost_unit=np.float64,
)
RelationalRecord: Any = _relational_annotation
RelationalArray: Any = _relational_array_annotation


@inline
def to_double_pointer(address: int) -> Doubles:
    return as_doubles(as_integers(address))


def count_tile_scratch_rows(k: int) -> int:
    return BAND_HEIGHT * BAND_TILE_STRIPS + pad_size_py(k) * BAND_HEIGHT // LANES + 1


def count_rule_scratch_rows(k: int, row_count: int, result_row_count: int) -> int:
    return 2 * row_count + k + result_row_count + k * k // LANES + 1


@routine
def read_upper_tile(
    descriptor: RelationalRecord, first_row: int, first_strip: int, strip_count: int, tile: Rows
) -> None:
    """Copy `strip_count` strips of the band at `first_row` to `tile`, with 0 on and below the diagonal."""
    n = descriptor.n
    for i in range(BAND_HEIGHT):
        row = get_pointer(to_double_pointer(descriptor.matrix), (first_row + i) * n)
        for s in range(strip_count):
            first_column = (first_strip + s) * LANES
            if first_row + i < first_column and first_column + LANES <= n:
                tile[s * BAND_HEIGHT + i] = load_lanes(get_pointer(row, first_column))
            else:
                for t in range(LANES):
                    as_reals(tile)[(s * BAND_HEIGHT + i) * LANES + t] = (
                        row[first_column + t] if first_row + i < first_column + t < n else 0.0
                    )


@routine
def add_column_products(
    strip: Rows, w: Doubles, k: int, out: Rows, out_stride: int, prefetch_base: Doubles, n: int
) -> None:
    """For each centre, add the rows of one strip of a tile, multiplied by the weights `w`, to its row of `out`.

    The loops also prefetch the corresponding strip of the next tile, which starts at `prefetch_base`.
    """
    unroll4_stop = k - k % 4
    for j in range(0, unroll4_stop, 4):
        center_weights, prefetch_offset = get_pointer(w, j * LANES), j * 4 % LANES
        a, b, c, d = (
            out[j * out_stride],
            out[(j + 1) * out_stride],
            out[(j + 2) * out_stride],
            out[(j + 3) * out_stride],
        )
        for i in range(BAND_HEIGHT):
            prefetch_line(get_pointer(prefetch_base, i * n + prefetch_offset))
            prefetch_line(get_pointer(prefetch_base, i * n + prefetch_offset + 8))
            value = strip[i]
            a += value * center_weights[i]
            b += value * center_weights[LANES + i]
            c += value * center_weights[2 * LANES + i]
            d += value * center_weights[3 * LANES + i]
        out[j * out_stride], out[(j + 1) * out_stride], out[(j + 2) * out_stride], out[(j + 3) * out_stride] = (
            a,
            b,
            c,
            d,
        )
    for j in range(unroll4_stop, k, 2):
        center_weights, prefetch_offset = get_pointer(w, j * LANES), (unroll4_stop * 4 + (j - unroll4_stop) * 8) % LANES
        a, b = out[j * out_stride], out[(j + 1) * out_stride]
        for i in range(BAND_HEIGHT):
            prefetch_line(get_pointer(prefetch_base, i * n + prefetch_offset))
            prefetch_line(get_pointer(prefetch_base, i * n + prefetch_offset + 8))
            a += strip[i] * center_weights[i]
            b += strip[i] * center_weights[LANES + i]
        out[j * out_stride], out[(j + 1) * out_stride] = a, b


@routine
def add_band_products(
    descriptor: RelationalRecord, w: Rows, k: int, first_band: int, band_step: int, tile: Rows, out: Rows
) -> None:
    """Add to `out` the contribution of every `band_step`-th band of rows to the product Dw.

    `w` has the layout strips × centres, and `out` has the layout centres × strips. Both are padded to a multiple of
    four centres.
    """
    n, strip_count, padded_k = descriptor.n, descriptor.strip_count, pad_size(k)
    row_products = as_reals(get_pointer(tile, BAND_HEIGHT * BAND_TILE_STRIPS))
    for first_row in range(first_band * BAND_HEIGHT, n, band_step * BAND_HEIGHT):
        diagonal_strip, lane = first_row // LANES, first_row % LANES
        band_weights = get_pointer(as_reals(get_pointer(w, diagonal_strip * padded_k)), lane)
        for i in range(padded_k * BAND_HEIGHT):
            row_products[i] = 0.0
        for first_strip in range(diagonal_strip, strip_count, BAND_TILE_STRIPS):
            tile_strips = (
                BAND_TILE_STRIPS if first_strip + BAND_TILE_STRIPS < strip_count else strip_count - first_strip
            )
            read_upper_tile(descriptor, first_row, first_strip, tile_strips, tile)
            next_tile_offset = (
                first_row * n + (first_strip + BAND_TILE_STRIPS) * LANES
                if first_strip + BAND_TILE_STRIPS < strip_count
                else (first_row + band_step * BAND_HEIGHT) * (n + 1)
            )
            for s in range(tile_strips):
                prefetch_base = get_pointer(to_double_pointer(descriptor.matrix), next_tile_offset + s * LANES)
                add_column_products(
                    get_pointer(tile, s * BAND_HEIGHT),
                    band_weights,
                    k,
                    get_pointer(out, first_strip + s),
                    strip_count,
                    prefetch_base,
                    n,
                )
            add_products(
                get_pointer(w, first_strip * padded_k),
                padded_k,
                k,
                tile,
                BAND_HEIGHT,
                BAND_HEIGHT,
                tile_strips,
                row_products,
            )
        for j in range(k):
            target = get_pointer(as_reals(get_pointer(out, j * strip_count)), first_row)
            for i in range(BAND_HEIGHT):
                target[i] += row_products[j * BAND_HEIGHT + i]


@task
def multiply_symmetric_bands(
    item: int,
    worker: int,
    descriptors: RelationalArray,
    w: DoubleArray,
    k: int,
    first_band: int,
    band_step: int,
    scratch: DoubleMatrix,
    out: DoubleMatrix,
) -> None:
    """Add a subset of the bands to row `item` of `out`. The sum of the rows of `out` is the product Dw."""
    tile = as_rows(get_pointer(scratch, worker))
    add_band_products(
        descriptors[0],
        as_rows(get_pointer(w, 0)),
        k,
        first_band + item,
        band_step,
        tile,
        as_rows(get_pointer(out, item)),
    )


@routine
def apply_relational_rule(
    descriptor: RelationalRecord,
    run: RunRecord,
    params: Doubles,
    model: Doubles,
    products: Doubles,
    center_products: Doubles,
    is_final: bool,
    w: Rows,
    sums: Doubles,
    out: Doubles,
) -> None:
    """Add the sums of one pass to `sums`, given `products` = DW and `center_products` = WᵀDW.

    If `is_final`, each object's columns and label are written to its row of `out`. `w` is scratch. The membership hook
    receives no features.
    """
    k, row_count, p = run.k, run.weight_row_count, descriptor.p
    accumulators = get_pointer(w, row_count)
    d = get_pointer(accumulators, row_count)
    center_costs = as_reals(get_pointer(d, k))
    u = get_pointer(d, k + k * k // LANES + 1)
    if descriptor.relational_hook:
        for i in range(k):
            for j in range(k):
                center_cost = center_products[i * k + j] - 0.5 * (
                    center_products[i * k + i] + center_products[j * k + j]
                )
                center_costs[i * k + j] = center_cost * descriptor.cost_unit
        call_relational_hook(descriptor.relational_hook, model, center_costs, k, p, params)
    for j in range(row_count):
        accumulators[j] = 0.0
    for strip_start in range(0, descriptor.n, LANES):
        count, weights = (
            count_active_lanes(descriptor.n - strip_start),
            load_lanes(get_pointer(to_double_pointer(descriptor.weights), strip_start)),
        )
        for j in range(k):
            cost = (
                load_lanes(get_pointer(products, j * descriptor.strip_count * LANES + strip_start))
                - 0.5 * center_products[j * k + j]
            ) * descriptor.cost_unit
            # A rule with a relational hook combines costs, so it needs the negative ones and clamps its own results.
            d[j] = cost if descriptor.relational_hook else maximum(cost, 0.0)
        call_membership_hook(run.membership_hook, d, d, w, u, k, p, params, model, is_final)
        for j in range(run.moment_count if is_final else 0, row_count):
            w[j] = where(weights > 0.0, w[j] * weights, 0.0)
            accumulators[j] += w[j]
        if is_final:
            for t in range(count):
                for j in range(run.column_count + 1):
                    out[(strip_start + t) * (run.column_count + 1) + j] = as_reals(u)[j * LANES + t]
        elif descriptor.landmark_indices:
            columns = get_pointer(as_integers(descriptor.landmark_indices), strip_start)
            for j in range(run.moment_count):
                moment, update_weights = get_pointer(sums, row_count + j * pad_size(p)), as_reals(get_pointer(w, j))
                for t in range(count):
                    moment[columns[t]] += update_weights[t] * descriptor.weight_unit
    for j in range(row_count):
        sums[j] += reduce_sum(accumulators[j])


@task
def apply_relational_rule_task(
    item: int,
    worker: int,
    descriptors: RelationalArray,
    runs: RunArray,
    params: DoubleArray,
    model: DoubleArray,
    products: DoubleMatrix,
    center_products: DoubleMatrix,
    is_final: bool,
    scratch: DoubleMatrix,
    sums: DoubleArray,
    out: DoubleMatrix,
) -> None:
    params_pointer, w = get_pointer(params, 0), as_rows(get_pointer(scratch, 0))
    apply_relational_rule(
        descriptors[0],
        runs[0],
        params_pointer,
        get_pointer(model, 0),
        get_pointer(products, 0),
        get_pointer(center_products, 0),
        is_final,
        w,
        get_pointer(sums, 0),
        get_pointer(out, 0),
    )


@routine
def compute_center_products(
    descriptor: RelationalRecord, model: Doubles, k: int, w: Rows, tile: Rows, products: Rows, center_products: Doubles
) -> None:
    """Compute DW and WᵀDW on one thread, for centres with no weight on other objects. The padding of `w` must be 0."""
    strip_count, padded_k, columns = descriptor.strip_count, pad_size(k), as_integers(descriptor.landmark_indices)
    weight_scale = 1.0 / descriptor.weight_unit
    for j in range(k):
        for i in range(descriptor.n):
            as_reals(w)[(i // LANES * padded_k + j) * LANES + i % LANES] = (
                model[j * descriptor.p + columns[i]] * weight_scale
            )
    for s in range(padded_k * strip_count):
        products[s] = 0.0
    add_band_products(descriptor, w, k, 0, 1, tile, products)
    for i in range(k):
        for j in range(i if descriptor.relational_hook == 0 else 0, i + 1):
            dot_product = broadcast_like(w, 0.0)
            for s in range(strip_count):
                dot_product += w[s * padded_k + i] * products[j * strip_count + s]
            center_products[i * k + j] = center_products[j * k + i] = reduce_sum(dot_product)


def count_run_scratch_rows(k: int, strip_count: int) -> int:
    """Return the scratch rows of `iterate_relational_runs`, excluding those of the tile and the rule."""
    return 2 * pad_size_py(k) * strip_count + k * k // LANES + 1


@task
def iterate_relational_runs(
    item: int,
    worker: int,
    descriptors: RelationalArray,
    runs: RunArray,
    params: DoubleArray,
    models: DoubleMatrix,
    histories: DoubleMatrix,
    max_passes: int,
    scratch: DoubleMatrix,
    sums: DoubleMatrix,
) -> None:
    """Iterate the run at index `item` on one thread, until it ends or has made `max_passes` passes in total."""
    descriptor, run = descriptors[0], runs[item]
    params_pointer, model, run_sums, k = (
        get_pointer(params, 0),
        get_pointer(models, item),
        get_pointer(sums, item),
        run.k,
    )
    w = as_rows(get_pointer(scratch, worker))
    products = get_pointer(w, pad_size(k) * descriptor.strip_count)
    center_products = get_pointer(products, pad_size(k) * descriptor.strip_count)
    rule_scratch = get_pointer(center_products, k * k // LANES + 1)
    while run.status <= STATUS_RUNNING and run.pass_count < max_passes:
        if run.status == STATUS_RUNNING:
            for i in range(sums.shape[1]):
                run_sums[i] = 0.0
            compute_center_products(descriptor, model, k, w, rule_scratch, products, as_reals(center_products))
            apply_relational_rule(
                descriptor,
                run,
                params_pointer,
                model,
                as_reals(products),
                as_reals(center_products),
                False,
                rule_scratch,
                run_sums,
                run_sums,
            )
        advance_run(run, descriptor.p, False, params_pointer, model, get_pointer(histories, item), run_sums)
