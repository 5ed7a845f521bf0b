"""Combinations of backend, precision, chunking and constraints, against the equivalent dense float64 fit."""

import dask.array as da
import naive
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax

import softclust as sc

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")

PARAMETERS = {
    "kmeans": {},
    "fcm": {"m": 1.8},
    "rkm": {"threshold": 1.3},
    "pcm": {"m": 2, "gamma": 4.0, "exclusive": False},
    "pfcm": {"m": 2, "gamma": 4.0, "exclusive": False},
    "ecm": {"m": 2, "alpha": 1, "delta": 8},
    "gk": {"m": 2},
    "gmm": {},
}
# With fewer objects, the kernels would read float32 data as float64.
LARGE_X, LABELS, CENTERS = naive.make_blobs(20_000, 4, 3, spacing=6)
LARGE_X = LARGE_X.astype(np.float32).astype(float)  # Exactly representable in both precisions.
IS_MISSING = np.random.default_rng(0).random(LARGE_X.shape) < [0.15, 0.15, 0.15, 0]
LARGE_X_MISSING = np.where(IS_MISSING, np.nan, LARGE_X)
X, X_MISSING = LARGE_X[:300], LARGE_X_MISSING[:300]
CONSTRAINTS = {
    "labels": {"known": dict(enumerate(LABELS[:30].tolist())), "known_weight": 2},
    "pairs": {"must_link": [(0, 1), (2, 200)], "cannot_link": [(3, 6), (4, 250)], "link_weight": 0.5},
}
LABEL_CASES = [(name, "labels") for name in ("kmeans", "fcm", "ecm", "gk", "gmm")]
PAIR_CASES = [(name, "pairs") for name in ("fcm", "ecm")]


@pytest.fixture(params=["complete", "missing"])
def large_x(request):
    return LARGE_X if request.param == "complete" else LARGE_X_MISSING


@pytest.fixture
def x(large_x):
    return large_x[: len(X)]


def fit_four_passes(name, data, init=CENTERS, **options):
    options |= {"tol": 0, "max_iter": 4, "accelerate": False}
    return getattr(sc, name)(data, 3, init=init, **PARAMETERS[name], **options).compute()


def assert_fits_close(actual, expected):
    assert_allclose(actual.partition, expected.partition, atol=1e-8)
    assert_allclose(actual.objective, expected.objective, rtol=1e-8)
    assert_array_equal(actual.labels, expected.labels)


def assert_float32_fit_close(actual, expected):
    """Allow rounding error to move a few objects across the boundary of a hard or rough cluster."""
    assert actual.partition.dtype == np.float32
    assert_allclose(actual.centers, expected.centers, atol=1e-3)
    assert_allclose(actual.objective, expected.objective, rtol=1e-4)
    assert np.abs(actual.partition - expected.partition).mean() < 1e-4


def to_wide_csr(x):
    """Return `x` with enough zero columns appended that the fit does not convert it to a dense matrix."""
    return sparse.hstack([sparse.csr_array(x), sparse.csr_array((len(x), 4000))], "csr")


def pad_centers(centers):
    return np.pad(centers, ((0, 0), (0, 4000)))


@pytest.mark.parametrize("name", ["rkm", "pcm", "pfcm"])
def test_float32_with_missing_values_matches_float64(name):
    fit = fit_four_passes(name, LARGE_X_MISSING.astype(np.float32))
    assert_float32_fit_close(fit, fit_four_passes(name, LARGE_X_MISSING))


@pytest.mark.parametrize("name", PARAMETERS)
def test_float32_dask_chunks_match_float64_in_memory(name, large_x):
    fit = fit_four_passes(name, da.from_array(large_x.astype(np.float32), (17_000, 4)))
    assert_float32_fit_close(fit, fit_four_passes(name, large_x))


@pytest.mark.parametrize("name", ["rkm", "pcm", "pfcm", "gk", "gmm"])
def test_weighted_dask_chunks_match_in_memory(name, rng):
    weights = rng.integers(4, size=len(X))
    fit = fit_four_passes(name, da.from_array(X, (170, 4)), weights=weights)
    assert_fits_close(fit, fit_four_passes(name, X, weights=weights))


@pytest.mark.parametrize(("name", "constraint_kind"), LABEL_CASES + PAIR_CASES)
def test_constrained_float32_matches_float64(name, constraint_kind, large_x):
    fit = fit_four_passes(name, large_x.astype(np.float32), **CONSTRAINTS[constraint_kind])
    assert_float32_fit_close(fit, fit_four_passes(name, large_x, **CONSTRAINTS[constraint_kind]))


@pytest.mark.parametrize(("name", "constraint_kind"), LABEL_CASES + PAIR_CASES)
def test_constrained_dask_chunks_match_in_memory(name, constraint_kind, x):
    fit = fit_four_passes(name, da.from_array(x, (170, 4)), **CONSTRAINTS[constraint_kind])
    assert_fits_close(fit, fit_four_passes(name, x, **CONSTRAINTS[constraint_kind]))


@pytest.mark.parametrize(("name", "constraint_kind"), LABEL_CASES[:3] + PAIR_CASES)
def test_constrained_sparse_matrix_matches_dense(name, constraint_kind, x):
    data, options = to_wide_csr(x), {"init": pad_centers(CENTERS), **CONSTRAINTS[constraint_kind]}
    assert_fits_close(fit_four_passes(name, data, **options), fit_four_passes(name, data.toarray(), **options))


