"""The Markdown report on the reproduction. Every outcome and conclusion in it is generated from the results."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import xarray as xr

from . import claims, paper
from .claims import (
    Claim,
    IndexProperties,
    MeanInterval,
    compute_dynamic_range,
    find_counterexamples,
    format_means,
    rank_indices,
)

_NON_REFLEXIVE_LABELS = ("RI_A", "JI_A", "RI_QF", "JI_QF")  # According to the paper's Table 1.
_CONFIRMED, _INCONCLUSIVE, _REFUTED_WITH_CAVEAT, _REFUTED = "holds", "too close to call", "fails only", "does not hold"
_QF_LABELS = ("QF(κ4)", "QF(H)")
_MIN_REPORTED_CHANGE = 0.01  # The smallest change in an index's range that the conclusions report.


def _format_markdown_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(header), *map(list, rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _join_with_and(items: Iterable[object]) -> str:
    *leading, last = map(str, items)
    return f"{', '.join(leading)} and {last}" if leading else last


def _append_caveat(name: str) -> str:
    if name in paper.HARDENED_LABELS:
        return f"{name} (hardened)"
    return f"{name} (reconstructed)" if name in paper.RECONSTRUCTED_LABELS else name


def classify_claim(claim: Claim) -> str:
    if not claim.counterexamples:
        return _INCONCLUSIVE if claim.inconclusive else _CONFIRMED
    is_excused = claim.is_soft and set(claim.counterexamples) <= {*paper.HARDENED_LABELS, *paper.RECONSTRUCTED_LABELS}
    return _REFUTED_WITH_CAVEAT if is_excused else _REFUTED


def format_claim_outcome(claim: Claim) -> str:
    text = {_CONFIRMED: _CONFIRMED, _INCONCLUSIVE: f"**{_INCONCLUSIVE}**"}.get(classify_claim(claim))
    if text is None:
        names = _join_with_and(map(_append_caveat, claim.counterexamples) if claim.is_soft else claim.counterexamples)
        text = (
            f"**{_REFUTED_WITH_CAVEAT} against {names}**"
            if classify_claim(claim) == _REFUTED_WITH_CAVEAT
            else f"**{_REFUTED}**, because of {names}"
        )
    return text + (f"; level with {_join_with_and(claim.inconclusive)}" if claim.inconclusive else "")


def _format_claims_table(claim_list: Iterable[Claim]) -> str:
    return _format_markdown_table(
        ["Claim", "Verdict", "Evidence"],
        ([claim.text, format_claim_outcome(claim), claim.evidence] for claim in claim_list),
    )


def _format_claims_by_dataset(claims_by_dataset: Mapping[str, Sequence[Claim]]) -> str:
    """Format a table with one row per claim and data set, grouped by claim."""
    rows = [
        [claim.text if index == 0 else "", name, format_claim_outcome(claim), claim.evidence]
        for claim_group in zip(*claims_by_dataset.values(), strict=True)
        for index, (name, claim) in enumerate(zip(claims_by_dataset, claim_group, strict=True))
    ]
    return _format_markdown_table(["Claim", "Data", "Verdict", "Evidence"], rows)


def _format_means_table(columns: Mapping[str, xr.Dataset]) -> str:
    """Format a table with one row per index, in descending order of the first column."""
    names = rank_indices(next(iter(columns.values())))
    return _format_markdown_table(
        ["Index", *columns],
        ([name, *(str(MeanInterval.from_samples(c[name])) for c in columns.values())] for name in names),
    )


def _format_property_row(properties: IndexProperties) -> list[str]:
    def format_answer(measured: bool, claimed: bool, reason: str) -> str:
        text = "yes" if measured else f"no: {reason}"
        return text if measured == claimed else f"**{text}, but the paper says {'yes' if claimed else 'no'}**"

    reason = "two different partitions score 1"
    if not properties.is_one_for_equal:
        reason = f"a partition scores as little as {properties.min_for_equal:.2f} against itself"
    has_identity = properties.is_one_for_equal and properties.is_less_for_different
    return [
        properties.name,
        format_answer(has_identity, properties.name not in _NON_REFLEXIVE_LABELS, reason),
        format_answer(properties.is_nonnegative, True, f"it reaches {properties.min_value:.2f}"),
        format_answer(properties.is_symmetric, True, f"the two orders differ by {properties.asymmetry:.2g}"),
    ]


def describe_range_ranking(name: str, ranges: Mapping[str, xr.Dataset], excluded_index: str = "") -> str:
    """Return a sentence that compares the range of index `name` with the fuzzy baselines' on each data set."""
    datasets_by_finding, excluded = (
        defaultdict(list),
        (*_QF_LABELS, *paper.CONTINUOUS_QF_LABELS, *paper.HARDENED_LABELS, excluded_index),
    )
    for dataset, values in ranges.items():
        baselines = [candidate for candidate in rank_indices(values) if candidate not in excluded]
        higher, tied = find_counterexamples(values, [name], baselines)
        clauses = [f"is behind {_join_with_and(map(_append_caveat, higher))}"] if higher else []
        clauses += [f"is level with {_join_with_and(map(_append_caveat, tied))}"] if tied else []
        datasets_by_finding[" and ".join(clauses) or "leads every other fuzzy index of the paper"].append(dataset)
    return f"{name} {'; it '.join(f'{finding} on {_join_with_and(dataset)}' for finding, dataset in datasets_by_finding.items())}."


