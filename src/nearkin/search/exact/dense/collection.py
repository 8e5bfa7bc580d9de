"""The collection of rows of numbers in memory."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from nearkin.distances import Metric, TermMetric
from nearkin.distances.minkowski import Euclidean
from nearkin.errors import InputError
from nearkin.kernels.threads import map_slices
from nearkin.search.core.buffers import RowBuffer
from nearkin.search.core.collection import Collection
from nearkin.search.core.compilation import MAX_NUMPY_TERMS, should_compile
from nearkin.search.core.criteria import Criterion, TopK
from nearkin.search.core.driver import Searcher, Shortcut
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import ResultT
from nearkin.search.exact.dense.numpy_searcher import (
    compute_numpy_matrix,
    create_numpy_searcher,
    to_column_major,
)
from nearkin.search.exact.dense.prefilter import MIN_TERMS, MatmulPrefilter

if TYPE_CHECKING:
    from nearkin.search.exact.dense.searcher import DenseKernels

STORED_DTYPES = (np.uint8, np.float32, np.float64)
MIN_BOUNDED_COLUMNS = 32  # With fewer, the distance is as cheap as its lower bound.
PAIR_CHUNK_VALUES = 1 << 19  # of the rows that NumPy gathers for paired distances
PAIRED_TERM_COST = 3  # of a gathered term in NumPy, relative to one in a scan
MAX_RETAINED_VALUES = 1 << 24  # A prefilter holds a float64 copy of the rows.
COPY_CHUNK_BYTES = 1 << 23
CHORD_MARGIN = 1 - 1e-9  # covers the rounding of the distance itself


class DenseCollection(Collection[np.ndarray]):
    """Uses NumPy until the work justifies loading the kernels, and the kernels from then on."""

    def __init__(self, items: np.ndarray, metric: Metric, options: IndexOptions) -> None:
        if items.ndim != 2 or items.dtype not in STORED_DTYPES:  # from a file; kernels do not check bounds
            raise InputError(
                f"The index's rows are damaged: they have shape {items.shape} and dtype {items.dtype}. "
                "Build the index again."
            )
        super().__init__(np.ascontiguousarray(items), metric, options)
        if isinstance(metric, TermMetric):
            metric.get_column_parameters(items.shape[1])  # Invalid weights fail now, not at the first search.
        if options.method == "kdtree" and not (isinstance(metric, TermMetric) and metric.is_monotone):
            raise InputError(f"method='kdtree' cannot bound metric {metric.name}. Use method=\"auto\".")
        self._buffer = RowBuffer(self.items)
        self._kernels: DenseKernels | None = None

    @classmethod
    def from_items(cls, items: object, metric: Metric, options: IndexOptions, copy: bool) -> Self:
        fitted_metric, rows = metric.fit_and_encode(items)
        is_converted = isinstance(items, np.ndarray | list) or getattr(items, "ndim", None) == 1
        is_copy = is_converted and rows is not items and rows.flags.owndata
        needs_copy = copy and not is_copy and not isinstance(items, np.memmap)
        return cls(_copy_rows(rows, options.thread_count) if needs_copy else rows, fitted_metric, options)

    def encode_items(self, items: object, role: str) -> np.ndarray:
        rows = self.metric.encode_items(items, role)
        if rows.shape[1] != self.items.shape[1]:
            raise InputError(
                f"The {role} have {rows.shape[1]} columns, but the items have {self.items.shape[1]}. "
                "Pass the same columns."
            )
        return rows

    def append_items(self, new_items: np.ndarray) -> None:
        self._buffer = self._buffer.with_rows(new_items)
        self.items, self._kernels = self._buffer.rows, self._kernels and self._kernels.derive_version()
        for cached_name in ("_chord_collection", "_prefilter"):
            vars(self).pop(cached_name, None)

    def search(self, request: SearchRequest[np.ndarray], criterion: Criterion[ResultT]) -> ResultT:
        is_first_large_job = (
            self._kernels is None and len(request.queries) * self.items.size >= MAX_NUMPY_TERMS
        )
        if not (is_first_large_job and isinstance(criterion, TopK)):
            return super().search(request, criterion)
        from nearkin.search.exact.dense.first_search import search_without_compiling

        return search_without_compiling(self, request, criterion, super().search, type(self))

    def create_shortcut(self, request: SearchRequest[np.ndarray], criterion: TopK) -> Shortcut | None:
        return self._kernels.create_shortcut(self.items, request, criterion.k) if self._kernels else None

    def create_searcher(
        self, request: SearchRequest[np.ndarray], criterion: Criterion
    ) -> Searcher[np.ndarray]:
        kernels = self._kernels or self._load_kernels(request.queries.size * request.allowed_count)
        if kernels:
            return kernels.create_searcher(self.items, request, criterion)
        # Building a prefilter costs ten times as much as one query, so unfiltered searches share one.
        is_unfiltered_top_k = request.allowed_mask is None and isinstance(criterion, TopK)
        is_retained = is_unfiltered_top_k and MIN_TERMS <= self.items.size <= MAX_RETAINED_VALUES
        prefilter = self._prefilter if is_retained else None
        return create_numpy_searcher(self.metric, self.items, request, criterion, prefilter)

    def prepare_kernels(self, queries: np.ndarray, pair_count: int) -> None:
        self._load_kernels(pair_count * self.items.shape[1])

    def announce_queries(self, query_count: int) -> None:
        if kernels := self._load_kernels(query_count * self.items.size):
            kernels.announce_queries(query_count)

    def compute_distance_matrix(self, queries: np.ndarray) -> np.ndarray:
        if kernels := self._load_kernels(queries.size * len(self.items)):
            return kernels.compute_distance_matrix(self.items, queries)
        return compute_numpy_matrix(self.metric, to_column_major(self.items), queries)

    def compute_paired_distances(
        self, queries: np.ndarray, query_rows: np.ndarray, item_rows: np.ndarray
    ) -> np.ndarray:
        column_count = self.items.shape[1]
        if kernels := self._load_kernels(PAIRED_TERM_COST * column_count * len(item_rows)):
            return kernels.compute_paired_distances(self.items, queries, query_rows, item_rows)
        distances, chunk_size = np.empty(len(item_rows)), 1 + PAIR_CHUNK_VALUES // column_count
        for start in range(0, len(item_rows), chunk_size):
            chunk = slice(start, start + chunk_size)
            distances[chunk] = super().compute_paired_distances(queries, query_rows[chunk], item_rows[chunk])
        return distances

    def compute_lower_bounds(self, queries: np.ndarray) -> np.ndarray | None:
        metric = self.metric
        if metric.chord_scale is not None:  # A chord is no longer than its arc, and needs no arcsine.
            chords = self._chord_collection.compute_distance_matrix(queries)
            return np.multiply(chords, metric.chord_scale * CHORD_MARGIN, out=chords)
        if (
            not (isinstance(metric, TermMetric) and metric.has_squared_l2_lower_bound)
            or self._prefilter is None
        ):
            return None
        squares = self._prefilter.compute_squared_lower_bounds(queries)
        return None if squares is None else metric.squared_l2_to_lower_bound(squares)

    def _load_kernels(self, term_count: int) -> "DenseKernels | None":
        """Return the kernels if they are loaded, or if a job of `term_count` terms justifies loading them."""
        metric = self.metric
        if self._kernels is None and isinstance(metric, TermMetric) and should_compile(metric, term_count):
            from nearkin.search.exact.dense.searcher import DenseKernels  # loads LLVM

            self._kernels = DenseKernels(metric, self.items, self.options)
            vars(self).pop("_prefilter", None)
        return self._kernels

    @cached_property
    def _chord_collection(self) -> "DenseCollection":
        return DenseCollection(self.items, Euclidean(), self.options)

    @cached_property
    def _prefilter(self) -> MatmulPrefilter | None:
        if self.items.shape[1] < MIN_BOUNDED_COLUMNS:
            return None
        return MatmulPrefilter.create_if_useful(self.metric, self.items, len(self.items))


def _copy_rows(rows: np.ndarray, thread_count: int) -> np.ndarray:
    """Return a C-contiguous copy. Page faults dominate its cost, and threads take them in parallel."""
    copied = np.empty(rows.shape, rows.dtype)
    chunk_size = 1 + COPY_CHUNK_BYTES // max(1, rows[:1].nbytes)
    map_slices(lambda chunk: np.copyto(copied[chunk], rows[chunk]), len(rows), chunk_size, thread_count)
    return copied
