"""Choose among the metrics that a structured kind proposes, by leave-one-out loss."""

import numpy as np

from nearkin.arrays.hashing import combine_hashes, shuffle_by_content
from nearkin.columns.kinds.structured import MetricCandidate, MetricItems
from nearkin.columns.structured_parts import ColumnGroup, propose_default_metric
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.distances import Metric
from nearkin.progress import track_progress
from nearkin.search.core.criteria import TopK
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.registry import create_collection
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.self_exclusion import search_excluding_self
from nearkin.validation.leave_one_out import LeaveOneOutScorer
from nearkin.validation.targets import WeightedTargets, hash_targets

NEIGHBOR_COUNTS = (1, 2, 3, 5, 8, 12, 20, 32)
MAX_QUERIES = 1500
MIN_DISTINCT_VALUES = 8
REQUIRED_IMPROVEMENT = 0.97  # A later candidate may win by chance, so it must lower the loss by this factor.


def select_part_metric(group: ColumnGroup, targets: WeightedTargets, thread_count: int) -> MetricCandidate:
    """Return the candidate that best predicts the first target. Each distinct value counts once."""
    y = (targets.values if targets.class_count else targets.values[:, 0])[group.present_mask]
    unweighted = WeightedTargets.from_unweighted(y, is_classification=bool(targets.class_count))
    # Any metric would find a value's duplicates, so they are left out of the validation.
    pair_hashes = combine_hashes(group.value_hashes, hash_targets(group.value_hashes, unweighted))
    distinct_pairs = shuffle_by_content(pair_hashes, distinct=True)
    rows = distinct_pairs[shuffle_by_content(group.value_hashes[distinct_pairs], distinct=True)]
    if len(rows) < MIN_DISTINCT_VALUES:
        return propose_default_metric(group)

    def propose_metrics(training_rows: np.ndarray) -> list[MetricCandidate]:
        statistics = TargetStatistics.from_values(y[training_rows], bool(targets.class_count))
        return list(group.kind.propose_metrics(group.values[training_rows], statistics))

    candidates = validated = propose_metrics(distinct_pairs)
    max_rows = group.kind.get_max_trial_rows(group.values)
    query_count = min(len(rows), max_rows, MAX_QUERIES)
    if any(candidate.uses_target for candidate in candidates):  # These are refitted without the queries.
        query_count = min(query_count, len(rows) // 2)
        refitted = {candidate.description: candidate for candidate in propose_metrics(rows[query_count:])}
        candidates = [c for c in candidates if not c.uses_target or c.description in refitted]
        validated = [refitted[c.description] if c.uses_target else c for c in candidates]
    if len(candidates) == 1:
        return candidates[0]

    values, sample_targets = group.values[rows[:max_rows]], unweighted.take_rows(rows[:max_rows])
    best_candidate, min_loss = candidates[0], np.inf
    with track_progress(f"Choosing a distance for {values.name!r}", len(candidates)) as advance:
        for candidate, (_, metric, item_options, _) in zip(candidates, validated, strict=True):
            items = group.kind.extract_items(values, **item_options)
            loss = _compute_min_loss(metric, items, sample_targets, query_count, thread_count)
            if loss < REQUIRED_IMPROVEMENT * min_loss:
                best_candidate, min_loss = candidate, loss
            advance(1)
    return best_candidate


def _compute_min_loss(
    metric: Metric, items: MetricItems, targets: WeightedTargets, query_count: int, thread_count: int
) -> float:
    """Return the squared error on the first `query_count` items, at the best neighbor count."""
    collection = create_collection(items, metric, IndexOptions(n_jobs=thread_count))
    row_count, query_rows = len(collection.items), np.arange(query_count)
    neighbor_counts = [k for k in NEIGHBOR_COUNTS if k <= max(1, row_count // 4)]
    request = SearchRequest(collection.items[:query_count], None, row_count)
    distances, rows = search_excluding_self(collection, request, TopK(neighbor_counts[-1]), query_rows)
    scorer = LeaveOneOutScorer(
        distances,
        targets.take_rows(query_rows),
        targets.take_rows(rows),
        neighbor_counts,
        loss="brier",
        tapered=True,
    )
    return float(scorer.compute_losses().min())
