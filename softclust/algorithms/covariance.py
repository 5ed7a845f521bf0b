"""Covariance estimation and Mahalanobis distances, shared by `gk`, `gmm` and `gath_geva`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..backends.base import DataBackend
from ..backends.block import Block
from ..backends.kernel import Kernel
from ..backends.trimming import GROSS_OUTLIER_COST_RATIO
from ..optimize.problem import Problem
from ..optimize.state import State, SufficientStatistics
from ..simd.linalg import compute_dot, compute_gram, compute_weighted_quantile
from ..utils.validation import TooLargeError
from .kernels import elliptic
from .kernels.elliptic_missing import (
    compute_partial_elliptic_memberships,
    count_cluster_rows,
    count_partial_elliptic_scratch_rows,
    prepare_precisions,
    update_partial_elliptic_model,
)

MAX_COVARIANCE_FEATURES = 1000  # The covariances need k·p² values.
COVARIANCE_RIDGE = 1e-8  # Fraction of each variance that is added to it, to bound the condition number.
_MAX_MISSING_KERNEL_ROWS = (
    2**16
)  # The missing-value kernel needs one row per feature pair. Above this row count, NumPy is used.
MIN_OBJECTS_PER_FEATURE = 5  # Per cluster. With fewer objects, a search finds spurious near-singular clusters.
COVARIANCE_STATE_DIMS = {"centers": ("cluster", "feature"), "covariances": ("cluster", "feature_row", "feature_column")}


def validate_covariance_size(algorithm_name: str, problem: Problem) -> None:
    if (p := problem.n_features) > MAX_COVARIANCE_FEATURES:
        size_text = f"{8 * problem.k * p * p // 10**6:,} MB"
        raise TooLargeError(
            f"{algorithm_name} takes at most {MAX_COVARIANCE_FEATURES} features, got {p}, whose covariances need {size_text}; use fcm"
        )


def require_positive_definite(covariances: np.ndarray) -> None:
    standard_deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2).clip(0))
    if standard_deviations.all():
        correlations = covariances / standard_deviations[:, :, None] / standard_deviations[:, None, :]
        # Rounding to float32 may leave the smallest eigenvalue just below 0, which the kernel clamps.
        if np.allclose(correlations, correlations.mT, atol=1e-6) and np.linalg.eigvalsh(correlations).min() > -1e-5:
            return
    raise ValueError("covariances must be symmetric and positive definite")


def compute_overall_covariance(problem: Problem) -> np.ndarray:
    """Return the covariance of all objects. A constant feature gets a typical variance, to keep it invertible."""
    sample = problem.sample
    weight_fractions = sample.sample_weight / sample.sample_weight.sum()
    covariance = compute_gram(
        (sample.coordinates - compute_dot(weight_fractions, sample.coordinates)) * np.sqrt(weight_fractions)[:, None]
    )
    variances = covariance.diagonal()
    return covariance + np.diag(np.where(variances > 0, COVARIANCE_RIDGE * variances, sample.scaling.kernel_scale**-2))


def compute_mahalanobis_costs(block: Block, state: State) -> np.ndarray:
    """Return the squared Mahalanobis distances (x − v)ᵀ S⁻¹ (x − v), as objects × clusters."""
    return np.column_stack(list(map(block.mahalanobis, state["centers"], state["covariances"])))


def compute_cluster_scatters(block: Block, state: State, pulls: np.ndarray) -> SufficientStatistics:
    scatters = map(block.scatter, state["centers"], state["covariances"], pulls.T)
    totals, shifts, products = map(np.array, zip(*scatters, strict=True))
    return {"totals": totals[:, None], "shifts": shifts, "products": products}


def update_means_and_covariances(sums: SufficientStatistics, state: State) -> State:
    """Return each cluster's mean and covariance from `compute_cluster_scatters`. One of zero weight is unchanged."""
    centers, covariances = state["centers"].copy(), state["covariances"].copy()
    for j in np.flatnonzero(sums["totals"]):
        shift = sums["shifts"][j] / sums["totals"][j]
        centers[j] += shift
        covariances[j] = sums["products"][j] / sums["totals"][j] - np.outer(shift, shift)
    return {"centers": centers, "covariances": covariances}


