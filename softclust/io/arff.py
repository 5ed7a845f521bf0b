"""Weka's ARFF format, in its dense form without instance weights.

SciPy's parser rejects string attributes and reports no line numbers.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..utils.validation import format_truncated_list
from .options import ReadOptions, index_by_identifier, require_columns
from .text.reader import read_text_file

# As in Weka's tokenizer, commas and whitespace separate tokens, and % starts a comment.
_ARFF_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%.*|[^\s,{}%'"]+|[^\s,]""")
_NEEDS_TOKENIZER = re.compile(r"""['"%{}]""")
_ARFF_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_ARFF_NUMERIC_TYPES = ("numeric", "real", "integer")
_DEFAULT_DATE_PATTERN = "yyyy-MM-dd'T'HH:mm:ss"
_DATE_DIRECTIVES = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"},
    **{"HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p"},
}


class ArffAttribute(NamedTuple):
    name: str
    type: str  # "nominal", "string", "date" or one of _ARFF_NUMERIC_TYPES.
    arguments: list[str]  # The nominal values, or the date pattern.


def _tokenize_lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the tokens, with their quotes, of each line that is not blank or a comment."""
    for line_number, line in enumerate(text.split("\n"), 1):
        if _NEEDS_TOKENIZER.search(line):
            tokens = [token for token in _ARFF_TOKEN.findall(line) if not token.startswith("%")]
            if "'" in tokens or '"' in tokens:
                raise ValueError(f"line {line_number} has an unmatched quotation mark")
        else:
            tokens = line.replace(",", " ").split()
        if tokens:
            yield line_number, tokens


def _strip_quotes(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda match: _ARFF_ESCAPES.get(match[1], match[1]), token[1:-1])


def _parse_attribute(tokens: list[str], line_number: int) -> ArffAttribute:
    if len(tokens) < 3 or tokens[0].lower() != "@attribute":
        raise ValueError(f"line {line_number} must be '@attribute NAME TYPE' or '@data', got {' '.join(tokens)[:60]!r}")
    name, declared_type, *arguments = map(_strip_quotes, tokens[1:])
    if declared_type == "{" and tokens[-1] == "}":
        return ArffAttribute(name, "nominal", arguments[:-1])
    if declared_type.lower() not in (*_ARFF_NUMERIC_TYPES, "string", "date"):
        raise ValueError(f"line {line_number}: the attribute type {declared_type!r} of {name!r} is not supported")
    return ArffAttribute(name, declared_type.lower(), arguments)


def _check_arff_row(tokens: list[str], line_number: int, attribute_count: int) -> None:
    if "{" in tokens:
        feature = "sparse rows" if tokens[0] == "{" else "instance weights"
        raise ValueError(f"line {line_number}: ARFF with {feature} is not supported; export the data as CSV")
    if len(tokens) != attribute_count:
        raise ValueError(f"line {line_number} has {len(tokens)} values, expected one per @attribute: {attribute_count}")


def _parse_arff_dates(texts: pd.Series, pattern: str) -> pd.Series:
    """Parse with a Java SimpleDateFormat pattern. Invalid dates become NaT."""

    def translate_field(match: re.Match[str]) -> str:
        if match[1] is None and match[0] not in _DATE_DIRECTIVES:
            raise ValueError(f"the field {match[0]!r} in the date pattern of {texts.name!r} is not supported")
        return _DATE_DIRECTIVES[match[0]] if match[1] is None else match[1]

    return pd.to_datetime(texts, format=re.sub(r"'([^']*)'|([a-zA-Z])\2*", translate_field, pattern), errors="coerce")


def _convert_arff_column(texts: pd.Series, attribute: ArffAttribute, options: ReadOptions) -> pd.Series:
    """Convert the strings of one attribute, which are indexed by line number, to its declared type."""
    if attribute.name in (options.id, *options.labels):
        return texts.astype("category")
    if attribute.type in _ARFF_NUMERIC_TYPES or attribute.name in (options.numbers or ()):
        texts = texts.mask(texts == "NaN")
        values, expected = pd.to_numeric(texts, errors="coerce"), "a number"
    elif attribute.type == "date":
        pattern = " ".join(attribute.arguments) or _DEFAULT_DATE_PATTERN
        values, expected = _parse_arff_dates(texts, pattern), f"a date of the pattern {pattern!r}"
    else:
        texts = texts.mask(texts == "NA") if options.na == "missing" else texts
        values = texts.where(texts.isin(attribute.arguments)) if attribute.type == "nominal" else texts
        values, expected = (
            values.astype("category"),
            f"one of the declared values {format_truncated_list(attribute.arguments)}",
        )
    if len(invalid := texts[values.isna() & texts.notna()]):
        raise ValueError(f"line {invalid.index[0]}, column {attribute.name!r}: {invalid.iloc[0]!r} is not {expected}")
    return values


def read_data(path: Path, options: ReadOptions) -> pd.DataFrame:
    lines = _tokenize_lines(read_text_file(path, options.encoding))
    attributes = []
    for line_number, tokens in lines:
        if tokens[0].lower() == "@data":
            break
        if tokens[0].lower() != "@relation":
            attributes.append(_parse_attribute(tokens, line_number))
    names = pd.Index([attribute.name for attribute in attributes])
    if names.has_duplicates:
        raise ValueError(f"it has more than one attribute named {format_truncated_list(names[names.duplicated()])}")
    require_columns(names, options)

    rows = {}
    for line_number, tokens in lines:
        _check_arff_row(tokens, line_number, len(attributes))
        rows[line_number] = [None if token == "?" else _strip_quotes(token) for token in tokens]
    if not rows:
        raise ValueError("it has no rows of data under @data")
    texts = pd.DataFrame(list(rows.values()), list(rows), names, dtype=object)
    columns = {
        attribute.name: _convert_arff_column(texts[attribute.name], attribute, options) for attribute in attributes
    }
    return index_by_identifier(pd.DataFrame(columns), options)
