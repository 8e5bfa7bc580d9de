"""The interface that a family of ragged items implements."""

from abc import ABC, abstractmethod

import numpy as np

from nearkin.distances.ragged import RaggedArray
from nearkin.search.exact.ragged.sink import ResultSink


class RaggedMethod(ABC):
    """One family's kernels and search structures for one segment, whose items it indexes from 0."""

    name = "scan"  # reported as `Index.method_`
    query_group_size = 1  # queries that share one pass over the items

    def prepare_search(self) -> None:  # noqa: B027
        """Build the structures that only `collect_neighbors` needs. Called before the threads start."""

    def order_queries(self, queries: RaggedArray) -> np.ndarray | None:
        """Return a permutation in which the queries are faster to search, or None to keep their order."""
        return None

    @abstractmethod
    def collect_neighbors(self, queries: RaggedArray, sink: ResultSink) -> None:
        """Report to `sink` every item that may be within a query's bound."""

    @abstractmethod
    def compute_paired_distances(
        self, queries: RaggedArray, query_indices: np.ndarray, item_indices: np.ndarray
    ) -> np.ndarray:
        """Return the distance from query `query_indices[i]` to item `item_indices[i]` for each i."""

    def fill_distance_matrix(self, queries: RaggedArray, out: np.ndarray) -> None:
        """Write the distance from each query to each item into `out`."""
        self.collect_neighbors(queries, ResultSink.for_matrix(out))
