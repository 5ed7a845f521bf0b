"""`gmm` and `gath_geva`: agreement with scikit-learn, R and the NumPy implementation, and degenerate covariances."""

import json
from pathlib import Path

import dask.array as da
import naive
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.mixture import GaussianMixture

import softclust as sc
from softclust.fitting.base import find_method_class

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*did not converge within max_iter", "ignore:Best performing initialization"
)

COVARIANCE_TYPES = ["full", "tied", "diagonal", "spherical"]
UNACCELERATED_OPTIONS = {"tol": 0, "accelerate": False}


def add_missing_values(x, missing_fraction=0.2):
    missing_mask = np.random.default_rng(0).random(x.shape) < missing_fraction
    return np.where(missing_mask & ~missing_mask.all(axis=1, keepdims=True), np.nan, x)


def fit_sklearn_mixture(x, labels, covariance_type, max_iter):
    """Run scikit-learn's EM, initialized from `labels`. Return the model and its covariances as full matrices."""
    groups = [x[labels == j] for j in range(labels.max() + 1)]
    priors, full_covariances = np.bincount(labels) / len(x), np.array([np.cov(group.T, ddof=0) for group in groups])
    variances, eye = full_covariances.diagonal(axis1=1, axis2=2), np.eye(x.shape[1])
    precisions = {
        "full": np.linalg.inv(full_covariances),
        "tied": np.linalg.inv(np.tensordot(priors, full_covariances, 1)),
        "diagonal": 1 / variances,
        "spherical": 1 / variances.mean(axis=1),
    }[covariance_type]
    init = {"weights_init": priors, "means_init": [g.mean(axis=0) for g in groups], "precisions_init": precisions}
    sklearn_type = "diag" if covariance_type == "diagonal" else covariance_type
    model = GaussianMixture(
        len(groups), covariance_type=sklearn_type, reg_covar=0, tol=0, max_iter=max_iter, **init
    ).fit(x)
    fitted_covariances = model.covariances_
    matrices = (
        fitted_covariances
        if covariance_type in ("full", "tied")
        else fitted_covariances.reshape(len(groups), -1, 1) * eye
    )
    return model, np.broadcast_to(matrices, full_covariances.shape)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("shape", [(300, 2, 3), (900, 7, 4), (2000, 13, 5)])
