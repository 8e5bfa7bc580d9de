"""Dense rows that are searched one block at a time, because they exceed main memory or the GPU's."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import copy as shallow_copy
from dataclasses import replace
from itertools import batched
from typing import NamedTuple, Self

import numpy as np

from nearkin.distances import Metric
from nearkin.distances.row_validation import to_cell_matrix
from nearkin.kernels.threads import map_slices
from nearkin.progress import track_progress, use_progress_display
from nearkin.search.backends.blocked_rows import BlockedRows, offset_row_errors, spill_to_disk
from nearkin.search.core.blocks import Block, find_allowed_blocks
from nearkin.search.core.buffers import RowBuffer
from nearkin.search.core.collection import Collection, is_memory_mapped
from nearkin.search.core.compilation import should_compile
from nearkin.search.core.criteria import Criterion, TopK
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.registry import create_collection, create_encoded_collection
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import ResultT
from nearkin.search.exact.dense.collection import DenseCollection

BLOCK_BYTES = {"cpu": 1 << 27, "cuda": 1 << 29}
INDEX_BYTES_PER_ROW = 64  # what a search method stores for a row, besides its values
ENCODING_BYTES_PER_VALUE = 32  # a few float64 copies, where encoding changes the values
MIN_SATURATING_QUERIES = 512  # Fewer leave threads idle, so several blocks are searched at once.
MAX_CONCURRENT_BLOCKS = 2


class StoredBlock(NamedTuple):
    """A view of some rows: the user's own values, or encoded ones."""

    values: np.ndarray
    is_encoded: bool

    def encode_rows(self, metric: Metric) -> np.ndarray:
        return self.values if self.is_encoded else metric.encode_items(self.values)

    def load_collection(self, metric: Metric, options: IndexOptions) -> Collection:
        if options.device != "cpu":
            create = create_encoded_collection if self.is_encoded else create_collection
            return create(self.values, metric, options)
        # Not through the registry, which might select this back end again.
        if self.is_encoded:
            return DenseCollection(self.values, metric, options)
        return DenseCollection.from_items(self.values, metric, options, copy=False)


type DiskRows = BlockedRows[StoredBlock]


