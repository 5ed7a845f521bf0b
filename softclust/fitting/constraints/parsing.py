"""Parsing and validation of `known=`, `must_link=` and `cannot_link=`."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ...data.fill_values import mask_fill_values
from ...data.interchange import has_var_names, to_pandas
from ...data.table import Axis, to_dims
from ...utils.validation import format_truncated_list, to_python_scalar
from .objects import find_object_rows

if TYPE_CHECKING:
    from scipy import sparse

# Parsing of `known=` into labelled rows and class names, and the naming of the remaining clusters.

MAX_KNOWN_CLASSES = 1000
_UNLABELLED = -1  # The marker for no label in integer arrays, which cannot hold NaN.


@dataclass(frozen=True)
class KnownLabels:
    rows: np.ndarray  # Of the labelled objects, ascending.
    classes: np.ndarray  # Indices into `names`.
    names: list[Any]

    def get_classes(self, rows: np.ndarray) -> np.ndarray:
        """Return the class index of each row, or -1 if it is unlabelled."""
        indices = self.rows.searchsorted(rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[indices] == rows, self.classes[indices], -1)


def split_label_column(data: Any, known: Any, features: Any = None) -> tuple[Any, Any]:
    """If `known` names a column, a variable or a coordinate, return the data without it, and its values."""
    if not np.isscalar(known):
        return data, known
    if features is not None and known in to_dims(features):
        raise ValueError(f"{known!r} cannot be both the known labels and one of the features")
    if has_var_names(data) and known in data.obs:
        return data, data.obs[known]
    data = to_pandas(data)
    if isinstance(data, pd.DataFrame) and list(data.columns).count(known) == 1:
        return data.drop(columns=[known]), data[known]
    if isinstance(data, xr.Dataset | xr.DataArray) and known in getattr(data, "variables", data.coords):
        return data if known in data.xindexes else data.drop_vars([known]), data[known]
    names = getattr(data, "columns", getattr(data, "variables", getattr(data, "coords", ())))
    suggestion = (
        f"the columns are {format_truncated_list(names, 12)}" if len(names) else "pass the label values instead"
    )
    raise ValueError(f"known={known!r} must name one column of the data; {suggestion}")


def _convert_positional_labels(known: Any, objects: Axis) -> pd.Series:
    """Return one value per object, from an array or a list."""
    if isinstance(known, xr.DataArray):
        if not set(known.dims) <= set(objects.dims):
            raise ValueError(f"known must have dimensions among {objects.dims}, got {known.dims}")
        aligned = objects.align_array(known, "the labels of known and of the data", True)
        known = aligned.variable.set_dims(dict(zip(objects.dims, objects.shape, strict=True))).values
    if isinstance(known, np.ma.MaskedArray):
        known = np.where(np.ma.getmaskarray(known), None, known.data)  # type: ignore[call-overload]
    if not isinstance(known, pd.api.extensions.ExtensionArray):
        # Use dtype object, since NumPy would convert a NaN among strings to "nan".
        known = np.array(known, object) if isinstance(known, list | tuple) else np.asarray(known)
    if known.shape not in (objects.shape, (objects.size,)):
        raise ValueError(
            f"known must have the shape {objects.shape}, with None or NaN for an object without a label, "
            f"got {known.shape}"
        )
    return pd.Series(known.ravel(), copy=False)


def _index_labels_by_row(known: Any, objects: Axis) -> pd.Series:
    """Return the label values, indexed by the rows of their objects."""
    known = to_pandas(known)
    if isinstance(known, pd.DataFrame) and known.shape[1] == 1:
        known = known.iloc[:, 0]
    if isinstance(known, xr.Dataset):
        if len(known.data_vars) != 1:
            raise ValueError(f"known must be one variable, got a Dataset of {format_truncated_list(known.data_vars)}")
        (known,) = known.data_vars.values()
    if isinstance(known, xr.DataArray):
        known = known.as_numpy()  # xarray cannot index the string arrays of pandas 3.
        # A raster of training pixels has a band dimension of length 1.
        known = mask_fill_values(known).squeeze(
            [dim for dim in known.dims if known.sizes[dim] == 1 and dim not in objects.dims]
        )
        if known.ndim == 1 and known.dims == objects.dims and known.dims[0] in known.xindexes:
            known = known.to_series()
    if isinstance(known, Mapping):
        classes = [to_python_scalar(value) for value in known.values()]
        if invalid_values := [value for value in classes if not isinstance(value, Hashable)]:
            raise ValueError(
                f"known must map each object to one class, as {{0: 'a', 7: 'b'}} does, got {format_truncated_list(invalid_values)}"
            )
        return pd.Series(classes, find_object_rows(objects, list(known), "known"), object).sort_index()
    if not isinstance(known, pd.Series):
        return _convert_positional_labels(known, objects)
    index = objects.get_index(objects.dims[0]) if len(objects.dims) == 1 else None
    levels = list(objects.dims if index is None else index.names)
    if len(set(levels)) == known.index.nlevels > 1 and set(levels) == set(known.index.names):
        known = known.reorder_levels(levels)
    is_in_order = (
        known.index.nlevels == 1 and len(known) == objects.size if index is None else known.index.equals(index)
    )
    if is_in_order:
        return known.reset_index(drop=True)
    if index is not None and index.nlevels == known.index.nlevels and index.isin(known.index).all():
        known = known[known.index.isin(index)]  # The data is a subset of the labelled table.
    rows = pd.Index(find_object_rows(objects, known.index, "known"))
    if not rows.is_unique:
        raise ValueError(
            f"known has duplicate objects: {format_truncated_list(known.index[rows.duplicated()].unique())}"
        )
    return known.set_axis(rows).sort_index()


def _normalize_class_names(values: list[Any]) -> list[Any]:
    """Cast to one storable type: int, float or str. Integral floats become int, since a NaN may have upcast them."""
    values = [value.decode() if isinstance(value, bytes) else value for value in map(to_python_scalar, values)]
    values = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    types = {type(value) for value in values}
    return list(map(int if types == {int} else float if types <= {int, float} else str, values))


def _is_blank_label(value: object) -> bool:
    """Return whether a string is empty or "nan", which NumPy substitutes for NaN in string arrays."""
    return isinstance(value, str | bytes) and value.strip() in ("", "nan", b"", b"nan")


def _is_minus_one_unlabelled(
    distinct_values: list[Any], counts: np.ndarray, *, entry_count: int, object_count: int
) -> bool:
    """Return whether -1 marks unlabelled objects rather than a class. Raise a ValueError if that is ambiguous.

    `counts` are the frequencies of `distinct_values`. `entry_count` of the `object_count` objects have an entry.
    """
    if counts.sum() == object_count:
        if set(distinct_values) != {_UNLABELLED, 1}:
            return True
        ambiguity = "has only -1 and 1"
    elif (
        2 * entry_count > object_count
        and 2 * counts[distinct_values.index(_UNLABELLED)] > counts.sum()
        and set(distinct_values) != {_UNLABELLED, 1}
    ):
        ambiguity = "has missing values, and -1 for most other objects"
    else:
        return False
    raise ValueError(
        f"known {ambiguity}, so -1 may be a class or mean no label; "
        "pass the classes as strings, or use None or NaN for every object without a label"
    )


def read_known_labels(known: Any, objects: Axis) -> KnownLabels | None:
    """Parse `known`. Return None if no object has a label."""
    if known is None:
        return None
    values = _index_labels_by_row(known, objects)
    # A missing value has code -1, which indexes the last item of `classes` below.
    codes, distinct_values = values.factorize()
    if len(distinct_values) > MAX_KNOWN_CLASSES + 1:  # One value may mark unlabelled objects.
        raise ValueError(
            f"known has {len(distinct_values):,} classes, and the limit is {MAX_KNOWN_CLASSES:,}; is it a continuous variable?"
        )
    order = (
        distinct_values.argsort()
        if isinstance(distinct_values, pd.CategoricalIndex)
        else np.arange(len(distinct_values))
    )
    values_by_code = {code: distinct_values[code] for code in order if not _is_blank_label(distinct_values[code])}
    for code in [code for code, value in values_by_code.items() if value == _UNLABELLED]:
        counts = np.bincount(codes + 1)[1:][list(values_by_code)]
        if _is_minus_one_unlabelled(
            list(values_by_code.values()), counts, entry_count=len(values), object_count=objects.size
        ):
            del values_by_code[code]
    if not values_by_code:
        return None
    class_names = _normalize_class_names(list(values_by_code.values()))
    # Preserve the order of categories, which may be meaningful.
    names = (
        list(dict.fromkeys(class_names))
        if isinstance(distinct_values, pd.CategoricalIndex)
        else sorted(set(class_names))
    )
    classes = np.full(len(distinct_values) + 1, -1)
    classes[list(values_by_code)] = pd.Index(names).get_indexer(class_names)
    rows = np.flatnonzero((classes >= 0)[codes])
    return KnownLabels(values.index.take(rows).to_numpy(np.int64), classes[codes[rows]], names)


def generate_cluster_names(classes: list[Any], k: int) -> list[Any]:
    """Return k cluster names: the classes, then "other 1", "other 2" and so on, or the next unused numbers."""
    has_string_names = isinstance(classes[0], str)
    candidate_names: Any = (
        map("other {}".format, itertools.count(1)) if has_string_names else itertools.count(max(int(min(classes)), 0))
    )
    names = [*classes, *itertools.islice((name for name in candidate_names if name not in classes), k - len(classes))]
    return names if has_string_names else sorted(map(type(classes[0]), names))


# Pairwise constraints.


@dataclass(frozen=True)
class ConstraintPairs:
    """The distinct must-link and cannot-link pairs, in input order."""

    rows: np.ndarray  # Of the objects in any pair, ascending.
    endpoints: np.ndarray  # Pairs × 2, as indices into `rows`.
    is_must_link: np.ndarray

    @classmethod
    def from_rows(cls, pairs_of_rows: np.ndarray, is_must_link: np.ndarray) -> Self:
        rows, endpoints = np.unique(pairs_of_rows, return_inverse=True)
        return cls(rows, endpoints.reshape(-1, 2), is_must_link)

    def select_pairs(self, selection: np.ndarray) -> Self:
        return self.from_rows(self.rows[self.endpoints[selection]], self.is_must_link[selection])

    def find_violations(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask of the pairs that `labels` violate. An outlier (-1) shares a cluster with no object."""
        first, second = labels[self.endpoints].T
        return ((first == second) & (first >= 0)) != self.is_must_link

    @cached_property
    def group_ids(self) -> np.ndarray:
        """Each object's connected component in the graph of must-links."""
        return _find_pair_components(self.endpoints[self.is_must_link], len(self.rows))

    @cached_property
    def component_ids(self) -> np.ndarray:
        """Each object's connected component in the graph of all pairs."""
        return _find_pair_components(self.endpoints, len(self.rows))


