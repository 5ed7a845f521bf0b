"""External algorithms: `Method` subclasses, functions and scikit-learn estimators."""

import functools
from dataclasses import dataclass

import dask.array as da
import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax, xlogy
from sklearn import metrics
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import softclust as sc
from softclust.fitting import base as registry


@dataclass
class Entropy(sc.Method):
    temperature: float = 1.0
    rounds: int = 2  # Checks that a sweep preserves the type of an int parameter.

    def memberships(self, costs, block):
        assert type(self.rounds) is int
        return softmax(-costs / self.temperature, axis=1)

    def losses(self, memberships, costs):
        return (memberships * costs + self.temperature * xlogy(memberships, memberships)).sum(axis=1)


@pytest.fixture
def blobs():
    return sc.datasets.gaussians([(0, 0), (9, 0), (0, 9), (9, 9)], 1, 50)


def test_custom_method_supports_save_predict_sweep_and_stability(iris, tmp_path):
    sc.check_method(Entropy)
    table = iris.features.to_pandas()
    fit = Entropy(temperature=0.5).fit(table, 3, standardize=True, weights=np.arange(150) % 3 + 1)
    sc.save(fit, tmp_path / "fit.nc")
    xr.testing.assert_identical(sc.predict(sc.load(tmp_path / "fit.nc"), table.iloc[:, ::-1]), fit.partition)
    assert fit.algorithm == "Entropy" and fit.temperature == 0.5 and sc.validity(table, fit).fuzzy_silhouette > 0.5
    assert sc.plot.partition(fit, table, ax=Figure().subplots()).collections
    runs = sc.sweep([Entropy, sc.ecm], table, k=[2, 3], temperature=[0.5, 1], checkpoint=tmp_path / "c")
    point = runs.sel(algorithm="Entropy", k=3, temperature=0.5)
    assert_array_equal(sc.predict(point, table), Entropy(temperature=0.5).fit(table, 3).partition)
    resumed_runs = sc.sweep([Entropy, sc.ecm], table, k=[2, 3], temperature=[0.5, 1], checkpoint=tmp_path / "c")
    xr.testing.assert_identical(resumed_runs, runs)
    assert sc.stability(Entropy(temperature=0.3), table, k=2, resamples=3).agreement > 0.9


def test_block_rows_are_global_indices_for_chunked_masked_data():
    x, _, initial_centers = naive.make_blobs(30_000, 3, 3, spacing=8)
    x[:, 0], x[5:9] = np.arange(len(x)) / len(x), np.nan

    class RowIndexChecker(Entropy):
        def memberships(self, costs, block):
            assert_allclose(np.diff(block.values[:, 0]), np.diff(block.rows) / len(x), atol=1e-9)
            offsets.add(round(block.values[0, 0] - block.rows[0] / len(x), 6))
            return super().memberships(costs, block)

    offsets = set()
    with pytest.warns(sc.LeftOutWarning):
        lazy_fit, fit = (RowIndexChecker().fit(data, 3, n_init=2) for data in (da.from_array(x, (7000, 3)), x))
    assert lazy_fit.partition.chunks and len(offsets) == 1
    assert_allclose(sc.match(lazy_fit.compute(), fit).partition, fit.partition, atol=1e-4)


def test_default_restarts_reach_lower_objective_than_worst_random_init():
    x = naive.make_blobs(600, 2, 12, spacing=20)[0]
    assert Entropy().fit(x, 12).objective < 0.9 * max(
        Entropy().fit(x, 12, init="random", n_init=1, seed=s).objective for s in range(3)
    )


def test_predict_never_imports_method_named_by_fit(iris_values, monkeypatch, tmp_path):
    fit = Entropy().fit(iris_values, 3)
    monkeypatch.delitem(registry._method_registry, "Entropy")
    with pytest.raises(ValueError, match="'Entropy', which is not built in; define or import"):
        sc.predict(fit, iris_values)
    assert sc.validity(iris_values, fit).calinski_harabasz > 100
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="not built in"):
        sc.predict(fit.assign(algorithm="planted"), iris_values)


def test_check_method_accepts_built_in_algorithms(algorithm):
    sc.check_method(
        registry.find_method_class(algorithm.__name__)(**{"exclusive": False} if "p" in algorithm.__name__ else {})
    )


