"""The linear models' scores as features of a table's rows, and as parts of the base model."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from nearkin.learn.base_model.link import Link
from nearkin.learn.training.tuning_set import TuningSet


@dataclass(frozen=True, eq=False)
class StructuredScores:
    """Arrays of the shape (rows, scorers, outputs). Only training rows have `held_out` scores and `folds`."""

    fitted: np.ndarray
    held_out: np.ndarray | None = None  # from a fit that saw no row of the row's group
    folds: np.ndarray | None = None

    @classmethod
    def from_tuning_set(cls, fitted: np.ndarray, held_out: np.ndarray, tuning_set: TuningSet) -> Self:
        """Wrap the scores of all training rows. A copy of another row is in no fold."""
        folds = np.full(len(fitted), -1, np.int16)
        folds[tuning_set.rows] = tuning_set.folds
        return cls(fitted, held_out, folds)

    def __getitem__(self, rows: np.ndarray | slice) -> StructuredScores:
        if self.held_out is None or self.folds is None:
            return StructuredScores(self.fitted[rows])
        return StructuredScores(self.fitted[rows], self.held_out[rows], self.folds[rows])


class ScoredRows(Protocol):
    """What a `StructuredModelPart` needs of a `FeatureMatrix`."""

    @property
    def structured_scores(self) -> StructuredScores | None: ...

    def __len__(self) -> int: ...


@dataclass(frozen=True, eq=False)
class StructuredModelPart:
    """The part of the base model that reads one scorer's scores from the rows.

    The rows of `held_out_fold` get their held-out scores. The others keep their fitted scores, as the stored
    rows do when a query arrives.
    """

    link: Link
    columns: np.ndarray
    scorer_index: int
    score_scales: (
        np.ndarray
    )  # A scorer's outputs are standardized, since the target's unit may overflow float32.
    held_out_fold: int | None = None

    def hold_out_fold(self, fold: int) -> Self:
        return replace(self, held_out_fold=fold)

    def compute_scores(self, features: ScoredRows) -> np.ndarray:
        if (scores := features.structured_scores) is None:
            return np.zeros((len(features), len(self.score_scales)))
        result = scores.fitted[:, self.scorer_index].astype(np.float64)
        if self.held_out_fold is not None and scores.held_out is not None:
            is_held_out = scores.folds == self.held_out_fold
            result[is_held_out] = scores.held_out[is_held_out, self.scorer_index]
        return result * self.score_scales

    def compute_score_changes(self, first: ScoredRows, second: ScoredRows) -> np.ndarray:
        """Use held-out scores where there are any, since fitted scores overstate a column's importance."""
        differences = self._get_unbiased_scores(first) - self._get_unbiased_scores(second)
        changes = np.hypot.reduce(differences, axis=1, keepdims=True, initial=0) / len(self.columns)
        return np.repeat(changes, len(self.columns), axis=1)

    def _get_unbiased_scores(self, features: ScoredRows) -> np.ndarray:
        if (scores := features.structured_scores) is None or scores.held_out is None:
            return self.compute_scores(features)
        return scores.held_out[:, self.scorer_index] * self.score_scales
