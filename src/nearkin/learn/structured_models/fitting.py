"""Fit a linear model to each block of features of each structured column."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.arrays.rows import is_sparse
from nearkin.columns.features.base import FeatureBudget, FittedFeatures
from nearkin.columns.features.scorer import LinearScorer
from nearkin.columns.structured_parts import ColumnGroup
from nearkin.learn.base_model.additive import AdditiveModel, compute_out_of_fold_scores
from nearkin.learn.base_model.ensemble import BaseModel
from nearkin.learn.base_model.link import Link
from nearkin.learn.base_model.parts import CrossFitted, ModelPart
from nearkin.learn.base_model.screening import renumber_classes
from nearkin.learn.base_model.structured_scores import StructuredModelPart, StructuredScores
from nearkin.learn.encoders.features import FeatureMatrix, FeatureScaler
from nearkin.learn.structured_models.ridge import LinearFit, fit_ridge_by_groups
from nearkin.learn.training.tuning_set import TuningSet
from nearkin.learn.tuning.out_of_fold import MAX_SMALL_GROUP_SIZE
from nearkin.progress import track_progress
from nearkin.validation.targets import WeightedTargets
lazy from nearkin.learn.structured_models.coordinate_descent import fit_by_coordinate_descent

MIN_ROWS = 12
MAX_OUTPUTS = 256  # Each is a coordinate of every stored row.
MAX_COEFFICIENTS, MAX_TERMS = 4_000_000, 500_000  # of one sparse model, which the model file holds
MAX_CLOSED_FORM_SPARSE_ROWS = 1000
MIN_Z_SCORE = 3  # of the held-out scores' correlation with the target, unless there is no other column


class StructuredModels(NamedTuple):
    """The scaler with the linear models, all training rows with their scores, and the base model's parts."""

    scaler: FeatureScaler
    features: FeatureMatrix
    parts: list[CrossFitted[ModelPart[FeatureMatrix]]]


class _ScorerFit(NamedTuple):
    scorer: LinearScorer
    fitted_scores: np.ndarray  # of all training rows
    held_out_scores: np.ndarray
    mean_scores: np.ndarray  # which were subtracted from both


def fit_structured_models(
    scaler: FeatureScaler,
    features: FeatureMatrix,
    tuning_set: TuningSet,
    additive: CrossFitted[AdditiveModel] | None,
    thread_count: int,
) -> StructuredModels:
    """Fit on the rows of `tuning_set`. `features` has all training rows, in their original order."""
    targets, new_codes = renumber_classes(tuning_set.targets)
    if not scaler.structured_parts or max(targets.class_count, *targets.values.shape[1:], 1) > MAX_OUTPUTS:
        return StructuredModels(scaler, features, [])
    y = (
        _encode_classes(targets)
        if targets.class_count
        else _compute_residuals(features, tuning_set, additive)
    )
    y_scales = np.ones(1) if targets.class_count else WeightedTargets(y, targets.weights, 0).compute_std()
    fits = list(
        _fit_scorers(
            features.column_groups, tuning_set, y / y_scales, not scaler.has_single_part, thread_count
        )
    )
    if not fits:
        return StructuredModels(scaler, features, [])

    scores = StructuredScores.from_tuning_set(
        np.stack([fit.fitted_scores for fit in fits], axis=1),
        np.stack([fit.held_out_scores for fit in fits], axis=1),
        tuning_set,
    )
    structured_parts = scaler.structured_parts.with_scorers([fit.scorer for fit in fits])
    if targets.class_count == 2 and new_codes[0]:  # A high score must stand for class 1.
        y_scales = -y_scales
    parts: list[CrossFitted[ModelPart[FeatureMatrix]]] = []
    for index, fit in enumerate(fits):
        names = structured_parts.parts[fit.scorer.part_index].columns
        columns = len(scaler.columns) + np.array(
            [structured_parts.column_names.index(name) for name in names]
        )
        link = _build_link(tuning_set.targets, new_codes, fit.mean_scores)
        part = StructuredModelPart(link, columns, index, np.broadcast_to(y_scales, y.shape[1]).copy())
        parts.append(CrossFitted(part, part.hold_out_fold))
    return StructuredModels(
        replace(scaler, structured_parts=structured_parts), replace(features, structured_scores=scores), parts
    )


def drop_unused_scorers(scaler: FeatureScaler, base_model: BaseModel[FeatureMatrix] | None) -> FeatureScaler:
    """Remove the linear models that `base_model` does not read, so that none is evaluated or saved."""
    if not scaler.structured_parts:
        return scaler
    parts = base_model.parts if base_model else ()
    used_indices = {part.scorer_index for part in parts if isinstance(part, StructuredModelPart)}
    scorers = [
        scorer if index in used_indices else None
        for index, scorer in enumerate(scaler.structured_parts.scorers)
    ]
    return replace(scaler, structured_parts=scaler.structured_parts.with_scorers(scorers))


def _encode_classes(targets: WeightedTargets) -> np.ndarray:
    """Return 1 or -1 for each class against the rest. Two classes need one column."""
    classes = np.arange(targets.class_count == 2, targets.class_count)
    return np.where(targets.values[:, None] == classes, np.float32(1), np.float32(-1))


