"""Detection of a result's raster grid: its y and x dimensions, CRS and GDAL geotransform."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ..data.cf import parse_grid_mappings
from ..partitions.validation import get_object_dims, get_partition_dims
from .extras import import_optional
from .streaming import list_variables

if TYPE_CHECKING:
    from rasterio import Affine
    from rasterio.crs import CRS


# The names, CF attributes and units that identify a dimension as a spatial axis.
_AXIS_IDENTIFIERS = {
    "longitude": {"lon", "long", "longitude", "degrees_east", "degree_east"},
    "latitude": {"lat", "latitude", "degrees_north", "degree_north"},
    "x": {"x", "xc", "easting", "projection_x_coordinate", "projection_x_angular_coordinate", "grid_longitude"},
    "y": {"y", "yc", "northing", "projection_y_coordinate", "projection_y_angular_coordinate", "grid_latitude"},
}
_WGS84_WKT = (
    'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],PRIMEM["Greenwich",0],'
    'UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]'
)
_IDENTITY_GEOTRANSFORM = (0.0, 1.0, 0.0, 0.0, 0.0, 1.0)  # GDAL's geotransform of a raster without georeferencing.
_MAX_GRID_DEVIATION = 0.01  # Maximum deviation from an affine grid, in cells. It allows for float32 coordinates.


def is_spatial_axis(result: xr.Dataset | xr.DataArray, dim: Hashable, *axes: str) -> bool:
    attrs = result.coords[dim].attrs if dim in result.coords else {}
    identifiers = {str(identifier).lower() for identifier in (dim, *map(attrs.get, ("axis", "standard_name", "units")))}
    return any(identifiers & _AXIS_IDENTIFIERS[axis] for axis in axes)


def unwrap_longitudes(longitudes: np.ndarray) -> np.ndarray:
    """Remove 360-degree discontinuities: 280 … 357.5, 0 … 40 becomes −80 … 40."""
    steps = np.diff(longitudes)
    if (steps > 0).all() or (steps < 0).all():
        return longitudes
    unwrapped = np.unwrap(longitudes, period=360)
    return unwrapped - 360 if unwrapped.max() > 360 else unwrapped


def _find_coordinate_names(
    result: xr.Dataset | xr.DataArray, y: Hashable, x: Hashable, *, allow_geographic: bool
) -> tuple[Hashable, Hashable] | None:
    """Return the names of the y and x cell-centre coordinates: dimension coordinates, or else auxiliary ones."""
    numeric_coords = {
        name: variable
        for name, variable in result.coords.variables.items()
        if variable.dtype.kind in "iuf" and variable.size
    }
    if y in numeric_coords and x in numeric_coords:
        return y, x
    auxiliary_names = [
        name for name, variable in numeric_coords.items() if variable.dims and set(variable.dims) <= {y, x}
    ]
    for axes in [("y", "x"), ("latitude", "longitude")] if allow_geographic else [("y", "x")]:
        y_name, x_name = (
            next((name for name in auxiliary_names if is_spatial_axis(result, name, axis)), None) for axis in axes
        )
        if y_name is not None and x_name is not None:
            return y_name, x_name
    return None


@dataclass(frozen=True)
class RasterGrid:
    """The two dimensions of a raster, and the CF attributes of its coordinate reference system (CRS), if known."""

    y: Hashable
    x: Hashable
    mapping_name: Hashable | None  # Name of the grid mapping variable, whose attributes are `crs`.
    crs: dict[str, Any]
    is_geographic: bool
    centers: tuple[xr.Variable, xr.Variable] | None  # The y and x of the cell centers; 2-D on a rotated grid.

    @classmethod
    def from_result(cls, result: xr.Dataset | xr.DataArray) -> "RasterGrid | None":
        y = next((dim for dim in result.dims if is_spatial_axis(result, dim, "y", "latitude")), None)
        x = next((dim for dim in result.dims if is_spatial_axis(result, dim, "x", "longitude")), None)
        if y is None or x is None or x == y:
            array = result.get("partition", result.get("labels")) if isinstance(result, xr.Dataset) else result
            is_partition = array is not None and (get_partition_dims(array) or array.name == "labels")
            object_dims = get_object_dims(array) if array is not None and is_partition else ()
            if len(object_dims) != 2:
                return None
            y, x = object_dims
        variables = result.variables if isinstance(result, xr.Dataset) else result.coords.variables
        crs_keys = {"crs_wkt", "spatial_ref", "grid_mapping_name", "GeoTransform"}
        mapping_names = [
            name for name, variable in variables.items() if not variable.ndim and crs_keys & variable.attrs.keys()
        ]
        referenced_names = [name for variable in list_variables(result) for name in parse_grid_mappings(variable)]
        mapping_name = next((name for name in (*referenced_names, *mapping_names) if name in mapping_names), None)
        crs = {} if mapping_name is None else dict(variables[mapping_name].attrs)
        names = _find_coordinate_names(result, y, x, allow_geographic="GeoTransform" not in crs)
        y_name, x_name = names or (y, x)
        is_geographic = crs.get("grid_mapping_name") == "latitude_longitude" or (
            is_spatial_axis(result, x_name, "longitude") and is_spatial_axis(result, y_name, "latitude")
        )
        if is_geographic and not crs and names == (y, x):
            crs = {"grid_mapping_name": "latitude_longitude", "crs_wkt": _WGS84_WKT}
        centers = None
        if names:
            y_centers, x_centers = (variables[name].to_base_variable().astype(float) for name in names)
            if is_geographic and x_centers.ndim == 1:
                x_centers = x_centers.copy(data=unwrap_longitudes(x_centers.values))
            centers = y_centers, x_centers
        return cls(y, x, mapping_name, crs, is_geographic, centers)

    @property
    def is_rectilinear(self) -> bool:
        return self.centers is not None and (self.centers[0].dims, self.centers[1].dims) == ((self.y,), (self.x,))

    @property
    def has_control_points(self) -> bool:
        """Whether GCPs or RPCs georeference the map, whose coordinates are then pixel positions in the source."""
        return not self.crs.keys().isdisjoint({"gcps", "rpcs"})

    @property
    def is_image(self) -> bool:
        """Whether the coordinates are pixel positions, whose y increases downwards."""
        has_crs = not self.crs.keys().isdisjoint({"crs_wkt", "spatial_ref", "grid_mapping_name"})
        stored = self._stored_geotransform
        return self.has_control_points or (bool(stored) and stored[5] > 0 and not has_crs and not self.is_geographic)

    @property
    def units(self) -> list[str]:
        """The `units` attributes of the x and y coordinates, in this order."""
        return [str(centers.attrs.get("units", "")) for centers in self.centers[::-1]] if self.centers else ["", ""]

    @property
    def _stored_geotransform(self) -> tuple[float, ...]:
        return tuple(map(float, str(self.crs.get("GeoTransform", "")).split()))

    def get_flips(self) -> dict[Hashable, slice]:
        """Return the indexers that put north, or the first row of an image, at the top, and west at the left."""
        if self.centers is None or not self.is_rectilinear:
            return {}
        rows, columns = (centers.values for centers in self.centers)
        is_reversed = {
            self.y: rows[0] > rows[-1] if self.is_image else rows[0] < rows[-1],
            self.x: columns[0] > columns[-1],
        }
        return {dim: slice(None, None, -1) for dim, needs_flip in is_reversed.items() if needs_flip}

    def compute_geotransform(self) -> tuple[float, ...] | None:
        """Compute GDAL's geotransform after `get_flips`, in the coordinates' units. None if they are not affine.

        The stored geotransform is out of date after indexing, so it supplies only what the coordinates do not.
        """
        stored = self._stored_geotransform
        if self.centers is None:
            return stored or None
        y_centers, x_centers = (centers.isel(self.get_flips(), missing_dims="ignore") for centers in self.centers)
        _, x_per_column, x_per_row, _, y_per_column, y_per_row = stored or _IDENTITY_GEOTRANSFORM
        if self.is_rectilinear:
            x_per_column, x_per_row, y_per_column = abs(x_per_column), 0.0, 0.0
            y_per_row = abs(y_per_row) if self.is_image else -abs(y_per_row)
        x_terms = _fit_affine(x_centers, {self.x: x_per_column, self.y: x_per_row})
        y_terms = _fit_affine(y_centers, {self.x: y_per_column, self.y: y_per_row})
        if x_terms is None or y_terms is None or x_terms[1] * y_terms[2] == x_terms[2] * y_terms[1]:
            return None
        fitted = (*x_terms, *y_terms)
        # Prefer the stored geotransform if it agrees, since it has no rounding error.
        return stored if stored and np.allclose(fitted, stored, rtol=1e-10, atol=0) else fitted

    def get_axis_attributes(self) -> dict[Hashable, dict[str, str]]:
        """Return the CF attributes by which GDAL recognizes the y and x coordinates."""
        if self.is_geographic:
            return {
                self.y: {"axis": "Y", "standard_name": "latitude", "units": "degrees_north"},
                self.x: {"axis": "X", "standard_name": "longitude", "units": "degrees_east"},
            }
        return {
            self.y: {"axis": "Y", "standard_name": "projection_y_coordinate"},
            self.x: {"axis": "X", "standard_name": "projection_x_coordinate"},
        }


def _fit_affine(centers: xr.Variable, default_steps: dict[Hashable, float]) -> tuple[float, ...] | None:
    """Return the coordinate at the raster's outer corner and its step along each dimension, or None if not affine.

    `default_steps` gives the order of the dimensions, and the step along any of length 1.
    """
    values, steps = centers.values, dict.fromkeys(default_steps, 0.0)
    first = float(values.flat[0])
    residuals = values - first
    for axis, (dim, size) in enumerate(centers.sizes.items()):
        last = float(values.take(-1, axis).flat[0])
        steps[dim] = (last - first) / (size - 1) if size > 1 else default_steps[dim]
        np.moveaxis(residuals, axis, -1)[...] -= steps[dim] * np.arange(size)
    if not np.abs(residuals).max() <= _MAX_GRID_DEVIATION * max(map(abs, steps.values())):
        return None
    return first - sum(steps.values()) / 2, *steps.values()


def compute_cell_size(centers: np.ndarray) -> float | None:
    """Return the cell size along an axis, or None if `centers` is unevenly spaced."""
    terms = _fit_affine(xr.Variable("x", centers), {"x": 1.0})
    return None if terms is None else abs(terms[1])


# The georeferencing of a GeoTIFF: a CRS with a geotransform, ground control points (GCPs) or RPCs.

_METERS_PER_UNIT = (
    dict.fromkeys(("m", "meter", "metre"), 1.0)
    | dict.fromkeys(("km", "kilometer", "kilometre"), 1000.0)
    | dict.fromkeys(("ft", "foot", "feet"), 0.3048)
    | dict.fromkeys(("us_survey_foot", "us_survey_feet"), 1200 / 3937)
)
_RADIANS_PER_UNIT = {"rad": 1.0, "radian": 1.0, "microradian": 1e-6, "degree": np.pi / 180}


def create_pixel_coordinates(transform: "Affine", height: int, width: int) -> dict[str, xr.Variable]:
    """Return the pixel centres under rioxarray's names: 1-D `y` and `x`, or 2-D `yc` and `xc` on a rotated grid."""
    rows, columns = xr.Variable("y", np.arange(height)), xr.Variable("x", np.arange(width))
    x_origin = transform.a / 2 + transform.b / 2 + transform.c
    y_origin = transform.d / 2 + transform.e / 2 + transform.f
    if not (transform.b or transform.d):
        return {"y": rows * transform.e + y_origin, "x": columns * transform.a + x_origin}
    return {
        "yc": rows * transform.e + columns * transform.d + y_origin,
        "xc": rows * transform.b + columns * transform.a + x_origin,
    }


