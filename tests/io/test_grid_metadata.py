"""The metadata of gridded data: CF attributes, groups, band tags, codecs and units."""

from pathlib import Path

import netCDF4
import numcodecs
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import softclust as sc
from softclust.cli import main
from softclust.data.conversion import to_table
from softclust.io import grids
from softclust.utils.validation import LeftOutWarning

INPUT_DIRECTORY = Path(__file__).parents[1] / "inputs" / "faults"


@pytest.fixture(params=[0, 1e9], ids=["streamed", "in memory"])
def stream_threshold(request, monkeypatch):
    monkeypatch.setattr(grids, "MIN_STREAMED_BYTES", request.param)


@pytest.fixture
def sst(rng):
    coords = {"time": np.arange(6)}
    return xr.DataArray(rng.normal(size=(6, 4, 5)), coords, ("time", "lat", "lon"), "sst", {"units": "degC"})


def write_geotiff(path, bands, names=None, tags=(), **properties):
    count, height, width = bands.shape
    transform = rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)
    with rasterio.open(path, "w", "GTiff", width, height, count, "EPSG:32633", transform, bands.dtype) as file:
        file.write(bands)
        for name, value in (properties | ({"descriptions": names} if names else {})).items():
            setattr(file, name, value)
        for band, band_tags in enumerate(tags, 1):
            file.update_tags(band, **band_tags)
    return path


@pytest.mark.parametrize("open_dataset", [sc.read, xr.load_dataset])
def test_fit_skips_flags_and_cell_measures_unless_selected(open_dataset):
    dataset = open_dataset(INPUT_DIRECTORY / "quality_flags.nc")
    with pytest.warns(LeftOutWarning, match="'qc', 'area'"):
        assert sc.fcm(dataset, 2).feature.values.tolist() == ["sst", "sss"]
    fit = sc.fcm(dataset, 2, features=["sst", "qc"])
    assert fit.feature.values.tolist() == ["sst", "qc"]
    assert_allclose(sc.predict(fit, dataset), fit.partition)


def test_fit_skips_ancillary_variables_and_bounds_with_more_dimensions(sst):
    surface = sst.isel(time=0, drop=True).assign_attrs(ancillary_variables="error count")
    latitudes = xr.Variable(surface.dims, surface.values, {"bounds": "vertices"})
    dataset = xr.Dataset({"sst": surface, "error": sst, "vertices": sst}, {"latitude": latitudes})
    with pytest.warns(LeftOutWarning, match="'error'"):
        assert sc.fcm(dataset, 2).feature.values.tolist() == ["sst"]


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_read_reports_subgroups(suffix, sst, tmp_path):
    path, tree = tmp_path / f"a{suffix}", xr.DataTree.from_dict({"/": sst.to_dataset(), "model": sst.to_dataset()})
    tree.to_netcdf(path) if suffix == ".nc" else tree.to_zarr(path, zarr_format=2)
    with pytest.warns(LeftOutWarning, match="the groups 'model'"):
        assert list(sc.read(path)) == ["sst"]


@pytest.mark.parametrize("flag", ["true", "True"])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"valid_range": np.uint16([35000, 60000]).view("i2")},
        {"valid_range": np.uint16([5, 60000]).view("i2"), "scale_factor": -0.5, "add_offset": 3.0},
        {"missing_value": np.uint16(36000).view("i2"), "scale_factor": 0.5},
    ],
)
def test_read_decodes_unsigned_as_netcdf4_does(flag, attributes, tmp_path, stream_threshold):
    path = tmp_path / "a.nc"
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 6)
        variable = file.createVariable("v", "i2", "x", fill_value=-1)
        variable[:] = np.uint16([1, 100, 36000, 40000, 61000, 65535]).view("i2")
        variable.setncatts(attributes | {"_Unsigned": flag})
    with netCDF4.Dataset(path) as file:
        expected = file["v"][:].astype(float).filled(np.nan)
    for dataset in (sc.read(path), xr.load_dataset(path)):
        assert_allclose(to_table(dataset).values[:, 0], expected)


