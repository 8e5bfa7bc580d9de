"""Search for all points within a radius of each query."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from nearkin.arrays.runs import mark_run_starts
from nearkin.learn.voting.index import Points, VotingIndex
from nearkin.learn.voting.ties import TiedNeighbors
from nearkin.progress import track_progress
from nearkin.search.core.results import RaggedNeighbors, expand_ranges

MAX_FIRST_PAIR_COUNT = 1 << 25  # of the first search, if every point were within the radius
SEARCH_PAIR_COUNT = 1 << 22  # expected of each later search
MIN_SEARCH_QUERIES, MAX_SEARCH_GROWTH = 16, 32
VOTE_VALUE_COUNT = 1 << 16  # The arrays of a vote stay in the cache.
MIN_WIDTH_EXPONENT = 4

type RadiusSearch = Callable[[np.ndarray], RaggedNeighbors]  # takes the indices of some queries


def iter_radius_neighbors(
    search: RadiusSearch, query_indices: np.ndarray, point_count: int, values_per_neighbor: int = 1
) -> Iterator[TiedNeighbors]:
    """Yield the neighbors of the `query_indices` that have any, in blocks and in no particular order.

    The number of neighbors is not known beforehand, so each search is sized by the result of the last.
    """
    start, query_count = 0, max(MIN_SEARCH_QUERIES, MAX_FIRST_PAIR_COUNT // point_count)
    with track_progress("Finding neighbors", len(query_indices)) as advance:
        while len(block := query_indices[start : start + query_count]):
            neighbors = search(block)
            yield from _pad_neighbors(neighbors, block, values_per_neighbor)
            advance(len(block))
            start, affordable_count = (
                start + len(block),
                SEARCH_PAIR_COUNT * len(block) // (1 + len(neighbors.rows)),
            )
            query_count = min(max(MIN_SEARCH_QUERIES, affordable_count), MAX_SEARCH_GROWTH * len(block))


def search_rows_within(points: VotingIndex, queries: Points | None, radius: ArrayLike) -> RaggedNeighbors:
    """Return what a radius search of the unmerged rows would. With None, each row excludes itself."""
    if len(points) == len(points.member_rows):
        return points.index.search_ragged(queries, radius)
    if queries is not None:
        return expand_merged_points(points, points.index.search_ragged(queries, radius))
    point_of_row = np.empty(len(points.member_rows), np.intp)
    point_of_row[points.member_rows] = np.repeat(np.arange(len(points)), points.member_counts)
    return points.index.take_rows(point_of_row).search_ragged(None, radius)


def expand_merged_points(points: VotingIndex, neighbors: RaggedNeighbors) -> RaggedNeighbors:
    """Replace each of the `neighbors` by the training rows that it merges, sorted by (distance, row)."""
    query_indices, point_indices, distances = neighbors.to_pairs()
    tie_numbers, starts = (
        np.cumsum(mark_run_starts(query_indices, distances)),
        points.member_starts[point_indices],
    )
    pair_indices, positions = expand_ranges(starts, starts + points.member_counts[point_indices])
    rows = points.member_rows[positions]
    order = np.argsort(tie_numbers[pair_indices] * (rows.max(initial=0) + 1) + rows, kind="stable")
    counts = np.bincount(query_indices[pair_indices], minlength=len(neighbors.starts))
    return RaggedNeighbors.from_counts(distances[pair_indices], rows[order], counts)


def _pad_neighbors(
    neighbors: RaggedNeighbors, query_indices: np.ndarray, values_per_neighbor: int
) -> Iterator[TiedNeighbors]:
    """Yield rectangular blocks, in which a query's last neighbor is repeated with a vote fraction of 0.

    A query's width follows from its own neighbor count, so no other query affects the rounding of its sums.
    """
    counts = neighbors.stops - neighbors.starts
    exponents = np.where(counts > 0, np.maximum(np.frexp(counts - 1)[1], MIN_WIDTH_EXPONENT), 0)
    for exponent in np.flatnonzero(np.bincount(exponents)[1:]) + 1:
        members, ranks = np.flatnonzero(exponents == exponent), np.arange(1 << exponent)
        block_size = max(1, VOTE_VALUE_COUNT // len(ranks) // values_per_neighbor)
        for start in range(0, len(members), block_size):
            block = members[start : start + block_size]
            last_ranks = counts[block, None] - 1
            positions = neighbors.starts[block, None] + np.minimum(ranks, last_ranks)
            yield TiedNeighbors(
                query_indices[block],
                neighbors.distances.take(positions),
                neighbors.rows.take(positions),
                ranks <= last_ranks,
            )
