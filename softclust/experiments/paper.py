"""The experiments of Quéré and Frélicot (2012), repeated over seeds."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import softclust as sc

from ..comparison.contingency import SparseTable
from ..comparison.sparsity import AGGREGATIONS, SPARSITY_MEASURES, compute_row_sparsities
from ..partitions.validation import SWEEP_ATTRS

DEFAULT_SEED_COUNT = 20
TRUE_K = {"iris": 3, "pima": 2, "wine": 3}
QF_OPERATORS = {
    "sparsity": list(SPARSITY_MEASURES),
    "aggregation": list(AGGREGATIONS),
    "implication": ["godel", "goguen", "lukasiewicz", "hamacher(5)"],
}
_PAPER_OPERATORS = {"sparsity": ["kurtosis", "hoyer"], "aggregation": ["mean"], "implication": ["godel"]}
# The paper's label for each baseline index. The first three are computed on hardened partitions.
BASELINE_LABELS = {
    "rand": "RI",
    "jaccard": "JI",
    "transfer_similarity": "TD",
    "rand_anderson": "RI_A",
    "jaccard_anderson": "JI_A",
    "rand_quere": "RI_QF",
    "jaccard_quere": "JI_QF",
    "rand_hullermeier": "HR",
    "fuzzy_transfer_similarity": "FTD",
    "unpadded_transfer_similarity": "FTD unpadded",
}
HARDENED_LABELS = ("RI", "JI", "TD")
RECONSTRUCTED_LABELS = (
    "RI_A",
    "JI_A",
    "RI_QF",
    "JI_QF",
    "FTD",
    "FTD unpadded",
)  # Implemented without the original papers.
CONTINUOUS_QF_LABELS = ("QFc(κ4)", "QFc(H)")  # `qf_continuous`, which is not in the paper.
HARD_BASELINES = ("rand", "jaccard", "transfer_similarity")  # Section 4.1.
# Sections 4.2 and 4.3.
SOFT_BASELINES = (
    "jaccard",
    "jaccard_anderson",
    "jaccard_quere",
    "rand_hullermeier",
    "fuzzy_transfer_similarity",
    "unpadded_transfer_similarity",
)
_SPARSITY_SYMBOLS = {"kurtosis": "κ4", "hoyer": "H"}


def unpadded_transfer_similarity(u: xr.DataArray, v: xr.DataArray) -> float:
    """Return the similarity for the variant of Campello's distance in which unmatched clusters have zero cost."""
    costs = cdist(u.values.T, v.values.T, "cityblock")
    return 1 - costs[linear_sum_assignment(costs)].sum() / (2 * len(u))


def compute_paper_indices(u: xr.DataArray, v: xr.DataArray, operators: dict[str, Any] = QF_OPERATORS) -> xr.Dataset:
    """Return QF for every combination of `operators`, and the baseline indices."""
    variants = ["anderson", "quere", "hullermeier"]
    requested: list[Any] = ["qf", "qf_continuous", *HARD_BASELINES, unpadded_transfer_similarity]
    soft_scores = sc.compare(u, v, indices=requested, variant=variants, **operators, progress=False)
    result = sc.compare(
        sc.to_hard(u, ties="first"), sc.to_hard(v, ties="first"), indices=HARD_BASELINES, progress=False
    )
    for name in BASELINE_LABELS:
        index, _, variant = name.partition("_")
        if variant in variants:
            result[name] = soft_scores[index].sel(variant=variant, drop=True)
    result["fuzzy_transfer_similarity"] = soft_scores["transfer_similarity"]
    result["unpadded_transfer_similarity"] = soft_scores["unpadded_transfer_similarity"]
    for name, label in BASELINE_LABELS.items():
        result[name].attrs = {"long_name": label}
    result = result.assign(qf=soft_scores["qf"], qf_continuous=soft_scores["qf_continuous"]).drop_vars("n_objects")
    return xr.Dataset(result.data_vars)


def _stack_partitions(partitions: list[xr.DataArray], **dimension: Iterable[float]) -> xr.DataArray:
    ((name, values),) = dimension.items()
    return xr.concat(partitions, name).assign_coords({name: (name, list(values), dict(SWEEP_ATTRS))})


def run_sparsity_experiment(seed_count: int) -> xr.Dataset:
    """Figure 1: the sparsity of 500 values that are 0 with probability q and otherwise 1."""
    q = np.arange(100) / 100
    values = np.full(
        (len(SPARSITY_MEASURES), seed_count, len(q)), np.nan
    )  # The sparsity of a zero vector is undefined.
    for seed in range(seed_count):
        samples = SparseTable.from_dense(
            (np.random.default_rng(seed).random((len(q), 500)) >= q[:, None]).astype(float)
        )
        values[:, seed, samples.row_ids] = [compute_row_sparsities(samples, name, 500) for name in SPARSITY_MEASURES]
    variables = {name: (("seed", "q"), curve) for name, curve in zip(SPARSITY_MEASURES, values, strict=True)}
    return xr.Dataset(variables, {"seed": np.arange(seed_count), "q": q})


