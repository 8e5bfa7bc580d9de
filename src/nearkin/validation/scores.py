"""The scores that `evaluate` reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.validation.targets import WeightedTargets

MIN_PROBABILITY = 1e-15  # keeps the log loss finite when the true class has no vote
_DISPLAY_NAMES = {"auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²", "f1": "F1"}


@dataclass(frozen=True, eq=False)
class ClassEstimates:
    """What the scores need of each row's class probabilities. Only sampled rows keep them all."""

    predicted_codes: np.ndarray
    confidences: np.ndarray
    true_probabilities: np.ndarray  # 0 for a label that the model has not seen
    is_sampled: np.ndarray
    sampled_probabilities: np.ndarray

    @classmethod
    def from_probabilities(
        cls,
        probabilities: np.ndarray,
        codes: np.ndarray,
        sample_size: int,
        predicted_codes: np.ndarray | None = None,
    ) -> Self:
        """Sample the first `sample_size` rows. By default, the most probable class is the predicted one."""
        rows = np.arange(len(codes))
        predicted_codes = probabilities.argmax(axis=1) if predicted_codes is None else predicted_codes
        return cls(
            predicted_codes,
            probabilities[rows, predicted_codes],
            np.where(codes >= 0, probabilities[rows, codes], 0),
            rows < sample_size,
            probabilities[:sample_size].copy(),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, mask: np.ndarray) -> ClassEstimates:
        return ClassEstimates(
            self.predicted_codes[mask],
            self.confidences[mask],
            self.true_probabilities[mask],
            self.is_sampled[mask],
            self.sampled_probabilities[mask[self.is_sampled]],
        )


type Estimates = np.ndarray | ClassEstimates


def compute_scores(y_true: WeightedTargets, y_pred: Estimates) -> dict[str, float]:
    """Score class probabilities or numbers. The scores of several targets are averaged.

    A class code of -1 stands for a label that the model has not seen.

    >>> y_true = WeightedTargets(np.array([0, 1, 1]), np.ones(3), class_count=2)
    >>> scores = compute_scores(y_true, np.array([[0.8, 0.2], [0.6, 0.4], [0.1, 0.9]]))
    >>> round(scores["accuracy"], 3), scores["balanced_accuracy"], scores["auc"]
    (0.667, 0.75, 1.0)
    """
    if isinstance(y_pred, ClassEstimates):
        return _score_classes(y_true, y_pred)
    if y_true.class_count:
        return _score_classes(y_true, ClassEstimates.from_probabilities(y_pred, y_true.values, len(y_pred)))
    return _score_numbers(y_true, y_pred)


def format_score_name(score: str) -> str:
    """Return the display name of a key of `compute_scores`."""
    return _DISPLAY_NAMES.get(score, score.replace("_", " "))


def _score_numbers(y_true: WeightedTargets, y_pred: np.ndarray) -> dict[str, float]:
    fractions, std = y_true.weights / y_true.weights.sum(), y_true.compute_std()
    errors = (y_pred - y_true.values) / std
    mean_squares = fractions @ errors**2
    return {
        "rmse": float(np.mean(std * np.sqrt(mean_squares))),
        "mae": float(np.mean(std * (fractions @ np.abs(errors)))),
        "r2": float(np.mean(np.where(np.ptp(y_true.values, axis=0) > 0, 1 - mean_squares, np.nan))),
    }


def _score_classes(y_true: WeightedTargets, y_pred: ClassEstimates) -> dict[str, float]:
    codes, fractions = y_true.values, y_true.weights / y_true.weights.sum()
    is_correct = y_pred.predicted_codes == codes
    class_totals = np.bincount(codes + 1, fractions)
    is_present = class_totals > 0
    recalls = np.bincount(codes + 1, fractions * is_correct)[is_present] / class_totals[is_present]
    true_probabilities, areas = y_pred.true_probabilities, []
    sampled_codes, sampled_fractions = codes[y_pred.is_sampled], fractions[y_pred.is_sampled]
    for code in np.flatnonzero(is_present[1:]):  # All of a class's rows, against the sampled other rows.
        is_positive, is_negative = codes == code, sampled_codes != code
        if is_negative.any():
            scores = np.append(
                true_probabilities[is_positive], y_pred.sampled_probabilities[is_negative, code]
            )
            weights = np.append(fractions[is_positive], sampled_fractions[is_negative])
            areas.append(_compute_roc_auc(np.arange(len(scores)) < is_positive.sum(), scores, weights))
    return {
        "accuracy": float(y_true.weights @ is_correct / y_true.weights.sum()),
        "balanced_accuracy": float(np.mean(recalls)),
        "auc": float(np.mean(areas)) if areas else np.nan,
        "log_loss": float(fractions @ -np.log(np.maximum(true_probabilities, MIN_PROBABILITY))) + 0.0,
    }


def _compute_roc_auc(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """Return the probability that a positive row outscores a negative one. A tie counts as one half."""
    ranks = np.unique(scores.round(12), return_inverse=True)[1]  # Rounding undoes the ulp of a tie-break.
    positives, negatives = (
        np.bincount(ranks, weights * is_positive),
        np.bincount(ranks, weights * ~is_positive),
    )
    lower_negatives = np.cumsum(negatives) - negatives / 2
    return min(1.0, float(positives @ lower_negatives / positives.sum() / negatives.sum()))
