"""The keyword arguments that all algorithms share, with their validation and documentation."""

import inspect
import math
import re
import secrets
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, TypeVar

import numpy as np

from ..metrics import is_metric
from ..utils.validation import is_auto, to_python_scalar, validate_choice, validate_float, validate_integer

Auto = Literal["auto"]
Metric = str | Callable[[Any, Any], float] | None
FEATURE_METRICS, PRECOMPUTED, CALLABLE_METRIC_NAME = ("euclidean", "cosine"), "precomputed", "function"
AFFINITY = "affinity"  # The data is an adjacency matrix.

_SHARED_DOCSTRING = """
Other Parameters
----------------
init : "k-means++", "random", centres, a partition or a fit
    The initialisation. The last three give a single run, whose clusters keep their order.
n_init : int or "auto"
    The number of independent restarts. "auto" makes a few, and then swaps single centres while the objective falls.
effort : "full" or "quick"
    "quick" fits a sample of the objects from one start, and then assigns every object.
seed : int or None
    The same seed gives bit-identical results at any thread count. None draws a seed and records it.
tol : float
    Stop when no centre moves more than this fraction of the data's spread.
max_iter : int
    The maximum number of passes over the data in the final run.
accelerate : bool
    Extrapolate the centres where the algorithm allows. False uses standard alternating optimisation.
history : bool
    Record the objective after each pass of the final run, as the variable `history`.
weights, feature_weights : array, optional
    One per object or feature. Labelled ones are matched by name and broadcast. `weights` may also name a column. A
    column that holds the weights is not used as a feature, unless `features` lists it.
standardize : bool or "auto"
    Scale each feature to variance 1. "auto" scales named columns whose scales are far apart, by robust deviations, and
    gives weight 0 to a row with a gross outlier. Only `cluster` does so for an array. Centres keep the original units.
missing : "keep" or "drop"
    Cluster an object on its observed values, or exclude every object with a missing value.
categorical : bool or list of names
    Also use a table's categorical columns: the named ones, or all except IDs, classes and free text.
metric : str or function, optional
    "euclidean", the default, and "cosine" cluster the features. "precomputed" takes a matrix of dissimilarities, and
    "gower", "dtw", any other name of `dissimilarity` or a function of two objects computes them. They are used as
    d², and a centre is a vector of weights over the dimension `landmark`. `spectral` also takes "affinity", for an
    adjacency matrix.
spatial : float or "auto"
    The weight of an object's neighbours relative to the object. "auto" estimates it from the noise; 0 disables it.
window : int
    The width of the neighbourhood along each of the objects' dimensions, an odd number.
neighbors : adjacency matrix, optional
    The neighbourhood graph, which replaces the window.
known : array, list, Series, DataArray, dict or name, optional
    The classes of some objects, with None or NaN for the rest, or else -1. Labelled ones are matched by name, and a
    name selects a column of the data. The classes seed clusters and name them, and k may exceed their number.
    If labels or pairs imply elongated clusters, features are rescaled to suit them, unless `feature_weights` is given.
known_weight : float or "auto"
    α: a fraction α/(1+α) of a labelled object is fixed to its class, and the rest is free. "auto" is infinity.
must_link, cannot_link : list of pairs, optional
    Objects that belong to the same cluster, or to different ones: by coordinate if the data has one, and otherwise by
    position. The fit's variable `broken` marks the violated pairs.
link_weight : float or "auto"
    ξ in [0, 1): the weight of the pairs relative to the data. The effect of a number depends on the data's unit.
    "auto" is scale-invariant, and high enough to satisfy nearly all pairs.
feature_dim : optional
    The dimension or dimensions of a DataArray that hold the features, or () for one value per object.
features : list of names, optional
    The columns or variables to use.
progress : bool or "auto"
    "auto" shows a bar in a terminal or notebook after two seconds.

Returns
-------
xarray.Dataset
    The fit: `partition`, `centers`, `labels`, `objective`, `n_iter`, `converged`, and the parameters as they were
    resolved. It is also the model for `predict`.
"""


def is_relational(metric: Any) -> bool:
    if isinstance(metric := to_python_scalar(metric), str) and metric in (*FEATURE_METRICS, PRECOMPUTED, AFFINITY):
        return metric not in FEATURE_METRICS
    return metric is not None and is_metric(metric)


def validate_metric_argument(metric: Any) -> Metric:
    metric = to_python_scalar(metric)
    if metric is None or (isinstance(metric, str) and metric in FEATURE_METRICS) or is_relational(metric):
        return metric
    raise ValueError(
        "metric must be 'euclidean', 'cosine', 'precomputed', 'gower', 'dtw', a name that SciPy's pdist takes, "
        f"or a function of two objects, got metric={metric!r}"
    )


