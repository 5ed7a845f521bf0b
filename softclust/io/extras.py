"""Import of optional dependencies."""

from importlib import import_module
from types import ModuleType


def import_optional(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or raise an ImportError that names `extra` and the `purpose`, such as "reading a workbook"."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f'{purpose} needs {module}: pip install "softclust[{extra}]"') from error
