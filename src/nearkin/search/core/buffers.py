"""Append to arrays in amortized constant time per row, without changing what a reader sees."""

import numpy as np


class RowBuffer:
    """An immutable array of `rows`, which may be followed in memory by spare capacity."""

    def __init__(self, rows: np.ndarray, storage: np.ndarray | None = None) -> None:
        self.rows = rows
        # Only the first `with_rows` may write to the spare capacity. `list.pop` is atomic.
        self._unclaimed_storage = [] if storage is None else [storage]

    def with_rows(self, new_rows: np.ndarray) -> "RowBuffer":
        """Return `rows` followed by `new_rows`. Reallocate if the capacity or dtype is insufficient."""
        try:
            storage = self._unclaimed_storage.pop()
        except IndexError:
            storage = None
        start, stop = len(self.rows), len(self.rows) + len(new_rows)
        dtype = np.result_type(self.rows, new_rows)
        if storage is None or stop > len(storage) or dtype != storage.dtype:
            storage = np.empty((max(stop, start + start // 2), *self.rows.shape[1:]), dtype)
            storage[:start] = self.rows
        storage[start:stop] = new_rows
        return RowBuffer(storage[:stop], storage)
