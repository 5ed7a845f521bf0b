"""`Unitless` state variables, and variables that two algorithms of a sweep declare with different dimensions."""

from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import softmax

import softclust as sc
from softclust.analysis.sweep_points import remove_padding


@dataclass
class FeatureWeighted(sc.Method):
    state_dims = {"centers": ("cluster", "feature"), "relevance": sc.Unitless(["feature"])}  # noqa: RUF012
    descends = False

    def initial_states(self, problem):
        return [{"relevance": np.full(problem.n_features, 1 / problem.n_features)}]

    def costs(self, block, state):
        return (block.values[:, None] - state["centers"]) ** 2 @ state["relevance"]

    def memberships(self, costs, block):
        return softmax(-10 * costs, axis=1)

    def sums(self, block, state):
        update_weights = self.memberships(self.costs(block, state), block) * block.weights[:, None]
        squared_deviations = np.einsum("ij,ijf->f", update_weights, (block.values[:, None] - state["centers"]) ** 2)
        return super().sums(block, state) | {"squares": squared_deviations}

    def update(self, sums, state):
        return super().update(sums, state) | {"relevance": softmax(-sums["squares"] / sums["squares"].mean())}


@dataclass
class WithScalars(sc.Method):
    gamma: float = 2.0
    priors: int = 1

    def memberships(self, costs, block):
        return softmax(-self.gamma * costs, axis=1)


def test_fit_reports_unitless_state_unscaled(iris, tmp_path):
    data = iris.features * [1, 10, 100, 1000]
    fit, expected = (FeatureWeighted().fit(values, 3, standardize=True, n_init=1) for values in (data, iris.features))
    assert fit.relevance.sum() == pytest.approx(1)
    assert_allclose(fit.relevance, expected.relevance)
    sc.save(fit, tmp_path / "fit.nc")
    assert_allclose(sc.predict(sc.load(tmp_path / "fit.nc").sortby("feature"), data), fit.partition, atol=1e-12)


def test_method_rejects_unitless_centers():
    with pytest.raises(TypeError, match="cannot be Unitless"):
        type("Invalid", (WithScalars,), {"state_dims": {"centers": sc.Unitless(["cluster", "feature"])}})


@pytest.mark.parametrize("gamma", [{}, {"gamma": [0.5, 1.0]}])
def test_sweep_stores_variables_of_same_name_and_different_dims(gamma, iris_values, tmp_path):
    algorithms = {"own": WithScalars, "pcm": sc.pcm, "gmm": sc.gmm}
    sc.save(sc.sweep(algorithms, iris_values, k=[2, 3], n_init=1, **gamma), tmp_path / "runs.nc")
    selected = {name: values[0] for name, values in gamma.items()}
    runs = sc.load(tmp_path / "runs.nc").sel(k=3, **selected)
    custom_fit, expected = runs.sel(algorithm="own"), WithScalars(**selected).fit(iris_values, 3, n_init=1)
    assert custom_fit["WithScalars__gamma"] == expected.gamma and remove_padding(custom_fit).priors == 1
    xr.testing.assert_allclose(
        sc.validity(iris_values, custom_fit),
        sc.validity(iris_values, expected).assign_coords(sc.validity(iris_values, custom_fit).coords),
    )
    assert_allclose(sc.predict(custom_fit, iris_values), expected.partition)
    for name in ("pcm", "gmm"):
        expected = algorithms[name](iris_values, 3, n_init=1, **(selected if name == "pcm" else {}))
        assert_allclose(sc.predict(runs.sel(algorithm=name), iris_values), expected.partition)
