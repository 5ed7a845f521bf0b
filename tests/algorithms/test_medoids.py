"""Fuzzy k-medoids and PAM, plus the input formats and package integration that they share with EVCLUS."""

import inspect
from itertools import combinations

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pairwise import FEATURES, REFERENCE, get_dissimilarity_matrix, make_separated_blobs
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import softclust as sc
from softclust import cli, sklearn
from softclust.algorithms import pairwise
from softclust.algorithms.fuzzifier import compute_memberships_from_costs
from softclust.algorithms.kernels.medoids import compute_swap_objectives
from softclust.backends import relational_factory


def compute_naive_objective(costs, m, weights=1.0):
    """Return the k-medoids objective for `costs` of shape (objects, medoids)."""
    return np.sum(
        weights * (costs.min(axis=1) if m == 1 else (compute_memberships_from_costs(costs, m) ** m * costs).sum(axis=1))
    )


@given(
    st.sampled_from([5, 33, 70]),
    st.sampled_from([1, 31, 64, 530]),
    st.integers(1, 4),
    st.sampled_from([1, 1.002, 1.3, 2, 4]),
    st.integers(0, 99),
)
def test_swap_objectives_match_brute_force(n, candidate_count, k, m, seed):
    rng = np.random.default_rng(seed)
    matrix, costs = (rng.integers(0, 9, shape) * 10.0 ** (seed - 50) for shape in [(n, candidate_count), (k, n)])
    weights, expected = rng.random(n), np.zeros((k, candidate_count))
    for j, c in np.ndindex(k, candidate_count):
        expected[j, c] = compute_naive_objective(np.column_stack([np.delete(costs, j, 0).T, matrix[:, c]]), m, weights)
    assert_allclose(compute_swap_objectives(matrix, weights, costs, m), expected, rtol=1e-9, atol=1e-12 * costs.max())


@pytest.mark.parametrize("case", REFERENCE["medoids"], ids=lambda case: case["dissimilarity"])
def test_medoids_objective_is_optimal_and_at_most_reference(case):
    matrix, m = get_dissimilarity_matrix(case), case["m"]
    reference_init_fit = sc.medoids(matrix, 3, m=m, metric="precomputed", init=np.array(case["partition"]))
    assert reference_init_fit.objective <= case["objective"] + 1e-5
    fit = sc.medoids(matrix, 3, m=m, metric="precomputed")
    min_objective = min(
        compute_naive_objective(matrix[:, list(medoid_indices)], m)
        for medoid_indices in combinations(range(len(matrix)), 3)
    )
    assert float(fit.objective) == pytest.approx(min_objective)
    assert_allclose(fit.partition, compute_memberships_from_costs(matrix[:, fit.medoids], m), atol=1e-9)
    assert_allclose(compute_memberships_from_costs(matrix[:, case["medoids"]], m), case["partition"], atol=1e-5)


@pytest.mark.parametrize(("n", "m"), [(90, 1), (90, 1.5), (1300, 1), (1300, 2)])
def test_no_swap_lowers_objective_of_medoids_fit(n, m, rng):
    x = rng.random((n, 2))
    fit, matrix = sc.medoids(x, 5, m=m), cdist(x, x)
    assert fit.converged and float(fit.objective) == pytest.approx(compute_naive_objective(matrix[:, fit.medoids], m))
    assert compute_swap_objectives(matrix, np.ones(n), matrix[fit.medoids], m).min() >= fit.objective * (1 - 1e-9)
    assert_allclose(fit.centers, x[fit.medoids])


def test_pam_returns_hard_partition_and_known_iris_medoids(iris_values):
    fit = sc.medoids(iris_values, 3, m=1)
    assert fit.medoids.values.tolist() == [7, 78, 112] and float(fit.objective) == pytest.approx(98.13115)
    assert_array_equal(fit.partition, np.eye(3)[fit.labels])


@pytest.mark.parametrize("m", [1, 1.5, "auto"])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_medoids_treats_integer_weights_as_repeated_rows(m, metric, rng):
    repeat_counts = rng.integers(4, size=len(FEATURES))
    rows = np.arange(len(FEATURES)).repeat(repeat_counts)
    weighted = sc.medoids(FEATURES, 3, m=m, metric=metric, weights=repeat_counts)
    repeated = sc.medoids(FEATURES[rows], 3, m=m, metric=metric)
    assert_array_equal(weighted.medoids, rows[repeated.medoids])
    assert_allclose(weighted.objective, repeated.objective)


def test_medoids_auto_m_avoids_uniform_memberships():
    x, labels = make_separated_blobs(200, 4, p=100)
    fit = sc.medoids(x, 4)
    assert fit.m < 1.3 and fit.partition.max("cluster").mean() > 0.7
    assert sc.adjusted_rand(labels, fit.labels) > 0.9
    assert sc.medoids(x, 4, m=2).partition.max("cluster").mean() < 0.4


@pytest.mark.parametrize("keywords", [{}, {"init": "random", "n_init": 3}])
def test_medoids_are_distinct_objects(keywords):
    x = np.array([0.0] * 50 + [1, 2, 3])
    assert len(set(x[sc.medoids(x, 3, m=5, **keywords).medoids])) == 3
    with pytest.raises(ValueError, match="distinct objects"):
        sc.medoids(x, 5, **keywords)


def test_medoids_preserves_init_order_and_rejects_m_below_1(iris_values):
    assert sc.medoids(iris_values, m=1, init=iris_values[[120, 0, 60]]).medoids.values.tolist() == [112, 7, 78]
    with pytest.raises(ValueError, match="m=0.5"):
        sc.medoids(iris_values, 3, m=0.5)


# Tests of both `medoids` and `evclus`.


