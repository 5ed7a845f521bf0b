"""k-means against scikit-learn, and the other algorithms against their peers and against FCM."""

import contextlib
import io
from collections.abc import Iterator
from functools import partial

import fcmeans
import numpy as np
from evclust.ecm import ecm
from fuzzy import fit_with_pass_count
from sklearn.cluster import KMeans
from timing import (
    EXTREME_SHAPES,
    SHAPES,
    BenchmarkRow,
    format_shape,
    load_digit_images,
    load_image_pixels,
    make_blobs,
    time_call,
    time_per_pass,
    time_warm_call,
)

import softclust as sc


def benchmark_kmeans_convergence(
    data: np.ndarray, initial_centers: np.ndarray, target: float, prefix: str = ""
) -> BenchmarkRow:
    k, times = len(initial_centers), {}
    seconds, fit = time_warm_call(
        partial(sc.kmeans, data, k, init=initial_centers, tol=0, max_iter=2000, progress=False)
    )
    for method in ("elkan", "lloyd"):
        times[method], model = time_call(
            partial(KMeans(k, init=initial_centers, tol=0, max_iter=2000, algorithm=method).fit, data), min_repeats=2
        )
    peer = min(times, key=times.__getitem__)
    label_note = "" if (model.labels_ == fit.labels.values).all() else ", other labels"
    return BenchmarkRow(
        prefix + format_shape(data, k), seconds, times[peer], f"{peer.capitalize()}{label_note}", target
    )


def benchmark_kmeans() -> Iterator[BenchmarkRow]:
    """k-means against scikit-learn, until convergence from the same initial centres."""
    for shape, target in zip(SHAPES + EXTREME_SHAPES, (4, 3, *[2] * 10), strict=True):
        yield benchmark_kmeans_convergence(*make_blobs(*shape), target)
    yield benchmark_kmeans_convergence(*load_image_pixels(16), 2, "photograph, ")
    yield benchmark_kmeans_convergence(*load_digit_images(), 2, "digits, ")
    cases = [(make_blobs(*shape)[0], shape[2]) for shape in SHAPES + EXTREME_SHAPES]
    for data, k in [
        *cases,
        (load_image_pixels(16)[0], 16),
        (load_digit_images()[0], 10),
        (sc.datasets.iris().features.values, 3),
    ]:
        seconds, fit = time_warm_call(partial(sc.kmeans, data, k, progress=False))
        peer_seconds, model = time_call(partial(KMeans(k, random_state=0).fit, data))
        yield BenchmarkRow(
            f"default call, {format_shape(data, k)}",
            seconds,
            peer_seconds,
            f"objective {model.inertia_ / float(fit.objective) - 1:+.1e}",
            1,
        )


def _fit_numpy_ecm(data: np.ndarray, centers: np.ndarray, delta: float, pass_count: int) -> np.ndarray:
    """Return the centres of ECM with m = 2 and α = 1, computed with matrix products and in-place operations."""
    k = len(centers)
    subset_indicators = (np.arange(1, 2**k)[:, None] >> np.arange(k) & 1).astype(float)
    sizes, squared_norms = subset_indicators.sum(1), (data**2).sum(1)[:, None]
    for _ in range(pass_count):
        barycenters = subset_indicators @ centers / sizes[:, None]
        mass = data @ (-2 * barycenters.T)
        mass += squared_norms
        mass += (barycenters**2).sum(1)
        np.divide(1 / sizes, mass, out=mass)
        mass /= (mass.sum(1) + delta**-2)[:, None]
        mass *= mass
        centers = np.linalg.solve(
            subset_indicators.T * (mass.sum(0) / sizes) @ subset_indicators, subset_indicators.T @ (mass.T @ data)
        )
    return centers


def _count_evclust_passes(data: np.ndarray, initial_centers: np.ndarray) -> int:
    with contextlib.redirect_stdout(io.StringIO()) as log:
        ecm(data, len(initial_centers), g0=initial_centers, delta=6, epsi=20)
    return sum(line.startswith("[") for line in log.getvalue().splitlines()) - 1


def benchmark_variants() -> Iterator[BenchmarkRow]:
    """ECM, GK, PCM, RKM and PFCM, per pass."""
    data, initial_centers = make_blobs(2_000, 4, 6)
    seconds, pass_count = time_call(partial(_count_evclust_passes, data, initial_centers))
    yield BenchmarkRow(
        f"ECM, {format_shape(data, 6)}, {pass_count} passes",
        time_per_pass(sc.ecm, data, initial_centers, pass_count, m=2, alpha=1, delta=6, subsets="all"),
        seconds / pass_count,
        "evclust",
        1000,
    )
    data, initial_centers = make_blobs(100_000, 8, 6)
    peer_seconds = time_call(partial(_fit_numpy_ecm, data, initial_centers, 6.0, 30))[0] / 30
    yield BenchmarkRow(
        f"ECM, {format_shape(data, 6)}",
        time_per_pass(sc.ecm, data, initial_centers, m=2, alpha=1, delta=6, subsets="all"),
        peer_seconds,
        "vectorised NumPy",
        20,
    )
    data, initial_centers = make_blobs(200_000, 8, 6)
    seconds, (pass_count, _) = time_call(
        partial(fit_with_pass_count, fcmeans.GK, data, n_clusters=6, max_iter=30, error=1e-9)
    )
    yield BenchmarkRow(
        f"GK, {format_shape(data, 6)}",
        time_per_pass(sc.gk, data, initial_centers, m=2),
        seconds / pass_count,
        "fuzzy-c-means",
        10,
    )
    for n, p, k in [(200_000, 8, 6), *SHAPES, (100_000, 4, 30)]:
        data, initial_centers = make_blobs(n, p, k)
        fcm_seconds, fixed_parameters = (
            time_per_pass(sc.fcm, data, initial_centers, m=2),
            {"m": 2, "gamma": float(p), "exclusive": False},
        )
        threshold = float(sc.rkm(data, k, init=initial_centers, max_iter=1, tol=0).threshold)
        for algorithm, keywords, target in (
            (sc.pcm, fixed_parameters, 1.3),
            (sc.rkm, {"threshold": threshold}, 1.3),
            (sc.pfcm, fixed_parameters, 1.5 if k == 6 else None),
        ):
            yield BenchmarkRow(
                f"{algorithm.__name__}, {format_shape(data, k)}",
                time_per_pass(algorithm, data, initial_centers, **keywords),
                fcm_seconds,
                "fcm",
                target,
                is_overhead=True,
            )
