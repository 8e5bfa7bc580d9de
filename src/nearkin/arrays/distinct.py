"""Group equal rows, so that each distinct row is processed once."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays.runs import mark_run_starts


class DistinctRows(NamedTuple):
    """The index, inverse and counts of `numpy.unique`, computed without a stable sort."""

    first_indices: np.ndarray  # for each distinct row, the index of its first occurrence
    inverse: np.ndarray  # for each row, the index of the distinct row that it equals
    counts: np.ndarray  # for each distinct row, its number of occurrences

    @classmethod
    def from_hashes(cls, row_hashes: np.ndarray) -> "DistinctRows":
        """The distinct rows are ordered by hash, and so independently of the input order.

        >>> DistinctRows.from_hashes(np.array([9, 4, 9]))
        DistinctRows(first_indices=array([1, 0]), inverse=array([1, 0, 1]), counts=array([1, 2]))
        """
        order = np.argsort(row_hashes)
        is_start, inverse = mark_run_starts(row_hashes[order]), np.empty(len(row_hashes), np.int64)
        inverse[order] = np.cumsum(is_start) - 1
        (starts,) = np.nonzero(is_start)
        return cls(np.minimum.reduceat(order, starts), inverse, np.diff(starts, append=len(row_hashes)))

    def sort_by_keys(self, keys: np.ndarray) -> "DistinctRows":
        """Reorder the distinct rows by `keys`, which has one element for each of them."""
        order = np.argsort(keys, kind="stable")
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        return DistinctRows(self.first_indices[order], ranks[self.inverse], self.counts[order])
