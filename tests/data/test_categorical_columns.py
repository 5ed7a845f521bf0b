"""Tables with nominal, ordered and boolean columns."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist

import softclust as sc
from softclust.backends.factory import create_backend
from softclust.backends.neighbors import compute_sparse_shift
from softclust.backends.sparse_passes import scale_sparse_rows
from softclust.cli import main
from softclust.data import categories
from softclust.data.conversion import to_table

pytestmark = pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")


@pytest.fixture
def mixed_table(rng):
    labels = np.repeat([0, 1, 2], 40)
    noisy_labels = np.where(rng.random(120) < 0.85, labels, rng.integers(3, size=120))
    return pd.DataFrame(
        {
            "income": rng.normal(30_000 + 15_000 * labels, 5_000),
            "town": np.array(["Lyon", "Oslo", "Porto"])[noisy_labels],
            "size": pd.Categorical.from_codes(labels, ["small", "medium", "large"], ordered=True),
            "member": rng.random(120) < 0.2 + 0.3 * labels,
            "code": 10 * rng.integers(1, 4, size=120),
        }
    )


def encode_reference_matrix(mixed_table):
    """Encode the table as a matrix in which each source column has a total variance of 1."""
    encoded_columns = [
        mixed_table[["income"]],
        pd.get_dummies(mixed_table.town),
        mixed_table["size"].cat.codes.to_frame(),
    ]
    encoded_columns += [pd.get_dummies(mixed_table.member), mixed_table[["code"]]]
    return np.hstack(
        [encoded.to_numpy(float) / np.sqrt(encoded.to_numpy(float).var(axis=0).sum()) for encoded in encoded_columns]
    )


def test_categorical_column_is_scaled_to_unit_total_variance(mixed_table):
    init = np.repeat([0, 1, 2], 40)
    fit = sc.fcm(mixed_table, 3, m=2, init=init, tol=1e-10, categorical=True)
    assert_allclose(
        fit.partition, sc.fcm(encode_reference_matrix(mixed_table), 3, m=2, init=init, tol=1e-10).partition, atol=1e-7
    )
    assert fit.standardize
    assert_allclose(
        sc.validity(mixed_table, fit).calinski_harabasz,
        sc.validity(encode_reference_matrix(mixed_table), fit.labels).calinski_harabasz,
    )


def test_kmeans_centers_equal_level_frequencies(mixed_table):
    fit = sc.kmeans(mixed_table, 3, categorical=True)
    level_frequencies = pd.crosstab(fit.labels.values, mixed_table.town, normalize="index")
    assert_allclose(fit.centers.sel(feature=["town=Lyon", "town=Oslo", "town=Porto"]), level_frequencies, atol=1e-12)


def test_standardize_false_scales_only_categorical_columns(mixed_table):
    scale = sc.fcm(mixed_table, 3, categorical=True, standardize=False).feature_scale
    assert scale.sel(feature="income") == 1
    assert_allclose(scale.sel(feature="town=Oslo"), pd.get_dummies(mixed_table.town).var(ddof=0).sum() ** -0.5)


@pytest.mark.parametrize("extension", ["nc", "zarr", "parquet"])
def test_predict_matches_partition_after_save_and_feature_reordering(mixed_table, extension, tmp_path):
    fit = sc.fcm(mixed_table, 3, categorical=True)
    sc.save(fit, tmp_path / f"fit.{extension}")
    loaded = sc.load(tmp_path / f"fit.{extension}").sortby("feature")
    assert_allclose(sc.predict(loaded, mixed_table.astype({"size": str}).iloc[:, ::-1]), fit.partition, atol=1e-12)
    assert_allclose(sc.predict(loaded, mixed_table.iloc[7])[0], fit.partition[7], atol=1e-12)


def test_predict_and_describe_support_categories_for_every_algorithm(algorithm, mixed_table):
    fit = algorithm(mixed_table, 3, categorical=True)
    assert_allclose(sc.predict(fit, mixed_table), fit.partition, atol=1e-9)
    assert_allclose(sc.describe(fit, mixed_table).overall.sel(feature="town=Oslo"), (mixed_table.town == "Oslo").mean())


def test_sweep_and_init_support_categories(mixed_table):
    fit = sc.fcm(mixed_table, 3, categorical=True)
    runs = sc.sweep(sc.fcm, mixed_table, k=[2, 3], categorical=True)
    assert_allclose(sc.predict(runs.sel(k=3), mixed_table), fit.partition, atol=1e-12)
    for init in (fit, fit.centers.to_pandas()):
        assert_allclose(sc.fcm(mixed_table, 3, categorical=True, init=init).centers, fit.centers, rtol=1e-3, atol=1e-4)


def test_unseen_level_becomes_missing_value(mixed_table):
    fit = sc.fcm(mixed_table, 3, categorical=True)
    new_table = mixed_table[:3].assign(town=["Quito", None, " "], size=["huge", None, "small"])
    with pytest.warns(sc.LeftOutWarning, match="not seen.*'(Quito|huge)'"):
        values = to_table(new_table, fitted_features=to_table(mixed_table, categorical=True).features).values
    assert np.isnan(values[:, fit.feature_source == "town"]).all()
    assert_array_equal(values[:, fit.feature_source == "size"].ravel(), [np.nan, np.nan, 0])


def test_predict_matches_levels_across_dtypes_and_formats(mixed_table):
    fit = sc.fcm(mixed_table, 3, categorical=["code", "member"])
    assert fit.feature.values.tolist() == ["income", "member=False", "member=True", "code=10", "code=20", "code=30"]
    formatted_table = mixed_table.assign(
        code=mixed_table.code.map("{:.1f}".format), member=mixed_table.member.astype(str).str.upper()
    )
    for new_table in (mixed_table.astype({"code": float}), formatted_table):
        assert_allclose(sc.predict(fit, new_table), fit.partition, atol=1e-12)


def test_identifier_class_and_text_columns_are_excluded_unless_selected(mixed_table):
    extended_table = mixed_table.assign(
        shop_id=mixed_table.town, label=mixed_table.town, remark=[f"called on day {i % 100}" for i in range(120)]
    )
    with pytest.warns(sc.LeftOutWarning, match=r"'town' \(categories\).*categorical=True"):
        assert sc.fcm(extended_table, 3).feature.values.tolist() == ["income", "member", "code"]
    with pytest.warns(sc.LeftOutWarning, match=r"'shop_id' \(identifier\), 'label' \(classes\), 'remark' \(text\)"):
        assert set(sc.fcm(extended_table, 3, categorical=True).feature_source.values) == set(mixed_table)
    assert sc.fcm(extended_table, 3, features=["label", "income"]).sizes["feature"] == 4


def test_feature_weights_apply_per_source_column(mixed_table):
    weights = {"income": 1, "town": 4, "size": 1, "member": 1, "code": 1}
    unweighted_fit = sc.fcm(mixed_table, 3, categorical=True)
    for feature_weights in (weights, list(weights.values()), [1, 4, 4, 4, 1, 1, 1, 1]):
        fit = sc.fcm(mixed_table, 3, categorical=True, feature_weights=feature_weights)
        assert_allclose(fit.feature_scale / unweighted_fit.feature_scale, [1, 2, 2, 2, 1, 1, 1, 1])
    with pytest.raises(ValueError, match="no value for 'size'"):
        sc.fcm(mixed_table, 3, categorical=True, feature_weights={"income": 1, "town": 4})


def test_table_of_only_categories_requires_categorical_option(mixed_table):
    categorical_table = mixed_table[["town", "size"]]
    assert sc.adjusted_rand(sc.kmeans(categorical_table, 3, categorical=True), np.repeat([0, 1, 2], 40)) > 0.7
    with pytest.raises(ValueError, match="categorical=True"):
        sc.kmeans(categorical_table, 3)


def test_as_table_encodes_high_cardinality_column_as_sparse(rng):
    shops = pd.Series(rng.integers(3000, size=20_000)).map("shop {}".format).mask(rng.random(20_000) < 0.1)
    values = to_table(pd.DataFrame({"shop": shops, "x": rng.random(20_000)}), categorical=True).values
    assert values.shape == (20_000, shops.nunique() + 1)
    assert_array_equal(np.diff(values.indptr), np.where(shops.isna(), categories.MAX_COMMON_LEVELS, 1) + 1)


def test_high_cardinality_table_gives_same_results_as_dense_matrix(rng):
    labels = np.arange(3000) % 2
    shops = pd.Series(2 * rng.integers(150, size=3000) + labels).map("shop {}".format).mask(rng.random(3000) < 0.05)
    table = pd.DataFrame({"shop": shops, "x": rng.normal(1e6 + 4 * labels), "colour": np.where(labels, "red", "blue")})
    fit = sc.fcm(table, 2, m=1.5, categorical=True)
    assert sc.adjusted_rand(fit.labels, labels) > 0.95
    dense = to_table(table, categorical=True).values.toarray()
    assert_allclose(sc.predict(fit, dense), fit.partition, atol=1e-7)
    assert_allclose(sc.predict(fit, table[:5]), fit.partition[:5], atol=1e-7)
    assert_allclose(sc.silhouette(table, fit), sc.silhouette(dense, fit), atol=1e-6)
    assert_allclose(sc.describe(fit, table).means, sc.describe(fit, dense).means, atol=1e-7)


@pytest.mark.parametrize(
    ("transform", "categorical", "message"),
    [
        (lambda table: table, ["city"], "missing 'city'"),
        (lambda table: table.assign(town=None), ["town"], "'town' is empty"),
        (lambda table: table.assign(**{"town=Oslo": 1.5}), True, "more than one feature is named 'town=Oslo'"),
        (lambda table: table[["income"]].to_numpy(), [0], "columns of a table"),
        (lambda table: xr.Dataset.from_dataframe(table[["income", "town"]]), True, "to_dataframe"),
    ],
)
def test_fit_rejects_invalid_categorical_columns(mixed_table, transform, categorical, message):
    with pytest.raises(ValueError, match=message):
        sc.fcm(transform(mixed_table), 3, categorical=categorical)


@pytest.mark.parametrize(
    "convert", [np.asarray, csr_array, lambda codes: xr.DataArray(codes, dims=("object", "feature"))]
)
@pytest.mark.parametrize("algorithm", [sc.fcm, sc.cluster])
def test_categorical_true_rejects_array(algorithm, convert, rng):
    with pytest.raises(ValueError, match=r"pass a DataFrame.*categorical=\[\.\.\.\]"):
        algorithm(convert(rng.integers(4, size=(60, 3))), k=2, categorical=True)


def test_gower_rejects_categorical_true_for_numeric_codes(rng, tmp_path):
    codes = pd.DataFrame(rng.integers(4, size=(60, 3)), columns=["a", "b", "c"])
    for data in (codes, codes.to_numpy()):
        with pytest.raises(ValueError, match=r"categorical=\[\.\.\.\]"):
            sc.fcm(data, 2, metric="gower", categorical=True)
    codes.to_csv(tmp_path / "codes.csv", index=False)
    assert main(["cluster", str(tmp_path / "codes.csv"), "-k", "2", "--metric", "gower"]) == 0


@pytest.fixture
def purchases(rng):
    """Return two clusters of rows, with a categorical column of about 1,500 levels and 2% missing values."""
    shops = pd.Series(rng.integers(2000, size=3000)).map("shop {}".format).mask(rng.random(3000) < 0.02)
    return pd.DataFrame({"shop": shops, "x": rng.normal(1e6 + 12 * (np.arange(3000) % 2))})


def test_spectral_keeps_many_levels_sparse(purchases, tmp_path):
    sc.save(sc.spectral(purchases, 2, categorical=True), tmp_path / "fit.nc")
    fit = sc.load(tmp_path / "fit.nc")
    assert "node_values" not in fit and fit.sizes["node_entry"] < 5 * len(purchases)
    assert sc.adjusted_rand(fit.labels, np.arange(3000) % 2) > 0.95
    dense = to_table(purchases, categorical=True).values.toarray()
    for rows in (slice(None), slice(50)):
        assert_allclose(sc.predict(fit, dense[rows]), fit.partition[rows], atol=1e-6)
        assert_allclose(sc.predict(fit, purchases[rows]), fit.partition[rows], atol=1e-6)


def test_sparse_nodes_have_distances_of_centered_data(purchases):
    _, backend = create_backend(to_table(purchases, categorical=True), standardize=True, float32=False)
    rows = np.arange(200)
    centered = np.nan_to_num(backend.scaling.scale_points(backend.values[rows].toarray()))
    points = scale_sparse_rows(backend.sparse_view, rows, compute_sparse_shift(backend.scaling), impute=True)
    assert_allclose(pdist(points.toarray()), pdist(centered), atol=1e-9)


def test_sweep_stacks_sparse_nodes_with_and_without_shift(purchases):
    runs = sc.sweep(sc.spectral, purchases, k=2, categorical=True, standardize=[False, True], progress=False)
    for standardize in (False, True):
        fit = runs.sel(standardize=standardize)
        assert_allclose(sc.predict(fit, purchases[:50]), fit.partition[:50], atol=1e-6)
