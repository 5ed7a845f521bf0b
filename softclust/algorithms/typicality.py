"""Typicalities and parameter selection, shared by `pcm` and `pfcm`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..backends.base import DataBackend
from ..backends.kernel import Kernel
from ..backends.kernels.memberships import compute_fuzzy_scatter_terms, pack_fuzzy_params
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.state import State, require_resolved
from ..optimize.strategy import optimize
from ..utils.validation import is_auto, validate_choice
from .fcm import FuzzyCMeans
from .fuzzifier import FuzzyMethod
from .trimmed_kmeans import OUTLIER_RADIUS_FACTOR, fit_trimmed_kmeans

_MIN_POSSIBILISTIC_SEPARATION = 0.6  # Centre separation after / before a run, below which two centres are merged.


def compute_relative_typicalities(relative_costs: np.ndarray, exponent: float) -> np.ndarray:
    """Return the typicalities for `relative_costs` = cost / γ: 1 at 0, ½ at 1, and tending to 0."""
    with np.errstate(over="ignore"):
        return 1 / (1 + relative_costs ** (1 / (exponent - 1)))


@dataclass(kw_only=True)
class PossibilisticMethod(FuzzyMethod):
    parameter_dims = {"gamma": ("cluster",)}
    refills = False
    robust = True

    gamma: Any = "auto"
    exclusive: Any = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.exclusive = validate_choice("exclusive", _coerce_stored_flag(self.exclusive), ("auto", True, False))
        if not is_auto(self.gamma):
            values = np.full(1, np.nan) if isinstance(self.gamma, str) else np.asarray(self.gamma, float)
            if values.ndim > 1 or not (np.isfinite(values) & (values > 0)).all():
                raise ValueError(f"gamma must be 'auto', or one positive number or k of them, got gamma={self.gamma!r}")
            self.gamma = values

    def check(self, state: State) -> None:
        require_resolved(self, "m", "exclusive")

    def get_update_mask(self, costs: np.ndarray) -> np.ndarray | bool:
        """Return a mask of the centres that each object's typicality updates, or True for all."""
        return np.arange(costs.shape[1]) == costs.argmin(axis=1, keepdims=True) if self.exclusive else True

    def apply_outlier_cutoff(self, cutoff: float) -> Self:
        """Return the method with `cutoff` as the distance beyond which an object is a gross outlier, if it uses one."""
        return self

    def adjust_gamma(self, gamma: np.ndarray, sample: DataBackend, centers: np.ndarray) -> np.ndarray:
        """Return the values for gamma="auto", given the per-cluster estimates `gamma`."""
        return gamma

    def solve(self, problem: Problem) -> RunResult:
        method = self
        if not is_auto(self.gamma):
            if self.gamma.shape not in ((), (problem.k,)):
                raise ValueError(f"gamma must be one number or k={problem.k} of them, got gamma={self.gamma.tolist()}")
            method = self.replace(gamma=np.full(problem.k, self.gamma))
        if problem.init is None or is_auto(self.m) or is_auto(self.gamma):
            method, problem = method._initialize_from_fcm(problem)
        if is_auto(self.exclusive):
            method = method.replace(exclusive=method._has_coincident_clusters(problem))
        return optimize(problem, method)

    def _initialize_from_fcm(self, problem: Problem) -> tuple[Self, Problem]:
        """Run FCM on the inliers, and use it for those of `init`, `m` and `gamma` that are unspecified."""
        trimmed = fit_trimmed_kmeans(problem)
        inlier_problem = problem.create_subproblem(trimmed.inliers).set_default_init(trimmed.centers)
        run = FuzzyCMeans(m=self.m).solve(inlier_problem)
        method = self.replace(m=run.method.fuzzifier)
        if is_auto(self.gamma):
            # A cluster of identical objects has γ = 0, so rounding error in its centre would make it empty.
            gamma = np.maximum(_compute_mean_fuzzy_costs(inlier_problem.backend, run), (1e-10 * problem.spread) ** 2)
            gamma = self.adjust_gamma(gamma, inlier_problem.backend, run.centers)
            method = method.replace(gamma=gamma).apply_outlier_cutoff(OUTLIER_RADIUS_FACTOR * trimmed.radius)
        return method, problem.set_default_init(run.centers)

    def _has_coincident_clusters(self, problem: Problem) -> bool:
        """Return whether centres merge with `exclusive=False`."""
        assert problem.init is not None
        nonexclusive_run = optimize(problem.create_subproblem(tol=0.0001), self.replace(exclusive=False))
        initial_separations, final_separations = (
            problem.backend.compute_separations(centers).min(axis=1)
            for centers in (problem.init, nonexclusive_run.centers)
        )
        return bool((final_separations < _MIN_POSSIBILISTIC_SEPARATION**2 * initial_separations).any())


def _coerce_stored_flag(value: object) -> object:
    """Convert 0.0 and 1.0 to bool. A sweep stores a flag as a float if it is NaN for some algorithm."""
    return bool(value) if isinstance(value, float) and value in (0, 1) else value


def _compute_mean_fuzzy_costs(backend: DataBackend, run: RunResult) -> np.ndarray:
    """Return each cluster's Σ uᵐ d² / Σ uᵐ."""
    k, kernel_scale = len(run.centers), backend.scaling.kernel_scale
    kernel = Kernel(
        compute_memberships=compute_fuzzy_scatter_terms,
        params=pack_fuzzy_params(m=run.method.fuzzifier),
        k=k,
        weight_row_count=2 * k + 1,
        column_count=k,
    )
    cluster_weights, cluster_costs = backend.create_pass(kernel)(run.centers.ravel() * kernel_scale)[: 2 * k].reshape(
        2, k
    )
    return cluster_costs / np.maximum(cluster_weights, 1e-300) / kernel_scale**2
