"""The credal Rand indices, which compare partitions of any two kinds. `credal_rand` defines the masses e, s and t."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..partitions.conversions import compute_consonant_masses, compute_nested_masses, decode_subset_keys
from ..simd.jit import Routine
from ..simd.linalg import compute_dot, multiply_matrices
from ..utils.validation import TooLargeError, validate_choice
from .batches import IndexEstimate, evaluate_single_index
from .contingency import compute_chunk_contingency
from .kernels.pairs import (
    accumulate_belief_distance,
    accumulate_jousselme_distance,
    accumulate_pair_conflict,
    compute_consonant_credal_relation,
    compute_fuzzy_credal_relation,
    compute_general_credal_relation,
    compute_hard_credal_relation,
)
from .operands import UNIT_SUM_KINDS, Operand, OperandPair, cache_per_pair
from .operators import PRODUCT_TNORM
from .pair_counts import compute_pair_count_index
from .pair_sums import PAIR_COUNT_INDEX, PairSums, PairSumSpec

CREDAL_VARIANTS = {
    "jousselme": accumulate_jousselme_distance,
    "belief": accumulate_belief_distance,
    "consistency": accumulate_pair_conflict,
}
MAX_CREDAL_RAND_SUBSETS = 2**13  # The disjointness matrix is quadratic in the number of subsets.
_MAX_POWER_SET_CLUSTERS = (
    8  # Clusters. Up to this count, a possibilistic or rough partition is expanded to its power set.
)
_MASS_BLOCK_SIZE = 2**21  # Mass values in memory per block of objects.


def _classify_subsets(members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mask of ∅, the mask of singletons, and the 0/1 matrix of disjoint pairs of non-empty subsets."""
    if len(members) > MAX_CREDAL_RAND_SUBSETS:
        raise TooLargeError(
            f"credal_rand takes at most {MAX_CREDAL_RAND_SUBSETS:,} subsets, got {len(members):,}; "
            "compare the pignistic partitions"
        )
    cardinalities, indicators = members.sum(axis=1), members.astype(np.float32)
    return (
        cardinalities == 0,
        cardinalities == 1,
        ((indicators @ indicators.T == 0) & np.outer(cardinalities > 0, cardinalities > 0)).astype(float),
    )


def _prepare_credal_relation(operand: Operand, values: np.ndarray) -> tuple[Routine, np.ndarray]:
    if operand.kind == "hard":
        return compute_hard_credal_relation, values[:, None].astype(float)
    if operand.kind == "fuzzy":
        return compute_fuzzy_credal_relation, values
    if operand.kind != "credal":
        order, masses = compute_nested_masses(values)
        return compute_consonant_credal_relation, np.column_stack([values, order, masses[:, 0]])
    is_empty, is_singleton, disjoint_matrix = _classify_subsets(operand.subset_matrix)
    # A subset that intersects all others contributes to neither s nor t, so it is omitted.
    order = np.concatenate([np.flatnonzero(is_singleton), np.flatnonzero(~is_singleton & disjoint_matrix.any(axis=1))])
    columns = [
        values[:, is_empty].sum(axis=1),
        np.full(len(values), is_singleton.sum()),
        values[:, order],
        multiply_matrices(values, disjoint_matrix[:, order]),
    ]
    return compute_general_credal_relation, np.column_stack(columns)