class DiskCollection(Collection):
    """Each block is validated, indexed, searched and released. Appended rows are kept in memory.

    Queries are an array, or a selection of the collection's own `items`.
    """

    items: DiskRows

    def __init__(self, items: np.ndarray | DiskRows, metric: Metric, options: IndexOptions) -> None:
        if not isinstance(items, BlockedRows):
            items = _split_rows(items, options, is_encoded=True, is_copied_by_encoding=False)
        super().__init__(items, metric, options)
        first_block = items.blocks[0]
        first_row = first_block._replace(values=first_block.values[:1]).encode_rows(metric)
        self._prototype = DenseCollection(first_row, metric, options)  # validates queries and new rows
        self._pinned_blocks, self.pinned_row_count = items.blocks, len(items)
        self._appended = RowBuffer(first_row[:0])

    @classmethod
    def from_items(cls, items: object, metric: Metric, options: IndexOptions, copy: bool) -> Self:
        rows = to_cell_matrix(items, "items")
        if copy and not is_memory_mapped(rows):
            rows = rows.copy()
        block_size = max(1, BLOCK_BYTES["cpu"] // (ENCODING_BYTES_PER_VALUE * rows.shape[1]))
        thread_count = min(MAX_CONCURRENT_BLOCKS, options.thread_count)

        def map_blocks[Result](function: Callable[[np.ndarray], Result]) -> list[Result]:
            def apply_to_block(block: slice) -> Result:
                with offset_row_errors(block.start):
                    return function(rows[block])

            return map_slices(apply_to_block, len(rows), block_size, thread_count, "Reading the rows")

        fitted_metric = metric.fit_blocks(rows[:2], map_blocks)
        is_copied = not np.may_share_memory(fitted_metric.encode_items(rows[:2]), rows)
        blocks = _split_rows(rows, options, is_encoded=False, is_copied_by_encoding=is_copied)
        return cls(blocks, fitted_metric, options)

    def encode_items(self, items: object, role: str) -> np.ndarray:
        if getattr(items, "is_cuda", False) and hasattr(items, "cpu"):  # a PyTorch tensor
            items = items.cpu()
        return self._prototype.encode_items(items, role)

    def append_items(self, new_items: np.ndarray) -> None:
        self._set_appended_rows(self._appended.with_rows(new_items))

    def with_selected_rows(self, rows: np.ndarray) -> Self:
        selected, appended_rows = shallow_copy(self), rows[self.pinned_row_count :] - self.pinned_row_count
        selected._set_appended_rows(RowBuffer(self._appended.rows[appended_rows]))
        return selected

    def export_items(self, items: DiskRows) -> np.ndarray:
        dtype = np.result_type(self._prototype.items, self._appended.rows)
        return spill_to_disk((rows for _, rows in self._read_batches(items)), dtype)

    def compute_distance_matrix(self, queries: np.ndarray | DiskRows) -> np.ndarray:
        matrix = np.empty((len(queries), len(self.items)))
        for query_positions, query_rows in self._read_batches(queries):
            for item_positions, item_rows in self._read_batches(self.items):
                block = DenseCollection(item_rows, self.metric, self.options)
                matrix[query_positions, item_positions] = block.compute_distance_matrix(query_rows)
        return matrix

    def search(self, request: SearchRequest, criterion: Criterion[ResultT]) -> ResultT:
        # One block alone may be too small a job to load the kernels for, so record the whole.
        should_compile(self.metric, len(request.queries) * request.allowed_count * self._prototype.items.size)
        self.last_method = "scan"
        buffer = criterion.create_buffer(len(request.queries))
        for positions, queries in self._read_batches(request.queries):
            batch_criterion, results = criterion.select_queries(positions), []
            for result in self._search_blocks(queries, request.allowed_mask, batch_criterion):
                results.append(result)
                if isinstance(criterion, TopK):  # Merging at once keeps the memory at k rows per query.
                    results = [batch_criterion.merge(results)]
            buffer.write(positions, batch_criterion.merge(results))
        return buffer.get_result()

    def _set_appended_rows(self, appended: RowBuffer) -> None:
        appended_blocks = [StoredBlock(appended.rows, is_encoded=True)] if len(appended.rows) else []
        self._appended, self.items = appended, _join_blocks([*self._pinned_blocks, *appended_blocks])

    def _read_batches(self, rows: np.ndarray | DiskRows) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the encoded `rows` block by block, each with its positions among them."""
        if not isinstance(rows, BlockedRows):
            yield slice(0, len(rows)), rows
            return
        for block_index, local_rows, positions in rows.iterate_selections():
            with offset_row_errors(rows.starts[block_index]):
                encoded = rows.blocks[block_index].encode_rows(self.metric)
            yield positions, encoded[local_rows]

    def _search_blocks(
        self, queries: np.ndarray, allowed_mask: np.ndarray | None, criterion: Criterion[ResultT]
    ) -> Iterator[ResultT]:
        """Yield the result of each block that has an allowed row, in row order."""
        items = self.items
        allowed_blocks = find_allowed_blocks(items.starts, allowed_mask)
        has_idle_threads = len(queries) < MIN_SATURATING_QUERIES and self.options.device == "cpu"
        concurrency = min(MAX_CONCURRENT_BLOCKS, self.thread_count) if has_idle_threads else 1
        options = replace(self.options, n_jobs=self.thread_count // concurrency)

        def search_block(block_index: int, mask: np.ndarray | None) -> ResultT:
            start = int(items.starts[block_index])
            with offset_row_errors(start), use_progress_display(lambda *_: nullcontext(lambda steps: None)):
                collection = items.blocks[block_index].load_collection(self.metric, options)
                return Block(collection, start, mask).search(queries, criterion)

        def search_group(group: tuple[tuple[int, np.ndarray | None], ...]) -> list[ResultT]:
            return map_slices(lambda member: search_block(*group[member.start]), len(group), 1, concurrency)

        with track_progress("Searching", len(allowed_blocks)) as advance:
            for group in batched(allowed_blocks, concurrency):
                yield from search_group(group)
                advance(len(group))


def _split_rows(
    rows: np.ndarray, options: IndexOptions, *, is_encoded: bool, is_copied_by_encoding: bool
) -> DiskRows:
    """Split `rows` into equal blocks, each of which fits the device's budget once encoded and indexed."""
    value_bytes = ENCODING_BYTES_PER_VALUE if is_copied_by_encoding else max(4, rows.itemsize)
    total_bytes = len(rows) * (rows[:1].size * value_bytes + INDEX_BYTES_PER_ROW)
    block_bytes = BLOCK_BYTES[str(options.device).partition(":")[0]]
    block_count = min(len(rows), -(-total_bytes // block_bytes))
    return _join_blocks([StoredBlock(block, is_encoded) for block in np.array_split(rows, block_count)])


def _join_blocks(blocks: list[StoredBlock]) -> DiskRows:
    return BlockedRows(blocks, np.cumsum([0, *(len(block.values) for block in blocks)]))
