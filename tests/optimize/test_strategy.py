"""Selection of the optimiser's strategy, and overrides of `Method.solve`."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import softclust as sc
from softclust.algorithms.fcm import FuzzyCMeans
from softclust.backends.dense import DenseBackend
from softclust.backends.scaling import FeatureScaling
from softclust.optimize.iteration import RunResult
from softclust.optimize.kmeans import KMeansRule
from softclust.optimize.problem import StoppingCriteria
from softclust.optimize.strategy import select_strategy

SMALL_SHAPE, LARGE_SHAPE = (100, 4), (20_000, 32)


@pytest.mark.parametrize(
    ("method", "shape", "k", "options", "expected"),
    [
        (KMeansRule(), SMALL_SHAPE, 3, {}, ("coreset", "standard")),
        (KMeansRule(), SMALL_SHAPE, 3, {"init": np.eye(3, 4)}, ("init", "standard")),
        (KMeansRule(), SMALL_SHAPE, 3, {"n_init": 2}, ("restarts", "standard")),
        (KMeansRule(), LARGE_SHAPE, 100, {"n_init": 2}, ("coreset", "standard")),
        (KMeansRule(), LARGE_SHAPE, 20, {}, ("coreset", "momentum")),
        (KMeansRule(), LARGE_SHAPE, 100, {}, ("split_merge", "momentum")),
        (FuzzyCMeans(m=2), LARGE_SHAPE, 100, {}, ("coreset", "standard")),
        (FuzzyCMeans(m=1.1), LARGE_SHAPE, 100, {"warm_start_centers": np.eye(100, 32)}, ("warm_start", "sparse_em")),
    ],
)
def test_select_strategy_depends_on_method_size_and_start(method, shape, k, options, expected, rng):
    backend = DenseBackend(rng.normal(size=shape), None, FeatureScaling(np.zeros(shape[1]), np.ones(shape[1])))
    problem = sc.Problem(backend=backend, k=k, stopping=StoppingCriteria(1e-4, 100, accelerate=True), **options)
    strategy = select_strategy(problem, method)
    assert (strategy.search_name, strategy.final_run_name) == expected


@pytest.mark.parametrize(
    ("algorithm", "options", "expected_search"),
    [
        (sc.kmeans, {}, "coreset"),
        (sc.kmeans, {"known": {0: "a", 50: "b", 100: "c"}}, "init"),
        (sc.fcm, {"must_link": [(0, 1)], "cannot_link": [(0, 100)]}, "relaxation"),
    ],
)
def test_select_strategy_logs_choice_at_debug_level(algorithm, options, expected_search, caplog):
    with caplog.at_level(logging.DEBUG, logger="softclust.optimize.strategy"):
        algorithm(sc.datasets.iris().features.values, 3, **options)
    expected = (
        f"{algorithm.__name__} with k=3 on 150 objects and 4 features: search={expected_search}, final_run=standard"
    )
    assert ("softclust.optimize.strategy", logging.DEBUG, expected) in caplog.record_tuples


class NearestCenter(sc.Method):
    kind = "hard"

    def memberships(self, costs, block):
        return np.eye(costs.shape[1])[costs.argmin(axis=1)]


def test_solve_override_can_delegate_modified_problem():
    class FromFirstObjects(NearestCenter):
        def solve(self, problem):
            return super().solve(replace(problem, init=problem.sample.coordinates[: problem.k]))

    x = sc.datasets.iris().features.values
    assert_allclose(FromFirstObjects().fit(x, 3).centers, sc.kmeans(x, 3, init=x[:3]).centers)


def test_solve_override_can_return_run_without_passes():
    class FirstObjects(NearestCenter):
        def solve(self, problem):
            state = {"centers": problem.sample.coordinates[: problem.k]}
            return RunResult(self, state, objective=0.0, pass_count=0, converged=True)

    x = sc.datasets.iris().features.values
    fit = FirstObjects().fit(x, 3)
    assert_allclose(fit.centers, x[:3])
    assert fit.objective == pytest.approx(((x[:, None] - x[:3]) ** 2).sum(axis=2).min(axis=1).sum())
