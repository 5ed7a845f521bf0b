"""Defaults and characteristic behaviour of each algorithm, and pandas and xarray inputs."""

import inspect
import io
import sys

import naive
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import softclust as sc
from softclust.utils import progress
from softclust.utils.validation import LeftOutWarning


def test_default_parameters_and_partition_kinds_on_iris(iris_values):
    assert sc.fcm(iris_values, 3).m == 2
    assert sc.pcm(iris_values, 3).exclusive and not sc.pcm(naive.make_blobs(300, 2, 2, 1, 30)[0], 2).exclusive
    rough_fit = sc.rkm(iris_values, 3)
    assert 1 < rough_fit.threshold <= 1.5 and sc.kind(rough_fit) == "rough"
    assert [sc.kind(f(iris_values, 3)) for f in (sc.kmeans, sc.fcm, sc.pcm, sc.ecm)] == [
        "hard",
        "fuzzy",
        "possibilistic",
        "credal",
    ]


def test_auto_m_matches_critical_fuzzifier_formula():
    x = naive.make_blobs(400, 30, 5, spacing=8)[0]
    z = (x - x.mean(0)) / np.linalg.norm(x - x.mean(0), axis=1, keepdims=True)
    critical_m = 1 / (1 - 2 * np.linalg.eigvalsh(z.T @ z / len(z))[-1])
    assert float(sc.fcm(x, 5).m) == pytest.approx(1 + (critical_m - 1) / 3, abs=1e-3)


def test_seed_none_is_recorded_and_leaves_global_rng_unchanged(algorithm, iris_values):
    global_rng_state = np.random.get_state()[1].copy()  # noqa: NPY002
    random_seed_fit = algorithm(iris_values, 5, seed=None, n_init=1)
    xr.testing.assert_identical(algorithm(iris_values, 5, seed=random_seed_fit.seed, n_init=1), random_seed_fit)
    assert random_seed_fit.seed != algorithm(iris_values, 5, seed=None).seed
    assert_array_equal(np.random.get_state()[1], global_rng_state)  # noqa: NPY002


def test_algorithm_has_common_signature_and_rejects_unknown_keyword(algorithm, iris_values):
    assert {"data", "k", "init", "metric", "progress"} <= inspect.signature(algorithm).parameters.keys()
    with pytest.raises(TypeError, match="unexpected keyword argument 'n_clusters'"):
        algorithm(iris_values, 3, n_clusters=3)


def test_fits_do_not_share_coordinate_attrs(iris_values):
    first_fit = sc.fcm(iris_values, 3)
    first_fit.cluster.attrs["note"] = "mine"
    assert not sc.fcm(iris_values, 3).cluster.attrs


def test_standardize_and_feature_weights_equal_prescaled_data(iris_values):
    scale = np.sqrt([1, 4, 0.25, 9]) / iris_values.std(0)
    fit = sc.fcm(iris_values, 3, init=iris_values[::50], standardize=True, feature_weights=[1, 4, 0.25, 9], tol=1e-10)
    scaled = sc.fcm(iris_values * scale, 3, init=iris_values[::50] * scale, tol=1e-10)
    assert_allclose(fit.centers * scale, scaled.centers)
    assert_allclose(fit.objective, scaled.objective)


def test_ecm_subsets_option_selects_focal_sets(iris_values):
    counts = {
        name: sc.ecm(iris_values, 4, subsets=name).sizes["subset"]
        for name in ("auto", "all", "pairs", "simple", "singletons")
    }
    assert counts == {"auto": 14, "all": 16, "pairs": 12, "simple": 6, "singletons": 5}
    assert sc.ecm(iris_values, 2, subsets=["{0}", [1], (1, 0)]).subset.values.tolist() == ["{}", "{0}", "{1}", "{0,1}"]
    assert 32 < sc.ecm(naive.make_blobs(900, 3, 30)[0], 30).sizes["subset"] <= 92
    with pytest.raises(ValueError, match="clusters 0 to 2"):
        sc.ecm(iris_values, 3, subsets=[[0], [1, 3]])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("n", [150, 8000])
