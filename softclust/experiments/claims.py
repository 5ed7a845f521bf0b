"""Evaluation of the claims of Quéré and Frélicot (2012) against the results of the experiments."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import stats

import softclust as sc

from . import paper

_CLAIM_TOLERANCE = 1e-9  # Smaller differences between index values are rounding error.
FTD_VARIANTS = ("FTD", "FTD unpadded")  # Two interpretations of Campello's fuzzy transfer distance.


class Claim(NamedTuple):
    text: str
    evidence: str
    counterexamples: Sequence[str] = ()  # Indices whose results contradict the claim.
    inconclusive: Sequence[str] = ()  # Indices whose difference is not statistically significant.
    is_soft: bool = True  # Whether the partitions were soft, and so were hardened for some indices.


class MeanInterval(NamedTuple):
    """A mean over seeds and the half-width of its 95% confidence interval, which is NaN for a single seed."""

    value: float
    half_width: float

    @classmethod
    def from_samples(cls, by_seed: xr.DataArray) -> "MeanInterval":
        values, seed_count = by_seed.values, by_seed.size
        half_width = (
            stats.t.ppf(0.975, seed_count - 1) * values.std(ddof=1) / seed_count**0.5 if seed_count > 1 else np.nan
        )
        return cls(float(values.mean()), float(half_width))

    def __str__(self) -> str:
        return f"{self.value:.3f}" if np.isnan(self.half_width) else f"{self.value:.3f} ± {self.half_width:.3f}"


def compute_dynamic_range(curves: xr.Dataset, dim: str) -> xr.Dataset:
    """Return the range (the paper's "dynamics") of each index along `dim`, per seed."""
    return curves.max(dim) - curves.min(dim)


def rank_indices(values: xr.Dataset) -> list[str]:
    """Return the names of the indices in descending order of their mean over seeds."""
    return sorted(map(str, values), key=lambda name: -float(values[name].mean()))


def format_means(values: xr.Dataset, names: Iterable[str]) -> str:
    return ", ".join(f"{name} {float(values[name].mean()):.2f}" for name in names)


def find_counterexamples(
    values: xr.Dataset, higher: Iterable[str], lower: Iterable[str]
) -> tuple[list[str], list[str]]:
    """Return the indices in `lower` that significantly exceed one in `higher`, and those that are inconclusive."""
    counterexamples, inconclusive, higher = [], [], list(higher)
    for competitor in lower:
        differences = [
            MeanInterval.from_samples(values[name] - values[competitor]) for name in higher
        ]  # Paired by seed.
        if any(
            difference.value < -np.nan_to_num(difference.half_width) - _CLAIM_TOLERANCE for difference in differences
        ):
            counterexamples.append(competitor)
        elif any(
            difference.value <= np.nan_to_num(difference.half_width) + _CLAIM_TOLERANCE for difference in differences
        ):
            inconclusive.append(competitor)
    return counterexamples, inconclusive


def _evaluate_dominance_claim(
    text: str, values: xr.Dataset, higher: Sequence[str], lower: Sequence[str] | None = None
) -> Claim:
    """Evaluate the claim that the indices in `higher` exceed those in `lower`, by default all others."""
    competitors = [name for name in rank_indices(values) if name not in higher and (lower is None or name in lower)]
    counterexamples, inconclusive = find_counterexamples(values, higher, competitors)
    next_best = competitors[: len(counterexamples) + len(inconclusive) + 1]
    return Claim(
        text, f"{format_means(values, higher)}; {format_means(values, next_best)}", counterexamples, inconclusive
    )


def _evaluate_peak_claim(text: str, curves: xr.Dataset, dim: str, expected: float) -> Claim:
    """Evaluate the claim that every mean curve peaks at `expected`. The evidence also counts per-seed curves."""
    unexpected_peaks = {
        str(name): curve.idxmax().item()
        for name, curve in curves.mean("seed").items()
        if curve.sel({dim: expected}) < curve.max() - _CLAIM_TOLERANCE
    }
    is_peak = (curves.sel({dim: expected}) >= curves.max(dim) - _CLAIM_TOLERANCE).to_dataarray()
    evidence = [f"{name} peaks at {peak_position:.3g}" for name, peak_position in unexpected_peaks.items()]
    evidence.append(f"{int(is_peak.sum())} of {is_peak.size} single curves peak there")
    return Claim(text, "; ".join(evidence), list(unexpected_peaks))


def evaluate_sparsity_claims(result: xr.Dataset) -> Iterator[Claim]:
    sparsities = result[["kurtosis", "hoyer"]].rename(kurtosis="κ4", hoyer="H").sel(q=0.9)
    is_confirmed = {"κ4": sparsities["κ4"].mean() < 0.1, "H": sparsities["H"].mean() > 0.5}
    yield Claim(
        "κ4 responds only above q = 0.9, and H long before",
        f"at q = 0.9: {format_means(sparsities, is_confirmed)}; the test is κ4 below 0.1 and H above 0.5",
        [name for name in is_confirmed if not is_confirmed[name]],
    )


def evaluate_hard_claims(curves: xr.Dataset) -> list[Claim]:
    ranges = compute_dynamic_range(curves, "k")
    *_, second_smallest, smallest = rank_indices(ranges)
    increases = {name: curves[f"{name[:-1]}, H5)"] - curves[name] for name in ("QF(κ4)", "QF(H)")}
    max_increase = max(float(increase.mean("seed").max()) for increase in increases.values())
    claims = [
        _evaluate_peak_claim("Every index peaks at k = 5", curves, "k", 5),
        Claim(
            "RI has the smallest dynamics",
            format_means(ranges, [smallest, second_smallest]),
            *find_counterexamples(-ranges, ["RI"], [name for name in rank_indices(ranges) if name != "RI"]),
        ),
        _evaluate_dominance_claim("QF has wider dynamics with κ4 than with H", ranges, ["QF(κ4)"], ["QF(H)"]),
        _evaluate_dominance_claim(
            "QF scores k = 4 higher than the other indices do", curves.sel(k=4), list(increases), paper.HARDENED_LABELS
        ),
        Claim(
            "Hamacher's implication scores at least as high as Gödel's",
            f"its mean curve is higher by up to {max_increase:.2f}",
            [name for name, increase in increases.items() if increase.min() < -_CLAIM_TOLERANCE],
        ),
    ]
    return [claim._replace(is_soft=False) for claim in claims]


def evaluate_overlap_claims(curves: xr.Dataset) -> Iterator[Claim]:
    ranges = compute_dynamic_range(curves, "sigma")
    yield _evaluate_peak_claim("Every index peaks at the smallest σ", curves, "sigma", 0.1)
    rising = [
        str(name) for name, curve in curves.mean("seed").items() if (curve.diff("sigma") > _CLAIM_TOLERANCE).any()
    ]
    evidence = f"{len(curves) - len(rising)} of {len(curves)} mean curves never rise"
    yield Claim("Every index falls as σ grows", evidence, rising)
    yield _evaluate_dominance_claim(
        "QF(H), JI_A, JI and JI_QF have the widest dynamics", ranges, ["QF(H)", "JI_A", "JI", "JI_QF"]
    )
    yield _evaluate_dominance_claim("QF has wider dynamics with H than with κ4", ranges, ["QF(H)"], ["QF(κ4)"])


def _evaluate_narrow_range_claim(name: str, curves: xr.Dataset, true_k: int) -> Claim:
    """Evaluate "higher values but poor dynamics" among the paper's seven indices, with one FTD variant at a time."""
    ranges = compute_dynamic_range(curves, "k").drop_vars(
        FTD_VARIANTS[0] if name == FTD_VARIANTS[1] else FTD_VARIANTS[1]
    )
    rank, mean_values = rank_indices(ranges).index(name) + 1, curves.drop_sel(k=true_k).mean("k")
    is_higher, is_narrow = mean_values[name].mean() > mean_values["QF(κ4)"].mean(), rank > len(ranges) / 2
    evidence = (
        f"mean value {float(mean_values[name].mean()):.2f} against {float(mean_values['QF(κ4)'].mean()):.2f}; "
        f"dynamics {float(ranges[name].mean()):.2f}, rank {rank} of {len(ranges)}"
    )
    text = f"{name} has higher values than QF(κ4), but poor dynamics"
    return Claim(text, evidence, [] if is_higher and is_narrow else [name])


def evaluate_widest_range_claim(ranges: xr.Dataset) -> Claim:
    return _evaluate_dominance_claim("QF(κ4) has the widest dynamics", ranges, ["QF(κ4)"])


def evaluate_real_data_claims(curves: xr.Dataset, true_k: int) -> Iterator[Claim]:
    """Yield the claims of section 4.3 for one data set."""
    ranges = compute_dynamic_range(curves, "k")
    yield _evaluate_peak_claim("Every index peaks at the true k", curves, "k", true_k)
    yield evaluate_widest_range_claim(ranges)
    yield _evaluate_dominance_claim("QF has wider dynamics with κ4 than with H", ranges, ["QF(κ4)"], ["QF(H)"])
    for name in ("HR", *FTD_VARIANTS):
        yield _evaluate_narrow_range_claim(name, curves, true_k)


class IndexProperties(NamedTuple):
    """Measurements of one index for the properties in the paper's Table 1."""

    name: str
    min_for_equal: float
    max_for_different: float
    min_value: float
    asymmetry: float

    @property
    def is_one_for_equal(self) -> bool:
        return self.min_for_equal > 1 - _CLAIM_TOLERANCE

    @property
    def is_less_for_different(self) -> bool:
        return self.max_for_different < 1 - _CLAIM_TOLERANCE

    @property
    def is_nonnegative(self) -> bool:
        return self.min_value >= -_CLAIM_TOLERANCE

    @property
    def is_symmetric(self) -> bool:
        return self.asymmetry < _CLAIM_TOLERANCE


def _generate_trial_partitions() -> tuple[xr.DataArray, xr.DataArray]:
    """Return pairs of different partitions: Dirichlet samples of rising fuzziness, and one independent hard pair."""
    rng = np.random.default_rng(0)
    u, v = (
        np.stack([rng.dirichlet([a] * 4, 12) for a in np.geomspace(0.1, 10, 99)] + [np.eye(4)[labels]])
        for labels in np.divmod(np.arange(12), 4)
    )
    return xr.DataArray(u, dims=("trial", "object", "cluster")), xr.DataArray(v, dims=("trial", "object", "cluster"))


def _compute_trial_indices(u: xr.DataArray, v: xr.DataArray) -> xr.Dataset:
    scores = paper.compute_paper_indices(u, v, {})
    competitor_scores = {label: scores[name] for name, label in paper.BASELINE_LABELS.items()}
    return xr.Dataset(competitor_scores | {"QF as printed": sc.qf(u, v, literal=True), "QF": scores["qf"]})


def measure_index_properties() -> Iterator[IndexProperties]:
    u, v = _generate_trial_partitions()
    self_scores, forward_scores, reverse_scores = (
        _compute_trial_indices(u, u[..., ::-1]),
        _compute_trial_indices(u, v),
        _compute_trial_indices(v, u),
    )
    for name in forward_scores.data_vars:
        yield IndexProperties(
            name=str(name),
            min_for_equal=float(self_scores[name].min()),
            max_for_different=float(forward_scores[name].max()),
            min_value=min(float(self_scores[name].min()), float(forward_scores[name].min())),
            asymmetry=float(abs(forward_scores[name] - reverse_scores[name]).max()),
        )
