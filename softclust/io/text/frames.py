"""Column type inference: from string cells to a DataFrame of numbers, booleans, dates, categories and text."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import MISSING_VALUE_TOKENS, is_class_name, is_identifier_name, is_unnamed
from ...utils.validation import format_truncated_list
from ..export import unescape_column_names, unescape_formulas
from ..options import ReadOptions, find_identifier, require_columns, set_identifier
from . import numbers
from .annotations import reject_summary_rows, skip_comments, skip_footnotes, skip_side_table
from .cells import CellTable
from .header import is_text_cell
from .numbers import ArrowColumn

_MISSING_LABEL_MARKERS = [
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
]  # Excludes "none", which may be a class label.
_NOT_A_NUMBER_HINT = (
    "; to exclude this column, name the others in numbers= (--features); "
    "if it holds categories, name it in labels= (--categorical)"
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")


class NotANumberError(ValueError):
    """A cell of a numeric column cannot be parsed."""


def build_typed_frame(cells: CellTable, options: ReadOptions) -> pd.DataFrame:
    """Convert `cells` to a typed DataFrame. Its `attrs` list the skipped lines and the first blank line."""
    skip_comments(cells)
    skip_footnotes(cells)
    if options.numbers != ():  # With numbers=(), the caller has not selected its columns yet.
        skip_side_table(cells, required_names=(options.id, *options.labels, *(options.numbers or ())))
    texts = _get_named_columns(cells)
    require_columns(texts, options)
    numeric_columns = _parse_numeric_columns(cells, texts, options)
    reject_summary_rows(cells, texts, numeric_columns)

    values: dict[str, Any] = {}
    for name, column in texts.items():
        if name in numeric_columns:
            values[name] = numeric_columns[name]
        elif name in options.labels:
            values[name] = _parse_categorical(cells, name, column, options.na)
        else:
            values[name] = _parse_booleans_or_text(column, options.na)
    frame = pd.DataFrame(values, copy=False)
    identifier = find_identifier(frame, options)
    for name in texts.keys() - numeric_columns.keys() - {identifier}:
        if (dates := _parse_iso_dates(frame[name])) is not None:
            frame[name] = dates
    id_texts = None if identifier is None else unescape_formulas(texts[identifier]).fill_null("").to_numpy()
    frame = set_identifier(frame, identifier, id_texts)

    for key, rows in (("titles", cells.title_rows), ("skipped", sorted(cells.skipped_rows))):
        if rows:
            frame.attrs[key] = [f"{cells.location_unit} {row.line_number} ({row.format_preview()})" for row in rows]
    if cells.side_table_names:
        frame.attrs.setdefault("skipped", []).append(f"a side table ({format_truncated_list(cells.side_table_names)})")
    if cells.blank_line is not None:
        frame.attrs["blank"] = f"{cells.location_unit} {cells.blank_line}"
    return frame


def _get_named_columns(cells: CellTable) -> dict[str, ArrowColumn]:
    raw_names = unescape_column_names([name.strip() for name in cells.names])
    names = [name or f"Unnamed: {index}" for index, name in enumerate(raw_names)]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"it has more than one column named {format_truncated_list(duplicates)}")
    return {
        name: column
        for name, column in zip(names, cells.columns, strict=True)
        if column.null_count < len(column) or not (is_unnamed(name) or re.fullmatch(r"column_\d+", name))
    }


def _is_numeric_text_column(name: str, column: ArrowColumn) -> bool:
    sample = numbers.sample_cells(column)
    has_leading_zeros = any(re.fullmatch(r"0\d+", cell) for cell in sample)
    has_long_integers = 2 * sum(cell.isdigit() and len(cell) > 15 for cell in sample) > len(
        sample
    )  # A minority may be large amounts.
    if (has_leading_zeros or has_long_integers) and not any("." in cell or "," in cell for cell in sample):
        return False  # Codes, which would lose leading zeros or trailing digits.
    return 0 < len(sample) <= 2 * sum(map(numbers.is_number, sample))


def _parse_numeric_columns(
    cells: CellTable, texts: dict[str, ArrowColumn], options: ReadOptions
) -> dict[str, np.ndarray]:
    """Parse the numeric columns. One with an invalid cell raises NotANumberError, or is omitted if not required."""
    required = options.numbers or ()
    names = [
        name
        for name in texts
        if name not in (*options.labels, options.id) and _is_numeric_text_column(name, texts[name])
    ]
    names += [name for name in required if name not in names]
    plain_floats: dict[str, ArrowColumn] = {}
    if options.decimal == "." or not (options.decimal or cells.uses_semicolons):
        plain_floats = {
            name: values for name in names if (values := numbers.try_cast_to_float(texts[name])) is not None
        }
    normalized = {name: numbers.normalize_numbers(texts[name]) for name in names if name not in plain_floats}
    decimal_mark_columns = [name for name in required or names if name in normalized and not is_identifier_name(name)]
    decimal = options.decimal or numbers.detect_decimal_mark(
        [normalized[name] for name in decimal_mark_columns], cells.uses_semicolons
    )
    if decimal == ",":  # Then 1.234 is ambiguous in every column, so parse them all again.
        normalized, plain_floats = (
            normalized | {name: numbers.normalize_numbers(texts[name]) for name in plain_floats},
            {},
        )

    result = {}
    for name in names:
        values = (
            plain_floats[name]
            if name in plain_floats
            else numbers.parse_localized_numbers(normalized[name], decimal, options.decimal is not None)
        )
        floats = values.to_numpy()
        is_invalid = np.isinf(floats)
        if name in normalized and values.null_count > normalized[name].null_count:
            is_invalid |= values.is_null().to_numpy() & normalized[name].is_valid().to_numpy()
        if not is_invalid.any():
            result[name] = _cast_integer_literals(floats, texts[name])
        elif name in required or (options.numbers is None and not (is_identifier_name(name) or is_class_name(name))):
            index = int(is_invalid.argmax())
            cell = texts[name][index].as_py()
            hint = "" if required else _NOT_A_NUMBER_HINT
            raise NotANumberError(
                f"{cells.format_location(index)}, column {name!r}: {cell!r} {_describe_parse_error(cell, floats[index])}{hint}"
            )
    return result


def _describe_parse_error(cell: str, value: float) -> str:
    if np.isinf(value):
        return "is infinite"
    if numbers.is_number(cell) and re.search(r"\d[.,]\d", cell):
        return 'has an ambiguous decimal mark; pass decimal="." or decimal="," (--decimal . or --decimal ,)'
    return "is not a number"


def _cast_integer_literals(floats: np.ndarray, column: ArrowColumn) -> np.ndarray:
    if not re.fullmatch(r"-?\d+", column[0].as_py() or ""):
        return floats
    is_integral = (floats == np.floor(floats)).all() and np.abs(floats).max() < 2**53
    return floats.astype(np.int64) if is_integral and not numbers.contains_pattern(column, "[.,]") else floats


def _is_code_list(labels: Iterable[str]) -> bool:
    """Whether the labels are upper-case codes such as EU and APAC, in which case NA may be one of them."""
    observed_labels = [label for label in labels if label not in _MISSING_LABEL_MARKERS]
    return bool(observed_labels) and all(re.fullmatch("[A-Z]{2,5}", label) for label in observed_labels)


def _parse_booleans_or_text(
    column: ArrowColumn, na: str | None
) -> np.ndarray | pd.api.extensions.ExtensionArray | pd.Series:
    sample = numbers.sample_cells(column)
    if sample and {cell.lower() for cell in sample} <= {"true", "false"}:
        lowercase = pc.utf8_lower(numbers.mask_missing_markers(column))
        if set(lowercase.drop_null().unique().to_pylist()) <= {"true", "false"}:
            booleans = pc.equal(lowercase, "true")
            return pd.array(booleans.to_numpy(), "boolean") if booleans.null_count else booleans.to_numpy()
    keeps_na = na == "label" or (na is None and _is_code_list(sample))
    is_missing = pc.is_in(
        column, pa.array([label for label in _MISSING_LABEL_MARKERS if not (keeps_na and label == "NA")])
    )
    return pc.if_else(is_missing, None, unescape_formulas(column)).to_pandas()


def _parse_categorical(cells: CellTable, name: str, column: ArrowColumn, na: str | None) -> pd.Categorical:
    """Convert `column` to a Categorical of strings, so that 1.1 and 1.10 are distinct labels."""
    column = pc.utf8_normalize(unescape_formulas(column), "NFC")  # Unifies composed and decomposed accents.
    unique_labels = sorted(column.drop_null().unique().to_pylist())
    if any(map(numbers.is_number, unique_labels)) and not any(map(is_text_cell, unique_labels)):
        missing_markers = {label for label in unique_labels if label.lower() in MISSING_VALUE_TOKENS}
    else:
        missing_markers = set(_MISSING_LABEL_MARKERS)
    if na is None and "NA" in unique_labels and _is_code_list(unique_labels):
        raise ValueError(
            f"{cells.format_location(pc.index(column, 'NA').as_py())}, column {name!r}: 'NA' could be a label or a missing "
            'value; pass na="label" or na="missing" (--na label or --na missing)'
        )
    labels = [label for label in unique_labels if label not in missing_markers or (label, na) == ("NA", "label")]
    codes = pc.index_in(column, pa.array(labels, pa.string())).fill_null(-1)
    return pd.Categorical.from_codes(codes.to_numpy(), pd.Index(labels, object))


def _parse_iso_dates(column: pd.Series) -> pd.Series | None:
    """Parse a column of ISO 8601 dates, the only unambiguous format. Return None for any other column."""
    first_valid_index = column.first_valid_index()
    if (
        column.dtype == "category"
        or first_valid_index is None
        or not _ISO_DATE.fullmatch(str(column[first_valid_index]))
    ):
        return None
    try:
        return pa.array(column).cast(pa.timestamp("us")).to_pandas()
    except pa.ArrowInvalid:
        return None