def test_gk_separates_parallel_elongated_clusters(seed, n):
    rng, true_labels, angle = np.random.default_rng(seed), np.repeat([0, 1], n), 0.5 * seed
    x = np.column_stack([rng.normal(0, 10, 2 * n), rng.normal(3 * true_labels, 0.3)]) @ [
        [np.cos(angle), np.sin(angle)],
        [-np.sin(angle), np.cos(angle)],
    ]
    assert sc.adjusted_rand(true_labels, sc.gk(x, 2, seed=seed).labels) > 0.97
    assert sc.adjusted_rand(true_labels, sc.fcm(x, 2).labels) < 0.1


def test_gk_covariances_are_nonsingular_for_collinear_features(iris_values):
    fit = sc.gk(np.column_stack([iris_values, iris_values[:, :2].sum(1), np.ones(150)]), 3)
    assert np.isfinite(fit.partition).all() and np.linalg.cond(fit.covariances).max() < 1e13


@pytest.mark.parametrize("name", ["kmeans", "fcm", "rkm", "pcm", "pfcm"])
def test_cosine_metric_recovers_directions_and_ignores_norms(name, rng):
    true_labels = np.arange(1000) % 10
    x = rng.normal(size=(10, 384))[true_labels] + rng.normal(size=(1000, 384))
    x[7] = 0
    with pytest.warns(LeftOutWarning, match="1 of 1000"):
        fit, rescaled_fit = (
            getattr(sc, name)(x * row_scales, 10, metric="cosine")
            for row_scales in (1, 10 ** rng.uniform(-9, 9, (1000, 1)))
        )
        assert_array_equal(sc.predict(fit, x), fit.partition)
    assert sc.adjusted_rand(true_labels, fit.labels) == 1 and fit.labels[7].isnull()
    assert_allclose(rescaled_fit.partition, fit.partition, atol=1e-6)
    assert_allclose(np.linalg.norm(fit.centers, axis=1), 1)


@pytest.mark.parametrize("name", ["ecm", "gk"])
def test_ecm_and_gk_reject_cosine_metric(name, iris_values):
    with pytest.raises(ValueError, match="cosine"):
        getattr(sc, name)(iris_values, 3, metric="cosine")


def test_fit_excludes_identifier_and_class_columns_and_rejects_text_cell(iris):
    table = iris.features.to_pandas().assign(customer_id=np.arange(150) * 7, species=iris.labels, label=1)
    with pytest.warns(
        LeftOutWarning, match=r"'customer_id' \(identifier\), 'species' \(classes\), 'label' \(classes\)"
    ):
        fit = sc.fcm(table, 3)
    assert_array_equal(fit.partition, sc.fcm(iris.features, 3).partition)
    assert list(sc.to_frame(fit)) == ["customer_id", "label", "membership_0", "membership_1", "membership_2", "margin"]
    assert sc.fcm(table, 3, features=["customer_id", "sepal_width"]).sizes["feature"] == 2
    table["sepal_width"] = table["sepal_width"].astype(object).where(table.index != 17, "wide")
    with pytest.raises(ValueError, match="'sepal_width' .* row 17 has 'wide'"):
        sc.fcm(table, 3)


def test_fit_accepts_nullable_columns_and_aligns_labelled_weights(iris, rng):
    table = iris.features.to_pandas().rename(index="f{}".format)
    weights = pd.Series(rng.random(150), table.index)
    expected = sc.fcm(table.values, 3, weights=weights.values, feature_weights=[1, 2, 3, 4])
    fit = sc.fcm(
        table.convert_dtypes(),
        3,
        weights=weights[::-1],
        feature_weights=dict(zip(table.columns[::-1], [4, 3, 2, 1], strict=True)),
    )
    assert_allclose(fit.partition, expected.partition)
    assert all(core.min() >= 0.7 and core.index[0][0] == "f" for core in sc.cores(fit).values())


