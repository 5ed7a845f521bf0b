"""Greedy k-means++ in NumPy."""

import numpy as np
from scipy.spatial.distance import cdist

from softclust.backends.seeding import select_relational_seeds


def select_seeds(points, sample_weight, k):
    matrix = cdist(np.c_[points], np.c_[points], "sqeuclidean")
    return select_relational_seeds(matrix, np.array(sample_weight, float), k, np.random.default_rng(0))


def test_relational_seeds_cover_each_cluster_and_skip_zero_weight():
    indices = select_seeds([0, 1, 1000, 1001, 2000, 2001, 1e6], [1, 1, 1, 1, 1, 1, 0], 3)
    assert sorted(indices // 2) == [0, 1, 2]


def test_relational_seeds_have_positive_weight_when_all_costs_are_zero():
    assert set(select_seeds([5, 0, 0, 0], [0, 1, 1, 1], 3)) <= {1, 2, 3}
