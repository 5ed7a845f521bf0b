"""Dissimilarity matrices in which one triangle, the diagonal, or both are blank."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softclust as sc
from softclust.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")

LOWER_TRIANGLE_PATH = Path(__file__).parents[1] / "inputs" / "faults" / "lower_triangle.csv"
FILLED_CELL_MASKS = {
    "lower": np.tri(12, dtype=bool),
    "upper": np.tri(12, dtype=bool).T,
    "strictly lower": np.tri(12, k=-1, dtype=bool),
    "strictly upper": np.tri(12, k=-1, dtype=bool).T,
    "off-diagonal": ~np.eye(12, dtype=bool),
}


@pytest.fixture
def symmetric_matrix():
    lower = pd.read_csv(LOWER_TRIANGLE_PATH, index_col=0).fillna(0)
    return lower + lower.T


@pytest.fixture(params=FILLED_CELL_MASKS)
def path(request, symmetric_matrix, tmp_path):
    symmetric_matrix.where(FILLED_CELL_MASKS[request.param]).to_csv(tmp_path / "matrix.csv")
    return tmp_path / "matrix.csv"


def read_as_each_container(path):
    frame = pd.read_csv(path, index_col=0)
    return [sc.read(path), pd.read_csv(path), frame, frame.iloc[:, ::-1], frame.to_numpy()]


def test_precomputed_fills_blank_cells(path, symmetric_matrix):
    expected = sc.fcm(symmetric_matrix, 2, metric="precomputed")
    for data in read_as_each_container(path):
        original = data.copy()
        fit = sc.fcm(data, 2, metric="precomputed")
        assert_allclose(fit.partition, expected.partition)
        assert_allclose(sc.silhouette(data, fit), sc.silhouette(symmetric_matrix, expected))
        assert pd.DataFrame(data).equals(pd.DataFrame(original))


def test_fit_without_metric_requests_precomputed(path):
    for data in read_as_each_container(path):
        with pytest.raises(ValueError, match="square and symmetric"):
            sc.fcm(data, 2)


def test_command_fills_blank_cells_or_requests_metric(path, symmetric_matrix, tmp_path, capsys):
    arguments = ["cluster", str(path), "-k", "2", "-o", str(tmp_path / "fit.nc")]
    assert main(arguments) != 0
    assert "square and symmetric" in capsys.readouterr().err
    assert main([*arguments, "--metric", "precomputed"]) == 0
    fit = sc.load(tmp_path / "fit.nc")
    assert_allclose(fit.partition, sc.fcm(symmetric_matrix, 2, metric="precomputed").partition)
    assert_array_equal(fit.object, symmetric_matrix.index)


def test_precomputed_rejects_missing_cell_within_triangle():
    triangle = pd.read_csv(LOWER_TRIANGLE_PATH, index_col=0)
    triangle.loc["S5", "S2"] = np.nan
    with pytest.raises(ValueError, match="'S2' to 'S5' is nan.*none may be missing"):
        sc.fcm(triangle, 2, metric="precomputed")


def test_triangle_with_nonzero_diagonal_is_clustered_as_features(symmetric_matrix):
    assert sc.fcm((symmetric_matrix + 1).where(FILLED_CELL_MASKS["lower"]), 2).centers.shape == (2, 12)
