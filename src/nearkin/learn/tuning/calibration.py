"""Conformal prediction: the errors on held-out rows determine the intervals and label sets."""

from dataclasses import dataclass, replace
from math import ceil, sqrt
from typing import Self

import numpy as np

from nearkin.errors import InputError
from nearkin.learn.tuning.bounds import TargetBounds
from nearkin.learn.tuning.out_of_fold import OutOfFoldNeighbors
from nearkin.learn.voting.rule import VoteResult
from nearkin.validation.targets import WeightedTargets

FAR_QUANTILE = 0.995  # of the held-out rows' nearest-neighbor distances
FAR_FACTOR = 1.5
DISTANCE_SLOPE = 2  # standard deviations of the target, per distance between random rows
CLASS_SAFETY_MARGIN = 1.0  # standard errors of a class's coverage, which few held-out rows leave uncertain


@dataclass(frozen=True, eq=False)
class Calibration:
    """The distribution of the nonconformity score: `1 - P(y_true)`, or `abs(error) / (spread + offset)`."""

    nonconformity_scores: np.ndarray  # sorted, with a column for each target
    coverages: np.ndarray  # the expected fraction of new rows whose score is at most each of those
    spread_offsets: np.ndarray  # added to each spread, since a few neighbors may agree by chance
    far_distance: float  # A query is far if its nearest neighbor is more distant than this.
    class_scores: tuple[np.ndarray, ...] = ()  # the sorted scores of each class; none in version-1 files
    distance_slopes: np.ndarray | None = None  # the margin per unit of distance beyond the usual
    bounds: TargetBounds | None = None

    @classmethod
    def from_votes(
        cls,
        neighbors: OutOfFoldNeighbors,
        votes: VoteResult,
        targets: WeightedTargets,
        mean_distance: float,
        covers_each_fold: bool = False,
    ) -> Self:
        """Calibrate on the `votes` of the held-out queries. `mean_distance` is that of random rows.

        With `covers_each_fold`, a score's coverage is its lowest in any fold, as folds that are periods need.
        """
        y_true, spread_offsets = neighbors.query_targets.values, np.zeros(1)
        class_scores: tuple[np.ndarray, ...] = ()
        slopes = bounds = None
        if targets.class_count:
            scores = 1 - votes.estimates[:, :1]  # In these votes, class 0 is the true one.
            class_scores = tuple(np.sort(scores[y_true == code, 0]) for code in range(targets.class_count))
        else:
            bounds = TargetBounds.from_targets(targets.values)
            errors = np.abs(votes.estimates.clip(*bounds.interpolation) - y_true)
            spread_offsets = errors.mean(axis=0) / 2 + np.finfo(float).tiny
            scores = errors / (votes.compute_weighted_std() + spread_offsets)
            if 0 < mean_distance < np.inf and targets.has_variation:
                slopes = DISTANCE_SLOPE * targets.compute_std() / mean_distance
        order, weights = np.argsort(scores, axis=0, kind="stable"), neighbors.queries.sampling_weights
        folds = neighbors.queries.folds * covers_each_fold
        fold_weights = [weights * (folds == fold) for fold in np.unique(folds)]
        coverages = np.min([np.cumsum(each[order], axis=0) / (each.sum() + 1) for each in fold_weights], 0)
        quantile = float(np.quantile(neighbors.distances[:, 0], FAR_QUANTILE, method="higher"))
        far_distance = quantile + (FAR_FACTOR - 1) * abs(quantile)  # Distances may be negative.
        scores = np.take_along_axis(scores, order, 0)
        return cls(scores, coverages, spread_offsets, far_distance, class_scores, slopes, bounds)

    def extend_bounds(self, y: np.ndarray) -> Self:
        """Return this calibration without the bounds that the targets `y` of new rows violate."""
        return replace(self, bounds=self.bounds.extend_to(y)) if self.bounds else self

    def widen_to(self, other: Calibration) -> Self:
        """Return a copy whose offsets and score quantiles are at least those of `other`."""
        scores = self.nonconformity_scores.copy()
        for target in range(scores.shape[1]):
            ranks = np.searchsorted(other.coverages[:, target], self.coverages[:, target])
            floors = other.nonconformity_scores[:, target].take(ranks, mode="clip")
            scores[:, target] = np.maximum(scores[:, target], floors)
        class_scores = tuple(
            np.maximum(own, np.quantile(others, np.linspace(0, 1, len(own)))) if len(others) else own
            for own, others in zip(self.class_scores, other.class_scores, strict=True)
        )
        offsets = np.maximum(self.spread_offsets, other.spread_offsets)
        return replace(self, nonconformity_scores=scores, spread_offsets=offsets, class_scores=class_scores)

    def compute_margins(self, votes: VoteResult, coverage: float) -> np.ndarray:
        """Return each interval's half-width. It is infinite if too few rows were held out for `coverage`."""
        margins = self._find_score_thresholds(coverage) * (votes.compute_weighted_std() + self.spread_offsets)
        if self.distance_slopes is None or not np.isfinite(self.far_distance):
            return margins
        excess_distances = votes.neighborhoods.distances[:, :1] - self.far_distance / FAR_FACTOR
        return margins + self.distance_slopes * np.maximum(excess_distances, 0)

    def compute_intervals(
        self, estimates: np.ndarray, margins: np.ndarray, trends: np.ndarray | float
    ) -> np.ndarray:
        """Return the lower and upper limits. `trends` holds how far extrapolation moves each of them."""
        intervals = np.stack([estimates - margins, estimates + margins])
        if self.bounds is None:
            return intervals + trends
        return (intervals.clip(*self.bounds.interpolation) + trends).clip(*self.bounds.extrapolation)

    def compute_label_sets(self, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        """Return a mask of the classes in each query's set. An empty set gets the most probable class."""
        thresholds = self._find_score_thresholds(coverage)
        if len(self.class_scores) == probabilities.shape[1]:
            thresholds = np.array(
                [_find_class_threshold(s, coverage, thresholds[0]) for s in self.class_scores]
            )
        is_conforming = 1 - probabilities <= thresholds + 1e-12
        is_most_probable = probabilities == probabilities.max(axis=1, keepdims=True)
        return np.where(is_conforming.any(axis=1, keepdims=True), is_conforming, is_most_probable)

    def _find_score_thresholds(self, coverage: float) -> np.ndarray:
        return np.where(self.coverages >= coverage - 1e-12, self.nonconformity_scores, np.inf).min(axis=0)


def _find_class_threshold(scores: np.ndarray, coverage: float, pooled_threshold: float) -> float:
    """Return the conformal quantile of one class's sorted `scores`. Too few only raise `pooled_threshold`."""
    rank = coverage * (len(scores) + 1)
    if rank > len(scores):
        return float(scores.max(initial=pooled_threshold))
    rank += CLASS_SAFETY_MARGIN * sqrt(len(scores) * coverage * (1 - coverage))
    return float(scores[min(ceil(rank), len(scores)) - 1])


def validate_coverage(coverage: float) -> float:
    """Return `coverage` if it is a float strictly between 0 and 1."""
    if not (isinstance(coverage, float | np.floating) and 0 < coverage < 1):
        raise InputError(f"`coverage` must be above 0 and below 1, such as 0.9; got {coverage!r}.")
    return coverage
