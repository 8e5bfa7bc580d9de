"""Quantized rows in the layout of a tile, and the list of the pairs that pass the tile's test."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from nearkin.kernels.compiler import jit_subroutine
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.kernels.simd import allocate_aligned_zeros, load_vector
from nearkin.kernels.threads import map_slices
from nearkin.kernels.tiles import Tile, filter_and_score_tile, filter_tile
from nearkin.search.exact.dense.int8.quantizers import QuantizedRows, Quantizer
from nearkin.search.exact.dense.space import VectorSpace

WORD_LANES = 32  # mask words that are tested for zero together


class Panels(NamedTuple):
    """Quantized rows, transposed into the layout of a tile."""

    rows: np.ndarray
    codes: np.ndarray
    stats: np.ndarray  # [panel, (scale, size, error), lane]


class TileQueries(NamedTuple):
    """The queries' side of `filter_tile`. Each array has at least the tile's number of queries."""

    codes: np.ndarray
    initial_scores: np.ndarray
    thresholds: np.ndarray


class PairBuffer(NamedTuple):
    """For one tile of queries and a block of rows: the mask words, and the pairs of their bits."""

    words: np.ndarray
    slots: np.ndarray  # the query's index in the tile
    indices: np.ndarray  # into `Panels.rows`

    @classmethod
    def allocate(cls, tile: Tile, max_block_rows: int) -> Self:
        return cls(*np.empty((3, (max_block_rows + tile.row_count) * tile.query_count), np.uint64))


def pack_panels(space: VectorSpace, quantizer: Quantizer, rows: np.ndarray) -> Panels:
    """Quantize `rows`, in that order."""

    def quantize_rows(chunk: np.ndarray) -> QuantizedRows:
        return quantizer.quantize_items(space.embed_rows(chunk))

    return build_panels(
        quantizer.tile, quantizer.code_size, rows, quantize_rows, space.chunk_row_count, space.thread_count
    )


def build_panels(
    tile: Tile,
    code_size: int,
    rows: np.ndarray,
    quantize_rows: Callable[[np.ndarray], QuantizedRows],
    chunk_row_count: int,
    thread_count: int,
) -> Panels:
    """Transpose `quantize_rows` of each chunk of `rows`. The last panel is padded with repeated rows."""
    lane_count = tile.row_count
    panel_count = -(-len(rows) // lane_count)
    codes = allocate_aligned_zeros((panel_count, lane_count * code_size), np.uint8)
    stats = allocate_aligned_zeros((panel_count, 3, lane_count), np.float32)

    def pack_chunk(chunk: slice) -> None:
        size = chunk.stop - chunk.start
        padded_rows = np.resize(rows[chunk.start * lane_count : chunk.stop * lane_count], size * lane_count)
        quantized = quantize_rows(padded_rows)
        words = quantized.codes.view(f"u{tile.step_bytes}").reshape(size, lane_count, -1)
        codes[chunk].view(words.dtype).reshape(size, -1, lane_count)[:] = words.swapaxes(1, 2)
        stats[chunk] = quantized.stats.reshape(size, lane_count, 3).swapaxes(1, 2)

    chunk_size = max(1, chunk_row_count // lane_count)
    map_slices(pack_chunk, panel_count, chunk_size, thread_count, "Quantizing the rows")
    return Panels(rows, codes, stats)


def compute_initial_scores(tile: Tile, codes: np.ndarray) -> np.ndarray:
    """Return the initial value of each query's accumulators, which cancels the offset in the stored bytes."""
    if not tile.row_byte_offset:
        return np.zeros((len(codes), 1), np.int32)
    signed = codes.view(np.int8)
    if not tile.wraps_int16:
        return -tile.row_byte_offset * signed.sum(axis=1, dtype=np.int32, keepdims=True)
    pairs = np.add(signed[:, 0::2], signed[:, 1::2], dtype=np.int16).reshape(len(codes), -1, 2)
    sums = np.add.reduceat(
        pairs, np.arange(0, pairs.shape[1], tile.widening_interval), axis=1, dtype=np.int16
    )
    return (-tile.row_byte_offset * sums).reshape(len(codes), -1).view(np.int32)


@jit_subroutine
def list_passing_pairs(
    tile: Tile,
    panels: Panels,
    start: int,
    stop: int,
    queries: TileQueries,
    query_count: int,
    buffer: PairBuffer,
    scores: np.ndarray | None,
) -> int:
    """List the pairs of the first `query_count` queries and the rows `start:stop` that pass.

    `start` is a multiple of the tile's row count. Returns the number of pairs. `scores`, unless it is None,
    receives every score, at [panel counted from `start`, query, lane].
    """
    codes, initial_scores, thresholds = queries
    row_count, words_per_panel, one = np.uint64(tile.row_count), np.uint64(tile.mask_word_count), np.uint64(1)
    first_panel, word_count = np.uint64(start) // row_count, np.uint64(0)
    for panel in range(first_panel, (np.uint64(stop) + row_count - one) // row_count):
        row_codes, row_stats = panels.codes[panel], panels.stats[panel]
        if scores is None:  # decided at compile time
            words = filter_tile(tile, row_codes, row_stats, codes, initial_scores, thresholds)
        else:
            out = scores[panel - first_panel]
            words = filter_and_score_tile(tile, row_codes, row_stats, codes, initial_scores, thresholds, out)
        for word in range(words_per_panel):
            buffer.words[word_count] = words[word]
            word_count += one
    pair_count = np.uint64(0)
    for first_word in range(np.uint64(0), word_count, np.uint64(WORD_LANES)):
        nonzero_mask = load_vector(buffer.words, first_word, WORD_LANES) > 0
        if word_count - first_word < WORD_LANES:  # The rest of the buffer holds older words.
            nonzero_mask &= (1 << np.int64(word_count - first_word)) - 1
        while nonzero_mask:
            word_index = first_word + np.uint64(count_trailing_zeros(nonzero_mask))
            nonzero_mask &= nonzero_mask - 1
            bits = buffer.words[word_index]
            while bits:
                bit = np.uint64(64) * (word_index % words_per_panel) + np.uint64(count_trailing_zeros(bits))
                bits &= bits - one
                slot = bit // row_count
                index = (first_panel + word_index // words_per_panel) * row_count + bit % row_count
                if slot < np.uint64(query_count) and index < np.uint64(stop):
                    buffer.slots[pair_count], buffer.indices[pair_count] = slot, index
                    pair_count += one
    return np.int64(pair_count)  # type: ignore[return-value]
