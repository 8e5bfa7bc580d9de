"""Search under `metric="precomputed"`: each query holds its distances, so a search only selects."""

from dataclasses import replace
from typing import Self

import numpy as np

from nearkin.distances import Metric
from nearkin.distances.precomputed import DistanceRows
from nearkin.distances.ragged import RaggedArray
from nearkin.errors import InputError
from nearkin.search.core.batching import QueryCost
from nearkin.search.core.collection import Collection, is_memory_mapped
from nearkin.search.core.criteria import Criterion, TopK
from nearkin.search.core.driver import Searcher
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import RaggedNeighbors, ResultT

DENSE_ENTRY_NANOSECONDS, DENSE_ENTRY_BYTES = 2, 16
GRAPH_ENTRY_NANOSECONDS, GRAPH_ENTRY_BYTES = 20, 64


class PrecomputedCollection(Collection[DistanceRows]):
    """Item i is column `own_columns[i]` of each query. Its own row serves only when it is a query too."""

    def __init__(self, items: DistanceRows, metric: Metric, options: IndexOptions) -> None:
        if options.method == "kdtree":
            raise InputError('method="kdtree" does not support metric precomputed. Use method="auto".')
        if items.own_columns is None:
            raise InputError("The index's items are damaged: own_columns is None. Rebuild the index.")
        stored = DistanceRows(items.matrix, items.column_count, items.rows, items.own_columns)
        super().__init__(stored, metric, options)
        self._own_columns = items.own_columns

    @classmethod
    def from_items(cls, items: object, metric: Metric, options: IndexOptions, copy: bool) -> Self:
        metric, encoded = metric.fit_and_encode(items)
        return cls(copy_shared_matrix(encoded) if copy and encoded is not items else encoded, metric, options)

    def encode_items(self, items: object, role: str) -> DistanceRows:
        encoded = self.metric.encode_items(items, role)
        check_column_count(encoded, self.items.column_count, role)
        return encoded

    def append_items(self, new_items: DistanceRows) -> None:
        raise make_append_error()

    def create_searcher(
        self, request: SearchRequest[DistanceRows], criterion: Criterion
    ) -> Searcher[DistanceRows]:
        mask = request.allowed_mask
        rows = np.arange(len(self.items)) if mask is None else np.flatnonzero(mask)
        searcher_type = _GraphSearcher if isinstance(request.queries.matrix, RaggedArray) else _MatrixSearcher
        return searcher_type(rows, self._own_columns[rows], self.items.column_count)

    def compute_distance_matrix(self, queries: DistanceRows) -> np.ndarray:
        """An entry that a graph does not store is infinite."""
        matrix = queries.gather_rows()
        if isinstance(graph := matrix, RaggedArray):
            matrix = np.full((len(graph), queries.column_count), np.inf)
            matrix[graph.item_indices, graph.values] = graph.weights
        assert isinstance(matrix, np.ndarray)
        return matrix.take(self._own_columns, axis=1).astype(np.float64, copy=False)

    def export_items(self, items: DistanceRows) -> DistanceRows:
        """Drop the rows of the removed items, and the distances in their columns."""
        if len(items) == items.column_count:
            return items
        keep_mask = np.zeros(items.column_count, bool)
        keep_mask[items.own_columns] = True
        matrix = items.gather_rows()
        matrix = (
            matrix.filter_values(keep_mask[matrix.values])
            if isinstance(matrix, RaggedArray)
            else matrix * keep_mask
        )
        return replace(items, matrix=matrix, rows=np.arange(len(items)))


