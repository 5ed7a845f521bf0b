"""Georeferencing: GDAL reads the same position for each cell from a saved raster as from the input."""

from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import softclust as sc

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning", "ignore:not used as")

INPUT_DIRECTORY = Path(__file__).parents[1] / "inputs" / "faults"
HEIGHT, WIDTH = 8, 10
CELL_IDS = np.arange(HEIGHT * WIDTH, dtype="f4").reshape(HEIGHT, WIDTH)
UTM = pyproj.CRS(32633).to_cf()
LAMBERT = {
    "grid_mapping_name": "lambert_conformal_conic",
    "standard_parallel": [25.0, 60.0],
    "longitude_of_central_meridian": -100.0,
    "latitude_of_projection_origin": 42.5,
}
GEOSTATIONARY = {
    "grid_mapping_name": "geostationary",
    "perspective_point_height": 35786023.0,
    "semi_major_axis": 6378137.0,
    "semi_minor_axis": 6356752.31414,
    "latitude_of_projection_origin": 0.0,
    "longitude_of_projection_origin": -75.0,
    "sweep_angle_axis": "x",
}
SELECTIONS = {
    "whole": lambda data: data,
    "cropped": lambda data: data.isel(y=slice(2, 7), x=slice(3, 9)),
    "flipped y": lambda data: data.isel(y=slice(None, None, -1)),
    "flipped x": lambda data: data.isel(x=slice(None, None, -1)),
    "strided": lambda data: data.isel(y=slice(1, None, 2), x=slice(None, None, -3)),
    "transposed": lambda data: data.isel(y=slice(1, None)).transpose("x", ..., "y"),
}
GCPS = [
    GroundControlPoint(row, column, 15 + 0.01 * column + 0.002 * row, 45 - 0.01 * row + 0.001 * column)
    for row in (0, HEIGHT)
    for column in (0, WIDTH)
]
RPCS = RPC(
    **{"height_off": 0, "height_scale": 100, "lat_off": 45, "lat_scale": 0.1, "long_off": 15, "long_scale": 0.1},
    **{"line_off": 4, "line_scale": 4, "samp_off": 5, "samp_scale": 5},
    line_num_coeff=[0, 0.1, -1] + [0] * 17,
    samp_num_coeff=[0, 1, 0.2] + [0] * 17,
    line_den_coeff=[1] + [0] * 19,
    samp_den_coeff=[1] + [0] * 19,
)
GEOTIFF_PROFILES = {
    "north up": {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)},
    "south up": {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, 30, 4e6)},
    "rotated": {"crs": "EPSG:32633", "transform": rasterio.Affine(28.19, 10.26, 5e5, 10.26, -28.19, 4e6)},
    "quarter turn": {"crs": "EPSG:32633", "transform": rasterio.Affine(0, 30, 5e5, -30, 0, 4e6)},
    "sheared degrees": {"crs": "EPSG:4326", "transform": rasterio.Affine(0.1, 0.02, 15, 0, -0.1, 45)},
    "feet": {"crs": "EPSG:2263", "transform": rasterio.Affine(30, 0, 1e6, 0, -30, 2e5)},
    "no georeferencing": {},
    "rotated without crs": {"transform": rasterio.Affine(28.19, 10.26, 5e5, 10.26, -28.19, 4e6)},
    "gcps": {"crs": "EPSG:4326", "gcps": GCPS},
    "rpcs": {"rpcs": RPCS},
}


def write_geotiff(path, profile):
    with rasterio.open(path, "w", "GTiff", WIDTH, HEIGHT, 1, dtype="float32", **profile) as file:
        file.write(CELL_IDS, 1)
    return path


def write_netcdf(path, mapping, units, step, grid_mapping="crs"):
    coords = {
        dim: (dim, step * (10.0 + np.arange(size)), {"units": units, "standard_name": f"projection_{dim}_coordinate"})
        for dim, size in (("y", HEIGHT), ("x", WIDTH))
    }
    wgs84 = {"grid_mapping_name": "latitude_longitude"}
    variables = {"ids": (("y", "x"), CELL_IDS, {"grid_mapping": grid_mapping}), "wgs84": ((), 0, wgs84)}
    xr.Dataset(variables | {"crs": ((), 0, mapping)}, coords).to_netcdf(path)
    return path


