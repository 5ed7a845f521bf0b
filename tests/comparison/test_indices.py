"""Comparison indices against published examples, naive reference implementations and scikit-learn."""

import itertools
import tracemalloc
from fractions import Fraction

import naive
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn import metrics

import softclust as sc
from softclust.comparison import pair_sums, transfer

U_H, V_H = [0, 0, 1, 0], [1, 0, 2, 0]
PAIR_INDICES = (sc.rand, sc.jaccard, sc.adjusted_rand)
VARIANTS = [
    ("hullermeier", "product"),
    ("frigui", "product"),
    *itertools.product(("anderson", "quere", "campello"), naive.TNORMS),
]


def test_indices_match_published_examples():
    assert_array_equal(sc.contingency(U_H, V_H), [[2, 1, 0], [0, 0, 1]])
    assert_array_equal(sc.contingency(V_H, V_H), np.diag([2, 1, 1]))
    assert_allclose(sc.qf(U_H, V_H, sparsity=["hoyer", "kurtosis"]), [0.766655, 0.84], atol=1e-6)
    u, v = (np.column_stack([c, 1 - np.array(c)]) for c in ([0.29, 0.79, 0.41, 0.88], [0.94, 0.05, 0.53, 0.89]))
    assert_allclose([sc.rand(u, v), sc.adjusted_rand(u, v)], [0.636667, -0.2], atol=1e-6)


def test_qf_equation_8_is_degenerate_for_independent_and_nearly_equal_partitions(iris_values, rng):
    assert sc.qf([0, 0, 1, 1], [0, 1, 0, 1], implication=["godel", "goguen", "hamacher(5)"]).max() == 0
    assert sc.qf([0, 0, 1, 1], [0, 1, 0, 1], literal=True) == 1
    for u in rng.dirichlet(np.ones(4), (30, 25)):
        assert sc.qf(u, u[:, ::-1], literal=True) == sc.qf(u, u[:, ::-1] + [1e-10, -1e-10, 0, 0]) == 1
    loose_fit, tight_fit = (sc.fcm(iris_values, 3, tol=tol) for tol in (1e-3, 1e-9))
    assert sc.qf(loose_fit, tight_fit) < 0.9 and sc.qf_continuous(loose_fit, tight_fit) > 0.995


def test_qf_continuous_decreases_smoothly_with_noise(iris_values, rng):
    u = sc.fcm(iris_values, 3).partition.values
    noise = rng.dirichlet(np.ones(3), 150)
    values = [
        float(sc.qf_continuous(u, u + noise_fraction * (noise - u))) for noise_fraction in np.linspace(0, 0.9, 10)
    ]
    assert values[0] == 1 and -0.25 < np.diff(values).min() <= np.diff(values).max() < 0
    assert sc.qf_continuous(u, rng.permutation(u)) < 0.15
    split_partition = np.column_stack([u[:, :2], u[:, 2:] / 2, u[:, 2:] / 2])
    assert_allclose(sc.qf_continuous(split_partition, noise), naive.qf_continuous(split_partition, noise))


