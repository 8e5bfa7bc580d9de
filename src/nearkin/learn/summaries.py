"""Summaries of a fitted model and of a drift test, for notebooks and the command line."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from nearkin.display.summary import Summary, SummaryBlock, SummaryTable
from nearkin.formatting import format_count, format_list, quote_value
from nearkin.learn.model import Model

_WEIGHT_DESCRIPTIONS = {
    "uniform": "uniform weights",
    "distance": "weights 1/d",
    "inverse_square": "weights 1/d²",
    "exponential": "exponential weights",
    "power": "power-law weights",
    "gaussian": "Gaussian weights",
}
MAX_RANKED_COLUMNS = 10


def describe_model(model: Model) -> list[str]:
    """Say what `model` was fitted on, and how it predicts."""
    targets, row_count = model.target_schema, len(model.training_set.row_numbers)
    column_count = len(model.schema.used_columns) if model.schema else len(model.encoder.column_names)
    columns = f" and {format_count(column_count, 'column')}" if column_count else ""
    output_type = "a number" if targets.task == "regression" else "a class in each column"
    if len(targets.classes):
        output_type = f"one of {len(targets.classes):,} classes"
    return [
        f"Learned {format_list(targets.output_names)} from {format_count(row_count, 'row')}{columns}.",
        f"It is predicted as {output_type}: {model.target.reason}.",
        describe_vote(model.describe_settings()),
    ]


def describe_vote(settings: Mapping[str, object]) -> str:
    """Convert the result of `Model.describe_settings` to sentences."""
    neighbor_count, vote = settings["n_neighbors"], "The nearest row decides"
    weights = _WEIGHT_DESCRIPTIONS.get(str(settings["weights"]), f"weights from {settings['weights']}")
    if (radius := settings.get("radius")) is not None:
        vote = f"The rows within a distance of {radius:g} vote, with {weights}"
    elif neighbor_count != 1:
        vote = f"The {neighbor_count:,} nearest rows vote, with {weights}"
    scaling = f", after {settings['scale']} scaling" if settings["scale"] else ""
    decision = ""
    if (threshold := settings.get("decision_threshold")) is not None:
        decision = (
            f" {quote_value(settings['pos_label'])} is predicted from a probability of {threshold:.3g}."
        )
    return f"{vote}. Distance: {settings['metric']}{scaling}.{decision}"


def rank_columns(model: Model) -> dict[str, float]:
    """Map the name of each used column to its importance, in decreasing order."""
    if not (schema := model.schema):
        return {}
    order = np.argsort(-model.importances, kind="stable").tolist()
    importances = model.importances.tolist()
    return {
        schema.names[index]: importances[index] for index in order if not schema.columns[index].is_ignored
    }


def summarize_model(model: Model) -> Summary:
    source, _, vote = describe_model(model)  # The estimator's class states the task.
    blocks: list[SummaryBlock] = [[source, vote]]
    if not (schema := model.schema):
        return Summary("", blocks)
    blocks.append(list(schema.ignored_column_notes))
    if len(importances := rank_columns(model)) > 1:
        names = list(importances)[:MAX_RANKED_COLUMNS]
        columns = {
            "column": names,
            "kind": [schema[name].kind for name in names],
            "importance": [f"{importances[name]:.1%}" for name in names],
        }
        title = f"The {len(names)} most important columns" if len(names) < len(importances) else "Columns"
        fractions = [importances[name] / (importances[names[0]] or 1) for name in names]
        blocks.append(SummaryTable(columns, title, bar_fractions={"importance": fractions}))
    return Summary("", blocks, "See also schema_, settings_ and feature_importances_.")


def describe_drift(result: pl.DataFrame) -> list[str]:
    """Return a sentence for each drifted column of the table of `detect_drift`."""
    return [
        f"{name}{'' if importance is None else f' (importance {importance:.0%})'}: {change}."
        for name, importance, change in result.filter("is_drifted")
        .select("column", "importance", "change")
        .rows()
    ] or ["No drift was detected."]


def summarize_drift(result: pl.DataFrame) -> Summary:
    """Unlike Polars' display, this one does not truncate the descriptions of the changes."""
    drifted = result.filter("is_drifted")
    blocks: list[SummaryBlock] = [describe_drift(result)]
    if drifted.height:
        importances = drifted["importance"].to_list()
        columns = {
            "column": drifted["column"].to_list(),
            "importance": ["" if importance is None else f"{importance:.1%}" for importance in importances],
            "statistic": drifted["statistic"].to_list(),
            "change": drifted["change"].to_list(),
        }
        fractions = {"statistic": columns["statistic"]}
        blocks = [SummaryTable(columns, wrapped_columns=["change"], bar_fractions=fractions)]
    blocks.append(
        SummaryTable(result.drop("change").to_dict(as_series=False), "All tests", is_collapsed=True)
    )
    return Summary(f"Drift in {drifted.height:,} of {format_count(result.height, 'test')}", blocks)
