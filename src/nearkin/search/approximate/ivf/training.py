"""Train an inverted-file index, or restore one from its saved state."""

import numpy as np

from nearkin.distances.term_metric import ClosedFormKind
from nearkin.kernels.simd import allocate_aligned_zeros
from nearkin.kernels.threads import map_slices
from nearkin.search.approximate.ivf.batch import (
    CoarseQuantizer,
    InvertedFile,
    ListScan,
    ProbeSettings,
    scan_lists,
)
from nearkin.search.approximate.ivf.costs import REFERENCE_WORKLOAD, CostModel, estimate_exact_cost
from nearkin.search.approximate.ivf.encoder import PRODUCT_FORMS, QueryEncoder
from nearkin.search.approximate.ivf.graph import (
    EDGE_CANDIDATES,
    MAX_DEGREE,
    MAX_FORWARD_EDGES,
    UNPRUNED_EDGES,
    ProximityGraph,
    add_reverse_edges,
    select_edges,
)
from nearkin.search.approximate.ivf.index import InvertedFileIndex, InvertedFileState
from nearkin.search.approximate.ivf.kmeans import CHUNK_LIST_DISTANCES, KMeansQuantizer
from nearkin.search.approximate.ivf.lists import NO_LIST, ListAssignment, pack_lists
from nearkin.search.approximate.ivf.lsh import LshQuantizer
from nearkin.search.approximate.ivf.projection import Projection, fit_axes
from nearkin.search.approximate.ivf.query_codes import CHUNKS_PER_TASK
from nearkin.search.approximate.ivf.shortlists import MAX_NODE_COUNT
from nearkin.search.approximate.protocols import require_valid_state
from nearkin.search.core.batching import choose_batch_size
from nearkin.search.core.collection import Collection
from nearkin.search.core.criteria import TopK
from nearkin.search.core.request import SearchRequest
from nearkin.search.exact.dense.candidates import ALLOW_ALL
from nearkin.search.exact.dense.duplicates import deduplicate_rows
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

MIN_POSSIBLE_SPEEDUP = 2.5  # of the cheapest conceivable query over exact search, under method="auto"
PILOT_QUERIES, PILOT_NEIGHBORS = 96, 64
BULK_QUANTILE = 0.8
UNCLUSTERED_FRACTION = 0.3  # of the rows. If the bulk of the neighbors needs more, a graph will not help.
MIN_GRAPH_SCAN_BYTES = 400_000  # A graph is built if a query would scan more without it.
MIN_GRAPH_CODE_SIZE = 128  # A shorter code is scanned faster, but is no faster to reach through an edge.
MIN_BYTE_COPY_COLUMNS = 64
MAX_GRAPH_BATCH_SIZE = 2048  # The rows come grouped by list, so even a few share their reading.
GRAPH_BUDGET_PER_SQRT_ROWS = 24  # limits the rows that are scanned for one row's edges


