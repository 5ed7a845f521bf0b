"""Row masks of a dense matrix. A row is masked for missing values or, with cosine distances, for a zero norm."""

from typing import NamedTuple

import numpy as np

from ..simd.jit import FLOAT64
from .kernels.screening import (
    FLAG_EMPTY,
    FLAG_FILL_VALUE,
    FLAG_INFINITE,
    FLAG_MISSING,
    MIN_FILL_MAGNITUDE,
    compute_object_flags,
)
from .scaling import FeatureScaling

MIN_FLOAT32_VALUES = 2**16  # Smaller float32 data is converted to float64, which avoids compiling float32 kernels.


class InfiniteValueError(ValueError):
    """The data contains infinity. `column` and `value` let a caller that has the feature names report the location."""

    def __init__(self, column: int, value: float) -> None:
        super().__init__(column, value)
        self.column, self.value = column, value

    def __str__(self) -> str:
        return f"data has an infinite value, {self.value}, in the feature at position {self.column}"


class RowMask(NamedTuple):
    is_measurable: np.ndarray | None  # None if all objects are measurable.
    incomplete_count: int  # Objects with both observed and missing values.
    huge_count: int  # Objects with a value that is large enough to be a fill value.


def select_kernel_dtype(values: np.ndarray) -> np.dtype:
    """Return the dtype in which the kernels read `values`."""
    return values.dtype if values.size >= MIN_FLOAT32_VALUES else FLOAT64


def _compute_row_flags(values: np.ndarray, cosine_origin: np.ndarray | None = None) -> np.ndarray:
    if values.size < MIN_FLOAT32_VALUES and (np.abs(values) < MIN_FILL_MAGNITUDE).all():
        is_zero_vector = False if cosine_origin is None else (values == cosine_origin).all(axis=1)
        return np.zeros(len(values), np.int8) + FLAG_EMPTY * is_zero_vector
    return compute_object_flags(values.astype(select_kernel_dtype(values), copy=False), cosine_origin)


def compute_row_mask(values: np.ndarray, scaling: FeatureScaling) -> RowMask:
    """Return the mask of the objects whose costs are defined under `scaling`.

    Raises `InfiniteValueError` for an infinite value, unless its object is already masked for a missing value.
    """
    flags = _compute_row_flags(values, scaling.offset if scaling.is_cosine else None)
    if not np.count_nonzero(flags):
        return RowMask(None, 0, 0)
    huge_count = int(np.count_nonzero(flags & FLAG_FILL_VALUE))
    flags &= ~FLAG_FILL_VALUE
    has_infinity = flags >= FLAG_INFINITE if scaling.allows_missing else flags == FLAG_INFINITE
    if has_infinity.any():
        row = values[has_infinity.argmax()]
        column = int(np.isinf(row).argmax())
        raise InfiniteValueError(column, float(row[column]))
    is_measurable = flags <= FLAG_MISSING if scaling.has_missing else flags == 0
    return RowMask(
        None if is_measurable.all() else is_measurable, int(np.count_nonzero(flags == FLAG_MISSING)), huge_count
    )
