"""The distance of a fitted encoder, restricted to the columns that a query has."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nearkin.distances import Metric
from nearkin.distances.minkowski import Minkowski
from nearkin.learn.base_model.additive import AdditiveModel
from nearkin.learn.base_model.effects import InteractionEffect
from nearkin.learn.base_model.ensemble import BaseModel
from nearkin.learn.base_model.link import Link
from nearkin.learn.base_model.marginal import MarginalModel, build_design, stack_coefficients
from nearkin.learn.encoders.base import Embedding
from nearkin.learn.encoders.features import FeatureMatrix
from nearkin.learn.encoders.scaled import ScaledEncoder
from nearkin.learn.encoders.vector import VectorEncoder
from nearkin.learn.encoders.weighted import AxisRole, WeightedEncoder

SAMPLE_SIZE = 500
SCORE_INHERITANCE = 0.3  # the fraction of the masked columns' distance that passes to the scores


class MaskableRows(NamedTuple):
    """All that the embedding of some rows needs and that no mask changes."""

    features: FeatureMatrix
    coordinates: np.ndarray

    def take_rows(self, rows: np.ndarray) -> MaskableRows:
        return MaskableRows(self.features[rows], self.coordinates[rows])


class ScoreSample(NamedTuple):
    """The additive model on a sample of the training rows."""

    model: AdditiveModel
    design: np.ndarray
    scales: np.ndarray
    full_scores: np.ndarray  # divided by `scales`

    @classmethod
    def from_rows(cls, model: AdditiveModel, numbers: np.ndarray) -> Self:
        design = build_design(model, numbers).astype(np.float64)
        scores = design @ stack_coefficients(model)
        rounding_errors = 1e-9 * (np.abs(scores).max(axis=0) + np.abs(model.intercept)) + np.finfo(float).tiny
        scales = np.maximum(np.ptp(scores, axis=0), rounding_errors)
        if model.link.name == "discriminant":  # These scores share a unit.
            scales[:] = scales.max()
        return cls(model, design, scales, scores / scales)

    def compute_scores(self, coefficients: np.ndarray) -> np.ndarray:
        return self.design @ coefficients / self.scales


class ScoreAxes(NamedTuple):
    """The base model of the unmasked columns. Its coordinates are `(scores - origin) / scales`."""

    model: BaseModel[FeatureMatrix]
    origin: np.ndarray
    scales: np.ndarray


@dataclass(frozen=True, eq=False)
class MaskableSpace:
    """A fitted encoder's axes of single columns, with their contributions to a random pair's distance.

    A mask has an entry for each scalar column, and then for each structured part.
    """

    encoder: WeightedEncoder | VectorEncoder
    axis_encoder: WeightedEncoder | VectorEncoder  # gives those axes without evaluating the whole base model
    axis_columns: np.ndarray
    is_nominal: np.ndarray
    axis_weights: np.ndarray
    part_weights: np.ndarray
    power: int
    contributions: np.ndarray
    score_contribution: float  # of the encoder's other axes, which hold its base model's scores
    score_sample: ScoreSample | None
    sample: FeatureMatrix

    @classmethod
    def from_encoder(
        cls, encoder: WeightedEncoder | VectorEncoder, additive: AdditiveModel | None, rows: FeatureMatrix
    ) -> Self:
        """`rows` are shuffled training rows. A vector's distance becomes Euclidean."""
        rows = rows[:SAMPLE_SIZE]
        score_sample = ScoreSample.from_rows(additive, rows.numbers) if additive else None
        if isinstance(encoder, VectorEncoder):
            points = np.asarray(encoder.embed_rows(rows).points, np.float64)
            contributions, weights = (
                ((points - np.roll(points, 1, axis=0)) ** 2).mean(axis=0),
                np.ones(points.shape[1]),
            )
            axes = np.arange(len(weights)), np.zeros(len(weights), bool), weights
            return cls(encoder, encoder, *axes, np.empty(0), 2, contributions, 0.0, score_sample, rows)
        points = (
            encoder.get_coordinates(encoder.embed_rows(rows)) if encoder.axis_count else rows.numbers[:, :0]
        )
        terms = encoder.compute_axis_terms(points.astype(np.float64), np.roll(points, 1, axis=0))
        weights, part_weights = np.split(encoder.weights, [encoder.axis_count])
        contributions, is_column = weights * terms.mean(axis=0), encoder.axes.roles != AxisRole.SCORE
        own_additive = encoder.base_model.additive if encoder.base_model else None
        if own_additive:  # Its interactions take most of its time, and contribute to no column's axis.
            main_effects = tuple(
                effect for effect in own_additive.effects if not isinstance(effect, InteractionEffect)
            )
            own_additive = replace(own_additive, effects=main_effects)
        axis_encoder = replace(
            encoder,
            axes=encoder.axes.select_axes(is_column),
            base_model=BaseModel.from_additive(own_additive) if own_additive else None,
        )
        return cls(
            encoder,
            axis_encoder,
            axis_encoder.axes.sources,
            axis_encoder.axes.roles == AxisRole.CATEGORY,
            weights[is_column],
            part_weights,
            encoder.power,
            contributions[is_column],
            float(contributions[~is_column].sum()),
            score_sample,
            rows,
        )

    def prepare_rows(self, features: FeatureMatrix) -> MaskableRows:
        coordinates = self.axis_encoder.embed_rows(FeatureMatrix(features.numbers)).points
        assert isinstance(coordinates, np.ndarray)
        return MaskableRows(features, coordinates)

    def build_encoder(
        self, mask: np.ndarray, marginal: MarginalModel | None, stack: BaseModel[FeatureMatrix] | None = None
    ) -> MaskedEncoder:
        """Drop the columns of `mask`, and scale the rest so that random rows are at a distance of about 1.

        `stack` combines the additive model with the linear models of the unmasked structured columns.
        """
        column_mask, part_mask = np.split(mask, [len(self.encoder.scaler.columns)])
        (axes,) = np.nonzero(~column_mask[self.axis_columns])
        total, part_weights = self.contributions[axes].sum(), self.part_weights * ~part_mask
        masked = self.contributions.sum() - total + self.part_weights[part_mask].sum() ** self.power
        score_weight = self.score_contribution + SCORE_INHERITANCE * max(masked, 1e-12)
        score_axes, score_weights = None, np.ones(1)
        if stack:
            score_axes, full_scores, scores = self._build_stacked_axes(stack, marginal, column_mask)
        elif marginal and (sample := self.score_sample):
            coefficients = marginal.marginalize_columns(column_mask)
            model: BaseModel[FeatureMatrix] = BaseModel.from_additive(marginal.build_model(coefficients))
            score_axes = ScoreAxes(model, sample.model.intercept, sample.scales)
            full_scores, scores = sample.full_scores, sample.compute_scores(coefficients)
        if score_axes:
            score_weight /= max(self._compute_mean_term(full_scores), 1e-12)
            total += score_weight * self._compute_mean_term(scores)
            score_weights = np.full(len(score_axes.scales), score_weight)
        distance = total ** (1 / self.power) + part_weights.sum()
        distance = distance if distance > 1e-6 else 1.0
        axis_weights = np.append(self.axis_weights[axes], score_weights) / distance**self.power
        scaler, bounds = self.encoder.scaler, self.encoder.bounds
        return MaskedEncoder(
            scaler, bounds, self, mask, axes, axis_weights, part_weights / distance, score_axes
        )

    def compute_masked_fraction(self, mask: np.ndarray) -> float:
        """Return the share of the columns of `mask` in the distance of random rows, without the scores."""
        column_mask, part_mask = np.split(mask, [len(self.encoder.scaler.columns)])
        total = self.contributions.sum() ** (1 / self.power) + self.part_weights.sum()
        retained = (self.contributions @ ~column_mask[self.axis_columns]) ** (1 / self.power)
        return float(1 - (retained + self.part_weights @ ~part_mask) / total) if total else 0.0

    def compute_score_loss(self, coefficients: np.ndarray) -> float:
        """Return the fraction of the scores' variance that a marginal model with `coefficients` misses."""
        assert self.score_sample is not None
        full_scores, scores = self.score_sample.full_scores, self.score_sample.compute_scores(coefficients)
        return float((full_scores - scores).var(axis=0).sum() / max(full_scores.var(axis=0).sum(), 1e-12))

    def _build_stacked_axes(
        self, stack: BaseModel[FeatureMatrix], marginal: MarginalModel | None, column_mask: np.ndarray
    ) -> tuple[ScoreAxes, np.ndarray, np.ndarray]:
        """Also returns the sample's coordinates, with and without the columns of `column_mask`."""
        full_scores = stack.compute_scores(self.sample)
        if marginal:
            stack = replace(stack, additive=marginal.build_model(marginal.marginalize_columns(column_mask)))
        scales = np.ptp(full_scores, axis=0) + np.finfo(float).tiny
        if stack.link.name == "discriminant":  # These scores share a unit.
            scales[:] = scales.max()
        score_axes = ScoreAxes(stack, stack.score_origin, scales)
        return score_axes, full_scores / scales, stack.compute_scores(self.sample) / scales

    def _compute_mean_term(self, points: np.ndarray) -> float:
        return float((np.abs(points - np.roll(points, 1, axis=0)) ** self.power).sum(axis=1).mean())


