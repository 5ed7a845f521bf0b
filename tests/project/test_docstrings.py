"""Every public name has a complete numpydoc docstring, from which the API reference is generated."""

import inspect
import re
import runpy
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
PUBLIC_OBJECTS = runpy.run_path(str(DOCS_DIRECTORY / "site" / "public.py"))["collect_public_objects"]()
FUNCTIONS = [name for name, value in PUBLIC_OBJECTS.items() if inspect.isfunction(value)]
# These functions delegate to the comparison indices and define no formula.
FUNCTIONS_WITHOUT_FORMULA = {"softclust.compare", "softclust.match"}
FUNCTIONS_WITH_FORMULA = [
    name
    for name in FUNCTIONS
    if re.match(r"softclust\.(algorithms|comparison|selection\.silhouettes)", PUBLIC_OBJECTS[name].__module__)
    and name not in FUNCTIONS_WITHOUT_FORMULA
]


def parse_docstring(name):
    return NumpyDocString(inspect.cleandoc(PUBLIC_OBJECTS[name].__doc__ or ""))


def test_every_public_name_has_a_summary():
    assert {"softclust.fcm", "softclust.plot.vat", "softclust.datasets.iris", "softclust.sklearn.KMeans"} < set(
        PUBLIC_OBJECTS
    )
    assert [name for name in PUBLIC_OBJECTS if not any(parse_docstring(name)["Summary"])] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_documents_parameters_return_value_and_example(name):
    sections, signature = parse_docstring(name), inspect.signature(PUBLIC_OBJECTS[name])
    entries = sections["Parameters"] + sections["Other Parameters"]
    documented = [parameter.strip("\\* ") for entry in entries for parameter in entry.name.split(",")]
    assert sorted(documented) == sorted(signature.parameters)
    assert all(entry.desc for entry in entries)
    assert sections["Returns"] or signature.return_annotation is None
    assert re.search(rf"\b{name.rpartition('.')[2]}\(", "\n".join(sections["Examples"])), (
        f"Examples does not call {name}"
    )


@pytest.mark.parametrize("name", FUNCTIONS_WITH_FORMULA)
def test_docstring_has_notes_and_references_listed_in_bibliography(name):
    sections = parse_docstring(name)
    assert sections["Notes"], f"{name} has no Notes section with its formula"
    # Extract the first author and the year of each entry, which may span several lines.
    citations = re.findall(r"^(?:- )?([A-Z][^\s,]+)[^()]*\((\d{4})\)", "\n".join(sections["References"]), re.MULTILINE)
    assert citations, f"{name} has no References entry of the form 'Author (year)'"
    bibliography = (DOCS_DIRECTORY / "bibliography.md").read_text("utf-8")
    for author, year in citations:
        assert re.search(rf"^- {author}\b[^(]*\({year}\)", bibliography, re.MULTILINE), (
            f"{author} ({year}) is not listed in bibliography.md"
        )
