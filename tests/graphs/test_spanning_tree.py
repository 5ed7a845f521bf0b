"""The minimum spanning tree of mutual reachability distances, and its cuts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

import softclust as sc
from softclust.graphs.spanning_tree import CORE_DISTANCE_RANKS, build_reachability_trees


def build_trees(points, n_neighbors=12):
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    neighbors = distances.argsort(axis=1, kind="stable")[:, : min(n_neighbors, len(points) - 1)]
    return build_reachability_trees(points, np.take_along_axis(distances, neighbors, axis=1), neighbors)


def make_separated_clusters(n_clusters, cluster_size):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(n_clusters), cluster_size)
    return 100 * rng.random((n_clusters, 3))[labels] + 0.3 * rng.standard_normal((len(labels), 3)), labels


def test_spanning_tree_matches_dense_mst_when_neighbor_graph_is_disconnected():
    points, _ = make_separated_clusters(6, 14)
    distances = cdist(points, points)
    for rank, tree in zip(CORE_DISTANCE_RANKS, build_trees(points, n_neighbors=13), strict=True):
        core_distances = np.sort(distances, axis=1)[:, rank]
        expected = minimum_spanning_tree(np.maximum(distances, np.maximum.outer(core_distances, core_distances)))
        assert_allclose(tree.edges.lengths, np.sort(expected.data), rtol=1e-5)


def test_cut_branches_assigns_no_cluster_to_outliers():
    points, labels = make_separated_clusters(3, 60)
    outliers = np.random.default_rng(1).uniform(-100, 200, (4, 3))
    for tree in build_trees(np.vstack([points, outliers])):
        assert sc.adjusted_rand(labels, tree.cut_branches(3)[: len(labels)]) == 1


@pytest.mark.parametrize("repeat_count", [1, 30])
def test_cut_branches_separates_two_distinct_points(repeat_count):
    points = np.repeat([[0.0], [1.0]], repeat_count, axis=0)
    for tree in build_trees(points):
        assert tree.cut_branches(2).tolist() == [0] * repeat_count + [1] * repeat_count
