"""Synthetic data with known clusters, of kinds that public suites lack. A family maps a `Generator` to a data set."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

ValuesAndLabels = tuple[np.ndarray, np.ndarray]


class LabeledData(NamedTuple):
    """Cluster labels start at 1. Label 0 marks noise, which is clustered but not scored."""

    name: str
    values: np.ndarray
    labels: np.ndarray

    @property
    def k(self) -> int:
        return len(np.unique(self.labels[self.labels > 0]))


def _sample_separated_centers(rng: Generator, k: int, p: int, min_distance: float) -> np.ndarray:
    """Return k random centres at least `min_distance` apart, by rejection sampling in a growing box."""
    centers, box_width = np.zeros((0, p)), min_distance * k ** (1 / p) / np.sqrt(p)
    while len(centers) < k:
        center = rng.uniform(-box_width / 2, box_width / 2, p)
        if (np.linalg.norm(centers - center, axis=1) >= min_distance).all():
            centers = np.vstack([centers, center])
        box_width *= 1.01
    return centers


def _sample_blobs(rng: Generator, centers: np.ndarray, sizes: ArrayLike, spreads: ArrayLike = 1.0) -> ValuesAndLabels:
    k, p = centers.shape
    labels = rng.permutation(np.repeat(np.arange(k), sizes))
    noise = rng.standard_normal((len(labels), p)) * np.broadcast_to(spreads, k)[labels, None]
    return centers[labels] + noise, labels + 1


def make_unequal_sizes(rng: Generator) -> ValuesAndLabels:
    """One cluster is 5 to 20 times as large as the others."""
    k, p = rng.integers(3, 8), rng.choice([2, 3, 5])
    sizes = rng.integers(40, 80, k)
    sizes[0] *= rng.integers(5, 21)
    return _sample_blobs(rng, _sample_separated_centers(rng, k, p, min_distance=8), sizes)


def make_unequal_spreads(rng: Generator) -> ValuesAndLabels:
    """The widest cluster is five times as wide as the narrowest."""
    k, p = rng.integers(3, 9), rng.choice([2, 3, 5])
    return _sample_blobs(
        rng, _sample_separated_centers(rng, k, p, min_distance=7), rng.integers(60, 200, k), np.geomspace(0.2, 1, k)
    )


def make_collinear_blobs(rng: Generator) -> ValuesAndLabels:
    """The centres are equally spaced on a line, so that most are the midpoint of two others."""
    k, p = rng.integers(3, 11), rng.choice([1, 2, 4])
    direction = rng.standard_normal(p)
    return _sample_blobs(rng, np.outer(7 * np.arange(k), direction / np.linalg.norm(direction)), 80)


def make_small_clusters(rng: Generator) -> ValuesAndLabels:
    """Well-separated clusters of 6 to 12 objects."""
    k, p = rng.integers(2, 6), rng.choice([2, 4, 10])
    return _sample_blobs(rng, _sample_separated_centers(rng, k, p, min_distance=12), rng.integers(6, 13, k))


def make_high_dimensional_blobs(rng: Generator) -> ValuesAndLabels:
    """Up to 500 features, whose noise dominates every distance."""
    k, p = rng.integers(3, 11), rng.choice([50, 200, 500])
    return _sample_blobs(rng, rng.normal(0, 9 / np.sqrt(p), (k, p)), rng.integers(50, 120, k))


def make_blobs_with_binary_columns(rng: Generator) -> ValuesAndLabels:
    """Blobs, plus one to three binary columns that are independent of the clusters."""
    k = rng.integers(2, 7)
    values, labels = _sample_blobs(rng, _sample_separated_centers(rng, k, 3, min_distance=7), 100)
    return np.hstack([values, rng.integers(2, size=(len(values), rng.integers(1, 4)))]), labels


def make_blobs_with_outliers(rng: Generator) -> ValuesAndLabels:
    """Blobs, plus 3% uniform noise in a box 1.5 times as wide as their bounding box."""
    k, p = rng.integers(3, 8), rng.choice([2, 3, 5])
    values, labels = _sample_blobs(rng, _sample_separated_centers(rng, k, p, min_distance=8), 120)
    low, high = values.min(axis=0), values.max(axis=0)
    noise = rng.uniform(low - (high - low) / 4, high + (high - low) / 4, (len(values) * 3 // 100, p))
    return np.vstack([values, noise]), np.append(labels, np.zeros(len(noise), int))


def make_anisotropic_blobs(rng: Generator) -> ValuesAndLabels:
    """Rotated anisotropic clusters with an aspect ratio of 3."""
    k, p = rng.integers(2, 8), rng.choice([2, 3, 6])
    centers = _sample_separated_centers(rng, k, p, min_distance=8)
    values, labels = _sample_blobs(rng, np.zeros((k, p)), 120)
    for cluster, center in enumerate(centers, start=1):
        rotation = np.linalg.qr(rng.standard_normal((p, p))).Q
        values[labels == cluster] = center + values[labels == cluster] * np.geomspace(1 / 3, 1, p) @ rotation
    return values, labels


def make_heavy_tailed_blobs(rng: Generator) -> ValuesAndLabels:
    """Student's t with five degrees of freedom."""
    k, p = rng.integers(2, 9), rng.choice([2, 4, 8])
    labels = rng.integers(k, size=150 * k)
    return _sample_separated_centers(rng, k, p, min_distance=10)[labels] + rng.standard_t(
        5, (len(labels), p)
    ), labels + 1


