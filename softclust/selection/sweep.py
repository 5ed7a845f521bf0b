"""Parameter sweeps: a grid of fits of one data set, with a dimension for every parameter that varies."""

import contextlib
import itertools
import math
import os
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from .. import BUILT_IN
from ..analysis.prepared_data import PreparedData
from ..backends.base import DataBackend
from ..backends.landmarks import LazyDistanceMatrix
from ..data.chunks import is_lazy, run_single_threaded
from ..data.table import ResultFields, Table
from ..fitting import driver
from ..fitting.base import BaseMethod, rebuild_method
from ..fitting.constraints.problem import ConstrainedProblem
from ..fitting.preparation import (
    get_preparation_key,
    prepare_data,
    preprocess_table,
    read_fit_input,
    split_role_columns,
)
from ..fitting.result import Solution, build_fit_variables
from ..fitting.settings import CONSTRAINT_SETTING_NAMES, DATA_SETTING_NAMES, PRECOMPUTED, Settings, is_relational
from ..optimize.problem import Problem
from ..optimize.state import State
from ..spatial.neighborhoods import GraphNeighborhood
from ..spatial.smoothing import SpatialSmoothing
from ..utils.progress import NO_PROGRESS, Progress
from ..utils.validation import (
    LeftOutWarning,
    TooLargeError,
    emit_warning,
    format_truncated_list,
    is_auto,
    require_memory,
    to_python_scalar,
)
from .adapters import (
    AlgorithmAdapter,
    EstimatorAdapter,
    FunctionAdapter,
    MethodAdapter,
    convert_external_result,
    create_adapter,
    is_fit_of_data,
)
from .checkpoint import Checkpoint, UnversionedScalingError, hash_array
from .stacking import stack_fits

if TYPE_CHECKING:
    from distributed import Client

MAX_SWEEP_FITS = 100_000


@dataclass
class _MethodPoint:
    """A point of a sweep that the driver runs, with validated arguments."""

    method: BaseMethod
    user_parameters: dict[str, Any]  # The method's parameters that the user set.
    settings: Settings
    table: Table
    problem: Problem


@dataclass
class _ExternalPoint:
    """A point of a sweep that an external function or estimator runs."""

    adapter: FunctionAdapter | EstimatorAdapter
    parameters: dict[str, Any]
    prepared_data: PreparedData | None  # None if the algorithm gets the data unscaled.


def sweep(
    algorithm: Any,
    data: Any,
    *,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **parameters: Any,
) -> xr.Dataset:
    """Fit every combination of the parameters that are given as a list or range.

    Parameters
    ----------
    algorithm
        A built-in function or its name, a `Method` or its class, any function `f(data, k, **parameters)` that
        returns labels, memberships or a fit, or a scikit-learn clusterer or mixture. A list of them, or a
        dictionary that names them, makes the dimension `algorithm`.
    data
        As for the algorithms.
    client : dask.distributed.Client, optional
        The client whose workers run the fits.
    checkpoint : path, optional
        A file that records each finished fit. The same call resumes from it, and a different call raises ValueError.
    **parameters
        `k` and other parameters. Each is passed to the algorithms that have it. `init`, `weights`, `feature_weights`,
        `known`, a list of pairs or of subsets, and a tuple or array with a value per cluster are single values.
        An estimator gets the matrix as the built-in algorithms scale it. So does a function if `standardize` is
        given, unless it has a parameter of that name.

    Returns
    -------
    xarray.Dataset
        Each swept parameter is a dimension, and clusters that a fit lacks are NaN. A point selected from it gives,
        in every function, what the direct call gives.

    Examples
    --------
    >>> import softclust as sc
    >>> runs = sc.sweep(sc.fcm, sc.datasets.iris().features, k=range(2, 5), m=[1.5, 2])
    >>> dict(runs.partition.sizes)
    {'k': 3, 'm': 2, 'object': 150, 'cluster': 4}
    """
    data, table, parameters = read_sweep_inputs(data, parameters)
    run = partial(run_sweep, algorithm, data, table, client=client, checkpoint=checkpoint)
    try:
        return run(parameters)
    except UnversionedScalingError:
        # Migration: in that checkpoint, "auto" resolved to one of the two explicit values.
        if is_auto(parameters.get("standardize", "auto")) and not is_relational(_list_swept_metrics(parameters)[0]):
            for standardize in (False, True):
                with suppress(UnversionedScalingError):
                    runs = run(parameters | {"standardize": standardize})
                    emit_warning(
                        f"the checkpoint {checkpoint} resumed with its own standardize={standardize}, which is not "
                        "what 'auto' chooses for this data; delete it to refit",
                        UserWarning,
                    )
                    return runs
        raise


