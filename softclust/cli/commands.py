"""The implementations of the commands, as a thin layer over the library."""

import ast
import inspect
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import click
import xarray as xr

import softclust as sc

from ..fitting.model import read_model
from ..fitting.prediction import predict_outputs
from ..fitting.settings import validate_metric_argument
from ..io.files import check_output_path, write_atomically
from ..io.storage import check_save_path
from ..utils.validation import LeftOutWarning
from . import summary
from .inputs import load_saved_result, read_cluster_input, read_partition_file, read_prediction_input, split_names

_PLOT_SUFFIXES = (".png", ".pdf", ".svg")


def _validate_output_paths(outputs: Sequence[Path], inputs: Sequence[Path], plot: Path | None = None) -> None:
    """Validate the output paths before any computation, so that a mistyped path loses no result."""
    for path in [*outputs, plot] if plot else outputs:
        if any(_is_overlapping_path(path, source) for source in inputs):
            raise ValueError(f"the output {path} is also an input, and would be overwritten; choose another name")
    for path in outputs:
        check_save_path(path)
    if plot:
        if plot.suffix.lower() not in _PLOT_SUFFIXES:
            raise ValueError(f"the output {plot} must end in {' or '.join(_PLOT_SUFFIXES)}")
        check_output_path(plot)


def _is_overlapping_path(output: Path, source: Path) -> bool:
    """Return whether writing `output` would modify `source`. A Zarr store is a directory that is replaced entirely."""
    output, source = output.expanduser().resolve(), source.resolve()
    return (output.exists() and output.samefile(source)) or output in source.parents or source in output.parents


def _save_and_report(
    result: xr.Dataset,
    outputs: Sequence[Path],
    report: Iterable[str],
    plot: Path | None = None,
    data: Any = None,
) -> None:
    """Save and plot `result`, then print `report`, so that a console error or a broken pipe loses no result."""
    confirmations = []
    try:
        for path in outputs:
            sc.save(result, path)
            confirmations.append(f"Wrote {path}")
        if plot:
            with _collect_exclusion_warnings():  # Suppress warnings that the fit already reported.
                _save_partition_plot(result, data, plot)
            confirmations.append(f"Wrote {plot}")
    finally:
        for text in chain(report, confirmations):
            click.echo(text)


@contextmanager
def _collect_exclusion_warnings() -> Iterator[list[str]]:
    """Yield a list that receives, on exit, the distinct `LeftOutWarning` messages raised in the context."""
    exclusions: list[str] = []
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", LeftOutWarning)
        yield exclusions
    exclusions += dict.fromkeys(
        str(warning.message) for warning in caught_warnings if warning.category is LeftOutWarning
    )


def _parse_k_option(text: str) -> int | str | range:
    if text == "auto":
        return text
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text.strip())
    if not match or not (values := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise ValueError(f"-k must be auto, a number such as 3 or a range such as 2-10, got {text!r}")
    return values if len(values) > 1 else values[0]


def _parse_option_value(text: str) -> object:
    with suppress(ValueError, SyntaxError):  # Text that is not a Python literal, such as auto, stays a string.
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    return text


def _parse_set_options(
    algorithm: str, parameter_names: Collection[str], assignments: Sequence[str]
) -> dict[str, object]:
    """Parse the NAME=VALUE arguments of `--set`."""
    parameters: dict[str, object] = {}
    for name, separator, text in (item.partition("=") for item in assignments):
        if not separator or name not in parameter_names:
            raise ValueError(
                f"--set takes NAME=VALUE, and {algorithm} has {', '.join(sorted(parameter_names))}; got {name!r}"
            )
        value = _parse_option_value(text)
        parameters[name] = tuple(value) if name == "gamma" and isinstance(value, list) else value
    return parameters


def _save_partition_plot(fit: xr.Dataset, data: Any, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7.5, 5.5), layout="constrained")
    sc.plot.partition(fit, None if fit["labels"].squeeze().ndim == 2 else data, ax=figure.subplots())
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=130)


