"""The interface of a search method for rows of numbers, and of its cost estimate."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from nearkin.search.core.collectors import Collector
from nearkin.search.exact.dense.candidates import StoredVectors


class DenseMethod(ABC):
    """A search structure over some rows of a `VectorSpace`."""

    is_final = False  # True if no larger workload could make another method cheaper
    scratch_bytes = 0  # of working memory per query, besides the query and its neighbors

    @abstractmethod
    def search(self, stored: StoredVectors, queries: np.ndarray, collector: Collector) -> object:
        """Call `evaluate_candidate` on each row that may be within a bound. `queries` are float64."""

    def bind_search(
        self, stored: StoredVectors, queries: np.ndarray, collector: Collector
    ) -> Callable[[], object]:
        """Return `search` as a call that one thread at a time may repeat, with new values in `queries`."""
        return partial(self.search, stored, queries, collector)

    def order_queries(self, queries: np.ndarray) -> np.ndarray | None:
        """Return a permutation in which the queries are faster to search, or None to keep their order."""
        return None

    def estimate_bounds(self, stored: StoredVectors, queries: np.ndarray, k: int) -> np.ndarray | None:
        """Return a distance for each query that very probably has k rows within it, if that saves time."""
        return None


class Workload(NamedTuple):
    """The work to plan for."""

    query_count: int  # over the expected lifetime of the structure
    k: int
    queries_per_call: int
    queries: np.ndarray | None = None  # of the current call


class MethodPlan(NamedTuple):
    """A method that has not been built yet, with its estimated costs on one core."""

    name: str  # reported as `Index.method_`
    build_nanoseconds: float
    query_nanoseconds: float
    build_method: Callable[[], DenseMethod]

    @property
    def needs_build(self) -> bool:
        return self.build_nanoseconds > 0

    def compute_total_cost(self, workload: Workload) -> float:
        return self.build_nanoseconds + workload.query_count * self.query_nanoseconds


def estimate_insertions(row_count: int, k: int) -> float:
    """How often a scan in random order meets a row that is among the k nearest so far."""
    return k * (1 + log(max(1, row_count / k)))


def estimate_candidate_cost(column_count: int) -> float:
    """The nanoseconds to fetch a row that passed a filter, measure it, and offer it to the collector."""
    return 30 + 0.25 * column_count
