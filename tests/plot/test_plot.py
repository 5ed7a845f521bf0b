import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Polygon
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

import softclust as sc
from softclust.plot.style import LIGHT_GREY, get_cluster_colors

MEMBERSHIPS = np.array([[1, 0, 0], [0.5, 0.4, 0.1], [0.1, 0.1, 0.8], [0, 1, 0], [0.2, 0.7, 0.1], [0, 0, 1]])


def get_texts(labels):
    return [label.get_text() for label in labels]


def create_grid_partition(**coords):
    """Return `MEMBERSHIPS` on a 2 × 3 grid with the coordinates `coords`."""
    return xr.DataArray(MEMBERSHIPS.reshape(2, 3, 3), coords, (*coords, "cluster"))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()


@pytest.mark.parametrize("feature_count", [1, 2, 4])
def test_partition_plot_draws_every_object_and_center(algorithm, iris, feature_count, ax):
    data = iris.features[:, :feature_count]
    assert sc.plot.partition(sc.sweep(algorithm, data, k=[3, 4]).sel(k=3), data, ax=ax) is ax
    assert sum(len(points.get_offsets()) for points in ax.collections) == 153
    assert ax.get_xlabel().startswith("principal" if feature_count > 2 else "sepal_length")
    patch_types = [type(patch) for patch in ax.patches]
    assert patch_types.count(Ellipse) == 3 * (algorithm in (sc.gk, sc.gmm, sc.gath_geva))
    assert patch_types.count(Polygon) == 6 * (algorithm in (sc.rkm, sc.ecm))


def test_partition_plot_draws_raster_with_transparent_masked_cell(algorithm, iris_values, ax):
    raster = xr.DataArray(iris_values.reshape(10, 15, 4), dims=("y", "x", "band"))
    raster[0, 0] = np.nan
    with pytest.warns(UserWarning, match="1 of 150"):
        image = sc.plot.partition(algorithm(raster, 3), ax=ax).images[0].get_array()
    assert image.shape == (10, 15, 4) and image[..., 3].sum() == 149


def test_scores_validity_and_profiles_plot_sweep_results(iris, ax):
    runs = sc.sweep(sc.fcm, iris.features, k=range(2, 6), m=[1.5, 2], seed=range(3))
    sc.plot.scores(sc.compare(iris.labels, runs)[["qf", "rand", "transfer_distance"]], ax=ax)
    assert [line.get_label() for line in ax.lines][::3] == ["QF (soft), m = 1.5", "Rand (soft, hullermeier), m = 2.0"]
    assert len(ax.lines) == len(ax.collections) == 4 and ax.get_ylabel() == "score"
    assert sc.plot.validity(iris.features, runs).lines[-1].get_label() == "chosen: k = 2"
    fit = sc.choose_k(iris.features, runs)
    assert len(sc.plot.profiles(fit, iris.features, cluster=0).collections[0].get_segments()) == (fit.labels == 0).sum()
    with pytest.raises(ValueError, match="batch over"):
        sc.plot.partition(runs.partition, iris.features)


def test_contingency_plot_handles_names_with_mathtext_characters(ax):
    sc.plot.contingency(["$\\a$", "$\\a$", "b"], [0, 1, 1], ax=ax)
    assert [text.get_text() for text in ax.texts] == ["1", "1", "0", "1"]


def test_plots_scale_mixed_units_for_labels_as_for_default_fit(ax):
    table = sc.datasets.wine().features.to_pandas()
    table.iloc[::7, 2] = np.nan
    fit = sc.kmeans(table, 3)
    assert sc.plot.partition(fit.labels, table, ax=ax).get_xlabel() == sc.plot.partition(fit, table).get_xlabel()
    assert sc.plot.profiles(fit.labels, table).get_ylabel() == "scaled value"


def test_cluster_colors_are_distinct_and_independent_of_k():
    assert pdist(get_cluster_colors(8)).min() > 0.25 and pdist(get_cluster_colors(100)).min() > 0
    assert_array_equal(get_cluster_colors(30)[:5], get_cluster_colors(5))


def test_map_never_blends_cluster_colors():
    p = create_grid_partition(y=[1, 0], x=[0, 1, 2])
    label_colors = get_cluster_colors(3)[MEMBERSHIPS.argmax(axis=1)]
    assert_allclose(sc.plot.partition(p, show="labels").images[0].get_array()[..., :3].reshape(6, 3), label_colors)
    color_fractions = (sc.plot.partition(p).images[0].get_array()[..., :3].reshape(6, 3) - LIGHT_GREY) / (
        label_colors - LIGHT_GREY
    )
    assert_allclose(np.ptp(color_fractions, axis=1), 0, atol=1e-9)
    assert color_fractions[0, 0] > color_fractions[2, 0] > color_fractions[4, 0] > color_fractions[1, 0] > 0.2


