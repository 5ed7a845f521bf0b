"""Automatic algorithm selection by normalized cut and BIC: `cluster`, which also selects k if it is "auto"."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from math import nan
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from ..algorithms.fcm import FuzzyCMeans
from ..algorithms.kmeans import KMeans
from ..algorithms.spectral import Spectral
from ..backends.base import DataBackend
from ..backends.dense import DenseBackend
from ..backends.scaling import FeatureScaling
from ..data.table import ResultFields, Table
from ..fitting import driver
from ..fitting.auto_k import build_k_selection_variables, search_k_on_sample, warn_no_clusters
from ..fitting.base import BaseMethod
from ..fitting.dense_regions import MIN_NEIGHBOR_GRAPH_SIZE, format_regions_reason, has_dense_regions
from ..fitting.preparation import preprocess_table, read_fit_input, split_role_columns
from ..fitting.result import Solution, build_fit_variables, build_result_dataset
from ..fitting.separation import (
    STRONG_DIP_Z_SCORE,
    compute_separation_scores,
    get_normalized_coordinates,
    is_fully_separated,
)
from ..fitting.settings import AFFINITY, Auto, Metric, Settings, add_shared_docstring
from ..optimize.problem import Problem
from ..optimize.state import unscale_state
from ..partitions.labels import compute_mean_jaccard
from ..utils.progress import Progress
from ..utils.validation import is_auto, to_python_scalar
from .candidates import CandidateEvaluator, select_best_mixture, select_candidate

# Selection of k for clusters of arbitrary shape.
#
# The search of `k="auto"` assumes compact clusters. The dense regions of a spanning tree correct its result where it
# splits a ring or a band, and a Gaussian mixture corrects it where it merges parallel elongated clusters.

_MAX_ADDED_COMPONENTS = 6  # Maximum increase of k. Each step costs two more mixture fits.
_MIN_LARGE_BIC_GAIN = 0.05  # BIC decrease per object above which any positive density dip suffices.


class KEstimate(NamedTuple):
    k: int
    extra_variables: ResultFields


class _ExtraComponentEvidence(NamedTuple):
    has_large_bic_gain: bool
    has_density_dips: bool


def estimate_cluster_count(evaluator: CandidateEvaluator) -> KEstimate:
    embedded_from = evaluator.sample if evaluator.sample.scaling.is_relational else None
    ks, scores, (best_index, is_clear, reason) = search_k_on_sample(
        KMeans(), _build_k_search_problem(evaluator), embedded_from
    )
    scores_by_k, k = dict(zip(ks, scores, strict=True)), ks[best_index]

    region_count = evaluator.neighborhood.count_regions()
    # The compact segments of a ring may also have density dips between them, but they are not Gaussian.
    if region_count and not (
        is_clear and is_fully_separated(scores_by_k[k]) and (region_count == k or _has_fitting_mixture(evaluator, k))
    ):
        k, is_clear, reason = region_count, True, format_regions_reason(region_count)
    for _ in range(_MAX_ADDED_COMPONENTS):
        if not (extra_component := _evaluate_extra_component(evaluator, k)):
            break
        if extra_component.has_density_dips:
            is_clear, reason = True, f"The objects lie like {k + 1} Gaussians, and thin out between any two."
        elif extra_component.has_large_bic_gain and not is_clear:  # The current k has no support either.
            reason = f"The data shows no clear clusters, but lies like {k + 1} Gaussians that run into each other."
        else:
            break
        k += 1

    if k not in scores_by_k:
        scores_by_k[k] = compute_separation_scores(
            get_normalized_coordinates(evaluator.sample),
            evaluator.sample.weights,
            evaluator.evaluate_fcm(k).labels,
            sample=evaluator.sample,
        )
    if not is_clear:
        warn_no_clusters(reason)
    return KEstimate(k, build_k_selection_variables(scores_by_k, reason))


def _build_k_search_problem(evaluator: CandidateEvaluator) -> Problem:
    """Return the problem on which k is searched, with dissimilarities replaced by embedded coordinates.

    On curves the search reaches a high k, and each pass over dissimilarities would take O(n²) time.
    """
    if not evaluator.sample.scaling.is_relational:
        return replace(evaluator.problem, backend=evaluator.sample)
    points = get_normalized_coordinates(evaluator.sample)
    scaling = FeatureScaling(offset=np.zeros(points.shape[1]), scale=np.ones(points.shape[1]))
    return replace(
        evaluator.problem, backend=DenseBackend(np.ascontiguousarray(points), evaluator.sample.weights, scaling)
    )


def _has_fitting_mixture(evaluator: CandidateEvaluator, k: int) -> bool:
    return any(mixture.is_good_fit for mixture in evaluator.evaluate_mixtures(k))


def _evaluate_extra_component(evaluator: CandidateEvaluator, k: int) -> _ExtraComponentEvidence | None:
    """Return the evidence for k + 1 Gaussians, or None unless BIC prefers them and they fit the data.

    BIC alone would also add a component for a heavy tail or for a corner of a uniform box.
    """
    current_mixture, larger_mixture = (
        select_best_mixture(evaluator.evaluate_mixtures(k)),
        select_best_mixture(evaluator.evaluate_mixtures(k + 1)),
    )
    if not (
        current_mixture
        and larger_mixture
        and larger_mixture.bic < current_mixture.bic
        and _has_fitting_mixture(evaluator, k + 1)
    ):
        return None
    scores = compute_separation_scores(
        _compute_whitened_points(evaluator.neighborhood.points, larger_mixture.labels),
        evaluator.sample.weights,
        larger_mixture.labels,
    )
    if scores.outlier_cluster_count or scores.cluster_count <= k:
        return None
    has_large_bic_gain = larger_mixture.bic < current_mixture.bic - _MIN_LARGE_BIC_GAIN
    has_density_dips = (
        scores.dip_z_score > 0
        if has_large_bic_gain
        else is_fully_separated(scores) and scores.dip_z_score >= STRONG_DIP_Z_SCORE
    )
    return _ExtraComponentEvidence(has_large_bic_gain=has_large_bic_gain, has_density_dips=has_density_dips)


def _compute_whitened_points(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whiten `points` by the pooled within-cluster covariance, so that density dips lie between the centres."""
    residuals = np.vstack(
        [points[labels == label] - points[labels == label].mean(axis=0) for label in np.unique(labels)]
    )
    eigenvalues, eigenvectors = np.linalg.eigh(residuals.T @ residuals / len(points))
    return points @ eigenvectors / np.sqrt(eigenvalues.clip(0) + 1e-9)


