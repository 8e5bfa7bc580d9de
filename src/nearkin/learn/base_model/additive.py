"""Fit the additive model: one effect for each column, and for a few pairs of columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from nearkin.arrays.rows import split_into_blocks
from nearkin.learn.base_model.basis import Basis, build_bases
from nearkin.learn.base_model.cycles import Cycle
from nearkin.learn.base_model.effects import ColumnEffect, Effect, InteractionEffect, evaluate_effects
from nearkin.learn.base_model.fused import FusedEffects
from nearkin.learn.base_model.interactions import find_interactions
from nearkin.learn.base_model.link import Link, LinkName
from nearkin.learn.base_model.parts import CrossFitted
from nearkin.learn.base_model.ridge import RidgeFit, fit_ridge
from nearkin.learn.base_model.screening import ColumnScreening, renumber_classes
from nearkin.validation.targets import WeightedTargets

MIN_ROWS = 12
MAX_DESIGN_CELLS = 16_000_000
MAX_SCORES = 32
MAX_TERMS_FOR_INTERACTIONS = 700
INTERACTION_SCORE_COUNT = 3
MIN_SKEWNESS_FOR_LOG = 0.3
OPTIMISM_PER_PENALTY, OPTIMISM_PER_INTERACTION = 0.35, 2.0  # log-likelihoods
EXTRAPOLATION_MARGIN = 0.1  # how far a score may leave the targets' range, as a fraction of that range


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """`scores = clip(intercept + sum(effects), *score_limits)`."""

    link: Link
    intercept: np.ndarray
    effects: tuple[Effect, ...]
    score_limits: np.ndarray  # the minimum and the maximum of each score
    explained_variance: float = 0.0  # as a fraction

    @cached_property
    def fused_effects(self) -> FusedEffects:
        return FusedEffects(self.effects, len(self.intercept))

    def compute_scores(self, numbers: np.ndarray) -> np.ndarray:
        return self.convert_sums(self.fused_effects.compute_sums(numbers))

    def convert_sums(self, sums: np.ndarray) -> np.ndarray:
        """Turn the sums of the effects into scores, in place."""
        sums += self.intercept
        return np.minimum(np.maximum(sums, self.score_limits[0], out=sums), self.score_limits[1], out=sums)


class _LinearFit(NamedTuple):
    """A ridge regression whose outputs become scores as `outputs @ projection + offset`."""

    bases: list[Basis]
    ridge: RidgeFit
    link: Link
    projection: np.ndarray
    offset: np.ndarray

    def build_model(self, coefficients: np.ndarray, score_limits: np.ndarray) -> AdditiveModel:
        projected = coefficients @ self.projection
        by_basis = np.split(projected[1:], np.cumsum([basis.term_count for basis in self.bases])[:-1])
        effects = (
            basis.effect.with_coefficients(part) for basis, part in zip(self.bases, by_basis, strict=True)
        )
        return AdditiveModel(self.link, projected[0] + self.offset, tuple(effects), score_limits)

    def compute_squared_error(self, targets: WeightedTargets) -> float:
        """Return the error on the training rows, in blocks, since each row has an estimate for each class."""
        scores = self.ridge.predict_training_rows() @ self.projection + self.offset
        blocks = split_into_blocks(len(scores), targets.class_count) if targets.class_count else [slice(None)]
        return sum(
            _compute_squared_error(self.link.predict_targets(scores[block]), targets.take_rows(block))
            for block in blocks
        )

    def restore_class_codes(self, new_codes: np.ndarray) -> Self:
        """Undo `renumber_classes`."""
        centers = self.link.class_centers
        link = Link(
            self.link.name, self.link.target_mean[new_codes], None if centers is None else centers[new_codes]
        )
        is_swapped = link.name == "logit" and new_codes[0] == 1
        return self._replace(link=link, projection=-self.projection if is_swapped else self.projection)


def fit_additive_model(
    numbers: np.ndarray,
    category_counts: np.ndarray,
    screening: ColumnScreening,
    targets: WeightedTargets,
    folds: np.ndarray,
    cycles: Sequence[Cycle] = (),
) -> CrossFitted[AdditiveModel] | None:
    """Fit as many of the shuffled rows as `MAX_DESIGN_CELLS` allows. None means nothing to learn."""
    bases = build_bases(numbers, category_counts, screening, cycles) if len(numbers) >= MIN_ROWS else []
    rows = slice(MAX_DESIGN_CELLS // (1 + sum(basis.term_count for basis in bases)))
    numbers, folds, (targets, new_codes) = (
        numbers[rows],
        folds[rows],
        renumber_classes(targets.take_rows(rows)),
    )
    if not bases or not targets.has_variation or np.ptp(folds) == 0:
        return None
    # Uneven weights hold less evidence than their sum suggests, so they sum to the effective sample size.
    weights = targets.weights
    targets = targets._replace(weights=weights * weights.sum() / (weights @ weights))

    design = _append_terms(np.ones((len(numbers), 1), np.float32), bases, numbers)
    fits = [_fit_with_link(name, bases, design, targets) for name in list_candidate_links(targets)]
    fit = fits[0]
    if len(fits) > 1:
        fit = min(fits, key=lambda fit: fit.compute_squared_error(targets))
    limits = compute_score_limits(fit.link, targets)
    if design.shape[1] < MAX_TERMS_FOR_INTERACTIONS:
        effects = fit.build_model(fit.ridge.coefficients, limits).effects
        main_effects = [effect for effect in effects if isinstance(effect, ColumnEffect)]
        directions = (fit.projection / np.abs(fit.projection).max(axis=0))[:, :INTERACTION_SCORE_COUNT]
        if interactions := find_interactions(main_effects, numbers, fit.ridge.row_gradients @ directions):
            design = _append_terms(design, interactions, numbers)
            fit = _fit_with_link(fit.link.name, bases + interactions, design, targets, fit.ridge)

    baseline_error = _compute_squared_error(targets.compute_mean()[None], targets)
    explained_variance = 1 - fit.compute_squared_error(targets) / baseline_error
    if targets.class_count:
        fit = fit.restore_class_codes(new_codes)

    @cache
    def get_fold_model(fold: int) -> AdditiveModel:
        return fit.build_model(fit.ridge.refit_without_rows(np.flatnonzero(folds == fold)), limits)

    full_model = fit.build_model(fit.ridge.coefficients, limits)
    full_model = replace(full_model, explained_variance=max(0.0, explained_variance))
    # The fold models keep the penalties and the interactions that all rows chose.
    optimism = OPTIMISM_PER_PENALTY * len(fit.ridge.group_variances)
    optimism += OPTIMISM_PER_INTERACTION * sum(
        isinstance(effect, InteractionEffect) for effect in full_model.effects
    )
    return CrossFitted(full_model, get_fold_model, optimism)


def compute_out_of_fold_scores(
    additive: CrossFitted[AdditiveModel], numbers: np.ndarray, rows: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Score each of `numbers[rows]` with the model fitted without its fold. `folds` is as long as `rows`."""
    scores = np.empty((len(rows), len(additive.full_model.intercept)))
    for fold in np.unique(folds).tolist():
        fold_mask = folds == fold
        scores[fold_mask] = additive.get_fold_model(fold).compute_scores(numbers[rows[fold_mask]])
    return scores


