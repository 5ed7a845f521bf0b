"""Degenerate, extreme and invalid inputs, for every algorithm."""

import naive
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, make_blobs

import softclust as sc
from softclust.utils.validation import LeftOutWarning


def compute_adjusted_rand(labels, fit):
    return float(sc.adjusted_rand(labels, fit.labels.fillna(-1)))


@pytest.mark.parametrize("name", ["digits", "wine", "200 dimensions"])
def test_centers_do_not_collapse_in_high_dimensions(algorithm, name):
    wine = sc.datasets.wine()
    x, y = {
        "digits": lambda: load_digits(return_X_y=True),
        "wine": lambda: (wine.features, wine.labels),
        "200 dimensions": lambda: make_blobs(600, 200, centers=10, cluster_std=13, random_state=0),
    }[name]()
    k, options = len(np.unique(y)), {"standardize": name == "wine"}
    if algorithm is sc.gk:
        assert np.isfinite(sc.gk(x, k, n_init=1, max_iter=10, **options).partition).all()
        return
    fit, kmeans_fit = algorithm(x, k, **options), sc.kmeans(x, k, **options)
    scale = fit.feature_scale.values
    assert pdist(fit.centers * scale).min() > 0.5 * pdist(kmeans_fit.centers * scale).min()
    assert compute_adjusted_rand(y, fit) > compute_adjusted_rand(y, kmeans_fit) - 0.15


def test_fit_recovers_25_blobs(algorithm):
    for seed in range(3 if algorithm is sc.gk else 12):
        x, y = make_blobs(1250, 8, centers=25, cluster_std=0.6, random_state=seed)
        assert compute_adjusted_rand(y, algorithm(x, 25, seed=seed)) > 0.99


def test_fit_finds_small_distant_cluster_in_large_data(rng):
    x = np.vstack([naive.make_blobs(200_000, 2, 2, spacing=9)[0], rng.normal(3000, 1, (20, 2))])
    for algorithm in (sc.kmeans, sc.fcm):
        assert algorithm(x, 3).centers.max() > 2990


@pytest.mark.parametrize("transform", [lambda x: x * 1e-8, lambda x: x * 1e8, lambda x: x + 1e8, lambda x: x * 1e100])
def test_partition_is_invariant_to_scale_and_offset(algorithm, iris_values, transform):
    assert_allclose(algorithm(transform(iris_values), 3).partition, algorithm(iris_values, 3).partition, atol=1e-4)


@pytest.mark.parametrize("name", ["fcm", "pcm", "ecm", "gk", "pfcm"])
def test_fit_accepts_m_near_one_and_rejects_invalid_m(name, iris_values):
    fit = getattr(sc, name)(iris_values, 3, m=1.0001)
    assert np.isfinite(fit.partition).all() and np.isfinite(fit.objective)
    assert compute_adjusted_rand(sc.kmeans(iris_values, 3).labels, fit) > {"fcm": 0.99, "pfcm": 0.85}.get(name, 0.5)
    for m in (1, 0.5, np.nan, "two"):
        with pytest.raises(ValueError, match=f"m={m!r}"):
            getattr(sc, name)(iris_values, 3, m=m)


@pytest.mark.parametrize(
    ("data", "k", "options", "message"),
    [
        ([1, 2, 3], 0, {}, "k=0"),
        ([1, 2, 3], 1.5, {}, "k=1.5"),
        ([1, 2, 3], [2, 3], {}, "use sweep"),
        ([1, 1, 2, 2], 3, {}, "k=3 .* distinct objects, which is 2"),
        (np.arange(50_000) % 3, 4, {}, "k=4 .* which is 3"),
        (np.zeros((0, 2)), 2, {}, "no rows"),
        ([[1, 2], [3, np.inf]], 1, {}, "infinite value, inf, in feature 1"),
        (np.r_[np.arange(1e5), -np.inf], 2, {}, "infinite value, -inf"),
        ([1, 2, 3], 2, {"weights": [1, -2, 1]}, "weights .* -2"),
        ([1, 2, 3], 2, {"weights": [1, 2]}, r"weights must have shape \(3,\)"),
        ([1, 2, 3], 2, {"weights": [0, 0, 0]}, "weights are 0"),
        ([1, 2, 3], 2, {"feature_weights": [-1]}, "feature_weights .* -1"),
        ([1, 2, 3], 2, {"init": [1, 2, 3]}, "init must hold k=2"),
        ([1, 2, 3], 2, {"tol": -1}, "tol=-1"),
        ([1, 2, 3], 2, {"metric": "city"}, "metric='city'"),
        (["a", "b"], 2, {}, "real numbers"),
        (np.ones((4, 4, 3)), 2, {}, "objects × features"),
        (pd.DataFrame({"a": [1.0, 2], "b": np.nan}), 1, {}, "feature 'b' is missing"),
    ],
)
def test_fit_rejects_invalid_input_with_specific_message(algorithm, data, k, options, message):
    with pytest.raises(ValueError, match=message):
        algorithm(data, k, **options)


