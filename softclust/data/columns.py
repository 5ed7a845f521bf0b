"""Classification of table columns into features, identifiers and others, and expansion of vector columns.

The same rules apply to tables from `read`, to users' DataFrames and to the command-line interface.
"""

import re
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

# Detection of identifier columns, by their names and their integer values.

_ENTITY_WORDS = (
    "case|record|obs|sample|subject|subj|patient|participant|respondent|customer|cust|client|user|member|employee|emp"
    "|student|person|household|account|acct|order|invoice|transaction|session|item|product|store|station|site"
)
_KEY_WORDS = "no|nr|key|pk|serial|sku|ssn|mrn|seqn|fips|zip|zipcode|postcode"
_WEAK_KEY_WORDS = f"code|num|number|ref|#|{_ENTITY_WORDS}"
# Names that are sufficient by themselves: id, customer_id, customerID, CUSTID, ID#, IDNumber, row_no.
_ID_NAME = re.compile(
    rf"(?i:(.*[ _./-]|{_ENTITY_WORDS}|geo|row|object)?(id|uuid|guid|identifier)( ?(#|no\.?|num|number|\(.*\)))?"
    r"|id[ _.-].*|index|row([ _.]?(no|num|number|names?))?|unnamed: \d+|)|.*[a-z]I[Dd]|I[Dd][A-Z][a-z].*"
)
# Names that also require unique values, since NO may be nitric oxide. The patterns match the output of `_split_words`.
_KEY_NAME = re.compile(
    rf"(.* )?({_KEY_WORDS}|id ?\d+)|(.* )?({_ENTITY_WORDS}) ?(#|no|nr|key|code|num|number|ref)"
    # The lookbehinds exclude words such as paid, fluid and hybrid.
    r"|#|№|.*id(?<!aid)(?<!acid)(?<!lipid)(?<!oid)(?<!lid)(?<!uid)(?<!mid)(?<!bid)(?<!rid)(?<!vid)"
)
# Names that also require values of one length or in ascending order, since a Reynolds number is a measurement.
_WEAK_KEY_NAME = re.compile(rf"(.* )?({_WEAK_KEY_WORDS})")
# The endings of all key names: a fast test for tables with thousands of columns.
_KEY_SUFFIXES = tuple(f"{_KEY_WORDS}|{_WEAK_KEY_WORDS}|id|№".split("|"))
_MIN_KEY_DETECTION_ROWS = 20  # With fewer rows, integer measurements may be unique or ascending by chance.
_MIN_FIXED_LENGTH_CODE = 10_000  # Smaller values of one length are as likely to be counts.
_MIN_EQUAL_STEP_FRACTION = 0.6  # Sorted values form a sequence if a larger fraction of their steps equals the median.


def is_identifier_name(name: Hashable) -> bool:
    """Whether the name alone marks an identifier."""
    return isinstance(name, str) and _ID_NAME.fullmatch(name.strip()) is not None


