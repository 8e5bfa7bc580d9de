"""Recognizing the footnotes below a table.

A row with text in one cell may be a record whose other values are missing, such as a review that has no
label yet. Its length is therefore no evidence.
"""

import re
from statistics import median

import numpy as np
import polars as pl

from nearkin.files.layout.grid import Grid
from nearkin.files.layout.header import is_quantity, is_word
from nearkin.files.layout.preamble import is_horizontal_rule

_NOTE_MARKER = re.compile(
    r"(?i)((data )?sources?|(foot)?notes?|quelle|fuente|fonte|bron|stand|hinweis|anmerkung(en)?|notas?"
    r"|источник|legend|key|(last )?updated|printed|generated|exported|created|downloaded) ?:"
    r"|((report|file|data) )?(printed|generated|exported|downloaded|extracted|(last )?updated)"
    r" (on|at|by|from|\d)"
    r"|[*†‡©]|copyright\b|end of (report|file|data)|\(?\d[\d,.]* (rows?|records?)\b"
)
_MAX_FOOTER_ROWS = 20
_SAMPLE_ROWS = 1000
_MIN_PROSE_WORDS = 3


def find_footer_start(grid: Grid, is_empty: np.ndarray) -> int:
    """Return the index of the first footnote, or the row count. `is_empty` marks the grid's empty rows."""
    row_indices = np.flatnonzero(~is_empty)[-_MAX_FOOTER_ROWS - 1 :].tolist()
    candidates: list[tuple[int, int, str]] = []  # The trailing rows that are one text, with its column.
    for index in reversed(row_indices[1:]):
        row = grid.get_row(index)
        column_index, text = next(((column, cell) for column, cell in enumerate(row) if cell), (0, ""))
        other_cells = list(filter(None, row[column_index + 1 :]))
        is_split_sentence = grid.is_short[index] and sum(map(is_quantity, other_cells)) <= 1
        if not is_horizontal_rule(row) and (not is_word(text) or (other_cells and not is_split_sentence)):
            break
        candidates.insert(0, (index, column_index, text))
    is_double_spaced = is_empty.sum() * 3 > len(is_empty) > _MAX_FOOTER_ROWS
    for index, column_index, text in candidates:
        column = grid.cells.to_series(column_index).head(candidates[0][0]).tail(_SAMPLE_ROWS)
        cells_above = column.drop_nulls().cast(pl.String).str.strip_chars().to_list()
        follows_gap = bool(is_empty[index - 1]) and not is_double_spaced
        if is_horizontal_rule([text]) or _is_footnote(
            text, cells_above, follows_gap, bool(grid.is_short[index])
        ):
            return index
    return grid.cells.height


def _is_footnote(text: str, cells_above: list[str], follows_gap: bool, is_short_row: bool) -> bool:
    """Return whether `text` cannot be a further value of the column that contains `cells_above`."""
    if not cells_above or text in cells_above:
        return follows_gap and not cells_above
    if sum(map(is_word, cells_above)) <= max(1, len(cells_above) / 20) < sum(map(is_quantity, cells_above)):
        return " " in text or not any(map(str.isdigit, text))  # A17 may be an id among numeric ones.
    word_counts = [len(cell.split()) for cell in cells_above]
    is_prose = median(word_counts) >= _MIN_PROSE_WORDS
    if _NOTE_MARKER.match(text) and not any(map(_NOTE_MARKER.match, cells_above)):
        return follows_gap or is_short_row or not is_prose
    return follows_gap and not is_prose and len(text.split()) > max(word_counts) + 1
