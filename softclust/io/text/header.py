"""Header detection: which leading rows are titles, which contains the column names, and where the data starts."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...data.columns import MISSING_VALUE_TOKENS
from .cells import CellTable, TextRow
from .numbers import is_number

SAMPLED_ROW_COUNT = 200  # Number of leading rows used to detect the dialect and the header.
_AXIS_LABEL = re.compile(  # The label of an axis row, such as time or dose, with an optional unit.
    r"(?i)(times?|time[ _.]?points?|t|hours?|minutes|days?|years?|dose|wavelengths?|depth|eweight)"
    r"(_[a-z]{1,5}| ?[(\[]\D*[)\]])?\W*"
)
_MAX_PATTERN_FREQUENCY = 0.1  # A pattern that a larger fraction of the rows shows is no evidence of a header.
_MIN_COMPARED_ROWS = 6  # Fewer rows do not show which values are typical.
_HEADER_HINT = "pass header=True or header=False (--header or --no-header)"
_LABEL_PATTERNS = (re.compile(r"\d"), re.compile(r"^[A-Z]"))
_PLAIN_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_UNIT_CELL = re.compile(r"[(\[<].*[)\]>]|[-=:]{3,}")
_HORIZONTAL_RULE = re.compile(r"[-–—=+ ]{3,}")  # Matches a whole row, joined by spaces.
_ORANGE_FLAGS = re.compile(r"class|meta|ignore|weight|[cmiw]|\w+=.*")  # The third line of its .tab format.


class TableHeader(NamedTuple):
    names: list[str]
    first_line: int  # Line number of the first data row.
    title_rows: list[TextRow]
    skipped_rows: list[TextRow]  # Rows between the names and the data.
    has_names: bool = True


def is_text_cell(cell: str) -> bool:
    return cell.lower() not in MISSING_VALUE_TOKENS and not is_number(cell)


def find_numeric_column_indices(rows: Sequence[TextRow], width: int) -> list[int]:
    """Return the indices of the mostly numeric columns, based on the second half of `rows`, which is data."""
    complete_rows = [
        row.cells for row in rows if len(row.cells) == width and len(row.nonempty_cells) > min(width - 1, 1)
    ]
    data_rows = complete_rows[len(complete_rows) // 2 :]
    counts = ((sum(map(is_number, column)), sum(map(is_text_cell, column))) for column in zip(*data_rows, strict=True))
    return [
        index
        for index, (number_count, text_count) in enumerate(counts)
        if number_count > text_count and 4 * number_count >= len(data_rows)
    ]


def _parse_row_numbers(cells: list[str], indices: list[int]) -> np.ndarray:
    """Parse the plain numbers among the cells at `indices`."""
    return np.array([float(cells[i].replace(",", ".")) for i in indices if _PLAIN_NUMBER.fullmatch(cells[i])])


def _is_axis_like(first_row: list[str], body: list[list[str]], indices: list[int], *, has_names: bool) -> bool:
    """Whether the numbers of `first` show a pattern of an axis, such as years or doses, that `body` lacks.

    If the table already `has_names`, the numbers must also be monotonic, and integral or out of range.
    """
    parsed = (_parse_row_numbers(cells, indices) for cells in [first_row, *body])
    rows = np.array([values for values in parsed if len(values) == len(indices)])
    if not indices or len(rows) < 2 or len(_parse_row_numbers(first_row, indices)) < len(indices):
        return False
    numbers, other_rows, steps, is_integral = rows[0], rows[1:], np.diff(rows), rows % 1 == 0
    excess = np.maximum(numbers - other_rows.max(axis=0), other_rows.min(axis=0) - numbers)
    is_outlier, is_comparable = (
        excess > np.ptp(other_rows, axis=0),
        len(other_rows) >= _MIN_COMPARED_ROWS and len(indices) > 1,
    )
    if has_names:
        is_monotonic = (np.sign(numbers[-1] - numbers[0]) * steps >= 0).all(axis=1)
        is_atypical = is_outlier.mean() > 0.5 or (is_integral[0].all() and is_integral[1:].mean() < 0.25)
        return is_comparable and len(indices) > 2 and is_atypical and is_monotonic[0] and is_monotonic[1:].mean() <= 0.5
    patterns = [(is_integral & (rows > 1800) & (rows < 2200)).all(axis=1)]
    if len(indices) > 1:
        is_regular = np.isclose(steps, steps[:, :1] if len(indices) > 2 else 1).all(axis=1)
        patterns += [is_regular, is_integral.all(axis=1), (steps > 0).all(axis=1) | (steps < 0).all(axis=1)]
    is_out_of_range = len(other_rows) >= 10 and (excess > 0).mean() > 0.6
    has_more_integers = is_integral[0].mean() > 0.5 > 2 * is_integral[1:].mean()
    is_atypical = is_outlier.all() or ((steps[0] > 0).all() and (is_out_of_range or has_more_integers))
    has_rare_pattern = any(pattern[0] and pattern[1:].mean() <= _MAX_PATTERN_FREQUENCY for pattern in patterns)
    return len(set(numbers)) == len(numbers) and (has_rare_pattern or (is_comparable and is_atypical))


def _is_label_column_name(cell: str, column: Sequence[str], numbers: np.ndarray) -> bool:
    """Whether `cell` lacks a pattern of all labels ("gene" above "g1"), or heads unique labels beside integer names."""
    has_integer_names = len(set(numbers[numbers % 1 == 0])) == len(numbers) > 2
    is_unique = not re.search(r"\d", cell) and len({cell, *column}) > len(column)
    lacks_pattern = any(not pattern.search(cell) and all(map(pattern.search, column)) for pattern in _LABEL_PATTERNS)
    return is_text_cell(cell) and (lacks_pattern or (is_unique and has_integer_names))


def _has_column_names(first_row: list[str], body: list[list[str]], numeric_indices: list[int]) -> bool | None:
    """Whether the first row contains column names, or None if that is ambiguous."""
    if not body:
        return any(map(is_text_cell, first_row))
    columns = list(zip(*body, strict=True))
    if not numeric_indices:
        if (
            len(first_row) == 1
            and first_row[0] not in columns[0]
            and {len(cell) for cell in columns[0]} == {len(first_row[0])}
        ):
            return None  # It may be a label that occurs once.
        return not any(cell in column for cell, column in zip(first_row, columns, strict=True) if cell)
    text_count = sum(is_text_cell(first_row[index]) for index in numeric_indices)
    indices = [index for index in numeric_indices if _PLAIN_NUMBER.fullmatch(first_row[index])]
    numbers = _parse_row_numbers(first_row, indices)
    has_column_numbers = (
        not first_row[0] and len(first_row) - 1 == len(numbers) > 1 and (np.diff(np.sort(numbers)) == 1).all()
    )
    has_column_numbers |= first_row == list(map(str, range(max(len(first_row), 3)))) and all(
        "." in cell for cell in body[0]
    )
    if 2 * text_count >= len(numeric_indices) or has_column_numbers:  # pandas and R number the columns of a matrix.
        return True
    has_label_name = any(_is_label_column_name(*pair, numbers) for pair in zip(first_row, columns, strict=True))
    return None if text_count or has_label_name or _is_axis_like(first_row, body, indices, has_names=False) else False


def _is_title_row(row: TextRow, width: int) -> bool:
    return width > 1 and is_text_cell(row.cells[0]) and (len(row.cells) != width or not any(row.cells[1:]))


def _count_text_in_numeric_columns(row: TextRow, width: int, numeric_indices: list[int]) -> int:
    """Count the text cells of `row` in the numeric columns. Return 0 if any of those cells is a number."""
    cells = [row.cells[index] for index in numeric_indices] if len(row.cells) == width else []
    return 0 if any(map(is_number, cells)) else sum(map(is_text_cell, cells))


def _has_orange_flags(row: TextRow, names: TextRow) -> bool:
    return (
        row.line_number == names.line_number + 2
        and "" in row.cells
        and all(map(_ORANGE_FLAGS.fullmatch, row.nonempty_cells))
    )


def _find_first_non_title_row(rows: list[TextRow], width: int, numeric_indices: list[int]) -> int:
    """Return the index of the first non-title row: the header, or else the first data row."""
    scores = {}
    for index, row in enumerate(rows[:-1]):
        has_text = _count_text_in_numeric_columns(row, width, numeric_indices) > 0
        is_annotation = is_text_cell(row.nonempty_cells[0]) and (
            len(row.nonempty_cells) <= 2 < width or row.nonempty_cells[0].endswith(":")
        )
        if not (has_text or is_annotation or _is_title_row(row, width)) or (
            0 in scores and _has_orange_flags(row, rows[0])
        ):
            break
        if has_text and 2 * (name_count := sum(bool(row.cells[column]) for column in numeric_indices)) >= len(
            numeric_indices
        ):
            scores[index] = (
                row.line_number - index,
                not row.cells[0].startswith("#"),
                name_count,
            )  # Blank lines end titles.
    # If every row looks like a title, the table is one text column with trailing separators.
    first_untitled = next((index for index, row in enumerate(rows) if not _is_title_row(row, width)), 0)
    return max(scores, key=scores.__getitem__, default=first_untitled)


def _is_second_header(row: TextRow, names: TextRow, rows: list[TextRow], numeric_indices: list[int]) -> bool:
    """Whether a row below `names` contains units, types, Orange's flags, a horizontal rule, or axis values."""
    width, label = len(names.cells), next(filter(is_text_cell, row.nonempty_cells), "")
    text_count = _count_text_in_numeric_columns(row, width, numeric_indices)
    has_units = text_count > 1 or (
        text_count and any(_UNIT_CELL.fullmatch(row.cells[index]) for index in numeric_indices)
    )
    if (
        has_units
        or _has_orange_flags(row, names)
        or (numeric_indices and _HORIZONTAL_RULE.fullmatch(" ".join(row.nonempty_cells)))
    ):
        return True
    if (
        len(row.cells) != width
        or not _AXIS_LABEL.fullmatch(label)
        or sum(label in other_row.cells for other_row in rows) > 1
    ):
        return False
    steps = np.diff(_parse_row_numbers(row.cells, numeric_indices))
    return len(steps) > 0 and bool((steps >= 0).all() or (steps <= 0).all())


