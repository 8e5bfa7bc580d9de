"""Search of small sets, whose overlaps with a query are counted in bytes, 64 sets at a time.

The sets are bucketed by size. Within a bucket the distance depends on the overlap alone, so a query needs
only the sets that reach a minimum overlap, and skips a bucket where none can. A frequent term has a bitmap
with a bit for every set; a rare term has a posting list.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.kernels.simd import load_vector, select_lanes, store_vector
from nearkin.search.core.collectors import get_bound
from nearkin.search.exact.ragged.sink import ResultSink, is_bound_strict, report_distance
from nearkin.search.exact.sparse.pair_distance import BagMetricSpec, Bags, convert_overlap_to_distance
from nearkin.search.exact.sparse.postings import TermDictionary

GROUP_SIZE = 64  # sets, one in each SIMD lane and in each bit of a bitmap word
MAX_SET_SIZE = 255  # the largest overlap that a byte holds
RARE_FRACTION = 1 / 256  # of the sets


class SizeBuckets(NamedTuple):
    """Each set has a slot. A bucket's slots start at a multiple of `GROUP_SIZE`, and are in row order."""

    set_sizes: np.ndarray  # of each bucket, ascending
    slot_starts: np.ndarray
    slot_stops: np.ndarray
    slot_items: np.ndarray
    bitmap_starts: np.ndarray  # for each term, its first word in `bitmaps`, or -1 if it is rare
    bitmaps: np.ndarray
    posting_offsets: np.ndarray  # for each term, and one more. Slice before indexing: a term may be -1.
    posting_slots: np.ndarray

    @classmethod
    def build(cls, items: Bags, dictionary: TermDictionary) -> "SizeBuckets":
        counts_by_size = np.bincount(items.sizes.astype(np.uint8))
        padded_counts = counts_by_size + -counts_by_size % GROUP_SIZE
        starts_by_size, slot_count = np.cumsum(padded_counts) - padded_counts, padded_counts.sum()
        (set_sizes,) = np.nonzero(counts_by_size)
        is_rare = dictionary.frequencies <= RARE_FRACTION * len(items.sizes)
        posting_stops = np.cumsum(np.append(dictionary.frequencies * is_rare, 0))
        bitmap_length = slot_count // GROUP_SIZE
        buckets = cls(
            set_sizes=set_sizes,
            slot_starts=starts_by_size[set_sizes],
            slot_stops=(starts_by_size + counts_by_size)[set_sizes],
            slot_items=np.empty(slot_count, np.int64),
            bitmap_starts=np.where(is_rare, -1, (np.cumsum(~is_rare) - 1) * bitmap_length),
            bitmaps=np.zeros(np.count_nonzero(~is_rare) * bitmap_length, np.int64),
            posting_offsets=posting_stops,
            posting_slots=np.empty(posting_stops[-1], np.uint32),
        )
        _insert_sets(items, dictionary.item_terms, starts_by_size, buckets)
        return buckets


class BucketWorkspace(NamedTuple):
    bitmap_starts: np.ndarray  # of the query's frequent terms
    overlaps: np.ndarray  # each slot's count of rare terms, zero between queries; then one scratch group

    @classmethod
    def allocate(cls, buckets: SizeBuckets, max_query_size: int) -> "BucketWorkspace":
        overlaps = np.zeros(len(buckets.slot_items) + GROUP_SIZE, np.uint8)
        return cls(np.empty(max_query_size, np.uint64), overlaps)


class SetQuery(NamedTuple):
    query_index: int
    size: int
    bitmap_starts: np.ndarray


@Kernel
def scan_buckets(
    metric: BagMetricSpec,
    buckets: SizeBuckets,
    query_offsets: np.ndarray,
    query_terms: np.ndarray,
    workspace: BucketWorkspace,
    sink: ResultSink,
) -> None:
    bucket_count = len(buckets.set_sizes)
    for query_index in range(len(query_offsets) - 1):
        terms, frequent_count = query_terms[query_offsets[query_index] : query_offsets[query_index + 1]], 0
        for term in terms:
            workspace.bitmap_starts[frequent_count] = buckets.bitmap_starts[term]
            frequent_count += buckets.bitmap_starts[term] >= 0
        query = SetQuery(query_index, len(terms), workspace.bitmap_starts[:frequent_count])
        nearest_bucket = 0
        while nearest_bucket < bucket_count and buckets.set_sizes[nearest_bucket] < query.size:
            nearest_bucket += 1
        _add_rare_overlaps(buckets, terms, workspace.overlaps, np.int64(1))
        for step in range(2 * bucket_count):  # outwards from the query's own size
            bucket = nearest_bucket - (step + 1) // 2 if step % 2 else nearest_bucket + step // 2
            if 0 <= bucket < bucket_count:
                _scan_bucket(metric, buckets, bucket, query, workspace.overlaps, sink)
        _add_rare_overlaps(buckets, terms, workspace.overlaps, np.int64(-1))


