"""Delimited and fixed-width text tables: dialects, headers, annotations and number formats."""

import gzip
import multiprocessing
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import softclust as sc
from softclust.cli import main
from softclust.data.conversion import to_table
from softclust.utils.validation import LeftOutWarning

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")

INPUT_PATHS = sorted(
    path for path in (Path(__file__).parents[1] / "inputs").iterdir() if path.is_file() and path.suffix != ".md"
)
VALUES = [[1.5, 2.1], [1.7, 2.4], [1.2, 1.9], [1.4, 2.2], [18.3, 9.2], [18.9, 9.6], [17.8, 8.7], [18.1, 9.5]]


def format_table(row_template, header="", footer=""):
    return header + "".join(row_template.format(i=i, a=a, b=b) + "\n" for i, (a, b) in enumerate(VALUES, 1)) + footer


CLEAN_CSV = format_table("w{i},{a},{b}", "name,a,b\n")
TEXT_FORMATS = {
    "clean": CLEAN_CSV,
    "a database's box": format_table("| {a} | {b} |", "+---+---+\n| a | b |\n+---+---+\n", "+---+---+\n"),
    "semicolons": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "separator hint": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "spaces": CLEAN_CSV.replace(",", " "),
    "spaces and decimal commas": format_table("{a} {b}", "a b\n").replace(".", ","),
    "spaces and decimal commas, no header": format_table("{a} {b}").replace(".", ","),
    "aligned": format_table("w{i:<6}{a:8}{b:8}  ", "name         a       b\n"),
    "aligned, names with a space": format_table("well {i:<6}{a:8}{b:8}", "name      depth m   flow l\n"),
    "aligned, with a rule": format_table("w{i:<6}{a:8}{b:8}", "name    a    b\n----  ---  ---\n"),
    "tabs and spaces": format_table("{a} \t {b}").replace("1.7 \t", "1.7"),
    "pandas' to_string": pd.DataFrame(VALUES, columns=["a", "b"]).to_string(),
    "NumPy's savetxt": format_table("{a:.18e} {b:.18e}", "# made on 3 May\n# a b\n"),
    "doubled tabs": CLEAN_CSV.replace(",", "\t").replace("w3\t", "w3\t\t"),
    "doubled tabs everywhere": format_table("well {i}\t\t{a}\t{b}", "name\ta\tb\n"),
    "R's table": format_table('"{i}" "a  well" {a} {b}', '"kind" "a" "b"\n'),
    "R's table with tabs": format_table("w{i}\t{a}\t{b}", "a\tb\n"),
    "R's escapes with spaces": format_table('"{i}" "pipe {i}\\"" {a} {b}', '"part" "a" "b"\n'),
    "R's escapes with commas": format_table('"{i}\\" by {i}\\", long",{a},{b}', '"part","a","b"\n'),
    "a backslash that ends a cell": format_table('"C:\\w{i}\\",{a},{b}', "folder,a,b\n"),
    "bare inches": format_table('pipe {i}" wide,{a},{b}', "part,a,b\n"),
    "cells of two lines": format_table('"well {i},\nnorth",{a},{b}', "name,a,b\n"),
    "separators after data only": format_table("{a},{b},", "a,b\n"),
    "units": CLEAN_CSV.replace("b\n", "b\n,m,l/s\n"),
    "no units": CLEAN_CSV.replace("b\n", "b\n,-,-\n"),
    "units and types": CLEAN_CSV.replace("b\n", "b\n-,[m],[l/s]\n<chr>,<dbl>,<dbl>\n"),
    "times": CLEAN_CSV.replace("b\n", "b\nHours,0,0.5\n"),
    "times with a unit": CLEAN_CSV.replace("b\n", "b\nTime (min),0,5\n"),
    "R's repeated row names": format_table('"1.{i}" {a} {b}', '"a" "b"\n'),
    "a comment between rows": format_table("{a} {b}").replace("18.3", "# 5.5 6.5\n18.3"),
    "comments and no names": format_table("{a} {b}", "# made on 3 May\n"),
    "falling times, named last": format_table("{a},{b},w{i}", "a,b,name\n30,0,TIME\n"),
    "psql": format_table(" w{i} | {a} | {b}", " name | a | b\n------+---+---\n", "(8 rows)\n"),
    "a category named like a time": format_table("day,{a},{b}", "shift,a,b\n"),
    "fence": "```csv\n" + CLEAN_CSV + "```\n",
    "Markdown": format_table("| w{i} | {a} | {b} |", "| name | a | b |\n|:---|---:|---:|\n"),
    "remarks above": "Wells,,\nYear:,2024,\nBy,Ann,\n\n" + CLEAN_CSV,
    "a title as wide as the table": "Wells, north, 2024\n\n" + CLEAN_CSV,
    "comments": "# wells, depths, flows\n" + CLEAN_CSV + "# end\n",
    "footnote": CLEAN_CSV + "\nSource: a survey\n",
    "footnote under numbers": format_table("{a},{b}", "a,b\n", "provisional,\n"),
    "currency": format_table("w{i},${a},{b} €", "name,a,b\n"),
}


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, name="table.txt", **options):
        (tmp_path / name).write_text(text, "utf-8")
        return sc.read(tmp_path / name, **options)

    return read_text


