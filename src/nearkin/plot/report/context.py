"""Convert `ReportData` to the texts and numbers that the template renders."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.columns import get_kind
from nearkin.data import Table, find_column
from nearkin.formatting import format_count, format_list
from nearkin.plot.report import charts
from nearkin.plot.report.analysis import ReportData
from nearkin.plot.style import format_cell
from nearkin.prepare.steps.correction import WHITESPACE_REASON, Clean
from nearkin.validation.scores import format_score_name

MAX_COLUMNS, MAX_BARS, MAX_QUOTED_COLUMNS, MAX_LISTED_ROWS, MAX_NOTES = 150, 12, 5, 8, 8
MAX_CELL_LENGTH = 240
MIN_SENTENCE_WORDS = 4
SCORE_COLUMNS = ("value", "baseline", "lowest_fold", "highest_fold", "without_copies")
SCORE_DESCRIPTIONS = {
    "accuracy": "The share of rows predicted rightly.",
    "balanced_accuracy": "The same, with each class counting alike.",
    "auc": "How well it ranks: 0.5 is chance, and 1 is perfect.",
    "log_loss": "The cost of misplaced confidence. Lower is better.",
    "precision": "The fraction of the rows predicted as {label} that are {label}.",
    "recall": "The fraction of the {label} rows that are predicted as {label}.",
    "f1": "The harmonic mean of precision and recall.",
    "average_precision": "The area under the precision-recall curve.",
    "calibration_error": "The mean gap between probability and observed frequency. Lower is better.",
    "rmse": "The error, with large ones counting more.",
    "mae": "The average size of an error.",
    "r2": "The share of the variation that is explained.",
}

type MarkedText = list[tuple[str, bool]]  # pieces of a cell, each with whether the query has it too


class ColumnSummary(NamedTuple):
    name: str
    kind: str
    summary: str
    missing_percent: str
    histogram: list[int]


class QuotedRow(NamedTuple):
    name: str  # the row's id or number
    fields: list[str]  # what the section says about the row
    cells: list[str]


class Example(NamedTuple):
    query: QuotedRow
    neighbors: list[tuple[QuotedRow, list[MarkedText]]]
    remainder: list[tuple[str, str, str]]  # the note, weight and value of the rest of the vote


def build_context(data: ReportData) -> dict[str, object]:
    """Return the template's variables."""
    evaluation, schema, row_count = data.evaluation, data.model.schema, len(data.table)
    assert schema is not None
    importances = sorted(
        zip(schema.names, data.model.importances.tolist(), strict=True), key=lambda pair: -pair[1]
    )
    used_importances = [(name, importance) for name, importance in importances if not schema[name].is_ignored]
    quoter = _RowQuoter(data, [name for name, _ in used_importances[:MAX_QUOTED_COLUMNS]])
    errors = (
        data.predictions.filter(pl.col("error") > 0)
        .sort("error", "row", descending=True)
        .head(MAX_LISTED_ROWS)
    )
    summarized_names = [data.target, *dict(importances)][:MAX_COLUMNS]
    sample = data.table.select_columns(summarized_names).select_rows(data.modeled_rows)
    return {
        "target": format_cell(data.target, 80),
        "row_count": row_count,
        "column_count": data.table.column_count,
        "modeled_row_count": len(data.modeled_rows),
        "is_sample": len(data.modeled_rows) < row_count - data.profile[data.target].missing,
        "is_classification": data.is_classification,
        "evaluation": evaluation,
        "headline": _build_headline(data),
        "leaks": [str(leak) for leak in data.profile.leaks[:MAX_NOTES]],
        "problems": _list_data_problems(data),
        "advice": data.profile.nearness.advice if data.profile.nearness else [],
        "columns": [_summarize_column(data, sample, name) for name in summarized_names],
        "scores": [
            (
                format_score_name(name),
                SCORE_DESCRIPTIONS[name].format(label=format_cell(evaluation.pos_label)),
                *(_format_score(name, row.get(key)) for key in SCORE_COLUMNS),
            )
            for row in evaluation.table().to_dicts()
            for name in [row["score"]]
        ],
        "confusion": None
        if evaluation.confusion is None
        else charts.build_confusion_matrix(evaluation.confusion),
        "probability_charts": charts.build_probability_charts(evaluation),
        "scatter": None if data.is_classification else charts.build_prediction_scatter(data.predictions),
        "importances": [(format_cell(name), importance) for name, importance in used_importances[:MAX_BARS]],
        "other_importances": [importance for _, importance in used_importances[MAX_BARS:]],
        "map_row_count": len(data.map_rows),
        "map_groups": charts.build_map_groups(data),
        "quoted_columns": [format_cell(name) for name in quoter.column_names],
        "mistakes": [
            quoter.quote_row(
                row, actual, prediction, _format_percent(error) if data.is_classification else error
            )
            for row, actual, prediction, error in errors.select("row", "actual", "prediction", "error").rows()
        ],
        "suspect_count": data.suspects.height,
        "suspects": [
            quoter.quote_row(
                row, label, suggested, _format_percent(doubt) if data.is_classification else f"{doubt:.1f}×"
            )
            for row, label, suggested, doubt in data.suspects.head(MAX_LISTED_ROWS).rows()
        ],
        "examples": [
            _build_example(quoter, explanation) for explanation in data.explanations.partition_by("query")
        ],
    }


