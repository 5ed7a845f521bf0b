"""Metric learning, the selection of k and the initial centres, from known labels and pairs."""

from dataclasses import replace

import numpy as np

from ...backends.base import DataBackend
from ...backends.dense import DenseBackend
from ...backends.matrix import MatrixBackend
from ...backends.scaling import FeatureScaling
from ...optimize.problem import Problem
from ...utils.validation import format_truncated_list
from ..base import BaseMethod
from ..initialization import separate_duplicate_centers
from .containers import Constraints, LabelConstraints, PairConstraints
from .objects import (
    ObjectChunks,
    compute_group_means,
    compute_group_statistics,
    find_nearest_labels,
    gather_objects,
    rescale_chunks,
)
from .parsing import ConstraintPairs, generate_cluster_names
from .problem import ConstrainedProblem, fit_kmeans_centers, passes_mcnemar_test

# Metric learning: initial centres and feature scales for constraints that conflict with the unsupervised clusters.

_MAX_LEARNING_PAIRS = 1000
_MAX_LEARNING_OBJECTS = 4096
_MAX_WHITENED_COMPONENTS = 20
_MAX_WHITENING_FEATURES = 128
_MAX_VIOLATION_FRACTION = 0.2  # Fraction of violated labels or pairs that cluster overlap alone can explain.
_METRIC_LEARNING_RESTARTS = 3
_METRIC_LEARNING_RIDGE = 0.05  # Fraction of the total variance. A few pairs can agree by chance along some direction.


def learn_start_from_pairs(problem: Problem, pair_constraints: PairConstraints, *, can_rescale: bool) -> Problem | None:
    """Return the problem with a start that violates significantly fewer pairs than k-means, or None.

    The objective cannot select the start: at its minimum, often only the linked objects change cluster.
    """
    pairs = pair_constraints.pairs.select_pairs(
        np.arange(
            0, len(pair_constraints.pairs.endpoints), len(pair_constraints.pairs.endpoints) // _MAX_LEARNING_PAIRS + 1
        )
    )
    paired_chunks = gather_objects(pair_constraints.chunks, pairs.rows)

    def find_violations(candidate: Problem) -> np.ndarray:
        centers = fit_kmeans_centers(candidate) if candidate.init is None else candidate.init
        return pairs.find_violations(
            find_nearest_labels(rescale_chunks(paired_chunks, candidate.backend.scaling), centers)
        )

    # The pairs usually agree with the data, and a few restarts show that faster than the full search.
    screening_problem = replace(problem, n_init=_METRIC_LEARNING_RESTARTS)
    baseline_violations = find_violations(screening_problem)
    if all(
        baseline_violations[kind_mask].sum() <= _MAX_VIOLATION_FRACTION * kind_mask.sum()
        for kind_mask in (pairs.is_must_link, ~pairs.is_must_link)
    ):
        return None
    if (learned_clusters := _cluster_in_learned_metric(screening_problem, pairs)) is None:
        return None
    chunks, clusters = learned_clusters
    best_problem = _initialize_from_clusters(problem, chunks, clusters)
    if can_rescale and (backend := _rescale_by_within_variance(problem.backend, chunks, clusters)):
        rescaled_problem = _initialize_from_clusters(replace(problem, backend=backend), chunks, clusters)
        if not passes_mcnemar_test(
            find_violations(best_problem), baseline=find_violations(rescaled_problem), z_threshold=1.0
        ):
            best_problem = rescaled_problem
    violations = find_violations(best_problem)
    is_better = passes_mcnemar_test(violations, baseline=baseline_violations) and passes_mcnemar_test(
        violations, baseline=find_violations(problem)
    )
    return best_problem if is_better else None