@dataclass(frozen=True, eq=False)
class MaskedEncoder(ScaledEncoder):
    """A point holds the axes of the unmasked columns, and then the scores that those columns imply."""

    space: MaskableSpace
    mask: np.ndarray
    axes: np.ndarray
    axis_weights: np.ndarray
    part_weights: np.ndarray
    score_axes: ScoreAxes | None  # Without them, the one score is 0
    ensemble: BaseModel[FeatureMatrix] | None = None  # with boosted trees; replaces the model of `score_axes`

    @property
    def base_model(self) -> BaseModel[FeatureMatrix] | None:
        """The model whose scores support the vote."""
        return self.ensemble or (self.score_axes.model if self.score_axes else None)

    @property
    def link(self) -> Link | None:
        return self.base_model.link if self.base_model else None

    @cached_property
    def metric(self) -> Metric:  # type: ignore[override]
        nominal = np.flatnonzero(self.space.is_nominal[self.axes]).tolist()
        metric = Minkowski(self.space.power, self.axis_weights.tolist(), nominal)
        parts = self.scaler.structured_parts
        return parts.build_metric(self.part_weights, metric) if parts else metric

    def embed_rows(self, features: FeatureMatrix, thread_count: int = 1) -> Embedding:
        return self.embed_prepared_rows(self.space.prepare_rows(features))

    def embed_prepared_rows(self, rows: MaskableRows) -> Embedding:
        points = np.zeros((len(rows.features), len(self.axis_weights)), np.float32)
        points[:, : len(self.axes)], scores = rows.coordinates.take(self.axes, axis=1), None
        if self.score_axes:
            scores = (self.ensemble or self.score_axes.model).compute_scores(rows.features)
            points[:, len(self.axes) :] = (scores - self.score_axes.origin) / self.score_axes.scales
        return Embedding(rows.features.join_structured_items(points), scores)

    def compute_column_distances(self, first: FeatureMatrix, second: FeatureMatrix) -> np.ndarray:
        """Return the full encoder's contributions, without those of the masked columns."""
        column_mask, part_mask = np.split(self.mask, [len(self.scaler.columns)])
        first = replace(first, numbers=np.where(column_mask, second.numbers, first.numbers))
        parts = self.scaler.structured_parts.parts if self.scaler.structured_parts else ()
        is_masked = np.append(column_mask, np.repeat(part_mask, [len(part.columns) for part in parts]))
        return np.where(is_masked, 0, self.space.encoder.compute_column_distances(first, second))
