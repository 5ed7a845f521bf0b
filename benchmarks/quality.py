"""Measure the clustering quality of the default calls: python benchmarks/quality.py DIRECTORY [SECTION ...]

DIRECTORY contains data sets of Gagolewski's suite (github.com/gagolews/clustering-data-v1), as GROUP/NAME.data.gz and
GROUP/NAME.labels0.gz. The section `corpus` reads the directory given as --corpus, which corpus.py describes. Requires
scikit-learn, genieclust for the section `shapes` and bkmeans for the section `found`. The output is Markdown tables.
"""

import argparse
import inspect
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import families
import joblib
import numpy as np
import pandas as pd
import xarray as xr
from corpus import load_corpus, score_call
from families import LabeledData
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

import softclust as sc

PEER_NAME = "`KMeans(n_init=10)`"
LARGE_SETS = ("sipu/birch1", "sipu/birch2")
LARGE_K_SETS = [f"sipu/{name}" for name in ["a1", "a2", "a3", "s1", "s2", "s3", "s4", "d31", "unbalance", "birch1"]]
Options = argparse.Namespace


def load_suite(options: Options) -> Iterator[LabeledData]:
    """Yield the suite's data sets without their constant columns. The `uci` sets are standardized."""
    for path in sorted(options.suite_directory.glob("*/*.data.gz")):
        name = f"{path.parent.name}/{path.name.removesuffix('.data.gz')}"
        if options.sets in name:
            values = np.loadtxt(path)
            values = values[:, np.ptp(values, axis=0) > 0]
            labels = np.loadtxt(options.suite_directory / f"{name}.labels0.gz", dtype=int)
            yield LabeledData(name, scale(values) if name.startswith("uci/") else values, labels)


def load_scored_suite(options: Options) -> list[LabeledData]:
    return [data for data in load_suite(options) if data.name not in LARGE_SETS]


def generate_sets(options: Options, *family_names: str) -> list[LabeledData]:
    return [
        data
        for name in family_names
        for data in families.generate_datasets(name, options.seeds)
        if options.sets in data.name
    ]


def load_real_sets(options: Options, *, raw: bool = False) -> Iterator[LabeledData]:
    """Yield the real data sets. Those with mixed units are standardized, unless `raw` is true."""
    preprocess = np.asarray if raw else scale
    for name in ("digits", "iris", "wine", "breast_cancer"):
        values, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield LabeledData(name, values if name in ("digits", "iris") else preprocess(values), labels + 1)
    if options.penguins:
        table = pd.read_csv(options.penguins).drop(columns=["island", "sex"]).dropna()
        yield LabeledData("penguins", preprocess(table.drop(columns="species")), table["species"].factorize()[0] + 1)
    if options.embeddings:
        with np.load(options.embeddings) as arrays:
            values, topics = arrays["embeddings"], np.unique(arrays["labels"], return_inverse=True)[1] + 1
        for seed in range(options.seeds):
            is_selected = np.isin(topics, np.random.default_rng(seed).choice(np.unique(topics), 10, replace=False))
            yield LabeledData(f"ten topics/{seed}", values[is_selected], topics[is_selected])


def compute_adjusted_rand(data: LabeledData, labels: Any) -> float:
    """Return the adjusted Rand index over the non-noise objects. NaN labels count as one more cluster."""
    is_scored = data.labels > 0
    return adjusted_rand_score(data.labels[is_scored], np.nan_to_num(np.asarray(labels), nan=-1)[is_scored])


def compute_centroid_index(data: LabeledData, centers: Any) -> int:
    """Return Fränti's centroid index: the number of true clusters that are nearest to none of `centers`."""
    true_centers = [data.values[data.labels == label].mean(axis=0) for label in np.unique(data.labels[data.labels > 0])]
    return data.k - len(set(cdist(centers, true_centers).argmin(axis=1)))


def fit_with_defaults(name: str, data: LabeledData, k: int | str | None = None, **keywords: Any) -> xr.Dataset:
    return getattr(sc, name)(data.values, k or data.k, progress=False, **keywords)


def time_call(call: Callable[[], Any], cpu: bool) -> tuple[Any, float]:
    """Return the result and the minimum time of up to three calls. Repetition stops after one second in total."""
    clock, times = time.process_time if cpu else time.perf_counter, []
    while len(times) < 3 and sum(times) < 1:
        start_time = clock()
        result = call()
        times.append(clock() - start_time)
    return result, min(times)


def fit_sklearn_kmeans(values: np.ndarray, k: int, cpu: bool) -> tuple[KMeans, float]:
    return time_call(partial(KMeans(k, n_init=10, random_state=0).fit, values), cpu)


