"""Weight the parts of the base model by a regression of the targets on their out-of-fold scores.

The weights are not negative, and need not sum to 1: parts that see different columns add up, and parts that
see the same ones are averaged.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from nearkin.learn.base_model.link import Link
from nearkin.validation.targets import WeightedTargets

MAX_CELLS = 2_000_000  # rows times outputs
MIN_GAIN = 1.5  # the log-likelihood that a part must add
PENALTY = 0.1  # on the weights of standardized scores, which keeps them finite for separable classes
MAX_ITERATIONS, MAX_STEP_HALVINGS, TOLERANCE = 30, 12, 1e-3


class Stack(NamedTuple):
    """The fields of a `BaseModel` that stacking decides."""

    link: Link
    is_kept: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    explained_variance: float


class _Regression(NamedTuple):
    """A linear or softmax regression, whose prediction is `coefficients @ terms`."""

    terms: np.ndarray  # terms x rows x outputs
    y: np.ndarray  # standardized targets, or one-hot classes
    row_weights: np.ndarray
    is_softmax: bool
    costs: np.ndarray  # the loss of a unit of each coefficient

    def compute_residuals(self, coefficients: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the estimates minus `y`, and the penalized loss."""
        outputs, penalty = (
            np.tensordot(coefficients, self.terms, 1),
            PENALTY * coefficients @ coefficients / 2,
        )
        penalty += self.costs @ coefficients
        if not self.is_softmax:
            return outputs - self.y, self.row_weights @ ((outputs - self.y) ** 2).sum(axis=1) / 2 + penalty
        outputs -= outputs.max(axis=1, keepdims=True)
        outputs -= np.log(np.exp(outputs).sum(axis=1, keepdims=True))
        return np.exp(outputs) - self.y, penalty - self.row_weights @ (outputs * self.y).sum(axis=1)

    def fit_coefficients(self, is_used: np.ndarray) -> tuple[np.ndarray, float]:
        """Run Newton's method on the terms of `is_used`. Also returns the negative log-likelihood."""
        terms, coefficients = self.terms[is_used], np.zeros(len(is_used))
        residuals, loss = self.compute_residuals(coefficients)
        for _ in range(MAX_ITERATIONS):
            gradient = np.tensordot(terms, self.row_weights[:, None] * residuals, 2) + self.costs[is_used]
            step = np.zeros(len(is_used))
            step[is_used] = np.linalg.solve(
                self._compute_hessian(terms, residuals + self.y), gradient + PENALTY * coefficients[is_used]
            )
            for step_size in 0.5 ** np.arange(MAX_STEP_HALVINGS):
                residuals, new_loss = self.compute_residuals(coefficients - step_size * step)
                if new_loss <= loss:
                    break
            coefficients, gain, loss = coefficients - step_size * step, loss - new_loss, new_loss
            if gain < TOLERANCE:
                break
        return coefficients, loss if self.is_softmax else self.row_weights.sum() / 2 * np.log(
            max(loss, 1e-300)
        )

    def _compute_hessian(self, terms: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        cell_weights = self.row_weights[:, None]
        if self.is_softmax:
            terms = terms - (terms * estimates).sum(axis=2, keepdims=True)
            cell_weights = cell_weights * estimates
        return np.tensordot(terms * cell_weights, terms, ((1, 2), (1, 2))) + PENALTY * np.eye(len(terms))


def count_stacking_rows(targets: WeightedTargets) -> int:
    """Return the maximum number of rows for `fit_stack`, whose memory grows with rows times classes."""
    return MAX_CELLS // (targets.class_count or targets.values.shape[1])


def fit_stack(
    link: Link,
    part_links: Sequence[Link],
    part_scores: Sequence[np.ndarray],
    optimism: np.ndarray,
    targets: WeightedTargets,
    keeps_first: bool,
) -> Stack:
    """Drop the parts with a negative weight or less than `MIN_GAIN`, one at a time, and weight the others.

    A part is charged its weight times its `optimism`. With `keeps_first`, the first part is kept regardless,
    with a weight of at least 0.
    """
    part_count, row_weights = len(part_scores), targets.weights
    row_weights = row_weights * row_weights.sum() / (row_weights @ row_weights)  # the effective sample size
    if targets.class_count:
        y = (targets.values[:, None] == np.arange(targets.class_count)) * 1.0
        outputs = [
            *map(Link.compute_logits, part_links, part_scores, strict=True),
            np.log(link.target_mean + 1e-12),
        ]
        terms = np.stack(np.broadcast_arrays(*outputs))
        terms -= terms.mean(axis=2, keepdims=True)
        if link.name == "logit":  # The log frequencies of two balanced classes could not shift the score.
            terms[-1] = -0.5, 0.5
    else:
        transformed = targets._replace(values=link.transform_targets(targets.values))
        y = (transformed.values - transformed.compute_mean()) / transformed.compute_std()
        means = [np.average(scores, axis=0, weights=row_weights) for scores in part_scores]
        terms = (np.stack(part_scores) - np.stack(means)[:, None]) / transformed.compute_std()
    scales = np.sqrt((terms**2).mean(axis=(1, 2))) + 1e-9
    costs = np.zeros(len(terms))
    costs[:part_count] = optimism
    if not targets.class_count:  # The squared error is the log-likelihood times the noise variance.
        costs *= (((terms - y) ** 2).mean(axis=2) @ row_weights).min() / row_weights.sum()
    regression = _Regression(
        terms / scales[:, None, None], y, row_weights, bool(targets.class_count), costs / scales
    )
    coefficients = _select_terms(regression, part_count, keeps_first)
    residuals, _ = regression.compute_residuals(coefficients)
    baseline = y - np.average(y, axis=0, weights=row_weights)
    unexplained = (row_weights @ residuals**2).sum() / max((row_weights @ baseline**2).sum(), 1e-300)

    weights, (*prior_weight,) = np.split(coefficients / scales, [part_count])
    is_kept = weights > 0
    is_kept[0] |= keeps_first
    if link.name == "discriminant":
        link = _concatenate_links(link, list(compress(part_links, is_kept)), weights[is_kept], *prior_weight)
        offset = np.zeros(sum(scores.shape[1] for scores in compress(part_scores, is_kept)))
    elif link.name == "logit":
        offset = np.array(prior_weight)
    else:
        offset = _fit_offset(link, np.tensordot(weights, part_scores, 1), targets)
    return Stack(link, is_kept, weights, offset, float(max(0, 1 - unexplained)))


def _select_terms(regression: _Regression, part_count: int, keeps_first: bool) -> np.ndarray:
    """Return the coefficients after backward elimination among the first `part_count` terms."""
    indices = np.arange(len(regression.terms))
    is_used = np.ones(len(indices), bool)
    while True:
        coefficients, loss = regression.fit_coefficients(is_used)
        if coefficients[:part_count].min() < 0:
            is_used[coefficients[:part_count].argmin()] = False
            continue
        gains = {
            index: regression.fit_coefficients(is_used & (indices != index))[1] - loss
            for index in range(keeps_first, part_count)
            if is_used[index]
        }
        if not gains or min(gains.values()) >= MIN_GAIN:
            return coefficients
        is_used[min(gains, key=gains.__getitem__)] = False


def _concatenate_links(link: Link, part_links: list[Link], weights: np.ndarray, prior_weight: float) -> Link:
    """Return the link whose logits, on the concatenated weighted scores, are the weighted sum of logits."""
    centers = [part.class_centers for part in part_links if part.class_centers is not None]
    offsets = prior_weight * np.log(link.target_mean + 1e-12)
    for weight, part in zip(weights, part_links, strict=True):
        offsets = offsets + weight * part.logit_offsets
    return Link(link.name, link.target_mean, np.hstack(centers) if centers else None, offsets)


def _fit_offset(link: Link, scores: np.ndarray, targets: WeightedTargets) -> np.ndarray:
    """Return the shift of `scores` under which the mean estimate is the mean target."""
    if not link.is_multiplicative:
        return targets.compute_mean() - np.average(scores, axis=0, weights=targets.weights)
    peaks = scores.max(axis=0)
    mean_factors = np.average(np.exp(scores - peaks), axis=0, weights=targets.weights)
    return np.log(targets.compute_mean() / mean_factors) - peaks
