"""The one search driver: it orders the queries, runs their batches on threads and assembles the result."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from nearkin.search.core.batching import QueryCost, map_query_batches
from nearkin.search.core.criteria import Criterion
from nearkin.search.core.request import ItemSequence, SearchRequest
from nearkin.search.core.results import Neighbors, ResultT

# Takes queries as the user gave them, and answers one ordinary query with few Python calls. For anything else
# it returns None, and the regular path validates and searches them.
type Shortcut = Callable[[object], Neighbors | None]


class Searcher[Encoded: ItemSequence](ABC):
    """Answers the batches of one search. Several threads may call `search_batch` at once."""

    method_name = "scan"  # reported as `Index.method_`
    is_parallel = True  # False runs the batches one after another

    @abstractmethod
    def estimate_cost(self, request: SearchRequest[Encoded], criterion: Criterion) -> QueryCost:
        """Return the cost of one of the request's queries, from which the batch size follows."""

    def order_queries(self, queries: Encoded) -> np.ndarray | None:
        """Return a permutation in which the queries are faster to search, or None to keep their order."""
        return None

    @abstractmethod
    def search_batch(self, request: SearchRequest[Encoded], criterion: Criterion[ResultT]) -> ResultT:
        """Return the neighbors of each query. They must not depend on the other queries of the batch."""


def run_search(
    searcher: Searcher,
    request: SearchRequest,
    criterion: Criterion[ResultT],
    thread_count: int,
    label: str | None = "Searching",
) -> ResultT:
    """Search all queries of `request`. With a `label`, progress is reported under it."""
    query_count = len(request.queries)
    if query_count == 1:
        return searcher.search_batch(request, criterion)
    order = searcher.order_queries(request.queries)
    buffer = criterion.create_buffer(query_count)

    def search_batch(batch: slice) -> None:
        selection = batch if order is None else order[batch]
        result = searcher.search_batch(request.select_queries(selection), criterion.select_queries(selection))
        buffer.write(selection, result)

    cost = searcher.estimate_cost(request, criterion)
    map_query_batches(search_batch, query_count, cost, thread_count if searcher.is_parallel else 1, label)
    return buffer.get_result()
