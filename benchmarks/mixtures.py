"""Gaussian mixtures, against scikit-learn's `GaussianMixture` from the same initial means."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from timing import BenchmarkRow, format_shape, make_blobs, time_call, time_per_pass

import softclust as sc

_CASES = [
    ((200_000, 8, 6), "full", 30),
    ((200_000, 8, 6), "diagonal", 20),
    ((200_000, 8, 6), "tied", None),
    ((200_000, 8, 6), "spherical", None),
    ((50_000, 64, 20), "full", 5),
]
_PEER_PASS_COUNT = 4


def _time_peer_pass(data: np.ndarray, initial_centers: np.ndarray, covariance: str) -> float:
    """Return the time per pass from the difference of two calls, which excludes initialization and final assignment."""

    def fit_peer(pass_count: int) -> None:
        model = GaussianMixture(
            len(initial_centers),
            covariance_type="diag" if covariance == "diagonal" else covariance,
            means_init=initial_centers,
            init_params="random_from_data",
            reg_covar=1.0,  # The peer requires it for this initialization.
            max_iter=pass_count,
            tol=0,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(data)

    long_run_seconds, short_run_seconds = (
        time_call(partial(fit_peer, pass_count), min_repeats=2)[0] for pass_count in (1 + _PEER_PASS_COUNT, 1)
    )
    return (long_run_seconds - short_run_seconds) / _PEER_PASS_COUNT


def benchmark_mixtures() -> Iterator[BenchmarkRow]:
    """Gaussian mixtures, per pass."""
    for shape, covariance, target in _CASES:
        data, initial_centers = make_blobs(*shape)
        seconds = time_per_pass(sc.gmm, data, initial_centers, covariance=covariance)
        case = f"gmm, {covariance}, {format_shape(data, len(initial_centers))}"
        yield BenchmarkRow(case, seconds, _time_peer_pass(data, initial_centers, covariance), "scikit-learn", target)