@Kernel
def _insert_sets(items: Bags, item_terms: np.ndarray, next_slots: np.ndarray, buckets: SizeBuckets) -> None:
    """Each posting list is filled from its end, which leaves its start in `posting_offsets`."""
    posting_starts = buckets.posting_offsets[:-1]
    for item in range(len(items.sizes)):
        size = int(items.sizes[item])
        slot = next_slots[size]
        next_slots[size], buckets.slot_items[slot] = slot + 1, item
        for term in item_terms[items.offsets[item] : items.offsets[item + 1]]:
            if buckets.bitmap_starts[term] >= 0:
                buckets.bitmaps[buckets.bitmap_starts[term] + slot // GROUP_SIZE] |= 1 << slot % GROUP_SIZE
            else:
                posting_starts[term] -= 1
                buckets.posting_slots[posting_starts[term]] = slot


@jit_inline
def _add_rare_overlaps(buckets: SizeBuckets, terms: np.ndarray, overlaps: np.ndarray, increment: int) -> None:
    posting_starts, posting_stops = buckets.posting_offsets[:-1], buckets.posting_offsets[1:]
    for term in terms:
        for slot in buckets.posting_slots[posting_starts[term] : posting_stops[term]]:
            overlaps[slot] += increment


@jit_inline
def _find_min_overlap(
    metric: BagMetricSpec, low: int, query_size: int, set_size: int, bound: float, is_strict: bool
) -> int:
    """Return the least overlap from `low` up that is within `bound`, or one more than the sizes allow."""
    # The distance decreases with the overlap. The first probe is `low`, since the result seldom changes.
    high, middle = min(query_size, set_size) + 1, low
    while low < high:
        distance = convert_overlap_to_distance(metric, float(middle), float(query_size), float(set_size))
        if distance < bound or (distance == bound and not is_strict):
            high = middle
        else:
            low = middle + 1
        middle = (low + high) >> 1
    return low


@jit_inline
def _scan_bucket(
    metric: BagMetricSpec,
    buckets: SizeBuckets,
    bucket: int,
    query: SetQuery,
    overlaps: np.ndarray,
    sink: ResultSink,
) -> None:
    query_index, query_size, bitmap_starts = query
    set_size, slot_stop = buckets.set_sizes[bucket], buckets.slot_stops[bucket]
    min_overlap, may_have_new_bound = np.int64(0), True
    for group_start in range(buckets.slot_starts[bucket], slot_stop, GROUP_SIZE):
        if may_have_new_bound:
            bound, may_have_new_bound = get_bound(sink.collector, query_index), False
            is_strict = is_bound_strict(
                sink.collector, query_index, sink.rows[buckets.slot_items[group_start]]
            )
            min_overlap = _find_min_overlap(metric, min_overlap, query_size, set_size, bound, is_strict)
            # overlap <= min(query_size, set_size)
            if min_overlap > min(query_size, set_size):
                return
        counts = load_vector(overlaps, group_start, GROUP_SIZE)
        group = np.uint64(group_start) // np.uint64(GROUP_SIZE)
        for bitmap_start in bitmap_starts:
            counts = select_lanes(buckets.bitmaps[bitmap_start + group], counts + 1, counts)
        lanes = counts >= min_overlap
        if lanes:
            scratch_start, may_have_new_bound = len(overlaps) - GROUP_SIZE, True
            store_vector(overlaps, scratch_start, counts)
            while lanes and group_start + count_trailing_zeros(lanes) < slot_stop:
                lane = count_trailing_zeros(lanes)
                lanes &= lanes - 1
                overlap = float(overlaps[scratch_start + lane])
                distance = convert_overlap_to_distance(metric, overlap, float(query_size), float(set_size))
                if distance <= get_bound(sink.collector, query_index):
                    report_distance(sink, query_index, buckets.slot_items[group_start + lane], distance)
