"""Spatial smoothing: the `spatial`, `window` and `neighbors` parameters."""

import json
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

import softclust as sc
from softclust.fitting.base import find_method_class
from softclust.fitting.method import Method
from softclust.fitting.preparation import prepare_data, read_fit_input
from softclust.fitting.settings import Settings
from softclust.spatial import neighborhoods

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")
CENTERS = np.array([[0.0, 0.0], [1.0, 0.3], [0.2, 1.0]])
ALGORITHM_PARAMETERS = {
    "kmeans": {},
    "fcm": {"m": 2},
    "rkm": {"threshold": 1.2},
    "pcm": {"m": 2, "gamma": 0.3, "exclusive": False},
    "pfcm": {"m": 2, "gamma": 0.3, "exclusive": False},
    "ecm": {"m": 2, "alpha": 1, "delta": 2},
}


def create_label_image(shape, sigma=3):
    field = gaussian_filter(np.random.default_rng(0).normal(size=shape), sigma)
    return np.digitize(field, np.quantile(field, [1 / 3, 2 / 3]))


def create_image(shape=(21, 17), noise=0.3, seed=1, has_missing=False):
    rng = np.random.default_rng(seed)
    values = CENTERS[create_label_image(shape)] + rng.normal(0, noise, (*shape, 2))
    if has_missing:
        values[rng.random(values.shape) < 0.1] = np.nan
        values[2:5, 3:7] = np.nan
    return xr.DataArray(values, dims=("y", "x", "band"))


def create_grid_adjacency(shape, window=3):
    indices = np.indices(shape).reshape(len(shape), -1).T
    return np.abs(indices[:, None] - indices).max(axis=2) <= window // 2


def compute_naive_costs(x, adjacency, weight, centers, feature_fractions=None):
    """Compute the two cost terms of the definition per object. `adjacency` must include self-loops."""
    costs = np.full((len(x), len(centers)), np.nan)
    for i, is_observed in enumerate(~np.isnan(x)):
        if is_observed.any():
            neighbor_values = x[adjacency[i] > 0][:, is_observed]
            edge_weights = adjacency[i][adjacency[i] > 0, None] * ~np.isnan(neighbor_values)
            mean = np.nansum(neighbor_values * edge_weights, axis=0) / edge_weights.sum(axis=0)
            object_cost, neighborhood_cost = (
                ((point - centers[:, is_observed]) ** 2).sum(axis=1) for point in (x[i, is_observed], mean)
            )
            costs[i] = (
                (object_cost + weight * neighborhood_cost)
                / (1 + weight)
                / (1 if is_observed.all() else feature_fractions[is_observed].sum())
            )
    return costs


def compute_fcm_memberships(costs):
    return 1 / costs / (1 / costs).sum(axis=1, keepdims=True)


def flatten_pixels(array):
    return array.values.reshape(-1, array.shape[-1])


@pytest.mark.parametrize("case", [0, 1])
def test_spatial_fcm_matches_reference(case):
    raster = json.loads((Path(__file__).parents[1] / "reference" / "methods.json").read_text())["raster"]
    case, image = raster["fcm_s1"][case], np.array(raster["image"], float)
    keywords = {"m": case["m"], "spatial": case["alpha"], "window": case["window"]}
    fit = sc.fcm(image, 3, init=raster["init"], tol=1e-10, feature_dim=-1, **keywords)
    assert_allclose(fit.centers, case["centers"], rtol=0, atol=1e-5)
    assert_allclose(
        flatten_pixels(fit.partition)[fit.labels.notnull().values.ravel()], case["partition"], rtol=0, atol=1e-5
    )


