"""Spectral clustering: graph construction against reference implementations, and fits on each input type."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.linalg import block_diag
from scipy.sparse.csgraph import laplacian
from scipy.spatial.distance import cdist

import softclust as sc
from softclust.algorithms.spectral_nodes import MAX_GRAPH_NODES
from softclust.backends import neighbors
from softclust.graphs.laplacian import WeightedGraph, has_small_bandwidth
from softclust.graphs.neighbors import build_affinity_matrix
from softclust.utils.thresholds import QUICK_NODE_COUNT


def make_rings(n=300, seed=0):
    rng = np.random.default_rng(seed)
    labels, angles = np.arange(n) % 2, np.linspace(0, 2 * np.pi, n, endpoint=False)
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * (1 + 2 * labels[:, None])
    return points + rng.normal(0, 0.08, (n, 2)), labels


def make_blobs(centers, n=300):
    labels = np.arange(n) % len(centers)
    return np.asarray(centers, float)[labels] + np.random.default_rng(0).normal(size=(n, len(centers[0]))), labels


def make_block_model(sizes=(50, 40, 60), p_within=0.3, p_between=0.02):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    probabilities = np.where(labels[:, None] == labels, p_within, p_between)
    upper = np.triu(np.random.default_rng(0).random(probabilities.shape) < probabilities, 1)
    return (upper + upper.T).astype(float), labels


def make_documents(n=300, n_words=2400):
    labels = np.arange(n) % 3
    probabilities = np.where(np.arange(n_words) % 3 == labels[:, None], 0.05, 0.003)
    return sparse.csr_array((np.random.default_rng(0).random((n, n_words)) < probabilities).astype(float)), labels


def compute_adjusted_rand(fit, labels):
    return float(sc.adjusted_rand(fit.labels.values[: len(labels)], labels))


RINGS, RING_LABELS = make_rings()
ADJACENCY, COMMUNITY_LABELS = make_block_model()
DOCUMENTS, TOPIC_LABELS = make_documents()
INPUT_CASES = {
    "dense": (RINGS, RING_LABELS, {}),
    "tree": (RINGS, RING_LABELS, {"graph": "tree"}),
    "missing": (np.where(np.arange(900).reshape(300, 3) % 21 == 2, np.nan, RINGS[:, [0, 1, 1]]), RING_LABELS, {}),
    "precomputed": (cdist(RINGS, RINGS), RING_LABELS, {"metric": "precomputed"}),
    "gower": (pd.DataFrame(RINGS, columns=["x", "y"]), RING_LABELS, {"metric": "gower"}),
    "sparse": (DOCUMENTS, TOPIC_LABELS, {"metric": "cosine"}),
    "affinity": (sparse.csr_array(ADJACENCY), COMMUNITY_LABELS, {"metric": "affinity"}),
}


def fit_input_case(kind):
    data, labels, options = INPUT_CASES[kind]
    return sc.spectral(data, labels.max() + 1, **options)


# Graph construction and eigensolvers.


@pytest.mark.parametrize(("p", "convert"), [(2, np.asarray), (20, np.asarray), (20, sparse.csr_array)])
def test_nearest_neighbors_match_brute_force(p, convert):
    queries, points = np.split(np.random.default_rng(0).normal(size=(1141, p)), [40])
    actual, distances = neighbors.find_nearest_neighbors(convert(queries), convert(points), 9), cdist(queries, points)
    np.testing.assert_array_equal(actual.indices, distances.argsort(axis=1)[:, :9])
    np.testing.assert_allclose(actual.distances, np.sort(distances, axis=1)[:, :9])


def test_affinity_matrix_matches_formula():
    points = RINGS[::6]
    distances = cdist(points, points)
    neighbor_sets = [set(row[:11]) for row in distances.argsort(axis=1)]
    radii, expected = np.sort(distances, axis=1)[:, 7], np.zeros(distances.shape)
    for i, neighbor_set in enumerate(neighbor_sets):
        for j in neighbor_set - {i}:
            similarity = np.exp(-min((distances[i, j] / min(radii[i], radii[j])) ** 2, 8))
            expected[i, j] = similarity * len(neighbor_set & neighbor_sets[j]) / len(neighbor_set | neighbor_sets[j])
    actual = build_affinity_matrix(neighbors.find_nearest_neighbors(points, points, 11).exclude_self())
    np.testing.assert_allclose(actual.toarray(), expected + expected.T)


@pytest.mark.parametrize(("n", "p", "is_narrow"), [(150, 2, True), (700, 2, True), (900, 30, False)])
def test_eigensolvers_match_dense_laplacian_eigenpairs(n, p, is_narrow):
    points, _ = make_blobs(np.outer([0, 3, 40], np.eye(p)[0]), n)
    graph = WeightedGraph(
        build_affinity_matrix(neighbors.find_nearest_neighbors(points, points, 11).exclude_self()),
        merge_components=None,
    )
    matrix, spectrum = laplacian(graph.adjacency.toarray(), normed=True), graph.compute_spectrum(6)
    assert graph.n_components == 2
    assert has_small_bandwidth(graph.adjacency) == is_narrow
    np.testing.assert_allclose(spectrum.eigenvalues, np.linalg.eigvalsh(matrix)[:6], atol=1e-6)
    np.testing.assert_allclose(matrix @ spectrum.eigenvectors, spectrum.eigenvectors * spectrum.eigenvalues, atol=1e-3)


def test_spectral_reports_cut_and_modularity_of_barbell_graph():
    matrix = block_diag(*[1 - np.eye(3)] * 2)
    matrix[2, 3] = matrix[3, 2] = 1
    fit = sc.spectral(matrix, 2, metric="affinity")
    assert compute_adjusted_rand(fit, [0, 0, 0, 1, 1, 1]) == 1
    assert float(fit.objective) == pytest.approx(2 / 7)
    assert float(fit.modularity) == pytest.approx(6 / 7 - 1 / 2)


# Fits.


@pytest.mark.parametrize("kind", INPUT_CASES)
def test_spectral_is_accurate_deterministic_and_predicts_after_save(kind, tmp_path):
    (data, labels, _), fit = INPUT_CASES[kind], fit_input_case(kind)
    assert compute_adjusted_rand(fit, labels) > 0.95
    xr.testing.assert_identical(fit, fit_input_case(kind))
    sc.save(fit, tmp_path / "fit.nc")
    np.testing.assert_allclose(sc.predict(sc.load(tmp_path / "fit.nc"), data), fit.partition, atol=1e-9)
    np.testing.assert_allclose(sc.predict(fit, data[:5]), fit.partition[:5], atol=1e-9)


@pytest.mark.parametrize("kind", ["dense", "precomputed", "affinity"])
def test_analysis_functions_accept_spectral_fit(kind):
    (data, labels, options), fit = INPUT_CASES[kind], fit_input_case(kind)
    k = int(fit.k)
    runs = sc.sweep(sc.spectral, data, k=[k, k + 1], **options)
    np.testing.assert_allclose(sc.predict(runs.sel(k=k), data), fit.partition, atol=1e-9)
    assert sc.choose_k(data, runs).k == k
    assert sc.validity(data, fit).partition_coefficient > 0.7
    assert sorted(sc.describe(fit, data)["size"].values) == sorted(np.bincount(labels))
    assert sc.stability(sc.spectral, data, k=k, resamples=2, **options).agreement > 0.9
    assert sc.predict(sc.rename(fit, list("abc")[:k]), data).cluster.values.tolist() == list("abc")[:k]


def test_spectral_on_precomputed_distances_matches_features():
    data, _ = make_blobs([(0, 0), (4, 0)])
    expected = sc.spectral(data, 2).partition
    np.testing.assert_allclose(sc.spectral(cdist(data, data), 2, metric="precomputed").partition, expected, atol=1e-6)


def test_spectral_on_sparse_data_matches_dense():
    data = DOCUMENTS * np.random.default_rng(0).random(DOCUMENTS.shape)  # Random factors break ties between neighbours.
    fit, dense = sc.spectral(data.tocsr(), 3, metric="cosine"), data.toarray()
    assert "node_entries" in fit
    np.testing.assert_allclose(sc.spectral(dense, 3, metric="cosine").partition, fit.partition, atol=1e-5)
    np.testing.assert_allclose(sc.predict(fit, dense), fit.partition, atol=1e-5)


def test_predicted_memberships_are_low_between_and_far_from_clusters():
    fit = sc.spectral(make_blobs([(0, 0), (4, 0)], 600)[0], 2)
    line = np.column_stack([np.linspace(0, 4, 41), np.zeros(41)])
    max_memberships = sc.predict(fit, line).max("cluster").values
    assert min(max_memberships[0], max_memberships[-1]) > 0.95
    assert max_memberships[15:26].min() < 0.7
    assert sc.predict(fit, [[-50.0, 0.0]]).max() < 0.51


def test_predicted_memberships_are_low_when_discriminating_feature_is_missing():
    fit = sc.spectral(make_blobs([(0, 0), (9, 0)])[0], 2)
    incomplete = np.column_stack([np.full(9, np.nan), np.linspace(-1, 1, 9)])
    assert sc.predict(fit, incomplete).max("cluster").mean() < 0.8
    assert sc.predict(fit, [[9.0, np.nan]]).max() > 0.99


def test_spectral_integer_weights_equal_repeated_rows():
    data, _ = make_blobs([(0, 0), (4, 0)])
    repeat_counts = np.random.default_rng(0).integers(0, 30, len(data))
    expected = sc.predict(sc.spectral(data.repeat(repeat_counts, axis=0), 2), data)
    np.testing.assert_allclose(sc.spectral(data, 2, weights=repeat_counts).partition, expected, atol=1e-6)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=30), st.integers(1, 4))
def test_spectral_gives_duplicates_equal_memberships_on_small_data(points, k):
    fit = sc.spectral(np.array(points, float), min(k, len(set(points))))
    np.testing.assert_allclose(fit.partition.sum("cluster"), 1)
    np.testing.assert_array_equal(fit.partition, fit.partition[[points.index(point) for point in points]])


@pytest.mark.parametrize("outliers", [[(1e14, 0)], [(100, 100), (101, 100)]])
def test_spectral_assigns_no_cluster_to_outliers(outliers):
    data, labels = make_blobs([(0, 0), (4.5, 0)], 600)
    fit = sc.spectral(np.vstack([data, outliers]), 2)
    assert compute_adjusted_rand(fit, labels) > 0.9
    assert fit.partition[-1].max() < 0.55


def test_spectral_separates_small_cluster_from_single_large_cluster():
    data = make_blobs([(0, 0)], 600)[0]
    data[:10] += 50
    assert compute_adjusted_rand(sc.spectral(data, 2), np.arange(600) < 10) == 1


def test_spectral_merges_nearest_components_when_more_than_k():
    data, labels = make_blobs([(0, 0), (30, 0), (200, 0), (230, 0), (500, 0)])
    assert compute_adjusted_rand(sc.spectral(data, 3), labels // 2) == 1


def test_spectral_merges_one_hot_components_by_continuous_feature():
    rng = np.random.default_rng(0)
    labels, category = np.arange(400) % 2, np.arange(400) // 2 % 4
    # Both classes contain x = 0, so the distance between any two components is only that of their one-hot codes.
    x = np.where(np.arange(400) < 8, 0, rng.uniform(0, 4, 400) * (2 * labels - 1))
    level = 2 * category + labels
    assert compute_adjusted_rand(sc.spectral(np.column_stack([x, 3 * np.eye(8)[level]]), 2), labels) == 1


def test_spectral_tree_graph_rejects_fcm_parameters():
    for name in ("m", "n_init"):
        with pytest.raises(ValueError, match=f"{name}= is incompatible with graph='tree'"):
            sc.spectral(RINGS, 2, graph="tree", **{name: 3})


def test_spectral_uses_landmarks_on_large_data():
    data, labels = make_rings(12_000)
    runs = sc.sweep(sc.spectral, data, k=2, effort=["full", "quick"])
    full_node_count, quick_node_count = runs.node_radii.count("node").values
    assert quick_node_count <= QUICK_NODE_COUNT < full_node_count <= MAX_GRAPH_NODES
    for effort in ("full", "quick"):
        assert compute_adjusted_rand(runs.sel(effort=effort), labels) == 1
    np.testing.assert_allclose(sc.predict(runs.sel(effort="quick"), data), runs.partition[1], atol=1e-9)


@pytest.mark.parametrize(
    ("data", "metric", "k", "score_name"),
    [
        (RINGS, None, 2, "evidence_eigengap"),
        (make_blobs([(0, 0), (5, 0), (0, 5), (60, 0), (65, 0), (60, 5)], 600)[0], None, 6, "evidence_eigengap"),
        (make_block_model(p_between=0.04)[0], "affinity", 3, "evidence_modularity"),
    ],
)
def test_spectral_auto_k_finds_true_k(data, metric, k, score_name):
    fit = sc.spectral(data, metric=metric)
    assert fit.k == k
    assert fit[score_name].dims == ("k_tried",)


@pytest.mark.parametrize(
    ("data", "metric"), [(make_blobs([(0, 0)])[0], None), (make_block_model([100])[0], "affinity")]
)
def test_spectral_warns_on_data_without_clusters(data, metric):
    with pytest.warns(sc.NoClustersWarning):
        sc.spectral(data, metric=metric)


# Affinity matrices.


def test_spectral_gives_uniform_memberships_to_isolated_nodes_and_small_components():
    fit = sc.spectral(block_diag(ADJACENCY, 1 - np.eye(2), 1 - np.eye(5), np.zeros((2, 2))), 3, metric="affinity")
    assert compute_adjusted_rand(fit, COMMUNITY_LABELS) == 1
    np.testing.assert_allclose(fit.partition[len(ADJACENCY) :], 1 / 3, atol=0.02)


def test_spectral_uses_largest_graph_components_as_clusters():
    fit = sc.spectral(block_diag(*(1 - np.eye(size) for size in (8, 12, 10))), 2, metric="affinity")
    np.testing.assert_allclose(fit.partition[[0, 8, 20]].max("cluster"), [0.5, 1, 1])
    assert fit.labels[8] != fit.labels[20]


def test_spectral_modularity_matches_labels():
    adjacency, _ = make_block_model(p_within=0.15, p_between=0.04)
    fit = sc.spectral(adjacency, 6, metric="affinity")
    labels, degrees = fit.labels.values, adjacency.sum(axis=1)
    modularity_matrix = adjacency - np.outer(degrees, degrees) / degrees.sum()
    assert fit.modularity.item() == pytest.approx(modularity_matrix[labels[:, None] == labels].sum() / degrees.sum())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [float, np.float32, pd.SparseDtype(float, 0)])
def test_spectral_aligns_affinity_columns_by_name(dtype):
    names = [f"person {i}" for i in range(len(ADJACENCY))]
    table = pd.DataFrame(ADJACENCY, names, names).astype(dtype)
    fit = sc.spectral(table.iloc[:, ::-1], 3, metric="affinity")
    np.testing.assert_allclose(fit.partition, fit_input_case("affinity").partition)
    np.testing.assert_allclose(sc.predict(fit, table.iloc[7, ::-1])[0], fit.partition[7])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.triu(ADJACENCY), {}, r"symmetric.*data \+ data.T"),
        (-ADJACENCY, {}, "is -1, but must be from 0"),
        (ADJACENCY * np.nan, {}, "is nan"),
        (sparse.csr_array(ADJACENCY[:5]), {}, "must be a square matrix"),
        (np.eye(5), {}, "only 0 objects are linked"),
        (ADJACENCY, {"n_neighbors": 5}, "n_neighbors= is incompatible with"),
        (ADJACENCY, {"graph": "tree"}, "graph='tree' is incompatible with"),
        (ADJACENCY, {"standardize": True}, "standardize=True is incompatible with"),
    ],
)
def test_spectral_rejects_invalid_affinities_and_options(data, options, message):
    with pytest.raises(ValueError, match=message):
        sc.spectral(data, 2, metric="affinity", **options)


def test_fcm_rejects_affinity_metric_and_suggests_spectral():
    with pytest.raises(ValueError, match="use spectral"):
        sc.fcm(ADJACENCY, 3, metric="affinity")


# Edited fits.


@pytest.mark.parametrize("kind", ["dense", "sparse", "precomputed", "affinity"])
def test_predict_accepts_fit_with_reversed_dimensions(kind):
    data, fit = INPUT_CASES[kind][0], fit_input_case(kind)
    reversed_slices = {
        dim: slice(None, None, -1) for dim in ("feature", "landmark", "node", "cluster") if dim in fit.dims
    }
    actual = sc.predict(fit.isel(reversed_slices), data[:, ::-1])
    np.testing.assert_allclose(actual.sortby("cluster"), fit.partition, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "edit", "message"),
    [
        ("dense", lambda fit: fit.drop_vars("node_values"), "lacks 'node_values'"),
        ("dense", lambda fit: fit.assign(node_radii=-fit.node_radii), "radii must be above 0"),
        ("dense", lambda fit: fit.assign(node_memberships=fit.node_memberships - 1), "from 0 to 1"),
        ("dense", lambda fit: fit.assign(node_values=fit.node_values * 1e200), "overflow"),
        ("dense", lambda fit: fit.isel(node=[]), "not all 0"),
        ("dense", lambda fit: fit.assign(n_neighbors="auto"), "must be a resolved value"),
        ("dense", lambda fit: fit.assign(metric="affinity"), "cannot be used"),
        ("sparse", lambda fit: fit.assign(node_entry_columns=fit.node_entry_columns - 9), "by non-negative integers"),
        ("sparse", lambda fit: fit.isel(feature=slice(1, None)), "fewer features"),
        ("precomputed", lambda fit: fit.drop_vars("landmark_radii"), "lacks 'landmark_radii'"),
        ("affinity", lambda fit: fit.assign(metric="euclidean"), "lacks 'node_radii'"),
    ],
)
def test_predict_rejects_corrupt_spectral_fit(kind, edit, message):
    with pytest.raises(ValueError, match=message):
        sc.predict(edit(fit_input_case(kind)), INPUT_CASES[kind][0])
