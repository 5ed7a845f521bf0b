"""Detection and masking of fill values and invalid values, following the NetCDF and raster conventions."""

import functools
import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .chunks import is_lazy

ValueInterval = tuple[float, float]  # Closed interval (low, high).
ArrayOrVariable = xr.DataArray | xr.Variable

_FILL_ATTRIBUTES = ("_FillValue", "missing_value", "nodata", "nodatavals")
_RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")

# NetCDF's default fill values, which unwritten cells contain. Byte types have none, since they use their full range.
_DEFAULT_FLOAT_FILL = 9.969209968386869e36
_DEFAULT_INTEGER_FILLS = {"int16": -32767, "uint16": 65535, "int32": -2147483647, "uint32": 4294967295}
_DEFAULT_INTEGER_FILLS |= {"int64": -9223372036854775806, "uint64": 18446744073709551614}

_FLOAT32_EXTREME_THRESHOLD = 3.39e38  # Rasters round the float32 minimum, -3.4028235e38, to varying numbers of digits.
_LARGEST_FLOAT64 = float(np.finfo(float).max)
_MAX_INVALID_FRACTION = 0.25  # A valid range that excludes a larger fraction of the values is treated as stale.


def _get_numeric_attributes(attributes: Mapping[Hashable, Any], *names: str) -> list[float]:
    attribute_values = [value for name in names if name in attributes for value in np.ravel(attributes[name]).tolist()]
    return [value for value in attribute_values if isinstance(value, int | float) and not math.isnan(value)]


def _get_declared_fill_intervals(array: ArrayOrVariable) -> list[ValueInterval]:
    values = _get_numeric_attributes(array.attrs, *_FILL_ATTRIBUTES)
    # xarray has masked the exact fill value in the encoding, but not its differently rounded variants.
    values += [
        value
        for value in _get_numeric_attributes(array.encoding, *_FILL_ATTRIBUTES)
        if abs(value) >= _FLOAT32_EXTREME_THRESHOLD
    ]
    intervals: set[ValueInterval] = set()
    if _is_unsigned(array):  # xarray compares the unsigned values with the signed missing_value.
        unsigned = [
            _to_unsigned_value(array, value) for value in _get_numeric_attributes(array.encoding, "missing_value")
        ]
        intervals.update(_unpack_interval(array, value, value) for value in unsigned)
    for value in values:
        if math.isfinite(value) and abs(value) >= _FLOAT32_EXTREME_THRESHOLD:
            intervals.add(
                (_FLOAT32_EXTREME_THRESHOLD, _LARGEST_FLOAT64)
                if value > 0
                else (-_LARGEST_FLOAT64, -_FLOAT32_EXTREME_THRESHOLD)
            )
            continue
        intervals.add((value, value))
        if array.dtype.kind == "f":  # The values may have been converted from float32.
            rounded = float(np.float32(value))
            intervals.add((rounded, rounded))
    return sorted(intervals)


def _get_stored_dtype(array: ArrayOrVariable) -> np.dtype:
    return np.dtype(array.encoding.get("dtype", array.dtype))


def _is_packed(array: ArrayOrVariable) -> bool:
    return "scale_factor" in array.encoding or "add_offset" in array.encoding


def _unpack_interval(array: ArrayOrVariable, low: float, high: float) -> ValueInterval:
    """Apply `scale_factor` and `add_offset` to an interval of stored values, and widen it by the rounding error."""
    scale = float(np.ravel(array.encoding.get("scale_factor", 1))[0])
    offset = float(np.ravel(array.encoding.get("add_offset", 0))[0])
    half_step = 0.5 if _get_stored_dtype(array).kind in "iu" else 0
    low, high = sorted([(low - half_step) * scale + offset, (high + half_step) * scale + offset])
    # For types of up to 16 bits, the quantization step is far larger than the rounding error.
    is_rounded = _is_packed(array) and _get_stored_dtype(array).itemsize > 2 and array.dtype.kind == "f"
    tolerance = 2 * float(np.finfo(array.dtype).eps) if is_rounded else 0
    return low * (1 - math.copysign(tolerance, low)), high * (1 + math.copysign(tolerance, high))


def _is_unsigned(array: ArrayOrVariable) -> bool:
    return str(array.encoding.get("_Unsigned")).lower() == "true" and _get_stored_dtype(array).kind == "i"


def decode_unsigned(array: ArrayOrVariable) -> Any:
    """Return the values of `array`, corrected for `_Unsigned="True"`, which netCDF4 applies and xarray ignores."""
    if not _is_unsigned(array) or array.encoding["_Unsigned"] == "true":
        return array.data
    scale = float(np.ravel(array.encoding.get("scale_factor", 1))[0])
    offset = float(np.ravel(array.encoding.get("add_offset", 0))[0])
    is_wrapped = (array.data - offset) / scale < -0.5
    return array.data + is_wrapped * (2.0 ** (8 * _get_stored_dtype(array).itemsize) * scale)


