"""Searches of composite items that avoid the scan, by delegating to the index of one family."""

from collections.abc import Callable

import numpy as np

from nearkin.distances.composite import CompositeItems
from nearkin.search.core.criteria import Criterion, Radius, TopK
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import Neighbors, RaggedNeighbors, ResultT
from nearkin.search.exact.composite.parts import PartwiseCollection
from nearkin.search.exact.composite.scan import scan_collection

type TopKSearch = Callable[[SearchRequest[CompositeItems], TopK], Neighbors]

RADIUS_MARGIN = 1e-12  # relative


class SinglePartSearch:
    """With only one part of positive weight, that part's own search gives the order."""

    def __init__(self, collection: PartwiseCollection) -> None:
        (self._part,) = collection.active_parts
        self._weight = collection.metric.weights[self._part]
        self.delegate = collection.part_collections[self._part]

    def search(self, request: SearchRequest[CompositeItems], criterion: Criterion[ResultT]) -> ResultT:
        if isinstance(criterion, TopK):
            return self._search_top_k(request, criterion)
        assert isinstance(criterion, Radius)
        return self._search_radius(request, criterion)

    def _search_top_k(self, request: SearchRequest[CompositeItems], criterion: TopK) -> Neighbors:
        distances, rows = self.delegate.search(self._select_part(request), criterion)
        return Neighbors(self._weight * distances, rows)

    def _search_radius(self, request: SearchRequest[CompositeItems], criterion: Radius) -> RaggedNeighbors:
        if self._weight == 1:
            return self.delegate.search(self._select_part(request), criterion)
        # The division rounds, so search slightly further and then trim the result.
        radii = criterion.radii / self._weight
        result = self.delegate.search(
            self._select_part(request), Radius(radii + RADIUS_MARGIN * np.abs(radii))
        )
        distances = self._weight * result.distances
        counts = [
            np.searchsorted(distances[start:stop], radius, side="right")
            for start, stop, radius in zip(result.starts, result.stops, criterion.radii, strict=True)
        ]
        return result._replace(distances=distances, stops=result.starts + np.array(counts, np.int64))

    def _select_part(self, request: SearchRequest[CompositeItems]) -> SearchRequest:
        return SearchRequest(request.queries.parts[self._part], request.allowed_mask, request.allowed_count)


def search_with_missing_parts(
    collection: PartwiseCollection,
    search_complete_rows: TopKSearch,
    request: SearchRequest[CompositeItems],
    criterion: TopK,
) -> Neighbors:
    """Scan the rows and queries that have a missing part, since `search_complete_rows` ignores the mask."""
    is_allowed = True if request.allowed_mask is None else request.allowed_mask
    is_incomplete = collection.mark_incomplete_rows(collection.items)
    (incomplete_rows,) = np.nonzero(is_incomplete & is_allowed)
    complete_count = request.allowed_count - len(incomplete_rows)
    if complete_count <= criterion.k:
        return scan_collection(collection, request, criterion)

    if len(incomplete_rows):
        complete_request = SearchRequest(request.queries, ~is_incomplete & is_allowed, complete_count)
        complete_result = search_complete_rows(complete_request, criterion)
        if len(collection.active_parts) == 1:  # They all tie, so only the first k can be neighbors.
            incomplete_rows = incomplete_rows[: criterion.k]
        subset = PartwiseCollection(collection.items[incomplete_rows], collection.metric, collection.options)
        subset_request = SearchRequest(request.queries, None, len(incomplete_rows))
        subset_result = scan_collection(subset, subset_request, criterion.limit_to(len(incomplete_rows)))
        result = criterion.merge([complete_result, subset_result.map_rows(incomplete_rows)])
    else:
        result = search_complete_rows(request, criterion)

    (incomplete_queries,) = np.nonzero(collection.mark_incomplete_rows(request.queries))
    if len(incomplete_queries):
        scanned = scan_collection(collection, request.select_queries(incomplete_queries), criterion)
        result.distances[incomplete_queries], result.rows[incomplete_queries] = scanned
    return result
