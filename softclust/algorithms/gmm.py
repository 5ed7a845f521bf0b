"""Gaussian mixtures fitted by EM (Dempster, Laird and Rubin, 1977)."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np
import xarray as xr

from ..backends.base import DataBackend
from ..data.table import ResultFields
from ..fitting import driver
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from ..optimize.assignment import Assigner
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.runs import run_from_starts
from ..optimize.strategy import optimize
from ..utils.validation import is_auto, validate_choice
from .covariance import MIN_LOG_LIKELIHOOD_GAIN, MIN_OBJECTS_PER_FEATURE
from .gaussians import GaussianMethod
from .kmeans import KMeans
from .trials import predict_run_labels

CovarianceType = Literal["full", "tied", "diagonal", "spherical"]
_LOG_LIKELIHOOD_TOLERANCE = 1e-3  # Log-likelihood per object by which two coarse runs to the same optimum may differ.
_BIC_TOLERANCE = 1e-3  # `tol` of the run without shrinkage; the likelihood converges long before the parameters.


@dataclass(kw_only=True)
class GaussianMixture(GaussianMethod):
    name = "gmm"

    covariance: str = "full"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.covariance = validate_choice("covariance", self.covariance, ("full", "tied", "diagonal", "spherical"))

    @property
    def covariance_type(self) -> str:
        return self.covariance

    def select_k(self, problem: Problem) -> Problem:
        from .gmm_selection import select_k_by_bic  # Deferred, because its SciPy imports are slow.

        return select_k_by_bic(self, problem, self.compute_unweighted_bic)

    def solve(self, problem: Problem) -> RunResult:
        run = super().solve(problem)
        return replace(run, extra_variables=run.extra_variables | self._compute_likelihood_fields(run, problem))

    def fit_spherical_centers(self, problem: Problem) -> np.ndarray:
        return optimize(problem, KMeans()).centers

    def run_search(self, problem: Problem, centers: np.ndarray) -> RunResult:
        """Return the run from the k-means clusters, unless an unrestricted search is clearly better.

        With too few objects per covariance, the likelihood is highest for spurious near-singular clusters.
        """
        baseline_run, k, p = super().run_search(problem, centers), problem.k, problem.n_features
        min_object_count = max(
            self.count_free_parameters(k, p), MIN_OBJECTS_PER_FEATURE * k * (p if self.covariance_type == "full" else 1)
        )
        if problem.is_quick or self.shrinkage > 0 or 1 / self.regularizer.object_fraction < min_object_count:
            return baseline_run
        search_run = optimize(problem, self)
        return (
            search_run
            if _is_better_mixture(search_run, baseline_run, problem, object_fraction=self.regularizer.object_fraction)
            else baseline_run
        )

    def count_free_parameters(self, k: int, p: int) -> int:
        matrix_parameter_count = p * (p + 1) // 2
        covariance_parameter_count = {
            "full": k * matrix_parameter_count,
            "tied": matrix_parameter_count,
            "diagonal": k * p,
            "spherical": k,
        }[self.covariance]
        return k * p + covariance_parameter_count + k - 1

    def compute_unweighted_bic(self, run: RunResult, backend: DataBackend) -> float:
        """Return the BIC of a run on `geometry` with the weights scaled to a mean of 1.

        Automatic choices use it, because they must depend on the ratios of the weights only.
        """
        parameter_count = self.count_free_parameters(*run.centers.shape)
        deviance = run.extra_variables["bic"][1] - parameter_count * math.log(backend.sample_weight.sum())
        return parameter_count * math.log(backend.n) + deviance / backend.sample_weight.mean()

    def _compute_likelihood_fields(self, run: RunResult, problem: Problem) -> ResultFields:
        """Return `log_likelihood` of the run and `bic` of its model, both in the data's original units."""
        backend = problem.backend.full_backend
        total_weight, log_jacobian = np.sum(backend.map_chunks(_sum_weights_and_log_scales), axis=0)

        def compute_log_likelihood(fitted_run: RunResult) -> float:
            return float(
                log_jacobian - Assigner(fitted_run.method, fitted_run.state, backend).compute_objective(backend)
            )

        log_likelihood = compute_log_likelihood(run)
        maximized_run = _maximize_likelihood(run, problem, total_weight, is_shrinkage_auto=is_auto(self.shrinkage))
        max_log_likelihood = log_likelihood if maximized_run is run else compute_log_likelihood(maximized_run)
        bic = self.count_free_parameters(*run.centers.shape) * math.log(total_weight) - 2 * max_log_likelihood
        return {"log_likelihood": ((), log_likelihood), "bic": ((), bic)}


