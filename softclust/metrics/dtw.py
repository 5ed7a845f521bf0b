"""Dynamic time warping (DTW): the square root of the minimum sum of squared differences along a warping path."""

import math
from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..data.extreme_cells import find_fill_values_in_matrix, reject_fill_values
from ..data.interchange import to_pandas
from ..data.table import Axis, ResultFields, Table, locate_labels, to_dims
from ..simd.lanes import LANES
from ..simd.memory import allocate_scratch
from ..simd.threads import WORK_PER_CALL, Task, choose_worker_count, run_interruptibly
from ..utils.validation import require_memory
from .base import (
    FittedMetric,
    create_invalid_variable_error,
    encode_list_field,
    read_landmark_axis,
    read_list_variable,
    read_numeric_variable,
)
from .functions import extract_listed_objects
from .kernels.dtw import DTW_ROWS_PER_ITEM, compute_dtw_matrix
from .vectors import load_dense_table

# Conversion of time series in every accepted format to one steps × channels matrix with a span per series.

_TIME_DIMS = ("time", "step")
_CHANNEL_DIMS = ("channel", "feature", "band", "variable")


class SeriesCollection(NamedTuple):
    steps: np.ndarray  # The concatenated series, as steps × channels.
    spans: np.ndarray  # Each series' (start, length) in `steps`.
    objects: Axis
    channels: pd.Index | None = None
    unused_columns: tuple[str, ...] = ()  # The columns of an input table that are not time steps.

    def select_channels(self, expected_channels: pd.Index | None, channel_count: int) -> "SeriesCollection":
        """Return the series with a fit's channels, which are matched by name if both have names."""
        steps = self.steps
        if expected_channels is not None and self.channels is not None:
            order = locate_labels(expected_channels, self.channels.map(str), "the channels", allow_extra=True)
            steps = steps if order is None else np.ascontiguousarray(steps[:, order])
        if steps.shape[1] != channel_count:
            raise ValueError(f"the fit's series have {channel_count} channels, but the data's have {steps.shape[1]}")
        return self._replace(steps=steps, channels=expected_channels)


def trim_series_padding(
    steps: np.ndarray, lengths: np.ndarray, objects: Axis, channels: pd.Index | None
) -> SeriesCollection:
    """Return concatenated series with spans that exclude leading and trailing NaN. Raises for an interior NaN."""
    bounds = np.r_[0, np.cumsum(lengths)].astype(np.int64)
    starts, counts = bounds[:-1], np.diff(bounds)

    def create_error(step: np.integer, reason: str) -> ValueError:
        row = np.searchsorted(bounds, step, side="right") - 1
        return ValueError(f"series {objects.get_label(row)!r} has {reason} at step {step - bounds[row]}")

    if not np.isfinite(steps).all():
        if (is_infinite := np.isinf(steps).any(axis=1)).any():
            raise create_error(is_infinite.argmax(), "an infinite value")
        is_missing = np.isnan(steps)
        is_observed = ~is_missing.all(axis=1)
        if (is_incomplete := is_observed & is_missing.any(axis=1)).any():
            raise create_error(is_incomplete.argmax(), "a missing value in one channel (dtw needs all; interpolate it)")
        # A run of observed steps is delimited by missing steps or series bounds. Each series must be a single run.
        continues_run = np.r_[False, is_observed[1:] & is_observed[:-1], False]
        continues_run[bounds] = False
        run_starts, run_ends = (
            np.flatnonzero(is_observed & ~continues_run[:-1]),
            np.flatnonzero(is_observed & ~continues_run[1:]) + 1,
        )
        rows = np.searchsorted(bounds, run_starts, side="right") - 1
        if (is_repeated_row := np.diff(rows) == 0).any():
            raise create_error(
                run_ends[is_repeated_row.argmax()],
                "an interior missing value (dtw allows none; interpolate it or drop it)",
            )
        starts, counts = np.zeros_like(starts), np.zeros_like(counts)
        starts[rows], counts[rows] = run_starts, run_ends - run_starts
    if not counts.all():
        raise ValueError(f"series {objects.get_label(counts.argmin())!r} has no values")
    # The kernels do not accept read-only arrays, which pandas returns.
    return SeriesCollection(np.require(steps, float, ["C", "W"]), np.column_stack([starts, counts]), objects, channels)


def unpack_padded_series(values: np.ndarray, objects: Axis, channels: pd.Index | None) -> SeriesCollection:
    """Return the series of a NaN-padded array of series × steps × channels."""
    n, length, width = values.shape
    return trim_series_padding(values.reshape(-1, width), np.full(n, length), objects, channels)