def test_fit_finds_rare_distinct_objects_among_duplicates(algorithm):
    x = np.zeros(100_000)
    x[[5, 77_777]] = 4, 9
    assert_allclose(np.sort(algorithm(x, 3).centers, axis=None), [0, 4, 9], atol=1e-6)


@pytest.mark.parametrize("x", [[0, 0, 1, 1], [5, 5, 5, -3, -3]])
def test_partition_is_hard_when_objects_equal_centers(algorithm, x):
    fit = algorithm(x, 2)
    assert set(np.unique(fit.partition)) == {0, 1}
    assert sc.validity(x, fit).partition_entropy == 0


def test_fit_is_finite_with_duplicate_initial_centers_at_an_object(algorithm, iris_values):
    fit = algorithm(iris_values, 3, init=iris_values[[0, 0, 100]])
    assert np.isfinite(fit.centers).all()
    assert_allclose(sc.pignistic(fit).sum("cluster"), 1)


def test_ecm_masses_are_valid_when_objects_equal_barycenters():
    x = np.repeat([[0, 0], [1, 1], [2, 2]], 2, axis=0)
    masses = sc.ecm(x, 3, init=x[::2]).partition
    assert ((masses >= 0) & (masses <= 1)).all()
    assert_allclose(masses.sum("subset"), 1)


def test_fit_is_finite_when_initial_cluster_is_empty(algorithm, iris_values):
    fit = algorithm(iris_values, 3, init=[iris_values[0], iris_values[100], [1e9] * 4])
    assert np.isfinite(fit.centers).all() and np.isfinite(fit.partition).all()
    if algorithm is sc.kmeans:
        assert len(np.unique(fit.labels)) == 3


@pytest.mark.parametrize(
    "outliers",
    [[(60, 60), (-70, 40), (10, -90)], [(1e4, 1e4), (1e4 + 1, 1e4), (1e4, 1e4 + 1)], [(1e9, 0), (0, 1e5), (30, 30)]],
)
@pytest.mark.parametrize("name", ["pcm", "ecm", "pfcm"])
@pytest.mark.parametrize("size", [20, 20_000])
def test_robust_algorithms_detect_distant_outliers_without_moving_centers(name, outliers, size):
    x = np.vstack([sc.datasets.gaussians([(0, 0), (8, 0)], 1, size).features, outliers])
    for seed in range(3):
        fit = getattr(sc, name)(x, 2, seed=seed)
        assert_allclose(fit.centers.values[fit.centers[:, 0].values.argsort()], [(0, 0), (8, 0)], atol=0.7)
        if name == "ecm":
            assert (fit.partition.sel(subset="{}")[-3:] > 0.9).all() and (fit.labels[-3:] == -1).all()
        else:
            assert fit.get("typicality", fit.partition)[-3:].max() < 0.01


@pytest.mark.parametrize("name", ["pcm", "ecm"])
def test_small_or_wide_cluster_is_not_labelled_as_outliers(name, rng):
    for sizes, standard_deviations in ((1000, 1000, 40), (1, 1, 1)), ((600, 100, 100), (0.1, 1, 2)):
        x = np.vstack(
            [
                rng.normal(center, s, (n, 2))
                for center, s, n in zip((0, 15, 40), standard_deviations, sizes, strict=True)
            ]
        )
        assert compute_adjusted_rand(np.repeat([0, 1, 2], sizes), getattr(sc, name)(x, 3)) > 0.97


