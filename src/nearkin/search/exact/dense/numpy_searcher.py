"""Search rows of numbers without a compiler."""

from functools import cached_property

import numpy as np

from nearkin.distances import Metric, TermMetric
from nearkin.search.core.batching import QueryCost
from nearkin.search.core.criteria import Criterion, TopK
from nearkin.search.core.driver import Searcher, run_search
from nearkin.search.core.numpy_searcher import NumpySearcher
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import ResultT
from nearkin.search.exact.dense.leaf_scan import LeafScan
from nearkin.search.exact.dense.prefilter import CandidatePairs, MatmulPrefilter

CHUNK_PAIRS = 1 << 15  # fits the cache, with the few temporary arrays that a term needs
LEAF_VALUE_NANOSECONDS = 4


class DenseNumpySearcher(NumpySearcher[np.ndarray]):
    """Measures only the prefilter's candidates where there is a prefilter, and otherwise all pairs."""

    def __init__(
        self,
        metric: Metric,
        items: np.ndarray,
        request: SearchRequest[np.ndarray],
        criterion: Criterion,
        prefilter: MatmulPrefilter | None,
    ) -> None:
        super().__init__(metric, items, request.allowed_mask)
        self.prefilter = prefilter
        if prefilter is None and isinstance(criterion, TopK):
            self.prefilter = MatmulPrefilter.create_if_useful(
                metric, self.allowed_items, len(request.queries)
            )
        # The prefilter's matrix product has threads of its own.
        self.is_parallel = self.prefilter is None and isinstance(metric, TermMetric)

    def search_batch(self, request: SearchRequest[np.ndarray], criterion: Criterion[ResultT]) -> ResultT:
        queries = request.queries
        pairs = self.prefilter.find_candidates(queries, criterion.neighbor_count) if self.prefilter else None
        if pairs is None:
            return super().search_batch(request, criterion)
        return self.select_neighbors(pairs, len(queries), criterion)

    def select_neighbors(
        self, pairs: CandidatePairs, query_count: int, criterion: Criterion[ResultT]
    ) -> ResultT:
        """Select from candidates among `allowed_items`."""
        rows = self.rows[pairs.item_indices]
        return criterion.select_from_pairs(query_count, pairs.query_indices, rows, pairs.distances)

    def compute_distance_matrix(self, queries: np.ndarray) -> np.ndarray:
        return compute_numpy_matrix(self.metric, self._column_major_items, queries)

    @cached_property
    def _column_major_items(self) -> np.ndarray:
        return to_column_major(self.allowed_items)


class LeafSearcher(Searcher[np.ndarray]):
    """Measures only the candidates of a leaf scan. A batch that has too many goes to `fallback`."""

    def __init__(self, scan: LeafScan, fallback: DenseNumpySearcher) -> None:
        self._scan, self._fallback = scan, fallback

    def estimate_cost(self, request: SearchRequest[np.ndarray], criterion: Criterion) -> QueryCost:
        value_count = self._scan.values_per_query
        return QueryCost(LEAF_VALUE_NANOSECONDS * value_count, 8 * value_count, batches_per_thread=0)

    def search_batch(self, request: SearchRequest[np.ndarray], criterion: Criterion[ResultT]) -> ResultT:
        if (pairs := self._scan.find_candidates(request.queries, criterion)) is None:
            return run_search(self._fallback, request, criterion, thread_count=1, label=None)
        return self._fallback.select_neighbors(pairs, len(request.queries), criterion)


def create_numpy_searcher(
    metric: Metric,
    items: np.ndarray,
    request: SearchRequest[np.ndarray],
    criterion: Criterion,
    prefilter: MatmulPrefilter | None = None,
) -> Searcher[np.ndarray]:
    """Prefer a matrix product to a leaf scan, and either to measuring all pairs.

    `prefilter` is one that an earlier top-k search built for the same allowed rows.
    """
    searcher = DenseNumpySearcher(metric, items, request, criterion, prefilter)
    if searcher.prefilter:
        return searcher
    query_count, k = len(request.queries), criterion.neighbor_count
    scan = LeafScan.create_if_useful(metric, searcher.allowed_items, query_count, k)
    return LeafSearcher(scan, searcher) if scan else searcher


def to_column_major(items: np.ndarray) -> np.ndarray:
    """Return `items` as float64 in Fortran order, since terms are evaluated one column at a time."""
    return np.asfortranarray(items, np.float64)


def compute_numpy_matrix(metric: Metric, items: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the distance from each query to each of the column-major `items`."""
    distances = np.empty((len(queries), len(items)))
    chunk_size = max(1, CHUNK_PAIRS // (1 + items.shape[1] // 32) // max(1, len(items)))
    for start in range(0, len(queries), chunk_size):
        chunk = slice(start, start + chunk_size)
        distances[chunk] = metric.compute_distances(queries[chunk, None], items)
    return distances
