"""Threads, forks, the kernel cache and other CPU targets, each tested in a subprocess."""

import platform
import shutil
from pathlib import Path

import pytest

import softclust

CONCURRENCY_SCRIPT = """
import multiprocessing, numba, numpy as np, dask.array as da, softclust as sc
from concurrent.futures import ThreadPoolExecutor
x = np.random.default_rng(0).normal(size=(30_000, 6))

def work(_=None):
    fits = [getattr(sc, name)(x, 4, max_iter=6, n_init=2) for name in sc.ALGORITHMS]
    results = [fit.partition for fit in fits] + [sc.sweep(sc.fcm, x[:200], k=[3, 4]).partition, sc.validity(x, fits[1]).to_dataarray()]
    results += [sc.compare(fits[1].partition[:3000], fits[5].partition[:3000]).to_dataarray(), sc.qf(fits[1], fits[3])]
    return b"".join(result.values.tobytes() for result in results)

expected = work()
assert numba.threading_layer() == numba.config.THREADING_LAYER
for threads in (1, 2):
    numba.set_num_threads(threads)
    assert work() == expected
with ThreadPoolExecutor(4) as pool:
    assert set(pool.map(work, range(4))) == {expected}
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert set(pool.map(work, range(2))) == {expected}

from softclust.simd import threads
lazy, inside, team = da.from_array(x, (10_000, 6)), [], threads._compile_parallel_loop
threads._compile_parallel_loop = lambda: inside.append(threads.threading.current_thread().name) or team()
assert np.allclose(sc.fcm(lazy, 4, init=x[:4], max_iter=5).partition, sc.fcm(x, 4, init=x[:4], max_iter=5).partition)
assert set(inside) == {"MainThread"}
"""


@pytest.mark.skipif(platform.system() != "Linux", reason="requires fork and OpenMP")
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_results_are_bit_identical_across_threads_and_forks(python, layer):
    assert (
        python(CONCURRENCY_SCRIPT + "print('same')", NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=3).stdout
        == "same\n"
    )


def test_import_and_help_do_not_load_slow_modules(python):
    code = """
import sys, softclust as sc
from softclust.cli import main
main(["cluster", "--help"])
assert not {"numpy", "numba", "xarray"} & sys.modules.keys()
sc.fcm([1, 2, 4], 2)
assert not {"matplotlib", "sklearn", "scipy.spatial"} & sys.modules.keys()
"""
    assert "Examples:" in python(code).stdout


def test_kernel_cache_is_reused_invalidated_by_edits_and_optional(python, tmp_path, monkeypatch):
    shutil.copytree(
        Path(softclust.__file__).parent, tmp_path / "softclust", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    setup_script = (
        "import numpy as np, softclust as sc; x = np.random.default_rng(0).integers(99, size=(150, 4)) * 1.0\n"
    )
    fit_script = setup_script + "print(float(sc.fcm(x, 3).objective))"
    first_process = python(fit_script)
    assert first_process.stderr.count("compiling") == 1
    layouts_script = "x.flags.writeable = False\nfor y in x, x.T.copy().T, x[::2, ::2], x.astype('f4'), x.astype('u1'): sc.fcm(y, 4, m=1.5)"
    assert python(setup_script + layouts_script).stderr == ""
    with (tmp_path / "softclust" / "simd" / "lanes.py").open("a") as file:
        file.write("# an edit to a file that holds no cached function\n")
    assert "compiling" in python(fit_script).stderr
    # A regular file at the path of each cache directory makes the cache unwritable, even for root.
    for directory in list(tmp_path.rglob("kernels")) + list(tmp_path.rglob("simd")):
        shutil.rmtree(directory / "__pycache__", ignore_errors=True)
        (directory / "__pycache__").touch()
    (tmp_path / "home").touch()
    assert python(fit_script, HOME=tmp_path / "home", XDG_CACHE_HOME=tmp_path / "home").stdout == first_process.stdout


@pytest.mark.skipif(platform.machine() != "x86_64", reason="requires an x86-64 CPU")
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "+sse2")])
def test_kernel_tests_pass_with_narrower_vector_registers(python, tmp_path, name, features):
    """Run kernel tests with 256-bit (AVX2) and 128-bit (SSE2, the width of Arm NEON) vector registers."""
    test_directory = Path(__file__).parents[1]
    keyword_expression = "(two_passes and (shape2 or shape5)) or (float32 and shape0) or (bounds and shape1) or (pair_counts and 97) or hullermeier_is_accurate"
    keyword_expression += (
        " or float32_screening_does_not_change_assignments or match_naive_conversions or quantized_distances_match"
    )
    modules = "backends/test_kernels comparison/test_indices acceleration/test_quantization partitions/test_conversions"
    arguments = [*(str(test_directory / f"{module}.py") for module in modules.split()), "-k", keyword_expression]
    code = f"import pytest; raise SystemExit(pytest.main({arguments!r}))"
    assert " passed" in python(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=tmp_path).stdout
