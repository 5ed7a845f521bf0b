"""Every import from `numba.core` and every use of Numba's private attributes.

Numba may change these in any release, so the package's dependency on Numba has an upper version bound. Run the tests of
Numba's internals before raising it.

Most of the private attributes serve the disk cache. Numba's default cache is not invalidated by an edit to a callee in
another file, fails permanently once one of its files is corrupt, and executes corrupt machine code without detection.
"""

import hashlib
import pickle
from contextlib import suppress

from numba.core import caching, cgutils, event, serialize
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion
from numba.core.typing import Context as TypingContext
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global

# The names that are re-exported from Numba.
__all__ = [
    "AbstractTemplate",
    "BaseContext",
    "Conversion",
    "Dispatcher",
    "Signature",
    "TypingContext",
    "cgutils",
    "cpu_target",
    "event",
    "get_host_cpu_features",
    "global_compiler_lock",
    "infer_global",
]

# No kernel allocates or raises, so none needs the reference counting of the Numba runtime (NRT).
NO_NRT_OPTIONS = {"_nrt": False}


def _compute_sha256(*byte_strings: bytes) -> str:
    return hashlib.sha256(b"".join(byte_strings)).hexdigest()


class _ChecksummedCacheFile(caching.IndexDataCacheFile):
    """Numba's index and data files, with a checksum on the data.

    The checksum also covers the source hash and the signature. If writing the index succeeds and writing the data
    fails, the stale data file is therefore rejected.
    """

    def _compute_checksum(self, key: tuple, pickled: bytes) -> str:
        return _compute_sha256(repr((self._source_stamp, self._version, key)).encode(), pickled)

    def save(self, key: tuple, data: tuple) -> None:
        pickled = serialize.dumps(data)
        self.flush()  # The old index may be corrupt, and it has no other entry to keep.
        super().save(key, (self._compute_checksum(key, pickled), pickled))

    def load(self, key: tuple) -> tuple | None:
        try:
            checksum, pickled = super().load(key)
            is_intact = checksum == self._compute_checksum(key, pickled)
        except Exception:  # The entry is missing or corrupt. Unpickling corrupt bytes can raise any exception.
            return None
        return pickle.loads(pickled) if is_intact else None


class _KernelCache(caching.FunctionCache):
    """The disk cache of a function with one signature. Any invalid cache file causes recompilation."""

    def __init__(self, dispatcher: Dispatcher, source_hash: str) -> None:
        super().__init__(dispatcher.py_func)
        # The file name includes a hash of the CPU type, because cluster nodes often share the cache directory.
        cpu_hash = _compute_sha256(repr(dispatcher.targetctx.codegen().magic_tuple()).encode())[:8]
        filename_base = f"{self._impl.filename_base}.{cpu_hash}"
        self._cache_file = _ChecksummedCacheFile(
            self.cache_path, filename_base, (source_hash, self._impl.locator.get_source_stamp())
        )

    def load_overload(self, sig: Signature, target_context: BaseContext) -> CompileResult | None:
        """Load cached code without first importing Numba's function library, which is slow and unused by kernels."""
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Signature, data: CompileResult) -> None:
        with suppress(OSError):  # A failed write, such as on a full disk, only causes recompilation in the next run.
            super().save_overload(sig, data)


def enable_disk_cache(dispatcher: Dispatcher, source_hash: str) -> None:
    """Cache the dispatcher's machine code on disk. The cache is valid while `source_hash` is unchanged."""
    with suppress(RuntimeError, OSError):  # Numba found no writable cache directory.
        dispatcher._cache = _KernelCache(dispatcher, source_hash)


def get_entry_point(dispatcher: Dispatcher) -> int:
    """Return the address of the machine code of a dispatcher with one signature."""
    (compile_result,) = dispatcher.overloads.values()
    return compile_result.library.get_pointer_to_function(compile_result.fndesc.llvm_func_name)
