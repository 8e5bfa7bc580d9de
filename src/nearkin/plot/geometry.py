"""Figures of how a metric partitions the plane."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import to_rgba, to_rgba_array
lazy from mpl_toolkits.mplot3d.art3d import Poly3DCollection
lazy from scipy.spatial import cKDTree

from nearkin.checks import check_integer
from nearkin.columns import Task
from nearkin.data import ColumnLike, Items, TableLike
from nearkin.distances import MetricLike, resolve_metric
from nearkin.distances.minkowski import Minkowski
from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.plot.plane import Plane
from nearkin.plot.style import (
    COLORS,
    GRAY,
    GRID_COLOR,
    TEXT_COLOR,
    add_legend,
    escape_text,
    get_color,
    prepare_axes,
    set_labels,
)
from nearkin.search import Index, pairwise
lazy from nearkin.learn.fit import fit_model
lazy from nearkin.learn.predict import predict_rows
lazy from nearkin.learn.settings import Settings

REGION_ALPHA = 0.28
REGION_RESOLUTION, VORONOI_RESOLUTION, CONTOUR_RESOLUTION = 240, 700, 200
DEFAULT_ORDERS = {2: (0.5, 1, 2, 4, np.inf), 3: (1,)}  # by the number of dimensions


def regions(
    X: TableLike, y: ColumnLike, *, task: Task | None = None, ax: Axes | None = None, **settings: Any
) -> Axes:
    """Color the plane by the predictions of a model that is fitted on two columns.

    Parameters
    ----------
    X : table
        Two numeric columns. Rows with a missing value are not drawn.
    y : array-like
        The class or number of each row.
    task : {"classification", "regression"}, optional
        By default, the values of `y` decide.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    **settings
        Parameters of `Classifier`, such as `n_neighbors=1, metric="manhattan"`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    plane, ax = Plane.from_table(X, y, task), prepare_axes(ax)
    assert plane.target is not None
    labels, values = plane.class_labels, plane.target_values
    model_settings = Settings.from_kwargs(settings | {"columns": {"x0": "interval", "x1": "interval"}})
    targets = pl.Series(labels).gather(values.astype(int)) if labels else values
    model = fit_model(plane.points, targets, model_settings, plane.target.task)
    estimates = predict_rows(model, Items(plane.build_grid(REGION_RESOLUTION))).estimates
    estimates = estimates.reshape(REGION_RESOLUTION, REGION_RESOLUTION, -1)
    plane.draw_points(ax)
    if labels:
        if model.decision_threshold is not None:  # Move the boundary of equal estimates to the threshold.
            estimates[..., model.positive_code] += 1 - 2 * model.decision_threshold
        for code in np.unique(estimates.argmax(axis=2)):
            color = get_color(labels.index(model.target.column.levels[code]))
            margins = estimates[..., code] - np.delete(estimates, code, axis=2).max(axis=2, initial=-1)
            ax.contourf(margins, [0, 3], colors=color, alpha=REGION_ALPHA, extent=plane.extent)
            ax.contour(margins, [0], colors="white", linewidths=1, extent=plane.extent)
    else:
        ax.imshow(
            estimates[..., 0],
            vmin=values.min(),
            vmax=values.max(),
            alpha=0.6,
            origin="lower",
            extent=plane.extent,
        )
    neighbor_text = format_count(model.voting_rule.k, "neighbor")
    return plane.finish_axes(ax, f"{neighbor_text}, {model.encoder.metric_description} distance")


def voronoi(
    X: TableLike, y: ColumnLike | None = None, *, metric: MetricLike = "euclidean", ax: Axes | None = None
) -> Axes:
    """Outline the part of the plane that is nearest to each row.

    Parameters
    ----------
    X : table
        Two numeric columns. Rows with a missing value are not drawn.
    y : array-like, optional
        The class or number by which to color each cell.
    metric : str, Metric or callable, default="euclidean"
        Any distance on numbers.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    plane, ax = Plane.from_table(X, y), prepare_axes(ax)
    _, nearest_rows = Index(plane.points, metric).search(plane.build_grid(VORONOI_RESOLUTION), 1)
    nearest_rows = nearest_rows.reshape(VORONOI_RESOLUTION, VORONOI_RESOLUTION)
    markers = plane.draw_points(ax)
    if plane.target is None or plane.class_labels:
        colors = to_rgba_array(COLORS)[plane.target_values.astype(int) % len(COLORS)]
    else:
        colors = markers.to_rgba(plane.target_values)
    image = (colors * [1, 1, 1, REGION_ALPHA])[nearest_rows]
    image[1:][np.diff(nearest_rows, axis=0) != 0] = to_rgba(TEXT_COLOR)
    image[:, 1:][np.diff(nearest_rows, axis=1) != 0] = to_rgba(TEXT_COLOR)
    ax.imshow(image, origin="lower", extent=plane.extent)
    return plane.finish_axes(ax, f"Voronoi cells, {resolve_metric(metric).name} distance")


def unit_ball(
    p: float | Sequence[float] | None = None, *, dimensions: Literal[2, 3] = 2, ax: Axes | None = None
) -> Axes:
    """Draw the points at Minkowski distance 1 from the origin.

    Parameters
    ----------
    p : float or sequence of float, optional
        The orders to draw. Three dimensions take only one.
    dimensions : {2, 3}, default=2
        For 3, `ax` needs `projection="3d"`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if dimensions not in DEFAULT_ORDERS:
        raise InputError(f"dimensions must be 2 or 3; got {dimensions!r}.")
    orders = np.atleast_1d(DEFAULT_ORDERS[dimensions] if p is None else p).tolist()
    if dimensions == 3:
        if len(orders) > 1 or (ax is not None and ax.name != "3d"):
            raise InputError(
                f'dimensions=3 needs one p, and axes with projection="3d"; got p={p!r} and ax={ax!r}.'
            )
        return _draw_3d_ball(prepare_axes(ax, (4.6, 4.2), projection="3d"), orders[0])
    ax, angles = prepare_axes(ax), np.linspace(0, 2 * np.pi, 1441)
    for index, order in enumerate(orders):
        outline = _project_onto_ball(np.column_stack([np.cos(angles), np.sin(angles)]), order)
        ax.plot(*outline.T, color=get_color(index), linewidth=1.8, label=_format_order(order))
    ax.set(aspect="equal", xticks=[-1, 0, 1], yticks=[-1, 0, 1])
    ax.grid(color=GRID_COLOR, linewidth=0.6)
    add_legend(ax, "center left", anchor=(1, 0.5))
    return set_labels(ax, "Minkowski unit balls")


