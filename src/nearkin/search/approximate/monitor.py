"""Keep the recall on the queries that really arrive, which may be unlike the calibration queries.

A `QueryProfile` is a distribution of queries, with the budget that was measured for it. Two tests can reject
the active one: `drift` looks at every query, and an audit searches a small random sample exactly. Queries are
then searched exactly until there are enough of them to recognize an earlier profile, or to calibrate a new
one. A batch supplies them at once, and is searched again.

Nothing here takes a lock. Each search works with the profile that it read or made, so threads that race may
repeat a calibration or drop a sampled query, and no more.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nearkin.search.approximate.calibration import Trial, TrialRunner, compute_margin
from nearkin.search.approximate.drift import DriftDetector
from nearkin.search.approximate.protocols import ApproximateIndex
from nearkin.search.core.collection import Collection
from nearkin.search.core.criteria import TopK
from nearkin.search.core.driver import Shortcut, run_search
from nearkin.search.core.request import ItemSequence, SearchRequest
from nearkin.search.core.results import PLACEHOLDER_ROW, Neighbors

AUDIT_TIME_FRACTION = 0.04  # of the search time, by the cost model
AUDIT_SIZE = 32  # Exact search reads all rows once for so many queries, as it would for one.
MAX_AUDITED_RECALLS = 1024  # the most recent, which are tested together
MIN_SAMPLE_SIZE = 64  # for a calibration. Its margin is wide, so it is repeated whenever the sample doubles,
FINAL_SAMPLE_SIZE = 512  # up to this size.
REFINEMENT_FRACTION = 1 / 4  # of the queries join the sample until then
BATCH_SAMPLE_FRACTION, MIN_BATCH_SAMPLE_SIZE, MAX_SAMPLE_SIZE = 1 / 8, 128, 1024
RECALL_TOLERANCE = 0.01  # The initial budget stays if it is shown to be this near to the recall.
MAX_PROFILES = 4


@dataclass(eq=False)
class QueryProfile:
    trial: Trial | None  # None if these queries are searched exactly
    detector: DriftDetector
    recall: float  # measured by the trial and the audits
    sampled_fraction: float  # of the queries
    next_check_size: int = AUDIT_SIZE  # of `sample`
    is_provisional: bool = False  # If so, a full `sample` is for another calibration, and not for an audit.
    sample: list[ItemSequence] = field(default_factory=list)
    sample_credit: float = 0.0  # the number of queries that may be sampled now
    audited_recalls: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def from_trial(cls, trial: Trial) -> "QueryProfile":
        sampled_fraction = AUDIT_TIME_FRACTION * min(1, trial.relative_cost)
        return cls(trial, DriftDetector(trial.kth_distances), trial.recall, sampled_fraction)


class RecallMonitor:
    """Searches the `index` of the rows below `stop` for one `criterion`, never below the `trial`'s budget.

    Each call passes its version of the `exact` collection. Sampled queries stay in memory, and are not saved.
    """

    def __init__(self, index: ApproximateIndex, stop: int, criterion: TopK, trial: Trial) -> None:
        self._index, self._stop, self._criterion = index, stop, criterion
        self._search_budgets = [trial.search_budget]
        self._search_budgets += [budget for budget in index.search_budgets if budget > trial.search_budget]
        initial_profile = QueryProfile.from_trial(trial)
        initial_profile.sample_credit = AUDIT_SIZE
        self._active_profile: QueryProfile | None = initial_profile
        self._known_profiles = [initial_profile]
        self._unidentified_sample: list[ItemSequence] = []
        self._rng = np.random.default_rng(0)

    def search(self, exact: Collection, request: SearchRequest) -> tuple[Neighbors, float | None]:
        """Return the neighbors and their measured recall, or None if they are exact and cover all rows.

        `request` allows every live row. A query that is left to exact search ends with a placeholder row.
        """
        profile, neighbors = self._active_profile, None
        if profile is not None:
            neighbors = self._search_with(profile.trial, exact, request)
            is_drifted = profile.detector.detect_drift(neighbors)
            verified = None if is_drifted else self._verify_profile(profile, exact, request)
            if verified is not profile:
                profile, neighbors, self._active_profile = verified, None, verified
        if profile is None:
            profile = self._identify_profile(exact, request)
        if neighbors is None:
            neighbors = self._search_with(profile.trial if profile else None, exact, request)
        if profile is None or profile.trial is None:
            return neighbors, None
        distances, rows = neighbors
        if len(rows) > 1 or distances.item(-1) >= profile.detector.outlier_distance:
            rows[distances[:, -1] >= profile.detector.outlier_distance, -1] = PLACEHOLDER_ROW
        return neighbors, profile.recall

    def create_shortcut(self, exact: Collection, request: SearchRequest) -> Shortcut | None:
        """Return what `search` does for a single query that is neither sampled nor an outlier."""
        profile = self._active_profile
        if profile is None or profile.trial is None:
            return None
        search_index = self._index.create_shortcut(
            exact.items, request, self._criterion.k, profile.trial.search_budget
        )
        if search_index is None:
            return None
        detector = profile.detector

        def search_query(queries: object) -> Neighbors | None:
            sample_credit = profile.sample_credit + profile.sampled_fraction
            neighbors = (
                search_index(queries) if sample_credit < 1 and self._active_profile is profile else None
            )
            if neighbors is None or not neighbors.distances.item(-1) < detector.outlier_distance:
                return None
            if detector.detect_drift(neighbors):
                self._active_profile = None
                return None
            profile.sample_credit = sample_credit
            return neighbors

        return search_query

    def _search_with(self, trial: Trial | None, exact: Collection, request: SearchRequest) -> Neighbors:
        if trial is None:
            return exact.search(request, self._criterion)
        searcher = self._index.create_searcher(exact.items, trial.search_budget)
        return run_search(searcher, request, self._criterion, exact.thread_count)

    def _verify_profile(
        self, profile: QueryProfile, exact: Collection, request: SearchRequest
    ) -> QueryProfile | None:
        """Sample the queries, and check a full sample. Return the profile to use, or None if it failed."""
        profile.sample_credit += profile.sampled_fraction * len(request.queries)
        if profile.sample_credit < 1:
            return profile
        sampled = self._sample_queries(request.queries, int(profile.sample_credit))
        profile.sample_credit = min(profile.sample_credit - len(sampled), AUDIT_SIZE)
        sample = profile.sample = [*profile.sample, sampled]
        if sum(map(len, sample)) < profile.next_check_size:
            return profile
        profile.sample = []
        runner = self._create_runner(exact, request, sample)
        if profile.is_provisional:
            self._known_profiles = [known for known in self._known_profiles if known is not profile]
            return self._calibrate_profile(runner, exact.options.recall)
        assert profile.trial is not None
        recalls = runner.measure_recalls(profile.trial.search_budget)
        history = profile.audited_recalls = np.append(profile.audited_recalls, recalls)[-MAX_AUDITED_RECALLS:]
        if any(part.mean() + compute_margin(part) < exact.options.recall for part in (recalls, history)):
            self._known_profiles = []  # The distances cannot tell these queries from the earlier ones.
            return None
        trial_size = len(profile.trial.kth_distances)
        profile.recall = float(profile.trial.recall * trial_size + history.sum()) / (
            trial_size + len(history)
        )
        return profile

    def _identify_profile(self, exact: Collection, request: SearchRequest) -> QueryProfile | None:
        """Activate and return a profile for the queries, or return None while there are too few of them."""
        query_count = len(request.queries)
        sample_size = max(MIN_BATCH_SAMPLE_SIZE, int(BATCH_SAMPLE_FRACTION * query_count))
        sample = [self._sample_queries(request.queries, sample_size)]
        if query_count < MIN_SAMPLE_SIZE:
            sample = self._unidentified_sample = [*self._unidentified_sample, *sample]
            if sum(map(len, sample)) < MIN_SAMPLE_SIZE:
                return None
        self._unidentified_sample = []
        sample_request = request._replace(queries=self._index.concatenate_queries(sample))
        for profile in self._known_profiles:
            if profile.detector.is_similar(self._search_with(profile.trial, exact, sample_request)):
                break
        else:
            profile = self._calibrate_profile(
                self._create_runner(exact, request, sample), exact.options.recall
            )
        self._active_profile = profile
        return profile

    def _calibrate_profile(self, runner: TrialRunner, recall: float) -> QueryProfile:
        initial_trial, queries = runner.run_trial(self._search_budgets[0]), runner.request.queries
        is_unchanged = initial_trial.is_sufficient(recall - RECALL_TOLERANCE)
        trial = initial_trial if is_unchanged else runner.find_min_budget(self._search_budgets)
        if trial is None:
            profile = QueryProfile(None, DriftDetector(runner.exact_neighbors.distances[:, -1]), 1.0, 0.0)
        else:
            profile = QueryProfile.from_trial(trial)
        if not is_unchanged and len(queries) < FINAL_SAMPLE_SIZE:
            profile.is_provisional, profile.sampled_fraction = True, REFINEMENT_FRACTION
            profile.sample, profile.next_check_size = [queries], 2 * len(queries)
        known = self._known_profiles
        self._known_profiles = [*known[:1], *known[1:][2 - MAX_PROFILES :], profile]
        return profile

    def _create_runner(
        self, exact: Collection, request: SearchRequest, sample: Sequence[ItemSequence]
    ) -> TrialRunner:
        """The rows from `stop` on are always searched exactly, so trials leave them out."""
        queries, mask, allowed_count = self._index.concatenate_queries(sample), *request[1:]
        if self._stop < len(exact.items):
            mask = (np.arange(len(exact.items)) < self._stop) & (True if mask is None else mask)
            allowed_count = int(np.count_nonzero(mask))
        return TrialRunner(exact, self._index, SearchRequest(queries, mask, allowed_count), self._criterion)

    def _sample_queries(self, queries: ItemSequence, count: int) -> ItemSequence:
        """Return a copy of at most `count` random queries."""
        count = min(count, len(queries), MAX_SAMPLE_SIZE)
        return queries[np.sort(self._rng.choice(len(queries), count, replace=False))]
