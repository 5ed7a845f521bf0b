"""Covariance regularization in `gmm`, `gk` and `gath_geva`: comparable BIC, cluster shapes and non-empty clusters."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

import softclust as sc


@pytest.fixture
def wine():
    return scale(sc.datasets.wine().features.values)


def test_gmm_bic_prefers_several_clusters_on_wine(wine):
    runs = sc.sweep(sc.gmm, wine, k=[1, 2, 3, 4, 5])
    assert runs.shrinkage.sel(k=1) == 0 < runs.shrinkage.sel(k=2)
    assert runs.bic.idxmin() == 2 == sc.gmm(wine).evidence_bic.idxmin()


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("shrinkage", ["auto", 0])
def test_gmm_bic_equals_scikit_learn_continued_from_the_fit(k, shrinkage, wine):
    fit = sc.gmm(wine, k, shrinkage=shrinkage)
    initial_parameters = {
        "weights_init": fit.priors,
        "means_init": fit.centers,
        "precisions_init": np.linalg.inv(fit.covariances),
    }
    sklearn_model = GaussianMixture(k, **{name: np.asarray(values) for name, values in initial_parameters.items()}).fit(
        wine
    )
    assert_allclose(fit.bic, sklearn_model.bic(wine), rtol=2e-3)


def test_gmm_bic_is_not_inflated_when_small_cluster_stays_regularized():
    """The regularizer's diagonal term lowers the log-likelihood by thousands on highly correlated features."""
    values = scale(load_breast_cancer().data)
    fit = sc.gmm(values, 3)
    parameter_count = 3 * (30 + 465) + 2
    regularized_bic = parameter_count * np.log(len(values)) - 2 * fit.log_likelihood
    assert sc.gmm(values, 2).bic < fit.bic < regularized_bic - 1000


def test_gk_keeps_cluster_shapes_on_wine(wine):
    fit = sc.gk(wine, 3, m=2)
    assert fit.shrinkage < 1
    assert sc.adjusted_rand(sc.datasets.wine().labels.values, fit.labels.values) > 0.85


def create_unequal_discs(seed):
    """Return uniform discs as in the Aggregation data set. FCM splits the largest and merges the two smallest."""
    rng = np.random.default_rng(seed)
    discs = [(17, 7, 6, 270), (9, 23, 5, 170), (33, 22, 4, 130), (33, 9, 4, 100), (21, 23, 2, 45)]
    discs += [(8, 4, 1.7, 35), (5.5, 9, 1.7, 35)]
    labels = np.repeat(np.arange(7), [disc[3] for disc in discs])
    x, y, radius, _ = np.array(discs)[labels].T
    radii, angles = radius * np.sqrt(rng.random(len(labels))), rng.uniform(0, 2 * np.pi, len(labels))
    return np.column_stack([x + radii * np.cos(angles), y + radii * np.sin(angles)]), labels


@pytest.mark.parametrize(("seed", "lazy"), [(0, False), (0, True), (1, False), (4, False)])
def test_gath_geva_finds_cluster_missed_by_fcm_initialization(seed, lazy):
    values, labels = create_unequal_discs(seed)
    fcm_initialized_fit = sc.gath_geva(values, 7, init=sc.fcm(values, 7).partition)
    assert sc.adjusted_rand(labels, fcm_initialized_fit.labels) < 0.99
    fit = sc.gath_geva(da.from_array(values, (300, 2)) if lazy else values, 7)
    assert sc.adjusted_rand(labels, fit.labels.values) > 0.99


@pytest.mark.filterwarnings("ignore:.*did not converge within max_iter")
def test_gath_geva_falls_back_to_gmm_when_every_restart_has_empty_cluster():
    values = np.random.default_rng(0).normal(size=(1000, 2))
    with pytest.warns(sc.ConvergenceWarning, match="of k=4 non-empty clusters"):
        fit = sc.gath_geva(values, 4)
    assert len(np.unique(fit.labels)) == 4
    assert_allclose(sc.predict(fit, values), sc.gmm(values, 4).partition, atol=1e-9)
