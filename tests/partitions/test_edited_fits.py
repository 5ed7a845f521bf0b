"""After any edit of a fit, a partition or a checkpoint, each function returns a valid result or raises ValueError."""

import functools
import json
import shutil
from contextlib import suppress
from pathlib import Path

import edits
import numpy as np
import pytest
import xarray as xr
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import softclust as sc

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:invalid value encountered in cast")
OBJECT_COORDS = {"object": [f"f{i}" for i in range(0, 150, 3)]}
DATA, TRUE_LABELS = (sc.datasets.iris()[name][::3].assign_coords(OBJECT_COORDS) for name in ("features", "labels"))
CONVERSIONS = ["belief", "plausibility", "pignistic", "margin", "to_hard", "to_fuzzy", "to_possibilistic", "to_rough"]
FUNCTIONS = {
    **{name: getattr(sc, name) for name in CONVERSIONS},
    "to_credal": lambda x: sc.plausibility(sc.to_credal(x)),
    "predict": lambda x: sc.plausibility(sc.predict(x, DATA)),
    "validity": lambda x: sc.validity(DATA, x).to_dataarray(),
    "compare": lambda x: sc.compare(TRUE_LABELS, x).to_dataarray(),
    "match": lambda x: sc.plausibility(sc.match(x, TRUE_LABELS)),
    "consensus": lambda x: sc.consensus([x, x]).max("cluster"),
    "init": lambda x: sc.fcm(DATA, 3, init=x, max_iter=1).objective,
    "to_frame": lambda x: sc.to_frame(x)["label"].to_xarray(),
    "cores": lambda x: xr.DataArray(sum(map(len, sc.cores(x).values()))),
    "kind": lambda x: xr.DataArray(len(sc.kind(x))),
}
PLOT_FUNCTIONS = [sc.plot.partition, sc.plot.profiles]


@functools.cache
def get_cached_fit(name, is_full_fit):
    fit = getattr(sc, name)(DATA, 3)
    return fit if is_full_fit else fit.partition


@functools.cache
def get_expected_result(name, is_full_fit, function):
    return FUNCTIONS[function](get_cached_fit(name, is_full_fit))


def apply_edits(x, edit_names, edits_by_name):
    for name in edit_names:
        try:
            x = edits_by_name[name](x)
        except (KeyError, ValueError, AttributeError, TypeError, IndexError):  # The edit does not apply to `x`.
            assume(False)
    return x


@settings(max_examples=60)
@given(st.sampled_from(list(sc.ALGORITHMS)), st.booleans(), st.data())
def test_equivalent_representation_gives_same_results(name, is_full_fit, data):
    edits_by_name = edits.EQUIVALENT_EDITS | (edits.EQUIVALENT_FIT_EDITS if is_full_fit else {})
    x = apply_edits(
        get_cached_fit(name, is_full_fit),
        data.draw(st.lists(st.sampled_from(list(edits_by_name)), min_size=1, max_size=3)),
        edits_by_name,
    )
    for function in FUNCTIONS.keys() - (set() if is_full_fit else {"predict"}):
        if name == "rkm" and not is_full_fit and function in ("to_frame", "compare"):
            continue  # A boundary object is a tie, which is resolved by cluster order.
        expected = get_expected_result(name, is_full_fit, function)
        actual = FUNCTIONS[function](x).compute()
        actual = actual.reindex_like(expected).transpose(*expected.dims)
        assert_allclose(actual, expected, rtol=1e-3, atol=1e-4, err_msg=function)


@settings(max_examples=400)
@given(
    st.sampled_from(list(sc.ALGORITHMS)),
    st.booleans(),
    st.lists(st.sampled_from(list(edits.DESTRUCTIVE_EDITS)), min_size=1, max_size=2),
)
def test_arbitrary_edit_gives_valid_partition_or_value_error(name, is_full_fit, edit_names):
    x = apply_edits(get_cached_fit(name, is_full_fit), edit_names, edits.DESTRUCTIVE_EDITS)
    for function in FUNCTIONS.values():
        with suppress(ValueError):
            function(x)
    try:
        predicted = sc.predict(x, DATA)
    except ValueError:
        return
    assert np.isfinite(sc.partition(predicted)).all()


@pytest.mark.parametrize("edit", ["mask centers", "cut cluster", "name clusters", "inflate partition", "empty object"])
def test_plots_draw_edited_fit_or_raise_value_error(algorithm, edit):
    with suppress(AttributeError, KeyError):
        fit = edits.DESTRUCTIVE_EDITS[edit](get_cached_fit(algorithm.__name__, True))
        for plot_function in PLOT_FUNCTIONS:
            try:
                assert plot_function(fit, DATA, ax=Figure().subplots()).collections
            except ValueError:
                assert edit not in ("cut cluster", "name clusters") or algorithm is sc.ecm


def test_predict_and_validity_reject_masked_centers(algorithm, iris):
    fit = algorithm(iris.features, 3)
    for keep_mask in (fit.centers < 6, fit.cluster > 0):
        for function in (sc.predict, lambda fit, data: sc.validity(data, fit)):
            with pytest.raises(ValueError, match="centers must be finite"):
                function(fit.assign(centers=fit.centers.where(keep_mask)), iris.features)