def cluster(
    file: Path,
    k: str,
    algorithm: str,
    standardize: bool | None,
    missing: str,
    categorical: tuple[str, ...],
    metric: str | None,
    features: tuple[str, ...],
    feature_dim: tuple[str, ...],
    known: str | None,
    spatial: str | None,
    truth: str | None,
    seed: int,
    settings: tuple[str, ...],
    outputs: tuple[Path, ...],
    plot: Path | None,
    verbose: bool,
    **options: Any,
) -> None:
    _validate_output_paths(outputs, [file], plot)
    ks, dims = _parse_k_option(k), [dim for dim in split_names(feature_dim, ()) if dim not in ("", "none")]
    function = getattr(sc, "cluster" if algorithm == "auto" else algorithm)
    if algorithm == "auto" and isinstance(ks, range):
        raise ValueError("--algorithm auto takes one value of -k, or chooses it")
    keywords: dict[str, Any] = {
        "standardize": "auto" if standardize is None else standardize,
        "missing": missing,
        "metric": validate_metric_argument(metric),
        "seed": seed,
        "feature_dim": dims if feature_dim else None,
        "features": None,
        "categorical": False,
    }
    parameters = inspect.signature(function).parameters
    for name, value in {"known": known, "spatial": spatial}.items():
        if value is not None and name not in parameters:
            supported_algorithms = [
                algorithm_name
                for algorithm_name in sc.BUILT_IN
                if name in inspect.signature(getattr(sc, algorithm_name)).parameters
            ]
            raise ValueError(
                f"--{name} works with --algorithm {', '.join(supported_algorithms)}, and not with {algorithm}"
            )
    if spatial is not None:
        keywords["spatial"] = _parse_option_value(spatial)
    keywords |= _parse_set_options(algorithm, parameters.keys() - {"data", "k", "known", *keywords}, settings)
    roles = {role: name for role, name in {"known": known, "truth": truth}.items() if name is not None}
    input_data = read_cluster_input(
        file, options, features=features, categorical=categorical, roles=roles, feature_dims=dims, metric=metric
    )
    data, keywords["features"], keywords["categorical"] = input_data.data, input_data.features, input_data.categorical
    if known is not None:
        keywords["known"] = input_data.labels_by_role["known"]
    with _collect_exclusion_warnings() as exclusions:
        if isinstance(ks, range):
            fit = sc.choose_k(data, sc.sweep(algorithm, data, k=ks, **keywords))
        else:
            fit = function(data, ks, **keywords)

    def iter_report() -> Iterator[str]:
        yield from input_data.messages
        yield summary.format_data_summary(
            fit, input_data.skip_reasons, exclusions, is_scaling_automatic=standardize is None, verbose=verbose
        )
        yield summary.format_fit_summary(fit, ks if isinstance(ks, range) else ())
        with _collect_exclusion_warnings():  # Suppress warnings that the fit already reported.
            yield f"\n{sc.describe(fit, data)!r}\n"
            yield summary.format_centers_summary(fit, verbose=verbose)
            if verbose:
                yield summary.format_scores_summary("Validity", sc.validity(data, fit))
        if truth is not None:
            yield summary.format_scores_summary(
                f"Against {truth}", sc.compare(input_data.labels_by_role["truth"], fit["partition"])
            )

    _save_and_report(fit, outputs, iter_report(), plot, data)


def predict(fit: Path, file: Path, outputs: tuple[Path, ...], **options: Any) -> None:
    _validate_output_paths(outputs, [fit, file])
    model = load_saved_result(fit)
    input_data = read_prediction_input(file, options, read_model(model))
    with _collect_exclusion_warnings() as exclusions:
        result = predict_outputs(model, input_data.data)
    _save_and_report(result, outputs, [*input_data.messages, summary.format_prediction_summary(result, exclusions)])


def compare(
    a: Path, b: Path, a_column: str | None, b_column: str | None, outputs: tuple[Path, ...], **options: Any
) -> None:
    _validate_output_paths(outputs, [a, b])
    u, a_messages = read_partition_file(a, a_column, "--a-column", options)
    v, b_messages = read_partition_file(b, b_column, "--b-column", options)
    scores = sc.compare(u, v)
    title = f"{a.name} ({sc.kind(u)}) against {b.name} ({sc.kind(v)})"
    _save_and_report(scores, outputs, [*a_messages, *b_messages, summary.format_scores_summary(title, scores)])


def reproduce(output_directory: Path, seeds: int) -> None:
    from ..experiments import run_reproduction

    for path in run_reproduction(output_directory, seeds):
        click.echo(f"Wrote {path}")
