"""Reading of the input data of `cluster` and `predict`, and column selection by the command's options."""

import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..data import categories, columns
from ..data.conversion import BAND_NUMBER_COORD
from ..data.dataframes import get_source_column_names
from ..fitting.model import FittedModel
from ..fitting.settings import AFFINITY, PRECOMPUTED
from ..io import grids
from ..io.checksums import verify_checksum
from ..io.reading import GRID_FORMATS, detect_format, read
from ..io.storage import load
from ..io.text.frames import NotANumberError
from ..partitions.validation import BOUND_NAMES
from ..utils.validation import LeftOutWarning, format_truncated_list, require_memory


class CommandInput(NamedTuple):
    data: Any
    features: list[Any] | None  # The table columns to use.
    skip_reasons: dict[str, str]  # The other columns or variables, each with the reason.
    labels_by_role: dict[str, pd.Series | xr.DataArray]  # The columns or variables of class labels, by role.
    messages: list[str]  # Messages on the lines and sheets that were not read as data.
    categorical: bool | list[str] = False


def split_names(arguments: Sequence[str], known_names: Collection[Hashable]) -> list[str]:
    """Split `arguments` at commas, except those that are in `known_names`, since a name may contain a comma."""
    return [name for text in arguments for name in ([text] if text in known_names else map(str.strip, text.split(",")))]


def read_with_messages(path: Path, **options: Any) -> tuple[Any, list[str]]:
    """Return the result of `read`, and messages for the summary on what it skipped."""
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", LeftOutWarning)
        data = read(path, **options)
    messages = [str(warning.message) for warning in caught_warnings if warning.category is LeftOutWarning]
    if isinstance(data, pd.DataFrame) and "titles" in data.attrs:
        messages.insert(0, f"taken for a title in {path.name}: {', '.join(data.attrs['titles'])}")
    return data, [message[0].upper() + message[1:] for message in messages]


def read_cluster_input(
    path: Path,
    options: dict[str, Any],
    *,
    features: Sequence[str],
    categorical: Sequence[str],
    roles: Mapping[str, str],
    feature_dims: Sequence[Hashable],
    metric: str | None = None,
) -> CommandInput:
    """Read the data to cluster. An empty name in `categorical` selects all categorical columns.

    `roles` maps a role, such as "truth", to a column of class labels, which is excluded from the features.
    """
    label_columns = list(dict.fromkeys(roles.values()))
    role_by_column = {name: role for role, name in roles.items()}
    is_pairwise = metric in (PRECOMPUTED, AFFINITY)
    options = options | {"labels": label_columns, "feature_dim": feature_dims}
    # Non-numeric text is not an error until it is known which columns must be numeric.
    use_all_categorical = "" in categorical or (metric == "gower" and not categorical)
    try:
        data, messages = read_with_messages(path, numbers=() if features or any(categorical) else None, **options)
    except NotANumberError:
        if not use_all_categorical:
            raise
        data, messages = read_with_messages(path, numbers=(), **options)  # The column may hold categories.
    if not isinstance(data, pd.DataFrame):
        if categorical:
            raise ValueError(f"--categorical takes the columns of a table, but {path} is a grid")
        grid_input = _select_grid_variables(data, path, features, roles, feature_dims)._replace(messages=messages)
        return (
            grid_input._replace(data=_unwrap_single_variable(grid_input.data), features=None)
            if is_pairwise
            else grid_input
        )

    labels_by_role = {role: data[name] for role, name in roles.items()}
    if is_pairwise:  # The library separates the matrix from any additional columns.
        matrix = data.drop(columns=label_columns)
        return CommandInput(matrix, list(features) or None, role_by_column, labels_by_role, messages, bool(categorical))
    selected_columns = split_names(features, data.columns)
    categorical_columns = [name for name in split_names(categorical, data.columns) if name]
    if use_all_categorical and categorical_columns:
        raise ValueError("give --categorical either alone or with names, not both")
    categorical_indices = data.columns.get_indexer(categorical_columns).tolist()
    reasons_by_index = columns.find_unused_columns(
        data, use_categories=use_all_categorical, use_vectors=metric != "gower", explicit_indices=categorical_indices
    )
    if not selected_columns:
        columns.require_feature_columns(data, reasons_by_index, str(path))
    reasons = {data.columns[index]: reason for index, reason in reasons_by_index.items()}
    reasons |= ({} if options["id"] is None else {options["id"]: "identifier"}) | role_by_column
    used_columns = list(
        dict.fromkeys([*(selected_columns or data.columns[~data.columns.isin(reasons)]), *categorical_columns])
    )
    dtype_kinds = {name: dtype.kind for name, dtype in data.dtypes.items()}
    unparsed_columns = [
        name for name in used_columns if name not in categorical_columns and dtype_kinds.get(name, "O") not in "biuf"
    ]
    text_columns = [
        name
        for name in unparsed_columns
        if name in dtype_kinds and columns.is_categorical_column(data[name], is_requested=use_all_categorical)
    ]
    # Read again to parse the columns, or to raise an error with a line number.
    if categorical_columns or len(text_columns) < len(unparsed_columns):
        numeric_columns = [
            name
            for name in used_columns
            if name not in (*categorical_columns, *text_columns) and dtype_kinds.get(name) != "b"
        ]
        data, messages = read_with_messages(
            path, numbers=numeric_columns, **options | {"labels": [*label_columns, *categorical_columns]}
        )
    skip_reasons = {name: reasons.get(name, "not chosen") for name in data.columns[~data.columns.isin(used_columns)]}
    return CommandInput(
        data, used_columns, skip_reasons, labels_by_role, messages, categorical_columns or "" in categorical
    )


