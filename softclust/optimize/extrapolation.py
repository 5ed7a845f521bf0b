"""L-BFGS acceleration (Liu and Nocedal, 1989), which replaces SQUAREM for soft methods with many centres.

SQUAREM has a single step length, which suits few slowly converging directions. Many overlapping clusters have many
such directions, and the recent steps estimate the curvature along them. The gradient needs no extra pass: for a centre
that is the mean of objects with total weight T, it is −T times the fixed-point step.
"""

from collections import deque

import numpy as np

from ..backends.base import DataBackend
from ..backends.kernel import Kernel
from ..backends.restarts import MAX_PARALLEL_RESTART_WORK

_LBFGS_MEMORY_SIZE = 5  # Curvature pairs.
_MIN_LBFGS_CENTERS = 24
_MIN_LBFGS_OBJECTS_PER_CENTER = 16  # With fewer objects, an L-BFGS step takes longer than a pass.


def should_use_lbfgs(kernel: Kernel, backend: DataBackend) -> bool:
    """Return whether the state consists of many weighted means and a pass is slow."""
    has_only_means = (
        kernel.is_monotone and kernel.moment_count == kernel.k and not (kernel.extra_state_size or kernel.prepare_model)
    )
    is_k_in_range = _MIN_LBFGS_CENTERS <= kernel.k <= backend.n / _MIN_LBFGS_OBJECTS_PER_CENTER
    return (
        has_only_means
        and is_k_in_range
        and backend.is_complete_dense
        and kernel.estimate_work(backend.n, backend.scaling.p) > MAX_PARALLEL_RESTART_WORK
    )


def _compute_frobenius_product(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.einsum("jf,jf", a, b))


class LBFGSHistory:
    """The recent curvature pairs of one run."""

    def __init__(self) -> None:
        self.previous_iterate: tuple[np.ndarray, np.ndarray] | None = None  # The centres and their gradient.
        self.curvature_pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_LBFGS_MEMORY_SIZE)

    def compute_step(self, centers: np.ndarray, fixed_point_step: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Record this iterate, and return the quasi-Newton step from the two-loop recursion."""
        gradient = -totals[:, None] * fixed_point_step
        if self.previous_iterate:
            displacement, gradient_change = centers - self.previous_iterate[0], gradient - self.previous_iterate[1]
            if (
                curvature := _compute_frobenius_product(displacement, gradient_change)
            ) > 0:  # Skip pairs without positive curvature.
                self.curvature_pairs.append((displacement, gradient_change, curvature))
        self.previous_iterate = centers, gradient
        if not self.curvature_pairs:
            return fixed_point_step
        step, alphas = -gradient, []
        for displacement, gradient_change, curvature in reversed(self.curvature_pairs):
            alphas.append(_compute_frobenius_product(displacement, step) / curvature)
            step -= alphas[-1] * gradient_change
        inverse_totals = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
        _, gradient_change, curvature = self.curvature_pairs[-1]
        step *= inverse_totals[:, None] * (
            curvature / np.einsum("jf,jf,j", gradient_change, gradient_change, inverse_totals)
        )
        for displacement, gradient_change, curvature in self.curvature_pairs:
            step += (alphas.pop() - _compute_frobenius_product(gradient_change, step) / curvature) * displacement
        return step
