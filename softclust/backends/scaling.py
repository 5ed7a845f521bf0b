"""Feature scaling: the transformation of the data under which distances are computed."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..simd.views import MatrixView


@dataclass(frozen=True)
class FeatureScaling:
    """The transformation `(x - offset) * scale`, followed by normalization to unit length if `is_cosine`.

    `spread` is the typical distance of the scaled data from its mean. `dtype` is the precision of the kernels.
    """

    offset: np.ndarray
    scale: np.ndarray
    spread: float = 1.0
    is_cosine: bool = False
    dtype: np.dtype = np.dtype(np.float64)
    allows_missing: bool = False  # Whether objects with some missing values are kept instead of masked.
    is_standardized: bool = False
    variance_fractions: np.ndarray | None = None  # Each feature's fraction of the scaled variance, if known.
    has_missing: bool = False  # Whether the current objects have missing values and use partial distances.
    is_relational: bool = False  # Whether the features are landmarks, and a centre is a weight vector over them.

    @property
    def p(self) -> int:
        """The number of features."""
        return len(self.offset)

    @cached_property
    def kernel_scale(self) -> float:
        """The factor that the kernels apply to scaled data so that squares do not overflow, even in float32.

        It is a power of two near 1 / spread, so the multiplication is exact.
        """
        # The factor 1.1 keeps the result independent of rounding error when the spread is a power of two, as it is
        # for 1, 4 or 16 standardised features. Gustafson-Kessel's extrapolation depends on the result.
        return 1.0 if self.is_cosine else 2.0 ** -math.frexp(1.1 * self.spread)[1]

    @cached_property
    def feature_fractions(self) -> np.ndarray:
        """Each feature's fraction of the scaled variance, or 1 / p if that is unknown. The fractions sum to 1."""
        return (
            np.full(self.p, 1 / self.p)
            if self.variance_fractions is None
            else self.variance_fractions / self.variance_fractions.sum()
        )

    def create_view(
        self, values: np.ndarray, weights: np.ndarray | None = None, surcharges: np.ndarray | None = None
    ) -> MatrixView:
        """Return the view through which the kernels read `values`, which are unscaled."""
        values, feature_fractions = (
            values.astype(self.dtype, copy=False),
            self.feature_fractions if self.has_missing else None,
        )
        scale = self.scale * self.kernel_scale
        return MatrixView(
            values,
            weights,
            self.offset,
            scale,
            self.is_cosine,
            mask_nan=not self.has_missing,
            variance_fractions=feature_fractions,
            cost_offsets=surcharges,
        )

    def scale_points(self, points: np.ndarray) -> np.ndarray:
        # NumPy is slow along a short axis, so tall, narrow arrays are stored in column-major order.
        shifted = np.subtract(points, self.offset, order="F" if len(points) > 64 * self.p else "C")
        shifted *= self.scale
        return self.normalize_points(shifted)

    def unscale_points(self, points: np.ndarray) -> np.ndarray:
        return points / self.scale + self.offset

    def normalize_points(self, points: np.ndarray) -> np.ndarray:
        """Project scaled `points` onto the unit sphere if `is_cosine`. Otherwise return them unchanged."""
        if self.is_cosine:
            for order in (np.inf, 2):  # Dividing by the maximum norm first prevents overflow of the squares.
                norms = np.linalg.norm(points, order, axis=1, keepdims=True)
                points = points / np.where(norms > 0, norms, 1)
        return points
