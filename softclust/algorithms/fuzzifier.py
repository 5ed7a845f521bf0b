"""Fuzzy memberships and fuzzifier selection. If m is too high, all centres collapse onto the data's mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..fitting.method import Method
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.state import State, require_resolved
from ..optimize.strategy import optimize
from ..simd.linalg import compute_weighted_quantile
from ..utils.thresholds import MIN_SAMPLE_OBJECTS_PER_CLUSTER
from ..utils.validation import is_auto, validate_float

MERGED_CENTER_RATIO = (
    0.15  # Centre separation / median distance to the nearest centre, below which two centres are merged.
)
_MAX_FUZZIFIER_REDUCTIONS = 6  # Maximum number of reductions of m after a degenerate run.
_FUZZIFIER_SAMPLE_SIZE = 4096  # Objects that suffice to estimate m, for any k.


def compute_memberships_from_costs(costs: np.ndarray, m: float) -> np.ndarray:
    """Return memberships proportional to cost^(−1/(m−1)) that sum to 1. Centres at cost 0 get equal memberships."""
    min_costs = costs.min(axis=1, keepdims=True)
    ratios = np.divide(min_costs.clip(0), costs, out=np.ones_like(costs), where=costs > min_costs.clip(0))
    weights = ratios ** (1 / (m - 1))  # The ratios are at most 1, so an m near 1 cannot overflow.
    return weights / weights.sum(axis=1, keepdims=True)


def estimate_fuzzifier(problem: Problem) -> float:
    """Return min(2, 1 + (m* − 1) / 3), where m* is the fuzzifier above which the centres can collapse onto the mean.

    m* = 1 / (1 − 2λ), where λ is `concentration`: the top eigenvalue of the mean of zzᵀ over the centred objects z of
    length 1.
    """
    sample = (
        problem.sample
        if MIN_SAMPLE_OBJECTS_PER_CLUSTER * problem.k <= _FUZZIFIER_SAMPLE_SIZE
        else problem.backend.get_sample(_FUZZIFIER_SAMPLE_SIZE)
    )
    concentration = sample.concentration if problem.backend.scaling.p > 2 else 1.0
    if concentration >= 0.375 or concentration == 0:  # The formula reaches 2 at 0.375.
        return 2.0
    collapse_margin = 2 * concentration / (1 - 2 * concentration)  # m* − 1, with m* = 1 / (1 − 2·concentration).
    return 1 + float(f"{collapse_margin / 3:.4g}")


def reduce_fuzzifier(m: float) -> float:
    return 1 + (m - 1) / 2


def has_merged_centers(problem: Problem, centers: np.ndarray) -> bool:
    min_separation = problem.backend.compute_separations(centers).min()
    if min_separation > (MERGED_CENTER_RATIO * problem.spread) ** 2:
        return False
    sample = problem.sample
    return bool(
        min_separation
        <= MERGED_CENTER_RATIO**2
        * compute_weighted_quantile(sample.find_nearest_centers(centers).costs, sample.sample_weight, 0.5)
    )


@dataclass(kw_only=True)
class FuzzyMethod(Method):
    """Base class of the algorithms that raise memberships to the power m."""

    m: Any = "auto"

    def __post_init__(self) -> None:
        self.m = "auto" if is_auto(self.m) else validate_float("m", self.m, 1, exclusive_minimum=True)

    @property
    def fuzzifier(self) -> float:
        return self.m

    def pulls(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return memberships**self.m

    def check(self, state: State) -> None:
        require_resolved(self, "m")

    def solve(self, problem: Problem) -> RunResult:
        if not is_auto(self.m):
            return optimize(problem, self)
        return self.replace(m=estimate_fuzzifier(problem)).run_with_fuzzifier_backoff(problem)

    def run_with_fuzzifier_backoff(self, problem: Problem) -> RunResult:
        """Run with `self.m`, and repeat with m − 1 halved while the run is degenerate."""
        run = optimize(problem, self)
        if problem.init is None or not has_merged_centers(problem, problem.init):
            for _ in range(_MAX_FUZZIFIER_REDUCTIONS):
                if not self.is_degenerate(problem, run):
                    break
                run = optimize(problem, self.replace(m=reduce_fuzzifier(run.method.fuzzifier)))
        return run

    def is_degenerate(self, problem: Problem, run: RunResult) -> bool:
        """Return whether `run` indicates that m is too high."""
        return has_merged_centers(problem, run.centers)
