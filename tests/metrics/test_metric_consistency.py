"""A metric gives the same dissimilarities in a fit and in `predict`, and tolerates rounding errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import distance

import softclust as sc

BINARY_METRICS = ["dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath"]


def create_binary_rows():
    """Three clusters with duplicate rows and two all-zero rows."""
    rng = np.random.default_rng(0)
    rows = rng.random((60, 8)) < rng.choice([0.1, 0.7], (3, 8))[np.arange(60) % 3]
    rows[:2] = False
    return rows.astype(float)


def create_proportional_counts():
    counts = np.random.default_rng(0).integers(1, 9, (20, 4)).astype(float)
    return np.vstack([counts, 3 * counts, 7 * counts])


@pytest.mark.parametrize("algorithm", [sc.fcm, sc.pcm, sc.ecm, sc.medoids, sc.evclus, sc.spectral])
@pytest.mark.parametrize("metric", [*BINARY_METRICS, "braycurtis"])
def test_predict_reproduces_partition_of_training_data(algorithm, metric):
    rows = create_binary_rows()
    fit = algorithm(rows, 3, metric=metric)
    assert_allclose(sc.predict(fit, rows), fit.partition, atol=1e-9)


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".parquet"])
def test_predict_reproduces_russellrao_partition_after_load(suffix, tmp_path):
    rows = create_binary_rows()
    fit = sc.fcm(rows, 3, metric="russellrao")
    sc.save(fit, tmp_path / f"fit{suffix}")
    assert_allclose(sc.predict(sc.load(tmp_path / f"fit{suffix}"), rows), fit.partition, atol=1e-9)


def test_predict_reproduces_partition_of_russellrao_sweep():
    rows = create_binary_rows()
    fit = sc.sweep(sc.fcm, rows, k=[2, 3], metric="russellrao").sel(k=3)
    assert_allclose(sc.predict(fit, rows), fit.partition, atol=1e-9)


@pytest.mark.parametrize("as_sets", [False, True])
def test_predict_reproduces_partition_when_function_has_positive_self_dissimilarity(as_sets):
    def create_objects():
        rows = create_binary_rows()
        return [set(np.flatnonzero(row)) for row in rows] if as_sets else rows

    metric = (lambda first, second: 1 - len(first & second) / 8) if as_sets else distance.russellrao
    fit = sc.fcm(create_objects(), 3, metric=metric)
    assert_allclose(sc.predict(fit, create_objects(), metric=metric), fit.partition, atol=1e-9)


def test_dissimilarity_keeps_russellrao_value_of_duplicate_rows():
    rows = create_binary_rows()
    assert_allclose(sc.dissimilarity(rows, "russellrao"), distance.squareform(distance.pdist(rows, "russellrao")))


def test_jensenshannon_is_zero_for_proportional_counts():
    counts = create_proportional_counts()
    distinct_row_distances = distance.squareform(distance.pdist(counts[:20], "jensenshannon"))
    assert_allclose(sc.dissimilarity(counts, "jensenshannon"), np.tile(distinct_row_distances, (3, 3)), atol=1e-7)
    fit = sc.fcm(counts, 3, metric="jensenshannon")
    assert_allclose(sc.predict(fit, 11 * counts), fit.partition, atol=1e-6)


def test_jensenshannon_rejects_all_zero_row():
    with pytest.raises(ValueError, match="object 1 is all zeros, but jensenshannon needs a positive sum"):
        sc.dissimilarity([[1.0, 2.0], [0.0, 0.0], [2.0, 1.0]], "jensenshannon")


def test_dissimilarity_clips_negative_rounding_error_of_function():
    counts = create_proportional_counts()
    directions = (counts / np.linalg.norm(counts, axis=1, keepdims=True)).astype(np.float32)
    matrix = sc.dissimilarity(directions, lambda first, second: 1 - first @ second)
    assert matrix.min() == 0
    assert_allclose(matrix, distance.cdist(counts, counts, "cosine"), atol=1e-6)
    with pytest.raises(ValueError, match="must be finite and not negative"):
        sc.dissimilarity(directions, lambda first, second: 0.999 - first @ second)
