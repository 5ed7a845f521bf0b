"""Results on sparse matrices must match those on the equivalent dense arrays."""

import tracemalloc
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import pdist

import softclust as sc
from softclust.backends import sparse as geometry
from softclust.backends.dense import DenseBackend
from softclust.backends.scaling import FeatureScaling
from softclust.data.conversion import to_table
from softclust.sklearn import KMeans

ALGORITHM_OPTIONS = {
    "kmeans": {},
    "fcm": {"m": 1.3},
    "rkm": {"threshold": 1.05},
    "pcm": {"m": 1.5, "gamma": 20.0, "exclusive": True},
    "pfcm": {"m": 1.3, "gamma": 20.0, "exclusive": True},
    "ecm": {"m": 1.3, "delta": 30.0},
    "gk": {"m": 1.5},
}
ALGORITHM_METRIC_PAIRS = [(name, "euclidean") for name in ALGORITHM_OPTIONS] + [
    (name, "cosine") for name in list(ALGORITHM_OPTIONS)[:5]
]


class CustomMethod(sc.Method):
    def memberships(self, costs, block):
        weights = np.exp(-costs / costs.min(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)


def reduce_sample_limits(monkeypatch):
    """Lower the size thresholds so that a small matrix stays sparse and only its samples are densified."""
    monkeypatch.setattr(geometry, "MAX_DENSIFIED_CELLS", 2000)
    for module in ("dense", "matrix", "sparse"):
        monkeypatch.setattr(f"softclust.backends.{module}.MAX_SAMPLE_VALUES", 2000)


@pytest.fixture
def force_sparse_backend(monkeypatch):
    """Disable densification, so that small matrices use the code path of large, wide matrices."""
    monkeypatch.setattr(geometry, "MAX_DENSIFIED_CELLS", 0)
    monkeypatch.setattr(geometry, "MAX_NARROW_FEATURES", 16)


def make_topic_data(n=301, p=37, k=3, seed=0):
    """Return a dense document-term matrix with topic-specific word rates, and the topic labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % k
    rates = np.where(np.arange(p) % k == labels[:, None], 30.0, 2.0) / p
    dense = rng.poisson(rates) * rng.uniform(0.5, 1.5, (n, p))
    dense[np.arange(n), labels] += 1
    return dense, labels


def compute_initial_centers(dense, k=3):
    return np.stack([np.nanmean(dense[j::k][:9], axis=0) for j in range(k)])


def assert_fits_close(actual, expected, tolerance=1e-8):
    for name in ("partition", "centers", "objective", "labels"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name)


def fit_sparse_and_dense(algorithm, dense, **options):
    options = {"init": compute_initial_centers(dense), "max_iter": 6, "tol": 0, "accelerate": False, **options}
    fit = (
        CustomMethod().fit if algorithm == "custom" else partial(getattr(sc, algorithm), **ALGORITHM_OPTIONS[algorithm])
    )
    return (fit(data, 3, **options) for data in (sparse.csr_array(dense), dense))


@pytest.mark.parametrize(("algorithm", "metric"), ALGORITHM_METRIC_PAIRS)
@pytest.mark.parametrize("scaled", [False, True])
def test_sparse_fit_matches_dense(algorithm, metric, scaled, force_sparse_backend, rng):
    dense, _ = make_topic_data(p=7 if algorithm == "gk" else 37)
    options = {}
    if scaled:
        weights, feature_weights = rng.integers(0, 4, len(dense)), rng.uniform(0.5, 2, dense.shape[1])
        options = {"standardize": True, "weights": weights, "feature_weights": feature_weights}
    assert_fits_close(
        *fit_sparse_and_dense(algorithm, dense, metric=metric, **options), tolerance=1e-6 if algorithm == "gk" else 1e-8
    )


@pytest.mark.parametrize("algorithm", ALGORITHM_OPTIONS)
def test_default_sparse_fit_recovers_topics_as_well_as_dense(algorithm, force_sparse_backend):
    dense, labels = make_topic_data(p=6 if algorithm == "gk" else 37)
    actual, expected = (getattr(sc, algorithm)(data, 3).labels for data in (sparse.csr_array(dense), dense))
    assert sc.adjusted_rand(actual, labels) > sc.adjusted_rand(expected, labels) - 0.05


def add_missing_values(dense, rng):
    dense = np.where(rng.random(dense.shape) < 0.05, np.nan, dense)
    dense[20] = np.nan
    return dense


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize(
    ("algorithm", "metric"),
    [*ALGORITHM_METRIC_PAIRS, ("custom", "euclidean"), ("custom", "cosine")],
)
@pytest.mark.parametrize("missing", ["keep", "drop"])
def test_sparse_fit_with_missing_values_matches_dense(algorithm, metric, missing, monkeypatch, rng):
    dense = add_missing_values(make_topic_data(n=601, p=7 if algorithm == "gk" else 21)[0], rng)
    reduce_sample_limits(monkeypatch)
    actual, expected = fit_sparse_and_dense(algorithm, dense, metric=metric, missing=missing, standardize=True)
    assert_fits_close(actual, expected, tolerance=1e-6)
    assert ("n_observed" in actual) == (missing == "keep")
    if missing == "keep":
        np.testing.assert_array_equal(actual.n_observed, expected.n_observed)


@pytest.mark.parametrize("algorithm", ["kmeans", "fcm", "pcm", "ecm"])
def test_default_sparse_fit_recovers_topics_with_missing_values(algorithm, force_sparse_backend, rng):
    dense, labels = make_topic_data()
    fit = getattr(sc, algorithm)(sparse.csr_array(np.where(rng.random(dense.shape) < 0.05, np.nan, dense)), 3)
    assert sc.adjusted_rand(fit.labels, labels) > 0.6


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_custom_method_on_sparse_matches_dense(metric, force_sparse_backend):
    class Manhattan(CustomMethod):
        def costs(self, block, state):
            return np.abs(block.values[:, None] - state["centers"]).sum(axis=2)

    dense, _ = make_topic_data()
    options = {"init": compute_initial_centers(dense), "max_iter": 4, "tol": 0, "metric": metric, "standardize": True}
    for method in (CustomMethod(), Manhattan()):
        assert_fits_close(method.fit(sparse.csr_array(dense), 3, **options), method.fit(dense, 3, **options))


def test_default_fit_on_small_sparse_matrix_is_identical_to_dense(algorithm):
    dense, _ = make_topic_data(p=8)
    assert algorithm(sparse.csr_array(dense), 3).identical(algorithm(dense, 3))


@pytest.mark.parametrize("algorithm", ["kmeans", "fcm", "rkm"])
def test_default_cosine_fit_on_wide_sparse_matrix_matches_dense(algorithm):
    dense, _ = make_topic_data(p=2000)
    assert_fits_close(
        *(getattr(sc, algorithm)(data, 3, metric="cosine") for data in (sparse.csr_array(dense), dense)), 1e-4
    )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_cosine_fit_is_scale_invariant(scale, force_sparse_backend):
    matrix = sparse.csr_array(make_topic_data()[0])
    assert_fits_close(*(sc.fcm(data, 3, metric="cosine") for data in (matrix * scale, matrix)), tolerance=1e-5)


def test_validity_and_plot_accept_sparse_matrix(force_sparse_backend):
    dense, labels = make_topic_data()
    matrix = sparse.csr_array(dense)
    fit = sc.fcm(matrix, 3, metric="cosine")
    for fit_or_labels in (fit, labels):
        np.testing.assert_allclose(
            *(sc.validity(data, fit_or_labels).to_array() for data in (matrix, dense)), rtol=1e-9
        )
    assert sc.plot.partition(fit, matrix).collections
    plt.close("all")


@settings(max_examples=15)
@given(n=st.integers(3, 70), p=st.integers(1, 40), k=st.integers(1, 35), density=st.floats(0, 1), cosine=st.booleans())
def test_sparse_block_costs_and_sums_match_numpy(n, p, k, density, cosine):
    rng = np.random.default_rng(n)
    matrix = sparse.csr_array(rng.normal(size=(n, p)) * (rng.random((n, p)) < density))
    scaling = FeatureScaling(
        rng.normal(size=p) * 10.0 ** rng.integers(-1, 4, p), rng.uniform(0.5, 2, p), is_cosine=cosine
    )
    points, centers, weights = scaling.scale_points(matrix.toarray()), rng.normal(size=(k, p)), rng.random(n)
    ((_, block),) = geometry.SparseBackend(matrix, weights, scaling).blocks(k)
    costs = block.costs(centers)
    np.testing.assert_allclose(costs, ((points[:, None] - centers) ** 2).sum(axis=2), rtol=1e-9)
    update_weights = rng.random((n, k)) * (rng.random((n, k)) < density)
    np.testing.assert_allclose(
        block.weighted_sums(update_weights)[1], (update_weights.T * weights) @ points, rtol=1e-9, atol=1e-9
    )


@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_fit_is_accurate_with_large_offsets(standardize, force_sparse_backend):
    dense, labels = make_topic_data()
    dense[:, 0] += 1e9  # The magnitude of Unix timestamps.
    actual, expected = fit_sparse_and_dense("fcm", dense, standardize=standardize)
    assert_fits_close(actual, expected, tolerance=1e-6)
    dense[0, 0] = 0
    np.testing.assert_allclose(sc.predict(actual, sparse.csr_array(dense)), sc.predict(actual, dense), atol=1e-8)
    dense[:, 0] = 1e7 * (labels == 0)  # Cluster 0 has a large offset from the other clusters.
    assert_fits_close(*fit_sparse_and_dense("fcm", dense), tolerance=1e-6)


def test_kmeans_finds_rare_rows_and_rejects_k_above_distinct_count(monkeypatch):
    reduce_sample_limits(monkeypatch)
    matrix = sparse.lil_array((3000, 2000))
    matrix[:, 0], matrix[5, 1], matrix[2001, 2] = 1, 1, 1
    assert float(sc.kmeans(matrix, 3).objective) == pytest.approx(0, abs=1e-20)
    with pytest.raises(ValueError, match="distinct objects, which is 3"):
        sc.kmeans(matrix, 4)


def test_zero_rows_are_excluded_only_by_cosine_metric(force_sparse_backend):
    dense, _ = make_topic_data()
    dense[4] = 0
    assert_fits_close(*fit_sparse_and_dense("fcm", dense))
    with pytest.warns(UserWarning, match="1 of 301 objects"):
        assert_fits_close(*fit_sparse_and_dense("fcm", dense, metric="cosine"))


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_fcm_matches_dense_for_every_sparse_format_and_dtype(sparse_format, kind, dtype, force_sparse_backend):
    dense = make_topic_data(n=40, p=20)[0].astype(dtype)
    options = {"init": compute_initial_centers(dense), "m": 1.3, "max_iter": 3, "tol": 0}
    actual, expected = (
        sc.fcm(data, 3, **options) for data in (getattr(sparse, f"{sparse_format}_{kind}")(dense), dense)
    )
    assert_fits_close(actual, expected, tolerance=1e-5)
    assert actual.partition.dtype == expected.partition.dtype


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_kmeans_accepts_noncanonical_csr_without_mutating_it(index_type, force_sparse_backend, rng):
    columns, entries = rng.integers(20, size=600).astype(index_type), rng.random(600)
    matrix = sparse.csr_array((entries.copy(), columns.copy(), np.arange(0, 601, 10, dtype=index_type)), (60, 20))
    dense = matrix.toarray()
    assert_fits_close(*(sc.kmeans(data, 3, init=compute_initial_centers(dense)) for data in (matrix, dense)))
    assert (matrix.indices == columns).all() and (matrix.data == entries).all()


@pytest.mark.parametrize(
    ("sparse_format", "name", "index", "value"),
    [
        ("csr", "indices", 3, 37),
        ("csr", "indices", 3, -1),
        ("csr", "indptr", 3, 10**6),
        ("csr", "indptr", 3, 0),
        ("csc", "indices", 3, 301),
        ("csc", "indptr", -1, 10**6),
        ("bsr", "indices", 0, 10**6),
        ("coo", "col", 3, 37),
    ],
)
def test_kmeans_rejects_corrupt_sparse_indices(sparse_format, name, index, value):
    matrix = sparse.csr_array(make_topic_data()[0]).asformat(sparse_format)
    getattr(matrix, name)[index] = value
    with pytest.raises(ValueError, match="damaged"):
        sc.kmeans(matrix, 3)


def test_sparse_fit_rejects_infinite_complex_and_too_wide_input(force_sparse_backend):
    dense, _ = make_topic_data()
    dense[7, 5] = -np.inf
    with pytest.raises(ValueError, match="infinite value, -inf, in feature 5"):
        sc.kmeans(sparse.csr_array(dense), 3)
    with pytest.raises(ValueError, match="real numbers"):
        sc.kmeans(sparse.eye_array(9, dtype=complex), 3)
    with pytest.raises(ValueError, match="use fcm"):
        sc.gk(sparse.eye_array(1200), 3)


def test_predict_accepts_dense_data_for_sparse_fit_and_vice_versa(force_sparse_backend, tmp_path):
    dense, _ = make_topic_data()
    actual, expected = fit_sparse_and_dense("ecm", dense, standardize=True)
    sc.save(actual, tmp_path / "fit.nc")
    np.testing.assert_allclose(sc.predict(sc.load(tmp_path / "fit.nc"), dense), actual.partition, atol=1e-10)
    np.testing.assert_allclose(sc.predict(expected, sparse.csc_array(dense)), expected.partition, atol=1e-10)


def test_checkpoint_accepts_other_sparse_format_and_rejects_other_data(force_sparse_backend, tmp_path):
    matrix, path = sparse.csr_array(make_topic_data()[0]), tmp_path / "checkpoint"
    initial_runs = sc.sweep(sc.fcm, matrix, k=[2, 3], checkpoint=path)
    assert initial_runs.identical(sc.sweep(sc.fcm, matrix.tocoo(), k=[2, 3], checkpoint=path))
    with pytest.raises(ValueError, match="other data"):
        sc.sweep(sc.fcm, matrix[::-1], k=[2, 3], checkpoint=path)


def test_stability_accepts_sparse_matrix_for_algorithm_estimator_and_function(force_sparse_backend):
    from sklearn.cluster import KMeans

    def run_sklearn_kmeans(data, k):
        assert sparse.issparse(data)
        return KMeans(k, n_init=3, random_state=0).fit_predict(data)

    matrix = sparse.csr_array(make_topic_data()[0])
    for algorithm in (sc.kmeans, KMeans(n_init=3), run_sklearn_kmeans):
        assert sc.stability(algorithm, matrix, k=3, resamples=2).to_array().min() > 0.7


def test_random_projection_preserves_distances_and_concentration(force_sparse_backend):
    dense, _ = make_topic_data(n=200, p=900)
    scaling = FeatureScaling(np.zeros(900), np.ones(900), is_cosine=True)
    actual, expected = (
        geometry.SparseBackend(sparse.csr_array(dense), None, scaling),
        DenseBackend(dense, None, scaling),
    )
    ratios = pdist(actual.coordinates) / pdist(expected.coordinates)
    assert actual.coordinates.shape == (200, 128) and abs(ratios.mean() - 1) < 0.01 and ratios.std() < 0.06
    assert actual.concentration == pytest.approx(expected.concentration, rel=1e-4)


def test_sparse_fit_is_bit_identical_across_thread_counts(python):
    code = """
import numba, scipy.sparse, softclust as sc
data, fits = scipy.sparse.random_array((3000, 1500), density=0.02, random_state=0), []
for threads in (1, 3):
    numba.set_num_threads(threads)
    fits.append(sc.fcm(data, 9, m=1.1, n_init=1, max_iter=3, tol=0, standardize=True))
assert fits[0].identical(fits[1])
"""
    python(code, NUMBA_NUM_THREADS=3)


def test_sparse_fit_peak_memory_is_far_below_dense_size():
    rng, n, p = np.random.default_rng(0), 4000, 40_000
    columns = rng.integers(p // 2, size=(n, 10)) // rng.integers(1, 2000, (n, 10)) * 2 + np.arange(n)[:, None] % 2
    matrix = sparse.csr_array((np.ones(10 * n), columns.ravel(), np.arange(n + 1) * 10), (n, p))
    sc.pfcm(matrix[:20, :100], 2), sc.pfcm(matrix[:20], 2)  # Exclude JIT compilation from the measurement.
    tracemalloc.start()
    sc.pfcm(matrix, 2, metric="cosine")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * n * p / 30


def test_kmeans_accepts_sparse_rows_as_init(force_sparse_backend):
    dense, _ = make_topic_data()
    assert_fits_close(*(sc.kmeans(data, 3, init=data[:3]) for data in (sparse.csr_array(dense), dense)))


def test_dataframe_with_sparse_and_dense_columns_stays_sparse(force_sparse_backend):
    frame = pd.DataFrame(make_topic_data()[0]).add_prefix("word ")
    mixed = frame.astype(dict.fromkeys(frame.columns[1:], pd.SparseDtype(float, 0)))
    assert sparse.issparse(to_table(mixed).values)
    actual, expected = (sc.kmeans(data, 3, init=compute_initial_centers(frame.values)) for data in (mixed, frame))
    assert_fits_close(actual, expected)
    np.testing.assert_array_equal(sc.predict(actual, mixed.iloc[:, ::-1]), actual.partition)


def test_kmeans_preserves_names_of_in_memory_and_backed_anndata(force_sparse_backend, tmp_path):
    anndata = pytest.importorskip("anndata")
    adata = anndata.AnnData(sparse.csc_matrix(make_topic_data()[0]))
    adata.var_names = [f"gene {f}" for f in range(adata.n_vars)]
    fit = sc.kmeans(adata, 3)
    assert fit.feature.values.tolist() == adata.var_names.tolist() and fit.object.values[1] == "1"
    np.testing.assert_array_equal(sc.predict(fit, adata[:, ::-1]), fit.partition)
    assert sc.kmeans(adata, 3, features=["gene 2", "gene 0"]).feature.values.tolist() == ["gene 2", "gene 0"]
    adata.write_h5ad(tmp_path / "cells.h5ad")
    backed_adata = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert sc.kmeans(backed_adata, 3).identical(fit)
    backed_adata.file.close()


@pytest.mark.parametrize("plot_function", [sc.plot.partition, sc.plot.profiles])
def test_plot_of_wide_sparse_matrix_uses_less_memory_than_dense(plot_function):
    matrix = sparse.random_array((1000, 30_000), density=3e-4, format="csr", rng=0)
    tracemalloc.start()
    ax = plot_function(np.arange(1000) % 3, matrix)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert ax.collections and peak_bytes < 8 * np.prod(matrix.shape) * 0.6
    plt.close("all")


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_estimator_matches_function_on_anndata(convert):
    values = make_topic_data()[0]
    values[:, 0] *= 100  # This scale would trigger automatic standardization of a DataFrame.
    adata = pytest.importorskip("anndata").AnnData(convert(values))
    estimator, fit = KMeans(3).fit(adata), sc.kmeans(adata, 3)
    assert estimator.fit_.identical(fit)
    np.testing.assert_array_equal(estimator.predict(adata[:, ::-1]), fit.labels)
