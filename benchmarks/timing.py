"""Timing functions, the result row, and the data generators that the benchmark sections share."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

SHAPES = [(500_000, 3, 8), (200_000, 16, 10), (100_000, 32, 100), (50_000, 128, 32)]
EXTREME_SHAPES = [
    (1_000_000, 1, 5),
    (2_000, 5_000, 10),
    (500_000, 8, 2),
    (100_000, 100, 2),
    (30_000, 16, 1_000),
    (5_000, 7, 5),
    (30_000, 384, 50),
    (60, 20_000, 3),
]


class BenchmarkRow(NamedTuple):
    """One measurement. Its ratio is `baseline / value`, or `value / baseline` if `is_overhead`."""

    case: str
    value: float
    baseline: float
    baseline_name: str
    target: float | None = None
    is_overhead: bool = False
    unit: str = "s"


def time_call(function: Callable[[], Any], budget_seconds: float = 1.0, min_repeats: int = 3) -> tuple[float, Any]:
    """Return the minimum time of repeated calls, and the last result. A call over two seconds is not repeated."""
    time.sleep(0.25)  # Lets the idle threads of the previous library stop spin-waiting.
    times: list[float] = []
    while len(times) < min_repeats or (sum(times) < budget_seconds and len(times) < 2000):
        result = None
        start_time = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start_time)
        if min(times) > 2:
            break
    return min(times), result


def time_warm_call(function: Callable[[], Any]) -> tuple[float, Any]:
    function()  # The warm-up call excludes kernel loading from the time.
    return time_call(function)


def time_per_pass(
    algorithm: Any, data: Any, initial_centers: np.ndarray, pass_count: int = 30, **keywords: Any
) -> float:
    """Return the time of a whole call divided by its pass count."""
    seconds, fit = time_warm_call(
        lambda: algorithm(
            data, len(initial_centers), init=initial_centers, max_iter=pass_count, tol=0, progress=False, **keywords
        )
    )
    return seconds / int(fit.n_iter)


def make_blobs(n: int, p: int, k: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return overlapping unit-variance blobs with centres about 4 apart, and initial centres near k of the objects."""
    rng = np.random.default_rng(seed)
    data = rng.standard_normal((n, p))
    data += rng.normal(0, 3 / np.sqrt(p), (k, p))[rng.integers(k, size=n)]
    return data, data[rng.choice(n, k, replace=False)] * 0.999


def load_image_pixels(k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the 273,280 pixels of scikit-learn's china.jpg, and k initial centres."""
    from sklearn.datasets import load_sample_image

    data = load_sample_image("china.jpg").reshape(-1, 3) / 255
    rng = np.random.default_rng(0)
    return data, data[rng.choice(len(data), k, replace=False)] + rng.normal(0, 1e-3, (k, 3))


def load_digit_images() -> tuple[np.ndarray, np.ndarray]:
    """Return scikit-learn's 1,797 images of handwritten digits, and 10 initial centres."""
    from sklearn.datasets import load_digits

    data = load_digits().data
    return data, data[:10] * 0.999


def format_shape(data: np.ndarray, k: int) -> str:
    return f"{len(data):,} × {data.shape[1]:,}, k={k:,}"
