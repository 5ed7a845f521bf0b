"""The rows of docs/performance.md, selected from the other sections."""

from collections.abc import Callable, Iterator
from itertools import chain, islice

import comparison
import dissimilarities
import embeddings
import fuzzy
import graphs
import medoids
import mixtures
import sparse_data
import systems
import variants
from timing import SHAPES, BenchmarkRow, make_blobs


def _rename_rows(section: Callable[[], Iterator[BenchmarkRow]], *cases: str | None) -> Iterator[BenchmarkRow]:
    """Return the first rows of `section` with `cases` as their names, skipping those whose name is None."""
    rows = islice(section(), len(cases))
    return (
        row._replace(case=case, is_overhead=False, target=None) for case, row in zip(cases, rows, strict=True) if case
    )


def benchmark_overview() -> Iterator[BenchmarkRow]:
    """The most common tasks."""
    narrow_blobs, wide_blobs = make_blobs(*SHAPES[0]), make_blobs(*SHAPES[3])
    for data, initial_centers in (narrow_blobs, wide_blobs):
        yield fuzzy.benchmark_fcm_pass(data, initial_centers, 2, 2, "`fcm` pass, ")
    for data, initial_centers in (narrow_blobs, wide_blobs):
        yield variants.benchmark_kmeans_convergence(data, initial_centers, 2, "`kmeans` to convergence, ")
    yield from _rename_rows(
        variants.benchmark_variants, "`ecm` pass, 2,000 × 4, k=6", None, "`gk` pass, 200,000 × 8, k=6"
    )
    yield from _rename_rows(mixtures.benchmark_mixtures, "`gmm` pass, 200,000 × 8, k=6")
    yield from _rename_rows(graphs.benchmark_spectral, "`spectral`, 50,000 × 2", "`spectral`, 10,000 × 16")
    yield from _rename_rows(sparse_data.benchmark_sparse_data, "`kmeans` pass, sparse 100,000 × 50,000, k=50")
    yield from _rename_rows(medoids.benchmark_pairwise_algorithms, "`medoids`, a matrix of 6,000², k=10")
    yield from _rename_rows(dissimilarities.benchmark_metrics, "DTW matrix, 500 series of 128 steps")
    yield from _rename_rows(comparison.benchmark_comparison_indices, "`adjusted_rand`, 10⁷ labels")
    yield systems.benchmark_csv_to_csv()
    yield from _rename_rows(
        systems.benchmark_processes, "a new process that fits iris", "the same, with no kernel compiled yet"
    )
    yield from _rename_rows(fuzzy.benchmark_small_inputs, "one `fcm` run on iris")


def benchmark_embeddings_overview() -> Iterator[BenchmarkRow]:
    """Embeddings."""
    for case in chain(embeddings.generate_cases("overlapping"), embeddings.load_real_cases()):
        yield embeddings.benchmark_default_call(*case)
        yield embeddings.benchmark_quick_call(*case)
        yield embeddings.benchmark_fixed_passes(*case)
