"""The command-line interface: commands, options, input formats and error messages."""

import csv
import importlib.util

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import softclust as sc
from softclust.cli import main
from softclust.io import grids
from softclust.utils.validation import TooLargeError


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys, iris):
    """Return a function that runs a command in a temporary directory containing iris.csv.

    The function returns the standard output, or the single error line if `fails` is true.
    """
    monkeypatch.chdir(tmp_path)
    iris.features.to_pandas().assign(species=iris.labels).rename(index="f{}".format).rename_axis("name").to_csv(
        "iris.csv"
    )

    def run_cli(command, fails=False):
        status = main(command.split())
        stdout, stderr = capsys.readouterr()
        errors = [line for line in stderr.splitlines() if "compiling" not in line]
        assert (status != 0, len(errors)) == (fails, int(fails)), stderr
        return errors[0] if fails else stdout

    return run_cli


def write_modified_csv(transform, encoding="utf-8"):
    with open("iris.csv") as source, open("other.csv", "w", encoding=encoding, newline="") as target:
        target.write(transform(source.read()))


DIALECTS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: (
        '"' + text.strip().replace(",", '";"').replace(".", ",").replace(";", ",").replace("\n", '"\n"') + '"'
    ),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: "\n" + text.replace("\nf7", "\n\n,,,,,\nf7") + "\n\n",
    "title": lambda text: "Irises, measured in 1935\n\n" + text,
    "padded title": lambda text: "Irises,,,,,\n,,,,,\n" + text,
    "no header": lambda text: text.split("\n", 1)[1],
    "R's row names": lambda text: text.split(",", 1)[1],
    "spaces": lambda text: text.replace(",", " , "),
    "spaces around quotes": lambda text: '"' + text.strip().replace(",", '" , "').replace("\n", '"\n"') + '"',
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "row numbers and classes": lambda text: "\n".join(
        f"{i or 'n'},{line},{i % 3 if i else 'class'}" for i, line in enumerate(text.split())
    ),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_cluster_gives_same_fit_for_every_csv_dialect(dialect, run_cli, iris_values):
    write_modified_csv(DIALECTS[dialect])
    run_cli("cluster other.csv -k 3 -o fit.nc")
    fit = sc.load("fit.nc")
    assert_allclose(fit.partition, sc.fcm(iris_values, 3).partition)
    assert fit.object[1] == "f1"


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda text: text.replace("f9,4.9", "f9,five"), "line 11, column 'sepal_length': 'five' is not a number"),
        (lambda text: text.replace("f9,4.9", "\n\nf9,inf"), "line 13, column 'sepal_length': 'inf' is infinite"),
        (lambda text: text.replace("f9,4.9", 'f9,"1,234"'), "'1,234' has an ambiguous decimal mark"),
        (lambda text: text.replace("f9,4.9", "f9,4,9"), "line 11 has more than the 6 cells"),
        (lambda text: text + "Total,1,2,3,4,\n", "row of totals"),
        (lambda text: text.replace("sepal_width", "sepal_length"), "more than one column named 'sepal_length'"),
        (lambda text: "10,20,30\n" + "1.5,2.5,3.5\n0.5,0.1,0.2\n" * 9, "--header or --no-header"),
        (lambda text: "age;income\n31;420\n45;1.410\n52;2.300\n28;900\n", "'1.410' has an ambiguous decimal mark"),
        (lambda text: "a\n5,1\n4,9\n3,3\n7,2\n", "--decimal ,"),
        (lambda text: "", "no rows"),
        (lambda text: text.split()[0], "no rows"),
        (lambda text: "a,b\nx,y\nz,w\n", "no column of measurements"),
    ],
)
def test_cluster_rejects_malformed_csv_with_specific_message(transform, message, run_cli):
    write_modified_csv(transform)
    assert message in run_cli("cluster other.csv -k 3", fails=True)


