"""k-medoids against FasterPAM, and EVCLUS against R's evclust."""

from collections.abc import Iterator
from functools import partial

from scipy.spatial.distance import cdist
from timing import BenchmarkRow, make_blobs, time_call, time_warm_call

import softclust as sc

_R_SWEEP_SECONDS = 2.3 / 19  # Per sweep of R's kevclus, recorded once on the same kind of machine.


def _benchmark_pam(p: int) -> Iterator[BenchmarkRow]:
    import kmedoids

    data, _ = make_blobs(6_000, p, 10)
    matrix, case = cdist(data, data), f"`medoids(m=1)`, 6,000² from {p} features, k=10"
    seconds, fit = time_warm_call(partial(sc.medoids, matrix, 10, m=1, metric="precomputed", progress=False))
    peer_seconds, peer_result = time_call(partial(kmedoids.fasterpam, matrix, 10, random_state=0))
    yield BenchmarkRow(case, seconds, peer_seconds, "FasterPAM", 2)
    # Rounded, because the two libraries sum the same terms in different orders.
    yield BenchmarkRow(
        f"{case}, loss", round(float(fit.objective), 6), round(peer_result.loss, 6), "FasterPAM", 1, unit=""
    )


def _benchmark_evclus_sweep() -> BenchmarkRow:
    data, _ = make_blobs(1_000, 2, 3)
    fit = partial(sc.evclus, cdist(data, data), 3, metric="precomputed", tol=0, progress=False)
    short_run_seconds, long_run_seconds = (
        time_warm_call(partial(fit, max_iter=sweep_count))[0] for sweep_count in (1, 201)
    )
    return BenchmarkRow(
        "`evclus` sweep, 1,000 objects, k=3, all pairs",
        (long_run_seconds - short_run_seconds) / 200,
        _R_SWEEP_SECONDS,
        "R's kevclus",
        50,
    )


def benchmark_pairwise_algorithms() -> Iterator[BenchmarkRow]:
    """k-medoids and EVCLUS on a dissimilarity matrix."""
    for p in (2, 8, 32):
        yield from _benchmark_pam(p)
    yield _benchmark_evclus_sweep()