@pytest.mark.parametrize("name", sc.ALGORITHMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_numpy_implementation_matches_kernel(name, metric, monkeypatch, rng):
    x, _, initial_centers = naive.make_blobs(400, 5, 3)
    metric = metric if registry.find_method_class(name).takes_cosine else "euclidean"
    options = {
        "init": initial_centers,
        "max_iter": 4,
        "tol": 0,
        "accelerate": False,
        "weights": rng.random(400),
        "metric": metric,
    }
    compiled_fit = getattr(sc, name)(x, 3, **options)
    monkeypatch.setattr(registry.find_method_class(name), "kernel", sc.Method.kernel)
    xr.testing.assert_allclose(getattr(sc, name)(x, 3, **options), compiled_fit, rtol=1e-5, atol=1e-6)


class Unnormalised(Entropy):
    def memberships(self, costs, block):
        return 1 / (1 + costs)


class Overflowing(Entropy):
    def memberships(self, costs, block):
        return np.exp(-costs) / np.exp(-costs).sum(axis=1, keepdims=True)


class BlockDependent(Entropy):
    def memberships(self, costs, block):
        return softmax(-costs / costs.mean() * 20, axis=1)


class Unweighted(Entropy):
    def sums(self, block, state):
        return super().sums(sc.Block(block.values, np.ones(len(block.rows)), block.rows), state)


class InconsistentLoss(Entropy):
    def losses(self, memberships, costs):
        return -super().losses(memberships, costs)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Unnormalised, "the values are possibilistic"),
        (Overflowing, "a distant object has NaN"),
        (BlockDependent, "depend on the other objects"),
        (Unweighted, "use block.weights"),
        (InconsistentLoss, "increased the objective"),
    ],
)
def test_check_method_reports_each_contract_violation(method, message):
    with pytest.raises(AssertionError, match=message):
        sc.check_method(method)


def test_method_rejects_reserved_names_and_unstorable_parameters(iris_values):
    with pytest.raises(TypeError, match="built-in"):
        type("Mine", (Entropy,), {"name": "fcm"})
    for name, value, message in (
        ("seed", 1, "named 'seed'"),
        ("spread", 1, "named 'spread'"),
        ("f", abs, "cannot store"),
    ):
        with pytest.raises(TypeError, match=message):
            dataclass(type("Mine", (Entropy,), {"__annotations__": {name: object}, name: value}))().fit(iris_values, 2)


def ward(data, k, linkage="ward"):
    return np.array(list("uvwxyz"))[AgglomerativeClustering(k, linkage=linkage).fit_predict(data)]


EXTERNAL_ALGORITHMS = {
    "labels": ward,
    "memberships": lambda data, k, seed=0: sc.fcm(data, k, seed=seed).partition.values,
    "a fit": functools.partial(sc.ecm, standardize=True),
    "a clusterer": KMeans(n_init=3),
    "a class": AgglomerativeClustering,
    "a mixture": GaussianMixture(),
    "a pipeline": make_pipeline(StandardScaler(), KMeans(n_init=3)),
}


@pytest.mark.parametrize("name", EXTERNAL_ALGORITHMS)
def test_external_algorithm_supports_sweep_choose_k_and_stability(name, blobs, tmp_path):
    runs = sc.sweep(EXTERNAL_ALGORITHMS[name], blobs.features, k=range(2, 7))
    best_fit = sc.choose_k(blobs.features, runs)
    assert best_fit.k == 4 and sc.adjusted_rand(blobs.labels, best_fit.labels) > 0.97
    assert sc.stability(EXTERNAL_ALGORITHMS[name], blobs.features, k=[3, 4], resamples=4).agreement.sel(k=4) > 0.97
    sc.save(runs, tmp_path / "runs.nc")
    xr.testing.assert_identical(sc.load(tmp_path / "runs.nc"), runs)
    assert sc.plot.validity(blobs.features, runs, ax=Figure().subplots()).lines


def test_sweep_combines_all_algorithm_types(blobs):
    table = blobs.features.to_pandas().rename(index="o{}".format)
    runs = sc.sweep(EXTERNAL_ALGORITHMS | {"ours": sc.pcm}, table, k=[3, 4])
    assert (sc.compare(blobs.labels.values, runs).credal_rand.sel(k=4).drop_sel(algorithm="ours") > 0.7).all()
    assert_array_equal(
        sc.predict(runs.sel(algorithm="a fit", k=4), table), sc.ecm(table, 4, standardize=True).partition
    )
    assert sc.to_frame(runs.sel(algorithm="labels", k=4))["label"].tolist() == ward(table, 4).tolist()
    assert sc.choose_k(table, runs).k == 4


