"""Prepare a loaded index for single queries, so that none waits for a kernel or a search structure."""

import numpy as np

from nearkin.distances import ItemFamily
from nearkin.search.core.collection import is_memory_mapped
from nearkin.search.core.compilation import MAX_NEGLIGIBLE_TERMS, ignore_negligible_jobs, require_kernels
from nearkin.search.core.criteria import TopK
from nearkin.search.core.request import SearchRequest
from nearkin.search.index import Index

PLANNED_QUERY_COUNT = 4096
WARM_UP_K = 10
MAX_NEGLIGIBLE_ITEMS = 100  # of strings, series, sets or tables of them


def warm_up_index(index: Index, k: int = WARM_UP_K) -> bool:
    """Load the kernels of an exact index in memory, plan for a stream of queries, and return whether it did.

    An index so small that NumPy answers a query about as fast stays with NumPy.
    """
    collection = index._collection
    items = collection.items
    has_no_kernels = collection.metric.item_family == ItemFamily.PRECOMPUTED
    if has_no_kernels or collection.options.is_approximate or is_memory_mapped(items):
        return False
    if (
        items.size < MAX_NEGLIGIBLE_TERMS
        if isinstance(items, np.ndarray)
        else len(items) < MAX_NEGLIGIBLE_ITEMS
    ):
        ignore_negligible_jobs()
        return False
    request, criterion = SearchRequest(items[:1], None, len(items)), TopK(min(k, len(items)))
    with require_kernels():
        collection.announce_queries(PLANNED_QUERY_COUNT)
        collection.search(request, criterion)
    return True
