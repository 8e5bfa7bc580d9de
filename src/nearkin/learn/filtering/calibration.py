"""Widen a model's intervals and label sets by the accuracy that a filter costs.

A sample of the training rows is predicted from the other rows, with and without the filter. The base model
has seen those rows, so both errors are optimistic, and only their difference is used: it raises each quantile
of the nonconformity scores that the fit held out. The queries may resemble all rows or only the allowed ones,
so both are sampled, and the larger increase counts. Nothing here depends on the queries.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from nearkin.arrays.hashing import mix_bits
from nearkin.learn.encoders.base import Embedding
from nearkin.learn.filtering.selection import RowKeys, RowSelection, RowSubset
from nearkin.learn.filtering.voting import FilteredVotingIndex, filter_model
from nearkin.learn.model import Model
from nearkin.learn.training.groups import NO_GROUP
from nearkin.learn.tuning.calibration import Calibration
from nearkin.learn.voting.index import VotingIndex
from nearkin.learn.voting.rule import VoteResult
from nearkin.log import log_warning

SAMPLE_SIZE, MIN_SAMPLE_SIZE = 2000, 10
MIN_ALLOWED_ROWS = 200  # The tail quantiles of fewer are mostly noise, and those of all rows stand in.
MAX_CACHED_FILTERS = 32

type VoteCounter = Callable[[Model, Embedding], Iterator[VoteResult]]

_calibrations: WeakKeyDictionary[VotingIndex, dict[bytes, Calibration]] = WeakKeyDictionary()


def calibrate_filtered_model(points: FilteredVotingIndex, iter_votes: VoteCounter) -> Calibration:
    """Return the calibration of `points.source` under the filter of `points`."""
    model, selection = points.source, points.selection
    if selection.matches is None and selection.allowed.is_complete:
        return model.get_calibration()
    if model.training_set.items is None:
        log_warning(
            "The model file lacks these training items, so the coverage is not calibrated for the filter."
        )
        return model.get_calibration()
    digest = hashlib.blake2b(np.packbits(selection.allowed.mask).tobytes())
    digest.update(selection.matches.rows.tobytes() if selection.matches else b"")
    cached = _calibrations.setdefault(model.voting_index, {})
    if (calibration := cached.get(digest.digest())) is None:
        if len(cached) >= MAX_CACHED_FILTERS:
            cached.clear()
        calibration = cached[digest.digest()] = _widen_calibration(points, iter_votes)
    return calibration


def _widen_calibration(points: FilteredVotingIndex, iter_votes: VoteCounter) -> Calibration:
    model, row_mask = points.source, points.selection.allowed.mask
    original, order = model.get_calibration(), model.training_set.shuffle_rows()
    scores, class_scores = original.nonconformity_scores, list(original.class_scores)
    allowed_rows = order[row_mask[order]]
    for rows in [order, allowed_rows] if MIN_ALLOWED_ROWS <= len(allowed_rows) < len(order) else [order]:
        rows, before, after = _score_sample(points, rows[:SAMPLE_SIZE], iter_votes)
        if len(rows) < MIN_SAMPLE_SIZE:
            continue
        scores = np.maximum(scores, _raise_quantiles(original.nonconformity_scores, before, after))
        for code, own_scores in enumerate(original.class_scores):
            is_member = model.training_set.target_values[rows] == code
            members = is_member if is_member.any() else slice(None)
            raised = _raise_quantiles(own_scores, before[members, 0], after[members, 0])
            class_scores[code] = np.maximum(class_scores[code], raised)
    return replace(original, nonconformity_scores=scores, class_scores=tuple(class_scores))


def _raise_quantiles(sorted_scores: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Add to each of `sorted_scores` the change, from `before` to `after`, of the quantile that it is."""
    levels = np.arange(1, len(sorted_scores) + 1) / (len(sorted_scores) + 1)
    ranks = (levels * len(before)).astype(np.intp)
    changes = (np.sort(after, axis=0) - np.sort(before, axis=0))[ranks]
    return np.sort(sorted_scores + changes, axis=0)


def _score_sample(
    points: FilteredVotingIndex, rows: np.ndarray, iter_votes: VoteCounter
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `rows` that the filter leaves a neighbor, and their scores without and with the filter."""
    model, (_, allowed, matches, _) = points.source, points.selection
    keys = mix_bits(points.source_points.astype(np.uint64))  # A row excludes its copies, or its group.
    if (groups := model.training_set.group_hashes) is not None:
        keys = np.where(groups == NO_GROUP, keys, groups)
    matches = matches and RowKeys(matches.rows, matches.rows[rows])
    filtered = RowSelection(len(rows), allowed, matches, RowKeys(keys, keys[rows]))
    (usable,) = np.nonzero(filtered.count_available_rows())
    rows, filtered = rows[usable], filtered.take_queries(usable)
    scores = np.empty((2, len(rows), model.get_calibration().nonconformity_scores.shape[1]))
    if len(rows):
        embedding = model.embed_rows(model.extract_features(model.training_set.get_rows(rows)))
        unfiltered = filtered._replace(allowed=RowSubset.from_count(len(keys)), matches=None)
        for out, selection in zip(scores, (unfiltered, filtered), strict=True):
            for votes in iter_votes(filter_model(model, selection), embedding):
                queries = votes.neighborhoods.query_indices
                out[queries] = _compute_scores(model, votes, model.training_set.target_values[rows[queries]])
    return rows, scores[0], scores[1]


def _compute_scores(model: Model, votes: VoteResult, y_true: np.ndarray) -> np.ndarray:
    if model.class_frequencies is not None:
        return 1 - np.take_along_axis(votes.estimates, y_true[:, None], 1)
    return np.abs(votes.estimates - y_true) / (
        votes.compute_weighted_std() + model.get_calibration().spread_offsets
    )
