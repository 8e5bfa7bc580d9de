"""Deciding where a table starts among the rows of a text file or a sheet, and naming its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nearkin.data.read_advice import format_read_option, format_read_options
from nearkin.data.skipped_rows import SkippedRows, SkipReason
from nearkin.errors import InputError
from nearkin.files.layout.grid import NumberedRow, Row
from nearkin.files.layout.header import detect_header, is_word
from nearkin.files.layout.headings import count_group_heading_rows, count_subheading_rows, merge_headings
from nearkin.files.layout.numbered_lines import check_sample_size
from nearkin.files.layout.preamble import find_table_start, is_horizontal_rule
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source
from nearkin.formatting import format_line_numbers, format_list
from nearkin.log import log_info, log_warning

LAYOUT_SAMPLE_ROWS = 200
_LINE_TERMINATOR = re.compile(r"\r\n?|\n")
_COMMENTED_NAME = re.compile(r"#( (?!of )|[^\W\d])")  # Matches "#age" and "# age", but not "# of legs".


class Layout(NamedTuple):
    first_line_number: int  # Of the first data row.
    width: int
    header: list[str] | None  # As written, with "" for an unnamed column.
    skipped_rows: tuple[SkippedRows, ...] = ()  # Above the first data row.
    keeps_all_rows: bool = False  # Every row from there on is data.


def get_sample_lines(source: Source, options: ReadOptions) -> list[str]:
    """Return the first lines from `options.first_line_number` on. Raise `InputError` for a binary file."""
    if not source.sample_lines:
        next(source.iter_blocks(), None)  # Raises the decoding error, which `sample_lines` suppresses.
    check_sample_size(source)
    return source.sample_lines[options.first_line_number - 1 :]


def detect_layout(sample: Sequence[NumberedRow], source: Source, options: ReadOptions) -> Layout:
    """Detect the layout from the first rows."""
    line_numbers = [line_number for line_number, _ in sample]
    rows = [[cell.strip() for cell in cells] for _, cells in sample]
    if not any(map(any, rows)):
        location = f" after line {options.skip:,}" if options.skip else ""
        raise InputError(f"{source.name} is empty{location}. Give a file that contains a table.")
    rows = [[] if is_horizontal_rule(row) else row for row in rows]
    width = _find_modal_width(rows)
    source.limits.check_column_count(width)

    start = next((index for index, row in enumerate(rows) if any(row)), 0)
    if options.skip is None:
        start = find_table_start(rows, start, width)
    body_indices = [index for index in range(start + 1, len(rows)) if any(rows[index])]
    header_indices = _find_header_rows(rows, start, body_indices, source, options)
    top = header_indices[0] if header_indices else start
    preamble = [(line_numbers[index], rows[index]) for index in range(top) if any(rows[index])]
    skipped_rows = _record_rows(preamble, SkipReason.PREAMBLE, source)
    if not header_indices:
        return Layout(
            line_numbers[start], max(width, len(rows[start])), None, skipped_rows, options.keep_rows
        )

    names, used_count = merge_headings([rows[index] for index in header_indices])
    if used_count > 1:
        location = format_line_numbers([line_numbers[index] for index in header_indices[:used_count]])
        log_warning(
            f"Joined the headings {location} of {source.name} into column names. To set which rows are the "
            f"header, use {format_read_options(('skip', ...), ('header_rows', ...))}."
        )
    end = header_indices[-1] + 1
    while options.header_rows is None and not options.keep_rows and end < len(rows):
        if not is_horizontal_rule(sample[end][1]):
            break
        header_indices.append(end)
        end += 1
    skipped_rows += _record_rows(
        [sample[index] for index in header_indices[used_count:]], SkipReason.HEADING, source
    )
    header = _complete_header(names, [rows[index] for index in body_indices if index >= end], width)
    source.limits.check_column_count(len(header))
    return Layout(_get_line_number(sample, end), len(header), header, skipped_rows, options.keep_rows)


def make_unique_names(header: Row, source_name: str) -> list[str]:
    """Name the unnamed columns, and add a numeric suffix to repeated names."""
    names = [_LINE_TERMINATOR.sub(" ", cell) or f"x{index}" for index, cell in enumerate(header)]
    if not header[0] and any(header):
        names[0] = "Unnamed: 0"  # Row names, as pandas and R write them.
    used_names, occurrences, new_names = set(names), Counter[str](), []
    for index, name in enumerate(names):
        occurrences[name] += 1
        if occurrences[name] > 1:
            while f"{name}_{occurrences[name]}" in used_names:
                occurrences[name] += 1
            names[index] = f"{name}_{occurrences[name]}"
            used_names.add(names[index])
            new_names.append(names[index])
    if new_names:
        log_warning(
            f"Some columns of {source_name} share a name. The later ones are now {format_list(new_names)}."
        )
    return names


def _find_modal_width(rows: Sequence[Row]) -> int:
    """Return the most common width, preferring any above 1. Comments and empty rows do not count."""
    counts = Counter(len(row) for row in rows if any(row) and not row[0].startswith("#"))
    return max(counts, key=lambda width: (width > 1, counts[width], width), default=max(1, len(rows[0])))


def _find_header_rows(
    rows: Sequence[Row], start: int, body_indices: list[int], source: Source, options: ReadOptions
) -> list[int]:
    """Return the indices of the header's rows, which include `start` unless there is no header."""
    if options.header is False:
        return []
    top = start if options.skip is not None else start - count_group_heading_rows(rows, start)
    if options.header_rows is not None:
        return [*range(top, start + 1), *body_indices][: options.header_rows]
    body = [rows[index] for index in body_indices]
    subheading_count = count_subheading_rows(rows[top : start + 1], body)
    if options.header or detect_header(rows[start], body[subheading_count:], source):
        return [*range(top, start + 1), *body_indices[: 0 if options.keep_rows else subheading_count]]
    if not source.hints.expected_names:
        log_info(
            f"{source.name} has no header, so its columns are x0, x1, ... If it has one, use "
            f"{format_read_option('header', True)}."
        )
    return []


