"""The collection of bags."""

from typing import TYPE_CHECKING

import numpy as np

from nearkin.distances.bag_metric import EMPTY_BAG_KEY, BagMetric
from nearkin.distances.ragged import RaggedArray
from nearkin.search.exact.ragged.collection import RaggedCollection

if TYPE_CHECKING:
    from nearkin.search.exact.sparse.inverted_index import InvertedIndex


class SparseCollection(RaggedCollection):
    """An item's values are its ascending keys, each with a weight."""

    metric: BagMetric
    value_dtypes = (np.int64,)

    def build_method(self, items: RaggedArray) -> "InvertedIndex":
        from nearkin.search.exact.sparse.inverted_index import InvertedIndex

        return InvertedIndex(items, self.metric, self.thread_count)

    def estimate_numpy_cost(self, query_length: float, item_length: float) -> float:
        return 100 * (1 + query_length + item_length)

    def estimate_kernel_cost(self, query_length: float, item_length: float) -> float:
        return 0.1 + min(query_length, item_length) / 30

    def has_valid_values(self, items: RaggedArray) -> bool:
        keys, weights = items.values, items.weights
        has_weights = weights is not None and (weights.dtype, weights.shape) == (np.float64, (len(keys),))
        return has_weights and keys.ndim == 1 and keys.min(initial=0) >= EMPTY_BAG_KEY
