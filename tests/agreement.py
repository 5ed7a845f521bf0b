"""Measure the differences from the R results in reference/. Run as a script to update docs/agreement.md."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pairwise import FEATURES, REFERENCE, get_dissimilarity_matrix
from scipy.spatial.distance import squareform

import softclust as sc

AGREEMENT_PAGE = Path(__file__).parent.parent / "docs" / "agreement.md"
STRICT_CONVERGENCE = {"tol": 1e-10, "max_iter": 5000}
PARAMETER_NAMES = ["m", "weights", "threshold", "lower_weight", "gamma", "eta", "a", "b", "subsets", "alpha", "delta"]
RESULT_VARIABLES = ["partition", "typicality", "labels", "centers", "covariances", "objective"]


class AgreementRow(NamedTuple):
    package: str
    r_function: str
    softclust_function: str
    compared_values: str


def compute_max_difference(actual, expected):
    """Return the maximum absolute difference, or NaN if an element is NaN in only one array."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    return np.max(np.where(np.isnan(actual) & np.isnan(expected), 0, np.abs(actual - expected)))


def get_case_parameters(case):
    return {name: case[name] for name in PARAMETER_NAMES if name in case} | STRICT_CONVERGENCE


def create_credal_partition(case, masses="partition"):
    return xr.DataArray(case[masses], {"subset": case["subset"]}, ("object", "subset"))


def compare_fit(package, r_function, softclust_function, fit, case):
    """Return a table row and the maximum difference over the RESULT_VARIABLES present in `case`."""
    names = [name for name in RESULT_VARIABLES if name in case]
    return AgreementRow(package, r_function, softclust_function, ", ".join(names)), np.max(
        [compute_max_difference(fit[name], case[name]) for name in names]
    )


def compare_algorithms(data):
    def fit_case(algorithm, case, init=data["init"], **options):
        return algorithm(data["features"], len(init), init=init, **get_case_parameters(case), **options)

    yield compare_fit("stats", "`kmeans`", "`kmeans`", fit_case(sc.kmeans, data["kmeans"]), data["kmeans"])
    yield compare_fit("ppclust", "`pcm`", "`pcm`", fit_case(sc.pcm, data["pcm"], exclusive=False), data["pcm"])
    yield compare_fit("ppclust", "`pfcm`", "`pfcm`", fit_case(sc.pfcm, data["pfcm"]), data["pfcm"])
    yield compare_fit("fclust", "`FKM.gk`", "`gk`", fit_case(sc.gk, data["gk"], data["fcm"][0]["centers"]), data["gk"])
    for case in data["fcm"]:
        yield compare_fit("e1071", "`cmeans`", "`fcm`", fit_case(sc.fcm, case), case)
    for case in data["rkm"]:
        fit = fit_case(sc.rkm, case)
        fit["partition"] = fit.partition.sel(bound="upper")
        yield compare_fit("SoftClustering", "`RoughKMeans_LW`", "`rkm`", fit, case | {"partition": case["upper"]})
    for case in data["ecm"]:
        fit = fit_case(sc.ecm, case)
        yield compare_fit("evclust", "`ecm`", "`ecm`", fit, case)
        actual = sc.validity(data["features"], fit).nonspecificity
        yield (
            AgreementRow("evclust", "`$N`", "`validity`", "nonspecificity"),
            compute_max_difference(actual, case["nonspecificity"]),
        )
        for r_function, name in {"$bel": "belief", "$pl": "plausibility", "$betp.n": "pignistic"}.items():
            actual = getattr(sc, name)(create_credal_partition(case))
            yield (
                AgreementRow("evclust", f"`{r_function}`", f"`{name}`", "all values"),
                compute_max_difference(actual, case[name]),
            )
    actual, expected = sc.validity(data["features"], fit_case(sc.fcm, data["fcm"][0])), data["validity_fcm0"]
    for name in expected.keys() - {"source"}:
        row = AgreementRow("fclust", "`PC`, `MPC`, `PE`, `XB`, `SIL.F`", "`validity`", "each index")
        yield row, compute_max_difference(actual[name], expected[name])