@pytest.mark.parametrize(
    "kinds", [("hard", "hard"), ("hard", "fuzzy"), ("fuzzy", "hard"), ("fuzzy", "fuzzy"), ("possibilistic", "fuzzy")]
)
@pytest.mark.parametrize("n", [50, 9001])
def test_contingency_indices_match_reference(kinds, n, rng):
    u, v = (
        naive.make_random_partition(kinds[0], n, 3, rng).values,
        naive.make_random_partition(kinds[1], n, 5, rng).values,
    )
    for tnorm in naive.TNORMS:
        assert_allclose(sc.contingency(u, v, tnorm=tnorm), naive.contingency(u, v, tnorm))
    table = u.T @ v
    aggregations = {
        "mean": np.mean,
        "median": np.median,
        "minimum": min,
        "maximum": max,
        "geometric": stats.gmean,
        "harmonic": stats.hmean,
    }
    for name in ("hoyer", "kurtosis", "gini"):
        row_and_column_sparsities = [[naive.compute_sparsity(row, name) for row in t] for t in (table, table.T)]
        for aggregation, function in aggregations.items():
            assert_allclose(
                sc.qf(u, v, sparsity=name, aggregation=aggregation),
                min(map(function, row_and_column_sparsities)),
                atol=1e-12,
            )
        assert_allclose(
            sc.qf(u, v, sparsity=name, aggregation="weighted"),
            min(np.average(s, 0, p.sum(0)) for s, p in zip(row_and_column_sparsities, (u, v), strict=True)),
        )
        assert_allclose(sc.qf_continuous(u, v, sparsity=name), naive.qf_continuous(u, v, name))
    b, a = sorted(map(np.mean, row_and_column_sparsities))
    for implication, tnorm in {
        "godel": "minimum",
        "goguen": "product",
        "lukasiewicz": "lukasiewicz",
        "hamacher(5)": "hamacher(5)",
    }.items():
        # The implication is the residuum of the t-norm.
        assert_allclose(naive.TNORMS[tnorm](a, sc.qf(u, v, sparsity="gini", implication=implication)), b)
    assert_allclose(sc.transfer_distance(u, v), naive.transfer_distance(u, v))
    entropy_u, entropy_v, joint_entropy = (stats.entropy(t) for t in (table.sum(1), table.sum(0), table.ravel()))
    assert_allclose(
        [sc.nmi(u, v), sc.variation_of_information(u, v)],
        [2 - 2 * joint_entropy / (entropy_u + entropy_v), 2 * joint_entropy - entropy_u - entropy_v],
        atol=1e-12,
    )


@pytest.mark.parametrize(("variant", "tnorm"), VARIANTS)
@pytest.mark.parametrize("kinds", [("hard", "hard"), ("hard", "fuzzy"), ("fuzzy", "hard"), ("fuzzy", "fuzzy")])
@pytest.mark.parametrize("n", [7, 64, 97])
def test_pair_counts_match_reference(variant, tnorm, kinds, n, rng):
    u, v = (
        naive.make_random_partition(kinds[0], n, 3, rng).values,
        naive.make_random_partition(kinds[1], n, 4, rng).values,
    )
    actual = [index(u, v, variant=variant, tnorm=tnorm) for index in PAIR_INDICES]
    assert_allclose(
        actual, naive.compute_pair_indices(u, v, variant, tnorm), atol=1e-6 if variant == "hullermeier" else 1e-10
    )


@pytest.mark.parametrize(
    ("variant", "tnorm"), list(itertools.product(("anderson", "quere", "campello"), ("product", "minimum")))
)
def test_pair_counts_match_reference_for_possibilistic_partitions(variant, tnorm, rng):
    u, v = (naive.make_random_partition("possibilistic", 45, k, rng).values for k in (3, 4))
    u[3] = 0
    assert_allclose(
        [index(u, v, variant=variant, tnorm=tnorm) for index in PAIR_INDICES],
        naive.compute_pair_indices(u, v, variant, tnorm),
    )


def test_hullermeier_is_accurate_for_large_and_nearly_uniform_partitions(rng):
    u, v = rng.dirichlet(np.ones(4), (2, 8200))
    expected = 1 - np.abs(pdist(u, "cityblock") - pdist(v, "cityblock")).mean() / 2
    assert_allclose(sc.rand(u, v), expected, atol=1e-10, rtol=0)
    assert_allclose(sc.rand(u, v, pairs="all"), expected, atol=1e-13, rtol=0)
    assert sc.rand(u, u[:, ::-1]) == 1
    u, v = 0.25 + 1e-5 * (u[:60] - 0.25), 0.25 + 1e-5 * (v[:60] - 0.25)
    assert_allclose(sc.adjusted_rand(u, v), naive.compute_pair_indices(u, v, "hullermeier")[2], atol=1e-5)


@pytest.mark.parametrize("kinds", list(itertools.product(naive.PARTITION_KINDS, repeat=2)))
def test_compare_returns_defined_indices_for_every_pair_of_kinds(kinds, rng):
    u, v = naive.make_random_partition(kinds[0], 41, 3, rng), naive.make_random_partition(kinds[1], 41, 4, rng)
    assert_allclose(
        sc.credal_rand(u, v, variant=["jousselme", "belief", "consistency"]),
        naive.credal_rand(sc.to_credal(u), sc.to_credal(v)),
    )
    scores = sc.compare(u, v, hardened=False)
    assert len(scores) == (1 if {"rough", "credal"} & set(kinds) else 6 if "possibilistic" in kinds else 10)
    for name in sc.compare(U_H, V_H):
        if name in scores:
            assert_allclose(scores[name], getattr(sc, name)(u, v))
        else:
            with pytest.raises(ValueError, match=f"{name} .*not defined for a .*credal_rand"):
                getattr(sc, name)(u, v)


