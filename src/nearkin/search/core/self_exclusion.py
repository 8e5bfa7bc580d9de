"""The one way to exclude a query's own row: search for one more neighbor, then drop that row.

Neighbors are totally ordered by (distance, row), so the first k + 1 without the query's row, cut to k, are
exactly the first k of the other rows. Pruning is as tight as if the row had been skipped, and no search
method needs to know about the exclusion.

A GPU returns tensors, so results are accessed only through operations that arrays and tensors share.
"""

import numpy as np

from nearkin.search.core.collection import Collection
from nearkin.search.core.criteria import Criterion, Radius, TopK
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import Neighbors, RaggedNeighbors, ResultT, expand_ranges, to_numpy

CHUNK_VALUES = 1 << 15  # Temporary copies of this size stay in the cache.


def search_excluding_self(
    collection: Collection, request: SearchRequest, criterion: Criterion[ResultT], query_rows: np.ndarray
) -> ResultT:
    """Search for the neighbors of stored rows: query i is row `query_rows[i]`, and is not its own neighbor.

    Copies of that row remain. A `TopK` criterion needs k < `request.allowed_count`.
    """
    if isinstance(criterion, TopK):
        neighbors = collection.search(request, TopK(criterion.k + 1, includes_self=True))
        return drop_own_rows(neighbors, query_rows)
    assert isinstance(criterion, Radius)
    return _drop_from_ragged(collection.search(request, criterion), query_rows)


def drop_own_rows(neighbors: Neighbors, query_rows: np.ndarray) -> Neighbors:
    """Drop each query's own row, or its last neighbor if that row is absent. Overwrites `neighbors`."""
    column_count = neighbors.rows.shape[1]
    # The own row nearly always comes first. Where it does not, shift the earlier neighbors over it.
    displaced = np.flatnonzero(to_numpy(neighbors.rows[:, 0]) != query_rows)
    chunk_size = 1 + CHUNK_VALUES // column_count
    for start in range(0, len(displaced), chunk_size):
        queries = displaced[start : start + chunk_size]
        is_self = to_numpy(neighbors.rows[queries, :-1]) == query_rows[queries, None]
        source_columns = np.arange(column_count - 1) + np.logical_or.accumulate(is_self, axis=1)
        for values in neighbors:
            values[queries, 1:] = values[queries[:, None], source_columns]
    return Neighbors(*map(_drop_first_column, neighbors))


def _drop_first_column(values: np.ndarray) -> np.ndarray:
    """Return `values[:, 1:]`, contiguous. An array is compacted in place, so peak memory does not double."""
    if not isinstance(values, np.ndarray):
        return values[:, 1:].contiguous()
    query_count, k = len(values), values.shape[1] - 1
    compacted = values.reshape(-1)[: query_count * k].reshape(query_count, k)
    chunk_size = 1 + CHUNK_VALUES // k
    for start in range(0, query_count, chunk_size):  # NumPy buffers a source that overlaps its target.
        compacted[start : start + chunk_size] = values[start : start + chunk_size, 1:]
    return compacted


def _drop_from_ragged(neighbors: RaggedNeighbors, query_rows: np.ndarray) -> RaggedNeighbors:
    """Drop each query's own row by advancing the start of its range. Overwrites `neighbors`."""
    distances, rows, starts, stops = neighbors
    nonempty = np.flatnonzero(starts < stops)
    is_first = to_numpy(rows[starts[nonempty]]) == query_rows[nonempty]
    # Where the own row does not come first, find it and shift the earlier neighbors over it.
    others = nonempty[~is_first]
    owners, positions = expand_ranges(starts[others], stops[others])
    is_self = to_numpy(rows[positions]) == query_rows[others][owners]
    displaced = others[owners[is_self]]
    _, earlier = expand_ranges(starts[displaced], positions[is_self])
    distances[earlier + 1], rows[earlier + 1] = distances[earlier], rows[earlier]
    starts[nonempty[is_first]] += 1
    starts[displaced] += 1
    return neighbors
