"""Colors, axes and text formatting for the figures and the report."""

from typing import Literal

lazy from matplotlib.axes import Axes
lazy from matplotlib.typing import LegendLocType

from nearkin.errors import require_extra
from nearkin.formatting import format_number, summarize_cell

# The first six are distinguishable under the common types of color blindness.
COLORS = (
    "#2a6fbb",
    "#e8822a",
    "#1a9c7c",
    "#c4508f",
    "#7a5cc7",
    "#c9a60a",
    "#56b4e9",
    "#8c5a3c",
    "#d1403f",
    "#7fa33a",
)
TEXT_COLOR, GRAY, GRID_COLOR, HIGHLIGHT_COLOR = "#22272e", "#8b949e", "#d9dee4", "#fde3c0"


def get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def prepare_axes(
    ax: Axes | None, size: tuple[float, float] = (5.2, 4.2), projection: Literal["3d"] | None = None
) -> Axes:
    """Apply the common style to `ax`, or to new axes in a figure of `size` inches."""
    if ax is None:
        with require_extra("plot", "Drawing"):
            import matplotlib.pyplot as plt
        ax = plt.figure(figsize=size, layout="constrained").add_subplot(projection=projection)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GRAY)
    ax.tick_params(color=GRAY, labelcolor=TEXT_COLOR, labelsize=9)
    return ax


def set_labels(ax: Axes, title: str, x_label: str = "", y_label: str = "") -> Axes:
    ax.set_title(escape_text(title), loc="left", fontsize=11, color=TEXT_COLOR)
    ax.set(xlabel=escape_text(x_label), ylabel=escape_text(y_label))
    return ax


def add_legend(
    ax: Axes,
    location: LegendLocType | None = None,
    anchor: tuple[float, float] | None = None,
    marker_scale: float = 1,
) -> None:
    ax.legend(
        loc=location,
        bbox_to_anchor=anchor,
        markerscale=marker_scale,
        fontsize=9,
        edgecolor="none",
        framealpha=0.85,
        handletextpad=0.4,
    )


def escape_text(text: str) -> str:
    """Keep Matplotlib from reading dollar signs as math, or hiding a label that starts with an underscore."""
    text = text.replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def format_cell(cell: object, max_length: int = 40) -> str:
    """Return a cell as printable text of at most `max_length` characters. A missing value is empty."""
    if cell is None:
        return ""
    text = summarize_cell(cell) if isinstance(cell, list | dict) else format_number(cell)
    text = "".join(character if character.isprintable() else " " for character in text[: max_length + 1])
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
