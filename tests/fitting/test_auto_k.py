"""`k="auto"` and `choose_k`, including data on which validity indices select the wrong k."""

import itertools

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import softclust as sc

CORNER_CENTERS = [(0, 0), (9, 0), (0, 9), (9, 9)]


def test_auto_k_is_default_and_equals_fit_with_selected_k(algorithm, tmp_path):
    data = sc.datasets.gaussians(CORNER_CENTERS, 1, 50).features
    fit = algorithm(data)
    evidence_variables = ["k_reason", "evidence_silhouette", "evidence_valley", "evidence_apart", "k_tried"]
    evidence_variables += ["evidence_bic"] * (algorithm is sc.gmm)
    xr.testing.assert_identical(fit.drop_vars(evidence_variables), algorithm(data, 4))
    assert "4 clusters" in fit.k_reason.item() and fit.evidence_apart.sel(k_tried=4) == 1
    sc.save(fit, tmp_path / "fit.nc")
    ax = sc.plot.validity(data, sc.load(tmp_path / "fit.nc"), ax=Figure().subplots())
    assert ax.lines[-1].get_label() == "chosen: k = 4"


def test_auto_k_extends_range_to_find_50_clusters():
    centers = 10.0 * np.array(list(itertools.product(range(5), range(10))))
    fit = sc.kmeans(sc.datasets.gaussians(centers, 1, 60).features)
    assert fit.k == 50 and fit.sizes["k_tried"] < 20


@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_auto_k_warns_and_choose_k_selects_one_on_unclustered_data(distribution, rng):
    x = getattr(rng, distribution)(size=(500, 3))
    with pytest.warns(sc.NoClustersWarning, match="no clear clusters"):
        assert sc.fcm(x).k >= 2
    assert sc.choose_k(x, sc.sweep(sc.fcm, x, k=[4, 3, 1, 2])).k == 1


def test_auto_k_and_choose_k_find_three_small_separated_clusters():
    data = sc.datasets.gaussians([(0, 0), (30, 0), (0, 30)], 1, 7).features
    assert sc.choose_k(data, sc.sweep(sc.fcm, data, k=range(2, 11))).k == sc.fcm(data).k == 3


@pytest.mark.parametrize("name", ["pcm", "ecm", "pfcm"])
def test_auto_k_assigns_no_cluster_to_outliers_with_robust_algorithms(name):
    x = np.vstack([sc.datasets.gaussians(CORNER_CENTERS[:3], 1, 60).features, [(90, 90), (-80, 70)]])
    assert getattr(sc, name)(x).k == 3


def test_auto_k_is_inferred_from_init(iris_values):
    assert sc.fcm(iris_values, init=iris_values[::30]).k == 5
    assert sc.fcm(iris_values, init=np.arange(150) // 50).k == 3


@pytest.mark.filterwarnings("ignore::softclust.NoClustersWarning")
def test_auto_k_handles_tiny_inputs_dask_arrays_and_sweeps():
    assert sc.fcm([1, 2]).k == sc.kmeans([0, 0, 0, 5, 5, 5]).k == 2
    with pytest.raises(ValueError, match="at least 2 distinct"):
        sc.fcm([3, 3, 3])
    x = sc.datasets.gaussians(CORNER_CENTERS, 1, 6000).features.values
    assert sc.kmeans(da.from_array(x, (5000, 2))).k == 4
    runs = sc.sweep(sc.fcm, x[::100], k=["auto", 2])
    assert runs.resolved_k.values.tolist() == [4, 2] and sc.choose_k(x[::100], runs).sizes["cluster"] == 4
    assert (sc.sweep(sc.fcm, x[::100], m=[1.5, 2]).k == 4).all()


@pytest.mark.parametrize("association", [0, 0.7])
def test_auto_k_does_not_count_category_combinations_as_clusters(association, rng):
    labels = rng.integers(3, size=800)
    cluster_means = np.array([[27, 500, 14], [41, 2400, 22], [63, 900, 4]])
    table = pd.DataFrame(rng.normal(cluster_means[labels], [5, 250, 3]), columns=["age", "spend", "visits"])
    for name in ("channel", "plan"):
        table[name] = np.array(list("xyz"))[np.where(rng.random(800) < association, labels, rng.integers(3, size=800))]
    assert sc.kmeans(table, categorical=True).k == 3