def _is_possible_second_header(row: list[str], following_rows: list[list[str]], numeric_indices: list[int]) -> bool:
    """Whether the row below the header resembles an axis or, in a categorical table, has only unseen levels."""
    if numeric_indices or len(following_rows) < _MIN_COMPARED_ROWS:
        return _is_axis_like(row, following_rows, numeric_indices, has_names=True)
    columns = zip(row, zip(*following_rows, strict=True), strict=True)
    is_new = [cell and cell not in column for cell, column in columns if 4 * len(set(column)) <= len(column)]
    return len(is_new) > 1 and all(is_new)


def _merge_group_names(names: list[str], above: TextRow) -> list[str]:
    """Prefix duplicate names with their group from the merged cells in `above`, and fill empty names from it."""
    groups: Iterator[str] = itertools.accumulate(above.cells, lambda previous, cell: cell or previous)
    has_duplicates = len(set(filter(None, names))) < len(list(filter(None, names)))
    return [
        f"{group} {name}".strip() if has_duplicates and name and name != group else name or cell
        for name, cell, group in zip(names, above.cells, groups, strict=True)
    ]


def _complete_short_header(short_row: TextRow, body: list[TextRow], width: int, is_quoted: bool) -> list[str] | None:
    """Complete a header that is one cell short, because of R's row names or trailing separators. Else return None."""
    if len(short_row.cells) != width - 1 or not all(short_row.cells):
        return None
    if not any(row.cells[-1] for row in body):
        return [*short_row.cells, ""]
    if is_quoted:
        return ["", *short_row.cells]
    first_cells = [row.cells[0] for row in body]
    non_integer_count = sum(is_number(cell) and not cell.isdigit() for cell in first_cells)
    if len(set(first_cells)) < len(first_cells) or 2 * non_integer_count > len(first_cells):
        return None
    is_row_numbers = first_cells == [str(index + 1) for index in range(len(first_cells))]
    return ["", *short_row.cells] if width > 2 or is_row_numbers or all(map(is_text_cell, first_cells)) else None


