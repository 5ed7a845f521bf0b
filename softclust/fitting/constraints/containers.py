"""The label and pairwise constraints of one fit, with their objects extracted from its backend."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...backends.base import DataBackend
from ...backends.scaling import FeatureScaling
from ...data.table import Axis
from ...optimize.rule import MembershipRule
from ...partitions.focal_sets import format_subset_label
from ...utils.validation import format_truncated_list, is_auto, warn_excluded
from ..settings import Settings
from .objects import (
    GroupStatistics,
    ObjectChunks,
    clip_zero_weights,
    compute_group_means,
    compute_group_statistics,
    concatenate_chunk_rows,
    concatenate_chunk_weights,
    gather_objects,
    replace_chunk_weights,
    rescale_chunks,
)
from .parsing import ConstraintPairs, KnownLabels, generate_cluster_names, read_constraint_pairs, read_known_labels


@dataclass(frozen=True)
class LabelConstraints:
    """The labelled objects.

    With weight α, a fraction α/(1+α) of each object is fixed to its class, and the remainder is unconstrained.
    For fuzzy c-means with m = 2, this is a rearrangement of the objective of Pedrycz and Waletzky (1997).
    """

    labels: KnownLabels
    chunks: ObjectChunks
    weight: float
    class_statistics: GroupStatistics

    @property
    def label_confidence(self) -> float:
        return 1.0 if self.weight == math.inf else self.weight / (1 + self.weight)

    @cached_property
    def class_means(self) -> np.ndarray:
        """The class means, as valid centres."""
        class_statistics = self.class_statistics
        if not class_statistics.totals.any(axis=1).all():
            chunks = replace_chunk_weights(self.chunks, clip_zero_weights(concatenate_chunk_weights(self.chunks)))
            class_statistics = compute_group_statistics(chunks, self.labels.classes, len(self.labels.names))
        return self.chunks[0].scaling.normalize_points(
            compute_group_means(class_statistics.totals, class_statistics.moments)
        )

    def reindex_to_clusters(self, names: list[Any]) -> Self:
        """Return a copy whose class indices refer to the clusters with these `names`."""
        cluster_indices = np.array([names.index(name) for name in self.labels.names])
        totals, moments = (np.zeros((len(names), values.shape[1])) for values in self.class_statistics[:2])
        totals[cluster_indices], moments[cluster_indices] = self.class_statistics[:2]
        labels = KnownLabels(self.labels.rows, cluster_indices[self.labels.classes], names)
        return replace(
            self, labels=labels, class_statistics=GroupStatistics(totals, moments, self.class_statistics.within_cost)
        )

    def match_cluster_names(self, centers: np.ndarray, backend: DataBackend) -> list[Any]:
        """Return a name for each centre, by minimum-cost matching of the class means to the centres."""
        from scipy.optimize import linear_sum_assignment  # Deferred: slow to import.

        classes, k = self.labels.names, len(centers)
        separations = backend.compute_separations(np.vstack([centers, self.class_means]))[k:, :k]
        class_by_cluster = dict(zip(linear_sum_assignment(separations)[1].tolist(), classes, strict=True))
        unused_names = (name for name in generate_cluster_names(classes, k) if name not in classes)
        return [class_by_cluster[index] if index in class_by_cluster else next(unused_names) for index in range(k)]


@dataclass(frozen=True)
class PairConstraints:
    """The objects in must-link or cannot-link pairs."""

    pairs: ConstraintPairs
    chunks: ObjectChunks
    weight: Any  # The penalty weight ξ, or "auto".


@dataclass(frozen=True)
class Constraints:
    label_constraints: LabelConstraints | None
    pair_constraints: PairConstraints | None
    can_rescale: bool  # False if the user passed feature_weights.

    def apply_scaling(self, scaling: FeatureScaling) -> Self:
        label_constraints, pair_constraints = self.label_constraints, self.pair_constraints
        if label_constraints:
            chunks, labels = rescale_chunks(label_constraints.chunks, scaling), label_constraints.labels
            label_constraints = replace(
                label_constraints,
                chunks=chunks,
                class_statistics=compute_group_statistics(chunks, labels.classes, len(labels.names)),
            )
        if pair_constraints:
            pair_constraints = replace(pair_constraints, chunks=rescale_chunks(pair_constraints.chunks, scaling))
        return replace(self, label_constraints=label_constraints, pair_constraints=pair_constraints)


def find_singleton_columns(method: MembershipRule, k: int) -> np.ndarray:
    """Return the partition column of each cluster's singleton set."""
    if method.kind != "credal":
        return np.arange(k)
    subset_labels, singleton_labels = (
        list(method.parameters["subset"]),
        [format_subset_label([cluster]) for cluster in range(k)],
    )
    if missing_labels := [label for label in singleton_labels if label not in subset_labels]:
        raise ValueError(
            f"labels and pairs require a singleton subset for each cluster, but subsets lacks {format_truncated_list(missing_labels)}"
        )
    return np.array([subset_labels.index(label) for label in singleton_labels])


