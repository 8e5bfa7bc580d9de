"""Search embedded rows within a selection, and without the columns that a query lacks.

Either needs another index than the table's own: of fewer rows, or under another metric. Those are cached, so
that a stream of similar queries gets a search structure, as it does without a filter.
"""

from collections.abc import Callable, Iterator
from threading import Lock
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nearkin.arrays.rows import count_rows, take_rows
from nearkin.arrays.runs import enumerate_runs
from nearkin.distances import Metric
from nearkin.distances.minkowski import Minkowski
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.features import iter_mask_groups
from nearkin.learn.encoders.partial_distance import PartialEuclidean
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.filtering.selection import RowPartition, RowSelection, RowSubset, group_by_key
from nearkin.learn.settings import Settings
from nearkin.learn.table_index.grouped_search import (
    MAX_DISTANCE,
    append_group_coordinate,
    build_grouped_index,
    estimate_build_cost,
    estimate_saving,
    is_tree_suitable,
)
from nearkin.learn.table_index.results import Matches, merge_matches
from nearkin.learn.voting.index import Points
from nearkin.search import Index

MIN_INDEXED_QUERIES = 64  # Among other masks, fewer with one mask do not repay an index of their own.
CACHE_SIZE_FACTOR = 2  # The cached indexes have at most this many rows for each stored row,
MIN_CACHE_ROWS = 1 << 18  # plus this many.
INDEX_OVERHEAD_ROWS = 100
PARTIAL_METRIC_KEY = b"\xff"  # No mask has these bytes.

type MetricKey = bytes | None  # the bytes of a mask; None for the table's own metric
type IndexKey = tuple[RowSubset | RowPartition | None, MetricKey]


class SearchLimits(NamedTuple):
    """At least one of the two is given."""

    k: int | None
    radius: float | None


