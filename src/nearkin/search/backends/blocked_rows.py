"""Rows that are stored in consecutive blocks, and are never all in memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from tempfile import TemporaryFile
from typing import NamedTuple, Self

import numpy as np

from nearkin.errors import RowError


class BlockSelection(NamedTuple):
    """Some selected rows that lie in one block."""

    block_index: int
    local_rows: slice | np.ndarray  # their indices in the block
    positions: slice  # their indices among all the selected rows


@dataclass(frozen=True, eq=False)
class BlockedRows[Storage]:
    """Indexing by sorted row ids records the selection, and reads or moves no rows."""

    blocks: Sequence[Storage]
    starts: np.ndarray  # the id of each block's first row, and then the total row count
    selected_rows: np.ndarray | None = None  # None selects every row

    def __len__(self) -> int:
        return int(self.starts[-1]) if self.selected_rows is None else len(self.selected_rows)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, selected_rows=rows if self.selected_rows is None else self.selected_rows[rows])

    def iterate_selections(self, max_row_count: int | None = None) -> Iterator[BlockSelection]:
        """Yield the selected rows in order, in non-empty pieces of at most `max_row_count` rows."""
        rows = self.selected_rows
        boundaries = self.starts if rows is None else np.searchsorted(rows, self.starts)
        for block_index, (first, last) in enumerate(pairwise(boundaries.tolist())):
            block_start, size = int(self.starts[block_index]), max_row_count or max(1, last - first)
            for start in range(first, last, size):
                stop = min(start + size, last)
                local_rows = (
                    slice(start - block_start, stop - block_start)
                    if rows is None
                    else rows[start:stop] - block_start
                )
                yield BlockSelection(block_index, local_rows, slice(start, stop))


@contextmanager
def offset_row_errors(block_start: int) -> Iterator[None]:
    """Make an error about a row of a block name that row's index in the whole input."""
    try:
        yield
    except RowError as error:
        raise error.with_offset(int(block_start)) from None


def spill_to_disk(blocks: Iterable[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Concatenate one or more `blocks` in a temporary file, which is deleted with the returned array."""
    with TemporaryFile() as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype).data)
        file.flush()
        return np.memmap(file, dtype, "r").reshape(-1, *block.shape[1:])
