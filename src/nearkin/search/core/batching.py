"""The rule that splits queries into batches for the thread pool."""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

from nearkin.kernels.threads import map_slices

MIN_BATCH_NANOSECONDS = 2e5  # less work than this is not worth a thread
MAX_BATCH_NANOSECONDS = 1e8  # keeps Ctrl-C and progress bars responsive
CACHE_BUDGET_BYTES = 1 << 22
MAX_BUDGET_BYTES = 1 << 25
ALIGNED_FROM = 4  # multiples of `alignment`: rounding a smaller batch up would unbalance the threads


class QueryCost(NamedTuple):
    """What one query costs on one core, and how a method prefers its batches.

    Attributes
    ----------
    nanoseconds
        A rough estimate. It changes batch sizes only, never a result.
    scratch_bytes
        Working memory per query.
    memory_budget
        The limit on a batch's working memory, in bytes.
    min_batch_size
        Queries that share one pass over the items. So many may stay together past the time limit.
    batches_per_thread
        Above 1 where queries differ much in cost, to balance the load. With 0, queries are split only as
        far as the time and memory limits require.
    alignment
        A large batch is rounded up to a multiple of this many queries.
    """

    nanoseconds: float
    scratch_bytes: float = 0
    memory_budget: float = CACHE_BUDGET_BYTES
    min_batch_size: int = 1
    batches_per_thread: int = 1
    alignment: int = 1


def choose_batch_size(query_count: int, cost: QueryCost, thread_count: int) -> int:
    """Return the size of equal batches that occupy every thread and respect the time and memory limits."""
    nanoseconds = max(cost.nanoseconds, 1)
    max_size = max(cost.min_batch_size, MAX_BATCH_NANOSECONDS / nanoseconds)
    if cost.scratch_bytes:
        max_size = max(1, min(max_size, cost.memory_budget / cost.scratch_bytes))
    batch_count = max(1, ceil(query_count / max_size))
    if thread_count > 1 and cost.batches_per_thread:
        batch_count = thread_count * max(cost.batches_per_thread, ceil(batch_count / thread_count))
    size = ceil(max(query_count / batch_count, min(MIN_BATCH_NANOSECONDS / nanoseconds, max_size)))
    return size + -size % cost.alignment if size > ALIGNED_FROM * cost.alignment else size


def map_query_batches[Result](
    function: Callable[[slice], Result],
    query_count: int,
    cost: QueryCost,
    thread_count: int,
    label: str | None = None,
) -> list[Result]:
    """Call `function` on each batch of `range(query_count)`, and return the results in order.

    With a `label`, progress is reported under it.
    """
    batch_size = choose_batch_size(query_count, cost, thread_count)
    return map_slices(function, query_count, batch_size, thread_count, label)