def test_maps_show_each_membership_and_uncertainty():
    p = create_grid_partition(y=[1, 0], x=[0, 1, 2]).assign_coords(cluster=["$a$", "_b", "c"])
    panels = sc.plot.memberships(p).figure.axes[:4]
    assert [ax.get_title() for ax in panels] == [r"\$a\$", "_b", "c", "uncertainty"]
    assert_allclose([ax.images[0].get_array() for ax in panels], [*p.transpose("cluster", ...), 1 - sc.margin(p)])
    assert_allclose(sc.plot.partition(p, cluster="_b").images[0].get_array(), p.sel(cluster="_b"))
    assert_allclose(sc.plot.partition(p, show="uncertainty").images[0].get_array(), 1 - sc.margin(p))
    assert get_texts(sc.plot.partition(p).get_legend().get_texts())[:3] == [r"\$a\$", "_b", "c"]
    with pytest.raises(ValueError, match="cluster must be one of"):
        sc.plot.partition(p, cluster="d")


def test_map_uses_reserved_colors_for_outliers_and_boundaries():
    masses = sc.partition(
        [[0.8, 0.1, 0.1, 0], [0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]], subsets=[[0, 0], [1, 0], [0, 1], [1, 1]]
    )
    p = xr.DataArray(masses.values.reshape(2, 2, 4), {"subset": masses.subset.values}, ("y", "x", "subset"))
    ax = sc.plot.partition(p)
    assert_allclose(ax.images[0].get_array()[..., :3].reshape(4, 3), [[0] * 3, [0.6] * 3, *get_cluster_colors(2)])
    assert get_texts(ax.get_legend().get_texts()) == ["0", "1", "several clusters", "outlier"]


@pytest.mark.parametrize(
    ("coords", "aspect"),
    [
        ({"y": [30, 0], "x": [0, 30, 60]}, 1),
        ({"lat": [59, 61], "lon": [0, 1, 2]}, pytest.approx(2)),
        ({"depth": [0, 10], "distance": [0, 1000, 2000]}, "auto"),
    ],
)
def test_map_aspect_ratio_depends_on_coordinates(coords, aspect):
    assert sc.plot.partition(create_grid_partition(**coords)).get_aspect() == aspect


def test_partition_plot_ignores_dimensions_of_length_one():
    p = create_grid_partition(y=[1, 0], x=[0, 1, 2])
    assert sc.plot.partition(p.expand_dims(time=1)).images[0].get_array().shape == (2, 3, 4)
    assert get_texts(sc.plot.partition(p.isel(y=[0])).get_yticklabels()) == ["0", "1", "2"]
    with pytest.raises(ValueError, match="pick a slice"):
        sc.plot.partition(p.expand_dims(time=2))


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2000-01-01", periods=6),
        pd.date_range("2000-01-01", periods=6, tz="Europe/Paris"),
        pd.period_range("2000-01", periods=6, freq="M"),
        xr.date_range("2000-01-01", periods=6, calendar="360_day", use_cftime=True),
    ],
    ids=["plain", "zone", "periods", "cftime"],
)
def test_timeline_draws_memberships_for_each_time_type(times, ax):
    sc.plot.partition(xr.DataArray(MEMBERSHIPS, {"time": times}, ("time", "cluster")), ax=ax)
    bands = ax.collections[0].get_array()[..., :3]
    assert_allclose(
        ((bands - LIGHT_GREY) / (get_cluster_colors(3)[:, None] - LIGHT_GREY))[..., 0], MEMBERSHIPS.T, atol=1e-9
    )
    assert ax.get_xlabel() == "time"


def test_timeline_omits_empty_intervals_and_averages_long_series():
    times = pd.date_range("2000-01-01", periods=3).append(pd.date_range("2001-01-01", periods=3))
    mesh = sc.plot.memberships(xr.DataArray(MEMBERSHIPS, {"time": times}, ("time", "cluster"))).collections[0]
    is_drawn = mesh.get_array()[0, :, 3] > 0
    assert mesh.get_array().shape[0] == 4 and np.diff(mesh.get_coordinates()[0, :, 0])[is_drawn].sum() == 6
    alternating = xr.DataArray(np.arange(400_000) % 2, dims="step")
    bands = sc.plot.partition(alternating).collections[0].get_array()
    assert bands.shape[1] <= 4000
    assert_allclose(bands[0, :, 0], (get_cluster_colors(1)[0, 0] + LIGHT_GREY[0]) / 2, atol=0.02)


