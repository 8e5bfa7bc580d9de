"""Splitting delimited text into cells, one block at a time.

Polars splits each block whose quotes are well formed, on worker threads while the next block is read. The
`csv` module splits any other block: it is slower, but tolerates unbalanced quotes and can name a faulty line.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.files.layout.detection import Layout
from nearkin.files.layout.dialect import NO_SEPARATOR, Dialect, Record, iter_records
from nearkin.files.layout.grid import Grid, PaddingBudget, Row, build_grid
from nearkin.files.layout.numeric_columns import NO_NUMERIC_COLUMNS, NumericColumns, guess_numeric_columns
from nearkin.files.layout.row_boundaries import CompleteRows, find_complete_rows
from nearkin.files.source import Source
from nearkin.formatting import format_line_numbers
from nearkin.log import log_warning

MIN_BYTES_FOR_CONVERSION = 2**20
_CACHED_BLOCK_BYTES = 2**22  # Smaller than a streamed batch: it stays in cache, and its memory is reused.
_MAX_THREADS = 8  # More would wait for the one thread that reads the blocks.


class _ConversionError(Exception):
    """A block contradicts the numeric columns that the first rows suggested."""


class SplitRows(NamedTuple):
    grids: Iterator[Grid]
    converted_decimal: str | None = None  # The decimal separator of the columns that are already floats.


def split_rows(source: Source, dialect: Dialect, layout: Layout, first_rows: Sequence[Row]) -> SplitRows:
    """Split the text from `layout.first_line_number` on. `first_rows` is a sample of the result.

    In a large file whose raw cells are not needed, numeric columns are converted while they are split. If a
    later block contradicts that guess, the file is split again as strings.
    """
    path, hints = source.uncompressed_path, source.hints
    is_large = path is not None and path.stat().st_size > MIN_BYTES_FOR_CONVERSION
    if is_large and layout.width > 1 and not (hints.needs_raw_cells or hints.is_streaming):
        names = layout.header or [""] * layout.width
        numeric_columns = guess_numeric_columns(first_rows, names, source.head, dialect.separator)
        with suppress(_ConversionError):
            grids = list(_BlockSplitter(source, dialect, layout, numeric_columns).iter_grids())
            return SplitRows(iter(grids), numeric_columns.decimal)
    return SplitRows(_BlockSplitter(source, dialect, layout, NO_NUMERIC_COLUMNS).iter_grids())


@dataclass(frozen=True)
class _BlockSplitter:
    source: Source
    dialect: Dialect
    layout: Layout
    numeric_columns: NumericColumns

    def iter_grids(self) -> Iterator[Grid]:
        thread_count = 1 if self.source.hints.is_streaming else min(pl.thread_pool_size() + 1, _MAX_THREADS)
        with ThreadPoolExecutor(thread_count) as pool:
            yield from pool.map(operator.call, self._iter_tasks(), buffersize=thread_count)

    def _iter_tasks(self) -> Iterator[Callable[[], Grid]]:
        """Cut the blocks at row boundaries, and yield a function that builds the grid of each."""
        line_number, open_row = self.layout.first_line_number, b""
        padding = PaddingBudget(self.source, self.layout.width)
        max_block_bytes = None if self.source.hints.is_streaming else _CACHED_BLOCK_BYTES
        for block in self.source.iter_raw_blocks(line_number, max_block_bytes):
            continues_row, block = bool(open_row), open_row + block
            if rows := find_complete_rows(block, self.dialect):
                line_count, open_row = int(rows.line_counts.max(initial=0)), block[len(rows.text) :]
                if line_count:
                    if continues_row:
                        self.source.limits.check_row_size(int(rows.find_end_offsets()[0]))
                    padding.add_rows(len(rows.line_counts), len(rows.text))
                    yield partial(self._split_with_polars, rows, line_number)
            else:
                records = self._split_with_csv(block, line_number, is_partial=True)
                padding.add_rows(len(records), len(block))
                yield partial(self._convert_records, records)
                line_count = sum(record.line_count for record in records)
                open_row = b"".join(block.splitlines(keepends=True)[line_count:])
            line_number += line_count
            self.source.limits.check_row_size(len(open_row))
        if open_row:
            records = self._split_with_csv(open_row, line_number)
            padding.add_rows(len(records), len(open_row))
            yield partial(self._convert_records, records)

    def _split_with_polars(self, rows: CompleteRows, line_number: int) -> Grid:
        names = [f"x{index}" for index in range(self.layout.width)]
        separator = self.dialect.separator
        # Polars takes the width from the first line. If that may be wrong, prepend a header, with a copy.
        needs_header = rows.text.count(separator.encode(), 0, rows.text.index(b"\n")) != len(names) - 1
        try:
            cells = pl.read_csv(
                f"{separator.join(names)}\n".encode() + rows.text if needs_header else rows.text,
                has_header=needs_header,
                separator=separator,
                quote_char=self.dialect.quote if rows.has_quotes else None,
                schema={name: self.numeric_columns.dtypes.get(name, pl.String) for name in names},
                null_values=self.numeric_columns.missing_markers or None,
                decimal_comma=self.numeric_columns.decimal == ",",
                truncate_ragged_lines=False,
            )
        except pl.exceptions.PolarsError, OSError:  # OSError: the text starts like a zlib stream.
            cells = None
        if cells is None or cells.height != len(rows.line_counts):
            return self._convert_records(self._split_with_csv(rows.text, line_number))
        if self.numeric_columns.may_misread_cells(cells, rows.text, separator):
            raise _ConversionError
        line_numbers = line_number + np.concatenate([[0], rows.line_counts[:-1]])
        return Grid(cells, line_numbers, self._find_short_rows(cells, rows))

    def _find_short_rows(self, cells: pl.DataFrame, rows: CompleteRows) -> np.ndarray:
        """A row is short if its last cell is null, but was written neither as "" nor as a marker."""
        last_column, separator = cells.to_series(-1), self.dialect.separator.encode()
        if not last_column.has_nulls():
            return np.zeros(cells.height, bool)
        is_short = last_column.is_null().to_numpy(writable=True)
        ends = rows.find_end_offsets()
        data = np.frombuffer(rows.text, np.uint8)
        is_short &= data[ends - 1 - (data[ends - 1] == ord("\r"))] != ord(separator)
        if last_column.dtype != pl.String:  # Polars also reads a marker or blanks as a null number.
            starts = np.concatenate([[0], ends[:-1] + 1])
            spans = zip(starts[is_short].tolist(), ends[is_short].tolist(), strict=True)
            is_short[is_short] = [rows.text.count(separator, *span) < cells.width - 1 for span in spans]
        return is_short

    def _split_with_csv(self, block: bytes, line_number: int, *, is_partial: bool = False) -> list[Record]:
        if self.numeric_columns.dtypes:
            raise _ConversionError
        lines = [line.decode() for line in block.splitlines(keepends=True)]
        return list(iter_records(lines, self.dialect, line_number, is_partial=is_partial))

    def _convert_records(self, records: list[Record]) -> Grid:
        malformed_lines = [record.line_number for record in records if record.is_malformed]
        if malformed_lines and self.dialect.separator != NO_SEPARATOR:
            log_warning(
                f"The quotes {format_line_numbers(malformed_lines)} of {self.source.name} are unbalanced, "
                "and were read as literal text."
            )
        rows = [(record.line_number, record.cells) for record in records]
        return build_grid(rows, self.layout.width, self.source.name)
