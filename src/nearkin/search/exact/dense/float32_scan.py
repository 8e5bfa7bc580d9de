"""A large exact Euclidean or cosine search without kernels: a float32 product, then float64 distances."""

import numpy as np

from nearkin.distances import TermMetric
from nearkin.kernels.threads import map_slices
from nearkin.search.core.criteria import TopK
from nearkin.search.core.results import Neighbors

GROUP_SIZE = 32  # rows whose least bound is tested first
MAX_BATCH_SIZE = 512
MAX_CANDIDATES_PER_NEIGHBOR = 8  # With more, compiling the kernels is faster.
CHUNK_VALUES = 1 << 17
UNDERFLOW_MARGIN = 1e-25
MAX_SQUARED_NORM = 1e30  # Above this, the product could overflow.


class Float32Scan:
    """`|q - x|^2 >= (1 - m)(|q|^2 + |x|^2) - 2 q.x` as computed in float32, with m = 8 (d + 16) 2^-24.

    Rounding the operands and summing d + 1 products errs by under 2 (d + 3) 2^-24 (|q|^2 + |x|^2).
    """

    def __init__(self, metric: TermMetric, items: np.ndarray, scales: np.ndarray, thread_count: int) -> None:
        self._metric, self._items, self._scales, self._thread_count = metric, items, scales, thread_count
        self._center = np.median(metric.embed_rows(items[:: 1 + len(items) // 32]).astype(np.float64), axis=0)
        self._chunk_size = 1 + CHUNK_VALUES // items.shape[1]

    def search(self, queries: np.ndarray, criterion: TopK) -> Neighbors | None:
        """Return None if the bounds overflow or are too loose. Needs more than `GROUP_SIZE * k` items."""
        row_count, group_count = len(self._items), -(-len(self._items) // GROUP_SIZE)
        points, norms = self._embed_rows(self._items)
        query_points, query_norms = self._embed_rows(queries)
        if not (norms.max() < MAX_SQUARED_NORM and query_norms.max() < MAX_SQUARED_NORM):
            return None
        points[:, -1] = norms
        query_points[:, :-1] *= -2
        query_points[:, -1] = 1
        batch_size = min(MAX_BATCH_SIZE, points.shape[1], len(queries))  # `bounds` is no larger than `points`
        bounds = np.empty((batch_size, GROUP_SIZE * group_count), np.float32)
        bounds[:, row_count:] = np.nan  # fails every comparison
        results = []
        for start in range(0, len(queries), batch_size):
            batch = slice(start, start + batch_size)
            batch_bounds = bounds[: len(queries[batch])]
            np.matmul(query_points[batch], points.T, out=batch_bounds[:, :row_count])
            grouped_bounds = batch_bounds.reshape(-1, GROUP_SIZE, group_count)
            results.append(
                self._select_neighbors(queries[batch], query_norms[batch], grouped_bounds, criterion)
            )
            if results[-1] is None:
                return None
        return Neighbors(*map(np.vstack, zip(*filter(None, results), strict=True)))

    def _select_neighbors(
        self, queries: np.ndarray, query_norms: np.ndarray, bounds: np.ndarray, criterion: TopK
    ) -> Neighbors | None:
        """`bounds[query, member, group]` omits the query's norm. Its row is `member * groups + group`."""
        k, (query_count, _, group_count) = criterion.k, bounds.shape
        minima = np.fmin.reduce(bounds, axis=1)
        # Any k distinct rows bound the k-th distance: take the best of each of the k best groups.
        query_indices = np.repeat(np.arange(query_count), k)
        groups = np.argpartition(minima, k - 1, axis=1)[:, :k].ravel()
        rows = np.nanargmin(bounds[query_indices, :, groups], axis=1) * group_count + groups
        distances = self._measure_pairs(queries, query_indices, rows)
        radii = self._metric.to_closed_form_bound(distances.reshape(-1, k).max(axis=1))
        limits = radii**2 * (1 + 1e-10) + UNDERFLOW_MARGIN - query_norms
        max_pair_count = MAX_CANDIDATES_PER_NEIGHBOR * (k + 4) * query_count
        query_indices, groups = np.nonzero(minima <= limits[:, None])
        if len(groups) > max_pair_count or not np.isfinite(limits).all():
            return None
        pairs, members = np.nonzero(bounds[query_indices, :, groups] <= limits[query_indices, None])
        if len(pairs) > max_pair_count:
            return None
        query_indices, rows = query_indices[pairs], members * group_count + groups[pairs]
        order = np.lexsort((rows, query_indices))
        query_indices, rows = query_indices[order], rows[order]
        distances = self._measure_pairs(queries, query_indices, rows)
        return criterion.select_from_pairs(query_count, query_indices, rows, distances)

    def _measure_pairs(self, queries: np.ndarray, query_indices: np.ndarray, rows: np.ndarray) -> np.ndarray:
        def measure_chunk(chunk: slice) -> np.ndarray:
            return self._metric.compute_distances(queries[query_indices[chunk]], self._items[rows[chunk]])

        return np.concatenate(map_slices(measure_chunk, len(rows), self._chunk_size, self._thread_count))

    def _embed_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centered, scaled rows with a spare column, and their squared norms less the margin."""
        column_count = len(self._center)
        points, norms = np.empty((len(rows), column_count + 1), np.float32), np.empty(len(rows))

        def embed_chunk(chunk: slice) -> None:
            with np.errstate(all="ignore"):
                centered = self._metric.embed_rows(rows[chunk]) - self._center
                centered *= self._scales
                points[chunk, :-1], norms[chunk] = centered, np.einsum("ij,ij->i", centered, centered)

        map_slices(embed_chunk, len(rows), self._chunk_size, self._thread_count)
        return points, norms * (1 - (column_count + 16) * 2.0**-21)
