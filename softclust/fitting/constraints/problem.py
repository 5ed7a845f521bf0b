"""The optimisation problem with label and pairwise constraints."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from ...backends.base import DataBackend
from ...backends.block import Block
from ...backends.kernel import Kernel
from ...backends.kernels.passes import convert_partial_moments_task
from ...backends.missing import MissingValueBackend
from ...optimize.iteration import (
    IterationCallback,
    RunResult,
    add_sums,
    run_compiled,
    run_numpy_iterations,
    select_best_run,
    unpack_model,
)
from ...optimize.kmeans import KMeansRule
from ...optimize.problem import Problem, StoppingCriteria
from ...optimize.rule import MembershipRule, get_partition_sizes
from ...optimize.runs import run_from_starts
from ...optimize.state import State, SufficientStatistics
from ...optimize.strategy import optimize
from ...simd.tiles import pad_size_py
from .containers import LabelConstraints, PairConstraints, find_singleton_columns
from .objects import (
    ObjectChunks,
    compute_group_means,
    concatenate_chunk_weights,
    find_nearest_labels,
    get_total_weight,
    iter_chunk_blocks,
    replace_chunk_weights,
)
from .pairwise_penalty import LinkedMassSolver

# The sufficient statistics that labelled objects add to a pass, with their memberships fixed to their classes.


def create_labelled_sums(
    method: MembershipRule, label_constraints: LabelConstraints, backend: DataBackend
) -> Callable[[State], SufficientStatistics]:
    """Return a function from a state to the labelled objects' sums.

    Its time is independent of the number of labels, except for ellipsoidal clusters with missing values.
    """
    if method.round_clusters:
        return _create_spherical_sums(method, label_constraints, backend)
    chunks = replace_chunk_weights(
        label_constraints.chunks,
        concatenate_chunk_weights(label_constraints.chunks) * label_constraints.label_confidence,
    )
    return _create_general_sums(method, chunks, label_constraints.labels.classes, len(label_constraints.labels.names))


def _create_spherical_sums(
    method: MembershipRule, label_constraints: LabelConstraints, backend: DataBackend
) -> Callable[[State], SufficientStatistics]:
    """Precompute the constant moments. The cost is the within-class cost plus that from class means to centres."""
    totals, moments, within_class_cost = (
        label_constraints.label_confidence * values for values in label_constraints.class_statistics
    )
    means, sqrt_totals = compute_group_means(totals, moments), np.sqrt(totals)
    (column_count,) = get_partition_sizes(method, len(means)).values()
    fixed_sums = {
        "totals": np.zeros((column_count, totals.shape[1])),
        "moments": np.zeros((column_count, moments.shape[1])),
    }
    columns = find_singleton_columns(method, len(means))
    fixed_sums["totals"][columns], fixed_sums["moments"][columns] = totals, moments
    return lambda state: (
        fixed_sums
        | {
            "objective": within_class_cost
            + backend.compute_squared_norms((state["centers"] - means) * sqrt_totals).sum()
        }
    )


def _create_general_sums(
    method: MembershipRule, chunks: ObjectChunks, clusters: np.ndarray, k: int
) -> Callable[[State], SufficientStatistics]:
    """Return a function that evaluates the method's own `sums` with fixed memberships."""
    blocks = [(clusters[row_slice], block) for row_slice, block in iter_chunk_blocks(chunks, k)]
    if all(chunk.is_complete_dense for chunk in chunks) and len(clusters) > 2 * k * chunks[0].scaling.p:
        blocks = [_compute_sigma_points([block for _, block in blocks], clusters)]
    method_block_pairs = [
        (_copy_with_fixed_memberships(method, np.eye(k)[block_clusters]), block) for block_clusters, block in blocks
    ]
    return lambda state: reduce(
        add_sums, (block_method.sums(block, state) for block_method, block in method_block_pairs)
    )


def _copy_with_fixed_memberships(method: MembershipRule, memberships: np.ndarray) -> MembershipRule:
    method_copy = copy.copy(method)
    method_copy.memberships = lambda costs, block: memberships.copy()  # type: ignore[method-assign]
    return method_copy


