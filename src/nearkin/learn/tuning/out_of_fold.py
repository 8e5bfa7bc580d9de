"""Find the neighbors of held-out training rows, as if those rows were new queries."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.arrays.rows import split_into_blocks, take_rows
from nearkin.learn.base_model.link import Link
from nearkin.learn.encoders.base import Embedding, Encoder
from nearkin.learn.encoders.features import Features
from nearkin.learn.training.tuning_set import TuningQueries, TuningSet
from nearkin.learn.voting.index import Points
from nearkin.learn.voting.rule import Neighborhoods, VoteResult, VotingRule
from nearkin.search import Index
from nearkin.validation.targets import WeightedTargets
from nearkin.validation.ties import compute_vote_fractions

# Excluding a larger group by searching deeper costs more than excluding its whole fold with a filter.
MAX_SMALL_GROUP_SIZE = 32

type FoldEncoderFactory = Callable[[int], Encoder]  # gives the encoder that was fitted without a fold


class FoldNeighbors(NamedTuple):
    """One fold's queries and their neighbors, in an embedding that never saw those queries' targets."""

    embedding: Embedding
    query_rows: np.ndarray
    distances: np.ndarray
    rows: np.ndarray


class OutOfFoldNeighbors(NamedTuple):
    """Each held-out query's neighbors, nearest first, with all that a vote needs."""

    queries: TuningQueries
    query_targets: WeightedTargets
    distances: np.ndarray
    rows: np.ndarray
    neighbor_targets: WeightedTargets
    query_priors: np.ndarray  # without neighbors: each target's estimate, or the true class's probability
    link: Link | None
    score_differences: np.ndarray | None  # in regression, the query's base-model scores minus the neighbor's
    query_scores: np.ndarray | None = None  # from the base model

    @classmethod
    def from_folds(
        cls, tuning_set: TuningSet, queries: TuningQueries, link: Link | None, folds: Iterable[FoldNeighbors]
    ) -> Self:
        """Concatenate `folds`, which are consumed one at a time so that only one embedding is in memory."""
        targets = tuning_set.targets
        distances, rows, score_blocks, score_differences = [], [], [], []
        for fold in folds:
            distances.append(fold.distances)
            rows.append(fold.rows)
            if link is not None and (scores := fold.embedding.scores) is not None:
                score_blocks.append(scores[fold.query_rows])
                if not targets.class_count:
                    score_differences.append(scores[fold.query_rows, None] - scores[fold.rows])
        query_targets, neighbor_rows = targets.take_rows(queries.rows), np.concatenate(rows)
        query_scores = np.concatenate(score_blocks) if score_blocks else None
        return cls(
            queries,
            query_targets._replace(weights=query_targets.weights * queries.sampling_weights),
            np.concatenate(distances),
            neighbor_rows,
            targets.take_rows(neighbor_rows),
            compute_query_priors(query_targets, targets.compute_mean(), link, query_scores),
            link,
            np.concatenate(score_differences) if score_differences else None,
            query_scores,
        )

    def select_queries(self, mask: np.ndarray) -> Self:
        """Return the neighbors of the queries in `mask`."""
        return self._replace(
            queries=TuningQueries(*(values[mask] for values in self.queries)),
            query_targets=self.query_targets.take_rows(mask),
            distances=self.distances[mask],
            rows=self.rows[mask],
            neighbor_targets=self.neighbor_targets.take_rows(mask),
            query_priors=self.query_priors[mask],
            score_differences=None if self.score_differences is None else self.score_differences[mask],
            query_scores=None if self.query_scores is None else self.query_scores[mask],
        )

    def compute_adjusted_values(self, adjustment: float) -> np.ndarray:
        """Return the neighbors' targets, shifted by the fraction `adjustment` of the score differences."""
        if self.link is None or self.score_differences is None:
            return self.neighbor_targets.values
        return self.link.shift_targets(self.neighbor_targets.values, adjustment * self.score_differences)

    def build_neighborhoods(
        self, k: int, adjustment: float, slot_counts: np.ndarray | None = None
    ) -> Neighborhoods:
        """Return the k nearest as the input of a vote. `slot_counts` has an entry per tuning row.

        The vote has only two classes, however many there are: the query's own (0), and all others (1).
        """
        slots = None if slot_counts is None else slot_counts[self.rows]
        weights = self.neighbor_targets.weights * compute_vote_fractions(self.distances, k, slots)
        values, priors = self.compute_adjusted_values(adjustment), self.query_priors
        if self.query_targets.class_count:
            values = (values != self.query_targets.values[:, None]).astype(np.int64)
            priors = np.hstack([priors, 1 - priors])
        return Neighborhoods(self.queries.rows, self.distances, self.rows, weights, values, priors)

    def count_votes(
        self, rule: VotingRule, adjustment: float, slot_counts: np.ndarray | None = None
    ) -> VoteResult:
        """Count the vote of `build_neighborhoods`, in which class 0 is the query's own."""
        neighborhoods = self.build_neighborhoods(rule.k, adjustment, slot_counts)
        if rule.radius is not None:
            weights = self.neighbor_targets.weights * (self.distances <= rule.radius)
            neighborhoods = neighborhoods._replace(weights=weights)
        two_class_frequencies = np.full(2, 0.5) if self.query_targets.class_count else None
        return replace(rule, class_ranks=()).count_votes(neighborhoods, two_class_frequencies)

    def build_class_neighborhoods(self, k: int, class_frequencies: np.ndarray) -> Neighborhoods:
        """Return the k nearest as the input of a vote among all classes."""
        priors = np.broadcast_to(class_frequencies, (len(self.rows), len(class_frequencies)))
        if self.link and self.query_scores is not None:
            priors = self.link.predict_targets(self.query_scores)
        return self.build_neighborhoods(k, 0)._replace(values=self.neighbor_targets.values, priors=priors)


