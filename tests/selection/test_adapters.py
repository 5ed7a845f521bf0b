"""The inputs that `sweep` and `stability` pass to estimators and functions, and the outputs that they retain."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.base import BaseEstimator
from sklearn.cluster import AgglomerativeClustering, KMeans

import softclust as sc
from softclust import sklearn as estimators


@pytest.fixture
def wine():
    dataset = sc.datasets.wine()
    return dataset.features.to_pandas(), dataset.labels.values


@pytest.fixture
def recorder():
    """Return an estimator that appends each input matrix to `matrices`."""

    class Recorder(BaseEstimator):
        matrices = []  # noqa: RUF012

        def __init__(self, n_clusters=2):
            self.n_clusters = n_clusters

        def fit(self, values):
            self.matrices.append(values)

        def fit_predict(self, values):
            self.fit(values)
            return np.arange(values.shape[0]) % self.n_clusters

    return Recorder()


def run_kmeans(data, k, **unused):
    return KMeans(k, n_init=10, random_state=0).fit_predict(data)


@pytest.mark.parametrize("keywords", [{}, {"standardize": True}])
def test_sweep_scales_table_for_estimator(keywords, wine):
    table, labels = wine
    runs = sc.sweep([sc.kmeans, KMeans(n_init=10)], table, k=3, **keywords)
    assert sc.adjusted_rand(labels, runs.labels).min() > 0.85
    assert_allclose(*sc.validity(table, runs).calinski_harabasz, rtol=0.02)
    assert sc.choose_k(table, sc.sweep(KMeans(n_init=10), table, k=range(2, 7), **keywords)).k == 3
    estimator_fit = runs.sel(algorithm="KMeans")
    assert_allclose(
        sc.silhouette(table, estimator_fit), sc.silhouette(table * runs.feature_scale.values, estimator_fit.labels)
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "keywords",
    [
        {"standardize": True, "weights": np.arange(178)},
        {"feature_weights": np.arange(1, 14)},
        {"metric": "cosine", "feature_weights": np.arange(1, 14)},
    ],
)
def test_estimator_gets_distances_of_builtin_algorithm(keywords, convert, recorder, wine):
    values = wine[0].to_numpy()
    fit = sc.sweep([sc.kmeans, recorder], convert(values), k=3, **keywords).sel(algorithm="kmeans")
    (actual,), expected = recorder.matrices, values * fit.feature_scale.values
    assert sparse.issparse(actual) == (convert is sparse.csr_array)
    if "metric" in keywords:
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert_allclose(pdist(sparse.csr_array(actual).toarray()), pdist(expected))


def test_estimator_gets_original_values_with_standardize_false(recorder, wine):
    runs = sc.sweep(recorder, wine[0], k=2, standardize=[False, True])
    assert_array_equal(recorder.matrices[0], wine[0])
    assert_allclose(recorder.matrices[1].std(axis=0), 1)
    unscaled = runs.sel(standardize=False)
    assert_allclose(sc.silhouette(wine[0], unscaled), sc.silhouette(wine[0], unscaled.labels))


def test_estimator_standardize_parameter_is_not_overridden(wine):
    table, labels = wine
    runs = sc.sweep({str(flag): estimators.KMeans(standardize=flag) for flag in (False, True)}, table, k=3)
    assert_allclose(sc.adjusted_rand(labels, runs.labels), [0.37, 0.9], atol=0.02)


def test_precomputed_estimator_gets_unscaled_matrix(iris_values):
    matrix, estimator = (
        cdist(iris_values, iris_values),
        AgglomerativeClustering(metric="precomputed", linkage="average"),
    )
    assert_array_equal(sc.sweep(estimator, matrix, k=2).labels, estimator.fit_predict(matrix))
    assert sc.stability(estimator, matrix, k=2, resamples=2).agreement > 0.9
    with pytest.raises(ValueError, match="standardize=True and feature_weights do not apply"):
        sc.sweep(estimator, matrix, k=2, standardize=True)


def test_function_gets_scaled_matrix_only_if_standardize_is_passed(wine):
    table, labels = wine
    assert sc.adjusted_rand(labels, sc.sweep(run_kmeans, table, k=3).labels) < 0.4
    for function in (run_kmeans, lambda data, k: run_kmeans(data, k)):
        assert sc.adjusted_rand(labels, sc.sweep(function, table, k=3, standardize=["auto", True]).labels).min() > 0.85


def test_function_with_standardize_parameter_gets_original_data(wine):
    def fit_fcm(data, k, standardize):
        return sc.fcm(data, k, standardize=standardize)

    runs = sc.sweep(fit_fcm, wine[0], k=3, standardize=True)
    assert_array_equal(runs.centers, fit_fcm(wine[0], 3, True).centers)


def test_stability_scales_each_resample_for_estimator_and_function(rng):
    values = np.column_stack([np.repeat([0, 1], 100)[:, None] + rng.normal(0, 0.05, (200, 3)), rng.normal(0, 99, 200)])
    scores = sc.stability([KMeans(n_init=5), run_kmeans], values, k=2, standardize=True, resamples=3)
    assert (scores.agreement == 1).all()


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("name", ["kmeans", "fcm", "ecm", "rkm"])
@pytest.mark.parametrize(
    "transform", [lambda data: (data - data.mean()) / data.std(), np.log, lambda data: data * 1.01]
)
def test_sweep_keeps_only_partition_of_fit_on_transformed_data(transform, name, k, iris):
    def fit_transformed(data, k):
        return getattr(sc, name)(transform(data), k)

    table = iris.features.to_pandas()
    runs, expected = sc.sweep(fit_transformed, table, k=k), fit_transformed(table, k)
    assert_array_equal(runs.partition, expected.partition)
    assert_array_equal(runs.labels, expected.labels)
    with pytest.raises(ValueError, match="without centres"):
        sc.predict(runs, table)


@pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")
@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        *((name, {}) for name in [*sc.BUILT_IN, "cluster"]),
        ("kmeans", {"weights": np.arange(50), "missing": "drop"}),
        ("kmeans", {"known": {0: "a", 1: "b", 49: "c"}}),
        ("fcm", {"cannot_link": [(0, 1)]}),
        ("kmeans", {"spatial": 1}),
    ],
)
def test_sweep_keeps_fit_that_reproduces_its_partition(name, keywords, iris):
    def fit_directly(data, k):
        return getattr(sc, name)(data, k, **keywords)

    data = iris.features[::3].drop_vars("object", errors="ignore").copy()
    data[5, 1] = np.nan
    xr.testing.assert_equal(sc.sweep(fit_directly, data, k=3).centers, fit_directly(data, 3).centers)