def compare_indices(data):
    labels, fuzzy = data["labels"], [case["partition"] for case in data["fcm"]]
    scores = sc.compare(labels, data["kmeans"]["labels"], average="geometric").rename(nmi="nmi_geometric")
    for name in data["labels_vs_kmeans"].keys() - {"source"}:
        row = AgreementRow("clue", "`cl_agreement`, `cl_dissimilarity`", "`compare`", "six indices of labels")
        yield row, compute_max_difference(scores[name], data["labels_vs_kmeans"][name])
    for name, pair in {"labels_vs_fcm0": (labels, fuzzy[0]), "fcm0_vs_fcm1": fuzzy[:2]}.items():
        row = AgreementRow(
            "clue", "`cl_dissimilarity`, Manhattan, halved", "`transfer_distance`", "of fuzzy partitions"
        )
        yield row, compute_max_difference(sc.transfer_distance(*pair), data["fuzzy_transfer_distance"][name])
    for tnorm in ("minimum", "product"):
        for name, expected in data["campello_labels_vs_fcm0"][tnorm].items():
            row = AgreementRow(
                "fclust", "`RI.F`, `ARI.F`, `JACCARD.F`", "`rand`, `adjusted_rand`, `jaccard`", "Campello's"
            )
            yield (
                row,
                compute_max_difference(getattr(sc, name)(labels, fuzzy[0], variant="campello", tnorm=tnorm), expected),
            )
    for name, other_partition in {
        "ecm0_vs_ecm1": create_credal_partition(data["ecm"][1]),
        "ecm0_vs_labels": labels,
    }.items():
        for variant, expected in data["credal_rand"][name].items():
            actual = sc.credal_rand(create_credal_partition(data["ecm"][0]), other_partition, variant=variant)
            yield (
                AgreementRow("evclust", "`credal_RI`", "`credal_rand`", "each variant"),
                compute_max_difference(actual, expected),
            )


def compare_relational_algorithms():
    def fit_case(algorithm, case, init):
        return algorithm(
            get_dissimilarity_matrix(case), 3, metric="precomputed", init=init, **get_case_parameters(case)
        )

    for package, r_function in {"cluster": "fanny", "fclust": "NEFRC"}.items():
        for case in REFERENCE[r_function.lower()]:
            is_mixed = case["dissimilarity"] == "gower"
            init = np.eye(3)[REFERENCE["mixed"]["labels"]] if is_mixed else np.array(REFERENCE["init_partition"])
            yield compare_fit(package, f"`{r_function}`", "`fcm` on a matrix", fit_case(sc.fcm, case, init), case)
    for case in REFERENCE["recm"]:
        yield compare_fit(
            "evclust",
            "`recm`",
            "`ecm` on a matrix",
            fit_case(sc.ecm, case, create_credal_partition(case, "init_mass")),
            case,
        )
    for case in REFERENCE["evclus"]:
        partners = np.array(case["partners"]) if "partners" in case else "all"
        fit = sc.evclus(
            FEATURES,
            3,
            d0=case["d0"],
            partners=partners,
            init=create_credal_partition(case, "init_mass"),
            **STRICT_CONVERGENCE,
        )
        yield (
            AgreementRow("evclust", "`kevclus`", "`evclus`", "masses"),
            compute_max_difference(fit.partner_masses.T, case["partition"]),
        )
    for case in REFERENCE["medoids"]:
        package, r_function = case["source"].replace(",", "").split()[:2]
        fit = sc.medoids(
            get_dissimilarity_matrix(case), 3, m=case["m"], metric="precomputed", init=np.array(case["partition"])
        )
        excess = max(float(fit.objective) - case["objective"], 0)
        yield AgreementRow(package, f"`{r_function}`", "`medoids`", "objective, if higher"), excess


