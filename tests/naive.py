"""Unoptimized NumPy reference implementations of the kernels, and test data generators."""

from itertools import pairwise, permutations

import numpy as np
import xarray as xr
from scipy.optimize import brentq


def make_blobs(n, p, k, seed=0, spacing=4.0):
    rng = np.random.default_rng(seed)
    centers, labels = rng.normal(0, spacing / np.sqrt(p), (k, p)), np.arange(n) % k
    return centers[labels] + rng.standard_normal((n, p)), labels, centers


def compute_squared_distances(x, centers):
    return ((x[:, None] - centers) ** 2).sum(2)


def compute_memberships(cost, m):
    weights = (cost / cost.min(1, keepdims=True)) ** (-1 / (m - 1))
    return weights / weights.sum(1, keepdims=True)


def compute_weighted_means(x, weights):
    return weights.T @ x / weights.sum(0)[:, None]


# Each function runs one iteration and returns the partition and objective at `centers`, and the updated centres.
# The functions have the names of the public algorithms, because tests look them up with getattr.
def kmeans(x, w, centers):
    d = compute_squared_distances(x, centers)
    u = np.eye(len(centers))[d.argmin(1)]
    return u, (w * u * d).sum(), compute_weighted_means(x, w * u)


def fcm(x, w, centers, m):
    d = compute_squared_distances(x, centers)
    u = compute_memberships(d, m)
    return u, (w * u**m * d).sum(), compute_weighted_means(x, w * u**m)


def rkm(x, w, centers, threshold, lower_weight):
    d = compute_squared_distances(x, centers)
    upper = np.sqrt(d) <= threshold * np.sqrt(d.min(1, keepdims=True))
    lower = upper & (upper.sum(1, keepdims=True) == 1)
    new_centers, objective = [], 0
    for j in range(len(centers)):
        regions = [
            (region_weight, rows)
            for region_weight, rows in ((lower_weight, lower[:, j]), (1 - lower_weight, upper[:, j] & ~lower[:, j]))
            if rows.any()
        ]
        total = sum(region_weight for region_weight, _ in regions)
        new_centers.append(
            sum(region_weight / total * np.average(x[rows], 0, w[rows, 0]) for region_weight, rows in regions)
        )
        objective += sum(
            region_weight / total * np.average(d[rows, j], 0, w[rows, 0]) for region_weight, rows in regions
        )
    return np.stack([lower, upper], 2), objective, np.array(new_centers)


def pcm(x, w, centers, m, gamma, exclusive):
    d = compute_squared_distances(x, centers)
    t = 1 / (1 + (d / gamma) ** (1 / (m - 1)))
    update_weights = t**m * (d == d.min(1, keepdims=True) if exclusive else 1)
    return t, (w * (t**m * d + gamma * (1 - t) ** m)).sum(), compute_weighted_means(x, w * update_weights)


def pfcm(x, w, centers, m, eta, a, b, gamma, exclusive):
    d = compute_squared_distances(x, centers)
    u, t = compute_memberships(d, m), 1 / (1 + (b * d / gamma) ** (1 / (eta - 1)))
    update_weights = a * u**m + b * t**eta * (d == d.min(1, keepdims=True) if exclusive else 1)
    return (
        u,
        (w * ((a * u**m + b * t**eta) * d + gamma * (1 - t) ** eta)).sum(),
        compute_weighted_means(x, w * update_weights),
    )


def ecm(x, w, centers, m, alpha, delta, subsets):
    incidence = np.array([[j in subset for j in range(len(centers))] for subset in subsets], float)
    cardinalities = incidence.sum(1)
    cost = np.column_stack(
        [
            np.full(len(x), delta**2),
            cardinalities**alpha * compute_squared_distances(x, incidence @ centers / cardinalities[:, None]),
        ]
    )
    mass = compute_memberships(cost, m)
    weighted_masses = w * mass[:, 1:] ** m
    h = incidence.T @ np.diag(weighted_masses.sum(0) * cardinalities ** (alpha - 2)) @ incidence
    return (
        mass,
        (w * mass**m * cost).sum(),
        np.linalg.solve(h, incidence.T @ (weighted_masses * cardinalities ** (alpha - 1)).T @ x),
    )