def _maximize_likelihood(
    run: RunResult, problem: Problem, total_weight: float, *, is_shrinkage_auto: bool
) -> RunResult:
    """Continue EM without automatic shrinkage, and without regularization of the well-determined covariances.

    BIC penalizes every free parameter, so it needs the maximum of the likelihood over them (Schwarz, 1978).
    Automatic regularization lowers the likelihood by an amount that depends on k. A given `shrinkage` is part of the
    model, and the same for every k.
    """
    method = cast(GaussianMixture, run.method)
    if is_shrinkage_auto and method.shrinkage > 0 and method.covariance != "spherical":
        method, stopping = method.replace(shrinkage=0.0), problem.stopping._replace(tol=_BIC_TOLERANCE)
        run = run_from_starts(problem, method, run.centers[None], run.state, stopping=stopping)
    if not method.regularizer.typical_variances.any():
        return run
    # A covariance of p features is singular below p + 1 objects, and gives spurious maxima just above that.
    min_object_count = 2 * method.count_coupled_features(problem) + 3
    unregularized_method, single_pass_stopping = (
        method.replace(regularizer=method.regularizer.to_minimal()),
        problem.stopping._replace(max_iter=1),
    )
    regularized_covariances, previous_objective = run.state["covariances"], math.inf
    for _ in range(1 if problem.is_quick else problem.stopping.max_iter):
        step = run_from_starts(
            problem, unregularized_method, run.centers[None], run.state, stopping=single_pass_stopping
        )
        if not (is_determined := method.find_well_determined(step.state, min_object_count)).any():
            break
        covariances = np.where(is_determined[:, None, None], step.state["covariances"], regularized_covariances)
        run = replace(step, state=step.state | {"covariances": covariances})
        if previous_objective - step.objective < _LOG_LIKELIHOOD_TOLERANCE * total_weight:
            break
        previous_objective = step.objective
    return run


def _is_better_mixture(
    search_run: RunResult, baseline_run: RunResult, problem: Problem, *, object_fraction: float
) -> bool:
    """Return whether `search_run` found different clusters, as opposed to fitting the tails of those of `baseline_run`.

    A missed cluster gives a large gain per reassigned object. Heavy tails give a small gain for many objects, or a
    large one for a few outliers. With `n_init`, the run of higher likelihood is always preferred.
    """
    backend = problem.backend
    gain = (baseline_run.objective - search_run.objective) / backend.sample_weight.sum()
    if gain <= _LOG_LIKELIHOOD_TOLERANCE or problem.n_init:
        return gain > _LOG_LIKELIHOOD_TOLERANCE
    min_prior = MIN_OBJECTS_PER_FEATURE * object_fraction
    if search_run.state["priors"].min() < min_prior <= baseline_run.state["priors"].min():
        return False
    contingency = np.zeros((problem.k, problem.k))
    np.add.at(
        contingency,
        (predict_run_labels(search_run, backend), predict_run_labels(baseline_run, backend)),
        backend.sample_weight / backend.sample_weight.sum(),
    )
    reassigned_fraction = 1 - min(contingency.max(axis=0).sum(), contingency.max(axis=1).sum())
    return gain > MIN_LOG_LIKELIHOOD_GAIN * reassigned_fraction


def _sum_weights_and_log_scales(chunk: DataBackend) -> np.ndarray:
    """Return the total weight, and the weighted sum of log(scale) over the observed values."""
    log_scales, sums = np.log(chunk.scaling.scale), np.zeros(2)
    if not chunk.scaling.has_missing and not chunk.masked_count:
        return (chunk.n if chunk.weights is None else chunk.weights.sum()) * np.array([1, log_scales.sum()])
    for indices, block in chunk.blocks(1):
        sample_weight = chunk.sample_weight[indices]
        missing_log_scales = block.sum_missing_weights(sample_weight, log_scales)
        sums += sample_weight.sum(), sample_weight.sum() * log_scales.sum() - missing_log_scales
    return sums


@add_shared_docstring
def gmm(
    data: Any,
    k: int | Auto = "auto",
    *,
    covariance: CovarianceType = "full",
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
    """A Gaussian mixture, fitted by EM: for clusters that differ in shape, width or size.

    A membership is the probability that the object came from that cluster. The fit also holds `priors`, and in the
    original units `covariances`, `log_likelihood` and `bic`.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features, of which there may be up to 1,000.
    k : int or "auto"
        The number of clusters. "auto" searches for the lowest BIC, and stores the scores of each k in the fit.
    covariance : "full", "tied", "diagonal" or "spherical"
        Each cluster has its own matrix, all share one, each has a variance per feature, or each has one variance.
        `covariances` holds a full matrix for each cluster in every case.
    shrinkage : float or "auto"
        Shrinkage of each covariance towards a spherical one, from 0 to 1. "auto" is 0, unless the clusters have too few
        objects for their covariances to predict a held-out object. With `init` given, it is 0.

    Notes
    -----
    It maximises L = Σ ln Σ π N(x; v, S), over the priors π, centres v and covariances S. An object with missing values
    contributes its marginal density. BIC is −2 L + (free parameters) ln n, for the total weight n, and lower is better.
    In BIC, L is that of EM continued without the automatic regularization, so it is comparable across k.

    The search keeps clusters from collapsing onto a few objects or one value. A given `init` runs standard EM, from
    that partition or from each object's nearest centre.

    References
    ----------
    - Dempster, Laird and Rubin (1977), Maximum likelihood from incomplete data via the EM algorithm, JRSS B 39.

    Examples
    --------
    >>> import softclust as sc
    >>> iris = sc.datasets.iris()
    >>> fit = sc.gmm(iris.features, k=3)
    >>> round(float(fit.log_likelihood), 1), round(float(sc.adjusted_rand(iris.labels, fit.labels)), 2)
    (-180.2, 0.9)
    """
    return driver.fit(
        GaussianMixture(covariance=covariance, shrinkage=shrinkage), data, k, Settings.from_arguments(locals())
    )
