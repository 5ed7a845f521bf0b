"""A colour-blind-safe palette, and the text, legend and layout helpers that all plots share."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

# Four Okabe-Ito colours, then three more hues. Each further colour maximizes its CAM02-UCS distance from all previous
# ones under normal vision, deuteranopia and protanopia. Additional shades of blue come late in the order.
_PALETTE = to_rgba_array(
    [
        *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#7A1F1F", "#DFDB2E", "#4B0092", "#77DD99", "#886622", "#33CCFF"),
        *("#005555", "#AA3377", "#8888FF", "#DD5555", "#550055", "#FFAACC", "#3344BB", "#FF9966", "#9955EE", "#888800"),
    ]
)[:, :3]
MAX_LEGEND_CLUSTERS = 40
_CLUSTER_MARKERS = "os^v<>ph"
_CLUSTERS_PER_MARKER = 10
GREY, LIGHT_GREY = (0.6, 0.6, 0.6), (0.93, 0.93, 0.93)
_MIN_COLOR_STRENGTH = 0.3  # Colour fraction at maximum uncertainty, so that the cluster remains visible.
_MIN_TICK_SPACING, _CHARS_PER_INCH = 0.09, 10.5  # For tick labels. The spacing is in inches.
_GOLDEN_HUE_STEP = (5**0.5 - 1) / 2


def get_cluster_colors(count: int) -> np.ndarray:
    """Return `count` distinct RGB colours. Those beyond the palette are spread over hue and lightness."""
    steps = np.arange(max(count - len(_PALETTE), 0))
    extra_hsv = np.column_stack([steps * _GOLDEN_HUE_STEP % 1, 0.85 - 0.4 * (steps % 2), 0.9 - 0.2 * (steps % 3)])
    return np.vstack([_PALETTE[:count], hsv_to_rgb(extra_hsv)])


def get_cluster_marker(cluster: int) -> str:
    return _CLUSTER_MARKERS[cluster // _CLUSTERS_PER_MARKER % len(_CLUSTER_MARKERS)]


def blend_cluster_colors(memberships: np.ndarray) -> np.ndarray:
    """Average the cluster colours, weighted by `memberships` along the last axis. Return grey where all are 0."""
    total = memberships.sum(axis=-1, keepdims=True)
    return np.where(
        total > 0, memberships @ get_cluster_colors(memberships.shape[-1]) / np.where(total > 0, total, 1), GREY
    ).clip(0, 1)


def blend_with_grey(color: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Interpolate `color` towards light grey as `strength` decreases from 1."""
    fraction = _MIN_COLOR_STRENGTH + (1 - _MIN_COLOR_STRENGTH) * strength.clip(0, 1)[..., None] ** 0.7
    return (color * fraction + np.array(LIGHT_GREY) * (1 - fraction)).clip(0, 1)


def format_label_value(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) and not value.is_integer() else str(value)


def format_plot_text(value: object, width: int | None = None, max_lines: int = 2) -> str:
    """Format `value`, wrap it to at most `max_lines` lines of `width`, and escape "$" to disable mathtext."""
    formatted = format_label_value(value)
    if width is not None:
        wrapped = textwrap.wrap(formatted, width)
        formatted = "\n".join(wrapped[:max_lines]) + ("…" if len(wrapped) > max_lines else "")
    return formatted.replace("$", r"\$")


def format_cluster_name(name: object) -> str:
    """Return a string `name` unchanged, and prefix any other with "cluster"."""
    return name if isinstance(name, str) else f"cluster {name}"


def format_cluster_title(name: object) -> str:
    return format_plot_text(format_cluster_name(name), 28)


def format_axis_label(array: xr.DataArray, width: int = 50) -> str:
    """Return the name of an array or coordinate, followed by its unit."""
    name = array.attrs.get("long_name", array.attrs.get("standard_name", array.name))
    return format_plot_text(f"{name} [{array.attrs['units']}]" if "units" in array.attrs else name, width)