class _MatrixSearcher(Searcher[DistanceRows]):
    """The allowed, ascending `rows` are at `columns` of each query."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, column_count: int) -> None:
        self._rows = rows
        self._columns = None if np.array_equal(columns, np.arange(column_count)) else columns

    def estimate_cost(self, request: SearchRequest[DistanceRows], criterion: Criterion) -> QueryCost:
        column_count = request.queries.column_count
        return QueryCost(DENSE_ENTRY_NANOSECONDS * column_count, DENSE_ENTRY_BYTES * column_count)

    def search_batch(self, request: SearchRequest[DistanceRows], criterion: Criterion[ResultT]) -> ResultT:
        matrix = request.queries.gather_rows()
        assert isinstance(matrix, np.ndarray)
        matrix = matrix if self._columns is None else matrix.take(self._columns, axis=1)
        return criterion.select_from_matrix(matrix.astype(np.float64, copy=False), self._rows)


class _GraphSearcher(Searcher[DistanceRows]):
    """The allowed, ascending `rows` are at `columns` of each query, which stores only some of them."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, column_count: int) -> None:
        self._rows, self._row_of_column = rows, np.full(column_count, -1)
        self._row_of_column[columns] = rows

    def estimate_cost(self, request: SearchRequest[DistanceRows], criterion: Criterion) -> QueryCost:
        graph = request.queries.matrix
        assert isinstance(graph, RaggedArray)
        entry_count = int(graph.mean_length) + criterion.neighbor_count
        return QueryCost(GRAPH_ENTRY_NANOSECONDS * entry_count, GRAPH_ENTRY_BYTES * entry_count)

    def search_batch(self, request: SearchRequest[DistanceRows], criterion: Criterion[ResultT]) -> ResultT:
        graph = request.queries.gather_rows()
        assert isinstance(graph, RaggedArray)
        graph = replace(graph, values=self._row_of_column[graph.values])
        if graph.values.min(initial=0) < 0:
            graph = graph.filter_values(graph.values >= 0)
        if isinstance(criterion, TopK) and graph.lengths.min() < criterion.k:
            _check_stored_counts(request.queries, graph.lengths, criterion.k)
            graph = self._pad_graph(graph, criterion.k)
        return criterion.select_from_sorted(_sort_entries(graph))

    def _pad_graph(self, graph: RaggedArray, k: int) -> RaggedArray:
        """Give each query of fewer than `k` entries those it lacks of the first `k` rows, at infinity."""
        assert graph.weights is not None
        query_indices, first_rows = graph.item_indices, self._rows[:k]
        is_absent = np.repeat(graph.lengths[:, None] < k, k, axis=1)
        is_first = graph.values <= first_rows[-1]
        is_absent[query_indices[is_first], np.searchsorted(first_rows, graph.values[is_first])] = False
        padded_queries, ranks = np.nonzero(is_absent)
        positions = graph.offsets[padded_queries + 1]
        return RaggedArray.from_lengths(
            graph.lengths + is_absent.sum(axis=1),
            np.insert(graph.values, positions, first_rows[ranks]),
            np.insert(graph.weights, positions, np.inf),
        )


def copy_shared_matrix(rows: DistanceRows) -> DistanceRows:
    """Return `rows` with a matrix that the user cannot modify. A graph is a copy already."""
    if isinstance(rows.matrix, RaggedArray) or is_memory_mapped(rows.matrix):
        return rows
    return replace(rows, matrix=rows.matrix.copy())


def check_column_count(queries: DistanceRows, item_count: int, role: str) -> None:
    """Raise `InputError` unless `queries` have a distance to each of the fitted items."""
    if queries.column_count != item_count:
        raise InputError(
            f'Under metric="precomputed", the {role} need a column for each of the {item_count:,} fitted '
            f"rows; got shape {(len(queries), queries.column_count)}."
        )


def make_append_error() -> InputError:
    return InputError(
        'Rows cannot be added under metric="precomputed". Fit again on the distance matrix of all the rows.'
    )


def _check_stored_counts(queries: DistanceRows, stored_counts: np.ndarray, k: int) -> None:
    required_count = k if queries.required_count is None else min(k, queries.required_count)
    if stored_counts.min() < required_count:  # in the wording of scikit-learn
        raise InputError(
            f"{required_count} neighbors per samples are required, but some samples have only "
            f"{stored_counts.min()} in the precomputed graph, such as row "
            f"{queries.rows[stored_counts.argmin()]}. Ask for fewer neighbors, or store more in the graph."
        )


def _sort_entries(graph: RaggedArray) -> RaggedNeighbors:
    """Order each query's entries by (distance, row). Most graphs are stored in that order."""
    rows, distances, query_indices = graph.values, graph.weights, graph.item_indices
    assert distances is not None
    is_inverted = (distances[1:] < distances[:-1]) | (distances[1:] == distances[:-1]) & (
        rows[1:] < rows[:-1]
    )
    is_unsorted = np.zeros(len(graph), bool)
    is_unsorted[query_indices[1:][is_inverted & (query_indices[1:] == query_indices[:-1])]] = True
    if is_unsorted.any():
        order, entries = np.arange(len(rows)), np.flatnonzero(is_unsorted[query_indices])
        order[entries] = entries[np.lexsort((rows[entries], distances[entries], query_indices[entries]))]
        rows, distances = rows[order], distances[order]
    return RaggedNeighbors.from_counts(distances, rows, graph.lengths)
