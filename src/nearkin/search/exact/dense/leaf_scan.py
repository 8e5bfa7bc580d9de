"""A k-d tree's leaves, searched in NumPy: for small jobs in few columns, which should not wait for a kernel.

There is no traversal. Each query bounds its distance to the box of every leaf, and measures the rows of the
leaves that it cannot rule out. All of that uses the reduced distance, as the compiled tree does.
"""

from collections.abc import Iterable
from math import ceil, log2, sqrt
from typing import NamedTuple, Self

import numpy as np

from nearkin.distances import Metric, TermMetric
from nearkin.search.core.criteria import Criterion, Radius
from nearkin.search.exact.dense.prefilter import CandidatePairs

MAX_COLUMNS = 8  # In more, the boxes of so few leaves rule out little.
MIN_QUERIES, MIN_PAIRS = 48, 100_000  # Fewer do not repay the build.
MIN_LEAVES, MIN_LEAF_SIZE = 16, 8
SEED_FACTOR = 3  # The nearest leaves that hold this many rows per neighbor give the first bound.
MAX_MEASURED_FRACTION = 1 / 2  # of the leaves. Above it, the full matrix is cheaper.
MAX_MEASURED_VALUES = 1 << 21  # in one batch, which limits its memory


class MeasuredLeaves(NamedTuple):
    """Pairs of a query and a leaf."""

    query_indices: np.ndarray
    leaves: np.ndarray
    reduced: np.ndarray  # [pair, slot]: the reduced distance


