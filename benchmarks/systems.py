"""Input containers, threads, whole processes, memory, linear scaling, Dask and kernel throughput."""

import os
import pickle
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numba
import numpy as np
import pandas as pd
import xarray as xr
from timing import SHAPES, BenchmarkRow, format_shape, make_blobs, time_call, time_per_pass, time_warm_call

import softclust as sc


def _measure_peak_allocation(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the peak allocation in MB and the result. The kernels allocate nothing, so tracemalloc sees everything."""
    function()
    tracemalloc.start()
    result = function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6, result


def benchmark_input_containers() -> Iterator[BenchmarkRow]:
    """Input containers, per pass of a 30-pass FCM call, and the peak memory of a fit."""
    warnings.simplefilter("ignore")
    for shape in SHAPES:
        data, initial_centers = make_blobs(*shape)
        bands = np.ascontiguousarray(data.T).reshape(shape[1], -1, 500)
        masked = np.where(np.random.default_rng(0).random(bands.shape[1:]) < 0.1, np.nan, bands)
        containers = {
            "DataFrame": pd.concat([pd.Series(band.ravel(), name=f"x{f}") for f, band in enumerate(bands)], axis=1),
            "Dataset": xr.Dataset({f"x{f}": (("y", "x"), band) for f, band in enumerate(bands)}),
            "masked raster": xr.DataArray(masked, dims=("band", "y", "x")),
        }
        baseline_seconds = time_per_pass(sc.fcm, data, initial_centers, m=2)
        for name, container in containers.items():
            yield BenchmarkRow(
                f"{name}, {format_shape(data, len(initial_centers))}",
                time_per_pass(sc.fcm, container, initial_centers, m=2),
                baseline_seconds,
                "the array",
                1.3,
                is_overhead=True,
            )
        if shape[1] >= 32:
            yield BenchmarkRow(
                f"float32, {format_shape(data, len(initial_centers))}",
                time_per_pass(sc.fcm, data.astype(np.float32), initial_centers, m=2),
                baseline_seconds,
                "float64",
                1.5,
            )
        peak, fit = _measure_peak_allocation(partial(sc.fcm, data, len(initial_centers), progress=False))
        yield BenchmarkRow(
            f"peak memory, {format_shape(data, len(initial_centers))}",
            peak,
            (data.nbytes + fit.nbytes) / 1e6,
            "data + result",
            1,
            True,
            "MB",
        )


def benchmark_threads() -> Iterator[BenchmarkRow]:
    """All threads against one thread."""
    data, initial_centers = make_blobs(1_000_000, 16, 10)
    iris, thread_count = sc.datasets.iris().features.values, numba.get_num_threads()
    for case, call in {
        f"FCM, {format_shape(data, 10)}": partial(sc.fcm, data, 10, init=initial_centers, m=2, max_iter=30, tol=0),
        "a sweep of 14 k × 20 seeds on iris": partial(sc.sweep, sc.fcm, iris, k=range(2, 16), seed=range(20)),
        "the same on 1,000 × 10": partial(sc.sweep, sc.fcm, data[:1000, :10].copy(), k=range(2, 16), seed=range(20)),
    }.items():
        seconds, result = time_warm_call(call)
        numba.set_num_threads(1)
        serial_seconds, serial_result = time_warm_call(call)
        numba.set_num_threads(thread_count)
        assert result.identical(serial_result)
        yield BenchmarkRow(case, seconds, serial_seconds, "one thread, same bits", 0.85 * thread_count)


def _run_python(*args: str, **environment: str) -> str:
    return subprocess.run(
        [sys.executable, *args], check=True, capture_output=True, text=True, env=os.environ | environment
    ).stdout


def _measure_peak_rss(code: str) -> float:
    """Return the peak resident memory in MB of a process, on Linux. The first of two runs fills the kernel cache."""
    print_peak_rss = "\nprint([line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')][0])"
    return min(int(_run_python("-c", code + print_peak_rss).split()[-1]) * 1024 / 1e6 for _ in range(2))


_RASTER_SCRIPT = """
import numpy as np, xarray as xr, softclust as sc
rng, bands = np.random.default_rng(0), np.empty((6, 4000, 4000), np.uint16)
for band in bands:
    band[:] = rng.integers(1, 300, band.shape, np.uint16) + rng.integers(3000, size=8).repeat(500).astype(np.uint16)
bands[:, :100] = 0
sc.fcm(xr.DataArray(bands, dims=("band", "y", "x"), attrs={"_FillValue": 0}), 6)
"""
_PANDAS_CLUSTER_SCRIPT = """
import sys, pandas as pd, skfuzzy
u = skfuzzy.cmeans(pd.read_csv(sys.argv[1]).to_numpy().T, 5, 2, 0.005, 100, seed=0)[1]
pd.DataFrame(u.T).to_csv(sys.argv[2])
"""
_PANDAS_COPY_SCRIPT = "import sys, pandas as pd; (pd.read_csv(sys.argv[1]).iloc[:, :6] / 7).to_csv(sys.argv[2])"
_PANDAS_COMPARE_SCRIPT = """
import sys, pandas as pd
from sklearn import metrics
a, b = (pd.read_csv(path)["label"] for path in sys.argv[1:])
metrics.rand_score(a, b), metrics.adjusted_rand_score(a, b), metrics.normalized_mutual_info_score(a, b)
"""


def _write_input_csv(directory: str) -> str:
    path = f"{directory}/table.csv"
    pd.DataFrame(2 * make_blobs(10**6, 10, 5)[0]).add_prefix("x").to_csv(path, index=False, float_format="%.6g")
    return path


def benchmark_csv_to_csv() -> BenchmarkRow:
    with tempfile.TemporaryDirectory() as directory:
        table_path, output_path = _write_input_csv(directory), f"{directory}/out.csv"
        seconds = time_warm_call(
            partial(_run_python, "-m", "softclust", "cluster", table_path, "-k", "5", "-o", output_path)
        )[0]
        peer_seconds = time_call(partial(_run_python, "-c", _PANDAS_CLUSTER_SCRIPT, table_path, output_path))[0]
    peer = "pandas + scikit-fuzzy, stopped at 100 passes"
    return BenchmarkRow("the command, CSV to CSV, 10⁶ × 10, k=5", seconds, peer_seconds, peer, 10)


def benchmark_processes() -> Iterator[BenchmarkRow]:
    """Whole processes."""
    fit_iris = partial(_run_python, "-c", "import softclust as sc; sc.fcm(sc.datasets.iris().features, 3)")
    peer_seconds = time_call(
        partial(
            _run_python, "-c", "from sklearn import cluster, datasets; cluster.KMeans(3).fit(datasets.load_iris().data)"
        ),
        5,
    )[0]
    fit_iris()
    yield BenchmarkRow(
        "import and fit iris", time_call(fit_iris, 5)[0], peer_seconds, "scikit-learn", 1, is_overhead=True
    )
    with tempfile.TemporaryDirectory() as directory:
        yield BenchmarkRow(
            "the same, first ever run",
            time_call(partial(fit_iris, NUMBA_CACHE_DIR=directory), 0, 1)[0],
            peer_seconds,
            "scikit-learn",
            5,
            is_overhead=True,
        )
        command = partial(_run_python, "-m", "softclust")
        yield BenchmarkRow(
            "softclust --help", time_call(partial(command, "--help"))[0], 0.3, "the limit", 1, is_overhead=True
        )
        yield BenchmarkRow(
            "softclust reproduce",
            time_warm_call(partial(command, "reproduce", "-o", directory))[0],
            30,
            "the limit",
            1,
            is_overhead=True,
        )
        yield benchmark_csv_to_csv()
        table_path, output_path = _write_input_csv(directory), f"{directory}/out.csv"
        fit_path = f"{directory}/fit.nc"
        command("cluster", table_path, "-k", "5", "-o", fit_path)
        seconds = time_warm_call(partial(command, "predict", fit_path, table_path, "-o", output_path))[0]
        peer_seconds = time_call(partial(_run_python, "-c", _PANDAS_COPY_SCRIPT, table_path, f"{directory}/copy.csv"))[
            0
        ]
        yield BenchmarkRow(
            "softclust predict, CSV to CSV", seconds, peer_seconds, "pandas, only reading and writing", 2
        )
        labels_path = f"{directory}/labels.csv"
        pd.DataFrame({"label": np.random.default_rng(0).integers(5, size=10**6)}).to_csv(labels_path, index=False)
        seconds = time_warm_call(partial(command, "compare", labels_path, output_path, "--b-column", "label"))[0]
        peer_seconds = time_call(partial(_run_python, "-c", _PANDAS_COMPARE_SCRIPT, labels_path, output_path))[0]
        yield BenchmarkRow(
            "softclust compare, two CSV files of labels", seconds, peer_seconds, "pandas + scikit-learn, three indices"
        )
    yield BenchmarkRow(
        "peak memory, 4,000 × 4,000 × 6 uint16 raster, k=6",
        _measure_peak_rss(_RASTER_SCRIPT),
        2500,
        "the limit",
        1,
        True,
        "MB",
    )


def _create_linear_time_calls(n: int) -> dict[str, Callable[[], Any]]:
    data, initial_centers = make_blobs(n, 8, 6)
    fit, credal = sc.fcm(data, 6), sc.ecm(data, 3, init=initial_centers[:3], max_iter=2)
    calls = {
        name: partial(getattr(sc, name), data, 6, init=initial_centers, max_iter=10, tol=0) for name in sc.ALGORITHMS
    }
    return calls | {
        "ecm": partial(sc.ecm, data, 4, init=initial_centers[:4], max_iter=10, tol=0),
        "predict": partial(sc.predict, fit, data),
        "validity": partial(sc.validity, data, fit),
        "qf": partial(sc.qf, fit, fit.partition[::-1]),
        "credal consistency": partial(sc.credal_rand, fit, credal, variant="consistency"),
        "to_hard": partial(sc.to_hard, fit),
        "pignistic": partial(sc.pignistic, credal),
    }


def benchmark_linear_scaling() -> Iterator[BenchmarkRow]:
    """10,000,000 objects against 1,000,000, with 8 features and k=6, or k=4 for ECM."""
    small_results, large_results = (
        {
            name: (time_warm_call(call)[0], _measure_peak_allocation(call)[0])
            for name, call in _create_linear_time_calls(n).items()
        }
        for n in (10**6, 10**7)
    )
    for name in small_results:
        yield BenchmarkRow(name, large_results[name][0], small_results[name][0], "a tenth", 11, is_overhead=True)
    name = max(small_results, key=lambda name: large_results[name][1] / small_results[name][1])
    yield BenchmarkRow(
        f"peak memory, at worst ({name})", large_results[name][1], small_results[name][1], "a tenth", 11, True, "MB"
    )


def _time_marginal_pass(data: Any, initial_centers: np.ndarray) -> float:
    """Return the time of one additional pass, which excludes the fixed overhead of a call."""
    short_run, long_run = (
        time_warm_call(
            partial(sc.fcm, data, len(initial_centers), init=initial_centers, m=2, tol=0, max_iter=n, progress=False)
        )
        for n in (2, 22)
    )
    return (long_run[0] - short_run[0]) / int(long_run[1].n_iter - short_run[1].n_iter)


def benchmark_dask() -> Iterator[BenchmarkRow]:
    """Dask arrays, against in-memory data."""
    from distributed import Client, wait

    from softclust.algorithms.fcm import FuzzyCMeans
    from softclust.backends.scaling import FeatureScaling

    data, initial_centers = make_blobs(6_400_000, 16, 10)
    baseline_seconds, lazy_array = (
        _time_marginal_pass(data, initial_centers),
        da.from_array(data, (800_000, 16), name=False),
    )
    yield BenchmarkRow(
        "a pass over 8 chunks of 102 MB, threads",
        _time_marginal_pass(lazy_array.persist(), initial_centers),
        baseline_seconds,
        "in memory",
        1.5,
        is_overhead=True,
    )
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit=0) as client:
        workers = list(client.nthreads())
        chunks = [client.scatter(chunk, workers[i % 2], hash=False) for i, chunk in enumerate(np.split(data, 8))]
        persisted_array = da.concatenate([da.from_delayed(chunk, (800_000, 16), float) for chunk in chunks]).persist()
        wait(persisted_array)
        yield BenchmarkRow(
            "the same on two worker processes",
            _time_marginal_pass(persisted_array, initial_centers),
            baseline_seconds,
            "in memory",
            1.5,
            is_overhead=True,
        )
        small_chunk_array = da.random.default_rng(0).normal(size=(20_000, 16), chunks=(100, 16))
        yield BenchmarkRow(
            "a tiny chunk that is not persisted: the overhead per task",
            _time_marginal_pass(small_chunk_array, initial_centers) / 200,
            baseline_seconds / 4,
            "a chunk's work",
            is_overhead=True,
        )
    scaling = FeatureScaling(np.zeros(16), np.ones(16))
    kernel = FuzzyCMeans(m=2).kernel(10, scaling)
    payload_bytes = len(pickle.dumps((scaling, kernel, initial_centers))) + len(
        pickle.dumps(np.zeros(kernel.get_sums_size(16)))
    )
    yield BenchmarkRow(
        "payload per chunk and pass, both ways", payload_bytes / 1e3, data.nbytes / 8e3, "the chunk", unit="kB"
    )
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "large.nc"), Path(directory, "fit.nc")
        noise = da.random.default_rng(0).normal(size=(62_500_000, 8), chunks=(500_000, 8))
        xr.DataArray(
            noise + 4 * (noise[:, :1] > 0) + 8 * (noise[:, 1:2] > 0), dims=("object", "feature"), name="x"
        ).to_netcdf(source)
        code = f"from softclust.cli import main; assert not main(['cluster', '{source}', '-k', '4', '-o', '{target}'])"
        yield BenchmarkRow(
            "peak memory, softclust cluster on a 4 GB NetCDF file",
            _measure_peak_rss(code),
            1000,
            "the limit",
            1,
            True,
            "MB",
        )


def benchmark_kernel_throughput() -> Iterator[BenchmarkRow]:
    """Kernel throughput against BLAS, in flops (2 per multiply-add) and in bytes read."""
    square = np.random.default_rng(0).random((3000, 3000))
    blas_gflops = 2 * 3000**3 / time_call(lambda: square @ square)[0] / 1e9
    for n, p, k in SHAPES:
        gflops = 4 * n * p * k / _time_marginal_pass(*make_blobs(n, p, k)) / 1e9
        yield BenchmarkRow(
            f"FCM pass, {n:,} × {p}, k={k}", gflops, blas_gflops, "BLAS", is_overhead=True, unit="GFLOP/s"
        )
    data, initial_centers = make_blobs(4_000_000, 16, 2)
    flat = data.ravel()
    bandwidth = data.nbytes / time_call(lambda: flat @ flat)[0] / 1e9
    create_bandwidth_row = partial(
        BenchmarkRow, baseline=bandwidth, baseline_name="BLAS dot", is_overhead=True, unit="GB/s"
    )
    yield create_bandwidth_row(
        "FCM pass, 4,000,000 × 16, k=2", data.nbytes / _time_marginal_pass(data, initial_centers) / 1e9
    )
    u, v = np.random.default_rng(0).dirichlet(np.ones(10), (2, 2 * 10**6))
    yield create_bandwidth_row("qf: check, then cross", 4 * u.nbytes / time_warm_call(partial(sc.qf, u, v))[0] / 1e9)
    a, b = u.argmax(1).repeat(10), v.argmax(1).repeat(10)[::-1].copy()
    yield create_bandwidth_row(
        "labels: range, then count", 6 * a.nbytes / time_warm_call(partial(sc.rand, a, b))[0] / 1e9
    )
    gflops = 2 * 2 * 10 * 20_000**2 / 2 / time_warm_call(partial(sc.rand, u[:20_000], v[:20_000], pairs="all"))[0] / 1e9
    yield BenchmarkRow(
        "pairs: a minimum and an addition per cluster", gflops, blas_gflops, "BLAS", is_overhead=True, unit="GFLOP/s"
    )
