"""Encode each distinct cell once."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from threading import Lock

import numpy as np

from nearkin.progress import track_progress

CELLS_PER_STEP = 256
MIN_CAPACITY = 50_000


class VectorCache:
    """The most recently used vectors of one model."""

    def __init__(self) -> None:
        self._vectors: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._capacity = MIN_CAPACITY
        self._lock = Lock()  # Also held while encoding, since tokenizers are not thread-safe.

    def __reduce__(self) -> tuple[type[VectorCache], tuple[()]]:
        return VectorCache, ()

    def get_vectors(
        self, keys: Sequence[Hashable], encode_rows: Callable[[list[int]], np.ndarray], label: str
    ) -> np.ndarray:
        """Return a vector for each key. `encode_rows` gets the indices of some keys that have none yet."""
        with self._lock:
            # Twice the largest call holds a whole table, whose folds are encoded one after another.
            self._capacity = max(self._capacity, 2 * len(keys))
            new_rows = list({key: row for row, key in enumerate(keys) if key not in self._vectors}.values())
            if new_rows:
                with track_progress(label, len(new_rows)) as advance:
                    for start in range(0, len(new_rows), CELLS_PER_STEP):
                        rows = new_rows[start : start + CELLS_PER_STEP]
                        self._vectors.update(zip((keys[row] for row in rows), encode_rows(rows), strict=True))
                        advance(len(rows))
            vectors = np.stack([self._vectors[key] for key in keys])
            for key in keys:
                self._vectors.move_to_end(key)
            while len(self._vectors) > self._capacity:
                self._vectors.popitem(last=False)
            return vectors
