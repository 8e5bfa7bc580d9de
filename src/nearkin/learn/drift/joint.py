"""Test whether new rows lie farther from the training rows than held-out training rows do."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
lazy from scipy import stats

from nearkin.arrays.hashing import mix_bits, shuffle_by_content
from nearkin.arrays.rows import take_rows
from nearkin.columns import Schema
from nearkin.data import Dataset
from nearkin.data.hashing import compute_row_hashes
from nearkin.learn.drift.two_sample import Finding
from nearkin.learn.encoders.factory import fit_unsupervised_encoder
from nearkin.learn.settings import Settings
from nearkin.learn.training.groups import NO_GROUP
from nearkin.log import mute_messages
from nearkin.search import Index

HELD_OUT_FRACTION = 1 / 3
MAX_QUERY_COUNT = 2000


def compare_neighbor_distances(
    old: Dataset, new: Dataset, schema: Schema | None, settings: Settings, group_hashes: np.ndarray | None
) -> Iterator[Finding]:
    """A one-sided rank test. The model's own metric would not do: it was fitted to the training rows."""
    with mute_messages():
        settings = replace(settings, prepare=None, reduce=None, device="cpu", recall=1.0, method="auto")
        encoder, old_features = fit_unsupervised_encoder(old, settings, schema)
        new_features = encoder.extract_features(new, settings.thread_count)
    # Copies of a row, and the rows of a group, stay on one side: a new row has neither among the stored ones.
    old_hashes = keys = compute_row_hashes(old_features)
    if group_hashes is not None:
        keys = np.where(group_hashes == NO_GROUP, old_hashes, group_hashes)
    is_held_out = mix_bits(keys) < np.uint64(HELD_OUT_FRACTION * 2**64)
    if is_held_out.all() or not is_held_out.any():
        return
    points = encoder.embed_rows(old_features, settings.thread_count).points
    index = Index(take_rows(points, np.flatnonzero(~is_held_out)), encoder.metric, n_jobs=settings.n_jobs)
    (held_out_rows,), new_hashes = np.nonzero(is_held_out), compute_row_hashes(new_features)
    held_out_rows = held_out_rows[
        shuffle_by_content(old_hashes[held_out_rows], distinct=True)[:MAX_QUERY_COUNT]
    ]
    # A row that the training set has too is no sign of drift, and would distort the ranks.
    (new_rows,) = np.nonzero(~np.isin(new_hashes, old_hashes))
    if not len(new_rows):
        return
    new_rows = new_rows[shuffle_by_content(new_hashes[new_rows], distinct=True)[:MAX_QUERY_COUNT]]
    new_points = encoder.embed_rows(take_rows(new_features, new_rows), settings.thread_count).points
    usual, actual = (
        index.search(queries, 1)[0][:, 0] for queries in (take_rows(points, held_out_rows), new_points)
    )
    result = stats.mannwhitneyu(actual, usual, alternative="greater")
    change = f"median distance to a training row {np.median(actual):.3g}, against {np.median(usual):.3g}"
    yield Finding(
        max(0, 2 * result.statistic / len(actual) / len(usual) - 1),
        np.nan_to_num(result.pvalue, nan=1),
        change,
    )
