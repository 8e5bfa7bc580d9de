"""The kernel for full distance matrices.

It is blocked like a matrix product: a tile of queries in the L1 cache meets a block of rows in the L2 cache.
Both are packed in the order in which they are read.
"""

from typing import NamedTuple

import numpy as np

from nearkin.distances.dot import Dot
from nearkin.distances.term_metric import get_accumulator_count
from nearkin.distances.tracing import trace_function
from nearkin.kernels.compiler import Kernel, jit_subroutine
from nearkin.kernels.cpu import get_cpu_features
from nearkin.kernels.formula import Formula
from nearkin.kernels.reductions import evaluate_expressions, reduce_packed_tile
from nearkin.kernels.simd import allocate_aligned_zeros
from nearkin.kernels.static import StaticValue, get_static_formula
from nearkin.search.core.batching import QueryCost, map_query_batches
from nearkin.search.exact.dense.candidates import compute_exact_distance
from nearkin.search.exact.dense.space import VectorSpace

BLOCK_BYTES = 200_000
TERM_NANOSECONDS = 0.05
MIN_BATCH_SIZE = 64  # Each batch packs all the rows.
MIN_SHARED_NORM_COLUMNS = 32
MIN_MIRRORED_COLUMNS = 128  # With fewer, measuring a pair is about as fast as copying its transpose.
MIRRORED_STRIP_ROWS = 64
MIRRORED_BATCHES_PER_THREAD = 8  # The batches shrink, and each measures its diagonal block in full.


class TileShape(NamedTuple):
    """The pairs whose accumulators fit the registers."""

    query_count: int
    row_count: int


class PackedTiles(NamedTuple):
    column_order: np.ndarray
    queries: np.ndarray  # [tile, (column, query)]
    rows: np.ndarray  # [tile, (column, row)], for one block
    edge_tile: np.ndarray  # receives the results of a tile that extends past the matrix


def compute_kernel_matrix(space: VectorSpace, queries: np.ndarray) -> np.ndarray:
    """Return the distance from each query to each of `space.items`."""
    metric, items, column_count = space.metric, space.items, space.column_count
    distances, formula, finalize = np.empty((len(queries), len(items))), space.formula, None
    is_large = column_count >= MIN_SHARED_NORM_COLUMNS and len(queries) >= MIN_BATCH_SIZE
    if is_large and metric.is_function_of_inner_products:
        # Two of the three sums are squared norms, which many pairs share. Dot sums in the same order.
        formula, item_norms = get_static_formula(Dot(), column_count), np.empty(len(items))
        _fill_squared_norms(formula, space.parameters, items, item_norms)
        finalize = StaticValue(trace_function(lambda dot, aa, bb: metric.finalize_distance(-dot, aa, bb), 3))
    shape = StaticValue(TileShape(5, 16 if "avx512f" in get_cpu_features() else 8))
    # These terms give the same bits in either order, so the lower triangle is a copy of the upper one.
    is_symmetric = metric.norm_order is not None or metric.is_function_of_inner_products
    is_mirrored = queries is items and is_symmetric and column_count >= MIN_MIRRORED_COLUMNS

    def fill_batch(batch: slice) -> None:
        batch_queries, out = np.ascontiguousarray(queries[batch], np.float64), distances[batch]
        first_row = batch.start if is_mirrored else 0
        tiles = _allocate_tiles(shape.value, len(out), len(items), column_count)
        _fill_matrix(formula, shape, space.parameters, items, first_row, batch_queries, tiles, 1.0, out)
        if finalize:
            query_norms = np.empty(len(out))
            _fill_squared_norms(formula, space.parameters, batch_queries, query_norms)
            _finalize_matrix(finalize, out, first_row, query_norms, item_norms)
        if is_mirrored:
            _mirror_rows(distances, batch.start, batch.start + len(out))

    nanoseconds = len(items) + TERM_NANOSECONDS * items.size
    cost = QueryCost(nanoseconds, scratch_bytes=8 * column_count, min_batch_size=MIN_BATCH_SIZE)
    if is_mirrored:
        cost = cost._replace(batches_per_thread=MIRRORED_BATCHES_PER_THREAD)
    map_query_batches(fill_batch, len(queries), cost, space.thread_count, "Measuring")
    return distances


