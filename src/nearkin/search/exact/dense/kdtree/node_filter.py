"""Byte codes for the nodes whose children are all leaves. docs/error-bounds.md has the proof.

In several columns a query visits many leaves, and their float64 sweeps mostly wait for memory. Codes are an
eighth of the size. Each node has its own grid, so their precision follows the local density.
"""

from typing import NamedTuple, cast

import numpy as np

from nearkin.distances.term_metric import ClosedFormKind
from nearkin.distances.tracing import Expression, trace_function
from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.conversions import convert_to_float32
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.kernels.reductions import evaluate_expressions
from nearkin.kernels.simd import SimdVector, broadcast_scalar, compute_lane_max, compute_lane_min, load_vector
from nearkin.kernels.static import StaticValue
from nearkin.search.exact.dense.kdtree.layout import FANOUT, LANES, SPLITS_PER_NODE, TreeArrays
from nearkin.search.exact.dense.space import VectorSpace

MIN_COLUMNS = 5  # With fewer, most visited leaves hold a neighbor.
NORM_KINDS = (ClosedFormKind.L2, ClosedFormKind.L1, ClosedFormKind.LINF)
L2, L1, LINF = range(len(NORM_KINDS))
MAX_CODE = 255
CODE_ERROR = 0.51  # in steps of the grid: half a step, and the rounding of a coordinate within the grid
TERM_ERROR = 2.0**-22  # four times the relative error of one float32 operation
MAX_STEPS = 2.0**50  # Its square is far from overflow in float32.
MAX_EXTENT = 1e100  # A node whose extent is not within this factor of 1 gets no grid.
MAX_PASSED_ROWS = 24  # If more pass the filter, float64 sweeps are faster than measuring each row.
NOT_FILTERED = -1


class FilterFormula(NamedTuple):
    """The part of a filter that is known at compile time."""

    kind: int  # an index into `NORM_KINDS`
    has_nominal: bool
    to_closed_form_bound: tuple[Expression, ...]


class NodeFilter(NamedTuple):
    """A value's code is `(value - origin) * column_scale * steps_per_unit`, rounded."""

    formula: FilterFormula  # wrapped in a `StaticValue`
    column_scales: np.ndarray
    max_differences: np.ndarray  # of each scaled column: its scale if it is nominal, and else infinity
    code_error: float  # the norm of `CODE_ERROR` in every column
    steps_per_unit: np.ndarray  # [node]: 0 if the node has no codes
    origins: np.ndarray  # [node, column]
    sweep_masks: np.ndarray  # [node]: a bit for each leaf, and another `FANOUT` bits up for its second sweep
    boxes: np.ndarray  # [node, column, (low, high), child]
    codes: np.ndarray  # The leaf of rows `start:stop` is a [column, row] array at `start * column_count`.

    @classmethod
    def build(cls, space: VectorSpace, tree: TreeArrays) -> "NodeFilter":
        column_count, form = space.column_count, space.metric.get_closed_form(space.column_count)
        if form and form.kind in NORM_KINDS:
            to_bound = trace_function(space.metric.to_closed_form_bound, 1)
            formula = FilterFormula(NORM_KINDS.index(form.kind), bool(form.nominal_mask.any()), to_bound)
            scales, nominal_mask = form.column_scales.astype(np.float64), form.nominal_mask
        else:
            formula = FilterFormula(L2, False, trace_function(lambda bound: bound, 1))
            scales, nominal_mask = np.empty(0), np.empty(0, bool)
        is_enabled = can_filter_nodes(space)
        node_count, sizes = len(tree.offsets) * is_enabled, np.diff(tree.offsets)
        node_filter = cls(
            cast("FilterFormula", StaticValue(formula)),
            scales,
            np.where(nominal_mask, scales, np.inf),
            CODE_ERROR * column_count ** {L2: 0.5, L1: 1, LINF: 0}[formula.kind],
            np.zeros(len(tree.offsets)),
            np.empty((node_count, column_count)),
            np.hstack([sizes > 0, sizes > LANES]) @ (1 << np.arange(2 * FANOUT)),
            np.zeros((node_count, column_count, 2, FANOUT), np.uint8),
            np.zeros(len(tree.rows) * column_count * is_enabled + LANES, np.uint8),
        )
        if is_enabled:
            _encode_nodes(tree, np.flatnonzero(~tree.children.any(axis=1)), node_filter)
        return node_filter


