"""Search a collection approximately, and exactly wherever the calibration does not hold.

Only top-k search over all live rows is calibrated. A mask or a radius filters a longer list of nearest
candidates, and a query whose list is too short for that is searched exactly.
"""

from copy import copy
from math import ceil, log2
from typing import Self

import numpy as np

from nearkin.search.approximate.manager import ApproximationState, IndexedSegment, IndexManager
from nearkin.search.approximate.monitor import RecallMonitor
from nearkin.search.approximate.protocols import IndexBuilder, require_valid_state
from nearkin.search.core.collection import Collection
from nearkin.search.core.criteria import Criterion, Radius, TopK
from nearkin.search.core.driver import Shortcut, run_search
from nearkin.search.core.registry import create_encoded_collection
from nearkin.search.core.request import ItemSequence, SearchRequest
from nearkin.search.core.results import PLACEHOLDER_ROW, Neighbors, RaggedNeighbors, ResultT

MIN_ALLOWED_FRACTION = 1 / 8  # of the live rows. Fewer are faster to search exactly.
RADIUS_CANDIDATE_COUNTS = (16, 128)
RELIABLE_FRACTION = 3 / 4  # of a candidate list. Its last ranks have less than its mean recall.
MAX_CANDIDATES = 1 << 21  # in memory at once
MAX_UNCOMPILED_TERMS = 6e11  # A longer matrix product takes as long as compiling and building an index.


