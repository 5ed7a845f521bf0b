"""Custom `Method` subclasses written according to docs/extending.md, including common implementation errors."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import softmax

import softclust as sc

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "methods.json").read_text())


class Softmax(sc.Method):
    def memberships(self, costs, block):
        return softmax(-costs, axis=1)


class InPlace(Softmax):
    def memberships(self, costs, block):
        costs -= costs.min(axis=1, keepdims=True)
        return softmax(-costs, axis=1)

    def update(self, sums, state):
        state["centers"][:] = sums["moments"] / sums["totals"]
        return state


def test_method_may_mutate_arguments_in_place(iris_values):
    expected, in_place_fit = (
        method().fit(iris_values, 3, init=iris_values[[0, 1, 2]]) for method in (Softmax, InPlace)
    )
    names = ["algorithm", "algorithm_origin"]
    xr.testing.assert_allclose(in_place_fit.drop_vars(names), expected.drop_vars(names))


def test_fit_rejects_undeclared_state_variable(iris_values):
    class UndeclaredState(Softmax):
        def update(self, sums, state):
            return super().update(sums, state) | {"priors": sums["totals"]}

    with pytest.raises(ValueError, match="'priors'.*state_dims"):
        UndeclaredState().fit(iris_values, 3)


@dataclass
class NoiseClustering(sc.Method):
    """Noise clustering (Davé 1991): an additional cluster at distance δ from every object."""

    m: float = 2.0
    delta: float | str = "auto"
    kind = "possibilistic"

    def resolve(self, problem):
        return self.replace(delta=problem.spread) if self.delta == "auto" else self

    def memberships(self, costs, block):
        costs = np.column_stack([costs, np.full(len(costs), self.delta**2)])
        return softmax(-np.log(np.maximum(costs, 1e-300)) / (self.m - 1), axis=1)[:, :-1]

    def pulls(self, memberships, costs):
        return memberships**self.m

    def losses(self, memberships, costs):
        noise = np.maximum(1 - memberships.sum(axis=1), 0)
        return super().losses(memberships, costs) + self.delta**2 * noise**self.m


class GathGeva(Softmax):
    """Gath and Geva (1989), with m = 2."""

    descends = False
    state_dims = {  # noqa: RUF012
        "centers": ("cluster", "feature"),
        "covariances": ("cluster", "feature_row", "feature_column"),
        "priors": ("cluster",),
    }

    def initial_states(self, problem):
        k, p = problem.k, problem.n_features
        spherical_covariance = np.eye(p) * problem.spread**2 / (10 * p)
        if problem.init is not None:  # Initialize the covariances from the FCM memberships for these centres.
            ((_, block),) = problem.sample.blocks(k)
            inverse_costs = 1 / np.maximum(block.costs(problem.init), 1e-12 * problem.spread**2)
            update_weights = (inverse_costs / inverse_costs.sum(axis=1, keepdims=True)) ** 2
            init = {"centers": problem.init, "covariances": [spherical_covariance] * k}
            return [self.update(self.compute_scatter_sums(block, init, update_weights), init)]
        return [{"covariances": np.stack([spherical_covariance] * k), "priors": np.full(k, 1 / k)}]

    def costs(self, block, state):
        squared_distances = np.column_stack(list(map(block.mahalanobis, state["centers"], state["covariances"])))
        return (squared_distances + np.linalg.slogdet(state["covariances"])[1]) / 2 - np.log(state["priors"])

    def sums(self, block, state):
        costs = self.costs(block, state)
        update_weights = self.memberships(costs, block) ** 2
        return self.compute_scatter_sums(block, state, update_weights) | {
            "objective": block.weights @ (update_weights * costs).sum(axis=1)
        }

    def compute_scatter_sums(self, block, state, update_weights):
        cluster_sums = map(block.scatter, state["centers"], state["covariances"], update_weights.T)
        sizes, shifts, products = map(np.array, zip(*cluster_sums, strict=True))
        return {"sizes": sizes, "shifts": shifts, "products": products}

    def update(self, sums, state):
        sizes = sums["sizes"]
        center_shifts = sums["shifts"] / sizes[:, None]
        covariances = sums["products"] / sizes[:, None, None] - center_shifts[:, :, None] * center_shifts[:, None, :]
        return {"centers": state["centers"] + center_shifts, "covariances": covariances, "priors": sizes / sizes.sum()}


def test_noise_clustering_matches_fclust():
    sc.check_method(NoiseClustering)
    fit = NoiseClustering(m=1.5, delta=3.5).fit(REFERENCE["features"], 3, init=REFERENCE["init_partition"], tol=1e-10)
    assert_allclose(fit.partition, REFERENCE["noise"]["partition"], atol=1e-5)


@pytest.mark.parametrize("unit", [1, 1e-12, 1e12])
def test_gath_geva_matches_ppclust_in_any_unit(unit):
    is_inlier = np.array(REFERENCE["labels"]) >= 0
    x, init = np.array(REFERENCE["features"])[is_inlier] * unit, np.array(REFERENCE["init_partition"])[is_inlier]
    fit = GathGeva().fit(x, 3, init=sc.fcm(x, 3, m=2, init=init), tol=1e-9)
    assert fit.converged and fit.n_iter < 100
    assert_allclose(fit.covariances / unit**2, REFERENCE["gath_geva"]["covariances"], atol=1e-5)


class Manhattan(Softmax):
    descends = False

    def costs(self, block, state):
        return np.abs(block.values[:, None] - state["centers"]).sum(axis=2)


def test_missing_values_require_method_support(iris_values):
    class MissingAwareManhattan(Manhattan):
        handles_gaps = True

        def costs(self, block, state):
            is_observed = ~getattr(block, "gaps", np.zeros(block.values.shape, bool))
            return (np.abs(block.values[:, None] - state["centers"]) * is_observed[:, None]).sum(axis=2)

    complete = np.array(iris_values)
    incomplete, init = complete.copy(), complete[[0, 50, 100]]
    incomplete[::5, 2] = np.nan
    with pytest.raises(ValueError, match="the data has missing values.*missing='drop'"):
        Manhattan().fit(incomplete, 3)
    with pytest.raises(ValueError, match="the data has missing values"):
        sc.predict(Manhattan().fit(complete, 3, init=init), incomplete)
    for method in (MissingAwareManhattan(), GathGeva()):
        assert sc.adjusted_rand(*(method.fit(x, 3, init=init).labels for x in (complete, incomplete))) > 0.7
