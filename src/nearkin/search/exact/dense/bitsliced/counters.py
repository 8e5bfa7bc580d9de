"""Bit-sliced counters: plane d of `digits` holds binary digit d of the count of each row of a block."""

import numpy as np

from nearkin.kernels.compiler import jit_inline
from nearkin.kernels.cpu import get_cpu_features
from nearkin.kernels.simd import SimdVector, broadcast_scalar, load_vector, store_vector
from nearkin.search.exact.dense.bitsliced.planes import PLANE_WORDS

REGISTER_WORDS = 8 if "avx512f" in get_cpu_features() else 4  # of a plane, in one register
REGISTER_DIGITS = 8  # of the counts of one chunk
PLANES_PER_STEP = 16
PLANES_PER_CHUNK = (1 << REGISTER_DIGITS) - PLANES_PER_STEP
MAX_DIGITS = 32
DIGIT_WORDS = 2 * MAX_DIGITS * PLANE_WORDS  # the size of `digits`: the totals, then the counts of one chunk


@jit_inline
def sum_planes(block: np.ndarray, plane_offsets: np.ndarray, digit_count: int, digits: np.ndarray) -> None:
    """Count each row's ones in the planes at `plane_offsets`, a multiple of `PLANES_PER_STEP` in number."""
    zeros = broadcast_scalar(np.int64(0), PLANE_WORDS)
    for digit in range(REGISTER_DIGITS, digit_count):
        store_vector(digits, digit * PLANE_WORDS, zeros)
    for start in range(0, max(1, len(plane_offsets)), PLANES_PER_CHUNK):
        counts = digits[MAX_DIGITS * PLANE_WORDS if start else 0 :]
        for word in range(0, PLANE_WORDS, REGISTER_WORDS):
            _sum_chunk(block[word:], plane_offsets[start : start + PLANES_PER_CHUNK], counts[word:])
        carry = zeros
        for index in range(0, digit_count * PLANE_WORDS if start else 0, PLANE_WORDS):
            total, carry = _add_bits(
                carry, load_vector(digits, index, PLANE_WORDS), load_vector(counts, index, PLANE_WORDS)
            )
            store_vector(digits, index, total)


@jit_inline
def _sum_chunk(block: np.ndarray, plane_offsets: np.ndarray, counts: np.ndarray) -> None:
    """Harley and Seal's tree of carry-save adders, which needs about one adder for each plane.

    The loop has no branch and is one register wide, since otherwise LLVM spills the digits.
    """
    ones = twos = fours = eights = broadcast_scalar(np.int64(0), REGISTER_WORDS)
    digit4 = digit5 = digit6 = digit7 = ones
    for start in range(0, len(plane_offsets), PLANES_PER_STEP):
        ones, twos, fours, first = _add_eight_planes(block, plane_offsets, start, ones, twos, fours)
        ones, twos, fours, second = _add_eight_planes(block, plane_offsets, start + 8, ones, twos, fours)
        eights, carry = _add_bits(eights, first, second)
        digit4, carry = digit4 ^ carry, digit4 & carry
        digit5, carry = digit5 ^ carry, digit5 & carry
        digit6, carry = digit6 ^ carry, digit6 & carry
        digit7 ^= carry
    store_vector(counts, 0, ones)
    store_vector(counts, PLANE_WORDS, twos)
    store_vector(counts, 2 * PLANE_WORDS, fours)
    store_vector(counts, 3 * PLANE_WORDS, eights)
    store_vector(counts, 4 * PLANE_WORDS, digit4)
    store_vector(counts, 5 * PLANE_WORDS, digit5)
    store_vector(counts, 6 * PLANE_WORDS, digit6)
    store_vector(counts, 7 * PLANE_WORDS, digit7)


@jit_inline
def compare_counts(digits: np.ndarray, digit_count: int, threshold: int) -> SimdVector:
    """Return a bit for each row whose count is at least `threshold`, which is in [0, 2 ** digit_count)."""
    is_at_least = broadcast_scalar(np.int64(-1), PLANE_WORDS)
    for digit in range(digit_count):
        counts, is_threshold_clear = (
            load_vector(digits, digit * PLANE_WORDS, PLANE_WORDS),
            (threshold & 1) - 1,
        )
        is_at_least = is_at_least & counts | (is_at_least | counts) & is_threshold_clear
        threshold >>= 1
    return is_at_least


@jit_inline
def get_count(digits: np.ndarray, digit_count: int, word: int, bit: int) -> int:
    count = 0
    for digit in range(digit_count):
        count |= (digits[np.uint64(digit * PLANE_WORDS + word)] >> bit & 1) << digit
    return count


@jit_inline
def _add_bits(total: SimdVector, first: SimdVector, second: SimdVector) -> tuple[SimdVector, SimdVector]:
    """A full adder in each bit. Returns the sum and the carry."""
    is_odd = first ^ second
    return total ^ is_odd, first & second | total & is_odd


@jit_inline
def _add_two_planes(
    block: np.ndarray, plane_offsets: np.ndarray, start: int, ones: SimdVector
) -> tuple[SimdVector, SimdVector]:
    first = load_vector(block, plane_offsets[np.uint64(start)], REGISTER_WORDS)
    return _add_bits(ones, first, load_vector(block, plane_offsets[np.uint64(start + 1)], REGISTER_WORDS))


@jit_inline
def _add_four_planes(
    block: np.ndarray, plane_offsets: np.ndarray, start: int, ones: SimdVector, twos: SimdVector
) -> tuple[SimdVector, SimdVector, SimdVector]:
    ones, first = _add_two_planes(block, plane_offsets, start, ones)
    ones, second = _add_two_planes(block, plane_offsets, start + 2, ones)
    twos, carry = _add_bits(twos, first, second)
    return ones, twos, carry


@jit_inline
def _add_eight_planes(
    block: np.ndarray,
    plane_offsets: np.ndarray,
    start: int,
    ones: SimdVector,
    twos: SimdVector,
    fours: SimdVector,
) -> tuple[SimdVector, SimdVector, SimdVector, SimdVector]:
    ones, twos, first = _add_four_planes(block, plane_offsets, start, ones, twos)
    ones, twos, second = _add_four_planes(block, plane_offsets, start + 4, ones, twos)
    fours, carry = _add_bits(fours, first, second)
    return ones, twos, fours, carry
