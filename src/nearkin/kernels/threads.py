"""Run slices of a job on several threads.

Kernels release the GIL, so plain threads suffice. A pool lives for one call, which makes concurrent callers
and forked children safe; each of Numba's `parallel=True` back ends aborts in one case or the other.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache
from math import ceil, inf
from numbers import Integral
from pathlib import Path
from threading import Event

from nearkin.errors import InputError
from nearkin.progress import track_progress

CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
QUOTA_FILES_BY_CGROUP_VERSION = {2: ["cpu.max"], 1: ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]}

POLL_SECONDS = 0.05

# In a worker thread: one event for each enclosing pool, set when its caller no longer needs results.
_cancellation_events: ContextVar[tuple[Event, ...]] = ContextVar("cancellation_events", default=())


def resolve_thread_count(n_jobs: int | None) -> int:
    """Interpret `n_jobs` as scikit-learn does, except that None means every core that the process may use."""
    core_count = int(min(_count_process_cpus(), _read_cpu_quota()))
    if n_jobs is None:
        return core_count
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a number of threads, or None for all cores; got {n_jobs!r}.")
    return n_jobs if n_jobs > 0 else max(1, core_count + 1 + n_jobs)


def _count_process_cpus() -> int:
    if hasattr(os, "process_cpu_count"):  # Python 3.13 added it, together with PYTHON_CPU_COUNT
        return os.process_cpu_count() or 1
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@cache
def _read_cpu_quota() -> float:
    """Return the container's CPU limit in whole cores, or infinity. Importing joblib for it would be slow."""
    for names in QUOTA_FILES_BY_CGROUP_VERSION.values():
        with suppress(OSError, ValueError):  # another version, or a quota of "max"
            text = " ".join((CGROUP_DIRECTORY / name).read_text() for name in names)
            quota, period = map(int, text.split())
            return ceil(quota / period) if quota > 0 else inf
    return inf


def map_slices[Result](
    function: Callable[[slice], Result],
    total: int,
    slice_size: int,
    thread_count: int,
    label: str | None = None,
) -> list[Result]:
    """Return `function` of each slice of `range(total)`, in order.

    Short slices keep Ctrl-C and the progress display responsive. A long one should call `raise_if_cancelled`.
    Progress is shown only if there is a `label`.
    """
    if total <= slice_size:
        return [function(slice(0, total))]
    slices = [slice(start, min(start + slice_size, total)) for start in range(0, total, slice_size)]
    results = []
    with (
        track_progress(label, total) if label else nullcontext(lambda steps: None) as advance,
        _open_pool(thread_count) as (pool, worker_context),
    ):
        futures = [pool.submit(worker_context.copy().run, function, rows) for rows in slices]
        for rows, future in zip(slices, futures, strict=True):
            results.append(wait_for_result(future))
            advance(rows.stop - rows.start)
    return results


def run_on_worker[Result](function: Callable[[], Result]) -> Result:
    """Call `function` on a thread where no signal raises an exception. It should poll `is_cancelled`."""
    with _open_pool(1) as (pool, worker_context):
        return wait_for_result(pool.submit(worker_context.run, function))


@contextmanager
def _open_pool(thread_count: int) -> Iterator[tuple[ThreadPoolExecutor, Context]]:
    """Yield a pool and the context for its jobs. Leaving the block cancels them and waits until they stop."""
    cancelled, worker_context = Event(), copy_context()
    worker_context.run(_cancellation_events.set, (*_cancellation_events.get(), cancelled))
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield pool, worker_context
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def map_items[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int, label: str | None = None
) -> list[Result]:
    """Return `function` of each of `items`, in order."""
    if not items:
        return []
    return map_slices(lambda item: function(items[item.start]), len(items), 1, thread_count, label)


def wait_for_result[Result](future: Future[Result]) -> Result:
    """Return the result of `future`, unless the caller is interrupted or cancelled first."""
    # Polars installs a SIGINT handler that restarts system calls, so Ctrl-C would not end an untimed wait.
    while not wait([future], POLL_SECONDS).done:
        raise_if_cancelled()
    return future.result()


def is_cancelled() -> bool:
    """In a worker thread, whether the caller was interrupted or another slice failed."""
    return any(event.is_set() for event in _cancellation_events.get())


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if `is_cancelled`."""
    if is_cancelled():
        raise CancelledError
