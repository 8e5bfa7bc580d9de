"""The base class of searchers whose compiled kernels offer rows to a collector."""

from abc import abstractmethod

import numpy as np

from nearkin.search.core.collectors import Collector, RadiusCollector, TopKCollector
from nearkin.search.core.criteria import Criterion, Radius, TopK
from nearkin.search.core.driver import Searcher
from nearkin.search.core.request import ItemSequence, SearchRequest
from nearkin.search.core.results import PLACEHOLDER_ROW, Neighbors, RaggedNeighbors, ResultT

SPARE_CAPACITY = 1 << 16  # pairs. Pages that are never touched cost nothing.


class KernelSearcher[Encoded: ItemSequence](Searcher[Encoded]):
    """Subclasses implement `collect`, which serves both criteria."""

    _capacity_per_query = 64  # of a radius search; raised for later batches when one overflows

    @abstractmethod
    def collect(self, request: SearchRequest[Encoded], collector: Collector) -> None:
        """Offer to `collector` every allowed row that may be within a query's bound."""

    def estimate_bounds(self, request: SearchRequest[Encoded], k: int) -> np.ndarray | None:
        """Return initial top-k bounds, if any. A query with fewer than k rows inside is searched again."""
        return None

    def search_batch(self, request: SearchRequest[Encoded], criterion: Criterion[ResultT]) -> ResultT:
        if isinstance(criterion, TopK):
            return self._collect_top_k(request, criterion.k, self.estimate_bounds(request, criterion.k))
        assert isinstance(criterion, Radius)
        return self._collect_within(request, criterion.radii)

    def _collect_top_k(self, request: SearchRequest[Encoded], k: int, bounds: np.ndarray | None) -> Neighbors:
        collector = TopKCollector.allocate(len(request.queries), k, np.inf if bounds is None else bounds)
        self.collect(request, collector)
        distances, rows = neighbors = collector.finalize_result()
        if bounds is not None and (unfilled := np.flatnonzero(rows[:, -1] >= PLACEHOLDER_ROW)).size:
            distances[unfilled], rows[unfilled] = self._collect_top_k(
                request.select_queries(unfilled), k, None
            )
        return neighbors

    def _collect_within(self, request: SearchRequest[Encoded], radii: np.ndarray) -> RaggedNeighbors:
        """The size of the result is unknown in advance, so a search that overflows is run again."""
        collector = RadiusCollector.allocate(radii, SPARE_CAPACITY + self._capacity_per_query * len(radii))
        self.collect(request, collector)
        pair_count = int(collector.pair_count[0])
        if pair_count > len(collector.rows):
            self._capacity_per_query = 2 * pair_count // len(radii)
            collector = RadiusCollector.allocate(radii, pair_count)
            self.collect(request, collector)
        return collector.finalize_result()
