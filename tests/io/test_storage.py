"""Lossless NetCDF and Zarr round trips, and the guarantees of `save` and `load` for every file format."""

import datetime as dt
import json
import os
import sys
from contextlib import suppress
from decimal import Decimal
from zoneinfo import ZoneInfo

import dask
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from dateutil import tz

import softclust as sc
from softclust.io.storage import check_save_path

SUFFIXES = [".nc", ".zarr", ".csv", ".tsv", ".parquet", ".xlsx", ".tif"]


@pytest.fixture(params=[".nc", ".zarr"])
def round_trip(request, tmp_path):
    def save_and_load(result, chunks=None, **options):
        sc.save(result, tmp_path / f"result{request.param}", **options)
        return sc.load(tmp_path / f"result{request.param}", chunks=chunks)

    return save_and_load


@pytest.fixture
def raster(iris_values):
    coords = {"y": np.arange(10.0)[::-1], "x": np.arange(15.0)}
    return xr.DataArray(iris_values.reshape(10, 15, 4), coords, ("y", "x", "band"))


def assert_identical_with_dtypes(loaded, saved):
    xr.testing.assert_identical(loaded, saved)
    for name in [*saved.coords, *getattr(saved, "data_vars", ())]:
        assert loaded[name].dtype == saved[name].dtype, name
    assert {name: index.dtype for name, index in loaded.indexes.items()} == {
        name: index.dtype for name, index in saved.indexes.items()
    }


def test_save_round_trips_fits_sweeps_and_scores(algorithm, iris, round_trip):
    fit = algorithm(iris.features, 3, seed=None)
    runs = sc.sweep(algorithm, iris.features, k=[2, 3], standardize=[False, True])
    comparison = sc.compare(iris.labels, runs)  # `load` returns this subclass as an xr.Dataset.
    scores = xr.Dataset(comparison.data_vars, comparison.coords), sc.credal_rand(runs, fit)
    for result in (fit, runs, fit.partition, sc.match(fit, iris.labels), *scores):
        assert_identical_with_dtypes(round_trip(result, compress=True), result)
    xr.testing.assert_identical(sc.predict(round_trip(fit), iris.features), fit.partition)


def test_xarray_opens_saved_file_and_load_reads_its_selection(iris, tmp_path):
    runs = sc.sweep(sc.fcm, iris.features, k=[2, 3])
    for name in ("runs.zarr", "runs.nc"):
        sc.save(runs, tmp_path / name)
        with xr.open_dataset(tmp_path / name) as dataset:
            assert dataset.attrs["softclust_format"] == 2 and dataset.partition.equals(runs.partition)
            dataset.sel(k=3).drop_encoding().to_netcdf(tmp_path / "one.nc")
        xr.testing.assert_identical(sc.load(tmp_path / "one.nc"), runs.sel(k=3))


def test_load_reads_externally_modified_netcdf(iris_values, tmp_path):
    sc.save(sc.fcm(iris_values, 2), tmp_path / "fit.nc")
    with netCDF4.Dataset(tmp_path / "fit.nc", "a") as file:
        file["centers"][0, 0] = 4.5
    assert sc.load(tmp_path / "fit.nc").centers[0, 0] == 4.5


