"""Which rows count as neighbors: the k nearest, or all within a radius.

A criterion holds every NumPy operation that differs between the two, including the (distance, row) order of
ties. `collectors` is the counterpart for compiled kernels.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol, Self, final

import numpy as np

from nearkin.search.core.request import Selection
from nearkin.search.core.results import Neighbors, RaggedNeighbors

NOMINAL_RADIUS_COUNT = 30  # stands for the unknown number of rows within a radius, in cost estimates
MAX_PADDING_FACTOR = 8
GROUPS_PER_NEIGHBOR, MIN_GROUP_COUNT, MIN_GROUP_SIZE = 8, 256, 4
MIN_GROUPED_ENTRIES = 1 << 15


class ResultBuffer[Result](Protocol):
    """Assembles the results of disjoint sets of queries. Threads may write concurrently."""

    def write(self, selection: Selection, result: Result) -> None:
        """Store `result` as that of the queries at `selection`."""

    def get_result(self) -> Result:
        """Return the result of all queries, once each has been written."""


class Criterion[Result](ABC):
    """`TopK` or `Radius`."""

    @property
    @abstractmethod
    def neighbor_count(self) -> int:
        """The expected number of neighbors per query, for cost estimates."""

    def select_queries(self, selection: Selection) -> Self:
        """Return the criterion for the queries at `selection`."""
        return self

    def limit_to(self, row_count: int) -> Self:
        """Return a criterion that `row_count` allowed rows can satisfy."""
        return self

    @abstractmethod
    def select_from_matrix(self, distances: np.ndarray, rows: np.ndarray) -> Result:
        """Select from a (query_count, len(rows)) distance matrix. `rows` must be ascending."""

    @abstractmethod
    def select_from_pairs(
        self, query_count: int, query_indices: np.ndarray, rows: np.ndarray, distances: np.ndarray
    ) -> Result:
        """Select from candidate pairs that include every neighbor and are sorted by (query, row)."""

    @abstractmethod
    def select_from_sorted(self, candidates: RaggedNeighbors) -> Result:
        """Select from each query's candidates, which include every neighbor and are in their final order."""

    @abstractmethod
    def merge(self, results: Sequence[Result]) -> Result:
        """Merge the results of the same queries over disjoint sets of rows."""

    @abstractmethod
    def create_buffer(self, query_count: int) -> ResultBuffer[Result]:
        """Return a buffer for the results of `query_count` queries."""


@final
@dataclass
class TopK(Criterion[Neighbors]):
    """The `k` nearest rows.

    `includes_self` says that `k` counts a slot for the query's own row. Approximate search needs no budget
    to find that row, so it uses the calibration for k - 1.
    """

    k: int
    includes_self: bool = False

    @property
    def neighbor_count(self) -> int:
        return self.k

    def limit_to(self, row_count: int) -> "TopK":
        return self if self.k <= row_count else TopK(row_count)

    def select_from_matrix(self, distances: np.ndarray, rows: np.ndarray) -> Neighbors:
        k = self.k
        if (entries := _find_small_entries(distances, k)) is not None:
            query_indices, columns = np.divmod(entries, len(rows))
            return self.select_from_pairs(
                len(distances), query_indices, rows[columns], distances[query_indices, columns]
            )
        kth_distances = np.partition(distances, k - 1, axis=1)[:, k - 1 : k]
        keep_mask = distances <= kth_distances
        if np.count_nonzero(keep_mask) > k * len(keep_mask):  # Of the rows tied at rank k, keep the first.
            is_tied = distances == kth_distances
            free_slots = k - np.count_nonzero(distances < kth_distances, axis=1, keepdims=True)
            keep_mask &= ~is_tied | (np.cumsum(is_tied, axis=1) <= free_slots)
        columns = (np.flatnonzero(keep_mask) % len(rows)).reshape(-1, k)
        unsorted = Neighbors(distances[keep_mask].reshape(-1, k), rows[columns])
        return unsorted.take_columns(np.argsort(unsorted.distances, axis=1, kind="stable"))

    def select_from_pairs(
        self, query_count: int, query_indices: np.ndarray, rows: np.ndarray, distances: np.ndarray
    ) -> Neighbors:
        # Both sorts are stable, so ties stay in row order.
        counts = np.bincount(query_indices, minlength=query_count)
        starts, max_count = np.cumsum(counts) - counts, counts.max(initial=0)
        if query_count * max_count <= MAX_PADDING_FACTOR * len(distances):  # Many short sorts are faster.
            padded = np.full((query_count, max_count), np.inf)
            padded[np.arange(max_count) < counts[:, None]] = distances
            selected = starts[:, None] + np.argsort(padded, axis=1, kind="stable")[:, : self.k]
        else:
            selected = np.lexsort((distances, query_indices))[starts[:, None] + np.arange(self.k)]
        return Neighbors(distances[selected], rows[selected])

    def select_from_sorted(self, candidates: RaggedNeighbors) -> Neighbors:
        selected = candidates.starts[:, None] + np.arange(self.k)
        return Neighbors(candidates.distances[selected], candidates.rows[selected])

    def merge(self, results: Sequence[Neighbors]) -> Neighbors:
        distances, rows = map(np.hstack, zip(*results, strict=True))
        if _are_in_row_order([result.rows for result in results]):
            order = np.argsort(distances, axis=1, kind="stable")
        else:
            order = np.lexsort((rows, distances))
        return Neighbors(distances, rows).take_columns(order[:, : self.k])

    def create_buffer(self, query_count: int) -> ResultBuffer[Neighbors]:
        return _TopKBuffer(query_count, self.k)


