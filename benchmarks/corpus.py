"""Loads the corpus of real labelled data sets and scores fits on it. The quality benchmark prints the tables.

The corpus directory contains KIND/NAME.parquet, a table with the class in `label`, and KIND/NAME.npz, with `label` and
either `X` or the CSR arrays `data`, `indices`, `indptr` and `shape`.
"""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import softclust as sc

TIMEOUT_SECONDS = 60
CALIBRATION_BIN_COUNT = 5
MIN_ERRORS_FOR_AUROC = 5
KEYWORDS_BY_KIND: dict[str, dict[str, Any]] = {
    "mixed": {"categorical": True},
    "text": {"metric": "cosine"},
    "network": {"metric": "affinity"},
}


class CorpusSet(NamedTuple):
    kind: str
    name: str
    data: Any
    classes: np.ndarray  # Integer codes, starting at 0.


def load_corpus(directory: Path, name_filter: str = "") -> Iterator[CorpusSet]:
    """Yield the data sets whose KIND/NAME contains `name_filter`. Text data is TF-IDF weighted."""
    for path in sorted([*directory.glob("*/*.parquet"), *directory.glob("*/*.npz")]):
        kind = path.parent.name
        if name_filter not in f"{kind}/{path.stem}":
            continue
        if path.suffix == ".parquet":
            data = pd.read_parquet(path)
            labels = data.pop("label")
        else:
            with np.load(path) as arrays:
                labels = arrays["label"]
                if "X" in arrays:
                    data = arrays["X"].astype(float)
                else:
                    data = sparse.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), arrays["shape"])
        if kind == "text":
            data = TfidfTransformer(sublinear_tf=True).fit_transform(data)
        yield CorpusSet(kind, path.stem, data, pd.factorize(labels)[0])


def score_memberships(memberships: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """Return the Brier score, calibration error and AUROC, after an optimal assignment of clusters to classes."""
    size = max(memberships.shape[1], classes.max() + 1)
    memberships = np.pad(np.nan_to_num(memberships), ((0, 0), (0, size - memberships.shape[1])))
    max_memberships, labels, one_hot = memberships.max(axis=1), memberships.argmax(axis=1), np.eye(size)[classes]
    cluster_of_class = linear_sum_assignment(one_hot.T @ np.eye(size)[labels], maximize=True)[1]
    is_correct = (cluster_of_class[classes] == labels) & (max_memberships > 0)
    bins = np.array_split(np.argsort(max_memberships, kind="stable"), CALIBRATION_BIN_COUNT)
    has_auroc = (~is_correct).sum() >= MIN_ERRORS_FOR_AUROC and is_correct.any()
    return {
        "Brier": float(((memberships[:, cluster_of_class] - one_hot) ** 2).sum(axis=1).mean()),
        "Calibration error": float(
            np.mean([abs(is_correct[rows].mean() - max_memberships[rows].mean()) for rows in bins])
        ),
        "AUROC": roc_auc_score(is_correct, max_memberships) if has_auroc else nan,
    }


@contextmanager
def limit_time(seconds: float, *, cpu: bool) -> Iterator[None]:
    """Raise TimeoutError after `seconds` of CPU time or of wall time."""

    def raise_timeout(*_: object) -> None:
        raise TimeoutError(f"no result after {seconds} s")

    timer, signal_number = (signal.ITIMER_PROF, signal.SIGPROF) if cpu else (signal.ITIMER_REAL, signal.SIGALRM)
    signal.signal(signal_number, raise_timeout)
    signal.setitimer(timer, seconds)
    try:
        yield
    finally:
        signal.setitimer(timer, 0)


def score_call(algorithm: str, dataset: CorpusSet, *, k_given: bool, cpu: bool) -> dict[str, float]:
    """Return the scores of one default call. A call that raises or times out has an adjusted Rand index of 0."""
    k = int(dataset.classes.max()) + 1 if k_given else "auto"
    clock = time.process_time if cpu else time.perf_counter
    start = clock()
    try:
        with limit_time(TIMEOUT_SECONDS, cpu=cpu):
            fit = getattr(sc, algorithm)(dataset.data, k, progress=False, **KEYWORDS_BY_KIND.get(dataset.kind, {}))
    except Exception as error:
        print(f"{algorithm}(k={k!r}) failed on {dataset.name}: {error}", file=sys.stderr)
        return {"Adjusted Rand": 0.0, "Failed": 1, "Seconds": clock() - start}
    seconds = clock() - start
    return {
        "Adjusted Rand": adjusted_rand_score(dataset.classes, np.nan_to_num(fit["labels"].values, nan=-1)),
        "Failed": 0,
        "Seconds": seconds,
        **score_memberships(sc.to_fuzzy(fit).values, dataset.classes),
    }
