"""A matrix whose columns stay in separate arrays. Its products assemble only a chunk of rows at a time."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

lazy from nearkin.kernels.blas import limit_blas_threads
lazy from nearkin.kernels.threads import map_slices

CHUNK_VALUES = 1 << 19  # They stay in the CPU cache.
MIN_CHUNK_ROWS = 4000  # With fewer, the calls for each block would cost more than the copies.
MAX_NARROW_COLUMNS = (
    128  # BLAS gains little from threads on narrower products, so each thread takes whole chunks.
)


class ChunkedMatrix(NamedTuple):
    """The matrix `np.concatenate(transposed_blocks).T - center`, where `center=None` subtracts nothing."""

    transposed_blocks: list[np.ndarray]
    center: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.transposed_blocks[0].shape[1], sum(map(len, self.transposed_blocks))

    def to_array(self) -> np.ndarray:
        """Return the whole matrix, as a new array."""
        return self._assemble_rows(slice(None)).T

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean product of each two columns, and the column means, taken as 0 if centered."""
        row_count, column_count = self.shape

        def compute_chunk_moments(rows: slice, transposed: np.ndarray) -> tuple[np.ndarray, np.ndarray | int]:
            return transposed @ transposed.T, transposed.sum(axis=1) if self.center is None else 0

        products, sums = np.zeros((column_count, column_count)), np.zeros(column_count)
        for chunk_products, chunk_sums in self._map_chunks(compute_chunk_moments):
            products += chunk_products
            sums += chunk_sums
        return products / row_count, sums / row_count

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        product = np.empty((other.shape[1], self.shape[0]))
        list(self._map_chunks(lambda rows, transposed: np.matmul(other.T, transposed, out=product[:, rows])))
        return product.T

    def _map_chunks[Result](self, function: Callable[[slice, np.ndarray], Result]) -> Iterable[Result]:
        """Return `function` of each range of rows and its transposed values, in order."""
        row_count, column_count = self.shape
        chunk_size = max(MIN_CHUNK_ROWS, CHUNK_VALUES // max(1, column_count))

        def process_chunk(rows: slice) -> Result:
            return function(rows, self._assemble_rows(rows))

        if column_count > MAX_NARROW_COLUMNS or row_count <= chunk_size:
            return (
                process_chunk(slice(start, start + chunk_size)) for start in range(0, row_count, chunk_size)
            )
        with limit_blas_threads():
            return map_slices(process_chunk, row_count, chunk_size, pl.thread_pool_size())

    def _assemble_rows(self, rows: slice) -> np.ndarray:
        """Return the transpose of `rows`. Centering while copying saves a pass."""
        blocks = [block[:, rows] for block in self.transposed_blocks]
        transposed, start = np.empty((self.shape[1], blocks[0].shape[1])), 0
        if self.center is None:
            return np.concatenate(blocks, out=transposed)
        for block in blocks:
            features = slice(start, start := start + len(block))
            np.subtract(block, self.center[features, None], out=transposed[features])
        return transposed
