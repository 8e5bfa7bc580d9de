"""Run a family's kernels on each segment in turn."""

from collections.abc import Sequence

import numpy as np

from nearkin.distances.ragged import RaggedArray
from nearkin.kernels.threads import raise_if_cancelled
from nearkin.search.core.batching import MAX_BATCH_NANOSECONDS, QueryCost
from nearkin.search.core.collectors import Collector
from nearkin.search.core.criteria import Criterion
from nearkin.search.core.kernel_searcher import KernelSearcher
from nearkin.search.core.request import SearchRequest
from nearkin.search.exact.ragged.method import RaggedMethod
from nearkin.search.exact.ragged.sink import ResultSink

NEIGHBOR_BYTES = 16  # a distance and a row id
BATCHES_PER_THREAD = 4  # Pruning makes some queries much faster than others.
MAX_GROUP_NANOSECONDS = 2 * MAX_BATCH_NANOSECONDS  # for one group of queries on one segment, without pruning


class SegmentSearcher(KernelSearcher[RaggedArray]):
    """The segments share one collector, so each starts from the bounds that the earlier ones reached.

    `segments` holds the ascending row ids and the method of each. `pair_nanoseconds` is the cost of one
    (query, item) pair without pruning.
    """

    def __init__(self, segments: Sequence[tuple[np.ndarray, RaggedMethod]], pair_nanoseconds: float) -> None:
        self._segments, self._pair_nanoseconds = segments, pair_nanoseconds
        self._first_method = segments[0][1]
        self.method_name = self._first_method.name
        for _, method in segments:
            method.prepare_search()

    def estimate_cost(self, request: SearchRequest[RaggedArray], criterion: Criterion) -> QueryCost:
        segment_costs = [len(rows) * self._pair_nanoseconds for rows, _ in self._segments]
        max_group_size = int(MAX_GROUP_NANOSECONDS / max(segment_costs))
        return QueryCost(
            sum(segment_costs),
            scratch_bytes=NEIGHBOR_BYTES * criterion.neighbor_count,
            min_batch_size=max(1, min(self._first_method.query_group_size, max_group_size)),
            batches_per_thread=BATCHES_PER_THREAD,
        )

    def order_queries(self, queries: RaggedArray) -> np.ndarray | None:
        return self._first_method.order_queries(queries)

    def collect(self, request: SearchRequest[RaggedArray], collector: Collector) -> None:
        for rows, method in self._segments:
            raise_if_cancelled()
            sink = ResultSink.for_collector(collector, rows, request.allowed_mask)
            method.collect_neighbors(request.queries, sink)
