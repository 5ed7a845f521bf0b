"""EVCLUS (Denœux and Masson, 2004): mass functions whose pairwise conflicts approximate the dissimilarities."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from ..backends.base import DataBackend
from ..backends.block import Block
from ..fitting import driver
from ..fitting.settings import Auto, Metric, Settings, add_shared_docstring
from ..optimize.iteration import RunResult
from ..optimize.problem import Problem, StoppingCriteria
from ..optimize.state import State, SufficientStatistics, require_resolved
from ..partitions import focal_sets as naming
from ..partitions.labels import OUTLIER_LABEL
from ..simd.linalg import compute_dot
from ..simd.threads import WORK_PER_CALL
from ..simd.views import split_into_slices
from ..utils.progress import Progress
from ..utils.validation import TooLargeError, is_auto, require_memory, validate_choice, validate_float, validate_integer
from .focal_sets import (
    FOCAL_SET_FAMILIES,
    FocalSet,
    build_focal_sets,
    get_focal_set_indicators,
    is_focal_set_list,
    refine_focal_sets,
)
from .kernels.evclus import (
    get_evclus_scratch_size,
    pad_rows_to_strips,
    predict_evclus_masses,
    update_masses_all_pairs,
    update_masses_sampled_pairs,
)
from .medoids import search_medoids
from .pairwise import PairwiseData, PairwiseMethod, build_pairwise_data, iter_partner_dissimilarities

# The stress function of EVCLUS on a square matrix, and its minimization by block coordinate descent.

_AGREEMENT_AT_D0 = 0.05  # 1 − target conflict at the dissimilarity d0.
_ZERO_DISSIMILARITY_RATIO = 1e-6  # Dissimilarity / d0; smaller values are rounding error.
_D0_SAMPLE_PAIR_COUNT = 2**16  # Approximate number of pairs on which d0 is selected.


def compute_target_conflicts(dissimilarities: np.ndarray, d0: float) -> np.ndarray:
    """Return each pair's target conflict, which is 0 at dissimilarity 0 and 0.95 at `d0`."""
    exponents = np.minimum(dissimilarities, 4 * d0, order="C")  # The target rounds to 1 beyond 4·d0.
    exponents /= d0
    exponents *= exponents
    exponents *= np.log(_AGREEMENT_AT_D0)
    return np.subtract(1, np.exp(exponents, out=exponents), out=exponents)