def estimate_width_in_chars(ax: Axes) -> int:
    """Estimate the number of characters that fit in the width of `ax`."""
    return max(int(ax.bbox.width / ax.figure.dpi * _CHARS_PER_INCH), 1)


def set_tick_labels(axis: Any, names: Sequence[object], max_labels: int = 200) -> None:
    """Label the ticks 0, 1, 2, ... with `names`, skipping some if they do not fit. On x, labels wrap or rotate."""
    box, is_x = axis.axes.bbox, axis.axis_name == "x"
    inches = (box.width if is_x else box.height) / axis.axes.figure.dpi
    positions = range(0, len(names), math.ceil(len(names) / min(max_labels, max(inches / _MIN_TICK_SPACING, 2))))
    tick_spacing, labels = inches / len(positions), [format_label_value(names[index]) for index in positions]
    style: dict[str, Any] = {
        "fontsize": "medium" if tick_spacing > 0.25 else "small" if tick_spacing > 0.15 else "x-small"
    }
    width, max_lines = (30, 2) if tick_spacing > 0.4 else (42, 1)
    if is_x:
        chars_per_tick = max(estimate_width_in_chars(axis.axes) // len(positions), 1)
        if (
            all(len(word) <= chars_per_tick for name in labels for word in name.split())
            and max(map(len, labels)) <= 5 * chars_per_tick
        ):
            width, max_lines = chars_per_tick, 6
        else:
            rotated_style = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
            style |= rotated_style if tick_spacing > 0.2 else {"rotation": 90}
    axis.set_ticks(positions, [format_plot_text(name, width, max_lines) for name in labels], **style)


def create_legend_handle(label: str, color: Any, marker: str = "o", **style: Any) -> Line2D:
    return Line2D([], [], linestyle="", marker=marker, color=color, label=label, **style)


def add_side_legend(ax: Axes, handles: Sequence[Line2D], title: str | None = None) -> None:
    ax.legend(
        handles=handles,
        title=title,
        ncols=math.ceil(len(handles) / 22),
        fontsize="small",
        title_fontsize="small",
        alignment="left",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        handletextpad=0.4,
    )


def create_figure(width: float, height: float) -> Figure:
    import matplotlib.pyplot as plt  # Imported lazily, because it initializes a GUI backend.

    return plt.figure(figsize=(width, height), layout=ConstrainedLayoutEngine(w_pad=0.07, h_pad=0.07))


def ensure_axes(ax: Axes | None, width: float = 8, height: float = 4.8) -> Axes:
    """Return `ax`, or if it is None the Axes of a new figure of `width` × `height` inches."""
    return create_figure(width, height).subplots() if ax is None else ax


def create_panel_grid(
    count: int, column_count: int, width: float, height: float, margins: tuple[float, float]
) -> list[Axes]:
    """Create a figure with `count` panels of `width` × `height` inches, row by row. `margins` add space for labels."""
    row_count = math.ceil(count / column_count)
    figure = create_figure(column_count * width + margins[0], row_count * height + margins[1])
    grid = figure.add_gridspec(row_count, column_count)
    return [figure.add_subplot(grid[index]) for index in range(count)]


def choose_column_count(count: int) -> int:
    """Return the column count of a grid of `count` panels that is slightly wider than high, with few empty cells."""
    return count if count <= 3 else math.ceil(count / math.isqrt(count))


def remove_inner_labels(panels: Sequence[Axes], column_count: int, *, x: bool = True, y: bool = True) -> None:
    """Keep the labels of shared axes only in the left column and the bottom row."""
    for index, ax in enumerate(panels):
        if y and index % column_count:
            ax.set_ylabel("")
            ax.tick_params(labelleft=False)
        if x and index // column_count < (len(panels) - 1) // column_count:
            ax.set_xlabel("")
            ax.tick_params(labelbottom=index + column_count >= len(panels))


def sample_plot_indices(object_count: int, max_size: int) -> np.ndarray:
    """Sample at most `max_size` indices with a fixed seed, shuffled so that no cluster hides the others."""
    return np.random.default_rng(0).choice(object_count, min(object_count, max_size), replace=False)
