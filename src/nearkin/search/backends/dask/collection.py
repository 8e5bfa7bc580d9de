"""The client's side of a search: it sends the queries, and receives only the merged results."""

from collections.abc import Iterator
from copy import copy as shallow_copy
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Self

import numpy as np
from dask import is_dask_collection
from dask.delayed import Delayed

from nearkin.distances import Metric, resolve_metric
from nearkin.errors import InputError
from nearkin.progress import track_progress
from nearkin.search.backends.blocked_rows import BlockedRows, spill_to_disk
from nearkin.search.backends.dask.partitions import Partitions
from nearkin.search.backends.dask.shards import Shard
from nearkin.search.backends.dask.tasks import (
    compute_tasks,
    make_constant_task,
    make_reduce_task,
    make_task,
    persist_tasks,
    stream_results,
)
from nearkin.search.core.blocks import find_allowed_blocks
from nearkin.search.core.collection import Collection
from nearkin.search.core.criteria import Criterion
from nearkin.search.core.options import APPROXIMATE_METHODS, IndexOptions
from nearkin.search.core.registry import create_collection, create_encoded_collection
from nearkin.search.core.request import ItemSequence, SearchRequest
from nearkin.search.core.results import ResultT

# These limit the size of one network message. Each shard batches its queries again for its own threads.
MAX_MESSAGE_QUERIES = 1 << 15
MAX_MESSAGE_NEIGHBORS = 1 << 21
MERGE_FAN_IN = 8

type ShardedRows = BlockedRows[Delayed]  # Each block is a persisted task whose result is a `Shard`.


class DaskCollection(Collection):
    """Queries and new rows may be in memory or on the cluster. `head` holds the first few rows."""

    items: ShardedRows

    def __init__(self, partitions: Partitions, head: object, metric: Metric, options: IndexOptions) -> None:
        if options.method in APPROXIMATE_METHODS:
            raise InputError(
                f'method="{options.method}" does not support a Dask collection, which is searched exactly. '
                'Use method="auto".'
            )
        # Dask runs a task on each of a worker's threads, so by default a task uses one thread.
        self._shard_options = replace(options, recall=1.0, n_jobs=options.n_jobs or 1)
        client_options = replace(self._shard_options, device="cpu")
        self._prototype = create_collection(head, metric, client_options, copy=True)  # validates queries
        super().__init__(self._build_shards(partitions, "items"), metric, options)

    @classmethod
    def from_items(cls, items: object, metric: Metric, options: IndexOptions, copy: bool) -> Self:
        partitions = Partitions.from_collection(items)
        if not partitions.row_count:
            raise InputError("There are no items to search: the Dask collection has 0 rows. Pass at least 1.")
        head = partitions.fetch_head(2)
        fitted_metric = resolve_metric(metric, head).fit_blocks(head, partitions.map_partitions)
        return cls(partitions, head, fitted_metric, options)

    def encode_items(self, items: object, role: str) -> ItemSequence:
        if not is_dask_collection(items):
            return self._prototype.encode_items(items, role)
        partitions = Partitions.from_collection(items)
        if partitions.row_count:
            self._prototype.encode_items(partitions.fetch_head(1), role)
        return self._build_shards(partitions, role)

    def append_items(self, new_items: ItemSequence) -> None:
        if isinstance(new_items, BlockedRows):
            new_shards, new_stops = new_items.blocks, new_items.starts[1:]
        else:
            copied_items = new_items[np.arange(len(new_items))]
            task = make_task(Shard, copied_items, self._prototype.metric, self._shard_options)()
            new_shards, new_stops = persist_tasks([task]), np.array([len(new_items)])
        starts = np.append(self.items.starts, len(self.items) + new_stops)
        self.items = BlockedRows([*self.items.blocks, *new_shards], starts)

    def with_selected_rows(self, rows: np.ndarray) -> Self:
        selections = list(self.items[rows].iterate_selections())
        tasks = [
            make_task(Shard.with_selected_rows)(self.items.blocks[block_index], local_rows)
            for block_index, local_rows, _ in selections
        ]
        selected = shallow_copy(self)
        starts = np.array([0, *(selection.positions.stop for selection in selections)])
        selected.items = BlockedRows(persist_tasks(tasks), starts)
        return selected

    def export_items(self, items: ShardedRows) -> ItemSequence:
        batches = stream_results([task for _, task in _make_batch_tasks(items, MAX_MESSAGE_QUERIES)])
        if isinstance(self._prototype.items, np.ndarray):
            dtypes = compute_tasks(map(make_task(Shard.get_dtype), items.blocks))
            return spill_to_disk(batches, np.result_type(*dtypes))
        collection = create_encoded_collection(next(batches), self.metric, self._prototype.options)
        for batch in batches:
            collection.append_items(batch)
        return collection.export_items(collection.items)

    def compute_distance_matrix(self, queries: ItemSequence) -> np.ndarray:
        raise InputError(
            "pairwise needs rows in memory; got a Dask collection. Call .compute() on it, or use nk.Index."
        )

    def search(self, request: SearchRequest, criterion: Criterion[ResultT]) -> ResultT:
        self.last_method = "shards"
        items = self.items
        shard_arguments = [
            (
                items.blocks[index],
                int(items.starts[index]),
                None if mask is None else make_constant_task(mask),
            )
            for index, mask in find_allowed_blocks(items.starts, request.allowed_mask)
        ]
        batch_size = max(1, min(MAX_MESSAGE_QUERIES, MAX_MESSAGE_NEIGHBORS // criterion.neighbor_count))
        batch_positions, merge_tasks = [], []
        for positions, queries in _make_batch_tasks(request.queries, batch_size):
            batch_criterion = criterion.select_queries(positions)
            criterion_task = make_constant_task(batch_criterion)
            tasks = [
                make_task(Shard.search_rows)(*arguments, queries, criterion_task)
                for arguments in shard_arguments
            ]
            while len(tasks) > 1:
                groups = batched(tasks, MERGE_FAN_IN)
                tasks = [make_reduce_task(group, batch_criterion.merge) for group in groups]
            batch_positions.append(positions)
            merge_tasks += tasks
        buffer = criterion.create_buffer(len(request.queries))
        with track_progress("Searching"):
            for positions, result in zip(batch_positions, compute_tasks(merge_tasks), strict=True):
                buffer.write(positions, result)
        return buffer.get_result()

    def _build_shards(self, partitions: Partitions, role: str) -> ShardedRows:
        build_shard = partial(Shard.from_pieces, self._prototype.metric, self._shard_options, role)
        tasks, starts = partitions.make_shard_tasks(build_shard)
        shards = persist_tasks(tasks)
        compute_tasks(map(make_task(Shard.get_dtype), shards))  # Invalid rows fail now, not in a search.
        return BlockedRows(shards, starts)


def _make_batch_tasks(rows: ItemSequence, batch_size: int) -> Iterator[tuple[slice, Delayed]]:
    """Yield a task for each batch of `rows`, with the batch's positions among them."""
    if isinstance(rows, BlockedRows):
        for block_index, local_rows, positions in rows.iterate_selections(batch_size):
            yield positions, make_task(Shard.select_rows)(rows.blocks[block_index], local_rows)
    else:
        for start in range(0, len(rows), batch_size):
            positions = slice(start, min(start + batch_size, len(rows)))
            yield positions, make_constant_task(rows[positions])
