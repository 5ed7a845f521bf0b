"""GeoTIFF: saving and loading maps with one band per cluster and the fit as metadata, and reading input rasters."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.conversion import BAND_NUMBER_COORD
from ..data.table import get_dim_labels
from ..data.units import UNITS
from ..partitions.columns import parse_numeric_cluster_names
from ..partitions.validation import BOUND_NAMES, PARTITION_DIMS, expand_partition, get_partition_dims
from .checksums import append_checksum, verify_checksum
from .encoding import from_tagged_json, to_tagged_json
from .export import find_unmasked_row, is_partition
from .extras import import_optional
from .files import write_atomically
from .georeferencing import RasterGrid, create_georeferencing, create_pixel_coordinates
from .grids import load_or_chunk_dataset
from .options import ReadOptions
from .reassembly import apply_fit_metadata, build_fit_metadata, restore_partition_variables
from .streaming import get_write_slices, has_chunks, load_into_memory, spill_to_disk

if TYPE_CHECKING:
    from rasterio import Affine
    from rasterio.crs import CRS
    from rasterio.io import DatasetReader


_GDAL_METADATA_DOMAIN = "SOFTCLUST"  # GDAL does not copy metadata outside its default domain to derived rasters.


@contextmanager
def _configure_rasterio(purpose: str) -> Iterator[ModuleType]:
    rasterio = import_optional("rasterio", "geotiff", purpose)
    # Sidecar files would not be replaced with the raster, and GDAL's cache would keep a streamed raster in memory.
    with rasterio.Env(GDAL_PAM_ENABLED=False, GDAL_CACHEMAX=2**26), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        yield rasterio


def _select_raster_variable(result: xr.Dataset | xr.DataArray) -> xr.DataArray:
    """Return the variable that is written to the bands."""
    if isinstance(result, xr.DataArray):
        return result
    if not is_partition(result):
        raise ValueError(f"a .tif holds a partition or one variable; pick one of {list(result)}, or save as .nc")
    return result["partition" if "partition" in result else "labels"]


def _require_raster_grid(result: xr.Dataset | xr.DataArray) -> RasterGrid:
    layer, grid = _select_raster_variable(result), RasterGrid.from_result(result)
    if grid is None or not {grid.y, grid.x} <= set(layer.dims):
        raise ValueError(f"a .tif holds a map, over two dimensions such as (y, x), but this result has {layer.dims}")
    if extra_dims := [dim for dim in layer.dims if dim not in (grid.y, grid.x, *PARTITION_DIMS)]:
        raise ValueError(
            f"a .tif holds one map, but this result also spans {extra_dims}; use .sel(...), or save as .nc"
        )
    return grid


def _split_into_bands(layer: xr.DataArray, grid: RasterGrid) -> dict[str, xr.Variable]:
    """Return the bands, keyed by their column names in `to_frame`. Labels or scores form a single band."""
    if not get_partition_dims(layer):
        return {"label" if layer.name == "labels" else str(layer.name or "values"): layer.variable}
    p = expand_partition(layer)
    dim = get_partition_dims(p)[0]
    row = load_into_memory(p.isel({grid.y: find_unmasked_row(p, grid.y)}))
    is_padding = row.isnull().all([other for other in row.dims if other != dim]).values
    arrays_by_prefix = {"mass" if dim == "subset" else "membership": p}
    if "bound" in p.dims:
        arrays_by_prefix = {bound: p.sel(bound=bound) for bound in BOUND_NAMES}
    return {
        f"{prefix}_{name}": array.variable.isel({dim: index})
        for prefix, array in arrays_by_prefix.items()
        for index, name in enumerate(get_dim_labels(p, dim))
        if is_padding.all() or not is_padding[index]
    }


def save_result(result: xr.Dataset | xr.DataArray, path: Path, compress: bool) -> None:
    grid = _require_raster_grid(result)
    height, width, flips = result.sizes[grid.y], result.sizes[grid.x], grid.get_flips()
    with _configure_rasterio("writing .tif"):
        georeferencing = create_georeferencing(grid, height, width)
    with (
        write_atomically(path, is_lazy=has_chunks(result)) as temporary_path,
        spill_to_disk(result, temporary_path) as computed_result,
        _configure_rasterio("writing .tif") as rasterio,
    ):
        layer = _select_raster_variable(computed_result)
        if not get_partition_dims(layer) and layer.dtype.kind not in "biuf":  # A band cannot store strings.
            computed_result = layer = expand_partition(layer)
        metadata = build_fit_metadata(computed_result, (grid.y, grid.x))
        metadata |= {"partition": bool(get_partition_dims(layer)), "flipped": list(flips)}
        bands = {
            name: band.transpose(grid.y, grid.x).isel(flips) for name, band in _split_into_bands(layer, grid).items()
        }
        profile = {
            "driver": "GTiff",
            "height": height,
            "width": width,
            "count": len(bands),
            "dtype": "float32" if layer.dtype == np.float32 else "float64",
            "nodata": np.nan,
            "interleave": "band",
            "photometric": "minisblack",
            "bigtiff": "if_safer",
            **georeferencing,
        }
        with rasterio.open(temporary_path, "w", **profile, **({"compress": "deflate"} if compress else {})) as file:
            file.descriptions = list(bands)
            file.update_tags(ns=_GDAL_METADATA_DOMAIN, result=to_tagged_json(metadata))
            for band_number, band in enumerate(bands.values(), 1):
                for rows in get_write_slices(height, band.size):
                    pixels = load_into_memory(band[rows]).values.astype(file.dtypes[0])
                    file.write(pixels, band_number, window=((rows.start, rows.stop), (0, width)))
        _verify_written_raster(rasterio, temporary_path, path)
        append_checksum(temporary_path)
    for suffix in (".ovr", ".aux.xml"):  # GDAL would apply the replaced raster's overviews and statistics.
        Path(f"{path.expanduser()}{suffix}").unlink(missing_ok=True)


def _verify_written_raster(rasterio: ModuleType, temporary_path: Path, path: Path) -> None:
    """Read the file back to detect a failed write. GDAL flushes its cache on close, and only logs errors then."""
    try:
        with rasterio.open(temporary_path) as file:
            for band_number in file.indexes:
                file.checksum(band_number)
                file.read(band_number, window=((file.height - 1, file.height), (0, file.width)))
    except rasterio.errors.RasterioError as error:
        raise OSError(f"cannot write {path} ({error}); is the disk full?") from None


def _convert_bands_to_frame(names: Sequence[str], pixels: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(pixels.reshape(len(names), -1).T, columns=names, copy=False)


def _restore_raster_with_metadata(
    names: Sequence[str], pixels: np.ndarray, metadata: dict[str, Any], transform: "Affine"
) -> xr.Dataset | xr.DataArray:
    """Rebuild the result, with its original coordinates and other variables, from the bands and `metadata`."""
    object_sizes = metadata["objects"]
    restored = xr.Dataset({"labels": (tuple(object_sizes), pixels[0])})
    if metadata["partition"]:
        restored = restore_partition_variables(_convert_bands_to_frame(names, pixels), object_sizes)
    result = apply_fit_metadata(restored.isel(dict.fromkeys(metadata["flipped"], slice(None, None, -1))), metadata)
    if transform.b or transform.d:  # `metadata` omits 2-D coordinates, and its geotransform may predate a crop.
        centers = create_pixel_coordinates(transform, *pixels.shape[1:])
        result = result.assign_coords(
            {name: (tuple(object_sizes), variable.values) for name, variable in centers.items()}
        )
    return result


def _restore_raster_without_metadata(
    path: Path, names: Sequence[str], pixels: np.ndarray, transform: "Affine", crs: "CRS | None"
) -> xr.Dataset:
    """Rebuild the partition from a raster that another program has rewritten, on the raster's current grid."""
    height, width = pixels.shape[1:]
    restored = restore_partition_variables(_convert_bands_to_frame(names, pixels), {"y": height, "x": width})
    if not restored:
        raise ValueError(f"{path} is not a partition as `save` writes one; `read` opens other maps")
    grid_mapping_attrs = {"GeoTransform": " ".join(map(repr, transform.to_gdal()))} | (
        {"crs_wkt": crs.to_wkt()} if crs else {}
    )
    coords = {"spatial_ref": xr.Variable((), 0, grid_mapping_attrs)} | create_pixel_coordinates(
        transform, height, width
    )
    restored["partition"].attrs["grid_mapping"] = "spatial_ref"
    return parse_numeric_cluster_names(restored.assign_coords(coords))


