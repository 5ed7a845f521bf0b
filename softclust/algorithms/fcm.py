"""Fuzzy c-means."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from ..acceleration.sparse_em import SparseMembershipAccelerator
from ..acceleration.truncated_memberships import MAX_TRUNCATED_FUZZIFIER
from ..backends.base import DataBackend
from ..backends.block import Block
from ..backends.kernel import Kernel
from ..backends.kernels.memberships import compute_fuzzy_memberships, pack_fuzzy_params, update_weighted_means
from ..backends.scaling import FeatureScaling
from ..fitting import driver
from ..fitting.constraints.problem import has_drifted_from_constraints
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from ..optimize.assignment import Assigner
from ..optimize.iteration import RunResult
from ..optimize.kmeans_search import has_many_centers
from ..optimize.problem import Problem
from ..optimize.strategy import optimize
from ..simd.linalg import compute_dot, compute_weighted_quantile
from ..utils.validation import is_auto
from .fuzzifier import FuzzyMethod, compute_memberships_from_costs, reduce_fuzzifier
from .kmeans import KMeans

_MAX_SPLIT_REDUCTIONS = 3  # Maximum number of reductions of m while a cluster is split.
_MIN_INTACT_FRACTION = 0.8  # A cluster is split if its largest fragment has less than this fraction of its weight.
_MIN_SPLIT_COST_RATIO = (
    1.05  # Cost / k-means cost above which a split counts; splitting unstructured data does not raise the cost.
)
_MIN_SEPARATION_RATIO = 0.7  # Median squared centre separation after / before a run; a suitable m gives more than 0.8.
_SPLIT_TEST_OUTLIER_FRACTION = (
    0.05  # Weight of the farthest objects that are treated as outliers / mean cluster weight.
)


@dataclass(kw_only=True)
class FuzzyCMeans(FuzzyMethod):
    name = "fcm"

    def memberships(self, costs: np.ndarray, block: Block) -> np.ndarray:
        return compute_memberships_from_costs(costs, self.m)

    def kernel(self, k: int, scaling: FeatureScaling) -> Kernel:
        return Kernel(
            compute_memberships=compute_fuzzy_memberships,
            update_model=update_weighted_means,
            params=pack_fuzzy_params(m=self.m),
            k=k,
            weight_row_count=k + 1,
            moment_count=k,
            column_count=k,
            is_monotone=True,
            accelerator=SparseMembershipAccelerator() if self.m < MAX_TRUNCATED_FUZZIFIER else None,
        )

    def is_degenerate(self, problem: Problem, run: RunResult) -> bool:
        return (
            super().is_degenerate(problem, run)
            or has_drifted_from_constraints(problem, run)
            or _is_collapsing(problem, run)
        )

    def solve(self, problem: Problem) -> RunResult:
        """Run from the k-means centres. With m="auto", reduce m while a large cluster attracts a small one's centre."""
        is_default_search = problem.init is None and problem.n_init is None
        if problem.k == 1 or not (is_auto(self.m) or is_default_search):
            return super().solve(problem)
        # k-means passes are cheaper, so its search is more thorough, and it ends near the best fuzzy centres.
        backend = problem.working_set if problem.is_quick or has_many_centers(problem) else problem.sample
        kmeans_centers = optimize(problem.create_subproblem(backend, tol=0.001), KMeans()).centers
        problem = replace(problem, warm_start_centers=kmeans_centers)
        run = super().solve(problem)
        if is_auto(self.m) and not (
            problem.is_quick and run.pass_count == 1
        ):  # The check would cost more than that single pass.
            for _ in range(_MAX_SPLIT_REDUCTIONS):
                if not _has_split_cluster(problem.sample, run.centers, kmeans_centers=kmeans_centers):
                    break
                run = optimize(problem, self.replace(m=reduce_fuzzifier(run.method.fuzzifier)))
        return run


