"""Keep a planned method for each segment of a growing array of rows.

New rows are scanned directly until that has cost as much as building a better method would. They then become
a segment under the merge rule of `core.segments`.
"""

from copy import copy
from typing import NamedTuple, Self

import numpy as np

from nearkin.search.core.request import SearchRequest
from nearkin.search.core.segments import Segment, count_retained_segments, get_covered_count
from nearkin.search.core.versions import VersionedCache
from nearkin.search.exact.dense.candidates import NO_DUPLICATES
from nearkin.search.exact.dense.duplicates import deduplicate_rows
from nearkin.search.exact.dense.method import DenseMethod, MethodPlan, Workload
from nearkin.search.exact.dense.planner import choose_plan, plan_direct_scan
from nearkin.search.exact.dense.space import VectorSpace

LARGE_QUERY_COUNT = 64
DEDUPLICATION_NANOSECONDS = 1e7  # of direct scanning, above which it pays to look for duplicates
REPLAN_GROWTH = 4  # Planning again whenever the workload has grown by this factor costs and loses little.


class BuiltPlan(NamedTuple):
    """A plan and the structure that was built from it."""

    plan: MethodPlan
    structure: DenseMethod
    next_duplicate: np.ndarray
    planned_query_count: int


type DenseSegments = tuple[Segment[BuiltPlan], ...]


class SegmentPlanner:
    """Tracks the queries that a collection receives, and builds or rebuilds its last segment to suit them."""

    def __init__(self, space: VectorSpace) -> None:
        self._space = space
        self._segments: VersionedCache[DenseSegments] = VersionedCache(())
        self._query_count = 0  # since the last segment was started
        self.announced_query_count = 0  # The next search counts them in addition to its own.

    def derive_version(self) -> Self:
        """Return the planner for a collection with more rows."""
        derived = copy(self)
        derived._segments = self._segments.derive_version()
        return derived

    def get_final_segments(self, row_count: int) -> DenseSegments | None:
        """Return the segments if they cover `row_count` rows and no further queries would change them."""
        segments = self._segments.get_value()
        is_final = get_covered_count(segments) == row_count and segments[-1].method.structure.is_final
        return segments if is_final else None

    def prepare_segments(self, items: np.ndarray, request: SearchRequest, k: int) -> DenseSegments:
        """Return segments that cover the rows that `request` allows."""
        query_count, mask = len(request.queries), request.allowed_mask
        max_fraction = 1 / 2 if query_count >= LARGE_QUERY_COUNT else 1 / 32
        if mask is not None and request.allowed_count < max_fraction * len(items):
            space, workload = (
                self._space._replace(items=items),
                Workload(query_count, k, query_count, request.queries),
            )
            rows = np.flatnonzero(mask)
            return (_build_segment(space, len(rows), workload, *_plan_rows(space, rows, workload)),)
        new_query_count, self.announced_query_count = query_count + self.announced_query_count, 0
        self._query_count += new_query_count
        segments = self._segments.get_value()
        if get_covered_count(segments) == len(items):
            last = segments[-1].method
            if self._query_count < REPLAN_GROWTH * last.planned_query_count or last.structure.is_final:
                return segments
            older, current = segments[:-1], segments[-1]
        else:
            older, current = tuple(segment for segment in segments if segment.method.plan.needs_build), None
            if len(older) == len(segments):
                self._query_count = new_query_count
        workload = Workload(self._query_count, k, query_count, request.queries)
        segments = _replan_tail(self._space._replace(items=items), older, current, workload)
        self._segments.set_value(segments)
        return segments


def _replan_tail(
    space: VectorSpace, older: DenseSegments, current: Segment[BuiltPlan] | None, workload: Workload
) -> DenseSegments:
    """Cover the rows after `older` with one segment. Keep `current` unless a rebuild would pay off."""
    row_count = len(space.items)
    rows = np.arange(get_covered_count(older), row_count)
    plan, next_duplicate = _plan_rows(space, rows, workload)
    if current and (built := current.method).plan.needs_build:
        current_cost = workload.query_count * built.plan.query_nanoseconds
        if plan.compute_total_cost(workload) >= current_cost:
            return (*older, current._replace(method=built._replace(planned_query_count=workload.query_count)))
    if plan.needs_build and (retained_count := count_retained_segments(older, row_count)) < len(older):
        older = older[:retained_count]
        rows = np.arange(get_covered_count(older), row_count)
        workload = workload._replace(query_count=max(workload.query_count, len(rows)))
        plan, next_duplicate = _plan_rows(space, rows, workload)
    return (*older, _build_segment(space, len(rows), workload, plan, next_duplicate))


def _plan_rows(space: VectorSpace, rows: np.ndarray, workload: Workload) -> tuple[MethodPlan, np.ndarray]:
    """Return the cheapest plan for `rows`, and the links between the duplicates that it omits."""
    next_duplicate = NO_DUPLICATES
    is_large = (
        workload.query_count >= LARGE_QUERY_COUNT
        and plan_direct_scan(space, rows, workload).compute_total_cost(workload) > DEDUPLICATION_NANOSECONDS
    )
    if is_large or space.options.method == "kdtree":
        rows, next_duplicate = deduplicate_rows(space, rows)
    return choose_plan(space, rows, workload), next_duplicate


def _build_segment(
    space: VectorSpace, row_count: int, workload: Workload, plan: MethodPlan, next_duplicate: np.ndarray
) -> Segment[BuiltPlan]:
    built = BuiltPlan(plan, plan.build_method(), next_duplicate, workload.query_count)
    return Segment(len(space.items), row_count, built)
