"""Families of focal sets: the subsets of clusters that can have mass in the evidential algorithms."""

import functools
from collections.abc import Iterable
from itertools import combinations

import numpy as np

from ..optimize.problem import Problem
from ..partitions import focal_sets as naming
from ..utils.validation import TooLargeError, is_auto, require_memory

FOCAL_SET_FAMILIES = ("auto", "all", "pairs", "simple", "singletons")
MAX_FOCAL_SETS = 2**16
_MAX_POWER_SET_K = 6  # Largest k at which subsets="auto" starts from all 2^k focal sets.
_PAIRED_NEIGHBOR_COUNT = 2  # Above that k, each cluster is paired with this many nearest clusters.
_CORE_RADIUS_FRACTION = 0.25  # Radius of a cluster's core / distance to the nearest other centre.
FocalSet = tuple[int, ...]


@functools.lru_cache(32)
def get_focal_set_indicators(labels: tuple[str, ...]) -> np.ndarray:
    """Return the read-only 0/1 indicator matrix of focal sets × clusters."""
    indicators, clusters = naming.parse_subset_matrix(labels)
    indicators = indicators[:, np.argsort(clusters)].astype(float)
    indicators.flags.writeable = False  # The cached array is shared by all callers.
    return indicators


def is_focal_set_list(values: Iterable[object]) -> bool:
    """Return whether `values` lists the focal sets of one family, as opposed to family names to sweep over."""
    return not all(isinstance(item, str) and not item.startswith("{") for item in values)


def _parse_focal_sets(subsets: Iterable[str | Iterable[int]], k: int) -> list[FocalSet]:
    try:
        focal_sets = [tuple(sorted(set(naming.parse_subset_label(s) if isinstance(s, str) else s))) for s in subsets]
        is_valid = {cluster for subset in focal_sets for cluster in subset} == set(range(k))
    except TypeError:
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"subsets must be lists that together cover exactly the clusters 0 to {k - 1}, got {subsets!r}"
        )
    return [tuple(map(int, subset)) for subset in focal_sets]


def build_focal_sets(subsets: str | Iterable[str | Iterable[int]], problem: Problem) -> list[FocalSet]:
    """Return the focal sets for a family name or a list, with ∅ first. Size limits are checked before enumeration."""
    k, backend = problem.k, problem.backend
    if not isinstance(subsets, str):
        return list(dict.fromkeys([(), *_parse_focal_sets(subsets, k)]))
    is_power_set = subsets == "all" or (is_auto(subsets) and k <= _MAX_POWER_SET_K)
    focal_set_count = 2**k if is_power_set else k * (k + 1) // 2 + 2 if subsets == "pairs" else k + 2
    suggestion = "use subsets='auto', 'pairs' or 'simple'"
    if focal_set_count >= 2**64:
        raise TooLargeError(f"k={k:,} has 2^{k} subsets, and the limit is {MAX_FOCAL_SETS:,}; {suggestion}")
    description = f"a credal partition of {backend.n:,} objects and {focal_set_count:,} subsets"
    if focal_set_count > MAX_FOCAL_SETS:
        size_text = f"{8 * focal_set_count * backend.n // 10**6:,} MB"
        raise TooLargeError(
            f"{description} would take {size_text}, and the limit is {MAX_FOCAL_SETS:,} subsets; {suggestion}"
        )
    require_memory(8.0 * focal_set_count * backend.max_chunk_size, description, suggestion)
    if is_power_set:
        return [tuple(j for j in range(k) if bitmask >> j & 1) for bitmask in range(focal_set_count)]
    pairs = combinations(range(k), 2) if subsets == "pairs" else ()
    full_set = [] if subsets == "singletons" else [tuple(range(k))]
    return list(dict.fromkeys([(), *((j,) for j in range(k)), *pairs, *full_set]))


def refine_focal_sets(focal_sets: list[FocalSet], problem: Problem, centers: np.ndarray) -> list[FocalSet]:
    """Return the focal sets of `subsets="auto"` for the given `centers`.

    For a large k, pairs of neighbouring clusters are added. A focal set other than Ω is removed if its barycentre lies
    in a cluster's core, because it would take the mass of objects whose cluster is unambiguous.
    """
    separations = problem.backend.compute_separations(centers)
    if problem.k > _MAX_POWER_SET_K:
        nearest_clusters = np.argsort(separations, axis=1, kind="stable")[:, :_PAIRED_NEIGHBOR_COUNT].tolist()
        pairs = sorted({(min(i, j), max(i, j)) for i, row in enumerate(nearest_clusters) for j in row})
        *proper_subsets, full_set = focal_sets
        focal_sets = [*proper_subsets, *pairs, full_set]
    squared_core_radii = _CORE_RADIUS_FRACTION**2 * separations.min(axis=1)
    np.fill_diagonal(separations, 0)

    def is_in_cluster_core(subset: FocalSet) -> bool:
        member_costs = separations[:, list(subset)].mean(axis=1)
        barycenter_costs = member_costs - member_costs[list(subset)].mean() / 2
        return bool((barycenter_costs < squared_core_radii).any())

    return [subset for subset in focal_sets if not (1 < len(subset) < problem.k and is_in_cluster_core(subset))]
