"""Missing values: the time per pass, and the accuracy against mean imputation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_digits, load_wine
from timing import SHAPES, BenchmarkRow, format_shape, make_blobs, time_per_pass

import softclust as sc

_TRIAL_COUNT = 10
_FIXED_PARAMETERS: dict[str, dict[str, Any]] = {
    "kmeans": {},
    "rkm": {"threshold": 1.1},
    "pcm": {"m": 2, "gamma": 10, "exclusive": False},
    "ecm": {"m": 2, "alpha": 1, "delta": 30},
    "gk": {"m": 2},
}


def _insert_missing_values(data: np.ndarray, fraction: float, seed: int = 0) -> np.ndarray:
    """Return `data` with a random `fraction` of its values set to NaN. No row becomes entirely NaN."""
    is_missing = np.random.default_rng(seed).random(data.shape) < fraction
    return np.where(is_missing & ~is_missing.all(axis=1, keepdims=True), np.nan, data)


def _benchmark_pass(name: str, shape: tuple[int, int, int], **keywords: Any) -> BenchmarkRow:
    data, initial_centers = make_blobs(*shape)
    incomplete_seconds, complete_seconds = (
        time_per_pass(getattr(sc, name), x, initial_centers, **keywords)
        for x in (_insert_missing_values(data, 0.1), data)
    )
    return BenchmarkRow(
        f"{name} pass, 10% gaps, {format_shape(data, len(initial_centers))}",
        incomplete_seconds,
        complete_seconds,
        "complete",
        2,
        is_overhead=True,
    )


def _benchmark_accuracy(
    name: str, title: str, data: np.ndarray, true_labels: np.ndarray, *, standardize: bool
) -> BenchmarkRow:
    scores = []
    for seed in range(_TRIAL_COUNT):
        incomplete_data = _insert_missing_values(data, 0.25, seed)
        imputed_data = np.where(np.isnan(incomplete_data), np.nanmean(incomplete_data, axis=0), incomplete_data)
        fits = [
            getattr(sc, name)(x, true_labels.max() + 1, standardize=standardize, progress=False)
            for x in (incomplete_data, imputed_data)
        ]
        scores.append([float(sc.adjusted_rand(true_labels, fit.labels)) for fit in fits])
    incomplete_score, imputed_score = np.mean(scores, axis=0)
    # Reported as an error, so that lower is better, as for times.
    return BenchmarkRow(
        f"{name}, {title}, 25% gaps",
        1 - incomplete_score,
        1 - imputed_score,
        "column means",
        1,
        unit="(1 − adjusted Rand)",
    )


def benchmark_missing_values() -> Iterator[BenchmarkRow]:
    """Missing values, against complete data and against mean imputation."""
    for shape in SHAPES:
        yield _benchmark_pass("fcm", shape, m=2)
    for name, keywords in _FIXED_PARAMETERS.items():
        yield _benchmark_pass(name, (200_000, 8, 4), **keywords)
    for name in ("kmeans", "fcm"):
        yield _benchmark_accuracy(name, "standardised wine", *load_wine(return_X_y=True), standardize=True)
        yield _benchmark_accuracy(name, "digits", *load_digits(return_X_y=True), standardize=False)
