"""Agreement of `evidence_silhouette` and `plot.validity` with `silhouette`."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

import softclust as sc
from softclust.fitting.separation import compute_separation_scores


def create_blobs(rng, row_count, feature_count, k):
    labels = np.arange(row_count) % k
    return rng.normal(0, 3, (k, feature_count))[labels] + rng.normal(size=(row_count, feature_count)), labels


@pytest.mark.parametrize(
    ("row_count", "feature_count", "k", "tolerance"),
    [(300, 2, 3, 1e-9), (300, 40, 9, 1e-6), (3000, 3, 5, 0.03), (3000, 8, 100, 0.03)],
)
def test_separation_scores_report_mean_silhouette_with_singleton_clusters(row_count, feature_count, k, tolerance, rng):
    values, labels = create_blobs(rng, row_count, feature_count, k)
    values[:10], labels[:10] = rng.normal(0, 100, (10, feature_count)), k + np.arange(10)
    assert compute_separation_scores(values, None, labels).silhouette == pytest.approx(
        silhouette_score(values, labels), abs=tolerance
    )


def test_evidence_silhouette_matches_silhouette_at_each_k_tried(iris):
    fit = sc.kmeans(iris.features)
    for k in (2, 3):
        expected = sc.silhouette(iris.features, sc.kmeans(iris.features, k)).mean().item()
        assert fit.evidence_silhouette.sel(k_tried=k).item() == pytest.approx(expected)


@pytest.mark.parametrize("case", ["wide", "weighted", "cosine", "precomputed"])
def test_plot_validity_draws_the_mean_silhouette(case, rng):
    data, _ = create_blobs(rng, 200, 4, 3)
    weights, options = np.ones(len(data)), {"metric": case}
    if case == "wide":  # Slightly more rows than the sample size, and heavy tails that produce singleton clusters.
        data, weights, options = rng.standard_t(2, (270, 2000)), np.ones(270), {}
    elif case == "weighted":
        weights = rng.uniform(0.2, 3, len(data))
        options = {"weights": weights}
    elif case == "precomputed":
        data = cdist(data, data)
    runs = sc.sweep(sc.kmeans, data, k=[3, 12], **options)
    actual = sc.plot.validity(data, runs, ax=Figure().subplots()).lines[0].get_ydata()
    expected = [np.average(sc.silhouette(data, runs.sel(k=k)), weights=weights) for k in (3, 12)]
    np.testing.assert_allclose(actual, expected, atol=0.03)
