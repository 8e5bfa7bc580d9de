"""The report's charts as plain values. Coordinates are percentages, so that a chart fits any width."""

from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.columns import Column
from nearkin.data import TableColumn
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.evaluation.result import Evaluation
from nearkin.plot.report.analysis import ReportData
from nearkin.plot.style import COLORS, GRAY, format_cell

BIN_COUNT, MAX_CLASSES, MAX_POINTS = 20, 12, 800
QUINTILE_COLORS = ("#3b2f87", "#2a6fbb", "#1a9c8c", "#8fb832", "#f0a51e")


class MapGroup(NamedTuple):
    name: str
    color: str
    points: list[tuple[float, float, int]]  # x, y and the row number


class ConfusionMatrix(NamedTuple):
    rows: list[tuple[str, list[tuple[int, float]]]]  # a label, with each count and its fraction of the row
    omitted_class_count: int


class ScatterChart(NamedTuple):
    points: list[list[float]]
    ticks: list[tuple[float, str]]


class ProbabilityCharts(NamedTuple):
    """The curves of the positive class, with y measured from the top."""

    label: str
    precision_recall: list[tuple[float, float]]
    operating_point: tuple[float, float] | None  # None if the class was never predicted
    chance_level: float
    reliability: list[tuple[float, float, int]]  # with the bin's row count


def compute_histogram(column: Column, cells: TableColumn) -> list[int]:
    """Return the bar heights of a histogram of numbers, levels, the most frequent categories, or lengths."""
    is_numeric = column.traits.is_scalar or (column.traits.is_geographic and column.dtype in NUMERIC_DTYPES)
    values = column.encode_cells(cells) if is_numeric else compute_lengths(column, cells.values)
    if values is None or not len(values := values[np.isfinite(values)]):
        return []
    if column.levels:
        counts = np.bincount(values[values >= 0].astype(np.int64), minlength=1)
        counts = (
            counts if column.traits.is_ranked and len(counts) <= BIN_COUNT else -np.sort(-counts)[:BIN_COUNT]
        )
    else:
        low, high = np.quantile(values, [0.002, 0.998], method="nearest")
        is_integer = (
            values == np.floor(values)
        ).all()  # Then the bins need an integer width, to avoid aliasing.
        bin_width = np.ceil((high - low + 1) / BIN_COUNT) if is_integer else (high - low or 1) / BIN_COUNT
        counts = np.bincount(
            np.minimum((values.clip(low, high) - low) // bin_width, BIN_COUNT - 1).astype(np.int64)
        )
    return np.ceil(100 * counts / max(1, int(counts.max()))).astype(int).tolist()


def compute_lengths(column: Column, values: pl.Series) -> np.ndarray | None:
    """Return the lengths of a column's texts or lists, or None if it holds neither."""
    values = values.alias("").drop_nulls()
    if column.is_ignored or not len(values):
        return None
    if column.traits.has_characters and values.dtype == pl.String:
        return values.str.len_chars().to_numpy().astype(np.float64)
    return values.list.len().to_numpy().astype(np.float64) if values.dtype == pl.List else None


def build_map_groups(data: ReportData) -> list[MapGroup]:
    """Group the map's points by class, or by quintile of the target."""
    target = data.model.target
    values = target.encode_values(
        data.table.select_columns([data.target])[data.map_rows].get_column(data.target)
    )
    if data.is_classification:
        codes, counts = np.unique(values, return_counts=True)
        frequent_codes = codes[np.argsort(-counts, kind="stable")][: len(COLORS)]
        groups = [
            (format_cell(target.column.levels[int(code)]), color, values == code)
            for code, color in zip(frequent_codes, COLORS, strict=False)
        ]
        groups.append(("others", GRAY, ~np.isin(values, frequent_codes)))
    else:
        quintiles = np.searchsorted(np.quantile(values, [0.2, 0.4, 0.6, 0.8]), values)
        groups = [
            (_format_range(values[quintiles == quintile]), color, quintiles == quintile)
            for quintile, color in enumerate(QUINTILE_COLORS)
        ]
    x, y = (
        3 + 94 * (axis - axis.min()) / np.ptp(axis) if np.ptp(axis) else axis + 50
        for axis in data.map_points.T
    )
    points = np.rec.fromarrays([x.astype(float).round(1), y.astype(float).round(1), data.map_rows])
    return [MapGroup(name, color, points[mask].tolist()) for name, color, mask in groups if mask.any()]


def build_confusion_matrix(pairs: pl.DataFrame) -> ConfusionMatrix:
    """Arrange the counts of `Evaluation.confusion` for the most frequent classes."""
    totals = pairs.group_by("actual").agg(pl.sum("rows")).sort("rows", "actual", descending=[True, False])
    counts = {(actual, predicted): count for actual, predicted, count in pairs.rows()}
    labels, rows = totals["actual"].head(MAX_CLASSES).to_list(), []
    for actual, total in totals.head(MAX_CLASSES).rows():
        row_counts = [counts.get((actual, predicted), 0) for predicted in labels]
        rows.append((format_cell(actual, 24), [(count, round(count / total, 2)) for count in row_counts]))
    return ConfusionMatrix(rows, totals.height - len(labels))


def build_prediction_scatter(predictions: pl.DataFrame) -> ScatterChart:
    """Plot a sample of the predictions against the actual values, on one scale."""
    rows = np.random.default_rng(0).permutation(predictions.height)[:MAX_POINTS]
    pairs = predictions.select("actual", "prediction").to_numpy()[rows]
    low, span = pairs.min(), np.ptp(pairs) or 1
    round_steps = 10 ** np.floor(np.log10(span / 4)) * np.array([1, 2, 5, 10])
    step = round_steps[span / round_steps <= 4.5].min()
    ticks = np.arange(np.ceil(low / step), (low + span) / step) * step + 0.0

    def convert_to_percent(values: np.ndarray) -> np.ndarray:
        return (2 + 96 * (values - low) / span).round(1)

    labeled_ticks = zip(convert_to_percent(ticks).tolist(), map(format_cell, ticks.tolist()), strict=True)
    return ScatterChart(convert_to_percent(pairs).tolist(), list(labeled_ticks))


def build_probability_charts(evaluation: Evaluation) -> ProbabilityCharts | None:
    """Return the precision-recall and reliability curves, if the scored rows have a positive class."""
    curve, reliability, scores = evaluation.precision_recall, evaluation.reliability, evaluation.scores
    if curve is None or reliability is None or curve.is_empty():
        return None

    def convert_to_percent(x: float, y: float) -> tuple[float, float]:
        return round(100 * x, 1), round(100 - 100 * y, 1)

    points = [(0, curve["precision"][0]), *curve.select("recall", "precision").rows()]
    return ProbabilityCharts(
        format_cell(evaluation.pos_label),
        [convert_to_percent(*point) for point in points],
        None if np.isnan(scores["precision"]) else convert_to_percent(scores["recall"], scores["precision"]),
        convert_to_percent(0, evaluation.baseline["average_precision"])[1],
        [(*convert_to_percent(x, y), row_count) for x, y, row_count in reliability.rows()],
    )


def _format_range(values: np.ndarray) -> str:
    ends = (values.min(), values.max()) if len(values) else ()
    return " to ".join(dict.fromkeys(format_cell(float(end)) for end in ends))
