"""When `standardize="auto"` scales the features, and the feature units that a fit stores."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import datasets
from sklearn.decomposition import PCA

import softclust as sc


def to_table(values):
    return pd.DataFrame(values).add_prefix("c")


@pytest.fixture
def wine():
    return datasets.load_wine().data


def test_auto_scaling_standardizes_table_with_mixed_units(wine):
    fit = sc.fcm(to_table(wine), 3)
    assert fit.standardize
    xr.testing.assert_identical(fit, sc.fcm(to_table(wine), 3, standardize=True))
    assert not sc.fcm(to_table(wine), 3, standardize=False).standardize


@pytest.mark.parametrize("chunks", [None, 50])
def test_auto_scaling_standardizes_dataset_with_mixed_units(wine, chunks):
    dataset = xr.Dataset.from_dataframe(to_table(wine))
    assert sc.fcm(dataset.chunk(chunks) if chunks else dataset, 3).standardize


def test_auto_scaling_skips_single_unit_data_and_cosine_metric(wine):
    array = xr.DataArray(wine, dims=("object", "feature"))
    for data in (wine, array, array.to_dataset(name="spectrum")):
        assert not sc.fcm(data, 3).standardize
    assert not sc.fcm(to_table(wine), 3, metric="cosine").standardize


def test_auto_scaling_skips_anndata(wine):
    anndata = pytest.importorskip("anndata")
    assert not sc.fcm(anndata.AnnData(wine), 3).standardize


@pytest.mark.parametrize("name", ["iris", "wine", "digits"])
def test_auto_scaling_skips_principal_components(name):
    components = PCA().fit_transform(getattr(datasets, f"load_{name}")().data)
    assert not sc.kmeans(to_table(components.round(3)), 3).standardize


@pytest.mark.parametrize("name", ["iris", "digits"])
def test_auto_scaling_skips_columns_of_similar_scale(name):
    assert not sc.kmeans(to_table(getattr(datasets, f"load_{name}")().data), 3).standardize


def test_auto_scaling_standardizes_correlated_centered_columns_of_decreasing_variance(wine):
    sorted_by_variance = wine[:, np.argsort(-wine.std(axis=0))]
    assert sc.fcm(to_table(sorted_by_variance - sorted_by_variance.mean(axis=0)), 3).standardize


def test_auto_scaling_respects_feature_weights(wine, iris_values):
    assert not sc.fcm(to_table(wine), 3, feature_weights=1 / wine.var(axis=0)).standardize
    assert not sc.fcm(to_table(iris_values), 3, feature_weights=[1000, 1, 1, 1]).standardize
    assert not sc.fcm(to_table(iris_values * [1, 1, 1, 1000]), 3, feature_weights=[1, 1, 1, 0]).standardize


def test_centers_keep_feature_units(rng):
    temperature, precipitation = (
        xr.DataArray(rng.random((5, 6)), dims=("y", "x"), attrs={"units": unit}) for unit in ("K", "mm")
    )
    fit = sc.fcm(xr.Dataset({"heat": temperature, "rain": precipitation, "share": temperature.drop_attrs()}), 2)
    assert fit.centers.feature_units.values.tolist() == ["K", "mm", ""]
    assert sc.fcm(temperature, 2, feature_dim="x").centers.feature_units.values.tolist() == ["K"] * 6
