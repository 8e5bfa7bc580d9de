"""The base class of collections, which store the encoded items of one family and search them."""

from copy import copy as shallow_copy
from mmap import mmap
from typing import Self

import numpy as np

from nearkin.distances import Metric
from nearkin.search.core.criteria import Criterion, TopK
from nearkin.search.core.driver import Searcher, Shortcut, run_search
from nearkin.search.core.options import IndexOptions
from nearkin.search.core.request import ItemSequence, SearchRequest
from nearkin.search.core.results import ResultT


class Collection[Encoded: ItemSequence]:
    """Encoded items under a fitted metric. An update returns a new collection, and leaves this one valid.

    A collection that searches its own items implements `create_searcher`. One that delegates to other
    collections or devices overrides `search`, and sets `last_method`.

    Attributes
    ----------
    last_method
        The method that answered the latest search, or None before the first.
    last_recall
        The estimated recall of the latest search: 1 if it was exact.
    pinned_row_count
        The number of leading rows that take no memory, and that `with_selected_rows` must keep.
    """

    last_method: str | None = None
    last_recall = 1.0
    pinned_row_count = 0

    def __init__(self, items: Encoded, metric: Metric, options: IndexOptions) -> None:
        self.items, self.metric, self.options = items, metric, options
        self.thread_count = options.thread_count

    @classmethod
    def from_items(cls, items: object, metric: Metric, options: IndexOptions, copy: bool) -> Self:
        """Fit `metric` on the user's items and encode them. With `copy`, share no memory with `items`."""
        fitted_metric, encoded_items = metric.fit_and_encode(items)
        return cls(encoded_items, fitted_metric, options)

    def encode_items(self, items: object, role: str) -> Encoded:
        """Validate and encode queries or new items. Error messages call them `role`."""
        return self.metric.encode_items(items, role)

    def append_items(self, new_items: Encoded) -> None:
        """Store encoded items after the existing ones. Only rebind attributes: a copy shares their values."""
        raise NotImplementedError

    def with_appended_items(self, new_items: Encoded) -> Self:
        """Return a collection with `new_items` at the end, which shares this one's memory and structures."""
        extended = shallow_copy(self)
        extended.append_items(new_items)
        return extended

    def with_selected_rows(self, rows: np.ndarray) -> Self:
        """Return a collection of the ascending, non-empty `rows`, which holds nothing of the others."""
        return type(self)(self.items[rows], self.metric, self.options)

    def search(self, request: SearchRequest[Encoded], criterion: Criterion[ResultT]) -> ResultT:
        """Return each query's neighbors among the allowed rows, sorted by (distance, row)."""
        searcher = self.create_searcher(request, criterion)
        self.last_method = searcher.method_name
        return run_search(searcher, request, criterion, self.thread_count)

    def create_shortcut(self, request: SearchRequest[Encoded], criterion: TopK) -> Shortcut | None:
        """Return a faster way to repeat the single-query search that has just ended, if there is one."""
        return None

    def create_searcher(self, request: SearchRequest[Encoded], criterion: Criterion) -> Searcher[Encoded]:
        """Choose a method for this search, and build what it needs."""
        raise NotImplementedError

    def prepare_kernels(self, queries: Encoded, pair_count: int) -> None:
        """Announce a job of `pair_count` pairs that will arrive in batches, each too small to compile for."""

    def announce_queries(self, query_count: int) -> None:
        """Have the next search choose its method as if `query_count` more queries followed it."""

    def compute_distance_matrix(self, queries: Encoded) -> np.ndarray:
        """Return the distance from each query to each item."""
        raise NotImplementedError

    def compute_paired_distances(
        self, queries: Encoded, query_rows: np.ndarray, item_rows: np.ndarray
    ) -> np.ndarray:
        """Return the distance from `queries[query_rows[i]]` to `items[item_rows[i]]` for each i."""
        return self.metric.compute_distances(queries[query_rows], self.items[item_rows])

    def compute_lower_bounds(self, queries: Encoded) -> np.ndarray | None:
        """Return a lower bound on the distance matrix, or None if no bound is much cheaper than it."""
        return None

    def with_calibration(self, queries: Encoded | None, k: int) -> Self:
        """Set the search budget, if there is one, from typical queries or with None from stored rows."""
        return self

    def with_live_mask(self, live_mask: np.ndarray) -> Self:
        """Record which rows remain. Requests never allow the others, so a collection may ignore this."""
        return self

    def get_structure_state(self) -> object:
        """Return the built structures that are worth saving, as a value that `storage` can encode."""
        return None

    def restore_structure_state(self, state: object) -> None:
        """Restore what `get_structure_state` returned. `state` comes from a file and must be validated."""

    def export_items(self, items: Encoded) -> ItemSequence:
        """Return a selection of `self.items` in a form that can be saved and that the constructor accepts."""
        return items


def is_memory_mapped(items: object) -> bool:
    """Whether `items` is an array backed by a file, as every view of a `np.memmap` is."""
    owner: object = items if isinstance(items, np.ndarray) else None
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, mmap)
