"""The public base class of built-in and user-defined algorithms, which adds `fit` and the default choice of k."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

import xarray as xr

from ..optimize.iteration import RunResult
from ..optimize.problem import Problem
from ..optimize.rule import MembershipRule
from ..optimize.strategy import optimize
from . import driver
from .base import BaseMethod
from .settings import Auto, Metric, Settings


class Method(BaseMethod, MembershipRule):
    """The base class of a clustering algorithm that is written in NumPy.

    A subclass defines how costs become `memberships`, and usually also `pulls` (the centre-update weights) and
    `losses`. It then supports restarts, weights, `predict`, `sweep`, `save`, Dask and the plots. Its parameters are
    those of its `__init__`, stored as attributes of the same names, as in a dataclass. `check_method` tests a
    subclass, and docs/extending.md is the guide.

    Attributes
    ----------
    name : str
        The name that fits store, and by which `predict` looks up the class. By default the class's name.
    kind : "hard", "fuzzy", "possibilistic", "rough" or "credal"
        The kind of its partition. A credal method has a parameter `subset`, with labels such as "{}" and "{0,2}".
    state_dims, parameter_dims : dict
        The dimensions of each array that the passes update, and of each parameter that is an array.
        "cluster", "subset", "feature", "feature_row" and "feature_column" are recognised. A state over the features
        is reported in the data's units, unless its dimensions are `Unitless`.
    optional_state : set of str
        The arrays of the state that only some fits have.
    outputs : tuple of str
        The arrays that `assign` returns for each object. All have the partition's shape.
    tol : float
        The default tolerance.
    descends : bool
        Whether every pass lowers the objective. If not, a run also stops when it revisits an earlier state.
    refills : bool
        Whether the centre of an empty cluster is relocated to the farthest object.
    round_clusters : bool
        Whether its clusters are spherical, so that `k="auto"` can try each k with k-means, which is faster.
    robust : bool
        Whether it is robust to outliers, so that `k="auto"` need not add a cluster for a few of them.
    takes_cosine, takes_dissimilarities, takes_affinities, takes_float32 : bool
        Whether it supports those inputs, and whether float32 is precise enough for its `kernel`.
    handles_gaps : bool
        Whether it applies the missing-value mask `block.gaps` when it reads `block.values`. If not, reading the
        values of data with missing values raises an error, since those entries are placeholders.

    Examples
    --------
    >>> import numpy as np
    >>> import softclust as sc
    >>> class Nearest(sc.Method):
    ...     kind = "hard"
    ...     def memberships(self, costs, block):
    ...         return np.eye(costs.shape[1])[costs.argmin(axis=1)]
    >>> round(float(Nearest().fit(sc.datasets.iris().features, k=3).objective), 2)
    78.85
    """

    def solve(self, problem: Problem) -> RunResult:
        """Return the best run.

        An override can call `super().solve` on a modified copy of `problem`. An algorithm that does not iterate in
        passes builds the `RunResult` itself.
        """
        return optimize(problem, self.resolve(problem))

    def select_k(self, problem: Problem) -> Problem:
        """Return the problem with k selected from the data, and the selection scores in its `extra_variables`."""
        from .auto_k import select_k_by_separation  # Deferred, because its SciPy imports are slow.

        return select_k_by_separation(self, problem)

    def fit(
        self,
        data: Any,
        k: int | Auto = "auto",
        *,
        init: Any = "k-means++",
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        seed: int | None = 0,
        tol: float | None = None,
        max_iter: int = 500,
        accelerate: bool = True,
        history: bool = False,
        weights: Any = None,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        spatial: float | Auto = 0.0,
        window: int = 3,
        neighbors: Any = None,
        feature_dim: Any = None,
        features: Any = None,
        progress: bool | Auto = "auto",
    ) -> xr.Dataset:
        """Cluster the data. The keywords and the result are those of `softclust.fcm`."""
        return driver.fit(self, data, k, Settings.from_arguments(locals()))
