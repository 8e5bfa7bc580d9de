"""The training rows, arranged for tuning.

Their order follows from their content, so the same rows in any order give the same model. Rows that would
leak each other's target form a group, and are always held out together.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from nearkin.arrays.hashing import shuffle_by_content
from nearkin.arrays.runs import enumerate_runs
from nearkin.learn.training.duplicates import DeduplicatedRows
from nearkin.validation.folds import assign_folds
from nearkin.validation.targets import WeightedTargets

MIN_QUERIES_PER_CLASS = 50
# Of the queries, for each class. A threshold from one fold's model and few rows varies too much.
MIN_CALIBRATION_SHARE = 0.1
MAX_ROW_PASSES = 300_000  # rows times folds, spent to reach `MIN_QUERIES_PER_CLASS`


class TuningQueries(NamedTuple):
    """Rows of a tuning set to hold out, sorted by fold. Rare classes are oversampled."""

    rows: np.ndarray
    folds: np.ndarray
    sampling_weights: np.ndarray  # inverse sampling probabilities, with a mean of 1

    def iter_folds(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each fold with its rows."""
        return ((fold, self.rows[self.folds == fold]) for fold in np.unique(self.folds).tolist())


@dataclass(frozen=True, eq=False)
class TuningSet:
    """Deduplicated and shuffled rows, so that any prefix is a random sample."""

    rows: np.ndarray  # indices into the training rows
    targets: WeightedTargets  # with weights that have a mean of 1
    groups: np.ndarray
    folds: np.ndarray
    unit_weight: float  # the training weight that counts as 1 here
    slot_counts: np.ndarray | None  # as in `DeduplicatedRows`

    @classmethod
    def from_rows(
        cls,
        deduplicated: DeduplicatedRows,
        row_hashes: np.ndarray,
        targets: WeightedTargets,
        fold_count: int,
        seed: int,
    ) -> Self:
        """Shuffle `deduplicated` and assign its folds. `row_hashes` and `targets` cover all training rows."""
        order = shuffle_by_content(row_hashes[deduplicated.rows], seed)
        rows, groups = deduplicated.rows[order], deduplicated.groups[order]
        weights = deduplicated.weights[order]
        unit_weight = float(weights.mean())
        targets = WeightedTargets(targets.values[rows], weights / unit_weight, targets.class_count)
        folds = assign_folds(groups, _get_strata(targets), fold_count)
        return cls(rows, targets, groups, folds, unit_weight, deduplicated.slot_counts)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def max_group_size(self) -> int:
        return int(np.bincount(self.groups).max())

    def take_first(self, row_count: int) -> Self:
        """Return a random sample of at most `row_count` rows, with the same folds."""
        if row_count >= len(self):
            return self
        prefix = slice(row_count)
        return replace(
            self,
            rows=self.rows[prefix],
            targets=self.targets.take_rows(prefix),
            groups=self.groups[prefix],
            folds=self.folds[prefix],
        )

    def sample_queries(self, query_count: int, from_last_folds: bool = False) -> TuningQueries:
        """Sample about `query_count` rows from as few folds as possible: each fold embeds all rows again.

        Metric learning uses the first folds, so `from_last_folds` gives the sample that overlaps it least.
        """
        strata = _get_strata(self.targets)
        stratum_sizes, total_folds = np.bincount(strata), self.folds.max() + 1
        min_queries = max(MIN_QUERIES_PER_CLASS, MIN_CALIBRATION_SHARE * query_count * from_last_folds)
        folds_for_rarest = ceil(total_folds * min_queries / stratum_sizes[stratum_sizes > 0].min())
        fold_count = max(
            1,
            round(total_folds * query_count / len(self)),
            min(folds_for_rarest, MAX_ROW_PASSES // len(self)),
        )
        is_eligible = self.folds >= total_folds - fold_count if from_last_folds else self.folds < fold_count
        (rows,) = np.nonzero(is_eligible)
        available = np.bincount(strata[rows])
        proportional = np.ceil(available * query_count / len(rows))
        quotas = np.minimum(available, np.maximum(proportional, query_count // 4 // len(stratum_sizes)))
        rows = rows[_rank_within_strata(strata[rows]) < quotas[strata[rows]]]
        rows = rows[np.argsort(self.folds[rows], kind="stable")]
        sampling_weights = available[strata[rows]] / quotas[strata[rows]]
        return TuningQueries(rows, self.folds[rows], sampling_weights / sampling_weights.mean())


def _get_strata(targets: WeightedTargets) -> np.ndarray:
    return targets.values if targets.class_count else np.zeros(len(targets.values), np.int64)


def _rank_within_strata(strata: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(strata), np.int64)
    ranks[np.argsort(strata, kind="stable")] = enumerate_runs(np.bincount(strata))
    return ranks
