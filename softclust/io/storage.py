"""`save` and `load`, which dispatch on the file extension."""

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import xarray as xr

from .extras import import_optional
from .files import check_output_path
from .netcdf import is_netcdf4

# Each module named here defines `save_result(result, path, compress)` and `load_result(path, chunks)`.
_FORMAT_BY_EXTENSION = {
    ".nc": "netcdf",
    ".zarr": "zarr",
    ".csv": "delimited",
    ".tsv": "delimited",
    ".parquet": "parquet",
    ".xlsx": "excel",
    ".tif": "geotiff",
    ".tiff": "geotiff",
}
# The optional module that each writer requires, and the extra that installs it.
_WRITER_EXTRAS = {"zarr": ("zarr", "zarr"), "excel": ("xlsxwriter", "excel"), "geotiff": ("rasterio", "geotiff")}


def _import_format(format_name: str) -> ModuleType:
    return import_module(f".{format_name}", __package__)


def check_save_path(path: str | os.PathLike[str]) -> None:
    """Raise if `save` cannot write `path`: for an unknown extension, a missing extra or an unwritable location."""
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMAT_BY_EXTENSION:
        raise ValueError(f"cannot write {path}: the name must end in one of {', '.join(_FORMAT_BY_EXTENSION)}")
    format_name = _FORMAT_BY_EXTENSION[suffix]
    if format_name in _WRITER_EXTRAS:
        import_optional(*_WRITER_EXTRAS[format_name], f"writing {suffix}")
    if format_name == "zarr":
        _import_format(format_name).check_store_path(path)
    else:
        check_output_path(path)


def save(result: xr.Dataset | xr.DataArray, path: str | os.PathLike[str], *, compress: bool = False) -> None:
    """Save a result in the format given by the extension of `path`. If this fails, an existing file is left intact.

    Parameters
    ----------
    result : Dataset or DataArray
        A fit, a sweep, a partition or scores. A Dask-backed result is computed once and streamed.
    path : str or path
        `.nc` and `.zarr` store any result exactly. `.csv`, `.tsv`, `.parquet` and `.xlsx` store the table of
        `to_frame`, or a tidy table if the result is not a partition. `.tif` stores a raster with one band per cluster.
    compress : bool
        Compress a `.nc`, `.parquet` or `.tif` file, which takes longer to write.

    Examples
    --------
    >>> import tempfile
    >>> import softclust as sc
    >>> fit = sc.fcm(sc.datasets.iris().features, 3)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     sc.save(fit, f"{directory}/fit.nc")
    ...     sc.load(f"{directory}/fit.nc").identical(fit)
    True
    """
    if not isinstance(result, xr.Dataset | xr.DataArray):
        raise TypeError(f"save takes a Dataset or DataArray and then the path, got {type(result).__name__}")
    check_save_path(path)
    _import_format(_FORMAT_BY_EXTENSION[Path(path).suffix.lower()]).save_result(result, Path(path), compress)


def load(path: str | os.PathLike[str], *, chunks: Any = None) -> Any:
    """Load a result written by `save`. A checksum mismatch raises an error, and no code from the file is executed.

    Parameters
    ----------
    path : str or path
        A file that `save` wrote.
    chunks : int, dict or "auto", optional
        Return Dask arrays from `.nc` or `.zarr`, as in `xarray.open_dataset`. By default, the file is read into
        memory and closed.

    Returns
    -------
    Dataset, DataArray or DataFrame
        From `.nc` and `.zarr`, the saved result. From a table or a raster, the partition with the variables of the
        fit that the format stores. A tidy table of scores is a DataFrame.

    Examples
    --------
    >>> import tempfile
    >>> import softclust as sc
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     sc.save(sc.ecm(sc.datasets.iris().features, 3), f"{directory}/fit.csv")
    ...     sc.kind(sc.load(f"{directory}/fit.csv"))
    'credal'
    """
    source = Path(path).expanduser()
    if not source.exists():
        raise FileNotFoundError(f"there is no file {path}")
    format_name = _FORMAT_BY_EXTENSION.get(source.suffix.lower(), "netcdf")
    if source.is_dir():
        format_name = "zarr"
    elif is_netcdf4(source):  # Format version 1 wrote NetCDF regardless of the extension.
        format_name = "netcdf"
    if chunks is not None and format_name not in ("netcdf", "zarr"):
        raise ValueError(f"chunks= is supported only for .nc and .zarr, got {path}")
    return _import_format(format_name).load_result(source, chunks)
