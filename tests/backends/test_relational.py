"""Relational clustering with every algorithm, on precomputed matrices and on named or callable metrics."""

import json
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import silhouette_samples
from sklearn.model_selection import GridSearchCV

import softclust as sc
from softclust import sklearn as estimators
from softclust.algorithms.ecm import EvidentialCMeans
from softclust.algorithms.fcm import FuzzyCMeans
from softclust.backends import relational, relational_factory
from softclust.backends.landmarks import multiply_symmetric
from softclust.cli import main

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "methods.json").read_text())
POINTS = np.array(REFERENCE["features"])
ALGORITHM_NAMES = ["kmeans", "fcm", "rkm", "pcm", "pfcm", "ecm"]
STRICT_CONVERGENCE = {"tol": 1e-10, "max_iter": 5000}


def assert_close(actual, expected, atol=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def compute_distance_matrix(points, metric="sqeuclidean"):
    return cdist(points, points, metric)


def create_blobs(n, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=n)
    return np.array([[0, 0, 0], [9, 0, 0], [0, 9, 3]])[labels] + rng.normal(size=(n, 3)), labels


@dataclass
class TemperedSoftmax(sc.Method):
    """A user-defined method with softmax memberships and no compiled kernel."""

    temperature: float = 2.0

    def memberships(self, costs, block):
        weights = np.exp((costs.min(axis=1, keepdims=True) - costs) / self.temperature)
        return weights / weights.sum(axis=1, keepdims=True)


class UncompiledFuzzy(FuzzyCMeans):
    def kernel(self, k, scaling):
        return None


class UncompiledEvidential(EvidentialCMeans):
    def kernel(self, k, scaling):
        return None


@pytest.fixture
def low_landmark_limit(monkeypatch):
    monkeypatch.setattr(relational_factory, "MAX_EXACT_LANDMARKS", 500)
    monkeypatch.setattr(relational_factory, "SAMPLED_LANDMARK_COUNT", 200)
    monkeypatch.setattr(relational, "PAIRWISE_BLOCK_VALUES", 1000)


# Agreement with reference results.


@given(n=st.integers(1, 300), k=st.integers(1, 13))
def test_symmetric_product_equals_numpy(n, k):
    rng = np.random.default_rng(n)
    matrix, weights = compute_distance_matrix(rng.normal(size=(n, 2))), rng.normal(size=(k, n))
    assert_close(multiply_symmetric(weights, matrix), weights @ matrix, 1e-10)


def test_symmetric_product_equals_numpy_for_multi_block_matrix(rng):
    matrix, weights = compute_distance_matrix(rng.normal(size=(2077, 2))), rng.normal(size=(5, 2077))
    assert_close(multiply_symmetric(weights, matrix), weights @ matrix, 1e-9)


@pytest.mark.parametrize("case", [*REFERENCE["fanny"], *REFERENCE["nefrc"]], ids=lambda case: case["dissimilarity"])
def test_fcm_matches_fanny_and_nefrc(case):
    if case["dissimilarity"] == "gower":
        matrix = np.array(REFERENCE["mixed"]["gower"][0]["condensed"])
        init = np.eye(3)[REFERENCE["mixed"]["labels"]]
    else:
        matrix, init = compute_distance_matrix(POINTS, case["dissimilarity"]), REFERENCE["init_partition"]
    for method in (FuzzyCMeans, UncompiledFuzzy):
        fit = method(m=case["m"]).fit(matrix, 3, metric="precomputed", init=np.array(init), **STRICT_CONVERGENCE)
        assert_close(fit.partition, case["partition"])
        assert_close(fit.objective, case["objective"])


def test_fcm_on_kernel_distances_matches_reference():
    case = REFERENCE["kernel"]["feature_space"]
    matrix = 2 - 2 * np.exp(-compute_distance_matrix(POINTS) / (2 * case["sigma"] ** 2))
    fit = sc.fcm(
        matrix, 3, m=case["m"], metric="precomputed", init=np.array(REFERENCE["init_partition"]), **STRICT_CONVERGENCE
    )
    assert_close(fit.partition, case["partition"])
    assert_close(fit.objective, case["objective"])


@pytest.mark.parametrize("method", [EvidentialCMeans, UncompiledEvidential])
@pytest.mark.parametrize("case", REFERENCE["recm"], ids=lambda case: case["dissimilarity"])
def test_ecm_matches_recm(case, method):
    init = xr.DataArray(case["init_mass"], {"subset": case["subset"]}, ("object", "subset"))
    configured_method = method(**{name: case[name] for name in ("m", "alpha", "delta", "subsets")})
    fit = configured_method.fit(
        compute_distance_matrix(POINTS, case["dissimilarity"]), 3, metric="precomputed", init=init, **STRICT_CONVERGENCE
    )
    assert_close(fit.partition.sel(subset=case["subset"]), case["partition"])
    assert_close(fit.objective, case["objective"])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", [*ALGORITHM_NAMES, "custom"])
def test_squared_distances_give_same_fit_as_features(name, weighted, rng):
    """All algorithm parameters keep their default, "auto"."""
    algorithm = TemperedSoftmax().fit if name == "custom" else getattr(sc, name)
    common_options = {
        "init": np.array(REFERENCE["init_partition"]),
        "weights": rng.integers(4, size=60) if weighted else None,
    }
    feature_fit = algorithm(POINTS, 3, **common_options, **STRICT_CONVERGENCE)
    fit = algorithm(compute_distance_matrix(POINTS), 3, metric="precomputed", **common_options, **STRICT_CONVERGENCE)
    assert_close(fit.centers.values @ POINTS, feature_fit.centers)
    for variable in set(feature_fit.data_vars) & {"partition", "labels", "objective", "m", "gamma", "delta", "spread"}:
        assert_close(fit[variable], feature_fit[variable], 1e-4)


@pytest.mark.parametrize("name", ALGORITHM_NAMES)
def test_auto_k_on_squared_distances_finds_same_optimum_as_features(name):
    points, _ = create_blobs(150)
    fit, feature_fit = getattr(sc, name)(pdist(points) ** 2, metric="precomputed"), getattr(sc, name)(points)
    assert fit.k == 3
    assert fit.objective == pytest.approx(float(feature_fit.objective), rel=1e-4)


@pytest.mark.parametrize("method", [(FuzzyCMeans, UncompiledFuzzy), (EvidentialCMeans, UncompiledEvidential)])
def test_kernel_equals_numpy_implementation_with_negative_costs(method):
    matrix = compute_distance_matrix(POINTS, "cityblock") ** 2.5
    init = np.array(REFERENCE["init_partition"])
    # With negative costs the iteration may not converge, so both runs use a fixed iteration count.
    fixed_iteration_options = {"init": init, "tol": 0, "max_iter": 20, "accelerate": False}
    compiled_fit, numpy_fit = (
        method_class(m=1.7).fit(matrix, 3, metric="precomputed", **fixed_iteration_options) for method_class in method
    )
    assert (
        compiled_fit.center_dissimilarities
        < (compiled_fit.centers * compiled_fit.center_dissimilarities).sum("landmark") / 2
    ).any()
    assert_close(compiled_fit.partition, numpy_fit.partition)
    assert_close(compiled_fit.partition.sum(compiled_fit.partition.dims[1]), 1)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_partition_is_invariant_to_dissimilarity_scale(factor):
    matrix = compute_distance_matrix(POINTS, "euclidean")
    assert_close(
        sc.fcm(matrix * factor, metric="precomputed").partition, sc.fcm(matrix, metric="precomputed").partition
    )


def test_fit_recovers_clusters_when_matrix_exceeds_sample_size(monkeypatch):
    monkeypatch.setattr(relational, "RELATIONAL_SAMPLE_SIZE", 100)
    points, labels = create_blobs(2500)
    for name in ALGORITHM_NAMES:
        fit = getattr(sc, name)(compute_distance_matrix(points, "euclidean"), 3, metric="precomputed")
        assert sc.adjusted_rand(fit.labels, labels) > 0.98


# Prediction and serialization.


@pytest.mark.parametrize("name", [*ALGORITHM_NAMES, "custom"])
def test_predict_from_squared_distances_equals_predict_from_features(name, tmp_path):
    algorithm = TemperedSoftmax().fit if name == "custom" else getattr(sc, name)
    init, new_points = np.array(REFERENCE["init_partition"]), POINTS[:7] + 0.5
    sc.save(
        algorithm(compute_distance_matrix(POINTS), 3, metric="precomputed", init=init, **STRICT_CONVERGENCE),
        tmp_path / "fit.nc",
    )
    fit = sc.load(tmp_path / "fit.nc")
    assert_close(sc.predict(fit, compute_distance_matrix(POINTS)), fit.partition, 1e-12)
    assert_close(
        sc.predict(fit, cdist(new_points, POINTS, "sqeuclidean")),
        sc.predict(algorithm(POINTS, 3, init=init, **STRICT_CONVERGENCE), new_points),
    )


def test_precomputed_columns_are_matched_by_name():
    names = [f"n{i}" for i in range(60)]
    frame = pd.DataFrame(compute_distance_matrix(POINTS), names, names)
    fit = sc.fcm(frame[names[::-1]], 3, metric="precomputed")
    assert fit.object.values.tolist() == fit.landmark.values.tolist() == names
    assert_close(sc.predict(fit, frame.iloc[:5, ::-1]), fit.partition[:5])
    assert_close(sc.predict(fit, xr.DataArray(frame.iloc[:5, ::-1], dims=("new", "old"))), fit.partition[:5])
    assert_close(sc.predict(fit, frame.loc["n3"]), fit.partition[3:4])
    with pytest.raises(ValueError, match="missing 'n0'"):
        sc.predict(fit, frame.iloc[:, 1:])
    with pytest.raises(ValueError, match="to the 60 fitted objects"):
        sc.predict(fit, POINTS)
    with pytest.raises(ValueError, match="'n0' to 'n1' is -"):
        sc.predict(fit, -frame)


def test_named_metric_equals_precomputed_matrix(tmp_path):
    fit = sc.fcm(POINTS, 3, metric="cityblock")
    assert_close(fit.partition, sc.fcm(compute_distance_matrix(POINTS, "cityblock"), 3, metric="precomputed").partition)
    sc.save(fit, tmp_path / "fit.nc")
    assert_close(sc.predict(sc.load(tmp_path / "fit.nc"), POINTS[:9]), fit.partition[:9])


def test_predict_requires_callable_metric_to_be_passed_again(tmp_path):
    def compute_manhattan_distance(a, b):
        return np.abs(a - b).sum()

    sc.save(sc.fcm(POINTS, 3, metric=compute_manhattan_distance), tmp_path / "fit.nc")
    fit = sc.load(tmp_path / "fit.nc")
    assert fit.metric == "function"
    assert_close(
        sc.predict(fit, POINTS, metric=compute_manhattan_distance), sc.fcm(POINTS, 3, metric="cityblock").partition
    )
    with pytest.raises(ValueError, match="pass it again as metric="):
        sc.predict(fit, POINTS)
    with pytest.raises(ValueError, match="metric must be"):
        sc.predict(fit.assign(metric="os.system"), POINTS)
    with pytest.raises(ValueError, match="its own metric"):
        sc.predict(sc.fcm(POINTS, 3), POINTS, metric=compute_manhattan_distance)


@pytest.mark.parametrize("name", [*ALGORITHM_NAMES, "custom"])
def test_landmark_fit_approximates_exact_fit(name, low_landmark_limit):
    algorithm = TemperedSoftmax().fit if name == "custom" else getattr(sc, name)
    points, _ = create_blobs(900)
    exact_fit = algorithm(compute_distance_matrix(points, "cityblock"), 3, metric="precomputed")
    fit = algorithm(points, 3, metric="cityblock")
    assert fit.sizes["landmark"] <= 200
    assert sc.adjusted_rand(fit.labels, exact_fit.labels) > 0.95
    assert fit.objective == pytest.approx(float(exact_fit.objective), rel=0.2)
    assert_close(sc.predict(fit, points), fit.partition, 1e-9)


# Validity indices, model selection, descriptions and plots.


@pytest.mark.parametrize("name", ["fcm", "ecm"])
def test_validity_of_squared_distances_equals_validity_of_features(name, rng):
    common_options = {
        "init": np.array(REFERENCE["init_partition"]),
        "weights": rng.integers(1, 4, size=60),
        **STRICT_CONVERGENCE,
    }
    feature_fit, matrix = getattr(sc, name)(POINTS, 3, **common_options), compute_distance_matrix(POINTS)
    expected = sc.validity(POINTS, feature_fit)
    for data, metric in ((matrix, "precomputed"), (POINTS, "sqeuclidean")):
        xr.testing.assert_allclose(
            sc.validity(data, getattr(sc, name)(data, 3, metric=metric, **common_options)), expected
        )
        xr.testing.assert_allclose(
            sc.validity(data, feature_fit.partition, metric=metric), sc.validity(POINTS, feature_fit.partition)
        )


def test_validity_aligns_objects_and_rejects_different_matrix():
    frame = pd.DataFrame(compute_distance_matrix(POINTS))
    fit = sc.fcm(frame, 3, metric="precomputed")
    xr.testing.assert_allclose(sc.validity(frame.iloc[::-1, ::-1], fit), sc.validity(frame, fit))
    with pytest.raises(ValueError, match="not the dissimilarities that were fitted"):
        sc.validity(frame**2, fit)
    with pytest.raises(ValueError, match="metric='precomputed'"):
        sc.silhouette(frame.values, fit.labels)


def test_silhouette_matches_scikit_learn(low_landmark_limit):
    points, _ = create_blobs(600)
    for data, metric in ((compute_distance_matrix(points, "cityblock"), "precomputed"), (points, "cityblock")):
        fit = sc.kmeans(data, 3, metric=metric)
        expected = silhouette_samples(points, fit.labels, metric="cityblock")
        assert_close(sc.silhouette(data, fit), expected)
        assert_close(sc.silhouette(data, fit.labels, metric=metric), expected)
        assert_close(sc.silhouette(data, fit, sample=300), expected, 0.1)


@pytest.mark.parametrize("n", [90, 600])
def test_sweep_choose_k_and_stability_support_named_metric(n, low_landmark_limit, tmp_path):
    points, _ = create_blobs(n)
    sweep_options = {"k": range(2, 5), "metric": "cityblock", "checkpoint": tmp_path / "sweep"}
    runs = sc.sweep([sc.fcm, sc.ecm], points, **sweep_options)
    assert runs.landmark_values.dims == ("landmark", "metric_column")
    xr.testing.assert_allclose(sc.sweep([sc.fcm, sc.ecm], points, **sweep_options).partition, runs.partition)
    sc.save(runs, tmp_path / "runs.nc")
    best_fit = sc.choose_k(points, sc.load(tmp_path / "runs.nc").sel(algorithm="fcm"))
    assert_close(best_fit.partition, sc.fcm(points, 3, metric="cityblock").partition)
    assert_close(sc.predict(best_fit, points), best_fit.partition)
    assert sc.validity(points, runs).calinski_harabasz.idxmax("k").values.tolist() == [3, 3]
    assert sc.stability(sc.kmeans, points, k=3, metric="cityblock", resamples=2).agreement > 0.95


def test_sweep_over_metrics_equals_direct_calls():
    runs = sc.sweep(sc.kmeans, POINTS, k=3, metric=["cityblock", "chebyshev"])
    direct_fit = sc.kmeans(POINTS, 3, metric="chebyshev")
    assert_close(sc.predict(runs.sel(metric="chebyshev"), POINTS), direct_fit.partition)
    assert_close(sc.validity(POINTS, runs).xie_beni[1], sc.validity(POINTS, direct_fit).xie_beni)
    with pytest.raises(ValueError, match="one at a time"):
        sc.sweep(sc.kmeans, POINTS, k=3, metric=["euclidean", "cityblock"])


def test_stability_supports_precomputed_matrix_with_external_algorithms():
    def fit_kmeans(data, k, metric):
        return sc.kmeans(data, k, metric=metric)

    matrix, algorithms = (
        compute_distance_matrix(create_blobs(60)[0]),
        [sc.fcm, fit_kmeans, AgglomerativeClustering(linkage="average")],
    )
    assert (sc.stability(algorithms, matrix, k=3, metric="precomputed", resamples=2).agreement > 0.95).all()


def test_precomputed_fit_accepts_fit_or_centers_as_init():
    matrix, feature_fit = compute_distance_matrix(POINTS), sc.fcm(POINTS, 3, **STRICT_CONVERGENCE)
    fit = sc.fcm(matrix, metric="precomputed", init=feature_fit, **STRICT_CONVERGENCE)
    assert_close(fit.partition, feature_fit.partition)
    assert_close(sc.fcm(matrix, metric="precomputed", init=fit.centers).partition, feature_fit.partition)
    with pytest.raises(ValueError, match="init must be a partition of the 60 objects"):
        sc.fcm(POINTS, 3, metric="cityblock", init=REFERENCE["init"])


@pytest.mark.parametrize("n", [90, 600])
def test_describe_supports_gower_fit(n, low_landmark_limit):
    points, labels = create_blobs(n)
    table = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "colour": np.array(["red", "green", "blue"])[labels]})
    fit = sc.fcm(table, 3, metric="gower")
    description = sc.describe(fit, table)
    assert description["size"].sum() == n
    assert "100% against" in repr(description)
    assert (fit.labels.values[description.typical.values.astype(int)] == np.arange(3)[:, None]).all()


