"""The log-odds that a candidate pair is a match: a linear function of its similarities."""

from typing import NamedTuple, Self

import numpy as np

from nearkin.arrays.runs import enumerate_runs
from nearkin.cleaning.linkage.candidates import NEIGHBOR_COUNT, find_candidate_pairs
from nearkin.cleaning.linkage.records import Comparisons, Records

AGREEMENT_SIMILARITY, EQUAL_SIMILARITY = 0.8, 0.97
TYPICAL_BACKGROUND = 0.25
MAX_LOG_ODDS = 25
MIN_COMPLETENESS = 0.3
MAX_NEWTON_STEP = 3
# The prior's means, in log-odds per unit of similarity. The fields divide their weight among them.
PRIOR_INTERCEPT, PRIOR_ROW_WEIGHT, PRIOR_CODE_WEIGHT, PRIOR_FIELDS_WEIGHT = -1, 12, 3, 4
INTERCEPT_PRECISION, WEIGHT_PRECISION = 3, 1


class CandidatePairs(NamedTuple):
    """`first` and `second` are positions in `rows`, whose order follows from their content."""

    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray
    comparisons: Comparisons
    offsets: np.ndarray | float = 0.0  # of the log-odds: a nearly empty row identifies nothing

    @classmethod
    def from_records(cls, records: Records, rows: np.ndarray, many_to_one: bool = False) -> Self:
        first, second, cosines = find_candidate_pairs(records, rows, many_to_one)
        completeness = records.compute_completeness()[rows]
        shortfalls = np.maximum(
            0, 1 - np.minimum(completeness[first], completeness[second]) / MIN_COMPLETENESS
        )
        comparisons = records.compare_rows(rows[first], rows[second], cosines)
        return cls(rows, first, second, comparisons, -MAX_LOG_ODDS * shortfalls)

    def build_features(self, skipped_rank_count: int) -> np.ndarray:
        """Return the inputs of the model. A row's `skipped_rank_count` best candidates may be its matches."""
        whole_rows, codes, fields = self.comparisons
        background = self._compute_background(skipped_rank_count)
        features = np.empty((len(whole_rows), 5 + 2 * fields.shape[1]), np.float32, order="F")
        features[:, 0], features[:, 1] = 1, whole_rows - 0.5
        features[:, 2] = (background[self.first] + background[self.second]) / 2 - TYPICAL_BACKGROUND
        for index, similarities in enumerate([codes, *fields.T]):
            features[:, 3 + 2 * index] = np.nan_to_num(similarities - 0.5)  # A missing value is no evidence.
            features[:, 4 + 2 * index] = similarities > EQUAL_SIMILARITY
        return features

    def _compute_background(self, skipped_rank_count: int) -> np.ndarray:
        """Return each row's mean similarity to its runners-up. In a crowd, a match must be closer."""
        positions, similarities = (
            np.concatenate([self.first, self.second]),
            np.tile(self.comparisons.whole_rows, 2),
        )
        order = np.argsort(positions - similarities.astype(np.float64) / 2)
        ranks = enumerate_runs(np.bincount(positions))
        order = order[(ranks >= skipped_rank_count) & (ranks < NEIGHBOR_COUNT)]
        totals = np.bincount(positions[order], similarities[order] - TYPICAL_BACKGROUND, len(self.rows))
        return TYPICAL_BACKGROUND + totals / np.maximum(
            1, np.bincount(positions[order], minlength=len(self.rows))
        )


def build_prior_weights(field_count: int) -> np.ndarray:
    """Return the weights that hold before any are learned, for the columns of `build_features`."""
    field_weights = [PRIOR_FIELDS_WEIGHT / max(1, field_count), 0] * field_count
    return np.array(
        [PRIOR_INTERCEPT, PRIOR_ROW_WEIGHT, -PRIOR_ROW_WEIGHT, PRIOR_CODE_WEIGHT, 0, *field_weights]
    )


def update_weights(
    features: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, prior_weights: np.ndarray
) -> np.ndarray:
    """Take a Newton step of a logistic regression on soft labels, with a Gaussian prior."""
    precisions = np.append(INTERCEPT_PRECISION, np.full(len(weights) - 1, WEIGHT_PRECISION))
    predicted = to_probabilities(features @ weights)
    gradient = features.T @ (predicted - probabilities) + precisions * (weights - prior_weights)
    hessian = (features.T * (predicted * (1 - predicted))) @ features + np.diag(precisions)
    step = np.linalg.solve(hessian, gradient)
    return weights - step / max(1, np.abs(step).max() / MAX_NEWTON_STEP)


def to_odds(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(log_odds, -2 * MAX_LOG_ODDS, MAX_LOG_ODDS, dtype=np.float64))


def to_probabilities(log_odds: np.ndarray) -> np.ndarray:
    odds = to_odds(log_odds)
    return odds / (1 + odds)
