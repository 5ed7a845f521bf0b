"""Quéré and Frélicot's experiments and Antoine's illustrations, as `softclust reproduce` runs them."""

import os
from collections.abc import Iterator
from pathlib import Path

import xarray as xr

from ..io.files import write_atomically
from ..io.storage import save
from . import figures, paper, report
from .figures import plot_five_algorithms, plot_k_selection


def _run_experiments(seed_count: int) -> Iterator[tuple[str, xr.Dataset]]:
    yield "sparsity", paper.run_sparsity_experiment(seed_count)
    yield "strict", paper.run_hard_experiment(seed_count)
    yield "overlap", paper.run_overlap_experiment(seed_count)
    yield from zip(("real", "refit"), paper.run_real_data_experiment(seed_count), strict=True)


def run_reproduction(
    output_directory: str | os.PathLike[str], seed_count: int = paper.DEFAULT_SEED_COUNT
) -> Iterator[Path]:
    """Write the results, figures and report to `output_directory`, and yield the path of each completed file."""
    output_directory = Path(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    results = {}
    for name, result in _run_experiments(seed_count):
        results[name] = result
        save(result, output_directory / f"{name}.nc")
        yield output_directory / f"{name}.nc"
    figures_by_name = {
        "figure1": figures.plot_sparsity_curves(results["sparsity"]),
        "figure2": figures.plot_kmeans_partitions(),
        "figure3": figures.plot_synthetic_results(results["strict"], results["overlap"]),
        "figure4": figures.plot_real_data_results(results["real"], results["refit"]),
        "slides_algorithms": plot_five_algorithms(),
        "slides_choice_of_k": plot_k_selection(),
    }
    for name, figure in figures_by_name.items():
        with write_atomically(output_directory / f"{name}.png") as temporary_path:
            figure.savefig(temporary_path, format="png", dpi=110)
        yield output_directory / f"{name}.png"
    with write_atomically(output_directory / "report.md") as temporary_path:
        temporary_path.write_text(report.format_paper_report(**results), encoding="utf-8")
    yield output_directory / "report.md"
