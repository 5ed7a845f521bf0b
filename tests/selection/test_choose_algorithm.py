"""`cluster`: selection of the algorithm, k and scaling, for every input format."""

import dask.array
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

import softclust as sc


def create_blobs(size=60, p=2):
    labels = np.repeat(np.arange(3), size)
    return np.random.default_rng(0).standard_normal((3 * size, p)) + 9 * np.eye(3, p)[labels], labels


def create_rings(size=250):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], size)
    angles = rng.uniform(0, 2 * np.pi, 2 * size)
    circles = np.column_stack([np.cos(angles), np.sin(angles)]) * (1 + 2 * labels[:, None])
    return circles + rng.normal(0, 0.1, circles.shape), labels


def create_crossing_ellipses(size=300):
    labels = np.repeat([0, 1], size)
    values = np.random.default_rng(0).standard_normal((2 * size, 2)) * np.array([[3, 0.3], [0.3, 3]])[labels]
    return values + np.array([[0, 0], [3, 2]])[labels], labels


def compute_adjusted_rand(labels, fit):
    return float(sc.adjusted_rand(labels, np.asarray(fit.labels).ravel()))


@pytest.mark.parametrize(
    ("create_data", "expected", "min_score"),
    [(create_blobs, "fcm", 1), (create_rings, "spectral", 1), (create_crossing_ellipses, "gmm", 0.75)],
)
def test_cluster_selects_simplest_adequate_algorithm(create_data, expected, min_score, tmp_path):
    data, labels = create_data()
    fit = sc.cluster(data, labels.max() + 1)
    assert fit.algorithm == expected and compute_adjusted_rand(labels, fit) >= min_score
    assert fit.algorithm_reason.item().startswith(expected)
    assert fit.candidate_agreement.max() == 1 and fit.candidate_cut.notnull().all()

    sc.save(fit, tmp_path / "fit.nc")
    loaded = sc.load(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded, fit)
    assert_allclose(sc.predict(loaded, data), fit.partition, atol=1e-9)
    assert sc.describe(loaded, data).sizes["cluster"] == labels.max() + 1


@pytest.mark.parametrize("create_data", [create_blobs, create_rings])
def test_cluster_selects_k_and_stores_evidence(create_data):
    data, labels = create_data()
    fit = sc.cluster(data)
    assert compute_adjusted_rand(labels, fit) == 1 and int(fit.k) in fit.k_tried
    assert f"k = {labels.max() + 1}" in sc.plot.validity(data, fit).get_legend().get_texts()[-1].get_text()
    plt.close("all")


def test_cluster_separates_adjacent_elongated_clusters():
    labels = np.repeat([0, 1, 2], 150)
    offsets = np.array([[0, 0, 0], [0, 0, 2], [30, 0, 0]])[labels]
    data = np.random.default_rng(0).standard_normal((450, 3)) * [3, 3, 0.4] + offsets
    assert sc.fcm(data).k == 2 and compute_adjusted_rand(labels, sc.cluster(data)) > 0.9


def test_cluster_recovers_rings_with_noise_features():
    data, labels = create_rings(1000)
    padded = np.hstack([data, np.random.default_rng(1).normal(0, 0.05, (len(data), 8))])
    assert compute_adjusted_rand(labels, sc.cluster(padded)) == 1


def create_blobs_with_dominant_noise(size=60):
    values, labels = create_blobs(size)
    return np.column_stack([values, np.random.default_rng(1).normal(0, 100, len(labels))]), labels


def create_mixed_unit_classes():
    """Return two classes whose means differ by 2 standard deviations in 8 columns; column 0 is scaled by 500."""
    labels = np.repeat([0, 1], 150)
    return (np.random.default_rng(0).standard_normal((300, 8)) + 2 * labels[:, None]) * [500, *[1] * 7], labels


@pytest.mark.parametrize(
    ("create_data", "k"),
    [(create_blobs_with_dominant_noise, 3), (create_blobs_with_dominant_noise, "auto"), (create_mixed_unit_classes, 2)],
)
def test_cluster_standardizes_array_with_mixed_units(create_data, k):
    data, labels = create_data()
    fit = sc.cluster(data, k)
    assert compute_adjusted_rand(labels, fit) > 0.95
    assert fit.standardize and "standardised" in fit.algorithm_reason.item()
    assert_allclose(sc.predict(fit, data), fit.partition, atol=1e-9)


def test_cluster_warns_once_for_mixed_units_with_missing_values():
    data, labels = create_blobs_with_dominant_noise()
    data[0], data[1::20, 2] = np.nan, np.nan
    with pytest.warns(sc.LeftOutWarning) as warning_records:
        fit = sc.cluster(data, 3)
    assert len(warning_records) == 1 and compute_adjusted_rand(labels[1:], fit.isel(object=slice(1, None))) == 1


@pytest.mark.parametrize("keywords", [{"standardize": False}, {"standardize": True}, {"feature_weights": [1, 1, 2]}])
def test_cluster_respects_explicit_scaling_options(keywords):
    fit = sc.cluster(create_blobs_with_dominant_noise()[0], 3, **keywords)
    assert fit.standardize == keywords.get("standardize", False) and "standardised" not in fit.algorithm_reason.item()


def test_cluster_does_not_standardize_raster():
    assert not sc.cluster(create_blobs_with_dominant_noise()[0].reshape(12, 15, 3), 3, feature_dim=-1).standardize


def test_cluster_does_not_standardize_principal_components():
    data, _ = create_blobs_with_dominant_noise()
    left_vectors, singular_values, _ = np.linalg.svd(data - data.mean(axis=0), full_matrices=False)
    fit = sc.cluster(left_vectors * singular_values, 3)
    assert not fit.standardize and "standardised" not in fit.algorithm_reason.item()


