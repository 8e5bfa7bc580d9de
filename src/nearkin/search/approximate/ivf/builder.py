"""The `IndexBuilder` for rows of numbers. It defers its imports, so that a small job loads no Numba."""

from typing import TYPE_CHECKING

import numpy as np

from nearkin.arrays.hashing import hash_matrix_rows
from nearkin.distances import Metric, TermMetric
from nearkin.distances.term_metric import ClosedFormKind
from nearkin.errors import InputError
from nearkin.kernels.threads import map_slices
from nearkin.search.approximate.protocols import MIN_INDEXED_ROWS, ApproximateIndex
from nearkin.search.core.collection import Collection
from nearkin.search.core.options import IndexOptions

if TYPE_CHECKING:
    from nearkin.search.exact.dense.space import VectorSpace

MIN_AUTO_ROWS = 8192  # With fewer, method="auto" stays exact.
HASH_CHUNK_VALUES = 1 << 18
PARTIAL_HASH_COLUMNS = 32
_LSH_FORMS = (ClosedFormKind.L2, ClosedFormKind.L1, ClosedFormKind.MISMATCHES)
SUPPORTED_FORMS = {"lsh": _LSH_FORMS, "ivf": (*_LSH_FORMS, ClosedFormKind.LINF, ClosedFormKind.INNER_PRODUCT)}


class InvertedFileBuilder:
    def __init__(self, items: np.ndarray, metric: Metric, options: IndexOptions) -> None:
        self._metric, self._options = metric, options
        form = metric.get_closed_form(items.shape[1]) if isinstance(metric, TermMetric) else None
        kind = form.kind if form else None
        self.min_row_count: float = MIN_INDEXED_ROWS
        if options.method == "auto":
            self.min_row_count = MIN_AUTO_ROWS if kind in SUPPORTED_FORMS["ivf"] else np.inf
        elif kind not in SUPPORTED_FORMS[options.method]:
            alternative = (
                ', or "lsh" on a sparse matrix or a list of sets' if kind == ClosedFormKind.JACCARD else ""
            )
            raise InputError(
                f"method={options.method!r} does not support metric {metric.name} on dense rows. "
                f'Use method="auto"{alternative}.'
            )

    def hash_rows(self, items: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A few columns tell most wide rows apart, so only the rows that collide on them are read whole."""
        if items.shape[1] <= 2 * PARTIAL_HASH_COLUMNS:
            return self._hash_all_columns(items, rows)
        hashes = self._hash_all_columns(items[:, items.shape[1] // 2 :][:, :PARTIAL_HASH_COLUMNS], rows)
        _, groups, group_sizes = np.unique(hashes, return_inverse=True, return_counts=True)
        (colliding,) = np.nonzero(group_sizes[groups] > 1)
        hashes[colliding] = self._hash_all_columns(items, rows[colliding])
        return hashes

    def build_index(
        self, exact: Collection[np.ndarray], rows: np.ndarray, held_out_mask: np.ndarray
    ) -> ApproximateIndex[np.ndarray] | None:
        from nearkin.search.approximate.ivf.training import train_index

        return train_index(self._create_space(exact.items), exact, rows, held_out_mask)

    def restore_index(
        self, items: np.ndarray, rows: np.ndarray, state: object
    ) -> ApproximateIndex[np.ndarray] | None:
        from nearkin.search.approximate.ivf.training import restore_index

        return restore_index(self._create_space(items), rows, state)

    def _hash_all_columns(self, items: np.ndarray, rows: np.ndarray) -> np.ndarray:
        def hash_chunk(chunk: slice) -> np.ndarray:
            return hash_matrix_rows(items[rows[chunk]])

        chunk_size = max(1, HASH_CHUNK_VALUES // items.shape[1])
        return np.concatenate(map_slices(hash_chunk, len(rows), chunk_size, self._options.thread_count))

    def _create_space(self, items: np.ndarray) -> "VectorSpace":
        from nearkin.search.exact.dense.space import VectorSpace

        assert isinstance(self._metric, TermMetric)
        return VectorSpace.from_items(self._metric, items, self._options)