@final
@dataclass
class Radius(Criterion[RaggedNeighbors]):
    """All rows at a distance of at most `radii[query]`. `radii` is a contiguous float64 array."""

    radii: np.ndarray

    @property
    def neighbor_count(self) -> int:
        return NOMINAL_RADIUS_COUNT

    def select_queries(self, selection: Selection) -> "Radius":
        return Radius(self.radii[selection])

    def select_from_matrix(self, distances: np.ndarray, rows: np.ndarray) -> RaggedNeighbors:
        query_indices, columns = np.nonzero(distances <= self.radii[:, None])
        return self._sort_pairs(query_indices, rows[columns], distances[query_indices, columns])

    def select_from_pairs(
        self, query_count: int, query_indices: np.ndarray, rows: np.ndarray, distances: np.ndarray
    ) -> RaggedNeighbors:
        is_inside = distances <= self.radii[query_indices]
        return self._sort_pairs(query_indices[is_inside], rows[is_inside], distances[is_inside])

    def select_from_sorted(self, candidates: RaggedNeighbors) -> RaggedNeighbors:
        query_indices, rows, distances = candidates.to_pairs()
        is_inside = distances <= self.radii[query_indices]
        counts = np.bincount(query_indices[is_inside], minlength=len(self.radii))
        return RaggedNeighbors.from_counts(distances[is_inside], rows[is_inside], counts)

    def merge(self, results: Sequence[RaggedNeighbors]) -> RaggedNeighbors:
        pairs = [result.to_pairs() for result in results]
        query_indices, rows, distances = map(np.concatenate, zip(*pairs, strict=True))
        if _are_in_row_order([result.rows for result in results]):
            return self._sort_pairs(query_indices, rows, distances)
        order = np.argsort(rows)
        return self._sort_pairs(query_indices[order], rows[order], distances[order])

    def create_buffer(self, query_count: int) -> ResultBuffer[RaggedNeighbors]:
        return _RadiusBuffer(query_count)

    def _sort_pairs(
        self, query_indices: np.ndarray, rows: np.ndarray, distances: np.ndarray
    ) -> RaggedNeighbors:
        """Sort by (query, distance). Tied pairs must already be in row order, which the sort preserves."""
        order = np.lexsort((distances, query_indices))
        counts = np.bincount(query_indices, minlength=len(self.radii))
        return RaggedNeighbors.from_counts(distances[order], rows[order], counts)


def _find_small_entries(distances: np.ndarray, k: int) -> np.ndarray | None:
    """Return flat indices that include each row's `k` smallest entries, or None if `partition` is faster.

    The minima of k disjoint groups of entries bound the k-th smallest.
    """
    query_count, column_count = distances.shape
    group_count = max(MIN_GROUP_COUNT, GROUPS_PER_NEIGHBOR * k)
    group_size = column_count // group_count
    if group_size < MIN_GROUP_SIZE or distances.size < MIN_GROUPED_ENTRIES:
        return None
    minima = distances[:, : group_size * group_count].reshape(query_count, group_size, -1).min(axis=1)
    entries = np.flatnonzero(distances <= np.partition(minima, k - 1, axis=1)[:, k - 1 : k])
    return entries if len(entries) <= query_count * GROUPS_PER_NEIGHBOR * k else None  # Ties can be many.


def _are_in_row_order(row_sets: Sequence[np.ndarray]) -> bool:
    """Whether each set lies above the previous one, so that a stable sort by distance breaks ties by row."""
    return all(low.max() < high.min() for low, high in pairwise(rows for rows in row_sets if rows.size))


class _TopKBuffer:
    def __init__(self, query_count: int, k: int) -> None:
        self._result = Neighbors(np.empty((query_count, k)), np.empty((query_count, k), np.int64))

    def write(self, selection: Selection, result: Neighbors) -> None:
        for target, values in zip(self._result, result, strict=True):
            if isinstance(selection, slice):
                target[selection] = values
            else:  # Scattering each row as one opaque element is up to five times faster.
                row_dtype = np.dtype((np.void, target.itemsize * target.shape[1]))
                target.view(row_dtype).put(
                    selection, np.ascontiguousarray(values, target.dtype).view(row_dtype)
                )

    def get_result(self) -> Neighbors:
        return self._result


class _RadiusBuffer:
    def __init__(self, query_count: int) -> None:
        self._query_count = query_count
        self._parts: list[tuple[Selection, RaggedNeighbors]] = []

    def write(self, selection: Selection, result: RaggedNeighbors) -> None:
        self._parts.append((selection, result))

    def get_result(self) -> RaggedNeighbors:
        starts, stops = np.empty((2, self._query_count), np.int64)
        offset = 0
        for selection, part in self._parts:
            starts[selection], stops[selection] = part.starts + offset, part.stops + offset
            offset += len(part.rows)
        distances = np.concatenate([part.distances for _, part in self._parts])
        return RaggedNeighbors(
            distances, np.concatenate([part.rows for _, part in self._parts]), starts, stops
        )
