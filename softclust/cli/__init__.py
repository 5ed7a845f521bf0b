"""Argument parsing and error reporting of the command line. The implementations are imported on demand."""

import io
import sys
from collections.abc import Callable
from pathlib import Path

import click

from .. import BUILT_IN, __version__

_INPUT_PATH_TYPE = click.Path(exists=True, path_type=Path)
_OUTPUT_PATH_TYPE = click.Path(path_type=Path)
_OUTPUT_FORMATS_HELP = ".nc, .zarr, .csv, .tsv, .parquet, .xlsx or .tif"


def _add_table_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--encoding", metavar="NAME", help="The text encoding, if it is not UTF-8."),
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where the file is ambiguous."),
        click.option(
            "--header/--no-header", default=None, help="Whether the first row has names, where it is ambiguous."
        ),
        click.option("--na", type=click.Choice(["missing", "label"]), help="What NA is in a column of labels."),
        click.option("--id", metavar="COLUMN", help="The column that names the rows."),
        click.option(
            "--sheet",
            metavar="NAME",
            help="The sheet of a workbook. [default: the first with numbers, if it is the largest]",
        ),
    ):
        command = option(command)
    return command


def _run_command(name: str, arguments: dict[str, object]) -> None:
    from . import commands

    getattr(commands, name)(**arguments)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="softclust")
def softclust() -> None:
    """Soft clustering, and the comparison of soft partitions.

    \b
    Examples:
      softclust cluster customers.csv --categorical -o fit.nc
      softclust predict fit.nc new.csv -o memberships.csv
      softclust compare fit.nc truth.csv
      softclust reproduce -o results
    """


@softclust.command()
@click.argument("file", type=_INPUT_PATH_TYPE)
@click.option(
    "-k",
    default="auto",
    show_default=True,
    metavar="K|LOW-HIGH",
    help="The number of clusters, or a range to choose from.",
)
@click.option(
    "--algorithm",
    type=click.Choice([*BUILT_IN, "auto"]),
    default="fcm",
    show_default=True,
    help="auto tries those that suit the data, and says why it chose one.",
)
@click.option(
    "--standardize/--no-standardize",
    default=None,
    help="Scale each feature to variance 1. [default: if the columns' scales are far apart]",
)
@click.option(
    "--missing",
    type=click.Choice(["keep", "drop"]),
    default="keep",
    show_default=True,
    help="Cluster a row with missing values on its observed values, or exclude it.",
)
@click.option(
    "--categorical",
    multiple=True,
    is_flag=False,
    flag_value="",
    metavar="[A,B,...]",
    help="Also use categorical columns: those named, or all except IDs, classes and free text.",
)
@click.option(
    "--metric",
    metavar="NAME",
    help="euclidean or cosine; precomputed if FILE is a matrix of dissimilarities, or affinity of links; "
    "or gower, dtw, cityblock or another of SciPy's. [default: euclidean]",
)
@click.option(
    "--features", multiple=True, metavar="A,B,...", help="The columns or variables to use. [default: the measurements]"
)
@click.option(
    "--feature-dim",
    multiple=True,
    metavar="DIM,...",
    help="The dimensions of a grid that hold the features, or none for a single value per object.",
)
@click.option("--known", metavar="COLUMN", help="The known classes of some objects, and blanks for the others.")
@click.option("--spatial", metavar="WEIGHT|auto", help="The weight of an object's neighbours on a grid, or in time.")
@click.option("--truth", metavar="COLUMN", help="Known classes, to compare the result with.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Any other parameter, such as m=1.5.")
@click.option(
    "-o",
    "--output",
    "outputs",
    type=_OUTPUT_PATH_TYPE,
    multiple=True,
    help=f"Save the fit or its table as {_OUTPUT_FORMATS_HELP}.",
)
@click.option("--plot", type=_OUTPUT_PATH_TYPE, help="Draw the partition to OUT.png, .pdf or .svg.")
@click.option(
    "-v", "--verbose", is_flag=True, help="Also print the validity indices, and every column of a wide table."
)
@_add_table_options
def cluster(**arguments: object) -> None:
    """Cluster a table or a grid, and describe the clusters.

    FILE is CSV or other text, Excel, Parquet, ARFF, NetCDF, Zarr or GeoTIFF.

    \b
    Examples:
      softclust cluster iris.csv -k 3 --truth species --plot iris.png
      softclust cluster customers.csv -k 2-10 --categorical -o fit.nc -o memberships.csv
      softclust cluster scene.tif -k 6 --algorithm ecm --set m=1.5 -o map.tif
    """
    _run_command("cluster", arguments)


