"""Sub-collections that are searched separately, and whose results `Criterion.merge` combines.

Disk blocks, Dask shards and the rows appended to an approximate index are all blocks.
"""

from typing import NamedTuple

import numpy as np

from nearkin.search.core.collection import Collection
from nearkin.search.core.criteria import Criterion
from nearkin.search.core.request import ItemSequence, SearchRequest
from nearkin.search.core.results import ResultT


class Block(NamedTuple):
    """A collection that holds some of the rows of a larger one."""

    collection: Collection
    row_ids: int | np.ndarray  # the id of its first row, or the ascending ids of all its rows
    allowed_mask: np.ndarray | None  # over the block's own rows; it must allow at least one

    def search(self, queries: ItemSequence, criterion: Criterion[ResultT]) -> ResultT:
        """Return the neighbors within this block, under their row ids. There may be fewer than k."""
        mask = self.allowed_mask
        allowed_count = len(self.collection.items) if mask is None else int(np.count_nonzero(mask))
        request = SearchRequest(queries, mask, allowed_count)
        return self.collection.search(request, criterion.limit_to(allowed_count)).map_rows(self.row_ids)


def find_allowed_blocks(
    starts: np.ndarray, allowed_mask: np.ndarray | None
) -> list[tuple[int, np.ndarray | None]]:
    """Return the index and mask of each block with an allowed row. `starts` ends with the total row count."""
    blocks = []
    for index in np.flatnonzero(np.diff(starts)).tolist():
        mask = None if allowed_mask is None else allowed_mask[starts[index] : starts[index + 1]]
        if mask is None or mask.any():
            blocks.append((index, None if mask is None or mask.all() else mask))
    return blocks