def _concatenate_series(items: list[Any], objects: Axis) -> SeriesCollection:
    if not items:
        raise ValueError("data has no series")
    channels = items[0].columns if isinstance(items[0], pd.DataFrame) else None
    arrays: list[np.ndarray] = []
    for row, item in enumerate(items):
        if channels is not None and isinstance(item, pd.DataFrame):
            order = locate_labels(
                channels, item.columns, f"the channels of the first series and of {objects.get_label(row)!r}"
            )
            item = item if order is None else item.iloc[:, order]
        try:
            array = np.ma.filled(item.astype(float), np.nan) if np.ma.isMA(item) else np.asarray(item, float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"series {objects.get_label(row)!r} must hold real numbers: {error}") from None
        array = array[:, None] if array.ndim == 1 else array
        if array.ndim != 2 or not array.shape[1] or (arrays and array.shape[1] != arrays[0].shape[1]):
            raise ValueError(
                f"series {objects.get_label(row)!r} has shape {np.shape(item)}, but each must be steps, or steps × channels "
                "with the same channels for all"
            )
        arrays.append(array)
    return trim_series_padding(np.concatenate(arrays), np.array([len(array) for array in arrays]), objects, channels)


def _select_time_dim(dims: tuple[Hashable, ...]) -> Hashable:
    return min(dims, key=lambda dim: (dim not in _TIME_DIMS, dim in _CHANNEL_DIMS))


def read_series(data: Any, feature_dim: Any, features: Any, unused_columns: tuple[str, ...] = ()) -> SeriesCollection:
    """Read `data` as time series. `feature_dim` is the dimension of the steps, or (steps, channels).

    A new table may have more or fewer steps than the fit's, so its steps are all columns except `unused_columns`.
    """
    data = to_pandas(data)
    if isinstance(data, pd.DataFrame) and unused_columns:
        data = data.loc[:, [str(name) not in unused_columns for name in data.columns]]
    if feature_dim is None and features is None and (items_and_axis := extract_listed_objects(data)):
        return _concatenate_series(*items_and_axis)
    if isinstance(data, xr.DataArray | xr.Dataset):
        if feature_dim is None and (time_dims := [dim for dim in _TIME_DIMS if dim in data.dims]):
            feature_dim = time_dims[:1] + [dim for dim in _CHANNEL_DIMS if dim in data.dims]
    elif not isinstance(data, pd.DataFrame) and np.ndim(data) == 3:
        axes = (1, 2) if feature_dim is None else to_dims(feature_dim)
        if len(axes) == 2 and set(axes) <= set(range(-3, 3)):  # Table conversion sorts the axes, losing which is time.
            data, feature_dim = np.moveaxis(data, axes, (1, 2)), (1, 2)  # type: ignore[arg-type]
    table = load_dense_table(data, feature_dim, features)
    dims = table.features.dims
    if len(dims) not in (1, 2) or getattr(data, "ndim", None) == 1:
        raise ValueError(
            "dtw needs a list of series, even of one, or an array of series × steps or series × steps × channels; "
            "name other layouts with feature_dim=(steps, channels)"
        )
    time_axis = dims.index(_select_time_dim(dims))
    values = np.moveaxis(table.values.reshape(-1, *table.features.shape), 1 + time_axis, 1)
    channels = table.features.get_index(dims[1 - time_axis]) if len(dims) == 2 else None
    if isinstance(data, pd.DataFrame):
        unused_columns += tuple(
            str(name) for name in data.columns.difference(table.features.get_index("feature"), sort=False)
        )
    return unpack_padded_series(np.atleast_3d(values), table.objects, channels)._replace(unused_columns=unused_columns)


# The metric.