@pytest.fixture(params=list(sc.PAIRWISE))
def pairwise_algorithm(request):
    return getattr(sc, request.param)


@pytest.fixture(params=["euclidean", "precomputed", "cityblock"])
def data_and_metric(request):
    x, _ = make_separated_blobs(90, 3)
    return cdist(x, x) if request.param == "precomputed" else x, request.param


def test_partition_is_independent_of_input_format(pairwise_algorithm):
    x, _ = make_separated_blobs(90, 3)
    expected = pairwise_algorithm(x, 3).partition
    for data, metric in [
        (cdist(x, x), "precomputed"),
        (1e-9 * cdist(x, x), "precomputed"),
        (x, "minkowski"),
        (csr_array(x), None),
        (da.from_array(x, (40, 3)), None),
        (x.astype(np.float32), None),
    ]:
        assert_allclose(pairwise_algorithm(data, 3, metric=metric).partition, expected, atol=1e-4)


def test_fit_handles_table_with_missing_values_and_mixed_units(pairwise_algorithm, rng):
    x, labels = make_separated_blobs(120, 2, p=4)
    table = pd.DataFrame((x + 9 * labels[:, None]) * [1, 1000, 1, 1], columns=list("abcd")).mask(
        rng.random(x.shape) < 0.05
    )
    for metric in (None, "gower"):
        fit = pairwise_algorithm(table, 2, metric=metric)
        assert sc.adjusted_rand(labels, fit.labels) > 0.9
        assert_allclose(sc.predict(fit, table), fit.partition, atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_fit_uses_landmarks_for_large_data(pairwise_algorithm, metric, monkeypatch):
    for module in (pairwise, relational_factory):
        monkeypatch.setattr(module, "MAX_EXACT_LANDMARKS", 300)
        monkeypatch.setattr(module, "SAMPLED_LANDMARK_COUNT", 100)
    x, labels = make_separated_blobs(1500, 4)
    fit = pairwise_algorithm(x, 4, metric=metric)
    assert sc.adjusted_rand(labels, fit.labels) > 0.97
    if "medoids" in fit:
        assert_allclose(fit.partition[fit.medoids.values], np.eye(4), atol=1e-9)
    else:
        assert fit.partners == 99


def test_fit_handles_k_of_1_and_k_of_n(pairwise_algorithm):
    x = np.array([[0.0, 0], [1, 0], [0, 2], [5, 5]])
    assert not pairwise_algorithm(x, 1).labels.any() and not pairwise_algorithm(np.ones((3, 2)), 1).labels.any()
    singleton_fit = pairwise_algorithm(x, 4)
    assert singleton_fit.objective < 0.01 and np.allclose(singleton_fit.partition.values.sum(axis=1), 1)


def test_predict_reproduces_partition_after_load(pairwise_algorithm, data_and_metric, tmp_path):
    data, metric = data_and_metric
    fit = pairwise_algorithm(data, metric=metric)
    assert fit.k == 3
    sc.save(fit, tmp_path / "fit.nc")
    assert_allclose(sc.predict(sc.load(tmp_path / "fit.nc"), data[5:20]), fit.partition[5:20], atol=1e-9)


def test_pairwise_algorithm_supports_sweep_selection_and_analysis(pairwise_algorithm, data_and_metric, tmp_path):
    (data, metric), name = data_and_metric, pairwise_algorithm.__name__
    keywords = {"k": [2, 3, 4], "metric": metric}
    runs = sc.sweep([name, sc.fcm], data, checkpoint=tmp_path / "log", **keywords)
    xr.testing.assert_allclose(runs, sc.sweep([name, sc.fcm], data, checkpoint=tmp_path / "log", **keywords))
    direct_fit = pairwise_algorithm(data, 3, metric=metric)
    assert_allclose(sc.predict(runs.sel(algorithm=name, k=3), data), direct_fit.partition, atol=1e-9)
    assert sc.choose_k(data, runs.sel(algorithm=name)).k == 3
    assert sc.validity(data, direct_fit).fuzzy_silhouette > 0.5
    assert sc.stability(pairwise_algorithm, data, k=3, metric=metric, resamples=2).agreement > 0.95
    assert sc.describe(direct_fit, data).sizes["cluster"] == 3
    assert sc.plot.partition(direct_fit, data) is not None
    plt.close("all")


def test_cluster_command_runs_pairwise_algorithm(pairwise_algorithm, tmp_path):
    x, labels = make_separated_blobs(60, 3)
    pd.DataFrame(x, columns=list("abc")).to_csv(tmp_path / "x.csv", index=False)
    arguments = [
        str(tmp_path / "x.csv"),
        "-k3",
        "--algorithm",
        pairwise_algorithm.__name__,
        "-o",
        str(tmp_path / "f.nc"),
    ]
    result = CliRunner().invoke(cli.cluster, arguments)
    assert result.exit_code == 0, result.output
    assert sc.adjusted_rand(labels, sc.load(tmp_path / "f.nc").labels.values) == 1


def test_estimator_matches_function_parameters_and_labels(pairwise_algorithm, iris_values):
    estimator = getattr(sklearn, sc.PAIRWISE[pairwise_algorithm.__name__])()
    function_parameters, keywords = inspect.signature(pairwise_algorithm).parameters, estimator.get_params()
    shared_names = function_parameters.keys() - {"data", "k", "seed", "weights", "feature_dim", "features"}
    assert keywords == {name: function_parameters[name].default for name in shared_names} | {
        "n_clusters": 3,
        "random_state": 0,
    }
    assert_array_equal(estimator.fit(iris_values).predict(iris_values), pairwise_algorithm(iris_values, 3).labels)
    assert "accelerate" not in pairwise_algorithm.__doc__ and "accelerate" in sc.fcm.__doc__
