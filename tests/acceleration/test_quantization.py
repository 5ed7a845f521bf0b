"""Compare the kernels for large k with NumPy: scalar quantization, candidate filtering and cluster splits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from softclust.acceleration.candidate_filter import CandidateFilter, estimate_bound_scale_factors
from softclust.backends import quantization
from softclust.backends.dense import DenseBackend
from softclust.backends.kernel import compute_squared_distances
from softclust.backends.kernels.passes import MASKED_LABEL
from softclust.backends.kernels.quantization import (
    CODE_START,
    ERROR_BOUND,
    QUANTIZATION_STEP,
    estimate_quantized_distances,
)
from softclust.backends.quantization import get_quantized_vectors, get_quantizer, interleave_quantized_vectors
from softclust.backends.scaling import FeatureScaling
from softclust.optimize.split_merge import compute_cluster_splits
from softclust.simd.lanes import LANES
from softclust.simd.memory import allocate_scratch, get_pointer
from softclust.simd.products import CODE_GROUP_SIZE, CODE_OFFSET, SingleMatrix
from softclust.simd.threads import task
from softclust.simd.views import MatrixView


@pytest.fixture(autouse=True, scope="module")
def force_projection():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantization, "_MAX_UNPROJECTED_VALUES", 0)
        yield


@task
def estimate_first_strip(item: int, worker: int, strips: SingleMatrix, groups: SingleMatrix, out: SingleMatrix) -> None:
    estimate_quantized_distances(
        get_pointer(strips, 0),
        get_pointer(groups, 0),
        len(groups) * CODE_GROUP_SIZE,
        groups.shape[1] // CODE_GROUP_SIZE,
        get_pointer(out, 0),
    )


def make_low_rank_data(n, p, latent_dim, rng):
    return rng.normal(size=(n, latent_dim)) @ rng.normal(size=(latent_dim, p)) + rng.normal(0, 0.1, (n, p))


@pytest.mark.parametrize("p", [1, 7, 48, 385, 5000])
def test_quantized_distances_match_decoded_vectors(p, rng):
    # Rows with features of equal magnitude maximize the integer dot product with ±themselves, which tests for overflow.
    x = np.vstack([np.ones(p), np.arange(p) % 4 < 2, np.eye(p)[0], rng.normal(size=(45, p))])
    x = np.stack([x, -x], axis=1).reshape(-1, p)
    rows, origin = get_quantized_vectors(view := MatrixView(x)).rows, get_quantizer(view).origin[:p]
    decoded = (rows[:, CODE_START + 1 :].copy().view(np.uint8)[:, :p] - float(CODE_OFFSET)) * rows[
        :, [QUANTIZATION_STEP]
    ]
    assert (np.linalg.norm(decoded - (x - origin), axis=1) <= rows[:, ERROR_BOUND]).all()
    assert np.median(rows[:, ERROR_BOUND] / np.linalg.norm(x, axis=1)) < 0.02 + 0.0012 * np.sqrt(p)
    out = allocate_scratch(1, len(x), np.float32)
    estimate_first_strip(
        1, 1, interleave_quantized_vectors(rows, LANES), interleave_quantized_vectors(rows, CODE_GROUP_SIZE), out
    )
    expected = cdist(decoded, decoded[:LANES], "sqeuclidean")
    assert_allclose(out.reshape(-1, LANES), expected, atol=1e-6 * expected.max())


@given(
    st.integers(0, 99),
    st.sampled_from([3, 17, 70]),
    st.sampled_from([3, 70]),
    st.sampled_from([1, 16, 33, 150]),
    st.sampled_from(["C", "F"]),
    st.booleans(),
    st.sampled_from([0.0, 1e-25, 1e-3, 1e3, 1e25]),
)
def test_candidate_filter_assigns_nearest_center_as_centers_move(seed, p, latent_dim, k, order, cosine, outlier_scale):
    rng = np.random.default_rng(seed)
    x = np.asarray(make_low_rank_data(301, p, latent_dim, rng), order=order)
    x[:4] *= outlier_scale
    x[4, 0] = np.nan
    with np.errstate(invalid="ignore"):
        points = x / np.linalg.norm(x, axis=1, keepdims=True) if cosine else x
    is_masked = np.isnan(points).any(axis=1)
    centers = points[rng.choice(np.flatnonzero(~is_masked), k)]  # Sampling with replacement creates ties.
    candidate_filter = CandidateFilter(MatrixView(x, cosine=cosine), k)
    for step in (0, 0.3, 0.01, 0.01, 0, 2):
        centers = centers + step * rng.normal(size=centers.shape) * (rng.random((k, 1)) < 0.5)
        labels, costs = candidate_filter.assign_labels(centers), cdist(points[~is_masked], centers, "sqeuclidean")
        assert (labels[is_masked] == MASKED_LABEL).all()
        assert_allclose(costs[np.arange(len(costs)), labels[~is_masked]], costs.min(axis=1), rtol=1e-12, atol=1e-25)
        assert_array_equal(labels[5:], costs[-296:].argmin(axis=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_candidate_filter_resolves_distances_below_quantization_error(dtype, rng):
    x = (rng.normal(size=(900, 40)) + 1e3 * rng.normal(size=(3, 40))[np.arange(900) % 3]).astype(dtype)
    assert_array_equal(CandidateFilter(MatrixView(x), 60).assign_labels(x[:60]), cdist(x, x[:60]).argmin(axis=1))


@pytest.mark.parametrize("latent_dim", [2, 12, 96])
def test_approximate_candidate_filter_misassigns_under_3_percent(latent_dim, rng):
    x = make_low_rank_data(4000, 96, latent_dim, rng)
    centers, view = x[:50], MatrixView(x)
    candidate_filter = CandidateFilter(view, 50, estimate_bound_scale_factors(view, centers))
    for _ in range(8):
        labels = candidate_filter.assign_labels(centers)
        assert (labels != cdist(x, centers).argmin(axis=1)).mean() < 0.03
        centers = np.array([x[labels == j].mean(axis=0) for j in range(50)])


def test_cluster_splits_bisect_principal_axis(rng):
    labels, subcluster_labels = rng.integers(3, size=600), rng.integers(2, size=600)
    x = rng.normal(size=(600, 21)) + 8 * rng.normal(size=(3, 2, 21))[labels, subcluster_labels]
    weights, centers = rng.integers(0, 4, 600).astype(float), np.zeros((4, 21))  # Cluster 3 is empty.
    centers[:3] = [np.average(x[labels == j], axis=0, weights=weights[labels == j]) for j in range(3)]
    splits = compute_cluster_splits(
        DenseBackend(x, weights, FeatureScaling(np.zeros(21), np.ones(21), spread=0.5)), labels, centers
    )

    def compute_inertia(member_mask):
        mean = np.average(x[member_mask], axis=0, weights=weights[member_mask])
        return weights[member_mask] @ np.square(x[member_mask] - mean).sum(axis=1)

    unsplit_costs = np.array([compute_inertia(labels == j) for j in range(3)])
    split_costs = np.array(
        [
            compute_inertia((labels == j) & (subcluster_labels == 0))
            + compute_inertia((labels == j) & (subcluster_labels == 1))
            for j in range(3)
        ]
    )
    assert_allclose(splits.costs, [*unsplit_costs, 0])
    assert_allclose(splits.gains, [*(unsplit_costs - split_costs), 0])
    assert_allclose(splits.sizes, np.bincount(labels, weights, 4), atol=1e-6)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("k", [1, 8, 23])
def test_squared_distances_match_cdist(dtype, rtol, k, rng):
    x, centers = rng.normal(size=(77, 40)).astype(dtype), rng.normal(size=(k, 40))
    assert_allclose(compute_squared_distances(x, centers), cdist(x, centers, "sqeuclidean"), rtol=rtol)
    with pytest.raises(ValueError, match=r"must have shape \(k, 40\)"):
        compute_squared_distances(x, centers[:, 1:])
