"""Relational clustering of a dissimilarity matrix, against NumPy's matrix product."""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from timing import BenchmarkRow, make_blobs, time_call, time_warm_call

import softclust as sc

N, K = 6_000, 10
SHORT_PASS_COUNT, LONG_PASS_COUNT = 5, 45


def benchmark_relational() -> Iterator[BenchmarkRow]:
    """A pass over a 6,000² dissimilarity matrix with k=10, as the difference between a long and a short call."""
    data, centers = make_blobs(N, 16, K)
    matrix, initial_memberships = cdist(data, data), np.eye(K)[cdist(data, centers).argmin(axis=1)]
    product_seconds, _ = time_call(partial(np.matmul, matrix, initial_memberships))
    for algorithm, keywords in ((sc.fcm, {}), (sc.ecm, {"alpha": 1, "delta": 10})):
        call = partial(
            algorithm,
            matrix,
            K,
            metric="precomputed",
            m=1.1,
            init=initial_memberships,
            tol=0,
            progress=False,
            **keywords,
        )
        (short_run_seconds, short_fit), (long_run_seconds, long_fit) = (
            time_warm_call(partial(call, max_iter=pass_count)) for pass_count in (SHORT_PASS_COUNT, LONG_PASS_COUNT)
        )
        seconds = (long_run_seconds - short_run_seconds) / int(long_fit.n_iter - short_fit.n_iter)
        yield BenchmarkRow(f"{algorithm.__name__}, per pass", seconds, product_seconds, "NumPy's `D @ W`", target=1.5)

    data, _ = make_blobs(1_000_000, 4, 5)
    tracemalloc.start()
    sc.fcm(data, 5, metric="cityblock", progress=False)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield BenchmarkRow(
        "fcm of 1,000,000 objects, extra memory", peak_bytes / 1e6, 2000, "2 GB", target=1, is_overhead=True, unit="MB"
    )