def load_result(path: Path, chunks: Any) -> xr.Dataset | xr.DataArray:
    with path.open("rb") as handle:
        has_checksum = verify_checksum(handle)
    with _configure_rasterio("loading .tif") as rasterio:
        try:
            with rasterio.open(path, driver="GTiff") as file:
                pixels = file.read(masked=True, out_dtype=float).filled(np.nan)
                names, transform, crs = file.descriptions, file.transform, file.crs
                metadata_json = file.tags(ns=_GDAL_METADATA_DOMAIN).get("result") if has_checksum else None
        except rasterio.errors.RasterioError as error:
            raise ValueError(f"{path} is not a readable GeoTIFF ({error})") from None
    if metadata_json:
        return _restore_raster_with_metadata(names, pixels, from_tagged_json(metadata_json), transform)
    return _restore_raster_without_metadata(path, names, pixels, transform, crs)


# Reader of GeoTIFF files, which applies the nodata value and the mask or alpha band, and keeps the CRS.

_VALID_RANGE_TAGS = ("valid_range", "valid_min", "valid_max")
_ALPHA_SAMPLE_SIZE = 512  # Maximum pixels per side of the downsampled band that is tested for being alpha.


def read_data(path: Path, options: ReadOptions) -> xr.DataArray:
    rioxarray = import_optional("rioxarray", "geotiff", "reading a GeoTIFF")
    rasterio = import_optional("rasterio", "geotiff", "reading a GeoTIFF")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)  # Plain images are valid input.
            warnings.filterwarnings("ignore", "(Scales|Offsets) differ")  # They are applied per band below.
            with rasterio.open(path) as file:
                if file.subdatasets:
                    raise ValueError(
                        f"it is a multi-page TIFF, whose {len(file.subdatasets)} pages may be bands, slices or separate "
                        "images; open it with tifffile.imread, and pass the array with feature_dim="
                    )
                alpha_band, names, transform, rpcs = (
                    _find_alpha_band(file),
                    file.descriptions,
                    file.transform,
                    file.rpcs,
                )
                is_image = not (file.crs or transform.b or transform.d) and transform.e > 0  # y is the row position.
                tags = [file.tags() | file.tags(band) for band in file.indexes]
                units = [unit or band_tags.get("units", "") for unit, band_tags in zip(file.units, tags, strict=True)]
                scales, offsets, nodata = file.scales, file.offsets, file.nodata
                has_mask = any(flags == [rasterio.enums.MaskFlags.per_dataset] for flags in file.mask_flag_enums)
            raw_scene = rioxarray.open_rasterio(path, masked=has_mask, parse_coordinates=False)
        # rioxarray gives all bands the tags of the first.
        raw_scene.attrs = {name: value for name, value in raw_scene.attrs.items() if name not in _VALID_RANGE_TAGS}
        # GDAL ignores nodata if there is a mask. The float32 minimum is a fill value even if it is undeclared.
        if nodata is not None or raw_scene.dtype.kind == "f":
            raw_scene.attrs["nodata"] = np.finfo(np.float32).min if nodata is None else nodata
        dataset = raw_scene.to_dataset(name="scene")
        dataset.set_close(raw_scene.close)
        scene = load_or_chunk_dataset(dataset, path, ())["scene"]
    except rasterio.errors.RasterioIOError as error:
        raise ValueError(f"it is not a readable GeoTIFF ({error})") from None

    attrs = {name: scene.attrs[name] for name in scene.attrs.keys() & {"AREA_OR_POINT"}}
    band_dim = scene.dims[0]  # Not "band" if GDAL converted the file from NetCDF.
    scene = _mask_invalid_values(scene, tags, np.dtype(raw_scene.encoding["rasterio_dtype"]))
    if set(scales) != {1} or set(offsets) != {0}:
        scene = scene * xr.Variable(band_dim, list(scales)) + xr.Variable(band_dim, list(offsets))
    if alpha_band is not None:
        scene = scene.drop_isel({band_dim: alpha_band - 1}).where(scene.isel({band_dim: alpha_band - 1}, drop=True) > 0)
        names, units = ([item for band, item in enumerate(items, 1) if band != alpha_band] for items in (names, units))
    if band_dim == "band" and all(names) and len(set(names)) == len(names):
        scene = scene.assign_coords({"band": list(names), BAND_NUMBER_COORD: ("band", scene["band"].values)})
    if len(set(units)) > 1:
        scene = scene.assign_coords({UNITS: (band_dim, np.array(units, object))})
    elif units[0]:
        attrs["units"] = units[0]
    scene = scene.assign_coords(create_pixel_coordinates(transform, *scene.shape[1:]))
    if is_image:
        scene["y"].attrs["positive"] = "down"
        if rpcs:
            scene[raw_scene.rio.grid_mapping].attrs["rpcs"] = json.dumps(rpcs.to_dict())
    scene = scene.drop_attrs(deep=False).assign_attrs(attrs).rename(None)
    scene.encoding = {"grid_mapping": raw_scene.rio.grid_mapping}
    return scene


