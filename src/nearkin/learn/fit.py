"""The one fit.

    labeled rows -> preprocessing -> features -> folds -> metric -> voting rule, calibration -> voting index

`fit_predictor` runs every stage but the last. `fit_model`, `refit_model` and out-of-fold prediction differ
only in where their rows come from and in what they do with its result.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import NamedTuple, Self

import numpy as np

from nearkin.arrays.hashing import shuffle_by_content
from nearkin.arrays.rows import is_matrix, take_rows
from nearkin.arrays.runs import has_duplicates
from nearkin.columns import Schema, Task
from nearkin.data import ColumnLike, InputLike, Items, ingest_input
from nearkin.data.hashing import compute_row_keys
from nearkin.data.sample_weights import get_declared_weights
from nearkin.errors import InputError
from nearkin.kernels.blas import limit_blas_threads
from nearkin.learn.base_model.additive import AdditiveModel
from nearkin.learn.base_model.marginal import FoldCoefficients
from nearkin.learn.decision import DecisionRule, resolve_positive_code, tune_threshold
from nearkin.learn.encoders.base import Embedding, Encoder
from nearkin.learn.encoders.factory import fit_feature_extractor
from nearkin.learn.encoders.features import Features, FeatureScaler
from nearkin.learn.encoders.items import ItemEncoder
from nearkin.learn.encoders.pipeline import Preprocessing
from nearkin.learn.encoders.precomputed import attach_own_columns
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.metadata import Provenance
from nearkin.learn.metric_learning.selection import EncoderChoice, select_encoder
from nearkin.learn.model import Model
from nearkin.learn.multi_output import MultiOutputSchema, infer_target_schema
from nearkin.learn.outlier_label import resolve_outlier_labels
from nearkin.learn.plan import FitPlan
from nearkin.learn.settings import Settings
from nearkin.learn.time_feature import (
    IGNORED_TIME_REASON,
    MIN_IMPORTANCE,
    REQUIRED_LOSS_FACTOR,
    limit_date_leads,
    propose_timeless_schema,
    restore_time_features,
)
from nearkin.learn.training.groups import hash_group_labels
from nearkin.learn.training.targets import SampleWeightLike, TargetSchema, TargetsLike, ingest_targets
from nearkin.learn.training.training_set import LabeledRows
from nearkin.learn.tuning.calibration import Calibration
from nearkin.learn.tuning.forward import EarlierFit, ForwardValidator, read_times
from nearkin.learn.tuning.out_of_fold import OutOfFoldNeighbors
from nearkin.learn.tuning.tuner import Tuner, build_fixed_rule
from nearkin.learn.voting.index import VotingIndex
from nearkin.learn.voting.rule import VotingRule
from nearkin.log import log_info, mute_messages
from nearkin.progress import track_calls
from nearkin.validation.targets import WeightedTargets
from nearkin.validation.thresholds import ThresholdCriterion, parse_decision_threshold

IMPORTANCE_PAIR_COUNT = 600


class FittedPredictor(NamedTuple):
    """All that a fit learns, before the training rows are indexed."""

    encoder: Encoder  # `choice.encoder`, preceded by any preprocessing
    choice: EncoderChoice
    features: Features
    voting_rule: VotingRule
    calibration: Calibration | None
    tuner: Tuner | None  # None if no rows had to be held out


class _ExtractedRows(NamedTuple):
    """The training rows' features, before a metric is learned."""

    rows: LabeledRows
    settings: Settings
    preprocessing: Preprocessing
    extractor: Encoder | FeatureScaler
    features: Features

    @classmethod
    def from_rows(cls, rows: LabeledRows, settings: Settings, schema: Schema | None) -> Self:
        repeat_counts = rows.repeat_counts
        if settings.fixed_k and settings.fixed_k > repeat_counts.sum():
            raise InputError(
                f"n_neighbors is {settings.fixed_k}, but the number of training rows is only "
                f"n_samples = {len(repeat_counts)}. Lower n_neighbors."
            )
        preprocessing = Preprocessing.fit(rows.data, rows.targets, settings, schema)
        extractor, features = fit_feature_extractor(
            preprocessing.data,
            preprocessing.settings,
            repeat_counts if (repeat_counts > 1).any() else None,
            rows.targets,
            schema if preprocessing.steps is None else None,
        )
        return cls(rows, settings, preprocessing, extractor, features)

    def create_tuner(self, plan: FitPlan | None) -> Tuner:
        return Tuner.from_features(self.rows, self.features, self.extractor.schema, self.settings, plan)

    def learn_encoder(self, tuner: Tuner) -> tuple[Encoder, EncoderChoice, Tuner]:
        """Return the encoder with its preprocessing, the one without, and `tuner` with their features."""
        choice = select_encoder(self.extractor, self.features, tuner.tuning_set, self.settings, tuner.plan)
        if choice.scored_features is not None:
            tuner = replace(tuner, features=choice.scored_features)
        return self.preprocessing.wrap_encoder(choice.encoder), choice, tuner