def _generate_conclusions(same_fit: Mapping[str, xr.Dataset], refit: Mapping[str, xr.Dataset]) -> Iterator[str]:
    """Yield conclusions from each data set's ranges against the sweep's own fit and against a refit."""

    def compute_range_losses(name: str) -> list[float]:
        return [float((same_fit[dataset][name] - refit[dataset][name]).mean()) for dataset in same_fit]

    for name in _QF_LABELS:
        if max(compute_range_losses(name)) >= _MIN_REPORTED_CHANGE:
            fractions = [
                loss / float(same_fit[dataset][name].mean())
                for loss, dataset in zip(compute_range_losses(name), same_fit, strict=True)
            ]
            yield (
                f"{name} loses {_join_with_and(f'{fraction:.0%}' for fraction in fractions)} of its dynamics on {_join_with_and(same_fit)}. That part "
                "comes from its jump to 1 at exact equality, and not from telling close partitions from distant ones."
            )
    names = rank_indices(next(iter(same_fit.values())))
    if unchanged := [name for name in names if max(map(abs, compute_range_losses(name))) < _MIN_REPORTED_CHANGE]:
        yield f"The dynamics of {_join_with_and(unchanged)} move by less than {_MIN_REPORTED_CHANGE}."
    rankings = [
        rank_indices(values.drop_vars([*paper.CONTINUOUS_QF_LABELS, "FTD unpadded"])) for values in refit.values()
    ]
    ranks = _join_with_and(order.index("QF(H)") + 1 for order in rankings)
    yield f"Among the paper's {len(rankings[0])} indices, QF(H) then ranks {ranks} on {_join_with_and(refit)}."
    yield describe_range_ranking("QF(κ4)", refit)
    yield f"Its continuous form {describe_range_ranking('QFc(κ4)', refit)}"
    yield f"If FTD is read as unpadded, {describe_range_ranking('QF(κ4)', refit, excluded_index='FTD')}"
    outcomes = {
        dataset: format_claim_outcome(claims.evaluate_widest_range_claim(values.drop_vars(paper.CONTINUOUS_QF_LABELS)))
        for dataset, values in refit.items()
    }
    for text in dict.fromkeys(outcomes.values()):
        dataset = _join_with_and(dataset for dataset in outcomes if outcomes[dataset] == text)
        yield f'So on {dataset}, with a refit as the reference, "QF(κ4) has the widest dynamics" {text}.'


def _describe_ftd_variants(claims_by_dataset: Mapping[str, Sequence[Claim]]) -> str:
    """Return a sentence that states which FTD variant behaves as the paper describes."""
    clauses = []
    for variant in claims.FTD_VARIANTS:
        matching_datasets = [
            dataset
            for dataset, dataset_claims in claims_by_dataset.items()
            if any(
                claim.text.startswith(f"{variant} has") and classify_claim(claim) == _CONFIRMED
                for claim in dataset_claims
            )
        ]
        clauses.append(
            f"{variant} on {_join_with_and(matching_datasets) if matching_datasets else 'none of the data sets'}"
        )
    return f'The paper\'s "higher values" and "poor dynamics" fit {", and ".join(clauses)}.'


def _summarize_outcomes(claim_list: Sequence[Claim]) -> str:
    counts = Counter(map(classify_claim, claim_list))
    descriptions = {
        _CONFIRMED: "holds",
        _REFUTED_WITH_CAVEAT: "fails only against a hardened or a reconstructed index",
        _REFUTED: "fails outright",
        _INCONCLUSIVE: "is too close to call",
    }
    clauses = [f"{text} in {counts[status]}" for status, text in descriptions.items() if counts[status]]
    return f"Of {len(claim_list)} checks of sections 2.2 and 4, the paper's claim {_join_with_and(clauses)}."