@pytest.mark.parametrize("path", INPUT_PATHS, ids=lambda path: path.name)
def test_library_and_cli_find_same_clusters_in_each_input_file(path, tmp_path):
    assert main(["cluster", str(path), "-k", "2", "-o", str(tmp_path / "fit.nc")]) == 0
    fit, saved_fit = sc.fcm(sc.read(path), 2), sc.load(tmp_path / "fit.nc")
    assert_array_equal(fit.labels == fit.labels[0], [True] * 4 + [False] * 4)
    assert fit.partition.identical(saved_fit.partition) and fit.centers.equals(saved_fit.centers)


@pytest.mark.parametrize("name", ["table.txt", "table.csv"])
@pytest.mark.parametrize("text_format", TEXT_FORMATS)
def test_read_returns_same_values_for_each_text_format(text_format, name, read_text):
    if name.endswith(".csv") and text_format in ("pandas' to_string", "NumPy's savetxt"):
        name = "table.out"
    assert_allclose(to_table(read_text(TEXT_FORMATS[text_format], name)).values, VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV.replace("w2", '"w2').replace("w3", 'w3"'), "line 3 continues into the next line"),
        (CLEAN_CSV.replace("w2", '"w2').replace("w5", '"w5'), "line 3 continues into the next line"),
        (CLEAN_CSV.replace("w6", '"w6'), "line 7 continues into the next line"),
        (format_table("{a},{b},w{i}", "a,b,name\n").replace("w8", '"w8'), "line 9 continues into the next line"),
        (TEXT_FORMATS["cells of two lines"].replace("1.2", "x"), "line 6, column 'a': 'x' is not a number"),
        (TEXT_FORMATS["aligned"].replace("1.9", "   "), "line 4 has 2 cells"),
        (format_table("w{i},{a},{b},{a}", "name,a,b,c\n,0,5,10\n"), "line 2 .* could be a second header"),
        (CLEAN_CSV + CLEAN_CSV, "line 10, column 'a'"),
        (CLEAN_CSV.replace("1.5", "deep"), "line 2, column 'a': 'deep'"),
        (CLEAN_CSV + "Summe,78.9,45.6\n", "line 10 is a row of totals"),
        (CLEAN_CSV.replace("w1,", "Alle,78.9,45.6\nw1,"), "line 2 is a row of totals"),
        (CLEAN_CSV.replace("w3,", "North Total,3.2,4.5\nw3,"), "line 4 is a row of totals"),
        (CLEAN_CSV + ",9.8625,5.7\n", "line 10 is the mean"),
        (CLEAN_CSV + "Mittel,9.86,5.70\nSD,9.0,3.8\n", "line 10 is the mean"),
        (format_table("w{i},{a},{b}", "country,2021,2020\n"), "line 1 .* could be names or data"),
        (format_table("{a},{b},{a}", "4000.5,3990.5,3980.5\n"), "line 1 .* could be names or data"),
        (format_table("{i},1,{i}", "0,1,2\n"), "line 1 .* could be names or data"),
        (CLEAN_CSV + "Total,1,1\nSD,2,2\n\nSource: a survey\n", "line 10 is a row of totals"),
        (format_table("w{i},{a},{b},0.5", "name,a,b,c\nnm,400,500,600\n"), "line 2 .* could be a second header"),
    ],
)
def test_read_reports_line_of_malformed_or_ambiguous_row(text, message, read_text):
    with pytest.raises(ValueError, match=message):
        read_text(text)


def test_read_detects_unmatched_quote_late_in_file(read_text):
    rows = [f"w{i},{i / 7},1.5" for i in range(5000)]
    rows[4000], rows[4001] = '"' + rows[4000], rows[4001].replace(",", '",', 1)
    with pytest.raises(ValueError, match="line 4002 continues into the next line"):
        read_text("\n".join(["name,a,b", *rows]))