def read_sweep_inputs(data: Any, parameters: Mapping[str, Any]) -> tuple[Any, Table, dict[str, Any]]:
    """Return the data without its label and weight columns, its table, and parameters that every fit can reuse."""
    # An iterator, such as a `zip` of pairs, would be exhausted by the first fit.
    parameters = {name: list(value) if isinstance(value, Iterator) else value for name, value in parameters.items()}
    metrics = _list_swept_metrics(parameters)
    if len({is_relational(metric) for metric in metrics}) > 1 or (len(metrics) > 1 and PRECOMPUTED in metrics):
        raise ValueError(f"fits with metric={metrics!r} have centres of different kinds; sweep them one at a time")
    data_settings = {name: parameters[name] for name in DATA_SETTING_NAMES.intersection(parameters) - {"init"}}
    # A metric that is not relational does not affect reading, and may be one that only an estimator accepts.
    settings = Settings(**data_settings, metric=metrics[0] if is_relational(metrics[0]) else None)
    data, settings = split_role_columns(data, settings)
    parameters |= {name: getattr(settings, name) for name in ("known", "weights") if name in parameters}
    return data, read_fit_input(data, settings), parameters


def _list_swept_metrics(parameters: Mapping[str, Any]) -> list[Any]:
    """Return the `metric` parameter as a non-empty list."""
    metric: Any = parameters.get("metric")
    return list(metric) if np.ndim(metric) and len(metric) else [metric]


def run_sweep(
    algorithm: Any,
    data: Any,
    table: Table,
    parameters: Mapping[str, Any],
    *,
    client: "Client | None" = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resample_counts: np.ndarray | None = None,
    seed: int | None = None,
) -> xr.Dataset:
    """Run a sweep on `table`.

    For a bootstrap resample, `resample_counts` is each object's multiplicity, and `seed` is passed to the algorithms
    that accept one.
    """
    adapters, has_algorithm_dim = _create_adapters(algorithm)
    if seed is not None and any(adapter.supports_seed for adapter in adapters.values()):
        parameters = {**parameters, "seed": seed}
    axes = ({"algorithm": list(adapters)} if has_algorithm_dim else {}) | _build_sweep_axes(
        parameters, list(adapters.values())
    )
    _require_sweep_memory(axes, parameters, table)
    with _use_dask_scheduler(client if is_lazy(table.values) else None):
        with Progress(parameters.get("progress"), "sweep", "fits", _count_sweep_points(axes)) as progress:
            points = _build_sweep_points(
                adapters, axes, parameters, data, table, resample_counts, progress.create_child()
            )
            checkpoint_file = None if checkpoint is None else _open_checkpoint(checkpoint, points, parameters)
            results: dict[int, Any] = dict(checkpoint_file.solutions) if checkpoint_file else {}
            progress.add_steps(len(results))
            pending_points = {index: point for index, point in enumerate(points) if index not in results}
            context = SimpleNamespace(
                data=data, table=table, rows=None if resample_counts is None else np.flatnonzero(resample_counts)
            )
            is_distributed = client is not None and not is_lazy(table.values) and pending_points
            completed = (
                _run_points_distributed(client, pending_points, context)
                if is_distributed
                else _run_points_locally(pending_points, context)
            )
            for index, result in progress.track_steps(completed):
                results[index] = result
                if checkpoint_file:
                    checkpoint_file.append_solution(index, result)
        problems = {index: point.problem for index, point in enumerate(points) if isinstance(point, _MethodPoint)}
        driver.warn_if_not_converged([results[index] for index in problems], list(problems.values()))
        fits = [_build_point_variables(point, results.pop(index)) for index, point in enumerate(points)]
        # The landmarks of dissimilarities are known only once a fit is prepared.
        return stack_fits(fits, axes, next((point.table for point in points if isinstance(point, _MethodPoint)), table))


# Expansion of the arguments into points.


