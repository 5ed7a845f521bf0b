"""Must-link and cannot-link constraints: constrained ECM, and fuzzy c-means as its singleton-only special case."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from pairwise import REFERENCE
from scipy.spatial.distance import cdist

import softclust as sc
from softclust.fitting.constraints import problem
from softclust.fitting.constraints.pairwise_penalty import FocalSetIndicators, PairwisePenalty

FIXED_PARAMETERS = {"fcm": {"m": 1.8}, "ecm": {"m": 2, "alpha": 1.5, "delta": 3}}
PAIRS = {"must_link": [(52, 60), (60, 77), (101, 119), (0, 98)], "cannot_link": [(70, 138), (106, 89), (52, 147)]}


@pytest.fixture(params=list(FIXED_PARAMETERS))
def algorithm_name(request):
    return request.param


def sample_constraints(true_labels, count, rng):
    pairs = np.array([rng.choice(len(true_labels), 2, replace=False) for _ in range(count)])
    is_same_class = true_labels[pairs[:, 0]] == true_labels[pairs[:, 1]]
    return {"must_link": pairs[is_same_class], "cannot_link": pairs[~is_same_class]}


@pytest.mark.parametrize("case", REFERENCE["cecm"])
def test_ecm_matches_evclust(case):
    x, xi = np.array(REFERENCE["features"]), case["xi"]
    parameters = {key: case[key] for key in ("m", "alpha", "delta", "subsets", "must_link", "cannot_link")}
    fit = sc.ecm(x, 3, link_weight=xi, init=REFERENCE["init"], tol=1e-10, **parameters)
    masses = fit.partition.values
    np.testing.assert_allclose(masses, case["partition"], atol=1e-7)
    np.testing.assert_allclose(fit.centers, case["centers"], atol=1e-7)

    members = np.array([[str(cluster) in subset for cluster in range(3)] for subset in case["subset"]])
    sizes = members.sum(axis=1)
    costs = sizes[1:] * cdist(x, members[1:] @ fit.centers.values / sizes[1:, None], "sqeuclidean")
    unconstrained_objective = (masses[:, 1:] ** 2 * costs).sum() + (25 * masses[:, 0] ** 2).sum()
    must_link_agreement = np.mean([masses[i] * masses[j] @ (sizes == 1) for i, j in case["must_link"]])
    cannot_link_plausibility = np.mean([masses[i] @ (members @ members.T) @ masses[j] for i, j in case["cannot_link"]])
    assert fit.objective == pytest.approx(
        unconstrained_objective + masses.size * xi / (1 - xi) * (1 - must_link_agreement + cannot_link_plausibility)
    )


@given(seed=st.integers(0, 10**6), m=st.sampled_from([1.05, 1.5, 2.0, 3.0]), strength=st.sampled_from([0.01, 1, 1e6]))
def test_coordinate_descent_converges_to_local_minimum(seed, m, strength):
    rng = np.random.default_rng(seed)
    members = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    columns = FocalSetIndicators(
        np.array([0.0, 1, 1, 0]), np.array([1.0, 0, 0, 0]), (members @ members.T > 0).astype(float)
    )
    fixed_masses = np.zeros((5, 4))
    fixed_masses[4, 1] = 0.6
    edges, signs = np.array([[0, 1], [1, 2], [2, 3], [3, 4], [4, 0]]), rng.choice([-1.0, 1.0], 5)
    penalty = PairwisePenalty(
        edges,
        strength * signs,
        columns,
        component_ids=np.zeros(5, int),
        fixed_masses=fixed_masses,
        empty_set_penalty=strength,
    )
    costs, weights = rng.exponential(size=(5, 4)) * (rng.random((5, 4)) > 0.1), rng.uniform(0.5, 2, 5)

    def compute_objective(masses):
        return (weights * penalty.free_fractions) @ (masses**m * costs).sum(axis=1) + penalty.compute_penalties(
            masses
        ).sum()

    masses = rng.dirichlet(np.ones(4), 5)
    initial_penalty = penalty.compute_penalties(masses).sum()
    penalty_change = penalty.optimize_masses(masses, costs, weights, m, tol=1e-12)
    assert initial_penalty + penalty_change == pytest.approx(
        penalty.compute_penalties(masses).sum(), abs=1e-9 * strength
    )
    assert masses.min() >= 0
    np.testing.assert_allclose(masses.sum(axis=1), 1)
    for row, column in np.ndindex(5, 4):
        perturbed = masses.copy()
        perturbed[row] += 1e-3 * (np.eye(4)[column] - perturbed[row])
        assert compute_objective(perturbed) >= compute_objective(masses) - 1e-9 * max(strength, 1)


def create_corner_clusters(width, height, n, rng):
    corner_labels = np.arange(n) % 4
    return np.array([[0, 0], [width, 0], [0, height], [width, height]])[corner_labels] + rng.normal(
        0, 0.7, (n, 2)
    ), corner_labels


@pytest.mark.parametrize(
    ("width", "height", "n", "keywords"),
    [(7, 5, 400, {}), (10, 5, 2000, {"feature_weights": [1, 1]}), (10, 5, 2000, {"m": 2}), (20, 4, 400, {})],
)
def test_pairwise_constraints_select_non_default_split(algorithm_name, width, height, n, keywords, rng):
    x, corner_labels = create_corner_clusters(width, height, n, rng)
    assert sc.adjusted_rand(getattr(sc, algorithm_name)(x, 2).labels, corner_labels % 2) > 0.95
    fit = getattr(sc, algorithm_name)(x, 2, **sample_constraints(corner_labels // 2, 100, rng), **keywords)
    assert sc.adjusted_rand(fit.labels, corner_labels // 2) > 0.95
    assert not fit.broken.any()
    assert (fit.feature_scale[0] == 1) == ("feature_weights" in keywords)
    is_unconstrained = ~fit.linked.values
    np.testing.assert_allclose(sc.predict(fit, x)[is_unconstrained], fit.partition[is_unconstrained], atol=1e-9)


@pytest.mark.parametrize("names", [("low", "up"), ("up", "low")])
def test_known_labels_name_clusters_selected_by_pairwise_constraints(names, rng):
    x, corner_labels = create_corner_clusters(20, 4, 400, rng)
    fit = sc.fcm(x, 2, known={0: names[0], 3: names[1]}, **sample_constraints(corner_labels // 2, 100, rng))
    assert fit.cluster.values.tolist() == ["low", "up"]
    assert np.mean(fit.labels.values == np.array(names)[corner_labels // 2]) > 0.98


def test_default_link_weight_is_scale_invariant(algorithm_name, iris_values):
    downscaled_fit, fit, upscaled_fit = (
        getattr(sc, algorithm_name)(iris_values * unit, 3, **PAIRS) for unit in (1e-9, 1, 1e9)
    )
    for equivalent_fit in (downscaled_fit, upscaled_fit):
        np.testing.assert_allclose(equivalent_fit.partition, fit.partition, atol=1e-4)
    assert not fit.broken.any()
    explicit_weight_fit = getattr(sc, algorithm_name)(iris_values, 3, link_weight=fit.link_weight, **PAIRS)
    np.testing.assert_allclose(explicit_weight_fit.partition, fit.partition, atol=1e-4)


def test_zero_link_weight_equals_unconstrained_fit_and_reports_violations(algorithm_name, iris_values):
    fit, unconstrained_fit = (
        getattr(sc, algorithm_name)(iris_values, 3, link_weight=0, **PAIRS),
        getattr(sc, algorithm_name)(iris_values, 3),
    )
    np.testing.assert_array_equal(fit.partition, unconstrained_fit.partition)
    labels, violations = unconstrained_fit.labels.values, fit.broken[fit.broken]
    expected = [("must", i, j) for i, j in PAIRS["must_link"] if labels[i] != labels[j]]
    expected += [("cannot", i, j) for i, j in PAIRS["cannot_link"] if labels[i] == labels[j]]
    assert (
        list(zip(violations.link_kind.values, violations.link_first.values, violations.link_second.values, strict=True))
        == expected
    )
    assert ("must", 0, 98) in expected


def test_must_link_chain_is_satisfied_and_cannot_link_reassigns_ambiguous_object(algorithm_name, iris_values):
    chain = [(0, 1), (1, 2), (2, 60), (60, 61), (61, 62), (62, 63)]
    assert not getattr(sc, algorithm_name)(iris_values, 3, must_link=chain).broken.any()
    unconstrained_labels = getattr(sc, algorithm_name)(iris_values, 3).labels
    fit = getattr(sc, algorithm_name)(iris_values, 3, cannot_link=[(99, 133), (83, 96)], init=unconstrained_labels)
    assert (fit.labels == unconstrained_labels)[[99, 133, 83, 96]].values.tolist() == [True, False, False, True]


def test_fcm_reports_violation_of_infeasible_constraints(iris_values):
    assert sc.fcm(iris_values, 2, cannot_link=[(0, 60), (60, 120), (120, 0)]).broken.sum() == 1


@pytest.mark.parametrize("has_missing", [False, True])
def test_constrained_kernel_matches_numpy_implementation(algorithm_name, has_missing, iris_values, rng, monkeypatch):
    x = np.where(has_missing & (rng.random(iris_values.shape) < 0.1), np.nan, iris_values)
    options = {
        "weights": rng.uniform(0.5, 2, 150),
        "init": iris_values[[0, 60, 120]],
        "known": {60: 1, 3: 0},
        "known_weight": 2,
    }
    options |= {
        "accelerate": False,
        "link_weight": 0.05,
        "history": True,
        "tol": 1e-8,
        **FIXED_PARAMETERS[algorithm_name],
        **PAIRS,
    }
    fit = getattr(sc, algorithm_name)(x, 3, **options)
    assert (np.diff(fit.history) < 1e-9).all()
    assert fit.history[-1] == pytest.approx(float(fit.objective))
    monkeypatch.setattr(problem, "create_constrained_pass", lambda *_: None)
    np.testing.assert_allclose(getattr(sc, algorithm_name)(x, 3, **options).partition, fit.partition, atol=1e-6)


def test_constrained_fit_is_equal_for_precomputed_and_dask_input(algorithm_name, iris_values, iris):
    def fit_constrained(data, **options):
        return getattr(sc, algorithm_name)(
            data, 3, init=iris.labels.values, link_weight=0.2, **FIXED_PARAMETERS[algorithm_name], **PAIRS, **options
        )

    fit = fit_constrained(iris_values)
    for equivalent_fit in (
        fit_constrained(cdist(iris_values, iris_values, "sqeuclidean"), metric="precomputed"),
        fit_constrained(da.from_array(iris_values, (77, 4))),
    ):
        np.testing.assert_allclose(equivalent_fit.partition, fit.partition, atol=1e-4)
        assert equivalent_fit.objective == pytest.approx(float(fit.objective))


def test_quick_fit_weights_constrained_objects_like_full_fit(rng):
    true_labels = np.arange(40_000) % 2
    x = true_labels[:, None] * 3.0 + rng.normal(size=(40_000, 1))
    options = {
        "known": np.where((x[:, 0] > 3.5) & (true_labels == 1), 1, np.nan),
        "m": 2,
        **sample_constraints(true_labels, 3000, rng),
    }
    quick_fit, full_fit = (sc.fcm(x, 2, effort=effort, **options) for effort in ("quick", "full"))
    np.testing.assert_allclose(quick_fit.centers, full_fit.centers, atol=0.03)
    assert not quick_fit.broken.any()


def test_disjoint_must_link_pairs_join_cluster_of_minimum_joint_cost(rng):
    x = rng.normal(size=(1400, 2))
    pairs = rng.permutation(1400).reshape(-1, 2)
    fit = sc.fcm(x, 2, m=2, must_link=pairs)
    joint_costs = cdist(x, fit.centers, "sqeuclidean")[pairs].sum(axis=1)
    assert not fit.broken.any()
    assert (fit.labels.values[pairs[:, 0]] == joint_costs.argmin(axis=1)).mean() > 0.98


def test_known_label_propagates_along_must_links(iris_values):
    fit = sc.fcm(iris_values, 3, known={0: "a", 60: "b", 120: "c"}, must_link=[(120, 1), (1, 2)], cannot_link=[(0, 3)])
    assert fit.labels.values[:3].tolist() == ["a", "c", "c"]
    assert fit.labels[3] != "a"


def test_pairs_identify_objects_by_coordinate(iris_values):
    expected = sc.fcm(iris_values, 3, must_link=[(0, 60)], init=iris_values[[0, 60, 120]]).partition.values
    image = xr.DataArray(iris_values.reshape(10, 15, 4), {"y": np.arange(10) / 2}, ("y", "x", "band"))
    for data, pairs in (
        (pd.DataFrame(iris_values, np.arange(150)[::-1]), [(149, 89), (89, 149), (5, 5)]),
        (pd.DataFrame(iris_values).rename("f{}".format), pd.DataFrame({"one": ["f0"], "other": ["f60"]})),
        (pd.DataFrame(iris_values, pd.date_range("2020", periods=150)), [("2020-01-01", "2020-03-01")]),
        (pd.DataFrame(iris_values, pd.MultiIndex.from_product([list("abc"), range(50)])), [(("a", 0), ("b", 10))]),
        (image, [((0.0, 0), (2.0, 0))]),
    ):
        fit = sc.fcm(data, 3, must_link=pairs, init=iris_values[[0, 60, 120]])
        np.testing.assert_allclose(fit.partition.values.reshape(150, 3), expected)
        assert fit.sizes["link"] == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"must_link": [(1, 2)], "cannot_link": [(2, 1)]}, r"cannot_link has \(2, 1\), but must_link joins 2 – 1"),
        ({"must_link": [(1, 2), (9, 2), (9, 4)], "cannot_link": [(1, 4)]}, "joins 1 – 2 – 9 – 4"),
        ({"cannot_link": [(3, 3)]}, r"with itself: \(3, 3\)"),
        ({"must_link": [(1, 150), (-1, 2)]}, "does not have: 150, -1; objects are indexed by position, from 0 to 149"),
        ({"must_link": [(1, "a")]}, "does not have: 'a'"),
        ({"must_link": (1, 2)}, "list of pairs"),
        ({"must_link": np.eye(150)}, r"2 columns of objects, got the shape \(150, 150\)"),
        ({"cannot_link": [(1, 2, 3)]}, "list of pairs"),
        (
            {"must_link": [(1, 2), (2, 3)], "known": {1: "a", 3: "b"}},
            "joins 1 – 2 – 3, but known labels them 'a' and 'b'",
        ),
        (
            {"must_link": [(1, 2)], "cannot_link": [(2, 3)], "known": {1: "a", 3: "a"}},
            r"\(2, 3\).* share the class 'a'",
        ),
        ({"must_link": [(1, 2)], "link_weight": 1}, "link_weight must be in .0, 1., got link_weight=1"),
    ],
)
def test_ecm_rejects_invalid_pairs(iris_values, keywords, message):
    with pytest.raises(ValueError, match=message):
        sc.ecm(iris_values, 3, **keywords)


def test_sweep_treats_pairs_as_data_not_as_parameter_grid(iris_values, tmp_path):
    options = {"k": 3, "link_weight": [0, 0.3], "checkpoint": tmp_path / "c", **PAIRS}
    runs = sc.sweep(sc.ecm, iris_values, **options)
    assert runs.broken.dims == ("link_weight", "link")
    np.testing.assert_array_equal(runs.partition[1], sc.ecm(iris_values, 3, link_weight=0.3, **PAIRS).partition)
    xr.testing.assert_identical(sc.sweep(sc.ecm, iris_values, **options), runs)
    with pytest.raises(ValueError, match="other data or parameters"):
        sc.sweep(sc.ecm, iris_values, **options | {"must_link": PAIRS["must_link"][1:]})
    assert sc.sweep(sc.fcm, iris_values, k=[2, 3], must_link=zip([1], [2], strict=True)).broken.notnull().all()
    assert sc.stability(sc.fcm, iris_values, k=3, resamples=3, **PAIRS).agreement > 0.8
