"""The MinHash signatures of sets."""

from math import ceil

import numpy as np

from nearkin.distances.ragged import RaggedArray
from nearkin.distances.token_hashing import apply_splitmix64
from nearkin.kernels.compiler import Kernel
from nearkin.kernels.simd import broadcast_scalar, compute_lane_min, load_vector, store_vector
from nearkin.kernels.threads import map_slices

HASH_COUNT = 128
LANE_COUNT = HASH_COUNT // 2  # A signature is two SIMD vectors.
KEYS_PER_SLICE = 1 << 19
SET_OVERHEAD_KEYS = 16

# Saved signatures depend on these constants. A key is mixed once, and each hash function then multiplies it
# by an odd number, which is a bijection modulo 2 ** 32.
_MULTIPLIERS = apply_splitmix64(np.arange(HASH_COUNT)).astype(np.uint32) | np.uint32(1)
_MIX_A, _MIX_B = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_FIBONACCI_32 = 0x9E3779B1


def compute_signatures(sets: RaggedArray, rows: np.ndarray, thread_count: int) -> np.ndarray:
    """Return a uint8 array of shape (len(rows), HASH_COUNT)."""
    signatures = np.empty((len(rows), HASH_COUNT), np.uint8)

    def fill_slice(selection: slice) -> None:
        scratch = np.empty(HASH_COUNT, np.uint32)
        _fill_signatures(
            sets.offsets, sets.values, rows[selection], _MULTIPLIERS, scratch, signatures[selection]
        )

    slice_size = ceil(KEYS_PER_SLICE / (SET_OVERHEAD_KEYS + sets.mean_length))
    map_slices(fill_slice, len(rows), slice_size, thread_count, "Hashing")
    return signatures


@Kernel
def _fill_signatures(
    offsets: np.ndarray,
    keys: np.ndarray,
    rows: np.ndarray,
    multipliers: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    for index in range(len(rows)):
        first_minima = second_minima = broadcast_scalar(np.uint32(0xFFFFFFFF), LANE_COUNT)
        for key in keys[offsets[rows[index]] : offsets[rows[index] + 1]]:
            mixed = (np.uint64(key) + _MIX_B) * _MIX_A
            mixed = (mixed ^ mixed >> np.uint64(31)) * _MIX_B >> np.uint64(32)
            first_hashes = load_vector(multipliers, 0, LANE_COUNT) * mixed
            second_hashes = load_vector(multipliers, LANE_COUNT, LANE_COUNT) * mixed
            first_minima = compute_lane_min(first_minima, first_hashes)
            second_minima = compute_lane_min(second_minima, second_hashes)
        # A minimum has leading zeros, so it is mixed again before its top byte is taken.
        store_vector(scratch, 0, first_minima * _FIBONACCI_32 >> 24)
        store_vector(scratch, LANE_COUNT, second_minima * _FIBONACCI_32 >> 24)
        for position in range(HASH_COUNT):
            out[index, position] = scratch[position]
