"""Sparse matrices, against scikit-learn's k-means."""

import tracemalloc
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from timing import BenchmarkRow, time_call, time_per_pass

import softclust as sc

N, P, NONZEROS_PER_ROW, K = 100_000, 50_000, 80, 50
PASS_COUNT = 10


def make_documents() -> tuple[csr_array, np.ndarray]:
    """Return unit-norm document vectors and their topics. A quarter of each row's terms are specific to its topic."""
    rng = np.random.default_rng(0)
    topics, topic_term_count = rng.integers(K, size=N), NONZEROS_PER_ROW // 4
    term_indices = rng.integers(P, size=(N, NONZEROS_PER_ROW), dtype=np.int32)
    term_indices[:, :topic_term_count] = rng.integers(P, size=(K, 500))[
        topics[:, None], rng.integers(500, size=(N, topic_term_count))
    ]
    indptr = np.arange(N + 1, dtype=np.int32) * NONZEROS_PER_ROW
    data = csr_array((rng.uniform(0.5, 1.5, N * NONZEROS_PER_ROW), term_indices.ravel(), indptr), shape=(N, P))
    data.sum_duplicates()
    return normalize(data), topics


def benchmark_sparse_data() -> Iterator[BenchmarkRow]:
    """A sparse matrix of 100,000 × 50,000, with 80 nonzeros per row and k=50."""
    data, _ = make_documents()
    initial_centers = np.stack([data[20 * j : 20 * (j + 1)].mean(axis=0) for j in range(K)])
    seconds, peer = time_call(lambda: KMeans(K, init=initial_centers, n_init=1, max_iter=PASS_COUNT, tol=0).fit(data))
    peer_seconds = seconds / peer.n_iter_
    yield BenchmarkRow(
        "kmeans, per pass",
        time_per_pass(sc.kmeans, data, initial_centers, PASS_COUNT),
        peer_seconds,
        "scikit-learn",
        target=3,
    )
    yield BenchmarkRow(
        "fcm, per pass",
        time_per_pass(sc.fcm, data, initial_centers, PASS_COUNT, m=1.1),
        peer_seconds,
        "scikit-learn's k-means",
        target=2,
    )

    tracemalloc.start()
    fit = sc.fcm(data, K, m=1.1, init=initial_centers, max_iter=3, tol=0, progress=False)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    allowed_bytes = data.data.nbytes + data.indices.nbytes + fit.nbytes + 4 * initial_centers.nbytes
    baseline_name = "the non-zeros, the result and 4 copies of the centres"
    yield BenchmarkRow(
        "fcm, extra memory", peak_bytes / 1e6, allowed_bytes / 1e6, baseline_name, target=1, is_overhead=True, unit="MB"
    )