def learn_scaling_from_labels(
    problem: Problem, label_constraints: LabelConstraints, *, violations: np.ndarray
) -> Problem | None:
    """Return the problem rescaled for the classes if k-means has more `violations` than overlap explains, or None."""
    labels = label_constraints.labels
    if violations.mean() <= _MAX_VIOLATION_FRACTION or len(labels.names) == 1:
        return None
    rows = labels.rows[:: len(labels.rows) // _MAX_LEARNING_OBJECTS + 1]
    backend = _rescale_by_within_variance(
        problem.backend, gather_objects(label_constraints.chunks, rows), labels.get_classes(rows)
    )
    return None if backend is None else replace(problem, backend=backend)


def _cluster_in_learned_metric(problem: Problem, pairs: ConstraintPairs) -> tuple[ObjectChunks, np.ndarray] | None:
    """Return a sample of objects and their k-means labels in a metric that is learned from the pairs."""
    sample_rows = problem.sample.row_indices
    rows = np.union1d(pairs.rows, sample_rows[:: len(sample_rows) // _MAX_LEARNING_OBJECTS + 1])
    chunks = gather_objects([problem.backend], rows)
    whitened_points = _whiten_points(np.vstack([chunk.coordinates for chunk in chunks]))
    points = _project_on_pair_discriminants(
        whitened_points, rows.searchsorted(pairs.rows)[pairs.endpoints], pairs.is_must_link
    )
    projected_backend = DenseBackend(points, None, FeatureScaling(np.zeros(points.shape[1]), np.ones(points.shape[1])))
    if projected_backend.count_distinct(problem.k) < problem.k:
        return None
    clusters = projected_backend.find_nearest_centers(
        fit_kmeans_centers(replace(problem, backend=projected_backend))
    ).labels
    return (
        (chunks, clusters) if compute_group_statistics(chunks, clusters, problem.k).totals.any(axis=1).all() else None
    )


def _initialize_from_clusters(problem: Problem, chunks: ObjectChunks, clusters: np.ndarray) -> Problem:
    """Return the problem whose `init` is the result of k-means started from the means of `clusters`."""
    scaling = problem.backend.scaling
    totals, moments, _ = compute_group_statistics(rescale_chunks(chunks, scaling), clusters, problem.k)
    return replace(
        problem,
        init=fit_kmeans_centers(replace(problem, init=scaling.normalize_points(compute_group_means(totals, moments)))),
    )


def _rescale_by_within_variance(backend: DataBackend, chunks: ObjectChunks, clusters: np.ndarray) -> DataBackend | None:
    """Scale down features whose within-cluster variance exceeds that of the most discriminative feature.

    Spherical clusters cannot fit parallel, elongated classes: from any start, the boundary rotates until it cuts
    across them. Return None if the backend cannot be rescaled.
    """
    scaling = backend.scaling
    if not isinstance(backend, MatrixBackend) or scaling.is_cosine or backend.smoothing:
        return None
    points = np.vstack([chunk.coordinates for chunk in chunks])
    if points.shape[1] != scaling.p:  # The coordinates of wide sparse data are a projection.
        return None
    total_variances = points.var(axis=0)
    members = (points[clusters == cluster] for cluster in np.unique(clusters))
    within_variances = (
        sum(len(cluster_points) * cluster_points.var(axis=0) for cluster_points in members) / len(points)
        + _METRIC_LEARNING_RIDGE * total_variances
    )
    if not within_variances.any():
        return None
    best_feature = np.divide(
        total_variances, within_variances, out=np.zeros(scaling.p), where=within_variances > 0
    ).argmax()
    factors = np.sqrt(within_variances[best_feature] / np.maximum(within_variances, within_variances[best_feature]))
    scaling = replace(scaling, scale=scaling.scale * factors)
    variance_fractions = (
        None
        if scaling.variance_fractions is None
        else scaling.variance_fractions * factors**2 / (scaling.variance_fractions @ factors**2)
    )
    return backend.replace_scaling(
        replace(scaling, spread=backend.compute_spread(scaling) or 1.0, variance_fractions=variance_fractions)
    )


def _whiten_points(points: np.ndarray) -> np.ndarray:
    """Return the leading principal component scores, each with variance 1."""
    points = points - points.mean(axis=0)
    if (
        points.shape[1] > _MAX_WHITENING_FEATURES
    ):  # A random projection preserves the leading components and bounds the time.
        points = points @ np.random.default_rng(0).standard_normal((points.shape[1], _MAX_WHITENING_FEATURES))
    left_vectors, singular_values, _ = np.linalg.svd(points, full_matrices=False)
    component_count = int(
        np.clip(np.count_nonzero(singular_values > 1e-9 * singular_values[0]), 1, _MAX_WHITENED_COMPONENTS)
    )
    return left_vectors[:, :component_count] * np.sqrt(len(points))


def _project_on_pair_discriminants(
    whitened_points: np.ndarray, endpoints: np.ndarray, is_must_link: np.ndarray
) -> np.ndarray:
    """Project on the generalised eigenvectors of the cannot-link and must-link covariances, scaled by eigenvalue."""
    component_count = whitened_points.shape[1]
    differences = (whitened_points[endpoints[:, 0]] - whitened_points[endpoints[:, 1]]) / np.sqrt(
        2
    )  # Random pairs have variance 1.

    def estimate_covariance(pair_differences: np.ndarray) -> np.ndarray:
        """Shrink towards the identity, as if there were one additional random pair per component."""
        return (pair_differences.T @ pair_differences + component_count * np.eye(component_count)) / (
            len(pair_differences) + component_count
        ) + _METRIC_LEARNING_RIDGE * np.eye(component_count)

    within_whitening = np.linalg.inv(np.linalg.cholesky(estimate_covariance(differences[is_must_link]))).T
    ratios, directions = np.linalg.eigh(
        within_whitening.T @ estimate_covariance(differences[~is_must_link]) @ within_whitening
    )
    return whitened_points @ within_whitening @ directions * (ratios / ratios.max())


# k and the initial centres.


def select_k_with_labels(method: BaseMethod, problem: Problem, label_constraints: LabelConstraints) -> Problem:
    """Set k to the number of classes plus the number of well-separated clusters without a labelled object."""
    from ..auto_k import build_k_selection_variables, search_k_on_sample  # Deferred: its SciPy imports are slow.

    ks, scores, choice = search_k_on_sample(method, problem)
    unsupervised_k, class_count, unlabelled_cluster_count = (
        ks[choice.candidate_index],
        len(label_constraints.labels.names),
        0,
    )
    if choice.is_clear:
        unlabelled_cluster_count = unsupervised_k - len(
            np.unique(
                find_nearest_labels(label_constraints.chunks, fit_kmeans_centers(replace(problem, k=unsupervised_k)))
            )
        )
        unlabelled_cluster_count = max(
            unlabelled_cluster_count - method.robust * int(scores[choice.candidate_index].outlier_cluster_count), 0
        )
    k = class_count + unlabelled_cluster_count if class_count + unlabelled_cluster_count > 1 else unsupervised_k
    reason = f"The labels name {class_count} of the {k} clusters. Without labels: {choice.reason}"
    return replace(
        problem, k=k, extra_variables=build_k_selection_variables(dict(zip(ks, scores, strict=True)), reason)
    )


def build_constrained_problem(method: BaseMethod, problem: Problem, constraints: Constraints) -> ConstrainedProblem:
    """Return the problem with the constraints, and with a start derived from them unless the user passed `init`."""
    label_constraints, pair_constraints, has_init = (
        constraints.label_constraints,
        constraints.pair_constraints,
        problem.init is not None,
    )
    if label_constraints:
        _validate_k_for_labels(problem, label_constraints)
    baseline = _seed_constrained_problem(method, problem, constraints, has_init=has_init)
    if has_init or problem.k == 1:
        return baseline
    adapted = (
        learn_start_from_pairs(problem, pair_constraints, can_rescale=constraints.can_rescale)
        if pair_constraints and pair_constraints.weight != 0
        else None
    )
    if adapted is None and label_constraints and label_constraints.weight and constraints.can_rescale:
        adapted = learn_scaling_from_labels(problem, label_constraints, violations=baseline.kmeans_violations)
    if adapted is None:
        return baseline
    constraints = constraints.apply_scaling(adapted.backend.scaling)
    if constraints.label_constraints and adapted.init is not None:  # Order the centres by cluster name.
        names = constraints.label_constraints.match_cluster_names(adapted.init, adapted.backend)
        order = [
            names.index(name) for name in generate_cluster_names(constraints.label_constraints.labels.names, problem.k)
        ]
        adapted = replace(adapted, init=adapted.init[order])
    alternative = _seed_constrained_problem(method, adapted, constraints, has_init=False)
    is_better = baseline.seed_centers is None or passes_mcnemar_test(
        alternative.kmeans_violations, baseline=baseline.kmeans_violations
    )
    return alternative if is_better else baseline


def _seed_constrained_problem(
    method: BaseMethod, problem: Problem, constraints: Constraints, *, has_init: bool
) -> ConstrainedProblem:
    """Seed the clusters from the classes, or match the classes to `problem.init`, which is the user's if `has_init`."""
    label_constraints, pair_constraints, seed_centers = (
        constraints.label_constraints,
        constraints.pair_constraints,
        None,
    )
    if label_constraints and label_constraints.weight:
        if problem.init is None:
            names, seed_centers = (
                generate_cluster_names(label_constraints.labels.names, problem.k),
                _compute_seed_centers(method, problem, label_constraints),
            )
        elif len(problem.init_names) == problem.k and set(label_constraints.labels.names) <= set(problem.init_names):
            names = list(problem.init_names)
        else:
            names = label_constraints.match_cluster_names(problem.init, problem.backend)
        label_constraints = label_constraints.reindex_to_clusters(names)
    has_constrained_start = not has_init and (seed_centers is not None or problem.init is not None)
    # An explicit init together with an explicit link_weight selects the published algorithm.
    should_reassign_groups = not has_init or pair_constraints is None or pair_constraints.weight == "auto"
    return ConstrainedProblem.from_problem(
        problem,
        has_constrained_start=has_constrained_start,
        label_constraints=label_constraints,
        pair_constraints=pair_constraints,
        seed_centers=seed_centers,
        should_reassign_groups=should_reassign_groups,
    )


def _validate_k_for_labels(problem: Problem, label_constraints: LabelConstraints) -> None:
    k, classes, backend = problem.k, label_constraints.labels.names, problem.backend
    if k < len(classes):
        raise ValueError(
            f"k={k} is less than the {len(classes)} classes in known: {format_truncated_list(classes)}; "
            "increase k, or use None or NaN for objects without a label"
        )
    if label_constraints.label_confidence == 1 and (
        unlabelled_count := backend.n - backend.masked_count - len(label_constraints.labels.rows)
    ) < k - len(classes):
        raise ValueError(
            f"k={k} is more than the {len(classes)} classes in known, but {unlabelled_count} objects have no label; "
            "decrease k, or pass a finite known_weight"
        )


def _compute_seed_centers(method: BaseMethod, problem: Problem, label_constraints: LabelConstraints) -> np.ndarray:
    """Return the class means, plus the centres of an unconstrained fit that match no class if k is larger."""
    classes = label_constraints.labels.names
    seed_centers = dict(zip(classes, label_constraints.class_means, strict=True))
    if problem.k > len(classes):
        centers = method.solve(problem.create_subproblem(tol=1e-3)).centers
        seed_centers = (
            dict(zip(label_constraints.match_cluster_names(centers, problem.backend), centers, strict=True))
            | seed_centers
        )
    return separate_duplicate_centers(
        np.array([seed_centers[name] for name in generate_cluster_names(classes, problem.k)]), problem.backend
    )