@track_calls("Fitting")
def fit_model(
    X: InputLike,
    y: TargetsLike,
    settings: Settings,
    task: Task | None = None,
    sample_weight: SampleWeightLike | None = None,
    groups: ColumnLike | None = None,
    target_schema: TargetSchema | None = None,
    plan: FitPlan | None = None,
) -> Model:
    """Fit a model that predicts `y` from `X`. Rows that share a label in `groups` are held out together."""
    start_time = perf_counter()
    data, y = ingest_input(X, id_column=settings.id), ingest_targets(y)
    data = attach_own_columns(data, settings)
    target_schema = target_schema or infer_target_schema(y, task)
    if isinstance(target_schema, MultiOutputSchema):
        target_schema.check_settings(settings)
    sample_weight = get_declared_weights(data) if sample_weight is None else sample_weight
    targets = target_schema.encode_targets(y, len(data), sample_weight)
    class_weights = target_schema.compute_class_weights(
        settings.class_weight, targets.values, targets.weights
    )
    rows = LabeledRows.from_input(data, targets, class_weights, hash_group_labels(groups, len(data)))
    model = _fit_rows(rows, target_schema, settings, None, plan)
    return replace(model, provenance=Provenance().record_fit(start_time))


@track_calls("Fitting")
def refit_model(model: Model, plan: FitPlan | None = None, schema: Schema | None = None) -> Model:
    """Fit again on the model's stored training set, with its groups, under `schema` or the model's."""
    start_time, provenance = perf_counter(), model.provenance or Provenance()
    stored, settings, target_schema = model.training_set, model.settings, model.target_schema
    sample_weights = stored.compute_sample_weights(model.class_weights)
    class_weights = target_schema.compute_class_weights(
        settings.class_weight, stored.target_values, sample_weights
    )
    if class_weights is not None:
        stored = replace(stored, weights=sample_weights * class_weights[stored.target_values])
    rows = LabeledRows.from_training_set(stored, len(target_schema.classes), class_weights)
    schema = schema or model.schema
    schema = schema and schema.extend_levels(rows.data)
    model = _fit_rows(rows, target_schema, settings, schema, plan)
    return replace(model, provenance=provenance.record_fit(start_time))


def _fit_rows(
    rows: LabeledRows,
    target_schema: TargetSchema,
    settings: Settings,
    schema: Schema | None,
    plan: FitPlan | None,
) -> Model:
    """Fit the predictor on random folds or on periods, index the rows, and choose a decision threshold."""
    if settings.outlier_label is not None:  # It fails before the work.
        resolve_outlier_labels(settings.outlier_label, target_schema, rows.targets.compute_mean())
    positive_code = None
    if settings.decision_threshold is not None or settings.pos_label is not None:
        sample_weights = rows.training_set.compute_sample_weights(rows.class_weights)
        frequencies = rows.targets._replace(weights=sample_weights).compute_mean()
        positive_code = resolve_positive_code(target_schema, settings, frequencies)
    schema, neighbors, slot_counts = schema and restore_time_features(schema), None, None
    if settings.time_column is None:
        predictor = fit_predictor(rows, settings, schema, plan, requires_tuner=settings.needs_held_out_rows)
    else:
        predictor, neighbors = _fit_forward_predictor(rows, settings, schema, plan)
    tuner, choice, rule = predictor.tuner, predictor.choice, predictor.voting_rule
    model = _build_model(rows, predictor, target_schema, settings)
    model = limit_date_leads(model, tuner, choice) if tuner else model
    if positive_code is None:
        return model

    threshold = parse_decision_threshold(settings.decision_threshold)
    if isinstance(threshold, ThresholdCriterion):
        if tuner and neighbors is None:
            with limit_blas_threads():
                neighbors = tuner.find_threshold_neighbors(choice.encoder, choice.get_fold_encoder, rule)
            slot_counts = tuner.compute_slot_counts()
        threshold = tune_threshold(threshold, positive_code, neighbors, rule, rows.class_weights, slot_counts)
    return replace(model, decision_rule=DecisionRule(positive_code, threshold))


