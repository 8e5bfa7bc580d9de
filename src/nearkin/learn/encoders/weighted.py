"""The encoder whose metric is a weighted sum over coordinates and structured parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from nearkin.columns.cycles import is_date
from nearkin.distances import Metric
from nearkin.distances.composite import CompositeItems, CompositeMetric
from nearkin.distances.minkowski import Minkowski
from nearkin.kernels.threads import map_slices
from nearkin.learn.base_model.additive import AdditiveModel
from nearkin.learn.base_model.cycles import Cycle, CycleArrays
from nearkin.learn.base_model.effects import ColumnEffect
from nearkin.learn.base_model.ensemble import BaseModel
from nearkin.learn.base_model.link import Link
from nearkin.learn.base_model.standardization import compress_tails, compute_column_scales
from nearkin.learn.encoders.base import Embedding
from nearkin.learn.encoders.features import FeatureMatrix, FeatureScaler
from nearkin.learn.encoders.scaled import ScaledEncoder

MIN_BLOCK_ROWS, MAX_BLOCK_ROWS, BLOCK_CELLS = 512, 1 << 14, 1 << 19
SAMPLE_SIZE = 2000
MIN_RELATIVE_EFFECT = 0.03  # of the largest effect


class AxisRole(IntEnum):
    """What a coordinate holds. Model files store these values."""

    VALUE = 0  # a number, with compressed tails
    CATEGORY = 1  # a code, compared for equality
    MISSING_FLAG = 2
    EFFECT = 3  # a column's effect in the base model, which puts similar categories near each other
    SCORE = 4  # an output of the base model
    CYCLE = 5  # the cosine or the sine of a phase
    STRUCTURED_PART = 6  # not a coordinate, but it has a weight too


class Axes(NamedTuple):
    """The coordinates of a point, sorted by role."""

    roles: np.ndarray
    sources: np.ndarray  # the index of the column, or for a SCORE of the output
    scales: np.ndarray
    directions: np.ndarray  # for each column, the projection of the scores that gives its EFFECT
    cycles: CycleArrays | None = None  # one for each CYCLE axis, whose sine lags its cosine by a quarter

    def select_axes(self, mask: np.ndarray) -> Self:
        cycles = self.cycles and CycleArrays(
            *(field[mask[self.find_role(AxisRole.CYCLE)]] for field in self.cycles)
        )
        return self._replace(
            roles=self.roles[mask], sources=self.sources[mask], scales=self.scales[mask], cycles=cycles
        )

    def find_role(self, role: AxisRole) -> slice:
        return slice(*self.roles.searchsorted((int(role), role + 1)).tolist())


@dataclass(frozen=True, eq=False)
class WeightedEncoder(ScaledEncoder):
    """`sum(weights * differences ** power) ** (1 / power)` over the axes, plus the weighted parts."""

    axes: Axes
    base_model: BaseModel[FeatureMatrix] | None
    weights: np.ndarray  # of each axis, and then of each structured part
    power: int

    @classmethod
    def from_sample(
        cls,
        scaler: FeatureScaler,
        bounds: np.ndarray,
        sample: FeatureMatrix,
        power: int,
        base_model: BaseModel[FeatureMatrix] | None = None,
        cycles: Sequence[Cycle] = (),
    ) -> Self:
        """Standardize every axis that varies in `sample`, and give each a weight of 1."""
        numbers, is_category = sample.numbers, scaler.category_counts > 0
        is_linear = ~is_category
        is_linear[[cycle.column for cycle in cycles if not is_date(scaler.columns[cycle.column])]] = False
        sources = {
            AxisRole.VALUE: np.flatnonzero(is_linear),
            AxisRole.CATEGORY: np.flatnonzero(is_category),
            AxisRole.MISSING_FLAG: np.flatnonzero(np.isnan(numbers).any(axis=0)),
        }
        directions = np.empty((0, 0))
        if base_model and base_model.additive:
            directions, sources[AxisRole.EFFECT] = _find_effect_directions(base_model.additive, numbers)
        if base_model:
            sources[AxisRole.SCORE] = np.arange(base_model.score_count)
        waves = CycleArrays.from_cycles(
            [c._replace(offset=c.offset - lag) for c in cycles for lag in (0, 0.25)]
        )
        sources[AxisRole.CYCLE] = waves.columns
        roles = np.repeat(list(sources), [len(indices) for indices in sources.values()])
        rough_scales = np.ones(len(roles))
        if base_model and base_model.link.name == "identity":  # Remove the unit before rounding to float32.
            ranges = np.diff(base_model.score_limits, axis=0)[0]
            rough_scales[roles == AxisRole.EFFECT], rough_scales[roles == AxisRole.SCORE] = (
                ranges.max(),
                ranges,
            )
        axes = Axes(
            roles, np.concatenate(list(sources.values())), rough_scales, directions, waves if cycles else None
        )
        points, _ = _CoordinateBuilder(axes, base_model).compute_points(sample)
        is_bounded = np.isin(roles, (AxisRole.CATEGORY, AxisRole.MISSING_FLAG, AxisRole.CYCLE))
        axes = axes._replace(scales=np.where(is_bounded, 1, rough_scales * compute_column_scales(points)))
        if (varies := np.ptp(points, axis=0) > 0).any():
            axes = axes.select_axes(varies)
        weights = np.ones(len(axes.roles) + len(scaler.structured_parts or ()))
        return cls(scaler, bounds, axes, base_model, weights, power)

    @property
    def axis_count(self) -> int:
        return len(self.axes.roles)

    @property
    def link(self) -> Link | None:
        return self.base_model.link if self.base_model else None

    @property
    def metric_description(self) -> str:
        parts = self.scaler.structured_parts.parts if self.scaler.structured_parts else ()
        if len(parts) == len(self.weights) == 1:
            return parts[0].description
        weighted_parts = compress(parts, self.weights[self.axis_count :])
        part_descriptions = sorted(f"{part.columns[0]}: {part.description}" for part in weighted_parts)
        return "; ".join(["standardised" if (self.weights == 1).all() else "learned", *part_descriptions])

    @cached_property
    def metric(self) -> Metric:  # type: ignore[override]
        axis_metric = None
        if self.axis_count:
            nominal = np.flatnonzero(self.axes.roles == AxisRole.CATEGORY).tolist()
            axis_metric = Minkowski(self.power, self.weights[: self.axis_count].tolist(), nominal)
        if parts := self.scaler.structured_parts:
            return parts.build_metric(self.weights[self.axis_count :], axis_metric)
        assert axis_metric is not None
        return axis_metric

    def with_weights(self, weights: np.ndarray) -> Self:
        """Replace the weights, and drop the axes whose weight is 0."""
        keep_mask = weights > 0
        keep_mask[self.axis_count :] = True
        return replace(
            self, axes=self.axes.select_axes(keep_mask[: self.axis_count]), weights=weights[keep_mask]
        )

    def mark_missing_values(self, features: FeatureMatrix) -> np.ndarray:
        return self.scaler.mark_missing_values(features)

    def build_masked_metric(self, mask: np.ndarray) -> Metric:
        """Return `metric` without the columns that `mask` marks, in the layout of `mark_missing_values`."""
        column_mask, part_mask = np.split(mask, [len(self.scaler.columns)])
        weights = self.weights * ~np.append(column_mask[self.axes.sources], part_mask)
        axis_weights, part_weights = np.split(weights, [self.axis_count])
        if not weights.any():  # Every row would be at 0.
            return self.metric
        if axis_weights.any() or not self.axis_count:
            return replace(self, weights=weights).metric
        metric = replace(self, weights=np.append(self.weights[: self.axis_count], part_weights)).metric
        assert isinstance(metric, CompositeMetric)
        return replace(metric, weights=(0, *metric.weights[1:]))

    @cached_property
    def _coordinate_builder(self) -> _CoordinateBuilder:
        return _CoordinateBuilder(self.axes, self.base_model)

    def embed_rows(self, features: FeatureMatrix, thread_count: int = 1) -> Embedding:
        (row_count, column_count), builder = features.numbers.shape, self._coordinate_builder
        max_block_size = min(MAX_BLOCK_ROWS, BLOCK_CELLS // max(1, column_count))
        block_size = max(MIN_BLOCK_ROWS, min(max_block_size, -(-row_count // thread_count)))

        def embed_block(block: slice) -> None:
            points[block], scores[block] = builder.compute_points(features[block])

        if row_count <= block_size:
            points, scores = builder.compute_points(features)
        else:
            points = np.empty((row_count, self.axis_count), np.float32)
            scores = np.empty((row_count, self.base_model.score_count if self.base_model else 0))
            map_slices(embed_block, row_count, block_size, thread_count, "Placing the rows")
        return Embedding(features.join_structured_items(points), scores if self.base_model else None)

    def get_coordinates(self, embedding: Embedding) -> np.ndarray:
        """Return the matrix of the axes, without the structured parts."""
        points = (
            embedding.points.parts[0] if isinstance(embedding.points, CompositeItems) else embedding.points
        )
        assert isinstance(points, np.ndarray)
        return points

    def compute_axis_terms(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return each axis's unweighted term of the distance. The leading dimensions are broadcast."""
        terms = first - second
        (np.abs if self.power == 1 else np.square)(terms, out=terms)
        if (is_category := self.axes.roles == AxisRole.CATEGORY).any():
            np.minimum(terms, np.where(is_category, 1, np.inf).astype(terms.dtype), out=terms)
        return terms

    def compute_importances(self, first: FeatureMatrix, second: FeatureMatrix) -> np.ndarray:
        """Mix each column's share of the distance with its share of the base model, by explained variance."""
        importances = super().compute_importances(first, second)
        if not (self.base_model and importances.any()):
            return importances
        score_changes = self.base_model.compute_score_changes(first, second, len(importances)).sum(axis=0)
        explained = self.base_model.explained_variance
        importances *= (1 - explained) / importances.sum()
        importances += explained * score_changes / max(score_changes.sum(), 1e-300)
        return importances

    def compute_column_distances(
        self, first: FeatureMatrix, second: FeatureMatrix, coordinates: Sequence[np.ndarray] = ()
    ) -> np.ndarray:
        """The scores' share of a distance is divided among the columns by how much their effects differ.

        `coordinates` holds those of `first` and of `second`, if they are known.
        """
        is_score = self.axes.roles == AxisRole.SCORE
        first_points, second_points = coordinates or (
            self._coordinate_builder.compute_points(features)[0] for features in (first, second)
        )
        terms = (
            self.compute_axis_terms(first_points.astype(np.float64), second_points)
            * self.weights[: self.axis_count]
        )
        distances = np.zeros((len(self.column_names), len(first)))
        np.add.at(distances, self.axes.sources[~is_score], terms.T[~is_score])
        if self.base_model and is_score.any():
            changes = self.base_model.compute_score_changes(first, second, len(distances)).T
            distances += changes / np.maximum(changes.sum(axis=0), 1e-300) * terms[:, is_score].sum(axis=1)
        # After this division they sum to the distance, not to its power.
        distances /= np.maximum(distances.sum(axis=0), 1e-300) ** (1 - 1 / self.power)
        if parts := self.scaler.structured_parts:
            assert first.structured_items is not None and second.structured_items is not None
            part_weights = self.weights[self.axis_count :]
            part_distances = parts.compute_column_distances(
                first.structured_items, second.structured_items, part_weights
            )
            distances[first.numbers.shape[1] :] += part_distances.T
        return distances.T


