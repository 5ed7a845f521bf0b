"""Spatial smoothing: its time and memory against an unsmoothed fit, and the accuracy of `spatial="auto"`."""

import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from timing import BenchmarkRow, time_per_pass

import softclust as sc

_GRID_SIZE, _BAND_COUNT, _K = 2000, 6, 6
_SPATIAL_WEIGHTS = (0, 0.25, 0.5, 1, 2, 4, 8)
_FIXED_PARAMETERS: dict[str, Any] = {"m": 2, "accelerate": False, "feature_dim": 0}


def _make_label_grid(shape: tuple[int, ...], sigma: float, k: int) -> np.ndarray:
    """Return a label grid with k classes of equal size, in regions whose size grows with `sigma`."""
    field = gaussian_filter(np.random.default_rng(0).normal(size=shape), sigma)
    return np.digitize(field, np.quantile(field, np.arange(1, k) / k))


def _measure_peak_bytes(raster: np.ndarray, initial_centers: np.ndarray, spatial: float) -> int:
    tracemalloc.start()
    sc.fcm(raster, _K, init=initial_centers, max_iter=1, tol=0, spatial=spatial, progress=False, **_FIXED_PARAMETERS)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes


def _benchmark_overhead() -> Iterator[BenchmarkRow]:
    rng = np.random.default_rng(0)
    spectra, regions = (
        rng.normal(size=(_BAND_COUNT, _K)),
        _make_label_grid((_GRID_SIZE // 8,) * 2, 4, _K).repeat(8, 0).repeat(8, 1),
    )
    raster = rng.normal(size=(_BAND_COUNT, _GRID_SIZE, _GRID_SIZE))
    raster += spectra[:, regions]
    initial_centers, case = (
        rng.normal(size=(_K, _BAND_COUNT)),
        f"{_GRID_SIZE:,} × {_GRID_SIZE:,} × {_BAND_COUNT}, k={_K}",
    )
    smoothed_seconds, unsmoothed_seconds = (
        30 * time_per_pass(sc.fcm, raster, initial_centers, spatial=weight, **_FIXED_PARAMETERS) for weight in (1, 0)
    )
    yield BenchmarkRow(
        f"fcm, spatial=1, 30 passes, {case}", smoothed_seconds, unsmoothed_seconds, "plain", 1.5, is_overhead=True
    )
    extra_bytes = _measure_peak_bytes(raster, initial_centers, 1) - _measure_peak_bytes(raster, initial_centers, 0)
    baseline_bytes = raster.nbytes + regions.size * raster.itemsize
    yield BenchmarkRow(
        f"memory that spatial=1 adds, {case}",
        extra_bytes / 1e6,
        baseline_bytes / 1e6,
        "a copy and one band",
        is_overhead=True,
        unit="MB",
    )


def _benchmark_accuracy(title: str, true_labels: np.ndarray, noise: float) -> Iterator[BenchmarkRow]:
    """Yield rows of 1 − adjusted Rand index, so that lower is better, as for times. The class means are 1 apart."""
    data = true_labels + np.random.default_rng(1).normal(0, noise, true_labels.shape)

    def compute_error(spatial: Any) -> float:
        fit = sc.fcm(data, true_labels.max() + 1, feature_dim=(), spatial=spatial, progress=False)
        return 1 - float(sc.adjusted_rand(true_labels.ravel(), fit.labels.values.ravel()))

    auto_error, fixed_weight_errors = compute_error("auto"), [compute_error(weight) for weight in _SPATIAL_WEIGHTS]
    case, unit = f'spatial="auto", {title}, noise {noise}', "(1 − adjusted Rand)"
    yield BenchmarkRow(case, auto_error, fixed_weight_errors[0], "plain", 1, unit=unit)
    yield BenchmarkRow(case, auto_error, min(fixed_weight_errors), "the best fixed weight", unit=unit)


def benchmark_spatial_smoothing() -> Iterator[BenchmarkRow]:
    """Fits with spatial smoothing, against fits without it."""
    yield from _benchmark_overhead()
    yield from _benchmark_accuracy("volume of 48³", _make_label_grid((48, 48, 48), 4, 3), 0.45)
    yield from _benchmark_accuracy("image of large regions", _make_label_grid((128, 128), 6, 3), 0.4)
    yield from _benchmark_accuracy("image of small regions", _make_label_grid((128, 128), 1.5, 3), 0.25)
    yield from _benchmark_accuracy("series", _make_label_grid((5000,), 15, 3), 0.4)
