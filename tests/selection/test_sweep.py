"""Parameter sweeps, checkpoints, validity indices and `choose_k`."""

import json
import shutil
from pathlib import Path

import naive
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import softclust as sc
from softclust.analysis.sweep_points import remove_padding
from softclust.selection import checkpoint
from softclust.selection.sweep import driver


@pytest.mark.parametrize("n", [150, 9000])
def test_sweep_point_equals_direct_call(algorithm, n):
    x = naive.make_blobs(n, 3, 3)[0]
    runs = sc.sweep(algorithm, x, k=[4, 2, 3], seed=range(2), standardize=[False, True])
    point, fit = runs.sel(k=3, seed=1, standardize=True), algorithm(x, 3, seed=1, standardize=True)
    for name in fit.data_vars:
        assert_array_equal(remove_padding(point)[name].reindex_like(fit[name]), fit[name], err_msg=name)
    assert_array_equal(sc.predict(point, x).reindex_like(fit.partition), fit.partition)
    assert point.centers.sel(cluster=3).isnull().all()


def test_sweep_adds_algorithm_dimension(iris):
    runs = sc.sweep([sc.kmeans, sc.fcm, "pcm"], iris.features, k=3, m=["auto", 0.1 * 13])
    assert_array_equal(runs.partition.sel(algorithm="fcm", m=0.1 * 13), sc.fcm(iris.features, 3, m=0.1 * 13).partition)
    assert runs.resolved_m.sel(algorithm="fcm", m="auto") == 2
    assert_allclose(sc.belief(runs).sel(algorithm="fcm"), runs.partition.sel(algorithm="fcm"))
    mixed_runs = sc.sweep(list(sc.ALGORITHMS), iris.features, k=[2, 3])
    for name in sc.ALGORITHMS:
        fit, point = getattr(sc, name)(iris.features, 2), mixed_runs.sel(algorithm=name, k=2)
        assert_allclose(sc.credal_rand(point, fit), 1)
        assert_array_equal(sc.predict(point, iris.features), fit.partition)
        assert_allclose(
            sc.validity(iris.features, point).to_dataarray(), sc.validity(iris.features, fit).to_dataarray(), atol=1e-9
        )


def test_sweep_treats_list_valued_parameter_as_single_value(iris_values):
    runs = sc.sweep(
        sc.pcm, iris_values, k=3, gamma=[0.5, 1], init=iris_values[::50].tolist(), feature_weights=[1, 1, 2, 2]
    )
    assert runs.objective.dims == ("gamma",)
    assert_array_equal(sc.predict(runs.sel(gamma=1), iris_values), runs.partition.sel(gamma=1))
    assert sc.sweep(sc.ecm, iris_values, k=2, subsets=[[0], [1]]).objective.dims == ()
    assert sc.sweep(sc.ecm, iris_values, k=3, subsets=["simple", "all"]).partition.count("subset")[
        :, 0
    ].values.tolist() == [5, 8]


def test_sweep_and_predict_reject_invalid_arguments(iris_values):
    with pytest.raises(TypeError, match="no parameter 'm'"):
        sc.sweep(sc.kmeans, iris_values, k=2, m=[2])
    with pytest.raises(ValueError, match="no duplicates"):
        sc.sweep(sc.fcm, iris_values, k=[2, 2])
    with pytest.raises(ValueError, match=r"sweep over \('k',\)"):
        sc.predict(sc.sweep(sc.fcm, iris_values, k=[2, 3]), iris_values)


