"""Refuse to use Polars in a process that was forked after its thread pool started.

The child inherits the pool but not its threads, so the first parallel operation would wait forever.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from nearkin.errors import InputError

_THREAD_DIRECTORY = Path("/proc/self/task")

_pool_process_id: int | None = None


def record_thread_pool() -> None:
    """Record whether this process owns Polars' thread pool. `nearkin/__init__.py` calls it before a fork."""
    global _pool_process_id
    if _pool_process_id is None and _may_have_pool_threads():
        _pool_process_id = os.getpid()


def is_thread_pool_lost() -> bool:
    return _pool_process_id is not None and _pool_process_id != os.getpid()


def check_thread_pool() -> None:
    """Raise InputError if Polars would hang."""
    if is_thread_pool_lost():
        raise InputError(
            f"This process was forked from process {_pool_process_id} after that had used Polars, which "
            'would hang here. Start workers with multiprocessing.get_context("spawn"), or use threads.'
        )


def _may_have_pool_threads() -> bool:
    if not _THREAD_DIRECTORY.is_dir():  # Only Linux lists the threads.
        return True
    for path in _THREAD_DIRECTORY.glob("*/comm"):
        with suppress(OSError):  # The thread may have ended.
            if re.match(rb"polars-\d", path.read_bytes()):
                return True
    return False