@given(
    shape=st.lists(st.integers(2, 7), min_size=1, max_size=3).map(tuple),
    window=st.sampled_from([3, 5, 21]),
    weight=st.floats(0.1, 9),
    missing_fraction=st.sampled_from([0, 0.2]),
    as_graph=st.booleans(),
)
def test_spatial_costs_match_definition_for_minimal_patch_size(shape, window, weight, missing_fraction, as_graph):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(*shape, 2)) * [1, 10] + 100
    x, adjacency = values.reshape(-1, 2), create_grid_adjacency(shape, window)
    x[2:][rng.random(x[2:].shape) < missing_fraction] = np.nan
    neighborhood_options = {"neighbors": adjacency} if as_graph else {"window": window}
    settings = Settings(spatial=weight, feature_dim=-1, standardize=True, **neighborhood_options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighborhoods, "_PATCH_VALUES", 4)
        patch.setattr(neighborhoods, "_MIN_PATCH_OBJECTS", 1)
        _, backend = prepare_data(find_method_class("fcm")(), read_fit_input(values, settings), settings)
    expected = compute_naive_costs(
        backend.scaling.scale_points(x), adjacency, weight, CENTERS, backend.scaling.feature_fractions
    )
    for indices, block in backend.blocks(3):
        assert_allclose(block.costs(CENTERS), expected[indices], atol=1e-9)
    assert_allclose(backend.find_nearest_centers(CENTERS).costs, expected.min(axis=1), atol=1e-9)


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("name", ALGORITHM_PARAMETERS)
def test_spatial_kernel_matches_numpy_implementation(name, has_missing, monkeypatch):
    def run_fit():
        iteration_options = {"init": CENTERS, "max_iter": 3, "tol": 0, "accelerate": False}
        return getattr(sc, name)(
            create_image(has_missing=has_missing), 3, spatial=2, **iteration_options, **ALGORITHM_PARAMETERS[name]
        )

    compiled_fit = run_fit()
    monkeypatch.setattr(find_method_class(name), "kernel", Method.kernel)
    numpy_fit = run_fit()
    for key in ("centers", "partition", "objective"):
        assert_allclose(compiled_fit[key], numpy_fit[key], atol=1e-8)


def test_spatial_auto_improves_accuracy_and_predict_reproduces_partition(algorithm):
    data, true_labels = create_image((40, 40), noise=0.35), create_label_image((40, 40))
    baseline_fit, fit = algorithm(data, 3), algorithm(data, 3, spatial="auto")
    baseline_score, spatial_score = (
        float(sc.adjusted_rand(true_labels.ravel(), result.labels.values.ravel())) for result in (baseline_fit, fit)
    )
    assert spatial_score > baseline_score + 0.1
    assert_allclose(sc.predict(fit, data), fit.partition, atol=1e-9)
    xr.testing.assert_identical(algorithm(data, 3, spatial=0), baseline_fit)


def test_custom_method_receives_spatial_costs():
    @dataclass
    class InverseCost(sc.Method):
        def memberships(self, costs, block):
            return softmax(-np.log(costs), axis=1)

    data = create_image()
    fit = InverseCost().fit(data, 3, spatial=1.5, init=CENTERS, max_iter=2, tol=0)
    costs = compute_naive_costs(flatten_pixels(data), create_grid_adjacency(data.shape[:2]), 1.5, fit.centers.values)
    assert_allclose(flatten_pixels(fit.partition), compute_fcm_memberships(costs))


@pytest.mark.parametrize("name", ["gk", "gmm"])
def test_mahalanobis_spatial_fit_equals_fit_of_smoothed_data(name):
    data, adjacency = create_image(), create_grid_adjacency((21, 17))
    smoothed = (flatten_pixels(data) + 2 * adjacency @ flatten_pixels(data) / adjacency.sum(axis=1, keepdims=True)) / 3
    keywords = {"init": CENTERS, "tol": 1e-9} | ({"m": 2} if name == "gk" else {})
    fit, expected = getattr(sc, name)(data, 3, spatial=2, **keywords), getattr(sc, name)(smoothed, 3, **keywords)
    assert_allclose(flatten_pixels(fit.partition), expected.partition, atol=1e-5)


def test_cosine_spatial_fit_is_invariant_to_vector_norms():
    data = create_image(has_missing=True) + 0.3
    data[0, 0] = 0
    norms = xr.DataArray(np.random.default_rng(0).uniform(1, 100, data.shape[:2]), dims=("y", "x"))
    keywords = {"m": 2, "metric": "cosine", "spatial": 2, "init": CENTERS + 0.3, "tol": 1e-9}
    fit, rescaled_fit = sc.fcm(data, 3, **keywords), sc.fcm(data * norms, 3, **keywords)
    assert_allclose(fit.partition, rescaled_fit.partition, atol=1e-6)
    assert fit.labels[0, 0].isnull()


