"""The public functions without a section of their own, for every input container, on small and large inputs."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import fcmeans
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from sklearn import metrics
from sklearn.cluster import KMeans
from timing import BenchmarkRow, make_blobs, time_call

import softclust as sc
import softclust.sklearn

K = 6
SUBSET_INDICATORS = (np.arange(16)[:, None] >> np.arange(4) & 1).astype(float)
SUBSET_NAMES = ["{" + ",".join(map(str, np.flatnonzero(row))) + "}" for row in SUBSET_INDICATORS]


class FunctionCase(NamedTuple):
    """A comparison of `function(*inputs)` with `peer(*inputs)`. `function` is also timed on pandas and xarray input."""

    name: str
    function: Callable[..., Any]
    peer: Callable[..., Any]
    peer_name: str
    inputs: tuple[np.ndarray, ...] = ()
    dim: str = "cluster"


def _create_containers(values: np.ndarray, dim: str) -> dict[str, Any]:
    if values.ndim == 1:
        return {"array": values, "pandas": pd.Series(values), "xarray": xr.DataArray(values, dims="object")}
    names = SUBSET_NAMES if dim == "subset" else list(range(values.shape[1]))
    labeled_containers = {
        "pandas": pd.DataFrame(values, columns=names),
        "xarray": xr.DataArray(values, {dim: names}, ("object", dim)),
    }
    return labeled_containers if dim == "subset" else {"array": values, **labeled_containers}


def _to_data_array(values: np.ndarray) -> xr.DataArray:
    dims = ("object", "cluster", "bound")[: values.ndim]
    return xr.DataArray(
        values, {dim: np.arange(size) for dim, size in zip(dims[1:], values.shape[1:], strict=True)}, dims
    )


def _compute_rough_bounds(upper: np.ndarray) -> np.ndarray:
    return np.stack([upper & (upper.sum(1) == 1)[:, None], upper], -1).astype(float)


def _compute_consonant_masses(t: np.ndarray) -> np.ndarray:
    order = np.argsort(-t, 1)
    masses = np.zeros((len(t), 2 ** t.shape[1]))
    np.put_along_axis(masses, (1 << order).cumsum(1), -np.diff(np.take_along_axis(t, order, 1), append=0), 1)
    masses[:, 0] = 1 - t.max(1)
    return masses


def _compute_margin(u: np.ndarray) -> np.ndarray:
    sorted_memberships = np.sort(u, 1)
    return sorted_memberships[:, -1] - sorted_memberships[:, -2]


def _iter_conversion_cases(n: int) -> Iterator[FunctionCase]:
    rng = np.random.default_rng(0)
    u, t, masses = rng.dirichlet(np.ones(K), n), rng.random((n, K)), rng.dirichlet(np.ones(16), n)
    sizes = SUBSET_INDICATORS.sum(1, keepdims=True)
    for name, function, peer, values in (
        ("partition of labels", sc.partition, lambda a: np.eye(K)[np.unique(a, return_inverse=True)[1]], u.argmax(1)),
        ("to_hard", sc.to_hard, lambda u: np.eye(K)[u.argmax(1)], u),
        ("to_fuzzy", sc.to_fuzzy, lambda t: t / t.sum(1, keepdims=True), t),
        ("to_rough", sc.to_rough, lambda u: _compute_rough_bounds(u >= 0.5), u),
        ("to_credal", sc.to_credal, _compute_consonant_masses, t[:, :4].copy()),
        ("margin", sc.margin, _compute_margin, u),
        ("belief", sc.belief, lambda m: m[:, [1, 2, 4, 8]], masses),
        ("plausibility", sc.plausibility, lambda m: m @ SUBSET_INDICATORS, masses),
        ("pignistic", sc.pignistic, lambda m: m @ (SUBSET_INDICATORS / np.maximum(sizes, 1)) / (1 - m[:, :1]), masses),
        (
            "to_rough of masses",
            sc.to_rough,
            lambda m: _compute_rough_bounds((SUBSET_INDICATORS > 0)[m.argmax(1)]),
            masses,
        ),
    ):
        dim = "subset" if values is masses else "cluster"
        yield FunctionCase(name, function, lambda x, peer=peer: _to_data_array(peer(x)), "NumPy", (values,), dim)
    yield FunctionCase(
        "kind", sc.kind, lambda u: (u.min(), u.max(), np.allclose(u.sum(1), 1), (u * u == u).all()), "NumPy", (u,)
    )
    yield FunctionCase(
        "to_frame",
        sc.to_frame,
        lambda u: pd.DataFrame(u).add_prefix("membership_").assign(label=u.argmax(1), margin=_compute_margin(u)),
        "pandas",
        (u,),
    )
    yield FunctionCase(
        "cores",
        sc.cores,
        lambda u: {name: c[c >= 0.7].sort_values(ascending=False) for name, c in pd.DataFrame(u).items()},
        "pandas",
        (u,),
    )


def _match_memberships(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    overlap = np.array([np.minimum(u, column[:, None]).sum(0) for column in v.T])
    return u[:, linear_sum_assignment(overlap, maximize=True)[1]]


def _match_labels(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return linear_sum_assignment(metrics.cluster.contingency_matrix(a, b), maximize=True)[1][a]


def _compute_consensus(*members: np.ndarray) -> np.ndarray:
    mean, previous_orders = members[0], None
    while (
        orders := [linear_sum_assignment(mean.T @ u, maximize=True)[1].tolist() for u in members]
    ) != previous_orders:
        mean, previous_orders = (
            sum(u[:, order] for u, order in zip(members, orders, strict=True)) / len(members),
            orders,
        )
    return mean


def _iter_comparison_cases(n: int) -> Iterator[FunctionCase]:
    rng = np.random.default_rng(0)
    base = rng.dirichlet(np.ones(K), n)
    members = tuple(
        np.ascontiguousarray((0.7 * base + 0.3 * rng.dirichlet(np.ones(K), n))[:, rng.permutation(K)]) for _ in range(5)
    )
    labels = tuple(u.argmax(1) for u in members[:2])
    yield FunctionCase(
        "contingency of labels", sc.contingency, metrics.cluster.contingency_matrix, "scikit-learn", labels
    )
    yield FunctionCase("rand of labels", sc.rand, metrics.rand_score, "scikit-learn", labels)
    yield FunctionCase("jaccard of labels", sc.jaccard, metrics.pair_confusion_matrix, "scikit-learn", labels)
    yield FunctionCase(
        "variation_of_information", sc.variation_of_information, metrics.mutual_info_score, "scikit-learn", labels
    )
    yield FunctionCase("match of labels", sc.match, _match_labels, "scikit-learn + SciPy", labels)
    yield FunctionCase(
        "match", sc.match, lambda u, v: _to_data_array(_match_memberships(u, v)), "NumPy + SciPy", members[:2]
    )
    yield FunctionCase(
        "consensus of 5",
        lambda *us: sc.consensus(us),
        lambda *us: _to_data_array(_compute_consensus(*us)),
        "NumPy + SciPy",
        members,
    )


def _compute_bootstrap_stability(data: np.ndarray) -> list[float]:
    data = np.asarray(data)
    rng, labels = np.random.default_rng(0), KMeans(K, random_state=0).fit(data).labels_
    refits = (KMeans(K, random_state=i).fit(data[rng.integers(len(data), size=len(data))]) for i in range(5))
    return [metrics.adjusted_rand_score(labels, model.predict(data)) for model in refits]


def _render_plot(plot: Callable[..., Any], *args: Any) -> None:
    figure = Figure()
    plot(*args, ax=figure.subplots())
    FigureCanvasAgg(figure).draw()


def _iter_fit_cases(n: int, directory: Path) -> Iterator[FunctionCase]:
    data, initial_centers = make_blobs(n, 8, K)
    fit, kmeans_fit, model = sc.fcm(data, K), sc.kmeans(data, K), KMeans(K, random_state=0).fit(data)
    peer_fcm = fcmeans.FCM(n_clusters=K, m=float(fit.m), max_iter=2)
    peer_fcm.fit(data)
    runs, estimator = sc.sweep(sc.kmeans, data, k=range(2, 7)), softclust.sklearn.KMeans(K).fit(data)
    u, labels, path = fit.partition.values, kmeans_fit.labels.values, directory / "fit.nc"
    create_case = partial(FunctionCase, inputs=(data,), dim="feature")
    yield create_case("predict, FCM", partial(sc.predict, fit), peer_fcm.soft_predict, "fuzzy-c-means")
    yield create_case(
        "validity, ten indices",
        lambda x: sc.validity(x, kmeans_fit),
        lambda x: metrics.calinski_harabasz_score(x, labels),
        "scikit-learn, one index",
    )
    yield create_case(
        "choose_k among 5",
        lambda x: sc.choose_k(x, runs),
        lambda x: max(metrics.calinski_harabasz_score(x, run_labels) for run_labels in runs.labels.values),
        "scikit-learn",
    )
    yield create_case(
        "stability, 5 resamples",
        partial(sc.stability, sc.kmeans, k=K, resamples=5),
        _compute_bootstrap_stability,
        "scikit-learn",
    )
    yield create_case(
        "KMeans.fit",
        softclust.sklearn.KMeans(K, init=initial_centers, tol=0).fit,
        KMeans(K, init=initial_centers, tol=0).fit,
        "scikit-learn",
    )
    yield create_case(
        "FuzzyCMeans.predict_proba",
        softclust.sklearn.FuzzyCMeans(K).fit(data).predict_proba,
        peer_fcm.soft_predict,
        "fuzzy-c-means",
    )
    yield FunctionCase("KMeans.predict", partial(estimator.predict, data), partial(model.predict, data), "scikit-learn")
    yield FunctionCase("save", partial(sc.save, fit, path), partial(fit.to_netcdf, directory / "plain.nc"), "xarray")
    yield FunctionCase("load", partial(sc.load, path), partial(xr.load_dataset, path), "xarray")
    yield FunctionCase(
        "save as CSV",
        partial(sc.save, fit, directory / "fit.csv"),
        partial(sc.to_frame(fit).to_csv, directory / "plain.csv"),
        "pandas",
    )
    yield create_case(
        "plot.partition",
        partial(_render_plot, sc.plot.partition, fit),
        partial(_render_plot, lambda x, ax: ax.scatter(*x[:20_000, :2].T, 2, u[:20_000, :3])),
        "a bare scatter plot",
    )
    yield create_case(
        "plot.profiles",
        partial(_render_plot, sc.plot.profiles, fit),
        partial(_render_plot, lambda x, ax: ax.plot(x[:3000].T, linewidth=0.5)),
        "bare lines",
    )
    scores = sc.compare(labels, runs)
    for name, args, plot_baseline in (
        ("validity", (data, runs), lambda ax: ax.plot(range(5))),
        ("scores", (scores,), lambda ax: ax.plot(scores.to_array().values.T)),
        ("contingency", (labels, fit), lambda ax: ax.imshow(np.eye(K)[labels].T @ u)),
    ):
        yield FunctionCase(
            f"plot.{name}",
            partial(_render_plot, getattr(sc.plot, name), *args),
            partial(_render_plot, plot_baseline),
            "a bare plot",
        )


def _time_warm_call(function: Callable[..., Any], *args: Any) -> float:
    function(*args)
    return time_call(partial(function, *args), 0.25, 2)[0]


def _benchmark_case(case: FunctionCase) -> BenchmarkRow:
    """Return the row for the slowest input container. A scikit-learn peer receives the same container."""
    containers = [_create_containers(values, case.dim) for values in case.inputs] or [{"": None}]
    inputs = {name: [variants[name] for variants in containers if name] for name in containers[0]}
    times = {name: _time_warm_call(case.function, *variants) for name, variants in inputs.items()}
    slowest = max(times, key=times.__getitem__)
    peer_seconds = _time_warm_call(case.peer, *(inputs[slowest] if case.peer_name == "scikit-learn" else case.inputs))
    return BenchmarkRow(
        f"{case.name}, from {slowest}" if slowest else case.name, times[slowest], peer_seconds, case.peer_name
    )


def _benchmark_all_cases(n: int) -> Iterator[BenchmarkRow]:
    with tempfile.TemporaryDirectory() as directory:
        for cases in (_iter_conversion_cases(n), _iter_comparison_cases(n), _iter_fit_cases(n, Path(directory))):
            yield from map(_benchmark_case, cases)


def benchmark_public_functions() -> Iterator[BenchmarkRow]:
    """The remaining public functions on 1,000,000 objects, each with its slowest input container."""
    for small_row, large_row in zip(list(_benchmark_all_cases(200)), _benchmark_all_cases(10**6), strict=True):
        times = f"{small_row.value * 1e3:.2g} against {small_row.baseline * 1e3:.2g} ms"
        yield large_row._replace(case=f"{large_row.case}; on 200 objects, {times}")
