"""Excel workbooks: saving and loading results, with text never stored as a formula, and reading input data."""

import datetime as dt
import gc
import io
import math
import traceback
import zipfile
import zlib
from datetime import timedelta
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import xarray as xr

from ..utils.validation import format_truncated_list, require_memory, warn_excluded
from .export import get_table_dims, iter_table_chunks, to_string_column
from .extras import import_optional
from .files import create_temporary_directory, write_atomically
from .options import ReadOptions
from .reassembly import restore_from_table
from .streaming import spill_to_disk
from .text.cells import CellTable, TextRow, transpose_rows
from .text.frames import build_typed_frame
from .text.header import SAMPLED_ROW_COUNT, find_header, reject_count_row
from .text.numbers import is_number

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook
    from xlsxwriter.worksheet import Worksheet


_SHEET_LIMITS = {"rows": 2**20 - 1, "columns": 2**14, "characters in a cell": 2**15 - 1}  # The rows exclude the header.
_EXCEL_INTEGER_LIMIT = 10**15  # Excel keeps 15 significant digits.
_CORRUPT_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)  # Raised by zipfile.
_ROWS_PER_EXCEL_BATCH = 10_000  # Maximum number of rows held as Python objects at a time.


class _FullPrecisionFloat(float):
    """A float that is formatted by `repr`. XlsxWriter writes 16 digits, but coordinates may need 17 to round-trip."""

    def __format__(self, spec: str) -> str:
        return repr(float(self))


def _check_sheet_limit(count: int, quantity: str) -> None:
    if count > _SHEET_LIMITS[quantity]:
        raise ValueError(
            f"a sheet holds {_SHEET_LIMITS[quantity]:,} {quantity}, and this table has {count:,}; save .csv or .parquet"
        )


def _to_excel_column(column: pd.Series) -> pd.Series:
    """Convert `column` to strings if Excel's number or date type would lose precision or the time zone."""
    if column.dtype.kind in "iu":
        is_exact = column.dropna().between(-_EXCEL_INTEGER_LIMIT, _EXCEL_INTEGER_LIMIT, inclusive="neither").all()
    elif column.dtype.kind == "M":
        times = column.dropna().dt
        is_exact = (
            times.tz is None and times.year.between(1901, 9999).all() and (times.floor("s") == column.dropna()).all()
        )
    else:
        is_exact = True
    return column if is_exact else to_string_column(column)


def _write_cell(sheet: "Worksheet", row: int, column: int, value: object) -> None:
    if isinstance(value, str):
        _check_sheet_limit(len(value), "characters in a cell")
        if value.startswith("<r>") and value.endswith("</r>"):  # XlsxWriter would insert this as raw XML.
            sheet.write_rich_string(row, column, value[0], value[1], value[2:])
        else:
            sheet.write_string(row, column, value)
    elif isinstance(value, float) and math.isinf(value):
        sheet.write_string(row, column, str(value))
    elif isinstance(value, float):
        sheet.write_number(row, column, _FullPrecisionFloat(value))
    elif value is not None:
        sheet.write(row, column, value)


def _write_sheet(sheet: "Worksheet", result: xr.Dataset | xr.DataArray) -> None:
    row = 0
    for columns in iter_table_chunks(result):
        if not row:
            _check_sheet_limit(len(columns), "columns")
            sheet.freeze_panes(1, 0)
            for column_index, (name, column) in enumerate(columns.items()):
                sheet.set_column(
                    column_index, column_index, 20 if column.dtype.kind == "M" else np.clip(len(name) + 2, 10, 40)
                )
                _write_cell(sheet, 0, column_index, name)
        frame = pd.DataFrame({name: _to_excel_column(column) for name, column in columns.items()})
        for start in range(0, len(frame), _ROWS_PER_EXCEL_BATCH):
            for values in (
                frame.iloc[start : start + _ROWS_PER_EXCEL_BATCH].astype(object).to_numpy(na_value=None).tolist()
            ):
                row += 1
                for column_index, value in enumerate(values):
                    _write_cell(sheet, row, column_index, value)


