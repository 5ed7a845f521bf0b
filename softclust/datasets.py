"""Three bundled real data sets, and seeded synthetic ones. Their sources are listed in data/README.md."""

from collections.abc import Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from .data.table import create_coordinate, create_dataset

DEFAULT_CLUSTER_SIZE = 100  # Objects.


def _build_labelled_dataset(features: np.ndarray, labels: np.ndarray, feature_names: Sequence[str]) -> xr.Dataset:
    variables = {"features": (("object", "feature"), features), "labels": ("object", labels)}
    return create_dataset(variables, create_coordinate("feature", np.array(list(feature_names))))


def _load_bundled_dataset(name: str) -> xr.Dataset:
    directory: Traversable = Path(__file__).parent.parent / "data"  # The location in a source checkout.
    if (resources.files("softclust") / "samples").is_dir():
        directory = resources.files("softclust") / "samples"
    with (directory / f"{name}.csv").open(encoding="utf-8") as file:
        frame = pd.read_csv(file)
    return _build_labelled_dataset(
        np.ascontiguousarray(frame.iloc[:, :-1], float), frame.iloc[:, -1].to_numpy(str), frame.columns[:-1]
    )


def iris() -> xr.Dataset:
    """Anderson's and Fisher's irises: 150 flowers, 4 measurements in cm, 3 species.

    Returns
    -------
    xarray.Dataset
        `features`, over object and feature, and the true `labels`.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.datasets.iris().features.shape
    (150, 4)
    """
    return _load_bundled_dataset("iris")


def wine() -> xr.Dataset:
    """Forina's Italian wines: 178 wines, 13 measurements, 3 cultivars.

    The measurements have different units. Cluster them as a table, `features.to_pandas()`, or with `standardize=True`.

    Returns
    -------
    xarray.Dataset
        `features`, over object and feature, and the true `labels`.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.datasets.wine().features.shape
    (178, 13)
    """
    return _load_bundled_dataset("wine")


def pima() -> xr.Dataset:
    """The Pima diabetes study: 768 women, 8 measurements, 2 outcomes. As published, 0 often encodes a missing value.

    Returns
    -------
    xarray.Dataset
        `features`, over object and feature, and the true `labels`.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.datasets.pima().features.shape
    (768, 8)
    """
    return _load_bundled_dataset("pima")


def gaussians(centers: ArrayLike, sigma: float = 0.5, size: int = DEFAULT_CLUSTER_SIZE, seed: int = 0) -> xr.Dataset:
    """Isotropic Gaussian clusters with the given `centers`.

    Parameters
    ----------
    centers : array
        Clusters × features.
    sigma : float
        The standard deviation in every direction.
    size : int
        The number of objects in each cluster.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    xarray.Dataset
        `features`, over object and feature, and the true `labels`.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.datasets.gaussians([(0, 0), (4, 0)], size=50).features.shape
    (100, 2)
    """
    centers = np.asarray(centers, float)
    labels = np.repeat(np.arange(len(centers)), size)
    features = np.random.default_rng(seed).normal(centers[labels], sigma)
    return _build_labelled_dataset(features, labels, [f"x{f + 1}" for f in range(centers.shape[1])])


def five_gaussians(seed: int = 0, size: int = DEFAULT_CLUSTER_SIZE) -> xr.Dataset:
    """Five 2-D clusters, of which two pairs overlap slightly, from section 4.1 of Quéré and Frélicot (2012).

    Parameters
    ----------
    seed : int
        The seed of the random number generator.
    size : int
        The number of objects in each cluster.

    Returns
    -------
    xarray.Dataset
        `features`, over object and feature, and the true `labels`.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.datasets.five_gaussians().features.shape
    (500, 2)
    """
    return gaussians([(-1, 6), (1, 1), (-1, 2), (5, 4), (3, 5)], 0.5, size, seed)


def three_gaussians(sigma: float, seed: int = 0, size: int = DEFAULT_CLUSTER_SIZE) -> xr.Dataset:
    """Three collinear 3-D clusters, one unit apart, from section 4.2 of Quéré and Frélicot (2012).

    Parameters
    ----------
    sigma : float
        The standard deviation in every direction.
    seed : int
        The seed of the random number generator.
    size : int
        The number of objects in each cluster.

    Returns
    -------
    xarray.Dataset
        `features`, over object and feature, and the true `labels`.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.datasets.three_gaussians(sigma=0.3).features.shape
    (300, 3)
    """
    return gaussians([(1, 0, 0), (0, 0, 0), (-1, 0, 0)], sigma, size, seed)
