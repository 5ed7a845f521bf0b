"""The masses of objects with pairwise constraints, as in constrained ECM (Antoine, Quost, Masson and Denœux, 2012).

With f columns in the partition and a total weight n, the objective is that of R's evclust,

    (1−ξ)·J/(n·f) + ξ·(mean over cannot-links of p + mean over must-links of (1 − s)) + 2·Σ over must-links of mass(∅),

where s is the joint mass of two objects on the same singleton, and p that on intersecting subsets. Here the objective
is divided by the coefficient of J, so that the sums of the linked objects add to those of an unconstrained pass.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ...backends.base import DataBackend
from ...optimize.iteration import add_sums
from ...optimize.rule import MembershipRule
from ...optimize.state import State, SufficientStatistics
from ...partitions.focal_sets import parse_subset_matrix
from ...simd.lanes import LANES
from ...simd.memory import allocate_scratch
from ...simd.threads import choose_worker_count
from ...utils.validation import is_auto, require_memory
from ..kernels.pairwise_penalty import (
    COMPONENTS_PER_ITEM,
    CONSTRAINT_SCRATCH_ROWS,
    REPORT_MAX_CHANGE,
    REPORT_PENALTY_CHANGE,
    update_constrained_masses,
)
from .containers import LabelConstraints, PairConstraints, find_singleton_columns
from .objects import (
    clip_zero_weights,
    concatenate_chunk_weights,
    get_total_weight,
    iter_chunk_blocks,
    replace_chunk_weights,
)

# The pairwise constraint penalty, and coordinate descent on the masses with the centres fixed.

_MAX_SWEEP_CALLS = 25  # Each kernel call performs several sweeps.


class FocalSetIndicators(NamedTuple):
    """The 0/1 indicators of the focal sets that a partition's columns represent."""

    is_singleton: np.ndarray
    is_empty: np.ndarray
    intersects: np.ndarray  # Columns × columns: whether two focal sets share a cluster.


