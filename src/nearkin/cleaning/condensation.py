"""Select the rows that prediction needs: a small sample, plus the rows that the sample mispredicts.

This is Hart's condensed nearest neighbor rule, in batches, after Wilson's editing has removed label noise.
"""

from typing import Any, Unpack

import numpy as np

from nearkin.arrays.distinct import DistinctRows
from nearkin.arrays.rows import take_rows
from nearkin.cleaning.label_noise import score_label_noise
from nearkin.cleaning.options import VotingSettings, parse_settings
from nearkin.columns import Task
from nearkin.data import ColumnLike, InputLike, ingest_input
from nearkin.formatting import format_count
from nearkin.learn.cross_predict import OutOfFoldPredictions
from nearkin.learn.settings import Settings
from nearkin.log import log_info
from nearkin.progress import track_calls, track_progress
from nearkin.search import Index

NEIGHBOR_COUNT = 3  # This many nearest prototypes must predict a row for it to be dropped.
INITIAL_FRACTION = 0.05
MIN_CLASS_RECALL = 0.25  # A class with a lower out-of-fold recall is rare, not noise, and is not edited.
MIN_BATCH_SIZE = 8
BATCH_GROWTH = 0.25  # A batch is sized to add about this fraction to the prototypes.


@track_calls("Selecting rows")
def condense(
    table: InputLike,
    target: str | int | ColumnLike,
    *,
    task: Task | None = None,
    **settings: Unpack[VotingSettings],
) -> Any:
    """Keep only the rows that are needed to predict the target.

    A row is dropped if the three nearest retained rows predict it, or if its out-of-fold prediction marks it
    as noise. Every class is retained.

    Parameters
    ----------
    table : table or items
        Any table, or items as `Index` takes them.
    target : str or array-like
        The name of the target column, or a target value for each row.
    task : {"classification", "regression"}, optional
        By default, it is inferred from the target.
    **settings
        As in `suspects`.

    Returns
    -------
    table, or (table, target)
        The retained rows, in their original order and in the type that was passed (a mapping of columns
        becomes a Polars frame). If `target` holds values, the retained values too.

    Examples
    --------
    >>> import nearkin as nk
    >>> line = {"x": [x / 2 for x in range(200)], "side": ["left"] * 100 + ["right"] * 100}
    >>> condensed = nk.condense(line, "side")
    >>> len(condensed) < 40, set(condensed["side"]) == {"left", "right"}
    (True, True)
    """
    parsed_settings = parse_settings(settings, VotingSettings)
    data = ingest_input(table, id_column=parsed_settings.id)
    predictions = OutOfFoldPredictions.from_table(data, target, task, parsed_settings)
    prototypes = _select_prototypes(predictions, _remove_noisy_rows(predictions), parsed_settings)
    distinct = predictions.distinct_rows
    first_copies = distinct.first_indices[distinct.inverse[predictions.tuning_set.rows[prototypes]]]
    rows = np.sort(predictions.labeled_rows[first_copies])
    log_info(f"Kept {len(rows):,} of {format_count(len(predictions.labeled_rows), 'row')}.")
    if isinstance(target, str | int):
        return data.select_source_rows(rows)
    return data.select_source_rows(rows), take_rows(target, rows)


def _remove_noisy_rows(predictions: OutOfFoldPredictions) -> np.ndarray:
    """Return the tuning set's distinct rows that pass Wilson's editing, or all of them if none does."""
    y_true, rows = predictions.y_true, np.sort(predictions.representative_rows)
    if len(predictions.target_schema.classes):
        is_clean = predictions.y_pred == y_true
        is_clean |= (np.bincount(y_true, is_clean) < MIN_CLASS_RECALL * np.bincount(y_true))[y_true]
    else:
        is_clean = ~score_label_noise(predictions)[1]
    return rows[is_clean[rows]] if is_clean[rows].any() else rows


def _select_prototypes(predictions: OutOfFoldPredictions, rows: np.ndarray, settings: Settings) -> np.ndarray:
    """Return a subset of the tuning set's (shuffled) `rows` that predicts the remaining `rows`."""
    y_true, y_pred = predictions.y_true, predictions.y_pred
    is_classification = bool(len(predictions.target_schema.classes))
    is_prototype = np.zeros(len(y_true), bool)
    is_prototype[rows[: max(NEIGHBOR_COUNT, round(INITIAL_FRACTION * len(rows)))]] = True
    if is_classification:
        is_prototype[rows[DistinctRows.from_hashes(y_true[rows]).first_indices]] = True
    encoder = predictions.metric_choice.encoder
    points = encoder.embed_rows(predictions.features, settings.thread_count).points
    rmse = 0 if is_classification else np.hypot.reduce(y_pred[rows] - y_true[rows]) / len(rows) ** 0.5

    def find_mispredicted(batch: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
        index = Index(take_rows(points, prototypes), encoder.metric, copy=False, **settings.search_options)
        neighbors = index.search(take_rows(points, batch), min(NEIGHBOR_COUNT, len(prototypes)))[1]
        neighbor_targets = y_true[prototypes[neighbors]]
        if is_classification:
            return batch[(neighbor_targets != y_true[batch, None]).any(axis=1)]
        return batch[np.abs(neighbor_targets.mean(axis=1) - y_pred[batch]) > rmse]

    (prototypes,) = np.nonzero(is_prototype)
    batch_size, previous_count = len(prototypes), 0
    with track_progress("Condensing") as advance:
        while len(prototypes) > previous_count:
            pending, previous_count = rows[~is_prototype[rows]], len(prototypes)
            while len(pending):
                batch, pending = pending[:batch_size], pending[batch_size:]
                mispredicted = find_mispredicted(batch, prototypes)
                is_prototype[mispredicted] = True
                prototypes = np.append(prototypes, mispredicted)
                ideal_size = int(BATCH_GROWTH * len(prototypes) * len(batch) / (len(mispredicted) + 1))
                batch_size = max(MIN_BATCH_SIZE, min(2 * batch_size, ideal_size))
                advance(len(batch))
    return prototypes
