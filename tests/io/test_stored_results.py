"""Compatibility with files stored by earlier releases. `stored/version-N.json` has the expected values."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from stored_calls import get_stored_calls

import softclust as sc
from softclust.fitting import driver

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
FORMAT_1_FILES = sorted((STORED_DIRECTORY / "version-1").glob("*.nc"))


def compute_digest(variable):
    content = variable.dims, variable.dtype.str, variable.values.tolist(), sorted(map(str, variable.attrs.items()))
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


def summarize_result(result):
    """Return the type, attributes and index names of `result`, and a digest of each variable."""
    is_array = isinstance(result, xr.DataArray)
    variables = {result.name or "": result.variable} if is_array else result.data_vars.variables
    return {
        "array": is_array,
        "attrs": repr(result.attrs),
        "indexes": sorted(result.indexes),
        "coords": {name: compute_digest(variable) for name, variable in result.coords.variables.items()},
        "variables": {name: compute_digest(variable) for name, variable in variables.items()},
    }


def predict_plausibilities(result):
    """Return the flattened plausibilities of two new iris samples under each fit in `result`."""
    if not isinstance(result, xr.Dataset) or "centers" not in result:
        return []
    dim = result.centers.dims[-1]
    new_objects = xr.DataArray([[5.2, 3.3, 1.9, 0.4], [6.1, 2.9, 4.9, 1.7]], {dim: result[dim].values}, ("object", dim))
    sweep_dims = result.objective.dims
    fits = [result.isel(dict(zip(sweep_dims, index, strict=True))) for index in np.ndindex(result.objective.shape)]
    return (
        np.concatenate([sc.plausibility(sc.predict(fit, new_objects)).values.ravel() for fit in fits])
        .round(10)
        .tolist()
    )


@pytest.fixture
def expected_by_file():
    return json.loads((STORED_DIRECTORY / "version-1.json").read_text())


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("path", FORMAT_1_FILES, ids=lambda path: path.stem)
def test_load_returns_every_variable_of_format_1(path, chunks, expected_by_file):
    added_variables = ["feature_position", "feature_row", "feature_column", "partition_holds"]
    assert (
        summarize_result(sc.load(path, chunks=chunks).compute().drop_vars(added_variables, errors="ignore"))
        == expected_by_file[path.name]["loaded"]
    )


@pytest.mark.parametrize("path", FORMAT_1_FILES, ids=lambda path: path.stem)
def test_format_1_fit_reproduces_predictions_and_round_trips(path, expected_by_file, tmp_path):
    result = sc.load(path)
    np.testing.assert_allclose(predict_plausibilities(result), expected_by_file[path.name]["predicted"], atol=1e-8)
    sc.save(result, tmp_path / "again.nc")
    xr.testing.assert_identical(sc.load(tmp_path / "again.nc"), result)


@pytest.mark.parametrize("name", ["fit", "fit.h5", "fit.tif", "fit.zarr"])
def test_load_reads_format_1_as_netcdf_regardless_of_suffix(name, tmp_path):
    stored_path = STORED_DIRECTORY / "version-1" / "fcm.nc"
    xr.testing.assert_identical(sc.load(shutil.copy(stored_path, tmp_path / name)), sc.load(stored_path))


@pytest.mark.parametrize("name", ["kmeans", "fcm", "rkm", "pcm", "ecm", "gk", "pfcm"])
def test_format_1_algorithm_sweep_preserves_partition_kinds(name, iris):
    point = sc.load(STORED_DIRECTORY / "version-1" / "mixed-sweep.nc").sel(algorithm=name, k=3)
    predicted = sc.predict(point, iris.features[::5])
    assert sc.kind(point) == sc.kind(predicted)
    np.testing.assert_allclose(sc.margin(point), sc.margin(predicted), atol=1e-12)


def test_predict_aligns_format_1_covariances_with_sorted_features(iris):
    fit = sc.load(STORED_DIRECTORY / "version-1" / "matched.nc")
    np.testing.assert_allclose(sc.predict(fit.sortby("feature"), iris.features[::5]), fit.partition, atol=1e-9)


@pytest.mark.parametrize("path", sorted((STORED_DIRECTORY / "version-2").glob("*.nc")), ids=lambda path: path.stem)
def test_load_returns_every_variable_of_format_2(path):
    assert summarize_result(sc.load(path)) == json.loads((STORED_DIRECTORY / "version-2.json").read_text())[path.name]


@pytest.mark.parametrize("name", get_stored_calls())
def test_predict_reproduces_partition_of_format_2_fit(name):
    fit, data = sc.load(STORED_DIRECTORY / "version-2" / f"{name}.nc"), get_stored_calls()[name][1]
    np.testing.assert_allclose(sc.predict(fit, data), fit.partition, atol=1e-6)


@pytest.mark.parametrize("name", get_stored_calls())
def test_sweep_resumes_format_2_checkpoint(name, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "solve_problem", None)  # Every fit must come from the checkpoint.
    algorithm, data, keywords = get_stored_calls()[name]
    path = shutil.copy(STORED_DIRECTORY / "version-2" / f"{name}.checkpoint", tmp_path)
    runs = sc.sweep(algorithm, data, k=[2, 3], checkpoint=path, **keywords)
    np.testing.assert_allclose(
        runs.objective.sel(k=3), sc.load(STORED_DIRECTORY / "version-2" / f"{name}.nc").objective
    )