class PairwisePenalty:
    """Pairs with signed strengths: negative for a must-link, and positive for a cannot-link.

    `fixed_masses` come from labels, and are 0 for an unlabelled object; the remainder of its unit mass is free.
    `component_ids` are equal for both objects of a pair. `empty_set_penalty` is a must-link's cost per mass on ∅.
    """

    def __init__(
        self,
        endpoints: np.ndarray,
        strengths: np.ndarray,
        columns: FocalSetIndicators,
        *,
        component_ids: np.ndarray,
        fixed_masses: np.ndarray,
        empty_set_penalty: float = 0.0,
    ) -> None:
        self.endpoints, self.strengths, self.columns, self.fixed_masses, self.empty_set_penalty = (
            endpoints,
            strengths,
            columns,
            fixed_masses,
            empty_set_penalty,
        )
        self.free_fractions = 1 - fixed_masses.sum(axis=1)
        component_order = component_ids.argsort(kind="stable")
        self._components, ranks = (
            (component_order, np.append(0, np.bincount(component_ids).cumsum())),
            np.empty_like(component_order),
        )
        ranks[component_order] = np.arange(len(component_ids))
        sources, neighbors = ranks[endpoints.ravel()], endpoints[:, ::-1].ravel()
        order, edge_strengths = sources.argsort(kind="stable"), strengths.repeat(2)
        self._neighbor_offsets = np.append(0, np.bincount(sources, minlength=len(fixed_masses)).cumsum())
        self._neighbors, self._strengths = neighbors[order], edge_strengths[order]
        self._fixed_gradients = np.outer(
            empty_set_penalty * np.bincount(sources, edge_strengths < 0, len(fixed_masses)), columns.is_empty
        )
        is_labelled = self.free_fractions[neighbors] < 1
        if is_labelled.any():
            np.add.at(
                self._fixed_gradients,
                sources[is_labelled],
                self._compute_gradients(fixed_masses[neighbors[is_labelled]], edge_strengths[is_labelled]),
            )

    def _compute_gradients(self, masses: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        """Return the penalty per unit of mass on each column, given the neighbours' `masses`."""
        singleton_masses, intersecting_masses = (
            masses * self.columns.is_singleton,
            np.einsum("ia,ab->ib", masses, self.columns.intersects),
        )
        return strengths[:, None] * np.where(strengths[:, None] < 0, singleton_masses, intersecting_masses)

    def compute_total_masses(self, masses: np.ndarray) -> np.ndarray:
        """Return the objects' total masses, given the `masses` of their free fractions."""
        return self.fixed_masses + self.free_fractions[:, None] * masses

    def compute_penalties(self, masses: np.ndarray) -> np.ndarray:
        """Return each pair's penalty, which is 0 if the constraint holds with certainty."""
        first, second = self.compute_total_masses(masses)[self.endpoints.T]
        empty_set_masses = np.einsum("ia,a", first + second, self.columns.is_empty)
        must_link_terms = np.where(self.strengths < 0, self.empty_set_penalty * empty_set_masses - self.strengths, 0)
        return np.einsum("ia,ia->i", first, self._compute_gradients(second, self.strengths)) + must_link_terms

    def optimize_masses(
        self, masses: np.ndarray, costs: np.ndarray, weights: np.ndarray, m: float, *, tol: float
    ) -> float:
        """Sweep over the objects until no mass changes by more than `tol`. Return the change of the penalty."""
        item_count = -(-(len(self._components[1]) - 1) // COMPONENTS_PER_ITEM)
        worker_count, sweep_results = choose_worker_count(item_count, 64 * masses.size), np.empty((item_count, 2))
        scratch = allocate_scratch(worker_count, CONSTRAINT_SCRATCH_ROWS * masses.shape[1] // LANES + 1)
        graph = (
            *self._components,
            self._fixed_gradients,
            self._neighbor_offsets,
            self._neighbors,
            self._strengths,
            self.free_fractions,
        )
        indicators, penalty_change = (self.columns.is_singleton, self.columns.intersects), 0.0
        for _ in range(_MAX_SWEEP_CALLS):
            update_constrained_masses(
                item_count, worker_count, costs, weights, m, tol, *graph, *indicators, masses, scratch, sweep_results
            )
            penalty_change += sweep_results[:, REPORT_PENALTY_CHANGE].sum()
            if not sweep_results[:, REPORT_MAX_CHANGE].any():
                break
        return penalty_change


# Masses of the linked objects.

_AUTO_LINK_STRENGTH = 8.0  # Penalty for violating all pairs of one kind / total variance.
_COARSE_SWEEP_TOLERANCE = 0.05  # Mass change at which sweeps stop during a run.
_FINAL_SWEEP_TOLERANCE = 1e-10  # Mass change at which sweeps stop after a run.
_CANNOT_LINK_SCHEDULE = np.array([0.5, 2, 8])  # Successive cannot-link strengths / mean cost.
_PROHIBITIVE_COST_FACTOR = 1e9  # Multiple of a group's highest cost, which excludes non-singleton columns.


def _build_focal_set_indicators(method: MembershipRule, k: int) -> FocalSetIndicators:
    members = parse_subset_matrix(method.parameters["subset"])[0] if method.kind == "credal" else np.eye(k, dtype=bool)
    require_memory(9.0 * len(members) ** 2, f"pairs with {len(members):,} subsets", "use subsets='auto' or 'simple'")
    sizes = members.sum(axis=1)
    return FocalSetIndicators(
        (sizes == 1).astype(float), (sizes == 0).astype(float), (members @ members.T).astype(float)
    )


class LinkedMassSolver:
    """Optimises the linked objects' masses during one run.

    `masses` cover each object's unconstrained fraction, and are first set by `initialize_masses` or `set_masses`.
    """

    masses: np.ndarray

    def __init__(
        self,
        method: MembershipRule,
        k: int,
        pair_constraints: PairConstraints,
        label_constraints: LabelConstraints | None,
        backend: DataBackend,
    ) -> None:
        self.method, self.pairs, columns = method, pair_constraints.pairs, _build_focal_set_indicators(method, k)
        singletons, column_count = find_singleton_columns(method, k), len(columns.intersects)
        fixed_masses = np.zeros((len(self.pairs.rows), column_count))
        if label_constraints:
            clusters = label_constraints.labels.get_classes(self.pairs.rows)
            fixed_masses[clusters >= 0, singletons[clusters[clusters >= 0]]] = label_constraints.label_confidence
        n = get_total_weight(backend)
        self.total_variance = n * backend.scaling.spread**2  # The unit of the pairwise penalty.
        # The coefficients of the pair term and the ∅ term. "auto" equals ξ = ½ on data with a normalised variance.
        if is_auto(pair_constraints.weight):
            strength, empty_set_penalty = _AUTO_LINK_STRENGTH, 4 * _AUTO_LINK_STRENGTH
            self.link_weight = strength * self.total_variance / (strength * self.total_variance + n * column_count)
        else:
            self.link_weight, factor = (
                pair_constraints.weight,
                n * column_count / (1 - pair_constraints.weight) / self.total_variance,
            )
            strength, empty_set_penalty = pair_constraints.weight * factor, 2 * factor
        is_must_link = self.pairs.is_must_link
        strengths = np.where(
            is_must_link, -strength / max(is_must_link.sum(), 1), strength / max((~is_must_link).sum(), 1)
        )
        self.pair_penalty = PairwisePenalty(
            self.pairs.endpoints,
            strengths,
            columns,
            component_ids=self.pairs.component_ids,
            fixed_masses=fixed_masses,
            empty_set_penalty=empty_set_penalty,
        )
        self.blocks = list(
            iter_chunk_blocks(
                replace_chunk_weights(
                    pair_constraints.chunks,
                    concatenate_chunk_weights(pair_constraints.chunks) * self.pair_penalty.free_fractions,
                ),
                column_count,
            )
        )
        sample_weights = np.concatenate(
            [block.weights for _, block in iter_chunk_blocks(pair_constraints.chunks, column_count)]
        )
        self.sample_weights = clip_zero_weights(sample_weights) / self.total_variance

    def _compute_costs(self, state: State) -> np.ndarray:
        costs = [self.method.costs(block, state) for _, block in self.blocks]
        return np.ascontiguousarray(costs[0]) if len(costs) == 1 else np.vstack(costs)

    def _compute_unconstrained_masses(self, costs: np.ndarray) -> np.ndarray:
        """Return the masses for these costs without constraints. The methods that support pairs ignore the block."""
        return np.ascontiguousarray(self.method.memberships(costs.copy(), self.blocks[0][1]))

    def _optimize_masses(self, masses: np.ndarray, costs: np.ndarray, tol: float) -> float:
        return self.pair_penalty.optimize_masses(masses, costs, self.sample_weights, self.method.fuzzifier, tol=tol)

    def set_masses(self, masses: np.ndarray) -> None:
        self.masses = np.array(masses, float)
        self.penalty_value = self.pair_penalty.compute_penalties(self.masses).sum()

    def initialize_masses(self, state: State, *, use_groups: bool) -> None:
        costs = self._compute_costs(state)
        masses = self._compute_group_masses(costs) if use_groups else self._compute_unconstrained_masses(costs)
        self._optimize_masses(masses, costs, _COARSE_SWEEP_TOLERANCE)
        self.set_masses(masses)

    def finalize_masses(self, state: State) -> None:
        self._optimize_masses(self.masses, self._compute_costs(state), _FINAL_SWEEP_TOLERANCE)
        self.set_masses(self.masses)

    def compute_sums(self, state: State, *, update_masses: bool = True) -> SufficientStatistics:
        costs = self._compute_costs(state)
        if update_masses:
            self.penalty_value += self._optimize_masses(self.masses, costs, _COARSE_SWEEP_TOLERANCE)
        pulls, block_sums = self.method.pulls(self.masses, costs), []
        for row_slice, block in self.blocks:
            totals, moments = block.weighted_sums(pulls[row_slice])
            objective = np.einsum("i,i", block.weights, np.einsum("ia,ia->i", pulls[row_slice], costs[row_slice]))
            block_sums.append({"totals": totals, "moments": moments, "objective": objective})
        sums = reduce(add_sums, block_sums)
        return sums | {"objective": sums["objective"] + self.penalty_value * self.total_variance}

    # A sweep is coordinate descent over objects, so must-linked objects can trap each other in a poor local minimum.

    def reassign_groups(self, state: State) -> bool:
        """Reassign must-link groups as units wherever that lowers the objective. Return whether any changed."""
        costs = self._compute_costs(state)
        trial_masses = self._compute_group_masses(costs)
        self._optimize_masses(trial_masses, costs, _COARSE_SWEEP_TOLERANCE)
        if np.array_equal(trial_masses.argmax(axis=1), self.masses.argmax(axis=1)):
            return False
        current_objectives, trial_objectives = (
            self._compute_component_objectives(self.masses, costs),
            self._compute_component_objectives(trial_masses, costs),
        )
        is_better = (trial_objectives < current_objectives * (1 - 1e-3))[self.pairs.component_ids]
        if is_better.any():
            self.set_masses(np.where(is_better[:, None], trial_masses, self.masses))
        return bool(is_better.any())

    def _compute_component_objectives(self, masses: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Return the objective of each connected component of the constraint graph."""
        component_ids = self.pairs.component_ids
        losses = self.sample_weights * self.pair_penalty.free_fractions * self.method.losses(masses, costs)
        return np.bincount(component_ids, losses) + np.bincount(
            component_ids[self.pairs.endpoints[:, 0]], self.pair_penalty.compute_penalties(masses)
        )

    def _compute_group_masses(self, costs: np.ndarray) -> np.ndarray:
        """Return masses from contracting each must-link group to one object, and annealing the cannot-link strength.

        With a gradually increasing strength, the endpoint with the smaller cost increase changes cluster.
        """
        pair_penalty, group_ids, is_singleton = (
            self.pair_penalty,
            self.pairs.group_ids,
            self.pair_penalty.columns.is_singleton,
        )
        has_multiple_members = np.bincount(group_ids) > 1
        group_costs = np.column_stack([np.bincount(group_ids, column * self.sample_weights) for column in costs.T])
        fixed_masses, component_ids, is_labelled = (
            np.zeros_like(group_costs),
            np.zeros(len(group_costs), np.int64),
            pair_penalty.free_fractions < 1,
        )
        component_ids[group_ids] = self.pairs.component_ids
        fixed_masses[group_ids[is_labelled]] = pair_penalty.fixed_masses[is_labelled]
        group_costs[has_multiple_members] += (
            _PROHIBITIVE_COST_FACTOR * group_costs[has_multiple_members].max(axis=1, keepdims=True) * (1 - is_singleton)
        )
        masses, is_cannot_link = self._compute_unconstrained_masses(group_costs), ~self.pairs.is_must_link
        cannot_link_penalty = PairwisePenalty(
            group_ids[pair_penalty.endpoints[is_cannot_link]],
            pair_penalty.strengths[is_cannot_link],
            pair_penalty.columns,
            component_ids=component_ids,
            fixed_masses=fixed_masses,
        )
        if is_cannot_link.any():
            # Scaling the costs up is equivalent to weakening the penalty.
            cost_scales = (
                cannot_link_penalty.strengths[0] / max(group_costs.min(axis=1).mean(), 1e-12) / _CANNOT_LINK_SCHEDULE
            )
            for cost_scale in (*cost_scales[cost_scales > 1], 1.0):
                cannot_link_penalty.optimize_masses(
                    masses, group_costs, np.full(len(group_costs), cost_scale), self.method.fuzzifier, tol=0.5
                )
        best_columns = (cannot_link_penalty.compute_total_masses(masses)[has_multiple_members] * is_singleton).argmax(
            axis=1
        )
        masses[has_multiple_members] = np.eye(len(is_singleton))[best_columns]
        return masses[group_ids]
