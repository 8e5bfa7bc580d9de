"""Strings sorted by length, with symbol signatures that bound their distances."""

from typing import NamedTuple

import numpy as np

from nearkin.distances.ragged import RaggedArray
from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.simd import compute_lane_max, count_set_bits, load_vector
from nearkin.search.exact.ragged.vocabulary import Vocabulary

BLOCK_SIZE = 64  # items, one in each SIMD lane
SIGNATURE_BITS = 32  # A symbol's bit is its value modulo this.


class SortedStrings(NamedTuple):
    """The arrays from `offsets` on are padded with empty strings to a multiple of `BLOCK_SIZE`."""

    symbols: np.ndarray
    original_indices: np.ndarray  # each string's index before sorting
    block_min_indices: np.ndarray  # the least original index in each block
    offsets: np.ndarray
    lengths: np.ndarray
    occurs_once: np.ndarray  # the bits that at least one of a string's symbols maps to
    occurs_twice: np.ndarray  # and those that at least two map to
    signature_sizes: np.ndarray  # the number of bits in both

    @property
    def max_length(self) -> int:
        return self.lengths[len(self.original_indices) - 1]

    def compute_sorted_indices(self) -> np.ndarray:
        """Return the inverse permutation of `original_indices`."""
        sorted_indices = np.empty_like(self.original_indices)
        sorted_indices[self.original_indices] = np.arange(len(sorted_indices))
        return sorted_indices


def sort_items(items: RaggedArray) -> tuple[SortedStrings, Vocabulary]:
    """Sort `items`, and replace their symbols by ids in a new vocabulary."""
    strings = _sort_by_length(items)
    vocabulary = Vocabulary(strings.symbols)
    return strings._replace(symbols=vocabulary.fitted_ids), vocabulary


def sort_queries(queries: RaggedArray, vocabulary: Vocabulary) -> SortedStrings:
    """Sort `queries`, and replace their symbols by ids in the items' `vocabulary`."""
    strings = _sort_by_length(queries)
    return strings._replace(symbols=vocabulary.look_up_ids(strings.symbols))


@jit_inline
def find_candidate_lanes(
    items: SortedStrings, block_start: int, queries: SortedStrings, query: int, limit: int
) -> int:
    """Return a bit for each lane of a block whose item may be within `limit` edits or mismatches of `query`.

    A string's excess is the number of its symbols that the other lacks, counted as multisets.
    """
    length_difference = load_vector(items.lengths, block_start, BLOCK_SIZE) - queries.lengths[query]
    once = load_vector(items.occurs_once, block_start, BLOCK_SIZE)
    twice = load_vector(items.occurs_twice, block_start, BLOCK_SIZE)
    common_bits = count_set_bits(once & queries.occurs_once[query]) + count_set_bits(
        twice & queries.occurs_twice[query]
    )
    # Each signature bit that only one string has proves one symbol of its excess, so that
    # excess >= signature size - common_bits. An edit lowers each excess by at most 1, and
    # item excess - query excess = length_difference. So distance >= query excess + max(length_difference, 0),
    # and distance >= item excess - length_difference + max(length_difference, 0).
    item_sizes = load_vector(items.signature_sizes, block_start, BLOCK_SIZE)
    max_sizes = compute_lane_max(item_sizes - length_difference, queries.signature_sizes[query])
    lower_bounds = max_sizes - common_bits + compute_lane_max(length_difference, 0)
    return lower_bounds <= limit


def _sort_by_length(strings: RaggedArray) -> SortedStrings:
    lengths, padded_count = strings.lengths, len(strings) + -len(strings) % BLOCK_SIZE
    order = np.argsort(lengths.astype(np.min_scalar_type(lengths.max())), kind="stable")  # a radix sort
    sorted_lengths, occurs_once, occurs_twice, signature_sizes = np.zeros((4, padded_count), np.int32)
    result = SortedStrings(
        symbols=np.empty_like(strings.values),
        original_indices=order,
        block_min_indices=np.minimum.reduceat(order, np.arange(0, padded_count, BLOCK_SIZE)),
        offsets=np.full(padded_count + 1, len(strings.values)),
        lengths=sorted_lengths,
        occurs_once=occurs_once,
        occurs_twice=occurs_twice,
        signature_sizes=signature_sizes,
    )
    _fill_sorted_strings(strings.offsets, strings.values, result)
    return result


@Kernel
def _fill_sorted_strings(offsets: np.ndarray, values: np.ndarray, out: SortedStrings) -> None:
    """Copy the strings in the order of `out.original_indices`, and compute their signatures."""
    cursor = np.uint64(0)
    for index in range(len(out.original_indices)):
        original_index = out.original_indices[index]
        start, stop = offsets[original_index], offsets[original_index + 1]
        out.offsets[index], out.lengths[index] = cursor, stop - start
        once = twice = 0
        for value in values[start:stop]:
            bit = 1 << (value & SIGNATURE_BITS - 1)
            once, twice = once | bit, twice | once & bit
            out.symbols[cursor] = value
            cursor += np.uint64(1)
        out.occurs_once[index], out.occurs_twice[index] = once, twice
        out.signature_sizes[index] = count_set_bits(once) + count_set_bits(twice)
