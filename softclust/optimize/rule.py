"""Assignment and membership rules: the hooks of an algorithm that the optimiser calls, and its parameters."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from ..backends.block import Block
from ..backends.kernel import Kernel
from ..backends.scaling import FeatureScaling
from .problem import Problem
from .state import State, SufficientStatistics, SumsConverter, Unitless

METHOD_KINDS = ("hard", "fuzzy", "possibilistic", "rough", "credal")
_RULE_HOOK_NAMES = {"costs", "memberships", "pulls", "losses", "sums", "update", "objective", "assign", "labels"}


class AssignmentRule(ABC):
    """The part of an algorithm that assigns objects, given a fitted state. `softclust.Method` documents the attributes."""

    name: ClassVar[str]
    kind: ClassVar[str] = "fuzzy"
    state_dims: ClassVar[Mapping[str, tuple[str, ...]]] = {"centers": ("cluster", "feature")}
    parameter_dims: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    optional_state: ClassVar[frozenset[str]] = frozenset()
    outputs: ClassVar[tuple[str, ...]] = ("partition",)
    tol: ClassVar[float] = 1e-6
    descends: ClassVar[bool] = True
    refills: ClassVar[bool] = True
    round_clusters: ClassVar[bool] = True
    robust: ClassVar[bool] = False
    takes_cosine: ClassVar[bool] = True
    takes_dissimilarities: ClassVar[bool] = True
    takes_float32: ClassVar[bool] = True
    takes_affinities: ClassVar[bool] = False
    handles_gaps: ClassVar[bool] = False

    @abstractmethod
    def assign(self, block: Block, state: State) -> dict[str, Any]:
        """Return each of `outputs`, and `labels`. Including the block's `sums` saves a pass for the objective."""

    @abstractmethod
    def sums(self, block: Block, state: State) -> SufficientStatistics:
        """Return a block's sufficient statistics for `objective`. They are added over all blocks."""

    def objective(self, sums: SufficientStatistics) -> float:
        """Return the objective that a run minimises, given the sums of all blocks."""
        return float(sums["objective"])

    # The compiled implementation, and validation.

    def kernel(self, k: int, scaling: FeatureScaling) -> Kernel | None:
        """Return the compiled kernel that replaces the NumPy implementation, or None if there is none."""
        return None

    def check(self, state: State) -> None:  # noqa: B027
        """Raise a ValueError if a stored state is invalid. Its shapes and finiteness are already validated."""

    @property
    def fuzzifier(self) -> float:
        """The exponent of the memberships in the indices of `validity`."""
        return 2.0

    # Parameters.

    @classmethod
    @functools.cache
    def parameter_names(cls) -> tuple[str, ...]:
        return tuple(inspect.signature(cls).parameters)

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.parameter_names()}

    def replace(self, **changes: Any) -> Self:
        """Return a copy of the method with the given parameters replaced."""
        return type(self)(**self.parameters | changes)

    @classmethod
    def is_one_value(cls, name: str, values: object) -> bool:
        """Return whether `sweep` should treat `values` as one value of parameter `name`, not as values to sweep."""
        return name in cls.parameter_dims and not isinstance(values, list | range)

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        if cls.kind not in METHOD_KINDS:
            raise TypeError(f"kind must be one of {', '.join(map(repr, METHOD_KINDS))}, got kind={cls.kind!r}")
        if isinstance(cls.state_dims.get("centers"), Unitless):
            raise TypeError("state_dims['centers'] cannot be Unitless, because centres are in the data's units")
        if _RULE_HOOK_NAMES.intersection(vars(cls)) and "kernel" not in vars(cls):
            # An inherited kernel implements the parent's rule, not the overridden one.
            cls.kernel = AssignmentRule.kernel  # type: ignore[method-assign]


class MembershipRule(AssignmentRule):
    """An assignment rule that computes memberships from costs, and updates its state in passes."""

    # The membership rule, which most algorithms define.

    @abstractmethod
    def memberships(self, costs: np.ndarray, block: Block) -> np.ndarray:
        """Return the partition of a block, given its costs as objects × clusters."""

    def pulls(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Return the centre-update weights: the weight of each object in each centre's weighted mean."""
        return memberships

    def losses(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Return each object's term of the objective, by which the best restart is selected."""
        return (self.pulls(memberships, costs) * costs).sum(axis=1)

    def resolve(self, problem: Problem) -> Self:
        """Return the method with every "auto" parameter selected from the data."""
        return self

    # One pass. Override these for other costs, or for centres that are not weighted means.

    def costs(self, block: Block, state: State) -> np.ndarray:
        """Return the costs as objects × clusters. The default is the squared distance to each centre."""
        return block.costs(state["centers"])

    def sums(self, block: Block, state: State) -> SufficientStatistics:
        """Return a block's sufficient statistics for `update` and `objective`. They are added over all blocks."""
        costs = self.costs(block, state)
        memberships = self.memberships(costs.copy(), block)  # It may modify the costs in place.
        totals, moments = block.weighted_sums(self.pulls(memberships, costs))
        return {"totals": totals, "moments": moments, "objective": block.weights @ self.losses(memberships, costs)}

    def update(self, sums: SufficientStatistics, state: State) -> State:
        """Return the next state. The centre of an empty cluster is unchanged."""
        has_weight = sums["totals"] > 0
        centers = np.divide(sums["moments"], sums["totals"], out=state["centers"].copy(), where=has_weight)
        return state | {"centers": centers}

    def initial_states(self, problem: Problem) -> list[State]:
        """Return initial values of the state other than the centres. A search tries each; `init` uses the first."""
        return [{}]

    # The final assignment pass.

    def assign(self, block: Block, state: State) -> dict[str, Any]:
        """Return each of `outputs`, and `labels`. Including the block's `sums` saves a pass for the objective."""
        costs = self.costs(block, state)
        memberships = self.memberships(costs.copy(), block)
        return {"partition": memberships, "labels": self.labels(memberships, costs)}

    def labels(self, memberships: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Return each object's cluster of largest membership. Ties are broken by the lowest cost."""
        degrees = memberships[..., 1] if self.kind == "rough" else memberships
        return np.where(degrees == degrees.max(axis=1, keepdims=True), costs, np.inf).argmin(axis=1)

    def create_sums_converter(self, kernel: Kernel, scaling: FeatureScaling) -> SumsConverter | None:
        """Return a function that converts the NumPy `sums` of constrained objects to the kernel's layout.

        With None, constrained runs use the NumPy implementation. The default assumes that the kernel's rows are the
        centre-update weights followed by the objective, as in most methods with spherical clusters.
        """

        def convert_sums(sums: SufficientStatistics, state: State) -> tuple[np.ndarray, np.ndarray]:
            totals = np.append(sums["totals"].max(axis=1), sums["objective"] * scaling.kernel_scale**2)
            moments = sums["moments"] * scaling.kernel_scale
            return totals, np.hstack([moments, sums["totals"]]) if scaling.has_missing else moments

        return convert_sums if self.round_clusters else None


def get_partition_sizes(method: AssignmentRule, k: int) -> dict[str, int]:
    """Return the partition's dimensions other than those of the objects, with their sizes."""
    if method.kind == "credal":
        return {"subset": len(method.parameters["subset"])}
    return {"cluster": k, "bound": 2} if method.kind == "rough" else {"cluster": k}
