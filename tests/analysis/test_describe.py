"""Cluster descriptions (`describe`) and cluster renaming (`rename`)."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import softclust as sc

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")
CLUSTER_NAMES = ["small", "b,c", "{large}"]


@pytest.fixture
def table(iris):
    return iris.features.to_pandas().rename(index="f{}".format)


def test_describe_sizes_means_and_effects_match_pandas(algorithm, table):
    fit = algorithm(table, 3)
    description, groups = sc.describe(fit, table), table[fit.labels.values >= 0].groupby(fit.labels.to_series())
    assert isinstance(description, xr.Dataset)
    assert_array_equal(description["size"], groups.size())
    assert description["size"].sum() + description.unassigned == 150
    assert_allclose(description.means, groups.mean())
    assert_allclose(description.effect, (groups.mean() - table.mean()) / table.std(ddof=0))
    assert_array_equal(description.trait_features.sel(place=1), abs(description.effect).idxmax("feature"))


def test_typical_objects_are_nearest_to_mean_under_fit_scaling(rng):
    table = pd.DataFrame(rng.normal(size=(120_000, 2)) * [1, 1000], columns=["x", "y"])
    fit = sc.kmeans(table, 3, n_init=1, tol=1e-2)
    scaled = table / table.std()
    costs = ((scaled - scaled.groupby(fit.labels.values).transform("mean")) ** 2).sum(axis=1)
    nearest = [cluster_costs.nsmallest(4).index for _, cluster_costs in costs.groupby(fit.labels.values)]
    assert_array_equal(sc.describe(fit, table, top=4).typical, nearest)


def test_describe_with_integer_weights_equals_repeated_rows(iris_values, rng):
    repeat_counts = rng.integers(1, 4, 150)
    fit = sc.fcm(iris_values, 3, weights=repeat_counts)
    weighted = sc.describe(fit, iris_values)
    repeated = sc.describe(np.repeat(fit.labels.values, repeat_counts), np.repeat(iris_values, repeat_counts, axis=0))
    xr.testing.assert_allclose(weighted[["share", "effect"]], repeated[["share", "effect"]])


def test_describe_reports_cosine_fit_in_data_units(table):
    fit = sc.fcm(table, 3, metric="cosine")
    assert_allclose(sc.describe(fit, table).means, table.groupby(fit.labels.values).mean())


def test_describe_includes_categorical_columns_for_plain_labels(table, iris):
    sizes = pd.cut(table.petal_length, [0, 2.5, 5, 9], labels=["short", "medium", "long"])
    categorical_table = pd.DataFrame(
        {"soil": np.where(iris.labels == "setosa", "wet", "dry"), "petal": sizes, "constant": 1.5}
    )
    assert sc.describe(iris.labels.values, categorical_table).traits.sel(cluster="setosa").values.tolist() == [
        "soil=wet: 100% against 33% (+1.4 sd)",
        "petal: around short, below the average (-1.2 sd)",
        *[""] * 3,
    ]


def test_describe_does_not_round_rare_level_to_zero_percent():
    rows = np.arange(1000)
    description = sc.describe(rows // 100, pd.DataFrame({"plan": np.where(rows < 2, "gold", "usual")}))
    assert description.traits.values[0, 0] == "plan=gold: 2.0% against 0.2% (+0.4 sd)"


@pytest.mark.parametrize("name", ["fcm", "rkm", "ecm"])
def test_describe_of_chunked_raster_equals_in_memory_result(name, iris_values):
    scene = xr.DataArray(iris_values.T.reshape(4, 10, 15).copy(), {"y": np.arange(10) / 2}, ("band", "y", "x"))
    scene[:, :3] = np.nan
    scene.attrs["units"] = "cm"
    fit = getattr(sc, name)(scene, 2)
    description = sc.describe(fit, scene)
    assert description.unassigned >= 45 and " cm against " in repr(description)
    y, x = description.typical.values[1, 0]
    assert fit.labels.sel(y=y)[x] == 1
    for lazy_result in (sc.describe(fit.chunk(y=3), scene.chunk(y=2)), sc.describe(fit.chunk(y=3), scene)):
        assert repr(lazy_result) == repr(description)


@pytest.mark.parametrize("chunks", [None, 40])
def test_describe_ignores_missing_values(table, iris, rng, chunks):
    table = table.mask(rng.random(table.shape) < 0.15)
    table.iloc[:50, 0] = np.nan
    data = xr.DataArray(table, dims=("object", "feature"))
    description = sc.describe(iris.labels.values, data.chunk(object=chunks) if chunks else data)
    assert_allclose(description.effect, (table.groupby(iris.labels.values).mean() - table.mean()) / table.std(ddof=0))
    assert table.loc[description.typical.values[1:].ravel()].notna().all(axis=None)


@pytest.mark.parametrize("word_count", [30, 3000])
def test_describe_lists_overrepresented_terms_of_sparse_counts(rng, word_count):
    topics = np.arange(400) % 4
    counts = rng.poisson(3 / word_count, (400, word_count)) + (np.arange(word_count) == topics[:, None])
    names = [f"word{i}" for i in range(word_count)]
    fit = sc.kmeans(sparse.csr_array(counts), 4, metric="cosine", init=topics)
    description = sc.describe(fit, sparse.csr_array(counts), feature_names=names)
    assert description.trait_features.sel(place=1).values.tolist() == names[:4] and "(-" not in repr(description)
    assert_allclose(description.effect, sc.describe(fit, counts).effect, atol=1e-9)


def test_description_escapes_html_and_control_characters(table):
    table = table.rename(columns={"petal_length": "<b>$x$</b>"}, index="<i>{}\x1b".format)
    description = sc.describe(sc.rename(sc.fcm(table, 2), ["<script>", "a&b"]), table)
    html = description._repr_html_()
    assert "&lt;script&gt;" in html and not any(text in html for text in ("<script>", "<b>", "<i>", "$x$"))
    assert "Cluster <script>" in repr(description) and "\x1b" not in repr(description)


def test_description_supports_dataset_operations_and_save(table, tmp_path):
    description = sc.describe(sc.fcm(table, 3), table)
    assert (
        "Data variables" in repr(description.sel(cluster=0))
        and "Data variables" in description[["effect"]]._repr_html_()
    )
    assert "Cluster small" in repr(sc.rename(description, CLUSTER_NAMES))
    sc.save(description, tmp_path / "found.nc")
    xr.testing.assert_equal(sc.load(tmp_path / "found.nc").typical, description.typical)


def test_describe_rejects_invalid_arguments(table):
    fit = sc.fcm(table, 3)
    with pytest.raises(ValueError, match="swap"):
        sc.describe(table, fit)
    with pytest.raises(ValueError, match="pick one"):
        sc.describe(sc.sweep(sc.fcm, table, k=[2, 3]), table)
    with pytest.raises(ValueError, match="each of the 4 features"):
        sc.describe(fit, table, feature_names=["a"])


def test_rename_propagates_to_labels_centers_predictions_and_plots(algorithm, table, tmp_path):
    fit = algorithm(table, 3)
    sc.save(sc.rename(fit, CLUSTER_NAMES), tmp_path / "fit.nc")
    renamed_fit = sc.load(tmp_path / "fit.nc")
    labels = np.array([*CLUSTER_NAMES, "outlier"])[fit.labels.values]
    assert_array_equal(renamed_fit.labels, labels)
    assert_array_equal(sc.to_frame(renamed_fit).label, labels)
    assert_array_equal(renamed_fit.centers.sel(cluster="b,c"), fit.centers.sel(cluster=1))
    assert_array_equal(renamed_fit.partition, fit.partition)
    xr.testing.assert_allclose(sc.predict(renamed_fit, table), renamed_fit.partition)
    xr.testing.assert_equal(sc.describe(renamed_fit, table), sc.rename(sc.describe(fit, table), CLUSTER_NAMES))
    assert any("small" in text.get_text() for text in sc.plot.partition(renamed_fit, table).get_legend().get_texts())
    xr.testing.assert_equal(sc.rename(renamed_fit, range(3)), fit)


def test_rename_accepts_partial_mappings_partitions_and_labels(iris):
    fit = sc.ecm(iris.features, 2)
    assert sc.rename(fit.partition, {1: "big"}).subset.values.tolist() == ["{}", '{"0"}', "{big}", '{"0",big}']
    assert_array_equal(sc.rename(fit, {0: 1, 1: 0}).centers.sel(cluster=0), fit.centers.sel(cluster=1))
    assert_array_equal(sc.rename(["b", "a", "b"], {"a": "first"}), ["b", "first", "b"])
    assert_array_equal(sc.rename([5, 7, 5], ["x", "y"]), ["x", "y", "x"])
    lazy_result = sc.rename(sc.fcm(iris.features.chunk(object=50), 3), CLUSTER_NAMES)
    assert lazy_result.labels.chunks and set(lazy_result.labels.values) == set(CLUSTER_NAMES)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a", "b"], "each of the 3"),
        ("abc", "each of the 3"),
        (["a", "b", "a"], "different names"),
        ({3: "a"}, "no cluster 3"),
        (["a", None, "c"], "a non-empty string or a number"),
    ],
)
def test_rename_rejects_invalid_names(names, message, iris_values):
    with pytest.raises(ValueError, match=message):
        sc.rename(sc.fcm(iris_values, 3), names)


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet"])
def test_save_writes_one_description_row_per_cluster(table, tmp_path, extension):
    description = sc.describe(sc.rename(sc.fcm(table, 3), CLUSTER_NAMES), table, top=2)
    sc.save(description, tmp_path / f"report.{extension}")
    saved = sc.load(tmp_path / f"report.{extension}")
    assert list(saved) == ["cluster", "size", "share", "trait_1", "trait_2", "typical_1", "typical_2"]
    assert list(saved["cluster"]) == CLUSTER_NAMES
    assert_array_equal(saved[["trait_1", "trait_2"]], description.traits)
    assert_array_equal(saved[["typical_1", "typical_2"]], description.typical)