def gk(x, w, centers, m, n_iter):
    """Return the centres, covariances and memberships after `n_iter` iterations from identity covariances."""
    covariances = [np.eye(x.shape[1])] * len(centers)
    for iteration in range(n_iter + 1):
        norm_matrices = [np.linalg.det(s) ** (1 / len(s)) * np.linalg.inv(s) for s in covariances]
        u = compute_memberships(
            np.column_stack([((x - v) @ a * (x - v)).sum(1) for v, a in zip(centers, norm_matrices, strict=True)]), m
        )
        if iteration < n_iter:
            centers = compute_weighted_means(x, w * u**m)
            covariances = [np.atleast_2d(np.cov(x.T, aweights=column, ddof=0)) for column in (w * u**m).T]
    return centers, np.array(covariances), u


def _make_hamacher_tnorm(gamma):
    return lambda a, b: a * b / np.maximum(gamma + (1 - gamma) * (a + b - a * b), 1e-300)


TNORMS = {
    "product": np.multiply,
    "minimum": np.minimum,
    "lukasiewicz": lambda a, b: np.maximum(a + b - 1, 0),
    "hamacher(0)": _make_hamacher_tnorm(0),
    "hamacher(5)": _make_hamacher_tnorm(5),
}


def contingency(u, v, tnorm="product"):
    return TNORMS[tnorm](u[:, :, None], v[:, None]).sum(0)


def compute_sparsity(y, name):
    c = len(y)
    if c == 1:
        return 1.0
    if name == "gini":
        return np.abs(y[:, None] - y).sum() / (2 * (c - 1) * y.sum())
    return (
        (y**4).sum() / (y**2).sum() ** 2
        if name == "kurtosis"
        else (c**0.5 - y.sum() / np.linalg.norm(y)) / (c**0.5 - 1)
    )


def qf_continuous(u, v, name="hoyer"):
    return min(
        np.mean([compute_sparsity(row, name) for row in np.abs(np.linalg.lstsq(a, b)[0])]) for a, b in ((u, v), (v, u))
    )


def _get_row_pairs(u):
    first, second = np.triu_indices(len(u), 1)
    return u[first], u[second]


def _compute_pair_relation(u, variant, tnorm):
    (a, b), t = _get_row_pairs(u), TNORMS[tnorm]
    if variant == "campello":
        cross_terms = t(a[:, :, None], b[:, None])
        return t(a, b).max(1), (cross_terms * (1 - np.eye(u.shape[1]))).max((1, 2))
    x = t(a, b).sum(1)
    if variant == "quere":
        self_similarity = t(u, u).sum(1)
        closed_forms = {
            "product": np.sqrt(self_similarity),
            "minimum": self_similarity,
            "lukasiewicz": (1 + self_similarity) / 2,
        }
        roots = (
            closed_forms[tnorm]
            if tnorm in closed_forms
            else np.array([brentq(lambda k, s=s: t(k, k) - min(s, 1), 0, 1, xtol=1e-15) for s in self_similarity])
        )
        scale = t(*_get_row_pairs(roots))
        x = np.where(scale > 0, np.minimum(x / np.where(scale > 0, scale, 1), 1), 0)
    return x, 1 - x


def compute_pair_indices(u, v, variant, tnorm="product"):
    """Return the Rand, Jaccard and adjusted Rand indices."""
    n = len(u)
    if variant == "hullermeier":
        x, y = (1 - np.abs(np.subtract(*_get_row_pairs(p))).sum(1) / 2 for p in (u, v))
        w = 1 - np.abs(x - y)
        expected = 1 - np.mean([np.abs(value - y).mean() for value in x])
        return w.mean(), (w * x * y).sum() / (w * x * y + 1 - w).sum(), (w.mean() - expected) / (1 - expected)
    if variant == "anderson":
        table = contingency(u, v, tnorm)
        table *= n / table.sum()
        s, p, q = (table**2).sum(), (table.sum(1) ** 2).sum(), (table.sum(0) ** 2).sum()
        a, b, c, d = (s - n) / 2, (p - s) / 2, (q - s) / 2, (n * n + s - p - q) / 2
    else:
        a, b, c, d = (
            TNORMS[tnorm](x, y).sum()
            for x in _compute_pair_relation(u, variant, tnorm)
            for y in _compute_pair_relation(v, variant, tnorm)
        )
    return ((a + d) / (a + b + c + d), a / (a + b + c), 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d)))


