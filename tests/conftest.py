import json
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import softclust as sc

matplotlib.use("Agg")
settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(params=["iris", "blobs"])
def reference(request):
    return json.loads((Path(__file__).parent / "reference" / f"{request.param}.json").read_text())


@pytest.fixture(params=list(sc.ALGORITHMS))
def algorithm(request):
    return getattr(sc, request.param)


@pytest.fixture
def iris():
    return sc.datasets.iris()


@pytest.fixture
def iris_values(iris):
    return iris.features.values


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def python(monkeypatch):
    """Return a function that runs `code` in a subprocess with extra environment variables and asserts exit code 0."""

    def run_code(code, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=240)
        assert process.returncode == 0, process.stderr
        return process

    return run_code
