"""The accelerated passes for large k, combined with float32, masks, cosine distances, constraints and Dask."""

import dask.array as da
import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import softclust as sc

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")

# Half of the objects still suffice for quantization and exact candidate filtering, which are used per chunk.
N, P, K = 1400, 256, 64
M = 1.02  # Low enough for truncated memberships and sparse EM.
PARAMETERS = {"kmeans": {}, "fcm": {"m": M}}
THREE_PASSES = {"tol": 0, "max_iter": 3, "accelerate": False}
TOLERANCES = {np.float32: 2e-3, np.float64: 1e-9}


@pytest.fixture(params=list(PARAMETERS))
def name(request):
    return request.param


@pytest.fixture(params=list(TOLERANCES))
def dtype(request):
    return request.param


def make_clusters(dtype, n=N, p=P, k=K):
    """Return separated clusters, their labels and their centres. Every tenth object is between two clusters."""
    x, labels, centers = naive.make_blobs(n, p, k, spacing=40)
    x[::10] += 0.495 * (centers[(labels[::10] + 1) % k] - centers[labels[::10]])
    return x.astype(dtype), labels, centers


def run_reference_pass(name, x, centers, known=None):
    """Return the partition, objective and updated centres. Objects with `known` ≥ 0 are fixed to that cluster."""
    costs, m = cdist(x, centers, "sqeuclidean"), PARAMETERS[name].get("m", 1)
    u = np.eye(len(centers))[costs.argmin(axis=1)] if m == 1 else naive.compute_memberships(costs, m)
    if known is not None:
        u[known >= 0] = np.eye(len(centers))[known[known >= 0]]
    return u, (u**m * costs).sum(), naive.compute_weighted_means(x, u**m)


def assert_matches_three_reference_passes(fit, name, x, centers, *, known=None, cosine=False):
    tolerance, is_masked = TOLERANCES[x.dtype.type], np.isnan(x).any(axis=1)
    normalize = (lambda points: points / np.linalg.norm(points, axis=1, keepdims=True)) if cosine else np.asarray
    x, centers = normalize(x[~is_masked].astype(float)), normalize(centers)
    for _ in range(3):
        centers = normalize(run_reference_pass(name, x, centers, known)[2])
    partition, objective, _ = run_reference_pass(name, x, centers, known)
    assert_allclose(fit.centers, centers, atol=tolerance)
    assert_allclose(fit.partition.values[~is_masked], partition, atol=tolerance)
    assert_array_equal(fit.labels.values[~is_masked], partition.argmax(axis=1))
    assert float(fit.objective) == pytest.approx(objective, rel=tolerance / 100)
    assert np.isnan(fit.partition.values[is_masked]).all() and np.isnan(fit.labels.values[is_masked]).all()


@pytest.mark.parametrize("metric", [None, "cosine"])
def test_candidate_filter_with_masked_objects_matches_numpy(name, dtype, metric):
    x, _, centers = make_clusters(dtype)
    x[[3, 700, N - 1]] = np.nan
    fit = getattr(sc, name)(x, K, init=centers, metric=metric, **PARAMETERS[name], **THREE_PASSES)
    assert fit.partition.dtype == dtype
    assert_matches_three_reference_passes(fit, name, x, centers, cosine=metric == "cosine")


def test_candidate_filter_with_labels_matches_numpy(name, dtype):
    x, labels, centers = make_clusters(dtype)
    known = np.where(np.arange(N) < 3 * K, labels, -1)
    known[5] = 6  # Contradicts the nearest centre.
    fit = getattr(sc, name)(x, K, init=centers, known=known, **PARAMETERS[name], **THREE_PASSES)
    assert_matches_three_reference_passes(fit, name, x, centers, known=known)


def test_candidate_filter_in_final_pass_of_dask_chunks_matches_numpy(name, dtype):
    x, _, centers = make_clusters(dtype, n=3 * N // 2)
    x[3] = x[N:] = np.nan  # The last chunk is fully masked.
    fit = getattr(sc, name)(da.from_array(x, (N // 2, P)), K, init=centers, **PARAMETERS[name], **THREE_PASSES)
    assert fit.partition.chunks
    assert_matches_three_reference_passes(fit.compute(), name, x, centers)


def test_hamerly_pass_in_float32_with_labels_matches_numpy():
    x, labels, centers = make_clusters(np.float32, n=10_000, p=8, k=12)
    known = np.where(np.arange(len(x)) < 60, labels, -1)
    known[5] = 6
    fit = sc.kmeans(x, 12, init=centers, known=known, **THREE_PASSES)
    assert_matches_three_reference_passes(fit, "kmeans", x, centers, known=known)


def assert_is_fixed_point(fit, name, x, known=None):
    partition, objective, centers = run_reference_pass(name, x, fit.centers.values, known)
    assert fit.converged and float(fit.objective) == pytest.approx(objective)
    assert_allclose(fit.partition, partition, atol=1e-8)
    assert_allclose(fit.centers, centers, atol=5e-3)


@pytest.mark.parametrize("variant", ["dask", "labels"])
def test_lbfgs_converges_to_numpy_fixed_point(variant):
    x, labels, centers = naive.make_blobs(6400, 64, K, spacing=4)
    known = np.where(np.arange(len(x)) < 3 * K, labels, -1) if variant == "labels" else None
    data = da.from_array(x, (4000, 64)) if variant == "dask" else x
    assert_is_fixed_point(sc.fcm(data, K, m=M, init=centers, known=known).compute(), "fcm", x, known)


def test_fcm_search_in_principal_subspace_reaches_objective_of_true_centers(rng):
    latent_points, labels, _ = naive.make_blobs(8400, 10, 30, spacing=20)
    x = latent_points @ np.linalg.qr(rng.normal(size=(P, 10))).Q.T + rng.normal(0, 0.1, (8400, P))
    fit = sc.fcm(x, 30, m=1.3)
    assert float(fit.objective) == pytest.approx(float(sc.fcm(x, 30, m=1.3, init=labels).objective), rel=1e-6)


def test_split_merge_search_from_random_seeding_recovers_all_clusters():
    x, labels, _ = naive.make_blobs(3200, 64, K, spacing=40)
    fit = sc.kmeans(x, K, init="random")
    assert float(sc.adjusted_rand(labels, fit.labels)) == 1
    assert_is_fixed_point(fit, "kmeans", x)