def _parse_valid_range(tags: dict[str, str]) -> list[float]:
    """Return a band's valid minimum and maximum, before scale and offset. GDAL writes a range as "{0,100}"."""
    text = tags.get("valid_range", f"{tags.get('valid_min', '-inf')},{tags.get('valid_max', 'inf')}")
    try:
        low, high = map(float, text.strip("{}[]() ").replace(",", " ").split())
    except ValueError:
        raise ValueError(f"a band's valid range must be two numbers, got {text!r}") from None
    return [low, high]


def _mask_invalid_values(scene: xr.DataArray, tags: list[dict[str, str]], stored_dtype: np.dtype) -> xr.DataArray:
    """Set to NaN the values outside the valid range in their own band's `tags`."""
    valid_ranges = np.array([_parse_valid_range(band_tags) for band_tags in tags])
    if np.isinf(valid_ranges).all():
        return scene
    if stored_dtype == np.float32:  # A value on the limit was rounded to float32, so the limit must be too.
        valid_ranges = valid_ranges.clip(np.finfo(np.float32).min, np.finfo(np.float32).max).astype(np.float32)
    low, high = (xr.Variable(scene.dims[0], bound) for bound in valid_ranges.T)
    return scene.where((scene >= low) & (scene <= high))


def _find_alpha_band(file: "DatasetReader") -> int | None:
    """Return the one-based index of the alpha band, or None.

    GDAL marks the last of any four byte bands as alpha, even if it is infrared, so it must also be mostly opaque.
    """
    for band, color_interpretation in enumerate(file.colorinterp, 1):
        if color_interpretation.name == "alpha":
            values = file.read(
                band, out_shape=(min(file.height, _ALPHA_SAMPLE_SIZE), min(file.width, _ALPHA_SAMPLE_SIZE))
            )
            visible = values[values > 0]
            if not len(visible) or (visible == visible.max()).mean() >= 0.5:
                return band
    return None
