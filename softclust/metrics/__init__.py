"""Pairwise dissimilarities: computation from data under a metric, and validation of precomputed matrices."""

from .base import FittedMetric
from .precomputed import is_dissimilarity_table, validate_dissimilarity_matrix
from .registry import fit_metric, is_metric, restore_metric

__all__ = [
    "FittedMetric",
    "fit_metric",
    "is_dissimilarity_table",
    "is_metric",
    "restore_metric",
    "validate_dissimilarity_matrix",
]