def test_sweep_passes_parameters_only_to_algorithms_that_accept_them(blobs):
    runs = sc.sweep([ward, sc.fcm, KMeans], blobs.features, k=4, linkage=["ward", "single"], seed=[0, 1])
    assert runs.labels.dims == ("algorithm", "linkage", "seed", "object")
    with pytest.raises(TypeError, match="ward has no parameter 'm'"):
        sc.sweep(ward, blobs.features, k=2, m=[2])
    with pytest.raises(ValueError, match="name them in a dictionary"):
        sc.sweep([KMeans(), KMeans(n_init=2)], blobs.features, k=2)
    with pytest.raises(ValueError, match="no other functions"):
        sc.sweep(ward, blobs.features, k=2, checkpoint="unused")
    dbscan_runs = sc.sweep(DBSCAN(), blobs.features, eps=[0.4, 2, 20])
    assert sc.choose_k(blobs.features, dbscan_runs).eps == 2


def test_sweep_runs_estimator_on_masked_raster(iris_values):
    raster = xr.DataArray(iris_values.reshape(10, 15, 4), dims=("y", "x", "band"))
    raster[0, 0] = np.nan
    runs = sc.sweep(KMeans(n_init=3), raster, k=[2, 3])
    assert runs.labels.dims == ("k", "y", "x") and runs.labels.isnull().sum() == 2
    assert_allclose(
        sc.validity(raster, runs).calinski_harabasz[1],
        metrics.calinski_harabasz_score(iris_values[1:], runs.labels[1].values.ravel()[1:]),
    )


@pytest.mark.parametrize("kind", naive.PARTITION_KINDS)
def test_validity_and_plots_accept_partition_without_fit(kind, iris_values, rng):
    p = naive.make_random_partition(kind, 150, 3, rng)
    assert np.isfinite(sc.validity(iris_values, p).to_dataarray()).all()
    for plot_function in (sc.plot.partition, sc.plot.profiles):
        assert plot_function(p, iris_values, ax=Figure().subplots()).collections


def test_validity_of_membership_matrix_equals_validity_of_fit(iris_values):
    fit = sc.fcm(iris_values, 3, m=2, tol=1e-12)
    xr.testing.assert_allclose(sc.validity(iris_values, fit.partition.values), sc.validity(iris_values, fit))


def test_compare_and_choose_k_accept_callable_index(iris):
    def purity(u, v):
        return (u.values.T @ v.values).max(axis=0).sum() / len(u)

    def compute_silhouette(data, fit):
        return metrics.silhouette_score(data, fit.labels)

    runs = sc.sweep(sc.kmeans, iris.features, k=[2, 3, 4])
    scores = sc.compare(iris.labels, runs, indices=["rand", purity])
    assert list(scores) == ["rand", "purity"] and scores.purity.sel(k=3) == pytest.approx(134 / 150)
    assert sc.choose_k(iris.features, runs, index=compute_silhouette).k == 2
    for kind in ("rough", "credal"):
        p = naive.make_random_partition(kind, 150, 3, np.random.default_rng(0))
        assert sc.compare(p, p, indices=lambda u, v, kind=kind: sc.kind(u) == kind).to_dataarray() == 1


@pytest.mark.parametrize("init_type", ["fit", "partition", "labels", "frame", "other algorithm"])
def test_init_accepts_previous_result(init_type, algorithm, iris):
    table = iris.features.to_pandas()
    fit = algorithm(table, 3)
    init = {
        "fit": fit.sortby("feature"),
        "partition": fit.partition,
        "labels": fit.labels.where(fit.labels >= 0).values,
        "frame": sc.to_frame(fit)[::-1],
        "other algorithm": sc.match(sc.kmeans(table, 3), fit),
    }[init_type]
    assert (algorithm(table, 3, init=init).labels == fit.labels).mean() > 0.85


def test_random_init_selects_distinct_objects(algorithm):
    x = np.repeat([0.0, 5, 9], [500, 2, 1])
    assert_allclose(np.sort(algorithm(x, 3, init="random", n_init=1).centers, axis=None), [0, 5, 9], atol=1e-6)
    with pytest.raises(ValueError, match="k=2 clusters, got 3"):
        algorithm(x, 2, init=x)