def read_prediction_input(path: Path, options: dict[str, Any], model: FittedModel) -> CommandInput:
    """Read the data to predict with `model`. Categorical columns are read verbatim."""
    if model.relational_model or model.metric == AFFINITY:  # The metric selects its own columns.
        metric_features = model.relational_model and model.relational_model.get_metric_features()
        data, messages = read_with_messages(
            path, numbers=(), feature_dim=metric_features.dims if metric_features else (), **options
        )
        return CommandInput(
            _unwrap_single_variable(data) if model.metric in (PRECOMPUTED, AFFINITY) else data, None, {}, {}, messages
        )
    if detect_format(path) == "parquet":  # Its columns are typed, so none needs parsing.
        data, messages = read_with_messages(path, **options)
        return CommandInput(data, None, {}, {}, messages)
    features = model.features
    names = get_source_column_names(features)
    encoded_features = [feature for feature in categories.get_encoded_features(features) if feature.kind != "number"]
    if encoded_features and options["na"] is None:
        options = options | {"na": "label" if any(feature.level == "NA" for feature in encoded_features) else "missing"}
    return read_cluster_input(
        path,
        options,
        features=[str(name) for name in names] if names is not None and detect_format(path) not in GRID_FORMATS else (),
        categorical=list(categories.group_features_by_column(encoded_features)),
        roles={},
        feature_dims=features.dims,
    )


def _unwrap_single_variable(data: Any) -> Any:
    return data[next(iter(data))] if isinstance(data, xr.Dataset) and len(data) == 1 else data