def fit_cell_ids(data):
    """Return the labels of a fit, with their values replaced by the cell IDs in `data`."""
    labels = sc.kmeans(data, 2).labels
    ids = data["ids"] if isinstance(data, xr.Dataset) else data.squeeze("band")
    return labels.copy(data=ids.transpose(*labels.dims).values)


def read_positions(path, variable="labels"):
    """Return GDAL's position for each cell ID, as longitude and latitude if the file has a CRS."""
    with rasterio.open(f"NETCDF:{path}:{variable}" if path.suffix == ".nc" else path) as file:
        ids, (gcps, gcp_crs) = file.read(1).ravel(), file.gcps
        rows, columns = np.indices(file.shape).reshape(2, -1)
        x, y = rasterio.transform.xy(gcps or file.rpcs or file.transform, rows, columns)
        if crs := file.crs or gcp_crs:
            x, y = pyproj.Transformer.from_crs(crs.to_wkt(), 4326, always_xy=True).transform(x, y)
    return dict(zip(ids.tolist(), zip(x, y, strict=True), strict=True))


def assert_same_positions(path, expected):
    actual = read_positions(path)
    assert_allclose(list(actual.values()), [expected[cell_id] for cell_id in actual], rtol=0, atol=1e-6)


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("profile", GEOTIFF_PROFILES)
def test_save_keeps_positions_of_geotiff(profile, selection, tmp_path):
    source = write_geotiff(tmp_path / "source.tif", GEOTIFF_PROFILES[profile])
    labels, expected = fit_cell_ids(SELECTIONS[selection](sc.read(source))), read_positions(source)
    sc.save(labels, tmp_path / "map.tif")
    assert_same_positions(tmp_path / "map.tif", expected)
    sc.save(labels, tmp_path / "map.nc")
    xr.testing.assert_identical(sc.load(tmp_path / "map.nc"), labels)
    if profile in ("gcps", "rpcs", "rotated without crs"):  # GDAL reads none of these from NetCDF.
        with rasterio.open(f"NETCDF:{tmp_path / 'map.nc'}:labels") as file:
            assert not file.crs
    else:
        assert_same_positions(tmp_path / "map.nc", expected)
    for name in ("map.tif", "map.nc"):
        sc.save(sc.load(tmp_path / name)[1:, 1:], tmp_path / "again.tif")
        assert_same_positions(tmp_path / "again.tif", expected)


@pytest.mark.parametrize("suffix", [".tif", ".nc"])
@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize(
    "arguments",
    [
        (LAMBERT, "km", 32),
        (GEOSTATIONARY, "rad", 0.001),
        (GEOSTATIONARY, "microradian", 1000),
        (UTM, "m", 3e4, "crs: x y"),
    ],
    ids=["km", "radians", "microradians", "extended grid_mapping"],
)
def test_save_keeps_positions_of_netcdf(arguments, selection, suffix, tmp_path):
    source = write_netcdf(tmp_path / "source.nc", *arguments)
    sc.save(fit_cell_ids(SELECTIONS[selection](sc.read(source))), tmp_path / f"map{suffix}")
    assert_same_positions(tmp_path / f"map{suffix}", read_positions(source, "ids"))


