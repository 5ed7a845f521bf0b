"""The calls that generated the files in `stored/version-2`."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

import softclust as sc


def get_stored_calls():
    """Return the algorithm, data and keyword arguments of each stored file, by file stem."""
    iris = sc.datasets.iris().features[::5]
    values, table = iris.values, iris.to_pandas()
    categorical_table = table.assign(size=np.where(values[:, 2] > 4, "large", "small"))
    incomplete_table = table.mask(np.arange(values.size).reshape(values.shape) % 7 == 0)
    matrix = cdist(values, values)
    return {name: (name, iris, {}) for name in sc.BUILT_IN} | {
        "gaps": ("gk", incomplete_table, {}),
        "categories": ("fcm", categorical_table, {"categorical": ["size"]}),
        "sparse": ("kmeans", sparse.csr_array(np.where(values > 2, values, 0)), {"metric": "cosine"}),
        "precomputed-ecm": ("ecm", matrix, {"metric": "precomputed"}),
        "precomputed-medoids": ("medoids", matrix, {"metric": "precomputed"}),
        "precomputed-evclus": ("evclus", matrix, {"metric": "precomputed"}),
        "gower": ("fcm", categorical_table, {"metric": "gower"}),
        "affinity": ("spectral", (matrix < 2.0) * 1.0, {"metric": "affinity"}),
        "spatial": ("fcm", values, {"spatial": 1.0, "window": 5}),
        "dtw": ("pcm", values, {"metric": "dtw"}),
    }
