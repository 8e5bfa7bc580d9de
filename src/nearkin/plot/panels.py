"""Draw the structured cells of a query and its neighbors, each in a panel of its own."""

import re
import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypedDict

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import shortest_path
lazy from sklearn.manifold import smacof

from nearkin.columns import Column
from nearkin.plot.style import (
    COLORS,
    GRAY,
    GRID_COLOR,
    HIGHLIGHT_COLOR,
    TEXT_COLOR,
    escape_text,
    format_cell,
    get_color,
)

MAX_STEPS, MAX_NODES, MAX_TEXT_LINES = 150, 150, 3
MAX_ALIGNMENT_LINES = 50
FONT_SIZE = 9
CHARACTER_WIDTH = 0.602 * FONT_SIZE  # of DejaVu Sans Mono, in points
# The first group of each pattern is a token that a neighbor can share with the query.
WORD_PATTERN, LIST_ELEMENT_PATTERN = r"(\w+)", r"([^,\s][^,]*)"
BIGRAM_PATTERN, FIVE_GRAM_PATTERN = r"(?=(..))", r"(?=(.{5}))"


class GraphCell(TypedDict):
    nodes: list[str]
    sources: list[int]
    targets: list[int]


class RowTitle(NamedTuple):
    name: str
    distance: float | None = None
    target: str | None = None

    def format_lines(self, distance_separator: str = "\n", target_separator: str = "\n") -> str:
        text = self.name
        if self.distance is not None:
            text += f"{distance_separator}at {format_cell(float(f'{self.distance:.3g}'))}"
        return escape_text(text if self.target is None else text + target_separator + self.target)


def get_panel_figure_size(column: Column, row_count: int) -> tuple[float, float] | None:
    """Return the figure's size in inches, or None if the column has no panels."""
    view, stacked_height = column.traits.cell_view, 0.3 + 0.85 * row_count
    if view in ("image", "graph"):
        return 1.7 * row_count, 2.4
    if view in ("words", "characters", "symbols"):
        return 7, stacked_height
    return (6, stacked_height) if view == "curve" else None


def draw_structured_column(ax: Axes, column: Column, cells: pl.Series, titles: Sequence[RowTitle]) -> None:
    """Draw a panel for each of `cells`, of which the first is the query's."""
    items = column.normalize_cells(cells).to_list()
    match column.traits.cell_view:
        case "image":
            for panel, pixels in _add_panels(ax, titles, items, is_horizontal=True):
                panel.imshow(np.array(pixels, np.uint8), cmap="gray", vmin=0, vmax=255)
        case "graph":
            _draw_graphs(ax, titles, items)
        case "curve":
            _draw_series(ax, titles, items)
        case _ if any(isinstance(item, list) for item in items):
            texts = [None if item is None else ", ".join(map(str, item)) for item in items]
            _draw_texts(ax, titles, texts, LIST_ELEMENT_PATTERN)
        case "words":  # as written, not as normalized
            _draw_texts(ax, titles, [text or "" for text in cells.cast(pl.String)], WORD_PATTERN)
        case "characters":
            _draw_texts(ax, titles, items, BIGRAM_PATTERN)
        case "symbols":
            _draw_texts(ax, titles, items, FIVE_GRAM_PATTERN)


