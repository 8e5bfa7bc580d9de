"""`Index`, the public interface of search."""

__lazy_modules__ = ["nearkin.storage", "numpy.typing"]

from collections.abc import Set
from os import PathLike
from threading import Lock
from typing import Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from nearkin.checks import check_integer
from nearkin.distances import Metric, MetricLike, resolve_metric
from nearkin.errors import InputError
from nearkin.search.core.collection import Collection
from nearkin.search.core.column_names import ColumnNames, align_columns, get_column_names
from nearkin.search.core.criteria import Criterion, Radius, TopK
from nearkin.search.core.driver import Shortcut
from nearkin.search.core.options import CutRule, IndexOptions, SearchMethod, SplitRule
from nearkin.search.core.registry import create_collection, create_encoded_collection
from nearkin.search.core.request import ItemSequence, SearchRequest
from nearkin.search.core.results import RaggedNeighbors, ResultT, to_numpy
from nearkin.search.core.row_ids import RowIds
from nearkin.search.core.row_labels import LabelDigest
from nearkin.search.core.self_exclusion import search_excluding_self
from nearkin.search.core.snapshot import Snapshot
from nearkin.storage import save_object

NO_SHORTCUT = None, 0, None


class IndexState(TypedDict):
    """What a file holds of an index. The device and `n_jobs` belong to a machine, and are not saved."""

    live_items: ItemSequence
    live_ids: np.ndarray | None  # This and `assigned_count` are None if no row was removed.
    assigned_count: int | None
    label_digest: tuple[int, int]
    metric: Metric
    column_names: ColumnNames | None
    structure: object
    method: SearchMethod
    recall: float
    split: SplitRule
    cut: CutRule


