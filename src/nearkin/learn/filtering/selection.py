"""The stored rows that each query may have as neighbors."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

MIN_LARGE_FRACTION = 1 / 8  # of the stored rows. A large subset is searched as a mask of them.
MAX_SCANNED_KEYS = 32  # Sorting the keys costs about as much as this many comparisons with all of them.
MAX_CACHED_PARTITIONS = 4


class RowSubset:
    """Some of the stored rows. It is compared by identity, so that a search can cache an index of it."""

    def __init__(self, rows: np.ndarray, stored_count: int) -> None:
        self.rows, self.stored_count = rows, stored_count  # `rows` ascend
        self._mask: np.ndarray | None = None
        self._partitions: dict[int, RowPartition] = {}

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        return cls(np.flatnonzero(mask), len(mask))

    @classmethod
    def from_count(cls, stored_count: int) -> Self:
        """Return the subset of all rows."""
        return cls(np.arange(stored_count), stored_count)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_complete(self) -> bool:
        return len(self.rows) == self.stored_count

    @property
    def is_large(self) -> bool:
        return len(self.rows) >= MIN_LARGE_FRACTION * self.stored_count

    @property
    def mask(self) -> np.ndarray:
        if (mask := self._mask) is None:
            mask = np.zeros(self.stored_count, bool)
            mask[self.rows] = True
            if self.is_large:  # The masks of many small subsets would take rows x subsets bytes.
                self._mask = mask
        return mask

    def partition_rows(self, keys: np.ndarray) -> RowPartition:
        """Group these rows by `keys`, which has an entry for each stored row."""
        if (partition := self._partitions.get(id(keys))) is None:
            if len(self._partitions) >= MAX_CACHED_PARTITIONS:
                self._partitions.clear()
            partition = self._partitions[id(keys)] = RowPartition(self.rows, keys)
        return partition


class RowPartition:
    """Rows by their key. A few lookups scan the keys, and then they are sorted."""

    def __init__(self, rows: np.ndarray, keys: np.ndarray) -> None:
        self.rows, self._stored_keys = rows, keys  # The reference keeps `id(keys)` from being reused.
        self._keys = keys if len(rows) == len(keys) else keys[rows]
        self._subsets: dict[int, RowSubset] = {}
        self._scan_count = 0

    def __len__(self) -> int:
        return len(self.rows)

    def find_subset(self, key: int) -> RowSubset:
        """Return the rows that have `key`."""
        if (subset := self._subsets.get(key)) is None:
            subset = RowSubset(self.rows[self._find_positions(np.uint64(key))], len(self._stored_keys))
            if len(subset):  # So the cache holds each row at most once.
                self._subsets[key] = subset
        return subset

    def count_rows(self, keys: np.ndarray) -> np.ndarray:
        """Return the number of rows that have each of `keys`."""
        return self._sorted_keys.searchsorted(keys, "right") - self._sorted_keys.searchsorted(keys)

    def number_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return a number below `len(self)` for each of `keys`. Those that rows have get distinct ones."""
        return self._sorted_keys.searchsorted(keys)

    def number_rows(self) -> np.ndarray:
        """Return `number_keys` of each row's key."""
        numbers = np.empty(len(self), np.intp)
        numbers[self._order] = self.number_keys(self._sorted_keys)  # Sorted lookups stay in the cache.
        return numbers

    def _find_positions(self, key: np.uint64) -> np.ndarray:
        self._scan_count += 1
        if self._scan_count <= MAX_SCANNED_KEYS:
            return np.flatnonzero(self._keys == key)
        start, stop = self._sorted_keys.searchsorted(key), self._sorted_keys.searchsorted(key, "right")
        return np.sort(self._order[start:stop])

    @cached_property
    def _sorted_keys(self) -> np.ndarray:
        return np.sort(self._keys)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self._keys)


class RowKeys(NamedTuple):
    """A uint64 for each stored row and for each query. Equal keys denote equal values."""

    rows: np.ndarray
    queries: np.ndarray

    def take_queries(self, indices: np.ndarray) -> Self:
        return self._replace(queries=self.queries[indices])


class SelectionGroup(NamedTuple):
    """Queries that search the same rows, and that each exclude equally many of them as themselves."""

    query_indices: np.ndarray
    subset: RowSubset
    excluded_count: int

    @property
    def row_mask(self) -> np.ndarray:
        return self.subset.mask

    @property
    def available_count(self) -> int:
        """The number of rows of `subset` that a query does not exclude."""
        return len(self.subset) - self.excluded_count


class RowSelection(NamedTuple):
    """A query may have a row of `allowed` that has its key in `matches`, and not its key in `identities`."""

    query_count: int
    allowed: RowSubset
    matches: RowKeys | None = None
    identities: RowKeys | None = None

    def take_queries(self, indices: np.ndarray) -> RowSelection:
        matches, identities = (
            keys and keys.take_queries(indices) for keys in (self.matches, self.identities)
        )
        return RowSelection(len(indices), self.allowed, matches, identities)

    def count_available_rows(self) -> np.ndarray:
        """Return the number of rows that each query may have."""
        counts = np.zeros(self.query_count, np.intp)
        for group in self.iter_groups():
            counts[group.query_indices] = group.available_count
        return counts

    def iter_groups(self) -> Iterator[SelectionGroup]:
        """Partition the queries."""
        for queries, subset in self._iter_matching_subsets():
            if self.identities is None:
                yield SelectionGroup(queries, subset, 0)
                continue
            for count, members in group_by_key(self.count_own_rows(queries, subset)):
                yield SelectionGroup(queries[members], subset, count)

    def count_own_rows(self, query_indices: np.ndarray, subset: RowSubset) -> np.ndarray:
        """Return the number of rows of `subset` that each query excludes as itself."""
        if self.identities is None:
            return np.zeros(len(query_indices), np.intp)
        return subset.partition_rows(self.identities.rows).count_rows(self.identities.queries[query_indices])

    def mark_other_rows(self, query_indices: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` that are not their query itself. The arguments are broadcast."""
        if self.identities is None:
            return np.ones(rows.shape, bool)
        return self.identities.rows[rows] != self.identities.queries[query_indices]

    def _iter_matching_subsets(self) -> Iterator[tuple[np.ndarray, RowSubset]]:
        if self.matches:
            partition = self.allowed.partition_rows(self.matches.rows)
            for key, queries in group_by_key(self.matches.queries):
                yield queries, partition.find_subset(key)
        elif self.query_count:
            yield np.arange(self.query_count), self.allowed


def group_by_key(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct key, with its indices."""
    if len(keys) == 1:
        return iter([(keys.item(), np.zeros(1, np.intp))])
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)
