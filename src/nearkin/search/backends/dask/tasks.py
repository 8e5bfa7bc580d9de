"""The few operations that nearkin needs from Dask."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import dask
from dask.delayed import Delayed
from dask.sizeof import sizeof

from nearkin.kernels.threads import resolve_thread_count

PREFETCHED_TASKS_PER_THREAD = 2


def make_task(function: Callable[..., object], *constants: object) -> Callable[..., Delayed]:
    """Return a factory of tasks that call `function(*constants, *arguments)`.

    Dask traverses and rebuilds the `arguments` of a task, but leaves `constants` as they are.
    """
    return dask.delayed(partial(function, *constants), name=function.__name__.strip("_"), pure=False)


def make_reduce_task(
    tasks: Iterable[Delayed], function: Callable[..., object], *constants: object
) -> Delayed:
    """Return a task that calls `function(*constants, results_of_tasks)`.

    The tasks are passed one by one, because Dask drops its references to persisted tasks inside a list.
    """
    return make_task(_call_with_list, partial(function, *constants))(*tasks)


def make_constant_task(value: object) -> Delayed:
    """Return a task whose `value` the scheduler stores. A scattered value would be lost with its worker."""
    return make_task(_get_constant, value)()


def compute_tasks(tasks: Iterable[Delayed]) -> list[Any]:
    with _allow_large_graphs():
        return list(dask.compute(*tasks, optimize_graph=False))


def persist_tasks(tasks: Iterable[Delayed]) -> list[Delayed]:
    """Return the same tasks, whose results stay on the workers for as long as they are referenced."""
    with _allow_large_graphs():
        return list(dask.persist(*tasks, optimize_graph=False))


def stream_results(tasks: Sequence[Delayed]) -> Iterator[Any]:
    """Yield the results in order, computing only enough in advance to keep the workers busy."""
    running: deque[Delayed] = deque()
    max_running = PREFETCHED_TASKS_PER_THREAD * len(list_worker_threads())
    for task in tasks:
        running += persist_tasks([task])
        if len(running) > max_running:
            yield from compute_tasks([running.popleft()])
    while running:
        yield from compute_tasks([running.popleft()])


def list_worker_threads() -> list[str | None]:
    """Return the worker address of each thread that runs tasks, round-robin. It is None without a cluster."""
    client = getattr(dask.base.get_scheduler(), "__self__", None) if "distributed" in sys.modules else None
    if client is None or not hasattr(client, "nthreads"):
        return [None] * resolve_thread_count(None)
    thread_counts = client.nthreads()
    return [
        worker
        for thread in range(max(thread_counts.values(), default=0))
        for worker, thread_count in thread_counts.items()
        if thread < thread_count
    ] or [None]


def estimate_byte_size(value: object) -> int:
    """Return Dask's estimate of the size of `value`, or Polars' own, since Dask has none for its types."""
    estimate_polars_size = getattr(type(value), "estimated_size", None)
    return int(estimate_polars_size(value)) if estimate_polars_size else sizeof(value)


def _allow_large_graphs() -> AbstractContextManager:
    """Queries travel in the task graph on purpose, so Dask should not warn about its size."""
    if (
        "distributed" not in sys.modules
    ):  # If it were imported inside the context, its defaults would be lost.
        return nullcontext()
    return dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize})


def _get_constant[Value](value: Value) -> Value:
    return value


def _call_with_list[Value, Result](function: Callable[[list[Value]], Result], *values: Value) -> Result:
    return function(list(values))