def test_cosine_spatial_fit_labels_object_whose_smoothed_vector_is_zero():
    fit = sc.kmeans(np.array([1.0, -1, -1, 1, -1, -1]), 2, metric="cosine", spatial=3, init=[[1.0], [-1.0]])
    assert fit.labels.notnull().all()


def test_smoothing_ignores_dropped_and_zero_weight_objects():
    data, weights = create_image(), np.ones((21, 17))
    weights[5:9, 5:9] = 0
    with_outliers, partly_missing, masked = data.copy(), data.copy(), data.copy()
    with_outliers[5:9, 5:9], partly_missing[5:9, 5:9], masked[5:9, 5:9] = 50, [np.nan, 50], np.nan
    keywords = {"m": 2, "spatial": 2, "init": CENTERS, "tol": 1e-10}
    expected, weighted_fit = sc.fcm(masked, 3, **keywords), sc.fcm(with_outliers, 3, weights=weights, **keywords)
    for fit in (weighted_fit, sc.fcm(partly_missing, 3, missing="drop", **keywords)):
        assert_allclose(fit.partition.values[weights > 0], expected.partition.values[weights > 0], atol=1e-7)
    assert weighted_fit.labels.notnull().all()
    assert_allclose(sc.predict(weighted_fit, with_outliers, weights=weights), weighted_fit.partition)


@pytest.mark.parametrize("chunks", [{"y": 1}, {"y": 8, "x": 5, "band": 1}, {"x": 4}])
@pytest.mark.parametrize("has_missing", [False, True])
def test_spatial_fit_is_independent_of_chunking(chunks, has_missing):
    data = create_image((12, 17), has_missing=has_missing)
    keywords = {"m": 2, "spatial": "auto", "window": 5, "init": CENTERS, "max_iter": 2, "tol": 0}
    keywords["weights"] = np.arange(12 * 17) % 7 if has_missing else None
    expected, fit = sc.fcm(data, 3, **keywords), sc.fcm(data.chunk(chunks), 3, **keywords)
    assert fit.spatial == expected.spatial > 0
    predicted = sc.predict(expected, data.chunk(chunks), weights=keywords["weights"])
    for lazy_partition in (fit.partition, predicted):
        assert lazy_partition.chunks
        assert_allclose(lazy_partition, expected.partition, atol=1e-10)


def test_samples_preserve_spatial_cost_offsets():
    data = create_image((150, 150)).astype("float32")
    settings = Settings(spatial=1)
    _, backend = prepare_data(find_method_class("fcm")(), read_fit_input(data, settings), settings)
    costs = backend.find_nearest_centers(CENTERS).costs
    for sample in (backend.get_sample(), backend.build_coreset(3, 500, 0), backend.get_sample().take_objects([3, 1])):
        assert sample.n < backend.n
        assert_allclose(sample.find_nearest_centers(CENTERS).costs, costs[sample.row_indices], rtol=1e-5)


def test_spatial_auto_denoises_volume():
    true_labels = create_label_image((24, 24, 24), sigma=4)
    volume = true_labels + np.random.default_rng(1).normal(0, 0.44, true_labels.shape)
    baseline_fit, fit = (sc.fcm(volume, 3, feature_dim=(), spatial=spatial) for spatial in (0, "auto"))
    assert sc.adjusted_rand(true_labels.ravel(), baseline_fit.labels.values.ravel()) < 0.6
    assert sc.adjusted_rand(true_labels.ravel(), fit.labels.values.ravel()) > 0.92


@pytest.mark.parametrize("noise", [0, 0.08])
def test_spatial_auto_preserves_lines_and_corners_of_clean_image(noise):
    true_labels = np.zeros((60, 60), int)
    true_labels[:, 30:], true_labels[10:20, 10:20], true_labels[40], true_labels[50, 5] = 1, 2, 2, 1
    image = true_labels + np.random.default_rng(0).normal(0, noise, true_labels.shape)
    fit = sc.fcm(image, 3, feature_dim=(), spatial="auto")
    assert sc.adjusted_rand(true_labels.ravel(), fit.labels.values.ravel()) == 1