def test_ecm_labels_at_most_two_percent_of_clean_data_as_outliers(iris_values, rng):
    for x in (iris_values, iris_values * 1000, rng.normal(np.repeat([0, 10, 20], 300))):
        assert (sc.ecm(x, 3).labels == -1).mean() <= 0.02


@pytest.mark.parametrize("compiled", [True, False])
def test_rkm_stops_at_cycle_independently_of_max_iter(compiled, monkeypatch):
    if not compiled:
        monkeypatch.setattr("softclust.algorithms.rkm.RoughKMeans.kernel", sc.Method.kernel)
    cycle_count = 0
    for x in np.random.default_rng(0).normal(size=(40, 30, 2)):
        fit, odd_limit_fit = (sc.rkm(x, 3, init=x[:3], threshold=1.4, max_iter=max_iter) for max_iter in (500, 501))
        assert fit.converged and fit.n_iter < 100 and fit.centers.equals(odd_limit_fit.centers)
        cycle_count += not np.allclose(
            naive.rkm(x, np.ones((30, 1)), fit.centers.values, 1.4, 0.7)[2], fit.centers, atol=1e-3
        )
    assert cycle_count


@pytest.mark.parametrize(
    ("shape", "k"), [((50, 3), 1), ((900, 2), 300), ((60, 1), 3), ((8, 40), 3), ((5, 2), 5), ((1, 1), 1)]
)
def test_fit_is_finite_for_extreme_shapes(algorithm, shape, k, rng):
    fit = algorithm(rng.normal(size=shape), k, n_init=1, max_iter=30)
    assert fit.centers.shape == (k, shape[1])
    assert np.isfinite(fit.centers).all() and np.isfinite(fit.partition).all()


def test_standardize_handles_constant_feature(algorithm, iris_values):
    fit = algorithm(np.column_stack([iris_values, np.full(150, 0.1)]), 3, standardize=True)
    assert (fit.centers[:, 4] == 0.1).all()
    assert compute_adjusted_rand(algorithm(iris_values, 3, standardize=True).labels.fillna(-1), fit) > 0.7


@pytest.mark.parametrize("array_format", ["uint8", "bool", "float32", "fortran", "read-only", "masked", "big-endian"])
def test_partition_is_independent_of_array_dtype_and_layout(algorithm, iris_values, array_format):
    x = (iris_values > np.median(iris_values, 0)) * 1.0 if array_format == "bool" else (iris_values * 10).round()
    arrays_by_format = {
        "fortran": np.asfortranarray(x),
        "read-only": x.copy(),
        "masked": np.ma.array(x),
        "big-endian": x.astype(">f8"),
    }
    converted = arrays_by_format[array_format] if array_format in arrays_by_format else x.astype(array_format)
    converted.flags.writeable = array_format != "read-only"
    assert_allclose(algorithm(converted, 3).partition, algorithm(x, 3).partition, atol=1e-6)
    assert_array_equal(converted, x)


@pytest.mark.parametrize("n", [150, 30_000])
@pytest.mark.parametrize("mask_format", ["nan", "masked", "_FillValue", "nodata"])
def test_missing_drop_excludes_masked_objects(algorithm, mask_format, n):
    x, _, initial_centers = naive.make_blobs(n, 3, 3, spacing=8)
    missing_mask = np.zeros(x.shape, bool)
    missing_mask[[3, 40, n - 1], [0, 2, 1]] = True
    raster = xr.DataArray(np.where(missing_mask, -9999, x), dims=("object", "band"), attrs={mask_format: -9999})
    with pytest.warns(LeftOutWarning, match=f"3 of {n} objects"):
        fit = algorithm(
            {"nan": np.where(missing_mask, np.nan, x), "masked": np.ma.array(x, mask=missing_mask)}.get(
                mask_format, raster
            ),
            3,
            init=initial_centers,
            tol=1e-9,
            missing="drop",
        )
    is_incomplete = missing_mask.any(1)
    assert fit.partition[is_incomplete].isnull().all() and fit.labels[is_incomplete].isnull().all()
    assert_allclose(
        fit.partition[~is_incomplete],
        algorithm(x[~is_incomplete], 3, init=initial_centers, tol=1e-9).partition,
        atol=1e-6,
    )


