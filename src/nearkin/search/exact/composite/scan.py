"""The search that serves any composite items: filter by lower bounds, then refine."""

from typing import NamedTuple

import numpy as np

from nearkin.distances import ItemFamily
from nearkin.distances.composite import CompositeItems
from nearkin.search.core.batching import CACHE_BUDGET_BYTES, MAX_BUDGET_BYTES, QueryCost
from nearkin.search.core.criteria import Criterion, Radius
from nearkin.search.core.driver import Searcher, run_search
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import ResultT
from nearkin.search.exact.composite.parts import PartwiseCollection

PART_PAIR_NANOSECONDS = 5
MIN_BATCH_QUERIES = 32  # Each batch costs a pass over the items.
DENSE_PAIR_FRACTION = 1 / 4  # Past this fraction of all pairs, a whole matrix is cheaper than a list.
MIN_GROUP_COUNT = 256
GROUPS_PER_NEIGHBOR = 8
MAX_EXTRA_SEEDS = 32
FAMILIES_BY_COST = (ItemFamily.DENSE, ItemFamily.SPARSE, ItemFamily.STRINGS, ItemFamily.SERIES)


class _LowerBounds(NamedTuple):
    """Matrices with a row for each query of a batch and a column for each item."""

    by_part: dict[int, np.ndarray]  # exact distances, except in `bounded_parts`
    bounded_parts: list[int]  # cheapest first
    total: np.ndarray  # the weighted sum; NaN for a row that is not allowed
    exact_mask: np.ndarray  # the pairs whose bounds in `by_part` have been replaced by distances


