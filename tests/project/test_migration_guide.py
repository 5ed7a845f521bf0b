"""Each call in the tables of docs/migrating.md, evaluated from the page's text, gives the peer's result."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from agreement import create_credal_partition
from numpy.testing import assert_allclose
from pairwise import FEATURES, REFERENCE, get_dissimilarity_matrix
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, squareform
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_samples
from sklearn.mixture import GaussianMixture

import softclust as sc

TEST_DIRECTORY = Path(__file__).parents[1]
MIGRATION_GUIDE = (TEST_DIRECTORY.parent / "docs" / "migrating.md").read_text("utf-8")
TRANSLATIONS = dict(re.findall(r"^\|[^|]*\| `([^`]+)`[^|]*\| `([^`]+)`", MIGRATION_GUIDE, re.MULTILINE))
IRIS, BLOBS, WINE = (
    json.loads((TEST_DIRECTORY / "reference" / f"{name}.json").read_text()) for name in ("iris", "blobs", "wine")
)
for_each_dataset = pytest.mark.parametrize("dataset", [IRIS, BLOBS], ids=["iris", "blobs"])


@pytest.fixture
def wine():
    """A table of mixed units, which a default call would standardize."""
    return sc.datasets.wine().features.to_pandas()


def evaluate_translation(peer_call_prefix, **variables):
    """Evaluate the page's translation of a peer's call, changing only the convergence tolerance."""
    (call,) = (
        softclust_call for peer_call, softclust_call in TRANSLATIONS.items() if peer_call.startswith(peer_call_prefix)
    )
    functions = {name: getattr(sc, name) for name in re.findall(r"(\w+)\(", call)}
    for name in functions.keys() & (sc.BUILT_IN.keys() - {"medoids"}):
        functions[name] = partial(functions[name], tol=1e-10, max_iter=5000)
    return eval(call, functions | variables)


def assert_partitions_match(actual, expected, atol=1e-5):
    """Compare two membership matrices up to the order of their columns."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    _, column_order = linear_sum_assignment(cdist(expected.T, actual.T))
    assert_allclose(actual[:, column_order], expected, atol=atol)


def test_every_translated_fit_specifies_standardize_or_metric():
    calls = [call for call in TRANSLATIONS.values() if call.partition("(")[0] in sc.BUILT_IN]
    assert len(calls) >= 20
    assert [call for call in calls if "standardize=" not in call and "metric=" not in call] == []


def test_kmeans_matches_scikit_learn(wine):
    fit, peer = evaluate_translation("KMeans(", X=wine, k=3), KMeans(3, n_init=10, random_state=0).fit(wine)
    assert adjusted_rand_score(peer.labels_, fit.labels) == 1
    assert_allclose(fit.objective, peer.inertia_)


def test_gmm_matches_scikit_learn(wine):
    fit = evaluate_translation("GaussianMixture(", X=wine, k=3)
    peer = GaussianMixture(3, covariance_type="diag", tol=1e-14, max_iter=5000, random_state=0).fit(wine)
    assert_partitions_match(sc.predict(fit, wine), peer.predict_proba(wine), atol=1e-3)  # The peer has reg_covar=1e-6.
    assert_allclose([fit.bic, fit.log_likelihood / len(wine)], [peer.bic(wine), peer.score(wine)], rtol=1e-6)


def test_indices_match_scikit_learn(wine):
    classes, labels = sc.datasets.wine().labels.values, KMeans(3, random_state=0).fit_predict(wine)
    actual = evaluate_translation("adjusted_rand_score(", y=classes, labels=labels)
    assert_allclose(actual, adjusted_rand_score(classes, labels))
    actual = evaluate_translation("silhouette_samples(", X=wine, labels=labels)
    assert_allclose(actual, silhouette_samples(wine, labels), atol=1e-9)