def regularize_covariance(
    covariance: np.ndarray, *, ridge: float, variance_floors: np.ndarray, shrinkage: float
) -> np.ndarray:
    """Scale the variances by 1 + `ridge`, add `variance_floors`, and shrink towards a multiple of the identity."""
    covariance = covariance.copy()
    np.fill_diagonal(covariance, (1 + ridge) * np.abs(covariance.diagonal()) + variance_floors)
    spherical_target = covariance.diagonal().mean() * np.eye(len(covariance))
    return (1 - shrinkage) * covariance + shrinkage * spherical_target


def create_elliptic_kernel(k: int, p: int, params: np.ndarray) -> Kernel | None:
    """Return the kernel for `params` from `pack_elliptic_params`, or None if it would need too many rows."""
    is_diagonal, has_missing = bool(params[elliptic.PARAM_IS_DIAGONAL]), bool(params[elliptic.PARAM_HAS_MISSING])
    kernel = Kernel(
        compute_memberships=elliptic.compute_elliptic_memberships,
        accumulate_statistics=elliptic.accumulate_elliptic_statistics,
        update_model=elliptic.update_elliptic_model,
        prepare_model=elliptic.prepare_whiteners,
        params=params,
        k=k,
        weight_row_count=k + 1,
        moment_count=k,
        statistic_count=elliptic.get_elliptic_statistics_size(k, p, is_diagonal=is_diagonal),
        column_count=k,
        scratch_row_count=p,
        extra_state_size=elliptic.get_elliptic_state_size(k, p),
        derived_size=elliptic.get_elliptic_derived_size(k, p),
        is_monotone=True,
        reads_features=True,
        supports_missing=has_missing,
    )
    if is_diagonal or not has_missing:
        return kernel
    if (row_count := k * count_cluster_rows(p) + 1) > _MAX_MISSING_KERNEL_ROWS:
        return None
    return replace(
        kernel,
        compute_memberships=compute_partial_elliptic_memberships,
        accumulate_statistics=None,
        update_model=update_partial_elliptic_model,
        prepare_model=prepare_precisions,
        weight_row_count=row_count,
        moment_count=0,
        statistic_count=0,
        scratch_row_count=count_partial_elliptic_scratch_rows(k=k, p=p),
        derived_size=kernel.derived_size + k * p * p + p,
    )


def to_elliptic_kernel_sums(
    kernel: Kernel, kernel_scale: float, sums: SufficientStatistics, state: State
) -> tuple[np.ndarray, np.ndarray]:
    """Convert the scatter sums and the objective to the kernel's layout of totals and moments."""
    totals, shifts, products = sums["totals"], sums["shifts"] * kernel_scale, sums["products"] * kernel_scale**2
    objective, p = sums["objective"] * kernel_scale**2, shifts.shape[1]
    if not kernel.accumulate_statistics:
        rows, columns = np.tril_indices(p)
        return np.append(np.hstack([totals, shifts, products[:, rows, columns]]), objective), np.zeros((0, 2 * p))
    moments = elliptic.pack_elliptic_statistics(
        shifts, products, is_diagonal=bool(kernel.params[elliptic.PARAM_IS_DIAGONAL])
    )
    return np.append(totals, objective), moments


# Selection of covariance shrinkage by leave-one-out likelihood (Hoffbeck and Landgrebe, 1996).

SHRINKAGE_CANDIDATES = np.array([1, 0.75, 0.5, 0.3, 0.15, 0.05, 0.01, 0.001, 0])
_MIN_LEAVE_ONE_OUT_SIZE = 3  # Objects that a cluster needs to have a variance after one is left out.
MIN_LOG_LIKELIHOOD_GAIN = 0.1  # Smallest relevant gain in log-likelihood per object.


class ShrinkageScore(NamedTuple):
    shrinkage: float  # The candidate with the highest leave-one-out likelihood.
    losses: np.ndarray  # Each object's negative log-likelihood at that shrinkage.


def compute_quantization_variances(sample: DataBackend) -> np.ndarray:
    """Return each feature's quantization variance, step² / 12, where step is the smallest difference of its values."""
    differences = np.diff(np.sort(sample.coordinates, axis=0), axis=0)
    step_sizes = np.where(differences > 1e-9 * differences.sum(axis=0), differences, np.inf).min(axis=0, initial=np.inf)
    return np.where(np.isfinite(step_sizes), step_sizes**2 / 12, 0)


