"""Format detection and dispatch for `read`, which loads input tables and grids."""

import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from ..data.table import to_dims
from ..utils.validation import TooLargeError, validate_choice, warn_excluded
from .options import ReadOptions
from .text.frames import NotANumberError
from .zarr import is_zarr_store

GRID_FORMATS = ("netcdf", "zarr", "geotiff")

# File signatures (magic numbers) take precedence over extensions.
_FILE_SIGNATURES = {
    "netcdf": (b"\x89HDF", b"CDF\x01", b"CDF\x02", b"CDF\x05"),
    "geotiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "parquet": (b"PAR1\x15",),
    "excel": (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"),
}
_INPUT_EXTENSIONS = {
    "text": ".csv .tsv .txt .tab .dat .data",
    "arff": ".arff",
    "excel": ".xlsx .xlsm .xlsb .xls .ods",
    "parquet": ".parquet .pq",
    "netcdf": ".nc .nc4",
    "zarr": ".zarr",
    "geotiff": ".tif .tiff",
}
# Unsupported text and archive formats that could be misdetected as a text table or a workbook.
_UNSUPPORTED_EXTENSIONS = (
    ".json .jsonl .ndjson .geojson .xml .html .htm .yaml .yml .toml .pdf .rtf .zip .npz .docx .numbers .h5ad .mat"
)
_COMPRESSION_EXTENSIONS = (".gz", ".bz2", ".zst")
_SUPPORTED_FORMATS_HINT = "softclust reads CSV and other text tables, Excel, Parquet, ARFF, NetCDF, Zarr and GeoTIFF"


def _get_extension(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSION_EXTENSIONS else path).suffix.lower()


def _get_format_by_extension(path: Path) -> str | None:
    return next(
        (name for name, extensions in _INPUT_EXTENSIONS.items() if _get_extension(path) in extensions.split()), None
    )


def detect_format(path: Path) -> str:
    """Detect the format name from the file's signature and extension. The default for non-binary content is "text"."""
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    extension_format, extension = _get_format_by_extension(path), _get_extension(path)
    if path.is_dir():
        if extension_format != "parquet" and not is_zarr_store(path):
            raise ValueError(f"cannot read {path}: it is a directory that is not a Zarr store")
        return "parquet" if extension_format == "parquet" else "zarr"
    is_compressed = path.suffix.lower() in _COMPRESSION_EXTENSIONS
    with pa.input_stream(str(path)) as file:  # Decompresses by the extension.
        leading_bytes = file.read(1024)
    if extension not in _UNSUPPORTED_EXTENSIONS.split():
        is_text = b"\0" not in leading_bytes
        signature_format = next(
            (
                signature_format
                for signature_format, signatures in _FILE_SIGNATURES.items()
                if leading_bytes.startswith(signatures)
            ),
            None,
        )
        if signature_format and is_compressed:
            raise ValueError(f"cannot read {path}: only text tables can be compressed; decompress it first")
        if not signature_format and (
            extension == ".xls" or (extension_format == "excel" and is_text)
        ):  # Many programs export text as .xls.
            return "text"
        if signature_format or extension_format or is_text:
            return signature_format or extension_format or "text"
    extension += path.suffix.lower() if is_compressed else ""
    raise ValueError(
        f"cannot read {path}: the format {extension or 'of this file'} is not known; {_SUPPORTED_FORMATS_HINT}"
    )


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    header: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    na: Literal["missing", "label"] | None = None,
    id: str | None = None,
    labels: str | Sequence[str] = (),
    numbers: str | Sequence[str] | None = None,
    feature_dim: str | Sequence[str] = (),
) -> Any:
    """Read a table or a grid from a file, as input for any algorithm.

    Table formats are CSV, TSV, space-separated or aligned text, Excel, Parquet and ARFF. Grid formats are NetCDF, Zarr
    and GeoTIFF. Most files need no keyword. An ambiguous file raises a ValueError that names the keyword to pass.

    Parameters
    ----------
    path : str or path
        The file, or the directory of a Zarr store.
    sheet : str or int, optional
        The name or zero-based index of a workbook's sheet. By default, the first sheet with numeric rows, which must
        also be the largest.
    header : bool, optional
        Whether the first row below any title rows contains the column names.
    decimal : {".", ","}, optional
        The decimal mark. The other character is then the thousands separator.
    encoding : str, optional
        The encoding of a text file, if it is not UTF-8.
    na : {"missing", "label"}, optional
        Whether the string NA in a text column is a missing value or a label.
    id : str, optional
        The column of row identifiers. By default, it is detected.
    labels : str or list of str
        Columns to read as categorical strings, so that 1.1 and 1.10 are distinct.
    numbers : str or list of str, optional
        Columns in which a non-numeric cell is an error. Any other column with such a cell is read as text.
        By default, every column that is mostly numeric.
    feature_dim : str or list of str
        The feature dimensions of a grid, which are not split across Dask chunks.

    Returns
    -------
    pandas.DataFrame, xarray.Dataset or xarray.DataArray
        A table keeps every column. Its IDs are strings and also form its index; without IDs, rows are numbered from 1.
        A grid has NaN in place of fill values, and keeps its CRS. A GeoTIFF is a DataArray of (band, y, x).

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import softclust as sc
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "wells.csv")
    ...     _ = path.write_text("id;depth\\n007;1,5\\n012;18,3\\n")
    ...     sc.read(path).to_dict("list")
    {'id': ['007', '012'], 'depth': [1.5, 18.3]}
    """
    options = ReadOptions(
        sheet=sheet,
        header=None if header is None else validate_choice("header", header, (True, False)),
        decimal=None if decimal is None else validate_choice("decimal", decimal, (".", ",")),
        encoding=encoding,
        na=None if na is None else validate_choice("na", na, ("missing", "label")),
        id=id,
        labels=to_dims(labels),
        numbers=None if numbers is None else to_dims(numbers),
        feature_dim=to_dims(feature_dim),
    )
    file_path = Path(path).expanduser()
    format_name = detect_format(file_path)
    if sheet is not None and format_name != "excel":
        raise ValueError(f"{path} is not a workbook, so it has no sheet {sheet!r}")
    try:
        module_name = "text.reader" if format_name == "text" else format_name
        data = import_module(f".{module_name}", __package__).read_data(file_path, options)
    except TooLargeError:
        raise
    except ValueError as error:
        if str(error).startswith(f"{file_path} "):  # The message already contains the path.
            raise
        is_fallback = (
            format_name == "text" and _get_extension(file_path) and _get_format_by_extension(file_path) != "text"
        )
        fallback_note = f" as text, the fallback for the format {_get_extension(file_path)}" if is_fallback else ""
        error_type = NotANumberError if isinstance(error, NotANumberError) else ValueError
        raise error_type(f"cannot read {path}{fallback_note}: {error}") from None
    if format_name not in GRID_FORMATS and (skipped := data.attrs.get("skipped")):
        overflow_note = f" and {len(skipped) - 10} more" if len(skipped) > 10 else ""
        warn_excluded(f"skipped as non-data in {file_path.name}: {', '.join(skipped[:10])}{overflow_note}")
    return data
