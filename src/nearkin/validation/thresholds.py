"""Decision thresholds for two classes: their options, the counts at each, and the choice among them."""

from enum import StrEnum
from math import sqrt
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import expit, logit

from nearkin.errors import InputError
from nearkin.log import log_warning

MIN_PROBABILITY = 1e-4  # keeps the log odds of a unanimous vote finite
SCORE_TOLERANCE = 1.0  # standard errors, within which a score counts as the best
RECALL_SAFETY_MARGIN = 1.0  # standard errors, since held-out probabilities are not quite the final model's
PROBABILITY_DECIMALS = 12  # Rounding undoes the ulp of a tie-break.


class Objective(StrEnum):
    F1 = "f1"
    BALANCED_ACCURACY = "balanced_accuracy"
    PRECISION = "precision"
    RECALL = "recall"


class ThresholdCriterion(NamedTuple):
    """A score to maximize or, with `minimum`, to reach."""

    objective: Objective
    minimum: float | None = None


def parse_decision_threshold(value: float | str | None) -> float | ThresholdCriterion | None:
    """Convert the parameter `decision_threshold` to a probability or a criterion.

    >>> parse_decision_threshold("0.25"), parse_decision_threshold("recall:0.9").minimum
    (0.25, 0.9)
    """
    if value is None:
        return None
    if value in (Objective.F1, Objective.BALANCED_ACCURACY):
        return ThresholdCriterion(Objective(str(value)))
    name, colon, text = str(value).rpartition(":")
    try:
        number = float(text) if isinstance(value, str | Real) else np.nan
    except ValueError:
        number = np.nan
    if not colon and 0 < number < 1:
        return number
    if name in (Objective.PRECISION, Objective.RECALL) and 0 < number <= 1:
        return ThresholdCriterion(Objective(name), number)
    raise InputError(
        '`decision_threshold` must be a probability above 0 and below 1, "f1", "balanced_accuracy", or a '
        f'minimum such as "precision:0.8" or "recall:0.9"; got {value!r}.'
    )


class ThresholdCurve(NamedTuple):
    """The weight of the rows at or above each distinct probability, from the highest down."""

    probabilities: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray
    positive_count: int

    @classmethod
    def from_rows(cls, is_positive: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> Self:
        negated, ranks = np.unique(-probabilities.round(PROBABILITY_DECIMALS), return_inverse=True)
        positives, negatives = (np.bincount(ranks, weights * mask) for mask in (is_positive, ~is_positive))
        return cls(-negated, positives.cumsum(), negatives.cumsum(), int(is_positive.sum()))

    @property
    def precisions(self) -> np.ndarray:
        return self.true_positives / (self.true_positives + self.false_positives)

    @property
    def recalls(self) -> np.ndarray:
        return self.true_positives / self.true_positives[-1]

    def compute_average_precision(self) -> float:
        return float(np.diff(self.recalls, prepend=0) @ self.precisions)

    def choose_threshold(self, criterion: ThresholdCriterion) -> float:
        """Return a threshold that meets `criterion`, midway between two probabilities of the curve."""
        if criterion.minimum is None:
            index = self._find_maximum(criterion.objective)
        elif criterion.objective is Objective.RECALL:
            standard_error = sqrt(criterion.minimum * (1 - criterion.minimum) / self.positive_count)
            recall = min(1.0, criterion.minimum + RECALL_SAFETY_MARGIN * standard_error)
            index = int(np.argmax(self.recalls >= recall - 1e-12))
        else:
            index = self._find_precision(criterion.minimum)
        return float(np.append(self.probabilities, 0)[index : index + 2].mean()) + 0.0

    def _compute_objective(self, objective: Objective) -> np.ndarray:
        true_positives, false_positives = self.true_positives, self.false_positives
        if objective is Objective.F1:
            return 2 * true_positives / (true_positives + false_positives + true_positives[-1])
        return (self.recalls + 1 - false_positives / false_positives[-1]) / 2

    def _find_maximum(self, objective: Objective) -> int:
        """Among the indices that noise cannot tell from the best, return the best on the smoothed curve."""
        scores = self._compute_objective(objective)
        best = min(1.0, scores.max())
        is_near_best = scores >= best - SCORE_TOLERANCE * sqrt(best * (1 - best) / self.positive_count)
        return int(np.argmax(np.where(is_near_best, self._smooth_counts()._compute_objective(objective), -1)))

    def _smooth_counts(self) -> Self:
        """Replace the counts by their expectations under a logistic fit on the log odds (Platt scaling)."""
        positives, negatives = np.diff([self.true_positives, self.false_positives], prepend=0)
        weights = positives + negatives
        log_odds = logit(self.probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))

        def compute_loss(coefficients: np.ndarray) -> float:
            scores = coefficients[0] * log_odds + coefficients[1]
            return float((weights @ np.logaddexp(0, scores) - positives @ scores) / weights.sum())

        slope, intercept = minimize(compute_loss, np.array([1.0, 0.0])).x
        expected = weights * expit(slope * log_odds + intercept)
        return self._replace(true_positives=expected.cumsum(), false_positives=(weights - expected).cumsum())

    def _find_precision(self, minimum: float) -> int:
        """Return the index with the highest recall at a precision of `minimum`, or else the most precise."""
        precisions = self.precisions
        if (best := precisions.max()) < minimum:
            log_warning(
                f"No decision threshold reaches a precision of {minimum:g} on held-out rows, so the most "
                f"precise one is used, at {best:.2f}."
            )
        return int(np.argmax(np.where(precisions >= min(minimum, best), self.true_positives, -1)))