class _CoordinateBuilder:
    """Computes points. What depends only on the axes is prepared once, since it outweighs a single row."""

    def __init__(self, axes: Axes, base_model: BaseModel[FeatureMatrix] | None) -> None:
        self._axes, self._base_model = axes, base_model
        self._slices = [axes.find_role(role) for role in AxisRole]
        self._sources = [axes.sources[role_slice] for role_slice in self._slices]
        self._scales = [axes.scales[role_slice] for role_slice in self._slices]
        self._value_scales = self._scales[AxisRole.VALUE].astype(np.float32)
        if base_model and base_model.additive:
            directions = axes.directions.take(self._sources[AxisRole.EFFECT], axis=0)
            self._directions = directions / self._scales[AxisRole.EFFECT][:, None]

    def compute_points(self, features: FeatureMatrix) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' points and scores."""
        numbers, base_model, slices, sources = features.numbers, self._base_model, self._slices, self._sources
        points = np.empty((len(numbers), len(self._axes.roles)), np.float32)
        values = compress_tails(numbers.take(sources[AxisRole.VALUE], axis=1))
        np.divide(values, self._value_scales, out=points[:, slices[AxisRole.VALUE]])
        if len(columns := sources[AxisRole.CATEGORY]):
            points[:, slices[AxisRole.CATEGORY]] = numbers.take(columns, axis=1)
        if len(columns := sources[AxisRole.MISSING_FLAG]):
            points[:, slices[AxisRole.MISSING_FLAG]] = np.isnan(numbers.take(columns, axis=1))
        if cycles := self._axes.cycles:  # A missing value is at the center of the circle.
            phases = cycles.compute_phases(numbers).astype(np.float64)
            points[:, slices[AxisRole.CYCLE]] = np.where(np.isnan(phases), 0, np.cos(2 * np.pi * phases))
        if base_model is None:
            return points, np.empty((len(numbers), 0))
        additive_scores = None
        if additive := base_model.additive:
            sums, points[:, slices[AxisRole.EFFECT]] = additive.fused_effects.project_effects(
                numbers, sources[AxisRole.EFFECT], self._directions
            )
            additive_scores = additive.convert_sums(sums)
        scores = base_model.compute_scores(features, additive_scores)
        centered_scores = (scores - base_model.score_origin).take(sources[AxisRole.SCORE], axis=1)
        points[:, slices[AxisRole.SCORE]] = centered_scores / self._scales[AxisRole.SCORE]
        return points, np.ascontiguousarray(scores, np.float64)


def _find_effect_directions(base_model: AdditiveModel, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal direction of each column's effect, and the columns that deserve an EFFECT axis."""
    column_count = numbers.shape[1]
    directions, norms = np.zeros((column_count, len(base_model.intercept))), np.zeros(column_count)
    has_over_two_values = np.zeros(
        column_count, bool
    )  # Otherwise the effect duplicates the column's own axis.
    for effect in base_model.effects:
        if isinstance(effect, ColumnEffect) and not effect.cycle:
            values = effect.evaluate_rows(numbers[:SAMPLE_SIZE])
            _, singular_values, components = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
            directions[effect.column], norms[effect.column] = components[0], singular_values[0]
            has_over_two_values[effect.column] = len(effect.table) > 3 + (effect.knots is None)
    return directions, np.flatnonzero(has_over_two_values & (norms > MIN_RELATIVE_EFFECT * norms.max()))
