"""Reader of CSV, TSV, space-separated and aligned text."""

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ...utils.validation import require_memory
from ..options import ReadOptions
from .cells import CellTable, TextRow, transpose_rows
from .dialect import Dialect, detect_dialect, normalize_quote_escapes
from .frames import build_typed_frame
from .header import SAMPLED_ROW_COUNT, find_header, reject_count_row
from .numbers import is_number

ColumnsWithLineNumbers = tuple[list[pa.ChunkedArray], np.ndarray]  # The columns, and the line number of each row.

_CHARACTERS_PER_BLOCK = 2**20  # Characters per block when the fast parser rejects the full text.
_MARKDOWN_FENCE = r"(?m)^ *(```|~~~)\w* *$"  # The code fence around a table copied from Markdown.


def read_data(path: Path, options: ReadOptions) -> pd.DataFrame:
    return build_typed_frame(
        _parse_cell_table(read_text_file(path, options.encoding), options, is_csv=".csv" in path.name.lower()), options
    )


def read_text_file(path: Path, encoding: str | None) -> str:
    """Read and decode a text file, with universal newlines and without a byte order mark."""
    require_memory(6.0 * path.stat().st_size, f"reading {path}", "convert it to NetCDF, which softclust[dask] streams")
    try:
        with io.TextIOWrapper(
            pa.input_stream(str(path)), encoding or "utf-8"
        ) as file:  # Arrow decompresses by extension.
            return file.read().removeprefix("\ufeff")
    except UnicodeError:
        raise ValueError(
            f"it is not {encoding or 'UTF-8'} text; save it as CSV UTF-8, "
            "or pass encoding= (--encoding), such as cp1252 or utf-16"
        ) from None
    except LookupError:
        raise ValueError(f"encoding={encoding!r} (--encoding) is not known") from None


def _parse_cell_table(text: str, options: ReadOptions, is_csv: bool) -> CellTable:
    if "```" in text[:4096] or "~~~" in text[:4096]:
        text = re.sub(_MARKDOWN_FENCE, "", text)
    text = normalize_quote_escapes(text)
    dialect = detect_dialect(text, options.decimal, is_csv)
    text = dialect.normalize_separators(text)
    first_lines = _get_leading_lines(text)
    first_rows = list(itertools.islice(dialect.iter_rows(first_lines), SAMPLED_ROW_COUNT))
    if dialect.whitespace_pattern is not None:
        first_rows = _extract_commented_header(first_rows, dialect.column_count)
    is_quoted = dialect.separator == "\t" and all(
        first_lines[row.line_number - 1].startswith('"') for row in first_rows
    )
    header = find_header(first_rows, dialect.column_count, options.header, is_quoted=is_quoted)
    columns, line_numbers = split_text_columns(text, dialect, header.first_line)
    cells = CellTable(
        header.names,
        columns,
        line_numbers,
        title_rows=header.title_rows,
        skipped_rows=header.skipped_rows,
        uses_semicolons=dialect.separator == ";",
    )
    if options.header is None and not header.has_names:
        reject_count_row(cells)
    return cells


def _extract_commented_header(rows: list[TextRow], width: int) -> list[TextRow]:
    """Collapse each leading comment to a title row, except a last one that has a name for each column."""
    comments = list(itertools.takewhile(lambda row: row.cells[0] in ("#", "%") and len(row.cells) != width, rows))
    titles = [TextRow(row.line_number, [" ".join(row.cells)]) for row in comments]
    if comments and len(names := comments[-1].cells[1:]) == width and not any(map(is_number, names)):
        titles[-1] = TextRow(comments[-1].line_number, names)  # The header format of numpy.savetxt.
    return titles + rows[len(comments) :]


def _get_leading_lines(text: str) -> list[str]:
    """Return enough lines for `SAMPLED_ROW_COUNT` rows, even if each spans several lines."""
    return [line.removesuffix("\n") for line in itertools.islice(_iter_lines(text), 50 * SAMPLED_ROW_COUNT)]


def _iter_lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r".*\n|.+", text))


def split_text_columns(text: str, dialect: Dialect, first_line: int) -> ColumnsWithLineNumbers:
    """Split separator-normalized `text` into columns, from `first_line` on. Also return each row's line number."""
    start = sum(map(len, itertools.islice(_iter_lines(text), first_line - 1)))
    body = text[start:].rstrip("\n")
    if (arrow_result := _split_with_arrow(body, dialect, first_line)) is not None:
        return arrow_result
    block_results = []  # Parse by block, so that an irregular row sends only its own block to the slow parser.
    for block in _iter_text_blocks(body):
        block_result = _split_with_arrow(block, dialect, first_line)
        block_results.append(
            block_result
            or transpose_rows(_iter_padded_rows(block.split("\n"), dialect, first_line), dialect.column_count)
        )
        first_line += block.count("\n") + 1
    block_columns, line_numbers = zip(*block_results, strict=True)
    chunks = (
        [chunk for block_column in column for chunk in block_column.chunks]
        for column in zip(*block_columns, strict=True)
    )
    return [pa.chunked_array(column, pa.string()) for column in chunks], np.concatenate(line_numbers)


def _iter_text_blocks(body: str) -> Iterator[str]:
    """Yield blocks of complete lines. No block ends inside a quoted cell."""
    start = 0
    while (end := body.find("\n", start + _CHARACTERS_PER_BLOCK)) >= 0:
        quote_count = body.count('"', start, end)
        while quote_count % 2 and (next_end := body.find("\n", end + 1)) >= 0:
            quote_count, end = quote_count + body.count('"', end, next_end), next_end
        if quote_count % 2:
            break
        yield body[start:end]
        start = end + 1
    yield body[start:]


def _split_with_arrow(body: str, dialect: Dialect, first_line: int) -> ColumnsWithLineNumbers | None:
    """Parse with Arrow's CSV reader. Return None unless every line is one complete row with regular quoting."""
    if '"' in body:
        last_line = body[body.rfind("\n") + 1 :]
        has_padded_quotes = body.startswith(" ") or re.search(f'[{dialect.separator}\n] +"', body)
        if has_padded_quotes or not dialect.is_well_quoted(last_line):
            return None
    names = [str(index) for index in range(dialect.column_count)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**23),
            pyarrow.csv.ParseOptions(delimiter=dialect.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    line_numbers = np.arange(first_line, first_line + body.count("\n") + 1)
    return (
        (table.columns, line_numbers) if table.num_rows == len(line_numbers) else None
    )  # Otherwise a quoted cell joined lines.


def _iter_padded_rows(lines: list[str], dialect: Dialect, first_line: int) -> Iterator[TextRow]:
    width = dialect.column_count
    for row in dialect.iter_rows(lines, first_line):
        cells = row.cells
        if len(cells) != width and cells[0].startswith("#"):
            cells = [" ".join(cells)]  # A comment.
        elif dialect.whitespace_pattern is not None and len(cells) != width and not any(map(is_number, cells)):
            cells = [" ".join(cells)]  # A footnote.
        elif len(cells) > width:
            raise ValueError(f"line {row.line_number} has more than the {width} cells of the other rows")
        elif (
            len(cells) < width and dialect.whitespace_pattern is not None
        ):  # Whitespace does not show which cell is missing.
            raise ValueError(
                f"line {row.line_number} has {len(cells)} cells, where most have {width}; write NA for each missing value"
            )
        yield row if len(row.cells) == width else TextRow(row.line_number, cells + [""] * (width - len(cells)))
