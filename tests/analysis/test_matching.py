"""`match` for two fits of the same objects or of different objects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import softclust as sc

CENTERS = np.array([[0, 0, 0], [4, 0, 1], [0, 4, 2], [4, 4, 3]])


def create_table(seed, sizes=(60, 60, 60, 60), shuffle=True):
    rng = np.random.default_rng(seed)
    values = CENTERS.repeat(sizes, axis=0) + rng.normal(0, 0.8, (sum(sizes), 3))
    return pd.DataFrame((rng.permutation(values) if shuffle else values) * [1, 100, 1], columns=list("abc"))


def compute_agreement(matched_fit, reference_fit, data):
    return (
        sc.to_frame(matched_fit)["label"].to_numpy() == sc.to_frame(sc.predict(reference_fit, data))["label"].to_numpy()
    ).mean()


@pytest.mark.parametrize("name", ["kmeans", "fcm", "ecm", "gmm", "medoids"])
@pytest.mark.parametrize(
    "create_new",
    [
        lambda: create_table(2),
        lambda: create_table(2, (40, 50, 60, 30))[["c", "a", "b"]],
        lambda: create_table(2).rename(index="new{}".format),
        lambda: create_table(1).sort_values("c", ignore_index=True),
    ],
)
def test_match_pairs_fits_of_different_objects_by_centers(create_new, name):
    algorithm, new_data = getattr(sc, name), create_new()
    reference_fit = sc.rename(algorithm(create_table(1), 4), list("wxyz"))
    assert compute_agreement(sc.match(algorithm(new_data, 4, seed=1), reference_fit), reference_fit, new_data) > 0.9


def test_match_pairs_sorted_tables_with_different_cluster_sizes_by_centers():
    reference_fit = sc.fcm(create_table(1, (120, 40, 40, 40), shuffle=False), 4)
    new_data = create_table(2, (40, 40, 40, 120), shuffle=False)
    assert compute_agreement(sc.match(sc.fcm(new_data, 4), reference_fit), reference_fit, new_data) > 0.9


def test_match_pairs_each_point_of_sweep_on_different_array_by_centers():
    reference_data, new_data = (create_table(seed).to_numpy() / [1, 100, 1] for seed in (1, 2))
    reference_fit = sc.rename(sc.fcm(reference_data, 4), list("wxyz"))
    matched_fit = sc.match(sc.sweep(sc.fcm, new_data, k=[3, 4, 5]), reference_fit)
    assert compute_agreement(matched_fit.sel(k=4), reference_fit, new_data) > 0.9
    assert set(matched_fit.labels.sel(k=5).values) == {*"wxyz", "extra 1"}


@pytest.mark.parametrize("transform", [np.negative, lambda values: values * 50 + 7, lambda values: values[:, :2]])
def test_match_pairs_fits_of_transformed_objects_by_overlap(transform):
    values = create_table(1).to_numpy() / [1, 100, 1] - CENTERS.mean(axis=0)
    reference_fit, new_fit = sc.fcm(values, 4), sc.fcm(transform(values), 4, seed=1)
    assert_array_equal(sc.match(new_fit, reference_fit).labels, sc.match(new_fit, reference_fit.partition).labels)


@pytest.mark.parametrize(("name", "keywords"), [("spectral", {}), ("kmeans", {"metric": "gower"})])
def test_match_requires_data_for_fits_without_comparable_centers(name, keywords):
    new_data = create_table(2)
    reference_fit, new_fit = (getattr(sc, name)(data, 4, **keywords) for data in (create_table(1), new_data))
    with pytest.raises(ValueError, match="different objects.*pass data="):
        sc.match(new_fit, reference_fit)
    assert compute_agreement(sc.match(new_fit, reference_fit, data=new_data), reference_fit, new_data) > 0.9
    assert_array_equal(sc.match(sc.rename(reference_fit, [3, 2, 1, 0]), reference_fit).labels, reference_fit.labels)


def test_match_rejects_data_for_partition():
    fit = sc.fcm(create_table(1), 4)
    with pytest.raises(ValueError, match="both fits"):
        sc.match(fit.partition, fit, data=create_table(1))
