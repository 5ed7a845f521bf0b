"""A table of unparsed string cells, the intermediate form of the text and workbook readers."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ROWS_PER_PARSE_BATCH = 2**14  # Maximum number of rows held as Python strings at a time.


class TextRow(NamedTuple):
    line_number: int  # One-based.
    cells: list[str]

    @property
    def nonempty_cells(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def format_preview(self) -> str:
        """Return the quoted first cells of the row, for error messages."""
        return repr(", ".join(self.nonempty_cells[:4])[:60])


@dataclass
class CellTable:
    """Columns of trimmed strings, with null for empty cells, and the source line number of each row."""

    names: list[str]
    columns: list[pa.ChunkedArray]
    line_numbers: np.ndarray
    location_unit: str = "line"  # "row" for a workbook.
    title_rows: list[TextRow] = field(default_factory=list)  # Rows above the header.
    skipped_rows: list[TextRow] = field(default_factory=list)  # Non-data rows below the header.
    uses_semicolons: bool = False  # Locales that separate by semicolons usually use decimal commas.
    side_table_names: list[str] = field(default_factory=list)  # Column names of a skipped side table.
    blank_line: int | None = field(init=False)  # The first blank line between two rows.

    def __post_init__(self) -> None:
        last_lines = self.line_numbers
        if (np.diff(self.line_numbers) > 1).any():  # A cell may span lines.
            last_lines = self.line_numbers + sum(pc.count_substring(column, "\n").to_numpy() for column in self.columns)
        self.columns = [_trim_cells(column) for column in self.columns]
        if all(column.null_count for column in self.columns):
            is_nonempty = np.zeros(len(self.line_numbers), bool)
            for column in self.columns:
                is_nonempty |= column.is_valid().to_numpy()
            if not is_nonempty.all():
                self.columns = [column.filter(is_nonempty) for column in self.columns]
                self.line_numbers, last_lines = self.line_numbers[is_nonempty], last_lines[is_nonempty]
        lines_before_blank = last_lines[:-1][self.line_numbers[1:] > last_lines[:-1] + 1]
        self.blank_line = int(lines_before_blank[0]) + 1 if len(lines_before_blank) else None

    def get_row(self, index: int) -> TextRow:
        return TextRow(int(self.line_numbers[index]), [column[index].as_py() or "" for column in self.columns])

    def skip_rows(self, indices: np.ndarray) -> None:
        self.skipped_rows += [self.get_row(index) for index in indices.tolist()]
        keep_mask = np.ones(len(self.line_numbers), bool)
        keep_mask[indices] = False
        self.columns, self.line_numbers = (
            [column.filter(keep_mask) for column in self.columns],
            self.line_numbers[keep_mask],
        )

    def format_location(self, index: int) -> str:
        return f"{self.location_unit} {self.line_numbers[index]}"


def _trim_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    column = pc.utf8_trim_whitespace(column)
    is_empty = pc.equal(pc.binary_length(column), 0)
    return pc.if_else(is_empty, None, column) if pc.any(is_empty).as_py() else column


def transpose_rows(rows: Iterable[TextRow], width: int) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """Transpose rows of `width` cells into Arrow columns. Also return the line number of each row."""
    rows = iter(rows)
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    line_numbers: list[int] = []
    while batch := list(itertools.islice(rows, _ROWS_PER_PARSE_BATCH)):
        line_numbers += [row.line_number for row in batch]
        cells: Sequence[str]
        for column, cells in zip(chunks, zip(*(row.cells for row in batch), strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks], np.array(line_numbers, np.int64)
