"""Reference data and generators shared by the tests of `medoids` and `evclus`."""

import json
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist, squareform

REFERENCE = json.loads((Path(__file__).parent / "reference" / "methods.json").read_text())
FEATURES = np.array(REFERENCE["features"])


def get_dissimilarity_matrix(case):
    if case["dissimilarity"] == "gower":
        return squareform(REFERENCE["mixed"]["gower"][0]["condensed"])
    return cdist(FEATURES, FEATURES, case["dissimilarity"])


def make_separated_blobs(n, k, p=3, seed=0):
    """Return well-separated Gaussian clusters at hypercube vertices, and their labels."""
    labels = np.arange(n) % k
    vertices = 9.0 * (np.arange(k)[:, None] >> np.arange(p) & 1)
    return vertices[labels] + np.random.default_rng(seed).normal(size=(n, p)), labels