def test_spatial_auto_is_robust_to_outlier_pixels():
    image = create_image((60, 60))
    baseline_weight = sc.ecm(image, 3, spatial="auto").spatial.item()
    image[5, 5] = image[30, 41] = 1e4
    assert baseline_weight > 1 and sc.ecm(image, 3, spatial="auto").spatial == pytest.approx(baseline_weight, abs=0.2)


def test_spatial_rejects_stacked_image():
    stacked = create_image().stack(pixel=("y", "x")).transpose("pixel", ...)
    with pytest.raises(ValueError, match=r"stacked from \['y', 'x'\].*unstack"):
        sc.fcm(stacked, 3, spatial=1)
    with pytest.raises(ValueError, match="stacked"):
        sc.fcm(stacked.to_pandas(), 3, spatial=1)
    assert sc.fcm(stacked.reset_index("pixel"), 3, spatial=1).spatial_over == "pixel"


@pytest.mark.filterwarnings("error")
def test_spatial_fit_of_float16_image_emits_no_warning():
    float16_fit, float64_fit = (sc.fcm(create_image().astype(dtype), 3, spatial=1) for dtype in (np.float16, float))
    assert_allclose(float16_fit.partition, float64_fit.partition, atol=0.01)


def test_spatial_auto_is_zero_for_shuffled_objects(iris_values, rng):
    assert sc.fcm(rng.permutation(iris_values), 3, spatial="auto").spatial == 0


def test_spatial_fit_is_independent_of_adjacency_format(rng):
    x, names = flatten_pixels(create_image((6, 7))), [f"region {i}" for i in range(42)]
    adjacency = (create_grid_adjacency((6, 7)) & ~np.eye(42, dtype=bool)) * rng.uniform(1, 5, (42, 42))
    adjacency[3] = 0  # An isolated node.
    table, labelled = pd.DataFrame(x, names), pd.DataFrame(adjacency, names, names)
    shuffled = labelled.iloc[rng.permutation(42), rng.permutation(42)]
    with_extra_node = shuffled.reindex([*names, "sea"], columns=["sea", *names], fill_value=1)
    keywords = {"m": 2, "spatial": 2, "init": CENTERS}
    fit = sc.fcm(table, 3, neighbors=adjacency, **keywords)
    self_loops = np.diag(np.maximum(adjacency.max(axis=1), 1))
    assert_allclose(
        fit.partition, compute_fcm_memberships(compute_naive_costs(x, adjacency + self_loops, 2, fit.centers.values))
    )
    rescaled = adjacency * rng.uniform(1, 9, (42, 1)) + 7 * np.eye(42)
    for adjacency_input in (sparse.coo_matrix(adjacency), shuffled, with_extra_node, xr.DataArray(shuffled), rescaled):
        assert_allclose(sc.fcm(table, 3, neighbors=adjacency_input, **keywords).partition, fit.partition, atol=1e-9)
    for data in (sparse.csr_array(x), da.from_array(x, chunks=(10, 2))):
        assert_allclose(sc.fcm(data, 3, neighbors=adjacency, **keywords).partition, fit.partition, atol=1e-9)
    assert_allclose(sc.predict(fit, table[::-1], neighbors=labelled)[::-1], fit.partition)


