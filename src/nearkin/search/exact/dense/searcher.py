"""The compiled operations on rows of numbers. Importing this module loads LLVM."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Self

import numpy as np

from nearkin.distances import TermMetric
from nearkin.search.core.batching import QueryCost
from nearkin.search.core.collectors import Collector, TopKCollector
from nearkin.search.core.criteria import Criterion, Radius
from nearkin.search.core.driver import Shortcut
from nearkin.search.core.kernel_searcher import KernelSearcher
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import Neighbors
from nearkin.search.exact.dense.candidates import ALLOW_ALL, StoredVectors
from nearkin.search.exact.dense.matrix import compute_kernel_matrix
from nearkin.search.exact.dense.paired import compute_kernel_pairs
from nearkin.search.exact.dense.radius_planner import RadiusPlanner
from nearkin.search.exact.dense.segments import BuiltPlan, DenseSegments, SegmentPlanner
from nearkin.search.exact.dense.space import VectorSpace

MIN_BATCH_SIZE = 32
BATCH_ALIGNMENT = 96  # a multiple of every tile's query count
MIN_ESTIMATED_K = 40  # From this k up, an estimated initial bound saves more than it costs.


class DenseKernels:
    """The compiled state of one collection. Each call passes the items, which move as they grow."""

    def __init__(self, metric: TermMetric, items: np.ndarray, options: IndexOptions) -> None:
        self._space = VectorSpace.from_items(metric, items, options).drop_items()
        self._planner, self._radius_planner = SegmentPlanner(self._space), RadiusPlanner(self._space)

    def derive_version(self) -> Self:
        """Return the state for a collection with more rows."""
        derived = copy(self)
        derived._planner = self._planner.derive_version()
        derived._radius_planner = self._radius_planner.derive_version()
        return derived

    def announce_queries(self, query_count: int) -> None:
        self._planner.announced_query_count = query_count

    def create_searcher(
        self, items: np.ndarray, request: SearchRequest, criterion: Criterion
    ) -> "DenseSearcher":
        segments = self._planner.prepare_segments(items, request, criterion.neighbor_count)
        if isinstance(criterion, Radius):
            segments = self._radius_planner.choose_segments(items, request, criterion, segments)
        return DenseSearcher(items, self._space.parameters, segments)

    def create_shortcut(self, items: np.ndarray, request: SearchRequest, k: int) -> Shortcut | None:
        """Return None while the planner must still count the queries."""
        if not (segments := self._planner.get_final_segments(len(items))):
            return None
        metric, shape = self._space.metric, request.queries.shape
        bind_query = partial(DenseSearcher(items, self._space.parameters, segments).bind_query, request, k)
        idle_searches: list[Callable[[np.ndarray], Neighbors]] = []  # one for each concurrent caller

        def search_query(queries: object) -> Neighbors | None:
            if type(queries) is not np.ndarray or queries.shape[:-1] != (1,):
                return None
            if (row := metric.encode_items(queries, "queries")).shape != shape:
                return None
            try:
                search = idle_searches.pop()
            except IndexError:
                search = bind_query()
            neighbors = search(row)
            idle_searches.append(search)
            metric.check_distances(neighbors.distances)
            return neighbors

        return search_query

    def compute_distance_matrix(self, items: np.ndarray, queries: np.ndarray) -> np.ndarray:
        return compute_kernel_matrix(self._space._replace(items=items), queries)

    def compute_paired_distances(
        self, items: np.ndarray, queries: np.ndarray, query_rows: np.ndarray, item_rows: np.ndarray
    ) -> np.ndarray:
        return compute_kernel_pairs(self._space._replace(items=items), queries, query_rows, item_rows)


class DenseSearcher(KernelSearcher[np.ndarray]):
    """Searches the segments in turn. The first is the largest, and decides the query order and the bounds."""

    def __init__(self, items: np.ndarray, parameters: np.ndarray, segments: DenseSegments) -> None:
        self._items, self._parameters, self._segments = items, parameters, segments
        self.method_name = segments[0].method.plan.name

    def estimate_cost(self, request: SearchRequest[np.ndarray], criterion: Criterion) -> QueryCost:
        nanoseconds = sum(segment.method.plan.query_nanoseconds for segment in self._segments)
        scratch_bytes = 8 * self._items.shape[1] + 16 * criterion.neighbor_count
        scratch_bytes += max(segment.method.structure.scratch_bytes for segment in self._segments)
        return QueryCost(nanoseconds, scratch_bytes, min_batch_size=MIN_BATCH_SIZE, alignment=BATCH_ALIGNMENT)

    def order_queries(self, queries: np.ndarray) -> np.ndarray | None:
        return self._segments[0].method.structure.order_queries(queries)

    def collect(self, request: SearchRequest[np.ndarray], collector: Collector) -> None:
        queries = request.queries.astype(np.float64)
        for _, _, built in self._segments:
            built.structure.search(self._get_stored_vectors(built, request), queries, collector)

    def bind_query(self, request: SearchRequest[np.ndarray], k: int) -> Callable[[np.ndarray], Neighbors]:
        """Return a search of one encoded query that reuses its buffers, for one thread at a time."""
        query, collector = np.empty(request.queries.shape), TopKCollector.allocate(1, k)
        searches = [
            built.structure.bind_search(self._get_stored_vectors(built, request), query, collector)
            for _, _, built in self._segments
        ]

        def search_row(row: np.ndarray) -> Neighbors:
            query[:] = row
            collector.reset_neighbors()
            for search in searches:
                search()
            distances, rows = collector.finalize_result()
            return Neighbors(distances.copy(), rows.copy())

        return search_row

    def estimate_bounds(self, request: SearchRequest[np.ndarray], k: int) -> np.ndarray | None:
        if k < MIN_ESTIMATED_K:
            return None
        built = self._segments[0].method
        return built.structure.estimate_bounds(self._get_stored_vectors(built, request), request.queries, k)

    def _get_stored_vectors(self, built: BuiltPlan, request: SearchRequest[np.ndarray]) -> StoredVectors:
        mask = ALLOW_ALL if request.allowed_mask is None else request.allowed_mask
        return StoredVectors(self._items, self._parameters, built.next_duplicate, mask)
