"""Partition validation and conversions, including every table of Antoine's slides."""

import naive
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import softclust as sc
from softclust.partitions.validation import lookup_label_codes

NAN_ROW = [np.nan, np.nan]
POSSIBILISTIC = [[0, 1], [1, 0], [1, 0.1], [1, 1], [0, 0]]
CREDAL = xr.DataArray(
    [[0, 0, 1, 0], [0, 1, 0, 0], [0, 0.9, 0.1, 0], [0, 0, 0, 1], [1, 0, 0, 0]],
    {"subset": ["{}", "{0}", "{1}", "{0,1}"]},
    ("object", "subset"),
)
CONVERSIONS = [
    "to_hard",
    "to_fuzzy",
    "to_possibilistic",
    "to_rough",
    "to_credal",
    "belief",
    "plausibility",
    "pignistic",
    "margin",
]


def test_kind_matches_slide_examples():
    assert sc.kind([[0, 1], [1, 0], [1, 0]]) == "hard"
    assert sc.kind([[0, 1], [1, 0], [0.9, 0.1], [0.5, 0.5]]) == "fuzzy"
    assert (sc.kind(POSSIBILISTIC), sc.kind(CREDAL)) == ("possibilistic", "credal")


def test_possibilistic_conversions_match_slides():
    assert_allclose(sc.to_fuzzy(POSSIBILISTIC), [[0, 1], [1, 0], [0.91, 0.09], [0.5, 0.5], NAN_ROW], atol=0.005)
    assert_array_equal(sc.to_hard(POSSIBILISTIC), [[0, 1], [1, 0], [1, 0], NAN_ROW, NAN_ROW])
    assert_array_equal(sc.to_hard(POSSIBILISTIC, ties="first")[3:], [[1, 0], [1, 0]])


def test_credal_conversions_match_slides():
    assert_allclose(sc.plausibility(CREDAL), [[0, 1], [1, 0], [0.9, 0.1], [1, 1], [0, 0]])
    assert_allclose(sc.belief(CREDAL), [[0, 1], [1, 0], [0.9, 0.1], [0, 0], [0, 0]])
    assert_allclose(sc.pignistic(CREDAL), [[0, 1], [1, 0], [0.9, 0.1], [0.5, 0.5], [0.5, 0.5]])
    assert_array_equal(sc.to_rough(CREDAL).sel(bound="upper"), [[0, 1], [1, 0], [1, 0], [1, 1], [0, 0]])


def test_to_rough_matches_slides():
    rough = sc.to_rough([[1, 0], [0, 1], [0.1, 0.9], [0.5, 0.5]], level=0.4)
    lower, boundary = rough.sel(bound="lower"), rough.sel(bound="upper") - rough.sel(bound="lower")
    assert_array_equal(
        np.stack([lower, boundary], 2).reshape(4, 4), [[1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0], [0, 1, 0, 1]]
    )
    assert sc.kind(rough) == "rough"


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["b", "a", "b"], ["a", "b"]),
        (pd.Categorical(["b", "a", "b"], ["a", "unused", "b"]), ["a", "b"]),
        (pd.Series([1, -1, 1]), [-1, 1]),
        ([2.5, 0.5, 2.5], [0.5, 2.5]),
        (np.array([True, False, True]), [False, True]),
        (pd.DataFrame({"class": [7, 3, 7]}), [3, 7]),
        (xr.DataArray(["b", "a", "b"], dims="gene"), ["a", "b"]),
    ],
)
def test_partition_accepts_labels_of_any_type(labels, names):
    p = sc.partition(labels)
    assert_array_equal(p, [[0, 1], [1, 0], [0, 1]])
    assert p.cluster.values.tolist() == names
    assert sc.adjusted_rand(labels, [0, 1, 0]) == 1


@pytest.mark.parametrize(
    "labels",
    [
        ["a", None, "b"],
        ["a", np.nan, "b"],
        [1, np.nan, 2],
        pd.Series([1, None, 2], dtype="Int64"),
        np.ma.array([1, 1, 2], mask=[0, 1, 0]),
    ],
)
def test_partition_masks_missing_labels(labels):
    assert_array_equal(sc.partition(labels), [[1, 0], NAN_ROW, [0, 1]])


