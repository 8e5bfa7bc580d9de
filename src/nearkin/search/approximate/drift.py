"""Detect, at almost no cost, that queries differ from those for which a search budget was calibrated.

The statistic is the distance to the k-th neighbor, which a search has already computed. Its rank among the
calibration queries gives a score with mean 0 and variance 1, on which a two-sided CUSUM test runs.
"""

from bisect import bisect_right
from math import inf, pi, sqrt

import numpy as np

from nearkin.search.core.results import Neighbors

ALARM_THRESHOLD = 30  # of a cumulative score: three outliers, or 40 queries that are shifted by 1
TOLERATED_SHIFT = 0.2  # of the mean score, besides two standard errors of the reference
EXTRA_NEARER_SHIFT = 0.1  # Held-out rows make the reference distances slightly too large.
OUTLIER_DEVIATIONS = 4  # standard deviations above the largest reference distance
OUTLIER_SCORE = 12
MAX_REMEMBERED_QUERIES = 1024


class DriftDetector:
    """Threads that race may lose an increment, which only delays an alarm.

    Attributes
    ----------
    outlier_distance
        The calibration says nothing about a query whose k-th neighbor is this far or further.
    """

    def __init__(self, reference_distances: np.ndarray) -> None:
        """`reference_distances` are finite and not empty."""
        reference = np.sort(reference_distances)
        values = np.unique(reference)
        # The score is a step function, with one step at each reference value and one between each two.
        edges = np.stack([values, np.nextafter(values, inf)], axis=1).ravel()
        step_starts = np.append(-inf, edges)
        ranks = np.searchsorted(reference, step_starts) + np.searchsorted(reference, np.append(edges, inf))
        quantiles = (ranks + 1) / (2 * len(reference) + 2)
        scores = np.log(quantiles / (1 - quantiles)) * sqrt(3) / pi
        scores -= scores[np.searchsorted(edges, reference, side="right")].mean()
        fractions = np.linspace(0, 1, 9)[1:]
        spread = float((reference / (scale := np.abs(reference).max() or 1)).std() * scale)  # cannot overflow
        far_edges = edges[-1] + fractions * OUTLIER_DEVIATIONS * spread
        far_scores = scores[-1] + fractions * (OUTLIER_SCORE - scores[-1])
        # An unanswered query, at infinite distance, is searched exactly and so scores 0.
        self._edges = np.concatenate([edges, far_edges, [inf]])
        self._scores = np.concatenate([scores, far_scores, [0]])
        self._edge_list, self._score_list = self._edges.tolist(), self._scores.tolist()  # for one query
        self.outlier_distance = float(far_edges[-1])
        self._further_allowance = TOLERATED_SHIFT + 2 / sqrt(len(reference))
        self._nearer_allowance = self._further_allowance + EXTRA_NEARER_SHIFT
        self._further_sum = self._nearer_sum = 0.0
        self._recent_results: set[tuple[float, int]] = set()

    def detect_drift(self, neighbors: Neighbors) -> bool:
        """Add the queries' scores to the test. Return whether it raises an alarm, which also resets it."""
        distances, rows = neighbors
        query_count = len(distances)
        if query_count > 1:
            score = self._sum_scores(distances[:, -1])
        else:
            distance, recent = distances.item(-1), self._recent_results
            if (key := (distance, rows.item(-1))) in recent:  # A repeated query is no new evidence.
                return False
            if len(recent) >= MAX_REMEMBERED_QUERIES:
                recent.clear()
            recent.add(key)
            score = self._score_list[bisect_right(self._edge_list, distance)]
        further_sum = self._further_sum + score - query_count * self._further_allowance
        nearer_sum = self._nearer_sum - score - query_count * self._nearer_allowance
        is_drifted = further_sum > ALARM_THRESHOLD or nearer_sum > ALARM_THRESHOLD
        self._further_sum = 0.0 if is_drifted or further_sum < 0 else further_sum
        self._nearer_sum = 0.0 if is_drifted or nearer_sum < 0 else nearer_sum
        if is_drifted:
            self._recent_results.clear()
        return is_drifted

    def is_similar(self, neighbors: Neighbors) -> bool:
        """Whether a sample of queries is well within the shift that the test tolerates."""
        query_count = len(neighbors.distances)
        mean_score = self._sum_scores(neighbors.distances[:, -1]) / query_count
        # Without one standard error of the sample, ordinary queries would often be calibrated again.
        max_score = min(self._further_allowance / 2 + 1 / sqrt(query_count), self._further_allowance)
        return -self._nearer_allowance < mean_score < max_score

    def _sum_scores(self, distances: np.ndarray) -> float:
        return float(self._scores[np.searchsorted(self._edges, np.sort(distances), side="right")].sum())
