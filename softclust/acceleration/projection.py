"""Projection of high-dimensional data onto its principal components, where the search for centres is much cheaper."""

from typing import NamedTuple

import numpy as np

from ..backends.base import DataBackend
from ..backends.dense import DenseBackend, is_dense_in_memory
from ..backends.kernels.quantization import ERROR_BOUND, RESIDUAL_NORM
from ..backends.quantization import get_quantized_vectors, get_quantizer, has_memory_for_quantization
from ..backends.scaling import FeatureScaling

# Residual norm / its median; a larger ratio marks an object that lies outside the subspace.
_MAX_RESIDUAL_NORM_RATIO = 3.0


class PrincipalSubspace(NamedTuple):
    """Projected data. Costs in `backend` equal the original costs for centres in `origin` + span(`components`)."""

    backend: DenseBackend
    origin: np.ndarray
    components: np.ndarray

    def project_centers(self, centers: np.ndarray) -> np.ndarray:
        return np.einsum("jf,df->jd", centers - self.origin, self.components)

    def reconstruct_centers(self, centers: np.ndarray) -> np.ndarray:
        return self.origin + np.einsum("jd,df->jf", centers, self.components)


def project_to_principal_subspace(backend: DataBackend) -> PrincipalSubspace | None:
    """Return the projected data, or None unless it is dense, has dominant components and has similar residual norms."""
    if not is_dense_in_memory(backend):
        return None
    quantizer = get_quantizer(backend.view)
    if not (
        quantizer.is_projected
        and has_memory_for_quantization(backend.view, extra_bytes_per_object=8 * quantizer.coordinate_count)
    ):
        return None
    quantized, coordinates = get_quantized_vectors(backend.view)
    errors, residual_norms = quantized[:, ERROR_BOUND], quantized[:, RESIDUAL_NORM]
    is_masked = np.isnan(errors)
    unmasked_residual_norms = residual_norms[~is_masked]
    # A rare cluster may lie outside the subspace, and would then be visible only in the original features.
    if np.isinf(errors).any() or unmasked_residual_norms.max() > _MAX_RESIDUAL_NORM_RATIO * np.median(
        unmasked_residual_norms[:: len(unmasked_residual_norms) // 1024 + 1]
    ):
        return None
    if is_masked.any():
        coordinates = np.where(is_masked[:, None], np.float32(np.nan), coordinates)
    cost_offsets = residual_norms**2 + (0 if backend.surcharges is None else backend.surcharges)
    scale = np.full(
        quantizer.coordinate_count, 1 / backend.scaling.kernel_scale
    )  # Quantized vectors are in the kernels' unit.
    scaling = FeatureScaling(np.zeros(quantizer.coordinate_count), scale, backend.scaling.spread, dtype=quantized.dtype)
    cost_offsets *= (scaling.kernel_scale / backend.scaling.kernel_scale) ** 2
    return PrincipalSubspace(
        backend=DenseBackend(coordinates, backend.weights, scaling, backend.rows, cost_offsets),
        origin=quantizer.origin[: backend.scaling.p].astype(float) / backend.scaling.kernel_scale,
        components=quantizer.components,
    )
