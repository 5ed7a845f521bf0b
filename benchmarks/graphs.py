"""Spectral clustering, against scikit-learn's `SpectralClustering` on a nearest-neighbour graph."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.cluster import SpectralClustering
from sklearn.datasets import make_blobs, make_moons
from timing import BenchmarkRow, format_shape, time_call, time_warm_call

import softclust as sc


def _compare_with_peer(title: str, data: np.ndarray, true_labels: np.ndarray) -> BenchmarkRow:
    k = int(true_labels.max()) + 1
    seconds, fit = time_warm_call(partial(sc.spectral, data, k, progress=False))
    peer = SpectralClustering(k, affinity="nearest_neighbors", random_state=0, n_jobs=-1)
    with warnings.catch_warnings(action="ignore"):  # The peer warns about a disconnected graph.
        peer_seconds, labels = time_call(partial(peer.fit_predict, data))
    score, peer_score = (
        float(sc.adjusted_rand(true_labels, predicted_labels)) for predicted_labels in (fit.labels.values, labels)
    )
    case = f"spectral, {title}, {format_shape(data, k)} (adjusted Rand {score:.2f} against {peer_score:.2f})"
    return BenchmarkRow(case, seconds, peer_seconds, "scikit-learn", 3)


def benchmark_spectral() -> Iterator[BenchmarkRow]:
    """Spectral clustering."""
    yield _compare_with_peer("moons", *make_moons(50_000, noise=0.08, random_state=0))
    yield _compare_with_peer("blobs", *make_blobs(10_000, 16, centers=5, cluster_std=3, random_state=0))
    yield _compare_with_peer("blobs", *make_blobs(50_000, 2, centers=5, random_state=3))
    data, _ = make_moons(1_000_000, noise=0.08, random_state=0)
    seconds, _ = time_call(partial(sc.spectral, data, 2, progress=False))
    yield BenchmarkRow(f"spectral, moons, {format_shape(data, 2)}", seconds, 60, "a minute", 1)