def _split_words(name: str) -> str:
    """Convert CustomerKey, customer_key and Customer-Key. to "customer key"."""
    return re.sub(r"[ _./-]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()


def is_key_name(name: Hashable) -> bool:
    """Whether the name marks an identifier, provided that the values pass `is_key_column`."""
    if not isinstance(name, str) or not name.lower().rstrip(" _./-0123456789").endswith(_KEY_SUFFIXES):
        return False
    words = _split_words(name)
    return bool(_KEY_NAME.fullmatch(words) or _WEAK_KEY_NAME.fullmatch(words))


def is_key_column(name: Hashable, integers: pd.Series, *, is_first: bool) -> bool:
    """Whether a column of integers, without missing values, identifies its rows."""
    if not integers.is_unique:
        return False
    words = _split_words(name) if isinstance(name, str) else None
    if words is not None and _KEY_NAME.fullmatch(words):
        return True
    if len(integers) < _MIN_KEY_DETECTION_ROWS:
        return False
    values = np.sort(integers.to_numpy(float))
    steps, is_ascending = np.diff(values), integers.is_monotonic_increasing
    is_sequence = np.mean(steps == np.median(steps)) > _MIN_EQUAL_STEP_FRACTION
    if words is not None and _WEAK_KEY_NAME.fullmatch(words):
        has_fixed_length = values[0] >= _MIN_FIXED_LENGTH_CODE and len(f"{values[0]:.0f}") == len(f"{values[-1]:.0f}")
        return bool(is_sequence or has_fixed_length or (is_first and is_ascending))
    is_anonymous = words in (None, "column 1")
    return bool(is_first and (is_sequence or (is_ascending and (is_anonymous or values[0] > 10 * np.ptp(values)))))


# Table columns whose cells are numeric vectors of equal length, such as embeddings.

_VECTOR_TYPES = (list, tuple, np.ndarray)


def is_vector_column(column: pd.Series) -> bool:
    """Whether the first non-missing cell is a one-dimensional sequence of numbers."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.StringDtype | pd.CategoricalDtype):
        return False
    first_cell = next(iter(column.dropna()), None)
    if not isinstance(first_cell, _VECTOR_TYPES) or getattr(first_cell, "ndim", 1) != 1:
        return False
    return pd.api.types.infer_dtype(first_cell) in ("floating", "integer", "mixed-integer-float", "boolean")


def has_equal_lengths(column: pd.Series) -> bool:
    return len({len(cell) if isinstance(cell, _VECTOR_TYPES) else None for cell in column.dropna()}) == 1


def _expand_column(column: pd.Series) -> pd.DataFrame:
    if not has_equal_lengths(column):
        raise ValueError(
            f"column {column.name!r} holds vectors of unequal length; "
            f"if they are series, pass data[{column.name!r}] with metric='dtw'"
        )
    is_present = column.notna().to_numpy()
    vectors = np.array(column[is_present].tolist())
    matrix = np.full((len(column), vectors.shape[1]), np.nan, np.float32 if vectors.dtype == np.float32 else float)
    matrix[is_present] = vectors
    names = [f"{column.name}[{index}]" for index in range(matrix.shape[1])]
    return pd.DataFrame(matrix, column.index, names, copy=False)


def expand_vectors(frame: pd.DataFrame, indices: Iterable[int]) -> pd.DataFrame:
    """Replace the vector columns at `indices` by one column per element, named `column[0]`, `column[1]`, ..."""
    frames, start = [], 0
    for index in sorted(indices):
        frames += [frame.iloc[:, start:index], _expand_column(frame.iloc[:, index])]
        start = index + 1
    return pd.concat([*frames, frame.iloc[:, start:]], axis=1) if frames else frame


def find_vector_columns(frame: pd.DataFrame) -> list[int]:
    dtypes = enumerate(frame.dtypes.tolist())
    return [index for index, dtype in dtypes if dtype.kind == "O" and is_vector_column(frame.iloc[:, index])]


def expand_named_vectors(frame: pd.DataFrame, feature_names: Iterable[Hashable]) -> pd.DataFrame:
    """Expand the vector columns whose elements are in `feature_names`, and check that their lengths agree."""
    indices = find_vector_columns(frame)
    names = set(feature_names) if indices else set()
    indices = [index for index in indices if f"{frame.columns[index]}[0]" in names]
    for name, column in frame.iloc[:, indices].items() if indices else ():
        length = len(column.dropna().iloc[0])
        expected = sum(str(feature).startswith(f"{name}[") for feature in names)
        if length != expected:
            raise ValueError(f"column {name!r} holds vectors of length {length}, expected length {expected}")
    return expand_vectors(frame, indices)


# Feature classification.


# Lowercase tokens that denote a missing value in a numeric column.
_SPREADSHEET_ERRORS = (
    "#n/a",
    "#div/0!",
    "#value!",
    "#ref!",
    "#name?",
    "#num!",
    "#null!",
    "#spill!",
    "#calc!",
    "#error!",
    "err:502",
)
_LOCALIZED_SPREADSHEET_ERRORS = (
    "#nv",
    "#wert!",
    "#zahl!",
    "#bezug!",
    "#valeur!",
    "#nombre!",
    "#¡div/0!",
    "#¡valor!",
    "#n/d",
)
_NA_TOKENS = ("", "na", "n/a", "nan", "-nan", "null", "none", "<na>", "?", "-", "–", "—", ".", "..", "\\n")
MISSING_VALUE_TOKENS = _NA_TOKENS + _SPREADSHEET_ERRORS + _LOCALIZED_SPREADSHEET_ERRORS

_CLASS_COLUMN_NAME = re.compile(
    r"(?i)(true[ _.]?)?(class(es)?|labels?|target|cluster|species|category|group|outcome|truth)"
)
_UNNAMED_INDEX_HEADERS = (
    "",
    "Unnamed: 0",
    "...1",
)  # The names that polars, pandas and readr give to an unnamed first column.
_TYPE_INFERENCE_SAMPLE_SIZE = 1000  # Cells sampled per column.
_MAX_SINGLETON_LEVELS = 10  # Up to this many levels are categories even if most occur only once, as in a short table.
_MAX_NUMERIC_LEVELS = 20  # Strings that are mostly numbers are categories only with at most this many levels.


def is_class_name(name: Hashable) -> bool:
    return isinstance(name, str) and _CLASS_COLUMN_NAME.fullmatch(name.strip()) is not None


def is_unnamed(name: Hashable) -> bool:
    return isinstance(name, str) and (name in _UNNAMED_INDEX_HEADERS or name.startswith("Unnamed: "))


def is_identifier_or_class(name: Hashable, values: Any) -> bool:
    """Whether `name` denotes identifiers or class labels, and `values` are integers."""
    return (is_identifier_name(name) or is_class_name(name)) and not (values.astype(float) % 1 > 0).any()


def is_row_counter(values: np.ndarray) -> bool:
    """Whether `values` are 0, 1, 2, ... or 1, 2, 3, ..."""
    return len(values) > 3 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def compute_sample_stride(length: int) -> int:
    return length // _TYPE_INFERENCE_SAMPLE_SIZE + 1


def _drop_missing_cells(column: pd.Series) -> pd.Series:
    """Drop the null cells and the missing-value tokens from an object column."""
    column = column.dropna()
    return column[~column.astype(object).map(str).astype(object).str.strip().str.lower().isin(MISSING_VALUE_TOKENS)]


def _coerce_to_float(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column.astype(object), errors="coerce").astype(float)


def _sample_column(column: pd.Series) -> pd.Series:
    return column.iloc[:: compute_sample_stride(len(column))]


def _is_mostly_text(non_missing: pd.Series) -> bool:
    return not len(non_missing) or _coerce_to_float(non_missing).notna().mean() < 0.5


def _is_digit_codes(column: pd.Series) -> bool:
    """Whether strings are codes: zero-padded as in 007, or all digits with no missing-value marker such as NA."""
    sample = _sample_column(column)
    if pd.api.types.infer_dtype(sample) != "string":
        return False
    is_padded = sample.str.fullmatch(r"0\d+").any() and not sample.str.contains(".", regex=False).any()
    return bool(is_padded or (sample.str.isdigit().all() and column.str.isdigit().all()))


def _has_numeric_levels(column: pd.Series) -> bool:
    """Whether a few repeated levels mix numbers and words, as 4, 6, 8 and rotary do."""
    if not _has_repeated_levels(column) or len(levels := column.unique()) > _MAX_NUMERIC_LEVELS:
        return False
    return bool(_coerce_to_float(_drop_missing_cells(pd.Series(levels))).isna().any())


def is_categorical_column(column: pd.Series, *, is_requested: bool) -> bool:
    """Whether a selected column is categorical.

    Text always is. If `is_requested`, so are booleans, a Categorical, repeated digit codes, and levels that mix numbers
    and text.
    """
    if column.dtype.kind in "iufcmM" or (non_missing := column.dropna()).empty:
        return False
    sample = _sample_column(non_missing)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return is_requested or _is_mostly_text(_drop_missing_cells(sample))
    if (kind := pd.api.types.infer_dtype(sample)) in ("boolean", "timedelta"):
        return is_requested and kind == "boolean"
    if _has_nested_cells(sample):
        return False
    if _is_mostly_text(_drop_missing_cells(sample)):
        return True
    return is_requested and (
        _has_numeric_levels(non_missing) or (_is_digit_codes(non_missing) and _has_repeated_levels(non_missing))
    )


def _has_nested_cells(column: pd.Series) -> bool:
    """Whether the first cell is bytes or a container, and so neither a number nor a label."""
    return len(column) > 0 and isinstance(column.iloc[0], bytes | bytearray | list | dict | set | np.ndarray)


def _has_repeated_levels(column: pd.Series) -> bool:
    """Whether text values repeat as categories do. In names and free text, most values are unique."""
    if pd.api.types.infer_dtype(column) not in (
        "string",
        "categorical",
        "mixed-integer",
    ):  # For example dates or lists.
        return False
    counts = column.value_counts()
    level_count, singleton_count, cell_count = (counts > 0).sum(), (counts == 1).sum(), counts.sum()
    return singleton_count < cell_count and (level_count <= _MAX_SINGLETON_LEVELS or 2 * singleton_count <= cell_count)


def _is_duration_column(column: pd.Series) -> bool:
    return column.dtype.kind == "m" or (column.dtype == object and pd.api.types.infer_dtype(column) == "timedelta")


def to_numeric_array(column: pd.Series) -> np.ndarray:
    """Convert a column to floats, and durations to seconds. A cell that is neither a number nor missing is an error."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    if _is_duration_column(column):
        return (pd.to_timedelta(column) / pd.Timedelta(seconds=1)).to_numpy(float, na_value=np.nan)
    if column.dtype.kind in "Mc":
        raise ValueError(f"column {column.name!r} does not hold numbers, but {column.dtype}")
    if _has_nested_cells(non_missing := column.dropna()):
        raise ValueError(
            f"column {column.name!r} does not hold numbers, but {type(non_missing.iloc[0]).__name__} objects"
        )
    numbers = _coerce_to_float(column)
    invalid = _drop_missing_cells(column[numbers.isna().to_numpy()])
    if len(invalid):
        problem = "holds numbers, but" if numbers.count() else "does not hold numbers:"
        suggestion = (
            "; if it holds categories, pass categorical=True (--categorical)"
            if _has_numeric_levels(non_missing)
            else ""
        )
        raise ValueError(
            f"column {column.name!r} {problem} row {invalid.index[:1].tolist()[0]!r} has {invalid.iloc[0]!r}{suggestion}"
        )
    return numbers.to_numpy()


def _get_numeric_skip_reason(column: pd.Series, is_first: bool) -> str | None:
    """Return why a numeric column is not a feature, or None if it is one."""
    name, values = column.name, to_numeric_array(column)
    observed = values[~np.isnan(values)]
    if not len(observed):  # An empty named column is kept as a feature, so that the fit reports it as empty.
        return "empty" if is_unnamed(name) or is_identifier_name(name) or is_class_name(name) else None
    if name in _UNNAMED_INDEX_HEADERS and is_first:  # R's row names may be non-integers, such as 1.1.
        return "identifier"
    if is_unnamed(name) and 2 * len(observed) < len(values):
        return "notes"
    if (observed != np.floor(observed)).any():
        return None
    if is_identifier_name(name) or is_class_name(name):
        return "identifier" if is_identifier_name(name) else "classes"
    if is_row_counter(values):
        return "row numbers"
    is_key = (is_first or is_key_name(name)) and is_key_column(name, column.dropna(), is_first=is_first)
    return "identifier" if is_key else None


def _get_skip_reason(column: pd.Series, is_first: bool) -> str | None:
    """Return why a column is not a feature, or None if it is one."""
    name = column.name
    if column.dtype.kind in "biuf":
        return _get_numeric_skip_reason(column, is_first)
    if column.dtype.kind == "M":
        return "dates"
    non_missing = column.dropna()
    if non_missing.empty:
        return "empty"
    if _is_duration_column(column):
        return None
    if is_vector_column(column) and not (is_identifier_name(name) or is_class_name(name)):
        return "vectors" if has_equal_lengths(column) else "vectors of unequal length"
    if _has_nested_cells(non_missing):
        return "binary" if isinstance(non_missing.iloc[0], bytes | bytearray) else "nested values"
    if is_unnamed(name) and 2 * len(non_missing) < len(column):
        return "notes"
    if is_identifier_name(name) or is_class_name(name):
        return "identifier" if is_identifier_name(name) else "classes"
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "c":
        return "text"
    if _is_mostly_text(_drop_missing_cells(_sample_column(non_missing))):
        return "text"
    if _is_digit_codes(non_missing):
        return "text" if _has_repeated_levels(non_missing) else "identifier"
    return _get_numeric_skip_reason(_coerce_to_float(column), is_first)


def _can_start_sequence(first_cells: list[Any], is_first: bool) -> bool:
    """Whether the first two cells of a column are consistent with row numbers or an integer key."""
    if any(cell is pd.NA for cell in first_cells):
        return is_first
    return first_cells in ([0, 1], [1, 2]) or (is_first and all(float(cell).is_integer() for cell in first_cells))


def _find_skip_candidates(frame: pd.DataFrame) -> list[int]:
    """Return the indices of columns that may be non-features. Extracting each of thousands of columns is slow."""
    first_cells = frame.iloc[:2].to_numpy(object).T.tolist()
    indices = []
    for index, (name, dtype) in enumerate(zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)):
        has_special_name = is_identifier_name(name) or is_class_name(name) or is_unnamed(name) or is_key_name(name)
        if has_special_name or dtype.kind not in "biuf" or _can_start_sequence(first_cells[index], is_first=index == 0):
            indices.append(index)
    return indices


