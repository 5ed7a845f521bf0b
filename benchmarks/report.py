"""Formats benchmark rows as Markdown, and writes the tables and charts of docs/performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure
from timing import BenchmarkRow

PERFORMANCE_PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def _format_quantity(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = value * 1e3, "ms"
    return f"{value:,.0f} {unit}" if value >= 1000 else f"{value:.3g} {unit}"


def _format_ratio(value: float) -> str:
    return f"{value:,.0f}×" if value >= 10 else f"{value:.2g}×"


def _format_cells(row: BenchmarkRow) -> str:
    ratio = (
        f"{_format_ratio(row.value / row.baseline)} of it"
        if row.is_overhead
        else _format_ratio(row.baseline / row.value)
    )
    return f"| {row.case} | {_format_quantity(row.value, row.unit)} | {_format_quantity(row.baseline, row.unit)}, {row.baseline_name} | {ratio} |"


def format_row(row: BenchmarkRow) -> str:
    """Return a Markdown table row that includes the target."""
    if not row.target:
        return f"{_format_cells(row)} |"
    is_target_met = (
        row.value <= row.target * row.baseline if row.is_overhead else row.baseline >= row.target * row.value
    )
    return f"{_format_cells(row)} {'≤' if row.is_overhead else '≥'} {row.target:g}×{'' if is_target_met else ' **missed**'} |"


def write_section(section_name: str, rows: list[BenchmarkRow]) -> None:
    """Replace the table after the HTML comment `section_name` in the performance page, and save its bar chart."""
    table = "\n".join(
        ["| Task | softclust | Fastest peer | Times faster |", "|---|---|---|---|", *map(_format_cells, rows)]
    )
    page = re.sub(
        rf"(<!-- {section_name} -->\n\n)(?:\|.*\n)*",
        lambda match: f"{match[1]}{table}\n",
        PERFORMANCE_PAGE.read_text("utf-8"),
    )
    PERFORMANCE_PAGE.write_text(page, "utf-8")

    figure = Figure((9, 0.9 + 0.3 * len(rows)), layout="constrained")
    ax, ratios = figure.subplots(), [row.baseline / row.value for row in rows]
    colors = ["#0072B2" if ratio >= 1 else "#D55E00" for ratio in ratios]
    bars = ax.barh([row.case.replace("`", "") for row in rows], [ratio - 1 for ratio in ratios], left=1, color=colors)
    ax.bar_label(bars, list(map(_format_ratio, ratios)), padding=3)
    ax.axvline(1, color="black", linewidth=0.8)
    margin = (max(ratios) / min(*ratios, 1)) ** 0.17  # Space for the bar labels.
    ax.set(
        xscale="log", xlim=(min(*ratios, 1) / margin, max(ratios) * margin), xlabel="times faster than the fastest peer"
    )
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.xaxis.set_minor_formatter("")
    ax.margins(y=0.01)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(PERFORMANCE_PAGE.with_name(f"performance-{section_name}.png"), dpi=90)