def create_georeferencing(grid: RasterGrid, height: int, width: int) -> dict[str, Any]:
    """Return the keywords of `rasterio.open` that georeference `grid`, after flipping by `grid.get_flips()`."""
    from rasterio import Affine

    geotransform, crs = grid.compute_geotransform(), _create_crs(grid)
    if geotransform is None:
        if grid.centers is None:
            return {"crs": crs}
        raise ValueError(
            f"a .tif needs a regular grid, but {grid.y!r} or {grid.x!r} is unevenly spaced or curvilinear; save as .nc"
        )
    if grid.has_control_points:
        keywords = _transform_control_points(grid, geotransform)
        if grid.centers is None and any(point.row > height or point.col > width for point in keywords.get("gcps", ())):
            raise ValueError(
                f"the ground control points lie outside the {height} × {width} map, which has no coordinates that "
                "locate a crop; open the scene with softclust.read, which adds them"
            )
        return {"crs": crs} | keywords
    if crs is None:
        return {"transform": Affine.from_gdal(*geotransform)}
    if crs.is_projected and grid.is_geographic and not grid.is_rectilinear:
        raise ValueError(f"a .tif needs projected coordinates along {grid.y!r} and {grid.x!r}; save as .nc")
    factors = np.repeat([_compute_unit_factor(units, crs) for units in grid.units], 3)
    transform = Affine.from_gdal(*(factors * geotransform).tolist())
    _validate_crs(crs, transform, grid)
    return {"crs": crs, "transform": transform}