def test_sweep_resumes_after_interrupt_and_truncated_record(algorithm, iris_values, tmp_path, monkeypatch):
    path, solved_indices, original_add = tmp_path / "sweep.checkpoint", [], checkpoint.Checkpoint.append_solution

    def add_then_interrupt(self, index, model):
        original_add(self, index, model)
        solved_indices.append(index)
        if len(solved_indices) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "append_solution", add_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        sc.sweep(algorithm, iris_values, k=range(2, 7), checkpoint=path)
    path.write_bytes(path.read_bytes() + b"[4, [[1.0, 2")  # Simulate a record truncated by SIGKILL.
    for _ in range(2):
        xr.testing.assert_identical(
            sc.sweep(algorithm, iris_values, k=range(2, 7), checkpoint=path),
            sc.sweep(algorithm, iris_values, k=range(2, 7)),
        )
    assert sorted(solved_indices) == list(range(5))


@pytest.mark.parametrize(
    "change",
    [{"k": [2, 4]}, {"seed": 1}, {"m": 1.5}, {"weights": np.arange(150)}, {"feature_weights": [1, 2, 3, 4]}, {}],
)
def test_sweep_rejects_checkpoint_of_other_data_or_parameters(change, iris_values, tmp_path):
    sc.sweep(sc.fcm, iris_values, k=[2, 3], checkpoint=tmp_path / "c")
    original_bytes = (tmp_path / "c").read_bytes()
    iris_values[149, 3] += 0 if change else 1e-9
    with pytest.raises(ValueError, match="other data or parameters"):
        sc.sweep(sc.fcm, iris_values, **{"k": [2, 3]} | change, checkpoint=tmp_path / "c")
    assert (tmp_path / "c").read_bytes() == original_bytes