def test_predict_reorders_covariances_with_features(iris_values):
    fit, order = sc.gk(iris_values, 3), [2, 0, 3, 1]
    assert_allclose(sc.predict(fit.isel(feature=order), iris_values[:, order]), fit.partition, atol=1e-9)
    with pytest.raises(ValueError, match="cannot be cut to fewer features"):
        sc.predict(fit.isel(feature=[0, 1]), iris_values[:, :2])


@pytest.mark.parametrize("names", [[1, 2, 3], [1, 2, 0], ["x", "y", "z"]])
@pytest.mark.parametrize("name", ["fcm", "pcm"])
def test_labels_follow_renamed_clusters(name, names, iris):
    fit = getattr(sc, name)(iris.features, 3)
    renamed = fit.assign_coords(cluster=names)
    assert sc.to_frame(renamed)["label"].tolist() == [names[label] for label in fit.labels.values]
    assert_array_equal(sc.match(renamed, iris.labels).labels, sc.match(fit, iris.labels).labels)


def _update_first_entry(path, mutate):
    header, first_line, *remaining_lines = path.read_text().splitlines()
    entry = json.loads(first_line)
    mutate(entry)
    path.write_text("\n".join([header, json.dumps(entry), *remaining_lines, ""]))


CHECKPOINT_CORRUPTIONS = {
    "truncated gamma": lambda entry: next(field for field in entry[2:4] if "gamma" in field)["gamma"].pop(),
    "removed center": lambda entry: entry[1].pop(),
    "truncated center": lambda entry: entry[1][0].pop(),
    "null in center": lambda entry: entry[1][0].__setitem__(0, None),
    "wrong index": lambda entry: entry.__setitem__(0, 1 - entry[0]),
    "index out of range": lambda entry: entry.__setitem__(0, 7),
    "invalid m": lambda entry: entry[3].update(m=0.5),
    "removed m": lambda entry: entry[3].pop("m"),
    "removed field": lambda entry: entry.pop(),
}


@pytest.mark.parametrize("corruption", CHECKPOINT_CORRUPTIONS)
@pytest.mark.parametrize("version", [1, 2])
def test_sweep_rejects_corrupted_checkpoint(corruption, version, iris_values, tmp_path):
    path = tmp_path / "pcm.checkpoint"
    if version == 1:
        shutil.copy(Path(__file__).parents[1] / "stored" / "version-1" / path.name, path)
    sc.sweep(sc.pcm, iris_values[::5], k=[2, 3], checkpoint=path)
    _update_first_entry(path, CHECKPOINT_CORRUPTIONS[corruption])
    with pytest.raises(ValueError, match="damaged at line"):
        sc.sweep(sc.pcm, iris_values[::5], k=[2, 3], checkpoint=path)


@given(st.sampled_from(list(sc.ALGORITHMS)), st.floats(0, 1, exclude_max=True), st.sampled_from(["", "7", "-", ","]))
def test_one_character_checkpoint_edit_is_rejected_or_has_no_effect(
    tmp_path_factory, name, relative_position, replacement
):
    path = tmp_path_factory.mktemp("sweep") / "checkpoint"
    runs = sc.sweep(name, DATA, k=[2, 3], checkpoint=path)
    text = path.read_text()
    index = int(relative_position * len(text))
    path.write_text(text[:index] + replacement + text[index + 1 :])
    try:
        resumed = sc.sweep(name, DATA, k=[2, 3], checkpoint=path)
    except ValueError:
        return
    xr.testing.assert_identical(resumed, runs)


def create_data_with_missing_values():
    data = DATA.copy(deep=True)
    data[::4, 2] = np.nan
    return data


def test_validity_uses_partial_distances_of_fit_with_missing_values():
    fit = sc.fcm(create_data_with_missing_values(), 3)
    observed_fractions = create_data_with_missing_values().notnull().dot(fit.feature_share)
    squared_distances = ((create_data_with_missing_values() - fit.centers) ** 2).sum("feature")
    scores = sc.validity(create_data_with_missing_values(), fit)
    cost = scores.xie_beni * len(DATA) * scores.min_center_distance**2
    assert_allclose(cost, (fit.partition**fit.m * squared_distances / observed_fractions).sum())


def test_predict_rejects_missing_value_fit_without_missing_variable():
    with pytest.raises(ValueError, match="lacks 'missing'"):
        sc.predict(sc.fcm(create_data_with_missing_values(), 3).drop_vars("missing"), create_data_with_missing_values())


def test_predict_rejects_sweep_padding_filled_with_zeros():
    with pytest.raises(ValueError, match="3 centres, but k=2"):
        sc.predict(sc.sweep(sc.fcm, DATA, k=[2, 3]).fillna(0).sel(k=2), DATA)


def test_silhouette_with_missing_values_is_independent_of_feature_order():
    table = sc.datasets.iris().features.to_pandas().assign(group=np.repeat(list("abc"), 50))
    table.iloc[::7, 1] = np.nan
    fit = sc.fcm(table, 3, categorical=["group"])
    assert_allclose(sc.silhouette(table, edits.EQUIVALENT_EDITS["reverse feature"](fit)), sc.silhouette(table, fit))


def test_match_rejects_duplicate_cluster_names():
    with pytest.raises(ValueError, match="clusters must have different names"):
        sc.match(apply_edits(get_cached_fit("kmeans", True), ["repeat cluster"], edits.DESTRUCTIVE_EDITS), TRUE_LABELS)
