"""Limit BLAS to one thread during a job that has threads of its own, such as a fit.

Its matrices are small, spinning BLAS threads would slow those threads, and sums must not vary with the
core count.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

_get_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_active_job_count = 0
_original_process_counts: dict[LibController, int] = {}


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Apply the limit. Where it is process-wide, the last of several overlapping jobs lifts it."""
    global _active_job_count
    libraries = _get_controller().select(user_api="blas").lib_controllers
    with _lock:
        original_counts = {library: library.num_threads for library in libraries}
        if not _active_job_count:
            _original_process_counts.update(original_counts)
        _active_job_count += 1
        _set_thread_counts(dict.fromkeys(libraries, 1))
    try:
        yield
    finally:
        with _lock:
            _active_job_count -= 1
            counts = {} if _active_job_count else _original_process_counts
            _set_thread_counts(
                counts
                | {library: count for library, count in original_counts.items() if _is_per_thread(library)}
            )


def _is_per_thread(library: LibController) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp"


def _set_thread_counts(counts: Mapping[LibController, int]) -> None:
    # threadpoolctl ignores all other threads until the one that changed OpenBLAS leaves a `limit` block.
    # This block selects no library, so leaving it only gives up that ownership.
    with _get_controller().select(user_api=[]).limit():
        for library, count in counts.items():
            library.set_num_threads(count)