@pytest.mark.parametrize("plot_function", [sc.plot.partition, sc.plot.profiles, sc.plot.centers])
def test_plot_reports_swapped_arguments(plot_function, iris_values):
    matrix = cdist(iris_values[::5], iris_values[::5]) / 10
    fit = sc.kmeans(matrix, 3, metric="precomputed")
    for first, second in [(matrix, fit), (pd.DataFrame(matrix), fit.labels.values), (iris_values[::5], fit.partition)]:
        with pytest.raises(ValueError, match="swap the two"):
            plot_function(first, second)


def test_scores_plot_has_panel_per_index_and_row_per_dataset(rng):
    coords = {"dataset": ["iris", "a long name in $"], "algorithm": ["fcm", "_own"], "seed": range(5)}
    scores = xr.Dataset({name: (tuple(coords), rng.random((2, 2, 5))) for name in ("ARI", "NMI")}, coords)
    figure = sc.plot.scores(scores).figure
    figure.canvas.draw()
    assert [ax.get_xlabel() for ax in figure.axes] == ["ARI", "NMI"]
    assert get_texts(figure.axes[0].get_yticklabels()) == ["iris", r"a long name in \$"]
    assert get_texts(figure.legends[0].get_texts()) == ["fcm", "_own"]
    markers = figure.axes[1].lines[1]
    assert markers.get_linestyle() == "None"
    assert_allclose(markers.get_xdata(), scores.NMI.sel(algorithm="_own").median("seed"))

    axes_over_k = sc.plot.scores(scores.ARI.expand_dims(k=[2, 3])).figure.axes
    assert [(ax.get_title(), len(ax.lines)) for ax in axes_over_k] == [("iris", 2), (r"a long name in \$", 2)]
    assert (
        len(sc.plot.scores(scores, ax=Figure().subplots()).lines) == len(sc.plot.scores(scores, panels=None).lines) == 4
    )
    with pytest.raises(ValueError, match="panels must be among"):
        sc.plot.scores(scores, panels="k")


def test_contingency_plot_labels_axes_with_input_names(iris):
    fit, species = sc.kmeans(iris.features, 3), iris.labels.to_series().rename("species")
    for inputs, keywords, names in [
        ((species, fit), {}, ("species", "kmeans, k = 3")),
        ((fit, fit), {}, ("kmeans, k = 3 (first)", "kmeans, k = 3 (second)")),
        ((sc.contingency(species, fit),), {"names": ["June", "$"]}, ("June", r"\$")),
    ]:
        ax = sc.plot.contingency(*inputs, **keywords)
        assert (ax.get_ylabel(), ax.get_xlabel()) == names


def test_centers_plot_annotates_values_in_original_units(ax):
    table = pd.DataFrame({"income": [1000, 1200, np.nan, 5000, 5400, 5200], "home": ["rent"] * 3 + ["own"] * 3})
    fit = sc.kmeans(table, 2, categorical=["home"])
    low_income_cluster = int(fit.labels[0])
    sc.plot.centers(fit, cluster=low_income_cluster, ax=ax)
    actual = dict(zip(get_texts(ax.get_yticklabels()), get_texts(ax.texts), strict=True))
    assert actual == {"income": "1,100", "home=own": "0%", "home=rent": "100%"}
    assert get_texts(sc.plot.centers(fit.labels, table, cluster=low_income_cluster).texts)[0] == "1,100"
    with pytest.raises(ValueError, match="pass the data too"):
        sc.plot.centers(fit.labels)


def test_centers_plot_draws_lines_for_1d_and_maps_for_2d_features(rng):
    data = xr.DataArray(
        rng.normal(size=(20, 1, 4, 5)), {"lat": range(4), "lon": range(5)}, ("time", "level", "lat", "lon")
    )
    fit = sc.kmeans(data, 2, feature_dim=("level", "lat", "lon"))
    assert_allclose([ax.images[0].get_array() for ax in sc.plot.centers(fit).figure.axes[:2]], fit.centers[:, 0])
    fit = sc.kmeans(data[:, 0, 0], 2, feature_dim="lon")
    assert_allclose([line.get_ydata() for line in sc.plot.centers(fit).lines], fit.centers)


