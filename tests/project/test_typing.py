"""Type annotations, the stub file and the consistency of public signatures."""

import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path

import softclust as sc
from softclust import sklearn
from softclust.fitting.settings import Settings

ROOT = Path(__file__).parents[2]
INVALID_CALLS = {
    "sc.fmc([1, 2], 2)": 'has no attribute "fmc"',
    "sc.fcm([1, 2], n_clusters=2)": 'Unexpected keyword argument "n_clusters"',
    "sc.ecm([1, 2], 2, m='two')": 'Argument "m"',
    "sc.kmeans([1, 2], 2, m=2)": 'Unexpected keyword argument "m"',
    "sc.margin([0, 1], level=1)": 'Unexpected keyword argument "level"',
    "sc.plot.partition([0, 1], axes=None)": 'Unexpected keyword argument "axes"',
    "FuzzyCMeans(k=3)": 'Unexpected keyword argument "k"',
}


def test_mypy_accepts_docs_samples_and_reports_invalid_calls(tmp_path):
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        samples = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
        (tmp_path / f"{page.stem.replace('-', '_')}_page.py").write_text("\n".join(samples), "utf-8")
    imports = ["import softclust as sc", "from softclust.sklearn import FuzzyCMeans"]
    (tmp_path / "mistakes.py").write_text("\n".join([*imports, *INVALID_CALLS]))
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "--no-error-summary"]
    command = [sys.executable, "-m", "mypy", *options, "--cache-dir", tmp_path / "cache", *tmp_path.glob("*.py")]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = [line for line in output.splitlines() if ": error:" in line]
    assert [line for line in errors if "mistakes.py" not in line] == []
    assert len(errors) == len(INVALID_CALLS)
    for error, message in zip(errors, INVALID_CALLS.values(), strict=True):
        assert message in error


def test_public_names_are_in_stub_and_functions_are_annotated():
    stub = (ROOT / "softclust" / "__init__.pyi").read_text("utf-8")
    assert sorted(re.findall(r'^    "(\w+)",$', stub, re.MULTILINE)) == sorted(sc.__all__)
    for function in filter(inspect.isfunction, (getattr(sc, name) for name in sc.__all__)):
        signature = inspect.signature(function)
        assert function.__doc__ and signature.return_annotation is not signature.empty, function
        assert all(parameter.annotation is not signature.empty for parameter in signature.parameters.values())


def test_shared_parameters_have_same_defaults_in_all_signatures(algorithm):
    def get_defaults(function):
        return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}

    constraint_parameters = {"known", "known_weight", "must_link", "cannot_link", "link_weight"}
    algorithm_defaults, settings = get_defaults(algorithm), dataclasses.asdict(Settings())
    shared_defaults = {name: default for name, default in settings.items() if name not in constraint_parameters}
    assert all(algorithm_defaults[name] == settings[name] for name in constraint_parameters & algorithm_defaults.keys())
    assert shared_defaults.items() <= get_defaults(sc.Method.fit).items()
    assert (shared_defaults | {"tol": algorithm_defaults["tol"]}).items() <= algorithm_defaults.items()
    estimator_defaults = get_defaults(getattr(sklearn, sc.ALGORITHMS[algorithm.__name__]))
    excluded_parameters = {"data", "k", "seed", "weights", "feature_dim", "features", "n_clusters", "random_state"}
    excluded_parameters |= constraint_parameters | {"spatial", "window", "neighbors"}
    assert {name: algorithm_defaults[name] for name in algorithm_defaults.keys() - excluded_parameters} == {
        name: estimator_defaults[name] for name in estimator_defaults.keys() - excluded_parameters
    }
