"""The base class of the in-memory collections whose items vary in length."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from nearkin.distances import Metric
from nearkin.distances.ragged import CHUNK_MAPPER, RaggedArray
from nearkin.errors import InputError
from nearkin.kernels.threads import map_slices
from nearkin.search.core.batching import QueryCost, map_query_batches
from nearkin.search.core.buffers import RowBuffer
from nearkin.search.core.collection import Collection
from nearkin.search.core.compilation import should_compile
from nearkin.search.core.criteria import Criterion
from nearkin.search.core.driver import Searcher
from nearkin.search.core.numpy_searcher import NumpySearcher
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.segments import Segment, build_segments, extend_segments
from nearkin.search.core.versions import VersionedCache

if TYPE_CHECKING:
    from nearkin.search.exact.ragged.method import RaggedMethod

type _IndexedRows = tuple[np.ndarray, RaggedMethod]

# Ctrl-C is noticed between segments, so one query may spend only this long on one.
MAX_SEGMENT_NANOSECONDS = 5e8
MIN_SEGMENT_ROWS = 64
SELECTIVE_MASK_FRACTION = 1 / 8  # If a mask allows fewer rows, they get temporary segments of their own.
NUMPY_TERM_NANOSECONDS = 4  # the unit of `should_compile`
MATRIX_ENTRY_NANOSECONDS = 2
LISTED_PAIR_NANOSECONDS = 50
LISTED_PAIR_COST_RATIO = 8  # the cost of a listed pair, relative to a pair in a scan


class RaggedCollection(Collection[RaggedArray]):
    """Subclasses supply the kernels (`build_method`) and two cost estimates."""

    value_dtypes: ClassVar[tuple[type, ...]]  # those that the kernels accept

    def __init__(self, items: RaggedArray, metric: Metric, options: IndexOptions) -> None:
        if options.method == "kdtree":
            raise InputError(
                f'method="kdtree" does not support metric {metric.name} on these items. Use method="auto".'
            )
        self._validate_items(items)
        super().__init__(items, metric, options)
        self._offsets, self._values = RowBuffer(items.offsets), RowBuffer(items.values)
        self._weights = None if items.weights is None else RowBuffer(items.weights)
        self._segments: VersionedCache[tuple[Segment[_IndexedRows], ...]] = VersionedCache(())
        self._uses_kernels = False

    @classmethod
    def from_items(cls, items: object, metric: Metric, options: IndexOptions, copy: bool) -> Self:
        with _encode_on_threads(options.thread_count):
            fitted_metric, encoded = metric.fit_and_encode(items)
        return cls(encoded, fitted_metric, options)

    def build_method(self, items: RaggedArray) -> "RaggedMethod":
        """Return the method that searches `items`, which are one segment. Loads Numba."""
        raise NotImplementedError

    def estimate_numpy_cost(self, query_length: float, item_length: float) -> float:
        """Return the approximate nanoseconds that NumPy takes for one pair."""
        raise NotImplementedError

    def estimate_kernel_cost(self, query_length: float, item_length: float) -> float:
        """Return the approximate nanoseconds that a kernel's scan takes for one pair, without pruning."""
        raise NotImplementedError

    def has_valid_values(self, items: RaggedArray) -> bool:
        """Whether the values and weights of `items` have the layout that this family's kernels assume."""
        return items.values.ndim == 1

    def encode_items(self, items: object, role: str) -> RaggedArray:
        with _encode_on_threads(self.thread_count):
            return self.metric.encode_items(items, role)

    def append_items(self, new_items: RaggedArray) -> None:
        self._offsets = self._offsets.with_rows(new_items.offsets[1:] + len(self.items.values))
        self._values = self._values.with_rows(new_items.values)
        if self._weights and new_items.weights is not None:
            self._weights = self._weights.with_rows(new_items.weights)
        weights = self._weights.rows if self._weights else None
        self.items = RaggedArray(self._offsets.rows, self._values.rows, weights)
        self._segments = self._segments.derive_version()

    def prepare_kernels(self, queries: RaggedArray, pair_count: int) -> None:
        self._should_use_kernels(queries, pair_count)

    def create_searcher(
        self, request: SearchRequest[RaggedArray], criterion: Criterion
    ) -> Searcher[RaggedArray]:
        queries = request.queries
        if not self._should_use_kernels(queries, len(queries) * request.allowed_count):
            return _RaggedNumpySearcher(self.metric, self.items, request.allowed_mask)
        from nearkin.search.exact.ragged.searcher import SegmentSearcher  # loads Numba

        segments = [segment.method for segment in self._get_segments(request)]
        return SegmentSearcher(segments, self._estimate_pair_cost(queries))

    def compute_distance_matrix(self, queries: RaggedArray) -> np.ndarray:
        if not self._should_use_kernels(queries, len(queries) * len(self.items)):
            return _compute_numpy_matrix(self.metric, queries, self.items)
        method, matrix = self._merge_segments(), np.empty((len(queries), len(self.items)))

        def fill_batch(batch: slice) -> None:
            method.fill_distance_matrix(queries[batch], matrix[batch])

        entry_cost = self._estimate_pair_cost(queries) + MATRIX_ENTRY_NANOSECONDS
        cost = QueryCost(len(self.items) * entry_cost, batches_per_thread=4)
        map_query_batches(fill_batch, len(queries), cost, self.thread_count, "Measuring")
        return matrix

    def compute_paired_distances(
        self, queries: RaggedArray, query_rows: np.ndarray, item_rows: np.ndarray
    ) -> np.ndarray:
        query_rows = _validate_rows(query_rows, len(queries), "query_rows")
        item_rows = _validate_rows(item_rows, len(self.items), "item_rows")
        if len(query_rows) != len(item_rows):
            raise ValueError(
                f"query_rows and item_rows differ in length: {len(query_rows)} and {len(item_rows)}."
            )
        if not self._should_use_kernels(queries, len(item_rows)):
            return super().compute_paired_distances(queries, query_rows, item_rows)
        method = self._merge_segments()

        def compute_batch(batch: slice) -> np.ndarray:
            # A method preprocesses every query that it receives: pass the fewer of the list and its span.
            rows = query_rows[batch]
            start, stop = rows.min(), rows.max() + 1
            if stop - start > len(rows):
                return method.compute_paired_distances(queries[rows], np.arange(len(rows)), item_rows[batch])
            return method.compute_paired_distances(queries[start:stop], rows - start, item_rows[batch])

        pair_cost = LISTED_PAIR_NANOSECONDS + LISTED_PAIR_COST_RATIO * self._estimate_pair_cost(queries)
        cost = QueryCost(pair_cost, batches_per_thread=4)
        return np.concatenate(
            map_query_batches(compute_batch, len(item_rows), cost, self.thread_count, "Measuring")
        )

    def _should_use_kernels(self, queries: RaggedArray, pair_count: int) -> bool:
        """Record a job of `pair_count` pairs. Once the kernels are loaded, they serve every non-empty job."""
        if pair_count and not self._uses_kernels:
            nanoseconds = pair_count * self.estimate_numpy_cost(queries.mean_length, self.items.mean_length)
            if should_compile(self.metric, int(nanoseconds / NUMPY_TERM_NANOSECONDS)):
                self._uses_kernels = True
        return self._uses_kernels and pair_count > 0

    def _estimate_pair_cost(self, queries: RaggedArray) -> float:
        return self.estimate_kernel_cost(queries.mean_length, self.items.mean_length)

    def _get_segments(self, request: SearchRequest[RaggedArray]) -> tuple[Segment[_IndexedRows], ...]:
        """Return segments that cover the rows that `request` allows, building any that are missing."""
        row_count, mask = len(self.items), request.allowed_mask
        max_rows = max(MIN_SEGMENT_ROWS, int(MAX_SEGMENT_NANOSECONDS / self._estimate_pair_cost(self.items)))
        if mask is not None and request.allowed_count < SELECTIVE_MASK_FRACTION * row_count:
            return build_segments(np.flatnonzero(mask), self._index_rows, max_rows)
        segments = extend_segments(self._segments.get_value(), row_count, self._index_rows, max_rows)
        self._segments.set_value(segments)
        return segments

    def _merge_segments(self) -> "RaggedMethod":
        """Return one method for all the items, which replaces any other segments."""
        segments = self._segments.get_value()
        if not segments or segments[0].stop < len(self.items):
            segments = build_segments(np.arange(len(self.items)), self._index_rows)
            self._segments.set_value(segments)
        _, method = segments[0].method
        return method

    def _index_rows(self, rows: np.ndarray) -> _IndexedRows:
        is_contiguous = rows[-1] - rows[0] + 1 == len(rows)  # A slice shares the items' memory.
        return rows, self.build_method(self.items[slice(rows[0], rows[-1] + 1) if is_contiguous else rows])

    def _validate_items(self, items: RaggedArray) -> None:
        """Items may come from a file, and kernels check no array bounds."""
        offsets = items.offsets
        if not (
            (offsets.dtype, offsets.ndim) == (np.int64, 1)
            and items.values.dtype in self.value_dtypes
            and (offsets[0], offsets[-1]) == (0, len(items.values))
            and (items.lengths >= 0).all()
            and self.has_valid_values(items)
        ):
            raise InputError(
                "The index's items are damaged: their offsets and values are inconsistent. Rebuild the index."
            )