def _select_curves_by_dataset(result: xr.Dataset, *, continuous: bool) -> dict[str, xr.Dataset]:
    return {
        name: paper.select_curves(result.sel(dataset=name), paper.SOFT_BASELINES, continuous=continuous)
        for name in paper.TRUE_K
    }


def format_paper_report(
    sparsity: xr.Dataset, strict: xr.Dataset, overlap: xr.Dataset, real: xr.Dataset, refit: xr.Dataset
) -> str:
    hard_curves = paper.select_curves(strict, paper.HARD_BASELINES, ("godel", "hamacher(5)"))
    overlap_curves = paper.select_curves(overlap, paper.SOFT_BASELINES)
    sparsity_claims, hard_claims = (
        list(claims.evaluate_sparsity_claims(sparsity)),
        claims.evaluate_hard_claims(hard_curves),
    )
    overlap_claims = list(claims.evaluate_overlap_claims(overlap_curves))
    real_claims = {
        name: list(claims.evaluate_real_data_claims(curves, paper.TRUE_K[name]))
        for name, curves in _select_curves_by_dataset(real, continuous=False).items()
    }
    all_claims = [
        *sparsity_claims,
        *hard_claims,
        *overlap_claims,
        *(claim for dataset_claims in real_claims.values() for claim in dataset_claims),
    ]

    same_fit_curves, refit_curves = (
        _select_curves_by_dataset(real, continuous=True),
        _select_curves_by_dataset(refit, continuous=True),
    )
    same_fit_ranges = {name: compute_dynamic_range(curves, "k") for name, curves in same_fit_curves.items()}
    refit_ranges = {name: compute_dynamic_range(curves, "k") for name, curves in refit_curves.items()}
    qf_labels = [*_QF_LABELS, *paper.CONTINUOUS_QF_LABELS]
    refit_peaks = {name: curves[qf_labels].max("k") for name, curves in refit_curves.items()}
    same_fit_peak = min(float(curves[qf_labels].max("k").to_dataarray().min()) for curves in same_fit_curves.values())
    last_k = int(real["k"].max())
    last_k_text = "; ".join(
        f"{name}: {format_means(c.sel(k=last_k), claims.FTD_VARIANTS)}" for name, c in same_fit_curves.items()
    )

    def format_peaks(name: str) -> str:
        return _join_with_and(f"{float(peaks[name].mean()):.2f}" for peaks in refit_peaks.values())

    property_rows = [_format_property_row(measured) for measured in claims.measure_index_properties()]
    differing = [row[0] for row in property_rows if any(cell.startswith("**") for cell in row)]
    table_1_summary = f"but for {_join_with_and(map(_append_caveat, differing))}" if differing else "for every index"
    conclusions = "\n".join(f"- {sentence}" for sentence in _generate_conclusions(same_fit_ranges, refit_ranges))

    return f"""# Quéré and Frélicot's sparsity index, reproduced

"A New Index Based on Sparsity Measures for Comparing Fuzzy Partitions" proposes the index QF. Its main claim is that QF has
wider *dynamics* than its rivals: a larger gap between its values for close and for distant partitions. This report reruns
its experiments with {strict.sizes["seed"]} seed{"s" if strict.sizes["seed"] > 1 else ""} each.

## Findings

- {_summarize_outcomes(all_claims)}
- On real data, measured as in the paper, {describe_range_ranking("QF(κ4)", same_fit_ranges)}
- That measure includes a fit's score against itself. Against a refit, QF(H) peaks at {format_peaks("QF(H)")} on {_join_with_and(refit_peaks)}, and
  QF(κ4) at {format_peaks("QF(κ4)")}. Then {describe_range_ranking("QF(κ4)", refit_ranges)}
- Campello's FTD has two readings, padded (FTD) and not. {_describe_ftd_variants(real_claims)}
- The properties in the paper's Table 1 are confirmed {table_1_summary}.

## How to read this

| Name | Index | Caveat |
| --- | --- | --- |
| QF(κ4), QF(H) | the paper's, with the kurtosis or Hoyer's sparsity, the mean, and Gödel's implication | 1 only for equal partitions; see Table 1 |
| QF(κ4, H5), QF(H, H5) | the same with Hamacher's implication, γ = 5 | |
| QFc(κ4), QFc(H) | softclust's `qf_continuous`, which has no jump at equality | not in the paper, and in no verdict |
| RI, JI, TD | Rand, Jaccard, and 1 − transfer distance / n | *hardened*: they see only each object's best cluster |
| HR | Hüllermeier and Rifqi's fuzzy Rand index | |
| RI_A, JI_A, RI_QF, JI_QF | Anderson's and Quéré's fuzzy Rand and Jaccard indices | *reconstructed*, without their original papers |
| FTD, FTD unpadded | 1 − Campello's fuzzy transfer distance / n, in two readings | *reconstructed* |

An index's dynamics is its largest value less its smallest along a curve. A number is a mean over the seeds, and ± gives its 95%
confidence interval. One index leads another only if the interval of their difference excludes 0. In the figures, lines are medians
and bands reach from the 10th to the 90th percentile. A seed draws new synthetic data, but on real data it changes only the starts
of the fits, so those intervals say nothing about other samples.

The paper gives no cluster sizes, so each synthetic cluster has 100 objects. FCM has m = 2, and features are not scaled.

## Table 1: properties

Measured on 100 pairs of different partitions of 12 objects into up to 4 clusters: 99 random fuzzy pairs, and one of independent hard
partitions. A "yes" means that no exception was found. An answer agrees with the paper unless it is in bold. "QF as printed" is the
paper's equation 8, and "QF" is softclust's `qf`, which gives 1 only to equal partitions.

{_format_markdown_table(["Index", "I1: 1 for equal partitions, and only for them?", "I2: never negative?", "I3: symmetric?"], property_rows)}

## Section 2.2: the two sparsity measures

![Figure 1](figure1.png)

{_format_claims_table(sparsity_claims)}

## Section 4.1: hard partitions

k-means with k from 2 to 12 is compared with five true clusters. Figure 2 shows the first seed, and the curves are at the left of Figure 3.

![Figure 2](figure2.png)

![Figure 3](figure3.png)

{_format_claims_table(hard_claims)}

{_format_means_table({"Dynamics": compute_dynamic_range(hard_curves, "k")})}

## Section 4.2: fuzzy against hard partitions

FCM is compared with three true clusters that overlap more as σ grows, at the right of Figure 3. The numbers of clusters are equal, so
the two readings of FTD are too.

{_format_claims_table(overlap_claims)}

{_format_means_table({"Dynamics": compute_dynamic_range(overlap_curves, "sigma")})}

## Section 4.3: fuzzy partitions of real data

FCM with k from 2 to {last_k} is compared with FCM at the true k. In the upper row of Figure 4 that reference is the sweep's own fit, as in the
paper, and the verdicts are about that row. In the lower row it is a refit from another seed.

![Figure 4](figure4.png)

{_format_claims_by_dataset(real_claims)}

Here "values" are averaged over the wrong k, and dynamics are "poor" if they rank fourth or lower among the paper's seven indices.

{_format_means_table({f"Dynamics on {name}": ranges for name, ranges in same_fit_ranges.items()})}

{describe_range_ranking("QF(κ4)", same_fit_ranges)}

### The two readings of FTD

FTD matches the clusters of two partitions one to one, and adds up the membership that must move. Where the numbers of clusters differ,
softclust's `transfer_distance` pads with empty clusters, so that all membership in an unmatched cluster counts. "FTD unpadded" counts
only the matched clusters, as another public implementation does. At k = {last_k} they give, on {last_k_text}.

{_describe_ftd_variants(real_claims)} Campello's paper was not at hand to settle which is meant.

### Against a refit

At the true k, the paper compares a fit with itself, and every form of QF scores {same_fit_peak:.2f}. A user compares two separate fits. The refits
here differ from the sweep's by at most {float(refit["gap"].max()):.0e} in any membership, and the curves peak at:

{_format_means_table({f"Peak on {name}": peaks for name, peaks in refit_peaks.items()})}

The dynamics against a refit are:

{_format_means_table({f"Dynamics on {name}": ranges for name, ranges in refit_ranges.items()})}

What follows for the claim about dynamics:

{conclusions}

## Antoine's slides

The two illustrations of Violaine Antoine's "Soft clustering: a review of k-means variants", redrawn. They make no claim that is tested here.

![Five algorithms on two groups with outliers](slides_algorithms.png)

![The choice of k](slides_choice_of_k.png)
"""