@pytest.mark.parametrize("seed", range(4))
def test_labelled_gmm_rejects_extrapolation_to_indefinite_covariance(seed):
    x = np.random.default_rng(seed).normal(size=(60, 3)) * [1, 1, 0.05]
    x[::2] = x[::2, ::-1]  # Thin clusters, whose covariances shrink fast enough for SQUAREM to overshoot.
    options = {"known": {0: 0, 1: 1, 2: 2}, "init": x[:3], "tol": 1e-8, "max_iter": 5000}
    fit, expected = (sc.gmm(x, 3, accelerate=accelerate, **options) for accelerate in (True, False))
    assert fit.converged
    assert_allclose(fit.partition, expected.partition, atol=1e-4)


@pytest.mark.parametrize("data_format", ["missing", "sparse", "precomputed", "spatial"])
def test_empty_cluster_is_relocated_to_farthest_object(data_format):
    labels = np.append(np.arange(200) % 2, 2)
    x = X[:201] + np.array([[-50, 0, 0, 0], [50, 0, 0, 0], [50, 0, 0, 30]])[labels]
    # The third centre starts at the overall mean, which is nearest to no object.
    initial_partition = np.column_stack([labels == 0, labels > 0, np.ones(len(x))]) / 2
    data, options = {
        "missing": (np.where(np.arange(len(x))[:, None] % 40 == [-1, 1, 2, -1], np.nan, x), {}),
        "sparse": (to_wide_csr(x), {}),
        "precomputed": (cdist(x, x, "sqeuclidean"), {"metric": "precomputed"}),
        "spatial": (x, {"spatial": 0.01}),
    }[data_format]
    assert_array_equal(sc.kmeans(data, 3, init=initial_partition, **options).labels, labels)


def test_spatial_fit_of_persisted_dask_array_matches_in_memory():
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster, Client(cluster):
        persisted = da.from_array(X, (170, 4)).persist()
        wait(persisted)
        fit = fit_four_passes("fcm", persisted, spatial=1)
    assert_fits_close(fit, fit_four_passes("fcm", X, spatial=1))


def test_coreset_of_dask_array_skips_fully_masked_chunk():
    x, labels, _ = naive.make_blobs(40_000, 2, 3, spacing=20)
    x[:10_000] = np.nan
    fit = sc.kmeans(da.from_array(x, (10_000, 2)), 3).compute()
    expected = sc.kmeans(x[10_000:], 3, init=labels[10_000:])
    assert float(fit.objective) == pytest.approx(float(expected.objective))


class Softmax(sc.Method):
    def memberships(self, costs, block):
        return softmax(-costs, axis=1)


def test_numpy_pass_skips_fully_masked_block():
    x = np.vstack([np.full((100_000, 4), np.nan), X])
    fit, expected = (Softmax().fit(data, 3, init=CENTERS) for data in (x, X))
    assert_allclose(fit.centers, expected.centers, atol=1e-9)
    assert_allclose(fit.partition[-len(X) :], expected.partition, atol=1e-9)


class MaskedSoftmax(Softmax):
    """Computes the partial distances itself, from the values and the mask of each block."""

    handles_gaps = True

    def costs(self, block, state):
        squared_differences = (block.values[:, None] - state["centers"]) ** 2
        return (squared_differences * ~block.gaps[:, None]).sum(axis=2) / block.observed_fractions[:, None]


def test_numpy_pass_reads_missing_mask_of_sparse_block():
    data = to_wide_csr(X_MISSING)
    fit, expected = (
        MaskedSoftmax().fit(matrix, 3, init=pad_centers(CENTERS), tol=0, max_iter=2)
        for matrix in (data, data.toarray())
    )
    assert_fits_close(fit, expected)


class MidpointSoftmax(Softmax):
    """Adds the cost to the midpoint between each centre and the first one."""

    def costs(self, block, state):
        centers = state["centers"]
        return block.costs(centers) + block.costs((centers + centers[0]) / 2)


def test_relational_prediction_computes_costs_to_means_of_stored_centers():
    training, new = X[:200], X[200:]
    options = {"init": LABELS[:200], "tol": 0, "max_iter": 3}
    fit = MidpointSoftmax().fit(cdist(training, training, "sqeuclidean"), 3, metric="precomputed", **options)
    expected = sc.predict(MidpointSoftmax().fit(training, 3, **options), new)
    assert_allclose(sc.predict(fit, cdist(new, training, "sqeuclidean")), expected, atol=1e-8)


def test_sparse_cosine_fit_with_standardization_selects_same_m_as_dense(rng):
    topics = np.arange(600)[:, None] % 3 == np.arange(1200) % 3
    counts = rng.poisson(0.01 + 0.06 * topics).astype(float)
    fit, expected = (sc.fcm(data, 3, metric="cosine", standardize=True) for data in (sparse.csr_array(counts), counts))
    assert float(fit.m) == pytest.approx(float(expected.m), rel=0.01)
    assert float(sc.adjusted_rand(fit.labels, expected.labels)) > 0.99
