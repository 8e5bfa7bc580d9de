"""Group items into the connected components of their radius-neighbor graph."""

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from nearkin.arrays.rows import take_rows
from nearkin.learn.voting.index import Points
from nearkin.progress import track_progress
from nearkin.search import Index

MIN_BATCH_SIZE, MAX_BATCH_SIZE = 16, 1 << 15
MAX_SPARSE_DEGREE = 100  # An item with more neighbors lies in a dense cluster.


def find_connected_components(index: Index, items: Points, radius: float) -> np.ndarray:
    """Return a component label for each of `items`, which are those of `index`.

    An item that was found in a dense cluster is not queried. Batch sizes double, so a cluster is discovered
    while few of its members share a batch, and the number of edges stays proportional to the number of items.
    """
    item_count, start = len(index), 0
    is_in_dense_cluster, sources, targets = np.zeros(item_count, bool), [], []
    with track_progress("Finding duplicates", item_count) as advance:
        while start < item_count:
            stop = min(item_count, start + min(max(start, MIN_BATCH_SIZE), MAX_BATCH_SIZE))
            if len(queries := start + np.flatnonzero(~is_in_dense_cluster[start:stop])):
                neighbor_lists = index.within(take_rows(items, queries), radius)[1]
                degrees = np.fromiter(map(len, neighbor_lists), np.int64, len(neighbor_lists))
                neighbors = np.concatenate(neighbor_lists)
                is_in_dense_cluster[neighbors[np.repeat(degrees > MAX_SPARSE_DEGREE, degrees)]] = True
                sources.append(np.repeat(queries, degrees))
                targets.append(neighbors)
            advance(stop - start)
            start = stop
    edges = np.concatenate(sources), np.concatenate(targets)
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(item_count, item_count))
    return connected_components(graph, directed=False)[1]