DAYS = pd.date_range("2020-03-26", periods=6)
INDEXES = {
    "levels": pd.MultiIndex.from_product([["a", "b"], range(3)], names=["site", "visit"]),
    "unnamed levels": pd.MultiIndex.from_product([["a", "b"], range(3)]),
    "special level names": pd.MultiIndex.from_arrays(
        [list("aabbcc"), DAYS, range(6)], names=["Order/Item ID", "# id", "a b"]
    ),
    "typed levels": pd.MultiIndex.from_arrays([DAYS.to_period("D"), DAYS.tz_localize("Asia/Tokyo")], names=["p", "t"]),
    "categories": pd.CategoricalIndex(list("uvwxyz"), list("zyxwvut"), ordered=True),
    "bins": pd.CategoricalIndex(pd.cut(np.arange(6), 6)),
    "mixed": pd.Index([(1, (2, 3)), (1, 3), "c", 4, 5.5, None], tupleize_cols=False),
    "named zone": DAYS.tz_localize("Europe/Paris"),
    "zoneinfo": DAYS.tz_localize(ZoneInfo("Europe/Paris")),
    "dateutil offset": DAYS.tz_localize(tz.tzoffset(None, 3600)),
    "dateutil utc": DAYS.tz_localize(tz.tzutc()),
    "offset": DAYS.tz_localize("+05:30"),
    "nanoseconds": pd.date_range("2020-01-01", periods=6, freq="1000000007ns"),
    "years outside ns range": pd.Index(np.array(["1200", "1500", "1600", "2000", "2500", "NaT"], "M8[s]")),
    "durations": pd.to_timedelta([1, 2, 3, 4, 5, None], "ms"),
    "periods": pd.period_range("2020Q1", periods=6, freq="Q-MAR"),
    "intervals": pd.interval_range(0, 3, 6, closed="left"),
    "dates": pd.Index(DAYS.date),
    "clock times": pd.Index([dt.time(hour) for hour in range(6)]),
    "decimals": pd.Index([Decimal(n) / 10 for n in range(6)]),
    "beyond int64": pd.Index([2**70 + n for n in range(6)]),
    "unsigned": pd.Index([2**64 - 1 - n for n in range(6)]),
    "nullable": pd.Index([2**60 + 1, 2, 3, 4, 5, None], dtype="Int64"),
    "text": pd.Index(["007", "NA", "=1+1", "", "é", "nan"], name="Customer ID"),
    "text with NaN": pd.Index(["a", "b", np.nan, "c", "d", "e"]),
    "control characters": pd.Index(["a\0b", "\ud800", "\n", " x ", "y", "z"], dtype=object),
    "bytes": pd.Index([b"\xff", b"a", b"b", b"c", b"d", b""]),
    "360 days": xr.date_range("2000-02-27", periods=6, calendar="360_day"),
    "cftime": xr.date_range("2000-02-27", periods=6, use_cftime=True),
}
with suppress(AttributeError):  # pandas 2 does not support the time zones of the newest dateutil.
    INDEXES["dateutil"] = DAYS.tz_localize(tz.gettz("America/New_York"))


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_save_round_trips_every_index_type(index, round_trip, rng):
    fit = sc.fcm(pd.DataFrame(rng.normal(size=(6, 2)), index), 2)
    loaded = round_trip(fit)
    assert_identical_with_dtypes(loaded, fit)
    assert list(map(repr, loaded.indexes["object"])) == list(map(repr, fit.indexes["object"]))


@pytest.mark.parametrize("name", ["Customer ID", "Order/Item ID", "# id", " id ", "温度", "e\u0301", "K", "x" * 300])
def test_save_round_trips_arbitrary_names(name, iris_values, round_trip):
    ids = [f"c{n}" for n in range(150)]
    fit = sc.fcm(iris_values, 2).assign_coords({name: ("object", ids), "Customer_ID": ("object", ids[::-1])})
    loaded = round_trip(fit)
    assert_identical_with_dtypes(loaded, fit)
    pd.testing.assert_frame_equal(sc.to_frame(loaded), sc.to_frame(fit))
    array = xr.DataArray([1.0, 2.0], {name: [3, 4]}, [name], name=name)
    assert_identical_with_dtypes(round_trip(array), array)


@pytest.mark.parametrize(
    "attrs",
    [
        {"units": "days since planting"},
        {"units": "months since 2000-01-01", "calendar": "360_day"},
        {"units": "days since 2000-01-01"},
        {"units": "days"},
        {"scale_factor": 0.1, "add_offset": 3},
        {"_FillValue": 1, "missing_value": 2, "valid_range": [0, 1], "_Unsigned": "true"},
        {"coordinates": "a", "dtype": "bool", "bounds": "a", "NAME": "x", "a/b": 1, 3: 4, "softclust_notes": "{"},
        {"checked": True, "source": None, "notes": {"a": (1, 2)}, "one": [1], "none": [], "text": "", "big": 2**100},
        {"array": np.eye(2), "single": np.float32(0.1), "when": pd.Timestamp("2020"), "words": ["a", "b"], "x": np.inf},
    ],
)
def test_save_round_trips_attributes_without_decoding_values(attrs, round_trip):
    result = xr.Dataset({"a": ("t", [1.0, 2.0, 3.0], attrs)}, {"t": ("t", [0, 1, 2], attrs)}, attrs)
    for loaded in (round_trip(result), round_trip(result.chunk(), chunks={})):
        assert_identical_with_dtypes(loaded.compute(), result)
        assert {name: type(value) for name, value in loaded.a.attrs.items()} == {n: type(v) for n, v in attrs.items()}


