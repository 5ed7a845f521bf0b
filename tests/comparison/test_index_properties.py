"""Properties of the comparison indices that docs/comparing.md states, tested on random partitions."""

from functools import partial

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softclust as sc

NORMALIZED_KINDS, MEMBERSHIP_KINDS = naive.PARTITION_KINDS[:2], naive.PARTITION_KINDS[:3]
# Per index: the function, the supported partition kinds, the value range, and the kinds for which it is reflexive.
INDEX_PROPERTIES = {
    "qf": (sc.qf, MEMBERSHIP_KINDS, (0, 1), MEMBERSHIP_KINDS),
    "qf_continuous": (sc.qf_continuous, MEMBERSHIP_KINDS, (0, 1), MEMBERSHIP_KINDS),
    "transfer_similarity": (sc.transfer_similarity, NORMALIZED_KINDS, (0, 1), NORMALIZED_KINDS),
    "transfer_distance": (
        lambda u, v: 1 - sc.transfer_distance(u, v),
        MEMBERSHIP_KINDS,
        (-np.inf, 1),
        MEMBERSHIP_KINDS,
    ),
    "nmi": (sc.nmi, MEMBERSHIP_KINDS, (0, 1), ["hard"]),
    "variation": (lambda u, v: 1 - sc.variation_of_information(u, v), MEMBERSHIP_KINDS, (-np.inf, 1), ["hard"]),
    "jousselme": (sc.credal_rand, naive.PARTITION_KINDS, (0, 1), naive.PARTITION_KINDS),
    "belief": (partial(sc.credal_rand, variant="belief"), naive.PARTITION_KINDS, (0, 1), naive.PARTITION_KINDS),
    "consistency": (partial(sc.credal_rand, variant="consistency"), naive.PARTITION_KINDS, (0, 1), ["hard"]),
}
for variant, kinds in {
    "hullermeier": NORMALIZED_KINDS,
    "anderson": MEMBERSHIP_KINDS,
    "quere": MEMBERSHIP_KINDS,
    "frigui": NORMALIZED_KINDS,
    "campello": MEMBERSHIP_KINDS,
}.items():
    for index in (sc.rand, sc.jaccard, sc.adjusted_rand):
        lower_bound = -np.inf if index is sc.adjusted_rand or (index, variant) == (sc.jaccard, "anderson") else 0
        INDEX_PROPERTIES[f"{index.__name__} {variant}"] = (
            partial(index, variant=variant),
            kinds,
            (lower_bound, 1),
            NORMALIZED_KINDS if variant == "hullermeier" else ["hard"],
        )


@pytest.mark.parametrize("name", INDEX_PROPERTIES)
@given(st.data(), st.integers(8, 50), st.integers(2, 4), st.integers(2, 4), st.integers(0, 9999))
def test_index_is_bounded_symmetric_permutation_invariant_and_reflexive(name, data, n, c, r, seed):
    index, kinds, (lower_bound, upper_bound), reflexive_kinds = INDEX_PROPERTIES[name]
    rng, kind_u, kind_v = (
        np.random.default_rng(seed),
        data.draw(st.sampled_from(kinds)),
        data.draw(st.sampled_from(kinds)),
    )
    u, v = naive.make_random_partition(kind_u, n, c, rng), naive.make_random_partition(kind_v, n, r, rng)
    relabelled, order = u.isel({u.dims[1]: rng.permutation(u.shape[1])}), rng.permutation(n)
    value = float(index(u, v))
    assert lower_bound - 1e-12 <= value <= upper_bound + 1e-12
    for equivalent_value in (index(v, u), index(relabelled, v), index(u[order], v[order])):
        assert float(equivalent_value) == pytest.approx(value, abs=1e-7)
    if kind_u in reflexive_kinds:
        assert float(index(u, relabelled)) == pytest.approx(1, abs=1e-7)
    elif kind_u == "fuzzy":
        assert index(u, relabelled) < 1


@pytest.mark.parametrize("name", [name for name in INDEX_PROPERTIES if name != "qf"])
@given(st.integers(0, 9999))
def test_index_on_nearly_hard_input_approaches_classical_index(name, seed):
    """Hard input has a separate code path, so check that the soft formulas converge to its result."""
    rng, index = np.random.default_rng(seed), INDEX_PROPERTIES[name][0]
    u, v = (naive.make_random_partition("hard", 30, k, rng) for k in (3, 4))
    soft_partitions = [p * (1 - 1e-9) + 1e-9 / p.shape[1] for p in (u, v)]
    assert float(index(*soft_partitions)) == pytest.approx(float(index(u, v)), abs=1e-5)


def test_compare_returns_chance_values_for_independent_partitions(rng):
    scores = sc.compare(*rng.integers(5, size=(2, 10**5)))
    expected = {
        "qf": 0,
        "qf_continuous": 0,
        "adjusted_rand": 0,
        "nmi": 0,
        "rand": 1 - 2 * 4 / 25,
        "jaccard": 1 / 9,
        "transfer_similarity": 1 / 5,
    }
    for name, value in (
        expected | {"variation_of_information": 2 * np.log(5), "credal_rand": expected["rand"]}
    ).items():
        assert float(scores[name]) == pytest.approx(value, abs=0.01)
