"""Find rows whose target their neighbors contradict."""

from typing import Unpack

import numpy as np
import polars as pl

from nearkin.cleaning.options import VotingSettings, parse_settings
from nearkin.cleaning.results import build_findings_table
from nearkin.columns import Task
from nearkin.data import ColumnLike, InputLike, ingest_input
from nearkin.formatting import format_count
from nearkin.learn.cross_predict import OutOfFoldPredictions
from nearkin.log import log_info
from nearkin.progress import track_calls

# A label is suspect if the top probability and its class's mean probability both are this much larger.
MIN_PROBABILITY_RATIO = 2
# The neighbors cannot recognize, and so cannot contradict, a class whose mean probability is below this.
MIN_CLASS_PROBABILITY = 0.1
MAX_TYPO_CLASS_SIZE = 3  # A class this small may be a misspelling, so it counts as recognizable.
# In mean absolute deviations of the neighbors' targets. For normal errors, about four standard deviations.
MAX_NORMALIZED_ERROR = 3.5


@track_calls("Checking the labels")
def suspects(
    table: InputLike,
    target: str | int | ColumnLike,
    *,
    task: Task | None = None,
    **settings: Unpack[VotingSettings],
) -> pl.DataFrame:
    """Find rows whose target is probably wrong, by comparing it with an out-of-fold prediction.

    Parameters
    ----------
    table : table or items
        Any table, or items as `Index` takes them.
    target : str or array-like
        The name of the target column, or a target value for each row.
    task : {"classification", "regression"}, optional
        By default, it is inferred from the target.
    **settings
        `n_neighbors`, `weights`, `metric`, `scale`, `columns`, `embedding_columns`, `id`, `method`, `recall`,
        `device`, `n_jobs` and `random_state`, as in `Classifier`.

    Returns
    -------
    polars.DataFrame
        The suspect rows, by descending `doubt`: `row`, `label`, the `suggested` value, `doubt`, and the row's
        cells. For classes, `doubt` is `1 - P(label)`. For numbers, it is the absolute error divided by the
        dispersion of the neighbors' targets.

    Examples
    --------
    >>> import nearkin as nk
    >>> fruit = {"grams": [*range(5, 15), *range(100, 200, 10)], "kind": ["grape"] * 10 + ["apple"] * 10}
    >>> fruit["kind"][4] = "apple"
    >>> nk.suspects(fruit, "kind").select("row", "label", "suggested").rows()
    [(4, 'apple', 'grape')]
    """
    parsed_settings = parse_settings(settings, VotingSettings)
    data = ingest_input(table, id_column=parsed_settings.id)
    predictions = OutOfFoldPredictions.from_table(data, target, task, parsed_settings)
    doubts, is_suspect = score_label_noise(predictions)
    # For each labeled row, the index of the prediction that it shares with its copies.
    prediction_indices = predictions.representative_rows[predictions.distinct_rows.inverse]
    (rows,) = np.nonzero(is_suspect[prediction_indices])
    rows = rows[np.argsort(-doubts[prediction_indices[rows]], kind="stable")]
    log_info(f"The neighbors contradict {len(rows):,} of {format_count(len(prediction_indices), 'label')}.")
    indices, target_schema = prediction_indices[rows], predictions.target_schema
    findings = {
        name: target_schema.labels.gather(values) if len(target_schema.classes) else values
        for name, values in (
            ("label", predictions.y_true[indices]),
            ("suggested", predictions.y_pred[indices]),
        )
    }
    return build_findings_table(data, predictions.labeled_rows[rows], {**findings, "doubt": doubts[indices]})


def score_label_noise(predictions: OutOfFoldPredictions) -> tuple[np.ndarray, np.ndarray]:
    """Return the doubt of each row of the tuning set, and a mask of the suspect rows."""
    y_true = predictions.y_true
    if not len(predictions.target_schema.classes):
        errors = np.abs(predictions.y_pred - y_true)
        target_deviation = predictions.tuning_set.targets.compute_std()[0]
        min_dispersion = max(np.median(errors) / 2, 1e-3 * target_deviation)
        doubts = errors / (predictions.supports[:, 0] + min_dispersion)
        return doubts, doubts > MAX_NORMALIZED_ERROR
    top_probabilities, label_probabilities = predictions.supports.T
    class_sizes = np.bincount(y_true)[y_true]
    class_means = np.bincount(y_true, label_probabilities)[y_true] / class_sizes
    class_means[class_sizes <= MAX_TYPO_CLASS_SIZE] = 1
    is_contradicted = MIN_PROBABILITY_RATIO * label_probabilities < np.minimum(top_probabilities, class_means)
    return 1 - label_probabilities, is_contradicted & (class_means > MIN_CLASS_PROBABILITY)
