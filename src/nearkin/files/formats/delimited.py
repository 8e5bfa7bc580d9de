"""CSV and its variants: text whose cells are separated by one character."""

import operator
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import islice, pairwise

import numpy as np
import polars as pl

from nearkin.files.batch import RawBatch
from nearkin.files.flattening import flatten_frame, iter_row_slices
from nearkin.files.formats.base import AppendFrame, ByteSink, Format, TableWriter
from nearkin.files.layout.body import extract_body
from nearkin.files.layout.detection import LAYOUT_SAMPLE_ROWS, detect_layout, get_sample_lines
from nearkin.files.layout.dialect import detect_dialect, iter_records
from nearkin.files.layout.splitting import split_rows
from nearkin.files.limits import MAX_COLUMNS
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source

_SEPARATOR_DECLARATION = re.compile(r'"?sep=(.)"?\1*\s*', re.ASCII)  # Excel's convention.


def read_delimited(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    lines, first_line_number = get_sample_lines(source, options), options.first_line_number
    if lines and (declaration := _SEPARATOR_DECLARATION.fullmatch(lines[0])):
        options = replace(options, separator=options.separator or declaration[1])
        lines, first_line_number = lines[1:], first_line_number + 1
    if lines:
        source.limits.check_column_count(_estimate_column_count(lines[0], options))
    dialect = detect_dialect(lines, options)
    records = islice(iter_records(lines, dialect, first_line_number), LAYOUT_SAMPLE_ROWS)
    sample = [(record.line_number, record.cells) for record in records]
    layout = detect_layout(sample, source, options)
    first_rows = [cells for line_number, cells in sample if line_number >= layout.first_line_number]
    grids, converted_decimal = split_rows(source, dialect, layout, first_rows)
    # Locales with a decimal comma separate cells with semicolons, but so do others.
    default_decimal = None if dialect.separator == ";" else "."
    for batch in extract_body(grids, layout, source):
        yield batch._replace(default_decimal=default_decimal, converted_decimal=converted_decimal)


@contextmanager
def open_delimited_writer(sink: ByteSink, separator: str) -> Iterator[AppendFrame]:
    needs_header = True

    def append_frame(frame: pl.DataFrame) -> None:
        nonlocal needs_header
        for rows in iter_row_slices(flatten_frame(frame)):
            if needs_header:
                sink.write(rows.clear().write_csv(separator=separator).encode())
                needs_header = False
            sink.write(_format_rows(rows, separator).encode())

    yield append_frame


def _format_rows(rows: pl.DataFrame, separator: str) -> str:
    """Start each row of missing values with "", which distinguishes it from an empty row that is skipped."""
    if not rows.width or not all(column.has_nulls() for column in rows):
        return rows.write_csv(separator=separator, include_header=False)
    is_empty = reduce(operator.and_, (column.alias("").is_null() for column in rows)).to_numpy()
    boundaries = [0, *(np.flatnonzero(np.diff(is_empty)) + 1).tolist(), rows.height]
    empty_line = '""' + separator * (rows.width - 1) + "\n"
    return "".join(
        empty_line * (end - start)
        if is_empty[start]
        else rows[start:end].write_csv(separator=separator, include_header=False)
        for start, end in pairwise(boundaries)
    )


def _estimate_column_count(line: str, options: ReadOptions) -> int:
    """Count the cells of a very long line without quotes, so that it is rejected before it is split."""
    if len(line) < MAX_COLUMNS or '"' in line:
        return 1
    return 1 + max(map(line.count, options.separator or ",;\t"))


DELIMITED = Format(
    "csv",
    detect=lambda source: True,
    read=read_delimited,
    is_text=True,
    writers={
        suffix: TableWriter(
            partial(open_delimited_writer, separator=separator),
            stores_dtypes=False,
            needs_formula_escaping=True,
        )
        for suffix, separator in {".csv": ",", ".tsv": "\t", ".txt": "\t"}.items()
    },
)
