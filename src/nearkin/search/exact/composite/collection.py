"""The collection of composite items, which chooses among delegation, the threshold algorithm and the scan."""

from nearkin.distances.composite import CompositeItems, CompositeMetric
from nearkin.errors import InputError
from nearkin.search.core.criteria import Criterion, TopK
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import ResultT
from nearkin.search.exact.composite.delegation import (
    SinglePartSearch,
    search_with_missing_parts,
)
from nearkin.search.exact.composite.parts import PartwiseCollection
from nearkin.search.exact.composite.scan import CompositeScan, scan_collection
from nearkin.search.exact.composite.sources import find_norm_parts, plan_sources
from nearkin.search.exact.composite.threshold import ThresholdSearch

MIN_PAIRS_FOR_SOURCES = 1 << 22  # searched so far: fewer do not repay building the sources' indexes
MIN_PAIRS_PER_CALL = 1 << 17  # Fewer are scanned sooner than several rounds can start.


class CompositeCollection(PartwiseCollection):
    def __init__(self, items: CompositeItems, metric: CompositeMetric, options: IndexOptions) -> None:
        is_multipart = sum(weight > 0 for weight in metric.weights) > 1
        super().__init__(items, metric, options)
        is_one_norm = len(find_norm_parts(metric.metrics, self.active_parts)) == len(self.active_parts)
        supported_methods = ("auto", "scan", "kdtree") if is_one_norm else ("auto", "scan")
        if is_multipart and options.method not in supported_methods:
            raise InputError(
                f'method="{options.method}" does not support columns of several kinds. Use method="auto".'
            )
        self._is_one_norm = is_one_norm
        self._threshold_search: ThresholdSearch | None = None
        self._searched_pair_count = 0

    def append_items(self, new_items: CompositeItems) -> None:
        super().append_items(new_items)
        self._threshold_search, self._searched_pair_count = None, 0

    def search(self, request: SearchRequest[CompositeItems], criterion: Criterion[ResultT]) -> ResultT:
        pair_count = len(request.queries) * request.allowed_count
        self._searched_pair_count += pair_count
        strategy = self.choose_strategy(pair_count)
        # These strategies have a single index, which cannot bound the distance of a missing value.
        has_unbounded_rows = (self._is_one_norm or isinstance(strategy, SinglePartSearch)) and (
            self.mark_incomplete_rows(request.queries).any() or self.mark_incomplete_rows(self.items).any()
        )
        if strategy is None or (has_unbounded_rows and not isinstance(criterion, TopK)):
            self.last_method, self.last_recall = CompositeScan.method_name, 1.0
            return scan_collection(self, request, criterion)
        if has_unbounded_rows and isinstance(criterion, TopK):
            result = search_with_missing_parts(self, strategy.search, request, criterion)
        else:
            result = strategy.search(request, criterion)
        self.last_method = strategy.delegate.last_method or CompositeScan.method_name
        self.last_recall = strategy.delegate.last_recall
        return result

    def choose_strategy(self, pair_count: int) -> SinglePartSearch | ThresholdSearch | None:
        """Return the search that can replace a scan of `pair_count` pairs, if there is one."""
        if len(self.active_parts) == 1:
            return SinglePartSearch(self) if self.metric.weights[self.active_parts[0]] > 0 else None
        if self._searched_pair_count < MIN_PAIRS_FOR_SOURCES:
            return None
        if not self._is_one_norm and (self.options.method == "scan" or pair_count < MIN_PAIRS_PER_CALL):
            return None
        if self._threshold_search is None and (plans := plan_sources(self)):
            self._threshold_search = ThresholdSearch(self, plans)
        return self._threshold_search
