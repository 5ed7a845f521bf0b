"""High-dimensional data with large k: PCA projection, quantization, local search, L-BFGS and `effort="quick"`."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_info, threadpool_limits

import softclust as sc
from softclust.acceleration import truncated_memberships
from softclust.algorithms.fuzzifier import compute_memberships_from_costs
from softclust.backends import quantization
from softclust.backends.quantization import get_quantizer, should_quantize
from softclust.simd.threads import disable_parallelism
from softclust.simd.views import MatrixView
from softclust.utils import memory


@pytest.fixture(autouse=True, scope="module")
def enable_projection_for_small_data():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantization, "_MAX_UNPROJECTED_VALUES", 0)
        yield


def create_embeddings(n=4000, p=96, k=60, *, separation=2.0, latent_dim=12, seed=0):
    """Return k clusters in a `latent_dim`-dimensional subspace with noise in all p features, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    points = rng.normal(size=(n, latent_dim)) + rng.normal(0, separation, (k, latent_dim))[labels]
    return points @ np.linalg.qr(rng.normal(size=(p, latent_dim)))[0].T + rng.normal(0, 0.15, (n, p)), labels


def test_quantizer_projects_only_when_few_components_explain_most_variance():
    assert get_quantizer(MatrixView(create_embeddings()[0])).coordinate_count == 12
    assert not get_quantizer(
        MatrixView(create_embeddings(latent_dim=52)[0])
    ).is_projected  # Exceeds the maximum component count.
    noise = np.random.default_rng(0).normal(size=(4000, 96))
    assert not get_quantizer(MatrixView(noise)).is_projected
    assert not get_quantizer(MatrixView(noise + 20, cosine=True)).is_projected  # A common offset separates no objects.
    assert not get_quantizer(MatrixView(np.zeros((100, 96)))).is_projected


def test_concurrent_quantization_restores_blas_thread_limits():
    x = create_embeddings()[0]
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(4) as pool:
        original_info = threadpool_info()
        list(pool.map(get_quantizer, [MatrixView(x) for _ in range(32)]))
        assert threadpool_info() == original_info


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [2.0**-500, 2.0**400])
def test_quick_kmeans_is_scale_invariant(unit):
    x = create_embeddings(2000, 8, 40, latent_dim=8)[0]
    assert_array_equal(sc.kmeans(x * unit, 40, effort="quick").labels, sc.kmeans(x, 40, effort="quick").labels)


