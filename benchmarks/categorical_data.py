"""Tables with numeric and categorical columns, against `KPrototypes` of kmodes."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from kmodes.kprototypes import KPrototypes
from timing import BenchmarkRow, time_call, time_warm_call

import softclust as sc

NUMERIC_COLUMNS, CATEGORICAL_COLUMNS = [f"number {i}" for i in range(5)], [f"word {i}" for i in range(5)]


def make_labeled_table(
    n: int, k: int, center_std: float, mode_probability: float, seed: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table with five standardized numeric columns and five categorical columns, and its true labels.

    `center_std` is the standard deviation of the cluster means. A categorical value is its cluster's mode with
    probability `mode_probability`, and otherwise uniform over the column's 2 to 12 levels.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    numbers = rng.normal(0, center_std, (k, 5))[labels] + rng.standard_normal((n, 5))
    table = pd.DataFrame((numbers - numbers.mean(axis=0)) / numbers.std(axis=0), columns=NUMERIC_COLUMNS)
    for name, level_count in zip(CATEGORICAL_COLUMNS, (2, 3, 5, 8, 12), strict=True):
        modes = rng.integers(level_count, size=k)[labels]
        codes = np.where(rng.random(n) < mode_probability, modes, rng.integers(level_count, size=n))
        table[name] = np.array(list("abcdefghijkl"), object)[codes]
    return table, labels


def _fit_kprototypes(table: pd.DataFrame, k: int, **keywords: int) -> KPrototypes:
    return KPrototypes(k, random_state=0, **keywords).fit(table, categorical=list(range(5, 10)))


def benchmark_categorical_data() -> Iterator[BenchmarkRow]:
    """Five numeric and five categorical columns, against kmodes."""
    table, _ = make_labeled_table(100_000, 8, center_std=0.7, mode_probability=0.4, seed=0)
    # The peer's initialization costs several passes, so its time per pass is the difference between two runs.
    short_run_seconds, _ = time_call(partial(_fit_kprototypes, table, 8, n_init=1, max_iter=1), min_repeats=1)
    long_run_seconds, model = time_call(partial(_fit_kprototypes, table, 8, n_init=1, max_iter=3), min_repeats=1)
    peer_seconds = (long_run_seconds - short_run_seconds) / (model.n_iter_ - 1)
    initial_labels = np.arange(len(table)) % 8
    for algorithm in (sc.kmeans, sc.fcm):
        keywords = {"categorical": True, "init": initial_labels, "tol": 0, "max_iter": 30, "progress": False}
        seconds, fit = time_warm_call(
            partial(algorithm, table, 8, **keywords)
        )  # The time includes categorical encoding.
        yield BenchmarkRow(
            f"{algorithm.__name__} pass, 100,000 rows, k=8", seconds / int(fit.n_iter), peer_seconds, "KPrototypes", 200
        )
    errors = {}
    for case, center_std, mode_probability in (
        ("the numbers", 1.5, 0.2),
        ("both", 1.0, 0.5),
        ("the categories", 0.3, 0.7),
    ):
        scores = []
        for seed in range(4):
            table, labels = make_labeled_table(600, 4, center_std, mode_probability, seed)
            label_arrays = sc.kmeans(table, 4, categorical=True).labels, _fit_kprototypes(table, 4).labels_
            scores.append([float(sc.adjusted_rand(labels, predicted_labels)) for predicted_labels in label_arrays])
        errors[case] = 1 - np.mean(scores, axis=0)
        yield BenchmarkRow(
            f"kmeans, 1 − adjusted Rand, clusters mostly in {case}", *errors[case], "KPrototypes", 1, unit=""
        )
    mean_errors = np.mean(list(errors.values()), axis=0)
    yield BenchmarkRow("kmeans, 1 − adjusted Rand, mean of those", *mean_errors, "KPrototypes", 1, unit="")
