"""The base model for queries that lack columns: the additive model, and the linear models that remain."""

from dataclasses import replace

import numpy as np

from nearkin.learn.base_model.additive import AdditiveModel
from nearkin.learn.base_model.ensemble import BaseModel, fit_base_model
from nearkin.learn.base_model.parts import CrossFitted, ModelPart
from nearkin.learn.base_model.structured_scores import StructuredModelPart, StructuredScores
from nearkin.learn.encoders.features import FeatureMatrix
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.training.tuning_set import TuningSet

MAX_STACKING_ROWS = 3000


def restore_held_out_scores(
    features: FeatureMatrix, held_out_scores: np.ndarray, tuning_set: TuningSet
) -> FeatureMatrix:
    """Give the stored rows the held-out scores of the fit. An added row's own scores are held out."""
    assert features.structured_scores is not None
    fitted = features.structured_scores.fitted
    held_out = np.concatenate([held_out_scores, fitted[len(held_out_scores) :]])
    return replace(features, structured_scores=StructuredScores.from_tuning_set(fitted, held_out, tuning_set))


def stack_unmasked_parts(
    encoder: WeightedEncoder,
    part_mask: np.ndarray,
    additive: CrossFitted[AdditiveModel] | None,
    features: FeatureMatrix,
    tuning_set: TuningSet,
) -> CrossFitted[BaseModel[FeatureMatrix]] | None:
    """Weight `additive` and the linear models outside `part_mask` anew. None means that none remains."""
    assert encoder.base_model and encoder.scaler.structured_parts
    scorers = encoder.scaler.structured_parts.scorers
    parts: list[CrossFitted[ModelPart[FeatureMatrix]]] = [
        CrossFitted(part, part.hold_out_fold)
        for part in encoder.base_model.parts
        if isinstance(part, StructuredModelPart)
        and (scorer := scorers[part.scorer_index])
        and not part_mask[scorer.part_index]
    ]
    sample = tuning_set.take_first(MAX_STACKING_ROWS)
    models = fit_base_model(
        features[sample.rows], sample.targets, sample.folds, additive, [lambda _: parts], 1
    )
    return models if models and models.full_model.parts else None
