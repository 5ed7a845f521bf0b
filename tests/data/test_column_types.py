"""Identifier, vector, binary, duration and category columns, in DataFrames and in Parquet files."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softclust as sc
from softclust.cli import main
from softclust.data.conversion import to_table

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")

INPUT_DIRECTORY = Path(__file__).parents[1] / "inputs" / "faults"
ROW_COUNT = 30


def get_feature_names(data, **keywords):
    return to_table(data, **keywords).features.get_index("feature").tolist()


@pytest.fixture
def frame(rng):
    return pd.DataFrame({"x": rng.normal(size=ROW_COUNT) + 10 * (np.arange(ROW_COUNT) % 2)})


@pytest.fixture
def unique_integers(rng):
    return rng.choice(np.arange(10_000, 100_000), ROW_COUNT, replace=False)


ID_NAMES = [
    "customerid",
    "ID#",
    "CUSTID",
    "GEOID",
    "CustomerKey",
    "AccountNumber",
    "CUSTNO",
    "IDNumber",
    "hhid",
    "SEQN",
    "id2",
    "customer",
]


@pytest.mark.parametrize("name", [*ID_NAMES, "Client Key", "Invoice #", "ID (internal)", "Order No."])
def test_as_table_skips_and_lists_unsorted_ids(name, frame, unique_integers):
    with pytest.warns(sc.LeftOutWarning, match="identifier"):
        assert get_feature_names(frame.assign(**{name: unique_integers})) == ["x"]


@pytest.mark.parametrize("name", ["income", "paid", "amount_paid", "LIPID", "uric acid", "fluid", "covid", "turkey"])
def test_as_table_keeps_unique_integer_measurements(name, frame, unique_integers):
    frame.insert(0, name, unique_integers)
    assert get_feature_names(frame) == [name, "x"]


def test_as_table_keeps_key_names_without_key_values(frame, rng):
    frame = frame.assign(key=np.arange(ROW_COUNT) % 12, copy_number=rng.choice(5000, ROW_COUNT, replace=False))
    assert get_feature_names(frame) == ["x", "key", "copy_number"]


def test_as_table_skips_shuffled_sequence_in_first_column(frame, rng):
    frame.insert(0, "Kunde", 500 + rng.permutation(ROW_COUNT))
    assert get_feature_names(frame) == ["x"]


@pytest.mark.parametrize("name", ["unsorted_ids.csv", "binary_column.parquet", "long_ids.parquet"])
def test_read_gives_only_measurements_as_features(name):
    assert get_feature_names(sc.read(INPUT_DIRECTORY / name)) == ["spend", "visits"]
    assert main(["cluster", str(INPUT_DIRECTORY / name), "-k", "3"]) == 0


def test_read_keeps_long_ids_exact_with_null():
    index = sc.read(INPUT_DIRECTORY / "long_ids.parquet").index
    assert index.is_unique and index[:4].tolist() == [*(str(1234567890123456789 + step) for step in range(3)), ""]


@pytest.mark.parametrize("create_table", [pa.table, pl.DataFrame])
def test_fit_keeps_long_ids_exact_with_null(create_table, frame):
    ids = [None, *range(2**60, 2**60 + ROW_COUNT - 1)]
    fit = sc.kmeans(create_table({"user_key": ids, "x": frame["x"].to_numpy()}), 2)
    assert fit["user_key"].values.tolist() == ["", *map(str, ids[1:])]


def test_read_converts_binary_id_to_hex(frame, tmp_path):
    frame.assign(uuid=[bytes([255, row]) for row in range(ROW_COUNT)]).to_parquet(tmp_path / "table.parquet")
    assert sc.read(tmp_path / "table.parquet", id="uuid").index[1] == "ff01"
    assert get_feature_names(sc.read(tmp_path / "table.parquet")) == ["x"]


@pytest.mark.parametrize("cell", [b"\xff\x00", {"a": 1}, ["a", "b"], [[1, 2], [3, 4]]])
def test_as_table_skips_object_column_and_rejects_it_if_selected(cell, frame):
    frame["extra"] = [cell] * ROW_COUNT
    assert get_feature_names(frame) == ["x"]
    with pytest.raises(ValueError, match="column 'extra' does not hold numbers"):
        to_table(frame, features=["x", "extra"])


VECTOR_TABLES = {
    "lists": lambda matrix: pd.DataFrame({"v": matrix.tolist()}),
    "arrays": lambda matrix: pd.DataFrame({"v": list(matrix)}),
    "pyarrow": lambda matrix: pa.table({"v": matrix.tolist()}),
    "ArrowDtype": lambda matrix: pa.table({"v": matrix.tolist()}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda matrix: pl.DataFrame({"v": matrix}),
}


@pytest.mark.parametrize("table_format", VECTOR_TABLES)
def test_fit_and_predict_treat_vector_column_as_matrix(table_format, rng):
    matrix = rng.normal(size=(ROW_COUNT, 3)) * [100, 1, 1]
    table = VECTOR_TABLES[table_format](matrix)
    fit = sc.fcm(table, 2)
    assert fit.feature.values.tolist() == ["v[0]", "v[1]", "v[2]"]
    assert_allclose(fit.partition, sc.fcm(matrix, 2).partition, atol=1e-9)
    assert_allclose(sc.predict(fit, table), fit.partition)
    for length in (2, 4):
        with pytest.raises(ValueError, match=f"length {length}, expected length 3"):
            sc.predict(fit, VECTOR_TABLES[table_format](np.ones((5, length))))


def test_vector_column_combines_with_categories_and_nulls(frame, rng):
    frame = frame.assign(v=[None, *rng.normal(size=(ROW_COUNT - 1, 2))], code=np.arange(ROW_COUNT) % 2)
    fit = sc.fcm(frame, 2, categorical=["code"])
    assert fit.feature.values.tolist() == ["x", "v[0]", "v[1]", "code=0", "code=1"]
    assert_allclose(sc.predict(fit, frame), fit.partition)
    assert np.isnan(to_table(frame, features="v").values[0]).all()


def test_as_table_skips_ragged_vectors_and_rejects_them_if_selected(frame):
    frame["v"] = [[1.0] * (1 + row % 3) for row in range(ROW_COUNT)]
    with pytest.warns(sc.LeftOutWarning, match="vectors of unequal length"):
        assert get_feature_names(frame) == ["x"]
    with pytest.raises(ValueError, match="unequal length.*dtw"):
        to_table(frame, features="v")


@pytest.mark.parametrize(("options", "expected"), [([], ["tokens"]), (["--features", "embedding"], [])])
def test_command_clusters_and_predicts_vector_column(options, expected, tmp_path):
    source, fit_path, output = str(INPUT_DIRECTORY / "vector_column.parquet"), tmp_path / "fit.nc", tmp_path / "new.nc"
    assert main(["cluster", source, "-k", "3", "-o", str(fit_path), *options]) == 0
    assert main(["predict", str(fit_path), source, "-o", str(output)]) == 0
    assert sc.load(fit_path).feature.values.tolist() == [*expected, "embedding[0]", "embedding[1]"]
    assert_allclose(sc.load(output).partition, sc.load(fit_path).partition)


@pytest.mark.parametrize("dtype", ["m8[ns]", "m8[s]", object, pd.ArrowDtype(pa.duration("ms"))])
def test_as_table_converts_durations_to_seconds(dtype):
    durations = pd.Series([datetime.timedelta(minutes=2), None, datetime.timedelta(days=1)], dtype=dtype)
    assert_array_equal(to_table(durations.to_frame("wait")).values[:, 0], [120, np.nan, 86400])


def test_as_table_converts_polars_int128():
    columns = {"small": [5, None, 3], "large": [2**100, 1, 2], "id": [2**100, 2**100 + 1, 7]}
    table = to_table(pl.DataFrame(columns, dict.fromkeys(columns, pl.Int128)))
    assert_array_equal(table.values, [[5, 2.0**100], [np.nan, 1], [3, 2]])
    assert table.objects.coords["id"].values.tolist() == list(map(str, columns["id"]))


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("levels", [["low", "high"], [7, 3]])
def test_as_table_treats_arrow_dictionary_as_categorical(levels, ordered, frame):
    frame["level"] = pd.Categorical(levels * (ROW_COUNT // 2), levels, ordered)
    arrow_frame = pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype)
    assert_array_equal(to_table(arrow_frame, categorical=True).values, to_table(frame, categorical=True).values)
    assert isinstance(arrow_frame["level"].dtype, pd.ArrowDtype)


def test_categorical_true_raises_when_no_column_qualifies(frame):
    frame["code"] = np.arange(ROW_COUNT) % 3
    with pytest.raises(ValueError, match=r"categorical=\[\.\.\.\]"):
        sc.fcm(frame, 2, categorical=True)
    assert sc.describe(frame["code"], frame).sizes["feature"] == 2


@pytest.mark.parametrize("levels", [["4", "6", "rotary"], ["0", "1", "3+"], ["1", "2", "3"], ["01", "02", "03"]])
def test_categorical_true_accepts_string_levels_that_are_mostly_digits(levels, frame):
    frame["c"] = levels[:2] * 14 + levels[2:] * 2
    assert get_feature_names(frame, categorical=True) == ["x", *(f"c={level}" for level in levels)]


def test_command_accepts_mixed_digit_and_text_levels_only_with_categorical(frame, tmp_path, capsys):
    frame.assign(cylinders=["4", "6"] * 14 + ["8", "rotary"]).to_csv(tmp_path / "cars.csv", index=False)
    arguments = ["cluster", str(tmp_path / "cars.csv"), "-k", "2", "-o", str(tmp_path / "fit.nc")]
    assert main(arguments) == 1 and "--categorical" in capsys.readouterr().err
    assert main([*arguments, "--categorical"]) == 0
    assert "cylinders=rotary" in sc.load(tmp_path / "fit.nc").feature


def test_categorical_true_rejects_text_cell_in_numeric_column(frame):
    frame = frame.assign(group_name=["a", "b"] * 15, price=[*map(str, np.arange(29) / 4), "unknown"])
    with pytest.raises(ValueError, match="row 29 has 'unknown'"):
        to_table(frame, categorical=True)