def test_kind_is_inferred_from_values_with_rounding_tolerance(iris_values):
    assert sc.kind([[0.33, 0.33, 0.33], [0.5, 0.25, 0.26]]) == "fuzzy"
    assert sc.kind([[0.331234, 0.33, 0.33]]) == sc.kind([[0.5, 0.4]]) == "possibilistic"
    assert sc.kind(sc.fcm(iris_values, 3).partition / 2) == "possibilistic"


@pytest.mark.parametrize(
    ("invalid_partition", "message"),
    [
        ([[0.5, 1.5]], r"\[0, 1\], got 1.5"),
        ([[-0.5, 1]], "got -0.5"),
        ([[np.inf, 0]], "got inf"),
        ([[0.5, np.nan], [0.5, 0.5]], "NaN for some clusters"),
        (np.random.default_rng(0).dirichlet([1, 1, 1], 20).T, "transposed"),
        (CREDAL / 2, "sum to 1"),
        (CREDAL.assign_coords(subset=list("abcd")), "a subset is named"),
        (xr.DataArray([[[1, 0]]], dims=("object", "cluster", "bound")), "lower bound lies inside"),
        (xr.DataArray([[0.2, 0.8]], dims=("object", "component")), "named 'cluster'"),
    ],
)
def test_partition_rejects_invalid_input(invalid_partition, message):
    with pytest.raises(ValueError, match=message):
        sc.partition(invalid_partition)


@given(st.sampled_from(naive.PARTITION_KINDS[:4]), st.integers(2, 5), st.integers(0, 999))
def test_conversion_round_trips_through_more_general_kind(kind, k, seed):
    p = naive.make_random_partition(kind, 12, k, np.random.default_rng(seed))
    credal, convert_back = sc.to_credal(p), getattr(sc, f"to_{kind}")
    assert_allclose(convert_back(credal), p, atol=1e-12)
    assert_allclose(convert_back(sc.to_possibilistic(p)), p, atol=1e-12)
    for name in ("belief", "plausibility", "pignistic"):
        assert_allclose(getattr(sc, name)(p), getattr(sc, name)(credal), atol=1e-12)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(9, 1), (33, 2), (70, 3), (100, 7), (2500, 8), (90, 13), (120, 37)])
def test_possibilistic_conversions_match_naive_conversions(shape, order, rng):
    n, k = shape
    t = np.asarray(rng.integers(9, size=shape) / 8, order=order)  # Contains many ties.
    for name, expected in zip(
        ("belief", "plausibility", "pignistic"),
        naive.compute_belief_measures(naive.compute_consonant_masses(t), k),
        strict=True,
    ):
        assert_allclose(getattr(sc, name)(t), expected, atol=1e-14)
        assert_allclose(getattr(sc, name)(sc.to_credal(t)), expected, atol=1e-14)
    sorted_degrees = np.sort(np.column_stack([np.zeros(n), t]))
    assert_array_equal(sc.margin(t), sorted_degrees[:, -1] - sorted_degrees[:, -2])
    assert_array_equal(sc.to_hard(t, "first"), np.eye(k)[t.argmax(1)])
    assert_array_equal(sc.to_hard(t).isnull().all("cluster"), (t == sorted_degrees[:, -1:]).sum(1) > 1)
    assert_array_equal(sc.to_rough(t, 0.75), naive.make_rough_bounds(t >= 0.75))
    with np.errstate(invalid="ignore"):
        assert_allclose(sc.to_fuzzy(t), t / t.sum(1, keepdims=True))


@pytest.mark.parametrize("k", [1, 2, 3, 6])
def test_credal_conversions_match_naive_conversions(k, rng):
    p = naive.make_random_partition("credal", 75, k, rng)
    members = (np.arange(2**k)[:, None] >> np.arange(k) & 1) > 0
    rows = [{frozenset(np.flatnonzero(s)): m for s, m in zip(members, row, strict=True)} for row in p.values]
    belief, plausibility, pignistic = naive.compute_belief_measures(rows, k)
    p = p.isel(subset=rng.permutation(2**k))
    for name, expected in {"belief": belief, "plausibility": plausibility, "pignistic": pignistic}.items():
        assert_allclose(getattr(sc, name)(p), expected, atol=1e-14)
    largest_mass_sets = np.array([[j in max(row, key=row.get) for j in range(k)] for row in rows])
    assert_array_equal(sc.to_rough(p), naive.make_rough_bounds(largest_mass_sets))
    is_nondominated = plausibility >= belief.max(1, keepdims=True)
    assert_array_equal(sc.to_rough(p, rule="interval_dominance"), naive.make_rough_bounds(is_nondominated))


