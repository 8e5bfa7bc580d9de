"""Estimate match probabilities between two lists, in which a row has at most one match.

That constraint replaces labels: a row's clear match makes its other candidates known non-matches, and rows
that are matched elsewhere clear the way for a less similar pair.
"""

import numpy as np

from nearkin.cleaning.linkage.conflicts import compute_conflict_penalties
from nearkin.cleaning.linkage.fields import Field
from nearkin.cleaning.linkage.scoring import (
    AGREEMENT_SIMILARITY,
    CandidatePairs,
    build_prior_weights,
    to_odds,
    update_weights,
)
from nearkin.progress import track_progress

EM_ITERATIONS, NEWTON_STEPS, MESSAGE_ROUNDS = 15, 2, 15
MAX_TRAINING_PAIRS = 200_000
MIN_LOG_ODDS = -9  # A pair below this has a probability of about 0.0001 at most, which counts as 0.
MIN_OVERLAP, LOW_OVERLAP, MAX_OVERLAP = 0.02, 0.1, 0.98  # the fraction of rows that have a match
LOOSE_PENALTY = 4


def estimate_match_probabilities(
    pairs: CandidatePairs, fields: list[Field], left_count: int, right_count: int, many_to_one: bool
) -> np.ndarray:
    """Return the probability of each pair. With `many_to_one`, a right row may match several left rows."""
    features, prior_weights = pairs.build_features(1), build_prior_weights(pairs.comparisons.fields.shape[1])
    sample = slice(MAX_TRAINING_PAIRS)  # all the pairs of some left rows, which are in random order
    training_features, weights, offset = features[sample].astype(np.float64), prior_weights.copy(), 0.0
    base_intercept, max_match_count = (
        prior_weights[0],
        left_count if many_to_one else min(left_count, right_count),
    )

    def infer_probabilities(offset: float | np.ndarray) -> np.ndarray:
        return _propagate_beliefs(
            pairs, features @ weights.astype(np.float32) + pairs.offsets + offset, many_to_one
        )

    with track_progress("Learning the columns' weights", EM_ITERATIONS) as advance:
        for _ in range(EM_ITERATIONS):
            probabilities = infer_probabilities(offset)
            match_count = probabilities.sum()
            left_overlap, right_overlap = match_count / left_count, min(1, match_count / right_count)
            prior_weights[0] = base_intercept + np.log(
                max(MIN_OVERLAP, match_count / np.sqrt(left_count * right_count))
            )
            for _ in range(NEWTON_STEPS):
                weights = update_weights(training_features, probabilities[sample], weights, prior_weights)
            # The regression gives the odds against a non-match. These terms make them odds against no match.
            offset = -np.log1p(-MAX_OVERLAP * left_overlap)
            offset -= 0 if many_to_one else np.log1p(-MAX_OVERLAP * right_overlap)
            advance(1)
    penalties = compute_conflict_penalties(
        pairs.comparisons.fields, fields, lambda penalties: infer_probabilities(offset + penalties)
    )
    if penalties.any():  # The lookalikes have inflated the overlap.
        probabilities = infer_probabilities(offset + penalties)
    # Few matches seldom compete, so EM cannot tell them from lookalikes. A match then needs
    # corroboration: two identifying fields that agree, or all if there are fewer.
    identifying = pairs.comparisons.fields[:, [field.is_identifying for field in fields]]
    is_loose = (identifying >= AGREEMENT_SIMILARITY).sum(axis=1) < np.minimum(
        2, np.isfinite(identifying).sum(axis=1)
    )
    for _ in range(EM_ITERATIONS):
        overlap = max(MIN_OVERLAP, (probabilities > 0.5).sum() / max_match_count)
        probabilities = infer_probabilities(
            offset + penalties + min(0, np.log(overlap / LOW_OVERLAP)) * LOOSE_PENALTY * is_loose
        )
        if overlap >= LOW_OVERLAP:
            break
    return probabilities


def _propagate_beliefs(pairs: CandidatePairs, log_odds: np.ndarray, many_to_one: bool) -> np.ndarray:
    """Return each pair's marginal probability over all matchings (Williams and Lau, 2014)."""
    (active,) = np.nonzero(log_odds > MIN_LOG_ODDS)
    left, right, odds = pairs.first[active], pairs.second[active], to_odds(log_odds[active])

    def sum_competitors(rows: np.ndarray, messages: np.ndarray) -> np.ndarray:
        return np.maximum(np.bincount(rows, messages)[rows] - messages, 0)

    availability = np.ones(len(active))  # the probability that no other left row takes the right one
    for _ in range(1 if many_to_one else MESSAGE_ROUNDS):
        demand = odds / (1 + sum_competitors(left, odds * availability))
        if not many_to_one:
            availability = 1 / (1 + sum_competitors(right, demand))
    probabilities = np.zeros(len(log_odds))
    probabilities[active] = demand * availability / (1 + demand * availability)
    return probabilities
