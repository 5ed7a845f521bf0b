"""Benchmark softclust against peer libraries: python benchmarks/run.py [SECTION ...] [--write]

The peers are installed into benchmarks/.peers on the first run. Requires softclust[test].
"""

import argparse
import importlib
import os
import pkgutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from threadpoolctl import threadpool_info

PEERS_DIRECTORY = Path(__file__).parent / ".peers"
# Maps each section's name to "module:function". A module is imported only if needed, since it imports its peers.
SECTIONS = {
    "overview": "summaries:benchmark_overview",
    "wide": "summaries:benchmark_embeddings_overview",
    "fcm": "fuzzy:benchmark_fcm_passes",
    "shapes": "fuzzy:benchmark_extreme_shapes",
    "defaults": "fuzzy:benchmark_default_calls",
    "small": "fuzzy:benchmark_small_inputs",
    "passes": "fuzzy:benchmark_pass_counts",
    "kmeans": "variants:benchmark_kmeans",
    "variants": "variants:benchmark_variants",
    "embeddings": "embeddings:benchmark_embeddings",
    "quick_fits": "embeddings:benchmark_quick_fits",
    "mixtures": "mixtures:benchmark_mixtures",
    "graphs": "graphs:benchmark_spectral",
    "automatic": "auto_selection:benchmark_auto_selection",
    "neighbours": "neighbours:benchmark_spatial_smoothing",
    "knowledge": "constraints:benchmark_constraints",
    "gaps": "missing_values:benchmark_missing_values",
    "categories": "categorical_data:benchmark_categorical_data",
    "sparse": "sparse_data:benchmark_sparse_data",
    "metrics": "dissimilarities:benchmark_metrics",
    "relational": "relational:benchmark_relational",
    "medoids": "medoids:benchmark_pairwise_algorithms",
    "comparing": "comparison:benchmark_comparison_indices",
    "functions": "public_functions:benchmark_public_functions",
    "surface": "scalability:benchmark_narrow_scalability",
    "wide_surface": "scalability:benchmark_wide_scalability",
    "commands": "scalability:benchmark_commands",
    "interfaces": "systems:benchmark_input_containers",
    "threads": "systems:benchmark_threads",
    "processes": "systems:benchmark_processes",
    "growth": "systems:benchmark_linear_scaling",
    "dask": "systems:benchmark_dask",
    "kernels": "systems:benchmark_kernel_throughput",
}


def install_peers() -> None:
    """Install the peers without dependencies: some pin an old NumPy or pandas, but work with current versions."""
    if not (PEERS_DIRECTORY / "done").exists():
        pip_command = [sys.executable, "-m", "pip", "install", "-q", "--no-warn-script-location"]
        pip_command += ["--ignore-installed", "--prefix", str(PEERS_DIRECTORY)]
        subprocess.run([*pip_command, "pydantic", "tabulate"], check=True)
        peers = [
            "fuzzy-c-means==2.3.1",
            "tribble-clustering==0.3.0",
            "scikit-fuzzy==0.5.0",
            "evclust==0.2.1",
            "kmodes==0.12.2",
            "dtaidistance==2.5.1",
            "gower==0.1.2",
            "kmedoids==0.5.5",
            "faiss-cpu==1.16.1",
            "superkmeans==0.2.0",
            "scikit-learn-intelex==2026.2.0",
            "daal==2026.2.0",
            "tbb",
            "tcmlib",
            "seaborn",
        ]
        subprocess.run([*pip_command, "--no-deps", *peers], check=True)
        (PEERS_DIRECTORY / "done").touch()
    site_packages = sysconfig.get_path("platlib", vars={"platbase": str(PEERS_DIRECTORY)})
    sys.path.append(site_packages)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), site_packages]))


def configure_openblas() -> None:
    """Make every OpenBLAS copy use the kernels that NumPy's copy selects.

    faiss bundles an old OpenBLAS, which is up to five times slower on a processor that it does not recognize.
    """
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    importlib.import_module("numpy")
    for library in threadpool_info():
        if library["internal_api"] == "openblas":
            os.environ["OPENBLAS_CORETYPE"] = library["architecture"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument(
        "--write", action="store_true", help="write the sections overview and wide to docs/performance.md"
    )
    arguments = parser.parse_args()
    if unknown_sections := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"unknown section {unknown_sections.pop()!r}; choose from {', '.join(SECTIONS)}")
    configure_openblas()
    install_peers()
    report = importlib.import_module("report")
    for name in arguments.sections or SECTIONS:
        section, rows = pkgutil.resolve_name(SECTIONS[name]), []
        print(f"\n{section.__doc__}")
        for row in section():
            print(report.format_row(row), flush=True)
            rows.append(row)
        if arguments.write and SECTIONS[name].startswith("summaries:"):
            report.write_section(name, rows)


if __name__ == "__main__":
    main()
