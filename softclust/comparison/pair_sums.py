"""Sums over pairs of objects, computed exactly or estimated from a sample with a jackknife standard error."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..simd.jit import Routine
from ..simd.lanes import LANES
from ..simd.memory import allocate_scratch
from ..simd.threads import WORK_PER_CALL, choose_worker_count
from ..simd.tnorms import estimate_tnorm_work
from ..utils.validation import validate_choice
from .batches import IndexEstimate
from .kernels import pairs as kernel
from .kernels.pairs import RELATION_BIN_COUNT
from .operands import Operand, OperandPair, drop_masked_objects
from .operators import PRODUCT_TNORM, TNorm

MAX_EXACT_PAIRS = 2_000_000_000  # With pairs="auto", a larger number of object pairs is sampled.
TARGET_STANDARD_ERROR = 1e-4  # Of a sampled index.
_JACKKNIFE_GROUP_COUNT = 16  # Groups of sampled pairs. Their variance gives the standard error.
_PAIRS_PER_SAMPLE = 2**22
_MAX_LOADED_OBJECTS = 2**21  # Objects of a lazy partition that are loaded into memory at once.

# Maps an operand and its values to the relation kernel for its kind and that kernel's input matrix.
RelationFactory = Callable[[Operand, np.ndarray], tuple[Routine, np.ndarray]]
PAIR_COUNT_INDEX = (
    kernel.PAIR_SUM_COUNT
)  # A vector of sums contains the accumulator's sums, the pair count, and then any histograms.
PAIR_HISTOGRAM_SIZE = 4 * (RELATION_BIN_COUNT + 1)  # Two partitions × two values per bin.


@dataclass(frozen=True)
class PairSumSpec:
    """The relation and accumulator kernels that define a sum over pairs of objects."""

    relation: RelationFactory
    accumulator: Routine
    tnorm: TNorm = PRODUCT_TNORM
    histogram_min: float | None = None  # The lower edge of the histograms, or None for no histograms.


class _CyclicPairSchedule:
    """Enumerates object pairs by pairing strip s with strip (s + offset) mod `strip_count`, for a range of offsets."""

    def __init__(self, pair: OperandPair, spec: PairSumSpec, u: np.ndarray, v: np.ndarray) -> None:
        relate_u, rows_u = spec.relation(pair.u, u)
        relate_v, rows_v = spec.relation(pair.v, v)
        q, r = rows_u.shape[1], rows_v.shape[1]
        params = spec.tnorm.code if spec.histogram_min is None else np.append(spec.tnorm.code, spec.histogram_min)
        routines = relate_u.get_address(), relate_v.get_address(), spec.accumulator.get_address()
        self.spec = spec
        self.arguments = (
            len(u),
            kernel.pack_into_strips(rows_u),
            kernel.pack_into_strips(rows_v),
            q,
            r,
            *routines,
            params,
        )
        self.strip_count = math.ceil(len(u) / LANES)
        self.offset_count = self.strip_count // 2 + 1
        self.work_per_offset = len(u) * LANES * (q + r + 8) * estimate_tnorm_work(spec.tnorm.code[0])
        self.worker_count = choose_worker_count(self.strip_count, self.work_per_offset * self.offset_count)
        self.scratch = allocate_scratch(self.worker_count, kernel.PAIR_SCRATCH_ROWS)

    def sum_offsets(
        self, start: int, stop: int, advance: Callable[[float], None] = lambda fraction: None
    ) -> np.ndarray:
        """Return the sums over the offsets in [`start`, `stop`)."""
        shard_count, tnorm = min(self.strip_count, 256), self.spec.tnorm
        out = np.zeros((shard_count, kernel.PAIR_SUM_COUNT + 1))
        histograms = np.zeros(
            (self.worker_count, 0 if self.spec.histogram_min is None else PAIR_HISTOGRAM_SIZE), np.int64
        )
        histogram_totals = np.zeros(histograms.shape[1])
        # Bound the work per call so that Ctrl-C is handled promptly: several offsets, or some shards of one offset.
        offset_budget = 2 * WORK_PER_CALL / self.work_per_offset
        offsets_per_call, shards_per_call = (
            int(offset_budget) + 1,
            max(int(offset_budget * shard_count), self.worker_count),
        )
        for offset in range(start, stop, offsets_per_call):
            end = min(offset + offsets_per_call, stop)
            arguments = *self.arguments, offset, end, self.scratch, histograms, out
            for first_shard in range(0, shard_count, shards_per_call):
                tnorm.run_kernel(
                    kernel.accumulate_pair_blocks,
                    min(shards_per_call, shard_count - first_shard),
                    self.worker_count,
                    first_shard,
                    *arguments,
                )
            tnorm.require_finite(out)
            histogram_totals += histograms.sum(axis=0)
            histograms[:] = 0
            advance((end - offset) / self.offset_count)
        return np.concatenate([out.sum(axis=0), histogram_totals])


class PairSums:
    """The exact or sampled sums of a `PairSumSpec`, from which several indices can be evaluated."""

    def __init__(self, pair: OperandPair, spec: PairSumSpec, pairs: str) -> None:
        self.pair, self.spec = pair, spec
        self.exact_sums: np.ndarray | None = None
        self.replicates: list[np.ndarray] = []
        if validate_choice("pairs", pairs, ("auto", "all")) == "all" or pair.n * (pair.n - 1) // 2 <= MAX_EXACT_PAIRS:
            schedule = _CyclicPairSchedule(pair, spec, *self._load_values())
            self.exact_sums = schedule.sum_offsets(0, schedule.offset_count, pair.progress.add_step_fraction)
        else:
            self._samples = (
                self._sample_objects() if pair.is_lazy and pair.n > _MAX_LOADED_OBJECTS else self._sample_offsets()
            )

    def _load_values(self) -> Sequence[np.ndarray]:
        chunks = self.pair.chunks
        return (
            drop_masked_objects(*chunks.gather_rows(np.arange(sum(chunks.sizes))))
            if self.pair.is_lazy
            else chunks.arrays
        )

    def _sample_offsets(self) -> Iterator[np.ndarray]:
        """Yield the sums over successive ranges of offsets. Set `exact_sums` once all offsets are used.

        Every object occurs in equally many pairs of a sample, which has far lower variance than random pairs.
        """
        order = np.random.default_rng(0).permutation(self.pair.n)
        schedule = _CyclicPairSchedule(
            self.pair, self.spec, *(values.take(order, axis=0) for values in self._load_values())
        )
        step = math.ceil(_PAIRS_PER_SAMPLE / (LANES * self.pair.n))
        running_sums = schedule.sum_offsets(0, 1)
        for start in range(1, schedule.offset_count, step):
            stop = min(start + step, schedule.offset_count)
            sample_sums = schedule.sum_offsets(start, stop)
            running_sums += sample_sums
            if stop == schedule.offset_count:
                self.exact_sums = running_sums
            yield sample_sums

    def _sample_objects(self) -> Iterator[np.ndarray]:
        """Yield the sums over independent samples of objects of lazy partitions, several per pass over the data."""
        rng, chunks = np.random.default_rng(0), self.pair.chunks
        for _ in range(64):
            u, v = drop_masked_objects(
                *chunks.gather_rows(np.sort(rng.integers(sum(chunks.sizes), size=_MAX_LOADED_OBJECTS // 2)))
            )
            for indices in np.array_split(rng.permutation(len(u)), _JACKKNIFE_GROUP_COUNT):
                yield _CyclicPairSchedule(self.pair, self.spec, u[indices], v[indices]).sum_offsets(1, 3)

    def evaluate_formula(self, formula: Callable[[np.ndarray], float]) -> float | IndexEstimate:
        """Apply `formula` to the sums. A sample is doubled until its jackknife standard error is below the target."""
        replicate_count = _JACKKNIFE_GROUP_COUNT
        while self.exact_sums is None:
            self.replicates += islice(self._samples, max(replicate_count - len(self.replicates), 0))
            if self.exact_sums is None:
                groups = [
                    np.sum(self.replicates[g:replicate_count:_JACKKNIFE_GROUP_COUNT], axis=0)
                    for g in range(_JACKKNIFE_GROUP_COUNT)
                ]
                total = np.sum(groups, axis=0)
                standard_error = float(
                    np.std([formula(total - group) for group in groups]) * (_JACKKNIFE_GROUP_COUNT - 1) ** 0.5
                )
                if standard_error < 0.8 * TARGET_STANDARD_ERROR or len(self.replicates) < replicate_count:
                    return IndexEstimate(formula(total), standard_error)
            replicate_count *= 2
        return formula(self.exact_sums)