def test_save_round_trips_every_variable_dtype(round_trip):
    result = xr.Dataset(
        {
            "history": (("run", "iteration"), [[3.0, np.nan], [np.inf, -0.0]]),
            "labels": ("run", np.array(["new", np.nan], object)),
            "small": ("run", np.array([1, 2], "f2")),
            "swapped": ("run", np.array([1, 2], ">i4")),
            "complex": ("run", [1j, 2]),
            "fill": ("run", [9.969209968386869e36, 0]),
            "flags": ("run", [True, False]),
            "empty": ("nothing", np.zeros(0)),
            "no text": ("nothing", np.zeros(0, object)),
            "word": "",
        },
        {"names": (("run", "iteration"), [["a", ""], ["b", "ccc"]]), "m": ("run", np.array(["auto", 1.5], object))},
    )
    assert_identical_with_dtypes(round_trip(result), result)
    assert_identical_with_dtypes(round_trip(result.chunk(run=1), chunks=1).compute(), result)


def test_save_warns_and_converts_unserializable_attribute_to_string(round_trip):
    with pytest.warns(UserWarning, match="saved as text"):
        assert round_trip(xr.Dataset(attrs={"metric": len})).attrs == {"metric": str(len)}


def test_save_does_not_truncate_strings_after_concat(round_trip):
    short_named, long_named = (sc.qf([0, 0, 1], [0, 1, 1], sparsity=[name]) for name in ("gini", "kurtosis"))
    concatenated = xr.concat([round_trip(short_named), long_named], "sparsity")
    assert round_trip(concatenated).sparsity.values.tolist() == ["gini", "kurtosis"]


def test_save_overwrites_open_netcdf_file(iris_values, tmp_path):
    fit_k2, fit_k3, path = sc.fcm(iris_values, 2), sc.fcm(iris_values, 3), tmp_path / "fit.nc"
    sc.save(fit_k2, path)
    lazy_result = sc.load(path, chunks={})
    with xr.open_dataset(path):
        sc.save(fit_k3, path)
        xr.testing.assert_identical(sc.load(path), fit_k3)
        xr.testing.assert_identical(sc.load(path, chunks={"object": 40}).compute(), fit_k3)
    with pytest.raises(ValueError, match="replaced"):
        lazy_result.compute()
    sc.save(sc.load(path, chunks=50), path)
    xr.testing.assert_identical(sc.load(path), fit_k3)


def test_lazy_result_raises_after_zarr_store_is_replaced(iris_values, tmp_path):
    fit, path = sc.fcm(iris_values, 2), tmp_path / "fit.zarr"
    sc.save(fit, path)
    lazy_result = sc.load(path, chunks={})
    sc.save(lazy_result.isel(object=slice(None, None, -1)), path)
    with pytest.raises(ValueError, match="replaced"):
        lazy_result.compute()