class Index:
    """Stores items and finds the nearest of them, sorted by distance and then by row number.

    Threads may search while others call `add` and `remove`. A search sees each update whole, or not at all.

    Parameters
    ----------
    items : array, frame, sparse matrix or list
        Rows of numbers, or a list of strings, sets, series or graphs.
    metric : str, Metric or callable, default="euclidean"
        A name such as "cosine" or "minkowski:p=3", a metric object, or a function of two rows.
    method : {"auto", "scan", "kdtree", "ivf", "lsh"}, default="auto"
        "auto" chooses from the data and the queries. "scan" and "kdtree" are exact, and give the same
        results. "ivf" and "lsh" are approximate, and need a `recall` below 1.
    recall : float, default=1.0
        The fraction of the true neighbors to find. Only a value below 1 permits approximate search.
    device : str, default="cpu"
        "cpu", or "cuda" or "cuda:N" for a GPU.
    n_jobs : int, optional
        The number of threads. By default, one for each core that the process may use.
    copy : bool, default=True
        With False, the index may share the memory of `items`, which must then not change.
        A memory-mapped array is never copied.
    split : {"variance", "spread", "round_robin", "random"}, default="variance"
        How a k-d tree chooses the column to split.
    cut : {"median", "mean"}, default="median"
        Where a k-d tree splits that column.

    Attributes
    ----------
    metric : Metric
        The metric, fitted on `items`.
    rows : ndarray
        The numbers of the rows that have not been removed.
    method_ : str or None
        The method that answered the latest search, such as "scan" or "kdtree". None before the first.
    recall_ : float
        The estimated recall of the latest search: 1 if it was exact.

    Examples
    --------
    >>> import nearkin as nk
    >>> index = nk.Index([[0, 0], [3, 4], [6, 8]])
    >>> index.search([[3, 3]], k=2)
    (array([[1.        , 4.24264069]]), array([[1, 0]]))
    """

    _snapshot: Snapshot
    _update_lock: "Lock"
    _shortcut: tuple[Snapshot | None, int, Shortcut | None]  # for the snapshot and k of the latest search

    def __init__(
        self,
        items: object,
        metric: MetricLike = "euclidean",
        *,
        method: SearchMethod = "auto",
        recall: float = 1.0,
        device: str = "cpu",
        n_jobs: int | None = None,
        copy: bool = True,
        split: SplitRule = "variance",
        cut: CutRule = "median",
    ) -> None:
        options = IndexOptions(method, recall, split, cut, device, n_jobs)
        collection = create_collection(items, resolve_metric(metric, items), options, copy=copy)
        if not (row_count := len(collection.items)):
            raise InputError("There are no items to search: len(items) is 0. Pass at least one row.")
        snapshot = Snapshot(collection, RowIds(row_count, row_count), LabelDigest().with_rows(items))
        self._initialize_fields(snapshot, get_column_names(items))

    def __len__(self) -> int:
        return self._snapshot.row_ids.live_count

    def __repr__(self) -> str:
        method = self._collection.options.method
        choice = f", chose {self.method_}" if self.method_ and method == "auto" else ""
        return f"<Index of {len(self):,} rows, {self.metric.name}, method {method}{choice}>"

    @property
    def metric(self) -> Metric:
        """The metric, fitted on the items."""
        return self._collection.metric

    @property
    def method_(self) -> str | None:
        """The method that answered the latest search, such as "scan" or "kdtree". None before the first."""
        return self._last_method

    @property
    def recall_(self) -> float:
        """The estimated recall of the latest search: 1 if it was exact."""
        return self._last_recall

    @property
    def rows(self) -> np.ndarray:
        """The numbers of the rows that have not been removed."""
        return self._snapshot.row_ids.live_ids

    def search(
        self, queries: object = None, k: int = 10, *, where: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the `k` nearest rows of each query.

        Parameters
        ----------
        queries : same types as `items`, optional
            By default each of `rows` is a query, and is excluded from its own neighbors.
        k : int, default=10
            The number of neighbors.
        where : array-like of bool, optional
            One entry for each row number ever assigned. Only rows marked True are returned.
            The index of a pandas Series must be in the order of the items.

        Returns
        -------
        distances : ndarray of shape (n_queries, k)
        rows : ndarray of shape (n_queries, k)
        """
        snapshot, (shortcut_snapshot, shortcut_k, shortcut) = self._snapshot, self._shortcut
        is_repeated = snapshot is shortcut_snapshot and type(k) is int and k == shortcut_k and where is None
        if is_repeated and shortcut and (neighbors := shortcut(queries)):
            distances, rows = snapshot.row_ids.map_to_ids(neighbors)
            return distances, rows
        criterion, request = TopK(check_integer(k, 1, "k")), self._create_request(snapshot, queries, where)
        if criterion.k >= request.allowed_count:
            _check_enough_rows(
                criterion.k, request.allowed_count, queries is None, is_filtered=where is not None
            )
        if not (query_count := len(request.queries)):
            return np.empty((0, criterion.k)), np.empty((0, criterion.k), np.int64)
        distances, rows = self._run_search(snapshot, request, criterion, excludes_self=queries is None)
        if query_count == 1 and where is None and type(queries) is np.ndarray:
            shortcut = snapshot.collection.create_shortcut(request, criterion)
            self._shortcut = (snapshot, criterion.k, shortcut) if shortcut else NO_SHORTCUT
        return snapshot.collection.metric.check_distances(distances), rows

    def within(
        self, queries: object = None, radius: ArrayLike | None = None, *, where: ArrayLike | None = None
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Find the rows at a distance of at most `radius` from each query, nearest first.

        Parameters
        ----------
        queries : same types as `items`, optional
            As in `search`.
        radius : float or array-like of shape (n_queries,)
            One radius for all queries, or one for each. Required.
        where : array-like of bool, optional
            As in `search`.

        Returns
        -------
        distances : list of ndarray
            One array per query.
        rows : list of ndarray
            One array per query.
        """
        return self.search_ragged(queries, radius, where=where).to_lists()

    def search_ragged(
        self, queries: object, radius: ArrayLike | None, *, where: ArrayLike | None = None
    ) -> RaggedNeighbors:
        """Like `within`, but return the neighbors of all queries in flat arrays.

        :meta private:
        """
        snapshot = self._snapshot
        request = self._create_request(snapshot, queries, where)
        query_count = len(request.queries)
        if queries is not None and hasattr(radius, "iloc"):
            LabelDigest().with_rows(queries).check_order(radius, "radius", "queries")
        radii = check_radius(radius, query_count, self.metric)
        if not (query_count and request.allowed_count):
            return RaggedNeighbors.from_counts(
                np.empty(0), np.empty(0, np.int64), np.zeros(query_count, np.int64)
            )
        neighbors = self._run_search(snapshot, request, Radius(radii), excludes_self=queries is None)
        self.metric.check_distances(neighbors.distances)
        return neighbors

    def calibrate(self, queries: object, k: int = 10) -> None:
        """Set the budget of an approximate search from typical queries. An exact index is not affected.

        Parameters
        ----------
        queries : same types as `items`, or None
            At least 20 queries, for when yours are unlike the stored rows. They serve for every k.
            With None, held-out stored rows are used again.
        k : int, default=10
            The number of neighbors to calibrate for now. Any other k is calibrated at its first search.
        """
        k = check_integer(k, 1, "k")
        encoded_queries = None if queries is None else self._encode_items(queries, "queries")
        with self._update_lock:
            _check_enough_rows(k, len(self), excludes_self=queries is None, is_filtered=False)
            collection = self._collection.with_calibration(encoded_queries, k)
            self._snapshot = self._snapshot._replace(collection=collection)

    def add(self, items: object) -> np.ndarray:
        """Store more rows. A fitted metric is not fitted again.

        Parameters
        ----------
        items : same types as in the constructor

        Returns
        -------
        rows : ndarray
            The numbers of the new rows.
        """
        new_items = self._encode_items(items, "new items")
        with self._update_lock:
            start = self._snapshot.row_ids.assigned_count
            self._snapshot, self._shortcut = self._snapshot.with_new_rows(items, new_items), NO_SHORTCUT
        return np.arange(start, start + len(new_items))

    def remove(self, rows: ArrayLike | Set[int]) -> None:
        """Exclude rows from every later search. The others keep their numbers, and no number is reused.

        Parameters
        ----------
        rows : array-like or set of int
            Row numbers. If one is unknown or already removed, no row is removed.
        """
        with self._update_lock:
            self._snapshot, self._shortcut = self._snapshot.without_rows(rows), NO_SHORTCUT

    def filter_rows(self, keep_mask: np.ndarray) -> Self:
        """Return an index of some of the rows, numbered from 0. It shares this one's rows and structures.

        Parameters
        ----------
        keep_mask : ndarray of bool
            One entry for each of `rows`, in order. The rows marked True remain.

        Returns
        -------
        index : Index
        """
        index = self.copy()
        row_ids = index._snapshot.row_ids
        if (mask := to_numpy(keep_mask)).dtype != bool or mask.shape != (row_ids.live_count,):
            raise InputError(
                f"keep_mask must be True or False for each of the {row_ids.live_count:,} rows; "
                f"got dtype {mask.dtype} and shape {mask.shape}."
            )
        (positions,) = np.nonzero(~mask)
        is_dense = row_ids.live_count == row_ids.assigned_count
        collection, row_ids, _ = index._snapshot.without_rows(
            positions if is_dense else row_ids.live_ids[positions]
        )
        index._snapshot = Snapshot(collection, row_ids.renumber_live_rows(), LabelDigest())
        return index

    def take_rows(self, rows: np.ndarray) -> Self:
        """Return an exact index of copies of `rows`, which may repeat, numbered from 0.

        :meta private:
        """
        options = self._collection.options
        return self._index_again(
            rows, self.metric, IndexOptions(device=options.device, n_jobs=options.n_jobs)
        )

    def rebuild(self, rows: np.ndarray | None = None, metric: Metric | None = None) -> Self:
        """Return an index of `rows` in that order, numbered from 0. `metric` must encode them as before.

        :meta private:
        """
        return self._index_again(rows, metric or self.metric, self._collection.options)

    def rebuild_exact(self, rows: np.ndarray | None, metric: Metric) -> Self:
        """Like `rebuild`, but search exactly and on the CPU, by any method that suits `metric`.

        :meta private:
        """
        return self._index_again(rows, metric, IndexOptions(n_jobs=self._collection.options.n_jobs))

    def copy(self) -> Self:
        """Return an index of the same rows, in constant time. An update of either does not affect the other.

        Returns
        -------
        index : Index
            It shares the stored rows and the search structures.
        """
        index = type(self).__new__(type(self))
        index._initialize_fields(self._snapshot, self._column_names)
        index._last_method, index._last_recall = self._last_method, self._last_recall
        return index

    def save(self, path: str | PathLike[str]) -> None:
        """Write the index and its remaining rows to a file that `nearkin.load` opens.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing one is replaced atomically.
        """
        save_object(path, self)

    def with_options(self, *, method: SearchMethod, recall: float, device: str, n_jobs: int | None) -> Self:
        """Return an index of the same rows with other options. It may share the memory of this one.

        Parameters
        ----------
        method, recall, device, n_jobs
            As in the constructor. An approximate structure is reused if `method` and `recall` are unchanged.

        Returns
        -------
        index : Index
        """
        state = self.get_state()
        if (method, recall) != (state["method"], state["recall"]):
            state["method"], state["recall"], state["structure"] = method, recall, None
        index = type(self).__new__(type(self))
        index.__setstate__((state, device, n_jobs))
        return index

    def get_state(self) -> IndexState:
        """Return the fields of the saved form. They hold nothing of a removed row."""
        options = self._collection.options
        with self._update_lock:
            if options.is_approximate:  # Its structure is saved, and refers to slots.
                self._snapshot = self._snapshot.compact_slots()
            collection, row_ids, label_digest = snapshot = self._snapshot
        if not row_ids.live_count:
            raise InputError("Every row has been removed, so there is nothing to save. Add a row first.")
        has_removed_rows = row_ids.live_count < row_ids.assigned_count
        return IndexState(
            live_items=collection.export_items(snapshot.get_live_items()),
            live_ids=row_ids.live_ids if has_removed_rows else None,
            assigned_count=row_ids.assigned_count if has_removed_rows else None,
            label_digest=(label_digest.unordered, label_digest.ordered),
            metric=self.metric,
            column_names=self._column_names,
            structure=collection.get_structure_state(),
            method=options.method,
            recall=options.recall,
            split=options.split,
            cut=options.cut,
        )

    def get_encoded_items(self, rows: np.ndarray | None = None) -> ItemSequence:
        """Return the items of some or all `rows` as the metric encoded them. They may not be a copy.

        :meta private:
        """
        collection, row_ids, _ = snapshot = self._snapshot
        return snapshot.get_live_items() if rows is None else collection.items[row_ids.find_slots(rows)]

    @classmethod
    def from_state(cls, state: IndexState) -> Self:
        """Return the index that `get_state` described, on the CPU and with the default threads."""
        index = cls.__new__(cls)
        index.__setstate__((state, "cpu", None))
        return index

    def __getstate__(self) -> tuple[IndexState, str, int | None]:
        options = self._collection.options
        return self.get_state(), options.device, options.n_jobs

    def __setstate__(self, pickled: tuple[IndexState, str, int | None]) -> None:
        state, device, n_jobs = pickled
        options = IndexOptions(state["method"], state["recall"], state["split"], state["cut"], device, n_jobs)
        row_ids = RowIds.from_live_ids(state["live_ids"], len(state["live_items"]), state["assigned_count"])
        collection = create_encoded_collection(state["live_items"], state["metric"], options)
        if state["structure"] is not None:
            collection.restore_structure_state(state["structure"])
        snapshot = Snapshot(collection, row_ids, LabelDigest(*state["label_digest"]))
        self._initialize_fields(snapshot, state["column_names"])

    @property
    def _collection(self) -> Collection:
        return self._snapshot.collection

    def _initialize_fields(self, snapshot: Snapshot, column_names: ColumnNames | None) -> None:
        self._snapshot, self._column_names = snapshot, column_names
        self._update_lock = Lock()  # Searches take no lock: each reads `_snapshot` once.
        self._last_method: str | None = None
        self._last_recall, self._shortcut = 1.0, NO_SHORTCUT
        self._checked_labels: object = None  # of the latest `where`, since hashing strings is slow

    def _index_again(self, rows: np.ndarray | None, metric: Metric, options: IndexOptions) -> Self:
        items = self._collection.export_items(self.get_encoded_items(rows))
        collection, row_ids = (
            create_encoded_collection(items, metric, options),
            RowIds(len(items), len(items)),
        )
        index = type(self).__new__(type(self))
        index._initialize_fields(Snapshot(collection, row_ids, LabelDigest()), self._column_names)
        return index

    def _encode_items(self, items: object, role: str) -> ItemSequence:
        aligned = align_columns(items, self._column_names, role) if self._column_names else items
        return self._snapshot.collection.encode_items(aligned, role)

    def _create_request(self, snapshot: Snapshot, queries: object, where: ArrayLike | None) -> SearchRequest:
        encoded = snapshot.get_live_items() if queries is None else self._encode_items(queries, "queries")
        allowed_mask, allowed_count = snapshot.row_ids.resolve_filter(where)
        labels = getattr(where, "index", None) if where is not None and hasattr(where, "iloc") else None
        if labels is not None and not labels.is_(self._checked_labels):
            snapshot.label_digest.check_order(where, "where", "items")
            self._checked_labels = labels
        return SearchRequest(encoded, allowed_mask, allowed_count)

    def _run_search(
        self, snapshot: Snapshot, request: SearchRequest, criterion: Criterion[ResultT], excludes_self: bool
    ) -> ResultT:
        (collection, row_ids, _), self._shortcut = snapshot, NO_SHORTCUT
        if excludes_self:
            neighbors = search_excluding_self(collection, request, criterion, row_ids.live_slots)
        else:
            neighbors = collection.search(request, criterion)
        self._last_method, self._last_recall = collection.last_method, collection.last_recall
        return row_ids.map_to_ids(neighbors)


def _check_enough_rows(k: int, allowed_count: int, excludes_self: bool, is_filtered: bool) -> None:
    if k > (max_k := max(0, allowed_count - excludes_self)):
        description = ("other " if excludes_self else "") + ("allowed rows" if is_filtered else "rows")
        raise InputError(f"k is {k}, but the number of {description} is only {max_k}. Use a smaller k.")


def check_radius(radius: ArrayLike | None, query_count: int, metric: Metric) -> np.ndarray:
    """Return one float64 radius per query."""
    radii = to_numpy(radius)
    if radii.dtype.kind not in "iuf" or radii.shape not in ((), (query_count,)) or np.isnan(radii).any():
        received = f"dtype {radii.dtype} and shape {radii.shape}" if radii.ndim else repr(radius)
        raise InputError(
            f"radius must be a number other than NaN, or one for each of the {query_count:,} queries; "
            f"got {received}."
        )
    if "non-negativity" in metric.axioms and (radii < 0).any():
        raise InputError(f"radius cannot be negative under metric {metric.name}; got {radii.min()}.")
    return np.full(query_count, radii, np.float64)
