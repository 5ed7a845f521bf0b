"""Sample weights passed as a column of the data, and `describe` with weights."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans

import softclust as sc

pytestmark = pytest.mark.filterwarnings("error::softclust.LeftOutWarning")


@pytest.fixture
def table(iris, rng):
    return iris.features.to_pandas().assign(weight=rng.uniform(1, 500, 150))


def get_feature_names(result):
    return result.feature.values.tolist()


@pytest.mark.parametrize("name", sc.BUILT_IN)
def test_algorithm_excludes_weight_column(name, table):
    algorithm, table = getattr(sc, name), table[::3]
    expected = algorithm(table.drop(columns="weight"), 3, weights=table["weight"].to_numpy())
    for weights in ("weight", table["weight"], table["weight"][::-1]):
        xr.testing.assert_identical(algorithm(table, 3, weights=weights), expected)
    assert_allclose(sc.predict(expected, table), expected.partition, atol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pd.DataFrame.to_xarray, lambda table: table.to_xarray().chunk(), pd.DataFrame.convert_dtypes],
)
def test_fcm_excludes_weight_column_of_other_containers(convert, table):
    data = convert(table)
    for weights in ("weight", data["weight"], data["weight"] / data["weight"].sum()):
        fit = sc.fcm(data, 3, weights=weights)
        assert get_feature_names(fit) == list(table)[:4]
        assert_allclose(fit.weights / fit.weights.sum(), table["weight"] / table["weight"].sum())


def test_fcm_excludes_weight_feature_of_dataarray(table):
    data = xr.DataArray(table, dims=("object", "feature"))
    for weights in ("weight", data.sel(feature="weight")):
        assert get_feature_names(sc.fcm(data, 3, weights=weights)) == list(table)[:4]


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pd.DataFrame.to_xarray])
def test_fcm_warns_when_unnamed_weights_equal_a_column(convert, table):
    with pytest.warns(sc.LeftOutWarning, match=r"'weight' \(weights\)"):
        assert get_feature_names(sc.fcm(convert(table), 3, weights=table["weight"].to_numpy())) == list(table)[:4]


def test_fcm_reads_weights_from_coordinate(iris, table):
    data = iris.features.assign_coords(area=("object", table["weight"].to_numpy()))
    assert_array_equal(sc.fcm(data, 3, weights="area").weights, table["weight"])


def test_fcm_keeps_column_that_is_requested_or_is_not_the_weights(table):
    assert get_feature_names(sc.fcm(table, 3, weights="weight", features=list(table))) == list(table)
    assert get_feature_names(sc.fcm(table, 3, weights=np.cos(table["petal_width"] / 3))) == list(table)
    assert get_feature_names(sc.fcm(table.assign(weight=2.5), 3, weights=np.ones(150))) == list(table)
    assert get_feature_names(sc.fcm(table[["weight"]], 3, weights="weight")) == ["weight"]


def test_fcm_rejects_weights_name_that_is_no_numeric_column(table):
    with pytest.raises(ValueError, match="weights='wt' must name exactly one column.*'weight'"):
        sc.fcm(table, 3, weights="wt")
    with pytest.raises(ValueError, match="has no names"):
        sc.fcm(table.to_numpy(), 3, weights="weight")
    with pytest.raises(ValueError, match="column of numbers"):
        sc.fcm(table.assign(weight="a"), 3, weights="weight")


@pytest.mark.parametrize("run", [sc.sweep, lambda *args, **keywords: sc.stability(*args, resamples=2, **keywords)])
def test_sweep_and_stability_exclude_weight_column(run, table):
    def split_by_sum(data, k):
        return np.asarray(data).sum(axis=1) > 12

    algorithms = [sc.fcm, KMeans(n_init=2), split_by_sum]
    expected = run(algorithms, table.drop(columns="weight"), k=2, weights=table["weight"])
    for weights in ("weight", table["weight"]):
        xr.testing.assert_identical(run(algorithms, table, k=2, weights=weights), expected)


def test_describe_applies_weights_to_partition_and_fit(table):
    fit = sc.fcm(table, 3, weights="weight")
    expected = sc.describe(fit, table)
    assert_allclose(expected.total_weight, table["weight"].groupby(fit.labels.values).sum())
    assert_array_equal(expected["size"], np.bincount(fit.labels))
    for partition in (fit.partition, fit.drop_vars("weights")):
        for weights in ("weight", table["weight"]):
            actual = sc.describe(partition, table, weights=weights)
            xr.testing.assert_allclose(actual[["share", "means", "effect"]], expected[["share", "means", "effect"]])


def test_describe_report_names_weighted_figures(table):
    labels = table["petal_length"] > 2.5
    weighted = sc.describe(labels, table, weights="weight")
    for report in (repr(weighted), weighted._repr_html_()):
        assert "% of the weight)" in report and "are weighted. Counts of objects are not." in report
    assert "weight" not in repr(sc.describe(labels, table.drop(columns="weight")))


def test_save_writes_total_weight_of_description(table, tmp_path):
    description = sc.describe(table["petal_length"] > 2.5, table, weights="weight")
    sc.save(description, tmp_path / "report.csv")
    assert_allclose(pd.read_csv(tmp_path / "report.csv")["total_weight"], description.total_weight)
