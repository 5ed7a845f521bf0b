"""The normalized cut."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from softclust.graphs.cuts import compute_cut_fractions


def test_cut_fractions_match_formula_on_path_graph():
    path_graph = np.diag([3.0, 1.0, 1.0], 1)
    assert_allclose(compute_cut_fractions(csr_array(path_graph + path_graph.T), np.array([5, 5, 9, 9])), [1 / 7, 1 / 3])


def test_cut_fractions_omit_cluster_without_edges():
    path_graph = np.diag([3.0, 1.0, 0.0], 1)
    assert_allclose(compute_cut_fractions(csr_array(path_graph + path_graph.T), np.array([0, 0, 1, 2])), [1 / 7, 1])
