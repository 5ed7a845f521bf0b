"""A weighted graph, its normalized cut and modularity, and the spectrum of its normalized Laplacian."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from ..partitions.labels import OUTLIER_LABEL
from ..utils.thresholds import MAX_DENSE_SOLVER_NODES
from .cuts import compute_cut_fractions, compute_volumes_and_cuts

# The smallest eigenpairs of a graph Laplacian, by a dense solver, shift-invert Lanczos or standard Lanczos.

_LAPLACIAN_SHIFT = 1e-7  # Makes the Laplacian non-singular, and is below the eigenvalues that must be resolved.
_LANCZOS_TOLERANCE = 1e-7  # Relative tolerance of standard Lanczos, whose target eigenvalues are all near 2.
_SHIFT_INVERT_TOLERANCE = 1e-4  # Relative tolerance of shift-invert Lanczos.
_DEFLATION_TOLERANCE_FACTOR = 100  # The search for a missed eigenvalue runs at this multiple of the solver's tolerance.

MatVec = Callable[[np.ndarray], np.ndarray]


def has_small_bandwidth(adjacency: sparse.csr_array) -> bool:
    """Return whether the graph has small separators, as for points on curves or in a plane.

    Its Laplacian is then cheap to factorize, and its smallest eigenvalues are so close that Lanczos' method is slow.
    The measure is the bandwidth in reverse Cuthill-McKee order, which in a plane grows as the square root of the node
    count.
    """
    n = adjacency.shape[0]
    ranks = np.empty(n)
    ranks[reverse_cuthill_mckee(adjacency, symmetric_mode=True)] = np.arange(n)
    bandwidths = ranks - np.minimum.reduceat(ranks[adjacency.indices], adjacency.indptr[:-1])
    components = connected_components(adjacency, directed=False)[1]
    component_edge_counts = np.bincount(components, np.diff(adjacency.indptr))[components]
    return bool(np.mean(bandwidths.clip(0) ** 2 / component_edge_counts) <= 2)


def find_smallest_eigenpairs(
    adjacency: sparse.csr_array, null_vectors: sparse.csr_array, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` smallest eigenvalues of I − `adjacency` in ascending order, and their eigenvectors as columns.

    `adjacency` is symmetric, with eigenvalues in [−1, 1] and no empty row. The columns of `null_vectors` are
    orthonormal eigenvectors to exclude. An iterative solver would miss some, because they share one eigenvalue.
    """
    n = adjacency.shape[0]
    if n <= max(MAX_DENSE_SOLVER_NODES, 5 * count):
        laplacian = np.eye(n) - adjacency.toarray() + 3 * (null_vectors @ null_vectors.T).toarray()
        return linalg.eigh(laplacian, subset_by_index=(0, count - 1))
    null_rows = null_vectors.T.tocsr()

    def remove_null_space(vector: np.ndarray) -> np.ndarray:
        return vector - null_vectors @ (null_rows @ vector)

    if has_small_bandwidth(adjacency):
        laplacian = ((1 + _LAPLACIAN_SHIFT) * sparse.eye_array(n) - adjacency).tocsc()
        lu_factors = splu(laplacian, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

        def apply_inverse(vector: np.ndarray) -> np.ndarray:
            return remove_null_space(lu_factors.solve(remove_null_space(vector)))

        values, vectors = _find_largest_eigenpairs(apply_inverse, n, count, _SHIFT_INVERT_TOLERANCE)
        return 1 / values - _LAPLACIAN_SHIFT, vectors
    values, vectors = _find_largest_eigenpairs(
        lambda vector: remove_null_space(vector + adjacency @ vector), n, count, _LANCZOS_TOLERANCE
    )
    return 2 - values, vectors


def _find_largest_eigenpairs(matvec: MatVec, size: int, count: int, tol: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` largest eigenpairs of a positive semi-definite operator, with multiplicity, descending.

    A Krylov space contains one vector of each eigenspace, so Lanczos' method can miss copies of a repeated eigenvalue.
    It is restarted on the deflated operator until that has no eigenvalue above the smallest one found.
    """
    rng = np.random.default_rng(0)
    values, vectors = _run_lanczos(matvec, size, count, tol, rng)
    for _ in range(count - 1):  # Each restart recovers at least one eigenpair.
        deflated = _deflate_operator(matvec, vectors)
        # A Ritz value is a lower bound of the largest eigenvalue, so the loose tolerance causes no false positive.
        (largest_remaining,), _ = _run_lanczos(
            deflated, size, 1, _DEFLATION_TOLERANCE_FACTOR * tol, rng, min_basis_size=10
        )
        displaced_count = int(np.count_nonzero(values * (1 + tol) < largest_remaining))
        if not displaced_count:
            break
        new_values, new_vectors = _run_lanczos(deflated, size, displaced_count, tol, rng)
        values, vectors = np.append(values, new_values), np.hstack([vectors, new_vectors])
        order = np.argsort(-values, kind="stable")[:count]
        values, vectors = values[order], vectors[:, order]
    return values, vectors


def _deflate_operator(matvec: MatVec, eigenvectors: np.ndarray) -> MatVec:
    """Return the operator restricted to the orthogonal complement of the orthonormal columns of `eigenvectors`."""
    rows = np.ascontiguousarray(eigenvectors.T)

    def project_vector(vector: np.ndarray) -> np.ndarray:
        return vector - (rows @ vector) @ rows

    return lambda vector: project_vector(matvec(project_vector(vector)))


def _run_lanczos(
    matvec: MatVec, size: int, count: int, tol: float, rng: np.random.Generator, *, min_basis_size: int = 24
) -> tuple[np.ndarray, np.ndarray]:
    """Return ARPACK's `count` largest Ritz pairs from a random start vector, in descending order."""
    rng_arguments = {"rng": rng} if "rng" in inspect.signature(eigsh).parameters else {}  # Added in SciPy 1.17.
    operator, basis_size = LinearOperator((size, size), matvec, dtype=float), max(2 * count + 1, min_basis_size)
    values, vectors = eigsh(
        operator, count, which="LA", v0=rng.normal(size=size), ncv=basis_size, tol=tol, **rng_arguments
    )
    return values[::-1], vectors[:, ::-1]


# The graph.


MIN_SIGNIFICANT_EIGENGAP = 2.0  # Threshold of `Spectrum.compute_eigengap`; data without clusters stays below it.
_WEAK_EDGE_FRACTION = 0.01  # Edge weight / node degree, below which an edge is negligible.
_MIN_EMBEDDING_NORM = 1e-9  # Row norm / largest row norm of the eigenvectors; smaller values are rounding error.
_MIN_COMPONENT_NORM = 1e-6  # Squared norm of the eigenvectors on one component; smaller values are solver error.


@dataclass(frozen=True)
class WeightedGraph:
    """An undirected graph. `adjacency` is a symmetric CSR array with no diagonal and no empty row.

    If there are more than k components, `merge_components(components, k)` maps each to one of k clusters, or to -1.
    """

    adjacency: sparse.csr_array
    merge_components: Callable[[np.ndarray, int], np.ndarray]

    @cached_property
    def degrees(self) -> np.ndarray:
        return self.adjacency.sum(axis=1)

    @cached_property
    def components(self) -> np.ndarray:
        """The connected component of each node."""
        return connected_components(self.adjacency, directed=False)[1]

    @property
    def n_components(self) -> int:
        return int(self.components.max()) + 1

    def compute_normalized_cut(self, labels: np.ndarray) -> float:
        """Return the sum over the clusters of cut weight / volume (Shi and Malik, 2000)."""
        return float(compute_cut_fractions(self.adjacency, labels).sum())

    def compute_modularity(self, labels: np.ndarray) -> float:
        """Return the fraction of edge weight inside clusters minus its expectation (Newman, 2006). Outliers add 0."""
        volumes, cut_weights = compute_volumes_and_cuts(self.adjacency, labels)
        terms = (volumes - cut_weights) / volumes.sum() - (volumes / volumes.sum()) ** 2
        return float(terms[np.unique(labels) != OUTLIER_LABEL].sum())

    def compute_spectrum(self, count: int) -> "Spectrum":
        """Return up to `count` smallest eigenpairs of the normalized Laplacian, which suffice for any k ≤ `count`."""
        n, n_components = len(self.degrees), self.n_components
        if (count := min(count, n)) <= n_components:
            return Spectrum(self, np.zeros(count), np.zeros((n, 0)), n_components)
        # Each component has the eigenvalue 0, with an eigenvector in closed form.
        entries = np.sqrt(self.degrees / np.bincount(self.components, self.degrees)[self.components])
        null_vectors = sparse.csr_array((entries, (np.arange(n), self.components)))
        eigenvalues, eigenvectors = find_smallest_eigenpairs(
            self._normalize_adjacency(self.degrees), null_vectors, count - n_components
        )
        eigenvalues = np.append(np.zeros(n_components), eigenvalues.clip(0))
        return Spectrum(self, eigenvalues, np.hstack([null_vectors.toarray(), eigenvectors]), n_components)

    def compute_regularized_spectrum(self, count: int) -> "Spectrum":
        """Add the mean degree to each degree (Qin and Rohe, 2013), so that a dangling subgraph is not a cluster."""
        n = len(self.degrees)
        normalized_adjacency = self._normalize_adjacency(self.degrees + self.degrees.mean())
        return Spectrum(
            self,
            *find_smallest_eigenpairs(normalized_adjacency, sparse.csr_array((n, 0)), min(count, n)),
            n_components=0,
        )

    def _normalize_adjacency(self, degrees: np.ndarray) -> sparse.csr_array:
        factors = sparse.diags_array(degrees**-0.5)
        return (factors @ self.adjacency @ factors).tocsr()


@dataclass(frozen=True)
class Spectrum:
    """Ascending eigenvalues, and their eigenvectors as columns. The first `n_components` indicate components."""

    graph: WeightedGraph
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    n_components: int

    def compute_eigengap(self, k: int) -> float:
        """Return the ratio of eigenvalue k + 1 to eigenvalue k, normalized to 1 for a uniform path graph.

        A path's eigenvalues grow as 0, 1, 4, 9, ..., and those of higher-dimensional shapes more slowly. The
        denominator is offset by the eigenvalue of a cut through one weak edge, whose presence is random.
        """
        if not 1 < k < len(self.eigenvalues):
            return 0.0
        eigenvalue_floor = _WEAK_EDGE_FRACTION / len(self.eigenvectors)
        return float(self.eigenvalues[k] / (self.eigenvalues[k - 1] + eigenvalue_floor) * ((k - 1) / k) ** 2)

    def compute_embedding(self, k: int) -> np.ndarray:
        """Return the nodes as unit vectors in k dimensions (Ng, Jordan and Weiss, 2001).

        A node on which the first k eigenvectors vanish is at the origin.
        """
        if k <= self.n_components:
            components = self.graph.components
            labels = components if k == self.n_components else self.graph.merge_components(components, k)[components]
            return (labels[:, None] == np.arange(k)).astype(float)
        rows = self.eigenvectors[:, :k]
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        min_norm = 0 if self.n_components else _MIN_EMBEDDING_NORM * norms.max()
        components = self.graph.components
        is_represented = np.bincount(components, norms[:, 0] ** 2)[components, None] > _MIN_COMPONENT_NORM
        return np.divide(rows, norms, out=np.zeros(rows.shape), where=is_represented & (norms > min_norm))


def apply_node_weights(adjacency: sparse.csr_array, weights: np.ndarray) -> sparse.csr_array:
    """Return `adjacency` with each edge scaled by the relative `weights` of its two nodes."""
    factors = sparse.diags_array((weights / weights.max()).clip(1e-100))
    return (factors @ adjacency @ factors).tocsr()