def compare_gower_matrices():
    mixed = REFERENCE["mixed"]
    table = pd.DataFrame(mixed["table"], columns=mixed["columns"], dtype=float)
    table["grade"] = pd.Categorical(table["grade"], [0.0, 1.0, 2.0, 3.0, 4.0], ordered=True)
    column_types = {"categorical": ["colour", "shape", "finish"], "asymmetric": "rare"}
    for case in mixed["gower"]:
        actual = squareform(
            sc.dissimilarity(table, "gower", feature_weights=case["weights"], **column_types), checks=False
        )
        yield (
            AgreementRow("cluster", "`daisy`", "`dissimilarity`", "Gower's matrix"),
            compute_max_difference(actual, case["condensed"]),
        )


def compare_fcm_variants():
    init, case = np.array(REFERENCE["init_partition"]), REFERENCE["noise"]
    fit = sc.ecm(FEATURES, 3, subsets="singletons", init=init, **get_case_parameters(case))
    yield compare_fit("fclust", "`FKM.noise`", "`ecm` with singletons", fit.drop_sel(subset="{}"), case)
    case, inliers = REFERENCE["gath_geva"], np.array(REFERENCE["labels"]) >= 0
    fit = sc.gath_geva(FEATURES[inliers], 3, init=init[inliers], **get_case_parameters(case))
    yield compare_fit("ppclust", "`gg`", "`gath_geva`", fit, case)


def compare_semi_supervised_fits():
    for case in REFERENCE["semi_supervised"]:
        label_constraints = {"known": case["known"], "known_weight": case["alpha"]}
        fit = sc.fcm(
            FEATURES,
            3,
            m=case["m"],
            init=np.array(REFERENCE["init_partition"]),
            **label_constraints,
            **STRICT_CONVERGENCE,
        )
        yield compare_fit("ssfclust", "`SSFCM`", "`fcm` with `known=`", fit, case)
    for case in REFERENCE["cecm"]:
        pair_constraints = {
            "must_link": case["must_link"],
            "cannot_link": case["cannot_link"],
            "link_weight": case["xi"],
        }
        fit = sc.ecm(FEATURES, 3, init=REFERENCE["init"], **pair_constraints, **get_case_parameters(case))
        yield compare_fit("evclust", "`cecm`, repaired", "`ecm` with pairs", fit, case)


def compare_spatial_fits():
    image, init = np.array(REFERENCE["raster"]["image"], float), REFERENCE["raster"]["init"]
    for case in REFERENCE["raster"]["fcm_s1"]:
        spatial_options = {"spatial": case["alpha"], "window": case["window"]}
        fit = sc.fcm(image, 3, m=case["m"], init=init, feature_dim=-1, **spatial_options, **STRICT_CONVERGENCE)
        actual = {"partition": fit.partition.values[fit.labels.notnull()], "centers": fit.centers}
        yield compare_fit("geocmeans", "`SFCMeans`", "`fcm` with `spatial=`", actual, case)


def measure_differences():
    """Return the differences of all cases by table row, sorted by R package."""
    datasets = [
        json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text()) for name in ("iris", "blobs")
    ]
    differences_by_row = defaultdict(list)
    for cases in [
        *map(compare_algorithms, datasets),
        *map(compare_indices, datasets),
        compare_relational_algorithms(),
        compare_gower_matrices(),
        compare_fcm_variants(),
        compare_semi_supervised_fits(),
        compare_spatial_fits(),
    ]:
        for row, value in cases:
            differences_by_row[row].append(value)
    return dict(sorted(differences_by_row.items(), key=lambda item: item[0].package.lower()))


def format_row_prefix(row, differences):
    return f"| {' | '.join(row)} | {len(differences)} | "


def write_page():
    lines = [
        f"{format_row_prefix(row, differences)}{f'{max(differences):.0e}' if max(differences) else 0} |\n"
        for row, differences in measure_differences().items()
    ]
    text = re.sub(r"(?<=---\|\n)(\|.*\n)*", "".join(lines), AGREEMENT_PAGE.read_text("utf-8"), count=1)
    AGREEMENT_PAGE.write_text(text, "utf-8")


if __name__ == "__main__":
    write_page()
