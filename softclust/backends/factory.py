"""Construction of the backend for a table: input checks, masking, scaling, and the spread that tolerances refer to."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data.chunks import is_lazy
from ..data.extreme_cells import format_cells, reject_fill_values
from ..data.interchange import to_pandas
from ..data.sparse import is_sparse
from ..data.table import Table
from ..simd.jit import FLOAT64
from ..utils.validation import format_truncated_list, warn_excluded
from . import summaries
from .auto_scaling import ClusterTest, choose_scaling, validate_nonnegative
from .base import DataBackend
from .dense import DenseBackend
from .extreme_values import exclude_rows, find_fill_values
from .masks import InfiniteValueError, select_kernel_dtype
from .matrix import MatrixBackend
from .missing import MissingValueBackend
from .scaling import FeatureScaling


def count_masked(backend: DataBackend, table: Table) -> int:
    """Return the number of masked objects. Raises ValueError, with the feature's name, for an infinite value."""
    try:
        return backend.masked_count
    except InfiniteValueError as error:
        name = table.get_column_name(error.column)
        raise ValueError(f"data has an infinite value, {error.value}, in feature {name!r}") from None


def _select_backend(
    table: Table, weights: Any, scaling: FeatureScaling, *, scan_for_missing: bool = True
) -> MatrixBackend:
    """Return the backend that suits the data. Without `scan_for_missing`, missing values are assumed to be present."""
    values = table.values
    if is_sparse(values):
        from .sparse import create_sparse_backend  # SciPy is slow to import, and dense data does not need it.

        backend = create_sparse_backend(values, weights, scaling)
    else:
        backend = DenseBackend(values, weights, scaling)
    may_have_missing = scaling.allows_missing and backend.is_complete_dense
    if may_have_missing and (
        not scan_for_missing or (count_masked(backend, table) and backend.chunk_counts.incomplete.any())
    ):
        return MissingValueBackend(backend.values, weights, scaling)
    return backend


def _create_unscaled_backend(
    table: Table, weights: Any, *, allow_missing: bool, cosine: bool
) -> tuple[Table, MatrixBackend]:
    p = table.values.shape[1]
    backend = _select_backend(
        table,
        weights,
        FeatureScaling(np.zeros(p), np.ones(p), 1.0, cosine, select_kernel_dtype(table.values), allow_missing),
    )
    has_objects = count_masked(backend, table) < backend.n
    if has_objects and not backend.scaling.has_missing:
        return table, backend
    observed_counts = backend.count_observed()
    if (
        len(table.features.dims) > 1 and observed_counts.any() and not observed_counts.all()
    ):  # Drop grid cells that are never observed.
        return _create_unscaled_backend(
            table.select_columns(observed_counts > 0), weights, allow_missing=allow_missing, cosine=cosine
        )
    if has_objects and observed_counts.all():
        return table, backend
    least_observed_names = format_truncated_list(
        map(table.get_column_name, np.flatnonzero(observed_counts == observed_counts.min()))
    )
    if not observed_counts.all():
        raise ValueError(
            f"feature {least_observed_names} is missing in {backend.n} of {backend.n} objects; leave it out"
        )
    if allow_missing or observed_counts.min() == backend.n:
        raise ValueError("every object is a zero vector, which has no direction for metric='cosine'")
    raise ValueError(
        f"no object is complete: feature {least_observed_names} is missing in {backend.n - observed_counts.min()} of {backend.n}; "
        "use missing='keep'"
    )


def _estimate_variance_fractions(backend: MatrixBackend, scaling: FeatureScaling) -> np.ndarray | None:
    """Return each feature's variance fraction. Complete data needs them too, since new objects may be incomplete."""
    return summaries.compute_variance_fractions(backend.compute_scaled_std(scaling)) if scaling.allows_missing else None


def warn_masked_objects(backend: DataBackend, table: Table) -> None:
    if masked_count := count_masked(backend, table):
        cause = "no values" if backend.scaling.allows_missing else "missing values"
        cause += " or no direction" if backend.scaling.is_cosine else ""
        warn_excluded(
            f"{masked_count} of {backend.n} objects have {cause} and were left out; they are NaN in the result"
        )


def create_backend_with_scaling(table: Table, weights: Any, scaling: FeatureScaling, *, float32: bool) -> MatrixBackend:
    """Return the backend of `table` under an existing `scaling`. `float32` allows the kernels to use that precision.

    A lazy table is not computed, so `to_fastest_backend` may later find a faster backend for it or for a chunk.
    """
    weights = None if weights is None else validate_nonnegative("weights", weights)
    scaling = replace(scaling, dtype=select_kernel_dtype(table.values) if float32 else FLOAT64, has_missing=False)
    return _select_backend(table, weights, scaling, scan_for_missing=not (is_lazy(table.values) or is_lazy(weights)))


def create_backend(
    table: Table,
    *,
    weights: Any = None,
    feature_weights: Any = None,
    standardize: Any = False,
    allow_missing: bool = True,
    cosine: bool = False,
    float32: bool = True,
    has_clusters: ClusterTest | None = None,
) -> tuple[Table, DataBackend]:
    """Validate `table`, choose its scaling, and return it with its backend. Never-observed grid cells are dropped."""
    if weights is not None:
        weights = validate_nonnegative("weights", table.objects.flatten_values(to_pandas(weights), "weights"))
    table, backend = _create_unscaled_backend(
        table, weights, allow_missing=allow_missing, cosine=cosine and standardize is not True
    )
    if backend.active_count == 0:
        raise ValueError("weights are 0 for every object that has data")
    if backend.chunk_counts.huge.any():
        reject_fill_values(table, find_fill_values(backend))
    offset, scale, standardized, excluded_cells = choose_scaling(
        table,
        backend,
        standardize=standardize,
        feature_weights=feature_weights,
        cosine=cosine,
        has_clusters=has_clusters,
    )
    if len(excluded_cells.rows):
        backend = exclude_rows(backend, excluded_cells.rows)
        warn_excluded(
            f"rows with a gross outlier have weight 0 in the fit, and still get memberships: "
            f"{format_cells(excluded_cells, table)}; replace missing-value codes with NaN, "
            "or pass standardize=True or False to fit these rows too"
        )
    scaling = backend.scaling
    if not 1e-20 < backend.total_weight / backend.active_count < 1e20:  # Such weights are unsafe in float32.
        scaling = replace(scaling, dtype=FLOAT64)
    offset = offset.astype(scaling.dtype).astype(float)
    spread = backend.compute_spread(FeatureScaling(offset, scale, is_cosine=cosine)) or 1.0
    if not 1e-150 < spread < 1e150:
        raise ValueError(
            f"data has a spread of {spread:.3g}, outside (1e-150, 1e150); rescale it or use standardize=True"
        )
    scaling = FeatureScaling(
        offset,
        scale,
        spread,
        cosine,
        scaling.dtype if float32 else FLOAT64,
        allows_missing=allow_missing,
        is_standardized=standardized,
    )
    backend = backend.replace_scaling(
        replace(scaling, variance_fractions=_estimate_variance_fractions(backend, scaling))
    )
    warn_masked_objects(backend, table)
    return table, backend
