"""Choose the encoder under which the training rows best predict each other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.arrays.rows import is_sparse, take_rows
from nearkin.distances import resolve_metric
from nearkin.learn.base_model.additive import fit_additive_model
from nearkin.learn.base_model.cycles import find_cycles
from nearkin.learn.base_model.ensemble import fit_base_model
from nearkin.learn.base_model.parts import PartFitter
from nearkin.learn.base_model.screening import screen_columns
from nearkin.learn.base_model.trees.training import fit_boosted_trees
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.features import FeatureMatrix, Features, FeatureScaler
from nearkin.learn.encoders.items import ItemEncoder
from nearkin.learn.encoders.vector import VectorEncoder
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.metric_learning.loss import make_fold_encoder_factory
from nearkin.learn.metric_learning.weights import learn_weights
from nearkin.learn.plan import FitPlan
from nearkin.learn.settings import Settings
from nearkin.learn.training.tuning_set import TuningSet
from nearkin.learn.tuning.grid_search import tune_voting_rule
from nearkin.learn.tuning.out_of_fold import (
    FoldEncoderFactory,
    OutOfFoldNeighbors,
    count_available_neighbors,
    iter_fold_neighbors,
)
lazy from nearkin.learn.structured_models.fitting import drop_unused_scorers, fit_structured_models
lazy from nearkin.learn.structured_models.weighting import compute_min_part_weights

MIN_LEARNING_ROWS = 8
MAX_SPARSE_ROWS = 20_000
MIN_SCAN_ROWS, MAX_SCAN_ROWS = 500, 12_000
SCAN_NANOSECONDS_PER_QUERY = 2e6
VALIDATION_QUERY_COUNT, VALIDATION_NEIGHBOR_COUNT = 1000, 100
# The factor by which a more complex encoder must lower the loss:
CLEAR_IMPROVEMENT, SCAN_IMPROVEMENT = 0.95, 0.99
CHANCE_IMPROVEMENT = 8  # in rows: the part of the total loss that noise may remove


class EncoderChoice(NamedTuple):
    """An encoder, with what tuning needs to use it on rows whose targets it has seen."""

    encoder: Encoder
    get_fold_encoder: FoldEncoderFactory | None = None
    adjustment: float = 0.0  # the fraction of the score difference by which a neighbor's value is shifted
    scored_features: FeatureMatrix | None = (
        None  # all training rows, if the encoder adds scores to their features
    )

    def find_out_of_fold_neighbors(
        self,
        features: Features,
        tuning_set: TuningSet,
        query_count: int,
        neighbor_count: int,
        thread_count: int,
        **search_options: str | float,
    ) -> OutOfFoldNeighbors:
        """Search for the neighbors of held-out rows. `features` is in the order of `tuning_set`."""
        queries = tuning_set.sample_queries(query_count, from_last_folds=True)
        folds = iter_fold_neighbors(
            self.encoder,
            self.get_fold_encoder,
            features,
            tuning_set,
            queries,
            min(neighbor_count, count_available_neighbors(tuning_set)),
            {**search_options, "n_jobs": thread_count},
            thread_count,
        )
        return OutOfFoldNeighbors.from_folds(tuning_set, queries, self.encoder.link, folds)


def select_encoder(
    extractor: Encoder | FeatureScaler,
    features: Features,
    tuning_set: TuningSet,
    settings: Settings,
    plan: FitPlan,
) -> EncoderChoice:
    """Finish the result of `fit_feature_extractor`. Only `metric="auto"` leaves anything to choose."""
    if isinstance(extractor, FeatureScaler):
        assert isinstance(features, FeatureMatrix)
        if extractor.has_single_part:
            return _select_single_part_encoder(extractor, features, tuning_set, settings, plan)
        return _learn_table_encoder(extractor, features, tuning_set, plan, settings.thread_count)
    if settings.learns_metric and isinstance(extractor, ItemEncoder) and is_sparse(features):
        return _select_sparse_encoder(extractor, features, tuning_set, settings.thread_count)
    return EncoderChoice(extractor)


def _select_single_part_encoder(
    scaler: FeatureScaler, features: FeatureMatrix, tuning_set: TuningSet, settings: Settings, plan: FitPlan
) -> EncoderChoice:
    """With scores beside it, a column loses its own search methods, which are much faster in a long table."""
    bounds = features.compute_bounds()
    unscored = EncoderChoice(WeightedEncoder.from_sample(scaler, bounds, features[:1], plan.minkowski_p))
    if not settings.allows_scan:
        return unscored
    scored = _learn_table_encoder(scaler, features, tuning_set, plan, settings.thread_count)
    if scored.scored_features is None:
        return unscored
    choices = [unscored, scored] if plan.validates_structured_columns else [scored]
    sample = tuning_set.take_first(MAX_SCAN_ROWS)
    return _select_by_loss(
        choices, scored.scored_features[sample.rows], sample, settings.thread_count, CLEAR_IMPROVEMENT
    )


def _learn_table_encoder(
    scaler: FeatureScaler, features: FeatureMatrix, tuning_set: TuningSet, plan: FitPlan, thread_count: int
) -> EncoderChoice:
    bounds, parts = features.compute_bounds(), scaler.structured_parts
    all_features, full_tuning_set = features, tuning_set
    tuning_set = tuning_set.take_first(plan.metric_learning_rows)
    features, targets = features[tuning_set.rows], tuning_set.targets
    is_learnable = len(tuning_set) >= MIN_LEARNING_ROWS and targets.has_variation
    if not is_learnable or not count_available_neighbors(tuning_set):
        return EncoderChoice(WeightedEncoder.from_sample(scaler, bounds, features, plan.minkowski_p))

    screening = screen_columns(features.numbers, scaler.category_counts, targets, plan.shares_column_weights)
    cycles = find_cycles(scaler.columns, scaler.centers, scaler.scales, features.numbers)
    additive = fit_additive_model(
        features.numbers, scaler.category_counts, screening, targets, tuning_set.folds, cycles
    )
    part_fitters: list[PartFitter[FeatureMatrix]] = [
        lambda problem: fit_boosted_trees(problem, scaler.category_counts, cycles, screening, additive)
    ]
    scored_features = None
    if parts:
        scaler, scored_features, model_parts = fit_structured_models(
            scaler, all_features, full_tuning_set, additive, thread_count
        )
        features = scored_features[tuning_set.rows]
        part_fitters.append(lambda _: model_parts)
    base_models = fit_base_model(features, targets, tuning_set.folds, additive, part_fitters, thread_count)
    base_model = base_models.full_model if base_models else None
    scaler = drop_unused_scorers(scaler, base_model) if parts else scaler
    if scaler.has_single_part and base_model is None:  # Its weight is irrelevant.
        return EncoderChoice(WeightedEncoder.from_sample(scaler, bounds, features, plan.minkowski_p))
    encoder = WeightedEncoder.from_sample(scaler, bounds, features, plan.minkowski_p, base_model, cycles)
    requires_scan = np.array([part.requires_scan for part in parts.parts] if parts else [], bool)
    if requires_scan.any():
        affordable_rows = int(SCAN_NANOSECONDS_PER_QUERY / (1 + encoder.pair_cost))
        tuning_set = tuning_set.take_first(min(max(affordable_rows, MIN_SCAN_ROWS), MAX_SCAN_ROWS))
        features = features[: len(tuning_set)]
    encoder, adjustment, weak_part_mask = learn_weights(
        encoder, base_models, screening.tiers, features, tuning_set, plan.metric_learning_rounds, thread_count
    )
    if parts:
        min_weights = compute_min_part_weights(encoder, features, tuning_set.targets)
        weights = np.maximum(encoder.weights, np.append(np.zeros(encoder.axis_count), min_weights))
        encoder = replace(encoder, weights=weights)
        requires_scan &= min_weights == 0  # From here on, these mark the parts that may be dropped.
        weak_part_mask &= min_weights == 0
    learned = EncoderChoice(
        encoder, make_fold_encoder_factory(encoder, base_models), adjustment, scored_features
    )

    part_masks = [requires_scan] if plan.validates_structured_columns and requires_scan.any() else []
    # Without all the weak parts, and if there are several, without each, since the others may be useful.
    weak_part_mask &= encoder.weights[encoder.axis_count :] > 0
    part_masks += [weak_part_mask] if weak_part_mask.any() else []
    part_masks += list(np.diag(weak_part_mask)[weak_part_mask]) if weak_part_mask.sum() > 1 else []
    if part_masks:
        reduced_weights = (
            encoder.weights * np.append(np.ones(encoder.axis_count), ~mask) for mask in part_masks
        )
        simpler = [
            learned._replace(
                encoder=reduced, get_fold_encoder=make_fold_encoder_factory(reduced, base_models)
            )
            for reduced in map(encoder.with_weights, filter(np.any, reduced_weights))
        ]
        required_factor = min(SCAN_IMPROVEMENT, max(1 - CHANCE_IMPROVEMENT / len(tuning_set), 0.9))
    else:
        simpler = [
            EncoderChoice(vector) for vector in _propose_vector_encoders(scaler, bounds, features, plan)
        ]
        required_factor = CLEAR_IMPROVEMENT if plan.shares_column_weights else 1
    return _select_by_loss([*simpler, learned], features, tuning_set, thread_count, required_factor)


def _propose_vector_encoders(
    scaler: FeatureScaler, bounds: np.ndarray, features: FeatureMatrix, plan: FitPlan
) -> Iterator[VectorEncoder]:
    """Each column is divided by its range, so that its unit does not matter."""
    if scaler.is_all_presence:
        yield VectorEncoder.from_input_units(scaler, bounds, "jaccard")
    if scaler.is_all_numeric and plan.tries_vector_metrics:
        yield VectorEncoder.from_ranges(scaler, bounds, "euclidean")
        # Pixels and counts have their origin at the minimum, and embeddings at the median.
        cosine = VectorEncoder.from_ranges(scaler, bounds, "cosine")
        is_zero_inflated = (features.numbers[:1000] == bounds[0]).mean() > 0.1
        yield cosine if is_zero_inflated else replace(cosine, origins=np.zeros_like(cosine.origins))


def _select_sparse_encoder(
    encoder: ItemEncoder, features: Features, tuning_set: TuningSet, thread_count: int
) -> EncoderChoice:
    tuning_set = tuning_set.take_first(MAX_SPARSE_ROWS)
    metrics = [resolve_metric(name, features) for name in ("cosine", "euclidean")]
    choices = [EncoderChoice(replace(encoder, metric=metric)) for metric in metrics]
    if not count_available_neighbors(tuning_set):
        return choices[0]
    return _select_by_loss(
        choices, take_rows(features, tuning_set.rows), tuning_set, thread_count, CLEAR_IMPROVEMENT
    )


def _select_by_loss(
    choices: Sequence[EncoderChoice],
    features: Features,
    tuning_set: TuningSet,
    thread_count: int,
    required_factor: float,
) -> EncoderChoice:
    """A later choice must bring the loss below `required_factor` times that of the earlier, simpler ones."""
    if len(choices) == 1:
        return choices[0]
    best_choice, min_loss = choices[0], np.inf
    for choice in choices:
        neighbors = choice.find_out_of_fold_neighbors(
            features, tuning_set, VALIDATION_QUERY_COUNT, VALIDATION_NEIGHBOR_COUNT, thread_count
        )
        loss = tune_voting_rule(neighbors, choice.adjustment, None, None).loss
        if loss < required_factor * min_loss:
            best_choice, min_loss = choice, loss
    return best_choice