def find_index_column(frame: pd.DataFrame) -> int | None:
    """Return the position of the column that duplicates `frame.index`, as in tables from `read`, or None."""
    if frame.index.dtype.kind != "O" or frame.index.nlevels > 1 or not len(frame):
        return None
    for index, dtype in enumerate(frame.dtypes.tolist()):
        is_first_equal = (
            dtype.kind == "O" and isinstance(first_cell := frame.iat[0, index], str) and first_cell == frame.index[0]
        )
        if is_first_equal and frame.index.equals(pd.Index(frame.iloc[:, index])):
            return index
    return None


def find_non_feature_columns(frame: pd.DataFrame) -> dict[int, str]:
    """Map the index of each column that is not a feature by default to the reason.

    A numeric column with a few non-numeric cells is not skipped, so that `to_numeric_array` reports the invalid cell.
    """
    index_column = find_index_column(frame)
    skipped = {}
    for index in _find_skip_candidates(frame):
        column = frame.iloc[:, index]
        if index == index_column:
            is_code = (
                is_identifier_name(column.name)
                or _coerce_to_float(column.iloc[:_TYPE_INFERENCE_SAMPLE_SIZE]).notna().any()
            )
            skipped[index] = "identifier" if is_code else "text"
        elif reason := _get_skip_reason(column, is_first=index == 0):
            skipped[index] = reason
    if len(skipped) < frame.shape[1]:
        return skipped
    # If all columns would be skipped, keep the numeric ones that only resemble keys or row numbers.
    dtypes, names = frame.dtypes.tolist(), frame.columns.tolist()
    return {
        index: reason
        for index, reason in skipped.items()
        if reason not in ("identifier", "row numbers")
        or dtypes[index].kind not in "iuf"
        or is_identifier_name(names[index])
    }


