"""Parsing of locale-formatted numbers: decimal commas, thousands separators, currency symbols and per cent signs."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import MISSING_VALUE_TOKENS, compute_sample_stride

ArrowColumn: TypeAlias = pa.ChunkedArray

_GROUP_SEPARATOR = "[ \u00a0\u202f\u2009'’]"  # Thousands separators other than the point and the comma.
_CURRENCY_PATTERN = "[$€£¥₹]"
_DIGITS_PATTERN = (
    rf"(?:[0-9]+(?:(?:[.,]|{_GROUP_SEPARATOR})[0-9]{{3}}|,[0-9]{{2}},[0-9]{{3}})*(?:[.,][0-9]*)?|[.,][0-9]+)"
)
_NUMBER_PATTERN = rf"[-+−]?(?:{_CURRENCY_PATTERN} *-?)?{_DIGITS_PATTERN}(?:[eE][-+−]?[0-9]+)?(?:{_GROUP_SEPARATOR}?(?:%|{_CURRENCY_PATTERN}))?"
_ACCOUNTING_ZERO = rf"{_CURRENCY_PATTERN} *-|- *{_CURRENCY_PATTERN}"  # Accounting format: a dash is zero, and parentheses mark a negative.
_ACCOUNTING_NEGATIVE = rf"{_DIGITS_PATTERN}-|(?:{_CURRENCY_PATTERN} *)?\({_NUMBER_PATTERN}\)"
_ANY_NUMBER = re.compile(
    rf"{_NUMBER_PATTERN}|{_ACCOUNTING_ZERO}|{_ACCOUNTING_NEGATIVE}|[-+]?inf(?:inity)?", re.IGNORECASE
)
_FLOAT_LITERAL = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)$"
_GROUPED_NUMBER_TEMPLATE = (
    r"^[-+]?[1-9]\d{{0,2}}(\{0}\d\d)*(\{0}\d{{3}})+(\{1}\d*)?$"  # Format with the thousands and decimal marks.
)
_COMMA_DECIMAL = r"^[-+]?(\d*|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?$"


def is_number(cell: str) -> bool:
    return _ANY_NUMBER.fullmatch(cell) is not None


def sample_cells(column: ArrowColumn) -> list[str]:
    """Return the non-missing cells of an evenly spaced sample of `column`."""
    for source in (column, column.drop_null()):  # The second attempt is for a nearly empty column.
        cells = (
            source.take(pa.array(range(0, len(source), compute_sample_stride(len(source))), pa.int64()))
            .drop_null()
            .to_pylist()
        )
        if cells := [cell for cell in cells if cell.lower() not in MISSING_VALUE_TOKENS]:
            break
    return cells


def contains_pattern(column: ArrowColumn, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def mask_missing_markers(column: ArrowColumn) -> ArrowColumn:
    return pc.if_else(pc.is_in(pc.utf8_lower(column), pa.array(MISSING_VALUE_TOKENS)), None, column)


def try_cast_to_float(column: ArrowColumn) -> ArrowColumn | None:
    """Cast `column` to float64, or return None if any cell is not a plain float literal."""
    try:
        column[:100].cast(pa.float64())  # A failing cast is slow, so test a prefix first.
        return column.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def normalize_numbers(column: ArrowColumn) -> ArrowColumn:
    """Reduce numeric cells to digits, a sign, an exponent, points and commas. Missing-value markers become null."""
    column = mask_missing_markers(column)
    if not contains_pattern(column, r"[^-+0-9.,eE]|-$"):
        return column
    column = pc.replace_substring(column, "−", "-")
    column = pc.replace_substring_regex(column, f"^({_ACCOUNTING_ZERO})$", "0")
    column = pc.replace_substring_regex(column, rf"^({_CURRENCY_PATTERN}?) *\(([^-]*)\)$|^([\d.,]+)-$", r"-\1\2\3")
    if len(set(re.findall(_CURRENCY_PATTERN, "".join(sample_cells(column))))) == 1:
        column = pc.replace_substring_regex(column, f"{_CURRENCY_PATTERN} *|{_GROUP_SEPARATOR}{_CURRENCY_PATTERN}$", "")
    column = pc.replace_substring_regex(
        column, f"{_GROUP_SEPARATOR}?%$", "e-2"
    )  # Spreadsheets store a percentage as a fraction.
    is_grouped = pc.match_substring_regex(column, rf"^[-+]?\d{{1,3}}({_GROUP_SEPARATOR}\d{{3}})+([.,]\d*)?$")
    return pc.if_else(is_grouped, pc.replace_substring_regex(column, _GROUP_SEPARATOR, ""), column)


def detect_decimal_mark(columns: Sequence[ArrowColumn], uses_semicolons: bool) -> str:
    """Return "," if some number is valid only with a decimal comma, else ".". 1,234 alone is not evidence."""
    for column in columns:
        comma_cells = column.filter(pc.match_substring_regex(column, _COMMA_DECIMAL))
        if len(comma_cells) and (uses_semicolons or not _has_only_grouped_numbers(comma_cells, ",", ".")):
            return ","
    if uses_semicolons:  # In locales that separate by semicolons, the point in 1.410 is a thousands separator.
        point_cells = (column.filter(pc.match_substring(column, ".")) for column in columns)
        if all(_has_only_grouped_numbers(column, ".", ",") for column in point_cells):
            return ","
    return "."


def _has_only_grouped_numbers(column: ArrowColumn, thousands: str, decimal: str) -> bool:
    return pc.all(
        pc.match_substring_regex(column, _GROUPED_NUMBER_TEMPLATE.format(thousands, decimal)), min_count=0
    ).as_py()


def parse_localized_numbers(column: ArrowColumn, decimal: str, is_decimal_explicit: bool) -> ArrowColumn:
    """Parse the output of `normalize_numbers` as float64, with null for cells that are invalid under `decimal`."""
    thousands = "," if decimal == "." else "."
    if pc.any(pc.match_substring(column, thousands)).as_py():
        is_grouped = pc.match_substring_regex(column, _GROUPED_NUMBER_TEMPLATE.format(thousands, decimal))
        # One number with two marks identifies the thousands separator for its entire column.
        if is_decimal_explicit or contains_pattern(column.filter(is_grouped), "[.,].*[.,]"):
            column = pc.if_else(is_grouped, pc.replace_substring(column, thousands, ""), column)
        column = pc.if_else(pc.match_substring(column, thousands), None, column)
    if decimal == ",":
        column = pc.replace_substring(column, ",", ".")
    if (values := try_cast_to_float(column)) is not None:
        return values
    return pc.if_else(pc.match_substring_regex(column, _FLOAT_LITERAL), column, None).cast(pa.float64())
