"""Evaluation of indices over batches of partitions and lists of options, with labelled results."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..data.chunks import run_single_threaded
from ..data.table import Axis, create_coordinate_from_list, create_dataset
from ..partitions.mixed import map_over_mixed_batch
from ..partitions.validation import PARTITION_DIMS, iter_batch_members
from ..simd.threads import choose_worker_count
from ..utils.progress import Progress
from .operands import Operand, OperandPair, align_partitions
from .operators import get_operator_name, resolve_tnorm

# Object counts for which the pairs of a batch are evaluated in parallel threads. Below the range, most of the time is
# spent holding the GIL. Above it, a single index already uses all threads.
_PARALLEL_BATCH_OBJECT_RANGE = range(1_000, 20_000)


class IndexEstimate(NamedTuple):
    """An index value estimated from a sample of object pairs."""

    value: float
    standard_error: float


class ComparisonGrid:
    """All pairs of members of two batches of partitions, broadcast by dimension name."""

    def __init__(self, u: Any, v: Any, dim: str | Sequence[Hashable] | None = None) -> None:
        self.u, self.v, self.object_dims = align_partitions(u, v, dim)
        batch_sizes = [
            {d: size for d, size in p.sizes.items() if d not in (*self.object_dims, *PARTITION_DIMS)}
            for p in (self.u, self.v)
        ]
        self.sizes: dict[Hashable, int] = batch_sizes[0] | batch_sizes[1]
        self.operands = [
            [Operand(values, p) for values in iter_batch_members(p, self.object_dims)] for p in (self.u, self.v)
        ]
        self.pairings = [(self.operands[0][0], self.operands[1][0])]
        self.coords: list[xr.Coordinates | None] = []
        if self.sizes:
            member_indices = [
                xr.Variable(list(b), np.arange(len(s)).reshape(list(b.values())))
                for b, s in zip(batch_sizes, self.operands, strict=True)
            ]
            u_indices, v_indices = (indices.set_dims(self.sizes).values.flat for indices in member_indices)
            self.pairings = [
                (self.operands[0][i], self.operands[1][j]) for i, j in zip(u_indices, v_indices, strict=True)
            ]
            self.coords = [
                Axis.from_xarray(p, tuple(b)).coords for p, b in zip((self.v, self.u), batch_sizes[::-1], strict=True)
            ]

    @property
    def kinds(self) -> set[str]:
        return {operand.kind for operands in self.operands for operand in operands}

    def map_pairs(self, function: Callable[[OperandPair], Any], progress: bool | str = "auto") -> list[Any]:
        """Apply `function` to each pair, and return the results as a flat list in C order."""
        first_pairing, pair_count = self.pairings[0], len(self.pairings)
        with Progress(progress, "comparing", "comparisons", pair_count) as bar:

            def evaluate_pair(operands: tuple[Operand, Operand]) -> Any:
                pair = OperandPair(*operands, bar)
                if pair.n == 0:
                    raise ValueError("no object is left to compare: every one is masked in one partition or the other")
                return function(pair)

            if (
                len(first_pairing[0].values) not in _PARALLEL_BATCH_OBJECT_RANGE
                or (workers := choose_worker_count(pair_count, np.inf)) == 1
            ):
                return list(bar.track_steps(map(evaluate_pair, self.pairings)))
            pool = ThreadPoolExecutor(workers)
            try:
                return list(bar.track_steps(pool.map(partial(run_single_threaded, evaluate_pair), self.pairings)))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for pending pairs.


def _is_option_list(value: object) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def _build_option_coordinate(name: str, values: list[Any]) -> xr.Coordinates:
    names = [get_operator_name(value) for value in values]
    if not names:
        raise ValueError(f"{name} is an empty list")
    unique_names = [
        f"{label} {names[:i].count(label) + 1}" if label in names[:i] else label for i, label in enumerate(names)
    ]
    return create_coordinate_from_list(name, unique_names)


def evaluate_indices(
    grid: ComparisonGrid,
    indices: Mapping[str, tuple[Callable[..., Any], tuple[str, ...]]],
    progress: bool | str = "auto",
    **options: Any,
) -> xr.Dataset:
    """Evaluate each index as `function(pair, **its_options)`. Every option that is a list adds a dimension."""
    list_options = {name: list(value) for name, value in options.items() if _is_option_list(value)}
    if conflicts := list_options.keys() & grid.sizes.keys():
        raise ValueError(f"the partitions already have a dimension named {conflicts.pop()!r}; rename it")
    coords = [_build_option_coordinate(name, values) for name, values in list_options.items()]
    choices = {name: list_options.get(name, [value]) for name, value in options.items()}
    if "tnorm" in choices:
        choices["tnorm"] = [resolve_tnorm(operator) for operator in choices["tnorm"]]
    calls = {
        name: [
            partial(index, **dict(zip(option_names, values, strict=True)))
            for values in itertools.product(*map(choices.__getitem__, option_names))
        ]
        for name, (index, option_names) in indices.items()
    }
    rows = grid.map_pairs(
        lambda pair: (pair.n, {name: [call(pair) for call in option_names] for name, option_names in calls.items()}),
        progress,
    )
    fields: dict[str, tuple[Any, ...]] = {}
    for name, (_, option_names) in indices.items():
        sizes = grid.sizes | {option: len(list_options[option]) for option in option_names if option in list_options}
        results = [value for _, row in rows for value in row[name]]
        values_and_errors = np.array(
            [value if isinstance(value, IndexEstimate) else (value, 0.0) for value in results], float
        )
        values, errors = values_and_errors.T.reshape(2, *sizes.values())
        fields[name] = tuple(sizes), values
        if any(isinstance(value, IndexEstimate) for value in results):
            fields[name] = tuple(sizes), values, {"standard_error": float(errors.max())}
            fields[f"{name}_standard_error"] = tuple(sizes), errors
    fields["n_objects"] = (tuple(grid.sizes), np.array([n for n, _ in rows]).reshape(tuple(grid.sizes.values())))
    option_coords = [
        coordinate
        for coordinate, name in zip(coords, list_options, strict=True)
        if any(name in option_names for _, option_names in indices.values())
    ]
    return create_dataset(fields, *grid.coords, *option_coords, as_coords=fields.keys() - indices.keys())


@map_over_mixed_batch
def evaluate_single_index(
    name: str,
    index: Callable[..., float | IndexEstimate],
    u: Any,
    v: Any,
    dim: str | Sequence[Hashable] | None,
    progress: bool | str = "auto",
    **options: Any,
) -> xr.DataArray:
    """Evaluate one index. The result has the coordinate `n_objects`, and `standard_error` if it was sampled."""
    result = evaluate_indices(ComparisonGrid(u, v, dim), {name: (index, tuple(options))}, progress, **options)[name]
    error_name = f"{name}_standard_error"
    return result.rename({error_name: "standard_error"}) if error_name in result.coords else result
