"""The number format and row order of saved CSV files, and saving in a forked process."""

import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import softclust as sc


@pytest.mark.parametrize("values", [[0.0, 1.0, np.nan], [0.0, 1e-300, 0.1 + 0.2], [1.0, 1e30, 2.0], [1.0, np.inf, 2.0]])
def test_save_csv_round_trips_float_columns(values, tmp_path):
    sc.save(xr.Dataset({"score": ("k", values)}, {"k": [2, 3, 4]}), tmp_path / "scores.csv")
    expected = pd.DataFrame({"k": [2, 3, 4], "score": values})
    pd.testing.assert_frame_equal(sc.load(tmp_path / "scores.csv"), expected, check_exact=True)


def test_save_csv_keeps_row_order_across_batches(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("softclust.io.delimited._CELLS_PER_BATCH", 16)
    partition = sc.partition(rng.dirichlet([1, 1, 1], 500))
    sc.save(partition, tmp_path / "partition.csv")
    np.testing.assert_array_equal(sc.load(tmp_path / "partition.csv").partition, partition)


@pytest.mark.skipif(sys.platform != "linux", reason="needs os.fork")
def test_save_csv_works_after_fork_when_parent_used_polars(python, tmp_path):
    python(f"""
import os, signal, numpy as np, polars, softclust as sc
os.chdir({str(tmp_path)!r})
save, partition = sc.save, sc.partition(np.random.default_rng(0).dirichlet([1, 1], 1000))
polars.DataFrame(partition.values).write_csv("polars.csv")
if (pid := os.fork()) == 0:
    signal.alarm(300)  # Terminates a deadlocked child.
    save(partition, "child.csv")
    os._exit(0)
assert os.waitpid(pid, 0)[1] == 0
np.testing.assert_array_equal(sc.load("child.csv").partition, partition)
""")