@dataclass(kw_only=True)
class Settings:
    """The shared keyword arguments. Construction validates those that do not depend on the data."""

    init: Any = "k-means++"
    n_init: int | Auto = "auto"
    effort: Literal["full", "quick"] = "full"
    seed: Any = 0
    tol: float | None = None  # None selects the algorithm's default.
    max_iter: int = 500
    accelerate: bool = True
    history: bool = False
    weights: Any = None
    feature_weights: Any = None
    standardize: bool | Auto = "auto"
    missing: Literal["keep", "drop"] = "keep"
    categorical: bool | Sequence[Hashable] = False
    metric: Metric = None
    spatial: float | Auto = 0.0
    window: int = 3
    neighbors: Any = None
    known: Any = None
    known_weight: float | Auto = "auto"
    must_link: Any = None
    cannot_link: Any = None
    link_weight: float | Auto = "auto"
    feature_dim: Any = None
    features: Any = None
    progress: bool | Auto = "auto"

    def __post_init__(self) -> None:
        self.init = "k-means++" if self.init is None else self.init
        if isinstance(self.init, str):
            validate_choice("init", self.init, ("k-means++", "random"))
        self.n_init = "auto" if is_auto(self.n_init) else validate_integer("n_init", self.n_init, 1)
        self.effort = validate_choice("effort", self.effort, ("full", "quick"))
        self.seed = secrets.randbits(53) if self.seed is None else validate_integer("seed", self.seed, 0)
        if self.seed >= 2**63:
            raise ValueError(f"seed must be below 2**63, got seed={self.seed}")
        self.tol = None if self.tol is None else validate_float("tol", self.tol, 0)
        self.max_iter = validate_integer("max_iter", self.max_iter, 1)
        self.accelerate = validate_choice("accelerate", self.accelerate, (False, True))
        self.history = validate_choice("history", self.history, (False, True))
        self.standardize = validate_choice("standardize", self.standardize, ("auto", False, True))
        self.missing = validate_choice("missing", self.missing, ("keep", "drop"))
        self.metric = validate_metric_argument(self.metric)
        self.spatial = "auto" if is_auto(self.spatial) else validate_float("spatial", self.spatial, 0)
        self.window = validate_integer("window", self.window, 1)
        if not is_auto(weight := to_python_scalar(self.known_weight)):
            self.known_weight = (
                math.inf if np.ndim(weight) == 0 and weight == math.inf else validate_float("known_weight", weight, 0)
            )
        if not is_auto(self.link_weight):
            self.link_weight = validate_float("link_weight", self.link_weight, 0, 1)
            if self.link_weight == 1:
                raise ValueError("link_weight must be in [0, 1), got link_weight=1")

    @property
    def metric_name(self) -> str:
        """The metric's name as a fit stores it."""
        return CALLABLE_METRIC_NAME if callable(self.metric) else self.metric or "euclidean"

    @property
    def is_relational(self) -> bool:
        """Whether the objects are described by dissimilarities or affinities rather than by features."""
        return is_relational(self.metric)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Return the settings in a call's arguments, such as an algorithm's `locals()`, ignoring other names."""
        return cls(**{name: arguments[name] for name in SETTING_NAMES.intersection(arguments)})


SETTING_NAMES = frozenset(setting.name for setting in fields(Settings))
# The settings that only semi-supervised algorithms accept.
CONSTRAINT_SETTING_NAMES = frozenset({"known", "known_weight", "must_link", "cannot_link", "link_weight"})
# The settings that describe the data. A sweep treats a list as a single value of these.
DATA_SETTING_NAMES = frozenset(
    {"init", "weights", "feature_weights", "feature_dim", "features", "categorical", "progress"}
    | {"neighbors", "known", "must_link", "cannot_link"}
)

AlgorithmFunctionT = TypeVar("AlgorithmFunctionT", bound=Callable[..., Any])


def add_shared_docstring(function: AlgorithmFunctionT) -> AlgorithmFunctionT:
    """Insert the shared keywords that an algorithm accepts into its docstring, before the examples."""
    description, heading, examples = (inspect.getdoc(function) or "").partition("\nExamples\n")
    shared_sections = _SHARED_DOCSTRING
    for name in SETTING_NAMES - inspect.signature(function).parameters.keys():
        shared_sections = re.sub(rf"^{name}(, \w+)* : .*\n(    .*\n)+", "", shared_sections, flags=re.MULTILINE)
    function.__doc__ = f"{description.rstrip()}\n{shared_sections}{heading}{examples}"
    return function