def _create_adapters(algorithm: object) -> tuple[dict[Hashable, AlgorithmAdapter], bool]:
    """Return the adapters by name, and whether `algorithm` is a dimension of the result."""
    if isinstance(algorithm, Mapping):
        adapters = {name: create_adapter(item) for name, item in algorithm.items()}
    else:
        adapter_list = [
            create_adapter(item) for item in (algorithm if isinstance(algorithm, list | tuple) else [algorithm])
        ]
        adapters = {item.name: item for item in adapter_list}
        if len(adapters) < len(adapter_list):
            names = format_truncated_list(item.name for item in adapter_list)
            raise ValueError(f"algorithm must have no duplicates, got {names}; name them in a dictionary")
    if not adapters:
        raise ValueError(f"algorithm must list at least one algorithm, got {algorithm!r}")
    return adapters, isinstance(algorithm, Mapping | list | tuple)


def _is_swept(name: str, value: object, adapters: Sequence[AlgorithmAdapter]) -> bool:
    if name in DATA_SETTING_NAMES or not (isinstance(value, list | range | tuple) or getattr(value, "ndim", 0) == 1):
        return False
    return not any(
        isinstance(adapter, MethodAdapter) and adapter.method_class.is_one_value(name, value) for adapter in adapters
    )


def _build_sweep_axes(parameters: Mapping[str, Any], adapters: Sequence[AlgorithmAdapter]) -> dict[str, list[Any]]:
    for name in parameters:
        incompatible_names = [adapter.name for adapter in adapters if not adapter.supports_parameter(name)]
        # All algorithms must accept constraints. Otherwise an unconstrained fit would look like a constrained one,
        # and its clusters would have different names.
        if len(incompatible_names) == len(adapters) or (incompatible_names and name in CONSTRAINT_SETTING_NAMES):
            raise TypeError(f"{' or '.join(incompatible_names)} has no parameter {name!r}")
    swept = {name: values for name, values in parameters.items() if _is_swept(name, values, adapters)}
    if (fit_count := _count_sweep_points(swept) * len(adapters)) > MAX_SWEEP_FITS:
        raise TooLargeError(
            f"the sweep has {fit_count:,} fits, and the limit is {MAX_SWEEP_FITS:,}; sweep fewer values"
        )
    axes = {name: [to_python_scalar(value) for value in values] for name, values in swept.items()}
    for name, values in axes.items():
        if any(np.ndim(value) for value in values):
            raise ValueError(f"a swept {name} must list scalar values, got {name}={values!r}")
        if not values or len(set(values)) < len(values):
            raise ValueError(f"{name} must list at least one value, and no duplicates, got {name}={values!r}")
    return axes


def _count_sweep_points(axes: Mapping[str, Sized]) -> int:
    return math.prod(map(len, axes.values()))


def _require_sweep_memory(axes: Mapping[str, list[Any]], parameters: Mapping[str, Any], table: Table) -> None:
    if not is_lazy(table.values):
        n, ks = table.objects.size, axes.get("k", [to_python_scalar(parameters.get("k"))])
        k = min(max((k for k in ks if isinstance(k, int)), default=1), n)
        byte_count = _count_sweep_points(axes) * n * (k * table.values.dtype.itemsize + 8.0)
        description = f"a sweep of {_count_sweep_points(axes):,} partitions of {n:,} objects"
        require_memory(byte_count, description, "sweep fewer values, or pass Dask chunks")


def _build_sweep_points(
    adapters: Mapping[Hashable, AlgorithmAdapter],
    axes: Mapping[str, list[Any]],
    parameters: Mapping[str, Any],
    data: Any,
    table: Table,
    resample_counts: np.ndarray | None,
    progress: Progress,
) -> list[_MethodPoint | _ExternalPoint]:
    """Build and validate all points before any is run. The data is prepared once per distinct scaling."""
    method_data_cache: dict[Hashable, tuple[Table, DataBackend]] = {}
    external_data_cache: dict[Hashable, PreparedData] = {}
    points: list[_MethodPoint | _ExternalPoint] = []
    for values in itertools.product(*axes.values()):
        point = {**parameters, **dict(zip(axes, values, strict=True))}
        adapter = adapters[point.pop("algorithm", next(iter(adapters)))]
        if not isinstance(adapter, MethodAdapter):
            if (scaling_parameters := adapter.get_scaling_parameters(point)) is None:
                points.append(_ExternalPoint(adapter, point, None))
                continue
            key = tuple(scaling_parameters.get(name) for name in ("standardize", "missing", "metric"))
            if key not in external_data_cache:
                external_data_cache[key] = PreparedData.from_parameters(table, scaling_parameters, resample_counts)
            points.append(_ExternalPoint(adapter, point, external_data_cache[key]))
            continue
        user_parameters, settings = adapter.get_method_parameters(point), Settings.from_arguments(point)
        if not settings.spatial and any(axes.get("spatial", ())):  # The non-spatial point of a sweep over `spatial`.
            settings = replace(settings, window=Settings.window, neighbors=None)
        method = adapter.method_class(**user_parameters)
        key = get_preparation_key(method, table, settings)
        if key not in method_data_cache:
            can_reuse_table = not settings.is_relational or settings.metric == _list_swept_metrics(parameters)[0]
            input_table = table if can_reuse_table else read_fit_input(data, settings)
            method_data_cache[key] = prepare_data(method, input_table, settings, resample_counts)
        prepared_table, backend = method_data_cache[key]
        problem = driver.build_problem(method, prepared_table, backend, point.get("k", "auto"), settings, progress)
        points.append(_MethodPoint(method, user_parameters, settings, prepared_table, problem))
    return points


