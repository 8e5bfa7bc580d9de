"""Find the smallest search budget that reaches a recall, by trials against exact search."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.search.approximate.protocols import ApproximateIndex
from nearkin.search.core.collection import Collection
from nearkin.search.core.criteria import TopK
from nearkin.search.core.driver import run_search
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import PLACEHOLDER_ROW, Neighbors

MAX_HOLDOUT_QUERIES = 1024
MARGIN_STANDARD_ERRORS = 2
PRIOR_MISS_VARIANCE = 0.25  # A trial without a miss does not show that there are none.
MAX_UNANSWERED_FRACTION = 0.05  # of the queries, since each of those costs an exact search
MAX_AUTO_RELATIVE_COST = 0.6  # of exact search, under method="auto"


class Trial(NamedTuple):
    """The outcome of searching the calibration queries with one budget."""

    search_budget: float
    recall: float  # over the answered queries
    margin: float
    relative_cost: float  # as a fraction of exact search, including the fallback for unanswered queries
    unanswered_fraction: float
    kth_distances: np.ndarray  # of the answered queries: the reference for drift detection

    def is_sufficient(self, recall: float, max_unanswered_fraction: float = MAX_UNANSWERED_FRACTION) -> bool:
        """Whether the measured recall, less its margin, reaches `recall`, with few exact searches."""
        is_mostly_answered = (
            len(self.kth_distances) > 0 and self.unanswered_fraction <= max_unanswered_fraction
        )
        return is_mostly_answered and self.recall - self.margin >= recall


class Holdout(NamedTuple):
    """Stored rows that stand in for unseen queries.

    A training row is nearer to its cluster's centroid than a new query would be, and finds its duplicates at
    no cost. So `held_out_mask` marks the `query_rows` and their duplicates: the index is not trained on them,
    and trials cannot return them.
    """

    query_rows: np.ndarray
    held_out_mask: np.ndarray

    @classmethod
    def from_hashes(cls, rows: np.ndarray, row_hashes: np.ndarray, row_count: int) -> "Holdout":
        """Hold out up to a quarter of the distinct `rows`. The mask has `row_count` entries."""
        _, first_indices, groups = np.unique(row_hashes, return_index=True, return_inverse=True)
        query_count = min(MAX_HOLDOUT_QUERIES, len(first_indices) // 4)
        held_out_groups = np.random.default_rng(0).permutation(len(first_indices))[:query_count]
        held_out_mask = np.zeros(row_count, bool)
        held_out_mask[rows] = np.isin(groups, held_out_groups, kind="table")
        return cls(np.sort(rows[first_indices[held_out_groups]]), held_out_mask)


class TrialRunner:
    """Searches the `request` exactly, and compares the `index` with that at any budget.

    `allowed_fraction` is below 1 if the request hides held-out rows, which real queries will see.
    """

    def __init__(
        self,
        exact: Collection,
        index: ApproximateIndex,
        request: SearchRequest,
        criterion: TopK,
        allowed_fraction: float = 1.0,
    ) -> None:
        self._exact, self._index, self.request, self._criterion = exact, index, request, criterion
        self._kth_column = max(1, round(criterion.k * allowed_fraction)) - 1
        self._trials: dict[float, Trial] = {}
        self.exact_neighbors = exact.search(request, criterion)

    def measure_recalls(self, search_budget: float) -> np.ndarray:
        """Return each query's recall. It is 1 for an unanswered one, which would be searched exactly."""
        (_, rows), _ = self._search_index(search_budget)
        return np.where(rows[:, -1] < PLACEHOLDER_ROW, self._compute_recalls(rows), 1.0)

    def run_trial(self, search_budget: float) -> Trial:
        if search_budget not in self._trials:
            (distances, rows), relative_cost = self._search_index(search_budget)
            is_answered = rows[:, -1] < PLACEHOLDER_ROW
            recalls, unanswered_fraction = (
                self._compute_recalls(rows)[is_answered],
                float(1 - is_answered.mean()),
            )
            self._trials[search_budget] = Trial(
                search_budget,
                recall=float(recalls.mean()) if len(recalls) else 0.0,
                margin=compute_margin(recalls) if len(recalls) else 0.0,
                relative_cost=relative_cost + unanswered_fraction if len(recalls) else 1.0,
                unanswered_fraction=unanswered_fraction,
                kth_distances=np.sort(distances[is_answered, self._kth_column]),
            )
        return self._trials[search_budget]

    def find_min_budget(self, search_budgets: Sequence[float]) -> Trial | None:
        """Return the trial of the first sufficient budget. None if there is none, or it costs too much."""
        options, last = self._exact.options, len(search_budgets) - 1
        max_relative_cost = MAX_AUTO_RELATIVE_COST if options.method == "auto" else np.inf

        def is_sufficient(index: int) -> bool:
            max_unanswered_fraction = 1.0 if index == last else MAX_UNANSWERED_FRACTION
            return self.run_trial(search_budgets[index]).is_sufficient(
                options.recall, max_unanswered_fraction
            )

        # Step up from the smallest budget before bisecting, because the largest cost as much as exact search.
        low, high = 0, 0
        while not is_sufficient(high):
            trial = self.run_trial(search_budgets[high])
            if high == last or trial.relative_cost - trial.unanswered_fraction > max_relative_cost:
                return None
            low, high = high + 1, min(last, high + 1 + last // 8)
        trial = self.run_trial(search_budgets[bisect_left(range(high), True, low, key=is_sufficient)])
        return trial if trial.relative_cost <= max_relative_cost else None

    def _search_index(self, search_budget: float) -> tuple[Neighbors, float]:
        """Return the neighbors, and the cost relative to exact search."""
        searcher = self._index.create_searcher(self._exact.items, search_budget)
        neighbors = run_search(searcher, self.request, self._criterion, self._exact.thread_count)
        return neighbors, searcher.get_relative_cost(self.request, self._criterion.k)

    def _compute_recalls(self, rows: np.ndarray) -> np.ndarray:
        """A query's own row does not count."""
        combined, own_count = (
            np.sort(np.hstack([rows, self.exact_neighbors.rows])),
            self._criterion.includes_self,
        )
        hit_counts = (combined[:, 1:] == combined[:, :-1]).sum(axis=1)
        return np.maximum(hit_counts - own_count, 0) / (self._criterion.k - own_count)


def compute_margin(recalls: np.ndarray) -> float:
    """Return the half-width of a confidence interval for the mean of the non-empty `recalls`."""
    variance = recalls.var() + PRIOR_MISS_VARIANCE / len(recalls)
    return float(MARGIN_STANDARD_ERRORS * np.sqrt(variance / len(recalls)))
