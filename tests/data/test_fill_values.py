"""Rejection of undeclared fill values such as 1e20, and fits with outliers just below the detection threshold."""

import dask.array
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import softclust as sc
from softclust.backends.kernels.screening import MIN_FILL_MAGNITUDE
from softclust.data.extreme_cells import MIN_FILL_VALUE_MAGNITUDE


def create_blobs(n, p, k, dtype=float):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(k, p))[rng.integers(k, size=n)] + rng.normal(size=(n, p))).astype(dtype)


def create_blobs_with_extreme_values(value, dtype):
    x, rng = create_blobs(12_000, 96, 50, dtype), np.random.default_rng(0)
    x[rng.choice(len(x), 20, replace=False), rng.choice(96, 20, replace=False)] = value
    return x


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array, dask.array.from_array])
@pytest.mark.parametrize("value", [1e20, -1e30])
@pytest.mark.parametrize("row_count", [150, 70_000])
def test_fit_rejects_fill_value_by_row_and_column(convert, value, row_count):
    x = create_blobs(row_count, 8, 4)
    x[17, 2] = value
    with pytest.raises(ValueError, match=r"fill value.* in row 17, column 2; replace it with NaN"):
        sc.kmeans(convert(x), 3)


@pytest.mark.parametrize("keywords", [{}, {"standardize": True}, {"metric": "cosine"}])
def test_fit_rejects_fill_value_in_most_rows_by_label(iris, keywords):
    table = iris.features.to_pandas().rename(index="flower {}".format)
    table.iloc[40:, 2] = 1e20
    with pytest.raises(ValueError, match="row 'flower 40', column 'petal_length'.*and 107 more"):
        sc.fcm(table, 3, **keywords)


def test_fit_accepts_column_of_huge_measurements_with_zeros(iris_values):
    table = pd.DataFrame(iris_values * [1e30, 1, 1, 1])
    table.iloc[:5, 0] = 0
    assert sc.fcm(table, 3).converged


def test_fit_ignores_fill_value_in_row_of_zero_weight(iris_values):
    expected, values = sc.kmeans(iris_values[1:], 3), iris_values.copy()
    values[0, 0] = 1e20
    assert_allclose(sc.kmeans(values, 3, weights=np.arange(150) > 0).objective, expected.objective)


@pytest.mark.parametrize("columns", [1, slice(None)])
@pytest.mark.parametrize("dtype", [float, np.float32])
def test_distant_object_does_not_set_tolerance(dtype, columns):
    x = create_blobs(500, 3, 4, dtype)
    clean_fit = sc.fcm(x[1:], 4, m=2)
    x[0, columns] = 1e14
    fit = sc.fcm(x, 5, m=2)
    assert float(fit.spread) == pytest.approx(float(clean_fit.spread))
    assert_allclose(fit.feature_share, clean_fit.feature_share)
    assert_allclose(np.sort(fit.centers[:, 1])[:4], np.sort(clean_fit.centers[:, 1]), atol=1e-3)


@pytest.mark.parametrize("effort", ["full", "quick"])
@pytest.mark.parametrize("dtype", [np.float32, float])
def test_distant_objects_get_one_center_each_at_large_k(dtype, effort):
    x = create_blobs_with_extreme_values(1e14, dtype)
    fit = sc.kmeans(x, 70, effort=effort)
    assert fit.objective < 1.2 * sc.kmeans(x[x.max(axis=1) < 1e9], 50).objective
    if fit.converged:
        means = [x[fit.labels == j].mean(axis=0, dtype=float) for j in range(70)]
        assert_allclose(fit.centers, means, rtol=1e-6, atol=1e-4)


def test_kmeans_does_not_split_cluster_of_equal_extreme_values_by_rounding_error():
    x = create_blobs(10_000, 48, 100)
    x[::997, 3] = 9.97e14
    fit = sc.kmeans(x, 100)
    assert fit.converged and len(np.unique(fit.labels)) == 100


@pytest.mark.parametrize("name", ["kmeans", "fcm"])
def test_fit_rejects_distances_that_overflow(name):
    x = create_blobs_with_extreme_values(1e30, np.float32)
    x[0] = 1e29 * (x.max(axis=0) > 1e29)  # Prevents the 1e30 entries from being detected as fill values.
    with pytest.raises(ValueError, match="overflow"):
        getattr(sc, name)(x, 3)


def test_pcm_objective_is_independent_of_outlier_magnitude():
    x = create_blobs(3000, 8, 4, np.float32)
    fit = sc.pcm(x, 4, m=2)
    objectives = []
    for value in (1e8, 1e14):
        x[7, 1] = value
        objectives.append(sc.pcm(x, 4, m=2, gamma=fit.gamma.values, init=fit.centers.values).objective)
    assert_allclose(*objectives, rtol=1e-5)


@pytest.mark.parametrize("metric", ["cityblock", "seuclidean", "mahalanobis", "minkowski(3)", "gower", "dtw"])
def test_fit_rejects_fill_value_under_named_metric_unless_weight_is_zero(iris_values, metric):
    values = iris_values.copy()
    values[17, 2] = 1e20
    with pytest.raises(ValueError, match=r"fill value.*1e\+20 in row 17, column 2; replace it with NaN"):
        sc.fcm(values, 3, metric=metric)
    fit = sc.kmeans(values, 3, metric=metric, weights=np.arange(150) != 17)
    assert np.bincount(fit.labels).min() > 1


def test_gower_rejects_fill_value_in_row_with_missing_value(iris):
    table = iris.features.to_pandas().assign(site=["north", "south"] * 75)
    table.iloc[17, [0, 2]] = np.nan, 1e20
    with pytest.raises(ValueError, match="fill value.* in row 17, column 'petal_length'"):
        sc.fcm(table, 3, metric="gower")


def test_dtw_rejects_fill_value_in_step_that_only_one_series_has():
    with pytest.raises(ValueError, match="fill value.* in row 'b', column 3"):
        sc.kmeans({"a": [1, 2], "b": [1, 2, 3, 1e20], "c": [4, 2, 1]}, 2, metric="dtw")


def test_screening_kernel_flags_every_magnitude_that_can_be_a_fill_value():
    assert MIN_FILL_MAGNITUDE <= MIN_FILL_VALUE_MAGNITUDE
