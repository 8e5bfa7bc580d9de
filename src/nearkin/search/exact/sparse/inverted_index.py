"""The search method for bags. Each operation builds only the structure that it needs."""

from functools import cached_property, partial

import numpy as np

from nearkin.distances.bag_metric import BagMetric
from nearkin.distances.ragged import RaggedArray
from nearkin.search.exact.ragged.method import RaggedMethod
from nearkin.search.exact.ragged.sink import ResultSink
from nearkin.search.exact.sparse.pair_distance import BagMetricSpec, Bags, fill_paired_distances
from nearkin.search.exact.sparse.postings import (
    Postings,
    TermDictionary,
    fill_matrix_from_postings,
    insert_postings,
)
from nearkin.search.exact.sparse.scan import ScanWorkspace, scan_sketch
from nearkin.search.exact.sparse.sketch import Sketch
from nearkin.search.exact.sparse.small_sets import MAX_SET_SIZE, BucketWorkspace, SizeBuckets, scan_buckets

MIN_ORDERED_QUERIES = 256


class InvertedIndex(RaggedMethod):
    name = "inverted"

    def __init__(self, items: RaggedArray, metric: BagMetric, thread_count: int) -> None:
        self._metric, self._thread_count = BagMetricSpec.from_metric(metric), thread_count
        self._items = Bags.from_ragged(items, self._metric)
        self._has_small_sets = metric.is_binary and self._items.sizes.max() <= MAX_SET_SIZE

    def prepare_search(self) -> None:
        _ = self._size_buckets if self._has_small_sets else self._float32_sketch

    def order_queries(self, queries: RaggedArray) -> np.ndarray | None:
        """Group the queries by their longest posting list, which successive ones then find in the cache."""
        if self._has_small_sets or len(queries) < MIN_ORDERED_QUERIES:
            return None
        terms = self._term_dictionary.look_up_terms(queries.values)
        is_listed = self._float32_sketch.term_columns[terms] < 0
        list_lengths = np.append(self._term_dictionary.frequencies[terms] * is_listed, 0)
        return np.argsort(np.maximum.reduceat(list_lengths, queries.offsets[:-1]))

    def collect_neighbors(self, queries: RaggedArray, sink: ResultSink) -> None:
        query_terms, max_length = self._term_dictionary.look_up_terms(queries.values), queries.lengths.max()
        if self._has_small_sets:
            bucket_workspace = BucketWorkspace.allocate(self._size_buckets, max_length)
            scan_buckets(
                self._metric, self._size_buckets, queries.offsets, query_terms, bucket_workspace, sink
            )
        else:
            bags = Bags.from_ragged(queries, self._metric)
            workspace = ScanWorkspace.allocate(len(queries), max_length, sink)
            scan_sketch(self._metric, self._items, self._float32_sketch, bags, query_terms, workspace, sink)

    def fill_distance_matrix(self, queries: RaggedArray, out: np.ndarray) -> None:
        bags = Bags.from_ragged(queries, self._metric)
        query_terms = self._term_dictionary.look_up_terms(queries.values)
        fill_matrix_from_postings(self._metric, self._items, self._exact_postings, bags, query_terms, out)

    def compute_paired_distances(
        self, queries: RaggedArray, query_indices: np.ndarray, item_indices: np.ndarray
    ) -> np.ndarray:
        bags, distances = Bags.from_ragged(queries, self._metric), np.empty(len(item_indices))
        fill_paired_distances(self._metric, bags, query_indices, self._items, item_indices, distances)
        return distances

    @cached_property
    def _term_dictionary(self) -> TermDictionary:
        return TermDictionary(self._items, self._thread_count)

    @cached_property
    def _size_buckets(self) -> SizeBuckets:
        return SizeBuckets.build(self._items, self._term_dictionary)

    @cached_property
    def _float32_sketch(self) -> Sketch:
        return Sketch.build(self._metric, self._items, self._term_dictionary)

    @cached_property
    def _exact_postings(self) -> Postings:
        insert_items = partial(insert_postings, self._items, self._term_dictionary.item_terms)
        return self._term_dictionary.build_postings(insert_items, np.float64)
