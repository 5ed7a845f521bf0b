"""A Sphinx extension that adds navigation, the API reference, links to it, and the output of code samples.

It transforms the pages as Sphinx reads them, so that those in the repository stay plain Markdown.
"""

import inspect
import re
import shutil
from pathlib import Path
from typing import Any

from docutils import nodes
from public import collect_public_objects
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.nodes import make_refnode

SITE_DIRECTORY = Path(__file__).parent
PUBLIC_OBJECTS = collect_public_objects()
# Pages that are executed as notebooks, so that the site shows their output. Each starts a new Python process.
EXECUTED_PAGES = {"docs/tutorial", "docs/pictures"}
NOTEBOOK_HEADER = "---\nfile_format: mystnb\nkernelspec: {name: python3}\n---\n"

# Maps each section of the API reference to the prefixes of its members' module names. The longest prefix wins.
API_SECTIONS = {
    "Cluster": ["algorithms", "selection.choose_algorithm", "analysis.active_learning", "fitting.prediction"],
    "Choose and judge": ["selection", "analysis"],
    "Read and convert a partition": ["partitions", "analysis.describe"],
    "Compare partitions": ["comparison", "analysis.matching"],
    "Draw": ["plot"],
    "Read, measure and save data": ["io", "metrics"],
    "Sample data": ["datasets"],
    "scikit-learn estimators": ["sklearn"],
    "Write an algorithm": ["fitting", "optimize", "backends", "conformance"],
    "Warnings and errors": ["utils"],
    "Other": [""],
}
# As a bare literal, each of these more often means a variable, a dimension or a keyword than the function.
AMBIGUOUS_NAMES = {"cluster", "kind", "margin", "medoids", "partition"}


def get_api_section(value: Any) -> str:
    module = value.__module__.removeprefix("softclust.")
    matches = {
        prefix: title for title, prefixes in API_SECTIONS.items() for prefix in prefixes if module.startswith(prefix)
    }
    return matches[max(matches, key=len)]


def format_api_sections() -> str:
    text = ""
    for title in API_SECTIONS:
        names = [
            name.removeprefix("softclust.") for name, value in PUBLIC_OBJECTS.items() if get_api_section(value) == title
        ]
        if names:
            table = [".. currentmodule:: softclust", ".. autosummary::", "   :signatures: none", ""]
            text += "\n".join([f"\n## {title}\n", "```{eval-rst}", *table, *(f"   {name}" for name in names), "```\n"])
    return text


def format_api_page(name: str, value: Any) -> str:
    title = name.removeprefix("softclust.")
    # An orphan page is omitted from the sidebar, which is rendered for every page and would triple in length.
    heading = f":orphan:\n\n{title}\n{'=' * len(title)}\n\n"
    if not inspect.isclass(value):
        return f"{heading}.. autofunction:: {name}\n"
    # Inherited scikit-learn methods are omitted, because their docstrings link into scikit-learn's site.
    methods = [
        method
        for method, function in inspect.getmembers(value, inspect.isfunction)
        if not method.startswith("_") and function.__module__.startswith("softclust")
    ]
    return f"{heading}.. autoclass:: {name}\n" + (f"   :members: {', '.join(methods)}\n" if methods else "")


def write_api_pages(app: Sphinx) -> None:
    api_directory = SITE_DIRECTORY.parent / "api"
    shutil.rmtree(api_directory, ignore_errors=True)  # Removes the pages of names that no longer exist.
    api_directory.mkdir()
    for name, value in PUBLIC_OBJECTS.items():
        (api_directory / f"{name}.rst").write_text(format_api_page(name, value), "utf-8")


def extend_page(app: Sphinx, page: str, source: list[str]) -> None:
    if page == app.config.root_doc:
        source[0] += "\n" + (SITE_DIRECTORY / "navigation.md").read_text("utf-8")
        app.env.note_dependency(SITE_DIRECTORY / "navigation.md")
    elif page == "examples/README":
        source[0] += "\n```{toctree}\n:hidden:\n:glob:\n\n*\n```\n"
    elif page == "docs/api":
        source[0] += format_api_sections()
        app.env.note_reread()
    elif page in EXECUTED_PAGES:
        source[0] = NOTEBOOK_HEADER + source[0].replace("```python\n", "```{code-cell} ipython3\n")


def link_public_names(app: Sphinx, tree: nodes.document, page: str) -> None:
    """Link literals such as `fcm`, `sc.fcm` and `fcm(data, 3)` in paragraphs to the function's API page."""
    for literal in list(tree.findall(nodes.literal)):
        text = literal.astext()
        name = "softclust." + re.sub(r"^sc\.|\(.*\)$", "", text)
        target = f"docs/api/{name}"
        is_in_paragraph = isinstance(literal.parent, nodes.paragraph)
        if is_in_paragraph and name in PUBLIC_OBJECTS and text not in AMBIGUOUS_NAMES and target != page:
            literal.replace_self(make_refnode(app.builder, page, target, None, literal.deepcopy()))


def check_notebook_images(app: Sphinx, tree: nodes.document, page: str) -> None:
    """Warn if a notebook page has no image. Every notebook plots something, so its output must have been lost."""
    is_notebook = page in EXECUTED_PAGES or app.env.doc2path(page).suffix == ".ipynb"
    if is_notebook and not list(tree.findall(nodes.image)):
        logging.getLogger(__name__).warning("the notebook's output contains no image", location=page)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", write_api_pages)
    app.connect("source-read", extend_page)
    app.connect("doctree-resolved", link_public_names)
    app.connect("doctree-resolved", check_notebook_images)
    return {"parallel_read_safe": True}
