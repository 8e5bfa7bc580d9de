"""The loss of a softmax(-distance) vote on held-out rows, as a function of the metric's weights.

Each query's vote is taken among its nearest rows and a few random rows, which represent all the others. With
their unweighted distance terms in one array, the loss and its gradient are two matrix products.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nearkin.arrays.rows import split_into_blocks
from nearkin.learn.base_model.ensemble import BaseModel
from nearkin.learn.base_model.parts import CrossFitted
from nearkin.learn.encoders.base import Embedding
from nearkin.learn.encoders.features import FeatureMatrix
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.training.tuning_set import TuningSet
from nearkin.learn.tuning.out_of_fold import (
    FoldEncoderFactory,
    FoldNeighbors,
    OutOfFoldNeighbors,
    count_available_neighbors,
    iter_fold_neighbors,
)

MIN_QUERIES, MAX_QUERIES, MAX_TERMS = 1400, 5000, 25_000_000
NEIGHBOR_COUNT, RANDOM_NEIGHBOR_COUNT = 64, 16  # The first includes the second.
# A base model of several parts is strong, so the metric should find what it misses.
PRIOR_SHARE, ENSEMBLE_PRIOR_SHARE = 0.1, 0.4
HUBER_THRESHOLD = 2.0  # times the prior's RMSE; the loss is nearly linear in larger errors


def make_fold_encoder_factory(
    encoder: WeightedEncoder, base_models: CrossFitted[BaseModel[FeatureMatrix]] | None
) -> FoldEncoderFactory | None:
    """Return a function that gives `encoder` with a base model that has not seen a fold."""
    if base_models is None:
        return None
    return lambda fold: replace(encoder, base_model=base_models.get_fold_model(fold))


class SoftmaxVoteLoss:
    """The negative log-likelihood of the queries' targets, among neighbors that are searched for once.

    `weight_groups` assigns each axis and each structured part of `encoder` to a group that shares a weight.
    `mean_terms` is each group's typical contribution to a distance, before weighting. `fold_embeddings` is
    the cache of `iter_fold_neighbors`.
    """

    def __init__(
        self,
        encoder: WeightedEncoder,
        base_models: CrossFitted[BaseModel[FeatureMatrix]] | None,
        features: FeatureMatrix,
        tuning_set: TuningSet,
        weight_groups: np.ndarray,
        thread_count: int,
        rng: np.random.Generator,
        fold_embeddings: dict[int, Embedding],
    ) -> None:
        row_count, group_count = len(tuning_set), weight_groups.max() + 1
        max_queries = min(MAX_QUERIES, MAX_TERMS // NEIGHBOR_COUNT // group_count)
        queries = tuning_set.sample_queries(min(max(MIN_QUERIES, row_count // 5), max_queries))
        available_count = count_available_neighbors(tuning_set)
        neighbor_count = min(NEIGHBOR_COUNT, available_count)
        random_count = RANDOM_NEIGHBOR_COUNT if neighbor_count < available_count else 0
        nearest_count = neighbor_count - random_count
        self._encoder, self._features, self.query_count = encoder, features, len(queries.rows)
        is_ensemble = encoder.base_model is not None and len(encoder.base_model.part_weights) > 1
        self._prior_share = ENSEMBLE_PRIOR_SHARE if is_ensemble else PRIOR_SHARE
        self._axis_groups = weight_groups[: encoder.axis_count]
        self._axis_group_count = int(self._axis_groups.max(initial=-1)) + 1
        self._terms = np.empty((len(queries.rows), neighbor_count, group_count), np.float32)
        represented_counts = np.ones((len(queries.rows), neighbor_count), np.float32)

        def add_random_neighbors(folds: Iterator[FoldNeighbors]) -> Iterator[FoldNeighbors]:
            start = 0
            for fold in folds:
                block = slice(start, start + len(fold.query_rows))
                random_rows = rng.integers(row_count, size=(len(fold.query_rows), random_count))
                is_eligible = (random_rows[:, :, None] != fold.rows[:, None]).all(axis=2)
                is_eligible &= tuning_set.groups[random_rows] != tuning_set.groups[fold.query_rows, None]
                represented_counts[block, nearest_count:] = is_eligible * row_count / RANDOM_NEIGHBOR_COUNT
                fold = fold._replace(rows=np.hstack([fold.rows, random_rows]))
                self._compute_terms(fold, out=self._terms[block])
                start = block.stop
                yield fold

        folds = iter_fold_neighbors(
            encoder,
            make_fold_encoder_factory(encoder, base_models),
            features,
            tuning_set,
            queries,
            nearest_count,
            {"n_jobs": thread_count},
            thread_count,
            fold_embeddings,
        )
        self._neighbors = OutOfFoldNeighbors.from_folds(
            tuning_set, queries, encoder.link, add_random_neighbors(folds)
        )
        neighbor_weights = represented_counts * self._neighbors.neighbor_targets.weights
        self._log_neighbor_weights = np.log(neighbor_weights + 1e-300).astype(np.float32)
        self._target_std = 1.0 if tuning_set.targets.class_count else tuning_set.targets.compute_std()
        weights = self._neighbors.query_targets.weights
        self._query_weights = (
            weights * weights.sum() / (weights @ weights)
        )  # Their sum is the effective size.
        self.mean_terms = self._terms[:, :nearest_count].mean(axis=(0, 1)) + self._terms[:, -1].mean(axis=0)

    def __call__(self, weights: np.ndarray, adjustment: float) -> tuple[float, np.ndarray, float]:
        """Return the loss, its gradient by the groups' log weights, and its derivative by `adjustment`."""
        terms, weights32 = self._terms.reshape(-1, len(weights)), weights.astype(np.float32)
        axis_groups, part_groups = slice(self._axis_group_count), slice(self._axis_group_count, None)
        axis_distances: np.ndarray = terms[:, axis_groups] @ weights32[axis_groups]
        if self._encoder.power == 2:
            axis_distances = np.sqrt(axis_distances + np.float32(1e-12))
        distances = axis_distances
        if len(weights) > self._axis_group_count:
            distances = axis_distances + terms[:, part_groups] @ weights32[part_groups]
        logits = self._log_neighbor_weights - distances.reshape(self._log_neighbor_weights.shape)
        votes = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -40))
        votes /= votes.sum(axis=1, keepdims=True)
        if self._neighbors.query_targets.class_count:
            loss, distance_gradient, adjustment_gradient = self._compute_class_loss(votes)
        else:
            loss, distance_gradient, adjustment_gradient = self._compute_regression_loss(votes, adjustment)
        sum_gradient = distance_gradient = distance_gradient.ravel()
        if self._encoder.power == 2:
            sum_gradient = distance_gradient / (2 * axis_distances)
        gradient = np.concatenate(
            [sum_gradient @ terms[:, axis_groups], distance_gradient @ terms[:, part_groups]]
        )
        return loss, gradient * weights, adjustment_gradient

    def _compute_terms(self, fold: FoldNeighbors, out: np.ndarray) -> None:
        """Write each group's unweighted contribution to the distance between each query and neighbor."""
        neighbor_count, items = fold.rows.shape[1], self._features.structured_items
        if (parts := self._encoder.scaler.structured_parts) and items is not None:
            query_rows = np.repeat(fold.query_rows, neighbor_count)
            distances = parts.compute_part_distances(items, query_rows, items, fold.rows.ravel())
            out[:, :, self._axis_group_count :] = distances.reshape(*fold.rows.shape, -1)
        if not self._axis_group_count:
            return
        points, pooling = self._encoder.get_coordinates(fold.embedding), None
        if (self._axis_groups != np.arange(len(self._axis_groups))).any():
            pooling = np.eye(self._axis_group_count, dtype=np.float32)[self._axis_groups]
        for block in split_into_blocks(len(out), neighbor_count * points.shape[1]):
            neighbors, queries = points.take(fold.rows[block], axis=0), points[fold.query_rows[block], None]
            terms = self._encoder.compute_axis_terms(neighbors, queries)
            out[block, :, : self._axis_group_count] = terms if pooling is None else terms @ pooling

    def _compute_class_loss(self, votes: np.ndarray) -> tuple[float, np.ndarray, float]:
        y_true = self._neighbors.query_targets.values[:, None]
        is_match = self._neighbors.neighbor_targets.values == y_true
        true_votes = (votes * is_match).sum(axis=1, keepdims=True)
        true_priors = self._neighbors.query_priors
        probabilities = (1 - self._prior_share) * true_votes + self._prior_share * true_priors + 1e-6
        # Label smoothing worth one wrong label, so that separable classes do not lead to certainty.
        smoothing, complements = 1 / len(probabilities), np.maximum(1 - probabilities, 0) + 1e-5
        loss = -self._query_weights @ (np.log(probabilities) + smoothing * np.log(complements))[:, 0]
        factors = (
            (1 - self._prior_share)
            * self._query_weights[:, None]
            * (1 / probabilities - smoothing / complements)
        )
        return loss, factors.astype(np.float32) * votes * (is_match - true_votes), 0.0

    def _compute_regression_loss(
        self, votes: np.ndarray, adjustment: float
    ) -> tuple[float, np.ndarray, float]:
        neighbors, sample_size = self._neighbors, self._query_weights.sum()
        y_true, values = neighbors.query_targets.values, neighbors.compute_adjusted_values(adjustment)
        neighbor_errors = ((values - y_true[:, None]) / self._target_std).astype(np.float32)
        vote_errors = np.einsum("qn,qnt->qt", votes, neighbor_errors)
        prior_errors = (neighbors.query_priors - y_true) / self._target_std
        errors = (1 - self._prior_share) * vote_errors + self._prior_share * prior_errors
        # The pseudo-Huber loss, since under the squared error a few outliers would set the weights.
        thresholds = HUBER_THRESHOLD * np.sqrt((prior_errors**2).mean(axis=0)) + 1e-9
        roots = np.sqrt(1 + (errors / thresholds) ** 2)
        variance = (self._query_weights @ (2 * errors**2 / (1 + roots))).mean() / sample_size + 1e-9
        factors = (
            (1 - self._prior_share)
            * self._query_weights[:, None]
            * errors
            / roots
            / variance
            / len(thresholds)
        )
        deviations = vote_errors[:, None] - neighbor_errors
        distance_gradient = votes * np.einsum("qt,qnt->qn", factors.astype(np.float32), deviations)
        adjustment_gradient = 0.0
        if neighbors.link and (differences := neighbors.score_differences) is not None:
            rates = differences * values if neighbors.link.is_multiplicative else differences
            adjustment_gradient = float(
                (factors / self._target_std * np.einsum("qn,qnt->qt", votes, rates)).sum()
            )
        return sample_size / 2 * np.log(variance), distance_gradient, adjustment_gradient
