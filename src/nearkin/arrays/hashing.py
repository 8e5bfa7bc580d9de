"""Hash the rows of arrays to 64 bits, and order rows by those hashes.

Only integer arithmetic defines these hashes, so no library version changes them. They are not cryptographic.
"""

from typing import TYPE_CHECKING

import numpy as np

from nearkin.arrays.rows import is_sparse, split_into_blocks
from nearkin.arrays.runs import enumerate_runs, mark_run_starts

if TYPE_CHECKING:
    from scipy.sparse import csr_array

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio


def mix_bits(values: np.ndarray) -> np.ndarray:
    """Apply SplitMix64, a bijection on uint64 in which each input bit affects each output bit."""
    mixed = values.astype(np.uint64)
    mixed += GOLDEN_GAMMA
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> shift
        mixed *= factor
    mixed ^= mixed >> 31
    return mixed


def combine_hashes(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Combine arrays of hashes elementwise. The order of the arguments matters."""
    combined = first
    for hashes in others:
        combined = mix_bits(combined)
        combined += hashes.astype(np.uint64, copy=False)
    return combined


def fold_to_words(values: np.ndarray) -> np.ndarray:
    """Return the bits of `values` as uint64, folded so that round numbers differ in their low bits too."""
    if values.itemsize > 8:
        values = values.astype(np.float64)
    words = values.view(f"u{values.itemsize}")
    return (words ^ (words >> (4 * values.itemsize + 1))).astype(np.uint64, copy=False)


def hash_matrix_rows(matrix: "np.ndarray | csr_array", column_seeds: np.ndarray | None = None) -> np.ndarray:
    """Hash the bits of each row of a dense or CSR matrix.

    `column_seeds` defaults to the column indices. Columns with equal seeds are interchangeable.
    """
    factors = mix_bits(np.arange(matrix.shape[1]) if column_seeds is None else column_seeds) | np.uint64(1)
    if is_sparse(matrix):
        return _sum_segments(fold_to_words(matrix.data) * factors[matrix.indices], np.diff(matrix.indptr))
    hashes = np.empty(len(matrix), np.uint64)
    for block in split_into_blocks(*matrix.shape):
        hashes[block] = fold_to_words(matrix[block]) @ factors
    return hashes


def hash_segments(elements: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Hash each of the consecutive segments of the integers `elements`. Their order in a segment matters."""
    salted = enumerate_runs(lengths).astype(np.uint64)
    salted *= GOLDEN_GAMMA
    salted += elements.astype(np.uint64, copy=False)
    return _sum_segments(mix_bits(salted), lengths)


def shuffle_by_content(row_hashes: np.ndarray, seed: int = 0, *, distinct: bool = False) -> np.ndarray:
    """Return row indices in a pseudo-random order that does not depend on the input order.

    Equal rows are drawn independently, so any prefix is a fair sample. With `distinct`, only the first of
    them is returned.

    >>> hashes = np.array([5, 9, 5, 2], np.uint64)
    >>> hashes[shuffle_by_content(hashes)].tolist() == hashes[::-1][shuffle_by_content(hashes[::-1])].tolist()
    True
    """
    keys = mix_bits(row_hashes + mix_bits(np.array([seed % 2**64], np.uint64)))
    order = np.argsort(keys)
    (starts,) = np.nonzero(mark_run_starts(keys[order]))
    if len(starts) == len(order):
        return order
    if distinct:
        return np.minimum.reduceat(order, starts)
    order = np.argsort(keys, kind="stable")
    occurrences = enumerate_runs(np.diff(starts, append=len(order)))
    return order[np.argsort(mix_bits(combine_hashes(keys[order], occurrences)))]


def _sum_segments(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Sum modulo 2**64. Unlike `np.add.reduceat`, this allows empty segments."""
    totals = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values, out=totals[1:])
    ends = np.cumsum(lengths)
    return totals[ends] - totals[ends - lengths]