def test_encoding_and_decimal_options_resolve_ambiguous_csv(run_cli):
    write_modified_csv(lambda text: text.replace("f9,4.9", 'é,"1,234"'), "cp1252")
    assert "--encoding" in run_cli("cluster other.csv -k 3", fails=True)
    run_cli("cluster other.csv -k 3 --encoding cp1252 --decimal . --algorithm kmeans --no-standardize -o fit.nc")
    assert sc.load("fit.nc").centers.max() == 1234


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cluster nothing.csv -k 3", "does not exist"),
        ("cluster iris.csv -k three", "-k must be"),
        ("cluster iris.csv -k 0", "k=0"),
        ("cluster iris.csv -k 3 --features petal", "no column 'petal'"),
        ("cluster iris.csv -k 3 --categorical kind", "no column 'kind'"),
        ("cluster iris.csv -k 3 --truth kind", "no column 'kind'"),
        ("cluster iris.csv -k 3 --set mm=2", "--set takes"),
        ("cluster iris.csv -k 3 --set m=1", "m=1"),
        ("cluster iris.csv -k 3 -o ./iris.csv", "also an input"),
        ("cluster iris.csv -k 3 -o out.json", "must end in"),
        ("cluster iris.csv -k 3 -o no/out.nc", "does not exist"),
        ("predict iris.csv iris.csv -o out.csv", "not a saved fit"),
        ("compare iris.csv iris.csv --a-column kind", "no column 'kind'"),
    ],
)
def test_invalid_command_prints_one_error_line_and_modifies_no_file(command, message, run_cli, tmp_path):
    original_bytes = (tmp_path / "iris.csv").read_bytes()
    assert message in run_cli(command, fails=True)
    assert [path.name for path in tmp_path.iterdir()] == ["iris.csv"] and (
        tmp_path / "iris.csv"
    ).read_bytes() == original_bytes


def test_cluster_prints_summary_and_validity_indices_only_if_verbose(run_cli):
    write_modified_csv(lambda text: text.replace("f9,4.9", "f9,NA"))
    stdout = run_cli(
        "cluster other.csv -k 2-5 --features sepal_length,petal_length petal_width --truth species --missing drop"
    )
    for fragment in (
        "used: sepal_length, petal_length, petal_width",
        "name (text), sepal_width (not chosen)",
        "1 of 150",
        "Chose k=",
        "Scaling: the numbers are used as they are",
        "most typical: f",
        "on 149",
    ):
        assert fragment in stdout
    assert "xie_beni" not in stdout and "xie_beni" in run_cli("cluster iris.csv -k 3 --verbose")


def test_cluster_selects_and_reports_k_by_default(run_cli):
    stdout = run_cli("cluster iris.csv -o fit.nc")
    fit = sc.load("fit.nc")
    assert f"Chose k={fit.k.item()}, having tried " in stdout and fit.k_reason.item() in stdout


def test_cluster_keeps_rows_with_missing_values_by_default(run_cli):
    write_modified_csv(lambda text: text.replace("f9,4.9", "f9,NA"))
    assert "on 150 objects" in run_cli("cluster other.csv -k 3 --truth species --plot gaps.png -v")


def test_cluster_selects_and_reports_scaling(run_cli):
    pd.read_csv("iris.csv").eval("sepal_width = sepal_width * 1000").to_csv("other.csv", index=False)
    assert "standardized, since the columns' scales are far apart" in run_cli("cluster other.csv -k 3 -o fit.nc")
    assert "as they are" in run_cli("cluster other.csv -k 3 --no-standardize -o raw.nc")
    assert sc.load("fit.nc").standardize and not sc.load("raw.nc").standardize


def test_summary_prints_every_column_of_wide_table(run_cli, rng):
    table = pd.DataFrame(rng.random((60, 40))).add_prefix("column_")
    table.to_csv("wide.csv", index=False)
    stdout = run_cli("cluster wide.csv -k 20")
    assert "..." not in stdout and all(f"{name} " in stdout.partition("Centres:")[2] for name in table)


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("cluster shops.csv", "Add --categorical"),
        ("cluster shops.csv --categorical", "used: sales, region (3 levels), aisle\n"),
        ("cluster --categorical shops.csv", "used: sales, region (3 levels), aisle\n"),
        ("cluster shops.csv --categorical aisle", "used: sales, aisle (3 levels)\n"),
        (
            "cluster shops.csv --categorical aisle region --na label",
            "used: sales, region (3 levels), aisle (3 levels)\n",
        ),
        ("cluster shops.csv --features region,sales", "used: region (3 levels), sales\n"),
    ],
)
def test_categorical_option_selects_columns_and_predict_reproduces_fit(command, expected_text, run_cli, rng):
    regions, aisles = rng.choice(["EU", "NA", "APAC"], 60), rng.choice(["1.1", "1.10", "2"], 60)
    pd.DataFrame({"sales": rng.random(60), "region": regions, "aisle": aisles}).to_csv("shops.csv", index=False)
    assert expected_text in run_cli(f"{command} -k 3 -o fit.nc")
    run_cli("predict fit.nc shops.csv -o again.nc")
    assert_allclose(sc.load("again.nc").partition, sc.load("fit.nc").partition, atol=1e-12)