class LeaveOneOutScorer:
    """Scores a partition by the leave-one-out likelihood of one Gaussian per cluster.

    Duplicates are left out together, so a weight of 3 is equivalent to 3 copies, and the weights' scale has no effect.
    """

    def __init__(self, sample: DataBackend) -> None:
        values, self.first_indices, inverse_indices = np.unique(
            sample.coordinates, axis=0, return_index=True, return_inverse=True
        )
        self.weight_fractions = np.bincount(inverse_indices.ravel(), sample.sample_weight) / sample.sample_weight.sum()
        quantization_variances = compute_quantization_variances(sample) * sample.scaling.kernel_scale**2
        self.distinct_points, self.quantization_variances = (
            values[:, quantization_variances > 0] * sample.scaling.kernel_scale,
            quantization_variances[quantization_variances > 0],
        )

    def score_partition(self, labels: np.ndarray) -> ShrinkageScore:
        """Return the best shrinkage and its losses, given a label for each object of the sample."""
        return self._select_best_score(self._compute_losses(labels))

    def select_shrinkage(self, labels: np.ndarray) -> float:
        """Return the best shrinkage, or 0 if its gain is at most `MIN_LOG_LIKELIHOOD_GAIN`."""
        losses = self._compute_losses(labels)
        best_score = self._select_best_score(losses)
        return (
            best_score.shrinkage
            if self.compute_gain(best_score, baseline=ShrinkageScore(0.0, losses[:, -1])) > MIN_LOG_LIKELIHOOD_GAIN
            else 0.0
        )

    def _compute_losses(self, labels: np.ndarray) -> np.ndarray:
        labels = labels[self.first_indices]
        losses = np.zeros((len(labels), len(SHRINKAGE_CANDIDATES)))
        for cluster in np.unique(labels) if self.distinct_points.size else ():
            is_member = labels == cluster
            losses[is_member] = (
                self._compute_cluster_losses(is_member)
                if is_member.sum() >= _MIN_LEAVE_ONE_OUT_SIZE
                else self._compute_fallback_losses(is_member)[:, None]
            )
        return losses

    def _select_best_score(self, losses: np.ndarray) -> ShrinkageScore:
        best_index = (self.weight_fractions[:, None] * losses).sum(axis=0).argmin()
        return ShrinkageScore(float(SHRINKAGE_CANDIDATES[best_index]), losses[:, best_index])

    def compute_gain(self, score: ShrinkageScore, *, baseline: ShrinkageScore) -> float:
        return float(compute_dot(self.weight_fractions, baseline.losses - score.losses))

    def is_significantly_better(self, score: ShrinkageScore, *, baseline: ShrinkageScore) -> bool:
        """Return whether the gain over `baseline` exceeds `MIN_LOG_LIKELIHOOD_GAIN` by two standard errors."""
        gain = self.compute_gain(score, baseline=baseline)
        standard_error = np.sqrt(compute_dot(self.weight_fractions**2, (baseline.losses - score.losses - gain) ** 2))
        return bool(gain > MIN_LOG_LIKELIHOOD_GAIN + 2 * standard_error)

    def _compute_cluster_losses(self, is_member: np.ndarray) -> np.ndarray:
        """Return each member's leave-one-out negative log-likelihood, as objects × shrinkages."""
        cluster_fraction = self.weight_fractions[is_member].sum()
        weight_fractions = self.weight_fractions[is_member] / cluster_fraction
        offsets = self.distinct_points[is_member] - compute_dot(weight_fractions, self.distinct_points[is_member])
        variances, eigenvectors = np.linalg.eigh(
            compute_gram(offsets * np.sqrt(weight_fractions)[:, None]) + np.diag(self.quantization_variances)
        )
        variances = variances.clip(1e-12 * variances.max())
        shrunk_variances = np.outer(variances, 1 - SHRINKAGE_CANDIDATES) + variances.mean() * SHRINKAGE_CANDIDATES
        squared_distances = (offsets @ eigenvectors) ** 2 @ (1 / shrunk_variances)
        quantization_terms = (
            self.quantization_variances @ eigenvectors**2 @ (1 / shrunk_variances)
        )  # Expected squared distance due to quantization.
        # Leaving one object out is a rank-one update of the covariance.
        remaining_fractions = (1 - weight_fractions).clip(1e-12)[:, None]
        determinant_ratios = (
            1 - (1 - SHRINKAGE_CANDIDATES) * squared_distances * weight_fractions[:, None] / remaining_fractions
        ).clip(1e-12)
        log_determinants = (
            np.log(shrunk_variances).sum(axis=0)
            + np.log(determinant_ratios)
            - len(variances) * np.log(remaining_fractions)
        )
        return (
            log_determinants + squared_distances / determinant_ratios / remaining_fractions + quantization_terms
        ) / 2 - np.log(cluster_fraction)

    def _compute_fallback_losses(self, is_member: np.ndarray) -> np.ndarray:
        """Return the losses of a cluster that is too small, under one spherical Gaussian fitted to all objects."""
        squared_distances = (
            (self.distinct_points - compute_dot(self.weight_fractions, self.distinct_points)) ** 2
        ).sum(axis=1) + self.quantization_variances.sum()
        p = len(self.quantization_variances)
        variance = compute_dot(self.weight_fractions, squared_distances) / p
        return (p * np.log(variance) + squared_distances[is_member] / variance) / 2 - np.log(
            self.weight_fractions[is_member].sum()
        )