@pytest.mark.parametrize("n", [300, 30_000])
def test_history_records_objective_without_changing_fit(algorithm, n):
    x = naive.make_blobs(n, 3, 4)[0]
    fit = algorithm(x, 4, history=True)
    xr.testing.assert_identical(fit.drop_dims("iteration"), algorithm(x, 4))
    assert fit.history[-1] == pytest.approx(float(fit.objective), rel=1e-5)
    assert abs(fit.sizes["iteration"] - fit.n_iter) <= 3
    if algorithm in (sc.kmeans, sc.fcm, sc.ecm):
        assert (np.diff(fit.history) <= 1e-9 * fit.history[0].item()).all()


def test_partition_accepts_masses_with_focal_set_matrix(iris):
    fit = sc.ecm(iris.features, 2)
    focal_sets = [[0, 0], [1, 0], [0, 1], [1, 1]]
    xr.testing.assert_equal(sc.partition(fit.partition.values, subsets=focal_sets), fit.partition)
    named_partition = sc.partition(fit.partition.values, subsets=pd.DataFrame(focal_sets, columns=["a", "b"]))
    assert named_partition.subset.values.tolist() == ["{}", "{a}", "{b}", "{a,b}"]
    with pytest.raises(ValueError, match="a column for each of the 3 subsets"):
        sc.partition(fit.partition.values, subsets=focal_sets[:3])


@pytest.mark.parametrize("has_names", [False, True])
def test_to_frame_round_trips_through_partition(algorithm, has_names, iris):
    table = iris.features.to_pandas().rename(index="f{}".format)
    fit = sc.match(algorithm(table, 3), iris.labels) if has_names else algorithm(table, 3)
    frame = sc.to_frame(fit)
    xr.testing.assert_equal(sc.partition(frame), fit.partition)
    assert frame["label"].tolist() == fit.labels.values.tolist()


def test_stability_passes_only_selected_features_to_function(iris_values):
    def cluster_by_sum(data, k):
        assert data.shape[1] == 1
        return np.asarray(data).sum(axis=1) > 2.5

    scores = sc.stability(
        cluster_by_sum, pd.DataFrame(iris_values, columns=list("abcd")), k=2, features=["c"], resamples=1
    )
    assert scores.agreement == 1


def test_stability_preserves_table_type_passed_to_function(iris_values):
    table = pl.DataFrame({"length": iris_values[:, 2], "width": iris_values[:, 3]})
    assert sc.stability(lambda data, k: data["length"].to_numpy() > 2.5, table, k=2, resamples=1).agreement == 1


def test_sweep_stores_parameter_with_mixed_string_and_numeric_values(iris_values):
    @dataclass
    class Tempered(sc.Method):
        temperature: float | str = "unit"

        def memberships(self, costs, block):
            return softmax(-costs / (1 if self.temperature == "unit" else self.temperature), axis=1)

    runs = sc.sweep({"word": Tempered(), "number": Tempered(0.5), "fcm": sc.fcm}, iris_values, k=3)
    assert_allclose(sc.predict(runs.sel(algorithm="number"), iris_values), Tempered(0.5).fit(iris_values, 3).partition)


def test_predict_distinguishes_method_classes_of_same_name(iris_values, tmp_path):
    def create_same_name_method(module, temperature):
        def memberships(self, costs, block):
            return softmax(-costs / temperature, axis=1)

        return type("Namesake", (sc.Method,), {"memberships": memberships, "__module__": module})()

    methods = {"cold": create_same_name_method("first", 0.5), "warm": create_same_name_method("second", 2)}
    sc.save(sc.sweep(methods | {"fcm": sc.fcm}, iris_values, k=3), tmp_path / "runs.nc")
    runs = sc.load(tmp_path / "runs.nc")
    for name, method in methods.items():
        fit = method.fit(iris_values, 3)
        assert_allclose(sc.predict(fit, iris_values), fit.partition)
        assert_allclose(sc.predict(runs.sel(algorithm=name), iris_values), fit.partition)
    assert_allclose(sc.predict(runs.sel(algorithm="fcm"), iris_values), sc.fcm(iris_values, 3).partition)
    with pytest.raises(ValueError, match="could be any of first.Namesake, second.Namesake"):
        sc.predict(fit.drop_vars("algorithm_origin"), iris_values)