def fit_breathing_kmeans(values: np.ndarray, k: int, seed: int, cpu: bool) -> tuple[np.ndarray, float]:
    from bkmeans import BKMeans

    model, seconds = time_call(partial(BKMeans(n_clusters=k, random_state=seed).fit, values), cpu)
    return model.cluster_centers_, seconds


def run_cached_peer(options: Options, function: Callable[..., Any], data: LabeledData, *arguments: Any) -> Any:
    cached_function = joblib.Memory(options.cache, verbose=0).cache(function)
    return cached_function(data.values, data.k, *arguments, options.cpu)


def print_table(rows: Iterable[dict[str, Any]]) -> None:
    """Print `rows` incrementally as a Markdown table, with the keys of the first row as the header."""
    for row_index, row in enumerate(rows):
        if row_index == 0:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row.values())
        print(f"| {' | '.join(cells)} |", flush=True)
    print()


def format_true_count(flags: pd.Series) -> str:
    return f"{flags.sum()} of {len(flags)}"


def format_flagged_names(flags: pd.Series) -> str:
    """Return the number of true `flags` and the names of the first four."""
    names = flags.index[flags]
    return f"{len(names)}: {', '.join(names[:4])}{', …' * (len(names) > 4)}" if len(names) else "0"


def get_family_name(name: str) -> str:
    return name.split("/")[0].replace("_", " ")


def _report_scores(options: Options, sets: list[LabeledData]) -> pd.DataFrame:
    """Print the summary of each algorithm, and return its score on each set."""
    scores, unconverged = {}, {}
    for data in sets:
        fits = {f"`{name}`": fit_with_defaults(name, data) for name in options.algorithms or sc.ALGORITHMS}
        model = run_cached_peer(options, fit_sklearn_kmeans, data)[0]
        scores[data.name] = {PEER_NAME: compute_adjusted_rand(data, model.labels_)}
        scores[data.name] |= {call: compute_adjusted_rand(data, fit["labels"]) for call, fit in fits.items()}
        unconverged[data.name] = {PEER_NAME: model.n_iter_ == model.max_iter}
        unconverged[data.name] |= {call: not fit["converged"] for call, fit in fits.items()}
    table, unconverged_table = pd.DataFrame(scores).T, pd.DataFrame(unconverged).T
    if options.detail:
        print_table({"Set": name, **row} for name, row in scores.items())
    print_table(
        {
            "Call": call,
            "Mean adjusted Rand": table[call].mean(),
            "Sets 0.15 below a k-means score of 0.9 or more": format_flagged_names(
                (table[PEER_NAME] >= 0.9) & (table[call] < table[PEER_NAME] - 0.15)
            ),
            "Runs that end at `max_iter`": format_flagged_names(unconverged_table[call]),
        }
        for call in table
    )
    return table


def report_suite_scores(options: Options) -> None:
    """The suite at the true k. Targets: within 0.015 of k-means, no set far below it, no run reaches `max_iter`."""
    _report_scores(options, load_scored_suite(options))


def report_family_scores(options: Options) -> None:
    """Generated families at the true k, by the mean adjusted Rand index."""
    table = _report_scores(options, generate_sets(options, *families.COMPACT_FAMILIES))
    print_table({"Family": name, **row} for name, row in table.groupby(get_family_name, sort=False).mean().iterrows())


def compute_peer_labels(values: np.ndarray, k: int) -> dict[str, np.ndarray]:
    from genieclust import Genie

    if values.shape[1] == 1:  # Genie rejects one-dimensional data.
        values = np.column_stack([values, np.zeros(len(values))])
    models = {
        "`GaussianMixture`": GaussianMixture(k, random_state=0),
        "`SpectralClustering`": SpectralClustering(k, affinity="nearest_neighbors", random_state=0),
        "`Genie`": Genie(k),
    }
    return {call: model.fit_predict(values) for call, model in models.items()}


def _score_shape_algorithms(options: Options, data: LabeledData) -> dict[str, float]:
    labels = joblib.Memory(options.cache, verbose=0).cache(compute_peer_labels)(data.values, data.k)
    labels |= {f"`{name}`": fit_with_defaults(name, data)["labels"] for name in ("fcm", "gmm", "spectral")}
    labels['`spectral(graph="tree")`'] = fit_with_defaults("spectral", data, graph="tree")["labels"]
    labels["`cluster`"] = fit_with_defaults("cluster", data)["labels"]
    labels |= {f"`{name}`, no k": fit_with_defaults(name, data, "auto")["labels"] for name in ("fcm", "cluster")}
    return {call: compute_adjusted_rand(data, predicted_labels) for call, predicted_labels in labels.items()}


