"""Rough k-means (Lingras and West, 2004)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from ..backends.block import Block
from ..backends.kernel import Kernel
from ..backends.scaling import FeatureScaling
from ..fitting import driver
from ..fitting.method import Method
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.state import State, SufficientStatistics, require_resolved
from ..optimize.strategy import optimize
from ..simd.linalg import compute_weighted_quantile
from ..utils.validation import is_auto, validate_float
from .kernels import rough
from .kmeans import KMeans

_MAX_AUTO_ROUGH_THRESHOLD = 1.5  # The conventional distance ratio, and the upper bound of threshold="auto".
_MAX_ROUGH_BOUNDARY_FRACTION = 0.2  # Fraction of the weight that threshold="auto" puts in boundary regions at most.


@dataclass(kw_only=True)
class RoughKMeans(Method):
    """Rough k-means. Its sums are over 2k sets: the k lower approximations, and then the k boundary regions."""

    name = "rkm"
    kind = "rough"
    tol = 1e-4
    descends = False

    threshold: Any = "auto"
    lower_weight: float = 0.7

    def __post_init__(self) -> None:
        self.threshold = "auto" if is_auto(self.threshold) else validate_float("threshold", self.threshold, 1)
        self.lower_weight = validate_float("lower_weight", self.lower_weight, 0, 1)

    def check(self, state: State) -> None:
        require_resolved(self, "threshold")

    def memberships(self, costs: np.ndarray, block: Block) -> np.ndarray:
        upper = costs <= self.threshold**2 * costs.min(axis=1, keepdims=True)
        lower = upper & (upper.sum(axis=1, keepdims=True) == 1)
        return np.stack([lower, upper], axis=2).astype(float)

    def sums(self, block: Block, state: State) -> SufficientStatistics:
        costs = self.costs(block, state)
        lower, upper = np.moveaxis(self.memberships(costs, block), 2, 0)
        indicators = np.hstack([lower, upper - lower])
        totals, moments = block.weighted_sums(indicators)
        region_weights, region_costs = block.weights @ indicators, block.weights @ (indicators * np.tile(costs, 2))
        upper_totals = totals.reshape(2, costs.shape[1], -1).sum(axis=0)
        return {
            "totals": upper_totals,
            "by_set": totals,
            "moments": moments,
            "sizes": region_weights,
            "squares": region_costs,
        }

    def update(self, sums: SufficientStatistics, state: State) -> State:
        centers = self._combine_region_means(sums["moments"], sums["by_set"])
        return {"centers": np.where(sums["totals"] > 0, centers, state["centers"])}

    def objective(self, sums: SufficientStatistics) -> float:
        """Sum each cluster's mean d² in its lower approximation and in its boundary, weighted as in `update`."""
        return float(self._combine_region_means(sums["squares"], sums["sizes"]).sum())

    def _combine_region_means(self, sums: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Combine each cluster's lower and boundary means by `lower_weight`. If one set is empty, use the other."""
        lower, boundary = np.split(sums / np.where(totals > 0, totals, np.inf), 2)
        has_lower, has_boundary = np.split(totals > 0, 2)
        lower_weights = np.where(has_lower & has_boundary, self.lower_weight, has_lower)
        return lower_weights * lower + (1 - lower_weights) * boundary

    def kernel(self, k: int, scaling: FeatureScaling) -> Kernel:
        return Kernel(
            compute_memberships=rough.compute_rough_memberships,
            update_model=rough.update_rough_centers,
            params=rough.pack_rough_params(threshold=self.threshold, lower_weight=self.lower_weight),
            k=k,
            weight_row_count=2 * k + 1,
            moment_count=2 * k,
            column_count=2 * k,
            has_sparse_weights=True,
            final_row_count=6 * k + 1,
            compute_objective=lambda totals: self.objective(rough.unpack_rough_final_sums(totals, k)),
        )

    def solve(self, problem: Problem) -> RunResult:
        if problem.init is not None and not is_auto(self.threshold):
            return optimize(problem, self)
        coarse_problem = replace(problem, stopping=problem.stopping._replace(tol=1e-3, max_iter=100))
        centers = optimize(coarse_problem if problem.init is None else problem.create_subproblem(), KMeans()).centers
        method = self.replace(threshold=_select_rough_threshold(problem, centers)) if is_auto(self.threshold) else self
        if problem.init is None:  # `warm_start_centers` tells a quick fit that the centres are already near an optimum.
            problem = replace(problem, init=centers, warm_start_centers=centers)
        return optimize(problem, method)


def _select_rough_threshold(problem: Problem, centers: np.ndarray) -> float:
    """Return the `_MAX_ROUGH_BOUNDARY_FRACTION` quantile of second-nearest / nearest distance, capped at 1.5."""
    sample = problem.sample
    nearest = sample.find_nearest_centers(centers)
    ratios = np.divide(nearest.second_costs, nearest.costs, out=np.full(sample.n, np.inf), where=nearest.costs > 0)
    return min(
        _MAX_AUTO_ROUGH_THRESHOLD,
        round(compute_weighted_quantile(np.sqrt(ratios), sample.sample_weight, _MAX_ROUGH_BOUNDARY_FRACTION), 6),
    )


@add_shared_docstring
def rkm(
    data: Any,
    k: int | Auto = "auto",
    *,
    threshold: float | Auto = "auto",
    lower_weight: float = 0.7,
    init: Any = "k-means++",
    n_init: int | Auto = "auto",
    effort: Literal["full", "quick"] = "full",
    seed: int | None = 0,
    tol: float = 1e-4,
    max_iter: int = 500,
    accelerate: bool = True,
    history: bool = False,
    weights: Any = None,
    feature_weights: Any = None,
    standardize: bool | Auto = "auto",
    missing: Literal["keep", "drop"] = "keep",
    categorical: bool | Sequence[Hashable] = False,
    metric: Metric = None,
    spatial: float | Auto = 0.0,
    window: int = 3,
    neighbors: Any = None,
    feature_dim: Any = None,
    features: Any = None,
    progress: bool | Auto = "auto",
) -> xr.Dataset:
    """Rough k-means: each cluster has certain members and possible ones.

    The fit's `partition` has the certain ones under `bound="lower"`, and all possible ones under `bound="upper"`.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features.
    k : int or "auto"
        The number of clusters. "auto" searches for it, and stores the scores of each k in the fit.
    threshold : float or "auto"
        A ratio of distances, at least 1. "auto" is 1.5, or less if that puts over a fifth of the objects in a
        boundary at the k-means solution.
    lower_weight : float
        The weight of the lower approximation's mean in a centre. The boundary's mean has 1 − `lower_weight`.

    Notes
    -----
    An object is in the upper approximation of every centre with d ≤ threshold · (its minimum d), and in the lower one
    if that is a single centre. A centre is w · (mean of the lower) + (1 − w) · (mean of the boundary), for w =
    `lower_weight`. The run starts from the best k-means solution. It minimises no objective, and stops if it enters a
    cycle.

    References
    ----------
    - Lingras and West (2004), Interval set clustering of web users with rough k-means.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.rkm(sc.datasets.iris().features, k=3).partition.dims
    ('object', 'cluster', 'bound')
    """
    method = RoughKMeans(threshold=threshold, lower_weight=lower_weight)
    return driver.fit(method, data, k, Settings.from_arguments(locals()))
