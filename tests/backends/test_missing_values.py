"""Clustering of objects with missing values by the partial distance strategy."""

import json
from pathlib import Path

import dask.array as da
import naive
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_wine

import softclust as sc
from softclust.analysis import validity
from softclust.backends.dense import DenseBackend
from softclust.backends.factory import create_backend
from softclust.data.conversion import to_table
from softclust.fitting.base import find_method_class

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge within max_iter")

FIXED_PARAMETERS = {
    "kmeans": {},
    "fcm": {"m": 1.7},
    "rkm": {"threshold": 1.2},
    "pcm": {"m": 2, "gamma": 6, "exclusive": False},
    "pfcm": {"m": 2, "gamma": 6, "exclusive": True},
    "ecm": {"m": 1.8, "alpha": 1.5, "delta": 6},
    "gk": {"m": 2, "shrinkage": 0.1},
}


def insert_missing_values(x, missing_fraction=0.2, seed=0):
    """Return `x` with random entries set to NaN. Every row keeps at least one observed value."""
    missing_mask = np.random.default_rng(seed).random(x.shape) < missing_fraction
    return np.where(missing_mask & ~missing_mask.all(axis=1, keepdims=True), np.nan, x)


def compute_partial_squared_distances(x, centers):
    return np.nansum((x[:, None] - centers) ** 2, axis=2)


def test_fcm_matches_partial_distance_reference_from_r():
    reference = json.loads((Path(__file__).parents[1] / "reference" / "methods.json").read_text())
    expected = reference["partial_distance"]
    fit = sc.fcm(np.array(expected["features"], float), 3, m=expected["m"], init=reference["init"], tol=1e-10)
    for name in ("centers", "partition", "objective"):
        assert_allclose(fit[name], expected[name], atol=1e-5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(70, 2, 2), (3001, 5, 3), (30_000, 3, 5), (900, 40, 33), (40, 1100, 3)])
def test_single_pass_matches_numpy_reference(shape, order, rng):
    x, _, initial_centers = naive.make_blobs(*shape)
    x, w = np.asarray(insert_missing_values(x), order=order), rng.uniform(0.5, 2, len(x))
    costs, single_pass_options = (
        compute_partial_squared_distances(x, initial_centers),
        {"init": initial_centers, "weights": w, "max_iter": 1},
    )
    hard, fuzzy = np.eye(len(initial_centers))[costs.argmin(axis=1)], naive.compute_memberships(costs, 2) ** 2
    for fit, pulls in (
        (sc.kmeans(x, len(initial_centers), **single_pass_options), hard),
        (sc.fcm(x, len(initial_centers), m=2, **single_pass_options), fuzzy),
    ):
        totals, moments = (w * pulls.T) @ ~np.isnan(x), (w * pulls.T) @ np.nan_to_num(x)
        assert_allclose(
            fit.centers, np.divide(moments, totals, out=initial_centers.copy(), where=totals > 0), atol=1e-9
        )


@pytest.mark.parametrize(
    ("name", "metric"), [*((name, "euclidean") for name in FIXED_PARAMETERS), ("fcm", "cosine"), ("kmeans", "cosine")]
)
@pytest.mark.parametrize("shape", [(500, 4, 3), (700, 11, 7)])
def test_kernels_equal_numpy_implementations(name, metric, shape, monkeypatch, rng):
    x, _, initial_centers = naive.make_blobs(*shape, spacing=5)
    options = {
        "init": initial_centers,
        "weights": rng.uniform(0.5, 2, len(x)),
        "max_iter": 4,
        "accelerate": False,
        "tol": 0,
    }
    options |= FIXED_PARAMETERS[name] | {"metric": metric, "feature_weights": rng.uniform(0.5, 2, shape[1])}
    compiled_result = getattr(sc, name)(insert_missing_values(x), len(initial_centers), **options)
    monkeypatch.setattr(find_method_class(name), "kernel", lambda *args: None)
    numpy_fit = getattr(sc, name)(insert_missing_values(x), len(initial_centers), **options)
    xr.testing.assert_allclose(compiled_result, numpy_fit, rtol=1e-7, atol=1e-8)