def can_filter_nodes(space: VectorSpace) -> bool:
    form = space.metric.get_closed_form(space.column_count)
    return form is not None and form.kind in NORM_KINDS and space.column_count >= MIN_COLUMNS


class FilterWorkspace(NamedTuple):
    query: np.ndarray  # on the grid of one node
    max_terms: np.ndarray
    sweep_starts: np.ndarray  # of the sweeps in which some row passed
    lane_masks: np.ndarray
    passed_rows: np.ndarray

    @classmethod
    def allocate(cls, column_count: int) -> "FilterWorkspace":
        query, max_terms = np.empty((2, column_count), np.float32)
        sweep_starts, lane_masks = np.empty((2, 2 * FANOUT), np.int64)
        passed_rows = np.empty(2 * FANOUT * LANES, np.int64)
        return cls(query, max_terms, sweep_starts, lane_masks, passed_rows)


@Kernel
def _encode_nodes(tree: TreeArrays, nodes: np.ndarray, out: NodeFilter) -> None:
    column_count = len(tree.columns)
    for node in nodes:
        max_extent = 0.0
        for column in range(column_count):
            low, high = np.inf, -np.inf
            for child in range(FANOUT):
                low, high = (
                    min(low, tree.boxes[node, 0, column, child]),
                    max(high, tree.boxes[node, 1, column, child]),
                )
            extent, out.origins[node, column] = (high - low) * out.column_scales[column], low
            max_extent = max(max_extent, extent) if extent < np.inf else np.inf
        if not 1 / MAX_EXTENT < max_extent < MAX_EXTENT:
            continue
        out.steps_per_unit[node] = MAX_CODE / max_extent
        for column in range(column_count):
            origin, factor = out.origins[node, column], out.column_scales[column] * out.steps_per_unit[node]
            for child in range(FANOUT):
                start, stop = tree.offsets[node, child], tree.offsets[node, child + 1]
                values, codes = (
                    tree.columns[column, start:stop],
                    out.codes[start * column_count + column * (stop - start) :],
                )
                for index in range(len(values)):
                    codes[index] = np.int32((values[index] - origin) * factor + 0.5)
                for side in range(2 if start < stop else 0):
                    out.boxes[node, column, side, child] = np.int32(
                        (tree.boxes[node, side, column, child] - origin) * factor + 0.5
                    )


