"""Fit on a sample of the examples, on one worker."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from dask.delayed import Delayed

from nearkin.columns import Column, Schema
from nearkin.columns.categories import UNSEEN_CODE
from nearkin.data import TableColumn, ingest_column
from nearkin.distributed.examples import Examples
from nearkin.distributed.worker_log import LogMessage, capture_log
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.model import Model
from nearkin.log import LOGGER, log_warning
from nearkin.search.backends.dask.partitions import Partitions, select_partition_rows
from nearkin.search.backends.dask.tasks import compute_tasks, make_reduce_task, make_task, persist_tasks

MAX_SAMPLE_ROWS = 200_000
MAX_SAMPLE_BYTES = 1 << 26
MIN_SAMPLE_ROWS = 2000
MAX_UNSEEN_VALUES = 20_000  # of one column, added to the sample

type SampleFitter[Fitted: (Model, Encoder)] = Callable[[Examples], Fitted]


class _SampleFit(NamedTuple):
    fitted: Model | Encoder
    messages: list[LogMessage]


class _FittedCategories(NamedTuple):
    """The parts of a fit that know which categories and classes it saw."""

    schema: Schema | None
    class_column: Column | None

    @classmethod
    def from_fit(cls, fit: _SampleFit) -> _FittedCategories:
        fitted = fit.fitted
        if isinstance(fitted, Model) and len(fitted.target_schema.classes):
            return cls(fitted.schema, fitted.target.column)
        return cls(fitted.schema, None)

    def find_unseen_rows(self, examples: Examples) -> dict[str, np.ndarray]:
        """Return, for each nominal column and the classes, the first row of each value that the fit lacks."""
        columns: list[tuple[Column, TableColumn]] = []
        if self.schema:
            table = self.schema.align_table(examples.table)
            nominal_columns = (column for column in self.schema.scalar_columns if column.traits.is_nominal)
            columns = [(column, table.get_column(column.name)) for column in nominal_columns]
        if self.class_column and examples.y is not None:
            columns.append((self.class_column, ingest_column(examples.y)))
        first_rows = {}
        for column, cells in columns:
            (rows,) = np.nonzero(column.encode_cells(cells) == UNSEEN_CODE)
            first_occurrences = cells.values.gather(rows).cast(pl.String).arg_unique().to_numpy()
            first_rows[column.name] = rows[first_occurrences][:MAX_UNSEEN_VALUES]
        return first_rows

    def select_unseen_examples(self, pieces: list[Examples]) -> Examples:
        examples = Examples.concatenate(pieces)
        with capture_log():
            rows = self.find_unseen_rows(examples).values()
        return examples[np.unique(np.concatenate([np.empty(0, int), *rows]))]


def compute_sample_size(examples: Partitions[Examples]) -> int:
    rows_within_budget = examples.row_count * MAX_SAMPLE_BYTES // max(1, examples.byte_count)
    return min(examples.row_count, MAX_SAMPLE_ROWS, max(MIN_SAMPLE_ROWS, rows_within_budget))


def fit_on_sample[Fitted: (Model, Encoder)](
    examples: Partitions[Examples], fit_sample: SampleFitter[Fitted], seed: int
) -> Delayed:
    """Return a task for the result of `fit_sample`, and log its messages on the client.

    If the sample lacks some classes or categories, a row of each is added and the fit is repeated.
    """
    if not (sample_size := compute_sample_size(examples)):
        raise InputError("There are no rows in the input. Pass at least one.")
    is_complete = sample_size == examples.row_count
    rows = np.sort(np.random.default_rng(seed).choice(examples.row_count, sample_size, replace=False))
    pieces: list[Delayed] = [
        make_task(select_partition_rows)(examples.tasks[index], local_rows)
        for index, local_rows in examples.locate_rows(rows)
    ]
    (fit,) = persist_tasks([make_reduce_task(pieces, _run_fit, fit_sample)])
    if not is_complete and (unseen := _collect_unseen_examples(examples, fit)) is not None:
        (fit,) = persist_tasks([make_reduce_task([*pieces, unseen], _run_fit, fit_sample)])
    for level, text in compute_tasks([_make_attribute_task(fit, "messages")])[0]:
        LOGGER.log(level, text if is_complete else f"In the sample: {text}")
    return _make_attribute_task(fit, "fitted")


def _run_fit(fit_sample: Callable[[Examples], Model | Encoder], pieces: list[Examples]) -> _SampleFit:
    with capture_log() as messages:
        return _SampleFit(fit_sample(Examples.concatenate(pieces)), messages)


def _collect_unseen_examples(examples: Partitions[Examples], fit: Delayed) -> Delayed | None:
    """Return a task for one example of each category and class that `fit` did not see, if there is any."""
    (categories,) = compute_tasks([make_task(_FittedCategories.from_fit)(fit)])
    by_partition = [make_reduce_task([task], categories.select_unseen_examples) for task in examples.tasks]
    (unseen,) = persist_tasks([make_reduce_task(by_partition, categories.select_unseen_examples)])
    if not compute_tasks([make_task(len)(unseen)])[0]:
        return None
    (unseen_rows,) = compute_tasks([make_task(categories.find_unseen_rows)(unseen)])
    if names := [name for name, rows in unseen_rows.items() if len(rows) == MAX_UNSEEN_VALUES]:
        log_warning(
            f"Only {format_count(MAX_UNSEEN_VALUES, 'value')} of {format_list(names)} outside the sample are "
            "distinguished. The others are treated as one category."
        )
    return unseen


def _make_attribute_task(task: Delayed, name: str) -> Delayed:
    return make_task(getattr)(task, name)
