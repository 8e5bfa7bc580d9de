"""The subjects' pages as an Excel workbook: a sheet of the answers, and a sheet of the details."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import BinaryIO

from xlsxwriter import Workbook
from xlsxwriter.format import Format

from nearkin.errors import InputError
from nearkin.files.formats.excel_writer import (
    MAX_CELL_LENGTH,
    MAX_DIGITS,
    MAX_ROWS,
    open_workbook,
    write_text_cell,
)
from nearkin.plot.style import format_cell
from nearkin.plot.subjects.content import FAR_WARNING, Subject

MAX_COMPARABLES = 2**13 - 2  # Each takes two of Excel's columns.
STYLES: dict[str, dict[str, object]] = {
    "plain": {},
    "title": {"bold": True, "font_size": 16},
    "heading": {"bold": True, "font_color": "#FFFFFF", "bg_color": "#2A6FBB"},
    "answer": {"bold": True, "bg_color": "#F4F6F9"},
    "total": {"bold": True, "top": 1},
    "note": {"italic": True, "font_color": "#5B6673"},
}

type Cell = tuple[object, str]  # a value, and the number format that applies if it is a number


class _SheetWriter:
    """Appends styled rows to a new sheet. No text becomes a formula, a link or a number."""

    def __init__(self, workbook: Workbook, name: str) -> None:
        self.sheet, self.row_count = workbook.add_worksheet(name), 0
        self._workbook = workbook
        self._formats: dict[tuple[str, str, str], Format] = {}
        self.sheet.set_column(0, 0, 30)
        self.sheet.set_column(1, 2 * MAX_COMPARABLES, 14)
        self.sheet.set_landscape()
        self.sheet.fit_to_pages(1, 0)
        self.sheet.hide_gridlines(2)

    def append_row(self, label: str = "", cells: Iterable[Cell] = (), style: str = "plain") -> None:
        if self.row_count >= MAX_ROWS:
            raise InputError(
                f"Excel holds at most {MAX_ROWS:,} rows, and these pages need more. Write .html."
            )
        for column, (value, number_format) in enumerate(chain([(label, "General")], cells)):
            cell_format = self._get_format(style, number_format, "right" if column else "left")
            if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 10**MAX_DIGITS:
                self.sheet.write_number(self.row_count, column, value, cell_format)
            elif value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
                self.sheet.write_blank(self.row_count, column, None, cell_format)
            else:
                text = (
                    value[:MAX_CELL_LENGTH] if isinstance(value, str) else format_cell(value, MAX_CELL_LENGTH)
                )
                write_text_cell(self.sheet, self.row_count, column, text, cell_format)
        self.row_count += 1

    def _get_format(self, style: str, number_format: str, alignment: str) -> Format:
        if (key := (style, number_format, alignment)) not in self._formats:
            self._formats[key] = self._workbook.add_format(
                STYLES[style] | {"num_format": number_format, "align": alignment}
            )
        return self._formats[key]


def write_workbook(subjects: Iterable[Subject], file: BinaryIO) -> None:
    """Write `subjects` in the order of the HTML page: the answer, the comparables, the contributions."""
    with open_workbook(file) as workbook:
        answers, details = _SheetWriter(workbook, "Answers"), _SheetWriter(workbook, "Details")
        answers.sheet.freeze_panes(1, 1)
        page_starts = []
        for subject in subjects:
            fields = _list_answer_fields(subject)
            if not answers.row_count:
                answers.append_row("Subject", _wrap_values(["Target", *fields, "Far"]), "heading")
            answers.append_row(
                subject.name, [(subject.target, "General"), *fields.values(), (subject.is_far, "General")]
            )
            page_starts.append(details.row_count)
            details.append_row(f"{subject.name}: {subject.target}", style="title")
            for label, cell in fields.items():
                details.append_row(label, [cell], "answer")
            if subject.is_far:
                details.append_row(FAR_WARNING, style="note")
            _write_grid(details, subject)
            _write_contributions(details, subject)
        details.sheet.set_h_pagebreaks(page_starts[1:])


def _wrap_values(values: Iterable[object], number_format: str = "General") -> list[Cell]:
    return [(value, number_format) for value in values]


def _build_number_formats(subject: Subject) -> tuple[str, str]:
    """Return the format of an amount, and that of a signed one."""
    plain = "0.0%" if subject.decimals is None else f"#,##0.{'0' * subject.decimals}".removesuffix(".")
    return plain, f"+{plain};-{plain};0"


def _list_answer_fields(subject: Subject) -> dict[str, Cell]:
    plain = _build_number_formats(subject)[0]
    fields: dict[str, Cell] = {
        "Prediction": (subject.prediction, plain if subject.is_regression else "General")
    }
    if subject.probability is not None:
        fields["Probability"] = subject.probability, plain
    coverage = f"{100 * (subject.coverage or 0):g}%"
    if subject.interval:
        fields |= {
            f"{name} ({coverage})": (limit, plain)
            for name, limit in zip(("Lower", "Upper"), subject.interval, strict=True)
        }
    if subject.label_set:
        fields[f"Labels ({coverage})"] = ", ".join(map(str, subject.label_set)), "General"
    return fields


def _write_grid(writer: _SheetWriter, subject: Subject) -> None:
    """If the model adjusts, each comparable has two columns: its cells, and their adjustments."""
    (plain, signed), comparables = _build_number_formats(subject), subject.comparables[:MAX_COMPARABLES]
    blanks: list[object] = [None] * len(comparables)

    def append_line(
        label: str,
        own: object,
        values: Sequence[object],
        amounts: Sequence[object],
        number_format: str,
        style: str = "plain",
    ) -> None:
        columns = [_wrap_values(values, number_format), _wrap_values(amounts, signed)][
            : 1 + subject.is_adjusted
        ]
        writer.append_row(
            label, [(own, number_format), *chain.from_iterable(zip(*columns, strict=False))], style
        )

    writer.append_row()
    names = [comparable.name for comparable in comparables]
    append_line("Comparables", "Subject", names, ["Adjustment"] * len(names), "General", "heading")
    actuals = [comparable.actual for comparable in comparables]
    append_line(
        f"Actual {subject.target}",
        None,
        actuals,
        blanks,
        plain if subject.is_regression else "General",
        "answer",
    )
    for name, cells, adjustments in subject.grid:
        own, *others = cells or [None, *blanks]
        append_line(name, own, others[: len(blanks)], adjustments or blanks, "General")
    if subject.is_adjusted:
        values, totals = [c.value for c in comparables], [c.adjustment for c in comparables]
        append_line(f"Adjusted {subject.target}", None, values, totals, plain, "total")
    append_line("Weight", None, [comparable.weight for comparable in comparables], blanks, "0.0%")
    for note in subject.notes:
        writer.append_row(note, style="note")


def _write_contributions(writer: _SheetWriter, subject: Subject) -> None:
    plain, signed = _build_number_formats(subject)
    writer.append_row()
    writer.append_row(f"What moves {subject.contribution_title}", _wrap_values(["Contribution"]), "heading")
    writer.append_row("Average", [(subject.baseline, plain)])
    first_row = writer.row_count
    for name, amount in subject.contributions:
        writer.append_row(name, [(amount, signed)])
    bar_options = {
        "type": "data_bar",
        "bar_solid": True,
        "bar_color": "#A9C8EC",
        "bar_negative_color": "#F0C29A",
    }
    writer.sheet.conditional_format(first_row, 1, writer.row_count - 1, 1, bar_options)
    writer.append_row("Total", [(subject.total, plain)], "total")
    writer.append_row()