def _allocate_tiles(shape: TileShape, query_count: int, row_count: int, column_count: int) -> PackedTiles:
    block_rows = min(row_count, 1 + BLOCK_BYTES // (8 * column_count))
    return PackedTiles(
        np.argsort(np.arange(column_count) % get_accumulator_count(column_count), kind="stable"),
        np.zeros((-(-query_count // shape.query_count), column_count * shape.query_count)),
        allocate_aligned_zeros((1 + block_rows // shape.row_count, column_count * shape.row_count)),
        np.empty(shape),
    )


@Kernel
def _fill_squared_norms(dot: Formula, parameters: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(rows)):
        out[row] = -compute_exact_distance(dot, parameters, rows[row], rows[row])


@Kernel
def _finalize_matrix(
    finalize: StaticValue, out: np.ndarray, first_row: int, query_norms: np.ndarray, item_norms: np.ndarray
) -> None:
    for query in range(len(out)):
        values, query_norm, row_norms = out[query, first_row:], query_norms[query], item_norms[first_row:]
        for row in range(len(values)):
            values[row] = evaluate_expressions(finalize, values[row], (query_norm, row_norms[row]))


@Kernel
def _mirror_rows(distances: np.ndarray, start: int, stop: int) -> None:
    """Copy `distances[start:stop, stop:]` to its transposed position, in strips that stay in the cache."""
    for strip_start in range(start, stop, MIRRORED_STRIP_ROWS):
        strip = distances[strip_start : min(strip_start + MIRRORED_STRIP_ROWS, stop)]
        for row in range(stop, len(distances)):
            target = distances[row, strip_start:]
            for index in range(len(strip)):
                target[index] = strip[index, row]


@jit_subroutine
def _pack_tiles(rows: np.ndarray, column_order: np.ndarray, tile_size: int, tiles: np.ndarray) -> None:
    for index in range(len(rows)):
        row, tile, lane = rows[index], tiles[index // tile_size], index % tile_size
        for column in range(len(column_order)):
            tile[np.uint64(column * tile_size + lane)] = row[np.uint64(column_order[column])]


@Kernel
def _fill_matrix(
    formula: Formula,
    shape: TileShape,
    parameters: np.ndarray,
    items: np.ndarray,
    first_row: int,
    queries: np.ndarray,
    tiles: PackedTiles,
    one: float,
    out: np.ndarray,
) -> None:
    _pack_tiles(queries, tiles.column_order, shape.query_count, tiles.queries)
    block_rows = len(tiles.rows) * shape.row_count
    for block_start in range(first_row, len(items), block_rows):
        block_stop = min(block_start + block_rows, len(items))
        _pack_tiles(items[block_start:block_stop], tiles.column_order, shape.row_count, tiles.rows)
        for query in range(0, len(out), shape.query_count):
            query_tile, out_rows = tiles.queries[query // shape.query_count], out[query:]
            for tile, start in enumerate(range(block_start, block_stop, shape.row_count)):
                is_full_tile = start + shape.row_count <= block_stop and shape.query_count <= len(out_rows)
                target, column = (out_rows, start) if is_full_tile else (tiles.edge_tile, 0)
                has_nan = reduce_packed_tile(
                    formula.exact, shape, parameters, query_tile, tiles.rows[tile], one, target, column
                )
                if has_nan or not is_full_tile:
                    for i in range(min(shape.query_count, len(out_rows))):
                        for j in range(min(shape.row_count, block_stop - start)):
                            value = target[i, column + j]
                            if np.isnan(value):
                                value = compute_exact_distance(
                                    formula, parameters, queries[query + i], items[start + j]
                                )
                            out_rows[i, start + j] = value