def select_d0(matrix: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> float:
    """Return the d0 at which the mean target conflict equals the fraction of pairs with different `labels`.

    A lower d0 forces mass onto ∅, and a higher one onto focal sets of several clusters.
    """
    from scipy.optimize import brentq  # Imported lazily, because it is slow to import.

    n = len(matrix)
    if n < 2:
        return 1.0
    if n * n > 2 * _D0_SAMPLE_PAIR_COUNT:
        second_indices = sample_partners(weights, _D0_SAMPLE_PAIR_COUNT // n + 1, np.random.default_rng(0))
        first_indices, second_indices = np.arange(n).repeat(second_indices.shape[1]), second_indices.ravel()
        pair_weights = weights[first_indices] * (weights.sum() - weights[first_indices])
    else:
        first_indices, second_indices = np.triu_indices(n, 1)
        pair_weights = weights[first_indices] * weights[second_indices]
    dissimilarities, is_separated = (
        matrix[first_indices, second_indices],
        labels[first_indices] != labels[second_indices],
    )
    if not dissimilarities.any():
        return float(matrix.max()) or 1.0

    def compute_excess_conflict(log_d0: float) -> float:
        return float(
            compute_dot(pair_weights, compute_target_conflicts(dissimilarities, np.exp(log_d0)) - is_separated)
        )

    low, high = np.log(dissimilarities[dissimilarities > 0].min()), np.log(100 * dissimilarities.max())
    return float(
        np.exp(
            low
            if compute_excess_conflict(low) <= 0
            else high
            if compute_excess_conflict(high) >= 0
            else brentq(compute_excess_conflict, low, high)
        )
    )


def _compute_focal_set_conflicts(masses: np.ndarray, disjoint_matrix: np.ndarray) -> np.ndarray:
    """Return the conflict of each focal set with each object's masses, as focal sets × objects."""
    return np.einsum("ab,jb->aj", disjoint_matrix, masses, order="C")


def _compute_conflict_gram(set_conflicts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("aj,bj->ab", set_conflicts * weights, set_conflicts, order="C")


def _split_object_ranges(n: int, work_per_object: int, focal_set_count: int) -> list[tuple[int, int]]:
    """Return the object range of each kernel call, which is short enough to keep Ctrl-C responsive."""
    step = int(WORK_PER_CALL // (work_per_object + 10 * focal_set_count**3)) + 1
    return [(start, min(start + step, n)) for start in range(0, n, step)]


class StressFunction(ABC):
    """A stress function. Masses are objects × focal sets, and `disjoint_matrix` is 1 for disjoint focal sets."""

    weights: np.ndarray
    disjoint_matrix: np.ndarray

    @abstractmethod
    def run_sweep(self, masses: np.ndarray) -> np.ndarray:
        """Return the masses after optimizing each object in turn, with the other objects fixed."""

    @abstractmethod
    def compute_stress(self, masses: np.ndarray) -> float:
        """Return Σ (conflict − target)² / Σ target² over the pairs."""

    def minimize_stress(
        self, masses: np.ndarray, stopping: StoppingCriteria, progress: Progress
    ) -> tuple[np.ndarray, int, bool]:
        """Return the final masses, the sweep count, and whether the root mean square change fell to `tol`."""
        sweep_count, has_converged, weight_fractions = 0, False, self.weights / self.weights.sum()
        while not has_converged and sweep_count < stopping.max_iter:
            previous_masses, masses, sweep_count = masses, self.run_sweep(masses), sweep_count + 1
            has_converged = bool(
                compute_dot(weight_fractions, np.square(masses - previous_masses)).sum() <= stopping.tol**2
            )
            progress.add_steps()
        return masses, sweep_count, has_converged


class AllPairsStress(StressFunction):
    """The stress over all pairs, each weighted by the product of its objects' weights."""

    def __init__(self, matrix: np.ndarray, weights: np.ndarray, disjoint_matrix: np.ndarray, d0: float) -> None:
        self.weights, self.disjoint_matrix = np.array(weights, float), disjoint_matrix
        self.weighted_targets, self.target_square_sum = pad_rows_to_strips(matrix), 0.0
        n = len(matrix)
        for rows in split_into_slices(n, n):
            targets = compute_target_conflicts(matrix[rows], d0)
            self.weighted_targets[rows, :n] = weighted_targets = targets * weights
            self.target_square_sum += np.einsum("ij,ij->i", targets, weighted_targets) @ weights[rows]

    def run_sweep(self, masses: np.ndarray) -> np.ndarray:
        masses, set_conflicts = (
            np.array(masses, float, order="C"),
            _compute_focal_set_conflicts(masses, self.disjoint_matrix),
        )
        state = masses, pad_rows_to_strips(set_conflicts), _compute_conflict_gram(set_conflicts, self.weights)
        scratch = np.empty(get_evclus_scratch_size(len(set_conflicts)))
        for object_range in _split_object_ranges(len(masses), masses.size, len(set_conflicts)):
            update_masses_all_pairs(
                1, 1, *object_range, self.weighted_targets, self.weights, self.disjoint_matrix, *state, scratch
            )
        return masses

    def compute_stress(self, masses: np.ndarray) -> float:
        set_conflicts, weights = _compute_focal_set_conflicts(masses, self.disjoint_matrix), self.weights
        linear_terms = np.einsum("ij,aj->ia", self.weighted_targets, pad_rows_to_strips(set_conflicts))
        self_conflicts = weights * np.einsum("ia,ai->i", masses, set_conflicts)
        squared_conflicts = (
            _compute_conflict_gram(set_conflicts, weights) * _compute_conflict_gram(masses.T, weights)
        ).sum() - np.square(self_conflicts).sum()
        squared_errors = (
            squared_conflicts - 2 * np.einsum("i,ia,ia->", weights, masses, linear_terms) + self.target_square_sum
        )
        return max(float(squared_errors), 0.0) / (self.target_square_sum or 1.0)


class SampledPairsStress(StressFunction):
    """The stress over sampled pairs. Row i of `partners` indexes other objects, which were sampled by weight."""

    def __init__(
        self, matrix: np.ndarray, weights: np.ndarray, disjoint_matrix: np.ndarray, d0: float, partners: np.ndarray
    ) -> None:
        self.weights, self.disjoint_matrix, self.partners = (
            weights,
            disjoint_matrix,
            np.array(partners, np.int64, order="C"),
        )
        self.targets = pad_rows_to_strips(
            compute_target_conflicts(np.take_along_axis(matrix, self.partners, axis=1), d0)
        )

    def run_sweep(self, masses: np.ndarray) -> np.ndarray:
        masses, set_conflicts = (
            np.array(masses, float, order="C"),
            _compute_focal_set_conflicts(masses, self.disjoint_matrix),
        )
        partner_buffer = np.zeros((len(set_conflicts), self.targets.shape[1]))
        state, scratch = (
            (masses, set_conflicts, partner_buffer),
            np.empty(get_evclus_scratch_size(len(set_conflicts))),
        )
        for object_range in _split_object_ranges(
            len(masses), partner_buffer.size * len(set_conflicts), len(set_conflicts)
        ):
            update_masses_sampled_pairs(
                1, 1, *object_range, self.targets, self.partners, self.disjoint_matrix, *state, scratch
            )
        return masses

    def compute_stress(self, masses: np.ndarray) -> float:
        targets = self.targets[:, : self.partners.shape[1]]
        residuals = -targets
        for mass, set_conflict in zip(
            masses.T, _compute_focal_set_conflicts(masses, self.disjoint_matrix), strict=True
        ):
            residuals += mass[:, None] * set_conflict[self.partners]
        squared_errors, squared_targets = (np.einsum("i,ij,ij->", self.weights, x, x) for x in (residuals, targets))
        return float(squared_errors / (squared_targets or 1.0))


class MassPrediction(NamedTuple):
    """Each object's predicted masses, and its terms in the numerator and denominator of the stress."""

    masses: np.ndarray
    squared_errors: np.ndarray
    squared_targets: np.ndarray


class OutOfSampleSolver:
    """Predicts the masses of new objects by minimizing their stress against partners with fixed masses."""

    def __init__(self, masses: np.ndarray, weights: np.ndarray, disjoint_matrix: np.ndarray, d0: float) -> None:
        self.weights, self.d0, self.set_conflicts = weights, d0, _compute_focal_set_conflicts(masses, disjoint_matrix)
        self.gram = _compute_conflict_gram(self.set_conflicts, weights)

    def predict_masses(self, n: int, chunks: Iterable[tuple[slice, np.ndarray]]) -> MassPrediction:
        """Return the masses of `n` objects, given slices of the partners with the dissimilarities to them.

        An object at dissimilarity 0 from a partner is identified with it, so that pair is excluded.
        """
        linear_terms, squared_targets, self_indices = np.zeros((n, len(self.gram))), np.zeros(n), np.full(n, -1)
        for chunk, dissimilarities in chunks:
            targets, weights = compute_target_conflicts(dissimilarities, self.d0), self.weights[chunk]
            linear_terms += np.einsum("ij,aj->ia", targets, self.set_conflicts[:, chunk] * weights)
            squared_targets += np.einsum("ij,j->i", np.square(targets, out=targets), weights)
            is_identical = (dissimilarities <= _ZERO_DISSIMILARITY_RATIO * self.d0) & (weights > 0)
            matched_rows = np.flatnonzero(is_identical.any(axis=1))
            if len(matched_rows):
                self_indices[matched_rows] = chunk.start + is_identical[matched_rows].argmax(axis=1)
        self_weights = self.weights[self_indices] * (self_indices >= 0) * (np.count_nonzero(self.weights) > 1)
        self_conflicts = np.ascontiguousarray(self.set_conflicts[:, self_indices])
        masses, scratch = np.zeros(linear_terms.shape), np.empty(get_evclus_scratch_size(len(self.gram)))
        for object_range in _split_object_ranges(len(masses), 0, len(self.gram)):
            predict_evclus_masses(
                1, 1, *object_range, linear_terms, self.gram, self_conflicts, self_weights, masses, scratch
            )
        squared_conflicts = np.einsum("ia,ab,ib->i", masses, self.gram, masses)
        squared_conflicts -= self_weights * np.einsum("ia,ai->i", masses, self_conflicts) ** 2
        squared_errors = squared_conflicts - 2 * np.einsum("ia,ia->i", masses, linear_terms) + squared_targets
        return MassPrediction(masses, squared_errors.clip(0), squared_targets)


def sample_partners(weights: np.ndarray, partner_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `partner_count` indices of other objects for each object, sampled in proportion to `weights`."""
    cumulative_weights = np.cumsum(weights)
    self_weights, preceding_weights = weights[:, None], (cumulative_weights - weights)[:, None]
    # Stratified sampling repeats fewer partners than independent sampling.
    draws = (
        (np.arange(partner_count) + rng.random((len(weights), partner_count)))
        / partner_count
        * (cumulative_weights[-1] - self_weights)
    )
    return cumulative_weights.searchsorted(
        np.where(draws < preceding_weights, draws, draws + self_weights), side="right"
    ).clip(max=len(weights) - 1)


# The algorithm.

MAX_EVCLUS_FOCAL_SETS = 256  # Each object's quadratic program is cubic in the number of focal sets.
_MAX_ALL_PAIRS_OBJECTS = 2048  # Largest object count at which partners="auto" uses all pairs.
_DEFAULT_PARTNER_COUNT = 256  # Sampled partners per object above that count.
_MIN_QUICK_SWEEPS = 4  # Sweeps that effort="quick" always allows.
_QUICK_MASS_UPDATE_BUDGET = 200_000  # Mass updates (objects × focal sets × sweeps) that it allows in addition.


@dataclass(kw_only=True)
class Evclus(PairwiseMethod):
    """EVCLUS. The model is the masses of the fitted objects."""

    name = "evclus"
    kind = "credal"
    state_dims = {
        "centers": ("cluster", "feature"),
        # In a fit of dissimilarities, the features are the landmarks, which also serve as partners.
        "landmark_masses": ("subset", "feature"),
        "landmark_weights": ("feature",),
        # A fit of features stores the partners' values minus the data's offset.
        "partner_masses": ("subset", "partner"),
        "partner_weights": ("partner",),
        "partner_values": ("partner", "feature"),
    }
    optional_state = frozenset(state_dims) - {"centers"}
    parameter_dims = {"subset": ("subset",), "cardinality": ("subset",)}
    tol = 1e-4

    d0: Any = "auto"
    partners: Any = "auto"
    subsets: Any = "simple"  # As the user gave it: a family's name, or a list of focal sets.
    subset: tuple[str, ...] = ()  # Labels of the resolved focal sets, with ∅ first.

    def __post_init__(self) -> None:
        self.d0 = "auto" if is_auto(self.d0) else validate_float("d0", self.d0, 0, exclusive_minimum=True)
        self.subset = tuple(self.subset)
        if isinstance(self.subsets, str) and not self.subset:
            validate_choice("subsets", self.subsets, FOCAL_SET_FAMILIES)
        if isinstance(self.partners, str):
            validate_choice("partners", self.partners, ("auto", "all"))
        elif np.ndim(self.partners) == 0:
            self.partners = validate_integer("partners", self.partners, 0 if self.subset else 1)

    @classmethod
    def is_one_value(cls, name: str, values: Any) -> bool:
        if name == "partners":
            return np.ndim(values) == 2
        return name == "subsets" and is_focal_set_list(values)

    @property
    def indicators(self) -> np.ndarray:
        return get_focal_set_indicators(self.subset)

    @property
    def cardinality(self) -> np.ndarray:
        return self.indicators.sum(axis=1).astype(np.int64)

    @property
    def disjoint_matrix(self) -> np.ndarray:
        indicators = self.indicators
        return (indicators @ indicators.T == 0).astype(float)

    def check(self, state: State) -> None:
        require_resolved(self, "d0")
        masses, weights, values = _get_partner_arrays(state)
        if self.subset[:1] != ("{}",) or self.indicators.shape != (len(masses), len(state["centers"])):
            raise ValueError(f"subsets must hold ∅ first and cover exactly the {len(state['centers'])} clusters")
        if masses.shape[1] != len(weights) or (values is not None and len(values) != len(weights)):
            raise ValueError(
                "partner_masses, partner_weights and partner_values must have equal length along 'partner'"
            )
        if (masses < 0).any() or not masses.any(axis=0).all():
            raise ValueError("the partners' masses must be non-negative, with a positive sum for each partner")
        if (weights < 0).any() or not weights.any():
            raise ValueError("the partners' weights must be non-negative, and not all 0")

    # Out-of-sample prediction.

    def _predict_masses(self, block: Block, state: State) -> MassPrediction:
        masses, weights, values = _get_partner_arrays(state)
        solver = OutOfSampleSolver(
            (masses / masses.sum(axis=0)).T, weights / weights.max(), self.disjoint_matrix, self.d0
        )
        return solver.predict_masses(len(block.weights), iter_partner_dissimilarities(block, values))

    def assign(self, block: Block, state: State) -> dict[str, Any]:
        masses, squared_errors, squared_targets = self._predict_masses(block, state)
        is_outlier = masses[:, 0] > masses[:, 1:].max(axis=1)
        return {
            "partition": masses,
            "labels": np.where(is_outlier, OUTLIER_LABEL, self._compute_pignistic(masses).argmax(axis=1)),
            "sums": {
                "errors": compute_dot(block.weights, squared_errors),
                "squares": compute_dot(block.weights, squared_targets),
            },
        }

    def _compute_pignistic(self, masses: np.ndarray) -> np.ndarray:
        """Return the unnormalized pignistic probabilities: each focal set's mass is split evenly among its clusters."""
        return np.einsum("ia,ak", masses, self.indicators / self.cardinality.clip(1)[:, None])

    def sums(self, block: Block, state: State) -> SufficientStatistics:
        return self.assign(block, state)["sums"]

    def objective(self, sums: SufficientStatistics) -> float:
        return float(sums["errors"] / (sums["squares"] or 1.0))

    # Fitting.

    def solve(self, problem: Problem) -> RunResult:
        pairwise, centers = build_pairwise_data(problem), problem.init
        if centers is None:
            centers = pairwise.backend.to_centers(
                search_medoids(problem.create_subproblem(problem.backend), pairwise, m=1).indices
            )
        labels, partners = (
            pairwise.compute_dissimilarities(centers).argmin(axis=1),
            self._select_partners(problem, pairwise),
        )
        method = self.replace(
            d0=select_d0(pairwise.matrix, pairwise.weights, labels) if is_auto(self.d0) else self.d0,
            partners=len(labels) - 1 if partners is None else partners.shape[1],
            subsets=self.subsets if isinstance(self.subsets, str) else "listed",
            subset=[naming.format_subset_label(subset) for subset in self._select_focal_sets(problem, centers)],
        )
        stress_arguments = pairwise.matrix, pairwise.weights, method.disjoint_matrix, method.d0
        stress_function = (
            AllPairsStress(*stress_arguments) if partners is None else SampledPairsStress(*stress_arguments, partners)
        )
        initial_masses = method._initialize_masses(problem, pairwise.backend, labels)
        stopping = problem.stopping
        if problem.is_quick:
            stopping = stopping._replace(
                max_iter=min(stopping.max_iter, _QUICK_MASS_UPDATE_BUDGET // initial_masses.size + _MIN_QUICK_SWEEPS)
            )
        masses, sweep_count, has_converged = stress_function.minimize_stress(initial_masses, stopping, problem.progress)
        means = pairwise.backend.compute_means(
            method._compute_pignistic(masses) ** 2 * (pairwise.weights / pairwise.backend.sample_weight)[:, None]
        )
        state = {"centers": np.where(np.isnan(means), centers, means)} | _build_partner_state(pairwise, masses)
        return RunResult(method, state, stress_function.compute_stress(masses), sweep_count, has_converged)

    def _select_focal_sets(self, problem: Problem, centers: np.ndarray) -> list[FocalSet]:
        focal_sets = build_focal_sets(self.subsets, problem)
        focal_sets = refine_focal_sets(focal_sets, problem, centers) if is_auto(self.subsets) else focal_sets
        if len(focal_sets) > MAX_EVCLUS_FOCAL_SETS:
            suggestion = "use subsets='simple', or a lower k"
            raise TooLargeError(
                f"evclus takes at most {MAX_EVCLUS_FOCAL_SETS} subsets, got {len(focal_sets):,}; {suggestion}"
            )
        return focal_sets

    def _select_partners(self, problem: Problem, pairwise: PairwiseData) -> np.ndarray | None:
        """Return the partner indices as objects × partners, or None to use all pairs."""
        n, partner_count = pairwise.backend.n, self.partners
        if np.ndim(partner_count):
            partner_indices = np.asarray(partner_count)
            if n != problem.backend.full_backend.n:
                raise ValueError(f"partners can be an array only if all objects are fitted, not {n:,}; pass an integer")
            is_index_matrix = (
                partner_indices.dtype.kind in "iu"
                and partner_indices.ndim == 2
                and len(partner_indices) == n
                and partner_indices.size
            )
            if not (
                is_index_matrix
                and ((partner_indices >= 0) & (partner_indices < n) & (partner_indices != np.arange(n)[:, None])).all()
            ):
                raise ValueError(
                    f"partners must have {n:,} rows of indices of other objects, got shape {partner_indices.shape}"
                )
            return partner_indices
        if isinstance(partner_count, str):
            partner_count = _DEFAULT_PARTNER_COUNT if is_auto(partner_count) and n > _MAX_ALL_PAIRS_OBJECTS else n
        return (
            sample_partners(pairwise.weights, partner_count, np.random.default_rng(problem.seed))
            if partner_count < n - 1
            else None
        )

    def _initialize_masses(self, problem: Problem, backend: DataBackend, labels: np.ndarray) -> np.ndarray:
        """Return the masses of `init` if its focal sets match, else mass 1 on the smallest set with each label."""
        init_partition = problem.init_partition
        if (
            init_partition is not None
            and "subset" in init_partition.dims
            and set(init_partition["subset"].values.tolist()) == set(self.subset)
        ):
            masses = init_partition.sel(subset=list(self.subset)).values.reshape(-1, len(self.subset))[
                backend.row_indices
            ]
            if not np.isnan(masses).any():
                return masses
        smallest_focal_sets = np.where(self.indicators, self.cardinality[:, None], np.inf).argmin(axis=0)
        return np.eye(len(self.subset))[smallest_focal_sets[labels]]


def _build_partner_state(pairwise: PairwiseData, masses: np.ndarray) -> State:
    backend, scaling = pairwise.backend, pairwise.backend.scaling
    if (columns := backend.landmark_indices) is None:
        require_memory(24.0 * backend.n * scaling.p, "storing partner_values in the fit", "pass dissimilarities")
        values = backend.to_centers(np.arange(backend.n))
        return {"partner_masses": masses.T, "partner_weights": pairwise.weights, "partner_values": values}
    landmark_masses, weights = np.zeros((masses.shape[1], scaling.p)), np.zeros(scaling.p)
    landmark_masses[0] = 1  # Placeholder masses for landmarks of weight 0, which are never partners.
    landmark_masses[:, columns], weights[columns] = masses.T, pairwise.weights
    return {"landmark_masses": landmark_masses * scaling.scale, "landmark_weights": weights * scaling.scale}


def _get_partner_arrays(state: State) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the partners' masses (focal sets × partners) and weights, both unnormalized, and their values or None."""
    try:
        if "landmark_masses" in state:
            return state["landmark_masses"], state["landmark_weights"], None
        return state["partner_masses"], state["partner_weights"], state["partner_values"]
    except KeyError as error:
        raise ValueError(f"it lacks {error.args[0]!r}") from None


@add_shared_docstring
def evclus(
    data: Any,
    k: int | Auto = "auto",
    *,
    d0: float | Auto = "auto",
    subsets: str | Sequence[Any] = "simple",
    partners: int | Literal["auto", "all"] | np.ndarray = "auto",
    metric: Metric = None,
    init: Any = "k-means++",
    effort: Literal["full", "quick"] = "full",
    seed: int | None = 0,
    tol: float = 1e-4,
    max_iter: int = 500,
    weights: Any = None,
    feature_weights: Any = None,
    standardize: bool | Auto = "auto",
    missing: Literal["keep", "drop"] = "keep",
    categorical: bool | Sequence[Hashable] = False,
    feature_dim: Any = None,
    features: Any = None,
    progress: bool | Auto = "auto",
) -> xr.Dataset:
    """EVCLUS: a credal partition from dissimilarities, which need not be a metric.

    The more dissimilar two objects are, the more their masses conflict. An outlier's label is -1.

    Parameters
    ----------
    data : array, DataFrame, DataArray or Dataset
        The objects and their features, or with `metric="precomputed"` their dissimilarities.
    k : int or "auto"
        The number of clusters. "auto" searches for it, and stores the scores of each k in the fit.
    d0 : float or "auto"
        The dissimilarity at which the target is 0.95. A lower one moves mass to ∅, and a higher one to Ω. "auto" makes
        the mean target equal to the fraction of pairs that the initial partition puts in different clusters.
    subsets : str or list
        As for `ecm`.
    partners : int, "all", "auto" or array
        With an integer, each object is compared with that many random objects (Denœux et al., 2016). "auto" is all up
        to 2,048 objects, and then 256. An array has a row of object indices for each object.

    Notes
    -----
    The conflict of two objects is the mass that they put on disjoint subsets, and its target is 1 − 0.05^((D/d0)²).
    The objective is the stress, Σ (conflict − target)² / Σ target². The run starts from PAM's clusters, and ends when
    a sweep changes the masses by less than `tol`.

    References
    ----------
    - Denœux and Masson (2004), EVCLUS: evidential clustering of proximity data.
    - Denœux, Sriboonchitta and Kanjanatarakul (2016), Evidential clustering of large dissimilarity data.

    Examples
    --------
    >>> import softclust as sc
    >>> sc.evclus(sc.datasets.iris().features, k=3).subset.values.tolist()
    ['{}', '{0}', '{1}', '{2}', '{0,1,2}']
    """
    return driver.fit(Evclus(d0=d0, subsets=subsets, partners=partners), data, k, Settings.from_arguments(locals()))