# Execution.


def _run_sweep_point(point: _MethodPoint | _ExternalPoint, context: SimpleNamespace) -> Solution | ResultFields:
    if isinstance(point, _MethodPoint):
        return driver.solve_problem(point.method, point.problem, history=point.settings.history)
    result = point.adapter.run_point(context.data, context.table, point.parameters, context.rows, point.prepared_data)
    should_keep_model = context.rows is None and is_fit_of_data(result, context.data, context.table, point.parameters)
    variables = convert_external_result(
        result, point.adapter.name, context.table, context.rows, should_keep_model=should_keep_model
    )
    return (
        variables | point.prepared_data.get_scaling_variables()
        if point.prepared_data and not should_keep_model
        else variables
    )


def _build_point_variables(point: _MethodPoint | _ExternalPoint, result: Any) -> ResultFields:
    return (
        build_fit_variables(result, point.problem, point.table, point.settings)
        if isinstance(point, _MethodPoint)
        else result
    )


def _run_points_locally(
    points: Mapping[int, _MethodPoint | _ExternalPoint], context: SimpleNamespace
) -> Iterator[tuple[int, Any]]:
    return ((index, _run_sweep_point(point, context)) for index, point in points.items())


def _run_points_on_worker(indices: Sequence[int], context: SimpleNamespace) -> list[tuple[int, Any]]:
    return [(index, _run_sweep_point(context.points[index], context)) for index in indices]


def _run_points_distributed(
    client: "Client", points: Mapping[int, _MethodPoint | _ExternalPoint], context: SimpleNamespace
) -> Iterator[tuple[int, Any]]:
    """Run `points` on the workers of `client`. The data is broadcast once. Methods return only their solutions."""
    from distributed import as_completed

    points_without_progress = {
        index: replace(point, problem=replace(point.problem, progress=NO_PROGRESS))
        if isinstance(point, _MethodPoint)
        else point
        for index, point in points.items()
    }
    data = context.data if any(isinstance(point, _ExternalPoint) for point in points.values()) else None
    worker_context = SimpleNamespace(points=points_without_progress, data=data, table=context.table, rows=context.rows)
    (context_future,) = client.scatter([worker_context], broadcast=True, hash=False)
    indices, task_count = list(points), 8 * max(sum(client.nthreads().values()), 1)
    futures = [
        client.submit(
            run_single_threaded, _run_points_on_worker, indices[task_index::task_count], context_future, pure=False
        )
        for task_index in range(min(task_count, len(indices)))
    ]
    for future in as_completed(futures, loop=client.loop):
        yield from future.result()


def _use_dask_scheduler(client: "Client | None") -> contextlib.AbstractContextManager[object]:
    """Return a context in which `client` is Dask's scheduler, so that it runs the passes over lazy data."""
    if client is None:
        return contextlib.nullcontext()
    import dask

    return dask.config.set(scheduler=client)


# Checkpoints.


def _open_checkpoint(
    path: str | os.PathLike[str], points: list[_MethodPoint | _ExternalPoint], parameters: Mapping[str, Any]
) -> Checkpoint:
    fits = [point for point in points if isinstance(point, _MethodPoint)]
    if len(fits) < len(points):
        raise ValueError(
            "a checkpoint holds centres and parameters, so it takes built-in algorithms and subclasses of Method, "
            "and no other functions or estimators"
        )
    if None in np.ravel(np.array(parameters.get("seed", 0), object)):
        raise ValueError("a checkpoint needs a fixed seed, got seed=None")

    def rebuild_stored_fit(index: int, stored_values: dict[str, Any]) -> tuple[BaseMethod, State]:
        if index >= len(fits):
            raise ValueError(f"the sweep has no fit {index}")
        fit = fits[index]
        for name, value in fit.user_parameters.items():
            if (
                isinstance(value, Real)
                and not isinstance(value, bool)
                and np.any(np.array(stored_values.get(name)) != value)
            ):
                raise ValueError(f"fit {index} has {name}={value}, not {stored_values.get(name)}")
        return rebuild_method(type(fit.method), stored_values, k=fit.problem.k, scaling=fit.problem.backend.scaling)

    user_classes = list(dict.fromkeys(type(fit.method) for fit in fits if fit.method.name not in BUILT_IN))
    return Checkpoint(path, _describe_sweep_call(fits), rebuild_stored_fit, user_classes)