def train_index(
    space: VectorSpace, exact: Collection[np.ndarray], rows: np.ndarray, held_out_mask: np.ndarray
) -> InvertedFileIndex | None:
    """Index `rows`. Return None if they cannot be quantized, or if method="auto" would gain too little."""
    form = space.metric.get_closed_form(space.column_count)
    encoder = form and QueryEncoder.fit(space, rows, form)
    if form is None or encoder is None or len(space.items) > MAX_NODE_COUNT:
        return None
    is_auto, recall = space.options.method == "auto", space.options.recall
    rows, next_duplicate = deduplicate_rows(space, rows)
    exact_cost = estimate_exact_cost(space, rows) if is_auto else np.inf
    cost_model = CostModel.from_quantizer(encoder.quantizer, space.column_count, 0, exact_cost)
    if exact_cost < MIN_POSSIBLE_SPEEDUP * cost_model.estimate_query(0, 0, 0, REFERENCE_WORKLOAD.k):
        return None

    byte_items = _copy_as_bytes(space)
    if byte_items is not None:
        space = space._replace(items=byte_items)
    training_rows, pilot, axes = rows[~held_out_mask[rows]], None, None
    if space.options.method != "lsh":
        pilot = _search_pilot(exact, sample_rows(rows[held_out_mask[rows]], PILOT_QUERIES), training_rows)
        axes = fit_axes(space, encoder, training_rows, *pilot)
    projection = Projection.from_axes(space, encoder, axes)
    points, point_encoder = projection.project_space(space), projection.point_encoder
    coarse_quantizer = _get_coarse_quantizer_type(space).fit(points, point_encoder, training_rows, form)
    list_ids = np.full(len(space.items), NO_LIST)
    list_ids[rows] = _assign_lists(points, point_encoder, coarse_quantizer, rows)
    assignment = ListAssignment.from_list_ids(
        rows, list_ids[rows], coarse_quantizer.list_count, next_duplicate
    )
    lists = pack_lists(points, point_encoder.quantizer, assignment, form.kind not in PRODUCT_FORMS)
    inverted_file = InvertedFile(
        space.drop_items(), axes, projection.encoder, coarse_quantizer, assignment, lists, None, byte_items
    )
    index = InvertedFileIndex(inverted_file, exact_cost)
    if pilot is None:
        return index

    required_budgets = _measure_required_budgets(space, inverted_file, list_ids, *pilot)
    budget_for_recall = np.quantile(required_budgets, recall)
    if np.quantile(required_budgets, BULK_QUANTILE) > UNCLUSTERED_FRACTION * len(rows):
        return None if is_auto and budget_for_recall > len(rows) / 2 else index
    code_size = point_encoder.quantizer.code_size
    scanned_bytes = budget_for_recall * code_size * min(1, code_size / MIN_GRAPH_CODE_SIZE)
    if form.kind not in PRODUCT_FORMS or scanned_bytes <= MIN_GRAPH_SCAN_BYTES:
        return index
    edge_budget = np.quantile(required_budgets, max(BULK_QUANTILE, 2 * recall - 1))
    edge_budget = int(min(edge_budget, GRAPH_BUDGET_PER_SQRT_ROWS * len(rows) ** 0.5))
    graph = _build_graph(points, point_encoder, index, edge_budget, held_out_mask, form.kind)
    return InvertedFileIndex(inverted_file._replace(graph=graph), exact_cost)


def restore_index(space: VectorSpace, rows: np.ndarray, state: object) -> InvertedFileIndex | None:
    """Validate `state` and rebuild its index. The quantizer is fitted again, on the same sample of `rows`."""
    require_valid_state(isinstance(state, InvertedFileState))
    assert isinstance(state, InvertedFileState)
    form = space.metric.get_closed_form(space.column_count)
    encoder = form and QueryEncoder.fit(space, rows, form)
    if form is None or encoder is None:
        return None
    projection, assignment, graph = (
        Projection.from_axes(space, encoder, state.axes),
        state.assignment,
        state.graph,
    )
    coarse_quantizer = _get_coarse_quantizer_type(space)(
        projection.project_space(space.drop_items()), projection.point_encoder, state.coarse_parameters
    )
    assignment.check_bounds(len(space.items), coarse_quantizer.list_count)
    quantizer, is_product = projection.encoder.quantizer, form.kind in PRODUCT_FORMS
    lists = pack_lists(space, quantizer, assignment, not is_product, (state.list_codes, state.list_stats))
    if graph is not None:
        require_valid_state(is_product)
        if lists.codes is not state.list_codes:  # saved on another CPU, or in an earlier format
            graph = ProximityGraph.from_edges(quantizer.tile, lists, graph.edges)
        graph.check_bounds(len(assignment.rows), quantizer.code_size)
    if (byte_items := state.byte_items) is not None:
        require_valid_state(byte_items.dtype == np.uint8 and byte_items.shape[1:] == (space.column_count,))
        require_valid_state(
            len(byte_items) > rows[-1] >= max(assignment.rows.max(), *assignment.unlisted_rows, 0)
        )
    inverted_file = InvertedFile(
        space.drop_items(),
        state.axes,
        projection.encoder,
        coarse_quantizer,
        assignment,
        lists,
        graph,
        byte_items,
    )
    return InvertedFileIndex(inverted_file, state.exact_query_cost)


def _get_coarse_quantizer_type(space: VectorSpace) -> type[KMeansQuantizer] | type[LshQuantizer]:
    return LshQuantizer if space.options.method == "lsh" else KMeansQuantizer