def test_spatial_fit_of_large_sparse_matrix_matches_dense():
    counts = sparse.random_array((1100, 500), density=0.02, format="csr", rng=0)
    keywords = {"spatial": 1, "feature_dim": -1, "init": counts[:3].toarray(), "max_iter": 2, "tol": 0, "m": 1.2}
    assert_allclose(sc.fcm(counts, 3, **keywords).partition, sc.fcm(counts.toarray(), 3, **keywords).partition)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"spatial": 1, "window": 4}, "window must be odd.*use 5"),
        ({"spatial": 1, "window": 1}, "contains no neighbours"),
        ({"window": 5}, "window=5 has no effect"),
        ({"neighbors": np.ones((6, 6))}, "neighbors= has no effect"),
        ({"spatial": 1, "neighbors": np.ones((6, 6)), "window": 5}, "omit window=5"),
        ({"spatial": 1, "neighbors": np.eye(6)}, "links no object"),
        ({"spatial": 1, "neighbors": np.ones((5, 5))}, "each of 6 objects"),
        ({"spatial": 1, "neighbors": [(0, 1), (1, 2), (2, 3)]}, "must be square"),
        ({"spatial": 1, "neighbors": {0: [1]}}, "must be an adjacency matrix"),
        ({"spatial": 1, "neighbors": -np.ones((6, 6))}, "got -1 from 'a' to 'b'"),
        ({"spatial": 1, "neighbors": np.full((6, 6), np.nan)}, "with 0 for no link"),
        ({"spatial": 1, "neighbors": pd.DataFrame(1, list("abcdeg"), list("abcdeg"))}, "missing 'f'"),
        ({"spatial": 1, "metric": "gower"}, "use metric='euclidean'"),
    ],
)
def test_fcm_rejects_invalid_spatial_arguments(keywords, message, rng):
    with pytest.raises(ValueError, match=message):
        sc.fcm(pd.DataFrame(rng.normal(size=(6, 2)), list("abcdef")), 2, **keywords)


@pytest.mark.parametrize("name", ["medoids", "evclus", "spectral"])
def test_pairwise_algorithms_reject_spatial(name):
    with pytest.raises(ValueError, match="compares pairs of objects.*use fcm"):
        sc.sweep(name, create_image(), k=3, spatial=[0, 1])


def test_predict_smooths_new_image_and_each_image_of_stack():
    fit, new_data = sc.fcm(create_image(), 3, m=2, spatial=2, window=5), create_image((9, 30), seed=5)
    expected = compute_fcm_memberships(
        compute_naive_costs(flatten_pixels(new_data), create_grid_adjacency((9, 30), 5), 2, fit.centers.values)
    )
    assert_allclose(flatten_pixels(sc.predict(fit, new_data)), expected)
    assert_allclose(flatten_pixels(sc.predict(fit, new_data.values)), expected)
    assert_allclose(flatten_pixels(sc.predict(fit, xr.concat([new_data, -new_data], "time"))[0]), expected)
    unsmoothed_memberships = compute_fcm_memberships(
        compute_naive_costs(flatten_pixels(new_data), np.eye(270), 0, fit.centers.values)
    )
    assert_allclose(sc.predict(fit.assign(spatial=0), flatten_pixels(new_data)), unsmoothed_memberships)


def test_predict_rejects_inconsistent_spatial_input():
    data, adjacency = create_image((6, 7)), create_grid_adjacency((6, 7))
    window_fit, graph_fit = sc.fcm(data, 3, spatial=1), sc.fcm(data, 3, spatial=1, neighbors=adjacency)
    for fit, new_data, neighbors, message in [
        (window_fit, flatten_pixels(data), None, "window is over y × x"),
        (window_fit, data, adjacency, "this one was not"),
        (sc.fcm(data, 3), data, adjacency, "this one was not"),
        (graph_fit, data, None, "needs neighbors="),
        (window_fit.assign(spatial=-1), data, None, "cannot be used: spatial"),
        (window_fit.drop_vars("window"), data, None, "cannot be used: window"),
        (window_fit.drop_vars("spatial"), data, None, "cannot be used: spatial"),
        (window_fit.drop_vars("spatial_over"), data, None, "lacks 'spatial_over'"),
        (window_fit, data.where(data < data.max(), np.inf), None, "infinite value"),
    ]:
        with pytest.raises(ValueError, match=message):
            sc.predict(fit, new_data, neighbors=neighbors)


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_predict_reproduces_spatial_partition_after_load(suffix, tmp_path):
    fit = sc.fcm(create_image(), 3, spatial="auto", window=5)
    sc.save(fit, tmp_path / f"fit.{suffix}")
    assert_array_equal(sc.predict(sc.load(tmp_path / f"fit.{suffix}"), create_image()), fit.partition)


def test_describe_and_validity_use_unsmoothed_data():
    data = create_image()
    fit = sc.fcm(data, 3, spatial=3)
    assert_allclose(sc.describe(fit, data).means, data.groupby(fit.labels).mean().transpose("labels", "band"))
    assert_allclose(sc.validity(data, fit).calinski_harabasz, sc.validity(data, fit.labels).calinski_harabasz)