def _record_rows(rows: Sequence[NumberedRow], reason: SkipReason, source: Source) -> tuple[SkippedRows, ...]:
    """Return one record of `rows`, or none if there are no rows."""
    if not rows:
        return ()
    example = next(filter(None, map(str.strip, rows[0][1])), "")
    return (SkippedRows(source.name, reason, tuple(line_number for line_number, _ in rows), example),)


def _get_line_number(sample: Sequence[NumberedRow], index: int) -> int:
    """Return the line on which row `index` starts. That may be the row after the last of `sample`."""
    if index < len(sample):
        return sample[index][0]
    last_line_number, last_cells = sample[-1]
    return last_line_number + 1 + len(_LINE_TERMINATOR.findall(",".join(last_cells)))


def _complete_header(header: list[str], body: Sequence[Row], width: int) -> list[str]:
    """Remove a comment character from `header`, and add "" for each column that it does not name."""
    if _COMMENTED_NAME.match(header[0]):
        header = [header[0][1:].strip(), *header[1:]]
    if len(header) == width - 1 and _has_row_names(body):
        return ["", *header]
    if any(any(row[len(header) :]) for row in body):
        return header
    return header + [""] * (width - len(header))


def _has_row_names(body: Sequence[Row]) -> bool:
    """Return whether the first column numbers or names the rows. R writes no header cell for it."""
    names = [row[0] for row in body]
    if not len(set(names)) == len(names) > 2 or not any(row[-1] for row in body):
        return False
    if all(map(str.isdecimal, names)):
        return names[:3] in (["0", "1", "2"], ["1", "2", "3"])
    return all(map(is_word, names)) and not names[0].isdecimal()
