"""Extracting the data from the rows below a header, and recording every row that is skipped."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
import polars as pl

from nearkin.data.skipped_rows import SkippedRows, SkipReason
from nearkin.errors import InputError
from nearkin.files.batch import RawBatch
from nearkin.files.layout.detection import Layout, make_unique_names
from nearkin.files.layout.footer import find_footer_start
from nearkin.files.layout.grid import Grid, Row, build_grid, concatenate_grids, make_long_row_error
from nearkin.files.layout.header import is_quantity
from nearkin.files.layout.totals import is_total_row
from nearkin.files.source import Source
from nearkin.formatting import format_line_numbers
from nearkin.log import log_warning

_MAX_SUMMARY_ROWS = 3  # Such as a subtotal, a total and a mean.
_COMMENT_SAMPLE_ROWS = 20


def extract_body(
    grids: Iterator[Grid], layout: Layout, source: Source, *, allow_short_rows: bool = True
) -> Iterator[RawBatch]:
    """Yield the data rows in at least one batch, each with the record of the rows that were skipped."""
    first_grid = next(grids, None) or build_grid([], layout.width, source.name)
    if not source.hints.is_streaming:  # The margins and the totals are judged on as many rows as possible.
        first_grid = concatenate_grids([first_grid, *grids])
    header = layout.header or [""] * layout.width
    column_indices = _find_used_columns(first_grid.cells, layout, source)
    names = make_unique_names([header[index] for index in column_indices], source.name)
    short_lines: list[int] = []
    all_grids = chain([first_grid], grids, [None])
    del first_grid  # A stream must not hold its first block until the end.
    for position, (grid, next_grid) in enumerate(pairwise(all_grids)):
        assert grid is not None
        if next_grid is None:
            grid = _drop_final_blank_lines(grid)
        masks = {} if layout.keeps_all_rows else _find_skipped_rows(grid, layout, not position, not next_grid)
        skipped_rows = (*(() if position else layout.skipped_rows), *_record_rows(grid, masks, source.name))
        if (is_skipped := np.any(list(masks.values()), axis=0)).any():
            grid = grid.select_rows(~is_skipped)
        if not allow_short_rows and grid.is_short.any():
            raise InputError(
                f"Line {grid.line_numbers[grid.is_short][0]:,} of {source.name} has fewer cells than the "
                f"table's {layout.width:,} columns, and the spacing does not show which are missing. "
                "Write NA for each missing value."
            )
        short_lines += grid.line_numbers[grid.is_short].tolist()
        _check_margins_are_empty(grid, column_indices, source.name)
        columns = grid.cells.get_columns()
        cells = pl.DataFrame(
            {name: columns[index] for name, index in zip(names, column_indices, strict=True)}
        )
        yield RawBatch(cells, grid.line_numbers, layout.header is not None, skipped_rows=skipped_rows)
    if short_lines:
        log_warning(
            f"Padded short rows with missing values {format_line_numbers(short_lines)} of {source.name}."
        )


def _drop_final_blank_lines(grid: Grid) -> Grid:
    """Remove the blank lines at the end of a file, which are not rows."""
    may_be_blank = grid.is_short | (grid.cells.width == 1)
    if not may_be_blank[-1:].any():
        return grid
    content_indices = np.flatnonzero(~(may_be_blank & _find_empty_rows(grid.cells)))
    return grid.select_rows(slice(int(content_indices.max(initial=-1)) + 1))


def _record_rows(grid: Grid, masks: dict[SkipReason, np.ndarray], source_name: str) -> Iterator[SkippedRows]:
    for reason, mask in masks.items():
        if mask.any():
            example = next(filter(None, grid.get_row(int(mask.argmax()))), "")
            yield SkippedRows(source_name, reason, tuple(grid.line_numbers[mask].tolist()), example)


def _find_skipped_rows(
    grid: Grid, layout: Layout, is_first: bool, is_last: bool
) -> dict[SkipReason, np.ndarray]:
    """Return disjoint row masks by reason. `is_first` and `is_last` give the grid's position in the file."""
    is_empty = _find_empty_rows(grid.cells)
    masks = {SkipReason.EMPTY: is_empty}
    if layout.width == 1:
        return masks
    if is_last:
        is_footer = np.arange(len(is_empty)) >= find_footer_start(grid, is_empty)
        masks[SkipReason.FOOTNOTE] = is_footer & ~is_empty
    if grid.is_short.any():
        masks[SkipReason.COMMENT] = _find_comments(grid) & ~masks.get(SkipReason.FOOTNOTE, is_empty)
    if layout.header:
        masks[SkipReason.REPEATED_HEADER] = _find_equal_rows(grid.cells, layout.header)
    is_data = ~np.any(list(masks.values()), axis=0)
    total_indices = _find_total_rows(grid if is_data.all() else grid.select_rows(is_data), is_first, is_last)
    if total_indices:
        masks[SkipReason.TOTAL] = np.zeros_like(is_data)
        masks[SkipReason.TOTAL][np.flatnonzero(is_data)[total_indices]] = True
    return masks