def _compute_residuals(
    features: FeatureMatrix, tuning_set: TuningSet, additive: CrossFitted[AdditiveModel] | None
) -> np.ndarray:
    """Return what the scalar columns leave unexplained, out of fold and in the unit of the scores."""
    targets = tuning_set.targets
    if additive is None:
        return targets.values - targets.compute_mean()
    scores = compute_out_of_fold_scores(additive, features.numbers, tuning_set.rows, tuning_set.folds)
    return additive.full_model.link.transform_targets(targets.values) - scores


def _build_link(targets: WeightedTargets, new_codes: np.ndarray, mean_scores: np.ndarray) -> Link:
    """For more than two classes, the link also restores their codes."""
    if targets.class_count <= 2:
        return Link("logit" if targets.class_count else "identity", targets.compute_mean())
    return Link(
        "discriminant", targets.compute_mean(), np.eye(len(new_codes))[new_codes], mean_scores[new_codes]
    )


def _fit_scorers(
    groups: Sequence[ColumnGroup], tuning_set: TuningSet, y: np.ndarray, tests_signal: bool, thread_count: int
) -> Iterator[_ScorerFit]:
    budget = FeatureBudget(min(MAX_TERMS, MAX_COEFFICIENTS // y.shape[1]), thread_count)
    for part_index, group in enumerate(groups):
        (positions,) = np.nonzero(group.present_mask[tuning_set.rows])
        if len(positions) < MIN_ROWS:
            continue
        value_indices = np.cumsum(group.present_mask) - 1
        values = group.values.gather(value_indices[tuning_set.rows[positions]])
        with track_progress(f"Fitting a linear model to {values.name!r}"):
            for block in group.kind.fit_features(values, budget):
                used = positions[: block.features.shape[0]]
                if not block.features.shape[1] or np.ptp(tuning_set.folds[used]) == 0:
                    continue
                fit = _fit_linear_model(block, y[used], tuning_set, used, thread_count)
                weights = tuning_set.targets.weights[used]
                if not tests_signal or _compute_z_score(fit.held_out_scores, y[used], weights) >= MIN_Z_SCORE:
                    yield _score_all_rows(part_index, group, block, fit, tuning_set.rows[used], thread_count)


def _fit_linear_model(
    block: FittedFeatures, y: np.ndarray, tuning_set: TuningSet, positions: np.ndarray, thread_count: int
) -> LinearFit:
    """`positions` are those of the rows of `block` in `tuning_set`."""
    features, weights, folds = (
        block.features,
        tuning_set.targets.weights[positions],
        tuning_set.folds[positions],
    )
    if is_sparse(features) and len(y) > MAX_CLOSED_FORM_SPARSE_ROWS:
        is_hinge = bool(tuning_set.targets.class_count)
        return fit_by_coordinate_descent(features, y, weights, folds, is_hinge, thread_count)
    groups = tuning_set.groups[positions] if tuning_set.max_group_size <= MAX_SMALL_GROUP_SIZE else folds
    fit = fit_ridge_by_groups(features, y, weights, groups)
    if block.core_feature_count is None:
        return fit
    core_fit = fit_ridge_by_groups(features[:, : block.core_feature_count], y, weights, groups)
    padding = features.shape[1] - block.core_feature_count
    core_fit = core_fit._replace(coefficients=np.pad(core_fit.coefficients, ((0, padding), (0, 0))))
    return min(core_fit, fit, key=lambda fit: float(weights @ ((fit.held_out_scores - y) ** 2).sum(axis=1)))


def _compute_z_score(scores: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Test whether the rows' products of centered scores and targets have a positive mean.

    Two rows appear in each other's held-out scores, which doubles the variance of the sum.
    """
    scores, y = (values - np.average(values, axis=0, weights=weights) for values in (scores, y))
    products = weights * (scores * y).sum(axis=1)
    return float(products.sum() / np.sqrt(2 * len(products) * products.var() + 1e-300))


def _score_all_rows(
    part_index: int,
    group: ColumnGroup,
    block: FittedFeatures,
    fit: LinearFit,
    rows: np.ndarray,
    thread_count: int,
) -> _ScorerFit:
    """Center the scores, so that a missing value is neutral. `fit` saw the training rows `rows`."""
    mean_scores = fit.held_out_scores.mean(axis=0)
    intercept = (fit.intercept - mean_scores).astype(np.float32)
    scorer = LinearScorer(part_index, block.extractor, np.ascontiguousarray(fit.coefficients), intercept)
    scores = np.zeros((len(group.present_mask), len(intercept)), np.float32)
    scores[rows] = scorer.score_features(block.features)
    is_unscored = group.present_mask.copy()
    is_unscored[rows] = False
    scores[is_unscored] = scorer.score_values(
        group.kind, group.values.filter(is_unscored[group.present_mask]), thread_count
    )
    held_out_scores = scores.copy()
    held_out_scores[rows] = fit.held_out_scores - mean_scores
    return _ScorerFit(scorer, scores, held_out_scores, mean_scores)