class CompositeScan(Searcher[CompositeItems]):
    """Sums the parts' lower bounds for all rows, and refines the candidates, cheapest part first."""

    def __init__(self, collection: PartwiseCollection) -> None:
        self._collection, self._metric = collection, collection.metric

    def estimate_cost(self, request: SearchRequest[CompositeItems], criterion: Criterion) -> QueryCost:
        item_count = len(self._collection.items)
        row_bytes = 8 * item_count
        return QueryCost(
            PART_PAIR_NANOSECONDS * len(self._collection.active_parts) * item_count,
            scratch_bytes=row_bytes,
            memory_budget=min(max(MIN_BATCH_QUERIES * row_bytes, CACHE_BUDGET_BYTES), MAX_BUDGET_BYTES),
            min_batch_size=MIN_BATCH_QUERIES,
        )

    def search_batch(self, request: SearchRequest[CompositeItems], criterion: Criterion[ResultT]) -> ResultT:
        queries, bounds = request.queries, self._compute_lower_bounds(request)
        if isinstance(criterion, Radius):
            limits = criterion.radii
        else:
            limits = self._bound_kth_distances(queries, bounds, criterion.neighbor_count)
        return criterion.select_from_pairs(len(queries), *self._refine_candidates(queries, bounds, limits))

    def _compute_lower_bounds(self, request: SearchRequest[CompositeItems]) -> _LowerBounds:
        by_part, bounded_parts = {}, []
        for part in self._collection.active_parts:
            matrix = self._collection.compute_part_lower_bounds(part, request.queries)
            if matrix is None:
                matrix = self._collection.compute_part_distance_matrix(part, request.queries)
            else:
                bounded_parts.append(part)
            by_part[part] = matrix
        bounded_parts.sort(key=lambda part: FAMILIES_BY_COST.index(self._metric.metrics[part].item_family))
        total = self._metric.sum_weighted_parts(by_part)
        if request.allowed_mask is not None:
            total += np.where(request.allowed_mask, 0, np.nan)
        return _LowerBounds(
            by_part, bounded_parts, total, np.zeros(total.shape if bounded_parts else 0, bool)
        )

    def _bound_kth_distances(self, queries: CompositeItems, bounds: _LowerBounds, k: int) -> np.ndarray:
        """Return an upper bound on each query's k-th distance, from the rows with the least bounds."""
        if not bounds.bounded_parts:
            return _bound_kth_values(bounds.total, k)
        seed_limits = _bound_kth_values(bounds.total, k + min(k, MAX_EXTRA_SEEDS))
        query_indices, rows = _find_nonzero_pairs(bounds.total <= seed_limits[:, None])
        # Any number of rows may tie in their bounds, so each query keeps only its first seeds.
        ranks = np.arange(len(rows)) - np.searchsorted(query_indices, np.arange(len(queries)))[query_indices]
        keep_mask = ranks < 4 * k + 2 * MAX_EXTRA_SEEDS
        query_indices, rows = query_indices[keep_mask], rows[keep_mask]
        for part in bounds.bounded_parts:
            distances = self._collection.compute_part_paired_distances(part, queries, query_indices, rows)
            bounds.by_part[part][query_indices, rows] = distances
        bounds.exact_mask[query_indices, rows] = True
        totals = self._metric.sum_weighted_parts(
            {part: matrix[query_indices, rows] for part, matrix in bounds.by_part.items()}
        )
        # k-th distance among all rows <= k-th distance among the seeds
        starts = np.searchsorted(query_indices, np.arange(len(queries)))
        return totals[np.lexsort((totals, query_indices))[starts + k - 1]]

    def _refine_candidates(
        self, queries: CompositeItems, bounds: _LowerBounds, limits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (query_indices, rows, distances) of the pairs within `limits`, in (query, row) order."""
        # bound <= distance in each part, and the sum is monotone in each part, so total <= distance.
        query_indices, rows = _find_nonzero_pairs(bounds.total <= limits[:, None])
        totals = bounds.total[query_indices, rows]
        if not bounds.bounded_parts:
            return query_indices, rows, totals
        by_part = {part: matrix[query_indices, rows] for part, matrix in bounds.by_part.items()}
        for part in bounds.bounded_parts:
            (inexact,) = np.nonzero(~bounds.exact_mask[query_indices, rows])
            pairs = query_indices[inexact], rows[inexact]
            if len(inexact) > DENSE_PAIR_FRACTION * bounds.total.size:
                by_part[part][inexact] = self._collection.compute_part_distance_matrix(part, queries)[pairs]
            else:
                by_part[part][inexact] = self._collection.compute_part_paired_distances(part, queries, *pairs)
            totals = self._metric.sum_weighted_parts(by_part)
            survivors = np.flatnonzero(totals <= limits[query_indices])
            query_indices, rows, totals = query_indices[survivors], rows[survivors], totals[survivors]
            by_part = {part: values[survivors] for part, values in by_part.items()}
        return query_indices, rows, totals


def scan_collection(
    collection: PartwiseCollection, request: SearchRequest[CompositeItems], criterion: Criterion[ResultT]
) -> ResultT:
    """Search `collection` with `CompositeScan`."""
    collection.prepare_kernels(request.queries, len(request.queries) * request.allowed_count)
    return run_search(CompositeScan(collection), request, criterion, collection.thread_count)


def _find_nonzero_pairs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(np.flatnonzero(mask), mask.shape[1])  # several times faster than `np.nonzero` in 2-D


def _bound_kth_values(values: np.ndarray, k: int) -> np.ndarray:
    """Return an upper bound on each row's k-th least value, ignoring NaN, or infinity. It is usually tight.

    The minima of k groups are k distinct entries, and are found much faster than by a partition.
    """
    group_count = max(MIN_GROUP_COUNT, GROUPS_PER_NEIGHBOR * k)
    if (group_size := values.shape[1] // group_count) > 1:
        groups = values[:, : group_size * group_count].reshape(len(values), group_size, group_count)
        values = np.fmin.reduce(groups, axis=1)
    if k > values.shape[1]:
        return np.full(len(values), np.inf)
    return np.fmin(np.partition(values, k - 1, axis=1)[:, k - 1], np.inf)