def _append_terms(design: np.ndarray, bases: list[Basis], numbers: np.ndarray) -> np.ndarray:
    return np.hstack([design, *evaluate_effects((basis.effect for basis in bases), numbers)])


def list_candidate_links(targets: WeightedTargets) -> list[LinkName]:
    """Return the default link, and "log" too if the effects on a skewed target may be multiplicative."""
    if targets.class_count:
        return ["logit" if targets.class_count == 2 else "discriminant"]
    z_scores = (targets.values - targets.compute_mean()) / targets.compute_std()
    is_skewed = targets.values.min() > 0 and (z_scores**3).mean() > MIN_SKEWNESS_FOR_LOG
    return ["identity", "log"] if is_skewed else ["identity"]


def _fit_with_link(
    link_name: LinkName,
    bases: list[Basis],
    design: np.ndarray,
    targets: WeightedTargets,
    warm_start: RidgeFit | None = None,
) -> _LinearFit:
    term_types = np.concatenate([basis.term_types for basis in bases])
    tiers = np.concatenate([basis.tiers for basis in bases])
    tier_count = tiers.max() + 1
    group_keys, term_groups = np.unique(term_types * tier_count + tiers, return_inverse=True)
    link = Link(link_name, targets.compute_mean())

    def fit_outputs(y: np.ndarray) -> RidgeFit:
        group_types, is_logistic = group_keys // tier_count, link_name == "logit"
        return fit_ridge(design, y, targets.weights, term_groups, group_types, is_logistic, warm_start)

    if link_name == "logit":
        return _LinearFit(bases, fit_outputs(targets.values[:, None] * 1.0), link, np.eye(1), np.zeros(1))
    if link_name == "discriminant":
        return _fit_discriminants(bases, fit_outputs, targets)
    transformed = targets._replace(values=link.transform_targets(targets.values))
    offset, std = transformed.compute_mean(), transformed.compute_std()
    ridge = fit_outputs((transformed.values - offset) / std)
    if link.is_multiplicative:  # The exponential of a mean of logarithms underestimates the mean.
        factors = np.exp(ridge.predict_training_rows() * std)
        offset = np.log(link.target_mean / np.average(factors, axis=0, weights=targets.weights))
    return _LinearFit(bases, ridge, link, np.diag(std), offset)