@pytest.mark.parametrize(
    "codec", [numcodecs.BitRound(20), numcodecs.Quantize(6, "f8"), numcodecs.Fletcher32(), numcodecs.CRC32()], ids=str
)
def test_read_accepts_zarr_filters(codec, sst, tmp_path):
    sst.to_dataset().to_zarr(tmp_path / "a.zarr", zarr_format=2, encoding={"sst": {"filters": [codec]}})
    assert_allclose(sc.read(tmp_path / "a.zarr")["sst"], sst, atol=1e-5)


def test_read_rejects_multi_page_tiff(tmp_path):
    pages = [Image.new("L", (5, 4), value) for value in range(3)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    with pytest.raises(ValueError, match="multi-page TIFF, whose 3 pages"):
        sc.read(tmp_path / "a.tif")


def test_read_applies_valid_range_of_each_band(tmp_path, stream_threshold):
    bands = np.tile(np.float32([-0.5, 0.1, 0.7, 2]), (3, 1, 1))
    tags = [{"valid_min": 0, "valid_max": 0.1}, {}, {"valid_range": "{-1,1}"}]
    scene = sc.read(write_geotiff(tmp_path / "a.tif", bands, tags=tags, scales=[10, 1, 1]))
    assert_allclose(scene[:, 0], [[np.nan, 1, np.nan, np.nan], bands[1, 0], [-0.5, 0.1, 0.7, np.nan]], rtol=1e-6)
    assert sc.read(INPUT_DIRECTORY / "band_ranges.tif").sel(band="ndvi").notnull().all()


@pytest.mark.parametrize(("algorithm", "metric"), [(sc.fcm, None), (sc.medoids, "cityblock")])
def test_predict_matches_bands_by_name_or_else_by_number(algorithm, metric, rng, tmp_path):
    bands, names = rng.random((3, 6, 8)), ["red", "green", "nir"]
    named_scene = sc.read(write_geotiff(tmp_path / "named.tif", bands, names))
    reordered_scene = sc.read(write_geotiff(tmp_path / "reordered.tif", bands[::-1], names[::-1]))
    numbered_scene = sc.read(write_geotiff(tmp_path / "numbered.tif", bands))
    fit, numbered_fit = algorithm(named_scene, 2, metric=metric), algorithm(numbered_scene, 2, metric=metric)
    assert_allclose(sc.predict(fit, reordered_scene), fit.partition)
    assert_allclose(sc.predict(numbered_fit, named_scene), fit.partition)
    with pytest.raises(ValueError, match="missing 'red'"):
        sc.predict(fit, sc.read(write_geotiff(tmp_path / "other.tif", bands, ["a", "b", "c"])))


def test_fit_selects_named_bands_by_name_or_number(rng, tmp_path):
    path = write_geotiff(tmp_path / "a.tif", rng.random((3, 6, 8)), ["red", "green", "nir"])
    fit = sc.fcm(sc.read(path), 2, features=["nir", "red"])
    assert fit.band.values.tolist() == ["nir", "red"]
    xr.testing.assert_identical(sc.fcm(sc.read(path), 2, features=[3, 1]), fit)
    assert_allclose(sc.predict(fit, rioxarray.open_rasterio(path)), fit.partition)


def test_predict_checks_units_of_each_band(rng, tmp_path):
    bands = rng.random((2, 6, 8))
    scene = sc.read(write_geotiff(tmp_path / "a.tif", bands, units=["m", "degC"]))
    fit = sc.fcm(scene, 2)
    assert fit.feature_units.values.tolist() == ["m", "degC"]
    with pytest.raises(ValueError, match="feature 2 has units 'K' in the data, but 'degC'"):
        sc.predict(fit, sc.read(write_geotiff(tmp_path / "b.tif", bands, units=["m", "K"])))
    legacy_fit = fit.assign_coords(feature_units=("band", ["('m', 'degC')"] * 2))  # The format of version 0.2.0.
    assert_allclose(sc.predict(legacy_fit, scene), fit.partition)


@pytest.mark.parametrize(
    ("fit_units", "data_units"),
    [("degC", "K"), ("degC", "degF"), ("mm", "Mm"), ("m s-1", "km/h"), ("%", "1"), ("psu", "g/kg"), ("m", "kg")],
)
def test_predict_rejects_other_units(fit_units, data_units, sst):
    sst.attrs["units"] = fit_units
    converted = sst.assign_attrs(units=data_units)
    for create_data in (lambda array: array, lambda array: xr.Dataset({"other": sst, "sst": array})):
        fit = sc.fcm(create_data(sst), 2, feature_dim="time")
        with pytest.raises(ValueError, match=f"units '{data_units}' in the data, but '{fit_units}' in the fit"):
            sc.predict(fit, create_data(converted))


@pytest.mark.parametrize(
    ("fit_units", "data_units"),
    [("degC", unit) for unit in ("°C", "Celsius", "degrees_Celsius", "deg C", "degree_C", "")]
    + [("K", "Kelvin"), ("m s-1", "m/s"), ("kg.m-2", "kg m**-2"), ("hPa", "mbar"), ("mg m-3", "ug/L")]
    + [("hPa", "mb"), ("degrees_north", "degree_N"), ("degrees_east", "degreeE")]
    + [("psu", "PSU"), ("metres", "m"), ("%", "percent"), ("mm/day", "mm d-1"), ("", "K")],
)
def test_predict_accepts_equivalent_or_missing_units(fit_units, data_units, sst):
    fit = sc.fcm(sst.assign_attrs(units=fit_units), 2, feature_dim="time")
    assert_allclose(sc.predict(fit, sst.assign_attrs(units=data_units)), fit.partition)


def test_fit_selects_only_variable_with_feature_dim(sst):
    dataset = sst.to_dataset()
    fit = sc.fcm(dataset, 2, features=["sst"], feature_dim="time")
    xr.testing.assert_identical(fit, sc.fcm(sst, 2, feature_dim="time"))
    assert_allclose(sc.predict(fit, dataset), fit.partition)
    selected_fit = sc.fcm(dataset.assign(other=-sst), 2, features=["sst"], feature_dim="time")
    assert_allclose(sc.predict(selected_fit, dataset), fit.partition)
    assert_array_equal(sc.fcm(dataset, 2, features=[0, 2], feature_dim="time").time, [0, 2])


@pytest.mark.parametrize("function", [sc.fcm, sc.cluster, sc.medoids, lambda data, k: sc.sweep(sc.fcm, data, k=[k])])
@pytest.mark.parametrize("convert", [list, lambda series: np.array(series, object)])
def test_fit_suggests_dtw_for_series_of_unequal_length(function, convert):
    with pytest.raises(ValueError, match="from 3 to 6; pass metric='dtw'"):
        function(convert([np.arange(length) for length in range(3, 7)]), 2)


@pytest.mark.parametrize("feature_dim", [(), "time"])
@pytest.mark.parametrize("metric", [None, "cityblock"])
def test_predict_checks_units_of_stored_fit(feature_dim, metric, sst, tmp_path):
    runs = sc.sweep(sc.fcm, sst, k=[2, 3], feature_dim=feature_dim, metric=metric)
    sc.save(runs.sel(k=3), tmp_path / "fit.nc")
    fit = sc.load(tmp_path / "fit.nc")
    assert_allclose(sc.predict(fit, sst), fit.partition, atol=1e-9)
    with pytest.raises(ValueError, match="units 'K' in the data, but 'degC' in the fit"):
        sc.predict(fit, (sst + 273.15).assign_attrs(units="K"))


def test_command_selects_bands_and_flags_and_reports_subgroups(sst, tmp_path, capsys):
    xr.DataTree.from_dict({"/": sst.to_dataset(), "model": sst.to_dataset()}).to_netcdf(tmp_path / "a.nc")
    for path, options, expected in [
        (INPUT_DIRECTORY / "band_ranges.tif", "--features 2,red", "Columns used: ndvi, red"),
        (INPUT_DIRECTORY / "quality_flags.nc", "--features sst,qc", "Columns used: sst, qc"),
        (tmp_path / "a.nc", "--features sst --feature-dim time", "the groups 'model'"),
    ]:
        assert main(["cluster", str(path), "-k", "2", *options.split()]) == 0
        assert expected in capsys.readouterr().out
