"""Tune and calibrate the vote on the training rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearkin.arrays.canonical import rank_codes_by_content
from nearkin.arrays.rows import is_matrix, is_sparse, take_rows
from nearkin.columns import Schema
from nearkin.data.hashing import compute_row_hashes
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.features import FeatureMatrix, Features
from nearkin.learn.encoders.precomputed import limit_to_stored_neighbors
from nearkin.learn.plan import FitPlan
from nearkin.learn.settings import Settings
from nearkin.learn.training.duplicates import deduplicate_rows
from nearkin.learn.training.groups import encode_groups
from nearkin.learn.training.training_set import LabeledRows
from nearkin.learn.training.tuning_set import TuningQueries, TuningSet
from nearkin.learn.tuning.calibration import Calibration
from nearkin.learn.tuning.grid_search import tune_voting_rule
from nearkin.learn.tuning.out_of_fold import (
    FoldEncoderFactory,
    OutOfFoldNeighbors,
    count_available_neighbors,
    iter_fold_neighbors,
)
from nearkin.learn.voting.index import Points
from nearkin.learn.voting.rule import VoteResult, VotingRule
from nearkin.search import Index
from nearkin.search.core.results import Neighbors
from nearkin.search.core.self_exclusion import drop_own_rows

BLOCK_VALUE_COUNT = 1 << 22
DISTANCE_SAMPLE_SIZE = 24
RADIUS_DEFAULT_K = 5  # for `kneighbors` on a model that votes within a radius
FIRST_RADIUS_SEARCH_K, MIN_RADIUS_QUERY_COUNT = 64, 200
THRESHOLD_QUERY_COUNT = 20_000  # A rare class needs more rows than the voting rule does.


@dataclass(frozen=True, eq=False)
class Tuner:
    """The training rows' features, with the folds and the plan under which they are held out."""

    rows: LabeledRows
    features: Features
    row_hashes: np.ndarray
    tuning_set: TuningSet
    plan: FitPlan
    settings: Settings

    @classmethod
    def from_features(
        cls,
        rows: LabeledRows,
        features: Features,
        schema: Schema | None,
        settings: Settings,
        plan: FitPlan | None = None,
    ) -> Self:
        """Deduplicate `rows`, choose a plan for their size unless one is given, and assign folds."""
        if isinstance(features, FeatureMatrix):
            numbers, feature_count = features.scalar_matrix, features.numbers.shape[1]
        else:
            numbers = features if is_matrix(features) else None
            feature_count = features.shape[1] if is_matrix(features) or is_sparse(features) else 0
        is_categorical = schema is not None and all(
            column.traits.is_nominal for column in schema.used_columns
        )
        row_hashes, groups = compute_row_hashes(features), encode_groups(rows.training_set.group_hashes)
        deduplicated = deduplicate_rows(row_hashes, rows.targets, groups, numbers, is_categorical)
        plan = plan or FitPlan.from_size(len(deduplicated.rows), feature_count)
        tuning_set = TuningSet.from_rows(
            deduplicated, row_hashes, rows.targets, plan.fold_count, settings.seed
        )
        return cls(rows, features, row_hashes, tuning_set, plan, settings)

    @property
    def row_slot_counts(self) -> np.ndarray:
        """How many of the k slots each training row fills. Under a tuned k, copies share one slot."""
        if self.settings.fixed_k is not None:
            return self.rows.repeat_counts
        slot_counts = self.tuning_set.slot_counts
        return np.ones(len(self.row_hashes)) if slot_counts is None else slot_counts

    def shuffle_features(self) -> Features:
        """Return a copy of `features` in the order of `tuning_set`."""
        return take_rows(self.features, self.tuning_set.rows)

    def tune_and_calibrate(
        self,
        encoder: Encoder,
        get_fold_encoder: FoldEncoderFactory | None = None,
        adjustment: float = 0.0,
        rule: VotingRule | None = None,
    ) -> tuple[VotingRule, Calibration | None]:
        """Tune a voting rule, unless `rule` is given, and calibrate it. One group gives no calibration."""
        settings = self.settings
        if not count_available_neighbors(self.tuning_set):
            return rule or build_fixed_rule(settings), None
        # A given rule is searched deeper than k, to include the ties at the k-th distance.
        search_k = 2 * rule.k + 16 if rule else settings.fixed_k or self.plan.max_neighbors
        if rule and rule.radius is not None:
            if not (
                neighbors := self._find_neighbors_within(encoder, self.plan.tuning_query_count, rule.radius)
            ):
                return rule, None
        else:
            neighbors = self._find_neighbors(
                encoder, get_fold_encoder, self.sample_calibration_queries(), search_k
            )
        mean_distance = 0.0 if self.rows.class_count else self._estimate_mean_distance(encoder)
        return self.tune_on_neighbors(neighbors, adjustment, mean_distance, rule)

    def sample_calibration_queries(self) -> TuningQueries:
        return self.tuning_set.sample_queries(self.plan.tuning_query_count, from_last_folds=True)

    def find_threshold_neighbors(
        self, encoder: Encoder, get_fold_encoder: FoldEncoderFactory | None, rule: VotingRule
    ) -> OutOfFoldNeighbors | None:
        """Search for the rows on which a decision threshold is chosen, unless none can be held out."""
        if not count_available_neighbors(self.tuning_set):
            return None
        if rule.radius is not None:
            return self._find_neighbors_within(encoder, THRESHOLD_QUERY_COUNT, rule.radius)
        queries = self.tuning_set.sample_queries(THRESHOLD_QUERY_COUNT, from_last_folds=True)
        return self._find_neighbors(encoder, get_fold_encoder, queries, rule.k + rule.k // 4 + 8)

    def tune_on_neighbors(
        self,
        neighbors: OutOfFoldNeighbors,
        adjustment: float,
        mean_distance: float,
        rule: VotingRule | None = None,
    ) -> tuple[VotingRule, Calibration]:
        """Like `tune_and_calibrate`, after the search. `mean_distance` is that of random rows."""
        settings = self.settings
        if rule is None:
            rule = tune_voting_rule(
                neighbors, adjustment, settings.fixed_k, settings.fixed_kernel
            ).voting_rule
            rule = replace(rule, class_ranks=self.rank_classes())
        votes = neighbors.count_votes(rule, adjustment, self.compute_slot_counts())
        return rule, Calibration.from_votes(neighbors, votes, self.tuning_set.targets, mean_distance)

    def iter_out_of_fold_votes(
        self,
        encoder: Encoder,
        get_fold_encoder: FoldEncoderFactory | None,
        adjustment: float,
        rule: VotingRule,
    ) -> Iterator[VoteResult]:
        """Yield the vote for every row of `tuning_set`, in blocks of bounded size."""
        folds, search_k = self.tuning_set.folds, rule.k + rule.k // 8 + 4
        order = np.argsort(folds, kind="stable")
        block_size = max(1, BLOCK_VALUE_COUNT // max(search_k, self.rows.class_count))
        for rows in np.split(order, range(block_size, len(order), block_size)):
            queries = TuningQueries(rows, folds[rows], np.ones(len(rows)))
            neighbors = self._find_neighbors(encoder, get_fold_encoder, queries, search_k)
            if self.rows.class_count:
                frequencies = self.tuning_set.targets.compute_mean()
                yield rule.count_votes(neighbors.build_class_neighborhoods(rule.k, frequencies), frequencies)
            else:
                yield rule.count_votes(neighbors.build_neighborhoods(rule.k, adjustment), None)

    def _find_neighbors(
        self,
        encoder: Encoder,
        get_fold_encoder: FoldEncoderFactory | None,
        queries: TuningQueries,
        search_k: int,
    ) -> OutOfFoldNeighbors:
        folds = iter_fold_neighbors(
            encoder,
            get_fold_encoder,
            self.shuffle_features(),
            self.tuning_set,
            queries,
            limit_to_stored_neighbors(
                self.features, min(search_k, count_available_neighbors(self.tuning_set))
            ),
            # `method` is the user's choice for the final index, which these short-lived ones need not share.
            self.settings.search_options | {"method": "auto"},
            self.settings.thread_count,
        )
        return OutOfFoldNeighbors.from_folds(self.tuning_set, queries, encoder.link, folds)

    def _find_neighbors_within(
        self, encoder: Encoder, query_count: int, radius: float
    ) -> OutOfFoldNeighbors | None:
        """Return the held-out queries that have a row within `radius`, with all such rows, or None.

        The search deepens until it passes `radius`, and takes fewer queries as it does.
        """
        search_k, max_k = FIRST_RADIUS_SEARCH_K, count_available_neighbors(self.tuning_set)
        while True:
            affordable_count = max(MIN_RADIUS_QUERY_COUNT, BLOCK_VALUE_COUNT // search_k)
            queries = self.tuning_set.sample_queries(min(query_count, affordable_count), from_last_folds=True)
            neighbors = self._find_neighbors(encoder, None, queries, search_k)
            if search_k >= max_k or neighbors.distances[:, -1].min() > radius:
                has_neighbor = neighbors.distances[:, 0] <= radius
                return neighbors.select_queries(has_neighbor) if has_neighbor.any() else None
            search_k *= 4

    def _estimate_mean_distance(self, encoder: Encoder) -> float:
        points = encoder.embed_rows(
            take_rows(self.features, self.tuning_set.rows[:DISTANCE_SAMPLE_SIZE])
        ).points
        return compute_mean_distance(encoder, points)

    def compute_slot_counts(self) -> np.ndarray | None:
        """Under a given k, a tuning row fills a slot for each row that it represents, as in prediction."""
        if self.settings.fixed_k is None:
            return None
        counts, slots_per_copy = self.rows.repeat_counts, self.tuning_set.slot_counts
        return (counts if slots_per_copy is None else counts / slots_per_copy)[self.tuning_set.rows]

    def rank_classes(self) -> tuple[int, ...]:
        """Rank the classes by their rows, so that renaming a label cannot change a tied vote."""
        codes, weights, class_count = self.tuning_set.targets
        if not (self.settings.learns_metric and class_count):
            return ()
        ranks = rank_codes_by_content(self.row_hashes[self.tuning_set.rows], codes, weights).tolist()
        return (*ranks, *range(len(ranks), class_count))


def compute_mean_distance(encoder: Encoder, points: Points) -> float:
    index = Index(points, encoder.metric, n_jobs=1)
    neighbors = drop_own_rows(Neighbors(*index.search(points, len(index))), np.arange(len(index)))
    return float(neighbors.distances.mean())


def build_fixed_rule(settings: Settings) -> VotingRule:
    """Return the voting rule that `settings` give without tuning."""
    kernel = settings.fixed_kernel or "uniform"
    if (radius := settings.radius) is not None:
        return VotingRule(RADIUS_DEFAULT_K, kernel, bandwidth=radius / 2 or 1.0, radius=radius)
    return VotingRule(settings.fixed_k or 1, kernel)
