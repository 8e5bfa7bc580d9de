"""The summaries that `fit`, `info`, `drift` and `evaluate` print."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import TextIO

import polars as pl

from nearkin.cli.render.terminal import print_message
from nearkin.learn.model import Model
from nearkin.learn.summaries import describe_drift, describe_model, rank_columns
lazy from nearkin.cli.render.tables import print_blocks, print_table
lazy from nearkin.evaluation.result import Evaluation, summarize_evaluation

_MAX_IMPORTANCES = 6
_MIN_IMPORTANCE = 0.005


def print_model_summary(model: Model, path: str) -> None:
    for sentence in describe_model(model):
        print_message(sentence)
    ranking = [
        f"{name} {importance:.0%}"
        for name, importance in islice(rank_columns(model).items(), _MAX_IMPORTANCES)
        if importance >= _MIN_IMPORTANCE
    ]
    if len(ranking) > 1:
        print_message(f"Most important columns: {', '.join(ranking)}.")
    print_message(f"Wrote the model, with its training rows, to {path}.")


def print_info(
    metadata: Mapping[str, object], summary: str, columns: Sequence[Mapping[str, object]], file: TextIO
) -> None:
    for key, value in metadata.items():
        if isinstance(value, Mapping):
            value = ", ".join(f"{name} {item}" for name, item in value.items())
        print_message(f"{key}: {'unknown' if value is None else value}", file)
    for line in summary.splitlines():
        print_message(line, file)
    if columns:
        print_table({key: [column[key] for column in columns] for key in columns[0]}, file, title="Columns")


def print_drift(result: pl.DataFrame, file: TextIO) -> None:
    for sentence in describe_drift(result):
        print_message(sentence, file)


def print_evaluation(result: Evaluation, file: TextIO) -> None:
    print_blocks(summarize_evaluation(result).blocks, file)
