"""Header rows that could be data: numeric names, row counts, and rows of types."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softclust as sc

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")

INPUT_DIRECTORY = Path(__file__).parents[1] / "inputs" / "faults"
LABELS = {"numbered": [f"g{row}" for row in range(30)], "words": [f"A{'bc'[row % 2] * (row + 1)}" for row in range(30)]}


def write_rows(path, rows):
    frame = pd.DataFrame(rows)
    if path.suffix == ".xlsx":
        pytest.importorskip("python_calamine")
        frame.to_excel(path, header=False, index=False)
    else:
        frame.to_csv(path, header=False, index=False)
    return path


@pytest.mark.parametrize(("name", "line"), [("numeric_header.csv", "town, 2018"), ("count_line.txt", "30, 2")])
def test_read_requests_header_for_numeric_first_row(name, line):
    with pytest.raises(ValueError, match=rf"line 1 \('{line}.*header=True.*--header"):
        sc.read(INPUT_DIRECTORY / name)
    assert len(sc.read(INPUT_DIRECTORY / name, header=True)) == 30


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    ("names", "scale"),
    [([0, 0.5, 1, 2, 4], 3), ([2010, 2020], 4000), ([2020], 4000), ([0.1, 0.2, 0.3], 1), ([90, 70, 40, 20, 5], 99)],
)
def test_read_never_parses_numeric_header_as_data(names, scale, labels, suffix, rng, tmp_path):
    values = (scale * rng.random((30, len(names)))).round(0 if scale > 10 else 2)
    rows = [["Name", *names], *([label, *row] for label, row in zip(LABELS[labels], values, strict=True))]
    path = write_rows(tmp_path / f"table{suffix}", rows)
    with pytest.raises(ValueError, match="could be names or data.*header="):
        sc.read(path)
    assert sc.read(path, header=True).index.tolist() == LABELS[labels]


@pytest.mark.parametrize("names", [["Town", 18, 25, 65], ["store", 50, 32, 77], ["Town", 50, 32, 77]])
def test_read_requests_header_for_integer_names_within_range_of_data(names, rng, tmp_path):
    rows = [names, *([label, *rng.integers(0, 90, 3)] for label in LABELS["words"])]
    with pytest.raises(ValueError, match="could be names or data"):
        sc.read(write_rows(tmp_path / "table.csv", rows))


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_read_requests_header_for_row_count_above_integers(suffix, rng, tmp_path):
    path = write_rows(tmp_path / f"table{suffix}", [[30, 2], *rng.integers(0, 60, (30, 2))])
    with pytest.raises(ValueError, match="could be the row count or data.*header="):
        sc.read(path)
    assert len(sc.read(path, header=False)) == 31


def test_read_accepts_most_headerless_tables_without_header_argument(rng, tmp_path):
    row_counts = []
    for column_count in [1, 2, 3, 4, 5, 8] * 10:
        try:
            row_counts.append(
                len(sc.read(write_rows(tmp_path / "table.csv", rng.normal(size=(50, column_count)).round(2))))
            )
        except ValueError as error:
            assert "header=" in str(error)
    assert set(row_counts) == {50} and len(row_counts) >= 57


@pytest.mark.parametrize("flags", ["\t\tclass", "meta\tignore\tclass", "\t\t"])
def test_read_skips_and_lists_orange_header_rows(flags, tmp_path):
    (tmp_path / "table.tab").write_text(
        (INPUT_DIRECTORY / "three_header_rows.tab").read_text().replace("\t\tclass", flags)
    )
    with pytest.warns(sc.LeftOutWarning, match=r"line 2 \('c, c, c'\)"):
        assert sc.read(tmp_path / "table.tab").shape == (30, 3)


def test_read_rejects_type_row_above_categories(tmp_path):
    (tmp_path / "table.tab").write_text("deck\tsex\nd\td\n\tclass\n" + "upper\tmale\nlower\tfemale\n" * 15)
    with pytest.raises(ValueError, match="line 2 .* could be a second header"):
        sc.read(tmp_path / "table.tab")


@pytest.mark.parametrize("types", ["\t\t", "", "c\tc\td"])
@pytest.mark.parametrize("flags", ["\t\tclass", "\t\tc", "meta\t\tclass"])
def test_read_skips_orange_flags_with_or_without_types(types, flags, rng, tmp_path):
    rows = "".join(f"{x:.2f}\t{y:.2f}\t{'yes' if x > 0 else 'no'}\n" for x, y in rng.normal(size=(30, 2)))
    (tmp_path / "table.tab").write_text(f"x\ty\tanswer\n{types}\n{flags}\n{rows}")
    with pytest.warns(sc.LeftOutWarning, match="line 3"):
        table = sc.read(tmp_path / "table.tab")
    assert table.shape == (30, 3) and table.notna().all(axis=None)


def test_read_keeps_object_without_values_below_units(tmp_path):
    (tmp_path / "table.csv").write_text("name,a,b\n,[m],[s]\nAyr,,\nEly,1.5,2.5\nRye,2.5,0.5\nWye,3.5,1.5\n")
    assert sc.read(tmp_path / "table.csv")["name"].tolist() == ["Ayr", "Ely", "Rye", "Wye"]


@pytest.mark.parametrize(
    ("labels", "dtype"), [(LABELS["numbered"], int), (LABELS["words"], float), (["Ayr", "Ely"] * 15, int)]
)
def test_read_accepts_headerless_rows_with_numbered_or_repeated_labels_or_fractions(labels, dtype, rng, tmp_path):
    values = np.vstack([[50.5, 32.25, 77.5], rng.uniform(0, 90, (29, 3))]).astype(dtype).tolist()
    rows = [[label, *row] for label, row in zip(labels, values, strict=True)]
    assert len(sc.read(write_rows(tmp_path / "table.csv", rows))) == 30


def test_read_parses_default_pandas_column_numbers_as_header(rng, tmp_path):
    pd.DataFrame(rng.normal(size=(30, 3))).to_csv(tmp_path / "table.csv", index=False)
    assert sc.read(tmp_path / "table.csv").shape == (30, 3)


def test_read_requests_header_for_years_above_fractions(rng, tmp_path):
    rows = [["town", 2018, 2019, 2020], *([label, *rng.random(3)] for label in LABELS["numbered"])]
    with pytest.raises(ValueError, match="could be names or data"):
        sc.read(write_rows(tmp_path / "table.csv", rows))
