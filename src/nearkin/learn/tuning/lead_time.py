"""Measure for how long after the last training row a date column helps to predict.

The neighbors of a later query all come from the last few dates. That is right under a trend or a season, and
wrong where events cluster in time. To tell which without another fit, held-out rows are predicted with their
date moved back by a lead time, and with random earlier dates, whose mean prediction knows no date.
"""

from dataclasses import replace
from math import ceil, inf

import numpy as np

from nearkin.columns.cycles import DAY, MIN_CYCLE_COUNT, WEEK, YEAR
from nearkin.learn.encoders.features import FeatureMatrix
from nearkin.learn.tuning.forward import EarlierFit, EarlierIndex
from nearkin.learn.tuning.out_of_fold import FoldEncoderFactory
from nearkin.learn.tuning.tuner import Tuner
from nearkin.learn.voting.rule import VotingRule

MIN_QUERY_COUNT = 100
RANDOM_DATE_COUNT = 4
# Fractions of the dates' range. Up to the long lead time, a linear trend beats the mean of the earlier dates.
LONG_LEAD_FRACTION, SHORT_LEAD_FRACTIONS = 1 / 4, (1 / 8, 1 / 16, 1 / 32, 1 / 128, 1 / 512)
OUTLIER_FRACTION = 0.01  # The earliest dates may be placeholders, so they do not count toward the range.
MIN_HARM_Z_SCORE, MIN_BENEFIT_Z_SCORE = 1.0, 2.0
MIN_PROBABILITY = 1e-3


class _HeldOutPredictor:
    """Predicts the held-out rows of the later half with other dates. All dates are scaled features."""

    def __init__(
        self,
        tuner: Tuner,
        get_fold_encoder: FoldEncoderFactory,
        adjustment: float,
        rule: VotingRule,
        column: int,
        min_date: float,
    ) -> None:
        features, tuning_set, queries = tuner.features, tuner.tuning_set, tuner.sample_calibration_queries()
        assert isinstance(features, FeatureMatrix)
        sample = tuning_set.take_first(tuner.plan.metric_learning_rows)
        is_later = features.numbers[tuning_set.rows[queries.rows], column] >= min_date
        self._rule, self._column, self._folds = rule, column, queries.folds[is_later]
        self._features = features[tuning_set.rows[queries.rows[is_later]]]
        self._targets = tuning_set.targets.take_rows(queries.rows[is_later])
        self._target_std = 1.0 if self._targets.class_count else tuning_set.targets.compute_std()
        self._weights = self._targets.weights * queries.sampling_weights[is_later]
        self.dates = self._features.numbers[:, column]
        self._indexes = {}
        for fold in np.unique(self._folds).tolist():
            is_other = sample.folds != fold
            targets = sample.targets.take_rows(is_other)
            fit = EarlierFit(get_fold_encoder(fold), features[sample.rows[is_other]], targets, adjustment)
            self._indexes[fold] = EarlierIndex.from_fit(fit, tuner.settings)
        self._thread_count = tuner.settings.thread_count

    def predict_rows(self, dates: np.ndarray) -> np.ndarray:
        """Return each row's estimates, or in the first column the probability of its class."""
        numbers, estimates = self._features.numbers.copy(), []
        numbers[:, self._column] = dates
        features = replace(self._features, numbers=numbers)
        for fold, index in self._indexes.items():
            (rows,) = np.nonzero(self._folds == fold)
            queries = index.fit.encoder.embed_rows(features[rows], self._thread_count)
            neighbors = index.find_neighbors(queries, rows, self._targets.take_rows(rows), self._rule.k)
            estimates.append(neighbors.count_votes(self._rule, 0.0).estimates)
        return np.concatenate(estimates)

    def compare_estimates(self, estimates: np.ndarray, baseline: np.ndarray) -> float:
        """Return the z-score of the mean difference in loss, which is positive if `estimates` are worse."""
        differences = self._compute_losses(estimates) - self._compute_losses(baseline)
        mean = np.average(differences, weights=self._weights)
        standard_error = np.linalg.norm(self._weights * (differences - mean)) / self._weights.sum()
        return float(mean / (standard_error + 1e-9))

    def _compute_losses(self, estimates: np.ndarray) -> np.ndarray:
        if self._targets.class_count:
            return -np.log(np.maximum(estimates[:, 0], MIN_PROBABILITY))
        return (((estimates - self._targets.values) / self._target_std) ** 2).mean(axis=1)


def estimate_max_lead_days(
    tuner: Tuner,
    get_fold_encoder: FoldEncoderFactory,
    adjustment: float,
    rule: VotingRule,
    column: int,
    scale_days: float,
) -> float:
    """Return infinity, unless the date in feature `column` clearly harms the prediction of much later rows.

    `scale_days` is the number of days in one unit of that feature.
    """
    assert isinstance(tuner.features, FeatureMatrix)
    dates = tuner.features.numbers[tuner.tuning_set.rows, column]
    dates = np.sort(dates[~np.isnan(dates)])
    if len(dates) < 2 * MIN_QUERY_COUNT:
        return inf
    predictor = _HeldOutPredictor(tuner, get_fold_encoder, adjustment, rule, column, dates[len(dates) // 2])
    if len(predictor.dates) < MIN_QUERY_COUNT:
        return inf
    offsets = np.random.default_rng(0).random((RANDOM_DATE_COUNT, len(predictor.dates)))
    quantiles = (np.arange(RANDOM_DATE_COUNT)[:, None] + offsets) / RANDOM_DATE_COUNT
    random_dates = dates[(quantiles * dates.searchsorted(predictor.dates)).astype(np.intp)]
    baseline = np.mean([predictor.predict_rows(each) for each in random_dates], axis=0)

    def compute_z_score(lead_days: float) -> float:
        estimates = predictor.predict_rows(predictor.dates - lead_days / scale_days)
        return predictor.compare_estimates(estimates, baseline)

    range_days = float(dates[-1] - dates[int(OUTLIER_FRACTION * len(dates))]) * scale_days
    long_leads = [_round_to_cycle(LONG_LEAD_FRACTION * range_days)]
    if range_days >= MIN_CYCLE_COUNT * YEAR:  # A later query keeps its season, which other leads change.
        long_leads.append(round(YEAR / WEEK) * WEEK)
    if any(compute_z_score(days) < MIN_HARM_Z_SCORE for days in long_leads):
        return inf
    short_leads = (_round_to_cycle(fraction * range_days) for fraction in SHORT_LEAD_FRACTIONS)
    return next((days for days in short_leads if compute_z_score(days) < -MIN_BENEFIT_Z_SCORE), 0.0)


def _round_to_cycle(days: float) -> float:
    """Round up to whole weeks or days, which keep a date's weekday and hour.

    >>> _round_to_cycle(30), _round_to_cycle(1.2), _round_to_cycle(0.25)
    (35.0, 2.0, 0.25)
    """
    return next((ceil(days / period) * period for period in (WEEK, DAY) if days >= period / 2), days)
