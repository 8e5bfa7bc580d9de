"""The constraints that linear models put on the weights of the learned distance."""

from dataclasses import replace

import numpy as np

from nearkin.learn.base_model.ensemble import BaseModel
from nearkin.learn.base_model.screening import renumber_classes
from nearkin.learn.base_model.structured_scores import StructuredModelPart
from nearkin.learn.encoders.features import FeatureMatrix
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.validation.targets import WeightedTargets

SAMPLE_SIZE = 500


def group_score_weights(base_model: BaseModel[FeatureMatrix]) -> np.ndarray:
    """Return, for each score, the first score of those that share its weight.

    A linear model has a score for each class. They are interchangeable, and a weight for each would overfit.
    """
    groups, stop = np.arange(base_model.score_count), base_model.score_count
    for part in reversed(base_model.parts):
        if (centers := part.link.class_centers) is not None:
            start = stop - centers.shape[1]
            if isinstance(part, StructuredModelPart):
                groups[start:stop] = start
            stop = start
    return groups


def compute_min_part_weights(
    encoder: WeightedEncoder, features: FeatureMatrix, targets: WeightedTargets
) -> np.ndarray:
    """Return the weight at which each part's own distance matches that of its scores, or 0 without scores.

    Rows with equal scores need not look alike, so this much of the part's distance must stay. The scores are
    compared within each class, where the neighbors are. `features` and `targets` must be shuffled.
    """
    parts = encoder.scaler.structured_parts
    if not (parts and any(parts.scorers) and encoder.axis_count):
        return np.zeros(len(parts or ()))
    axis_weights = np.append(encoder.weights[: encoder.axis_count], np.zeros(len(parts)))
    rows = np.arange(min(len(features), SAMPLE_SIZE))
    if targets.class_count:  # Order the classes by their first rows, which no label's spelling changes.
        rows = np.argsort(renumber_classes(targets.take_rows(rows))[0].values, kind="stable")
    distances = replace(encoder, weights=axis_weights).compute_column_distances(
        features[rows], features[np.roll(rows, 1)]
    )
    part_indices = np.repeat(np.arange(len(parts)), [len(part.columns) for part in parts.parts])
    return np.bincount(part_indices, distances.mean(axis=0)[len(encoder.scaler.columns) :])
