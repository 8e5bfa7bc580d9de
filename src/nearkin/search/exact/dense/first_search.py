"""Answer a large search in NumPy while its kernels are not cached, and have another process compile them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nearkin.distances import Metric, TermMetric
from nearkin.distances.term_metric import ClosedFormKind
from nearkin.kernels.background import can_start_worker, start_worker
from nearkin.kernels.compiler import KernelNotCachedError, forbid_compilation
from nearkin.search.core.collection import Collection
from nearkin.search.core.criteria import TopK
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.request import SearchRequest
from nearkin.search.core.results import Neighbors
from nearkin.search.exact.dense.float32_scan import GROUP_SIZE, Float32Scan

MIN_COLUMNS, MAX_COLUMNS = 32, 1 << 16
MAX_K = 128
MAX_TERMS = 3e11  # A longer matrix product takes as long as compiling the kernels of an exact search.
MAX_JOB_BYTES = 1 << 29  # of the rows and queries, which the worker receives through a file

type CollectionFactory = Callable[[np.ndarray, Metric, IndexOptions], Collection]


def search_without_compiling(
    collection: Collection,
    request: SearchRequest,
    criterion: TopK,
    search_with_kernels: Callable[[SearchRequest, TopK], Neighbors],
    create_collection: CollectionFactory,
    max_terms: float = MAX_TERMS,
) -> Neighbors:
    """Use cached kernels, or else a matrix product. Compile in this process only if neither applies.

    The worker calls the picklable `create_collection` for its own copy of `collection`.
    """
    metric, items, queries = collection.metric, collection.items, request.queries
    if not (
        can_start_worker()
        and isinstance(metric, TermMetric)
        and type(metric).__module__.startswith("nearkin.")  # The worker could not import the user's class.
        and collection.options.method != "kdtree"
        and request.allowed_mask is None
        and MIN_COLUMNS <= items.shape[1] <= MAX_COLUMNS
        and criterion.k <= min(MAX_K, len(items) // (2 * GROUP_SIZE))
        and len(queries) * items.size <= max_terms
        and items.nbytes + queries.nbytes <= MAX_JOB_BYTES
        and (form := metric.get_closed_form(items.shape[1]))
        and form.kind == ClosedFormKind.L2
        and not form.nominal_mask.any()
    ):
        return search_with_kernels(request, criterion)
    try:
        with forbid_compilation():
            return search_with_kernels(request, criterion)
    except KernelNotCachedError:
        scan = Float32Scan(metric, items, form.column_scales, collection.thread_count)
    if (neighbors := scan.search(queries, criterion)) is None:
        return search_with_kernels(request, criterion)
    collection.last_method, collection.last_recall = "scan", 1.0
    start_worker(
        partial(_repeat_search, create_collection, items, metric, collection.options, request, criterion)
    )
    return neighbors


def _repeat_search(
    create_collection: CollectionFactory,
    items: np.ndarray,
    metric: TermMetric,
    options: IndexOptions,
    request: SearchRequest[np.ndarray],
    criterion: TopK,
) -> None:
    create_collection(items, metric, options).search(request, criterion)
