"""Dissimilarity metrics, validation of precomputed matrices, and the VAT plot."""

import io
import json
import tracemalloc
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cityblock, pdist, squareform

import softclust as sc
from softclust.metrics import fit_metric, is_metric, restore_metric, validate_dissimilarity_matrix
from softclust.metrics.precomputed import is_dissimilarity_matrix
from softclust.metrics.vectors import SCIPY_METRIC_NAMES

MIXED_TYPE_REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "methods.json").read_text())["mixed"]


def compute_naive_dtw(a, b, band):
    n, m = len(a), len(b)
    cost = np.full((n + 1, m + 1), np.inf)
    cost[0, 0] = 0
    for i, j in np.ndindex(n, m):
        if band is None or -band - max(0, n - m) <= j - i <= band + max(0, m - n):
            cost[i + 1, j + 1] = np.sum((a[i] - b[j]) ** 2) + min(cost[i, j], cost[i + 1, j], cost[i, j + 1])
    return np.sqrt(cost[n, m])


def compute_naive_gower(a, b, kinds, ranges, weights):
    weighted_sum = total_weight = 0
    for x, y, kind, value_range, weight in zip(a, b, kinds, ranges, weights, strict=True):
        if not (np.isnan(x) or np.isnan(y) or (kind == "asymmetric" and x == y == 0)):
            weighted_sum += weight * (abs(x - y) / (value_range or 1) if kind == "numeric" else x != y)
            total_weight += weight
    return weighted_sum / total_weight if total_weight else np.nan


def create_customer_table(n=70):
    rng = np.random.default_rng(0)
    grades = pd.Categorical(rng.choice(["low", "top", "fair"], n), ["low", "fair", "good", "top"], ordered=True)
    columns = {"age": rng.normal(40, 9, n), "town": rng.choice(["Lyon", "Köln", None], n), "grade": grades}
    return pd.DataFrame(columns | {"member": rng.random(n) < 0.5}, index=[f"c{i}" for i in range(n)])


def create_ragged_series(n=70, channel_count=2, max_length=12, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(rng.integers(1, max_length + 1), channel_count)) for _ in range(n)]


POINTS = np.random.default_rng(0).normal(size=(70, 4))
CASES = {
    "gower": (create_customer_table(), "gower"),
    "dtw": (create_ragged_series(), "dtw"),
    "band": (create_ragged_series(), "dtw(1)"),
    "seuclidean": (POINTS, "seuclidean"),
    "mahalanobis": (pd.DataFrame(POINTS, columns=list("abcd")), "mahalanobis"),
    "rows": (POINTS, cityblock),
    "words": (["a" * (i % 7 + 1) for i in range(70)], lambda a, b: abs(len(a) - len(b))),
}


