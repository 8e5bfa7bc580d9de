"""A model whose queries get votes only from the rows of a `RowSelection`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nearkin.arrays.rows import take_rows
from nearkin.data import Dataset, find_column, ingest_input
from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.learn.encoders.features import Features
from nearkin.learn.encoders.precomputed import require_stored_neighbors
from nearkin.learn.filtering.options import RowFilter
from nearkin.learn.filtering.selection import RowSelection, SelectionGroup
from nearkin.learn.filtering.stored import FilterableRows
from nearkin.learn.model import Model
from nearkin.learn.training.stored_rows import StoredFrame
from nearkin.learn.voting.index import Points, VotingIndex
from nearkin.learn.voting.radius import expand_merged_points, iter_radius_neighbors
from nearkin.learn.voting.ties import TiedNeighbors, search_with_ties
from nearkin.search.core.results import RaggedNeighbors


class RowVotes(NamedTuple):
    """What each training row contributes to a vote, apart from the other rows of its point."""

    point_indices: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    slot_counts: np.ndarray | None
    row_indices: np.ndarray  # 0, 1, 2, ...


@dataclass(frozen=True, eq=False)
class FilteredVotingIndex(VotingIndex):
    """Has a point for each training row, since a filter may separate the rows that `source` merges.

    It answers only for the queries of `selection`, in their order.
    """

    source: Model
    selection: RowSelection
    source_points: np.ndarray  # each row's point in the voting index of `source`

    def __len__(self) -> int:
        return len(self.member_rows)

    def get_local_points(self, point_indices: np.ndarray) -> None:
        return None

    def iter_neighbors(
        self, queries: Points, k: int, slot_counts: np.ndarray | None = None, output_count: int = 1
    ) -> Iterator[TiedNeighbors]:
        """Yield what `search_with_ties` would, if each query had an index of its allowed rows."""
        for group in self.selection.iter_groups():
            required = require_stored_neighbors(queries, k + group.excluded_count)
            search = partial(self._search_group, required, group, self._restrict_points(group.row_mask))
            members, row_count = group.query_indices, group.available_count
            for neighbors in search_with_ties(search, members, k, row_count, slot_counts, output_count):
                yield neighbors._replace(query_indices=members[neighbors.query_indices])

    def iter_neighbors_within(
        self, queries: Points, radius: float, values_per_neighbor: int
    ) -> Iterator[TiedNeighbors]:
        """Yield what `iter_radius_neighbors` would, if each query had an index of its allowed rows."""
        for group in self.selection.iter_groups():
            search = partial(
                self._search_group_within, queries, group, self._restrict_points(group.row_mask), radius
            )
            yield from iter_radius_neighbors(search, group.query_indices, len(self), values_per_neighbor)

    def search_rows(self, queries: Points | None, k: int) -> tuple[np.ndarray, np.ndarray]:
        """All ties are searched, since the order of the points is not that of their first allowed rows."""
        assert queries is not None
        if (min_count := int(self.selection.count_available_rows().min(initial=k))) < k:
            raise InputError(
                f"n_neighbors is {k}, but the filter leaves a query only {format_count(min_count, 'row')}. "
                "Ask for fewer neighbors."
            )
        shape = self.selection.query_count, k
        distances, rows = np.empty(shape), np.empty(shape, np.int64)
        for members, block_distances, block_rows, _ in self.iter_neighbors(queries, k):
            distances[members], rows[members] = block_distances[:, :k], block_rows[:, :k]
        return distances, rows

    def _restrict_points(self, row_mask: np.ndarray) -> VotingIndex | None:
        """Return the source's points with only the members in `row_mask`. None if it merges no rows."""
        points = self.source.voting_index
        if len(points) == len(row_mask):
            return None
        member_rows = points.member_rows[row_mask[points.member_rows]]
        counts = np.bincount(self.source_points[member_rows], minlength=len(points))
        return replace(
            points, member_rows=member_rows, member_starts=np.cumsum(counts) - counts, member_counts=counts
        )

    def _search_group(
        self,
        queries: Points,
        group: SelectionGroup,
        points: VotingIndex | None,
        query_indices: Points,
        k: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the k nearest allowed rows of the `query_indices`, which are members of `group`."""
        assert isinstance(query_indices, np.ndarray)
        block, search_k = take_rows(queries, query_indices), k + group.excluded_count
        if points is None:
            distances, rows = self.index.search(block, search_k, where=group.row_mask)
        else:
            point_mask = points.member_counts > 0
            point_count = min(search_k, int(np.count_nonzero(point_mask)))
            nearest = self.index.search(block, point_count, where=point_mask)
            distances, rows = _expand_points(points, *nearest, search_k)
        if not group.excluded_count:
            return distances, rows
        keep_mask = self.selection.mark_other_rows(query_indices[:, None], rows)
        keep_mask &= np.cumsum(keep_mask, axis=1) <= k
        return distances[keep_mask].reshape(-1, k), rows[keep_mask].reshape(-1, k)

    def _search_group_within(
        self,
        queries: Points,
        group: SelectionGroup,
        points: VotingIndex | None,
        radius: float,
        query_indices: np.ndarray,
    ) -> RaggedNeighbors:
        """Return the allowed rows within `radius` of the `query_indices`, which are members of `group`."""
        mask = group.row_mask if points is None else points.member_counts > 0
        neighbors = self.index.search_ragged(take_rows(queries, query_indices), radius, where=mask)
        neighbors = neighbors if points is None else expand_merged_points(points, neighbors)
        if not group.excluded_count:
            return neighbors
        members, rows, distances = neighbors.to_pairs()
        keep_mask = self.selection.mark_other_rows(query_indices[members], rows)
        counts = np.bincount(members[keep_mask], minlength=len(query_indices))
        return RaggedNeighbors.from_counts(distances[keep_mask], rows[keep_mask], counts)


_filterable_rows: WeakKeyDictionary[Model, FilterableRows] = WeakKeyDictionary()
_row_votes: WeakKeyDictionary[VotingIndex, RowVotes] = WeakKeyDictionary()


def select_voting_rows(
    model: Model, row_filter: RowFilter, queries: Dataset, features: Features
) -> RowSelection:
    """Return the training rows that may vote for each of `queries`. Each must have at least one."""
    stored = get_filterable_rows(model)
    selection = stored.select_rows(row_filter, queries, features)
    if selection.matches or selection.identities:
        (empty_queries,) = np.nonzero(selection.count_available_rows() == 0)
        if len(empty_queries):
            raise InputError(
                f"`where`, `match_columns` and `exclude_self` leave no training row for "
                f"{stored.describe_query(row_filter, queries, int(empty_queries[0]))}, and for "
                f"{len(empty_queries):,} of the {len(queries):,} queries in all. "
                "Predict those with a wider filter."
            )
    return selection


def get_filterable_rows(model: Model) -> FilterableRows:
    return _filterable_rows.get(model) or _filterable_rows.setdefault(model, _collect_filterable_rows(model))


def filter_model(model: Model, selection: RowSelection) -> Model:
    """Return `model` for the queries of `selection`."""
    points = model.voting_index
    votes = _row_votes.get(points) or _row_votes.setdefault(points, _separate_row_votes(model))
    members = votes.row_indices, votes.row_indices, np.broadcast_to(np.int64(1), len(votes.row_indices))
    filtered = FilteredVotingIndex(
        points.index,
        votes.values,
        votes.weights,
        votes.slot_counts,
        None,
        *members,
        model,
        selection,
        votes.point_indices,
    )
    return replace(model, voting_index=filtered)


def _expand_points(
    points: VotingIndex, distances: np.ndarray, point_indices: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Like `points.select_nearest_rows`, but sort only the queries that have merged or tied neighbors."""
    if point_indices.shape[1] < k:
        return points.select_nearest_rows(distances, point_indices, k)
    rows = points.member_rows[points.member_starts[point_indices]]
    has_ties = (points.member_counts[point_indices] > 1).any(axis=1)
    has_ties |= (distances[:, 1:] == distances[:, :-1]).any(axis=1)
    distances[has_ties], rows[has_ties] = points.select_nearest_rows(
        distances[has_ties], point_indices[has_ties], k
    )
    return distances, rows


def _collect_filterable_rows(model: Model) -> FilterableRows:
    training_set, target_schema, schema = model.training_set, model.target_schema, model.schema
    if not isinstance(model.voting_index.weights, np.ndarray):
        raise InputError(
            "`where`, `match_columns` and `exclude_self` need the training rows in this process, but "
            "they are on a cluster. Save and load the model."
        )
    cells = training_set.items.frame.to_dict() if isinstance(training_set.items, StoredFrame) else {}
    cells = {name: values for name, values in cells.items() if schema and name in schema.names}
    id_column = None
    if (name := model.settings.id) is not None and training_set.ids:
        id_column = find_column(schema.names, name) if schema else name
        cells.setdefault(id_column, training_set.ids.frame.to_series())
    targets = target_schema.build_columns("", training_set.target_values).values()
    cells |= dict(zip(target_schema.names, targets, strict=True))
    encoder, thread_count = model.encoder, model.settings.thread_count  # `model` is the cache's weak key.

    def extract_features() -> Features | None:
        if training_set.items is None:
            return None
        return encoder.extract_features(ingest_input(training_set.get_rows(), is_query=True), thread_count)

    return FilterableRows(
        schema,
        cells,
        training_set.row_numbers,
        training_set.input_row_count,
        id_column,
        extract_features,
        training_set.label_digest,
    )


def _separate_row_votes(model: Model) -> RowVotes:
    points, training_set = model.voting_index, model.training_set
    rows = np.arange(len(training_set))
    if len(points) == len(rows):
        return RowVotes(rows, points.values, points.weights, points.slot_counts, rows)
    point_indices = np.empty_like(rows)
    point_indices[points.member_rows] = np.repeat(np.arange(len(points)), points.member_counts)
    weights, values = training_set.weights / model.unit_weight, training_set.target_values
    fractions, member_counts = weights / points.weights[point_indices], points.member_counts[point_indices]
    if model.class_frequencies is None and model.link and model.adjustment:  # A point's rows share its shift.
        means = np.stack([np.bincount(point_indices, fractions * y) for y in values.T], axis=1)
        values = model.link.copy_shifts(values, means[point_indices], points.values[point_indices])
    point_slots = np.ones(len(rows)) if points.slot_counts is None else points.slot_counts[point_indices]
    slot_counts = np.where(point_slots == member_counts, 1, point_slots * fractions)
    return RowVotes(point_indices, values, weights, slot_counts, rows)
