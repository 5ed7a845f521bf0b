"""Gustafson-Kessel clustering (Gustafson and Kessel, 1979)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from ..backends.block import Block
from ..backends.kernel import Kernel
from ..backends.scaling import FeatureScaling
from ..fitting import driver
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.runs import run_from_starts
from ..optimize.state import State, SufficientStatistics, SumsConverter, require_resolved
from ..optimize.strategy import optimize
from ..utils.validation import is_auto, validate_float
from .covariance import (
    COVARIANCE_RIDGE,
    COVARIANCE_STATE_DIMS,
    MIN_OBJECTS_PER_FEATURE,
    LeaveOneOutScorer,
    compute_cluster_scatters,
    compute_mahalanobis_costs,
    compute_overall_covariance,
    compute_quantization_variances,
    create_elliptic_kernel,
    regularize_covariance,
    require_positive_definite,
    to_elliptic_kernel_sums,
    update_means_and_covariances,
    validate_covariance_size,
)
from .fcm import FuzzyCMeans
from .fuzzifier import MERGED_CENTER_RATIO, FuzzyMethod, compute_memberships_from_costs
from .kernels import elliptic
from .trials import predict_run_labels

_MAX_LOG_LIKELIHOOD_LOSS = 0.01  # Accepted loss in log-likelihood per object, relative to spherical clusters.
_ANISOTROPY_FRACTIONS = (
    1,
    1 / 2,
    1 / 4,
    1 / 8,
    0,
)  # Of 1 - shrinkage; tried in turn until the run is no worse than FCM.


@dataclass(kw_only=True)
class GustafsonKessel(FuzzyMethod):
    name = "gk"
    round_clusters = False
    takes_dissimilarities = False
    state_dims = COVARIANCE_STATE_DIMS
    refills = takes_cosine = takes_float32 = False
    only_for_fitting = {"shrinkage": 0.0}

    shrinkage: Any = "auto"

    # Statistics of the data for `update`. These are not parameters, so fits do not store them.
    overall_covariance: Any = field(default=None, init=False, repr=False)  # Covariance of all objects.
    variance_floors: Any = field(default=None, init=False, repr=False)  # Added to each cluster's variances.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shrinkage = "auto" if is_auto(self.shrinkage) else validate_float("shrinkage", self.shrinkage, 0, 1)

    def replace(self, **changes: Any) -> Self:
        method = super().replace(**changes)
        method.overall_covariance, method.variance_floors = self.overall_covariance, self.variance_floors
        return method

    def check(self, state: State) -> None:
        require_resolved(self, "m", "shrinkage")
        require_positive_definite(state["covariances"])

    def costs(self, block: Block, state: State) -> np.ndarray:
        volumes = np.exp(np.linalg.slogdet(state["covariances"]).logabsdet / state["centers"].shape[1])  # det^(1/p)
        return volumes * compute_mahalanobis_costs(block, state)

    def memberships(self, costs: np.ndarray, block: Block) -> np.ndarray:
        return compute_memberships_from_costs(costs, self.m)

    def sums(self, block: Block, state: State) -> SufficientStatistics:
        costs = self.costs(block, state)
        pulls = self.pulls(self.memberships(costs, block), costs)
        objective = block.weights @ (pulls * costs).sum(axis=1)
        return compute_cluster_scatters(block, state, pulls) | {"objective": objective}

    def update(self, sums: SufficientStatistics, state: State) -> State:
        updated_state = update_means_and_covariances(sums, state)
        for j in np.flatnonzero(sums["totals"]):
            updated_state["covariances"][j] = regularize_covariance(
                updated_state["covariances"][j],
                ridge=COVARIANCE_RIDGE,
                variance_floors=self.variance_floors,
                shrinkage=self.shrinkage,
            )
        return updated_state

    def kernel(self, k: int, scaling: FeatureScaling) -> Kernel | None:
        params = elliptic.pack_elliptic_params(
            power=self.m,
            shrinkage=self.shrinkage,
            ridge=COVARIANCE_RIDGE,
            variance_floors=np.zeros(scaling.p) if self.variance_floors is None else self.variance_floors,
            unit=scaling.kernel_scale,
            has_missing=scaling.has_missing,
        )
        return create_elliptic_kernel(k, scaling.p, params)

    def create_sums_converter(self, kernel: Kernel, scaling: FeatureScaling) -> SumsConverter:
        return partial(to_elliptic_kernel_sums, kernel, scaling.kernel_scale)

    def solve(self, problem: Problem) -> RunResult:
        validate_covariance_size(self.name, problem)
        method = self.replace()
        method.overall_covariance = compute_overall_covariance(problem)
        method.variance_floors = COVARIANCE_RIDGE * method.overall_covariance.diagonal()
        if not is_auto(self.shrinkage):
            return FuzzyMethod.solve(method, problem)
        if problem.init is not None and not is_auto(self.m):  # Explicit `init` and `m` select the original algorithm.
            return FuzzyMethod.solve(method.replace(shrinkage=0), problem)
        method.variance_floors += compute_quantization_variances(problem.sample)
        selected_run = method._run_with_auto_shrinkage(problem)
        return run_from_starts(problem, selected_run.membership_rule, selected_run.centers[None], selected_run.state)

    def _run_with_auto_shrinkage(self, problem: Problem) -> RunResult:
        """Return the run from FCM with cross-validated shrinkage, unless a search without shrinkage is clearly better.

        The objective cannot select the shrinkage, because near-singular clusters minimize it even if they are spurious.
        """
        sample, scorer = problem.sample, LeaveOneOutScorer(problem.sample)
        coarse_problem, fine_problem = problem.create_subproblem(tol=1e-3), problem.create_subproblem(tol=1e-5)
        fcm_run = FuzzyCMeans(m=self.m).solve(coarse_problem)
        fcm_score = scorer.score_partition(sample.find_nearest_centers(fcm_run.centers).labels)
        warm_problem, min_shrinkage = replace(fine_problem, init=fcm_run.centers), fcm_score.shrinkage
        for shrinkage in dict.fromkeys(1 - (1 - min_shrinkage) * fraction for fraction in _ANISOTROPY_FRACTIONS):
            run = optimize(warm_problem, self.replace(m=fcm_run.method.fuzzifier, shrinkage=shrinkage))
            score = scorer.score_partition(predict_run_labels(run, sample))
            if (
                not self.is_degenerate(problem, run)
                and scorer.compute_gain(score, baseline=fcm_score) > -_MAX_LOG_LIKELIHOOD_LOSS
            ):
                break
        if (
            problem.init is None
            and len(scorer.distinct_points) >= MIN_OBJECTS_PER_FEATURE * problem.k * sample.scaling.p
        ):
            search_run = FuzzyMethod.solve(self.replace(shrinkage=0), coarse_problem)
            if scorer.is_significantly_better(
                scorer.score_partition(predict_run_labels(search_run, sample)), baseline=score
            ):
                search_run = run_from_starts(
                    fine_problem, search_run.membership_rule, search_run.centers[None], search_run.state
                )
                if search_run.converged and not self.is_degenerate(problem, search_run):
                    return search_run
        return run

    def initial_states(self, problem: Problem) -> list[State]:
        """Return spherical covariances, and without `init` also the overall covariance."""
        p = len(self.overall_covariance)
        covariances = [np.eye(p) / problem.backend.scaling.kernel_scale**2]
        # With at most p + 1 distinct objects, the overall covariance makes all objects equidistant.
        if problem.init is None and problem.sample.count_distinct(p + 2) > p + 1:
            covariances.append(self.overall_covariance)
        return [{"covariances": np.tile(covariance, (problem.k, 1, 1))} for covariance in covariances]

    def is_degenerate(self, problem: Problem, run: RunResult) -> bool:
        """Return whether two Gaussians have a symmetric Kullback-Leibler divergence near 0. Centres may coincide."""
        (k, p), covariances = run.centers.shape, run.state["covariances"]
        precisions, differences = np.linalg.inv(covariances), run.centers[:, None] - run.centers
        divergence = (
            np.einsum("ifg,jfg->ij", precisions, covariances)
            - p
            + ((differences @ precisions) * differences).sum(axis=2)
        )
        return bool(((divergence + divergence.T)[np.triu_indices(k, 1)] < 2 * MERGED_CENTER_RATIO**2).any())


@add_shared_docstring
def gk(
    data: Any,
    k: int | Auto = "auto",
    *,
    m: float | Auto = "auto",
    shrinkage: float | Auto = "auto",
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
    feature_dim: Any = None,
    features: Any = None,
    progress: bool | Auto = "auto",
) -> xr.Dataset:
    """Gustafson-Kessel: fuzzy c-means with an ellipsoid of fixed volume for each cluster.

    It suits elongated or rotated clusters of about equal volume. The fit holds `covariances` in the original units.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features.
    k : int or "auto"
        The number of clusters. "auto" searches for it, and stores the scores of each k in the fit.
    m : float or "auto"
        The fuzzifier, above 1. "auto" is as for `fcm`.
    shrinkage : float or "auto"
        Shrinkage of each covariance towards a spherical one: 0 is the original algorithm, which does not depend on the
        features' scales, and 1 is FCM. "auto" selects it by leave-one-out likelihood, and keeps the variance of a
        feature with few values from collapsing. With both `m` and `init` given, it is 0.

    Notes
    -----
    It minimises Σ uᵐ d², where d² = det(S)^(1/p) (x − v)ᵀ S⁻¹ (x − v) and S is the cluster's covariance, weighted by
    uᵐ. A search starts from both spherical covariances and the overall one; a given `init` starts from spherical ones.

    References
    ----------
    - Gustafson and Kessel (1979), Fuzzy clustering with a fuzzy covariance matrix, IEEE Conf. on Decision and Control.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.gk(sc.datasets.iris().features, k=3).covariances.shape
    (3, 4, 4)
    """
    return driver.fit(GustafsonKessel(m=m, shrinkage=shrinkage), data, k, Settings.from_arguments(locals()))
