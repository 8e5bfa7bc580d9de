"""The inverted-file `ApproximateIndex`, and its searcher. A search budget is a number of rows to scan."""

from collections.abc import Sequence
from math import ceil, fsum, log
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from nearkin.search.approximate.ivf.batch import InvertedFile, OperationCounts, ProbeSettings, SearchBatch
from nearkin.search.approximate.ivf.costs import CostModel
from nearkin.search.approximate.ivf.graph import ProximityGraph
from nearkin.search.approximate.ivf.lists import ListAssignment
from nearkin.search.approximate.ivf.shortlists import choose_shortlist_size
from nearkin.search.approximate.protocols import ApproximateSearcher
from nearkin.search.core.batching import MAX_BUDGET_BYTES, QueryCost
from nearkin.search.core.criteria import Criterion, TopK
from nearkin.search.core.driver import Shortcut, run_search
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import PLACEHOLDER_ROW, Neighbors, ResultT

BUDGET_RATIO = 1.05  # between successive budgets
MIN_BUDGET_DIVISOR = 4  # The smallest budget is the mean list size divided by this.
MIN_BEAM_WIDTH, BEAM_PER_LIST = 8, 6  # and for each list that is probed
MAX_BEAM_SURPLUS = 96  # over k
SHORTLIST_GROWTH = 4  # each time that a shortlist is exhausted
MAX_SHORTLIST_SIZE = 2048  # A query that needs more is left to exact search.
RERANKS_PER_NEIGHBOR, ERROR_MARGIN = 1.25, 2.0
# A projection's errors are larger, so its margin follows the recall, and grows with the budget.
MARGIN_PER_DEVIATION, MARGIN_OF_FULL_BUDGET = 0.5, 8
EXTRA_RERANKS_PER_MARGIN = 1.6  # for each neighbor
RETRY_MARGIN_FRACTION = 0.2


class InvertedFileState(NamedTuple):
    """The saved form. The codes are recomputed on a CPU whose tile has another layout."""

    axes: np.ndarray | None
    coarse_parameters: np.ndarray
    assignment: ListAssignment
    list_codes: np.ndarray
    list_stats: np.ndarray
    graph: ProximityGraph | None
    byte_items: np.ndarray | None
    exact_query_cost: float