def describe_headline(data: ReportData) -> list[str]:
    """Return the figures and the warnings at the top of the page, as lines of text."""
    figures = [f"{value} {label} ({reference})" for value, label, reference in _build_headline(data)]
    return [*figures, *map(str, data.profile.leaks)]


class _RowQuoter:
    """Quotes rows by their id, with their cells in `column_names` as written."""

    def __init__(self, data: ReportData, column_names: list[str]) -> None:
        self._data, self.column_names = data, column_names
        settings, names = data.model.settings, data.table.column_names
        dropped_names = {
            find_column(names, str(name))
            for name, kind in (settings.columns or {}).items()
            if kind == "ignore"
        }
        id_column = None if settings.id is None else find_column(names, settings.id)
        self._id_column = None if id_column in dropped_names else id_column

    def quote_row(self, row: int, *fields: object) -> QuotedRow:
        name = self._id_column and self._quote_cell(self._id_column, row, 40)
        cells = [self._quote_cell(column, row, MAX_CELL_LENGTH) for column in self.column_names]
        return QuotedRow(name or f"{row:,}", [format_cell(field) for field in fields], cells)

    def quote_target(self, row: int) -> str:
        value = self._data.table.get_column(self._data.target).values[row]
        return format_cell(
            float(value) if isinstance(value, int) and not self._data.is_classification else value
        )

    def _quote_cell(self, column: str, row: int, max_length: int) -> str:
        return format_cell(
            self._data.table.get_column(column).cells[row : row + 1].to_list()[0], max_length
        ).strip()


def _build_example(quoter: _RowQuoter, explanation: pl.DataFrame) -> Example:
    query_row, neighbors = explanation["query"][0], []
    query = quoter.quote_row(query_row, quoter.quote_target(query_row), explanation["prediction"][0])
    for row, value, weight in explanation.drop_nulls("row").select("row", "value", "weight").rows():
        neighbor = quoter.quote_row(row, quoter.quote_target(row), value, _format_percent(weight))
        neighbors.append((neighbor, list(map(_mark_shared_words, neighbor.cells, query.cells, strict=True))))
    remainder = explanation.filter(pl.col("row").is_null()).select("note", "weight", "value").rows()
    return Example(
        query,
        neighbors,
        [(note, _format_percent(weight), format_cell(value)) for note, weight, value in remainder],
    )


def _mark_shared_words(text: str, query_text: str) -> MarkedText:
    """Compare sentences word by word, and shorter cells as a whole."""
    if text == query_text or max(len(text.split()), len(query_text.split())) < MIN_SENTENCE_WORDS:
        return [(text, text == query_text)]
    query_words = set(re.findall(r"\w+", query_text.casefold()))
    return [(piece, piece.casefold() in query_words) for piece in re.split(r"(\w+)", text) if piece]


def _build_headline(data: ReportData) -> list[tuple[str, str, str]]:
    """Return three figures, each with its label and a reference to compare it with."""
    if data.is_classification:
        labels = [("accuracy", "predicted rightly", "Guessing the commonest class"), ("auc", "AUC", "Chance")]
    else:
        labels = [
            ("mae", "average error", "Guessing the mean"),
            ("r2", "of the variation explained", "Guessing the mean"),
        ]
    scores, baseline = data.evaluation.scores, data.evaluation.baseline
    figures = [
        (_format_score(name, scores[name]), label, f"{baseline_label}: {_format_score(name, baseline[name])}")
        for name, label, baseline_label in labels
    ]
    return [
        *figures,
        (
            f"{data.suspects.height:,}",
            "suspect label" if data.suspects.height == 1 else "suspect labels",
            f"among {format_count(len(data.modeled_rows), 'row')}",
        ),
    ]