def _compute_sigma_points(blocks: list[Block], clusters: np.ndarray) -> tuple[np.ndarray, Block]:
    """Return class indices and 2p sigma points per class, which match the class's weight, mean and covariance.

    A cost that is quadratic in the features has the same sums on these points as on the objects.
    """
    values, weights = np.vstack([block.values for block in blocks]), np.concatenate([block.weights for block in blocks])
    p, nonempty_clusters = values.shape[1], np.flatnonzero(np.bincount(clusters, weights))
    points, point_weights = np.zeros((len(nonempty_clusters), 2 * p, p)), np.zeros((len(nonempty_clusters), 2 * p))
    for index, cluster in enumerate(nonempty_clusters):
        members, sample_weight = values[clusters == cluster], weights[clusters == cluster]
        mean = np.average(members, axis=0, weights=sample_weight)
        # The R factor of a QR factorisation is a square root of the covariance that avoids squaring the data.
        covariance_root: Any = np.linalg.qr(
            (members - mean) * np.sqrt(sample_weight * (p / sample_weight.sum()))[:, None], mode="r"
        )
        points[index], point_weights[index] = mean, sample_weight.sum() / (2 * p)
        points[index, : 2 * len(covariance_root)] += np.vstack([covariance_root, -covariance_root])
    block = Block(
        values=points.reshape(-1, p), weights=point_weights.ravel(), rows=np.zeros(point_weights.size, np.int64)
    )
    return nonempty_clusters.repeat(2 * p), block


# A compiled pass over the unconstrained objects, plus the NumPy sums of the constrained objects.


def create_constrained_pass(
    compute_extra_sums: Callable[[State], SufficientStatistics],
    method: MembershipRule,
    kernel: Kernel,
    backend: DataBackend,
) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return `backend`'s pass with the extra sums added, or None if the run must use the NumPy implementation."""
    scaling, convert_sums = backend.scaling, method.create_sums_converter(kernel, backend.scaling)
    # With missing values, the moments can be completed only after all sums are added. A sparse pass cannot defer that.
    needs_imputation = scaling.has_missing and not kernel.supports_missing
    if convert_sums is None or (needs_imputation and not isinstance(backend, MissingValueBackend)):
        return None
    unconstrained_pass = backend.create_pass(
        replace(kernel, supports_missing=True) if needs_imputation else kernel, incremental=True
    )
    width = 2 * scaling.p if scaling.has_missing else scaling.p

    def run_pass(model: np.ndarray) -> np.ndarray:
        sums, state = unconstrained_pass(model).copy(), unpack_model(method, kernel, scaling, model)
        try:
            totals, moments = convert_sums(compute_extra_sums(state), state)
        except np.linalg.LinAlgError:  # Extrapolation gave an invalid state; an infinite objective rejects it.
            sums[kernel.weight_row_count - 1] = np.inf
            return sums
        sums[: kernel.weight_row_count] += totals
        if kernel.accumulate_statistics:  # Such a kernel defines its own layout.
            sums[kernel.weight_row_count :] += moments
        else:
            sums[kernel.weight_row_count :].reshape(-1, pad_size_py(width))[: len(moments), :width] += moments
        if needs_imputation:
            convert_partial_moments_task(
                1, 1, sums, kernel.weight_row_count, kernel.moment_count, np.array(model), kernel.k, scaling.p
            )
        return sums

    return run_pass


# The problem.

LINK_MASSES = "link_masses"  # Stored with a run, because the centres alone do not determine these masses.
_MAX_GROUP_REASSIGNMENTS = 3


