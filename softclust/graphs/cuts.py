"""The normalized cut of a partition of a weighted graph (Shi and Malik, 2000)."""

import numpy as np
from scipy.sparse import csr_array


def compute_volumes_and_cuts(adjacency: csr_array, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight of each cluster's edges, and of those that leave it, in the order of `np.unique(labels)`."""
    codes = np.unique(labels, return_inverse=True)[1]
    source_codes = np.repeat(codes, np.diff(adjacency.indptr))
    volumes = np.bincount(codes, adjacency.sum(axis=1))
    return volumes, np.bincount(source_codes, adjacency.data * (source_codes != codes[adjacency.indices]), len(volumes))


def compute_cut_fractions(adjacency: csr_array, labels: np.ndarray) -> np.ndarray:
    """Return cut weight / volume for each cluster that has edges. Their sum is the normalized cut."""
    volumes, cut_weights = compute_volumes_and_cuts(adjacency, labels)
    return cut_weights[volumes > 0] / volumes[volumes > 0]