def _find_total_rows(grid: Grid, is_first: bool, is_last: bool) -> Sequence[int]:
    end, is_partial = grid.cells.height, not (is_first and is_last)
    while is_last and end > max(1, grid.cells.height - _MAX_SUMMARY_ROWS):
        if not is_total_row(grid, end - 1, slice(end - 1), is_partial):
            break
        end -= 1
    has_leading_total = is_first and end > 2 and is_total_row(grid, 0, slice(1, end), is_partial)
    return [*range(has_leading_total), *range(end, grid.cells.height)]


def _find_empty_rows(cells: pl.DataFrame) -> np.ndarray:
    """A row whose only quoted cell is a first "" is a record of missing values, as the writer marks it."""
    is_empty = _find_equal_rows(cells, [""] * cells.width)
    if is_empty.any() and cells.dtypes[0] == pl.String:
        is_record = cells.to_series() == ""
        if cells.width > 1:
            is_record &= cells.to_series(-1).is_null()
        is_empty &= ~is_record.fill_null(False).to_numpy()
    return is_empty


def _find_comments(grid: Grid) -> np.ndarray:
    """Return a mask of the short rows that start with "#". Among text, a hashtag is a value."""
    first_column = grid.cells.to_series()
    if first_column.dtype != pl.String:
        return np.zeros_like(grid.is_short)
    sample = first_column.filter(~grid.is_short).drop_nulls().head(_COMMENT_SAMPLE_ROWS)
    pattern = "^#" if all(map(is_quantity, sample)) else r"^#(\W|$)"
    return grid.is_short & first_column.str.contains(pattern).fill_null(False).to_numpy()


def _find_equal_rows(cells: pl.DataFrame, row: Row) -> np.ndarray:
    """Return a mask of the rows that equal `row`. A column is compared only where the others matched."""
    mask = np.zeros(cells.height, bool)
    pairs = list(zip(cells, row, strict=True))
    # A numeric column can only match "", as a null. That test is the cheapest, so those columns go first.
    if any(column.dtype != pl.String and (cell or not column.has_nulls()) for column, cell in pairs):
        return mask
    candidates = None
    for column, cell in sorted(pairs, key=lambda pair: pair[0].dtype == pl.String):
        values = column if candidates is None else column.gather(candidates)
        if values.dtype == pl.String:
            is_equal = (values.str.strip_chars(" \t\ufeff") == cell).fill_null(not cell)
        else:
            is_equal = values.is_null()
        matches = is_equal.arg_true().to_numpy()
        candidates = matches if candidates is None else candidates[matches]
        if not len(candidates):
            break
    mask[candidates] = True
    return mask


def _find_used_columns(cells: pl.DataFrame, layout: Layout, source: Source) -> list[int]:
    """Return the indices of all columns except the margins, which have neither a name nor a value."""
    if not layout.header and layout.width == len(source.hints.expected_names):
        return list(range(layout.width))
    header = layout.header or [""] * layout.width
    indices = [
        index
        for index, column in enumerate(cells)
        if header[index] or _find_non_empty_cells(column.head(8)).any() or _find_non_empty_cells(column).any()
    ]
    if not indices:
        raise InputError(f"{source.name} has no cells. Give a file that contains a table.")
    return indices if layout.header else list(range(indices[-1] + 1))


def _check_margins_are_empty(grid: Grid, column_indices: list[int], source_name: str) -> None:
    for index in sorted(set(range(grid.cells.width)).difference(column_indices)):
        if (line_numbers := grid.line_numbers[_find_non_empty_cells(grid.cells.to_series(index))]).size:
            raise make_long_row_error(source_name, int(line_numbers[0]), index + 1, len(column_indices))


def _find_non_empty_cells(column: pl.Series) -> np.ndarray:
    is_non_empty = column.str.strip_chars() != "" if column.dtype == pl.String else column.is_not_null()
    return is_non_empty.fill_null(False).to_numpy()