def _select_grid_variables(
    data: xr.Dataset | xr.DataArray,
    path: Path,
    features: Sequence[str],
    roles: Mapping[str, str],
    feature_dims: Sequence[Hashable],
) -> CommandInput:
    dataset = data if isinstance(data, xr.Dataset) else data.to_dataset(name="bands")
    names = split_names(features, dataset.data_vars)
    if missing_names := [name for name in roles.values() if name not in dataset.variables]:
        raise ValueError(
            f"{path} has no variable {missing_names[0]!r}; it has {format_truncated_list(dataset.data_vars, 12)}"
        )
    labels_by_role = {role: dataset[name] for role, name in roles.items()}
    dataset = dataset.drop_vars(dataset.data_vars.keys() & roles.values())
    if names and not set(names) <= set(dataset.data_vars):  # The names are labels along the feature dimension.
        dim = next((dim for dim in (*feature_dims, "feature", "band") if dim in dataset.indexes), None)
        labels = {} if dim is None else {str(label): label for label in dataset.indexes[dim]}
        if dim is not None and BAND_NUMBER_COORD in dataset.coords:  # Named bands can be selected by number too.
            labels = dict(zip(map(str, dataset[BAND_NUMBER_COORD].values), dataset.indexes[dim], strict=True)) | labels
        if unknown_names := [name for name in names if name not in labels and name not in dataset.data_vars]:
            raise ValueError(
                f"{path} has no variable or feature {format_truncated_list(unknown_names)}; it has {format_truncated_list([*dataset.data_vars, *labels], 12)}"
            )
        return CommandInput(
            dataset.sel({dim: [labels[name] for name in names if name in labels]}), None, {}, labels_by_role, []
        )
    unselected_names = [
        str(name) for name, variable in dataset.data_vars.items() if names and name not in names and variable.ndim
    ]
    selected = names if len(names) > 1 else None  # By name, or the library would skip flags and cell measures.
    return CommandInput(
        dataset.drop_vars(unselected_names), selected, dict.fromkeys(unselected_names, "not chosen"), labels_by_role, []
    )


def load_saved_result(path: Path) -> Any:
    """Load a file that `save` wrote, in Dask chunks if it is large."""
    file_format = detect_format(path)
    if file_format in ("text", "arff"):
        raise ValueError(f"{path} is not a saved fit; make one with: softclust cluster FILE -k 3 -o FIT.nc")
    byte_count = sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
    if file_format in ("netcdf", "zarr") and grids.is_streamed(byte_count):
        return load(path, chunks="auto")
    require_memory(byte_count, str(path), "install softclust[dask] to stream it")
    return load(path)


# Reading of the partitions of `compare`: saved results, label rasters or columns, and membership tables.


# The names of the row-number column that softclust and pandas write.
_ROW_NUMBER_COLUMNS = ("row", "object", "Unnamed: 0")


def read_partition_file(
    path: Path, column: str | None, option_name: str, options: dict[str, Any]
) -> tuple[Any, list[str]]:
    """Return the partition in `path`, and messages on what was skipped. `column` is the value of `option_name`."""
    file_format = detect_format(path)
    # --sheet may be for the other file.
    options = options | {"sheet": options["sheet"] if file_format == "excel" else None}
    if file_format in GRID_FORMATS:
        return _select_partition_variable(_load_result_or_grid(path), path, column), []
    if file_format == "parquet" and column is None and not path.is_dir() and path.suffix.lower() == ".parquet":
        saved = load_saved_result(path)
        if not isinstance(saved, pd.DataFrame):  # A DataFrame is a generic table, not a saved partition.
            return _select_partition_variable(saved, path, None), []
    return _read_partition_table(path, column, option_name, options)


def _load_result_or_grid(path: Path) -> xr.Dataset | xr.DataArray:
    try:
        return load_saved_result(path)
    except ValueError:
        if path.is_file():
            with path.open("rb") as file:
                verify_checksum(file)  # A corrupt result must not be read as a generic raster.
        grid = read(path)
        if any(str(name).startswith("softclust") for name in grid.attrs):
            raise  # It is a saved result, so the load error applies.
        return grid.squeeze("band", drop=True) if grid.sizes.get("band") == 1 else grid


def _select_partition_variable(
    saved: xr.Dataset | xr.DataArray, path: Path, variable: str | None
) -> xr.Dataset | xr.DataArray:
    if isinstance(saved, xr.Dataset) and (variable is not None or len(saved.data_vars) == 1):
        variable = variable or str(next(iter(saved.data_vars)))
        if variable not in saved:
            raise ValueError(
                f"{path} has no variable {variable!r}; it has {format_truncated_list(saved.data_vars, 12)}"
            )
        saved = saved[variable]
    has_row_numbers = "object" in saved.coords and saved["object"].attrs.get("long_name") == "row"
    return saved.drop_vars("object") if has_row_numbers else saved  # Row numbers are not IDs.


