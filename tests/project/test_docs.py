"""The code examples in the README, the docs and the docstrings. The site build runs the notebooks (docs/conf.py)."""

import doctest
import importlib
import json
import re
import shlex
import shutil
from pathlib import Path

import agreement
import matplotlib.pyplot as plt
import nbformat
import pytest
from numpy.testing import assert_allclose

from softclust.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "data", "data")
    text, namespace = page.read_text("utf-8"), {"__name__": __name__}
    for code_block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code_block, namespace)
    plt.close("all")
    for command in re.findall(r"(?:^\$ |shell: `)softclust ([^`\n]*)", text, re.MULTILINE):
        assert main(shlex.split(command)) == 0
    assert all((page.parent / target).exists() for target in re.findall(r"\]\(([^)#]+)\)", text))


def _list_modules_with_doctests():
    files = sorted((ROOT / "softclust").rglob("*.py"))
    return [
        ".".join(path.relative_to(ROOT).with_suffix("").parts) for path in files if ">>>" in path.read_text("utf-8")
    ]


@pytest.mark.parametrize("module", _list_modules_with_doctests())
def test_doctests_pass(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(module.removesuffix(".__init__")))
    plt.close("all")
    assert result.attempted and not result.failed


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_listed_and_have_no_outputs(path):
    assert f"]({path.name})" in (ROOT / "examples" / "README.md").read_text("utf-8")
    assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells)


@pytest.mark.parametrize("name", ["Entropy", "Polynomial", "KernelFCM"])
def test_notebook_algorithms_match_reference(name):
    namespace = {"__name__": __name__}
    for cell in nbformat.read(ROOT / "examples" / "own_algorithm.ipynb", 4).cells:
        if cell.cell_type == "code" and cell.source.startswith(("from ", "@dataclass")):
            exec(cell.source, namespace)
    reference = json.loads((ROOT / "tests" / "reference" / "methods.json").read_text())
    case = {"Entropy": reference["entropy"], "Polynomial": reference["polynomial"]}.get(name)
    case = case or reference["kernel"]["input_space"]
    method = namespace[name](**{key: case[key] for key in namespace[name].parameter_names()})
    fit = method.fit(reference["features"], 3, init=reference[case["start"]], tol=1e-10)
    for key in ("centers", "partition", "objective"):
        assert_allclose(fit[key], case[key], rtol=0, atol=1e-5)


def test_r_agreement_table_is_up_to_date():
    page, measured = agreement.AGREEMENT_PAGE.read_text("utf-8"), agreement.measure_differences()
    documented = dict(re.findall(r"^(\|.* \| \d+ \| )(\S+) \|$", page, re.MULTILINE))
    assert list(documented) == [agreement.format_row_prefix(*item) for item in measured.items()], (
        "run tests/agreement.py"
    )
    for (row, differences), documented_value in zip(measured.items(), documented.values(), strict=True):
        # The last digits depend on the processor.
        assert all(value < min(3 * float(documented_value) + 1e-8, 1e-5) for value in differences), row
