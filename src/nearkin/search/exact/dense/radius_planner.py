"""Give radius searches a k-d tree of their own, where their radii let it prune.

The main plan suits about 30 neighbors a query. A radius that holds far fewer, as in deduplication, lets a
tree skip most rows even in dozens of columns. The work is measured with the real radii, on two small trees.
"""

from copy import copy
from dataclasses import replace
from math import log
from typing import Self

import numpy as np

from nearkin.search.core.collectors import RadiusCollector
from nearkin.search.core.criteria import Radius
from nearkin.search.core.request import SearchRequest
from nearkin.search.exact.dense.candidates import ALLOW_ALL, NO_DUPLICATES, StoredVectors
from nearkin.search.exact.dense.kdtree.tree import KDTree
from nearkin.search.exact.dense.segments import DenseSegments, SegmentPlanner
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

PROBE_ROW_COUNTS = (512, 4096)
PROBE_QUERY_COUNT = 32
MIN_PROBED_NANOSECONDS = 2e7  # of one call under the main plan
BUILD_NANOSECONDS_PER_VALUE, SWEEP_NANOSECONDS_PER_COLUMN, QUERY_NANOSECONDS = 25, 20, 1000


class RadiusPlanner:
    """Builds the tree once it would have saved the cost of its build."""

    def __init__(self, space: VectorSpace) -> None:
        self._space = space
        self._tree_planner = SegmentPlanner(space._replace(options=replace(space.options, method="kdtree")))
        self._probe_trees: list[KDTree] = []
        self._saved_nanoseconds = 0.0

    def derive_version(self) -> Self:
        """Return the planner for a collection with more rows."""
        derived = copy(self)
        derived._tree_planner = self._tree_planner.derive_version()
        return derived

    def choose_segments(
        self, items: np.ndarray, request: SearchRequest, criterion: Radius, main_segments: DenseSegments
    ) -> DenseSegments:
        """Return the tree's segments if they are cheaper for this request, and otherwise `main_segments`."""
        space, query_count, main = self._space, len(request.queries), main_segments[0].method
        main_cost = query_count * main.plan.query_nanoseconds
        can_switch = (
            space.options.method == "auto"
            and space.metric.is_monotone
            and not isinstance(main.structure, KDTree)
            and len(items) > PROBE_ROW_COUNTS[-1]
        )
        if not can_switch or main_cost < MIN_PROBED_NANOSECONDS:
            return main_segments
        sweep_count = self._probe_sweeps(items, request.queries, criterion.radii)
        query_cost = QUERY_NANOSECONDS + sweep_count * space.column_count * SWEEP_NANOSECONDS_PER_COLUMN
        if (saving := main_cost - query_count * query_cost) <= 0:
            return main_segments
        self._saved_nanoseconds += saving
        if self._saved_nanoseconds < BUILD_NANOSECONDS_PER_VALUE * items.size:
            return main_segments
        return self._tree_planner.prepare_segments(items, request, 1)

    def _probe_sweeps(self, items: np.ndarray, queries: np.ndarray, radii: np.ndarray) -> float:
        """Extrapolate the sweeps per query to a tree of all `items`, as a power of the row count."""
        if not self._probe_trees:
            space, rows = self._space._replace(items=items), np.arange(len(items))
            self._probe_trees = [KDTree(space, sample_rows(rows, count)) for count in PROBE_ROW_COUNTS]
        sample = sample_rows(np.arange(len(queries)), PROBE_QUERY_COUNT)
        stored = StoredVectors(items, self._space.parameters, NO_DUPLICATES, ALLOW_ALL)
        points, collector = queries[sample].astype(np.float64), RadiusCollector.allocate(radii[sample], 0)
        small, large = (
            1 + tree.search(stored, points, collector) / len(sample) for tree in self._probe_trees
        )
        exponent = log(max(1, large / small), PROBE_ROW_COUNTS[1] / PROBE_ROW_COUNTS[0])
        return large * (len(items) / PROBE_ROW_COUNTS[1]) ** exponent
