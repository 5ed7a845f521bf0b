"""Reader options, and detection of and indexing by the ID column."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..data.columns import find_non_feature_columns, is_identifier_name
from ..utils.validation import format_truncated_list


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The validated keyword arguments of `read`, which documents them."""

    sheet: str | int | None
    header: bool | None
    decimal: str | None
    encoding: str | None
    na: str | None
    id: str | None
    labels: Sequence[Any]
    numbers: Sequence[Any] | None
    feature_dim: Sequence[Any]


# Detection of a table's ID column, and indexing by it.


def require_columns(columns: Collection[str], options: ReadOptions) -> None:
    for name in (options.id, *options.labels, *(options.numbers or ())):
        if name is not None and name not in columns:
            raise ValueError(f"it has no column {name!r}; it has {format_truncated_list(columns, 12)}")


def find_identifier(frame: pd.DataFrame, options: ReadOptions) -> str | None:
    """Return the name of the ID column. The order of preference is an identifier, unique strings, then row numbers."""
    if options.id is not None or frame.shape[1] == 1:
        return options.id
    skip_reasons = {frame.columns[index]: reason for index, reason in find_non_feature_columns(frame).items()}
    for preferred_reason in ("identifier", "text", "row numbers"):
        for name, reason in skip_reasons.items():
            if reason != preferred_reason or name in (*options.labels, *(options.numbers or ())):
                continue
            column = frame[name]
            is_scalar = pd.api.types.is_scalar(column.iloc[0])  # A Parquet column may contain lists.
            if is_scalar and (is_identifier_name(name) or (column.iloc[:1000].is_unique and column.is_unique)):
                return name
    return None


def set_identifier(frame: pd.DataFrame, name: str | None, texts: np.ndarray | None) -> pd.DataFrame:
    """Set the string IDs `texts` as column `name` and as the index, in place. Without IDs, number the rows from 1."""
    if name is None:
        frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    else:
        frame[name] = texts
        frame.index = pd.Index(texts, object)  # Unnamed: pandas treats a name of both index and column as ambiguous.
    return frame


def index_by_identifier(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Find the ID column of a table whose columns are typed, and index the table by its values as strings."""
    name = find_identifier(frame, options)
    if name is None:
        return set_identifier(frame, None, None)
    ids = frame[name]
    ids = ids.map(bytes.hex, na_action="ignore") if pd.api.types.infer_dtype(ids) == "bytes" else ids.convert_dtypes()
    return set_identifier(frame, name, ids.astype("string").to_numpy(na_value=""))
