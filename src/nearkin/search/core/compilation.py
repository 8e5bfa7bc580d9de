"""Decide when a job justifies the kernels, which must be compiled first if they are not cached.

Work is counted in terms: one term is one column of one (query, row) pair, about 4 ns in NumPy.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

MAX_NUMPY_TERMS = 50_000_000
MAX_CUMULATIVE_TERMS = 150_000_000
CALL_OVERHEAD_TERMS = 200_000
MAX_NEGLIGIBLE_TERMS = 30_000  # A kernel would save at most a tenth of a millisecond.

# Process-wide, as loaded kernels are. It changes only the speed: NumPy and the kernels agree bit for bit.
_cumulative_terms: Counter[type] = Counter()
_ignores_negligible_jobs = Event()
_requires_kernels = ContextVar("requires_kernels", default=False)


def should_compile(owner: object, term_count: int) -> bool:
    """Record a job, and return whether it is large or the small jobs of `owner`'s class have added up."""
    if _requires_kernels.get():
        _cumulative_terms[type(owner)] = MAX_CUMULATIVE_TERMS
    elif term_count >= MAX_NEGLIGIBLE_TERMS or not _ignores_negligible_jobs.is_set():
        _cumulative_terms[type(owner)] += term_count + CALL_OVERHEAD_TERMS
    return term_count >= MAX_NUMPY_TERMS or _cumulative_terms[type(owner)] >= MAX_CUMULATIVE_TERMS


@contextmanager
def require_kernels() -> Iterator[None]:
    """Make the jobs in this block load their kernels, which later jobs of the same classes then use too."""
    token = _requires_kernels.set(True)
    try:
        yield
    finally:
        _requires_kernels.reset(token)


def ignore_negligible_jobs() -> None:
    """From now on, no number of negligible jobs adds up to a pause for loading kernels."""
    _ignores_negligible_jobs.set()