def _describe_sweep_call(fits: Sequence[_MethodPoint]) -> dict[str, object]:
    """Return everything that determines the solutions. Checkpoints store its digest, so its form must not change."""
    first_fit = fits[0]
    feature_weights, init = first_fit.settings.feature_weights, first_fit.settings.init
    # A relational table already includes them.
    if feature_weights is not None and not first_fit.settings.is_relational:
        feature_weights = first_fit.table.features.flatten_values(feature_weights, "feature_weights")
    values = first_fit.table.values
    fits_by_backend = {id(fit.problem.backend): fit for fit in fits}
    scales = {key: _describe_automatic_scale(fit) for key, fit in fits_by_backend.items()}
    return {
        "data": hash_array(values.compute_checkpoint_matrix() if isinstance(values, LazyDistanceMatrix) else values),
        "weights": [hash_array(first_fit.problem.backend.weights), feature_weights],
        "init": first_fit.problem.init if isinstance(init, xr.Dataset) else init,
        "fits": [_describe_sweep_fit(fit, scales[id(fit.problem.backend)]) for fit in fits],
    }


def _describe_automatic_scale(fit: _MethodPoint) -> list[str] | None:
    """Return the feature scale if `standardize="auto"` chose a different one from `standardize=True`, or else None."""
    scaling = fit.problem.backend.scaling
    if not scaling.is_standardized or fit.settings.standardize is True:
        return None
    with warnings.catch_warnings(action="ignore", category=LeftOutWarning):  # Preparation already warned.
        standard_scale = preprocess_table(fit.table, replace(fit.settings, standardize=True))[1].scaling.scale
    if np.allclose(scaling.scale, standard_scale, rtol=1e-6, atol=0):
        return None
    return [f"{value:.6g}" for value in scaling.scale]  # The last digits may differ between processors.


def _describe_sweep_fit(fit: _MethodPoint, automatic_scale: list[str] | None) -> list[object]:
    problem, settings = fit.problem, fit.settings
    search_settings: dict[str, object] = {
        "k": problem.k,
        "n_init": problem.n_init,
        "seed": problem.seed,
        "points": None,
        "init": None,
    }
    search_settings |= problem.stopping._asdict()
    # These keys are added only where they apply, so that other calls keep the digest in their existing checkpoints.
    if settings.history:
        search_settings["history"] = True
    if automatic_scale:
        search_settings["scale"] = automatic_scale
    if problem.is_quick:
        search_settings["effort"] = "quick"
    if problem.backend.scaling.has_missing:
        search_settings["missing"] = "keep"
    if isinstance(problem, ConstrainedProblem):
        search_settings |= _describe_fit_constraints(problem)
    if isinstance(smoothing := problem.backend.smoothing, SpatialSmoothing):
        neighborhood = smoothing.neighborhood
        search_settings["spatial"] = (
            smoothing.weight,
            hash_array(neighborhood.adjacency) if isinstance(neighborhood, GraphNeighborhood) else neighborhood.radii,
            fit.table.objects.shape,
        )
    return [
        fit.method.name,
        fit.user_parameters,
        settings.metric_name,
        problem.backend.scaling.is_standardized,
        search_settings,
    ]


def _describe_fit_constraints(problem: ConstrainedProblem) -> dict[str, object]:
    constraint_description: dict[str, object] = {}
    if label_constraints := problem.label_constraints:
        labels = label_constraints.labels
        constraint_description["known"] = [
            hash_array(labels.rows),
            hash_array(labels.classes),
            labels.names,
            label_constraints.weight,
        ]
    if pair_constraints := problem.pair_constraints:
        pairs = pair_constraints.pairs
        constraint_description["pairs"] = [
            hash_array(pairs.rows[pairs.endpoints]),
            hash_array(pairs.is_must_link),
            pair_constraints.weight,
        ]
    return constraint_description
