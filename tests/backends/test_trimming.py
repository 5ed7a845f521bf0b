"""Iterative trimming of gross outliers."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from softclust.backends.relational import compute_relational_spread
from softclust.backends.scaling import FeatureScaling
from softclust.backends.summaries import compute_trimmed_spread, compute_trimmed_std

SCALING = FeatureScaling(np.zeros(1), np.ones(1))
SPREAD_FUNCTIONS = {
    "spread": lambda values, weights: compute_trimmed_spread(values, weights, SCALING),
    "std": lambda values, weights: compute_trimmed_std(values, weights, SCALING)[0],
    "relational": lambda values, weights: compute_relational_spread(cdist(values, values, "sqeuclidean"), weights),
}


@pytest.mark.parametrize("name", SPREAD_FUNCTIONS)
def test_trimmed_spread_excludes_outliers_of_different_magnitudes(name):
    inliers = np.linspace(-1, 1, 50)
    values = np.append(inliers, [1e3, 1e6])[:, None]
    assert SPREAD_FUNCTIONS[name](values, np.ones(52)) == pytest.approx(inliers.std())


@pytest.mark.parametrize("name", SPREAD_FUNCTIONS)
def test_trimmed_spread_keeps_outlier_when_other_objects_are_equal(name):
    values = np.append(np.zeros(50), 1e3)[:, None]
    assert SPREAD_FUNCTIONS[name](values, np.ones(51)) == pytest.approx(values.std())
