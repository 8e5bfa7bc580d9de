"""Tune and calibrate on later rows, from fits on earlier rows.

The later half of the rows is split into periods, and the whole fit is repeated on the rows before each. So
the errors include what changes with time, which random folds hide.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from nearkin.data import Dataset, find_column
from nearkin.learn.encoders.base import Embedding, Encoder
from nearkin.learn.encoders.features import Features
from nearkin.learn.settings import Settings
from nearkin.learn.training.groups import encode_groups
from nearkin.learn.training.training_set import LabeledRows
from nearkin.learn.training.tuning_set import TuningQueries
from nearkin.learn.tuning.calibration import Calibration
from nearkin.learn.tuning.grid_search import tune_voting_rule
from nearkin.learn.tuning.out_of_fold import OutOfFoldNeighbors, compute_query_priors
from nearkin.learn.tuning.tuner import DISTANCE_SAMPLE_SIZE, Tuner, build_fixed_rule, compute_mean_distance
from nearkin.learn.voting.rule import VotingRule
from nearkin.search import Index
from nearkin.validation.folds import Split, make_forward_splits, parse_times, shuffle_labeled_rows
from nearkin.validation.targets import WeightedTargets

MAX_PERIOD_COUNT = 3
MIN_PERIOD_ROWS = 200  # The quantiles of fewer are mostly noise.


class EarlierFit(NamedTuple):
    """What was learned from the rows before one period."""

    encoder: Encoder
    features: Features  # shuffled
    targets: WeightedTargets
    adjustment: float


class EarlierIndex(NamedTuple):
    """The rows of a fit, indexed for queries that it has not seen."""

    fit: EarlierFit
    points: Index
    scores: np.ndarray | None

    @classmethod
    def from_fit(cls, fit: EarlierFit, settings: Settings) -> Self:
        embedding = fit.encoder.embed_rows(fit.features, settings.thread_count)
        options = replace(settings, method="auto").search_options
        return cls(fit, Index(embedding.points, fit.encoder.metric, copy=False, **options), embedding.scores)

    def find_neighbors(
        self, queries: Embedding, query_rows: np.ndarray, query_targets: WeightedTargets, search_k: int
    ) -> OutOfFoldNeighbors:
        """Return the neighbors with their targets adjusted already, since each fit has a link of its own."""
        link, targets = self.fit.encoder.link, self.fit.targets
        distances, rows = self.points.search(queries.points, min(search_k, len(self.points)))
        neighbor_targets = targets.take_rows(rows)
        if link and self.scores is not None and queries.scores is not None and not targets.class_count:
            shifts = self.fit.adjustment * (queries.scores[:, None] - self.scores[rows])
            neighbor_targets = neighbor_targets._replace(
                values=link.shift_targets(neighbor_targets.values, shifts)
            )
        return OutOfFoldNeighbors(
            TuningQueries(query_rows, np.zeros_like(query_rows), np.ones(len(query_rows))),
            query_targets,
            distances,
            rows,
            neighbor_targets,
            compute_query_priors(query_targets, targets.compute_mean(), link, queries.scores),
            None,
            None,
        )


class LaterNeighbors(NamedTuple):
    """The neighbors of the rows of all periods, and the fit before the last period."""

    neighbors: OutOfFoldNeighbors
    last_fit: EarlierFit


def read_times(data: Dataset, time_column: str) -> np.ndarray:
    table = data.to_table()
    return parse_times(table.get_column(find_column(table.column_names, str(time_column))), "time_column")


@dataclass(frozen=True, eq=False)
class ForwardValidator:
    """The periods of the training rows. Fits with different columns are scored on the same queries."""

    tuner: Tuner
    splits: Sequence[Split]
    distance_sample: Dataset

    @classmethod
    def from_times(cls, tuner: Tuner, times: np.ndarray) -> Self:
        rows = tuner.rows
        order = shuffle_labeled_rows(tuner.row_hashes, rows.targets, tuner.settings.seed)
        period_count = int(np.clip(len(order) // 2 // MIN_PERIOD_ROWS, 1, MAX_PERIOD_COUNT))
        groups = encode_groups(rows.training_set.group_hashes)
        splits = make_forward_splits(order, times, groups, period_count, "time_column")
        return cls(tuner, splits, rows.data.select_rows(order[:DISTANCE_SAMPLE_SIZE]))

    def find_later_neighbors(self, fit_earlier_rows: Callable[[LabeledRows], EarlierFit]) -> LaterNeighbors:
        """Pool all periods. Each learned metric has its own unit, so distances are relative to their mean."""
        tuner, fixed_k = self.tuner, self.tuner.settings.fixed_k
        search_k = 2 * fixed_k + 16 if fixed_k else tuner.plan.max_neighbors
        search_k = min(search_k, *(len(split.train) for split in self.splits))
        periods = []
        for train, test in self.splits:
            fit = fit_earlier_rows(_select_rows(tuner.rows, train))
            query_rows = test[: 2 * tuner.plan.tuning_query_count]
            queries = fit.encoder.encode_table(
                tuner.rows.data.select_rows(query_rows), tuner.settings.thread_count
            )
            targets = tuner.rows.targets.take_rows(query_rows)
            targets = targets._replace(weights=targets.weights / tuner.tuning_set.unit_weight)
            index = EarlierIndex.from_fit(fit, tuner.settings)
            neighbors = index.find_neighbors(queries, query_rows, targets, search_k)
            unit = _get_distance_unit(self._compute_mean_distance(fit.encoder))
            periods.append(neighbors._replace(distances=neighbors.distances / unit))
        return LaterNeighbors(_pool_periods(periods), fit)

    def compute_loss(self, neighbors: OutOfFoldNeighbors) -> float:
        """Return the loss of the best vote of `neighbors`."""
        settings = self.tuner.settings
        return tune_voting_rule(neighbors, 0.0, settings.fixed_k, settings.fixed_kernel).loss

    def tune_and_calibrate(
        self, neighbors: OutOfFoldNeighbors, encoder: Encoder, class_ranks: tuple[int, ...]
    ) -> tuple[VotingRule, Calibration, OutOfFoldNeighbors]:
        """Tune the vote for `encoder`, which was fitted on all rows, and calibrate for every period."""
        settings, mean_distance = self.tuner.settings, self._compute_mean_distance(encoder)
        neighbors = neighbors._replace(distances=neighbors.distances * _get_distance_unit(mean_distance))
        rule = build_fixed_rule(settings)
        if settings.needs_tuning:
            tuned = tune_voting_rule(neighbors, 0.0, settings.fixed_k, settings.fixed_kernel).voting_rule
            rule = replace(tuned, class_ranks=class_ranks)
        votes, targets = neighbors.count_votes(rule, 0.0), self.tuner.tuning_set.targets
        calibration = Calibration.from_votes(neighbors, votes, targets, mean_distance, covers_each_fold=True)
        return rule, calibration, neighbors

    def _compute_mean_distance(self, encoder: Encoder) -> float:
        return compute_mean_distance(encoder, encoder.encode_table(self.distance_sample, 1).points)


def _get_distance_unit(mean_distance: float) -> float:
    return mean_distance if 0 < mean_distance < np.inf else 1.0


def _select_rows(rows: LabeledRows, indices: np.ndarray) -> LabeledRows:
    stored = rows.training_set
    targets = rows.targets._replace(weights=stored.compute_sample_weights(rows.class_weights))
    group_hashes = None if stored.group_hashes is None else stored.group_hashes[indices]
    return LabeledRows.from_input(
        rows.data.select_rows(indices), targets.take_rows(indices), rows.class_weights, group_hashes
    )


def _pool_periods(periods: list[OutOfFoldNeighbors]) -> OutOfFoldNeighbors:
    """Concatenate `periods`. Each is a fold of the result, unless one is too short to calibrate."""
    k, class_count = min(each.rows.shape[1] for each in periods), periods[0].query_targets.class_count
    sizes = np.array([len(each.rows) for each in periods])
    folds = np.arange(len(periods)) if sizes.min() >= MIN_PERIOD_ROWS // 2 else np.zeros(len(periods), int)

    def concatenate(get_array: Callable[[OutOfFoldNeighbors], np.ndarray]) -> np.ndarray:
        return np.concatenate([get_array(each) for each in periods])

    return OutOfFoldNeighbors(
        TuningQueries(concatenate(lambda each: each.queries.rows), folds.repeat(sizes), np.ones(sizes.sum())),
        WeightedTargets(
            concatenate(lambda each: each.query_targets.values),
            concatenate(lambda each: each.query_targets.weights),
            class_count,
        ),
        concatenate(lambda each: each.distances[:, :k]),
        concatenate(lambda each: each.rows[:, :k]),
        WeightedTargets(
            concatenate(lambda each: each.neighbor_targets.values[:, :k]),
            concatenate(lambda each: each.neighbor_targets.weights[:, :k]),
            class_count,
        ),
        concatenate(lambda each: each.query_priors),
        None,
        None,
    )
