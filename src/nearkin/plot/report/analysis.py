"""The fits and evaluations behind a report. All row numbers are those of the user's table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits
lazy from sklearn.manifold import TSNE

from nearkin.checks import check_integer
from nearkin.cleaning import suspects
from nearkin.columns import Task
from nearkin.data import Table, TableLike, find_column, ingest_table
from nearkin.errors import InputError
from nearkin.evaluation.cross_validation import evaluate
from nearkin.evaluation.result import Evaluation
from nearkin.formatting import format_list
from nearkin.learn.explain import explain_predictions
from nearkin.learn.model import Model
from nearkin.learn.problem import PredictionProblem
from nearkin.learn.settings import Settings
from nearkin.log import mute_messages
from nearkin.prepare.profiling.table_profile import Profile, profile
from nearkin.progress import track_progress
from nearkin.search import pairwise

MAX_EXAMPLES, NEIGHBORS_PER_EXAMPLE, MAX_MAP_ROWS = 20, 5, 1000
# `suspects` does not take these.
MODEL_ONLY_SETTINGS = (
    "prepare",
    "reduce",
    "class_weight",
    "id",
    "decision_threshold",
    "pos_label",
    "time_column",
)


@dataclass(frozen=True)
class ReportData:
    """Everything that the page shows, before formatting."""

    table: Table
    target: str
    profile: Profile
    modeled_rows: np.ndarray
    evaluation: Evaluation
    predictions: pl.DataFrame  # the evaluation's, with a column `error` that is 0 for a correct class
    model: Model  # fitted without the example rows
    explanations: pl.DataFrame  # of the example rows
    suspects: pl.DataFrame
    map_rows: np.ndarray
    map_points: np.ndarray

    @property
    def is_classification(self) -> bool:
        return self.evaluation.confusion is not None


def analyze_table(
    data: TableLike,
    target: str,
    rows: Sequence[int] | None,
    task: Task | None,
    group: str | None,
    time: str | None,
    most_rows: int,
    settings: Mapping[str, Any],
) -> ReportData:
    """Run everything that `report` shows. The parameters are those of `report`."""
    table, model_settings = ingest_table(data), Settings.from_kwargs(settings)
    target, rng = find_column(table.column_names, str(target)), np.random.default_rng(model_settings.seed)
    example_rows = None if rows is None else _validate_example_rows(rows, len(table))
    columns = {
        **(model_settings.columns or {}),
        **dict.fromkeys(filter(None, (model_settings.id, group)), "ignore"),
    }
    task = PredictionProblem.from_table(table, target, model_settings, task, None, group).target_schema.task
    table_profile = profile(table, target, columns=columns, task=task)
    assert table_profile.target is not None

    modeled_rows = np.flatnonzero(~np.isnan(table_profile.target.encode_values(table.get_column(target))))
    if len(modeled_rows) > check_integer(most_rows, 10, "most_rows"):
        modeled_rows = np.sort(rng.choice(modeled_rows, most_rows, replace=False))
    sample = table.select_rows(modeled_rows)
    evaluation = evaluate(sample, target, task=task, group=group, time=time, **settings)
    predictions = _add_errors(_renumber_rows(evaluation.predictions, "row", modeled_rows))

    example_rows = _choose_example_rows(predictions) if example_rows is None else example_rows
    training_rows = np.setdiff1d(modeled_rows, example_rows)
    training_table = table.select_rows(training_rows)
    with mute_messages():  # Here and below, `evaluate` has logged the notes on the columns.
        model = PredictionProblem.from_table(training_table, target, model_settings, task, None, group).fit()
    explanations = explain_predictions(model, table.select_rows(example_rows), NEIGHBORS_PER_EXAMPLE)

    suspect_settings = {name: value for name, value in settings.items() if name not in MODEL_ONLY_SETTINGS}
    suspect_settings["columns"] = {
        name: kind for name, kind in columns.items() if find_column(table.column_names, str(name)) != target
    }
    with mute_messages():
        suspect_rows = suspects(sample, target, task=task, **suspect_settings)
    suspect_rows = suspect_rows.select("row", "label", "suggested", "doubt")
    map_rows = rng.permutation(training_rows)[:MAX_MAP_ROWS]
    return ReportData(
        table=table,
        target=target,
        profile=table_profile,
        modeled_rows=modeled_rows,
        evaluation=evaluation,
        predictions=predictions,
        model=model,
        explanations=_renumber_rows(
            _renumber_rows(explanations, "row", training_rows), "query", example_rows
        ),
        suspects=_renumber_rows(suspect_rows, "row", modeled_rows),
        map_rows=map_rows,
        map_points=_embed_in_plane(model, table.select_rows(map_rows)),
    )


def _validate_example_rows(rows: Sequence[int], row_count: int) -> np.ndarray:
    is_valid = all(isinstance(row, Integral) and 0 <= row < row_count for row in rows)
    if not (is_valid and 0 < len(rows) <= MAX_EXAMPLES):
        raise InputError(
            f"rows must hold 1 to {MAX_EXAMPLES} row numbers from 0 to {row_count - 1:,}; got "
            f"{format_list(rows) or 'none'}."
        )
    return np.array(list(dict.fromkeys(rows)))


def _renumber_rows(frame: pl.DataFrame, column: str, row_numbers: np.ndarray) -> pl.DataFrame:
    return frame.with_columns(pl.Series(column, row_numbers).gather(frame[column]))


def _add_errors(predictions: pl.DataFrame) -> pl.DataFrame:
    actual, prediction = pl.col("actual"), pl.col("prediction")
    if "confidence" in predictions.columns:
        return predictions.with_columns(error=pl.col("confidence") * actual.ne_missing(prediction))
    return predictions.with_columns(error=(prediction - actual).abs())


def _choose_example_rows(predictions: pl.DataFrame) -> np.ndarray:
    """Choose the median prediction of each of two groups of targets, and the worst error."""
    if "confidence" in predictions.columns:
        correct = predictions.filter(pl.col("error") == 0).sort("confidence", maintain_order=True)
        groups = sorted(correct.partition_by("actual"), key=len, reverse=True)[:2]
    else:
        groups = [
            half.sort("error") for half in predictions.sort("actual").iter_slices(-(-predictions.height // 2))
        ]
    typical_rows = [group["row"][group.height // 2] for group in groups]
    worst_rows = predictions.top_k(1, by=["error", "row"])["row"]
    return np.array(list(dict.fromkeys([*typical_rows, *worst_rows]))[: max(1, predictions.height // 5)])


def _embed_in_plane(model: Model, table: Table) -> np.ndarray:
    """Run t-SNE on the model's distances between the rows."""
    tsne = TSNE(metric="precomputed", init="random", random_state=0, max_iter=450, angle=0.8)
    # On so few rows, OpenMP's synchronization costs more than its threads save.
    with track_progress("Drawing the map"), threadpool_limits(1, "openmp"):
        points = model.encoder.encode_table(table, model.settings.thread_count).points
        distances = pairwise(points, metric=model.encoder.metric)
        distances -= min(0, distances.min())  # An inner product can be negative.
        if len(distances) < 5 or not distances.any():
            return np.zeros((len(distances), 2))
        return tsne.set_params(perplexity=min(30, (len(distances) - 1) / 3)).fit_transform(
            distances / distances.mean()
        )