@pytest.mark.parametrize("init_type", ["centers", "partition"])
def test_gmm_matches_sklearn_from_same_init(covariance_type, shape, init_type):
    x, _, centers = naive.make_blobs(*shape)
    labels = ((x[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
    model, covariances = fit_sklearn_mixture(x, labels, covariance_type, 10)
    # With initial centres, the first iteration only computes the partition.
    options = {"init": centers, "max_iter": 11} if init_type == "centers" else {"init": labels, "max_iter": 10}
    fit = sc.gmm(x, len(centers), covariance=covariance_type, **options, **UNACCELERATED_OPTIONS)
    expected = {"centers": model.means_, "covariances": covariances, "priors": model.weights_}
    expected |= {"partition": model.predict_proba(x), "log_likelihood": model.score(x) * len(x), "bic": model.bic(x)}
    for name, values in expected.items():
        assert_allclose(fit[name], values, rtol=1e-9, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("unit", [1, 1e-12, 1e12])
def test_gath_geva_matches_ppclust(unit):
    reference = json.loads((Path(__file__).parents[1] / "reference" / "methods.json").read_text())
    is_inlier = np.array(reference["labels"]) >= 0
    x, init = np.array(reference["features"])[is_inlier] * unit, np.array(reference["init_partition"])[is_inlier]
    fit = sc.gath_geva(x, 3, init=init, tol=1e-10)
    for name, power in (("centers", 1), ("covariances", 2), ("partition", 0)):
        assert_allclose(fit[name] / unit**power, reference["gath_geva"][name], atol=1e-5)


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("shape", [(200, 1, 2), (400, 6, 3), (500, 9, 5)])
@pytest.mark.parametrize(
    ("name", "method_parameters"), [*(("gmm", {"covariance": f}) for f in COVARIANCE_TYPES), ("gath_geva", {"m": 1.6})]
)
def test_kernel_matches_numpy_implementation(name, method_parameters, shape, has_missing, monkeypatch, rng):
    x, _, init = naive.make_blobs(*shape, spacing=5)
    x = add_missing_values(x, 0.1) if has_missing else x
    options = {
        "init": init,
        "weights": rng.uniform(0.5, 2, len(x)),
        "max_iter": 3,
        "shrinkage": 0.1,
        **UNACCELERATED_OPTIONS,
    }
    compiled_fit = getattr(sc, name)(x, len(init), **options, **method_parameters)
    monkeypatch.setattr(find_method_class(name), "kernel", sc.Method.kernel)
    xr.testing.assert_allclose(
        getattr(sc, name)(x, len(init), **options, **method_parameters), compiled_fit, rtol=1e-7, atol=1e-8
    )


@pytest.mark.parametrize("covariance_type", ["full", "diagonal"])
def test_regularized_gmm_search_matches_numpy_implementation(covariance_type, monkeypatch, rng):
    x = rng.normal(size=(14, 3)).round(1)
    compiled_fit = sc.gmm(x, 3, covariance=covariance_type, accelerate=False, tol=1e-9)
    monkeypatch.setattr(find_method_class("gmm"), "kernel", sc.Method.kernel)
    assert_allclose(sc.gmm(x, 3, covariance=covariance_type, tol=1e-9).covariances, compiled_fit.covariances, atol=1e-6)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_gmm_log_likelihood_uses_marginals_in_original_units(covariance_type, is_lazy, rng):
    x = add_missing_values(naive.make_blobs(60, 3, 2, spacing=6)[0]) * [1, 100, 0.01]
    weights = rng.uniform(0.5, 2, 60)
    fit = sc.gmm(
        da.from_array(x, (25, 3)) if is_lazy else x, 2, covariance=covariance_type, weights=weights, standardize=True
    )
    centers, covariances, log_densities = fit.centers.values, fit.covariances.values, np.empty((60, 2))
    for i, j in np.ndindex(log_densities.shape):
        is_observed = ~np.isnan(x[i])
        log_densities[i, j] = multivariate_normal.logpdf(
            x[i, is_observed], centers[j, is_observed], covariances[j][is_observed][:, is_observed]
        )
    log_densities += np.log(fit.priors.values)
    assert_allclose(fit.partition, softmax(log_densities, axis=1), atol=1e-8)
    assert_allclose(fit.log_likelihood, weights @ logsumexp(log_densities, axis=1))
    parameter_count = 7 + {"full": 12, "tied": 6, "diagonal": 6, "spherical": 2}[covariance_type]
    explicit_init_fit = sc.gmm(
        x, 2, covariance=covariance_type, weights=weights, standardize=True, init=fit.partition.values
    )
    assert_allclose(
        explicit_init_fit.bic, parameter_count * np.log(weights.sum()) - 2 * explicit_init_fit.log_likelihood
    )
    assert fit.bic <= parameter_count * np.log(weights.sum()) - 2 * fit.log_likelihood + 1e-6


@given(st.sampled_from(COVARIANCE_TYPES), st.booleans(), st.integers(0, 999))
def test_em_iteration_never_decreases_likelihood(covariance_type, has_missing, seed):
    x, _, init = naive.make_blobs(150, 3, 2, seed)
    history = sc.gmm(
        add_missing_values(x) if has_missing else x, 2, covariance=covariance_type, init=init, max_iter=8, history=True
    ).history.values
    assert (np.diff(history) <= 1e-9 * np.abs(history[1:])).all()


def test_gmm_reaches_maximum_likelihood_on_iris(iris_values):
    assert_allclose(sc.gmm(iris_values, 3).log_likelihood, -180.18548, atol=1e-4)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("has_explicit_init", [False, True])
def test_gmm_regularizes_singular_covariances(covariance_type, has_explicit_init, iris_values, rng):
    collinear = np.column_stack([iris_values, iris_values[:, :2].sum(axis=1), np.ones(150)])
    for x in (collinear, rng.normal(size=(9, 20)), np.repeat(rng.normal(size=(4, 3)), 5, axis=0)):
        fit = sc.gmm(
            x, 3, covariance=covariance_type, init=x[[0, len(x) // 2, -1]] if has_explicit_init else "k-means++"
        )
        assert np.isfinite(fit.bic) and np.linalg.eigvalsh(fit.covariances).min() > 0
        assert_array_equal(sc.predict(fit, x), fit.partition)


@pytest.mark.filterwarnings("ignore:.*non-empty clusters")
@pytest.mark.parametrize("function", [sc.gmm, sc.gath_geva])
def test_search_avoids_degenerate_components(function, rng):
    for seed in range(5):
        x = rng.normal(size=(60, 2))
        for data in (x, (2 * x).round() / 2, np.vstack([x, x[[0] * 5]])):
            assert np.linalg.eigvalsh(function(data, 5, seed=seed).covariances).min() > 1e-3


def test_gmm_is_not_dominated_by_binary_feature(rng):
    x, true_labels = make_blobs(600, 2, centers=[(0, 0), (6, 0)], random_state=0)
    assert sc.adjusted_rand(true_labels, sc.gmm(np.column_stack([x, rng.integers(2, size=600)]), 2).labels) > 0.95


def test_gmm_separates_elongated_and_concentric_clusters(rng):
    true_labels, noise = np.repeat([0, 1], 300), rng.normal(size=(600, 2))
    elongated = noise * [10, 0.3] + np.outer(true_labels, [0, 3])
    concentric = noise * np.where(true_labels, 5, 0.2)[:, None]
    for x in (elongated, concentric):
        assert sc.adjusted_rand(true_labels, sc.gmm(x, 2).labels) > 0.9


def test_gmm_fits_rare_distant_cluster_and_tight_clusters(rng):
    x = np.vstack([naive.make_blobs(100_000, 2, 2, spacing=9)[0], rng.normal(3000, 1, (4, 2))])
    assert sc.gmm(x, 3).centers.max() > 2990
    tight_clusters = np.repeat([0, 1e7], 200) + rng.normal(size=400)
    assert_allclose(sc.gmm(tight_clusters, 2).covariances, 1, atol=0.3)


def test_gmm_assigns_no_component_to_heavy_tails():
    rng = np.random.default_rng(0)
    true_labels = np.arange(2700) % 9
    x = 3.5 * np.column_stack([true_labels // 3, true_labels % 3]) + rng.standard_t(6, (2700, 2))
    fit, max_likelihood_fit = sc.gmm(x, 9), sc.gmm(x, 9, n_init=20)
    assert sc.adjusted_rand(true_labels, fit.labels) > 0.6
    assert max_likelihood_fit.log_likelihood > fit.log_likelihood


def test_gmm_assigns_no_component_to_few_outliers():
    cancer = load_breast_cancer()
    assert sc.adjusted_rand(cancer.target, sc.gmm(cancer.data, 2, covariance="tied", standardize=True).labels) > 0.6


def test_gmm_auto_k_minimizes_bic(rng):
    overlapping = rng.normal(size=(800, 2)) * np.repeat([[4, 0.5], [0.5, 4]], 400, axis=0)
    fit = sc.gmm(overlapping)
    assert fit.k == 2 == fit.evidence_bic.idxmin() and "lowest BIC" in fit.k_reason.item()
    assert_allclose(fit.evidence_bic.sel(k_tried=2), fit.bic, rtol=1e-5)
    with pytest.warns(sc.NoClustersWarning, match="One Gaussian"):
        assert sc.gmm(rng.normal(size=(300, 2))).k == 2


def test_gmm_k_reason_reports_components_that_approximate_curved_cluster(rng):
    angles = rng.uniform(0, 2 * np.pi, 500)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.1, (500, 2))
    assert "pieces of curved" in sc.gmm(ring).k_reason.item()
    assert "pieces" not in sc.gmm(naive.make_blobs(300, 2, 4, spacing=9)[0]).k_reason.item()


def test_gmm_auto_k_handles_high_dimension_and_binary_feature(rng):
    assert sc.gmm(make_blobs(300, 40, centers=5, random_state=0)[0]).k == 5
    table = pd.DataFrame(make_blobs(400, 2, centers=[(0, 0), (9, 0), (0, 9)], random_state=0)[0], columns=["x", "y"])
    assert sc.gmm(table.assign(member=rng.integers(2, size=400))).k == 3


def test_covariance_sweep_supports_save_choose_k_and_rename(iris, tmp_path):
    sc.save(sc.sweep(sc.gmm, iris.features, k=[1, 2, 3], covariance=COVARIANCE_TYPES), tmp_path / "runs.nc")
    runs = sc.load(tmp_path / "runs.nc")
    best_fit = sc.choose_k(iris.features, runs, index=lambda data, fit: -fit.bic)
    assert (best_fit.k, best_fit.covariance) == (2, "full")
    renamed_fit = sc.rename(runs.sel(k=3, covariance="diagonal"), ["a", "b", "c"])
    assert_array_equal(
        sc.predict(renamed_fit, iris.features), sc.gmm(iris.features, 3, covariance="diagonal").partition
    )


def test_mixtures_reject_invalid_parameters_and_edited_fits(iris_values):
    with pytest.raises(ValueError, match="covariance='diag'"):
        sc.gmm(iris_values, 3, covariance="diag")
    with pytest.raises(ValueError, match="m=1"):
        sc.gath_geva(iris_values, 3, m=1)
    with pytest.raises(sc.TooLargeError, match="gmm takes at most 1000 features"):
        sc.gmm(np.eye(3, 2000), 2)
    fit = sc.gmm(iris_values, 3)
    with pytest.raises(ValueError, match="priors must not be negative"):
        sc.predict(fit.assign(priors=-fit.priors), iris_values)
    with pytest.raises(ValueError, match="0 off the diagonal"):
        sc.predict(fit.assign(covariance="diagonal"), iris_values)
