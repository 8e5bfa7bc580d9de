"""Guessing which columns of delimited text Polars can convert to numbers while it splits them.

That is faster than building strings first. The guess comes from the first rows, and is verified on every
block, so that the result equals what parsing the strings would give.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.data.parsing.notation import MISSING_QUANTITY_MARKERS
from nearkin.data.parsing.numbers import MAX_EXACT_INTEGER, compute_max_magnitude
from nearkin.data.parsing.spellings import may_be_labels
from nearkin.files.layout.grid import Row
from nearkin.files.layout.row_boundaries import CACHE_WINDOW_BYTES

_SAMPLE_ROWS = 40
_SHORT_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,6}")  # Eight digits may be a date.
_NUMBERS = {decimal: re.compile(rf"-?[0-9]+([{decimal}][0-9]+)?([eE][-+]?[0-9]+)?") for decimal in (".", ",")}
# Excludes 1.234 and 1,234, which may have a thousands separator.
_UNAMBIGUOUS_FRACTION = re.compile(r"-?(0[.,][0-9]+|[0-9]+[.,]([0-9]{1,2}|[0-9]{4,}))([eE].*)?")


class NumericColumns(NamedTuple):
    """The dtype and the missing-value marker of each numeric column, by its name in a `Grid`."""

    dtypes: dict[str, type[pl.DataType]]
    missing_markers: dict[str, str]
    decimal: str | None = None  # The separator in the float columns, if there are any.

    def may_misread_cells(self, cells: pl.DataFrame, text: bytes, separator: str) -> bool:
        """Return whether `cells`, split from `text`, may lack the 0 of 01234 or misread 1.234."""
        if self.decimal == "," and b"." in text:
            strings = (column for column in cells if column.dtype == pl.String)
            if text.count(b".") != sum(
                column.str.count_matches(".", literal=True).sum() for column in strings
            ):
                return True
        columns = [cells.get_column(name) for name, dtype in self.dtypes.items() if dtype == pl.Int64]
        if any(compute_max_magnitude(column) > MAX_EXACT_INTEGER for column in columns):
            return True
        return bool(columns) and _has_leading_zero(text, separator)


NO_NUMERIC_COLUMNS = NumericColumns({}, {})


def guess_numeric_columns(
    first_rows: Sequence[Row], names: Row, head: bytes, separator: str
) -> NumericColumns:
    """Find the columns that start with plain numbers. `head` is the start of the file."""
    dtypes: dict[str, type[pl.DataType]] = {}
    markers, file_decimal = {}, None
    may_have_codes = _has_leading_zero(head, separator)
    for index, column in enumerate(zip(*(row for row in first_rows if len(row) == len(names)), strict=True)):
        name = f"x{index}"
        values = {cell for cell in column[:_SAMPLE_ROWS] if cell.lower() not in MISSING_QUANTITY_MARKERS}
        if fraction := next(filter(_UNAMBIGUOUS_FRACTION.fullmatch, values), None):
            decimal = file_decimal or ("," if "," in fraction and separator != "," else ".")
            if not all(map(_NUMBERS[decimal].fullmatch, values)) or may_be_labels(names[index], column):
                continue
            dtypes[name], file_decimal = pl.Float64, decimal
        elif values and not may_have_codes and all(map(_SHORT_INTEGER.fullmatch, values)):
            dtypes[name] = pl.Int64
        else:
            continue
        if marker := next(
            (cell for cell in column if cell and cell.lower() in MISSING_QUANTITY_MARKERS), None
        ):
            markers[name] = marker
    # A marker that one column has in its first rows may occur further down in another.
    markers = dict.fromkeys(dtypes, min(markers.values())) | markers if markers else {}
    return NumericColumns(dtypes, markers, file_decimal)


def _has_leading_zero(text: bytes, separator: str) -> bool:
    """Return whether any cell or word of `text` starts with 0 and another digit."""
    if re.match(rb"0[0-9]", text):
        return True
    data = np.frombuffer(text, np.uint8)
    for start in range(0, len(data), CACHE_WINDOW_BYTES):
        window = data[start : start + CACHE_WINDOW_BYTES + 2]
        before, after = window[:-2], window[2:]
        is_match = (before < ord(",")) | (before == ord(separator))  # Whitespace and quotes precede ",".
        is_match &= window[1:-1] == ord("0")
        is_match &= after >= ord("0")
        if is_match.any() and (after[is_match] <= ord("9")).any():
            return True
    return False
