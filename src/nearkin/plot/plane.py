"""Two numeric columns as points in the plane, colored by an optional target."""

from typing import NamedTuple, Self

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import PathCollection

from nearkin.columns import Schema, Target, Task
from nearkin.data import ColumnLike, TableLike, ingest_column, ingest_table
from nearkin.errors import InputError
from nearkin.plot.style import COLORS, TEXT_COLOR, add_legend, escape_text, format_cell, get_color, set_labels

MARGIN = 0.06  # of each column's range


class Plane(NamedTuple):
    """The rows that have both coordinates and, if there is a target, its value."""

    points: np.ndarray
    axis_labels: tuple[str, str]
    target: Target | None
    target_values: np.ndarray  # class codes or numbers

    @classmethod
    def from_table(cls, data: TableLike, y: ColumnLike | None = None, task: Task | None = None) -> Self:
        table = ingest_table(data)
        if table.column_count != 2:
            raise InputError(
                f"This figure needs two columns of numbers, not {table.column_count}. Choose two, or reduce "
                "the table with nearkin.prepare.PCA(2)."
            )
        points = Schema.infer(table, dict.fromkeys(table.column_names, "interval")).encode_matrix(table)
        target, values = None, np.zeros(len(table))
        if y is not None:
            if len(cells := ingest_column(y)) != len(table):
                raise InputError(
                    f"X has {len(table):,} rows but y has {len(cells):,}. Pass one target for each row."
                )
            target = Target.infer(cells, task)
            values = target.encode_values(cells)
        is_complete = np.isfinite(points).all(axis=1) & ~np.isnan(values)
        if not is_complete.any():
            raise InputError(
                f"None of the {len(table):,} rows of X has both numbers. Fill the missing values first."
            )
        x_label, y_label = table.column_names if table.has_names else ("", "")
        return cls(points[is_complete], (x_label, y_label), target, values[is_complete])

    @property
    def class_labels(self) -> tuple[str, ...]:
        """Empty unless the target has classes."""
        return self.target.column.levels if self.target and self.target.task == "classification" else ()

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """The left, right, bottom and top of the figure."""
        low, high = self.points.min(axis=0), self.points.max(axis=0)
        margins = MARGIN * np.where(high > low, high - low, 1)
        (left, bottom), (right, top) = low - margins, high + margins
        return left, right, bottom, top

    def build_grid(self, resolution: int) -> np.ndarray:
        """Return `resolution ** 2` evenly spaced points, row by row from the bottom."""
        left, right, bottom, top = self.extent
        x, y = np.meshgrid(np.linspace(left, right, resolution), np.linspace(bottom, top, resolution))
        return np.column_stack([x.ravel(), y.ravel()])

    def draw_points(
        self, ax: Axes, color: str = TEXT_COLOR, alpha: float | None = None, zorder: int = 3
    ) -> PathCollection:
        """Draw the points with a legend or a color bar, or in `color` if there is no target."""
        size = float(np.clip(6000 / len(self.points), 3, 24))

        def draw_subset(
            mask: np.ndarray | slice, colors: np.ndarray | str, label: str | None = None
        ) -> PathCollection:
            x, y = self.points[mask].T
            return ax.scatter(
                x,
                y,
                size,
                colors,
                alpha=alpha,
                edgecolors="white",
                linewidths=size / 50,
                zorder=zorder,
                label=label,
            )

        if self.target is None:
            return draw_subset(slice(None), color)
        if not self.class_labels:
            markers = draw_subset(slice(None), self.target_values)
            ax.figure.colorbar(markers, ax=ax, label=escape_text(self.target.name)).ax.spines[:].set_visible(
                False
            )
            return markers
        for code, label in enumerate(self.class_labels):
            markers = draw_subset(
                self.target_values == code, get_color(code), escape_text(format_cell(label))
            )
        if len(self.class_labels) <= len(COLORS):
            add_legend(ax, marker_scale=(30 / size) ** 0.5)
        return markers

    def finish_axes(self, ax: Axes, title: str) -> Axes:
        """Set the limits and labels. The aspect is equal, as distances require, unless that is too narrow."""
        left, right, bottom, top = self.extent
        aspect = "equal" if 0.5 < (right - left) / (top - bottom) < 2 else "auto"
        ax.set(xlim=(left, right), ylim=(bottom, top), aspect=aspect)
        return set_labels(ax, title, *self.axis_labels)
