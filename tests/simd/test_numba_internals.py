"""The private Numba APIs that `softclust.simd.internals` uses. After an upgrade, a failure names the changed API."""

import ctypes
import inspect
import operator
import re
from pathlib import Path

import numba
import pytest
from numba.core import caching

import softclust


def double_value(x):
    return 2 * x


@pytest.mark.parametrize(
    "attribute",
    [
        "_cache",
        "_cache.cache_path",
        "_cache._load_overload",
        "_cache._impl.filename_base",
        "_cache._impl.locator.get_source_stamp",
        "_cache._cache_file",
        "_cache._cache_file._source_stamp",
        "_cache._cache_file._version",
        "_cache._cache_file.flush",
        "targetctx.codegen",
    ],
)
def test_dispatcher_has_required_attribute(attribute):
    assert operator.attrgetter(attribute)(numba.njit(cache=True)(double_value)) is not None


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("FunctionCache.__init__", ["py_func"]),
        ("FunctionCache.load_overload", ["sig", "target_context"]),
        ("FunctionCache._load_overload", ["sig", "target_context"]),
        ("FunctionCache.save_overload", ["sig", "data"]),
        ("IndexDataCacheFile.__init__", ["cache_path", "filename_base", "source_stamp"]),
        ("IndexDataCacheFile.load", ["key"]),
        ("IndexDataCacheFile.save", ["key", "data"]),
    ],
)
def test_cache_method_has_expected_parameters(name, parameters):
    assert list(inspect.signature(operator.attrgetter(name)(caching)).parameters) == ["self", *parameters]


def test_magic_tuple_contains_only_strings():
    assert all(isinstance(element, str) for element in numba.njit(double_value).targetctx.codegen().magic_tuple())


def test_nrt_option_disables_reference_counting():
    from softclust.simd.internals import NO_NRT_OPTIONS

    (compiled,) = numba.njit("int64(int64)", **NO_NRT_OPTIONS)(double_value).overloads.values()
    assert not compiled.target_context.enable_nrt


def test_entry_point_writes_result_through_first_argument():
    from softclust.simd.internals import get_entry_point

    dispatcher, result = numba.njit("int64(int64)")(double_value), ctypes.c_int64()
    function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(
        get_entry_point(dispatcher)
    )
    assert function(ctypes.byref(result), None, 21) == 0 and result.value == 42


def test_other_simd_modules_use_no_private_attributes():
    for path in (Path(softclust.__file__).parent / "simd").glob("*.py"):
        if path.name != "internals.py":
            assert not re.findall(r"(?<!self)\._[a-z]\w*", path.read_text(encoding="utf-8")), path.name


def test_only_internals_imports_private_numba_modules():
    private_module = re.compile(r"\bnumba(\.| import )(core|np|cpython|misc|parfors)\b")
    sources = Path(softclust.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if private_module.search(path.read_text("utf-8"))] == ["internals.py"]
