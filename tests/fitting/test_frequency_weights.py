"""An integer weight is equivalent to repeating the row."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import softclust as sc


def create_rows(seed, *, missing_fraction=0.0, separation=2.5, row_count=400):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(row_count, 5)) + separation * rng.normal(size=(4, 5))[np.arange(row_count) % 4]
    rows[:, 1:][rng.random((row_count, 4)) < missing_fraction] = np.nan
    return rows


def assert_weights_equal_repetition(algorithm, rows, *, shuffle=False, **keywords):
    rng = np.random.default_rng(1)
    weights = rng.integers(0, 4, len(rows))
    indices = np.repeat(np.arange(len(rows)), weights)
    indices = rng.permutation(indices) if shuffle else indices
    weighted, repeated = algorithm(rows, 4, weights=weights, **keywords), algorithm(rows[indices], 4, **keywords)
    assert sc.adjusted_rand(weighted.labels.values[indices], repeated.labels.values) == pytest.approx(1)
    assert_allclose(weighted.objective, repeated.objective, rtol=1e-6)


@pytest.mark.parametrize("algorithm", [sc.medoids, sc.gk, sc.gmm, sc.gath_geva, sc.spectral])
@pytest.mark.parametrize("seed", [0, 1])
def test_weights_equal_repeated_rows_with_missing_values(algorithm, seed):
    assert_weights_equal_repetition(algorithm, create_rows(seed, missing_fraction=0.3), standardize=True)


def test_medoids_with_missing_values_is_independent_of_row_order():
    assert_weights_equal_repetition(sc.medoids, create_rows(0, missing_fraction=0.3), shuffle=True)


@pytest.mark.parametrize("metric", [None, "cityblock"])
def test_medoids_weights_equal_repeated_rows_with_many_local_optima(metric):
    assert_weights_equal_repetition(sc.medoids, create_rows(0, separation=0), metric=metric, n_init=1)


@pytest.mark.parametrize("algorithm", [partial(sc.fcm, n_init=20), sc.medoids, sc.spectral])
@pytest.mark.parametrize("metric", ["gower", "seuclidean", "mahalanobis", "correlation", "russellrao"])
def test_weights_equal_repeated_rows_under_metric(algorithm, metric):
    rows = create_rows(0, row_count=80)
    assert_weights_equal_repetition(algorithm, (rows > 0) * 1.0 if metric == "russellrao" else rows, metric=metric)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_partition_is_independent_of_weight_scale_under_metric(metric):
    rows, weights = create_rows(0, row_count=80), np.arange(80.0)
    unscaled_fit, scaled_fit = (sc.fcm(rows, 4, metric=metric, weights=scale * weights) for scale in (1, 1e-6))
    assert_allclose(unscaled_fit.partition, scaled_fit.partition, atol=1e-5)