def make_expression_profiles(rng: Generator) -> ValuesAndLabels:
    """Simulated gene expression: standardized noisy sinusoids at 17 time points, with two periods and k phases."""
    k, times = rng.integers(4, 11), np.linspace(0, 2 * np.pi, 17, endpoint=False)
    waves = np.array([np.sin((1 + cluster % 2) * times + 2 * np.pi * cluster / k) for cluster in range(k)])
    values, labels = _sample_blobs(rng, waves, rng.integers(50, 200, k), 0.45)
    return (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True), labels


def make_many_clusters(rng: Generator) -> ValuesAndLabels:
    """From 20 to 60 clusters."""
    k, p = rng.integers(20, 61), rng.choice([2, 5, 16])
    return _sample_blobs(rng, _sample_separated_centers(rng, k, p, min_distance=8), rng.integers(40, 100, k))


def make_blobs_with_distant_outliers(rng: Generator) -> ValuesAndLabels:
    """Blobs, plus five isolated outliers at 100 times the minimum distance between the centres."""
    k, p = rng.integers(2, 7), rng.choice([2, 3, 5])
    values, labels = _sample_blobs(rng, _sample_separated_centers(rng, k, p, min_distance=8), 120)
    distant_points = rng.standard_normal((5, p))
    distant_points *= 800 / np.linalg.norm(distant_points, axis=1, keepdims=True)
    return np.vstack([values, distant_points]), np.append(labels, np.zeros(5, int))


def make_single_blob(rng: Generator) -> ValuesAndLabels:
    return _sample_blobs(rng, np.zeros((1, rng.choice([1, 2, 5, 20, 200]))), rng.choice([50, 300, 3000]))


def make_uniform_noise(rng: Generator) -> ValuesAndLabels:
    n = rng.choice([50, 300, 3000])
    return rng.random((n, rng.choice([1, 2, 5, 20]))), np.ones(n, int)


def make_fifty_clusters(rng: Generator) -> ValuesAndLabels:
    return _sample_blobs(rng, _sample_separated_centers(rng, 50, 8, min_distance=8), 200)


def _sample_around_curves(rng: Generator, curves: list[np.ndarray], noise: float) -> ValuesAndLabels:
    """Return noisy clusters around planar `curves`, given as complex numbers, all rotated by one random angle."""
    points = np.concatenate(curves) * np.exp(2j * np.pi * rng.random())
    labels = np.repeat(np.arange(len(curves)), [len(curve) for curve in curves])
    return np.column_stack([points.real, points.imag]) + rng.normal(0, noise, (len(points), 2)), labels + 1


def make_moons(rng: Generator) -> ValuesAndLabels:
    """Two interleaving half circles."""
    upper, lower = (np.exp(1j * np.pi * rng.random(size)) for size in rng.integers(150, 600, 2))
    return _sample_around_curves(rng, [upper, 1 + 0.5j - lower], noise=rng.uniform(0.04, 0.1))


def make_rings(rng: Generator) -> ValuesAndLabels:
    """Two to four concentric circles."""
    size, radii = rng.integers(150, 300), range(1, rng.integers(3, 6))
    circles = [radius * np.exp(2j * np.pi * rng.random(size * radius)) for radius in radii]
    return _sample_around_curves(rng, circles, noise=rng.uniform(0.05, 0.12))