@pytest.mark.parametrize("block_size", [1, 20, 50])
def test_read_is_independent_of_block_size(block_size, read_text, monkeypatch):
    texts = [
        *(TEXT_FORMATS[text] for text in ("cells of two lines", "footnote", "bare inches")),
        CLEAN_CSV + "\n\nw9,1\n",
    ]
    expected = [read_text(text) for text in texts]
    monkeypatch.setattr("softclust.io.text.reader._CHARACTERS_PER_BLOCK", block_size)
    for text, table in zip(texts, expected, strict=True):
        assert read_text(text).equals(table) and read_text(text).attrs == table.attrs


def test_read_lists_skipped_lines(read_text, tmp_path, capsys):
    with pytest.warns(LeftOutWarning, match=r"line 3 \('m, l/s'\), line 13 \('Source: a survey'\)"):
        read_text("Wells\n" + TEXT_FORMATS["units"] + "\nSource: a survey\n")
    assert main(["cluster", str(tmp_path / "table.txt"), "-k", "2"]) == 0
    stdout = capsys.readouterr().out
    assert "line 1 ('Wells')" in stdout and "line 3 ('m, l/s')" in stdout and "Objects: 8" in stdout


def test_read_parses_consecutive_tabs_in_regular_table_as_empty_cell(read_text):
    table = read_text(CLEAN_CSV.replace("1.5", "").replace(",", "\t").replace("w", "well "))
    assert_array_equal(table.loc["well 1", ["a", "b"]].astype(float), [np.nan, 2.1])


def test_read_parses_accounting_negative_numbers(read_text):
    assert read_text("a;b\n(1,5);1\n2,5-;3\n−3;2\n")["a"].tolist() == [-1.5, -2.5, -3]


def test_read_parses_accounting_currency_format(read_text):
    dollars = read_text('a,b\n" $3,377.19 ",1\n $-   ,5\n" $(3,975.09)",2\n $   8.50 ,2\n')
    assert dollars["a"].tolist() == [3377.19, 0, -3975.09, 8.5]
    assert read_text("a;b\n 3,50 € ;1\n -   € ;5\n-2,25 € ;2\n")["a"].tolist() == [3.5, 0, -2.25]


def test_read_keeps_rows_that_only_resemble_totals(read_text):
    assert len(read_text(CLEAN_CSV.replace("w2", "Total"))) == 8
    assert len(read_text(CLEAN_CSV + "w9,9.871,5.704\n")) == 9
    assert len(read_text("a,b,c\n" + "0,0,1\n" * 6 + "1,1,0\n1,1,0\n")) == 8
    assert len(read_text("a,b\n" + "10,1\n10,3\n30,1\n30,3\n" * 2 + "20,2\n")) == 9


def test_read_parses_integers_below_default_pandas_header(read_text, rng):
    counts = pd.DataFrame(rng.integers(0, 5, (12, 3)))
    assert_array_equal(to_table(read_text(counts.to_csv())).values, counts)


def test_read_keeps_column_with_one_very_large_integer_numeric(read_text):
    table = read_text(format_table("w{i},{i}70,{b}", "name,gdp,b\n").replace("570", "20892376700000000"))
    assert to_table(table).values[4, 0] == 2.08923767e16


def test_read_skips_side_table_unless_requested(read_text):
    text = CLEAN_CSV.replace("\n", ",,,\n").replace("b,,,", "b,,what,value").replace("2.1,,,", "2.1,,mean,9.9")
    with pytest.warns(LeftOutWarning, match="a side table .*'value'"):
        assert_allclose(to_table(read_text(text)).values, VALUES)
    assert "value" in read_text(text, numbers="value")


def test_read_keeps_last_row_without_values(read_text):
    assert read_text(CLEAN_CSV + "w9,,\n").index[-1] == "w9"


def test_read_keeps_every_column_and_infers_its_dtype(read_text):
    with warnings.catch_warnings(action="error"):
        table = read_text(
            "id,day,region,member,count,share,class\n"
            "007,2024-01-31,EU,True,3,12%,1\nNA,2024-02-29,NA,FALSE,5,#DIV/0!,2\n1e3,,US,true,4,7.5%,1\n"
        )
    assert [dtype.kind for dtype in table.dtypes] == list("OMObifi")
    assert table["id"].tolist() == table.index.tolist() == ["007", "NA", "1e3"]
    assert table["region"].tolist() == ["EU", "NA", "US"]
    assert_allclose(to_table(table).values, [[1, 3, 0.12], [0, 5, np.nan], [1, 4, 0.075]])


def test_read_does_not_split_single_column_at_spaces(read_text):
    assert read_text("label\nCluster 1\nCluster 1\nCluster 2\n")["label"].tolist() == [
        "Cluster 1",
        "Cluster 1",
        "Cluster 2",
    ]
    assert read_text("income\n1 200\n13 400\n2 100\n", "one.csv")["income"].tolist() == [1200, 13400, 2100]


