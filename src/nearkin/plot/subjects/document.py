"""Write the subjects' pages as one self-contained HTML file, or as a workbook."""

import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from nearkin.data import Table
from nearkin.learn.model import Model
from nearkin.plot.report import load_template
from nearkin.plot.style import format_cell
from nearkin.plot.subjects.content import FAR_WARNING, ReportOptions, Subject, iter_subjects
from nearkin.plot.subjects.views import RowViews, build_waterfall
from nearkin.storage import open_atomic
from nearkin.version import __version__
lazy from nearkin.plot.subjects.workbook import write_workbook

COMPARABLES_PER_GRID = 5  # More would not fit the width of a sheet of paper.
MAX_CELL_LENGTH = 120


def write_subject_report(
    model: Model, batches: Iterable[Table], options: ReportOptions, path: str, *, as_workbook: bool
) -> int:
    """Write a page for each row of `batches` to `path`, atomically. Return the number of pages."""
    page_count = 0

    def count_pages() -> Iterator[Subject]:
        nonlocal page_count
        for subject in iter_subjects(model, batches, options):
            page_count += 1
            yield subject

    with open_atomic(os.path.expanduser(path)) as file:
        if as_workbook:
            write_workbook(count_pages(), file)
        else:
            _write_html(model, count_pages(), file)
    return page_count


def _write_html(model: Model, subjects: Iterable[Subject], file: BinaryIO) -> None:
    chunks = load_template("subjects/page.html").generate(
        subjects=subjects,
        targets=model.target_schema.names,
        training_row_count=len(model.training_set),
        views=RowViews(model),
        build_waterfall=build_waterfall,
        format_cell=_format_cell,
        grid_width=COMPARABLES_PER_GRID,
        far_warning=FAR_WARNING,
        version=__version__,
    )
    file.writelines(chunk.encode(errors="replace") for chunk in chunks)


def _format_cell(cell: object) -> str:
    """Keep more digits than `format_cell`, since a coordinate or a price must be recognizable."""
    if isinstance(cell, float):
        return "–" if cell != cell else f"{cell:,.10g}" if abs(cell) >= 10_000 else f"{cell:.7g}"
    return format_cell(cell, MAX_CELL_LENGTH) or "–"
