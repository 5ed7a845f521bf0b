"""Conversion of results to tables, and escaping against formula injection in CSV."""

import math
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from ..partitions.columns import make_unique_column_name
from ..partitions.frames import to_frame
from ..partitions.validation import expand_single_partition, get_object_dims, get_partition_dims, unwrap_partition
from ..utils.validation import require_memory
from .layout import wrap_in_dataset
from .streaming import get_write_slices, list_variables, load_into_memory

# Escaping against CSV formula injection: a leading apostrophe stops a spreadsheet from evaluating a cell.

_WHITESPACE_PATTERN = r"[\s\v\x1c-\x1f\x{85}\p{Z}]"  # Arrow's \s does not match Unicode whitespace.
_FORMULA_PATTERN = rf"'*{_WHITESPACE_PATTERN}*[=+\-@]|'*[\t\r]"


def escape_formulas(texts: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each string that starts like a formula."""
    return pc.replace_substring_regex(texts, f"^({_FORMULA_PATTERN})", r"'\1")


def unescape_formulas(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Invert `escape_formulas`."""
    if not pc.any(pc.starts_with(texts, "'")).as_py():
        return texts
    return pc.replace_substring_regex(texts, f"^'({_FORMULA_PATTERN})", r"\1")


def unescape_column_names(names: list[str]) -> list[str]:
    return unescape_formulas(pa.array(names, pa.string())).to_pylist()


# Table conversion.

TableColumns = dict[str, pd.Series]


def is_partition(result: xr.Dataset | xr.DataArray) -> bool:
    """Whether `result` assigns objects to clusters, as opposed to holding scores, centres or margins."""
    if isinstance(result, xr.Dataset):
        return "partition" in result or "labels" in result
    object_dims = get_object_dims(result)
    if not (partition_dims := get_partition_dims(result)):
        return bool(object_dims) and (result.name == "labels" or result.dtype.kind != "f")
    if result.name == "partition" or "object" in object_dims:
        return True
    return (
        bool(object_dims)
        and result.dims[-len(partition_dims) :] == partition_dims
        and "feature" not in object_dims
        and result.name != "centers"
    )


def _select_tidy_variables(result: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Return the variables of the tidy table. The output of `describe` is reshaped to one row per cluster.

    Its `feature` and `place` dimensions are unrelated, so their product would pair a trait with another feature's mean.
    """
    dataset = wrap_in_dataset(result)[0]
    if not ({"size", "share", "means", "traits", "typical"} <= dataset.keys() and "place" in dataset.dims):
        return dataset
    report = dataset[[name for name in ("size", "total_weight", "share") if name in dataset]]
    for name, prefix in {"traits": "trait", "typical": "typical"}.items():
        for rank in dataset["place"].values:
            report[f"{prefix}_{rank}"] = dataset[name].sel(place=rank, drop=True)
    return report


def get_table_dims(result: xr.Dataset | xr.DataArray) -> dict[Hashable, int]:
    """Return the sizes of the dimensions that index the table's rows."""
    if not is_partition(result):
        dataset = _select_tidy_variables(result)
        return {dim: size for variable in dataset.data_vars.values() for dim, size in variable.sizes.items()}
    array = unwrap_partition(result)
    return {dim: array.sizes[dim] for dim in get_object_dims(array)}


def find_unmasked_row(p: xr.DataArray, dim: Hashable) -> int:
    """Return the first index along `dim` that has an unmasked object, or 0 if there is none."""
    for rows in get_write_slices(p.sizes[dim], p.size):
        is_unmasked = (
            load_into_memory(p.variable.isel({dim: rows}))
            .notnull()
            .any([other_dim for other_dim in p.dims if other_dim != dim])
        )
        if is_unmasked.values.any():
            return rows.start + int(is_unmasked.values.argmax())
    return 0


def _load_rows(result: xr.Dataset | xr.DataArray, dim: Hashable, indices: np.ndarray) -> xr.Dataset | xr.DataArray:
    selection = load_into_memory(result.isel({dim: indices}))
    return selection if dim in selection.coords else selection.assign_coords({dim: indices})


def _iter_partition_frames(result: xr.Dataset | xr.DataArray) -> Iterator[pd.DataFrame]:
    if all(variable.chunks is None for variable in list_variables(result)):
        yield to_frame(result)
        return
    p = expand_single_partition(result, "a table")
    source = result if isinstance(result, xr.Dataset) and "partition" in result else p
    dim = get_object_dims(p)[0]
    # Prepend an unmasked row to each chunk, or the clusters of a fully masked chunk would be dropped as padding.
    unmasked_row = find_unmasked_row(p, dim)
    for rows in get_write_slices(p.sizes[dim], p.size):
        indices = np.r_[unmasked_row, rows]
        frame = to_frame(_load_rows(source, dim, indices))
        yield frame.iloc[len(frame) // len(indices) :]


def _iter_tidy_frames(result: xr.Dataset | xr.DataArray) -> Iterator[pd.DataFrame]:
    """Yield the tidy table: one row per combination of dimension labels, one column per coordinate and variable."""
    dataset, sizes = _select_tidy_variables(result), get_table_dims(result)
    dataset = dataset.drop_dims([dim for dim in dataset.dims if dim not in sizes])
    dataset = dataset[[*dataset.coords, *dataset.data_vars]]
    if not sizes:
        yield pd.DataFrame({name: variable.values.reshape(1) for name, variable in dataset.variables.items()})
        return
    leading_dim, cell_count = next(iter(sizes)), math.prod(sizes.values()) * len(dataset.variables)
    require_memory(16.0 * cell_count / max(sizes[leading_dim], 1), "the table", "save fewer variables, or save as .nc")
    for rows in get_write_slices(sizes[leading_dim], cell_count):
        frame = _load_rows(dataset, leading_dim, np.r_[rows]).to_dataframe(dim_order=list(sizes))
        coord_names = [name for name in dataset.coords if name in frame.columns and name not in frame.index.names]
        yield frame[[*coord_names, *dataset.data_vars]]


def iter_table_chunks(result: xr.Dataset | xr.DataArray) -> Iterator[TableColumns]:
    """Yield the table of `result` in chunks of rows, with the index levels as the first columns."""
    has_index = bool(get_table_dims(result))
    for frame in _iter_partition_frames(result) if is_partition(result) else _iter_tidy_frames(result):
        levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels if has_index else 0)]
        named_columns = [("object" if level.name is None else level.name, level) for level in levels] + list(
            frame.items()
        )
        columns: TableColumns = {}
        for name, values in reversed(named_columns):  # On a name collision, the index column is the one renamed.
            columns[make_unique_column_name(str(name), columns)] = _normalize_column_dtype(
                pd.Series(values.array, copy=False)
            )
        yield dict(reversed(columns.items()))


def _normalize_column_dtype(column: pd.Series) -> pd.Series:
    """Convert `column` to a numeric, boolean or datetime dtype if its values allow, and otherwise to strings."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype == object:
        inferred_type = pd.api.types.infer_dtype(column)
        if inferred_type == "string":
            return column
        column = column.convert_dtypes() if inferred_type in ("integer", "boolean") else column.infer_objects()
    return column if column.dtype.kind in "biufM" else to_string_column(column)


def to_string_column(column: pd.Series) -> pd.Series:
    """Apply `str` to each value, preserving missing values."""
    if column.dtype == object:
        return column.map(str, na_action="ignore")
    codes, unique_values = pd.factorize(
        column
    )  # Format each value once: a raster repeats its timestamps for every cell.
    return pd.Series(np.array([*map(str, unique_values), None], object)[codes], dtype=object)
