"""A substitute for an array or a frame whose rows stay on the workers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from dask.delayed import Delayed
from numpy.typing import DTypeLike

from nearkin.arrays.rows import take_rows
from nearkin.distributed.examples import RowValues, concatenate_rows
from nearkin.learn.training.stored_rows import take_cells
from nearkin.search.backends.blocked_rows import spill_to_disk
from nearkin.search.backends.dask.partitions import Partitions
from nearkin.search.backends.dask.tasks import compute_tasks, make_task, stream_results


@dataclass(frozen=True)
class RemoteArray[Partition]:
    """Supports only indexing by an array of row numbers, which fetches those rows.

    Attributes
    ----------
    get_values
        Returns the rows that one of the `partitions` holds.
    value_offsets
        What to add to each partition's values, if they are indices that count from its own start.
    """

    partitions: Partitions[Partition]
    get_values: Callable[[Partition], RowValues | None]
    value_offsets: list[int] | None = None

    def __len__(self) -> int:
        return self.partitions.row_count

    def __getitem__(self, rows: np.ndarray) -> Any:
        distinct_rows, inverse = np.unique(rows, return_inverse=True)
        if not len(distinct_rows):  # An empty result still needs the right type.
            distinct_rows = np.zeros(1, int)
        tasks = [
            self._make_fetch_task(index, local_rows)
            for index, local_rows in self.partitions.locate_rows(distinct_rows)
        ]
        return take_rows(concatenate_rows(compute_tasks(tasks)), inverse)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.fetch_all(), dtype)

    def fetch_cells(self, rows: np.ndarray) -> pl.DataFrame:
        """Return `take_cells` of `rows`. Row 0 is fetched too, since that function infers a type from it."""
        return take_cells(self[np.append(0, rows)], 1 + np.arange(len(rows)))

    def fetch_all(self) -> RowValues:
        """Return all the rows: numbers in a temporary file, and other values in memory."""
        tasks = [self._make_fetch_task(index, None) for index in range(len(self.partitions.tasks))]
        first_row = self[np.zeros(1, int)]
        if isinstance(first_row, np.ndarray) and first_row.dtype.kind in "biuf":
            return spill_to_disk(stream_results(tasks), first_row.dtype)
        return concatenate_rows(list(stream_results(tasks)))

    def _make_fetch_task(self, index: int, local_rows: np.ndarray | None) -> Delayed:
        value_offset = self.value_offsets[index] if self.value_offsets else 0
        return make_task(_read_rows, self.get_values, local_rows, value_offset)(self.partitions.tasks[index])


def _read_rows[Partition](
    get_values: Callable[[Partition], RowValues],
    rows: np.ndarray | None,
    value_offset: int,
    partition: Partition,
) -> RowValues:
    values = get_values(partition) if rows is None else take_rows(get_values(partition), rows)
    return np.asarray(values) + value_offset if value_offset else values
