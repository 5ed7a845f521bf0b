"""Possibilistic fuzzy c-means (Pal, Pal, Keller and Bezdek, 2005)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from ..backends.block import Block
from ..backends.kernel import Kernel
from ..backends.kernels.memberships import update_weighted_means
from ..backends.scaling import FeatureScaling
from ..fitting import driver
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from ..optimize.state import State
from ..utils.validation import validate_float
from .fuzzifier import compute_memberships_from_costs
from .kernels import possibilistic
from .typicality import PossibilisticMethod, compute_relative_typicalities


@dataclass(kw_only=True)
class PossibilisticFuzzyCMeans(PossibilisticMethod):
    name = "pfcm"
    outputs = ("partition", "typicality")

    eta: float = 2
    a: float = 1
    b: float = 1
    reach: float = np.inf  # Objects farther than this from every centre are excluded from the update.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.eta = validate_float("eta", self.eta, 1, exclusive_minimum=True)
        self.a, self.b = validate_float("a", self.a, 0), validate_float("b", self.b, 0)
        if self.a == self.b == 0:
            raise ValueError("a and b must not both be 0, got a=0 and b=0")
        if self.reach != np.inf:
            self.reach = validate_float("reach", self.reach, 0, exclusive_minimum=True)
        if self.b == 0:  # Typicalities then have no effect on the centres.
            self.exclusive = False

    def apply_outlier_cutoff(self, cutoff: float) -> Self:
        return self.replace(reach=cutoff)

    def memberships(self, costs: np.ndarray, block: Block) -> np.ndarray:
        return compute_memberships_from_costs(costs, self.m)

    def compute_typicalities(self, costs: np.ndarray) -> np.ndarray:
        return compute_relative_typicalities(self.b * costs / self.gamma, self.eta)

    def pulls(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        pulls = self.a * memberships**self.m + self.b * self.compute_typicalities(
            costs
        ) ** self.eta * self.get_update_mask(costs)
        return pulls * (costs.min(axis=1, keepdims=True) <= self.reach**2)

    def losses(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        t = self.compute_typicalities(costs)
        weights = self.a * memberships**self.m + self.b * t**self.eta
        return (weights * costs + self.gamma * (1 - t) ** self.eta).sum(axis=1)

    def assign(self, block: Block, state: State) -> dict[str, np.ndarray]:
        return super().assign(block, state) | {"typicality": self.compute_typicalities(self.costs(block, state))}

    def kernel(self, k: int, scaling: FeatureScaling) -> Kernel:
        params = possibilistic.pack_possibilistic_params(
            eta=self.eta,
            is_exclusive=self.exclusive,
            gamma=self.gamma * scaling.kernel_scale**2,
            m=self.m,
            a=self.a,
            b=self.b,
            cutoff=self.reach * scaling.kernel_scale,
        )
        return Kernel(
            compute_memberships=possibilistic.compute_pfcm_memberships,
            update_model=update_weighted_means,
            params=params,
            k=k,
            weight_row_count=k + 1,
            moment_count=k,
            column_count=2 * k,
            scratch_row_count=k,
            is_monotone=True,
        )


@add_shared_docstring
def pfcm(
    data: Any,
    k: int | Auto = "auto",
    *,
    m: float | Auto = "auto",
    eta: float = 2,
    a: float = 1,
    b: float = 1,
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
    """Possibilistic fuzzy c-means: fuzzy clusters whose centres are robust to outliers.

    The fit's `partition` measures an object's relative closeness to each cluster, and `typicality` its absolute one.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features.
    k : int or "auto"
        The number of clusters. "auto" searches for it, and stores the scores of each k in the fit.
    m, eta : float
        The exponents of memberships and typicalities, above 1. For m, "auto" is as for `fcm`.
    a, b : float
        The weights of memberships and typicalities in the centres.
    gamma : float, k floats or "auto"
        As for `pcm`. With "auto", objects farther than `fit.reach` from every centre are excluded from the update,
        because the membership term alone would let one distant outlier displace a centre.
    exclusive : bool or "auto"
        As for `pcm`, for the typicality term.

    Notes
    -----
    The memberships u are as in `fcm`, and the typicality is t = 1 / (1 + (b d²/γ)^(1/(η−1))). The objective is
    Σ (a uᵐ + b tᶯ) d² + γ (1 − t)ᶯ.

    References
    ----------
    - Pal, Pal, Keller and Bezdek (2005), A possibilistic fuzzy c-means clustering algorithm.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.pfcm(sc.datasets.iris().features, k=3).typicality.shape
    (150, 3)
    """
    method = PossibilisticFuzzyCMeans(m=m, eta=eta, a=a, b=b, gamma=gamma, exclusive=exclusive)
    return driver.fit(method, data, k, Settings.from_arguments(locals()))
