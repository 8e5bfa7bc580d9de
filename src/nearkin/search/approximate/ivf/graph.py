"""A proximity graph, which leads from a query's shortlist to its neighbors in lists that it did not probe.

Clusters find the right region quickly, but the last few neighbors are spread over many of them. The edges of
a near row reach those for a small fraction of the reading.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import Kernel, jit_inline, jit_subroutine
from nearkin.kernels.estimates import ESTIMATE_LANES, insert_sorted_key, prefetch_element
from nearkin.kernels.instructions import CACHE_LINE_BYTES, count_trailing_zeros
from nearkin.kernels.products import compute_int8_dot
from nearkin.kernels.reductions import evaluate_expressions
from nearkin.kernels.simd import allocate_aligned_zeros
from nearkin.kernels.static import StaticValue
from nearkin.kernels.tiles import Tile
from nearkin.search.approximate.ivf.list_scan import RowFilter, is_node_allowed
from nearkin.search.approximate.ivf.lists import PackedLists
from nearkin.search.approximate.ivf.probes import Probes
from nearkin.search.approximate.ivf.query_codes import QueryCodes
from nearkin.search.approximate.ivf.shortlists import (
    EMPTY_KEY,
    EXPANDED_BIT,
    pack_key,
    unpack_node,
)
from nearkin.search.approximate.protocols import require_valid_state

EDGE_CANDIDATES = 48  # of a node: its nearest nodes, itself included
MAX_FORWARD_EDGES, UNPRUNED_EDGES = 24, 16  # Reverse edges fill the remaining slots.
MAX_DEGREE = 32
FRONTIER_SIZE = 8  # nodes that are expanded together, so that their edges can be prefetched
PREFETCH_DISTANCE = 8
MAX_VISIT_MARK = 255


class ProximityGraph(NamedTuple):
    """Every array is indexed by node. A node's unused edges point to itself."""

    edges: np.ndarray
    codes: np.ndarray  # in row-major order
    stats: np.ndarray  # (scale, size)

    @classmethod
    def from_edges(cls, tile: Tile, lists: PackedLists, edges: np.ndarray) -> "ProximityGraph":
        """Copy the nodes' codes out of the panels of the `lists`."""
        panels, lanes = np.nonzero(lists.nodes >= 0)
        words = lists.codes.view(f"u{tile.step_bytes}").reshape(len(lists.codes), -1, tile.row_count)
        codes = allocate_aligned_zeros((len(panels), lists.codes.shape[1] // tile.row_count), np.int8)
        np.subtract(
            words[panels, :, lanes].view(np.uint8), np.uint8(tile.row_byte_offset), out=codes.view(np.uint8)
        )
        return cls(edges, codes, lists.stats[panels, :2, lanes])

    def check_bounds(self, node_count: int, code_size: int) -> None:
        """Reject a graph from a file that would make a kernel read out of bounds."""
        layouts = [(array.dtype, array.shape) for array in self]
        expected = [(np.int32, MAX_DEGREE), (np.int8, code_size), (np.float32, 2)]
        require_valid_state(layouts == [(dtype, (node_count, width)) for dtype, width in expected])
        require_valid_state(0 <= self.edges.min() <= self.edges.max() < node_count)


class GraphScratch(NamedTuple):
    frontier: np.ndarray
    candidates: np.ndarray
    query_code: np.ndarray
    visit_marks: np.ndarray  # one for each node, and last the mark of the current query

    @classmethod
    def allocate(cls, graph: ProximityGraph) -> "GraphScratch":
        return cls(
            np.empty(FRONTIER_SIZE, np.uint32),
            np.empty(FRONTIER_SIZE * MAX_DEGREE + 1, np.uint32),
            np.empty(graph.codes.shape[1], np.int8),
            np.zeros(len(graph.edges) + 1, np.uint8),
        )


@Kernel
def select_edges(
    graph: ProximityGraph, start: int, shortlists: np.ndarray, may_occlude: np.ndarray, max_degree: int
) -> None:
    """Fill the edges of the nodes from `start` on, whose nearest nodes are in `shortlists`.

    As in HNSW, a candidate is skipped if it is nearer to the target of an earlier edge that `may_occlude`.
    The edges then point in all directions, so a search needs fewer steps.
    """
    for index in range(len(shortlists)):
        node, keys, degree = start + index, shortlists[index], 0
        edges = graph.edges[node]
        for slot in range(MAX_DEGREE):
            edges[slot] = node
        for rank in range(len(keys)):
            _prefetch_node(graph.codes, unpack_node(keys[min(rank + PREFETCH_DISTANCE, len(keys) - 1)]))
            if keys[rank] == EMPTY_KEY or degree == max_degree:
                break
            candidate = unpack_node(keys[rank])
            if candidate != node and not _is_occluded(graph, node, edges[:degree], candidate, may_occlude):
                edges[degree] = candidate
                degree += 1


@jit_inline
def _is_occluded(
    graph: ProximityGraph, node: int, edges: np.ndarray, candidate: int, may_occlude: np.ndarray
) -> bool:
    distance = _estimate_l2(graph, candidate, node)
    for other in edges:
        if may_occlude[other] and _estimate_l2(graph, candidate, np.int64(other)) < distance:
            return True
    return False


@jit_inline
def _estimate_l2(graph: ProximityGraph, source: int, target: int) -> float:
    """Return the squared distance, less the squared norm of `source`."""
    score = compute_int8_dot(graph.codes[source], graph.codes[target])
    return graph.stats[target, 1] - 2.0 * graph.stats[source, 0] * graph.stats[target, 0] * score


def add_reverse_edges(edges: np.ndarray) -> None:
    """Fill unused slots with the reverses of the edges that `select_edges` chose."""
    forward_degrees = np.count_nonzero(edges != np.arange(len(edges), dtype=np.int32)[:, None], axis=1)
    _add_reverse_edges(edges, forward_degrees.astype(np.uint8), forward_degrees.astype(np.uint8))


@Kernel
def _add_reverse_edges(edges: np.ndarray, forward_degrees: np.ndarray, degrees: np.ndarray) -> None:
    for rank in range(MAX_FORWARD_EDGES):  # nearest first, so that a node with no incoming edge gets one
        for node in range(len(edges)):
            if rank >= forward_degrees[node]:
                continue
            _prefetch_node(edges, edges[min(node + PREFETCH_DISTANCE, len(edges) - 1), rank])
            source, target = np.int32(node), edges[node, rank]
            should_add = degrees[target] < MAX_DEGREE
            for slot in range(MAX_DEGREE):
                should_add &= edges[target, slot] != source
            if should_add:
                edges[target, degrees[target]] = source
                degrees[target] += 1


@jit_subroutine
def expand_shortlists(
    threshold: StaticValue,
    graph: ProximityGraph,
    list_starts: np.ndarray,
    row_filter: RowFilter,
    queries: QueryCodes,
    probes: Probes,
    query_order: np.ndarray,
    beam_width: int,
    scratch: GraphScratch,
    shortlists: np.ndarray,
) -> int:
    """Expand the first `beam_width` nodes of each shortlist. Return the number of nodes estimated."""
    estimated_count, candidates, query_code = 0, scratch.candidates, scratch.query_code
    for position in range(len(query_order)):
        for key in shortlists[query_order[min(position + 1, len(query_order) - 1)], :FRONTIER_SIZE]:
            _prefetch_node(graph.edges, unpack_node(key))
        query = query_order[position]
        keys, code = shortlists[query], queries.codes[query]
        weight = np.float32(evaluate_expressions(threshold, 0.0, queries.stats[query])[0])
        for j in range(len(code)):
            query_code[j] = np.int8(code[j])
        _mark_probed_nodes(list_starts, probes.list_masks[query], scratch.visit_marks)
        candidate_count = _expand_frontier(graph, keys[:beam_width], scratch)
        while candidate_count >= 0:
            for index in range(-PREFETCH_DISTANCE, candidate_count):
                if index + PREFETCH_DISTANCE < candidate_count:
                    upcoming = candidates[np.uint64(index + PREFETCH_DISTANCE)]
                    _prefetch_node(graph.codes, upcoming)
                    prefetch_element(graph.stats, upcoming, 0)
                if index >= 0:
                    node = candidates[np.uint64(index)]
                    score = graph.stats[node, 0] * np.float32(compute_int8_dot(query_code, graph.codes[node]))
                    key = pack_key(-score - weight * graph.stats[node, 1], node)
                    if key < keys[-1] and is_node_allowed(row_filter, np.int64(node)):
                        insert_sorted_key(keys, key)
            estimated_count += candidate_count
            candidate_count = _expand_frontier(graph, keys[:beam_width], scratch)
    return estimated_count


@jit_inline
def _mark_probed_nodes(list_starts: np.ndarray, list_mask: np.ndarray, visit_marks: np.ndarray) -> None:
    """Start a new query, which has visited the nodes of its probed lists."""
    if visit_marks[-1] == MAX_VISIT_MARK:
        _fill_marks(visit_marks, np.uint8(0))
    visit_marks[-1] += 1
    for word in range(len(list_mask)):
        bits = np.int64(list_mask[word])
        while bits:
            list_id, bits = word * ESTIMATE_LANES + count_trailing_zeros(bits), bits & bits - 1
            _fill_marks(visit_marks[list_starts[list_id] : list_starts[list_id + 1]], visit_marks[-1])


@jit_inline
def _prefetch_node(array: np.ndarray, node: int) -> None:
    """The search waits for memory, so unlike `prefetch_row` this loads no line beyond an aligned row."""
    for column in range(0, array.shape[1], CACHE_LINE_BYTES // array.itemsize):
        prefetch_element(array, node, column)


@jit_inline
def _fill_marks(marks: np.ndarray, mark: np.uint8) -> None:
    for node in range(len(marks)):
        marks[node] = mark


@jit_inline
def _expand_frontier(graph: ProximityGraph, keys: np.ndarray, scratch: GraphScratch) -> int:
    """List the unvisited graph neighbors of the best unexpanded nodes, and return their count.

    Return -1 if every node is expanded.
    """
    frontier_size, visit_marks = 0, scratch.visit_marks
    for rank in range(len(keys)):
        if keys[rank] == EMPTY_KEY or frontier_size == FRONTIER_SIZE:
            break
        if not keys[rank] & EXPANDED_BIT:
            keys[rank] |= EXPANDED_BIT
            scratch.frontier[frontier_size] = unpack_node(keys[rank])
            _prefetch_node(graph.edges, scratch.frontier[frontier_size])
            frontier_size += 1
    candidate_count, mark = np.uint64(0), visit_marks[-1]
    for source in scratch.frontier[:frontier_size]:
        edges = graph.edges[source]
        for slot in range(MAX_DEGREE):
            node = scratch.candidates[candidate_count] = np.uint32(edges[slot])
            candidate_count += np.uint64(visit_marks[node] != mark)
            visit_marks[node] = mark
    return int(np.int64(candidate_count)) if frontier_size else -1
