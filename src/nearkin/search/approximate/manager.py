"""Build, calibrate, rebuild and save the approximate index of a collection that changes."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from nearkin.errors import InputError
from nearkin.progress import track_calls
from nearkin.search.approximate.calibration import MAX_HOLDOUT_QUERIES, Holdout, Trial, TrialRunner
from nearkin.search.approximate.monitor import RecallMonitor
from nearkin.search.approximate.protocols import ApproximateIndex, IndexBuilder, require_valid_state
from nearkin.search.core.blocks import Block
from nearkin.search.core.buffers import RowBuffer
from nearkin.search.core.collection import Collection
from nearkin.search.core.criteria import TopK
from nearkin.search.core.request import ItemSequence, SearchRequest
from nearkin.search.core.segments import should_merge
from nearkin.search.core.versions import VersionedCache

MIN_CALIBRATION_QUERIES = 20
MAX_CALIBRATION_QUERIES = 4 * MAX_HOLDOUT_QUERIES
# A trial with a large k needs fewer queries, since its misses average out within each query.
TRIAL_NEIGHBORS, MIN_TRIAL_QUERIES = 1 << 16, 256
MERGE_RATIO = 16  # The index is rebuilt once the added and removed rows reach a sixteenth of it.
MAX_K_FRACTION = 1 / 16  # of the rows. A larger k is searched exactly.
DEFAULT_K = 10


class ApproximationState(NamedTuple):
    """The saved form of an `IndexManager`."""

    indexed_stop: int  # 0 if the index is to be built on first use
    holdout: Holdout | None
    index_state: object
    trials: dict[int, Trial | None]
    calibration_queries: ItemSequence | None


@dataclass
class IndexedSegment:
    """The rows below `stop` that were live at build time, with their index. Later rows form the tail."""

    stop: int
    removed_count: int  # at build time
    index: ApproximateIndex | None = None  # None if these rows are searched exactly
    holdout: Holdout | None = None
    trials: dict[int, Trial | None] = field(default_factory=dict)  # by k
    monitors: dict[tuple[int, bool], RecallMonitor | None] = field(default_factory=dict)  # by criterion


class IndexManager:
    """Everything is built on first use. Threads that race may repeat work, but see no partial state."""

    def __init__(self, exact: Collection, builder: IndexBuilder) -> None:
        self._exact, self._builder = exact, builder
        self._live_mask: RowBuffer | None = None
        self._removed_count = 0
        self._segment: VersionedCache[IndexedSegment | None] = VersionedCache(None)
        self._tail: Collection | None = None
        self._calibration_queries: ItemSequence | None = None  # the user's; None uses the holdout

    @property
    def live_mask(self) -> np.ndarray | None:
        return self._live_mask.rows if self._live_mask else None

    @property
    def live_count(self) -> int:
        return len(self._exact.items) - self._removed_count

    @property
    def has_enough_rows(self) -> bool:
        return self.live_count >= self._builder.min_row_count

    @property
    def latest_segment(self) -> IndexedSegment | None:
        """None until `prepare_segment` has built one."""
        return self._segment.get_value()

    def with_appended_items(self, exact: Collection, new_items: ItemSequence) -> Self:
        """Return the manager of `exact`, which is this one's collection followed by `new_items`."""
        derived = self._derive_version()
        derived._exact = exact
        derived._live_mask = self._live_mask and self._live_mask.with_rows(np.ones(len(new_items), bool))
        derived._tail = derived._tail and derived._tail.with_appended_items(new_items)
        return derived

    def with_live_mask(self, live_mask: np.ndarray) -> Self:
        derived = self._derive_version()
        derived._live_mask = RowBuffer(live_mask)
        derived._removed_count = len(live_mask) - int(np.count_nonzero(live_mask))
        return derived

    def with_collection(self, exact: Collection) -> "IndexManager":
        """Return a manager of other rows, with the same calibration queries."""
        manager = IndexManager(exact, self._builder)
        manager._calibration_queries = self._calibration_queries
        return manager

    def prepare_segment(self) -> IndexedSegment:
        """Return the indexed segment, rebuilt if too many rows have been added or removed since its build."""
        segment = self.latest_segment
        if segment is not None:
            change_count = len(self._exact.items) - segment.stop + self._removed_count - segment.removed_count
            if not change_count or not should_merge(
                segment.stop - segment.removed_count, change_count, MERGE_RATIO
            ):
                return segment
        segment = self._build_segment()
        self._segment.set_value(segment)
        return segment

    def get_tail_block(self, segment: IndexedSegment, allowed_mask: np.ndarray | None) -> Block | None:
        """Return the rows added since the build, for exact search. None if `allowed_mask` allows none."""
        exact, stop = self._exact, segment.stop
        if stop == len(exact.items) or (allowed_mask is not None and not allowed_mask[stop:].any()):
            return None
        tail = self._tail
        if tail is None or len(tail.items) != len(exact.items) - stop:
            tail = self._tail = type(exact)(exact.items[stop:], exact.metric, exact.options)
        return Block(tail, stop, None if allowed_mask is None else allowed_mask[stop:])

    def get_trial(self, segment: IndexedSegment, k: int) -> Trial | None:
        """Return the calibration for `k` neighbors, or None if they should be searched exactly."""
        if k not in segment.trials:
            segment.trials[k] = self._calibrate_budget(segment, k)
        return segment.trials[k]

    def get_monitor(self, segment: IndexedSegment, criterion: TopK) -> RecallMonitor | None:
        """Return what searches the index for `criterion`, or None if it should be searched exactly."""
        key = (criterion.k, criterion.includes_self)
        if key not in segment.monitors:
            index, trial = segment.index, self.get_trial(segment, criterion.k - criterion.includes_self)
            monitor = RecallMonitor(index, segment.stop, criterion, trial) if index and trial else None
            segment.monitors.setdefault(key, monitor)
        return segment.monitors[key]

    def with_calibration(self, queries: ItemSequence | None, k: int) -> Self:
        """Discard every trial, and calibrate `k` on `queries`, or with None on the holdout."""
        query_count = self.live_count if queries is None else len(queries)
        if query_count < MIN_CALIBRATION_QUERIES:
            raise InputError(
                f"{query_count} queries are too few to estimate the recall. "
                f"Pass at least {MIN_CALIBRATION_QUERIES} queries, and preferably 1,000."
            )
        segment, calibrated = replace(self.prepare_segment(), trials={}, monitors={}), copy(self)
        calibrated._segment = VersionedCache(segment)
        calibrated._calibration_queries = (
            None if queries is None else _sample_queries(queries, MAX_CALIBRATION_QUERIES)
        )
        calibrated.get_trial(segment, k)
        return calibrated

    def get_state(self) -> ApproximationState:
        """The collection must have no removed rows, of which a file may hold nothing."""
        segment, queries = self.prepare_segment(), self._calibration_queries
        if not segment.trials:
            self.get_trial(segment, DEFAULT_K)
        return ApproximationState(
            indexed_stop=segment.stop,
            holdout=segment.holdout,
            index_state=segment.index.get_state() if segment.index else None,
            trials=segment.trials,
            calibration_queries=None if queries is None else self._exact.export_items(queries),
        )

    def restore_state(self, state: ApproximationState) -> None:
        items, stop = self._exact.items, state.indexed_stop
        require_valid_state(0 <= stop <= len(items))
        segment = IndexedSegment(stop, self._removed_count)
        if state.holdout is not None:
            segment.index = self._builder.restore_index(items, self._get_live_rows(stop), state.index_state)
        if segment.index is not None:
            max_budget = segment.index.search_budgets[-1] * (1 + 1e-9)  # Another platform may round it up.
            trials = filter(None, state.trials.values())
            require_valid_state(
                all(0 < trial.search_budget <= max_budget and len(trial.kth_distances) for trial in trials)
            )
            segment.holdout, segment.trials = state.holdout, dict(state.trials)
        self._segment.set_value(segment)
        self._calibration_queries = state.calibration_queries

    def _derive_version(self) -> Self:
        derived = copy(self)
        derived._segment = self._segment.derive_version()
        return derived

    def _get_live_rows(self, stop: int) -> np.ndarray:
        return np.arange(stop) if self.live_mask is None else np.flatnonzero(self.live_mask[:stop])

    @track_calls("Building the index")
    def _build_segment(self) -> IndexedSegment:
        items = self._exact.items
        segment, rows = IndexedSegment(len(items), self._removed_count), self._get_live_rows(len(items))
        if self.has_enough_rows:
            holdout = Holdout.from_hashes(rows, self._builder.hash_rows(items, rows), len(items))
            if len(holdout.query_rows) >= MIN_CALIBRATION_QUERIES:
                self._exact.announce_queries(
                    len(holdout.query_rows)
                )  # One exact structure serves all trials.
                segment.index = self._builder.build_index(self._exact, rows, holdout.held_out_mask)
                segment.holdout = holdout if segment.index else None
        return segment

    @track_calls("Calibrating the recall")
    def _calibrate_budget(self, segment: IndexedSegment, k: int) -> Trial | None:
        exact, index, holdout = self._exact, segment.index, segment.holdout
        if index is None or holdout is None:
            return None
        allowed_mask = np.zeros(len(exact.items), bool)
        indexed_rows = self._get_live_rows(segment.stop)
        allowed_mask[indexed_rows] = True
        queries = self._calibration_queries
        if queries is None:
            queries = exact.items[holdout.query_rows]
            allowed_mask[: segment.stop] &= ~holdout.held_out_mask
        queries = _sample_queries(queries, max(MIN_TRIAL_QUERIES, TRIAL_NEIGHBORS // k))
        request = SearchRequest(queries, allowed_mask, int(np.count_nonzero(allowed_mask)))
        if k > MAX_K_FRACTION * request.allowed_count:
            return None
        runner = TrialRunner(exact, index, request, TopK(k), request.allowed_count / len(indexed_rows))
        return runner.find_min_budget(index.search_budgets)


def _sample_queries(queries: ItemSequence, max_count: int) -> ItemSequence:
    return queries[np.sort(np.random.default_rng(0).permutation(len(queries))[:max_count])]
