"""Digests of fits, which show whether a refactoring changes any bit: python benchmarks/record_fits.py FILE.json

The first run writes FILE.json, and a later one lists the fits that differ from it. Every algorithm is fitted on every
backend, with constraints, and on data large enough for each accelerator. Digests depend on the processor.
"""

import argparse
import hashlib
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from scipy.spatial.distance import cdist

import softclust as sc


def create_blobs(n: int, p: int, k: int, *, separation: float = 3.0, rank: int | None = None) -> np.ndarray:
    rng = np.random.default_rng(n + p + k)
    values = separation * rng.normal(size=(k, rank or p))[np.arange(n) % k] + rng.normal(size=(n, rank or p))
    return values @ rng.normal(size=(rank, p)) + 0.1 * rng.normal(size=(n, p)) if rank else values


def create_small_inputs() -> dict[str, tuple[Any, dict[str, Any]]]:
    """Return the data and the keywords for each backend and each kind of constraint."""
    rng, values = np.random.default_rng(0), create_blobs(240, 4, 3)
    distances = cdist(values, values)
    topics = np.arange(600)[:, None] % 3 == np.arange(1200) % 3
    counts = sparse.csr_array(rng.poisson(0.01 + 0.06 * topics).astype(float))
    table = pd.DataFrame(values * [1, 10, 100, 1000]).add_prefix("x").assign(kind=rng.choice(list("abc"), 240))
    return {
        "dense": (values, {}),
        "restarts": (values, {"n_init": 3, "accelerate": False, "history": True}),
        "weights": (values, {"weights": rng.integers(4, size=240)}),
        "cosine": (values, {"metric": "cosine"}),
        "missing": (np.where(rng.random(values.shape) < 0.1, np.nan, values), {}),
        "dask": (dask.array.from_array(values, (100, 4)), {}),
        "categories": (table, {"categorical": True}),
        "sparse": (counts, {"metric": "cosine"}),
        "precomputed": (distances, {"metric": "precomputed"}),
        "gower": (table, {"metric": "gower"}),
        "dtw": (values[:60], {"metric": "dtw"}),
        "affinity": (sparse.csr_array(1.0 * (distances < 2.5)), {"metric": "affinity"}),
        "spatial": (values.reshape(12, 20, 4), {"spatial": "auto", "feature_dim": -1}),
        "known": (values, {"known": {0: "a", 1: "b", 2: "c"}}),
        "pairs": (values, {"must_link": [(0, 3)], "cannot_link": [(0, 1)]}),
    }


def iter_calls() -> Iterator[tuple[str, Callable[[], xr.Dataset]]]:
    for input_name, (data, keywords) in create_small_inputs().items():
        for name in (*sc.BUILT_IN, "cluster"):
            if input_name != "sparse" or name not in ("gk", "gmm", "gath_geva"):
                yield f"{name}/{input_name}", partial(getattr(sc, name), data, 3, **keywords)
    for name in (*sc.BUILT_IN, "cluster"):
        yield f"{name}/auto k", partial(getattr(sc, name), create_blobs(300, 3, 4))
        yield f"{name}/quick", partial(getattr(sc, name), create_blobs(40_000, 6, 5), 5, effort="quick")
    large_inputs = {
        "narrow": (create_blobs(60_000, 3, 12), 12),
        "float32": (create_blobs(30_000, 24, 8).astype(np.float32), 8),
        "many centers": (create_blobs(20_000, 16, 120), 120),
        "wide": (create_blobs(16_000, 160, 110, separation=0.6).astype(np.float32), 110),
        "low rank": (create_blobs(20_000, 192, 130, separation=1.5, rank=20).astype(np.float32), 130),
    }
    for input_name, (data, k) in large_inputs.items():
        for name in ("kmeans", "fcm", "rkm", "pcm") if k < 100 else ("kmeans", "fcm"):
            for effort in ("full", "quick"):
                yield f"{name}/{input_name}/{effort}", partial(getattr(sc, name), data, k, effort=effort)
    yield "fcm/landmarks", partial(sc.fcm, create_blobs(6000, 4, 3), 3, metric="cityblock")


def compute_digest(call: Callable[[], xr.Dataset]) -> str:
    """Return a digest of the fit's numeric variables, or the exception's name if the call rejects its arguments."""
    try:
        fit = call().compute()
    except (TypeError, ValueError) as error:
        return type(error).__name__
    arrays = [fit[name].values for name in sorted(map(str, fit.data_vars))]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays if array.dtype.kind in "biuf")).hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    path = parser.parse_args().path
    warnings.simplefilter("ignore")
    digests = {name: compute_digest(call) for name, call in iter_calls()}
    if not path.exists():
        path.write_text(json.dumps(digests, indent=0))
        print(f"Recorded {len(digests)} calls.")
        return
    recorded = json.loads(path.read_text())
    changed = [name for name, digest in digests.items() if digest != recorded.get(name)]
    print(*(f"{name}: {recorded.get(name)} -> {digests[name]}" for name in changed), sep="\n")
    print(f"{len(changed)} of {len(digests)} calls differ.")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