def _gather_constrained_objects(
    backend: DataBackend, rows: np.ndarray, objects: Axis, description: str
) -> ObjectChunks:
    chunks = gather_objects([backend], rows)
    if sum(chunk.n for chunk in chunks) < len(rows):
        excluded_names = format_truncated_list(
            map(objects.get_label, np.setdiff1d(rows, concatenate_chunk_rows(chunks)))
        )
        if backend.full_backend is not backend:
            raise ValueError(
                f"{description} must be among the {backend.n:,} landmarks that represent data of this size, but {excluded_names} are "
                "not; fit a subset of the data that contains them, and predict the rest"
            )
        warn_excluded(f"{description} are not used for objects that are excluded from the fit: {excluded_names}")
    return chunks


def _build_label_constraints(labels: KnownLabels, backend: DataBackend, objects: Axis, weight: Any) -> LabelConstraints:
    chunks = _gather_constrained_objects(backend, labels.rows, objects, "known labels")
    if len(rows := concatenate_chunk_rows(chunks)) < len(labels.rows):
        labels = KnownLabels(rows, labels.get_classes(rows), labels.names)
        if excluded_classes := [
            labels.names[index] for index in np.setdiff1d(np.arange(len(labels.names)), labels.classes)
        ]:
            raise ValueError(
                f"every object that known labels {format_truncated_list(excluded_classes)} is excluded from the fit by missing values"
            )
    class_statistics = compute_group_statistics(chunks, labels.classes, len(labels.names))
    return LabelConstraints(labels, chunks, math.inf if is_auto(weight) else weight, class_statistics)


def _build_pair_constraints(
    pairs: ConstraintPairs, backend: DataBackend, objects: Axis, weight: Any
) -> PairConstraints | None:
    chunks = _gather_constrained_objects(backend, pairs.rows, objects, "pairs")
    if len(rows := concatenate_chunk_rows(chunks)) < len(pairs.rows):
        pairs = pairs.select_pairs(np.isin(pairs.rows, rows)[pairs.endpoints].all(axis=1))
        chunks = gather_objects(chunks, pairs.rows)
    return PairConstraints(pairs, chunks, weight) if chunks else None


def read_constraints(settings: Settings, objects: Axis, backend: DataBackend) -> Constraints | None:
    """Parse the constraints in `settings`. Return None if there are none."""
    labels = read_known_labels(settings.known, objects)
    pairs = read_constraint_pairs(settings.must_link, settings.cannot_link, objects, labels)
    label_constraints = _build_label_constraints(labels, backend, objects, settings.known_weight) if labels else None
    pair_constraints = _build_pair_constraints(pairs, backend, objects, settings.link_weight) if pairs else None
    return (
        Constraints(label_constraints, pair_constraints, can_rescale=settings.feature_weights is None)
        if label_constraints or pair_constraints
        else None
    )