def test_fit_preserves_raster_coordinates_and_grid_mapping(algorithm, iris_values):
    coords = {
        "band": list("rgbn"),
        "y": np.arange(10.0)[::-1],
        "x": np.arange(15.0),
        "crs": xr.Variable((), 0, {"epsg": 4326}),
    }
    raster = xr.DataArray(iris_values.T.reshape(4, 10, 15), coords, ("band", "y", "x"), attrs={"grid_mapping": "crs"})
    bands = xr.Dataset({name: raster.sel(band=name, drop=True) for name in "rgbn"}).reset_coords("crs")
    for data in (raster, bands):
        fit = algorithm(data, 3)
        assert fit.labels.dims == ("y", "x") and fit.labels.grid_mapping == "crs" and fit.labels.crs.epsg == 4326
        assert_array_equal(fit.y, raster.y)
        assert_allclose(fit.centers, algorithm(iris_values, 3).centers)
        assert sc.to_hard(fit).grid_mapping == "crs"
        for new_data in (raster[::-1], bands):
            assert_array_equal(sc.predict(fit, new_data), fit.partition)


def test_fit_accepts_multiple_feature_dimensions(rng):
    field = xr.DataArray(
        naive.make_blobs(60, 12, 2, spacing=9)[0].reshape(60, 3, 4), {"lat": [0, 30, 60]}, ("time", "lat", "lon")
    )
    field[:, 0, 0] = np.nan  # A grid cell that is masked at every time step.
    weights = np.cos(np.deg2rad(field.lat))
    fit = sc.fcm(field, 2, feature_dim=("lat", "lon"), feature_weights=weights)
    flattened_fit = sc.fcm(field.values.reshape(60, 12)[:, 1:], 2, feature_weights=weights.values.repeat(4)[1:])
    assert fit.centers.dims == ("cluster", "lat", "lon") and fit.centers[:, 0, 0].isnull().all()
    assert_allclose(fit.partition, flattened_fit.partition)
    assert_allclose(sc.predict(fit, field.transpose("lon", "time", "lat").isel(lat=[2, 0, 1])), fit.partition)
    assert sc.validity(field, fit).fuzzy_silhouette > 0.5
    with pytest.raises(ValueError, match="'time', 'lat', 'lon'"):
        sc.fcm(field, 2)
    dataset = xr.Dataset({"height": field, "wind": -field})
    assert_allclose(sc.predict(fit := sc.fcm(dataset, 2, feature_dim=("lat", "lon")), dataset), fit.partition)


def test_empty_feature_dim_clusters_scalar_values(rng):
    image = xr.DataArray(rng.normal(size=(8, 9)), dims=("y", "x"))
    fit = sc.fcm(image, 2, feature_dim=())
    assert fit.centers.dims == ("cluster",) and fit.partition.dims == ("y", "x", "cluster")
    assert_array_equal(sc.predict(fit, image), fit.partition)


@pytest.mark.parametrize(("environment", "is_shown"), [("pipe", False), ("terminal", True), ("notebook", True)])
def test_progress_is_shown_only_in_terminal_or_notebook(environment, is_shown, iris_values, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: environment == "terminal"
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setitem(sys.modules, "ipykernel", None) if environment == "notebook" else monkeypatch.delitem(
        sys.modules, "ipykernel", False
    )
    monkeypatch.setattr(progress, "PROGRESS_DELAY", 0)
    sc.sweep(sc.fcm, iris_values, k=[2, 3], progress=False)
    assert "sweep" not in stream.getvalue()
    sc.sweep(sc.fcm, iris_values, k=[2, 3])
    assert ("sweep" in stream.getvalue()) == is_shown


def test_fit_excludes_dataset_identifiers_and_predicts_single_row(iris):
    table = iris.features.to_pandas()
    with pytest.warns(LeftOutWarning, match="'id', 'label'"):
        fit = sc.fcm(table.assign(id=range(150), label=np.arange(150) // 50).to_xarray(), 3)
    assert fit.sizes["feature"] == 4
    assert_allclose(sc.predict(fit, table.iloc[7]), fit.partition[7:8])