def test_zero_weight_objects_do_not_affect_centers(algorithm):
    fit = algorithm([1, 1, 5, 5, 100, 100], 2, weights=[1, 1, 1, 1, 0, 0])
    assert_allclose(np.sort(fit.centers, axis=None), [1, 5])
    assert np.isfinite(fit.partition).all()


@pytest.mark.parametrize("standardize", [False, True])
def test_integer_weights_equal_repeated_rows(algorithm, iris_values, rng, standardize):
    repeat_counts, options = (
        rng.integers(0, 4, 150),
        {"init": iris_values[[0, 60, 120]] + 0.01, "standardize": standardize},
    )
    weighted, repeated = (
        algorithm(iris_values, 3, weights=repeat_counts, **options),
        algorithm(iris_values.repeat(repeat_counts, 0), 3, **options),
    )
    assert_allclose(weighted.centers, repeated.centers, atol=1e-8)
    assert_allclose(weighted.objective, repeated.objective)


@pytest.mark.parametrize(
    "options", [{"max_iter": 2}, {"n_init": 5}, {"standardize": True, "feature_weights": [1, 2, 0, 3]}]
)
def test_predict_on_training_data_equals_partition(algorithm, iris, options):
    fit = algorithm(iris.features, 3, **options)
    xr.testing.assert_identical(sc.predict(fit, iris.features), fit.partition)
    assert fit.n_iter <= fit.max_iter


def test_predict_matches_columns_by_name(algorithm, iris):
    table = iris.features.to_pandas()
    fit = algorithm(table, 3)
    for new_data in (table.iloc[:, ::-1].assign(note="x"), iris.features[:, ::-1], iris.features.to_dataset("feature")):
        assert_array_equal(sc.predict(fit, new_data), fit.partition)
    with pytest.raises(ValueError, match="missing 'petal_width'"):
        sc.predict(fit, table.iloc[:, :3])
    with pytest.raises(ValueError, match="4 features, but the data has 3"):
        sc.predict(fit, table.values[:, :3])


def test_oversized_problems_raise_memory_error(iris_values):
    with pytest.raises(MemoryError, match=r"1,099,511,627,776 subsets .* MB.*subsets='auto'"):
        sc.ecm(iris_values, 40, subsets="all")
    with pytest.raises(MemoryError, match="GB.*Dask"):
        sc.fcm(np.arange(4e6), 10**6)
    with pytest.raises(MemoryError, match="GB.*labels"):
        sc.partition(np.arange(10**6))
    with pytest.raises(MemoryError, match="at most 1000 features"):
        sc.gk(np.eye(3, 2000), 2)


def test_fcm_converges_when_only_four_rows_are_nonzero(rng):
    data = np.zeros((500, 1000))
    data[rng.choice(500, 4, replace=False)] = rng.random((4, 1000))
    fit = sc.fcm(data, 3, standardize=True)
    assert fit.converged and fit.spread > 1


def test_kmeans_accepts_weights_that_underflow_float32(rng):
    data = (rng.normal(size=(400, 2000)) + rng.integers(3, size=(400, 1))).astype(np.float32)
    assert sc.adjusted_rand(sc.kmeans(data, 3, weights=np.full(400, 1e-50)), sc.kmeans(data, 3)) == 1


def test_masked_rows_do_not_change_kmeans_restarts(rng):
    points, padded = rng.normal(size=(500, 3)), np.full((250_000, 3), np.nan)
    padded[::500] = points
    with pytest.warns(UserWarning, match="left out"):
        assert abs(sc.kmeans(padded, 12).centers - sc.kmeans(points, 12).centers).max() < 1e-9


def test_fits_do_not_share_index_names(iris_values):
    table = sc.fcm(pd.DataFrame(iris_values), 3).partition.to_pandas()
    table.index.name = table.columns.name = "mine"
    table = sc.fcm(pd.DataFrame(iris_values), 3).partition.to_pandas()
    assert (table.index.name, table.columns.name) == ("object", "cluster")
