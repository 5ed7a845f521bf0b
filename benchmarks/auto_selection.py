"""The time that `cluster` takes to select an algorithm and k."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from timing import BenchmarkRow, make_blobs, time_warm_call

import softclust as sc

_TARGET_SECONDS = 5.0


def _make_rings(n: int, p: int) -> np.ndarray:
    """Return n points on three concentric circles, in a random plane of a p-dimensional space."""
    rng = np.random.default_rng(0)
    circles = rng.integers(1, 4, n) * np.exp(2j * np.pi * rng.random(n))
    plane = np.linalg.qr(rng.standard_normal((p, 2))).Q
    return np.column_stack([circles.real, circles.imag]) @ plane.T + rng.normal(0, 0.05, (n, p))


def benchmark_auto_selection() -> Iterator[BenchmarkRow]:
    """`cluster` with automatic k, against its time limit."""
    cases = {
        "6 overlapping blobs": make_blobs(10_000, 10, 6)[0],
        "30 overlapping blobs": make_blobs(10_000, 10, 30)[0],
        "3 rings": _make_rings(10_000, 10),
        "even noise": np.random.default_rng(0).random((10_000, 10)),
    }
    for name, data in cases.items():
        seconds, _ = time_warm_call(partial(sc.cluster, data, progress=False))
        yield BenchmarkRow(f"cluster, 10,000 × 10, {name}", seconds, _TARGET_SECONDS, "the limit", 1, is_overhead=True)