def transfer_distance(u, v):
    c = max(u.shape[1], v.shape[1])
    u, v = (np.pad(p, ((0, 0), (0, c - p.shape[1]))) for p in (u, v))
    return min(np.abs(u - v[:, order]).sum() for order in permutations(range(c))) / 2


def credal_rand(u, v):
    """Return the Jousselme, belief and consistency variants of the credal Rand index of two DataArrays."""

    def compute_pair_masses(p):
        focal_sets, (a, b) = (
            [set(filter(None, name[1:-1].split(","))) for name in p.subset.values],
            _get_row_pairs(p.values),
        )
        e, s, t = (
            (
                a @ np.array([[predicate(first, second) for second in focal_sets] for first in focal_sets], float) * b
            ).sum(1)
            for predicate in (
                lambda f, g: not f or not g,
                lambda f, g: f == g and len(f) == 1,
                lambda f, g: bool(f and g and not f & g),
            )
        )
        return np.array([e, s, t, 1 - e - s - t])

    left, right = compute_pair_masses(u), compute_pair_masses(v)
    e, s, t, theta = left - right
    jousselme = np.sqrt(np.maximum(e**2 + s**2 + t**2 + theta**2 + theta * (s + t), 0) / 2)
    conflict = left[0] + right[0] - left[0] * right[0] + left[1] * right[2] + left[2] * right[1]
    return 1 - jousselme.mean(), 1 - (abs(s) + abs(t) + abs(e)).mean() / 2, 1 - conflict.mean()


def compute_consonant_masses(t):
    """Return each object's consonant mass function, whose focal sets are the alpha-cuts of its row of `t`."""
    rows = []
    for row in t:
        levels = sorted({0.0, *row})
        masses = {frozenset(np.flatnonzero(row >= high)): high - low for low, high in pairwise(levels)}
        rows.append(masses | {frozenset(): 1 - row.max()})
    return rows


def compute_belief_measures(rows, k):
    """Return the belief, plausibility and pignistic probability of each object and cluster."""
    belief = np.array([[row.get(frozenset([j]), 0) for j in range(k)] for row in rows])
    plausibility = np.array([[sum(m for s, m in row.items() if j in s) for j in range(k)] for row in rows])
    pignistic = np.array([[sum(m / len(s) for s, m in row.items() if j in s) for j in range(k)] for row in rows], float)
    pignistic[pignistic.sum(1) == 0] = 1
    return belief, plausibility, pignistic / pignistic.sum(1, keepdims=True)


def make_rough_bounds(upper):
    return np.stack([upper & (upper.sum(1, keepdims=True) == 1), upper], 2).astype(float)


PARTITION_KINDS = ("hard", "fuzzy", "possibilistic", "rough", "credal")


def make_random_partition(kind, n, k, rng):
    """Return a random partition of the given `kind` with `n` objects and `k` non-empty clusters."""
    if kind == "credal":
        names = ["{" + ",".join(str(j) for j in range(k) if bitmask >> j & 1) + "}" for bitmask in range(2**k)]
        return xr.DataArray(rng.dirichlet(np.full(2**k, 0.3), n), {"subset": names}, ("object", "subset"))
    if kind == "rough":
        return xr.DataArray(
            make_rough_bounds(rng.random((n, k)) < 0.4), {"bound": ["lower", "upper"]}, ("object", "cluster", "bound")
        )
    values = {
        "hard": np.eye(k)[rng.permutation(n) % k],
        "fuzzy": rng.dirichlet(np.full(k, 0.4), n),
        "possibilistic": rng.random((n, k)) ** 2,
    }
    return xr.DataArray(values[kind], dims=("object", "cluster"))
