"""A k-d tree, for every metric whose terms are monotone in the absolute difference.

Three levels of binary splits make one node with eight children. A node stores its children's bounding boxes
column by column, so the SIMD code that measures a leaf's rows also bounds all eight boxes at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.formula import Formula, Prefilter
from nearkin.kernels.instructions import count_trailing_zeros, find_masked_argmin, prefetch_row
from nearkin.kernels.reductions import evaluate_expressions, reduce_lanes
from nearkin.kernels.simd import allocate_aligned_zeros
from nearkin.kernels.threads import map_slices
from nearkin.search.core.collectors import Collector, TopKCollector, get_bound
from nearkin.search.exact.dense.candidates import StoredVectors, evaluate_candidate
from nearkin.search.exact.dense.kdtree.layout import FANOUT, LANES, MAX_LEAF_SIZE, SPLITS_PER_NODE, TreeArrays
from nearkin.search.exact.dense.kdtree.node_filter import (
    NOT_FILTERED,
    FilterWorkspace,
    NodeFilter,
    filter_node,
)
from nearkin.search.exact.dense.kdtree.splitting import Splitter, fit_top_splits
from nearkin.search.exact.dense.method import DenseMethod
from nearkin.search.exact.dense.space import VectorSpace

MIN_ORDERED_QUERIES = 4096


class TraversalStack(NamedTuple):
    """For each depth: the node, a mask of its unvisited children, and their reduced lower bounds."""

    nodes: np.ndarray
    pending_masks: np.ndarray
    lower_bounds: np.ndarray
    leaf_distances: np.ndarray  # scratch for the reduced distances of one sweep
    filter_workspace: FilterWorkspace


class KDTree(DenseMethod):
    is_final = True

    def __init__(self, space: VectorSpace, rows: np.ndarray) -> None:
        self._space, self._top_splits = space, fit_top_splits(space, rows)
        points = space.embed_rows(rows)
        cell_order, cell_offsets = self._top_splits.sort_by_cell(points, space.thread_count)
        rows, points = rows[cell_order], points.take(cell_order, axis=0)
        splitter = Splitter(space, points, LANES, self._top_splits.depth)
        levels = _split_into_levels(splitter, cell_offsets)
        self._depth = len(levels)
        dtype = np.result_type(points, np.float32).type
        columns = allocate_aligned_zeros((space.column_count, len(rows) + LANES), dtype)

        def transpose_chunk(chunk: slice) -> None:
            columns[:, chunk] = points.take(splitter.order[chunk], axis=0).T

        map_slices(transpose_chunk, len(rows), space.chunk_row_count, space.thread_count)
        offsets = np.concatenate(levels)
        sizes = np.diff(offsets)
        is_inner = sizes > MAX_LEAF_SIZE
        children = is_inner * np.cumsum(is_inner).reshape(is_inner.shape)  # Nodes are in breadth-first order.
        nonempty_masks = (sizes > 0) @ (1 << np.arange(FANOUT))
        boxes = allocate_aligned_zeros((len(offsets), 2, space.column_count, FANOUT), dtype)
        self._tree = TreeArrays(rows[splitter.order], columns, boxes, offsets, children, nonempty_masks)
        _fit_boxes(self._tree)
        self._filter = NodeFilter.build(space, self._tree)

    def order_queries(self, queries: np.ndarray) -> np.ndarray | None:
        """Group the queries by cell, so that successive ones find their leaves in the cache."""
        if len(queries) < MIN_ORDERED_QUERIES:
            return None
        return self._top_splits.sort_by_cell(
            self._space.metric.embed_rows(queries), self._space.thread_count
        )[0]

    def search(self, stored: StoredVectors, queries: np.ndarray, collector: Collector) -> int:
        """Return the number of sweeps over `LANES` rows of a leaf, as a measure of the work."""
        return _search_tree(*self._list_arguments(stored, queries, collector))

    def bind_search(
        self, stored: StoredVectors, queries: np.ndarray, collector: Collector
    ) -> Callable[[], object]:
        if self._space.metric.has_embedding:  # Each query must be embedded anew.
            return super().bind_search(stored, queries, collector)
        return _search_tree.bind_arguments(*self._list_arguments(stored, queries, collector))

    def _list_arguments(
        self, stored: StoredVectors, queries: np.ndarray, collector: Collector
    ) -> tuple[object, ...]:
        """Return the arguments of `_search_tree`, with new working memory."""
        space, depth = self._space, self._depth
        stack = TraversalStack(
            np.empty(depth, np.int64),
            np.empty(depth, np.int64),
            np.empty((depth, FANOUT)),
            np.empty(LANES),
            FilterWorkspace.allocate(space.column_count),
        )
        points = space.metric.embed_rows(queries)
        nearest_first = isinstance(collector, TopKCollector) and collector.is_sorted
        return (
            space.formula,
            stored,
            self._tree,
            self._filter,
            queries,
            points,
            collector,
            stack,
            nearest_first,
        )


def _split_into_levels(splitter: Splitter, cell_offsets: np.ndarray) -> list[np.ndarray]:
    """Return, for each level, `FANOUT + 1` offsets per node. The cells determine the first splits."""
    row_count, cells_per_range = int(cell_offsets[-1]), len(cell_offsets) - 1
    # The root takes the remainder of the splits, so that the many nodes at the bottom are full.
    split_count = max(0, (row_count // LANES).bit_length() - 1) % SPLITS_PER_NODE + 1
    levels, ranges = [], np.array([[0, row_count]])
    while len(ranges):
        for _ in range(split_count):
            starts, stops = ranges[:, :-1].flatten(), ranges[:, 1:].flatten()
            if cells_per_range > 1:
                groups = np.searchsorted(cell_offsets[:-1:cells_per_range], starts, "right") - 1
                middles = cell_offsets[groups * cells_per_range + cells_per_range // 2].clip(starts, stops)
                cells_per_range //= 2
            else:
                middles = splitter.split_ranges(starts, stops).middles
            ranges = np.insert(
                ranges, np.arange(1, ranges.shape[1]), middles.reshape(len(ranges), -1), axis=1
            )
        offsets = np.pad(ranges, [(0, 0), (0, FANOUT + 1 - ranges.shape[1])], mode="edge")
        levels.append(offsets)
        is_inner = np.diff(offsets) > MAX_LEAF_SIZE
        ranges = np.column_stack([offsets[:, :-1][is_inner], offsets[:, 1:][is_inner]])
        split_count = SPLITS_PER_NODE
    return levels


@Kernel
def _fit_boxes(tree: TreeArrays) -> None:
    """Fill the boxes from the last node back, children before parents. A NaN makes its column unbounded."""
    for node in range(len(tree.offsets) - 1, -1, -1):
        for child in range(FANOUT):
            child_node = tree.children[node, child]
            start, stop = tree.offsets[node, child], tree.offsets[node, child + 1]
            for column in range(len(tree.columns)):
                lows = tree.boxes[child_node, 0, column] if child_node else tree.columns[column, start:stop]
                highs = tree.boxes[child_node, 1, column] if child_node else lows
                low, high, has_nan = np.inf, -np.inf, False
                for index in range(len(lows)):
                    low = lows[index] if lows[index] < low else low
                    high = highs[index] if highs[index] > high else high
                    has_nan |= np.isnan(lows[index])
                tree.boxes[node, 0, column, child] = -np.inf if has_nan else low
                tree.boxes[node, 1, column, child] = np.inf if has_nan else high


@Kernel
def _search_tree(
    formula: Formula,
    stored: StoredVectors,
    tree: TreeArrays,
    node_filter: NodeFilter,
    queries: np.ndarray,
    points: np.ndarray,
    collector: Collector,
    stack: TraversalStack,
    nearest_first: bool,
) -> int:
    """`points` are the embedded `queries`."""
    prefilter, parameters, reduced = formula.embedding_prefilter, stored.parameters, stack.leaf_distances
    sweep_count = 0
    for query in range(len(queries)):
        point = points[query]
        limit = evaluate_expressions(prefilter.to_reduced_bound, get_bound(collector, query), None)
        depth = 0
        _push_node(prefilter, parameters, tree, stack, depth, 0, point, limit)
        while depth >= 0:
            node, pending_mask = stack.nodes[depth], stack.pending_masks[depth]
            child = find_masked_argmin(stack.lower_bounds[depth], pending_mask, FANOUT) if pending_mask else 0
            if not pending_mask or stack.lower_bounds[depth, child] > limit:
                depth -= 1
                continue
            stack.pending_masks[depth] = pending_mask ^ (1 << child)
            child_node = tree.children[node, child]
            if child_node:
                row_count, workspace = NOT_FILTERED, stack.filter_workspace
                if node_filter.steps_per_unit[child_node]:
                    bound = get_bound(collector, query)
                    row_count, node_sweeps = filter_node(
                        node_filter, tree, child_node, point, bound, workspace
                    )
                    sweep_count += node_sweeps
                if row_count == NOT_FILTERED:
                    depth += 1
                    _push_node(prefilter, parameters, tree, stack, depth, child_node, point, limit)
                elif row_count:
                    for row in workspace.passed_rows[:row_count]:
                        prefetch_row(stored.items[row])
                    for row in workspace.passed_rows[:row_count]:
                        evaluate_candidate(formula, stored, collector, query, queries[query], row, np.nan)
                    limit = evaluate_expressions(
                        prefilter.to_reduced_bound, get_bound(collector, query), None
                    )
                continue
            stop = tree.offsets[node, child + 1]
            for start in range(tree.offsets[node, child], stop, LANES):
                sweep_count += 1
                lane_mask = reduce_lanes(
                    prefilter.reduction, parameters, point, tree.columns, None, start, LANES, limit, reduced
                )
                lane_mask &= (1 << min(LANES, stop - start)) - 1
                while lane_mask:
                    # The nearest row lowers the limit soonest, which pays where each row can lower it.
                    if nearest_first:
                        lane = find_masked_argmin(reduced, lane_mask, LANES)
                        if reduced[lane] > limit:
                            break
                    else:
                        lane = count_trailing_zeros(lane_mask)
                    lane_mask ^= 1 << lane
                    distance = evaluate_expressions(prefilter.recover_distance, reduced[lane], None)
                    row = tree.rows[start + lane]
                    evaluate_candidate(formula, stored, collector, query, queries[query], row, distance)
                    limit = evaluate_expressions(
                        prefilter.to_reduced_bound, get_bound(collector, query), None
                    )
    return sweep_count


@jit_inline
def _push_node(
    prefilter: Prefilter,
    parameters: np.ndarray,
    tree: TreeArrays,
    stack: TraversalStack,
    depth: int,
    node: int,
    point: np.ndarray,
    limit: float,
) -> None:
    # No row of a box is nearer than the box's nearest point, because each term is monotone.
    lows, highs = tree.boxes[node, 0], tree.boxes[node, 1]
    child_mask = reduce_lanes(
        prefilter.reduction, parameters, point, lows, highs, 0, FANOUT, limit, stack.lower_bounds[depth]
    )
    stack.nodes[depth], stack.pending_masks[depth] = node, child_mask & tree.nonempty_masks[node]
