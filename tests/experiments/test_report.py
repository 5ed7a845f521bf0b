"""The conclusions of the report are computed from the scores. The CLI tests run the experiments."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import softclust as sc
from softclust.experiments import claims, paper, report

NOISE = np.array([-0.01, 0.0, 0.01])


def create_index_ranges(**overrides):
    values = {"QF(κ4)": 0.7 + NOISE, "JI": 0.5 + NOISE, "FTD": 0.5 + NOISE, "HR": 0.2 + NOISE} | overrides
    return xr.Dataset({name: ("seed", value) for name, value in values.items()})


@pytest.mark.parametrize(
    ("competitor_ranges", "expected"),
    [
        ({}, "holds"),
        ({"JI": 0.8 + NOISE}, "**fails only against JI (hardened)**"),
        ({"JI": 0.9 + NOISE, "FTD": 0.8 + NOISE}, "**fails only against JI (hardened) and FTD (reconstructed)**"),
        ({"JI": 0.9 + NOISE, "HR": 0.8 + NOISE}, "**does not hold**, because of JI (hardened) and HR"),
        ({"HR": 0.69 - NOISE}, "**too close to call**; level with HR"),
    ],
)
def test_conclusion_names_indices_that_contradict_claim(competitor_ranges, expected):
    assert (
        report.format_claim_outcome(claims.evaluate_widest_range_claim(create_index_ranges(**competitor_ranges)))
        == expected
    )


def test_claim_about_hard_partitions_has_no_exemption_for_hardened_indices():
    claim = claims.evaluate_widest_range_claim(create_index_ranges(JI=0.8 + NOISE))._replace(is_soft=False)
    assert report.format_claim_outcome(claim) == "**does not hold**, because of JI"


def test_lead_over_fuzzy_indices_ignores_hardened_indices():
    actual = report.describe_range_ranking(
        "QF(κ4)", {"a": create_index_ranges(JI=0.9 + NOISE), "b": create_index_ranges(HR=0.9 + NOISE)}
    )
    assert actual == "QF(κ4) leads every other fuzzy index of the paper on a; it is behind HR on b."


def test_mean_margin_matches_student_t_interval(rng):
    values = rng.normal(size=7)
    mean = claims.MeanInterval.from_samples(xr.DataArray(values))
    assert mean.value + mean.half_width == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval().high)
    assert str(claims.MeanInterval.from_samples(xr.DataArray([0.5]))) == "0.500"


def test_padded_and_unpadded_transfer_similarity_differ_only_for_unmatched_clusters(rng):
    u, v = (sc.partition(rng.dirichlet([1] * 3, 20)) for _ in range(2))
    assert paper.unpadded_transfer_similarity(u, v) == pytest.approx(float(sc.transfer_similarity(u, v)))
    one_cluster, two_clusters = sc.partition([0, 0, 0, 0]), sc.partition([0, 0, 0, 1])
    assert (
        paper.unpadded_transfer_similarity(one_cluster, two_clusters) == 0.875
        and sc.transfer_similarity(one_cluster, two_clusters) == 0.75
    )
