"""Chunked data, on Dask's threaded scheduler and on two worker processes."""

import os
import tracemalloc
from contextlib import contextmanager, nullcontext

import dask
import dask.array as da
import naive
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose

import softclust as sc
from softclust.comparison import pair_sums

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")


@contextmanager
def start_two_worker_client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as local_cluster, Client(local_cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def shared_client():
    with start_two_worker_client() as client:
        yield client


@pytest.fixture
def disposable_client():
    with start_two_worker_client() as client, client.as_current():
        yield client


@pytest.fixture(params=["threads", "processes"])
def scheduler(request):
    client = None if request.param == "threads" else request.getfixturevalue("shared_client")
    with dask.config.set(scheduler=client or "threads"), client.as_current() if client else nullcontext():
        yield


@pytest.fixture
def data():
    x, _, initial_centers = naive.make_blobs(24_000, 4, 3, spacing=6)
    x[1000:3000] = x[-5, 1] = np.nan
    in_memory = xr.DataArray(x, dims=("object", "feature"))
    return in_memory, in_memory.chunk(object=(1000, 2000, 7, 20_993), feature=3), initial_centers


def raise_on_compute(*args, **keywords):
    raise AssertionError("a lazy operation invoked the Dask scheduler")


def test_chunked_fit_equals_in_memory_fit(algorithm, data, scheduler, rng):
    in_memory, chunked, initial_centers = data
    options = {"init": initial_centers, "standardize": True, "weights": rng.random(24_000), "max_iter": 12}
    lazy, fit = algorithm(chunked, 3, **options), algorithm(in_memory, 3, **options)
    assert lazy.partition.chunks and lazy.labels.chunks
    xr.testing.assert_allclose(lazy.compute(), fit, rtol=1e-9, atol=1e-9)


def test_fit_recovers_clusters_in_chunked_raster_with_sorted_rows(algorithm):
    x = sc.datasets.gaussians(12 * np.eye(5), 1, 4000).features.values
    bands = xr.Dataset({f"b{f}": (("y", "x"), x[:, f].reshape(100, 200)) for f in range(5)}).chunk(y=30, x=70)
    fit = algorithm(bands, 5)
    assert fit.partition.dims[:2] == ("y", "x")
    assert sc.adjusted_rand(np.repeat(np.arange(5), 4000), fit.labels) > 0.99


def test_predictions_and_conversions_are_lazy_and_lazy_fit_saves(algorithm, data, tmp_path):
    in_memory, chunked, initial_centers = data
    fit = algorithm(chunked, 3, init=initial_centers)
    with dask.config.set(scheduler=raise_on_compute):
        predicted = sc.predict(fit, chunked)
        results = {
            name: getattr(sc, name)(predicted)
            for name in ("to_hard", "to_fuzzy", "to_possibilistic", "to_rough", "margin")
        }
    results |= {name: getattr(sc, name)(predicted) for name in ("to_credal", "belief", "pignistic")}
    for name, result in results.items():
        assert result.chunks
        xr.testing.assert_allclose(result.compute(), getattr(sc, name)(sc.predict(fit, in_memory)))
    sc.save(fit, tmp_path / "fit.nc")
    xr.testing.assert_identical(sc.load(tmp_path / "fit.nc"), fit.compute())


def test_fit_and_save_never_gather_the_full_array(tmp_path):
    noise = da.random.default_rng(0).normal(size=(4_000_000, 8), chunks=(50_000, 8))
    sc.fcm(noise[:100_000], 2, max_iter=2)
    tracemalloc.start()
    sc.save(sc.fcm(noise + 6 * (noise[:, :1] > 0), 2, max_iter=2), tmp_path / "fit.nc")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < noise.nbytes / 3


@pytest.mark.parametrize(
    "kinds", [("hard", "hard"), ("hard", "fuzzy"), ("fuzzy", "fuzzy"), ("possibilistic", "fuzzy"), ("credal", "rough")]
)
def test_chunked_indices_equal_in_memory_indices(kinds, scheduler, rng):
    u, v = (naive.make_random_partition(kind, 300, 3, rng) for kind in kinds)
    u[100:150] = np.nan
    lazy = u.chunk(object=(100, 50, 150)), v.chunk(object=77)
    xr.testing.assert_allclose(
        sc.compare(*lazy, variant=["anderson", "quere"]), sc.compare(u, v, variant=["anderson", "quere"])
    )
    xr.testing.assert_allclose(
        sc.credal_rand(lazy[0], v, variant="consistency"), sc.credal_rand(u, v, variant="consistency")
    )


def test_lazy_sweep_validity_and_contingency_equal_in_memory_results(data, scheduler, tmp_path):
    in_memory, chunked, initial_centers = data
    lazy, runs = (
        sc.sweep(sc.ecm, x, k=3, init=initial_centers, subsets=["simple", "all"], max_iter=3)
        for x in (chunked, in_memory)
    )
    sc.save(lazy, tmp_path / "runs.nc")
    xr.testing.assert_allclose(sc.load(tmp_path / "runs.nc"), runs)
    xr.testing.assert_allclose(sc.validity(chunked, lazy), sc.validity(in_memory, runs))
    string_labels = xr.DataArray(np.array(["a", "b", "c"])[np.arange(24_000) % 3], dims="object")
    xr.testing.assert_allclose(
        sc.contingency(string_labels.chunk(5000), lazy.labels), sc.contingency(string_labels, runs.labels)
    )


def test_rand_samples_objects_of_large_chunked_partitions(rng, monkeypatch):
    u = rng.dirichlet([0.3] * 3, 150_000)
    v = 0.9 * u + 0.1 * rng.dirichlet([0.3] * 3, len(u))
    expected = sc.rand(u, v)
    monkeypatch.setattr(pair_sums, "_MAX_LOADED_OBJECTS", 2**17)
    actual = sc.rand(da.from_array(u, (40_000, 3)), da.from_array(v, (40_000, 3)))
    assert actual.standard_error < 1e-4 and abs(actual - expected) < 4 * actual.standard_error + 1e-5


def test_invalid_values_in_chunked_data_raise_value_error(data):
    in_memory, chunked, _ = data
    fit = sc.fcm(in_memory, 3)
    with pytest.raises(ValueError, match="infinite"):
        sc.fcm(chunked.where(chunked.object != 23_000, np.inf), 3)
    with pytest.raises(ValueError, match="infinite"):
        sc.predict(fit, chunked.where(chunked.object != 23_000, np.inf)).compute()
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        sc.to_hard(fit.partition.chunk(object=5000) * 2).compute()


def test_distributed_sweep_scatters_data_once(shared_client, iris_values, tmp_path, monkeypatch):
    scatter_calls, scatter = [], shared_client.scatter
    monkeypatch.setattr(
        shared_client, "scatter", lambda *args, **options: scatter_calls.append(1) or scatter(*args, **options)
    )
    options = {"k": range(2, 6), "standardize": [False, True], "weights": np.arange(150) % 3}
    distributed_runs = sc.sweep(
        [sc.fcm, sc.gk], iris_values, **options, client=shared_client, checkpoint=tmp_path / "c"
    )
    xr.testing.assert_identical(distributed_runs, sc.sweep([sc.fcm, sc.gk], iris_values, **options))
    xr.testing.assert_identical(
        sc.sweep(sc.fcm, iris_values, k=[2, 3], client=shared_client), sc.sweep(sc.fcm, iris_values, k=[2, 3])
    )
    assert len(scatter_calls) == 2


@pytest.mark.parametrize("persist", [False, True])
def test_fit_is_unchanged_when_worker_is_killed(disposable_client, data, persist, monkeypatch):
    client, (in_memory, chunked, initial_centers) = disposable_client, data
    if persist:
        chunked = client.persist(in_memory.chunk(object=3000))
        wait(chunked)
    worker_pid, calls = next(iter(client.run(os.getpid).values())), []

    def kill_worker_on_third_pass(self, steps=1):
        calls.append(1)
        if len(calls) == 3:
            os.kill(worker_pid, 9)

    expected = sc.fcm(in_memory, 3, init=initial_centers)
    monkeypatch.setattr("softclust.utils.progress.Progress.add_steps", kill_worker_on_third_pass)
    with dask.config.set(scheduler=client):
        assert_allclose(sc.fcm(chunked, 3, init=initial_centers).partition, expected.partition, atol=1e-9)
    assert len(calls) > 3
