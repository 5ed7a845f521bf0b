"""Saving and loading results as CSV, TSV, Parquet and Excel tables."""

import csv

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr

import softclust as sc

PANDAS_READERS = {
    ".csv": pd.read_csv,
    ".tsv": lambda path: pd.read_csv(path, sep="\t"),
    ".parquet": pd.read_parquet,
    ".xlsx": pd.read_excel,
}
SPECIAL_STRINGS = [
    "007",
    "NA",
    "=1+1",
    "-2",
    "@x",
    "'=2",
    "\xa0=1",
    'a,"b"\nc',
    "温度",
    "http://a.b",
    "{=A1}",
    "<r>x</r>",
    " x ",
]


@pytest.fixture(params=PANDAS_READERS)
def path(request, tmp_path):
    return tmp_path / f"table{request.param}"


def test_save_writes_to_frame_table_and_load_returns_partition(algorithm, iris, path):
    fit = algorithm(iris.features, 3)
    sc.save(fit, path)
    expected = sc.to_frame(fit).reset_index()
    pd.testing.assert_frame_equal(PANDAS_READERS[path.suffix](path), expected, check_dtype=False)
    loaded = sc.load(path)
    assert sc.kind(loaded) == sc.kind(fit)
    pd.testing.assert_frame_equal(sc.to_frame(loaded).reset_index(), expected, check_dtype=False)
    xr.testing.assert_allclose(sc.compare(iris.labels, loaded), sc.compare(iris.labels, fit))


def test_parquet_round_trips_complete_result(algorithm, iris, tmp_path):
    table = iris.features.to_pandas().set_axis(pd.MultiIndex.from_product([list("abc"), range(50)], names=["s", "n"]))
    padded = sc.sweep(algorithm, iris.features, k=[2, 3]).sel(k=2)
    for result in (algorithm(table, 3), padded, padded.partition, padded.labels):
        sc.save(result, tmp_path / "fit.parquet")
        xr.testing.assert_identical(sc.load(tmp_path / "fit.parquet"), result)


def test_load_returns_remaining_rows_of_filtered_parquet(iris_values, tmp_path):
    fit = sc.fcm(iris_values, 3)
    sc.save(fit, tmp_path / "fit.parquet")
    pq.write_table(pq.read_table(tmp_path / "fit.parquet")[100:], tmp_path / "part.parquet")
    loaded = sc.load(tmp_path / "part.parquet")
    assert loaded["object"].values.tolist() == list(range(100, 150))
    np.testing.assert_array_equal(loaded.partition, fit.partition[100:])


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([*SPECIAL_STRINGS, "_x0041_", "a\rb", "\x01"], name="=Customer ID"),
        pd.Index([2**63 - n for n in range(1, 7)], name="label"),
        pd.Index(list("123456"), name="mass_kg"),
        pd.MultiIndex.from_product([["a", "b"], range(3)], names=["Order/Item ID", "# id"]),
    ],
)
def test_save_round_trips_object_identifiers(index, path, rng):
    fit = sc.fcm(pd.DataFrame(rng.normal(size=(len(index), 2)), index), 2)
    sc.save(fit, path)
    loaded = sc.load(path)
    exceeds_excel_precision = path.suffix == ".xlsx" and index.name == "label"
    assert loaded.indexes["object"].tolist() == (index.map(str) if exceeds_excel_precision else index).tolist()
    assert sc.rand(loaded, fit) == pytest.approx(sc.rand(fit, fit))


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-01-01", periods=6),
        pd.date_range("1850-01-01", periods=6, freq="1ms"),
        pd.date_range("2020-01-01", periods=6, tz="Europe/Paris"),
        pd.period_range("2020-01", periods=6, freq="M"),
        pd.interval_range(0, 6),
        pd.to_timedelta(range(6), "h"),
        pd.CategoricalIndex(list("uvwxyz")),
        pd.Index([(1, 2), (1, 3), (), 4, 5.5, True], tupleize_cols=False),
    ],
)
def test_loaded_objects_align_with_fit_for_other_index_types(index, path, rng):
    fit = sc.kmeans(pd.DataFrame(rng.normal(size=(6, 2)), index), 2)
    sc.save(fit, path)
    assert sc.rand(sc.load(path).isel(object=[3, 1, 5, 0, 2, 4]), fit) == 1


def test_save_round_trips_cluster_names_and_masked_objects(path):
    for labels in (["1", None, "0"], [10, None, -1], ["=a", None, "温"]):
        partition = sc.partition(labels)
        sc.save(partition, path)
        loaded = sc.partition(sc.load(path))
        assert loaded["cluster"].values.tolist() == partition["cluster"].values.tolist()
        np.testing.assert_array_equal(loaded, partition)


