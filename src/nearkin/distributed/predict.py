"""Predict for a Dask collection, partition by partition."""

from functools import partial

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from nearkin.arrays.rows import count_rows
from nearkin.data import ingest_input
from nearkin.data.conversion import RawInput
from nearkin.distributed.sharded_model import ShardedModel
from nearkin.learn.filtering.options import RowFilter
from nearkin.learn.model import Model
from nearkin.learn.predict import predict_rows
from nearkin.learn.query_checks import check_queries
from nearkin.search.backends.blocked_rows import offset_row_errors
from nearkin.search.backends.dask.partitions import get_partition_tasks
from nearkin.search.backends.dask.tasks import (
    compute_tasks,
    make_constant_task,
    make_task,
    persist_tasks,
    stream_results,
)


def predict_partitions(
    model: Model, X: object, row_filter: RowFilter | None = None, *, as_probabilities: bool
) -> da.Array:
    """Return the predictions, or the class probabilities, with one chunk for each partition of `X`.

    An ordinary model is sent to every worker, and the result is lazy. For a `ShardedModel`, the partitions
    pass through the client one by one, on their way to the shards.
    """
    partitions = get_partition_tasks(X)
    row_counts = list(getattr(X, "chunks", [[np.nan]])[0])
    if np.isnan(row_counts).any():
        row_counts = compute_tasks(map(make_task(count_rows), partitions))
    starts = np.cumsum([0, *row_counts[:-1]]).tolist()
    if isinstance(model, ShardedModel):
        predict_here = partial(_predict_partition, as_probabilities, row_filter, model)
        tasks = list(
            map(make_constant_task, map(predict_here, stream_results(partitions), starts, strict=True))
        )
    else:
        predict_there = partial(
            make_task(_predict_partition, as_probabilities, row_filter), broadcast_model(model)
        )
        tasks = list(map(predict_there, partitions, starts, strict=True))

    # Built by hand because `da.concatenate` drops empty chunks, which keep the result aligned with `X`.
    empty_result = _predict_partition(as_probabilities, row_filter, model, [], 0)
    name, row_shape = f"predict-{tasks[0].key}", empty_result.shape[1:]
    layer: dict = {(name, index, *[0] * len(row_shape)): task.key for index, task in enumerate(tasks)}
    graph = HighLevelGraph.from_collections(name, layer, tasks)
    return da.Array(graph, name, (tuple(row_counts), *((size,) for size in row_shape)), meta=empty_result)


def broadcast_model(model: Model) -> Delayed:
    """Return a persisted task for `model`. Dask runs a task on each of a worker's threads, so it uses one."""
    return persist_tasks([make_constant_task(model.with_search_options(n_jobs=1))])[0]


def _predict_partition(
    as_probabilities: bool, row_filter: RowFilter | None, model: Model, partition: RawInput, start: int
) -> np.ndarray:
    estimates = np.empty((0, len(model.target_mean)))
    if count_rows(partition):
        with offset_row_errors(start):
            estimates = predict_rows(
                model, check_queries(model, ingest_input(partition, is_query=True)), row_filter=row_filter
            ).estimates
    return estimates if as_probabilities else model.decode_estimates(estimates)
