"""Type-tagged JSON serialization. Decoding constructs only the types listed here, and imports nothing."""

import datetime as dt
import json
import math
import re
import warnings
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import cftime
import numpy as np
import pandas as pd
import xarray as xr
from dateutil import tz

_STRING_ENCODED_TYPES: dict[str, type] = {
    "decimal": Decimal,
    "fraction": Fraction,
    "uuid": UUID,
    "path": Path,
    "complex": complex,
}
_CONTAINER_TYPES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


def _encode_time_zone(zone: dt.tzinfo) -> dict[str, Any]:
    """Encode a time zone with its library, since pandas distinguishes the same zone from different libraries."""
    if isinstance(zone, ZoneInfo) and zone.key:
        return {"zoneinfo": [zone.key]}
    if name := getattr(zone, "zone", None):
        return {"pytz": [name]}
    if isinstance(zone, tz.tzfile) and (match := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(\w.*)'\)", repr(zone))):
        return {"dateutil": [match[1]]}
    if isinstance(zone, tz.tzlocal | tz.tzutc):
        return {"dateutil_local" if isinstance(zone, tz.tzlocal) else "dateutil_utc": []}
    if (offset := zone.utcoffset(None)) is not None:
        return {"dateutil_offset" if isinstance(zone, tz.tzoffset) else "offset": [offset.total_seconds()]}
    warnings.warn(f"the time zone {zone!r} has no name, so its times are saved in UTC", stacklevel=2)
    return {"offset": [0]}


def _decode_dateutil_zone(name: str) -> dt.tzinfo | None:
    ZoneInfo(name)  # Raises for a name that is a file path, which dateutil would open.
    return tz.gettz(name)


def encode_tagged(value: Any) -> Any:
    """Convert `value` to JSON types. Any other type becomes `{type tag: constructor arguments}`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if value is pd.NA or value is pd.NaT:
        return {"NA" if value is pd.NA else "NaT": []}
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        items = (array.astype(np.int64) if array.dtype.kind in "mM" else array).ravel().tolist()
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        return {tag: [encode_tagged(items), array.dtype.str, list(array.shape)]}
    if isinstance(value, list):
        return [encode_tagged(item) for item in value]
    if isinstance(value, dict):
        return {"dict": [[encode_tagged(key), encode_tagged(item)] for key, item in value.items()]}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, bytes):
        return {"bytes": [value.hex()]}
    if isinstance(value, pd.Interval):
        return {"interval": encode_tagged([value.left, value.right, value.closed])}
    if isinstance(value, pd.Period):
        return {"period": [value.ordinal, value.freqstr]}
    if isinstance(value, pd.Timestamp):
        return {"timestamp": encode_tagged([value.asm8, value.tz])}
    if isinstance(value, pd.Timedelta):
        return {"duration": [encode_tagged(value.asm8)]}
    if isinstance(value, dt.datetime | dt.time):
        tag = "datetime" if isinstance(value, dt.datetime) else "time"
        return {tag: [value.replace(tzinfo=None).isoformat(), encode_tagged(value.tzinfo), value.fold]}
    if isinstance(value, dt.date):
        return {"date": [value.isoformat()]}
    if isinstance(value, dt.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, dt.tzinfo):
        return _encode_time_zone(value)
    if isinstance(value, cftime.datetime):
        return {"cftime": [value.calendar, value.has_year_zero, *value.timetuple()[:6], value.microsecond]}
    for tag, value_type in _CONTAINER_TYPES.items():
        if isinstance(value, value_type):
            return {tag: [encode_tagged(item) for item in value]}
    for tag, value_type in _STRING_ENCODED_TYPES.items():
        if isinstance(value, value_type):
            return {tag: [str(value)]}
    warnings.warn(f"a value of type {type(value).__name__} cannot be serialized, so it is saved as text", stacklevel=2)
    return str(value)


def _decode_array(items: list[Any], dtype: str, shape: list[int]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).astype(dtype).reshape(shape)


def _decode_timestamp(instant: np.datetime64, zone: dt.tzinfo | None) -> pd.Timestamp:
    return pd.Timestamp(instant) if zone is None else pd.Timestamp(instant).tz_localize("UTC").tz_convert(zone)


def _decode_cftime(calendar: Any, has_year_zero: bool, *fields: int) -> cftime.datetime:
    value_type: Any = type(cftime.num2date(0, "days since 2000-01-01", calendar))  # Each calendar has its own subclass.
    return value_type(*fields, has_year_zero=has_year_zero)


_DECODER_BY_TAG: dict[str, Callable[..., Any]] = {
    **_STRING_ENCODED_TYPES,
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "array": _decode_array,
    "scalar": lambda *arguments: _decode_array(*arguments)[()],
    "dict": lambda *pairs: dict(pairs),
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "range": range,
    "bytes": bytes.fromhex,
    "interval": pd.Interval,
    "period": lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    "timestamp": _decode_timestamp,
    "duration": pd.Timedelta,
    "datetime": lambda text, zone, fold: dt.datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    "time": lambda text, zone, fold: dt.time.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    "date": dt.date.fromisoformat,
    "timedelta": dt.timedelta,
    "cftime": _decode_cftime,
    "zoneinfo": ZoneInfo,
    "pytz": lambda name: pd.DatetimeTZDtype(tz=ZoneInfo(name).key).tz,
    "dateutil": _decode_dateutil_zone,
    "dateutil_local": tz.tzlocal,
    "dateutil_utc": tz.tzutc,
    "offset": lambda seconds: dt.timezone(dt.timedelta(seconds=seconds)),
    "dateutil_offset": lambda seconds: tz.tzoffset(None, seconds),
}


def decode_tagged(encoded: Any) -> Any:
    """Invert `encode_tagged`."""
    if isinstance(encoded, list):
        return [decode_tagged(item) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    ((tag, arguments),) = encoded.items()
    if tag not in _DECODER_BY_TAG:
        raise ValueError(f"the file holds a value of the unknown type {tag!r}")
    return _DECODER_BY_TAG[tag](*decode_tagged(arguments))


def to_tagged_json(value: object) -> str:
    return json.dumps(encode_tagged(value))


def from_tagged_json(text: str) -> Any:
    return decode_tagged(json.loads(text))


# Encoding of a variable's values and attributes in NetCDF and Zarr types, with notes that make it reversible.


EncodingNotes = dict[str, Any]

# Attribute names that make a reader scale, mask or regroup the values, or that HDF5 reserves.
_RESERVED_ATTRIBUTE = re.compile(
    r"_.*|softclust_(notes|format|array|levels|json|time_zone)|scale_factor|add_offset|missing_value|valid_(range|min|max)"
    r"|coordinates|dtype|calendar|bounds|least_significant_digit|CLASS|NAME|(DIMENSION|REFERENCE)_(LIST|LABELS)"
)
_TIME_UNITS = re.compile(r".*since.*|(day|hour|minute|(milli|micro|nano)?second)s", re.DOTALL)
_ATTRIBUTE_NAME = re.compile(r"[A-Za-z][\w.+\-]{0,199}", re.ASCII)
_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")  # NUL terminates a C string, and UTF-8 has no lone surrogates.
_NATIVE_DTYPES = {np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")}


def _is_native_attribute(value: object) -> bool:
    """Whether an attribute value round-trips unchanged through both NetCDF and Zarr."""
    if type(value) is str:
        return not _UNSTORABLE_CHARACTER.search(value)
    return (type(value) is int and abs(value) < 2**63) or (isinstance(value, float) and math.isfinite(value))


def _to_portable_attribute(value: object) -> object:
    """Convert an attribute value for other programs: numbers and strings unchanged, anything else as JSON text."""
    python_value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    items = python_value if isinstance(python_value, list | tuple) else [python_value]
    if items and all(_is_native_attribute(item) and type(item) is not str for item in items):
        return python_value
    return python_value if _is_native_attribute(python_value) else json.dumps(python_value, default=str, skipkeys=True)


def encode_attributes(attrs: Mapping[Any, Any], extra_attrs: Mapping[str, Any]) -> tuple[dict[str, Any], EncodingNotes]:
    """Return the attributes to write, including `extra_attrs`, and the notes that restore exactly `attrs`."""
    encoded, original_attrs = {}, {}
    for name, value in attrs.items():
        is_safe_name = (
            isinstance(name, str) and _ATTRIBUTE_NAME.fullmatch(name) and not _RESERVED_ATTRIBUTE.fullmatch(name)
        )
        if is_safe_name and not (name == "units" and _TIME_UNITS.fullmatch(str(value))):
            encoded[name] = _to_portable_attribute(value)
        if name not in encoded or name in extra_attrs or not _is_native_attribute(value):
            original_attrs[name] = value
    notes = {"attrs": original_attrs, "added": [name for name in extra_attrs if name not in attrs]}
    return encoded | dict(extra_attrs), {key: note for key, note in notes.items() if note}


def decode_attributes(encoded: Mapping[Any, Any], notes: EncodingNotes) -> dict[Any, Any]:
    attrs = {name: value for name, value in encoded.items() if name not in notes.get("added", ())}
    return {
        name: value.item() if isinstance(value, np.generic) else value for name, value in attrs.items()
    } | notes.get("attrs", {})


def _encode_object_array(data: np.ndarray) -> tuple[np.ndarray, EncodingNotes]:
    items = data.ravel().tolist()
    types = set(map(type, items))
    if types <= {str, np.str_} and not _UNSTORABLE_CHARACTER.search("".join(items)):
        return data.astype(object if items else str), {}
    if types in ({bool}, {float}) or (types == {int} and max(map(abs, items)) < 2**63):
        return np.array(items).reshape(data.shape), {}
    if len(types) == 1 and isinstance(items[0], cftime.datetime):
        return data, {"cftime": True}
    if str in types and len(types) == 2:  # For example, string labels with masked objects.
        is_missing = pd.isna(data)
        texts = data[~is_missing].tolist()
        if (
            is_missing.any()
            and set(map(type, texts)) == {str}
            and all(texts)
            and not _UNSTORABLE_CHARACTER.search("".join(texts))
        ):
            return np.where(is_missing, "", data), {"empty_is": data[is_missing][0]}
    return np.array([to_tagged_json(item) for item in items], object).reshape(data.shape), {"json": True}


def encode_values(data: Any) -> tuple[Any, EncodingNotes]:
    """Encode a NumPy, Dask or pandas array as numbers, times or strings. Also return the notes to decode it."""
    dtype = data.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        encoded, notes = encode_values(pd.DatetimeIndex(data).tz_convert(None).to_numpy())
        return encoded, notes | {"zone": dtype.tz}
    if isinstance(dtype, pd.CategoricalDtype):
        encoded, notes = encode_values(np.asarray(pd.Categorical(data).astype(object)))
        return encoded, notes | {"categories": dtype.categories.tolist(), "ordered": dtype.ordered}
    if not isinstance(dtype, np.dtype):  # Periods, intervals and pandas' nullable dtypes.
        encoded, notes = encode_values(np.asarray(data.astype(object)))
        return encoded, notes | {"pandas": str(dtype)}
    if dtype in _NATIVE_DTYPES:
        return data, {}
    if dtype.kind in "iuf":
        native_dtype = dtype.newbyteorder("=")
        return data.astype(native_dtype if native_dtype in _NATIVE_DTYPES else float), {"dtype": dtype.str}
    if dtype.kind in "mM":
        return data, {"dtype": dtype.str}
    encoded, notes = _encode_object_array(np.asarray(data).astype(object))
    return encoded, notes | {"dtype": dtype.str}


def create_time_decoder(notes: EncodingNotes) -> xr.coders.CFDatetimeCoder:
    """Create a decoder with the variable's time unit. xarray's default, nanoseconds, spans only 1678 to 2262."""
    dtype: Any = np.dtype(notes.get("dtype", object))
    unit: Any = np.datetime_data(dtype)[0] if dtype.kind in "mM" else "ns"
    return xr.coders.CFDatetimeCoder(use_cftime=notes.get("cftime"), time_unit=unit)


def decode_values(data: Any, notes: EncodingNotes) -> Any:
    if "json" in notes:
        data = np.fromiter(map(from_tagged_json, np.ravel(data)), object, data.size).reshape(data.shape)
    if "empty_is" in notes:
        data = np.array(data, object)
        data[data == ""] = notes["empty_is"]
    if "dtype" in notes:
        dtype = np.dtype(notes["dtype"])
        if dtype.kind == "U":  # Another program may have lengthened the strings.
            data = np.asarray(data, object).astype(str)
            dtype = np.promote_types(dtype, data.dtype)
        data = data.astype(dtype)
    if "zone" in notes:
        return pd.DatetimeIndex(data, tz="UTC").tz_convert(notes["zone"])
    if "categories" in notes:
        return pd.Categorical(data, pd.Index(notes["categories"], tupleize_cols=False), notes["ordered"])
    return pd.array(data, notes["pandas"]) if "pandas" in notes else data
