"""The scores and curves of the positive one of two classes."""

from typing import NamedTuple, Self

import numpy as np

from nearkin.validation.scores import ClassEstimates
from nearkin.validation.targets import WeightedTargets
from nearkin.validation.thresholds import PROBABILITY_DECIMALS, ThresholdCurve

RELIABILITY_BIN_COUNT = 10
MAX_CURVE_POINTS = 100


class BinaryOutcomes(NamedTuple):
    """An entry for each scored row."""

    is_positive: np.ndarray
    is_flagged: np.ndarray  # whether the positive class was predicted
    probabilities: np.ndarray  # of the positive class
    weights: np.ndarray

    @classmethod
    def from_estimates(cls, targets: WeightedTargets, estimates: ClassEstimates, positive_code: int) -> Self:
        is_flagged = estimates.predicted_codes == positive_code
        probabilities = np.where(is_flagged, estimates.confidences, 1 - estimates.confidences)
        return cls(
            targets.values == positive_code,
            is_flagged,
            probabilities.round(PROBABILITY_DECIMALS),
            targets.weights,
        )

    def compute_scores(self) -> dict[str, float]:
        """Return NaN for a score whose denominator is 0."""
        positive, flagged = self.weights @ self.is_positive, self.weights @ self.is_flagged
        true_positive = self.weights @ (self.is_positive & self.is_flagged)
        weights, predicted, observed, _ = self._sum_bins()
        return {
            "precision": float(true_positive / flagged) if flagged else np.nan,
            "recall": float(true_positive / positive) if positive else np.nan,
            "f1": float(2 * true_positive / (positive + flagged)) if positive + flagged else np.nan,
            "average_precision": self._build_curve().compute_average_precision() if positive else np.nan,
            "calibration_error": float(np.abs(predicted - observed).sum() / weights.sum()),
        }

    def compute_precision_recall(self) -> dict[str, np.ndarray]:
        """Return the highest threshold that reaches each of evenly spaced recalls, and its scores."""
        if not self.is_positive.any():
            return dict.fromkeys(("threshold", "precision", "recall"), np.empty(0))
        curve = self._build_curve()
        points = np.unique(np.searchsorted(curve.recalls, np.linspace(0, 1, MAX_CURVE_POINTS + 1)[1:]))
        return {
            "threshold": curve.probabilities[points],
            "precision": curve.precisions[points],
            "recall": curve.recalls[points],
        }

    def compute_reliability(self) -> dict[str, np.ndarray]:
        """Return the mean probability and the fraction of positive rows in each non-empty bin."""
        weights, predicted, observed, row_counts = self._sum_bins()
        return {"probability": predicted / weights, "observed": observed / weights, "rows": row_counts}

    def _build_curve(self) -> ThresholdCurve:
        return ThresholdCurve.from_rows(self.is_positive, self.probabilities, self.weights)

    def _sum_bins(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return each non-empty bin's weight, predicted and observed positive weight, and row count."""
        bins = np.minimum(self.probabilities * RELIABILITY_BIN_COUNT, RELIABILITY_BIN_COUNT - 1).astype(int)
        _, bins, row_counts = np.unique(bins, return_inverse=True, return_counts=True)
        weights, predicted, observed = (
            np.bincount(bins, self.weights * values) for values in (1, self.probabilities, self.is_positive)
        )
        return weights, predicted, observed, row_counts
