"""Checkpoints, which record a sweep's finished fits so that the same call can resume.

A checkpoint is a JSON Lines file: a header with the format version and a digest of the call, then one solution per
fit. The file is append-only, so an interruption loses at most the last line. From format 2, each solution ends in a
checksum. For a user's subclass of `Method` the header may also have a digest of its code. A header without "scaling"
was written when `standardize="auto"` used non-robust standard deviations.
"""

import dis
import functools
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from ..data.chunks import ChunkedArrays
from ..data.sparse import is_sparse
from ..fitting.base import BaseMethod
from ..fitting.result import Solution
from ..io.files import write_atomically
from ..optimize.state import State
from ..utils.validation import format_truncated_list

# A description of a class's code that is stable across processes and needs no source file.
#
# It is made from bytecode, so comments, docstrings and line numbers do not affect it, and the Python version may.

_MUTABLE_CONTAINERS = (list, dict, set)
_LITERAL_TYPES = (bool, int, float, complex, str, bytes, range, slice, np.generic, type(None))


def describe_class_code(cls: type) -> object:
    """Return nested lists of strings that change with the methods and attributes of `cls` and of its bases.

    They also cover the user's functions, classes and constants that the methods refer to. A global or enclosing list,
    dict or set is omitted, as is a variable that the method assigns, because the fits may modify it.
    """
    return _CodeDescriber(cls.__module__.partition(".")[0]).describe_value(cls)


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code` and of the functions and comprehensions nested in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


class _CodeDescriber:
    def __init__(self, class_package: str) -> None:
        self.class_package = class_package
        self.visited: set[object] = set()

    def is_user_module(self, module_name: str) -> bool:
        """Return whether the module is in the class's package, or is in neither Python nor an installed library."""
        package = module_name.partition(".")[0]
        if package == "softclust":
            return False
        path = getattr(sys.modules.get(package), "__file__", None) or ""
        is_library = package in sys.stdlib_module_names or "site-packages" in path or "dist-packages" in path
        return package == self.class_package or not is_library

    def describe_value(self, value: object) -> object:
        if isinstance(value, _LITERAL_TYPES):
            return repr(value)
        if isinstance(value, np.ndarray):
            return self.describe_value(
                (value.shape, value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest())
            )
        if isinstance(value, tuple | list):
            return [type(value).__name__, *map(self.describe_value, value)]
        if isinstance(value, set | frozenset):  # Their order depends on the process's hash seed.
            return sorted(map(self.describe_value, value), key=str)
        if isinstance(value, Mapping):
            return self.describe_value(list(value.items()))
        if isinstance(value, CodeType):
            return self.describe_value((value.co_code, value.co_names, value.co_consts))
        if isinstance(value, type):
            return self.describe_class(value)
        if isinstance(value, FunctionType) and self.is_user_module(value.__globals__.get("__name__", "")):
            return self.describe_function(value)
        if isinstance(value, functools.partial):
            return self.describe_value((value.func, value.args, value.keywords))
        if isinstance(value, property | functools.cached_property):
            return self.describe_value(value.fget if isinstance(value, property) else value.func)
        if not isinstance(value, ModuleType) and (wrapped := getattr(value, "__wrapped__", None)):
            return self.describe_value(wrapped)  # Static and class methods, caches and Numba's dispatchers.
        return str(getattr(value, "__name__", type(value).__name__))

    def describe_class(self, cls: type) -> object:
        if cls in self.visited or not self.is_user_module(cls.__module__):
            return cls.__name__
        self.visited.add(cls)
        attributes = [
            (name, value)
            for name, value in sorted(vars(cls).items())
            if not name.startswith("__") or isinstance(value, FunctionType)
        ]
        return self.describe_value((cls.__bases__, attributes))

    def describe_function(self, function: FunctionType) -> object:
        if function in self.visited:
            return function.__name__
        self.visited.add(function)
        code, instructions = function.__code__, list(_iter_instructions(function.__code__))
        constants = code.co_consts
        if function.__doc__ is not None and constants and isinstance(constants[0], str):
            constants = constants[1:]  # The docstring.
        global_names = [instruction.argval for instruction in instructions if instruction.opname == "LOAD_GLOBAL"]
        assigned_names = {
            instruction.argval for instruction in instructions if instruction.opname in ("STORE_GLOBAL", "STORE_DEREF")
        }
        variables = {name: function.__globals__.get(name) for name in global_names}
        variables |= zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True)
        references = [value for name, value in variables.items() if name not in assigned_names]
        attribute_names = dict.fromkeys(
            instruction.argval for instruction in instructions if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD")
        )
        for module in [value for value in references if isinstance(value, ModuleType)]:
            if self.is_user_module(module.__name__):
                references += [vars(module).get(name) for name in attribute_names]
        references = [value for value in references if not isinstance(value, _MUTABLE_CONTAINERS)]
        defaults = function.__defaults__, function.__kwdefaults__
        return self.describe_value((code.co_code, code.co_names, constants, defaults, references))


# The checkpoint file.


CHECKPOINT_FORMAT = 2
# Validates the values stored for a fit index.
MethodRebuilder = Callable[[int, dict[str, Any]], tuple[BaseMethod, State]]


class UnversionedScalingError(ValueError):
    """The call differs from that of a checkpoint whose header has no "scaling", perhaps only in `standardize="auto"`."""


def _hash_chunk(values: np.ndarray, dtype: DTypeLike | None = None) -> str:
    digest = hashlib.sha256(f"{values.shape} {np.dtype(dtype or values.dtype).name}".encode())
    rows_per_step = 2**20 // max(values[:1].size, 1) + 1
    for start in range(0, len(values), rows_per_step):
        digest.update(np.ascontiguousarray(values[start : start + rows_per_step], dtype).data)
    return digest.hexdigest()


def hash_array(values: Any) -> list[str] | None:
    """Return the SHA-256 digests of the chunks of a dense, sparse or lazy array, or None if `values` is None."""
    if is_sparse(values):  # SciPy chooses the index dtype, which must not affect the digest.
        index_arrays = np.array(values.shape), values.indptr, values.indices
        return [*(_hash_chunk(index_array, np.int64) for index_array in index_arrays), _hash_chunk(values.data)]
    return None if values is None else ChunkedArrays(values).map_chunks(_hash_chunk)


def _to_json_list(value: object) -> object:
    if isinstance(value, pd.DataFrame):
        return value.to_numpy().tolist()
    return np.asarray(list(value) if isinstance(value, set) else value).tolist()


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_to_json_list).encode()).hexdigest()


class Checkpoint:
    """A checkpoint file, which is read into `solutions` if it exists and is created otherwise."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        call_description: Mapping[str, object],
        rebuild: MethodRebuilder,
        user_classes: Sequence[type],
    ) -> None:
        self.path, self.digest = Path(path).expanduser(), _hash_json(call_description)
        self.user_classes = user_classes
        self.code_digest = _hash_json([describe_class_code(cls) for cls in user_classes])
        self.solutions: dict[int, Solution] = {}
        if self.path.is_file() and self.path.stat().st_size:
            self._load_solutions(rebuild)
        else:
            header = {"softclust_checkpoint": CHECKPOINT_FORMAT, "call": self.digest, "scaling": "robust"}
            with write_atomically(self.path) as temporary_path:
                temporary_path.write_text(
                    json.dumps(header | {"code": self.code_digest} if user_classes else header) + "\n"
                )

    def _load_solutions(self, rebuild: MethodRebuilder) -> None:
        with self.path.open("rb") as file:
            version = self._read_header(file.readline(1000))
            *lines, partial_line = file.read().split(b"\n")
        for line_number, line in enumerate(lines, 2):
            try:
                self._read_entry(json.loads(line), version, rebuild)
            except (ValueError, TypeError, AttributeError) as error:
                raise ValueError(
                    f"the checkpoint {self.path} is damaged at line {line_number} ({error}); delete it"
                ) from None
        if partial_line:
            os.truncate(self.path, self.path.stat().st_size - len(partial_line))

    def _read_header(self, line: bytes) -> int:
        try:
            header = json.loads(line)
            version, digest = int(header["softclust_checkpoint"]), header["call"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{self.path} is not a softclust checkpoint; choose another path") from None
        if version > CHECKPOINT_FORMAT:
            raise ValueError(
                f"the checkpoint {self.path} has format {version}, from a later softclust; upgrade to resume it"
            )
        if digest != self.digest:
            raise (ValueError if "scaling" in header else UnversionedScalingError)(
                f"the checkpoint {self.path} is from other data or parameters; delete it or choose another path"
            )
        if header.get("code", self.code_digest) != self.code_digest:
            raise ValueError(
                f"the checkpoint {self.path} is from other code for {format_truncated_list(cls.__name__ for cls in self.user_classes)}, "
                "or from another version of Python; delete it or choose another path"
            )
        if not line.endswith(b"\n"):  # Some editors strip the final newline, and the next entry would join this line.
            with self.path.open("a") as file:
                file.write("\n")
        return version

    def _read_entry(self, entry: list[Any], version: int, rebuild: MethodRebuilder) -> None:
        index, centers, arrays, parameters, pass_count, has_converged, *format_2_fields = entry
        stored_variables: dict[str, Any] = {}
        if format_2_fields or version > 1:
            stored_variables, checksum = format_2_fields
            if checksum != self._compute_checksum(entry[:-1]):
                raise ValueError("checksum mismatch")
        elif index in self.solutions:
            raise ValueError(f"duplicate entry for fit {index}")
        if not (
            type(index) is type(pass_count) is int and index >= 0 and pass_count >= 0 and type(has_converged) is bool
        ):
            raise ValueError(f"invalid index={index!r}, passes={pass_count!r} or converged={has_converged!r}")
        method, state = rebuild(index, {"centers": centers, **arrays, **parameters})
        extra_variables = {
            name: (tuple(dims), np.array(values) if dims else values)
            for name, (dims, values) in stored_variables.items()
        }
        self.solutions[index] = Solution(method, state, pass_count, has_converged, extra_variables)

    def _compute_checksum(self, entry: Sequence[object]) -> str:
        return _hash_json([self.digest, entry])[:16]

    def append_solution(self, index: int, solution: Solution) -> None:
        state = dict(solution.state)
        centers = state.pop("centers")
        entry = [
            index,
            centers,
            state,
            solution.method.parameters,
            solution.pass_count,
            solution.converged,
            solution.extra_variables,
        ]
        with self.path.open("a") as file:
            file.write(json.dumps([*entry, self._compute_checksum(entry)], default=_to_json_list) + "\n")
