"""Figures of scores, distance contrast and principal components."""

from collections.abc import Sequence

import numpy as np
lazy from matplotlib.axes import Axes

from nearkin.data import ColumnLike, TableLike, ingest_table
from nearkin.distances import MetricLike
from nearkin.errors import InputError
from nearkin.formatting import format_list
from nearkin.plot.plane import Plane
from nearkin.plot.style import (
    COLORS,
    GRAY,
    GRID_COLOR,
    TEXT_COLOR,
    add_legend,
    escape_text,
    format_cell,
    prepare_axes,
    set_labels,
)
from nearkin.prepare.profiling.nearness import compute_contrast
from nearkin.prepare.scaling import ScaleMethod
from nearkin.prepare.steps.decomposition import PCA
from nearkin.search import pairwise
from nearkin.validation.scores import format_score_name
lazy from nearkin.evaluation.result import Evaluation

MAX_ARROWS = 6
CONTRAST_SAMPLE_SIZE = 2000
LABEL_BACKGROUND = {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.5}


def score_by_k(evaluation: Evaluation, score: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a score against the number of neighbors.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `nearkin.evaluate`.
    score : str, optional
        A key of `evaluation.scores`. By default, accuracy or RMSE.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(evaluation, Evaluation):
        raise InputError(f"evaluation must be the result of nk.evaluate; got {type(evaluation).__name__}.")
    if (score := score or next(iter(evaluation.scores))) not in evaluation.scores:
        raise InputError(f"There is no score {score!r}. Choose {format_list(evaluation.scores, 'or')}.")
    ax, neighbor_counts = prepare_axes(ax), evaluation.curve["k"].to_list()
    ax.plot(neighbor_counts, evaluation.curve[score], "o-", color=COLORS[0], markersize=5)
    _set_log_ticks(ax, neighbor_counts)
    ax.grid(axis="y", color=GRID_COLOR, linewidth=0.6)
    title = (
        f"Predicting {format_cell(evaluation.target)} (baseline {format_cell(evaluation.baseline[score])})"
    )
    return set_labels(ax, title, "neighbors", format_score_name(score))


def contrast(
    dimensions: Sequence[int] = (1, 2, 5, 10, 20, 50, 100, 200, 500),
    *,
    metric: MetricLike = "manhattan",
    ax: Axes | None = None,
) -> Axes:
    """Draw the contrast of the distances from a cube's corner to uniform points, beside sqrt(12/d).

    Parameters
    ----------
    dimensions : sequence of int
        The values of d.
    metric : str, Metric or callable, default="manhattan"
        Any distance on numbers.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, rng = prepare_axes(ax), np.random.default_rng(0)
    contrasts = [
        compute_contrast(pairwise(np.zeros((1, d)), rng.uniform(size=(CONTRAST_SAMPLE_SIZE, d)), metric))[0]
        for d in dimensions
    ]
    grid = np.geomspace(min(dimensions), max(dimensions))
    ax.plot(grid, np.sqrt(12 / grid), color=GRAY, label=r"$\sqrt{12/d}$")
    label = escape_text(f"measured, {getattr(metric, 'name', metric)}")
    ax.plot(dimensions, contrasts, "o", color=COLORS[0], label=label)
    ax.set_ylim(bottom=0)
    _set_log_ticks(ax, dimensions)
    add_legend(ax)
    return set_labels(ax, "Distance contrast by dimension", "dimensions, d", "contrast (6 deviations / mean)")


def pca_axes(
    X: TableLike, y: ColumnLike | None = None, *, scale: ScaleMethod | None = "zscore", ax: Axes | None = None
) -> Axes:
    """Draw two columns with their principal axes, or more columns on their first two components.

    Parameters
    ----------
    X : table
        With two columns, each axis is two standard deviations long. With more, arrows show the largest
        loadings.
    y : array-like, optional
        The class or number by which to color each row.
    scale : {"minmax", "zscore", "robust", "rank"} or None, default="zscore"
        As in `PCA`. Two columns are not scaled.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table, ax = ingest_table(X), prepare_axes(ax)
    if table.column_count == 2:
        plane = Plane.from_table(table, y)
        pca, origin = PCA(2, None, on=["x0", "x1"]).fit(plane.points), plane.points.mean(axis=0)
        lengths = 2 * pca.transform(plane.points).to_numpy().std(axis=0)
        tips = origin + (pca.loadings_.drop("column").to_numpy() * lengths).T
        labels, title = [f"{fraction:.0%}" for fraction in pca.shares_], "Principal axes and their variance"
    else:
        pca, origin = PCA(2, scale).set_output(transform="polars"), np.zeros(2)
        plane = Plane.from_table(pca.fit_transform(table).select(list(pca.origins_)), y)
        x_label, y_label = (
            f"component {number} ({fraction:.0%})" for number, fraction in enumerate(pca.shares_, 1)
        )
        plane, loadings = (
            plane._replace(axis_labels=(x_label, y_label)),
            pca.loadings_.drop("column").to_numpy(),
        )
        largest = np.argsort(-np.hypot(*loadings.T))[:MAX_ARROWS]
        tips = (
            loadings[largest] * 0.7 * np.min(np.abs(plane.points).max(axis=0) / np.abs(loadings).max(axis=0))
        )
        labels, title = pca.loadings_["column"][largest].to_list(), "The rows on their first two components"
    plane.draw_points(ax, COLORS[0], alpha=0.7)
    _draw_labeled_arrows(ax, origin, tips, labels, line_height=0.05 * float(np.ptp(plane.extent[2:])))
    return plane.finish_axes(ax, title)


def pca_variance(
    X: TableLike, *, most: int = 20, scale: ScaleMethod | None = "zscore", ax: Axes | None = None
) -> Axes:
    """Draw the fraction of the variance along each principal component, and its cumulative sum.

    Parameters
    ----------
    X : table
        The rows to decompose.
    most : int, default=20
        The maximum number of components.
    scale : {"minmax", "zscore", "robust", "rank"} or None, default="zscore"
        As in `PCA`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, fractions = prepare_axes(ax), PCA(most, scale).fit(X).shares_
    positions = np.arange(1, len(fractions) + 1)
    ax.bar(positions, fractions, color=COLORS[0], label="each component", zorder=2)
    ax.plot(positions, np.cumsum(fractions), "o-", color=COLORS[1], markersize=4, label="cumulative")
    ax.set_ylim(0, 1.03)
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.set_xticks(positions[:: -(-len(positions) // 10)])
    ax.grid(axis="y", color=GRID_COLOR, linewidth=0.6)
    add_legend(ax, "center right")
    return set_labels(ax, "Explained variance", "components")


def _set_log_ticks(ax: Axes, ticks: Sequence[int]) -> None:
    ax.set_xscale("log")
    ax.set_xticks(ticks, map(str, ticks))
    ax.minorticks_off()


def _draw_labeled_arrows(
    ax: Axes, origin: np.ndarray, tips: np.ndarray, labels: list[str], line_height: float
) -> None:
    """Each label goes beyond its tip, and at least `line_height` above the previous one on its side."""
    previous_heights = {"left": -np.inf, "right": -np.inf}
    arrow_style = {"arrowstyle": "-|>", "color": TEXT_COLOR, "shrinkA": 0}
    for label, (x, y) in sorted(zip(labels, tips, strict=True), key=lambda arrow: arrow[1][1]):
        ax.annotate("", (x, y), tuple(origin), arrowprops=arrow_style, zorder=4)
        alignment = "left" if x >= origin[0] else "right"
        previous_heights[alignment] = height = max(y, previous_heights[alignment] + line_height)
        text = f" {escape_text(format_cell(label, 24))} "
        ax.text(
            x,
            height,
            text,
            ha=alignment,
            va="center",
            size=8,
            bbox=LABEL_BACKGROUND,
            zorder=5,
            in_layout=False,
        )
