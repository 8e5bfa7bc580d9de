"""Search for each query's k nearest rows, together with all rows that tie with the k-th."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nearkin.arrays.rows import count_rows, take_rows
from nearkin.learn.voting.index import Points
from nearkin.progress import track_progress
from nearkin.validation.ties import compute_vote_fractions

BLOCK_NEIGHBOR_COUNT = 1 << 20

type SearchFunction = Callable[[Points, int], tuple[np.ndarray, np.ndarray]]


class TiedNeighbors(NamedTuple):
    """The neighbors of a block of queries, nearest first."""

    query_indices: np.ndarray
    distances: np.ndarray
    rows: np.ndarray
    vote_fractions: np.ndarray  # 1 within k, a fraction for a tie at the k-th distance, and 0 beyond


def search_with_ties(
    search: SearchFunction,
    queries: Points,
    k: int,
    row_count: int,
    slot_counts: np.ndarray | None = None,
    output_count: int = 1,
) -> Iterator[TiedNeighbors]:
    """Yield every query's neighbors, in blocks of bounded size and in no particular order.

    `search(queries, search_k)` searches `row_count` rows. A row fills one slot of k, or `slot_counts[row]`.
    A query whose last result still votes is searched again with a larger `search_k`. The caller computes
    `output_count` values for each query of a block.
    """
    query_count = count_rows(queries)
    pending, search_k = np.arange(query_count), k + 1 + k // 16
    with track_progress("Finding neighbors", query_count) as advance:
        while len(pending):
            search_k, incomplete_blocks = min(search_k, row_count), []
            block_size = max(1, BLOCK_NEIGHBOR_COUNT // max(search_k, output_count))
            for start in range(0, len(pending), block_size):
                block = pending[start : start + block_size]
                block_queries = queries if len(block) == query_count else take_rows(queries, block)
                distances, rows = search(block_queries, search_k)
                fractions = compute_vote_fractions(
                    distances, k, None if slot_counts is None else slot_counts[rows]
                )
                neighbors = TiedNeighbors(block, distances, rows, fractions)
                if search_k < row_count and np.count_nonzero(fractions[:, -1]):
                    is_complete = fractions[:, -1] == 0
                    incomplete_blocks.append(block[~is_complete])
                    neighbors = TiedNeighbors(*(values[is_complete] for values in neighbors))
                if len(neighbors.rows):
                    yield neighbors
                advance(len(neighbors.rows))
            if not incomplete_blocks:
                return
            pending, search_k = np.concatenate(incomplete_blocks), 3 * search_k + 16
