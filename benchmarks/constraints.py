"""Label and pairwise constraints: their overhead, and the accuracy of active learning against random labelling."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_digits, load_wine
from timing import BenchmarkRow, format_shape, make_blobs, time_per_pass, time_warm_call

import softclust as sc

_TRIAL_COUNT, _ROUND_COUNT, _QUERIES_PER_ROUND = 10, 3, 10
_R_CECM_SECONDS = 10.0  # Recorded for evclust's cecm with 1,000 objects and 100 pairs; too slow to rerun.
_FIXED_PARAMETERS: dict[str, dict[str, Any]] = {
    "kmeans": {},
    "fcm": {"m": 2},
    "ecm": {"m": 2, "alpha": 1, "delta": 30},
    "gk": {"m": 2},
    "gmm": {},
}


def _make_labeled_blobs(n: int, p: int, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return blobs, initial centres, and the labels of k-means from those centres as classes."""
    data, initial_centers = make_blobs(n, p, k)
    return data, initial_centers, sc.kmeans(data, k, init=initial_centers, progress=False).labels.values


def _sample_pairwise_constraints(classes: np.ndarray, pair_count: int) -> dict[str, np.ndarray]:
    pairs = np.random.default_rng(0).choice(len(classes), (pair_count, 2), replace=False)
    is_same_class = classes[pairs[:, 0]] == classes[pairs[:, 1]]
    return {"must_link": pairs[is_same_class], "cannot_link": pairs[~is_same_class]}


def _benchmark_label_constraints(shape: tuple[int, int, int], names: list[str]) -> Iterator[BenchmarkRow]:
    data, initial_centers, classes = _make_labeled_blobs(*shape)
    for name in names:
        unconstrained_seconds = time_per_pass(getattr(sc, name), data, initial_centers, **_FIXED_PARAMETERS[name])
        for step in (100, 10):
            known = np.where(np.arange(len(data)) % step == 0, classes, -1)
            seconds = time_per_pass(getattr(sc, name), data, initial_centers, known=known, **_FIXED_PARAMETERS[name])
            case = f"{name} pass, {1 / step:.0%} labelled, {format_shape(data, len(initial_centers))}"
            yield BenchmarkRow(case, seconds, unconstrained_seconds, "no labels", 1.3, is_overhead=True)


def _benchmark_pairwise_constraints() -> Iterator[BenchmarkRow]:
    classes = np.arange(1000) % 3  # The classes overlap, so that an unconstrained fit violates some pairs.
    data = np.array([[0, 0], [4, 0], [2, 3]])[classes] + np.random.default_rng(0).standard_normal((1000, 2))
    pairs = _sample_pairwise_constraints(classes, 100)
    for title, keywords in {"defaults": {}, "m, alpha and delta given": _FIXED_PARAMETERS["ecm"]}.items():
        seconds, _ = time_warm_call(lambda keywords=keywords: sc.ecm(data, 3, **pairs, **keywords))
        yield BenchmarkRow(
            f"ecm, 100 pairs, {title}, {format_shape(data, 3)}",
            seconds,
            _R_CECM_SECONDS,
            "R's evclust, as recorded",
            500,
        )
    data, initial_centers, classes = _make_labeled_blobs(1_000_000, 4, 3)
    constrained_seconds, unconstrained_seconds = (
        time_per_pass(sc.ecm, data, initial_centers, **_FIXED_PARAMETERS["ecm"], **constraints)
        for constraints in (_sample_pairwise_constraints(classes, 10_000), {})
    )
    yield BenchmarkRow(
        f"ecm pass, 10,000 pairs, {format_shape(data, 3)}",
        constrained_seconds,
        unconstrained_seconds,
        "no pairs",
        2,
        is_overhead=True,
    )


def _benchmark_active_learning(
    title: str, data: np.ndarray, true_labels: np.ndarray, *, standardize: bool
) -> BenchmarkRow:
    """Compare labels from `what_to_ask` with random ones. The queries are deterministic, so each trial samples 80%."""
    scores = []
    for seed in range(_TRIAL_COUNT):
        sample_indices = np.random.default_rng(seed).permutation(len(data))[: int(0.8 * len(data))]
        sample, classes = data[sample_indices], true_labels[sample_indices]

        def fit_with_labels(rows: Any, sample: np.ndarray = sample, classes: np.ndarray = classes) -> Any:
            return sc.fcm(
                sample, true_labels.max() + 1, known={row: classes[row] for row in rows}, standardize=standardize
            )

        queried_rows: list[int] = []
        for _ in range(_ROUND_COUNT):
            queried_rows += sc.what_to_ask(fit_with_labels(queried_rows), sample, _QUERIES_PER_ROUND)
        scores.append(
            [
                float(sc.adjusted_rand(classes, fit_with_labels(rows).labels))
                for rows in (queried_rows, range(len(queried_rows)))
            ]
        )
    active_score, random_score = np.mean(scores, axis=0)
    # Reported as an error, so that lower is better, as for times.
    return BenchmarkRow(
        f"fcm, {title}, 30 chosen labels",
        1 - active_score,
        1 - random_score,
        "random ones",
        1,
        unit="(1 − adjusted Rand)",
    )


def benchmark_constraints() -> Iterator[BenchmarkRow]:
    """Label and pairwise constraints, against unconstrained fits."""
    yield from _benchmark_label_constraints((500_000, 8, 4), list(_FIXED_PARAMETERS))
    yield from _benchmark_label_constraints((200_000, 16, 10), ["kmeans", "fcm"])
    yield from _benchmark_pairwise_constraints()
    yield _benchmark_active_learning("standardised wine", *load_wine(return_X_y=True), standardize=True)
    yield _benchmark_active_learning("digits", *load_digits(return_X_y=True), standardize=False)
