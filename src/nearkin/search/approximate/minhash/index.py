"""An LSH forest as an `ApproximateIndex`. The budget is the probability of finding the k-th neighbor."""

from collections.abc import Sequence

import numpy as np

from nearkin.distances.bag_metric import BagMetric
from nearkin.distances.ragged import RaggedArray
from nearkin.search.approximate.minhash.forest import (
    TREE_COUNT,
    Forest,
    ForestWorkspace,
    HashedQueries,
    search_forest,
)
from nearkin.search.approximate.minhash.signatures import HASH_COUNT
from nearkin.search.approximate.protocols import ApproximateSearcher, require_valid_state
from nearkin.search.core.batching import QueryCost
from nearkin.search.core.collectors import Collector
from nearkin.search.core.criteria import Criterion
from nearkin.search.core.kernel_searcher import KernelSearcher
from nearkin.search.core.request import SearchRequest
from nearkin.search.exact.ragged.sink import ResultSink
from nearkin.search.exact.sparse.pair_distance import BagMetricSpec, Bags

MIN_RADIUS_DEPTH = 2  # So many sets share one byte that a radius search at depth 1 gains nothing.
QUERY_BYTES = HASH_COUNT + 8 * TREE_COUNT
# The cost model, in nanoseconds: of the forest, and of exact search.
QUERY_COST, ENTRY_COST, KEY_COST = 2000, 8, 2
EXACT_ITEM_COST, EXACT_KEY_COST = 0.2, 40


class MinHashIndex:
    """The forest over `rows` of `items`."""

    method_name = "lsh"
    search_budgets: Sequence[float] = tuple(1 - 0.8 * 0.75**step for step in range(28))

    def __init__(self, items: RaggedArray, rows: np.ndarray, metric: BagMetric, forest: Forest) -> None:
        self.metric, self.rows, self.forest = BagMetricSpec.from_metric(metric), rows, forest
        self.bags = Bags.from_ragged(items, self.metric)

    @classmethod
    def from_state(
        cls, items: RaggedArray, rows: np.ndarray, metric: BagMetric, state: object
    ) -> "MinHashIndex":
        """Restore a saved index. `state` comes from a file, and kernels check no array bounds."""
        arrays = state if isinstance(state, dict) else {}
        layouts = {
            name: (array.dtype, array.shape)
            for name, array in arrays.items()
            if isinstance(array, np.ndarray)
        }
        expected_layouts = {
            "signatures": (np.uint8, (len(rows), HASH_COUNT)),
            "trees": (np.uint64, (TREE_COUNT, len(rows))),
        }
        require_valid_state(len(arrays) == len(layouts) and layouts == expected_layouts)
        require_valid_state(all(tree.astype(np.uint32).max() < len(rows) for tree in arrays["trees"]))
        return cls(items, rows, metric, Forest(signatures=arrays["signatures"], trees=arrays["trees"]))

    def get_state(self) -> dict[str, np.ndarray]:
        return {"signatures": self.forest.signatures, "trees": self.forest.trees}

    def concatenate_queries(self, batches: Sequence[RaggedArray]) -> RaggedArray:
        return RaggedArray.concatenate(batches)

    def create_searcher(self, items: RaggedArray, search_budget: float) -> "MinHashSearcher":
        return MinHashSearcher(self, max_miss_probability=1 - search_budget)

    def create_shortcut(
        self, items: RaggedArray, request: SearchRequest[RaggedArray], k: int, search_budget: float
    ) -> None:
        """There is none: encoding a set takes longer than the calls that it would save."""

    def create_radius_searcher(self, radii: np.ndarray, recall: float) -> "MinHashSearcher | None":
        """A set exactly at the radius is missed half as often as `recall` allows. None if it is too wide."""
        max_miss_probability, min_similarity = (1 - recall) / 2, max(0, 1 - radii.max())
        if (1 - min_similarity**MIN_RADIUS_DEPTH) ** TREE_COUNT > max_miss_probability:
            return None
        return MinHashSearcher(self, max_miss_probability)


class MinHashSearcher(KernelSearcher[RaggedArray], ApproximateSearcher[RaggedArray]):
    method_name = MinHashIndex.method_name

    def __init__(self, index: MinHashIndex, max_miss_probability: float) -> None:
        self._index, self._max_miss_probability = index, max_miss_probability
        self._operation_counts: list[np.ndarray] = []  # of each batch

    def estimate_cost(self, request: SearchRequest[RaggedArray], criterion: Criterion) -> QueryCost:
        # Each batch clears a visit mark for every set, so large collections need large batches.
        return QueryCost(
            self._estimate_exact_cost(request.queries),
            scratch_bytes=QUERY_BYTES + 16 * criterion.neighbor_count,
            min_batch_size=len(self._index.rows) // 1000,
            batches_per_thread=4,
        )

    def collect(self, request: SearchRequest[RaggedArray], collector: Collector) -> None:
        index = self._index
        queries = HashedQueries.from_ragged(request.queries, index.metric)
        workspace = ForestWorkspace.allocate(len(index.rows))
        sink = ResultSink.for_collector(collector, index.rows, request.allowed_mask)
        search_forest(
            index.metric, index.bags, index.forest, queries, self._max_miss_probability, workspace, sink
        )
        self._operation_counts.append(workspace.operation_counts)

    def get_relative_cost(self, request: SearchRequest[RaggedArray], k: int) -> float:
        traversal_cost = np.sum(self._operation_counts, axis=0) @ (ENTRY_COST, KEY_COST)
        return (QUERY_COST + traversal_cost / len(request.queries)) / self._estimate_exact_cost(
            request.queries
        )

    def _estimate_exact_cost(self, queries: RaggedArray) -> float:
        return EXACT_ITEM_COST * len(self._index.rows) + EXACT_KEY_COST * queries.mean_length
