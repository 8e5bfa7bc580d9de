"""The collection of strings and token lists."""

from typing import TYPE_CHECKING

import numpy as np

from nearkin.distances.ragged import RaggedArray
from nearkin.distances.strings import StringMetric
from nearkin.search.exact.ragged.collection import RaggedCollection

if TYPE_CHECKING:
    from nearkin.search.exact.strings.scan import StringScan

MIN_BOUNDED_LENGTH = 64  # For shorter strings, the distance costs about as much as a lower bound.


class StringCollection(RaggedCollection):
    metric: StringMetric
    value_dtypes = (np.uint8, np.uint32, np.int64)

    def build_method(self, items: RaggedArray) -> "StringScan":
        from nearkin.search.exact.strings.scan import StringScan

        return StringScan(items, self.metric)

    def estimate_numpy_cost(self, query_length: float, item_length: float) -> float:
        dp_row_count = min(query_length, item_length) if self.metric.allows_indels else 0
        return (1 + dp_row_count) * (4000 + 4 * max(query_length, item_length))

    def estimate_kernel_cost(self, query_length: float, item_length: float) -> float:
        stripe_count = 1 + (item_length // 32 if self.metric.allows_indels else 0)
        return 0.5 + query_length * stripe_count / 16

    def compute_lower_bounds(self, queries: RaggedArray) -> np.ndarray | None:
        if not self.metric.allows_indels or self.items.mean_length < MIN_BOUNDED_LENGTH:
            return None
        # One edit changes the length by at most 1, so |len(a) - len(b)| <= distance(a, b).
        return np.abs(np.subtract.outer(queries.lengths.astype(float), self.items.lengths))
