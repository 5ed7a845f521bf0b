"""The final assignment pass, which computes the partition and the labels from a method's state."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..backends.base import DataBackend
from ..backends.kernel import Kernel, PassResults
from ..backends.kernels.passes import MASKED_LABEL
from ..data.table import ResultFields, Table
from ..utils.thresholds import MEMORY_CHECK_THRESHOLD
from ..utils.validation import require_memory
from .iteration import add_sums, compute_numpy_sums, iter_method_blocks, prepare_model
from .rule import AssignmentRule, get_partition_sizes
from .state import State, SufficientStatistics

ResultsPostprocessor = Callable[[DataBackend, PassResults], None]  # Modifies a chunk's results in place.


class Assigner:
    """Applies a method at a fixed state to a backend, or through Dask to its chunks."""

    def __init__(
        self,
        method: AssignmentRule,
        state: State,
        backend: DataBackend,
        postprocess: ResultsPostprocessor | None = None,
    ) -> None:
        self.postprocess = postprocess
        self.method, self.state, self.unit = method, state, backend.scaling.kernel_scale
        self.dimension_sizes = get_partition_sizes(method, len(state["centers"]))
        self.output_width = math.prod(self.dimension_sizes.values())  # Columns per output.
        self.kernel: Kernel | None = method.kernel(len(state["centers"]), backend.scaling)
        if self.kernel:
            self.model = prepare_model(method, self.kernel, backend.scaling, state)
            if self.kernel.final_row_count:
                self.kernel = replace(self.kernel, weight_row_count=self.kernel.final_row_count)

    def compute_objective(self, backend: DataBackend, totals: Any = None) -> float:
        """Return the objective. Passing the `totals` from `compute_variables` saves a pass."""
        if not self.kernel:
            return self.method.objective(totals or compute_numpy_sums(self.method, backend, self.state))
        if totals is None:
            totals = np.sum(backend.map_chunks(self._compute_totals), axis=0)
        return (
            float(self.kernel.compute_objective(totals) if self.kernel.compute_objective else totals[-1]) / self.unit**2
        )

    def compute_variables(
        self, backend: DataBackend, table: Table, *, may_be_masked: bool, only_labels: bool = False
    ) -> tuple[ResultFields, Any]:
        """Return the per-object variables, which are lazy for lazy data, and the totals of the pass, if any."""
        column_count = self.output_width * len(self.method.outputs)
        if backend.is_lazy:
            columns_and_labels = backend.map_chunks_lazily(
                partial(_assign_chunk_as_matrix, self.method, self.state, self.postprocess), column_count + 1
            )
            dtype = float if may_be_masked else np.int64
            columns, totals = columns_and_labels[:, :-1], None
            labels = columns_and_labels[:, -1].map_blocks(_cast_masked_labels, dtype, dtype=dtype)
        else:
            if (
                byte_count := backend.n * (column_count * backend.scaling.dtype.itemsize + 16.0)
            ) > MEMORY_CHECK_THRESHOLD and not only_labels:
                require_memory(
                    byte_count, f"a partition of {backend.n:,} × {column_count:,}", "pass the data in Dask chunks"
                )
            columns, labels, totals = self._compute_chunk_assignments(backend, only_labels)
            columns = columns.astype(table.values.dtype, copy=False)
            if labels.min() == MASKED_LABEL:
                labels = _cast_masked_labels(labels, float)
        objects, variables = table.objects, {}
        for output_index, name in enumerate(() if only_labels else self.method.outputs):
            values = columns[:, output_index * self.output_width : (output_index + 1) * self.output_width]
            shape = (*objects.shape, *self.dimension_sizes.values())
            variables[name] = (*objects.dims, *self.dimension_sizes), values.reshape(shape), objects.attrs
        variables["labels"] = objects.dims, labels.reshape(objects.shape), objects.attrs
        return variables, totals

    def compute_labels(self, chunk: DataBackend) -> np.ndarray:
        """Return only the labels of an in-memory chunk."""
        return self._compute_chunk_assignments(chunk, only_labels=True).labels

    def finalize_variables(self, variables: ResultFields, table: Table) -> ResultFields:
        """Return the variables as the fit reports them. Subclasses add their own."""
        return variables

    def _compute_chunk_assignments(self, chunk: DataBackend, only_labels: bool = False) -> PassResults:
        results = self.compute_raw_results(chunk, only_labels)
        if self.postprocess:
            self.postprocess(chunk, results)
        return results

    def compute_raw_results(self, chunk: DataBackend, only_labels: bool = False) -> PassResults:
        if self.kernel:
            return chunk.run_final_pass(self.kernel, self.model, only_labels=only_labels)
        outputs = self.method.outputs
        columns, labels = np.full((chunk.n, len(outputs), self.output_width), np.nan), np.full(chunk.n, MASKED_LABEL)
        sums: SufficientStatistics = {}
        for indices, block in iter_method_blocks(self.method, chunk, self.output_width):
            block_outputs = self.method.assign(block, self.state)
            sums = add_sums(sums, block_outputs.get("sums", {}))
            labels[indices] = block_outputs["labels"]
            for output_index, name in enumerate(outputs):
                if block_outputs[name].shape != (shape := (len(indices), *self.dimension_sizes.values())):
                    raise ValueError(
                        f"{self.method.name}'s {name} must have shape {shape}, got {block_outputs[name].shape}"
                    )
                columns[indices, output_index] = block_outputs[name].reshape(len(indices), -1)
        return PassResults(columns.reshape(chunk.n, -1), labels, sums)

    def _compute_totals(self, chunk: DataBackend) -> np.ndarray:
        return self.compute_raw_results(chunk, only_labels=True).totals


def _assign_chunk_as_matrix(
    method: AssignmentRule, state: State, postprocess: ResultsPostprocessor | None, chunk: DataBackend
) -> np.ndarray:
    """Return the output columns and the labels as one matrix, since a Dask task has a single result."""
    chunk = chunk.to_fastest_backend()
    columns, labels, _ = Assigner(method, state, chunk, postprocess)._compute_chunk_assignments(chunk)
    return np.column_stack([columns, labels.astype(columns.dtype)])


def _cast_masked_labels(labels: np.ndarray, dtype: type) -> np.ndarray:
    """Cast the labels to `dtype`. If it is float, masked objects become NaN."""
    labels = labels.astype(dtype)
    if dtype is float:
        labels[labels == MASKED_LABEL] = np.nan
    return labels
