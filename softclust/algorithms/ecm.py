"""Evidential c-means."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from ..backends.block import Block
from ..backends.kernel import Kernel
from ..backends.scaling import FeatureScaling
from ..fitting import driver
from ..fitting.constraints.problem import has_drifted_from_constraints
from ..fitting.method import Method
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.state import State, SufficientStatistics, SumsConverter, require_resolved
from ..optimize.strategy import optimize
from ..partitions import focal_sets as naming
from ..partitions.labels import OUTLIER_LABEL
from ..utils.thresholds import get_min_sample_size
from ..utils.validation import is_auto, validate_choice, validate_float
from .fcm import FuzzyCMeans
from .focal_sets import (
    FOCAL_SET_FAMILIES,
    build_focal_sets,
    get_focal_set_indicators,
    is_focal_set_list,
    refine_focal_sets,
)
from .fuzzifier import FuzzyMethod, compute_memberships_from_costs
from .kernels import evidential
from .kernels.evidential import (
    compute_partial_evidential_masses,
    get_partial_evidential_derived_size,
    prepare_barycenters,
    update_partial_evidential_centers,
)
from .trials import predict_run_labels
from .trimmed_kmeans import fit_trimmed_kmeans

# Selection of α, the exponent of the cardinality penalty in evidential c-means.

ALPHA_CANDIDATES = (1.0, 2.0, 3.0, 5.0)
_MIN_LABEL_AGREEMENT = (
    0.98  # Fraction of objects that must keep their label, both overall and averaged over the clusters.
)
_ALPHA_CORESET_SIZE = 1024  # Minimum number of objects in the coreset on which α is selected.


def select_alpha(method: Method, problem: Problem) -> float:
    """Return the smallest candidate α that preserves the labels of a run with singletons only, from the same start.

    With a low penalty, barycentres act as additional centres and displace the actual centres outwards.
    """
    coreset = problem.sample.build_coreset(problem.k, get_min_sample_size(problem.k, _ALPHA_CORESET_SIZE), problem.seed)
    subproblem = problem.create_subproblem(coreset)  # Uses the full tolerance, because centres may drift slowly.
    singletons = ["{}", *(f"{{{j}}}" for j in range(problem.k))]
    expected_labels = predict_run_labels(
        optimize(subproblem, method.replace(alpha=ALPHA_CANDIDATES[0], subset=singletons)), coreset
    )
    is_inlier = expected_labels >= 0
    cluster_weights = np.bincount(expected_labels[is_inlier], coreset.sample_weight[is_inlier])
    for alpha in ALPHA_CANDIDATES[:-1]:
        run = optimize(subproblem, method.replace(alpha=alpha))
        labels = predict_run_labels(run, coreset)
        reassigned_weights = np.bincount(
            expected_labels[is_inlier],
            (coreset.sample_weight * ((labels != expected_labels) & (labels != OUTLIER_LABEL)))[is_inlier],
        )
        mean_cluster_error, overall_error = (
            (reassigned_weights[cluster_weights > 0] / cluster_weights[cluster_weights > 0]).sum() / problem.k,
            reassigned_weights.sum() / coreset.sample_weight.sum(),
        )
        if run.converged and max(mean_cluster_error, overall_error) <= 1 - _MIN_LABEL_AGREEMENT:
            return alpha
    return ALPHA_CANDIDATES[-1]


# The algorithm.

_MAX_SCALED_DELTA = (
    1e15  # Upper bound on δ, in units of the data's spread. A larger δ has no effect, and δ² would overflow float32.
)


def _get_nonempty_indicators(labels: tuple[str, ...]) -> np.ndarray:
    """Return the 0/1 indicator matrix of the non-empty focal sets, as focal sets × clusters."""
    return get_focal_set_indicators(labels)[1:]


@functools.lru_cache(32)
def _get_focal_set_tree(labels: tuple[str, ...], alpha: float) -> np.ndarray:
    return evidential.build_focal_set_tree([tuple(sorted(naming.parse_subset_label(label))) for label in labels], alpha)


@dataclass(kw_only=True)
class EvidentialCMeans(FuzzyMethod):
    """Evidential c-means. Costs and memberships have one column per focal set, and column 0 is ∅."""

    name = "ecm"
    kind = "credal"
    robust = True
    parameter_dims = {"subset": ("subset",), "cardinality": ("subset",)}
    refills = takes_cosine = False

    alpha: Any = "auto"
    delta: Any = "auto"
    subsets: Any = "auto"  # The argument: the name of a family, or a list of focal sets.
    subset: tuple[str, ...] = ()  # Labels of the resolved focal sets.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.alpha = "auto" if is_auto(self.alpha) else validate_float("alpha", self.alpha, 0, 50)
        self.delta = "auto" if is_auto(self.delta) else validate_float("delta", self.delta, 0, exclusive_minimum=True)
        self.subset = tuple(self.subset)
        if isinstance(self.subsets, str) and not self.subset:
            validate_choice("subsets", self.subsets, FOCAL_SET_FAMILIES)

    @property
    def cardinality(self) -> np.ndarray:
        return get_focal_set_indicators(self.subset).sum(axis=1).astype(np.int64)

    def check(self, state: State) -> None:
        require_resolved(self, "m", "alpha", "delta")
        if self.subset[:1] != ("{}",) or set(naming.parse_subset_matrix(self.subset)[1]) != set(
            range(len(state["centers"]))
        ):
            raise ValueError(f"subsets must hold ∅ first and cover exactly the {len(state['centers'])} clusters")

    @classmethod
    def is_one_value(cls, name: str, values: Any) -> bool:
        return name == "subsets" and is_focal_set_list(values)

    def costs(self, block: Block, state: State) -> np.ndarray:
        cardinalities = self.cardinality[1:]
        barycenters = _get_nonempty_indicators(self.subset) @ state["centers"] / cardinalities[:, None]
        subset_costs = cardinalities**self.alpha * block.costs(barycenters)
        return np.column_stack([np.full(len(subset_costs), self.delta**2), subset_costs])

    def memberships(self, costs: np.ndarray, block: Block) -> np.ndarray:
        return compute_memberships_from_costs(costs, self.m)

    def update(self, sums: SufficientStatistics, state: State) -> State:
        """Solve the linear system H·V = B for the centres V, which are coupled through the barycentres."""
        indicators, cardinalities = _get_nonempty_indicators(self.subset), self.cardinality[1:, None]
        totals, moments, centers = sums["totals"][1:], sums["moments"][1:], state["centers"].copy()
        b = indicators.T @ (moments * cardinalities ** (self.alpha - 1.0))
        # All features share one H, unless missing values give each feature separate totals.
        for index, features in enumerate(np.split(np.arange(b.shape[1]), totals.shape[1])):
            h = indicators.T @ (totals[:, [index]] * cardinalities ** (self.alpha - 2.0) * indicators)
            residual = b[:, features] - h @ centers[:, features]
            centers[:, features] += np.linalg.lstsq(h, residual)[0]  # Minimum-norm step if H is singular.
        return {"centers": centers}

    def labels(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Return the cluster of largest pignistic probability, or the outlier label if ∅ has the largest mass."""
        pignistic = memberships[:, 1:] @ (_get_nonempty_indicators(self.subset) / self.cardinality[1:, None])
        return np.where(memberships[:, 0] > memberships[:, 1:].max(axis=1), OUTLIER_LABEL, pignistic.argmax(axis=1))

    def kernel(self, k: int, scaling: FeatureScaling) -> Kernel:
        tree_edges, focal_set_count = _get_focal_set_tree(self.subset, self.alpha), len(self.subset)
        node_count = len(tree_edges) + 1
        kernel = Kernel(
            compute_memberships=evidential.compute_evidential_masses,
            update_model=evidential.update_evidential_centers,
            prepare_model=evidential.prepare_evidential_offsets,
            apply_separations=evidential.prepare_relational_evidential_offsets,
            params=evidential.pack_evidential_params(
                m=self.m,
                delta=min(self.delta * scaling.kernel_scale, _MAX_SCALED_DELTA),
                focal_set_count=focal_set_count,
                edges=tree_edges,
            ),
            k=k,
            weight_row_count=k + focal_set_count + 1,
            moment_count=k,
            column_count=focal_set_count,
            scratch_row_count=node_count,
            derived_size=3 * node_count + k * (k + scaling.p),
            is_monotone=True,
        )
        if not scaling.has_missing:
            return kernel
        return replace(
            kernel,
            compute_memberships=compute_partial_evidential_masses,
            update_model=update_partial_evidential_centers,
            prepare_model=prepare_barycenters,
            weight_row_count=focal_set_count + 1,
            moment_count=focal_set_count,
            derived_size=get_partial_evidential_derived_size(k=k, p=scaling.p, node_count=node_count),
            reads_features=True,
            supports_missing=True,
        )

    def create_sums_converter(self, kernel: Kernel, scaling: FeatureScaling) -> SumsConverter | None:
        if scaling.has_missing:
            return super().create_sums_converter(kernel, scaling)
        cluster_factors = _get_nonempty_indicators(self.subset).T * self.cardinality[1:] ** (self.alpha - 1.0)

        def convert_sums(sums: SufficientStatistics, state: State) -> tuple[np.ndarray, np.ndarray]:
            totals = sums["totals"][:, 0]
            rows = np.concatenate([cluster_factors @ totals[1:], totals, [sums["objective"] * scaling.kernel_scale**2]])
            return rows, cluster_factors @ sums["moments"][1:] * scaling.kernel_scale

        return convert_sums

    def is_degenerate(self, problem: Problem, run: RunResult) -> bool:
        return super().is_degenerate(problem, run) or has_drifted_from_constraints(problem, run)

    def solve(self, problem: Problem) -> RunResult:
        focal_sets, m, delta = build_focal_sets(self.subsets, problem), self.m, self.delta
        if is_auto(m) or is_auto(delta) or problem.init is None:
            trimmed = fit_trimmed_kmeans(problem)
            problem = problem.set_default_init(trimmed.centers)
            if is_auto(delta):  # With one feature, 3 median distances are only 2 standard deviations.
                delta = (3.0 if problem.backend.scaling.p > 1 else 4.5) * trimmed.radius
            if is_auto(m):
                m = FuzzyCMeans().solve(problem.create_subproblem(trimmed.inliers, tol=1e-3)).method.fuzzifier
        assert problem.init is not None
        if is_auto(self.subsets):
            focal_sets = refine_focal_sets(focal_sets, problem, problem.init)
        family_name = self.subsets if isinstance(self.subsets, str) else "listed"
        method = self.replace(
            m=m, delta=delta, subsets=family_name, subset=[naming.format_subset_label(subset) for subset in focal_sets]
        )
        if is_auto(self.alpha):
            method = method.replace(alpha=select_alpha(method, problem))
        return method.run_with_fuzzifier_backoff(problem) if is_auto(self.m) else optimize(problem, method)


