"""Compare `silhouette` with scikit-learn and with a reference implementation."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples

import softclust as sc

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")


def compute_reference_silhouette(distances, labels, weights):
    scores = []
    for i, own_label in enumerate(labels):
        other_weights = np.where(np.arange(len(labels)) == i, 0, weights)
        mean_distances = {
            label: np.average(distances[i], weights=other_weights * (labels == label)) for label in set(labels)
        }
        intra_distance, nearest_distance = mean_distances.pop(own_label), min(mean_distances.values())
        scores.append((nearest_distance - intra_distance) / max(intra_distance, nearest_distance))
    return scores


@pytest.fixture
def blobs(rng):
    labels = rng.integers(4, size=1000)
    return rng.normal(size=(1000, 5)) + 2 * rng.normal(size=(4, 5))[labels], labels


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_silhouette_matches_sklearn(blobs, metric):
    data, labels = blobs
    labels[0] = 9  # A singleton cluster.
    expected = silhouette_samples(data, labels, metric=metric)
    assert_allclose(sc.silhouette(data, labels, metric=metric), expected, atol=1e-8)
    lazy = xr.DataArray(data, dims=("object", "feature")).chunk(object=300)
    assert_allclose(sc.silhouette(lazy, labels, metric=metric), expected, atol=1e-8)


def test_silhouette_is_accurate_with_large_offset(blobs):
    data, labels = blobs
    assert_allclose(sc.silhouette(data + 1e8, labels), silhouette_samples(data, labels), atol=1e-6)


def test_silhouette_applies_feature_scaling_of_fit(algorithm, iris_values):
    table = pd.DataFrame(iris_values * [1, 1000, 1, 1]).add_prefix("c")
    fit = algorithm(table, 3)
    is_assigned = fit.labels.values >= 0
    actual = sc.silhouette(table, fit)
    assert_allclose(
        actual[is_assigned], silhouette_samples((table / table.std())[is_assigned], fit.labels[is_assigned]), atol=1e-8
    )
    assert actual[~is_assigned].isnull().all()


def test_weighted_silhouette_matches_definition(iris_values, rng):
    weights = rng.random(150) * (rng.random(150) > 0.1)
    fit = sc.fcm(iris_values, 3, weights=weights)
    expected = compute_reference_silhouette(cdist(iris_values, iris_values), fit.labels.values, weights)
    assert_allclose(sc.silhouette(iris_values, fit), expected, atol=1e-7)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("sample", ["auto", 100])
def test_sparse_silhouette_matches_dense(rng, metric, standardize, sample):
    counts = rng.poisson(0.02, (400, 1500)).astype(float)
    fit = sc.kmeans(counts, 3, metric=metric, standardize=standardize, init=np.arange(400) % 3)
    actual = sc.silhouette(sparse.csr_array(counts), fit, sample=sample)
    assert_allclose(actual, sc.silhouette(counts, fit, sample=sample), atol=1e-7)


def test_sampled_silhouette_approximates_exact_and_ignores_chunking(blobs):
    data, labels = blobs
    actual = sc.silhouette(data, labels, sample=400)
    errors = actual - silhouette_samples(data, labels)
    assert 0 < abs(errors).mean() < 0.03
    lazy = xr.DataArray(data, dims=("object", "feature")).chunk(object=333)
    assert_allclose(sc.silhouette(lazy, labels, sample=400), actual, atol=1e-8)


def test_silhouette_with_missing_values_approximates_complete_data(blobs, rng):
    data, labels = blobs
    incomplete = np.where(rng.random(data.shape) < 0.05, np.nan, data)
    incomplete[0] = np.nan
    actual, is_complete = sc.silhouette(incomplete, labels), ~np.isnan(incomplete).any(axis=1)
    assert np.flatnonzero(actual.isnull()).tolist() == [0]
    assert_allclose(actual[is_complete], silhouette_samples(data, labels)[is_complete], atol=0.03)
    assert abs(actual - silhouette_samples(data, labels)).mean() < 0.03


def test_silhouette_preserves_raster_dimensions_and_mask(iris_values):
    raster = xr.DataArray(iris_values.T.reshape(4, 10, 15).copy(), {"y": np.arange(10) / 2}, ("band", "y", "x"))
    raster[:, 0] = np.nan
    fit = sc.fcm(raster, 3)
    actual = sc.silhouette(raster, fit)
    assert actual.dims == ("y", "x") and actual.y.equals(raster.y) and actual[0].isnull().all()
    assert_allclose(
        actual[1:].values.ravel(), silhouette_samples(iris_values[15:], fit.labels[1:].values.ravel()), atol=1e-8
    )


def test_silhouette_rejects_single_cluster_and_metric_override(iris_values):
    with pytest.raises(ValueError, match="at least two clusters"):
        sc.silhouette(iris_values, np.zeros(150))
    with pytest.raises(ValueError, match="its own metric"):
        sc.silhouette(iris_values, sc.fcm(iris_values, 2), metric="cosine")