def report_shape_scores(options: Options) -> None:
    """Clusters of any shape. Targets on the suite: `gmm` 0.61, `spectral` 0.78, `cluster` 0.82, and 0.72 with no k.

    On the real sets, `cluster` must score as well as `fcm` and `gmm`. The samples of topics count as one set.
    """
    groups = {
        "The suite": load_scored_suite(options),
        "Real sets": [data for data in load_real_sets(options) if options.sets in data.name and data.name != "iris"],
        "Compact families": generate_sets(options, *families.COMPACT_FAMILIES),
        "Shaped families": generate_sets(options, *families.SHAPED_FAMILIES),
        "Held-out families": generate_sets(options, *families.HELD_OUT_FAMILIES),
    }
    means = {}
    for group in filter(groups.get, groups):
        table = pd.DataFrame({data.name: _score_shape_algorithms(options, data) for data in groups[group]}).T
        if group != "The suite":
            table = table.groupby(get_family_name, sort=False).mean()
        if options.detail or group == "Real sets":
            print_table({group: name, **row} for name, row in table.iterrows())
        means[group] = table.mean()
    print_table({"Call": call, **row} for call, row in pd.DataFrame(means).iterrows())


def report_unscaled_scores(options: Options) -> None:
    """The real sets as unscaled arrays. Target: the mean score of `cluster` is at least that of `fcm` and `gmm`."""
    calls = [(name, k) for k in (None, "auto") for name in ("fcm", "gmm", "cluster")]
    scores = {
        data.name: {
            f"`{name}`{', no k' if k else ''}": compute_adjusted_rand(data, fit_with_defaults(name, data, k)["labels"])
            for name, k in calls
        }
        for data in load_real_sets(options, raw=True)
        if options.sets in data.name and data.name != "iris"
    }
    table = pd.DataFrame(scores).T.groupby(get_family_name, sort=False).mean()
    table.loc["mean"] = table.mean()
    print_table({"Raw arrays": name, **row} for name, row in table.iterrows())


def report_outlier_robustness(options: Options) -> None:
    """Blobs with five far outliers. Target: `pcm`, `pfcm` and `ecm` always find every blob."""
    sets, rows = generate_sets(options, "far_outliers"), []
    for name in options.algorithms or ("kmeans", "pcm", "pfcm", "ecm"):
        is_correct = pd.Series(
            [compute_adjusted_rand(data, fit_with_defaults(name, data)["labels"]) > 0.9 for data in sets]
        )
        rows.append({"Call": f"`{name}`", "Every blob found": format_true_count(is_correct)})
    print_table(rows)


def report_kmeans_objective(options: Options) -> None:
    """`kmeans` against ten restarts. Targets: never more than 0.1% above their objective, in a third of their time."""
    values, labels = datasets.make_blobs(900, 500, centers=6, cluster_std=25, random_state=0)
    other_sets = [LabeledData("wide blobs", values, labels + 1), *load_real_sets(options)]
    groups = {
        "the suite": list(load_suite(options)),
        "generated families": generate_sets(options, *families.COMPACT_FAMILIES),
        "others": [data for data in other_sets if options.sets in data.name],
    }
    rows = []
    for group, sets in groups.items():
        for data in sets:
            fit, seconds = time_call(partial(fit_with_defaults, "kmeans", data), options.cpu)
            model, peer_seconds = run_cached_peer(options, fit_sklearn_kmeans, data)
            excess_percent = 100 * (float(fit["objective"]) / model.inertia_ - 1)
            times = {"ms": 1e3 * seconds, "Their ms": 1e3 * peer_seconds}
            rows.append({"Set": data.name, "Group": group, "Excess, %": excess_percent, **times})
    if options.detail:
        print_table(rows)
    print_table(
        {
            "Sets": f"{group} ({len(table)})",
            "Over 0.1% above": format_flagged_names(table["Excess, %"] > 0.1),
            "Over 0.1% below": (table["Excess, %"] < -0.1).sum(),
            "Worst": f"{table['Excess, %'].max():+.2f}%",
            "Share of their time, in all": table["ms"].sum() / table["Their ms"].sum(),
            "Median share": (table["ms"] / table["Their ms"]).median(),
            "Over a third": (table["ms"] > table["Their ms"] / 3).sum(),
        }
        for group, table in pd.DataFrame(rows).set_index("Set").groupby("Group", sort=False)
    )