def _create_crs(grid: RasterGrid) -> "CRS | None":
    from rasterio.crs import CRS

    text = grid.crs.get("crs_wkt", grid.crs.get("spatial_ref"))
    if text is None and "grid_mapping_name" in grid.crs:
        text = (
            import_optional("pyproj", "geotiff", "a CRS that is given as CF parameters").CRS.from_cf(grid.crs).to_wkt()
        )
    if not text and grid.is_geographic and grid.centers is not None:
        text = "EPSG:4326"
    return CRS.from_user_input(text) if text else None


def _compute_unit_factor(units: str, crs: "CRS") -> float:
    """Return the factor from `units` to the linear unit of `crs`. Unknown units are assumed to be the CRS's."""
    if not crs.is_projected:
        return 1.0
    units, meters_per_crs_unit = units.strip().lower().removesuffix("s"), crs.linear_units_factor[1]
    meters = _METERS_PER_UNIT.get(units, meters_per_crs_unit)
    if units in _RADIANS_PER_UNIT and (parameters := crs.to_dict()).get("proj") == "geos":
        meters = _RADIANS_PER_UNIT[units] * parameters["h"]  # PROJ's coordinates are scan angle × satellite height.
    return meters / meters_per_crs_unit


def _validate_crs(crs: "CRS", transform: "Affine", grid: RasterGrid) -> None:
    """Raise a ValueError for a CRS that GeoTIFF's keys cannot encode, which GDAL would omit without an error."""
    from rasterio.io import MemoryFile

    with MemoryFile() as memory:
        memory.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", crs=crs, transform=transform).close()
        with memory.open() as file:
            stored_crs = file.crs
    if not stored_crs or stored_crs.to_dict().get("proj") != crs.to_dict().get("proj"):
        name = grid.crs.get("grid_mapping_name", grid.mapping_name)
        raise ValueError(f"a .tif cannot hold the CRS of the grid mapping {name!r}; save as .nc")