@pytest.mark.parametrize("open_dataset", [sc.read, xr.load_dataset])
def test_save_uses_grid_mapping_of_map_dimensions(open_dataset, tmp_path):
    source = write_netcdf(tmp_path / "source.nc", UTM, "kilometres", 30, "wgs84: lat lon crs: x y")
    sc.save(sc.kmeans(open_dataset(source), 2), tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as file:
        assert file.crs.to_epsg() == 32633
        assert file.bounds == (285_000, 285_000, 585_000, 525_000)


@pytest.mark.parametrize("selection", ["whole", "flipped y"])
def test_save_keeps_row_order_without_georeferencing(selection, tmp_path):
    source, path = write_geotiff(tmp_path / "source.tif", {}), tmp_path / "map.tif"
    sc.save(fit_cell_ids(SELECTIONS[selection](sc.read(source))), path)
    with rasterio.open(path) as file:
        assert file.transform.is_identity
        assert_array_equal(file.read(1), CELL_IDS)


def test_save_keeps_position_of_single_row_of_rotated_grid(tmp_path):
    source = write_geotiff(tmp_path / "source.tif", GEOTIFF_PROFILES["rotated"])
    sc.save(fit_cell_ids(sc.read(source).isel(y=[3])), tmp_path / "map.tif")
    assert_same_positions(tmp_path / "map.tif", read_positions(source))


def test_load_keeps_position_of_rotated_map_that_gdal_rewrote(tmp_path):
    sc.save(sc.fcm(sc.read(INPUT_DIRECTORY / "rotated.tif"), 2), tmp_path / "map.tif")
    rasterio.shutil.copy(tmp_path / "map.tif", tmp_path / "copy.tif", compress="lzw")
    sc.save(sc.load(tmp_path / "copy.tif").isel(y=slice(2, None)), tmp_path / "crop.tif")
    with rasterio.open(INPUT_DIRECTORY / "rotated.tif") as source, rasterio.open(tmp_path / "crop.tif") as crop:
        assert_allclose(crop.xy(0, 0), source.xy(2, 0), rtol=0, atol=1e-6)


def test_save_georeferences_auxiliary_latitudes_and_longitudes_only_if_affine(tmp_path):
    rows, columns = np.indices(CELL_IDS.shape)
    coords = {"lat": (("row", "column"), 45.0 - rows), "lon": (("row", "column"), 15.0 + columns)}
    labels = sc.kmeans(xr.DataArray(CELL_IDS, coords, ("row", "column")), 2, feature_dim=()).labels
    sc.save(labels, tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as file:
        assert file.crs.to_epsg() == 4326 and file.xy(1, 2) == (17, 44)
    with pytest.raises(ValueError, match="curvilinear; save as .nc"):
        sc.save(labels.assign_coords(lat=labels.lat + 0.02 * labels.lon**2), tmp_path / "map.tif")


@pytest.mark.parametrize("suffix", [".tif", ".nc"])
def test_save_writes_no_crs_for_latitude_and_longitude_without_coordinates(suffix, tmp_path):
    path = tmp_path / f"map{suffix}"
    sc.save(sc.kmeans(sc.read(INPUT_DIRECTORY / "quality_flags.nc"), 2), path)
    with rasterio.open(f"NETCDF:{path}:labels" if suffix == ".nc" else path) as file:
        assert not file.crs


def test_save_rejects_crop_of_control_point_scene_without_coordinates(tmp_path):
    source = write_geotiff(tmp_path / "source.tif", GEOTIFF_PROFILES["gcps"])
    scene = rioxarray.open_rasterio(source)
    sc.save(fit_cell_ids(scene), tmp_path / "map.tif")
    assert_same_positions(tmp_path / "map.tif", read_positions(source))
    with pytest.raises(ValueError, match="control points lie outside"):
        sc.save(fit_cell_ids(SELECTIONS["cropped"](scene)), tmp_path / "map.tif")


def test_load_restores_coordinates_of_rotated_map(tmp_path):
    partition = sc.fcm(sc.read(INPUT_DIRECTORY / "rotated.tif"), 2).partition
    sc.save(partition, tmp_path / "map.tif")
    xr.testing.assert_identical(sc.load(tmp_path / "map.tif"), partition)


def test_save_rejects_grid_that_geotiff_cannot_represent(tmp_path):
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    source = write_netcdf(tmp_path / "a.nc", {"grid_mapping_name": "rotated_latitude_longitude"} | pole, "degrees", 1)
    with pytest.raises(ValueError, match="rotated_latitude_longitude.*save as .nc"):
        sc.save(sc.kmeans(sc.read(source), 2), tmp_path / "map.tif")
    with pytest.raises(ValueError, match="unevenly spaced"):
        sc.save(sc.kmeans(sc.read(INPUT_DIRECTORY / "rotated.tif").isel(y=[0, 1, 5]), 2), tmp_path / "map.tif")
