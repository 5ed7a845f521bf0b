"""k-means (Lloyd, 1982)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import xarray as xr

from ..fitting import driver
from ..fitting.method import Method
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from ..optimize.kmeans import KMeansRule


@dataclass
class KMeans(KMeansRule, Method):
    name = "kmeans"


@add_shared_docstring
def kmeans(
    data: Any,
    k: int | Auto = "auto",
    *,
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
    known: Any = None,
    known_weight: float | Auto = "auto",
    feature_dim: Any = None,
    features: Any = None,
    progress: bool | Auto = "auto",
) -> xr.Dataset:
    """k-means: each object is in one cluster, that of its nearest centre.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features.
    k : int or "auto"
        The number of clusters. "auto" searches for it, and stores the scores of each k in the fit.

    Notes
    -----
    The objective is Σ d² to the nearest centre, and a centre is the mean of its objects. The centre of an empty
    cluster is relocated to the farthest object, and the run continues.

    References
    ----------
    - Lloyd (1982), Least squares quantization in PCM.

    Examples
    --------
    >>> import softclust as sc
    >>> round(float(sc.kmeans(sc.datasets.iris().features, k=3).objective), 2)
    78.85
    """
    return driver.fit(KMeans(), data, k, Settings.from_arguments(locals()))