class LeafScan:
    """Leaves of equal size. Slots past the last row repeat a row, and are never results."""

    def __init__(self, metric: TermMetric, items: np.ndarray, points: np.ndarray, depth: int) -> None:
        # glibc returns freed memory to the system unless it has seen a larger block freed. Without this one,
        # every batch would take page faults for its temporary arrays, and twice the time.
        np.empty(MAX_MEASURED_VALUES // 2)
        self._metric, self._items = metric, items
        self._parameters = metric.get_column_parameters(items.shape[1])
        form = metric.get_closed_form(items.shape[1])
        columns = np.ascontiguousarray(points.T, np.float64)
        self._slots = _partition_rows(columns, form.column_scales if form else 1, depth)  # [leaf, slot]
        self._columns = columns.take(self._slots, axis=1, mode="wrap")  # [column, leaf, slot]
        self._lows, self._highs = self._columns.min(axis=2), self._columns.max(axis=2)

    @classmethod
    def create_if_useful(cls, metric: Metric, items: np.ndarray, query_count: int, k: int) -> Self | None:
        """Return None unless boxes bound the metric, and the job is large enough to gain."""
        row_count, column_count = items.shape
        if query_count < MIN_QUERIES or query_count * row_count < MIN_PAIRS:
            return None
        if not (isinstance(metric, TermMetric) and metric.is_monotone and metric.is_always_defined):
            return None
        # Bounding the boxes and measuring the leaves cost about the same at this size.
        leaf_size = max(MIN_LEAF_SIZE, k, sqrt(row_count / column_count) / 2)
        if column_count > MAX_COLUMNS or row_count < MIN_LEAVES * leaf_size:
            return None
        points = metric.embed_rows(items)
        return (
            None if np.isnan(points).any() else cls(metric, items, points, int(log2(row_count / leaf_size)))
        )

    @property
    def values_per_query(self) -> int:
        """The approximate size of a query's temporary arrays, if the boxes rule out most leaves."""
        column_count, leaf_count, leaf_size = self._columns.shape
        return (column_count + 2) * (leaf_count + 2 * column_count * leaf_size)

    def find_candidates(self, queries: np.ndarray, criterion: Criterion) -> CandidatePairs | None:
        """Return pairs that include each query's neighbors, or None if too few leaves can be ruled out."""
        metric, points = self._metric, np.ascontiguousarray(self._metric.embed_rows(queries).T, np.float64)
        if np.isnan(points).any():
            return None
        with np.errstate(all="ignore"):
            nearest_corners = map(_clip_to_boxes, points, self._lows, self._highs, strict=True)
            box_bounds = self._reduce_columns(points, nearest_corners)
            if isinstance(criterion, Radius):
                seeds, radii = [], criterion.radii
            else:
                seeds = [self._measure_nearest_leaves(points, box_bounds, criterion.neighbor_count)]
                radii = self._bound_kth_distances(queries, seeds[0], criterion.neighbor_count)
            limits = metric.to_reduced_bound(radii)
            is_pending = box_bounds <= limits[:, None]
            for seed in seeds:
                is_pending[seed.query_indices, seed.leaves] = False
            query_indices, leaves = np.divmod(np.flatnonzero(is_pending), len(self._slots))
            value_count = len(leaves) * self._columns[:, 0].size
            if len(leaves) > MAX_MEASURED_FRACTION * box_bounds.size or value_count > MAX_MEASURED_VALUES:
                return None
            parts = [*seeds, self._measure_leaves(points, query_indices, leaves)]
            selections = [self._select_within_limits(part, limits) for part in parts]
            query_indices, rows, reduced = map(np.concatenate, zip(*selections, strict=True))
            order = np.argsort(query_indices * self._slots.size + rows)
            order = order[rows[order] < len(self._items)]
            query_indices, rows = query_indices[order], rows[order]
            distances = self._recover_distances(reduced[order])
        if len(unknown := np.flatnonzero(np.isnan(distances))):
            distances[unknown] = metric.compute_distances(
                queries.take(query_indices[unknown], axis=0), self._items.take(rows[unknown], axis=0)
            )
        return CandidatePairs(query_indices, rows, distances)

    def _measure_nearest_leaves(self, points: np.ndarray, box_bounds: np.ndarray, k: int) -> MeasuredLeaves:
        """Measure the same number of distinct leaves for each query, in query order."""
        leaves = np.empty((len(box_bounds), 1 + ceil(SEED_FACTOR * k / self._slots.shape[1])), np.intp)
        remaining_bounds, query_indices = np.minimum(box_bounds, np.finfo(float).max), np.arange(len(leaves))
        for rank in range(leaves.shape[1]):  # So few passes are faster than `argpartition`.
            leaves[:, rank] = remaining_bounds.argmin(axis=1)
            remaining_bounds[query_indices, leaves[:, rank]] = np.inf
        return self._measure_leaves(points, query_indices.repeat(leaves.shape[1]), leaves.ravel())

    def _measure_leaves(
        self, points: np.ndarray, query_indices: np.ndarray, leaves: np.ndarray
    ) -> MeasuredLeaves:
        leaf_columns = (column.take(leaves, axis=0) for column in self._columns)
        reduced = self._reduce_columns(points.take(query_indices, axis=1), leaf_columns)
        return MeasuredLeaves(query_indices, leaves, reduced)

    def _bound_kth_distances(self, queries: np.ndarray, seed: MeasuredLeaves, k: int) -> np.ndarray:
        """Any k rows bound the k-th distance. Take the best of those in the nearest leaves."""
        slots = self._slots.take(seed.leaves, axis=0).reshape(len(queries), -1)
        reduced = np.where(slots < len(self._items), seed.reduced.reshape(slots.shape), np.inf)
        radii = self._recover_distances(np.partition(reduced, k - 1, axis=1)[:, k - 1])
        if len(unknown := np.flatnonzero(np.isnan(radii))):
            slots = slots[unknown[:, None], np.argpartition(reduced[unknown], k - 1, axis=1)[:, :k]].T
            distances = self._metric.compute_distances(
                queries[unknown], self._items.take(slots, axis=0, mode="wrap")
            )
            radii[unknown] = np.where(slots < len(self._items), distances, np.inf).max(axis=0)
        return radii

    def _select_within_limits(self, measured: MeasuredLeaves, limits: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the query indices, rows and reduced distances of the pairs within their query's limit."""
        entries = np.flatnonzero(measured.reduced <= limits[measured.query_indices, None])
        leaf_size = self._slots.shape[1]
        pairs = entries // leaf_size
        rows = self._slots.take(entries + (measured.leaves[pairs] - pairs) * leaf_size)
        return measured.query_indices[pairs], rows, measured.reduced.take(entries)

    def _recover_distances(self, reduced: np.ndarray) -> np.ndarray:
        """Return a new array of the exact distances, with NaN for those that must be computed in full."""
        return np.full(len(reduced), self._metric.recover_distance(reduced))

    def _reduce_columns(self, points: np.ndarray, other_columns: Iterable[np.ndarray]) -> np.ndarray:
        """Return the reduced distance from each `points[:, i]` to each row `[i, j]` of `other_columns`.

        This is the order of `reduce_terms`. Taking one column at a time keeps the temporary arrays small.
        """
        metric = self._metric
        totals: list[np.ndarray] = []
        for a, b, parameters in zip(points, other_columns, self._parameters.T, strict=True):
            terms = metric.compute_reduced_term(a[:, None], b, *parameters)
            terms = terms if isinstance(terms, tuple) else (terms,)
            totals = totals or [np.zeros(b.shape) for _ in terms]
            for total, term in zip(totals, terms, strict=True):
                metric.combine_ufunc(total, term, out=total)
        return metric.finalize_reduced_distance(*totals)


def _clip_to_boxes(values: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """Return the nearest value in each box to each of `values`."""
    clipped = np.maximum(values[:, None], lows)
    return np.minimum(clipped, highs, out=clipped)


def _partition_rows(columns: np.ndarray, column_scales: np.ndarray | float, depth: int) -> np.ndarray:
    """Split the rows `depth` times at the median of the widest column. Indices past the last row wrap."""
    slots = np.arange(2**depth * ceil(columns.shape[1] / 2**depth))[None]
    for _ in range(depth):
        values, nodes = columns.take(slots, axis=1, mode="wrap"), np.arange(len(slots))
        with np.errstate(all="ignore"):
            widest_columns = (np.ptp(values, axis=2).T * column_scales).argmax(axis=1)
        order = np.argpartition(values[widest_columns, nodes], slots.shape[1] // 2, axis=1)
        slots = slots[nodes[:, None], order].reshape(2 * len(slots), -1)
    return slots
