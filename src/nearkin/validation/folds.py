"""Split rows into training and test sets."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays.hashing import combine_hashes, shuffle_by_content
from nearkin.columns import Schema
from nearkin.data import ColumnLike, Table, ingest_column
from nearkin.errors import InputError
from nearkin.formatting import format_count, quote_value
from nearkin.validation.targets import WeightedTargets, hash_targets

DEFAULT_FOLD_COUNT = 5
SINGLE_FOLD_ROW_COUNT = 200_000  # With more rows, one fold gives a precise enough score.
MAX_SINGLE_FOLD_TEST_ROWS = 50_000


class Split(NamedTuple):
    """The row indices of one fold."""

    train: np.ndarray
    test: np.ndarray


def shuffle_labeled_rows(row_hashes: np.ndarray, targets: WeightedTargets, seed: int) -> np.ndarray:
    """Return row indices in a pseudo-random order that follows from the rows' hashes and targets."""
    return shuffle_by_content(combine_hashes(row_hashes, hash_targets(row_hashes, targets)), seed)


def assign_folds(groups: np.ndarray, strata: np.ndarray, fold_count: int) -> np.ndarray:
    """Return each row's fold index. Assign `groups` round-robin within `strata`.

    Groups and strata are taken in order of first occurrence, since their codes follow the labels' spelling.

    >>> assign_folds(np.array([0, 0, 1, 2, 3]), np.array([1, 1, 0, 1, 0]), 2).tolist()
    [0, 0, 0, 1, 1]
    """
    first_rows = _find_first_rows(groups)
    first_rows = np.sort(first_rows[first_rows < len(groups)])
    by_stratum = first_rows[np.argsort(_find_first_rows(strata)[strata[first_rows]], kind="stable")]
    group_ranks = np.empty(groups.max() + 1, np.int64)
    group_ranks[groups[by_stratum]] = np.arange(len(by_stratum))
    return group_ranks[groups] % fold_count


def make_random_splits(
    order: np.ndarray, targets: WeightedTargets, groups: np.ndarray | None, fold_count: int | None
) -> list[Split]:
    """Split the shuffled row indices `order` into stratified folds that keep each group whole."""
    group_codes = (
        np.arange(len(order)) if groups is None else np.unique(groups[order], return_inverse=True)[1]
    )
    group_count, noun = int(group_codes.max()) + 1, "row" if groups is None else "group"
    split_count = fold_count or max(2, min(DEFAULT_FOLD_COUNT, group_count))
    if split_count > group_count:
        raise InputError(
            f"{split_count} folds need as many {noun}s, but there are only {group_count:,}. Add {noun}s, or "
            "lower `folds`."
        )
    strata = targets.values[order] if targets.class_count else np.zeros(len(order), np.int64)
    folds = assign_folds(group_codes, strata, split_count)
    splits = [Split(np.sort(order[folds != fold]), order[folds == fold]) for fold in range(split_count)]
    if fold_count is None and len(order) > SINGLE_FOLD_ROW_COUNT and groups is None:
        return [Split(splits[0].train, splits[0].test[:MAX_SINGLE_FOLD_TEST_ROWS])]
    return splits


def make_forward_splits(
    order: np.ndarray,
    times: np.ndarray,
    groups: np.ndarray | None,
    fold_count: int | None,
    parameter: str = "time",
) -> list[Split]:
    """Split the later half of the rows into periods, each with strictly earlier rows to train on."""
    period_count, sorted_times = fold_count or DEFAULT_FOLD_COUNT, np.sort(times)
    starts = sorted_times[(len(times) * (0.5 + np.arange(period_count) / (2 * period_count))).astype(int)]
    second_time = sorted_times[np.argmax(sorted_times > sorted_times[0])]
    starts = np.unique(np.maximum(starts, second_time))
    splits = []
    for start, stop in zip(starts, [*starts[1:], np.inf], strict=True):
        is_train, test = times < start, order[(times[order] >= start) & (times[order] < stop)]
        if groups is not None:
            is_train &= ~np.isin(groups, groups[test])
        if is_train.any():
            splits.append(Split(np.flatnonzero(is_train), test))
    if not splits:
        group_clause = "" if groups is None else " and of other groups"
        raise InputError(
            f"No row has rows of an earlier time{group_clause} to train on; the column given as "
            f"`{parameter}` has {format_count(len(np.unique(times)), 'distinct value')}. Choose another "
            "column."
        )
    return splits


def parse_times(values: ColumnLike, parameter: str = "time") -> np.ndarray:
    """Convert a column of dates or numbers to floats, and reject missing values."""
    cells = ingest_column(values)
    table = Table.from_columns([cells], len(cells))
    (column,) = Schema.describe_table(table, {cells.name: "interval"}).columns
    times = column.encode_cells(cells)
    if missing_count := int(np.isnan(times).sum()):
        raise InputError(
            f"Column {quote_value(cells.name)} gives no date or number for "
            f"{format_count(missing_count, 'row')}, so `{parameter}` cannot order them. Fill them in, or "
            "remove those rows."
        )
    return times


def _find_first_rows(codes: np.ndarray) -> np.ndarray:
    """Return the first row index of each code, or `len(codes)` for an unused code."""
    first_rows = np.full(codes.max() + 1, len(codes))
    np.minimum.at(first_rows, codes, np.arange(len(codes)))
    return first_rows
