"""NetCDF, Zarr and GeoTIFF, and arrays with more than two axes or with masks."""

import json
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import softclust as sc
from softclust.cli import main
from softclust.data.conversion import to_table
from softclust.io import grids

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")

PACKING_ATTRIBUTES = {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)}


@pytest.fixture(params=["in memory", "streamed"])
def read_mode(request, monkeypatch):
    monkeypatch.setattr(grids, "MIN_STREAMED_BYTES", 0 if request.param == "streamed" else 1e9)


@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("f4", {}),
        ("f8", {}),
        ("i2", {}),
        ("u2", PACKING_ATTRIBUTES),
        ("i4", PACKING_ATTRIBUTES),
        ("f4", PACKING_ATTRIBUTES),
        ("f4", PACKING_ATTRIBUTES | {"valid_range": np.float32([2, 7])}),
        (">i2", {}),
        ("i2", {"_Unsigned": "true"}),
        ("f4", {"valid_range": np.float32([2, 7])}),
        ("f8", {"valid_min": 3.0}),
        ("i4", {"valid_max": np.int32(6)}),
        ("i2", PACKING_ATTRIBUTES | {"valid_range": np.int16([2, 7])}),
        ("i2", {"scale_factor": -2.0, "valid_min": np.int16(2)}),
    ],
)
def test_read_masks_netcdf_like_netcdf4(dtype, attributes, tmp_path, read_mode):
    path = tmp_path / "a.nc"
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 12)
        variable = file.createVariable("v", dtype, "x", endian="big" if dtype.startswith(">") else "native")
        variable[:10] = np.arange(10)  # The last two elements keep the default fill value.
        variable.setncatts(attributes)
    with netCDF4.Dataset(path) as file:
        expected = file["v"][:].astype(float).filled(np.nan)
    expected[10:] = np.nan  # Older netCDF4 versions do not mask these for unsigned types.
    assert_allclose(sc.read(path)["v"], expected, rtol=1e-6)
    with xr.open_dataset(path) as dataset:
        for data in (dataset, dataset["v"], dataset.chunk()):
            assert_allclose(to_table(data).values[:, 0], expected, rtol=1e-6)


def test_valid_range_masks_values_unless_stale_after_arithmetic():
    kelvins = xr.DataArray([280.0, 290, 285, 300, 999], attrs={"valid_range": [200, 330]})
    assert np.isnan(to_table(kelvins).values).sum() == 1
    assert not np.isnan(to_table((kelvins - 273).assign_attrs(kelvins.attrs)).values).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("nodata", "cell"), [(-3.4e38, -3.4e38), (-3.4e38, np.finfo("f4").min), (-3.40282e38, -3.4e38), (-9999.9, -9999.9)]
)
def test_nodata_is_masked_despite_rounding(nodata, cell, dtype):
    band = xr.DataArray(np.float32([1, cell, 2]).astype(dtype), attrs={"nodata": nodata})
    assert_array_equal(to_table(band).values[:, 0], [1, np.nan, 2])


@pytest.mark.parametrize("units", ["months since 2000-01-01", "days since 2000-01-01"])
def test_single_time_series_variable_requires_feature_dim(units, tmp_path, rng, capsys):
    time = ("time", np.arange(6), {"units": units})
    path = str(tmp_path / "a.nc")
    xr.Dataset({"sst": (("time", "lat", "lon"), rng.normal(size=(6, 4, 5)))}, {"time": time}).to_netcdf(path)
    assert sc.read(path).time.dtype.kind == ("M" if "days" in units else "i")
    assert main(["cluster", path, "-k", "2"]) == 1 and "--feature-dim" in capsys.readouterr().err
    with pytest.raises(ValueError, match="feature_dim"):
        sc.fcm(sc.read(path), 2)
    for dim, count in (("time", 20), ("none", 120)):
        assert main(["cluster", path, "-k", "2", "--feature-dim", dim]) == 0
        assert f"Objects: {count}\n" in capsys.readouterr().out