def test_numbers_and_labels_arguments_override_column_types(read_text):
    table = read_text("a,b,c\n1.1,1,007\n1.10,x,012\n2.5,3,020\n", labels="a", numbers="c")
    assert table.to_dict("list") == {"a": ["1.1", "1.10", "2.5"], "b": ["1", "x", "3"], "c": [7, 12, 20]}


COLUMN_CASES = {
    "no": (range(1, 31), False),
    "Order No.": (np.arange(30)[::-1] * 7 + 1000, False),
    "NO": (np.arange(30) % 4, True),
    "customer_id": (np.arange(30) * 7 % 30, False),
    "class": (np.arange(30) % 3, False),
    "dummy": ([True, False] * 15, True),
    "dummy with gaps": ([True, False, None] * 10, True),
    "ratio": (["#VALUE!", 0.5, 0.25] * 10, True),
    "count": (["?", 3, 4] * 10, True),
    "town": (["Ayr", "Ely"] * 15, False),
}


@pytest.mark.parametrize("name", COLUMN_CASES)
def test_feature_selection_is_consistent_across_read_pandas_and_cli(name, tmp_path, rng):
    (values, is_feature), path = COLUMN_CASES[name], tmp_path / "table.csv"
    pd.DataFrame({"x": rng.normal(size=30), name: values}).to_csv(path)
    assert main(["cluster", str(path), "-k", "2", "-o", str(tmp_path / "fit.nc")]) == 0
    saved_fit = sc.load(tmp_path / "fit.nc")
    assert saved_fit.feature.values.tolist() == ["x", name][: 1 + is_feature]
    for table in (sc.read(path), pd.read_csv(path)):
        assert_allclose(sc.fcm(table, 2).partition, saved_fit.partition)


def test_empty_column_is_read_but_excluded_from_features(read_text):
    table = read_text(format_table("{a},,{b}", "a,later,b\n"))
    with pytest.warns(LeftOutWarning, match=r"'later' \(empty\)"):
        assert_array_equal(to_table(table).values, VALUES)


def test_row_counter_is_feature_when_it_is_only_numeric_column():
    assert to_table(pd.DataFrame({"x": range(30), "town": "Ayr"})).values.shape == (30, 1)


@given(
    st.lists(st.text('ab ,;"\t\n\\|', max_size=6), min_size=8, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([0, 1, 2]),
)
def test_read_round_trips_arbitrary_text_written_by_pandas(tmp_path, texts, separator, quoting):
    frame = pd.DataFrame(VALUES, columns=["a", "b"]).assign(note=texts)
    frame.to_csv(tmp_path / "table.csv", sep=separator, quoting=quoting, index=False)
    table = sc.read(tmp_path / "table.csv")
    assert_array_equal(table[["a", "b"]], VALUES)
    assert [text or "" for text in table.get("note").fillna("")] == [text.strip() for text in texts]


def test_read_decompresses_gzip_text(tmp_path):
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(CLEAN_CSV.encode()))
    assert_array_equal(sc.read(tmp_path / "table.csv.gz")[["a", "b"]], VALUES)


ARFF = """% wells
@RELATION wells
@ATTRIBUTE name string
@attribute 'depth m' REAL
@attribute flow numeric
@attribute zone {1,2}

@DATA
'St John\\'s, north',1.5,2.1,1
% moved
Ely, ?, 2.4, 1
Évora,18.3,9.2,?
"""


def test_read_parses_arff_and_rejects_invalid_rows(read_text):
    table = read_text(ARFF, "wells.arff")
    assert table.index.tolist() == ["St John's, north", "Ely", "Évora"]
    assert table["zone"].cat.categories.tolist() == ["1"]
    assert_array_equal(to_table(table).values, [[1.5, 2.1], [np.nan, 2.4], [18.3, 9.2]])
    with pytest.raises(ValueError, match="line 12, column 'flow'"):
        read_text(ARFF.replace("9.2", "x"), "wells.arff")
    with pytest.raises(ValueError, match="sparse"):
        read_text(ARFF[: ARFF.index("'St")] + "{1 2.5}\n", "wells.arff")


@pytest.mark.parametrize(
    ("name", "content"), [("a.json", b'[{"a": 1},\n{"a": 2}]'), ("a.sav", b"$FL2\0\0"), ("a.xyz", b"words")]
)
def test_read_rejects_unknown_format_and_names_suffix(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=rf"format \{name[1:]}"):
        sc.read(tmp_path / name)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_read_works_in_forked_worker_after_parent_read(name, read_text, tmp_path):
    read_text(CLEAN_CSV, "table.csv").to_parquet(tmp_path / "table.parquet")
    table = sc.read(tmp_path / name)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(sc.read, [tmp_path / name]).get(60).equals(table)