class _RaggedNumpySearcher(NumpySearcher[RaggedArray]):
    def compute_distance_matrix(self, queries: RaggedArray) -> np.ndarray:
        return _compute_numpy_matrix(self.metric, queries, self.allowed_items)


def _compute_numpy_matrix(metric: Metric, queries: RaggedArray, items: RaggedArray) -> np.ndarray:
    """Ragged metrics do not broadcast, so every pair is listed."""
    shape = len(queries), len(items)
    query_rows, item_rows = np.indices(shape).reshape(2, -1)
    return metric.compute_distances(queries[query_rows], items[item_rows]).reshape(shape)


@contextmanager
def _encode_on_threads(thread_count: int) -> Iterator[None]:
    """Within this context, metrics encode their chunks on a thread pool and report progress."""

    def map_chunks[Result](function: Callable[[int], Result], chunk_count: int) -> list[Result]:
        return map_slices(lambda chunk: function(chunk.start), chunk_count, 1, thread_count, "Encoding")

    token = CHUNK_MAPPER.set(map_chunks)
    try:
        yield
    finally:
        CHUNK_MAPPER.reset(token)


def _validate_rows(rows: np.ndarray, row_count: int, name: str) -> np.ndarray:
    """Return `rows` as a contiguous int64 array. Kernels check no array bounds."""
    rows = np.array(rows, np.int64)
    if len(rows) and not 0 <= rows.min() <= rows.max() < row_count:
        raise IndexError(f"{name} must be in [0, {row_count}); got values from {rows.min()} to {rows.max()}.")
    return rows