def _is_collapsing(problem: Problem, run: RunResult) -> bool:
    """Return whether an unconverged quick run has contracted the k-means centres, which indicates that they merge."""
    if run.converged or not problem.is_quick or problem.warm_start_centers is None:
        return False
    initial_separation, final_separation = (
        np.median(problem.backend.compute_separations(centers).min(axis=1))
        for centers in (problem.warm_start_centers, run.centers)
    )
    return bool(final_separation < _MIN_SEPARATION_RATIO * initial_separation)


def _has_split_cluster(sample: DataBackend, centers: np.ndarray, *, kmeans_centers: np.ndarray) -> bool:
    """Return whether `centers` split a cluster of `kmeans_centers` and have a clearly higher k-means cost."""
    k = len(centers)
    fuzzy_labels, kmeans_labels = (
        Assigner(KMeans(), {"centers": candidate_centers}, sample).compute_labels(sample)
        for candidate_centers in (centers, kmeans_centers)
    )
    cells, cell_indices = np.unique(kmeans_labels * k + fuzzy_labels, return_inverse=True)
    largest_fragments = np.zeros(k)
    np.maximum.at(largest_fragments, cells // k, np.bincount(cell_indices, sample.sample_weight))
    if (largest_fragments >= _MIN_INTACT_FRACTION * np.bincount(kmeans_labels, sample.sample_weight, k)).all():
        return False
    fuzzy_nearest, kmeans_nearest = sample.find_nearest_centers(centers), sample.find_nearest_centers(kmeans_centers)
    # Cap the costs, so that k-means gains nothing from assigning a centre to a few outliers.
    cost_cap = compute_weighted_quantile(
        fuzzy_nearest.costs, sample.sample_weight, 1 - _SPLIT_TEST_OUTLIER_FRACTION / k
    )
    fuzzy_cost, kmeans_cost = (
        compute_dot(sample.sample_weight, np.minimum(nearest.costs, cost_cap))
        for nearest in (fuzzy_nearest, kmeans_nearest)
    )
    return bool(fuzzy_cost > _MIN_SPLIT_COST_RATIO * kmeans_cost)


@add_shared_docstring
def fcm(
    data: Any,
    k: int | Auto = "auto",
    *,
    m: float | Auto = "auto",
    init: Any = "k-means++",
    n_init: int | Auto = "auto",
    effort: Literal["full", "quick"] = "full",
    seed: int | None = 0,
    tol: float = 1e-6,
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
    known: Any = None,
    known_weight: float | Auto = "auto",
    must_link: Any = None,
    cannot_link: Any = None,
    link_weight: float | Auto = "auto",
    feature_dim: Any = None,
    features: Any = None,
    progress: bool | Auto = "auto",
) -> xr.Dataset:
    """Fuzzy c-means (Bezdek, 1981): memberships u that sum to 1 and minimise Σ uᵐ d².

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features.
    k : int or "auto"
        The number of clusters. "auto" searches for it, and stores the scores of each k in the fit.
    m : float or "auto"
        The fuzzifier, above 1. "auto" is 2, or lower where that would merge centres or split a large cluster,
        or would move the clusters away from the given labels or pairwise constraints.

    Notes
    -----
    Each pass sets u ∝ (d²)^(−1/(m−1)), and moves each centre to the mean of the objects weighted by uᵐ.

    With `known`, an object with the one-hot label y has the memberships (u + α y)/(1 + α), and the weights
    (uᵐ + α y)/(1 + α). For m = 2 that is Pedrycz and Waletzky's algorithm. Pairs are as for `ecm` with singletons.

    References
    ----------
    - Bezdek (1981), Pattern Recognition with Fuzzy Objective Function Algorithms.
    - Pedrycz and Waletzky (1997), IEEE Transactions on Systems, Man, and Cybernetics B 27.

    Examples
    --------
    >>> import softclust as sc
    >>> dict(sc.fcm(sc.datasets.iris().features, k=3).partition.sizes)
    {'object': 150, 'cluster': 3}
    """
    return driver.fit(FuzzyCMeans(m=m), data, k, Settings.from_arguments(locals()))
