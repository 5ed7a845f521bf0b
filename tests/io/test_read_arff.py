"""ARFF files: declared types, quoting, comments and unsupported forms."""

from pathlib import Path

import pandas as pd
import pytest

import softclust as sc
from softclust.data.conversion import to_table

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")

HEADER = "@relation r\n@attribute x numeric % metres\n@attribute c {\"it's\", 'a, \"b\"', '5%', '?', z}\n@data\n"


@pytest.fixture
def read_arff(tmp_path):
    def read_text(text):
        (tmp_path / "table.arff").write_text(text)
        return sc.read(tmp_path / "table.arff")

    return read_text


def test_read_arff_uses_declared_types():
    table = sc.read(Path(__file__).parents[1] / "inputs" / "faults" / "declared_types.arff")
    assert to_table(table).features.get_index("feature").tolist() == ["owner's age", "b"]
    assert table["when"].iloc[0] == pd.Timestamp("2020-01-05")
    assert table["zip"].tolist() == ["90210", "10001", "60601"]
    assert table["c"].tolist() == ["x y", "z", "x y"]


def test_read_arff_handles_mixed_quotes_and_trailing_comments(read_arff):
    table = read_arff(HEADER + "1.5,\"it's\" % isn't data\n2 'a, \"b\"'\n?,'5%'\n4,'?'\n5,z%end\n6,z\n7,?\n")
    assert table["c"].tolist()[:6] == ["it's", 'a, "b"', "5%", "?", "z", "z"]
    assert table.isna().sum().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1,z\n2,z,{3}\n", "line 6: ARFF with instance weights"),
        (HEADER + "1,z\n{0 2}\n", "line 6: ARFF with sparse rows"),
        (HEADER + "1,y\n", "line 5, column 'c': 'y' is not one of the declared values"),
        (HEADER + "1\n", "line 5 has 1 values"),
        (HEADER + "1,'z\n", "line 5 has an unmatched quotation mark"),
        ("@attribute bag relational\n@data\n", "line 1: the attribute type 'relational'"),
        ("@attribute day date\n@data\n2020-01-05T10:00:00\nsoon\n", "line 4, column 'day': 'soon' is not a date"),
        (HEADER, "no rows"),
    ],
)
def test_read_arff_names_line_of_unsupported_or_invalid_input(text, message, read_arff):
    with pytest.raises(ValueError, match=message):
        read_arff(text)
