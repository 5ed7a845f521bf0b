"""The computation of DTW and Gower dissimilarity matrices, against dtaidistance and gower."""

from collections.abc import Iterator

import numba
import numpy as np
import pandas as pd
from timing import BenchmarkRow, time_call, time_warm_call

import softclust as sc
from softclust.metrics import fit_metric


def _make_mixed_table(n: int) -> pd.DataFrame:
    """Return six numeric and four categorical columns. The latter have dtype object, which the peer requires."""
    rng = np.random.default_rng(0)
    numbers = {f"x{column}": rng.uniform(size=n) for column in range(6)}
    categories = {f"kind{column}": pd.Series(rng.choice(list("abcde"), n), dtype=object) for column in range(4)}
    return pd.DataFrame(numbers | categories)


def _benchmark_dtw(series: np.ndarray, band: int | None) -> BenchmarkRow:
    from dtaidistance import dtw

    metric, window = ("dtw", None) if band is None else (f"dtw({band})", band + 1)
    seconds, matrix = time_warm_call(lambda: sc.dissimilarity(series, metric))
    parallel = numba.get_num_threads() > 1  # Both libraries use all cores, or one under NUMBA_NUM_THREADS=1.
    peer_seconds, expected = time_call(lambda: dtw.distance_matrix_fast(series, window=window, parallel=parallel))
    np.testing.assert_allclose(matrix, expected, rtol=1e-10)
    case = f"{metric} matrix, {len(series):,} series of {series.shape[1]} steps"
    return BenchmarkRow(case, seconds, peer_seconds, "dtaidistance in C", 10 if band is None else None)


def _benchmark_gower(table: pd.DataFrame) -> BenchmarkRow:
    import gower

    seconds, matrix = time_warm_call(lambda: sc.dissimilarity(table, "gower"))
    peer_seconds, expected = time_call(
        lambda: gower.gower_matrix(table, cat_features=(table.dtypes == "object").to_numpy())
    )
    np.testing.assert_allclose(matrix[:100], expected[:100], atol=1e-6)
    return BenchmarkRow(
        f"gower matrix, {len(table):,} rows of 6 numbers and 4 categories", seconds, peer_seconds, "gower", 20
    )


def _benchmark_landmark_distances(data: object, metric: str, square_row: BenchmarkRow, pair_count: int) -> BenchmarkRow:
    """Compare the time per pair to 500 landmarks with that of `square_row`, which timed `pair_count` pairs."""
    fitted_metric = fit_metric(data, metric)
    landmarks = fitted_metric.take_objects(np.arange(500))
    seconds = time_warm_call(lambda: fitted_metric.compute_cross_matrix(landmarks))[0]
    case = f"{metric}, {fitted_metric.n:,} objects to 500 landmarks, per pair"
    return BenchmarkRow(
        case,
        1e9 * seconds / (500 * fitted_metric.n),
        1e9 * square_row.value / pair_count,
        "in the matrix",
        is_overhead=True,
        unit="ns",
    )


def benchmark_metrics() -> Iterator[BenchmarkRow]:
    """Dissimilarity matrices."""
    random_walks = np.random.default_rng(0).standard_normal((2000, 128)).cumsum(axis=1)
    yield (square_row := _benchmark_dtw(random_walks[:500], band=None))
    yield _benchmark_dtw(random_walks[:500], band=10)
    yield _benchmark_landmark_distances(random_walks, "dtw", square_row, pair_count=500 * 499 // 2)
    yield (square_row := _benchmark_gower(_make_mixed_table(10_000)))
    yield _benchmark_landmark_distances(_make_mixed_table(200_000), "gower", square_row, pair_count=10_000**2)
