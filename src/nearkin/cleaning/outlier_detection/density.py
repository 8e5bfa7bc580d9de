"""Score points by their mean neighbor distance, or by their local outlier factor (Breunig et al.).

The reachability distance from p to a neighbor o is `max(distance(p, o), k_distance(o))`. The local outlier
factor of p is the mean ratio of p's mean reachability distance to those of its neighbors.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, get_args

import numpy as np

from nearkin.arrays.rows import count_rows, split_into_blocks, take_rows
from nearkin.errors import InputError
from nearkin.kernels.threads import map_slices
from nearkin.learn.encoders.precomputed import require_stored_neighbors
from nearkin.learn.voting.index import Points
from nearkin.learn.voting.ties import search_with_ties
from nearkin.search import Index
from nearkin.validation.ties import TIE_TOLERANCE

type Scoring = Literal["lof", "distance"]

SCORINGS: tuple[Scoring, ...] = get_args(Scoring.__value__)
# At most `MAX_TIED_FACTOR * k + MAX_TIED_OFFSET` neighbors are found. If more tie, these represent the rest.
MAX_TIED_FACTOR, MAX_TIED_OFFSET = 8, 32
BATCHES_PER_TASK = 4
SPREAD_FACTOR = 3  # standard deviations, within which a row is ordinary


class NeighborBatch(NamedTuple):
    """The neighbors of some queries. Each one's weight is the number of the k slots that it fills."""

    query_indices: np.ndarray
    distances: np.ndarray
    neighbor_indices: np.ndarray
    weights: np.ndarray

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Return each query's weighted mean of `values`, which has an element for each neighbor."""
        return np.einsum("ij,ij->i", self.weights, values) / np.einsum("ij->i", self.weights)