def test_to_rough_keeps_float32_dtype_and_level_across_chunks(rng):
    t = (rng.integers(11, size=(300_000, 8)) / 10).astype(np.float32)
    rough = sc.to_rough(t, 0.7)
    assert rough.dtype == np.float32
    assert_array_equal(rough, naive.make_rough_bounds(t >= np.float32(0.7)))


@pytest.mark.parametrize("name", CONVERSIONS)
def test_conversions_broadcast_over_sweeps_and_preserve_masks(algorithm, name, iris_values):
    iris_values[5] = np.nan
    with pytest.warns(UserWarning, match="1 of 150"):
        runs, fit = sc.sweep(algorithm, iris_values, k=[2, 3, 4]), algorithm(iris_values, 3)
    expected, actual = getattr(sc, name)(fit), getattr(sc, name)(runs).sel(k=3, drop=True)
    assert expected[5].isnull().all()
    expected, actual = xr.align(expected, actual, join="outer")
    assert_allclose(actual.fillna(0), expected.fillna(0), atol=1e-12)
    assert "cluster" not in actual.dims or actual.sel(cluster=3).isnull().all()


@pytest.mark.parametrize("names", [["a,b", 'c"d', "{e}", " ", "7", ""], list(range(70, 0, -1)), [0.5, 1.5, -1.0]])
def test_subsets_with_unusual_names_round_trip_through_netcdf_and_selection(names, rng, tmp_path):
    p = naive.make_random_partition("possibilistic", 9, len(names), rng).assign_coords(cluster=names)
    sc.save(sc.to_credal(p), tmp_path / "masses.nc")
    masses = sc.load(tmp_path / "masses.nc").isel(subset=slice(None, None, -1), object=slice(2, 6))
    xr.testing.assert_allclose(sc.plausibility(masses), p[2:6])


@pytest.mark.parametrize("labels", [[(0, 1), (1, 1)], pd.date_range("2020-01-01", periods=2, tz="Asia/Tokyo")])
def test_to_frame_and_cores_preserve_tuple_and_timestamp_labels(labels):
    assert sc.to_frame(pd.Series(labels)).label.tolist() == list(sc.cores(pd.Series(labels))) == list(labels)


@pytest.mark.parametrize("name", CONVERSIONS)
def test_conversion_of_empty_selection_is_empty(name, rng):
    assert getattr(sc, name)(naive.make_random_partition("fuzzy", 5, 3, rng)[:0]).sizes["object"] == 0


def test_label_lookup_does_not_use_shared_pandas_index(monkeypatch):
    names = pd.Index(["b", "a"])
    monkeypatch.setattr(names, "get_indexer", None)
    assert_array_equal(lookup_label_codes(names, np.array(["a", "c", "b"], object)), [1, -1, 0])


def test_compare_accepts_variant_list_for_sweep_of_mixed_kinds(iris):
    runs, variants = sc.sweep([sc.ecm, sc.fcm], iris.features, k=3), ["quere", "anderson"]
    scores = sc.compare(iris.labels, runs, variant=variants).rand.sel(variant=variants)
    expected = sc.rand(iris.labels, runs.sel(algorithm="fcm"), variant=variants)
    np.testing.assert_allclose(scores.sel(algorithm="fcm"), expected)
    assert scores.sel(algorithm="ecm").isnull().all()


@pytest.mark.parametrize("convert", [sc.to_credal, sc.to_fuzzy, sc.to_hard, sc.to_rough, sc.belief, sc.margin])
def test_conversion_rejects_all_missing_labels(convert):
    with pytest.raises(ValueError, match="no clusters"):
        convert([np.nan, np.nan])


def test_credal_predict_handles_mixed_integer_and_float_cluster_names(iris_values):
    fit = sc.rename(sc.ecm(iris_values, 3), [0.5, 1, 2])
    np.testing.assert_allclose(sc.predict(fit, iris_values), fit.partition)