def test_fcm_matches_cmeans_on_mixed_units(wine):
    fit = evaluate_translation("cmeans(x,", x=wine, k=3, centers=wine.values[WINE["start_rows"]], w=None)
    assert_allclose(fit.partition, WINE["cmeans"]["partition"], atol=1e-5)
    assert_partitions_match(evaluate_translation("cmeans(X.T", X=wine, k=3).partition, WINE["cmeans"]["partition"])
    fit = evaluate_translation("FKM(", x=wine, k=3, m=2)
    assert_partitions_match(fit.partition, WINE["cmeans_scaled"]["partition"])


@for_each_dataset
def test_fcm_matches_weighted_cmeans(dataset):
    case, centers = dataset["fcm"][2], dataset["init"]
    fit = evaluate_translation("cmeans(x,", x=dataset["features"], k=len(centers), centers=centers, w=case["weights"])
    assert_allclose(fit.partition, case["partition"], atol=1e-5)


@for_each_dataset
def test_gk_matches_fkm_gk(dataset):
    fit = evaluate_translation("FKM.gk(", x=dataset["features"], k=len(dataset["init"]))
    assert_partitions_match(fit.partition, dataset["gk"]["partition"])


def test_gk_on_wine_is_at_least_as_good_as_textbook_iteration(wine):
    values = ((wine - wine.mean()) / wine.std()).values
    fit = evaluate_translation("FKM.gk(", x=values, k=3)
    textbook_fit = sc.gk(values, 3, m=2, init=sc.fcm(values, 3, m=2).centers, max_iter=5000)
    assert fit.shrinkage == 0
    assert fit.objective <= textbook_fit.objective * (1 + 1e-6)


def test_ecm_matches_fkm_noise():
    case = REFERENCE["noise"]
    fit = evaluate_translation("FKM.noise(", x=FEATURES, k=3, m=case["m"], d=case["delta"])
    assert_partitions_match(fit.partition.drop_sel(subset="{}"), case["partition"])


@pytest.mark.parametrize(
    ("peer", "case"), [(peer, case) for peer in ("fanny", "NEFRC") for case in REFERENCE[peer.lower()]]
)
def test_relational_fcm_matches_peer(peer, case):
    fit = evaluate_translation(f"{peer}(", D=get_dissimilarity_matrix(case), k=3, m=case["m"])
    assert_partitions_match(fit.partition, case["partition"])


def test_medoids_matches_pam_and_fkm_med(wine):
    assert evaluate_translation("pam(", x=wine, k=3).medoids.values.tolist() == WINE["pam"]["medoids"]
    case = REFERENCE["medoids"][0]
    assert evaluate_translation("FKM.med(", x=FEATURES, k=3, m=case["m"]).objective <= case["objective"] + 1e-8


@for_each_dataset
def test_indices_match_fclust_clue_and_evclust(dataset):
    features, labels, partition = dataset["features"], dataset["labels"], dataset["fcm"][0]["partition"]
    fit = evaluate_translation("cmeans(x,", x=features, k=len(dataset["init"]), centers=dataset["init"], w=None)
    scores = evaluate_translation("PC", x=features, fit=fit)
    for name in dataset["validity_fcm0"].keys() - {"source"}:
        assert_allclose(scores[name], dataset["validity_fcm0"][name], atol=1e-5)
    actual = evaluate_translation("RI.F(", y=labels, U=partition)
    assert_allclose(actual, dataset["campello_labels_vs_fcm0"]["minimum"]["rand"])
    actual = evaluate_translation("cl_dissimilarity(", u=labels, v=partition)
    assert_allclose(actual, 2 * dataset["fuzzy_transfer_distance"]["labels_vs_fcm0"])
    actual = evaluate_translation(
        "credal_RI(", P1=create_credal_partition(dataset["ecm"][0]), P2=create_credal_partition(dataset["ecm"][1])
    )
    assert_allclose(actual, dataset["credal_rand"]["ecm0_vs_ecm1"]["consistency"])


@for_each_dataset
def test_ecm_matches_evclust(dataset):
    case, features, centers = dataset["ecm"][1], dataset["features"], dataset["init"]
    parameters = {"a": case["alpha"], "b": case["m"], "d": case["delta"]}
    fit = evaluate_translation("ecm(", x=features, c=len(centers), g0=centers, **parameters)
    assert_allclose(fit.partition, case["partition"], atol=1e-5)
    assert_allclose(evaluate_translation("$betp.n", fit=fit), case["pignistic"], atol=1e-5)
    assert_allclose(evaluate_translation("$N", x=features, fit=fit), case["nonspecificity"], atol=1e-5)


