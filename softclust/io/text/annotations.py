"""Removal of the comments, footnotes and side tables that surround the data."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow.compute as pc

from .cells import CellTable
from .header import is_text_cell
from .numbers import ArrowColumn, is_number

_MAX_FOOTNOTE_ROWS = 20


def skip_comments(cells: CellTable) -> None:
    """Drop the rows that start with # and have no other cell."""
    first_column, *other_columns = cells.columns
    if other_columns and all(column.null_count for column in other_columns):
        is_comment = pc.match_substring_regex(first_column, r"^#(\s|#|$)").fill_null(False).to_numpy()
        for column in other_columns:
            is_comment = is_comment & column.is_null().to_numpy()
        if is_comment.any() and not is_comment.all():
            cells.skip_rows(np.flatnonzero(is_comment))


def skip_footnotes(cells: CellTable) -> None:
    """Drop trailing rows that contain a single text cell, unless they could be objects with all values missing."""
    footnote_count = 0
    while footnote_count < len(cells.line_numbers) - 1 and footnote_count < _MAX_FOOTNOTE_ROWS:
        row = cells.get_row(-footnote_count - 1)
        if len(row.nonempty_cells) > 1 or not is_text_cell(row.nonempty_cells[0]):
            break
        footnote_count += 1
    if not footnote_count or len(cells.get_row(-footnote_count - 1).nonempty_cells) < 2:
        return
    for previous_index in range(len(cells.line_numbers) - footnote_count - 1, len(cells.line_numbers) - 1):
        previous_row, row = cells.get_row(previous_index), cells.get_row(previous_index + 1)
        cell_above = previous_row.cells[row.cells.index(row.nonempty_cells[0])]
        is_sentence = row.nonempty_cells[0].count(" ") > cell_above.count(" ") + 1 or row.nonempty_cells[0].startswith(
            ("#", "*", "(", "+-")
        )
        if (
            row.line_number > previous_row.line_number + 1
            or is_sentence
            or ": " in row.nonempty_cells[0]
            or is_number(cell_above)
        ):
            cells.skip_rows(np.arange(previous_index + 1, len(cells.line_numbers)))
            return


def skip_side_table(cells: CellTable, required_names: Collection[object]) -> None:
    """Drop a short table to the right of the data, after an empty column, unless it has one of `required_names`."""
    row_count, width = len(cells.line_numbers), len(cells.columns)
    is_mostly_filled = [2 * column.null_count <= row_count for column in cells.columns]
    if not any(is_mostly_filled):
        return
    end = width - is_mostly_filled[::-1].index(True)
    empty_indices = [index for index in range(end, width) if cells.columns[index].null_count == row_count]
    separator_index = next((index for index in empty_indices if not cells.names[index]), width)
    names = [name for name in cells.names[separator_index:] if name]
    if names and not any(name in required_names for name in names):
        cells.side_table_names = names
        cells.names, cells.columns = cells.names[:separator_index], cells.columns[:separator_index]


# Detection of summary rows (totals and means), which would be read as objects and could form their own cluster.

_TOTAL_LABEL = re.compile(r"(?i)(grand |sub-?)?(totals?|sum|mean):?")
_AVERAGE_LABEL = re.compile(r"(?i)average:?")  # Also a category label, so it is matched only in the last row.
_SUMMARY_ROW_WINDOW = 5  # Number of trailing rows in which the label alone identifies a summary row.
# Maximum |value − column mean| of a rounded mean, in standard deviations. A larger tolerance would match data rows.
_MAX_MEAN_ROUNDING_ERROR = 0.005


def reject_summary_rows(
    cells: CellTable, texts: Mapping[str, ArrowColumn], numeric_columns: Mapping[str, np.ndarray]
) -> None:
    """Raise a ValueError that locates any summary row. `numeric_columns` is parsed from `texts`."""
    row_count, columns = len(cells.line_numbers), list(numeric_columns.values())
    last_rows = range(max(row_count - _SUMMARY_ROW_WINDOW, 0), row_count)
    for index in last_rows:
        for column in texts.values():
            cell = column[index].as_py() or ""
            has_summary_label = _TOTAL_LABEL.fullmatch(cell) or (
                index == row_count - 1 and _AVERAGE_LABEL.fullmatch(cell)
            )
            if has_summary_label and pc.sum(pc.equal(column, cell)).as_py() == 1:
                raise ValueError(f"{cells.format_location(index)} is a row of totals ({cell!r}); remove it")

    # In earlier rows, "North Total" could be an object's label, so the values must also be sums.
    for column in (column for name, column in texts.items() if name not in numeric_columns):
        index = pc.index(pc.match_substring(column, "total", ignore_case=True), True).as_py()
        if index > 0 and _count_sum_columns(columns, index, slice(index)):
            raise ValueError(
                f"{cells.format_location(index)} is a row of totals ({column[index].as_py()!r}); remove it"
            )

    # Unlabelled rows, and labels in other languages, are detected from the values alone.
    if row_count <= _SUMMARY_ROW_WINDOW or len(columns) < 2:
        return
    for index, other_rows, side in ((-1, slice(-1), "above"), (0, slice(1, None), "below")):
        if _count_sum_columns(columns, index, other_rows) > 1:
            raise ValueError(
                f"{cells.format_location(index)} is a row of totals (the sum of the rows {side} it); remove it"
            )
    for index in last_rows:
        nonempty_columns = [values for values in columns if not np.isnan(values[index])]
        if (
            index > _SUMMARY_ROW_WINDOW
            and len(nonempty_columns) > 1
            and all(_is_rounded_mean(values[index], values[:index]) for values in nonempty_columns)
        ):
            raise ValueError(f"{cells.format_location(index)} is the mean of the rows above it; remove it")


def _count_sum_columns(columns: Collection[np.ndarray], index: int, other_rows: slice) -> int:
    """Count the columns in which row `index` is the sum of `other_rows`. Return 0 unless most of its nonzeros are."""
    nonempty_columns = [values for values in columns if values[index] != 0 and not np.isnan(values[index])]
    match_count = sum(
        # In a sparse column, the only two nonzero values may be equal by chance.
        bool(
            np.isclose(np.nansum(values[other_rows]), values[index], rtol=1e-6, atol=0)
            and values[index] not in values[other_rows]
        )
        for values in nonempty_columns
    )
    return match_count if 2 * match_count > len(nonempty_columns) else 0


def _is_rounded_mean(value: float, preceding_values: np.ndarray) -> bool:
    observed = preceding_values[~np.isnan(preceding_values)]
    if len(observed) < 2 or value % 1 == 0 or (observed == value).any():  # For example, the centre point of a design.
        return False
    decimals = len(np.format_float_positional(value, precision=10, fractional=False).partition(".")[2])
    return bool(abs(value - observed.mean()) <= min(0.51 * 10.0**-decimals, _MAX_MEAN_ROUNDING_ERROR * observed.std()))
