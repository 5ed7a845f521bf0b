"""Atomic writes: replacing an open file, and removing the temporary files of a killed writer."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import xarray as xr

import softclust as sc
from softclust.io import grids

WRITER_SCRIPT = """
import os, sys, numpy as np, xarray as xr, softclust as sc

def wait_for_stdin(chunk):
    print("writing", flush=True)
    sys.stdin.readline()
    return chunk

p = xr.DataArray(np.full((3, 2), 0.5), dims=("object", "cluster"))
sc.save(p.copy(data=p.chunk().data.map_blocks(wait_for_stdin, meta=p.values)), sys.argv[1])
"""


def start_writer(path):
    """Start a process that blocks inside `save` until its standard input is closed."""
    process = subprocess.Popen(
        [sys.executable, "-c", WRITER_SCRIPT, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert process.stdout.readline().strip() == b"writing"
    return process


@pytest.mark.parametrize("name", ["fit[1].nc", "fit.zarr"])
def test_save_removes_temporary_files_of_killed_save_only(name, tmp_path):
    path, unrelated_path = tmp_path / name, tmp_path / f".{name}.notes.part"
    unrelated_path.touch()
    with start_writer(path) as running_writer:
        expected = set(tmp_path.rglob("*"))
        with start_writer(path) as killed_writer:
            killed_writer.kill()
        assert set(tmp_path.rglob("*")) > expected
        sc.save(sc.partition([0, 1]), path)
        assert set(tmp_path.rglob("*")) - set(path.rglob("*")) == expected | {path}
    assert running_writer.returncode == 0 and sc.load(path).shape == (3, 2)
    assert set(tmp_path.iterdir()) == {path, unrelated_path}


def is_open(path):
    return Path(path).resolve() in {Path(file.path) for file in psutil.Process().open_files()}


@pytest.fixture
def windows_replace(monkeypatch):
    """Make `os.replace` raise PermissionError for an open target, as it does on Windows."""
    replace = os.replace

    def replace_unless_open(source, target):
        if is_open(target):
            raise PermissionError(target)
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_open)


def test_load_with_chunks_keeps_no_file_open(iris_values, tmp_path):
    sc.save(sc.fcm(iris_values, 2), tmp_path / "fit.nc")
    lazy_array = sc.load(tmp_path / "fit.nc", chunks=50)
    lazy_array.compute()
    assert not is_open(tmp_path / "fit.nc")


@pytest.mark.parametrize(
    ("name", "open_lazily"),
    [
        ("a.nc", lambda path: sc.load(path, chunks=5)),
        ("a.nc", lambda path: xr.open_dataarray(path, chunks={})),
        ("a.nc", lambda path: sc.read(path)["values"]),
        ("a.tif", lambda path: sc.read(path).squeeze("band", drop=True)),
    ],
    ids=["load", "xarray", "read netcdf", "read geotiff"],
)
def test_save_replaces_source_of_lazy_data(name, open_lazily, windows_replace, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(grids, "MIN_STREAMED_BYTES", 0)
    path, values = tmp_path / name, xr.DataArray(rng.random((6, 8)), dims=("y", "x"))
    sc.save(values, path)
    lazy_array = open_lazily(path)
    sc.save(2 * lazy_array, path)
    assert (sc.load(path).values == 2 * values.values).all()
