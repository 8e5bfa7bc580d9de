"""Text whose columns are separated by runs of spaces."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from nearkin.files.batch import RawBatch
from nearkin.files.formats.base import Format
from nearkin.files.layout.body import extract_body
from nearkin.files.layout.detection import LAYOUT_SAMPLE_ROWS, Layout, detect_layout, get_sample_lines
from nearkin.files.layout.dialect import SEPARATORS
from nearkin.files.layout.grid import Grid, PaddingBudget, make_long_row_error
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source

_WORD_CELL = r'"[^"]*"|[^ \t]+'
_PHRASE_CELL = r'"[^"]*"|[^ \t]+(?: [^ \t]+)*'  # A cell may contain single spaces; two separate cells.
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?<!,)")
_NUMERIC_CHARACTERS = re.compile(r"[-+.,0-9eE]+")
_MAX_LINE_LENGTH = 2**22
_MAX_FIXED_WIDTH_LINE_LENGTH = 2000
_DETECTION_ROWS = 20
_MIN_NUMERIC_FRACTION = 0.7


def detect_aligned(source: Source) -> bool:
    lines = _select_content_lines(source.sample_lines)
    if not lines or len(lines[0]) > _MAX_LINE_LENGTH:
        return False
    rows, modal_rows = _split_sample(lines, _choose_cell_pattern(lines))
    width = len(modal_rows[0])
    is_ragged = len(modal_rows) < 0.8 * len(rows) - 3 or len(modal_rows) * 2 <= len(rows)
    if width < 2 or (is_ragged and not _find_column_offsets(lines)):
        return False
    cells = [cell for row in modal_rows[-_DETECTION_ROWS:] for cell in row]
    number_count = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    is_numeric = number_count > _MIN_NUMERIC_FRACTION * len(cells)

    unquoted_lines = [re.sub('"[^"]*"', "", line) for line in lines[-_DETECTION_ROWS:]]
    for separator in SEPARATORS:
        if all(separator in line for line in unquoted_lines):
            # Splitting at spaces must give more numbers than splitting at the separator.
            delimited_cells = (cell.strip() for line in unquoted_lines for cell in line.split(separator))
            delimited_count = sum(bool(_NUMERIC_CHARACTERS.fullmatch(cell)) for cell in delimited_cells)
            has_tab_runs = separator == "\t" and len({line.count("\t") for line in lines}) > 1
            if has_tab_runs and len(modal_rows) == len(rows):
                delimited_count = 0  # The runs of tabs align the cells, and are not missing values.
            return separator not in cells and is_numeric and number_count > delimited_count

    has_space_runs = sum("  " in line.strip() for line in lines) * 2 > len(lines)
    has_row_names = len(rows[0]) == width - 1 and rows[0][0].startswith('"')  # As R writes them.
    is_rectangular = len(modal_rows) + has_row_names == len(rows) > 1
    is_table_sized = width > 2 and len(rows) > 4
    return is_numeric or has_space_runs or (is_rectangular and (number_count > 0 or is_table_sized))


def read_aligned(source: Source, options: ReadOptions) -> Iterator[RawBatch]:
    lines = get_sample_lines(source, options)
    content_lines = _select_content_lines(lines)
    pattern, offsets = _choose_cell_pattern(content_lines), _find_column_offsets(content_lines)
    # Joining a comment character to the next word keeps it from being a cell.
    sample_lines = [re.sub(r"^# +", "#", line) for line in lines[:LAYOUT_SAMPLE_ROWS]]
    rows = _split_lines(pl.Series(sample_lines, dtype=pl.String), pattern, offsets).to_list()
    sample = [[cell.strip('"') for cell in row] for row in rows]
    layout = detect_layout(list(enumerate(sample, options.first_line_number)), source, options)
    return extract_body(_iter_grids(source, pattern, offsets, layout), layout, source, allow_short_rows=False)


def _select_content_lines(lines: list[str]) -> list[str]:
    return [line for line in lines[:LAYOUT_SAMPLE_ROWS] if line.strip() and not line.startswith("#")]


def _split_sample(lines: list[str], pattern: str) -> tuple[list[list[str]], list[list[str]]]:
    """Return all rows, and the rows of the most common width."""
    rows = [re.findall(pattern, line) for line in lines]
    counts = Counter(map(len, rows))
    modal_width = max(counts, key=lambda width: (counts[width], width), default=0)
    return rows, [row for row in rows if len(row) == modal_width]


def _choose_cell_pattern(lines: list[str]) -> str:
    _, word_rows = _split_sample(lines, _WORD_CELL)
    _, phrase_rows = _split_sample(lines, _PHRASE_CELL)
    has_wide_gaps = any("  " in line or "\t" in line for line in lines)
    prefers_phrases = has_wide_gaps and len(phrase_rows) > len(word_rows) and len(phrase_rows[0]) > 1
    return _PHRASE_CELL if prefers_phrases else _WORD_CELL


def _find_column_offsets(lines: list[str]) -> list[int]:
    """Return the offset of each column of a fixed-width table with blank cells, or [] for any other text."""
    rows, modal_rows = _split_sample(lines, _choose_cell_pattern(lines))
    if len(modal_rows) == len(rows) or len(lines) < 3 or max(map(len, lines)) > _MAX_FIXED_WIDTH_LINE_LENGTH:
        return []
    is_occupied = np.zeros(max(map(len, lines)) + 1, bool)  # Shifted by one, for a blank before offset 0.
    for line in lines:
        is_occupied[1 : len(line) + 1] |= np.array([character != " " for character in line])
    offsets = np.flatnonzero(is_occupied[1:] > is_occupied[:-1]).tolist()
    is_padded = any("  " in line for line in lines)
    return [0, *offsets[1:]] if is_padded and len(offsets) == max(map(len, rows)) > 1 else []


def _split_lines(lines: pl.Series, pattern: str, offsets: list[int]) -> pl.Series:
    """Return the cells of each line. A short line is sliced at `offsets`, unless that splits a word."""
    rows = lines.str.extract_all(pattern)
    if not offsets:
        return rows
    text = pl.lit(lines).str
    spans = zip(offsets, [*np.diff(offsets).tolist(), None], strict=True)
    sliced_rows = pl.concat_list(text.slice(offset, length).str.strip_chars() for offset, length in spans)
    splits_word = pl.any_horizontal(text.slice(offset - 1, 2).str.contains(r"\S\S") for offset in offsets[1:])
    is_short = pl.lit(rows.list.len() < len(offsets))
    return pl.select(pl.when(is_short & ~splits_word).then(sliced_rows).otherwise(rows)).to_series()


def _iter_grids(source: Source, pattern: str, offsets: list[int], layout: Layout) -> Iterator[Grid]:
    line_number, padding = layout.first_line_number, PaddingBudget(source, layout.width)
    for block in source.iter_blocks(line_number):
        rows = _split_lines(pl.Series(block.decode().split("\n")[:-1]), pattern, offsets)
        widths, line_numbers = rows.list.len().to_numpy(), line_number + np.arange(len(rows))
        if (is_long := widths > layout.width).any():
            index = is_long.argmax()
            raise make_long_row_error(source.name, int(line_numbers[index]), int(widths[index]), layout.width)
        padding.add_rows(len(rows), len(block))
        cells = pl.DataFrame(
            {f"x{index}": rows.list.get(index, null_on_oob=True) for index in range(layout.width)}
        )
        if b'"' in block:
            cells = cells.select(pl.all().str.replace(r'^"(.*)"$', "$1"))
        yield Grid(cells, line_numbers, widths < layout.width)
        line_number += len(rows)


ALIGNED = Format("aligned", detect_aligned, read_aligned, is_text=True)
