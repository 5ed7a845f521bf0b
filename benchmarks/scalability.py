"""Scalability of the functions without a peer: default calls at two sizes, for each input container.

Their time should grow at most linearly with the data, and should not depend on the container.
"""

import math
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import pyplot
from matplotlib.figure import Figure
from timing import BenchmarkRow, make_blobs, time_call

import softclust as sc

_K = 5
_MAX_PAIRWISE_OBJECTS = 5_000  # For functions whose time is quadratic in the object count.


def _create_containers(n: int, p: int) -> dict[str, Any]:
    values = 2 * make_blobs(n, p, _K, seed=3)[0]
    table = pd.DataFrame(values).add_prefix("x")
    return {"array": values, "DataFrame": table, "DataArray": xr.DataArray(table, dims=("object", "feature"))}


def _render_and_close(ax: Any) -> None:
    ax.figure.draw_without_rendering()
    pyplot.close(ax.figure)


def _render_plot(plot: Callable[..., Any], *args: Any) -> None:
    figure = Figure()
    plot(*args, ax=figure.subplots())
    figure.draw_without_rendering()


def _create_calls(data: Any, directory: str) -> dict[str, Callable[[], Any]]:
    no_progress, fit = {"progress": False}, sc.fcm(data, _K, progress=False)
    known = np.where(np.arange(len(data)) % 100, np.nan, fit.labels.values)
    calls = {
        name: lambda name=name: getattr(sc, name)(data, _K, **no_progress)
        for name in ("gmm", "gath_geva", "spectral", "medoids", "evclus", "cluster")
    }
    mixture, history_fit = (
        sc.gmm(data, _K, effort="quick", **no_progress),
        sc.fcm(data, _K, history=True, **no_progress),
    )
    raster_fit = sc.fcm(
        xr.DataArray(np.reshape(np.asarray(data), (100, -1, data.shape[1])), dims=("y", "x", "feature")),
        _K,
        **no_progress,
    )
    pairs = np.random.default_rng(0).permutation(len(data))[: len(data) // 50].reshape(-1, 2)
    pairwise_subset = data[
        : round(_MAX_PAIRWISE_OBJECTS * math.sqrt(len(data) / 200_000))
    ]  # The pair count is then proportional to the data size.
    calls |= {
        "predict, gmm": lambda: sc.predict(mixture, data),
        "fcm, cannot_link": lambda: sc.fcm(data, _K, cannot_link=pairs, **no_progress),
        "dissimilarity, by its pairs": lambda: sc.dissimilarity(pairwise_subset, "euclidean"),
        "plot.vat": lambda: _render_plot(partial(sc.plot.vat, metric="euclidean"), data),
        "plot.memberships": lambda: _render_and_close(sc.plot.memberships(raster_fit)),
        "plot.convergence": lambda: _render_plot(sc.plot.convergence, history_fit),
        'fcm, k="auto"': lambda: sc.fcm(data, **no_progress),
        "fcm, known": lambda: sc.fcm(data, _K, known=known, **no_progress),
        'fcm, spatial="auto"': lambda: sc.fcm(data, _K, spatial="auto", **no_progress),
        'fcm, metric="cityblock"': lambda: sc.fcm(data, _K, metric="cityblock", **no_progress),
        'ecm, effort="quick"': lambda: sc.ecm(data, _K, effort="quick", **no_progress),
        "describe": lambda: sc.describe(fit, data),
        "rename": lambda: sc.rename(fit, list("abcde")),
        "silhouette": lambda: sc.silhouette(data, fit),
        "what_to_ask": lambda: sc.what_to_ask(fit, data),
        "plot.centers": lambda: _render_plot(sc.plot.centers, fit),
        "plot.silhouette": lambda: _render_plot(sc.plot.silhouette, data, fit),
    }
    for extension in ("parquet", "zarr", "csv", "xlsx"):
        calls[f"save, {extension}"] = lambda extension=extension: sc.save(fit, f"{directory}/fit.{extension}")
    return calls | {
        f"read, {extension}": lambda extension=extension: sc.read(f"{directory}/fit.{extension}")
        for extension in ("parquet", "csv", "xlsx")
    }


def _time_calls(data: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        return {
            name: time_call(call, budget_seconds=0, min_repeats=1)[0]
            for name, call in _create_calls(data, directory).items()
        }


def _benchmark_scalability(n: int, p: int) -> Iterator[BenchmarkRow]:
    _time_calls(_create_containers(2_000, p)["DataFrame"])  # Warm-up, which excludes kernel loading from the times.
    small_seconds, large_seconds = (
        {container: _time_calls(data) for container, data in _create_containers(size, p).items()}
        for size in (n // 10, n)
    )
    for name in small_seconds["array"]:
        container = max(large_seconds, key=lambda container: large_seconds[container][name])
        case = f"{name}, from {container} ({large_seconds[container][name] / large_seconds['array'][name]:.2g}× the array's)"
        yield BenchmarkRow(
            case, large_seconds[container][name], small_seconds[container][name], "a tenth", 11, is_overhead=True
        )


def benchmark_narrow_scalability() -> Iterator[BenchmarkRow]:
    """Functions without a peer on 200,000 × 7, each with its slowest input container."""
    return _benchmark_scalability(200_000, 7)


def benchmark_wide_scalability() -> Iterator[BenchmarkRow]:
    """Functions without a peer on 30,000 × 90, each with its slowest input container."""
    return _benchmark_scalability(30_000, 90)


_COMMANDS = [
    "cluster {table} -o {directory}/fit.nc",
    "cluster {table} --algorithm auto -o {directory}/out.parquet",
    "cluster {table} -k 5 --algorithm gmm --categorical -o {directory}/out.csv --plot {directory}/out.png",
    "predict {directory}/fit.nc {table} -o {directory}/again.csv",
]


def _time_command(command: str, directory: str, n: int) -> float:
    arguments = [word.format(directory=directory, table=f"{directory}/{n}.csv") for word in command.split()]
    run = partial(subprocess.run, [sys.executable, "-m", "softclust", *arguments], check=True, capture_output=True)
    return time_call(run, budget_seconds=0, min_repeats=1)[0]


def benchmark_commands() -> Iterator[BenchmarkRow]:
    """Command-line runs on a CSV file of 200,000 × 7, plus one categorical column."""
    with tempfile.TemporaryDirectory() as directory:
        for n in (20_000, 200_000):
            table = _create_containers(n, 7)["DataFrame"]
            table.assign(kind=np.where(table.x0 > 0, "high", "low")).to_csv(f"{directory}/{n}.csv", index=False)
        for command in _COMMANDS:
            _, small_seconds, large_seconds = (_time_command(command, directory, n) for n in (20_000, 20_000, 200_000))
            yield BenchmarkRow(
                command.replace("{directory}/", ""), large_seconds, small_seconds, "a tenth", 11, is_overhead=True
            )
