"""`nearkin neighbors`."""

from contextlib import ExitStack
from typing import Annotated, Any

from typer import Argument, Option

from nearkin.cli.options import (
    ColumnFlags,
    DistanceFlags,
    FilterFlags,
    IdOption,
    OutputOption,
    ReadFlags,
    SchedulerOption,
    SearchFlags,
    collect_keywords,
)
from nearkin.errors import InputError
lazy from nearkin.cli.dask_scheduler import ParquetSource, build_table_index, connect_to_scheduler
lazy from nearkin.cli.output import Output
lazy from nearkin.columns import Schema
lazy from nearkin.data import Table
lazy from nearkin.learn.filtering.options import RowFilter
lazy from nearkin.learn.model import Model
lazy from nearkin.learn.settings import Settings
lazy from nearkin.learn.table_index.model_search import search_model
lazy from nearkin.learn.table_index.searcher import DEFAULT_K, TableSearcher, resolve_limits
lazy from nearkin.storage import is_saved_object, load_object
lazy from nearkin.table_search import TableIndex


def run_neighbors(
    data: Annotated[
        str,
        Argument(metavar="DATA", help="A table, or a file that `nearkin index` or `nearkin fit` wrote."),
    ],
    queries: Annotated[
        str | None, Argument(metavar="QUERIES", help="The query rows. By default, the rows of DATA.")
    ] = None,
    n_neighbors: Annotated[
        int | None,
        Option("--neighbors", "-k", metavar="N", help="The number of neighbors per query.", show_default="5"),
    ] = None,
    radius: Annotated[
        float | None, Option(metavar="DISTANCE", help="Find the rows within this distance.")
    ] = None,
    query_ids: Annotated[
        list[str] | None,
        Option("--query-id", metavar="ID", help="Make this row of an index a query. Repeat it for more."),
    ] = None,
    id_column: IdOption = None,
    cells: Annotated[
        bool | None, Option(help="Whether to add each neighbor's cells.", show_default="up to 30 columns")
    ] = None,
    output_path: OutputOption = None,
    scheduler: SchedulerOption = None,
    *,
    filter_flags: FilterFlags,
    column_flags: ColumnFlags,
    distance_flags: DistanceFlags,
    search_flags: SearchFlags,
    read_flags: ReadFlags,
) -> None:
    """List the nearest rows to each row or query.

    The output has one row for each query and neighbor. Rows count from 0. Queries may omit columns, and get
    fewer neighbors if a filter allows fewer. A saved index or model keeps the distance that it was made with.

    \b
    Example:
      nearkin neighbors penguins.csv -k 3
      nearkin neighbors penguins.csv new.csv --metric gower --radius 0.05
      nearkin neighbors penguins.nk new.csv --where "year > 2007" --match-column island
    """
    output, row_filter = Output(output_path, data, queries), filter_flags.build_filter()
    limits, source = resolve_limits(n_neighbors, radius, DEFAULT_K), None

    def read_queries(schema: Schema | None) -> Table | None:
        return None if queries is None else output.select_cells(read_flags.read_table(queries, like=schema))

    if is_saved_object(data):
        if scheduler or (column_flags, distance_flags) != (ColumnFlags(), DistanceFlags()):
            raise InputError(
                f"{data} is fitted already, so --metric, --scale, --embedding-column, --kind, --drop and "
                "--scheduler do not apply. Give them to `nearkin index` or `nearkin fit`."
            )
        source = _load_source(data, id_column, search_flags)
    if isinstance(source, TableIndex):
        options: dict[str, Any] = (row_filter or RowFilter(None, (), False))._asdict()
        query_table = read_queries(source.schema_)
        output.write_frame(
            source.search(query_table, limits.k, ids=query_ids or None, radius=radius, cells=cells, **options)
        )
    elif query_ids:
        raise InputError(f"--query-id needs a file that `nearkin index` wrote; got {data}.")
    elif source is not None:
        output.write_frame(search_model(source, read_queries(source.schema), limits, cells, row_filter))
    else:
        overrides = column_flags.build_overrides(id_column)
        settings = Settings(id=id_column, columns=overrides, **collect_keywords(distance_flags, search_flags))
        with ExitStack() as stack:
            if scheduler:
                parquet_source = ParquetSource(data, read_flags, output_path)
                stack.enter_context(connect_to_scheduler(scheduler, search_flags.n_jobs))
                searcher = build_table_index(parquet_source, settings)
            else:
                table = output.select_cells(read_flags.read_table(data, overrides))
                searcher = TableSearcher.from_table(table, settings)
            query_table = read_queries(searcher.schema)
            output.write_frame(
                searcher.search(query_table, limits.k, radius=radius, cells=cells, row_filter=row_filter)
            )


def _load_source(path: str, id_column: str | None, search_flags: SearchFlags) -> TableIndex | Model:
    """Load an index or a model, under those of `search_flags` that are not at their defaults."""
    defaults = collect_keywords(SearchFlags())
    options = {
        name: value for name, value in collect_keywords(search_flags).items() if value != defaults.get(name)
    }
    source = load_object(path)
    if isinstance(source, TableIndex):
        source, fitted_id = source.with_options(**options), source.id
    elif isinstance(source, Model):
        source, fitted_id = source.with_search_options(**options), source.settings.id
    else:
        raise InputError(f"{path} holds no table to search. Pass a file that `nearkin index` or `fit` wrote.")
    if id_column not in (None, fitted_id):
        raise InputError(f"{path} was made with the id column {fitted_id!r}; got --id {id_column}. Omit it.")
    return source
