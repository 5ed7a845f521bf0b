"""Jobs that exceed the free memory raise TooLargeError before they allocate it."""

import numpy as np
import pytest
from scipy import sparse

import softclust as sc
from softclust.utils import memory


@pytest.fixture(autouse=True)
def limit_free_memory(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: (200_000_000, ""))


def create_sparse_matrix(row_count, column_count):
    rng = np.random.default_rng(0)
    indices = rng.integers(row_count, size=1000), rng.integers(column_count, size=1000)
    return sparse.coo_array((rng.random(1000), indices), (row_count, column_count))


@pytest.mark.parametrize("algorithm", [sc.fcm, sc.spectral, sc.cluster])
@pytest.mark.parametrize("shape", [(100, 10**8), (100, 2**40), (10**10, 100)])
def test_fit_rejects_a_sparse_matrix_whose_shape_exceeds_memory(algorithm, shape):
    with pytest.raises(sc.TooLargeError, match=f"{shape[0]:,} objects and {shape[1]:,} features"):
        algorithm(create_sparse_matrix(*shape), 3)


def test_kmeans_rejects_a_search_whose_dense_centers_exceed_memory():
    with pytest.raises(sc.TooLargeError, match="search for k=6 centres"):
        sc.kmeans(create_sparse_matrix(100, 400_000), 6)


def test_auto_k_rejects_principal_components_that_exceed_memory():
    with pytest.raises(sc.TooLargeError, match="principal component analysis of 400,000 features"):
        sc.kmeans(create_sparse_matrix(100, 400_000))


@pytest.mark.parametrize("m", [1, "auto"])
def test_medoids_rejects_a_swap_search_that_exceeds_memory(m, rng):
    with pytest.raises(sc.TooLargeError, match="k=1200 medoids"):
        sc.medoids(rng.normal(size=(3000, 2)), 1200, m=m)
