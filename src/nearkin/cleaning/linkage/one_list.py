"""Estimate match probabilities within one list, and group its rows."""

from collections.abc import Sequence

import numpy as np

from nearkin.arrays.distinct import DistinctRows
from nearkin.cleaning.linkage.candidates import NEIGHBOR_COUNT
from nearkin.cleaning.linkage.conflicts import compute_conflict_penalties
from nearkin.cleaning.linkage.fields import Field, TextField
from nearkin.cleaning.linkage.records import Comparisons
from nearkin.cleaning.linkage.scoring import (
    AGREEMENT_SIMILARITY,
    EQUAL_SIMILARITY,
    CandidatePairs,
    build_prior_weights,
    to_probabilities,
)
from nearkin.data.name_hints import ends_with_keyword

EM_ITERATIONS = 8
MAX_TRAINING_PAIRS = 200_000
LEVEL_BOUNDARIES = np.array([0.15, 0.4, 0.65, EQUAL_SIMILARITY])
PRIOR_MATCH_COUNTS = np.array([0.5, 0.5, 1, 2, 6])  # imagined matches at each level
MISSING_LEVEL = len(PRIOR_MATCH_COUNTS)
MIN_CODE_SIMILARITY = 0.5
MIN_CLOSE_FRACTION = 0.15  # of the matches
_NAME_KEYWORDS = "name surname forename firstname lastname title"


