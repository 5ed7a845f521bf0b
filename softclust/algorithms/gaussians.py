"""Gaussian clusters, each with a mean, a covariance and a prior: the base class of `gmm` and `gath_geva`."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from ..backends.base import DataBackend
from ..backends.block import Block
from ..backends.kernel import Kernel
from ..backends.scaling import FeatureScaling
from ..fitting.method import Method
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.runs import run_from_starts
from ..optimize.state import State, SufficientStatistics, SumsConverter, require_resolved
from ..optimize.strategy import optimize
from ..partitions.conversions import to_fuzzy
from ..partitions.validation import iter_batch_members
from ..utils.validation import is_auto, validate_float
from .covariance import (
    COVARIANCE_STATE_DIMS,
    GAUSSIAN_RIDGE,
    MIN_OBJECTS_PER_FEATURE,
    CovarianceRegularizer,
    LeaveOneOutScorer,
    compute_cluster_scatters,
    compute_mahalanobis_costs,
    compute_overall_covariance,
    create_elliptic_kernel,
    create_minimal_regularizer,
    create_search_regularizer,
    regularize_covariance,
    require_positive_definite,
    to_elliptic_kernel_sums,
    update_means_and_covariances,
    validate_covariance_size,
)
from .kernels import elliptic
from .trials import predict_run_labels

_GAUSSIAN_CORESET_SIZE = 8192  # Maximum number of objects in the coreset of the search.


@dataclass(kw_only=True)
class GaussianMethod(Method):
    """An object's cost is −log(prior × density), and its memberships are the softmax of −cost / `temperature`."""

    state_dims = {**COVARIANCE_STATE_DIMS, "priors": ("cluster",)}
    round_clusters = refills = takes_cosine = takes_dissimilarities = takes_float32 = False
    handles_gaps = True

    shrinkage: Any = "auto"

    # Used only during fitting. These are not parameters, so fits do not store them.
    regularizer: Any = field(default=None, init=False, repr=False)  # A CovarianceRegularizer, or None outside fitting.
    length_scale: float = field(default=1.0, init=False, repr=False)  # Unit of length in which densities are expressed.

    def __post_init__(self) -> None:
        self.shrinkage = "auto" if is_auto(self.shrinkage) else validate_float("shrinkage", self.shrinkage, 0, 1)

    def replace(self, **changes: Any) -> Self:
        regularizer = changes.pop("regularizer", self.regularizer)
        length_scale = changes.pop("length_scale", self.length_scale)
        method = super().replace(**changes)
        method.regularizer, method.length_scale = regularizer, length_scale
        return method

    @property
    def covariance_type(self) -> str:
        """The constraint on the covariances: "full", "tied", "diagonal" or "spherical"."""
        return "full"

    @property
    def temperature(self) -> float:
        return 1.0

    @property
    def membership_exponent(self) -> float:
        """The exponent of the memberships in the centre-update weights."""
        return 1.0

    def check(self, state: State) -> None:
        require_resolved(self, "shrinkage")
        require_positive_definite(state["covariances"])
        if self.covariance_type in ("diagonal", "spherical") and np.triu(state["covariances"], 1).any():
            raise ValueError(f"covariances must be 0 off the diagonal, for covariance={self.covariance_type!r}")
        if state["priors"].min() < 0 or not state["priors"].any():
            raise ValueError("priors must not be negative, nor all 0")

    # Memberships and updates.

    def costs(self, block: Block, state: State) -> np.ndarray:
        squared_distances = compute_mahalanobis_costs(block, state) * block.get_observed_fractions()[:, None]
        log_determinants = block.compute_log_determinants(2 * math.pi * state["covariances"] / self.length_scale**2)
        return (squared_distances + log_determinants) / 2 - np.log(state["priors"].clip(np.finfo(float).tiny))

    def memberships(self, costs: np.ndarray, block: Block) -> np.ndarray:
        relative_densities = np.exp(
            (costs.min(axis=1, keepdims=True) - costs) / self.temperature
        )  # Shifted by the minimum against underflow.
        return relative_densities / relative_densities.sum(axis=1, keepdims=True)

    def pulls(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return memberships**self.membership_exponent

    def losses(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Return each object's free energy: at temperature 1 and optimal memberships, its negative log-likelihood."""
        log_memberships = np.log(memberships, out=np.zeros_like(memberships), where=memberships > 0)
        return (memberships * (costs + self.temperature * log_memberships)).sum(axis=1)

    def sums(self, block: Block, state: State) -> SufficientStatistics:
        costs = self.costs(block, state)
        memberships = self.memberships(costs, block)
        # A marginal density covers only the observed features, so undo the block's rescaling of the weights.
        objective = (block.weights / block.get_observed_fractions()) @ self.losses(memberships, costs)
        return compute_cluster_scatters(block, state, self.pulls(memberships, costs)) | {"objective": objective}

    def update(self, sums: SufficientStatistics, state: State) -> State:
        updated_state, priors = (
            update_means_and_covariances(sums, state),
            sums["totals"][:, 0] / sums["totals"].sum(),
        )
        covariances = updated_state["covariances"]
        if self.covariance_type == "tied":
            covariances[:] = self._regularize_covariance(np.einsum("j,jfg", priors, covariances), weight_fraction=1.0)
        else:
            for j in np.flatnonzero(sums["totals"]):
                covariances[j] = self._regularize_covariance(covariances[j], weight_fraction=priors[j])
        return updated_state | {"priors": priors}

    def _regularize_covariance(self, covariance: np.ndarray, *, weight_fraction: float) -> np.ndarray:
        """Constrain and regularize a covariance that was estimated from `weight_fraction` of the total weight."""
        if self.covariance_type == "diagonal":
            covariance = np.diag(covariance.diagonal())
        added_variances = self.regularizer.compute_added_variances(weight_fraction)
        return regularize_covariance(
            covariance, ridge=GAUSSIAN_RIDGE, variance_floors=added_variances, shrinkage=self._effective_shrinkage
        )

    @property
    def _effective_shrinkage(self) -> float:
        return 1.0 if self.covariance_type == "spherical" else self.shrinkage

    def kernel(self, k: int, scaling: FeatureScaling) -> Kernel | None:
        zeros = np.zeros(scaling.p)
        regularizer = self.regularizer or CovarianceRegularizer(
            min_variances=zeros, quantization_variances=zeros, typical_variances=zeros, object_fraction=1.0
        )  # Prediction does not use it.
        params = elliptic.pack_elliptic_params(
            power=self.membership_exponent,
            temperature=self.temperature,
            covariance_type=self.covariance_type,
            shrinkage=self._effective_shrinkage,
            ridge=GAUSSIAN_RIDGE,
            variance_floors=regularizer.variance_floors,
            typical_variances=regularizer.typical_variances,
            object_fraction=regularizer.object_fraction,
            length_scale=self.length_scale,
            unit=scaling.kernel_scale,
            has_missing=scaling.has_missing,
        )
        kernel = create_elliptic_kernel(k, scaling.p, params)
        return kernel and replace(kernel, is_monotone=self.descends)

    def create_sums_converter(self, kernel: Kernel, scaling: FeatureScaling) -> SumsConverter:
        return partial(to_elliptic_kernel_sums, kernel, scaling.kernel_scale)

    # Fitting.

    def initial_states(self, problem: Problem) -> list[State]:
        """Return covariances so small that the first pass assigns each object to its nearest centre.

        They are spherical. A search also tries the overall covariance, which separates parallel elongated clusters.
        """
        k, p = problem.k, problem.n_features
        covariances = [np.eye(p) * self.regularizer.variance_floors.min() * GAUSSIAN_RIDGE]
        if problem.init is None and self.covariance_type in ("full", "tied"):
            covariances.append(compute_overall_covariance(problem) * GAUSSIAN_RIDGE)
        return [
            {"covariances": np.tile(covariance, (k, 1, 1)), "priors": np.full(k, 1 / k)} for covariance in covariances
        ]

    def solve(self, problem: Problem) -> RunResult:
        validate_covariance_size(self.name, problem)
        if problem.init is not None:
            return self._run_from_init(problem)
        # Unlike a uniform sample, a coreset contains the objects of a small, distant cluster.
        coreset = problem.backend.build_coreset(problem.k, min(problem.sample.n, _GAUSSIAN_CORESET_SIZE), problem.seed)
        subproblem = problem.create_subproblem(coreset, tol=1e-3)
        centers = self.fit_spherical_centers(subproblem)
        scorer = LeaveOneOutScorer(problem.sample)
        regularizer = create_search_regularizer(centers, problem, distinct_count=len(scorer.distinct_points))
        # A search compares objectives by their ratio, which must not depend on the data's unit.
        method = self.replace(regularizer=regularizer, length_scale=problem.spread)
        if is_shrinkage_auto := is_auto(self.shrinkage):
            method = method.replace(
                shrinkage=self._select_shrinkage(scorer, problem.sample.find_nearest_centers(centers).labels)
            )
        best_run = method.run_search(subproblem, centers)
        method = method.replace(length_scale=1.0)
        if is_shrinkage_auto:
            method = method.replace(
                shrinkage=self._select_shrinkage(scorer, predict_run_labels(best_run, problem.sample))
            )
        return method.run_to_convergence(problem, best_run.state)

    def run_to_convergence(self, problem: Problem, initial_state: State) -> RunResult:
        """Run on all objects from `initial_state`, with minimal regularization if covariances are well determined."""
        min_object_count = MIN_OBJECTS_PER_FEATURE * self.count_coupled_features(problem)
        if self.find_well_determined(initial_state, min_object_count).all():
            run = run_from_starts(
                problem,
                self.replace(regularizer=self.regularizer.to_minimal()),
                initial_state["centers"][None],
                initial_state,
            )
            if self.find_well_determined(run.state, min_object_count).all():
                return run
        return run_from_starts(problem, self, initial_state["centers"][None], initial_state)

    def count_coupled_features(self, problem: Problem) -> int:
        """Return the size of the covariances' diagonal blocks, which sets how many objects they need."""
        return problem.n_features if self.covariance_type in ("full", "tied") else 1

    @abstractmethod
    def fit_spherical_centers(self, problem: Problem) -> np.ndarray:
        """Return the centres of spherical clusters, to initialize the search."""

    def run_search(self, problem: Problem, centers: np.ndarray) -> RunResult:
        """Return the coarse run whose state initializes the final run."""
        return optimize(problem.set_default_init(centers), self)

    def _select_shrinkage(self, scorer: LeaveOneOutScorer, labels: np.ndarray) -> float:
        return scorer.select_shrinkage(labels) if self.covariance_type == "full" else 0.0

    def find_well_determined(self, state: State, min_object_count: int) -> np.ndarray:
        """Return a mask of the covariances that are from `min_object_count` objects and exceed the variance floors."""
        object_counts = (1.0 if self.covariance_type == "tied" else state["priors"]) / self.regularizer.object_fraction
        eigenvalues = np.linalg.eigvalsh(
            state["covariances"] / np.outer(*[np.sqrt(self.regularizer.variance_floors)] * 2)
        )
        return (object_counts >= min_object_count) & (eigenvalues.min(axis=1) > 2)

    def _run_from_init(self, problem: Problem) -> RunResult:
        """Run the standard iteration from `init`, with minimal regularization and no automatic shrinkage."""
        assert problem.init is not None
        shrinkage = 0.0 if is_auto(self.shrinkage) else self.shrinkage
        method = self.replace(shrinkage=shrinkage, regularizer=create_minimal_regularizer(problem.init, problem))
        if problem.init_partition is None:
            return optimize(problem, method)
        state = method.initial_states(problem)[0] | {"centers": problem.init}
        partition = to_fuzzy(problem.init_partition).dropna("cluster", how="all")
        memberships = next(iter_batch_members(partition, partition.isel(cluster=0).dims))
        sums_by_chunk = problem.backend.map_chunks(
            partial(_compute_chunk_scatters, state), memberships**self.membership_exponent
        )
        sums = reduce(
            lambda a, b: {name: a[name] + b[name] for name in a},
            (block_sums for chunk_sums in sums_by_chunk for block_sums in chunk_sums),
        )
        state = method.update(sums, state)
        return run_from_starts(problem, method, state["centers"][None], state)


def _compute_chunk_scatters(state: State, chunk: DataBackend, pulls: np.ndarray) -> list[SufficientStatistics]:
    blocks = chunk.blocks(pulls.shape[1])
    return [compute_cluster_scatters(block, state, np.nan_to_num(pulls[indices])) for indices, block in blocks]