def compute_query_priors(
    query_targets: WeightedTargets,
    target_mean: np.ndarray,
    link: Link | None = None,
    scores: np.ndarray | None = None,
) -> np.ndarray:
    """Return `OutOfFoldNeighbors.query_priors`, without holding a probability for each query and class."""
    y_true, class_count = query_targets.values, query_targets.class_count
    if link is None or scores is None:
        return target_mean[y_true, None] if class_count else np.tile(target_mean, (len(y_true), 1))
    if not class_count:
        return link.predict_targets(scores)
    return np.concatenate(
        [
            np.take_along_axis(link.predict_targets(scores[block]), y_true[block, None], 1)
            for block in split_into_blocks(len(y_true), class_count)
        ]
    )


def count_available_neighbors(tuning_set: TuningSet) -> int:
    """Return the number of neighbors that every held-out query can have."""
    if tuning_set.max_group_size <= MAX_SMALL_GROUP_SIZE:
        return len(tuning_set) - tuning_set.max_group_size
    return len(tuning_set) - int(np.bincount(tuning_set.folds).max())


def iter_fold_neighbors(
    encoder: Encoder,
    get_fold_encoder: FoldEncoderFactory | None,
    features: Features,
    tuning_set: TuningSet,
    queries: TuningQueries,
    search_k: int,
    search_options: Mapping[str, Any],
    thread_count: int,
    fold_embeddings: dict[int, Embedding] | None = None,
) -> Iterator[FoldNeighbors]:
    """Yield the neighbors of `queries`: at once, or by fold if the encoder was fitted on the targets.

    `features` is in the order of `tuning_set`. `fold_embeddings` is a cache for calls that differ only in
    the metric's weights.
    """
    for fold, query_rows in queries.iter_folds() if get_fold_encoder else [(0, queries.rows)]:
        fold_encoder = get_fold_encoder(fold) if get_fold_encoder else encoder
        cache = {} if fold_embeddings is None else fold_embeddings
        embedding = cache[fold] = cache.get(fold) or fold_encoder.embed_rows(features, thread_count)
        index = Index(embedding.points, encoder.metric, copy=False, **search_options)
        distances, rows = search_outside_groups(index, embedding.points, tuning_set, query_rows, search_k)
        del index  # Free it before the next fold builds its own.
        yield FoldNeighbors(embedding, query_rows, distances, rows)


def search_outside_groups(
    index: Index, points: Points, tuning_set: TuningSet, query_rows: np.ndarray, search_k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest rows outside each query's own group. `query_rows` must be sorted by fold."""
    if tuning_set.max_group_size > MAX_SMALL_GROUP_SIZE:
        folds = tuning_set.folds[query_rows]
        results = [
            index.search(
                take_rows(points, query_rows[folds == fold]), search_k, where=tuning_set.folds != fold
            )
            for fold in np.unique(folds)
        ]
        distances, rows = map(np.concatenate, zip(*results, strict=True))
        return distances, rows
    distances, rows = index.search(take_rows(points, query_rows), search_k + tuning_set.max_group_size)
    keep_mask = tuning_set.groups[rows] != tuning_set.groups[query_rows, None]
    keep_mask &= np.cumsum(keep_mask, axis=1) <= search_k
    return distances[keep_mask].reshape(-1, search_k), rows[keep_mask].reshape(-1, search_k)