def test_credal_rand_handles_possibilistic_partition_with_40_clusters(rng):
    u, v = naive.make_random_partition("possibilistic", 20, 40, rng), naive.make_random_partition("rough", 20, 12, rng)
    assert_allclose(
        sc.credal_rand(u, v, variant=["jousselme", "belief", "consistency"]),
        naive.credal_rand(sc.to_credal(u), sc.to_credal(v)),
    )


@pytest.mark.parametrize(
    "pair",
    list(itertools.product([[0] * 6, list(range(6)), [0, 0, 1, 1, 2, 2], [0, 1, 0, 1, 0, 0]], repeat=2)) + [([0], [3])],
)
def test_hard_indices_equal_scikit_learn(pair):
    scores = sc.compare(
        *pair,
        variant=["hullermeier", "anderson", "quere", "frigui", "campello"],
        average=["arithmetic", "geometric", "max", "min"],
    )
    assert np.isfinite(scores.to_dataarray()).all()
    assert_allclose(scores.rand, metrics.rand_score(*pair))
    assert_allclose(scores.adjusted_rand, metrics.adjusted_rand_score(*pair), atol=1e-15)
    assert_allclose(
        scores.nmi,
        [metrics.normalized_mutual_info_score(*pair, average_method=a) for a in scores.average.values],
        atol=1e-12,
    )


def test_sampled_indices_are_within_four_standard_errors(rng, monkeypatch):
    u = rng.dirichlet([0.3] * 3, 30_011)
    v = 0.7 * u + 0.3 * rng.dirichlet([0.3] * 3, len(u))
    monkeypatch.setattr(pair_sums, "MAX_EXACT_PAIRS", 10**6)
    exact, sampled = sc.compare(u, v, pairs="all"), sc.compare(u, v)
    assert not any("standard_error" in name for name in exact.coords)
    for name in ("rand", "jaccard", "adjusted_rand", "credal_rand"):
        standard_error = sampled[f"{name}_standard_error"]
        assert 0 < standard_error < 1e-4 and abs(sampled[name] - exact[name]) < 4 * standard_error
    assert sc.rand(u, v, variant="campello").standard_error < 1e-4
    assert "standard_error" not in sc.rand(u.argmax(1), v).coords


