"""Choose the encoder for some data and settings, and fit all of it that needs no tuning."""

import logging
from collections.abc import Set

import numpy as np

from nearkin.arrays.hashing import shuffle_by_content
from nearkin.arrays.rows import is_matrix
from nearkin.columns import IgnoreReason, Schema
from nearkin.data import Dataset, Items, find_column
from nearkin.data.hashing import compute_row_keys
from nearkin.distances import ItemFamily, MetricLike, resolve_metric
from nearkin.distances.precomputed import DistanceRows
from nearkin.errors import InputError
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.features import FeatureMatrix, Features, FeatureScaler
from nearkin.learn.encoders.fixed_metric import FixedMetricEncoder
from nearkin.learn.encoders.items import ItemEncoder
from nearkin.learn.encoders.metric_columns import select_columns_for_metric
from nearkin.learn.encoders.precomputed import PrecomputedEncoder, is_precomputed
from nearkin.learn.encoders.vector import VectorEncoder, has_bounded_intensities, has_normalized_rows
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.settings import Settings
from nearkin.log import LOGGER
from nearkin.validation.targets import WeightedTargets

COLUMN_NOTE_EXTRA = {"is_column_note": True}  # marks the log records about a table's columns
SCALE_SAMPLE_SIZE = 20_000


def fit_unsupervised_encoder(
    data: Dataset, settings: Settings, schema: Schema | None = None
) -> tuple[Encoder, Features]:
    """Fit the encoder for data without a target. Also returns the features of `data`."""
    extractor, features = fit_feature_extractor(data, settings, schema=schema)
    if not isinstance(extractor, FeatureScaler):
        return extractor, features
    assert isinstance(features, FeatureMatrix)
    return _build_unsupervised_encoder(extractor, features), features


def fit_feature_extractor(
    data: Dataset,
    settings: Settings,
    repeats: np.ndarray | None = None,
    targets: WeightedTargets | None = None,
    schema: Schema | None = None,
) -> tuple[Encoder | FeatureScaler, Features]:
    """Fit a finished encoder or, under `metric="auto"`, the scaler for one. Also returns the features.

    `repeats` is the number of rows that each row stands for. A given `schema` replaces inference.
    """
    if settings.prepare or settings.reduce is not None:
        raise InputError("prepare= and reduce= are for models. Here, run the steps on the table first.")
    if is_precomputed(settings):
        return PrecomputedEncoder.fit(data, settings)
    is_sparse = isinstance(data, Items) and data.is_sparse
    if settings.learns_metric and not (is_sparse or settings.scale):
        return FeatureScaler.fit(schema or infer_schema(data, settings), data, targets, settings.thread_count)
    metric = ("cosine" if is_sparse else "euclidean") if settings.learns_metric else settings.metric
    if isinstance(data, Items) and (
        is_sparse or (schema is None and _needs_no_schema(data, metric, settings))
    ):
        return ItemEncoder.fit(data.values, metric, settings.scale, repeats)
    schema = schema or infer_schema(data, settings)
    return FixedMetricEncoder.fit(
        schema, data, metric, settings.scale, repeats, targets, settings.thread_count
    )


def infer_schema(data: Dataset, settings: Settings) -> Schema:
    """Infer the columns' kinds under `settings`, and log which columns are left out."""
    table, overrides = data.to_table(), settings.column_overrides
    if settings.id is not None:
        overrides[find_column(table.column_names, settings.id)] = "ignore"
    if not settings.learns_metric:
        overrides = dict(select_columns_for_metric(resolve_metric(settings.metric), table, overrides))
    schema = Schema.infer(table, overrides, keep_numeric=bool(settings.scale) or not settings.learns_metric)
    # Constant columns, such as blank pixels, are common in arrays, and leaving them out loses nothing.
    is_routine = not schema.has_names and all(
        column.ignore_reason in (None, IgnoreReason.CONSTANT) for column in schema.columns
    )
    for note in schema.notes:
        LOGGER.log(logging.INFO if is_routine else logging.WARNING, note, extra=COLUMN_NOTE_EXTRA)
    return schema


def _needs_no_schema(items: Items, metric: MetricLike, settings: Settings) -> bool:
    if settings.column_overrides or settings.id is not None:
        return False
    if is_matrix(items.values) or isinstance(items.values, DistanceRows):
        return True
    if len(items) and isinstance(items.values[0], str | Set):
        return True
    return resolve_metric(metric, items.values).item_family != ItemFamily.DENSE


def _build_unsupervised_encoder(scaler: FeatureScaler, features: FeatureMatrix) -> Encoder:
    """Standardize each column, unless the values show that the columns form one vector."""
    bounds = features.compute_bounds()
    if scaler.is_all_presence:
        return VectorEncoder.from_input_units(scaler, bounds, "jaccard")
    if scaler.is_all_numeric and has_normalized_rows(scaler, features):
        return VectorEncoder.from_input_units(scaler, bounds, "euclidean")
    if scaler.is_all_numeric and has_bounded_intensities(features.numbers):
        return VectorEncoder.from_ranges(scaler, bounds, "euclidean")
    row_keys = compute_row_keys(features if features.scalar_matrix is None else features.scalar_matrix)
    sample = FeatureMatrix(features.numbers[shuffle_by_content(row_keys)[:SCALE_SAMPLE_SIZE]])
    return WeightedEncoder.from_sample(scaler, bounds, sample, power=2)
