"""The partition comparison indices, against scikit-learn, SciPy and vectorized NumPy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial.distance import pdist
from sklearn import metrics
from timing import BenchmarkRow, time_call, time_warm_call

import softclust as sc

_SUBSETS = np.arange(16)[:, None] >> np.arange(4) & 1


def _compute_pdist_rand(u: np.ndarray, v: np.ndarray) -> float:
    return 1 - np.abs(pdist(u, "cityblock") - pdist(v, "cityblock")).mean() / 2


def _reduce_over_clusters(combine: Any, tnorm: Any, u: np.ndarray) -> np.ndarray:
    result = np.zeros((len(u), len(u)))
    for column in u.T:
        combine(result, tnorm(column[:, None], column), out=result)
    return result


def _compute_rand_from_relations(left: tuple[np.ndarray, ...], right: tuple[np.ndarray, ...]) -> float:
    a, b, c, d = ((conjunction := np.minimum(x, y)).sum() - conjunction.trace() for x in left for y in right)
    return (a + d) / (a + b + c + d)


def _compute_quere_rand(u: np.ndarray, v: np.ndarray) -> float:
    return _compute_rand_from_relations(*((x := _reduce_over_clusters(np.add, np.minimum, p), 1 - x) for p in (u, v)))


def _compute_campello_rand(u: np.ndarray, v: np.ndarray) -> float:
    def compute_relations(p: np.ndarray) -> tuple[np.ndarray, ...]:
        different_cluster = np.zeros((len(p), len(p)))
        for j, column in enumerate(p.T):
            np.maximum(different_cluster, np.minimum(column[:, None], np.delete(p, j, 1).max(1)), out=different_cluster)
        return _reduce_over_clusters(np.maximum, np.minimum, p), different_cluster

    return _compute_rand_from_relations(compute_relations(u), compute_relations(v))


def _compute_hullermeier_index(is_adjusted: bool, u: np.ndarray, v: np.ndarray) -> float:
    x, y = (_reduce_over_clusters(np.add, np.minimum, p)[np.triu_indices(len(p), 1)] for p in (u, v))
    differences = np.abs(x - y)
    if not is_adjusted:
        return (a := ((1 - differences) * x * y).sum()) / (a + differences.sum())
    pooled_sum, x_sum, y_sum = (np.sort(z) @ (2 * np.arange(len(z)) - len(z) + 1.0) for z in (np.r_[x, y], x, y))
    return 1 - differences.mean() / ((pooled_sum - x_sum - y_sum) / len(x) ** 2)


def _compute_credal_rand(variant: str, u: np.ndarray, v: np.ndarray) -> float:
    disjoint = (_SUBSETS @ _SUBSETS.T == 0)[1:, 1:].astype(float)
    is_singleton = _SUBSETS.sum(1) == 1
    left, right = (
        (
            1 - np.outer(1 - m[:, 0], 1 - m[:, 0]),
            m[:, is_singleton] @ m[:, is_singleton].T,
            m[:, 1:] @ disjoint @ m[:, 1:].T,
        )
        for m in (u, v)
    )
    e, s, t = (x - y for x, y in zip(left, right, strict=True))
    ignorance = e + s + t
    distances = (
        (abs(e) + abs(s) + abs(t)) / 2 if variant == "belief" else np.sqrt((e * e + s * s + t * t + ignorance * e) / 2)
    )
    return 1 - (distances.sum() - distances.trace()) / (len(u) * (len(u) - 1))


def _compare_with_peer(case: str, function: Any, peer: Any, peer_name: str, target: float) -> BenchmarkRow:
    (seconds, value), (peer_seconds, expected) = time_warm_call(function), time_call(peer, min_repeats=2)
    assert abs(float(value) - expected) < 1e-6, (case, float(value), expected)
    return BenchmarkRow(case, seconds, peer_seconds, peer_name, target)


def _benchmark_label_indices(rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    a, b = rng.integers(10, size=(2, 10**7))
    string_labels = [pd.Series(np.array(list("abcdefghij"))[x[: 10**6]]) for x in (a, b)]
    high_cardinality_labels = rng.integers(10**5, size=(2, 10**6))
    cases = {
        "10⁷ labels": ((a, b), 30),
        "100 labels": ((a[:100], b[:100]), 2),
        "10⁶ strings": (string_labels, 2),
        "10⁶ labels of 10⁵ values": (high_cardinality_labels, 2),
    }
    for case, (operands, target) in cases.items():
        yield _compare_with_peer(
            f"adjusted_rand, {case}",
            partial(sc.adjusted_rand, *operands),
            partial(metrics.adjusted_rand_score, *operands),
            "scikit-learn",
            target,
        )
    yield _compare_with_peer(
        "nmi, 10⁷ labels", partial(sc.nmi, a, b), partial(metrics.normalized_mutual_info_score, a, b), "scikit-learn", 2
    )


def _benchmark_matching(rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    small_seconds, large_seconds = (
        time_warm_call(partial(sc.transfer_distance, *rng.integers(n // 10, size=(2, n))))[0] for n in (10**5, 10**6)
    )
    yield BenchmarkRow(
        "transfer_distance, 10⁶ labels of 10⁵ values", large_seconds, small_seconds, "a tenth of both", is_overhead=True
    )


def _benchmark_linear_indices(rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    u, v = rng.dirichlet(np.ones(10), (2, 10**6))
    product_seconds = time_call(lambda: u.T @ v)[0]
    indices = {name: getattr(sc, name) for name in ("qf", "qf_continuous", "transfer_distance")}
    indices |= {f"rand, {variant}": partial(sc.rand, variant=variant) for variant in ("anderson", "quere", "frigui")}
    for name, index in indices.items():
        yield BenchmarkRow(
            f"{name}, 10⁶ × 10",
            time_warm_call(partial(index, u, v))[0],
            product_seconds,
            "U.T @ V",
            4,
            is_overhead=True,
        )
    yield BenchmarkRow(
        "credal consistency, 10⁶ × 10",
        time_warm_call(partial(sc.credal_rand, u, v, variant="consistency"))[0],
        product_seconds,
        "U.T @ V",
        is_overhead=True,
    )
    yield BenchmarkRow(
        "hullermeier against labels, 10⁶ × 10",
        time_warm_call(partial(sc.rand, u.argmax(1), v))[0],
        product_seconds,
        "U.T @ V",
        is_overhead=True,
    )
    yield BenchmarkRow(
        "compare, 10⁶ × 10",
        time_warm_call(partial(sc.compare, u, v, progress=False))[0],
        5,
        "the limit",
        1,
        is_overhead=True,
    )


def _benchmark_quadratic_indices(rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    u, v = rng.dirichlet(np.ones(8), (2, 10_000))
    yield _compare_with_peer(
        "hullermeier Rand, 10,000 × 8", partial(sc.rand, u, v), partial(_compute_pdist_rand, u, v), "pdist", 40
    )
    u, v = u[:5000], v[:5000]
    for case, index, peer in (
        ("hullermeier Jaccard", sc.jaccard, partial(_compute_hullermeier_index, False)),
        ("hullermeier adjusted", sc.adjusted_rand, partial(_compute_hullermeier_index, True)),
        ("quere, minimum", partial(sc.rand, variant="quere", tnorm="minimum"), _compute_quere_rand),
        ("campello, minimum", partial(sc.rand, variant="campello", tnorm="minimum"), _compute_campello_rand),
    ):
        yield _compare_with_peer(f"{case}, 5,000 × 8", partial(index, u, v), partial(peer, u, v), "NumPy", 30)
    masses = rng.dirichlet(np.ones(16), (2, 5000))
    names = ["{" + ",".join(map(str, np.flatnonzero(row))) + "}" for row in _SUBSETS]
    operands = [xr.DataArray(m, {"subset": names}, ("object", "subset")) for m in masses]
    for variant in ("jousselme", "belief"):
        yield _compare_with_peer(
            f"credal {variant}, 5,000 × 16",
            partial(sc.credal_rand, *operands, variant=variant),
            partial(_compute_credal_rand, variant, *masses),
            "NumPy",
            30,
        )


def benchmark_comparison_indices() -> Iterator[BenchmarkRow]:
    """Partition comparison indices."""
    for benchmark in (
        _benchmark_label_indices,
        _benchmark_matching,
        _benchmark_linear_indices,
        _benchmark_quadratic_indices,
    ):
        yield from benchmark(np.random.default_rng(0))
