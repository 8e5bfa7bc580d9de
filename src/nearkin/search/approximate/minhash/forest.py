"""An LSH forest (Bawa et al.): find the sets whose signatures share a prefix with the query's in some tree.

A tree is the sets sorted by four bytes of their signatures. A set of similarity s shares the first d of those
with probability s ** d. A query visits each tree at depth 4, then at depth 3 and so on, until a set at its
bound would have been missed with at most a given probability. So easy queries stop early.
"""

from typing import NamedTuple

import numpy as np

from nearkin.distances.ragged import RaggedArray
from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.kernels.simd import count_set_bits, load_vector
from nearkin.kernels.threads import map_slices
from nearkin.search.approximate.minhash.signatures import HASH_COUNT, LANE_COUNT, compute_signatures
from nearkin.search.core.collectors import get_bound
from nearkin.search.exact.ragged.sink import ResultSink, is_allowed, offer_row
from nearkin.search.exact.sparse.pair_distance import BagMetricSpec, Bags, convert_overlap_to_distance

MAX_DEPTH = 4
TREE_COUNT = HASH_COUNT // MAX_DEPTH
TREES_PER_SLICE = 4
BISECTED_TREES = 8  # at once. Many queries end before they reach the next ones.
COMPARED_KEYS = 8
INDEX_BITS = 32
# A candidate is not measured if its signature agrees this much less than that of a set at the bound would.
MAX_STANDARD_DEVIATIONS, AGREEMENT_MARGIN = 4, 2
VISITED_ENTRIES, MEASURED_KEYS = 0, 1  # indices into `operation_counts`


class Forest(NamedTuple):
    signatures: np.ndarray
    trees: np.ndarray  # a row for each tree; an entry is four bytes of a signature, then the set's index

    @classmethod
    def build(cls, sets: RaggedArray, rows: np.ndarray, thread_count: int) -> "Forest":
        signatures = compute_signatures(sets, rows, thread_count)
        trees = np.empty((TREE_COUNT, len(rows)), np.uint64)

        def sort_trees(selection: slice) -> None:
            trees[selection] = _make_tree_entries(signatures, selection)
            trees[selection].sort()

        map_slices(sort_trees, TREE_COUNT, TREES_PER_SLICE, thread_count)
        return cls(signatures, trees)


class HashedQueries(NamedTuple):
    bags: Bags
    signatures: np.ndarray
    tree_entries: np.ndarray  # as in `Forest.trees`, but in query order

    @classmethod
    def from_ragged(cls, queries: RaggedArray, metric: BagMetricSpec) -> "HashedQueries":
        signatures = compute_signatures(queries, np.arange(len(queries)), thread_count=1)
        return cls(Bags.from_ragged(queries, metric), signatures, _make_tree_entries(signatures, slice(None)))


class ForestWorkspace(NamedTuple):
    visited_starts: np.ndarray  # for each tree, the range of entries that the query has visited
    visited_stops: np.ndarray
    visit_marks: np.ndarray  # for each set, one more than the last query that visited it
    operation_counts: np.ndarray

    @classmethod
    def allocate(cls, set_count: int) -> "ForestWorkspace":
        starts, stops = np.empty((2, TREE_COUNT), np.int64)
        return cls(starts, stops, np.zeros(set_count, np.int32), np.zeros(2, np.int64))


@Kernel
def search_forest(
    metric: BagMetricSpec,
    items: Bags,
    forest: Forest,
    queries: HashedQueries,
    max_miss_probability: float,
    workspace: ForestWorkspace,
    sink: ResultSink,
) -> None:
    """`items` are indexed by row id, and the sets of `forest` by their position in `sink.rows`."""
    for query in range(len(queries.signatures)):
        min_similarity = max(0.0, 1 - get_bound(sink.collector, query))
        for step in range(MAX_DEPTH * TREE_COUNT):
            depth, tree_index = MAX_DEPTH - step // TREE_COUNT, step % TREE_COUNT
            if depth == MAX_DEPTH and tree_index % BISECTED_TREES == 0:
                _bisect_trees(forest.trees, tree_index, queries.tree_entries, query, workspace)
            tree, shift = forest.trees[tree_index], np.uint64(64 - 8 * depth)
            prefix = queries.tree_entries[tree_index, query] >> shift
            start, stop = workspace.visited_starts[tree_index], workspace.visited_stops[tree_index]
            while True:
                if start > 0 and tree[start - 1] >> shift == prefix:
                    item, start = np.int64(np.uint32(tree[start - 1])), start - 1
                elif stop < len(tree) and tree[stop] >> shift == prefix:
                    item, stop = np.int64(np.uint32(tree[stop])), stop + 1
                else:
                    break
                workspace.operation_counts[VISITED_ENTRIES] += 1
                if workspace.visit_marks[item] == query + 1 or not is_allowed(sink, item):
                    continue
                workspace.visit_marks[item], row = query + 1, sink.rows[item]
                if _may_reach_similarity(forest.signatures[item], queries.signatures[query], min_similarity):
                    distance = _compute_jaccard_distance(metric, queries.bags, query, items, row)
                    offer_row(sink.collector, query, distance, row)
                    min_similarity = max(0.0, 1 - get_bound(sink.collector, query))
                    workspace.operation_counts[MEASURED_KEYS] += queries.bags.sizes[query] + items.sizes[row]
            workspace.visited_starts[tree_index], workspace.visited_stops[tree_index] = start, stop
            if _compute_miss_probability(min_similarity, depth, tree_index + 1) <= max_miss_probability:
                break


