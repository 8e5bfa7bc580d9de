"""A Dask collection as consecutive partitions of rows with known sizes."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import cycle, pairwise
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from nearkin.arrays.rows import count_rows
from nearkin.errors import InputError
from nearkin.search.backends.blocked_rows import offset_row_errors
from nearkin.search.backends.dask.tasks import (
    compute_tasks,
    estimate_byte_size,
    list_worker_threads,
    make_reduce_task,
    make_task,
    persist_tasks,
)

MAX_SHARD_BYTES = 1 << 29


@dataclass(frozen=True)
class Partitions[Partition]:
    """Persisted, non-empty partitions."""

    tasks: list[Delayed]
    starts: list[int]  # the index of each partition's first row, and then the total row count
    byte_count: int = 0

    @classmethod
    def from_collection(cls, collection: object) -> "Partitions":
        """Persist a Dask array, dataframe, series or bag. An instance of this class is returned as it is."""
        return collection if isinstance(collection, cls) else cls.from_tasks(get_partition_tasks(collection))

    @classmethod
    def from_tasks(cls, tasks: Iterable[Delayed]) -> "Partitions":
        persisted = persist_tasks(tasks)
        sizes = compute_tasks(map(make_task(_measure_partition), persisted))
        row_counts, byte_counts = np.array(sizes, np.int64).reshape(-1, 2).T
        non_empty = [task for task, row_count in zip(persisted, row_counts, strict=True) if row_count]
        return cls(non_empty, np.cumsum([0, *row_counts[row_counts > 0]]).tolist(), int(byte_counts.sum()))

    def __dask_graph__(self) -> None:
        """This attribute makes `Index` select the Dask back end."""

    @property
    def row_count(self) -> int:
        return self.starts[-1]

    def fetch_head(self, row_count: int) -> Partition:
        """Return up to `row_count` rows of the first partition."""
        return compute_tasks([make_task(select_partition_rows)(self.tasks[0], slice(row_count))])[0]

    def map_partitions[Result](self, function: Callable[[Partition], Result]) -> list[Result]:
        return compute_tasks(map(make_task(_apply_to_partition, function), self.tasks, self.starts))

    def locate_rows(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the index of each partition that holds some of the sorted `rows`, and their indices in it."""
        for index, group in enumerate(np.split(rows, np.searchsorted(rows, self.starts[1:-1]))):
            if len(group):
                yield index, group - self.starts[index]

    def slice_rows(self, start: int, stop: int) -> tuple[list[Delayed], list[int]]:
        """Return tasks for the pieces that make up rows `start` to `stop`, and the first row of each."""
        pieces, piece_starts = [], []
        for index in range(bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop)):
            task, partition_start, partition_stop = (
                self.tasks[index],
                self.starts[index],
                self.starts[index + 1],
            )
            if start > partition_start or stop < partition_stop:
                local_rows = slice(max(0, start - partition_start), stop - partition_start)
                task = make_task(select_partition_rows)(task, local_rows)
            pieces.append(task)
            piece_starts.append(max(start, partition_start))
        return pieces, piece_starts

    def make_shard_tasks(
        self, build_shard: Callable[[list[int], list[Partition]], object]
    ) -> tuple[list[Delayed], np.ndarray]:
        """Return tasks of `build_shard(piece_starts, pieces)` over equal ranges of rows, and their starts.

        Every shard adds work to each query, so there is one per worker thread unless that is too large.
        """
        workers = list_worker_threads()
        shards_per_thread = -(-max(1, self.byte_count) // (MAX_SHARD_BYTES * len(workers)))
        shard_count = min(self.row_count, len(workers) * shards_per_thread)
        starts, tasks = np.arange(shard_count + 1) * self.row_count // max(1, shard_count), []
        for (start, stop), worker in zip(pairwise(starts.tolist()), cycle(workers), strict=False):
            pieces, piece_starts = self.slice_rows(start, stop)
            with dask.annotate(workers=[worker], allow_other_workers=True) if worker else nullcontext():
                tasks.append(make_reduce_task(pieces, build_shard, piece_starts))
        return tasks, starts


def get_partition_tasks(collection: Any) -> list[Delayed]:
    """Return a task for each range of whole rows of a Dask array, dataframe, series or bag."""
    if not hasattr(collection, "to_delayed"):
        raise InputError(
            f"Expected a Dask array, frame or bag; got {type(collection).__name__}. Call .compute() first."
        )
    if not hasattr(collection, "chunks"):
        return collection.to_delayed()
    if split_axes := [axis for axis in range(1, collection.ndim) if collection.numblocks[axis] > 1]:
        collection = collection.rechunk(dict.fromkeys(split_axes, -1))
    return collection.to_delayed().ravel().tolist()


def select_partition_rows[Partition](partition: Partition, rows: slice | np.ndarray) -> Partition:
    """Select by position, also from a pandas object."""
    return getattr(partition, "iloc", partition)[rows]  # type: ignore[index]


def _measure_partition(partition: object) -> tuple[int, int]:
    return count_rows(partition), estimate_byte_size(partition)


def _apply_to_partition[Partition, Result](
    function: Callable[[Partition], Result], partition: Partition, start: int
) -> Result:
    with offset_row_errors(start):
        return function(partition)