# The function `cluster`.

_MIN_CANDIDATE_OBJECTS_PER_CLUSTER = 5
_CANDIDATE_SCORE_NAMES = ("cut", "bic", "misfit", "agreement")
_STANDARDIZATION_REASON = "The columns were standardised, since the widest would otherwise dominate the distances."


def _build_candidate_variables(scores: Mapping[str, Sequence[float]], reason: str) -> ResultFields:
    """Return the fit variables that record the selection. `scores` maps each candidate's name to its score values."""
    columns = np.array(list(scores.values()), float).T
    variables: ResultFields = {"algorithm_reason": ((), reason), "candidate": (("candidate",), np.array(list(scores)))}
    return variables | {
        f"candidate_{name}": (("candidate",), values)
        for name, values in zip(_CANDIDATE_SCORE_NAMES, columns, strict=True)
    }


def _solve_single_candidate(method: BaseMethod, problem: Problem, reason: str) -> tuple[Problem, Solution]:
    """Solve `problem` with `method`, and record why it was the only candidate."""
    variables = _build_candidate_variables(
        {method.name: (nan, nan, nan, 1.0)}, f"{method.name} was the only candidate, since {reason}."
    )
    return replace(problem, extra_variables=problem.extra_variables | variables), driver.solve_problem(
        method, problem, history=False
    )


def _solve_best_candidate(evaluator: CandidateEvaluator, problem: Problem) -> tuple[Problem, Solution]:
    """Select the best candidate, record all candidates' scores, and return its solution for all objects."""
    candidates = evaluator.evaluate_all(problem.k)
    selected, reason = select_candidate(candidates, evaluator.neighborhood)
    scores = {
        candidate.name: (
            candidate.cut,
            candidate.bic,
            candidate.misfit,
            compute_mean_jaccard(candidate.labels, selected.labels),
        )
        for candidate in candidates
    }
    problem = replace(problem, extra_variables=problem.extra_variables | _build_candidate_variables(scores, reason))
    if (run := selected.final_run) is None:
        return problem, driver.solve_problem(selected.method, problem, history=False)
    state = unscale_state(run.method.state_dims, run.state, problem.backend.scaling)
    return problem, Solution(run.method, state, run.pass_count, run.converged, run.extra_variables)