def _fit_forward_predictor(
    rows: LabeledRows, settings: Settings, schema: Schema | None, plan: FitPlan | None
) -> tuple[FittedPredictor, OutOfFoldNeighbors]:
    """Decide whether the time is a feature, then fit all rows. Also returns the later rows' neighbors."""
    times = read_times(rows.data, str(settings.time_column))
    extracted = _ExtractedRows.from_rows(rows, settings, schema)
    timeless_schema = (
        propose_timeless_schema(extracted.extractor.schema, settings) if rows.class_count else None
    )
    # `n_neighbors` may exceed the number of earlier rows, and they get no voting rule.
    earlier_settings = replace(settings, n_neighbors=1) if settings.fixed_k else settings

    def fit_earlier_rows(earlier_schema: Schema | None, earlier_rows: LabeledRows) -> EarlierFit:
        earlier = _ExtractedRows.from_rows(earlier_rows, earlier_settings, earlier_schema)
        encoder, choice, tuner = earlier.learn_encoder(earlier.create_tuner(plan))
        return EarlierFit(encoder, tuner.shuffle_features(), tuner.tuning_set.targets, choice.adjustment)

    with limit_blas_threads():
        tuner, is_timeless = extracted.create_tuner(plan), False
        validator = ForwardValidator.from_times(tuner, times)
        with mute_messages():  # `extracted` has logged the notes on the columns.
            neighbors, last_fit = validator.find_later_neighbors(partial(fit_earlier_rows, schema))
            if timeless_schema and _compute_importance(last_fit, str(settings.time_column)) >= MIN_IMPORTANCE:
                timeless = validator.find_later_neighbors(
                    partial(fit_earlier_rows, timeless_schema)
                ).neighbors
                loss, timeless_loss = map(validator.compute_loss, (neighbors, timeless))
                if is_timeless := loss > REQUIRED_LOSS_FACTOR * timeless_loss:
                    extracted, neighbors = _ExtractedRows.from_rows(rows, settings, timeless_schema), timeless
                    tuner = extracted.create_tuner(plan)
        encoder, choice, tuner = extracted.learn_encoder(tuner)
        with mute_messages():
            rule, calibration, neighbors = validator.tune_and_calibrate(
                neighbors, encoder, tuner.rank_classes()
            )
    if is_timeless:
        log_info(f"Left out {settings.time_column!r} as a feature: {IGNORED_TIME_REASON}.")
    return FittedPredictor(encoder, choice, tuner.features, rule, calibration, tuner), neighbors


def _compute_importance(fit: EarlierFit, column_name: str) -> float:
    schema = fit.encoder.schema
    assert schema is not None
    importances = _compute_importances(fit.encoder, fit.features, np.arange(len(fit.targets.values)))
    return float(importances[schema.names.index(schema[column_name].name)])


def fit_predictor(
    rows: LabeledRows,
    settings: Settings,
    schema: Schema | None = None,
    plan: FitPlan | None = None,
    *,
    requires_tuner: bool = False,
) -> FittedPredictor:
    """Learn the encoder, the voting rule and the calibration. Without `schema`, it is inferred."""
    extracted = _ExtractedRows.from_rows(rows, settings, schema)
    fixed_rule = None if settings.needs_tuning else build_fixed_rule(settings)
    # With nothing to tune, calibration is deferred. Groups prevent that, since `add` may bring rows without.
    if fixed_rule and rows.training_set.group_hashes is None and not requires_tuner:
        extractor = extracted.extractor
        assert isinstance(extractor, Encoder)
        encoder = extracted.preprocessing.wrap_encoder(extractor)
        return FittedPredictor(encoder, EncoderChoice(extractor), extracted.features, fixed_rule, None, None)

    with limit_blas_threads():
        encoder, choice, tuner = extracted.learn_encoder(extracted.create_tuner(plan))
        voting_rule, calibration = tuner.tune_and_calibrate(
            choice.encoder, choice.get_fold_encoder, choice.adjustment, fixed_rule
        )
    return FittedPredictor(encoder, choice, tuner.features, voting_rule, calibration, tuner)


def compute_voting_targets(
    targets: WeightedTargets, embedding: Embedding, encoder: Encoder, adjustment: float, unit_weight: float
) -> WeightedTargets:
    """Return `targets` as the voting index holds them.

    Numbers are shifted to a base-model score of 0, from where each query shifts them to its own score.
    """
    values = targets.values
    if encoder.link and embedding.scores is not None and not targets.class_count:
        values = encoder.link.shift_targets(values, -adjustment * embedding.scores)
    return WeightedTargets(values, targets.weights / unit_weight, targets.class_count)


def collect_fold_coefficients(
    tuner: Tuner, get_fold_model: Callable[[int], AdditiveModel | None]
) -> FoldCoefficients:
    """Return the additive models of the calibration folds, which tuning has fitted already."""
    row_folds = np.full(len(tuner.row_hashes), -1, np.int16)
    row_folds[tuner.tuning_set.rows] = tuner.tuning_set.folds
    folds = np.unique(tuner.sample_calibration_queries().folds).tolist()
    return FoldCoefficients.from_models(
        row_folds, {fold: model for fold in folds if (model := get_fold_model(fold))}
    )


