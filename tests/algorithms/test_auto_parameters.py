"""The "auto" parameter values, on data where the textbook defaults fail."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import softclust as sc
from softclust.algorithms.covariance import LeaveOneOutScorer

ROBUST_ALGORITHMS = ["pcm", "pfcm", "ecm"]
COLLINEAR_CENTERS = [(7 * index, 0) for index in range(5)]


@pytest.fixture(params=range(3))
def seeded_rng(request):
    return np.random.default_rng(request.param)


def create_blobs(rng, centers, sizes, standard_deviations=1.0):
    centers = np.asarray(centers, float)
    truth = np.repeat(np.arange(len(centers)), sizes)
    noise = (
        rng.normal(size=(len(truth), centers.shape[1]))
        * np.broadcast_to(standard_deviations, len(centers))[truth, None]
    )
    return centers[truth] + noise, truth


def compute_adjusted_rand(truth, fit):
    """Return the adjusted Rand index on the first `len(truth)` objects, which excludes appended outliers."""
    return float(sc.adjusted_rand(truth, fit.labels.values[: len(truth)]))


def create_unbalanced_blobs(rng):
    """Return three large low-variance clusters and five small high-variance clusters, with their labels."""
    centers = [(0, 0), (10, 10), (20, 0), (95, -17), (95, 17), (112, 0), (129, -17), (129, 17)]
    return create_blobs(rng, centers, [1000] * 3 + [50] * 5, [1] * 3 + [3] * 5)


@pytest.mark.parametrize("outlier_count", [0, 3])
@pytest.mark.parametrize("name", ROBUST_ALGORITHMS)
def test_small_separated_clusters_are_not_labelled_as_outliers(name, outlier_count, seeded_rng):
    x, truth = create_unbalanced_blobs(seeded_rng)
    fit = getattr(sc, name)(np.vstack([x, seeded_rng.normal(0, 1e4, (outlier_count, 2))]), 8)
    assert compute_adjusted_rand(truth, fit) > 0.99 and np.abs(fit.centers).max() < 140


@pytest.mark.parametrize("name", ROBUST_ALGORITHMS)
def test_distant_outlier_group_gets_no_center(name, seeded_rng):
    x, truth = create_blobs(seeded_rng, [(0, 0), (7, 0)], 500)
    assert compute_adjusted_rand(truth, getattr(sc, name)(np.vstack([x, seeded_rng.normal(500, 1, (15, 2))]), 2)) > 0.97


@pytest.mark.parametrize("name", ["fcm", "gk", *ROBUST_ALGORITHMS])
def test_large_cluster_is_not_split(name, seeded_rng):
    x, truth = create_blobs(seeded_rng, [(0, 0), (6, 0), (0, 6), (6, 6)], [770, 77, 77, 77])
    assert compute_adjusted_rand(truth, getattr(sc, name)(x, 4)) > 0.85


def test_auto_m_is_2_on_iris_and_uniform_data(iris_values, seeded_rng):
    assert sc.fcm(iris_values, 3).m == 2 and sc.fcm(seeded_rng.random((500, 2)), 7).m == 2


def test_ecm_assigns_collinear_clusters_to_singletons(seeded_rng):
    x, truth = create_blobs(seeded_rng, COLLINEAR_CENTERS, 80)
    fit = sc.ecm(x, 5)
    assert compute_adjusted_rand(truth, fit) > 0.95
    assert (fit.cardinality[fit.partition.argmax("subset")] == 1).mean() > 0.8


def test_ecm_assigns_mass_to_pair_of_overlapping_clusters(iris_values):
    fit = sc.ecm(iris_values, 3)
    overlapping_clusters = sorted(set(range(3)) - {int(fit.labels[0])})
    max_mass_subset = fit.subset[fit.partition.argmax("subset")]
    assert fit.sizes["subset"] == 8 and (max_mass_subset == "{{{},{}}}".format(*overlapping_clusters)).sum() >= 5


def test_ecm_respects_explicit_alpha_and_subsets(seeded_rng):
    fit = sc.ecm(create_blobs(seeded_rng, COLLINEAR_CENTERS, 30)[0], 5, alpha=1, subsets="all")
    assert fit.alpha == 1 and fit.sizes["subset"] == 32


@pytest.mark.parametrize("k", [2, 4])
def test_gk_ignores_unrelated_binary_column(k, seeded_rng):
    x, truth = create_blobs(seeded_rng, [(0, 0), (6, 0), (0, 6), (6, 6)][:k], 100)
    fit = sc.gk(np.column_stack([x, seeded_rng.integers(2, size=len(x))]), k)
    assert compute_adjusted_rand(truth, fit) > 0.93 and fit.partition.max("cluster").mean() < 0.97


def test_gk_recovers_clusters_with_few_objects_per_feature(seeded_rng):
    x, truth = create_blobs(seeded_rng, 6 * np.eye(3, 10), 20)
    fit = sc.gk(x, 3)
    assert compute_adjusted_rand(truth, fit) > 0.94 and fit.partition.max("cluster").mean() < 0.97


def test_gk_recovers_four_rings(seeded_rng):
    x, truth = create_blobs(seeded_rng, [(0, 0), (3, 0), (0, 3), (3, 3)], 300, 0.03)
    angles = seeded_rng.uniform(0, 2 * np.pi, len(x))
    assert compute_adjusted_rand(truth, sc.gk(x + np.column_stack([np.cos(angles), np.sin(angles)]), 4)) > 0.99


def test_gk_shrinkage_ranges_from_unregularized_gk_to_fcm(iris_values):
    fcm_fit = sc.fcm(iris_values, 3, tol=1e-10)
    spherical_fit, unregularized_fit = (
        sc.gk(iris_values, 3, init=fcm_fit.centers, shrinkage=value, tol=1e-10) for value in (1, 0)
    )
    assert_allclose(spherical_fit.partition, fcm_fit.partition, atol=1e-6)
    assert_allclose(unregularized_fit.partition, sc.gk(iris_values, 3, init=fcm_fit.centers, m=2, tol=1e-10).partition)
    with pytest.raises(ValueError, match="shrinkage=2"):
        sc.gk(iris_values, 3, shrinkage=2)


def test_gk_covariances_stay_positive_definite_with_outliers():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = np.vstack([create_blobs(rng, 8 * np.eye(5), 60)[0], rng.normal(0, 400, (5, 5))])
        assert np.linalg.eigvalsh(sc.gk(x, 5, n_init=1).covariances).min() > 0


def test_shrinkage_scorer_returns_leave_one_out_losses(seeded_rng):
    x = seeded_rng.normal(size=(30, 3)) * [1, 30, 1000]
    sample = SimpleNamespace(coordinates=x, sample_weight=np.ones(30), scaling=SimpleNamespace(kernel_scale=1))
    scorer = LeaveOneOutScorer(sample)
    scorer.quantization_variances *= 0
    result = scorer.score_partition(np.zeros(30, int))
    training_sets = (np.delete(scorer.distinct_points, index, axis=0) for index in range(30))
    expected = [
        -multivariate_normal(training_set.mean(axis=0), np.cov(training_set.T, bias=True)).logpdf(held_out)
        for held_out, training_set in zip(scorer.distinct_points, training_sets, strict=True)
    ]
    assert result.shrinkage == 0
    assert_allclose(result.losses + 1.5 * np.log(2 * np.pi), expected)


@pytest.mark.parametrize("name", ["fcm", "gk", *ROBUST_ALGORITHMS])
def test_auto_parameters_are_invariant_to_scale_and_to_weights_versus_repetition(name, seeded_rng):
    x, _ = create_blobs(seeded_rng, [(0, 0), (6, 0), (12, 0)], [300, 30, 12])
    weights, algorithm = seeded_rng.integers(1, 4, len(x)), getattr(sc, name)
    weighted, repeated = algorithm(x, 3, weights=weights), algorithm(x.repeat(weights, axis=0) * 1000, 3)
    for parameter in {"m", "alpha", "shrinkage"} & weighted.variables.keys():
        assert weighted[parameter] == repeated[parameter]
    assert_allclose(np.sort(repeated.centers, axis=0) / 1000, np.sort(weighted.centers, axis=0), atol=1e-3)


def test_pcm_widest_cluster_does_not_absorb_others_in_high_dimensions(seeded_rng):
    centers, truth = 5 * np.eye(3, 200), np.arange(450) % 3
    x = centers[truth] + seeded_rng.normal(size=(450, 200)) * np.array([1, 1, 1.25])[truth, None]
    assert sc.adjusted_rand(truth, sc.pcm(x, 3).labels) > 0.8


def test_pcm_estimates_gamma_per_cluster_for_separated_clusters(seeded_rng):
    x = np.vstack([seeded_rng.normal(size=(100, 2)), seeded_rng.normal(30, 3, size=(100, 2))])
    gamma = sc.pcm(x, 2).gamma
    assert gamma.max() > 4 * gamma.min()