def read_file_contents(path):
    return {file: file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_interrupted_save_preserves_existing_file(suffix, raster, tmp_path):
    def raise_interrupt(chunk):
        raise KeyboardInterrupt

    partition, path = sc.fcm(raster, 2).partition, tmp_path / f"fit{suffix}"
    sc.save(partition, path)
    original_contents = read_file_contents(path)
    with pytest.raises(KeyboardInterrupt):
        sc.save(partition.copy(data=partition.chunk().data.map_blocks(raise_interrupt, meta=partition.values)), path)
    assert read_file_contents(path) == original_contents and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_FSIZE and /proc")
def test_write_error_or_process_exit_preserves_existing_file_without_descriptor_leak(python, tmp_path):
    python(f"""
import os, resource, numpy as np, pytest, xarray as xr, softclust as sc
os.chdir({str(tmp_path)!r})
p = xr.DataArray(np.random.default_rng(0).dirichlet([1, 1], (100, 100)), dims=("y", "x", "cluster"))
names = ["fit" + suffix for suffix in {SUFFIXES}]
for name in names:
    sc.save(p[:2, :2], name)
for name in names:
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
    with pytest.raises(OSError):
        sc.save(p, name)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert sorted(os.listdir()) == sorted(names)
    assert not [fd for fd in os.listdir("/proc/self/fd") if ".part" in os.path.realpath("/proc/self/fd/" + fd)], name
os.fsync = lambda file: os._exit(0)
sc.save(p, "fit.nc")
""")
    assert all(sc.partition(sc.load(tmp_path / f"fit{suffix}")).shape == (2, 2, 2) for suffix in SUFFIXES)


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX groups")
@pytest.mark.parametrize(("name", "mode"), [("fit.nc", 0o640), ("fit.tif", 0o640), ("fit.zarr", 0o750)])
def test_save_preserves_file_mode_and_group(name, mode, raster, tmp_path):
    path = tmp_path / name
    sc.save(sc.fcm(raster, 2), path)
    group = 4242 if os.geteuid() == 0 else os.getgroups()[-1]
    os.chown(path, -1, group)
    path.chmod(mode)
    sc.save(sc.fcm(raster, 3), path)
    assert (path.stat().st_mode & 0o777, path.stat().st_gid) == (mode, group)


def test_check_output_and_save_reject_invalid_paths(tmp_path, monkeypatch):
    (tmp_path / "photos.zarr").mkdir()
    (tmp_path / "photos.zarr" / "cat.jpg").write_text("cat")
    (tmp_path / "file.zarr").write_text("mine")
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    for name, error, message in [
        ("fit.json", ValueError, "must end in"),
        ("fit", ValueError, "must end in"),
        ("missing/fit.nc", FileNotFoundError, "directory .* does not exist"),
        ("photos.zarr", FileExistsError, "not a Zarr store"),
        ("file.zarr", NotADirectoryError, "is a file"),
        ("fit.xlsx", ImportError, r"softclust\[excel\]"),
    ]:
        with pytest.raises(error, match=message):
            check_save_path(tmp_path / name)
        with pytest.raises(error, match=message):
            sc.save(sc.partition([0, 1]), tmp_path / name)
    assert {path.name for path in tmp_path.rglob("*")} == {"photos.zarr", "cat.jpg", "file.zarr"}


def test_load_rejects_unrelated_files_and_newer_format(tmp_path):
    for suffix in SUFFIXES:
        for text in ("", "a,b\nc,d\n"):
            (tmp_path / f"text{suffix}").write_text(text)
            with pytest.raises(ValueError, match="is not a"):
                sc.load(tmp_path / f"text{suffix}")
    xr.Dataset(attrs={"softclust_format": 3}).to_netcdf(tmp_path / "later.nc")
    with pytest.raises(ValueError, match="format 3.*upgrade"):
        sc.load(tmp_path / "later.nc")


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".parquet", ".xlsx", ".tif"])
def test_load_rejects_bit_flip_or_returns_identical_result(suffix, raster, tmp_path, rng):
    path = tmp_path / f"fit{suffix}"
    sc.save(sc.fcm(raster, 2).assign_attrs(note="mine"), path)
    saved, rejected_count = sc.load(path), 0
    for file, original_bytes in read_file_contents(path).items():
        size = len(original_bytes)
        offsets = (
            rng.integers(size, size=2)
            if path.is_dir() and file.name != ".zmetadata"
            else [*rng.integers(size, size=100), *range(size - 26, size)]
        )
        for offset in offsets:
            corrupted = bytearray(original_bytes)
            corrupted[offset] ^= 1 << rng.integers(8)
            file.write_bytes(corrupted)
            try:
                loaded = sc.load(path)
            except ValueError:
                rejected_count += 1
            else:
                xr.testing.assert_identical(loaded, saved)
        file.write_bytes(original_bytes)
    assert rejected_count > 50