def test_ecm_converges_to_stationary_point_of_objective():
    x, _, initial_centers = naive.make_blobs(200, 3, 2, spacing=5)
    x = insert_missing_values(x)
    fit = sc.ecm(x, 2, m=2, alpha=1, delta=4, init=initial_centers, standardize=False, tol=1e-10)
    observed_fraction = ~np.isnan(x) @ fit.feature_share.values

    def compute_objective(centers):
        costs = compute_partial_squared_distances(x, np.vstack([centers, centers.mean(axis=0)])) * [1, 1, 2]
        return (1 / (1 / (16 * observed_fraction) + (1 / costs).sum(axis=1))).sum()

    centers, steps = fit.centers.values, 1e-4 * np.eye(6).reshape(6, 2, 3)
    assert_allclose(fit.objective, compute_objective(centers))
    assert_allclose(
        [(compute_objective(centers + step) - compute_objective(centers - step)) / 2e-4 for step in steps], 0, atol=1e-5
    )


def test_gk_uses_marginal_distances_and_recovers_covariance(rng):
    covariance = np.array([[4, 1.9, 0], [1.9, 1, 0.1], [0, 0.1, 2]])
    complete_data = rng.multivariate_normal([0, 0, 0], covariance, 4000)
    x = insert_missing_values(complete_data, 0.3)
    assert_allclose(sc.gk(x, 1, m=2, shrinkage=0).covariances[0], np.cov(complete_data.T), atol=0.1)
    fit, costs = sc.gk(x[:300], 2, m=2, shrinkage=0), np.empty((300, 2))
    for i, j in np.ndindex(costs.shape):
        is_observed, cluster_covariance = ~np.isnan(x[i]), fit.covariances.values[j]
        residual = (x[i] - fit.centers.values[j])[is_observed]
        costs[i, j] = (
            np.linalg.det(cluster_covariance) ** (1 / 3)
            * residual
            @ np.linalg.solve(cluster_covariance[is_observed][:, is_observed], residual)
        )
    assert_allclose(fit.partition, naive.compute_memberships(costs, 2), atol=1e-8)


def test_fit_handles_table_without_complete_rows(algorithm, tmp_path):
    x, true_labels, _ = naive.make_blobs(300, 6, 3, spacing=16)
    x[np.arange(300), np.random.default_rng(1).integers(6, size=300)] = np.nan
    x[7] = np.nan
    table = pd.DataFrame(x, columns=list("abcdef"))
    with pytest.warns(sc.LeftOutWarning, match="1 of 300 objects have no values"):
        fit = algorithm(table, 3)
    assert sc.adjusted_rand(true_labels, fit.labels) > 0.9 and np.isnan(fit.labels[7])
    assert_array_equal(fit.n_observed, table.count(axis=1))
    sc.save(fit, tmp_path / "fit.nc")
    with pytest.warns(sc.LeftOutWarning):
        predicted = sc.predict(sc.load(tmp_path / "fit.nc").isel(feature=slice(None, None, -1)), table)
    assert_allclose(predicted, fit.partition, atol=1e-9)
    assert sc.validity(table, fit).fuzzy_silhouette > 0.7
    assert sc.plot.partition(fit, table, ax=Figure().subplots()).collections


def test_auto_k_sweep_and_stability_support_missing_values():
    x = insert_missing_values(naive.make_blobs(400, 6, 4, spacing=14)[0])
    assert sc.fcm(x).k == 4
    runs = sc.sweep(sc.kmeans, x, k=[2, 4])
    assert runs.n_observed.dims == ("object",) and sc.choose_k(x, runs).k == 4
    assert sc.stability(sc.kmeans, x, k=4, resamples=3).agreement > 0.95


def test_standardize_uses_only_observed_values(iris_values):
    x = insert_missing_values(iris_values)
    fit = sc.kmeans(x, 3, standardize=True)
    assert_allclose(fit.feature_offset, np.nanmean(x, axis=0))
    assert_allclose(1 / fit.feature_scale, np.nanstd(x, axis=0))
    assert_allclose(fit.feature_share, 1 / 4)


