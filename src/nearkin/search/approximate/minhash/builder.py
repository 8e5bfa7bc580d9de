"""Build the MinHash index of a sparse collection."""

from typing import TYPE_CHECKING

import numpy as np

from nearkin.arrays.hashing import mix_bits
from nearkin.distances.bag_metric import BagMetric
from nearkin.distances.ragged import RaggedArray
from nearkin.errors import InputError
from nearkin.search.approximate.protocols import MIN_INDEXED_ROWS
from nearkin.search.core.collection import Collection
from nearkin.search.core.options import IndexOptions

if TYPE_CHECKING:
    from nearkin.search.approximate.minhash.index import MinHashIndex


MIN_MEAN_SET_SIZE = 32  # An exact search of smaller sets is as fast as reading their signatures.
MIN_HASHED_KEY = 1 << 48


class MinHashBuilder:
    """An `IndexBuilder`. MinHash learns nothing from the rows, so it holds none out."""

    def __init__(self, items: RaggedArray, metric: BagMetric, options: IndexOptions) -> None:
        is_jaccard = metric.bag_distance == "jaccard"
        if options.method == "ivf" or (options.method == "lsh" and not is_jaccard):
            raise InputError(
                f'method="{options.method}" does not support metric {metric.bag_distance} on these items. '
                'Use method="auto", or "lsh" with Jaccard.'
            )
        is_worthwhile = is_jaccard and items.mean_length >= MIN_MEAN_SET_SIZE
        self.min_row_count: float = MIN_INDEXED_ROWS if is_worthwhile or options.method == "lsh" else np.inf
        self._metric, self._thread_count = metric, options.thread_count

    def hash_rows(self, items: RaggedArray, rows: np.ndarray) -> np.ndarray:
        keys = items.values.view(np.uint64)
        if keys.max() < MIN_HASHED_KEY:  # Small keys, such as column indices, often have equal sums.
            keys = mix_bits(keys)
        return np.add.reduceat(keys, items.offsets[:-1])[rows]

    def build_index(
        self, exact: Collection[RaggedArray], rows: np.ndarray, held_out_mask: np.ndarray
    ) -> "MinHashIndex":
        from nearkin.search.approximate.minhash.forest import Forest
        from nearkin.search.approximate.minhash.index import MinHashIndex

        items = exact.items
        return MinHashIndex(items, rows, self._metric, Forest.build(items, rows, self._thread_count))

    def restore_index(self, items: RaggedArray, rows: np.ndarray, state: object) -> "MinHashIndex":
        from nearkin.search.approximate.minhash.index import MinHashIndex

        return MinHashIndex.from_state(items, rows, self._metric, state)
