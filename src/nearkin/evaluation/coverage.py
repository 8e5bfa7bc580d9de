"""The coverage and the size that intervals or label sets achieve on scored rows."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nearkin.learn.predict import Prediction
from nearkin.validation.targets import WeightedTargets


class CoverageOutcomes(NamedTuple):
    """An entry for each scored row. Several targets are averaged."""

    requested: float
    covered_fractions: np.ndarray
    sizes: np.ndarray  # the interval's width, or the number of labels

    @classmethod
    def from_prediction(cls, prediction: Prediction, y_true: np.ndarray, requested: float) -> Self:
        if (label_sets := prediction.label_sets) is not None:
            is_covered = (y_true >= 0) & label_sets[np.arange(len(y_true)), y_true]
            return cls(requested, is_covered, label_sets.sum(axis=1))
        assert prediction.intervals is not None
        lower, upper = prediction.intervals
        is_covered = (lower <= y_true) & (y_true <= upper)
        return cls(requested, is_covered.mean(axis=1), (upper - lower).mean(axis=1))


def summarize_coverage(parts: Sequence[CoverageOutcomes], targets: WeightedTargets) -> dict[str, float]:
    """Return `Evaluation.coverage` for the rows of all `parts`, whose weights are in `targets`."""
    sizes = np.concatenate([part.sizes for part in parts])
    covered_fractions = np.concatenate([part.covered_fractions for part in parts])
    return {
        "requested": parts[0].requested,
        "achieved": float(np.average(covered_fractions, weights=targets.weights)),
        "mean_set_size" if targets.class_count else "mean_width": float(
            np.average(sizes, weights=targets.weights)
        ),
    }