def _make_tree_entries(signatures: np.ndarray, trees: slice) -> np.ndarray:
    """Return a row of unsorted entries for each of `trees`."""
    entries = signatures.view("<u4")[:, trees].T.astype(np.uint64, order="C") << np.uint64(INDEX_BITS)
    return np.bitwise_or(entries, np.arange(len(signatures), dtype=np.uint64), out=entries)


@jit_inline
def _bisect_trees(
    trees: np.ndarray, first_tree: int, query_entries: np.ndarray, query: int, workspace: ForestWorkspace
) -> None:
    """Start an empty range at the query's position in some trees. In lockstep, cache misses overlap."""
    starts = workspace.visited_starts
    for tree in range(first_tree, first_tree + BISECTED_TREES):
        starts[tree] = 0
    remaining = trees.shape[1]
    while remaining > 1:
        half = remaining // 2
        for tree in range(first_tree, first_tree + BISECTED_TREES):
            starts[tree] += half * (trees[tree, starts[tree] + half - 1] < query_entries[tree, query])
        remaining -= half
    for tree in range(first_tree, first_tree + BISECTED_TREES):
        starts[tree] += trees[tree, starts[tree]] < query_entries[tree, query]
        workspace.visited_stops[tree] = starts[tree]


@jit_inline
def _compute_jaccard_distance(metric: BagMetricSpec, a: Bags, a_index: int, b: Bags, b_index: int) -> float:
    """Merge two sets that are likely to be similar, passing over each run of common keys in one step."""
    i, a_stop = np.uint64(a.offsets[a_index]), np.uint64(a.offsets[a_index + 1])
    j, b_stop = np.uint64(b.offsets[b_index]), np.uint64(b.offsets[b_index + 1])
    overlap, run_size = np.uint64(0), np.uint64(COMPARED_KEYS)
    while i < a_stop and j < b_stop:
        if i + run_size < a_stop and j + run_size < b_stop:
            equal_bits = load_vector(a.keys, np.int64(i), COMPARED_KEYS) == load_vector(
                b.keys, np.int64(j), COMPARED_KEYS
            )
            run_length = np.uint64(count_trailing_zeros(~equal_bits))
            i, j, overlap = i + run_length, j + run_length, overlap + run_length
        a_key, b_key = a.keys[i], b.keys[j]
        overlap += np.uint64(a_key == b_key)
        i, j = i + np.uint64(a_key <= b_key), j + np.uint64(b_key <= a_key)
    return convert_overlap_to_distance(metric, float(overlap), a.sizes[a_index], b.sizes[b_index])


@jit_inline
def _compute_miss_probability(similarity: float, depth: int, visited_tree_count: int) -> float:
    """`visited_tree_count` trees have been visited at `depth`, and the others at `depth + 1`."""
    other_tree_count = TREE_COUNT - visited_tree_count
    missed_by_others = (1 - similarity ** (depth + 1)) ** other_tree_count if depth < MAX_DEPTH else 1.0
    return (1 - similarity**depth) ** visited_tree_count * missed_by_others


@jit_inline
def _may_reach_similarity(signature: np.ndarray, other_signature: np.ndarray, similarity: float) -> bool:
    agreement = count_set_bits(
        load_vector(signature, 0, LANE_COUNT) == load_vector(other_signature, 0, LANE_COUNT)
    )
    agreement += count_set_bits(
        load_vector(signature, LANE_COUNT, LANE_COUNT) == load_vector(other_signature, LANE_COUNT, LANE_COUNT)
    )
    # For a set of this similarity, the agreement is at least Binomial(HASH_COUNT, similarity).
    mean, deviation = HASH_COUNT * similarity, np.sqrt(HASH_COUNT * similarity * (1 - similarity))
    return agreement + AGREEMENT_MARGIN >= mean - MAX_STANDARD_DEVIATIONS * deviation