def test_relational_ecm_matches_recm():
    case = REFERENCE["recm"][0]
    fit = evaluate_translation(
        "recm(", D=get_dissimilarity_matrix(case), c=3, a=case["alpha"], b=case["m"], d=case["delta"]
    )
    assert_partitions_match(fit.partition, case["partition"])


def test_evclus_matches_kevclus():
    case = REFERENCE["evclus"][0]
    fit = evaluate_translation(
        "kevclus(", D=get_dissimilarity_matrix(case), c=3, m0=create_credal_partition(case, "init_mass"), d0=case["d0"]
    )
    assert_allclose(fit.landmark_masses.T, case["partition"], atol=1e-5)


def test_constrained_ecm_matches_cecm():
    case = REFERENCE["cecm"][0]
    constraints = {"ML": np.array(case["must_link"]) + 1, "CL": np.array(case["cannot_link"]) + 1}
    fit = evaluate_translation(
        "cecm(", x=FEATURES, c=3, g0=REFERENCE["init"], xi=case["xi"], d=case["delta"], **constraints
    )
    assert_allclose(fit.partition, case["partition"], atol=1e-5)


def test_gower_matches_daisy():
    mixed = REFERENCE["mixed"]
    table = pd.DataFrame(mixed["table"], columns=mixed["columns"], dtype=float)
    table = table.astype({"colour": "category", "shape": "category", "finish": "category", "rare": "boolean"})
    table["grade"] = pd.Categorical(table["grade"], [0.0, 1.0, 2.0, 3.0, 4.0], ordered=True)
    actual = squareform(evaluate_translation("daisy(", x=table), checks=False)
    assert_allclose(actual, mixed["gower"][0]["condensed"], atol=1e-9)


@for_each_dataset
@pytest.mark.parametrize("name", ["pcm", "pfcm"])
def test_possibilistic_algorithm_matches_ppclust(name, dataset):
    case, centers = dataset[name], dataset["init"]
    fit = evaluate_translation(f"{name}(", x=dataset["features"], k=len(centers), centers=centers, omega=case["gamma"])
    assert_allclose(fit.partition, case["partition"], atol=1e-5)


def test_gath_geva_matches_gg():
    is_inlier = np.array(REFERENCE["labels"]) >= 0
    initial_partition = np.array(REFERENCE["init_partition"])[is_inlier]
    fit = evaluate_translation("gg(", x=FEATURES[is_inlier], k=3, memberships=initial_partition)
    assert_allclose(fit.partition, REFERENCE["gath_geva"]["partition"], atol=1e-5)


@pytest.mark.filterwarnings("ignore::softclust.LeftOutWarning")
def test_spatial_fcm_matches_sfcmeans():
    (case,) = (case for case in REFERENCE["raster"]["fcm_s1"] if case["window"] == 3)
    image = xr.DataArray(np.array(REFERENCE["raster"]["image"], float), dims=("y", "x", "band"))
    fit = evaluate_translation("SFCMeans(", scene=image, k=3, m=case["m"], alpha=case["alpha"])
    assert_partitions_match(fit.partition.values[fit.labels.notnull()], case["partition"])


@pytest.mark.parametrize("case", REFERENCE["semi_supervised"])
def test_semi_supervised_fcm_matches_ssfcm(case):
    fit = evaluate_translation("SSFCM", x=FEATURES, k=3, labels=case["known"], a=case["alpha"])
    assert_allclose(fit.partition, case["partition"], atol=1e-5)


@for_each_dataset
def test_rkm_matches_rough_kmeans_lw(dataset):
    fit = evaluate_translation("RoughKMeans_LW(", x=dataset["features"], k=len(dataset["init"]), means=dataset["init"])
    assert_allclose(fit.partition.sel(bound="upper"), dataset["rkm"][0]["upper"])
