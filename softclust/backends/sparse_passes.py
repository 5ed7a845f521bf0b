"""The kernels' view of a CSR matrix, and the passes and blocks over it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from ..simd.jit import FLOAT64
from ..simd.lanes import LANES
from ..simd.linalg import compute_dot
from ..simd.memory import allocate_scratch
from ..simd.threads import WORK_PER_CALL, Task, choose_worker_count
from ..simd.tiles import pad_size_py
from ..simd.views import split_into_blocks
from ..utils.thresholds import SUM_RTOL
from ..utils.validation import require_memory
from .block import Block, MissingValueBlock
from .distance_tiles import PointsWithNorms
from .kernel import Kernel, get_pass_plan
from .kernels import sparse as kernels
from .scaling import FeatureScaling

_MAX_IMPLICIT_OFFSET = (
    100.0  # In spreads. A larger offset is subtracted from each value, since applying it implicitly loses precision.
)
_SPARSE_PASS_CHUNK_VALUES = 2**18  # Output values per kernel call, unless the feature count requires more.


def _insert_explicit_zeros(values: sparse.csr_array, features: np.ndarray) -> sparse.csr_array:
    """Return the matrix with an explicit entry in every row for each of `features`. Usually it already has them."""
    n = values.shape[0]
    if not len(features) or values[:, features].nnz == n * len(features):
        return values
    required_bytes = 64.0 * (values.nnz + n * len(features))
    require_memory(
        required_bytes,
        f"sparse data under a fit in which {len(features):,} features have a large offset",
        "pass fewer rows",
    )
    coo = values.tocoo()
    rows = np.append(coo.row, np.repeat(np.arange(n), len(features)))
    columns = np.append(coo.col, np.tile(features, n))
    return sparse.csr_array((np.append(coo.data, np.zeros(n * len(features))), (rows, columns)), values.shape)


class SparseView:
    """A CSR array with a scaling. `missing_mask` marks its NaN. Only `is_measurable` objects may go to a kernel."""

    def __init__(
        self, values: sparse.csr_array, missing_mask: sparse.csr_array, weights: np.ndarray, scaling: FeatureScaling
    ) -> None:
        self.scaling, self.missing_mask, (self.n, self.p) = scaling, missing_mask, values.shape
        has_large_offset = np.abs(scaling.offset * scaling.scale) > _MAX_IMPLICIT_OFFSET * scaling.spread
        self.values = values = _insert_explicit_zeros(values, np.flatnonzero(has_large_offset))
        self.nnz_per_row = values.nnz // max(self.n, 1) + 1
        self.shift, self.origin = (
            np.where(has_large_offset, scaling.offset, 0.0),
            np.where(has_large_offset, 0.0, scaling.offset),
        )
        missing_counts = np.diff(missing_mask.indptr).astype(np.int64)
        self.row_factors, self.observed_fractions = np.empty(self.n), np.ones(self.n)
        if scaling.has_missing:
            self.observed_fractions = np.maximum(
                1 - missing_mask @ scaling.feature_fractions, scaling.feature_fractions.min()
            )
        self._buffers = buffers = {  # Keeps the arrays alive while the descriptor holds their addresses.
            "indptr": np.ascontiguousarray(values.indptr, np.int64),
            "columns": np.ascontiguousarray(values.indices),
            "entries": np.ascontiguousarray(values.data),
            "shift": self.shift,
            "origin": self.origin,
            "scale": scaling.scale * scaling.kernel_scale,
            "weights": np.ascontiguousarray(weights, float),
            "observed_fractions": self.observed_fractions,
            "missing_counts": missing_counts,
            "factors": self.row_factors,
            "squared_norms": np.empty(self.n),
        }
        self.descriptor = descriptor = np.zeros(1, kernels.CSR_DTYPE)
        for name, array in buffers.items():
            descriptor[name] = array.ctypes.data
        descriptor["p"], descriptor["is_shifted"], descriptor["allows_missing"] = (
            self.p,
            has_large_offset.any(),
            scaling.has_missing,
        )
        descriptor["has_int64_indices"], descriptor["has_float64_entries"] = (
            values.indices.itemsize == 8,
            values.dtype == FLOAT64,
        )
        origin = self.origin * buffers["scale"]
        origin_statistics = np.array([compute_dot(origin, origin), np.count_nonzero(self.origin)])
        block_size, block_count = split_into_blocks(self.n)
        worker_count = choose_worker_count(block_count, 8 * values.nnz)
        kernels.compute_csr_norms(
            block_count, worker_count, descriptor, block_size, self.n, scaling.is_cosine, origin_statistics
        )
        self.is_measurable = (self.row_factors > 0) & (missing_counts < (self.p if scaling.has_missing else 1))

    def get_chunk_size(self, width: int) -> int:
        """Return the number of objects per kernel call, for `width` output values per object.

        The output is bounded by the chunk size or the size of `width` centres, and the call stays responsive to Ctrl-C.
        """
        return (
            min(max(_SPARSE_PASS_CHUNK_VALUES // width, self.p), int(WORK_PER_CALL / (4 * width * self.nnz_per_row)))
            + 1
        )

    def launch_over_features(self, task: Task, width: int, *args: object) -> None:
        block_count = -(-self.p // kernels.FEATURE_BLOCK_SIZE)
        task(block_count, choose_worker_count(block_count, 4 * self.p * width), self.descriptor, *args)

    def split_features(self, part_count: int) -> np.ndarray:
        """Return boundaries that split the features into `part_count` ranges with similar numbers of stored values."""
        sampled_columns = self._sampled_columns
        return np.array(
            [0, *sampled_columns[np.arange(1, part_count) * len(sampled_columns) // part_count], self.p], np.int64
        )

    @cached_property
    def _sampled_columns(self) -> np.ndarray:
        columns = self.values.indices if self.values.nnz else np.zeros(1)
        return np.sort(np.random.default_rng(0).choice(columns, 4096))

    @cached_property
    def missing_columns(self) -> tuple[np.ndarray, sparse.csr_array]:
        """The indices of the features with missing values, and those columns of `missing_mask`."""
        features = np.unique(self.missing_mask.indices)
        return features, self.missing_mask[:, features]


class SparseMomentAccumulator:
    """Accumulates the sums of the objects weighted by their pulls (centre-update weights)."""

    def __init__(self, view: SparseView, moment_count: int) -> None:
        self.view, self.moment_count = view, moment_count
        self.feature_sums, self.origin_weights = np.zeros((view.p, pad_size_py(moment_count))), np.zeros(moment_count)
        self.missing_weights = (
            np.zeros((len(view.missing_columns[0]), moment_count)) if view.scaling.has_missing else None
        )

    def add_objects(self, indices: np.ndarray, pulls: np.ndarray) -> None:
        """Add the objects at `indices`. `pulls` has one zero-padded row per index."""
        view = self.view
        part_count = choose_worker_count(view.nnz_per_row // 4 + 1, len(indices) * view.nnz_per_row * self.moment_count)
        kernels.add_csr_moments(
            part_count,
            part_count,
            view.descriptor,
            view.split_features(part_count),
            indices,
            pulls,
            self.moment_count,
            self.feature_sums,
        )
        if view.origin.any():
            self.origin_weights += np.einsum("i,ij", view.row_factors[indices], pulls)[: self.moment_count]
        if self.missing_weights is not None:
            self.missing_weights += (view.missing_columns[1][indices].T @ pulls)[:, : self.moment_count]

    def compute_observed_weights(self, totals: np.ndarray) -> np.ndarray:
        """Return, for each feature with missing values, the part of `totals` from the objects that have the feature."""
        assert self.missing_weights is not None
        observed_weights = totals[:, None] - self.missing_weights.T
        return np.where(observed_weights > SUM_RTOL * totals[:, None], observed_weights, 0.0)

    def write_moments(self, out: np.ndarray) -> None:
        """Write the moments to the rows of `out`, in the kernels' scale."""
        self.view.launch_over_features(
            kernels.finalize_csr_moments, self.moment_count, self.feature_sums, self.origin_weights, out
        )