@softclust.command()
@click.argument("fit", type=_INPUT_PATH_TYPE)
@click.argument("file", type=_INPUT_PATH_TYPE)
@click.option(
    "-o",
    "--output",
    "outputs",
    type=_OUTPUT_PATH_TYPE,
    multiple=True,
    required=True,
    help=f"Save as {_OUTPUT_FORMATS_HELP}.",
)
@_add_table_options
def predict(**arguments: object) -> None:
    """Predict the memberships of the objects in FILE from a saved FIT. Columns are matched by name.

    \b
    Example:
      softclust predict fit.nc new_customers.csv -o memberships.csv
    """
    _run_command("predict", arguments)


@softclust.command()
@click.argument("a", type=_INPUT_PATH_TYPE)
@click.argument("b", type=_INPUT_PATH_TYPE)
@click.option("--a-column", metavar="COLUMN", help="The labels in A, if it has several columns.")
@click.option("--b-column", metavar="COLUMN", help="The labels in B, if it has several columns.")
@click.option(
    "-o",
    "--output",
    "outputs",
    type=_OUTPUT_PATH_TYPE,
    multiple=True,
    help="Save the indices, such as to OUT.csv or OUT.nc.",
)
@_add_table_options
def compare(**arguments: object) -> None:
    """Compare two saved fits, label files or membership tables. Rows are matched by ID if both have one.

    \b
    Examples:
      softclust compare fit.nc other_fit.nc
      softclust compare memberships.csv iris.csv --b-column species
    """
    _run_command("compare", arguments)


@softclust.command()
@click.option(
    "-o",
    "--output",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default="results",
    show_default=True,
)
@click.option("--seeds", type=click.IntRange(1), default=20, show_default=True, help="Repeats of each experiment.")
def reproduce(**arguments: object) -> None:
    """Rerun Quéré and Frélicot's paper and redraw Antoine's slides.

    \b
    Example:
      softclust reproduce -o results
    """
    _run_command("reproduce", arguments)


def _expand_variadic_options(args: list[str]) -> list[str]:
    """Expand `--features a b` to `--features a --features b`, since click has no variadic options."""
    expanded_args: list[str] = []
    for arg in args:
        is_name = not arg.startswith("-") and not Path(arg).is_file()
        if is_name and len(expanded_args) > 1 and expanded_args[-2] in ("--features", "--categorical"):
            expanded_args.append(expanded_args[-2])
        # Without names, the option must not consume FILE.
        elif not is_name and expanded_args[-1:] == ["--categorical"]:
            expanded_args.append("")
        expanded_args.append(arg)
    return expanded_args


def main(args: list[str] | None = None) -> int:
    """Run a command and return its exit status. A usage or input error is printed as one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The console may be unable to encode a column name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return (
            softclust.main(
                _expand_variadic_options(sys.argv[1:] if args is None else args), "softclust", standalone_mode=False
            )
            or 0
        )
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.Abort:
        message, exit_status = "interrupted", 130
    except click.ClickException as error:
        message, exit_status = error.format_message(), error.exit_code
    except (ValueError, OSError, MemoryError, ImportError) as error:
        message, exit_status = str(error), 1
    click.echo(f"softclust: error: {' '.join(message.split())}", err=True)
    return exit_status