def test_centers_plot_lists_most_discriminative_features(rng):
    data = rng.random((40, 100)) / 10
    data[:20, 17], data[20:, 60] = 1, 1
    ax = sc.plot.centers(sc.kmeans(data, 2, metric="cosine"), top=2, feature_names=[f"w{i}" for i in range(100)])
    assert set(get_texts(ax.get_yticklabels())) == {"w17", "w60"}


def test_silhouette_plot_groups_values_by_cluster(iris, ax):
    labels = iris.labels.astype(object).where(iris.object > 9)
    values = sc.silhouette(iris.features, labels)
    sc.plot.silhouette(iris.features, labels, ax=ax)
    for name, block in zip(get_texts(ax.get_yticklabels()), ax.collections, strict=True):
        widths, rows = block.get_paths()[0].vertices.T
        assert set(widths) - {0} == set(values[labels == name].values) and np.ptp(rows) == pytest.approx(
            (labels == name).sum()
        )
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(float(values.mean()))


def test_validity_plot_draws_bic_for_gmm():
    points = sc.datasets.gaussians([(0, 0), (6, 0)], size=40).features
    fit = sc.gmm(points)
    assert_array_equal(sc.plot.validity(points, fit).lines[0].get_ydata(), fit.evidence_bic)


def test_validity_plot_draws_modularity_for_network():
    labels = np.arange(30) // 10
    adjacency = (labels[:, None] == labels) + np.eye(30, k=10) + np.eye(30, k=-10) - np.eye(30)
    fit = sc.spectral(adjacency, metric="affinity")
    assert_array_equal(sc.plot.validity(adjacency, fit).lines[0].get_ydata(), fit.evidence_modularity)
    assert len(sc.plot.partition(labels, adjacency, metric="affinity").collections[0].get_offsets()) == 30


def test_validity_plot_marks_chosen_k_absent_from_k_tried(iris_values):
    fit = sc.kmeans(iris_values)
    chosen_k_line = sc.plot.validity(iris_values, fit.drop_sel(k_tried=int(fit.k))).lines[-1]
    assert chosen_k_line.get_label() == f"chosen: k = {int(fit.k)}" and chosen_k_line.get_xdata()[0] == fit.k


def test_timeline_averages_objects_with_equal_timestamps():
    labels = xr.DataArray([0, 1, 1], {"time": pd.to_datetime(["2020", "2020", "2021"])})
    bands = sc.plot.partition(labels).collections[0].get_array()[..., 0]
    assert_allclose(
        (bands - LIGHT_GREY[0]) / (get_cluster_colors(2)[:, :1] - LIGHT_GREY[0]), [[0.5, 0], [0.5, 1]], atol=1e-9
    )
    with pytest.raises(ValueError, match="1 values of 'time' are missing"):
        sc.plot.partition(labels.assign_coords(time=pd.to_datetime(["2020", None, "2021"])))


def test_convergence_plot_draws_history_and_marks_unconverged_fit(iris_values):
    runs = sc.sweep(sc.fcm, iris_values, k=3, seed=[0, 1], n_init=1, history=True)
    lines = sc.plot.convergence(runs).lines
    assert [line.get_label() for line in lines] == ["seed = 0", "seed = 1"]
    assert_array_equal([line.get_ydata() for line in lines], runs.history)
    with pytest.warns(sc.ConvergenceWarning):
        unconverged_axes = sc.plot.convergence(sc.fcm(iris_values, 3, n_init=1, max_iter=3, history=True), log=True)
    assert unconverged_axes.get_yscale() == "log" and unconverged_axes.lines[-1].get_label() == "not converged"
    with pytest.raises(ValueError, match="history=True"):
        sc.plot.convergence(runs.drop_vars("history"))


def test_profiles_plot_has_panel_per_cluster_unless_ax_is_passed(iris, ax):
    fit = sc.rename(sc.fcm(iris.features, 3), ["a", "b", "c"])
    panels = sc.plot.profiles(fit, iris.features).figure.axes
    assert [panel.get_title() for panel in panels] == ["a", "b", "c"]
    for panel in panels:
        members = iris.features.values[fit.labels.values == panel.get_title()]
        plotted_values = np.array(panel.collections[0].get_segments())[..., 1]
        assert_allclose(np.sort(plotted_values, axis=0), np.sort(members, axis=0))
        y_min, y_max = panel.get_ylim()
        assert y_min < iris.features.min() and iris.features.max() < y_max
    assert len(sc.plot.profiles(fit, iris.features, ax=ax).collections[0].get_segments()) == 150
    sc.plot.profiles(fit, iris.features, level=1).figure.canvas.draw()  # No object reaches this membership level.
