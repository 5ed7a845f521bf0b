"""Dependency declarations in pyproject.toml."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def iter_imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


def test_every_imported_library_is_declared_as_dependency():
    optional_requirements = [
        requirement
        for extra, requirements in EXTRAS.items()
        if extra not in ("test", "dev")
        for requirement in requirements
    ]
    # "dask[array,distributed]" declares both dask and distributed.
    declared = set(re.findall(r"[a-z][\w-]+", " ".join(PROJECT["dependencies"] + optional_requirements)))
    distributions_by_module = packages_distributions()
    undeclared = {
        f"{module} in {path.relative_to(ROOT)}"
        for path in (ROOT / "softclust").rglob("*.py")
        for module in set(iter_imported_modules(path)) - sys.stdlib_module_names - {"softclust"}
        if not declared & {name.lower().replace("_", "-") for name in distributions_by_module.get(module, [module])}
    }
    assert not undeclared


def test_every_requirement_has_lower_bound():
    requirements = PROJECT["dependencies"] + [
        requirement for extra, requirements in EXTRAS.items() if extra != "dev" for requirement in requirements
    ]
    assert [
        requirement
        for requirement in requirements
        if ">=" not in requirement and not requirement.startswith("softclust[")
    ] == []