def _to_unsigned_value(array: ArrayOrVariable, value: float) -> float:
    """Reinterpret a stored signed integer as unsigned, if `array` has the `_Unsigned` attribute."""
    is_wrapped = _is_unsigned(array) and -math.inf < value < 0
    return value + 2 ** (8 * _get_stored_dtype(array).itemsize) if is_wrapped else value


def _get_default_fill_intervals(array: ArrayOrVariable) -> list[ValueInterval]:
    """Return the interval of NetCDF's default fill value, unless `array` declares a `_FillValue`."""
    if "_FillValue" in array.attrs or array.encoding.get("_FillValue") is not None:
        return []
    stored_dtype = _get_stored_dtype(array)
    if (
        stored_dtype.name in _DEFAULT_INTEGER_FILLS and "original_shape" in array.encoding
    ):  # Only NetCDF sets "original_shape".
        fill = _to_unsigned_value(array, _DEFAULT_INTEGER_FILLS[stored_dtype.name])
        return [_unpack_interval(array, fill, fill)]
    # The comparison is cheap for NumPy arrays, but with Dask it adds a task to every chunk of every pass.
    if array.dtype.kind == "f" and ("dtype" in array.encoding or not is_lazy(array)):
        return [
            _unpack_interval(array, _DEFAULT_FLOAT_FILL, _DEFAULT_FLOAT_FILL)
            if stored_dtype.kind == "f"
            else (_DEFAULT_FLOAT_FILL, _DEFAULT_FLOAT_FILL)
        ]
    return []


def _find_invalid_intervals(array: ArrayOrVariable) -> list[ValueInterval]:
    """Return the intervals outside `valid_range`, or outside `valid_min` and `valid_max`."""
    names = [name for name in _RANGE_ATTRIBUTES if name in array.attrs]
    if not names:
        return []
    valid_range = _get_numeric_attributes(array.attrs, "valid_range")
    low = (
        valid_range[0]
        if len(valid_range) == 2
        else max(_get_numeric_attributes(array.attrs, "valid_min"), default=-math.inf)
    )
    high = (
        valid_range[1]
        if len(valid_range) == 2
        else min(_get_numeric_attributes(array.attrs, "valid_max"), default=math.inf)
    )
    stored_dtype = _get_stored_dtype(array)
    if stored_dtype.kind in "iu" and np.asarray(array.attrs[names[0]]).dtype.kind in "iu":
        unsigned_low, high = _to_unsigned_value(array, low), _to_unsigned_value(array, high)
        low, high = _unpack_interval(array, unsigned_low if unsigned_low <= high else low, high)
    elif stored_dtype.kind == "f" and _is_packed(array):
        low, high = _unpack_interval(array, low, high)
    elif stored_dtype.name == "float32":  # A value at the limit was rounded to float32, but the limit may be float64.
        low, high = (
            float(np.float32(limit)) if abs(limit) < _FLOAT32_EXTREME_THRESHOLD else limit for limit in (low, high)
        )
    intervals = [(-math.inf, math.nextafter(low, -math.inf))] if low > -math.inf else []
    intervals += [(math.nextafter(high, math.inf), math.inf)] if high < math.inf else []
    # xarray arithmetic keeps attrs and drops the encoding, so a derived array may have the valid range of its source.
    if (
        intervals
        and "dtype" not in array.encoding
        and float(is_in_intervals(array.data, intervals).mean()) > _MAX_INVALID_FRACTION
    ):
        return []
    return intervals


def find_missing_intervals(array: ArrayOrVariable) -> list[ValueInterval]:
    """Return the intervals of values that denote missing data: declared fills, default fills and invalid values."""
    if array.dtype.kind not in "iuf":
        return []
    return _get_declared_fill_intervals(array) + _get_default_fill_intervals(array) + _find_invalid_intervals(array)


def is_in_intervals(values: Any, intervals: Sequence[ValueInterval]) -> Any:
    """Return a boolean mask of the `values` that lie in any of the `intervals`."""

    def is_in_interval(low: np.float64, high: np.float64) -> Any:
        if low == high and abs(low) < _FLOAT32_EXTREME_THRESHOLD and values.dtype != np.float16:
            return values == float(low)  # Comparing in the array's own dtype is faster.
        return (values >= low) & (values <= high)

    return functools.reduce(
        operator.or_, (is_in_interval(np.float64(low), np.float64(high)) for low, high in intervals)
    )


def mask_fill_values(array: xr.DataArray) -> xr.DataArray:
    """Replace fill values and invalid values by NaN. Skip arrays that declare none and were not read from a file."""
    declared_attributes = array.attrs.keys() & {*_FILL_ATTRIBUTES, *_RANGE_ATTRIBUTES}
    if not (declared_attributes or "dtype" in array.encoding) or not (intervals := find_missing_intervals(array)):
        return array
    is_missing = is_in_intervals(array.data, intervals)
    if not is_lazy(array) and not is_missing.any():
        return array
    result = array.copy(deep=False, data=np.where(is_missing, np.nan, array.data))
    result.attrs = {name: value for name, value in array.attrs.items() if name not in declared_attributes}
    result.encoding = {name: value for name, value in array.encoding.items() if name == "grid_mapping"}
    return result
