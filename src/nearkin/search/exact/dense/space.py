"""The stored rows and their term-wise metric, in the form from which search methods are built."""

from typing import NamedTuple

import numpy as np

from nearkin.distances import TermMetric
from nearkin.kernels.static import StaticValue, get_static_formula
from nearkin.search.core.options import IndexOptions

CHUNK_VALUES = 1 << 17  # NumPy processes rows in chunks of this many values, which stay in the cache.


class VectorSpace(NamedTuple):
    """Rows of numbers under a metric. `formula` and `parameters` are the metric as kernels take it."""

    metric: TermMetric
    formula: StaticValue
    parameters: np.ndarray
    items: np.ndarray
    options: IndexOptions
    thread_count: int

    @classmethod
    def from_items(cls, metric: TermMetric, items: np.ndarray, options: IndexOptions) -> "VectorSpace":
        column_count = items.shape[1]
        formula, parameters = (
            get_static_formula(metric, column_count),
            metric.get_column_parameters(column_count),
        )
        return cls(metric, formula, parameters, items, options, options.thread_count)

    @property
    def column_count(self) -> int:
        return self.items.shape[1]

    @property
    def chunk_row_count(self) -> int:
        return max(1, CHUNK_VALUES // self.column_count)

    def embed_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the metric's embedding of the items at `rows`."""
        return self.metric.embed_rows(self.items.take(rows, axis=0))

    def drop_items(self) -> "VectorSpace":
        """Return a space that a structure can hold without keeping a replaced buffer alive."""
        return self._replace(items=self.items[:0].copy())


def sample_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` of `rows`, in order: a seeded random sample, unaffected by periodic data."""
    if len(rows) <= max_count:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), max_count, replace=False))]
