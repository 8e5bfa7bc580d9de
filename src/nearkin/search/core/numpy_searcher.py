"""Brute-force search in NumPy: for small jobs, which should not wait for Numba, and for callable metrics."""

from abc import abstractmethod

import numpy as np

from nearkin.distances import Metric
from nearkin.search.core.batching import QueryCost
from nearkin.search.core.criteria import Criterion
from nearkin.search.core.driver import Searcher
from nearkin.search.core.request import ItemSequence, SearchRequest
from nearkin.search.core.results import ResultT

PAIR_NANOSECONDS = 10
PAIR_BYTES = 16  # a distance, and its copy during selection


class NumpySearcher[Encoded: ItemSequence](Searcher[Encoded]):
    """Selects from the full distance matrix between each batch and the allowed rows."""

    is_parallel = False  # A metric may call a user's function, which need not be thread-safe.

    def __init__(self, metric: Metric, items: Encoded, allowed_mask: np.ndarray | None) -> None:
        self.metric = metric
        self.rows = np.arange(len(items)) if allowed_mask is None else np.flatnonzero(allowed_mask)
        self.allowed_items = items if allowed_mask is None else items[self.rows]

    @abstractmethod
    def compute_distance_matrix(self, queries: Encoded) -> np.ndarray:
        """Return the distance from each query to each of `allowed_items`."""

    def estimate_cost(self, request: SearchRequest[Encoded], criterion: Criterion) -> QueryCost:
        row_count = len(self.rows)
        return QueryCost(PAIR_NANOSECONDS * row_count, PAIR_BYTES * row_count, batches_per_thread=0)

    def search_batch(self, request: SearchRequest[Encoded], criterion: Criterion[ResultT]) -> ResultT:
        return criterion.select_from_matrix(self.compute_distance_matrix(request.queries), self.rows)
