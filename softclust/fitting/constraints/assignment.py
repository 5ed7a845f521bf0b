"""The final pass of a constrained fit: the constrained objects' memberships, cluster names and violated pairs."""

from typing import Any

import numpy as np
import xarray as xr

from ...backends.base import DataBackend
from ...backends.kernel import PassResults
from ...data.table import Axis, ResultFields, Table, to_label_array
from ...optimize.assignment import Assigner
from ...optimize.problem import Problem
from ...optimize.rule import AssignmentRule, MembershipRule
from ...optimize.state import State
from ...partitions.focal_sets import format_subset_label, parse_subset_label
from ...partitions.labels import rename_labels
from .containers import find_singleton_columns
from .objects import ObjectChunks, concatenate_chunk_weights, locate_rows_in_chunk, replace_chunk_weights
from .problem import LINK_MASSES, ConstrainedProblem

LINK_COORDINATES = ("link_kind", "link_first", "link_second")


def create_assigner(problem: Problem, method: AssignmentRule, state: State, backend: DataBackend) -> Assigner:
    """Return the assigner for this type of problem. `state` includes LINK_MASSES if the run recorded them."""
    if isinstance(problem, ConstrainedProblem):
        assert isinstance(method, MembershipRule)  # No other algorithm takes constraints.
        return ConstrainedAssigner(problem, method, state, backend)
    return Assigner(method, state, backend)


class _MembershipOverrides:
    """Overwrites the constrained objects' memberships and labels. Dask workers receive only this, not the problem."""

    def __init__(self) -> None:
        # Each entry holds sorted rows, their memberships and their labels.
        self.overrides: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def __call__(self, chunk: DataBackend, results: PassResults) -> None:
        for rows, memberships, labels in self.overrides:
            row_indices, chunk_indices = locate_rows_in_chunk(rows, chunk)
            results.labels[chunk_indices] = labels[row_indices]
            results.columns[chunk_indices] = memberships[row_indices, : results.columns.shape[1]]


