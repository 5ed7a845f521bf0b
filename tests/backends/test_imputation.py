"""Nearest-neighbour imputation, and `spectral` on structured patterns of missing values."""

import numpy as np
import pytest

import softclust as sc
from softclust.backends.missing import complete_donors, impute_from_neighbors, select_donors

ROW_COUNT, FEATURE_COUNT = 800, 9
ROWS, FEATURES = np.ogrid[:ROW_COUNT, :FEATURE_COUNT]
MISSING_PATTERNS = {
    "halves": np.where(ROWS < ROW_COUNT // 2, 5, 6) == FEATURES,
    "alternating": FEATURES == 5 + ROWS % 2,
    "thirds": FEATURES // 3 == ROWS % 3,
    "overlapping blocks": np.where(ROWS < ROW_COUNT // 2, FEATURES < 3, FEATURES >= 6),
    "rare feature": (FEATURES == 8) & (ROWS > 40),
}


def create_rings(rng):
    labels, angles = rng.integers(2, size=ROW_COUNT), rng.uniform(0, 2 * np.pi, ROW_COUNT)
    plane = np.linalg.qr(rng.normal(size=(FEATURE_COUNT, 2))).Q.T
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * (1 + 2 * labels[:, None])
    return points @ plane + rng.normal(0, 0.05, (ROW_COUNT, FEATURE_COUNT)), labels


def create_blobs(rng):
    labels = rng.integers(4, size=ROW_COUNT)
    return rng.normal(0, 5, (4, FEATURE_COUNT))[labels] + rng.normal(size=(ROW_COUNT, FEATURE_COUNT)), labels


@pytest.mark.parametrize("pattern", MISSING_PATTERNS)
@pytest.mark.parametrize("create_data", [create_rings, create_blobs])
def test_spectral_recovers_clusters_with_structured_missing_values(create_data, pattern, rng):
    values, expected = create_data(rng)
    fit = sc.spectral(np.where(MISSING_PATTERNS[pattern], np.nan, values), expected.max() + 1)
    assert sc.adjusted_rand(fit.labels, expected) > 0.95


def test_select_donors_covers_a_feature_that_the_stride_would_skip():
    values = np.where(MISSING_PATTERNS["alternating"], np.nan, 1.0)
    assert (~np.isnan(values[select_donors(values)])).sum(axis=0).min() >= 64


def test_complete_donors_skips_nearer_donors_that_lack_the_feature():
    donors = np.array([*[[0.0, np.nan]] * 20, [1.0, 5.0], [9.0, -5.0]])
    np.testing.assert_array_equal(complete_donors(donors)[:20, 1], 5)


def test_impute_from_neighbors_ignores_the_donors_of_a_distant_cluster():
    donors = np.array([[0.0, 5.0], [0.2, 5.0], *[[9.0, -5.0]] * 20])
    np.testing.assert_array_equal(impute_from_neighbors(np.array([[0.1, np.nan]]), donors), [[0.1, 5.0]])
