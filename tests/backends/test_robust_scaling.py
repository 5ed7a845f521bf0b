"""`standardize="auto"` with well separated groups, gross outliers and named features."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import softclust as sc
from softclust.backends.column_groups import find_column_groups


def to_table(values):
    return pd.DataFrame(values).add_prefix("c")


def create_grouped_column(row_count, noise_count, *, separation=20, noise_scale=1, group_count=3):
    rng = np.random.default_rng(0)
    labels = rng.integers(group_count, size=row_count)
    signal = separation * labels + rng.normal(size=row_count)
    return to_table(np.column_stack([signal, rng.normal(0, noise_scale, (row_count, noise_count))])), labels


def create_blobs(row_count=400):
    labels = np.arange(row_count) % 4
    centers = np.vstack([np.zeros(3), 9 * np.eye(3)])
    return centers[labels] + np.random.default_rng(0).normal(size=(row_count, 3)), labels


def compute_quantiles(columns):
    return np.quantile(columns, (np.arange(256) + 0.5) / 256, axis=1, method="inverted_cdf").T


@pytest.mark.parametrize("algorithm", [sc.fcm, sc.kmeans, sc.cluster])
@pytest.mark.parametrize("noise_scale", [1, 15, 1000])
@pytest.mark.parametrize(("row_count", "noise_count"), [(400, 2), (400, 20), (40, 2), (40, 20)])
def test_auto_scaling_keeps_groups_of_one_column(algorithm, noise_scale, row_count, noise_count):
    table, labels = create_grouped_column(row_count, noise_count, noise_scale=noise_scale)
    assert adjusted_rand_score(labels, algorithm(table, 3).labels) >= 0.95


@pytest.mark.parametrize("group_count", [2, 6])
def test_auto_scaling_keeps_groups_beside_missing_values_and_categories(group_count, rng):
    table, labels = create_grouped_column(400, 8, noise_scale=300, group_count=group_count)
    table.iloc[::7, 1:4] = np.nan
    table["region"] = rng.choice(list("abc"), len(table))
    assert adjusted_rand_score(labels, sc.fcm(table, group_count, categorical=True).labels) >= 0.95


def test_auto_scaling_does_not_amplify_noise_within_distant_groups(rng):
    labels = np.arange(600) % 4
    table = to_table(np.column_stack([3e3 * (labels // 2), 0.5 * (labels % 2)]) + rng.normal(0, [10, 0.1], (600, 2)))
    assert adjusted_rand_score(labels, sc.kmeans(table, 4).labels) >= 0.9


def test_auto_scaling_treats_integer_weights_as_repeated_rows(rng):
    table, _ = create_grouped_column(90, 10, separation=12, noise_scale=100)
    weights = rng.integers(1, 4, len(table))
    repeated = sc.kmeans(table.loc[table.index.repeat(weights)], 3)
    assert_allclose(sc.kmeans(table, 3, weights=weights).feature_scale, repeated.feature_scale)


def test_standardize_true_divides_by_standard_deviation():
    table, _ = create_grouped_column(100, 2)
    table.iloc[3, 1] = 9999
    assert_allclose(sc.kmeans(table, 3, standardize=True).feature_scale, 1 / table.std(ddof=0))


@pytest.mark.parametrize("row_count", [30, 400])
@pytest.mark.parametrize(
    ("distribution", "arguments"),
    [("uniform", ()), ("normal", ()), ("lognormal", ()), ("poisson", (3,)), ("binomial", (1, 0.4))],
)
def test_find_column_groups_rejects_unimodal_and_discrete_columns(distribution, arguments, row_count, rng):
    columns = getattr(rng, distribution)(*arguments, size=(200, row_count))
    assert np.isnan(find_column_groups(compute_quantiles(columns)).min_distance).mean() >= 0.98


@given(st.integers(2, 8), st.floats(12, 1e4), st.floats(1e-6, 1e6), st.integers(0, 99))
def test_find_column_groups_recovers_deviation_and_distance_in_any_unit(group_count, separation, unit, seed):
    column = separation * (np.arange(2000) % group_count) + np.random.default_rng(seed).normal(size=2000)
    groups = find_column_groups(compute_quantiles(unit * column[None]))
    assert_allclose(groups.within_deviation, unit, rtol=0.15)
    assert_allclose(groups.min_distance, unit * separation, rtol=0.1)


@pytest.mark.parametrize("k", [4, "auto"])
@pytest.mark.parametrize("algorithm", [sc.cluster, sc.kmeans, sc.fcm, sc.pcm, sc.ecm])
def test_fit_with_outlier_cell_equals_fit_without_its_row(algorithm, k):
    table = to_table(create_blobs()[0])
    expected = algorithm(table.drop(index=5), k)
    table.iloc[5, 1] = 9999
    with pytest.warns(sc.LeftOutWarning, match="9999 in row 5, column 'c1'"):
        fit = algorithm(table, k)
    assert fit.k == 4 and not fit.standardize
    assert adjusted_rand_score(expected.labels, fit.labels.drop_sel(object=5)) == 1
    assert_allclose(sc.predict(fit, table), fit.partition, atol=1e-9)


@pytest.mark.parametrize("container", ["table", "dataset", "dask", "missing values", "sparse categories"])
def test_auto_scaling_excludes_outliers_from_deviations(container):
    values, _ = create_blobs(2000)
    table, rows = to_table(values * [1, 100, 0.01] + 50), [3, 100, 101, 1999]
    if container == "missing values":
        table.iloc[::9, 2] = np.nan
    if container == "sparse categories":
        table["shop"] = pd.Categorical(np.arange(len(table)) % 400)
    keywords = {"categorical": container == "sparse categories"}
    expected = sc.kmeans(table.drop(index=rows), 4, **keywords)
    table.iloc[rows[:3], 0], table.iloc[rows[3], 2] = [9999, 9999, -999], 1e5
    data = {"dataset": table.to_xarray, "dask": lambda: table.to_xarray().chunk(700)}.get(container, table.copy)()
    with pytest.warns(sc.LeftOutWarning, match="and 1 more"):
        fit = sc.kmeans(data, 4, **keywords)
    assert_allclose(fit.feature_scale, expected.feature_scale)
    assert_array_equal(np.flatnonzero(fit.weights.values == 0), rows)


def test_auto_scaling_excludes_consecutive_missing_value_codes():
    values, labels = create_blobs()
    values[:9, 0] = [9997, 9998, 9999] * 3
    with pytest.warns(sc.LeftOutWarning, match="9997 in row 0"):
        assert adjusted_rand_score(labels[9:], sc.fcm(to_table(values), 4).labels[9:]) == 1


def test_cluster_excludes_outlier_cell_of_array():
    values, labels = create_blobs()
    values[5, 1] = 9999
    with pytest.warns(sc.LeftOutWarning, match="row 5, column 1"):
        assert adjusted_rand_score(labels, sc.cluster(values, 4).labels) > 0.98


def test_auto_scaling_keeps_small_distant_cluster():
    values, labels = create_blobs()
    values[:4, 0] += 5000
    labels[:4] = 4
    fit = sc.kmeans(to_table(values), 5)
    assert "weights" not in fit and adjusted_rand_score(labels, fit.labels) == 1


def test_auto_scaling_keeps_skewed_tails_and_rare_flags(rng):
    table = pd.DataFrame({"income": rng.lognormal(10, 1.5, 3000), "claim": 1e4 * (rng.random(3000) < 0.002)})
    assert "weights" not in sc.kmeans(table, 3)


def test_fit_standardizes_dataarray_with_named_features():
    wine = sc.datasets.wine()
    fit = sc.fcm(wine.features, 3)
    assert_allclose(fit.partition, sc.fcm(wine.features.to_pandas(), 3).partition)
    assert adjusted_rand_score(wine.labels, fit.labels) > 0.89


@pytest.mark.parametrize(
    ("dim", "labels", "attrs"),
    [
        ("band", list("abcdefghijklm"), {}),
        ("step", pd.date_range("2020", periods=13), {}),
        ("feature", [f"embedding_{index}" for index in range(13)], {}),
        ("feature", np.linspace(400, 700, 13), {}),
        ("feature", list("abcdefghijklm"), {"units": "mg/l"}),
    ],
)
def test_fit_keeps_shared_unit_of_dataarray(dim, labels, attrs):
    data = xr.DataArray(sc.datasets.wine().features.values, {dim: labels}, ("object", dim), attrs=attrs)
    assert not sc.fcm(data, 3).standardize


@pytest.mark.parametrize("seed", range(3))
def test_fcm_and_cluster_agree_on_two_small_clusters_without_warning(seed):
    values = np.random.default_rng(seed).normal(size=(36, 2)) + np.repeat([[0, 0], [6, 0]], 18, axis=0)
    with warnings.catch_warnings(action="error", category=sc.NoClustersWarning):
        assert adjusted_rand_score(sc.fcm(values).labels, sc.cluster(values).labels) == 1


def test_auto_k_warning_names_dense_regions_that_fcm_misses():
    angles = np.linspace(0, 3 * np.pi, 150) + 2
    arm = angles[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    with pytest.warns(sc.NoClustersWarning, match=r"2 dense regions.*cluster\(\)"):
        sc.fcm(np.vstack([arm, -arm]))


@pytest.mark.parametrize("outliers", [[8000.5, 9000, 9999], np.linspace(2000, 9999, 16)])
def test_auto_scaling_is_not_enabled_by_outliers_that_remain_in_fit(outliers, rng):
    table = to_table(rng.normal(size=(400, 3)))
    table.iloc[: len(outliers), 0] = outliers
    fit = sc.kmeans(table, 3)
    assert "weights" not in fit
    assert_allclose(fit.feature_scale, 1, rtol=0.15)


@pytest.mark.parametrize("chunks", [None, 7])
def test_spatial_smoothing_excludes_outlier_cell(chunks):
    values, labels = create_blobs()
    values = values[np.argsort(labels)]
    values[5, 1] = 9999
    grid = xr.Dataset({name: (("y", "x"), column.values.reshape(20, 20)) for name, column in to_table(values).items()})
    grid = grid.chunk(y=chunks) if chunks else grid
    expected = sc.kmeans(grid, 4, spatial=1, weights=(grid.c1 < 9999) * 1.0)
    with pytest.warns(sc.LeftOutWarning, match="gross outlier"):
        fit = sc.kmeans(grid, 4, spatial=1)
        stability = sc.stability(sc.kmeans, grid, k=4, spatial=1, resamples=6)
    assert_allclose(fit.centers, expected.centers)
    assert_allclose(sc.predict(fit, grid, weights=fit.weights), fit.partition)
    assert stability.adjusted_rand.min() > 0.9


def test_outlier_in_feature_of_zero_weight_excludes_no_row():
    table = to_table(create_blobs()[0])
    expected = sc.kmeans(table, 3, feature_weights=[1, 0, 1])
    table.iloc[5, 1] = 9999
    fit = sc.kmeans(table, 3, feature_weights=[1, 0, 1])
    assert "weights" not in fit
    assert_allclose(fit.objective, expected.objective)


@pytest.mark.parametrize("scale", [1, [1, 100, 0.01]])
def test_validity_of_swept_estimator_excludes_outlier_row(scale):
    table = to_table(create_blobs()[0] * scale)
    table.iloc[5, 0] = 9999
    with pytest.warns(sc.LeftOutWarning, match="gross outlier"):
        fit, runs = sc.kmeans(table, 4), sc.sweep(KMeans(n_init=5), table, k=[3, 4])
    assert_allclose(sc.validity(table, runs).calinski_harabasz.sel(k=4), sc.validity(table, fit).calinski_harabasz)
    assert_allclose(sc.silhouette(table, runs.sel(k=4)).mean(), sc.silhouette(table, fit).mean())