@add_shared_docstring
def ecm(
    data: Any,
    k: int | Auto = "auto",
    *,
    m: float | Auto = "auto",
    alpha: float | Auto = "auto",
    delta: float | Auto = "auto",
    subsets: str | Sequence[Any] = "auto",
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
    """Evidential c-means (Masson and Denœux, 2008): masses on sets of clusters, and on ∅ for outliers.

    The run is initialized with the best k-means solution on the inliers. An outlier's label is -1, or "outlier" if
    the clusters are named. With `must_link` or `cannot_link`, it is the constrained ECM.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features.
    k : int or "auto"
        The number of clusters. "auto" searches for it, and stores the scores of each k in the fit.
    m : float or "auto"
        The fuzzifier, above 1. "auto" is as for `fcm`.
    alpha : float or "auto"
        The exponent of the cardinality penalty. "auto" is 1, or higher if barycentres would act as centres, as they do
        when a cluster lies between two others.
    delta : float or "auto"
        The distance at which an object is an outlier. "auto" is three times the largest of the clusters' median
        distances to their centre.
    subsets : str or list
        "all"; "pairs" (singletons, pairs and Ω); "simple" (singletons and Ω); "singletons" (Davé's noise
        clustering); or a list such as [[0], [1], [0, 1]]. ∅ is always included. "auto" is all up to k = 6, and then
        singletons, Ω and each cluster paired with its two nearest. It excludes each subset other than Ω whose
        barycentre is close to a centre.

    Notes
    -----
    The objective J is Σ size(A)ᵅ massᵐ d² to the barycentre of each subset A, plus Σ δ² mass(∅)ᵐ.

    With pairs, n objects and f subsets, it minimises (1 − ξ) J/(n f) + ξ (mean p + mean (1 − s)) + 2 Σ mass(∅), as R's
    evclust does. Here p is the mass that a cannot-link's objects put on intersecting subsets, s is the mass that a
    must-link's put on the same singleton, and the last sum is over both objects of each must-link. The fit's
    `objective` is that times n f/(1 − ξ). Labels are as for `fcm`.

    References
    ----------
    - Masson and Denœux (2008), Pattern Recognition 41.
    - Antoine, Quost, Masson and Denœux (2012), Computational Statistics and Data Analysis 56.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.ecm(sc.datasets.iris().features, k=2).subset.values.tolist()
    ['{}', '{0}', '{1}', '{0,1}']
    """
    method = EvidentialCMeans(m=m, alpha=alpha, delta=delta, subsets=subsets)
    return driver.fit(method, data, k, Settings.from_arguments(locals()))