def make_spirals(rng: Generator) -> ValuesAndLabels:
    """A spiral with two or three arms."""
    k = rng.integers(2, 4)
    radii = np.sqrt(rng.uniform(0.04, 1, (k, rng.integers(250, 600))))
    arms = [radius * np.exp(2j * np.pi * (1.25 * radius + arm / k)) for arm, radius in enumerate(radii)]
    return _sample_around_curves(rng, arms, noise=rng.uniform(0.01, 0.025))


def make_noisy_sinusoids(rng: Generator) -> ValuesAndLabels:
    """Parallel sinusoidal bands, plus 10% uniform noise."""
    positions = rng.uniform(0, 10, (rng.integers(2, 6), rng.integers(300, 600)))
    values, labels = _sample_around_curves(
        rng, [x + 1j * (np.sin(x) + 2 * band) for band, x in enumerate(positions)], noise=0.15
    )
    noise = rng.uniform(values.min(axis=0), values.max(axis=0), (len(values) // 10, 2))
    return np.vstack([values, noise]), np.append(labels, np.zeros(len(noise), int))


def make_overlapping_blobs(rng: Generator) -> ValuesAndLabels:
    """Isotropic clusters whose centres are about four standard deviations apart."""
    k, p = rng.integers(2, 8), rng.choice([2, 5, 10, 30])
    return _sample_blobs(rng, _sample_separated_centers(rng, k, p, min_distance=4), rng.integers(80, 300, k))


def make_rotated_ellipses(rng: Generator) -> ValuesAndLabels:
    """Rotated Gaussians with an aspect ratio of 8, which may overlap or cross."""
    k, p = rng.integers(2, 6), rng.choice([2, 3, 6])
    values, labels = _sample_blobs(rng, np.zeros((k, p)), rng.integers(150, 400, k))
    for cluster, center in enumerate(_sample_separated_centers(rng, k, p, min_distance=1.5), start=1):
        rotation = np.linalg.qr(rng.standard_normal((p, p))).Q
        values[labels == cluster] = center + values[labels == cluster] * np.geomspace(1 / 8, 1, p) @ rotation
    return values, labels


def make_curved_gaussians(rng: Generator) -> ValuesAndLabels:
    """Gaussians curved along a parabola, at random angles."""
    k = rng.integers(2, 7)
    positions, centers = (
        rng.standard_normal((k, rng.integers(150, 400))),
        _sample_separated_centers(rng, k, 2, min_distance=6) @ [1, 1j],
    )
    curves = (1.5 * positions + 0.6j * (positions**2 - 1)) * np.exp(2j * np.pi * rng.random((k, 1)))
    return _sample_around_curves(rng, list(curves + centers[:, None]), noise=0.25)


def make_closed_curves(rng: Generator) -> ValuesAndLabels:
    """Random closed curves around the origin, in 6 to 30 dimensions."""
    k, p, size = rng.integers(2, 6), rng.choice([6, 12, 30]), rng.integers(300, 600)
    phases = rng.uniform(0, 2 * np.pi, (k, size, 1)) * [1, 2]
    curves = np.concatenate([np.sin(phases), np.cos(phases)], axis=2) @ rng.standard_normal((k, 4, p))
    return np.vstack(curves) + rng.normal(0, 0.15, (k * size, p)), np.repeat(np.arange(k), size) + 1


def make_blobs_in_ring(rng: Generator) -> ValuesAndLabels:
    """Two to five blobs inside a circle."""
    k = rng.integers(2, 6)
    blobs = [np.full(rng.integers(60, 300), 3 * np.exp(2j * np.pi * blob / k)) for blob in range(k)]
    return _sample_around_curves(
        rng, [*blobs, 6.5 * np.exp(2j * np.pi * rng.random(rng.integers(400, 900)))], noise=0.4
    )


def make_parallel_rectangles(rng: Generator) -> ValuesAndLabels:
    """Parallel uniform rectangles of different lengths and widths."""
    widths = rng.uniform(0.5, 2, rng.integers(2, 7))
    rectangles, edges = [], np.cumsum(widths + 0.5)
    for width, edge in zip(widths, edges, strict=True):
        size = int(50 * width * (length := rng.uniform(4, 12)))
        rectangles.append(rng.uniform(0, length, size) + 1j * rng.uniform(edge - width, edge, size))
    return _sample_around_curves(rng, rectangles, noise=0.03)


def make_lognormal_clusters(rng: Generator) -> ValuesAndLabels:
    """Log-normal clusters, whose spread grows with their mean."""
    k, p = rng.integers(2, 6), rng.choice([2, 4, 12])
    values, labels = _sample_blobs(rng, _sample_separated_centers(rng, k, p, min_distance=6), rng.integers(80, 400, k))
    return np.exp(values / 4), labels


def make_ordinal_ratings(rng: Generator) -> ValuesAndLabels:
    """Ordinal ratings from 1 to 5."""
    k, p = rng.integers(2, 6), rng.choice([4, 8, 20])
    values, labels = _sample_blobs(rng, _sample_separated_centers(rng, k, p, min_distance=5), rng.integers(100, 500, k))
    return np.clip(np.round(3 + 0.5 * values), 1, 5), labels


def make_poisson_counts(rng: Generator) -> ValuesAndLabels:
    """Poisson counts with one vector of rates per cluster."""
    k, p = rng.integers(2, 8), rng.choice([8, 20, 60])
    labels = rng.choice(k, 200 * k, p=rng.dirichlet(np.full(k, 4)))
    return rng.poisson(rng.gamma(2, 2, (k, p))[labels]).astype(float), labels + 1


def make_latent_factor_clusters(rng: Generator) -> ValuesAndLabels:
    """Many correlated features: each cluster has three latent factors of its own."""
    k, p = rng.integers(2, 7), rng.choice([15, 40, 150])
    values, labels = _sample_blobs(rng, rng.normal(0, 0.7, (k, p)), rng.integers(80, 250, k), 0.6)
    directions = rng.normal(0, 0.7, (k, 3, p))[labels - 1]
    return values + np.einsum("id,idf->if", rng.standard_normal((len(labels), 3)), directions), labels


# Each group maps a family's name to its function. The name seeds the data, so renaming a key changes the results.
COMPACT_FAMILIES = {
    "unequal_sizes": make_unequal_sizes,
    "unequal_spreads": make_unequal_spreads,
    "in_a_row": make_collinear_blobs,
    "few_objects": make_small_clusters,
    "many_features": make_high_dimensional_blobs,
    "binary_columns": make_blobs_with_binary_columns,
    "outliers": make_blobs_with_outliers,
    "elongated": make_anisotropic_blobs,
    "heavy_tails": make_heavy_tailed_blobs,
    "profiles": make_expression_profiles,
    "many_clusters": make_many_clusters,
}
SHAPED_FAMILIES = {
    "moons": make_moons,
    "rings": make_rings,
    "spirals": make_spirals,
    "waves_in_noise": make_noisy_sinusoids,
    "overlapping_blobs": make_overlapping_blobs,
    "tilted_ellipses": make_rotated_ellipses,
}
# The selection rules of `cluster` were not tuned on these, so they measure how it generalizes to new kinds of data.
HELD_OUT_FAMILIES = {
    "bananas": make_curved_gaussians,
    "loops_in_space": make_closed_curves,
    "fenced_blobs": make_blobs_in_ring,
    "planks": make_parallel_rectangles,
    "skewed": make_lognormal_clusters,
    "ratings": make_ordinal_ratings,
    "counts": make_poisson_counts,
    "hidden_factors": make_latent_factor_clusters,
}
UNCLUSTERED_FAMILIES = {"one_blob": make_single_blob, "uniform_noise": make_uniform_noise}
FAMILIES = {
    **COMPACT_FAMILIES,
    **SHAPED_FAMILIES,
    **HELD_OUT_FAMILIES,
    **UNCLUSTERED_FAMILIES,
    "far_outliers": make_blobs_with_distant_outliers,
    "fifty_clusters": make_fifty_clusters,
}


def generate_datasets(family_name: str, count: int) -> Iterator[LabeledData]:
    """Yield the first `count` data sets of a family, deterministically."""
    for seed in range(count):
        rng = np.random.default_rng([zlib.crc32(family_name.encode()), seed])
        yield LabeledData(f"{family_name}/{seed}", *FAMILIES[family_name](rng))
