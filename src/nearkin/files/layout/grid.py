"""Rows that are split into cells, but not yet classified as data, comments or totals."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.data.read_advice import format_read_options
from nearkin.errors import InputError
from nearkin.files.limits import CELL_BYTES
from nearkin.files.source import Source

type Row = Sequence[str]
type NumberedRow = tuple[int, Row]  # A row with the number of the line on which it starts.


class Grid(NamedTuple):
    """Rows in columns x0, x1, ... Cells are strings, unless the reader converted a column to numbers."""

    cells: pl.DataFrame
    line_numbers: np.ndarray
    is_short: np.ndarray  # Whether each row had fewer cells than there are columns.

    def get_row(self, index: int) -> list[str]:
        """Return one row as stripped strings, with "" for a missing value."""
        return ["" if cell is None else str(cell).strip() for cell in self.cells.row(index)]

    def select_rows(self, rows: np.ndarray | slice) -> Grid:
        """Return the rows of a boolean mask or a slice."""
        cells = self.cells[rows] if isinstance(rows, slice) else self.cells.filter(pl.Series(rows))
        return Grid(cells, self.line_numbers[rows], self.is_short[rows])


class PaddingBudget:
    """Counts the cells that short rows lack against the limit on decoded size, before they are allocated."""

    def __init__(self, source: Source, width: int) -> None:
        self._limits, self._width, self._cell_count = source.limits, width, 0

    def add_rows(self, row_count: int, byte_count: int) -> None:
        """Count `row_count` rows that were written in `byte_count` bytes: each written cell takes one."""
        self._cell_count += max(0, row_count * self._width - byte_count)
        self._limits.check_decoded_size(
            self._cell_count * 2 * CELL_BYTES,  # A string takes twice the size of a number, even if missing.
            f"Its rows are far shorter than its {self._width:,} columns.",
        )


def build_grid(rows: Sequence[NumberedRow], width: int, source_name: str) -> Grid:
    """Pad short rows with nulls. Raise `InputError` for a row with non-empty cells beyond `width`."""
    trimmed_rows: list[Row] = []
    for line_number, cells in rows:
        if len(cells) > width and "".join(cells[width:]).strip():
            if not cells[0].startswith("# "):
                raise make_long_row_error(source_name, line_number, len(cells), width)
            cells = cells[:1]  # A comment may contain any number of separators.
        trimmed_rows.append(cells)
    columns = {
        f"x{index}": [(cells[index] or None) if index < len(cells) else None for cells in trimmed_rows]
        for index in range(width)
    }
    return Grid(
        pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)),
        np.array([line_number for line_number, _ in rows], np.int64),
        np.array([len(cells) < width for cells in trimmed_rows], bool),
    )


def concatenate_grids(grids: Iterable[Grid]) -> Grid:
    cells, line_numbers, is_short = zip(*grids, strict=True)
    return Grid(pl.concat(cells, rechunk=False), np.concatenate(line_numbers), np.concatenate(is_short))


def make_long_row_error(source_name: str, line_number: int, cell_count: int, width: int) -> InputError:
    return InputError(
        f"Line {line_number:,} of {source_name} has {cell_count:,} cells, but the table has {width:,} "
        "columns. Quote any cell that contains the separator, or set "
        f"{format_read_options(('separator', ...), ('quote', ...), ('skip', ...))}."
    )