def _build_recovery_row(options: Options, data: LabeledData) -> dict[str, str]:
    def summarize_runs(runs: list[tuple[Any, float]]) -> tuple[str, float]:
        seconds = np.median([seconds for _, seconds in runs])
        is_recovered = pd.Series([compute_centroid_index(data, centers) == 0 for centers, _ in runs])
        return f"{format_true_count(is_recovered)}, {1e3 * seconds:,.0f} ms", seconds

    seeds, row = range(options.seeds), {"Set": f"{data.name}, k={data.k}"}
    row["`bkmeans`"], peer_seconds = summarize_runs(
        [run_cached_peer(options, fit_breathing_kmeans, data, seed) for seed in seeds]
    )
    for name in options.algorithms or ("kmeans", "fcm"):
        runs = [time_call(partial(fit_with_defaults, name, data, seed=seed), options.cpu) for seed in seeds]
        text, seconds = summarize_runs([(fit["centers"].values, seconds) for fit, seconds in runs])
        row[f"`{name}`"] = f"{text}, {peer_seconds / seconds:.1f}×"
    return row


def report_cluster_recovery(options: Options) -> None:
    """Seeds at which every cluster is found, and the median time. Targets: all, and 10× faster than `bkmeans`."""
    print_table(_build_recovery_row(options, data) for data in load_suite(options) if data.name in LARGE_K_SETS)