@dataclass(kw_only=True)
class ConstrainedProblem(Problem):
    """Labels also apply to its subproblems, which keeps the cluster order consistent. Pairs apply only to itself."""

    full_backend: DataBackend  # All objects, whereas `backend` may be a sample.
    seed_centers: np.ndarray | None = None  # Replace the search, but are not treated as the user's `init`.
    has_constrained_start: bool = (
        False  # Whether the start derives from the constraints, so that runs must stay near it.
    )
    label_constraints: LabelConstraints | None  # Its class indices are cluster indices.
    pair_constraints: PairConstraints | None
    should_reassign_groups: bool = True  # Whether must-link groups are also reassigned as units.

    @classmethod
    def from_problem(
        cls,
        problem: Problem,
        *,
        seed_centers: np.ndarray | None,
        has_constrained_start: bool,
        label_constraints: LabelConstraints | None,
        pair_constraints: PairConstraints | None,
        should_reassign_groups: bool,
    ) -> Self:
        return cls(
            **{field.name: getattr(problem, field.name) for field in fields(Problem)},
            full_backend=problem.backend,
            seed_centers=seed_centers,
            has_constrained_start=has_constrained_start,
            label_constraints=label_constraints,
            pair_constraints=pair_constraints,
            should_reassign_groups=should_reassign_groups,
        )

    def create_subproblem(self, backend: DataBackend | None = None, *, tol: float | None = None) -> Self:
        return replace(super().create_subproblem(backend, tol=tol), pair_constraints=None)

    @property
    def has_active_constraints(self) -> bool:
        """Whether the labels or the pairs have a nonzero weight."""
        return any(
            constraints and constraints.weight != 0 for constraints in (self.label_constraints, self.pair_constraints)
        )

    def create_label_sums(self, method: MembershipRule) -> Callable[[State], SufficientStatistics] | None:
        if not self.label_constraints or self.label_constraints.weight == 0:
            return None
        return create_labelled_sums(method, self.label_constraints, self.full_backend)

    def create_link_solver(self, method: MembershipRule) -> LinkedMassSolver | None:
        if not self.pair_constraints or self.pair_constraints.weight == 0:
            return None
        return LinkedMassSolver(method, self.k, self.pair_constraints, self.label_constraints, self.full_backend)

    @cached_property
    def fit_backend(self) -> DataBackend:
        """The objects of the final run, each weighted by its unconstrained fraction."""
        if not self.has_active_constraints:
            return super().fit_backend
        backend, free_fractions = super().fit_backend, np.ones(self.full_backend.full_backend.n)
        if self.label_constraints:
            free_fractions[self.label_constraints.labels.rows] = 1 - self.label_constraints.label_confidence
        if self.pair_constraints and self.pair_constraints.weight != 0:
            free_fractions[self.pair_constraints.pairs.rows] = 0
        free_fractions = (
            free_fractions if backend is self.full_backend.full_backend else free_fractions[backend.row_indices]
        )
        return backend.replace_weights(free_fractions if backend.weights is None else backend.weights * free_fractions)

    def find_violations(self, centers: np.ndarray) -> np.ndarray:
        """Return a mask of the labels and pairs that nearest-centre assignment violates."""
        label_constraints, pair_constraints, violations = (
            self.label_constraints,
            self.pair_constraints,
            [np.zeros(0, bool)],
        )
        if label_constraints and label_constraints.weight != 0:
            violations.append(
                find_nearest_labels(label_constraints.chunks, centers) != label_constraints.labels.classes
            )
        if pair_constraints and pair_constraints.weight != 0:
            violations.append(
                pair_constraints.pairs.find_violations(find_nearest_labels(pair_constraints.chunks, centers))
            )
        return np.concatenate(violations)

    @cached_property
    def kmeans_violations(self) -> np.ndarray:
        return self.find_violations(fit_kmeans_centers(self))

    @property
    def initial_centers(self) -> np.ndarray | None:
        return self.seed_centers if self.init is None and self.has_active_constraints else self.init

    @property
    def relaxation(self) -> Problem | None:
        return self.create_subproblem(tol=1e-3) if self.has_active_constraints else None

    def run_constrained(
        self,
        method: MembershipRule,
        initial_state: State,
        stopping: StoppingCriteria,
        callback: IterationCallback | None,
    ) -> RunResult:
        compute_label_sums, link_solver = self.create_label_sums(method), self.create_link_solver(method)
        # Scale the constrained objects' sums by the sample's fraction of the total weight.
        sample_fraction = get_total_weight(super().fit_backend) / get_total_weight(self.full_backend)

        def compute_constraint_sums(state: State) -> SufficientStatistics:
            constraint_sums = add_sums(
                compute_label_sums(state) if compute_label_sums else {},
                link_solver.compute_sums(state) if link_solver else {},
            )
            return (
                constraint_sums
                if sample_fraction == 1
                else {name: sample_fraction * values for name, values in constraint_sums.items()}
            )

        if link_solver is None:
            return self._run_with_extra_sums(method, initial_state, compute_constraint_sums, stopping, callback)
        callback_with_masses = (
            None if callback is None else lambda state: callback(state | {LINK_MASSES: link_solver.masses})
        )
        link_solver.initialize_masses(initial_state, use_groups=self.should_reassign_groups)
        run = self._run_with_extra_sums(method, initial_state, compute_constraint_sums, stopping, callback_with_masses)
        for _ in range(_MAX_GROUP_REASSIGNMENTS if self.should_reassign_groups else 0):
            if run.pass_count >= stopping.max_iter or not link_solver.reassign_groups(run.state):
                break
            continuation = self._run_with_extra_sums(
                method,
                run.state,
                compute_constraint_sums,
                stopping._replace(max_iter=stopping.max_iter - run.pass_count),
                callback_with_masses,
            )
            run = replace(
                continuation, pass_count=run.pass_count + continuation.pass_count, initial_state=initial_state
            )
        link_solver.finalize_masses(run.state)
        return replace(run, extra_variables={LINK_MASSES: (("linked_object", "column"), link_solver.masses)})

    def _run_with_extra_sums(
        self,
        method: MembershipRule,
        initial_state: State,
        compute_extra_sums: Callable[[State], SufficientStatistics],
        stopping: StoppingCriteria,
        callback: IterationCallback | None,
    ) -> RunResult:
        kernel = method.kernel(self.k, self.backend.scaling)
        if kernel and (run_pass := create_constrained_pass(compute_extra_sums, method, kernel, self.fit_backend)):
            starts = initial_state["centers"][None]
            return run_compiled(
                method, kernel, self.fit_backend, starts, initial_state, stopping, self.progress, callback, run_pass
            )
        return run_numpy_iterations(
            method, self.fit_backend, initial_state, stopping, self.progress, callback, compute_extra_sums
        )


