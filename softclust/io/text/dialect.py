"""Dialect sniffing for delimited and whitespace-aligned text: the separator, the column count and the quoting."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .cells import TextRow
from .header import SAMPLED_ROW_COUNT, find_numeric_column_indices
from .numbers import is_number

_SEPARATORS = "\t;|,"  # In order of priority for ties. The comma is last because it is also a decimal mark.
_WHITESPACE_SEPARATORS = (
    r"[ \t]+",
    r"[ \t]{2,}|\t",
)  # Separators of aligned text. The second allows single spaces inside a cell.


@dataclass(frozen=True)
class Dialect:
    separator: str
    whitespace_pattern: str | None = None  # In aligned text, the regex that is replaced by `separator`.
    column_count: int = 0  # The most common number of cells per row, or 0 if not yet known.

    def normalize_separators(self, text: str) -> str:
        """Replace the whitespace between aligned columns by `separator`. Line numbers are preserved."""
        if self.whitespace_pattern is None:
            return text
        if (
            self.whitespace_pattern == _WHITESPACE_SEPARATORS[0] and '"' not in text
        ):  # Fast path for the common case, about ten times faster.
            return "\n".join([self.separator.join(line.split()) for line in text.split("\n")])
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text)
        return re.sub(rf'("[^"\n]*")|{self.whitespace_pattern}', lambda match: match[1] or self.separator, text)

    def iter_rows(self, lines: list[str], first_line: int = 1) -> Iterator[TextRow]:
        """Yield the non-blank rows of `lines`, which `normalize_separators` has processed. A row may span lines."""
        terminated_lines = (line + "\n" for line in lines)
        reader = csv.reader(terminated_lines, delimiter=self.separator, skipinitialspace=True)
        start = 0
        try:
            for cells in reader:
                if any(cells := [cell if "\n" in cell else cell.strip() for cell in cells]):
                    if self.column_count and (reader.line_num > start + 1 or reader.line_num == len(lines)):
                        self._require_single_row(lines[start : reader.line_num])
                    yield TextRow(first_line + start, self._strip_padding(cells))
                start = reader.line_num
        except csv.Error:
            raise ValueError(
                f'line {first_line + start} continues into the next line; is a quotation mark (") unmatched?'
            ) from None

    def is_well_quoted(self, record: str) -> bool:
        quoted_pattern = r' *"(?:[^"]|"")*+" *'
        cell_pattern = rf'(?:{quoted_pattern}|(?! *")[^{self.separator}\n]*)'
        return re.fullmatch(rf"{cell_pattern}(?:[{self.separator}]{cell_pattern})*", record) is not None

    def _require_single_row(self, lines: list[str]) -> None:
        """Raise csv.Error if `lines` look like several rows joined by an unmatched quote, not one multi-line cell."""
        if not self.is_well_quoted("\n".join(lines)) and (len(lines) > 1 or lines[0].count('"') % 2):
            raise csv.Error
        split_lines = [[cell.strip() for cell in line.split(self.separator)] for line in lines]
        patterns = Counter(tuple(map(is_number, cells)) for cells in split_lines if len(cells) == self.column_count)
        if any(count > 1 and (any(pattern) or self.column_count == 1) for pattern, count in patterns.items()):
            raise csv.Error

    def _strip_padding(self, cells: list[str]) -> list[str]:
        """Remove the empty cells that only pad a row."""
        if not (self.column_count and any(cells[self.column_count :])):
            return cells[: self.column_count or None]
        nonempty_cells = [cell for cell in cells if cell]
        return (
            nonempty_cells if self.separator == "\t" and len(nonempty_cells) == self.column_count else cells
        )  # Repeated tabs align columns.


@dataclass(frozen=True)
class _DialectCandidate:
    """A candidate dialect and the sample rows parsed with it, from which it is scored."""

    dialect: Dialect
    rows: list[TextRow]

    @classmethod
    def from_sample(cls, dialect: Dialect, sample: str) -> "_DialectCandidate":
        try:
            rows = list(
                itertools.islice(dialect.iter_rows(dialect.normalize_separators(sample).split("\n")), SAMPLED_ROW_COUNT)
            )
        except ValueError:  # A wrong separator can exceed the csv module's field size limit.
            rows = []
        width_counts = Counter(len(row.cells) for row in rows if not row.cells[0].startswith("# "))
        width = max(width_counts, key=lambda width: (width_counts[width], width), default=1)
        return cls(replace(dialect, column_count=width), rows)

    @property
    def complete_rows(self) -> list[TextRow]:
        return [row for row in self.rows if len(row.cells) == self.dialect.column_count > 1]

    @property
    def numeric_fraction(self) -> float:
        cells = [cell for row in self.rows[len(self.rows) // 2 :] for cell in row.nonempty_cells]
        return sum(map(is_number, cells)) / max(len(cells), 1)

    @property
    def numeric_row_count(self) -> int:
        return sum(any(map(is_number, row.cells)) for row in self.complete_rows)

    def is_better_than(self, other: "_DialectCandidate") -> bool:
        """Whether this whitespace dialect parses the sample better than `other`."""
        if not self.complete_rows or not other.complete_rows:
            return bool(self.complete_rows)
        if other.dialect.whitespace_pattern is not None:
            return len(self.complete_rows) > len(other.complete_rows)
        if other.dialect.separator == "\t":  # Two tabs enclose an empty cell, unless that makes the rows ragged.
            return self.numeric_row_count > other.numeric_row_count
        return (
            len(self.complete_rows) >= len(other.complete_rows) - 1 and self.numeric_fraction > other.numeric_fraction
        )

    def is_aligned_table(self, is_csv: bool, is_quoted: bool) -> bool:
        """Whether whitespace separates columns, rather than the words of a label or the digit groups of a number."""
        first_row = next((row for row in self.rows if row.cells[0] != "#"), None)
        if is_csv and not is_quoted and first_row not in self.complete_rows[:1]:
            return False
        numeric_indices = find_numeric_column_indices(self.rows, self.dialect.column_count)
        first_cells = {row.cells[0] for row in self.complete_rows}
        return (
            len(numeric_indices) > 1
            or is_quoted
            or (len(numeric_indices) == 1 and len(first_cells) == len(self.complete_rows))
        )


def detect_dialect(text: str, decimal: str | None, is_csv: bool) -> Dialect:
    line_count = min(
        max(text.count("\n", 0, 2**21) + 1, 10), 10 * SAMPLED_ROW_COUNT
    )  # Rows may span lines, or be very long.
    sample = "".join(line[0] for line in itertools.islice(re.finditer(r".*\n|.+", text), line_count))
    separators = _SEPARATORS.replace(",", "") if decimal == "," and '"' not in sample else _SEPARATORS
    candidates = [
        _DialectCandidate.from_sample(Dialect(separator), sample) for separator in separators if separator in sample
    ]
    best = max(candidates, key=lambda candidate: len(candidate.complete_rows), default=None)
    if best is None or not best.complete_rows:
        best = _DialectCandidate(Dialect(separators[-1], column_count=1), [])
    if " " not in sample and "\t\t" not in sample:
        return best.dialect
    is_quoted = re.search(r'(?m)^"[^"\n]*" +"', sample) is not None  # R's write.table quotes the names.
    for whitespace_pattern in _WHITESPACE_SEPARATORS:
        aligned = _DialectCandidate.from_sample(Dialect("\t", whitespace_pattern), sample)
        if aligned.is_better_than(best) and aligned.is_aligned_table(is_csv, is_quoted):
            best = aligned
    return best.dialect


def normalize_quote_escapes(text: str) -> str:
    r"""Replace R's \" escape by the standard "", if that reduces the unmatched quotes. A cell may also end in \."""
    if r"\"" not in text:
        return text
    cell_character = f"[^{_SEPARATORS} \n]"
    quoted_cell = re.compile(f'(?<!{cell_character})"(?:[^"]|"")*+"(?!{cell_character})')
    unmatched_count = quoted_cell.sub("", text).count('"')
    normalized = text.replace(r"\"", '""')
    return normalized if unmatched_count and quoted_cell.sub("", normalized).count('"') < unmatched_count else text