def test_cluster_predict_and_compare_round_trip(algorithm, run_cli, tmp_path):
    run_cli(f"cluster iris.csv -k 3 --algorithm {algorithm.__name__} --standardize -o fit.nc -o fit.csv --plot fit.png")
    pd.read_csv("iris.csv").iloc[::-1, ::-1].to_csv("new.csv", index=False)
    run_cli("predict fit.nc new.csv -o new_memberships.csv")
    pd.testing.assert_frame_equal(
        pd.read_csv("new_memberships.csv")[::-1].reset_index(drop=True), pd.read_csv("fit.csv")
    )
    run_cli("compare fit.nc new_memberships.csv -o same.nc")
    assert_allclose(sc.load("same.nc").credal_rand, 1)
    assert "(hard), on 150 objects" in run_cli("compare fit.csv iris.csv --b-column species")
    assert (tmp_path / "fit.png").stat().st_size > 10_000


def test_compare_reads_label_and_membership_csv_files(run_cli, tmp_path, rng):
    (tmp_path / "words.csv").write_text("a\na\nb\nb\nc\nc\n")
    (tmp_path / "numbers.csv").write_text("group\n2\n2\n0\n0\n1\n1\n")
    pd.DataFrame(np.eye(3)[[1, 1, 0, 0, 2, 2]] * 0.94 + 0.02, columns=list("xyz")).to_csv("table.csv")
    run_cli("compare words.csv numbers.csv -o hard.nc")
    run_cli("compare table.csv words.csv -o soft.nc")
    assert sc.load("hard.nc").qf == 1
    assert_allclose(sc.load("soft.nc").transfer_similarity, 0.96)


def test_csv_output_keeps_identifiers_as_text_and_escapes_formulas(run_cli, tmp_path):
    names = ["007", "NA", "=1+1", "-2", "@x", "1e3", "a,b", "'=2", "é"]
    pd.DataFrame({"id": names, "x": np.arange(9) ** 2 / 7}).to_csv("ids.csv", index=False)
    run_cli("cluster ids.csv -k 2 -o out.csv -o out.nc")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        assert [row[0] for row in csv.reader(file)][1:] == [
            "007",
            "NA",
            "'=1+1",
            "'-2",
            "'@x",
            "1e3",
            "a,b",
            "'=2",
            "é",
        ]
    assert "on 9 objects" in run_cli("compare out.csv out.nc")


@pytest.mark.parametrize("streamed", [False, True])
def test_cluster_predict_and_compare_read_netcdf(streamed, run_cli, iris_values, monkeypatch):
    monkeypatch.setattr(grids, "MIN_STREAMED_BYTES", 0 if streamed else 1e9)
    monkeypatch.setattr(grids, "_VALUES_PER_GRID_CHUNK", 200)
    xr.DataArray(iris_values.T.reshape(4, 10, 15), {"band": list("rgbn")}, ("band", "y", "x"), "scene").to_netcdf(
        "scene.nc"
    )
    run_cli("cluster scene.nc -k 3 -o fit.nc --plot map.png")
    run_cli("predict fit.nc scene.nc -o again.nc")
    for name in ("fit.nc", "again.nc"):
        assert_allclose(sc.load(name).partition.values.reshape(150, 3), sc.fcm(iris_values, 3).partition)
    assert "used: r, n" in run_cli("cluster scene.nc -k 3 --features r,n")
    assert "on 150 objects" in run_cli("compare fit.nc again.nc")


def test_cluster_rejects_oversized_file_without_dask(run_cli, monkeypatch):
    import netCDF4

    with netCDF4.Dataset("huge.nc", "w") as file:  # No chunk is written, so the file stays small.
        file.createDimension("object", 10**11), file.createDimension("feature", 8)
        file.createVariable("x", "f8", ("object", "feature"), chunksizes=(1000, 8))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "softclust[dask]" in run_cli("cluster huge.nc -k 3", fails=True)
    assert issubclass(TooLargeError, MemoryError)