def find_header(
    rows: list[TextRow], width: int, header: bool | None, location_unit: str = "line", is_quoted: bool = False
) -> TableHeader:
    """Locate the header and the first data row.

    `rows` are the leading non-blank rows, most with `width` cells. `is_quoted` indicates that R may have written them.
    """
    if not rows:
        raise ValueError("it has no rows of data")
    numeric_indices = find_numeric_column_indices(rows, width)
    start = _find_first_non_title_row(rows, width, numeric_indices)
    title_rows, first_row, remaining_rows = rows[:start], rows[start], rows[start + 1 :]
    if len(first_row.cells) == width - 1 and not first_row.cells[0]:
        first_row = TextRow(first_row.line_number, [*first_row.cells, ""])
    body = [row for row in remaining_rows if len(row.cells) == width]
    if len(first_row.cells) != width:
        raise ValueError(
            f"{location_unit} {first_row.line_number} has {len(first_row.cells)} cells, where most have {width}"
        )
    has_names = _has_column_names(first_row.cells, [row.cells for row in body], numeric_indices)
    if title_rows and not has_names and header is not False and not title_rows[-1].cells[0].startswith("# "):
        if names := _complete_short_header(title_rows[-1], [first_row, *body], width, is_quoted):
            return TableHeader(names, first_row.line_number, title_rows[:-1], [])
        if header is None:
            raise ValueError(
                f"{location_unit} {title_rows[-1].line_number} does not have one name for each of the {width} columns; correct it, or pass "
                'header=False (--no-header) if it is a title, or decimal="," (--decimal ,) if commas are decimal marks'
            )
    if header is None and has_names is None:
        raise ValueError(
            f"{location_unit} {first_row.line_number} ({first_row.format_preview()}) could be names or data; {_HEADER_HINT}"
        )
    if not (has_names if header is None else header):
        return TableHeader(
            [f"column_{index + 1}" for index in range(width)], first_row.line_number, title_rows, [], has_names=False
        )

    names = first_row.cells
    if (
        title_rows
        and title_rows[-1].line_number == first_row.line_number - 1
        and len(title_rows[-1].nonempty_cells) > 1
    ):
        names = (
            _merge_group_names(names, title_rows[-1])
            if _count_text_in_numeric_columns(title_rows[-1], width, numeric_indices)
            else names
        )
    skipped_rows = list(
        itertools.takewhile(
            lambda row: _is_second_header(row, first_row, remaining_rows, numeric_indices), remaining_rows
        )
    )
    if len(skipped_rows) == len(remaining_rows):
        raise ValueError("it has names but no rows of data")
    first_data_row = remaining_rows[len(skipped_rows)]
    following_rows = [row.cells for row in body if row.line_number > first_data_row.line_number]
    if (
        header is None
        and first_data_row in body
        and _is_possible_second_header(first_data_row.cells, following_rows, numeric_indices)
    ):
        raise ValueError(
            f"{location_unit} {first_data_row.line_number} ({first_data_row.format_preview()}) could be a second header or data; "
            "remove it, or pass header=True (--header) if it is data"
        )
    return TableHeader(names, first_data_row.line_number, title_rows, skipped_rows)


def reject_count_row(cells: CellTable) -> None:
    """Raise a ValueError if the first row of a table without names may state the table's size."""
    first_row, row_count = cells.get_row(0), len(cells.line_numbers) - 1
    if (
        row_count >= _MIN_COMPARED_ROWS
        and first_row.cells[0] == str(row_count)
        and all(map(str.isdigit, first_row.nonempty_cells))
    ):
        raise ValueError(
            f"{cells.format_location(0)} ({first_row.format_preview()}) could be the row count or data; {_HEADER_HINT}"
        )
