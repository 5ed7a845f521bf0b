"""The Sphinx configuration. Build the site from the repository's root, with the extra `docs` installed:

    sphinx-build -W --keep-going -q -c docs . build/site

The root is the source directory, so that a link between two pages is the same in the repository and on the site.
"""

import sys
from pathlib import Path

import softclust

sys.path.insert(0, str(Path(__file__).parent / "site"))

project = "softclust"
author = "The softclust developers"
copyright = author
release = softclust.__version__

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc", "pages"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "data/README.md", "docs/*.md", "docs/api/*", "examples/*"]
exclude_patterns = [".*", "**/.*", "build"]
myst_heading_anchors = 3
smartquotes = False  # They would turn --option into a dash, and "auto" into quotes that are invalid in code.

# The build is the notebooks' test, so it always executes them and fails if one raises.
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_execution_timeout = 300  # Seconds, enough for a cell that compiles kernels.
nb_merge_streams = True
nb_output_stderr = "remove"  # It contains compilation notices, and warnings with paths of the build machine.

default_role = "literal"
autodoc_typehints = "none"  # The docstrings already describe the types.
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"softclust {release}"
html_extra_path = ["site/index.html"]
html_static_path = ["site/style.css"]
html_css_files = ["style.css"]
html_copy_source = False
