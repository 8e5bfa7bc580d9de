"""The buffers in which kernels accumulate neighbors.

A kernel uses only two operations on a collector: `get_bound`, the distance past which no row is accepted, and
`offer_neighbor`. So one traversal serves both top-k and radius search, and ties are broken in one place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import JIT_OPTIONS, Kernel
from nearkin.kernels.lazy_numba import overload, types
from nearkin.kernels.sorting import insert_sorted, is_ordered_before, quicksort_range, sort_segments
from nearkin.search.core.results import PLACEHOLDER_ROW, Neighbors, RaggedNeighbors

MAX_SORTED_K = 25  # 24 neighbors and the query's own row


class TopKCollector(NamedTuple):
    """Each query's k nearest rows so far. Its bound is always in column k - 1.

    Up to `MAX_SORTED_K`, the neighbors are kept sorted. Above it, new rows are appended after the first k,
    and quickselect cuts a full buffer back to k.
    """

    distances: np.ndarray
    rows: np.ndarray
    counts: np.ndarray  # the columns in use, in an unsorted collector
    k: int

    @classmethod
    def allocate(cls, query_count: int, k: int, bounds: np.ndarray | float = np.inf) -> TopKCollector:
        """Return a collector that holds k placeholder rows at distance `bounds` for each query."""
        shape = query_count, k if k <= MAX_SORTED_K else k + k // 2
        collector = cls(np.empty(shape), np.empty(shape, np.int64), np.empty(query_count, np.int64), k)
        collector.reset_neighbors(bounds)
        return collector

    def reset_neighbors(self, bounds: np.ndarray | float = np.inf) -> None:
        """Replace each query's neighbors with k placeholder rows at distance `bounds`."""
        distances, rows, counts, k = self
        distances.T[:k] = bounds
        rows[:, :k] = np.arange(PLACEHOLDER_ROW, PLACEHOLDER_ROW + k)
        counts.fill(0)

    @property
    def is_sorted(self) -> bool:
        return self.k <= MAX_SORTED_K

    def finalize_result(self) -> Neighbors:
        """Sort in place, and return views of the first k columns."""
        if self.k <= MAX_SORTED_K:
            return Neighbors(self.distances, self.rows)
        starts = np.arange(len(self.counts)) * self.rows.shape[1]
        sort_segments(self.distances.ravel(), self.rows.ravel(), starts, self.counts)
        return Neighbors(self.distances[:, : self.k], self.rows[:, : self.k])


class RadiusCollector(NamedTuple):
    """A log of the (query, row) pairs within each query's radius. Once it is full, it only counts."""

    radii: np.ndarray
    query_indices: np.ndarray
    distances: np.ndarray
    rows: np.ndarray
    pair_count: np.ndarray  # one element, so that kernels can update it

    @classmethod
    def allocate(cls, radii: np.ndarray, capacity: int) -> RadiusCollector:
        """Return an empty collector that can log `capacity` pairs."""
        log = np.empty(capacity, np.int32), np.empty(capacity), np.empty(capacity, np.int64)
        return cls(radii, *log, np.zeros(1, np.int64))

    def finalize_result(self) -> RaggedNeighbors:
        """Group the pairs by query and sort each group. The log must not have overflowed."""
        pair_count = self.pair_count[0]
        counts = np.bincount(self.query_indices[:pair_count], minlength=len(self.radii))
        distances, rows, starts = np.empty(pair_count), np.empty(pair_count, np.int64), np.cumsum(counts)
        _group_by_query(self, distances, rows, starts)
        sort_segments(distances, rows, starts, counts)
        return RaggedNeighbors(distances, rows, starts, starts + counts)


type Collector = TopKCollector | RadiusCollector


def get_bound(collector: Collector, query: int) -> float:
    """Return the greatest distance that the collector may still accept for `query`."""
    raise NotImplementedError("get_bound can only be called from a kernel")


def offer_neighbor(collector: Collector, query: int, distance: float, row: int) -> bool:
    """Store `row` if it is near enough to `query`, and return whether it was."""
    raise NotImplementedError("offer_neighbor can only be called from a kernel")


@overload(get_bound, jit_options=JIT_OPTIONS | {"forceinline": True}, strict=False)
def _overload_get_bound(collector: types.NamedTuple, query: types.Type) -> Callable[..., float]:
    if collector.instance_class is TopKCollector:
        return lambda collector, query: collector.distances[query, collector.k - 1]
    return lambda collector, query: collector.radii[query]


@overload(offer_neighbor, jit_options=JIT_OPTIONS | {"forceinline": True}, strict=False)
def _overload_offer_neighbor(
    collector: types.NamedTuple, query: types.Type, distance: types.Type, row: types.Type
) -> Callable[..., bool]:
    return _offer_to_top_k if collector.instance_class is TopKCollector else _offer_to_radius


def _offer_to_top_k(collector: TopKCollector, query: int, distance: float, row: int) -> bool:
    distances, rows, last = collector.distances[query], collector.rows[query], collector.k - 1
    if not is_ordered_before(distance, row, distances[last], rows[last]):
        return False
    if last < MAX_SORTED_K:
        insert_sorted(distances, rows, np.int64(0), last, distance, row)
        return True
    count = collector.counts[query] + 1
    count += count == last + 1  # skip the column that holds the bound
    distances[count - 1], rows[count - 1] = distance, row
    if count == len(rows):
        quicksort_range(distances, rows, np.int64(0), count, last, last)
        count = last + 1
    collector.counts[query] = count
    return True


def _offer_to_radius(collector: RadiusCollector, query: int, distance: float, row: int) -> bool:
    if distance > collector.radii[query]:
        return False
    index = collector.pair_count[0]
    if index < len(collector.rows):
        collector.query_indices[index] = query
        collector.distances[index], collector.rows[index] = distance, row
    collector.pair_count[0] = index + 1
    return True


@Kernel
def _group_by_query(log: RadiusCollector, distances: np.ndarray, rows: np.ndarray, stops: np.ndarray) -> None:
    """Counting sort. Each query's range is filled from its end, which leaves its start in `stops`."""
    for entry in range(len(rows)):
        query = log.query_indices[entry]
        index = stops[query] - 1
        stops[query], distances[index], rows[index] = index, log.distances[entry], log.rows[entry]
