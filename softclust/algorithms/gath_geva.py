"""Gath-Geva clustering (Gath and Geva, 1989)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np
import xarray as xr

from ..fitting import driver
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.runs import run_from_starts
from ..utils.validation import ConvergenceWarning, emit_warning, validate_float
from .fcm import FuzzyCMeans
from .gaussians import GaussianMethod
from .gmm import GaussianMixture
from .trials import count_nonempty_clusters


@dataclass(kw_only=True)
class GathGeva(GaussianMethod):
    name = "gath_geva"
    descends = False

    m: float = 2.0
    recovers_clusters: bool = field(default=True, init=False, repr=False)  # Not a parameter, so fits do not store it.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.m = validate_float("m", self.m, 1, exclusive_minimum=True)

    @property
    def temperature(self) -> float:
        return self.m - 1

    @property
    def membership_exponent(self) -> float:
        return self.m

    @property
    def fuzzifier(self) -> float:
        return self.m

    def fit_spherical_centers(self, problem: Problem) -> np.ndarray:
        return FuzzyCMeans().solve(problem).centers

    def run_search(self, problem: Problem, centers: np.ndarray) -> RunResult:
        """Run from FCM's clusters and from a mixture's. Prefer more non-empty clusters, then the lower objective.

        FCM tends to split a large cluster and merge small ones, which the Gath-Geva iteration does not undo.
        """
        fcm_run = super().run_search(problem, centers)
        if problem.is_quick:
            return fcm_run
        mixture = GaussianMixture(shrinkage=self.shrinkage).replace(
            regularizer=self.regularizer, length_scale=self.length_scale
        )
        initial_state = mixture.run_search(problem, mixture.fit_spherical_centers(problem)).state
        mixture_run = run_from_starts(problem, self, initial_state["centers"][None], initial_state)
        return min(fcm_run, mixture_run, key=lambda run: (-count_nonempty_clusters(run, problem), run.objective))

    def select_k(self, problem: Problem) -> Problem:
        method = self.replace()
        method.recovers_clusters = False  # An empty cluster is evidence against that k.
        return super(GathGeva, method).select_k(problem)

    def solve(self, problem: Problem) -> RunResult:
        """Search, and restart from the Gaussian mixture of all objects if the final run leaves a cluster empty.

        Weighting the priors by uᵐ lets a large cluster absorb one that it overlaps. If that also happens from the
        mixture, the result has the mixture's parameters, which are the fixed point of weighting by u at m = 2.
        """
        run = super().solve(problem)
        if problem.init is not None or not self.recovers_clusters:
            return run
        if (cluster_count := count_nonempty_clusters(run, problem)) == problem.k:
            return run
        mixture = GaussianMixture(shrinkage=self.shrinkage).solve(problem)
        method = cast(GathGeva, run.method).replace(shrinkage=cast(GaussianMixture, mixture.method).shrinkage)
        restarted_run = method.run_to_convergence(problem, mixture.state)
        if count_nonempty_clusters(restarted_run, problem) == problem.k:
            return restarted_run
        if count_nonempty_clusters(mixture, problem) <= cluster_count:
            return run
        emit_warning(
            f"gath_geva with m={self.m:g} converges to {cluster_count} of k={problem.k} non-empty clusters, so the fit "
            "has the centers, covariances and priors of gmm; lower k or m",
            ConvergenceWarning,
        )
        return RunResult(method, mixture.state, mixture.objective, mixture.pass_count, mixture.converged)


@add_shared_docstring
def gath_geva(
    data: Any,
    k: int | Auto = "auto",
    *,
    m: float = 2.0,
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
    feature_dim: Any = None,
    features: Any = None,
    progress: bool | Auto = "auto",
) -> xr.Dataset:
    """Gath-Geva: fuzzy c-means with a Gaussian distance, for clusters that differ in shape, width or size.

    The fit also holds `priors`, and `covariances` in the original units.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features, of which there may be up to 1,000.
    k : int or "auto"
        The number of clusters. "auto" searches for it, and stores the scores of each k in the fit.
    m : float
        The fuzzifier, above 1.
    shrinkage : float or "auto"
        Shrinkage of each covariance towards a spherical one, from 0 to 1. "auto" is 0, unless the clusters have too few
        objects for their covariances to predict a held-out object. With `init` given, it is 0.

    Notes
    -----
    With L = ½ ln det S − ln π + ½ (x − v)ᵀ S⁻¹ (x − v), the memberships u are the softmax of −L / (m − 1). The centres
    v, covariances S and priors π are weighted by uᵐ, as in R's ppclust. The iteration minimises no objective, so runs
    start from `fcm`'s and from `gmm`'s clusters, unless `init` is given. The one with more non-empty clusters or else
    the lower `objective` is kept. At m = 2, `objective` is the scaled data's negative log-likelihood.

    References
    ----------
    - Gath and Geva (1989), Unsupervised optimal fuzzy clustering, IEEE Trans. PAMI 11.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.gath_geva(sc.datasets.iris().features, k=3).covariances.shape
    (3, 4, 4)
    """
    return driver.fit(GathGeva(m=m, shrinkage=shrinkage), data, k, Settings.from_arguments(locals()))