def find_unused_columns(
    frame: pd.DataFrame, *, use_categories: bool, use_vectors: bool = False, explicit_indices: Collection[int] = ()
) -> dict[int, str]:
    """Return the non-feature columns, except `explicit_indices` and any categorical or vector columns in use."""
    exclusion_reasons = {}
    for index, reason in find_non_feature_columns(frame).items():
        if reason == "text" and index != find_index_column(frame) and _has_repeated_levels(frame.iloc[:, index]):
            reason = "categories"
        if not (
            index in explicit_indices
            or (use_categories and reason == "categories")
            or (use_vectors and reason == "vectors")
        ):
            exclusion_reasons[index] = reason
    return exclusion_reasons


def format_skipped_columns(frame: pd.DataFrame, skipped: dict[int, str], max_items: int = 30) -> str:
    items = [f"{frame.columns[index]!r} ({reason})" for index, reason in skipped.items()]
    return ", ".join(items[:max_items]) + (f" and {len(items) - max_items} more" if len(items) > max_items else "")


def require_feature_columns(frame: pd.DataFrame, skipped: dict[int, str], description: str = "data") -> None:
    if skipped and len(skipped) == frame.shape[1]:
        suggestion = (
            "; use the categories with categorical=True (--categorical)" if "categories" in skipped.values() else ""
        )
        raise ValueError(
            f"{description} has no column of measurements: {format_skipped_columns(frame, skipped, 6)}{suggestion}"
        )