class ApproximateCollection[Encoded: ItemSequence](Collection[Encoded]):
    """Wraps the `exact` collection, which stores the items and serves every operation but `search`."""

    def __init__(self, exact: Collection[Encoded], builder: IndexBuilder[Encoded]) -> None:
        super().__init__(exact.items, exact.metric, exact.options)
        self.exact, self.manager = exact, IndexManager(exact, builder)

    def search(self, request: SearchRequest[Encoded], criterion: Criterion[ResultT]) -> ResultT:
        if not isinstance(criterion, TopK):
            assert isinstance(criterion, Radius)
            return self._search_radius(self.manager.prepare_segment(), request, criterion)
        if self.last_method is None and self._may_postpone_build():
            from nearkin.search.exact.dense.first_search import search_without_compiling

            return search_without_compiling(
                self, request, criterion, self._search_top_k, create_encoded_collection, MAX_UNCOMPILED_TERMS
            )
        return self._search_top_k(request, criterion)

    def create_shortcut(self, request: SearchRequest[Encoded], criterion: TopK) -> Shortcut | None:
        segment = self.manager.latest_segment
        if segment is None or segment.index is None or segment.stop < len(self.items):
            return None
        is_indexed = self.last_method == segment.index.method_name
        monitor = self.manager.get_monitor(segment, criterion) if is_indexed else None
        return monitor.create_shortcut(self.exact, request) if monitor else None

    def append_items(self, new_items: Encoded) -> None:
        self.exact = self.exact.with_appended_items(new_items)
        self.items, self.manager = self.exact.items, self.manager.with_appended_items(self.exact, new_items)

    def with_live_mask(self, live_mask: np.ndarray) -> Self:
        changed = copy(self)
        changed.manager = self.manager.with_live_mask(live_mask)
        return changed

    def with_selected_rows(self, rows: np.ndarray) -> Self:
        selected = copy(self)
        selected.exact = self.exact.with_selected_rows(rows)
        selected.items, selected.manager = selected.exact.items, self.manager.with_collection(selected.exact)
        return selected

    def with_calibration(self, queries: Encoded | None, k: int) -> Self:
        calibrated = copy(self)
        calibrated.manager = self.manager.with_calibration(queries, k)
        return calibrated

    def get_structure_state(self) -> ApproximationState:
        return self.manager.get_state()

    def restore_structure_state(self, state: object) -> None:
        require_valid_state(isinstance(state, ApproximationState))
        assert isinstance(state, ApproximationState)
        self.manager.restore_state(state)

    def encode_items(self, items: object, role: str) -> Encoded:
        return self.exact.encode_items(items, role)

    def export_items(self, items: Encoded) -> ItemSequence:
        return self.exact.export_items(items)

    def prepare_kernels(self, queries: Encoded, pair_count: int) -> None:
        self.exact.prepare_kernels(queries, pair_count)

    def compute_distance_matrix(self, queries: Encoded) -> np.ndarray:
        return self.exact.compute_distance_matrix(queries)

    def compute_paired_distances(
        self, queries: Encoded, query_rows: np.ndarray, item_rows: np.ndarray
    ) -> np.ndarray:
        return self.exact.compute_paired_distances(queries, query_rows, item_rows)

    def compute_lower_bounds(self, queries: Encoded) -> np.ndarray | None:
        return self.exact.compute_lower_bounds(queries)

    def _may_postpone_build(self) -> bool:
        """Whether an index is due to be built, although a matrix product of the rows could answer too."""
        return (
            self.options.method == "auto"
            and isinstance(self.items, np.ndarray)
            and self.manager.latest_segment is None
            and self.manager.has_enough_rows
        )

    def _search_exactly(self, request: SearchRequest[Encoded], criterion: Criterion[ResultT]) -> ResultT:
        result = self.exact.search(request, criterion)
        self.last_method, self.last_recall = self.exact.last_method, 1.0
        return result

    def _search_top_k(self, request: SearchRequest[Encoded], criterion: TopK) -> Neighbors:
        manager, segment = self.manager, self.manager.prepare_segment()
        if request.allowed_count < manager.live_count:
            neighbors = self._search_filtered(segment, request, criterion)
        else:
            monitor = manager.get_monitor(segment, criterion)
            neighbors = self._search_index(segment, request, criterion, monitor) if monitor else None
        if neighbors is None:
            return self._search_exactly(request, criterion)
        distances, rows = neighbors
        if len(rows) == 1 and rows.item(-1) < PLACEHOLDER_ROW:
            return neighbors
        (unanswered,) = (rows[:, -1] >= PLACEHOLDER_ROW).nonzero()
        if len(unanswered):
            distances[unanswered], rows[unanswered] = self.exact.search(
                request.select_queries(unanswered), criterion
            )
        return neighbors

    def _search_index(
        self,
        segment: IndexedSegment,
        request: SearchRequest[Encoded],
        criterion: TopK,
        monitor: RecallMonitor,
    ) -> Neighbors:
        """Search the index and the rows added since. An unanswered query ends with a placeholder row."""
        assert segment.index is not None
        neighbors, recall = monitor.search(self.exact, request)
        if recall is None:
            self.last_method, self.last_recall = self.exact.last_method, 1.0
            return neighbors
        self.last_method, self.last_recall = segment.index.method_name, recall
        tail = self.manager.get_tail_block(segment, request.allowed_mask)
        if tail is None:
            return neighbors
        merged = criterion.merge([neighbors, tail.search(request.queries, criterion)])
        merged.rows[neighbors.rows[:, -1] >= PLACEHOLDER_ROW] = PLACEHOLDER_ROW
        return merged

    def _search_candidates(
        self,
        segment: IndexedSegment,
        request: SearchRequest[Encoded],
        candidate_count: int,
        monitor: RecallMonitor,
    ) -> tuple[Neighbors, np.ndarray]:
        """Return the nearest of all live rows, and a mask of the allowed ones of answered queries."""
        unfiltered = SearchRequest(request.queries, self.manager.live_mask, self.manager.live_count)
        candidates = self._search_index(segment, unfiltered, TopK(candidate_count), monitor)
        is_answered = candidates.rows[:, -1:] < PLACEHOLDER_ROW
        if request.allowed_mask is None:
            return candidates, is_answered
        return candidates, is_answered & request.allowed_mask.take(candidates.rows, mode="clip")

    def _search_filtered(
        self, segment: IndexedSegment, request: SearchRequest[Encoded], criterion: TopK
    ) -> Neighbors | None:
        """Return None if the whole request should be searched exactly."""
        allowed_fraction = request.allowed_count / self.manager.live_count
        if allowed_fraction < MIN_ALLOWED_FRACTION:
            return None
        # A power of two, since each candidate count needs a calibration of its own.
        candidate_count = 2 ** ceil(
            log2((1.5 * (criterion.k - criterion.includes_self) + 4) / allowed_fraction)
        )
        monitor = self.manager.get_monitor(segment, TopK(candidate_count))
        if monitor is None:
            return None
        buffer = criterion.create_buffer(len(request.queries))
        for chunk in _split_queries(np.arange(len(request.queries)), candidate_count):
            candidates, keep_mask = self._search_candidates(
                segment, request.select_queries(chunk), candidate_count, monitor
            )
            candidates.rows[~keep_mask] = PLACEHOLDER_ROW
            buffer.write(
                chunk,
                candidates.take_columns(np.argsort(~keep_mask, axis=1, kind="stable")[:, : criterion.k]),
            )
        return buffer.get_result()

    def _search_radius(
        self, segment: IndexedSegment, request: SearchRequest[Encoded], criterion: Radius
    ) -> RaggedNeighbors:
        recall = self.options.recall
        if segment.index and (searcher := segment.index.create_radius_searcher(criterion.radii, recall)):
            self.last_method, self.last_recall = searcher.method_name, recall
            neighbors = run_search(searcher, request, criterion, self.thread_count)
            tail = self.manager.get_tail_block(segment, request.allowed_mask)
            return (
                criterion.merge([neighbors, tail.search(request.queries, criterion)]) if tail else neighbors
            )
        allows_enough = request.allowed_count >= MIN_ALLOWED_FRACTION * self.manager.live_count
        if allows_enough and self.manager.get_trial(segment, RADIUS_CANDIDATE_COUNTS[0]):
            return self._search_radius_by_top_k(segment, request, criterion)
        return self._search_exactly(request, criterion)

    def _search_radius_by_top_k(
        self, segment: IndexedSegment, request: SearchRequest[Encoded], criterion: Radius
    ) -> RaggedNeighbors:
        """A query is complete once its radius ends within the reliable part of a candidate list."""
        pending, buffer = np.arange(len(request.queries)), criterion.create_buffer(len(request.queries))
        for candidate_count in RADIUS_CANDIDATE_COUNTS:
            monitor = self.manager.get_monitor(segment, TopK(candidate_count)) if len(pending) else None
            if monitor is None:
                break
            incomplete = []
            for chunk in _split_queries(pending, candidate_count):
                (distances, rows), keep_mask = self._search_candidates(
                    segment, request.select_queries(chunk), candidate_count, monitor
                )
                is_inside = distances <= criterion.radii[chunk, None]
                is_complete = ~is_inside[:, int(RELIABLE_FRACTION * candidate_count)] & (
                    rows[:, -1] < PLACEHOLDER_ROW
                )
                keep_mask = keep_mask & is_inside & is_complete[:, None]
                counts = np.count_nonzero(keep_mask, axis=1)[is_complete]
                buffer.write(
                    chunk[is_complete],
                    RaggedNeighbors.from_counts(distances[keep_mask], rows[keep_mask], counts),
                )
                incomplete.append(chunk[~is_complete])
            pending = np.concatenate(incomplete)
        if len(pending):
            buffer.write(
                pending, self.exact.search(request.select_queries(pending), criterion.select_queries(pending))
            )
        return buffer.get_result()


def _split_queries(query_indices: np.ndarray, candidate_count: int) -> list[np.ndarray]:
    chunk_count = ceil(len(query_indices) * candidate_count / MAX_CANDIDATES)
    return np.array_split(query_indices, min(chunk_count, len(query_indices)))