@run_from_starts.register
def _run_from_constrained_starts(
    problem: ConstrainedProblem,
    method: MembershipRule,
    starts: np.ndarray,
    state: State,
    *,
    backend: DataBackend | None = None,
    stopping: StoppingCriteria | None = None,
    callback: IterationCallback | None = None,
) -> RunResult:
    if backend not in (None, problem.backend) or not problem.has_active_constraints:
        run_unconstrained = run_from_starts.dispatch(Problem)
        return run_unconstrained(problem, method, starts, state, backend=backend, stopping=stopping, callback=callback)
    stopping = stopping or problem.stopping
    runs = [problem.run_constrained(method, state | {"centers": centers}, stopping, callback) for centers in starts]
    return select_best_run(runs, stopping)


def fit_kmeans_centers(problem: Problem) -> np.ndarray:
    return optimize(problem.create_subproblem(tol=0.001), KMeansRule()).centers


def passes_mcnemar_test(violations: np.ndarray, *, baseline: np.ndarray, z_threshold: float = 2.0) -> bool:
    """Return whether there are fewer `violations` than in `baseline`, by McNemar's test at `z_threshold`."""
    fixed_count, introduced_count = np.count_nonzero(baseline & ~violations), np.count_nonzero(violations & ~baseline)
    return bool(fixed_count - introduced_count > z_threshold * np.sqrt(fixed_count + introduced_count))


def has_drifted_from_constraints(problem: Problem, run: RunResult) -> bool:
    """Return whether a soft run has reverted to the unsupervised optimum, although constrained k-means does not.

    Only the constrained objects then follow the constraints. A lower fuzzifier prevents this.
    """
    if not (isinstance(problem, ConstrainedProblem) and problem.has_constrained_start):
        return False
    # A false positive only lowers the fuzzifier, so a low threshold suffices.
    return passes_mcnemar_test(
        problem.kmeans_violations, baseline=problem.find_violations(run.centers), z_threshold=1.0
    )
