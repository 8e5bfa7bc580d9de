"""The unit of data that a format's reader yields."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.data.skipped_rows import SkippedRows


class RawBatch(NamedTuple):
    """Consecutive rows of a table, with their cells as written.

    Attributes
    ----------
    cells : polars.DataFrame
        The rows. String columns are parsed later; other columns keep their dtype.
    line_numbers : numpy.ndarray or None
        The line on which each row starts, counted from 1, if the format has lines.
    has_header : bool
        False if the column names were generated (x0, x1, ...).
    default_decimal : {".", ","} or None
        The decimal separator to assume where no cell determines it. None makes such a column an error.
    is_verbatim : bool
        True if no text, such as "null", denotes a missing value.
    declared_text : frozenset of str
        The columns that the file declares as strings or classes, whose cells are not numbers.
    converted_decimal : {".", ","} or None
        The decimal separator of the text that the reader has already converted to floats.
    skipped_rows : tuple of SkippedRows
        The rows among these that are not data. Each record is logged, and kept on the `Table`.
    """

    cells: pl.DataFrame
    line_numbers: np.ndarray | None = None
    has_header: bool = True
    default_decimal: str | None = "."
    is_verbatim: bool = False
    declared_text: frozenset[str] = frozenset()
    converted_decimal: str | None = None
    skipped_rows: tuple[SkippedRows, ...] = ()


def concatenate_batches(batches: Sequence[RawBatch]) -> RawBatch:
    """Stack the batches of one file. A column that a batch lacks is null in that batch's rows."""
    if len(batches) == 1:
        return batches[0]
    line_numbers = [batch.line_numbers for batch in batches if batch.line_numbers is not None]
    return batches[0]._replace(
        cells=pl.concat([batch.cells for batch in batches], how="diagonal_relaxed", rechunk=False),
        declared_text=batches[-1].declared_text,  # A later batch may show that a column is mixed.
        skipped_rows=tuple(record for batch in batches for record in batch.skipped_rows),
        line_numbers=np.concatenate(line_numbers) if len(line_numbers) == len(batches) else None,
    )
