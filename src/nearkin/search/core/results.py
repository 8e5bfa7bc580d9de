"""The two result types. Each query's neighbors are sorted by (distance, row)."""

import sys
from typing import NamedTuple, TypeVar, final

import numpy as np

PLACEHOLDER_ROW = 1 << 62  # Rows from this value up, at infinite distance, mark slots that are not filled.


@final
class Neighbors(NamedTuple):
    """The k nearest rows of each query, as two arrays of shape (query_count, k)."""

    distances: np.ndarray
    rows: np.ndarray

    def take_columns(self, columns: np.ndarray) -> "Neighbors":
        """Return, for each query, the neighbors at its row of `columns`."""
        query_indices = np.arange(len(columns))[:, None]
        return Neighbors(self.distances[query_indices, columns], self.rows[query_indices, columns])

    def map_rows(self, row_ids: int | np.ndarray) -> "Neighbors":
        """Translate block-local rows, by an offset or through an array of row ids."""
        return Neighbors(self.distances, _map_rows(self.rows, row_ids))


@final
class RaggedNeighbors(NamedTuple):
    """A varying number of neighbors: those of query i are at `starts[i]:stops[i]` of the flat arrays.

    The ranges need not be adjacent or in query order, so queries are reordered without moving the pairs.
    """

    distances: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def from_counts(cls, distances: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> "RaggedNeighbors":
        """Build from pairs in query order, and the number of pairs of each query."""
        stops = np.cumsum(counts)
        return cls(distances, rows, stops - counts, stops)

    def reorder_queries(self, query_indices: np.ndarray) -> "RaggedNeighbors":
        """Return the result in which the i-th range belongs to query `query_indices[i]`."""
        starts, stops = np.empty_like(self.starts), np.empty_like(self.stops)
        starts[query_indices], stops[query_indices] = self.starts, self.stops
        return self._replace(starts=starts, stops=stops)

    def map_rows(self, row_ids: int | np.ndarray) -> "RaggedNeighbors":
        """Translate block-local rows, by an offset or through an array of row ids."""
        return self._replace(rows=_map_rows(self.rows, row_ids))

    def compact_ranges(self) -> "RaggedNeighbors":
        """Return the same result with adjacent ranges in query order, as a CSR matrix has."""
        counts = self.stops - self.starts
        ends = np.cumsum(counts)
        if counts.sum() == len(self.rows) and np.array_equal(ends, self.stops):
            return self
        positions = np.repeat(self.stops - ends, counts)
        positions += np.arange(len(positions))
        return RaggedNeighbors(self.distances.take(positions), self.rows.take(positions), ends - counts, ends)

    def to_pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (query_indices, rows, distances), in query order."""
        query_indices, positions = expand_ranges(self.starts, self.stops)
        return query_indices, self.rows[positions], self.distances[positions]

    def to_lists(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return one array of distances and one of rows for each query."""
        ranges = list(map(slice, self.starts.tolist(), self.stops.tolist()))
        return list(map(self.distances.__getitem__, ranges)), list(map(self.rows.__getitem__, ranges))


ResultT = TypeVar("ResultT", Neighbors, RaggedNeighbors)


def expand_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate `range(starts[i], stops[i])` over i. Return each element's i, and the elements."""
    counts = stops - starts
    elements = np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
    return np.repeat(np.arange(len(counts)), counts), elements


def to_numpy(values: object) -> np.ndarray:
    """Return an array-like as an array. A PyTorch tensor may be on a GPU."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        return (values.double() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values)


def _map_rows(rows: np.ndarray, row_ids: int | np.ndarray) -> np.ndarray:
    if not isinstance(row_ids, np.ndarray):
        return rows + row_ids
    return row_ids[rows] if isinstance(rows, np.ndarray) else rows.new_tensor(row_ids[to_numpy(rows)])