def _build_model(
    rows: LabeledRows, predictor: FittedPredictor, target_schema: TargetSchema, settings: Settings
) -> Model:
    """Index the training rows under the fitted encoder."""
    encoder, features, adjustment = predictor.encoder, predictor.features, predictor.choice.adjustment
    is_input_array = isinstance(rows.data, Items) and is_matrix(features) and features is rows.data.values
    if is_input_array and rows.training_set.items is None and not isinstance(features, np.memmap):
        features = np.array(features)  # A copy, since the caller may modify their array later.
        rows = replace(rows, data=Items(features))

    slot_counts, unit_weight, targets, order = rows.repeat_counts, 1.0, rows.targets, None
    if predictor.tuner:
        tuning_set = predictor.tuner.tuning_set
        unit_weight, targets, order = tuning_set.unit_weight, tuning_set.targets, tuning_set.rows
        slot_counts = predictor.tuner.row_slot_counts

    # Plain items need no BLAS, and changing its limit would slow a small fit.
    with nullcontext() if isinstance(encoder, ItemEncoder) else limit_blas_threads():
        importances = _compute_importances(encoder, features, order)
    embedding = encoder.embed_rows(features, settings.thread_count)
    voting_targets = compute_voting_targets(rows.targets, embedding, encoder, adjustment, unit_weight)
    return Model(
        settings=settings,
        target_schema=target_schema,
        encoder=encoder,
        voting_rule=predictor.voting_rule,
        adjustment=adjustment,
        voting_index=VotingIndex.from_points(
            embedding.points, voting_targets, slot_counts, encoder.metric, settings.search_options
        ),
        training_set=rows.to_training_set(encoder.schema, settings.kept_column_names),
        target_mean=targets.compute_mean(),
        class_weights=rows.class_weights,
        unit_weight=unit_weight,
        importances=importances,
        calibration=predictor.calibration,
        plan=predictor.tuner.plan if predictor.tuner else None,
        fold_coefficients=_keep_fold_coefficients(predictor),
        held_out_scores=_keep_held_out_scores(predictor.choice),
    )


def _keep_fold_coefficients(predictor: FittedPredictor) -> FoldCoefficients | None:
    def get_additive_model(encoder: Encoder) -> AdditiveModel | None:
        return (
            encoder.base_model.additive
            if isinstance(encoder, WeightedEncoder) and encoder.base_model
            else None
        )

    tuner, get_fold_encoder = predictor.tuner, predictor.choice.get_fold_encoder
    if not (tuner and get_fold_encoder and get_additive_model(predictor.choice.encoder)):
        return None
    return collect_fold_coefficients(tuner, lambda fold: get_additive_model(get_fold_encoder(fold)))


def _keep_held_out_scores(choice: EncoderChoice) -> np.ndarray | None:
    encoder, features = choice.encoder, choice.scored_features
    if not (isinstance(encoder, WeightedEncoder) and features and len(encoder.scaler.missing_counts) > 1):
        return None
    parts, scores = encoder.scaler.structured_parts, features.structured_scores
    if not (parts and any(parts.scorers) and scores and scores.held_out is not None):
        return None
    return scores.held_out * np.array([[scorer is not None] for scorer in parts.scorers])


def _compute_importances(
    encoder: Encoder, features: Features, shuffled_rows: np.ndarray | None
) -> np.ndarray:
    """Return each input column's fraction of the distance between random pairs of rows."""
    if encoder.schema is None and not (is_matrix(features) and encoder.column_names):
        return np.empty(0)
    if shuffled_rows is None:
        sample = _sample_by_content(compute_row_keys(features), IMPORTANCE_PAIR_COUNT)
    else:
        sample = shuffled_rows[:IMPORTANCE_PAIR_COUNT]
    importances = encoder.compute_importances(
        take_rows(features, sample), take_rows(features, np.roll(sample, 1))
    )
    if encoder.schema:
        by_name = dict(zip(encoder.column_names, importances, strict=True))
        importances = np.array([by_name.get(name, 0.0) for name in encoder.schema.names])
    return importances / importances.sum() if importances.any() else importances


def _sample_by_content(row_hashes: np.ndarray, sample_size: int) -> np.ndarray:
    """Return a sample that does not depend on the row order, without sorting all rows if possible."""
    if len(row_hashes) > sample_size:
        rows = np.argpartition(row_hashes, sample_size)[:sample_size]
        if not has_duplicates(row_hashes[rows]):  # Otherwise a few repeated rows might fill the sample.
            return rows[shuffle_by_content(row_hashes[rows])]
    return shuffle_by_content(row_hashes)[:sample_size]
