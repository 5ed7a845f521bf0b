"""EVCLUS. The behaviour that it shares with k-medoids is covered by the k-medoids tests."""

from itertools import combinations

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pairwise import FEATURES, REFERENCE, get_dissimilarity_matrix, make_separated_blobs
from scipy.spatial.distance import cdist

import softclust as sc
from softclust.algorithms.evclus import AllPairsStress, SampledPairsStress, sample_partners

FOCAL_SETS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]])
DISJOINTNESS_MATRIX = (FOCAL_SETS @ FOCAL_SETS.T == 0).astype(float)


def solve_masses_by_enumeration(z, targets, weights):
    """Solve the weighted least-squares problem on the simplex by enumerating every support set."""
    z, targets = z * np.sqrt(weights)[:, None], targets * np.sqrt(weights)
    candidates = []
    for size in range(1, z.shape[1] + 1):
        for first_index, *other_indices in combinations(range(z.shape[1]), size):
            x = np.zeros(z.shape[1])
            x[other_indices] = np.linalg.lstsq(z[:, other_indices] - z[:, [first_index]], targets - z[:, first_index])[
                0
            ]
            x[first_index] = 1 - x.sum()
            candidates += [x] if x.min() >= 0 else []
    return min(candidates, key=lambda x: np.sum((z @ x - targets) ** 2))


def compute_target_conflicts(matrix, d0):
    return 1 - 0.05 ** ((matrix / d0) ** 2)


@given(st.sampled_from([12, 35]), st.floats(0.2, 3), st.booleans(), st.integers(0, 99))
def test_coordinate_descent_sweep_matches_numpy_reference(n, d0, sampled, seed):
    rng = np.random.default_rng(seed)
    x, weights, masses = rng.normal(size=(n, 2)), rng.uniform(0.5, 2, n), rng.dirichlet(np.ones(5), n)
    stress_arguments = cdist(x, x), weights, DISJOINTNESS_MATRIX, d0
    partners = sample_partners(weights, n - 2, rng)
    assert (partners != np.arange(n)[:, None]).all()
    objective = SampledPairsStress(*stress_arguments, partners) if sampled else AllPairsStress(*stress_arguments)
    partner_weights = (
        np.array([np.bincount(row, minlength=n) for row in partners]) if sampled else weights * (1 - np.eye(n))
    )
    targets, updated_masses = compute_target_conflicts(stress_arguments[0], d0), objective.run_sweep(masses)
    assert sampled or objective.compute_stress(updated_masses) <= objective.compute_stress(masses)
    for i in range(n):  # The optimal masses need not be unique, but their conflicts are.
        z = masses @ DISJOINTNESS_MATRIX
        assert_allclose(
            partner_weights[i]
            * (z @ (updated_masses[i] - solve_masses_by_enumeration(z, targets[i], partner_weights[i]))),
            0,
            atol=1e-5,
        )
        masses[i] = updated_masses[i]
    pair_weights = weights[:, None] * partner_weights
    errors = (updated_masses @ DISJOINTNESS_MATRIX @ updated_masses.T - targets) ** 2
    assert objective.compute_stress(updated_masses) == pytest.approx(
        (pair_weights * errors).sum() / (pair_weights * targets**2).sum(), abs=1e-12
    )


@pytest.mark.parametrize("case", REFERENCE["evclus"], ids=["all", "partners"])
def test_evclus_matches_reference(case):
    matrix, partners = get_dissimilarity_matrix(case), np.array(case["partners"]) if "partners" in case else "all"
    initial_masses = xr.DataArray(case["init_mass"], {"subset": case["subset"]}, ("object", "subset"))
    keywords = {"d0": case["d0"], "partners": partners, "init": initial_masses}
    one_sweep_fit = sc.evclus(matrix, 3, metric="precomputed", tol=0, max_iter=1, **keywords)
    assert_allclose(one_sweep_fit.landmark_masses.T, case["after_one_sweep"], atol=1e-5)
    fit = sc.evclus(FEATURES, 3, tol=1e-9, **keywords)
    assert fit.subset.values.tolist() == case["subset"]
    assert_allclose(fit.partner_masses.T, case["partition"], atol=1e-5)
    if "partners" in case:  # `fit.partition` and `fit.objective` are computed from all pairs.
        objective = SampledPairsStress(matrix, np.ones(60), DISJOINTNESS_MATRIX, case["d0"], partners)
        assert objective.compute_stress(fit.partner_masses.values.T) == pytest.approx(case["stress"], abs=1e-7)
    else:
        assert_allclose(fit.partition, case["partition"], atol=1e-5)
        assert float(fit.objective) == pytest.approx(case["stress"], abs=1e-7)


