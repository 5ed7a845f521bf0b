"""High-dimensional float32 data with many clusters, against faiss, SuperKMeans and scikit-learn-intelex.

Every library assigns all objects. SOFTCLUST_EMBEDDINGS adds real embeddings, as PATH=K entries: a.npy=256,b.npy=77
"""

import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from sklearnex.cluster import KMeans
from superkmeans import SuperKMeans
from timing import BenchmarkRow, format_shape, time_call, time_warm_call

import softclust as sc

SHAPES = [(100_000, 128, 256), (100_000, 384, 100), (60_000, 768, 1_000)]
CENTER_STDS = {"clear": 1.5, "overlapping": 0.7}  # Standard deviation of the centres. That of a cluster is 1.
_LATENT_FEATURE_COUNT, _PASS_COUNT = 24, 20
CentersAndLabels = tuple[np.ndarray, np.ndarray]  # Centres and labels.
EmbeddingCase = tuple[np.ndarray, int, str]  # The data, k and a title.


def make_embeddings(n: int, p: int, k: int, center_std: float) -> np.ndarray:
    """Return clusters in 24 latent features, rotated into p features, plus noise with 1/4 of a cluster's variance."""
    rng = np.random.default_rng(0)
    points = (
        rng.standard_normal((n, _LATENT_FEATURE_COUNT))
        + rng.normal(0, center_std, (k, _LATENT_FEATURE_COUNT))[rng.integers(k, size=n)]
    )
    data = rng.standard_normal((n, p), np.float32) * np.float32(np.sqrt(_LATENT_FEATURE_COUNT / 4 / p))
    data += points.astype(np.float32) @ np.linalg.qr(rng.standard_normal((p, _LATENT_FEATURE_COUNT)))[0].T.astype(
        np.float32
    )
    return data


def _fit_faiss(data: np.ndarray, k: int, initial_centers: np.ndarray | None = None) -> CentersAndLabels:
    options = {} if initial_centers is None else {"niter": _PASS_COUNT, "max_points_per_centroid": len(data)}
    model = faiss.Kmeans(data.shape[1], k, min_points_per_centroid=1, **options)
    model.train(data, init_centroids=initial_centers)
    return model.centroids, model.assign(data)[1]


def _fit_superkmeans(data: np.ndarray, k: int, initial_centers: np.ndarray | None = None) -> CentersAndLabels:
    """Fit SuperKMeans. It accepts no initial centres, so `initial_centers` only selects the fixed-pass mode."""
    full_data_options = {"sampling_fraction": 1.0, "max_points_per_cluster": len(data), "hierarchical": False}
    options: dict[str, Any] = (
        {} if initial_centers is None else {"iters": _PASS_COUNT, "early_termination": False, **full_data_options}
    )
    model = SuperKMeans(k, data.shape[1], **options)
    centers = model.train(data)
    return centers, model.assign(data, centers)


def _fit_intelex(data: np.ndarray, k: int, initial_centers: np.ndarray) -> CentersAndLabels:
    with warnings.catch_warnings(action="ignore"):
        model = KMeans(k, init=initial_centers, n_init=1, max_iter=_PASS_COUNT, tol=0).fit(data)
    return model.cluster_centers_, model.labels_


def _compute_inertia(data: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> float:
    chunks = (slice(offset, offset + 4096) for offset in range(0, len(data), 4096))
    return sum(float(np.square(data[chunk] - centers[labels[chunk]]).sum(dtype=float)) for chunk in chunks)


def _compare_with_peer(
    case: str, data: np.ndarray, call: Callable[[], Any], peer: Any, peer_name: str, target: float
) -> BenchmarkRow:
    (seconds, fit), (peer_seconds, peer_result) = time_warm_call(call), time_call(peer, min_repeats=2)
    relative_excess = (
        _compute_inertia(data, *peer_result) / _compute_inertia(data, fit.centers.values, fit.labels.values) - 1
    )
    return BenchmarkRow(case, seconds, peer_seconds, f"{peer_name}, objective {relative_excess:+.1%}", target)


def benchmark_default_call(data: np.ndarray, k: int, title: str) -> BenchmarkRow:
    call = partial(sc.kmeans, data, k, progress=False)
    return _compare_with_peer(
        f"kmeans, {title}, {format_shape(data, k)}", data, call, partial(_fit_faiss, data, k), "faiss", 3
    )


def benchmark_quick_call(data: np.ndarray, k: int, title: str, name: str = "kmeans") -> BenchmarkRow:
    call = partial(getattr(sc, name), data, k, effort="quick", progress=False)
    return _compare_with_peer(
        f"quick {name}, {title}, {format_shape(data, k)}",
        data,
        call,
        partial(_fit_superkmeans, data, k),
        "SuperKMeans",
        1,
    )


def benchmark_fixed_passes(data: np.ndarray, k: int, title: str) -> BenchmarkRow:
    initial_centers, peers = (
        data[:k],
        {"faiss": _fit_faiss, "SuperKMeans": _fit_superkmeans, "scikit-learn-intelex": _fit_intelex},
    )
    seconds = time_warm_call(
        partial(sc.kmeans, data, k, init=initial_centers, max_iter=_PASS_COUNT, tol=0, progress=False)
    )[0]
    times = {name: time_call(partial(peer, data, k, initial_centers), min_repeats=2)[0] for name, peer in peers.items()}
    fastest = min(times, key=times.__getitem__)
    return BenchmarkRow(f"kmeans, 20 passes, {title}, {format_shape(data, k)}", seconds, times[fastest], fastest, 1.5)


def benchmark_fcm_overhead(data: np.ndarray, k: int, title: str, kmeans_row: BenchmarkRow) -> BenchmarkRow:
    """Time `fcm` without a warm-up call, which could be too slow. A quick fit must already have loaded the kernels."""
    seconds = time_call(partial(sc.fcm, data, k, progress=False))[0]
    return BenchmarkRow(
        f"fcm, {title}, {format_shape(data, k)}", seconds, kmeans_row.value, "kmeans", 2, is_overhead=True
    )


def generate_cases(title: str) -> Iterator[EmbeddingCase]:
    return ((make_embeddings(n, p, k, CENTER_STDS[title]), k, title) for n, p, k in SHAPES)


def load_real_cases() -> Iterator[EmbeddingCase]:
    for entry in filter(None, os.environ.get("SOFTCLUST_EMBEDDINGS", "").split(",")):
        path, k = entry.rsplit("=", 1)
        yield np.load(path).astype(np.float32), int(k), Path(path).stem


def benchmark_embeddings() -> Iterator[BenchmarkRow]:
    """Embeddings: default calls, quick calls, and 20 passes from the same initial centres."""
    for case in chain(*map(generate_cases, CENTER_STDS), load_real_cases()):
        yield (kmeans_row := benchmark_default_call(*case))
        yield benchmark_quick_call(*case)
        yield benchmark_fixed_passes(*case)
        yield benchmark_quick_call(*case, name="fcm")
        yield benchmark_fcm_overhead(*case, kmeans_row)


def benchmark_quick_fits() -> Iterator[BenchmarkRow]:
    """Every algorithm with effort="quick", on a shape that those with covariances also fit within a minute."""
    for name in sc.BUILT_IN:
        yield benchmark_quick_call(
            make_embeddings(30_000, 128, 50, CENTER_STDS["overlapping"]), 50, "overlapping", name
        )
