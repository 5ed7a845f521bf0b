"""The public functions and classes, for the API reference and for the test of their docstrings."""

import importlib
import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any


def _iter_public_members(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Yield the qualified names and values of a module's `__all__`, or else of the public names that it defines."""
    defined_names = (
        name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
    )
    for name in getattr(module, "__all__", None) or [name for name in defined_names if not name.startswith("_")]:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from _iter_public_members(value)
        else:
            yield f"{module.__name__}.{name}", value


def collect_public_objects() -> dict[str, Any]:
    """Return the public objects by qualified name, such as "softclust.plot.partition"."""
    modules = map(importlib.import_module, ["softclust", "softclust.sklearn"])
    return {name: value for module in modules for name, value in _iter_public_members(module)}
