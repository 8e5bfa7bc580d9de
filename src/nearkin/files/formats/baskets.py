"""One basket per line: items between commas, semicolons, tabs or bars, or integers between spaces."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

from nearkin.data.name_hints import get_name_pattern
from nearkin.data.skipped_rows import SkipReason
from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format
from nearkin.files.layout.dialect import SEPARATORS, Dialect, iter_records
from nearkin.files.layout.numbered_lines import NumberedLines, sample_content_lines
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source

_COLUMN_NAME = "items"
_HEADER_NAMES = ("items", "basket", "baskets", "transaction", "transactions")
_SAMPLE_LINES = 300
_MAX_LINE_LENGTH = 2**16
_MAX_TITLE_LINES = 3


def detect_baskets(source: Source) -> bool:
    """Detect rows of varying length, without empty cells, whose items occur at any position."""
    lines = sample_content_lines(source, _SAMPLE_LINES, "#")
    if not lines or len(lines[0]) > _MAX_LINE_LENGTH or _is_table_with_basket_column(lines):
        return False
    if source.hints.expected_names:
        return set(source.hints.expected_names) == {_COLUMN_NAME}
    separator = _detect_separator(lines)
    lines = [line for line in lines if line.strip(separator)] or lines
    rows = [_strip_row(row) for row in _split_lines(lines, separator)]
    length_counts = Counter(map(len, rows))
    if len(length_counts) < 2 or max(length_counts.values()) > 0.7 * len(rows):
        return False
    items = [item for row in rows for item in row]
    if separator == " ":
        return len(length_counts) > 2 and all(map(str.isdecimal, items))
    if sum("" in row or len(set(row)) < len(row) for row in rows) > len(rows) / 10:
        return False
    # In a table, a value stays in one column.
    positions = defaultdict(set)
    for row in rows:
        for position, item in enumerate(row):
            positions[item].add(position)
    moving_fraction = sum(len(positions[item]) > 1 for item in items) / max(1, len(items))
    has_short_items = sum(item.count(" ") for item in items) < 4 * len(items)
    return has_short_items and moving_fraction > (0.5 if len(length_counts) < 5 else 0.2)


def read_baskets(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    lines = NumberedLines.from_source(source, options.first_line_number, "#").drop_decoration()
    lines.require_non_empty("a basket on each line")
    separator = options.separator or _detect_separator(lines.texts[:_SAMPLE_LINES].to_list())
    if options.header or (options.header is None and _is_header(_split_line(lines.texts[0], separator))):
        lines = lines.skip_preamble(1, SkipReason.ITEM_HEADER)
    elif options.skip is None:
        lines = lines.skip_preamble(_count_title_lines(lines, separator))
    if separator == " ":
        rows = lines.texts.str.extract_all(r"\S+")
    elif options.quote != "" and lines.texts.str.contains('"', literal=True).any():
        rows = pl.Series([_split_line(line, separator) for line in lines.texts], dtype=pl.List(pl.String))
    else:
        rows = lines.texts.str.split(separator)
    item = pl.element().str.strip_chars()
    cells = rows.list.eval(item.filter(item != "")).to_frame(_COLUMN_NAME)
    yield RawBatch(cells, lines.line_numbers, skipped_rows=lines.skipped_rows)


def _detect_separator(lines: list[str]) -> str:
    line_counts = {separator: sum(separator in line for line in lines) for separator in SEPARATORS}
    if any(line_counts.values()):
        return max(line_counts, key=line_counts.__getitem__)
    return " " if all(re.fullmatch(r"[\d ]+", line) for line in lines) else ","


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        return [line.split() for line in lines]
    return [record.cells for record in iter_records(lines, Dialect(separator, is_padded=True))]


def _split_line(line: str, separator: str) -> list[str]:
    return _split_lines([line], separator)[0]


def _strip_row(row: list[str]) -> list[str]:
    """Strip each cell, and remove the empty cells with which a spreadsheet pads a row."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _count_title_lines(lines: NumberedLines, separator: str) -> int:
    """Count the lines above the only blank line, if each has one item that occurs in no basket."""
    (last_indices,) = np.nonzero(np.diff(lines.line_numbers[:_SAMPLE_LINES]) > 1)
    if len(last_indices) != 1 or last_indices[0] >= _MAX_TITLE_LINES or separator == " ":
        return 0
    count = int(last_indices[0]) + 1
    titles = [line.strip(separator + '" ') for line in lines.texts[:count]]
    are_baskets = (
        any(separator in title for title in titles) or lines.texts[count:].str.contains_any(titles).any()
    )
    return 0 if are_baskets else count


def _is_header(row: list[str]) -> bool:
    """Return whether `row` is a name such as "items", or numbered names such as Item 1, Item 2, Item 3."""
    if not any(row[1:]):
        return row[0].lower() in _HEADER_NAMES
    numbers = [re.sub(r"\D", "", cell) for cell in row]
    first_number = 1 if numbers[0] == "1" else 0
    is_numbered = numbers == [str(first_number + index) for index in range(len(row))]
    return (
        len(row) > 2 and is_numbered and len(set(map(get_name_pattern, row))) == 1 and not row[0].isdecimal()
    )


def _is_table_with_basket_column(lines: list[str]) -> bool:
    """Return whether `lines` are a table with a column of baskets, such as `nearkin convert` writes."""
    names = re.split(f"[{SEPARATORS}]", lines[0])
    return _COLUMN_NAME in names and (
        len(names) > 1 or all(line[0] in '"[' or "," not in line for line in lines)
    )


BASKETS = Format("baskets", detect_baskets, read_baskets, is_text=True)