def _read_partition_table(
    path: Path, column: str | None, option_name: str, options: dict[str, Any]
) -> tuple[Any, list[str]]:
    def read_table(**overrides: object) -> tuple[pd.DataFrame, list[str]]:
        return read_with_messages(path, **(options | {"numbers": ()} | overrides))

    label_columns = [] if column is None else [column]
    table, messages = read_table(labels=label_columns, id=None)
    if options["id"] in table.columns:  # The --id column may be in the other file only.
        table, messages = read_table(labels=label_columns)
    id_column_index = columns.find_index_column(table)
    identifier = None if id_column_index is None else table.columns[id_column_index]
    index = _get_row_identifiers(table, identifier, path)
    reasons = {
        table.columns[column_index]: reason for column_index, reason in columns.find_non_feature_columns(table).items()
    }
    candidate_columns = [name for name in table.columns if name != identifier and reasons.get(name) != "empty"]

    if column is None and len(candidate_columns) > 1:
        numeric_columns = [name for name in candidate_columns if name not in reasons]
        if any(table[name].dtype.kind not in "biuf" for name in numeric_columns):
            read_table(numbers=numeric_columns, id=identifier)  # Raises an error with the line number.
        if (memberships := _extract_table_memberships(table, numeric_columns, index)) is not None:
            return memberships, messages
        candidate_columns = [name for name in candidate_columns if reasons.get(name) == "classes"] or candidate_columns
    if column is None:
        if len(candidate_columns) != 1:
            raise ValueError(
                f"the label column of {path} is ambiguous; pass {option_name} with one of {format_truncated_list(candidate_columns, 12)}"
            )
        column = candidate_columns[0]
        table, messages = read_table(labels=[column], id=identifier)
    values = table[column].array
    return (values if index is None else pd.Series(values, index)), messages


def _get_row_identifiers(table: pd.DataFrame, identifier: Hashable | None, path: Path) -> pd.Index | None:
    """Return the IDs by which rows are matched, or None if they are matched by position."""
    if identifier in _ROW_NUMBER_COLUMNS and columns.is_row_counter(
        pd.to_numeric(table.index, errors="coerce").to_numpy()
    ):
        return None
    if identifier is not None or not isinstance(table.index, pd.RangeIndex):
        return table.index
    if "blank" in table.attrs:
        raise ValueError(
            f"{path}, {table.attrs['blank']} is blank, and rows are matched by position; "
            "remove it, or write NA if it is an object"
        )
    return None


def _extract_table_memberships(
    table: pd.DataFrame, numeric_columns: list[Hashable], index: pd.Index | None
) -> xr.DataArray | pd.DataFrame | np.ndarray | None:
    """Return the partition in a table from `to_frame`, or in one whose numbers are all in [0, 1], or else None."""

    def stack_columns(names: list[Hashable]) -> np.ndarray:
        return np.column_stack([columns.to_numeric_array(table[name]) for name in names])

    def read_prefixed_columns(prefix: str, dim: str = "cluster") -> xr.DataArray | None:
        names = [name for name in table.columns if str(name).startswith(prefix)]
        coords: dict[str, Any] = {dim: [name.removeprefix(prefix) for name in names]}
        if index is not None:
            coords["object"] = index.rename("object")
        return xr.DataArray(stack_columns(names), coords, ("object", dim)) if names else None

    lower, upper = read_prefixed_columns("lower_"), read_prefixed_columns("upper_")
    if lower is not None and upper is not None:
        return xr.concat([lower, upper], pd.Index(BOUND_NAMES, name="bound"), join="exact")
    exported_partition = (
        read_prefixed_columns("mass_", "subset") if "mass_{}" in table.columns else read_prefixed_columns("membership_")
    )
    if exported_partition is not None or len(numeric_columns) < 2:
        return exported_partition
    memberships = stack_columns(numeric_columns)
    if ((memberships < 0) | (memberships > 1)).any():
        return None
    return memberships if index is None else pd.DataFrame(memberships, index, numeric_columns)
