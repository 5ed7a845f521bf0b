"""Lloyd's algorithm with momentum and approximate passes, which approaches a k-means optimum in less time.

Where clusters overlap, Lloyd's centres drift in a constant direction for hundreds of passes. Momentum extrapolates
them along their last step. It also escapes shallow local minima, so the final objective tends to be lower.
"""

import numpy as np

from ..backends.base import DataBackend
from ..backends.dense import is_dense_in_memory
from ..backends.kernel import Kernel
from ..simd.tiles import pad_size_py
from ..utils.progress import Progress
from .rule import MembershipRule

_LLOYD_MOMENTUM = 0.95  # Fraction of the last step that is added to the new means.
_MAX_EXACT_CHECKS = 6  # Exact passes that verify convergence.
_MIN_RELATIVE_DECREASE = 1e-10  # Objective decrease / total variance; smaller values are rounding error.


def get_momentum_kernel(method: MembershipRule, backend: DataBackend, k: int) -> Kernel | None:
    """Return the kernel if it is k-means on a dense in-memory matrix, where the sums determine the objective."""
    kernel = method.kernel(k, backend.scaling) if is_dense_in_memory(backend) else None
    return kernel if kernel and kernel.accelerator and kernel.accelerator.has_approximate_pass else None


class MomentumLloyd:
    """Runs accelerated Lloyd passes on one data set. It requires a kernel from `get_momentum_kernel`."""

    def __init__(self, backend: DataBackend, kernel: Kernel, progress: Progress) -> None:
        assert kernel.accelerator and is_dense_in_memory(backend)
        approximate_pass = kernel.accelerator.create_approximate_pass(backend.view, kernel)
        assert approximate_pass
        self.backend, self.approximate_pass, self.progress = backend, approximate_pass, progress

    def run_until_convergence(self, centers: np.ndarray, *, max_iter: int) -> np.ndarray:
        """Iterate until an exact pass changes no label, resuming after each one that does. Return the centres."""
        for _ in range(_MAX_EXACT_CHECKS):
            centers = self.run_momentum_passes(centers, min_decrease=_MIN_RELATIVE_DECREASE, max_iter=max_iter)
            labels = self.approximate_pass.labels
            self.approximate_pass.run_exact_pass((centers * self.backend.scaling.kernel_scale).ravel())
            if np.array_equal(labels, self.approximate_pass.labels):
                break
        return centers

    def run_momentum_passes(self, centers: np.ndarray, *, min_decrease: float, max_iter: int) -> np.ndarray:
        """Return improved centres. Stop when a pass gains at most `min_decrease`, a fraction of the total variance."""
        scaling, (k, p) = self.backend.scaling, centers.shape
        best_centers = trial_centers = centers * scaling.kernel_scale
        best_explained_sum, momentum = -np.inf, 0.0
        for _ in range(max_iter):
            sums = self.approximate_pass(trial_centers.ravel())
            self.progress.add_steps()
            totals, moments = sums[:k], sums[k + 1 :].reshape(-1, pad_size_py(p))[:k, :p]
            means = moments * (1 / np.where(totals > 0, totals, 1))[:, None]
            means[totals <= 0] = best_centers[totals <= 0]
            means = scaling.normalize_points(means)
            # The objective of this partition at its means is a constant minus the explained sum of squares.
            explained_sum = np.einsum("jf,jf", means, moments) * (2 if scaling.is_cosine else 1)
            relative_decrease = (explained_sum - best_explained_sum) / (
                totals.sum() * (scaling.spread * scaling.kernel_scale) ** 2
            )
            if relative_decrease <= 0 and momentum:  # Overshoot: restart without momentum.
                trial_centers, momentum = best_centers, 0.0
                continue
            if relative_decrease <= min_decrease:
                return means / scaling.kernel_scale
            momentum = 0.0 if np.isinf(relative_decrease) else _LLOYD_MOMENTUM  # The first pass has no previous step.
            trial_centers = means - best_centers
            trial_centers *= momentum
            trial_centers = scaling.normalize_points(np.add(trial_centers, means, out=trial_centers))
            best_centers, best_explained_sum = means, explained_sum
        return best_centers / scaling.kernel_scale