class ConstrainedAssigner(Assigner):
    method: MembershipRule

    def __init__(self, problem: ConstrainedProblem, method: MembershipRule, state: State, backend: DataBackend) -> None:
        super().__init__(method, state, backend)
        self.problem, self.link_solver, self.postprocess = (
            problem,
            problem.create_link_solver(method),
            _MembershipOverrides(),
        )
        self.objective_correction = 0.0  # Added to the unconstrained objective.
        label_constraints, pair_constraints = problem.label_constraints, problem.pair_constraints
        if label_constraints and (compute_label_sums := problem.create_label_sums(method)):
            memberships, _, unconstrained_objective = self._assign_unconstrained(label_constraints.chunks)
            self.objective_correction += (
                compute_label_sums(state)["objective"] - label_constraints.label_confidence * unconstrained_objective
            )
            self.postprocess.overrides.append((label_constraints.labels.rows, *self._blend_memberships(memberships)))
        if pair_constraints and self.link_solver:
            self.link_solver.set_masses(self._validate_link_masses(state.get(LINK_MASSES)))
            free_chunks = replace_chunk_weights(
                pair_constraints.chunks,
                concatenate_chunk_weights(pair_constraints.chunks) * self.link_solver.pair_penalty.free_fractions,
            )
            self.objective_correction += (
                self.link_solver.compute_sums(state, update_masses=False)["objective"]
                - self._assign_unconstrained(free_chunks)[2]
            )
            masses = self.link_solver.pair_penalty.compute_total_masses(self.link_solver.masses)
            self.link_labels = method.labels(masses, -self.link_solver.pair_penalty.fixed_masses)
            self.postprocess.overrides.append((pair_constraints.pairs.rows, masses, self.link_labels))
        elif pair_constraints:
            self.link_labels = np.concatenate([self.compute_labels(chunk) for chunk in pair_constraints.chunks])

    def _validate_link_masses(self, masses: Any) -> np.ndarray:
        assert self.link_solver is not None
        if np.shape(masses) != self.link_solver.pair_penalty.fixed_masses.shape:
            raise ValueError("the masses of the linked objects do not match the pairs; if from a checkpoint, delete it")
        return masses

    def _assign_unconstrained(self, chunks: ObjectChunks) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the memberships, labels and objective of these objects without constraints."""
        results = [self.compute_raw_results(chunk) for chunk in chunks]
        objective = sum(
            Assigner.compute_objective(self, chunk, result.totals)
            for chunk, result in zip(chunks, results, strict=True)
        )
        return (
            np.vstack([result.columns for result in results]),
            np.concatenate([result.labels for result in results]),
            objective,
        )

    def _blend_memberships(self, memberships: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the labelled objects' memberships and labels, given their unconstrained memberships."""
        assert self.problem.label_constraints is not None
        clusters, label_confidence = (
            self.problem.label_constraints.labels.classes,
            self.problem.label_constraints.label_confidence,
        )
        one_hot = np.eye(self.output_width).take(find_singleton_columns(self.method, self.problem.k)[clusters], axis=0)
        blended = (
            one_hot if label_confidence == 1 else label_confidence * one_hot + (1 - label_confidence) * memberships
        )
        labels = clusters if label_confidence >= 0.5 else self.method.labels(blended, -one_hot)
        return np.eye(self.output_width)[labels] if self.method.kind == "hard" else blended, labels

    def compute_objective(self, backend: DataBackend, totals: np.ndarray | None = None) -> float:
        return super().compute_objective(backend, totals) + float(self.objective_correction)

    def finalize_variables(self, variables: ResultFields, table: Table) -> ResultFields:
        label_constraints, pair_constraints, objects = (
            self.problem.label_constraints,
            self.problem.pair_constraints,
            table.objects,
        )
        constraint_variables: ResultFields = {}
        if label_constraints:
            constraint_variables |= {
                "known": _create_mask_variable(objects, label_constraints.labels.rows),
                "known_weight": ((), label_constraints.weight),
            }
            # Labels with zero weight did not affect the fit, and only name the clusters.
            centers = self.state["centers"]
            constraint_variables |= _rename_cluster_variables(
                variables,
                label_constraints.labels.names
                if label_constraints.weight
                else label_constraints.match_cluster_names(centers, self.problem.backend),
            )
        if pair_constraints:
            first, second = pair_constraints.pairs.rows[pair_constraints.pairs.endpoints.T]
            constraint_variables |= {
                "linked": _create_mask_variable(objects, pair_constraints.pairs.rows),
                "broken": (("link",), pair_constraints.pairs.find_violations(self.link_labels)),
                "link_kind": (("link",), np.where(pair_constraints.pairs.is_must_link, "must", "cannot")),
                "link_first": (("link",), _get_storable_names(objects, first)),
                "link_second": (("link",), _get_storable_names(objects, second)),
                "link_weight": ((), self.link_solver.link_weight if self.link_solver else 0.0),
            }
        return variables | constraint_variables


def _create_mask_variable(objects: Axis, rows: np.ndarray) -> tuple[Any, ...]:
    """Return a boolean variable over the objects that is true at `rows`."""
    mask = np.zeros(objects.size, bool)
    mask[rows] = True
    return objects.dims, mask.reshape(objects.shape), objects.attrs


def _rename_cluster_variables(variables: ResultFields, names: list[Any]) -> ResultFields:
    """Return the variables that change when the clusters are renamed to `names`."""
    if names == list(range(len(names))):
        return {}
    dims, labels, attrs = variables["labels"]
    labels = rename_labels(xr.DataArray(labels, dims=dims), dict(enumerate(names))).data
    renamed_variables: ResultFields = {
        "labels": (dims, labels, attrs),
        "cluster": (("cluster",), to_label_array(names)),
    }
    if "subset" in variables:
        subset_members = (parse_subset_label(str(label)) for label in variables["subset"][1])
        renamed_variables["subset"] = (
            ("subset",),
            [format_subset_label(names[cluster] for cluster in subset) for subset in subset_members],
        )
    return renamed_variables


def _get_storable_names(objects: Axis, rows: np.ndarray) -> np.ndarray:
    """Return the names of the objects at `rows`. Tuples become strings, since files cannot store them."""
    index = objects.get_index(objects.dims[0])
    if len(objects.dims) > 1 or (index is not None and index.nlevels > 1):
        return np.array([str(objects.get_label(row)) for row in rows])
    return rows if index is None else index.take(rows).to_numpy()
