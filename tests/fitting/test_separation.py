"""Separation scores of a partition, selection among partitions, and the search over k."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import softclust as sc
from softclust.fitting.auto_k import search_k
from softclust.fitting.separation import choose_partition, compute_separation_scores


def create_blobs(centers, sizes, standard_deviations=1.0, seed=0):
    centers = np.array(centers, dtype=float)
    labels = np.repeat(np.arange(len(centers)), sizes)
    noise = np.random.default_rng(seed).standard_normal(centers[labels].shape)
    return centers[labels] + noise * np.broadcast_to(standard_deviations, len(centers))[labels, None], labels


def create_grid_centers(rows, columns, step=8):
    return step * np.indices((rows, columns)).reshape(2, -1).T


def create_kmeans_labeler(values):
    return lambda k: sc.kmeans(values, k, n_init=10).labels.values


def select_k_by_search(values, max_k=200):
    ks, _, selection = search_k(values, None, create_kmeans_labeler(values), min(max_k, len(values) // 2))
    return ks[selection.candidate_index], selection


def select_k_by_sweep(values, ks):
    return ks[
        choose_partition(
            [compute_separation_scores(values, None, create_kmeans_labeler(values)(k)) for k in ks]
        ).candidate_index
    ]


def compute_reference_silhouette(values, weights, labels):
    squared_distances, silhouettes = cdist(values, values, "sqeuclidean"), []
    for i, label in enumerate(labels):
        leave_one_out_weights = weights * (np.arange(len(labels)) != i)
        distances = [
            np.average(squared_distances[i], weights=leave_one_out_weights * (labels == c)) ** 0.5
            for c in np.unique(labels)
        ]
        within_distance = distances.pop(label)
        silhouettes.append((min(distances) - within_distance) / max(min(distances), within_distance))
    return np.mean([np.average(silhouettes, weights=weights * (labels == c)) for c in np.unique(labels)])


def compute_reference_density_dip(values, weights, labels, first_cluster, second_cluster):
    positions = np.full(len(values), np.inf)
    for i in np.flatnonzero(np.isin(labels, [first_cluster, second_cluster])):
        leave_one_out_weights = weights * (np.arange(len(labels)) != i)
        start, end = (
            np.average(values, axis=0, weights=leave_one_out_weights * (labels == c))
            for c in (first_cluster, second_cluster)
        )
        positions[i] = (values[i] - start) @ (end - start) / ((end - start) @ (end - start))
    windows = [weights[abs(positions - window_center) < 0.25] for window_center in np.linspace(0, 1, 17)]
    peak_weights, dip_weights = min(windows[0], windows[-1], key=sum), min(windows[4:13], key=sum)
    weight_difference = peak_weights.sum() - dip_weights.sum()
    return weight_difference / np.sqrt(
        peak_weights @ peak_weights + dip_weights @ dip_weights
    ), weight_difference / max(peak_weights.sum(), dip_weights.sum())


@pytest.mark.parametrize("p", [1, 3, 40])
def test_separation_scores_match_numpy_reference(p, rng):
    values, labels = create_blobs(rng.normal(0, 3 / np.sqrt(p), (3, p)), [20, 35, 50])
    weights = rng.uniform(0.5, 2, len(values))
    scores = compute_separation_scores(values, weights, labels)
    pair_dips = [compute_reference_density_dip(values, weights, labels, *pair) for pair in [(0, 1), (0, 2), (1, 2)]]
    assert_allclose(scores.separation, compute_reference_silhouette(values, weights, labels))
    assert_allclose([scores.dip_z_score, scores.dip_depth], np.min(pair_dips, axis=0))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.floats(1e-6, 1e6))
def test_separation_scores_are_invariant_to_scale_order_and_relabeling(seed, scale):
    rng = np.random.default_rng(seed)
    values, labels = create_blobs(rng.normal(0, 3, (4, 2)), 25, seed=seed)
    weights, order = rng.uniform(0.5, 2, 100), rng.permutation(100)
    transformed_scores = compute_separation_scores(
        (values[order] + 1000) * scale, weights[order] / scale, 2 * rng.permutation(4)[labels[order]]
    )
    assert_allclose(transformed_scores, compute_separation_scores(values, weights, labels), atol=1e-9)


def test_separation_scores_ignore_zero_weights_and_penalize_outliers():
    values, labels = create_blobs([(0, 0), (9, 0), (50, 50)], [45, 45, 10])
    baseline_scores = compute_separation_scores(values[:90], None, labels[:90])
    assert compute_separation_scores(values, 1.0 * (labels < 2), labels) == baseline_scores
    with_outliers = compute_separation_scores(values, None, np.where(labels < 2, labels, -1))
    assert_allclose(with_outliers, baseline_scores._replace(separation=0.9 * baseline_scores.separation))


def test_scoring_and_selection_handle_degenerate_partitions():
    values = np.repeat([[0.0], [1.0]], 10, axis=0)
    one_cluster, two_clusters = (
        compute_separation_scores(values, None, np.zeros(20, int)),
        compute_separation_scores(values, None, np.repeat([0, 1], 10)),
    )
    assert_allclose(one_cluster, [1, 0, 1, np.nan, np.nan, np.nan, np.nan])
    assert_allclose(two_clusters, [2, 0, 2, 1, np.sqrt(10), 1, 1])
    same_centers, singletons = (
        compute_separation_scores(values, None, np.arange(20) % 2),
        compute_separation_scores(values, None, np.arange(20)),
    )
    all_outliers = compute_separation_scores(values, None, np.full(20, -1))
    assert (
        choose_partition(
            [all_outliers, one_cluster, same_centers, singletons, two_clusters, two_clusters]
        ).candidate_index
        == 4
    )
    with pytest.raises(ValueError, match="no partition"):
        choose_partition([all_outliers])
    with pytest.raises(ValueError, match="at least 2"):
        search_k(values, None, create_kmeans_labeler(values), 1)


SEPARATED_CLUSTER_CASES = {
    "three groups of seven": ([(0, 0), (20, 0), (0, 20)], 7),
    "unequal sizes": ([(0, 0), (10, 0), (0, 10), (10, 10)], [770, 77, 77, 77]),
    "unequal spreads": ([(0, 0), (14, 0), (0, 14), (14, 14)], 100, [2, 0.2, 0.5, 1]),
    "collinear centers": (create_grid_centers(9, 1), 60),
    "two distant groups of clusters": ([*create_grid_centers(2, 3), *(create_grid_centers(2, 3) + 1000)], 50),
    "two adjacent clusters and one distant": ([(0, 0, 0), (4, 0, 0), (0, 9, 0)], 200),
    "many features": (7 * np.eye(6, 300), 60),
}


@pytest.mark.parametrize("name", SEPARATED_CLUSTER_CASES)
def test_search_and_sweep_find_k_of_separated_clusters(name):
    values, labels = create_blobs(*SEPARATED_CLUSTER_CASES[name])
    k, selection = select_k_by_search(values)
    assert k == select_k_by_sweep(values, range(1, 16)) == labels.max() + 1
    assert selection.is_clear
    assert f" {k} clusters" in selection.reason


@pytest.mark.parametrize("p", [1, 2, 20, 200])
@pytest.mark.parametrize("distribution", ["standard_normal", "random"])
def test_search_and_sweep_report_no_clusters_in_noise(distribution, p, rng):
    values = getattr(rng, distribution)((400, p))
    k, selection = select_k_by_search(values)
    assert select_k_by_sweep(values, range(1, 11)) == 1
    assert 2 <= k <= 8
    assert not selection.is_clear
    assert "no clear clusters" in selection.reason


def test_search_finds_clusters_despite_distant_outliers():
    values, labels = create_blobs(
        [*create_grid_centers(2, 2), *(900 * create_grid_centers(3, 3)[1:])], [80] * 4 + [1] * 8
    )
    k, selection = select_k_by_search(values)
    assert adjusted_rand_score(labels, create_kmeans_labeler(values)(k)) > 0.99
    assert "strays" in selection.reason


def test_search_and_sweep_do_not_count_rounded_values_as_clusters(rng):
    ages = create_blobs([[25], [55]], 1500, [4, 6])[0].round()
    assert select_k_by_search(ages, max_k=len(np.unique(ages)))[0] == 2
    assert select_k_by_sweep(rng.integers(5, size=(2000, 2)).astype(float), range(1, 26)) == 1


def test_search_finds_50_clusters_with_bounded_total_k():
    values, _ = create_blobs(create_grid_centers(5, 10), 60)

    def fit_labels(k):
        init = create_grid_centers(5, 10) if k == 50 else "k-means++"
        return KMeans(k, init=init, n_init=1, random_state=0).fit_predict(values)

    ks, scores, selection = search_k(values, None, fit_labels, 1000)
    assert ks[selection.candidate_index] == 50
    assert sum(ks) < 10 * 50
    assert selection == choose_partition(scores)


def test_search_respects_max_k():
    values, _ = create_blobs(create_grid_centers(4, 5), 30)
    for max_k in (2, 5, 11):
        assert max(search_k(values, None, create_kmeans_labeler(values), max_k).ks) == max_k


def test_search_selects_two_or_three_clusters_on_iris(iris_values):
    assert select_k_by_search(iris_values)[0] in (2, 3)