def _transform_control_points(grid: RasterGrid, geotransform: tuple[float, ...]) -> dict[str, Any]:
    """Transform the source scene's GCPs or RPCs to the pixel positions of the subset that `geotransform` selects."""
    from rasterio.control import GroundControlPoint
    from rasterio.rpc import RPC

    left, column_step, _, top, _, row_step = geotransform
    keywords: dict[str, Any] = {}
    if "gcps" in grid.crs:  # GeoJSON, as rioxarray stores them.
        keywords["gcps"] = []
        for point in json.loads(grid.crs["gcps"])["features"]:
            row = (point["properties"]["row"] - top) / row_step
            column = (point["properties"]["col"] - left) / column_step
            keywords["gcps"].append(GroundControlPoint(row, column, *point["geometry"]["coordinates"]))
    if "rpcs" in grid.crs:
        rpcs = json.loads(grid.crs["rpcs"])
        for axis, origin, step in (("line", top, row_step), ("samp", left, column_step)):
            # RPC offsets count from the center of the first pixel, and a geotransform from its corner.
            rpcs[f"{axis}_off"] = (rpcs[f"{axis}_off"] + 0.5 - origin) / step - 0.5
            rpcs[f"{axis}_scale"] /= step
        keywords["rpcs"] = RPC(**rpcs)
    return keywords
