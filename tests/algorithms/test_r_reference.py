"""Agreement with stored results of R packages; see reference/README.md."""

import numpy as np
import pytest
import xarray as xr

import softclust as sc

PARAMETER_NAMES = ["m", "weights", "threshold", "lower_weight", "gamma", "eta", "a", "b", "subsets", "alpha", "delta"]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def fit_reference_case(reference, name, case, **overrides):
    initial_centers = reference["fcm"][0]["centers"] if name == "gk" else reference["init"]
    parameters = {key: case[key] for key in PARAMETER_NAMES if key in case} | (
        {"exclusive": False} if name == "pcm" else {}
    )
    return getattr(sc, name)(
        reference["features"],
        len(initial_centers),
        init=initial_centers,
        tol=1e-10,
        max_iter=5000,
        **parameters | overrides,
    )


def create_credal_partition(case):
    return xr.DataArray(case["partition"], {"subset": case["subset"]}, ("object", "subset"))


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("name", [name for name in sc.ALGORITHMS if name not in ("gmm", "gath_geva")])
def test_algorithm_matches_r_reference(reference, name, accelerate):
    for case in reference[name] if isinstance(reference[name], list) else [reference[name]]:
        fit = fit_reference_case(reference, name, case, accelerate=accelerate)
        assert fit.converged
        for key in case.keys() & {"centers", "partition", "typicality", "labels", "objective"}:
            assert_close(fit[key], case[key])
        if "upper" in case:
            assert_close(fit.partition.sel(bound="upper"), case["upper"])
        if "subset" in case:
            assert fit.subset.values.tolist() == case["subset"]
            assert_close(sc.validity(reference["features"], fit).nonspecificity, case["nonspecificity"])


def test_auto_gamma_matches_r_reference_on_clean_data(reference):
    assert_close(
        fit_reference_case(reference, "pfcm", reference["pfcm"], gamma="auto").gamma, reference["pfcm"]["gamma"]
    )


def test_credal_conversions_match_r_reference(reference):
    for case in reference["ecm"]:
        for name in ("belief", "plausibility", "pignistic"):
            assert_close(getattr(sc, name)(create_credal_partition(case)), case[name])
        for rule in ("largest_mass", "interval_dominance"):
            assert_close(
                sc.to_rough(create_credal_partition(case), rule=rule).sel(bound="upper"), case[f"upper_by_{rule}"]
            )


def test_comparison_indices_match_r_reference(reference):
    labels, fuzzy_partitions = reference["labels"], [case["partition"] for case in reference["fcm"]]
    scores = sc.compare(labels, reference["kmeans"]["labels"], average="geometric").rename(nmi="nmi_geometric")
    for name in reference["labels_vs_kmeans"].keys() - {"source"}:
        assert_close(scores[name], reference["labels_vs_kmeans"][name])
    assert_close(
        sc.transfer_distance(labels, fuzzy_partitions[0]), reference["fuzzy_transfer_distance"]["labels_vs_fcm0"]
    )
    assert_close(
        sc.transfer_distance(fuzzy_partitions[0], fuzzy_partitions[1]),
        reference["fuzzy_transfer_distance"]["fcm0_vs_fcm1"],
    )
    for tnorm in ("minimum", "product"):
        for name, value in reference["campello_labels_vs_fcm0"][tnorm].items():
            assert_close(getattr(sc, name)(labels, fuzzy_partitions[0], variant="campello", tnorm=tnorm), value)
    for key, second_partition in {
        "ecm0_vs_ecm1": create_credal_partition(reference["ecm"][1]),
        "ecm0_vs_labels": labels,
    }.items():
        for variant, value in reference["credal_rand"][key].items():
            assert_close(
                sc.credal_rand(create_credal_partition(reference["ecm"][0]), second_partition, variant=variant), value
            )


def test_validity_indices_match_r_reference(reference):
    scores = sc.validity(reference["features"], fit_reference_case(reference, "fcm", reference["fcm"][0]))
    for name in reference["validity_fcm0"].keys() - {"source"}:
        assert_close(scores[name], reference["validity_fcm0"][name])
