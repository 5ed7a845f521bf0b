"""Excel workbooks, Parquet files, and Polars, PyArrow, AnnData and Dask tables."""

import datetime
import decimal
import gzip
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softclust as sc
from softclust.cli import main
from softclust.data.conversion import to_table
from softclust.utils.validation import LeftOutWarning

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")

INPUT_DIRECTORY = Path(__file__).parents[1] / "inputs" / "faults"
COLUMN_NAMES = ["name", "a", "b"]
ROWS = [[f"w{i}", i % 4 / 7 + 10 * (i > 3), 1.234567890123e-12 * (i + 1)] for i in range(8)]
VALUES = [row[1:] for row in ROWS]


@pytest.fixture
def write_workbook(tmp_path):
    """Return a function that writes `sheets` (lists of rows) and merges the `merged` ranges of the last sheet."""
    openpyxl = pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")

    def write_workbook(merged=(), **sheets):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write_workbook


SHEET_LAYOUTS = {
    "clean": [COLUMN_NAMES, *ROWS],
    "no header": ROWS,
    "title": [["Wells"], ["Date:", datetime.date(2024, 1, 31)], [], COLUMN_NAMES, *ROWS],
    "title in the middle": [[None, "Wells"], COLUMN_NAMES, *ROWS],
    "away from the corner": [["Wells"], [], *([None, None, *row] for row in [COLUMN_NAMES, *ROWS])],
    "numbers stored as text": [COLUMN_NAMES, *([name, f" {a!r}", b] for name, a, b in ROWS)],
    "units and a footnote": [COLUMN_NAMES, [None, "m", "l/s"], *ROWS, [], ["Provisional"]],
    "notes at the side": [COLUMN_NAMES, [*ROWS[0], None, "mean", 5.2], *ROWS[1:]],
    "dates": [[*COLUMN_NAMES, "day"], *([*row, datetime.datetime(2024, 1, 1 + i)] for i, row in enumerate(ROWS))],
}


@pytest.mark.parametrize("layout", SHEET_LAYOUTS)
def test_read_returns_same_values_for_each_sheet_layout(layout, write_workbook):
    table = sc.read(write_workbook(data=SHEET_LAYOUTS[layout]))
    assert_allclose(to_table(table).values, VALUES, rtol=1e-14)
    assert table.index.tolist() == [row[0] for row in ROWS]


def test_read_expands_merged_cells(write_workbook):
    header_rows = [["Wells"], ["zone", "May", None, "June", None], [None, "a", "b", "a", "b"]]
    rows = [[{0: "north", 4: "south"}.get(i), *values, *values] for i, values in enumerate(VALUES)]
    table = sc.read(write_workbook(["A1:E1", "A2:A3", "B2:C2", "D2:E2", "A4:A7", "A8:A11"], data=header_rows + rows))
    assert table.columns.tolist() == ["zone", "May a", "May b", "June a", "June b"]
    assert table["zone"].tolist() == ["north"] * 4 + ["south"] * 4


def test_read_masks_error_cells_and_reports_row_of_text_or_totals(write_workbook):
    assert sc.read(write_workbook(data=[COLUMN_NAMES, *ROWS, ["x", "#DIV/0!", "#N/A"]])).loc["x"].isna().sum() == 2
    for row, message in ((["x", "deep", 1], "row 10, column 'a'"), (["Total", 1, 2], "row 10 is a row of totals")):
        with pytest.raises(ValueError, match=message):
            sc.read(write_workbook(data=[COLUMN_NAMES, *ROWS, row]))


def test_read_selects_sheet_by_default_name_or_index(write_workbook, capsys):
    path = write_workbook(About=[["Wells"], ["Version", 2]], May=[COLUMN_NAMES, *ROWS], June=[COLUMN_NAMES, *ROWS[2:]])
    with pytest.warns(LeftOutWarning, match="'May' of book.xlsx, and not 'About', 'June'"):
        assert len(sc.read(path)) == 8
    assert len(sc.read(path, sheet="June")) == len(sc.read(path, sheet=2)) == 6
    with pytest.raises(ValueError, match="no sheet 'July'; it has 'About', 'May', 'June'"):
        sc.read(path, sheet="July")
    assert main(["cluster", str(path), "-k", "2", "--sheet", "June"]) == 0
    assert "Objects: 6" in capsys.readouterr().out


def test_read_requests_sheet_when_data_dictionary_comes_first():
    pytest.importorskip("python_calamine")
    with pytest.raises(ValueError, match=r"'Description' \(9 × 4\), 'data' \(31 × 2\).*sheet= \(--sheet\)"):
        sc.read(INPUT_DIRECTORY / "description_sheet.xlsx")
    assert sc.read(INPUT_DIRECTORY / "description_sheet.xlsx", sheet="data").shape == (30, 2)


def test_read_lists_hidden_rows_and_columns(write_workbook, capsys):
    path = write_workbook(notes=[["Wells"]], data=[[None, *row] for row in [COLUMN_NAMES, *ROWS]])
    workbook = pytest.importorskip("openpyxl").load_workbook(path)
    workbook["data"].column_dimensions["D"].hidden = True
    for row_number in (3, 5, 40):
        workbook["data"].row_dimensions[row_number].hidden = True
    workbook.save(path)
    with pytest.warns(LeftOutWarning, match=r"2 of the rows \(3, 5\) and 1 of the columns \('b'\)"):
        assert sc.read(path, sheet="data").shape == (8, 3)
    assert main(["cluster", str(path), "-k", "2"]) == 0
    assert "Hidden in book.xlsx" in capsys.readouterr().out