def test_reproduce_matches_prototype_values_and_writes_report(run_cli, tmp_path):
    run_cli("reproduce -o out --seeds 3")
    strict, overlap, real = (sc.load(f"out/{name}.nc") for name in ("strict", "overlap", "real"))
    assert set(real.qf.dims) == {"dataset", "seed", "k", "sparsity", "aggregation", "implication"}

    def compute_mean_indices(result):
        qf = result.qf.sel(aggregation="mean", implication="godel")
        return [
            v.mean("seed") for v in (result.rand, result.jaccard, qf.sel(sparsity="kurtosis"), qf.sel(sparsity="hoyer"))
        ]

    # The expected values come from an independent prototype.
    assert_allclose(
        compute_mean_indices(strict.sel(k=[2, 4, 5])),
        [[0.68, 0.92, 1], [0.38, 0.71, 0.98], [0.42, 0.88, 1], [0.54, 0.91, 1]],
        atol=0.04,
    )
    assert_allclose(
        compute_mean_indices(overlap.sel(sigma=[0.1, 0.5, 1])),
        [[1, 0.77, 0.63], [1, 0.49, 0.28], [1, 0.66, 0.44], [0.94, 0.34, 0.12]],
        atol=0.05,
    )
    assert_allclose(
        compute_mean_indices(real.sel(dataset="iris", k=[2, 3, 15])),
        [[0.77, 1, 0.73], [0.58, 1, 0.2], [0.73, 1, 0.24], [0.55, 1, 0.43]],
        atol=0.03,
    )
    peaks = sc.load("out/refit.nc").sel(sparsity="hoyer").max("k").mean("seed")
    assert_allclose(peaks.qf.values.ravel(), [0.66, 0.45, 0.67], atol=0.01)
    assert (peaks.qf_continuous > 0.999).all()
    assert_allclose(real.unpadded_transfer_similarity.sel(dataset="iris", k=15).mean(), 0.62, atol=0.02)
    report = (tmp_path / "out" / "report.md").read_text("utf-8")
    assert "QF as printed | **no: two different" in report and "peaks at k = 5 | holds" in report
    assert len(list((tmp_path / "out").glob("*.png"))) == 6


@pytest.mark.parametrize("cell", ['"{},234.5"', '"{}.234,5"', '"{} 234,5"', "{} 234.5"])
def test_cluster_parses_thousands_separators(cell, run_cli, tmp_path):
    (tmp_path / "marks.csv").write_text("a,b\n" + "".join(f"{cell.format(i)},7\n" for i in (1, 1, 3, 3)))
    run_cli("cluster marks.csv -k 2 -o fit.nc")
    assert sorted(sc.load("fit.nc").centers[:, 0].values) == [1234.5, 3234.5]


def test_compare_keeps_label_rows_aligned_or_rejects_file(run_cli, tmp_path):
    files = {"a": "label 1.1 1.1 1.10 1.10 NA", "b": "label x x y y x", "gap": "label x  x y y", "bare": "a b b c c"}
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text.replace(" ", "\n"))
    assert "on 4 objects" in run_cli("compare a.csv b.csv -o scores.nc") and sc.load("scores.nc").qf == 1
    assert "line 3 is blank" in run_cli("compare gap.csv b.csv", fails=True)
    assert "--no-header" in run_cli("compare bare.csv b.csv", fails=True)


@pytest.mark.parametrize("with_ids", [False, True])
def test_compare_treats_na_label_as_missing_unless_ambiguous(run_cli, tmp_path, with_ids):
    files = {"words": "oak oak NA none none elm", "codes": "EU EU NA NA APAC APAC", "numbers": "1 1 2 2 3 3"}
    for name, text in files.items():
        rows = [f"o{i},{label}" if with_ids else label for i, label in enumerate(text.split())]
        (tmp_path / f"{name}.csv").write_text("\n".join(["id,label" if with_ids else "label", *rows]))
    assert "on 5 objects" in run_cli("compare words.csv numbers.csv")
    assert "line 4, column 'label': 'NA' could be a label" in run_cli("compare codes.csv numbers.csv", fails=True)
    assert "on 4 objects" in run_cli("compare codes.csv numbers.csv --na missing")
    assert "on 6 objects" in run_cli("compare codes.csv numbers.csv --na label")


def test_compare_ignores_trailing_commas_and_normalizes_unicode_labels(run_cli, tmp_path):
    (tmp_path / "a.csv").write_text("label,\ncaf\u00e9,\ncafe\u0301,\ntea,\ntea,\n", "utf-8")
    (tmp_path / "b.csv").write_text("label\n1\n1\n2\n2\n")
    assert "on 4 objects" in run_cli("compare a.csv b.csv -o scores.nc") and sc.load("scores.nc").rand == 1


def test_cluster_escapes_characters_that_stdout_cannot_encode(run_cli, python, tmp_path):
    write_modified_csv(lambda text: text.replace("sepal_width", "温度"))
    command = "from softclust.cli import main; exit(main('cluster other.csv -k 3 -o fit.nc'.split()))"
    assert "\\u6e29\\u5ea6" in python(command, PYTHONIOENCODING="cp1252").stdout
    assert "温度" in sc.load("fit.nc").feature


