"""The interface between the fitting driver and each kind of input data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from ..data.table import ResultFields
from ..simd.linalg import compute_dot, compute_squared_separations, compute_top_gram_eigenvalue
from ..utils.progress import Progress
from .block import Block
from .kernel import Kernel, PassResults
from .kernels import measures
from .neighbors import PointSet
from .sampling import NearestCenters, sample_stratified
from .scaling import FeatureScaling

if TYPE_CHECKING:
    from scipy import sparse

BackendT = TypeVar("BackendT", bound="DataBackend", covariant=True)


class Smoothing(Protocol):
    """The spatial smoothing that has been applied to a backend's objects."""

    @property
    def weight(self) -> float:
        """The weight of the neighbourhood mean relative to that of the object."""

    def to_fields(self) -> ResultFields:
        """Return the variables that a fit stores."""


class Network(NamedTuple):
    """A weighted graph whose nodes are the objects."""

    adjacency: "sparse.csr_array"
    sample_weight: np.ndarray


class References(NamedTuple, Generic[BackendT]):
    """The objects that distances are summed over, in memory and in the order of the data."""

    backend: BackendT
    rows: np.ndarray  # Their row indices in the data.
    codes: np.ndarray  # Their cluster indices.
    k: int


class DataBackend(ABC):
    """Weighted objects and their costs to centres. A centre is a row of `scaling.p` scaled values.

    The objects may be stored in Dask chunks. In that case the first group of methods covers all chunks, and the other
    groups apply to one chunk or to a sample. A sample is in memory and has no masked objects.
    """

    n: int
    weights: Any  # One weight per object, in memory or lazy. None if all weights are 1.
    scaling: FeatureScaling
    is_lazy: bool
    is_complete_dense = False  # Whether the unmasked objects are the rows of a dense matrix without missing values.
    has_precomputed_distances = False  # Whether `compute_pairwise_distances` needs no computation.
    max_chunk_size: int  # Maximum number of objects in memory at a time.
    smoothing: Smoothing | None = None  # The spatial smoothing applied to the objects. Not set on a sample.

    # Methods for in-memory and lazy data.

    @property
    @abstractmethod
    def active_count(self) -> int:
        """The number of objects that are unmasked and have a positive weight."""

    @property
    @abstractmethod
    def masked_count(self) -> int:
        """The number of masked objects, which get no membership."""

    @abstractmethod
    def map_chunks(self, function: Callable[..., Any], *arrays: Any) -> list[Any]:
        """Return `function(chunk, *arrays)` for each chunk. Each of `arrays` has one row per object."""

    def map_chunks_lazily(self, function: Callable[[Self], np.ndarray], width: int) -> Any:
        """Return a Dask array of objects × `width` that applies `function` to each chunk."""
        raise TypeError(f"{type(self).__name__} does not support lazy evaluation")

    @abstractmethod
    def create_pass(self, kernel: Kernel, *, incremental: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that maps the packed state of `kernel` to the sums of one pass over all objects.

        With `incremental`, the function is for the successive iterations of one run, and may omit the objective.
        """

    @abstractmethod
    def get_sample(self, min_size: int = 0, *, min_distinct: int = 1) -> Self:
        """Return a bounded weighted sample with at least `min_size` objects, if the data has that many.

        Small data is returned whole. Raises ValueError if the data has fewer than `min_distinct` distinct objects.
        """

    @abstractmethod
    def build_coreset(self, k: int, size: int, seed: int) -> Self:
        """Return a coreset of about `size` objects for finding k centres, or all objects if the data is small."""

    @abstractmethod
    def find_farthest_points(self, centers: np.ndarray, max_count: int) -> np.ndarray:
        """Return, as centres, up to `max_count` objects with the largest positive costs to their nearest centre."""

    def get_landmarks(self, size: int, *, min_distinct: int) -> tuple[Self, np.ndarray]:
        """Return a sample of about `size` objects and the weight that each represents. Smaller data is used in full."""
        if self.active_count <= size:
            landmarks = self.get_sample(self.active_count)
            return landmarks, landmarks.sample_weight
        sample = self.get_sample(size, min_distinct=min_distinct)
        indices, weights = sample_stratified(sample.sample_weight, size)
        landmarks = sample.take_objects(indices)
        has_enough_distinct = landmarks.count_distinct(min_distinct) >= min_distinct
        return (landmarks, weights) if has_enough_distinct else (sample, sample.sample_weight)

    @abstractmethod
    def estimate_neighbor_search_work(self) -> int | None:
        """Return the multiply-adds per pair of objects in a brute-force search, or None if a k-d tree applies."""

    def get_network(self) -> Network | None:
        """Return the graph if the data is an affinity matrix, else None."""
        return None

    def replace_weights(self, weights: np.ndarray) -> "DataBackend":
        """Return a backend with the same objects and scaling, and with `weights` as the sample weights."""
        raise NotImplementedError

    def to_fastest_backend(self) -> "DataBackend":
        """Return the fastest backend that can represent these objects. This may take one pass over the data."""
        return self

    def get_object_variables(self) -> dict[str, Any]:
        """Return the backend's per-object variables of a fit, by name. The arrays may be lazy."""
        return {}

    def get_center_variables(self, centers: np.ndarray) -> ResultFields:
        """Return the additional variables that a fit needs to compute the costs of new objects to `centers`."""
        return self.smoothing.to_fields() if self.smoothing else {}

    @property
    def full_backend(self) -> "DataBackend":
        """The backend of all objects that get a membership. It is not `self` if centres are fitted to a subset."""
        return self

    def compute_squared_norms(self, differences: np.ndarray) -> np.ndarray:
        """Return the squared norm of each row of `differences`, which are differences between centres."""
        return np.einsum("jf,jf->j", differences, differences)

    def compute_separations(self, centers: np.ndarray) -> np.ndarray:
        """Return the pairwise costs between the centres, with infinity on the diagonal."""
        return compute_squared_separations(centers)

    def compute_means(self, pulls: Any) -> np.ndarray:
        """Return one weighted mean per column of `pulls`. NaN pulls count as 0, and an all-zero column gives NaN."""
        totals, moments = zip(
            *(
                block_sums
                for chunk_sums in self.map_chunks(_compute_chunk_weighted_sums, pulls)
                for block_sums in chunk_sums
            ),
            strict=True,
        )
        with np.errstate(invalid="ignore"):
            return self.scaling.normalize_points(np.sum(moments, axis=0) / np.sum(totals, axis=0))

    # Methods for in-memory data.

    @abstractmethod
    def blocks(self, width: int) -> Iterator[tuple[np.ndarray, Block]]:
        """Yield the unmasked objects as (indices, block). The block size allows for `width` values per object."""

    @abstractmethod
    def run_final_pass(self, kernel: Kernel, model: np.ndarray, *, only_labels: bool = False) -> PassResults:
        """Run the final pass of `kernel`, which computes each object's result columns and label."""

    def find_nearest_centers(self, centers: np.ndarray) -> NearestCenters:
        kernel = Kernel(
            compute_memberships=measures.write_two_smallest_costs, k=len(centers), weight_row_count=1, column_count=2
        )
        results = self.run_final_pass(kernel, centers.ravel() * self.scaling.kernel_scale)
        costs, second_costs = np.divide(results.columns.T, self.scaling.kernel_scale**2, dtype=float, order="C")
        return NearestCenters(results.labels, costs, second_costs)

    @abstractmethod
    def seed_centers(self, k: int, *, seed: int, set_count: int = 1) -> np.ndarray:
        """Return `set_count` sets of k centres chosen by k-means++."""

    @abstractmethod
    def sum_distances(self, references: References[Self], *, only_references: bool) -> np.ndarray:
        """Return the weighted sums of the distances to each cluster's references, as objects × clusters.

        A masked object has NaN. With `only_references`, the references are the objects at `references.rows` of this
        backend, and the sums of other objects may be NaN. Cosine distances are 2 (1 − cos).
        """

    def run_parallel_restarts(
        self, kernel: Kernel, models: np.ndarray, runs: np.ndarray, progress: Progress
    ) -> np.ndarray | None:
        """Iterate `runs` to termination, one thread each. Return their last sums, or None if that would be slower."""
        return None

    # Methods for samples.

    @abstractmethod
    def take_objects(self, indices: np.ndarray | list[int] | slice) -> Self:
        """Return a backend of the objects at `indices`."""

    @abstractmethod
    def to_centers(self, indices: np.ndarray | list[int] | slice) -> np.ndarray:
        """Return centres that coincide with the objects at `indices`."""

    @abstractmethod
    def count_distinct(self, k: int) -> int:
        """Return the number of distinct objects if it is below k, and otherwise a number of at least k."""

    @abstractmethod
    def compute_pairwise_distances(self) -> np.ndarray:
        """Return the symmetric matrix of unsquared distances or dissimilarities. The caller must not modify it."""

    @abstractmethod
    def to_point_set(self) -> PointSet:
        """Return the objects as points for neighbour search."""

    @property
    def landmark_indices(self) -> np.ndarray | None:
        """Each object's feature index if the features are landmarks that include these objects, else None."""
        return None

    @property
    @abstractmethod
    def coordinates(self) -> np.ndarray:
        """A dense matrix of the objects whose squared Euclidean distances equal or approximate their costs."""

    @property
    @abstractmethod
    def row_indices(self) -> np.ndarray:
        """Each object's row index in the input data."""

    @cached_property
    def sample_weight(self) -> np.ndarray:
        """`weights` as an array, also when all weights are 1."""
        return np.ones(self.n) if self.weights is None else self.weights

    @cached_property
    def concentration(self) -> float:
        """The anisotropy of the objects' directions from their mean, in [1 / p, 1].

        It is the largest eigenvalue of the weighted mean of zzᵀ, where z is a centred object normalized to unit length.
        """
        weight_fractions = self.sample_weight / self.sample_weight.sum()
        z = self.coordinates - compute_dot(weight_fractions, self.coordinates)
        squared_norms = np.einsum("ij,ij->i", z, z)
        z *= np.sqrt(weight_fractions / np.where(squared_norms > 0, squared_norms, np.inf))[:, None]
        return compute_top_gram_eigenvalue(z)


def _compute_chunk_weighted_sums(chunk: DataBackend, pulls: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [block.weighted_sums(np.nan_to_num(pulls[indices])) for indices, block in chunk.blocks(pulls.shape[1])]