@pytest.mark.parametrize("latent_dim", [12, 96])
def test_kmeans_with_explicit_init_matches_sklearn_lloyd_iterations(latent_dim):
    x = create_embeddings(separation=0.7, latent_dim=latent_dim)[0]
    weights = np.random.default_rng(0).integers(0, 3, len(x)).astype(float)
    initial_centers = x[weights > 0][:60]
    fit = sc.kmeans(x, 60, init=initial_centers, weights=weights, tol=0, max_iter=12)
    sklearn_fit = KMeans(60, init=initial_centers, tol=0, max_iter=12).fit(x, sample_weight=weights)
    assert_allclose(fit.centers, sklearn_fit.cluster_centers_, atol=1e-9)
    assert_array_equal(fit.labels, sklearn_fit.labels_)
    assert_array_equal(fit.partition, np.eye(60)[sklearn_fit.labels_])
    assert float(fit.objective) == pytest.approx(sklearn_fit.inertia_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_default_kmeans_recovers_all_clusters_and_converges_to_means(dtype):
    x, true_labels = create_embeddings(8000, k=120, separation=4)
    x = x.astype(dtype)
    fit = sc.kmeans(x, 120)
    assert float(sc.adjusted_rand(true_labels, fit.labels)) > 0.999
    assert_allclose(fit.centers, [x[fit.labels == j].mean(axis=0) for j in range(120)], atol=1e-4)
    assert_array_equal(sc.predict(fit, x), fit.partition)
    with disable_parallelism():
        assert sc.kmeans(x, 120).identical(fit)


def test_kmeans_skips_quantization_that_exceeds_memory(monkeypatch):
    x, true_labels = create_embeddings(separation=4)
    assert should_quantize(MatrixView(x), 60)
    monkeypatch.setattr(quantization, "MEMORY_CHECK_THRESHOLD", 0)
    monkeypatch.setattr(memory, "get_available_memory", lambda: (10**5, ""))
    assert not should_quantize(MatrixView(x), 60)
    assert float(sc.adjusted_rand(true_labels, sc.kmeans(x, 60).labels)) > 0.99


def test_kmeans_objective_is_below_sklearn_restarts_for_many_small_clusters():
    x = create_embeddings(600, 200, 150, separation=0.8, latent_dim=200)[0]
    assert sc.kmeans(x, 150).objective < 0.99 * KMeans(150, n_init=3, random_state=0).fit(x).inertia_


def test_kmeans_momentum_reaches_lower_objective_than_unaccelerated_lloyd():
    x = create_embeddings(12000, separation=0.5)[0]
    fit = sc.kmeans(x, 60)
    assert fit.converged and fit.objective < sc.kmeans(x, 60, accelerate=False).objective


def test_kmeans_finds_rare_clusters_outside_principal_subspace():
    x, true_labels = create_embeddings(8000, k=57, separation=4)
    for rare_index in range(3):
        members = slice(1 + 15 * rare_index, 16 + 15 * rare_index)
        x[members], true_labels[members] = np.random.default_rng(rare_index).normal(0, 0.15, (15, 96)), 57 + rare_index
        x[members, rare_index] += 30
    assert float(sc.adjusted_rand(true_labels, sc.kmeans(x, 60).labels)) == 1


def test_candidate_filter_supports_masked_objects_and_spatial_smoothing():
    x = create_embeddings()[0]
    x[7, 3] = np.nan
    with pytest.warns(sc.LeftOutWarning):
        fit = sc.kmeans(x, 60, missing="drop", spatial=0.01)
    assert np.isnan(fit.partition[7]).all() and np.isnan(fit.labels).sum() == 1
    with pytest.warns(sc.LeftOutWarning):
        reference_fit = sc.kmeans(x, 60, missing="drop", spatial=0.01, init=fit.centers.values, history=True)
    assert float(fit.objective) == pytest.approx(float(reference_fit.objective))


def test_fcm_truncated_memberships_match_exact_iterations_for_m_near_1(monkeypatch):
    x, true_labels = create_embeddings(separation=3)
    initial_centers, weights = np.array([x[true_labels == j][0] for j in range(60)]), np.linspace(0, 2, len(x))
    recorded_calls = []
    monkeypatch.setattr(
        truncated_memberships,
        "accumulate_truncated_blocks",
        record_calls(truncated_memberships.accumulate_truncated_blocks, recorded_calls),
    )
    fit = sc.fcm(x, 60, m=1.02, init=initial_centers, weights=weights, tol=0, max_iter=3, accelerate=False)
    centers = initial_centers
    for _ in range(3):
        update_weights = (
            compute_memberships_from_costs(cdist(x, centers, "sqeuclidean"), 1.02) ** 1.02 * weights[:, None]
        )
        centers = update_weights.T @ x / update_weights.sum(axis=0)[:, None]
    costs = cdist(x, centers, "sqeuclidean")
    assert len(recorded_calls) == 4
    assert_allclose(fit.centers, centers, atol=1e-11)
    assert_allclose(fit.partition, compute_memberships_from_costs(costs, 1.02), atol=1e-11)
    assert float(fit.objective) == pytest.approx(
        weights @ (compute_memberships_from_costs(costs, 1.02) ** 1.02 * costs).sum(axis=1)
    )


@pytest.mark.parametrize(("name", "metric"), [("fcm", None), ("fcm", "cosine"), ("pfcm", None)])
def test_lbfgs_converges_to_fixed_point_for_large_k(name, metric):
    x = create_embeddings(6000, separation=0.8)[0]
    run_fit = partial(getattr(sc, name), x, 60, m=1.1, metric=metric, tol=1e-5, max_iter=3000)
    initial_centers = sc.kmeans(x, 60, metric=metric).centers.values
    fit = run_fit(init=initial_centers, history=True)
    if name == "pfcm":
        run_fit = partial(run_fit, gamma=fit.gamma.values, exclusive=bool(fit.exclusive))
    else:
        assert (np.diff(fit.history) <= 1e-12 * float(fit.objective)).all()
    assert fit.converged and float(fit.history[-1]) == pytest.approx(float(fit.objective))
    assert run_fit(init=fit.centers.values, accelerate=False).n_iter <= 2
    reference_fit = run_fit(init=initial_centers, accelerate=False, max_iter=2 * int(fit.n_iter), tol=0)
    assert (
        fit.objective < 1.002 * reference_fit.objective
    )  # They may converge to nearby local optima, and either can be lower.


def test_lbfgs_needs_fewer_iterations_than_squarem(monkeypatch):
    x = create_embeddings(6000, separation=0.8)[0]
    lbfgs_fit = sc.fcm(x, 60)
    monkeypatch.setattr("softclust.optimize.iteration.should_use_lbfgs", lambda kernel, backend: False)
    monkeypatch.setattr("softclust.optimize.sparse_em.should_use_lbfgs", lambda kernel, backend: False)
    assert lbfgs_fit.n_iter < 0.8 * sc.fcm(x, 60).n_iter


@pytest.mark.parametrize("metric", [None, "cosine"])
def test_kmeans_with_approximate_bounds_converges_to_exact_fixed_point(metric):
    x = create_embeddings(12_000, separation=0.3, latent_dim=96)[0].astype(np.float32)
    fit = sc.kmeans(x, 60, metric=metric, history=True)
    assert fit.converged and float(fit.history[-1]) == pytest.approx(float(fit.objective))
    points = x / np.linalg.norm(x, axis=1, keepdims=True) if metric else x
    costs = cdist(points, fit.centers, "sqeuclidean")
    assert_allclose(costs[np.arange(len(x)), fit.labels], costs.min(axis=1), rtol=1e-6)
    means = np.array([points[fit.labels == j].mean(axis=0, dtype=float) for j in range(60)])
    assert_allclose(fit.centers, means / np.linalg.norm(means, axis=1, keepdims=True) if metric else means, atol=1e-5)


def test_kmeans_reaches_true_objective_with_30_latent_dimensions():
    x, true_labels = create_embeddings(20_000, 64, 100, separation=1.5, latent_dim=30)
    assert sc.kmeans(x, 100).objective < 1.0002 * sc.kmeans(x, 100, init=true_labels).objective


def record_calls(function, calls):
    return lambda *args, **keywords: calls.append(function(*args, **keywords))


@pytest.mark.filterwarnings("error::softclust.ConvergenceWarning")
@pytest.mark.parametrize("name", sc.BUILT_IN)
def test_quick_fit_assigns_every_object(name):
    rng = np.random.default_rng(0)
    true_labels = rng.integers(3, size=34_000 if name in sc.ALGORITHMS else 2_500)
    x = rng.normal(size=(len(true_labels), 2)) + np.array([[0, 0], [12, 0], [6, 11]])[true_labels]
    fit = getattr(sc, name)(x, 3, effort="quick")
    assert float(sc.adjusted_rand(true_labels, fit.labels)) > 0.97
    assert_allclose(sc.predict(fit, x[:50]), fit.partition[:50], atol=1e-6)


@pytest.mark.filterwarnings("error::softclust.ConvergenceWarning")
def test_quick_kmeans_needs_few_iterations_and_unknown_effort_is_rejected():
    x = create_embeddings(separation=0.7)[0]
    quick_fit = sc.kmeans(x, 60, effort="quick")
    assert quick_fit.n_iter <= 4 and quick_fit.objective < 1.03 * sc.kmeans(x, 60).objective
    with pytest.raises(ValueError, match="effort"):
        sc.kmeans(x, 60, effort="fast")


@pytest.mark.parametrize("name", ["kmeans", "fcm"])
def test_quick_fit_keeps_rare_distant_cluster(name):
    x = create_embeddings(100_000, 4, 3, separation=6, latent_dim=4)[0]
    x[5000:5002] += 1000
    labels = getattr(sc, name)(x, 4, effort="quick").labels.values
    assert_array_equal(np.flatnonzero(labels == labels[5000]), [5000, 5001])


@pytest.mark.parametrize("seed", range(4))
def test_quick_kmeans_recovers_clusters_of_precomputed_matrix_for_each_seed(seed):
    x, true_labels = create_embeddings(600, 20, 12, separation=4, latent_dim=6)
    fit = sc.kmeans(cdist(x, x, "cityblock"), 12, metric="precomputed", effort="quick", seed=seed)
    assert float(sc.adjusted_rand(true_labels, fit.labels)) > 0.95


@pytest.mark.parametrize("name", ["fcm", "rkm", "pcm", "pfcm", "ecm", "medoids", "evclus"])
def test_quick_fit_recovers_many_clusters(name):
    x, true_labels = create_embeddings(2400, k=48, separation=4)
    assert float(sc.adjusted_rand(true_labels, getattr(sc, name)(x, 48, effort="quick").labels)) > 0.95


@pytest.mark.parametrize("name", ["pcm", "ecm"])
def test_quick_fit_assigns_no_center_to_outliers(name):
    x, true_labels = create_embeddings(1500, 8, 5, separation=6, latent_dim=8)
    x[:5] += 300
    fit = getattr(sc, name)(x, 5, effort="quick")
    assert float(sc.adjusted_rand(true_labels[5:], fit.labels[5:])) > 0.99


def test_quick_kmeans_finds_singletons_among_duplicate_rows():
    x = np.repeat(np.eye(6), [59_995, 1, 1, 1, 1, 1], axis=0)
    assert sc.kmeans(x, 6, effort="quick").objective == pytest.approx(0)


def test_full_sweep_rejects_checkpoint_of_quick_sweep(iris_values, tmp_path):
    sc.sweep(sc.kmeans, iris_values, k=[2, 3], effort="quick", checkpoint=tmp_path / "fits")
    with pytest.raises(ValueError, match="other data or parameters"):
        sc.sweep(sc.kmeans, iris_values, k=[2, 3], checkpoint=tmp_path / "fits")


def test_kmeans_corrects_local_optima_undetected_on_coreset():
    x, true_labels = create_embeddings(24_000, 24, 300, separation=1.5, latent_dim=24)
    reference_fit = sc.kmeans(x, 300, init=true_labels)
    assert sc.kmeans(x, 300).objective < 1.0002 * reference_fit.objective


@pytest.mark.parametrize("separation", [30, 300])
def test_quick_kmeans_resolves_clusters_below_quantization_step(separation):
    groups = create_embeddings(12_000, 40, 10, separation=separation, latent_dim=40)[0]
    x = groups + create_embeddings(12_000, 40, 17, separation=1, latent_dim=40, seed=1)[0]
    assert sc.kmeans(x, 60, effort="quick").objective < 1.02 * sc.kmeans(x, 60).objective


def test_quick_fcm_lowers_m_that_collapses_centers(monkeypatch):
    monkeypatch.setattr("softclust.optimize.runs._MAX_QUICK_WORK", 0)  # Forces a single pass, as on very large data.
    x, true_labels = create_embeddings(12_000, k=60, separation=1, latent_dim=96)
    x[:7000] = 0  # Zero padding inflates the initial estimate of m.
    fit = sc.fcm(x, 61, effort="quick")
    assert fit.m <= sc.fcm(x, 61).m
    assert float(sc.adjusted_rand(true_labels[7000:], fit.labels[7000:])) > 0.95
