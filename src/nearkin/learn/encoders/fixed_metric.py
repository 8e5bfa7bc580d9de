"""The encoder for a table under a metric that the user named."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nearkin.columns import Schema
from nearkin.columns.matrix import build_matrix
from nearkin.data import Dataset
from nearkin.distances import Metric, MetricLike, resolve_metric
from nearkin.distances.composite import CompositeMetric
from nearkin.errors import InputError
from nearkin.formatting import format_list
from nearkin.learn.encoders.base import Embedding, Encoder
from nearkin.learn.encoders.features import FeatureMatrix, add_structured_items, fit_structured_parts
from nearkin.log import log_warning
from nearkin.prepare.scaling import ScaleMethod, Scaler
from nearkin.validation.targets import WeightedTargets
lazy from nearkin.columns.structured_parts import StructuredParts

MAX_ONE_HOT_CATEGORIES = 2000
MISSING_CATEGORY_CODE = -2


@dataclass(frozen=True, eq=False)
class FixedMetricEncoder(Encoder[FeatureMatrix]):
    """Categories are compared for equality, and a missing number is its column's median."""

    schema: Schema
    scalar_metric: Metric | None
    scaler: Scaler | None
    fill_values: np.ndarray  # NaN if the metric accepts missing values
    structured_parts: StructuredParts | None = None

    @classmethod
    def fit(
        cls,
        schema: Schema,
        data: Dataset,
        metric: MetricLike,
        scale: ScaleMethod | None,
        repeats: np.ndarray | None,
        targets: WeightedTargets | None,
        thread_count: int,
    ) -> tuple[Self, FeatureMatrix]:
        """Fit the fill values, the scaler and the metrics. Also returns the features of `data`."""
        table, resolved = schema.align_table(data), resolve_metric(metric)
        numbers = build_matrix(schema.scalar_columns, table, thread_count=thread_count)
        scalar_metric = _configure_column_types(resolved, schema) if schema.scalar_columns else None
        fill_values = np.full(numbers.shape[1], np.nan)
        if scalar_metric and not scalar_metric.accepts_missing_values:
            fill_values = _compute_fill_values(schema, numbers, repeats, scalar_metric.name)
        scaler = Scaler.fit(numbers[:, _mark_scaled_columns(schema)], scale, repeats) if scale else None
        encoder = cls(schema, scalar_metric, scaler, fill_values)
        features = encoder._fill_and_scale(numbers)
        if scalar_metric:
            encoder = replace(encoder, scalar_metric=scalar_metric.fit(encoder._expand_categories(numbers)))
        parts, features = fit_structured_parts(schema, table, features, targets, thread_count, resolved)
        return replace(encoder, structured_parts=parts), features

    @cached_property
    def metric(self) -> Metric:  # type: ignore[override]
        if parts := self.structured_parts:
            return parts.build_metric(np.ones(len(parts)), self.scalar_metric)
        assert self.scalar_metric is not None
        return self.scalar_metric

    @property
    def metric_description(self) -> str:
        if self.scalar_metric:
            return self.scalar_metric.canonical_name
        assert self.structured_parts is not None
        return min(self.structured_parts.parts, key=lambda part: part.columns).metric.name

    @property
    def column_names(self) -> tuple[str, ...]:
        scalar_names = tuple(column.name for column in self.schema.scalar_columns)
        return scalar_names + (self.structured_parts.column_names if self.structured_parts else ())

    @property
    def pair_cost(self) -> float:
        return self.structured_parts.pair_cost if self.structured_parts else 0.0

    def extract_features(self, data: Dataset, thread_count: int = 1) -> FeatureMatrix:
        if self.structured_parts is None and (lookup := self.schema.look_up_cells(data)):
            return self._fill_and_scale(lookup.build_matrix().copy())
        table = self.schema.align_table(data)
        numbers = build_matrix(self.schema.scalar_columns, table, thread_count=thread_count)
        return add_structured_items(self._fill_and_scale(numbers), self.structured_parts, table, data)

    def embed_rows(self, features: FeatureMatrix, thread_count: int = 1) -> Embedding:
        points = self._expand_categories(features.numbers)
        if self.scalar_metric and self.structured_parts:
            points = self.scalar_metric.encode_items(points)  # The parts of composite items are encoded.
        return Embedding(features.join_structured_items(points))

    def mark_missing_values(self, features: FeatureMatrix) -> np.ndarray | None:
        """Only whole parts can be left out, since the named metric may have no weights."""
        if not (self.scalar_metric and self.structured_parts):
            return features.blank_part_mask
        assert features.blank_scalar_mask is not None and features.blank_part_mask is not None
        return np.column_stack([features.blank_scalar_mask, features.blank_part_mask])

    def build_masked_metric(self, mask: np.ndarray) -> Metric:
        metric = self.metric
        assert isinstance(metric, CompositeMetric)
        return metric if mask.all() else replace(metric, weights=np.where(mask, 0, metric.weights).tolist())

    def compute_column_distances(self, first: FeatureMatrix, second: FeatureMatrix) -> np.ndarray:
        distances = np.empty((len(first), 0))
        if self.scalar_metric:
            distances = self.scalar_metric.compute_column_differences(
                first.numbers, second.numbers, self._category_mask
            )
        if parts := self.structured_parts:
            assert first.structured_items is not None and second.structured_items is not None
            return np.hstack(
                [distances, parts.compute_column_distances(first.structured_items, second.structured_items)]
            )
        return distances

    @cached_property
    def _category_mask(self) -> np.ndarray:
        return _mark_categories(self.schema)

    def _fill_and_scale(self, numbers: np.ndarray) -> FeatureMatrix:
        """Modify `numbers` in place."""
        is_missing = np.isnan(numbers)
        is_blank = is_missing.all(axis=1) if self.schema.structured_columns else None
        np.copyto(numbers, self.fill_values, where=is_missing)
        if self.scaler:
            is_scaled = _mark_scaled_columns(self.schema)
            numbers[:, is_scaled] = self.scaler.transform(numbers[:, is_scaled])
        return FeatureMatrix(numbers, unordered_category_mask=self._category_mask, blank_scalar_mask=is_blank)

    def _expand_categories(self, numbers: np.ndarray) -> np.ndarray:
        """One-hot encode the categories, unless the metric compares codes."""
        if (
            self.scalar_metric is None
            or self.scalar_metric.accepts_category_codes
            or not self._category_mask.any()
        ):
            return numbers
        blocks = [
            values[:, None] == np.arange(len(column.levels)) if column.traits.is_nominal else values[:, None]
            for column, values in zip(self.schema.scalar_columns, numbers.T, strict=True)
        ]
        return np.hstack(blocks, dtype=np.float64)