def _copy_as_bytes(space: VectorSpace) -> np.ndarray | None:
    """Return wide float items as uint8 if that changes no value, as with pixels and SIFT descriptors."""
    items = space.items
    if items.dtype == np.uint8 or space.column_count < MIN_BYTE_COPY_COLUMNS:
        return None
    copy = np.empty(items.shape, np.uint8)

    def copy_chunk(chunk: slice) -> bool:
        with np.errstate(invalid="ignore"):
            copy[chunk] = items[chunk]
        return np.array_equal(copy[chunk], items[chunk])

    chunk_size = CHUNKS_PER_TASK * space.chunk_row_count
    is_lossless = copy_chunk(slice(chunk_size)) and all(
        map_slices(copy_chunk, len(items), chunk_size, space.thread_count)
    )
    return copy if is_lossless else None


def _assign_lists(
    space: VectorSpace, encoder: QueryEncoder, coarse_quantizer: CoarseQuantizer, rows: np.ndarray
) -> np.ndarray:
    def assign_chunk(chunk: slice) -> np.ndarray:
        points = space.embed_rows(rows[chunk])
        codes = encoder.encode_queries(points)
        return np.where(codes.quantized_mask, coarse_quantizer.assign_lists(points, codes), NO_LIST)

    chunk_size = min(
        CHUNKS_PER_TASK * space.chunk_row_count, CHUNK_LIST_DISTANCES // coarse_quantizer.list_count
    )
    return np.concatenate(
        map_slices(assign_chunk, len(rows), chunk_size, space.thread_count, "Assigning the rows")
    )


def _search_pilot(
    exact: Collection[np.ndarray], pilot_rows: np.ndarray, training_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the held-out `pilot_rows`, and the nearest `training_rows` of each."""
    allowed_mask = np.zeros(len(exact.items), bool)
    allowed_mask[training_rows] = True
    request = SearchRequest(exact.items[pilot_rows], allowed_mask, len(training_rows))
    return pilot_rows, exact.search(request, TopK(PILOT_NEIGHBORS).limit_to(len(training_rows))).rows


def _measure_required_budgets(
    space: VectorSpace,
    inverted_file: InvertedFile,
    list_ids: np.ndarray,
    pilot_rows: np.ndarray,
    neighbors: np.ndarray,
) -> np.ndarray:
    """Return, for each neighbor of the `pilot_rows`, the budget at which a search would probe its list."""
    assert isinstance(inverted_file.coarse_quantizer, KMeansQuantizer)
    codes = inverted_file.encoder.encode_queries(space.embed_rows(pilot_rows))
    list_distances = inverted_file.coarse_quantizer.estimate_list_distances(codes)
    neighbor_lists = list_ids[neighbors[:, : REFERENCE_WORKLOAD.k]]
    is_probed = list_distances[:, None] <= np.take_along_axis(list_distances, neighbor_lists, 1)[:, :, None]
    return np.where(neighbor_lists == NO_LIST, 0, is_probed @ inverted_file.assignment.list_sizes)


def _build_graph(
    points: VectorSpace,
    encoder: QueryEncoder,
    index: InvertedFileIndex,
    row_budget: int,
    held_out_mask: np.ndarray,
    kind: ClosedFormKind,
) -> ProximityGraph:
    inverted_file, settings = index.inverted_file, ProbeSettings(row_budget, 0, EDGE_CANDIDATES)
    rows = inverted_file.assignment.rows

    edges = allocate_aligned_zeros((len(rows), MAX_DEGREE), np.int32)
    graph = ProximityGraph.from_edges(encoder.quantizer.tile, inverted_file.lists, edges)
    # Trials hide the held-out rows, so no edge may be dropped in favor of one to such a row.
    may_occlude = ~held_out_mask[rows] & (kind == ClosedFormKind.L2)
    max_degree = MAX_FORWARD_EDGES if kind == ClosedFormKind.L2 else UNPRUNED_EDGES

    def link_nodes(batch: slice) -> None:
        scan = ListScan.allocate(inverted_file, batch.stop - batch.start, ALLOW_ALL, settings)
        scan_lists(
            encoder.tile, encoder.threshold, encoder.encode_queries(points.embed_rows(rows[batch])), scan
        )
        select_edges(graph, batch.start, scan.shortlists, may_occlude, max_degree)

    batch_size = choose_batch_size(len(rows), index.estimate_cost(settings), points.thread_count)
    map_slices(
        link_nodes,
        len(rows),
        min(MAX_GRAPH_BATCH_SIZE, batch_size),
        points.thread_count,
        "Building the graph",
    )
    add_reverse_edges(edges)
    return graph
