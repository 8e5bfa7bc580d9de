"""Evaluate on a Dask cluster. Each task runs the local code on the whole table, so the result is the same."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import getitem

from dask.delayed import Delayed

from nearkin.arrays.rows import is_dask
from nearkin.distributed.worker_log import LogMessage, capture_log
from nearkin.evaluation.holdout import (
    CrossValidation,
    EvaluationRequest,
    evaluate_on_test_table,
    suppress_repeated_notes,
)
from nearkin.evaluation.result import Evaluation, FoldResult
from nearkin.log import LOGGER
from nearkin.search.backends.dask.tasks import compute_tasks, make_constant_task, make_task, persist_tasks


def evaluate_on_cluster(request: EvaluationRequest, table: object, test: object) -> Evaluation:
    """Like `evaluate`, where `table` or `test` is a Dask collection. The client receives only the result."""
    if request.settings.n_jobs is None:  # Dask runs a task on each of a worker's threads.
        request = request._replace(settings=replace(request.settings, n_jobs=1))
    table, test = (
        rows if rows is None or is_dask(rows) else make_constant_task(rows) for rows in (table, test)
    )
    if test is not None:
        (result,) = _run_tasks([make_task(_call_with_log, evaluate_on_test_table, request)(table, test)])
        return compute_tasks([result])[0]
    (validation,) = _run_tasks([make_task(_call_with_log, CrossValidation.from_table, request)(table)])
    (fold_count,) = compute_tasks([make_task(len)(validation)])
    folds = _run_tasks([make_task(_score_fold)(validation, fold) for fold in range(fold_count)])
    return compute_tasks([make_task(CrossValidation.pool_folds)(validation, *folds)])[0]


def _run_tasks(tasks: Sequence[Delayed]) -> list[Delayed]:
    """Run tasks that return (result, messages), and log what no earlier task did. The results stay remote."""
    persisted = persist_tasks(tasks)
    logged_messages: set[LogMessage] = set()
    for messages in compute_tasks(make_task(getitem)(task, 1) for task in persisted):
        for message in messages:
            if message not in logged_messages:
                LOGGER.log(*message)
        logged_messages.update(messages)
    return [make_task(getitem)(task, 0) for task in persisted]


def _call_with_log[Result](
    function: Callable[..., Result], *arguments: object
) -> tuple[Result, list[LogMessage]]:
    with capture_log() as messages:
        return function(*arguments), messages


def _score_fold(validation: CrossValidation, fold: int) -> tuple[FoldResult, list[LogMessage]]:
    with suppress_repeated_notes():
        return _call_with_log(validation.score_fold, fold)
