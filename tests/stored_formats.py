"""The calls that generated the files in `stored/version-2-formats`."""

from dataclasses import dataclass

import numpy as np
import rioxarray  # noqa: F401  # Registers the `rio` accessor.
import xarray as xr
from scipy import sparse
from scipy.special import softmax

import softclust as sc

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
SCIPY_METRICS = ("cityblock", "mahalanobis", "seuclidean", "jensenshannon", "russellrao")


@dataclass
class StoredEntropy(sc.Method):
    temperature: float = 1.0

    def memberships(self, costs, block):
        return softmax(-costs / self.temperature, axis=1)


def create_raster():
    """Return a 5 × 6 raster in UTM zone 33N, whose bands are the features of every fifth iris sample."""
    values = sc.datasets.iris().features.values[::5].reshape(5, 6, 4)
    coords = {"y": 5e6 - 30.0 * np.arange(5), "x": 4e5 + 30.0 * np.arange(6), "band": [1, 2, 3, 4]}
    return xr.DataArray(values, coords, ("y", "x", "band")).rio.write_crs(32633)


def create_adjacency_matrix():
    """Return the adjacency matrix of two 10-cliques joined by one edge, an isolated pair and an isolated node."""
    adjacency = sparse.block_diag([1 - np.eye(size) for size in (10, 10, 2, 1)]).toarray()
    adjacency[9, 10] = adjacency[10, 9] = 1
    return adjacency


def get_fit_calls():
    """Return the algorithm, data and keyword arguments of each fit at k=3, by file name."""
    iris = sc.datasets.iris().features[::5]
    table, values = iris.to_pandas(), iris.values
    wine = sc.datasets.wine().features[::6]
    incomplete = values.copy()
    incomplete[::2, 0] = incomplete[1::2, 1] = np.nan
    metric_data = dict.fromkeys(SCIPY_METRICS, values) | {"russellrao": 1.0 * (wine.values > wine.values.mean(axis=0))}
    calls = {f"{name}{suffix}": (name, table, {}) for name in ("fcm", "ecm") for suffix in (*TABLE_SUFFIXES, ".zarr")}
    calls |= {f"raster{suffix}": ("fcm", create_raster(), {}) for suffix in (".tif", ".zarr")}
    calls |= {f"{metric}.nc": ("fcm", data, {"metric": metric}) for metric, data in metric_data.items()}
    return calls | {
        "russellrao-medoids.nc": ("medoids", metric_data["russellrao"], {"metric": "russellrao"}),
        "wine-table.nc": ("fcm", wine.to_pandas(), {}),
        "wine-dataarray.nc": ("fcm", wine, {}),
        "wine-gmm.nc": ("gmm", wine, {}),
        "incomplete-spectral.nc": ("spectral", incomplete, {}),
        "incomplete-medoids.nc": ("medoids", incomplete, {}),
        "disconnected-network.nc": ("spectral", create_adjacency_matrix(), {"metric": "affinity"}),
    }


def get_checkpoint_calls():
    """Return the algorithm, data and keyword arguments of each sweep over k=[3, 4], by file name."""
    iris = sc.datasets.iris().features[::5]
    wine = sc.datasets.wine().features[::6]
    return {
        "known.checkpoint": ("fcm", iris, {"known": {0: "setosa", 12: "versicolor", 24: "virginica"}}),
        "pairs.checkpoint": ("fcm", iris, {"must_link": [(0, 1)], "cannot_link": [(12, 24)]}),
        "cityblock.checkpoint": ("fcm", iris, {"metric": "cityblock"}),
        "weights.checkpoint": ("fcm", iris, {"weights": 1.0 + np.arange(30) % 3}),
        "wine-table.checkpoint": ("fcm", wine.to_pandas(), {}),
        "wine-dataarray.checkpoint": ("fcm", wine, {}),
        "subclass.checkpoint": (StoredEntropy, iris, {}),
    }


def get_new_objects(data, keywords):
    """Return inputs for `predict`: the first four training rows, reversed or scaled unless they are affinities."""
    if keywords.get("metric") == "affinity":
        return data[:4]
    return data[:4, ::-1] if keywords.get("metric") == "russellrao" else data[:4] * 1.05
