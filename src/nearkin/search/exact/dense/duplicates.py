"""Find identical rows, so that a method indexes one of each. No bound can tell duplicates apart."""

import numpy as np

from nearkin.arrays.hashing import hash_matrix_rows
from nearkin.search.exact.dense.candidates import NO_DUPLICATES
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

SAMPLE_VALUES = 1 << 18
MIN_MEAN_DUPLICATES = 4  # per row. Rarer duplicates are not worth finding.


def deduplicate_rows(space: VectorSpace, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first of each set of identical `rows`, and the array `StoredVectors.next_duplicate`."""
    sample = sample_rows(rows, min(8192, max(256, SAMPLE_VALUES // space.column_count)))
    _, counts = np.unique(_hash_rows(space, sample), return_counts=True)
    # The fraction of equal pairs in the sample estimates the fraction among all rows.
    equal_pair_count = (counts * (counts - 1)).sum()
    if equal_pair_count * len(rows) <= MIN_MEAN_DUPLICATES * len(sample) ** 2:
        return rows, NO_DUPLICATES

    # A key has a hash in its high bits and an index in its low bits: sorting keys is faster than argsort.
    index_mask = np.uint64((1 << len(rows).bit_length()) - 1)
    keys = np.sort(_hash_rows(space, rows) & ~index_mask | np.arange(len(rows), dtype=np.uint64))
    sorted_rows = rows[(keys & index_mask).view(np.int64)]
    (collisions,) = np.nonzero(keys[:-1] | index_mask == keys[1:] | index_mask)
    next_duplicate, is_first = np.full(rows[-1] + 1, -1), np.ones(rows[-1] + 1, bool)
    for start in range(0, len(collisions), space.chunk_row_count):
        chunk = collisions[start : start + space.chunk_row_count]
        earlier, later = sorted_rows[chunk], sorted_rows[chunk + 1]
        is_equal = (_get_row_bits(space, earlier) == _get_row_bits(space, later)).all(axis=1)
        next_duplicate[earlier[is_equal]], is_first[later[is_equal]] = later[is_equal], False
    return rows[is_first[rows]], next_duplicate


def _get_row_bits(space: VectorSpace, rows: np.ndarray) -> np.ndarray:
    """Return the rows as integers, so that NaN equals NaN."""
    values = space.items.take(rows, axis=0)
    return values if values.dtype == np.uint8 else values.view(np.uint32)


def _hash_rows(space: VectorSpace, rows: np.ndarray) -> np.ndarray:
    chunks = np.split(rows, range(space.chunk_row_count, len(rows), space.chunk_row_count))
    return np.concatenate([hash_matrix_rows(space.items.take(chunk, axis=0)) for chunk in chunks])