@pytest.mark.parametrize("common_noise_scale", [0, 1], ids=["independent", "correlated"])
@pytest.mark.parametrize("create_data", [create_blobs, create_rings])
def test_cluster_does_not_standardize_low_variance_noise(create_data, common_noise_scale):
    data, labels = create_data()
    rng = np.random.default_rng(1)
    noise = rng.normal(0, 0.02, (len(data), 8)) + common_noise_scale * rng.normal(0, 0.02, (len(data), 1))
    fit = sc.cluster(np.hstack([data, noise]), labels.max() + 1)
    assert not fit.standardize and compute_adjusted_rand(labels, fit) == 1


def test_cluster_does_not_standardize_elongated_data():
    labels = np.repeat(np.arange(4), 50)
    data = np.random.default_rng(0).standard_normal((200, 2)) + np.outer(labels, [15, 0.5])
    fit = sc.cluster(data, 4)
    assert not fit.standardize and compute_adjusted_rand(labels, fit) == 1


def test_cluster_result_equals_direct_algorithm_call():
    data, _ = create_blobs()
    direct_fit = sc.fcm(data, 3, seed=4)
    xr.testing.assert_equal(sc.cluster(data, 3, seed=4)[list(direct_fit)], direct_fit)


def test_cluster_warns_on_unclustered_data():
    with pytest.warns(sc.NoClustersWarning):
        sc.cluster(np.random.default_rng(0).standard_normal((300, 2)))


def test_cluster_handles_missing_values_category_and_class_column():
    values, labels = create_blobs(p=4)
    rng = np.random.default_rng(1)
    values[::7, 3] = np.nan
    table = pd.DataFrame(values, columns=list("abcd")).assign(colour=rng.choice(["red", "green"], len(labels)))
    with pytest.warns(sc.LeftOutWarning, match="class"):
        fit = sc.cluster(table.assign(**{"class": rng.permutation(labels)}), categorical=True)
    assert compute_adjusted_rand(labels, fit) == 1


@pytest.mark.parametrize(
    ("convert", "keywords"),
    [
        (sparse.csr_array, {}),
        (lambda data: dask.array.from_array(data, chunks=(200, 2)), {}),
        (lambda data: data.astype(np.float32) * 1e-12, {}),
        (lambda data: data.reshape(20, 25, 2), {"feature_dim": -1}),
        (lambda data: cdist(data, data), {"metric": "precomputed"}),
        (lambda data: sparse.csr_array(cdist(data, data) < 0.8), {"metric": "affinity"}),
    ],
    ids=["sparse", "dask", "tiny float32", "raster", "dissimilarities", "affinities"],
)
def test_cluster_selects_spectral_for_rings_in_every_input_format(convert, keywords):
    data, labels = create_rings()
    fit = sc.cluster(convert(data), 2, **keywords)
    assert fit.algorithm == "spectral" and compute_adjusted_rand(labels, fit) == 1


def test_cluster_selects_k_under_named_metric():
    data, labels = create_blobs()
    assert compute_adjusted_rand(labels, sc.cluster(data, metric="cityblock")) == 1


def test_cluster_ignores_zero_weight_objects():
    data, labels = create_rings()
    background_points = np.random.default_rng(0).uniform(-3, 3, (500, 2))
    fit = sc.cluster(np.vstack([data, background_points]), weights=np.repeat([1, 0], 500))
    assert compute_adjusted_rand(labels, fit.isel(object=slice(500))) == 1


def test_cluster_selects_algorithm_on_sample_and_fits_all_objects(monkeypatch):
    monkeypatch.setattr("softclust.backends.matrix.MAX_SAMPLE_OBJECTS", 600)
    data, labels = create_crossing_ellipses(1000)
    fit = sc.cluster(data, 2)
    assert fit.algorithm == "gmm" and compute_adjusted_rand(labels, fit) > 0.75
    assert_allclose(fit.centers, sc.gmm(data, 2).centers)


@pytest.mark.filterwarnings("ignore::softclust.NoClustersWarning")
@pytest.mark.parametrize(("size", "k"), [(2, 3), (4, "auto"), (20, 1), (20, 30)])
def test_fcm_is_only_candidate_for_tiny_clusters_or_k_of_one(size, k):
    fit = sc.cluster(create_blobs(size)[0], k)
    assert fit.candidate.values.tolist() == ["fcm"] and "only candidate" in fit.algorithm_reason.item()


@pytest.mark.parametrize(("create_data", "keywords"), [(create_rings, {}), (create_blobs, {"metric": "cityblock"})])
def test_cluster_does_not_count_duplicate_rows_as_clusters(create_data, keywords):
    data, labels = create_data()
    assert compute_adjusted_rand(np.repeat(labels, 4), sc.cluster(np.repeat(data, 4, axis=0), **keywords)) == 1


def test_cluster_recovers_duplicates_of_three_distinct_objects():
    labels = np.repeat(np.arange(3), 40)
    assert compute_adjusted_rand(labels, sc.cluster(np.eye(3, 2)[labels])) == 1


@pytest.mark.parametrize(
    ("data", "k", "message"),
    [
        (np.ones((50, 2)), "auto", "2 distinct objects"),
        (create_blobs()[0], 0, "k must be"),
        (create_blobs()[0], 999, "distinct"),
    ],
)
def test_cluster_rejects_invalid_k_and_constant_data(data, k, message):
    with pytest.raises(ValueError, match=message):
        sc.cluster(data, k)


def test_cluster_writes_progress_to_stderr(capsys):
    sc.cluster(create_blobs()[0], 3, progress=True)
    assert "cluster" in capsys.readouterr().err