def test_cluster_rejects_non_numeric_cell_only_in_selected_column(run_cli):
    write_modified_csv(lambda text: text.replace("f9,4.9", "f9,five"))
    assert "Left out: none" in run_cli("cluster other.csv -k 3 --features petal_length,petal_width")
    assert "line 11" in run_cli("cluster other.csv -k 3 --features sepal_length,petal_width", fails=True)


def test_compare_does_not_treat_multiline_cell_as_blank_line(run_cli, tmp_path):
    (tmp_path / "a.csv").write_text('text,class\n"\nhello",1\nhi,1\nhi,2\nbye,2\n')
    assert "on 4 objects" in run_cli("compare a.csv a.csv")


@pytest.mark.parametrize("extension", ["zarr", "tsv", "parquet", "xlsx"])
def test_compare_and_predict_read_saved_formats(extension, run_cli):
    run_cli(f"cluster iris.csv -k 3 -o fit.nc -o fit.{extension}")
    assert "on 150 objects" in run_cli(f"compare fit.nc fit.{extension} -o same.nc")
    assert_allclose(sc.load("same.nc").transfer_similarity, 1)
    if extension in ("zarr", "parquet"):
        assert "Objects: 150" in run_cli(f"predict fit.{extension} iris.csv -o again.csv")


def test_compare_aligns_parquet_labels_by_id(run_cli):
    pd.read_csv("iris.csv")[["name", "species"]][::-1].to_parquet("truth.parquet", index=False)
    run_cli("compare truth.parquet iris.csv --b-column species -o same.nc")
    assert sc.load("same.nc").rand == 1


def test_known_option_names_clusters_after_classes(run_cli):
    table = pd.read_csv("iris.csv")
    table.assign(seen=table["species"].where(table.index % 10 == 0)).to_csv("some.csv", index=False)
    stdout = run_cli("cluster some.csv --known seen --truth species -o out.csv")
    assert "seen (known)" in stdout and "species (truth)" in stdout
    assert (pd.read_csv("out.csv")["label"] == table["species"]).mean() > 0.85
    assert "not with pcm" in run_cli("cluster some.csv --known seen --algorithm pcm", fails=True)


def test_spatial_option_equals_python_call(run_cli, rng):
    scene = xr.DataArray(np.tri(30)[..., None] + rng.normal(0, 0.5, (30, 30, 2)), dims=("y", "x", "band"), name="scene")
    scene.to_netcdf("scene.nc")
    run_cli("cluster scene.nc -k 2 --spatial 4 --set window=5 -o fit.nc")
    assert_allclose(sc.load("fit.nc").partition, sc.fcm(scene, 2, spatial=4, window=5).partition)


def test_cluster_and_predict_accept_affinity_matrix(run_cli):
    affinities = np.kron(np.eye(2), np.ones((6, 6))) + 0.01
    pd.DataFrame(affinities, *[list("abcdefghijkl")] * 2).to_csv("links.csv")
    stdout = run_cli("cluster links.csv -k 2 --algorithm spectral --metric affinity -o fit.nc")
    assert "Scaling" not in stdout and "n_neighbors" not in stdout
    assert "Sizes: 0: 6, 1: 6" in run_cli("predict fit.nc links.csv -o again.csv")


def test_algorithm_auto_reports_reason_and_rejects_k_range(run_cli):
    stdout = run_cli("cluster iris.csv -k 3 --algorithm auto -o fit.nc")
    assert sc.load("fit.nc").algorithm_reason.item() in stdout
    assert "one value of -k" in run_cli("cluster iris.csv -k 2-4 --algorithm auto", fails=True)


def test_cluster_writes_outputs_despite_broken_pipe(run_cli, monkeypatch, tmp_path):
    def raise_broken_pipe(text, err=False):
        if not err:
            raise BrokenPipeError

    monkeypatch.setattr("click.echo", raise_broken_pipe)
    main(["cluster", "iris.csv", "-k", "3", "-o", "fit.nc", "--plot", "fit.png"])
    assert (tmp_path / "fit.nc").exists() and (tmp_path / "fit.png").exists()


def test_predict_rejects_xlsx_as_fit(run_cli):
    run_cli("cluster iris.csv -k 3 -o fit.xlsx")
    assert "save the fit as .nc" in run_cli("predict fit.xlsx iris.csv -o new.csv", fails=True)


def test_cluster_reads_numeric_column_names_with_header_option(run_cli, iris_values):
    write_modified_csv(lambda text: "name,0,10,20,30,species\n" + text.split("\n", 1)[1])
    assert "--header" in run_cli("cluster other.csv -k 3", fails=True)
    run_cli("cluster other.csv -k 3 --header -o fit.nc")
    assert_allclose(sc.load("fit.nc").partition, sc.fcm(iris_values, 3).partition)
