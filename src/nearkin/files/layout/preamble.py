"""Recognizing the rows above a header that are not data: titles, comments and horizontal rules."""

import re
from collections.abc import Sequence

from nearkin.files.layout.grid import Row
from nearkin.files.layout.header import is_word, score_header

_MAX_PREAMBLE_ROWS = 50
_HORIZONTAL_RULE = re.compile(r"[-=+:| ]*[-=]{3}[-=+:| ]*|```\w*")


def is_horizontal_rule(row: Row) -> bool:
    """Return whether `row` is a line of dashes or a Markdown code fence."""
    cells = [cell for cell in map(str.strip, row) if cell]
    return bool(cells) and all(map(_HORIZONTAL_RULE.fullmatch, cells))


def find_table_start(rows: Sequence[Row], start: int, width: int) -> int:
    """Return the index of the table's first row, at or after `start`.

    That is the first complete row of names, if all rows above it have fewer non-empty cells. Otherwise it is
    the first row that is not a title or a comment.
    """
    used_width = sum(map(any, zip(*(row for row in rows if len(row) == width), strict=True)))
    while start < len(rows) - 1 and _is_title_or_comment(rows[start], rows[start + 1 :], width, used_width):
        start += 1
    max_cell_count = _count_non_empty(rows[start])
    for index in range(start + 1, min(start + _MAX_PREAMBLE_ROWS, len(rows) - 1)):
        row = rows[index]
        cell_count = _count_non_empty(row)
        is_complete = cell_count >= used_width
        if cell_count > max_cell_count or (is_complete and len(row) == width != len(rows[start])):
            lacks_only_index_name = not row[0] and cell_count == used_width - 1
            if is_complete or lacks_only_index_name:
                return index if _is_table_start(rows, start, index, width) else start
            max_cell_count = cell_count
        elif is_complete:
            break
    return start


def _is_table_start(rows: Sequence[Row], start: int, index: int, width: int) -> bool:
    """Return whether the complete row at `index` starts the table, or is data below a header at `start`."""
    row = rows[index]
    score = score_header(row, rows[index + 1 :])
    if score >= 1 and sum(map(is_word, row)) * 2 > _count_non_empty(row):
        return True
    is_separated = not any(rows[index - 1]) and score_header(rows[start], rows[index:]) < 1
    return is_separated and (score >= 0 or len(rows[start]) != width)


def _is_title_or_comment(row: Row, rows_below: Sequence[Row], width: int, used_width: int) -> bool:
    if not any(row):
        return True
    if row[0].startswith("#"):
        if len(row) != width or width == 1:
            return row[0].startswith("# ") or width > 1
        if score_header(rows_below[0], rows_below[1:]) >= 1:  # A comment whose commas happen to fit.
            return True
    if _count_non_empty(row) > 1:
        return False
    is_text, precedes_empty_row = is_word("".join(row)), not any(rows_below[0])
    if used_width == 1:  # Above a single column, only an empty row and then a header identify a title.
        if not (is_text and precedes_empty_row and len(rows_below) > 2):
            return False
        return score_header(rows_below[1], rows_below[2:]) > 0
    if len(row) < width or precedes_empty_row:
        return True
    # A single cell may also be a row of mostly missing values, or a series' name beside its unnamed index.
    is_beside_index = width == 2 and not row[0]
    return is_text and not is_beside_index and score_header(row, rows_below) >= 0


def _count_non_empty(row: Row) -> int:
    return sum(map(bool, row))