def contours(
    X: TableLike,
    center: Sequence[float] | np.ndarray | None = None,
    *,
    metric: MetricLike | Sequence[MetricLike] = ("euclidean", "mahalanobis"),
    ax: Axes | None = None,
) -> Axes:
    """Draw the lines of equal distance from `center` that enclose 50% and 90% of the rows.

    Parameters
    ----------
    X : table
        Two numeric columns. Rows with a missing value are not drawn.
    center : pair of float, optional
        By default, the mean of the rows.
    metric : str, Metric, callable or a sequence of them, default=("euclidean", "mahalanobis")
        Each is fitted on the rows.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    plane, ax = Plane.from_table(X), prepare_axes(ax)
    origin = np.reshape(plane.points.mean(axis=0) if center is None else center, (1, -1))
    plane.draw_points(ax, GRAY, alpha=0.7, zorder=1)
    metrics = metric if isinstance(metric, Sequence) and not isinstance(metric, str) else [metric]
    for index, requested in enumerate(metrics):
        fitted, color = resolve_metric(requested, plane.points).fit(plane.points), get_color(index)
        levels = np.unique(np.quantile(pairwise(plane.points, origin, fitted), [0.5, 0.9]))
        distances = pairwise(plane.build_grid(CONTOUR_RESOLUTION), origin, fitted).reshape(
            CONTOUR_RESOLUTION, -1
        )
        ax.contour(distances, levels, colors=color, linewidths=1.8, linestyles="solid", extent=plane.extent)
        ax.plot(
            [], [], color=color, label=escape_text(requested if isinstance(requested, str) else fitted.name)
        )
    ax.plot(*origin.T, "+", color=TEXT_COLOR, markersize=10, markeredgewidth=2)
    add_legend(ax)
    return plane.finish_axes(ax, "The nearest 50% and 90% of the rows")


def kdtree(X: TableLike, *, leaf_size: int = 8, ax: Axes | None = None) -> Axes:
    """Draw the cells of a k-d tree that splits the widest side of each cell at its median.

    Parameters
    ----------
    X : table
        Two numeric columns. Rows with a missing value are not drawn.
    leaf_size : int, default=8
        The maximum number of rows in a cell.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    plane, ax = Plane.from_table(X), prepare_axes(ax)
    root = cKDTree(plane.points, check_integer(leaf_size, 1, "leaf_size")).tree
    stack, leaf_count = [(root, np.reshape(plane.extent, (2, 2)))], 0
    while stack:
        node, box = stack.pop()
        if (axis := node.split_dim) < 0:
            leaf_count += 1
            continue
        line, lower_box, upper_box = box.copy(), box.copy(), box.copy()
        line[axis] = lower_box[axis, 1] = upper_box[axis, 0] = node.split
        ax.plot(*line, color=COLORS[axis], linewidth=max(0.5, 3 * 0.68**node.level), solid_capstyle="butt")
        stack += [(node.lesser, lower_box), (node.greater, upper_box)]
    x, y = plane.points.T
    ax.scatter(x, y, min(12, 3000 / len(x)), TEXT_COLOR, linewidths=0, zorder=3)
    return plane.finish_axes(ax, f"A k-d tree of {format_count(leaf_count, 'cell')}")


def _project_onto_ball(directions: np.ndarray, order: float) -> np.ndarray:
    return directions / pairwise(directions, np.zeros((1, directions.shape[1])), Minkowski(order))


def _draw_3d_ball(ax: Axes, order: float) -> Axes:
    # Projecting the faces of a cube puts mesh lines on every edge that a ball can have.
    steps = np.sinh(np.linspace(-1, 1, 21) * 2) / np.sinh(2)
    u, v = np.meshgrid(steps, steps)
    quads = []
    for axis in range(3):
        for sign in (-1, 1):
            face = np.roll(np.stack([np.full(u.shape, sign), u, v * sign], axis=-1), axis, axis=-1)
            mesh = _project_onto_ball(face.reshape(-1, 3), order).reshape(face.shape)
            corners = [mesh[:-1, :-1], mesh[:-1, 1:], mesh[1:, 1:], mesh[1:, :-1]]
            quads.append(np.stack(corners, axis=2).reshape(-1, 4, 3))
    surface = Poly3DCollection(np.concatenate(quads), facecolors=COLORS[6], shade=True, antialiased=False)
    ax.add_collection3d(surface)  # type: ignore[attr-defined]
    limits, ticks = (-1, 1), [-1, 0, 1]
    ax.set(
        xlim=limits, ylim=limits, zlim=limits, xticks=ticks, yticks=ticks, zticks=ticks, box_aspect=(1, 1, 1)
    )
    return set_labels(ax, f"Minkowski unit ball, {_format_order(order)}")


def _format_order(order: float) -> str:
    return f"p = {'∞' if np.isinf(order) else f'{order:g}'}"