def test_describe_lists_only_typical_objects_for_precomputed_matrix():
    fit = sc.fcm(compute_distance_matrix(POINTS), 3, metric="precomputed")
    description = sc.describe(fit, compute_distance_matrix(POINTS))
    assert description.typical.values.tolist() == sc.describe(fit.partition, POINTS).typical.values.tolist()
    assert (
        "most typical" in repr(description) and "sd" not in repr(description) and "<table>" in description._repr_html_()
    )


def test_plot_partition_embeds_dissimilarities_by_classical_scaling():
    planar_points = POINTS[:, :2]
    fit = sc.kmeans(compute_distance_matrix(planar_points), 3, metric="precomputed")
    *object_offsets, center_offsets = (
        collection.get_offsets()
        for collection in sc.plot.partition(fit, compute_distance_matrix(planar_points)).collections
    )
    assert_close(np.sort(pdist(np.vstack(object_offsets))), np.sort(pdist(planar_points)))
    assert_close(pdist(center_offsets), pdist(fit.centers.values @ planar_points))
    assert "classical scaling" in sc.plot.partition(fit.partition, planar_points, metric="cityblock").get_xlabel()
    plt.close("all")


def test_estimators_support_precomputed_and_callable_metrics():
    points, labels = create_blobs(90)
    search = GridSearchCV(
        estimators.FuzzyCMeans(metric="precomputed"), {"n_clusters": [2, 3]}, cv=2, scoring="adjusted_rand_score"
    )
    assert search.fit(compute_distance_matrix(points), labels).best_params_ == {"n_clusters": 3}
    words = ["cart", "card", "care", "moon", "mood", "moor"]
    model = estimators.KMeans(2, metric=lambda a, b: len(set(a) ^ set(b))).fit(words)
    assert model.predict(["carp", "moot"]).tolist() == model.labels_[[0, 3]].tolist()
    assert model.score(words) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("metric", ["precomputed", "gower", "dtw", "cityblock"])