def test_partial_cost_is_divided_by_observed_variance_fraction(rng):
    fit = sc.pcm(rng.normal(size=(200, 3)), 1, m=2, gamma=1, standardize=True, feature_weights=[2, 1, 1])
    step = 1 / fit.feature_scale.values
    new_points = fit.centers.values + step * [[1, np.nan, np.nan], [np.nan, 1, np.nan], [1, 1, np.nan]]
    assert_allclose(sc.predict(fit, new_points)[:, 0], 1 / (1 + np.array([1 / 0.5, 1 / 0.25, 2 / 0.75])))


def test_extreme_value_does_not_dominate_feature_share(rng):
    x = insert_missing_values(rng.normal(size=(300, 3)))
    x[0] = 1e6, 0, 0
    assert_allclose(sc.kmeans(x, 2).feature_share, 1 / 3, atol=0.1)


def test_init_partition_may_have_cluster_with_unobserved_feature():
    x = np.array([[0, np.nan], [1, np.nan], [10, 5], [11, 7]])
    fit = sc.kmeans(x, 2, init=np.array([0, 0, 1, 1]))
    assert_allclose(fit.centers[:, 0], [0.5, 10.5])
    assert 5 <= fit.centers[0, 1] <= 7


def test_cosine_metric_ignores_norms_with_missing_values(rng):
    x, true_labels, _ = naive.make_blobs(200, 12, 3, spacing=20)
    x = insert_missing_values(x)
    fit, rescaled_fit = (sc.fcm(x * row_scale, 3, metric="cosine") for row_scale in (1, rng.uniform(0.1, 10, (200, 1))))
    assert sc.adjusted_rand(true_labels, fit.labels) > 0.95
    assert_allclose(sc.match(rescaled_fit, fit).partition, fit.partition, atol=1e-4)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.DataFrame({"a": [1.0, 2, 3], "b": [1, np.nan, 2], "c": np.nan}), {}, "feature 'c' is missing in 3 of 3"),
        (pd.DataFrame({"a": [1, np.inf, 3], "b": [1, np.nan, 2]}), {}, "infinite value, inf, in feature 'a'"),
        ([[1, np.nan], [np.nan, 2]], {"missing": "drop"}, "no object is complete.*missing='keep'"),
    ],
)
def test_fit_rejects_invalid_missing_data_with_specific_message(data, options, message):
    with pytest.raises(ValueError, match=message):
        sc.kmeans(data, 2, **options)


def test_fit_excludes_all_nan_grid_cells_and_keeps_partially_observed_cells(rng):
    field = xr.DataArray(rng.normal(size=(30, 3, 4)), dims=("time", "y", "x"))
    field[:, 0, 0] = field[3, 1, 1] = np.nan
    fit = sc.kmeans(field, 2, feature_dim=["y", "x"])
    assert fit.centers[:, 0, 0].isnull().all() and fit.n_observed[2:4].values.tolist() == [11, 10]
    assert_array_equal(sc.predict(fit, field), fit.partition)


def test_fully_masked_objects_use_dense_backend(iris_values):
    x = iris_values.copy()
    x[:9] = np.nan
    with pytest.warns(sc.LeftOutWarning):
        assert type(create_backend(to_table(x))[1]) is DenseBackend
        keep_fit, drop_fit = (sc.fcm(x, 3, missing=missing) for missing in ("keep", "drop"))
    assert_array_equal(keep_fit.partition, drop_fit.partition)


def test_predict_masks_incomplete_objects_after_missing_drop(iris_values):
    fit = sc.fcm(iris_values, 3, missing="drop")
    for stored_fit in (fit, fit.drop_vars("missing")):
        with pytest.warns(sc.LeftOutWarning, match="missing values"):
            assert sc.predict(stored_fit, [[5, np.nan, 1, 0]]).isnull().all()