def test_read_and_cluster_command_accept_zarr(tmp_path, iris, read_mode):
    pytest.importorskip("zarr")
    path = tmp_path / "iris.zarr"
    iris[["features"]].drop_vars("feature").to_zarr(path, consolidated=False)
    assert_array_equal(sc.read(path)["features"], iris.features)
    assert main(["cluster", str(path), "-k", "3"]) == 0
    assert main(["cluster", str(path), "-k", "3", "-o", str(path / "fit.nc")]) == 1


def test_read_rejects_zarr_store_with_pickle_codec(tmp_path, iris):
    pytest.importorskip("zarr")
    iris[["features"]].to_zarr(tmp_path / "a.zarr", zarr_format=2, consolidated=False)
    metadata_path = tmp_path / "a.zarr" / "features" / ".zarray"
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(ValueError, match="codec"):
        sc.read(tmp_path / "a.zarr")


def test_read_netcdf_is_thread_safe(tmp_path, iris):
    paths = [tmp_path / f"{number}.nc" for number in range(8)]
    for path in paths:
        iris.to_netcdf(path)
    with ThreadPoolExecutor(4) as pool:
        assert all(dataset.equals(iris) for dataset in pool.map(sc.read, paths * 4))


@pytest.fixture
def write_geotiff(tmp_path):
    pytest.importorskip("rioxarray")
    rasterio = pytest.importorskip("rasterio")

    def write_geotiff(bands, name="scene.tif", mask=None, scales=None, **profile):
        count, height, width = bands.shape
        transform = rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)
        path = tmp_path / name
        with rasterio.open(
            path, "w", "GTiff", width, height, count, "EPSG:32633", transform, bands.dtype, **profile
        ) as f:
            f.write(bands)
            f.scales = scales or f.scales
            if mask is not None:
                f.write_mask(mask)
        return path

    return write_geotiff


@pytest.mark.parametrize("mask_type", ["nodata", "least float", "alpha", "mask"])
def test_read_geotiff_preserves_mask_and_georeferencing(mask_type, write_geotiff, rng, read_mode):
    bands, is_valid = rng.integers(1, 255, (3, 6, 8), np.uint8), np.pad(np.ones((4, 6), bool), 1)
    if mask_type == "nodata":
        path = write_geotiff(bands * is_valid, nodata=0)
    elif mask_type == "least float":
        path = write_geotiff(np.where(is_valid, bands, np.finfo("f4").min), "no_extension", nodata=-3.4e38)
    elif mask_type == "alpha":
        path = write_geotiff(np.vstack([bands, [is_valid * np.uint8(255)]]), photometric="RGB", alpha="YES")
    else:
        path = write_geotiff(bands, mask=is_valid)
    image = sc.read(path)
    assert_array_equal(image, np.where(is_valid, bands, np.nan))
    labels = sc.fcm(image, 2).labels
    assert_array_equal(labels.notnull(), is_valid)
    assert labels.rio.crs.to_epsg() == 32633 and labels.x[0] == 500_015
    assert main(["cluster", str(path), "-k", "2", "--features", "1,3"]) == 0


