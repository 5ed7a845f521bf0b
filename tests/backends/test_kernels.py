"""The clustering kernels against NumPy reference implementations, on shapes that cover every code path."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans

import softclust as sc
from softclust.simd.linalg import compute_gram, compute_top_eigenvalue, compute_top_gram_eigenvalue

SHAPES = [(40, 1, 2), (97, 2, 3), (300, 3, 5), (257, 4, 4), (500, 13, 7), (1500, 41, 26), (20_011, 9, 6)]
LAYOUTS = {"C": np.ascontiguousarray, "F": np.asfortranarray, "strided": lambda x: np.repeat(x[::-1], 2, 1)[::-1, ::2]}


def iter_algorithm_cases(p, k):
    subsets = [[j] for j in range(k)] + [[0, k - 1]] + ([list(range(k)), [1, 2]] if k > 2 else [])
    yield "kmeans", {}
    yield "rkm", {"threshold": 1.1, "lower_weight": 0.8}
    for m in (2, 1.5, 3, 1.23):
        yield "fcm", {"m": m}
        yield "ecm", {"m": m, "alpha": m - 1, "delta": 3.0 * p, "subsets": subsets}
        for exclusive in (False, True):
            possibilistic_parameters = {"m": m, "gamma": np.linspace(p, 2 * p, k), "exclusive": exclusive}
            yield "pcm", possibilistic_parameters
            yield "pfcm", possibilistic_parameters | {"eta": 4 / m if m < 3 else 2, "a": 0.7, "b": 2}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_two_passes_of_every_algorithm_match_reference(shape, layout, rng):
    x, _, initial_centers = naive.make_blobs(*shape)
    w = rng.uniform(0.5, 2, (len(x), 1))
    for name, parameters in iter_algorithm_cases(*shape[1:]):
        fit = getattr(sc, name)(
            LAYOUTS[layout](x),
            len(initial_centers),
            init=initial_centers,
            max_iter=2,
            tol=0,
            weights=w[:, 0],
            **parameters,
        )
        reference_step, centers = getattr(naive, name), initial_centers
        for _ in range(2):
            centers = reference_step(x, w, centers, **parameters)[2]
        partition, objective, _ = reference_step(x, w, centers, **parameters)
        assert_allclose(fit.centers, centers, atol=1e-9, err_msg=f"{name} {parameters}")
        assert_allclose(fit.partition, partition, atol=1e-8, err_msg=f"{name} {parameters}")
        assert_allclose(fit.objective, objective, rtol=1e-9, err_msg=f"{name} {parameters}")


@pytest.mark.parametrize("shape", SHAPES[:5] + SHAPES[6:])
def test_gk_matches_reference(shape, rng):
    x, _, initial_centers = naive.make_blobs(*shape)
    w = rng.uniform(0.5, 2, (len(x), 1))
    fit = sc.gk(
        x, len(initial_centers), m=1.7, init=initial_centers, max_iter=3, tol=0, accelerate=False, weights=w[:, 0]
    )
    for name, expected in zip(
        ("centers", "covariances", "partition"), naive.gk(x, w, initial_centers, 1.7, 3), strict=True
    ):
        assert_allclose(fit[name], expected, atol=1e-5)  # `naive.gk` adds no ridge to the covariances.


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("shape", [(30_000, 3, 4), (3000, 40, 13)])
def test_float32_kernels_approximate_float64(shape, layout):
    x, _, initial_centers = naive.make_blobs(*shape)
    float32_data = LAYOUTS[layout](x.astype(np.float32))
    for name, parameters in iter_algorithm_cases(*shape[1:]):
        float32_fit, float64_fit = (
            getattr(sc, name)(data, len(initial_centers), init=initial_centers, max_iter=2, tol=0, **parameters)
            for data in (float32_data, float32_data.astype(float))
        )
        assert float32_fit.partition.dtype == np.float32
        assert_allclose(float32_fit.centers, float64_fit.centers, atol=5e-3 if name in ("kmeans", "rkm") else 1e-4)
        assert np.abs(float32_fit.partition - float64_fit.partition).mean() < 1e-4


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(
    "shape", [(60_000, 2, 9), (9000, 20, 30), (700, 300, 8), (900, 17, 11), (2500, 3, 20), (300, 1100, 5)]
)
def test_kmeans_with_hamerly_bounds_equals_lloyd(shape, layout):
    x = naive.make_blobs(*shape, spacing=2)[0]
    initial_centers = x[: shape[2]] * 0.99
    fit, sklearn_model = (
        sc.kmeans(LAYOUTS[layout](x), len(initial_centers), init=initial_centers, tol=0),
        KMeans(len(initial_centers), init=initial_centers, tol=0, max_iter=500).fit(x),
    )
    assert_array_equal(fit.labels, sklearn_model.labels_)
    assert_allclose(fit.centers, sklearn_model.cluster_centers_, atol=1e-10)
    assert fit.n_iter == sklearn_model.n_iter_


@pytest.mark.parametrize("case", ["near ties", "tight and far apart", "vast outlier"])
def test_float32_screening_does_not_change_assignments(case, rng):
    x, _, initial_centers = naive.make_blobs(3000, 12, 26, spacing=2)
    if case == "near ties":
        i, j = rng.integers(26, size=(2, 1500))
        x[:1500] = initial_centers[i] + (initial_centers[j] - initial_centers[i]) * (
            0.5 + rng.normal(0, 1e-9, (1500, 1))
        )
    elif case == "tight and far apart":
        x[::2] += 1e8
        initial_centers[::2] += 1e8
    else:
        x[:2, 0] = 1e45, 1e40  # A single such value would be refused as a fill value.
    centers = initial_centers
    for pass_count in (1, 2, 3):
        centers = naive.kmeans(x, np.ones((len(x), 1)), centers)[2]
        assert_allclose(
            sc.kmeans(x, 26, init=initial_centers, tol=0, max_iter=pass_count).centers, centers, rtol=1e-12, atol=1e-6
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kmeans_restarts_handle_wide_table_with_dropped_row(dtype):
    x, true_labels, _ = naive.make_blobs(500, 3000, 4, spacing=60)
    x = x.astype(dtype)
    x[7, 5] = np.nan
    with pytest.warns(UserWarning, match="1 of 500"):
        fit = sc.kmeans(x, 4, missing="drop")
    assert fit.partition.dtype == dtype and np.isnan(fit.labels[7])
    assert sc.adjusted_rand(true_labels, fit.labels) == 1


def test_kmeans_sweep_equals_direct_calls():
    x = naive.make_blobs(700, 6, 12, spacing=2)[0]
    runs = sc.sweep(sc.kmeans, x, k=[3, 9, 12], seed=[0, 1])
    for k in (3, 9, 12):
        assert_array_equal(runs.centers.sel(k=k, seed=1)[:k], sc.kmeans(x, k, seed=1).centers)


@given(st.integers(2, 70), st.integers(1, 20), st.integers(1, 9), st.floats(1.01, 12), st.integers(0, 999))
def test_fcm_memberships_match_reference_for_any_shape_and_m(n, p, k, m, seed):
    rng = np.random.default_rng(seed)
    x, initial_centers = rng.normal(size=(n + k, p)), rng.normal(size=(k, p))
    fit = sc.fcm(x, k, m=m, init=initial_centers, max_iter=1)
    d = naive.compute_squared_distances(x, fit.centers.values)
    is_off_center = d.min(1) > 1e-6
    assert_allclose(fit.partition.sum("cluster"), 1, atol=1e-14)
    assert_allclose(fit.partition[is_off_center], naive.compute_memberships(d[is_off_center], m), atol=1e-9)


@given(st.sampled_from(list(sc.ALGORITHMS)), st.integers(0, 999))
def test_partition_is_invariant_to_object_order_and_rotation(name, seed):
    rng = np.random.default_rng(seed)
    x, _, initial_centers = naive.make_blobs(90, 3, 3, seed, 8)
    order, rotation = rng.permutation(90), np.linalg.qr(rng.normal(size=(3, 3)))[0]
    fit, transformed_fit = (
        getattr(sc, name)(data, 3, init=init, tol=1e-11)
        for data, init in ((x, initial_centers), (x[order] @ rotation, initial_centers @ rotation))
    )
    assert_allclose(fit.partition[order], transformed_fit.partition, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "parameters"), [("fcm", {}), ("pcm", {"gamma": 2, "exclusive": False}), ("ecm", {"delta": 5})]
)
def test_objective_never_increases_and_extrapolation_halves_iterations(name, parameters):
    x = naive.make_blobs(2000, 2, 4, spacing=2)[0]

    def run_fit(**options):
        return getattr(sc, name)(x, 4, init=x[:4], m=2, **parameters, **options)

    objectives = np.array([run_fit(max_iter=pass_count, tol=0).objective for pass_count in range(1, 50)])
    assert (np.diff(objectives) <= 1e-12 * objectives[1:]).all()
    accelerated_fit, unaccelerated_fit = run_fit(), run_fit(accelerate=False, max_iter=5000)
    assert accelerated_fit.n_iter <= unaccelerated_fit.n_iter / 2
    assert accelerated_fit.objective <= unaccelerated_fit.objective * (1 + 1e-9)


@pytest.mark.parametrize("shape", [(50, 5), (700, 60), (40, 300)])
def test_gram_and_top_eigenvalue_match_numpy(shape, rng):
    z = rng.normal(size=shape) * np.linspace(1, 3, shape[1])
    assert_allclose(compute_gram(z), z.T @ z, atol=1e-9)
    assert_allclose(compute_top_eigenvalue(z.T @ z), np.linalg.eigvalsh(z.T @ z)[-1], rtol=1e-4)
    assert_allclose(compute_top_gram_eigenvalue(z), np.linalg.eigvalsh(z.T @ z)[-1], rtol=1e-4)


def test_seeding_samples_proportionally_to_weight():
    first_centers = [
        sc.kmeans([0.0, 1.0], 2, weights=[1, 3], n_init=1, seed=seed).centers[0].item() for seed in range(400)
    ]
    assert np.mean(first_centers) == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize("p", [3, 11])
def test_fcm_gives_same_partition_for_unaligned_memory(p):
    x = naive.make_blobs(500, p, 3)[0]
    unaligned = np.frombuffer(b"-" + x.tobytes(), offset=1).reshape(x.shape)
    packed = np.zeros(500, [("flag", "u1"), ("x", "f8", p)])
    packed["x"] = x
    for data in (unaligned, packed["x"]):
        assert_array_equal(sc.fcm(data, 3, init=x[:3], m=2).partition, sc.fcm(x, 3, init=x[:3], m=2).partition)