def _build_pair_graph(endpoints: np.ndarray, node_count: int) -> "sparse.csr_array":
    from scipy import sparse  # Deferred: slow to import, and only pairs need it.

    return sparse.csr_array((np.ones(len(endpoints)), tuple(endpoints.T)), (node_count, node_count))


def _find_pair_components(endpoints: np.ndarray, node_count: int) -> np.ndarray:
    from scipy.sparse import csgraph

    return csgraph.connected_components(_build_pair_graph(endpoints, node_count), directed=False)[1].astype(np.int64)


def _is_object_pair(item: Any) -> bool:
    return not isinstance(item, str) and np.iterable(item) and len(list(item)) == 2


def _find_pair_rows(pairs_argument: Any, objects: Axis, parameter_name: str) -> np.ndarray:
    pairs_argument = [] if pairs_argument is None else to_pandas(pairs_argument)
    if isinstance(pairs_argument, pd.DataFrame | xr.DataArray):
        pairs_argument = pairs_argument.to_numpy()
    if isinstance(pairs_argument, np.ndarray) and pairs_argument.shape[1:] == (2,):
        names: Any = pairs_argument.ravel()
    elif getattr(pairs_argument, "ndim", 1) == 2 and pairs_argument.shape[0]:
        raise ValueError(
            f"{parameter_name} must have a row for each pair and 2 columns of objects, got the shape {pairs_argument.shape}"
        )
    else:
        pairs = list(pairs_argument) if np.iterable(pairs_argument) else [pairs_argument]
        if invalid_pairs := [pair for pair in pairs if not _is_object_pair(pair)]:
            raise ValueError(
                f"{parameter_name} must be a list of pairs of objects, such as [(0, 1)], got {format_truncated_list(invalid_pairs)}"
            )
        names = [name for pair in pairs for name in pair]
    rows = find_object_rows(objects, names, parameter_name).reshape(-1, 2)
    first_indices = np.unique(rows.min(axis=1) * objects.size + rows.max(axis=1), return_index=True)[1]
    return rows[np.sort(first_indices)]


