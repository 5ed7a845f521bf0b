"""The record of what a fit must solve: the data, k, the start and the stopping criteria."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from ..backends.base import DataBackend
from ..data.table import ResultFields
from ..utils.progress import NO_PROGRESS, Progress
from ..utils.thresholds import get_min_sample_size

_MIN_QUICK_SAMPLE_SIZE = 8192  # Objects that a quick fit samples from larger data.


class StoppingCriteria(NamedTuple):
    tol: float
    max_iter: int
    accelerate: bool

    @property
    def objective_rtol(self) -> float:
        """The relative difference allowed between the objectives of two runs that stop near the same optimum."""
        return max(1e-7, min(10 * self.tol**2, 1e-4))


@dataclass(kw_only=True)
class Problem:
    """The data, the number of clusters and the stopping criteria of a fit. Centres are scaled like the objects."""

    backend: DataBackend
    k: int
    init: np.ndarray | None = None  # Initial centres, which disable the search.
    warm_start_centers: np.ndarray | None = None  # One additional start for the search.
    init_partition: xr.DataArray | None = None  # The user's partition from which `init` was computed, if any.
    init_names: Sequence[Hashable] = ()  # The user's names of the initial clusters, if any.
    seeding: str = "k-means++"
    n_init: int | None = None  # The number of independent restarts, which replace the search.
    is_quick: bool = False  # Whether to fit from a single start, on a sample.
    seed: int = 0
    stopping: StoppingCriteria
    progress: Progress = NO_PROGRESS
    extra_variables: ResultFields = field(default_factory=dict)  # Stored in the fit.

    @property
    def sample(self) -> DataBackend:
        """The objects on which "auto" parameters are selected: all of them, or a bounded sample of large data."""
        return self.backend.get_sample(get_min_sample_size(self.k), min_distinct=self.k)

    @property
    def fit_backend(self) -> DataBackend:
        """The objects of the final run."""
        return self.working_set

    @cached_property
    def working_set(self) -> DataBackend:
        """All objects, or a quick fit's coreset. A uniform sample would lose small, distant clusters."""
        size = max(_MIN_QUICK_SAMPLE_SIZE, 256 * self.k)
        if not self.is_quick or self.backend.active_count < 4 * size:
            return self.backend
        return self.backend.build_coreset(self.k, max(size, self.sample.n), self.seed)

    @property
    def initial_centers(self) -> np.ndarray | None:
        """The centres that replace the search, if any. A subclass may derive them from its constraints."""
        return self.init

    @property
    def relaxation(self) -> "Problem | None":
        """For a subclass with constraints: a problem with fewer of them, whose optimum replaces the search."""
        return None

    @property
    def search_stopping(self) -> StoppingCriteria:
        """The loose stopping criteria of trial runs. Only the best trial is then run to convergence."""
        return StoppingCriteria(tol=3e-3, max_iter=100, accelerate=self.stopping.accelerate)

    @property
    def n_features(self) -> int:
        return self.backend.scaling.p

    @property
    def spread(self) -> float:
        """The objects' typical distance from their mean, for scaling parameters that have a unit."""
        return self.backend.scaling.spread

    def create_subproblem(self, backend: DataBackend | None = None, *, tol: float | None = None) -> Self:
        """Return the problem on a sample, for parameter selection. The user's `max_iter` is for the final run only."""
        stopping = self.stopping._replace(tol=tol or min(max(self.stopping.tol, 1e-10), 1e-6), max_iter=500)
        return replace(self, backend=backend or self.sample, stopping=stopping)

    def set_default_init(self, centers: np.ndarray) -> Self:
        """Return the problem with `centers` as its `init`, unless it already has one."""
        return self if self.init is not None else replace(self, init=centers)