class DTWMetric(FittedMetric):
    """`values` holds each series' (start, length) in `steps`, which is shared by all subsets of the objects."""

    def __init__(self, series: SeriesCollection, band: int | None) -> None:
        super().__init__(series.spans, series.objects)
        self.steps, self.channels, self.band = series.steps, series.channels, band
        self.unused_columns = series.unused_columns

    @classmethod
    def from_data(cls, data: Any, band: int | None, feature_dim: Any, features: Any, reference: Self | None) -> Self:
        series = read_series(data, feature_dim, features, reference.unused_columns if reference else ())
        return cls(series.select_channels(reference.channels, *reference._feature_shape) if reference else series, band)

    def prepare_for_fit(self, weights: np.ndarray | None) -> Self:
        """Reject fill values, comparing all steps of a channel. The error gives the step as the column."""
        starts = self.values[:, 0]
        step_weights = None if weights is None else np.repeat(weights, np.diff([0, *starts[1:], len(self.steps)]))
        cells = find_fill_values_in_matrix(self.steps, step_weights)
        rows = starts.searchsorted(cells.rows, side="right") - 1
        table = Table(self.values, self.objects, Axis(("step",), (int(self.values[:, 1].max()),)))
        reject_fill_values(table, cells._replace(rows=rows, columns=cells.rows - starts[rows]))
        return self

    @classmethod
    def from_dataset(cls, stored: xr.Dataset, band: int | None) -> Self:
        values = read_numeric_variable(
            stored, "landmark_series", "landmark", "metric_step", "metric_channel", allow_missing=True
        )
        names = read_list_variable(stored, "metric_channels")
        if len(names) not in (0, values.shape[2]):
            raise create_invalid_variable_error("metric_channels", f"does not name the {values.shape[2]} channels")
        series = unpack_padded_series(values, read_landmark_axis(stored), pd.Index(names) if names else None)
        return cls(series._replace(unused_columns=tuple(read_list_variable(stored, "metric_unused_columns"))), band)

    def _to_fields(self) -> ResultFields:
        shape = self.n, int(self.values[:, 1].max(initial=0)), *self._feature_shape
        require_memory(8.0 * math.prod(shape), "the series, padded to the longest,", "shorten the longest")
        padded = np.full(shape, np.nan)
        for row, (start, length) in zip(padded, self.values, strict=True):
            row[:length] = self.steps[start : start + length]
        names = [] if self.channels is None else [str(name) for name in self.channels]
        return {
            "landmark_series": (("landmark", "metric_step", "metric_channel"), padded),
            "metric_channels": encode_list_field(names),
            "metric_unused_columns": encode_list_field(self.unused_columns),
        }

    @property
    def _feature_shape(self) -> tuple[int]:
        return (self.steps.shape[1],)

    def _run_kernel(
        self, kernel: Task, item_count: int, strip_count: int, operands: tuple[np.ndarray, ...], *kernel_args: object
    ) -> None:
        """Run `kernel` on `strip_count` strips of pairs. `operands` are the steps and spans of both sets of series."""
        lengths = np.r_[operands[1][:, 1], operands[3][:, 1]]
        max_length, channel_count = int(lengths.max()), self.steps.shape[1]
        band = max_length if self.band is None else min(self.band, max_length)
        work = (
            float(strip_count)
            * LANES
            * channel_count
            * max_length
            * min(max_length, 2 * band + 1 + int(np.ptp(lengths)))
        )
        worker_count, strip_rows = choose_worker_count(item_count, work), 1 + max_length * channel_count
        scratch_rows = 2 * strip_rows + max_length + 2
        require_memory(
            8.0 * LANES * worker_count * scratch_rows, f"warping series of {max_length:,} steps", "resample them"
        )
        stop_flag = np.zeros(1, np.int64)
        call = partial(
            kernel,
            item_count,
            worker_count,
            *operands,
            band,
            strip_rows,
            allocate_scratch(worker_count, scratch_rows),
            stop_flag,
            *kernel_args,
        )
        try:
            run_interruptibly(call) if work > WORK_PER_CALL else call()
        finally:
            stop_flag[0] = 1

    def _fill_warped_matrix(self, other: Self, out: np.ndarray, *, is_symmetric: bool) -> None:
        # A strip's time depends on its longest series, so series of similar length are grouped.
        rows, columns = (np.argsort(metric.values[:, 1], kind="stable") for metric in (self, other))
        scalar_operand = self.steps, self.values[rows], rows * other.n
        vector_operand = other.steps, other.values[columns], columns
        if other.n < min(self.n, 8 * LANES):  # `other` has too few series to fill the lanes.
            scalar_operand, vector_operand = vector_operand, scalar_operand
        series_count, strip_count = len(scalar_operand[1]), math.ceil(len(vector_operand[1]) / LANES)
        operands, output_offsets = (*scalar_operand[:2], *vector_operand[:2]), (scalar_operand[2], vector_operand[2])
        self._run_kernel(
            compute_dtw_matrix,
            math.ceil(series_count / DTW_ROWS_PER_ITEM) * strip_count,
            series_count * strip_count,
            operands,
            *output_offsets,
            is_symmetric,
            out.ravel(),
        )

    def _fill_cross_matrix(self, other: Self, out: np.ndarray) -> None:
        self._fill_warped_matrix(other, out, is_symmetric=False)

    def _fill_square_matrix(self, out: np.ndarray) -> None:
        self._fill_warped_matrix(self, out, is_symmetric=True)
