"""Landmark dissimilarities, and the compiled products and passes over them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ..data.table import ResultFields
from ..metrics import FittedMetric
from ..simd.jit import FLOAT64
from ..simd.lanes import LANES
from ..simd.linalg import multiply_matrices
from ..simd.memory import allocate_scratch
from ..simd.threads import WORK_PER_CALL, choose_worker_count
from ..simd.tiles import pad_size_py
from ..utils.progress import Progress
from .kernel import Kernel, get_pass_plan
from .kernels import iteration
from .kernels import relational as kernels
from .scaling import FeatureScaling

# Compiled products with a symmetric dissimilarity matrix, and the kernel passes built on them.

# Bounds on the partial sums of a product: their count, the rows per two of them, and their total number of values.
_MAX_PRODUCT_PARTS, _ROWS_PER_PART_PAIR, _MAX_PARTIAL_SUM_VALUES = 16, 1024, 2**23


def _create_relational_descriptor(n: int, matrix: np.ndarray | None = None) -> np.ndarray:
    descriptor = np.zeros(1, kernels.RELATIONAL_DTYPE)
    descriptor["n"], descriptor["strip_count"] = n, -(-n // LANES)
    if matrix is not None:
        descriptor["matrix"] = matrix.ctypes.data
    return descriptor


def _pad_to_strips(rows: np.ndarray, height: int) -> np.ndarray:
    """Return `rows` zero-padded to `height` rows and to a whole number of strips."""
    padded = np.zeros((height, -(-rows.shape[1] // LANES) * LANES))
    padded[: len(rows), : rows.shape[1]] = rows
    return padded


def multiply_symmetric(weights: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return `weights @ matrix` for a symmetric, C-contiguous float64 `matrix` with a zero diagonal."""
    (k, n), height = weights.shape, pad_size_py(len(weights))
    strip_count = -(-n // LANES)
    strip_weights = allocate_scratch(1, height * strip_count, zero_fill=False)[0]
    strip_weights.reshape(strip_count, height, LANES)[...] = (
        _pad_to_strips(weights, height).reshape(height, strip_count, LANES).swapaxes(0, 1)
    )
    # Each part has its own sums. The part count depends only on the shape, so the thread count changes no result.
    part_count = max(
        1, min(_MAX_PRODUCT_PARTS, 2 * (n // _ROWS_PER_PART_PAIR), _MAX_PARTIAL_SUM_VALUES // (height * n))
    )
    sums = allocate_scratch(1, part_count * height * strip_count).reshape(part_count, -1)
    worker_count, call_count = choose_worker_count(part_count, k * n * n), int(k * n * n / (4 * WORK_PER_CALL)) + 1
    descriptor, scratch = (
        _create_relational_descriptor(n, matrix),
        allocate_scratch(worker_count, kernels.count_tile_scratch_rows(k)),
    )
    for call in range(call_count):
        kernels.multiply_symmetric_bands(
            part_count,
            worker_count,
            descriptor,
            strip_weights,
            k,
            call * part_count,
            call_count * part_count,
            scratch,
            sums,
        )
    return np.add.reduce(sums).reshape(height, -1)[:k, :n]


class RelationalPass:
    """A kernel prepared for some objects. `columns` are their landmark indices, if they contribute to the centres."""

    def __init__(
        self, kernel: Kernel, scaling: FeatureScaling, sample_weight: np.ndarray, columns: np.ndarray | None = None
    ) -> None:
        if kernel.reads_features:
            raise ValueError("this algorithm reads the features of objects, but the data is dissimilarities; use fcm")
        self.kernel, self.p, self.n = kernel, scaling.p, len(sample_weight)
        self.params, self.run_template = (
            np.array(kernel.params),
            get_pass_plan(kernel, 0, scaling.p, FLOAT64).run_template,
        )
        self.scratch_rows = kernels.count_rule_scratch_rows(
            kernel.k, kernel.weight_row_count, kernel.column_count + 1 + kernel.scratch_row_count
        )
        self.descriptor = descriptor = _create_relational_descriptor(self.n)
        self._buffers = {
            "weights": _pad_to_strips(sample_weight[None], 1)
        }  # Keeps the arrays alive while the descriptor holds their addresses.
        if columns is not None:
            self._buffers["landmark_indices"] = np.ascontiguousarray(columns, np.int64)
        for name, array in self._buffers.items():
            descriptor[name] = array.ctypes.data
        descriptor["p"], descriptor["relational_hook"] = (
            scaling.p,
            kernel.apply_separations.get_address() if kernel.apply_separations else 0,
        )
        descriptor["weight_unit"], descriptor["cost_unit"] = (
            scaling.scale[0] * scaling.kernel_scale,
            scaling.kernel_scale**2,
        )

    def apply_kernel(
        self, model: np.ndarray, products: np.ndarray, center_products: np.ndarray, sums: np.ndarray, *, final: bool
    ) -> np.ndarray:
        """Add the objects' contributions to `sums`. If `final`, return each object's result columns and label."""
        out = np.empty((self.n if final else 0, self.kernel.column_count + 1))
        kernel_args = self.descriptor, self.run_template, self.params, np.array(model, float)
        products, center_products = _pad_to_strips(products, len(products)), np.ascontiguousarray(center_products)
        kernels.apply_relational_rule_task(
            1, 1, *kernel_args, products, center_products, final, allocate_scratch(1, self.scratch_rows), sums, out
        )
        return out

    def run_parallel_restarts(
        self, matrix: np.ndarray, models: np.ndarray, runs: np.ndarray, progress: Progress
    ) -> np.ndarray:
        """Iterate `runs` to termination. `matrix` is among these objects, which must carry all the centres' weight."""
        k, descriptor = self.kernel.k, self.descriptor.copy()
        descriptor["matrix"] = matrix.ctypes.data
        # Multiply-adds for one pass of every run.
        work = len(runs) * (k * (self.n**2 + 64 * self.p) + 8 * self.n * self.kernel.weight_row_count)
        worker_count = choose_worker_count(len(runs), 10 * work)
        scratch_rows = kernels.count_run_scratch_rows(k, int(descriptor["strip_count"][0])) + max(
            kernels.count_tile_scratch_rows(k), self.scratch_rows
        )
        scratch, histories = (
            allocate_scratch(worker_count, scratch_rows),
            np.empty((len(runs), iteration.HISTORY_LENGTH * models.shape[1])),
        )
        sums, pass_limit = np.empty((len(runs), self.kernel.get_sums_size(self.p))), 0
        while (runs["status"] <= iteration.STATUS_RUNNING).any():
            pass_limit, previous_passes = pass_limit + int(WORK_PER_CALL / work) + 1, runs["pass_count"].sum()
            kernels.iterate_relational_runs(
                len(runs), worker_count, descriptor, runs, self.params, models, histories, pass_limit, scratch, sums
            )
            progress.add_steps(int(runs["pass_count"].sum() - previous_passes))
        return sums


# Landmark storage.


LANDMARK = "landmark"  # The name of a fit's dimension.
CENTER_PRODUCTS_VARIABLE = (
    "center_dissimilarities"  # The name of the fit's variable that `StoredLandmarkProducts` uses.
)
_LANDMARK_CHUNK_VALUES = 2**20  # Dissimilarities in memory at a time.


class Landmarks(Protocol):
    def compute_products(self, weights: np.ndarray) -> np.ndarray:
        """Return `weights @ D`, where D is the dissimilarity matrix of the landmarks."""


@dataclass(frozen=True)
class LandmarkMatrix:
    """Landmarks whose dissimilarity matrix is in memory, as it is during fitting."""

    matrix: np.ndarray

    def compute_products(self, weights: np.ndarray) -> np.ndarray:
        support = np.flatnonzero(weights.any(axis=0))
        if 16 * len(support) < len(self.matrix):  # Sparse weights, as for medoids or the centres of a small sample.
            return multiply_matrices(weights[:, support], self.matrix[support])
        return multiply_symmetric(weights, self.matrix)


@dataclass(frozen=True)
class StoredLandmarkProducts:
    """The landmarks of a fit, which stores only `centers @ D`. Products of linear combinations follow from that."""

    centers: np.ndarray
    center_products: np.ndarray

    def compute_products(self, weights: np.ndarray) -> np.ndarray:
        if weights.shape == self.centers.shape and np.allclose(weights, self.centers, rtol=1e-12, atol=0):
            return self.center_products
        coefficients = np.linalg.lstsq(self.centers.T, weights.T)[0].T
        if np.abs(coefficients @ self.centers - weights).max() > 1e-6 * np.abs(weights).max():
            raise ValueError("a fit of dissimilarities gives costs only to its own centres, and to means of them")
        return coefficients @ self.center_products


@dataclass(frozen=True)
class LazyDistanceMatrix:
    """A matrix of objects × landmarks whose entries are computed on access."""

    objects: FittedMetric
    landmarks: FittedMetric
    dtype = np.dtype(float)

    @property
    def shape(self) -> tuple[int, int]:
        return self.objects.n, self.landmarks.n

    @cached_property
    def landmark_matrix(self) -> np.ndarray:
        return self.landmarks.compute_matrix()

    def compute_checkpoint_matrix(self) -> np.ndarray:
        """Return the matrix whose digest identifies the data in a checkpoint: the one before `prepare_for_fit`."""
        unprepared = self.landmarks.get_unprepared()
        return self.landmark_matrix if unprepared is self.landmarks else unprepared.compute_matrix()

    @cached_property
    def landmark_fields(self) -> ResultFields:
        """The landmarks' input data and fitted metric parameters, as variables of a fit."""
        variables = self.landmarks.to_dataset().variables
        return {
            str(name): (variable.dims, variable.values if variable.ndim else variable.values.item())
            for name, variable in variables.items()
            if name != LANDMARK
        }


DissimilaritySource = np.ndarray | LazyDistanceMatrix


def get_submatrix(source: DissimilaritySource, rows: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
    """Return the dissimilarities from the objects at `rows` to the landmarks at `columns`, by default to all."""
    if isinstance(source, LazyDistanceMatrix):
        return source.objects.take_objects(rows).compute_cross_matrix(
            source.landmarks if columns is None else source.landmarks.take_objects(columns)
        )
    return np.asarray(source[rows] if columns is None else source[np.ix_(rows, columns)], float)


def multiply_in_chunks(
    source: DissimilaritySource, rows: np.ndarray, columns: np.ndarray | None, factors: np.ndarray
) -> np.ndarray:
    """Return `get_submatrix(source, rows, columns) @ factors`, with one chunk of rows in memory at a time."""
    factors, step = np.ascontiguousarray(factors), _LANDMARK_CHUNK_VALUES // len(factors) + 1
    product = np.empty((len(rows), factors.shape[1]))
    for start in range(0, len(rows), step):
        product[start : start + step] = multiply_matrices(
            get_submatrix(source, rows[start : start + step], columns), factors
        )
    return product