def test_read_converts_excel_durations_to_seconds(write_workbook):
    rows = [[0.5 * hours, datetime.timedelta(hours=hours)] for hours in (1, 30, 2)]
    assert sc.read(write_workbook(data=[["x", "wait"], *rows]))["wait"].tolist() == [3600, 108_000, 7200]


def test_read_reports_encrypted_workbook():
    pytest.importorskip("python_calamine")
    with pytest.raises(ValueError, match="workbook is encrypted"):
        sc.read(INPUT_DIRECTORY / "encrypted.xlsx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("scan.nii.gz", b"\x5c\x01\0\0", r"format \.nii\.gz is not known"), ("sst.nc.gz", b"CDF\x01\0", "decompress it")],
)
def test_read_names_format_of_compressed_binary_file(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(content))
    with pytest.raises(ValueError, match=message):
        sc.read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.xlsx", "python_calamine", "excel"), ("a.tif", "rioxarray", "geotiff")]
)
def test_cli_prints_one_line_error_for_missing_extra(name, module, extra, tmp_path, monkeypatch, capsys):
    (tmp_path / name).write_bytes(b"\0")
    monkeypatch.setitem(sys.modules, module, None)
    assert main(["cluster", str(tmp_path / name), "-k", "2"]) == 1
    error = capsys.readouterr().err
    assert f"softclust[{extra}]" in error and error.count("\n") == 1


@pytest.mark.parametrize("name", ["a.xlsx", "a.tif", "a.parquet", "a.nc"])
def test_cli_prints_one_line_error_for_corrupt_file(name, tmp_path, capsys):
    (tmp_path / name).write_bytes(b"\0damaged")
    assert main(["cluster", str(tmp_path / name), "-k", "2"]) == 1
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize("name", ["table.parquet", "table.csv", "table"])
def test_read_detects_parquet_regardless_of_suffix(name, tmp_path):
    frame = pd.DataFrame(VALUES, columns=["a", "b"]).assign(order_id=np.arange(8) + 2**60, tags=[["x", "y"]] * 8)
    frame.assign(price=decimal.Decimal("2.5"), day=datetime.date(2024, 1, 1)).to_parquet(tmp_path / name)
    table = sc.read(tmp_path / name)
    assert table.index[1] == table["order_id"].iloc[1] == str(2**60 + 1)
    assert_array_equal(to_table(table).values, [[*values, 2.5] for values in VALUES])
    assert main(["cluster", str(tmp_path / name), "-k", "2"]) == 0


def test_read_parquet_preserves_pandas_index(tmp_path):
    frame = pd.DataFrame(ROWS, columns=COLUMN_NAMES).set_index("name")
    frame.to_parquet(tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(sc.read(tmp_path / "table.parquet"), frame)


@pytest.mark.parametrize("library", ["polars", "lazy polars", "pyarrow"])
def test_fcm_treats_polars_and_pyarrow_tables_like_pandas(library, iris):
    def convert_frame(frame):
        if library == "pyarrow":
            return pa.Table.from_pandas(frame)
        table = pytest.importorskip("polars").from_pandas(frame)
        return table.lazy() if library == "lazy polars" else table

    frame = iris.features.to_pandas().reset_index(drop=True).assign(customer_id=np.arange(150) * 7 % 150)
    fit = sc.fcm(convert_frame(frame), 3)
    assert fit.partition.identical(sc.fcm(frame, 3).partition)
    assert_allclose(sc.predict(fit, convert_frame(frame.iloc[:, ::-1])), fit.partition)


def test_fcm_preserves_anndata_names(iris):
    frame = iris.features.to_pandas().rename(index="cell{}".format)
    cells = pytest.importorskip("anndata").AnnData(frame)
    fit = sc.fcm(cells, 3)
    assert fit.object[1] == "cell1" and fit.feature[0] == "sepal_length"
    assert_allclose(sc.predict(fit, cells[:, ::-1]), sc.fcm(frame, 3).partition)


def test_fcm_rejects_dask_dataframe(iris):
    frame = pytest.importorskip("dask.dataframe").from_pandas(iris.features.to_pandas(), 2)
    with pytest.raises(ValueError, match="Dask DataFrame"):
        sc.fcm(frame, 3)


def test_sorted_first_column_is_kept_unless_it_is_an_identifier(rng):
    sorted_values = np.sort(rng.choice(np.arange(2700, 6300), 40, replace=False))
    assert sc.kmeans(pd.DataFrame({"mass": sorted_values, "x": rng.random(40)}), 2).sizes["feature"] == 2
    for name, values in {"customer": sorted_values, "a": sorted_values + 10**6, "b": 7 * np.arange(40) + 3}.items():
        with pytest.warns(sc.LeftOutWarning, match="identifier"):
            assert sc.kmeans(pd.DataFrame({name: values, "x": rng.random(40)}), 2).sizes["feature"] == 1


def test_multiindex_with_periods_aligns_with_saved_csv(rng, tmp_path):
    index = pd.MultiIndex.from_product([["a", "b"], pd.period_range("2020-01", periods=5, freq="M")], names=["s", "t"])
    fit = sc.fcm(pd.DataFrame(rng.normal(size=(10, 2)), index), 2)
    sc.save(fit, tmp_path / "fit.csv")
    assert sc.adjusted_rand(fit, sc.load(tmp_path / "fit.csv")) == pytest.approx(1)
