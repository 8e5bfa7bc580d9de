"""Decide whether equal rows are separate observations, or copies of one.

In a table of a few categories, separate observations coincide, and new rows will too: these *natural*
duplicates stay. Other duplicates are merged and held out together, or tuning would learn that one neighbor is
enough.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays.runs import enumerate_runs, has_duplicates, mark_run_starts
from nearkin.data.hashing import hash_groups
from nearkin.validation.targets import WeightedTargets, hash_targets

MIN_DISTINCT_ROWS = 30  # Fewer rows may have a common multiplicity by design, and are too few to tune on.
HIGH_MULTIPLICITY = 20
MIN_CONFLICT_FRACTION = 0.1
MIN_EXPECTED_MATCHES = 0.1
SAMPLE_ROW_COUNT = 10_000


class DeduplicatedRows(NamedTuple):
    """The rows that remain for tuning."""

    rows: np.ndarray  # Equal rows are ordered by their targets and groups, never by their positions.
    weights: np.ndarray  # the total weight of the copies that each row represents
    groups: np.ndarray  # Rows with the same code are held out together.
    slot_counts: np.ndarray | None  # for each input row, 1 / its number of copies; None without copies


def deduplicate_rows(
    row_hashes: np.ndarray,
    targets: WeightedTargets,
    groups: np.ndarray | None,
    numbers: np.ndarray | None,
    is_categorical: bool,
) -> DeduplicatedRows:
    """Merge the rows that are copies of one observation.

    `numbers` is the feature matrix if all features are scalars. `is_categorical` means all are nominal.
    """
    if not has_duplicates(row_hashes):
        rows = np.arange(len(row_hashes))
        return DeduplicatedRows(rows, targets.weights, rows if groups is None else groups, None)

    keys = [row_hashes, hash_targets(row_hashes, targets)]
    if groups is not None:
        keys.append(hash_groups(row_hashes, groups))
    order = np.lexsort([targets.weights, *reversed(keys)])
    is_new_features = mark_run_starts(row_hashes[order])
    is_new_row = mark_run_starts(*(key[order] for key in keys))
    multiplicities = np.diff(np.flatnonzero(is_new_row), append=len(order))

    # A common factor of all multiplicities means that the whole table was repeated. The exception is a
    # balanced lookup table of categories, whose rows cannot be predicted from each other.
    factor = int(np.gcd.reduce(multiplicities)) if len(multiplicities) >= MIN_DISTINCT_ROWS else 1
    if is_categorical and (multiplicities == factor).all():
        factor = 1
    is_frequency_table = (multiplicities == factor).all() and np.ptp(targets.weights) > 0
    variant_counts = np.diff(np.flatnonzero(is_new_features[is_new_row]), append=len(multiplicities))
    is_natural = not is_frequency_table and (
        _are_repeated_measurements(variant_counts, len(order) // factor)
        or _are_matches_likely(numbers, order[is_new_features])
    )

    is_first_copy = enumerate_runs(multiplicities) % factor == 0 if is_natural else is_new_row
    merged_row, rows = np.cumsum(is_first_copy) - 1, order[is_first_copy]
    slot_counts = np.empty(len(order))
    slot_counts[order] = 1 / np.bincount(merged_row)[merged_row]
    if groups is not None:
        groups = groups[rows]
    else:
        groups = np.arange(len(rows)) if is_natural else np.cumsum(is_new_features)[is_first_copy] - 1
    return DeduplicatedRows(rows, np.bincount(merged_row, targets.weights[order]), groups, slot_counts)


def _are_repeated_measurements(variant_counts: np.ndarray, row_count: int) -> bool:
    """Return whether each feature vector was observed many times, rather than copied many times.

    `variant_counts` has each vector's number of distinct targets and groups. Copies would agree on both.
    """
    if row_count < HIGH_MULTIPLICITY * len(variant_counts):
        return False
    has_conflicts = (variant_counts > 1).mean() >= MIN_CONFLICT_FRACTION
    return bool(has_conflicts) or len(variant_counts) < MIN_DISTINCT_ROWS


def _are_matches_likely(numbers: np.ndarray | None, distinct_rows: np.ndarray) -> bool:
    """Return whether a new row would often equal one of `distinct_rows` if the columns were independent."""
    if numbers is None:
        return False
    expected_matches = float(len(distinct_rows))
    for column in numbers[distinct_rows[:SAMPLE_ROW_COUNT]].T:
        frequencies = np.unique(column, return_counts=True)[1] / len(column)
        expected_matches *= (frequencies**2).sum()
        if expected_matches < MIN_EXPECTED_MATCHES:
            return False
    return True