def _fit_discriminants(
    bases: list[Basis], fit_outputs: Callable[[np.ndarray], RidgeFit], targets: WeightedTargets
) -> _LinearFit:
    """Flexible discriminant analysis (Hastie, Tibshirani and Buja): one linear fit serves all classes."""
    frequencies, codes, weights = targets.compute_mean(), targets.values, targets.weights
    output_count = min(int((frequencies > 0).sum()), MAX_DESIGN_CELLS // 4 // len(codes))
    classes = np.argsort(-frequencies, kind="stable")[:output_count]
    y = ((codes[:, None] == classes) - frequencies[classes]) / np.sqrt(frequencies[classes])
    ridge = fit_outputs(y)
    y_pred = ridge.predict_training_rows()
    covariance = (y * weights[:, None]).T @ y_pred / weights.sum()
    directions = np.linalg.eigh(covariance + covariance.T)[1][:, ::-1][:, : min(output_count - 1, MAX_SCORES)]
    scores = y_pred @ directions
    totals = np.stack([np.bincount(codes, weights * score, len(frequencies)) for score in scores.T], axis=1)
    centers = totals / np.maximum(frequencies * weights.sum(), 1e-300)[:, None]
    within_class_variances = np.average((scores - centers[codes]) ** 2, axis=0, weights=weights)
    stds = np.sqrt(within_class_variances + 1e-3 * scores.var(axis=0) + 1e-30)
    link = Link("discriminant", frequencies, centers / stds)
    return _LinearFit(bases, ridge, link, directions / stds, np.zeros(len(stds)))


def _compute_squared_error(y_pred: np.ndarray, targets: WeightedTargets) -> float:
    """Return the weighted sum of squared errors in standard deviations, or of Brier scores."""
    if targets.class_count:
        true_probabilities = np.take_along_axis(y_pred, targets.values[:, None], 1)[:, 0]
        errors = 1 - 2 * true_probabilities + (y_pred**2).sum(axis=1)
    else:
        errors = (((y_pred - targets.values) / targets.compute_std()) ** 2).sum(axis=1)
    return float(targets.weights @ errors)


def compute_score_limits(link: Link, targets: WeightedTargets) -> np.ndarray:
    """Return the minimum and the maximum of the scores."""
    if targets.class_count:
        return np.array([[-np.inf], [np.inf]])
    y = link.transform_targets(targets.values)
    low, high = y.min(axis=0), y.max(axis=0)
    margin = 0 if link.is_multiplicative else EXTRAPOLATION_MARGIN * (high - low)
    return np.stack([low - margin, high + margin])
