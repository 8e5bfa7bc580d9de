"""Map a segment's distinct keys to consecutive ids, so that they can index an array."""

import numpy as np

from nearkin.kernels.compiler import Kernel

EMPTY_SLOT = -2  # No key is below -1.
FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
MIN_SLOT_COUNT = 1 << 10
GROWTH_FACTOR = 8  # slots per known key, after the table has filled


class Vocabulary:
    """A hash table with linear probing, at most half full. Ids follow the order of first occurrence.

    Attributes
    ----------
    keys
        The distinct keys, indexed by id.
    fitted_ids
        The id of each key that the constructor received.
    """

    def __init__(self, keys: np.ndarray) -> None:
        self.fitted_ids = np.empty(len(keys), np.int32)
        self.keys, position = np.empty(0, np.int64), 0
        while True:
            id_count = len(self.keys)
            self._slots = np.full((max(MIN_SLOT_COUNT, GROWTH_FACTOR * id_count), 2), EMPTY_SLOT)
            key_buffer = np.empty(len(self._slots) // 2, np.int64)
            _assign_ids(self._slots, key_buffer, 0, self.keys, np.empty(id_count, np.int32))  # rehash
            processed_count, id_count = _assign_ids(
                self._slots, key_buffer, id_count, keys[position:], self.fitted_ids[position:]
            )
            self.keys, position = key_buffer[:id_count], position + processed_count
            if position == len(keys):
                return

    def look_up_ids(self, keys: np.ndarray) -> np.ndarray:
        """Return the id of each key. Every unknown key gets the id `len(self.keys)`."""
        ids = np.empty(len(keys), np.int32)
        _assign_ids(self._slots, self.keys[:0], len(self.keys), keys, ids)
        return ids


@Kernel
def _assign_ids(
    slots: np.ndarray, key_buffer: np.ndarray, id_count: int, keys: np.ndarray, out: np.ndarray
) -> tuple[int, int]:
    """Write each key's id to `out`. A slot is (key, id). New keys are inserted unless `key_buffer` is empty.

    Returns the number of keys processed before `key_buffer` filled, and the new `id_count`.
    """
    slot_mask = np.uint64(len(slots) - 1)
    for index in range(len(keys)):
        key = np.int64(keys[index])
        slot = np.uint64(key) * FIBONACCI_MULTIPLIER >> np.uint64(32) & slot_mask
        while slots[slot, 0] != key and slots[slot, 0] != EMPTY_SLOT:
            slot = slot + np.uint64(1) & slot_mask
        if slots[slot, 0] == key:
            out[index] = slots[slot, 1]
            continue
        out[index] = id_count
        if len(key_buffer):
            if id_count == len(key_buffer):
                return index, id_count
            slots[slot, 0], slots[slot, 1], key_buffer[id_count] = key, id_count, key
            id_count += 1
    return len(keys), id_count
