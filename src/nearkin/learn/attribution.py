"""Divide the base model's scores among the columns, for one row or for the difference of two rows."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays.rows import split_into_blocks, take_rows
from nearkin.learn.base_model.ensemble import BaseModel
from nearkin.learn.base_model.parts import ModelPart
from nearkin.learn.base_model.trees.model import BoostedTrees
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.features import FeatureMatrix, Features
from nearkin.learn.encoders.masked import MaskedEncoder
from nearkin.learn.encoders.pipeline import PipelineEncoder
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.model import Model


class FeaturePairs(NamedTuple):
    """Pair i is the query `query_indices[i]` and the row `row_indices[i]`."""

    query_features: Features
    query_indices: np.ndarray
    row_features: Features
    row_indices: np.ndarray

    def take_block(self, block: slice) -> tuple[Features, Features]:
        return (
            take_rows(self.query_features, self.query_indices[block]),
            take_rows(self.row_features, self.row_indices[block]),
        )


def get_inner_encoder(encoder: Encoder) -> Encoder:
    """Return the encoder whose columns the base model reads: the one after any preparation steps."""
    return encoder.inner_encoder if isinstance(encoder, PipelineEncoder) else encoder


def get_base_model(model: Model) -> BaseModel[FeatureMatrix] | None:
    """Return the base model that supports the vote of `model`, if there is one."""
    encoder = get_inner_encoder(model.encoder)
    if model.link is None:
        return None
    if isinstance(encoder, MaskedEncoder):
        return encoder.base_model
    return encoder.base_model if isinstance(encoder, WeightedEncoder) else None


def map_to_input_columns(encoder: Encoder, amounts: np.ndarray) -> np.ndarray:
    """Convert the second axis of `amounts` from the inner encoder's columns to those of `encoder`."""
    if isinstance(encoder, PipelineEncoder):
        return np.einsum("rit,ic->rct", amounts, encoder.attribution_matrix)
    return amounts


def split_scores(
    base_model: BaseModel[FeatureMatrix], features: FeatureMatrix, column_count: int
) -> np.ndarray:
    """Return rows x columns x scores, which sum over the columns to the unclipped scores minus a constant."""
    summands = [(part.columns, _split_part_scores(part, features)) for part in base_model.parts]
    if base_model.additive:
        columns = np.arange(features.numbers.shape[1])
        summands.insert(0, (columns, base_model.additive.fused_effects.split_sums(features.numbers)))
    return _combine_summands(base_model, summands, column_count)


def itemize_adjustments(
    model: Model, pairs: FeaturePairs, targets: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return pairs x columns x targets, which sum over the columns to `values - targets`.

    A column in which the query and the row are equal gets 0.
    """
    amounts = np.zeros((len(targets), len(model.encoder.column_names), targets.shape[1]))
    if (base_model := get_base_model(model)) is None:
        return amounts
    rates = np.full(targets.shape, model.adjustment)  # of the target, per unit of score
    if base_model.link.is_multiplicative:
        rates *= compute_logarithmic_mean(targets, np.log(values / targets))
    column_count = len(get_inner_encoder(model.encoder).column_names)
    queries, query_indices, rows, row_indices = pairs
    assert isinstance(queries, FeatureMatrix) and isinstance(rows, FeatureMatrix)
    part_splits = [
        (_split_part_scores(part, queries), _split_part_scores(part, rows)) for part in base_model.parts
    ]
    for block in split_into_blocks(len(targets), column_count * targets.shape[1]):
        first, second = query_indices[block], row_indices[block]
        part_changes = [of_queries[first] - of_rows[second] for of_queries, of_rows in part_splits]
        changes = _split_score_differences(
            base_model, queries.numbers[first], rows.numbers[second], part_changes, column_count
        )
        changes *= rates[block, None]
        amounts[block] = map_to_input_columns(model.encoder, changes)
    # The remainder is due to clipping, and to the trees' credits for equal columns.
    sizes = np.abs(amounts)
    totals = sizes.sum(axis=1, keepdims=True)
    fractions = np.divide(sizes, totals, out=sizes, where=totals > 0)
    return amounts + fractions * (values - targets - amounts.sum(axis=1))[:, None]


def compute_logarithmic_mean(start: np.ndarray, log_ratio: np.ndarray) -> np.ndarray:
    """Return the slope of the exponential function's secant from `start` to `start * exp(log_ratio)`."""
    return start * np.divide(
        np.expm1(log_ratio), log_ratio, out=np.ones_like(log_ratio), where=log_ratio != 0
    )


def _split_score_differences(
    base_model: BaseModel[FeatureMatrix],
    first: np.ndarray,
    second: np.ndarray,
    part_changes: list[np.ndarray],
    column_count: int,
) -> np.ndarray:
    """Add the additive model's changes, from the numbers `second` to `first`, to those of the parts."""
    summands = [(part.columns, changes) for part, changes in zip(base_model.parts, part_changes, strict=True)]
    if base_model.additive:
        summands.insert(
            0, (np.arange(first.shape[1]), base_model.additive.fused_effects.split_sums(first, second))
        )
    differences = _combine_summands(base_model, summands, column_count)
    differences[:, : first.shape[1]][(first == second) | (np.isnan(first) & np.isnan(second))] = 0
    return differences


def _split_part_scores(part: ModelPart[FeatureMatrix], features: FeatureMatrix) -> np.ndarray:
    """Return rows x `part.columns` x scores. Columns that are modeled as one item get equal shares."""
    if isinstance(part, BoostedTrees):
        return part.compute_contributions(features)
    column_count = len(part.columns)
    return np.repeat(part.compute_scores(features)[:, None] / column_count, column_count, axis=1)


def _combine_summands(
    base_model: BaseModel[FeatureMatrix], summands: list[tuple[np.ndarray, np.ndarray]], column_count: int
) -> np.ndarray:
    """Combine each part's columns and split scores, as `BaseModel.combine_scores` combines its scores."""
    result, start = np.zeros((len(summands[0][1]), column_count, base_model.score_count)), 0
    for weight, (columns, scores) in zip(base_model.part_weights, summands, strict=True):
        stop = start + scores.shape[2]
        result[:, columns, start:stop] += weight * scores
        start = stop if base_model.link.name == "discriminant" else 0
    return result
