"""The kernel that searches one batch of queries, and its working arrays.

For a single query, allocating those arrays takes longer than the search. So a batch can be run repeatedly.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import Kernel, jit_inline, jit_subroutine
from nearkin.kernels.formula import Formula
from nearkin.kernels.simd import allocate_aligned_zeros
from nearkin.kernels.static import StaticValue
from nearkin.kernels.tiles import Tile, configure_tile_registers
from nearkin.search.approximate.ivf.encoder import QueryEncoder
from nearkin.search.approximate.ivf.graph import GraphScratch, ProximityGraph, expand_shortlists
from nearkin.search.approximate.ivf.kmeans import KMeansQuantizer
from nearkin.search.approximate.ivf.list_scan import SEED_ROWS, RowFilter, fill_shortlists
from nearkin.search.approximate.ivf.lists import ListAssignment, PackedLists
from nearkin.search.approximate.ivf.lsh import LshQuantizer
from nearkin.search.approximate.ivf.probes import NO_PROBE, Probes, select_lists
from nearkin.search.approximate.ivf.query_codes import (
    PackedRows,
    QueryCodes,
    QueryGroup,
    estimate_group,
    load_query,
)
from nearkin.search.approximate.ivf.rerank import Reranker, rerank_shortlists
from nearkin.search.approximate.ivf.scaled_codes import (
    Encoding,
    EncodingScratch,
    encode_group,
    get_query_format,
)
from nearkin.search.approximate.ivf.shortlists import EMPTY_KEY
from nearkin.search.core.collectors import TopKCollector
from nearkin.search.core.results import Neighbors
from nearkin.search.exact.dense.candidates import ALLOW_ALL, StoredVectors
from nearkin.search.exact.dense.space import VectorSpace

type CoarseQuantizer = KMeansQuantizer | LshQuantizer
# The rows scanned, estimated in the graph and reranked, and the shortlists exhausted.
type OperationCounts = tuple[int, int, int, int]


class InvertedFile(NamedTuple):
    """Everything that training builds. `space` has no items: each search passes them, as they can move."""

    space: VectorSpace
    axes: np.ndarray | None
    encoder: QueryEncoder
    coarse_quantizer: CoarseQuantizer
    assignment: ListAssignment
    lists: PackedLists
    graph: ProximityGraph | None
    byte_items: np.ndarray | None  # a copy of float items that are all bytes, which is faster to read


class ProbeSettings(NamedTuple):
    row_budget: int  # rows to scan
    beam_width: int  # shortlisted nodes to expand in the graph
    shortlist_size: int
    error_margin: float = 0.0  # as in `Reranker`
    retry_margin: float = 0.0


class ListScan(NamedTuple):
    """The arguments of the first stage."""

    centroids: PackedRows  # none if `list_distances` are given
    lists: PackedLists
    row_filter: RowFilter
    row_budget: int
    group: QueryGroup
    list_distances: np.ndarray  # of the group's queries, or if given, of all
    probes: Probes
    seeds: np.ndarray
    shortlists: np.ndarray

    @classmethod
    def allocate(
        cls, inverted_file: InvertedFile, query_count: int, allowed_mask: np.ndarray, settings: ProbeSettings
    ) -> "ListScan":
        centroids, lists = inverted_file.coarse_quantizer.centroids, inverted_file.lists
        group, list_count = inverted_file.encoder.allocate_group(), len(lists.list_sizes)
        return cls(
            centroids,
            lists,
            RowFilter(lists.node_rows, allowed_mask, inverted_file.assignment.next_duplicate),
            settings.row_budget,
            group,
            np.empty((len(group.codes) if len(centroids.codes) else query_count, list_count), np.float32),
            Probes.allocate(query_count, list_count),
            np.empty((len(group.codes), SEED_ROWS), np.float32),
            allocate_aligned_zeros((query_count, settings.shortlist_size), np.int64),
        )


class SearchBatch:
    """Searches `query_count` queries at a time, among those `items` that `allowed_mask` allows."""

    def __init__(
        self,
        inverted_file: InvertedFile,
        items: np.ndarray,
        allowed_mask: np.ndarray | None,
        query_count: int,
        k: int,
        settings: ProbeSettings,
    ) -> None:
        self._inverted_file, self.shortlist_size = inverted_file, settings.shortlist_size
        self.items, self.allowed_mask = items, allowed_mask
        space, _, encoder, coarse_quantizer, assignment, _, graph, byte_items = inverted_file
        mask, quantizer = ALLOW_ALL if allowed_mask is None else allowed_mask, encoder.kernel_quantizer
        self._scan = ListScan.allocate(inverted_file, query_count, mask, settings)
        self._collector, self.is_exhausted = (
            TopKCollector.allocate(query_count, k),
            np.empty(query_count, bool),
        )
        reranker = Reranker(
            StoredVectors(
                items if byte_items is None else byte_items, space.parameters, assignment.next_duplicate, mask
            ),
            assignment.unlisted_rows,
            settings.error_margin,
            settings.retry_margin,
            allocate_aligned_zeros(space.column_count),
            np.empty(settings.shortlist_size, np.int64),
            np.empty(settings.shortlist_size),
            self._collector,
            self.is_exhausted,
        )
        self._is_sorted = self._collector.is_sorted
        self._codes = quantizer and quantizer.allocate_codes(query_count)
        self._needs_points = quantizer is None or isinstance(coarse_quantizer, LshQuantizer)
        self._arguments = (
            space.formula,
            encoder.tile,
            encoder.threshold,
            quantizer and quantizer.encoding,
            quantizer and quantizer.allocate_scratch(),
            self._scan,
            graph,
            graph and GraphScratch.allocate(graph),
            settings.beam_width,
            reranker,
        )

    def search_queries(self, queries: np.ndarray) -> tuple[Neighbors, OperationCounts]:
        codes = self._codes
        if self._needs_points:
            space, _, encoder, coarse_quantizer, *_ = self._inverted_file
            points = space.metric.embed_rows(queries)
            codes = codes or encoder.encode_queries(points)
            if isinstance(coarse_quantizer, LshQuantizer):
                coarse_quantizer.compute_list_distances(points, self._scan.list_distances)
        counts = _search_queries(queries, codes, *self._arguments)
        result = self._collector if self._is_sorted else self._collector.finalize_result()
        return Neighbors(result.distances.copy(), result.rows.copy()), counts


@Kernel
def scan_lists(tile: Tile, threshold: StaticValue, codes: QueryCodes, scan: ListScan) -> None:
    """Run the first stage alone, on encoded queries."""
    configure_tile_registers(tile, True)
    _scan_lists(tile, threshold, codes, scan)
    configure_tile_registers(tile, False)


@Kernel
def _search_queries(
    queries: np.ndarray,
    codes: QueryCodes,
    formula: Formula,
    tile: Tile,
    threshold: StaticValue,
    encoding: Encoding | None,
    encoding_scratch: EncodingScratch,
    scan: ListScan,
    graph: ProximityGraph | None,
    graph_scratch: GraphScratch,
    beam_width: int,
    reranker: Reranker,
) -> OperationCounts:
    """Without an `encoding`, `codes` are given."""
    configure_tile_registers(tile, True)
    if encoding is not None:
        for start in range(0, len(queries), tile.query_count):
            rows = queries[start : start + tile.query_count]
            encode_group(tile, encoding, encoding_scratch, rows, get_query_format(tile), codes, start)
    scanned_count, ordered_count = _scan_lists(tile, threshold, codes, scan)
    configure_tile_registers(tile, False)
    lists, order, graph_count = scan.lists, scan.probes.query_order[:ordered_count], 0
    if graph is not None:
        graph_count = expand_shortlists(
            threshold,
            graph,
            lists.list_starts,
            scan.row_filter,
            codes,
            scan.probes,
            order,
            beam_width,
            graph_scratch,
            scan.shortlists,
        )
    reranked_count, exhausted_count = rerank_shortlists(
        formula, threshold, reranker, lists.node_rows, queries, codes.stats, order, scan.shortlists
    )
    return scanned_count, graph_count, reranked_count, exhausted_count


@jit_subroutine
def _scan_lists(tile: Tile, threshold: StaticValue, codes: QueryCodes, scan: ListScan) -> tuple[int, int]:
    """Return the number of pairs scanned, and the length of `scan.probes.query_order`."""
    scanned_count, has_centroids = 0, len(scan.centroids.codes) > 0
    for start in range(0, len(scan.shortlists), tile.query_count):
        group_size = min(tile.query_count, len(scan.shortlists) - start)
        for slot in range(group_size):
            load_query(threshold, scan.group, slot, codes, start + slot)
        estimate_group(tile, scan.centroids, scan.group, group_size, scan.list_distances)
        for query in range(start, start + group_size):
            for slot in range(scan.shortlists.shape[1]):
                scan.shortlists[query, slot] = EMPTY_KEY
            scan.probes.nearest_lists[query] = NO_PROBE
            if not _has_nan(codes.stats[query]):
                distances = scan.list_distances[query - start * has_centroids]
                scanned_count += select_lists(
                    distances, scan.lists.list_sizes, scan.row_budget, scan.probes, query
                )
    return scanned_count, fill_shortlists(
        tile,
        threshold,
        scan.lists,
        scan.row_filter,
        codes,
        scan.group,
        scan.probes,
        scan.seeds,
        scan.shortlists,
    )


@jit_inline
def _has_nan(values: np.ndarray) -> bool:
    total = 0.0
    for value in values:
        total += value
    return np.isnan(total)