def test_saved_geotiff_fit_supports_predict_compare_and_corruption_check(
    write_geotiff, rng, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    true_labels = rng.integers(1, 3, (1, 6, 8), np.uint8)
    write_geotiff(true_labels * 10 + rng.normal(size=(3, 6, 8))), write_geotiff(true_labels, "truth.tif")
    assert main(["cluster", "scene.tif", "-k", "2", "-o", "map.tif"]) == 0
    assert main(["predict", "map.tif", "scene.tif", "-o", "again.nc"]) == 0
    for name in ("map.tif", "again.nc"):
        assert main(f"compare {name} truth.tif -o scores.nc".split()) == 0
        assert sc.load("scores.nc").rand > 0.9
    content = bytearray((tmp_path / "map.tif").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "map.tif").write_bytes(content)
    assert main(["compare", "map.tif", "truth.tif"]) == 1 and "damaged" in capsys.readouterr().err


def test_read_geotiff_keeps_fourth_data_band_and_applies_scales(write_geotiff, rng):
    bands = rng.integers(0, 255, (4, 6, 8), np.uint8)
    assert_array_equal(sc.read(write_geotiff(bands)), bands)
    assert_allclose(sc.read(write_geotiff(bands, scales=[0.5, 1, 1, 2])), bands * np.reshape([0.5, 1, 1, 2], (4, 1, 1)))


@pytest.mark.parametrize(("shape", "feature_dim"), [((6, 8), ()), ((6, 8, 3), -1), ((3, 6, 8), 0), ((6, 8, 3), 2)])
def test_fcm_returns_one_label_per_pixel(shape, feature_dim, rng):
    image = rng.normal(size=shape)
    fit = sc.fcm(image, 2, feature_dim=feature_dim)
    pixels = (np.moveaxis(image, feature_dim, -1) if image.ndim == 3 else image).reshape(48, -1)
    assert_array_equal(fit.labels, sc.fcm(pixels, 2).labels.values.reshape(6, 8))
    assert_allclose(sc.predict(fit, image), fit.partition)
    assert sc.validity(image, fit).xie_beni > 0


def test_fcm_rejects_invalid_feature_dim(iris, iris_values):
    for data, feature_dim in (
        (iris_values, 2),
        (iris_values, "time"),
        (iris_values, (0, 1)),
        (iris.features.to_pandas(), ()),
    ):
        with pytest.raises(ValueError, match="feature_dim"):
            sc.fcm(data, 2, feature_dim=feature_dim)


def test_fcm_accepts_dask_array_with_unknown_length_or_mask(iris_values):
    lazy_array, is_selected = da.from_array(iris_values, (40, 4)), iris_values[:, 0] > 5
    filtered = lazy_array[lazy_array[:, 0] > 5]
    assert_allclose(sc.fcm(filtered, 3).partition, sc.fcm(iris_values[is_selected], 3).partition, atol=1e-6)
    assert np.isnan(filtered.shape[0])
    masked = np.ma.array(iris_values, mask=np.repeat(~is_selected, 4))
    for data in (da.from_array(masked, (40, 4)), da.ma.masked_array(lazy_array, masked.mask)):
        assert_allclose(sc.fcm(data, 3).partition, sc.fcm(masked, 3).partition, atol=1e-6)


@pytest.mark.parametrize("nodata", [None, -9999])
def test_read_geotiff_combines_mask_and_nodata(nodata, write_geotiff, rng):
    bands, mask = rng.random((2, 4, 5), np.float32), np.full((4, 5), 255, np.uint8)
    bands[:, 0], mask[1] = nodata or np.finfo(np.float32).min, 0
    is_missing = sc.read(write_geotiff(bands, mask=mask, nodata=nodata)).isnull()
    assert is_missing[:, :2].all() and not is_missing[:, 2:].any()


def test_read_netcdf_drops_cell_bounds_and_reports_groups(tmp_path, rng):
    time = ("time", np.arange(4.0), {"bounds": "time_bnds"})
    variables = {"sst": (("time", "y", "x"), rng.random((4, 5, 6))), "time_bnds": (("time", "nv"), rng.random((4, 2)))}
    dataset = xr.Dataset(variables, {"time": time})
    dataset.to_netcdf(tmp_path / "a.nc")
    assert list(sc.read(tmp_path / "a.nc")) == ["sst"]
    assert sc.fcm(sc.read(tmp_path / "a.nc"), 2, feature_dim="time").labels.shape == (5, 6)
    dataset.to_netcdf(tmp_path / "b.nc", group="observed")
    with pytest.raises(ValueError, match="groups"):
        sc.read(tmp_path / "b.nc")