def run_kmeans_sweep(seed: int) -> tuple[xr.Dataset, xr.Dataset]:
    data = sc.datasets.five_gaussians(seed)
    return data, sc.sweep(sc.kmeans, data.features, k=range(2, 13), seed=seed, standardize=False, progress=False)


def run_hard_experiment(seed_count: int) -> xr.Dataset:
    """Section 4.1: k-means for k from 2 to 12, against five true clusters."""
    runs = _stack_partitions(
        [run_kmeans_sweep(seed)[1].partition for seed in range(seed_count)], seed=range(seed_count)
    )
    return compute_paper_indices(sc.datasets.five_gaussians().labels, runs)


def run_overlap_experiment(seed_count: int) -> xr.Dataset:
    """Section 4.2: FCM against three true clusters, as their overlap grows."""
    sigmas = [1 / i for i in range(10, 0, -1)]

    def fit_partition(sigma: float, seed: int) -> xr.DataArray:
        return sc.fcm(sc.datasets.three_gaussians(sigma, seed).features, 3, m=2, seed=seed).partition

    runs = _stack_partitions(
        [
            _stack_partitions([fit_partition(sigma, seed) for sigma in sigmas], sigma=sigmas)
            for seed in range(seed_count)
        ],
        seed=range(seed_count),
    )
    return compute_paper_indices(sc.datasets.three_gaussians(1).labels, runs)


def _compute_max_membership_difference(u: xr.DataArray, v: xr.DataArray) -> float:
    """Return the largest membership difference between two fits with equal k, after matching their clusters."""
    differences = cdist(u.values.T, v.dropna("cluster").values.T, "chebyshev")
    return float(differences[linear_sum_assignment(differences)].max())


def run_real_data_experiment(seed_count: int) -> tuple[xr.Dataset, xr.Dataset]:
    """Section 4.3: FCM for k from 2 to 15, against FCM with the true number of classes.

    In the first result the reference is the sweep's own fit, as in the paper, so the true k compares a fit with itself.
    In the second it is a refit with another seed, and `gap` is the largest membership difference between the two.
    """
    same_fit_results, refit_results = [], []
    for name, k in TRUE_K.items():
        features = getattr(sc.datasets, name)().features
        runs = sc.sweep(
            sc.fcm, features, seed=range(seed_count), k=range(2, 16), m=2, standardize=False, progress=False
        ).partition
        reference = runs.sel(k=k, drop=True)
        # Explicit restarts, because the default search can give bit-identical results for different seeds.
        refits = [
            sc.fcm(features, k, m=2, standardize=False, n_init=10, seed=seed_count + seed).partition
            for seed in range(seed_count)
        ]
        differences = [
            _compute_max_membership_difference(refit, reference.sel(seed=seed)) for seed, refit in enumerate(refits)
        ]
        same_fit_results.append(compute_paper_indices(reference, runs))
        refit_results.append(
            compute_paper_indices(_stack_partitions(refits, seed=range(seed_count)), runs, _PAPER_OPERATORS).assign(
                gap=("seed", differences)
            )
        )
    return _stack_by_dataset(same_fit_results), _stack_by_dataset(refit_results)


def _stack_by_dataset(results: list[xr.Dataset]) -> xr.Dataset:
    return xr.concat(results, "dataset").assign_coords(dataset=list(TRUE_K), true_k=("dataset", list(TRUE_K.values())))


def select_curves(
    result: xr.Dataset, names: Iterable[str], implications: Iterable[str] = ("godel",), *, continuous: bool = False
) -> xr.Dataset:
    """Select the paper's QF configurations and the baselines in `names`, under the paper's labels."""
    selected = {}
    for implication in implications:
        for measure, symbol in _SPARSITY_SYMBOLS.items():
            name = f"QF({symbol})" if implication == "godel" else f"QF({symbol}, H5)"
            selected[name] = result["qf"].sel(sparsity=measure, aggregation="mean", implication=implication, drop=True)
    if continuous:
        for name, measure in zip(CONTINUOUS_QF_LABELS, _SPARSITY_SYMBOLS, strict=True):
            selected[name] = result["qf_continuous"].sel(sparsity=measure, aggregation="mean", drop=True)
    selected |= {BASELINE_LABELS[name]: result[name] for name in names}
    return xr.Dataset({name: curve.assign_attrs(long_name=name) for name, curve in selected.items()})
