"""Argument validation, memory checks, and the package's warning and error classes."""

import math
import os
import sys
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from .thresholds import MEMORY_CHECK_THRESHOLD

OVERFLOW_MESSAGE = (
    "the distances overflow: some values or weights are vastly larger than the rest; check for fill values"
)
_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep


class TooLargeError(MemoryError, ValueError):
    """The computation was rejected before it started, because it would not fit in memory."""


class LeftOutWarning(UserWarning):
    """Some objects or columns were excluded from a fit."""


class ConvergenceWarning(UserWarning):
    """A run reached `max_iter` before it converged."""


class NoClustersWarning(UserWarning):
    """`k="auto"` found no well-separated clusters. The data was partitioned anyway."""


def emit_warning(message: str, category: type[Warning]) -> None:
    """Issue a warning that is attributed to the first stack frame outside this package."""
    frame, stacklevel = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
        frame, stacklevel = frame.f_back, stacklevel + 1
    warnings.warn(message, category, stacklevel=stacklevel)


def warn_excluded(message: str) -> None:
    emit_warning(message, LeftOutWarning)


def to_python_scalar(value: Any) -> Any:
    """Convert a NumPy or xarray scalar, such as `fit.m`, to a Python scalar. Return other values unchanged."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def validate_integer(name: str, value: Any, minimum: int) -> int:
    """Return the argument `name` as an int. Raise ValueError unless it is an integer of at least `minimum`."""
    if type(value) is int and value >= minimum:
        return value
    value = to_python_scalar(value)
    if isinstance(value, bool) or not isinstance(value, int | Integral) or value < minimum:
        hint = "; to try several values, use sweep" if isinstance(value, list | range) else ""
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {name}={value!r}{hint}")
    return int(value)


def validate_float(
    name: str, value: object, minimum: float, maximum: float = math.inf, *, exclusive_minimum: bool = False
) -> float:
    """Return the argument `name` as a float. Raise ValueError unless it is finite and in [`minimum`, `maximum`]."""
    value = to_python_scalar(value)
    converted = float(value) if isinstance(value, float | Real) else math.nan
    if (
        math.isfinite(converted)
        and minimum <= converted <= maximum
        and not (exclusive_minimum and converted == minimum)
    ):
        return converted
    range_text = f"{'above' if exclusive_minimum else 'of at least'} {minimum:g}" + (
        f" and at most {maximum:g}" if maximum < math.inf else ""
    )
    raise ValueError(f"{name} must be a finite number {range_text}, got {name}={value!r}")


def validate_choice(name: str, value: object, choices: Collection[object]) -> Any:
    """Return the argument `name` as a str or bool. Raise ValueError unless it is in `choices`."""
    value = to_python_scalar(value)
    if not isinstance(value, str | bool) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {name}={value!r}")
    return value


def format_truncated_list(items: Iterable[object], max_items: int = 5) -> str:
    """Format the first `max_items` items for a message, with an ellipsis if there are more."""
    texts = [repr(item.item() if isinstance(item, np.generic) else item) for item in islice(items, max_items + 1)]
    return ", ".join(texts[:max_items]) + (", ..." if len(texts) > max_items else "")


def require_memory(required_bytes: float, description: str, suggestion: str) -> None:
    """Raise TooLargeError, ending in `suggestion`, if this process cannot allocate `required_bytes`."""
    if required_bytes > MEMORY_CHECK_THRESHOLD:
        from .memory import get_available_memory  # Deferred, because importing psutil is slow.

        available_bytes, limit_description = get_available_memory()
        if required_bytes > available_bytes:
            raise TooLargeError(
                f"{description} needs {required_bytes / 1e9:,.1f} GB, and {available_bytes / 1e9:,.1f} GB are free{limit_description}; {suggestion}"
            )
