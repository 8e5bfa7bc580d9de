"""Fagin's threshold algorithm, in rounds: measure only the rows that are near in some source.

A row outside every source's shortlist is at least as far as the sum of the sources' bounds. A query is
finished once that sum exceeds its k-th distance, or its radius. Otherwise the shortlists grow, until a scan
is cheaper.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nearkin.distances.composite import CompositeItems
from nearkin.search.core.batching import QueryCost, map_query_batches
from nearkin.search.core.criteria import Criterion, Radius, ResultBuffer
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import ResultT
from nearkin.search.exact.composite.parts import PartwiseCollection
from nearkin.search.exact.composite.scan import scan_collection
from nearkin.search.exact.composite.sources import CandidateSource, SourcePlan

SHORTLIST_GROWTH = 3
MAX_SHORTLIST_PAIRS = 1 << 20  # in memory at once
CANDIDATE_COST = 12  # of finding and measuring one candidate, in pairs of a scan
SOURCE_COST_FRACTION = 0.02  # of a scan, for one search of a source
RERANK_PAIR_NANOSECONDS, RERANK_PAIR_BYTES = 100, 128
PILOT_QUERY_COUNT = 64


class ThresholdSearch:
    """Searches `collection` through the sources of `plans`."""

    def __init__(self, collection: PartwiseCollection, plans: Sequence[SourcePlan]) -> None:
        self._collection = collection
        self._sources = [source_type(collection, parts) for source_type, parts in plans]
        self._has_missing_values = collection.items.missing_mask.any(axis=0)
        self.delegate = self._sources[0].index

    def search(self, request: SearchRequest[CompositeItems], criterion: Criterion[ResultT]) -> ResultT:
        """With a source of several parts, the rows that lack one of them must not be allowed."""
        query_count, k = (
            len(request.queries),
            1 if isinstance(criterion, Radius) else criterion.neighbor_count,
        )
        buffer, pending = criterion.create_buffer(query_count), np.arange(query_count)
        sizes, size = [], k + k // 2 + 8
        while self._estimate_round_cost(size, request.allowed_count) < 1:
            sizes.append(size)
            size *= SHORTLIST_GROWTH
        self._collection.prepare_kernels(request.queries, query_count * request.allowed_count)
        run_round = partial(self._run_round, request, criterion, buffer)

        unfinished = pending[:0]
        if query_count >= 4 * PILOT_QUERY_COUNT:  # A sample shows which rounds repay their cost.
            unfinished = pilot = pending[:: query_count // PILOT_QUERY_COUNT]
            pending, pending_fractions = np.delete(pending, pilot), []
            for size in sizes:
                unfinished = run_round(unfinished, size)
                pending_fractions.append(len(unfinished) / len(pilot))
            costs = [self._estimate_round_cost(size, request.allowed_count) for size in sizes]
            sizes = [sizes[index] for index in _choose_rounds(costs, pending_fractions)]
        for size in sizes:
            pending = run_round(pending, size)
        if len(pending := np.concatenate([unfinished, pending])):
            selected = request.select_queries(pending), criterion.select_queries(pending)
            buffer.write(pending, scan_collection(self._collection, *selected))
        return buffer.get_result()

    def _estimate_round_cost(self, shortlist_size: int, row_count: int) -> float:
        """Return the cost of a round for one query, relative to a scan."""
        return len(self._sources) * (SOURCE_COST_FRACTION + CANDIDATE_COST * shortlist_size / row_count)

    def _run_round(
        self,
        request: SearchRequest[CompositeItems],
        criterion: Criterion[ResultT],
        buffer: ResultBuffer[ResultT],
        pending: np.ndarray,
        shortlist_size: int,
    ) -> np.ndarray:
        """Write the `pending` queries that `shortlist_size` finishes to `buffer`. Return the rest."""
        candidate_count, unfinished = len(self._sources) * shortlist_size, [pending[:0]]
        cost = QueryCost(RERANK_PAIR_NANOSECONDS * candidate_count, RERANK_PAIR_BYTES * candidate_count)

        def rerank_batch(
            block: np.ndarray,
            queries: CompositeItems,
            shortlists: np.ndarray,
            bounds: np.ndarray,
            batch: slice,
        ) -> np.ndarray:
            selection, rows = block[batch], np.sort(shortlists[batch], axis=1)
            distances = self._measure_candidates(queries[batch], rows)
            if isinstance(criterion, Radius):
                limits = criterion.radii[selection]
            else:
                k = criterion.neighbor_count
                limits = np.partition(distances, k - 1, axis=1)[:, k - 1]
            # distance of any row outside the shortlists >= bound > limit
            is_finished = bounds[batch] > limits
            if len(finished := selection[is_finished]):
                distances, rows = distances[is_finished], rows[is_finished]
                pairs = np.nonzero(distances <= limits[is_finished, None])
                result = criterion.select_queries(finished).select_from_pairs(
                    len(finished), pairs[0], rows[pairs], distances[pairs]
                )
                buffer.write(finished, result)
            return selection[~is_finished]

        block_size = max(1, MAX_SHORTLIST_PAIRS // candidate_count)
        for start in range(0, len(pending), block_size):
            block = pending[start : start + block_size]
            block_request = request.select_queries(block)
            rows, bounds = zip(
                *(self._find_candidates(source, block_request, shortlist_size) for source in self._sources),
                strict=True,
            )
            rerank = partial(
                rerank_batch, block, block_request.queries, np.hstack(rows), np.sum(bounds, axis=0)
            )
            unfinished += map_query_batches(rerank, len(block), cost, self._collection.thread_count)
        return np.concatenate(unfinished)

    def _find_candidates(
        self, source: CandidateSource, request: SearchRequest[CompositeItems], shortlist_size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `source.find_candidates`, with bounds that hold for missing values too."""
        rows, bounds = source.find_candidates(request, shortlist_size)
        metric, part = self._collection.metric, source.parts[0]
        if len(source.parts) == 1 and self._has_missing_values[part]:
            bounds = np.minimum(bounds, metric.weights[part] * metric.missing_distances[part])
        return rows, np.where(request.queries.missing_mask[:, source.parts].any(axis=1), 0, bounds)

    def _measure_candidates(self, queries: CompositeItems, rows: np.ndarray) -> np.ndarray:
        """Return the distance from each query to each of its sorted `rows`, or NaN for a repeated row."""
        is_first, distances = np.diff(rows, axis=1, prepend=-1) > 0, np.full(rows.shape, np.nan)
        query_indices = np.arange(len(rows)).repeat(is_first.sum(axis=1))
        distances[is_first] = self._collection.compute_paired_distances(
            queries, query_indices, rows[is_first]
        )
        return distances


def _choose_rounds(costs: Sequence[float], pending_fractions: Sequence[float]) -> list[int]:
    """Return the rounds of least total cost, if a scan of cost 1 finishes the queries that they leave.

    `pending_fractions[i]` of all queries remain after round i.

    >>> _choose_rounds([0.1, 0.2, 0.6], [0.9, 0.1, 0.1])
    [1]
    """
    schedules: list[tuple[float, float, list[int]]] = [(0, 1, [])]  # the cost, pending fraction and rounds
    for index, (cost, fraction) in enumerate(zip(costs, pending_fractions, strict=True)):
        total, rounds = min((spent + pending * cost, rounds) for spent, pending, rounds in schedules)
        schedules.append((total, fraction, [*rounds, index]))
    return min((spent + pending, rounds) for spent, pending, rounds in schedules)[1]
