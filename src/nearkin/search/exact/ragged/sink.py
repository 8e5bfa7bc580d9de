"""The destination of the distances that a kernel computes on one segment."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import JIT_OPTIONS, jit_inline, jit_subroutine
from nearkin.kernels.lazy_numba import overload, types
from nearkin.search.core.collectors import Collector, TopKCollector, offer_neighbor

_NO_MASK, _NO_MATRIX = np.empty(0, bool), np.empty((0, 0))


class ResultSink(NamedTuple):
    """A collector or a distance matrix, and the mapping from a segment's item indices to row ids.

    An empty array stands for None, so that a kernel is compiled once for all cases.
    """

    collector: Collector
    rows: np.ndarray  # the row id of each item of the segment, ascending
    allowed_mask: np.ndarray  # by row id; empty if every row is allowed
    matrix: np.ndarray  # If not empty, it receives every distance in place of the collector.

    @classmethod
    def for_collector(
        cls, collector: Collector, rows: np.ndarray, allowed_mask: np.ndarray | None
    ) -> ResultSink:
        return cls(collector, rows, _NO_MASK if allowed_mask is None else allowed_mask, _NO_MATRIX)

    @classmethod
    def for_matrix(cls, matrix: np.ndarray) -> ResultSink:
        """Return a sink whose bound stays infinite, so that a search fills all of `matrix`."""
        query_count, item_count = matrix.shape
        return cls(TopKCollector.allocate(query_count, 1), np.arange(item_count), _NO_MASK, matrix)


@jit_inline
def is_allowed(sink: ResultSink, item: int) -> bool:
    return len(sink.allowed_mask) == 0 or sink.allowed_mask[sink.rows[item]]


@jit_inline
def report_distance(sink: ResultSink, query: int, item: int, distance: float) -> None:
    """Write `distance` to the matrix, or offer the item to the collector if it is allowed."""
    if len(sink.matrix):
        sink.matrix[query, item] = distance
    elif is_allowed(sink, item):
        offer_row(sink.collector, query, distance, sink.rows[item])


@jit_subroutine
def offer_row(collector: Collector, query: int, distance: float, row: int) -> None:
    """Call `offer_neighbor` out of line, so that it is compiled once for all kernels."""
    offer_neighbor(collector, query, distance, row)


def is_bound_strict(collector: Collector, query: int, row: int) -> bool:
    """Whether rows from `row` up lose a tie at the bound, and so must be strictly nearer than it."""
    raise NotImplementedError("is_bound_strict can only be called from a kernel")


@overload(is_bound_strict, jit_options=JIT_OPTIONS | {"forceinline": True}, strict=False)
def _overload_is_bound_strict(
    collector: types.NamedTuple, query: types.Type, row: types.Type
) -> Callable[..., bool]:
    if collector.instance_class is TopKCollector:
        return lambda collector, query, row: row > collector.rows[query, collector.k - 1]
    return lambda collector, query, row: False
