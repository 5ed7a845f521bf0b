"""Initialization, local search for the lowest objective, and convergence warnings."""

import itertools

import naive
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

import softclust as sc


def make_blob_grid(grid_size, cluster_size):
    centers = 5.0 * np.array(list(itertools.product(range(grid_size), repeat=2)))
    return sc.datasets.gaussians(centers, 1, cluster_size).features.values, centers


def count_missed_centers(fit, centers):
    return len(centers) - len(set(cdist(fit.centers, centers).argmin(axis=1)))


@pytest.mark.parametrize("name", ["kmeans", "fcm"])
def test_search_recovers_100_adjacent_clusters(name):
    x, centers = make_blob_grid(10, 200)
    assert [count_missed_centers(getattr(sc, name)(x, 100, seed=seed), centers) for seed in range(3)] == [0, 0, 0]
    assert count_missed_centers(getattr(sc, name)(x, 100, n_init=2), centers) > 0


def test_search_applies_to_custom_method():
    class CustomKMeans(sc.Method):
        kind = "hard"

        def memberships(self, costs, block):
            return np.eye(costs.shape[1])[costs.argmin(axis=1)]

    x, centers = make_blob_grid(6, 20)
    assert count_missed_centers(CustomKMeans().fit(x, 36, init="random"), centers) == 0


@pytest.mark.parametrize("shape", [(400, 2, 9), (3000, 5, 20), (200, 50, 4), (12_000, 3, 7)])
def test_kmeans_objective_matches_ten_sklearn_restarts(shape):
    x, k = naive.make_blobs(*shape, spacing=3)[0], shape[2]
    assert sc.kmeans(x, k).objective <= 1.001 * KMeans(k, n_init=10, random_state=0).fit(x).inertia_


def test_kmeans_recovers_noisy_high_dimensional_blobs():
    x, true_labels = make_blobs(900, 500, centers=6, cluster_std=25, random_state=0)
    assert min(sc.adjusted_rand(true_labels, sc.kmeans(x, 6, seed=seed)) for seed in range(4)) > 0.98


def test_fit_separates_duplicate_initial_centers(algorithm, iris_values):
    for rows in ([0, 0, 100], [70, 70, 70]):
        assert pdist(algorithm(iris_values, 3, init=iris_values[rows]).centers).min() > 0.5


def test_fit_and_sweep_warn_when_max_iter_is_reached(algorithm, iris_values):
    with pytest.warns(sc.ConvergenceWarning, match="max_iter=1"):
        assert not algorithm(iris_values, 3, init=iris_values[:3], max_iter=1).converged
    with pytest.warns(sc.ConvergenceWarning, match="1 of 2 fits") as warning_records:
        sc.sweep(algorithm, iris_values, k=3, init=iris_values[:3], max_iter=[1, 500])
    assert len(warning_records) == 1
