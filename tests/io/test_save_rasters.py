"""Georeferencing of raster results in saved files, as read by GDAL, and in plots."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import softclust as sc
from softclust.plot.style import get_cluster_colors

UTM_CRS = rasterio.CRS.from_epsg(31985)
WRAPPED_LONGITUDES = np.r_[280:360:2.5, 0:41:2.5]


@pytest.fixture(params=[".nc", ".tif"])
def path(request, tmp_path):
    return tmp_path / f"map{request.param}"


@pytest.fixture
def raster(iris_values):
    """Return a cropped raster whose GeoTransform attribute no longer matches its coordinates."""
    grid_mapping = {"crs_wkt": UTM_CRS.to_wkt(), "GeoTransform": "0 30 0 0 0 -30"}
    coords = {"y": 9_120_000 - 30.0 * np.arange(10), "x": 290_000 + 30.0 * np.arange(15), "ref": ((), 0, grid_mapping)}
    return xr.DataArray(iris_values.T.reshape(4, 10, 15), coords, ("band", "y", "x"), attrs={"grid_mapping": "ref"})


def open_with_gdal(path, variable="partition"):
    return rasterio.open(f"NETCDF:{path}:{variable}" if path.suffix == ".nc" else path)


def assert_values_at_coordinates(file, partition, x="x", y="y"):
    points = partition.stack(cell=(x, y)).transpose("cell", ...)
    actual = np.array(list(file.sample(points["cell"].values.tolist())))
    np.testing.assert_array_equal(actual, points.values)


@pytest.mark.filterwarnings("ignore:.*missing")
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "reorient",
    [
        lambda raster: raster,
        lambda raster: raster.sortby("y"),
        lambda raster: raster.transpose("x", "band", "y"),
        lambda raster: raster.isel(x=slice(None, None, -1)),
    ],
)
def test_save_georeferences_raster_for_gdal(reorient, lazy, raster, path):
    raster[:, 0, 1] = np.nan
    fit = sc.fcm(reorient(raster), 3)
    sc.save(fit.chunk(y=4) if lazy else fit, path, compress=lazy)
    with open_with_gdal(path) as file:
        assert (file.count, file.shape, file.crs) == (3, (10, 15), UTM_CRS) and np.isnan(file.nodata)
        assert_values_at_coordinates(file, fit.partition)
    xr.testing.assert_identical(sc.load(path), fit if path.suffix == ".nc" else fit.drop_vars("labels"))


def test_save_round_trips_raster_of_every_algorithm(algorithm, raster, path):
    fit = sc.sweep(algorithm, raster, k=[2, 3]).sel(k=2)
    for result in (fit.partition, fit.labels, sc.margin(fit)):
        sc.save(result, path)
        xr.testing.assert_identical(sc.load(path), result)
    sc.save(fit, path)
    xr.testing.assert_allclose(sc.predict(sc.load(path), raster), sc.predict(fit, raster))
    with open_with_gdal(path) as file:
        assert file.shape == (10, 15) and file.bounds.left == 289_985


@pytest.mark.parametrize("longitudes", [np.arange(-80, 41, 2.5), WRAPPED_LONGITUDES])
@pytest.mark.parametrize("step", [1, -1])
def test_save_georeferences_latitude_longitude_grid(longitudes, step, path, rng):
    coords = {"lat": np.linspace(20, 20.9, 10, dtype="f4")[::step], "lon": longitudes}
    fit = sc.fcm(xr.DataArray(rng.normal(size=(10, 49, 2)), coords, ("lat", "lon", "band")), 2)
    sc.save(fit, path)
    with open_with_gdal(path) as file:
        assert file.crs.to_epsg() == 4326
        assert_values_at_coordinates(file, fit.partition.assign_coords(lon=np.arange(-80, 41, 2.5)), "lon", "lat")
    xr.testing.assert_identical(sc.load(path).partition, fit.partition)


def test_save_preserves_rotated_geotransform(raster, path):
    raster = raster.drop_vars(["x", "y"])
    raster["ref"].attrs["GeoTransform"] = "290000 28 10 9120000 10 -28"
    fit = sc.fcm(raster, 2)
    sc.save(fit, path)
    with open_with_gdal(path) as file:
        assert file.transform.to_gdal() == (290000, 28, 10, 9120000, 10, -28)
        np.testing.assert_array_equal(file.read(1), fit.partition[..., 0])


def test_load_reads_geotiff_rewritten_by_gdal(raster, tmp_path):
    fit = sc.ecm(raster, 2)
    sc.save(fit, tmp_path / "map.tif")
    rasterio.shutil.copy(tmp_path / "map.tif", tmp_path / "copy.tif", compress="lzw")
    xr.testing.assert_equal(
        sc.load(tmp_path / "copy.tif").partition.drop_vars("spatial_ref"), fit.partition.drop_vars("ref")
    )


def test_save_removes_stale_geotiff_overviews(raster, tmp_path):
    path = tmp_path / "map.tif"
    sc.save(sc.fcm(raster, 2), path)
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path, "r+") as file:
        file.build_overviews([2])
    assert (tmp_path / "map.tif.ovr").exists()
    sc.save(1 - sc.fcm(raster, 2).partition, path)
    with rasterio.open(path) as file:
        assert file.overviews(1) == []


def test_save_rejects_geotiff_without_regular_2d_grid(raster, iris_values, tmp_path):
    for result, message in [
        (sc.fcm(iris_values, 2), "holds a map"),
        (sc.sweep(sc.fcm, raster, k=[2, 3]), r"also spans \['k'\]"),
        (sc.fcm(raster.isel(y=[0, 1, 5]), 2), "unevenly spaced"),
    ]:
        with pytest.raises(ValueError, match=message):
            sc.save(result, tmp_path / "map.tif")
    assert not list(tmp_path.iterdir())


def get_rendered_cluster(labels, x, y):
    """Return the cluster whose colour is rendered at the data coordinates (x, y)."""
    canvas = FigureCanvasAgg(Figure())
    ax = sc.plot.partition(labels, ax=canvas.figure.subplots(), legend=False)
    canvas.draw()
    column, row = ax.transData.transform((ax.convert_xunits(x), y)).astype(int)
    return (
        np.abs(get_cluster_colors(2) - np.asarray(canvas.buffer_rgba())[-1 - row, column, :3] / 255)
        .sum(axis=1)
        .argmin()
    )


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), [3, 0, 6, 1, 5, 2, 4]])
def test_plot_partition_positions_unevenly_spaced_coordinates(order):
    depth = xr.DataArray(values := np.array([0, 50, 100, 150, 500, 2000, 4000])[order], {"depth": values})
    labels = (
        (depth > 125).astype(int).expand_dims(time=np.arange("2020-01", "2020-07", dtype="M8[M]").astype("M8[s]")).T
    )
    assert [get_rendered_cluster(labels, np.datetime64("2020-03-01"), y) for y in (90, 160, 1900)] == [0, 1, 1]


@pytest.mark.parametrize("name", ["lon", "x"])
@pytest.mark.parametrize("longitudes", [WRAPPED_LONGITUDES, np.sort(WRAPPED_LONGITUDES), WRAPPED_LONGITUDES[::-1]])
def test_plot_partition_positions_wrapped_longitudes(name, longitudes):
    labels = xr.DataArray((longitudes < 180).astype(int), {name: longitudes}).expand_dims(lat=[10, 20])
    assert [get_rendered_cluster(labels, x, 15) for x in (-79, -3, 1, 39)] == [0, 0, 1, 1]


@pytest.mark.parametrize("name", ["fcm", "ecm", "rkm"])
def test_save_round_trips_geotiff_selected_from_algorithm_sweep(name, raster, tmp_path):
    fit = sc.sweep([sc.fcm, sc.ecm, sc.rkm], raster, k=[2, 3]).sel(algorithm=name, k=2)
    sc.save(fit, tmp_path / "map.tif")
    assert sc.to_frame(sc.load(tmp_path / "map.tif")).equals(sc.to_frame(fit.partition))
