"""Fuzzy c-means against fuzzy-c-means, tribble-clustering and scikit-fuzzy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import fcmeans
import numpy as np
import skfuzzy
from timing import (
    EXTREME_SHAPES,
    SHAPES,
    BenchmarkRow,
    format_shape,
    load_image_pixels,
    make_blobs,
    time_call,
    time_per_pass,
    time_warm_call,
)
from tribbleclustering import cfcm

import softclust as sc


def fit_with_pass_count(estimator: type, data: np.ndarray, **keywords: Any) -> tuple[int, np.ndarray]:
    """Fit a fuzzy-c-means estimator, and return its pass count, which it does not expose, and its centres."""
    update_calls = []

    class CountingEstimator(estimator):
        def _update_centers(self, *args: Any) -> Any:
            update_calls.append(1)
            return super()._update_centers(*args)

    model = CountingEstimator(random_state=0, **keywords)
    model.fit(data)
    return len(update_calls), model.centers


def _fit_fcmeans(data: np.ndarray, k: int, m: float, pass_count: int | None) -> tuple[int, np.ndarray]:
    return fit_with_pass_count(
        fcmeans.FCM, data, n_clusters=k, m=m, **({"max_iter": pass_count, "error": 1e-9} if pass_count else {})
    )


def _fit_tribble(data: np.ndarray, k: int, m: float, pass_count: int | None, seed: int = 0) -> tuple[int, np.ndarray]:
    result = cfcm.fuzzy_c_means(data, k, m, max_iter=pass_count or 100, random_state=seed)
    return result[2], result[0]


def _fit_skfuzzy(data: np.ndarray, k: int, m: float, pass_count: int | None) -> tuple[int, np.ndarray]:
    # `cmeans` has no default tolerance or iteration limit. These values are from its documentation.
    result = skfuzzy.cmeans(data.T, k, m, 0 if pass_count else 0.005, pass_count or 1000, seed=0)
    return result[5], result[0]


PEERS: dict[str, Callable[..., tuple[int, np.ndarray]]] = {
    "fuzzy-c-means": _fit_fcmeans,
    "tribble": _fit_tribble,
    "scikit-fuzzy": _fit_skfuzzy,
}


def _select_fastest_peers(data: np.ndarray, k: int, m: float) -> list[str]:
    """Return the names of the peers that take less than 2.5 times as long as the fastest in a two-pass trial."""
    trial_seconds = {name: time_call(partial(peer, data, k, m, 2), 0, 1)[0] for name, peer in PEERS.items()}
    return [name for name in PEERS if trial_seconds[name] < 2.5 * min(trial_seconds.values())]


def benchmark_fcm_pass(
    data: np.ndarray, initial_centers: np.ndarray, m: float, target: float, prefix: str = ""
) -> BenchmarkRow:
    k, seconds_per_pass = len(initial_centers), {}
    for name in _select_fastest_peers(data, k, m):
        seconds, (pass_count, _) = time_call(partial(PEERS[name], data, k, m, 30), min_repeats=2)
        seconds_per_pass[name] = seconds / pass_count
    peer = min(seconds_per_pass, key=seconds_per_pass.__getitem__)
    return BenchmarkRow(
        f"{prefix}{format_shape(data, k)}, m={m:g}",
        time_per_pass(sc.fcm, data, initial_centers, m=m),
        seconds_per_pass[peer],
        peer,
        target,
    )


def benchmark_fcm_passes() -> Iterator[BenchmarkRow]:
    """FCM, per pass of a 30-pass call."""
    for shape, target in zip(SHAPES, (40, 20, 10, 5), strict=True):
        for m in (2, 1.5, 1.7):
            yield benchmark_fcm_pass(*make_blobs(*shape), m, target if m == 2 else 0.6 * target)
    yield benchmark_fcm_pass(*load_image_pixels(16), 2, 2, "photograph, ")


def benchmark_extreme_shapes() -> Iterator[BenchmarkRow]:
    """FCM on extreme data shapes, per pass."""
    for shape in EXTREME_SHAPES:
        yield benchmark_fcm_pass(*make_blobs(*shape), 2, 2)


def _compute_fcm_objective(data: np.ndarray, centers: np.ndarray, m: float) -> float:
    squared_distances = np.maximum((data**2).sum(1)[:, None] - 2 * data @ centers.T + (centers**2).sum(1), 1e-300)
    min_distances = squared_distances.min(1)
    return float(min_distances @ ((min_distances[:, None] / squared_distances) ** (1 / (m - 1))).sum(1) ** (1 - m))


def benchmark_default_calls() -> Iterator[BenchmarkRow]:
    """FCM's default call, against the peers' default calls at the m that softclust selected."""
    for shape, target in zip(SHAPES, (10, 10, 2, 2), strict=True):
        data, k = make_blobs(*shape)[0], shape[2]
        seconds, fit = time_warm_call(partial(sc.fcm, data, k, progress=False))
        m = float(fit.m)
        runs = {
            name: time_call(partial(PEERS[name], data, k, m, None), min_repeats=1)
            for name in _select_fastest_peers(data, k, m)
        }
        peer = min(runs, key=lambda name: runs[name][0])
        relative_excess = _compute_fcm_objective(data, runs[peer][1][1], m) / float(fit.objective) - 1
        yield BenchmarkRow(
            f"{format_shape(data, k)}, m={m:.3g}",
            seconds,
            runs[peer][0],
            f"{peer}, objective {relative_excess:+.1e}",
            target,
        )
        if m != 2:
            runs = {
                name: time_call(partial(PEERS[name], data, k, 2.0, None), min_repeats=1)
                for name in _select_fastest_peers(data, k, 2.0)
            }
            peer = min(runs, key=lambda name: runs[name][0])
            has_coincident_centers = np.ptp(runs[peer][1][1], axis=0).max() < 0.05
            baseline_name = peer + ", all centres on the mean" * bool(has_coincident_centers)
            yield BenchmarkRow("the same, with the peer at its own m=2", seconds, runs[peer][0], baseline_name, target)
            seconds, fit = time_warm_call(partial(sc.fcm, data, k, m=2, progress=False))
            relative_excess = _compute_fcm_objective(data, runs[peer][1][1], 2) / float(fit.objective) - 1
            yield BenchmarkRow(
                "the same, with both at m=2",
                seconds,
                runs[peer][0],
                f"{peer}, objective {relative_excess:+.1e}",
                target,
            )


def benchmark_small_inputs() -> Iterator[BenchmarkRow]:
    """Small inputs: the iris data."""
    data = sc.datasets.iris().features.values
    peer_seconds = np.median([time_call(partial(_fit_tribble, data, 3, 2.0, None, seed), 0.05)[0] for seed in range(9)])
    yield BenchmarkRow(
        "one FCM run",
        time_warm_call(lambda: sc.fcm(data, 3, m=2, n_init=1))[0],
        peer_seconds,
        "tribble",
        is_overhead=True,
    )
    yield BenchmarkRow(
        "the default call",
        time_warm_call(lambda: sc.fcm(data, 3))[0],
        peer_seconds,
        "tribble, one run",
        is_overhead=True,
    )
    peer_seconds = time_call(
        lambda: [_fit_tribble(data, k, 2.0, None, seed) for k in range(2, 16) for seed in range(20)]
    )[0]
    sweep = partial(sc.sweep, sc.fcm, data, k=range(2, 16), seed=range(20))
    yield BenchmarkRow(
        "a sweep of 14 k × 20 seeds, one run each",
        time_warm_call(partial(sweep, m=2, n_init=1))[0],
        peer_seconds,
        "a loop over tribble",
        10,
    )
    yield BenchmarkRow(
        "the same with 10 restarts each",
        time_warm_call(partial(sweep, n_init=10))[0],
        peer_seconds,
        "a loop over tribble, one run each",
    )


def _compare_pass_counts(
    algorithm: Any, data: np.ndarray, initial_centers: np.ndarray, keywords: dict[str, Any]
) -> tuple[int, int, float]:
    unaccelerated_fit, accelerated_fit = (
        algorithm(data, len(initial_centers), init=initial_centers, max_iter=5000, accelerate=accelerate, **keywords)
        for accelerate in (False, True)
    )
    return (
        int(accelerated_fit.n_iter),
        int(unaccelerated_fit.n_iter),
        float(accelerated_fit.objective / unaccelerated_fit.objective - 1),
    )


def benchmark_pass_counts() -> Iterator[BenchmarkRow]:
    """Passes until convergence on overlapping blobs, summed over 8 data sets."""
    cases = {
        "FCM": (sc.fcm, {}),
        "PCM": (sc.pcm, {"exclusive": False, "gamma": 2.0}),
        "ECM": (sc.ecm, {"alpha": 1, "delta": 6.0, "subsets": "all"}),
    }
    for name, (algorithm, keywords) in cases.items():
        runs = np.array(
            [
                _compare_pass_counts(
                    algorithm, *make_blobs(20_000, 2 + seed % 4, 4 + seed % 3, seed), keywords | {"m": 2}
                )
                for seed in range(8)
            ]
        )
        yield BenchmarkRow(
            f"{name}, worst objective {runs[:, 2].max():+.0e}",
            *runs[:, :2].sum(axis=0),
            "plain alternation",
            2,
            unit="passes",
        )