class _MassAdapter:
    """Converts an operand of any kind to belief masses. Hard and fuzzy partitions have mass only on singletons.

    A pair's e, s and t are linear in each object's masses, so their sums over pairs follow from sums over objects.
    """

    def __init__(self, operand: Operand) -> None:
        self.kind, self.width = operand.kind, operand.column_count
        self.is_empty, self.is_singleton = np.zeros(operand.column_count, bool), np.ones(operand.column_count, bool)
        self.disjoint_matrix = np.zeros((0, 0))
        if operand.kind not in UNIT_SUM_KINDS:
            self.width = operand.column_count if operand.kind == "credal" else 2**operand.column_count
            members = (
                operand.subset_matrix
                if operand.kind == "credal"
                else decode_subset_keys(np.arange(self.width), operand.column_count)
            )
            self.is_empty, self.is_singleton, self.disjoint_matrix = _classify_subsets(members)

    def sum_disjoint_masses(self, table: np.ndarray) -> np.ndarray:
        """Return, for each row and subset of `table`, the sum over the subsets that are disjoint from it."""
        return (
            table.sum(axis=1, keepdims=True) - table
            if self.kind in UNIT_SUM_KINDS
            else multiply_matrices(table, self.disjoint_matrix)
        )

    def compute_masses(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the masses, and s and t of each object paired with itself."""
        if self.kind == "hard":
            return values, np.ones(len(values)), np.zeros(len(values))
        if self.kind == "fuzzy":
            together = np.einsum("ij,ij->i", values, values)
            return values, together, 1 - together
        masses = values if self.kind == "credal" else compute_consonant_masses(values, np.arange(self.width))
        conflict = (
            np.einsum("ij,ij->i", masses, self.sum_disjoint_masses(masses))
            if self.kind == "credal"
            else np.zeros(len(values))
        )
        return masses, compute_dot(self.is_singleton, masses.T**2), conflict

    def compute_nonempty_mass(self, masses: np.ndarray) -> np.ndarray:
        """Return each object's total mass on subsets other than ∅."""
        return 1 - masses[:, self.is_empty].sum(axis=1) if self.is_empty.any() else np.ones(len(masses))


def _compute_consistency_sums(
    adapter_u: _MassAdapter, adapter_v: _MassAdapter, u: np.ndarray, v: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the contingency matrix of the masses, and the summed consistency of each object paired with itself."""
    table, self_consistency = np.zeros((adapter_u.width, adapter_v.width)), 0.0
    step = (
        _MASS_BLOCK_SIZE // max(operand.width if operand.kind != "hard" else 1 for operand in (adapter_u, adapter_v))
        + 1
    )
    for start in range(0, len(u), step):
        masses_u, together_u, apart_u = adapter_u.compute_masses(u[start : start + step])
        masses_v, together_v, apart_v = adapter_v.compute_masses(v[start : start + step])
        table += compute_chunk_contingency(
            adapter_u.width,
            adapter_v.width,
            PRODUCT_TNORM,
            normalize_rows=False,
            include_grams=False,
            u=masses_u,
            v=masses_v,
        ).table
        nonempty_mass = adapter_u.compute_nonempty_mass(masses_u) * adapter_v.compute_nonempty_mass(masses_v)
        self_consistency += (nonempty_mass**2 - together_u * apart_v - apart_u * together_v).sum()
    return table, self_consistency


@cache_per_pair
def _compute_consistency(pair: OperandPair) -> float:
    """Over ordered pairs, Σ(1 − e)(1 − e′), Σst′ and Σts′ all follow from the contingency matrix of the masses."""
    adapter_u, adapter_v = _MassAdapter(pair.u), _MassAdapter(pair.v)
    tables, self_consistencies = zip(
        *pair.map_chunks(partial(_compute_consistency_sums, adapter_u, adapter_v)), strict=True
    )
    table, self_consistency = np.add.reduce(tables), sum(self_consistencies)
    conflict = 0.0
    for singleton_rows, other_adapter in (
        (table[adapter_u.is_singleton], adapter_v),
        (table.T[adapter_v.is_singleton], adapter_u),
    ):
        conflict += (singleton_rows * other_adapter.sum_disjoint_masses(singleton_rows)).sum()
    return (table[np.ix_(~adapter_u.is_empty, ~adapter_v.is_empty)].sum() ** 2 - conflict - self_consistency) / (
        pair.n * (pair.n - 1.0)
    )


def compute_credal_rand(pair: OperandPair, variant: str = "jousselme", *, pairs: str) -> float | IndexEstimate:
    accumulator = CREDAL_VARIANTS[validate_choice("variant", variant, CREDAL_VARIANTS)]
    validate_choice("pairs", pairs, ("auto", "all"))
    if pair.is_hard or pair.n < 2:
        return compute_pair_count_index("rand", pair, "anderson", PRODUCT_TNORM, pairs) if pair.is_hard else 1.0
    if variant == "consistency" and all(
        s.kind in (*UNIT_SUM_KINDS, "credal") or s.column_count <= _MAX_POWER_SET_CLUSTERS for s in (pair.u, pair.v)
    ):
        return min(max(_compute_consistency(pair), 0.0), 1.0)
    return PairSums(pair, PairSumSpec(_prepare_credal_relation, accumulator), pairs).evaluate_formula(
        lambda sums: 1 - sums[0] / sums[PAIR_COUNT_INDEX]
    )


def credal_rand(
    u: Any,
    v: Any,
    *,
    variant: str | Sequence[str] = "jousselme",
    pairs: str = "auto",
    dim: str | Sequence[Hashable] | None = None,
    progress: bool | str = "auto",
) -> xr.DataArray:
    """The credal Rand index, which compares partitions of any two kinds, from 0 to the best value 1.

    Parameters
    ----------
    u, v : labels, partition or fit
        The two partitions, of the same objects. Either may be a sweep.
    variant : {"jousselme", "belief", "consistency"}, or a list
        The first two measure the similarity of the pairwise masses. "consistency", the default of R's evclust,
        measures only the absence of conflict between them.
    pairs, dim, progress : optional
        As for `rand`.

    Returns
    -------
    xarray.DataArray
        The index, with a dimension for each batch and each list of options.

    Notes
    -----
    Each partition gives a pair of objects the masses e (either is an outlier), s (together), t (apart) and θ
    (unknown). With Δ the difference between the partitions, the index is 1 minus the mean over pairs of

    - "jousselme": √(½(Δe² + Δs² + Δt² + Δθ² + Δθ(Δs + Δt)))
    - "belief": ½(abs(Δs) + abs(Δt) + abs(Δe))
    - "consistency": e + e′ − ee′ + st′ + ts′

    On hard partitions all three are the Rand index.

    References
    ----------
    - Denœux, Li and Sriboonchitta (2018), Evaluating and comparing soft partitions: an approach based on
      Dempster-Shafer theory.

    Examples
    --------
    >>> import softclust as sc
    >>> doubt = sc.partition([[1, 0, 0], [0, 1, 0], [0, 0, 1]], subsets=[[1, 0], [0, 1], [1, 1]])
    >>> sc.credal_rand([0, 1, 1], doubt, variant=["jousselme", "consistency"]).values.round(2).tolist()
    [0.53, 1.0]
    """
    return evaluate_single_index("credal_rand", compute_credal_rand, u, v, dim, progress, variant=variant, pairs=pairs)
