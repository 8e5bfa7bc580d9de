"""Learn a weight for each axis and structured part, by alternating neighbor search and gradient descent."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.learn.base_model.ensemble import BaseModel
from nearkin.learn.base_model.parts import CrossFitted
from nearkin.learn.base_model.ridge import apply_sigmoid
from nearkin.learn.encoders.base import Embedding
from nearkin.learn.encoders.features import FeatureMatrix
from nearkin.learn.encoders.weighted import AxisRole, WeightedEncoder
from nearkin.learn.metric_learning.lbfgs import minimize_lbfgs
from nearkin.learn.metric_learning.loss import SoftmaxVoteLoss
from nearkin.learn.training.tuning_set import TuningSet
from nearkin.progress import track_progress
lazy from nearkin.learn.structured_models.weighting import group_score_weights

MAX_EVALUATIONS, TOLERANCE = 16, 0.05  # of each round's descent
GROUP_PRECISION, ROLE_PRECISION = 3.0, 0.1  # of the Gaussian priors on the log weights
PRUNED_FRACTION = 0.015  # of the distance, which the pruned axes may hold together
NOISE_GAIN, NOISE_GAIN_PER_QUERY = 5.0, 0.03  # the log-likelihood that a part of pure noise may add
SAMPLE_SIZE = 500
INITIAL_DISTANCE = 12.0  # between random rows, roughly
INITIAL_SCORE_SHARE = 0.3  # of that distance
INITIAL_EFFECT_FLOOR = 0.3  # times the mean effect; a column without an effect may still interact


class _Parameterization(NamedTuple):
    """The parameters are a log factor for each group, one for each role, and the adjustment's logit."""

    initial_weights: np.ndarray
    group_roles: np.ndarray

    @property
    def parameter_count(self) -> int:
        return len(self.group_roles) + len(AxisRole) + 1

    def compute_weights(self, parameters: np.ndarray) -> np.ndarray:
        group_factors, role_factors = np.split(parameters, [len(self.group_roles)])
        return self.initial_weights * np.exp(group_factors + role_factors[self.group_roles])

    def compute_adjustment(self, parameters: np.ndarray) -> float:
        return float(apply_sigmoid(1 + parameters[-1]))

    def evaluate_objective(self, loss: SoftmaxVoteLoss, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        adjustment = self.compute_adjustment(parameters)
        value, group_gradient, adjustment_gradient = loss(self.compute_weights(parameters), adjustment)
        role_gradient = np.bincount(self.group_roles, group_gradient, len(AxisRole))
        gradient = np.hstack(
            [group_gradient, role_gradient, adjustment_gradient * adjustment * (1 - adjustment)]
        )
        is_group = np.arange(len(parameters)) < len(self.group_roles)
        penalty_gradient = parameters * np.where(is_group, GROUP_PRECISION, ROLE_PRECISION)
        return value + penalty_gradient @ parameters / 2, gradient + penalty_gradient


def learn_weights(
    encoder: WeightedEncoder,
    base_models: CrossFitted[BaseModel[FeatureMatrix]] | None,
    tiers: np.ndarray,
    features: FeatureMatrix,
    tuning_set: TuningSet,
    round_count: int,
    thread_count: int,
) -> tuple[WeightedEncoder, float, np.ndarray]:
    """Return `encoder` with learned weights, the adjustment, and a mask of the parts that may be noise.

    The adjustment is the fraction of the score difference by which a neighbor's value is shifted.
    """
    group_roles, groups = _assign_weight_groups(encoder, tiers)
    parameterization = _Parameterization(_compute_initial_weights(encoder, features, groups), group_roles)
    parameters, rng = np.zeros(parameterization.parameter_count), np.random.default_rng(0)
    embeddings: dict[int, Embedding] = {}
    with track_progress("Learning the distance", round_count) as advance:
        for _ in range(round_count):
            encoder = replace(encoder, weights=parameterization.compute_weights(parameters)[groups])
            loss = SoftmaxVoteLoss(
                encoder, base_models, features, tuning_set, groups, thread_count, rng, embeddings
            )
            objective = partial(parameterization.evaluate_objective, loss)
            parameters = minimize_lbfgs(objective, parameters, MAX_EVALUATIONS, TOLERANCE)
            advance(1)
    group_weights = parameterization.compute_weights(parameters)
    adjustment = parameterization.compute_adjustment(parameters)
    weak_part_mask = _mark_weak_parts(loss, group_weights, groups[encoder.axis_count :], adjustment)
    contributions = group_weights * loss.mean_terms
    order = np.argsort(contributions, kind="stable")
    group_weights[order[np.cumsum(contributions[order]) < PRUNED_FRACTION * contributions.sum()]] = 0
    encoder = encoder.with_weights(_raise_missing_flag_weights(encoder, group_weights[groups]))
    is_adjustable = base_models is not None and not tuning_set.targets.class_count
    return encoder, adjustment if is_adjustable else 0.0, weak_part_mask


def _mark_weak_parts(
    loss: SoftmaxVoteLoss, group_weights: np.ndarray, part_groups: np.ndarray, adjustment: float
) -> np.ndarray:
    """Unrelated texts are all about equally distant, so noise has almost no gradient and keeps its weight."""

    def compute_gain(group: int) -> float:
        reduced_weights = np.where(np.arange(len(group_weights)) == group, 0, group_weights)
        return loss(reduced_weights, adjustment)[0] - loss(group_weights, adjustment)[0]

    gains = np.array([compute_gain(group) for group in part_groups])
    return gains < NOISE_GAIN + NOISE_GAIN_PER_QUERY * loss.query_count


def _raise_missing_flag_weights(encoder: WeightedEncoder, weights: np.ndarray) -> np.ndarray:
    """Keep a missing value a typical distance from any value. Otherwise an empty row is near all rows."""
    roles, sources, axis_weights = encoder.axes.roles, encoder.axes.sources, weights[: encoder.axis_count]
    is_value, is_flag = (
        np.isin(roles, (AxisRole.VALUE, AxisRole.EFFECT, AxisRole.CYCLE)),
        roles == AxisRole.MISSING_FLAG,
    )
    column_weights = np.bincount(sources[is_value], axis_weights[is_value], len(encoder.scaler.columns))
    axis_weights[is_flag] = np.maximum(axis_weights[is_flag], column_weights[sources[is_flag]])
    return weights


def _assign_weight_groups(encoder: WeightedEncoder, tiers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the role of each group that shares a weight, and the group of each axis and part."""
    part_indices = np.arange(len(encoder.weights) - encoder.axis_count)
    roles = np.concatenate([encoder.axes.roles, np.full(len(part_indices), AxisRole.STRUCTURED_PART)])
    members = np.concatenate([encoder.axes.sources, part_indices])
    is_column = roles < AxisRole.SCORE
    members[is_column] = tiers[members[is_column]]
    if cycles := encoder.axes.cycles:  # A cosine and its sine share a weight.
        keys = np.column_stack([cycles.columns, cycles.frequencies])
        members[roles == AxisRole.CYCLE] = np.unique(keys, axis=0, return_inverse=True)[1]
    if encoder.base_model and len(part_indices):
        is_score = roles == AxisRole.SCORE
        members[is_score] = group_score_weights(encoder.base_model)[members[is_score]]
    member_count = members.max() + 1
    group_keys, groups = np.unique(roles * member_count + members, return_inverse=True)
    return group_keys // member_count, groups


def _compute_initial_weights(
    encoder: WeightedEncoder, features: FeatureMatrix, groups: np.ndarray
) -> np.ndarray:
    """Weight each group by the size of its columns' effects in the base model."""
    roles, sources, base_model = encoder.axes.roles, encoder.axes.sources, encoder.base_model
    effect_sizes = np.zeros(features.numbers.shape[1])
    if base_model:
        sample = features[:SAMPLE_SIZE]
        pairs = slice(len(sample) // 2)
        changes = base_model.compute_score_changes(
            sample[pairs], sample[::-1][pairs], len(encoder.column_names)
        )
        effect_sizes = np.hypot.reduce(changes[:, : len(effect_sizes)], axis=0)
    effect_sizes = INITIAL_EFFECT_FLOOR + (
        effect_sizes / effect_sizes.mean() if effect_sizes.any() else effect_sizes
    )
    weights = np.full(len(encoder.weights), INITIAL_DISTANCE)
    axis_weights, is_score = weights[: encoder.axis_count], roles == AxisRole.SCORE
    if not is_score.all():
        shares = effect_sizes[sources[~is_score]] * np.where(roles[~is_score] >= AxisRole.EFFECT, 0.5, 1)
        axis_weights[~is_score] = (1 - INITIAL_SCORE_SHARE) * shares / shares.sum()
    if base_model and is_score.any():
        is_discriminant = base_model.link.name == "discriminant"
        shares = encoder.axes.scales[is_score] if is_discriminant else np.ones(is_score.sum())
        axis_weights[is_score] = INITIAL_SCORE_SHARE * shares / shares.sum()
    axis_weights *= INITIAL_DISTANCE**encoder.power
    return np.bincount(groups, weights) / np.bincount(groups)
