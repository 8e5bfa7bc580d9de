"""The embedded training rows, indexed for voting.

Rows with equal coordinates (and class) are merged into one point, so that their ties cost nothing to search.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.arrays.rows import count_rows, is_matrix, split_into_blocks, take_rows
from nearkin.arrays.runs import enumerate_runs, has_duplicates, mark_run_starts
from nearkin.data import ItemValues
from nearkin.data.hashing import compute_row_keys
from nearkin.distances import Metric
from nearkin.distances.composite import CompositeItems
from nearkin.search import Index
from nearkin.validation.targets import WeightedTargets

type Points = ItemValues | CompositeItems  # embedded rows, as `Index` takes them
# The `values`, `weights`, `slot_counts` and `target_std` of a `VotingIndex`.
type PointVotes = tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None]
type ShiftCopier = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class MergedPoints(NamedTuple):
    """Distinct points in order of first occurrence. The other fields are those of `VotingIndex`."""

    points: Points
    values: np.ndarray
    weights: np.ndarray
    slot_counts: np.ndarray | None
    target_std: np.ndarray | None
    member_rows: np.ndarray
    member_starts: np.ndarray
    member_counts: np.ndarray


class MemberRows(NamedTuple):
    """The training rows behind some queries' neighbor points, sorted by (query, distance, row)."""

    query_indices: np.ndarray
    neighbor_ranks: np.ndarray  # the position of the row's point among the query's neighbors
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class VotingIndex:
    """An index of distinct points, and what each contributes to a vote.

    Point p merges the training rows `member_rows[member_starts[p]:][:member_counts[p]]`.
    """

    index: Index
    values: np.ndarray  # a class code, or the mean of each target
    weights: np.ndarray
    slot_counts: np.ndarray | None  # how many of the k slots each point fills; None means 1
    target_std: np.ndarray | None  # the standard deviation of each target; None means 0
    member_rows: np.ndarray
    member_starts: np.ndarray
    member_counts: np.ndarray

    @classmethod
    def from_points(
        cls,
        points: Points,
        targets: WeightedTargets,
        slot_counts: np.ndarray,
        metric: Metric,
        search_options: Mapping[str, Any],
    ) -> Self:
        """Merge and index one point per training row. The index may share memory with `points`."""
        merged = merge_equal_points(points, targets, slot_counts)
        return cls(Index(merged.points, metric, copy=False, **search_options), *merged[1:])

    def __len__(self) -> int:
        return len(self.index)

    def get_local_points(self, point_indices: np.ndarray) -> np.ndarray | CompositeItems | None:
        """Return some points, if they are a matrix or composite items in this process's memory."""
        items = self.index.get_encoded_items(point_indices) if isinstance(self.weights, np.ndarray) else None
        return items if isinstance(items, np.ndarray | CompositeItems) else None

    def append_points(self, new: MergedPoints) -> VotingIndex:
        """Return a voting index with the points `new`. `self` is unchanged, and shares its rows."""
        index, row_count = self.index.copy(), len(self.member_rows)
        index.add(new.points)
        return VotingIndex(
            index,
            np.concatenate([self.values, new.values]),
            np.concatenate([self.weights, new.weights]),
            _concatenate_optional((self.slot_counts, new.slot_counts), 1, (self.weights, new.weights)),
            _concatenate_optional((self.target_std, new.target_std), 0, (self.values, new.values)),
            np.concatenate([self.member_rows, new.member_rows + row_count]),
            np.concatenate([self.member_starts, new.member_starts + row_count]),
            np.concatenate([self.member_counts, new.member_counts]),
        )

    def filter_rows(
        self, keep_mask: np.ndarray, targets: WeightedTargets, copy_shifts: ShiftCopier | None
    ) -> VotingIndex:
        """Return a voting index of the training rows in `keep_mask`. `self` is unchanged.

        `targets` are those of all training rows. `copy_shifts` is the link's, if it has shifted `values`.
        """
        if len(self) == len(keep_mask):  # Each row is its own point, and the member arrays count from 0.
            count = np.count_nonzero(keep_mask)
            members = self.member_rows[:count], self.member_starts[:count], self.member_counts[:count]
            votes = _take_votes(self._get_votes(), np.flatnonzero(keep_mask))
            return VotingIndex(self.index.filter_rows(keep_mask), *votes, *members)

        is_kept_member, counts = keep_mask[self.member_rows], self.member_counts.copy()
        changed_points = np.searchsorted(self.member_starts, np.flatnonzero(~is_kept_member), "right") - 1
        np.subtract.at(counts, changed_points, 1)
        shrunk_points = np.unique(changed_points[counts[changed_points] > 0])
        member_rows, starts = self.member_rows[is_kept_member], np.cumsum(counts) - counts
        (points,) = np.nonzero(counts)
        index, first_rows = self.index.filter_rows(counts > 0), member_rows[starts[points]]
        if (
            first_rows[1:] < first_rows[:-1]
        ).any():  # Ties are broken by point, so points must ascend by row.
            order = np.argsort(first_rows, kind="stable")
            index, points = index.rebuild(rows=order), points[order]
            member_rows = member_rows[_list_members(starts[points], counts[points])]
        votes = _take_votes(self._recount_votes(shrunk_points, keep_mask, targets, copy_shifts), points)
        counts = counts[points]
        return VotingIndex(
            index, *votes, (np.cumsum(keep_mask) - 1)[member_rows], np.cumsum(counts) - counts, counts
        )

    def _get_votes(self) -> PointVotes:
        return self.values, self.weights, self.slot_counts, self.target_std

    def _recount_votes(
        self,
        points: np.ndarray,
        keep_mask: np.ndarray,
        targets: WeightedTargets,
        copy_shifts: ShiftCopier | None,
    ) -> PointVotes:
        """Return the votes of all points, with those of `points` taken from their rows in `keep_mask`."""
        if not len(points):
            return self._get_votes()
        old_counts = self.member_counts[points]
        rows = self.member_rows[_list_members(self.member_starts[points], old_counts)]
        point_of_row, old = np.repeat(np.arange(len(points)), old_counts), targets.take_rows(rows)
        old_means, old_weights, _ = _merge_targets(old, point_of_row)
        if copy_shifts:  # A point's rows share its shift.
            means, shifted_means = old_means[point_of_row], self.values[points][point_of_row]
            old = old._replace(values=copy_shifts(old.values, means, shifted_means))
        is_kept = keep_mask[rows]
        new_values, new_weights, new_std = _merge_targets(old.take_rows(is_kept), point_of_row[is_kept])
        values, weights, slot_counts, target_std = (
            None if array is None else array.copy() for array in self._get_votes()
        )
        assert values is not None and weights is not None
        fractions = new_weights / old_weights
        values[points], weights[points] = new_values, weights[points] * fractions
        if target_std is not None:
            target_std[points] = new_std
        if slot_counts is not None:  # Each row fills one slot, or as many as its weight. Copies share one.
            slots, counts = slot_counts[points], np.bincount(point_of_row[is_kept])
            weighted_slots = np.maximum(np.round(slots * fractions, 9), np.minimum(slots, 1))
            slot_counts[points] = np.where(slots == old_counts, counts, weighted_slots)
        return values, weights, slot_counts, target_std

    def expand_to_rows(
        self,
        point_indices: np.ndarray,
        distances: np.ndarray,
        max_rows: int | None,
        mask: np.ndarray | bool = True,
    ) -> MemberRows:
        """Return each query's first `max_rows` training rows, from the points that `mask` selects."""
        counts = self.member_counts[point_indices] * mask
        if max_rows is not None:  # Only points as near as the one that completes the count can contribute.
            last_ranks = (np.cumsum(counts[:, :-1], axis=1) < max_rows).sum(axis=1, keepdims=True)
            counts = np.minimum(counts, max_rows) * (
                distances <= np.take_along_axis(distances, last_ranks, 1)
            )
        queries, ranks = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
        starts = self.member_starts[point_indices[queries, ranks]]
        rows = self.member_rows[starts + enumerate_runs(counts.ravel())]
        order = np.lexsort((rows, distances[queries, ranks], queries))
        if max_rows is not None:
            order = order[enumerate_runs(counts.sum(axis=1)) < max_rows]
        return MemberRows(queries[order], ranks[order], rows[order])

    def search_rows(self, queries: Points | None, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return what `Index.search` would for the unmerged rows. With None, each row excludes itself."""
        if len(self) == len(self.member_rows):
            return self.index.search(queries, k)
        if queries is not None:
            return self.select_nearest_rows(*self.index.search(queries, min(k, len(self))), k)
        points = np.arange(len(self))[:, None]
        distances = self._compute_self_distances()[:, None]
        if search_k := min(k + 1, len(self) - 1):
            other_distances, other_points = self.index.search(None, search_k)
            distances, points = np.hstack([distances, other_distances]), np.hstack([points, other_points])
            order = np.argsort(distances, axis=1, kind="stable")
            distances, points = np.take_along_axis(distances, order, 1), np.take_along_axis(points, order, 1)
        distances, rows = self.select_nearest_rows(distances, points, k + 1)
        point_of_row = np.repeat(np.arange(len(self)), self.member_counts)[np.argsort(self.member_rows)]
        distances, rows = distances[point_of_row], rows[point_of_row]
        keep_mask = rows != np.arange(len(rows))[:, None]
        keep_mask &= np.cumsum(keep_mask, axis=1) <= k
        return distances[keep_mask].reshape(-1, k), rows[keep_mask].reshape(-1, k)

    def _compute_self_distances(self) -> np.ndarray:
        """Return the distance between two rows of each point. Under a metric such as "dot", it is not 0."""
        metric = self.index.metric
        points = None if "identity" in metric.axioms else self.get_local_points(np.arange(len(self)))
        return np.zeros(len(self)) if points is None else metric.compute_distances(points, points)

    def select_nearest_rows(
        self, distances: np.ndarray, point_indices: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Convert the result of a search of the points to the distances and indices of k rows."""
        query_count, search_k = point_indices.shape
        row_distances, rows = np.empty((query_count, k)), np.empty((query_count, k), np.int64)
        for block in split_into_blocks(query_count, k * search_k):
            queries, ranks, members = self.expand_to_rows(point_indices[block], distances[block], k)
            row_distances[block] = distances[block][queries, ranks].reshape(-1, k)
            rows[block] = members.reshape(-1, k)
        return row_distances, rows


def merge_equal_points(points: Points, targets: WeightedTargets, slot_counts: np.ndarray) -> MergedPoints:
    """Merge the rows that have equal coordinates and, in classification, the same class."""
    row_count, values, weights, target_std = count_rows(points), targets.values, targets.weights, None
    member_rows, member_counts = np.arange(row_count), np.ones(row_count, np.int64)
    if (point_of_row := _assign_point_indices(points, targets)) is not None:
        member_rows, member_counts = np.argsort(point_of_row, kind="stable"), np.bincount(point_of_row)
        first_rows = member_rows[np.cumsum(member_counts) - member_counts]
        points, slot_counts = take_rows(points, first_rows), np.bincount(point_of_row, slot_counts)
        values, weights, target_std = _merge_targets(targets, point_of_row)
    return MergedPoints(
        points,
        values,
        weights,
        None if (slot_counts == 1).all() else slot_counts,
        target_std,
        member_rows,
        np.cumsum(member_counts) - member_counts,
        member_counts,
    )


def _merge_targets(
    targets: WeightedTargets, point_of_row: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return each point's class or mean target, its weight and, in regression, the standard deviation."""
    weights = np.bincount(point_of_row, targets.weights)
    if targets.class_count:
        codes = np.empty(len(weights), targets.values.dtype)
        codes[point_of_row] = targets.values
        return codes, weights, None
    fractions, scales = targets.weights / weights[point_of_row], targets.compute_std()
    means = _average_by_point(targets.values, point_of_row, fractions)
    squares = ((targets.values - means[point_of_row]) / scales) ** 2
    return means, weights, scales * np.sqrt(_average_by_point(squares, point_of_row, fractions))


def _list_members(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the positions in `member_rows` of the rows of some points."""
    return np.repeat(starts, counts) + enumerate_runs(counts)


def _take_votes(votes: PointVotes, points: np.ndarray) -> PointVotes:
    values, weights, slot_counts, target_std = votes
    return (
        values.take(points, axis=0),
        weights.take(points),
        None if slot_counts is None else slot_counts.take(points),
        None if target_std is None else target_std.take(points, axis=0),
    )


def _assign_point_indices(points: Points, targets: WeightedTargets) -> np.ndarray | None:
    """Return each row's merged point, or None if no rows merge. Only in-memory matrices are merged."""
    if not is_matrix(points) or isinstance(points, np.memmap):
        return None
    keys = compute_row_keys(points)
    if targets.class_count:
        keys += targets.values.astype(np.uint64)
    if not has_duplicates(keys):
        return None
    order = np.argsort(keys, kind="stable")
    is_start = mark_run_starts(keys[order], *([targets.values[order]] if targets.class_count else []))
    (candidates,) = np.nonzero(~is_start)
    for block in split_into_blocks(len(candidates), points.shape[1]):  # Hashes may collide.
        current, previous = points[order[candidates[block]]], points[order[candidates[block] - 1]]
        differs = (current != previous) & ~(np.isnan(current) & np.isnan(previous))
        is_start[candidates[block]] = differs.any(axis=1)
    point_of_row = np.empty(len(order), np.int64)
    point_of_row[order] = np.argsort(np.argsort(order[is_start]))[np.cumsum(is_start) - 1]
    return point_of_row


def _average_by_point(values: np.ndarray, point_of_row: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(point_of_row, fractions * column) for column in values.T], axis=1)


def _concatenate_optional(
    arrays: tuple[np.ndarray | None, ...], fill_value: float, templates: tuple[np.ndarray, ...]
) -> np.ndarray | None:
    """Concatenate `arrays`, in which None stands for `fill_value` in the shape of its template."""
    if all(array is None for array in arrays):
        return None
    return np.concatenate(
        [
            np.full(template.shape, fill_value, float) if array is None else array
            for array, template in zip(arrays, templates, strict=True)
        ]
    )