class PointSearcher:
    """An index of a table's points, and the indexes that were derived from it."""

    def __init__(self, encoder: Encoder, index: Index, settings: Settings) -> None:
        self._encoder, self._index, self._settings = encoder, index, settings
        self._missed_savings = WeakKeyDictionary[RowPartition, float]()
        self._derived_indexes: dict[IndexKey, Index] = {}  # least recent first
        self._cached_row_count = 0
        self._cache_lock = Lock()

    def search_points(
        self, points: Points, masks: np.ndarray | None, limits: SearchLimits, selection: RowSelection | None
    ) -> Matches:
        """`masks` marks the columns that each query lacks. A row that also lacks them is then no nearer."""
        if masks is None:
            return self._search_selected(None, points, limits, selection)
        results = []
        for metric_key, members, queries in self._iter_mask_groups(points, masks):
            matches = self._search_selected(
                metric_key, queries, limits, selection and selection.take_queries(members)
            )
            results.append(matches._replace(query_indices=members[matches.query_indices]))
        return merge_matches(results)

    def search_own_rows(self, limits: SearchLimits) -> Matches:
        """Each stored row is a query that excludes itself."""
        return _search_index(self._index, None, limits, len(self._index) - 1)

    def _iter_mask_groups(
        self, points: Points, masks: np.ndarray
    ) -> Iterator[tuple[MetricKey, np.ndarray, Points]]:
        """Yield a metric, query indices and points. Rare masks share one scan, if all columns are scalar."""
        if (masks == masks[0]).all():
            yield masks[0].tobytes(), np.arange(len(masks)), points
            return
        is_scanned = np.zeros(len(masks), bool)
        can_scan = isinstance(points, np.ndarray) and isinstance(self._encoder, WeightedEncoder)
        for mask, members in iter_mask_groups(masks):
            if not mask.any():
                yield None, members, take_rows(points, members)
            elif len(members) >= MIN_INDEXED_QUERIES or not can_scan:
                yield mask.tobytes(), members, take_rows(points, members)
            else:
                is_scanned[members] = True
        if len(members := np.flatnonzero(is_scanned)):
            assert isinstance(self._encoder, WeightedEncoder)
            is_masked = masks[members][:, self._encoder.axes.sources]
            is_masked[is_masked.all(axis=1)] = False  # Every row would be at 0.
            yield PARTIAL_METRIC_KEY, members, np.where(is_masked, np.nan, take_rows(points, members))

    def _search_selected(
        self, metric_key: MetricKey, points: Points, limits: SearchLimits, selection: RowSelection | None
    ) -> Matches:
        if selection is None:
            return _search_index(self._get_index(None, metric_key), points, limits, len(self._index))
        matches = self._search_grouped_index(points, limits, selection) if metric_key is None else None
        if matches is None:
            matches = self._search_each_group(metric_key, points, limits, selection)
        if selection.identities is None:
            return matches
        (pairs,) = np.nonzero(selection.mark_other_rows(matches.query_indices, matches.rows))
        if limits.k is not None:
            pairs = pairs[enumerate_runs(np.bincount(matches.query_indices[pairs])) < limits.k]
        return matches.take_pairs(pairs)

    def _search_each_group(
        self, metric_key: MetricKey, points: Points, limits: SearchLimits, selection: RowSelection
    ) -> Matches:
        """The result includes the rows that a query excludes as itself, in addition to k others."""
        results, k = [], limits.k
        for members, subset, excluded_count in selection.iter_groups():
            if len(subset) == excluded_count:
                continue
            queries = points if len(members) == selection.query_count else take_rows(points, members)
            group_limits = limits if k is None else limits._replace(k=k + excluded_count)
            query_indices, rows, distances = self._search_subset(metric_key, queries, group_limits, subset)
            results.append(Matches(members[query_indices], rows, distances))
        return merge_matches(results)

    def _search_grouped_index(
        self, points: Points, limits: SearchLimits, selection: RowSelection
    ) -> Matches | None:
        """Like `_search_each_group`, in one tree. Return None if that does not apply, or does not pay yet."""
        if not selection.matches or (limits.radius or 0) >= MAX_DISTANCE:
            return None
        partition, keys = selection.allowed.partition_rows(selection.matches.rows), selection.matches.queries
        if (index := self._get_grouped_index(partition, points, keys)) is None:
            return None
        assert isinstance(points, np.ndarray)
        points = append_group_coordinate(points, partition.number_keys(keys))
        row_counts = partition.count_rows(keys)
        own_counts = selection.count_own_rows(np.arange(len(keys)), selection.allowed)
        # A query must not ask for more rows than its group has. Without k, only an empty group matters.
        neighbor_counts = np.minimum(row_counts, 1 if limits.k is None else limits.k + own_counts)
        results = []
        for count, members in group_by_key(neighbor_counts):
            if count:
                group_limits = limits if limits.k is None else limits._replace(k=count)
                query_indices, rows, distances = _search_index(index, points[members], group_limits, count)
                results.append(Matches(members[query_indices], partition.rows[rows], distances))
        matches = merge_matches(results)
        return matches if (matches.distances < MAX_DISTANCE).all() else None

    def _get_grouped_index(self, partition: RowPartition, points: Points, keys: np.ndarray) -> Index | None:
        """Build the tree once it would have saved as much time as it costs."""
        group_count = len(set(keys.tolist()))
        if not is_tree_suitable(self._index.metric, points, partition, keys, group_count):
            return None
        if (partition, None) not in self._derived_indexes:
            saving = self._missed_savings.pop(partition, 0) + estimate_saving(group_count, len(keys))
            if saving < estimate_build_cost(partition):
                self._missed_savings[partition] = saving
                return None
        return self._get_cached_index(
            (partition, None), lambda: build_grouped_index(self._index, partition, self._settings.n_jobs)
        )

    def _search_subset(
        self, metric_key: MetricKey, points: Points, limits: SearchLimits, subset: RowSubset
    ) -> Matches:
        # For many queries, an exact index would build a structure on a minority of rows, and discard it.
        repays_index = (
            count_rows(points) >= MIN_INDEXED_QUERIES
            and 2 * len(subset) < subset.stored_count
            and (self._settings.recall, self._settings.device) == (1, "cpu")
        )
        if subset.is_large and not repays_index:
            where = None if subset.is_complete else subset.mask
            return _search_index(self._get_index(None, metric_key), points, limits, len(subset), where)
        matches = _search_index(self._get_index(subset, metric_key), points, limits, len(subset))
        return matches._replace(rows=subset.rows[matches.rows])

    def _get_index(self, subset: RowSubset | None, metric_key: MetricKey) -> Index:
        if subset is None and metric_key is None:
            return self._index
        rows = None if subset is None else subset.rows
        return self._get_cached_index(
            (subset, metric_key), lambda: self._index.rebuild_exact(rows, self._build_metric(metric_key))
        )

    def _get_cached_index(self, key: IndexKey, build_index: Callable[[], Index]) -> Index:
        with self._cache_lock:
            cache = self._derived_indexes
            if (index := cache.pop(key, None)) is None:
                index = build_index()
                self._cached_row_count += len(index) + INDEX_OVERHEAD_ROWS
                while self._cached_row_count > CACHE_SIZE_FACTOR * len(self._index) + MIN_CACHE_ROWS:
                    self._cached_row_count -= len(cache.pop(next(iter(cache)))) + INDEX_OVERHEAD_ROWS
            cache[key] = index
        return index

    def _build_metric(self, metric_key: MetricKey) -> Metric:
        if metric_key is None:
            return self._index.metric
        if metric_key == PARTIAL_METRIC_KEY:
            metric = self._encoder.metric
            assert isinstance(metric, Minkowski) and metric.p == 2
            return PartialEuclidean(metric)
        return self._encoder.build_masked_metric(np.frombuffer(metric_key, bool))


def _search_index(
    index: Index, points: Points | None, limits: SearchLimits, row_count: int, where: np.ndarray | None = None
) -> Matches:
    """Search the `row_count` rows that `where` allows. If those are fewer than k, return them all."""
    k, radius = limits
    if k is None or not row_count:
        distance_lists, row_lists = index.within(points, np.inf if radius is None else radius, where=where)
        return Matches(
            np.repeat(np.arange(len(row_lists)), [len(rows) for rows in row_lists]),
            np.concatenate([np.empty(0, np.int64), *row_lists]),
            np.concatenate([np.empty(0), *distance_lists]),
        )
    distances, rows = index.search(points, min(k, row_count), where=where)
    matches = Matches(np.arange(len(rows)).repeat(rows.shape[1]), rows.ravel(), distances.ravel())
    return matches if radius is None else matches.take_pairs(matches.distances <= radius)