def _fit_with_selected_k(name: str, data: LabeledData, min_k: int = 2) -> dict[str, xr.Dataset]:
    """Return the fit that each method of selecting k gives. The sweep extends well beyond the true k."""
    max_k = min(max(12, data.k + 10), len(data.values) // 2)
    runs = sc.sweep(name, data.values, k=range(min_k, max_k + 1), progress=False)
    fits = {"`choose_k`": sc.choose_k(data.values, runs)}
    if min_k > 1 and supports_auto_k(name):
        fits['`k="auto"`'] = fit_with_defaults(name, data, "auto")
    return fits


def supports_auto_k(name: str) -> bool:
    """Return whether the algorithm defaults to k="auto". Version 0.1, which can be measured too, requires k."""
    return inspect.signature(getattr(sc, name)).parameters["k"].default == "auto"


def _report_k_accuracy(
    options: Options, sets: list[LabeledData], get_group: Callable[[str], str], min_k: int = 2
) -> None:
    for name in options.algorithms or ["fcm"]:
        selected_k = {
            data.name: {
                selector: fit.sizes["cluster"] for selector, fit in _fit_with_selected_k(name, data, min_k).items()
            }
            for data in sets
        }
        if options.detail:
            print_table({"Set": data.name, "True k": data.k, **selected_k[data.name]} for data in sets)
        is_correct = pd.DataFrame(selected_k).T.eq([data.k for data in sets], axis="index")
        group_tables = dict(list(is_correct.groupby(get_group, sort=False)))
        if len(group_tables) > 1:
            group_tables["all"] = is_correct
        print_table(
            {
                f"Sets, by `{name}`": title,
                **{selector: format_true_count(group_table[selector]) for selector in group_table},
            }
            for title, group_table in group_tables.items()
        )


def report_suite_k_selection(options: Options) -> None:
    """Recovery of the true k, on the suite's sets where `fcm` scores at least 0.8. Target: 19 of 20."""
    separable_sets = [
        data
        for data in load_scored_suite(options)
        if compute_adjusted_rand(data, fit_with_defaults("fcm", data)["labels"]) >= 0.8
    ]
    _report_k_accuracy(options, separable_sets, lambda _: "the suite")


def report_family_k_selection(options: Options) -> None:
    """Recovery of the true k, on generated families. Target: 90%."""
    _report_k_accuracy(options, generate_sets(options, *families.COMPACT_FAMILIES), get_family_name)


def report_unclustered_k_selection(options: Options) -> None:
    """Selection of k = 1, on data without clusters."""
    _report_k_accuracy(options, generate_sets(options, *families.UNCLUSTERED_FAMILIES), get_family_name, min_k=1)


def report_real_k_selection(options: Options) -> None:
    """Adjusted Rand at the chosen k. Target: within 0.15 of that at the true k, on digits, penguins and topics."""
    for name in options.algorithms or ["fcm"]:
        print_table(
            {
                f"Set, by `{name}`": data.name,
                "True k": f"{compute_adjusted_rand(data, fit_with_defaults(name, data)['labels']):.2f}, k={data.k}",
                **{
                    selector: f"{compute_adjusted_rand(data, fit['labels']):.2f}, k={fit.sizes['cluster']}"
                    for selector, fit in _fit_with_selected_k(name, data).items()
                },
            }
            for data in load_real_sets(options)
            if options.sets in data.name
        )


def report_k_selection_time(options: Options) -> None:
    """`k="auto"` on 50 well-separated clusters. Target: k = 50, in at most 30 times the time of one fit."""
    data, rows = next(families.generate_datasets("fifty_clusters", 1)), []
    for name in filter(supports_auto_k, options.algorithms or ("kmeans", "fcm")):
        single_fit_seconds = time_call(partial(fit_with_defaults, name, data), options.cpu)[1]
        fit, seconds = time_call(partial(fit_with_defaults, name, data, "auto"), options.cpu)
        rows.append(
            {"Call": f"`{name}`", "k": fit.sizes["cluster"], "Time": f"{seconds / single_fit_seconds:.1f} fits"}
        )
    print_table(rows)


def report_corpus(options: Options) -> None:
    """The corpus of real labelled sets. A call that fails or takes over a minute has an adjusted Rand index of 0."""
    if options.corpus is None:
        print("Skipped, since --corpus is not given.\n")
        return
    calls = [(name, k_given) for name in options.algorithms or ("fcm", "cluster") for k_given in (True, False)]
    scores = pd.DataFrame(
        {"Kind": dataset.kind, "Set": dataset.name, "Call": f"`{name}`{'' if k_given else ', no k'}"}
        | score_call(name, dataset, k_given=k_given, cpu=options.cpu)
        for dataset in load_corpus(options.corpus, options.sets)
        for name, k_given in calls
    )
    for index in ("Set", "Kind") if options.detail else ("Kind",):
        table = scores.pivot_table("Adjusted Rand", index, "Call", sort=False)
        print_table({index: name, **row} for name, row in table.iterrows())
    print_table(
        {
            "Call": call,
            **table.reindex(columns=["Adjusted Rand", "Brier", "Calibration error", "AUROC"]).mean(),
            "Failed": table["Failed"].sum(),
            "Slowest, s": table["Seconds"].max(),
        }
        for call, table in scores.groupby("Call", sort=False)
    )


SECTIONS = {
    "corpus": report_corpus,
    "score": report_suite_scores,
    "kinds": report_family_scores,
    "shapes": report_shape_scores,
    "units": report_unscaled_scores,
    "outliers": report_outlier_robustness,
    "objective": report_kmeans_objective,
    "found": report_cluster_recovery,
    "choice": report_suite_k_selection,
    "choice_kinds": report_family_k_selection,
    "choice_none": report_unclustered_k_selection,
    "choice_real": report_real_k_selection,
    "choice_time": report_k_selection_time,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite_directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("-a", "--algorithms", nargs="+", choices=[*sc.BUILT_IN, "cluster"], help="algorithms to run")
    parser.add_argument("-s", "--sets", default="", metavar="TEXT", help="only data sets whose name contains TEXT")
    parser.add_argument("-d", "--detail", action="store_true", help="also print a row per set")
    parser.add_argument("--seeds", type=int, default=10, help="seeds per set, and sets per family")
    parser.add_argument("--cpu", action="store_true", help="measure CPU time, for a busy machine")
    parser.add_argument("--cache", type=Path, metavar="DIRECTORY", help="cache for the peers' results and times")
    parser.add_argument("--corpus", type=Path, metavar="DIRECTORY", help="the corpus of real labelled sets")
    parser.add_argument("--penguins", type=Path, metavar="CSV", help="penguins.csv of seaborn-data")
    parser.add_argument("--embeddings", type=Path, metavar="NPZ", help="texts' `embeddings`, with topics as `labels`")
    options = parser.parse_args()
    if unknown_sections := set(options.sections) - SECTIONS.keys():
        parser.error(f"unknown section {unknown_sections.pop()!r}; choose from {', '.join(SECTIONS)}")
    if not any(options.suite_directory.glob("*/*.data.gz")):
        parser.error(f"{options.suite_directory} contains no GROUP/NAME.data.gz")
    if (
        options.corpus
        and next(load_corpus(options.corpus, options.sets), None) is None
        and "corpus" in options.sections
    ):
        parser.error(
            f"{options.corpus} contains no KIND/NAME.parquet or KIND/NAME.npz matching --sets {options.sets!r}"
        )
    warnings.simplefilter("ignore", UserWarning)  # The tables already count the conditions that cause warnings.
    for name in options.algorithms or sc.ALGORITHMS:  # Warm-up, which excludes kernel loading from the times.
        fit_with_defaults(name, next(families.generate_datasets("in_a_row", 1)))
    for name in options.sections or SECTIONS:
        print(f"{inspect.getdoc(SECTIONS[name])}\n")
        SECTIONS[name](options)


if __name__ == "__main__":
    main()