def test_predict_solves_same_quadratic_program_as_fit(rng):
    weights = rng.integers(3, size=60)
    fit, new_points = sc.evclus(FEATURES, 3, metric="cityblock", weights=weights), FEATURES[:9] + 0.3
    z, targets = (
        fit.landmark_masses.values.T @ DISJOINTNESS_MATRIX,
        compute_target_conflicts(cdist(new_points, FEATURES, "cityblock"), float(fit.d0)),
    )
    assert_allclose(
        sc.predict(fit, new_points), [solve_masses_by_enumeration(z, row, weights) for row in targets], atol=1e-6
    )


def test_auto_d0_matches_mean_conflict_of_initial_partition():
    x, labels = make_separated_blobs(90, 3)
    fit, pairs = sc.evclus(x, 3), np.triu_indices(90, 1)
    assert compute_target_conflicts(cdist(x, x), float(fit.d0))[pairs].mean() == pytest.approx(
        (labels[:, None] != labels)[pairs].mean()
    )


def test_evclus_assigns_outlier_mass_to_empty_set():
    x, labels = make_separated_blobs(90, 3)
    fit = sc.evclus(np.vstack([x, [-20, -20, 20]]), 3)
    assert fit.labels[-1] == -1 and fit.partition[-1].sel(subset="{}") > 0.9
    assert sc.adjusted_rand(labels, fit.labels[:-1]) > 0.95


def test_sampled_partners_approximate_all_pairs():
    x, _ = make_separated_blobs(600, 4)
    sampled_fit, all_pairs_fit = sc.evclus(x, 4, partners=60), sc.evclus(x, 4)
    assert (int(sampled_fit.partners), int(all_pairs_fit.partners)) == (60, 599)
    assert (
        sampled_fit.objective < 1.1 * all_pairs_fit.objective
        and sc.adjusted_rand(sampled_fit.labels, all_pairs_fit.labels) > 0.98
    )


@pytest.mark.parametrize("subsets", ["auto", "all", "pairs", "singletons", [[0], [1], [2], [0, 2]]])
def test_evclus_subset_names_equal_those_of_ecm(subsets):
    x, labels = make_separated_blobs(60, 3)
    fit = sc.evclus(x, 3, subsets=subsets)
    assert fit.subset.values.tolist() == sc.ecm(x, 3, subsets=subsets).subset.values.tolist()
    assert sc.adjusted_rand(labels, fit.labels) > 0.9


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"d0": 0}, "d0=0"),
        ({"partners": 0}, "partners=0"),
        ({"partners": "some"}, "partners='some'"),
        ({"partners": np.full((60, 2), 60)}, "indices of other objects"),
        ({"partners": np.zeros((60, 2), int)}, "indices of other objects"),
        ({"k": 9, "subsets": "all"}, "at most 256 subsets"),
    ],
)
def test_evclus_rejects_invalid_parameters(keywords, message):
    with pytest.raises(ValueError, match=message):
        sc.evclus(FEATURES, **{"k": 3} | keywords)


def test_predict_accepts_reordered_partners_and_rejects_corrupted_fit():
    fit = sc.evclus(FEATURES, 3)
    assert_allclose(sc.predict(fit.isel(partner=slice(None, None, -1)), FEATURES), fit.partition, atol=1e-8)
    for edited_fit in (fit.drop_vars("partner_values"), fit.assign(partner_masses=-fit.partner_masses)):
        with pytest.raises(ValueError, match="cannot be used"):
            sc.predict(edited_fit, FEATURES)