# Covariance regularization for Gaussians, whose likelihood is unbounded when a covariance becomes singular.


GAUSSIAN_RIDGE = 1e-10  # Fraction of each variance that is added to it, to bound the condition number.
_MIN_RELATIVE_VARIANCE = (
    1e-20  # Variance / squared spread; smaller values are rounding error or belong to a feature of weight 0.
)


class CovarianceRegularizer(NamedTuple):
    """Terms added to each cluster's variances: the quantization variance, and the scatter of one pseudo-observation."""

    min_variances: np.ndarray  # Just large enough to make a singular covariance invertible.
    quantization_variances: np.ndarray
    typical_variances: np.ndarray  # Within-cluster variance of each feature.
    object_fraction: float  # Fraction of the total weight that one object has.

    @property
    def variance_floors(self) -> np.ndarray:
        return self.min_variances + self.quantization_variances

    def compute_added_variances(self, weight_fraction: float) -> np.ndarray:
        """Return the variances to add for a cluster with `weight_fraction` of the total weight."""
        return self.variance_floors + self.typical_variances * self.object_fraction / (
            weight_fraction + self.object_fraction
        )

    def to_minimal(self) -> "CovarianceRegularizer":
        """Return a copy with only `min_variances`, which does not affect a well-determined covariance."""
        return self._replace(
            quantization_variances=np.zeros_like(self.min_variances),
            typical_variances=np.zeros_like(self.min_variances),
        )


def create_minimal_regularizer(centers: np.ndarray, problem: Problem) -> CovarianceRegularizer:
    """Return a regularizer that only ensures invertibility, scaled to the variances around `centers`."""
    typical_variances = _compute_typical_variances(centers, problem)
    min_variances, zeros = (
        GAUSSIAN_RIDGE * np.where(typical_variances > 0, typical_variances, problem.spread**2),
        np.zeros(len(typical_variances)),
    )
    return CovarianceRegularizer(
        min_variances=min_variances, quantization_variances=zeros, typical_variances=zeros, object_fraction=1.0
    )


def create_search_regularizer(centers: np.ndarray, problem: Problem, *, distinct_count: int) -> CovarianceRegularizer:
    """Return the regularizer for a search. It counts distinct objects, so a weight of 3 is equivalent to 3 copies."""
    typical_variances, sample = _compute_typical_variances(centers, problem), problem.sample
    regularizer = create_minimal_regularizer(centers, problem)._replace(
        object_fraction=sample.n / (distinct_count * problem.backend.active_count)
    )
    # If every object coincides with a centre, the clusters are points and get no quantization variance.
    return (
        regularizer._replace(
            quantization_variances=compute_quantization_variances(sample), typical_variances=typical_variances
        )
        if typical_variances.any()
        else regularizer
    )


def _compute_typical_variances(centers: np.ndarray, problem: Problem) -> np.ndarray:
    """Return each feature's variance around the nearest centre, excluding gross outliers."""
    sample, variance_threshold = problem.sample, _MIN_RELATIVE_VARIANCE * problem.spread**2
    labels, costs, _ = sample.find_nearest_centers(centers)
    median_cost = compute_weighted_quantile(costs, sample.sample_weight, 0.5)
    sample_weight = (
        sample.sample_weight * (costs <= GROSS_OUTLIER_COST_RATIO * median_cost)
        if median_cost > variance_threshold
        else sample.sample_weight
    )
    variances = compute_dot(sample_weight / sample_weight.sum(), (sample.coordinates - centers[labels]) ** 2)
    return np.where(variances > variance_threshold, variances, 0.0)