def _mark_categories(schema: Schema) -> np.ndarray:
    return np.array([column.traits.is_nominal for column in schema.scalar_columns], bool)


def _mark_scaled_columns(schema: Schema) -> np.ndarray:
    return np.array([not column.traits.is_unordered for column in schema.scalar_columns], bool)


def _compute_fill_values(
    schema: Schema, numbers: np.ndarray, repeats: np.ndarray | None, metric_name: str
) -> np.ndarray:
    is_category = _mark_categories(schema)
    incomplete_columns = np.flatnonzero(np.isnan(numbers).any(axis=0) & ~is_category)
    if names := [schema.scalar_columns[index].name for index in incomplete_columns]:
        log_warning(
            f"Under {metric_name}, the missing values in {format_list(names)} count as their column's median."
        )
    return np.where(is_category, MISSING_CATEGORY_CODE, Scaler.fit(numbers, "robust", repeats).centers)


def _configure_column_types(metric: Metric, schema: Schema) -> Metric:
    """Tell the metric which columns are categories and presence flags."""
    columns = schema.scalar_columns
    nominal = np.flatnonzero(_mark_categories(schema)).tolist()
    for column in () if metric.accepts_category_codes else (columns[index] for index in nominal):
        if len(column.levels) > MAX_ONE_HOT_CATEGORIES:
            raise InputError(
                f"Column {column.name!r} has {len(column.levels):,} categories, and {metric.name} takes "
                f"up to {MAX_ONE_HOT_CATEGORIES:,}. Drop it, or use euclidean, manhattan or gower."
            )
    presence = [index for index, column in enumerate(columns) if column.traits.is_asymmetric_binary]
    return metric.with_column_types(nominal, presence)