def test_compare_handles_large_labelings_in_bounded_memory(rng):
    assert abs(sc.adjusted_rand(*rng.integers(10, size=(2, 10**7)))) < 1e-5
    a, b = rng.integers(10**5, size=(2, 10**6))
    tracemalloc.start()
    scores = sc.compare(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6 and 0.85e6 < scores.transfer_distance < 1e6
    assert_allclose(scores.adjusted_rand, metrics.adjusted_rand_score(a, b))


@pytest.mark.parametrize("shape", [(60, 45), (45, 60), (200, 200)])
def test_sparse_matching_equals_dense(shape, rng, monkeypatch):
    labellings = [(rng.integers(shape[0], size=n), rng.integers(shape[1], size=n)) for n in (80, 500, 5000)]
    labellings.append((labellings[1][0], rng.dirichlet(np.full(shape[1], 0.05), 500)))
    dense = [sc.transfer_distance(*pair) for pair in labellings]
    monkeypatch.setattr(transfer, "_MAX_DENSE_ASSIGNMENT_CELLS", 0)
    assert_allclose([sc.transfer_distance(*pair) for pair in labellings], dense)


@pytest.mark.parametrize("kind", ["hard", "fuzzy", "possibilistic"])
def test_compare_is_invariant_to_empty_clusters_padding_order_and_masked_objects(kind, rng):
    names = [f"o{i}" for i in range(40)]
    u, v = (naive.make_random_partition(kind, 40, k, rng).assign_coords(object=names) for k in (3, 4))
    expected = sc.compare(u, v)
    for equivalent_partition in (
        u.pad(cluster=(1, 0), constant_values=0),
        u.pad(cluster=(1, 2)),
        u[rng.permutation(40)],
        u.to_pandas()[::-1],
    ):
        xr.testing.assert_allclose(sc.compare(equivalent_partition, v), expected, atol=1e-6)
    masked = sc.compare(u.where(u.object != "o0"), v.where(v.object != "o39"))
    xr.testing.assert_allclose(masked, sc.compare(u[1:-1], v[1:-1]))
    assert masked.n_objects == 38


def test_indices_reject_invalid_input_with_specific_message(rng):
    u = rng.dirichlet([1, 1, 1], 20)
    for call, message in [
        (lambda: sc.qf(u, u[:19]), "20 and 19"),
        (lambda: sc.qf(u, u.T), "transposed"),
        (lambda: sc.qf(u, 2 * u), r"\[0, 1\]"),
        (lambda: sc.qf(pd.Series([0, 1], ["a", "b"]), pd.Series([0, 1], ["a", "c"])), "missing 'b'; unexpected 'c'"),
        (lambda: sc.qf([0, np.nan], [np.nan, 1]), "no object is left"),
        (lambda: sc.qf([], []), "no objects"),
        (lambda: sc.qf(u, u, sparsity="l0"), "sparsity='l0'"),
        (lambda: sc.rand(u, u, variant="brouwer"), "variant='brouwer'"),
        (lambda: sc.rand(u, u, tnorm="minimum"), "no t-norm to choose"),
        (lambda: sc.qf(u, u[::-1], sparsity=lambda y: 2.0), r"values in \[0, 1\]"),
        (lambda: sc.qf(u, u, tnorm=max), "is not a t-norm"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_custom_operators_equal_named_operators(rng):
    u, v = rng.dirichlet([1, 1, 1], (2, 30))

    def goguen(a, b):
        return 1.0 if b >= a else b / a

    def compiled(a, b):
        return a * b / (5 - 4 * (a + b - a * b))

    def uncompilable(a, b):
        return float(Fraction(a) * Fraction(b))

    custom_scores = sc.qf(
        u,
        v,
        sparsity=lambda y: naive.compute_sparsity(y, "gini"),
        aggregation=np.median,
        implication=[goguen, "goguen"],
    )
    assert_allclose(custom_scores, sc.qf(u, v, sparsity="gini", aggregation="median", implication="goguen"))
    assert sc.qf([0, 0, 1, 1], [0, 1, 0, 1], implication=goguen) == 0
    variants = ["anderson", "quere", "campello"]
    custom_scores, named_scores = (
        sc.compare(u, v, variant=variants, tnorm=tnorms)
        for tnorms in ([compiled, uncompilable], ["hamacher(5)", "product"])
    )
    assert custom_scores.tnorm.values.tolist() == ["compiled", "uncompilable"]
    xr.testing.assert_allclose(custom_scores.drop_vars("tnorm"), named_scores.drop_vars("tnorm"))
    with pytest.raises(ZeroDivisionError):
        sc.contingency(u, v, tnorm=lambda a, b: uncompilable(a, b) * Fraction(1, 0 if 0.1 < a < 0.2 else 1))


@pytest.mark.parametrize("n", [150, 1200])
def test_indices_broadcast_over_batch_dimensions(n):
    x, true_labels, _ = naive.make_blobs(n, 2, 3)
    runs = sc.sweep(sc.fcm, xr.DataArray(x.reshape(10, -1, 2), dims=("y", "x", "band")), k=[2, 3, 4], m=[1.5, 2])
    scores = sc.compare(true_labels, runs.partition, sparsity=["hoyer", "gini"])
    assert scores.qf.dims == ("k", "m", "sparsity") and scores.rand.dims == ("k", "m")
    xr.testing.assert_allclose(
        scores.sel(k=3, m=2, sparsity="hoyer", drop=True),
        sc.compare(true_labels, sc.fcm(x, 3, m=2)).drop_vars("n_objects"),
    )
    assert_array_equal(sc.qf(runs, runs), np.ones((3, 2)))
    pairwise_scores = sc.rand(runs.partition.sel(m=2), runs.partition.sel(m=2).rename(k="other"))
    assert_allclose(pairwise_scores, pairwise_scores.T)
    assert_allclose(np.diag(pairwise_scores), 1)
    assert_allclose(sc.contingency(true_labels, runs).sum(["cluster_u", "cluster_v"]), n)
    assert sc.nmi(runs.labels, runs.labels, dim="x").dims == ("k", "m", "y")


def test_match_renames_clusters_of_fit_after_reference_labels(algorithm, iris):
    fit = algorithm(iris.features, 3)
    matched = sc.match(fit, iris.labels)
    assert matched.cluster.values.tolist() == ["setosa", "versicolor", "virginica"]
    assert (matched.labels == iris.labels).mean() > 0.75
    assert matched.centers.sel(cluster="setosa", feature="petal_length") < 2.5
    xr.testing.assert_allclose(sc.predict(matched, iris.features), matched.partition)
    xr.testing.assert_allclose(sc.validity(iris.features, matched), sc.validity(iris.features, fit))
    assert_allclose(sc.match(fit.partition, iris.labels), matched.partition)


def test_match_accepts_labels_and_sweeps(iris):
    assert sc.match(["x", "x", "y", "z", "z"], [5, 5, 3, 3, 3]).values.tolist() == [5, 5, 6, 3, 3]
    assert sc.match([9, 9, 9, 4], [0, 0, 1, 2]).values.tolist() == [0, 0, 0, 2]
    matched = sc.match(sc.sweep(sc.kmeans, iris.features, k=3, seed=range(6)), iris.labels)
    assert matched.partition.sizes["seed"] == 6 and (matched.centers.std("seed") < 1e-9).all()


def test_consensus_recovers_labels_from_noisy_permuted_partitions(rng):
    true_labels = np.arange(300) % 4
    ensemble = [
        rng.permutation(4)[np.where(rng.random(300) < 0.25, rng.integers(4, size=300), true_labels)] for _ in range(15)
    ]
    consensus_partition = sc.consensus(ensemble)
    assert (
        sc.kind(consensus_partition) == "fuzzy" and sc.adjusted_rand(true_labels, sc.to_hard(consensus_partition)) == 1
    )
    xr.testing.assert_allclose(sc.consensus(xr.DataArray(ensemble, dims=("run", "object"))), consensus_partition)
    assert_array_equal(
        sc.consensus([[0, 1, np.nan], [1, 0, np.nan], [np.nan, 1, np.nan]]), [[1, 0], [0, 1], [np.nan] * 2]
    )


def test_stability_is_highest_at_true_k():
    data = sc.datasets.gaussians([(0, 0), (9, 0), (4.5, 7.8)], 1, 60).features
    result = sc.stability(sc.fcm, data, k=range(2, 6), resamples=8)
    assert result.agreement.idxmax() == 3 and result.agreement.sel(k=3) > 0.99
    assert result.cluster_agreement.sel(k=3).count() == 3 and result.cluster_agreement.sel(k=5).min() < 0.9
    assert sc.stability(sc.ecm, data, k=3, resamples=2).cluster_agreement.dims == ("cluster",)


@pytest.mark.parametrize(
    "labels",
    [
        ["a", None, "b", "b"],
        pd.DataFrame({"class": pd.Categorical(["a", None, "b", "b"])}),
        np.ma.array([5, 5, 3, 3], mask=[0, 1, 0, 0]),
        np.array([[1], [np.nan], [0], [0]]),
        xr.DataArray(np.array([5, 255, 3, 3], "u1"), dims="object", attrs={"_FillValue": 255}),
    ],
)
def test_match_and_qf_preserve_masked_labels(labels):
    assert_array_equal(sc.match(labels, [0, 0, 1, 1]), [0, np.nan, 1, 1])
    assert sc.qf(labels, [0, 0, 1, 1]).n_objects == 3


def test_stability_is_zero_for_cluster_that_refit_labels_as_outliers():
    data = np.r_[np.random.default_rng(0).normal(size=(60, 2)), [[40, 40], [40.5, 40], [40, 41]]]
    data[:30] += 8
    result = sc.stability(sc.ecm, data, k=3)
    assert result.jaccard.min() == 0
    assert_allclose(result.cluster_agreement, result.jaccard.mean("resample"))