@dataclass(frozen=True, eq=False)
class DensityModel:
    """Distinct points, of which point i represents `counts[i]` rows. Each array has an element per point."""

    index: Index
    counts: np.ndarray | None  # None if all are 1
    k: int
    scoring: Scoring
    k_distances: np.ndarray
    mean_reachabilities: np.ndarray
    scores: np.ndarray  # leave-one-out

    @classmethod
    def fit(
        cls, index: Index, points: Points, counts: np.ndarray, k: int, scoring: Scoring, thread_count: int
    ) -> Self:
        """Score `points`, which are the items of `index`."""
        if index.metric.axioms and "non-negativity" not in index.metric.axioms:
            raise InputError(
                f"Outlier scores need distances of at least 0, but metric={index.metric.name!r} can be "
                "negative. Use 'cosine'."
            )
        k_distances, mean_reachabilities, scores = np.zeros((3, len(counts)))
        repeat_counts = counts if counts.max() > 1 else None
        model = cls(index, repeat_counts, k, scoring, k_distances, mean_reachabilities, scores)
        batches = list(model._iter_neighbor_batches(points, exclude_self=True))

        def fill_array(output: np.ndarray, compute: Callable[[NeighborBatch], np.ndarray]) -> None:
            def process_batches(batch_slice: slice) -> None:
                for batch in batches[batch_slice]:
                    output[batch.query_indices] = compute(batch)

            map_slices(process_batches, len(batches), BATCHES_PER_TASK, thread_count)

        spread = _compute_spread(index, points, counts) if counts.max() > k else np.inf
        fill_array(k_distances, lambda batch: model._compute_k_distances(batch, spread))
        if infinite_count := np.count_nonzero(np.isinf(k_distances)):
            raise InputError(
                f"Under metric={index.metric.name!r}, {infinite_count:,} of the distinct rows have fewer "
                f"than n_neighbors={k} others at a finite distance, as a row of only missing values does. "
                "Drop those rows, or lower n_neighbors."
            )
        if not k_distances.all():  # Distinct points can be at distance 0.
            k_distances[k_distances == 0] = (
                np.median(k_distances[k_distances > 0]) if k_distances.any() else 1
            )
        if scoring == "distance":
            fill_array(scores, model._compute_scores)
        else:
            fill_array(mean_reachabilities, model._compute_mean_reachabilities)
            fill_array(
                scores, lambda batch: model._compute_factors(batch, mean_reachabilities[batch.query_indices])
            )
        return model

    def score_points(self, points: Points) -> np.ndarray:
        """A query that equals a fitted point gets that point's score, so it is not its own neighbor."""
        scores = np.empty(count_rows(points))
        for batch in self._iter_neighbor_batches(points, exclude_self=False):
            nearest = batch.neighbor_indices[:, 0]
            is_fitted = batch.distances[:, 0] <= TIE_TOLERANCE * self.k_distances[nearest]
            scores[batch.query_indices] = np.where(
                is_fitted, self.scores[nearest], self._compute_scores(batch)
            )
        return scores

    def _compute_scores(self, batch: NeighborBatch) -> np.ndarray:
        if self.scoring == "distance":
            return batch.compute_means(batch.distances)
        return self._compute_factors(batch, self._compute_mean_reachabilities(batch))

    def _compute_k_distances(self, batch: NeighborBatch, spread: float) -> np.ndarray:
        # Among copies the k-distance would be 0 and the density infinite, so it spans some distinct points.
        # Those may be the outliers themselves, so it is extended only as far as the `spread` of all rows.
        min_rank = min(self.k, math.ceil((len(self.scores) - 1) / 4))
        last_ranks = batch.weights.shape[1] - 1 - (batch.weights[:, ::-1] > 0).argmax(axis=1)
        queries = np.arange(len(last_ranks))
        extended_distances = np.minimum(batch.distances[queries, last_ranks.clip(min_rank)], spread)
        return np.maximum(batch.distances[queries, last_ranks], extended_distances)

    def _compute_mean_reachabilities(self, batch: NeighborBatch) -> np.ndarray:
        return batch.compute_means(np.maximum(batch.distances, self.k_distances.take(batch.neighbor_indices)))

    def _compute_factors(self, batch: NeighborBatch, query_reachabilities: np.ndarray) -> np.ndarray:
        neighbor_reachabilities = self.mean_reachabilities.take(batch.neighbor_indices)
        return batch.compute_means(query_reachabilities[:, None] / neighbor_reachabilities)

    def _iter_neighbor_batches(self, points: Points, exclude_self: bool) -> Iterator[NeighborBatch]:
        """With `exclude_self`, query i is point i, and one of the rows that it represents is left out."""
        max_count = min(len(self.index), MAX_TIED_FACTOR * self.k + MAX_TIED_OFFSET)
        points = require_stored_neighbors(points, self.k + exclude_self)
        for result in search_with_ties(
            self.index.search, points, self.k + exclude_self, max_count, self.counts
        ):
            for block in split_into_blocks(len(result.rows), 4 * result.rows.shape[1]):
                query_indices, distances, indices, fractions = (array[block] for array in result)
                weights = fractions if self.counts is None else fractions * self.counts[indices]
                if exclude_self:
                    np.subtract(weights, fractions, out=weights, where=indices == query_indices[:, None])
                if np.isinf(distances[:, -1]).any():  # A weight of 0 would not cancel an infinite distance.
                    last_finite = distances.max(axis=1, keepdims=True, where=distances < np.inf, initial=0)
                    distances = np.where((weights == 0) & np.isinf(distances), last_finite, distances)
                yield NeighborBatch(query_indices, distances, indices, weights)


def _compute_spread(index: Index, points: Points, counts: np.ndarray) -> float:
    """Return `SPREAD_FACTOR` times the root mean square distance from the most repeated point to all rows."""
    distances, indices = index.search(take_rows(points, counts.argmax(keepdims=True)), len(index))
    return SPREAD_FACTOR * math.sqrt(np.average(distances[0] ** 2, weights=counts[indices[0]]))