def _select_and_solve(
    table: Table, backend: DataBackend, k: int | Auto, settings: Settings, progress: Progress
) -> tuple[Problem, Solution]:
    def build_method_problem(method: BaseMethod, k: int | Auto) -> Problem:
        return driver.build_problem(method, table, backend, k, settings, progress)

    fcm = FuzzyCMeans()
    if settings.metric == AFFINITY:
        return _solve_single_candidate(Spectral(), build_method_problem(Spectral(), k), "no other takes affinities")
    is_auto_k = is_auto(to_python_scalar(k))
    problem = build_method_problem(fcm, 1 if is_auto_k else k)
    evaluator = CandidateEvaluator(problem)
    if evaluator.sample.n < MIN_NEIGHBOR_GRAPH_SIZE or evaluator.sample.count_distinct(2) < 2:
        return _solve_single_candidate(
            fcm, build_method_problem(fcm, k), "too few objects differ to show the clusters' shapes"
        )

    if is_auto_k:
        k, variables = estimate_cluster_count(evaluator)
        problem = replace(build_method_problem(fcm, k), extra_variables=variables)
        if problem.sample is not evaluator.problem.sample:  # A large k needs a larger sample.
            evaluator = CandidateEvaluator(problem)
    if problem.k == 1:
        return _solve_single_candidate(fcm, problem, "all algorithms agree on one cluster")
    if evaluator.sample.n < _MIN_CANDIDATE_OBJECTS_PER_CLUSTER * problem.k:
        return _solve_single_candidate(fcm, problem, "the clusters have too few objects to show their shapes")
    return _solve_best_candidate(evaluator, problem)


@add_shared_docstring
def cluster(
    data: Any,
    k: int | Auto = "auto",
    *,
    seed: int | None = 0,
    weights: Any = None,
    feature_weights: Any = None,
    standardize: bool | Auto = "auto",
    missing: Literal["keep", "drop"] = "keep",
    categorical: bool | Sequence[Hashable] = False,
    metric: Metric = None,
    feature_dim: Any = None,
    features: Any = None,
    progress: bool | Auto = "auto",
) -> xr.Dataset:
    """Cluster the data with the most suitable of `fcm`, `gmm` and `spectral`.

    The result is that algorithm's ordinary fit, with fuzzy memberships. It also contains an explanation,
    `algorithm_reason`, and along the dimension `candidate` the scores `candidate_cut`, `candidate_bic`,
    `candidate_misfit` and `candidate_agreement`.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features, or a matrix of dissimilarities or affinities with that `metric`.
    k : int or "auto"
        The number of clusters. "auto" selects it, and stores the scores and an explanation, `k_reason`, in the fit.

    Notes
    -----
    The candidates are scored on the 15-nearest-neighbour graph of a sample of up to 16,384 objects. A candidate's
    normalized cut is the mean, over its clusters, of (weight of the edges that leave it) / (weight of all its edges).
    The mixture with the lowest BIC is selected if it passes a goodness-of-fit check. Otherwise a candidate that matches
    k well-separated dense regions is selected, and otherwise the one with the lowest cut, where `spectral` must lead by
    a margin. A simpler candidate with the same clusters then replaces it. docs/which.md has the full rules.

    Unlike the other functions, with `standardize="auto"` this one may also standardise an array: when a few
    high-variance columns show no clusters, and dominate others that are not noise. The fit's `standardize` and
    `algorithm_reason` record this.

    References
    ----------
    - Shi and Malik (2000), Normalized cuts and image segmentation.

    Examples
    --------
    >>> import numpy as np
    >>> import softclust as sc
    >>> angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    >>> ring = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> fit = sc.cluster(np.vstack([ring, 3 * ring]))
    >>> fit.algorithm.item(), fit.k.item()
    ('spectral', 2)
    """
    data, settings = split_role_columns(data, Settings.from_arguments(locals()))
    table = read_fit_input(data, settings)
    # Mixtures need double precision.
    table, backend = preprocess_table(table, settings, float32=False, has_clusters=has_dense_regions)
    with Progress(settings.progress, "cluster", "passes") as progress_bar:
        problem, solution = _select_and_solve(table, backend, k, settings, progress_bar)
    if backend.scaling.is_standardized and is_auto(standardize) and not table.has_column_units:
        reason = f"{problem.extra_variables['algorithm_reason'][1]} {_STANDARDIZATION_REASON}"
        problem = replace(problem, extra_variables=problem.extra_variables | {"algorithm_reason": ((), reason)})
    driver.warn_if_not_converged([solution], [problem])
    return build_result_dataset(build_fit_variables(solution, problem, table, settings), table, table.features.coords)
