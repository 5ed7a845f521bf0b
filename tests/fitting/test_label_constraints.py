"""Semi-supervised clustering with partial labels (`known`), and active learning (`what_to_ask`)."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pairwise import REFERENCE
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine

import softclust as sc
from softclust.fitting.constraints import problem

FIXED_PARAMETERS = {"kmeans": {}, "fcm": {"m": 1.8}, "ecm": {"m": 2, "alpha": 1, "delta": 3}, "gk": {"m": 2}, "gmm": {}}
SPECIES = ["setosa", "versicolor", "virginica"]


@pytest.fixture(params=list(FIXED_PARAMETERS))
def name(request):
    return request.param


@pytest.fixture
def known(iris):
    """Return the species of every fifth object, and an incorrect label for object 51."""
    known = np.where(np.arange(150) % 5 == 0, iris.labels.values.astype(object), None)
    known[51] = "virginica"
    return known


def assert_fits_close(a, b, atol=1e-6):
    np.testing.assert_allclose(a.partition, b.partition, atol=atol)
    np.testing.assert_allclose(a.objective, b.objective, rtol=atol)
    assert a.labels.values.tolist() == b.labels.values.tolist()


@pytest.mark.parametrize("case", REFERENCE["semi_supervised"])
def test_fcm_matches_ssfclust(case):
    x, initial_partition = np.array(REFERENCE["features"]), np.array(REFERENCE["init_partition"])
    fit = sc.fcm(x, 3, m=2, known=case["known"], known_weight=case["alpha"], init=initial_partition, tol=1e-10)
    np.testing.assert_allclose(fit.partition, case["partition"], atol=1e-7)
    np.testing.assert_allclose(fit.centers, case["centers"], atol=1e-7)
    u, y = fit.partition.values, np.equal.outer(case["known"], range(3))
    pulls = u**2 + case["alpha"] * y.any(axis=1, keepdims=True) * (u - y) ** 2
    assert fit.objective == pytest.approx((pulls * cdist(x, fit.centers, "sqeuclidean")).sum())


def test_labelled_objects_keep_their_class_and_clusters_get_class_names(name, iris_values, iris, known):
    fit = getattr(sc, name)(iris_values, 3, known=known, history=True)
    assert fit.cluster.values.tolist() == SPECIES
    assert fit.known.values.tolist() == pd.notna(known).tolist()
    assert (fit.labels.values == known)[fit.known].all()
    assert (fit.labels.values == iris.labels.values).mean() > 0.88
    assert fit.history[-1] == pytest.approx(float(fit.objective))
    np.testing.assert_allclose(sc.predict(fit, iris_values)[~fit.known], fit.partition[~fit.known], atol=1e-12)


def test_zero_known_weight_equals_unsupervised_fit_with_class_names(name, iris_values, iris, known):
    fit, unsupervised_fit = (
        getattr(sc, name)(iris_values, 3, known=known, known_weight=0),
        getattr(sc, name)(iris_values, 3),
    )
    np.testing.assert_array_equal(fit.partition, unsupervised_fit.partition)
    assert (fit.labels.values == iris.labels.values).mean() > 0.85


def test_centers_equal_class_means_when_all_objects_are_labelled(iris_values, iris):
    classes = iris_values.reshape(3, 50, 4)
    for name in FIXED_PARAMETERS:
        np.testing.assert_allclose(getattr(sc, name)(iris_values, known=iris.labels).centers, classes.mean(axis=1))
    fit = sc.gmm(iris_values, known=iris.labels, init=iris.labels)
    np.testing.assert_allclose(
        fit.covariances, [np.cov(class_values.T, bias=True) for class_values in classes], atol=1e-6
    )


@pytest.mark.parametrize("has_missing_values", [False, True])
def test_compiled_pass_equals_numpy_implementation(name, has_missing_values, iris_values, known, rng, monkeypatch):
    x = np.where(has_missing_values & (rng.random(iris_values.shape) < 0.1), np.nan, iris_values)
    options = {
        "known": known,
        "known_weight": 2,
        "weights": rng.uniform(0.5, 2, 150),
        "init": iris_values[[0, 60, 120]],
    }
    options |= {"accelerate": False, "tol": 0, "max_iter": 6, **FIXED_PARAMETERS[name]}
    fit = getattr(sc, name)(x, 3, **options)
    monkeypatch.setattr(problem, "create_constrained_pass", lambda *_: None)
    assert_fits_close(fit, getattr(sc, name)(x, 3, **options))


def test_integer_weights_equal_repeated_rows(name, iris_values, known, rng):
    repeat_counts = rng.integers(0, 4, 150)
    options = {"known_weight": 3, "init": iris_values[[0, 60, 120]], "tol": 1e-9, **FIXED_PARAMETERS[name]}
    weighted = getattr(sc, name)(iris_values, 3, known=known, weights=repeat_counts, **options)
    repeated = getattr(sc, name)(
        iris_values.repeat(repeat_counts, axis=0), 3, known=known.repeat(repeat_counts), **options
    )
    np.testing.assert_allclose(weighted.centers, repeated.centers, atol=1e-5)
    assert weighted.objective == pytest.approx(float(repeated.objective), rel=1e-5)


@pytest.mark.parametrize("name", ["kmeans", "fcm", "ecm"])
def test_dense_precomputed_sparse_and_dask_inputs_give_same_fit(name, iris_values, known):
    def fit_with_labels(data, **options):
        return getattr(sc, name)(data, 3, known=known, known_weight=2, tol=1e-8, **FIXED_PARAMETERS[name], **options)

    fit = fit_with_labels(iris_values)
    assert_fits_close(fit_with_labels(cdist(iris_values, iris_values, "sqeuclidean"), metric="precomputed"), fit)
    assert_fits_close(fit_with_labels(sparse.hstack([iris_values, sparse.csr_array((150, 4000))], "csr")), fit)
    if name == "fcm":
        lazy = fit_with_labels(da.from_array(iris_values, (77, 4)))
        assert lazy.partition.chunks and lazy.labels.chunks
        assert_fits_close(lazy.compute(), fit)


def test_all_label_formats_give_same_fit(iris_values, known):
    frame = pd.DataFrame(iris_values, [f"f{row}" for row in range(150)], list("abcd"))
    series, expected = pd.Series(known, frame.index), sc.fcm(iris_values, 3, known=known)
    for known_labels in (
        [np.nan if label is None else label for label in known],
        series.fillna("").to_numpy(str),
        np.ma.masked_array(known.astype(str), pd.isna(known)),
        series[::-1],
        series.dropna(),
        series.astype("category"),
        series.astype("string"),
        series.dropna().to_dict(),
        pd.concat([series, pd.Series({"not fitted": "rose"})]),
        xr.DataArray(series[::-1].rename_axis("object")),
    ):
        assert_fits_close(sc.fcm(frame, 3, known=known_labels), expected)
    codes = pd.Categorical(known).codes
    for known_labels in (
        codes,
        np.where(codes < 0, np.nan, codes),
        pd.array(np.where(codes < 0, None, codes), "Int64"),
    ):
        fit = sc.fcm(frame, 3, known=known_labels)
        assert fit.cluster.values.tolist() == [0, 1, 2] and fit.labels.dtype == np.int64
        np.testing.assert_array_equal(fit.partition, expected.partition)


def test_known_column_is_excluded_from_features(iris_values, known):
    frame = pd.DataFrame(iris_values, columns=list("abcd")).assign(
        group=pd.Series(known).map({"setosa": 7, "virginica": 9})
    )
    for data in (frame, frame.to_xarray()):
        for fit in (sc.fcm(data, 3, known="group"), sc.sweep(sc.fcm, data, k=[3], known="group")):
            assert fit.feature.values.tolist() == list("abcd")
            assert fit.cluster.values.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("pair", "names"),
    [
        ((True, False), ["False", "True"]),
        ((1, -1), [-1, 1]),
        ((0.5, 2), [0.5, 2]),
        ((b"a", b"b"), ["a", "b"]),
        (("a, {b}", 1), ["1", "a, {b}"]),
        ((pd.Timestamp("2020"), pd.Timestamp("2021")), ["2020-01-01 00:00:00", "2021-01-01 00:00:00"]),
    ],
)
def test_known_accepts_classes_of_any_type(iris_values, pair, names):
    fit = sc.ecm(iris_values, 2, known=[pair[0], *[None] * 148, pair[1]], **FIXED_PARAMETERS["ecm"])
    assert fit.cluster.values.tolist() == names
    assert sc.pignistic(fit).cluster.values.tolist() == names
    assert set(fit.labels.values[[0, 149]]) == set(names)
    assert sc.predict(fit, iris_values).subset.equals(fit.subset)


def test_predict_keeps_subset_names_with_float_classes_and_extra_cluster(iris_values):
    fit = sc.ecm(iris_values, 3, known={0: 0.5, 60: 1.5}, **FIXED_PARAMETERS["ecm"])
    assert sc.predict(fit, iris_values).subset.equals(fit.subset)


@pytest.mark.parametrize("blank", [" ", np.nan, b""])
def test_blank_strings_are_treated_as_unlabelled(iris_values, blank):
    fit = sc.fcm(iris_values, 2, known=np.array(["a", *[blank] * 148, "b"]))
    assert fit.cluster.values.tolist() == ["a", "b"]
    assert fit.known.sum() == 2


def test_known_dict_accepts_data_array_scalars(iris_values, iris):
    fit = sc.fcm(iris_values, 3, known={row: iris.labels[row] for row in (0, 60, 120)})
    assert fit.cluster.values.tolist() == SPECIES


def test_minus_one_is_a_class_when_unlabelled_objects_are_missing_values(iris_values):
    for known in ([-1] * 100 + [1] * 40 + [None] * 10, {0: -1, 1: -1, 120: 0}, [-1, 0, *[None] * 148]):
        assert sc.fcm(iris_values, 2, known=known).labels[0] == -1


def test_multiindex_objects_are_matched_or_rejected(iris_values):
    table = pd.DataFrame(iris_values, pd.MultiIndex.from_product([list("abc"), range(50)]))
    assert sc.fcm(table, 3, must_link=[[["a", 0], ["a", 1]]]).linked.sum() == 2
    with pytest.raises(ValueError, match="known names objects that the data does not have"):
        sc.fcm(table, 3, known=pd.Series(["a", "b"] * 75))


def test_what_to_ask_rejects_duplicate_object_names(iris_values):
    table = pd.DataFrame(iris_values, np.arange(150) // 2)
    with pytest.raises(ValueError, match="several objects are named 0, 1"):
        sc.what_to_ask(sc.fcm(table, 3), table)


def test_known_is_aligned_with_raster_dimensions(rng):
    true_labels = xr.DataArray((np.arange(20) > 7) * np.ones((12, 1)), {"y": np.arange(12.0), "x": 5 * np.arange(20)})
    scene = true_labels + xr.DataArray(rng.normal(0, 0.2, (2, 12, 20)), dims=("band", "y", "x"))
    scene[0, 0] = np.nan
    known = (true_labels + 1).where(true_labels.y == 3, 0).astype(np.uint8).assign_attrs(_FillValue=0).T[::-1]
    with pytest.warns(sc.LeftOutWarning):
        fits = [
            sc.fcm(scene, known=known),
            sc.fcm(scene, known={(3.0, 0): 1, (3.0, 95): 2}, spatial=1.0),
            sc.fcm(scene.chunk(y=5), 2, m=2, known=known.chunk()),
        ]
    for fit in fits:
        assert (fit.labels == true_labels + 1).sum() >= 238
    y, x = sc.what_to_ask(fits[0], scene, 1)[0]
    assert not fits[0].known.sel(y=y, x=x)


def test_known_accepts_single_band_dataset_or_transposed_series(rng):
    image = xr.DataArray(rng.normal(size=(3, 6, 6)), dims=("band", "y", "x"))
    training = xr.DataArray(np.full((6, 6), np.nan), dims=("y", "x"))
    training[0, 1:3] = [1, 2]
    for known in (training.expand_dims(band=[1]), training.to_dataset(name="cover"), training.T.to_series().dropna()):
        np.testing.assert_array_equal(sc.kmeans(image, 2, known=known).known, training.notnull())


def test_known_labels_override_dominant_split(name, rng):
    corner = np.arange(400) % 4
    x = np.array([[0, 0], [20, 0], [0, 5], [20, 5]])[corner] + rng.normal(0, 0.7, (400, 2))
    fit = getattr(sc, name)(x, 2, known=dict(enumerate(corner[:40] // 2)))
    assert np.mean(fit.labels == corner // 2) > 0.98
    np.testing.assert_array_equal(sc.predict(fit, x)[40:], fit.partition[40:])


def test_unlabelled_clusters_are_found_and_named(rng):
    x = np.array([[0, 0], [9, 0], [0, 9], [9, 9]]).repeat(40, axis=0) + rng.normal(size=(160, 2))
    for k in (4, "auto"):
        fit = sc.fcm(x, k, known={130: "b", 50: "a"})
        assert fit.cluster.values.tolist() == ["a", "b", "other 1", "other 2"]
        assert sc.adjusted_rand(fit.labels, np.arange(160) // 40) == 1
    assert sc.fcm(x, known={0: "low", 40: "low", 80: "high", 120: "high"}).k == 2
    assert sc.fcm(rng.random((200, 2)), known={0: "a", 1: "b", 2: "c"}).k == 3  # Must not emit NoClustersWarning.


def test_init_keeps_cluster_order_and_gets_matching_class_names(iris_values, known):
    fit = sc.fcm(iris_values, known=known, init=iris_values[[120, 0, 60]])
    assert fit.cluster.values.tolist() == ["virginica", "setosa", "versicolor"]
    np.testing.assert_allclose(fit.centers.sel(cluster=SPECIES), sc.fcm(iris_values, 3, known=known).centers, atol=1e-4)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"known": [0, 1]}, r"shape \(150,\)"),
        ({"known": {150: "a"}}, "does not have: 150"),
        ({"known": "kind"}, "'kind' must name one column"),
        ({"known": "a", "features": ["a", "b"]}, "'a' cannot be both"),
        ({"known": {0: 1, 1: 2, 2: 3, 3: 4}}, "k=3 is less than the 4 classes"),
        ({"known": [-1, 1] * 75}, "only -1 and 1, so -1 may be a class"),
        ({"known": [0, 1, None, *[-1] * 147]}, "-1 for most other objects"),
        ({"known": {0: [0, 1], 1: [60]}}, "each object to one class"),
        ({"known": [0, 1] * 75}, "but 0 objects have no label"),
        ({"known": pd.Series(["a", "b"], [4, 4])}, "duplicate objects: 4"),
        ({"known": {0: 1}, "known_weight": -1}, "known_weight must be"),
        ({"known": {0: 1}, "subsets": [[0, 1], [1], [2]]}, "subsets lacks '{0}'"),
    ],
)
def test_fit_rejects_invalid_known_labels(iris_values, keywords, message):
    with pytest.raises(ValueError, match=message):
        sc.ecm(pd.DataFrame(iris_values, columns=list("abcd")), 3, **keywords)


@pytest.mark.filterwarnings("ignore:1 of 150 objects")
def test_label_of_fully_masked_object_is_ignored_with_warning(iris_values):
    x = np.where(np.arange(150)[:, None] == 7, np.nan, iris_values)
    with pytest.warns(sc.LeftOutWarning, match="known labels are not used .*: 7"):
        assert sc.fcm(x, 2, known={7: "a", 8: "a", 100: "b"}).known.sum() == 2
        with pytest.raises(ValueError, match="every object that known labels 'a' is excluded"):
            sc.fcm(x, 2, known={7: "a", 100: "b"})


def test_sweep_with_known_labels_equals_direct_calls(iris_values, known, tmp_path):
    options = {"k": [3, 4], "known": list(known), "known_weight": [1, "auto"], "checkpoint": tmp_path / "c"}
    runs = sc.sweep(sc.fcm, iris_values, **options)
    assert runs.known.dims == ("object",)
    direct_fit = sc.fcm(iris_values, 3, known=known, known_weight=1)
    sweep_fit = runs.sel(k=3, known_weight=1)
    np.testing.assert_array_equal(sc.predict(sweep_fit, iris_values), sc.predict(direct_fit, iris_values))
    assert sweep_fit.labels.values.tolist() == direct_fit.labels.values.tolist()
    xr.testing.assert_identical(sc.sweep(sc.fcm, iris_values, **options), runs)
    with pytest.raises(ValueError, match="other data or parameters"):
        sc.sweep(sc.fcm, iris_values, **options | {"known": [None, *known[1:]]})
    with pytest.raises(TypeError, match="pcm has no parameter 'known'"):
        sc.sweep([sc.fcm, sc.pcm], iris_values, k=3, known=known)


def test_stability_keeps_class_absent_from_resample(iris_values):
    known = {0: "a", 60: "b", 120: "c"}
    for algorithm in (sc.fcm, lambda data, k, known: sc.fcm(data, k, known=known)):
        result = sc.stability(algorithm, iris_values, k=3, known=known, resamples=4)
        assert result.cluster.values.tolist() == ["a", "b", "c"]
        assert result.agreement > 0.85


@pytest.mark.parametrize("suffix", ["nc", "parquet"])
def test_constraints_round_trip_through_save_and_load(iris_values, known, tmp_path, suffix):
    fit = sc.ecm(iris_values, 4, known=known, must_link=[(1, 52)], cannot_link=[(2, 3)], **FIXED_PARAMETERS["ecm"])
    sc.save(fit, tmp_path / f"fit.{suffix}")
    loaded = sc.load(tmp_path / f"fit.{suffix}")
    for variable in ("labels", "known", "known_weight", "broken", "link_first", "link_kind"):
        assert loaded[variable].values.tolist() == fit[variable].values.tolist()
    xr.testing.assert_allclose(sc.predict(loaded, iris_values), sc.predict(fit, iris_values))


# Active learning.


@pytest.mark.parametrize("name", ["kmeans", "fcm", "ecm", "gmm"])
def test_what_to_ask_selects_boundary_objects_and_skips_outliers(name, rng):
    x = np.array([[-2.5, 0], [2.5, 0]]).repeat(200, axis=0) + rng.normal(size=(400, 2))
    x = np.vstack([x, [[0, 12], [0, -12], [0.1, 13]]])
    queried_rows = sc.what_to_ask(getattr(sc, name)(x, 2), x, 8)
    assert len(set(queried_rows)) == 8 and max(queried_rows) < 400
    assert np.abs(x[queried_rows, 0]).mean() < 1.5
    fit = getattr(sc, name)(x, 2, known={row: row // 200 for row in queried_rows})
    remaining_rows = sc.what_to_ask(fit, x, 1000)
    assert len(remaining_rows) == len(set(remaining_rows) - set(queried_rows)) > 380


def test_what_to_ask_pairs_ambiguous_object_with_typical_object(iris_values):
    frame = pd.DataFrame(iris_values).rename("f{}".format)
    fit = sc.ecm(frame, 3, **FIXED_PARAMETERS["ecm"])
    pairs = sc.what_to_ask(fit, frame, 6, pairs=True)
    ambiguous, typical = (fit.sel(object=list(side)) for side in zip(*pairs, strict=True))
    assert ambiguous.labels.values.tolist() == typical.labels.values.tolist()
    assert (sc.margin(ambiguous).values < sc.margin(typical).values).all()
    next_pairs = sc.what_to_ask(sc.ecm(frame, 3, must_link=pairs, **FIXED_PARAMETERS["ecm"]), frame, 6, pairs=True)
    assert {pair[0] for pair in next_pairs}.isdisjoint(np.ravel(pairs))
    with pytest.raises(ValueError, match="swap"):
        sc.what_to_ask(frame, fit)


def test_what_to_ask_outperforms_random_labelling(rng):
    x, true_labels = load_wine(return_X_y=True)

    def fit_with_labels(rows):
        return sc.fcm(x, 3, standardize=True, known={row: true_labels[row] for row in rows})

    queried_rows = []
    for _ in range(3):
        queried_rows += sc.what_to_ask(fit_with_labels(queried_rows), x, 10)
    random_scores = [
        sc.adjusted_rand(true_labels, fit_with_labels(rng.choice(178, 30, replace=False)).labels) for _ in range(5)
    ]
    assert sc.adjusted_rand(true_labels, fit_with_labels(queried_rows).labels) > np.mean(random_scores) + 0.02


def test_init_with_named_clusters_keeps_names(iris_values):
    named_fit = sc.rename(sc.fcm(iris_values, 3), ["a", "b", "c"])
    # Label an object of cluster "c" as "a", so that matching by distance would permute the cluster names.
    mislabelled_index = int((named_fit.labels == "c").values.argmax())
    fit = sc.fcm(iris_values, init=named_fit, known={mislabelled_index: "a"})
    assert fit.cluster.values.tolist() == ["a", "b", "c"] and fit.labels[mislabelled_index] == "a"
    assert (fit.labels == named_fit.labels).mean() > 0.9
