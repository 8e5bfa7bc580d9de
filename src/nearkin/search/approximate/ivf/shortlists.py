"""A shortlist is a sorted array of int64 keys. Each packs an estimate and a node, and sorts as that pair.

Every key has the bits of a positive, finite float64, which `insert_sorted_key` requires.
"""

import numpy as np

from nearkin.kernels.compiler import jit_inline
from nearkin.kernels.estimates import KEYS_PER_VECTOR

MAX_NODE_COUNT = 1 << 30
ESTIMATE_SHIFT, SIGN_OFFSET = 31, 1 << 31
EMPTY_KEY = 0x7F80_0000 + SIGN_OFFSET << ESTIMATE_SHIFT  # an infinite estimate
EXPANDED_BIT = 1  # marks a node whose graph edges have been followed
SPARE_SLOTS = 4


def choose_shortlist_size(rerank_count: float, beam_width: int) -> int:
    return -(-max(beam_width, int(rerank_count) + SPARE_SLOTS) // KEYS_PER_VECTOR) * KEYS_PER_VECTOR


@jit_inline
def pack_key(estimate: np.float32, node: int) -> np.int64:
    return np.int64(to_ordered_int(estimate)) + SIGN_OFFSET << ESTIMATE_SHIFT | np.int64(node) << 1


@jit_inline
def unpack_estimate(key: int) -> np.float32:
    return from_ordered_int((key >> ESTIMATE_SHIFT) - SIGN_OFFSET)


@jit_inline
def unpack_node(key: int) -> int:
    return key >> 1 & MAX_NODE_COUNT - 1


@jit_inline
def to_ordered_int(value: np.float32) -> np.int32:
    """Return an integer that sorts as the float does."""
    bits = np.float32(value).view(np.int32)
    return np.int32(bits ^ (bits >> 31 & 0x7FFF_FFFF))


@jit_inline
def from_ordered_int(ordered: int) -> np.float32:
    return np.int32(ordered ^ (ordered >> 31 & 0x7FFF_FFFF)).view(np.float32)