@pytest.mark.parametrize("case", CASES)
def test_cross_and_stored_dissimilarities_match_full_matrix(case, rng, tmp_path):
    data, metric = CASES[case]
    fitted_objects = fit_metric(data, metric)
    matrix, indices = fitted_objects.compute_matrix(), [60, 3, 17]
    assert_array_equal(matrix, matrix.T)
    assert_allclose(
        fitted_objects.compute_cross_matrix(fitted_objects.take_objects(indices)), matrix[:, indices], atol=1e-12
    )
    assert_allclose(
        fitted_objects.take_objects(indices).compute_cross_matrix(fitted_objects), matrix[indices], atol=1e-12
    )

    fitted_objects.take_objects(indices).to_dataset().to_netcdf(tmp_path / "landmarks.nc")
    stored = xr.load_dataset(tmp_path / "landmarks.nc")
    assert all(name.startswith(("landmark_", "metric_")) for name in stored.variables)
    new_data = fit_metric(
        data[5:7], metric, stored=stored
    )  # Two objects alone would give different ranges and variances.
    assert_allclose(new_data.compute_cross_matrix(restore_metric(stored, metric)), matrix[5:7, indices], atol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_stored_metric_rejects_missing_variable_or_infinite_value(case):
    data, metric = CASES[case]
    stored = fit_metric(data, metric).take_objects([0, 1]).to_dataset()
    for name, values in stored.items():
        with pytest.raises(ValueError, match="is missing"):
            restore_metric(stored.drop_vars(name), metric)
        if values.dtype.kind == "f":
            with pytest.raises(ValueError, match=name):
                restore_metric(stored.assign({name: values + np.inf}), metric)
    if "metric_column" in stored.dims:
        with pytest.raises(ValueError, match="metric_"):
            restore_metric(stored.isel(metric_column=[0, 1]), metric)


def test_take_preserves_object_names():
    fitted_objects = (
        fit_metric(create_customer_table(), "gower").take_objects([9, 4, 2]).take_objects(np.array([False, True, True]))
    )
    assert fitted_objects.objects.get_index("object").tolist() == ["c4", "c2"]


def test_metric_names_and_options_are_validated():
    assert all(map(is_metric, ["gower", "dtw(5)", "cityblock", "euclidean", cityblock]))
    assert not any(map(is_metric, ["precomputed", "Gower", None, 3]))
    for metric in ["manhatan", "dtw(-1)", "dtw(0.1)", "gower(2)", "minkowski(0)", None]:
        with pytest.raises(ValueError, match="metric|minkowski"):
            sc.dissimilarity(POINTS, metric)
    with pytest.raises(ValueError, match="'gower' only"):
        sc.dissimilarity(POINTS, "cityblock", feature_weights=[1, 2, 3, 4])


@pytest.mark.parametrize("metric", ["gower", "dtw", "cityblock", cityblock])
def test_dissimilarity_rejects_matrix_that_exceeds_memory(metric):
    with pytest.raises(sc.TooLargeError, match="2,000,000 × 2,000,000"):
        sc.dissimilarity(np.zeros((2_000_000, 1)), metric)


@pytest.mark.parametrize("case", MIXED_TYPE_REFERENCE["gower"])
def test_gower_matches_daisy(case):
    table = pd.DataFrame(MIXED_TYPE_REFERENCE["table"], columns=MIXED_TYPE_REFERENCE["columns"], dtype=float)
    table["grade"] = pd.Categorical(table["grade"], [0.0, 1.0, 2.0, 3.0, 4.0], ordered=True)
    table["colour"] = table["colour"].map(dict(enumerate(["red", "green", "blue", "grey"])))
    keywords = {"categorical": ["shape", "finish"], "asymmetric": "rare", "feature_weights": case["weights"]}
    matrix = sc.dissimilarity(table, "gower", **keywords)
    assert_allclose(squareform(matrix, checks=False), np.array(case["condensed"], float), atol=1e-9)


@given(st.integers(2, 40), st.lists(st.sampled_from(["numeric", "nominal", "asymmetric"]), min_size=1, max_size=5))
def test_gower_matches_naive_implementation(n, kinds):
    rng = np.random.default_rng(n)
    values = np.column_stack([rng.integers(2 if kind == "asymmetric" else 4, size=n) for kind in kinds]).astype(float)
    values[1:][rng.random(values[1:].shape) < 0.2] = np.nan
    weights, ranges = rng.uniform(0.1, 2, len(kinds)), np.nanmax(values, 0) - np.nanmin(values, 0)
    nominal_columns, asymmetric_columns = (
        np.flatnonzero(np.array(kinds) == kind) for kind in ("nominal", "asymmetric")
    )
    matrix = sc.dissimilarity(
        values, "gower", categorical=nominal_columns, asymmetric=asymmetric_columns, feature_weights=weights
    )
    assert_allclose(
        squareform(matrix, checks=False), pdist(values, lambda a, b: compute_naive_gower(a, b, kinds, ranges, weights))
    )


def test_gower_excludes_identifier_class_and_free_text_columns():
    table = create_customer_table()
    extended_table = table.assign(
        id=np.arange(70) * 3, species=["a", "b"] * 35, note=[f"called on day {i}" for i in range(70)]
    )
    with pytest.warns(sc.LeftOutWarning, match="'id'.*'species'.*'note'"):
        assert_array_equal(sc.dissimilarity(extended_table, "gower"), sc.dissimilarity(table, "gower"))
    assert sc.dissimilarity(extended_table, "gower", features="species")[0, :3].values.tolist() == [0, 1, 0]


def test_gower_handles_missing_booleans_and_reports_pair_without_shared_features():
    table = pd.DataFrame({"size": [1.5, None, 2.5], "rare": [False, False, None]}, index=list("abc"))
    assert_array_equal(sc.dissimilarity(table, "gower")[0], [0, 0, 1])
    assert_array_equal(sc.dissimilarity(table, "gower", asymmetric=True)[0], [0, np.nan, 1])
    fitted_objects = fit_metric(table, "gower")
    for call in (
        fitted_objects.compute_matrix,
        lambda: fitted_objects.compute_cross_matrix(fitted_objects.take_objects([2])),
    ):
        with pytest.raises(ValueError, match="'b' and 'c' have no dissimilarity"):
            call()


def test_gower_reuses_fitted_ranges_and_treats_unseen_category_as_mismatch():
    fitted_metric = fit_metric(pd.DataFrame({"size": [0.5, 2.5, 2.5], "town": ["Lyon", "Köln", "Köln"]}), "gower")
    new_data = pd.DataFrame({"town": ["Oslo", "Lyon"], "other": [1.5, 2], "size": [0.5, 4.5]})
    assert_allclose(
        fit_metric(new_data, "gower", stored=fitted_metric.to_dataset()).compute_cross_matrix(fitted_metric)[:, :2],
        [[0.5, 1], [1, 1]],
    )
    assert_allclose(
        fit_metric(new_data.iloc[0], "gower", stored=fitted_metric.to_dataset()).compute_cross_matrix(fitted_metric),
        [[0.5, 1, 1]],
    )


@given(st.integers(1, 36), st.integers(1, 3), st.integers(1, 7), st.sampled_from([None, 0, 1, 3]))
def test_dtw_matches_naive_implementation(n, channel_count, max_length, band):
    series = create_ragged_series(n, channel_count, max_length, seed=n)
    matrix = sc.dissimilarity(series, "dtw" if band is None else f"dtw({band})")
    assert_allclose(matrix[::5], [[compute_naive_dtw(a, b, band) for b in series] for a in series[::5]])


def test_dtw_matches_tslearn_and_dtaidistance():
    a, b = [0, 1, 5, 2, 0, 0, 1, 0, 0], [0, 0, 0, 0, 1, 4, 2]
    actual = [float(sc.dissimilarity([a, b], metric)[0, 1]) for metric in ("dtw", "dtw(1)", "dtw(0)")]
    assert_allclose(np.square(actual), [18, 46, 47])


def test_dtw_accepts_every_series_container():
    series = create_ragged_series(6)
    expected, padded = sc.dissimilarity(series, "dtw"), np.full((6, 14, 2), np.nan)
    for row, (target, series_values) in enumerate(zip(padded, series, strict=True)):
        target[row % 2 : row % 2 + len(series_values)] = series_values
    array = xr.DataArray(padded, {"channel": ["u", "v"], "site": list("abcdef")}, ("site", "time", "channel"))
    frames = [pd.DataFrame(series_values, columns=["u", "v"]) for series_values in series]
    frames[1] = frames[1][["v", "u"]]
    for data in (
        padded,
        array,
        array.T,
        array.to_dataset("channel"),
        frames,
        pd.Series(series),
        dict(enumerate(series)),
    ):
        assert_allclose(sc.dissimilarity(data, "dtw"), expected)
    assert_allclose(sc.dissimilarity(padded.transpose(0, 2, 1), "dtw", feature_dim=(2, 1)), expected)
    fitted_metric = fit_metric(array, "dtw")
    assert_allclose(
        fit_metric(array[..., ::-1], "dtw", stored=fitted_metric.to_dataset()).compute_cross_matrix(fitted_metric),
        expected,
    )
    with pytest.raises(ValueError, match="2 channels, but the data's have 1"):
        fit_metric(padded[..., 0], "dtw", stored=fitted_metric.to_dataset())


def test_dtw_reuses_fitted_feature_selection_for_new_data():
    table = pd.DataFrame(POINTS, columns=["t0", "t1", "t2", "weight"])
    fitted_metric = fit_metric(table, "dtw", features=["t0", "t1", "t2"])
    assert_allclose(
        fit_metric(table, "dtw", stored=fitted_metric.to_dataset()).compute_cross_matrix(fitted_metric),
        fitted_metric.compute_matrix(),
    )


@pytest.mark.parametrize(
    ("series", "message"),
    [
        ({"a": [1, 2], "b": [1, np.nan, 2]}, "'b' has an interior missing value.* at step 1"),
        ({"a": [1, np.inf], "b": [1]}, "'a' has an infinite value at step 1"),
        ({"a": [1, 2], "b": [], "c": [np.nan]}, "'b' has no values"),
        ([[[1, 2]], [[1, np.nan]]], "1 has a missing value in one channel"),
        ([[[1, 2]], [1, 2]], "same channels"),
        (np.arange(5.0), "list of series"),
        ([[1e200], [-1e200]], "gives inf for objects 0 and 1"),
    ],
)
def test_dtw_rejects_invalid_series(series, message):
    with pytest.raises(ValueError, match=message):
        sc.dissimilarity(series, "dtw")


@pytest.mark.parametrize("name", [*SCIPY_METRIC_NAMES, "minkowski(3)"])
def test_dissimilarity_matches_scipy_pdist(name, rng, monkeypatch):
    monkeypatch.setattr("softclust.metrics.vectors._CDIST_WORK_PER_CALL", 2000)
    binary_rows = np.c_[np.eye(30, 12), rng.random((30, 9)) < 0.5].astype(bool)
    expected = pdist(binary_rows, "minkowski", p=3) if "(" in name else pdist(binary_rows, name)
    assert_allclose(sc.dissimilarity(binary_rows, name), squareform(expected), atol=1e-7)


@pytest.mark.parametrize(
    ("data", "metric", "message"),
    [
        ([[1, 2], [np.nan, 1]], "cityblock", "object 1 has nan for feature 0"),
        ([[1, 2], [0, 0]], "cosine", "objects 0 and 1 have no dissimilarity"),
        ([[1, 2], [0, 1]], "dice", "needs 0 or 1"),
        ([[1, 2], [1, 3]], "seuclidean", "feature 0 is constant"),
        ([[1, 2], [2, 4], [4, 8]], "mahalanobis", "collinear with the others"),
        ([[1, 2], [1, 3]], lambda a, b: -1, "gives -1 for objects 0 and 1"),
        ([[1, 2], [1, 3]], lambda a, b: a - b, "one number"),
        ([[1, 2], [1, np.inf]], "gower", "object 1 has inf"),
    ],
)
def test_dissimilarity_rejects_data_outside_metric_domain(data, metric, message):
    with pytest.raises(ValueError, match=message):
        sc.dissimilarity(data, metric)


def test_dissimilarity_returns_labeled_matrix_accepted_as_precomputed(iris_values):
    matrix = sc.dissimilarity(create_customer_table(), "gower")
    assert matrix.sel(object="c3", other="c8") == matrix[3, 8]
    values, fitted_objects = validate_dissimilarity_matrix(matrix[:, ::-1])
    assert_array_equal(values, matrix)
    assert fitted_objects.get_label(3) == "c3"
    raster = xr.DataArray(iris_values.reshape(10, 15, 4), dims=("y", "x", "band"))
    assert validate_dissimilarity_matrix(sc.dissimilarity(raster))[1].get_label(16) == (1, 1)


def test_precomputed_matrix_accepts_every_container():
    matrix, names = squareform(pdist(POINTS[:5])), list("abcde")
    frame = pd.DataFrame(matrix, names, names)
    for data in (matrix, matrix.tolist(), squareform(matrix), frame, frame[names[::-1]], xr.DataArray(frame)):
        assert_array_equal(validate_dissimilarity_matrix(data)[0], matrix)
    values, fitted_objects = validate_dissimilarity_matrix(pd.read_csv(io.StringIO(frame[names[::-1]].to_csv())))
    assert_allclose(values, matrix)
    assert fitted_objects.get_index("object").tolist() == names
    for extra_columns in ({"family": [1, 1, 2, 2, 3]}, {"id": [5, 3, 9, 1, 2], "note": list("vwxyz")}):
        with pytest.warns(sc.LeftOutWarning, match=next(iter(extra_columns))):
            assert_array_equal(validate_dissimilarity_matrix(pd.DataFrame(extra_columns, names).join(frame))[0], matrix)


def test_precomputed_matrix_rejects_ambiguous_extra_column():
    distance_table = pd.DataFrame(
        squareform(pdist([[0], [1], [2], [3], [9]]))
    )  # Its first column resembles a row counter.
    assert_array_equal(validate_dissimilarity_matrix(distance_table)[0], distance_table)
    for frame in (distance_table[:-1], distance_table.assign(weight=0.5), (distance_table / 7)[1:]):
        with pytest.raises(ValueError, match="must be square.*pass only"):
            validate_dissimilarity_matrix(frame)


@pytest.mark.parametrize(
    ("cell", "value", "message"),
    [
        ((280, 3), 99, "'p3' to 'p280' is .* 'p280' to 'p3' is 99, .*symmetric"),
        ((3, 280), -1, "'p3' to 'p280' is -1.*negative"),
        ((280, 3), np.nan, "'p280' to 'p3' is nan.*missing"),
        ((3, 280), np.inf, "'p3' to 'p280' is inf.*finite"),
        ((7, 7), 1, "'p7' to 'p7' is 1, but the diagonal"),
    ],
)
def test_precomputed_matrix_error_names_invalid_entry(cell, value, message, rng):
    matrix, names = squareform(pdist(rng.normal(size=(300, 2)))), [f"p{i}" for i in range(300)]
    assert is_dissimilarity_matrix(matrix)
    matrix[cell] = value
    assert not is_dissimilarity_matrix(matrix)
    with pytest.raises(ValueError, match=message):
        validate_dissimilarity_matrix(pd.DataFrame(matrix, names, names))


@pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")
@pytest.mark.parametrize("layout", ["codes first", "codes last", "shuffled"])
def test_fcm_detects_matrix_with_code_column_or_shuffled_columns(layout, rng):
    names = [f"p{i}" for i in range(len(POINTS))]
    table = pd.DataFrame(squareform(pdist(POINTS)), names, names)
    if layout == "shuffled":
        table = table[rng.permutation(names)]
    else:
        table.insert(0 if layout == "codes first" else len(names), "family", rng.integers(1, 5, len(names)))
    with pytest.raises(ValueError, match="metric='precomputed'"):
        sc.fcm(table, k=3)
    assert sc.fcm(table, k=3, metric="precomputed").sizes["landmark"] == len(names)


def test_read_does_not_parse_shuffled_numeric_matrix_header_as_data(rng, tmp_path):
    table = pd.DataFrame(squareform(pdist(POINTS))).iloc[:, rng.permutation(len(POINTS))]
    table.to_csv(tmp_path / "labelled.csv")
    assert_allclose(validate_dissimilarity_matrix(sc.read(tmp_path / "labelled.csv"))[0], squareform(pdist(POINTS)))
    table.to_csv(tmp_path / "bare.csv", index=False)
    with pytest.raises(ValueError, match="could be names or data"):
        sc.read(tmp_path / "bare.csv")


def test_precomputed_matrix_tolerates_rounding_and_rejects_invalid_shapes():
    assert validate_dissimilarity_matrix(1 - np.corrcoef(POINTS))[0].shape == (70, 70)
    for data in (POINTS, np.ones(4), np.zeros((0, 0))):
        assert not is_dissimilarity_matrix(data)
        with pytest.raises(ValueError, match="square"):
            validate_dissimilarity_matrix(data)


@pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precomputed_matrix_validation_does_not_copy(dtype, rng):
    matrix = squareform(pdist(rng.normal(size=(2000, 2)))).astype(dtype)
    frame, frame_with_text = pd.DataFrame(matrix, copy=False), pd.DataFrame(matrix, copy=False)
    frame_with_text.insert(0, "species", "a")
    tracemalloc.start()
    results = [
        validate_dissimilarity_matrix(data)[0]
        for data in (matrix, matrix.T, xr.DataArray(matrix), frame, frame_with_text)
    ]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all(np.may_share_memory(result, matrix) and result.flags.c_contiguous for result in results)
    assert peak_bytes < matrix.size


def test_vat_draws_clusters_as_blocks_and_subsamples_large_data(rng):
    points = rng.permutation(np.repeat([0.0, 10, 20], 10) + rng.random(30))[:, None]
    image = sc.plot.vat(pdist(points)).images[0].get_array()
    assert_array_equal(image < 1, np.kron(np.eye(3), np.ones((10, 10))))
    assert_allclose(sc.plot.vat(points, metric="cityblock").images[0].get_array(), image)
    ax = sc.plot.vat(rng.normal(size=(200_000, 2)), metric="euclidean", sample=50)
    assert ax.images[0].get_array().shape == (50, 50) and ax.get_xlabel().startswith("50 of 200,000")
    with pytest.raises(ValueError, match="name a metric"):
        sc.plot.vat(POINTS)
    plt.close("all")