def compute_warping_path(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the index pairs whose squared differences sum to the squared DTW distance with no window."""
    costs = np.full((len(first) + 1, len(second) + 1), np.inf)
    costs[0, 0] = 0
    for i, j in np.ndindex(len(first), len(second)):
        costs[i + 1, j + 1] = (first[i] - second[j]) ** 2 + min(costs[i, j], costs[i, j + 1], costs[i + 1, j])
    path = [(len(first), len(second))]
    while path[-1] != (1, 1):
        i, j = path[-1]
        path.append(min([(i - 1, j - 1), (i - 1, j), (i, j - 1)], key=costs.__getitem__))
    return np.array(path[::-1]) - 1


def _add_panels[T](
    ax: Axes, titles: Sequence[RowTitle], items: Sequence[T | None], is_horizontal: bool
) -> list[tuple[Axes, T]]:
    """Add a titled panel for each item. Return those whose item is not missing."""
    panels, step = [], 1 / len(titles)
    for index, (title, item) in enumerate(zip(titles, items, strict=True)):
        color = TEXT_COLOR if index else COLORS[0]
        if is_horizontal:
            panel = ax.inset_axes((index * step, 0, 0.92 * step, 0.72))
            panel.set_title(title.format_lines(), loc="center", fontsize=FONT_SIZE, color=color, pad=3)
        else:
            panel = ax.inset_axes((0, 1 - (index + 1) * step, 1, 0.72 * step))
            panel.set_title(title.format_lines(" ", ": "), loc="left", fontsize=FONT_SIZE, color=color, pad=3)
        panel.set_axis_off()
        if item is not None:
            panels.append((panel, item))
    return panels


def _draw_series(ax: Axes, titles: Sequence[RowTitle], series: Sequence[list[list[float]] | None]) -> None:
    """Draw each neighbor's first channel under the query's, with lines between the aligned steps."""
    curves = [
        None if steps is None else np.array(steps)[:: -(-len(steps) // MAX_STEPS), 0] for steps in series
    ]
    query = curves[0]
    for panel, curve in _add_panels(ax, titles, curves, is_horizontal=False):
        panel.margins(x=0.005)
        if query is None or curve is query:
            panel.plot(curve, color=COLORS[0 if curve is query else 1])
            continue
        shifted_query = query + 0.7 * max(np.ptp(query), np.ptp(curve))
        query_steps, steps = compute_warping_path(query, curve)[:: -(-len(query) // MAX_ALIGNMENT_LINES)].T
        panel.plot(
            [query_steps, steps], [shifted_query[query_steps], curve[steps]], color=GRID_COLOR, linewidth=0.8
        )
        panel.plot(shifted_query, color=COLORS[0], linewidth=1)
        panel.plot(curve, color=COLORS[1])


def _draw_texts(
    ax: Axes, titles: Sequence[RowTitle], texts: Sequence[str | None], token_pattern: str
) -> None:
    """Draw each text, and highlight the tokens that a neighbor shares with the query."""
    query_tokens = {match[1].casefold() for match in re.finditer(token_pattern, texts[0] or "")}
    line_length = max(10, int(ax.bbox.width * 72 / ax.figure.dpi / CHARACTER_WIDTH))
    for index, (panel, text) in enumerate(_add_panels(ax, titles, texts, is_horizontal=False)):
        lines = textwrap.wrap(format_cell(text, line_length * MAX_TEXT_LINES - 20), line_length)[
            :MAX_TEXT_LINES
        ]
        for line_number, line in enumerate(lines):
            is_shared = np.zeros(len(line), bool)
            for match in re.finditer(token_pattern, line) if index else ():
                is_shared[slice(*match.span(1))] |= match[1].casefold() in query_tokens
            _draw_text_line(panel, line, line_number, is_shared)


def _draw_text_line(panel: Axes, line: str, line_number: int, is_highlighted: np.ndarray) -> None:
    highlight = {"facecolor": HIGHLIGHT_COLOR, "edgecolor": "none", "pad": 0.5}
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(is_highlighted)) + 1, len(line)]):
        panel.annotate(
            line[start:stop],
            (0, 1),
            (start * CHARACTER_WIDTH, -(line_number + 0.9) * FONT_SIZE * 1.35),
            "axes fraction",
            "offset points",
            bbox=highlight if is_highlighted[start] else None,
            family="DejaVu Sans Mono",
            size=FONT_SIZE,
            color=TEXT_COLOR,
            parse_math=False,
        ).set_in_layout(False)


def _draw_graphs(ax: Axes, titles: Sequence[RowTitle], graphs: Sequence[GraphCell | None]) -> None:
    """Lay each graph out by multidimensional scaling of its path lengths, with a color for each label."""
    labels = sorted({str(label) for graph in graphs if graph for label in graph["nodes"]})
    for panel, graph in _add_panels(ax, titles, graphs, is_horizontal=True):
        node_count, edges = len(graph["nodes"]), np.array([graph["sources"], graph["targets"]], np.int32)
        if not 2 < node_count <= MAX_NODES:
            panel.text(0.5, 0.5, format_cell(graph), ha="center", fontsize=8, color=TEXT_COLOR)
            continue
        adjacency = coo_array((np.ones(edges.shape[1]), edges), (node_count, node_count))
        path_lengths = shortest_path(adjacency, directed=False, unweighted=True)
        path_lengths[np.isinf(path_lengths)] = path_lengths[np.isfinite(path_lengths)].max() + 1
        x, y = smacof(path_lengths, n_init=4, random_state=0, eps=1e-6)[0].T
        panel.plot(x[edges], y[edges], color=GRAY, linewidth=1.2, zorder=1)
        colors = [get_color(labels.index(str(label))) for label in graph["nodes"]]
        panel.scatter(x, y, min(50, 900 / node_count), colors, edgecolors="white", zorder=2, clip_on=False)
        panel.set_aspect("equal", "datalim")
