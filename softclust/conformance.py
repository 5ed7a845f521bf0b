"""Conformance checks for subclasses of `Method`."""

import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from . import datasets
from .data.conversion import to_table
from .fitting.method import Method
from .fitting.model import read_model
from .fitting.prediction import predict
from .io.storage import load, save
from .optimize.assignment import Assigner
from .optimize.iteration import compute_numpy_sums
from .optimize.state import scale_state
from .partitions.validation import kind
from .selection.sweep import sweep
from .utils.validation import ConvergenceWarning, LeftOutWarning

# `kind` infers the narrowest kind from the values, so these results also satisfy the declared kind.
_NARROWER_KINDS = {"fuzzy": ("hard",), "possibilistic": ("hard", "fuzzy")}


@dataclass
class _ConformanceCase:
    method: Method
    data: np.ndarray
    k: int
    fit: xr.Dataset

    def fit_fixed_passes(self, data: np.ndarray, pass_count: int = 3, **keywords: Any) -> xr.Dataset:
        """Fit with at most `pass_count` unaccelerated passes, from fixed initial centres near the optimum."""
        centers = self.fit["centers"].values
        initial_centers = 0.8 * centers + 0.2 * self.data[np.linspace(0, len(self.data) - 1, self.k).astype(int)]
        return self.method.fit(
            data, self.k, init=initial_centers, max_iter=pass_count, tol=0, accelerate=False, **keywords
        )


