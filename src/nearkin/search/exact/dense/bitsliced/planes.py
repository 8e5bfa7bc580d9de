"""Rows of zeros and ones as bit planes: for a block of rows, each column is one SIMD vector of bits."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import Kernel
from nearkin.kernels.simd import allocate_aligned_zeros
from nearkin.kernels.threads import map_slices
from nearkin.search.exact.dense.space import VectorSpace

PLANE_WORDS = 8  # of 64 bits
BLOCK_ROWS = 64 * PLANE_WORDS
CHUNK_VALUES = 1 << 21  # that one thread processes at a time
NOT_BINARY = -1  # the popcount of a row that has a value other than 0 and 1


class BitPlanes(NamedTuple):
    """Rows in ascending order of popcount, so that those of one block share a threshold."""

    rows: np.ndarray
    popcounts: np.ndarray
    words: np.ndarray  # [block, (column, word)]. An extra column of zeros serves as padding.
    block_order: (
        np.ndarray
    )  # Shuffled, because in sorted data every block could be nearer than all before it.

    @classmethod
    def build(cls, space: VectorSpace, rows: np.ndarray, popcounts: np.ndarray) -> "BitPlanes":
        """The items at `rows` must be binary, with these `popcounts`."""
        order = np.argsort(popcounts.astype(np.min_scalar_type(space.column_count)), kind="stable")
        rows, block_count = rows[order], -(-len(rows) // BLOCK_ROWS)
        words = allocate_aligned_zeros((block_count, space.column_count + 1, PLANE_WORDS), np.int64)

        def pack_chunk(blocks: slice) -> None:
            chunk_rows = rows[blocks.start * BLOCK_ROWS : blocks.stop * BLOCK_ROWS]
            scratch = np.empty(space.column_count, np.uint8)
            _pack_planes(space.items, chunk_rows, scratch, words[blocks].view(np.uint8))

        chunk_size = 1 + CHUNK_VALUES // (BLOCK_ROWS * space.column_count)
        map_slices(pack_chunk, block_count, chunk_size, space.thread_count)
        return cls(
            rows,
            popcounts[order].astype(np.int32),
            words.reshape(block_count, PLANE_WORDS * words.shape[1]),
            np.random.default_rng(0).permutation(block_count),
        )


def compute_popcounts(values: np.ndarray, rows: np.ndarray, thread_count: int = 1) -> np.ndarray:
    """Return the number of ones in each of `values[rows]`, or `NOT_BINARY`."""
    popcounts = np.empty(len(rows), np.int64)

    def count_chunk(chunk: slice) -> None:
        _fill_popcounts(values, rows[chunk], popcounts[chunk])

    map_slices(count_chunk, len(rows), 1 + CHUNK_VALUES // values.shape[1], thread_count)
    return popcounts


@Kernel
def _fill_popcounts(values: np.ndarray, rows: np.ndarray, popcounts: np.ndarray) -> None:
    for index in range(len(rows)):
        row, one_count, is_binary = values[rows[index]], np.int32(0), True
        for column in range(len(row)):
            one_count = np.int32(one_count + (row[column] == 1))
            is_binary &= (row[column] == 0) | (row[column] == 1)
        popcounts[index] = one_count if is_binary else NOT_BINARY


@Kernel
def _pack_planes(items: np.ndarray, rows: np.ndarray, packed: np.ndarray, plane_bytes: np.ndarray) -> None:
    """Eight rows at a time become one byte of each plane. `packed` is scratch for those bytes."""
    for start in range(0, len(rows), 8):
        for column in range(len(packed)):
            packed[column] = 0
        for bit in range(min(8, len(rows) - start)):
            item, row_bit = items[rows[start + bit]], np.uint8(1 << bit)
            for column in range(len(packed)):
                packed[column] |= row_bit if item[column] else np.uint8(0)
        block, byte = plane_bytes[start // BLOCK_ROWS], np.uint64(start % BLOCK_ROWS // 8)
        for column in range(len(packed)):
            block[column, byte] = packed[column]