def _build_workbook(xlsxwriter: ModuleType, result: xr.Dataset | xr.DataArray, temporary_directory: str) -> io.BytesIO:
    buffer = io.BytesIO()
    options = {"constant_memory": True, "use_zip64": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    workbook = xlsxwriter.Workbook(buffer, options | {"tmpdir": temporary_directory})
    _write_sheet(workbook.add_worksheet("result"), result)
    workbook.close()
    return buffer


def _close_temporary_files(error: BaseException | None) -> None:
    """Release XlsxWriter's temporary files. It has no abort method, and they stay open while a traceback holds them."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()


def save_result(result: xr.Dataset | xr.DataArray, path: Path, compress: bool) -> None:
    xlsxwriter = import_optional("xlsxwriter", "excel", "writing .xlsx")
    _check_sheet_limit(math.prod(get_table_dims(result).values()), "rows")
    with (
        write_atomically(path) as temporary_path,
        spill_to_disk(result, temporary_path) as computed_result,
        create_temporary_directory(temporary_path) as temporary_directory,
    ):
        try:
            temporary_path.write_bytes(_build_workbook(xlsxwriter, computed_result, temporary_directory).getbuffer())
        except BaseException as error:
            _close_temporary_files(error)
            if isinstance(error, xlsxwriter.exceptions.FileCreateError):
                raise OSError(f"cannot write {path} ({error})") from None
            raise


def _parse_sheet_column(cells: tuple[Any, ...]) -> pd.Series:
    """Infer a typed Series from `cells`. A sheet stores all numbers as floats, and infinities as strings."""
    column = pd.Series([None if cell == "" else cell for cell in cells])
    types = set(map(type, column.dropna()))
    if not types:
        return column.astype(float)
    if types <= {dt.date, dt.datetime, pd.Timestamp}:
        return pd.to_datetime(column)
    if float not in types or any(isinstance(cell, str) for cell in set(cells) - {"", "inf", "-inf"}):
        return column
    numbers = column.astype(float)
    is_integral = (numbers.abs() < _EXCEL_INTEGER_LIMIT).all() and (numbers % 1 == 0).all()
    return numbers.astype(np.int64) if is_integral else numbers


def load_result(path: Path, chunks: Any) -> xr.Dataset | pd.DataFrame:
    calamine = import_optional("python_calamine", "excel", "loading .xlsx")
    try:
        with zipfile.ZipFile(path) as archive:
            if corrupt_member := archive.testzip():
                raise zipfile.BadZipFile(f"the checksum of {corrupt_member} does not match")
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            columns = list(zip(*workbook.get_sheet_by_index(0, load_merged_cells=False).to_python(), strict=True))
    except (*_CORRUPT_ZIP_ERRORS, calamine.CalamineError) as error:
        raise ValueError(f"{path} is not a readable workbook ({error})") from None
    if not columns or not all(isinstance(cells[0], str) for cells in columns):
        raise ValueError(f"{path} is not a table as `save` writes one; `read` opens other tables")
    return restore_from_table(pd.DataFrame({cells[0]: _parse_sheet_column(cells[1:]) for cells in columns}))


# Detection of the hidden rows and columns of an .xlsx sheet, which calamine does not report.

_WORKBOOK_PART = "xl/workbook.xml"


def _read_sheet_xml(archive: zipfile.ZipFile, sheet_name: str) -> bytes:
    sheets = ElementTree.fromstring(archive.read(_WORKBOOK_PART)).iterfind(".//{*}sheet")
    sheet = next(sheet for sheet in sheets if sheet.get("name") == sheet_name)
    relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(item.attrib["Target"] for item in relationships if item.get("Id") == relationship_id)
    return archive.read(str(PurePosixPath("/xl", target)).lstrip("/"))


def find_hidden_cells(path: Path, sheet_name: str) -> tuple[set[int], set[int]]:
    """Return the hidden row numbers and column numbers, counted from 1. Both are empty for other workbook formats."""
    rows: set[int] = set()
    columns: set[int] = set()
    if not zipfile.is_zipfile(path):
        return rows, columns
    with zipfile.ZipFile(path) as archive:
        xml = _read_sheet_xml(archive, sheet_name) if _WORKBOOK_PART in archive.namelist() else b""
    if b'hidden="1"' not in xml and b'hidden="true"' not in xml:  # Avoids parsing the sheet a second time.
        return rows, columns
    row_number = 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        tag, is_hidden = element.tag.rpartition("}")[2], element.get("hidden") in ("1", "true")
        if tag == "col" and is_hidden:
            columns.update(range(int(element.attrib["min"]), int(element.attrib["max"]) + 1))
        elif tag == "row":
            row_number = int(element.get("r", row_number + 1))
            if is_hidden:
                rows.add(row_number)
            element.clear()
    return rows, columns


# Reader of Excel and LibreOffice workbooks.


def read_data(path: Path, options: ReadOptions) -> pd.DataFrame:
    calamine = import_optional("python_calamine", "excel", "reading a workbook")
    require_memory(40.0 * path.stat().st_size, f"reading {path}", "save the sheet as CSV")
    try:
        workbook = _open_workbook(path, calamine)
        sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
        if options.sheet is None:
            visible_names = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
            name = _select_sheet(workbook, visible_names, path)
        else:
            name = _resolve_sheet_name(options.sheet, [sheet.name for sheet in sheets])
        rows, column_offset = _read_sheet_rows(workbook, name, options.decimal or ".", calamine)
    except calamine.PasswordError:
        raise ValueError("the workbook is encrypted; save a copy without a password") from None
    except calamine.CalamineError as error:
        raise ValueError(f"it is not a readable workbook ({error})") from None

    width = len(rows[0].cells) if rows else 0
    header = find_header(rows[:SAMPLED_ROW_COUNT], width, options.header, location_unit="row")
    columns, line_numbers = transpose_rows((row for row in rows if row.line_number >= header.first_line), width)
    cells = CellTable(header.names, columns, line_numbers, "row", header.title_rows, header.skipped_rows)
    if options.header is None and not header.has_names:
        reject_count_row(cells)
    frame = build_typed_frame(cells, options)

    hidden_rows, hidden_columns = find_hidden_cells(path, name)
    names = (
        column
        for column_number, column in enumerate(header.names, column_offset + 1)
        if column_number in hidden_columns
    )
    hidden: dict[str, list[int] | list[str]] = {
        "rows": sorted(hidden_rows.intersection(cells.line_numbers.tolist())),
        "columns": [column for column in names if column in frame],
    }
    if hidden := {axis: items for axis, items in hidden.items() if items}:
        frame.attrs["hidden"] = [
            f"{len(items):,} of the {axis} ({format_truncated_list(items, 10)})" for axis, items in hidden.items()
        ]
        warn_excluded(f"hidden in {path.name}, but read as data: {' and '.join(frame.attrs['hidden'])}")
    return frame


def _open_workbook(path: Path, calamine: ModuleType) -> "CalamineWorkbook":
    try:
        with path.open("rb") as file:  # Detects the format from the content, since the extension may be wrong.
            return calamine.CalamineWorkbook.from_filelike(file)
    except calamine.CalamineError:
        return calamine.CalamineWorkbook.from_path(path)  # Raises the specific error, such as PasswordError.


def _resolve_sheet_name(sheet: str | int, names: list[str]) -> str:
    if isinstance(sheet, int) and 0 <= sheet < len(names):
        return names[sheet]
    if str(sheet) not in names:
        raise ValueError(f"it has no sheet {sheet!r}; it has {format_truncated_list(names, 12)}")
    return str(sheet)


def _select_sheet(workbook: "CalamineWorkbook", names: list[str], path: Path) -> str:
    """Select the first sheet with several rows of numbers. Raise a ValueError if another sheet has more cells."""
    if len(names) == 1:
        return names[0]
    shapes, has_numbers = {}, {}
    for name in names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.height:
            shapes[name] = sheet.height, sheet.width
            rows = sheet.to_python(nrows=SAMPLED_ROW_COUNT)
            has_numbers[name] = sum(any(is_number(str(value)) for value in row) for row in rows) > 3
    if not shapes:
        raise ValueError("it has no rows of data")
    selected = max(has_numbers, key=has_numbers.__getitem__)
    if math.prod(shapes[selected]) < max(map(math.prod, shapes.values())):
        listing = ", ".join(f"{name!r} ({height} × {width})" for name, (height, width) in shapes.items())
        raise ValueError(f"more than one sheet could hold the data: {listing}; choose with sheet= (--sheet)")
    if ignored_names := [name for name in shapes if name != selected]:
        warn_excluded(
            f"read the sheet {selected!r} of {path.name}, and not {format_truncated_list(ignored_names)}; choose with sheet= (--sheet)"
        )
    return selected


def _format_cell_value(value: object, decimal: str, error_type: type) -> str:
    """Format a cell value as text, at full precision. The value of a formula is its cached result."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    return "#N/A" if isinstance(value, error_type) else str(value).strip()


def _read_sheet_rows(
    workbook: "CalamineWorkbook", name: str, decimal: str, calamine: ModuleType
) -> tuple[list[TextRow], int]:
    """Return the non-blank rows without the leading empty columns, and the count of those columns."""
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:  # Raised for .ods files.
        sheet, merged_ranges = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    top, left = sheet.start or (0, 0)
    values = sheet.to_python(preserve_errors=True)
    grid = [[_format_cell_value(value, decimal, calamine.CellError) for value in row] for row in values]
    for (first_row, column), (last_row, _) in merged_ranges:
        if first_row >= top and 0 <= column - left < sheet.width and first_row - top < len(grid):
            for row in grid[
                first_row - top + 1 : last_row - top + 1
            ]:  # Copy a merged cell's value to each row that it spans.
                if any(row):
                    row[column - left] = grid[first_row - top][column - left]
    return [TextRow(row_number, cells) for row_number, cells in enumerate(grid, top + 1) if any(cells)], left