@jit_inline
def filter_node(
    node_filter: NodeFilter,
    tree: TreeArrays,
    node: int,
    point: np.ndarray,
    bound: float,
    workspace: FilterWorkspace,
) -> tuple[int, int]:
    """List the node's rows that may be within `bound`. Return their number, and that of the sweeps.

    The first is `NOT_FILTERED` if the filter cannot serve this query, or if too many rows pass.
    """
    steps_per_unit, query, is_in_range = node_filter.steps_per_unit[node], workspace.query, True
    origin = node_filter.origins[node]
    for column in range(len(query)):
        query[column] = (point[column] - origin[column]) * (
            node_filter.column_scales[column] * steps_per_unit
        )
        is_in_range &= abs(query[column]) < MAX_STEPS
        if node_filter.formula.has_nominal:
            max_steps = node_filter.max_differences[column] * steps_per_unit
            workspace.max_terms[column] = (
                max_steps * max_steps if node_filter.formula.kind == L2 else max_steps
            )
    # |query - code| <= bound + code_error, in steps of the grid
    radius = evaluate_expressions(node_filter.formula.to_closed_form_bound, bound, None) * steps_per_unit
    radius = (radius + node_filter.code_error) * (1 + (len(query) + 8) * TERM_ERROR)
    if not (is_in_range and radius < MAX_STEPS):
        return NOT_FILTERED, 0
    limit = np.float32(radius * radius if node_filter.formula.kind == L2 else radius)
    leaf_mask = _filter_boxes(node_filter.formula, node_filter.boxes[node], workspace, limit)
    sweep_mask, offsets = (
        node_filter.sweep_masks[node] & (leaf_mask | leaf_mask << FANOUT),
        tree.offsets[node],
    )
    sweep_count, passed_count = 0, np.uint64(0)
    while sweep_mask:  # No branch depends on a result, so the loads of successive sweeps overlap.
        sweep = count_trailing_zeros(sweep_mask)
        sweep_mask, sweep_count, child = sweep_mask & sweep_mask - 1, sweep_count + 1, sweep & FANOUT - 1
        leaf_start, leaf_size = offsets[child], offsets[child + 1] - offsets[child]
        first_lane = (sweep >> SPLITS_PER_NODE) * LANES
        lane_mask = _filter_rows(
            node_filter, leaf_start * len(query) + first_lane, leaf_size, workspace, limit
        )
        lane_mask &= (1 << min(LANES, leaf_size - first_lane)) - 1
        workspace.sweep_starts[passed_count], workspace.lane_masks[passed_count] = (
            leaf_start + first_lane,
            lane_mask,
        )
        passed_count += np.uint64(lane_mask != 0)
    row_count = 0
    for index in range(np.int64(passed_count)):
        start, lane_mask = workspace.sweep_starts[index], workspace.lane_masks[index]
        while lane_mask:
            workspace.passed_rows[row_count] = tree.rows[start + count_trailing_zeros(lane_mask)]
            lane_mask, row_count = lane_mask & lane_mask - 1, row_count + 1
    return (row_count, sweep_count) if row_count <= MAX_PASSED_ROWS else (NOT_FILTERED, 0)


@jit_inline
def _filter_boxes(
    formula: FilterFormula, boxes: np.ndarray, workspace: FilterWorkspace, limit: np.float32
) -> int:
    """Return a bit for each leaf whose nearest point is within `limit`."""
    totals = broadcast_scalar(np.float32(0), FANOUT)
    for column in range(len(workspace.query)):
        lows = convert_to_float32(load_vector(boxes, 2 * column * FANOUT, FANOUT))
        highs = convert_to_float32(load_vector(boxes, (2 * column + 1) * FANOUT, FANOUT))
        nearest = compute_lane_min(compute_lane_max(lows, workspace.query[column]), highs)
        totals = _add_terms(formula, totals, nearest, workspace, column)
    return totals <= limit


@jit_inline
def _filter_rows(
    node_filter: NodeFilter, start: int, column_stride: int, workspace: FilterWorkspace, limit: np.float32
) -> int:
    """Return a bit for each of the `LANES` rows from `codes[start]` that is within `limit`."""
    totals = broadcast_scalar(np.float32(0), LANES)
    for column in range(len(workspace.query)):
        codes = convert_to_float32(load_vector(node_filter.codes, start + column * column_stride, LANES))
        totals = _add_terms(node_filter.formula, totals, codes, workspace, column)
    return totals <= limit


@jit_inline
def _add_terms(
    formula: FilterFormula, totals: SimdVector, codes: SimdVector, workspace: FilterWorkspace, column: int
) -> SimdVector:
    differences = codes - workspace.query[column]
    terms = (
        differences * differences if formula.kind == L2 else compute_lane_max(differences, differences * -1)
    )
    if formula.has_nominal:
        terms = compute_lane_min(terms, workspace.max_terms[column])
    return compute_lane_max(totals, terms) if formula.kind == LINF else totals + terms
