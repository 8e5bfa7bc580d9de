"""The sentences and tables of an evaluation's summary."""

from collections import Counter
from collections.abc import Mapping, Sequence

import polars as pl

from nearkin.display.cells import format_cell
from nearkin.display.summary import SummaryBlock, SummaryTable
from nearkin.validation.scores import format_score_name

_MAX_CONFUSION_CLASSES = 12
_MAX_MISCLASSIFICATIONS = 8
_UNSEEN_LABEL = "(not in training)"
_SCORES_IN_TARGET_UNITS = ("rmse", "mae")


def describe_coverage(coverage: Mapping[str, float]) -> str:
    if "mean_width" in coverage:
        noun, size = "intervals", f"a mean width of {format_cell(coverage['mean_width'])}"
    else:
        noun, size = "label sets", f"{coverage['mean_set_size']:.2f} labels on average"
    requested, achieved = coverage["requested"], coverage["achieved"]
    return f"The {100 * requested:g}% {noun} covered {achieved:.1%} of the rows, with {size}."


def summarize_scores(scores: pl.DataFrame, baseline_name: str) -> SummaryTable:
    """Format the result of `Evaluation.table`."""
    table = scores.to_dict(as_series=False)
    score_names = table.pop("score")
    texts = {
        column: list(map(_format_score, score_names, values, strict=True)) for column, values in table.items()
    }
    columns = {
        "": list(map(format_score_name, score_names)),
        "nearkin": texts["value"],
        baseline_name: texts["baseline"],
    }
    if "lowest_fold" in texts:
        ranges = zip(texts["lowest_fold"], texts["highest_fold"], strict=True)
        columns["over the folds"] = [f"{low} to {high}" if low else "" for low, high in ranges]
    if "without_copies" in texts:
        columns["without copies"] = texts["without_copies"]
    return SummaryTable(columns, "Scores")


def summarize_score_frame(frame: pl.DataFrame, title: str, *, is_collapsed: bool = False) -> SummaryTable:
    columns = {format_score_name(column.name): column.to_list() for column in frame}
    return SummaryTable(columns, title, is_collapsed=is_collapsed)


def summarize_confusion(confusion: pl.DataFrame) -> SummaryBlock:
    """Return the confusion matrix or, if it has too many classes, its largest off-diagonal entries."""
    counts = Counter(
        {
            (_format_label(actual), _format_label(predicted)): count
            for actual, predicted, count in confusion.rows()
        }
    )
    row_labels = list(dict.fromkeys(actual for actual, _ in counts))
    actual_classes = (_format_label(actual) for actual in confusion.to_series().drop_nulls())
    column_labels = list(dict.fromkeys([*actual_classes, *(predicted for _, predicted in counts)]))
    columns: dict[str, Sequence[object]]
    if len(column_labels) <= _MAX_CONFUSION_CLASSES:
        matrix = {
            predicted: [counts[actual, predicted] for actual in row_labels] for predicted in column_labels
        }
        totals = list(map(sum, zip(*matrix.values(), strict=True)))
        fractions = {
            predicted: [count / total for count, total in zip(column, totals, strict=True)]
            for predicted, column in matrix.items()
        }
        columns = {"actual \\ predicted": row_labels, **matrix}
        return SummaryTable(columns, "Confusion matrix", bar_fractions=fractions)
    errors = [(*labels, count) for labels, count in counts.most_common() if labels[0] != labels[1]]
    if not errors:
        return []
    values = zip(*errors[:_MAX_MISCLASSIFICATIONS], strict=True)
    columns = dict(zip(("actual", "predicted", "rows"), values, strict=True))
    return SummaryTable(columns, "Most frequent misclassifications")


def _format_score(name: str, value: float | None) -> str:
    if value is None or name in _SCORES_IN_TARGET_UNITS:
        return format_cell(value)
    return f"{value:z.3f}"


def _format_label(label: object) -> str:
    return _UNSEEN_LABEL if label is None else str(label)