def read_constraint_pairs(
    must_link: Any, cannot_link: Any, objects: Axis, labels: KnownLabels | None
) -> ConstraintPairs | None:
    """Parse and validate the pairs. Return None if there are none."""
    if must_link is None and cannot_link is None:
        return None
    must_link_rows, cannot_link_rows = (
        _find_pair_rows(must_link, objects, "must_link"),
        _find_pair_rows(cannot_link, objects, "cannot_link"),
    )
    must_link_rows = must_link_rows[must_link_rows[:, 0] != must_link_rows[:, 1]]
    if not (pair_count := len(must_link_rows) + len(cannot_link_rows)):
        return None
    pairs = ConstraintPairs.from_rows(
        np.vstack([must_link_rows, cannot_link_rows]), np.arange(pair_count) < len(must_link_rows)
    )
    _validate_pair_consistency(pairs, objects, labels)
    return pairs


def _format_must_link_path(pairs: ConstraintPairs, source: int, target: int, objects: Axis) -> str:
    """Format the shortest must-link path between two objects for an error message."""
    from scipy.sparse import csgraph

    graph = _build_pair_graph(pairs.endpoints[pairs.is_must_link], len(pairs.rows))
    predecessors, path = csgraph.breadth_first_order(graph, target, directed=False)[1], [source]
    while path[-1] != target:
        path.append(predecessors[path[-1]])
    truncated_path = path if len(path) <= 12 else [*path[:6], None, *path[-6:]]
    return " – ".join(
        "..." if index is None else repr(objects.get_label(pairs.rows[index])) for index in truncated_path
    )