class InvertedFileIndex:
    def __init__(self, inverted_file: InvertedFile, exact_query_cost: float) -> None:
        self.inverted_file, coarse_quantizer = inverted_file, inverted_file.coarse_quantizer
        self.cost_model = CostModel.from_quantizer(
            inverted_file.encoder.quantizer,
            inverted_file.space.column_count,
            coarse_quantizer.ranking_bytes + (0 if inverted_file.axes is None else inverted_file.axes.size),
            exact_query_cost,
        )
        if exact_query_cost == np.inf:  # The planner was not asked, so a scan of all rows stands in.
            scan_cost = self.cost_model.estimate_query(0, len(inverted_file.assignment.rows), 0, 0)
            self.cost_model = self.cost_model._replace(exact_query=scan_cost)
        self.method_name = coarse_quantizer.method_name
        fractions = BUDGET_RATIO ** -np.arange(
            log(MIN_BUDGET_DIVISOR * coarse_quantizer.list_count, BUDGET_RATIO)
        )
        self.search_budgets = np.unique(
            np.ceil(fractions * len(inverted_file.assignment.rows)).astype(int)
        ).tolist()
        # Batches of one query, by (k, budget, shortlist size). A thread removes a batch while it uses it.
        self.idle_batches: dict[tuple[int, int, int | None], SearchBatch] = {}

    def create_searcher(self, items: np.ndarray, search_budget: float) -> "InvertedFileSearcher":
        return InvertedFileSearcher(self, items, int(search_budget))

    def create_shortcut(
        self, items: np.ndarray, request: SearchRequest[np.ndarray], k: int, search_budget: float
    ) -> Shortcut | None:
        metric, idle_batches, key = (
            self.inverted_file.space.metric,
            self.idle_batches,
            (k, int(search_budget), None),
        )
        if not metric.is_always_defined:
            return None
        # The kernel leaves a query with a NaN or an infinity unanswered, so float32 needs no other check.
        is_kernel_checked = (
            self.inverted_file.encoder.kernel_quantizer is not None
            and metric.encodes_rows_unchanged
            and len(self.inverted_file.coarse_quantizer.centroids.codes) > 0
        )
        shape, mask, float32 = request.queries.shape, request.allowed_mask, np.dtype(np.float32)

        def search_query(queries: object) -> Neighbors | None:
            if type(queries) is not np.ndarray or queries.shape != shape:
                return None
            is_encoded = is_kernel_checked and queries.dtype is float32 and queries.flags.c_contiguous
            rows = queries if is_encoded else metric.encode_items(queries, "queries")
            batch = idle_batches.pop(key, None)
            if batch is None or batch.items is not items or batch.allowed_mask is not mask:
                return None
            neighbors, counts = batch.search_queries(rows)
            idle_batches[key] = batch
            return None if counts[-1] else neighbors

        return search_query

    def create_radius_searcher(self, radii: np.ndarray, recall: float) -> None:
        """There is none: recall within a radius is known only through calibration."""

    def concatenate_queries(self, batches: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(batches)

    def get_state(self) -> InvertedFileState:
        inverted_file = self.inverted_file
        return InvertedFileState(
            axes=inverted_file.axes,
            coarse_parameters=inverted_file.coarse_quantizer.parameters,
            assignment=inverted_file.assignment,
            list_codes=inverted_file.lists.codes,
            list_stats=inverted_file.lists.stats,
            graph=inverted_file.graph,
            byte_items=inverted_file.byte_items,
            exact_query_cost=self.cost_model.exact_query,
        )

    def estimate_cost(self, settings: ProbeSettings) -> QueryCost:
        """The memory budget is large, because the queries of a batch share the reading of each list."""
        space, _, encoder, coarse_quantizer, *_ = self.inverted_file
        size = settings.shortlist_size
        nanoseconds = self.cost_model.estimate_query(
            size, settings.row_budget, 10 * settings.beam_width, size
        )
        scratch_bytes = coarse_quantizer.list_count / 4 + 32 * size + encoder.quantizer.code_size
        if not (encoder.kernel_quantizer and len(coarse_quantizer.centroids.codes)):
            scratch_bytes += 4 * coarse_quantizer.list_count + 8 * space.column_count
        return QueryCost(nanoseconds, scratch_bytes, MAX_BUDGET_BYTES)


class InvertedFileSearcher(ApproximateSearcher[np.ndarray]):
    """`shortlist_size` is given only to search again for queries that exhausted the default size."""

    def __init__(
        self, index: InvertedFileIndex, items: np.ndarray, row_budget: int, shortlist_size: int | None = None
    ) -> None:
        self._index, self._items, self._row_budget, self._shortlist_size = (
            index,
            items,
            row_budget,
            shortlist_size,
        )
        self._batch_counts: list[tuple[int, int, OperationCounts]] = []
        self.method_name = index.method_name

    def estimate_cost(self, request: SearchRequest[np.ndarray], criterion: Criterion) -> QueryCost:
        return self._index.estimate_cost(self._choose_settings(criterion.neighbor_count))

    def search_batch(self, request: SearchRequest[np.ndarray], criterion: Criterion[ResultT]) -> ResultT:
        assert isinstance(criterion, TopK)
        queries, mask, _ = request
        key, idle_batches = (criterion.k, self._row_budget, self._shortlist_size), self._index.idle_batches
        query_count = len(queries)
        batch = idle_batches.pop(key, None) if query_count == 1 else None
        if batch is None or batch.items is not self._items or batch.allowed_mask is not mask:
            settings = self._choose_settings(criterion.k)
            batch = SearchBatch(
                self._index.inverted_file, self._items, mask, query_count, criterion.k, settings
            )
        neighbors, counts = batch.search_queries(queries)
        self._batch_counts.append((query_count, batch.shortlist_size, counts))
        if counts[-1]:
            self._search_exhausted(batch, request, criterion, neighbors)
        if query_count == 1:
            idle_batches[key] = batch
        return neighbors

    def get_relative_cost(self, request: SearchRequest[np.ndarray], k: int) -> float:
        cost_model = self._index.cost_model
        total_cost = fsum(
            query_count
            * cost_model.estimate_query(shortlist_size, *(count / query_count for count in counts[:-1]))
            for query_count, shortlist_size, counts in self._batch_counts
        )
        return total_cost / len(request.queries) / cost_model.estimate_exact_query(k)

    def _choose_settings(self, k: int) -> ProbeSettings:
        inverted_file = self._index.inverted_file
        budget_fraction = self._row_budget / len(inverted_file.assignment.rows)
        probed_lists = budget_fraction * inverted_file.coarse_quantizer.list_count
        beam_width = (
            min(ceil(MIN_BEAM_WIDTH + BEAM_PER_LIST * probed_lists), k + MAX_BEAM_SURPLUS)
            if inverted_file.graph
            else 0
        )
        rerank_count, margin, retry_margin = RERANKS_PER_NEIGHBOR * k, ERROR_MARGIN, ERROR_MARGIN
        if inverted_file.axes is not None:
            deviations = NormalDist().inv_cdf((1 + inverted_file.space.options.recall) / 2)
            margin = min(
                MARGIN_PER_DEVIATION * deviations + MARGIN_OF_FULL_BUDGET * budget_fraction, 2 * ERROR_MARGIN
            )
            rerank_count, retry_margin = (
                k * (1 + EXTRA_RERANKS_PER_MARGIN * margin),
                RETRY_MARGIN_FRACTION * margin,
            )
        size = self._shortlist_size or choose_shortlist_size(rerank_count, beam_width)
        return ProbeSettings(self._row_budget, beam_width, size, margin, retry_margin)

    def _search_exhausted(
        self, batch: SearchBatch, request: SearchRequest[np.ndarray], criterion: TopK, out: Neighbors
    ) -> None:
        """Search again, with longer shortlists, for the queries that exhausted theirs."""
        (exhausted,), shortlist_size = batch.is_exhausted.nonzero(), batch.shortlist_size
        if shortlist_size >= MAX_SHORTLIST_SIZE:
            out.distances[exhausted], out.rows[exhausted] = np.inf, PLACEHOLDER_ROW
            return
        larger_size = min(SHORTLIST_GROWTH * shortlist_size, MAX_SHORTLIST_SIZE)
        retry = InvertedFileSearcher(self._index, self._items, self._row_budget, larger_size)
        out.distances[exhausted], out.rows[exhausted] = run_search(
            retry, request.select_queries(exhausted), criterion, thread_count=1, label=None
        )
        self._batch_counts.extend(retry._batch_counts)