def estimate_duplicate_probabilities(
    pairs: CandidatePairs, fields: list[Field], copy_count: int
) -> np.ndarray:
    """Return the probability of each pair. `copy_count` rows were left out as exact copies of others.

    A mixture learns each field's weight, but counts correlated fields twice. The prior score does not, and
    learns nothing. Their mean is better calibrated than either.
    """
    prior_weights = build_prior_weights(len(fields)).astype(np.float32)
    prior_log_odds = pairs.build_features(NEIGHBOR_COUNT // 2) @ prior_weights
    log_odds = (prior_log_odds + _fit_mixture(pairs.comparisons.fields, prior_log_odds)) / 2 + pairs.offsets
    log_odds += compute_conflict_penalties(
        pairs.comparisons.fields, fields, lambda penalties: to_probabilities(log_odds + penalties), copy_count
    )
    return _limit_loose_matches(log_odds, pairs.comparisons, fields, copy_count)


def group_rows(pairs: CandidatePairs, probabilities: np.ndarray) -> np.ndarray:
    """Return a group label for each of `pairs.rows`, by average linkage.

    Two groups merge only if most pairs across them match, so one doubtful pair does not chain them.
    """
    row_count, first, second = len(pairs.rows), pairs.first, pairs.second
    labels, sizes, totals, counts = (
        np.arange(row_count),
        np.ones(row_count),
        probabilities,
        np.ones(len(first)),
    )
    while True:
        # A pair that was no candidate counts as half a non-match, as far as the rows had candidates to spare.
        smaller, larger = np.minimum(sizes[first], sizes[second]), np.maximum(sizes[first], sizes[second])
        unseen_counts = np.maximum(0, smaller * np.minimum(larger, NEIGHBOR_COUNT) - counts)
        means = totals / (counts + unseen_counts / 2)
        if not len(edges := np.flatnonzero(means > 0.5)):
            return labels
        edges = edges[np.argsort(means[edges], kind="stable")]
        ranks, best_ranks = np.arange(len(edges)), np.full(row_count, -1)
        np.maximum.at(best_ranks, first[edges], ranks)
        np.maximum.at(best_ranks, second[edges], ranks)
        edges = edges[(best_ranks[first[edges]] == ranks) & (best_ranks[second[edges]] == ranks)]
        # Only the groups that still have a likely pair can merge later.
        is_open = best_ranks >= 0
        parents = np.arange(row_count)
        parents[second[edges]] = first[edges]
        sizes[first[edges]] += sizes[second[edges]]
        labels, first, second = parents[labels], parents[first], parents[second]
        (kept,) = np.nonzero((first != second) & is_open[first] & is_open[second])
        merged = DistinctRows.from_hashes(
            np.minimum(first, second)[kept] << 32 | np.maximum(first, second)[kept]
        )
        totals, counts = (np.bincount(merged.inverse, values[kept]) for values in (totals, counts))
        first, second = first[kept[merged.first_indices]], second[kept[merged.first_indices]]


def _fit_mixture(similarities: np.ndarray, prior_log_odds: np.ndarray) -> np.ndarray:
    """Return log-odds from a Fellegi-Sunter model of the candidates, fitted by EM from the surest pairs."""
    levels = [
        np.where(np.isnan(column), MISSING_LEVEL, np.digitize(column, LEVEL_BOUNDARIES)).astype(np.uint8)
        for column in similarities.T
    ]
    sample = slice(None, None, 1 + len(prior_log_odds) // MAX_TRAINING_PAIRS)
    sampled_levels = [field_levels[sample].astype(np.intp) for field_levels in levels]
    probabilities = to_probabilities(2 * (prior_log_odds[sample] - 2))
    for _ in range(EM_ITERATIONS):
        intercept = np.log((probabilities.sum() + 0.5) / ((1 - probabilities).sum() + 0.5))
        tables = [_estimate_level_weights(field_levels, probabilities) for field_levels in sampled_levels]
        probabilities = to_probabilities(_sum_level_weights(intercept, tables, sampled_levels))
    return _sum_level_weights(intercept, tables, levels)


def _estimate_level_weights(levels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    matches = np.bincount(levels, probabilities, MISSING_LEVEL)[:MISSING_LEVEL] + PRIOR_MATCH_COUNTS
    others = np.bincount(levels, 1 - probabilities, MISSING_LEVEL)[:MISSING_LEVEL] + 1
    return np.append(np.log(matches / matches.sum() * others.sum() / others), 0)


def _sum_level_weights(
    intercept: float, tables: list[np.ndarray], levels: Sequence[np.ndarray]
) -> np.ndarray:
    weights = (table[indices] for table, indices in zip(tables, levels, strict=True))
    return sum(weights, start=np.full(len(levels[0]), intercept))


def _mark_close_pairs(comparisons: Comparisons, fields: list[Field]) -> np.ndarray:
    """Mark the pairs that agree in their names, their codes and half of their identifying fields."""
    identifying = [index for index, field in enumerate(fields) if field.is_identifying]
    worded = [i for i in identifying if isinstance(field := fields[i], TextField) and field.has_words]
    names = [index for index in worded if ends_with_keyword(fields[index].name, _NAME_KEYWORDS)]
    names = names or sorted(worded, key=lambda index: len(fields[index].values))[-1:]
    agrees, disagrees = comparisons.fields >= AGREEMENT_SIMILARITY, comparisons.fields < AGREEMENT_SIMILARITY
    is_mostly_equal = agrees[:, identifying].sum(axis=1) >= np.maximum(
        1, disagrees[:, identifying].sum(axis=1)
    )
    return is_mostly_equal & agrees[:, names].all(axis=1) & ~(comparisons.codes < MIN_CODE_SIMILARITY)


def _limit_loose_matches(
    log_odds: np.ndarray, comparisons: Comparisons, fields: list[Field], copy_count: int
) -> np.ndarray:
    """Return probabilities in which close pairs are a plausible fraction of the matches.

    Copies of a record are often close. Relatives, and one customer's orders, are alike but seldom close.
    Where they outnumber the copies, every field that differs counts against a pair.
    """
    probabilities, is_close = to_probabilities(log_odds), _mark_close_pairs(comparisons, fields)
    close_count = probabilities[is_close].sum() + copy_count + 0.5
    plausibility = close_count / (probabilities.sum() + copy_count + 0.5) / MIN_CLOSE_FRACTION
    if plausibility >= 1:
        return probabilities
    log_odds = log_odds + np.log(plausibility) * (1 + (comparisons.fields < EQUAL_SIMILARITY).sum(axis=1))
    max_loose_count = close_count * plausibility**2 / MIN_CLOSE_FRACTION
    while to_probabilities(log_odds[~is_close]).sum() > max_loose_count:
        log_odds = log_odds - 0.5 * ~is_close
    return to_probabilities(log_odds)
