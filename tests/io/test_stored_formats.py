"""Compatibility with format 2 in each file type. `stored/version-2-formats.json` has the expected values."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from stored_formats import get_checkpoint_calls, get_fit_calls, get_new_objects
from test_stored_results import summarize_result

import softclust as sc
from softclust.fitting import driver

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "version-2-formats"
EXPECTED = json.loads(STORED_DIRECTORY.with_suffix(".json").read_text())


def load_stored_result(name, temporary_directory):
    if not name.endswith(".zarr"):
        return sc.load(STORED_DIRECTORY / name)
    shutil.unpack_archive(STORED_DIRECTORY / f"{name}.zip", temporary_directory / name)
    return sc.load(temporary_directory / name)


@pytest.mark.parametrize("name", [name for name, record in EXPECTED.items() if "loaded" in record])
def test_load_returns_every_stored_variable(name, tmp_path):
    assert summarize_result(load_stored_result(name, tmp_path)) == EXPECTED[name]["loaded"]


@pytest.mark.parametrize("name", [name for name, record in EXPECTED.items() if "predicted" in record])
def test_predict_matches_release_that_stored_the_fit(name, tmp_path):
    fit, (_, data, keywords) = load_stored_result(name, tmp_path), get_fit_calls()[name]
    for key, objects in (("predicted_training", data), ("predicted", get_new_objects(data, keywords))):
        np.testing.assert_allclose(sc.predict(fit, objects).values.ravel(), EXPECTED[name][key], atol=1e-6)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(".checkpoint")])
def test_sweep_resumes_stored_checkpoint(name, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "solve_problem", None)  # Every fit must come from the checkpoint.
    algorithm, data, keywords = get_checkpoint_calls()[name]
    runs = sc.sweep(algorithm, data, k=[3, 4], checkpoint=shutil.copy(STORED_DIRECTORY / name, tmp_path), **keywords)
    np.testing.assert_allclose(runs.objective, EXPECTED[name]["objective"])
    assert runs.labels.values.astype(str).tolist() == EXPECTED[name]["labels"]


def test_sweep_warns_when_stored_checkpoint_has_different_auto_scaling(tmp_path):
    algorithm, data, _ = get_checkpoint_calls()["wine-dataarray.checkpoint"]
    path = shutil.copy(STORED_DIRECTORY / "wine-dataarray.checkpoint", tmp_path)
    with pytest.warns(UserWarning, match="standardize=False"):
        assert not sc.sweep(algorithm, data, k=[3, 4], checkpoint=path).standardize
    with pytest.raises(ValueError, match="other data or parameters"):
        sc.sweep(algorithm, data + 1, k=[3, 4], checkpoint=path)