def _assert_true(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _assert_close(actual: ArrayLike, expected: ArrayLike, message: str) -> None:
    actual, expected = np.asarray(actual), np.asarray(expected)
    scale = np.nanmax(np.abs(expected))
    _assert_true(actual.shape == expected.shape and np.allclose(actual, expected, 0, 1e-6 * scale, True), message)


def check_partition_kind(case: _ConformanceCase) -> None:
    actual_kind, declared_kind = kind(case.fit), case.method.kind
    _assert_true(np.isfinite(case.fit["partition"]).all(), "the partition contains NaN")
    _assert_true(
        actual_kind in (declared_kind, *_NARROWER_KINDS.get(declared_kind, ())),
        f"its kind is {declared_kind!r}, but the values are {actual_kind}",
    )
    _assert_true(np.isfinite(case.fit["objective"]), "the objective is not finite")


def check_determinism(case: _ConformanceCase) -> None:
    refit = case.method.fit(case.data, case.k)
    _assert_true(refit.identical(case.fit), "the fit is not deterministic; seed all random numbers from problem.seed")


def check_predict_consistency(case: _ConformanceCase) -> None:
    message = "predict differs from the fit; memberships must depend only on parameters and on the state"
    _assert_close(predict(case.fit, case.data), case.fit["partition"], message)
    message = "an object's memberships depend on the other objects of its block"
    _assert_close(predict(case.fit, case.data[::-7]), case.fit["partition"][::-7], message)


def check_objects_at_centers(case: _ConformanceCase) -> None:
    p = predict(case.fit, case.fit["centers"].values)
    _assert_true(np.isfinite(p).all(), "an object at a centre (cost 0) has NaN memberships")


def check_distant_objects(case: _ConformanceCase) -> None:
    p = predict(case.fit, case.data[:3] + 1000 * float(case.fit["spread"]))
    _assert_true(np.isfinite(p).all(), "a distant object has NaN memberships; subtract its minimum cost before exp")


def check_additive_sums(case: _ConformanceCase) -> None:
    model = read_model(case.fit)
    assert model.method is not None
    state = scale_state(model.method.state_dims, model.state, model.scaling)
    total_sums, *block_sums = (
        compute_numpy_sums(model.method, model.create_backend(model.read_table(rows)), state)
        for rows in (case.data, case.data[:40], case.data[40:])
    )
    for name in total_sums:
        message = f"the sums {name!r} are not additive over blocks; divide in update, not in sums"
        _assert_close(block_sums[0][name] + block_sums[1][name], total_sums[name], message)


def check_frequency_weights(case: _ConformanceCase) -> None:
    repeat_counts = np.arange(len(case.data)) % 3
    weighted, repeated = (
        case.fit_fixed_passes(case.data, weights=repeat_counts),
        case.fit_fixed_passes(case.data.repeat(repeat_counts, axis=0)),
    )
    for name in ("centers", "objective"):
        _assert_close(
            weighted[name], repeated[name], f"{name} differs between a weight of 2 and two copies; use block.weights"
        )


def check_monotonic_objective(case: _ConformanceCase) -> None:
    if case.method.descends:
        history = case.fit_fixed_passes(case.data, pass_count=20, history=True)["history"].values
        message = "a pass increased the objective, so pulls and losses do not match; if intended, set descends = False"
        _assert_true((np.diff(history) <= 1e-9 * np.abs(history).max()).all(), message)


def check_save_load_round_trip(case: _ConformanceCase) -> None:
    with tempfile.TemporaryDirectory() as directory:
        save(case.fit, path := Path(directory) / "fit.nc")
        _assert_close(predict(load(path), case.data), case.fit["partition"], "predict differs after save and load")


def check_sweep_consistency(case: _ConformanceCase) -> None:
    point = sweep(case.method, case.data, k=[case.k], seed=[0, 1], progress=False).sel(k=case.k, seed=0)
    _assert_close(predict(point, case.data), case.fit["partition"], "a point of a sweep differs from the direct call")


def check_kernel_consistency(case: _ConformanceCase) -> None:
    model = read_model(case.fit_fixed_passes(case.data, pass_count=1))
    assert model.method is not None
    table = model.read_table(case.data)
    backend, state = model.create_backend(table), scale_state(model.method.state_dims, model.state, model.scaling)
    compiled, reference = Assigner(model.method, state, backend), Assigner(model.method, state, backend)
    reference.kernel = None
    expected = reference.compute_variables(backend, table, may_be_masked=False)[0]
    for name, (_, values, _) in compiled.compute_variables(backend, table, may_be_masked=False)[0].items():
        _assert_close(values, expected[name][1], f"{name} differs between the kernel and the NumPy implementation")
    _assert_close(
        compiled.compute_objective(backend),
        reference.compute_objective(backend),
        "the objective differs between the kernel and the NumPy implementation",
    )


_CONFORMANCE_CHECKS: list[Callable[[_ConformanceCase], None]] = [
    check_partition_kind,
    check_determinism,
    check_predict_consistency,
    check_objects_at_centers,
    check_distant_objects,
    check_additive_sums,
    check_frequency_weights,
    check_monotonic_objective,
    check_save_load_round_trip,
    check_sweep_consistency,
    check_kernel_consistency,
]


def check_method(method: Method | type[Method], data: Any = None, k: int = 3) -> None:
    """Check that a custom algorithm satisfies the contract of `Method`.

    It must return a partition of its declared kind. The partition must be deterministic and equal that of `predict`,
    also after saving and in a sweep. Objects at a centre or far from all centres must have finite memberships. Sums
    must be additive over blocks, an integer weight must equal repetition, and no pass may increase the objective.

    Parameters
    ----------
    method : Method or its class
        The algorithm. A class must have defaults for all its parameters.
    data : optional
        Data without missing values that suits the parameters. By default, three 2-D clusters of unit variance.
    k : int
        The number of clusters in `data`.

    Raises
    ------
    AssertionError
        Lists every failed check with its likely cause.

    Examples
    --------
    >>> import numpy as np
    >>> import softclust as sc
    >>> class Nearest(sc.Method):
    ...     kind = "hard"
    ...     def memberships(self, costs, block):
    ...         return np.eye(costs.shape[1])[costs.argmin(axis=1)]
    >>> sc.check_method(Nearest)
    """
    method = method() if isinstance(method, type) else method
    if data is None:
        data = datasets.gaussians([(0, 0), (5, 0), (1, 5)], sigma=1, size=40)["features"]
    values, failures = np.array(to_table(data).values, float), []
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", LeftOutWarning)
        try:
            case = _ConformanceCase(method, values, k, method.fit(values, k))
        except ValueError as error:
            raise AssertionError(f"{method.name} cannot fit: {error}") from error
        for check in _CONFORMANCE_CHECKS:
            try:
                check(case)
            except (AssertionError, ValueError) as error:
                failures.append(f"- {check.__name__.replace('_', ' ')}: {error}")
    _assert_true(not failures, "\n".join([f"{method.name} fails these checks:", *failures]))