def test_command_clusters_and_predicts_with_metric(metric, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    points, labels = create_blobs(45)
    table = pd.DataFrame(compute_distance_matrix(points) if metric == "precomputed" else points).add_prefix("X")
    table.insert(0, "family", np.array(["a", "b", "c"])[labels])
    table.to_csv("data.csv", index=False)
    outputs = ["-o", "fit.nc", "-o", "fit.csv", "-o", "fit.xlsx", "--plot", "fit.png"]
    assert main(["cluster", "data.csv", "-k", "2-4", "--metric", metric, "--truth", "family", "-v", *outputs]) == 0
    assert f"Dissimilarities: {metric}" in capsys.readouterr().out
    assert main(["predict", "fit.nc", "data.csv", "-o", "new.nc"]) == 0
    assert_close(sc.load("new.nc").partition, sc.load("fit.nc").partition)
    if metric == "precomputed":
        assert main(["cluster", "data.csv", "-k", "3"]) != 0
        assert "--metric precomputed" in capsys.readouterr().err


# Unsupported inputs and options.


def read_support_table():
    """Return the documented support table as a dict from (algorithm, data kind) to the cell's text."""
    page = (Path(__file__).parents[2] / "docs" / "dissimilarities.md").read_text("utf-8")
    lines = page.partition("## Which algorithm takes which data")[2].partition("\n## ")[0].splitlines()
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|"))
    return {(row[0], kind): cell for row in rows for kind, cell in zip(header[1:], row[1:], strict=True)}


@pytest.mark.parametrize(("name", "kind"), read_support_table())
def test_algorithm_supports_data_kind_as_documented(name, kind):
    points, labels = create_blobs(60)
    points += 1
    data, metric = {
        "dense": (points, None),
        "gaps": (np.where(np.arange(180).reshape(60, 3) % 24 == 2, np.nan, points), None),
        "sparse": (csr_array(points), None),
        "dissimilarities": (compute_distance_matrix(points, "euclidean"), "precomputed"),
        "cosine": (points + np.outer(labels == 0, [0, 0, 9]), "cosine"),
    }[kind]
    if read_support_table()[name, kind].startswith("no"):
        with pytest.raises(ValueError, match=r"\b(use|pass)\b"):
            getattr(sc, name)(data, 3, metric=metric)
    else:
        assert sc.adjusted_rand(getattr(sc, name)(data, 3, metric=metric).labels, labels) > 0.8


def test_documented_support_table_lists_every_algorithm():
    assert {name for name, _ in read_support_table()} == set(sc.BUILT_IN)


def test_fit_rejects_distance_matrix_without_explicit_metric():
    matrix = compute_distance_matrix(POINTS)
    with pytest.raises(ValueError, match=r"metric='precomputed'.*metric='euclidean'"):
        sc.fcm(matrix, 3)
    assert sc.fcm(matrix, 3, metric="euclidean").sizes["feature"] == 60
    assert sc.fcm(POINTS, 3).metric == "euclidean"


@pytest.mark.parametrize(
    "option",
    [
        {"standardize": True},
        {"missing": "drop"},
        {"feature_weights": np.ones(60)},
        {"categorical": True},
        {"features": [0]},
    ],
)
def test_precomputed_metric_rejects_feature_options(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}=.* is incompatible with metric='precomputed'"):
        sc.fcm(compute_distance_matrix(POINTS), 3, metric="precomputed", **option)


def test_precomputed_metric_rejects_method_that_reads_features():
    class FeatureReadingMethod(TemperedSoftmax):
        def costs(self, block, state):
            return cdist(block.values, state["centers"])

    with pytest.raises(ValueError, match="have no values"):
        FeatureReadingMethod().fit(compute_distance_matrix(POINTS), 3, metric="precomputed")


def test_fit_rejects_k_above_distinct_object_count():
    with pytest.raises(ValueError, match="distinct objects, which is 2"):
        sc.kmeans(compute_distance_matrix(POINTS[[0, 1] * 5]), 3, metric="precomputed")


def test_predict_accepts_reordered_fit_and_rejects_corrupted_fit():
    matrix = compute_distance_matrix(POINTS)
    fit = sc.ecm(matrix, 3, metric="precomputed")
    reordered_fit = (
        fit.assign_coords(landmark=range(60)).isel(landmark=slice(None, None, -1), cluster=[2, 0, 1]).transpose()
    )
    assert_close(sc.predict(reordered_fit, pd.DataFrame(matrix)), fit.partition)
    rolled_centers = fit.centers.roll(landmark=7)
    for edited_fit in (
        fit.isel(landmark=slice(30)),
        fit.assign(centers=rolled_centers),
        fit.drop_vars("center_dissimilarities"),
        fit.assign(center_dissimilarities=fit.center_dissimilarities * np.nan),
        fit.assign(feature_scale=fit.feature_scale * np.arange(1, 61)),
        fit.assign(metric="euclidean"),
        sc.fcm(matrix, 3, metric="euclidean").assign(metric="precomputed"),
    ):
        with pytest.raises(ValueError, match="the fit cannot be used"):
            sc.predict(edited_fit, matrix)


@pytest.mark.parametrize("metric", [None, "precomputed"])
def test_evclus_quick_effort_limits_landmark_count(metric):
    points, labels = create_blobs(1200)
    fit = sc.evclus(
        compute_distance_matrix(points, "euclidean") if metric else points, 3, metric=metric, effort="quick"
    )
    assert np.count_nonzero(fit.landmark_weights if metric else fit.partner_weights) <= 1024
    assert sc.adjusted_rand(fit.labels, labels) > 0.8