def _list_data_problems(data: ReportData) -> list[tuple[str, str]]:
    profile, problems = data.profile, []
    incomplete = [column for column in profile.columns if column.missing and not column.is_dropped_by_user]
    if incomplete:
        worst = sorted(incomplete, key=lambda column: -column.missing)[:4]
        details = ", ".join(
            f"{format_cell(c.name)} ({_format_percent(c.missing / profile.rows)})" for c in worst
        )
        qualifier = ", most of all" if len(incomplete) > len(worst) else ""
        problems.append(
            ("Missing values", f"In {format_count(len(incomplete), 'column')}{qualifier}: {details}.")
        )
    if profile.lookalikes:
        percent = _format_percent(profile.lookalikes / profile.rows)
        amount = f"{format_count(profile.lookalikes, 'row')} ({percent})"
        problems.append(("Duplicates", f"{amount} the same as an earlier one in every column that is used."))
    problems += [("Odd cells", text) for text in _describe_invalid_cells(data)[:MAX_NOTES]]
    frequencies = data.model.class_frequencies
    if frequencies is not None and frequencies.min() < frequencies.max() / 3:
        rarest = format_cell(data.model.target.column.levels[frequencies.argmin()])
        finding = f"Only {_format_percent(frequencies.min())} of the rows are {rarest}"
        problems.append(("Uneven classes", f"{finding}, so look at balanced accuracy as well as accuracy."))
    if pairs := [pair for pair in profile.related if data.target not in (pair.first, pair.second)]:
        details = "; ".join(f"{format_cell(pair.first)} and {format_cell(pair.second)}" for pair in pairs[:3])
        details += f"; and {format_count(len(pairs) - 3, 'more pair')}" if len(pairs) > 3 else ""
        problems.append(("Overlap", f"Some columns say much the same: {details}."))
    if ignored := [column.name for column in profile.columns if column.is_ignored]:
        problems.append(("Left out", f"{format_list(ignored, max_count=8)}. The list of columns says why."))
    return problems


def _describe_invalid_cells(data: ReportData) -> list[str]:
    if not (names := [column.name for column in data.profile.columns if column.kind in Clean.default_kinds]):
        return []
    sample = data.table.select_rows(data.modeled_rows)
    changes = Clean(on=names, columns=data.model.settings.columns).fit(sample).changes(sample.cells)
    groups = changes.filter(pl.col("reason") != WHITESPACE_REASON).group_by(
        "column", "reason", maintain_order=True
    )
    return [
        f"{format_count(group.height, 'cell')} in {format_cell(name)}, "
        f"such as {format_list(group['was'].head(1))}: {reason}."
        for (name, reason), group in groups
    ]


def _summarize_column(data: ReportData, sample: Table, name: str) -> ColumnSummary:
    profile, cells = data.profile[name], sample.get_column(name)
    assert data.model.schema is not None
    column, statistics = (
        data.model.target.column if name == data.target else data.model.schema[name],
        profile.statistics,
    )
    if "mode" in statistics:
        mode = f"{format_cell(statistics['mode'])} ({statistics['mode_share']:.0%})"
        summary = f"{format_count(int(statistics['distinct']), 'value')}, most often {mode}"
    elif "median" in statistics:
        low, high, median = (format_cell(statistics[key]) for key in ("min", "max", "median"))
        summary = f"{low} to {high}, median {median}"
    elif (lengths := charts.compute_lengths(column, cells.values)) is not None:
        unit = "characters" if cells.values.dtype == pl.String else "values"
        summary = f"{lengths.min():,.0f} to {lengths.max():,.0f} {unit}, median {np.median(lengths):,.0f}"
    else:
        summary = "as asked" if column.is_user_specified else profile.reason
    return ColumnSummary(
        name=format_cell(name),
        kind="date" if column.dtype in ("date", "datetime") else get_kind(profile.kind).display_name,
        summary=summary,
        missing_percent=_format_percent(profile.missing / len(data.table)) if profile.missing else "",
        histogram=charts.compute_histogram(column, cells),
    )


def _format_score(name: str, value: float | None) -> str:
    if value is None or np.isnan(value):
        return "–"
    if name in ("accuracy", "balanced_accuracy", "precision", "recall", "r2"):
        return f"{round(value, 3) + 0.0:.1%}"
    return f"{value:.3f}" if name not in ("rmse", "mae") else format_cell(value)


def _format_percent(fraction: float) -> str:
    """Use more digits near 0% and 100%, and never round to either."""
    if 0 < fraction < 0.001 or 0.999 < fraction < 1 - 1e-9:
        return "<0.1%" if fraction < 0.5 else ">99.9%"
    return f"{fraction:.1%}" if fraction < 0.1 or 0.99 < fraction <= 0.999 else f"{fraction:.0%}"