def test_load_rejects_missing_zarr_chunk(iris_values, tmp_path):
    sc.save(sc.fcm(iris_values, 2), tmp_path / "fit.zarr")
    (tmp_path / "fit.zarr" / "partition" / "0.0").unlink()
    with pytest.raises(ValueError, match="damaged: partition/0.0"):
        sc.load(tmp_path / "fit.zarr")
    zarr.consolidate_metadata(tmp_path / "fit.zarr")  # Reconsolidating marks the deletion as intentional.
    assert sc.load(tmp_path / "fit.zarr").partition.isnull().all()


def test_load_rejects_unknown_type_tag_and_pickle_codec(tmp_path):
    notes = json.dumps({"os.system": ["true"]})
    xr.Dataset(attrs={"softclust_format": 2, "softclust_notes": notes}).to_netcdf(tmp_path / "odd.nc")
    with pytest.raises(ValueError, match="unknown type"):
        sc.load(tmp_path / "odd.nc")
    xr.Dataset({"a": ("x", [1.0])}).to_zarr(tmp_path / "odd.zarr", zarr_format=2, consolidated=False)
    metadata = tmp_path / "odd.zarr" / "a" / ".zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"compressor": {"id": "pickle"}}))
    with pytest.raises(ValueError, match="pickle"):
        sc.load(tmp_path / "odd.zarr")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_save_computes_lazy_result_once_and_matches_eager_result(suffix, raster, tmp_path, monkeypatch):
    def record_chunk(chunk):
        chunks.append(chunk.shape)
        return chunk

    monkeypatch.setattr("softclust.io.streaming._VALUES_PER_WRITE", 100)
    with pytest.warns(UserWarning, match="no values"):
        fit = sc.pfcm(raster.where(raster.y < 5), 3)  # Some write chunks are entirely masked.
    lazy, chunks = fit.chunk(y=(3, 1, 6), x=8), []
    lazy["partition"].data = lazy["partition"].data.map_blocks(record_chunk, meta=np.empty((0, 0, 0)))
    sc.save(lazy, tmp_path / f"lazy{suffix}")
    sc.save(fit, tmp_path / f"whole{suffix}")
    xr.testing.assert_identical(sc.load(tmp_path / f"lazy{suffix}"), sc.load(tmp_path / f"whole{suffix}"))
    assert len(chunks) == 6 and lazy.partition.chunks and len(list(tmp_path.iterdir())) == 2


def test_save_and_load_support_dask_process_scheduler(iris_values, tmp_path):
    fit = sc.fcm(iris_values, 2)
    sc.save(fit, tmp_path / "first.nc")
    with dask.config.set(scheduler="processes", num_workers=1):
        sc.save(sc.load(tmp_path / "first.nc", chunks={"object": 75}), tmp_path / "second.nc")
    xr.testing.assert_identical(sc.load(tmp_path / "second.nc"), fit)


@pytest.mark.skipif(sys.platform != "linux", reason="requires fork")
def test_save_and_load_are_thread_safe_and_fork_safe(python, tmp_path):
    python(f"""
import multiprocessing, os, numpy as np, xarray as xr, softclust as sc
from concurrent.futures import ThreadPoolExecutor
from softclust.io.netcdf import open_netcdf
os.chdir({str(tmp_path)!r})
p = xr.DataArray(np.random.default_rng(0).dirichlet([1, 1], (9, 9)), {{"cluster": ["a", "b"]}}, ("y", "x", "cluster"))

def save_and_verify(name):
    sc.save(p, name)
    np.testing.assert_allclose(sc.partition(sc.load(name)), p)
    if name.endswith(".nc"):
        np.testing.assert_allclose(sc.load(name, chunks=3), p)
        with open_netcdf(name) as dataset:
            np.testing.assert_allclose(dataset["values"].transpose(*p.dims), p)

with ThreadPoolExecutor(8) as pool:
    list(pool.map(save_and_verify, [f"{{n}}{{suffix}}" for n in range(4) for suffix in {SUFFIXES}] + [f"x{{n}}.nc" for n in range(24)]))
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map_async(save_and_verify, ["child" + suffix for suffix in {SUFFIXES}]).get(120)
""")