def test_load_restores_raster_dimensions_from_table(iris_values, path):
    fit = sc.fcm(xr.DataArray(iris_values.reshape(10, 15, 4), {"y": np.arange(10.0)[::-1] / 3}, ("y", "x", "band")), 2)
    sc.save(fit, path)
    assert sc.load(path).partition.dims == ("y", "x", "cluster")
    assert sc.rand(sc.load(path), fit) == pytest.approx(sc.rand(fit, fit))


def test_save_prevents_formula_interpretation_of_strings(tmp_path):
    partition = sc.partition(pd.Series(np.arange(len(SPECIAL_STRINGS)) % 2, pd.Index(SPECIAL_STRINGS, name="=id")))
    sc.save(partition, tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [
        (t, "s", None) for t in ["=id", *SPECIAL_STRINGS]
    ]
    sc.save(partition, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text("utf-8").startswith('\ufeff"\'=id"')
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row[0] for row in csv.reader(file)][1:8] == ["007", "NA", "'=1+1", "'-2", "'@x", "''=2", "'\xa0=1"]


def test_save_rejects_result_exceeding_excel_limits(tmp_path):
    for result, message in [
        (xr.DataArray(np.ones((2**20, 1)), dims=("object", "cluster")), "1,048,575 rows"),
        (sc.partition(np.full((1, 2**14), 2.0**-14)), "16,384 columns"),
        (sc.partition(pd.Series([0], ["x" * 2**15])), "32,767 characters"),
    ]:
        with pytest.raises(ValueError, match=message):
            sc.save(result, tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


def test_save_writes_scores_and_arrays_as_tidy_tables(iris, path):
    runs = sc.sweep(sc.fcm, iris.features, k=[2, 3], m=["auto", 1.5])
    fit, scores = runs.sel(k=3, m=1.5), sc.compare(iris.labels, runs)
    for result, columns, values in [
        (scores, ["k", "m", "qf"], scores.qf),
        (scores.isel(k=0, m=0), ["k", "m", "qf"], scores.qf[0, 0]),
        (sc.rand(iris.labels, fit), ["rand"], scores.rand[1, 1]),
        (sc.margin(fit), ["object", "margin"], sc.margin(fit)),
        (fit.centers, ["cluster", "feature", "centers"], fit.centers),
        (xr.DataArray([np.inf, np.nan, 1], dims="run"), ["run", "values"], [np.inf, np.nan, 1]),
    ]:
        sc.save(result, path)
        for table in (PANDAS_READERS[path.suffix](path), sc.load(path)):
            assert set(columns) <= set(table.columns)
            np.testing.assert_allclose(table[columns[-1]], np.ravel(values))
    with pytest.raises(ValueError, match="pick one"):
        sc.save(runs, path)


def test_save_round_trips_shape_when_all_objects_are_masked(algorithm, iris_values, path):
    fit = algorithm(np.r_[iris_values, np.full((2, 4), np.nan)], 3)
    masked_fit = fit.isel(object=[150, 151])
    frame = sc.to_frame(masked_fit)
    assert frame.isna().all(axis=None) and list(frame)[:4] == list(sc.to_frame(fit))[:4]
    sc.save(masked_fit, path)
    assert sc.load(path).partition.shape == masked_fit.partition.shape


def test_to_frame_renames_identifiers_that_collide_with_result_columns(iris_values, path):
    codes = np.arange(150)
    names = ["label", "margin", "membership_0", "membership_no"]
    fit = sc.fcm(iris_values, 3).assign_coords(dict.fromkeys(names, ("object", codes)))
    frame = sc.to_frame(fit)
    for name in ("label_in_data", "margin_in_data", "membership_0_in_data", "membership_no"):
        np.testing.assert_array_equal(frame[name], codes)
    np.testing.assert_array_equal(frame["label"], fit.labels)
    np.testing.assert_array_equal(sc.partition(frame), fit.partition)
    sc.save(fit, path)
    np.testing.assert_array_equal(sc.load(path).partition, fit.partition)


@pytest.mark.parametrize("name", ["fcm", "ecm", "rkm"])
def test_save_round_trips_table_selected_from_algorithm_sweep(name, iris_values, path):
    fit = sc.sweep([sc.fcm, sc.ecm, sc.rkm], iris_values, k=[2, 3]).sel(algorithm=name, k=2)
    for result in (fit.partition, fit):
        sc.save(result, path)
        pd.testing.assert_frame_equal(sc.to_frame(sc.load(path)), sc.to_frame(result), check_dtype=False)
    if path.suffix == ".parquet":
        np.testing.assert_array_equal(sc.predict(sc.load(path), iris_values), sc.predict(fit, iris_values))


def test_parquet_round_trips_fit_with_history_and_missing_values(iris_values, tmp_path):
    incomplete = iris_values.copy()
    incomplete[5, 0] = np.nan
    fit = sc.fcm(incomplete, 3, history=True)
    sc.save(fit, tmp_path / "fit.parquet")
    xr.testing.assert_identical(sc.load(tmp_path / "fit.parquet"), fit)
