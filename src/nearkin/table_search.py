"""`nearkin.TableIndex`, a search over a table that can be updated and saved, and its one-call form."""

from collections.abc import Mapping, Sequence
from dataclasses import replace as replace_fields
from os import PathLike
from threading import Lock
from typing import Any, Self

import polars as pl

from nearkin.arrays.rows import is_dask
from nearkin.columns import ColumnOverrides, Schema
from nearkin.columns.embedding_columns import EmbeddingColumns
from nearkin.data import InputLike
from nearkin.distances import MetricLike
from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.learn.encoders.precomputed import is_precomputed
from nearkin.learn.filtering.options import ColumnNames, RowCondition, RowFilter
from nearkin.learn.settings import Settings
from nearkin.learn.table_index.queries import ingest_queries
from nearkin.learn.table_index.searcher import TableSearcher, resolve_limits
from nearkin.prepare.scaling import ScaleMethod
from nearkin.progress import track_calls
from nearkin.search.core.options import SearchMethod
lazy from nearkin.distributed import build_table_index
lazy from nearkin.learn.table_index.saved_form import SavedTable, copy_for_pickle, export_table, restore_table
lazy from nearkin.learn.table_index.state import IndexedTable
lazy from nearkin.learn.table_index.updates import add_rows, remove_rows
lazy from nearkin.learn.training.ids import IdsLike
lazy from nearkin.search.warm_up import warm_up_index
lazy from nearkin.storage import save_object

VOTE_SETTINGS = ("n_neighbors", "weights", "class_weight")
DEFAULT_K = 10