def test_sweep_rejects_and_preserves_non_checkpoint_file(iris_values, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="not a softclust checkpoint"):
        sc.sweep(sc.fcm, iris_values, k=[2], checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_sweep_resumes_format_1_checkpoint_with_default_ecm_parameters(iris_values, tmp_path, monkeypatch):
    expected = sc.sweep(sc.ecm, iris_values, k=[2, 3], alpha=1)
    monkeypatch.setattr(driver, "solve_problem", None)
    path = shutil.copy(Path(__file__).parents[1] / "stored" / "version-1" / "ecm-defaults.checkpoint", tmp_path)
    assert_allclose(sc.sweep(sc.ecm, iris_values, k=[2, 3], checkpoint=path).objective, expected.objective)


@pytest.mark.parametrize("n", [200, 2500])
def test_validity_matches_numpy_and_sklearn(n):
    x = naive.make_blobs(n, 5, 3)[0]
    fit = sc.fcm(x, 4, m=1.6)
    scores, u, v = sc.validity(x, fit), fit.partition.values, fit.centers.values
    d, margins = naive.compute_squared_distances(x, v), np.diff(np.sort(u)[:, -2:])[:, 0]
    assert_allclose(scores.fukuyama_sugeno, (u**1.6 * (d - naive.compute_squared_distances(x.mean(0)[None], v))).sum())
    assert_allclose(scores.min_center_distance**2, np.sort(naive.compute_squared_distances(v, v))[:, 1].min())
    assert_allclose(scores.calinski_harabasz, metrics.calinski_harabasz_score(x, fit.labels))
    assert_allclose(
        scores.fuzzy_silhouette,
        np.average(metrics.silhouette_samples(x, fit.labels, metric="sqeuclidean"), weights=margins),
    )


def test_validity_applies_weights_and_aligns_objects(iris, rng):
    table, repeat_counts, init = iris.features.to_pandas(), rng.integers(1, 4, 150), iris.features[::50]
    expected = sc.validity(
        table.values.repeat(repeat_counts, 0), sc.fcm(table.values.repeat(repeat_counts, 0), 3, init=init)
    )
    xr.testing.assert_allclose(sc.validity(table[::-1], sc.fcm(table, 3, weights=repeat_counts, init=init)), expected)
    with pytest.raises(ValueError, match="objects of the data and of the partition"):
        sc.validity(table[:100], sc.fcm(table, 3))


@pytest.mark.parametrize("p", [1, 2, 6])
@pytest.mark.parametrize("k", range(2, 13))
def test_choose_k_finds_true_k_on_separated_blobs(k, p):
    rng = np.random.default_rng([k, p])
    cells = rng.choice(int(np.ceil((3 * k) ** (1 / p))) ** p, k, replace=False)
    centers = 9.0 * np.column_stack(np.unravel_index(cells, [int(np.ceil((3 * k) ** (1 / p)))] * p))
    data = sc.datasets.gaussians(centers, 1, 50, seed=k).features
    for algorithm in (sc.fcm, sc.kmeans):
        best = sc.choose_k(data, sc.sweep(algorithm, data, k=range(1, 16)))
        assert best.k == k == best.sizes["cluster"]


def test_choose_k_finds_true_k_for_every_algorithm(algorithm):
    data = sc.datasets.gaussians([(0, 0), (9, 0), (0, 9), (9, 9)], 1, 50).features
    runs = sc.sweep(algorithm, data, k=range(2, 7))
    assert sc.choose_k(data, runs).k == sc.choose_k(data, runs, index="xie_beni").k == 4


def test_predict_accepts_reordered_subsets_and_rejects_incomplete_fit(iris):
    fit = sc.ecm(iris.features, 3)
    for reordered in (fit.sortby("subset"), sc.match(sc.sweep(sc.ecm, iris.features, k=[2, 3]), iris.labels).sel(k=3)):
        xr.testing.assert_allclose(
            sc.predict(reordered, iris.features).variable, remove_padding(reordered).partition.variable
        )
    for truncated in (fit.isel(subset=slice(1, None)), fit.isel(cluster=[0, 1])):
        with pytest.raises(ValueError, match="subsets must hold"):
            sc.predict(truncated, iris.features)
    with pytest.raises(ValueError, match="without drop=True"):
        sc.predict(sc.sweep(sc.fcm, iris.features, k=3, m=[1.5, 2]).sel(m=2, drop=True), iris.features)


def test_choose_k_accepts_1d_data_and_mixed_algorithm_sweep(iris_values):
    data = xr.DataArray(iris_values[:, 2], dims="object")
    runs = sc.sweep([sc.fcm, sc.rkm, sc.pcm], data, k=[2, 3])
    for name in ("fcm", "rkm", "pcm"):
        best = sc.choose_k(data, runs.sel(algorithm=name))
        assert_allclose(best.partition, getattr(sc, name)(data, best.k).partition, atol=1e-12)


def test_mixed_sweep_preserves_ecm_subsets(iris_values):
    runs, fit = sc.sweep([sc.fcm, sc.ecm], iris_values, k=[3, 4]), sc.ecm(iris_values, 3)
    selected = runs.sel(algorithm="ecm", k=3)
    assert (selected.cardinality.sel(subset=fit.subset) == fit.cardinality).all()
    assert abs(sc.predict(selected, iris_values) - fit.partition).max() < 1e-12


UNARY_FUNCTION_NAMES = [
    "partition",
    "belief",
    "plausibility",
    "pignistic",
    "margin",
    "to_hard",
    "to_fuzzy",
    "to_rough",
    "to_credal",
]


@pytest.mark.parametrize("lazy", [False, True])
def test_mixed_sweep_point_matches_direct_call_in_every_function(algorithm, lazy, iris):
    data = iris.features.chunk(object=60) if lazy else iris.features
    runs, fit = sc.sweep(list(sc.ALGORITHMS), data, k=3), algorithm(data, 3)
    point = runs.sel(algorithm=algorithm.__name__)
    for variant in (point, point.partition, runs.sel(algorithm=algorithm.__name__, drop=True)):
        assert sc.kind(variant) == sc.kind(fit)
        for name in UNARY_FUNCTION_NAMES:
            assert_array_equal(getattr(sc, name)(variant), getattr(sc, name)(fit), err_msg=name)
        direct_result = (
            fit if isinstance(variant, xr.Dataset) else fit.partition
        )  # Only a fit has labels that break ties.
        xr.testing.assert_equal(sc.compare(iris.labels, variant), sc.compare(iris.labels, direct_result))
    assert sc.to_frame(point).equals(sc.to_frame(fit))
    xr.testing.assert_equal(sc.validity(data, point), sc.validity(data, fit))
    xr.testing.assert_equal(remove_padding(point).reset_coords().compute(), fit.compute())
    assert_array_equal(sc.plausibility(sc.match(point, iris.labels)), sc.plausibility(sc.match(fit, iris.labels)))


def test_functions_on_mixed_sweep_match_individual_fits(iris):
    runs = sc.sweep([sc.pcm, sc.ecm, sc.rkm, sc.fcm], iris.features, k=[2, 3])
    scores, matched = sc.compare(iris.labels, runs), sc.match(runs, iris.labels)
    for name in runs.algorithm.values:
        fit, selection = getattr(sc, name)(iris.features, 2), {"algorithm": name, "k": 2}
        for function in (sc.margin, sc.to_fuzzy, sc.to_rough, sc.to_credal):
            assert_allclose(
                function(runs).sel(selection).reindex_like(function(fit)).fillna(0), function(fit), atol=1e-15
            )
        for index, value in sc.compare(iris.labels, fit).items():
            assert scores[index].sel(selection) == pytest.approx(float(value), abs=1e-12)
        expected = sc.plausibility(sc.match(fit, iris.labels))
        assert_allclose(sc.plausibility(matched.sel(selection)).reindex_like(expected), expected, atol=1e-15)
    assert scores.qf.sel(algorithm="ecm").isnull().all() and sc.kind(runs) == "credal"
    assert sc.consensus(runs).shape == (150, 3)
    assert sc.contingency(iris.labels, runs.sel(algorithm=["pcm", "fcm"])).shape == (2, 2, 3, 3)


def test_sweep_rejects_too_many_fits(iris_values):
    with pytest.raises(sc.TooLargeError, match="1,000,000,000,000 fits"):
        sc.sweep(sc.fcm, iris_values, k=2, seed=range(10**12))


@pytest.mark.parametrize("name", ["kmeans", "fcm", "rkm", "pcm", "ecm", "gk", "pfcm"])
def test_sweep_resumes_format_1_checkpoint(name, iris_values, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "solve_problem", None)
    path = shutil.copy(Path(__file__).parents[1] / "stored" / "version-1" / f"{name}.checkpoint", tmp_path)
    runs = sc.sweep(name, iris_values[::5], k=[2, 3], checkpoint=path)
    for index, centers, *_ in map(json.loads, Path(path).read_text().splitlines()[1:]):
        assert_array_equal(runs.centers[index, : len(centers)], centers)


def test_sweep_completes_partial_format_1_checkpoint_with_options(iris_values, tmp_path):
    stored_lines = (Path(__file__).parents[1] / "stored" / "version-1" / "options.checkpoint").read_text().splitlines()
    (tmp_path / "c").write_text("\n".join([*stored_lines[:5], ""]))
    options = {"m": ["auto", 1.5], "standardize": [False, True], "feature_weights": [1, 2, 3, 4]}
    options |= {"weights": np.arange(30) % 3 + 1.0, "init": iris_values[::50], "checkpoint": tmp_path / "c"}
    first, second = (sc.sweep([sc.pcm, sc.ecm], iris_values[::5], k=3, **options) for _ in range(2))
    xr.testing.assert_identical(first, second)
    assert len((tmp_path / "c").read_text().splitlines()) == 9


@pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")
def test_sweep_rejects_checkpoint_with_other_missing_policy(iris_values, tmp_path):
    data = np.array(iris_values)
    data[::3, 2] = np.nan
    sc.sweep(sc.fcm, data, k=[2, 3], missing="drop", checkpoint=tmp_path / "c")
    with pytest.raises(ValueError, match="other data or parameters"):
        sc.sweep(sc.fcm, data, k=[2, 3], checkpoint=tmp_path / "c")