def _validate_pair_consistency(pairs: ConstraintPairs, objects: Axis, labels: KnownLabels | None) -> None:
    def format_pairs(endpoints: np.ndarray) -> str:
        return format_truncated_list(tuple(objects.get_label(row) for row in pairs.rows[pair]) for pair in endpoints)

    group_ids, cannot_links = pairs.group_ids, pairs.endpoints[~pairs.is_must_link]
    if len(self_pairs := cannot_links[cannot_links[:, 0] == cannot_links[:, 1]]):
        raise ValueError(f"cannot_link pairs an object with itself: {format_pairs(self_pairs)}")
    if len(conflicting_pairs := cannot_links[group_ids[cannot_links[:, 0]] == group_ids[cannot_links[:, 1]]]):
        path = _format_must_link_path(pairs, conflicting_pairs[0, 0], conflicting_pairs[0, 1], objects)
        raise ValueError(
            f"the pairs contradict each other: cannot_link has {format_pairs(conflicting_pairs)}, but must_link joins {path}"
        )
    if labels is None:
        return
    classes = labels.get_classes(pairs.rows)
    labelled_indices = np.flatnonzero(classes >= 0)
    representatives = np.full(group_ids.max() + 1, -1)  # One labelled object per group.
    representatives[group_ids[labelled_indices]] = labelled_indices
    for index in labelled_indices[classes[labelled_indices] != classes[representatives[group_ids[labelled_indices]]]][
        :1
    ]:
        representative = representatives[group_ids[index]]
        raise ValueError(
            f"must_link joins {_format_must_link_path(pairs, index, representative, objects)}, "
            f"but known labels them {labels.names[classes[index]]!r} and {labels.names[classes[representative]]!r}"
        )
    first, second = np.append(classes, -1)[representatives[group_ids[cannot_links]]].T
    if (is_same_class := (first == second) & (first >= 0)).any():
        raise ValueError(
            f"cannot_link has {format_pairs(cannot_links[is_same_class])}, but known and must_link imply that they share the class "
            f"{labels.names[first[is_same_class][0]]!r}"
        )