class TableIndex:
    """Stores the rows of any table, and finds the nearest of them. It can be updated by id, and saved.

    The columns' kinds and scales are fitted on the stored rows. Below 256 rows, every update fits them
    again, so the results are those of a new index. A larger index fits again when the rows added and removed
    number half of those last fitted, or when a column is new, changes its dtype, or stops being constant.

    The index stores the id, the measured columns, those that are constant so far, `filter_columns` and
    `keep_columns`. It does not store a column that `columns` ignores, nor one that is left out as an
    identifier when it first arrives in 20 rows or more.

    Threads may search while others update. A search sees each update whole, or not at all.

    Parameters
    ----------
    table : table or items, optional
        Any table, or items as `Index` takes them. By default, the index starts empty.
    id : str, optional
        The column that identifies the rows. By default, a pandas index or else the row number does.
    filter_columns : str or list of str, optional
        Columns that are stored for `where`, `match_columns` and the results, but are not measured.
    keep_columns : str or list of str, optional
        Columns to store even if they are not measured, such as a name that is left out as an identifier.
    metric : str, Metric or callable, default="auto"
        With "auto", all columns count equally, whatever their units. Otherwise as in `Classifier`.
    scale : {"minmax", "zscore", "robust", "rank"}, optional
        How to scale the numbers first.
    columns : mapping, optional
        Kinds by column name, as in `{"zip": "nominal", "notes": "ignore"}`.
    embedding_columns : list of str or mapping, optional
        Columns of text or images to measure by a pretrained model, as in `Classifier`.
    method, recall, device, n_jobs
        As in `Index`.

    Attributes
    ----------
    id : str or None
        The name of the id column.
    ids : polars.Series
        The id of each stored row.
    stored_columns : list of str
        The columns whose cells the index and its file hold.
    schema_ : Schema or None
        The kind of each column, and why. None for an empty index, and for items without columns.
    settings_ : dict
        The `metric`, `scale`, `id` and `recall` in effect.
    metadata_ : dict
        `task`, `row_count`, `content_hash`, `fitted_at`, `fit_seconds`, `versions`, and any saved entries.

    Examples
    --------
    >>> import nearkin as nk
    >>> products = {"sku": ["a", "b", "c"], "kg": [1, 5, 6], "shop": ["north", "south", "north"]}
    >>> index = nk.TableIndex(products, id="sku", filter_columns="shop")
    >>> index.search({"kg": 5}, k=2)["id"].to_list()
    ['b', 'c']
    >>> index.add({"sku": "a", "kg": 5, "shop": "north"}, replace=True)
    >>> index.search({"kg": 5, "shop": "north"}, match_columns="shop")["id"].to_list()
    ['a', 'c']
    """

    _state: IndexedTable

    def __init__(
        self,
        table: InputLike | None = None,
        *,
        id: str | None = None,
        filter_columns: ColumnNames | None = None,
        keep_columns: ColumnNames | None = None,
        metric: MetricLike = "auto",
        scale: ScaleMethod | None = None,
        columns: ColumnOverrides | None = None,
        embedding_columns: EmbeddingColumns | None = None,
        method: SearchMethod = "auto",
        recall: float = 1.0,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        filter_names = _list_names(filter_columns)
        settings = Settings(
            metric=metric,
            scale=scale,
            columns=_ignore_columns(columns, filter_names),
            id=id,
            method=method,
            recall=recall,
            device=device,
            n_jobs=n_jobs,
            keep_columns=[*_list_names(keep_columns), *filter_names],
            embedding_columns=embedding_columns,
        )
        if is_precomputed(settings):
            raise InputError('A TableIndex measures its rows; got metric="precomputed". Use `Index`.')
        self.__setstate__(IndexedTable(settings))
        if table is not None:
            self.add(table)

    def __len__(self) -> int:
        return len(self._state)

    def __repr__(self) -> str:
        state = self._state
        details = [format_count(len(state), "row"), *([f"id {self.id!r}"] if self.id else [])]
        details += [state.encoder.metric_description] if state.encoder else []
        return f"<TableIndex of {', '.join(details)}>"

    @property
    def id(self) -> str | None:
        """The name of the id column."""
        return self._state.settings.id

    @property
    def ids(self) -> pl.Series:
        """The id of each stored row, in the order of their addition. Without ids, the row numbers."""
        return self._state.keys.clone()

    @property
    def stored_columns(self) -> list[str]:
        """The names of the columns whose cells the index and its file hold."""
        return list(self._state.column_names)

    @property
    def schema_(self) -> Schema | None:
        """The kind of each column, and why. None for an empty index, and for items without columns."""
        return self._state.schema

    @property
    def settings_(self) -> dict[str, object]:
        """The `metric`, `scale`, `id` and `recall` in effect."""
        return self._state.describe_settings()

    @property
    def metadata_(self) -> dict[str, object]:
        """The row count, a hash of the rows, when and with what they were fitted, and any saved entries."""
        return self._state.describe_metadata()

    def search(
        self,
        queries: InputLike | None = None,
        k: int | None = None,
        *,
        ids: IdsLike | None = None,
        radius: float | None = None,
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
        cells: bool | None = None,
    ) -> pl.DataFrame:
        """Find the stored rows that are nearest to each query.

        Parameters
        ----------
        queries : table, dict or items, optional
            Rows like the stored ones, or one row as a dict. A column that a query omits is a missing value,
            and is left out of its distances; under a named metric, a missing number among others is its
            column's median. An array stands for the table's only column of vectors. By default, each stored
            row is a query that excludes itself.
        k : int, optional
            The number of neighbors per query. The default is 10, or no limit if `radius` is given. A query
            gets fewer if the index or a filter has fewer.
        ids : id or list of ids, optional
            In place of `queries`: the stored rows with these ids are the queries, and exclude themselves.
        radius : float, optional
            The maximum distance of a neighbor.
        where : polars.Expr or array-like of bool, optional
            The rows that may be neighbors: a condition on the stored columns, or a mask with an entry for
            each row number ever assigned. A repeated condition is not evaluated again until the next update.
        match_columns : str or list of str, optional
            Columns in which a neighbor must equal its query.
        exclude_self : bool, default=False
            Whether to skip the rows with a query's id or, without ids, its cells.
        cells : bool, optional
            Whether to add each neighbor's cells as `neighbor.<column>`. By default, only up to 30 columns.

        Returns
        -------
        polars.DataFrame
            A row for each query and neighbor, with `query`, `row` and `distance`, nearest first. `query` is a
            position among the queries, and `row` counts all rows ever added. `query_id` and `id` are added
            where the rows have identifiers.
        """
        state, limits = self._state, resolve_limits(k, radius, DEFAULT_K)
        row_filter = RowFilter.from_options(where, match_columns, exclude_self)
        if ids is not None:
            if queries is not None:
                raise InputError("`queries` and `ids` were both given. Pass one of them.")
            return state.search_ids(ids, limits, cells, row_filter)
        if searcher := state.searcher:
            return searcher.search(queries, limits.k, radius=radius, cells=cells, row_filter=row_filter)
        return state.build_empty_result(None if queries is None else ingest_queries(queries, None, self.id))

    @track_calls("Indexing")
    def add(self, rows: InputLike, *, replace: bool = False) -> None:
        """Store more rows. If any is invalid, none is stored.

        Parameters
        ----------
        rows : table, dict or items
            The new rows, or one row as a dict. A column that they omit has missing values.
        replace : bool, default=False
            Whether a row replaces the stored rows with its id. Otherwise, a stored id is an error. The
            whole row is replaced, so omitting a column in which it has a value is an error too.
        """
        with self._update_lock:
            self._state = add_rows(self._state, rows, replace)

    def remove(self, ids: IdsLike, *, refit: bool = False) -> None:
        """Remove rows from every later search and saved file. If an id is unknown, no row is removed.

        Parameters
        ----------
        ids : id or list of ids
            Values of the id column or, without ids, row numbers.
        refit : bool, default=False
            Whether to fit the kinds and scales again now, so that they hold no trace of the rows either.
        """
        with self._update_lock:
            self._state = remove_rows(self._state, ids, refit)

    def save(self, path: str | PathLike[str], metadata: Mapping[str, object] | None = None) -> None:
        """Write the index, including its stored cells, for `nearkin.load` and `nearkin neighbors`.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace atomically.
        metadata : mapping, optional
            Entries to add to `metadata_`, with values that JSON can hold.
        """
        if metadata is not None:
            with self._update_lock:
                provenance = self._state.provenance.add_user_metadata(metadata)
                self._state = replace_fields(self._state, provenance=provenance)
        save_object(path, self)

    def with_options(
        self,
        *,
        method: SearchMethod | None = None,
        recall: float | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> Self:
        """Return an index of the same rows and fit. An update of either does not affect the other.

        Parameters
        ----------
        method, recall, device, n_jobs : optional
            As in the constructor. Those that are not given stay as they are.

        Returns
        -------
        index : TableIndex
        """
        state, options = self._state, {"method": method, "recall": recall, "device": device, "n_jobs": n_jobs}
        index = type(self).__new__(type(self))
        index.__setstate__(state.with_search_options(options))
        return index

    def get_state(self) -> SavedTable:
        """Return the fields of the saved form. They hold nothing of a removed row."""
        return export_table(self._state)

    @classmethod
    def from_state(cls, state: SavedTable) -> Self:
        """Return the index that `get_state` described, on the CPU and with the default threads."""
        index = cls.__new__(cls)
        index.__setstate__(restore_table(state))
        return index

    def __getstate__(self) -> IndexedTable:
        return copy_for_pickle(self._state)

    def __setstate__(self, state: IndexedTable) -> None:
        self._state = state
        self._update_lock = Lock()  # Searches take no lock: each reads `_state` once.


def warm_up_table_index(index: TableIndex) -> None:
    """Prepare a loaded index for single queries, so that none waits for a kernel or a search structure."""
    if (points := index._state.index) is not None:
        warm_up_index(points)


def neighbors(
    table: InputLike,
    queries: InputLike | None = None,
    k: int | None = None,
    *,
    radius: float | None = None,
    cells: bool | None = None,
    where: RowCondition | None = None,
    match_columns: ColumnNames | None = None,
    exclude_self: bool = False,
    **settings: Any,
) -> pl.DataFrame:
    """Find the rows of `table` that are nearest to each query. To search a table again, use `TableIndex`.

    Parameters
    ----------
    table : table or items
        Any table, a Dask collection, or items as `Index` takes them.
    queries : table or items, optional
        Rows like those of `table`, as in `TableIndex.search`. By default,
        each row of `table` is a query that excludes itself.
    k : int, optional
        The number of neighbors per query. The default is 5, or no limit if `radius` is given. A query
        gets fewer if the table or a filter has fewer.
    radius : float, optional
        The maximum distance of a neighbor.
    cells : bool, optional
        Whether to add each neighbor's cells as `neighbor.<column>`. By default, only up to 30 columns.
    where, match_columns, exclude_self
        The rows of `table` that a query may have, as in `TableIndex.search`.
    **settings
        `metric`, `scale`, `columns`, `embedding_columns`, `id`, `method`, `recall`, `device` and `n_jobs`, as
        in `Classifier`. Under the default metric, all columns count equally, whatever their units.

    Returns
    -------
    polars.DataFrame
        A row for each query and neighbor, with `query`, `row` and `distance`, nearest first. `query_id` and
        `id` are added where the rows have identifiers.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.neighbors({"kg": [1, 5, 6], "tree": ["oak", "oak", "elm"]}, k=1)["row"].to_list()
    [1, 2, 1]
    """
    if unused := [name for name in VOTE_SETTINGS if name in settings]:
        raise InputError(
            f"{unused[0]} configures a vote, but nothing is predicted here. To count neighbors, use k."
        )
    row_filter = RowFilter.from_options(where, match_columns, exclude_self)
    build_index = build_table_index if is_dask(table) else TableSearcher.from_table
    return build_index(table, Settings.from_kwargs(settings)).search(
        queries, k, radius=radius, cells=cells, row_filter=row_filter
    )


def _list_names(names: ColumnNames | None) -> list[str]:
    return [] if names is None else [str(names)] if isinstance(names, str | int) else list(map(str, names))


def _ignore_columns(columns: ColumnOverrides | None, names: Sequence[str]) -> ColumnOverrides | None:
    if not names or not isinstance(columns, Mapping | None):  # The fit rejects other types.
        return columns
    for name in names:
        if columns and columns.get(name, "ignore") != "ignore":
            raise InputError(
                f"Column {name!r} is in filter_columns, so it cannot also be {columns[name]!r}. A measured "
                "column can be filtered on too, so remove it from filter_columns."
            )
    return {**(columns or {}), **dict.fromkeys(names, "ignore")}
