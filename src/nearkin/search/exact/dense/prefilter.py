"""A matrix product that rules out most pairs of a small Euclidean or cosine search, without a compiler."""

from typing import NamedTuple, Self

import numpy as np

from nearkin.distances import Metric, TermMetric
from nearkin.distances.term_metric import ClosedFormKind

MIN_COLUMNS = 6  # Fewer are as fast to measure directly.
MIN_TERMS = 100_000
MAX_CANDIDATE_FRACTION = 1 / 8
UNDERFLOW_MARGIN = 1e-290
MAX_SQUARED_NORM = 1e300  # Above this, the product could overflow.


class CandidatePairs(NamedTuple):
    """Pairs in (query, item) order, with their exact distances."""

    query_indices: np.ndarray
    item_indices: np.ndarray
    distances: np.ndarray


class MatmulPrefilter:
    """`|q - x|^2 = |q|^2 + |x|^2 - 2 q.x`, less a fraction of the squared norms that covers all rounding."""

    def __init__(self, metric: TermMetric, items: np.ndarray, column_scales: np.ndarray) -> None:
        self._metric, self._items, self._column_scales = metric, items, column_scales
        sample = metric.embed_rows(items[:: 1 + len(items) // 8])
        self._center = np.median(sample.astype(np.float64), axis=0)
        self._points, self._squared_norms = self._embed_rows(items)

    @classmethod
    def create_if_useful(cls, metric: Metric, items: np.ndarray, query_count: int) -> Self | None:
        """Return None if the metric does not reduce to an L2 norm, or if the job is too small to gain."""
        column_count = items.shape[1]
        if not isinstance(metric, TermMetric) or column_count < MIN_COLUMNS:
            return None
        form = metric.get_closed_form(column_count) if query_count * items.size >= MIN_TERMS else None
        if form is None or form.kind != ClosedFormKind.L2 or form.nominal_mask.any():
            return None
        return cls(metric, items, form.column_scales)

    def find_candidates(self, queries: np.ndarray, k: int) -> CandidatePairs | None:
        """Return pairs that include each query's k nearest, or None if too few pairs can be ruled out."""
        expansion = self._expand_squares(queries)
        if expansion is None:
            return None
        partial_bounds, query_norms = expansion
        # Any k rows bound the k-th distance, and those with the least lower bounds bound it best.
        kth_bounds = np.partition(partial_bounds, k - 1, axis=1)[:, k - 1]
        pairs = self._measure_pairs(queries, partial_bounds <= kth_bounds[:, None])
        if pairs is None:
            return None
        starts = np.searchsorted(pairs.query_indices, np.arange(len(queries)))
        radii = self._metric.to_closed_form_bound(np.maximum.reduceat(pairs.distances, starts))
        limits = radii**2 * (1 + 1e-10) + UNDERFLOW_MARGIN - query_norms
        candidate_mask = partial_bounds <= limits[:, None]
        if np.count_nonzero(candidate_mask) == len(pairs.distances):
            return pairs
        return self._measure_pairs(queries, candidate_mask)

    def compute_squared_lower_bounds(self, queries: np.ndarray) -> np.ndarray | None:
        """Bound the squared L2 distance from each embedded query to each item. None if it could overflow."""
        expansion = self._expand_squares(queries)
        if expansion is None:
            return None
        bounds, query_norms = expansion
        bounds += query_norms[:, None] - UNDERFLOW_MARGIN
        return np.maximum(bounds, 0, out=bounds)

    def _expand_squares(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the matrix `|x|^2 - 2 q.x` and the vector `|q|^2`, or None if they could overflow."""
        points, squared_norms = self._embed_rows(queries)
        if not max(squared_norms.max(initial=0), self._squared_norms.max()) < MAX_SQUARED_NORM:
            return None
        partial_bounds = (-2 * points) @ self._points.T
        partial_bounds += self._squared_norms
        return partial_bounds, squared_norms

    def _measure_pairs(self, queries: np.ndarray, candidate_mask: np.ndarray) -> CandidatePairs | None:
        query_indices, item_indices = np.divmod(np.flatnonzero(candidate_mask), candidate_mask.shape[1])
        if len(query_indices) > MAX_CANDIDATE_FRACTION * candidate_mask.size:
            return None
        distances = self._metric.compute_distances(queries[query_indices], self._items[item_indices])
        return CandidatePairs(query_indices, item_indices, distances)

    def _embed_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centered, scaled rows, and their squared norms less the rounding margin."""
        with np.errstate(all="ignore"):
            points = self._metric.embed_rows(rows) - self._center
            points *= self._column_scales
            return points, np.einsum("ij,ij->i", points, points) * (1 - (rows.shape[1] + 16) * 2.0**-50)