@pytest.mark.parametrize("neighborhood_options", [{"window": 5}, {"neighbors": create_grid_adjacency((21, 17))}])
@pytest.mark.parametrize("spatial_weights", [[0, 1, 2], [0, "auto"]])
def test_spatial_sweep_point_equals_direct_fit(spatial_weights, neighborhood_options, tmp_path):
    data = create_image()
    sc.save(sc.sweep(sc.fcm, data, k=3, spatial=spatial_weights, **neighborhood_options), tmp_path / "runs.nc")
    runs = sc.load(tmp_path / "runs.nc")
    for index, weight in enumerate(spatial_weights):
        point, direct_fit = (
            runs.isel(spatial=index),
            sc.fcm(data, 3, spatial=weight, **neighborhood_options if weight else {}),
        )
        assert_array_equal(point.partition, direct_fit.partition)
        assert_array_equal(
            sc.predict(point, data, neighbors=neighborhood_options.get("neighbors")), direct_fit.partition
        )
    assert sc.validity(data, runs).xie_beni.notnull().all()


def test_checkpoint_rejects_different_spatial_arguments(tmp_path):
    def run_sweep(**keywords):
        return sc.sweep(sc.fcm, create_image(), k=[2, 3], checkpoint=tmp_path / "record", **keywords)

    adjacency = create_grid_adjacency((21, 17))
    xr.testing.assert_identical(run_sweep(spatial=1, neighbors=adjacency), run_sweep(spatial=1, neighbors=adjacency))
    for changed_options in (
        {},
        {"spatial": 1},
        {"spatial": 2, "neighbors": adjacency},
        {"spatial": 1, "neighbors": np.triu(adjacency)},
    ):
        with pytest.raises(ValueError, match="other data or parameters"):
            run_sweep(**changed_options)


def test_stability_resamples_preserve_neighborhoods():
    data = create_image()
    keywords = {"k": 3, "init": CENTERS, "resamples": 3}
    adjacency = create_grid_adjacency((21, 17))
    smoothed = (flatten_pixels(data) + 2 * adjacency @ flatten_pixels(data) / adjacency.sum(axis=1, keepdims=True)) / 3
    # The cost offsets change no k-means label, so equal resamples of the smoothed data must give equal scores.
    scores = sc.stability(sc.kmeans, data, spatial=2, **keywords).adjusted_rand
    assert_allclose(scores, sc.stability(sc.kmeans, smoothed, **keywords).adjusted_rand)
    with pytest.raises(ValueError, match="has no spatial neighbourhood"):
        sc.stability(lambda data, k, spatial: sc.fcm(data, k, spatial=spatial), data, k=3, spatial=1)


def test_k_is_selected_on_smoothed_data():
    data = create_image((60, 60), noise=0.4)
    runs = sc.sweep(sc.fcm, data, k=range(1, 6), spatial="auto")
    assert sc.choose_k(data, runs).k == sc.fcm(data, spatial="auto").k == 3


@pytest.mark.parametrize("name", ["fcm", "ecm"])
def test_spatial_combines_with_known_labels(name):
    data, known = create_image(), np.full((21, 17), np.nan)
    known[::5, ::5] = create_label_image((21, 17))[::5, ::5]
    fit = getattr(sc, name)(data, 3, spatial=2, known=known)
    assert fit.spatial == 2
    assert_allclose(fit.partition.values[np.isnan(known)], sc.predict(fit, data).values[np.isnan(known)], atol=1e-9)


def test_spatial_requires_feature_dim_for_array_with_shape_of_image(rng):
    image = rng.normal(size=(30, 20))
    for data in (image, image.T, image.tolist()):
        with pytest.raises(ValueError, match=r"feature_dim=\(\)"):
            sc.fcm(data, 2, spatial="auto")
    with pytest.raises(ValueError, match=r"feature_dim=\(\)"):
        sc.sweep(sc.kmeans, image, k=2, spatial=[0, 1])
    assert sc.fcm(image, 2, spatial=1, feature_dim=()).labels.shape == (30, 20)
    assert sc.fcm(image, 2, spatial=1, feature_dim=-1).labels.shape == (30,)
    assert sc.fcm(image[:, :3], 2, spatial=1).labels.shape == (30,)
