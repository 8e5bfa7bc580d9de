"""Posting lists: for each term, the items that hold it. A term is a key's small integer id."""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import Kernel
from nearkin.kernels.threads import map_slices
from nearkin.search.exact.ragged.vocabulary import Vocabulary
from nearkin.search.exact.sparse.pair_distance import (
    BagMetricSpec,
    Bags,
    compute_overlap_term,
    compute_pair_distance,
    convert_overlap_to_distance,
)

END_OF_LIST = np.iinfo(np.int32).max
MIN_ENTRIES_PER_THREAD = 1 << 17
CHUNK_ALIGNMENT = 64  # items: no two threads write to the same SIMD group of a sketch


class Postings(NamedTuple):
    """Term t's list begins at `starts[t]`, ascends, and ends with the item index `END_OF_LIST`."""

    starts: np.ndarray
    item_indices: np.ndarray
    weights: np.ndarray


class TermDictionary:
    """The terms of some items. Small keys, such as a matrix's column indices, are their own terms.

    One extra term stands for every key that no item has.

    Attributes
    ----------
    item_terms
        The term of each entry of the items.
    frequencies
        The number of items that hold each term.
    """

    def __init__(self, items: Bags, thread_count: int) -> None:
        self._key_limit = int(items.keys.max(initial=0)) + 1
        self._vocabulary = Vocabulary(items.keys) if self._key_limit > len(items.keys) else None
        if self._vocabulary:
            self.item_terms, term_count = self._vocabulary.fitted_ids, len(self._vocabulary.keys) + 1
        else:  # The key -1 of empty bags stays -1, and so indexes the last entry of a table.
            self.item_terms, term_count = items.keys, self._key_limit + 2

        # Each thread counts, and later inverts, one chunk of the items.
        useful_thread_count = len(items.keys) // max(MIN_ENTRIES_PER_THREAD, 4 * term_count)
        self._chunk_count = max(1, min(thread_count, useful_thread_count))
        self._item_count = len(items.sizes)
        self._chunk_frequencies = np.zeros((self._chunk_count, term_count), np.int64)

        def count_chunk(chunk: int, start: int, stop: int) -> None:
            terms = self.item_terms[items.offsets[start] : items.offsets[stop]]
            _count_terms(terms, self._chunk_frequencies[chunk])

        self._map_chunks(count_chunk)
        self.frequencies = self._chunk_frequencies.sum(axis=0)

    def look_up_terms(self, keys: np.ndarray) -> np.ndarray:
        if self._vocabulary:
            return self._vocabulary.look_up_ids(keys).astype(np.int64)
        return np.minimum(keys, self._key_limit)

    def build_postings(
        self,
        insert_items: Callable[[Postings, int, int], None],
        weight_dtype: type[np.floating],
        term_mask: np.ndarray | bool = True,
    ) -> Postings:
        """Build the lists of the terms in `term_mask`; the others are empty.

        `insert_items(postings, start, stop)` writes each entry of those items at `postings.starts[term]`,
        which it then increments.
        """
        list_ends = np.cumsum(self.frequencies * term_mask + 1) - 1
        item_indices = np.empty(list_ends[-1] + 1, np.int32)
        weights = np.empty(len(item_indices), weight_dtype)
        item_indices[list_ends] = END_OF_LIST
        chunk_cursors = list_ends - np.cumsum((self._chunk_frequencies * term_mask)[::-1], axis=0)[::-1]
        starts = chunk_cursors[0].copy()

        def insert_chunk(chunk: int, start: int, stop: int) -> None:
            insert_items(Postings(chunk_cursors[chunk], item_indices, weights), start, stop)

        self._map_chunks(insert_chunk)
        return Postings(starts, item_indices, weights)

    def _map_chunks(self, function: Callable[[int, int, int], None]) -> None:
        """Call `function(chunk, start, stop)` for each chunk of the items, each on a thread."""
        size = CHUNK_ALIGNMENT * ceil(self._item_count / self._chunk_count / CHUNK_ALIGNMENT)
        map_slices(
            lambda items: function(items.start // size, items.start, items.stop),
            self._item_count,
            size,
            self._chunk_count,
        )


@Kernel
def insert_postings(items: Bags, item_terms: np.ndarray, postings: Postings, start: int, stop: int) -> None:
    for item in range(start, stop):
        for entry in range(items.offsets[item], items.offsets[item + 1]):
            cursor = postings.starts[item_terms[entry]]
            postings.item_indices[cursor], postings.weights[cursor] = item, items.weights[entry]
            postings.starts[item_terms[entry]] = cursor + 1


@Kernel
def fill_matrix_from_postings(
    metric: BagMetricSpec,
    items: Bags,
    postings: Postings,
    queries: Bags,
    query_terms: np.ndarray,
    out: np.ndarray,
) -> None:
    """A query's keys ascend, so its overlaps are summed in the order that `compute_pair_distance` uses."""
    for query in range(len(out)):
        row = out[query]
        for item in range(len(row)):
            row[item] = 0
        for entry in range(queries.offsets[query], queries.offsets[query + 1]):
            cursor, weight = np.uint64(postings.starts[query_terms[entry]]), queries.weights[entry]
            while postings.item_indices[cursor] != END_OF_LIST:
                overlap_term = compute_overlap_term(metric.kind, weight, postings.weights[cursor])
                row[np.uint32(postings.item_indices[cursor])] += overlap_term
                cursor += np.uint64(1)
        query_size, item_sizes = queries.sizes[query], items.sizes
        for item in range(len(row)):
            row[item] = convert_overlap_to_distance(metric, row[item], query_size, item_sizes[item])
        for item in range(len(row)):  # a separate loop, so that the previous one vectorizes
            if np.isnan(row[item]):
                row[item] = compute_pair_distance(metric, queries, query, items, item)


@Kernel
def _count_terms(terms: np.ndarray, counts: np.ndarray) -> None:
    for term in terms:
        counts[term] += 1
