"""Corrupt and shared kernel caches, memory limits, and NUMBA_DISABLE_JIT."""

import platform
import sys

import pytest

from softclust.utils import memory
from softclust.utils.validation import TooLargeError, require_memory

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux resource limits")
GB = 10**9

# Calls a small kernel with a short compilation time.
KERNEL_SCRIPT = """
import numpy as np
from softclust.simd.contingency import count_contingency
assert count_contingency(np.array([0, 0, 1]), 2, np.array([1, 1, 0]), 2).tolist() == [[0, 2], [1, 0]]
"""


def flip_bit(content):
    """Flip one bit of `content`. In a cache data file the bit is in the machine code, so unpickling still succeeds."""
    offset = content.find(b"\x7fELF") + 80 if b"\x7fELF" in content else len(content) // 2
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_corrupt_kernel_cache_is_recompiled_and_rewritten(python, tmp_path, suffix):
    python(KERNEL_SCRIPT, NUMBA_CACHE_DIR=tmp_path)
    files = list(tmp_path.rglob(f"*.{suffix}"))
    assert files
    for corrupt_bytes in (lambda content: b"", lambda content: content[:100], flip_bit):
        for file in files:
            file.write_bytes(corrupt_bytes(file.read_bytes()))
        assert "compiling" in python(KERNEL_SCRIPT).stderr
    assert python(KERNEL_SCRIPT).stderr == ""


@linux_only
def test_kernel_compiles_when_cache_is_unwritable(python, tmp_path):
    limit_file_size_script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    assert (
        "compiling"
        in python(limit_file_size_script + KERNEL_SCRIPT, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1).stderr
    )
    index_files = list(tmp_path.rglob("*.nbi"))
    assert index_files and not list(tmp_path.rglob("*.nbc"))
    for index_file in index_files:  # A directory at this path can be neither read nor replaced, even by root.
        index_file.unlink()
        index_file.mkdir()
    assert "compiling" in python(KERNEL_SCRIPT).stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="requires an x86-64 CPU")
def test_kernel_cache_keeps_separate_entries_per_cpu(python, tmp_path):
    avx2_script = (
        "import os; os.environ.update(NUMBA_CPU_NAME='haswell', NUMBA_CPU_FEATURES='+avx,+avx2,+fma')" + KERNEL_SCRIPT
    )
    was_compiled = [
        "compiling" in python(code, NUMBA_CACHE_DIR=tmp_path).stderr for code in [KERNEL_SCRIPT, avx2_script] * 2
    ]
    assert was_compiled == [True, True, False, False]


def test_error_names_numba_disable_jit_when_it_is_set(python):
    code = """
import softclust as sc
for call in lambda: sc.fcm([1.0, 2, 4], 2), lambda: sc.rand([0, 0, 1], [0, 1, 1]), lambda: sc.to_hard([[0.3, 0.7]]):
    try:
        call()
    except ValueError as error:
        print(error)
"""
    assert python(code, NUMBA_DISABLE_JIT=1).stdout.count("NUMBA_DISABLE_JIT is set") == 3


CGROUP_V1_UNLIMITED = 9223372036854771712  # The value that cgroup v1 reports for an unlimited group.
CGROUP_CASES = {
    "version 2, a container": ("0::/", {"memory.max": GB, "memory.current": GB // 2}),
    "version 2, a step of a limited job": (
        "0::/job/step",
        {"job/memory.max": GB, "job/memory.current": GB // 2, "job/step/memory.max": "max", "other/memory.max": 1},
    ),
    "version 2, full of cached files": (
        "0::/",
        {
            "memory.max": GB,
            "memory.current": GB,
            "memory.stat": "anon 5\nactive_file 200000000\ninactive_file 300000000",
        },
    ),
    "version 1, a step of a limited job": (
        "5:cpu:/other\n4:memory:/job/step\n0::/",
        {
            "memory/memory.limit_in_bytes": CGROUP_V1_UNLIMITED,
            "memory/other/memory.limit_in_bytes": 1,
            "memory/job/memory.limit_in_bytes": GB,
            "memory/job/memory.usage_in_bytes": GB,
            "memory/job/memory.stat": "inactive_file 7\ntotal_inactive_file 500000000",
            "memory/job/step/memory.limit_in_bytes": CGROUP_V1_UNLIMITED,
        },
    ),
    "version 1, a container told the host's path": ("4:memory:/docker/1f", {"memory/memory.limit_in_bytes": GB // 2}),
    "version 1, a group within such a container": (
        "4:hugetlb,memory:/docker/1f/job",
        {"memory/memory.limit_in_bytes": GB, "memory/job/memory.limit_in_bytes": GB // 2},
    ),
}


@linux_only
@pytest.mark.parametrize("case", CGROUP_CASES)
def test_require_memory_respects_cgroup_limit(case, tmp_path, monkeypatch):
    process_cgroups, files = CGROUP_CASES[case]
    for name, content in {"own": process_cgroups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "PROCESS_CGROUP_FILE", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    require_memory(0.49 * GB, "this", "ask for less")
    with pytest.raises(TooLargeError, match="0.5 GB are free under the memory limit of this container or job"):
        require_memory(0.51 * GB, "this", "ask for less")


def test_free_memory_is_positive_without_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "PROCESS_CGROUP_FILE", tmp_path / "absent")
    assert memory.get_available_memory()[0] > 0


@linux_only
@pytest.mark.parametrize(("resource", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_contingency_respects_process_memory_rlimit(python, resource, usage):
    code = f"""
import resource, numpy as np, psutil, softclust as sc
sc.contingency(np.arange(100), np.arange(100))
limit = psutil.Process().memory_info().{usage} + 5 * 10**8
resource.setrlimit(resource.{resource}, (limit, limit))
try:
    sc.contingency(np.arange(10_000), np.arange(10_000))
except ValueError as error:
    print(error)
"""
    assert "free under the memory limit of this process" in python(code).stdout
