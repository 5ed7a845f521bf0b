"""Detection of objects that contain NaN, infinity or a possible fill value, or that have zero norm."""

from typing import Annotated, Any

import numpy as np
from numba import types

from ...simd.lanes import LANES, broadcast_like, maximum, to_bitmask
from ...simd.memory import RealMatrix, allocate_scratch, as_rows, get_pointer
from ...simd.threads import choose_worker_count, task
from ...simd.views import (
    SPARE_ROWS,
    MatrixView,
    SourceArray,
    count_active_lanes,
    get_block_range,
    read_strip,
    split_into_blocks,
)

# Bit flags per object. FLAG_EMPTY means that all values are NaN or, with the cosine metric, that the norm is zero.
FLAG_MISSING, FLAG_EMPTY, FLAG_INFINITE, FLAG_FILL_VALUE = 1, 2, 4, 8
MIN_FILL_MAGNITUDE = 1e15  # An absolute value of at least this sets FLAG_FILL_VALUE.
FlagArray = Annotated[Any, lambda real: types.int8[::1]]


@task
def compute_flag_blocks(
    block: int, worker: int, sources: SourceArray, block_size: int, scratch: RealMatrix, flags: FlagArray
) -> None:
    source = sources[0]
    start, stop = get_block_range(block, block_size, source.n)
    x = as_rows(get_pointer(scratch, worker))
    for strip_start in range(start, stop, LANES):
        read_strip(source, strip_start, stop, x)
        max_abs, has_nan = broadcast_like(x, -1.0), x[0] != x[0]
        for f in range(source.p):
            # `maximum` skips NaN in its first argument.
            max_abs, has_nan = maximum(abs(x[f]), max_abs), has_nan | (x[f] != x[f])
        missing_bits, infinite_bits, fill_bits = (
            to_bitmask(has_nan),
            to_bitmask(max_abs == np.inf),
            to_bitmask(max_abs >= MIN_FILL_MAGNITUDE),
        )
        empty_bits = to_bitmask(max_abs <= 0.0) if source.cosine else to_bitmask(max_abs < 0.0)
        if missing_bits | empty_bits | fill_bits:
            for t in range(count_active_lanes(stop - strip_start)):
                object_flags = (
                    (missing_bits >> t & 1) * FLAG_MISSING
                    + (empty_bits >> t & 1) * FLAG_EMPTY
                    + (infinite_bits >> t & 1) * FLAG_INFINITE
                )
                get_pointer(flags, strip_start)[t] = object_flags + (fill_bits >> t & 1) * FLAG_FILL_VALUE


def compute_object_flags(values: np.ndarray, cosine_origin: np.ndarray | None) -> np.ndarray:
    """Return the FLAG_* bits of each object, which are 0 for a valid object."""
    is_cosine = cosine_origin is not None
    view = MatrixView(values, offset=0.0 if cosine_origin is None else cosine_origin, cosine=is_cosine, mask_nan=False)
    block_size, block_count = split_into_blocks(view.n, width=view.p)
    worker_count = choose_worker_count(block_count, 4 * view.n * view.p)
    flags = np.zeros(view.n, np.int8)
    scratch = allocate_scratch(worker_count, view.p + SPARE_ROWS, view.dtype, zero_fill=False)
    compute_flag_blocks(block_count, worker_count, view.source, block_size, scratch, flags, dtype=view.dtype)
    return flags
