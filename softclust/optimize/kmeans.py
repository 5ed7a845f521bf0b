"""The assignment and update steps of k-means, which also initializes other algorithms and selects k."""

import numpy as np

from ..acceleration.candidate_filter import KMeansAccelerator
from ..backends.block import Block
from ..backends.kernel import Kernel
from ..backends.kernels.memberships import compute_hard_memberships, update_weighted_means
from ..backends.scaling import FeatureScaling
from .rule import MembershipRule


class KMeansRule(MembershipRule):
    name = "kmeans"
    kind = "hard"
    tol = 1e-4

    def memberships(self, costs: np.ndarray, block: Block) -> np.ndarray:
        return (np.arange(costs.shape[1]) == costs.argmin(axis=1, keepdims=True)).astype(float)

    def kernel(self, k: int, scaling: FeatureScaling) -> Kernel:
        return Kernel(
            compute_memberships=compute_hard_memberships,
            update_model=update_weighted_means,
            k=k,
            weight_row_count=k + 1,
            moment_count=k,
            column_count=k,
            has_sparse_weights=True,
            accelerator=KMeansAccelerator(),
        )
