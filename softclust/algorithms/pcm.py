"""Possibilistic c-means (Krishnapuram and Keller, 1993)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr

from ..backends.base import DataBackend
from ..backends.block import Block
from ..backends.kernel import Kernel
from ..backends.kernels.memberships import update_weighted_means
from ..backends.scaling import FeatureScaling
from ..fitting import driver
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from .kernels import possibilistic
from .typicality import PossibilisticMethod, compute_relative_typicalities

# Second-nearest cost / nearest cost. In two dimensions most objects exceed it, even if clusters touch on all sides.
_MIN_COST_CONTRAST = 2


@dataclass(kw_only=True)
class PossibilisticCMeans(PossibilisticMethod):
    name = "pcm"
    kind = "possibilistic"

    def memberships(self, costs: np.ndarray, block: Block) -> np.ndarray:
        return compute_relative_typicalities(costs / self.gamma, self.m)

    def pulls(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return memberships**self.m * self.get_update_mask(costs)

    def losses(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return (memberships**self.m * costs + self.gamma * (1 - memberships) ** self.m).sum(axis=1)

    def labels(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return (costs / self.gamma).argmin(axis=1)  # Also valid if all typicalities underflow to 0.

    def adjust_gamma(self, gamma: np.ndarray, sample: DataBackend, centers: np.ndarray) -> np.ndarray:
        """Equalize γ if distances concentrate, as with many features, where the largest γ would take all objects."""
        _, costs, second_costs = sample.find_nearest_centers(centers)
        if sample.sample_weight[second_costs < _MIN_COST_CONTRAST * costs].sum() <= sample.sample_weight.sum() / 2:
            return gamma
        return np.full(len(gamma), gamma.max())  # With a smaller γ, the widest cluster would have no typical object.

    def kernel(self, k: int, scaling: FeatureScaling) -> Kernel:
        return Kernel(
            compute_memberships=possibilistic.compute_pcm_typicalities,
            update_model=update_weighted_means,
            params=possibilistic.pack_possibilistic_params(
                eta=self.m, is_exclusive=self.exclusive, gamma=self.gamma * scaling.kernel_scale**2
            ),
            k=k,
            weight_row_count=k + 1,
            moment_count=k,
            column_count=k,
            is_monotone=True,
        )


@add_shared_docstring
def pcm(
    data: Any,
    k: int | Auto = "auto",
    *,
    m: float | Auto = "auto",
    gamma: Any = "auto",
    exclusive: bool | Auto = "auto",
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
    """Possibilistic c-means: how typical each object is of each cluster.

    An object's degrees need not sum to 1, so an outlier is typical of no cluster.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features.
    k : int or "auto"
        The number of clusters. "auto" searches for it, and stores the scores of each k in the fit.
    m : float or "auto"
        The fuzzifier, above 1. "auto" is as for `fcm`.
    gamma : float, k floats or "auto"
        The squared distance at which t = ½. "auto" is each cluster's Σ uᵐ d² / Σ uᵐ in that FCM run,
        or the largest of those where most objects are almost as near to a second centre, as with many features.
    exclusive : bool or "auto"
        If True, each object updates only its nearest centre. False is the original algorithm, whose centres
        often merge. "auto" is True where they would.

    Notes
    -----
    The typicality is t = 1 / (1 + (d²/γ)^(1/(m−1))), and a centre is the mean weighted by tᵐ. The objective is
    Σ tᵐ d² + γ (1 − t)ᵐ. The run starts from FCM on the data without its outliers.

    References
    ----------
    - Krishnapuram and Keller (1993), A possibilistic approach to clustering.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.kind(sc.pcm(sc.datasets.iris().features, k=3))
    'possibilistic'
    """
    method = PossibilisticCMeans(m=m, gamma=gamma, exclusive=exclusive)
    return driver.fit(method, data, k, Settings.from_arguments(locals()))
