"""`spectral` on networks with repeated eigenvalues, tiny components and isolated nodes."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import laplacian

import softclust as sc
from softclust.fitting.prediction import predict_outputs
from softclust.graphs.laplacian import WeightedGraph


def create_grid(side):
    path = sparse.diags_array([np.ones(side - 1)] * 2, offsets=[1, -1])
    return sparse.kronsum(path, path)


def create_communities(count, size, *, within_probability, between_probability=0.0):
    labels = np.repeat(np.arange(count), size)
    probabilities = np.where(labels[:, None] == labels, within_probability, between_probability)
    upper = np.triu(np.random.default_rng(0).random(probabilities.shape) < probabilities, 1)
    return sparse.csr_array((upper + upper.T).astype(float)), labels


def join_copies(block, count, topology):
    """`count` copies of `block`, whose first nodes are linked as a star or as a clique."""
    size = block.shape[0]
    bridges = 1 - np.eye(count)
    if topology == "star":
        bridges[1:, 1:] = 0
    first_node = sparse.csr_array(([1.0], ([0], [0])), (size, size))
    adjacency = sparse.kron(sparse.eye_array(count), block) + sparse.kron(bridges, first_node)
    return sparse.csr_array(adjacency.toarray()), np.repeat(np.arange(count), size)


def create_cliques(count, size):
    return sparse.kron(sparse.eye_array(count), sparse.csr_array(1 - np.eye(size)))


def compute_adjusted_rand(fit, expected):
    return float(sc.adjusted_rand(fit.labels.values[: len(expected)], expected))


@pytest.mark.parametrize("topology", ["star", "clique"])
@pytest.mark.parametrize(
    ("block", "count"),
    [(create_grid(7), 12), (create_communities(1, 120, within_probability=0.1)[0], 8)],
    ids=["grid", "random"],
)
def test_spectral_finds_every_copy_of_a_repeated_eigenvalue(block, count, topology):
    adjacency, expected = join_copies(block, count, topology)
    eigenvalues = np.linalg.eigvalsh(laplacian(adjacency.toarray(), normed=True))
    np.testing.assert_allclose(
        WeightedGraph(adjacency, None).compute_spectrum(count + 1).eigenvalues, eigenvalues[: count + 1], atol=1e-3
    )
    fit = sc.spectral(adjacency, metric="affinity")
    assert fit.k == count
    assert compute_adjusted_rand(fit, expected) == 1


COMMUNITIES = {
    "connected": create_communities(3, 300, within_probability=0.1, between_probability=0.003),
    "disconnected": create_communities(3, 300, within_probability=0.1),
    "many small": create_communities(12, 30, within_probability=0.5, between_probability=0.005),
}
TINY_COMPONENTS = {
    "pairs": [create_cliques(460, 2)],
    "mixed": [create_cliques(count, size) for count, size in [(50, 1), (300, 2), (200, 3), (99, 4)]],
}


@pytest.mark.parametrize("is_k_given", [True, False])
@pytest.mark.parametrize("tiny_components", TINY_COMPONENTS)
@pytest.mark.parametrize("communities", COMMUNITIES)
def test_spectral_labels_tiny_components_as_outliers(communities, tiny_components, is_k_given):
    adjacency, expected = COMMUNITIES[communities]
    k = expected.max() + 1
    adjacency = sparse.block_diag([adjacency, *TINY_COMPONENTS[tiny_components]], format="csr")
    fit = sc.spectral(adjacency, k if is_k_given else "auto", metric="affinity")
    assert fit.k == k
    assert compute_adjusted_rand(fit, expected) == 1
    assert (fit.labels[len(expected) :] == -1).all()
    np.testing.assert_allclose(fit.partition[len(expected) :], 1 / k)


def test_cluster_memory_is_linear_in_the_number_of_tiny_components():
    adjacency = sparse.block_diag([COMMUNITIES["connected"][0], create_cliques(20_000, 2)], format="csr")
    sc.cluster(COMMUNITIES["connected"][0], metric="affinity")  # Imports and compiles outside the measurement.
    tracemalloc.start()
    try:
        fit = sc.cluster(adjacency, metric="affinity")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert fit.k == 3
    assert peak_bytes < 2000 * adjacency.shape[0]


def test_predict_labels_objects_without_a_link_to_a_cluster_as_outliers(tmp_path):
    adjacency = sparse.block_diag([COMMUNITIES["connected"][0], *TINY_COMPONENTS["mixed"]], format="csr")
    fit = sc.spectral(adjacency, 3, metric="affinity")
    sc.save(fit, tmp_path / "fit.nc")
    result = predict_outputs(sc.load(tmp_path / "fit.nc"), adjacency)
    np.testing.assert_array_equal(result.labels, fit.labels)
    np.testing.assert_allclose(result.partition, fit.partition)


@pytest.mark.parametrize(("k", "expected_k"), [(3, 3), (4, 4), ("auto", 4)])
def test_spectral_prioritizes_communities_over_medium_component(k, expected_k):
    adjacency, expected = COMMUNITIES["connected"]
    fit = sc.spectral(sparse.block_diag([adjacency, create_cliques(1, 40)], format="csr"), k, metric="affinity")
    assert fit.k == expected_k
    assert compute_adjusted_rand(fit, np.append(expected, np.full(40, 3))) == 1
    assert (fit.labels[-1] == -1) == (expected_k == 3)


@pytest.mark.parametrize("k", [2, "auto"])
def test_spectral_keeps_a_small_mesh_and_does_not_split_a_large_one(k):
    fit = sc.spectral(sparse.block_diag([create_grid(30), create_grid(9)], format="csr"), k, metric="affinity")
    assert compute_adjusted_rand(fit, np.repeat([0, 1], [900, 81])) == 1


@pytest.mark.parametrize("sizes", [(3, 3, 3), (10, 3), (2, 2)])
def test_spectral_returns_the_cliques_when_k_is_their_count(sizes):
    adjacency = sparse.block_diag([create_cliques(1, size) for size in sizes], format="csr")
    fit = sc.spectral(adjacency, len(sizes), metric="affinity")
    assert compute_adjusted_rand(fit, np.repeat(np.arange(len(sizes)), sizes)) == 1
    assert fit.labels.min() == 0


def test_auto_k_rejects_a_network_of_thousands_of_equal_components():
    with pytest.raises(ValueError, match="5,000 connected components"):
        sc.spectral(create_cliques(5000, 2), metric="affinity")


def test_network_outliers_keep_their_label_in_tables_and_summaries(tmp_path):
    adjacency, expected = create_communities(3, 60, within_probability=0.4, between_probability=0.01)
    adjacency = sparse.block_diag([adjacency, create_cliques(40, 2), create_cliques(5, 1)], format="csr")
    fit = sc.cluster(adjacency, metric="affinity")
    np.testing.assert_array_equal(sc.to_frame(fit)["label"], fit.labels)
    for name in ("fit.csv", "fit.parquet"):
        sc.save(fit, tmp_path / name)
        np.testing.assert_array_equal(sc.load(tmp_path / name).labels, fit.labels)
    renamed = sc.rename(fit, list("abc"))
    assert renamed.labels[-1] == "outlier"
    for result in (fit, renamed):
        assert sc.describe(result, adjacency)["size"].values.tolist() == [60, 60, 60]
    assert sc.compare(fit, np.append(expected, [-1] * 85))["adjusted_rand_hardened"] == pytest.approx(1)