class SparsePass:
    """A kernel prepared for repeated passes over the objects at `indices`."""

    def __init__(self, view: SparseView, kernel: Kernel, indices: np.ndarray) -> None:
        self.view, self.kernel, self.indices = view, kernel, indices
        self.params, self.run_template = np.array(kernel.params), get_pass_plan(kernel, 0, view.p, FLOAT64).run_template
        required_bytes = 8.0 * view.p * (pad_size_py(kernel.k) + 2 * pad_size_py(kernel.moment_count))
        require_memory(
            required_bytes, f"a pass with k={kernel.k} over {view.p} features", "use fewer clusters or features"
        )

    def iter_chunk_outputs(
        self, model: np.ndarray, totals: np.ndarray, *, final: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (indices, kernel output) for each chunk of objects, and add the kernel's row sums to `totals`."""
        view, kernel, model = self.view, self.kernel, np.require(model, float, ["C", "W"])
        center_table = np.zeros(
            (view.p + LANES, pad_size_py(kernel.k))
        )  # A vector load may read past the last feature.
        center_terms = np.empty((-(-view.p // kernels.FEATURE_BLOCK_SIZE), 2 * kernel.k))
        view.launch_over_features(
            kernels.transpose_scaled_centers, kernel.k, model, kernel.k, center_table, center_terms
        )
        kernel_args = view.descriptor, self.run_template, self.params, model, center_table, np.add.reduce(center_terms)
        scratch_rows = kernels.count_sparse_scratch_rows(
            kernel.k, kernel.weight_row_count, kernel.column_count + 1 + kernel.scratch_row_count
        )
        width = kernel.column_count + 1 if final else pad_size_py(kernel.moment_count)
        step = view.get_chunk_size(max(width, kernel.k))
        out = np.zeros((min(step, len(self.indices)), width))
        for start in range(0, len(self.indices), step):
            indices = self.indices[start : start + step]
            block_size, block_count = split_into_blocks(len(indices))
            worker_count = choose_worker_count(
                block_count, len(indices) * (view.nnz_per_row * kernel.k + 8 * kernel.weight_row_count)
            )
            block_totals = np.empty((block_count, kernel.weight_row_count))
            kernels.apply_rule_to_csr_blocks(
                block_count,
                worker_count,
                *kernel_args,
                indices,
                block_size,
                final,
                allocate_scratch(worker_count, scratch_rows),
                block_totals,
                out,
            )
            totals += np.add.reduce(block_totals)
            yield indices, out[: len(indices)]

    def compute_sums(self, model: np.ndarray) -> np.ndarray:
        kernel, p = self.kernel, self.view.p
        totals, moments = np.zeros(kernel.weight_row_count), SparseMomentAccumulator(self.view, kernel.moment_count)
        for indices, pulls in self.iter_chunk_outputs(model, totals, final=False):
            moments.add_objects(indices, pulls)
        sums = np.zeros(kernel.get_sums_size(p))
        sums[: kernel.weight_row_count] = totals
        moment_sums = sums[kernel.weight_row_count :].reshape(-1, pad_size_py(p))
        moments.write_moments(moment_sums)
        if self.view.scaling.has_missing:  # The same correction for missing values as in the dense kernels.
            features, totals = self.view.missing_columns[0], totals[: kernel.moment_count]
            observed_weights, centers = moments.compute_observed_weights(totals), model[: kernel.k * p].reshape(-1, p)
            means = centers[:, features][np.arange(kernel.moment_count) % kernel.k]
            np.divide(
                moment_sums[: kernel.moment_count, features], observed_weights, out=means, where=observed_weights > 0
            )
            moment_sums[: kernel.moment_count, features] = totals[:, None] * means
        return sums


def scale_sparse_rows(
    view: SparseView, indices: np.ndarray, shift: np.ndarray, *, impute: bool = False
) -> sparse.csr_array:
    """Return scaled sparse rows plus `shift`. A missing value becomes 0, or with `impute` its feature's offset."""
    scaling = view.scaling
    offset = np.where(shift == 0, scaling.offset, 0.0)
    byte_count = 48.0 * len(indices) * np.count_nonzero(offset)
    require_memory(byte_count, "sparse data that is centred", "scale its features yourself, and pass standardize=False")
    offsets = sparse.csr_array(np.ones((len(indices), 1))) @ sparse.csr_array(offset[None])
    centered = view.values[indices].astype(float) - offsets
    is_missing = np.isnan(centered.data)
    centered.data[is_missing] = (scaling.offset - offset)[centered.indices[is_missing]] if impute else 0
    rows = (sparse.diags_array(view.row_factors[indices]) @ centered @ sparse.diags_array(scaling.scale)).tocsr()
    rows.eliminate_zeros()
    rows.sort_indices()
    return rows


class SparseBlock(Block):
    """A block whose costs and sums use only the stored values. Accessing `values` densifies the block."""

    _view: SparseView
    _indices: np.ndarray
    _sample_weight: np.ndarray

    def __init__(self, view: SparseView, indices: np.ndarray, *, sample_weight: np.ndarray, rows: np.ndarray) -> None:
        weights = sample_weight * view.observed_fractions[indices]
        vars(self).update(
            _view=view, _indices=indices, _sample_weight=sample_weight, weights=weights, rows=rows
        )  # The dataclass is frozen.

    @cached_property
    def values(self) -> np.ndarray:
        scaling, indices = self._view.scaling, self._indices
        description = f"a dense block of {len(indices):,} objects and {scaling.p:,} features"
        require_memory(24.0 * len(indices) * scaling.p, description, "use only block.costs and block.weighted_sums")
        values = self._view.values[indices].toarray() - scaling.offset
        values *= scaling.scale
        values *= self._view.row_factors[indices, None]
        return np.nan_to_num(values, copy=False)

    def costs(self, centers: np.ndarray) -> np.ndarray:
        (k, p), kernel_scale = np.shape(centers), self._view.scaling.kernel_scale
        if p != self._view.p:
            raise ValueError(f"the block has {self._view.p} features, but centers has {p}")
        cost_pass = SparsePass(
            self._view,
            Kernel(compute_memberships=kernels.write_sparse_costs, k=k, weight_row_count=1, column_count=k),
            self._indices,
        )
        chunk_outputs = cost_pass.iter_chunk_outputs(np.ravel(centers) * kernel_scale, np.zeros(1), final=True)
        return np.vstack([output[:, :k] / kernel_scale**2 for _, output in chunk_outputs])

    def weighted_sums(self, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moment_count = pulls.shape[1]
        weighted = np.zeros((len(self._indices), pad_size_py(moment_count)))
        weighted[:, :moment_count] = pulls * self._sample_weight[:, None]
        accumulator, moments = SparseMomentAccumulator(self._view, moment_count), np.empty((moment_count, self._view.p))
        accumulator.add_objects(self._indices, weighted)
        accumulator.write_moments(moments)
        moments /= self._view.scaling.kernel_scale
        totals = weighted.sum(axis=0)[:moment_count]
        if not self._view.scaling.has_missing:
            return totals[:, None], moments
        features, feature_totals = self._view.missing_columns[0], np.repeat(totals[:, None], self._view.p, axis=1)
        feature_totals[:, features] = accumulator.compute_observed_weights(totals)
        moments[:, features] *= feature_totals[:, features] > 0
        return feature_totals, moments

    def compute_tile_costs(self, points: PointsWithNorms) -> np.ndarray:
        return self.costs(points.matrix)

    def _to_sparse_rows(self, shift: np.ndarray) -> sparse.csr_array:
        return scale_sparse_rows(self._view, self._indices, shift)


class MissingValueSparseBlock(SparseBlock, MissingValueBlock):
    """A sparse block with missing values. The methods that use the dense `values` need its mask and fractions."""

    @cached_property
    def gaps(self) -> np.ndarray:
        return self._view.missing_mask[self._indices].toarray()

    @cached_property
    def observed_fractions(self) -> np.ndarray:
        return self._view.observed_fractions[self._indices]

    def compute_tile_costs(self, points: PointsWithNorms) -> np.ndarray:
        return MissingValueBlock.compute_tile_costs(self, points)
