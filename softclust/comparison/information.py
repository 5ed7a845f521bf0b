"""Information-theoretic indices, computed on the contingency matrix normalized to sum 1."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ..utils.validation import validate_choice
from .batches import evaluate_single_index
from .contingency import compute_sparse_contingency
from .operands import MEMBERSHIP_KINDS, OperandPair, cache_per_pair
from .operators import PRODUCT_TNORM

_ENTROPY_AVERAGES: dict[str, Callable[[float, float], float]] = {
    "arithmetic": lambda a, b: (a + b) / 2,
    "geometric": lambda a, b: (a * b) ** 0.5,
    "max": max,
    "min": min,
}


def _compute_count_entropy(counts: np.ndarray) -> float:
    probabilities = counts / counts.sum()
    probabilities = probabilities[probabilities > 0]
    return float(-probabilities @ np.log(probabilities))


@cache_per_pair
def _compute_entropies(pair: OperandPair) -> tuple[float, float, float]:
    """Return the entropy of each partition and their mutual information."""
    table = compute_sparse_contingency(pair, PRODUCT_TNORM)
    entropy_u, entropy_v = _compute_count_entropy(table.sum_rows()), _compute_count_entropy(table.T.sum_rows())
    return (
        entropy_u,
        entropy_v,
        min(max(entropy_u + entropy_v - _compute_count_entropy(table.values), 0.0), entropy_u, entropy_v),
    )


def compute_nmi(pair: OperandPair, average: str) -> float:
    pair.require_kinds("nmi", MEMBERSHIP_KINDS)
    entropy_u, entropy_v, mutual_information = _compute_entropies(pair)
    normalizer = _ENTROPY_AVERAGES[validate_choice("average", average, _ENTROPY_AVERAGES)](entropy_u, entropy_v)
    return (
        mutual_information / normalizer
        if normalizer > 0
        else float(compute_sparse_contingency(pair, PRODUCT_TNORM).shape == (1, 1))
    )


def compute_variation_of_information(pair: OperandPair) -> float:
    pair.require_kinds("variation_of_information", MEMBERSHIP_KINDS)
    entropy_u, entropy_v, mutual_information = _compute_entropies(pair)
    return entropy_u + entropy_v - 2 * mutual_information


def nmi(
    u: Any, v: Any, *, average: str | Sequence[str] = "arithmetic", dim: str | Sequence[Hashable] | None = None
) -> xr.DataArray:
    """The normalised mutual information of two partitions, from 0 to the best value 1.

    Parameters
    ----------
    u, v : labels, partition or fit
        The two partitions, of the same objects. Either may be a sweep.
    average : {"arithmetic", "geometric", "max", "min"}, or a list
        The average of the two entropies, which is the denominator.
    dim : str or list of str, optional
        The dimensions of the objects. Any others are a batch.

    Returns
    -------
    xarray.DataArray
        The index, with a dimension for each batch and each list of options.

    Notes
    -----
    The index is I(U, V) / average(H(U), H(V)), on the `contingency` matrix scaled to total 1. A soft partition scores
    below 1 against itself.

    References
    ----------
    - Strehl and Ghosh (2002), Cluster ensembles: a knowledge reuse framework for combining multiple partitions.

    Examples
    --------
    >>> import softclust as sc
    >>> round(float(sc.nmi([0, 0, 1, 1], [0, 0, 1, 2])), 2)
    0.8
    """
    return evaluate_single_index("nmi", compute_nmi, u, v, dim, average=average)


def variation_of_information(u: Any, v: Any, *, dim: str | Sequence[Hashable] | None = None) -> xr.DataArray:
    """The variation of information between two partitions, in nats, from the best value 0.

    Parameters
    ----------
    u, v : labels, partition or fit
        The two partitions, of the same objects. Either may be a sweep.
    dim : str or list of str, optional
        The dimensions of the objects. Any others are a batch.

    Returns
    -------
    xarray.DataArray
        The distance, with a dimension for each batch. For c and r clusters it is at most log(c·r).

    Notes
    -----
    The distance is H(U) + H(V) − 2 I(U, V), on the `contingency` matrix scaled to total 1. A soft partition scores
    above 0 against itself.

    References
    ----------
    - Meilă (2007), Comparing clusterings: an information based distance.

    Examples
    --------
    >>> import softclust as sc
    >>> round(float(sc.variation_of_information([0, 0, 1, 1], [0, 0, 1, 2])), 3)
    0.347
    """
    return evaluate_single_index("variation_of_information", compute_variation_of_information, u, v, dim)
