"""Find the pairs of rows that are worth comparing."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays.rows import take_rows
from nearkin.arrays.runs import mark_run_starts
from nearkin.cleaning.linkage.fields import StructuredField
from nearkin.cleaning.linkage.rare_words import join_on_rare_words
from nearkin.cleaning.linkage.records import Records
from nearkin.distances import MetricLike
from nearkin.learn.voting.index import Points
from nearkin.search import Index

NEIGHBOR_COUNT = 10
SHORTLIST_RANK_COUNT = 2
MAX_SEARCHED_PAIRS, MAX_SEARCHED_ROWS = 10**9, 200_000  # Past either, rare words select the pairs.


class Candidates(NamedTuple):
    """Pairs of positions. `cosines` compares their whole rows, and is NaN where no search has measured it."""

    first: np.ndarray
    second: np.ndarray
    cosines: np.ndarray


def find_candidate_pairs(records: Records, rows: np.ndarray, many_to_one: bool) -> Candidates:
    """Return distinct pairs of positions in `rows`, the lower first. `rows` starts with the left list."""
    left_count = int((rows < records.left_count).sum())
    pair_count = left_count * (left_count if records.is_one_list else len(rows) - left_count)
    parts = [_make_unmeasured(np.empty(0, np.int64), np.empty(0, np.int64))]
    if records.row_vectors is not None:
        is_large = pair_count > MAX_SEARCHED_PAIRS or len(rows) > MAX_SEARCHED_ROWS
        if is_large and (pairs := join_on_rare_words(records, rows)):
            is_allowed = records.is_one_list | ((pairs[0] < left_count) & (pairs[1] >= left_count))
            parts.append(_make_unmeasured(pairs[0][is_allowed], pairs[1][is_allowed]))
        else:
            vectors = records.row_vectors.get_vectors(rows)
            parts += _search_pairs(records, vectors, "cosine", left_count, len(rows), many_to_one)
    for field in records.paired_fields:
        if isinstance(field, StructuredField):
            (positions,) = np.nonzero(field.value_indices[rows] >= 0)
            items = take_rows(field.items, field.value_indices[rows[positions]])
            counts = int((positions < left_count).sum()), len(positions)
            for first, second, _ in _search_pairs(records, items, field.metric, *counts, many_to_one):
                parts.append(_make_unmeasured(positions[first], positions[second]))
    first, second, cosines = map(np.concatenate, zip(*parts, strict=True))
    keys = np.minimum(first, second) << 32 | np.maximum(first, second)
    order = np.argsort(keys, kind="stable")
    order = order[mark_run_starts(keys[order])]
    return Candidates(keys[order] >> 32, keys[order] & 0xFFFFFFFF, cosines[order])


def _make_unmeasured(first: np.ndarray, second: np.ndarray) -> Candidates:
    return Candidates(first, second, np.full(len(first), np.nan, np.float32))


def _search_pairs(
    records: Records, items: Points, metric: MetricLike, left_count: int, item_count: int, many_to_one: bool
) -> list[Candidates]:
    """Pair each item with its nearest: in its own list if there is one, or else in the other."""

    def search_items(queries: np.ndarray, stored: np.ndarray) -> Candidates:
        k = min(NEIGHBOR_COUNT, len(stored) - records.is_one_list)
        index = Index(take_rows(items, stored), metric, copy=False, n_jobs=records.thread_count)
        distances, neighbors = index.search(None if records.is_one_list else take_rows(items, queries), k)
        similarities = (1 - distances.ravel()).astype(np.float32)
        return Candidates(np.repeat(queries, k), stored[neighbors.ravel()], similarities)

    left, right = np.arange(left_count), np.arange(left_count, item_count)
    if records.is_one_list:
        return [search_items(left, left)] if left_count > 1 else []
    shorter, longer = sorted([left, right], key=len)
    if not len(shorter):
        return []
    forward, queries = search_items(shorter, longer), longer
    # Most rows of a much longer list can have no match. Only the likely ones need their own neighbors.
    if len(longer) > SHORTLIST_RANK_COUNT * len(shorter) and not (many_to_one and longer is left):
        queries = np.unique(forward.second.reshape(len(shorter), -1)[:, :SHORTLIST_RANK_COUNT])
    return [forward, search_items(queries, shorter)]