def test_chunked_fit_with_missing_values_equals_in_memory_fit(algorithm):
    x, _, initial_centers = naive.make_blobs(3000, 4, 3, spacing=6)
    x[:2000] = insert_missing_values(x[:2000])
    x[:1000, 2] = np.nan  # Feature 2 is unobserved in the first chunk.
    x[np.isnan(x).all(axis=1), 0] = 0
    chunked, options = da.from_array(x, (1000, 4)), {"init": initial_centers, "standardize": True, "max_iter": 5}
    lazy, fit = algorithm(chunked, 3, **options), algorithm(x, 3, **options)
    assert lazy.n_observed.chunks
    xr.testing.assert_allclose(lazy.compute(), fit, rtol=1e-8, atol=1e-8)
    assert_allclose(sc.predict(fit, chunked), fit.partition, atol=1e-9)
    xr.testing.assert_allclose(sc.validity(chunked, fit), sc.validity(x, fit))


@pytest.mark.parametrize("name", ["kmeans", "fcm", "ecm"])
def test_float32_fit_approximates_float64_fit(name):
    x, _, initial_centers = naive.make_blobs(20_000, 5, 3, spacing=8)
    float32_fit, float64_fit = (
        getattr(sc, name)(insert_missing_values(x).astype(t), 3, init=initial_centers, **FIXED_PARAMETERS[name])
        for t in (np.float32, float)
    )
    assert float32_fit.partition.dtype == np.float32
    assert_allclose(float32_fit.centers, float64_fit.centers, atol=1e-3)


def test_validity_from_blocks_equals_validity_from_kernels(algorithm, iris_values, monkeypatch, rng):
    fit = algorithm(iris_values, 3, weights=rng.uniform(0.5, 2, 150))
    compiled_result = sc.validity(iris_values, fit)
    monkeypatch.setattr(validity, "_supports_validity_kernels", lambda backend: False)
    xr.testing.assert_allclose(sc.validity(iris_values, fit), compiled_result, rtol=1e-9)


@given(st.integers(0, 1000), st.sampled_from(list(FIXED_PARAMETERS)))
def test_integer_weights_equal_repeated_rows(seed, name):
    x, _, initial_centers = naive.make_blobs(90, 3, 2, seed, spacing=6)
    x, repeat_counts = insert_missing_values(x, seed=seed), np.arange(90) % 2 + 1
    options = {
        "init": initial_centers,
        "standardize": True,
        "max_iter": 3,
        "accelerate": False,
        **FIXED_PARAMETERS[name],
    }
    weighted, repeated = (
        getattr(sc, name)(x, 2, weights=repeat_counts, **options),
        getattr(sc, name)(x.repeat(repeat_counts, 0), 2, **options),
    )
    assert_allclose(weighted.centers, repeated.centers, atol=1e-6)


@pytest.mark.parametrize(("load", "standardize"), [(load_wine, True), (load_digits, False)])
def test_fcm_is_at_least_as_accurate_as_mean_imputation(load, standardize):
    (complete_data, true_labels), gain = load(return_X_y=True), 0
    for seed in range(4):
        x = insert_missing_values(complete_data, 0.25, seed)
        inputs = x, np.where(np.isnan(x), np.nanmean(x, axis=0), x)
        partial_distance_labels, imputed_labels = (
            sc.fcm(data, true_labels.max() + 1, standardize=standardize).labels for data in inputs
        )
        gain += sc.adjusted_rand(true_labels, partial_distance_labels) - sc.adjusted_rand(true_labels, imputed_labels)
    assert gain >= 0


def test_validity_of_sweep_over_missing_option_equals_direct_calls():
    x = insert_missing_values(naive.make_blobs(200, 3, 3, spacing=6)[0] * [1, 3, 9])
    with pytest.warns(sc.LeftOutWarning):
        runs = sc.sweep(sc.fcm, x, k=3, m=2, missing=["keep", "drop"])
        expected_scores = [sc.validity(x, sc.fcm(x, 3, m=2, missing=missing)).xie_beni for missing in ("keep", "drop")]
    assert_allclose(sc.validity(x, runs).xie_beni, expected_scores)
