"""Sparse EM for fuzzy c-means: passes that update only the large memberships."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import softclust as sc
from softclust.acceleration import sparse_em
from softclust.algorithms.fcm import FuzzyCMeans
from softclust.algorithms.fuzzifier import compute_memberships_from_costs
from softclust.backends.dense import DenseBackend
from softclust.backends.scaling import FeatureScaling
from softclust.simd.threads import disable_parallelism
from softclust.simd.tiles import pad_size_py

K, P, M = 90, 37, 1.025


def make_clusters(n):
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 0.55, (K, P))
    return centers[rng.integers(K, size=n)] + rng.normal(size=(n, P)), centers


def create_sparse_em_pass(backend, m, centers):
    kernel = FuzzyCMeans(m=m).kernel(K, backend.scaling)
    return kernel.accelerator.create_sparse_em_pass(backend.view, kernel, backend.sample_weight, centers.ravel())


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
@pytest.mark.parametrize("center_shift", [0, 0.1])
def test_sparse_em_pass_freezes_small_memberships_and_renormalizes_large_ones(
    dtype, tolerance, center_shift, rng, monkeypatch
):
    monkeypatch.setattr(sparse_em, "_MAX_ACTIVE_FRACTION", 1)
    x, initial_centers = make_clusters(1501)
    weights, cost_offsets, centers = (
        rng.integers(3, size=len(x)) / 2,
        rng.random(len(x)),
        initial_centers + rng.normal(0, center_shift, (K, P)),
    )
    x[5] = np.nan
    scaling = FeatureScaling(np.zeros(P), np.ones(P), spread=0.5, dtype=np.dtype(dtype))
    backend = DenseBackend(x.astype(dtype), weights, scaling, surcharges=cost_offsets)
    sums = create_sparse_em_pass(backend, M, initial_centers)(centers.ravel())

    x, weights, cost_offsets = (np.delete(values, 5, axis=0) for values in (x, weights, cost_offsets))
    initial_costs, costs = (
        cdist(x, center_set, "sqeuclidean") + cost_offsets[:, None] for center_set in (initial_centers, centers)
    )
    initial_memberships = compute_memberships_from_costs(initial_costs, M)
    is_large = initial_memberships > sparse_em._MAX_FROZEN_MEMBERSHIP
    updated_memberships = compute_memberships_from_costs(np.where(is_large, costs, np.inf), M) * (
        initial_memberships * is_large
    ).sum(axis=1, keepdims=True)
    update_weights = np.where(is_large, updated_memberships, initial_memberships) ** M * weights[:, None]
    assert_allclose(sums[:K], update_weights.sum(axis=0), rtol=tolerance)
    assert sums[K] == pytest.approx((update_weights * costs).sum(), rel=tolerance / 10)
    assert_allclose(sums[K + 1 :].reshape(-1, pad_size_py(P))[:K, :P], update_weights.T @ x, atol=10 * tolerance)
    # The pass's objective is an upper bound of the exact objective, which guarantees descent.
    assert sums[K] >= (1 - tolerance) * weights @ (compute_memberships_from_costs(costs, M) ** M * costs).sum(axis=1)


def test_sparse_em_pass_is_unavailable_when_many_memberships_are_large():
    x, initial_centers = make_clusters(500)
    scaling = FeatureScaling(np.zeros(P), np.ones(P), spread=0.5)
    assert create_sparse_em_pass(DenseBackend(x, None, scaling), 1.15, initial_centers) is None


@pytest.mark.parametrize("metric", [None, "cosine"])
def test_sparse_em_fit_converges_in_few_exact_iterations(metric):
    x = make_clusters(9000)[0].astype(np.float32)
    fit = sc.fcm(x, K, m=M, metric=metric, history=True)
    assert fit.converged and fit.n_iter <= 15 and float(fit.history[-1]) == pytest.approx(float(fit.objective))
    points = x / np.linalg.norm(x, axis=1, keepdims=True) if metric else x
    memberships = compute_memberships_from_costs(cdist(points, fit.centers, "sqeuclidean"), M)
    assert_allclose(fit.partition, memberships, atol=1e-4)
    means = (memberships**M).T @ points / (memberships**M).sum(axis=0)[:, None]
    assert_allclose(fit.centers, means / np.linalg.norm(means, axis=1, keepdims=True) if metric else means, atol=2e-5)
    with disable_parallelism():
        assert_array_equal(sc.fcm(x, K, m=M, metric=metric).centers, fit.centers)


def test_sparse_em_iterations_count_towards_max_iter():
    with pytest.warns(sc.ConvergenceWarning):
        fit = sc.fcm(make_clusters(9000)[0], K, m=M, max_iter=5)
    assert not fit.converged and fit.n_iter == 1


def test_sparse_em_converges_with_float32_and_extreme_weights():
    x, weights = make_clusters(9000)[0].astype(np.float32), np.where(np.arange(9000) < 5, 1e6, 1)
    assert sc.fcm(x, K, m=M, weights=weights).converged
