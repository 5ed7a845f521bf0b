"""The output of `compare`: the variant of each index, and its value on the hardened (defuzzified) partitions."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import metrics

import softclust as sc


@pytest.mark.parametrize("lazy", [False, True])
def test_hardened_indices_equal_indices_of_labels(lazy, rng):
    u, v = (sc.partition(rng.dirichlet([0.5] * k, 60)) for k in (3, 4))
    labels = u.values[5:].argmax(axis=1), v.values[5:].argmax(axis=1)
    u[:5] = np.nan
    scores = sc.compare(u.chunk(object=25) if lazy else u, v, variant=["hullermeier", "quere"])
    assert scores.rand.dims == ("variant",) and scores.rand_hardened.dims == ()
    assert_allclose(scores.adjusted_rand_hardened, metrics.adjusted_rand_score(*labels))
    for name, value in sc.compare(*labels).items():
        assert_allclose(scores[f"{name}_hardened"], value)


def test_compare_computes_only_requested_indices():
    u, v = [0, 0, 1], [[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]]
    assert list(sc.compare(u, v, indices=["rand"])) == ["rand"]
    assert list(sc.compare(u, v, indices=["rand"], hardened=True)) == ["rand", "rand_hardened"]
    assert not any(name.endswith("_hardened") for name in sc.compare(u, u))
    with pytest.raises(ValueError, match="hardened"):
        sc.compare(u, v, hardened="yes")


def test_compare_repr_shows_variant_of_each_index():
    u, v = [0, 0, 1], [[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]]
    scores = sc.compare(u, v, variant="quere", tnorm="minimum")
    (row,) = (line for line in repr(scores).splitlines() if line.startswith("adjusted_rand"))
    assert row.split(maxsplit=3)[1:] == [f"{float(scores.adjusted_rand):.6g}", "1", "soft, quere, tnorm minimum"]
    assert row in scores._repr_html_() and sc.compare(u, u).rand.variant == "classical"
    assert all(name in repr(xr.concat([scores, scores], "trial")) for name in scores)


def test_compare_reports_hardened_indices_for_hard_member_of_mixed_sweep(iris):
    runs = sc.sweep([sc.kmeans, sc.fcm, sc.ecm], iris.features, k=3)
    scores = sc.compare(iris.labels, runs)
    assert_allclose(scores.adjusted_rand_hardened[:2], sc.adjusted_rand(iris.labels, runs.labels)[:2])
    assert scores.adjusted_rand.variant == "soft, hullermeier"


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", ["pcm", "ecm", "rkm"])
def test_compare_hardens_every_kind_to_the_fits_labels(name, lazy, iris):
    data = iris.features.copy()
    data[:2] += 30  # `ecm` labels these two objects as outliers.
    fit = getattr(sc, name)(data, 3, init=iris.features[::50], **({"threshold": 2} if name == "rkm" else {}))
    fit = sc.rename(fit, ["c", "a", "b"])
    true_labels = iris.labels.assign_coords(object=np.arange(150))[::-1]
    fit = fit.assign_coords(object=np.arange(150))
    scores = sc.compare(true_labels, fit.chunk(object=60) if lazy else fit)
    for index, expected in sc.compare(true_labels, fit.labels).items():
        assert_allclose(scores[f"{index}_hardened"], expected)
    assert "adjusted_rand" not in scores and "\nadjusted_rand " in repr(scores)
    table, expected = sc.contingency(true_labels, fit, hardened=True), sc.contingency(true_labels, fit.labels)
    xr.testing.assert_equal(table.sortby("cluster_v"), expected)


def test_compare_hardens_every_member_of_mixed_sweep(iris):
    runs = sc.sweep([sc.ecm, sc.pcm, sc.rkm, sc.kmeans], iris.features, k=[2, 4])
    expected = sc.adjusted_rand(iris.labels, runs.labels)
    assert_allclose(sc.compare(iris.labels, runs).adjusted_rand_hardened, expected)
    assert_allclose(
        sc.compare(runs, iris.labels, indices="adjusted_rand", hardened=True).adjusted_rand_hardened, expected
    )


def test_compare_rejects_undefined_index_without_hardened(iris):
    with pytest.raises(ValueError, match="not defined for a credal partition"):
        sc.compare(iris.labels, sc.ecm(iris.features, 3), indices="adjusted_rand")


def test_compare_lists_qf_last_only_for_two_soft_partitions(iris):
    fit = sc.fcm(iris.features, 3)
    names = list(sc.compare(fit, sc.fcm(iris.features, 3, seed=1), hardened=False))
    assert names[:2] == ["qf_continuous", "adjusted_rand"] and names[-1] == "qf"
    assert next(iter(sc.compare(iris.labels, fit))) == "qf"


@pytest.mark.parametrize(
    ("name", "reduce_precision"),
    [
        ("fcm", lambda p: p.astype("float32")),
        ("fcm", lambda p: p.astype("float16")),
        ("fcm", lambda p: p.round(6)),
        ("pcm", lambda p: p.astype("float32").chunk(object=60)),
        ("pcm", lambda p: p.astype("float32").astype("float64")),
    ],
)
def test_qf_is_one_for_copy_of_lower_precision(name, reduce_precision, iris):
    partition = getattr(sc, name)(iris.features, 3).partition
    assert sc.qf(partition, reduce_precision(partition[:, ::-1])) == 1


@pytest.mark.parametrize(("dtype", "difference"), [("float64", 1e-8), ("float32", 1e-5)])
def test_qf_is_below_one_for_difference_above_precision(dtype, difference, iris):
    partition = sc.fcm(iris.features, 3).partition
    perturbed = partition.copy()
    perturbed[0] += [difference, -difference, 0]
    assert sc.qf(partition, perturbed.astype(dtype)) < 0.7


def test_plot_contingency_labels_soft_table_and_counts_with_hardened(iris):
    fit = sc.fcm(iris.features, 3)
    for inputs in ((fit, fit), (sc.contingency(fit, fit),)):
        assert "Soft" in sc.plot.contingency(*inputs, ax=Figure().subplots()).get_title()
    ax = sc.plot.contingency(fit, fit, hardened=True, ax=Figure().subplots())
    assert not ax.get_title()
    assert_allclose(ax.images[0].get_array(), np.diag(np.bincount(fit.labels)))
